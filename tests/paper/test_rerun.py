"""One quick run, and the rules fed with other numbers. In one file, so the run is made once."""

import json

import numpy as np
import pytest
from sklearn.svm import SVC

from perturb import RBF, Linear, gram_drift, load_dataset
from perturb._plotting import new_axes
from perturb._records import decode, encode
from perturb.models.splitting import make_folds
from perturb.output import possible_files
from perturb.paper.claims import judge_claims
from perturb.paper.protocol import READINGS, make_plan
from perturb.paper.records import PaperRecord
from perturb.paper.rerun import rerun_paper
from perturb.saved import new_results
from perturb.studies.run import Run

pytestmark = pytest.mark.slow
REPRODUCED, NAMED_READING = "reproduced", "reproduced only under a named reading"
NOT_REPRODUCED, NOT_TESTABLE = "not reproduced", "not testable"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    return rerun_paper(Run(folder=folder), size="quick"), folder


@pytest.fixture
def results(run):
    return encode(run[0])


def change(records, values, **where):
    for record in records:
        if all(record[key] == value for key, value in where.items()):
            record.update(values(record) if callable(values) else values)


def level(record):
    return {"error": record["clean_error"], "stderr": 1e-4}


def judged(results):
    return encode(judge_claims(decode(PaperRecord, results)))


def saved(results):
    return new_results("paper", results, "perturb paper", {"seed": 0})


def verdict(results, number):
    return judged(results)[number - 1]["verdict"]


def test_the_run_finds_what_scikit_learn_finds_with_no_noise(results):
    (linear,) = (row for row in results["linear_costs"] if row["C"] == 10)
    assert (linear["wrong"], linear["violations"]) == (18, 40)
    at_sigma = {row["C"]: row["wrong"] for row in results["sigma_search"] if row["sigma"] == 7.5}
    assert at_sigma == {10: 6, 30: 0}
    assert results["gaussian_C"] == 30


def test_every_claim_has_values_that_can_be_saved(results):
    stored = json.loads(json.dumps(results, allow_nan=False))
    assert [claim["number"] for claim in stored["claims"]] == list(range(1, 11))
    assert all(c[key] for c in stored["claims"] for key in ("paper", "ours", "uncertainty", "rule"))
    assert {row["reading"] for row in stored["curves"]} == set(READINGS)


def test_a_resumed_run_gives_the_same_results(run):
    results, folder = run
    (offsets,) = (part for part in folder.iterdir() if b'"drift"' in part.read_bytes())
    offsets.unlink()
    assert encode(rerun_paper(Run(folder=folder), size="quick")) == encode(results)


def test_a_shared_offset_moves_only_the_linear_matrix(results):
    rows = {row["kernel"]: row for row in results["shared_offset"]}
    assert rows["Gaussian"]["drift"] < 1e-12 < 0.1 < rows["linear"]["drift"]
    assert (rows["Gaussian"]["wrong"], rows["linear"]["wrong"]) == (0, 18)


def test_the_standard_curves_have_the_papers_size():
    plan = make_plan("standard", None)
    assert (plan.curves.levels, plan.curves.draws) == (tuple(np.arange(21) / 2), 100)
    assert plan.sigmas == tuple(np.arange(2, 21) / 2)
    assert make_plan("full", None).side == plan.curves
    assert make_plan("full", 7).retuned.draws == make_plan("standard", 7).side.draws == 7


@pytest.mark.parametrize(("number", "name"), [(1, "linear"), (2, "distance")])
def test_the_expansions(results, number, name):
    assert verdict(results, number) == NOT_REPRODUCED
    results["algebra"][name]["is_identity"] = True
    assert verdict(results, number) == REPRODUCED


def test_the_reason(results):
    change(results["drift"], lambda row: {"gaussian": row["linear_centred"] * 1.1, "linear": 9})
    assert judged(results)[2]["readings"] == ["one offset shared by all rows"]
    change(results["drift"], {"linear_centred": 9, "linear": 0.01})
    change(results["drift"], {"linear_centred": 0.01}, s=3)  # "may": one level does not refute it
    assert verdict(results, 3) == REPRODUCED
    assert "less at 3 of 4 levels" in judged(results)[2]["remark"]
    results["algebra"]["only_difference_enters"] = False
    assert verdict(results, 3) == NOT_REPRODUCED


def test_centred_the_gaussian_matrix_drifts_less_at_most_of_the_papers_levels():
    X, gaussian = load_dataset("wisconsin").X, RBF(gamma=1 / 7.5**2)
    ratios = [
        gram_drift(gaussian, X, s).relative / gram_drift(Linear(), X - X.mean(axis=0), s).relative
        for s in make_plan("standard", None).curves.levels[1:]
    ]
    assert (min(ratios), max(ratios)) == pytest.approx((0.15, 1.33), abs=0.005)
    assert sum(ratio < 1 for ratio in ratios) == 16


def test_the_forty_errors(results):
    assert verdict(results, 4) == NOT_REPRODUCED
    change(results["linear_costs"], {"wrong": 40})
    assert verdict(results, 4) == NAMED_READING
    change(results["linear_costs"], {"held_out_wrong": 41})
    assert verdict(results, 4) == REPRODUCED
    change(results["linear_costs"], {"wrong": 90, "held_out_wrong": 90}, C=0.1)
    assert verdict(results, 4) == NOT_REPRODUCED


def test_the_perfect_gaussian(results):
    assert judged(results)[4]["readings"] == ["scored on the fitted rows, with C = 30"]
    change(results["sigma_search"], {"wrong": 1})
    assert verdict(results, 5) == NOT_REPRODUCED
    change(results["sigma_search"], {"wrong": 0, "held_out_wrong": 0})
    assert verdict(results, 5) == REPRODUCED


def test_the_rise(results):
    change(results["curves"], lambda row: {"error": 0.03 + row["s"] / 100, "stderr": 1e-4})
    assert verdict(results, 6) == REPRODUCED
    change(results["curves"], {"error": 0.3}, s=3, reading="fitted")
    assert verdict(results, 6) == NAMED_READING
    change(results["curves"], {"error": 0.01}, s=6)
    assert verdict(results, 6) == NOT_REPRODUCED
    change(results["curves"], {"stderr": 0.2})
    assert verdict(results, 6) == NOT_TESTABLE


def test_the_fall(results):
    assert verdict(results, 7) == NOT_REPRODUCED
    change(results["curves"], {"error": 0.01, "stderr": 1e-3}, s=7)
    assert verdict(results, 7) == NOT_REPRODUCED
    change(results["curves"], {"error": 0.01, "stderr": 1e-3}, s=8.5, reading="noisy_train")
    assert judged(results)[6]["readings"] == [READINGS["noisy_train"]]
    change(results["curves"], {"stderr": 0.01}, s=8.5, reading="noisy_train")
    assert verdict(results, 7) == NOT_TESTABLE


def test_the_level_gaussian_curve(results):
    assert judged(results)[7]["readings"] == [READINGS["fitted"]]
    change(results["curves"] + results["cost_sweep"], {"error": 0.3}, kernel="Gaussian", s=7)
    assert verdict(results, 8) == NOT_REPRODUCED
    change(results["cost_sweep"], level, kernel="Gaussian")
    change(results["curves"], {"error": 0.2, "stderr": 1e-4}, kernel="linear", s=7)
    assert verdict(results, 8) == REPRODUCED
    change(results["curves"], level, kernel="linear")
    assert verdict(results, 8) == NOT_TESTABLE


def test_retuned_the_gaussian_svm_is_as_robust_as_the_linear_one(results):
    errors = {
        row["kernel"]: row["error"]
        for row in results["curves"] + results["retuned"]
        if (row["reading"], row["s"]) == ("held_both", 6)
    }
    # One draw's error has a standard deviation of 1.3 points, and these are means of 2 and 4.
    assert errors["Gaussian, retuned"] == pytest.approx(errors["linear"], abs=0.03)
    assert errors["Gaussian"] > errors["Gaussian, retuned"] + 0.1
    assert "level with the linear kernel" in judged(results)[7]["remark"]
    change(results["retuned"], {"error": 0.3, "stderr": 1e-3})
    assert "30.0%, worse than the linear kernel" in judged(results)[7]["remark"]


def test_one_kernel_refutes_the_claim_for_all(results):
    assert verdict(results, 9) == NAMED_READING
    change(results["other_kernels"], {"error": 0.3}, kernel="Matern 1/2", s=7)
    assert verdict(results, 9) == NOT_REPRODUCED


def test_the_edits(results):
    tables = [comparison["table"] for comparison in results["edits"].values()]
    for table in tables:
        change(table, {"verdict": "inconclusive"}, kind="edit")
        change(table, {"verdict": "better"}, kind="control")
        change(table, {"verdict": "better"}, edit="NoiseAwareSVC")
    assert verdict(results, 10) == NOT_REPRODUCED
    change(tables[0], {"verdict": "better"}, edit="Ridge")
    assert judged(results)[9]["readings"] == ["linear kernel and clean rows"]
    change(tables[3], {"verdict": "better"}, edit="ExpectedGram")
    assert judged(results)[9]["readings"][1].startswith("Ionosphere")
    change(tables[3], {"error": 0.001}, edit="Intercept refit")
    assert "the best simple control, Intercept refit, 0.1%" in judged(results)[9]["remark"]


def test_the_page_draws_every_plot_and_writes_only_the_files_that_were_checked(results):
    page = saved(results)
    names = {f"{name}.png" for name in page.plots} | {f"{name}.csv" for name in page.tables}
    assert names | {"results.json", "report.html"} == possible_files("paper")
    for name in page.plots:
        assert page.plot(name, new_axes()).lines
    assert "Claim 7. The linear error then falls" in page.findings[7]


def test_a_guess_is_offered_only_when_the_numbers_support_it(results):
    def text():
        return " ".join(saved(results)._page.html.split())

    guesses = ["counted rows with slack", "scored the rows that it had fitted"]
    assert all(guess in text() for guess in guesses)
    change(results["linear_costs"], {"violations": 55})
    change(results["shuffled"], {"error": 0.3})
    assert not any(guess in text() for guess in guesses)


def test_the_linear_worst_case_is_the_distance_to_the_held_out_hyperplane(results):
    data = load_dataset("wisconsin")
    train, test = make_folds(None, data.X, data.y)[0]
    svm = SVC(kernel="linear", C=10).fit(data.X[train], data.y[train])
    radii = abs(svm.decision_function(data.X)) / abs(svm.coef_).sum()
    radii[svm.predict(data.X) != data.y] = 0
    found = [r for r in results["worst_case"] if r["kernel"] == "linear" and r["row"] in test]
    assert found
    for row in found:
        assert [row["lower"], row["upper"]] == pytest.approx([radii[row["row"]]] * 2, rel=1e-5)
    assert all(row["lower"] <= row["upper"] for row in results["worst_case"])

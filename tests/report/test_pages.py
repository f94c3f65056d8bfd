"""The pages of edits, check, paper and classify: their advice changes when their results do."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markupsafe import Markup
from scipy.stats import binomtest

from perturb import load_results
from perturb.cli import main
from perturb.saved import SavedResults
from perturb.studies.comparison.arms import FIXED, TUNED
from perturb.studies.comparison.significance import Design, Judgement, winner_sentence

SAMPLES = Path(__file__).parents[1] / "release" / "samples"


def sample(kind):
    return json.loads((SAMPLES / f"format-1-{kind}.json").read_text(encoding="utf-8"))


def comparison(edit, control, *, tuned_C=1.0):
    """A comparison in which one edit and one control change the error by so much."""
    data, rng = sample("edits"), np.random.default_rng(0)
    changes = {FIXED: 0.05, TUNED: 0, "Fix": control, "Edit": edit}
    errors = pd.DataFrame({k: 0.2 + v + rng.normal(0, 0.005, 10) for k, v in changes.items()})
    found = Judgement(errors, ["control"] * 3 + ["edit"], Design(1 / 9, 10, 10), 0.001)
    data["edits"].update(
        table=found.table.to_dict("records"),
        summary=winner_sentence(found),
        winners=list(found.winners.edit),
        choices=[{"edit": TUNED, "error": 0.2, "C": tuned_C, "gamma_factor": 1.0}],
    )
    return data


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (comparison(0, 0), "Keep the plain SVM.*could have gone unseen"),
        (comparison(0, -0.05), "Use the simple fix “Fix”"),
        (comparison(-0.05, 0), r"Use Edit\. No simpler"),
        (comparison(-0.05, -0.05), "Use Edit, or a simple fix"),
        (comparison(-0.05, 0, tuned_C=100.0), "before you believe the win"),
    ],
)
def test_an_edit_is_advised_only_as_far_as_it_won(data, words, advice):
    assert re.search(words, advice(data))


def test_a_failed_or_undecided_check_is_not_a_pass(first_screen, advice):
    data = sample("check")
    check = data["checks"]["RBF"]
    data["checks"] = {
        "good": check | {"conclusive": True},
        "rare": check | {"conclusive": False},
        "bad": check | {"passed": False, "max_z": None},
    }
    assert re.search("not rely on .* bad.*Check rare again.*formulas for good\\.", advice(data))
    assert [each.value for each in first_screen(data).headlines[:2]] == ["1 of 3", "Infinite"]


def test_the_papers_advice_follows_its_verdicts(advice):
    data = sample("paper")
    assert advice(data).startswith("Do not quote")
    data["size"] = "standard"
    assert "Do not assume that the Gaussian SVM is more robust. Claim 8 holds only" in advice(data)
    data["claims"][7]["verdict"] = "reproduced"
    assert advice(data).startswith("Prefer the Gaussian SVM")


def test_advice_on_new_objects_follows_the_flips_and_the_error(awkward_table, tmp_path, advice):
    options = ["--errors", "{}_err", "--label", "class", "--folds", "2", "--jobs", "1"]
    assert main(["classify", *[str(awkward_table)] * 2, *options, "--out", str(tmp_path)]) == 0
    data = load_results(tmp_path).data
    data["validation"].update(error=0.1, stderr=0.03)
    data["objects"]["flip_probability"] = [0.2, 0.4] + [0.0] * 58
    assert f"Measure 2 objects again. Row {data['objects']['row'][1]} is" in advice(data)
    data["objects"]["flip_probability"] = [0.01] * 60
    assert "Measure nothing again" in advice(data)
    data["validation"]["error"] = 0.3
    assert advice(data).startswith("Do not rely on these classes")


def test_the_papers_intervals_allow_for_other_patients(first_screen):
    data = sample("paper")
    where = ("linear", "held_both", 6)
    (point,) = (p for p in data["curves"] if (p["kernel"], p["reading"], p["s"]) == where)
    point["error"] = 100 / 683
    low, high = binomtest(100, 683).proportion_ci(method="wilson")
    assert first_screen(data).headlines[2].note == f"95% interval: {100 * low:.1f} to {high:.1%}"


def test_the_printed_error_of_new_objects_has_the_headlines_interval(first_screen):
    data = json.loads((SAMPLES / "0.1.0-classify.json").read_text(encoding="utf-8"))
    low, high = re.findall(r"\d+\.\d", first_screen(data).headlines[1].note)
    assert f"95% interval {low}% to {high}%" in " ".join(SavedResults(data).findings)


@pytest.mark.parametrize("is_grouped", [False, True])
def test_the_tuned_error_has_an_interval_when_rows_do_not_count_alike(is_grouped, first_screen):
    def width(errors):
        data = comparison(0, 0)
        choice = data["edits"]["choices"][0]
        data["edits"].update(rows=1000, choices=[choice | {"error": e} for e in errors])
        if is_grouped:
            data["data"]["groups"] = {"name": "patient", "count": 20}
        else:
            data["settings"]["class_weight"] = "balanced"
        low, high = map(float, re.findall(r"\d+\.\d", first_screen(data).headlines[0].note))
        return high - low

    # Nadeau and Bengio's standard error, for two folds shuffled twice.
    errors = [0.17, 0.23, 0.18, 0.22]
    stderr = np.std(errors, ddof=1) * np.sqrt(1 / 4 + 1)
    assert width(errors) == pytest.approx(100 * 2 * 1.96 * stderr, rel=0.02)
    # Folds that agree by luck prove no more than independent rows would.
    assert width([0.2, 0.2, 0.2, 0.2001]) == pytest.approx(
        100 * 2 * 1.96 * 0.4 / 1000**0.5, abs=0.2
    )


def test_users_text_is_escaped_in_the_page_and_unchanged_in_print():
    data, name = sample("check"), "<b>a &amp; {{ 7 * 7 }}</b>"
    data["checks"] = {name: data["checks"]["RBF"]}
    data["data"]["warnings"] = [name]
    results = SavedResults(data)
    assert results.findings[0].startswith(f"The {name} kernel's")
    assert results.findings[-1] == f"Warning: {name}"
    assert "<b>" not in results._page.html
    assert "&lt;b&gt;a &amp;amp; {{ 7 * 7 }}" in results._page.html


@pytest.mark.parametrize(
    "file", ["format-1-check", "format-1-edits", "format-1-paper", "0.1.0-classify"]
)
def test_each_finding_is_told_once(file):
    results = load_results(SAMPLES / f"{file}.json")
    text = Markup(results._page.html).striptags()
    for finding in results.findings:
        assert text.count(finding.removeprefix("Warning: ")) == 1, finding


def test_each_classs_recall_and_precision_have_wilsons_interval():
    data = json.loads((SAMPLES / "0.1.0-classify.json").read_text(encoding="utf-8"))
    data["validation"]["by_class"] = [
        {"class": "ill", "rows": 30, "recall": 26 / 30, "precision": 26 / 40},
        {"class": "never named", "rows": 5, "recall": 0.0, "precision": None},
    ]
    ill, never = SavedResults(data).tables["by_class"].itertuples()
    for ends, rows in ((ill[-4:-2], 30), (ill[-2:], 40)):
        assert ends == pytest.approx(tuple(binomtest(26, rows).proportion_ci(method="wilson")))
    assert never.recall_high > 0.4
    assert np.isnan(never.precision_low)

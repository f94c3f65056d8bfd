"""The first screen: its numbers are the results', and its advice changes when they do."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from markupsafe import Markup
from sklearn.linear_model import LogisticRegression, Ridge

from perturb import load_results, run_study
from perturb.cli import main
from perturb.saved import SavedResults
from perturb.studies.comparison.arms import FIXED, TUNED
from perturb.studies.comparison.result import judge, summarise

SAMPLES = Path(__file__).parents[1] / "release" / "samples"


def sample(kind):
    return json.loads((SAMPLES / f"format-1-{kind}.json").read_text(encoding="utf-8"))


def first_screen(data):
    """The text of the top of the page."""
    html = SavedResults(data)._page.html.partition('<header id="summary">')[2]
    html = html.partition("</header>")[0]

    def texts(pattern, within=html):
        return [Markup(found).striptags() for found in re.findall(pattern, within, re.DOTALL)]

    headlines = [
        SimpleNamespace(
            label=texts("<dt>(.*?)</dt>", each)[0],
            value=texts("<strong>(.*?)</strong>", each)[0],
            doubt="".join(texts('"flag">(.*?)</span>', each)),
            note=texts('"note">(.*?)</dd>', each)[0],
        )
        for each in re.findall("<div>.*?</div>", html, re.DOTALL)
    ]
    return SimpleNamespace(
        text=Markup(html).striptags(),
        noise=texts("<strong>(.*?)</strong>")[0],
        question=texts('"asked">.*?</strong>(.*?)(?:<a |</p>)')[0],
        headlines=headlines,
        advice=texts("<li>(.*?)</li>"),
    )


def advice(data):
    return " ".join(first_screen(data).advice)


@pytest.mark.parametrize("kind", ["study", "edits", "check", "paper"])
def test_released_results_open_with_the_noise_and_no_theory(kind):
    summary = first_screen(sample(kind))
    assert re.match("(The n|N)oise .*standard deviation", summary.noise)
    assert len(summary.headlines) in (3, 4)
    assert not re.search("Gram|matrix|drift", summary.text)
    assert summary.advice


# Added noise


def study(rise, *, rows=2000, stderr=0.0005, clean=0.1, level=0.5, reliable=True):
    """A study of one model, in which noise adds `rise` to the error of both classes."""
    data = sample("study")
    model = data["models"][0]
    was_wrong = 1.0 * (np.arange(rows) < clean * rows)
    errors = was_wrong + rise * ((1 - was_wrong) / (1 - clean) if rise > 0 else was_wrong / clean)
    model["rows"] = {"row": np.arange(rows), "label": np.arange(rows) % 2, "clean_error": was_wrong}
    model["rows"] |= {"measured": errors, "predicted": errors}
    for line in model["curve"]:
        line.update(clean_error=clean, measured=clean + rise * line["level"], stderr=stderr)
    data["budget"].update(tolerance=0.01, largest_level=level, reliable=reliable)
    return data | {"models": [model], "draws": 100}


@pytest.mark.parametrize(
    ("data", "words", "doubts"),
    [
        (study(0.02), "Cut the noise to about 0.5 of its size", ("", "")),
        (study(0.02, reliable=False), "The limit is doubted", ("", "doubted")),
        (study(0.02, level=1.5), "The limit is doubted", ("", "doubted")),
        (study(0.0105, level=0.9), "Reduce the noise if you can", ("", "")),
        (study(0.0095, level=1.1), "Keep the noise from growing", ("", "")),
        (study(0.002, level=5), "This noise is tolerable", ("", "")),
        (study(0.02, rows=60), "not significant.*More rows", ("not significant", "")),
        (study(0.02, stderr=0.02), "not significant.*More draws", ("not significant", "")),
        (study(-0.02, level=None), "Tune the model before", ("", "")),
        (study(0.02, clean=0.5), "^Improve the model first[^.]*.[^.]*.$", ("", "")),
    ],
)
def test_advice_on_added_noise_follows_the_cost_and_its_interval(data, words, doubts):
    assert re.search(words, advice(data))
    assert tuple(headline.doubt for headline in first_screen(data).headlines[2:]) == doubts


def test_the_headlines_are_the_measurements():
    values = [headline.value for headline in first_screen(study(0.02)).headlines]
    assert values == ["10.0%", "12.0%", "2.00 points", "0.5× this"]


def test_no_noise_costs_exactly_nothing():
    data = study(0.0, rows=60)
    data["data"]["noise_on"] = None
    assert first_screen(data).headlines[2].note == "95% interval: 0.0 to 0.0"
    assert advice(data).startswith("State some noise")


def test_a_small_class_that_suffers_is_named_though_the_total_is_tolerable():
    data = study(0.004, clean=0.005, level=2.5)
    assert "Watch" not in advice(data)
    rows = data["models"][0]["rows"]
    is_rare = rows["row"] >= 1960
    rows.update(
        label=np.where(is_rare, "rare", "usual"), measured=rows["clean_error"] + 0.2 * is_rare
    )
    assert re.search("tolerable overall.*Watch the class “rare”.*from 0.0% to 20.0%", advice(data))


@pytest.mark.slow
def test_an_assumed_noise_is_said_to_be_one(tmp_path):
    options = "study --model logistic --max-rows 60 --draws 2 --folds 2 --skip curve,budget,check"
    for noise, is_assumed in (([], True), (["--noise", "1"], False)):
        assert main([*options.split(), *noise, "--jobs", "1", "--out", str(tmp_path)]) == 0
        assert advice(load_results(tmp_path).data).startswith("State your own") == is_assumed


RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2))
QUICK = {"draws": 8, "cv": 2, "skip": ["curve", "check"], "rng": 0}


def test_a_fall_in_a_score_is_a_cost():
    options = {"test_noise": [2, 0.1], "scoring": "roc_auc", **QUICK}
    data = run_study(LogisticRegression(), X, X[:, 0] + RNG.normal(0, 0.5, 200) > 0, **options).data
    line = data["models"][0]["curve"][1]
    score, cost, _, limit = first_screen(data).headlines
    assert float(score.value) == pytest.approx(line["measured_score"], abs=1e-3)
    assert float(cost.value) == pytest.approx(
        line["clean_score"] - line["measured_score"], abs=1e-3
    )
    assert limit.note == "measured: under 1×"
    assert "clearly exceeds the tolerance" in advice(data)


# Recorded noise


@pytest.fixture(scope="module")
def recorded():
    noisy = X + np.random.default_rng(1).normal(0, [0.5, 0.1], X.shape)
    options = QUICK | {"skip": ["curve", "check", "budget"], "test_noise": 0.01}
    return run_study(Ridge(), noisy, X @ [3, 1], recorded_noise=[0.5, 0.1], **options).data


def test_recorded_noise_is_named_before_any_added_noise(recorded):
    summary = first_screen(recorded)
    assert summary.noise.startswith("The noise that the values already hold")
    assert float(summary.headlines[2].value) == pytest.approx(recorded["upgrade"]["gain"], abs=0.01)


@pytest.mark.parametrize(
    ("change", "words", "doubt"),
    [
        ({}, "^Upgrade if .*Start with x0", ""),
        ({"best_feature": None}, "Do not single out an instrument", ""),
        (
            {"interval": [-0.1, 0.9]},
            "^Do not upgrade.*not significant.* up to 0.9",
            "not significant",
        ),
        ({"interval": [-0.2, -0.1]}, "^Look to the model", ""),
        ({"reliable": False, "reasons": ["Odd."]}, r"^Do not buy[^.]*\. Odd\.$", "doubted"),
    ],
)
def test_advice_on_an_upgrade_follows_the_gain_and_its_doubts(recorded, change, words, doubt):
    data = recorded | {"upgrade": recorded["upgrade"] | {"reliable": True} | change}
    assert re.search(words, advice(data))
    assert first_screen(data).headlines[2].doubt == doubt


def test_an_added_bias_is_not_said_to_be_in_the_values(recorded):
    noise = "The noise has a standard deviation of 0.5 on 'a. b'. A fixed bias adds 1 on 'c'."
    summary = first_screen(recorded | {"data": recorded["data"] | {"noise": noise}})
    assert summary.noise == "The noise has a standard deviation of 0.5 on 'a. b'."


def test_an_upgrade_that_did_not_run_is_not_passed_over(recorded):
    data = recorded | {"upgrade": {"skipped": "Too wide."}}
    assert advice(data).startswith("Read this as added noise only. Too wide.")


# The other commands


def comparison(edit, control, *, tuned_C=1.0):
    """A comparison in which one edit and one control change the error by so much."""
    data, rng = sample("edits"), np.random.default_rng(0)
    changes = {FIXED: 0.05, TUNED: 0, "Fix": control, "Edit": edit}
    errors = pd.DataFrame({k: 0.2 + v + rng.normal(0, 0.005, 10) for k, v in changes.items()})
    folds = [(np.arange(90), np.arange(10))] * 10
    table = judge(errors, ["control"] * 3 + ["edit"], folds)
    data["edits"].update(
        table=table.to_dict("records"),
        summary=summarise(table, errors, folds),
        winners=list(table.edit[(table.kind == "edit") & (table.verdict == "better")]),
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
def test_an_edit_is_advised_only_as_far_as_it_won(data, words):
    assert re.search(words, advice(data))


def test_a_failed_or_undecided_check_is_not_a_pass():
    data = sample("check")
    check = data["checks"]["RBF"]
    data["checks"] = {
        "good": check | {"conclusive": True},
        "rare": check | {"conclusive": False},
        "bad": check | {"passed": False, "max_z": None},
    }
    assert re.search("not rely on .* bad.*Check rare again.*formulas for good\\.", advice(data))
    assert [each.value for each in first_screen(data).headlines[:2]] == ["1 of 3", "Infinite"]


def test_the_papers_advice_follows_its_verdicts():
    data = sample("paper")
    assert advice(data).startswith("Do not quote")
    data["size"] = "standard"
    assert "Do not assume that the Gaussian SVM is more robust. Claim 8 holds only" in advice(data)
    data["claims"][7]["verdict"] = "reproduced"
    assert advice(data).startswith("Prefer the Gaussian SVM")


def test_advice_on_new_objects_follows_the_flips_and_the_error(awkward_table, tmp_path):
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

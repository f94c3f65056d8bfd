"""The first screen: its numbers are the results', and its advice changes when they do."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from perturb import SavedResults, load_results, run_study
from perturb.cli import main

SAMPLES = Path(__file__).parents[1] / "release" / "samples"


def sample(kind):
    return json.loads((SAMPLES / f"format-1-{kind}.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("kind", ["study", "edits", "check", "paper"])
def test_released_results_open_with_the_noise_and_no_theory(kind, first_screen):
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
        (study(0.02, reliable=False), "Reduce the noise. Its cost is beyond", ("", "unreliable")),
        (study(0.02, level=1.5), "Reduce the noise. Its cost is beyond", ("", "unreliable")),
        (study(0.0105, level=0.9), "may or may not exceed the tolerance of 1 point", ("", "")),
        (study(0.0095, level=1.1), "may or may not exceed the tolerance of 1 point", ("", "")),
        (study(0.002, level=5), "This noise is tolerable", ("", "")),
        (study(0.02, rows=60), "harmless yet.*More rows", ("not significant", "")),
        (study(0.02, stderr=0.02), "harmless yet.*More draws", ("not significant", "")),
        (study(-0.02, level=None), "This noise is tolerable", ("", "")),
        (study(0.02, clean=0.5), "^Improve the model first[^.]*.[^.]*.$", ("", "")),
    ],
)
def test_advice_on_added_noise_follows_the_cost_and_its_interval(
    data, words, doubts, first_screen, advice
):
    assert re.search(words, advice(data))
    assert tuple(headline.doubt for headline in first_screen(data).headlines[2:]) == doubts


@pytest.mark.parametrize(
    ("rise", "rows", "verdict"),
    [(0.002, 2000, "is within"), (0.02, 2000, "is beyond"), (0.02, 60, "may or may not exceed")],
)
def test_the_findings_give_the_first_screens_intervals_and_verdict(
    rise, rows, verdict, first_screen, advice
):
    data = study(rise, rows=rows)
    clean, noisy, *_ = SavedResults(data).findings
    first, second, cost, _ = first_screen(data).headlines
    assert first.note in clean
    assert second.note in noisy
    assert f"({cost.note}), which {verdict} the tolerance of 1 point" in noisy
    assert f"{verdict} the tolerance of 1 point" in advice(data)


def test_the_headlines_are_the_measurements(first_screen):
    values = [headline.value for headline in first_screen(study(0.02)).headlines]
    assert values == ["10.0%", "12.0%", "2.00 points", "0.5× this"]


def test_no_noise_costs_exactly_nothing(first_screen, advice):
    data = study(0.0, rows=60)
    data["data"]["noise_on"] = None
    assert first_screen(data).headlines[2].note == "95% interval: 0.0 to 0.0"
    assert advice(data).startswith("State some noise")


def test_a_small_class_that_suffers_is_named_though_the_total_is_tolerable(advice):
    data = study(0.004, clean=0.005, level=2.5)
    assert "Watch" not in advice(data)
    rows = data["models"][0]["rows"]
    is_rare = rows["row"] >= 1960
    rows.update(
        label=np.where(is_rare, "rare", "usual"), measured=rows["clean_error"] + 0.2 * is_rare
    )
    assert re.search("tolerable overall.*Watch the class “rare”.*from 0.0% to 20.0%", advice(data))


@pytest.mark.slow
def test_an_assumed_noise_is_said_to_be_one(tmp_path, advice):
    options = "study --model logistic --max-rows 60 --draws 2 --folds 2 --skip curve,budget,check"
    for noise, is_assumed in (([], True), (["--noise", "1"], False)):
        assert main([*options.split(), *noise, "--jobs", "1", "--out", str(tmp_path)]) == 0
        assert advice(load_results(tmp_path).data).startswith("State your own") == is_assumed


RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2))
QUICK = {"draws": 8, "cv": 2, "skip": ["curve", "check"], "rng": 0}


def test_a_fall_in_a_score_is_a_cost(first_screen, advice):
    options = {"test_noise": [2, 0.1], "scoring": "roc_auc", **QUICK}
    data = run_study(LogisticRegression(), X, X[:, 0] + RNG.normal(0, 0.5, 200) > 0, **options).data
    line = data["models"][0]["curve"][1]
    _, score, cost, limit = first_screen(data).headlines
    assert float(score.value) == pytest.approx(line["measured_score"], abs=0.005)
    assert float(cost.value) == pytest.approx(
        line["clean_score"] - line["measured_score"], abs=0.005
    )
    assert limit.note == "measured: under 1×"
    assert "is beyond the tolerance" in advice(data)


# Recorded noise


@pytest.fixture(scope="module")
def recorded():
    noisy = X + np.random.default_rng(1).normal(0, [0.5, 0.1], X.shape)
    options = QUICK | {"skip": ["curve", "check", "budget"], "test_noise": 0.01}
    return run_study(Ridge(), noisy, X @ [3, 1], recorded_noise=[0.5, 0.1], **options).data


def test_recorded_noise_is_named_before_any_added_noise(recorded, first_screen):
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
        ({"reliable": False, "reasons": ["Odd."]}, "^Do not buy", "unreliable"),
    ],
)
def test_advice_on_an_upgrade_follows_the_gain_and_its_checks(
    recorded, change, words, doubt, first_screen, advice
):
    data = recorded | {"upgrade": recorded["upgrade"] | {"reliable": True} | change}
    assert re.search(words, advice(data))
    assert first_screen(data).headlines[2].doubt == doubt


def test_an_older_files_added_bias_is_not_said_to_be_in_the_values(first_screen):
    data = json.loads((SAMPLES / "0.1.0-upgrade.json").read_text(encoding="utf-8"))
    size = "The noise has a standard deviation of 0.5 on 'a. b'."
    data["data"]["noise"] = f"{size} A fixed bias adds 1 on 'c'."
    assert first_screen(data).noise == f"{size} The values already hold it."


def test_an_upgrade_that_did_not_run_is_not_passed_over(recorded, advice):
    data = recorded | {"upgrade": {"skipped": "Too wide."}}
    assert advice(data).startswith("Read this as added noise only.")
    assert "Too wide." in " ".join(SavedResults(data).findings)


def test_a_study_of_recorded_noise_prints_nothing_of_added_noise(recorded):
    results = SavedResults(recorded)
    printed = [text for text in results.findings if not text.startswith("Warning")]
    assert "added" not in " ".join(printed)
    shown, _, folded = results._page.html.partition('<section id="further">')
    assert "With added noise" in folded
    assert "With added noise" not in shown

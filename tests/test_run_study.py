"""`run_study` on the user's own models: its numbers are the library's, and its words fit them."""

import re

import numpy as np
import pandas as pd
import pytest
from markupsafe import Markup
from matplotlib.figure import Figure
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from perturb import BatchNoise, load_results, measure_error, predict_error, run_study, upgrade_gain

RNG = np.random.default_rng(0)
PATIENT = np.repeat(np.arange(24), 2)
STATUS = np.where(PATIENT % 3 == 0, "ill", "well")
X = RNG.normal(size=(48, 2)) + np.outer(STATUS == "ill", [2, 0])
YIELD = pd.Series(100 + X @ [30, 5] + RNG.normal(0, 5, 48), name="yield")
QUICK = {"draws": 3, "cv": 2, "rng": 0}
CORE = {"skip": ["curve", "budget", "edits", "check"], **QUICK}


def words(results):
    """All that the page says, with its tables' cells and its plots' labels, but not the call."""
    body = results._page.html.partition("<body>")[2].partition("<pre>")[0]
    said = [Markup(body.replace("<", " <")).striptags()]
    for name in results.plots:
        ax = results.plot(name, Figure().subplots())
        said += [ax.get_xlabel(), ax.get_ylabel(), *ax.get_legend_handles_labels()[1]]
    return "\n".join(said)


@pytest.mark.slow
def test_a_regression_is_told_in_the_targets_units():
    results = run_study(Ridge(), X, YIELD, recorded_noise=0.3, skip=["curve", "check"], **QUICK)
    noise = {"train_noise": 0.3, "test_noise": 0.3}
    measured = measure_error(Ridge(), X, YIELD, **noise, **QUICK)
    gain = upgrade_gain(Ridge(), X, YIELD, noise=0.3, cv=2, rng=0).gain
    said = words(results)
    assert f"would gain {gain:.3g} in RMSE" in results.findings[1]
    assert f"ridge regression has an RMSE of {measured.clean_error:.4g} on 48 rows" in said
    assert f"measured at {measured.error:.4g}" in said
    assert "in the units of 'yield'" in said
    assert "no comparison of Gram edits: it is for classifiers" in said
    assert not re.search(r"SVM|points|\bpt\b|wrong|[Cc]lass\b|(?<!9[05])%", said)
    assert results.data["budget"]["tolerance"] == pytest.approx(measured.clean_error / 20, rel=0.05)
    rises = measured.per_sample - measured.clean_per_sample
    assert results.tables["fragile_rows"].row.iloc[0] == rises.argmax()


@pytest.mark.parametrize(("scoring", "label"), [("sensitivity", "ill"), ("specificity", "well")])
def test_a_chosen_score_leads_and_groups_shape_the_folds(scoring, label):
    shared = {"test_noise": 0.8, "groups": PATIENT}
    model = LogisticRegression()
    results = run_study(model, X, STATUS, scoring=scoring, positive="ill", **shared, **CORE)
    scorer = make_scorer(recall_score, pos_label=label)
    measured = measure_error(model, X, STATUS, scoring=scorer, **shared, **QUICK)
    clean, noisy, error, *_ = results.findings
    assert f"regression's {scoring} for class ill is {measured.clean_score:.3f}" in clean
    assert "24 groups" in clean
    assert f"measured at {measured.score:.3f}" in noisy
    assert f"to {measured.error:.2%}" in error
    assert "SVM" not in words(results)


def test_an_upgrade_and_a_budget_go_by_the_chosen_score():
    model, shared = SVC(kernel="linear"), {"scoring": "roc_auc", "cv": 2, "rng": 0}
    skip = ["curve", "edits", "check"]
    results = run_study(model, X, STATUS, recorded_noise=0.6, draws=2, skip=skip, **shared)
    upgrade = upgrade_gain(model, X, STATUS, noise=0.6, **shared)
    perfect = upgrade.curve.score[0]
    assert f"to cost {perfect - upgrade.score:.3g} in ROC AUC" in results.findings[0]
    assert f"is {upgrade.score:.3f}, and would be about {perfect:.3f}" in results.findings[0]
    source = "measured" if results.data["budget"]["method"] == "refit" else "predicted"
    assert f"The {source} ROC AUC stays within 0.01 of" in words(results)


def test_a_search_is_only_measured_and_nothing_says_otherwise():
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 5]}, cv=2)
    shared = {"test_noise": [0.8, 0], "groups": PATIENT, **QUICK}
    results = run_study(search, X, STATUS, skip="curve", **shared)
    said = words(results)
    assert f"measured at {measure_error(search, X, STATUS, **shared).error:.2%}" in said
    assert "The tuned KNeighborsClassifier was only measured" in said
    assert re.search("the search chooses n_neighbors = [15]", said)
    assert not re.search("SVM|[Pp]redict", said)
    assert not hasattr(search, "best_params_")


def test_refits_are_never_shown_as_a_prediction():
    """The cavity method takes no batch offsets, so `predict_error` answers by refits."""
    noise = {"test_noise": BatchNoise(std=0.5), "cv": 2}
    assert predict_error(LogisticRegression(), X, STATUS, **noise).method == "refit"
    results = run_study(LogisticRegression(), X, STATUS, **CORE | noise)
    (model,) = results.data["models"]
    assert model["why_not_predicted"]
    assert model["curve"][1]["predicted"] is None
    assert "was only measured at this noise" in results.findings[2]
    assert not re.search("predicted (at|chance)|own checks|They miss", words(results))


def test_a_frame_with_text_is_studied_and_saved_as_it_is_returned(tmp_path):
    frame = pd.DataFrame({"mass": X[:, 0], "site": list("ab") * 24}, index=PATIENT + 100)
    encode = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    model = make_pipeline(encode, DecisionTreeRegressor(random_state=0))
    results = run_study(model, frame, YIELD, test_noise=0.5, out=tmp_path, **CORE)
    loaded = load_results(tmp_path)
    assert loaded.findings == results.findings
    assert {key: loaded.data[key] for key in results.data} == results.data
    rows = loaded.tables["fragile_rows"]
    assert rows["id"].astype(int).tolist() == (PATIENT[rows.row] + 100).tolist()


def test_own_folds_reach_the_edits_and_rows_that_they_never_score_are_left_out():
    cv = ShuffleSplit(2, test_size=10, random_state=0)
    scored = len({row for _, test in cv.split(X) for row in test})
    options = {"train_noise": 0.2, "test_noise": 0.6, "draws": 2, "rng": 0}
    skip = ["curve", "budget", "check"]
    results = run_study(SVC(kernel="linear"), X, STATUS, cv=cv.split(X), skip=skip, **options)
    assert f"of {scored} rows wrong" in results.findings[0]
    assert len(results.tables["fragile_rows"]) == scored
    assert results.data["edits"]["protocol"]["outer_folds"] == 2


def test_folds_that_part_a_group_are_warned_of_in_the_report():
    options = CORE | {"cv": KFold(2, shuffle=True, random_state=0)}
    with pytest.warns(UserWarning, match="one group on both sides"):
        results = run_study(Ridge(), X, YIELD, test_noise=1, groups=PATIENT, **options)
    assert "rows of one group on both sides" in results.findings[-1]


def test_fits_that_stop_early_and_huge_noise_are_warned_of_in_the_report_alone():
    results = run_study(LogisticRegression(max_iter=1), X, STATUS, test_noise=[0, 30], **CORE)
    said = " ".join(results.findings)
    assert "Warning: The noise dwarfs the spread of x1" in said
    assert "fits of the logistic regression did not converge" in said


@pytest.mark.slow
def test_the_targets_noise_is_upgraded_as_in_the_library():
    results = run_study(Ridge(), X, YIELD, target_noise=4, **CORE)
    gain = upgrade_gain(Ridge(), X, YIELD, noise=0, target_noise=4, cv=2, rng=0)
    assert results.data["upgrade"]["gain"] == pytest.approx(gain.gain)
    assert results.tables["upgrade_features"].feature.tolist() == ["yield"]


def test_the_recorded_seed_repeats_a_study_that_had_none():
    first = run_study(Ridge(), X, YIELD, test_noise=1, **CORE | {"rng": None})
    again = run_study(Ridge(), X, YIELD, test_noise=1, **CORE | {"rng": first.data["seed"]})
    assert again.data == first.data


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"test_noise": None}, "needs noise"),
        ({"test_noise": None, "recorded_noise": [1, 2, 3]}, "recorded_noise"),
        ({"skip": "edit"}, "takes upgrade, curve"),
        ({"draws": 1}, "draws must be at least 2"),
        ({"levels": [-1]}, "levels must be"),
        ({"tolerance": 2}, "tolerance is a fraction"),
        ({"scoring": "r2"}, "is for regressors"),
        ({"scoring": "recall"}, "needs the positive class"),
        ({"scoring": "recall", "positive": "Ill"}, "must be one of ill, well"),
        ({"scoring": "neg_log_loss"}, "needs predict_proba"),
        ({"positive": "ill"}, "give that by name"),
        ({"groups": PATIENT % 3}, "too few for 5 folds"),
        ({"groups": PATIENT % 5, "model": GridSearchCV(SVC(), {"C": [1]})}, "for its search"),
        ({"model": Ridge(), "y": np.ones(48)}, "constant"),
        (
            {"model": {"a": Ridge(), "b": SVC()}, "y": PATIENT % 2},
            "mixes classifiers and regressors",
        ),
        ({"feature_names": ["a"]}, "list of 2 names"),
        ({"out": __file__}, "must be a folder"),
    ],
)
def test_bad_input_is_refused_before_any_part_starts(change, cause, capsys):
    arguments = {"model": SVC(), "X": X, "y": STATUS, "test_noise": 1, "progress": True}
    with pytest.raises((ValueError, OSError), match=cause):
        run_study(**arguments | change)
    assert capsys.readouterr().err == ""

"""Scores, regressors and groups, held to scikit-learn's own cross-validation."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.datasets import make_classification, make_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, get_scorer, make_scorer, recall_score
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneOut,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import measure_error, predict_error
from perturb._parallel import root_seed, stream

X, y = make_classification(90, 4, weights=[0.7], flip_y=0.1, random_state=0)
targets = make_regression(90, 4, noise=5, random_state=0)[1] / 50 + X[:, 0]
FOLDS = StratifiedKFold(3)
SPECIFICITY = make_scorer(recall_score, pos_label=0)


def own_scorer(estimator, rows, labels):
    return float(estimator.score(rows, labels) ** 2)


CLASS_SCORES = ["accuracy", "balanced_accuracy", "recall", SPECIFICITY, "roc_auc", "f1"]
TARGET_SCORES = ["r2", "neg_mean_squared_error", "neg_root_mean_squared_error", "neg_max_error"]
PREDICTABLE = [
    *((SVC(), y, FOLDS, scoring) for scoring in CLASS_SCORES),
    *((Ridge(), targets, KFold(3), scoring) for scoring in TARGET_SCORES),
]


@pytest.mark.parametrize(
    ("model", "y", "cv", "scoring"),
    [
        *PREDICTABLE,
        (KNeighborsClassifier(), y, FOLDS, "roc_auc"),
        (LogisticRegression(), y, FOLDS, "neg_log_loss"),
        (SVC(), y, FOLDS, "average_precision"),
        (SVC(), y, FOLDS, own_scorer),
    ],
)
def test_a_score_is_scikit_learns_on_the_same_draw(model, y, cv, scoring):
    result = measure_error(model, X, y, cv=cv, scoring=scoring, test_noise=1, draws=1, rng=0)
    noisy, scorer = X + stream(root_seed(0), 1, 0).standard_normal(X.shape), get_scorer(scoring)
    scores = [scorer(clone(model).fit(X[a], y[a]), noisy[b], y[b]) for a, b in cv.split(X, y)]
    assert result.score == pytest.approx(np.mean(scores))
    assert result.clean_score == pytest.approx(
        cross_val_score(model, X, y, cv=cv, scoring=scoring).mean()
    )


@pytest.mark.slow
@pytest.mark.parametrize(("model", "y", "cv", "scoring"), PREDICTABLE)
def test_a_predicted_score_follows_the_refits(model, y, cv, scoring):
    question = {"cv": cv, "scoring": scoring, "train_noise": 0.3, "test_noise": 2.0}
    predicted = predict_error(model, X, y, **question, method="cavity")
    measured = measure_error(model, X, y, **question, draws=50, rng=0)
    assert predicted.clean_score == pytest.approx(measured.clean_score)
    allowed = 0.005 + 3.5 * measured.score_stderr
    assert (
        abs(predicted.score - measured.score) < allowed < abs(measured.score - measured.clean_score)
    )


def test_specificity_is_the_recall_of_the_first_class():
    named = np.array(["healthy", "ill"])[y]
    result = measure_error(SVC(), X, named, cv=FOLDS, scoring="specificity", draws=1)
    assert result.score == pytest.approx(
        cross_val_score(SVC(), X, y, cv=FOLDS, scoring=SPECIFICITY).mean()
    )


def test_a_regressors_error_is_its_rmse():
    model = KNeighborsRegressor()
    own = cross_val_predict(model, X, targets, cv=KFold(5, shuffle=True, random_state=0))
    result = measure_error(model, X, targets, test_noise=0.5, draws=3, rng=0)
    assert result.clean_error == pytest.approx(np.sqrt(np.mean((own - targets) ** 2)))
    assert result.clean_per_sample == pytest.approx(np.abs(own - targets))
    assert np.isnan(result.flip_rate)
    assert result.plot(Figure().subplots()).get_xlabel() == "RMSE"


def test_a_regressors_fragile_rows_are_those_whose_error_rises_most():
    std = np.where(np.arange(90) == 7, 3.0, 0.01)[:, None]
    predicted = predict_error(Ridge(), X, targets, test_noise=std)
    assert predicted.fragile(2)["row"][0] == 7
    assert (
        predicted.plot(Figure().subplots()).lines[1].get_ydata().max() == predicted.per_sample.max()
    )
    with pytest.raises(ValueError, match="no classes"):
        predicted.by_class()


# Thirty patients with random labels, each measured three times: only a leak can beat chance.
rng = np.random.default_rng(0)
patients = np.repeat(np.arange(30), 3)
REPLICATES = rng.normal(size=(30, 6))[patients] + 0.01 * rng.normal(size=(90, 6))


@pytest.mark.parametrize("ask", [measure_error, predict_error])
def test_groups_stop_replicates_from_leaking(ask):
    model, labels = SVC(C=100, gamma=1.0), patients % 2
    assert ask(model, REPLICATES, labels).clean_error < 0.1
    assert ask(model, REPLICATES, labels, groups=patients.astype(str)).clean_error > 0.3
    with pytest.warns(UserWarning, match="both sides of a fold"):
        ask(model, REPLICATES, labels, groups=patients, cv=KFold(3, shuffle=True, random_state=0))


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_search_keeps_groups_together_in_its_own_folds(in_pipeline):
    shuffled, nearest = np.random.default_rng(1).permutation(90), []

    def distance_to_training_rows(fitted, rows, labels):
        nearest.append(fitted.kneighbors(rows, 1)[0].min())
        return 0.0

    grid = {"n_neighbors": [1]}
    search = GridSearchCV(KNeighborsClassifier(), grid, cv=3, scoring=distance_to_training_rows)
    model = make_pipeline(StandardScaler(), search) if in_pipeline else search
    question = {"X": REPLICATES[shuffled], "y": patients[shuffled] % 2, "cv": 2, "draws": 2}
    measure_error(model, **question, train_noise=0.01, groups=patients[shuffled])
    assert min(nearest) > 0.3
    measure_error(model, **question)
    assert min(nearest) < 0.1


@pytest.mark.parametrize("ask", [measure_error, predict_error])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scoring": "best"}, "scoring must be one of"),
        ({"scoring": accuracy_score}, "make_scorer"),
        ({"scoring": "r2"}, "is for regressors"),
        ({"model": Ridge(), "y": targets, "scoring": "recall"}, "is for classifiers"),
        ({"y": np.array(["a", "b"])[y], "scoring": "recall"}, "pos_label"),
        ({"y": np.arange(90) % 3, "scoring": "roc_auc"}, "takes two classes"),
        ({"scoring": "roc_auc", "cv": LeaveOneOut()}, "no value on a fold"),
        ({"model": Ridge(), "y": np.ones(90)}, "y is constant"),
        ({"groups": np.arange(90) % 3}, "only 3 groups, too few for 5 folds"),
        ({"groups": np.arange(80)}, "one group for each of 90 rows"),
        ({"groups": np.where(np.arange(90) == 4, None, "a")}, "missing at row 4"),
    ],
)
def test_bad_input_is_refused(ask, change, message):
    with pytest.raises(ValueError, match=message):
        ask(**{"model": SVC(), "X": X, "y": y} | change)

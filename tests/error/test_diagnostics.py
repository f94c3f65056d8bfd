from functools import partial

import numpy as np
import pytest
from sklearn import datasets
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC

import perturb
from perturb import measure_error

predict_error = partial(perturb.predict_error, method="cavity")
y = np.arange(320) % 2
X = np.random.default_rng(0).standard_normal((320, 3)) + 1.3 * y[:, None]
SPLIT = {"X": X[:60], "y": y[:60], "X_test": X[60:], "y_test": y[60:], "train_noise": 0.4}


def test_a_nearly_hard_margin_is_unreliable_and_a_soft_one_is_not():
    assert "swings widely" in " ".join(predict_error(SVC(C=1000), **SPLIT).reasons)
    soft, measured = predict_error(SVC(C=1), **SPLIT), measure_error(SVC(C=1), **SPLIT, rng=0)
    assert soft.reliable
    assert abs(soft.error - measured.error) < 0.02


def split(X, y, size, noise):
    """The first `size` rows train, with noise, and up to 200 others are scored."""
    rest = slice(size, size + 200)
    return {
        "X": X[:size],
        "y": y[:size],
        "X_test": X[rest],
        "y_test": y[rest],
        "train_noise": noise,
    }


def rings_with_huge_bars(level):
    X, y = datasets.make_circles(200, noise=0.1, factor=0.5, random_state=0)
    std = np.tile(level * X.std(axis=0), (120, 1))
    std[:3] *= 50
    return split(X, y, 120, std)


def ten_blobs():
    X, y = datasets.make_blobs(250, 10, centers=10, cluster_std=3, shuffle=False, random_state=0)
    order = np.argsort(np.arange(250) % 25, kind="stable")  # five rows of each class train
    return split(scale(X)[order], y[order], 50, 1.0)


def moons():
    X, y = datasets.make_moons(200, noise=0.15, random_state=0)
    return split(scale(X), y, 120, 0.5)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


HARD_CASES = {
    "huge error bars": (scaled(SVC()), lambda: rings_with_huge_bars(0.3), "huge error"),
    "huge error bars, cubic": (
        scaled(SVC(kernel="poly", coef0=1)),
        lambda: rings_with_huge_bars(0.2),
        "huge error",
    ),
    "few digits": (
        SVC(),
        lambda: split(*datasets.load_digits(return_X_y=True), 50, 8.0),
        "so few rows",
    ),
    "ten small blobs": (SVC(), ten_blobs, "so few rows"),
    "tuned on moons": (SVC(C=32, gamma=2), moons, "swings widely"),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:train_noise dwarfs")  # the digits' nearly blank pixels
@pytest.mark.parametrize("name", HARD_CASES)
def test_a_hard_case_is_flagged_and_the_default_is_within_two_points(name):
    model, make, cause = HARD_CASES[name]
    assert cause in " ".join(predict_error(model, **make()).reasons)
    default = predict_error(model, **make(), method="auto")
    measured = measure_error(model, **make(), draws=600, rng=1)
    assert default.reliable
    assert abs(default.error - measured.error) < min(0.02, 4 * np.hypot(0.004, measured.stderr))


@pytest.mark.parametrize("model", [scaled(SVC()), SVC()], ids=["scaler", "gamma"])
@pytest.mark.parametrize("others", [0, 1], ids=["among clean rows", "among noisy rows"])
def test_the_swings_that_high_variance_rows_cause_are_found_by_refits(model, others):
    arguments = rings_with_huge_bars(0.3)
    arguments["train_noise"][3:] *= others
    found = perturb.predict_error(model, **arguments)
    measured = measure_error(model, **arguments, rng=1)
    assert "huge error bars" in found.why_not_predicted
    assert abs(found.error - measured.error) < 0.01 + 3 * measured.stderr


def test_a_size_that_was_never_tested_is_unreliable(blobs):
    predicted = predict_error(SVC(kernel="linear"), **blobs(n=5001), train_noise=0.3)
    assert "this many training rows" in " ".join(predicted.reasons)


def test_the_split_of_the_change_ignores_later_changes_to_the_rows():
    rows = X[:60].copy()
    result = predict_error(SVC(), **SPLIT | {"X": rows})
    rows[:] = 0
    assert result.drift_part == predict_error(SVC(), **SPLIT).drift_part


@pytest.mark.parametrize("model", [SVC(C=np.inf), SVC(gamma=0)])
def test_limiting_cases_point_to_measure_error(model):
    with pytest.raises(ValueError, match="measure_error"):
        predict_error(model, **SPLIT)

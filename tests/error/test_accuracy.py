"""Predictions against refits, which share none of their theory."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import perturb
from perturb import (
    RBF,
    GaussianNoise,
    Matern,
    RationalQuadratic,
    SymbolicKernel,
    measure_error,
)
from perturb.error.cavity import solve
from perturb.error.cavity.response import PredictedResponse
from perturb.error.problem import make_problem

predict_error = partial(perturb.predict_error, method="cavity")
# The method is an approximation: this much is allowed it beyond the refits' own sampling error.
ALLOWANCE = 0.005
COV = 0.5 * 0.7 ** np.abs(np.subtract.outer(np.arange(4), np.arange(4)))


def assert_agrees(model, draws=120, **arguments):
    predicted = predict_error(model, **arguments)
    measured = measure_error(model, **arguments, draws=draws, rng=0)
    # The limit on the spread errs on the safe side, so accuracy is held past it too.
    assert all("swings widely" in reason for reason in predicted.reasons)
    assert abs(predicted.error - measured.error) <= ALLOWANCE + 3 * measured.stderr
    assert predicted.spread == pytest.approx(measured.spread, rel=1 / 3)
    assert predicted.clean_error == measured.clean_error
    assert (predicted.gamma or 0) == pytest.approx(measured.gamma or 0, rel=0.03)

    def miss(chances):
        return np.sqrt(np.mean((chances - measured.per_sample) ** 2))

    sampling = np.sqrt(np.mean(measured.per_sample * (1 - measured.per_sample)) / draws)
    # The control: a predictor that ignored the noise must fail this test.
    assert miss(predicted.per_sample) < 0.015 + 2 * sampling < miss(predicted.clean_per_sample)
    return measured


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("sides", [["train"], ["test"], ["train", "test"]], ids="+".join)
@pytest.mark.parametrize("shares", [(0.6, 0.4), (0.4, 0.3, 0.3)], ids=["two", "three"])
def test_either_side_and_any_number_of_classes(blobs, kernel, sides, shares):
    noise = {f"{side}_noise": 0.8 for side in sides}
    assert_agrees(SVC(kernel=kernel), **blobs(shares=shares), **noise)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_it_finds_a_rise_that_the_clean_error_misses(blobs, kernel):
    measured = assert_agrees(SVC(kernel=kernel), **blobs(), train_noise=1.0, test_noise=1.0)
    assert measured.error - measured.clean_error > 4 * (ALLOWANCE + 3 * measured.stderr)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(
    "noise",
    [
        [0, 0.2, 1, 1.5],
        np.where(np.arange(100) % 2, 1e-9, 1.2)[:, None],
        GaussianNoise(relative=0.5),
        GaussianNoise(cov=COV),
        GaussianNoise(cov=np.linspace(0, 2, 100)[:, None, None] * COV),
    ],
    ids=["by feature", "by row", "relative", "covariance", "covariance by row"],
)
def test_every_noise_shape(blobs, kernel, noise):
    assert_agrees(SVC(kernel=kernel), **blobs(n_test=100), train_noise=noise, test_noise=noise)


@pytest.mark.parametrize(
    "model",
    [
        SVC(kernel="poly", degree=2, coef0=1),
        SVC(kernel="poly"),
        SVC(kernel=Matern(length_scale=2)),
        SVC(kernel=RationalQuadratic(length_scale=2)),
        SVC(kernel=SymbolicKernel("exp(-r2/2) + exp(-r2/20)")),
        SVC(class_weight="balanced"),
        SVC(kernel="linear", class_weight={0: 1, 1: 5}),
        SVC(C=100, gamma="auto"),
    ],
    ids=repr,
)
def test_other_kernels_and_settings(blobs, model):
    assert_agrees(model, **blobs(shares=(0.7, 0.3)), train_noise=0.6)


def test_a_scaler_on_raw_units_in_cross_validation(blobs):
    data, units = blobs(), np.array([1e-3, 1, 50, 1e5])
    X, model = (data["X"] + 20) * units, make_pipeline(StandardScaler(), SVC())
    assert_agrees(model, 80, X=X, y=data["y"], cv=3, train_noise=units, test_noise=0.3 * units)


def test_folds_that_repeat_share_their_noise(blobs):
    data = blobs()
    fold = (np.arange(60), np.arange(60, 100))
    arguments = {"X": data["X"], "y": data["y"], "train_noise": 1.0, "test_noise": 0.3}
    once, twice = (predict_error(SVC(), **arguments, cv=[fold] * times) for times in (1, 2))
    assert twice.spread == pytest.approx(once.spread)


@pytest.mark.parametrize("d", [200, 700], ids=["own coordinates", "in a basis"])
def test_far_more_features_than_rows(d):
    rng = np.random.default_rng(0)
    y = np.arange(140) % 2
    X = rng.standard_normal((140, d)) + y[:, None] * 1.2 * d**-0.25
    data = {"X": X[:40], "y": y[:40], "X_test": X[40:], "y_test": y[40:]}
    assert_agrees(SVC(kernel="linear"), **data, train_noise=1.0)


@pytest.mark.parametrize("model", [SVC(C=0.05), SVC(kernel="linear", C=1e-3)], ids=repr)
def test_every_dual_at_its_bound_leaves_the_intercept_midway(blobs, model):
    assert_agrees(model, **blobs(n=40), train_noise=1.0)


def test_a_small_basis_does_not_spoil_an_intricate_boundary(monkeypatch):
    monkeypatch.setattr(solve, "MIN_FIRST_BASIS", 24)
    monkeypatch.setattr(solve, "MAX_FIRST_BASIS", 24)
    X, y = make_classification(
        700, 6, n_informative=6, n_redundant=0, n_clusters_per_class=8, random_state=0
    )
    data = {"X": X[:400], "y": y[:400], "X_test": X[400:], "y_test": y[400:]}
    assert_agrees(SVC(), 60, **data, train_noise=0.4)


def test_heavy_training_noise_does_not_flatter_an_rbf_model(monkeypatch):
    X, y = load_breast_cancer(return_X_y=True)
    X = StandardScaler().fit_transform(X)
    data = {"X": X[::4], "y": y[::4], "X_test": X[1::2], "y_test": y[1::2], "train_noise": 2.0}
    measured = measure_error(SVC(), **data, draws=600, rng=0)
    corrected = predict_error(SVC(), **data).error
    monkeypatch.setattr(solve, "MAX_GAUSSIAN_DISPLACEMENT", np.inf)
    gaussian = predict_error(SVC(), **data).error
    assert abs(corrected - measured.error) < 0.0025 + 2 * measured.stderr
    assert abs(corrected - measured.error) < measured.error - gaussian


def test_a_linear_model_on_noisy_test_rows_is_exact(blobs):
    data = blobs()
    svc = SVC(kernel="linear").fit(data["X"], data["y"])
    margins = svc.decision_function(data["X_test"]) * (2 * data["y_test"] - 1)
    chances = norm.cdf(-margins / np.sqrt(svc.coef_[0] @ COV @ svc.coef_[0]))
    predicted = predict_error(svc, **data, test_noise=GaussianNoise(cov=COV))
    np.testing.assert_allclose(predicted.per_sample, chances, atol=1e-3)


@pytest.mark.parametrize("test_noise", [0.0, 0.7])
def test_mean_gram_is_one_svm_on_the_expected_matrix(blobs, test_noise):
    data, gamma, std = blobs(shares=(0.5, 0.3, 0.2)), 0.4, 1.0

    def expected(X, variance):
        stretch = 1 + 2 * gamma * variance
        return RBF(gamma=gamma / stretch)(X, data["X"]) / stretch**2

    gram = expected(data["X"], 2 * std**2)
    np.fill_diagonal(gram, 1)
    svc = SVC(kernel="precomputed", C=3, class_weight="balanced").fit(gram, data["y"])
    wrong = svc.predict(expected(data["X_test"], std**2 + test_noise**2)) != data["y_test"]
    model, noise = (
        SVC(gamma=gamma, C=3, class_weight="balanced"),
        {"train_noise": std, "test_noise": test_noise},
    )
    predicted = predict_error(model, **data, **noise, method="mean-gram")
    np.testing.assert_array_equal(predicted.per_sample, wrong)
    assert (predicted.method, predicted.spread, predicted.reliable) == ("mean-gram", 0, False)

    best = predict_error(model, **data, **noise)
    assert best.drift_part == pytest.approx(wrong.mean() - best.clean_error)
    assert best.fluctuation_part == pytest.approx(best.error - wrong.mean())


def test_the_error_on_the_fitted_noisy_rows(blobs):
    data, model, rng = blobs(d=20), SVC(kernel="linear"), np.random.default_rng(0)
    X, y = data["X"], data["y"]
    copies = X + 1.5 * rng.standard_normal((60, *X.shape))
    errors = [1 - model.fit(copy, y).score(copy, y) for copy in copies]
    problem = make_problem(**data, train_noise=1.5)
    noisy, clean = (PredictedResponse(model, problem.scale_noise(level)) for level in (1, 0))
    assert abs(noisy.fitted_error() - np.mean(errors)) < ALLOWANCE + 3 * np.std(errors) / 60**0.5
    assert clean.fitted_error() == pytest.approx(1 - model.fit(X, y).score(X, y))

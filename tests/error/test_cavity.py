from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.svm import SVC

from perturb import GaussianNoise, predict_error
from perturb.error.cavity import corrections
from perturb.error.cavity.equations import AndersonMixer, CavityField, balance_classes
from perturb.models import machine
from perturb.models.losses import Hinge


@pytest.mark.parametrize("offset", [0, 3, -300])
def test_the_intercept_balances_the_classes_from_far_away(offset):
    rng = np.random.default_rng(0)
    signs, ones = np.where(np.arange(50) < 10, 1.0, -1.0), np.ones(50)
    field = CavityField(rng.normal(size=50) + offset * signs, 0.01 * ones, 0.1 * ones)
    model = SimpleNamespace(loss=Hinge())
    problem = SimpleNamespace(model=model, signs=signs, costs=ones, unit=1.0)
    alpha = balance_classes(field, problem)[1].mean
    assert alpha.sum() > 1
    assert abs(signs @ alpha) < 3e-3 * alpha.sum()


def test_anderson_solves_a_slow_linear_iteration_that_damping_does_not():
    rates, state, mixer = np.array([[0.99, 0.9, 0.5]]), np.zeros((1, 3)), AndersonMixer()
    for _ in range(12):
        state = mixer.propose(state, rates * state + 1)[0]
    np.testing.assert_allclose(state, 1 / (1 - rates), rtol=1e-3)


def test_a_residual_that_is_too_large_to_hold_gives_the_same_prediction(blobs, monkeypatch):
    question = blobs(n=300) | {"train_noise": 0.4, "method": "cavity"}
    held = predict_error(SVC(gamma=1), **question)
    monkeypatch.setattr(corrections, "MAX_HELD_ROWS", 10)
    monkeypatch.setattr(machine, "_BLOCK_ENTRIES", 3000)
    streamed = predict_error(SVC(gamma=1), **question)
    np.testing.assert_allclose(streamed.per_sample, held.per_sample, atol=0.01)


def test_a_covariance_for_each_row_predicts_as_its_diagonal_does_in_turned_axes():
    """The first samples the residual between rows, and the second has it exactly."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 8))
    y = X[:, 0] * X[:, 1] + X[:, 2] > 0
    std, turn = 0.4 * rng.lognormal(sigma=0.4, size=(300, 8)), np.linalg.qr(X[:8])[0]
    cov = (turn.T * std[:, None] ** 2) @ turn

    def predict(X, noise):
        rows = {"X": X[:300], "y": y[:300], "X_test": X[300:], "y_test": y[300:]}
        return predict_error(SVC(gamma=0.15), **rows, train_noise=noise, method="cavity")

    exact, sampled = predict(X, GaussianNoise(std=std)), predict(X @ turn, GaussianNoise(cov=cov))
    change = np.abs(exact.per_sample - exact.clean_per_sample).mean()
    assert np.abs(sampled.per_sample - exact.per_sample).mean() < change / 8

"""Measuring, predicting and curves under bias, batch noise and custom noise."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.svm import SVC

from perturb import (
    BatchNoise,
    Bias,
    CustomNoise,
    GaussianNoise,
    measure_error,
    noise_curve,
    predict_error,
)
from perturb.error.problem import make_problem

y = np.arange(160) % 2
X = np.random.default_rng(0).normal(size=(160, 3)) + np.outer(y, [2.0, 1.0, 0.0])
RUNS = np.arange(160) // 20
SPLIT = {"X": X[:80], "y": y[:80], "X_test": X[80:], "y_test": y[80:]}
LINEAR = SVC(kernel="linear")


def changes(train_noise, test_noise):
    problem = make_problem(**SPLIT, train_noise=train_noise, test_noise=test_noise)
    drawn = problem.draw(0, range(2))
    return drawn.train - X[:80], drawn.test - X[80:]


def test_a_batch_named_on_both_sides_has_one_draw():
    train, test = changes(
        BatchNoise(std=1, batches=["a", "b"] * 40), BatchNoise(std=2, batches=["c", "a"] * 40)
    )
    np.testing.assert_allclose(test[:, 1], 2 * train[:, 0])
    np.testing.assert_allclose(train[:, 2], train[:, 0])
    offsets = np.array([train[:, 0], train[:, 1], test[:, 0] / 2])
    assert len(np.unique(offsets.round(9))) == offsets.size


def test_unnamed_batches_are_not_shared():
    train, test = changes(BatchNoise(std=1), BatchNoise(std=1))
    assert np.ptp(train, axis=1).max() < 1e-12
    assert np.abs(train - test).min() > 1e-3


def test_batches_that_cannot_be_paired_are_refused():
    numbers, text = (BatchNoise(std=1, batches=names * 40) for names in ([1, 2], ["1", "2"]))
    with pytest.raises(ValueError, match="paired in order"):
        changes(numbers + numbers, numbers)
    with pytest.raises(ValueError, match="write them alike"):
        changes(numbers, text)


def test_another_term_leaves_the_gaussian_draws_alone():
    plain, _ = changes(0.3, None)
    biased, _ = changes(GaussianNoise(std=0.3) + Bias(shift=1), BatchNoise(std=1))
    np.testing.assert_allclose(biased, plain + 1)


@pytest.mark.parametrize("side", ["train_noise", "test_noise"])
def test_a_bias_costs_what_moving_the_rows_does(side):
    moved = X + np.array([1.5, 0, 0])
    train, test = (moved, X) if side == "train_noise" else (X, moved)
    expected = 1 - SVC().fit(train[:80], y[:80]).score(test[80:], y[80:])
    clean = 1 - SVC().fit(X[:80], y[:80]).score(X[80:], y[80:])
    noise = {side: Bias(shift=[1.5, 0, 0])}
    predicted = predict_error(SVC(), **SPLIT, **noise)
    for result in (measure_error(SVC(), **SPLIT, **noise, draws=2), predicted):
        assert (result.error, result.clean_error) == pytest.approx((expected, clean))
        assert result.spread == 0
    assert predicted.drift_part == pytest.approx(expected - clean)
    assert expected > clean + 0.03


def test_text_columns_are_left_alone():
    frame = pd.DataFrame({"site": ["p", "q"] * 80, "a": X[:, 0], "b": X[:, 1]})
    noise = Bias(shift=[1, 2]) + CustomNoise(lambda X, rng: X + np.array([10, 20])) + Bias(shift=0)
    with pytest.warns(UserWarning, match="dwarfs"):
        problem = make_problem(frame, y, model=SVC(), train_noise=noise)
    moved = problem.draw(0, range(1)).train[0] - problem.train.X
    np.testing.assert_allclose(moved, np.tile([0, 11, 22], (160, 1)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "noises",
    [
        {"test_noise": BatchNoise(std=1.2, batches=RUNS[80:])},
        {
            "train_noise": GaussianNoise(std=0.4) + BatchNoise(std=0.8, batches=RUNS[:80]),
            "test_noise": Bias(shift=0.3) + CustomNoise(stats.t(3, scale=0.5)),
        },
    ],
)
def test_batches_and_custom_noise_are_refitted(noises):
    predicted = predict_error(LINEAR, **SPLIT, **noises)
    measured = measure_error(LINEAR, **SPLIT, **noises, draws=300, rng=0)
    assert measured.error > measured.clean_error + 0.04
    assert (predicted.method, predicted.reliable) == ("refit", True)
    assert abs(predicted.error - measured.error) < 3 * np.hypot(measured.stderr, 0.004)
    assert predicted.spread == pytest.approx(measured.spread, rel=1 / 3)
    assert predicted.clean_error == pytest.approx(measured.clean_error)
    assert predicted.per_sample.mean() == pytest.approx(predicted.error)


@pytest.mark.parametrize("method", ["cavity", "mean-gram"])
def test_the_theory_cannot_be_forced_on_batches(method):
    with pytest.raises(ValueError, match="takes no BatchNoise"):
        predict_error(LINEAR, **SPLIT, test_noise=BatchNoise(std=1), method=method)


def test_a_rare_fault_of_all_the_rows_is_not_missed_after_a_calm_start():
    calls = itertools.count()
    late = CustomNoise(lambda rows, rng: rows + 50 * (next(calls) > 60))
    predicted = predict_error(LINEAR, **SPLIT, test_noise=late)
    assert predicted.error > predicted.clean_error + 0.1


def test_a_curve_scales_every_term():
    def noise(level):
        custom = CustomNoise(stats.laplace(scale=0.2 * level))
        return Bias(shift=0.2 * level) + BatchNoise(std=0.2 * level, batches=RUNS[80:]) + custom

    curve = noise_curve(LINEAR, **SPLIT, test_noise=noise(1), levels=[0, 2], draws=10, rng=0)
    doubled = measure_error(LINEAR, **SPLIT, test_noise=noise(2), draws=10, rng=0)
    assert curve.measured == pytest.approx([doubled.clean_error, doubled.error])
    assert np.isnan(curve.predicted[1])  # such noise is refitted, and refits are no prediction


def test_a_curve_s_sampled_drift_matches_the_exact_one():
    exact, sampled = (
        noise_curve(SVC(gamma=0.3), **SPLIT, test_noise=noise, levels=[1], draws=2).to_frame()
        for noise in (0.5, CustomNoise(stats.norm(scale=0.5)))
    )
    columns = ["drift", "bias", "fluctuation"]
    np.testing.assert_allclose(sampled[columns], exact[columns], rtol=0.1)

"""Draws of true rows must look like the hidden ones, with no more signal than they hold."""

import numpy as np
import pytest

from perturb.noise import GaussianNoise, noisy_rows
from perturb.recorded.mixture import Sample
from perturb.recorded.true_rows import draw_true_rows


def separation(X, y):
    """The squared distance between the means of two classes."""
    return np.sum((X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0)) ** 2)


@pytest.mark.slow
def test_noise_in_the_class_means_is_not_taken_for_signal():
    rng, y = np.random.default_rng(0), np.arange(100) % 2
    excess, kept_noise = [], []
    for _ in range(12):
        truth = 0.5 * rng.standard_normal((100, 15))
        X = truth + 0.7 * rng.standard_normal(truth.shape)
        draws = draw_true_rows(Sample.of(noisy_rows(X, 0.7)), y, 4, rng).draws
        excess.append(np.mean([separation(draw, y) for draw in draws]) - separation(truth, y))
        kept_noise.append(separation(X, y) - separation(truth, y))
    assert abs(np.mean(excess)) < 3 * np.std(excess, ddof=1) / np.sqrt(12) < np.mean(kept_noise)


def test_exact_values_stay_even_in_constant_columns_and_tiny_classes():
    rng, y = np.random.default_rng(0), np.repeat([0, 1, 2], [40, 39, 1])
    X = np.column_stack([rng.normal(y), rng.normal(y), y == 0, y != 0, np.ones(80)])
    std = np.zeros(X.shape)
    std[:, 0], std[::2, 1] = 0.5, 0.5
    draws = draw_true_rows(Sample.of(noisy_rows(X, std)), y, 4, rng).draws
    assert np.isfinite(draws).all()
    assert ((draws == X) == (std == 0)).all()


def test_percentage_noise_is_that_of_the_drawn_values():
    rng, noise = np.random.default_rng(0), GaussianNoise(relative=0.2)
    X = noise.sample(rng.lognormal(size=(100, 2)), rng=rng)
    found = draw_true_rows(Sample.of(noisy_rows(X, noise)), X[:, 0] > 1, 4, rng)
    np.testing.assert_allclose(found.growth, found.draws / X, rtol=1e-5)

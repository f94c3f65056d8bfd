import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from perturb import RBF, GaussianNoise, Linear, Polynomial, gram_drift, gram_moments, load_dataset
from perturb.moments.drift import drift_of
from perturb.noise import noisy_rows

X = np.random.default_rng(0).normal(size=(23, 3))
MANY = np.random.default_rng(3).normal(size=(1100, 2))  # enough for several blocks


@pytest.mark.parametrize("kernel", [Linear(), RBF(gamma=0.3), Polynomial()], ids=repr)
def test_blocks_add_up(kernel):
    noise = GaussianNoise(relative=0.3)
    drift, moments = gram_drift(kernel, MANY, noise), gram_moments(kernel, MANY, noise)
    assert_allclose(drift.bias, np.linalg.norm(moments.drift))
    assert_allclose(drift.fluctuation**2, moments.variance.sum())


@pytest.mark.parametrize("kernel", [Linear(), RBF(gamma=0.3)], ids=repr)
def test_relative_is_the_root_mean_square_change(kernel):
    rng, clean = np.random.default_rng(1), kernel(X)
    copies = X + 0.4 * rng.standard_normal((1000, *X.shape))
    squares = np.array([np.sum((kernel(copy) - clean) ** 2) for copy in copies]) / np.sum(clean**2)
    miss = gram_drift(kernel, X, 0.4).relative ** 2 - squares.mean()
    assert abs(miss) < 4 * squares.std() / len(squares) ** 0.5


def test_only_inner_products_depend_on_the_origin():
    raw = load_dataset("wisconsin").X
    drifts = [
        gram_drift(Linear(), rows, 1).relative for rows in (raw - raw.mean(0), raw, raw + 100)
    ]
    assert (round(drifts[0], 2), round(drifts[1], 2), round(drifts[2], 3)) == (0.25, 0.13, 0.005)
    near, far = (gram_drift(RBF(), X + shift, 0.3).relative for shift in (0, 100))
    assert far == pytest.approx(near)


def test_a_bias_whose_square_underflows():
    assert_allclose(gram_drift(Linear(), X, 1e-100).bias, 3e-200 * 23**0.5)


def test_a_zero_gram_matrix():
    assert gram_drift(Linear(), 0 * X, 1).relative == np.inf
    assert gram_drift(Linear(), 0 * X, 0).relative == 0


def test_no_full_matrix_is_held():
    rows = np.random.default_rng(2).normal(size=(5000, 2))
    tracemalloc.start()
    gram_drift(RBF(), rows, 0.3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(rows) ** 2 / 3


def test_rows_against_other_rows():
    drift = drift_of(RBF()._expectations(), noisy_rows(MANY, 0.3), noisy_rows(MANY[9:], 0.1))
    moments = gram_moments(RBF(), MANY, 0.3, Y=MANY[9:], Y_noise=0.1)
    change = np.sum(moments.drift**2 + moments.variance)
    assert_allclose(drift.relative**2, change / np.sum(moments.clean**2))

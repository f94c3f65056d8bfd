"""Statistics of the noisy matrix, against quadrature and against plain Monte Carlo."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics.pairwise import rbf_kernel

from perturb import (
    RBF,
    BatchNoise,
    Bias,
    CustomNoise,
    GaussianNoise,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    check_moments,
    gram_moments,
)

rng = np.random.default_rng(0)
y = np.arange(20) % 5 < 2
X, W = rng.normal(size=(20, 3)) + y[:, None], rng.normal(size=(20, 20))
RUNS = np.arange(20) // 5
EXACT = [
    Polynomial(degree=1, gamma=0.7),
    Polynomial(degree=2),
    Polynomial(degree=5, gamma=0.3, coef0=-1),
    RBF(gamma=0.4),
    2 * RBF(gamma=[0.4, 0.1]) + 1,
    RBF(gamma=0.3) + 0.5 * RBF(gamma=0.1),
]


def by_quadrature(kernel, rows, covariances, weights, order=20):
    """Mean and standard deviation, from a Gauss–Hermite grid round each of some rows."""
    nodes, shares = hermegauss(order)
    white, w = np.array(list(product(nodes, repeat=2))), np.outer(shares, shares).ravel()
    values, axes = np.linalg.eigh(covariances)
    grids = rows[:, None] + (white * np.sqrt(values.clip(0))[:, None]) @ axes.mT
    w, n = w / w.sum(), len(rows)
    given = np.array([weights[i, i] * kernel(grids[i]).diagonal() for i in range(n)])
    mean, variance = (given @ w).sum(), 0.0
    for i, j in zip(*np.triu_indices(n, 1), strict=True):
        K = (weights[i, j] + weights[j, i]) * kernel(grids[i], grids[j])
        mean, given[i], given[j] = mean + w @ K @ w, given[i] + K @ w, given[j] + w @ K
        variance += w @ (K - (K @ w)[:, None] - w @ K + w @ K @ w) ** 2 @ w
    return mean, np.sqrt(variance + ((given - (given @ w)[:, None]) ** 2 @ w).sum())


def assert_agrees(found, values):
    """Within four standard errors, of the draws and of what was found."""
    squares, root = (values - values.mean()) ** 2, np.sqrt(len(values))
    assert abs(found.mean - values.mean()) < 4 * np.hypot(values.std() / root, found.mean_error)
    stderr = squares.std() / root / (2 * values.std())
    assert abs(found.std - values.std()) < 4 * np.hypot(stderr, found.std_error)


@pytest.mark.parametrize("kernel", EXACT, ids=repr)
def test_any_weights_under_any_shape_of_noise(kernel, case):
    found = gram_moments(kernel, case.X, case.noise).weighted_sum(W[:4, :4])
    assert (found.method, found.mean_error, found.std_error) == ("exact", 0, 0)
    assert found.clean == pytest.approx(np.vdot(W[:4, :4], kernel(case.X)))
    truth = by_quadrature(kernel, case.X, case.covariances, W[:4, :4])
    assert_allclose([found.mean, found.std], truth, rtol=1e-8)


@pytest.mark.parametrize("kernel", EXACT[::2] + EXACT[3:4], ids=repr)
@pytest.mark.parametrize("std", [0, 0.3])
def test_other_rows_that_are_clean_or_noisy(kernel, std, case):
    Y, weights = X[:2, :2], np.zeros((6, 6))
    weights[:4, 4:] = W[:4, :2]
    found = gram_moments(kernel, case.X, case.noise, Y=Y, Y_noise=std).weighted_sum(W[:4, :2])
    covariances = np.vstack([case.covariances, np.tile(std**2 * np.eye(2), (2, 1, 1))])
    truth = by_quadrature(kernel, np.vstack([case.X, Y]), covariances, weights)
    assert_allclose([found.mean, found.std], truth, rtol=1e-8)


@pytest.mark.parametrize("kernel", EXACT[:4], ids=repr)
@pytest.mark.parametrize(
    "shape",
    [np.eye(3), np.eye(3) + 0.5, np.eye(3) * (1 + y[:, None, None]), np.eye(3) + y[:, None, None]],
)
def test_tiny_noise_gives_the_first_order_result(kernel, shape):
    def slope(i, k):
        step = 1e-5 * np.outer(np.arange(20) == i, np.arange(3) == k)
        return np.vdot(W, kernel(X + step) - kernel(X - step)) / 2e-5

    slopes = np.array([[slope(i, k) for k in range(3)] for i in range(20)])
    expected = np.sqrt((slopes[:, None] @ shape @ slopes[..., None]).sum())
    found = gram_moments(kernel, X, GaussianNoise(cov=1e-22 * shape)).weighted_sum(W)
    assert found.std == pytest.approx(1e-11 * expected, rel=1e-7, abs=0)


@pytest.mark.parametrize("shape", [np.eye(2) + 0.5, np.eye(2) * np.c_[1:5][..., None]])
def test_equal_rows_under_tiny_noise_move_at_second_order(shape):
    rows, weights = np.ones((4, 2)), W[:4, :4]
    tiny, small = (
        gram_moments(RBF(), rows, GaussianNoise(cov=variance * shape)).weighted_sum(weights).std
        for variance in (1e-20, 1e-8)
    )
    assert 1e12 * tiny == pytest.approx(small, rel=1e-6, abs=0)


@pytest.mark.parametrize("noise", [0.5, np.full((20, 3), 0.5) + y[:, None]])
def test_far_rows_and_a_far_origin_change_nothing(noise):
    rows = np.vstack([X[:10] + 1e8, X[10:] + 1e8 + 1e3])
    apart = np.kron(np.eye(2), np.ones((10, 10)))
    far, near = gram_moments(RBF(), rows, noise), gram_moments(RBF(), X, noise)
    assert far.weighted_sum(W).std == pytest.approx(near.weighted_sum(W * apart).std, rel=1e-6)


@pytest.mark.parametrize(
    ("kernel", "noise", "method"),
    [
        (Polynomial(degree=2), GaussianNoise(std=0.4) + Bias(shift=0.5, relative=0.1), "exact"),
        (gp.RBF(1.5) + gp.WhiteKernel(0.3), GaussianNoise(std=0.4), "exact"),
        (Linear(), GaussianNoise(std=0.2) + BatchNoise(std=0.5, batches=RUNS), "monte-carlo"),
        (RBF(gamma=0.2), CustomNoise(stats.uniform(-1, 2)), "monte-carlo"),
        (Matern(length_scale=2), GaussianNoise(std=0.4), "monte-carlo"),
        (RBF(gamma=0.2) + Linear(), GaussianNoise(std=0.4), "monte-carlo"),
        (rbf_kernel, GaussianNoise(std=0.4), "monte-carlo"),
    ],
)
def test_other_kernels_and_noise(kernel, noise, method):
    found, draws = gram_moments(kernel, X, noise).weighted_sum(W), np.random.default_rng(1)
    assert found.method == method
    assert (found.std_error > 0) == (method == "monte-carlo")
    values = [np.vdot(W, kernel(noise.sample(X, rng=draws))) for _ in range(800)]
    assert_agrees(found, np.array(values))


@pytest.mark.parametrize("kernel", [Polynomial(gamma=0.1), RBF(gamma=0.03)], ids=repr)
def test_noise_that_barely_differs_by_row_agrees_with_common_noise(kernel):
    """The two take different routes, and these rows are enough for several tiles."""
    rows, weights = np.split(np.random.default_rng(2).normal(size=(60, 90)), [30], axis=1)
    by_row = 0.5 + 1e-12 * np.c_[:60]
    common, each = (gram_moments(kernel, rows, std).weighted_sum(weights) for std in (0.5, by_row))
    assert each.std == pytest.approx(common.std, rel=1e-8)


def test_work_past_the_limit_is_sampled():
    moments = gram_moments(Polynomial(degree=20, gamma=0.01), np.tile(X, (4, 1)), 0.1, draws=64)
    assert moments.weighted_sum(np.ones((80, 80))).method == "monte-carlo"
    assert moments.weighted_sum(np.eye(80)).method == "exact"


def alignment(K, L):
    H = np.eye(len(K)) - 1 / len(K)
    K, L = H @ K @ H, H @ L @ H
    return np.vdot(K, L) / np.linalg.norm(K) / np.linalg.norm(L)


def test_clean_values_follow_their_definitions():
    moments, K, H = (
        gram_moments(RBF(gamma=0.2), X, 0.3),
        rbf_kernel(X, gamma=0.2),
        np.eye(20) - 0.05,
    )
    within = [(K[g][:, g].sum() - g.sum()) / (g.sum() * (g.sum() - 1)) for g in (y, ~y)]
    assert moments.mmd(np.where(y, "a", "b")).clean == pytest.approx(
        sum(within) - 2 * K[y][:, ~y].mean()
    )
    classes, counts = np.equal.outer(RUNS, RUNS), np.arange(20)
    for given, L, reading in [
        (RUNS, classes, "4 classes"),
        (pd.Series(1.0 * RUNS, dtype="category"), classes, "4 classes"),
        (1.0 * RUNS, np.outer(RUNS, RUNS), "a numeric target"),
        (counts, np.outer(counts, counts), "a numeric target"),
        (X @ X.T, X @ X.T, "a Gram matrix"),
    ]:
        assert moments.hsic(given).clean == pytest.approx(np.trace(K @ H @ L @ H) / 19**2)
        assert moments.cka(given).clean == pytest.approx(alignment(K, L))
        assert reading in repr(moments.hsic(given))


@pytest.mark.parametrize(
    "kernel", [Linear(), Polynomial(degree=2), RBF(gamma=0.2), Laplacian()], ids=repr
)
def test_cka_under_moderate_noise(kernel):
    found, draws = gram_moments(kernel, X, 0.25).cka(y), np.random.default_rng(1)
    assert found.method == ("monte-carlo" if isinstance(kernel, Laplacian) else "delta")
    noisy = X + 0.25 * draws.normal(size=(600, 20, 3))
    assert_agrees(found, np.array([alignment(kernel(x), np.equal.outer(y, y)) for x in noisy]))


@pytest.mark.parametrize(
    ("kernel", "Y"), [(RBF(gamma=0.2), X[:3] + 1), (Laplacian(gamma=0.2), None)]
)
def test_check_moments_tests_a_statistic(kernel, Y):
    moments = gram_moments(kernel, X[:8], 0.4, Y=Y)
    right = moments.weighted_sum(np.ones(moments.clean.shape))

    def check(claim):
        return check_moments(kernel, X[:8], 0.4, Y=Y, moments=claim, draws=2000, rng=0)

    assert (found := check(right)).passed and found.conclusive and found.entries == 1
    assert check(replace(right, std=right.std / 2)).worst == ("variance", 0, 0)
    wrong = check(replace(right, mean=right.mean + right.std / 2))
    assert (wrong.passed, wrong.worst) == (False, ("mean", 0, 0))


def test_a_spread_that_ignores_the_covariances_fails_the_check():
    moments, weights = gram_moments(RBF(gamma=0.2), X[:8], 0.4), np.ones((8, 8))
    naive = replace(moments.weighted_sum(weights), std=np.sqrt(2 * moments.variance.sum()))
    assert not check_moments(RBF(gamma=0.2), X[:8], 0.4, moments=naive, draws=1000, rng=0).passed


@pytest.mark.parametrize("kernel", EXACT[1:3], ids=repr)
def test_a_polynomial_s_cross_product_is_exact(kernel, case):
    Y = X[:3, :2]
    nodes, shares = hermegauss(8)
    white, w = np.array(list(product(nodes, repeat=2))), np.outer(shares, shares).ravel()
    truth = 0
    for x, cov in zip(case.X, case.covariances, strict=True):
        values, axes = np.linalg.eigh(cov)
        K = kernel(x + white * np.sqrt(values.clip(0)) @ axes.T, Y)
        truth += K.T * w @ K / w.sum()
    assert_allclose(gram_moments(kernel, case.X, case.noise, Y=Y).cross_product(), truth, rtol=1e-9)


@pytest.mark.parametrize("kernel", [Matern(), Laplacian(), RBF() * Linear()], ids=repr)
def test_any_other_cross_product_is_sampled_and_says_so(kernel):
    with pytest.warns(UserWarning, match="so it was sampled") as caught:
        found = gram_moments(kernel, X[:5], 0.4, Y=X[5:8]).cross_product()
    noisy = X[:5] + 0.4 * np.random.default_rng(1).normal(size=(20_000, 5, 3))
    K = kernel(noisy.reshape(-1, 3), X[5:8]).reshape(-1, 5, 3)
    products, stated = K.mT @ K, float(str(caught[0].message).split()[-1])
    stderr = np.hypot(products.std(axis=0) / len(K) ** 0.5, stated)
    assert (np.abs(found - products.mean(axis=0)) < 4 * stderr).all()
    assert stated < 2 * products.std(axis=0).max() / 1024**0.5  # about that of its 1,024 draws


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.weighted_sum(W[:3]), r"shape, \(20, 20\), not \(3, 20\)"),
        (lambda m: m.weighted_sum(W * np.nan), "W has a NaN"),
        (lambda m: m.weighted_sum(W * 1e200), "too large for 64-bit floats"),
        (lambda m: m.mmd(RUNS), "two groups of at least two rows each, but it names 4"),
        (lambda m: m.mmd(np.arange(20) > 0), "smallest has 1"),
        (lambda m: m.mmd(y[:5]), "one label for each of 20 rows"),
        (lambda m: m.hsic(np.ones(20)), "y is constant"),
        (lambda m: m.hsic(X), "pass y @ y.T"),
        (lambda m: m.hsic(X[:5, 0]), "a value for each of 20 rows"),
        (lambda m: m.cka(W), "not symmetric"),
        (lambda m: gram_moments(RBF(), 0 * X, 1).cka(y), "Gram matrix of X is constant"),
        (lambda m: gram_moments(RBF(), X, 1, Y=X).mmd(y), "without Y"),
        (lambda m: check_moments(RBF(), X[:5], 1, moments=m.mmd(y)), r"shape \(20, 20\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(gram_moments(RBF(), X, 0.3))

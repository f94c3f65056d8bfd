"""Moments under a bias, batches and custom noise, against quadrature and Monte Carlo."""

from functools import reduce
from itertools import pairwise, product

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from scipy import integrate, stats
from sklearn.gaussian_process import kernels as gp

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
    SymbolicKernel,
    gram_drift,
    gram_moments,
)
from perturb.kernels.base import expectations_of

X = np.array([[0.3, -0.8], [1.1, 0.4], [-0.6, 0.9], [0.2, 0.1], [0.9, -0.5]])
RUNS = np.array(["a", "a", "b", "a", "b"])
COV = np.array([[0.09, 0.04], [0.04, 0.06]])
CUBIC = Polynomial(degree=3, gamma=0.5, coef0=1)
ENTRIES = [(0, 1, 0, 1), (0, 1, 0, 2), (0, 0, 0, 1), (0, 2, 1, 4), (0, 0, 1, 1), (0, 2, 3, 3)]
DRAWS = 40_000


def drawn_matrices(kernel, copies):
    """The Gram matrix of each copy, from the kernel's values alone."""
    value, n = expectations_of(kernel).value, copies.shape[1]
    blocks = (block.reshape(-1, copies.shape[2]) for block in np.split(copies, len(copies) // 10))
    return np.vstack([np.einsum("titj->tij", value(b, b).reshape(10, n, 10, n)) for b in blocks])


def assert_mean_of(samples, claimed, own_error=0.0):
    error = np.hypot(samples.std(axis=0) / len(samples) ** 0.5, own_error)
    assert np.all(np.abs(samples.mean(axis=0) - claimed) <= 4.5 * error + 1e-11)


def assert_like_draws(moments, matrices, entries=()):
    deviations = matrices - matrices.mean(axis=0)
    is_sampled = moments.method == "monte-carlo"
    assert_mean_of(matrices, moments.mean, is_sampled * moments.mean_error)
    assert_mean_of(deviations**2, moments.variance, is_sampled * moments.variance_error)
    np.testing.assert_allclose(moments.drift, moments.mean - moments.clean, atol=1e-8)
    for i, j, k, m in entries:
        assert_mean_of(deviations[:, i, j] * deviations[:, k, m], moments.covariance(i, j, k, m))


def batched(correlated):
    """Noise of every Gaussian kind, and copies of X drawn here without it."""
    rng, cov = np.random.default_rng(0), COV if correlated else np.diag(COV.diagonal())
    noise = GaussianNoise(cov=cov) + Bias(shift=[0.2, -0.1], relative=0.1)
    noise += BatchNoise(std=[0.3, 0.2], batches=RUNS) + BatchNoise(relative=0.25)
    copies = 1.1 * X + [0.2, -0.1] + rng.multivariate_normal([0, 0], cov, (DRAWS, len(X)))
    copies += [0.3, 0.2] * rng.standard_normal((DRAWS, 2, 2))[:, (RUNS == "b").astype(int)]
    return noise, copies + 0.25 * X * rng.standard_normal((DRAWS, 1, 2))


@pytest.mark.slow
@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize(
    ("kernel", "method", "entries"),
    [
        (Linear(), "exact", ENTRIES),
        (CUBIC, "exact", ENTRIES),
        (RBF(gamma=[0.7, 0.3]), "exact", ENTRIES),
        (2 * RBF() * Linear() + Linear() + RBF(gamma=0.3), "exact", ENTRIES),
        (gp.RBF(0.8) + gp.DotProduct() + gp.WhiteKernel(0.3), "exact", ENTRIES),
        (Matern(nu=1.5), "quadrature", ENTRIES[:1]),
        (Matern(nu=2.5) + Linear(), "quadrature", ENTRIES[:1]),
        (SymbolicKernel("exp(dot/4)"), "exact", ENTRIES[:1]),
        (SymbolicKernel("tanh(dot)"), "quadrature", ENTRIES[:1]),
        (Laplacian() * Linear(), "monte-carlo", []),
        (lambda A, B: np.cos(A @ B.T), "monte-carlo", []),
    ],
)
def test_bias_and_batches_agree_with_draws(kernel, method, entries, correlated):
    noise, copies = batched(correlated)
    moments = gram_moments(kernel, X, noise)
    assert moments.method == method
    assert_like_draws(moments, drawn_matrices(kernel, copies), entries)


@pytest.mark.parametrize("kernel", [Linear(), CUBIC, RBF(gamma=0.7), RBF() * CUBIC + Linear()])
def test_two_rows_of_a_batch_agree_with_a_gauss_rule(kernel):
    rows = np.array([[0.4], [-0.9]])
    noise = GaussianNoise(std=[[0.2], [0.3]]) + BatchNoise(relative=0.3) + Bias(shift=0.1)
    nodes, weights = hermegauss(20)
    z = np.array(list(product(nodes, repeat=3)))
    weights = reduce(np.kron, [weights / weights.sum()] * 3)
    copies = rows.T * (1 + 0.3 * z[:, :1]) + 0.1 + [0.2, 0.3] * z[:, 1:]
    values = drawn_matrices(kernel, copies[..., None]).reshape(-1, 4)
    cov = np.cov(values.T, aweights=weights, bias=True)
    moments = gram_moments(kernel, rows, noise)
    np.testing.assert_allclose(moments.mean.ravel(), weights @ values, rtol=1e-7)
    np.testing.assert_allclose(moments.variance.ravel(), cov.diagonal(), rtol=1e-7, atol=1e-20)
    assert moments.covariance(0, 0, 0, 1) == pytest.approx(cov[0, 1], rel=1e-7, abs=1e-14)
    assert moments.covariance(0, 0, 1, 1) == pytest.approx(cov[0, 3], rel=1e-7, abs=1e-14)


@pytest.mark.parametrize("kernel", [RBF(), Matern(), Laplacian()])
def test_an_offset_cancels_within_its_batch_for_a_stationary_kernel(kernel):
    moments = gram_moments(kernel, X, BatchNoise(std=0.5, batches=RUNS))
    together = RUNS[:, None] == RUNS
    assert not moments.variance[together].any() and not moments.drift[together].any()
    independent = gram_moments(kernel, X, 0.5)
    np.testing.assert_allclose(moments.variance[~together], independent.variance[~together])


def test_a_batch_is_shared_with_Y_only_if_both_sides_name_it():
    noise = BatchNoise(std=0.5, batches=RUNS)
    named = gram_moments(CUBIC, X, noise, Y=X[2:], Y_noise=BatchNoise(std=0.5, batches=RUNS[2:]))
    own = gram_moments(CUBIC, X, noise)
    np.testing.assert_allclose(named.variance, own.variance[:, 2:])
    assert named.covariance(0, 0, 1, 2) == pytest.approx(own.covariance(0, 2, 1, 4))
    unnamed = gram_moments(CUBIC, X, BatchNoise(std=0.5), Y=X[2:], Y_noise=BatchNoise(std=0.5))
    independent = gram_moments(CUBIC, X, 0.5, Y=X[2:], Y_noise=0.5)
    np.testing.assert_allclose(unnamed.variance, independent.variance)


@pytest.mark.slow
def test_a_covariance_with_no_rule_warns_that_it_was_sampled():
    noise, copies = batched(False)
    with pytest.warns(UserWarning, match="was sampled: its standard error") as caught:
        found = gram_moments(Matern(), X, noise).covariance(0, 2, 1, 4)
    values = drawn_matrices(Matern(), copies)
    values -= values.mean(axis=0)
    error = float(str(caught[0].message).split()[-1])
    assert_mean_of(values[:, 0, 2] * values[:, 1, 4], found, error)


@pytest.mark.parametrize("size", [1e-7, 1e-12, 1e-30])
@pytest.mark.parametrize("offset", [0, 2.0**20])
def test_a_tiny_bias_keeps_the_digits_of_its_drift(size, offset):
    rows, shift = (
        np.round(64 * X) / 64 + offset,
        size * np.random.default_rng(0).normal(size=X.shape),
    )
    deltas, moves = rows[:, None] - rows, shift[:, None] - shift
    squares = np.vecdot(2 * deltas + moves, moves)
    distances = (np.sign(deltas) * moves).sum(axis=-1)
    for kernel, truth in [
        (Linear(), shift @ (rows + shift).T + rows @ shift.T),
        (RBF(), RBF()(rows) * np.expm1(-squares)),
        (Laplacian(), Laplacian()(rows) * np.expm1(-distances)),
    ]:
        drift = gram_moments(kernel, rows, Bias(shift=shift)).drift
        np.testing.assert_allclose(drift, truth, rtol=1e-6)


def test_a_tiny_bias_under_a_function_or_a_distribution():
    truth = 1e-15 * np.add.outer(X.sum(axis=1), X.sum(axis=1))
    drift = gram_moments(lambda A, B: A @ B.T, X, Bias(shift=1e-15)).drift
    np.testing.assert_allclose(drift, truth, rtol=1e-6)
    drift = gram_moments(Linear(), X, CustomNoise(stats.norm(1e-15, 1e-20))).drift
    np.testing.assert_allclose(drift, truth, rtol=1e-6)


# Distributions


def over_difference(function, density, gap):
    """E function(gap + u), by adaptive quadrature."""
    edges = sorted({-np.inf, -gap - 3, -gap, -gap + 3, -0.8, 0, 0.8, np.inf})
    pieces = pairwise(edges)
    return sum(
        integrate.quad(lambda u: function(gap + u) * density(u), *ends, epsabs=0, epsrel=1e-10)[0]
        for ends in pieces
    )


@pytest.mark.parametrize("gamma", [0.02, 1.0])
@pytest.mark.parametrize(
    ("distribution", "difference"),
    [
        (stats.uniform(-0.1, 0.8), lambda u: max(0.8 - abs(u), 0) / 0.64),
        (stats.expon(scale=0.4), lambda u: np.exp(-abs(u) / 0.4) / 0.8),
        (stats.laplace(scale=0.3), lambda u: (1 + abs(u) / 0.3) * np.exp(-abs(u) / 0.3) / 1.2),
        (stats.cauchy(scale=0.05), lambda u: 0.1 / np.pi / (0.01 + u * u)),
    ],
)
def test_rbf_moments_keep_five_digits_for_near_and_far_rows(distribution, difference, gamma):
    rows = np.array([[0.0], [0.0], [0.7], [6.0]])
    moments = gram_moments(RBF(gamma=gamma), rows + 1e4, CustomNoise(distribution))
    assert moments.method == "quadrature"
    for j, gap in enumerate(rows[1:, 0], 1):
        mean = over_difference(lambda t: np.exp(-gamma * t * t), difference, gap)
        square = over_difference(lambda t: np.exp(-2 * gamma * t * t), difference, gap)
        assert moments.mean[0, j] == pytest.approx(mean, rel=1e-5, abs=0)
        assert moments.variance[0, j] == pytest.approx(square - mean**2, rel=1e-5, abs=0)


SEPARABLE = [Linear(), CUBIC, 2 * Linear() + CUBIC, RBF(gamma=[0.7, 0.3]), 3 * RBF()]


@pytest.mark.parametrize("kernel", SEPARABLE)
@pytest.mark.parametrize("scale", [0.3, [0.01, 2.0], 0.1 + np.abs(X)])
def test_a_normal_distribution_gives_the_closed_forms(kernel, scale):
    noise = CustomNoise(stats.norm(0.2, scale)) + GaussianNoise(relative=0.1)
    gaussian = Bias(shift=0.2) + GaussianNoise(std=scale) + GaussianNoise(relative=0.1)
    for others in ({}, {"Y": X[:3] + 0.5}, {"Y": X[:3], "Y_noise": 0.2}):
        found, exact = (gram_moments(kernel, X, each, **others) for each in (noise, gaussian))
        assert (found.method, exact.method) == ("quadrature", "exact")
        for moment in ("mean", "variance", "drift"):
            # One linear mean is 0, where only rounding is left to compare.
            expected = pytest.approx(getattr(exact, moment), rel=1e-7, abs=1e-15)
            assert getattr(found, moment) == expected
        for entries in [(0, 1, 0, 1), (0, 1, 0, 2), (0, 0, 0, 1), (0, 1, 2, 1), (0, 1, 3, 2)]:
            expected = pytest.approx(exact.covariance(*entries), rel=1e-7, abs=1e-13)
            assert found.covariance(*entries) == expected


@pytest.mark.parametrize("kernel", [Linear(), RBF(gamma=[0.7, 0.3]), RBF() + 2 * RBF(gamma=0.2)])
def test_the_cross_product_needs_only_each_row_alone(kernel):
    exact = gram_moments(kernel, X + 0.2, 0.3, Y=X[:3]).cross_product()
    for noise in (CustomNoise(stats.norm(0.2, 0.3)), Bias(shift=0.2) + BatchNoise(std=0.3)):
        np.testing.assert_allclose(gram_moments(kernel, X, noise, Y=X[:3]).cross_product(), exact)
    moved = CustomNoise(lambda rows, rng: rows + 0.2)
    values = gram_moments(kernel, X + 0.2, None, Y=X[:3]).clean
    sampled = gram_moments(kernel, X, moved, Y=X[:3]).cross_product()
    np.testing.assert_allclose(sampled, values.T @ values)


@pytest.mark.parametrize("kernel", [CUBIC, RBF(gamma=0.7)])
def test_a_discrete_distribution_agrees_with_listing_every_outcome(kernel):
    rows, coin = X[:3], stats.bernoulli(0.2, loc=-0.5)
    tosses = np.array(list(product([0, 1], repeat=6)))
    weights = np.where(tosses, 0.2, 0.8).prod(axis=1)
    value = expectations_of(kernel).value
    values = np.array([value(copy, copy).ravel() for copy in rows - 0.5 + tosses.reshape(-1, 3, 2)])
    moments = gram_moments(kernel, rows, CustomNoise(coin))
    found = [moments.covariance(*entries) for entries in product(range(3), repeat=4)]
    np.testing.assert_allclose(moments.mean.ravel(), weights @ values, rtol=1e-9)
    np.testing.assert_allclose(
        found, np.cov(values.T, aweights=weights, bias=True).ravel(), atol=1e-9
    )


@pytest.mark.parametrize(
    "distribution",
    [
        stats.t(4.5, scale=0.2),
        stats.gamma(0.5, scale=0.3),
        stats.lognorm(0.8),
        stats.beta(0.5, 0.5),
        stats.triang(0.3),
        stats.poisson(3),
        stats.rv_histogram(([1, 3, 2], [-1, 0, 0.3, 1]), density=True)(),
    ],
)
def test_the_square_of_a_value_has_the_moments_that_scipy_gives(distribution):
    moments = gram_moments(Linear(), [[0.0]], CustomNoise(distribution))
    second, fourth = distribution.moment(2), distribution.moment(4)
    assert moments.method == "quadrature"
    assert moments.mean.item() == pytest.approx(second, rel=1e-6)
    assert moments.variance.item() == pytest.approx(fourth - second**2, rel=1e-6)


def test_a_moment_that_does_not_exist_is_refused():
    moments = gram_moments(Linear(), X, CustomNoise(stats.t(3)))
    np.testing.assert_allclose(moments.drift, 6 * np.eye(5), atol=1e-6)
    with pytest.raises(
        ValueError, match=r"t distribution has tails too heavy.* order 3, which is not"
    ):
        _ = moments.variance


def test_the_stated_error_covers_the_digits_that_tiny_noise_loses():
    found = gram_moments(RBF(), X, CustomNoise(stats.norm(scale=1e-7)))
    miss = np.abs(found.variance - gram_moments(RBF(), X, 1e-7).variance)
    assert np.all(miss <= found.variance_error) and found.variance_error.max() < 1e-13


def jitter(rows, rng):
    return rows * (1 + 0.2 * rng.uniform(-1, 1)) + rng.laplace(scale=0.1, size=rows.shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "noise"),
    [
        (RBF(), CustomNoise(jitter)),
        (Matern(), CustomNoise(stats.uniform(0, 0.5))),
        (RBF(), CustomNoise(stats.uniform(0, 0.5)) + BatchNoise(std=0.3, batches=RUNS)),
        (Linear(), CustomNoise(stats.uniform(0, 0.5)) + GaussianNoise(cov=COV)),
    ],
)
def test_any_other_case_is_sampled_and_says_so(kernel, noise):
    moments, rng = gram_moments(kernel, X, noise), np.random.default_rng(1)
    assert moments.method == gram_drift(kernel, X, noise).method == "monte-carlo"
    matrices = drawn_matrices(kernel, np.array([noise.sample(X, rng=rng) for _ in range(2000)]))
    assert_like_draws(moments, matrices)
    above = np.triu_indices(5, 1)
    for error, values in (
        (moments.mean_error, matrices),
        (moments.variance_error, (matrices - matrices.mean(axis=0)) ** 2),
    ):
        assert 0.6 < np.median(error[above] / values.std(axis=0)[above] * 1024**0.5) < 1.4
    np.testing.assert_array_equal(moments.mean, gram_moments(kernel, X, noise).mean)


def test_too_few_widths_are_refused_by_name():
    with pytest.raises(ValueError, match="gamma has 3 values but the kernel meets 2"):
        gram_moments(RBF(gamma=[1, 2, 3]), X, CustomNoise(stats.uniform()))


def test_rows_that_span_too_many_widths_are_sampled():
    noise = CustomNoise(stats.uniform(0, 0.5))
    assert gram_moments(RBF(), 1e6 * X, noise).method == "monte-carlo"


@pytest.mark.parametrize(
    "noise",
    [BatchNoise(std=0.3, batches=np.arange(1020) % 200), CustomNoise(stats.gamma(2, scale=0.1))],
)
@pytest.mark.parametrize("kernel", [CUBIC, RBF()])
def test_drift_in_blocks_equals_the_whole_matrices(kernel, noise):
    rows = np.random.default_rng(0).normal(size=(1020, 1))  # enough for several blocks
    moments, drift = gram_moments(kernel, rows, noise), gram_drift(kernel, rows, noise)
    assert drift.bias == pytest.approx(np.linalg.norm(moments.drift))
    assert drift.fluctuation == pytest.approx(moments.variance.sum() ** 0.5)
    assert drift.method == moments.method


def test_sampled_drift_is_near_the_exact_one():
    rows = np.random.default_rng(0).normal(size=(150, 3))
    noise = CustomNoise(lambda rows, rng: rows + 0.3 * rng.standard_normal(rows.shape))
    kernel = gp.RBF() + gp.WhiteKernel(5.0)
    sampled, exact = gram_drift(kernel, rows, noise), gram_drift(kernel, rows, 0.3)
    assert sampled.relative == pytest.approx(exact.relative, rel=0.02)

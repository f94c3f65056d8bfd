"""Sums and products that the conformance suite does not reach, and their parameters."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.legendre import leggauss
from numpy.testing import assert_allclose, assert_array_less
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from perturb import (
    RBF,
    GaussianNoise,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    RationalQuadratic,
    SymbolicKernel,
    gram_moments,
)
from tests.reference import HermiteGram

X = np.array([[0.3, -0.8], [1.1, 0.4], [-0.6, 0.9], [0.3, -0.8]])
STD = np.array([[0.3, 0.4], [0.4, 0.0], [0.2, 0.35], [0.25, 0.4]])
COVARIANCES = np.array([np.diag(row**2) for row in STD])


@pytest.mark.parametrize(
    ("kernel", "method"),
    [
        (RBF(gamma=0.2) * RBF(gamma=0.3) + 0.5 * RBF(gamma=0.1) + 2, "exact"),
        (2 * RBF(gamma=[0.2, 0.5]) + 1, "exact"),
        (RBF(gamma=[0.3, 0.6]) * Polynomial(degree=2, gamma=0.5) + Polynomial(), "exact"),
        (SymbolicKernel("exp(-r2/2) - exp(-r2)/4") * Linear(), "exact"),
        (RationalQuadratic(length_scale=[2, 3]) * Linear() + RBF(gamma=0.3), "quadrature"),
        (RationalQuadratic(length_scale=2) + Matern(nu=12.5, length_scale=2), "quadrature"),
        (SymbolicKernel("exp(dot/4)") + RBF(gamma=0.3), "monte-carlo"),
    ],
    ids=repr,
)
def test_moments_match_quadrature(kernel, method):
    moments, grid = gram_moments(kernel, X, STD), HermiteGram(kernel, X, COVARIANCES, order=18)
    assert moments.method == method
    sampled = method == "monte-carlo"
    for i, j in [(0, 0), (0, 1), (1, 2), (0, 3)]:
        for name, truth in (("mean", grid.mean(i, j)), ("variance", grid.covariance(i, j, i, j))):
            allowed = 5 * getattr(moments, f"{name}_error")[i, j] if sampled else 1e-7 * abs(truth)
            assert abs(getattr(moments, name)[i, j] - truth) < allowed + 1e-13
    assert_allclose(moments.drift, moments.mean - moments.clean, atol=1e-8)
    for index in [(0, 1, 0, 2), (0, 0, 1, 0)]:
        scale = np.sqrt(moments.variance[index[:2]] * moments.variance[index[2:]])
        slack = (0.1 if sampled else 1e-7) * scale + 1e-15
        assert abs(moments.covariance(*index) - grid.covariance(*index)) < slack


def noisy_pairs(i, j):
    """Nodes and weights for two rows: their difference on each side of 0, the rest by Hermite."""
    (nodes, shares), (others, heights) = leggauss(36), hermegauss(7)
    features = []
    for x, y, A, B in zip(X[i], X[j], STD[i] ** 2, STD[j] ** 2, strict=True):
        std = (A + B) ** 0.5
        edges = np.array([[-9], [(y - x) / std], [9]])
        z = (edges[:-1] + np.diff(edges, axis=0) * (nodes + 1) / 2).reshape(-1, 1)
        weights = (np.diff(edges, axis=0) * shares).reshape(-1, 1) * np.exp(-z * z / 2) * heights
        common = (A * B) ** 0.5 / std * others
        parts = x + A / std * z + common, y - B / std * z + common, weights / weights.sum()
        features.append([part.ravel() for part in parts])
    x, y, weights = (np.dstack(np.meshgrid(*part)) for part in zip(*features, strict=True))
    return np.abs(x - y), np.vecdot(x, y), weights.prod(axis=-1)


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        (Laplacian(gamma=[0.5, 4]) + Linear(), lambda u, dot: np.exp(-u @ [0.5, 4]) + dot),
        (
            Laplacian(gamma=[4, 12]) * Polynomial(),
            lambda u, dot: np.exp(-u @ [4, 12]) * (dot + 1) ** 3,
        ),
        (Laplacian() + Polynomial(), lambda u, dot: np.exp(-u.sum(-1)) + (dot + 1) ** 3),
        (
            Laplacian() + RBF(gamma=[0.3, 1]) * Linear(),
            lambda u, dot: np.exp(-u.sum(-1)) + np.exp(-(u**2) @ [0.3, 1]) * dot,
        ),
        (
            Laplacian() * RationalQuadratic(),
            lambda u, dot: np.exp(-u.sum(-1)) / (1 + (u**2).sum(-1) / 2),
        ),
    ],
    ids=lambda value: repr(value) if hasattr(value, "k1") else "",
)
def test_a_laplacian_with_others_matches_quadrature(kernel, formula):
    moments = gram_moments(kernel, X, STD)
    assert moments.method != "monte-carlo"
    for i, j in [(0, 1), (1, 2), (0, 3)]:
        deltas, dots, weights = noisy_pairs(i, j)
        values = formula(deltas, dots)
        mean = np.vdot(weights, values)
        assert moments.mean[i, j] == pytest.approx(mean, rel=1e-7)
        assert moments.drift[i, j] == pytest.approx(mean - moments.clean[i, j], rel=1e-7)
        variance = np.vdot(weights, (values - mean) ** 2)
        assert moments.variance[i, j] == pytest.approx(variance, rel=1e-7)


@pytest.mark.parametrize("std", [1e-9, 1e-4, 2e-3, 1e6])
def test_the_laplacian_keeps_its_digits(std):
    """Against the textbook formula in 60 digits, at the kink, beside it and far from it."""
    import mpmath

    deltas = np.array([0, 0.3 * std, 3 * std, 0.7])
    moments = gram_moments(Laplacian(), deltas[:, None], std, Y=[[0.0]])

    def mean(delta, rate):
        a, b = mpmath.mpf(delta) / std, mpmath.mpf(std) * rate
        return sum(mpmath.exp(b * b / 2 - s * a * b) * mpmath.ncdf(s * a - b) for s in (1, -1))

    with mpmath.workdps(60):
        truth = [(mean(g, 1) - mpmath.exp(-g), mean(g, 2) - mean(g, 1) ** 2) for g in deltas]
    assert_allclose(np.hstack([moments.drift, moments.variance]), np.array(truth, float), rtol=2e-6)


@pytest.mark.parametrize(
    "kernel", [RBF(gamma=[0.5, 2]) + Matern(), RBF() * Polynomial() + Laplacian()], ids=repr
)
def test_under_tiny_noise_the_variance_is_the_squared_slope(kernel):
    moments = gram_moments(kernel, X[:1], 1e-9, Y=X[1:3])
    steps = 1e-5 * np.eye(2)
    slopes = (kernel(X[0] + steps, X[1:3]) - kernel(X[0] - steps, X[1:3])) / 2e-5
    assert_allclose(moments.variance[0], 1e-18 * (slopes**2).sum(axis=0), rtol=1e-6)


@pytest.mark.parametrize("shape", ["common", "by row", "by value", "correlated"])
def test_tiles_agree_with_a_small_matrix(shape):
    rng = np.random.default_rng(0)
    rows, std = rng.normal(size=(300, 3)), rng.uniform(0.1, 0.4, size=(300, 3))
    kernel, some = RBF(gamma=0.3) * Linear() + RBF(gamma=0.1) + Linear(), [0, 150, 299]

    def noise(index):
        if shape == "correlated":
            return GaussianNoise(cov=0.1 + 0.1 * np.eye(3))
        return {"common": std[0], "by row": std[index, :1], "by value": std[index]}[shape]

    whole, part = (gram_moments(kernel, rows[i], noise(i)) for i in (slice(None), some))
    for name in ("mean", "variance", "drift"):
        assert_allclose(getattr(whole, name)[np.ix_(some, some)], getattr(part, name), rtol=1e-9)


def test_a_width_for_each_feature_keeps_its_digits_far_from_the_origin():
    rows, kernel = np.round(X * 64) / 64, RBF(gamma=[0.3, 0.7])
    far, near = (gram_moments(kernel, rows + offset, STD) for offset in (2.0**40, 0))
    assert_allclose(far.variance, near.variance, rtol=1e-12)


def test_multiples_keep_an_exact_cross_product():
    moments = gram_moments(3 * RBF(gamma=[0.3, 0.7]), X, STD, Y=X[:2])
    squares = (moments.mean**2 + moments.variance).sum(axis=0)
    assert_allclose(moments.cross_product().diagonal(), squares, rtol=1e-12)


def test_only_the_variance_is_sampled_if_the_rules_reach_the_mean():
    kernel = Laplacian() * Polynomial(degree=6)
    moments = gram_moments(kernel, X, STD)
    assert moments.method == "monte-carlo"
    assert not moments.mean_error.any()
    assert_array_less(0, moments.variance_error[0, 1:])


def test_operands_are_parameters():
    kernel = (np.float64(2) * RBF() + Linear()) * 3
    assert repr(clone(kernel).set_params(k2=4, k1__k1__k1=5)) == "(5 * RBF() + Linear()) * 4"
    rows = np.random.default_rng(0).normal(size=(60, 2))
    search = GridSearchCV(SVC(kernel=kernel), {"kernel__k1__k1__k2__gamma": [1e-9, 1.0]}, cv=3)
    search.fit(rows, np.hypot(*rows.T) > 1.1)
    assert search.best_estimator_.kernel.k1.k1.k2.gamma == 1.0
    assert_allclose(sum([RBF(), Linear()])(X), RBF()(X) + X @ X.T)
    with pytest.raises(TypeError, match="unsupported operand"):
        RBF() + "linear"


@pytest.mark.parametrize(
    "kernel",
    [Laplacian(gamma=0.3) + Linear(), Laplacian(gamma=0.3) * Polynomial(gamma=0.2) + RBF()],
    ids=repr,
)
def test_covariances_are_exact_where_the_method_is(kernel):
    """Two entries against one clean point vary as one. Moved a hair apart, they all but do."""
    rows = np.random.default_rng(0).normal(size=(2, 5))
    moments = gram_moments(kernel, rows[:1], 0.6, Y=rows[[1, 1]], Y_noise=1e-9)
    assert moments.method == "exact"
    assert moments.covariance(0, 0, 0, 1) == pytest.approx(moments.variance[0, 0], rel=1e-6)


def test_an_approximate_covariance_states_its_error():
    rows = np.random.default_rng(0).normal(size=(3, 6))
    families = Matern(nu=1e9, length_scale=5**0.5), RBF(gamma=0.1)  # which are all but equal
    near, exact = (gram_moments(k + 0.01 * Linear(), rows, 0.6) for k in families)
    with pytest.warns(UserWarning, match="standard error") as caught:
        miss = near.covariance(0, 1, 0, 2) - exact.covariance(0, 1, 0, 2)
    assert abs(miss) < 4 * float(str(caught[0].message).split()[-1]) < 0.01 * exact.variance[0, 1]


def test_a_term_with_means_of_its_own_keeps_them_in_a_sum():
    parts = SymbolicKernel("exp(dot/4)"), RBF(gamma=0.3)
    moments = gram_moments(parts[0] + parts[1], X, STD)
    assert moments.method == "monte-carlo"
    assert_allclose(moments.mean, sum(gram_moments(k, X, STD).mean for k in parts), rtol=1e-12)

"""What every kernel must satisfy, under every shape of noise."""

import pickle
import pkgutil
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less
from scipy.spatial.distance import cdist
from scipy.stats import norm, qmc
from sklearn.base import clone
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics import pairwise
from sklearn.svm import SVC

import perturb
from perturb import (
    RBF,
    GaussianNoise,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    RationalQuadratic,
    SymbolicKernel,
    gram_drift,
    gram_moments,
)
from perturb.kernels.base import Combination, Kernel
from perturb.kernels.conversion import White, as_kernel
from tests.reference import HermiteGram, radial_moments


class Member(NamedTuple):
    kernel: Callable
    reference: Callable  # the Gram matrix, from another library
    exact: bool = True
    estimated: bool = False  # it promises only to lie within its own error estimates
    kinked: bool = False  # at distance 0, where a Gauss–Hermite grid converges slowly
    definite: bool = True
    lengths: tuple = (1.0, 1.0)  # of each feature, in which a kinked kernel is radial
    paired: Callable | None = None  # for a kernel in coordinates, k(x, y) along the last axis
    separable: bool = True
    order: int = 20  # of the Gauss–Hermite grid that its moments need
    rounding: float = 1e-13  # of its values

    def is_sampled(self, case):
        is_correlated = case.covariances[:, 0, 1].any()
        is_per_feature = self.paired or isinstance(self.kernel, Laplacian)
        return not self.separable or bool(is_per_feature and is_correlated)


def periodic(X, Y):
    return np.exp(np.cos(X[:, :1] - Y[:, 0]) + np.cos(X[:, 1:2] - Y[:, 1]) - 2)


def rbf(*gammas):
    return gp.RBF((2 * np.array(gammas)) ** -0.5)


def polynomial(definite=True, **parameters):
    def reference(X, Y):
        return pairwise.polynomial_kernel(X, Y, **parameters)

    return Member(Polynomial(**parameters), reference, definite=definite)


def matern(nu):
    kernel, reference = Matern(nu=nu, length_scale=1.3), gp.Matern(1.3, nu=nu)
    return Member(kernel, reference, exact=False, kinked=True)


def rational_quadratic(alpha):
    kernel = RationalQuadratic(alpha=alpha, length_scale=2.0)
    return Member(kernel, gp.RationalQuadratic(2.0, alpha), exact=False)


def symbolic(text, **traits):
    expr = sympy.sympify(text)
    (symbol,) = expr.free_symbols
    function = sympy.lambdify(symbol, expr)

    def reference(X, Y):
        return function(cdist(X, Y, "sqeuclidean") if symbol.name == "r2" else X @ Y.T)

    return Member(SymbolicKernel(expr), reference, **traits)


def coordinates(text, paired, **traits):
    return Member(SymbolicKernel(text), lambda X, Y: paired(X[:, None], Y), paired=paired, **traits)


def spectral_mixture(x, y):
    return sum(
        weight * np.exp(-rate * ((x - y) ** 2).sum(-1)) * np.cos(frequency * (x - y)).prod(-1)
        for weight, rate, frequency in [(1, 0.5, 2), (0.5, 0.1, 0.7)]
    )


def minimum(x, y):
    return np.minimum(x, y).sum(-1)


def lengths_and_angle(x, y):
    across = x[..., 0] * y[..., 1] - x[..., 1] * y[..., 0]
    return np.hypot(across, np.vecdot(x, y)), np.arctan2(np.abs(across), np.vecdot(x, y))


def arc_cosine(x, y):
    lengths, angle = lengths_and_angle(x, y)
    return lengths * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / np.pi


ANGLE = "acos(dot/sqrt(dot_xx*dot_yy))"

MEMBERS = [
    Member(Linear(), pairwise.linear_kernel),
    Member(RBF(gamma=0.6), lambda X, Y: pairwise.rbf_kernel(X, Y, gamma=0.6)),
    polynomial(degree=3, gamma=0.7, coef0=1.2),
    polynomial(degree=6, gamma=0.4, coef0=-0.5, definite=False),
    matern(0.5),
    matern(1.7),
    rational_quadratic(0.4),
    symbolic("exp(-r2/2) - exp(-r2)/4"),
    symbolic("(1 - r2/4) * exp(-r2/2)"),
    symbolic("exp(dot/4)"),
    # With 1 on top, this would be recognised as a rational quadratic kernel.
    symbolic("2/(1 + r2/6)", exact=False, estimated=True),
    symbolic("tanh(dot/4)", exact=False, estimated=True, definite=False),
    Member(RBF(gamma=[0.2, 0.7]), rbf(0.2, 0.7)),
    Member(
        Matern(nu=0.5, length_scale=[1.0, 1.6]),
        gp.Matern([1.0, 1.6], nu=0.5),
        exact=False,
        kinked=True,
        lengths=(1.0, 1.6),
    ),
    Member(Laplacian(gamma=0.7), partial(pairwise.laplacian_kernel, gamma=0.7), kinked=True),
    Member(2 * RBF(gamma=0.4) + Linear(), 2 * rbf(0.4) + gp.DotProduct(0)),
    Member(RBF(gamma=0.4) * Linear(), rbf(0.4) * gp.DotProduct(0)),
    Member(*[3 * rbf(0.5, 0.1) + rbf(0.3) * gp.DotProduct(0.5) + 1] * 2),
    Member(periodic, periodic, exact=False, separable=False),
    symbolic("cos(dot/2)", definite=False),
    coordinates("prod(cos((x - y)/2)^2)", lambda x, y: (np.cos((x - y) / 2) ** 2).prod(-1)),
    coordinates(
        "exp(-2*sum(sin(pi*(x - y)/5)^2))",
        lambda x, y: np.exp(-2 * (np.sin(np.pi * (x - y) / 5) ** 2).sum(-1)),
        exact=False,
        order=28,
    ),
    coordinates(
        "exp(-r2/2)*prod(cos(2*(x - y))) + exp(-r2/10)*prod(cos(0.7*(x - y)))/2", spectral_mixture
    ),
    coordinates("sum(exp(-(x - y)^2/2))", lambda x, y: np.exp(-((x - y) ** 2) / 2).sum(-1)),
    coordinates("sum(min(x, y))", minimum, exact=False, kinked=True, definite=False),
    coordinates(
        "dot/sqrt(dot_xx*dot_yy)", lambda x, y: np.cos(lengths_and_angle(x, y)[1]), separable=False
    ),
    coordinates(
        f"sqrt(dot_xx*dot_yy)*(sin({ANGLE}) + (pi - {ANGLE})*cos({ANGLE}))/pi",
        arc_cosine,
        separable=False,
        rounding=1e-11,  # acos is ill-conditioned for rows that are nearly parallel
    ),
]

each_kernel = pytest.mark.parametrize(
    "member", MEMBERS, ids=lambda m: repr(as_kernel(m.kernel))[:80]
)


def test_no_kernel_is_left_out():
    for package in ("kernels", "symbolic"):
        for module in pkgutil.iter_modules(import_module(f"perturb.{package}").__path__):
            import_module(f"perturb.{package}.{module.name}")

    def descendants(parent):
        return {c for child in parent.__subclasses__() for c in {child, *descendants(child)}}

    ours = {c for c in descendants(Kernel) if c.__module__.startswith(perturb.__name__)}
    # White noise is no function of two rows, so test_conversion holds it instead.
    assert ours - {Combination, White} == {type(as_kernel(member.kernel)) for member in MEMBERS}


@each_kernel
def test_values_match_another_library(member):
    X, Y = np.random.default_rng(0).normal(size=(2, 260, 2))  # more than one tile
    kernel = as_kernel(member.kernel)
    assert_allclose(kernel(X, Y[:9]), member.reference(X, Y[:9]), rtol=1e-10, atol=member.rounding)
    gram = kernel(X)
    assert_allclose(gram, member.reference(X, X), rtol=1e-10, atol=member.rounding)
    assert_array_equal(gram, gram.T)


@each_kernel
def test_it_serves_scikit_learn(member):
    kernel = as_kernel(member.kernel)
    twin = pickle.loads(pickle.dumps(clone(kernel)))
    assert repr(twin.get_params()) == repr(kernel.get_params())
    X = np.random.default_rng(1).normal(size=(40, 2))
    y = X[:, 0] > X[:, 1] ** 2 - 0.5
    ours, theirs = (SVC(kernel=k, tol=1e-9).fit(X, y) for k in (twin, member.reference))
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)


def reference_moments(member, case, X, covariances, pairs):
    """Means and variances of some entries, by quadrature over the kernel's values."""
    if member.paired and member.is_sampled(case):
        return np.transpose([moments_by_sobol(member.paired, X, covariances, *p) for p in pairs])
    if member.paired is minimum:
        return np.transpose([moments_of_minima(X, covariances, *pair) for pair in pairs])
    if not member.kinked:
        grid = HermiteGram(member.kernel, X, covariances, order=member.order)
        return np.transpose([(grid.mean(i, j), grid.covariance(i, j, i, j)) for i, j in pairs])

    def at_differences(deltas):
        return member.reference(deltas, np.zeros((1, 2)))[:, 0]

    def profile(radii):
        return at_differences(np.outer(radii, [member.lengths[0], 0]))

    deltas = [(X[i] - X[j], (covariances[i] + covariances[j]) * (i != j)) for i, j in pairs]
    if isinstance(member.kernel, Laplacian):
        return np.transpose([moments_by_panels(at_differences, *delta) for delta in deltas])
    unit = np.array(member.lengths)
    return np.transpose(
        [radial_moments(profile, delta / unit, cov / np.outer(unit, unit)) for delta, cov in deltas]
    )


def moments_by_panels(function, delta, cov):
    """Gauss–Legendre on each side of the kinks of an L1 distance, exact if `cov` is diagonal."""
    variances, axes = np.linalg.eigh(cov)
    nodes, shares = np.polynomial.legendre.leggauss(40)
    rules = []
    for std, centre in zip(np.sqrt(variances.clip(0)), delta @ axes, strict=True):
        edges = np.array([[-9], [np.clip(-centre / (std or 1), -9, 9)], [9]])
        z = edges[:-1] + np.diff(edges, axis=0) * (nodes + 1) / 2
        weights = np.diff(edges, axis=0) * shares * np.exp(-z * z / 2)
        rules.append((centre + std * z.ravel(), weights.ravel() / weights.sum()))
    (u, first), (v, second) = rules
    values = function(np.dstack(np.meshgrid(u, v, indexing="ij")).reshape(-1, 2) @ axes.T)
    weights = np.outer(first, second).ravel()
    return weights @ values, weights @ (values - weights @ values) ** 2


WHITE = norm.ppf(qmc.Sobol(4, seed=0).random_base2(15) + 2.0**-31)
WHITE = np.vstack([WHITE, -WHITE])


def moments_by_sobol(paired, X, covariances, i, j):
    """With 64 times the draws of the sampler, and no use for smoothness."""
    variances, axes = np.linalg.eigh(covariances[[i, j]])
    roots = axes * np.sqrt(variances.clip(0))[:, None]
    x, y = X[i] + WHITE[:, :2] @ roots[0].T, X[j] + WHITE[:, 2:] @ roots[1].T
    values = paired(x, x if i == j else y)
    return values.mean(), values.var()


def moments_of_minima(X, covariances, i, j):
    """Clark's formulas for the least of two normal values, summed over the features."""
    (x, y), (A, B) = X[[i, j]], np.diagonal(covariances[[i, j]], axis1=1, axis2=2)
    if i == j:
        return x.sum(), A.sum()
    std = np.sqrt(A + B)
    z = np.divide(y - x, std, out=np.copysign(np.inf, y - x), where=std > 0)
    mean = x * norm.cdf(z) + y * norm.sf(z) - std * norm.pdf(z)
    square = (x**2 + A) * norm.cdf(z) + (y**2 + B) * norm.sf(z) - (x + y) * std * norm.pdf(z)
    return mean.sum(), (square - mean**2).sum()


def assert_agrees(member, moments, pairs, mean, variance):
    index = tuple(np.transpose(pairs))
    for name, truth in (("mean", mean), ("variance", variance)):
        stated = getattr(moments, f"{name}_error")[index] if member.estimated else 0
        if moments.method == "monte-carlo":
            stated = 5 * getattr(moments, f"{name}_error")[index]
        miss = np.abs(getattr(moments, name)[index] - truth)
        assert_array_less(miss, 1e-7 * np.abs(truth) + 1e-13 + stated)
    assert_allclose(moments.drift, moments.mean - moments.clean, rtol=1e-7, atol=1e-9)


@each_kernel
def test_moments_match_quadrature(member, case):
    moments = gram_moments(member.kernel, case.X, case.noise)
    pairs = [(0, 0), (1, 1), (0, 1), (1, 2), (0, 3)]
    assert_agrees(
        member, moments, pairs, *reference_moments(member, case, case.X, case.covariances, pairs)
    )
    method = "monte-carlo" if member.is_sampled(case) else "exact" if member.exact else "quadrature"
    assert moments.method == method
    assert moments.mean_error.any() == moments.variance_error.any() == (method != "exact")
    for matrix in (moments.mean, moments.variance, moments.drift):
        assert_array_equal(matrix, matrix.T)
    if member.definite:
        eigenvalues = np.linalg.eigvalsh(moments.mean)
        assert eigenvalues[0] >= -1e-9 * eigenvalues[-1]


@pytest.mark.slow
@each_kernel
@pytest.mark.parametrize("Y_std", [None, [[0.3, 0.1], [0.0, 0.2]]], ids=["clean", "noisy"])
def test_rows_against_other_rows(member, case, Y_std):
    Y = np.array([case.X[0], [0.7, 0.2]])
    Y_covariances = [np.diag(row) ** 2 for row in Y_std or np.zeros((2, 2))]
    moments = gram_moments(member.kernel, case.X, case.noise, Y=Y, Y_noise=Y_std)
    stacked = np.vstack([case.X, Y]), np.vstack([case.covariances, Y_covariances])
    assert_agrees(
        member,
        moments,
        [(0, 0), (1, 1)],
        *reference_moments(member, case, *stacked, [(0, 4), (1, 5)]),
    )

    swapped = gram_moments(member.kernel, Y, Y_std, Y=case.X, Y_noise=case.noise)
    assert_allclose(swapped.mean, moments.mean.T, rtol=1e-7, atol=1e-13)
    assert_allclose(swapped.variance, moments.variance.T, rtol=1e-7, atol=1e-13)


@pytest.mark.slow
@each_kernel
def test_covariances_match_quadrature(member, case):
    """With these draws, a tenth of the scale is about five standard errors."""
    moments = gram_moments(member.kernel, case.X, case.noise, draws=8192)
    grid = HermiteGram(
        member.kernel, case.X, case.covariances, order=12 if member.kinked else member.order
    )
    for index in [(0, 1, 0, 2), (3, 0, 1, 3), (1, 0, 0, 1), (0, 0, 1, 0), (1, 1, 1, 1)]:
        scale = np.sqrt(moments.variance[index[:2]] * moments.variance[index[2:]])
        share = 0.1 if member.is_sampled(case) else 0.03 if member.kinked else 1e-7
        slack = share * scale + 1e-15
        assert abs(moments.covariance(*index) - grid.covariance(*index)) <= slack
    assert moments.covariance(0, 1, 2, 3) == moments.covariance(0, 0, 1, 1) == 0


@pytest.mark.slow
@each_kernel
def test_two_entries_against_one_clean_point_vary_as_one(member, case):
    """This holds the covariance to the variance, at full accuracy for kinked kernels too."""
    moments = gram_moments(member.kernel, case.X, case.noise, Y=case.X[[0, 0]])
    for i in (0, 1):
        sampling = 5 * moments.variance_error[i, 0] if member.is_sampled(case) else 0
        variance = pytest.approx(moments.variance[i, 0], rel=1e-7, abs=sampling + 1e-15)
        assert moments.covariance(i, 0, i, 1) == variance


@pytest.mark.slow
@each_kernel
def test_the_zero_noise_limit(member, case):
    clean = as_kernel(member.kernel)(case.X)
    none = gram_moments(member.kernel, case.X, 0)
    assert_allclose(none.mean, clean, rtol=1e-14)
    assert not none.variance.any()
    assert not none.drift.any()
    assert none.covariance(0, 1, 0, 2) == gram_drift(member.kernel, case.X, 0).relative == 0

    small, smaller = (
        gram_moments(member.kernel, case.X, GaussianNoise(cov=case.covariances * factor))
        for factor in (1e-10, 1e-18)
    )
    assert_allclose(smaller.mean, clean, rtol=1e-7)
    assert_allclose(smaller.variance[0, 1] * 1e8, small.variance[0, 1], rtol=1e-6)
    if not member.is_sampled(case):  # in values alone, so small a drift is lost to rounding
        is_linear_there = member.paired is minimum  # so its drift is 0, up to rounding
        slack = 1e-15 if is_linear_there else 0
        assert_allclose(smaller.drift[0, 1] * 1e8, small.drift[0, 1], rtol=1e-6, atol=slack)


@pytest.mark.slow
@each_kernel
def test_gram_drift_sums_the_matrices(member, case):
    moments = gram_moments(member.kernel, case.X, case.noise)
    drift = gram_drift(member.kernel, case.X, case.noise)
    squares = np.sum(moments.drift**2), moments.variance.sum()
    assert_allclose([drift.bias**2, drift.fluctuation**2], squares, rtol=1e-9)
    assert_allclose(drift.relative**2, sum(squares) / np.sum(moments.clean**2), rtol=1e-9)

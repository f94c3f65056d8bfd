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
from perturb.validation.quadrature import HermiteGram, radial_moments


class Member(NamedTuple):
    kernel: Callable
    reference: Callable  # the Gram matrix, from another library
    exact: bool = True
    estimated: bool = False  # it promises only to lie within its own error estimates
    kinked: bool = False  # at distance 0, where a Gauss–Hermite grid converges slowly
    definite: bool = True
    lengths: tuple = (1.0, 1.0)  # of each feature, in which a kinked kernel is radial

    def is_sampled(self, case):
        is_correlated = case.covariances[:, 0, 1].any()
        return self.kernel is periodic or (isinstance(self.kernel, Laplacian) and is_correlated)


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
    Member(periodic, periodic, exact=False),
]

each_kernel = pytest.mark.parametrize("member", MEMBERS, ids=lambda m: repr(as_kernel(m.kernel)))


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
    assert_allclose(kernel(X, Y[:9]), member.reference(X, Y[:9]), rtol=1e-10, atol=1e-13)
    gram = kernel(X)
    assert_allclose(gram, member.reference(X, X), rtol=1e-10, atol=1e-13)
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


def witness(member, X, covariances, pairs):
    """Means and variances of some entries, by quadrature over the kernel's values."""
    if not member.kinked:
        grid = HermiteGram(member.kernel, X, covariances, order=20)
        return np.transpose([(grid.mean(i, j), grid.covariance(i, j, i, j)) for i, j in pairs])

    def at_gaps(gaps):
        return member.reference(gaps, np.zeros((1, 2)))[:, 0]

    def profile(radii):
        return at_gaps(np.outer(radii, [member.lengths[0], 0]))

    gaps = [(X[i] - X[j], (covariances[i] + covariances[j]) * (i != j)) for i, j in pairs]
    if isinstance(member.kernel, Laplacian):
        return np.transpose([moments_by_panels(at_gaps, *gap) for gap in gaps])
    unit = np.array(member.lengths)
    return np.transpose(
        [radial_moments(profile, gap / unit, cov / np.outer(unit, unit)) for gap, cov in gaps]
    )


def moments_by_panels(function, gap, cov):
    """Gauss–Legendre on each side of the kinks of an L1 distance, exact if `cov` is diagonal."""
    variances, axes = np.linalg.eigh(cov)
    nodes, shares = np.polynomial.legendre.leggauss(40)
    rules = []
    for std, centre in zip(np.sqrt(variances.clip(0)), gap @ axes, strict=True):
        edges = np.array([[-9], [np.clip(-centre / (std or 1), -9, 9)], [9]])
        z = edges[:-1] + np.diff(edges, axis=0) * (nodes + 1) / 2
        weights = np.diff(edges, axis=0) * shares * np.exp(-z * z / 2)
        rules.append((centre + std * z.ravel(), weights.ravel() / weights.sum()))
    (u, first), (v, second) = rules
    values = function(np.dstack(np.meshgrid(u, v, indexing="ij")).reshape(-1, 2) @ axes.T)
    weights = np.outer(first, second).ravel()
    return weights @ values, weights @ (values - weights @ values) ** 2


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
    assert_agrees(member, moments, pairs, *witness(member, case.X, case.covariances, pairs))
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
    assert_agrees(member, moments, [(0, 0), (1, 1)], *witness(member, *stacked, [(0, 4), (1, 5)]))

    swapped = gram_moments(member.kernel, Y, Y_std, Y=case.X, Y_noise=case.noise)
    assert_allclose(swapped.mean, moments.mean.T, rtol=1e-7, atol=1e-13)
    assert_allclose(swapped.variance, moments.variance.T, rtol=1e-7, atol=1e-13)


@pytest.mark.slow
@each_kernel
def test_covariances_match_quadrature(member, case):
    moments = gram_moments(member.kernel, case.X, case.noise)
    grid = HermiteGram(member.kernel, case.X, case.covariances, order=12 if member.kinked else 20)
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
        assert_allclose(smaller.drift[0, 1] * 1e8, small.drift[0, 1], rtol=1e-6)


@pytest.mark.slow
@each_kernel
def test_gram_drift_sums_the_matrices(member, case):
    moments = gram_moments(member.kernel, case.X, case.noise)
    drift = gram_drift(member.kernel, case.X, case.noise)
    squares = np.sum(moments.drift**2), moments.variance.sum()
    assert_allclose([drift.bias**2, drift.fluctuation**2], squares, rtol=1e-9)
    assert_allclose(drift.relative**2, sum(squares) / np.sum(moments.clean**2), rtol=1e-9)

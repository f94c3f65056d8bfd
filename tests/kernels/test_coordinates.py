"""Kernels in coordinates, beyond what the conformance suite holds of them."""

import pickle
from functools import cache

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from perturb import (
    RBF,
    BatchNoise,
    CustomNoise,
    GaussianNoise,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    SymbolicKernel,
    gram_moments,
)
from perturb.symbolic.features import FeatureProduct
from tests.reference import HermiteGram

X = np.array([[0.3, -0.8], [1.1, 0.4], [-0.6, 0.9], [0.3, -0.8]])
STD = np.array([[0.3, 0.4], [0.4, 0.0], [0.2, 0.35], [0.25, 0.4]]) / 1.5
FIDELITY = SymbolicKernel("prod(cos((x - y)/2)^2)")
PERIODIC = SymbolicKernel("exp(sum(cos(x - y) - 1))")
ENTRIES = [(0, 1, 0, 1), (0, 0, 0, 0), (0, 3, 0, 3), (0, 1, 0, 2), (0, 0, 3, 0)]


@pytest.mark.parametrize(
    ("kernel", "method"),
    [
        ("exp(-r2/2)*cos(sum(2*(x - y)))", "exact"),
        ("cos(dot)*exp(-r2/3) + exp(dot/4)", "exact"),
        ("(1 + sum(cos(x - y)))^2*dot", "exact"),
        ("sum(cos(x)*cos(y)*x*y)*exp(-dot_xx/5 - dot_yy/5)", "exact"),
        ("(1 + sum(cos(x - y))/2)^8", "exact"),
        ("prod(1 + x*y)^2 - sum(x)*sum(y)", "exact"),
        ("2^(-sum((x^2 + y^2)/2 + sinh(x - y)^2/9))", "quadrature"),
        ("sum(tanh(x*y))^2", "quadrature"),
        ("prod(tanh(x)*tanh(y)) + r2*dot", "quadrature"),
        ("dot*sum(1/(2 + (x - y)^2))", "quadrature"),
        ("cos(sum(tanh(x - y)))", "quadrature"),
        ("exp(-sum(1 - exp(-(x - y)^2/8)))", "quadrature"),
        (2 * FIDELITY * RBF(gamma=[0.3, 0.6]) + Polynomial(degree=2) + 1, "exact"),
        (PERIODIC * Linear() + RBF(), "quadrature"),
    ],
    ids=str,
)
def test_moments_match_a_grid(kernel, method):
    kernel = SymbolicKernel(kernel) if isinstance(kernel, str) else kernel
    moments = gram_moments(kernel, X, STD)
    grid = HermiteGram(kernel, X, STD[:, None] ** 2 * np.eye(2), order=16)
    assert moments.method == method
    for entry in [(0, 0), (0, 1), (0, 3)]:
        assert moments.mean[entry] == pytest.approx(grid.mean(*entry), rel=1e-7)
    for entries in ENTRIES:
        expected = pytest.approx(grid.covariance(*entries), rel=1e-6, abs=1e-14)
        assert moments.covariance(*entries) == expected
    assert_allclose(moments.drift, moments.mean - moments.clean, atol=1e-13)


@pytest.mark.parametrize("std", [1e-9, 1e-3, 0.5, 40])
@pytest.mark.parametrize("offset", [0, 2.0**30])
def test_the_fidelity_kernel_at_any_noise(std, offset):
    rows = np.round(64 * np.random.default_rng(0).normal(size=(2, 30))) / 64
    moments = gram_moments(FIDELITY, rows + offset, std)

    def mean(variance, power):
        """cos²(δ/2) and cos⁴(δ/2) are sums of cosines, which noise only damps."""
        weights = {2: [0.5, 0.5], 4: [3 / 8, 1 / 2, 1 / 8]}[power]
        return mpmath.fprod(
            sum(
                w * mpmath.cos(j * d) * mpmath.exp(-j * j * variance) for j, w in enumerate(weights)
            )
            for d in rows[0] - rows[1]
        )

    with mpmath.workdps(60):
        v = mpmath.mpf(std) ** 2
        truth = [mean(v, 2), mean(v, 2) - mean(0, 2), mean(v, 4) - mean(v, 2) ** 2]
    ours = [moments.mean[0, 1], moments.drift[0, 1], moments.variance[0, 1]]
    assert_allclose(ours, np.array(truth, dtype=float), rtol=1e-8)


@cache
def fourier_weights(rate):
    """Those of exp(rate (cos δ − 1))."""
    return [(2 if j else 1) * mpmath.besseli(j, rate) * mpmath.exp(-rate) for j in range(30)]


@pytest.mark.parametrize("std", [1e-9, 1e-5, 0.01, 1, 10])
def test_the_periodic_kernel_against_its_fourier_series(std):
    rows = np.array([[0.0, 0.0], [0.7, 0.0], [2.9, -1.2]])
    moments = gram_moments(PERIODIC, rows, std)

    def mean(delta, variance, rate):
        terms = (
            weight * mpmath.cos(j * mpmath.mpf(delta)) * mpmath.exp(-j * j * variance)
            for j, weight in enumerate(fourier_weights(rate))
        )
        return mpmath.fsum(terms)

    for j in (1, 2):
        with mpmath.workdps(40):
            v = mpmath.mpf(std) ** 2
            clean, first, second = (
                mpmath.fprod(mean(delta, *case) for delta in rows[j])
                for case in [(0, 1), (v, 1), (v, 2)]
            )
            truth = np.array([first, first - clean, second - first**2], dtype=float)
        ours = [moments.mean[0, j], moments.drift[0, j], moments.variance[0, j]]
        assert_allclose(ours, truth, rtol=1e-5)
        assert abs(ours[0] - truth[0]) <= moments.mean_error[0, j] < 1e-5 * truth[0]
        assert abs(ours[2] - truth[2]) <= moments.variance_error[0, j]


@pytest.mark.parametrize("std", [0.05, 1, 30])
@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("max(1 - abs(x - y)/2, 0)", lambda u: max(1 - abs(u) / 2, 0)),
        ("exp(-sqrt(abs(x - y)))", lambda u: np.exp(-(abs(u) ** 0.5))),
        ("1/(1 + 9*(x - y)^2)", lambda u: 1 / (1 + 9 * u * u)),
    ],
)
def test_kinks_and_peaks_lie_within_the_stated_error(text, function, std):
    moments = gram_moments(SymbolicKernel(f"prod({text})"), [[0.0], [1.97]], std, Y=[[0.0]])
    for i, delta in enumerate([0.0, 1.97]):
        ends = delta - 9 * std, delta + 9 * std
        points = [point for point in (-2, 0, 2) if ends[0] < point < ends[1]]
        mean, square = (
            integrate.quad(
                lambda u, p=power, d=delta: function(u) ** p * np.exp(-(((u - d) / std) ** 2) / 2),
                *ends,
                points=points,
                epsabs=1e-13,
                limit=200,
            )[0]
            / (std * (2 * np.pi) ** 0.5)
            for power in (1, 2)
        )
        assert abs(moments.mean[i, 0] - mean) <= moments.mean_error[i, 0] + 1e-10 < 1e-4 * mean
        miss = abs(moments.variance[i, 0] - square + mean**2)
        assert miss <= moments.variance_error[i, 0] + 1e-10


@pytest.mark.parametrize(
    ("text", "places"),
    [
        ("sum(exp(-1e6*(x - y)^4))", [0]),
        ("sum(exp(-1e6*(x - y - 2)^4) + exp(-1e6*(x - y + 2)^4))", [-2, 2]),
    ],
)
def test_a_peak_far_narrower_than_the_noise_is_found(text, places):
    rows = np.linspace(-3, 3, 16)[:, None]
    area = 2 * special.gamma(1.25) / 1e6**0.25
    expected = area * sum(stats.norm.pdf(rows - rows.T, place, 30) for place in places)
    assert_allclose(gram_moments(SymbolicKernel(text), rows, 30, Y=rows).mean, expected, rtol=1e-5)


@pytest.mark.parametrize("std", [0.3, 3])
def test_the_cosine_of_the_inner_product_is_exact(std):
    moments = gram_moments(SymbolicKernel("cos(dot)"), [[0.7], [-1.2]], std)
    assert moments.method == "exact"
    z = np.linspace(-9, 9, 20_001)
    x, weights = 0.7 + std * z, stats.norm.pdf(z) * (z[1] - z[0])
    own, given_x = np.cos(x * x), np.cos(1.2 * x) * np.exp(-((std * x) ** 2) / 2)
    cov = np.cov([own, given_x], aweights=weights, bias=True)
    ours = [*moments.mean[0], moments.variance[0, 0], moments.covariance(0, 0, 0, 1)]
    assert_allclose(ours, [weights @ own, weights @ given_x, *cov[0]], rtol=1e-9)


@pytest.mark.parametrize(
    "text", ["exp(sum(cos(3*(x - y))))", "sum(tanh(x*y))", "prod(1/(1 + 4000*(x - y)^2))"]
)
@pytest.mark.parametrize("is_own", [False, True])
def test_a_large_matrix_agrees_with_its_corners(text, is_own):
    """Many rows share their nodes, unless the function is too rough for that."""
    rng, kernel, some = np.random.default_rng(0), SymbolicKernel(text), [0, 1, 2, 19]
    rows, std = rng.normal(size=(20, 1)), rng.uniform(0.1, 0.4, size=(20, 1))
    std[:2] = [[0], [1e-3]]
    whole, part = (
        gram_moments(kernel, rows[i], std[i], Y=None if is_own else rows[i] + 0.01)
        for i in (slice(None), some)
    )
    for name in ("mean", "variance", "drift"):
        assert_allclose(getattr(whole, name)[np.ix_(some, some)], getattr(part, name), rtol=1e-6)


def test_a_step_has_the_chance_that_it_is_taken():
    x, y = sp.symbols("x y")
    step = sp.Piecewise((1, sp.And(x - y < 1, y - x < 1)), (0, True))
    moments = gram_moments(SymbolicKernel(FeatureProduct(step)), X[:1], 0.5, Y=X)
    chances = (special.ndtr((1 - X + X[0]) / 0.5) - special.ndtr((X[0] - X - 1) / 0.5)).prod(axis=1)
    assert_allclose([moments.mean[0], moments.variance[0]], [chances, chances - chances**2])


def test_a_rectified_product_has_the_textbook_mean():
    moments = gram_moments(SymbolicKernel("sum(max(x, 0)*max(y, 0))"), X, 0.5)
    rectified = X * special.ndtr(X / 0.5) + 0.5 * stats.norm.pdf(X / 0.5)
    apart = ~np.eye(4, dtype=bool)
    assert_allclose(moments.mean[apart], (rectified @ rectified.T)[apart], rtol=1e-8)


@pytest.mark.parametrize(
    ("text", "built_in", "noise"),
    [
        ("exp(-0.7*sum(abs(x - y)))", Laplacian(gamma=0.7), STD),
        ("exp(-(dot_xx + dot_yy - 2*dot)/2)", RBF(gamma=0.5), STD),
        ("(1 + sum((x + y)^2 - (x - y)^2)/8)^3", Polynomial(degree=3, gamma=0.5), STD),
        ("prod(exp(-(x - y)^2/2))", RBF(gamma=0.5), GaussianNoise(cov=0.1 + 0.1 * np.eye(2))),
        ("exp(-r2)*dot + 2*sum(x*y)", (RBF() + 2) * Linear(), STD),
    ],
    ids=str,
)
def test_built_in_kernels_written_out(text, built_in, noise):
    own, theirs = (gram_moments(k, X, noise) for k in (SymbolicKernel(text), built_in))
    assert own.method == theirs.method
    for name in ("clean", "mean", "variance", "drift"):
        assert_allclose(getattr(own, name), getattr(theirs, name), rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize(
    "kernel", [Linear(), Polynomial(coef0=-1), RBF(gamma=0.3), Laplacian(gamma=2), Matern(nu=1.7)]
)
def test_a_formula_is_its_kernel(kernel):
    written = SymbolicKernel(kernel.formula, parameters=kernel.get_params())
    assert_allclose(written(X), kernel(X), rtol=1e-12)


def test_the_cross_product_is_exact():
    moments = gram_moments(FIDELITY + Linear(), X, STD, Y=X[:3] + 0.2)
    summed = sum(moments.covariance(i, 0, i, 2) for i in range(4))
    expected = summed + moments.mean[:, 0] @ moments.mean[:, 2]
    assert moments.cross_product()[0, 2] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("distribution", "damping"),
    [
        (stats.uniform(-0.5, 1), np.sin(0.5) / 0.5),
        (stats.laplace(scale=0.4), 1 / 1.16),
        (stats.cauchy(scale=0.3), np.exp(-0.3)),
        (stats.bernoulli(0.5, loc=-0.5), np.cos(0.5)),
    ],
)
def test_a_distribution_damps_a_cosine_by_its_characteristic_function(distribution, damping):
    moments = gram_moments(FIDELITY, X, CustomNoise(distribution))
    assert moments.method == "quadrature"
    expected = ((1 + damping**2 * np.cos(X[0] - X[1:])) / 2).prod(axis=1)
    assert_allclose(moments.mean[0, 1:], expected, rtol=1e-6)


@pytest.mark.parametrize("kernel", [FIDELITY, SymbolicKernel("sum(cos(x - y))^2")], ids=repr)
def test_a_normal_distribution_gives_the_closed_forms(kernel):
    found, exact = (gram_moments(kernel, X, n) for n in (CustomNoise(stats.norm(0, 0.3)), 0.3))
    assert found.method == "quadrature"
    for entries in ENTRIES:
        assert found.covariance(*entries) == pytest.approx(exact.covariance(*entries), rel=1e-7)
    assert_allclose(found.drift, exact.drift, rtol=1e-7)


def test_an_offset_cancels_within_its_batch():
    moments = gram_moments(FIDELITY, X, BatchNoise(std=0.5, batches=[0, 0, 1, 1]))
    assert moments.method == "exact"
    assert moments.variance[0, 1] == moments.drift[0, 1] == 0
    assert moments.variance[0, 2] == pytest.approx(gram_moments(FIDELITY, X, 0.5).variance[0, 2])


@pytest.mark.parametrize(
    ("kernel", "noise"),
    [
        (FIDELITY, GaussianNoise(cov=0.1 + 0.1 * np.eye(2))),
        (PERIODIC, CustomNoise(stats.uniform())),
        (SymbolicKernel("exp(-r2)*dot"), CustomNoise(stats.uniform())),
        (FIDELITY * Matern(), 0.3),
        (SymbolicKernel("exp(-r2)*dot"), GaussianNoise(cov=np.ones((2, 2)))),
        (SymbolicKernel("(1 + sum(cos(x - y)))^30"), 0.3),
        (SymbolicKernel("1/(1 + sum(abs(x - y)))"), 0.3),
        (SymbolicKernel("prod(1 + x*y)"), BatchNoise(std=0.3)),
    ],
    ids=repr,
)
def test_anything_else_is_sampled_and_says_so(kernel, noise):
    moments = gram_moments(kernel, X, noise)
    assert moments.method == "monte-carlo"
    assert moments.mean_error[0, 1] > 0


@pytest.mark.parametrize("std", [1e-3, 1e-7])
def test_a_variance_beside_the_root_of_a_high_power_keeps_its_digits(std):
    rows = np.array([[1.0, 2.0], [2.0, -1.0 + 1e-6]])
    weight = SymbolicKernel("prod(cos((x - y)/1000))")  # within 1e-5 of 1, and all but constant
    power = Polynomial(degree=8, coef0=0)
    moments = gram_moments(power * weight, rows, std)
    expected = gram_moments(power, rows, std).variance[0, 1] * weight(rows)[0, 1] ** 2
    assert moments.method == "exact"
    assert_allclose(moments.variance[0, 1], expected, rtol=1e-6)


def test_a_polynomial_in_coordinates_under_a_distribution_matches_enumeration():
    kernel = SymbolicKernel("r2*dot + dot_xx*dot_yy + prod(1 + x*y)")
    moments = gram_moments(kernel, X[:3], CustomNoise(stats.randint(0, 3)))
    x, y, z = X[:3, None] + np.mgrid[:3, :3].reshape(2, -1).T
    first, second, own = kernel(x, y), kernel(x, z), kernel(x).diagonal()
    assert moments.method == "quadrature"
    assert_allclose(moments.mean[0, :2], [own.mean(), first.mean()])
    assert_allclose(moments.drift, moments.mean - moments.clean)
    assert_allclose(moments.variance[0, :2], [own.var(), first.var()])
    expected = np.cov(first.mean(axis=1), second.mean(axis=1), bias=True)[0, 1]
    assert_allclose(moments.covariance(0, 1, 0, 2), expected)


def test_the_angle_between_a_row_and_itself_is_zero():
    rows = np.random.default_rng(0).normal(size=(300, 40))
    kernel = SymbolicKernel("1 - acos(dot/sqrt(dot_xx*dot_yy))/pi")
    assert_array_equal(kernel(rows).diagonal(), 1)
    assert not gram_moments(kernel, rows[:3], 0.3).variance.diagonal().any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sum(x^2*y)", "changes when x and y are swapped"),
        ("dot/sqrt(1 + dot_xx)", "changes when x and y are swapped"),
        ("sum(sqrt((x + 1)*(y + 1)))", "undefined at values that the rows or their noise reach"),
        ("prod(exp(3*x*y + x + y))", "is infinite under this noise"),
        ("sum(1/(x + y))", "cannot be found"),
        ("prod(exp(x^4 + y^4))", "overflows|cannot be found"),
    ],
)
def test_what_has_no_moments_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        _ = gram_moments(SymbolicKernel(text), X, 0.5).variance


def test_parameters_and_pickles():
    kernel = SymbolicKernel("exp(-2*sum(sin(pi*(x - y)/p)^2))", parameters={"p": 3})
    moments = gram_moments(kernel.set_params(p=2 * np.pi), X, 0.3)
    assert_allclose(moments.mean, gram_moments(PERIODIC, X, 0.3).mean)
    assert_array_equal(pickle.loads(pickle.dumps(moments)).variance, moments.variance)

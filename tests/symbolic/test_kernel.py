import pickle

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, stats
from scipy.spatial.distance import cdist
from sklearn.base import clone

from perturb import (
    RBF,
    Matern,
    Polynomial,
    RationalQuadratic,
    SymbolicKernel,
    gram_moments,
    unbiased_gram,
)
from perturb.noise import noisy_rows
from tests.reference import HermiteGram, radial_moments

r2, dot = sp.symbols("r2 dot")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expr", "method"),
    [
        ("exp(-r2) - 2^(-r2/3)/2", "exact"),
        ("r2^2 + r2*exp(-r2)", "exact"),
        ("(1 - 2*dot)^3", "exact"),
        ("dot^2*exp(-dot/5) + cosh(dot/4)", "exact"),
        ("dot*sin(dot/2) + cos(dot/3)^2", "exact"),
        ("exp(-r2/2)*cos(r2/2)", "exact"),
        ("exp(-r2/4) - 2*exp(-r2/3) + dot^2 - dot - 3", "exact"),
        ("1/(1 + r2)", "quadrature"),
        ("2/(1 + r2)", "quadrature"),  # not recognised as rational quadratic
        ("tanh(dot)", "quadrature"),
    ],
)
def test_moments_against_gauss_hermite(expr, method, rows, noise):
    kernel = SymbolicKernel(expr)
    covariances = np.broadcast_to(noisy_rows(rows, noise).covariances(), (3, 2, 2))
    grid = HermiteGram(kernel, rows, covariances, order=20)
    moments = gram_moments(kernel, rows, noise)
    tolerance = {"rel": 1e-8 if method == "exact" else 1e-5, "abs": 1e-14}
    assert moments.method == method
    for entry in ((0, 1), (0, 0), (1, 2)):
        assert moments.mean[entry] == pytest.approx(grid.mean(*entry), **tolerance)
        variance = grid.covariance(*entry, *entry)
        assert moments.variance[entry] == pytest.approx(variance, **tolerance)
    for entries in ((0, 1, 0, 2), (0, 0, 0, 1)):
        covariance = grid.covariance(*entries)
        assert moments.covariance(*entries) == pytest.approx(covariance, **tolerance)
    np.testing.assert_allclose(moments.drift, moments.mean - moments.clean, atol=1e-10)


@pytest.mark.parametrize("sigma", [0.05, 0.5, 3])
@pytest.mark.parametrize("d", [1, 9])
@pytest.mark.parametrize(
    ("expr", "profile"),
    [
        ("exp(-r2^0.75)", lambda r: np.exp(-(r**1.5))),
        ("-sqrt(r2)", lambda r: -r),
        ("sin(sqrt(r2))/sqrt(r2)", lambda r: np.sinc(r / np.pi)),
    ],
)
def test_error_estimates_are_small_and_cover_the_error(expr, profile, d, sigma):
    X = np.zeros((3, d))
    X[2, 0] = 1.5
    moments = gram_moments(SymbolicKernel(expr), X, sigma)
    for j in (1, 2):
        truth = radial_moments(profile, X[j], 2 * sigma**2 * np.eye(d))
        for name, value in zip(("mean", "variance"), truth, strict=True):
            error = getattr(moments, f"{name}_error")[0, j]
            assert abs(getattr(moments, name)[0, j] - value) <= error + 1e-9 * abs(value)
            assert 0 < error < 1e-4 * abs(value) + 1e-9


@pytest.mark.parametrize("sigma", [0.3, 30])
@pytest.mark.parametrize(("expr", "profile"), [("tanh(dot)", np.tanh), ("abs(dot)", abs)])
def test_sharp_profiles_against_clean_rows(expr, profile, sigma):
    moments = gram_moments(SymbolicKernel(expr), [[0.4]], sigma, Y=[[2.0]])
    density = stats.norm(0.8, 2 * sigma).pdf
    reach = 0.8 + 20 * sigma
    truth = integrate.quad(lambda q: profile(q) * density(q), -reach, reach, points=[-3, 0, 3])[0]
    assert abs(moments.mean[0, 0] - truth) <= moments.mean_error[0, 0] + 1e-9 < 1e-2 * truth


@pytest.mark.parametrize(
    ("text", "x", "y", "sigma", "method"),
    [
        # Multiplied out, these cancel everywhere ...
        ("(1 - exp(-r2))**60", 2, 0, 0.3, "quadrature"),
        ("(1 - r2/10)**20", 2, 0, 0.2, "quadrature"),
        ("(1 + dot)**60 + dot", -1.5, 1, 0.1, "quadrature"),
        # ... and these only near a root.
        ("(r2 - 100)**4", 10, 0, 0.01, "exact"),
        ("(dot - 100)**8 + 1", 10, 10, 0.05, "exact"),
        ("1e12*sinh(dot/1000)**4", 1, 1, 0.3, "exact"),
        # Their signs make these look like a Matérn and a rational quadratic kernel.
        ("exp(-cos(3)*sqrt(r2))", 3, 0, 0.2, "quadrature"),
        ("(1 + r2)**(sqrt(2) - 1)", 1, 0, 0.3, "quadrature"),
        # The whole peak fits between the nodes of the first rules.
        ("exp(-dot**2)", 30, 30, 10, "quadrature"),
    ],
)
def test_deceptive_expressions_against_a_fine_grid(text, x, y, sigma, method):
    function = sp.lambdify([r2, dot], sp.sympify(text))
    z = np.linspace(-12, 12, 50_001)
    weights = stats.norm.pdf(z) * (z[1] - z[0])
    values = function((x + sigma * z - y) ** 2, (x + sigma * z) * y)
    mean = weights @ values
    truth = [function((x - y) ** 2, x * y), mean, weights @ (values - mean) ** 2]

    moments = gram_moments(SymbolicKernel(text), [[x]], sigma, Y=[[y]])
    ours = np.ravel([moments.clean, moments.mean, moments.variance])
    stated = np.r_[0, moments.mean_error[0], moments.variance_error[0]]
    assert moments.method == method
    assert (np.abs(ours - truth) <= stated + 1e-6 * np.abs(truth)).all()
    assert ours[1] == pytest.approx(mean, rel=0.01)


@pytest.mark.parametrize(
    ("text", "x", "y", "sigma"),
    [
        ("dot + 100*exp(-1e4*(dot - 30.3)**2)", 30, 1, 3),
        ("dot**3 + 50/(1 + 1e5*(dot - 2)**2)", 1, 1, 1),
        ("dot + 40*Max(0, 1 - 300*Abs(dot - 1))", 0, 1, 2),
        ("r2 + 20*exp(-1e5*(r2 - 2)**2)", 1, 0, 0.7),
        ("r2 + 20*exp(-1e3*(r2 - 100)**2)", 10, 0, 0.3),
    ],
)
def test_a_narrow_peak_on_a_slope_is_found(text, x, y, sigma):
    expr = sp.sympify(text)
    function = sp.lambdify([r2, dot], expr.rewrite(sp.Piecewise))
    z = np.linspace(-9, 9, 1_000_001)
    weights = stats.norm.pdf(z) * (z[1] - z[0])
    values = function((x + sigma * z - y) ** 2, (x + sigma * z) * y)
    mean = weights @ values
    moments = gram_moments(SymbolicKernel(expr), [[x]], sigma, Y=[[y]])
    assert moments.mean.item() == pytest.approx(mean, rel=1e-4)
    assert moments.variance.item() == pytest.approx(weights @ (values - mean) ** 2, rel=1e-4)


def test_a_covariance_near_a_root_where_the_terms_cancel():
    moments = gram_moments(SymbolicKernel("(r2 - 100)^4"), [[10.0]], 0.01, Y=[[0.0], [0.01]])
    z, weights = np.polynomial.hermite_e.hermegauss(12)
    values = [((10 + 0.01 * z - y) ** 2 - 100) ** 4 for y in (0, 0.01)]
    truth = np.cov(values, aweights=weights, bias=True)[0, 1]
    assert moments.covariance(0, 0, 0, 1) == pytest.approx(truth, rel=1e-5)


@pytest.mark.parametrize(
    "text", ["exp(sum(1e5*(cos(x - y) - 1)))", "prod(exp(401.5*cos(x - y) - 401.5))"]
)
def test_a_sharp_periodic_kernel_does_not_overflow(text):
    rate, rows, std = 1e5 if "1e5" in text else 401.5, np.array([[0.0], [0.004]]), 0.005
    z = np.linspace(-9, 9, 20_001)
    values = np.exp(rate * (np.cos(0.004 + 2**0.5 * std * z) - 1))
    weights = stats.norm.pdf(z) * (z[1] - z[0])
    moments, mean = gram_moments(SymbolicKernel(text), rows, std), weights @ values
    assert moments.mean[0, 1] == pytest.approx(mean, rel=1e-5)
    assert moments.variance[0, 1] == pytest.approx(weights @ (values - mean) ** 2, rel=1e-5)


def test_covariance_in_many_dimensions():
    X = np.random.default_rng(0).standard_normal((3, 6)) / 2
    # Adding next to nothing takes the kernel out of the exact rules' reach.
    near, exact = (
        gram_moments(SymbolicKernel(f"exp(dot/4){extra}"), X, 0.4)
        for extra in ("+1e-12*tanh(dot)", "")
    )
    scale = np.sqrt(exact.variance[0, 1] * exact.variance[0, 2])
    assert near.method == "quadrature"
    with pytest.warns(UserWarning, match="standard error"):
        assert abs(near.covariance(0, 1, 0, 2) - exact.covariance(0, 1, 0, 2)) < 1e-3 * scale


@pytest.mark.parametrize(
    ("expr", "built_in"),
    [
        (sp.exp(-0.5 * r2), RBF(gamma=0.5)),
        ((dot / 2 + 1) ** 4, Polynomial(degree=4, gamma=0.5)),
        (sp.exp(-sp.sqrt(r2)), Matern(nu=0.5)),
        ("(1 + sqrt(3*r2))*exp(-sqrt(3*r2))", Matern(nu=1.5)),
        ("sqrt(2*r2)*besselk(1, sqrt(2*r2))", Matern(nu=1)),
        ("16/(4 + r2)^2", RationalQuadratic(alpha=2)),
    ],
    ids=str,
)
def test_built_in_kernels_written_out(expr, built_in, rows, noise):
    rows[1] = rows[0]
    own, theirs = (gram_moments(k, rows, noise) for k in (SymbolicKernel(expr), built_in))
    for name in ("clean", "mean", "variance", "drift"):
        np.testing.assert_allclose(getattr(own, name), getattr(theirs, name), 1e-5, 1e-12)


@pytest.mark.parametrize("expr", ["tanh(dot)", "exp(dot)", "r2*exp(-r2)", "1/(1 + r2^2)"])
def test_tiny_noise_keeps_its_digits(expr, rows):
    kernel = SymbolicKernel(expr)
    small, tiny, none = (gram_moments(kernel, rows, sigma) for sigma in (1e-3, 1e-9, 0))
    np.testing.assert_allclose(tiny.drift, 1e-12 * small.drift, rtol=1e-3)
    np.testing.assert_allclose(tiny.variance, 1e-12 * small.variance, rtol=1e-3)
    expected = pytest.approx(1e-12 * small.covariance(0, 1, 0, 2), rel=1e-3, abs=0)
    assert tiny.covariance(0, 1, 0, 2) == expected
    np.testing.assert_allclose(none.mean, none.clean, rtol=1e-14)
    assert not none.variance.any() and not none.drift.any()


@pytest.mark.parametrize("expr", ["exp(dot)", "exp(dot) + tanh(dot)", "cosh(dot)"])
def test_infinite_moments_are_refused_by_name(expr, rows):
    kernel = SymbolicKernel(expr)
    with pytest.raises(ValueError, match=r"the mean of .* is infinite"):
        _ = gram_moments(kernel, rows, 1.1).mean
    with pytest.raises(ValueError, match=r"the variance of .* is infinite"):
        _ = gram_moments(kernel, rows, 0.8).variance
    with pytest.raises(ValueError, match="is infinite"):
        gram_moments(kernel, rows, 1.1).covariance(0, 1, 0, 2)


def test_a_finite_mean_outlives_its_variance(rows):
    kernel = SymbolicKernel("exp(dot)")
    assert np.isfinite(gram_moments(kernel, rows, 0.6).mean).all()
    # Against clean rows the inner product is Gaussian, so the kernel is lognormal at any noise.
    lognormal = np.exp(rows @ rows.T + 2 * (rows**2).sum(axis=1))
    np.testing.assert_allclose(gram_moments(kernel, rows, 2, Y=rows).mean, lognormal)


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("sin(5000*sqrt(r2 + r2^2))", "cannot be found"),
        ("exp(r2^2)", "infinite"),
        ("r2^200", "overflows"),
    ],
)
def test_moments_out_of_reach_are_refused(expr, message, rows):
    with pytest.raises(ValueError, match=message):
        _ = gram_moments(SymbolicKernel(expr), rows, 0.5).variance


@pytest.mark.parametrize("expr", [sp.tanh(dot), "r2*exp(-r2)"], ids=str)
def test_pickle_and_clone(expr, rows):
    kernel = SymbolicKernel(expr)
    moments = gram_moments(kernel, rows, 0.3)
    for copy in (clone(kernel), pickle.loads(pickle.dumps(kernel))):
        assert copy.get_params() == {"expr": expr, "parameters": None}
        np.testing.assert_array_equal(copy(rows), kernel(rows))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(moments)).mean, moments.mean)
    np.testing.assert_allclose(kernel.set_params(expr="dot")(rows), rows @ rows.T)


@pytest.mark.parametrize("argument", [sp.sqrt(r2), r2 - 1, dot], ids=str)
def test_sinc_as_sympy_rewrites_it(argument, rows):
    rows[2] = rows[0]
    kernel = SymbolicKernel(sp.sinc(argument).rewrite(sp.sin))
    statistic = sp.lambdify([r2, dot], argument)

    def reference(X, Y):
        return np.sinc(statistic(cdist(X, Y, "sqeuclidean"), X @ Y.T) / np.pi)

    moments = gram_moments(kernel, rows, 0.3)
    grid = HermiteGram(reference, rows, np.tile(0.09 * np.eye(2), (3, 1, 1)), order=20)
    np.testing.assert_allclose(moments.clean, reference(rows, rows))
    for entry in ((0, 0), (0, 1), (0, 2)):
        truth = grid.mean(*entry), grid.covariance(*entry, *entry)
        found = moments.mean[entry], moments.variance[entry]
        np.testing.assert_allclose(found, truth, rtol=1e-6, atol=1e-14)


def test_a_value_at_one_point_counts_only_where_no_noise_moves_it(rows):
    rows[2] = rows[0]
    nugget = SymbolicKernel(sp.Piecewise((2, sp.Eq(r2, 0)), (sp.exp(-r2), True)))
    own, plain = (gram_moments(kernel, rows, 0.3) for kernel in (nugget, RBF()))
    assert own.clean[0, 2] == 2
    np.testing.assert_allclose(own.mean, plain.mean + np.eye(3), rtol=1e-6)
    np.testing.assert_allclose(own.variance, plain.variance, rtol=1e-6)
    np.testing.assert_allclose(own.drift, own.mean - own.clean, atol=1e-9)


def test_a_sum_of_rbf_and_polynomial_kernels_has_an_unbiased_matrix(rows):
    written = SymbolicKernel("2*exp(-r2/4) + (1 + dot)^2")
    built = 2 * RBF(gamma=0.25) + Polynomial(degree=2)
    np.testing.assert_allclose(unbiased_gram(written, rows, 0.3), unbiased_gram(built, rows, 0.3))

"""The NumPy forms, held equal to the derived expressions."""

import pickle
from functools import cache

import numpy as np
import pytest
import sympy as sp
from scipy.linalg import sqrtm

from perturb import (
    RBF,
    Linear,
    Matern,
    Polynomial,
    RationalQuadratic,
    SymbolicKernel,
    derive,
    gram_moments,
)
from perturb.noise import noisy_rows
from perturb.symbolic import symbols as s
from perturb.symbolic.derive.definition import definition_of
from perturb.symbolic.derive.one_feature import average
from perturb.symbolic.steps import split_condition

KERNELS = [
    Linear(),
    RBF(gamma=0.5),
    *(Polynomial(degree=degree, gamma=0.3, coef0=0.7) for degree in (0, 1, 3, 6)),
    Matern(nu=0.5),
    Matern(nu=1.7, length_scale=2),
    Matern(nu=np.inf),
    RationalQuadratic(alpha=0.7, length_scale=1.5),
    *map(SymbolicKernel, ["exp(dot/3)", "(1 + r2)*exp(-r2)", "r2^2 - r2/2", "3/(2 + r2)"]),
    *map(SymbolicKernel, ["r2*cos(r2)", "dot^6 + dot^7", "(1 + dot)^2*(2 + dot)^2*(3 + dot)^2"]),
]


def geometry(derivation, x, y, z):
    values = {"r2": (x - y) @ (x - y), "r2_xz": (x - z) @ (x - z), "r2_yz": (y - z) @ (y - z)}
    values |= {"dot": x @ y, "dot_xx": x @ x, "dot_yy": y @ y, "dot_zz": z @ z}
    values |= {"dot_xz": x @ z, "dot_yz": y @ z, "d": len(x)}
    return {name: value for name, value in values.items() if name in derivation.symbols}


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_every_result_equals_the_numpy_form(kernel, derived):
    derivation = derived(kernel)
    X = np.random.default_rng(0).standard_normal((3, 3))
    both, one = gram_moments(kernel, X, 0.4), gram_moments(kernel, X[:1], 0.4, Y=X[1:])
    fast = {
        "mean": both.mean[0, 1],
        "variance": both.variance[0, 1],
        "covariance": both.covariance(0, 1, 0, 2),
        "diagonal_mean": both.mean[0, 0],
        "diagonal_variance": both.variance[0, 0],
        "diagonal_covariance": both.covariance(0, 0, 0, 1),
        "one_noisy_mean": one.mean[0, 0],
        "one_noisy_variance": one.variance[0, 0],
        "one_noisy_covariance": one.covariance(0, 0, 0, 1),
    }
    point = geometry(derivation, *X) | ({"sigma": 0.4} if "sigma" in derivation.symbols else {})
    assert derivation.method == both.method
    for name, value in fast.items():
        expected = pytest.approx(value, rel=1e-11 if both.method == "exact" else 1e-5, abs=0)
        assert derivation.evaluate(name, **point) == expected, name


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_the_definition_is_the_kernel(kernel, rows):
    definition = definition_of(kernel)
    x, y = rows[:2]
    point = definition.parameters | {"r2": (x - y) @ (x - y), "dot": x @ y}
    assert float(definition.expr.subs(point)) == pytest.approx(kernel(rows)[0, 1], rel=1e-12)


def test_a_degree_too_high_to_write_out(rows):
    kernel = Polynomial(degree=25, gamma=0.1)
    derivation, fast = derive(kernel), gram_moments(kernel, rows, 0.4)
    for name in ("mean", "variance"):
        value = derivation.evaluate(name, sigma=0.4, **geometry(derivation, *rows))
        assert value == pytest.approx(getattr(fast, name)[0, 1], rel=1e-10)


def test_a_polynomial_is_written_out_however_it_is_factored():
    factored = derive("(1 + dot)^2*(2 + dot)^3")
    assert not any(result.has(sp.Subs) for result in factored.results.values())
    assert derive("(1 + dot)^2 - (2 + dot)^2").verify(covariance="4*sigma^2*dot_yz").correct


@cache
def mean_of_exponential(q):
    return derive(SymbolicKernel(f"exp(a*{q})", parameters={"a": -1}), noise="diagonal").mean


def by_coordinate(q, x, y, std_x, std_y):
    """The derived generating function of a statistic, for noise that differs by feature."""
    (term,) = split_condition(mean_of_exponential(q))[0].args
    factor = sp.lambdify(sp.symbols("x y sigma_x sigma_y a"), term)
    return lambda t: factor(x, y, std_x, std_y, np.asarray(t)[..., None]).prod(axis=-1)


def test_rbf_for_every_noise_shape(rows, noise):
    first, second = np.broadcast_to(noisy_rows(rows, noise).covariances(), (3, 2, 2))[:2]
    variances, axes = np.linalg.eigh(first + second)
    generating = by_coordinate(s.r2, *rows[:2] @ axes, np.sqrt(variances.clip(0)), 0)
    fast = gram_moments(RBF(gamma=0.7), rows, noise)
    assert fast.mean[0, 1] == pytest.approx(generating(-0.7), rel=1e-12)
    assert fast.variance[0, 1] == pytest.approx(generating(-1.4) - generating(-0.7) ** 2, rel=1e-10)


def test_polynomials_for_every_noise_shape(rows, noise):
    covariances = np.broadcast_to(noisy_rows(rows, noise).covariances(), (3, 2, 2))
    first, second = covariances[:2] + 1e-10 * np.eye(2)
    # x → T x and y → T⁻ᵀ y keep the inner product, and make both covariances diagonal.
    root = sqrtm(first)
    variances, axes = np.linalg.eigh(root @ second @ root)
    x, y = np.linalg.solve(root, rows[0]) @ axes, root @ rows[1] @ axes
    generating = by_coordinate(s.dot, x, y, 1, np.sqrt(variances.clip(0)))
    taylor = np.fft.fft(generating(np.exp(2j * np.pi * np.arange(64) / 64))).real / 64
    for kernel, degree in ((Linear(), 1), (Polynomial(degree=3, coef0=0), 3)):
        mean, square = (taylor[n] * float(sp.factorial(n)) for n in (degree, 2 * degree))
        fast = gram_moments(kernel, rows, noise)
        assert fast.mean[0, 1] == pytest.approx(mean, rel=1e-6)
        assert fast.variance[0, 1] == pytest.approx(square - mean**2, rel=1e-6)


def test_the_rules_against_integration():
    x = sp.Symbol("x")
    density = sp.exp(-((x - 1) ** 2) / 8) / sp.sqrt(8 * sp.pi)
    for function in (sp.exp(-(x**2) / 3 + x / 2 - 1), x**6, x**3 * sp.exp(-(x**2)) * sp.sin(x)):
        rule = average(function, (sp.S(2), sp.S.Zero, sp.S.Zero))[0].subs(x, 1)
        integrand = sp.lambdify(x, function * density)(np.linspace(-29, 31, 6001))
        assert float(rule) == pytest.approx(integrand.sum() / 100, rel=1e-9)


def test_known_values_by_each_way_of_putting_numbers_in(derived):
    derivation = derived(RBF(gamma=0.5))
    assert sorted(map(str, derivation.mean.free_symbols)) == ["d", "gamma", "r2", "sigma"]
    point = derivation.parameters | {"r2": 1, "d": 1, "sigma": 0.5}
    assert float(derivation.mean.subs(point)) == pytest.approx(0.5850453652)
    assert float(derivation.variance.subs(point)) == pytest.approx(0.0866038631)
    tiny = derivation.evaluate("variance", r2=1, d=1, sigma=1e-9)
    assert tiny == pytest.approx(7.3575888e-19, rel=1e-7, abs=0)
    mean = sp.lambdify(sp.symbols("r2 gamma sigma d"), derivation.mean)
    assert mean(0, 1 / 500, 0.5, 500) == pytest.approx(0.6068335969)
    far = derivation.mean.subs("r2", (sp.Symbol("x") - sp.Symbol("y")) ** 2)
    assert sp.lambdify(sp.symbols("x y gamma sigma d"), far)(30, 31, 0.5, 0, 1) == pytest.approx(
        0.60653066
    )


def test_the_expected_rbf_matrix_is_a_wider_kernel_plus_a_ridge(derived):
    derivation, X = derived(RBF(gamma=0.5)), np.random.default_rng(0).standard_normal((6, 4))
    gamma, scale, ridge = (
        derivation.evaluate(name, sigma=0.6, d=4) for name in ("wider_gamma", "scale", "ridge")
    )
    expected = gram_moments(RBF(gamma=0.5), X, 0.6).mean
    np.testing.assert_allclose(scale * RBF(gamma=gamma)(X) + ridge * np.eye(6), expected, 1e-12)


def test_a_derived_moment_says_where_it_is_infinite(derived):
    derivation = derived(SymbolicKernel("exp(dot/3)"))
    assert "finite if" in str(derivation)
    # With d even, the bare formula would give a finite number here.
    with pytest.raises(ValueError, match="mean is infinite"):
        derivation.evaluate("mean", dot=0, dot_xx=1, dot_yy=1, d=4, sigma=2)


def test_a_derivation_can_be_pickled(derived):
    derivation = derived(Matern(nu=0.5))
    assert pickle.loads(pickle.dumps(derivation)).summary() == derivation.summary()


def test_text_is_a_kernel_as_on_the_command_line(derived):
    assert derive("exp(-r2)").mean == derived(RBF()).mean.subs("gamma", 1)
    assert derive(sp.exp(-sp.Symbol("r2"))).mean == derive("exp(-r2)").mean
    assert derive("rbf").variance == derived(RBF()).variance


@pytest.mark.parametrize(
    ("written", "short"),
    [
        (r"\tanh(\mathbf{x}^\top\mathbf{y})", "tanh(dot)"),
        (r"e^{-\|x-y\|^2}", "exp(-r2)"),
        ("prod(exp(x*y/3))", "exp(dot/3)"),
    ],
)
def test_a_distance_or_inner_product_is_known_however_it_is_written(written, short, derived):
    assert derive(written).results == derived(SymbolicKernel(short)).results


def test_bad_kernels():
    with pytest.raises(TypeError, match="kernel must be"):
        derive(3)
    with pytest.raises(TypeError, match="has no formula"):
        derive(RBF() + (lambda X, Y: X @ Y.T))
    with pytest.raises(ValueError, match="has the symbol rbff"):
        derive("rbff")
    with pytest.raises(ValueError, match="gamma"):
        derive(RBF(gamma=-1))

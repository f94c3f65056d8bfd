"""Derivations of kernels in coordinates, with widths by feature, and of sums and products."""

import pickle
from functools import cache

import numpy as np
import pytest
import sympy as sp
from sklearn.gaussian_process import kernels as gp

from perturb import (
    RBF,
    GaussianNoise,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    RationalQuadratic,
    SymbolicKernel,
    derive,
    gram_moments,
    unbiased_gram,
)
from perturb.kernels.conversion import as_kernel
from perturb.symbolic.derive.definition import QUANTITIES, UNBIASED
from tests.reference import HermiteGram

STDS = {
    "isotropic": np.full((3, 2), 0.3),
    "diagonal": np.array([[0.3, 0.1], [0, 0.4], [0.2, 0.35]]),
}
FIDELITY = SymbolicKernel("prod(cos((x - y)/2)^2)")
SPECTRAL = SymbolicKernel(
    "prod(exp(-2*pi^2*a*(x - y)^2)*cos(2*pi*mu*(x - y)))", parameters={"a": 0.02, "mu": 0.3}
)
KERNELS = {
    "fidelity": FIDELITY,
    "spectral mixture": SPECTRAL,
    "additive": SymbolicKernel("sum(exp(-(x - y)^2))"),
    "waves": SymbolicKernel("sum(cos(x - y)) + sum(x^2*y^2)"),
    "shifted wave": SymbolicKernel("cos(sum(x - y))*exp(-r2/2)"),
    "mixed": SymbolicKernel("prod(2 + x*y)*dot"),
    "damped waves": SymbolicKernel("exp(-r2/2)*sum(cos(x - y))"),
    "fidelity and linear": FIDELITY + Linear(),
    "lengths": SymbolicKernel("dot*exp(-(dot_xx + dot_yy)/4)"),
    "cosine of dot": SymbolicKernel("cos(dot)"),
    "sine of r2": SymbolicKernel("sin(r2/2 + 1)"),
    "widths": RBF(gamma=[0.3, 1.2]),
    "polynomial": Polynomial(degree=3, gamma=0.5),
    "sum": 2 * RBF(gamma=0.5) + Polynomial(degree=2, gamma=0.7) + 0.1,
    "product": RBF(gamma=[0.3, 1.2]) * Linear(),
    "cubic product": RBF(gamma=0.5) * Polynomial(degree=3, gamma=0.5),
    "quintic product": RBF(gamma=0.5) * Polynomial(degree=5, gamma=0.5),
    "scikit-learn": 1.5 * gp.RBF([1.0, 2.0]) + gp.DotProduct(),
    "rational quadratic": RationalQuadratic(alpha=2, length_scale=[1.5, 2.5]),
    "periodic": SymbolicKernel("exp(-2*sum(sin((x - y)/2)^2))"),
}


@cache
def derivation_of(name, noise):
    return derive(KERNELS[name], noise=noise)


def values_of(derivation, rows, stds):
    x, y, z = points = np.asarray(rows)
    values = {"r2": (x - y) @ (x - y), "r2_xz": (x - z) @ (x - z), "r2_yz": (y - z) @ (y - z)}
    values |= {"dot": x @ y, "dot_xx": x @ x, "dot_yy": y @ y, "dot_zz": z @ z}
    values |= {"dot_xz": x @ z, "dot_yz": y @ z, "d": len(x), "sigma": stds[0, 0]}
    for name, point, std in zip("xyz", points, stds, strict=True):
        values |= {name: point, f"sigma_{name}": std, f"Sigma_{name}": np.diag(std**2)}
    return {name: value for name, value in values.items() if name in derivation.symbols}


def by_quadrature(kernel, quantity, rows, stds):
    noisy = np.array([point in quantity.noisy for point in "xyz"])[:, None]
    grid = HermiteGram(kernel, rows, (noisy * stds**2)[:, :, None] * np.eye(2), order=20)
    places = ["xyz".index(point) for point in "".join(quantity.entries)]
    return grid.mean(*places) if quantity.is_mean else grid.covariance(*places)


@pytest.mark.slow
@pytest.mark.parametrize("noise", STDS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_result_against_quadrature(kernel, noise, rows):
    derivation = derivation_of(kernel, noise)
    is_exact = kernel not in ("rational quadratic", "periodic")
    assert derivation.method == ("exact" if is_exact else "quadrature")
    values = values_of(derivation, rows, STDS[noise])
    for name, quantity in QUANTITIES.items():
        expected = by_quadrature(as_kernel(KERNELS[kernel]), quantity, rows, STDS[noise])
        tolerance = 1e-7 if is_exact else 1e-3 if quantity.is_joint else 1e-5
        assert derivation.evaluate(name, **values) == pytest.approx(expected, tolerance, 1e-13), (
            name
        )
    assert "E[k(x', y')] =" in derivation.summary()
    assert not any(result.has(sp.I) for result in derivation.results.values())


@pytest.mark.slow
def test_the_phase_of_a_cosine_is_right_under_large_noise_in_many_features():
    X = np.random.default_rng(0).standard_normal((3, 7)) / 4
    for name in ("cosine of dot", "sine of r2"):
        derivation, fast = derivation_of(name, "isotropic"), gram_moments(KERNELS[name], X, 1.5)
        values = values_of(derivation, X, np.full((3, 7), 1.5))
        for result, entry in (("mean", (0, 1)), ("diagonal_mean", (0, 0))):
            assert derivation.evaluate(result, **values) == pytest.approx(
                fast.mean[entry], abs=1e-7
            )


@pytest.mark.slow
@pytest.mark.parametrize("text", ["prod(x*y)*dot", "prod((x - y)^2)*dot", "prod(sin(x + y))*r2"])
def test_a_product_times_a_sum_where_a_factor_averages_to_zero(text):
    derivation, stds = derive(text), STDS["isotropic"]
    for rows in ([[0, 1], [0, 0.5], [2, 0]], [[1e-13, 1], [1, 0.5], [2, 1]], np.zeros((3, 2))):
        rows = np.array(rows, dtype=float)
        for name, quantity in QUANTITIES.items():
            expected = by_quadrature(SymbolicKernel(text), quantity, rows, stds)
            found = derivation.evaluate(name, **values_of(derivation, rows, stds))
            assert found == pytest.approx(expected, 1e-7, 1e-13), name


def test_a_function_of_points_broadcasts(rows):
    derivation = pickle.loads(pickle.dumps(derivation_of("fidelity", "isotropic")))
    found = derivation.to_function("mean")(x=rows[:, None], y=rows, sigma=0.3)
    expected = ((1 + np.exp(-0.09) * np.cos(rows[:, None] - rows)) / 2).prod(axis=-1)
    np.testing.assert_allclose(found, expected, rtol=1e-13)


def test_a_mean_that_no_rule_reaches_comes_from_quadrature(rows):
    derivation = derive(Laplacian(gamma=0.7))
    found = derivation.to_function("variance")(x=rows[0], y=rows[1:], sigma=0.3)
    np.testing.assert_allclose(found, gram_moments(Laplacian(gamma=0.7), rows, 0.3).variance[0, 1:])
    assert derivation.verify(mean="exp(-gamma*sum(abs(x - y)))").correct is False
    assert derivation.verify(diagonal_mean=1).correct


def test_one_number_stands_for_all_widths(derived):
    found = derivation_of("widths", "isotropic").evaluate(
        "mean", x=[0, 0, 0], y=[1, 0, 0], sigma=0.5, gamma=2
    )
    assert found == pytest.approx(derived(RBF()).evaluate("mean", r2=1, d=3, sigma=0.5, gamma=2))


def test_shared_names_are_numbered_and_stay_symbols():
    derivation = derivation_of("sum", "isotropic")
    assert derivation.parameters == {"gamma_1": 0.5, "coef0": 1.0, "gamma_2": 0.7}
    point = {"r2": 2, "dot": 0, "dot_xx": 1, "dot_yy": 1, "sigma": 0, "d": 2}
    assert derivation.evaluate("mean", **point, gamma_1=3) == pytest.approx(2 * np.exp(-6) + 1.1)
    with pytest.raises(ValueError, match="gamma must be greater than 0"):
        derivation.evaluate("mean", **point, gamma_2=-1)
    with pytest.raises(ValueError, match="the inner products make it 2"):
        derivation.evaluate("mean", **point | {"r2": 1})


@pytest.mark.parametrize(
    ("kernel", "noise", "name", "formula"),
    [
        (
            "fidelity",
            "diagonal",
            "mean",
            "prod(1 + exp(-(sigma_x^2 + sigma_y^2)/2)*cos(x - y))/2^d",
        ),
        (
            "fidelity",
            "isotropic",
            "variance",
            "prod((3 + 4*exp(-sigma^2)*cos(x - y) + exp(-4*sigma^2)*(2*cos(x - y)^2 - 1))/8)"
            " - prod((1 + exp(-sigma^2)*cos(x - y))^2/4)",
        ),
        ("fidelity", "isotropic", "unbiased", "prod((1 + exp(sigma^2)*cos(x - y))/2)"),
        (
            "additive",
            "isotropic",
            "mean",
            "sum(exp(-(x - y)^2/(1 + 4*sigma^2)))/sqrt(1 + 4*sigma^2)",
        ),
        (
            "polynomial",
            "diagonal",
            "one_noisy_mean",
            "(gamma*dot + coef0)^3 + 3*gamma^2*(gamma*dot + coef0)*sum(sigma_x^2*y^2)",
        ),
    ],
)
def test_formulas_in_coordinates_are_proved(kernel, noise, name, formula):
    verify = derivation_of(kernel, noise).verify
    assert verify(**{name: formula}).correct
    assert (
        verify(
            **{name: formula.replace("sigma_x^2", "sigma_x").replace("sigma^2", "sigma")}
        ).correct
        is False
    )


@pytest.mark.parametrize(
    ("kernel", "noise", "message"),
    [
        ("dot/sqrt(dot_xx*dot_yy)", "isotropic", "rules do not reach.*gram_moments"),
        ("tanh(dot)", "diagonal", "use noise='isotropic'"),
        (Matern() + Linear(), "isotropic", "rules do not reach"),
        (RBF(gamma=[1, 2]), "full", "use noise='diagonal'"),
    ],
    ids=range(4),
)
def test_what_the_rules_do_not_reach_is_refused(kernel, noise, message):
    with pytest.raises(ValueError, match=message):
        derive(kernel, noise=noise)


# The unbiased kernel


@pytest.mark.slow
@pytest.mark.parametrize("noise", STDS)
@pytest.mark.parametrize("kernel", ["fidelity", "cosine of dot", "widths", "sum", "product"])
def test_the_unbiased_kernel_averages_to_the_clean_one(kernel, noise, rows):
    derivation, stds = derivation_of(kernel, noise), STDS[noise]
    for name, mean in UNBIASED.items():
        function = derivation.to_function(name)

        def gram(X, Y, function=function):
            x, y = X[:, None], Y
            values = {"x": x, "y": y, "r2": ((x - y) ** 2).sum(-1), "dot": X @ Y.T, "d": 2}
            values |= {"dot_xx": (x**2).sum(-1), "dot_yy": (y**2).sum(-1), "sigma": stds[0, 0]}
            values |= {"sigma_x": stds[0], "sigma_y": stds[1]}
            return function(**{key: values[key] for key in values.keys() & derivation.symbols})

        clean = KERNELS[kernel](rows)[0, 0 if "diagonal" in name else 1]
        assert by_quadrature(gram, QUANTITIES[mean], rows, stds) == pytest.approx(clean, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "noise"),
    [
        *((kernel, noise) for kernel in (Linear(), RBF(gamma=0.5)) for noise in (*STDS, "full")),
        *((KERNELS[name], noise) for name in ("polynomial", "widths", "sum") for noise in STDS),
        (Polynomial(degree=20, gamma=0.1), "isotropic"),
    ],
    ids=str,
)
def test_the_unbiased_kernel_is_that_of_unbiased_gram(kernel, noise, rows):
    derivation, stds = derive(kernel, noise=noise), STDS.get(noise, STDS["diagonal"])
    values, own, first = values_of(derivation, rows, stds), stds, stds[:1]
    if noise == "full":
        cov = np.array([[0.1, 0.05], [0.05, 0.06]])
        values |= {"Sigma_x": cov, "Sigma_y": cov}
        own = first = GaussianNoise(cov=cov)
    both, one = unbiased_gram(kernel, rows, own), unbiased_gram(kernel, rows[:1], first, Y=rows[1:])
    found = [derivation.evaluate(name, **values) for name in UNBIASED]
    np.testing.assert_allclose(found, [both[0, 1], both[0, 0], one[0, 0]], rtol=1e-9)


@pytest.mark.parametrize("noise", [*STDS, "full"])
def test_the_unbiased_kernel_says_where_it_exists(noise, rows):
    derivation = derive(RBF(gamma=1), noise=noise)
    # With both features past the limit, the bare formula would give a real number.
    inside, outside = (values_of(derivation, rows, np.full((3, 2), std)) for std in (0.49, 0.51))
    assert derivation.evaluate("unbiased", **inside) >= 0
    assert derivation.evaluate("one_noisy_unbiased", **outside) > 0
    assert np.isnan(derivation.to_function("unbiased")(**outside))
    with pytest.raises(ValueError, match=r"finite only if.*gamma"):
        derivation.evaluate("unbiased", **outside)


def test_a_kernel_with_no_closed_form_has_no_unbiased_one(derived):
    with pytest.raises(ValueError, match="only from an exact mean"):
        derived(Matern(nu=0.5)).evaluate("unbiased", r2=1, d=1, sigma=0.1)

import numpy as np
import pytest

from perturb import RBF, Matern, Polynomial, RationalQuadratic, SymbolicKernel, gram_moments
from perturb.symbolic.derive.definition import definition_of

X = np.array([[1.0, 0.0, 0.3], [0.5, 1.0, -0.2], [-0.4, 0.3, 0.6]])
POINT = {"r2": 1.5, "dot": 0.44, "dot_xx": 1.09, "dot_yy": 1.29, "d": 3}
POINT |= {"dot_zz": 0.61, "dot_xz": -0.22, "dot_yz": -0.02}


def order_of_remainder(derivation, result, truth):
    point = {name: value for name, value in POINT.items() if name in derivation.symbols}
    series = derivation.results[result].subs(derivation.parameters | point)
    large, small = (float(series.subs("sigma", s)) - truth(s) for s in (0.04, 0.02))
    return np.log2(large / small)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["drift", "variance"])
@pytest.mark.parametrize(
    "kernel",
    [
        RBF(gamma=0.5),
        Polynomial(degree=6, gamma=0.3, coef0=0.7),
        Matern(nu=0.5),
        RationalQuadratic(alpha=0.7, length_scale=1.5),
        SymbolicKernel("tanh(dot)"),
        SymbolicKernel("cos(r2)"),
    ],
    ids=repr,
)
def test_the_remainder_is_of_sixth_order(kernel, moment, derived):
    def truth(sigma):
        return getattr(gram_moments(kernel, X, sigma), moment)[0, 1]

    order = order_of_remainder(derived(kernel), f"{moment}_expansion", truth)
    assert order == pytest.approx(6, abs=0.25)


@pytest.mark.parametrize(
    ("result", "entries"),
    [
        ("covariance", (0, 1, 0, 2)),
        ("diagonal_variance", (0, 0, 0, 0)),
        ("diagonal_covariance", (0, 0, 0, 1)),
    ],
)
def test_a_series_derivation_says_so_and_holds_to_that_order(result, entries, derived):
    kernel = SymbolicKernel("tanh(dot)")
    derivation = derived(kernel)
    assert derivation.method == "series"
    assert "approximate" in derivation.summary() and "Approximate results" in str(derivation)
    order = order_of_remainder(
        derivation, result, lambda sigma: gram_moments(kernel, X, sigma).covariance(*entries)
    )
    assert order == pytest.approx(6, abs=0.25)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (Matern(nu=0.5), "first derivative is infinite"),
        (Matern(nu=1), "first derivative is infinite"),
        (Matern(nu=1.5), "second derivative is infinite"),
        (Matern(nu=2.5), "third derivative is infinite"),
        (SymbolicKernel("exp(-sqrt(r2))"), "first derivative is infinite"),
        (SymbolicKernel("r2*log(r2)"), "first derivative is infinite"),
        (SymbolicKernel("(1 + sqrt(3*r2))*exp(-sqrt(3*r2))"), "second derivative is infinite"),
        (SymbolicKernel("abs(dot - 1)"), "kinks"),
        (SymbolicKernel("sqrt(dot^2)"), "kinks"),
    ],
    ids=repr,
)
def test_rough_kernels_are_named(kernel, words):
    assert words in definition_of(kernel).roughness


@pytest.mark.parametrize(
    "kernel",
    [RBF(), Matern(nu=3.5), SymbolicKernel("cos(sqrt(r2))"), SymbolicKernel("1/(1 + 1000*r2)")],
    ids=repr,
)
def test_smooth_kernels_are_not(kernel):
    assert definition_of(kernel).roughness == ""


@pytest.mark.parametrize(("nu", "order"), [(0.5, 1), (1.5, 2)])
def test_the_order_of_the_drift_between_duplicate_rows(nu, order):
    large, small = (gram_moments(Matern(nu=nu), X[[0, 0]], s).drift[0, 1] for s in (2e-3, 1e-3))
    assert np.log2(large / small) == pytest.approx(order, abs=0.02)

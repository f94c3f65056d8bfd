"""Derivations under diagonal and full covariances."""

import pickle

import numpy as np
import pytest

from perturb import RBF, GaussianNoise, Linear, Matern, SymbolicKernel, derive, gram_moments
from perturb.symbolic.derive.definition import QUANTITIES
from tests.reference import HermiteGram

ROOTS = np.random.default_rng(3).standard_normal((3, 2, 2)) / 3
STDS = np.array([[0.3, 0.1], [0.0, 0.4], [0.2, 0.5]])
COVARIANCES = {"diagonal": STDS[:, :, None] ** 2 * np.eye(2), "full": ROOTS @ ROOTS.mT}
ONE_SIDE = "exp(-gamma*(x - y)^2/(1 + 2*gamma*sigma_x^2))/sqrt(1 + 2*gamma*sigma_x^2)"
WIDE = "(1 + 2*gamma*(sigma_x^2 + sigma_y^2))"
MEAN = f"exp(-gamma*sum((x - y)^2/{WIDE}))/sqrt(prod({WIDE}))"


@pytest.fixture(scope="module")
def diagonal():
    return {"linear": derive(Linear(), noise="diagonal"), "rbf": derive(RBF(), noise="diagonal")}


def values_of(derivation, rows):
    values = dict(zip("xyz", rows, strict=True))
    values |= {f"sigma_{point}": std for point, std in zip("xyz", STDS, strict=True)}
    values |= {f"Sigma_{p}": cov for p, cov in zip("xyz", COVARIANCES["full"], strict=True)}
    return {name: value for name, value in values.items() if name in derivation.symbols}


@pytest.mark.slow
@pytest.mark.parametrize("shape", COVARIANCES)
@pytest.mark.parametrize(
    "kernel",
    [Linear(), RBF(gamma=0.7), SymbolicKernel("exp(-r2/w2)", parameters={"w2": 3})],
    ids=repr,
)
def test_every_result_against_quadrature(kernel, shape, rows):
    derivation = pickle.loads(pickle.dumps(derive(kernel, noise=shape)))
    assert derivation.noise == shape and derivation.results.keys() >= QUANTITIES.keys()
    for name, quantity in QUANTITIES.items():
        noisy = np.array([point in quantity.noisy for point in "xyz"])[:, None, None]
        grid = HermiteGram(kernel, rows, COVARIANCES[shape] * noisy, order=40)
        places = ["xyz".index(point) for point in "".join(quantity.entries)]
        expected = grid.mean(*places) if quantity.is_mean else grid.covariance(*places)
        found = derivation.evaluate(name, **values_of(derivation, rows))
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-14), name


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [Linear(), RBF(gamma=0.7)], ids=repr)
def test_a_function_broadcasts_over_rows(kernel, rows):
    others = rows[:2] + 1
    points = {"x": rows[:, None], "y": others}
    for shape, sizes, noise in (
        ("diagonal", {"sigma_x": STDS[:, None], "sigma_y": 0.2}, STDS),
        (
            "full",
            {"Sigma_x": COVARIANCES["full"][:, None], "Sigma_y": 0.04 * np.eye(2)},
            GaussianNoise(cov=COVARIANCES["full"]),
        ),
    ):
        found = derive(kernel, noise=shape).to_function("variance")(**points, **sizes)
        fast = gram_moments(kernel, rows, noise, Y=others, Y_noise=0.2)
        np.testing.assert_allclose(found, fast.variance, rtol=1e-10)


@pytest.mark.parametrize("shape", ["isotropic", "diagonal", "full"])
def test_a_variance_under_tiny_noise_does_not_cancel(shape):
    values = {
        "isotropic": {"r2": 1, "d": 1, "sigma": 1e-9},
        "diagonal": {"x": [0], "y": [1], "sigma_x": 1e-9, "sigma_y": 1e-9},
        "full": {"x": [0], "y": [1], "Sigma_x": [[1e-18]], "Sigma_y": [[1e-18]]},
    }[shape]
    derivation = derive(RBF(gamma=0.5), noise=shape)
    found = derivation.evaluate("variance", **values), derivation.to_function("variance")(**values)
    np.testing.assert_allclose(found, 7.3575888e-19, rtol=1e-7)


def test_a_parameter_broadcasts_apart_from_the_features(diagonal):
    mean = diagonal["rbf"].to_function("one_noisy_mean")
    found = mean(x=[0, 0], y=[1, 1], sigma_x=0, gamma=[1, 2])
    np.testing.assert_allclose(found, np.exp([-2, -4]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "name", "formula"),
    [
        ("linear", "diagonal_mean", "sum(x^2) + sum(sigma_x^2)"),
        ("linear", "mean", "(sum((x + y)^2) - sum((x - y)^2))/4"),
        ("linear", "diagonal_variance", "2*sum((sigma_x^2 + x^2)^2) - 2*sum(x^4)"),
        ("linear", "mean", "sum(x*y + 1) - d"),
        ("rbf", "one_noisy_mean", f"prod({ONE_SIDE})"),
        ("rbf", "mean", MEAN),
        ("rbf", "variance", f"{MEAN.replace('gamma', '2*gamma')} - ({MEAN})^2"),
        ("rbf", "diagonal_mean", 1),
    ],
)
def test_right_formulas_are_proved(kernel, name, formula, diagonal):
    assert diagonal[kernel].verify(**{name: formula}).correct


@pytest.mark.slow
def test_its_own_results_are_proved(diagonal):
    assert diagonal["rbf"].verify(**diagonal["rbf"].results).correct


@pytest.mark.parametrize(
    ("kernel", "name", "formula", "order", "slip"),
    [
        ("linear", "variance", "sum(x^2*sigma_y^2 + y^2*sigma_x^2)", 4, "is missing"),
        ("linear", "diagonal_mean", "sum(x^2 + sigma_x)", 1, "sigma for sigma^2"),
        ("linear", "one_noisy_variance", "sum(y^2)*sum(sigma_x^2)", 2, None),  # right if d = 1
        ("rbf", "mean", f"prod({ONE_SIDE})", 2, "one noisy side"),
    ],
)
def test_slips_are_refuted(kernel, name, formula, order, slip, diagonal):
    verdict = diagonal[kernel].verify(**{name: formula})
    assert (verdict.correct, verdict.first_wrong_order) == (False, order)
    assert slip in verdict.slip if slip else verdict.slip is None
    true = diagonal[kernel].evaluate(name, **verdict.counterexample)
    assert true == pytest.approx(verdict.true_value) and true != verdict.claimed_value
    assert "sigma_x = [0.5, 0.1, 0.6]" in repr(verdict)


@pytest.mark.parametrize(
    "excess",
    [
        "(d - 1)*(d - 2)*(d - 3)",
        "(d - 1)*(d - 2)*(d - 3)*(d - 4)*(d - 5)*(d - 7)*(d - 20)",
        "max(d - 100, 0)",
        # 24 times the sum of the products of four different features
        "sum(x)^4 - 6*sum(x)^2*sum(x^2) + 3*sum(x^2)^2 + 8*sum(x)*sum(x^3) - 6*sum(x^4)",
    ],
)
def test_a_formula_that_holds_for_a_few_features_is_refuted_with_more(excess, diagonal):
    verdict = diagonal["linear"].verify(mean=f"sum(x*y) + {excess}")
    point = verdict.counterexample
    assert verdict.correct is False and len(point["x"]) > 3
    assert verdict.true_value == pytest.approx(np.dot(point["x"], point["y"]))


@pytest.mark.parametrize("formula", ["sum(9)^sum(9)^sum(9)", "sum(2^((20*x)^200))", "d^d^d^d^d^d"])
def test_a_tower_of_powers_is_not_worked_out(formula, diagonal):
    verdict = diagonal["linear"].verify(mean=formula)
    assert not verdict and verdict.slip is None


def test_bad_input(diagonal):
    full, point = derive(Linear(), noise="full"), {"x": [1, 2], "y": [3, 4]}
    for call, message in [
        (lambda: derive(RBF(), noise=0.5), "noise must be 'isotropic'"),
        (lambda: derive(Matern(), noise="full"), "linear and RBF kernels only"),
        (lambda: derive(SymbolicKernel("exp(r2)"), noise="full"), "linear and RBF"),
        (lambda: full.verify(mean="x*y"), "no algebra for matrices"),
        (lambda: full.evaluate("variance", **point), "needs Sigma_x, Sigma_y"),
        (lambda: full.evaluate("mean", **point, Sigma_x=-np.eye(2)), "not a covariance"),
        (lambda: full.evaluate("mean", **point, Sigma_x=[1, 1]), r"must end in \(2, 2\)"),
        (lambda: full.evaluate("mean", x=[1], y=[1, 2]), r"x has shape \(1,\)"),
        (lambda: full.evaluate("mean", x=[1e200], y=[1e200]), "too large"),
        (lambda: full.evaluate("mean", x=np.eye(2), y=[1, 2]), "use to_function"),
        (lambda: diagonal["linear"].evaluate("mean", **point, sigma_x=-1), "negative"),
        (lambda: diagonal["rbf"].evaluate("diagonal_mean", gamma=-1), "gamma"),
        (lambda: diagonal["linear"].verify(mean="x*y"), "put it inside"),
        (lambda: diagonal["linear"].verify(mean="sum(x*sum(y))"), "inside another"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()

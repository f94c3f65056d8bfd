import numpy as np
import pytest

from perturb import RBF, Linear, Matern, Polynomial, SymbolicKernel
from perturb.symbolic.derive.definition import QUANTITIES
from tests.reference import HermiteGram, radial_moments

TWO_SCALES = SymbolicKernel("exp(-r2)+1/(1+r2)")


def test_a_series_outside_its_range_gives_way_to_the_true_value(derived):
    with pytest.warns(
        UserWarning, match=r"does not hold here: it gives -2.09.*true value is 0.2056"
    ):
        value = derived(TWO_SCALES).evaluate("variance", r2=0.25, sigma=0.5, d=3)
    _, truth = radial_moments(
        lambda r: np.exp(-(r**2)) + 1 / (1 + r**2), np.array([0.5, 0, 0]), 0.5 * np.eye(3)
    )
    assert value == pytest.approx(truth, rel=1e-6)


@pytest.mark.filterwarnings("ignore:the small-noise series")
@pytest.mark.parametrize("kernel", [TWO_SCALES, SymbolicKernel("tanh(dot)")], ids=repr)
@pytest.mark.parametrize("name", QUANTITIES)
def test_every_result_of_a_series_is_right_under_large_noise(kernel, name, derived, rows):
    x, y, z = rows
    known = {"r2": (x - y) @ (x - y), "r2_xz": (x - z) @ (x - z), "r2_yz": (y - z) @ (y - z)}
    known |= {"dot": x @ y, "dot_xx": x @ x, "dot_yy": y @ y, "dot_zz": z @ z}
    known |= {"dot_xz": x @ z, "dot_yz": y @ z, "d": 2, "sigma": 0.4}
    needed = set(derived(kernel).symbols) - ({"dot_xx"} if "one_noisy" in name else set())
    value = derived(kernel).evaluate(name, **{key: known[key] for key in needed})

    variances = [0.16 * (point in QUANTITIES[name].noisy) for point in "xyz"]
    grid = HermiteGram(kernel, rows, np.multiply.outer(variances, np.eye(2)), order=24)
    index = ["xyz".index(point) for point in "".join(QUANTITIES[name].entries)]
    truth = grid.mean(*index) if len(index) == 2 else grid.covariance(*index)
    assert value == pytest.approx(truth, rel=2e-3)


def test_a_series_that_holds_is_returned_in_silence(derived):
    assert derived(Linear()).evaluate("drift_expansion") == 0
    derivation, point = derived(TWO_SCALES), {"r2": 0.25, "sigma": 0.01, "d": 3}
    for name in ("mean", "variance", "drift_expansion", "variance_expansion"):
        series = float(derivation.results[name].subs(point))
        assert derivation.evaluate(name, **point) == pytest.approx(series, rel=1e-12)


def test_an_expansion_stays_the_series_and_warns(derived):
    derivation, point = derived(RBF(gamma=0.5)), {"r2": 1, "sigma": 0.05, "d": 3}
    derivation.evaluate("drift_expansion", **point)
    with pytest.warns(UserWarning, match="series for drift does not hold"):
        value = derivation.evaluate("drift_expansion", gamma=50, **point)
    assert value == pytest.approx(
        float(derivation.results["drift_expansion"].subs(point | {"gamma": 50})), abs=0
    )
    with pytest.warns(UserWarning, match="cannot be checked for d over"):
        derivation.evaluate("drift_expansion", r2=1, sigma=0.05, d=10**9)


def test_a_series_is_not_trusted_at_a_kink_or_for_an_infinite_moment(derived):
    with pytest.warns(UserWarning, match="does not hold"):
        mean = derived(SymbolicKernel("abs(dot)")).evaluate(
            "one_noisy_mean", dot=0.001, dot_yy=1, sigma=1
        )
    assert mean == pytest.approx((2 / np.pi) ** 0.5, rel=2e-3)
    with pytest.warns(UserWarning, match="cannot be checked without dot_yy, sigma"):
        derived(SymbolicKernel("abs(dot)")).evaluate("one_noisy_mean", dot=0.001)
    with pytest.raises(ValueError, match="is infinite under this noise"):
        derived(SymbolicKernel("exp(r2^2)")).evaluate("mean", r2=1, sigma=0.1, d=2)


@pytest.mark.parametrize(
    ("kernel", "values", "message"),
    [
        (TWO_SCALES, {"r2": -1}, "r2 must be at least 0"),
        (TWO_SCALES, {"r2": 1, "d": -3}, "d counts features"),
        (RBF(gamma=0.5), {"r2": 1, "d": 2.5}, "d counts features"),
        (RBF(gamma=0.5), {"r2": 1, "sigma": -1}, "sigma must be at least 0"),
        (RBF(gamma=0.5), {"r2": 1, "gamma": -1}, "gamma must be greater than 0"),
        (RBF(gamma=0.5), {"r2": 1, "r2_xz": 1, "r2_yz": 5}, "no points have"),
        (RBF(gamma=0.5), {"r2": 1, "r2_xz": 1, "r2_yz": 1, "d": 1}, "need d of 2"),
        (Linear(), {"dot": 2, "dot_xx": 1, "dot_yy": 1}, "no points have"),
        (Linear(), {"dot": 2, "dot_xx": 0, "dot_yy": 1}, "no points have"),
        (Linear(), {"dot": 0, "dot_xx": -1}, "dot_xx must be at least 0"),
        (Polynomial(), {"dot": 1e200, "dot_xx": 1e200, "dot_yy": 1e200}, "too large for 64-bit"),
        (Polynomial(degree=1000), {"dot": 1, "dot_xx": 1, "dot_yy": 1}, "too high to evaluate"),
    ],
)
def test_values_that_are_refused(kernel, values, message, derived):
    with pytest.raises(ValueError, match=message):
        derived(kernel).evaluate("mean", **{"sigma": 0.5, "d": 3} | values)


def test_bad_input(derived):
    evaluate = derived(RBF(gamma=0.5)).evaluate
    with pytest.raises(ValueError, match="mean needs d, sigma"):
        evaluate("mean", r2=1)
    with pytest.raises(ValueError, match="has no symbol s:"):
        evaluate("mean", r2=1, d=1, s=1)
    with pytest.raises(ValueError, match="result must be one of mean"):
        evaluate("median")
    with pytest.raises(ValueError, match="does not settle"):
        derived(Matern(nu=0.5)).evaluate("mean", r2=0, d=1, sigma=0, nu=0.01)
    with pytest.raises(ValueError, match="does not settle"):
        derived(Matern(nu=0.5)).evaluate("mean", r2=1, d=1, sigma=0.5, nu=1e13)

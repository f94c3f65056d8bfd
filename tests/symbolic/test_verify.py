import math

import pytest
import sympy as sp

from perturb import RBF, Linear, Polynomial, RationalQuadratic, SymbolicKernel, derive
from perturb.symbolic.arithmetic import Deadline
from perturb.symbolic.expression import read_formula
from perturb.symbolic.steps import split_condition
from perturb.symbolic.verify import verification
from perturb.symbolic.verify.prover import is_zero

KERNELS = {
    "rbf": RBF(gamma=0.5),
    "linear": Linear(),
    "square": Polynomial(degree=2),
    "exp": SymbolicKernel("exp(dot)"),
    "tanh": SymbolicKernel("tanh(dot)"),
    "rq": RationalQuadratic(),
}
A, B, C = "(1 + 4*gamma*sigma^2)", "(1 + 8*gamma*sigma^2)", "(1 + 2*gamma*sigma^2)"
MEAN = f"{A}^(-d/2) * exp(-gamma*r2/{A})"
SQUARE = f"{B}^(-d/2) * exp(-2*gamma*r2/{B})"
ONE_NOISY = f"{C}^(-d/2) * exp(-gamma*r2/{C})"
LINEAR = "sigma^2*(dot_xx + dot_yy) + d*sigma^4"
EXP = "exp((2*dot + sigma^2*(dot_xx + dot_yy))/(2 - 2*sigma^4))"
JOINT = f"exp(-gamma*((r2 + r2_xz)*{C} + 2*gamma*sigma^2*r2_yz)/({C}*(1 + 6*gamma*sigma^2)))"
APART = f"{A}^-d * exp(-gamma*(r2 + r2_xz)/{A})"
TANH = "tanh(dot) - sigma^2*(dot_xx + dot_yy)*tanh(dot)/cosh(dot)^2"

RIGHT = [
    ("rbf", "mean", MEAN),
    ("rbf", "mean", f"(1/{A})**(d/2) * exp(-gamma*r2/{A})"),
    ("rbf", "mean", f"exp(-gamma*r2/{A}) / sqrt({A}^d)"),
    ("rbf", "mean", f"exp(-gamma*r2/{A}) / sqrt({A})^d"),
    ("rbf", "mean", f"exp(-gamma*r2/{A} - d*log({A})/2)"),
    ("rbf", "mean", f"{A}^(-0.5*d) * E^(-r2/(1/gamma + 4*sigma^2))"),
    ("rbf", "mean", f"{A}^(-d/2) * exp(-gamma*r2)^(1/{A})"),
    ("rbf", "mean", f"{A}^(-d/2) * exp(-gamma*r2) * exp(4*gamma^2*sigma^2*r2/{A})"),
    ("rbf", "mean", f"{A}^(1 - d/2) * exp(-gamma*r2/{A}) / (4*sigma*sigma*gamma + 1)"),
    ("rbf", "mean", f"(1/(2*gamma))^(d/2) * (1/(2*gamma) + 2*sigma^2)^(-d/2) * exp(-gamma*r2/{A})"),
    ("rbf", "mean", f"(pi/gamma)^(d/2) * (pi/gamma + 4*pi*sigma^2)^(-d/2) * exp(-gamma*r2/{A})"),
    ("rbf", "mean", f"(1 - 4*gamma*sigma^2/{A})^(d/2) * exp(-gamma*r2/{A})"),
    ("rbf", "mean", f"2^-d * (1/4 + gamma*sigma^2)^(-d/2) * exp(-gamma*r2/{A})"),
    ("rbf", "mean", f"{A}^(-d/2) * (cosh(gamma*r2/{A}) - sinh(gamma*r2/{A}))"),
    ("rbf", "mean", "(1 + 4·γ·σ²)^(−d/2) · exp(−γ·r2/(1 + 4·γ·σ²))"),
    ("rbf", "variance", f"{SQUARE} - ({MEAN})^2"),
    (
        "rbf",
        "variance",
        f"({MEAN})^2 * (({A}^2/{B})^(d/2) * exp(8*gamma^2*sigma^2*r2/{A}/{B}) - 1)",
    ),
    (
        "rbf",
        "variance",
        f"{SQUARE} - (1 + 8*gamma*sigma^2 + 16*gamma^2*sigma^4)^(-d/2) * exp(-2*gamma*r2/{A})",
    ),
    ("rbf", "covariance", f"{C}^(-d/2) * (1 + 6*gamma*sigma^2)^(-d/2) * {JOINT} - {APART}"),
    ("rbf", "one_noisy_mean", ONE_NOISY),
    ("rbf", "diagonal_mean", 1),
    ("rbf", "diagonal_variance", "0"),
    ("rbf", "wider_gamma", "1/(1/gamma + 4*sigma^2)"),
    ("rbf", "ridge", f"({A}^(d/2) - 1)/{A}^(d/2)"),
    ("linear", "mean", "dot"),
    ("linear", "mean", "dot*(sin(sigma)^2 + cos(sigma)^2)"),
    ("linear", "variance", LINEAR),
    ("linear", "variance", "(dot_xx + dot_yy + d*abs(sigma)^2) * sqrt(sigma^4)"),
    ("linear", "variance", "((dot_xx + d*sigma^2)*(dot_yy + d*sigma^2) - dot_xx*dot_yy)/d"),
    ("linear", "diagonal_variance", "2*sigma^2*(2*dot_xx + d*sigma^2)"),
    ("linear", "covariance", "dot_yz*sigma^2"),
    ("square", "mean", f"(gamma*dot + coef0)^2 + gamma^2*({LINEAR})"),
    ("square", "one_noisy_mean", "coef0*(coef0 + 2*gamma*dot) + gamma^2*(dot^2 + sigma^2*dot_yy)"),
    ("exp", "mean", f"{EXP} / ((1 - sigma^2)^(d/2) * (1 + sigma^2)^(d/2))"),
    ("exp", "mean", f"{EXP} * (1/(1 - sigma^4))^(d/2)"),
]

# Each with the first wrong power of sigma, and words from the slip that should be named.
SLIPS = [
    ("rbf", "mean", ONE_NOISY, 2, "one noisy side for two"),
    ("rbf", "one_noisy_mean", MEAN, 2, "two noisy sides for one"),
    ("rbf", "mean", MEAN.replace("sigma^2", "sigma"), 1, "sigma for sigma^2"),
    ("rbf", "mean", MEAN.replace("sigma^2", "sigma^4"), 2, "sigma^2 for sigma"),
    ("rbf", "mean", MEAN.replace("-d/2", "-1/2"), 2, "factor of d is missing"),
    ("rbf", "mean", MEAN.replace("-d/2", "-d"), 2, "square root"),
    ("rbf", "mean", MEAN.replace("1 + 4", "1 - 4"), 2, "wrong sign"),
    ("rbf", "mean", MEAN.replace("1 + 4", "1 + 8"), 2, "twice the noise"),
    ("rbf", "mean", MEAN.replace("r2", "sqrt(r2)"), 0, "the distance for"),
    ("rbf", "mean", MEAN.replace("r2", "r2^2"), 0, "squares r2"),
    ("rbf", "mean", MEAN.replace("gamma", "0.5"), 0, "only at gamma = 0.5"),
    ("rbf", "mean", MEAN.replace("-d/2", "d/2"), 2, None),
    ("rbf", "mean", f"exp(-gamma*r2/{A})", 2, "is missing"),
    ("rbf", "mean", f"{A}^(-d/2) * exp(-gamma*r2)", 2, None),
    ("rbf", "mean", "exp(-gamma*r2)", 2, "no noise"),
    ("rbf", "mean", "exp(-gamma*r2)*(1 + 2*gamma*sigma^2*(2*gamma*r2 - d))", 4, "series"),
    ("rbf", "mean", f"{MEAN} + 1e-20*sigma^8", 8, None),
    ("rbf", "mean", f"{MEAN} * (1 + (d - 1)*(d - 2)*(d - 3)*sigma^6)", 6, None),
    ("rbf", "variance", SQUARE, 0, "mean square"),
    ("rbf", "variance", f"sqrt({SQUARE} - ({MEAN})^2)", 1, "standard deviation"),
    ("rbf", "variance", f"({MEAN})^2 - {SQUARE}", 2, "-1 times"),
    ("rbf", "covariance", 0, 2, "no noise"),
    ("rbf", "diagonal_mean", f"{A}^(-d/2)", 2, "two draws"),
    ("rbf", "wider_gamma", f"gamma/{C}", 2, "one noisy side"),
    ("rbf", "drift_expansion", "2*gamma*sigma^2*(2*gamma*r2 - d)*exp(-gamma*r2)", 4, "missing"),
    ("linear", "variance", "sigma^2*(dot_xx + dot_yy)", 4, "d*sigma^4 is missing"),
    ("linear", "variance", "sigma^2*(dot_xx + dot_yy) + sigma^4", 4, "factor of d"),
    ("linear", "variance", "sigma^2*(dot_xx + dot_yy) - d*sigma^4", 4, "wrong sign"),
    ("linear", "variance", "sigma*(dot_xx + dot_yy) + d*sigma^2", 1, "sigma for sigma^2"),
    ("linear", "variance", "sigma^2*dot_yy", 2, "one noisy side for two"),
    ("linear", "mean", "dot + d*sigma^2", 2, None),
    ("linear", "mean", "sqrt(dot^2)", 0, None),
    ("linear", "diagonal_mean", "dot_xx + sigma^2", 2, "factor of d"),
    ("linear", "diagonal_variance", "2*sigma^2*dot_xx + d*sigma^4", 2, "two draws"),
    ("square", "mean", "(gamma*dot + coef0)^2", 2, "no noise"),
    ("exp", "mean", EXP, 4, "is missing"),
    ("tanh", "mean", TANH, 4, "missing"),
    ("rq", "mean", "(1 + r2/(2*alpha*length_scale^2))^-alpha", 2, "series"),
]


@pytest.mark.parametrize(("kernel", "name", "formula"), RIGHT)
def test_right_rewritings_are_proved(kernel, name, formula, derived):
    verdict = derived(KERNELS[kernel]).verify(**{name: formula})
    assert verdict.correct is True and verdict
    assert verdict.counterexample is verdict.first_wrong_order is verdict.slip is None


@pytest.mark.parametrize(("kernel", "name", "formula", "order", "slip"), SLIPS)
def test_slips_are_refuted(kernel, name, formula, order, slip, derived):
    derivation = derived(KERNELS[kernel])
    verdict = derivation.verify(**{name: formula})
    assert verdict.correct is False and not verdict
    assert verdict.first_wrong_order == order
    assert slip in verdict.slip if slip else verdict.slip is None
    point = verdict.counterexample
    plain = sp.sympify(formula, locals={name: sp.Symbol(name) for name in point})
    assert verdict.claimed_value == pytest.approx(float(plain.subs(point)))
    if not name.endswith("expansion"):
        known = {key: x for key, x in point.items() if key in derivation.symbols}
        assert verdict.true_value == pytest.approx(derivation.evaluate(name, **known))


@pytest.mark.parametrize(("kernel", "name", "formula"), [case[:3] for case in SLIPS[:-1]])
def test_no_slip_is_proved_even_with_no_numbers_to_stop_it(kernel, name, formula, derived):
    derivation = derived(KERNELS[kernel])
    claimed = read_formula(formula, name, [*derivation.symbols])
    true = split_condition(derivation.results[name])[0]
    positive = sp.symbols("sigma d gamma r2 dot_xx dot_yy")
    assert not is_zero(claimed - true, positive, Deadline.after(5))


def test_proofs_respect_signs():
    a, b = sp.symbols("a b")
    for left, right in [(sp.sqrt(a**2), a), (sp.sqrt(a**2 * b**2 + a**2), a * sp.sqrt(b**2 + 1))]:
        assert is_zero(left - right, [a], Deadline.after(5))
        assert not is_zero(left - right, [b], Deadline.after(5))
    assert not is_zero(sp.sqrt((a - b) ** 2) - (a - b), [a, b], Deadline.after(5))


@pytest.mark.parametrize("assumptions", [{}, {"positive": True}, {"real": True}])
def test_symbols_are_matched_by_name(assumptions, derived):
    gamma, sigma, r2, d = sp.symbols("gamma sigma r2 d", **assumptions)
    shrink = 1 / (1 + 4 * gamma * sigma**2)
    assert derived(KERNELS["rbf"]).verify(mean=shrink ** (d / 2) * sp.exp(-gamma * r2 * shrink))


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_a_derivation_accepts_its_own_results(kernel, derived):
    derivation = derived(kernel)
    names = [x for x in derivation.results if derivation.method != "series" or "expansion" in x]
    assert derivation.verify(**{name: derivation.results[name] for name in names})


@pytest.mark.parametrize(
    "formula", ["dot*(erf(sigma) + erfc(sigma))", "dot + max(d - 1000, 0)", "dot*cos(2*pi*d)"]
)
def test_agreement_in_numbers_is_not_enough(formula, derived):
    verdict = derived(Linear()).verify(mean=formula)
    assert verdict.correct is None and not verdict and "no proof" in verdict.note


@pytest.mark.parametrize(
    ("expr", "name"),
    [
        ("tanh(dot)", "mean"),
        ("tanh(dot)", "one_noisy_variance"),
        ("tanh(dot)", "diagonal_mean"),
        ("abs(dot)", "mean"),  # whose series has no sigma in it
        ("exp(-r2) + 1/(1 + r2)", "variance"),
    ],
)
def test_a_truncated_series_is_refuted_by_quadrature(expr, name, derived):
    derivation = derived(SymbolicKernel(expr))
    verdict = derivation.verify(**{name: derivation.results[name]})
    assert verdict.correct is False and "series" in verdict.slip and "quadrature" in verdict.note
    with pytest.warns(UserWarning, match="does not hold"):
        true = derivation.evaluate(name, **verdict.counterexample)
    assert verdict.true_value == pytest.approx(true, rel=1e-3)


def test_the_series_of_a_cosine_is_correct_only_as_an_expansion(derived):
    derivation = derived(SymbolicKernel("cos(dot)"))
    drift = derivation.results["drift_expansion"]
    verdict = derivation.verify(mean=sp.cos(sp.Symbol("dot")) + drift)
    assert (verdict.correct, verdict.first_wrong_order) == (False, 6)
    assert derivation.verify(drift_expansion=drift).correct


def test_a_series_is_undecided_where_quadrature_cannot_refute_it(derived):
    general = derive("f(r2)")
    assert general.verify(mean=general.mean).correct is None
    assert general.verify(diagonal_mean="f_at_0").correct
    folded = "sqrt(2/pi)*S*exp(-dot^2/(2*S^2)) + dot*erf(dot/(S*sqrt(2)))"
    verdict = derived(SymbolicKernel("abs(dot)")).verify(
        one_noisy_mean=folded.replace("S", "(sigma*sqrt(dot_yy))")
    )
    assert verdict.correct is None and "agrees with quadrature" in verdict.note


@pytest.mark.parametrize(
    ("factor", "correct"),
    [
        ("100000000000000000001/100000000000000000000", False),
        ("1.00000000000000000001", False),
        ("(1 + 1e-20)", False),
        ("(1 + 10^-20)", False),
        ("(1e20 + 1 - 1e20 + 1)", False),
        ("0.333*3", False),
        ("(1 + 1e-400)", None),
        ("1.0000000000000001", None),
        ("(1.0000000000000002 + 1000 - 1000)", None),
        ("0.3333333333333333*3", True),
        ("123456789012345678901/123456789012345678901", True),
        ("0.000001*1000000", True),
        ("99999*100001/(10^10 - 1)", True),
    ],
)
def test_no_number_is_rounded_into_a_proof(factor, correct, derived):
    assert derived(Linear()).verify(mean=f"{factor}*dot").correct is correct


def test_sympy_numbers_are_not_rounded_either(derived):
    verify, dot = derived(Linear()).verify, sp.Symbol("dot")
    assert verify(mean=sp.Rational(10**20 + 1, 10**20) * dot).correct is False
    assert verify(mean=sp.Float("1.00000000000000000001", 30) * dot).correct is False
    assert derive("0.123456789*dot").verify(variance=f"0.123456789^2*({LINEAR})").correct


def test_several_formulas_give_the_worst_verdict(derived):
    verdict = derived(Linear()).verify(mean="dot", variance="sigma^2*(dot_xx + dot_yy)")
    assert (verdict.correct, verdict.result) == (False, "variance")
    assert verdict.verdicts["mean"].correct
    assert "it gives 0.75, and the true value is 0.9375" in str(verdict)


def test_a_formula_that_is_never_real_is_wrong(derived):
    verdict = derived(Linear()).verify(mean="sqrt(-1 - sigma)")
    assert verdict.correct is False and math.isnan(verdict.claimed_value)


def test_work_stops_at_the_deadline(derived, monkeypatch):
    monkeypatch.setattr(verification, "MAX_SECONDS", 0.0)
    assert derived(KERNELS["rbf"]).verify(mean=RIGHT[1][2]).correct is None


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("print(1)", "mean uses print"),
        ("dot.real", "not mathematics"),
        ("r2", "mean has the symbol r2: use only dot"),
        ("2 dot +", "cannot be read at character 8"),
        ("9**9**9", "number above"),
        ("1e-99999999*dot", "digits"),
        ("dot+" * 1001, "characters"),
        ("-" * 3000 + "dot", "too long|cannot be read"),
    ],
    ids=range(8),
)
def test_text_is_only_ever_mathematics(formula, message, derived):
    with pytest.raises(ValueError, match=message):
        derived(Linear()).verify(mean=formula)


def test_bad_arguments(derived):
    with pytest.raises(ValueError, match="needs a formula"):
        derived(Linear()).verify()
    with pytest.raises(ValueError, match="one of mean, variance"):
        derived(Linear()).verify(average="dot")
    with pytest.raises(TypeError, match="mean must be a SymPy expression or text"):
        derived(Linear()).verify(mean=None)

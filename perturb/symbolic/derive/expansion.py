"""Small-noise expansions, which need nothing of a kernel but its derivatives."""

from functools import cache, partial
from itertools import product
from math import factorial

import sympy as sp

from perturb.expectations.base import ORDER
from perturb.symbolic import symbols as s
from perturb.symbolic.derive.definition import QUANTITIES, Definition, Noise, Quantity, Worked, f
from perturb.symbolic.derive.one_feature import moment_from
from perturb.symbolic.derive.separable import cumulant
from perturb.symbolic.features import Average, FeatureSum, at_entry
from perturb.symbolic.profile import derivatives
from perturb.symbolic.steps import Equation, Step, is_short
from perturb.symbolic.terms import Line, in_geometry

_F, _G = (sp.symbols(f"{letter}_0:{ORDER + 1}") for letter in "fg")
GENERAL_MEANINGS = {
    x.name: f"{f'derivative {n} of the profile' if n else 'the profile'}, at the {which} entry"
    for symbols, which in ((_F, "first"), (_G, "second"))
    for n, x in enumerate(symbols)
}


def _slopes(definition: Definition) -> tuple[sp.Expr, ...]:
    slopes = _F if definition.expr.func is f else derivatives(definition.expr, definition.statistic)
    if slopes is None:
        raise ValueError("kernel's derivatives are too long to work with: simplify its formula")
    return slopes


def _deviation(q: sp.Symbol, entry: str) -> Line:
    """How far the noise moves an entry's statistic."""
    summand = at_entry(s.SUMMANDS[q], entry)
    return Line(summand, -in_geometry(FeatureSum(summand)))


def _by_order(total: sp.Expr) -> sp.Expr:
    total = sp.expand(total)
    return sp.Add(*(sp.factor_terms(total.coeff(s.sigma, n)) * s.sigma**n for n in (0, 2, 4)))


@cache
def _general(quantity: Quantity, q: sp.Symbol, noise: Noise) -> sp.Expr:
    """A quantity up to σ⁴, in the derivatives f_n at its first entry and g_n at its second."""
    deviations = [_deviation(q, entry) for entry in quantity.entries]
    slopes, total = (_F, _G if quantity.is_joint else _F), sp.S.Zero
    for order in product(range(ORDER + 1), repeat=len(deviations)):
        if sum(order) <= ORDER:
            taylor = (slope[n] / factorial(n) for slope, n in zip(slopes, order, strict=False))
            powers = map(pow, deviations, order)
            total += sp.Mul(*taylor, moment_from(partial(cumulant, sp.S.One, noise), *powers))
    return _by_order(total)


def _in_slopes(definition: Definition, quantity: Quantity) -> sp.Expr:
    return _general(quantity, definition.statistic, definition.noise_of(quantity))


def series_of(definition: Definition, quantity: Quantity) -> sp.Expr:
    """A quantity up to σ⁴, in the kernel's own derivatives."""
    q, slopes = definition.statistic, _slopes(definition)
    values: dict[sp.Symbol, sp.Expr] = {}
    for names, entry in zip((_F, _G), () if slopes is _F else quantity.entries, strict=False):
        clean = {q: -_deviation(q, entry).args[1]}
        values |= {name: slope.xreplace(clean) for name, slope in zip(names, slopes, strict=True)}
    return _in_slopes(definition, quantity).xreplace(values)


def expansions(definition: Definition) -> tuple[Step | None, dict[str, sp.Expr]]:
    """The drift and the variance of an entry off the diagonal up to σ⁴, and the step for them."""
    values = dict(zip(_F, _slopes(definition), strict=True))
    general = {
        "drift": _in_slopes(definition, QUANTITIES["mean"]) - _F[0],
        "variance": _in_slopes(definition, QUANTITIES["variance"]),
    }
    own = {
        name: sp.Add(*(sp.factor_terms(term.xreplace(values)) for term in sp.Add.make_args(form)))
        for name, form in general.items()
    }
    text = (
        "With both points noisy, these are the first terms of the drift (the mean minus the clean "
        "value) and of the variance. The remainder is of order `sigma^6`."
    )
    shown = own if all(map(is_short, own.values())) else general
    if shown is general:
        text += (
            f" Here `f_n` is the n-th derivative of the kernel in `{definition.statistic}`. The "
            "derivation's `results` have them written out."
        )
    lines = tuple(Equation(*line) for line in shown.items())
    step = Step("Small noise", f"{text} {definition.roughness}".strip(), lines)
    is_line = values[_F[2]] == 0  # which is its own expansion
    return None if is_line else step, {f"{name}_expansion": form for name, form in own.items()}


def derive_series(definition: Definition) -> Worked:
    """Every result up to σ⁴: in full, and for showing in the symbols f_n and g_n."""
    q, slopes, orders = definition.statistic, _slopes(definition), range(1, ORDER + 1)
    Delta, noise = sp.Symbol("Delta"), definition.noise_of(QUANTITIES["mean"])
    series = sp.Add(*(_F[n] * Delta**n / factorial(n) for n in range(ORDER + 1)))
    lines = (Equation(_F[n], slopes[n]) for n in orders if slopes is not _F and is_short(slopes[n]))
    moment = partial(moment_from, partial(cumulant, sp.S.One, noise))
    deviation = _deviation(q, "xy")
    steps = [
        Step(
            "Expand the kernel",
            f"The noise moves `{q}` by some `Delta`. Take the kernel's Taylor series in that, up "
            f"to the fourth power. Here `f_n` is the n-th derivative of the kernel at the clean "
            f"`{q}`. {definition.roughness}".strip(),
            (Equation("k(x', y')", series), *lines),
        ),
        Step(
            "Average the powers of the deviation",
            "`Delta` is a polynomial in the noise, so each power of it averages by the Gaussian "
            "moments: `e^n` gives 0 for odd `n`, and `(n - 1)!! sigma^n` for even `n`. With both "
            "points noisy, these are the terms up to `sigma^4`. Higher powers have none.",
            tuple(Equation(Average(Delta**n), _by_order(moment(deviation**n))) for n in orders),
        ),
    ]
    last_move = (
        "Put those averages into the series, and into its square. The remainder is of order "
        "`sigma^6`. Other entries go the same way, with `f_n` taken at the first entry and `g_n` "
        "at the second."
    )
    results = definition.each_result(partial(series_of, definition))
    shown = definition.each_result(partial(_in_slopes, definition))
    return Worked("series", steps, results, last_move, shown)

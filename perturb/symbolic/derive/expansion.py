"""Small-noise expansions, which need nothing of a kernel but its derivatives."""

from collections.abc import Callable
from functools import cache
from math import factorial
from typing import Any

import sympy as sp

from perturb.expectations.base import ORDER
from perturb.symbolic import symbols as s
from perturb.symbolic.derive.rules import (
    QUANTITIES,
    Order,
    Quantity,
    Worked,
    each_result,
    moments_from,
)
from perturb.symbolic.features import Average
from perturb.symbolic.steps import Equation, Step, is_short, named

_EXPANDED = ("drift", "variance")
_F = sp.symbols(f"f_0:{ORDER + 1}")
_G = sp.symbols(f"g_0:{ORDER + 1}")
GENERAL_SLOPES = _F
GENERAL_MEANINGS = {
    symbol: f"{f'derivative {n} of the profile' if n else 'the profile'}, at the {which} entry"
    for symbols, which in ((_F, "first"), (_G, "second"))
    for n, symbol in enumerate(symbols)
}
_RING = sp.ring([s.sigma, s.d, *s.GEOMETRY], sp.QQ)[0]


@cache
def _deviations(quantity: Quantity, q: sp.Symbol) -> Callable[[Order], Any]:
    """The moments of its statistics' deviations from their clean values, as polynomials."""
    generating = quantity.generating(q)

    @cache
    def cumulant(order: Order) -> Any:
        # The part with no sigma is the clean statistic, which the deviation leaves out.
        return _truncate(generating.cumulant(*order), 1)

    return moments_from(cumulant)


def _truncate(polynomial: Any, least: int = 0) -> Any:
    return _RING({m: c for m, c in _RING(polynomial).items() if least <= m[0] <= ORDER})


@cache
def general_expansion(quantity: Quantity, q: sp.Symbol) -> sp.Expr:
    """A quantity up to σ⁴, in the derivatives f_n at its first entry and g_n at its second."""
    joint, moment = quantity.is_joint, _deviations(quantity, q)
    if quantity.is_mean:
        parts = [(_F[n] / factorial(n), moment((n, 0))) for n in range(ORDER + 1)]
    else:
        parts = [
            (
                _F[i] * (_G if joint else _F)[j] / (factorial(i) * factorial(j)),
                moment((i, j) if joint else (i + j, 0))
                - moment((i, 0)) * moment((0, j) if joint else (j, 0)),
            )
            for i in range(1, ORDER)
            for j in range(1, ORDER + 1 - i)
        ]
    total = sp.expand(sp.Add(*(weight * _truncate(part).as_expr() for weight, part in parts)))
    return _by_order(total)


def _by_order(total: sp.Expr) -> sp.Expr:
    return sp.Add(*(sp.factor_terms(total.coeff(s.sigma, n)) * s.sigma**n for n in (0, 2, 4)))


def expand_quantity(quantity: Quantity, q: sp.Symbol, slopes: tuple[sp.Expr, ...]) -> sp.Expr:
    """A quantity up to σ⁴, for the profile with these derivatives."""
    if slopes == GENERAL_SLOPES:
        return general_expansion(quantity, q)
    values: dict[sp.Symbol, sp.Expr] = {}
    for names, factor in zip((_F, _G), quantity.factors, strict=False):
        at = {q: factor.clean(q)}
        values |= {name: slope.xreplace(at) for name, slope in zip(names, slopes, strict=True)}
    return general_expansion(quantity, q).xreplace(values)


def expansions(q: sp.Symbol, slopes: tuple[sp.Expr, ...]) -> dict[str, sp.Expr]:
    """The drift and the variance of an entry off the diagonal, up to σ⁴."""
    values = dict(zip(_F, slopes, strict=True))
    return {
        name: sp.Add(*(sp.factor_terms(term.xreplace(values)) for term in sp.Add.make_args(form)))
        for name, form in _general_forms(q).items()
    }


def _general_forms(q: sp.Symbol) -> dict[str, sp.Expr]:
    return {
        "drift_expansion": general_expansion(QUANTITIES["mean"], q) - _F[0],
        "variance_expansion": general_expansion(QUANTITIES["variance"], q),
    }


def derive_series(
    q: sp.Symbol, slopes: tuple[sp.Expr, ...], at_zero: sp.Expr, roughness: str
) -> Worked:
    """Every result up to σ⁴: in full, and for showing in the symbols f_n and g_n."""
    results = each_result(lambda quantity: expand_quantity(quantity, q, slopes), at_zero, q)
    shown = each_result(lambda quantity: general_expansion(quantity, q), at_zero, q)
    last_move = (
        "Put those averages into the series, and into its square. The remainder is of order "
        "`sigma^6`. Other entries go the same way, with `f_n` taken at the first entry and `g_n` "
        "at the second."
    )
    return Worked("series", _taylor_steps(q, slopes, roughness), results, shown, last_move)


def _taylor_steps(q: sp.Symbol, slopes: tuple[sp.Expr, ...], roughness: str) -> list[Step]:
    """Narrate the expansion, for a kernel that has no other results."""
    Delta, moment = sp.Symbol("Delta"), _deviations(QUANTITIES["mean"], q)
    series = sp.Add(*(_F[n] * Delta**n / factorial(n) for n in range(ORDER + 1)))
    orders = range(1, ORDER + 1)
    powers = (
        named(Average(Delta**n), _by_order(_truncate(moment((n, 0))).as_expr())) for n in orders
    )
    lines = (named(_F[n], slopes[n]) for n in orders if slopes[n] != _F[n] and is_short(slopes[n]))
    return [
        Step(
            "Expand the kernel",
            f"The noise moves `{q}` by some `Delta`. Take the kernel's Taylor series in that, up "
            f"to the fourth power. Here `f_n` is the n-th derivative of the kernel at the clean "
            f"`{q}`. {roughness}".strip(),
            (Equation("k(x', y')", "k(x', y')", series), *lines),
        ),
        Step(
            "Average the powers of the deviation",
            "`Delta` is a polynomial in the noise, so each power of it averages by the Gaussian "
            "moments: `e^n` gives 0 for odd `n`, and `(n - 1)!! sigma^n` for even `n`. With both "
            "points noisy, these are the terms up to `sigma^4`. Higher powers have none.",
            tuple(powers),
        ),
    ]


def small_noise_step(q: sp.Symbol, results: dict[str, sp.Expr], roughness: str) -> Step:
    """The first terms of results that are known in full."""
    text = (
        "With both points noisy, these are the first terms of the drift (the mean minus the clean "
        "value) and of the variance. The remainder is of order `sigma^6`."
    )
    if not all(is_short(results[f"{x}_expansion"]) for x in _EXPANDED):
        results = _general_forms(q)
        text += (
            f" Here `f_n` is the n-th derivative of the kernel in `{q}`. The derivation's "
            "`results` have them written out."
        )
    lines = (Equation(x, rf"\mathrm{{{x}}}", results[f"{x}_expansion"]) for x in _EXPANDED)
    return Step("Small noise", f"{text} {roughness}".strip(), tuple(lines))

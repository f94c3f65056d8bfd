"""The usual slips in a formula for a moment, each as the formula that it would give."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.derive.definition import UNBIASED
from perturb.symbolic.features import FeatureSum
from perturb.symbolic.printing import as_text
from perturb.symbolic.steps import is_short

MAX_TERMS, MAX_PARTS = 12, 400
_FACTORS = (-1, 2, sp.Rational(1, 2), 4, sp.Rational(1, 4))
# Each with the symbols that it changes, and what it puts for one.
_SUBSTITUTIONS: tuple[tuple[str, tuple[sp.Symbol, ...], Callable[[sp.Expr], Any]], ...] = (
    ("it is the value with no noise", s.STDS, lambda _: sp.S.Zero),
    ("it has sigma for sigma^2", s.STDS, sp.sqrt),
    ("it has sigma^2 for sigma", s.STDS, lambda x: x**2),
    ("it has half the noise variance, as with one noisy side", s.STDS, lambda x: x / sp.sqrt(2)),
    ("it has twice the noise variance", s.STDS, lambda x: x * sp.sqrt(2)),
    ("a factor of d is missing, so it holds only for one feature", (s.d,), lambda _: sp.S.One),
    ("it has 2 d for d, as when a square root is dropped", (s.d,), lambda x: 2 * x),
    ("it has the distance for the squared distance r2", (s.r2,), sp.sqrt),
    ("it squares r2, which is the squared distance already", (s.r2,), lambda x: x**2),
    ("sigma^2 has the wrong sign", s.STDS, lambda x: sp.I * x),
)


def usual_slips(
    name: str, results: Mapping[str, sp.Expr], parameters: Mapping[str, Any]
) -> Iterator[tuple[str, sp.Expr]]:
    """Each slip's description and its formula for the result `name`, the likeliest first."""
    true = results[name]
    yield from _other_quantities(name, results)
    if true.has(sp.Integral, sp.Subs):  # each variation would take a second to evaluate
        return
    for description, symbols, change in _SUBSTITUTIONS:
        yield description, true.xreplace({symbol: change(symbol) for symbol in symbols})
    for symbol, value in parameters.items():
        if not isinstance(value, list):
            description = f"it holds only at {symbol} = {value:g}: keep {symbol} as a symbol"
            yield description, true.xreplace({sp.Symbol(symbol): sp.Rational(repr(value))})
    for factor in _FACTORS:
        yield f"it is {factor} times the right formula", factor * true
    is_sum = isinstance(true, FeatureSum)
    for description, slipped in _slips_in_one_part(true.args[0] if is_sum else true):
        yield description, FeatureSum(slipped) if is_sum else slipped
    yield "everything that depends on d is missing", true.xreplace({s.d: sp.S.Zero})


def _other_quantities(name: str, results: Mapping[str, sp.Expr]) -> Iterator[tuple[str, sp.Expr]]:
    moment = name.rsplit("_", 1)[-1]
    if f"one_noisy_{name}" in results:
        yield "it has one noisy side for two", results[f"one_noisy_{name}"]
    if name.startswith("one_noisy_"):
        yield "it has two noisy sides for one", results[moment]
    if name in ("diagonal_mean", "diagonal_variance"):
        same_point = {s.r2: sp.S.Zero, s.dot: s.dot_xx, s.dot_yy: s.dot_xx}
        same_point |= {s.POINTS["y"]: s.POINTS["x"], s.STD["y"]: s.STD["x"]}
        yield "it has two draws, where the diagonal has one", results[moment].xreplace(same_point)
    if moment == "variance":
        mean = results[name.removesuffix(moment) + "mean"]
        yield "it is the mean square: subtract the squared mean", results[name] + mean**2
        yield "it is the standard deviation", sp.sqrt(results[name])
    for other, result in results.items():
        # The unbiased kernel is a mean with the wrong sign of sigma^2, which is the better hint.
        is_distinct = other != name and other not in UNBIASED and result.free_symbols
        if is_distinct and not result.has(sp.Integral, sp.Subs):
            yield f"it is the result called {other}", result


def _slips_in_one_part(true: sp.Expr) -> Iterator[tuple[str, sp.Expr]]:
    if not is_short(true, MAX_PARTS):
        return
    terms = sp.Add.make_args(true)
    if 1 < len(terms) <= MAX_TERMS:
        for term in terms:
            written = as_text(term)
            yield f"the term {written} is missing", true - term
            yield f"the term {written} has the wrong sign", true - 2 * term
            yield f"the term {written} has lost its d", true - term + term.subs(s.d, 1)
    if true.is_Mul:
        for factor in true.args:
            yield f"the factor {as_text(factor)} is missing", true / factor

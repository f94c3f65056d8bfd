"""The usual slips in a formula for a moment, each as the formula that it would give."""

from collections.abc import Iterator

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.features import POINTS, FeatureSum
from perturb.symbolic.printing import as_text

_MOST_TERMS, _MOST_OPERATIONS = 12, 150
_FACTORS = (-1, 2, sp.Rational(1, 2), 4, sp.Rational(1, 4))


def usual_slips(
    name: str, results: dict[str, sp.Expr], parameters: dict[sp.Symbol, sp.Expr]
) -> Iterator[tuple[str, sp.Expr]]:
    """Each slip's description and its formula for the result `name`, the likeliest first."""
    true = results[name]
    yield from _other_quantities(name, results)
    if true.has(sp.Integral, sp.Subs):  # each variation would take a second to evaluate
        return
    yield "it is the value with no noise", true.xreplace({s.sigma: sp.S.Zero})
    for description, symbol, replacement in (
        ("it has sigma for sigma^2", s.sigma, sp.sqrt(s.sigma)),
        ("it has sigma^2 for sigma", s.sigma, s.sigma**2),
        ("it has half the noise variance, as with one noisy side", s.sigma, s.sigma / sp.sqrt(2)),
        ("it has twice the noise variance", s.sigma, s.sigma * sp.sqrt(2)),
        ("a factor of d is missing, so it holds only for one feature", s.d, sp.S.One),
        ("it has 2 d for d, as when a square root is dropped", s.d, 2 * s.d),
        ("it has the distance for the squared distance r2", s.r2, sp.sqrt(s.r2)),
        ("it squares r2, which is the squared distance already", s.r2, s.r2**2),
        ("sigma^2 has the wrong sign", s.sigma, sp.I * s.sigma),
    ):
        yield description, true.xreplace({symbol: replacement})
    for symbol, value in parameters.items():
        description = f"it holds only at {symbol} = {float(value):g}: keep {symbol} as a symbol"
        yield description, true.xreplace({symbol: value})
    for factor in _FACTORS:
        yield f"it is {factor} times the right formula", factor * true
    yield from _slips_in_one_part(true)
    yield "everything that depends on d is missing", true.xreplace({s.d: sp.S.Zero})


def slips_by_feature(name: str, results: dict[str, sp.Expr]) -> Iterator[tuple[str, sp.Expr]]:
    """The same for a result that is a sum or a product over the features."""
    true = results[name]
    yield from _other_quantities(name, results)
    for description, change in (
        ("it is the value with no noise", lambda _: sp.S.Zero),
        ("it has sigma for sigma^2", sp.sqrt),
        ("it has sigma^2 for sigma", lambda std: std**2),
    ):
        yield description, true.xreplace({std: change(std) for std in s.STD.values()})
    for factor in _FACTORS:
        yield f"it is {factor} times the right formula", factor * true
    if isinstance(true, FeatureSum):
        for description, term in _slips_in_one_part(true.args[0]):
            yield description, FeatureSum(term)


def _other_quantities(name: str, results: dict[str, sp.Expr]) -> Iterator[tuple[str, sp.Expr]]:
    moment = name.rsplit("_", 1)[-1]
    if f"one_noisy_{name}" in results:
        yield "it has one noisy side for two", results[f"one_noisy_{name}"]
    if name.startswith("one_noisy_"):
        yield "it has two noisy sides for one", results[moment]
    if name in ("diagonal_mean", "diagonal_variance"):
        same_point = {s.r2: sp.S.Zero, s.dot: s.dot_xx, s.dot_yy: s.dot_xx}
        same_point |= {POINTS["y"]: POINTS["x"], s.STD["y"]: s.STD["x"]}
        yield "it has two draws, where the diagonal has one", results[moment].xreplace(same_point)
    if moment == "variance":
        mean = results[name.removesuffix(moment) + "mean"]
        yield "it is the mean square: subtract the squared mean", results[name] + mean**2
        yield "it is the standard deviation", sp.sqrt(results[name])
    for other, result in results.items():
        if other != name and result.free_symbols and not result.has(sp.Integral, sp.Subs):
            yield f"it is the result called {other}", result


def _slips_in_one_part(true: sp.Expr) -> Iterator[tuple[str, sp.Expr]]:
    if sp.count_ops(true) > _MOST_OPERATIONS:
        return
    terms = sp.Add.make_args(true)
    if 1 < len(terms) <= _MOST_TERMS:
        for term in terms:
            written = as_text(term)
            yield f"the term {written} is missing", true - term
            yield f"the term {written} has the wrong sign", true - 2 * term
            yield f"the term {written} has lost its d", true - term + term.subs(s.d, 1)
    if true.is_Mul:
        for factor in true.args:
            yield f"the factor {as_text(factor)} is missing", true / factor

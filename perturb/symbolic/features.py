"""Sums and products over the features, and the way between them and r2 or dot."""

from collections.abc import Callable, Collection
from math import inf
from typing import Any

import sympy as sp

from perturb.symbolic import symbols as s

POINTS = {point: sp.Symbol(point) for point in "xyz"}
BY_FEATURE = (*POINTS.values(), *s.STD.values())


class OverFeatures(sp.Function):
    """Its argument, in which each of `BY_FEATURE` is one feature's value, over all features."""

    nargs = 1
    word: str
    neutral: int
    is_number = False  # even sum(1) depends on the number of features

    @classmethod
    def eval(cls, term: sp.Expr) -> sp.Expr | None:
        return term if term == cls.neutral else None

    def _sympystr(self, printer: Any) -> str:
        return f"{self.word}({printer._print(self.args[0])})"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        (term,) = self.args
        body = printer._print(term)
        is_one_fraction = term.is_Mul and sp.denom(term) != 1 and body.startswith(r"\frac")
        is_bare = is_one_fraction or (not term.is_Add and not (term.is_Mul and self.word == "prod"))
        whole = rf"\{self.word}_{{k}} " + (body if is_bare else rf"\left[{body}\right]")
        return whole if exp is None else rf"\left({whole}\right)^{{{exp}}}"


class FeatureSum(OverFeatures):
    """Σ_k of its argument."""

    word, neutral = "sum", 0


class FeatureProduct(OverFeatures):
    """∏_k of its argument."""

    word, neutral = "prod", 1


class Average(sp.Function):
    """The mean of its argument over the noise. In a result, it is one that no rule reaches."""

    nargs, is_number = 1, False

    def _sympystr(self, printer: Any) -> str:
        return f"E[{printer._print(self.args[0])}]"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        power = "" if exp is None else f"^{{{exp}}}"
        return rf"\mathrm{{E}}\left[{printer._print(self.args[0])}\right]{power}"


def require_enclosed(expr: sp.Expr, name: str, widths: Collection[sp.Symbol] = ()) -> None:
    """Refuse a formula that is not one number, or that has one sum or product inside another."""
    parts = expr.atoms(OverFeatures)
    if any(part.args[0].has(OverFeatures, *s.GEOMETRY) for part in parts):
        raise ValueError(
            f"{name} has one sum or prod inside another, as r2 and dot are sums: write them side "
            "by side, with x and y inside"
        )
    outside = expr.xreplace({part: sp.Dummy() for part in parts}).free_symbols
    if loose := [symbol for symbol in (*BY_FEATURE, *widths) if symbol in outside]:
        raise ValueError(
            f"{name} has {loose[0]}, which differs by feature: put it inside sum(...) or prod(...)"
        )


def degree(expr: sp.Expr, variables: Collection[sp.Symbol]) -> float:
    """A bound on a polynomial's degree, without multiplying it out. Infinite if it is none."""
    if expr in variables or not expr.has(*variables):
        return int(expr in variables)
    if expr.is_Add or expr.is_Mul:
        degrees = [degree(part, variables) for part in expr.args]
        return max(degrees) if expr.is_Add else sum(degrees)
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return int(expr.exp) * degree(expr.base, variables)
    return inf


# Each symbol of the geometry, and what it is the sum of.
SUMMANDS = {symbol: POINTS[a] * POINTS[b] for (a, b), symbol in s.INNER_PRODUCTS.items()} | {
    symbol: (POINTS[a] - POINTS[b]) ** 2 for (a, b), symbol in s.DISTANCES.items()
}


def in_inner_products(expr: sp.Expr) -> sp.Expr:
    """Write squared distances in inner products, by the law of cosines."""
    dots = s.INNER_PRODUCTS
    return expr.xreplace(
        {q: dots[a, a] + dots[b, b] - 2 * dots[a, b] for (a, b), q in s.DISTANCES.items()}
    )


def in_coordinates(expr: sp.Expr) -> sp.Expr:
    """Write r2, dot and their like as sums over the features."""
    return expr.xreplace({symbol: FeatureSum(term) for symbol, term in SUMMANDS.items()})


def quadratic_weights(
    term: sp.Expr, tidy: Callable[[sp.Expr], sp.Expr] = sp.sympify
) -> dict[sp.Symbol, sp.Expr] | None:
    """The weight of each of `SUMMANDS` in a term, and of 1 under `d`. None if it has other parts.

    A term that depends only on differences of the points is written in distances.
    """
    points = list(POINTS.values())
    origin = dict.fromkeys(points, sp.S.Zero)
    if degree(term, points) > 2:
        return None
    slopes = {a: term.diff(point) for a, point in POINTS.items()}
    if any(tidy(slope.xreplace(origin)) != 0 for slope in slopes.values()):
        return None
    curves = {(a, b): tidy(slopes[a].diff(POINTS[b])) for a, b in s.INNER_PRODUCTS}
    if all(tidy(sum(curves[min(a, b), max(a, b)] for b in POINTS)) == 0 for a in POINTS):
        weights = {q: -curves[pair] / 2 for pair, q in s.DISTANCES.items()}
    else:
        weights = {q: curves[a, b] / (2 if a == b else 1) for (a, b), q in s.INNER_PRODUCTS.items()}
    return weights | {s.d: tidy(term.xreplace(origin))}


def in_geometry(expr: sp.Expr, tidy: Callable[[sp.Expr], sp.Expr] = sp.sympify) -> sp.Expr:
    """Write sums and products in d, r2, dot and their like, where one `sigma` serves all features.

    `tidy` is applied to each weight.
    """

    def summed(term: sp.Expr) -> sp.Expr:
        weights = quadratic_weights(term, tidy)
        return FeatureSum(term) if weights is None else gathered(weights)

    return taken_apart(expr, summed, BY_FEATURE)


def in_statistics(kernel: sp.Expr) -> sp.Expr:
    """Write r2, dot and their like for the sums that are just those, whose rules reach further."""
    known = {}
    for part in kernel.atoms(OverFeatures):
        short = in_geometry(part)
        if len(short.free_symbols & {*s.GEOMETRY}) == 1 and not short.has(OverFeatures, s.d):
            known[part] = short
    return kernel.xreplace(known)


def taken_apart(
    expr: sp.Expr, summed: Callable[[sp.Expr], sp.Expr], varying: Collection[sp.Symbol]
) -> sp.Expr:
    """Rewrite each sum by `summed`, and split each product: ∏ c^g is c to the sum of g."""

    def multiplied(factor: sp.Expr) -> sp.Expr:
        base, exponent = factor.as_base_exp()
        return FeatureProduct(factor) if base.has(*varying) else base ** summed(exponent)

    totals = {part: summed(part.args[0]) for part in expr.atoms(FeatureSum)}
    for part in expr.atoms(FeatureProduct):
        totals[part] = sp.Mul(*map(multiplied, sp.Mul.make_args(part.args[0])))
    return expr.xreplace(totals)


def gathered(weights: dict[sp.Symbol, sp.Expr]) -> sp.Expr:
    """The sum of each symbol times its weight, with equal weights written once."""
    groups = sp.sift(weights, weights.get)
    return sp.Add(*(weight * sp.Add(*symbols) for weight, symbols in groups.items()))

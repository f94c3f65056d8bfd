"""Sums and products over the features, and the way between them and r2 or dot."""

from collections.abc import Collection
from math import inf
from typing import Any

import sympy as sp

from perturb.symbolic import symbols as s


class OverFeatures(sp.Function):
    """Its argument, in which each of `BY_FEATURE` is one feature's value, over all features."""

    nargs = 1
    word: str
    neutral: int
    is_number = False  # even sum(1) depends on the number of features

    @classmethod
    def eval(cls, term: sp.Expr) -> sp.Expr | None:
        return term if term in (0, cls.neutral) else None

    def _sympystr(self, printer: Any) -> str:
        return f"{self.word}({printer._print(self.args[0])})"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        (term,) = self.args
        body = printer._print(term)
        is_bare = not term.is_Add and not (term.is_Mul and self.word == "prod")
        whole = rf"\{self.word}_{{k}} " + (body if is_bare else rf"\left[{body}\right]")
        return whole if exp is None else rf"\left({whole}\right)^{{{exp}}}"


class FeatureSum(OverFeatures):
    """Σ_k of its argument."""

    word, neutral = "sum", 0


class FeatureProduct(OverFeatures):
    """∏_k of its argument."""

    word, neutral = "prod", 1


class _Moment(sp.Function):
    word: str
    is_number = False

    def _sympystr(self, printer: Any) -> str:
        return f"{self.word}[{printer.stringify(self.args, ', ')}]"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        inside = ", ".join(map(printer._print, self.args))
        return rf"\mathrm{{{self.word}}}\left[{inside}\right]" + (f"^{{{exp}}}" if exp else "")


class Average(_Moment):
    """The mean of its argument over the noise. In a result, it is one that no rule reaches."""

    word = "E"


class Variance(_Moment):
    word = "Var"


class Covariance(_Moment):
    word = "Cov"


def require_enclosed(expr: sp.Expr, name: str, widths: Collection[sp.Symbol] = ()) -> None:
    """Refuse a formula that is not one number, or that has one sum or product inside another."""
    parts = expr.atoms(OverFeatures)
    if any(part.args[0].has(OverFeatures, *s.GEOMETRY) for part in parts):
        raise ValueError(
            f"{name} has one sum or prod inside another, as r2 and dot are sums: write them side "
            "by side, with x and y inside"
        )
    outside = expr.xreplace({part: sp.Dummy() for part in parts}).free_symbols
    if loose := [symbol for symbol in (*s.BY_FEATURE, *widths) if symbol in outside]:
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


def in_inner_products(expr: sp.Expr) -> sp.Expr:
    """Write squared distances in inner products, by the law of cosines."""
    dots = s.INNER_PRODUCTS
    return expr.xreplace(
        {q: dots[a, a] + dots[b, b] - 2 * dots[a, b] for (a, b), q in s.DISTANCES.items()}
    )


def in_coordinates(expr: sp.Expr) -> sp.Expr:
    """Write r2, dot and their like as sums over the features."""
    return expr.xreplace({symbol: FeatureSum(term) for symbol, term in s.SUMMANDS.items()})


def in_one_feature(total: sp.Expr) -> sp.Expr:
    """A formula over the features, for points that have a single one."""
    total = total.xreplace({part: part.args[0] for part in total.atoms(OverFeatures)})
    return total.xreplace(s.SUMMANDS | {s.d: sp.S.One})


def at_entry(expr: sp.Expr, entry: str) -> sp.Expr:
    """A function of x and y, taken at two other points, such as "xz"."""
    return expr.xreplace({s.POINTS["x"]: s.POINTS[entry[0]], s.POINTS["y"]: s.POINTS[entry[1]]})

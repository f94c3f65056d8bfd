"""Sums and products over the features, for results in which each feature has its own noise."""

from collections.abc import Collection
from typing import Any

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.verify.prover import Deadline, proves_identity

POINTS = {point: sp.Symbol(point) for point in "xyz"}
ONE = sp.Dummy("one")
BY_FEATURE = (*POINTS.values(), *s.STD.values())


class OverFeatures(sp.Function):
    """Its argument, in which each of `BY_FEATURE` is one feature's value, over all features."""

    nargs = 1
    word: str
    operation: Any
    is_number = False  # even sum(1) depends on the number of features

    def _sympystr(self, printer: Any) -> str:
        return f"{self.word}({printer._print(self.args[0])})"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        body = printer._print(self.args[0])
        body = rf"\left({body}\right)" if self.args[0].is_Add else body
        whole = rf"\{self.word}_{{k}} {body}"
        return whole if exp is None else rf"\left({whole}\right)^{{{exp}}}"


class FeatureSum(OverFeatures):
    """Σ_k of its argument."""

    word, operation = "sum", sp.Add


class FeatureProduct(OverFeatures):
    """∏_k of its argument."""

    word, operation = "prod", sp.Mul


def require_enclosed(expr: sp.Expr, name: str) -> None:
    """Refuse a formula that is not one number, or that has one sum or product inside another."""
    parts = expr.atoms(OverFeatures)
    if any(part.args[0].has(OverFeatures) for part in parts):
        raise ValueError(f"{name} has one sum or prod inside another: write them side by side")
    outside = expr.xreplace({part: sp.Dummy() for part in parts}).free_symbols
    if loose := [symbol for symbol in BY_FEATURE if symbol in outside]:
        raise ValueError(
            f"{name} has {loose[0]}, which differs by feature: put it inside sum(...) or prod(...)"
        )


def in_feature(symbol: sp.Symbol, k: int) -> sp.Symbol:
    """Feature k's own value of one of `BY_FEATURE`."""
    return sp.Symbol(f"{symbol.name}[{k}]")


def written_out(expr: sp.Expr, count: int) -> sp.Expr:
    """An expression for `count` features, with each one's standard deviations in units of `sigma`.

    Every term gains the factor `ONE`, so that SymPy never works out sum(9)^sum(9)^sum(9) exactly.
    """
    features = [
        {x: in_feature(x, k) * (1 if x in POINTS.values() else s.sigma) for x in BY_FEATURE}
        for k in range(count)
    ]
    whole = {
        part: part.operation(*(ONE * part.args[0].xreplace(names) for names in features))
        for part in expr.atoms(OverFeatures)
    }
    return expr.xreplace(whole)


def proves_for_any_features(
    left: sp.Expr, right: sp.Expr, positive: Collection[sp.Symbol], deadline: Deadline
) -> bool:
    """Whether left = right is proved, by merging sums and products and comparing their terms."""
    difference = _merged(left - right)
    names = {FeatureSum(0): sp.S.Zero, FeatureProduct(1): sp.S.One}
    seen = list(names)
    for part in sorted(difference.atoms(OverFeatures), key=str):
        for other in seen:
            if other.func is part.func and proves_identity(
                part.args[0], other.args[0], positive, deadline
            ):
                names[part] = names[other]
                break
        else:
            seen.append(part)
            names[part] = sp.Dummy()
    return proves_identity(difference.xreplace(names), sp.S.Zero, positive, deadline)


def _merged(expr: sp.Expr) -> sp.Expr:
    """Move all that can be moved inside: a sum is linear, and its exponential is a product."""
    if expr == s.d:
        return FeatureSum(1)
    if isinstance(expr, OverFeatures) or not expr.has(OverFeatures, s.d):
        return expr
    if not (expr.is_Add or expr.is_Mul or expr.is_Pow or isinstance(expr, sp.exp)):
        return expr
    expr = expr.func(*map(_merged, expr.args))
    if expr.is_Add:
        sums, rest = sp.sift(expr.args, lambda x: isinstance(x, FeatureSum), binary=True)
        # Equal sums have been gathered into multiples by now.
        multiples, rest = sp.sift(
            rest, lambda x: isinstance(x.as_coeff_Mul()[1], FeatureSum), binary=True
        )
        terms = [part.args[0] for part in (*sums, *map(_merged, multiples))]
        return sp.Add(*rest, *([FeatureSum(sp.Add(*terms))] if terms else []))
    if expr.is_Mul:
        constant, varying = expr.as_independent(OverFeatures, as_Add=False)
        if isinstance(varying, FeatureSum):
            return FeatureSum(constant * varying.args[0])
        if varying.is_Add:
            return _merged(sp.Add(*(constant * term for term in varying.args)))
        factors = [_merged(x) if x.is_Pow else x for x in sp.Mul.make_args(varying)]
        products, rest = sp.sift(factors, lambda x: isinstance(x, FeatureProduct), binary=True)
        terms = [part.args[0] for part in products]
        return sp.Mul(constant, *rest, *([FeatureProduct(sp.Mul(*terms))] if terms else []))
    base, exponent = expr.as_base_exp()
    if isinstance(exponent, FeatureSum) and not base.has(OverFeatures):
        return FeatureProduct(base ** exponent.args[0])
    if isinstance(base, FeatureProduct) and not exponent.has(OverFeatures):
        return FeatureProduct(base.args[0] ** exponent)
    return expr

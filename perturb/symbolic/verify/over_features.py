"""Proofs that hold for any number of features.

The prover knows nothing of sums and products over the features. So they are brought to a common
form, those with identical terms get one name, and the prover takes the names for variables.
"""

from collections.abc import Collection
from contextlib import suppress

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import Deadline, OutOfReach
from perturb.symbolic.features import (
    FeatureProduct,
    FeatureSum,
    OverFeatures,
    in_coordinates,
    in_inner_products,
)
from perturb.symbolic.terms import polynomial_terms, taken_apart
from perturb.symbolic.verify.prover import is_zero


def proves_for_any_features(
    difference: sp.Expr,
    positive: Collection[sp.Symbol],
    widths: Collection[str],
    deadline: Deadline,
) -> bool:
    """Whether a difference is proved to be 0. The parameters in `widths` differ by feature."""
    if not difference.has(OverFeatures):
        if difference.has(*s.INNER_PRODUCTS.values()):
            difference = in_inner_products(difference)
        return is_zero(difference, positive, deadline)
    difference = in_coordinates(difference).xreplace({s.d: FeatureSum(1)})
    varying = [*s.BY_FEATURE, *map(sp.Symbol, widths)]
    split = _split(difference, varying)
    # Merging decides what is linear in the sums and the products, and splitting what is polynomial.
    return any(
        is_zero(_named(form, positive, deadline), positive, deadline)
        for form in dict.fromkeys((_merged(difference), split, _merged(split)))
    )


def _named(expr: sp.Expr, positive: Collection[sp.Symbol], deadline: Deadline) -> sp.Expr:
    """Give each sum and product a name: the same one where their terms are proved identical."""
    names: dict[sp.Expr, sp.Expr] = {}
    seen: dict[type, dict[sp.Expr, sp.Expr]] = {
        kind: {sp.S(kind.neutral): sp.S(kind.neutral)} for kind in (FeatureSum, FeatureProduct)
    }
    for part in sorted(expr.atoms(OverFeatures), key=sp.default_sort_key):
        (term,), rivals = part.args, seen[part.func]
        same = next((x for x in rivals if is_zero(term - x, positive, deadline)), term)
        names[part] = rivals.setdefault(same, sp.Dummy())
    return expr.xreplace(names)


def _split(expr: sp.Expr, varying: Collection[sp.Symbol]) -> sp.Expr:
    """Move all that can be moved outside: a polynomial's sum is that of each of its monomials."""

    def summed(term: sp.Expr) -> sp.Expr:
        with suppress(OutOfReach):
            return sp.Add(*(c * FeatureSum(x) for x, c in polynomial_terms(term, varying).items()))
        if term.is_Add:
            return sp.Add(*map(summed, term.args))
        constant, rest = term.as_independent(*varying, as_Add=False)
        return constant * FeatureSum(rest)

    def power_outside(factor: sp.Expr) -> sp.Expr:
        base, power = factor.as_base_exp()
        return FeatureProduct(factor) if power.has(*varying) else FeatureProduct(base) ** power

    return taken_apart(expr, summed, varying).replace(FeatureProduct, power_outside)


def _merged(expr: sp.Expr) -> sp.Expr:
    """Move all that can be moved inside: a sum is linear, and its exponential is a product."""
    if not (isinstance(expr, sp.Add | sp.Mul | sp.Pow | sp.exp) and expr.has(OverFeatures)):
        return expr
    expr = expr.func(*map(_merged, expr.args))
    if expr.is_Add:
        # Equal sums have been gathered into multiples by now.
        sums, rest = sp.sift(expr.args, lambda x: x.as_coeff_Mul()[1].func is FeatureSum, True)
        return sp.Add(*rest, FeatureSum(sp.Add(*(_merged(part).args[0] for part in sums))))
    if expr.is_Mul:
        constant, varying = expr.as_independent(OverFeatures, as_Add=False)
        if isinstance(varying, FeatureSum):
            return FeatureSum(constant * varying.args[0])
        if varying.is_Add:
            return _merged(sp.Add(*(constant * term for term in varying.args)))
        factors = [_merged(x) if x.is_Pow else x for x in sp.Mul.make_args(varying)]
        products, rest = sp.sift(factors, lambda x: isinstance(x, FeatureProduct), binary=True)
        return sp.Mul(constant, *rest, FeatureProduct(sp.Mul(*(x.args[0] for x in products))))
    base, exponent = expr.as_base_exp()
    if isinstance(exponent, FeatureSum) and not base.has(OverFeatures):
        return FeatureProduct(base ** exponent.args[0])
    if isinstance(base, FeatureProduct) and not exponent.has(OverFeatures):
        return FeatureProduct(base.args[0] ** exponent)
    return expr

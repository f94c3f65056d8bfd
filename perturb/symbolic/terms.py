"""An expression multiplied out into monomials times exponentials, in bounded time."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import reduce
from typing import TypeAlias

import sympy as sp

from perturb.symbolic.arithmetic import OutOfReach

MAX_POWER = 80  # a variance needs the factorial of twice this, which is still a float
MAX_TERMS = 128

# Σ coefficient · monomial · exp(exponent), as {(monomial, exponent): coefficient}
Terms: TypeAlias = dict[tuple[sp.Expr, sp.Expr], sp.Expr]


def multiplied_out(expr: sp.Expr, variables: Collection[sp.Expr]) -> Terms:
    """Write `expr` as terms whose monomials and exponents are polynomials in `variables`.

    Sines and cosines have imaginary exponents. Raises `OutOfReach` if it is no such sum, and,
    unlike `sympy.expand`, as soon as the sum grows long.
    """
    if not expr.has(*variables):
        return _gather([((sp.S.One, sp.S.Zero), expr)])
    if expr in variables:
        return {(expr, sp.S.Zero): sp.S.One}
    if isinstance(expr, sp.sinh | sp.cosh | sp.sin | sp.cos):
        angle = sp.Dummy()
        return multiplied_out(expr.func(angle).rewrite(sp.exp).subs(angle, expr.args[0]), variables)
    if expr.is_Add or expr.is_Mul:
        parts = [multiplied_out(part, variables) for part in expr.args]
        if expr.is_Mul:
            return reduce(_multiply, parts)
        return _gather(item for part in parts for item in part.items())
    base, power = expr.as_base_exp()
    if not base.has(*variables):
        terms = polynomial_terms(power, variables)
        constant = base ** terms.pop(sp.S.One, sp.S.Zero)
        return {(sp.S.One, sp.Add(*(c * sp.log(base) * x for x, c in terms.items()))): constant}
    if base != expr and not power.has(*variables):
        inner = multiplied_out(base, variables)
        if len(inner) == 1 and next(iter(inner))[0] == 1:
            (((_, exponent), coefficient),) = inner.items()
            return multiplied_out(coefficient**power * sp.exp(exponent * power), variables)
        if power.is_Integer and 0 < power <= MAX_POWER:
            return reduce(_multiply, [inner] * int(power))
    raise OutOfReach


def polynomial_terms(expr: sp.Expr, variables: Collection[sp.Expr]) -> dict[sp.Expr, sp.Expr]:
    """Each monomial of a polynomial, with its coefficient."""
    terms = multiplied_out(expr, variables)
    if any(exponent != 0 for _, exponent in terms):
        raise OutOfReach
    return {monomial: coefficient for (monomial, _), coefficient in terms.items()}


def _multiply(first: Terms, second: Terms) -> Terms:
    return _gather(
        ((p * n, a + b), c * e) for (p, a), c in first.items() for (n, b), e in second.items()
    )


def _gather(items: Iterable[tuple[tuple[sp.Expr, sp.Expr], sp.Expr]]) -> Terms:
    groups = defaultdict(list)
    for key, coefficient in items:
        groups[key].append(coefficient)
    powers = (power for monomial, _ in groups for power in monomial.as_powers_dict().values())
    if len(groups) > MAX_TERMS or max(powers, default=0) > MAX_POWER:
        raise OutOfReach
    totals = {key: sp.Add(*parts) for key, parts in groups.items()}
    # Products of sums of irrational numbers would nest without end.
    return {
        key: total.evalf(30) if total.is_number and total.count_ops() > MAX_TERMS else total
        for key, total in totals.items()
        if total != 0
    }

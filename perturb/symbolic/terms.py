"""Multiplying out in bounded time: into monomials and exponentials, and into sums and products."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import TypeAlias

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach
from perturb.symbolic.features import (
    FeatureProduct,
    FeatureSum,
    OverFeatures,
    at_entry,
    degree,
    in_coordinates,
)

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


def linear_parts(expr: sp.Expr, *variables: sp.Symbol) -> tuple[sp.Expr, ...]:
    """The offset and the slopes of a linear expression. Raises `OutOfReach` for any other."""
    if degree(expr, variables) > 1:
        raise OutOfReach
    return expr.xreplace(dict.fromkeys(variables, sp.S.Zero)), *map(expr.diff, variables)


# Kernels that split by feature


class Line(sp.Function):
    """`Line(g, c)` is c + Σ_k g. Its powers are not multiplied out, as their terms could cancel."""

    is_number = False


@dataclass(frozen=True)
class Term:
    """The product of `factor` over the features, times a monomial in `Line`s."""

    factor: sp.Expr
    monomial: sp.Expr

    @property
    def powers(self) -> dict[Line, int]:
        return powers_of(self.monomial)

    @property
    def degree(self) -> int:
        return sum(self.powers.values())

    @property
    def summands(self) -> list[sp.Expr]:
        return [line.args[0] for line in self.powers]

    @property
    def exponent(self) -> sp.Expr:
        """The exponent of the factor's exponential part."""
        return sp.Add(*(x.exp for x in sp.Mul.make_args(self.factor) if isinstance(x, sp.exp)))

    def at(self, entry: str) -> "Term":
        return Term(at_entry(self.factor, entry), at_entry(self.monomial, entry))

    def __mul__(self, other: "Term") -> "Term":
        factor = sp.powsimp(self.factor * other.factor, combine="exp")
        return Term(factor, self.monomial * other.monomial)


def powers_of(monomial: sp.Expr) -> dict[sp.Expr, int]:
    return {base: int(power) for base, power in monomial.as_powers_dict().items() if base != 1}


def separated(kernel: sp.Expr, *, holds_powers: bool = True) -> dict[Term, sp.Expr]:
    """Each term of a kernel, with its coefficient. Raises `OutOfReach` if it does not split."""
    kernel = in_coordinates(kernel)
    names = {part: sp.Dummy() for part in sorted(kernel.atoms(OverFeatures), key=str)}
    inside = {name: part.args[0] for part, name in names.items()}
    sums = [name for part, name in names.items() if isinstance(part, FeatureSum)]
    products, outer = set(inside) - set(sums), kernel.xreplace(names)

    def line(expr: sp.Expr) -> Line:
        if expr.has(*products):
            raise OutOfReach
        offset, *slopes = linear_parts(expr, *sums)
        return Line(sp.Add(*map(mul, slopes, map(inside.get, sums))), offset)

    lines, held = {name: line(name) for name in sums}, {}
    for power in sorted(outer.atoms(sp.Pow), key=str):
        with suppress(OutOfReach):
            if holds_powers and power.exp.is_Integer and power.exp > 0 and power.has(*sums):
                name = sp.Dummy()
                lines[name], held[power] = line(power.base) ** power.exp, name
    terms: dict[Term, sp.Expr] = defaultdict(int)
    variables = [*inside, *held.values()]
    for (monomial, exponent), weight in multiplied_out(outer.xreplace(held), variables).items():
        if exponent.has(*held.values()):
            raise OutOfReach
        in_products, in_sums = monomial.as_independent(*lines, as_Add=False)
        factor = in_products.xreplace(inside) * sp.exp(line(exponent).args[0])
        terms[Term(sp.powsimp(factor, combine="exp"), in_sums.xreplace(lines))] += weight
    return terms


# From sums over the features to r2, dot and their like


def as_total(term: sp.Expr, tidy: Callable[[sp.Expr], sp.Expr] = sp.sympify) -> sp.Expr | None:
    """The sum of a quadratic form and a constant over the features. None for any other term.

    One that depends only on differences of the points is written in distances. `tidy` is applied
    to each weight, and equal weights are written once.
    """
    if degree(term, s.XYZ) > 2:
        return None
    terms = polynomial_terms(term, s.XYZ)
    products = {pair: terms.pop(s.SUMMANDS[q], sp.S.Zero) for pair, q in s.INNER_PRODUCTS.items()}
    weights = {s.d: terms.pop(sp.S.One, sp.S.Zero)}
    if terms:
        return None
    slopes = (sp.Add(*(products[ab] for ab in products for p in ab if p == a)) for a in "xyz")
    if any(slope != 0 for slope in slopes):  # along a shift of all the points
        weights |= {s.INNER_PRODUCTS[pair]: weight for pair, weight in products.items()}
    else:
        weights |= {q: -products[pair] / 2 for pair, q in s.DISTANCES.items()}
    groups = sp.sift(weights, lambda symbol: tidy(weights[symbol]))
    return sp.Add(*(weight * sp.Add(*symbols) for weight, symbols in groups.items()))


def in_geometry(expr: sp.Expr) -> sp.Expr:
    """Write sums and products in d, r2, dot and their like, where one `sigma` serves throughout."""
    return taken_apart(expr, lambda term: as_total(term) or FeatureSum(term), s.BY_FEATURE)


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

"""The patterns in a kernel's profile f(q) that the exact rules can reach."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, reduce
from typing import TypeAlias

import sympy as sp

from perturb.expectations.base import ORDER
from perturb.symbolic import symbols as s

_MOST_POWER = 80  # a variance needs the factorial of twice this, which is still a float
_MOST_TERMS = 128
_MOST_NODES = 3000

# Σ coefficient · q^power · exp(rate q), as {(power, rate): coefficient}
Terms: TypeAlias = dict[tuple[int, sp.Expr], sp.Expr]
Sign: TypeAlias = Callable[[sp.Expr], bool]


class _OutOfReach(Exception):
    pass


def exponential_terms(profile: sp.Expr, q: sp.Symbol) -> Terms | None:
    """Write a profile as powers times exponentials, or return None if it is no such sum.

    Unlike `sympy.expand`, this gives up as soon as the sum grows long.
    """
    try:
        return _terms(profile, q)
    except _OutOfReach:
        return None


def _terms(expr: sp.Expr, q: sp.Symbol) -> Terms:
    if not expr.has(q):
        return {(0, sp.S.Zero): expr}
    if expr == q:
        return {(1, sp.S.Zero): sp.S.One}
    if isinstance(expr, sp.sinh | sp.cosh):
        return _terms(expr.rewrite(sp.exp), q)
    if expr.is_Add:
        return _gather([item for part in expr.args for item in _terms(part, q).items()])
    if expr.is_Mul:
        return reduce(_multiply, (_terms(part, q) for part in expr.args))
    base, exponent = expr.as_base_exp()
    if not base.has(q):
        offset, slope = _line(exponent, q)
        return {(0, slope * sp.log(base)): base**offset}
    if base != expr and not exponent.has(q):
        inner = _terms(base, q)
        if len(inner) == 1 and next(iter(inner))[0] == 0:
            (((_, rate), coefficient),) = inner.items()
            return {(0, rate * exponent): coefficient**exponent}
        if exponent.is_Integer and 0 < exponent <= _MOST_POWER:
            return reduce(_multiply, [inner] * int(exponent))
    raise _OutOfReach


def _multiply(first: Terms, second: Terms) -> Terms:
    """The product of two sums of terms."""
    return _gather(
        [((p + n, a + b), c * e) for (p, a), c in first.items() for (n, b), e in second.items()]
    )


def _gather(items: list[tuple[tuple[int, sp.Expr], sp.Expr]]) -> Terms:
    groups = defaultdict(list)
    for key, coefficient in items:
        groups[key].append(coefficient)
    if len(groups) > _MOST_TERMS or any(power > _MOST_POWER for power, _ in groups):
        raise _OutOfReach
    totals = {key: sp.Add(*parts) for key, parts in groups.items()}
    # Products of sums of irrational numbers would nest without end.
    return {
        key: total.evalf(30) if total.is_Add and total.is_number else total
        for key, total in totals.items()
        if total != 0
    }


def _line(expr: sp.Expr, q: sp.Symbol) -> tuple[sp.Expr, sp.Expr]:
    """The offset and slope of an expression that is linear in q."""
    slope = expr.diff(q)
    if slope.has(q) or not expr.is_polynomial(q):
        raise _OutOfReach
    return expr.subs(q, 0), slope


def power_of_line(profile: sp.Expr, q: sp.Symbol) -> tuple[sp.Expr, sp.Expr, int] | None:
    """Return (offset, slope, degree) if the profile is (offset + slope q)^degree, unexpanded."""
    base, exponent = profile.as_base_exp()
    try:
        return (*_line(base, q), int(exponent)) if exponent.is_Integer and exponent > 1 else None
    except _OutOfReach:
        return None


def scale_mixture(
    profile: sp.Expr, parameters: Mapping[str, float] | None = None
) -> tuple[sp.Expr, sp.Expr, str] | None:
    """Write f(r2) as the integral over w > 0 of weight(w) exp(−rate(w) r2), by a standard integral.

    Returns the weight, the rate and a description of the integral, or None if none applies. The
    weight is a multiple of a gamma density with mean 1. Signs are judged at `parameters`.
    """

    def is_positive(constant: sp.Expr) -> bool:
        value = constant.subs(parameters or {}).evalf()
        return bool(value.is_positive)

    for factor in sp.Mul.make_args(profile):
        for rule in (_gamma_integral, _bessel_integral):
            try:
                weight, exponent, description = rule(factor, is_positive)
                offset, slope = _line(sp.expand(exponent), s.r2)
            except _OutOfReach:
                continue
            weight = sp.expand_power_base(profile / factor * weight, force=True)
            weight = sp.powsimp(sp.powdenest(weight, force=True), combine="exp")
            if not weight.has(s.r2):
                return weight * sp.exp(offset), -slope, description
    return None


def _gamma_integral(factor: sp.Expr, is_positive: Sign) -> tuple[sp.Expr, sp.Expr, str]:
    base, exponent = factor.as_base_exp()
    if not base.has(s.r2) or exponent.has(s.r2) or not is_positive(-exponent):
        raise _OutOfReach
    a, unit = -exponent, _line(base, s.r2)[0]
    description = (
        "Euler's integral for the gamma function says that `A^(-a)` is the integral of "
        "`a^a w^(a - 1) exp(-a A w) / Gamma(a)` over `w > 0`."
    )
    weight = a**a * unit**-a * s.w ** (a - 1) / sp.gamma(a)
    return weight, -a * base / unit * s.w, description


def _bessel_integral(factor: sp.Expr, is_positive: Sign) -> tuple[sp.Expr, sp.Expr, str]:
    description = (
        "The Bessel function `besselk(a, z)` is the integral of "
        "`(2 a / z)^a w^(a - 1) exp(-a w - z^2 / (4 a w)) / 2` over `w > 0`."
    )
    if isinstance(factor, sp.besselk):
        (a, z), scale = factor.args, sp.S.One
    elif isinstance(factor, sp.exp):
        a, z = sp.S.Half, -factor.args[0]
        scale = sp.sqrt(2 * z / sp.pi)
        description += " And `exp(-z)` is `sqrt(2 z / pi) besselk(1/2, z)`."
    else:
        raise _OutOfReach
    slope, root = z.as_independent(s.r2, as_Add=False)
    if root != sp.sqrt(s.r2) or not (is_positive(a) and is_positive(slope)):
        raise _OutOfReach
    weight = scale * (2 * a / z) ** a * s.w ** (a - 1) / 2
    return weight, -a * s.w - z**2 / (4 * a * s.w), description


class _BesselK(sp.besselk):
    """K with the derivative rule that lowers the order, under which z^a K_a(z) stays one term."""

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        a, z = self.args
        return -_BesselK(a - 1, z) - a / z * self


@cache
def derivatives(profile: sp.Expr, q: sp.Symbol) -> tuple[sp.Expr, ...] | None:
    """The profile and its derivatives away from any kink, or None if they grow too long."""
    chain = [profile.replace(sp.besselk, _BesselK)]
    # Multiplying out gathers like terms, but can take for ever on a product of sums.
    is_simple = not any(part.has(q) for part in profile.atoms(sp.Add))
    for _ in range(ORDER):
        if sum(1 for _ in sp.preorder_traversal(chain[-1])) > _MOST_NODES:
            return None
        slope = chain[-1].diff(q).replace(sp.DiracDelta, lambda *_: sp.S.Zero)
        chain.append(sp.factor_terms(sp.expand_mul(slope)) if is_simple else slope)
    return tuple(f.replace(_BesselK, sp.besselk) for f in chain)

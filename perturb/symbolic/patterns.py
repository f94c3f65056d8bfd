"""The patterns in an expression that the exact rules can reach, each found in bounded time."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, reduce
from typing import TypeAlias

import sympy as sp

from perturb.expectations.base import ORDER
from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach
from perturb.symbolic.features import degree

MAX_POWER = 80  # a variance needs the factorial of twice this, which is still a float
MAX_TERMS, MAX_NODES = 128, 3000

# Σ coefficient · monomial · exp(exponent), as {(monomial, exponent): coefficient}
Terms: TypeAlias = dict[tuple[sp.Expr, sp.Expr], sp.Expr]
# Σ coefficient · q^power · exp(rate q), as {(power, rate): coefficient}
ProfileTerms: TypeAlias = dict[tuple[int, sp.Expr], sp.Expr]
Sign: TypeAlias = Callable[[sp.Expr], bool]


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


def exponential_terms(profile: sp.Expr, q: sp.Symbol) -> ProfileTerms | None:
    """Write a profile as powers times exponentials, or return None if it is no short sum of those.

    Sines and cosines have imaginary rates.
    """
    terms: ProfileTerms = {}
    try:
        for (monomial, exponent), coefficient in multiplied_out(profile, [q]).items():
            key = int(monomial.as_coeff_exponent(q)[1]), linear_parts(exponent, q)[1]
            terms[key] = terms.get(key, 0) + coefficient
    except OutOfReach:
        return None
    return terms


def linear_parts(expr: sp.Expr, *variables: sp.Symbol) -> tuple[sp.Expr, ...]:
    """The offset and the slopes of a linear expression. Raises `OutOfReach` for any other."""
    if degree(expr, variables) > 1:
        raise OutOfReach
    return expr.xreplace(dict.fromkeys(variables, sp.S.Zero)), *map(expr.diff, variables)


def power_of_line(profile: sp.Expr, q: sp.Symbol) -> tuple[sp.Expr, sp.Expr, int] | None:
    """Return (offset, slope, degree) if the profile is (offset + slope q)^degree, unexpanded."""
    base, exponent = profile.as_base_exp()
    if not (exponent.is_Integer and exponent > 1 and degree(base, [q]) == 1):
        return None
    offset, slope = linear_parts(base, q)
    return offset, slope, int(exponent)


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
                offset, slope = linear_parts(sp.expand(exponent), s.r2)
            except OutOfReach:
                continue
            weight = sp.expand_power_base(profile / factor * weight, force=True)
            weight = sp.powsimp(sp.powdenest(weight, force=True), combine="exp")
            if not weight.has(s.r2):
                return weight * sp.exp(offset), -slope, description
    return None


def _gamma_integral(factor: sp.Expr, is_positive: Sign) -> tuple[sp.Expr, sp.Expr, str]:
    base, exponent = factor.as_base_exp()
    if not base.has(s.r2) or exponent.has(s.r2) or not is_positive(-exponent):
        raise OutOfReach
    a, unit = -exponent, linear_parts(base, s.r2)[0]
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
        raise OutOfReach
    slope, root = z.as_independent(s.r2, as_Add=False)
    if root != sp.sqrt(s.r2) or not (is_positive(a) and is_positive(slope)):
        raise OutOfReach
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
        if sum(1 for _ in sp.preorder_traversal(chain[-1])) > MAX_NODES:
            return None
        slope = chain[-1].diff(q).replace(sp.DiracDelta, lambda *_: sp.S.Zero)
        chain.append(sp.factor_terms(sp.expand_mul(slope)) if is_simple else slope)
    return tuple(f.replace(_BesselK, sp.besselk) for f in chain)

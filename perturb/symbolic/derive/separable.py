"""The moments of a kernel that splits by feature, when each feature's noise is independent.

The kernel is multiplied out into terms c · ∏_k h_k · (Σ_k g_k)(Σ_k g′_k)…, and a product of two
entries is a sum of such terms too. By independence, a term averages to c ∏_k E h_k times a moment
of the sums under the distribution that h tilts. Their cumulants add over the features, so all
that is left to do is to average functions of one feature.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial, reduce
from itertools import chain, product
from math import factorial, prod
from operator import mul
from typing import TypeAlias

import sympy as sp
from sympy.printing.precedence import PRECEDENCE

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach
from perturb.symbolic.derive.definition import Definition, Noise, Quantity
from perturb.symbolic.derive.one_feature import (
    average,
    complex_parts,
    cumulants_from,
    generating,
    moment_from,
    multiplicity,
)
from perturb.symbolic.features import FeatureProduct, FeatureSum, degree
from perturb.symbolic.terms import Line, Term, powers_of, separated

# The work grows with the square of the terms. A profile has a series to fall back on.
MAX_TERMS, MAX_PROFILE_EXPONENTIALS, MAX_PROFILE_DEGREE = 12, 5, 3
# Written out, a moment has a term for each partition of its order. These keep it in hand, in its
# order and its number of cumulants: without an exponential factor, and with one.
_LIMITS, _TILTED_LIMITS = (20, 36), (6, 9)
MAX_CANCELLED_TERMS = 3  # of a polynomial whose means are cancelled from its variance

Terms: TypeAlias = dict[Term, sp.Expr]  # each with its coefficient
Cumulant: TypeAlias = Callable[[sp.Expr, Noise, sp.Expr], sp.Expr]


def is_gaussian(term: Term) -> bool:
    """Whether the factor is the exponential of a quadratic, and the summands are quadratics."""
    highest = max(degree(x, s.XYZ) for x in (term.exponent, *term.summands))
    return term.factor == sp.exp(term.exponent) and highest <= 2


def _is_long(term: Term) -> bool:
    """Whether its mean is left as a derivative. Beside a factor that can vanish, any sum is."""
    if term.factor != sp.exp(term.exponent):
        return bool(term.powers)
    max_order, max_cumulants = _LIMITS if term.factor == 1 else _TILTED_LIMITS
    return term.degree > max_order or prod(n + 1 for n in term.powers.values()) > max_cumulants


def _integrand(term: Term, order: Iterable[int]) -> sp.Expr:
    """One feature's factor, times these powers of its summands."""
    return sp.Mul(term.factor, *map(pow, term.summands, order))


def product_mean(factor: sp.Expr, noise: Noise) -> sp.Expr:
    """The mean of the product of `factor` over the features."""
    if is_gaussian(term := Term(factor, sp.S.One)):
        modulus, angle = generating(term.exponent, noise.stds).polar
        return noise.over(FeatureProduct, modulus) * sp.exp(sp.I * noise.over(FeatureSum, angle))
    return FeatureProduct(average(factor, noise.stds)[0])


@cache
def cumulant(factor: sp.Expr, noise: Noise, monomial: sp.Expr) -> sp.Expr:
    """The joint cumulant of the sums in a monomial, under the distribution that `factor` tilts."""
    term, order = Term(factor, monomial), tuple(powers_of(monomial).values())
    if is_gaussian(term):
        total = generating(term.exponent, noise.stds, *term.summands).cumulant(order)
    else:
        mean = average(factor, noise.stds)[0]
        total = cumulants_from(lambda n: average(_integrand(term, n), noise.stds)[0] / mean)(order)
    return noise.over(FeatureSum, total) + (monomial.args[1] if isinstance(monomial, Line) else 0)


class _Subs(sp.Subs):
    """SymPy's own takes ∂²/∂t∂u, ∂²/∂t² and ∂²/∂u² for equal once t and u are both put to 0."""

    precedence = PRECEDENCE["Mul"] + 1  # so that a power of it has brackets

    def _hashable_content(self) -> tuple[sp.Basic, ...]:
        return self.args


@cache
def _as_derivative(term: Term, noise: Noise) -> sp.Expr:
    """A term's mean as an unevaluated derivative of a generating function, short at any degree."""
    order, variables = term.powers.values(), (s.t, s.u, s.v, s.w)[: len(term.powers)]
    if len(variables) < len(order):
        raise OutOfReach
    summand, offset = (sum(map(mul, variables, (x.args[i] for x in term.powers))) for i in (0, 1))
    if is_gaussian(term):
        mean = product_mean(sp.exp(term.exponent + summand), noise)
    else:  # one feature's generating function, as far as the derivative reaches
        series = (
            average(_integrand(term, n), noise.stds)[0]
            * prod(map(pow, variables, n))
            / prod(map(factorial, n))
            for n in product(*(range(top + 1) for top in order))
        )
        mean = FeatureProduct(sp.Add(*series))
    function = sp.powsimp(mean * sp.exp(offset), combine="exp")
    derivative = sp.Derivative(function, *zip(variables, order, strict=True))
    return _Subs(derivative, variables, [0] * len(variables))


@cache
def _mean(term: Term, noise: Noise, cumulant: Cumulant | None) -> sp.Expr:
    if term.factor == 0 or term == Term(sp.S.One, sp.S.One):
        return term.factor
    if term.factor.has(sp.I) and not is_gaussian(term):
        raise OutOfReach
    if cumulant is None or _is_long(term):
        return _as_derivative(term, noise)
    moment = moment_from(partial(cumulant, term.factor, noise), term.monomial)
    return product_mean(term.factor, noise) * moment


def terms_of(definition: Definition) -> Terms:
    """A kernel's terms. Raises `OutOfReach` if it does not split, or they are too many."""
    terms = separated(definition.expr)
    if definition.has_series and len({line for term in terms for line in term.powers}) > 1:
        with suppress(OutOfReach):  # the powers of one sum have the fewest cumulants
            plain = separated(definition.expr, holds_powers=False)
            terms = plain if len(plain) <= MAX_TERMS else terms
    tilted = [term.degree for term in terms if term.factor != 1]
    is_long = len(tilted) > MAX_PROFILE_EXPONENTIALS or max([0, *tilted]) > MAX_PROFILE_DEGREE
    if len(terms) > MAX_TERMS or (is_long and definition.has_series):
        raise OutOfReach
    return terms


def averaged(terms: Terms, quantity: Quantity) -> list[Term]:
    """The terms of its entries, and of their product."""
    entries = [[term.at(entry) for term in terms] for entry in quantity.entries]
    return [*chain(*entries), *(reduce(mul, chosen) for chosen in product(*entries))]


def moment_of(
    terms: Terms, quantity: Quantity, noise: Noise, cumulant: Cumulant | None = cumulant
) -> sp.Expr:
    """A mean, or a covariance as the sum of those between each two terms.

    It is written out in what `cumulant` gives, or without that is left as derivatives.
    """
    if any(term.factor == 1 and _is_long(term) for term in averaged(terms, quantity)):
        cumulant = None  # beside one derivative, nothing is gained by writing out the rest

    def real_part(first: Term, weight: sp.Expr, term: Term) -> sp.Expr:
        count = multiplicity(first.exponent)
        return count and complex_parts(count * weight * _mean(term, noise, cumulant))[0]

    def mean(term: Term, entry: str) -> sp.Expr:
        return real_part(term, terms[term], term.at(entry))

    def covariance(a: Term, b: Term) -> sp.Expr:
        (first, second), weight = map(Term.at, (a, b), quantity.entries), terms[a] * terms[b]
        if cumulant and a.factor == b.factor == 1 and len(terms) <= MAX_CANCELLED_TERMS:
            untilted = partial(cumulant, a.factor, noise)  # the means cancel
            return complex_parts(weight)[0] * moment_from(untilted, first.monomial, second.monomial)
        return real_part(a, weight, first * second) - prod(map(mean, (a, b), quantity.entries))

    if quantity.is_mean:
        return sp.Add(*(mean(term, *quantity.entries) for term in terms))
    return sp.Add(*(covariance(a, b) for a, b in product(terms, repeat=2)))


def minors_of(term: Term, noise: Noise) -> list[sp.Expr]:
    """What must be positive for a term's mean to be finite."""
    if is_gaussian(term):
        return generating(term.exponent, noise.stds).minors
    return average(_integrand(term, term.powers.values()), noise.stds)[1]

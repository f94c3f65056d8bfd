"""The moments of a kernel that splits by feature, when each feature's noise is independent.

The kernel is multiplied out into terms c · ∏_k h_k · (Σ_k g_k)(Σ_k g′_k)…, and a product of two
entries is a sum of such terms too. By independence, a term averages to c ∏_k E h_k times a moment
of the sums under the distribution that h tilts. Their cumulants add over the features, so all
that is left to do is to average functions of one feature.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial, reduce
from itertools import product
from math import factorial, prod
from operator import mul
from typing import TypeAlias

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach
from perturb.symbolic.derive.definition import Definition, Noise
from perturb.symbolic.derive.narration import feature_steps, last_move_for, polynomial_steps
from perturb.symbolic.derive.one_feature import (
    average,
    complex_parts,
    cumulants_from,
    generating,
    moment_from,
    multiplicity,
)
from perturb.symbolic.derive.quantities import QUANTITIES, Quantity, Worked
from perturb.symbolic.features import (
    Average,
    Covariance,
    FeatureProduct,
    FeatureSum,
    Variance,
    at_entry,
    degree,
    in_inner_products,
)
from perturb.symbolic.steps import Step, is_short
from perturb.symbolic.terms import Line, Term, powers_of, separated

# The work grows with the square of the terms. A profile has a series to fall back on.
MAX_TERMS, MAX_PROFILE_EXPONENTIALS, MAX_TILTED_DEGREE = 12, 5, 3
# Written out, a moment has a term for each partition of its order. These keep it in hand.
MAX_ORDER, MAX_CUMULANTS, MAX_TILTED_CUMULANTS = 20, 36, 9
MAX_SHOWN_DEGREE = 4  # of a polynomial that is printed in its cumulants

Terms: TypeAlias = dict[Term, sp.Expr]  # each with its coefficient
Cumulant: TypeAlias = Callable[[sp.Expr, Noise, sp.Expr], sp.Expr]


def _is_gaussian(term: Term) -> bool:
    """Whether the factor is the exponential of a quadratic, and the summands are quadratics."""
    highest = max(degree(x, s.XYZ) for x in (term.exponent, *term.summands))
    return term.factor == sp.exp(term.exponent) and highest <= 2


def _is_long(term: Term) -> bool:
    """Whether its mean is left as a derivative. Beside a factor that can vanish, any sum is."""
    if term.factor != sp.exp(term.exponent):
        return bool(term.powers)
    limit = MAX_CUMULANTS if term.factor == 1 else MAX_TILTED_CUMULANTS
    order = term.powers.values()
    return sum(order) > MAX_ORDER or prod(n + 1 for n in order) > limit


def _integrand(term: Term, order: Iterable[int]) -> sp.Expr:
    """One feature's factor, times these powers of its summands."""
    return sp.Mul(term.factor, *map(pow, term.summands, order))


def product_mean(factor: sp.Expr, noise: Noise) -> sp.Expr:
    """The mean of the product of `factor` over the features."""
    if _is_gaussian(term := Term(factor, sp.S.One)):
        modulus, angle = generating(term.exponent, noise.stds).polar
        return noise.over(FeatureProduct, modulus) * sp.exp(sp.I * noise.over(FeatureSum, angle))
    return FeatureProduct(average(factor, noise.stds)[0])


@cache
def cumulant(factor: sp.Expr, noise: Noise, monomial: sp.Expr) -> sp.Expr:
    """The joint cumulant of the sums in a monomial, under the distribution that `factor` tilts."""
    term, order = Term(factor, monomial), tuple(powers_of(monomial).values())
    if _is_gaussian(term):
        total = generating(term.exponent, noise.stds, *term.summands).cumulant(order)
    else:
        mean = average(factor, noise.stds)[0]
        total = cumulants_from(lambda n: average(_integrand(term, n), noise.stds)[0] / mean)(order)
    return noise.over(FeatureSum, total) + (monomial.args[1] if isinstance(monomial, Line) else 0)


class _Subs(sp.Subs):
    """SymPy's own takes ∂²/∂t∂u, ∂²/∂t² and ∂²/∂u² for equal once t and u are both put to 0."""

    def _hashable_content(self) -> tuple[sp.Basic, ...]:
        return self.args


@cache
def _as_derivative(term: Term, noise: Noise) -> sp.Expr:
    """A term's mean as an unevaluated derivative of a generating function, short at any degree."""
    order, variables = term.powers.values(), (s.t, s.u, s.v, s.w)[: len(term.powers)]
    if len(variables) < len(order):
        raise OutOfReach
    summand, offset = (sum(map(mul, variables, (x.args[i] for x in term.powers))) for i in (0, 1))
    if _is_gaussian(term):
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
    if term.factor.has(sp.I) and not _is_gaussian(term):
        raise OutOfReach
    if cumulant is None or _is_long(term):
        return _as_derivative(term, noise)
    moment = moment_from(partial(cumulant, term.factor, noise), term.monomial)
    return product_mean(term.factor, noise) * moment


def _result(
    terms: Terms, quantity: Quantity, noise: Noise, cumulant: Cumulant | None = cumulant
) -> sp.Expr:
    """A mean, or a covariance as the sum of those between each two terms.

    It is written out in what `cumulant` gives, or without that is left as derivatives.
    """

    def real_part(first: Term, weight: sp.Expr, term: Term) -> sp.Expr:
        count = multiplicity(first.exponent)
        return count and complex_parts(count * weight * _mean(term, noise, cumulant))[0]

    def mean(term: Term, entry: str) -> sp.Expr:
        return real_part(term, terms[term], term.at(entry))

    def covariance(a: Term, b: Term) -> sp.Expr:
        (first, second), weight = map(Term.at, (a, b), quantity.entries), terms[a] * terms[b]
        if cumulant and a.factor == b.factor == 1 and not _is_long(first * second):
            untilted = partial(cumulant, a.factor, noise)  # the means cancel
            return complex_parts(weight)[0] * moment_from(untilted, first.monomial, second.monomial)
        return real_part(a, weight, first * second) - prod(map(mean, (a, b), quantity.entries))

    if quantity.is_mean:
        return sp.Add(*(mean(term, *quantity.entries) for term in terms))
    return sp.Add(*(covariance(a, b) for a, b in product(terms, repeat=2)))


def _averaged(terms: Terms, quantity: Quantity) -> Iterator[Term]:
    """The terms of its entries, and of their product."""
    entries = [[term.at(entry) for term in terms] for entry in quantity.entries]
    yield from (term for entry in entries for term in entry)
    yield from (reduce(mul, chosen) for chosen in product(*entries))


def _minors(term: Term, noise: Noise) -> list[sp.Expr]:
    if _is_gaussian(term):
        return generating(term.exponent, noise.stds).minors
    return average(_integrand(term, term.powers.values()), noise.stds)[1]


def derive_by_feature(definition: Definition) -> Worked:
    """Derive a kernel's moments one feature at a time. Raises `OutOfReach` if it does not split."""
    terms = separated(definition.expr)
    tilted = [term.degree for term in terms if term.factor != 1]
    max_tilted = MAX_PROFILE_EXPONENTIALS if definition.has_series else MAX_TERMS
    if len(terms) > MAX_TERMS or len(tilted) > max_tilted or max([0, *tilted]) > MAX_TILTED_DEGREE:
        raise OutOfReach

    def find(quantity: Quantity) -> sp.Expr:
        result = _result(terms, quantity, definition.noise_of(quantity))
        return result if definition.expr.has(s.r2) else in_inner_products(result)

    results = definition.each_result(find)
    minors = {
        name: [x for term in _averaged(terms, q) for x in _minors(term, definition.noise_of(q))]
        for name, q in QUANTITIES.items()
        if not definition.is_fixed(q)
    }
    is_exact = not any(result.has(Average) for result in results.values())
    lines, highest = (
        {x for term in terms for x in term.powers},
        max((x.degree for x in terms), default=0),
    )
    if len(lines) == 1 and highest > 1 and not tilted and all(map(_is_gaussian, terms)):
        steps, shown = _polynomial_steps(terms, lines.pop(), definition, results)
    else:
        steps, shown = _feature_steps(terms, definition, is_exact), {}
    last_move = last_move_for(terms, definition.is_geometric)
    return Worked("exact" if is_exact else "quadrature", steps, results, last_move, shown, minors)


def _feature_steps(terms: Terms, definition: Definition, is_exact: bool) -> list[Step]:
    """With all points noisy, the mean of each factor and the first cumulants of each summand."""
    table = {}
    for quantity in QUANTITIES.values():
        noise = definition.noise_of(quantity)._replace(is_geometric=False)
        is_told = quantity.noisy == "xyz" and not definition.is_fixed(quantity)
        for term in _averaged(terms, quantity) if is_told else ():
            if term.factor != 1 and multiplicity(term.exponent):
                table[Average(term.factor)] = product_mean(term.factor, noise)
            elif term.factor == 1 and term.degree in (1, 2):
                kind = Average if term.degree == 1 else (Variance, Covariance)[len(term.powers) - 1]
                sums = term.monomial.replace(Line, lambda summand, _: Line(summand, 0))
                table[kind(*term.summands)] = cumulant(term.factor, noise, sums)
    exponents = (x.exponent for x in terms if _is_gaussian(x) and multiplicity(x.exponent))
    example = next((x for x in exponents if x.has(s.POINTS["y"])), None)
    return feature_steps(definition, example, table, is_exact)


def _polynomial_steps(
    terms: Terms, line: Line, definition: Definition, results: dict[str, sp.Expr]
) -> tuple[list[Step], dict[str, sp.Expr]]:
    """For a polynomial in one sum: its cumulants, and shorter forms of the long results."""
    known: dict[str, dict[sp.Symbol, sp.Expr]] = {}

    def named(quantity: Quantity, factor: sp.Expr, noise: Noise, monomial: sp.Expr) -> sp.Expr:
        if (value := cumulant(factor, noise, monomial)) == 0:
            return value
        order = (powers_of(monomial).get(at_entry(line, x), 0) for x in quantity.distinct)
        name = sp.Symbol(f"kappa_{''.join(map(str, order))}")
        known.setdefault(" and ".join(quantity.calls("q")), {})[name] = value
        return name

    def shortened(quantity: Quantity) -> sp.Expr:
        is_low = max(term.degree for term in terms) <= MAX_SHOWN_DEGREE
        names = partial(named, quantity) if is_low else None
        return _result(terms, quantity, definition.noise_of(quantity), names)

    # The variance's cumulants are listed even if it is short.
    mean, _ = shortened(QUANTITIES["mean"]), shortened(QUANTITIES["variance"])
    shown = {name: shortened(x) for name, x in QUANTITIES.items() if not is_short(results[name])}
    return polynomial_steps(definition, line, mean, known), shown

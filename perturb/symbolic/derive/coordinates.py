"""The moments of a kernel in coordinates, when each feature's noise is independent.

The kernel is multiplied out into terms c · ∏_k h_k · (Σ_k g_k)(Σ_k g′_k)…, and a product of two
entries is a sum of such terms too. By independence, a term averages to c ∏_k E h_k times a moment
of the sums under the distribution that h tilts. Their cumulants add over the features, so all
that is left to do is to average functions of one feature.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from itertools import compress, product

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach
from perturb.symbolic.derive.generating import square_step
from perturb.symbolic.derive.one_feature import (
    PRIMES,
    XYZ,
    average,
    complex_parts,
    multiplicity,
    tidy,
    tilt_of,
)
from perturb.symbolic.derive.rules import (
    QUANTITIES,
    Order,
    Quantity,
    Stds,
    Worked,
    cumulants_from,
    moments_from,
)
from perturb.symbolic.features import (
    POINTS,
    Average,
    FeatureProduct,
    FeatureSum,
    OverFeatures,
    degree,
    in_coordinates,
    in_geometry,
    in_inner_products,
)
from perturb.symbolic.patterns import multiplied_out
from perturb.symbolic.printing import as_latex, as_text
from perturb.symbolic.steps import Equation, Step, is_short

# The work grows with the square of the terms, and with the partitions of twice the sums in one.
MAX_TERMS, MAX_SUMS, MAX_TILTED_SUMS = 12, 6, 3


@cache
def _summed(term: sp.Expr) -> sp.Expr:
    return in_geometry(FeatureSum(term), tidy)


@dataclass(frozen=True)
class _Term:
    """∏_k factor times the sums over the features of `summands`, some of which may be the same."""

    factor: sp.Expr
    summands: tuple[sp.Expr, ...]

    @property
    def exponent(self) -> sp.Expr:
        """The exponent of the factor's exponential part."""
        return sp.Add(*(x.exp for x in sp.Mul.make_args(self.factor) if isinstance(x, sp.exp)))

    @property
    def is_gaussian(self) -> bool:
        """Whether the factor is the exponential of a quadratic, and the summands polynomials."""
        is_tilt = self.factor == sp.exp(self.exponent) and degree(self.exponent, XYZ) <= 2
        return is_tilt and degree(sp.Mul(*self.summands), XYZ) <= 4 * MAX_SUMS

    def at(self, entry: str) -> "_Term":
        points = {POINTS["x"]: POINTS[entry[0]], POINTS["y"]: POINTS[entry[1]]}
        return _Term(self.factor.xreplace(points), tuple(g.xreplace(points) for g in self.summands))

    def __mul__(self, other: "_Term") -> "_Term":
        summands = sorted(self.summands + other.summands, key=sp.default_sort_key)
        return _Term(sp.powsimp(self.factor * other.factor, combine="exp"), tuple(summands))


def _terms(kernel: sp.Expr) -> dict[_Term, sp.Expr]:
    """Each term of a kernel, with its coefficient."""
    parts = {sp.Dummy(): part for part in sorted(kernel.atoms(OverFeatures), key=str)}
    inside = {name: part.args[0] for name, part in parts.items()}
    sums = [name for name, part in parts.items() if isinstance(part, FeatureSum)]
    outer = kernel.xreplace({part: name for name, part in parts.items()})
    terms: dict[_Term, sp.Expr] = {}
    for (monomial, exponent), coefficient in multiplied_out(outer, list(parts)).items():
        powers = monomial.as_powers_dict()
        summands = tuple(inside[name] for name in sums for _ in range(powers[name]))
        factor = (monomial.xreplace(dict.fromkeys(sums, 1)) * sp.exp(exponent)).xreplace(inside)
        is_product = degree(exponent, sums) <= 1 and not exponent.has(*set(parts) - set(sums))
        if not is_product or len(summands) > (MAX_SUMS if factor == 1 else MAX_TILTED_SUMS):
            raise OutOfReach
        term = _Term(sp.powsimp(factor, combine="exp"), summands)
        terms[term] = terms.get(term, 0) + coefficient
    if len(terms) > MAX_TERMS:
        raise OutOfReach
    return terms


class _Derivation:
    """The averages of a kernel's terms. Each sum or product has a short name until the end."""

    def __init__(
        self, terms: dict[_Term, sp.Expr], stds: Stds, is_geometric: bool, widths: Collection[str]
    ) -> None:
        self.terms, self.stds, self.is_geometric = terms, stds, is_geometric
        self.widths = widths
        self.names: dict[sp.Expr, sp.Dummy] = {}
        self.known: dict[tuple[_Term, Stds], tuple[sp.Expr, tuple[sp.Expr, ...]]] = {}
        self.lines: dict[str, Equation] = {}

    def result(self, quantity: Quantity) -> tuple[sp.Expr, list[sp.Expr]]:
        """A mean or a covariance, and what must be positive for it to be finite."""
        stds = quantity.noise(self.stds)
        parts: list[sp.Expr] = []
        minors: list[sp.Expr] = []

        def expect(term: _Term) -> sp.Expr:
            if (term, stds) not in self.known:
                self.known[term, stds] = self._average(term, stds)
            minors.extend(self.known[term, stds][1])
            return self.known[term, stds][0]

        def mean(term: _Term, entry: str) -> sp.Expr:
            count = multiplicity(term.exponent)
            return count and self._real(count * self.terms[term] * expect(term.at(entry)))

        if quantity.is_mean:
            return sp.Add(*(mean(term, *quantity.entries) for term in self.terms)), minors
        for chosen in product(self.terms, repeat=2):
            first, second = map(_Term.at, chosen, quantity.entries)
            weight = multiplicity(chosen[0].exponent) * sp.Mul(*map(self.terms.get, chosen))
            if chosen[0].factor == chosen[1].factor == 1:  # polynomials, whose means cancel
                means = sp.expand(expect(first) * expect(second))
                parts.append(self._real(weight * (expect(first * second) - means)))
            elif weight != 0:
                parts.append(self._real(weight * expect(first * second)))
                parts.append(-sp.Mul(*map(mean, chosen, quantity.entries)))
        return sp.Add(*parts), minors

    def _real(self, expr: sp.Expr) -> sp.Expr:
        """The real part, with each name written out."""
        return complex_parts(expr.xreplace({name: x for x, name in self.names.items()}))[0]

    def _named(self, total: sp.Expr) -> sp.Expr:
        return total if total.is_number else self.names.setdefault(total, sp.Dummy())

    def _average(self, term: _Term, stds: Stds) -> tuple[sp.Expr, tuple[sp.Expr, ...]]:
        if term.factor == 0:  # as for a product of differences, on the diagonal
            return sp.S.Zero, ()
        counts = Counter(term.summands)
        summands, top = list(counts), tuple(counts.values())
        if term.is_gaussian:
            tilt = tilt_of(sp.expand(term.exponent), stds)
            (modulus, angle), minors = tilt.polar, tuple(tilt.minors)
            moment, as_expr = tilt.ring_moments(summands), tilt.as_expr
        elif term.factor.has(sp.I):
            raise OutOfReach
        else:
            (modulus, minors), angle, as_expr = average(term.factor, stds), sp.S.Zero, sp.sympify
            minors += average(term.factor * sp.Mul(*term.summands), stds)[1]

            def moment(order: Order) -> sp.Expr:
                powers = (g**power for g, power in zip(summands, order, strict=True))
                return average(sp.Mul(term.factor, *powers), stds)[0] / modulus

        cumulant, totals = cumulants_from(moment), {}
        if term.factor != 1:
            self._note("E", [term.factor], modulus * sp.exp(sp.I * angle), stds)
        for order in filter(any, product(*(range(count + 1) for count in top))):
            one = cumulant(order)
            totals[order] = self._named(
                as_expr(one, _summed) if self.is_geometric else FeatureSum(as_expr(one))
            )
            if term.factor == 1 and sum(order) <= 2:
                operator = "E" if sum(order) == 1 else "Var" if 2 in order else "Cov"
                self._note(operator, [*compress(summands, order)], as_expr(one), stds)
        weight = FeatureProduct(modulus) * sp.exp(sp.I * FeatureSum(angle))
        weight = self._named(in_geometry(weight, tidy) if self.is_geometric else weight)
        if not totals:
            return weight, minors
        in_ring = dict(zip(totals, sp.sring(list(totals.values()))[1], strict=True))
        return weight * moments_from(in_ring.__getitem__)(top).as_expr(), minors

    def _note(self, operator: str, functions: list[sp.Expr], value: sp.Expr, stds: Stds) -> None:
        """Keep a line for the steps, if all points are noisy and it is short enough to read."""
        primed = [function.xreplace(PRIMES) for function in functions]
        if stds == self.stds and is_short(value) and value != 0 and not isinstance(value, Average):
            label = f"{operator}[{', '.join(map(as_text, primed))}]"
            inside = ", ".join(as_latex(function, self.widths) for function in primed)
            latex = rf"\mathrm{{{operator}}}\left[{inside}\right]"
            self.lines[label] = Equation(label, latex, value)


def derive_in_coordinates(
    kernel: sp.Expr,
    stds: Stds,
    is_geometric: bool,
    widths: Collection[str] = (),
) -> Worked:
    """Derive a kernel's moments one feature at a time. Raises `OutOfReach` if it does not split.

    With `is_geometric`, the results are written in d, r2, dot and their like.
    """
    derivation = _Derivation(_terms(in_coordinates(kernel)), stds, is_geometric, widths)
    results, minors = {}, {}
    for name, quantity in QUANTITIES.items():
        result, minors[name] = derivation.result(quantity)
        results[name] = (
            result if kernel.has(s.r2) or not is_geometric else in_inner_products(result)
        )
    is_exact = not any(result.has(Average) for result in results.values())
    text = (
        "Here `x`, `y` and `z` are one feature's values. Multiply out each function of them, and "
        "replace each power `e^n` of a noise value by its Gaussian moment: 0 for odd `n`, and "
        "`(n - 1)!! sigma^n` for even `n`."
    )
    steps = []
    if is_exact and kernel.has(sp.exp, sp.sin, sp.cos, sp.sinh, sp.cosh):
        steps.append(square_step())
        text += " For an exponential, complete the square."
    if is_exact and kernel.has(sp.sin, sp.cos):
        text += " A cosine is the real part of `exp(i a)`, so the same rule serves."
    if not is_exact:
        text += " What no rule reaches is left as a mean `E[...]`, to be found by quadrature."
    steps.append(Step("Average one feature", text, tuple(derivation.lines.values())))
    last_move = (
        "The features' noise is independent. So the mean of a product over the features is the "
        "product of their means, and the cumulants of a sum, such as its mean and variance, add."
    )
    if any(term.factor != 1 for term in derivation.terms):
        last_move += " Subtract the product of the means to get a variance or covariance."
    if any(term.summands and not term.is_gaussian for term in derivation.terms):
        last_move += " Where a feature's factor in a product is 0, take the limit."
    if is_geometric:
        last_move += (
            " With one `sigma` throughout, constants add up to `d` times themselves, and products "
            "of two values add up to inner products or squared distances."
        )
    return Worked("exact" if is_exact else "quadrature", steps, results, {}, last_move, minors)

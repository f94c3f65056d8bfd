"""The moments of a kernel in coordinates, when each feature's noise is independent.

The kernel is multiplied out into terms c · ∏_k h_k · (Σ_k g_k)(Σ_k g′_k)…, and a product of two
entries is a sum of such terms too. By independence, a term averages to c ∏_k E h_k times a moment
of the sums under the distribution that h tilts. Their cumulants add over the features, so all
that is left to do is to average functions of one feature.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import compress, product
from typing import Any

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach
from perturb.symbolic.derive.generating import square_step
from perturb.symbolic.derive.rules import (
    QUANTITIES,
    Equation,
    Order,
    Quantity,
    Stds,
    Step,
    Worked,
    cumulants_from,
    expect_exponential,
    factored,
    is_short,
    moments_from,
)
from perturb.symbolic.features import (
    POINTS,
    SUMMANDS,
    FeatureProduct,
    FeatureSum,
    OverFeatures,
    degree,
    gathered,
    in_coordinates,
    in_geometry,
    in_inner_products,
    quadratic_weights,
)
from perturb.symbolic.printing import as_latex, as_text
from perturb.symbolic.terms import multiplied_out

# The work grows with the square of the terms, and with the partitions of twice the sums in one.
MAX_TERMS, MAX_SUMS, MAX_TILTED_SUMS = 12, 5, 3
_XYZ = tuple(POINTS.values())
_PRIMES = {POINTS[point]: noisy for point, noisy in s.NOISY.items()}


class Average(sp.Function):
    """The mean over one feature's noise of a function that no rule reaches."""

    nargs, is_number = 1, False

    def _sympystr(self, printer: Any) -> str:
        return f"E[{printer._print(self.args[0])}]"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        power = "" if exp is None else f"^{{{exp}}}"
        return rf"\mathrm{{E}}\left[{printer._print(self.args[0])}\right]{power}"


def _complex_parts(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The real and imaginary parts, for real symbols. SymPy's own would multiply everything out."""
    if not expr.has(sp.I) or expr is sp.I:
        return (sp.S.Zero, sp.S.One) if expr is sp.I else (expr, sp.S.Zero)
    if expr.is_Add:
        real, imaginary = zip(*map(_complex_parts, expr.args), strict=True)
        return sp.Add(*real), sp.Add(*imaginary)
    if isinstance(expr, FeatureSum):
        real, imaginary = _complex_parts(expr.args[0])
        return FeatureSum(real), FeatureSum(imaginary)
    if isinstance(expr, sp.exp):
        growth, angle = _complex_parts(expr.exp)
        return sp.exp(growth) * sp.cos(angle), sp.exp(growth) * sp.sin(angle)
    if expr.is_Pow and expr.exp == -1:
        a, b = _complex_parts(expr.base)
        return a / sp.expand(a**2 + b**2), -b / sp.expand(a**2 + b**2)
    if expr.is_Pow and expr.exp.is_Integer:
        unit = expr.base ** sp.sign(expr.exp)
        first, second = unit, unit ** (abs(expr.exp) - 1)
    elif expr.is_Mul:
        first, second = expr.as_two_terms()
    else:
        raise OutOfReach
    (a, b), (c, e) = _complex_parts(first), _complex_parts(second)
    return a * c - b * e, a * e + b * c


def _multiplicity(exponent: sp.Expr) -> int:
    """A real function's complex terms come in conjugate pairs. One of each counts for both."""
    imaginary = sp.expand(_complex_parts(exponent)[1])
    return 1 if imaginary == 0 else 0 if imaginary.could_extract_minus_sign() else 2


def _readable(ratio: sp.Expr) -> sp.Expr:
    """A quadratic in one feature's values, over one denominator and in differences if it can be."""
    top, bottom = sp.fraction(factored(ratio))
    top = sp.expand(top)
    weights = quadratic_weights(top, sp.expand)
    if weights is not None:
        top = gathered({q: factored(x) for q, x in weights.items()}).xreplace(SUMMANDS | {s.d: 1})
    return (factored(top) if weights is None else sp.factor_terms(top)) / sp.expand(bottom)


@dataclass(frozen=True)
class _Tilt:
    """The weight exp(exponent), for a quadratic in one feature, and the Gaussian that it makes."""

    exponent: sp.Expr
    stds: Stds

    @cached_property
    def _completed(self) -> tuple[list[sp.Expr], sp.Expr]:
        if degree(self.exponent, _XYZ) > 2:
            raise OutOfReach
        i = sp.Dummy()  # as a symbol, SymPy cancels it far faster
        moved = self.exponent.xreplace(
            {sp.I: i} | {POINTS[p]: POINTS[p] + s.NOISE[p] for p in "xyz"}
        )
        factors, rest = expect_exponential(moved, dict(zip("xyz", self.stds, strict=True)))
        return [x.xreplace({i: sp.I}) for x in factors], rest.xreplace({i: sp.I})

    @cached_property
    def polar(self) -> tuple[sp.Expr, sp.Expr]:
        """The modulus and the argument of the weight's mean."""
        factors, rest = self._completed
        growth, angle = map(_readable, _complex_parts(rest))
        a, b = (sp.expand(sp.cancel(x)) for x in _complex_parts(sp.Mul(*factors)))
        if b == 0:
            return sp.exp(growth) / sp.sqrt(a), angle
        # The principal root is the right one where the real part is positive, as each D's is.
        is_right = a.xreplace({x: sp.Dummy(real=True) for x in a.free_symbols}).is_positive
        parts = [(a, b)] if is_right else map(_complex_parts, factors)
        turn = sp.Add(*(sp.atan(factored(imaginary / real)) for real, imaginary in parts))
        return sp.exp(growth) / sp.root(sp.expand(a**2 + b**2), 4), angle - turn / 2

    @cached_property
    def minors(self) -> list[sp.Expr]:
        """What must be positive for the mean to be finite. Only the weight's modulus matters."""
        factors = _tilt(_complex_parts(self.exponent)[0], self.stds)._completed[0]
        return [sp.expand(sp.cancel(sp.Mul(*factors[:count]))) for count in (1, 2, 3)]

    @cached_property
    def gaussian(self) -> tuple[dict[sp.Symbol, sp.Expr], dict[tuple[Any, Any], sp.Expr]]:
        """The tilted mean of each value and their covariances, by Tweedie's formula."""
        rest, variances = (
            self._completed[1],
            {p: x**2 for p, x in zip(_XYZ, self.stds, strict=True)},
        )
        means = {p: p + variances[p] * rest.diff(p) for p in _XYZ}
        covariances = {(p, q): _tidy(variances[q] * means[p].diff(q)) for p in _XYZ for q in _XYZ}
        return {p: _tidy(x) for p, x in means.items()}, covariances

    def ring_moments(self, polynomials: list[sp.Expr]) -> Callable[[Order], Any]:
        """The tilted moments of polynomials, in a ring where x, y and z are the tilted means."""
        ring, elements = sp.sring([*polynomials, *_XYZ, *self._names.values()], field=True)
        place = ring.symbols.index
        pairs = [
            (place(p), place(q), ring(self._names[c]))
            for (p, q), c in self.gaussian[1].items()
            if c != 0
        ]

        def moment(order: Order) -> Any:
            """E P = exp(Σ C_pq ∂_p ∂_q / 2) P at the mean: a series that ends."""
            term = ring.one
            for polynomial, power in zip(elements, order, strict=False):
                term *= polynomial**power if power else 1
            total, count = term, 0
            while term:
                count += 1
                term = sum((c * term.diff(p).diff(q) for p, q, c in pairs), ring.zero) / (2 * count)
                total += term
            return total

        return moment

    @cached_property
    def _names(self) -> dict[sp.Expr, sp.Dummy]:
        return {value: sp.Dummy() for value in self.gaussian[1].values() if value != 0}

    def as_expr(self, element: Any, over: Callable[[sp.Expr], sp.Expr] | None = None) -> sp.Expr:
        """An element of that ring, written out. With `over`, that sum is taken of it."""
        means, values = self.gaussian[0], {name: value for value, name in self._names.items()}
        if over is None or self.exponent == 0:
            return (over or sp.sympify)(element.as_expr().xreplace(means | values))
        # A monomial at a time, which spares multiplying out the long coefficients.
        parts = [
            term.as_independent(*_XYZ, as_Add=False) for term in sp.Add.make_args(element.as_expr())
        ]
        return sp.Add(
            *(
                sp.Add(*(c for c, _ in group)).xreplace(values) * over(monomial.xreplace(means))
                for monomial, group in sp.sift(parts, lambda part: part[1]).items()
            )
        )


_tilt = cache(_Tilt)


@cache
def _tidy(ratio: sp.Expr) -> sp.Expr:
    if ratio.is_Atom or not is_short(ratio):
        return ratio
    i = sp.Dummy()
    return factored(ratio.xreplace({sp.I: i})).xreplace({i: sp.I})


@cache
def _summed(term: sp.Expr) -> sp.Expr:
    return in_geometry(FeatureSum(term), _tidy)


@cache
def average(function: sp.Expr, stds: Stds) -> tuple[sp.Expr, tuple[sp.Expr, ...]]:
    """The mean of a real function of one feature, and what must be positive for it to be finite."""
    noisy = {p: _PRIMES[p] for p, std in zip(_XYZ, stds, strict=True) if std != 0}
    if not function.has(*noisy):
        return function, ()
    terms, minors = [], []
    try:
        for (monomial, exponent), coefficient in multiplied_out(function, _XYZ).items():
            if count := _multiplicity(exponent):
                tilt = _tilt(exponent, stds)
                (modulus, angle), moment = (
                    tilt.polar,
                    tilt.as_expr(tilt.ring_moments([monomial])((1,))),
                )
                wave = sp.cos(angle) + sp.I * sp.sin(angle)
                terms.append(count * modulus * _complex_parts(coefficient * wave * moment)[0])
                minors += tilt.minors
    except OutOfReach:
        return Average(function.xreplace(noisy)), ()
    return sp.Add(*terms), tuple(minors)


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
        is_tilt = self.factor == sp.exp(self.exponent) and degree(self.exponent, _XYZ) <= 2
        return is_tilt and degree(sp.Mul(*self.summands), _XYZ) <= 4 * MAX_SUMS

    def at(self, entry: str) -> "_Term":
        points = {POINTS["x"]: POINTS[entry[0]], POINTS["y"]: POINTS[entry[1]]}
        return _Term(self.factor.xreplace(points), tuple(g.xreplace(points) for g in self.summands))

    def __mul__(self, other: "_Term") -> "_Term":
        summands = sorted(self.summands + other.summands, key=sp.default_sort_key)
        return _Term(sp.powsimp(self.factor * other.factor, combine="exp"), tuple(summands))


def _terms(kernel: sp.Expr, max_sums: int) -> dict[_Term, sp.Expr]:
    """Each term of a kernel, with its coefficient."""
    parts = {sp.Dummy(): part for part in sorted(kernel.atoms(OverFeatures), key=str)}
    inside = {name: part.args[0] for name, part in parts.items()}
    sums = [name for name, part in parts.items() if isinstance(part, FeatureSum)]
    outer = kernel.xreplace({part: name for name, part in parts.items()})
    terms = {}
    for (monomial, exponent), coefficient in multiplied_out(outer, list(parts)).items():
        powers = monomial.as_powers_dict()
        summands = tuple(inside[name] for name in sums for _ in range(powers[name]))
        factor = (monomial.xreplace(dict.fromkeys(sums, 1)) * sp.exp(exponent)).xreplace(inside)
        is_product = degree(exponent, sums) <= 1 and not exponent.has(*set(parts) - set(sums))
        if not is_product or len(summands) > min(
            max_sums, MAX_SUMS if factor == 1 else MAX_TILTED_SUMS
        ):
            raise OutOfReach
        term = _Term(sp.powsimp(factor, combine="exp"), summands)
        terms[term] = terms.get(term, 0) + coefficient
    if len(terms) > MAX_TERMS:
        raise OutOfReach
    return terms


class _Derivation:
    """The averages of a kernel's terms. Each sum or product has a short name until the end."""

    def __init__(self, terms: dict[_Term, sp.Expr], stds: Stds, is_geometric: bool) -> None:
        self.terms, self.stds, self.is_geometric = terms, stds, is_geometric
        self.names: dict[sp.Expr, sp.Dummy] = {}
        self.known: dict[tuple[_Term, Stds], tuple[sp.Expr, tuple[sp.Expr, ...]]] = {}
        self.lines: dict[str, Equation] = {}

    def result(self, quantity: Quantity) -> tuple[sp.Expr, list[sp.Expr]]:
        """A mean or a covariance, and what must be positive for it to be finite."""
        stds = quantity.noise(self.stds)
        parts, minors = [], []

        def expect(term: _Term) -> sp.Expr:
            if (term, stds) not in self.known:
                self.known[term, stds] = self._average(term, stds)
            minors.extend(self.known[term, stds][1])
            return self.known[term, stds][0]

        for chosen in product(self.terms, repeat=len(quantity.entries)):
            if not (count := _multiplicity(chosen[0].exponent)):
                continue
            first, *second = map(_Term.at, chosen, quantity.entries)
            moment = expect(first)
            if second:
                means = moment * expect(second[0])
                both = first * second[0]
                moment = expect(both) - (sp.expand(means) if both.factor == 1 else means)
            parts.append(sp.Mul(count, *(self.terms[term] for term in chosen), moment))
        values = {name: value for value, name in self.names.items()}
        return _complex_parts(sp.Add(*parts).xreplace(values))[0], minors

    def _named(self, total: sp.Expr) -> sp.Expr:
        return total if total.is_number else self.names.setdefault(total, sp.Dummy())

    def _average(self, term: _Term, stds: Stds) -> tuple[sp.Expr, tuple[sp.Expr, ...]]:
        counts = Counter(term.summands)
        summands, top = list(counts), tuple(counts.values())
        if term.is_gaussian:
            tilt = _tilt(sp.expand(term.exponent), stds)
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
        weight = self._named(in_geometry(weight, _tidy) if self.is_geometric else weight)
        if not totals:
            return weight, minors
        in_ring = dict(zip(totals, sp.sring(list(totals.values()))[1], strict=True))
        return weight * moments_from(in_ring.__getitem__)(top).as_expr(), minors

    def _note(self, operator: str, functions: list[sp.Expr], value: sp.Expr, stds: Stds) -> None:
        """Keep a line for the steps, if all points are noisy and it is short enough to read."""
        primed = [function.xreplace(_PRIMES) for function in functions]
        if stds == self.stds and is_short(value) and value != 0 and not isinstance(value, Average):
            label = f"{operator}[{', '.join(map(as_text, primed))}]"
            latex = rf"\mathrm{{{operator}}}\left[{', '.join(map(as_latex, primed))}\right]"
            self.lines[label] = Equation(label, latex, value)


def derive_in_coordinates(
    kernel: sp.Expr, stds: Stds, is_geometric: bool, max_sums: int = MAX_SUMS
) -> Worked:
    """Derive a kernel's moments one feature at a time. Raises `OutOfReach` if it does not split.

    With `is_geometric`, the results are written in d, r2, dot and their like.
    """
    derivation = _Derivation(_terms(in_coordinates(kernel), max_sums), stds, is_geometric)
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
    if is_exact and in_coordinates(kernel).has(sp.exp, sp.sin, sp.cos, sp.sinh, sp.cosh):
        steps.append(square_step())
        text += (
            " For an exponential, complete the square. A cosine is the real part of `exp(i a)`, "
            "so the same rule serves, with an imaginary exponent."
        )
    if not is_exact:
        text += " What no rule reaches is left as a mean `E[...]`, to be found by quadrature."
    steps.append(Step("Average one feature", text, tuple(derivation.lines.values())))
    last_move = (
        "The features' noise is independent. So the mean of a product over the features is the "
        "product of their means, and the cumulants of a sum, such as its mean and variance, add."
    )
    if any(term.factor != 1 for term in derivation.terms):
        last_move += " Subtract the product of the means to get a variance or covariance."
    if is_geometric:
        last_move += (
            " With one `sigma` throughout, constants add up to `d` times themselves, and products "
            "of two values add up to inner products or squared distances."
        )
    return Worked("exact" if is_exact else "quadrature", steps, results, {}, last_move, minors)

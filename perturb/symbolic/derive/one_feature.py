"""The mean of a function of one feature's values under Gaussian noise.

The function is multiplied out into polynomials times exponentials of quadratics, which are complex
for sines and cosines. Each exponential tilts the noise into another Gaussian, under which the
polynomial is averaged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach
from perturb.symbolic.derive.rules import Order, Stds, expect_exponential, factored
from perturb.symbolic.features import (
    POINTS,
    SUMMANDS,
    Average,
    FeatureSum,
    degree,
    gathered,
    quadratic_weights,
)
from perturb.symbolic.patterns import multiplied_out
from perturb.symbolic.steps import is_short

_MAX_FACTORED = 200  # parts of a ratio: beyond, factoring it is slow
XYZ = tuple(POINTS.values())
PRIMES = {POINTS[point]: noisy for point, noisy in s.NOISY.items()}


def complex_parts(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The real and imaginary parts, for real symbols. SymPy's own would multiply everything out."""
    if not expr.has(sp.I) or expr is sp.I:
        return (sp.S.Zero, sp.S.One) if expr is sp.I else (expr, sp.S.Zero)
    if expr.is_Add:
        real, imaginary = zip(*map(complex_parts, expr.args), strict=True)
        return sp.Add(*real), sp.Add(*imaginary)
    if isinstance(expr, FeatureSum):
        real, imaginary = complex_parts(expr.args[0])
        return FeatureSum(real), FeatureSum(imaginary)
    if isinstance(expr, sp.exp):
        growth, angle = complex_parts(expr.exp)
        return sp.exp(growth) * sp.cos(angle), sp.exp(growth) * sp.sin(angle)
    if expr.is_Pow and expr.exp == -1:
        a, b = complex_parts(expr.base)
        return a / sp.expand(a**2 + b**2), -b / sp.expand(a**2 + b**2)
    if expr.is_Pow and expr.exp.is_Integer:
        unit = expr.base ** sp.sign(expr.exp)
        first, second = unit, unit ** (abs(expr.exp) - 1)
    elif expr.is_Mul:
        first, second = expr.as_two_terms()
    else:
        raise OutOfReach
    (a, b), (c, e) = complex_parts(first), complex_parts(second)
    return a * c - b * e, a * e + b * c


def multiplicity(exponent: sp.Expr) -> int:
    """A real function's complex terms come in conjugate pairs. One of each counts for both."""
    imaginary = sp.expand(complex_parts(exponent)[1])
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
class Tilt:
    """The weight exp(exponent), for a quadratic in one feature, and the Gaussian that it makes."""

    exponent: sp.Expr
    stds: Stds

    @cached_property
    def _completed(self) -> tuple[list[sp.Expr], sp.Expr]:
        if degree(self.exponent, XYZ) > 2:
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
        growth, angle = map(_readable, complex_parts(rest))
        a, b = (sp.expand(sp.cancel(x)) for x in complex_parts(sp.Mul(*factors)))
        if b == 0:
            return sp.exp(growth) / sp.sqrt(a), angle
        # The principal root is the right one where the real part is positive, as each D's is.
        is_right = a.xreplace({x: sp.Dummy(real=True) for x in a.free_symbols}).is_positive
        parts = [(a, b)] if is_right else map(complex_parts, factors)
        turn = sp.Add(*(sp.atan(factored(imaginary / real)) for real, imaginary in parts))
        return sp.exp(growth) / sp.root(sp.expand(a**2 + b**2), 4), angle - turn / 2

    @cached_property
    def minors(self) -> list[sp.Expr]:
        """What must be positive for the mean to be finite. Only the weight's modulus matters."""
        factors = tilt_of(complex_parts(self.exponent)[0], self.stds)._completed[0]
        return [sp.expand(sp.cancel(sp.Mul(*factors[:count]))) for count in (1, 2, 3)]

    @cached_property
    def gaussian(self) -> tuple[dict[sp.Symbol, sp.Expr], dict[tuple[Any, Any], sp.Expr]]:
        """The tilted mean of each value and their covariances, by Tweedie's formula."""
        rest = self._completed[1]
        variances = {p: std**2 for p, std in zip(XYZ, self.stds, strict=True)}
        means = {p: p + variances[p] * rest.diff(p) for p in XYZ}
        covariances = {(p, q): tidy(variances[q] * means[p].diff(q)) for p in XYZ for q in XYZ}
        return {p: tidy(x) for p, x in means.items()}, covariances

    def ring_moments(self, polynomials: list[sp.Expr]) -> Callable[[Order], Any]:
        """The tilted moments of polynomials, in a ring where x, y and z are the tilted means."""
        ring, elements = sp.sring([*polynomials, *XYZ, *self._names.values()], field=True)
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
            term.as_independent(*XYZ, as_Add=False) for term in sp.Add.make_args(element.as_expr())
        ]
        return sp.Add(
            *(
                sp.Add(*(c for c, _ in group)).xreplace(values) * over(monomial.xreplace(means))
                for monomial, group in sp.sift(parts, lambda part: part[1]).items()
            )
        )


tilt_of = cache(Tilt)


@cache
def tidy(ratio: sp.Expr) -> sp.Expr:
    if ratio.is_Atom or not is_short(ratio, _MAX_FACTORED):
        return ratio
    i = sp.Dummy()
    return factored(ratio.xreplace({sp.I: i})).xreplace({i: sp.I})


@cache
def average(function: sp.Expr, stds: Stds) -> tuple[sp.Expr, tuple[sp.Expr, ...]]:
    """The mean of a real function of one feature, and what must be positive for it to be finite."""
    noisy = {p: PRIMES[p] for p, std in zip(XYZ, stds, strict=True) if std != 0}
    if not function.has(*noisy):
        return function, ()
    terms, minors = [], []
    try:
        for (monomial, exponent), coefficient in multiplied_out(function, XYZ).items():
            if count := multiplicity(exponent):
                tilt = tilt_of(exponent, stds)
                modulus, angle = tilt.polar
                moment = tilt.as_expr(tilt.ring_moments([monomial])((1,)))
                wave = sp.cos(angle) + sp.I * sp.sin(angle)
                terms.append(count * modulus * complex_parts(coefficient * wave * moment)[0])
                minors += tilt.minors
    except OutOfReach:
        return Average(function.xreplace(noisy)), ()
    return sp.Add(*terms), tuple(minors)

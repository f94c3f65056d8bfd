"""Gaussian expectations in one feature. No kernel appears here.

One rule does the work: completing the square averages the exponential of a quadratic, which is
complex for sines and cosines. A polynomial in front of it is reached through the derivatives of
that average, as cumulants.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from itertools import pairwise, product
from math import comb, factorial, prod
from operator import mul
from typing import Any, TypeAlias

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach
from perturb.symbolic.features import Average, FeatureSum, degree, in_one_feature
from perturb.symbolic.steps import is_short
from perturb.symbolic.terms import as_total, multiplied_out, powers_of

Order: TypeAlias = tuple[int, ...]  # of a joint moment or cumulant: a power for each variable
Stds: TypeAlias = tuple[sp.Expr, ...]  # of x, y and z in one feature: 0 for a clean point

_MAX_FACTORED = 100  # parts of a polynomial: beyond, factoring it is slow


def _splits(order: Order) -> Iterator[tuple[int, Order, Order]]:
    """The ways to choose the variables that share a cumulant with the first, and the rest."""
    first = next(index for index, power in enumerate(order) if power)
    free = [power - (index == first) for index, power in enumerate(order)]
    for rest in product(*(range(power + 1) for power in free)):
        chosen = tuple(power - left for power, left in zip(order, rest, strict=True))
        yield prod(map(comb, free, rest)), chosen, rest


def cumulants_from(moment: Callable[[Order], Any]) -> Callable[[Order], Any]:
    """Joint cumulants from joint moments, which may be expressions or elements of a ring."""
    moment = cache(moment)

    @cache
    def cumulant(order: Order) -> Any:
        lower = (split for split in _splits(order) if any(split[2]))
        return moment(order) - sum(n * cumulant(chosen) * moment(rest) for n, chosen, rest in lower)

    return cumulant


def moment_from(cumulant: Callable[[sp.Expr], sp.Expr], *monomials: sp.Expr) -> sp.Expr:
    """The mean of a monomial in random variables, or the covariance of two, from their cumulants.

    `cumulant` takes a monomial too: for a²b, it gives the joint cumulant of a, a and b.
    """
    powers = powers_of(sp.Mul(*monomials))
    orders = filter(any, product(*(range(power + 1) for power in powers.values())))
    values = {order: cumulant(sp.Mul(*map(pow, powers, order))) for order in orders}
    values = {order: value for order, value in values.items() if value != 0}
    # In a ring, the cumulants stay whole while their products are multiplied out.
    ring, *generators = sp.ring([sp.Dummy() for _ in values], sp.ZZ)
    kappa = defaultdict(int, zip(values, generators, strict=True))

    @cache
    def moment(order: Order) -> Any:
        if not any(order):
            return ring.one
        return sum(ways * kappa[chosen] * moment(rest) for ways, chosen, rest in _splits(order))

    total = moment(tuple(powers.values()))
    if len(monomials) == 2:
        total -= prod(moment(tuple(powers_of(x).get(a, 0) for a in powers)) for x in monomials)
    return total.as_expr(*values.values())


def complex_parts(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The real and imaginary parts, for real symbols. SymPy's own would multiply everything out."""
    if not expr.has(sp.I) or expr is sp.I:
        return (sp.S.Zero, sp.S.One) if expr is sp.I else (expr, sp.S.Zero)
    if isinstance(expr, sp.Add | FeatureSum):
        real, imaginary = zip(*map(complex_parts, expr.args), strict=True)
        return expr.func(*real), expr.func(*imaginary)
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


@cache
def factored(expr: sp.Expr) -> sp.Expr:
    """Factor an expression, with factors such as 1 − 2σ²t where SymPy would choose 2σ²t − 1.

    Variances stay whole, so that 1 − σ² does not become (1 − σ)(1 + σ).
    """
    if not expr.has(sp.Add) or expr.has(sp.I, sp.Float) or not is_short(expr, _MAX_FACTORED):
        return expr
    variances = {std: sp.Dummy(positive=True) for std in s.STDS}
    expr = sp.factor(expr.xreplace({std: sp.sqrt(x) for std, x in variances.items()}))
    factors = []
    for factor in sp.Mul.make_args(expr.xreplace({x: std**2 for std, x in variances.items()})):
        base, power = factor.as_base_exp()
        flips = base.is_Add and power.is_Integer and base.as_coeff_Add()[0] < 0
        factors += [(-1) ** power, (-base) ** power] if flips else [factor]
    return sp.Mul(*factors)


class Generating:
    """E exp(exponent + Σ t_j summand_j) = exp(N / D) / √D, where all are quadratics in one feature.

    Its answers are for d features that are alike, and so in d, r2, dot and their like where that is
    possible. `in_one_feature` takes them back to one.
    """

    def __init__(self, exponent: sp.Expr, stds: Stds, *summands: sp.Expr) -> None:
        self._exponent, self._stds = exponent, stds
        variables = [sp.Dummy() for _ in summands]
        whole = exponent + sum(map(mul, variables, summands))
        if degree(whole, s.XYZ) > 2:
            raise OutOfReach
        floats = {x: sp.Dummy() for x in whole.atoms(sp.Float)}  # so that division is exact
        ring, (N, *_) = sp.sring([whole.xreplace(floats), *stds, *s.XYZ, *variables], field=True)
        self._symbols = [x.xreplace({floats[key]: key for key in floats}) for x in ring.symbols]
        self._variables, self._D = list(map(ring, variables)), [ring.one]
        # With the density's own exponent, aε² + bε + c becomes a square and c + b²σ²/2(1 − 2aσ²).
        # Here that is done to N / D for each point's noise in turn, and the fractions are cleared.
        for point, std in zip(map(ring, s.XYZ), map(ring, stds), strict=True):
            slope, D = N.diff(point), self._D[-1]
            self._D.append(D - std**2 * slope.diff(point))
            N = (N * self._D[-1] + std**2 * slope**2 / 2).exquo(D)
        self._N = N

    def _derivative(self, polynomial: Any, order: Order = ()) -> Any:
        """At t = 0."""
        for t, n in zip(self._variables, order or [0] * len(self._variables), strict=True):
            polynomial = polynomial.coeff_wrt(t, n) * factorial(n)
        return polynomial

    @cached_property
    def _determinants(self) -> list[sp.Expr]:
        return [self._derivative(D).as_expr(*self._symbols) for D in self._D]

    def _over_D(self, numerator: Any, power: int) -> sp.Expr:
        parts = complex_parts(numerator.as_expr(*self._symbols))
        real, imaginary = (as_total(part, factored) or factored(part) for part in parts)
        total, D = real + sp.I * imaginary, self._determinants[-1]
        if D != 1 and is_short(total, 5 * _MAX_FACTORED):  # so that factors of D cancel
            total = sp.factor_terms(total)
        return total / factored(D) ** power

    @cached_property
    def peak(self) -> sp.Expr:
        """N / D at t = 0."""
        numerator, denominator = sp.fraction(self._over_D(self._derivative(self._N), 1))
        return numerator / sp.expand(denominator)

    @cached_property
    def polar(self) -> tuple[sp.Expr, sp.Expr]:
        """The modulus and the argument of the mean at t = 0."""
        growth, angle = complex_parts(self.peak)
        a, b = complex_parts(self._determinants[-1])
        if b == 0:
            return sp.exp(growth) * a ** (-s.d / 2), angle
        # The principal root is the right one where the real part is positive, as each square's is.
        is_right = a.xreplace({x: sp.Dummy(real=True) for x in a.free_symbols}).is_positive
        each = (complex_parts(after / before) for before, after in pairwise(self._determinants))
        turn = sp.Add(*(sp.atan(factored(y / x)) for x, y in ([(a, b)] if is_right else each)))
        return sp.exp(growth) * sp.expand(a**2 + b**2) ** (-s.d / 4), angle - s.d * turn / 2

    @property
    def minors(self) -> list[sp.Expr]:
        """What must be positive for the mean to be finite. Only the modulus matters."""
        return generating(complex_parts(self._exponent)[0], self._stds)._determinants

    @cached_property
    def _logarithm(self) -> Callable[[Order], Any]:
        """The derivatives of log(D + εN) in ε and t, each times D to the power of its order."""
        D = self._D[-1]

        def derivative(order: Order) -> Any:
            polynomial = self._N if order[0] else D
            return self._derivative(polynomial, order[1:]) * self._derivative(D) ** (sum(order) - 1)

        return cumulants_from(derivative)

    def cumulant(self, order: Order) -> sp.Expr:
        """A joint cumulant of the summands, under the Gaussian that exp(exponent) tilts."""
        # It is a derivative of N / D − log(D) / 2, and N / D is that of log(D + εN) in ε.
        of_ratio, of_log = (self._logarithm((n, *order)) for n in (1, 0))
        return self._over_D(of_ratio - of_log * self._derivative(self._D[-1]) / 2, sum(order) + 1)


generating = cache(Generating)


@cache
def average(function: sp.Expr, stds: Stds) -> tuple[sp.Expr, list[sp.Expr]]:
    """The mean of a real function of one feature, and what must be positive for it to be finite."""
    noisy = {point: s.NOISY[point] for point, std in zip(s.XYZ, stds, strict=True) if std != 0}
    if not function.has(*noisy):
        return function, []
    terms, minors = [], []
    try:
        for (monomial, exponent), coefficient in multiplied_out(function, s.XYZ).items():
            if count := multiplicity(exponent):
                tilt = generating(exponent, stds)
                modulus, angle = map(in_one_feature, tilt.polar)
                moment = moment_from(partial(_of_values, exponent, stds), monomial)
                wave = sp.cos(angle) + sp.I * sp.sin(angle)
                terms.append(count * modulus * complex_parts(coefficient * wave * moment)[0])
                minors += tilt.minors
    except OutOfReach:
        return Average(function.xreplace(noisy)), []
    return sp.Add(*terms), minors


@cache
def _of_values(exponent: sp.Expr, stds: Stds, monomial: sp.Expr) -> sp.Expr:
    """A cumulant of x, y and z themselves. They are Gaussian, so have none past the second."""
    powers = powers_of(monomial)
    if sum(powers.values()) > 2:
        return sp.S.Zero
    return in_one_feature(generating(exponent, stds, *powers).cumulant(tuple(powers.values())))

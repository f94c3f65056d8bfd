"""The mean of a function of one feature under noise from a SciPy distribution.

A polynomial needs only the distribution's moments, and a sine or cosine its characteristic
function. With w² = 1/(2 rate), exp(−rate (x − y)²) has the mean √(2π) w ∫ f g, where f and g are
the densities of the two noisy values after adding N(0, w²/2) to each. Every term of that integral
is positive, so far rows suffer no cancellation, and any tails will do.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import hankel, toeplitz
from scipy.special import rgamma

from perturb._checks import Array
from perturb.expectations.base import PROMISED_ACCURACY, Expectations, Term
from perturb.expectations.cumulants import Series, series_of
from perturb.expectations.moments import Moments
from perturb.expectations.per_feature.algebra import (
    DIFFERENCE,
    ONE,
    Expansion,
    Form,
    Monomial,
    evaluate,
    product_of,
)
from perturb.expectations.per_feature.engine import PerFeatureExpectations, along_axes, degree_of
from perturb.expectations.per_feature.feature import Estimate, Feature
from perturb.expectations.polynomial import PolynomialExpectations, polynomial_of
from perturb.noise import NoisyRows
from perturb.noise.distributions import NoisyColumn, noisy_columns

_MAX_DEGREE = 20
_STEP = 0.25  # in widths of the kernel: the trapezoid rule is then right to rounding
_MAX_POINTS, _MAX_WORK = 3000, 2e9  # of a lattice, and of its table for each distinct noise
_ROUNDING = 4e-15  # of a feature's factor


class DistributionExpectations(PerFeatureExpectations):
    """Another kernel's moments, for rows with no bias or batches that `takes` accepts."""

    tolerance = PROMISED_ACCURACY

    def __init__(self, kernel: Expectations) -> None:
        self._kernel, self.is_stationary = kernel, kernel.is_stationary
        self._kinds = {base.kind for base, _ in self._between.factors + self._own.factors}
        self._is_polynomial = self._kinds <= {"power"}

    @property
    def _held(self) -> float:
        return 1 / 4 if self._is_polynomial else 1 / 16  # each tile tabulates its noise

    def value(self, X: Array, Y: Array) -> Array:
        return self._kernel.value(X, Y)

    def summands(self) -> list[Term]:
        return self._kernel.summands()

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        return "quadrature"

    def takes(self, *sides: NoisyRows) -> bool:
        """Whether one of the three rules reaches every moment of these rows."""
        factors = self._between.factors
        if not (self._between and all(columns := list(map(noisy_columns, sides)))):
            return False
        if self._is_polynomial:
            return degree_of(self._between) <= _MAX_DEGREE
        if self._kinds == {"exp"}:
            return not any(rate.real for _, rate in factors)
        is_rbf = self._kinds == {"exp_square"} and all(
            base.form == DIFFERENCE and not rate.imag and rate.real < 0 for base, rate in factors
        )
        by_feature = enumerate(zip(*columns, strict=True))
        return is_rbf and all(_is_affordable(each, 2 * self._rate(k)) for k, each in by_feature)

    def matrix(self, a: NoisyRows, b: NoisyRows, moment: str) -> Array:
        if moment == "drift" and not self._is_polynomial:
            return self.matrix(a, b, "mean") - self.value(a.X, b.X)
        matrix = super().matrix(a, b, moment)
        if moment == "drift":  # so far it is from the values' means
            matrix += self._kernel.bias_drift(
                a.X, b.X, *(_centres(s.around(0 * s.X)) for s in (a, b))
            )
        if moment == "variance_error" and not self._is_polynomial:  # it is a difference
            matrix += _ROUNDING * a.X.shape[1] * self.matrix(a, b, "mean") ** 2
        return matrix

    def _rate(self, k: int) -> float:
        """That of the narrowest RBF factor in feature k."""

        def rate(function: Expansion) -> float:
            return max((-sum(monomial.values()).real for monomial in function), default=0)

        return max(
            sum(power * rate(b.functions[k % len(b.functions)]) for b, power in monomial.items())
            for monomial in self._between
        )

    def _in_dot(self, *, on_diagonal: bool) -> PolynomialExpectations | None:
        """The kernel, if it is a polynomial in x·y. Its cumulants are five times as fast."""
        terms = [term for term in self.summands() if on_diagonal or not term.is_white]
        is_in_dot = self._is_polynomial and all(term.is_standard for term in terms)
        return polynomial_of(terms) if is_in_dot else None

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        if not (kernel := self._in_dot(on_diagonal=False)):
            return super().pairs(a, b)
        x, y, X, Y = noisy_columns(a), noisy_columns(b), _centres(a), _centres(b)
        table = cache(_table)

        def tile(i: slice, j: slice) -> Moments:
            def moment(k: int, p: int) -> Array:
                return table(x[k], p)[i] @ (kernel.scale**p * _multinomial(p)) @ table(y[k], p)[j].T

            return kernel.of_series(X[i] @ Y[j].T, partial(_summed_series, moment, len(x)))

        return Moments.tiled(tile, a, b, kernel.polynomial_degree or 1)

    def diagonal(self, a: NoisyRows) -> Moments:
        if not (kernel := self._in_dot(on_diagonal=True)):
            return super().diagonal(a)
        x, X = noisy_columns(a), _centres(a)

        def moment(k: int, p: int) -> Array:  # of 2xε + ε², by the binomial theorem
            shares = kernel.scale**p * 2.0 ** np.arange(p + 1) * _multinomial(p)[0]
            return _table(x[k], p, 2 * p) @ shares

        return kernel.of_series(np.vecdot(X, X), partial(_summed_series, moment, len(x)))

    def psi2(self, rows: NoisyRows, Z: Array) -> Array | None:
        if not self._kernel.is_linear:
            return super().psi2(rows, Z)
        variances = np.column_stack([column.moment(2) for column in noisy_columns(rows)])
        return self._kernel.psi2(NoisyRows(_centres(rows), variances), Z)

    def _features(self, *sides: NoisyRows) -> Iterator[Feature]:
        return map(_DistributionFeature, zip(*map(cache(noisy_columns), sides), strict=True))


def _centres(rows: NoisyRows) -> Array:
    return np.column_stack([column.centres for column in noisy_columns(rows)])


def _table(column: NoisyColumn, p: int, degree: int | None = None) -> Array:
    """xʳ E ε^(degree − r) for r from 0 to p, shape (n, p + 1). The degree defaults to p."""
    rising = [column.moment((degree or p) - r) for r in range(p, -1, -1)]
    return np.column_stack(rising[::-1]) * np.vander(column.centres, p + 1, increasing=True)


@cache
def _multinomial(p: int) -> Array:
    """The coefficients of (xη)ʳ (εy)ˢ in (x'y' − xy)ᵖ/p!, which is (xη + εy + εη)ᵖ/p!."""
    r, s = np.ogrid[: p + 1, : p + 1]
    return rgamma(r + 1) * rgamma(s + 1) * rgamma(p - r - s + 1)


def _summed_series(moment: Callable[[int, int], Array], n_features: int, order: int) -> Series:
    """That of a sum over the features, given feature k's moment p over p!."""
    total: Series = {}
    for k in range(n_features):
        for r, term in series_of([moment(k, p) for p in range(1, order + 1)]).items():
            total[r] = total.get(r, 0) + term
    return total


class _DistributionFeature(Feature):
    """RBF factors are measured from 0, as if that were their clean value, at half the cost."""

    def __init__(self, columns: tuple[NoisyColumn, ...]) -> None:
        super().__init__(along_axes(column.centres for column in columns))
        self._columns = columns
        self._powers: dict[Form, list[Expansion]] = {}

    def _along(self, row: int, values: Array) -> Array:
        return values.reshape(self.centres[row].shape)

    def value(self, function: Expansion) -> Any:
        return self.estimate(function).clean

    def _connected(self, monomial: Monomial) -> Estimate:
        kind = next(iter(monomial)).kind
        if kind == "power":
            return self._polynomial(monomial)
        rows = monomial.rows
        if kind == "exp":
            rates = np.imag(list(monomial.values())) @ [base.form.weights for base in monomial]
            parts = (self._along(r, self._columns[r].characteristic(rates[r])) for r in rows)
            mean = reduce(mul, parts, clean := evaluate(monomial, self.at))
            return Estimate(clean, mean, mean - clean, _ROUNDING * np.abs(mean))
        widths = {
            base.form.weights.index(-1): (-2 * rate.real) ** -0.5 for base, rate in monomial.items()
        }
        others = [(self._columns[row], widths[row]) for row in rows[1:]]
        mean = (_rbf_mean if len(others) == 1 else _rbf_product_mean)(self._columns[0], *others)
        return Estimate.centred(mean.reshape(np.broadcast(*(self.centres[r] for r in rows)).shape))

    def _polynomial(self, monomial: Monomial) -> Estimate:
        """Multiply it out in the rows' noises, and put each power's moment in its place."""
        noises = product_of(self._power(base.form, power) for base, power in monomial.items())
        drift = sum(
            coefficient * prod(self._along(r, self._columns[r].moment(p)) for r, p in term.items())
            for term, coefficient in noises.items()
            if term
        )
        if ONE not in noises:
            return Estimate.centred(drift)
        return Estimate(noises[ONE], noises[ONE] + drift, drift)

    def _power(self, form: Form, power: int) -> Expansion:
        terms = ((Monomial({row: 1}), weight) for row, weight in enumerate(form.weights))
        line = Expansion.gather([(ONE, self.at(form)), *terms])
        powers = self._powers.setdefault(form, [line])
        while len(powers) < power:
            powers.append(powers[-1] * line)
        return powers[power - 1]


class _Lattice(NamedTuple):
    """The points start + step · (0, 1, ..., points − 1)."""

    start: float
    step: float
    points: int

    @staticmethod
    def over(columns: tuple[NoisyColumn, ...], width: float) -> "_Lattice":
        """It spans the places where two of these noisy values may meet."""
        medians = np.concatenate([column.medians for column in columns])
        blur = max(column.variances.max() for column in columns) + width**2 / 2
        reach = max(column.reach(max(np.ptp(medians), width)) for column in columns) + 7 * blur**0.5
        step = _STEP * width
        return _Lattice(medians.min() - reach, step, int((np.ptp(medians) + 2 * reach) / step) + 2)


def _is_affordable(columns: tuple[NoisyColumn, ...], rate: float) -> bool:
    points = _Lattice.over(columns, (2 * rate) ** -0.5).points if rate else 0
    tables = max(len(list(column.groups())) for column in columns)
    return points < _MAX_POINTS and tables * points**2 <= _MAX_WORK


def _rbf_mean(x: NoisyColumn, other: tuple[NoisyColumn, float]) -> Array:
    """E exp(−(x − y)²/2w²) for a column y and its width w, shape (n, m)."""
    y, width = other
    lattice = _Lattice.over((x, y), width)
    first = _densities(x, lattice, width**2 / 2)
    second = first if y is x else _densities(y, lattice, width**2 / 2)
    return (2 * np.pi) ** 0.5 * width * lattice.step * first @ second.T


def _rbf_product_mean(x: NoisyColumn, *others: tuple[NoisyColumn, float]) -> Array:
    """The same for two such factors that share x, shape (n, m, l).

    Two bumps about x multiply into a narrower one, at the middle of their places.
    """
    (y, u), (z, v) = others
    start, step, points = lattice = _Lattice.over((x, y, z), min(u, v))
    blur = min(u, v) ** 2 / 2
    middles = _densities(x, _Lattice(start, step / 2, 2 * points - 1), blur / 2)
    first, second = (_densities(column, lattice, width**2 - blur) for column, width in others)
    apart = 2 * np.pi * u * v * step**2 * toeplitz(_normal(step * np.arange(points), 2 * blur))
    each = (apart * hankel(middle[:points], middle[points - 1 :]) for middle in middles)
    return np.array([first @ both @ second.T for both in each])


def _normal(deviations: Array, variance: float | Array) -> Array:
    exponent = deviations * deviations
    exponent *= -0.5 / variance
    exponent -= np.log(2 * np.pi * variance) / 2
    return np.exp(exponent, out=exponent)


def _densities(column: NoisyColumn, lattice: _Lattice, variance: float) -> Array:
    """The density on the lattice of each noisy value plus N(0, variance), shape (n, points).

    Half of the variance smooths the distribution, once for all the rows that share it.
    """
    start, step, count = lattice
    deviations = step * np.arange(count) - (column.medians[:, None] - start)
    bumps = _normal(deviations, column.variances[:, None] + variance / 2)
    offsets = step * np.arange(1 - count, count)
    for standard, scale, group in column.groups():
        nodes, weights = standard.rule(variance**0.5 / scale, offsets[-1] / scale)
        table = np.zeros(len(offsets))
        for part in np.array_split(np.arange(len(nodes)), len(nodes) // 256 + 1):
            places = scale * nodes[part]
            ends = places.min() - 28 * variance**0.5, places.max() + 28 * variance**0.5
            near = slice(*np.searchsorted(offsets, ends))  # further off, the terms underflow
            table[near] += _normal(offsets[near, None] - places, variance / 2) @ weights[part]
        bumps[group] = step * bumps[group] @ toeplitz(table[count - 1 :: -1], table[count - 1 :])
    return bumps

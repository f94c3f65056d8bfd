"""A kernel's moments under noise from a SciPy distribution, whose features are independent.

A polynomial needs only the distribution's moments, and a sine or cosine its characteristic
function. With w² = 1/(2 rate), exp(−rate (x − y)²) has the mean √(2π) w ∫ f g, where f and g are
the densities of the two noisy values after adding N(0, w²/2) to each. Every term of that integral
is positive, so far rows suffer no cancellation, and any tails will do.
"""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial, reduce
from operator import mul
from typing import NamedTuple

import numpy as np
from scipy.linalg import hankel, toeplitz
from scipy.special import factorial, rgamma

from perturb._checks import Array
from perturb.expectations.base import PROMISED_ACCURACY, Expectations, Term
from perturb.expectations.factors import DotPolynomial
from perturb.expectations.moments import Moments, Series, series_of
from perturb.expectations.per_feature.algebra import ONE, Expansion, Monomial, evaluate
from perturb.expectations.per_feature.engine import PerFeatureExpectations, along_axes
from perturb.expectations.per_feature.feature import Estimate, Feature
from perturb.expectations.polynomial import polynomial_of
from perturb.noise import NoisyRows
from perturb.noise.distributions import NoisyColumn, noisy_columns

_MAX_DEGREE = 20
_STEP = 0.25  # in widths of the kernel: the trapezoid rule is then right to rounding
_MAX_POINTS, _MAX_WORK = 3000, 2e9  # of a lattice, and of its table for each distinct noise
_ROUNDING = 4e-15  # of a feature's factor


def under_distribution(kernel: Expectations, *sides: NoisyRows) -> Expectations | None:
    """The kernel's moments for these rows, which have no batches, if a rule reaches them all."""
    terms, columns = kernel.summands(), list(map(noisy_columns, sides))
    if not all(columns):
        return None
    if not all(term.is_standard for term in terms):
        rules = _Distribution(kernel)
        is_wave = rules._kinds == {"exp"} and not any(n.real for _, n in rules._between.factors)
        return rules if rules._between and (is_wave or rules._kinds == {"power"}) else None
    if all(term.factors.is_polynomial and term.factors.degree <= _MAX_DEGREE for term in terms):
        return _Polynomial(kernel)
    if any(term.factors.degree or not term.factors.keeps_noise_gaussian for term in terms):
        return None
    rates = reduce(np.maximum, (term.factors.gaussian for term in terms), np.zeros(len(columns[0])))
    is_affordable = all(map(_is_affordable, zip(*columns, strict=True), 2 * rates))
    return _Distribution(kernel) if is_affordable else None


class _Distribution(PerFeatureExpectations):
    """Of polynomials, sines and cosines, or sums of RBF kernels."""

    tolerance = PROMISED_ACCURACY
    _held = 1 / 16  # each tile tabulates its noise

    def __init__(self, kernel: Expectations) -> None:
        self._kernel, self.is_stationary = kernel, kernel.is_stationary

    def value(self, X: Array, Y: Array) -> Array:
        return self._kernel.value(X, Y)

    def summands(self) -> list[Term]:
        return self._kernel.summands()

    @property
    def _kinds(self) -> set[str]:
        return {base.kind for base, _ in self._between.factors + self._own.factors}

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        return "quadrature"

    def matrix(self, a: NoisyRows, b: NoisyRows, moment: str) -> Array:
        is_polynomial = self._kinds <= {"power"}
        if moment == "drift" and is_polynomial:  # the engine's is from the values' means
            shifts = (_centres(side.around(0 * side.X)) for side in (a, b))
            return super().matrix(a, b, moment) + self._kernel.bias_drift(a.X, b.X, *shifts)
        if moment == "drift":
            return self.matrix(a, b, "mean") - self.value(a.X, b.X)
        if moment == "variance_error" and not is_polynomial:
            return _ROUNDING * a.X.shape[1] * self.matrix(a, b, "mean") ** 2
        return super().matrix(a, b, moment)

    def _features(self, *sides: NoisyRows) -> Iterator[Feature]:
        return map(_DistributionFeature, zip(*map(noisy_columns, sides), strict=True))


class _DistributionFeature(Feature):
    """RBF factors are measured from 0, as if that were their clean value, at half the cost."""

    def __init__(self, columns: tuple[NoisyColumn, ...]) -> None:
        super().__init__(along_axes(column.centres for column in columns), [])
        self._columns = columns

    def _connected(self, monomial: Monomial) -> Estimate:
        rows, columns, centres = monomial.rows, self._columns, self.centres
        if (kind := next(iter(monomial)).kind) == "power":
            return self._of_powers(monomial)
        if kind == "exp":
            rates = np.imag(list(monomial.values())) @ [base.form.weights for base in monomial]
            parts = (columns[r].characteristic(rates[r]).reshape(centres[r].shape) for r in rows)
            mean = reduce(mul, parts, clean := evaluate(monomial, self.at))
            return Estimate(clean, mean, mean - clean)
        widths = {base.form.weights.index(-1): (-2 * n) ** -0.5 for base, n in monomial.items()}
        others = [(columns[row], widths[row]) for row in rows[1:]]
        mean = (_rbf_mean if len(others) == 1 else _rbf_product_mean)(columns[0], *others)
        return Estimate.centred(mean.reshape(np.broadcast(*(centres[r] for r in rows)).shape))

    def _of_powers(self, monomial: Monomial) -> Estimate:
        """Multiplied out in the rows' noises, whose moments are known."""
        total, columns, centres = Expansion.constant(1.0), self._columns, self.centres
        for base, power in monomial.items():
            noises = (Expansion.of(row) * weight for row, weight in enumerate(base.form.weights))
            total *= sum(noises, start=Expansion.constant(self.at(base.form))) ** power
        clean, drift = total.pop(ONE, 0.0), 0.0
        for powers, coefficient in total.items():
            parts = (columns[r].moment(p).reshape(centres[r].shape) for r, p in powers.items())
            drift = drift + reduce(mul, parts, coefficient)
        return Estimate(clean, clean + drift, drift)


class _Polynomial(_Distribution):
    """Of a polynomial in x·y. Feature k changes that by xη + εy + εη, or by 2xε + ε² for x·x."""

    def __init__(self, kernel: Expectations) -> None:
        super().__init__(kernel)
        self._apart = polynomial_of([term for term in kernel.summands() if not term.is_white])
        self._together = polynomial_of(kernel.summands())

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        x, y, X, Y = noisy_columns(a), noisy_columns(b), _centres(a), _centres(b)
        kernel, table = self._apart, cache(_table)

        def tile(i: slice, j: slice) -> Moments:
            def moment(k: int, p: int) -> Array:
                return table(x[k], p)[i] @ _multinomial(p, kernel.scale) @ table(y[k], p)[j].T

            return kernel.of_series(X[i] @ Y[j].T, partial(_summed_series, moment, len(x)))

        return Moments.tiled(tile, a, b, kernel.polynomial_degree or 1)

    def diagonal(self, a: NoisyRows) -> Moments:
        x, X, kernel = noisy_columns(a), _centres(a), self._together

        def moment(k: int, p: int) -> Array:
            return _table(x[k], p, 2 * p) @ _binomial(p, kernel.scale)

        return kernel.of_series(np.vecdot(X, X), partial(_summed_series, moment, len(x)))

    def _covariance(self, x: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        from scipy.signal import convolve2d  # slow to import

        polynomials = (self._apart if a else self._together).polynomial, self._apart.polynomial
        joint, slopes = np.ones((1, 1)), []  # E ΔⁱΔ'ʲ / i! j! for the two changes in s
        for k, column in enumerate(noisy_columns(x)):
            others = (rows and noisy_columns(rows)[k] for rows in (a, b))
            left, right = map(partial(_given_noise, column), others, polynomials)
            moments = np.hstack(
                [column.moment(r) for r in range(left.shape[1] + right.shape[1] - 1)]
            )
            own = left @ hankel(moments[: left.shape[1]], moments[left.shape[1] - 1 :]) @ right.T
            joint = convolve2d(joint, own)[: len(left), : len(right)]
        for f, other in zip(polynomials, (a or x, b), strict=True):
            taylor = f.taylor(np.vecdot(_centres(x), _centres(other)), f.degree)
            slopes.append(np.ravel(taylor) * factorial(np.arange(1, f.degree + 1)))
        return float(slopes[0] @ (joint - np.outer(joint[:, 0], joint[0]))[1:, 1:] @ slopes[1])

    def psi2(self, rows: NoisyRows, Z: Array) -> Array | None:
        if not self._kernel.is_linear:
            return None
        variances = np.column_stack([column.moment(2) for column in noisy_columns(rows)])
        return self._kernel.psi2(NoisyRows(_centres(rows), variances), Z)


def _centres(rows: NoisyRows) -> Array:
    return np.column_stack([column.centres for column in noisy_columns(rows)])


def _table(column: NoisyColumn, p: int, degree: int | None = None) -> Array:
    """xʳ E ε^(degree − r) for r from 0 to p, shape (n, p + 1). The degree defaults to p."""
    rising = [column.moment((degree or p) - r) for r in range(p, -1, -1)]
    return np.column_stack(rising[::-1]) * np.vander(column.centres, p + 1, increasing=True)


@lru_cache(maxsize=256)
def _multinomial(p: int, scale: float) -> Array:
    """The coefficients of (xη)ʳ (εy)ˢ in scaleᵖ (xη + εy + εη)ᵖ/p!."""
    r, s = np.ogrid[: p + 1, : p + 1]
    return scale**p * rgamma(r + 1) * rgamma(s + 1) * rgamma(p - r - s + 1)


def _binomial(p: int, scale: float) -> Array:
    """The coefficients of xʳ in scaleᵖ (2xε + ε²)ᵖ/p!."""
    return 2.0 ** np.arange(p + 1) * _multinomial(p, scale)[0]


def _given_noise(x: NoisyColumn, y: NoisyColumn | None, f: DotPolynomial) -> Array:
    """Row p holds the mean of one value's change to the power p, over p!, by the powers of ε."""
    step = 1 if y else 2
    rows = np.zeros((f.degree + 1, step * f.degree + 1))
    for p in range(f.degree + 1):
        shares = _multinomial(p, f.scale) @ _table(y, p)[0] if y else _binomial(p, f.scale)
        rows[p, step * p - np.arange(p + 1)] = shares * x.centres ** np.arange(p + 1)
    return rows


def _summed_series(moment: Callable[[int, int], Array], n_features: int, order: int) -> Series:
    """That of a sum over the features, given feature k's moment p over p!."""
    total: Series = {}
    for k in range(n_features):
        for r, term in series_of([moment(k, p) for p in range(1, order + 1)]).items():
            total[r] = total.get(r, 0) + term
    return total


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

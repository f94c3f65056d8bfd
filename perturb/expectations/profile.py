"""Moments of any profile f(q) of the squared distance or the inner product.

A sum of terms c qᵖ exp(a q) has exact moments, which are values and derivatives of the generating
function of q. With a complex a, that covers sines and cosines. Any other profile is integrated,
with error estimates. Either way a variance or a drift is a difference, which cancels under small
noise, where a Taylor series takes over.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.polynomial.polynomial import polyadd
from scipy.special import factorial

from perturb._checks import Array
from perturb.expectations.base import ORDER, Expectations
from perturb.expectations.differences import held_by_pair, squared_distances
from perturb.expectations.inner_products import InnerProducts
from perturb.expectations.integration import ROUNDING, Profile, integrate
from perturb.expectations.joint_forms import JointForms, rows_and_entries
from perturb.expectations.memory import fill
from perturb.expectations.moments import (
    Moments,
    drift_terms,
    joint_moments,
    moments_of,
    variance_terms,
)
from perturb.expectations.quadratic_forms import QuadraticForms, distance_form, length_form
from perturb.noise import NoisyRows

NODES_HELD = 60  # for an entry, as a rule. Some need thousands
_MAX_ROUNDING = 1e-7  # as a share of a moment
_MAX_ERROR = 0.01  # as a share of the kernel's size, or of its square
_NAMES = {1: "mean", 2: "variance"}
_FACTORIALS = factorial(np.arange(1, ORDER + 1))[:, None]

# For each rate a, the coefficients of the polynomial in front of exp(a q), lowest power first.
Polynomials: TypeAlias = dict[complex, Array]


@dataclass(eq=False)
class QuadratureExpectations(Expectations):
    """k = profile(r2) or profile(dot), integrated against the distribution of its statistic."""

    profile: Profile

    def __post_init__(self) -> None:
        self.is_radial = self.is_stationary = self.profile.is_radial

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        return "quadrature"

    def value(self, X: Array, Y: Array) -> Array:
        statistic = squared_distances if self.is_radial else np.inner
        return fill(lambda i, j: self.profile(statistic(X[i], Y[j])), X, Y)

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        def tile(x: NoisyRows, y: NoisyRows) -> Moments:
            flat = self._moments((distance_form if self.is_radial else _dot_form)(x, y))
            return Moments(lambda name: flat[name].reshape(len(x), len(y)))

        held = max(NODES_HELD, held_by_pair(a, b))
        return Moments.tiled(lambda i, j: tile(a[i], b[j]), a, b, held)

    def diagonal(self, a: NoisyRows) -> Moments:
        return super().diagonal(a) if self.is_radial else self._moments(length_form(a))

    def of_dots(self, dots: QuadraticForms) -> Moments | None:
        return None if self.is_radial else self._moments(dots)

    def _moments(self, form: QuadraticForms) -> Moments:
        """Those of a flat list of entries."""
        mean, variance = (cache(partial(self._moment, form, power)) for power in (1, 2))

        def drift() -> Array:
            (value, _, rounding), clean = mean(), self.profile(form.clean)
            return self._or_series(form, 1, value - clean, rounding + ROUNDING * np.abs(clean))

        return Moments.of(
            mean=lambda: mean()[0],
            drift=drift,
            variance=lambda: self._or_series(form, 2, variance()[0], variance()[2]).clip(0),
            mean_error=lambda: mean()[1],
            variance_error=lambda: variance()[1],
        )

    def _moment(self, form: QuadraticForms, power: int) -> Array:
        """The mean (power 1) or the variance, its error and its rounding, shape (3, entries)."""
        sides = (1,) if self.is_radial else (1, -1)
        if any(form.diverges(side * power * self.profile.growth(side)) for side in sides):
            raise self._infinite(_NAMES[power])
        value, error, _ = found = self._finite(_NAMES[power], integrate(self.profile, form, power))
        usual = np.abs(self.profile(np.array([0.0, 1e-3, 0.1, 1.0]))).max()
        size = np.abs(value) + (np.abs(self.profile(form.mean)) + usual) ** power
        if (error > _MAX_ERROR * size).any():
            raise ValueError(
                f"the {_NAMES[power]} of {self.profile} cannot be found to {_MAX_ERROR:.0%}: the "
                "kernel oscillates or grows too fast within the noise's reach. Lower the noise, or "
                f"scale {self.profile.statistic} down"
            )
        return found

    @np.errstate(all="ignore")
    def _or_series(self, form: QuadraticForms, power: int, value: Array, rounding: Array) -> Array:
        """A drift (power 1) or variance, or its Taylor series where it is lost to `rounding`."""
        if (lost := np.flatnonzero(rounding > 1e-11 * np.abs(value))).size:
            form, value = form[lost], value.copy()
            taylor = list(self.profile.slopes(form.clean) / _FACTORIALS)
            if power == 1:
                series = sum(drift_terms(taylor, form.series(ORDER)))
            else:
                series = sum(variance_terms(taylor[:-1], form.series(2 * ORDER - 2)))
            value[lost] = _prefer_series(series, value[lost], rounding[lost])
        return value

    def _infinite(self, moment: str) -> ValueError:
        return ValueError(
            f"the {moment} of {self.profile} is infinite under this noise, because the kernel "
            "grows faster than the noise's tail falls: lower the noise, or scale "
            f"{self.profile.statistic} down"
        )

    def _finite(self, moment: str, values: Any) -> Array:
        if not np.isfinite(values).all():
            raise ValueError(
                f"the {moment} of {self.profile} overflows on these rows: rescale X or lower "
                "the noise"
            )
        return np.asarray(values)


def _dot_form(a: NoisyRows, b: NoisyRows) -> QuadraticForms:
    """a_i·b_j for all pairs, row by row. Against clean rows it is Gaussian."""
    if not b.is_clean:
        return InnerProducts.between(a, b).forms()
    return QuadraticForms.flattened(a.X @ b.X.T, np.zeros(1), a.quadratic_forms(b.X)[..., None])


def _prefer_series(series: Any, direct: Any, rounding: Any) -> Array:
    """The series wherever it lies within the direct value's rounding, so it can do no harm."""
    return np.where(np.abs(series - direct) <= rounding, series, direct)


@dataclass(eq=False)
class ExactExpectations(QuadratureExpectations):
    """f = Σ c qᵖ exp(a q), and E qᵖ exp(a q) is the p-th derivative of E exp(t q) at a."""

    polynomials: Polynomials

    def __post_init__(self) -> None:
        super().__post_init__()
        if set(self.polynomials) == {0}:
            self.polynomial_degree = len(self.polynomials[0]) - 1
        # The constant would only cancel in a variance.
        self._varying = {a: np.r_[0, c[1:]] if a == 0 else c for a, c in self.polynomials.items()}

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        return "exact"

    def _moment(self, form: QuadraticForms, power: int) -> Array:
        if power == 1:
            value, rounding = self._mean(form, self.polynomials, "mean")
        else:
            squared: Polynomials = defaultdict(lambda: np.zeros(1))
            for (a, left), (b, right) in product(self._varying.items(), repeat=2):
                squared[a + b] = polyadd(squared[a + b], np.convolve(left, right))
            square, rounding = self._mean(form, squared, "variance")
            value = square - self._mean(form, self._varying, "variance")[0] ** 2
        # Where the terms cancel, quadrature may do better within their rounding.
        if (lost := np.flatnonzero(rounding > _MAX_ROUNDING * np.abs(value))).size:
            found, error, _ = integrate(self.profile, form[lost], power)
            better = np.maximum(error, np.abs(found - value[lost])) <= rounding[lost]
            value[lost[better]], rounding[lost[better]] = found[better], error[better]
        return np.array([value, np.zeros_like(value), rounding])

    @np.errstate(over="ignore", invalid="ignore")
    def _mean(self, form: QuadraticForms, polynomials: Polynomials, moment: str) -> Array:
        """The mean of a sum of terms, and a bound on its rounding."""
        total = np.zeros((2, len(form.clean)))
        for rate, coefficients in polynomials.items():
            if form.diverges(rate.real):
                raise self._infinite(moment)
            series = form.series(degree, rate) if (degree := len(coefficients) - 1) else {}
            raw = moments_of(series | {1: form.clean + series.get(1, 0)}, degree)
            scale = np.exp(rate * form.clean + form.log_generating(rate))
            terms = np.array([c * raw[p] * scale for p, c in enumerate(coefficients)])
            precision = ROUNDING * (len(terms) + np.abs(rate * form.clean))
            total += terms.sum(axis=0).real, precision * np.abs(terms).sum(axis=0)
        return self._finite(moment, total)

    @np.errstate(all="ignore")
    def _covariance(self, x: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float | None:
        rows, entries = rows_and_entries(x, a, b)
        form = JointForms.of(rows, [(i, j, 1.0 if self.is_radial else None) for i, j in entries])
        sides = ([(rate * own, c) for rate, c in self._varying.items()] for own in np.eye(2))
        try:
            direct, size = self._finite("covariance", form.covariance(*sides))
        except np.linalg.LinAlgError:
            raise self._infinite("covariance") from None
        left, right = self.profile.slopes(form.clean)[:-1].T
        taylor = np.outer(left, right) * joint_moments(form.series(ORDER - 1))[1][1:, 1:]
        series, rounding = taylor.sum(), size * ROUNDING * x.X.size
        # Near a root the terms cancel, and unless the noise is small the series is no help.
        is_lost = rounding > _MAX_ROUNDING * max(abs(direct), abs(self.profile(form.clean).prod()))
        if is_lost and not abs(series - taylor[0, 0]) < 1e-3 * abs(series):
            return None
        return float(_prefer_series(series, direct, rounding))

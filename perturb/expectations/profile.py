"""Moments of any profile f(q) of the squared distance or the inner product.

A sum of terms c qᵖ exp(a q) has exact moments, which are values and derivatives of the generating
function of q. With a complex a, that covers sines and cosines. Any other profile is integrated,
with error estimates. Either way a variance or a drift is a difference, which cancels under small
noise, where a Taylor series takes over.
"""

from abc import abstractmethod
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
from perturb.expectations.cumulants import drift_terms, joint_moments, moments_of, variance_terms
from perturb.expectations.differences import held_by_pair, squared_distances
from perturb.expectations.inner_products import InnerProducts
from perturb.expectations.integration import ROUNDING, Integrals, Profile, integrate
from perturb.expectations.joint_forms import JointForms, rows_and_entries
from perturb.expectations.memory import fill
from perturb.expectations.moments import Moments
from perturb.expectations.quadratic_forms import QuadraticForms, distance_form, length_form
from perturb.noise import NoisyRows

NODES_HELD = 60  # for an entry, as a rule. Some need thousands
_ROUNDING = 16 * np.finfo(float).eps
_MAX_ROUNDING = 1e-7  # as a share of a moment
_MAX_ERROR = 0.01  # as a share of the kernel's size, or of its square
_FACTORIALS = factorial(np.arange(1, ORDER + 1))[:, None]

# For each rate a, the coefficients of the polynomial in front of exp(a q), lowest power first.
Polynomials: TypeAlias = dict[complex, Array]


@dataclass(frozen=True)
class ProfileExpectations(Expectations):
    """k = profile(r2) or profile(dot), with moments from the distribution of its statistic."""

    profile: Profile

    @property
    def is_radial(self) -> bool:
        return self.profile.is_radial

    @abstractmethod
    def moments(self, form: QuadraticForms) -> Moments:
        """The moments of a flat list of entries."""

    def value(self, X: Array, Y: Array) -> Array:
        statistic = squared_distances if self.is_radial else np.inner
        return fill(lambda i, j: self.profile(statistic(X[i], Y[j])), X, Y)

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        def tile(rows: slice, columns: slice) -> Moments:
            x, y = a[rows], b[columns]
            flat = self.moments((distance_form if self.is_radial else _dot_form)(x, y))
            return Moments(lambda name: np.resize(flat[name], (len(x), len(y))))

        return Moments.tiled(tile, a, b, max(NODES_HELD, held_by_pair(a, b)))

    def diagonal(self, a: NoisyRows) -> Moments:
        return super().diagonal(a) if self.is_radial else self.moments(length_form(a))

    def of_dots(self, dots: QuadraticForms) -> Moments | None:
        return None if self.is_radial else self.moments(dots)

    def _or_series(self, moment: str, form: QuadraticForms, value: Array, rounding: Array) -> Array:
        """A "drift" or a "variance", or its Taylor series where `rounding` has taken its digits."""
        _require_finite(self.profile, moment, value)
        cancelled = np.flatnonzero(rounding > 1e-11 * np.abs(value))
        if cancelled.size:
            form, value = form[cancelled], value.copy()
            with np.errstate(all="ignore"):
                taylor = list(self.profile.slopes(form.clean) / _FACTORIALS)
                if moment == "drift":
                    series = sum(drift_terms(taylor, form.series(ORDER)))
                else:
                    series = sum(variance_terms(taylor[:-1], form.series(2 * ORDER - 2)))
            value[cancelled] = _prefer_series(series, value[cancelled], rounding[cancelled])
        return value.clip(0) if moment == "variance" else value


def _dot_form(a: NoisyRows, b: NoisyRows) -> QuadraticForms:
    """a_i·b_j for all pairs, row by row. Against clean rows it is Gaussian."""
    if not (a.is_clean or b.is_clean):
        return InnerProducts.between(a, b).forms()
    variances = a.quadratic_forms(b.X) + b.quadratic_forms(a.X).T
    return QuadraticForms.flattened(a.X @ b.X.T, np.zeros(1), variances[..., None])


def _prefer_series(series: Any, direct: Any, rounding: Any) -> Array:
    """The series wherever it lies within the direct value's rounding, so it can do no harm."""
    return np.where(np.abs(series - direct) <= rounding, series, direct)


def _infinite(profile: Profile, moment: str) -> ValueError:
    """The refusal of a moment that does not exist."""
    return ValueError(
        f"the {moment} of {profile} is infinite under this noise, because the kernel grows "
        f"faster than the noise's tail falls: lower the noise, or scale {profile.statistic} down"
    )


def _require_finite(profile: Profile, moment: str, value: Any) -> None:
    """Refuse a moment that exists but is past the floats."""
    if not np.isfinite(value).all():
        raise ValueError(
            f"the {moment} of {profile} overflows on these rows: rescale X or lower the noise"
        )


@dataclass(frozen=True)
class ExactExpectations(ProfileExpectations):
    """f = Σ c qᵖ exp(a q), and E qᵖ exp(a q) is the p-th derivative of E exp(t q) at a."""

    polynomials: Polynomials

    @property
    def polynomial_degree(self) -> int | None:
        return len(self.polynomials[0]) - 1 if set(self.polynomials) == {0} else None

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        return "exact"

    def moments(self, form: QuadraticForms) -> Moments:
        def mean() -> tuple[Array, Array]:
            return self._or_quadrature(form, 1, *self._mean(form, self.polynomials, "mean"))

        def drift() -> Array:
            value, rounding = mean()
            return self._or_series("drift", form, value - self.profile(form.clean), rounding)

        def variance() -> Array:
            terms = _varying(self.polynomials)
            squared: Polynomials = defaultdict(lambda: np.zeros(1))
            for (a, left), (b, right) in product(terms.items(), repeat=2):
                squared[a + b] = polyadd(squared[a + b], np.convolve(left, right))
            square, rounding = self._mean(form, squared, "variance")
            value = square - self._mean(form, terms, "variance")[0] ** 2
            return self._or_series(
                "variance", form, *self._or_quadrature(form, 2, value, 2 * rounding)
            )

        return Moments.of(mean=lambda: mean()[0], variance=variance, drift=drift)

    def _mean(self, form: QuadraticForms, polynomials: Polynomials, moment: str) -> Array:
        """The mean of a sum of terms, and a bound on its rounding."""
        total = np.zeros((2, len(form.clean)))
        for rate, coefficients in polynomials.items():
            if form.diverges(rate.real):
                raise _infinite(self.profile, moment)
            with np.errstate(over="ignore", invalid="ignore"):
                series = form.series(degree, rate) if (degree := len(coefficients) - 1) else {}
                raw = moments_of(series | {1: form.clean + series.get(1, 0)}, degree)
                scale = np.exp(rate * form.clean + form.log_generating(rate))
                terms = np.array([c * raw[p] * scale for p, c in enumerate(coefficients)])
                precision = _ROUNDING * (len(terms) + np.abs(rate * form.clean))
                total += terms.sum(axis=0).real, precision * np.abs(terms).sum(axis=0)
        _require_finite(self.profile, moment, total)
        return total

    def _or_quadrature(
        self, form: QuadraticForms, power: int, value: Array, rounding: Array
    ) -> tuple[Array, Array]:
        """Where terms cancel, quadrature finds a mean (power 1) or variance within rounding."""
        lost = np.flatnonzero(rounding > _MAX_ROUNDING * np.abs(value))
        if lost.size:
            with np.errstate(over="ignore", invalid="ignore"):
                estimate = integrate(self.profile, form[lost], with_variance=power == 2)
            found = estimate.value[power - 1] + (estimate.centre if power == 1 else 0)
            error = estimate.error[power - 1] + _ROUNDING * np.abs(found)
            better = np.maximum(error, np.abs(found - value[lost])) <= rounding[lost]
            value[lost[better]], rounding[lost[better]] = found[better], error[better]
        return value, rounding

    def _covariance(self, shared: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        rows, entries = rows_and_entries(shared, a, b)
        form = JointForms.of(rows, [(i, j, 1.0 if self.is_radial else None) for i, j in entries])
        terms = _varying(self.polynomials).items()
        firsts, seconds = ([(rate * own, c) for rate, c in terms] for own in np.eye(2))
        with np.errstate(all="ignore"):
            try:
                direct, size = form.covariance(firsts, seconds)
            except np.linalg.LinAlgError:
                raise _infinite(self.profile, "covariance") from None
            _require_finite(self.profile, "covariance", direct)
            left, right = self.profile.slopes(form.clean)[:-1].T
            taylor = np.outer(left, right) * joint_moments(form.series(ORDER - 1))[1][1:, 1:]
        rounding = size * _ROUNDING * shared.X.size
        # Near a root the terms cancel, and unless the noise is small the series is no help.
        is_lost = rounding > _MAX_ROUNDING * max(abs(direct), abs(self.profile(form.clean).prod()))
        series = taylor.sum()
        if is_lost and not abs(series - taylor[0, 0]) < 1e-3 * abs(series):
            series = np.array(super()._covariance(shared, a, b))
        return float(_prefer_series(series, direct, rounding))


def _varying(polynomials: Polynomials) -> Polynomials:
    """The same terms without the constant, which would only cancel in a variance."""
    return {a: np.r_[0.0, c[1:]] if a == 0 else c for a, c in polynomials.items()}


@dataclass(frozen=True)
class QuadratureExpectations(ProfileExpectations):
    """Any f, by quadrature."""

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        return "quadrature"

    def moments(self, form: QuadraticForms) -> Moments:
        first = cache(partial(self._integrals, form, "mean", 1))
        second = cache(partial(self._integrals, form, "variance", 2))

        def drift() -> Array:
            found, clean = first(), self.profile(form.clean)
            rounding = found.rounding[0] + ROUNDING * np.abs(clean)
            return self._or_series("drift", form, found.centre - clean + found.value[0], rounding)

        return Moments.of(
            mean=lambda: first().centre + first().value[0],
            drift=drift,
            variance=lambda: self._or_series(
                "variance", form, second().value[1], second().rounding[1]
            ),
            mean_error=lambda: first().error[0],
            variance_error=lambda: second().error[1],
        )

    def _integrals(self, form: QuadraticForms, moment: str, power: int) -> Integrals:
        for side in (1,) if self.profile.is_radial else (1, -1):
            if form.diverges(side * power * self.profile.growth(side)):
                raise _infinite(self.profile, moment)
        with np.errstate(over="ignore", invalid="ignore"):
            estimate = integrate(self.profile, form, with_variance=power == 2)
        value, error = estimate.value[power - 1], estimate.error[power - 1]
        _require_finite(self.profile, moment, value)
        usual = np.abs(self.profile(np.array([0.0, 1e-3, 0.1, 1.0]))).max()
        if not np.all(
            error <= _MAX_ERROR * (np.abs(value) + (np.abs(estimate.centre) + usual) ** power)
        ):
            raise ValueError(
                f"the {moment} of {self.profile} cannot be found to {_MAX_ERROR:.0%}: the "
                "kernel oscillates or grows too fast within the noise's reach. Lower the noise, or "
                f"scale {self.profile.statistic} down"
            )
        return estimate

"""Polynomials in the inner product, whose moments are exact.

A polynomial's moments follow from the cumulants of the noisy inner product.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval
from numpy.typing import ArrayLike

from perturb._checks import Array
from perturb.expectations.base import Expectations, Term
from perturb.expectations.cumulants import Series, moments_of
from perturb.expectations.differences import held_by_pair
from perturb.expectations.factors import DotPolynomial, Factors, horner
from perturb.expectations.memory import fill, within_floats
from perturb.expectations.moments import Moments
from perturb.expectations.quadratic_forms import (
    JointForms,
    QuadraticForms,
    length_form,
    rows_and_entries,
)
from perturb.noise import AffineMap, NoisyRows

# A Taylor expansion costs the square of its length, and its far terms leave the floats. So past
# this degree it is cut short, and a moment whose last terms still matter is refused.
_WHOLE_DEGREE, _SHORT_ORDER, _NEGLIGIBLE = 200, 100, 1e-13


class PolynomialExpectations(Expectations):
    """k = Σ coefficients[p] sᵖ with s = scale x·y + offset, for a scale greater than 0.

    The polynomial is expanded about the clean s, so that small noise is never added to a large
    number and taken away again.
    """

    def __init__(self, coefficients: ArrayLike, *, scale: float = 1.0, offset: float = 0.0) -> None:
        self.coefficients, self.scale = np.array(coefficients, dtype=float), scale
        self.polynomial = DotPolynomial(self.coefficients, scale, offset)
        degree = self.polynomial.degree
        self._order = degree if degree <= _WHOLE_DEGREE else _SHORT_ORDER

    @property
    def polynomial_degree(self) -> int:
        return self.polynomial.degree

    @property
    def factors(self) -> Factors:
        return Factors(polynomials=(self.polynomial,))

    def summands(self) -> list[Term]:
        return super().summands() if self._order else [Term(float(self.coefficients[0]))]

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        return "exact"

    def value(self, X: Array, Y: Array) -> Array:
        argument = self.polynomial.argument
        return fill(lambda i, j: horner(self.coefficients, argument(X[i] @ Y[j].T)), X, Y)

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        def tile(rows: slice, columns: slice) -> Moments:
            x, y = a[rows], b[columns]
            return self._moments(x.X @ y.X.T, partial(_pair_series, x, y, self.scale))

        held: float = self._order // 4 + 1
        correlated = a.is_correlated or b.is_correlated
        if correlated and not (a.is_clean or b.is_clean or (a.is_common and b.is_common)):
            held = max(held, held_by_pair(a, b))
        return Moments.tiled(tile, a, b, held)

    def diagonal(self, a: NoisyRows) -> Moments:
        scaled = length_form(a.mapped(AffineMap(scale=self.scale**-0.5)))
        return self._moments(np.einsum("ik,ik->i", a.X, a.X), scaled.series)

    def of_dots(self, dots: QuadraticForms) -> Moments:
        eigenvalues, b_squared = self.scale * dots.eigenvalues, self.scale**2 * dots.b_squared
        scaled = replace(dots, eigenvalues=eigenvalues, b_squared=b_squared)
        return self._moments(dots.clean, scaled.series)

    def _moments(self, dots: Array, series: Callable[[int], Series]) -> Moments:
        """From the clean inner products, and the series of the change in s up to any order."""
        clean, order = self.polynomial.argument(dots), self._order

        def taylor(centre: Array) -> Iterator[Array]:
            coefficients = self.coefficients
            for j in range(1, order + 1):
                coefficients = polyder(coefficients, scl=1 / j)
                yield horner(coefficients, centre)

        def total(terms: Iterator[Array], moment: str) -> Array:
            """Add up an expansion by its orders. One that is cut short must have settled."""
            if order == (degree := self.polynomial_degree):
                return sum(terms, start=np.zeros_like(clean))
            held = within_floats(lambda: np.array(list(terms)), f"the Gram matrix's {moment}")
            settled = np.abs(held[-2:]).sum(axis=0) < _NEGLIGIBLE * np.abs(held).sum(axis=0)
            if not np.all(settled | (series(2)[2] == 0)):
                raise ValueError(
                    f"degree {degree} is too high for this noise: above {_WHOLE_DEGREE}, noise may "
                    f"move gamma x·y + coef0 by only a few parts in {degree}. Lower either"
                )
            return held.sum(axis=0)

        def drift() -> Array:
            moments = moments_of(series(order), order)
            return total(map(np.multiply, taylor(clean), moments[1:]), "mean")

        def variance_terms() -> Iterator[Array]:
            about_mean = series(2 * order)
            slopes = list(taylor(clean + about_mean.pop(1, 0)))
            central = moments_of(about_mean, 2 * order)
            for j, first in enumerate(slopes, 1):
                term = (central[2 * j] - central[j] ** 2) * first
                for k, second in enumerate(slopes[: j - 1], 1):
                    term += 2 * (central[j + k] - central[j] * central[k]) * second
                yield term * first

        return Moments.of(
            mean=lambda: horner(self.coefficients, clean) + drift(),
            variance=lambda: total(variance_terms(), "variance").clip(0),
            drift=drift,
        )

    def _covariance(self, shared: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        rows, entries = rows_and_entries(shared, a, b)
        if self._order < self.polynomial_degree:  # it settles wherever both variances do
            for i, j in entries:
                _ = (self.diagonal(rows[i]) if i == j else self.pairs(rows[i], rows[j])).variance
        # Derivative i is about i! in size and its partner 1/i!. This unit keeps both in range.
        unit = max(self.polynomial_degree / math.e, 1.0)
        forms = JointForms.of(rows, entries, radial=False)
        derivatives, coefficients = [], self.coefficients
        for _ in range(self._order + 1):
            derivatives.append(polyval(self.polynomial.argument(forms.clean), coefficients))
            coefficients = polyder(coefficients, scl=1 / unit)
        left, right = np.transpose(derivatives)
        series = forms.series(self._order, self.scale * unit)
        return float(left @ _dependence_of(series) @ right)


def _pair_series(a: NoisyRows, b: NoisyRows, scale: float, order: int) -> Series:
    """Coefficients 2 to `order` of scale a_i·b_j, which broadcast to (n, m). Zeros are left out.

    With covariances A and B, and k from 1 up, coefficient 2k + 1 is xᵀ(BA)ᵏy, and coefficient 2k
    is ½ [yᵀA(BA)ᵏ⁻¹y + xᵀB(AB)ᵏ⁻¹x + tr (AB)ᵏ / k]. These are matrix products over all pairs,
    where `dot_form` would find axes for each pair.
    """
    if b.is_clean:
        return {2: scale**2 / 2 * a.quadratic_forms(b.X)}
    if a.is_clean:
        return {2: scale**2 / 2 * b.quadratic_forms(a.X).T}
    terms = _by_matrix if a.is_correlated or b.is_correlated else _by_feature
    return dict(zip(range(2, order + 1), terms(a, b, scale, order), strict=False))


def _by_feature(a: NoisyRows, b: NoisyRows, scale: float, order: int) -> Iterator[Array]:
    x, y = scale**0.5 * a.X, scale**0.5 * b.X
    # Only products of a power of A with one of B matter, so balancing them prevents overflow.
    balance = b.var.max() ** 0.5 / a.var.max() ** 0.5
    A, B = scale * balance * a.var, scale / balance * b.var
    x, y = x * balance**0.5, y / balance**0.5
    for k in range(1, order // 2 + 1):
        left, right = A ** (k - 1), B ** (k - 1)
        forms = (A * left) @ (right * y**2).T + (left * x**2) @ (B * right).T
        yield (forms + (A * left) @ (B * right).T / k) / 2
        yield (A * left * x) @ (B * right * y).T


def _by_matrix(a: NoisyRows, b: NoisyRows, scale: float, order: int) -> Iterator[Array]:
    x, y = scale**0.5 * a.X, scale**0.5 * b.X
    A, B = scale * a.covariances()[:, None], scale * b.covariances()[None]
    step = A @ B
    power = np.eye(x.shape[1])
    for k in range(1, order // 2 + 1):
        forms = _bilinear(y[None], power @ A, y[None]) + _bilinear(
            x[:, None], B @ power, x[:, None]
        )
        power = power @ step
        yield (forms + np.trace(power, axis1=-2, axis2=-1) / k) / 2
        yield _bilinear(x[:, None], power.mT, y[None])


def _bilinear(left: Array, matrix: Array, right: Array) -> Array:
    return np.einsum("...k,...k->...", (left[..., None, :] @ matrix)[..., 0, :], right)


def _dependence_of(series: Array) -> Array:
    """Coefficients of M(θ₁, θ₂) − M(θ₁, 0) M(0, θ₂), which are Cov(t₁ⁱ, t₂ʲ) / (i! j!).

    M is the exponential of the joint `series`. Differentiating in θ₁ gives a recurrence in which
    nothing is subtracted, so weak dependence suffers no cancellation.
    """
    size = len(series)
    joint, dependence = np.zeros((2, size, size))
    joint[0, 0] = 1
    for j in range(1, size):
        joint[0, j] = np.arange(1, j + 1) * series[0, 1 : j + 1] @ joint[0, j - 1 :: -1] / j
    for i in range(1, size):
        for r in range(1, i + 1):
            mixed = np.convolve(np.r_[0, series[r, 1:]], joint[i - r])[:size]
            joint[i] += r / i * (series[r, 0] * joint[i - r] + mixed)
            dependence[i] += r / i * (series[r, 0] * dependence[i - r] + mixed)
    return dependence

"""Polynomials in the inner product, whose moments are exact.

A polynomial's moments follow from the cumulants of the noisy inner product.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.polynomial.polynomial import polyadd
from numpy.typing import ArrayLike

from perturb._checks import Array
from perturb.expectations.base import Expectations, Term
from perturb.expectations.differences import held_by_pair
from perturb.expectations.factors import DotPolynomial, Factors
from perturb.expectations.inner_products import InnerProducts
from perturb.expectations.joint_forms import JointForms, rows_and_entries
from perturb.expectations.memory import fill, within_floats
from perturb.expectations.moments import Moments, Series, drift_terms, joint_moments, variance_terms
from perturb.expectations.psi import LinearPsi
from perturb.expectations.quadratic_forms import QuadraticForms, length_form
from perturb.noise import AffineMap, NoisyRows

# A Taylor expansion costs the square of its length, and its far terms leave the floats. So past
# this degree it is cut short, and a moment whose last terms still matter is refused.
_MAX_FULL_DEGREE, _TRUNCATED_ORDER, _NEGLIGIBLE = 200, 100, 1e-13


class PolynomialExpectations(Expectations):
    """k = Σ coefficients[p] sᵖ with s = scale x·y + offset, for a scale greater than 0.

    The polynomial is expanded about the clean s, so that small noise is never added to a large
    number and taken away again.
    """

    def __init__(self, coefficients: ArrayLike, *, scale: float = 1.0, offset: float = 0.0) -> None:
        self.polynomial = DotPolynomial(np.array(coefficients, dtype=float), scale, offset)
        self.scale, self.factors = scale, Factors(polynomial=self.polynomial)
        self.polynomial_degree = degree = self.polynomial.degree
        self._order = degree if degree <= _MAX_FULL_DEGREE else _TRUNCATED_ORDER

    def summands(self) -> list[Term]:
        return super().summands() if self._order else [Term(self.polynomial.coefficients.item())]

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        return "exact"

    def value(self, X: Array, Y: Array) -> Array:
        return fill(lambda i, j: self.polynomial(X[i] @ Y[j].T), X, Y)

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        def tile(rows: slice, columns: slice) -> Moments:
            x, y = a[rows], b[columns]
            return self.of_series(x.X @ y.X.T, partial(_pair_series, x, y, self.scale))

        held: float = self._order // 4 + 1
        correlated = a.is_correlated or b.is_correlated
        if correlated and not (a.is_clean or b.is_clean or (a.is_common and b.is_common)):
            held = max(held, held_by_pair(a, b))
        return Moments.tiled(tile, a, b, held)

    def diagonal(self, a: NoisyRows) -> Moments:
        return self.of_dots(length_form(a))

    def of_dots(self, dots: QuadraticForms) -> Moments:
        eigenvalues, b_squared = self.scale * dots.eigenvalues, self.scale**2 * dots.b_squared
        scaled = replace(dots, eigenvalues=eigenvalues, b_squared=b_squared)
        return self.of_series(dots.clean, scaled.series)

    def of_series(self, dots: Array, series: Callable[[int], Series]) -> Moments:
        """From the clean inner products, and the series of the change in s up to any order."""
        order = self._order

        def total(terms: Iterator[Array], moment: str) -> Array:
            """Add up an expansion by its orders. One that is cut short must have settled."""
            if order == (degree := self.polynomial.degree):
                return sum(terms, start=np.zeros_like(dots))
            held = within_floats(lambda: np.array(list(terms)), f"the Gram matrix's {moment}")
            settled = np.abs(held[-2:]).sum(axis=0) < _NEGLIGIBLE * np.abs(held).sum(axis=0)
            if not np.all(settled | (series(2)[2] == 0)):
                raise ValueError(
                    f"degree {degree} is too high for this noise: above {_MAX_FULL_DEGREE}, noise "
                    f"may move gamma x·y + coef0 by only a few parts in {degree}. Lower either"
                )
            return held.sum(axis=0)

        def drift() -> Array:
            return total(drift_terms(self.polynomial.taylor(dots, order), series(order)), "mean")

        def variance() -> Array:
            about_mean = series(2 * order)
            taylor = self.polynomial.taylor(dots + about_mean.pop(1, 0) / self.scale, order)
            return total(variance_terms(taylor, about_mean), "variance").clip(0)

        return Moments.of(
            mean=lambda: self.polynomial(dots) + drift(), variance=variance, drift=drift
        )

    def _covariance(self, x: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        rows, entries = rows_and_entries(x, a, b)
        if self._order < self.polynomial.degree:  # it settles wherever both variances do
            for i, j in entries:
                self.matrix(rows[i], rows[j], "variance")
        # Derivative i is about i! in size and its partner 1/i!. This unit keeps both in range.
        unit, derivatives = max(self.polynomial.degree / math.e, 1.0), [self.polynomial]
        for _ in range(self._order):
            derivatives.append(derivatives[-1].derivative(1 / unit))
        forms = JointForms.of(rows, [(i, j, None) for i, j in entries])
        left, right = np.transpose([derivative(forms.clean) for derivative in derivatives])
        return float(left @ joint_moments(forms.series(self._order, self.scale * unit))[1] @ right)


class LinearExpectations(PolynomialExpectations):
    """k = x·y, whose variance is yᵀAy + xᵀBx + tr AB for covariances A and B."""

    is_linear = True

    def __init__(self) -> None:
        super().__init__([0, 1])

    def value(self, X: Array, Y: Array) -> Array:
        return X @ Y.T

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        def tile(x: NoisyRows, y: NoisyRows) -> Moments:
            return Moments.of(
                mean=lambda: x.X @ y.X.T,
                variance=lambda: x.quadratic_forms(y.X) + x.overlaps(y) + y.quadratic_forms(x.X).T,
                drift=np.zeros(()),
            )

        return Moments.tiled(lambda i, j: tile(a[i], b[j]), a, b, 1 / 4)  # large tiles are quickest

    def psi_statistics(self, rows: NoisyRows, Z: Array) -> LinearPsi:
        return LinearPsi(rows, Z)

    def psi2(self, rows: NoisyRows, Z: Array) -> Array:
        mean = rows.X @ Z.T
        return mean.T @ mean + LinearPsi(rows, Z).weighted_covariance(np.ones(len(rows)))


def polynomial_of(terms: list[Term]) -> PolynomialExpectations:
    """The sum of some terms, with their polynomial factors alone."""
    total = DotPolynomial(np.zeros(1))
    for term in terms:
        own = term.factors.polynomial
        total = total.combined(replace(own, coefficients=term.weight * own.coefficients), polyadd)
    return PolynomialExpectations(total.coefficients, scale=total.scale, offset=total.offset)


def _pair_series(a: NoisyRows, b: NoisyRows, scale: float, order: int) -> Series:
    """Coefficients 2 to `order` of scale a_i·b_j, which broadcast to (n, m)."""
    if b.is_clean:
        return {2: scale**2 / 2 * a.quadratic_forms(b.X)}
    if a.is_clean:
        return {2: scale**2 / 2 * b.quadratic_forms(a.X).T}
    a, b = (side.mapped(AffineMap(scale=scale**-0.5)) for side in (a, b))
    if a.is_correlated or b.is_correlated:
        return InnerProducts.between(a, b).series(order)
    # Diagonal covariances split that series into a factor for each row. Only products of a power
    # of A with one of B matter, so balancing them prevents overflow.
    balance, series = b.var.max() ** 0.5 / a.var.max() ** 0.5, Series()
    x, A, y, B = a.X * balance**0.5, a.var * balance, b.X / balance**0.5, b.var / balance
    for k in range(1, order // 2 + 1):
        left, right = A ** (k - 1), B ** (k - 1)
        forms = (A * left) @ (right * y**2).T + (left * x**2) @ (B * right).T
        series[2 * k] = (forms + (A * left) @ (B * right).T / k) / 2
        if 2 * k < order:
            series[2 * k + 1] = (A * left * x) @ (B * right * y).T
    return series

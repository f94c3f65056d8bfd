"""Moments of k(x', y') for two rows in one batch, which are jointly Gaussian.

A stationary kernel sees only x' − y', which is one Gaussian row against the origin. The inner
product is still a quadratic form. In a product of the two kinds, the stationary factor tilts the
joint noise, as in `products`.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, product

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import EntryMoments, Expectations
from perturb.expectations.laplacian import AbsoluteDifferences
from perturb.expectations.linear import LinearExpectations
from perturb.expectations.polynomial import PolynomialExpectations
from perturb.expectations.products import Factors, ProductTile
from perturb.expectations.profile import ProfileExpectations
from perturb.expectations.quadratic_forms import QuadraticForms
from perturb.expectations.scale_mixture import PROMISED_ACCURACY
from perturb.expectations.sums import SumExpectations, terms_of
from perturb.expectations.tilted import joint_means
from perturb.noise import NoisyRows
from perturb.noise.pairs import RowPairs, offset_loadings


def has_batch_rule(kernel: Expectations) -> bool:
    """Whether `batch_moments` takes a kernel whose moments need no sampling otherwise."""
    if kernel.is_stationary or not isinstance(kernel, SumExpectations):
        return True
    products = [first * second for _, first, second in _pairs_of_terms(kernel)]
    return all(p.is_within_reach(correlated=p.degree > 0) for p in products)


def batch_moments(kernel: Expectations, pairs: RowPairs) -> EntryMoments:
    """The moments at each pair, shape (pairs, 1). The drift is from the biased rows' value."""
    if kernel.is_stationary:
        return kernel.pairs(pairs.difference, _origin(pairs))
    if isinstance(kernel, SumExpectations):
        return _BatchSumMoments(kernel, _BatchProducts(pairs))
    form = _JointRows.of(pairs).dot_form()
    if isinstance(kernel, ProfileExpectations):
        return kernel.moments(form, (len(form.clean), 1))
    polynomial = (
        PolynomialExpectations([0, 1]) if isinstance(kernel, LinearExpectations) else kernel
    )
    assert isinstance(polynomial, PolynomialExpectations)
    return polynomial.of_form(form)


def batch_covariance(
    kernel: Expectations, rows: list[NoisyRows], entries: list[tuple[int, int]]
) -> float | None:
    """The covariance of two entries of some single rows, for RBF and polynomial factors alone."""
    terms = [term for term in terms_of(kernel) if term.kernels]
    for factors in (Factors.of(part) for term in terms for part in term.kernels):
        if factors is None or factors.mixtures or factors.has_laplacian:
            return None
    shifted, offsets, total = [row.shifted() for row in rows], offset_loadings(rows), 0.0
    for s, t in product(*([t for t in terms if i == j or not t.is_white] for i, j in entries)):
        rates = [s.factors.gaussian, t.factors.gaussian]
        polynomials = [s.factors.in_dot(), t.factors.in_dot()]
        joint, apart = joint_means(shifted, entries, rates, polynomials, offsets)
        total += s.weight * t.weight * (joint - apart)
    return float(total)


def _origin(pairs: RowPairs) -> NoisyRows:
    return NoisyRows.clean(np.zeros((1, pairs.a.X.shape[1])))


@dataclass(frozen=True)
class _JointRows:
    """Means (pairs, d), and covariances (pairs, d, d), or their diagonals if that is all."""

    x: Array
    y: Array
    xx: Array
    yy: Array
    xy: Array

    @staticmethod
    def of(pairs: RowPairs) -> "_JointRows":
        (a, b), between = pairs.marginals, pairs.covariance
        if not (a.is_correlated or b.is_correlated):
            return _JointRows(a.X, b.X, a.var, b.var, between)
        full = a.covariances(), b.covariances(), NoisyRows(a.X, between).covariances()
        return _JointRows(a.X, b.X, *np.broadcast_arrays(*full))

    def dot_form(self) -> QuadraticForms:
        """x'·y'. Its axes are the sum and the difference of the two standardised noises."""
        if self.xy.ndim == 2:
            left, right = np.sqrt(self.xx.clip(0)), np.sqrt(self.yy.clip(0))
            both = left * right
            rho = (self.xy / np.where(both > 0, both, 1)).clip(-1, 1)
            alpha, beta = left * self.y, right * self.x
            eigenvalues = np.hstack([both * (rho + 1), both * (rho - 1)]) / 2
            b_squared = np.hstack(
                [(alpha + beta) ** 2 * (1 + rho), (alpha - beta) ** 2 * (1 - rho)]
            )
            b_squared /= 2
        else:
            cov = np.block([[self.xx, self.xy], [self.xy.mT, self.yy]])
            root = NoisyRows.with_covariance(np.hstack([self.x, self.y]), cov).root
            left, right = np.split(root, 2, axis=1)
            cross = left.mT @ right
            eigenvalues, axes = np.linalg.eigh((cross + cross.mT) / 2)
            b_squared = ((self.y[:, None] @ left + self.x[:, None] @ right) @ axes)[:, 0] ** 2
        return QuadraticForms(np.vecdot(self.x, self.y), eigenvalues.T, b_squared.T, 1, False)

    def tilted_series(self, rates: float | Array, order: int) -> dict[int, Array]:
        """The series of x'·y' − x·y, with exp(−Σ rates (x' − y')²) as a weight."""
        left, right, gap = self.xx - self.xy, self.xy - self.yy, self.x - self.y
        if self.xy.ndim == 2:
            gain = 2 * rates / (1 + 2 * rates * (left - right))
            dx, dy = -left * gain * gap, -right * gain * gap
            lost = left * gain * left, right * gain * right, left * gain * right
        else:
            twice = np.diag(np.full(gap.shape[1], 2.0) * rates)
            gain = np.linalg.solve(np.eye(len(twice)) + twice @ (left - right), twice[None])
            dx, dy = (-(side @ gain @ gap[..., None])[..., 0] for side in (left, right))
            lost = left @ gain @ left, right @ gain @ right, left @ gain @ right
        kept = map(np.subtract, (self.xx, self.yy, self.xy), lost)
        series = _JointRows(self.x + dx, self.y + dy, *kept).dot_form().series(order)
        series[1] = series[1] + np.vecdot(dx, self.y + dy) + np.vecdot(self.x, dy)
        return series


class _BatchProducts(ProductTile):
    """Products of kernels at a list of pairs, shape (pairs, 1)."""

    has_unbiased_dots = False

    def __init__(self, pairs: RowPairs) -> None:
        super().__init__(pairs.difference, _origin(pairs))
        self._joint = _JointRows.of(pairs)

    @cached_property
    def _dots(self) -> Array:
        return np.vecdot(self._joint.x, self._joint.y)[:, None]

    def _dot_series(
        self, factors: Factors, absolute: AbsoluteDifferences | None
    ) -> dict[int, Array]:
        series = self._joint.tilted_series(factors.gaussian, factors.degree)
        return {order: term[:, None] for order, term in series.items()}


def _pairs_of_terms(kernel: SumExpectations) -> list[tuple[float, Factors, Factors]]:
    varying = [term for term in kernel.between_rows if term.kernels]
    return [
        (s.weight * t.weight * (1 if s is t else 2), s.factors, t.factors)
        for s, t in combinations_with_replacement(varying, 2)
    ]


@dataclass
class _BatchSumMoments:
    kernel: SumExpectations
    products: _BatchProducts

    def _terms(self, moment: str) -> Array:
        of = getattr(self.products, moment)
        return np.array([term.weight * of(term.factors) for term in self.kernel.between_rows])

    @property
    def mean(self) -> Array:
        return self._terms("mean").sum(axis=0)

    @property
    def drift(self) -> Array:
        return self._terms("drift").sum(axis=0)

    @property
    def variance(self) -> Array:
        nothing = np.zeros_like(self.products._dots)
        return self.products.covariances(_pairs_of_terms(self.kernel), nothing).clip(0)

    @property
    def mean_error(self) -> Array:
        return PROMISED_ACCURACY * np.abs(self._terms("mean")).sum(axis=0)

    @property
    def variance_error(self) -> Array:
        return PROMISED_ACCURACY * self.variance

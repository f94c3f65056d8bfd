"""Moments of k(x', y') for two rows in one batch, which are jointly Gaussian.

A stationary kernel sees only x' − y', which is one Gaussian row against the origin. The inner
product is still a quadratic form. In a product of the two kinds, the stationary factor tilts the
joint noise, as in `products`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.cumulants import Series
from perturb.expectations.factors import Factors
from perturb.expectations.laplacian import AbsoluteDifferences
from perturb.expectations.moments import Moments
from perturb.expectations.products import ProductTile
from perturb.expectations.quadratic_forms import QuadraticForms
from perturb.expectations.scale_mixture import PROMISED_ACCURACY
from perturb.expectations.sums import pairs_of_terms, sum_joint_means
from perturb.noise import NoisyRows
from perturb.noise.pairs import RowPairs, offset_loadings


def batch_moments(kernel: Expectations, pairs: RowPairs) -> Moments | None:
    """The moments at each pair, if a rule reaches them. The drift is from the biased rows."""
    if kernel.is_stationary:
        return kernel.pairs(pairs.difference, _origin(pairs))
    if moments := kernel.of_dots(_JointRows.of(pairs).dot_form()):
        return moments
    terms = [term for term in kernel.summands() if not term.is_white]
    crossed = [(weight, s.factors, t.factors) for weight, s, t in pairs_of_terms(terms)]
    products = [first * second for _, first, second in crossed]
    is_standard = all(term.is_standard for term in terms)
    if not (is_standard and all(p.is_within_reach(correlated=p.degree > 0) for p in products)):
        return None
    tile, zeros = _BatchProducts(pairs), np.zeros((len(pairs.a), 1))

    def each(moment: Callable[[Factors], Array]) -> Array:
        return np.array([zeros, *(term.weight * moment(term.factors) for term in terms)])

    return Moments.of(
        mean=lambda: each(tile.mean).sum(axis=0),
        drift=lambda: each(tile.drift).sum(axis=0),
        variance=lambda: tile.covariances(crossed, zeros).clip(0),
        mean_error=lambda: PROMISED_ACCURACY * np.abs(each(tile.mean)).sum(axis=0),
        variance_error=lambda: PROMISED_ACCURACY * tile.covariances(crossed, zeros).clip(0),
    )


def batch_covariance(
    kernel: Expectations, rows: list[NoisyRows], entries: list[tuple[int, int]]
) -> float | None:
    """The covariance of two entries of some single rows, for RBF and polynomial factors alone."""
    terms = [term for term in kernel.summands() if term.kernels]
    if not all(term.is_standard and term.factors.keeps_noise_gaussian for term in terms):
        return None
    firsts, seconds = ([t for t in terms if i == j or not t.is_white] for i, j in entries)
    shifted = [row.shifted() for row in rows]
    joint, apart = sum_joint_means(firsts, seconds, shifted, entries, offset_loadings(rows))
    return joint - apart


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

    def tilted_series(self, rates: float | Array, order: int) -> Series:
        """The series of x'·y' − x·y, with exp(−Σ rates (x' − y')²) as a weight."""
        left, right, delta = self.xx - self.xy, self.xy - self.yy, self.x - self.y
        if self.xy.ndim == 2:
            gain = 2 * rates / (1 + 2 * rates * (left - right))
            dx, dy = -left * gain * delta, -right * gain * delta
            lost = left * gain * left, right * gain * right, left * gain * right
        else:
            twice = np.diag(np.full(delta.shape[1], 2.0) * rates)
            gain = np.linalg.solve(np.eye(len(twice)) + twice @ (left - right), twice[None])
            dx, dy = (-(side @ gain @ delta[..., None])[..., 0] for side in (left, right))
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

    def _dot_series(self, factors: Factors, absolute: AbsoluteDifferences | None) -> Series:
        series = self._joint.tilted_series(factors.gaussian, factors.degree)
        return {order: term[:, None] for order, term in series.items()}

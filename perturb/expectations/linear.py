"""The moments of the inner product itself, which are exact."""

import numpy as np

from perturb._checks import Array
from perturb.expectations.moments import Moments
from perturb.expectations.polynomial import PolynomialExpectations
from perturb.expectations.psi import PsiStatistics
from perturb.noise import NoisyRows


class LinearExpectations(PolynomialExpectations):
    """k = x·y, whose variance is yᵀAy + xᵀBx + tr AB for covariances A and B."""

    is_linear = True

    def __init__(self) -> None:
        super().__init__([0, 1])

    def value(self, X: Array, Y: Array) -> Array:
        return X @ Y.T

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        def tile(rows: slice, columns: slice) -> Moments:
            x, y = a[rows], b[columns]
            return Moments.of(
                mean=lambda: x.X @ y.X.T,
                variance=lambda: x.quadratic_forms(y.X) + x.overlaps(y) + y.quadratic_forms(x.X).T,
                drift=np.zeros(()),
            )

        return Moments.tiled(tile, a, b, held=1 / 4)  # large products are the quickest

    def _noisy_psi(self, rows: NoisyRows, Z: Array) -> PsiStatistics:
        return _LinearPsi(rows, Z)


class _LinearPsi(PsiStatistics):
    """Row i's covariance is Z Σ_i Zᵀ. Uncorrelated noise needs no (d, d) matrix."""

    def __init__(self, rows: NoisyRows, Z: Array) -> None:
        self.mean = rows.X @ Z.T
        self._rows, self._Z = rows, Z

    def weighted_covariance(self, weights: Array) -> Array:
        rows, Z = self._rows, self._Z
        if rows.is_correlated:
            return Z @ rows.weighted_covariance(weights) @ Z.T
        return (Z * (weights @ np.broadcast_to(rows.var, rows.X.shape))) @ Z.T

    def traces(self, matrix: Array) -> Array:
        rows, Z = self._rows, self._Z
        if rows.is_correlated:
            return rows.traces(Z.T @ matrix @ Z) + np.zeros(len(rows))
        return rows.var @ np.einsum("jk,jk->k", matrix @ Z, Z) + np.zeros(len(rows))

    def products(self, vector: Array) -> Array:
        return self._rows.products(vector @ self._Z) @ self._Z.T + np.zeros_like(self.mean)

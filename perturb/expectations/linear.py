"""The moments of the inner product itself, which are exact."""

from dataclasses import dataclass

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.factors import DotPolynomial, Factors
from perturb.expectations.moments import Moments
from perturb.expectations.psi import PsiStatistics
from perturb.noise import NoisyRows


@dataclass(frozen=True)
class LinearExpectations(Expectations):
    """k = x·y, whose variance is yᵀAy + xᵀBx + tr AB for covariances A and B."""

    is_linear = True

    @property
    def polynomial_degree(self) -> int:
        return 1

    @property
    def factors(self) -> Factors:
        return Factors(polynomials=(DotPolynomial(np.array([0.0, 1.0])),))

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        return "exact"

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

    def diagonal(self, a: NoisyRows) -> Moments:
        drift = a.var.sum(axis=1) + np.zeros(len(a))
        overlap = np.square(a.covariances() if a.is_correlated else a.var[:, None]).sum(axis=(1, 2))
        form = np.einsum("ik,ik->i", a.X, a.products(a.X)).clip(0)
        mean = np.einsum("ik,ik->i", a.X, a.X) + drift
        return Moments.of(mean=mean, variance=4 * form + 2 * overlap, drift=drift)

    def _covariance(self, shared: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        return float(np.vdot(2 * shared.X if a is None else a.X, shared.products(b.X)))

    def _noisy_psi(self, rows: NoisyRows, Z: Array) -> PsiStatistics:
        return _LinearPsi(rows, Z)


class _LinearPsi:
    """Row i's covariance is Z Σ_i Zᵀ. Uncorrelated noise needs no (d, d) matrix."""

    exact = True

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

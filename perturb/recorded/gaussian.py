"""One Gaussian of true rows, seen through each row's noise."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perturb._checks import Array
from perturb.noise import NoisyRows

_MIN_RESPONSIBILITY = 1e-12  # in a mixture most rows are below it, and are skipped


@dataclass(frozen=True, eq=False)
class Component:
    """N(m, V) with V = ΛΛᵀ + diag(ψ). With d columns in Λ it is any Gaussian."""

    mean: Array  # m, (d,)
    loadings: Array  # Λ, (d, rank)
    uniqueness: Array  # ψ, (d,), positive

    @property
    def covariance(self) -> Array:
        """V, shape (d, d)."""
        return self.loadings @ self.loadings.T + np.diag(self.uniqueness)

    def times(self, vectors: Array) -> Array:
        """V v for vectors of shape (n, d), without forming V."""
        return vectors @ self.loadings @ self.loadings.T + vectors * self.uniqueness

    def fitted_to(self, mean: Array, covariance: Array) -> "Component":
        """A step of factor analysis towards these moments: the best Λ for this ψ, then ψ."""
        d, rank = self.loadings.shape
        if rank == d:
            uniqueness = np.full(d, np.linalg.eigvalsh(covariance)[0] / 2)
            return Component(mean, np.linalg.cholesky(covariance - np.diag(uniqueness)), uniqueness)
        root = np.sqrt(self.uniqueness)
        values, vectors = np.linalg.eigh(covariance / np.outer(root, root))
        loadings = root[:, None] * vectors[:, -rank:] * np.sqrt((values[-rank:] - 1).clip(0))
        return Component(mean, loadings, np.diag(covariance) - (loadings**2).sum(axis=1))

    def seen_through(self, rows: NoisyRows) -> "Marginal":
        """The distribution of these recorded rows. An infinite variance marks a missing value."""
        d, rank = self.loadings.shape
        is_low_rank = not rows.is_correlated and rank < d
        return (_LowRankMarginal if is_low_rank else _DenseMarginal)(self, rows)


class Marginal(ABC):
    """w ~ N(m, V + Σ) for each recorded row w with noise Σ.

    All follows from the precision P = (V + Σ)⁻¹, which is 0 for missing values, and the score
    u = P (w − m). The true row's posterior is N(m + V u, V − V P V).
    """

    _log_determinant: Array  # of V + Σ over the observed values, (1 or n,)

    def __init__(self, component: Component, rows: NoisyRows) -> None:
        self.component, self._rows = component, rows
        self._observed = np.isfinite(rows.var)
        self._residuals = rows.X - component.mean

    @abstractmethod
    def _solve(self, vectors: Array, rows: Array | slice) -> Array:
        """P v for the vectors of these rows, shape (rows, d)."""

    @abstractmethod
    def precisions(self) -> Array:
        """P, shape (1 or n, d, d)."""

    @abstractmethod
    def _weighted_precision(self, weights: Array) -> Array:
        """Σᵢ qᵢ Pᵢ for 1 or n weights, shape (d, d)."""

    def total_precision(self, weights: Array) -> Array:
        """Σᵢ qᵢ Pᵢ for one weight a row, shape (d, d)."""
        is_common = self._rows.is_common
        return self._weighted_precision(weights.sum(keepdims=True) if is_common else weights)

    @cached_property
    def scores(self) -> Array:
        """u, shape (n, d)."""
        return self._solve(self._residuals, slice(None))

    def squared_distances(self) -> Array:
        """(w − m)ᵀ P (w − m), shape (n,)."""
        return np.einsum("nd,nd->n", self.scores, self._residuals)

    def log_density(self) -> Array:
        """Shape (n,)."""
        constant = self._observed.sum(axis=1) * np.log(2 * np.pi)
        return -(self.squared_distances() + self._log_determinant + constant) / 2

    def posterior_means(self) -> Array:
        """m + V u, shape (n, d)."""
        return self.component.mean + self.component.times(self.scores)

    def posterior_covariances(self) -> Array:
        """V − V P V, shape (1 or n, d, d)."""
        prior = self.component.covariance
        return prior - prior @ self.precisions() @ prior

    def posterior_variances(self) -> Array:
        """The diagonals of `posterior_covariances`, shape (1 or n, d)."""
        prior = self.component.covariance
        return np.diag(prior) - np.einsum("nij,ij->nj", self.precisions() @ prior, prior)

    def noise(self, white: Array) -> Array:
        """Draws of each row's noise, and 0 for missing values, from normal values (n, draws, d)."""
        rows = NoisyRows(self._rows.X, np.where(self._observed, self._rows.var, 0), self._rows.cov)
        return rows.colour(white.swapaxes(0, 1)).swapaxes(0, 1)

    def posterior_draws(self, rows: Array, white: Array, noise: Array) -> Array:
        """x + V P (w − x − ε) for draws x of the prior and ε of the noise: Matheron's rule.

        It needs no root of the posterior covariance. For m row indices, `white` holds normal
        values of shape (m, 2, d), and `noise` and the result have shape (m, d).
        """
        prior = self.component
        offsets = white[:, 0, : prior.loadings.shape[1]] @ prior.loadings.T
        offsets += white[:, 1] * np.sqrt(prior.uniqueness)
        innovation = self._residuals[rows] - offsets - noise
        return prior.mean + offsets + prior.times(self._solve(innovation, rows))


class _DenseMarginal(Marginal):
    """Inverts V + Σ, at a cost of d³ for each different Σ."""

    def __init__(self, component: Component, rows: NoisyRows) -> None:
        super().__init__(component, rows)
        identity = np.eye(rows.X.shape[1])
        pairs = self._observed[:, :, None] & self._observed[:, None, :]
        noise = np.where(identity, rows.var[:, None, :], 0.0) if rows.cov is None else rows.cov
        total = np.where(pairs, component.covariance + noise, identity)
        self._log_determinant = _log_determinants(total)
        self._precisions = np.linalg.inv(total) * pairs

    def _solve(self, vectors: Array, rows: Array | slice) -> Array:
        return _times(vectors, self._precisions, rows)

    def precisions(self) -> Array:
        return self._precisions

    def _weighted_precision(self, weights: Array) -> Array:
        return np.tensordot(weights, self._precisions, 1)


class _LowRankMarginal(Marginal):
    """P = W − WΛ (I + ΛᵀWΛ)⁻¹ ΛᵀW with W = (diag(ψ) + Σ)⁻¹, at a cost of d rank² for each Σ."""

    def __init__(self, component: Component, rows: NoisyRows) -> None:
        super().__init__(component, rows)
        loadings = component.loadings
        self._diagonal = 1 / (component.uniqueness + rows.var)
        self._squares = loadings[:, :, None] * loadings[:, None, :]
        inner = np.eye(loadings.shape[1]) + np.tensordot(self._diagonal, self._squares, 1)
        logs = np.log(np.where(self._observed, self._diagonal, 1.0))
        self._log_determinant = _log_determinants(inner) - logs.sum(axis=1)
        self._factor_covariances = np.linalg.inv(inner)

    def _solve(self, vectors: Array, rows: Array | slice) -> Array:
        loadings = self.component.loadings
        diagonal = self._diagonal if self._rows.is_common else self._diagonal[rows]
        factors = _times((vectors * diagonal) @ loadings, self._factor_covariances, rows)
        return diagonal * (vectors - factors @ loadings.T)

    def precisions(self) -> Array:
        weighted = self.component.loadings.T * self._diagonal[:, None, :]
        correction = weighted.mT @ self._factor_covariances @ weighted
        return self._diagonal[:, :, None] * np.eye(weighted.shape[-1]) - correction

    def posterior_variances(self) -> Array:
        # Given the factors, each value is shrunk alone. Their uncertainty adds the second term.
        uniqueness = self.component.uniqueness
        left = 1 - uniqueness * self._diagonal
        shared = np.tensordot(self._factor_covariances, self._squares, ((1, 2), (1, 2)))
        return left * uniqueness + left**2 * shared

    def _weighted_precision(self, weights: Array) -> Array:
        used, d = weights > _MIN_RESPONSIBILITY, len(self.component.mean)
        weighted = np.multiply(self.component.loadings.T, self._diagonal[used, None, :], order="C")
        solved = (weights[used, None, None] * self._factor_covariances[used]) @ weighted
        correction = weighted.reshape(-1, d).T @ solved.reshape(-1, d)
        return np.diag(weights[used] @ self._diagonal[used]) - correction


def _times(vectors: Array, matrices: Array, rows: Array | slice) -> Array:
    """Each vector times its row's symmetric matrix. A shared matrix takes one product, not n."""
    if len(matrices) == 1:
        return vectors @ matrices[0]
    return np.einsum("nij,nj->ni", matrices[rows], vectors)


def _log_determinants(matrices: Array) -> Array:
    return 2 * np.log(np.diagonal(np.linalg.cholesky(matrices), axis1=1, axis2=2)).sum(axis=1)

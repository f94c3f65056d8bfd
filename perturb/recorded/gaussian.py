"""One Gaussian of true rows, seen through each row's noise."""

from dataclasses import dataclass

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


class Marginal:
    """w ~ N(m, V + Σ) for each recorded row w with noise Σ, which is infinite for a missing value.

    All follows from the precision P = (V + Σ)⁻¹, which is 0 for missing values, and the score
    u = P (w − m). The true row's posterior is N(m + V u, V − V P V).
    """

    def __init__(self, component: Component, rows: NoisyRows) -> None:
        d, rank = component.loadings.shape
        kind = _DensePrecision if rows.is_correlated or rank == d else _LowRankPrecision
        self.component, self.precision, self._rows = component, kind(component, rows), rows
        self._residuals = rows.X - component.mean
        self.scores = self.precision.times(self._residuals)

    def squared_distances(self) -> Array:
        """(w − m)ᵀ P (w − m), shape (n,)."""
        return np.einsum("nd,nd->n", self.scores, self._residuals)

    def log_density(self) -> Array:
        constant = np.isfinite(self._rows.var).sum(axis=1) * np.log(2 * np.pi)
        return -(self.squared_distances() + self.precision.log_determinant + constant) / 2

    def posterior_means(self) -> Array:
        return self.component.mean + self.component.times(self.scores)

    def posterior_covariances(self, columns: Array | slice = slice(None)) -> Array:
        """These k columns of V − V P V, shape (1 or n, d, k)."""
        prior = self.component.covariance
        return prior[:, columns] - prior @ (self.precision.matrices @ prior[:, columns])

    def posterior_draws(self, at: Array, white: Array) -> Array:
        """x + V P (w − x − ε) for draws x of the prior and ε of the noise: Matheron's rule.

        It needs no root of the posterior covariance. For the m row indices `at`, `white` holds
        normal values of shape (m, 3, d), and the result has shape (m, d).
        """
        prior, rows = self.component, self._rows
        offsets = white[:, 0, : prior.loadings.shape[1]] @ prior.loadings.T
        offsets += white[:, 1] * np.sqrt(prior.uniqueness)
        if rows.is_correlated:
            noise = _products(_of_rows(rows.root, at), white[:, 2])
        else:
            noise = _of_rows(np.sqrt(np.nan_to_num(rows.var, posinf=0)), at) * white[:, 2]
        innovation = self._residuals[at] - offsets - noise
        return prior.mean + offsets + prior.times(self.precision.times(innovation, at))


class _DensePrecision:
    """Inverts V + Σ, at a cost of d³ for each different Σ."""

    def __init__(self, component: Component, rows: NoisyRows) -> None:
        self._prior, identity = component.covariance, np.eye(rows.X.shape[1])
        pairs = np.isfinite(rows.var[:, :, None] + rows.var[:, None, :])
        noise = np.where(identity, rows.var[:, None, :], 0.0) if rows.cov is None else rows.cov
        total = np.where(pairs, self._prior + noise, identity)
        self.log_determinant = np.linalg.slogdet(total)[1]  # of V + Σ, over the observed values
        self.matrices = np.linalg.inv(total) * pairs  # (1 or n, d, d)

    def times(self, vectors: Array, at: Array | slice = slice(None)) -> Array:
        """P v for a vector of each of these rows."""
        return _products(_of_rows(self.matrices, at), vectors)

    def weighted_sum(self, weights: Array) -> Array:
        """Σᵢ qᵢ Pᵢ for 1 or n weights, shape (d, d)."""
        return np.einsum("n,nij->ij", weights, self.matrices)

    def posterior_variances(self) -> Array:
        """The diagonals of V − V P V, shape (1 or n, d)."""
        explained = np.einsum("nij,ij->nj", self.matrices @ self._prior, self._prior)
        return np.diag(self._prior) - explained


class _LowRankPrecision:
    """The same by Woodbury's identity, at a cost of d rank² for each Σ.

    P = W − WΛ (I + ΛᵀWΛ)⁻¹ ΛᵀW, where W = (diag(ψ) + Σ)⁻¹ is diagonal.
    """

    def __init__(self, component: Component, rows: NoisyRows) -> None:
        self._loadings, self._uniqueness = component.loadings, component.uniqueness
        self._diagonal = 1 / (self._uniqueness + rows.var)
        self._squares = self._loadings[:, :, None] * self._loadings[:, None, :]
        inner = np.eye(self._loadings.shape[1]) + np.tensordot(self._diagonal, self._squares, 1)
        logs = np.log(np.where(np.isfinite(rows.var), self._diagonal, 1.0))
        self.log_determinant = np.linalg.slogdet(inner)[1] - logs.sum(axis=1)
        self._factor_covariances = np.linalg.inv(inner)

    @property
    def matrices(self) -> Array:
        weighted = self._loadings.T * self._diagonal[:, None, :]
        correction = weighted.mT @ self._factor_covariances @ weighted
        return self._diagonal[:, :, None] * np.eye(len(self._loadings)) - correction

    def times(self, vectors: Array, at: Array | slice = slice(None)) -> Array:
        diagonal, covariances = _of_rows(self._diagonal, at), _of_rows(self._factor_covariances, at)
        factors = _products(covariances, (vectors * diagonal) @ self._loadings)
        return diagonal * (vectors - factors @ self._loadings.T)

    def weighted_sum(self, weights: Array) -> Array:
        used, d = weights > _MIN_RESPONSIBILITY, len(self._loadings)
        weighted = np.multiply(self._loadings.T, self._diagonal[used, None, :], order="C")
        solved = (weights[used, None, None] * self._factor_covariances[used]) @ weighted
        correction = weighted.reshape(-1, d).T @ solved.reshape(-1, d)
        return np.diag(weights[used] @ self._diagonal[used]) - correction

    def posterior_variances(self) -> Array:
        # Given the factors, each value is shrunk alone. Their uncertainty adds the second term.
        left = 1 - self._uniqueness * self._diagonal
        shared = np.tensordot(self._factor_covariances, self._squares, ((1, 2), (1, 2)))
        return left * self._uniqueness + left**2 * shared


def _of_rows(array: Array, at: Array | slice) -> Array:
    """These rows' entries, or the one entry that all rows share."""
    return array if len(array) == 1 else array[at]


def _products(matrices: Array, vectors: Array) -> Array:
    """Each vector times its matrix. A shared matrix takes one product, not n."""
    if len(matrices) == 1:
        return vectors @ matrices[0].T
    return np.einsum("nij,nj->ni", matrices, vectors)

"""Edits of the eigenvalues. None needs the input rows, so all take precomputed kernels."""

from abc import abstractmethod

import numpy as np

from perturb._checks import Array, as_count, as_number
from perturb.edits.base import Chain, Edit, TrainingRows, edit_new_rows
from perturb.models.gram import feature_variance

_RANK_TOLERANCE = 1e-12  # eigenvalues below this share of the largest are rounding


class Ridge(Edit):
    """K + alpha I. New rows are unchanged: none shares a training row's own new direction.

    Parameters
    ----------
    alpha : float
        What is added to each entry of the diagonal.
    relative : bool
        Whether `alpha` is a share of the rows' variance in feature space (the mean of the diagonal
        minus the mean of K), so that one value means the same for any kernel and units.
    """

    def __init__(self, *, alpha: float = 0.1, relative: bool = False) -> None:
        self.alpha = alpha
        self.relative = relative

    def edit_train(self, K: Array, train: TrainingRows) -> Array:
        alpha = as_number(self.alpha, "Ridge's alpha", least=0)
        return K + (alpha * feature_variance(K) if self.relative else alpha) * np.eye(len(K))

    def edit_new(self, K: Array, X: Array | None) -> Array:
        return K


class Shift(Edit):
    """K + |λ_min| I if the lowest eigenvalue is negative. New rows are unchanged."""

    _is_repair = True

    def edit_train(self, K: Array, train: TrainingRows) -> Array:
        return K - min(train.eigh(K)[0][0], 0.0) * np.eye(len(K))

    def edit_new(self, K: Array, X: Array | None) -> Array:
        return K


class _SpectralFilter(Edit):
    """V diag(λ g) Vᵀ for gains g. New rows take the same linear map, K_new V diag(g) Vᵀ."""

    @abstractmethod
    def _gains(self, eigenvalues: Array) -> Array: ...

    def edit_train(self, K: Array, train: TrainingRows) -> Array:
        values, vectors = train.eigh(K)
        gains = self._gains(values)
        # Most gains are often all 0 or all 1, and then only the rest cost anything.
        self.base_ = float(np.count_nonzero(gains == 1) > np.count_nonzero(gains == 0))
        changed = gains != self.base_
        self.vectors_, self.excess_ = vectors[:, changed], gains[changed] - self.base_
        return self.base_ * K + (self.vectors_ * self.excess_ * values[changed]) @ self.vectors_.T

    def edit_new(self, K: Array, X: Array | None) -> Array:
        return self.base_ * K + (K @ self.vectors_ * self.excess_) @ self.vectors_.T


def new_products(chain: Chain, K: Array, X: Array | None, columns: Array) -> Array:
    """``chain.edit_new(K, X) @ columns``. A last filter's symmetric map acts on the few columns."""
    steps = chain.steps_
    if steps and type(steps[-1]).edit_new is _SpectralFilter.edit_new:
        steps, columns = steps[:-1], steps[-1].edit_new(columns.T, None).T
    return edit_new_rows(steps, K, X) @ columns


class Truncate(_SpectralFilter):
    """Keep the `rank` largest eigenvalues. New rows are projected onto their eigenvectors.

    Parameters
    ----------
    rank : int
        A rank of n or more keeps them all.
    """

    def __init__(self, *, rank: int = 10) -> None:
        self.rank = rank

    def _gains(self, eigenvalues: Array) -> Array:
        rank = as_count(self.rank, "Truncate's rank")
        return (np.arange(len(eigenvalues))[::-1] < rank).astype(float)


class Power(_SpectralFilter):
    """λ → sign(λ) |λ|^exponent. New rows take the linear map that does so to the training rows.

    Parameters
    ----------
    exponent : float
        Below 1 it flattens the spectrum, and above 1 it steepens it.
    """

    def __init__(self, *, exponent: float = 0.5) -> None:
        self.exponent = exponent

    def _gains(self, eigenvalues: Array) -> Array:
        exponent = as_number(self.exponent, "Power's exponent", above=0)
        sizes = np.abs(eigenvalues)
        is_kept = sizes > _RANK_TOLERANCE * sizes.max()
        return np.power(sizes, exponent - 1, out=np.zeros(len(sizes)), where=is_kept)


class Clip(_SpectralFilter):
    """Set negative eigenvalues to 0: the nearest valid matrix. New rows lose those directions."""

    _is_repair = True

    def _gains(self, eigenvalues: Array) -> Array:
        return np.where(_is_negative(eigenvalues), 0.0, 1.0)


class Flip(_SpectralFilter):
    """Make negative eigenvalues positive. New rows are reflected in the same directions."""

    _is_repair = True

    def _gains(self, eigenvalues: Array) -> Array:
        return np.where(_is_negative(eigenvalues), -1.0, 1.0)


def _is_negative(eigenvalues: Array) -> Array:
    return eigenvalues < -_RANK_TOLERANCE * np.abs(eigenvalues).max()

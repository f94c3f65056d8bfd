"""Ψ statistics: the mean and covariance of k(Z, x_i + ε_i), for m clean points Z.

The means are Ψ₁ of sparse Gaussian processes, and the second moments add up to Ψ₂. The covariances
would fill an (n, m, m) array, so only sums, products and traces of them are given. A kernel with a
closed form keeps it beside its other expectations. The classes here serve every kernel.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Protocol

import numpy as np

from perturb._checks import Array
from perturb.noise import NoisyRows
from perturb.noise.designs import spherical_radial

POINTS = 16
_PAIRS = POINTS // 2
_BLOCK_ROWS = 32  # their 16 points each stay in the cache
_MIN_STEP = 1e-11  # relative to the row: a shorter step is mostly rounding


class PsiStatistics(Protocol):
    """Moments of the vectors k(Z, x_i + ε_i) for m clean points Z, with no (n, m, m) array."""

    @property
    def exact(self) -> bool:
        """Whether the covariances are exact, or estimated from fixed points round each row."""

    @property
    def mean(self) -> Array:
        """E k(x_i + ε_i, Z), shape (n, m)."""

    def weighted_covariance(self, weights: Array) -> Array:
        """Σ_i weights_i Cov k(Z, x_i + ε_i), shape (m, m)."""

    def products(self, vector: Array) -> Array:
        """Cov k(Z, x_i + ε_i) times one vector, for each row, shape (n, m)."""

    def traces(self, matrix: Array) -> Array:
        """tr(matrix Cov k(Z, x_i + ε_i)) for each row and a symmetric matrix, shape (n,)."""


class CleanPsi:
    """Rows with no noise, whose covariances are 0."""

    exact = True

    def __init__(self, values: Array) -> None:
        self.mean = values

    def weighted_covariance(self, weights: Array) -> Array:
        return np.zeros((self.mean.shape[1],) * 2)

    def traces(self, matrix: Array) -> Array:
        return np.zeros(len(self.mean))

    def products(self, vector: Array) -> Array:
        return np.zeros_like(self.mean)


class SampledPsi:
    """The mean is exact. The covariances are estimated from 16 fixed points, x ± step."""

    exact = False

    def __init__(
        self,
        gram: Callable[[Array, Array], Array],
        mean: Array,
        rows: NoisyRows,
        Z: Array,
        *,
        is_stationary: bool,
    ) -> None:
        origin = np.median(Z, axis=0) if is_stationary else 0.0
        self._gram, self.mean = gram, mean
        self._rows, self._Z = rows.around(rows.X - origin), Z - origin

    @cached_property
    def _stretch(self) -> Array:
        """How much to lengthen each row's steps so that they survive being added to it."""
        size = np.maximum(np.abs(self._rows.X), np.median(np.abs(self._Z), axis=0))
        std = np.sqrt(self._rows.var)
        wanted = np.divide(_MIN_STEP * size, std, out=np.full_like(size, np.inf), where=std > 0)
        least = wanted.min(axis=1, keepdims=True)
        return np.where(np.isfinite(least), least.clip(1), 1.0)

    def deviations(self) -> Iterator[Array]:
        """Vectors whose outer products sum to each row's covariance, in blocks (16, rows, m).

        The odd and even parts of a function of Gaussian noise are uncorrelated.
        """
        n, d = self._rows.X.shape
        steps = self._rows.colour(spherical_radial(POINTS, n, d)) * self._stretch
        for start in range(0, n, _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            X, step, stretch = self._rows.X[block], steps[:, block], self._stretch[block]
            points = (X + step).reshape(-1, d)
            values = self._gram(points, self._Z).reshape(POINTS, len(X), -1)
            up, down = values[::2], values[1::2]
            deviations = np.empty((POINTS, *up.shape[1:]))
            odd, even = np.subtract(up, down, out=deviations[:_PAIRS]), deviations[_PAIRS:]
            np.add(up, down, out=even)
            # Under tiny noise the mean's own last digits would pass for a deviation.
            low, high = even.min(axis=0), even.max(axis=0)
            even -= (2 * self.mean[block]).clip(low - 4 * (high - low), high + 4 * (high - low))
            odd *= 0.5 * _PAIRS**-0.5 / stretch
            even *= 0.5 * _PAIRS**-0.5 / stretch**2
            yield deviations

    @cached_property
    def _deviations(self) -> Array:
        held = np.empty((POINTS, *self.mean.shape))
        for number, block in enumerate(self.deviations()):
            held[:, number * _BLOCK_ROWS : (number + 1) * _BLOCK_ROWS] = block
        return held

    def weighted_covariance(self, weights: Array) -> Array:
        total = np.zeros((len(self._Z),) * 2)
        # A matrix times its own transpose costs half a general product.
        for sign in (1, -1):
            chosen = np.flatnonzero(sign * weights > 0)
            roots = np.sqrt(sign * weights[chosen])[:, None]
            for part in self._deviations if chosen.size else ():
                scaled = part[chosen]
                scaled *= roots
                total += sign * (scaled.T @ scaled)
        return total

    def traces(self, matrix: Array) -> Array:
        return np.einsum("pij,pij->i", self._deviations @ matrix, self._deviations)

    def products(self, vector: Array) -> Array:
        return np.einsum("pi,pij->ij", self._deviations @ vector, self._deviations)

"""Ψ statistics: the mean and covariance of k(Z, x_i + ε_i), for m clean points Z.

The means are Ψ₁ of sparse Gaussian processes, and the second moments add up to Ψ₂. The covariances
would fill an (n, m, m) array, so only sums, products and traces of them are given. A kernel with a
closed form keeps it beside its other expectations. The classes here serve every kernel.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from perturb._checks import Array
from perturb.noise import NoisyRows
from perturb.noise.designs import spherical_radial

POINTS = 16
_PAIRS = POINTS // 2
_BLOCK_ROWS = 32  # their 16 points each stay in the cache


class PsiStatistics:
    """Those of rows with no noise, whose covariances are 0. Subclasses give those of noisy rows."""

    exact = True  # or else the covariances are estimated from fixed points round each row

    def __init__(self, mean: Array) -> None:
        self.mean = mean  # E k(x_i + ε_i, Z), shape (n, m)

    def weighted_covariance(self, weights: Array) -> Array:
        """Σ_i weights_i Cov k(Z, x_i + ε_i), shape (m, m)."""
        return np.zeros((self.mean.shape[1],) * 2)

    def traces(self, matrix: Array) -> Array:
        """tr(matrix Cov k(Z, x_i + ε_i)) for each row and a symmetric matrix, shape (n,)."""
        return np.zeros(len(self.mean))

    def products(self, vector: Array) -> Array:
        """Cov k(Z, x_i + ε_i) times one vector, for each row, shape (n, m)."""
        return np.zeros_like(self.mean)


class SampledPsi(PsiStatistics):
    """The mean is exact. The covariances are estimated from 16 fixed points, x ± step."""

    exact = False

    def __init__(
        self, gram: Callable[[Array, Array], Array], mean: Array, rows: NoisyRows, Z: Array
    ) -> None:
        self._gram, self.mean, self._rows, self._Z = gram, mean, rows, Z

    def deviations(self) -> Iterator[Array]:
        """Vectors whose outer products sum to each row's covariance, in blocks (16, rows, m).

        The odd and even parts of a function of Gaussian noise are uncorrelated.
        """
        n, d = self._rows.X.shape
        steps = self._rows.colour(spherical_radial(POINTS, n, d))
        for start in range(0, n, _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            points = self._rows.X[block] + steps[:, block]
            values = self._gram(points.reshape(-1, d), self._Z).reshape(POINTS, -1, len(self._Z))
            up, down = values[::2], values[1::2]
            deviations = np.empty((POINTS, *up.shape[1:]))
            np.subtract(up, down, out=deviations[:_PAIRS])
            even = np.add(up, down, out=deviations[_PAIRS:])
            # Under tiny noise the mean's own last digits would pass for a deviation.
            low, high = even.min(axis=0), even.max(axis=0)
            even -= (2 * self.mean[block]).clip(low - 4 * (high - low), high + 4 * (high - low))
            deviations *= 0.5 * _PAIRS**-0.5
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

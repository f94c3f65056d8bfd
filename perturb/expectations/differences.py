"""Differences of pairs of rows: their squared lengths, and their distribution under noise.

The difference of two noisy rows is N(δ, S), with S the sum of their covariances. Along the
principal axes of S its components are independent, so every moment of a radial kernel is built from
sums over axes k of ``f(s_k) + g(s_k) δ_k²``. Each kind of `Differences` computes such sums in the
cheapest way that its noise allows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from perturb._checks import Array
from perturb.noise import NoisyRows
from perturb.noise.rows import split_covariance

ALL = slice(None)
# |x|² − 2x·y + |y|² is trusted while it keeps this share of its terms, about 12 digits.
_MIN_SHARE = 1e-4


class SquaredDistances:
    """offset + Σ_k w_k ((x_i − y_j)·axis_k)², prepared once and read a tile at a time.

    A matrix product gives them, and entries that suffer cancellation there are done again by
    subtraction. `axes` has shape (d, d), an axis a column. Without it, the axes are the features.
    """

    def __init__(self, X: Array, Y: Array, axes: Array | None = None) -> None:
        self._X, self._Y, self._axes = X, Y, axes
        centre = Y.mean(axis=0)
        self._left = self._turn(X - centre)
        right = self._left if X is Y else self._turn(Y - centre)
        self._right, self._squares = np.concatenate([right, np.ones((len(Y), 2))], axis=1), right**2
        self._prepared: dict[tuple[int, bytes], tuple[Array, Array, bool]] = {}

    def _turn(self, vectors: Array) -> Array:
        return vectors if self._axes is None else vectors @ self._axes

    def _prepare(self, rows: slice, weights: Array, offset: Array) -> tuple[Array, Array, bool]:
        """The left factor, the least sum that each row can trust, and whether all sums pass."""
        left = self._left[rows]
        weighted = weights * left
        lengths = np.vecdot(weighted, left)[:, None]
        # Cancellation needs y close to x, and then |x|² stands for both lengths.
        least = 2 * _MIN_SHARE * np.abs(lengths)
        if self._axes is not None:  # turning leaks the rounding of a long axis into a short one
            least += 2 * _MIN_SHARE**2 * np.abs(weights).max() * np.vecdot(left, left)[:, None]
        rest = weights if len(weights) > 1 else np.ones_like(lengths)
        factor = np.concatenate([-2 * weighted, lengths + offset, rest], axis=1)
        return factor, least, bool((np.abs(offset) > least).all())

    def __call__(
        self, rows: slice, columns: slice, weights: float | Array = 1.0, offset: float | Array = 0.0
    ) -> Array:
        """Return a tile. The weights are of one sign: a number, or (1 or the tile's rows, d)."""
        weights, offset = weights + np.zeros((1, self._X.shape[1])), np.asarray(offset)
        if (key := (rows.start, weights.tobytes() + offset.tobytes())) not in self._prepared:
            # A band of tiles uses the same two or three in turn.
            self._prepared = dict(list(self._prepared.items())[-2:])
            self._prepared[key] = self._prepare(rows, weights, offset)
        (first, least, is_safe), second = self._prepared[key], self._right[columns]
        if len(weights) == 1:
            second[:, -1] = self._squares[columns] @ weights[0]
        else:
            second = np.hstack([second[:, :-1], self._squares[columns]])
        sums = first @ second.T
        if is_safe or sums.min() > least.max():
            return sums
        cancelled = np.flatnonzero(~(np.abs(sums) > least))
        X, Y = self._X[rows], self._Y[columns]
        if cancelled.size > sums.size / 8 and self._axes is None and (weights == 1).all():
            return cdist(X, Y, "sqeuclidean") + offset
        for start in range(0, cancelled.size, step := 2**16 // X.shape[1] + 1):
            i, j = np.divmod(cancelled[start : start + step], len(Y))
            squares = np.vecdot(self._turn(X[i] - Y[j]) ** 2, weights[i % len(weights)])
            sums[i, j] = squares + offset.ravel()[i % offset.size]
        return sums


def squared_distances(X: Array, Y: Array) -> Array:
    """|x_i − y_j|², shape (n, m)."""
    return SquaredDistances(X, Y)(ALL, ALL)


@dataclass
class ExplicitDifferences:
    """Any noise: every component of every pair is held. The other kinds have the same methods."""

    components: Array  # δ_k², shape (..., d)
    variances: Array  # broadcasts against the components

    @classmethod
    def between(cls, a: NoisyRows, b: NoisyRows) -> Self:
        """The differences of all pairs, with components of shape (n, m, d)."""
        clean = a.X[:, None] - b.X
        if not (a.is_correlated or b.is_correlated):
            return cls(np.square(clean, out=clean), a.var[:, None] + b.var)
        variances, axes = principal_axes(a.covariances()[:, None] + b.covariances())
        turned = clean @ axes[:, 0] if b.is_common else (clean[..., None, :] @ axes)[..., 0, :]
        return cls(turned**2, variances)

    def total(self, terms: Array) -> Array:
        """Σ_k terms_k, for terms shaped like `variances`. It broadcasts against the tile."""
        return np.einsum("...k->...", terms)

    def squares(self, weights: float | Array = 1.0, offset: float | Array = 0.0) -> Array:
        """offset + Σ_k weights_k δ_k² as a new array, for weights shaped like `variances`."""
        return np.einsum("...k,...k->...", self.components, np.atleast_1d(weights)) + offset


@dataclass
class IsotropicDifferences:
    """Isotropic noise: only the distance matters."""

    distances: Array  # squared
    variances: Array  # broadcasts against the distances
    n_features: int

    def total(self, terms: Array) -> Array:
        return self.n_features * terms

    def squares(self, weights: float | Array = 1.0, offset: float | Array = 0.0) -> Array:
        sums = self.distances * weights
        return np.add(sums, offset, out=sums)


@dataclass
class SharedAxesDifferences:
    """The axes are common and the variances depend on the row alone: sums are matrix products."""

    squares: Callable[..., Array]
    variances: Array  # (1 or rows, d)

    def total(self, terms: Array) -> Array:
        return terms.sum(axis=-1, keepdims=True)


Differences: TypeAlias = ExplicitDifferences | IsotropicDifferences | SharedAxesDifferences


def principal_axes(cov: Array) -> tuple[Array, Array]:
    """Return the variances (..., d) and axes (..., d, d) of covariances, singular ones included."""
    variances, axes = np.linalg.eigh(cov)
    # eigh's error is relative to the largest eigenvalue. That would put noise on a clean axis, or
    # lose a feature in small units, so those matrices are factored as correlations.
    hard = variances[..., 0] <= 1e-6 * variances[..., -1]
    if hard.any():
        std, correlation = split_covariance(cov[hard])
        values, vectors = np.linalg.eigh(correlation)
        kept = values > 4 * cov.shape[-1] * np.finfo(float).eps * values[:, -1:]
        root = std[:, :, None] * vectors * np.sqrt(values * kept)[:, None, :]
        axes[hard], singular, _ = np.linalg.svd(root)
        variances[hard] = singular**2 * kept[:, ::-1]
    return variances, axes


def tiled_differences(
    a: NoisyRows, b: NoisyRows, *, by_axis: bool = False
) -> tuple[Callable[[slice, slice], Differences], float]:
    """A function from a tile to its differences, and the numbers that it holds for each entry.

    With `by_axis`, even isotropic noise keeps its axes, which are then the features.
    """
    is_correlated, is_common = a.is_correlated or b.is_correlated, a.is_common and b.is_common
    is_isotropic = a.is_isotropic and b.is_isotropic and not by_axis
    if not (is_isotropic or is_common or (b.is_common and not is_correlated)):
        return lambda i, j: ExplicitDifferences.between(a[i], b[j]), held_by_pair(a, b)
    variances, axes = a.var + b.var[:1], None
    if is_correlated:
        variances, (axes,) = principal_axes(a.covariances() + b.covariances())
    distances = SquaredDistances(a.X, b.X, axes)

    def tile(i: slice, j: slice) -> Differences:
        if is_isotropic:
            both = a[i].var[:, :1] + b[j].var[:, 0]
            return IsotropicDifferences(distances(i, j), both, a.X.shape[1])
        return SharedAxesDifferences(partial(distances, i, j), variances[ALL if is_common else i])

    return tile, 1


def held_by_pair(a: NoisyRows, b: NoisyRows) -> float:
    """The numbers in a vector for each pair of rows, or in a matrix if each pair needs its own."""
    d = a.X.shape[1]
    if not (a.is_correlated or b.is_correlated):
        return d
    # Decompositions are shared along a tile's sides, so larger tiles pay.
    return (d if a.is_common or b.is_common else d * d) / 16


def all_differences(a: NoisyRows, b: NoisyRows, *, by_axis: bool = False) -> Differences:
    """The differences of every pair, as one tile."""
    return tiled_differences(a, b, by_axis=by_axis)[0](ALL, ALL)

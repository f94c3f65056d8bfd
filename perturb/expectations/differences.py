"""Differences of pairs of rows: their squared lengths, and their distribution under noise.

The difference of two noisy rows is N(δ, S), with S the sum of their covariances. Along the
principal axes of S its components are independent, so every moment of a radial kernel is built from
sums over axes k of ``f(s_k) + g(s_k) δ_k²``. Each kind of `Differences` computes such sums in the
cheapest way that its noise allows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self, TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from perturb._checks import Array
from perturb.noise import NoisyRows

ALL = slice(None)
# |x|² − 2x·y + |y|² is trusted while it keeps this share of its terms, about 12 digits.
_MIN_SHARE = 1e-4
_EPS = np.finfo(float).eps


class SquaredDistances:
    """Σ_k w_k ((x_i − y_j)·axis_k)², prepared once and read a tile at a time.

    A matrix product gives them, and entries that suffer cancellation there are done again by
    subtraction. `axes` has shape (d, d), an axis a column. Without it, the axes are the features.
    """

    def __init__(self, X: Array, Y: Array, axes: Array | None = None) -> None:
        self._X, self._Y, self._axes = X, Y, axes
        centre = Y.mean(axis=0)
        self._left = self._turn(X - centre)
        self._right = self._left if X is Y else self._turn(Y - centre)
        self._right_squared = self._right**2
        self._left_squared = self._right_squared if X is Y else self._left**2

    def _turn(self, vectors: Array) -> Array:
        return vectors if self._axes is None else vectors @ self._axes

    def components(self, i: Array, j: Array) -> Array:
        """The squared components of some pairs' differences, shape (pairs, d)."""
        return self._turn(self._X[i] - self._Y[j]) ** 2

    def _factors(self, rows: slice, columns: slice, weights: Array) -> tuple[Array, Array, Array]:
        """Two matrices whose product is the distances, and the least that each row can trust."""
        left, right = self._left[rows], self._right[columns]
        if len(weights) == 1:
            lengths = self._left_squared[rows] @ weights.T
            factors, terms = np.ones_like(lengths), self._right_squared[columns] @ weights.T
        else:
            lengths = (self._left_squared[rows] * weights).sum(axis=1, keepdims=True)
            factors, terms = weights, self._right_squared[columns]
        first = np.concatenate([-2 * weights * left, lengths, factors], axis=1)
        second = np.concatenate([right, np.ones((len(right), 1)), terms], axis=1)
        if self._axes is not None:  # turning leaks the rounding of a long axis into a short one
            lengths = lengths + _MIN_SHARE * weights.max() * self._lengths[rows]
        # Cancellation needs y close to x, and then |x|² stands for both lengths.
        return first, second, 2 * _MIN_SHARE * lengths

    @cached_property
    def _lengths(self) -> Array:
        return self._left_squared.sum(axis=1, keepdims=True)

    @cached_property
    def _plain_factors(self) -> tuple[Array, Array, Array]:
        return self._factors(ALL, ALL, np.ones((1, self._X.shape[1])))

    def __call__(
        self, rows: slice = ALL, columns: slice = ALL, weights: Array | None = None
    ) -> Array:
        """Return a tile. `weights` is not negative, and has shape (1 or the tile's rows, d)."""
        if weights is None:
            first, second, least = self._plain_factors
            first, second, least = first[rows], second[columns], least[rows]
        else:
            first, second, least = self._factors(rows, columns, weights)
        squares = first @ second.T
        if squares.min() > least.max():
            return squares
        cancelled = np.flatnonzero(~(squares > least))
        if weights is None and cancelled.size > squares.size / 8:
            return cdist(self._X[rows], self._Y[columns], "sqeuclidean")
        step = 2**16 // self._X.shape[1] + 1
        for start in range(0, cancelled.size, step):
            i, j = np.divmod(cancelled[start : start + step], len(second))
            parts = self.components(i + (rows.start or 0), j + (columns.start or 0))
            if weights is not None:
                parts *= weights[i % len(weights)]
            squares[i, j] = np.einsum("pk->p", parts)
        return squares


def squared_distances(X: Array, Y: Array) -> Array:
    """|x_i − y_j|², shape (n, m)."""
    return SquaredDistances(X, Y)()


@dataclass
class ExplicitDifferences:
    """Any noise: every component of every pair is held. The other kinds have the same methods."""

    components: Array  # δ_k², shape (..., d)
    variances: Array  # broadcasts against the components
    repeats: int = 1  # the number of axes that each component stands for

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
        return self.repeats * np.einsum("...k->...", terms)

    def squares(self, weights: Array | None = None) -> Array:
        """Σ_k weights_k δ_k² as a new array, for weights ≥ 0 shaped like `variances`."""
        if weights is None:
            return np.einsum("...k->...", self.components)
        return np.einsum("...k,...k->...", self.components, weights)

    def select(self, index: tuple[Array, ...]) -> "ExplicitDifferences":
        """The differences of some entries, as a flat list."""
        variances = np.broadcast_to(self.variances, self.components.shape)[index]
        return ExplicitDifferences(self.components[index], variances, self.repeats)


@dataclass
class IsotropicDifferences:
    """Isotropic noise: only the distance matters."""

    distances: Array  # squared
    variances: Array  # broadcasts against the distances
    n_features: int

    def total(self, terms: Array) -> Array:
        return self.n_features * terms

    def squares(self, weights: Array | None = None) -> Array:
        return self.distances.copy() if weights is None else self.distances * weights

    def select(self, index: tuple[Array, ...]) -> ExplicitDifferences:
        variances = self.variances
        if variances.size > 1:
            variances = np.broadcast_to(variances, self.distances.shape)[index]
        return ExplicitDifferences(
            self.distances[index][:, None], variances.reshape(-1, 1), self.n_features
        )


@dataclass
class SharedAxesDifferences:
    """The axes and the variances depend on the row alone: sums are matrix products."""

    distances: SquaredDistances
    rows: slice
    columns: slice
    variances: Array  # (1 or rows, d)
    transposed: bool = False  # whether those rows are the tile's columns

    def total(self, terms: Array) -> Array:
        return terms.sum(axis=-1) if self.transposed else terms.sum(axis=-1, keepdims=True)

    def squares(self, weights: Array | None = None) -> Array:
        squares = self.distances(self.rows, self.columns, weights)
        return squares.T if self.transposed else squares

    def select(self, index: tuple[Array, ...]) -> ExplicitDifferences:
        i, j = index[::-1] if self.transposed else index
        components = self.distances.components(i + self.rows.start, j + self.columns.start)
        variances = self.variances[i] if len(self.variances) > 1 else self.variances
        return ExplicitDifferences(components, variances)


Differences: TypeAlias = ExplicitDifferences | IsotropicDifferences | SharedAxesDifferences


def principal_axes(cov: Array) -> tuple[Array, Array]:
    """Return the variances (..., d) and axes (..., d, d) of covariances, singular ones included."""
    variances, axes = np.linalg.eigh(cov)
    # eigh's error is relative to the largest eigenvalue. That would put noise on a clean axis, or
    # lose a feature in small units, so those matrices are factored as correlations.
    hard = variances[..., 0] <= 1e-6 * variances[..., -1]
    if hard.any():
        floor = 4 * cov.shape[-1] * _EPS
        std = np.sqrt(np.diagonal(cov[hard], axis1=-2, axis2=-1))
        unit = np.where(std > 0, std, 1.0)
        values, vectors = np.linalg.eigh(cov[hard] / unit[:, :, None] / unit[:, None, :])
        kept = values > floor * values[:, -1:]
        root = std[:, :, None] * vectors * np.sqrt(values * kept)[:, None, :]
        axes[hard], singular, _ = np.linalg.svd(root)
        variances[hard] = singular**2 * kept[:, ::-1]
    return variances, axes


def tiled_differences(
    a: NoisyRows, b: NoisyRows
) -> tuple[Callable[[slice, slice], Differences], float]:
    """A function from a tile to its differences, and the numbers that it holds for each entry."""
    is_correlated = a.is_correlated or b.is_correlated

    def isotropic(i: slice, j: slice) -> Differences:
        return IsotropicDifferences(distances(i, j), a[i].var[:, :1] + b[j].var[:, 0], a.X.shape[1])

    if a.is_isotropic and b.is_isotropic:
        distances = SquaredDistances(a.X, b.X)
        return isotropic, 1
    if b.is_common and not is_correlated:
        distances = SquaredDistances(a.X, b.X)
        return lambda i, j: SharedAxesDifferences(distances, i, j, a[i].var + b.var), 1
    if a.is_common and not is_correlated:
        distances = SquaredDistances(b.X, a.X)
        transposed = partial(SharedAxesDifferences, distances, transposed=True)
        return lambda i, j: transposed(j, i, b[j].var + a.var), 1
    if a.is_common and b.is_common:
        variances, (axes,) = principal_axes(a.covariances() + b.covariances())
        distances = SquaredDistances(a.X, b.X, axes)
        return lambda i, j: SharedAxesDifferences(distances, i, j, variances), 1
    return lambda i, j: ExplicitDifferences.between(a[i], b[j]), held_by_pair(a, b)


def held_by_pair(a: NoisyRows, b: NoisyRows) -> float:
    """The numbers in a vector for each pair of rows, or in a matrix if each pair needs its own."""
    d = a.X.shape[1]
    if not (a.is_correlated or b.is_correlated):
        return d
    # Decompositions are shared along a tile's sides, so larger tiles pay.
    return (d if a.is_common or b.is_common else d * d) / 16


def all_differences(a: NoisyRows, b: NoisyRows) -> Differences:
    """The differences of every pair, as one tile."""
    return tiled_differences(a, b)[0](slice(0, len(a)), slice(0, len(b)))

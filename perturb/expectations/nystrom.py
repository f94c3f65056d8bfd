"""Nyström features, φ(x) = k(x, Z) W for a few points Z, and their moments under noise.

W whitens k(Z, Z), so that φ(x)·φ(x') ≈ k(x, x'). Noisy row i then has the mean features
μ_i = Ψ₁ W and the covariance S_i = Wᵀ Cov k(Z, x_i + ε_i) W, which is never formed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.linalg import get_blas_funcs, lapack, solve_triangular

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.noise import NoisyRows
from perturb.noise.designs import spherical_radial

# A point is new if this share of its squared norm lies outside the span so far. Whitening
# multiplies rounding errors by about the inverse.
_MIN_RESIDUAL = 1e-7
_BLOCK = 32
_MIN_BLOCK_RESIDUAL = 0.1  # a point that the rest of its block nearly explains waits its turn
_CANDIDATES_PER_POINT = 4
_NEIGHBOURS = 192
_POINTS, _BLOCK_ROWS = 16, 32  # round each row, and the rows whose points stay in the cache
_NEGLIGIBLE = 1e-4  # of the rows' mean weight
_FLUSHED = 1e-12  # single precision is slow once products underflow


@dataclass(frozen=True, eq=False)
class Basis:
    """The points Z and the matrix W."""

    points: Array  # (m, d)
    whitening: Array  # (m, m), with whiteningᵀ k(points, points) whitening = I


def choose_basis(
    expectations: Expectations,
    X: Array,
    size: int,
    *,
    importance: Array | None = None,
    mean_shift: float = 0.0,
) -> Basis:
    """Pick up to `size` rows of `X` by randomly pivoted Cholesky, with a fixed seed.

    Each row is drawn in proportion to the part of it that the rows so far miss, times its positive
    `importance`. That follows the bulk of the data where greedy pivoting chases outliers. Fewer
    rows come back if they span the rest.

    With a `mean_shift`, which needs a local kernel, the rows first move that share of the way to
    the kernel-weighted mean of their neighbours.
    """
    rng = np.random.default_rng(0)
    importance = np.ones(len(X)) if importance is None else importance
    # The shortest of exponential waits are a weighted draw without replacement.
    waits = rng.exponential(size=len(X)) / importance
    candidates = np.sort(np.argsort(waits)[: _CANDIDATES_PER_POINT * size])
    X, importance = X[candidates], importance[candidates]
    if mean_shift:
        X = X + mean_shift * _steps_to_local_means(expectations, X, importance)
    size = min(size, len(X))
    norms = expectations.diagonal(NoisyRows.clean(X)).mean
    missed = norms.clip(0)
    factor = np.empty((size, len(X)))
    chosen: list[int] = []
    while len(chosen) < size:
        open_rows = np.flatnonzero(missed > _MIN_RESIDUAL * np.abs(norms))
        if not open_rows.size:
            break
        waits = (rng.exponential(size=len(X)) / importance)[open_rows] / missed[open_rows]
        block = open_rows[np.argsort(waits)[: min(_BLOCK, size - len(chosen))]]
        done = factor[: len(chosen)]
        residual = expectations.value(X[block], X) - done[:, block].T @ done
        kept, triangle = _independent(residual[:, block])
        new = solve_triangular(triangle, residual[kept], lower=True, check_finite=False)
        factor[len(chosen) : len(chosen) + len(kept)] = new
        missed -= np.einsum("ij,ij->j", new, new)
        missed[block[kept]] = 0
        chosen += block[kept].tolist()
    if not chosen:  # the kernel is zero on every row, and so is the one feature
        return Basis(X[:1], np.zeros((1, 1)))
    return Basis(X[chosen], np.triu(lapack.dtrtri(factor[: len(chosen), chosen])[0]))


def _steps_to_local_means(expectations: Expectations, X: Array, importance: Array) -> Array:
    """Each row's step of the mean-shift algorithm, among itself and a sample of the rows."""
    some = slice(None, None, len(X) // _NEIGHBOURS + 1)
    weights = expectations.value(X, X[some]).clip(0) * importance[some]
    own = np.abs(expectations.diagonal(NoisyRows.clean(X)).mean) * importance
    total, X = weights.sum(axis=1, keepdims=True), X - X[0]
    steps, mass = weights @ X[some] - total * X, total + own[:, None]
    return np.asarray(steps / np.where(mass > 0, mass, 1))


def _independent(gram: Array) -> tuple[Array, Array]:
    """The points of a block that are new to each other, and their lower Cholesky factor."""
    lengths = np.sqrt(np.diag(gram))
    cosines = gram / np.outer(lengths, lengths)
    np.fill_diagonal(cosines, 1)  # or rounding would choose the first pivot, and so the basis
    triangle, order, rank, _ = lapack.dpstrf(cosines, tol=_MIN_BLOCK_RESIDUAL, lower=1)
    kept = order[:rank] - 1
    return kept, np.tril(triangle[:rank, :rank]) * lengths[kept, None]


class LinearFeatures:
    """The linear kernel needs no basis: its features are the rows themselves."""

    def __init__(self, rows: NoisyRows) -> None:
        self.mean, self.missed = rows.X, np.zeros(len(rows))
        self.weighted_covariance, self.traces = rows.weighted_covariance, rows.traces

    def at(self, X: Array) -> Array:
        return X


class NystromFeatures:
    """The means μ_i, shape (n, m), and the covariances S_i of any kernel's features in a basis.

    Where S_i has no closed form, it is estimated from 16 fixed points round row i. With `compress`,
    they are held in single precision, whose rounding is far below the error of that estimate.
    """

    def __init__(
        self, expectations: Expectations, rows: NoisyRows, basis: Basis, *, compress: bool = False
    ) -> None:
        self._expectations, self._rows, self._compress = expectations, rows, compress
        self._Z, self._W = basis.points, basis.whitening
        self._psi = None if rows.is_clean else expectations.psi_statistics(rows, self._Z)
        self._psi1 = self._kernel_means(rows)
        self.mean = self._psi1 @ self._W

    @cached_property
    def missed(self) -> Array:
        """The expected squared norm that these features leave out of each row, shape (n,)."""
        held = np.vecdot(self.mean, self.mean) + self.traces(np.eye(self.mean.shape[1]))
        return (self._expectations.diagonal(self._rows).mean - held).clip(0)

    def at(self, X: Array) -> Array:
        """The features of clean points, shape (points, m)."""
        return self._expectations.value(X, self._Z) @ self._W

    def mean_of(self, rows: NoisyRows) -> Array:
        """The mean features of any other noisy rows, shape (rows, m)."""
        return self._kernel_means(rows) @ self._W

    def _kernel_means(self, rows: NoisyRows) -> Array:
        if rows.is_clean:
            return self._expectations.value(rows.X, self._Z)
        return self._expectations.pairs(rows, NoisyRows.clean(self._Z)).mean

    @cached_property
    def _deviations(self) -> tuple[Array, Array]:
        """Sizes (n,) and vectors (points, n, m), with S_i = size_i Σ vector vectorᵀ.

        The points are x ± step, and the odd and even parts of a function of them are uncorrelated.
        """
        (n, d), m, count = self._rows.X.shape, len(self._Z), 0 if self._rows.is_clean else _POINTS
        sizes, vectors = np.zeros(n), np.empty((count, n, m), "f4" if self._compress else "f8")
        steps = self._rows.colour(spherical_radial(count, n, d)) if count else vectors
        for start in range(0, n if count else 0, _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            points = (self._rows.X[block] + steps[:, block]).reshape(-1, d)
            values = self._expectations.value(points, self._Z).reshape(count, -1, m)
            odd, even = values[::2] - values[1::2], values[::2] + values[1::2]
            # Under tiny noise the mean's own last digits would pass for a deviation.
            low, high = even.min(axis=0), even.max(axis=0)
            even -= (2 * self._psi1[block]).clip(low - 4 * (high - low), high + 4 * (high - low))
            found = (np.vstack([odd, even]).reshape(-1, m) @ self._W).reshape(values.shape)
            squares = np.einsum("pij,pij->i", found, found)
            sizes[block] = squares / (2 * count)
            vectors[:, block] = self._held(found / np.sqrt(np.where(squares, squares, 1))[:, None])
        return sizes, vectors

    def _held(self, values: Array) -> Array:
        return single_precision(values) if self._compress else values

    def weighted_covariance(self, weights: Array) -> Array:
        """Σ_i weights_i S_i, shape (m, m), for weights that are not negative."""
        if self._psi:
            return self._W.T @ self._psi.weighted_covariance(weights) @ self._W
        sizes, vectors = self._deviations
        terms, least = weights * sizes, _NEGLIGIBLE if self._compress else 0
        # Rows far from the margin weigh next to nothing. Either test alone is fooled by an outlier.
        chosen = (weights > least * weights.mean()) | (terms > least * terms.mean())
        unit, total = terms.sum() or 1.0, np.zeros_like(self._W)
        roots = self._held(np.sqrt(terms[chosen] / unit))[:, None]
        for part in vectors:  # a matrix times its own transpose costs half a general product
            scaled = part[chosen] * roots
            total += scaled.T @ scaled
        return unit * total

    def traces(self, matrix: Array) -> Array:
        """tr(matrix S_i) for a symmetric matrix, shape (n,)."""
        total, unit = np.zeros(len(self.mean)), np.abs(matrix).max() or 1.0
        if self._psi:
            return total + self._psi.traces(self._W @ matrix @ self._W.T).clip(0)
        sizes, vectors = self._deviations
        # One triangle holds a symmetric form, at half the cost of a general product.
        triangle = np.asfortranarray(self._held((np.triu(matrix) + np.triu(matrix, 1)) / unit))
        for part in vectors:
            total += np.vecdot(get_blas_funcs("trmm", [part])(1.0, triangle, part.T).T, part)
        return unit * sizes * total.clip(0)

    def products(self, vector: Array) -> Array:
        """S_i times one vector, for each row, shape (n, m)."""
        if self._psi:
            return self._psi.products(self._W @ vector) @ self._W + np.zeros_like(self.mean)
        sizes, vectors = self._deviations
        return np.einsum("pi,pij->ij", vectors @ vector * sizes, vectors)


FeatureMoments: TypeAlias = LinearFeatures | NystromFeatures


def single_precision(values: Array) -> Array:
    """Values of about 1 or less as float32, with the negligible ones set to 0."""
    single = values.astype(np.float32)
    single *= np.abs(single) > _FLUSHED
    return single

"""Nyström features, φ(x) = k(x, Z) W for a few points Z, and their moments under noise.

W whitens k(Z, Z), so that φ(x)·φ(x') ≈ k(x, x'). Noisy row i then has the mean features
μ_i = Ψ₁ W and the covariance S_i = Wᵀ Cov k(Z, x_i + ε_i) W, which is never formed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.linalg.blas import strmm

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.psi import POINTS, SampledPsi
from perturb.noise import NoisyRows

# A point is new if this share of its squared norm lies outside the span so far. Whitening
# multiplies rounding errors by about the inverse.
_MIN_RESIDUAL = 1e-7
_BLOCK = 32
_MIN_BLOCK_RESIDUAL = 0.1  # a point that the rest of its block nearly explains waits its turn
_CANDIDATES_PER_POINT = 4
_NEIGHBOURS = 192
_NEGLIGIBLE = 1e-4  # of a row's variance, or of the rows' mean weight
_FLUSHED = 1e-12  # single precision is slow once products underflow
_BLOCK_VALUES = 1 << 19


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
        self._rows = rows
        self.mean, self.missed = rows.X, np.zeros(len(rows))

    def at(self, X: Array) -> Array:
        return X

    def weighted_covariance(self, weights: Array) -> Array:
        return self._rows.weighted_covariance(weights)

    def traces(self, matrix: Array) -> Array:
        return self._rows.traces(matrix)


class NystromFeatures:
    """The means μ_i, shape (n, m), and the covariances S_i of any kernel's features in a basis.

    With `compress`, covariances that have to be sampled are kept as their principal axes, which
    pays if they are used many times.
    """

    def __init__(
        self, expectations: Expectations, rows: NoisyRows, basis: Basis, *, compress: bool = False
    ) -> None:
        self._expectations, self._rows = expectations, rows
        self._Z, self._W = basis.points, basis.whitening
        self._psi = psi = expectations.psi_statistics(rows, self._Z)
        self._axes = None
        if compress and isinstance(psi, SampledPsi):
            self._axes = _PrincipalAxes(psi, self._W)
        self.mean = psi.mean @ self._W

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
        return self._expectations.pairs(rows, NoisyRows.clean(self._Z)).mean @ self._W

    def weighted_covariance(self, weights: Array) -> Array:
        """Σ_i weights_i S_i, shape (m, m), for weights that are not negative."""
        if self._axes:
            return self._axes.weighted_covariance(weights)
        return self._W.T @ self._psi.weighted_covariance(weights) @ self._W

    def traces(self, matrix: Array) -> Array:
        """tr(matrix S_i) for a symmetric matrix, shape (n,)."""
        if self._axes:
            return self._axes.traces(matrix).clip(0)
        return self._psi.traces(self._W @ matrix @ self._W.T).clip(0)

    def products(self, vector: Array) -> Array:
        """S_i times one vector, for each row, shape (n, m)."""
        return self._psi.products(self._W @ vector) @ self._W


FeatureMoments: TypeAlias = LinearFeatures | NystromFeatures


class _PrincipalAxes:
    """S_i = Σ variance · axis axisᵀ, over those principal axes of row i's deviations that matter.

    Mild noise, or noise on few features, leaves a row few axes. They are held in single precision,
    whose rounding is far below the sampling error once the features are whitened.
    """

    def __init__(self, psi: SampledPsi, whitening: Array) -> None:
        self._n, self._m = psi.mean.shape
        # Pages that stay unwritten cost no memory.
        axes = np.empty((POINTS * self._n, self._m), dtype=np.float32)
        held, by_row = 0, []
        for block in psi.deviations():
            block = (block.reshape(-1, self._m) @ whitening).reshape(block.shape).swapaxes(0, 1)
            variances, turns = np.linalg.eigh(block @ block.mT)
            kept = variances > _NEGLIGIBLE * np.abs(variances).sum(axis=1, keepdims=True)
            turns *= np.where(kept, variances, np.inf)[:, None] ** -0.5
            axes[held : held + kept.sum()] = single_precision((turns.mT @ block)[kept])
            held += kept.sum()
            by_row.append(variances * kept)
        variances = np.concatenate(by_row)
        self._axes, self._rows = axes[:held], np.nonzero(variances)[0]
        self._variances = variances[variances > 0]

    def weighted_covariance(self, weights: Array) -> Array:
        terms = weights[self._rows] * self._variances
        total = terms.sum()
        # Rows far from the margin weigh next to nothing. Either test alone is fooled by an outlier.
        matters = (weights > _NEGLIGIBLE * weights.mean())[self._rows] & (terms > 0)
        chosen = np.flatnonzero(matters | (terms * len(terms) > _NEGLIGIBLE * total))
        roots = single_precision(np.sqrt(terms[chosen] / total))[:, None]
        covariance = np.zeros((self._m, self._m))
        for part in self._parts(len(chosen)):
            scaled = self._axes[chosen[part]]
            scaled *= roots[part]
            covariance += scaled.T @ scaled
        return np.asarray(total * covariance)

    def traces(self, matrix: Array) -> Array:
        size = np.abs(matrix).max() or 1.0
        # One triangle holds a symmetric form, at half the cost of a general product.
        triangle = (np.triu(matrix) + np.triu(matrix, 1)) / size
        triangle = np.asfortranarray(single_precision(triangle))
        forms = np.empty(len(self._axes))
        for part in self._parts(len(forms)):
            forms[part] = np.vecdot(strmm(1.0, triangle, self._axes[part].T).T, self._axes[part])
        return np.asarray(size * np.bincount(self._rows, forms * self._variances, self._n))

    def _parts(self, count: int) -> list[slice]:
        step = _BLOCK_VALUES // self._m
        return [slice(start, start + step) for start in range(0, count, step)]


def single_precision(values: Array) -> Array:
    """Values of about 1 or less as float32, with the negligible ones set to 0."""
    single = values.astype(np.float32)
    single *= np.abs(single) > _FLUSHED
    return single

"""The distribution of x'·y' for jointly Gaussian rows, whose noise a kernel may reweight, or tilt.

Let z = (x', y') have the covariance Σ = [[A, C], [C, B]], and the weight be exp(−Σ g_k δ_k²). Put
T = (A + B − 2C + (2g)⁻¹)⁻¹, P = (A − C) T and Q = (B − C) T. Then z stays Gaussian, with mean M z
and covariance V = M Σ, where M = [[I − P, P], [Q, I − Q]]. If J swaps the two rows, cumulant r of
x'·y' over r! is tr (JV)ʳ / 2r + zᵀMᵀ(JV)ʳ⁻¹JM z / 2.
"""

from dataclasses import dataclass
from math import factorial
from typing import Self, TypeAlias

import numpy as np

from perturb._checks import Array
from perturb.expectations.differences import principal_axes
from perturb.expectations.laplacian import AbsoluteDifferences
from perturb.expectations.moments import Series, moments_of, series_of
from perturb.expectations.per_feature.algebra import Expansion
from perturb.expectations.quadratic_forms import QuadraticForms
from perturb.noise import NoisyRows
from perturb.noise.pairs import RowPairs


@dataclass(frozen=True)
class _Matrices:
    """A (d, d) matrix for each pair of rows. An axis along which they agree has length 1."""

    values: Array  # (n, m, d, d), or the diagonals alone, (n, m, d)

    @property
    def is_diagonal(self) -> bool:
        return self.values.ndim == 3

    @property
    def T(self) -> "_Matrices":
        return self if self.is_diagonal else _Matrices(self.values.mT)

    def __add__(self, other: Self) -> "_Matrices":
        return _Matrices(self.values + other.values)

    def __sub__(self, other: Self) -> "_Matrices":
        return _Matrices(self.values - other.values)

    def __matmul__(self, other: Self) -> "_Matrices":
        multiply = np.multiply if self.is_diagonal else np.matmul
        return _Matrices(multiply(self.values, other.values))

    def trace(self, d: int) -> Array:
        if self.is_diagonal:
            return self.values.sum(axis=-1) * (d // self.values.shape[-1])
        return np.einsum("ijkk->ij", self.values)

    def form(self, u: Array, v: Array) -> Array:
        """uᵀCv, by one matrix product unless C varies with both rows."""
        C = self.values
        if self.is_diagonal and C.shape[-1] == 1 and C.size > 1:
            return C[..., 0] * dots(u, v)
        if C.shape[1] > u.shape[1]:
            return dots(u, C * v if self.is_diagonal else _project(v, C.mT))
        return dots(u * C if self.is_diagonal else _project(u, C), v)


def dots(u: Array, v: Array) -> Array:
    """u·v for vectors whose leading axes broadcast to (n, m), by a matrix product if it can be."""
    if u.shape[1] == v.shape[0] == 1:
        return u[:, 0] @ v[0].T
    return np.einsum("...k,...k->...", u, v)


def _project(vectors: Array, matrices: Array) -> Array:
    return (vectors[..., None, :] @ matrices)[..., 0, :]


_Blocks: TypeAlias = list[list[_Matrices]]  # 2 by 2


def _times(left: _Blocks, right: _Blocks) -> _Blocks:
    return [[row[0] @ right[0][j] + row[1] @ right[1][j] for j in (0, 1)] for row in left]


@dataclass(frozen=True)
class InnerProducts:
    """Pairs of rows x and y and their covariances, with two leading axes that broadcast."""

    x: Array
    y: Array
    A: _Matrices
    B: _Matrices
    C: _Matrices

    @classmethod
    def between(cls, a: NoisyRows, b: NoisyRows) -> Self:
        """All the pairs of independent rows, shape (n, m)."""
        if a.is_correlated or b.is_correlated:
            A, B = a.covariances(), b.covariances()
        else:
            width = 1 if a.is_isotropic and b.is_isotropic else None
            A, B = a.var[:, :width], b.var[:, :width]
        covariances = A[:, None], B[None], np.zeros_like(A[:1, None])
        return cls(a.X[:, None], b.X[None], *map(_Matrices, covariances))

    @classmethod
    def in_batches(cls, pairs: RowPairs) -> Self:
        """A list of pairs that share batches, shape (pairs, 1)."""
        a, b = (side.marginal() for side in pairs)
        is_correlated, parts = a.is_correlated or b.is_correlated, []
        for rows in (a, b, NoisyRows(a.X, pairs.covariance)):
            parts.append(_Matrices((rows.covariances() if is_correlated else rows.var)[:, None]))
        return cls(a.X[:, None], b.X[:, None], *parts)

    @property
    def clean(self) -> Array:
        return dots(self.x, self.y)

    @property
    def _identity(self) -> _Matrices:
        d = self.x.shape[-1]
        return _Matrices(np.ones((1, 1, 1)) if self.A.is_diagonal else np.eye(d)[None, None])

    def forms(self) -> QuadraticForms:
        """Along a feature, the noise adds s z z' + α z + β z', where z and z' correlate by ρ.

        Their sum and their difference are independent, and make that two squares.
        """
        x, y, A, B, C = self.x, self.y, self.A.values, self.B.values, self.C.values
        if not self.A.is_diagonal:  # no axes pair off
            A, B, C = np.broadcast_arrays(A, B, C)
            variances, axes = principal_axes(np.block([[A, C], [C, B]]))
            left, right = np.split(axes * np.sqrt(variances)[..., None, :], 2, axis=-2)
            eigenvalues, axes = np.linalg.eigh((left.mT @ right + right.mT @ left) / 2)
            b = _project(y, left @ axes) + _project(x, right @ axes)
            return QuadraticForms.flattened(self.clean, eigenvalues, b**2)
        s, alpha, beta = np.sqrt(A) * np.sqrt(B), np.sqrt(A) * y, np.sqrt(B) * x
        rho = (C / np.where(s > 0, s, 1)).clip(-1, 1)
        eigenvalues = np.dstack([s * (rho + 1), s * (rho - 1)]) / 2
        halves = [(alpha + beta) ** 2 * (1 + rho) / 2, (alpha - beta) ** 2 * (1 - rho) / 2]
        size = x.shape[-1] // s.shape[-1]
        if size > 1:  # isotropic noise leaves two groups of axes
            halves = [half.sum(axis=-1) for half in halves]
        return QuadraticForms.flattened(self.clean, eigenvalues, np.dstack(halves), size)

    def series(self, order: int) -> Series:
        """The series of x'·y' − x·y with no weight and C = 0.

        With k from 1 up, coefficient 2k is ½ [yᵀA(BA)ᵏ⁻¹y + xᵀB(AB)ᵏ⁻¹x + tr (AB)ᵏ / k], and
        coefficient 2k + 1 is xᵀ(BA)ᵏy.
        """
        x, y, step, power, series = self.x, self.y, self.A @ self.B, self._identity, Series()
        for k in range(1, order // 2 + 1):
            forms = (power @ self.A).form(y, y) + (self.B @ power).form(x, x)
            power = power @ step
            series[2 * k] = (forms + power.trace(x.shape[-1]) / k) / 2
            if 2 * k < order:
                series[2 * k + 1] = power.T.form(x, y)
        return series

    def tilted_series(self, rates: float | Array, order: int) -> Series:
        """The series of x'·y' − x·y, under the weight with these rates."""
        x, y, A, B, C, d = self.x, self.y, self.A, self.B, self.C, self.x.shape[-1]
        T = _gain((A - C) + (B - C), rates)
        P, Q = (A - C) @ T, (B - C) @ T

        def quadratic(xx: _Matrices, xy: _Matrices, yy: _Matrices, constant: Array) -> Array:
            total = xy.form(x, y)
            total += xx.form(x, x) + constant
            total += yy.form(y, y)
            return total

        # The first is written out, so that the clean inner product is never added and taken away.
        both, constant = P.T @ Q, C.trace(d) + (P @ (B - C)).trace(d)
        series = {1: quadratic(Q - both, both + both.T - Q - P.T, P - both, constant)}
        if order < 2:
            return series
        M = [[self._identity - P, P], [Q, self._identity - Q]]
        step = _times(M[::-1], [[A, C], [C, B]])
        transposed = [[M[0][j].T, M[1][j].T] for j in (0, 1)]
        power, pushed = step, M[::-1]
        for r in range(2, order + 1):
            power, pushed = _times(step, power), _times(step, pushed)
            (xx, xy), (yx, yy) = _times(transposed, pushed)
            series[r] = quadratic(xx, xy + yx.T, yy, (power[0][0] + power[1][1]).trace(d) / r) / 2
        return series

    def kinked_series(
        self, rates: float | Array, absolute: AbsoluteDifferences, order: int
    ) -> Series:
        """The same for uncorrelated noise and C = 0, with a Laplacian kernel in the weight too.

        `absolute` is that kernel under the Gaussian tilt. A feature's two values are linear in
        their standardised difference z and in an independent normal value w, which no weight
        touches. So its share of x'·y' − x·y is a polynomial in z and w.
        """
        A, B, constant = self.A.values, self.B.values, Expansion.constant
        total = np.where(A + B > 0, A + B, 1)
        pull = 2 * rates * (A + B) * absolute.deltas  # by which the tilt shortens the difference
        apart = Expansion.of("z") * np.sqrt(absolute.variances) + constant(-pull)
        together = Expansion.of("w") * np.sqrt(A * (B / total))
        dx, dy = apart * (A / total) + together, apart * (-B / total) + together
        share = dx * (dy + constant(self.y)) + dy * self.x
        z, w = absolute.noise_moments(2 * order), moments_of({2: np.array(0.5)}, 2 * order)
        power, moments = share, []
        for n in range(1, order + 1):
            terms = (c * z[m.get("z", 0)] * w[m.get("w", 0)] for m, c in power.items())
            moments.append(np.asarray(sum(terms)) / factorial(n))
            power = power * share if n < order else power
        return {r: term.sum(axis=-1) for r, term in series_of(moments).items()}


def _gain(spread: _Matrices, rates: float | Array) -> _Matrices:
    """T, from the covariance of the difference."""
    if spread.is_diagonal:
        return _Matrices(2 * rates / (1 + 2 * rates * spread.values))
    roots = np.sqrt(2 * np.resize(rates, (spread.values.shape[-1], 1)))
    variances, axes = principal_axes(roots * spread.values * roots.T)
    axes = roots * axes
    # T meets only noise, so along a clean axis it could add nothing but rounding.
    return _Matrices((axes * ((variances > 0) / (1 + variances))[..., None, :]) @ axes.mT)

"""The inner product x'·y' under noise that is reweighted, or tilted, by exp(−Σ g_k (x'_k − y'_k)²).

With covariances A and B, put T = (A + B + (2g)⁻¹)⁻¹. The rows z = (x', y') stay Gaussian, with mean
M z and covariance V = M diag(A, B), where M = [[I − AT, AT], [BT, I − BT]]. If J swaps the two
rows, cumulant r of x'·y' over r! is tr (JV)ʳ / 2r + zᵀMᵀ(JV)ʳ⁻¹JM z / 2.
"""

from dataclasses import dataclass
from functools import reduce
from math import factorial
from typing import Self, TypeAlias

import numpy as np
from numpy.polynomial import Polynomial

from perturb._checks import Array
from perturb.expectations.cumulants import Series, moments_from_cumulants
from perturb.expectations.differences import principal_axes
from perturb.expectations.factors import Factors
from perturb.expectations.laplacian import AbsoluteDifferences
from perturb.expectations.per_feature.algebra import Expansion
from perturb.expectations.quadratic_forms import JointForms
from perturb.expectations.rescaled import rescaling
from perturb.noise import NoisyRows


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

    def across(self, X: Array, Y: Array) -> Array:
        """x_iᵀ C_ij y_j, by one matrix product unless C varies with both rows."""
        C = self.values
        if self.is_diagonal and C.shape[-1] == 1 and C.size > 1:
            return C[..., 0] * (X @ Y.T)
        if C.shape[1] == 1:
            return (X * C[:, 0] if self.is_diagonal else (X[:, None] @ C[:, 0])[:, 0]) @ Y.T
        if len(C) == 1:
            return _Matrices(self.T.values.swapaxes(0, 1)).across(Y, X).T
        return np.einsum("ik,ijk,jk->ij" if self.is_diagonal else "ik,ijkl,jl->ij", X, C, Y)

    def within(self, X: Array) -> Array:
        """x_iᵀ C_ij x_i, for rows of shape (n, 1, d) or (1, m, d)."""
        if not self.is_diagonal:
            return np.einsum("...k,...kl,...l->...", X, self.values, X)
        if self.values.shape[-1] == 1:
            return self.values[..., 0] * np.vecdot(X, X)
        return np.einsum("...k,...k->...", self.values, X * X)


_Blocks: TypeAlias = list[list[_Matrices]]  # 2 by 2


def _times(left: _Blocks, right: _Blocks) -> _Blocks:
    return [[row[0] @ right[0][j] + row[1] @ right[1][j] for j in (0, 1)] for row in left]


def _noise_and_tilt(a: NoisyRows, b: NoisyRows, rates: float | Array) -> list[_Matrices]:
    """A, B, T and the identity."""
    if not (a.is_correlated or b.is_correlated):
        width = 1 if a.is_isotropic and b.is_isotropic and np.ndim(rates) == 0 else None
        A, B = a.var[:, None, :width], b.var[None, :, :width]
        T = 2 * rates / (1 + 2 * rates * (A + B))
        return [_Matrices(part) for part in (A, B, T, np.ones((1, 1, 1)))]
    A, B, d = a.covariances()[:, None], b.covariances()[None], a.X.shape[1]
    roots = np.sqrt(np.full((d, 1), 2.0) * np.reshape(rates, (-1, 1)))
    variances, axes = principal_axes(roots * (A + B) * roots.T)
    axes = roots * axes
    # T meets only A and B, so along a clean axis it could add nothing but rounding.
    T = (axes * ((variances > 0) / (1 + variances))[..., None, :]) @ axes.mT
    return [_Matrices(part) for part in (A, B, T, np.eye(d)[None, None])]


def tilted_dot_series(a: NoisyRows, b: NoisyRows, rates: float | Array, order: int) -> Series:
    """Cumulants 1 to `order` of a_i'·b_j' − a_i·b_j, each over its factorial, shape (n, m)."""
    A, B, T, identity = _noise_and_tilt(a, b, rates)
    AT, BT, d = A @ T, B @ T, a.X.shape[1]

    def form(xx: _Matrices, xy: _Matrices, yy: _Matrices, constant: Array) -> Array:
        total = xy.across(a.X, b.X)
        total += xx.within(a.X[:, None]) + constant
        total += yy.within(b.X[None])
        return total

    # The first is written out, so that the clean inner product is never added and taken away.
    both = AT.T @ BT
    xx, yy = BT - both, AT - both
    series = {1: form(xx, both + both.T - BT - AT.T, yy, (AT @ B).trace(d))}
    if order < 2:
        return series
    M = [[identity - AT, AT], [BT, identity - BT]]
    step = [[row[0] @ A, row[1] @ B] for row in M[::-1]]
    transposed = [[M[0][j].T, M[1][j].T] for j in (0, 1)]
    power, pushed = step, M[::-1]
    for r in range(2, order + 1):
        power, pushed = _times(step, power), _times(step, pushed)
        (xx, xy), (yx, yy) = _times(transposed, pushed)
        series[r] = form(xx, xy + yx.T, yy, (power[0][0] + power[1][1]).trace(d) / r) / 2
    return series


def kinked_dot_series(
    a: NoisyRows, b: NoisyRows, rates: float | Array, absolute: AbsoluteDifferences, order: int
) -> Series:
    """The same under uncorrelated noise, with a Laplacian kernel in the weight as well.

    `absolute` is that kernel under the Gaussian tilt. A feature's two values are linear in their
    standardised difference z and in an independent normal value w, which no weight touches. So its
    share of x'·y' − x·y is a polynomial in z and w.
    """
    x, y, A, B = a.X[:, None], b.X, a.var[:, None], b.var
    total = np.where(A + B > 0, A + B, 1)
    left, right, std = A / total, B / total, np.sqrt(absolute.variances)
    pull = (
        2 * rates * (A + B) * absolute.deltas
    )  # how far the Gaussian tilt shortens the difference
    # Given z, the share is centre(z) + slope(z) c w + c² w², with c² the rest's variance.
    lean, both, rest = left * y - right * x, left * right, A * right
    z, constant = Expansion.of("z"), Expansion.constant
    centre = (
        constant(-pull * (lean + both * pull))
        + z * (std * (lean + 2 * both * pull))
        + z * z * (-both * std**2)
    )
    slope = constant(x + y - (left - right) * pull) + z * ((left - right) * std)

    def cumulant(r: int, _: int) -> Expansion:
        """Given z, and so a polynomial in it."""
        if r == 1:
            return centre + constant(rest)
        share = factorial(r) / 2 * rest * (2 * rest) ** (r - 2)
        return slope * slope * share + constant(4 * rest / r * share)

    given_z = moments_from_cumulants(cumulant, order, one=constant(1.0))
    powers_of_z = absolute.noise_moments(2 * order)
    # Over their factorials, the moments are turned back into a series, which adds over features.
    moments: list[Array] = [np.ones(())]
    series: Series = {}
    for n in range(1, order + 1):
        terms = (c * powers_of_z[power.get("z", 0)] for power, c in given_z[n, 0].items())
        moments.append(reduce(np.add, terms) / factorial(n))
        series[n] = moments[n] - sum(r * series[r] * moments[n - r] for r in range(1, n)) / n
    return {r: term.sum(axis=-1) for r, term in series.items()}


def joint_means(
    rows: list[NoisyRows],
    entries: list[tuple[int, int]],
    factors: list[Factors],
    offsets: Array | None = None,
) -> tuple[float, float]:
    """E[k₁k₂] and E k₁ E k₂, for k = exp(−Σ rates δ²) · polynomial(x·y) at two entries of rows."""
    forms = [JointForms.of(rows, entries, radial=False, offsets=offsets)]
    for entry, factor in zip(entries, factors, strict=True):
        affine = rescaling(factor.gaussian, rows[0].X)
        mapped = [row.mapped(affine) for row in rows]
        scaled = None if offsets is None else offsets / affine.scale
        forms.append(JointForms.of(mapped, [entry], radial=True, offsets=scaled))
    joined = JointForms(*map(np.concatenate, zip(*(vars(f).values() for f in forms), strict=True)))

    def mean(first: bool, second: bool) -> float:
        log_scale, tilted = joined.tilted((0, 0, -1.0 * first, -1.0 * second))
        dots = JointForms(*(part[:2] for part in vars(tilted).values()))
        left, right = (
            factor.in_dot()(Polynomial([centre, 1])).coef if used else [1.0]
            for factor, centre, used in zip(factors, dots.clean, (first, second), strict=True)
        )
        moments = dots.moments(len(left) - 1, len(right) - 1, centred=True)
        return np.exp(log_scale) * sum(left[i] * right[j] * m for (i, j), m in moments.items())

    return mean(True, True), mean(True, False) * mean(False, True)

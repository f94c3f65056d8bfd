"""The covariance of two entries, from statistics that are quadratic forms in one Gaussian vector.

An entry is a sum of terms: a polynomial in its own statistic, times the exponential of any of the
statistics. That exponential tilts the noise into other Gaussian noise, under which the two
polynomials' joint moments follow from the cumulants.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any, Self, TypeAlias

import numpy as np
from scipy.special import factorial

from perturb._checks import Array
from perturb.expectations.moments import joint_moments
from perturb.noise import NoisyRows
from perturb.noise.pairs import offset_loadings

# The places of two rows, and the rates in Σ rates_k δ_k², or None for their inner product.
Statistic: TypeAlias = tuple[int, int, float | Array | None]
# For each term, the rate of each statistic in its exponent, and its polynomial's coefficients.
Terms: TypeAlias = list[tuple[Any, Array]]


def rows_and_entries(
    shared: NoisyRows, a: NoisyRows | None, b: NoisyRows
) -> tuple[list[NoisyRows], list[tuple[int, int]]]:
    """The rows of k(shared, a) and k(shared, b), and each entry's places among them."""
    return ([shared, b], [(0, 0), (0, 1)]) if a is None else ([shared, a, b], [(0, 1), (0, 2)])


@dataclass(frozen=True)
class JointForms:
    """Statistics q + zᵀAz + bᵀz of one standard normal z. The first two are the entries' own."""

    clean: Array  # (statistics,)
    quadratic: Array  # A, (statistics, independent blocks, size, size)
    linear: Array  # b, (statistics, independent blocks, size, 1)

    @classmethod
    def of(cls, rows: list[NoisyRows], statistics: list[Statistic]) -> Self:
        """Those of some single rows, which may share batches."""
        by_feature = not any(row.is_correlated for row in rows)
        centres, maps = [], []
        for row, slot, offsets in zip(rows, np.eye(len(rows)), offset_loadings(rows), strict=True):
            root = np.sqrt(row.var).T[:, :, None] if by_feature else row.root
            centres.append(row.shifted().X.reshape(len(root), -1, 1))
            shared = [v[:, None, None] if by_feature else np.diag(v)[None] for v in offsets]
            maps.append(np.concatenate([root * chosen for chosen in slot] + shared, axis=-1))
        parts = []
        for i, j, rates in statistics:
            x, y, left, right = centres[i], centres[j], maps[i], maps[j]
            if rates is not None:
                scale = np.resize(np.sqrt(rates), x.shape)
                x = y = scale * (x - y)
                left = right = scale * (left - right)
            cross = left.mT @ right
            parts.append((np.vdot(x, y), (cross + cross.mT) / 2, left.mT @ y + right.mT @ x))
        return cls(*map(np.array, zip(*parts, strict=True)))

    def series(self, order: int, scale: float = 1.0) -> Array:
        """Coefficients of tⁱuʲ, shape (order + 1, order + 1), for `scale` times both changes.

        With B = 2 (t A₁ + u A₂) and c = t b₁ + u b₂, the terms of degree r are
        tr Bʳ / 2r + cᵀBʳ⁻²c / 2. Each power is held as its coefficients, by rising power of u.
        """
        B, c = 2 * scale * self.quadratic, scale * self.linear
        series = np.zeros((order + 1, order + 1), dtype=B.dtype)
        power, vector, form = B, c, np.zeros((2, 1, 1, 1))
        for r in range(1, 2 * order + 1):
            if r > 1:
                kept = slice(None) if r <= order else slice(1, -1)
                form = _times(c.mT, vector)[kept]
                power, vector = _times(B, power)[kept], _times(B, vector)[kept]
            j = np.arange(max(r - order, 0), min(r, order) + 1)
            series[r - j, j] = np.einsum("jbkk->j", power) / (2 * r) + form.sum(axis=(1, 2, 3)) / 2
        return series

    def covariance(self, firsts: Terms, seconds: Terms) -> tuple[float, float]:
        """That of two sums of terms, and the size of what was added up, which sets its rounding.

        If it is infinite, this raises a `LinAlgError`.
        """
        one = [(np.zeros(len(self.clean)), np.ones(1))]
        both, size = self._mean(firsts, seconds)
        return both - self._mean(firsts, one)[0] * self._mean(one, seconds)[0], size

    def _mean(self, firsts: Terms, seconds: Terms) -> Array:
        total = np.zeros(2)
        for (a, left), (b, right) in product(firsts, seconds):
            log_scale, tilted = self._tilted(a + b)
            series = tilted.series(max(len(left) - 1, len(right) - 1, 1))
            series[[1, 0], [0, 1]] += tilted.clean
            moments = joint_moments(series)[0][: len(left), : len(right)]
            u, v = (c * factorial(np.arange(len(c))) for c in (left, right))
            terms = np.exp(log_scale) * u[:, None] * moments * v
            total += terms.sum().real, np.abs(terms).sum() * (1 + abs(self.clean) @ abs(a + b))
        return total

    def _tilted(self, rates: Array) -> tuple[complex, "JointForms"]:
        """log E exp(rates · q'), and the entries' own statistics under that weight."""
        precision = np.eye(self.quadratic.shape[-1]) - 2 * np.tensordot(rates, self.quadratic, 1)
        triangle = np.linalg.cholesky(precision.real)
        root = np.linalg.inv(triangle).mT
        log_det = 2 * np.log(np.diagonal(triangle, axis1=-2, axis2=-1)).sum()
        if np.iscomplexobj(precision):  # along these axes it is 1 + i turns
            turns, axes = np.linalg.eigh(root.mT @ precision.imag @ root)
            root = root @ axes / np.sqrt(1 + 1j * turns)[..., None, :]
            log_det += np.log(1 + 1j * turns).sum()
        A, b, slope = self.quadratic[:2], self.linear[:2], np.tensordot(rates, self.linear, 1)
        centre = root @ (root.mT @ slope)
        log_scale = self.clean @ rates + ((slope * centre).sum() - log_det) / 2
        at_centre = self.clean[:2] + ((A @ centre + b) * centre).sum(axis=(1, 2, 3))
        return log_scale, JointForms(at_centre, root.mT @ A @ root, root.mT @ (b + 2 * A @ centre))


def _times(pair: Array, coefficients: Array) -> Array:
    """(t pair[0] + u pair[1]) times a homogeneous polynomial with matrix coefficients."""
    by_t, by_u = pair[0] @ coefficients, pair[1] @ coefficients
    return np.concatenate([by_t[:1], by_t[1:] + by_u[:-1], by_u[-1:]])

"""Noisy squared distances and inner products, which are quadratic forms in Gaussian vectors.

In suitable axes each statistic is q' = q + Σ (λ z² + b z), with q its clean value and the z
independent standard normal values. That gives its generating function, and so its cumulants, for
any shape of noise. Two statistics that share a row have no such axes in common, and keep their
matrices.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import factorial
from typing import Self

import numpy as np

from perturb._checks import Array
from perturb.expectations.cumulants import Series, moments_from_cumulants
from perturb.expectations.differences import ALL, ExplicitDifferences, squared_distances
from perturb.noise import NoisyRows


@dataclass(frozen=True)
class QuadraticForms:
    """The statistics of a flat list of entries. Axes with equal λ may be merged into a group."""

    clean: Array  # (entries,)
    eigenvalues: Array  # λ, (groups, entries)
    b_squared: Array  # Σ b² within each group, (groups, entries)
    multiplicity: int  # the number of axes in each group
    is_square: bool  # whether the statistic is a sum of squares, and so has a least value

    def __getitem__(self, index: Array) -> "QuadraticForms":
        parts = self.clean[index], self.eigenvalues[:, index], self.b_squared[:, index]
        return QuadraticForms(*parts, self.multiplicity, self.is_square)

    def groups(self) -> Iterator[tuple[Array, Array]]:
        """Each group's λ and Σ b², as columns."""
        return zip(self.eigenvalues[:, :, None], self.b_squared[:, :, None], strict=True)

    def diverges(self, rate: float) -> bool:
        """Whether E exp(rate q) is infinite for any entry."""
        steepest = (np.sign(rate) * self.eigenvalues).max(initial=0)
        return bool(steepest > 0 and 2 * abs(rate) * steepest >= 1)

    def log_generating(self, t: complex | Array, order: int = 0) -> Array:
        """log E exp(t (q' − q)), or a derivative of it. At t = 0 those are the cumulants."""
        u = 2 * self.eigenvalues * t
        w = 1 / (1 - u)
        if order == 0:
            terms = t * self.b_squared * t * w - self.multiplicity * np.log1p(-u)
        elif order == 1:
            terms = 2 * self.multiplicity * self.eigenvalues * w + self.b_squared * t * w * (1 + w)
        else:
            step = 2 * self.eigenvalues * w
            terms = self.multiplicity * step**2 + order * self.b_squared * w**3
            terms *= float(factorial(order - 1)) * step ** (order - 2)
        return terms.sum(axis=0) / 2

    def series(self, order: int) -> Series:
        """Coefficients 1 to `order`, which are Σ (2λ)ʳ/2r + b² (2λ)ʳ⁻²/2 from the second on."""
        step = 2 * self.eigenvalues
        series, power = {1: self.log_generating(0.0, 1)}, np.ones(())
        for r in range(2, order + 1):
            terms = (self.multiplicity * step**2 / r + self.b_squared) * power
            series[r], power = terms.sum(axis=0) / 2, power * step
        return series

    def characteristic(self, frequencies: Array, origin: Array) -> tuple[Array, Array]:
        """The modulus and real part of E exp(iω (q' − q − origin)), for ω of shape (entries, k)."""
        decay, phase = np.zeros_like(frequencies), -2 * origin[:, None] * frequencies
        for eigenvalues, b_squared in self.groups():
            damping = b_squared * frequencies * frequencies
            if eigenvalues.any():
                u = 2 * eigenvalues * frequencies
                stretch = 1 + u * u
                damping /= stretch
                decay += self.multiplicity / 2 * np.log(stretch)
                phase += self.multiplicity * np.arctan(u) - damping * u
            decay += damping
        modulus = np.exp(-decay / 2)
        return modulus, modulus * np.cos(phase / 2)

    def noisy_squares(self) -> Array:
        """For a sum of squares, the part of q on each group's axes if they are noisy."""
        return self.b_squared / np.where(self.eigenvalues > 0, 4 * self.eigenvalues, np.inf)

    def laplace(self, rates: Array) -> Array:
        """For a sum of squares, E exp(−rate (q' − its least value)), for rates (entries, k)."""
        exponent = np.zeros_like(rates)
        for (eigenvalues, _), square in zip(self.groups(), self.noisy_squares(), strict=True):
            stretch = 1 + 2 * eigenvalues * rates
            exponent -= self.multiplicity / 2 * np.log(stretch) + rates * square[:, None] / stretch
        return np.exp(exponent)


def _form(
    clean: Array, eigenvalues: Array, b_squared: Array, size: int, *, is_square: bool
) -> QuadraticForms:
    """Flatten arrays whose last axis is the group."""
    shape = (*clean.shape, b_squared.shape[-1])
    flat = (
        np.broadcast_to(x, shape).reshape(clean.size, -1).T.copy() for x in (eigenvalues, b_squared)
    )
    return QuadraticForms(clean.ravel(), next(flat), next(flat), size, is_square)


def distance_form(a: NoisyRows, b: NoisyRows) -> QuadraticForms:
    """|a_i − b_j|² for all pairs, row by row."""
    clean = squared_distances(a.X, b.X)
    if a.is_isotropic and b.is_isotropic:
        variances = (a.var[:, :1] + b.var[:, 0])[..., None]
        b_squared = 4 * variances * clean[..., None]
        return _form(clean, variances, b_squared, a.X.shape[1], is_square=True)
    pairs = ExplicitDifferences.between(a, b)
    variances = pairs.variances
    return _form(clean, variances, 4 * variances * pairs.components, 1, is_square=True)


def length_form(a: NoisyRows) -> QuadraticForms:
    """|a_i|² for each row."""
    return distance_form(a, NoisyRows.clean(np.zeros((1, a.X.shape[1]))))


def dot_form(a: NoisyRows, b: NoisyRows) -> QuadraticForms:
    """a_i · b_j for all pairs, row by row.

    Along paired axes the noise adds ρ z z' + α z + β z'. Turning (z, z') by 45° makes that two
    squares, with λ = ±ρ/2 and b = (α ± β)/√2.
    """
    clean = a.X @ b.X.T
    if a.is_clean or b.is_clean:
        b_squared = a.quadratic_forms(b.X) + b.quadratic_forms(a.X).T
        return _form(clean, np.zeros(1), b_squared[..., None], 1, is_square=False)
    if not (a.is_correlated or b.is_correlated):
        left, right = np.sqrt(a.var)[:, None], np.sqrt(b.var)
        rho, alpha, beta = left * right, left * b.X, right * a.X[:, None]
    else:
        left, right = a.root[:, None], b.root
        u, rho, vt = np.linalg.svd(left.mT @ right)
        alpha = (b.X[:, None, :] @ (left @ u))[..., 0, :]
        beta = (a.X[:, None, None, :] @ (right @ vt.mT))[..., 0, :]
    halves, size = [(alpha + beta) ** 2 / 2, (alpha - beta) ** 2 / 2], 1
    if a.is_isotropic and b.is_isotropic:
        rho, size = rho[..., :1], a.X.shape[1]
        halves = [half.sum(axis=-1, keepdims=True) for half in halves]
    eigenvalues = np.concatenate([rho, -rho], axis=-1) / 2
    return _form(clean, eigenvalues, np.concatenate(halves, axis=-1), size, is_square=False)


def rows_and_entries(
    shared: NoisyRows, a: NoisyRows | None, b: NoisyRows
) -> tuple[list[NoisyRows], list[tuple[int, int]]]:
    """The rows of k(shared, a) and k(shared, b), and each entry's places among them."""
    return ([shared, b], [(0, 0), (0, 1)]) if a is None else ([shared, a, b], [(0, 1), (0, 2)])


@dataclass(frozen=True)
class JointForms:
    """Two statistics q + zᵀAz + bᵀz of one standard normal z, in independent blocks."""

    clean: Array  # (2,)
    quadratic: Array  # A, (2, blocks, size, size)
    linear: Array  # b, (2, blocks, size, 1)

    @classmethod
    def of(
        cls,
        rows: list[NoisyRows],
        entries: list[tuple[int, int]],
        *,
        radial: bool,
        offsets: Array | None = None,
    ) -> Self:
        """The statistics of two entries, each a pair of places in a list of single rows.

        `offsets`, of shape (rows, batches, d), says how far each batch's offset moves each row.
        """
        by_feature = not any(row.is_correlated for row in rows)
        centres, maps = [], []
        for place, (row, slot) in enumerate(zip(rows, np.eye(len(rows)), strict=True)):
            root = np.sqrt(row.var).T[:, :, None] if by_feature else row.root
            centres.append(row.X.reshape(len(root), -1, 1))
            loadings = () if offsets is None else offsets[place]
            shared = [v[:, None, None] if by_feature else np.diag(v)[None] for v in loadings]
            maps.append(np.concatenate([root * chosen for chosen in slot] + shared, axis=-1))
        parts = []
        for i, j in entries:
            x, y, left, right = centres[i], centres[j], maps[i], maps[j]
            if radial:
                x = y = x - y
                left = right = left - right
            cross = left.mT @ right
            parts.append((np.vdot(x, y), (cross + cross.mT) / 2, left.mT @ y + right.mT @ x))
        return cls(*map(np.array, zip(*parts, strict=True)))

    def _precision(self, rates: tuple[complex, ...]) -> Array:
        return np.eye(self.quadratic.shape[-1]) - 2 * np.tensordot(rates, self.quadratic, 1)

    def diverges(self, rates: tuple[float, float]) -> bool:
        """Whether E exp(rates · q') is infinite."""
        return bool(np.linalg.eigvalsh(self._precision(rates)).min() <= 0)

    def tilted(self, rates: tuple[complex, ...]) -> tuple[complex, "JointForms"]:
        """log E exp(rates · q'), and the statistics under that weight, which keeps z Gaussian."""
        A, b = self.quadratic, self.linear
        precision, slope = self._precision(rates), np.tensordot(rates, b, 1)
        triangle = np.linalg.cholesky(precision.real)
        root = np.linalg.inv(triangle).mT
        log_det = 2 * np.log(np.diagonal(triangle, axis1=-2, axis2=-1)).sum()
        if np.iscomplexobj(precision):  # along these axes it is 1 + i turns
            turns, axes = np.linalg.eigh(root.mT @ precision.imag @ root)
            root = root @ axes / np.sqrt(1 + 1j * turns)[..., None, :]
            log_det += np.log(1 + 1j * turns).sum()
        centre = root @ (root.mT @ slope)
        log_scale = self.clean @ rates + ((slope * centre).sum() - log_det) / 2
        at_centre = self.clean + ((A @ centre + b) * centre).sum(axis=(1, 2, 3))
        tilted = JointForms(at_centre, root.mT @ A @ root, root.mT @ (b + 2 * A @ centre))
        return log_scale, tilted

    def series(self, order: int, scale: float = 1.0) -> Array:
        """Coefficients of tⁱuʲ, shape (order + 1, order + 1), for `scale` times the statistics.

        With B = 2 (t A₁ + u A₂) and c = t b₁ + u b₂, the terms of degree r are
        tr Bʳ / 2r + cᵀBʳ⁻²c / 2. Each power is held as its coefficients, by rising power of u.
        """
        B, c = 2 * scale * self.quadratic, scale * self.linear
        series = np.zeros((order + 1, order + 1), dtype=B.dtype)
        power, vector, form = B, c, np.zeros((2, 1, 1, 1))
        for r in range(1, 2 * order + 1):
            if r > 1:
                kept = ALL if r <= order else slice(1, -1)
                form = _times(c.mT, vector)[kept]
                power, vector = _times(B, power)[kept], _times(B, vector)[kept]
            j = np.arange(max(r - order, 0), min(r, order) + 1)
            series[r - j, j] = np.einsum("jbkk->j", power) / (2 * r) + form.sum(axis=(1, 2, 3)) / 2
        return series

    def moments(self, first: int, second: int, *, centred: bool) -> dict[tuple[int, int], float]:
        """E q₁'ⁱ q₂'ʲ for i ≤ `first` and j ≤ `second`. With `centred`, those of q' − q."""
        series = self.series(max(first, second, 1))
        if not centred:
            series[[1, 0], [0, 1]] += self.clean
        return moments_from_cumulants(
            lambda i, j: series[i, j] * factorial(i) * factorial(j), first, second
        )


def _times(pair: Array, coefficients: Array) -> Array:
    """(t pair[0] + u pair[1]) times a homogeneous polynomial with matrix coefficients."""
    by_t, by_u = pair[0] @ coefficients, pair[1] @ coefficients
    return np.concatenate([by_t[:1], by_t[1:] + by_u[:-1], by_u[-1:]])

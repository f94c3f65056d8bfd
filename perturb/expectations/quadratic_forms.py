"""Noisy squared distances and inner products, which are quadratic forms in Gaussian vectors.

In suitable axes each statistic is q' = q + Σ (λ z² + b z), with q its clean value and the z
independent standard normal values. That gives its generating function, and so its cumulants, for
any shape of noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from perturb._checks import Array
from perturb.expectations.differences import ExplicitDifferences, squared_distances
from perturb.expectations.moments import Series
from perturb.noise import NoisyRows


@dataclass(frozen=True)
class QuadraticForms:
    """The statistics of a flat list of entries. Axes with equal λ may be merged into a group."""

    clean: Array  # (entries,)
    eigenvalues: Array  # λ, (groups, entries)
    b_squared: Array  # Σ b² within each group, (groups, entries)
    multiplicity: int  # the number of axes in each group
    is_square: bool  # whether the statistic is a sum of squares, and so has a least value

    @classmethod
    def flattened(
        cls, clean: Array, eigenvalues: Array, b_squared: Array, size: int = 1, square: bool = False
    ) -> Self:
        """Those of a matrix of entries, from arrays whose last axis is the group."""
        shape = (*clean.shape, b_squared.shape[-1])
        parts = (np.broadcast_to(part, shape) for part in (eigenvalues, b_squared))
        eigenvalues, b_squared = (part.reshape(clean.size, -1).T.copy() for part in parts)
        return cls(clean.ravel(), eigenvalues, b_squared, size, square)

    def __getitem__(self, index: Array) -> "QuadraticForms":
        parts = self.clean[index], self.eigenvalues[:, index], self.b_squared[:, index]
        return QuadraticForms(*parts, self.multiplicity, self.is_square)

    @property
    def mean(self) -> Array:
        return self.clean + self.multiplicity * self.eigenvalues.sum(axis=0)

    def groups(self) -> Iterator[tuple[Array, Array]]:
        """Each group's λ and Σ b², as columns."""
        return zip(self.eigenvalues[:, :, None], self.b_squared[:, :, None], strict=True)

    def diverges(self, rate: float) -> bool:
        """Whether E exp(rate q) is infinite for any entry."""
        steepest = (np.sign(rate) * self.eigenvalues).max(initial=0)
        return bool(steepest > 0 and 2 * abs(rate) * steepest >= 1)

    def log_generating(self, t: complex | Array) -> Array:
        """log E exp(t (q' − q))."""
        u = 2 * self.eigenvalues * t
        return (t * self.b_squared * t / (1 - u) - self.multiplicity * np.log1p(-u)).sum(axis=0) / 2

    def series(self, order: int, t: complex = 0.0) -> Series:
        """Its Taylor coefficients 1 to `order` about t: the series under the weight exp(t q')."""
        w = 1 / (1 - 2 * self.eigenvalues * t) if t else 1.0
        step, power = 2 * self.eigenvalues * w, np.ones(())
        series = {1: (self.multiplicity * step + self.b_squared * t * w * (1 + w)).sum(axis=0) / 2}
        for r in range(2, order + 1):
            terms = (self.multiplicity * step**2 / r + self.b_squared * w**3) * power
            series[r], power = terms.sum(axis=0) / 2, power * step
        return series

    def characteristic(self, frequencies: Array, origin: Array) -> tuple[Array, Array]:
        """The modulus and real part of E exp(iω (q' − q − origin)), for ω of shape (entries, k)."""
        decay, phase = np.zeros_like(frequencies), -2 * origin * frequencies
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


def distance_form(a: NoisyRows, b: NoisyRows) -> QuadraticForms:
    """|a_i − b_j|² for all pairs, row by row."""
    clean = squared_distances(a.X, b.X)
    if a.is_isotropic and b.is_isotropic:
        variances = (a.var[:, :1] + b.var[:, 0])[..., None]
        b_squared = 4 * variances * clean[..., None]
        return QuadraticForms.flattened(clean, variances, b_squared, a.X.shape[1], square=True)
    pairs = ExplicitDifferences.between(a, b)
    b_squared = 4 * pairs.variances * pairs.components
    return QuadraticForms.flattened(clean, pairs.variances, b_squared, square=True)


def length_form(a: NoisyRows) -> QuadraticForms:
    """|a_i|² for each row."""
    return distance_form(a, NoisyRows.clean(np.zeros((1, a.X.shape[1]))))

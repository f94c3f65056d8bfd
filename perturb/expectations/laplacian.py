"""The mean of exp(−g |u|) for a Gaussian u: one feature's factor in the Laplacian kernel.

For u ~ N(δ, s²), put a = |δ|/s and b = g s. Then

    E exp(−g |u|) = exp(−g |δ|) exp(b²/2) [Φ(a − b) + exp(2ab) Φ(−a − b)].
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial.hermite_e import poly2herme
from numpy.polynomial.laguerre import laggauss
from scipy.special import erfcx

from perturb._checks import Array

_MAX_SERIES_RATE = 1e-3  # up to this b, two terms of a series beat the difference itself
_MAX_DISTANCE = 40.0  # from this a on, no draw crosses the kink
_MAX_STABLE_EXCESS = 3.0  # once b exceeds a by this, the recurrence for moments is unstable


@dataclass
class AbsoluteDifferences:
    """exp(−rate |u|) for u ~ N(delta, variance), elementwise."""

    deltas: Array
    variances: Array
    rates: float | Array

    @cached_property
    def log_clean(self) -> Array:
        return -self.rates * np.abs(self.deltas)

    @cached_property
    def _standardised(self) -> tuple[Array, Array]:
        """a and b. Without noise b is 0, and then a does not matter."""
        std = np.sqrt(self.variances)
        b = self.rates * std
        return np.minimum(np.abs(self.deltas) / np.where(std > 0, std, 1), b + _MAX_DISTANCE), b

    @cached_property
    def _beyond(self) -> Array:
        """Twice the mean's part from beyond the kink, over exp(−a²/2)."""
        a, b = self._standardised
        return erfcx((a + b) / 2**0.5)

    @cached_property
    def log_shift(self) -> Array:
        """log of the mean over the clean value, without cancellation under small noise."""
        a, b = self._standardised
        clearance = (a - b) / 2**0.5
        near, is_small = erfcx(np.abs(clearance)), b < _MAX_SERIES_RATE
        excess = near - self._beyond
        if is_small.any():
            excess = np.where(is_small, _erfcx_difference(a / 2**0.5, b / 2**0.5), excess)
        excess *= np.exp(-clearance * clearance)
        shift = b * b / 2 + np.log1p(-0.5 * excess)
        wide = np.nonzero((clearance < 0) & ~is_small)
        a, b = a[wide], np.broadcast_to(b, shift.shape)[wide]
        shift[wide] = a * (b - a / 2) + np.log((near[wide] + self._beyond[wide]) / 2)
        return shift

    def noise_moments(self, order: int) -> Array:
        """E z^j for j up to `order` and z = (u − delta)/s, with the kernel as a weight.

        By Stein's lemma, the mean of the Hermite polynomial He_j(z) is derivative j of the
        kernel's mean m. That solves m″ = g² m − 2g N(δ; 0, s²), which gives a recurrence.
        """
        a, b = np.broadcast_arrays(*self._standardised)
        at_kink = np.exp(a * (b - a / 2) - self.log_shift)
        derivatives = [np.ones_like(a), b * (at_kink * self._beyond - 1)]
        before, density = np.zeros(()), (2 / np.pi) ** 0.5 * b * at_kink
        for j in range(order - 1):
            derivatives.append(b * b * derivatives[j] - density)
            before, density = density, -a * density - j * before
        moments = np.tensordot(_powers_in_hermite(order), derivatives, 1)
        if (steep := b - a > _MAX_STABLE_EXCESS).any():
            moments[:, steep] = _moments_at_kink(a[steep], b[steep], order)
        moments[1::2] *= np.sign(self.deltas)
        return moments


@cache
def _powers_in_hermite(order: int) -> Array:
    """Row j holds the coefficients of z^j in He_0, He_1 and so on."""
    rows = (poly2herme([0] * power + [1]) for power in range(order + 1))
    return np.array([np.pad(row, (0, order + 1 - len(row))) for row in rows])


def _moments_at_kink(a: Array, b: Array, order: int) -> Array:
    """The same where the weight falls away on both sides of the kink, by Gauss–Laguerre rules."""
    nodes, shares = laggauss(32)
    moments = np.zeros((order + 1, len(a)))
    for side in (1, -1):
        decay = b - side * a
        for node, share in zip(nodes, shares, strict=True):
            step = node / decay
            weight = share / decay * np.exp(-step * step / 2)
            moments += weight * np.vander(side * step - a, order + 1, increasing=True).T
    return moments / moments[0]


def _erfcx_difference(x: Array, step: Array) -> Array:
    """erfcx(x − step) − erfcx(x + step), by Taylor's series."""
    value = erfcx(x)
    first = 2 * x * value - 2 / np.pi**0.5
    third = 2 * x * (2 * x * first + 2 * value) + 4 * first
    return -2 * step * (first + step**2 / 6 * third)

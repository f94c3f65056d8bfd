"""The moments of exp(−Σ g_k |x_k − y_k|), which are exact when the features' noise is uncorrelated.

The mean is then a product over features. For a difference N(δ, s²), put a = |δ|/s and b = g s:

    E exp(−g |u|) = exp(−g |δ|) exp(b²/2) [Φ(a − b) + exp(2ab) Φ(−a − b)].

Under correlated noise it would be a sum over 2^d orthants, so it is sampled.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial.hermite_e import poly2herme
from numpy.polynomial.laguerre import laggauss
from numpy.polynomial.legendre import leggauss
from scipy.spatial.distance import cdist
from scipy.special import erfcx

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.factors import Factors
from perturb.expectations.gaussian import exp_difference
from perturb.expectations.moments import Moments
from perturb.expectations.rescaled import require_one_a_feature
from perturb.noise import NoisyRows

_SMALL = 1e-3  # up to this b, two terms of a series beat the difference that it stands for
_FAR = 40.0  # from this a on, no draw crosses the kink
_STEEP = 3.0  # once b exceeds a by this, the recurrence for moments loses its digits
_REACH = 12  # standard deviations of a shared row's noise that its quadrature covers


@dataclass
class AbsoluteDifferences:
    """exp(−rate |u|) for u ~ N(gap, variance), with a feature along the last axis."""

    gaps: Array
    variances: Array
    rates: float | Array

    @cached_property
    def log_clean(self) -> Array:
        return -self.rates * np.abs(self.gaps)

    @cached_property
    def _standardised(self) -> tuple[Array, Array]:
        """a and b. Without noise b is 0, and then a does not matter."""
        std = np.sqrt(self.variances)
        b = np.broadcast_to(self.rates * std, self.gaps.shape)
        return np.minimum(np.abs(self.gaps) / np.where(std > 0, std, 1), b + _FAR), b

    @cached_property
    def _beyond(self) -> Array:
        """Twice the mean's part from beyond the kink, over exp(−a²/2)."""
        a, b = self._standardised
        return erfcx((a + b) / 2**0.5)

    @cached_property
    def log_shift(self) -> Array:
        """log of the mean over the clean value, with its digits under tiny noise."""
        a, b = self._standardised
        near = erfcx(np.abs(a - b) / 2**0.5)
        gap = near - self._beyond
        if (small := b < _SMALL).any():
            gap[small] = _erfcx_difference(a[small] / 2**0.5, b[small] / 2**0.5)
        shift = b * b / 2 + np.log1p(-0.5 * np.exp(-0.5 * (a - b) ** 2) * gap)
        wide = (a < b) & ~small
        shift[wide] = (a * (b - a / 2))[wide] + np.log((near + self._beyond)[wide] / 2)
        return shift

    def noise_moments(self, order: int) -> Array:
        """E z^j for j up to `order` and z = (u − gap)/s, with the kernel as a weight.

        By Stein's lemma, the mean of the Hermite polynomial He_j(z) is derivative j of the
        kernel's mean m. That solves m″ = g² m − 2g N(δ; 0, s²), which gives a recurrence.
        """
        a, b = self._standardised
        at_kink = np.exp(a * (b - a / 2) - self.log_shift)
        derivatives = [np.ones_like(a), b * (at_kink * self._beyond - 1)]
        before, density = np.zeros(()), (2 / np.pi) ** 0.5 * b * at_kink
        for j in range(order - 1):
            derivatives.append(b * b * derivatives[j] - density)
            before, density = density, -a * density - j * before
        moments = np.tensordot(_powers_in_hermite(order), derivatives, 1)
        if (steep := b - a > _STEEP).any():
            moments[:, steep] = _moments_at_kink(a[steep], b[steep], order)
        moments[1::2] *= np.sign(self.gaps)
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


@dataclass(frozen=True, eq=False)
class LaplacianExpectations(Expectations):
    """k = exp(−Σ rates_k |x_k − y_k|)."""

    rates: float | Array

    is_per_feature = True
    is_gaussian_mixture = True  # each feature's factor is an average of Gaussians

    @property
    def is_stationary(self) -> bool:
        return True

    @property
    def factors(self) -> Factors:
        return Factors(laplacian=self.rates)

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        require_one_a_feature(self.rates, "gamma", a.X)
        return "monte-carlo" if a.is_correlated or b.is_correlated else "exact"

    def value(self, X: Array, Y: Array) -> Array:
        require_one_a_feature(self.rates, "gamma", X)
        distances = cdist(X, Y, "cityblock", w=np.full(X.shape[1], self.rates))
        return np.exp(np.negative(distances, out=distances), out=distances)

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        if self.method(a, b) != "exact":
            return super().pairs(a, b)

        def tile(rows: slice, columns: slice) -> Moments:
            x, y = a[rows], b[columns]
            gaps, variances = x.X[:, None] - y.X, x.var[:, None] + y.var
            found = _LaplacianMoments(AbsoluteDifferences(gaps, variances, self.rates))
            return Moments(lambda name: getattr(found, name))

        return Moments.tiled(tile, a, b, a.X.shape[1])

    def _covariance(self, shared: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        assert a is not None
        if any(row.is_correlated for row in (shared, a, b)):
            return super()._covariance(shared, a, b)
        # Given the shared row's draw the entries are independent, and so are their features.
        steps, weights = _rule_around_kinks(shared, a, b)
        log_product, changes = 0.0, []
        for other in (a, b):
            whole = AbsoluteDifferences(shared.X - other.X, shared.var + other.var, self.rates)
            given = AbsoluteDifferences(whole.gaps + steps, other.var, self.rates)
            log_mean = whole.log_clean + whole.log_shift
            log_product += log_mean.sum()
            changes.append(np.expm1((given.log_clean + given.log_shift - log_mean).clip(max=300)))
        relative = (weights * changes[0] * changes[1]).sum(axis=0).clip(-1 + 1e-15)
        excess = np.log1p(relative).sum()
        return float(exp_difference(log_product + excess, np.array(log_product), excess))


def _rule_around_kinks(shared: NoisyRows, *others: NoisyRows) -> tuple[Array, Array]:
    """Steps and weights, each (nodes, d), for one row's noise. Panels halve towards each kink."""
    std = np.sqrt(shared.var)
    halvings = 0.5 ** np.arange(30)[:, None]
    edges = [np.arange(-_REACH, _REACH + 1.0)[:, None] + np.zeros_like(std)]
    for other in others:
        kink = (other.X - shared.X) / np.where(std > 0, std, 1)
        edges += [kink - halvings, kink, kink + halvings]
    ends = np.sort(np.concatenate(edges).clip(-_REACH, _REACH), axis=0)
    nodes, shares = (part[:, None, None] for part in leggauss(10))
    halves = np.diff(ends, axis=0) / 2
    z = ends[:-1] + halves * (nodes + 1)
    weights = halves * shares * np.exp(-z * z / 2) / (2 * np.pi) ** 0.5
    return np.concatenate(z) * std, np.concatenate(weights)


@dataclass
class _LaplacianMoments:
    differences: AbsoluteDifferences

    @cached_property
    def _logs(self) -> tuple[Array, Array]:
        return self.differences.log_clean.sum(axis=-1), self.differences.log_shift.sum(axis=-1)

    @cached_property
    def mean(self) -> Array:
        return np.exp(np.add(*self._logs))

    @cached_property
    def drift(self) -> Array:
        clean, shift = self._logs
        return exp_difference(clean + shift, clean, shift)

    @cached_property
    def variance(self) -> Array:
        """The kernel's square is the kernel at twice the rates."""
        (clean, shift), own = self._logs, self.differences
        square = AbsoluteDifferences(own.gaps, own.variances, 2 * own.rates).log_shift.sum(axis=-1)
        return np.abs(np.exp(2 * clean + square) * np.expm1(2 * shift - square))

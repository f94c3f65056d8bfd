"""The standard units in which a mixture is fitted: each feature's true values have variance 1."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from perturb._checks import Array
from perturb.noise import NoisyRows
from perturb.noise.rows import split_covariance
from perturb.recorded.limits import LimitedRows, limit_sites, with_limits
from perturb.recorded.warp import Growth, Warp, with_zeros

_MAX_SCORING_STEPS, _TOLERANCE = 300, 1e-4


@dataclass(frozen=True, eq=False)
class Units:
    """z = (x − centre) / spread, or a warp's z for a feature whose error bars grow with it."""

    centre: Array  # (d,): each feature's true mean, estimated from that feature alone
    spread: Array  # (d,): its true standard deviation likewise, and 0 if it is constant
    warps: dict[int, Warp]  # by feature

    @classmethod
    def fit(cls, rows: NoisyRows, weights: Array) -> Self:
        centre, spread = feature_moments(rows, weights)
        bars, warps = np.sqrt(np.broadcast_to(rows.var, rows.X.shape)), {}
        for j in [] if rows.is_common else np.flatnonzero(spread).tolist():
            known = np.isfinite(rows.X[:, j]) & np.isfinite(bars[:, j])
            noisy = known & (bars[:, j] > 0)
            if growth := Growth.fit(rows.X[noisy, j], bars[noisy, j], centre[j], spread[j]):
                warps[j] = Warp.fit(growth, rows.X[known, j], bars[known, j], weights[known])
                mean, variance, _ = warps[j].moments(np.zeros(()), np.ones(()))
                centre[j], variance = with_zeros(mean, variance, warps[j].zero_share)
                spread[j] = np.sqrt(variance)
        return cls(centre, spread, warps)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        warps = {
            j: Warp(**warp | {"growth": Growth(**warp["growth"])})
            for j, warp in fields["warps"].items()
        }
        return cls(fields["centre"], fields["spread"], warps)

    @property
    def zero_shares(self) -> Array:
        """Each feature's share of exact zeros that z leaves out, shape (d,)."""
        shares = np.zeros(len(self.centre))
        shares[list(self.warps)] = [warp.zero_share for warp in self.warps.values()]
        return shares

    def standardise(self, X: Array) -> Array:
        """(X − centre) / spread for rows (..., d), with no warp, and 0 for constant features."""
        return (X - self.centre) / np.where(self.spread > 0, self.spread, np.inf)

    def to_standard(self, rows: NoisyRows) -> NoisyRows:
        """The rows in z. Missing values, and constant features, are 0 ± infinity."""
        scale = np.where(self.spread > 0, self.spread, 1.0)
        missing = ~np.isfinite(rows.var) | (self.spread == 0)
        if np.isnan(rows.X).any() or self.warps:
            is_zero = (rows.X == 0) & (rows.var == 0) & (self.zero_shares > 0)
            missing = missing | np.isnan(rows.X) | is_zero
        X = np.where(missing, 0.0, self.standardise(rows.X))
        var = np.where(missing, np.inf, rows.var / scale / scale)
        for j, warp in self.warps.items():
            known, bars = ~missing[:, j], np.sqrt(np.broadcast_to(rows.var[:, j], len(X)))
            X[known, j], var[known, j] = warp.sites(rows.X[known, j], bars[known])
        if rows.cov is None:
            standard = NoisyRows.with_variances(X, var)
        else:
            pairs = missing[:, :, None] | missing[:, None, :]
            correlations = split_covariance(np.where(pairs, 0.0, rows.cov))[1]
            std = np.sqrt(np.where(missing, 0.0, var))
            standard = NoisyRows(X, var, correlations * std[:, :, None] * std[:, None, :])
        if not isinstance(rows, LimitedRows):
            return standard
        bounds = self.standardise(rows.bounds)
        for j, warp in self.warps.items():
            bounds[:, j] = warp.to_normal(rows.bounds[:, j])
        return with_limits(standard, bounds, rows.sides * (self.spread > 0))

    def to_values(self, z: Array) -> Array:
        """Exact rows in the features' own units, from z of shape (..., d)."""
        X = self.centre + self.spread * z
        for j, warp in self.warps.items():
            X[..., j] = warp.to_values(z[..., j])
        return X

    def moments(self, means: Array, variances: Array) -> Array:
        """For Gaussian z, (..., d): the mean and variance of x − centre, and its slope on z."""
        variances = np.broadcast_to(variances, means.shape).clip(0)
        found = np.array([means, variances * self.spread, np.ones_like(means)]) * self.spread
        for j, warp in self.warps.items():
            found[..., j] = warp.moments(means[..., j], variances[..., j])
            found[0, ..., j] -= self.centre[j]
        return found

    def bars_at(self, truth: Array, rows: NoisyRows) -> Array:
        """The standard deviation of the rows' noise if they have this `truth`, (..., n, d)."""
        stated = np.sqrt(np.broadcast_to(rows.var, rows.X.shape))
        bars = stated * np.ones_like(truth)
        for j, warp in self.warps.items():
            known = np.isfinite(rows.X[:, j]) & np.isfinite(stated[:, j])
            given = truth[..., known, j], rows.X[known, j], stated[known, j]
            bars[..., known, j] = warp.growth.bars_at(*given)
        return bars


def feature_moments(rows: NoisyRows, counts: Array) -> tuple[Array, Array]:
    """Each feature's true mean and standard deviation, which is 0 if constant or never observed.

    Each is deconvolved alone, by Fisher scoring, so that huge error bars count for little.
    Where the noise explains all of the spread, the variance is half of its standard error.
    """
    observed = np.isfinite(rows.X) & np.isfinite(rows.var)
    X, sides, features = rows.X, np.zeros(rows.X.shape), np.arange(rows.X.shape[1])
    if isinstance(rows, LimitedRows):
        X, sides = np.where(rows.sides, rows.bounds, X), rows.sides * observed.any(axis=0)
    noise = np.where(observed, rows.var, np.inf)
    best = noise.argmin(axis=0)
    centre = np.where(observed.any(axis=0), X[best, features], 0.0)
    offsets = np.where(observed | (sides != 0), X - centre, 0.0)
    reach = np.abs(offsets).max(axis=0)
    varies = reach > 0
    reach = np.maximum(reach, np.sqrt(noise[best, features]))[varies]
    values, noise = offsets[:, varies] / reach, noise[:, varies] / reach / reach
    at = np.nonzero(sides[:, varies])
    limits = values[at], sides[:, varies][at]
    mean, variance = np.zeros(len(reach)), np.ones(len(reach))
    depths = np.zeros(values.shape)
    # Exact values that repeat would take the variance to 0, whatever the others show.
    least = np.where(noise > 0, noise, 1.0).min(axis=0, initial=1.0) / (4 * counts.sum())
    for _ in range(_MAX_SCORING_STEPS):
        values[at], noise[at], depths[at] = limit_sites(mean[at[1]], variance[at[1]], *limits)
        weights = 1 / (1 + noise / variance)
        mean = counts @ (weights * values) / (counts @ weights)
        score = counts @ (weights**2 * (values - mean) ** 2 / variance - weights)
        # A change of scale moves a limit's z, which adds to the curvature.
        information = counts @ (weights**2 + weights * depths**2 / 2)
        step = np.maximum(1 + score / information, 1 / np.sqrt(2 * information))
        variance, before = np.maximum(variance * step, least), variance
        if np.allclose(variance, before, rtol=_TOLERANCE, atol=0):
            break
    spread = np.zeros(len(centre))
    centre[varies] += mean * reach
    spread[varies] = np.sqrt(variance) * reach
    return centre, spread

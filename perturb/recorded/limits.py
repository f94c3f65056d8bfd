"""Limits, or censored values: we know only that the truth lies on one side of a bound.

Under one Gaussian, such a row's posterior is a truncated Gaussian. Expectation propagation
replaces each limit by a Gaussian site, which acts as one more recorded value. The moments, the
likelihood and the draws are exact for a row with one limit, and approximations with several.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtri_exp

from perturb._checks import Array
from perturb.noise import NoisyRows
from perturb.recorded.gaussian import Component, Marginal

_EP_SWEEPS = 4
_MAX_Z = 1e3  # standard deviations from a bound, past which the moments suffer cancellation
_MIN_SHRINKAGE = 1e-12
_EM_STEPS = 100


@dataclass(frozen=True, eq=False)
class LimitedRows(NoisyRows):
    """Rows in which some missing values have bounds."""

    bounds: Array = field(kw_only=True)  # (n, d), and 0 where there is none
    sides: Array = field(kw_only=True)  # (n, d): 1 for an upper limit, -1 for a lower one, or 0

    def __getitem__(self, index: slice | Array | list[int]) -> NoisyRows:
        return with_limits(super().__getitem__(index), self.bounds[index], self.sides[index])


def with_limits(rows: NoisyRows, bounds: Array, sides: Array) -> NoisyRows:
    """The `rows` with these limits on their missing values, or as they are if there are none."""
    if not sides.any():
        return rows
    return LimitedRows(rows.X, rows.var, rows.cov, bounds=np.where(sides, bounds, 0.0), sides=sides)


def marginal_of(component: Component, rows: NoisyRows) -> Marginal:
    """The distribution of recorded rows under one Gaussian, with any limits that they have."""
    if isinstance(rows, LimitedRows):
        return _LimitedMarginal(component, rows)
    return component.seen_through(rows)


def _truncation(mean: Array, variance: Array, bounds: Array, sides: Array) -> tuple[Array, ...]:
    """z, λ = φ(z)/Φ(z) and λ(λ + z), for a bound z standard deviations beyond the mean.

    Truncation moves the mean by λ of them, and takes the share λ(λ + z) of the variance.
    """
    z = (sides * (bounds - mean) / np.sqrt(variance)).clip(-_MAX_Z, _MAX_Z)
    hazard = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))
    return z, hazard, (hazard * (hazard + z)).clip(_MIN_SHRINKAGE, 1 - _MAX_Z**-2)


def censored_moments(
    rows: LimitedRows, weights: Array, centre: Array, spread: Array
) -> tuple[Array, Array]:
    """Each feature's true mean and standard deviation with its limits counted, by EM from these."""
    used = rows.sides.any(axis=0) & (spread > 0)
    var = np.broadcast_to(rows.var, rows.X.shape)[:, used] / spread[used] ** 2
    values, bounds = (
        (part[:, used] - centre[used]) / spread[used] for part in (rows.X, rows.bounds)
    )
    sides, is_measured = rows.sides[:, used], np.isfinite(values) & np.isfinite(var)
    values, var = np.where(is_measured, values, 0.0), np.where(is_measured, var, np.inf)
    mean, variance = np.zeros(used.sum()), np.ones(used.sum())
    for _ in range(_EM_STEPS):
        _, hazard, shrinkage = _truncation(mean, variance, bounds, sides)
        gains = variance / (variance + var)
        shifts = np.where(sides, -sides * np.sqrt(variance) * hazard, gains * (values - mean))
        left = variance * (1 - np.where(sides, shrinkage, gains))
        shift = weights @ shifts / weights.sum()
        mean, variance = mean + shift, weights @ ((shifts - shift) ** 2 + left) / weights.sum()
    centre, spread = centre.copy(), spread.copy()
    centre[used] += spread[used] * mean
    spread[used] *= np.sqrt(variance)
    return centre, spread


class _LimitedMarginal(Marginal):
    """The marginal of rows in which each limit has become a site. The rows are standardised."""

    def __init__(self, component: Component, rows: LimitedRows) -> None:
        self._columns = columns = np.flatnonzero(rows.sides.any(axis=0))
        self._sides, self._bounds = rows.sides[:, columns], rows.bounds[:, columns]
        free = component.seen_through(rows)
        covariances = _posterior_columns(free, columns)[:, columns]
        means, variances = self._propagate(free.posterior_means()[:, columns], covariances)

        X, var, is_limit = rows.X.copy(), rows.var.copy(), rows.sides != 0
        X[is_limit], var[is_limit] = means[self._sides != 0], variances[self._sides != 0]
        self._site_scales = np.sqrt(np.where(is_limit, var, 1.0))
        self._inner = component.seen_through(_with_sites(rows, X, var))
        # The noise is drawn once for all components, so each scales a unit draw to its own sites.
        super().__init__(component, _with_sites(rows, X, np.where(is_limit, 1.0, var)))

        # A site stands for the limit's probability Φ(z), and not for its own density.
        z = self._truncate(slice(None))[0]
        total = self._cavity_variances + variances
        site_logs = -((means - self._cavity_means) ** 2 / total + np.log(2 * np.pi * total)) / 2
        self._correction = np.where(self._sides, log_ndtr(z) - site_logs, 0.0).sum(axis=1)

    def _truncate(self, at: int | slice) -> tuple[Array, ...]:
        cavity = self._cavity_means[:, at], self._cavity_variances[:, at]
        return _truncation(*cavity, self._bounds[:, at], self._sides[:, at])

    def _propagate(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        """The sites' means and variances, (n, k), from the posterior that ignores the limits."""
        precisions, shifts = np.zeros(mean.shape), np.zeros(mean.shape)
        self._cavity_means, self._cavity_variances = mean.copy(), np.ones(mean.shape)
        has_several = (np.count_nonzero(self._sides, axis=1) > 1).any()
        for j in list(range(mean.shape[1])) * (_EP_SWEEPS if has_several else 1):
            column, side = covariance[:, :, j].copy(), self._sides[:, j]
            variance = 1 / (1 / column[:, j] - precisions[:, j])
            centre = variance * (mean[:, j] / column[:, j] - shifts[:, j])
            self._cavity_means[:, j], self._cavity_variances[:, j] = centre, variance
            z, hazard, shrinkage = self._truncate(j)
            precision = np.abs(side) * shrinkage / (1 - shrinkage) / variance
            # Written from the bound, so that the site stays beside it however far the cavity is.
            site = self._bounds[:, j] - side * np.sqrt(variance) * (z + 1 / (hazard + z))
            added, moved = precision - precisions[:, j], precision * site - shifts[:, j]
            scaled = column / (1 + added * column[:, j])[:, None]
            mean = mean + scaled * (moved - added * mean[:, j])[:, None]
            covariance = covariance - added[:, None, None] * scaled[:, :, None] * column[:, None, :]
            precisions[:, j], shifts[:, j] = precision, precision * site
        variances = 1 / np.where(self._sides, precisions, 1.0)
        return shifts * variances, variances

    def _solve(self, vectors: Array, rows: Array | slice) -> Array:
        return self._inner._solve(vectors, rows)

    def precisions(self) -> Array:
        return self._inner.precisions()

    def _weighted_precision(self, weights: Array) -> Array:
        return self._inner._weighted_precision(weights)

    def posterior_variances(self) -> Array:
        return self._inner.posterior_variances()

    def log_density(self) -> Array:
        return self._inner.log_density() + self._correction

    def posterior_draws(self, rows: Array, white: Array, noise: Array) -> Array:
        """Gaussian draws, with each limited value moved to its quantile of the truncated cavity."""
        draws = self._inner.posterior_draws(rows, white, noise * self._site_scales[rows])
        values, sides = draws[:, self._columns], self._sides[rows]
        means, spreads, gains = self._regression
        logs = log_ndtr(sides * (values - means[rows]) / spreads[rows])
        z = self._truncate(slice(None))[0][rows]
        depths = (z - ndtri_exp(logs + log_ndtr(z))).clip(0) * np.sqrt(self._cavity_variances[rows])
        moves = np.where(sides, self._bounds[rows] - sides * depths - values, 0.0)
        for j, move in enumerate(moves.T):
            draws += gains[rows, :, j] * move[:, None]
        return draws

    @cached_property
    def _regression(self) -> tuple[Array, Array, Array]:
        """The limited values' means and spreads, (n, k), and the slopes on them, (n, d, k)."""
        is_limit = self._sides != 0
        across = _posterior_columns(self._inner, self._columns) * is_limit[:, None, :]
        pairs = is_limit[:, :, None] & is_limit[:, None, :]
        among = np.where(pairs, across[:, self._columns], np.eye(len(self._columns)))
        spreads = np.sqrt(np.einsum("nii->ni", among))
        return self.posterior_means()[:, self._columns], spreads, across @ np.linalg.inv(among)


def _posterior_columns(marginal: Marginal, columns: Array) -> Array:
    """These k columns of each row's posterior covariance V − V P V, shape (n, d, k)."""
    prior = marginal.component.covariance
    return prior[:, columns] - prior @ (marginal.precisions() @ prior[:, columns])


def _with_sites(rows: LimitedRows, X: Array, var: Array) -> NoisyRows:
    if rows.cov is None:
        return NoisyRows(X, var)
    added = np.where(rows.sides, var, 0.0)
    return NoisyRows(X, var, rows.cov + added[:, :, None] * np.eye(X.shape[1]))

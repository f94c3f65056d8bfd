"""Limits, or censored values: we know only that the truth lies on one side of a bound.

Under one Gaussian, such a row's posterior is a truncated Gaussian. Expectation propagation
replaces each limit by a Gaussian site, which acts as one more recorded value. The moments, the
likelihood and the draws are exact for a row with one limit, and approximations with several.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtri_exp

from perturb._checks import Array
from perturb.noise import NoisyRows
from perturb.recorded.gaussian import Component, Marginal

_EP_SWEEPS = 4
_MAX_Z = 1e3  # standard deviations from a bound, past which the moments suffer cancellation
_MIN_SHRINKAGE = 1e-12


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
    var = np.broadcast_to(rows.var, rows.X.shape) if rows.cov is None else rows.var
    return LimitedRows(rows.X, var, rows.cov, bounds=np.where(sides, bounds, 0.0), sides=sides)


def limit_sites(mean: Array, variance: Array, bounds: Array, sides: Array) -> tuple[Array, ...]:
    """The values and variances that would move N(mean, variance) as these limits do; and z.

    For a bound z standard deviations beyond the mean, truncation moves the mean by λ = φ(z)/Φ(z)
    of them, and takes the share λ(λ + z) of the variance.
    """
    z = (sides * (bounds - mean) / np.sqrt(variance)).clip(-_MAX_Z, _MAX_Z)
    hazard = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))
    shrinkage = (hazard * (hazard + z)).clip(_MIN_SHRINKAGE, 1 - _MAX_Z**-2)
    # Written from the bound, so that the site stays beside it however far the mean is.
    values = bounds - sides * np.sqrt(variance) * (z + 1 / (hazard + z))
    return values, np.where(sides, variance * (1 - shrinkage) / shrinkage, np.inf), z


class LimitedMarginal(Marginal):
    """The marginal of rows in which each limit has become a site. The rows are standardised."""

    def __init__(self, component: Component, rows: LimitedRows) -> None:
        self._columns = columns = np.flatnonzero(rows.sides.any(axis=0))
        self._sides, self._bounds = rows.sides[:, columns], rows.bounds[:, columns]
        free = Marginal(component, rows)
        moments = free.posterior_means()[:, columns], self._covariances(free)[1]
        means, self._cavity_variances = self._cavities(*moments)
        sites, variances, self._z = limit_sites(
            means, self._cavity_variances, self._bounds, self._sides
        )
        X, var, cov, is_limit = rows.X.copy(), rows.var.copy(), rows.cov, rows.sides != 0
        X[is_limit], var[is_limit] = sites[self._sides != 0], variances[self._sides != 0]
        if cov is not None:
            cov = cov + np.where(is_limit, var, 0.0)[:, :, None] * np.eye(X.shape[1])
        super().__init__(component, NoisyRows(X, var, cov))

        # A site stands for the limit's probability Φ(z), and not for its own density.
        total = self._cavity_variances + variances
        site_logs = -((sites - means) ** 2 / total + np.log(2 * np.pi * total)) / 2
        self._correction = np.where(self._sides, log_ndtr(self._z) - site_logs, 0.0).sum(axis=1)

    def _covariances(self, marginal: Marginal) -> tuple[Array, Array]:
        """Posterior covariances with the limited values, (n, d, k), and among them, (n, k, k).

        Where a row has no limit its value may be exact, so the identity stands in.
        """
        is_limit = self._sides != 0
        across = marginal.posterior_covariances(self._columns) * is_limit[:, None, :]
        pairs = is_limit[:, :, None] & is_limit[:, None, :]
        return across, np.where(pairs, across[:, self._columns], np.eye(len(self._columns)))

    def _cavities(self, mean: Array, covariance: Array) -> Array:
        """Each limited value's mean and variance given all but its own limit, shape (2, n, k).

        The arguments are the moments that ignore every limit.
        """
        (precisions, shifts), cavities = np.zeros((2, 2, *mean.shape))
        has_several = (np.count_nonzero(self._sides, axis=1) > 1).any()
        for j in list(range(mean.shape[1])) * (_EP_SWEEPS if has_several else 1):
            column = covariance[:, :, j]
            variance = 1 / (1 / column[:, j] - precisions[:, j])
            centre = variance * (mean[:, j] / column[:, j] - shifts[:, j])
            cavities[:, :, j] = centre, variance
            site, noise, _ = limit_sites(centre, variance, self._bounds[:, j], self._sides[:, j])
            added, moved = 1 / noise - precisions[:, j], site / noise - shifts[:, j]
            scaled = column / (1 + added * column[:, j])[:, None]
            mean = mean + scaled * (moved - added * mean[:, j])[:, None]
            covariance = covariance - added[:, None, None] * scaled[:, :, None] * column[:, None, :]
            precisions[:, j], shifts[:, j] = 1 / noise, site / noise
        return cavities

    def log_density(self) -> Array:
        return super().log_density() + self._correction

    def posterior_draws(self, at: Array, white: Array) -> Array:
        """Gaussian draws, with each limited value moved to its quantile of the truncated cavity.

        The row's other values follow, by their regression on the limited ones.
        """
        columns, (across, among) = self._columns, self._covariances(self)
        spreads, slopes = np.sqrt(np.einsum("nii->ni", among)), across @ np.linalg.inv(among)

        draws, sides, z = super().posterior_draws(at, white), self._sides[at], self._z[at]
        logs = log_ndtr(sides * (draws - self.posterior_means()[at])[:, columns] / spreads[at])
        depths = (z - ndtri_exp(logs + log_ndtr(z))).clip(0) * np.sqrt(self._cavity_variances[at])
        moves = np.where(sides, self._bounds[at] - sides * depths - draws[:, columns], 0.0)
        for j, move in enumerate(moves.T):
            draws += slopes[at, :, j] * move[:, None]
        return draws

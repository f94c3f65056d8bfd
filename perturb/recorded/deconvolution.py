"""Deconvolution: the true rows behind noisy ones.

A recorded row is w = x + ε, where ε ~ N(0, Σ) and Σ is known. `fit_prior` fits a mixture of
Gaussians to the unseen x, and `Prior.posterior` gives the distribution of each x given its w.
A value is missing if it is NaN or its variance is infinite. `LimitedRows` give some missing values
a bound.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, softmax

from perturb._checks import Array, as_count
from perturb._parallel import Seed, generator
from perturb.noise import NoisyRows
from perturb.noise.designs import latin_hypercube
from perturb.recorded.gaussian import Marginal
from perturb.recorded.limits import LimitedRows
from perturb.recorded.mixture import Ensemble, Mixture, Sample
from perturb.recorded.units import Units
from perturb.recorded.warp import with_zeros

_MAX_FEATURES = 2000  # each step of the fit factorises d × d matrices
_OUTLIER_Z = 4.5  # a value that the prior fits gets so far out once in 150,000


def fit_prior(rows: NoisyRows | Sample, *, components: int | None = None, rng: Seed = 0) -> "Prior":
    """Fit the distribution of the true rows, at a cost that is linear in the rows.

    `components` is the number of Gaussians a class. By default, mixtures of 1, 2, 4, ... are
    averaged for as long as held-out rows favour it.
    """
    sample = rows if isinstance(rows, Sample) else Sample.of(rows)
    if (d := sample.rows.X.shape[1]) > _MAX_FEATURES:
        raise ValueError(
            f"X has {d:,} features, and deconvolution takes at most {_MAX_FEATURES:,}: select or "
            "bin them first"
        )
    if components is not None and as_count(components, "n_components") > len(rows):
        raise ValueError(f"n_components must be at most the number of rows, {len(rows)}")
    units = Units.fit(sample.rows, sample.weights)
    standard = replace(sample, rows=units.to_standard(sample.rows))
    ensemble = Ensemble.fit(standard, components, generator(rng))
    return Prior(units, ensemble.refitted(standard).average())


@dataclass(frozen=True, eq=False)
class Prior:
    """The distribution of the true rows: a mixture of Gaussians in standard units."""

    units: Units
    mixture: Mixture
    outlier_z: float = _OUTLIER_Z  # a value so far from what the prior expects is left as it is

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `asdict`, in whose form estimators store it."""
        units, mixture = Units.from_dict(fields["units"]), Mixture.from_dict(fields["mixture"])
        return cls(units, mixture, fields["outlier_z"])

    def posterior(self, rows: NoisyRows) -> "Posterior":
        """The distribution of the true row behind each of these."""
        return Posterior(self, rows)


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """p(x | w): what is known of the true row x behind each recorded row w.

    Its moments are computed on first use. A value whose error bar is 0 stays exactly as it was
    recorded. One that the training rows cannot explain stays too, with its error bar.

    Attributes
    ----------
    mean, variance : arrays of shape (n, d)
        The best guess at each true value, and the variance of the truth about it.
    covariance : array of shape (n, d, d)
        The covariance between each row's true values.
    """

    _prior: Prior
    _rows: NoisyRows

    def __repr__(self) -> str:
        return "Posterior({} rows, {} features)".format(*self._rows.X.shape)

    @property
    def mean(self) -> Array:
        """Σₖ qₖ bₖ, for the components' responsibilities q and posterior means b."""
        return self._moments[0]

    @property
    def variance(self) -> Array:
        """The diagonals of `covariance`, with no d × d matrix kept for each row."""
        return self._moments[1]

    @cached_property
    def covariance(self) -> Array:
        """Σₖ qₖ (Bₖ + (bₖ − b̄)(bₖ − b̄)ᵀ), for the components' posterior covariances B."""
        n, d = self._rows.X.shape
        covariance, free = np.empty((n, d, d)), ~self._moments[2] * (1 - self._zero_chances)
        for place, marginals, shares in self._blocks(vectors=4 * d):
            means, _, slopes = self._prior.units.moments(*_standard_moments(marginals))
            offsets = (means - _average(shares, means)).swapaxes(0, 1)
            total = offsets.mT @ (shares[:, :, None] * offsets)
            for share, slope, marginal in zip(shares.T, slopes, marginals, strict=True):
                factors = (share[:, None] * slope)[:, :, None] * slope[:, None, :]
                total += factors * marginal.posterior_covariances()
            covariance[place] = (total + total.mT) / 2
        covariance *= free[:, :, None] * free[:, None, :]
        np.einsum("nii->ni", covariance)[:] = self.variance
        return covariance

    def sample(self, rng: Seed = None, draws: int | None = None) -> Array:
        """Draw true rows: shape (n, d), or (draws, n, d). One call is quicker than many."""
        rng, (n, d) = generator(rng), self._rows.X.shape
        count = 1 if draws is None else as_count(draws, "draws")
        drawn = self._draw(rng.random((n, count)), rng.standard_normal((n, count, 3, d)))
        return drawn[0] if draws is None else drawn

    def _draw(self, uniform: Array, white: Array) -> Array:
        """Rows (draws, n, d) from uniform (n, draws) and normal (n, draws, 3, d) values."""
        drawn = np.empty((*uniform.shape, white.shape[-1]))
        for place, marginals, shares in self._blocks(vectors=6 * uniform.shape[1]):
            edges = shares.cumsum(axis=1)[:, None, :-1]
            chosen = (uniform[place, :, None] > edges).sum(axis=2)
            for k, marginal in enumerate(marginals):
                rows, columns = np.nonzero(chosen == k)
                drawn[place][rows, columns] = marginal.posterior_draws(
                    rows, white[place][rows, columns]
                )
        values, (mean, variance, is_kept) = self._prior.units.to_values(drawn), self._moments
        if self._zero_chances.any():  # a missing value has no noise, so its normal values are spare
            values[ndtr(white[:, :, 2]) < self._zero_chances[:, None]] = 0.0
        rows, columns = np.nonzero(is_kept)
        noise = np.sqrt(variance[is_kept])[:, None] * white[rows, :, 2, columns]
        values[rows, :, columns] = mean[is_kept][:, None] + noise
        return values.swapaxes(0, 1)

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        """The mean, the variance, and which values are kept as they were recorded.

        A Gaussian's tails are too light to be believed far out. So a value is kept if the rest of
        its row predicts it badly, or if it would move by more than its noise could explain.
        """
        rows, units, limit = self._rows, self._prior.units, self._prior.outlier_z
        mean, variance = np.empty((2, *rows.X.shape))
        is_kept = np.empty(rows.X.shape, dtype=bool)
        for place, marginals, shares in self._blocks(vectors=6 * len(self._prior.mixture.weights)):
            standard = _standard_moments(marginals)
            means, variances, _ = units.moments(*standard)
            mean[place] = _average(shares, means)
            variance[place] = _average(shares, variances + (means - mean[place]) ** 2)
            surprise = _average(shares, _squared_residuals(self._standard[place], *standard))
            is_kept[place] = surprise > limit**2
        mean, variance = with_zeros(mean + units.centre, variance, self._zero_chances)
        is_kept |= np.abs(rows.X - mean) / limit > units.bars_at(mean, rows)
        is_kept |= (rows.var == 0) & ~np.isnan(rows.X)
        return np.where(is_kept, rows.X, mean), np.where(is_kept, rows.var, variance), is_kept

    @cached_property
    def _zero_chances(self) -> Array:
        """The chance that each value is one of the exact zeros that the mixture leaves out."""
        is_missing = np.isnan(self._rows.X)
        if isinstance(self._rows, LimitedRows):
            is_missing &= self._rows.sides == 0
        return is_missing * self._prior.units.zero_shares

    def _blocks(self, vectors: int) -> Iterator[tuple[slice, list[Marginal], Array]]:
        """Blocks of rows: their places, their marginals, and the responsibilities, (rows, K)."""
        for place, marginals, joint in self._prior.mixture.blocks(self._standard, vectors):
            yield place, marginals, softmax(joint, axis=1)

    @cached_property
    def _standard(self) -> NoisyRows:
        return self._prior.units.to_standard(self._rows)


def fixed_draws(posterior: Posterior, count: int) -> Array:
    """Evenly spread points of each posterior, shape (count, n, d); one if every row is exact.

    All rows use the same design, so a row's points do not depend on the rows that come with it.
    """
    n, d = posterior._rows.X.shape
    if not (posterior._rows.var.any() or np.isnan(posterior._rows.X).any()):
        return posterior._rows.X[None]
    white = latin_hypercube(count, np.full((1, 3 * d), 1 / count)).reshape(count, 3, d)
    uniform = (np.arange(count) + 0.5) / count
    return posterior._draw(
        np.broadcast_to(uniform, (n, count)), np.broadcast_to(white, (n, count, 3, d))
    )


def _standard_moments(marginals: list[Marginal]) -> tuple[Array, Array]:
    """Each component's posterior means, (K, rows, d), and variances, (K, 1 or rows, d)."""
    means = np.array([marginal.posterior_means() for marginal in marginals])
    return means, np.array([marginal.precision.posterior_variances() for marginal in marginals])


def _squared_residuals(rows: NoisyRows, means: Array, variances: Array) -> Array:
    """The squared z-score of each value given the rest of its row, under each component.

    It is 0 where the error bar is wider than the feature's spread, or the value is missing.
    """
    explained = np.where(rows.var < 1, rows.var - variances, 0.0)
    return (rows.X - means) ** 2 / np.where(explained > 0, explained, np.inf)


def _average(shares: Array, by_component: Array) -> Array:
    return np.einsum("nk,knd->nd", shares, by_component)

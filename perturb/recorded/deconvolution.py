"""Deconvolution: the true rows behind noisy ones.

A recorded row is w = x + ε, where ε ~ N(0, Σ) and Σ is known. `fit_prior` fits a mixture of
Gaussians to the unseen x, and `Prior.posterior` gives the distribution of each x given its w.
A value is missing if it is NaN or its variance is infinite. `LimitedRows` give some missing values
a bound.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from perturb._checks import Array, as_count
from perturb._parallel import Seed, generator
from perturb.noise import NoisyRows
from perturb.noise.designs import latin_hypercube
from perturb.recorded.gaussian import Component, Marginal
from perturb.recorded.limits import LimitedRows, censored_moments, with_limits
from perturb.recorded.mixture import Mixture, fit_mixture

_SCORING_STEPS = 30
_MAX_FEATURES = 2000  # each step of the fit factorises d × d matrices


def fit_prior(rows: NoisyRows, *, components: int | None = None, rng: Seed = 0) -> "Prior":
    """Fit the distribution of the true rows, at a cost that is linear in the rows.

    `components` is the number of Gaussians. By default, mixtures of 1, 2, 4, ... are averaged for
    as long as held-out rows favour it. A feature that never varies is taken to be constant.
    """
    if rows.X.shape[1] > _MAX_FEATURES:
        raise ValueError(
            f"X has {rows.X.shape[1]:,} features, and deconvolution takes at most "
            f"{_MAX_FEATURES:,}: select or bin them first"
        )
    if components is not None and as_count(components, "n_components") > len(rows):
        raise ValueError(f"n_components must be at most the number of rows, {len(rows)}")
    centre, spread = _feature_moments(rows)
    standard = _standardised(rows, centre, spread)
    return Prior(centre, spread, fit_mixture(standard, components, generator(rng)))


def _feature_moments(rows: NoisyRows) -> tuple[Array, Array]:
    """Each feature's true mean and standard deviation, which is 0 if constant or never observed.

    Each is deconvolved alone, by Fisher scoring, so that huge error bars count for little.
    Where the noise explains all of the spread, the variance is half of its standard error.
    """
    observed = np.isfinite(rows.X) & np.isfinite(rows.var)
    if isinstance(rows, LimitedRows):  # start as if each limit were a measurement
        is_limit = (rows.sides != 0) & observed.any(axis=0)
        filled = np.where(is_limit, rows.bounds, rows.X), np.where(is_limit, 0.0, rows.var)
        return censored_moments(rows, *_feature_moments(NoisyRows(*filled)))
    features = np.arange(rows.X.shape[1])
    noise = np.where(observed, rows.var, np.inf)
    best = noise.argmin(axis=0)
    centre = np.where(observed.any(axis=0), rows.X[best, features], 0.0)
    offsets = np.where(observed, rows.X - centre, 0.0)
    reach = np.abs(offsets).max(axis=0)
    varies = reach > 0
    reach = np.maximum(reach, np.sqrt(noise[best, features]))[varies]
    values, noise = offsets[:, varies] / reach, noise[:, varies] / reach / reach
    variance = np.ones(len(reach))
    for _ in range(_SCORING_STEPS):
        weights = 1 / (1 + noise / variance)
        mean = np.average(values, axis=0, weights=weights)
        information = (weights**2).sum(axis=0)
        excess = (weights**2 * (values - mean) ** 2 - variance * weights * (1 - weights)).sum(0)
        variance = np.maximum(excess / information, variance / np.sqrt(2 * information))
    spread = np.zeros(len(centre))
    centre[varies] += mean * reach
    spread[varies] = np.sqrt(variance) * reach
    return centre, spread


def _standardised(rows: NoisyRows, centre: Array, spread: Array) -> NoisyRows:
    """The rows in these units. Missing values, and constant features, are 0 ± infinity."""
    scale = np.where(spread > 0, spread, 1.0)
    missing = ~np.isfinite(rows.var) | (spread == 0)
    if np.isnan(rows.X).any():
        missing = missing | np.isnan(rows.X)
    X = np.where(missing, 0.0, (rows.X - centre) / scale)
    var = np.where(missing, np.inf, rows.var / scale / scale)
    standard = NoisyRows(X, var)
    if rows.cov is not None:
        pairs = missing[:, :, None] | missing[:, None, :]
        standard = NoisyRows(X, var, np.where(pairs, 0.0, rows.cov / scale / scale[:, None]))
    if not isinstance(rows, LimitedRows):
        return standard
    bounds = (rows.bounds - centre) / scale
    return with_limits(standard, bounds, rows.sides * (spread > 0))


@dataclass(frozen=True, eq=False)
class Prior:
    """The distribution of the true rows: a mixture of Gaussians in (x − centre) / spread."""

    centre: Array  # (d,): each feature's true mean, estimated from that feature alone
    spread: Array  # (d,): its true standard deviation likewise, and 0 if it is constant
    mixture: Mixture

    def to_arrays(self) -> dict[str, Any]:
        """The form in which an estimator stores it."""
        return {
            "centre": self.centre,
            "spread": self.spread,
            "weights": self.weights,
            "components": [asdict(component) for component in self.mixture.components],
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> Self:
        components = tuple(Component(**component) for component in arrays["components"])
        return cls(arrays["centre"], arrays["spread"], Mixture(arrays["weights"], components))

    @property
    def weights(self) -> Array:
        """The components' weights, shape (K,)."""
        return self.mixture.weights

    def standardise(self, X: Array) -> Array:
        """(X − centre) / spread for rows of shape (..., d), and 0 for constant features."""
        return (X - self.centre) / np.where(self.spread > 0, self.spread, np.inf)

    def posterior(self, rows: NoisyRows) -> "Posterior":
        """The distribution of the true row behind each of these."""
        return Posterior(self, rows)


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """p(x | w): what is known of the true row x behind each recorded row w.

    It is a mixture of Gaussians, and each moment is computed on first use. A value whose error bar
    is 0 stays exactly as it was recorded.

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

    @cached_property
    def mean(self) -> Array:
        """Σₖ qₖ bₖ, for the components' responsibilities q and posterior means b."""
        blocks = [_average(shares, _means(marginals)) for _, marginals, shares in self._blocks()]
        return self._restore(np.concatenate(blocks))

    @cached_property
    def variance(self) -> Array:
        """The diagonals of `covariance`, with no d × d matrix kept for each row."""
        variance = np.empty(self._rows.X.shape)
        for place, marginals, shares in self._blocks():
            means = _means(marginals)
            squares = (means - _average(shares, means)) ** 2
            for square, marginal in zip(squares, marginals, strict=True):
                square += marginal.posterior_variances()
            variance[place] = _average(shares, squares)
        return variance.clip(0) * self._uncertain_spread**2

    @cached_property
    def covariance(self) -> Array:
        """Σₖ qₖ (Bₖ + (bₖ − b̄)(bₖ − b̄)ᵀ), for the components' posterior covariances B."""
        n, d = self._rows.X.shape
        covariance, spread = np.empty((n, d, d)), self._uncertain_spread
        for place, marginals, shares in self._blocks(vectors=4 * d):
            means = _means(marginals)
            offsets = (means - _average(shares, means)).swapaxes(0, 1)
            total = offsets.mT @ (shares[:, :, None] * offsets)
            for share, marginal in zip(shares.T, marginals, strict=True):
                total += share[:, None, None] * marginal.posterior_covariances()
            total = (total + total.mT) / 2
            np.einsum("nii->ni", total)[:] = np.einsum("nii->ni", total).clip(0)
            covariance[place] = total * spread[place, :, None] * spread[place, None, :]
        return covariance

    def as_rows(self, *, correlated: bool = True) -> NoisyRows:
        """The Gaussians with these moments. Without correlations, expectations cost far less."""
        if not correlated:
            return NoisyRows(self.mean, self.variance)
        return NoisyRows(self.mean, np.einsum("nii->ni", self.covariance), self.covariance)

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
            noise = marginals[0].noise(white[place, :, 2])
            for k, marginal in enumerate(marginals):
                rows, columns = np.nonzero(chosen == k)
                if len(rows):
                    given = white[place][rows, columns, :2], noise[rows, columns]
                    drawn[place][rows, columns] = marginal.posterior_draws(rows, *given)
        return self._restore(drawn.swapaxes(0, 1))

    def _blocks(self, vectors: int = 0) -> Iterator[tuple[slice, list[Marginal], Array]]:
        """Blocks of rows: their places, their marginals, and the responsibilities, (rows, K)."""
        standard = _standardised(self._rows, self._prior.centre, self._prior.spread)
        for place, marginals, joint in self._prior.mixture.blocks(standard, vectors):
            yield place, marginals, softmax(joint, axis=1)

    @cached_property
    def _exact(self) -> Array:
        return (self._rows.var == 0) & ~np.isnan(self._rows.X)

    @property
    def _uncertain_spread(self) -> Array:
        return np.where(self._exact, 0.0, self._prior.spread)

    def _restore(self, standard: Array) -> Array:
        values = self._prior.centre + self._prior.spread * standard
        return np.where(self._exact, self._rows.X, values)


def fixed_draws(posterior: Posterior, count: int) -> Array:
    """Evenly spread points of each posterior, shape (count, n, d); one if every row is exact.

    All rows use the same design, so a row's points do not depend on the rows that come with it.
    """
    n, d = posterior._rows.X.shape
    if posterior._exact.all():
        return posterior._rows.X[None]
    white = latin_hypercube(count, np.full((1, 3 * d), 1 / count)).reshape(count, 3, d)
    uniform = (np.arange(count) + 0.5) / count
    return posterior._draw(
        np.broadcast_to(uniform, (n, count)), np.broadcast_to(white, (n, count, 3, d))
    )


def _means(marginals: list[Marginal]) -> Array:
    return np.array([marginal.posterior_means() for marginal in marginals])


def _average(shares: Array, by_component: Array) -> Array:
    return np.einsum("nk,knd->nd", shares, by_component)

"""Draws of the true rows behind a labelled table, for simulating other instruments.

Each row is drawn from p(x | w, y). A label leaks into such draws wherever the prior takes chance
for a difference between the classes, so they serve simulations and never predictions.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, null_space

from perturb._checks import Array
from perturb.noise import NoisyRows
from perturb.recorded.deconvolution import fit_prior

_MIN_ROWS_FOR_OWN_PRIOR = 20  # a smaller class cannot show a shape of its own
_SEPARATIONS = np.logspace(-1, 6, 22)
_JITTER = 1e-9  # exact features may be collinear


@dataclass(frozen=True, eq=False)
class TrueRows:
    """Tables that could be the truth, of shape (draws, n, d), from two priors in turn.

    In even draws the classes share one Gaussian about their means, which misses differences of
    shape. In odd draws each has its own mixture, which also finds differences that are not there.
    """

    draws: Array

    @property
    def spread(self) -> Array:
        """Each feature's true standard deviation over all classes, shape (d,)."""
        return np.sqrt(self.draws.var(axis=1).mean(axis=0))


def draw_true_rows(rows: NoisyRows, y: Array, count: int, rng: np.random.Generator) -> TrueRows:
    """Deconvolve `rows` class by class, and draw an even `count` of tables. Exact values stay."""
    _, codes = np.unique(y, return_inverse=True)
    members = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
    priors = [fit_prior(rows[index]) for index in members]
    centres = np.array([prior.centre for prior in priors])[codes]
    residuals = rows.around(rows.X - centres)
    draws = centres + fit_prior(residuals, components=1).posterior(residuals).sample(rng, count)
    for index, prior in zip(members, priors, strict=True):
        if len(index) >= _MIN_ROWS_FOR_OWN_PRIOR:
            draws[1::2, index] = prior.posterior(rows[index]).sample(rng, count // 2)
    varies = rows.spread > 0
    if varies.any():
        draws[..., varies] += _class_shifts(draws, centres, rows, codes, rng)
    return TrueRows(np.where(rows.var == 0, rows.X, draws))


def draw_true_rows_given_target(
    rows: NoisyRows, y: Array, count: int, rng: np.random.Generator
) -> TrueRows:
    """The same for a numeric target, which joins the rows as an exact feature to keep its link."""
    d = rows.X.shape[1]
    cov = None if rows.cov is None else np.pad(rows.cov, [(0, 0), (0, 1), (0, 1)])
    joint = NoisyRows(np.column_stack([rows.X, y]), np.pad(rows.var, [(0, 0), (0, 1)]), cov)
    draws = np.empty((count, *joint.X.shape))
    for first, components in enumerate((1, None)):
        prior = fit_prior(joint, components=components)
        draws[first::2] = prior.posterior(joint).sample(rng, count // 2)
    return TrueRows(np.where(rows.var == 0, rows.X, draws[..., :d]))


def _class_shifts(
    draws: Array, centres: Array, rows: NoisyRows, codes: Array, rng: np.random.Generator
) -> Array:
    """Moves that deconvolve the class means too, shape (draws, n, features that vary).

    Noise pushes the recorded means apart, and a prior fitted to them passes that on as signal.
    An orthonormal contrast z between the classes has the noise of one row, z = t + ε, so its
    true value t is drawn as a row's is: from the posterior under t ~ N(0, A).
    """
    varies = rows.spread > 0
    unit = draws[..., varies].std(axis=(0, 1))
    tables, d = draws[..., varies] / unit, len(unit)
    roots = np.sqrt(np.bincount(codes))
    contrasts = (null_space(roots[None]) / roots[:, None])[codes]  # (n, classes − 1)
    recorded, drawn = contrasts.T @ (centres[:, varies] / unit), contrasts.T @ tables

    within = _covariance(tables - contrasts @ drawn) + _JITTER * np.eye(d)
    noise = _effective_noise(rows, varies, np.diag(within) * unit**2) / np.outer(unit, unit)
    prior = _contrast_prior(recorded, within, noise, len(rows))
    gain = np.linalg.solve(prior + noise, prior)
    values, vectors = np.linalg.eigh(noise @ gain)
    scatter = (rng.standard_normal(drawn.shape) * np.sqrt(values.clip(0))) @ vectors.T
    return contrasts @ (recorded @ gain + scatter - drawn) * unit


def _covariance(tables: Array) -> Array:
    return np.atleast_2d(np.cov(tables.reshape(-1, tables.shape[-1]), rowvar=False))


def _effective_noise(rows: NoisyRows, features: Array, variances: Array) -> Array:
    """The common noise that would blur a class mean as much as these rows' uneven noise does."""
    mean = rows.mean_noise_around(rows.X)
    precision = (1 / (variances + rows.var[:, features])).mean(axis=0)
    stated = mean.var[0, features]
    factors = np.sqrt((1 / precision - variances).clip(0) / np.where(stated > 0, stated, np.inf))
    return mean.covariances()[0][np.ix_(features, features)] * np.outer(factors, factors)


def _contrast_prior(recorded: Array, within: Array, noise: Array, n: int) -> Array:
    """A = V + τ Tᵖ, for the covariance V within classes and T over all n rows.

    V is how far the means of a sample stray by chance. Real differences tend to lie along the
    directions in which the rows vary most. τ, and p of 1 or 2, maximise the marginal likelihood.
    """

    def deviance(prior: Array) -> float:
        factor = cho_factor(prior + noise)
        distances = np.vdot(recorded.T, cho_solve(factor, recorded.T))
        return float(distances + 2 * len(recorded) * np.log(np.diag(factor[0])).sum())

    # Contrasts enter T only as far as they exceed twice what chance gives, or else the prior
    # would point along the very noise that it is to remove.
    distance = float(np.vdot(recorded.T, np.linalg.solve(within + noise, recorded.T)))
    chance = 2 * recorded.size
    total = within + (1 - chance / max(distance, chance)) * recorded.T @ recorded / n
    shapes = (total, total @ total)
    candidates = (within + size * shape for shape in shapes for size in _SEPARATIONS / len(total))
    return min(candidates, key=deviance)

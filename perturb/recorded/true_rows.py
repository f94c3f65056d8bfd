"""Draws of true rows from p(x | w) p(y | x): a prior on the rows alone, and a fitted link to y.

Unlike a prior for each class, a link can be as sharp as the table shows it to be. Its index f(x)
is a kernel ridge regression on the features' posterior means, E[φ(x) | w], which the noise does not
attenuate (regression calibration). Only the scatter about that index is left to estimate.
Classes that are Gaussians of one shape are the exception: their labels show what the rows alone
cannot, so that model takes a share of the draws by its Akaike weight.

The draws have seen y, so they serve simulations of other instruments, and never predictions.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax
from scipy.stats import entropy
from sklearn.metrics.pairwise import rbf_kernel

from perturb._checks import Array
from perturb.recorded.deconvolution import Prior, fit_prior
from perturb.recorded.mixture import Ensemble, Sample, class_folds

_CANDIDATES = 100  # draws of p(x | w) for each row, among which its y chooses
_CENTRES, _FOLDS = 100, 10
_GAMMAS = (0.5, 2.0)  # over the number of features
_RIDGES = np.logspace(-4.5, 0.5, 11)  # for each row
_LINEAR_ALLOWANCE = 0.98  # a curved index must beat the straight one's error by this factor
_SCATTERS = np.geomspace(0.003, 1.5, 32)  # in the index's units; all are equally likely at first
_MEAN_PENALTY = 0.75  # under 1, since the link's index has half seen its rows too
_STRAY = 1e-3  # the chance of a label that no candidate of its row explains


class TrueRows(NamedTuple):
    """Tables that could be the truth."""

    draws: Array  # (draws, n, d)
    growth: Array  # (draws, n, d): the size of the noise at those values, over that of the bars

    @property
    def spread(self) -> Array:
        """Each column's true standard deviation, shape (d,)."""
        return np.sqrt(self.draws.var(axis=1).mean(axis=0))


def draw_true_rows(
    sample: Sample,
    y: Array,
    count: int,
    rng: np.random.Generator,
    *,
    target_var: Array | None = None,
) -> TrueRows:
    """Draw `count` tables, in which exact values stay.

    `y` holds classes, or with `target_var` a recorded target, whose truth is then the last column.
    """
    prior, rows = fit_prior(sample, rng=rng), sample.rows
    candidates = prior.posterior(rows).sample(rng, _CANDIDATES)
    points = prior.units.standardise(candidates)
    every = np.arange(len(y))
    if target_var is None:
        codes = np.unique(y, return_inverse=True)[1]
        choices, likelihood = _link_to_classes(points, codes, sample.groups, count, rng)
        gaussian, advantage = _gaussian_classes(prior, sample, codes, count, rng)
        is_gaussian = (rng.permutation(count) + 0.5) / count < expit(advantage - likelihood)
        draws = np.where(is_gaussian[:, None, None], gaussian, candidates[choices, every])
    else:
        choices, targets = _link_to_target(points, y, target_var, sample.groups, count, rng)
        draws = candidates[choices, every]
    growth = prior.units.bars_at(draws, rows) / np.sqrt(np.where(rows.var > 0, rows.var, 1.0))
    if target_var is None:
        return TrueRows(draws, growth)
    return TrueRows(np.dstack([draws, targets]), np.dstack([growth, np.ones(targets.shape)]))


def _gaussian_classes(
    prior: Prior, sample: Sample, codes: Array, count: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """Draws under linear discriminant analysis, and its log p(w, y) less the prior's log p(w).

    Each model pays for the means that it fits, as in Akaike's criterion.
    """
    rows, n_classes = prior.units.to_standard(sample.rows), codes.max() + 1
    labelled, d = replace(sample, rows=rows, classes=codes), rows.X.shape[1]
    tied = Ensemble.fit(labelled, 1, rng).refitted(labelled).average()
    # Noise pushes the class means apart, which would pass for signal. So they count only as far as
    # they exceed twice what chance gives.
    centres = np.array([component.mean for component in tied.components])
    observed, chance = (centres[codes] ** 2 / (1 + rows.var)).sum(), 2 * d * (n_classes - 1)
    centres *= 1 - (chance / max(observed, chance)) ** 2
    shrunk = (replace(each, mean=mean) for each, mean in zip(tied.components, centres, strict=True))
    tied = replace(tied, components=tuple(shrunk))

    draws, advantage = np.empty((count, *rows.X.shape)), -prior.mixture.log_likelihood(rows).sum()
    for code in range(n_classes):
        own, gaussian = codes == code, replace(prior, mixture=tied.of_class(code))
        draws[:, own] = gaussian.posterior(sample.rows[own]).sample(rng, count)
        advantage += gaussian.mixture.log_likelihood(rows[own]).sum()
    components = np.exp(entropy(prior.mixture.weights))  # their effective number
    penalty = _MEAN_PENALTY * d * (n_classes - 1) - (d + 1) * (components - 1)
    return draws, float(advantage - penalty)


def _feature_maps(
    candidates: Array, rng: np.random.Generator
) -> Iterator[Callable[[Array], Array]]:
    """The rows themselves, and then the same beside the Nyström features of each RBF kernel."""
    _, n, d = candidates.shape
    yield lambda X: X / np.sqrt(d)
    centres = candidates[0, rng.permutation(n)[:_CENTRES]]

    def features(gamma: float, whitening: Array, X: Array) -> Array:
        return np.hstack([X / np.sqrt(d), 2 * rbf_kernel(X, centres, gamma=gamma) @ whitening])

    for gamma in np.divide(_GAMMAS, d):
        values, vectors = np.linalg.eigh(rbf_kernel(centres, gamma=gamma))
        yield partial(features, gamma, vectors[:, values > 1e-6] / np.sqrt(values[values > 1e-6]))


def _ridge_path(features: Array, targets: Array) -> tuple[Array, Array]:
    """The weights (ridges, F, k) and the intercepts (ridges, k)."""
    centre = features.mean(axis=0)
    values, vectors = np.linalg.eigh((features - centre).T @ (features - centre))
    products = vectors.T @ (features - centre).T @ targets
    weights = vectors @ (products / (values + len(features) * _RIDGES[:, None])[..., None])
    return weights, targets.mean(axis=0) - centre @ weights


def _index(
    candidates: Array, targets: Array, folds: list[Array], rng: np.random.Generator
) -> Array:
    """f at each candidate, shape (candidates, n, k).

    A fit that has seen a row flatters the link about as much as one that has not slights it, so
    their mean is taken.
    """
    fits = []
    for number, features_of in enumerate(_feature_maps(candidates, rng)):
        means = reduce(np.add, map(features_of, candidates)) / len(candidates)
        paths = [_ridge_path(np.delete(means, f, 0), np.delete(targets, f, 0)) for f in folds]
        errors = np.zeros(len(_RIDGES))
        for fold, (weights, intercepts) in zip(folds, paths, strict=True):
            misses = means[fold] @ weights + intercepts[:, None] - targets[fold]
            errors += (misses**2).sum(axis=(1, 2))
        error = errors.min() * (1.0 if number else _LINEAR_ALLOWANCE)
        fits.append((error, errors.argmin(), features_of, [_ridge_path(means, targets), *paths]))
    error, ridge, features_of, paths = min(fits, key=lambda fit: fit[0])
    if error >= _LINEAR_ALLOWANCE * len(targets) * targets.var(axis=0).sum():
        # It is no better than a constant, and a sharp link would blow its chance slope up.
        return np.broadcast_to(targets.mean(axis=0), (len(candidates), *targets.shape))
    seen, unseen = np.empty((2, len(candidates), *targets.shape))
    (whole, intercept), *parts = ((weights[ridge], ends[ridge]) for weights, ends in paths)
    for at, features in enumerate(map(features_of, candidates)):
        seen[at] = unseen[at] = features @ whole + intercept
        for fold, (weights, fold_intercept) in zip(folds, parts, strict=True):
            unseen[at, fold] = features[fold] @ weights + fold_intercept
    return (seen + unseen) / 2


def _link_to_classes(
    candidates: Array, codes: Array, groups: Array, count: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """For p(y | x) = softmax((f(x) + b) / τ). Return the choices, (draws, n), and log p(y | w)."""
    truth, rows = np.eye(codes.max() + 1)[codes], np.arange(len(codes))
    index = _index(candidates, truth, class_folds(codes, groups, _FOLDS, rng), rng)

    def chances(index: Array, scatter: float) -> Array:
        return _STRAY + (1 - 2 * _STRAY) * softmax(index / scatter, axis=-1)[:, rows, codes]

    def loss(parameters: Array) -> tuple[float, Array]:
        logits = (index + parameters[1:]) / np.exp(parameters[0])
        every = softmax(logits, axis=-1)
        own = every[:, rows, codes]
        totals = _STRAY + own.mean(axis=0)
        slopes = (own / totals / len(own))[..., None] * (every - truth)
        gradient = np.r_[-np.vdot(slopes, logits), slopes.sum(axis=(0, 1)) / np.exp(parameters[0])]
        return -np.log(totals).sum(), gradient

    start = np.r_[np.log(0.2), np.zeros(truth.shape[1])]
    bounds = [np.log([0.05, _SCATTERS[-1]]), *[(-1, 1)] * truth.shape[1]]
    offsets = minimize(loss, start, jac=True, bounds=bounds, tol=1e-4).x[1:]
    index = index + offsets
    logs = np.array([np.log(chances(index, each).mean(axis=0)).sum() for each in _SCATTERS])
    choices = [_choose(chances(index, each), rng) for each in _scatters(logs, count, rng)]
    return np.array(choices), float(logs.max())


def _link_to_target(
    candidates: Array, y: Array, var: Array, groups: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """For y ~ N(a f(x) + b, τ² + var). Return each draw's choices and true targets, (draws, n)."""
    folds = class_folds(np.zeros(len(y), dtype=int), groups, _FOLDS, rng)
    index = _index(candidates, y[:, None], folds, rng)[..., 0]
    # The ridge has shrunk the index, so it is stretched to the targets again.
    offsets = index.mean(axis=0) - index.mean()
    slope = max(offsets @ (y - y.mean()), 0.0) / (offsets @ offsets or 1.0)
    index = y.mean() + slope * (index - index.mean())
    misses, scatters = y - index.mean(axis=0), _SCATTERS * y.std()
    totals = index.var(axis=0, ddof=1) + var + scatters[:, None] ** 2
    logs = -(misses**2 / totals + np.log(totals)).sum(axis=1) / 2
    choices, targets = [], []
    for scatter in _scatters(logs, count, rng) * y.std():
        total = scatter**2 + var
        choices.append(_choose(softmax(-((y - index) ** 2) / total / 2, axis=0), rng))
        mean = y + var / total * (index[choices[-1], np.arange(len(y))] - y)
        targets.append(rng.normal(mean, scatter * np.sqrt(var / total)))
    return np.array(choices), np.array(targets)


def _scatters(log_likelihoods: Array, count: int, rng: np.random.Generator) -> Array:
    """Evenly spread quantiles of τ's posterior, in random order."""
    levels = (rng.permutation(count) + 0.5) / count
    return _SCATTERS[np.searchsorted(softmax(log_likelihoods).cumsum(), levels)]


def _choose(weights: Array, rng: np.random.Generator) -> Array:
    """A candidate for each row, in proportion to weights of shape (candidates, n)."""
    edges = weights.cumsum(axis=0)
    return (edges < rng.random(weights.shape[1]) * edges[-1]).sum(axis=0)

"""A deconvolved mixture for each class: Bayes' rule for the class, and a test for novel rows.

Both use p(w | class), in which a row's noise and missing values are integrated out exactly. Rows
here are in the standard units of the prior that all classes share.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp

from perturb._checks import Array
from perturb.noise import NoisyRows
from perturb.recorded.gaussian import Component
from perturb.recorded.mixture import Mixture, Sample, fit_mixture
from perturb.recorded.units import Units, feature_moments

_FOLDS, _ENOUGH_HELD_OUT = 3, 300
_TAIL_SHARE, _MIN_TAIL_ROWS = 0.1, 10


def class_folds(codes: Array, groups: Array, count: int, rng: np.random.Generator) -> list[Array]:
    """Up to `count` stratified folds of whole groups.

    Every fit needs every class, so a group is in no fold if its fold would take a class away.
    """
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((rng.random(len(first)), codes[first]))
    places, folds = np.argsort(order)[groups] % count, []
    for fold in range(count):
        is_held_out = places == fold
        is_needed = np.isin(groups, groups[~np.isin(codes, codes[~is_held_out])])
        folds.append(np.flatnonzero(is_held_out & ~is_needed))
    return [fold for fold in folds if len(fold)]


def fit_class_mixture(sample: Sample, size: int | None, rng: np.random.Generator) -> Mixture:
    """The mixture of one class's rows. It is fitted in their own units, as its shrinkage needs."""
    centre, spread = feature_moments(sample.rows, sample.weights)
    # One row of the whole table's variance is added, since a class may be constant or unobserved.
    counts = sample.weights @ np.broadcast_to(np.isfinite(sample.rows.var), sample.rows.X.shape)
    spread = np.sqrt((counts * spread**2 + 1) / (counts + 1))
    own = replace(sample, rows=Units(centre, spread, {}).to_standard(sample.rows))
    mixture = fit_mixture(own, size and min(size, len(sample)), rng)
    components = (
        Component(centre + spread * c.mean, spread[:, None] * c.loadings, spread**2 * c.uniqueness)
        for c in mixture.components
    )
    return replace(mixture, components=tuple(components))


@dataclass(frozen=True, eq=False)
class ClassMixtures:
    """p(class | w) ∝ share × p(w | class)^power, and how far ordinary rows lie from their class."""

    mixtures: tuple[Mixture, ...]
    shares: Array  # (classes,)
    class_weights: Array  # (classes,): the factors that are in `shares`
    power: float  # under 1 where held-out rows show the mixtures to be too sure
    ordinary_scores: Array  # the novelty scores of held-out rows, sorted

    @classmethod
    def fit(
        cls,
        sample: Sample,
        codes: Array,
        weights: Array,
        size: int | None,
        rng: np.random.Generator,
    ) -> tuple[Self, Array]:
        """The fit, and the log probability of each row's class when held out; NaN if it never was.

        `weights` are the sample's times the classes'. The classes share `size` Gaussians.
        """
        shares = np.bincount(codes, weights) / weights.sum()
        size = size and -(-size // len(shares))

        def fitted_to(kept: Array) -> tuple[Mixture, ...]:
            members = (sample[kept[codes[kept] == code]] for code in range(len(shares)))
            return tuple(fit_class_mixture(member, size, rng) for member in members)

        every = np.arange(len(codes))
        likelihoods, scores = np.zeros((len(codes), len(shares))), np.full(len(codes), np.nan)
        held_out = every[:0]
        for fold in class_folds(codes, sample.groups, _FOLDS, rng):
            if len(held_out) < _ENOUGH_HELD_OUT:
                mixtures, rows = fitted_to(np.delete(every, fold)), sample.rows[fold]
                likelihoods[fold] = _log_likelihoods(mixtures, rows)
                scores[fold], held_out = _novelty_scores(mixtures, rows), np.r_[held_out, fold]

        def truth_logs(power: float) -> Array:
            return log_softmax(np.log(shares) + power * likelihoods, axis=1)[every, codes]

        def loss(log_power: float) -> float:  # with a standard normal prior on the log
            logs = truth_logs(np.exp(log_power))[held_out]
            return float(log_power**2 / 2 - weights[held_out] @ logs / weights.mean())

        power = float(np.exp(minimize_scalar(loss, bounds=(-8, 0), method="bounded").x))
        class_weights = np.bincount(codes, weights) / np.bincount(codes, sample.weights)
        ordinary = np.sort(scores[np.isfinite(scores)])
        fit = cls(fitted_to(every), shares, class_weights, power, ordinary)
        return fit, np.where(np.isin(every, held_out), truth_logs(power), np.nan)

    def to_arrays(self) -> dict[str, Any]:
        """The form in which an estimator stores it."""
        return vars(self) | {"mixtures": [mixture.to_arrays() for mixture in self.mixtures]}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> Self:
        fields = dict(arrays)
        return cls(tuple(map(Mixture.from_arrays, fields.pop("mixtures"))), **fields)

    def log_probabilities(self, rows: NoisyRows) -> Array:
        """Shape (n, classes)."""
        likelihoods = _log_likelihoods(self.mixtures, rows)
        return log_softmax(np.log(self.shares) + self.power * likelihoods, axis=1)

    def log_likelihood(self, rows: NoisyRows) -> Array:
        """log p(w), with the classes as common as they were before any weights, shape (n,)."""
        joint = self.unweighted(np.log(self.shares)) + _log_likelihoods(self.mixtures, rows)
        return logsumexp(joint, axis=1)

    def unweighted(self, logs: Array) -> Array:
        """Log probabilities, (..., classes), with the class weights taken out."""
        return log_softmax(logs - np.log(self.class_weights), axis=-1)

    def novelty_p_values(self, rows: NoisyRows) -> Array:
        """The share of ordinary rows that score higher, shape (n,): a conformal p-value.

        That could not go under 1/n, so the highest scores are taken to have an exponential tail.
        Its rate is uncertain, which makes the prediction a Lomax distribution.
        """
        scores, ordinary = _novelty_scores(self.mixtures, rows), self.ordinary_scores
        n = len(ordinary)
        ranks = (n + 1 - np.searchsorted(ordinary, scores)) / (n + 1)
        count = max(int(_TAIL_SHARE * n), min(_MIN_TAIL_ROWS, n // 2))
        if not count or ordinary[-1] == (threshold := ordinary[-count - 1]):
            return ranks
        excess = (scores - threshold).clip(0) / (ordinary[-count:] - threshold).sum()
        return np.where(excess > 0, (count + 1) / (n + 1) * (1 + excess) ** -count, ranks)


def _log_likelihoods(mixtures: tuple[Mixture, ...], rows: NoisyRows) -> Array:
    return np.column_stack([mixture.log_likelihood(rows) for mixture in mixtures])


def _novelty_scores(mixtures: tuple[Mixture, ...], rows: NoisyRows) -> Array:
    """How far each row is from the nearest Gaussian of any class; −∞ if it has no values.

    The squared Mahalanobis distance under V + Σ is χ², with a degree of freedom for each value.
    Wilson and Hilferty's cube root makes that standard normal, whatever is missing.
    """
    distances = np.full(len(rows), np.inf)
    for mixture in mixtures:
        for place, marginals, _ in mixture.blocks(rows):
            finest = marginals[mixture.coarse :]  # a coarser one would cover the space between them
            nearest = np.min([marginal.squared_distances() for marginal in finest], axis=0)
            distances[place] = np.minimum(distances[place], nearest)
    counts = np.isfinite(rows.var).sum(axis=1)
    variance = 2 / (9 * counts.clip(1))
    normal = (np.cbrt(distances / counts.clip(1)) - 1 + variance) / np.sqrt(variance)
    return np.where(counts > 0, normal, -np.inf)

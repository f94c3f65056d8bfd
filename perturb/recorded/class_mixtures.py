"""A deconvolved mixture for each class: its likelihoods, and a test for novel rows.

A row's noise and missing values are integrated out exactly. Rows here are in standard units.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from perturb._checks import Array
from perturb.noise import NoisyRows
from perturb.recorded.mixture import Ensemble, Mixture, Sample

_MIN_F_RATIO = 2.0  # for a feature's class means to differ at all
_MIN_PRECISION = 1e-6  # of a feature that is constant or never observed
_TAIL_SHARE, _MIN_TAIL_ROWS = 0.1, 10


@dataclass(frozen=True, eq=False)
class ClassMixtures:
    """p(w | class), and how far ordinary rows lie from their class."""

    average: Mixture
    finest: Mixture  # of those averaged. A coarser one would cover the space between the clusters
    ordinary_scores: Array  # the novelty scores of held-out rows, sorted

    @classmethod
    def fit(
        cls, sample: Sample, folds: list[Array], size: int | None, rng: np.random.Generator
    ) -> tuple[Self, Array]:
        """The fit, and each row's `log_likelihoods` when its fold was held out."""
        ensemble = Ensemble.fit(sample, size, rng)
        likelihoods = np.zeros((len(sample), sample.classes.max() + 1))
        scores = np.full(len(sample), -np.inf)
        for fold in folds:
            others = ensemble.refitted(kept := sample.without(fold))
            likelihoods[fold] = log_likelihoods(_shrunk(others.average(), kept), sample.rows[fold])
            scores[fold] = _novelty_scores(others.members[-1], sample.rows[fold])
        whole, ordinary = ensemble.refitted(sample), np.sort(scores[np.isfinite(scores)])
        return cls(_shrunk(whole.average(), sample), whole.members[-1], ordinary), likelihoods

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        average, finest = Mixture.from_dict(fields["average"]), Mixture.from_dict(fields["finest"])
        return cls(average, finest, fields["ordinary_scores"])

    def novelty_p_values(self, rows: NoisyRows) -> Array:
        """The share of ordinary rows that score higher, shape (n,): a conformal p-value.

        That could not go under 1/n, so the highest scores are taken to have an exponential tail.
        Its rate is uncertain, which makes the prediction a Lomax distribution.
        """
        scores, ordinary = _novelty_scores(self.finest, rows), self.ordinary_scores
        n = len(ordinary)
        ranks = (n + 1 - np.searchsorted(ordinary, scores)) / (n + 1)
        count = max(int(_TAIL_SHARE * n), min(_MIN_TAIL_ROWS, n // 2))
        if not count or ordinary[-1] == (threshold := ordinary[-count - 1]):
            return ranks
        excess = (scores - threshold).clip(0) / (ordinary[-count:] - threshold).sum()
        return np.where(excess > 0, (count + 1) / (n + 1) * (1 + excess) ** -count, ranks)


def _shrunk(mixture: Mixture, sample: Sample) -> Mixture:
    """The mixture with its class means drawn together, by empirical Bayes for each feature.

    Otherwise features that say nothing would decide a row whose informative ones are missing.
    """
    weights, classes, parts = mixture.weights, mixture.classes, mixture.components
    counts, shares = np.bincount(sample.classes, sample.weights), np.bincount(classes, weights)
    means = np.array([part.mean for part in parts])
    centres = np.eye(len(shares))[:, classes] * weights @ means / shares[:, None]
    residuals, offsets = means - centres[classes], centres - shares @ centres
    scatter = np.tensordot(weights, [part.covariance for part in parts], 1)
    scatter += residuals.T * weights @ residuals
    # A class's mean is uncertain by the scatter, with the typical noise, over the class's count.
    precisions = np.mean(1 / (np.diag(scatter) + sample.rows.var), axis=0).clip(_MIN_PRECISION)
    np.fill_diagonal(scatter, 1 / precisions)
    excess = counts @ offsets**2 - _MIN_F_RATIO * (len(counts) - 1) / precisions
    between = np.diag(excess.clip(0)) / (counts @ (1 - shares))
    pulls = np.linalg.solve(counts[:, None, None] * between + scatter, offsets[..., None])[..., 0]
    means -= (pulls @ scatter)[classes]
    moved = (replace(part, mean=mean) for part, mean in zip(parts, means, strict=True))
    return replace(mixture, components=tuple(moved))


def log_likelihoods(mixture: Mixture, rows: NoisyRows) -> Array:
    """log p(w | class), shape (n, classes)."""
    parts = map(mixture.of_class, np.unique(mixture.classes))
    return np.column_stack([own.log_likelihood(rows) - np.log(own.weights.sum()) for own in parts])


def _novelty_scores(mixture: Mixture, rows: NoisyRows) -> Array:
    """How far each row is from the nearest Gaussian; −∞ if it has no values.

    The squared Mahalanobis distance under V + Σ is χ², with a degree of freedom for each value.
    Wilson and Hilferty's cube root makes that standard normal, whatever is missing.
    """
    distances = np.empty(len(rows))
    for place, marginals, _ in mixture.blocks(rows):
        distances[place] = np.min([marginal.squared_distances() for marginal in marginals], axis=0)
    counts = np.isfinite(rows.var).sum(axis=1)
    variance = 2 / (9 * counts.clip(1))
    normal = (np.cbrt(distances / counts.clip(1)) - 1 + variance) / np.sqrt(variance)
    return np.where(counts > 0, normal, -np.inf)

"""Classifying recorded rows, by an SVM on their posterior means and a mixture for each class.

The SVM needs no model of a class's shape. The mixtures average exactly over what the true row could
be, and so know what to do when its mean falls between clusters. The SVM's posterior means come from
one Gaussian that has not seen the labels, so that it does not merely echo the mixtures.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import log_softmax, softmax

from perturb._checks import Array
from perturb._parallel import stream
from perturb.expectations.memory import require_room
from perturb.kernels.base import Kernel, expectations_of
from perturb.models.classifier import class_margins, fit_to_gram
from perturb.models.machine import KernelMachine, row_blocks
from perturb.noise import NoisyRows
from perturb.recorded.calibration import Calibration, Evidence
from perturb.recorded.class_mixtures import ClassMixtures, log_likelihoods
from perturb.recorded.deconvolution import Prior, fit_prior, fixed_draws
from perturb.recorded.mixture import Sample, class_folds

_FOLDS = 3
_MAX_CALIBRATION_ROWS = 700  # in each fold
_MARGIN_DRAWS, _FLIP_DRAWS = 32, 256
_HERMITE_NODES = 6


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Training rows, and all that is learnt from them before a kernel is chosen."""

    sample: Sample
    weights: Array  # (n,) positive: the rows' own times their classes'
    folds: list[Array]
    prior: Prior
    points: Array  # (n, d): the posterior means, standardised
    costs: Array  # (n,): each row's bound on its dual variable, over C
    mixtures: ClassMixtures
    likelihoods: Array  # (n, classes): what the mixtures gave each row when it was held out

    @classmethod
    def fit(cls, sample: Sample, weights: Array, components: int | None, seed: int) -> Self:
        rng, codes = stream(seed, 0), sample.classes
        prior = fit_prior(replace(sample, classes=0 * codes), components=1, rng=rng)
        posterior = prior.posterior(sample.rows)
        points = prior.units.standardise(posterior.mean)
        costs = precision_weights(prior, posterior.variance, codes, weights)
        folds = class_folds(codes, sample.groups, _FOLDS, rng)
        standard = replace(sample, rows=prior.units.to_standard(sample.rows))
        mixtures, likelihoods = ClassMixtures.fit(standard, folds, components, rng)
        return cls(sample, weights, folds, prior, points, costs, mixtures, likelihoods)

    def gram(self, kernel: Kernel) -> Array:
        require_room(len(self.points), len(self.points), matrices=3)
        return kernel(self.points)

    def held_out_machines(
        self, K: Array, C: float, max_iter: int
    ) -> Iterator[tuple[Array, KernelMachine]]:
        """Each fold, and the machine of the other rows, with a coefficient for every row."""
        for fold in self.folds:
            kept = np.delete(np.arange(len(K)), fold)
            gram, codes = K[np.ix_(kept, kept)], self.sample.classes[kept]
            machine = fit_to_gram(gram, codes, C, self.costs[kept], max_iter=max_iter)
            coefficients = np.zeros((len(K), len(machine.intercepts)))
            coefficients[kept] = machine.coefficients
            yield fold, replace(machine, coefficients=coefficients)


def precision_weights(prior: Prior, variances: Array, codes: Array, weights: Array) -> Array:
    """Each row's weight over (1 + 4v)², for its mean posterior variance v in standard units.

    Every class keeps its total, so that one which is measured worse does not lose ground.
    """
    varying = prior.units.spread > 0
    relative = variances[:, varying] / prior.units.spread[varying] ** 2
    precisions = (1 + 4 * relative.sum(axis=1) / max(varying.sum(), 1)) ** -2
    means = np.bincount(codes, precisions) / np.bincount(codes)
    return weights * precisions / means[codes]


@dataclass(frozen=True, eq=False)
class PosteriorMachine:
    """A fitted SVM and class mixtures, which take recorded rows."""

    prior: Prior
    machine: KernelMachine  # of standardised rows
    mixtures: ClassMixtures | None  # None in a fit that release 0.1.0 saved
    calibration: Calibration

    @classmethod
    def fit(cls, train: TrainingSet, kernel: Kernel, C: float, max_iter: int) -> Self:
        """Fit the SVM, and weigh it against the mixtures by cross-validation."""
        K, prior, codes = train.gram(kernel), train.prior, train.sample.classes
        on_rows = train.points, expectations_of(kernel), None
        machine = fit_to_gram(K, codes, C, train.costs, max_iter=max_iter).on_rows(*on_rows)
        moments, used = np.zeros((2, *train.likelihoods.shape)), np.zeros(len(K), dtype=bool)
        for fold, other in train.held_out_machines(K, C, max_iter):
            at = stream(0, 0).permutation(fold)[:_MAX_CALIBRATION_ROWS]
            moments[:, at] = _margin_moments(prior, other.on_rows(*on_rows), train.sample.rows[at])
            used[at] = True
        blank = NoisyRows.clean(np.full_like(train.points[:1], np.nan))
        calibration = Calibration.fit(
            Evidence(moments[0, used], moments[1, used], train.likelihoods[used]),
            codes[used],
            train.weights[used] / train.weights.mean(),
            shares=np.bincount(codes, train.weights) / train.weights.sum(),
            blank_variance=float(_margin_moments(prior, machine, blank)[1].sum()),
        )
        return cls(prior, machine, train.mixtures, calibration)

    def log_probabilities(self, rows: NoisyRows) -> Array:
        """Shape (n, classes)."""
        logs = []
        for block in _blocks(rows, _MARGIN_DRAWS):
            margins, variances = _margin_moments(self.prior, self.machine, block)
            likelihoods = np.zeros(margins.shape)
            if self.mixtures is not None:
                standard = self.prior.units.to_standard(block)
                likelihoods = log_likelihoods(self.mixtures.average, standard)
            evidence = Evidence(margins, variances, likelihoods)
            logs.append(self.calibration.log_probabilities(evidence))
        return np.concatenate(logs)

    def flip_probabilities(self, rows: NoisyRows) -> Array:
        """The share of each row's posterior that is not in the row's class, shape (n,)."""
        shares = []
        for block in _blocks(rows, _FLIP_DRAWS):
            logs = self.log_probabilities(block)
            exact = self._exact_logs(fixed_draws(self._best_prior.posterior(block), _FLIP_DRAWS))
            flips = exact.argmax(axis=-1) != logs.argmax(axis=1)
            weights = self._draw_weights(exact, logs) if self.mixtures else None
            shares.append(np.average(flips, axis=0, weights=weights))
        return np.concatenate(shares)

    def novelty_p_values(self, rows: NoisyRows) -> Array:
        """The share of rows like the training rows that would look stranger, shape (n,)."""
        if self.mixtures is None:
            raise ValueError("this model was fitted by perturb 0.1.0: fit it again to test novelty")
        units = self.prior.units
        found = self.mixtures.novelty_p_values(units.to_standard(rows))
        # The mixtures cannot see a feature that was constant in training.
        misses = np.abs(rows.X - units.centre) / self.prior.outlier_z
        is_new = (units.spread == 0) & (misses > np.sqrt(rows.var))
        return np.where(is_new.any(axis=1), 0.0, found)

    def repeat_effects(self, rows: NoisyRows) -> Array:
        """How far a perfect measurement of one value is expected to move the class's probability.

        Learning xⱼ moves the posterior mean by t Cⱼ / √Cⱼⱼ, where C is the posterior covariance
        and t is standard normal. That takes the posterior to be Gaussian, so the result, of shape
        (n, d), is an approximation for ranking a row's values.
        """
        nodes, weights = hermegauss(_HERMITE_NODES)
        weights, effects = weights / weights.sum(), []
        for block in _blocks(rows, _HERMITE_NODES * rows.X.shape[1]):
            posterior = self._best_prior.posterior(block)
            std = np.sqrt(posterior.variance)
            moves = posterior.covariance / np.where(std > 0, std, np.inf)[:, :, None]
            after = self._exact_logs(posterior.mean[:, None] + np.multiply.outer(nodes, moves))
            classes = self.log_probabilities(block).argmax(axis=1)
            then = np.exp(np.take_along_axis(after, classes[None, :, None, None], -1)[..., 0])
            changes = np.tensordot(weights, np.abs(then - np.tensordot(weights, then, 1)), 1)
            effects.append(np.where(std > 0, changes, 0.0))
        return np.concatenate(effects)

    def _draw_weights(self, exact: Array, logs: Array) -> Array:
        """Weights, (draws, n), under which the draws agree with the rows' class probabilities.

        p(x | w, class) ∝ p(x | w) p(class | x). The class weights are no part of the truth.
        """
        mixture = self._best_prior.mixture
        shift = np.log(np.bincount(mixture.classes, mixture.weights)) - self.calibration.log_shares
        by_class = softmax(log_softmax(exact + shift, axis=-1), axis=0)
        return (by_class * softmax(logs + shift, axis=-1)).sum(axis=-1)

    @property
    def _best_prior(self) -> Prior:
        """All the classes' mixtures together, which fit better than the one Gaussian."""
        return replace(self.prior, mixture=self.mixtures.average) if self.mixtures else self.prior

    def _exact_logs(self, X: Array) -> Array:
        """The log probabilities of exact rows: (..., d) → (..., classes)."""
        rows = NoisyRows.clean(X.reshape(-1, X.shape[-1]))
        return self.log_probabilities(rows).reshape(*X.shape[:-1], -1)


def _margin_moments(prior: Prior, machine: KernelMachine, rows: NoisyRows) -> tuple[Array, Array]:
    """The `class_margins` at each posterior mean, and their mean squared change over its draws."""
    points = fixed_draws(posterior := prior.posterior(rows), _MARGIN_DRAWS)
    if len(points) > 1:
        points = np.concatenate([posterior.mean[None], points])
    scores = machine.scores(prior.units.standardise(points).reshape(-1, points.shape[-1]))
    margins = class_margins(scores.reshape(*points.shape[:2], -1))
    return margins[0], ((margins - margins[0]) ** 2).sum(axis=0) / _MARGIN_DRAWS


def _blocks(rows: NoisyRows, copies: int) -> Iterator[NoisyRows]:
    return (rows[block] for block in row_blocks(len(rows), copies * rows.X.shape[1]))

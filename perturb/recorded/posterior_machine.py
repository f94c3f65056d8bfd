"""Class probabilities for recorded rows: a weighted mean of two models', stacked on held-out rows.

One is an SVM on the training rows' posterior means, whose probabilities are averaged over each new
row's posterior. The other is Bayes' rule with a mixture for each class. The SVM needs no model of
a class's shape, and the mixtures lose nothing to the noise in the training rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.constants import golden
from scipy.special import expit, log_softmax, logit, softmax

from perturb._checks import Array
from perturb._parallel import stream
from perturb.expectations.memory import require_room
from perturb.kernels.base import Kernel, expectations_of
from perturb.models.classifier import class_margins, fit_to_gram
from perturb.models.machine import KernelMachine, row_blocks
from perturb.noise import NoisyRows
from perturb.recorded.calibration import Calibration
from perturb.recorded.class_mixtures import ClassMixtures, class_folds
from perturb.recorded.deconvolution import Prior, fit_prior, fixed_draws
from perturb.recorded.mixture import Sample, stacking_weights

_CALIBRATION_DRAWS, _PROBABILITY_DRAWS, _FLIP_DRAWS = 32, 64, 256
_RELEASED_DRAWS = 32
_HERMITE_NODES = 6
_MAX_CALIBRATION_ROWS = 2000
_MANY_FOLDS, _FEW_FOLDS = 10, 3  # a small table's machine changes more when it loses rows


@dataclass(frozen=True, eq=False)
class LabelledPosteriors:
    """Training rows, and all that is learnt from them before a kernel is chosen."""

    prior: Prior  # which has not seen the labels
    rows: NoisyRows
    groups: Array  # (n,)
    codes: Array  # (n,) class indices, each of which occurs
    weights: Array  # (n,) positive: the rows' own times their classes'
    mixtures: ClassMixtures
    mixture_logs: Array  # (n,): the log probability that they gave each row's class when held out

    @classmethod
    def fit(
        cls, sample: Sample, codes: Array, weights: Array, components: int | None, seed: int
    ) -> "LabelledPosteriors":
        """Rows whose class has no weight shape the prior alone."""
        prior, kept = fit_prior(sample, components=components, rng=seed), weights > 0
        sample, codes, weights = sample[kept], codes[kept], weights[kept]
        standard = replace(sample, rows=prior.units.to_standard(sample.rows))
        mixtures = ClassMixtures.fit(standard, codes, weights, components, stream(seed, 1))
        return cls(prior, sample.rows, sample.groups, codes, weights, *mixtures)

    @cached_property
    def points(self) -> Array:
        """The posterior means, standardised, shape (n, d)."""
        return self.prior.units.standardise(self.prior.posterior(self.rows).mean)

    @cached_property
    def costs(self) -> Array:
        """Each row's bound on its dual variable, over C."""
        variances = self.prior.posterior(self.rows).variance
        return precision_weights(self.prior, variances, self.codes, self.weights)

    def gram(self, kernel: Kernel) -> Array:
        """Shape (n, n)."""
        require_room(len(self.rows), len(self.rows), matrices=3)
        return kernel(self.points)

    def held_out_machines(
        self, K: Array, folds: list[Array], C: float, max_iter: int
    ) -> Iterator[KernelMachine]:
        """For each fold, the machine of the other rows, with a coefficient for every row."""
        for held_out in folds:
            kept = np.delete(np.arange(len(K)), held_out)
            gram, costs = K[np.ix_(kept, kept)], self.costs[kept]
            machine = fit_to_gram(gram, self.codes[kept], C, costs, max_iter=max_iter)
            coefficients = np.zeros((len(K), len(machine.intercepts)))
            coefficients[kept] = machine.coefficients
            yield replace(machine, coefficients=coefficients)


def precision_weights(prior: Prior, variances: Array, codes: Array, weights: Array) -> Array:
    """Each row's weight over (1 + 4v)², for its mean posterior variance v in standard units.

    Every class keeps its total, so that one which is measured worse does not lose ground.
    """
    varying = prior.spread > 0
    relative = variances[:, varying] / prior.spread[varying] ** 2
    precisions = (1 + 4 * relative.sum(axis=1) / max(varying.sum(), 1)) ** -2
    means = np.bincount(codes, precisions) / np.bincount(codes)
    return weights * precisions / means[codes]


@dataclass(frozen=True, eq=False)
class PosteriorMachine:
    """A fitted SVM and class mixtures, which take recorded rows."""

    prior: Prior
    machine: KernelMachine  # of standardised rows
    calibration: Calibration
    mixtures: ClassMixtures | None  # None in a fit that release 0.1.0 saved
    mixture_share: float  # of each probability
    inflation: float = 0.0  # κ in such a fit: see `_svm_logs`

    @classmethod
    def fit(
        cls,
        train: LabelledPosteriors,
        kernel: Kernel,
        *,
        C: float,
        max_iter: int,
        rng: np.random.Generator,
    ) -> "PosteriorMachine":
        """Fit the SVM. Calibrate it, and weigh it against the mixtures, by cross-validation."""
        K, n, codes = train.gram(kernel), len(train.rows), train.codes

        def on_support(machine: KernelMachine) -> KernelMachine:
            return machine.on_rows(train.points, expectations_of(kernel), None)

        count = _MANY_FOLDS if n <= _MAX_CALIBRATION_ROWS else _FEW_FOLDS
        folds = class_folds(codes, train.groups, count, rng)
        chosen = np.isin(np.arange(n), np.concatenate([[], *folds]))
        chosen &= rng.permutation(n) < _MAX_CALIBRATION_ROWS
        margins = np.zeros((1, 0, codes.max() + 1))
        if chosen.any():
            draws = fixed_draws(train.prior.posterior(train.rows[chosen]), _CALIBRATION_DRAWS)
            margins = np.empty((*draws.shape[:2], codes.max() + 1))
            machines = map(on_support, train.held_out_machines(K, folds, C, max_iter))
            for fold, machine in zip(folds, machines, strict=True):
                if len(places := chosen.cumsum()[fold[chosen[fold]]] - 1):
                    margins[:, places] = _margins(train.prior, machine, draws[:, places])
        weights = train.weights[chosen] / train.weights.mean()
        calibration = Calibration.fit(margins, codes[chosen], weights)

        share = 0.0  # with no noise in the training rows, it is an SVM and no more
        if len(margins) > 1:
            svm_logs = calibration.log_probabilities(margins)[
                np.arange(len(weights)), codes[chosen]
            ]
            logs = np.column_stack([train.mixture_logs[chosen], svm_logs])
            has_both = ~np.isnan(logs[:, 0])
            share = float(stacking_weights(logs[has_both], weights[has_both])[0][0])
        whole = on_support(fit_to_gram(K, codes, C, train.costs, max_iter=max_iter))
        return cls(train.prior, whole, calibration, train.mixtures, share)

    def log_probabilities(self, rows: NoisyRows) -> Array:
        """Shape (n, classes)."""
        blocks = _blocks(rows, _PROBABILITY_DRAWS)
        return np.concatenate([self._stacked(self._svm_logs(block), block) for block in blocks])

    def flip_probabilities(self, rows: NoisyRows) -> Array:
        """The share of each row's posterior that is not in the row's class, shape (n,)."""
        shares = []
        for block in _blocks(rows, _FLIP_DRAWS):
            logs = self.log_probabilities(block)
            exact = self._exact_logs(self._true_rows(block, logs))
            flips, weights = exact.argmax(axis=-1) != logs.argmax(axis=1), None
            if self.mixtures is not None:
                # p(x | w, class) ∝ p(x | w) p(class | x), and each class has the stated chance.
                by_class = softmax(self.mixtures.unweighted(exact), axis=0)
                weights = (by_class * np.exp(self.mixtures.unweighted(logs))).sum(axis=-1)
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
            posterior = self.prior.posterior(block)
            std = np.sqrt(posterior.variance)
            moves = posterior.covariance / np.where(std > 0, std, np.inf)[:, :, None]
            after = self._exact_logs(posterior.mean[:, None] + np.multiply.outer(nodes, moves))
            classes = self.log_probabilities(block).argmax(axis=1)
            then = np.exp(np.take_along_axis(after, classes[None, :, None, None], -1)[..., 0])
            changes = np.tensordot(weights, np.abs(then - np.tensordot(weights, then, 1)), 1)
            effects.append(np.where(std > 0, changes, 0.0))
        return np.concatenate(effects)

    def _true_rows(self, rows: NoisyRows, logs: Array) -> Array:
        """Points of each row's posterior, given its classes' log probabilities: (draws, n, d).

        The prior blurs a class that lies on a thin sheet, and a small class's own mixture is vague.
        So the mixtures' share of the points is that of the blend, updated by each model's p(w).
        """
        draws = fixed_draws(self.prior.posterior(rows), _FLIP_DRAWS)
        if self.mixtures is None or not self.mixture_share or len(draws) == 1:
            return draws
        standard = self.prior.units.to_standard(rows)
        odds = self.mixtures.log_likelihood(standard) - self.prior.mixture.log_likelihood(standard)
        share = expit(odds + logit(self.mixture_share))
        chances = share[:, None] * np.exp(self.mixtures.unweighted(logs))
        # Golden-ratio steps are evenly spread, and unrelated to the order of a mixture's points.
        levels = (np.arange(_FLIP_DRAWS) + 0.5) * golden % 1
        sources = (levels[:, None, None] > chances.cumsum(axis=1)).sum(axis=-1)
        for code, mixture in enumerate(self.mixtures.mixtures):
            if (needed := (sources == code).any(axis=0)).any():
                posterior = replace(self.prior, mixture=mixture).posterior(rows[needed])
                drawn = fixed_draws(posterior, _FLIP_DRAWS)
                is_own = sources[:, needed, None] == code
                draws[:, needed] = np.where(is_own, drawn, draws[:, needed])
        return draws

    def _svm_logs(self, rows: NoisyRows) -> Array:
        """The SVM's log probabilities, averaged over each row's posterior."""
        posterior = self.prior.posterior(rows)
        if self.mixtures is None:
            # Such a fit scores the mean, and is √(1 + κ s²) less sure of a margin that moves by s.
            margins = self._margins_at(posterior.mean)
            squares = (self._margins_at(fixed_draws(posterior, _RELEASED_DRAWS)) - margins) ** 2
            moves = np.take_along_axis(squares.mean(axis=0), margins.argmax(1, keepdims=True), 1)
            return self.calibration.log_probabilities(
                margins[None], (1 + self.inflation * moves) ** -0.5
            )
        margins = self._margins_at(fixed_draws(posterior, _PROBABILITY_DRAWS))
        # The average over the whole prior should be the class shares. Its miss is taken out, as far
        # as the row's margins are as uncertain as those of a row with no values.
        miss = self.calibration.log_probabilities(self._blank_margins) - np.log(
            self.mixtures.shares
        )
        left, most = (each.var(axis=0).sum(axis=1) for each in (margins, self._blank_margins))
        ignorance = np.minimum(left / most, 1.0) if most.item() else np.ones(len(rows))
        logs = self.calibration.log_probabilities(margins) - ignorance[:, None] ** 2 * miss
        return log_softmax(logs, axis=1)

    @cached_property
    def _blank_margins(self) -> Array:
        blank = NoisyRows.clean(np.full((1, len(self.prior.centre)), np.nan))
        return self._margins_at(fixed_draws(self.prior.posterior(blank), _PROBABILITY_DRAWS))

    def _stacked(self, svm_logs: Array, rows: NoisyRows) -> Array:
        if self.mixtures is None or not self.mixture_share:
            return svm_logs
        logs = self.mixtures.log_probabilities(self.prior.units.to_standard(rows))
        share = self.mixture_share
        return np.logaddexp(logs + np.log(share), svm_logs + np.log1p(-share))

    def _exact_logs(self, X: Array) -> Array:
        """The log probabilities of exact rows: (..., d) → (..., classes)."""
        flat = X.reshape(-1, X.shape[-1])
        logs = self.calibration.log_probabilities(self._margins_at(flat)[None])
        return self._stacked(logs, NoisyRows.clean(flat)).reshape(*X.shape[:-1], -1)

    def _margins_at(self, X: Array) -> Array:
        return _margins(self.prior, self.machine, X)


def _margins(prior: Prior, machine: KernelMachine, X: Array) -> Array:
    """The `class_margins` of exact rows: (..., d) → (..., classes)."""
    scores = machine.scores(prior.units.standardise(X).reshape(-1, X.shape[-1]))
    return class_margins(scores.reshape(*X.shape[:-1], scores.shape[1]))


def _blocks(rows: NoisyRows, copies: int) -> Iterator[NoisyRows]:
    return (rows[block] for block in row_blocks(len(rows), copies * rows.X.shape[1]))

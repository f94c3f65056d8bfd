"""An SVM on rows' posterior means, and what the rest of each posterior says of its answer.

Training on the expected Gram matrix under the posteriors, or averaging predictions over them,
costs more and was no more accurate. So the means decide the class, and the posterior's width
sets the probabilities and the chance of a flip.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from perturb._checks import Array
from perturb.expectations.memory import require_room
from perturb.kernels.base import Kernel, expectations_of
from perturb.models.classifier import class_margins, fit_to_gram
from perturb.models.machine import KernelMachine, row_blocks
from perturb.noise import NoisyRows
from perturb.recorded.calibration import Calibration
from perturb.recorded.deconvolution import Prior, fixed_draws

_MARGIN_DRAWS, _FLIP_DRAWS = 32, 256
_HERMITE_NODES = 6
_MAX_CALIBRATION_ROWS = 2000
_MANY_FOLDS, _FEW_FOLDS = 10, 3  # a small table's machine changes more when it loses rows


@dataclass(frozen=True, eq=False)
class LabelledPosteriors:
    """Training rows under a prior that has not seen their labels."""

    prior: Prior
    rows: NoisyRows
    codes: Array  # (n,) class indices, each of which occurs
    weights: Array  # (n,) positive

    @cached_property
    def points(self) -> Array:
        """The posterior means, standardised, shape (n, d)."""
        return self.prior.standardise(self.prior.posterior(self.rows).mean)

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


def class_folds(codes: Array, count: int, rng: np.random.Generator) -> list[Array]:
    """Up to `count` stratified folds. A class's only row is in none, so every fit has it."""
    order = np.lexsort((rng.random(len(codes)), codes))
    order = order[np.bincount(codes)[codes[order]] > 1]
    return [order[start::count] for start in range(min(count, len(order)))]


@dataclass(frozen=True, eq=False)
class PosteriorMachine:
    """A fitted SVM that takes recorded rows."""

    prior: Prior
    machine: KernelMachine  # of standardised rows
    calibration: Calibration | None = None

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
        """Fit the SVM, and calibrate its probabilities on margins from cross-validation."""
        K, n = train.gram(kernel), len(train.rows)

        def on_support(machine: KernelMachine) -> PosteriorMachine:
            return cls(train.prior, machine.on_rows(train.points, expectations_of(kernel), None))

        whole = on_support(fit_to_gram(K, train.codes, C, train.costs, max_iter=max_iter))
        folds = class_folds(
            train.codes, _MANY_FOLDS if n <= _MAX_CALIBRATION_ROWS else _FEW_FOLDS, rng
        )
        machines = map(on_support, train.held_out_machines(K, folds, C, max_iter))
        chosen = rng.permutation(n) < _MAX_CALIBRATION_ROWS
        draws = fixed_draws(train.prior.posterior(train.rows[chosen]), _MARGIN_DRAWS)
        margins, margin_stds = np.zeros((n, train.codes.max() + 1)), np.zeros(n)
        weights, places = np.zeros(n), chosen.cumsum() - 1
        for fold, machine in zip(folds, machines, strict=True):
            fold = fold[chosen[fold]]
            if not len(fold):
                continue
            means = train.prior.centre + train.prior.spread * train.points[fold]
            margins[fold] = machine._margins_at(means)
            margin_stds[fold] = machine._margin_stds(margins[fold], draws[:, places[fold]])
            weights[fold] = train.weights[fold] / train.weights.mean()
        return replace(
            whole, calibration=Calibration.fit(margins, margin_stds, train.codes, weights)
        )

    def margins(self, rows: NoisyRows) -> Array:
        """The `class_margins` at each row's posterior mean, shape (n, classes)."""
        return self._margins_at(self.prior.posterior(rows).mean)

    def log_probabilities(self, rows: NoisyRows) -> Array:
        """Shape (n, classes). The class with the largest margin is the most probable."""
        assert self.calibration is not None
        return np.concatenate(
            [
                self.calibration.log_probabilities(margins, self._margin_stds(margins, draws))
                for margins, draws in self._margins_and_draws(rows, _MARGIN_DRAWS)
            ]
        )

    def flip_probabilities(self, rows: NoisyRows) -> Array:
        """The share of each row's posterior that is not in its mean's class, shape (n,)."""
        return np.concatenate(
            [
                (self._margins_at(draws).argmax(axis=-1) != margins.argmax(axis=-1)).mean(axis=0)
                for margins, draws in self._margins_and_draws(rows, _FLIP_DRAWS)
            ]
        )

    def repeat_effects(self, rows: NoisyRows) -> Array:
        """How far a perfect measurement of one value is expected to move the class's probability.

        Learning xⱼ moves the posterior mean by t Cⱼ / √Cⱼⱼ, where C is the posterior covariance
        and t is standard normal. That takes the posterior to be Gaussian, so the result, of shape
        (n, d), is an approximation for ranking a row's values.
        """
        assert self.calibration is not None
        nodes, weights = hermegauss(_HERMITE_NODES)
        d, effects = rows.X.shape[1], []
        for block in _blocks(rows, _HERMITE_NODES * d):
            posterior = self.prior.posterior(block)
            std = np.sqrt(np.einsum("nii->ni", posterior.covariance))
            moves = posterior.covariance / np.where(std > 0, std, np.inf)[:, :, None]
            before = self._margins_at(posterior.mean)
            after = self._margins_at(posterior.mean[:, None] + np.multiply.outer(nodes, moves))
            winners = before.argmax(axis=1)
            now = self._exact_row_probabilities(before, winners)
            then = self._exact_row_probabilities(after, winners[:, None])
            changes = np.tensordot(weights / weights.sum(), np.abs(then - now[:, None]), 1)
            effects.append(np.where(std > 0, changes, 0.0))
        return np.concatenate(effects)

    def _exact_row_probabilities(self, margins: Array, classes: Array) -> Array:
        """The probabilities of `classes` for exact rows with these margins."""
        assert self.calibration is not None
        flat = margins.reshape(-1, margins.shape[-1])
        every = np.exp(self.calibration.log_probabilities(flat, np.zeros(len(flat))))
        wanted = np.broadcast_to(classes, margins.shape[:-1])
        return every[np.arange(len(flat)), wanted.ravel()].reshape(wanted.shape)

    def _margins_and_draws(self, rows: NoisyRows, count: int) -> Iterator[tuple[Array, Array]]:
        for block in _blocks(rows, count):
            posterior = self.prior.posterior(block)
            yield self._margins_at(posterior.mean), fixed_draws(posterior, count)

    def _margin_stds(self, margins: Array, draws: Array) -> Array:
        """The root-mean-square change of the winner's margin over the draws, shape (n,)."""
        squares = ((self._margins_at(draws) - margins) ** 2).mean(axis=0)
        return np.sqrt(squares[np.arange(len(margins)), margins.argmax(axis=1)])

    def _margins_at(self, X: Array) -> Array:
        """The margins of exact rows: (..., d) → (..., classes)."""
        points = self.prior.standardise(X).reshape(-1, X.shape[-1])
        scores = self.machine.scores(points)
        return class_margins(scores.reshape(*X.shape[:-1], scores.shape[1]))


def _blocks(rows: NoisyRows, copies: int) -> Iterator[NoisyRows]:
    return (rows[block] for block in row_blocks(len(rows), copies * rows.X.shape[1]))

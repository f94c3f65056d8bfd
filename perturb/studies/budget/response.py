"""How a model's metric responds as the features' noise is scaled: predicted, or by refits."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from perturb._checks import Array
from perturb._parallel import one_blas_thread, stream
from perturb.error.predict import PredictedError, Predictor
from perturb.error.problem import Problem
from perturb.error.trial import Scores, ScoringSet, Trial, count_unconverged, fit_clean
from perturb.models.refit import Fit, refitter_for
from perturb.studies.plots import ERROR_METRICS

# The search for a level starts and ends at these ratios of noise to a feature's spread.
_QUIET, _DROWNED = 0.05, 16.0
_MOST_DOUBLINGS = 40
_LEVEL_PRECISION = 0.005
# Of a feature's spread, and of what all the noise does to the rows. Noise that is under both moves
# a prediction less than the solver's tolerance does.
_NEGLIGIBLE = 1e-3
# A predicted cost misses by these shares of itself, and of its rows' changes added in quadrature.
# experiments/benchmarks/prediction_budget.py holds them to refits.
_MISS_OF_COST, _MISS_OF_ROWS = 0.05, 0.5
_IMAGINED_DRAWS = 200
_PROBED_ROWS = 8
_NOISY_FIT_WEIGHT = 0.3  # against the clean fit, as its weights are partly chance
_PROBE_VALUES = 1 << 20
_UNCONVERGED = (
    "Some fits did not converge, and were scored as they stood: scale the features or lower C."
)


@dataclass(frozen=True)
class Outcome:
    """What one setting of the noise gives."""

    error: float
    score: float
    per_sample: Array  # each test row's error; NaN if it is never scored
    reasons: tuple[str, ...] = ()
    refits: Scores | None = None


class Response(ABC):
    """A model on a problem whose noise is multiplied by a number, or by one for each feature."""

    clean: Outcome
    whole: Outcome  # with the noise as stated
    draws: int | None = None
    significant = 2.0  # a difference of this many uncertainties is clear, at 5%

    def __init__(self, problem: Problem, metric: str) -> None:
        self.problem, self.metric = problem, metric
        self.std = noise_std(problem)
        spread = problem.train.spread
        self._ratios = self.std / np.where(spread > 0, spread, spread.max() or 1.0)

    @abstractmethod
    def at(self, factors: float | Array) -> Outcome:
        """The outcome with the noise's standard deviation multiplied by `factors`."""

    @abstractmethod
    def uncertainty(self, first: Outcome, second: Outcome) -> float:
        """The standard error of ``cost(first, second)``."""

    @abstractmethod
    def flip_rate(self, outcome: Outcome) -> float:
        """The share of a classifier's calls that differ from the clean ones."""

    def cost(self, first: Outcome, second: Outcome) -> float:
        """How much worse the metric is in `first` than in `second`."""
        if self.metric in ERROR_METRICS:
            return first.error - second.error
        return second.score - first.score

    def alone_and_without(self, members: Array) -> tuple[Outcome, Outcome]:
        """The outcomes with only these features' noise, and with all but theirs."""
        if not self.std[members].any():
            return self.clean, self.whole
        if not self.std[~members].any():
            return self.whole, self.clean
        alone = self.at(1.0 * members)
        if self._is_negligible(members, alone):
            return self.clean, self.whole
        return alone, self.at(1.0 * ~members)

    def largest_level(
        self, tolerance: float, members: Array, others: float = 0.0
    ) -> tuple[float, Outcome]:
        """The level of these features' noise at which the cost first passes `tolerance`.

        The rest are held at the level `others`, and the answer is NaN if that alone passes it.
        The cost need not rise steadily with the noise, so the search comes from below.
        """
        tried = {0.0: self.at(others * ~members) if others else self.clean}

        def excess(level: float) -> float:
            if level not in tried:
                tried[level] = self.at(np.where(members, level, others))
            return self.cost(tried[level], self.clean) - tolerance

        ratios = self._ratios[members & (self.std > 0)]
        if excess(0.0) > 0 or not ratios.size:
            return math.nan, tried[0.0]
        low, high = 0.0, float(_QUIET / ratios.max())
        for _ in range(_MOST_DOUBLINGS):
            if excess(high) > 0:
                brentq(excess, low, high, xtol=1e-6 * high, rtol=_LEVEL_PRECISION)
                first_over = min(level for level in tried if excess(level) > 0)
                level = max(level for level in tried if level < first_over)
                return level, tried[level]
            low, high = high, 2 * high
            if low * ratios.min() >= _DROWNED:
                break
        return math.inf, tried[low]

    def score_movements(self) -> Array | None:
        """Each feature's share of how far the noise moves the scores, if that can be told."""
        return None

    def _is_negligible(self, members: Array, alone: Outcome) -> bool:
        return False


class PredictedResponse(Response):
    """By the cavity method. The predictions share their clean fits."""

    def __init__(self, model: Any, problem: Problem, metric: str) -> None:
        super().__init__(problem, metric)
        self._model, self._predictor = model, Predictor(model, problem)
        first = self._predictor.predict(problem, remember=True)
        self.clean = Outcome(first.clean_error, first.clean_score, first.clean_per_sample)
        # The solver stops near where it starts. So the whole is solved again from where all the
        # others start, or every cost would hold the difference between two starts.
        self.whole = _outcome_of(first) if problem.train.is_clean else self.at(1.0)

    def at(self, factors: float | Array) -> Outcome:
        return _outcome_of(self._predictor.predict(self.problem.scale_noise(factors)))

    def uncertainty(self, first: Outcome, second: Outcome) -> float:
        of_rows = self._row_changes(first, second) * self._metric_per_error
        return math.hypot(_MISS_OF_COST * self.cost(first, second), _MISS_OF_ROWS * of_rows)

    def flip_rate(self, outcome: Outcome) -> float:
        """Of more than two classes, a move from one wrong class to another is not seen."""
        return float(np.nanmean(np.abs(outcome.per_sample - self.clean.per_sample)))

    def score_movements(self) -> Array:
        """By a step of each feature's noise from the rows whose errors the noise changes most.

        The clean fit knows the features that the noise drowns. A fit to noisy rows knows those that
        get a weight only from their noise.
        """
        problem, rng = self.problem, stream(0)
        train, test = problem.folds[0]
        changes = np.abs(self.whole.per_sample - self.clean.per_sample)[test]
        rows = problem.test[test[np.argsort(-changes, kind="stable")[:_PROBED_ROWS]]]
        with one_blas_thread():
            shares = _movement_shares(self._predictor.folds[0].fit, rows.X, self.std, rng)
            if not problem.train.is_clean:
                refitter = refitter_for(self._model, problem.layout)
                fit = refitter.fit(problem.train[train].sample(rng), *problem.labels_of(train))
                shares += _NOISY_FIT_WEIGHT * _movement_shares(fit, rows.X, self.std, rng)
        return shares

    def _is_negligible(self, members: Array, alone: Outcome) -> bool:
        own, whole = (self._row_changes(noisy, self.clean) for noisy in (alone, self.whole))
        return self._ratios[members].max() < _NEGLIGIBLE and own <= _NEGLIGIBLE * whole

    def _row_changes(self, first: Outcome, second: Outcome) -> float:
        """√Σ (each row's part of the change in error)², which does not cancel as their sum can."""
        changes = first.per_sample - second.per_sample
        if self.problem.is_regression:  # a row's part of the RMSE goes by its square
            changes *= (first.per_sample + second.per_sample) / (first.error + second.error or 1.0)
        return float(np.sqrt(np.nansum(changes**2)) / np.isfinite(changes).sum())

    @cached_property
    def _metric_per_error(self) -> float:
        """How much more the metric varies than the error, if rows go wrong as predicted."""
        if self.metric in ERROR_METRICS:
            return 1.0
        problem, rng, y = self.problem, stream(0), self.problem.y_test
        errors, shape = np.nan_to_num(self.whole.per_sample), (_IMAGINED_DRAWS, len(y))
        if problem.is_regression:
            # Clipped, since some scores refuse a prediction of the wrong sign.
            values = predicted = (y + errors * rng.standard_normal(shape)).clip(y.min(), y.max())
        else:
            classes, codes = np.unique(y, return_inverse=True)
            values = (codes + (rng.random(shape) < errors.clip(0.01, 0.99))) % len(classes)
            predicted = classes[values]
        by_fold = [
            problem.scorer.score(y[rows], predicted[:, rows], values[:, rows])
            for _, rows in problem.folds
        ]
        rows = problem.scored
        losses = problem.metric.losses(y[rows], predicted[:, rows], values[:, rows])
        error_spread = problem.metric.total(losses, y[rows]).std()
        return float(np.mean(by_fold, axis=0).std() / (error_spread or 1.0))


class RefittedResponse(Response):
    """By refits. Every setting rescales the same draws, so differences have a small error."""

    draws: int

    def __init__(
        self, model: Any, problem: Problem, metric: str, draws: int, seed: int, n_jobs: int | None
    ) -> None:
        super().__init__(problem, metric)
        self.draws, self._seed = draws, seed
        self.significant = float(stdtrit(draws - 1, 0.975))
        self._refitter, self._clean_fits = fit_clean(model, problem, n_jobs)
        clean = self._trial(problem).clean_scores()["error"]
        if np.isnan(clean.scores).any() and metric not in ERROR_METRICS:
            raise ValueError(
                f"scoring gives no {metric} for this model: one that ranks the rows needs a "
                "decision_function or predict_proba"
            )
        self.clean = self._outcome_of(clean, unconverged=0)
        self.whole = self.at(1.0, n_jobs)

    def at(self, factors: float | Array, n_jobs: int | None = None) -> Outcome:
        scaled = self.problem.scale_noise(factors)
        (found,) = self._trial(scaled).run([partial(scaled.draw, self._seed)], self.draws, n_jobs)
        return self._outcome_of(found.scores["error"], found.unconverged)

    def uncertainty(self, first: Outcome, second: Outcome) -> float:
        assert first.refits is not None
        assert second.refits is not None
        if self.metric in ERROR_METRICS:
            costs = first.refits.totals - second.refits.totals
        else:
            costs = second.refits.scores - first.refits.scores
        return float(costs.std(ddof=min(len(costs) - 1, 1)) / math.sqrt(len(costs)))

    def flip_rate(self, outcome: Outcome) -> float:
        assert outcome.refits is not None
        return float(outcome.refits.flip_rates.mean())

    def _trial(self, problem: Problem) -> Trial:
        sets = {"error": ScoringSet(noisy_fit=not problem.train.is_clean)}
        return Trial(problem, self._refitter, self._clean_fits, sets)

    def _outcome_of(self, refits: Scores, unconverged: int) -> Outcome:
        return Outcome(
            error=float(refits.totals.mean()),
            score=float(refits.scores.mean()),
            per_sample=self.problem.by_row(refits.summed_losses / len(refits.totals)),
            reasons=(_UNCONVERGED,) if unconverged or count_unconverged(self._clean_fits) else (),
            refits=refits,
        )


def noise_std(problem: Problem) -> Array:
    """Each feature's root-mean-square noise, on the side where it is larger."""
    return np.sqrt(np.maximum(problem.train.var.mean(axis=0), problem.test.var.mean(axis=0)))


def _movement_shares(fit: Fit, X: Array, std: Array, rng: np.random.Generator) -> Array:
    """Each feature's share of the squared change in scores, as each in turn moves by its `std`."""
    d, moved = len(std), np.zeros(len(std))
    for features in np.array_split(np.arange(d), -(-d * d // _PROBE_VALUES)):
        for row in X:
            points = np.tile(row, (len(features) + 1, 1))  # the last stays where it is
            signs = rng.choice([-1, 1], len(features))
            points[np.arange(len(features)), features] += signs * std[features]
            scores = fit.predict(points)[1]
            moved[features] += ((scores[:-1] - scores[-1]) ** 2).sum(axis=1)
    return np.asarray(moved / (moved.sum() or 1.0))


def _outcome_of(predicted: PredictedError) -> Outcome:
    return Outcome(predicted.error, predicted.score, predicted.per_sample, predicted.reasons)

"""The refit engine: fit a model to noisy draws in every fold, and score it in several ways."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from perturb._checks import Array
from perturb._parallel import one_blas_thread, run_tasks
from perturb.error.metrics import ErrorMetric
from perturb.error.problem import Draws, Problem
from perturb.models.refit import Fit, MachineFit, Refitter, Solver, refitter_for

# Gives the draws with these numbers, and the same ones whenever it is asked.
DrawSource: TypeAlias = Callable[[range], Draws]

_MAX_BATCH_VALUES = 1 << 22
# Batched solvers gain from more draws in one task. Few share the work out more evenly.
_MAX_BATCH: dict[Solver | None, int] = {Solver.INTERIOR_POINT: 25, Solver.SMO: 50}
_PLAIN_BATCH = 5
_SCORING_BATCH = 25  # draws in one task when nothing is refitted


class UnconvergedFitsWarning(ConvergenceWarning):
    """Some fits stopped before converging. The result counts them."""


@dataclass(frozen=True)
class ScoringSet:
    """Which fit is scored on which rows, and by what metric if not the problem's."""

    noisy_fit: bool = True
    noisy_rows: bool = True
    metric: ErrorMetric | None = None


class Scores(NamedTuple):
    """What one scoring set found. Its rows are the problem's scored rows, fold after fold."""

    totals: Array  # (draws,): the metric
    scores: Array  # (draws,): the scorer's mean over the folds
    flip_rates: Array  # (draws,): the share of labels that differ from the clean ones
    angles: Array  # (draws,): in degrees, between the decision values and the clean ones
    summed_losses: Array  # (rows,): over the draws


class Refits(NamedTuple):
    """What some draws gave."""

    scores: dict[str, Scores]  # by the scoring set's name
    gammas: list[float | None]  # of every noisy fit
    unconverged: int  # noisy fits
    refitter: Refitter  # that made them


class Predictions(NamedTuple):
    """What the fits say of the scored rows, with an item for each fold."""

    labels: list[Array]
    values: list[Array]  # decision values
    scores: list[float]


class Trial:
    """A model's clean fit in each fold of a problem, and the scoring sets for its noisy draws."""

    def __init__(
        self,
        problem: Problem,
        refitter: Refitter,
        clean_fits: Sequence[Fit],
        sets: Mapping[str, ScoringSet],
    ) -> None:
        self._problem, self._refitter, self._sets = problem, refitter, sets
        self._clean_fits = clean_fits
        self._refits = any(scoring.noisy_fit for scoring in sets.values())
        with one_blas_thread():
            self._clean = self._predict(clean_fits, problem.test.X)

    def clean_scores(self) -> dict[str, Scores]:
        """The scores of the clean fits on the clean rows, as if they were one draw."""
        return {name: self._score(scoring, [self._clean]) for name, scoring in self._sets.items()}

    def run(self, sources: Sequence[DrawSource], draws: int, n_jobs: int | None) -> list[Refits]:
        """Refit and score so many draws from each source, in a way that `n_jobs` cannot change."""
        min_batches = 2 if len(sources) == 1 else 1  # so that two jobs have work
        tasks = [self._batches(source, draws, min_batches) for source in sources]
        done = iter(run_tasks(self._run_batch, list(chain(*tasks)), n_jobs=n_jobs))
        return [_join([next(done) for _ in batches]) for batches in tasks]

    def _batches(self, source: DrawSource, draws: int, min_batches: int) -> list[tuple[Any, ...]]:
        """The arguments of `_run_batch`, with a refitter that is tuned to the first draw."""
        problem, refitter, widest = self._problem, self._refitter, _SCORING_BATCH
        if self._refits:
            rows, copies = problem.folds[0][0], math.ceil(draws / min_batches)
            pilot = source(range(1)).train[0, rows]
            with one_blas_thread():
                refitter = refitter.tuned_to(pilot, problem.y[rows], copies)
            widest = _MAX_BATCH.get(refitter.solver, _PLAIN_BATCH)
        values = problem.train.X.size + problem.test.X.size
        widest = min(widest, max(_MAX_BATCH_VALUES // values, 1))
        size = math.ceil(draws / max(math.ceil(draws / widest), min_batches))
        return [(refitter, source, range(draws)[at : at + size]) for at in range(0, draws, size)]

    def _run_batch(self, refitter: Refitter, source: DrawSource, numbers: range) -> Refits:
        train, test, targets = source(numbers)
        if targets is None:
            return self._refit(refitter, Draws(train, test))
        parts = []
        for at, y in enumerate(targets):  # the solvers share one target among a batch's draws
            trial = copy(self)
            trial._problem = replace(self._problem, y=y, y_test=y)
            parts.append(trial._refit(refitter, Draws(train[[at]], test[[at]])))
        return _join(parts)

    def _refit(self, refitter: Refitter, drawn: Draws) -> Refits:
        problem = self._problem
        by_fold = [
            refitter.fit_copies(drawn.train[:, rows], *problem.labels_of(rows))
            for rows, _ in (problem.folds if self._refits else [])
        ]

        @cache  # sets that differ only in their metric share their predictions
        def predictions(noisy_fit: bool, noisy_rows: bool) -> list[Predictions]:
            fits = zip(*by_fold, strict=True) if noisy_fit else repeat(self._clean_fits)
            rows = drawn.test if noisy_rows else [problem.test.X] * len(drawn.test)
            return list(map(self._predict, fits, rows))

        scores = {
            name: self._score(scoring, predictions(scoring.noisy_fit, scoring.noisy_rows))
            for name, scoring in self._sets.items()
        }
        fits = [fit for fold in by_fold for fit in fold]
        return Refits(scores, [fit.gamma for fit in fits], count_unconverged(fits), refitter)

    def _predict(self, fits: Sequence[Fit], X: Array) -> Predictions:
        problem, found = self._problem, Predictions([], [], [])
        for fit, (_, rows) in zip(fits, problem.folds, strict=True):
            scored, y = X[rows], problem.y_test[rows]
            labels, values = fit.predict(scored)
            found.labels.append(labels)
            found.values.append(values - fit.neutral_value)
            found.scores.append(problem.scorer.of_fit(fit, scored, y, labels, values))
        return found

    def _score(self, scoring: ScoringSet, draws: list[Predictions]) -> Scores:
        problem, metric = self._problem, scoring.metric or self._problem.metric
        y = [problem.y_test[rows] for _, rows in problem.folds]
        by_fold = (list(map(metric.losses, y, draw.labels, draw.values)) for draw in draws)
        losses = np.array([np.concatenate(parts) for parts in by_fold], dtype=float)
        labels = np.array([np.concatenate(draw.labels) for draw in draws])
        values = np.array([np.concatenate(draw.values, axis=None) for draw in draws])
        return Scores(
            totals=metric.total(losses),
            scores=np.mean([draw.scores for draw in draws], axis=1),
            flip_rates=(labels != np.concatenate(self._clean.labels)).mean(axis=1),
            angles=_degrees_from(np.concatenate(self._clean.values, axis=None), values),
            summed_losses=losses.sum(axis=0),
        )


def fit_clean(
    model: Any, problem: Problem, n_jobs: int | None, *, decision_values: bool = True
) -> tuple[Refitter, list[Fit]]:
    """A refitter that gives the model's own answers, and its clean fit in each fold."""
    refitter = refitter_for(model, problem.layout, is_ranked=problem.scorer.needs_values)
    solver = None if problem.scorer.needs_estimator else refitter.solver
    refitter = replace(refitter, solver=solver, decision_values=decision_values)
    folds = [(problem.train.X[rows], *problem.labels_of(rows)) for rows, _ in problem.folds]
    with one_blas_thread():
        refitter = refitter.checked_on(*folds[0][:2])
    fits: list[Any] = run_tasks(refitter.fit, folds, n_jobs=n_jobs)
    scored = (problem.test.X[rows] for _, rows in problem.folds)
    if refitter.solver and any(map(MachineFit.has_ties, fits, scored)):
        refitter = refitter.as_plain()  # only the estimator breaks ties as it does
        fits = run_tasks(refitter.fit, folds, n_jobs=n_jobs)
    return refitter, fits


def count_unconverged(fits: Iterable[Fit]) -> int:
    return sum(not fit.converged for fit in fits)


def warn_of_unconverged(count: int) -> None:
    """Warn the caller of a public function, if `count` fits did not converge."""
    if count:
        warnings.warn(
            f"{count} fits did not converge, or stopped short of the optimum, and were scored as "
            "they stood: scale the features, as StandardScaler does, or lower C",
            UnconvergedFitsWarning,
            stacklevel=4,
        )


def _join(batches: list[Refits]) -> Refits:
    def joined(name: str) -> Scores:
        *by_draw, losses = zip(*(batch.scores[name] for batch in batches), strict=True)
        return Scores._make([*map(np.hstack, by_draw), np.sum(losses, axis=0)])

    return batches[0]._replace(
        scores={name: joined(name) for name in batches[0].scores},
        gammas=[gamma for batch in batches for gamma in batch.gammas],
        unconverged=sum(batch.unconverged for batch in batches),
    )


def _degrees_from(clean: Array, values: Array) -> Array:
    """The angle between `clean` and each line of `values`, in Kahan's form: arccos would cancel."""
    lengths = partial(np.linalg.norm, axis=-1, keepdims=True)
    a, b = clean * lengths(values), values * lengths(clean)
    return np.degrees(2 * np.arctan2(lengths(a - b), lengths(a + b)))[:, 0]

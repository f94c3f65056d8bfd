"""The predicted response: one clean fit a fold, and the rest from the kernel's moments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
from scipy.special import ndtr

from perturb._checks import Array
from perturb._parallel import one_blas_thread, stream
from perturb.error.cavity import diagnostics
from perturb.error.cavity.equations import Sites
from perturb.error.cavity.fold import CavityFold
from perturb.error.cavity.parts import CleanFold, CommonRandomNumbers, FoldPrediction
from perturb.error.metrics import Reads
from perturb.error.problem import Problem
from perturb.error.response import Outcome, Response, mean_gamma
from perturb.models.adapters import describe
from perturb.models.fitting import UnsupportedModel
from perturb.models.machine import row_blocks, vote
from perturb.models.solvers.libsvm import fit_libsvm
from perturb.noise import NoisyRows

MAX_MEAN_GRAM_ROWS = 12_000  # their Gram matrix takes 1.2 GB
# A predicted cost misses by these shares of itself, and of its rows' changes added in quadrature.
# experiments/benchmarks/prediction_budget.py holds them to refits.
MISS_OF_COST, MISS_OF_ROWS = 0.05, 0.5
BOOTSTRAP_DRAWS = 200
_NO_FLUCTUATION = (
    "One SVM on the expected Gram matrix sees the noise's mean drift and none of its fluctuation, "
    "and often misses by several points: use method='auto'."
)


class MeanGramObstacle(StrEnum):
    MODEL = "is for an SVC, alone or after linear steps"
    SIZE = f"holds a whole Gram matrix, of at most {MAX_MEAN_GRAM_ROWS:,} training rows"


class PredictedResponse(Response):
    """By the cavity method, for independent Gaussian noise and a bias.

    It raises `UnsupportedModel` at once for a model that it does not take, and fits on first use.
    """

    method, draws = "cavity", None

    def __init__(self, model: Any, problem: Problem) -> None:
        self.problem, self.model = problem, describe(model, problem.layout)
        if self.model.takes_two_classes and len(np.unique(problem.y)) > 2:
            raise UnsupportedModel(
                f"{type(self.model.estimator).__name__} is predicted for two classes only, as with "
                "more it does not fit them a pair at a time. SVC(kernel='linear') does"
            )
        if problem.scorer.needs_estimator:
            raise UnsupportedModel("scoring needs probabilities or a fitted estimator")
        if self.model.preprocessing and not self.model.preprocessing.is_known:
            self.model.inputs(problem.train.gaussian[problem.folds[0][0]])  # may refuse a step

    @cached_property
    def clean(self) -> Outcome:
        return self._add_up([fold.prediction for fold in self._folds])

    @cached_property
    def stated(self) -> Outcome:
        return self._first[0].unreliable_for(*self.discrepancies)

    @cached_property
    def reference(self) -> Outcome:
        """The iteration stops near where it starts, so this starts where every other scaling does.

        Otherwise each cost would hold the difference between two starts.
        """
        return self.stated if self.problem.train.is_clean else self.at(1.0)

    def at(self, factors: float | Array) -> Outcome:
        # An estimator that is the model described with all of the noise is so with less of it.
        found = self._discrepancies(factors, tries_estimator=bool(np.max(factors) > 1))
        return self._predict(factors, self._first[1])[0].unreliable_for(*self.discrepancies, *found)

    def uncertainty(self, first: Outcome, second: Outcome) -> float:
        of_rows = self.row_changes(first, second) * self._metric_per_error
        return math.hypot(MISS_OF_COST * self.cost(first, second), MISS_OF_ROWS * of_rows)

    def flip_rate(self, outcome: Outcome) -> float:
        """Of more than two classes, a move from one wrong class to another is not seen."""
        return float(np.nanmean(np.abs(outcome.per_sample - self.clean.per_sample)))

    def row_changes(self, first: Outcome, second: Outcome) -> float:
        """√Σ (each row's part of the change in error)², which does not cancel as their sum can."""
        changes = first.per_sample - second.per_sample
        if not self.problem.metric.has_classes:  # a row's part of the RMSE goes by its square
            changes *= (first.per_sample + second.per_sample) / (first.error + second.error or 1.0)
        return float(np.sqrt(np.nansum(changes**2)) / np.isfinite(changes).sum())

    @cached_property
    def discrepancies(self) -> list[str]:
        """What makes the stated outcome unreliable, as far as is known before it is predicted."""
        return self._discrepancies(1.0, tries_estimator=True)

    @cached_property
    def mean_gram_obstacle(self) -> MeanGramObstacle | None:
        """Why one SVM on the expected Gram matrix cannot stand for the model, if it cannot."""
        problem = self.problem
        is_described = self.model.is_svm and not problem.has_random_terms
        if not (is_described and diagnostics.has_linear_steps(problem, self.model)):
            return MeanGramObstacle.MODEL
        rows = max(len(train) for train, _ in problem.folds)
        is_large = rows > MAX_MEAN_GRAM_ROWS and problem.train.var.any()
        return MeanGramObstacle.SIZE if is_large else None

    @cached_property
    @one_blas_thread()
    def by_mean_gram(self) -> Outcome:
        """The outcome of one SVM a fold on the expected Gram matrix of the stated noise."""
        if self.mean_gram_obstacle:
            raise ValueError(f"method='mean-gram' {self.mean_gram_obstacle}: use method='auto'")
        problem, folds = self._with_noise(1.0)
        outcome = self._add_up(list(map(_predict_by_mean_gram, folds)))
        reasons = [] if problem.train.is_clean and problem.test.is_clean else [_NO_FLUCTUATION]
        return outcome.unreliable_for(*reasons, *self.discrepancies)

    @one_blas_thread()
    def fitted_error(self) -> float:
        """The error on the very noisy rows that an SVM is fitted on, for one two-class fold."""
        (fold,), (start,) = self._with_noise(1.0)[1], self._first[1]
        if self.problem.train.is_clean:
            return float(np.mean(vote(fold.clean.train_scores, 2) != fold.clean.targets.codes))
        solved = fold.solve(0, next(fold.clean.targets.subproblems()), *start)
        # A fitted row is wrong if it falls short of 0 even with its dual at the bound.
        cavity = solved.solution.field
        beyond_help = cavity.shortfall - 1 - solved.problem.costs * cavity.susceptibility
        return float(ndtr(beyond_help / cavity.sd).mean())

    @cached_property
    @one_blas_thread()
    def _folds(self) -> list[CleanFold]:
        return [CleanFold(self.model, self.problem, *fold) for fold in self.problem.folds]

    @cached_property
    def _first(self) -> tuple[Outcome, Sequence[list[Sites]]]:
        return self._predict(1.0, [[] for _ in self.problem.folds])

    @one_blas_thread()
    def _discrepancies(self, factors: float | Array, *, tries_estimator: bool) -> list[str]:
        problem = self.problem.scale_noise(factors)
        found = [why for fold in self._folds for why in diagnostics.diagnose_rows(problem, fold)]
        if tries_estimator:
            found += diagnostics.diagnose_estimator(problem, self._folds)
        return list(dict.fromkeys([*diagnostics.diagnose_size(problem), *found]))

    @one_blas_thread()
    def _predict(
        self, factors: float | Array, starts: Sequence[list[Sites]]
    ) -> tuple[Outcome, Sequence[list[Sites]]]:
        """The outcome, and each fold's sites, from which another prediction can start."""
        problem, folds = self._with_noise(factors)
        predict = partial(CavityFold.predict, keeps_values=problem.scorer.needs_values)
        predictions, sites, reasons = zip(*map(predict, folds, starts), strict=True)
        noisy = self._add_up(predictions)
        of_outcome = diagnostics.diagnose_outcome(problem, noisy, self.clean)
        return noisy.unreliable_for(*chain(*reasons), *of_outcome), sites

    def _with_noise(self, factors: float | Array) -> tuple[Problem, list[CavityFold]]:
        """The problem and its folds at a scaling. Rows that a bias moves are fitted anew."""
        problem, folds = self.problem.scale_noise(factors), self._folds
        if not problem.is_gaussian:
            problem = replace(problem, train=problem.train.shifted(), test=problem.test.shifted())
            folds = [CleanFold(self.model, problem, *fold) for fold in problem.folds]
        inputs = [fold.model.inputs(problem.train[fold.train]) for fold in folds]
        n_classes = max(fold.machine.n_classes for fold in folds)
        common = CommonRandomNumbers(problem, n_classes, max(i.rows.X.shape[1] for i in inputs))
        pairs = zip(folds, inputs, strict=True)
        return problem, [CavityFold(f, each, problem.test[f.test], common) for f, each in pairs]

    def _add_up(self, predictions: Sequence[FoldPrediction]) -> Outcome:
        """The error over all scored rows, its spread, and the mean of the folds' scores."""
        problem = self.problem
        metric, scorer, scores, by_fold = problem.metric, problem.scorer, [], []

        def mean_of(figure: Callable[[Array], Array], mean_losses: Array, drawn: Array) -> float:
            """The figure at the exact mean losses, plus its curvature as the draws show it."""
            if metric.has_classes:  # every figure of wrong labels is linear in them
                return float(figure(mean_losses))
            return float(figure(mean_losses) + (figure(drawn).mean() - figure(drawn.mean(axis=0))))

        for fold, (losses, predicted, values, _) in zip(self._folds, predictions, strict=True):
            y = problem.y_test[fold.test]
            by_fold.append(metric.losses(fold.test_codes, predicted.T, values.T))
            if scorer.reads is Reads.LOSSES:
                scores.append(mean_of(partial(scorer.function, y=y), losses, by_fold[-1]))
            else:
                scores.append(scorer.score(y, fold.targets.labels(predicted.T), values.T).mean())
        losses, drawn = np.concatenate([each.losses for each in predictions]), np.hstack(by_fold)
        by_draw = metric.total(drawn)
        return Outcome(
            error=mean_of(metric.total, losses, drawn),
            spread=float((by_draw - by_draw[0]).std()),
            score=np.mean(scores).item(),
            per_sample=problem.by_row(losses),
            gamma=mean_gamma([each.gamma for each in predictions]),
        )

    @cached_property
    def _metric_per_error(self) -> float:
        """How much more the leading metric varies than the error, by a parametric bootstrap."""
        problem, rng, y = self.problem, stream(0), self.problem.y_test
        if not problem.leading.is_score:
            return 1.0
        errors, shape = np.nan_to_num(self.reference.per_sample), (BOOTSTRAP_DRAWS, len(y))
        if problem.metric.has_classes:
            classes, codes = np.unique(y, return_inverse=True)
            values = (codes + (rng.random(shape) < errors.clip(0.01, 0.99))) % len(classes)
            predicted = classes[values]
        else:  # clipped, since some scores refuse a prediction of the wrong sign
            values = predicted = (y + errors * rng.standard_normal(shape)).clip(y.min(), y.max())
        by_fold = [
            problem.scorer.score(y[rows], predicted[:, rows], values[:, rows])
            for _, rows in problem.folds
        ]
        rows = problem.scored
        losses = problem.metric.losses(y[rows], predicted[:, rows], values[:, rows])
        error_spread = problem.metric.total(losses).std()
        return float(np.mean(by_fold, axis=0).std() / (error_spread or 1.0))


def _predict_by_mean_gram(fold: CavityFold) -> FoldPrediction:
    """Fit one SVM to E K′, and score the test rows by their expected kernel values."""
    clean, inputs, test, _ = fold
    rows, expectations, machine = inputs.rows, inputs.expectations, clean.machine
    if rows.is_clean:
        if test.is_clean or machine.support is None:
            return clean.prediction
        support, coefficients = NoisyRows.clean(machine.support), machine.coefficients
    else:
        gram = expectations.pairs(rows, rows).mean
        np.fill_diagonal(gram, expectations.diagonal(rows).mean)
        model, (_, codes, weights) = clean.model, clean.targets
        machine = fit_libsvm(gram, codes, model.C, weights, tol=model.tol, max_iter=model.max_iter)
        used = np.flatnonzero(machine.coefficients.any(axis=1))
        support, coefficients = rows[used], machine.coefficients[used]
    test = test.mapped(inputs.affine)
    blocks = (test[block] for block in row_blocks(len(test), len(support)))
    sums = np.concatenate([expectations.pairs(b, support).mean @ coefficients for b in blocks])
    scores = sums + machine.intercepts
    predicted = vote(scores, machine.n_classes)
    wrong = (predicted != clean.test_codes).astype(float)
    return FoldPrediction(wrong, predicted[:, None], -scores[:, :1], inputs.gamma)

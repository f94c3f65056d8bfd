"""The folds of a prediction: the clean fit of each, and the outcome that they add up to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from perturb._checks import Array
from perturb.error.problem import Problem
from perturb.error.response import Outcome
from perturb.error.scorers import LossScorer
from perturb.error.trial import mean_gamma
from perturb.models.description import KernelInputs, KernelModel, Targets
from perturb.models.machine import KernelMachine, row_blocks, vote
from perturb.models.refit import MachineFit
from perturb.models.solvers.choice import quickest_solver, solve, solve_once
from perturb.models.solvers.libsvm import fit_libsvm
from perturb.noise import AffineMap, NoisyRows

MAX_MEAN_GRAM_ROWS = 12_000  # their Gram matrix takes 1.2 GB
_MAX_REFERENCE_ROWS = 5000  # past this, a clean fit is worth a search for a quicker solver


@dataclass(frozen=True)
class FoldPrediction:
    """What a method expects of a fold's test rows."""

    losses: Array  # (t,): the chance of being wrong, or a regressor's mean squared error
    predicted: Array  # (t, draws): in each posterior sample, in the terms of `CleanFold.test_codes`
    values: Array | None = None  # (t, draws): a classifier's decision values, if they were wanted


@dataclass(frozen=True, eq=False, kw_only=True)
class CleanFold:
    """What a fold is whatever the noise: its rows, their classes and the model fitted on them."""

    model: KernelModel
    listed: Array  # index into X of the training rows as the fold lists them, repeats and all
    distinct: Array  # (n,): where each row first stands in that list
    test: Array  # (t,): index into the test rows
    targets: Targets  # of the distinct rows. Repeats share their noise, so they add to the weight
    test_codes: Array  # (t,): each row's place among the classes, or -1; or a regressor's target
    affine: AffineMap
    fit: MachineFit
    train_scores: Array  # (n, pairs)
    predicted: Array  # (t,): in the terms of `test_codes`
    values: Array  # (t,): the last of the decision values
    losses: Array  # (t,)
    has_ties: bool  # whether any test row's score is 0, up to rounding

    @property
    def train(self) -> Array:
        """Index into X of the distinct training rows, shape (n,)."""
        return self.listed[self.distinct]

    @property
    def machine(self) -> KernelMachine:
        return self.fit.machine

    def as_prediction(self) -> FoldPrediction:
        """The clean fit on the clean rows, as the only posterior sample."""
        return FoldPrediction(self.losses, self.predicted[:, None], self.values[:, None])

    def inputs(self, rows: NoisyRows) -> KernelInputs:
        """The distinct training rows as the kernel meets them, given all of X with its noise."""
        inputs = self.model.inputs(rows[self.listed])
        has_repeats = len(self.distinct) < len(self.listed)
        return replace(inputs, rows=inputs.rows[self.distinct]) if has_repeats else inputs


def fit_clean_fold(model: KernelModel, problem: Problem, train: Array, test: Array) -> CleanFold:
    """Make the one ordinary fit that a fold needs."""
    model, X, y = model.for_rows(train), problem.train.X[train], problem.y[train]
    affine = model.expected_map(NoisyRows.clean(X))
    X, targets = affine(X), model.targets(y)
    if len(X) > _MAX_REFERENCE_ROWS:
        (machine,) = solve(quickest_solver(model, X, targets, 1), model, [X], targets)
    else:
        machine = solve_once(model, X, targets)
    fit = MachineFit(np.asarray, machine, targets, model.reports_pairs)
    classes, codes, weights = targets
    distinct = np.sort(np.unique(train, return_index=True)[1])
    repeats = np.bincount(train)[train[distinct]]
    test_rows = affine(problem.test.X[test])
    predicted, values = fit.predict(test_rows)
    test_codes = problem.y_test[test]
    if problem.metric.has_classes:
        places = {label: code for code, label in enumerate(classes.tolist())}
        test_codes = np.array([places.get(label, -1) for label in test_codes.tolist()])
        predicted = np.searchsorted(classes, predicted)
    return CleanFold(
        model=model,
        listed=train,
        distinct=distinct,
        test=test,
        targets=Targets(classes, codes[distinct], weights[distinct] * repeats),
        test_codes=test_codes,
        affine=affine,
        fit=fit,
        train_scores=fit.machine.scores(X[distinct]),
        predicted=predicted,
        values=values[:, -1],
        losses=problem.metric.losses(test_codes, predicted, values).astype(float),
        has_ties=fit.has_ties(test_rows),
    )


def predict_by_mean_gram(clean: CleanFold, inputs: KernelInputs, test: NoisyRows) -> FoldPrediction:
    """Fit one SVM to E K′, and score the `test` rows by their expected kernel values."""
    rows, expectations, machine = inputs.rows, inputs.expectations, clean.machine
    if rows.is_clean and (test.is_clean or machine.support is None):
        return clean.as_prediction()
    if rows.is_clean and machine.support is not None:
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
    return FoldPrediction(wrong, predicted[:, None], -scores[:, :1])


def expected_outcome(
    problem: Problem,
    folds: Sequence[CleanFold],
    predictions: Sequence[FoldPrediction],
    gammas: Sequence[float | None],
) -> Outcome:
    """The error over all scored rows, its spread, and the mean of the folds' scores."""
    metric, scorer, scores = problem.metric, problem.scorer, []

    def mean_of(figure: Callable[[Array], Array], mean_losses: Array, drawn: Array) -> float:
        """The figure at the exact mean losses, plus its curvature as the draws show it."""
        if problem.metric.has_classes:  # every figure of wrong labels is linear in them
            return float(figure(mean_losses))
        return float(figure(mean_losses) + (figure(drawn).mean() - figure(drawn.mean(axis=0))))

    drawn = [
        metric.losses(fold.test_codes, prediction.predicted.T, np.empty(0))
        for fold, prediction in zip(folds, predictions, strict=True)
    ]
    for fold, prediction, drawn_losses in zip(folds, predictions, drawn, strict=True):
        y = problem.y_test[fold.test]
        if isinstance(scorer, LossScorer):
            scores.append(mean_of(partial(scorer.of_losses, y=y), prediction.losses, drawn_losses))
        else:
            values = np.empty(0) if prediction.values is None else prediction.values.T
            scores.append(
                scorer.score(y, fold.targets.labels(prediction.predicted.T), values).mean()
            )
    losses = np.concatenate([prediction.losses for prediction in predictions])
    all_drawn = np.hstack(drawn)
    by_draw = metric.total(all_drawn)
    return Outcome(
        error=mean_of(metric.total, losses, all_drawn),
        spread=float((by_draw - by_draw[0]).std()),
        score=np.mean(scores).item(),
        per_sample=problem.by_row(losses),
        gamma=mean_gamma(gammas),
    )

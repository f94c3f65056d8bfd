"""The folds of a prediction: the clean fit of each, and the outcome that they add up to."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from perturb._checks import Array
from perturb.error.metrics import Reads
from perturb.error.problem import Problem
from perturb.error.response import Outcome, mean_gamma
from perturb.models.description import KernelInputs, KernelModel
from perturb.models.machine import row_blocks, vote
from perturb.models.refit import MachineFit
from perturb.models.solvers.choice import quickest_solver, solve, solve_once
from perturb.models.solvers.libsvm import fit_libsvm
from perturb.noise import NoisyRows

_MAX_REFERENCE_ROWS = 5000  # past this, a clean fit is worth a search for a quicker solver


class FoldPrediction(NamedTuple):
    """What a method expects of a fold's test rows."""

    losses: Array  # (t,): the chance of being wrong, or a regressor's mean squared error
    predicted: Array  # (t, draws): in each posterior sample, in the terms of `CleanFold.test_codes`
    values: Array  # (t, draws): a classifier's decision values, if they were wanted
    gamma: float | None


class CleanFold:
    """What a fold is whatever the noise: its rows, their classes and the one fit that it needs."""

    def __init__(self, model: KernelModel, problem: Problem, train: Array, test: Array) -> None:
        self.model, self.train, self.test = (model := model.for_rows(train)), train, test
        self.affine = model.expected_map(NoisyRows.clean(problem.train.X[train]))
        X, targets = self.affine(problem.train.X[train]), model.targets(problem.y[train])
        if len(X) > _MAX_REFERENCE_ROWS:
            (machine,) = solve(quickest_solver(model, X, targets, 1), model, [X], targets)
        else:
            machine = solve_once(model, X, targets)
        self.machine, self.targets, self.train_scores = machine, targets, machine.scores(X)

        fit, scored = MachineFit(model, self.affine, machine, targets), problem.test.X[test]
        self.has_ties = fit.has_ties(scored)
        predicted, values = fit.predict(scored)
        # Each row's place among the classes, or -1 if the fit lacks its class; or its target.
        self.test_codes = problem.y_test[test]
        if problem.metric.has_classes:
            places = {label: code for code, label in enumerate(targets.classes.tolist())}
            self.test_codes = np.array([places.get(y, -1) for y in self.test_codes.tolist()])
            predicted = np.searchsorted(targets.classes, predicted)
        losses = problem.metric.losses(self.test_codes, predicted, values).astype(float)
        self.prediction = FoldPrediction(losses, predicted[:, None], values[:, -1:], machine.gamma)


def predict_by_mean_gram(clean: CleanFold, inputs: KernelInputs, test: NoisyRows) -> FoldPrediction:
    """Fit one SVM to E K′, and score the `test` rows by their expected kernel values."""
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


def expected_outcome(
    problem: Problem, folds: Sequence[CleanFold], predictions: Sequence[FoldPrediction]
) -> Outcome:
    """The error over all scored rows, its spread, and the mean of the folds' scores."""
    metric, scorer, scores, by_fold = problem.metric, problem.scorer, [], []

    def mean_of(figure: Callable[[Array], Array], mean_losses: Array, drawn: Array) -> float:
        """The figure at the exact mean losses, plus its curvature as the draws show it."""
        if metric.has_classes:  # every figure of wrong labels is linear in them
            return float(figure(mean_losses))
        return float(figure(mean_losses) + (figure(drawn).mean() - figure(drawn.mean(axis=0))))

    for fold, (losses, predicted, values, _) in zip(folds, predictions, strict=True):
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

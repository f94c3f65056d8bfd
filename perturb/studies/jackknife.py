"""How much a score would vary with other rows: the delete-a-group jackknife.

A score such as the ROC AUC is no mean over rows, so it has no terms to take a variance of. The
rows are dealt into B blocks, and the score is found again without each:

    variance = (B − 1) / B · Σ_b (score without block b − their mean)²

The fitted models stay fixed. A fold may hold only a few rows of a class, and deleting one would
then overstate its influence. So a block's weight is halved and the change doubled, which is Fay's
method: for a mean of m values it leaves a bias of only 1 / (2m − 1)².
"""

import math
from typing import Any

import numpy as np

from perturb._checks import Array
from perturb._parallel import root_seed, run_tasks, stream
from perturb.error.problem import Problem
from perturb.error.response import RefittedResponse
from perturb.studies.records import ScoreErrors

# Each block is scored once on each draw. These leave a standard error good to about a tenth.
_MAX_BLOCKS, _MAX_DRAWS = 100, 10


def score_errors(
    model: Any, problem: Problem, *, draws: int, seed: int, n_jobs: int | None = None
) -> ScoreErrors:
    """The standard errors of the problem's score, from the first few of two or more `draws`."""
    draws, blocks = min(draws, _MAX_DRAWS), _blocks(problem, seed)
    refits = RefittedResponse.of(model, problem, draws, root_seed(seed), n_jobs)
    tasks = [(refits, fold, blocks) for fold in range(len(problem.folds))]
    by_fold = np.ma.masked_invalid(run_tasks(_fold_scores, tasks, n_jobs=n_jobs))
    # A fold that is left without a score drops out of the mean.
    clean, *noisy = by_fold.mean(axis=0).filled(np.nan)
    costs = clean - np.array(noisy)
    # A mean of few draws still holds 1 / draws of their scatter, which is taken out. What is left
    # cannot be told from 0 below the sampling error of what was taken, so it gets at least that.
    of_one = _variance(costs)
    of_cost = (draws * _variance(costs.mean(axis=0)) - of_one) / (draws - 1)
    resolution = math.sqrt(2 / len(clean)) * of_one / draws
    scorer = problem.scorer
    return ScoreErrors(
        clean=math.sqrt(_variance(clean)),
        noisy=math.sqrt(_variance(np.array(noisy))),
        cost=math.sqrt(np.maximum(of_cost, resolution)),
        is_discrete=problem.metric.has_classes
        and not (scorer.needs_values or scorer.needs_estimator),
    )


def _variance(replicates: Array) -> float:
    """The jackknife's variance from replicates of shape (..., B), averaged over leading axes."""
    blocks = replicates.shape[-1]
    return float((blocks - 1) * replicates.var(axis=-1).mean()) if blocks > 1 else math.nan


def _blocks(problem: Problem, seed: int) -> Array:
    """Each row's block, or −1 if it is never scored. A group lies in one block.

    Blocks follow the folds, so that deleting one changes few folds' scores.
    """
    units = np.arange(len(problem.y)) if problem.groups is None else problem.groups
    rng = stream(seed, _MAX_BLOCKS)
    shuffled = np.concatenate([rng.permutation(np.unique(units[t])) for _, t in problem.folds])
    order = np.array(list(dict.fromkeys(shuffled)))
    blocks = np.full(units.max() + 1, -1)
    blocks[order] = np.arange(len(order)) * min(len(order), _MAX_BLOCKS) // len(order)
    return blocks[units]


def _fold_scores(refits: RefittedResponse, fold: int, blocks: Array) -> Array:
    """A fold's score without each block, clean and then on each draw: shape (1 + draws, B)."""
    problem, clean_fit, draws = refits.problem, refits.clean_fits[fold], refits.draws
    (train, test), drawn = problem.folds[fold], problem.draw(refits.seed, range(draws))
    fits = [clean_fit] * draws
    if not problem.train.is_clean:
        fits = refits.refitter.fit_copies(drawn.train[:, train], *problem.labels_of(train))
    cases = zip([clean_fit, *fits], [problem.test.X[test], *drawn.test[:, test]], strict=True)
    y, own = problem.y_test[test], blocks[test]
    # A score needs all the fold's classes, or two different targets if it had them.
    needed = len(np.unique(y)) if problem.metric.has_classes else min(len(np.unique(y)), 2)
    scores = np.empty((1 + draws, blocks.max() + 1))
    for line, (fit, X) in zip(scores, cases, strict=True):
        columns = (X, y, *fit.predict(X))
        line[:] = whole = problem.scorer.of_fit(fit, *columns)
        for block in np.unique(own):
            others = np.flatnonzero(own != block)
            if len(np.unique(y[others])) < needed:
                line[block] = np.nan
                continue
            weighted = np.r_[np.arange(len(y)), others]
            halved = problem.scorer.of_fit(fit, *(column[weighted] for column in columns))
            line[block] += 2 * (halved - whole)
    return scores

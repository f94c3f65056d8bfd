"""Why a prediction is unreliable. docs/prediction.md shows what each diagnostic catches.

An unreliable prediction is replaced by refits, so a false alarm costs only time. The limits are
therefore blunt and strict.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from perturb._parallel import stream
from perturb.error.cavity.equations import ratio
from perturb.error.cavity.parts import CleanFold
from perturb.error.cavity.solve import SolvedPair
from perturb.error.problem import Problem
from perturb.error.response import Outcome
from perturb.kernels.base import expectations_of
from perturb.models.description import KernelInputs, KernelModel
from perturb.models.gram import is_indefinite
from perturb.models.solvers.own_fit import Verdict, is_optimal, try_own_fit
from perturb.noise import NoisyRows

MAX_VALIDATED_ROWS = 5000
MAX_VARIANCE_SHARE = 0.1  # one row's noise variance over all the rows' sum of squares
MAX_NEGATIVITY, SAMPLED_ROWS = 1e-3, 64
MAX_SOLVER_TOLERANCE = 0.1  # of a margin, or of a regressor's spread in y
PROBED_ROWS, MAX_PROBE_DRAWS = 4000, 32  # so a step that bends one noisy row in 1,000 is caught
MAX_MILD_NOISE = 2  # times a feature's spread
MAX_MISMATCH, MAX_TAIL_CORRECTION = 0.1, 0.25
MAX_RESIDUAL_CURVATURE, MAX_RESIDUAL_SIZE = 3.0, 1 / 3
MAX_MISSED_SHARE = 0.75  # of the support vectors' squared norm, by the basis
# Each of a row's rival classes adds the bias of one small pair, and all of them err on one side.
MAX_PAIRS_PER_ROW, MAX_SMALL_CLASS_DISPLACEMENT = 0.1, 0.22
MAX_INTERPOLATION = 0.8  # the features' displacement, times the odds of the mean leverage
MAX_SPREAD, MAX_RISE = 0.03, 0.3  # hard margins, few features and heavy tails show in the spread


def diagnose_size(problem: Problem) -> Iterator[str]:
    if problem.train.var.any() and max(len(rows) for rows, _ in problem.folds) > MAX_VALIDATED_ROWS:
        yield "The prediction has not been held to refits on this many training rows."


def diagnose_rows(problem: Problem, fold: CleanFold) -> Iterator[str]:
    """Where a fold's rows and noise are not of the kind that the method assumes."""
    model, rows, steps = fold.model, problem.train[fold.train].marginal(), fold.model.preprocessing
    if fold.has_ties:
        yield "Some rows have a score of exactly 0, so the estimator's rule for ties decides them."
    if rows.is_clean:
        return
    if np.bincount(fold.train).max() > 1:
        yield "A fold repeats training rows, and the theory takes each one's noise as independent."
    if _has_high_variance_rows(model, rows):
        yield "A few rows have such huge error bars that one draw of them steers the fit."
    if steps and steps.has_unstable_components(rows, axes_matter=not model.is_rotation_invariant):
        yield "Noise can change or turn the principal components, which the theory holds fixed."


def _has_high_variance_rows(model: KernelModel, rows: NoisyRows) -> bool:
    """Whether one row's draw can rescale a feature, change gamma or outweigh the other rows."""
    is_fixed = model.preprocessing is None and model.gamma_rule != "scale"
    # To a fixed local kernel, a row that lands far away is only a row less.
    if rows.is_common or (is_fixed and expectations_of(model.kernel).is_gaussian_mixture):
        return False
    squares = len(rows) * (rows.spread**2 + np.median(rows.var, axis=0))  # under typical noise
    if model.preprocessing is None:
        return bool(rows.var.sum(axis=1).max() > MAX_VARIANCE_SHARE * squares.sum())
    # A scaler gives a feature that is otherwise constant the same size as any other.
    return bool(np.mean(ratio(rows.var, squares) ** 2, axis=1).max() > MAX_VARIANCE_SHARE**2)


def has_linear_steps(problem: Problem, model: KernelModel) -> bool:
    """Whether the steps before the estimator are linear on the noisy and the scored rows too."""
    steps = model.preprocessing
    if steps is None or steps.is_known:
        return True
    count = math.ceil(PROBED_ROWS / max(len(problem.train), len(problem.test)))
    train, test, _ = problem.draw(0, range(min(count, MAX_PROBE_DRAWS)))
    for fitted, scored in problem.folds:
        points = np.vstack([*train[:, fitted], *test[:, scored], problem.test.X[scored]])
        if not steps.is_linear_on(problem.train.X[fitted], points):
            return False
    return True


def diagnose_estimator(problem: Problem, folds: Sequence[CleanFold]) -> Iterator[str]:
    """Where the user's own estimator, tried on a pilot draw, is not the model described."""
    fold, model, is_noisy = folds[0], folds[0].model, not problem.train.is_clean
    if not has_linear_steps(problem, model):
        yield "A step before the estimator is linear on the clean training rows but not on others."
        return
    rows, y = problem.train[fold.train], problem.y[fold.train]
    if model.is_dual or rows.has_bias or (rows.var > (MAX_MILD_NOISE * rows.spread) ** 2).any():
        inputs = model.inputs(rows.marginal())
        is_reached = try_own_fit(model, inputs.rows.sample(stream(0)), y)[0] is Verdict.OPTIMAL
        if is_noisy and not inputs.expectations.is_linear and _is_indefinite(inputs):
            yield "The kernel is not positive semidefinite on these rows, which the method assumes."
    else:  # the clean fit is its own, on rows that are scaled as the noisy ones are
        is_reached = is_optimal(model, fold.machine, fold.affine(rows.X), fold.targets)
    if is_noisy and model.loss.saturates:  # a hinge's optimality rests on its tolerance
        is_reached &= model.tol <= MAX_SOLVER_TOLERANCE * model.unit(y)
    if not (is_reached and all(each.machine.converged for each in folds)):
        yield (
            "The estimator's own fit stopped short of the optimum, which the theory describes: "
            "scale the features, as StandardScaler does, or lower C or tol, or raise max_iter."
        )


def _is_indefinite(inputs: KernelInputs) -> bool:
    """Whether a sample's Gram matrix is, once centred: the intercept absorbs any constant."""
    X = inputs.rows.X[:: len(inputs.rows) // SAMPLED_ROWS + 1]
    gram = inputs.expectations.value(X, X)
    rounding = 1e-9 * np.abs(gram).max() * np.eye(len(X))
    gram = gram - gram.mean(axis=0)
    centred = gram - gram.mean(axis=1, keepdims=True)
    return is_indefinite(centred + rounding, tolerance=MAX_NEGATIVITY)


def diagnose_solution(solved: SolvedPair, fold: CleanFold) -> Iterator[str]:
    """Where the solution for one pair of classes strays from what the method assumes."""
    problem, solution, residual = solved.problem, solved.solution, solved.residual
    if solution.mismatch > MAX_MISMATCH:
        yield "The cavity equations did not converge."
    if problem.stretch > 1 and np.ptp(problem.costs) > 0:
        yield "Every dual is at its bound and the classes balance, so rounding sets the intercept."
    if residual is None:
        return
    if residual.curvature > MAX_RESIDUAL_CURVATURE or residual.size > MAX_RESIDUAL_SIZE:
        yield "The boundary is too intricate for the basis, so much of it is only roughly known."
    if solved.tail_correction > MAX_TAIL_CORRECTION:
        yield "A few extreme noise values steer the fit, which a Gaussian theory cannot follow."
    if problem.expectations.is_gaussian_mixture:  # other kernels have no width to be narrow
        height = abs(problem.expectations.diagonal(problem.rows[:1]).mean.item())
        duals = np.abs(solution.alpha)
        if duals @ solved.features.missed > MAX_MISSED_SHARE * height * duals.sum():
            yield "The kernel is so narrow that the noisy rows hardly resemble each other."
    displacement = 0.0 if problem.expectations.is_linear else solved.displacement
    if problem.model.loss.is_regression:
        leverage = np.mean(solution.sites.slope * solution.field.susceptibility)
        if displacement * leverage > MAX_INTERPOLATION * (1 - leverage):
            yield "The regressor follows single rows, so its error hangs on where noise puts them."
    has_small_classes = len(fold.machine.intercepts) > MAX_PAIRS_PER_ROW * len(fold.train)
    if has_small_classes and displacement > MAX_SMALL_CLASS_DISPLACEMENT:
        yield "The classes have so few rows that single ones decide each boundary."


def diagnose_outcome(problem: Problem, noisy: Outcome, clean: Outcome) -> Iterator[str]:
    if problem.train.is_clean:  # so nothing was approximated
        return
    if problem.metric.relative(noisy.spread, noisy.error) > MAX_SPREAD:
        yield "The error swings widely from one noisy fit to the next, so a few rows decide it."
    if problem.metric.is_share and noisy.error - clean.error > MAX_RISE:
        yield "The noise costs over 30 points, and so large a change is only roughly known."

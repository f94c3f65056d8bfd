"""When a prediction is unreliable. docs/prediction.md shows what each diagnostic catches.

An unreliable prediction is replaced by refits, so a false alarm costs only time. The limits are
therefore few and strict.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from perturb.error.cavity.equations import ratio
from perturb.error.cavity.solve import SolvedPair
from perturb.error.folds import CleanFold
from perturb.error.problem import Problem
from perturb.models.description import KernelInputs
from perturb.models.discrepancy import Discrepancy
from perturb.models.gram import is_indefinite
from perturb.models.solvers.own_fit import Verdict, try_own_fit
from perturb.noise import NoisyRows

MAX_MISMATCH = 0.1
MAX_RESIDUAL_CURVATURE = 3.0
MAX_RESIDUAL_SPREAD = 0.01  # the residual's share of the scores, times the error's spread
MAX_MISSED_SHARE = 0.75
MAX_TAIL_CORRECTION = 0.25
# Hard margins, few features, heavy tails and huge error bars all show in the error's spread.
MAX_SPREAD = 0.03
MAX_RISE = 0.3
# Each of a row's rival classes adds the bias of one small pair, and all of them err on one side.
MAX_PAIRS_PER_ROW = 0.1  # past this the classes are small: under 450 rows for ten
MAX_SMALL_CLASS_DISPLACEMENT = 0.22
MAX_INTERPOLATION = 0.8
MAX_VALIDATED_ROWS = 5000
MAX_NEGATIVITY = 1e-3
SAMPLED_ROWS = 64
MAX_SOLVER_TOLERANCE = 0.1  # of a margin, or of a regressor's spread in y
PROBED_ROWS = 4000  # noisy ones, so a step that bends one in 1,000 is caught
MAX_PROBE_DRAWS = 32

_UNCONVERGED = "The cavity equations did not converge."
_INTRICATE = "The boundary is too intricate for the basis: much of it had to be estimated roughly."
_NARROW = (
    "The kernel is so narrow that the noisy rows hardly resemble each other, and the scores hang "
    "on rare draws."
)
_HEAVY_TAILS = "A few extreme noise values steer the fit, which a Gaussian theory cannot follow."
_FREE_INTERCEPT = (
    "Every row is a support vector at its bound and the class weights balance, so libsvm's "
    "rounding decides the intercept."
)
_WIDE_SPREAD = (
    "The error swings widely from one noisy fit to the next, so a few rows decide it and the "
    "scores are far from Gaussian."
)
_SMALL_CLASSES = (
    "The classes have so few rows that single ones decide each boundary, and the prediction tends "
    "to be too low."
)
_INTERPOLATING = (
    "The regressor follows single rows so closely that its error hangs on where noise puts them."
)
_LARGE_RISE = "The noise costs over 30 points, and so large a change is only roughly known."
_INDEFINITE = "The kernel is not positive semidefinite on these rows, which the method assumes."
UNVALIDATED_SIZE = "The prediction has not been held to refits on this many training rows."


class PairDiagnostics(NamedTuple):
    """How far one pair of classes strays from what the method assumes. 0 is no distance at all."""

    mismatch: float  # of the cavity equations
    residual_curvature: float  # of the directions that the basis misses
    residual_size: float  # the mean score there, as a share of the scores' spread
    missed_share: float  # of the support vectors' squared norm, for a local kernel
    tail_correction: float
    displacement: float  # of the features by noise, for a kernel that is not linear
    interpolation: float  # that, times the odds h / (1 − h) of a regressor's mean leverage h
    has_free_intercept: bool  # a whole interval of them is optimal, and the costs are unequal

    @classmethod
    def of(cls, solved: SolvedPair, weight: float) -> Self:
        """The diagnostics of a solution that makes up `weight` of the fold's answer."""
        problem, solution, residual = solved.problem, solved.solution, solved.residual
        missed_share = 0.0
        if problem.expectations.is_gaussian_mixture:  # other kernels have no width to be narrow
            height = abs(problem.expectations.diagonal(problem.rows[:1]).mean.item())
            duals = np.abs(solution.alpha)
            missed_share = float(ratio(duals @ solved.features.missed, height * duals.sum()))
        displacement = 0.0 if problem.expectations.is_linear else solved.displacement
        leverage = np.mean(solution.sites.slope * solution.field.susceptibility)
        odds = leverage / max(1 - leverage, 1e-12) if problem.model.loss.is_regression else 0.0
        return cls(
            mismatch=weight * solution.mismatch,
            residual_curvature=0.0 if residual is None else weight * residual.curvature,
            residual_size=0.0 if residual is None else weight * residual.size,
            missed_share=weight * missed_share,
            tail_correction=weight * solved.tail_correction,
            displacement=displacement,
            interpolation=weight * displacement * odds,
            has_free_intercept=weight > 0.5 and problem.stretch > 1 and np.ptp(problem.costs) > 0,
        )


def failed_diagnostics(
    pairs: Sequence[PairDiagnostics],
    folds: Sequence[CleanFold],
    inputs: KernelInputs,
    spread: float,
    rise: float,
) -> list[str]:
    """Judge the pairs of all folds, given the error's spread and rise on an error rate's scale."""
    if not pairs:  # the training rows are clean, so nothing was approximated
        return []
    worst = PairDiagnostics(*map(max, zip(*pairs, strict=True)))
    pairs_per_row = max(len(fold.machine.intercepts) / len(fold.train) for fold in folds)
    failed = {
        _UNCONVERGED: worst.mismatch > MAX_MISMATCH,
        _INTRICATE: worst.residual_curvature > MAX_RESIDUAL_CURVATURE
        or spread * worst.residual_size > MAX_RESIDUAL_SPREAD,
        _NARROW: worst.missed_share > MAX_MISSED_SHARE,
        _FREE_INTERCEPT: worst.has_free_intercept,
        _HEAVY_TAILS: worst.tail_correction > MAX_TAIL_CORRECTION,
        _WIDE_SPREAD: spread > MAX_SPREAD,
        _SMALL_CLASSES: pairs_per_row > MAX_PAIRS_PER_ROW
        and worst.displacement > MAX_SMALL_CLASS_DISPLACEMENT,
        UNVALIDATED_SIZE: max(len(fold.train) for fold in folds) > MAX_VALIDATED_ROWS,
        _INTERPOLATING: worst.interpolation > MAX_INTERPOLATION,
        _LARGE_RISE: rise > MAX_RISE,
        _INDEFINITE: _has_indefinite_kernel(inputs),
    }
    return [reason for reason, holds in failed.items() if holds]


def _has_indefinite_kernel(inputs: KernelInputs) -> bool:
    """Whether a sample's Gram matrix is, once centred: the intercept absorbs any constant."""
    if inputs.expectations.is_linear:
        return False
    X = inputs.rows.X[:: len(inputs.rows) // SAMPLED_ROWS + 1]
    gram = inputs.expectations.value(X, X)
    rounding = 1e-9 * np.abs(gram).max() * np.eye(len(X))
    gram = gram - gram.mean(axis=0)
    centred = gram - gram.mean(axis=1, keepdims=True)
    return is_indefinite(centred + rounding, tolerance=MAX_NEGATIVITY)


# The user's own estimator, against its description


def find_discrepancies(
    problem: Problem, folds: Sequence[CleanFold], *, tries_fit: bool = True
) -> list[Discrepancy]:
    """Where the user's own estimator departs from its description, under the problem's noise.

    Only if it `tries_fit`, which may cost one, does it tell whether the estimator stops short.
    """
    found = [Discrepancy.TIED_SCORES] if any(fold.has_ties for fold in folds) else []
    found += _preprocessing_discrepancies(problem, folds)
    # A step that is not linear leaves no rows to try the estimator on.
    if tries_fit and Discrepancy.NONLINEAR_STEP not in found and _stops_short(problem, folds):
        found.append(Discrepancy.STOPS_SHORT)
    return found


def _preprocessing_discrepancies(problem: Problem, folds: Sequence[CleanFold]) -> list[Discrepancy]:
    model, steps = folds[0].model, folds[0].model.preprocessing
    if steps is None:
        return []
    if not steps.is_known:
        count = math.ceil(PROBED_ROWS / max(len(problem.train), len(problem.test)))
        train, test, _ = problem.draw(0, range(min(count, MAX_PROBE_DRAWS)))
        for fold in folds:
            points = [*train[:, fold.train], *test[:, fold.test], problem.test.X[fold.test]]
            if not steps.is_linear_on(problem.train.X[fold.listed], np.vstack(points)):
                return [Discrepancy.NONLINEAR_STEP]
    for fold in folds:
        rows = problem.train[fold.listed].marginal()
        if found := steps.instability(rows, axes_matter=not model.is_rotation_invariant):
            return [found]
    return []


def _stops_short(problem: Problem, folds: Sequence[CleanFold]) -> bool:
    """Whether the estimator does so in any clean fit, or on one noisy copy of a fold's rows."""
    fold, model = folds[0], folds[0].model
    if not all(each.machine.converged for each in folds):
        return True
    # The optimality of a smooth loss's fit is tested, but a hinge's rests on its tolerance.
    is_loose = model.loss.saturates and model.tol > MAX_SOLVER_TOLERANCE * model.unit(problem.y)
    if is_loose and not problem.train.is_clean:
        return True
    if problem.train.is_clean and not model.loss.saturates:  # the clean fits were its own
        return False
    pilot = problem.draw(0, range(1)).train[0, fold.listed]
    rows = model.expected_map(NoisyRows.clean(pilot))(pilot)
    return try_own_fit(model, rows, problem.y[fold.listed])[0] is not Verdict.OPTIMAL

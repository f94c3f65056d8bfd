"""A model's own estimator, and whether it reaches the optimum that its description promises.

It can stop short and still report success. liblinear and L-BFGS judge the gradient relative to its
first value, which one badly scaled column inflates, and libsvm holds the kernel in single
precision. Our solvers and the cavity method describe the optimum, so they stand for the estimator
only where its own fit to a pilot gets there.
"""

from dataclasses import replace
from enum import Enum, auto
from typing import Any

import numpy as np
from scipy.linalg import lstsq
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC, SVR

from perturb._checks import Array
from perturb.kernels.base import expectations_of, gamma_of
from perturb.models.description import KernelModel, Targets
from perturb.models.fitting import fit_estimator
from perturb.models.gram import check_fits_libsvm
from perturb.models.machine import KernelMachine
from perturb.models.solvers.libsvm import MAX_LIBSVM_STEPS, read_svc
from perturb.noise import NoisyRows

MAX_OWN_STEPS = 20_000_000  # of libsvm, on rows where no other solver can stand in for it
_RUINOUS_ROUNDING = 100  # as `_rounding` gives it
_DISTANT = 1e4  # the rows' squared offset from 0, over their squared radius
_MAX_COST = 1e6  # the dual variables of a hard margin stay finite
# Of a margin, or of a regressor's spread in y. Smaller violations seldom change a label.
_MAX_MARGIN_VIOLATION, _MAX_TARGET_VIOLATION = 0.3, 0.05
_MAX_NEWTON_STEP = 0.15  # of a classifier's scores, or of a regressor's residuals
_MIN_RESIDUAL = 1e-3  # of the spread in y, below which a fit interpolates


class Verdict(Enum):
    """What the estimator's own fit does on some rows."""

    OPTIMAL = auto()
    STOPS_SHORT = auto()  # and reports success
    CUT_OFF = auto()  # by its own limit on the steps, or by ours where it would cycle for ever
    UNFINISHED = auto()  # after `MAX_OWN_STEPS`, so that where it would stop is unknown


def fit_own(
    model: KernelModel, X: Array, targets: Targets, max_steps: int = MAX_OWN_STEPS
) -> KernelMachine:
    """The estimator's fit to preprocessed rows: its weights or, if it is dual, its coefficients."""
    estimator = clone(model.estimator)
    if model.runs_libsvm_to_the_end:
        estimator.set_params(max_iter=max_steps)
    converged = fit_estimator(estimator, X.copy(), targets.labels(targets.codes))
    return replace(_read_fit(estimator), converged=converged)


def _read_fit(fitted: Any) -> KernelMachine:
    match fitted:
        case SVC():
            return read_svc(fitted)
        case SVR():
            coefficients, intercept = np.zeros(fitted.shape_fit_[0]), fitted.intercept_
            coefficients[fitted.support_] = fitted.dual_coef_[0]
        case KernelRidge():
            coefficients, intercept = fitted.dual_coef_, 0.0
        case GaussianProcessRegressor():
            coefficients, intercept = fitted._y_train_std * fitted.alpha_, fitted._y_train_mean
        case _ if hasattr(fitted, "classes_"):
            # A machine's positive scores are for the first class, and scikit-learn's for the
            # second. Both give a score of 0 to their negative side, so the intercept moves by the
            # least amount there is. "multinomial" scores are half the log-odds.
            factor = -2 if getattr(fitted, "multi_class", None) == "multinomial" else -1
            coefficients = factor * fitted.coef_
            intercept = np.nextafter(factor * fitted.intercept_, np.inf)
        case _:
            coefficients, intercept = fitted.coef_, fitted.intercept_
    return KernelMachine(np.reshape(coefficients, (-1, 1)), np.reshape(intercept, 1), True)


def try_own_fit(model: KernelModel, X: Array, y: Array) -> tuple[Verdict, int]:
    """What the estimator does on preprocessed rows, and how many steps to allow libsvm on them."""
    steps, if_cut_off = MAX_LIBSVM_STEPS, Verdict.CUT_OFF
    if model.max_iter is None and not may_stop_short(model, X, y):
        return Verdict.OPTIMAL, steps
    if model.runs_libsvm_to_the_end:
        rounding = _rounding(model, X, y)
        if rounding < _RUINOUS_ROUNDING:
            if_cut_off = Verdict.OPTIMAL  # it is slow, but on its way
        # Where an offset causes the rounding, most fits end at once, and the rest cycle.
        elif rounding <= _DISTANT * _rounding(model, X - X.mean(axis=0), y):
            steps, if_cut_off = MAX_OWN_STEPS, Verdict.UNFINISHED
    targets = model.targets(y)
    if model.takes_two_classes and len(targets.classes) > 2:
        # Only two classes are described. One against the rest meets the same bad scaling.
        estimator = clone(model.estimator).set_params(class_weight=None)
        model = replace(model, estimator=estimator, class_weight=None)
        targets = model.targets(targets.codes == np.bincount(targets.codes).argmin())
    machine = fit_own(model, X, targets, steps)
    if not machine.converged:
        return if_cut_off, steps
    return Verdict.OPTIMAL if is_optimal(model, machine, X, targets) else Verdict.STOPS_SHORT, steps


def may_stop_short(model: KernelModel, X: Array, y: Array) -> bool:
    """Whether the estimator could report success on these rows and not be at the optimum."""
    if model.is_dual:
        return _rounding(model, X, y) > _max_violation(model) / 2
    return bool(np.isfinite(model.C))


def _rounding(model: KernelModel, X: Array, y: Array) -> float:
    """Roughly the most that rounding in the estimator's kernel can move a score: C √n δK.

    It is in margins, or in a regressor's spread of y. libsvm keeps K in single precision, and
    scikit-learn expands |x − y|² into products, which cancel when the rows are far from 0.
    """
    kernel, squares = model.kernel_for(NoisyRows.clean(X)), np.vecdot(X, X)
    longest = X[[squares.argmax()]]
    with np.errstate(over="ignore", invalid="ignore"):
        largest = np.abs(expectations_of(kernel).value(longest, longest))
    # Under a squared loss α is C times a residual, which is in the units of y already.
    cost, precision = model.C, float(np.finfo(float).epsneg)
    cancellation = precision * (gamma_of(kernel) or 0.0) * squares.max()
    if model.loss.saturates:
        check_fits_libsvm(largest)
        cost, precision = min(cost, _MAX_COST) / model.unit(y), float(np.finfo(np.float32).epsneg)
    return float(cost * len(X) ** 0.5 * largest.item() * (precision + cancellation))


def _max_violation(model: KernelModel) -> float:
    return _MAX_TARGET_VIOLATION if model.loss.is_regression else _MAX_MARGIN_VIOLATION


def is_optimal(model: KernelModel, machine: KernelMachine, X: Array, targets: Targets) -> bool:
    """Whether the `machine` that `fit_own` gave is the optimum.

    Dual coefficients must meet the Karush–Kuhn–Tucker conditions: a row that is left out and put
    back gets its own α again, whatever χ is.
    """
    if not model.is_dual:  # liblinear solves the hinge loss in the dual, by an absolute test
        return model.loss.saturates or _has_short_newton_step(model, machine, X, targets)
    scores, unit = model.on_rows(machine, X).scores(X), model.unit(targets.codes)
    for pair, (members, signs, aims) in enumerate(targets.subproblems()):
        duals = signs * machine.coefficients[members, pair]
        shortfall = aims - signs * scores[members, pair]
        chi = np.array(unit) / (np.abs(duals).max() or 1.0)
        again = model.loss.dual(shortfall + chi * duals, chi, model.C * targets.weights[members])
        if not (chi * np.abs(again - duals)).max() <= _max_violation(model) * unit:
            return False
    return True


def _has_short_newton_step(
    model: KernelModel, machine: KernelMachine, X: Array, targets: Targets
) -> bool:
    """Whether the objective stops falling before Newton's step has moved the scores far."""
    _, signs, aims = next(targets.subproblems())
    scores, weights, norm = machine.scores(X)[:, 0], machine.coefficients[:, 0], np.linalg.norm
    if X.shape[1] > len(X):  # w lies in the span of the rows
        span, coordinates = np.linalg.qr(X.T)
        X, weights = coordinates.T, weights @ span
    design, theta = np.column_stack([X, np.ones(len(X))]), np.append(weights, machine.intercepts)
    penalty = np.append(np.ones(X.shape[1]), model.intercept_penalty)
    costs, delta = model.C * targets.weights, 1e-3 * np.abs(aims).max()

    def pull(change: Array | float) -> Array:
        """Minus the losses' derivatives in the scores, once those have changed by so much."""
        return signs * model.loss.dual(aims - signs * (scores + change), np.zeros(1), costs)

    curvature = np.maximum((pull(-delta) - pull(delta)) / (2 * delta), 1e-9 * costs)
    # By least squares, since the normal equations would square the condition number.
    matrix = np.vstack([np.sqrt(curvature)[:, None] * design, np.diag(np.sqrt(penalty))])
    residuals = np.append(pull(0.0) / np.sqrt(curvature), -np.sqrt(penalty) * theta)
    lengths = norm(matrix, axis=0)
    step = lstsq(matrix / lengths, residuals, lapack_driver="gelsy")[0] / lengths
    change = design @ step
    if model.loss.is_regression:
        size, moved = max(norm(aims - scores), _MIN_RESIDUAL * norm(aims - aims.mean())), change
    else:  # merely stretching the scores, as on separable classes, changes no label
        size = norm(scores)
        moved = change - scores * max(change @ scores, 0) / (size**2 or 1.0)
    if norm(moved) <= _MAX_NEWTON_STEP * size:
        return True
    # The step overshoots where the loss bends, so the objective's slope there has the last word.
    share = _MAX_NEWTON_STEP * size / norm(moved)
    return bool((penalty * (theta + share * step)) @ step >= pull(share * change) @ change)

"""Whether a user's own estimator reaches the optimum that its description promises.

It can stop short and still report success. liblinear and L-BFGS judge the gradient relative to its
first value, which one badly scaled column inflates, and libsvm holds the kernel in single
precision. Our solvers and the cavity method describe the optimum, so they stand for the estimator
only where it gets there. A fit in the dual is tested by its Karush–Kuhn–Tucker conditions, and a
fit of weights by the length of Newton's step.
"""

import numpy as np
from scipy.linalg import lstsq

from perturb._checks import Array
from perturb.kernels.base import expectations_of, gamma_of
from perturb.models.description import KernelModel, Targets
from perturb.models.gram import check_fits_libsvm
from perturb.models.machine import KernelMachine
from perturb.noise import NoisyRows

# Of a margin, or of a regressor's spread in y. Smaller violations seldom change a label.
_MAX_MARGIN_VIOLATION, _MAX_TARGET_VIOLATION = 0.3, 0.05
_MAX_NEWTON_STEP = 0.15  # of a classifier's scores, or of a regressor's residuals
_MIN_RESIDUAL = 1e-3  # of the spread in y, below which a fit interpolates
_MAX_COST = 1e6  # the dual variables of a hard margin stay finite


def is_optimal(model: KernelModel, machine: KernelMachine, X: Array, targets: Targets) -> bool:
    """Whether the estimator's `machine`, with a coefficient a row if it is dual, is the optimum."""
    if not may_stop_short(model, X, targets.codes):
        return True
    if model.is_dual:
        return _meets_kkt_conditions(model, machine, X, targets)
    # liblinear solves the hinge loss in the dual, and its own test is absolute.
    return model.loss.saturates or _has_short_newton_step(model, machine, X, targets)


def rounding_in_scores(model: KernelModel, X: Array, y: Array) -> float:
    """Roughly the most that rounding in the estimator's kernel can move a score: C √n δK.

    It is in margins, or in a regressor's spread of y. libsvm keeps K in single precision, and
    scikit-learn expands |x − y|² into products, which cancel when the rows are far from 0.
    """
    kernel, squares = model.kernel_for(NoisyRows.clean(X)), np.einsum("ij,ij->i", X, X)
    longest = X[[squares.argmax()]]
    with np.errstate(over="ignore", invalid="ignore"):
        largest = np.abs(expectations_of(kernel).value(longest, longest))
    if model.loss.saturates:
        check_fits_libsvm(largest)
    precision = np.finfo(np.float32 if model.loss.saturates else float).epsneg
    cancellation = np.finfo(float).epsneg * (gamma_of(kernel) or 0.0) * squares.max()
    cost = model.C  # α is then C times a residual, which is in the units of y already
    if model.loss.saturates:
        cost = min(model.C, _MAX_COST) / model.unit(y)
    return float(cost * len(X) ** 0.5 * largest.item() * (float(precision) + cancellation))


def may_stop_short(model: KernelModel, X: Array, y: Array) -> bool:
    """Whether the estimator could report success on these rows and not be at the optimum."""
    if model.is_dual:
        return rounding_in_scores(model, X, y) > _max_violation(model) / 2
    return bool(np.isfinite(model.C))


def _max_violation(model: KernelModel) -> float:
    return _MAX_TARGET_VIOLATION if model.loss.is_regression else _MAX_MARGIN_VIOLATION


def _meets_kkt_conditions(
    model: KernelModel, machine: KernelMachine, X: Array, targets: Targets
) -> bool:
    """At the optimum, a row that is left out and put back gets its own α again, whatever χ is."""
    scores = model.on_rows(machine, X).scores(X)
    unit = model.unit(targets.codes)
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
    _, signs, aims = targets.subproblem(0)
    scores, weights = machine.scores(X)[:, 0], machine.coefficients[:, 0]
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
    norms = np.linalg.norm(matrix, axis=0)
    step = lstsq(matrix / norms, residuals, lapack_driver="gelsy")[0] / norms
    change = design @ step
    share = _allowed_share(model, change, scores, aims)
    # The step overshoots where the loss bends, so the objective's slope there has the last word.
    return share >= 1 or (penalty * (theta + share * step)) @ step >= pull(share * change) @ change


def _allowed_share(model: KernelModel, change: Array, scores: Array, aims: Array) -> float:
    """How much of a `change` in the scores is too little to matter."""
    norm = np.linalg.norm
    if model.loss.is_regression:
        size = max(norm(aims - scores), _MIN_RESIDUAL * norm(aims - aims.mean()))
    else:  # merely stretching the scores, as on separable classes, changes no label
        size = norm(scores)
        change = change - scores * max(change @ scores, 0) / (size**2 or 1.0)
    return float(_MAX_NEWTON_STEP * size / norm(change)) if change.any() else np.inf

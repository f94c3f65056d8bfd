"""A model's own estimator: the reference for what libsvm does not fit, and the judge of all."""

from dataclasses import replace
from enum import Enum, auto
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC, SVR

from perturb._checks import Array
from perturb.models.description import KernelModel, Targets
from perturb.models.fitting import fit_estimator
from perturb.models.machine import KernelMachine
from perturb.models.optimality import is_optimal, may_stop_short, rounding_in_scores
from perturb.models.solvers.libsvm import MAX_LIBSVM_STEPS, read_svc

MAX_OWN_STEPS = 20_000_000  # of libsvm, on rows where no other solver can stand in for it
_RUINOUS_ROUNDING = 100  # as `rounding_in_scores` gives it
_DISTANT = 1e4  # the rows' squared offset from 0, over their squared radius


class Verdict(Enum):
    """What the estimator's own fit does on some rows."""

    OPTIMAL = auto()
    STOPS_SHORT = auto()
    NEVER_ENDS = auto()  # within `MAX_OWN_STEPS`


def fit_own(model: KernelModel, X: Array, targets: Targets) -> KernelMachine:
    """Fit the estimator to preprocessed rows. It has converged only if it reached the optimum."""
    estimator = clone(model.estimator)
    converged = fit_estimator(estimator, X.copy(), targets.labels(targets.codes))
    machine = _read_fit(estimator)
    machine = replace(machine, converged=converged and is_optimal(model, machine, X, targets))
    return model.on_rows(machine, X) if model.is_dual else machine


def has_reached_optimum(model: KernelModel, fitted: Any, X: Array, y: Array) -> bool:
    """Whether an estimator that claims to have converged on these rows has done so."""
    targets = model.targets(y)
    if not (model.takes_two_classes and len(targets.classes) > 2):
        return is_optimal(model, _read_fit(fitted), X, targets)
    # Only two classes are described. One against the rest meets the same bad scaling.
    estimator = clone(fitted).set_params(class_weight=None)
    model = replace(model, estimator=estimator, class_weight=None)
    is_rarest = targets.codes == np.bincount(targets.codes).argmin()
    return fit_own(model, X, model.targets(is_rarest)).converged


def try_own_fit(model: KernelModel, X: Array, y: Array) -> tuple[Verdict, int]:
    """What the estimator does on preprocessed rows, and how many steps to allow libsvm on them."""
    steps, if_cut_off = MAX_LIBSVM_STEPS, Verdict.STOPS_SHORT
    if model.max_iter is None and not may_stop_short(model, X, y):
        return Verdict.OPTIMAL, steps
    estimator = clone(model.estimator)
    if model.runs_libsvm_to_the_end:
        rounding = rounding_in_scores(model, X, y)
        if rounding < _RUINOUS_ROUNDING:
            if_cut_off = Verdict.OPTIMAL  # it is slow, but on its way
        # Where an offset causes the rounding, most fits end at once, and the rest cycle.
        elif rounding <= _DISTANT * rounding_in_scores(model, X - X.mean(axis=0), y):
            steps, if_cut_off = MAX_OWN_STEPS, Verdict.NEVER_ENDS
        estimator.set_params(max_iter=steps)
    if not fit_estimator(estimator, X.copy(), y):
        return if_cut_off, steps
    is_reached = has_reached_optimum(model, estimator, X, y)
    return Verdict.OPTIMAL if is_reached else Verdict.STOPS_SHORT, steps


def _read_fit(fitted: Any) -> KernelMachine:
    """A coefficient for each training row or, if the estimator has no kernel, its weights."""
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

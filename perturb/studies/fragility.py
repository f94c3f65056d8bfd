"""What a study asks of the clean model: how much of the drift acts on it, and its worst case."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.base import clone
from sklearn.svm import SVC

from perturb._checks import Array
from perturb._parallel import one_blas_thread
from perturb._progress import counted, share
from perturb.error.problem import Problem
from perturb.models.adapters import describe
from perturb.models.fitting import split_pipeline
from perturb.models.refit import Refitter
from perturb.models.solvers.libsvm import fit_libsvm
from perturb.models.solvers.own_fit import MAX_OWN_STEPS
from perturb.sensitivity.flip import flip_radius
from perturb.studies.curve import drawn_inputs
from perturb.studies.records import ActingDrift

MAX_GRAM_ROWS = 3000  # whole matrices are held, and a subsample would have another share
_MAX_RADII, _MAX_RADIUS_WORK = 100, 10**9  # each one's time grows with the cube of the features


def acting_drift(model: Any, problem: Problem) -> ActingDrift | None:
    """The share E |P ΔK|² / E |ΔK|² of the drift that moves an SVM on all the clean rows.

    With dual variables a, its scores depend to first order only on (ΔK a) at the free support
    vectors or, if only the test rows are noisy, on the test matrix's ΔK a. P projects out, in the
    Frobenius norm, every change that leaves those at 0 for each pair of classes.
    """
    svm = describe(model, problem.layout)
    if not svm.is_svm or len(problem.y) > MAX_GRAM_ROWS:
        return None
    kernel, rows, train, draws, train_draws = drawn_inputs(svm, problem)
    K, targets = kernel(train, train), svm.targets(problem.y)
    if not targets.weights.all():
        return None
    machine = fit_libsvm(K, targets.codes, svm.C, targets.weights, tol=1e-5)
    duals = machine.coefficients
    is_free = (duals != 0) & ~np.isclose(abs(duals) / targets.weights[:, None], svm.C, atol=0)
    if not (machine.converged and (problem.train.is_clean or is_free.any())):
        return None
    clean, squares = kernel(rows, train), []
    for copies in counted(zip(draws, train_draws, strict=True), len(draws)):
        if problem.train.is_clean:
            change = kernel(*copies) - clean
            part = np.sum((change @ duals @ np.linalg.pinv(duals)) * change)
        else:
            change = kernel(copies[1], copies[1]) - clean
            part = _acting_squares(change, duals, is_free)
        squares.append((part, np.sum(change**2)))
    acting, whole = np.transpose(squares)
    if not whole.any():
        return None
    ratio = acting.sum() / whole.sum()
    stderr = np.std(acting - ratio * whole, ddof=1) / whole.mean() / math.sqrt(len(whole))
    return ActingDrift(ratio, stderr, int(is_free.any(axis=1).sum()))


def _acting_squares(change: Array, duals: Array, is_free: Array) -> float:
    """|P ΔK|² = vᵀ (A Aᵀ)⁺ v, where A takes a symmetric ΔK to v = (ΔK a) on the free rows."""
    products = duals.T @ duals

    def there_and_back(values: Array) -> Array:  # Aᵀ gives (W aᵀ + a Wᵀ) / 2
        W = np.zeros(duals.shape)
        W[is_free] = values
        return (W @ products + duals @ (W.T @ duals))[is_free] / 2

    v = (change @ duals)[is_free]
    normal = LinearOperator((len(v), len(v)), there_and_back, dtype=float)
    return float(v @ cg(normal, v, rtol=1e-8)[0])


def fragile_radii(model: Any, problem: Problem, chances: pd.Series) -> dict[str, Array]:
    """The radii of the rows with the highest `chances` of going wrong, in units of the noise."""
    noisy = problem.train if problem.test.is_clean else problem.test
    count = int(np.clip(_MAX_RADIUS_WORK // noisy.X.shape[1] ** 3, 1, _MAX_RADII))
    wanted, scale = chances.nlargest(count).index.to_numpy(), np.sqrt(noisy.typical_squares)
    return {} if noisy.is_clean else held_out_radii(model, problem, scale, wanted)


def held_out_radii(model: Any, problem: Problem, scale: Array, wanted: Array) -> dict[str, Array]:
    """The `wanted` rows' flip radii in the largest coordinate, each under its own fold's model.

    The lower and upper bounds are NaN for other rows, and the least for a row that several folds
    score. There are none if `flip_radius` does not take the model.
    """
    model, X = clone(model), problem.train.X
    final = split_pipeline(model)[1]
    if type(final) is SVC and final.max_iter == -1:  # on unscaled rows it may never end
        final.set_params(max_iter=MAX_OWN_STEPS)
    refitter, bounds = Refitter(model, problem.layout), np.full((2, len(X)), np.nan)
    for train, test in problem.folds:
        rows = np.intersect1d(test, wanted)
        if not rows.size:
            continue
        with share(1 / len(problem.folds)), one_blas_thread():
            fit = refitter.fit_plain(X[train], *problem.labels_of(train))
            if not fit.converged:
                return {}
            try:
                given, units = fit.as_given(X[rows]), np.broadcast_to(scale, X.shape)[rows]
                found = flip_radius(fit.estimator, given, norm=np.inf, scale=units)
            except (TypeError, ValueError):
                return {}
        bounds[:, rows] = np.fmin(bounds[:, rows], [found.lower, found.upper])
    return {"radius_lower": bounds[0], "radius_upper": bounds[1]}

"""What a prediction and a refit cost, from the problem's shape alone, so that answers repeat.

Costs are seconds on one core of the benchmarks' machine. The coefficients were fitted to timings,
and are good to a factor of about 2: experiments/benchmarks/prediction_stress.py times the choices.
"""

from typing import NamedTuple

import numpy as np

from perturb.error.cavity.fold import TEST_COPIES
from perturb.error.cavity.high_variance import HIGH_VARIANCE_DRAWS, kept_variance
from perturb.error.cavity.options import CavityOptions
from perturb.error.cavity.solve import MAX_LINEAR_FEATURES
from perturb.error.problem import Problem
from perturb.expectations.base import Expectations
from perturb.models.description import KernelModel
from perturb.noise import NoisyRows

TYPICAL_BASIS = 128
_MICROSECOND = 1e-6


class Costs(NamedTuple):
    """Of all folds together."""

    prediction: float  # by the cavity method
    refit: float  # of one draw, with its scoring


def estimate_costs(model: KernelModel, problem: Problem) -> Costs:
    """The costs of a problem, taking every fold to be like the first."""
    (train, test), folds = problem.folds[0], len(problem.folds)
    noisy = problem.train.gaussian[train]
    inputs = model.inputs(noisy)
    rows, expectations = inputs.rows, inputs.expectations
    (n, d), scored = rows.X.shape, len(test)
    classes = len(np.unique(problem.y)) if problem.metric.has_classes else 2
    pairs, is_linear = classes * (classes - 1) // 2, expectations.is_linear
    kernel_row = 0.0 if is_linear else 0.0022 * n * (1 + d / 50)  # one row against all the others

    fit = n * (0.4 * (classes - 1) + 0.022 * d + kernel_row)
    if is_linear:
        fit += 0.036 * n * d * (classes - 1)
    if model.read_fit is not None:  # no solver here takes it, so scikit-learn's checks run too
        fit += 1000
    refit = 200 + scored * (0.022 * d + kernel_row) + (0 if problem.train.is_clean else fit)

    points = scored  # at which the scores are read
    if problem.test.var.any() and not (is_linear and classes == 2):
        copies = TEST_COPIES * (8 if is_linear or rows.is_clean else 1) / folds
        points = int(min(max(copies, 16 * scored), 256 * scored))
    pair = 4.4 * scored  # for the votes
    if not rows.is_clean:
        pair += _solving(expectations, rows, 2 * n / classes, points)
        if kept_variance(model, noisy, CavityOptions.high_variance_share).min() < 1:
            pair *= HIGH_VARIANCE_DRAWS
    prediction = 3400 + fit + pairs * pair + (points * kernel_row if rows.is_clean else 0)
    return Costs(folds * prediction * _MICROSECOND, folds * refit * _MICROSECOND)


def _solving(expectations: Expectations, rows: NoisyRows, n: float, points: int) -> float:
    """Microseconds to solve one pair of classes with `n` of the rows, and to read its scores."""
    d = rows.X.shape[1]
    if expectations.is_linear and d <= MAX_LINEAR_FEATURES:
        return 3400 + 0.002 * n * d**2 + 0.017 * points * d
    basis = min(n, TYPICAL_BASIS)
    features = 1.3 * n * basis * (1 if rows.is_common else 2)
    expected_values = n * (n + basis + min(points, 512))
    return 3400 + features + 0.017 * points * basis + expected_values * _entry(expectations, rows)


def _entry(expectations: Expectations, rows: NoisyRows) -> float:
    """Microseconds for the mean of one noisy kernel value."""
    d, method = rows.X.shape[1], expectations.method(rows, rows)
    if method == "monte-carlo":
        return 20.0 + d
    if expectations.is_per_feature:
        return 1.0 * d
    if method == "quadrature":
        return (0.5 + d / 12) * (3 if rows.is_correlated and not rows.is_common else 1)
    return 0.02

"""What a prediction and a refit cost, from the problem's shape alone, so that answers repeat.

Costs are seconds on one core of the benchmarks' machine. The coefficients were fitted to timings,
and are good to a factor of about 2: experiments/benchmarks/prediction_stress.py times the choices.
"""

from typing import NamedTuple

import numpy as np

from perturb.error.cavity.binary import posterior_samples
from perturb.error.cavity.fold import TEST_COPIES
from perturb.error.cavity.high_variance import HIGH_VARIANCE_DRAWS, kept_variance
from perturb.error.cavity.options import CavityOptions
from perturb.error.cavity.solve import MAX_LINEAR_FEATURES
from perturb.error.problem import Problem
from perturb.expectations.base import Expectations
from perturb.kernels.rbf import is_plain_rbf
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
    # One row's kernel values against all the training rows. RBF's come from compiled loops.
    kernel_row = 0.0013 * n * (1 + d / 50) * (1 if is_plain_rbf(model.kernel) else 2)
    kernel_row = 0.0 if is_linear else kernel_row

    drawing = 0.033 * d / folds  # a noisy row, which the folds share
    steps = 0.37 + (0.05 * min(d, 50) if is_linear else 0)  # for a row, in each of its pairs
    fit = n * (drawing + kernel_row + (classes - 1) * steps)
    if not (model.is_dual and model.loss.saturates):  # all but SVMs go through scikit-learn
        fit += 860
    refit = 180 + scored * (drawing + kernel_row) + (0 if problem.train.is_clean else fit)

    samples = posterior_samples(problem, classes)
    points = scored  # at which the scores are read
    if problem.test.var.any() and not (is_linear and classes == 2):
        copies = TEST_COPIES * (8 if is_linear or rows.is_clean else 1) // folds
        points = min(max(copies, 16 * scored), samples * scored)
    reading = points * (0.03 * d + (0.4 * kernel_row if rows.is_clean else 0))
    pair = 0.013 * samples * scored  # for the votes
    if not rows.is_clean:
        pair += _solving(expectations, rows, 2 * n / classes, points)
        if kept_variance(model, noisy, CavityOptions.high_variance_share).min() < 1:
            pair *= HIGH_VARIANCE_DRAWS
    prediction = 2900 + fit + reading + pairs * pair
    return Costs(folds * prediction * _MICROSECOND, folds * refit * _MICROSECOND)


def _solving(expectations: Expectations, rows: NoisyRows, n: float, points: int) -> float:
    """Microseconds to solve one pair of classes with `n` of the rows, and to read its scores."""
    d = rows.X.shape[1]
    if expectations.is_linear and d <= MAX_LINEAR_FEATURES:
        iterating = 40_000 if n < d else 5000  # with fewer rows than features it converges slowly
        return iterating + 0.001 * (n + d) * d**2 + 0.005 * points * d
    basis = min(2 * n, TYPICAL_BASIS)
    features = n * (1.3 * basis + (0 if rows.is_common else 200))
    reading = points * (0.008 * basis + 0.005 * d)
    expected_values = n * (n + basis + min(points, 512))
    return 3300 + features + reading + expected_values * _entry(expectations, rows)


def _entry(expectations: Expectations, rows: NoisyRows) -> float:
    """Microseconds for the mean of one noisy kernel value."""
    d, method = rows.X.shape[1], expectations.method(rows, rows)
    if method == "monte-carlo":
        return 20.0 + d
    if expectations.is_per_feature:
        return 1.0 * d
    if method == "quadrature":
        return (0.6 + d / 10) * (3 if rows.is_correlated and not rows.is_common else 1)
    return 0.02

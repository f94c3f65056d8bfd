"""Solving one pair of classes: choose its features, solve the equations, and correct the answer."""

from dataclasses import dataclass, replace

import numpy as np

from perturb._checks import Array
from perturb.error.cavity.corrections import (
    NystromResidual,
    correct_tails,
    has_heavy_tails,
    residual_curvature,
)
from perturb.error.cavity.equations import CavitySolution, Sites, solve_cavity
from perturb.error.cavity.parts import BinaryProblem
from perturb.expectations import nystrom

MAX_LINEAR_FEATURES = 600  # past this, a linear kernel too is cheaper in a basis
LINEAR_TOLERANCE = 0.01
NYSTROM_TOLERANCE = 0.03  # a basis converges faster, and errs more itself
MAX_GAUSSIAN_DISPLACEMENT = 0.12  # features that noise moves less need no tail correction

MIN_FIRST_BASIS, MAX_FIRST_BASIS, MAX_BASIS = 96, 192, 1024
POINTS_FOR_SUPPORT = 14.0  # in the basis, times the root of the number of support vectors
POINTS_FOR_NOISE = 160  # if noise displaces the rows' features all the way
MAX_FEATURE_VALUES = 12_000_000  # rows times basis points
MIN_IMPORTANCE = 0.02  # of a row far from the margin, as a basis point
MEAN_SHIFT = 0.8  # of basis points towards their neighbours, with many features
SAVING_BY_SHIFT = 0.3  # the share of the points that a whole shift makes needless
# The basis doubles while the curvature outside it is over rows / ROWS_PER_CURVATURE, kept within
# these bounds. Many rows steady the fit, so that the same flaw costs fewer points.
ROWS_PER_CURVATURE = 2500
ALLOWED_CURVATURE = (0.2, 1.5)


@dataclass(frozen=True)
class SolvedPair:
    """A solution with its problem. In a basis it has a residual, and perhaps a tail correction."""

    problem: BinaryProblem
    features: nystrom.FeatureMoments
    solution: CavitySolution
    residual: NystromResidual | None = None
    tail_correction: float = 0.0  # as a share of the scores' spread
    displacement: float = 0.0  # of the features by noise, from 0 to 1


def solve_pair(problem: BinaryProblem, sites: Sites) -> SolvedPair:
    if problem.expectations.is_linear and problem.rows.X.shape[1] <= MAX_LINEAR_FEATURES:
        features = nystrom.LinearFeatures(problem.rows)
        problem = _unsaturated(problem, features)
        solution = solve_cavity(problem, features, sites, LINEAR_TOLERANCE)
        return SolvedPair(problem, features, solution)
    return _solve_in_basis(problem, sites)


def _solve_in_basis(problem: BinaryProblem, sites: Sites) -> SolvedPair:
    """Double the basis until the directions outside it are flat enough, then correct for them."""
    n = len(problem.rows)
    largest = int(np.clip(MAX_FEATURE_VALUES // n, 16, MAX_BASIS))
    allowed = np.clip(n / ROWS_PER_CURVATURE, *ALLOWED_CURVATURE)
    moved = _displacement(problem, sites)
    size = min(_first_size(problem, sites, moved), largest)
    while True:
        features = _nystrom_features(problem, sites, size)
        problem = _unsaturated(problem, features)
        solution = solve_cavity(problem, features, sites, NYSTROM_TOLERANCE)
        curvatures = residual_curvature(problem, features, solution)
        if curvatures[-1] <= allowed or size == largest or len(solution.centre) < size:
            break
        size, sites = min(2 * size, largest), solution.sites
        del features  # or two of them would be held at once

    rows, correction = problem.rows, 0.0
    is_skewed = not problem.expectations.is_linear and moved > MAX_GAUSSIAN_DISPLACEMENT
    if is_skewed or has_heavy_tails(problem, solution):
        solution, rows, correction = correct_tails(problem, features, solution)
    residual = NystromResidual(problem, features, solution, curvatures, rows)
    return SolvedPair(problem, features, residual.solution, residual, correction, moved)


def _displacement(problem: BinaryProblem, sites: Sites) -> float:
    """How far noise moves the support vectors' features: 0 is not at all, and 1 all the way."""
    some = np.argsort(-sites.dual_square, kind="stable")[:64]
    both = np.vstack([problem.rows.X[some], problem.copies[0, some]])
    gram = problem.expectations.value(both, both)
    return float(1 - 2 * gram.trace(len(some)) / (gram.trace() or 1.0))


def _first_size(problem: BinaryProblem, sites: Sites, moved: float) -> int:
    """A size that grows with the support vectors, and with how far noise moves their features."""
    alpha = np.sqrt(sites.dual_square)
    support = alpha.sum() ** 2 / (alpha @ alpha)
    wanted = POINTS_FOR_SUPPORT * np.sqrt(support) + POINTS_FOR_NOISE * moved
    wanted = min(wanted, MAX_FIRST_BASIS) * (1 - SAVING_BY_SHIFT * _mean_shift(problem))
    return int(max(wanted, MIN_FIRST_BASIS)) // 16 * 16


def _mean_shift(problem: BinaryProblem) -> float:
    """How far a local kernel's basis points move towards the mean of their neighbours.

    In many dimensions the rows lie on a shell, and most of a row's feature vector is its own. What
    they share, which is where the loss is stiff, is spanned far better from inside the shell.
    """
    if not problem.expectations.is_gaussian_mixture:
        return 0.0
    return MEAN_SHIFT * max(1 - 2 / problem.rows.X.shape[1], 0)


def _nystrom_features(problem: BinaryProblem, sites: Sites, size: int) -> nystrom.NystromFeatures:
    # The function is fitted where the noisy rows fall, and often read where the clean ones lie.
    candidates = np.vstack([problem.rows.X, problem.copies[0]])
    force = np.sqrt(sites.dual_square) + sites.slope / 4
    importance = np.minimum(force / np.average(force, weights=force), 1)
    importance = np.tile(importance + MIN_IMPORTANCE, 2)
    expectations, shift = problem.expectations, _mean_shift(problem)
    basis = nystrom.choose_basis(
        expectations, candidates, size, importance=importance, mean_shift=shift
    )
    return nystrom.NystromFeatures(expectations, problem.rows, basis, compress=True)


def _unsaturated(problem: BinaryProblem, features: nystrom.FeatureMoments) -> BinaryProblem:
    """The problem with its costs raised, if need be, until the outermost rows reach the margin.

    When the classes' costs balance and are small, every α is at its bound and a whole interval of
    intercepts is optimal. libsvm takes its middle. Larger costs only stretch the function until
    that interval closes on its middle, so they change no prediction and make the optimum unique.
    """
    signs, costs = problem.signs, problem.costs
    if not problem.model.is_svm or abs(signs @ costs) > 1e-9 * costs.sum():
        return problem
    w: Array = (signs * costs) @ features.mean
    own = costs * (features.traces(np.eye(len(w))) + features.missed)
    sd = np.sqrt(features.traces(np.outer(w, w)))
    scores = features.mean @ w + signs * own + sd * problem.fields
    # The two outermost rows of each class, since the intercept's variance brings in the second.
    span = sum(np.sort(side * scores[:, signs == side])[:, -2:].mean() for side in (1, -1))
    if not 0 < span < 2:
        return problem
    return replace(problem, costs=costs * 2 / span, stretch=problem.stretch * 2 / span)

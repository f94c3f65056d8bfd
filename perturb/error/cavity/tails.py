"""The correction for features that are not Gaussian.

The equations take a row's features φ = μ + δ as Gaussian, and its susceptibility as fixed. Under
heavy noise neither holds. A copy that lands far out has a skewed score and few neighbours to
steady it, and that shifts the boundary by a good part of its own fluctuation. So the same equations
are solved once more, to first order, with each row's moments taken over fixed noisy copies of it.
"""

from dataclasses import replace

import numpy as np

from perturb._checks import Array
from perturb.error.cavity.binary import MAX_COPY_VALUES, BinaryProblem
from perturb.error.cavity.equations import CavitySolution, inverse_hessian, ratio, relative_size
from perturb.expectations.nystrom import NystromFeatures, single_precision
from perturb.models.losses import DualMoments
from perturb.noise import NoisyRows
from perturb.noise.designs import latin_hypercube

MOSTLY_FREE_DUALS = 0.6  # E α² / (C E α), which is 1 for a dual that is always 0 or C
MIN_COPIES, MAX_COPIES = 8, 32  # of each row
TOTAL_COPIES = 4096  # of all rows together, unless the tails are heavy
BOUNDED_STEPS, UNBOUNDED_STEPS = 3, 2  # where features have no bound, a third step can diverge
MAX_CORRECTION = 0.3  # past this it is not first-order, and is not made


def has_heavy_tails(problem: BinaryProblem, solution: CavitySolution) -> bool:
    """Whether a row's force on θ is limited neither by a bounded kernel nor by its dual's bound."""
    if problem.expectations.is_gaussian_mixture:
        if problem.model.loss.is_regression:
            return False
        if_all_bounded = solution.alpha @ problem.costs
        return bool(solution.sites.dual_square.sum() < MOSTLY_FREE_DUALS * if_all_bounded)
    return not problem.expectations.is_linear


def correct_tails(
    problem: BinaryProblem, features: NystromFeatures, solution: CavitySolution
) -> tuple[CavitySolution, NoisyRows, float]:
    """Take Newton steps on w = Σ E[α y φ], and then find V afresh.

    Returns the solution, unchanged if the steps diverged; the rows, each moved to E[α x′] / E α,
    which is where it pulls from; and how far the scores moved, as a share of their spread.
    """
    signs, theta, slope = problem.signs, solution.theta, solution.sites.slope
    count = MAX_COPIES if has_heavy_tails(problem, solution) else TOTAL_COPIES // len(signs)
    design, copies = solution.design(features.mean), _Copies(problem, features, count)
    sd, susceptibility = _fields_of_copies(solution, design, copies)
    # Two control variates: the variance of a row's own score, and the part of its force that is
    # linear in that score, are known without the copies.
    w = theta[:-1]
    sampled = np.mean(copies.along(w) ** 2, axis=0)
    stretch = ratio(np.sqrt(features.traces(np.outer(w, w))), np.sqrt(sampled)).clip(0.5, 2)
    stiffness = np.eye(len(w)) + features.weighted_covariance(slope)

    shortfall, is_bounded = solution.field.shortfall, problem.expectations.is_gaussian_mixture
    for _ in range(BOUNDED_STEPS if is_bounded else UNBOUNDED_STEPS):
        own = signs * stretch * copies.along(theta[:-1])
        duals = problem.model.loss.dual_moments(shortfall - own, sd, susceptibility, problem.costs)
        force = (signs * duals.mean.mean(axis=0)) @ design
        force[:-1] += signs @ copies.mean(duals.mean + slope * own) - stiffness @ theta[:-1]
        force[-1] -= problem.model.intercept_penalty * theta[-1]
        step = solution.inverse_hessian @ force
        theta, shortfall = theta + step, shortfall - signs * solution.gain * (design @ step)
    size = relative_size(design @ (theta - solution.theta), design @ solution.theta)
    if size > MAX_CORRECTION:
        return solution, problem.rows, size

    alpha = duals.mean.mean(axis=0)
    covariance = _covariance(problem, solution, design, copies, duals)
    corrected = replace(solution, theta=theta, alpha=alpha, covariance=covariance)
    if problem.model.loss.is_regression:  # α takes either sign, so it cannot weigh the copies
        return corrected, problem.rows, size
    shares = ratio(duals.mean - alpha, len(duals.mean) * alpha)
    moves = np.einsum("kn,knd->nd", shares, copies.points - problem.rows.X)
    return corrected, problem.rows.around(problem.rows.X + moves), size


class _Copies:
    """Fixed noisy copies of the rows. Single precision errs far less than so few copies do."""

    def __init__(self, problem: BinaryProblem, features: NystromFeatures, count: int) -> None:
        (n, m), d = features.mean.shape, problem.rows.X.shape[1]
        count = np.clip(min(count, MAX_COPY_VALUES // (n * max(d, m))), MIN_COPIES, MAX_COPIES)
        white = latin_hypercube(count // 2 * 2, np.random.default_rng(0).random((n, d)))
        self.points = problem.rows.copies(white)  # (copies, n, d)
        self.missed = np.empty(white.shape[:2])  # the squared norm outside the basis
        self._deviations = np.empty((len(white), n, m), np.float32)  # δ, in this unit:
        self._unit = float(np.sqrt(features.traces(np.eye(m)).mean())) or 1.0
        for number, copy in enumerate(self.points):
            phi = features.at(copy)
            norms = problem.expectations.diagonal(NoisyRows.clean(copy)).mean
            self.missed[number] = (norms - np.vecdot(phi, phi)).clip(0)
            self._deviations[number] = single_precision((phi - features.mean) / self._unit)
        self._deviations -= self._deviations.mean(axis=0)

    def along(self, vectors: Array) -> Array:
        """δ·v for one vector or one a row, shape (copies, n)."""
        scaled, size = _normalised(vectors)
        return self._unit * size * np.vecdot(self._deviations, scaled)

    def forms(self, matrix: Array) -> Array:
        """δᵀ matrix δ, shape (copies, n)."""
        scaled, size = _normalised(matrix)
        forms = np.array([np.vecdot(copy @ scaled, copy) for copy in self._deviations])
        return self._unit**2 * size * forms.clip(0)

    def mean(self, weights: Array) -> Array:
        """Each row's E[weight δ], shape (n, m), for weights of shape (copies, n)."""
        scaled, size = _normalised(weights - weights.mean(axis=0))
        return self._unit * size / len(weights) * np.einsum("kn,knm->nm", scaled, self._deviations)

    def second_moment(self, weights: Array) -> Array:
        """The sum over rows of E[weight δδᵀ], shape (m, m), for weights that are not negative."""
        roots, size = _normalised(np.sqrt(weights))
        total = np.zeros((self._deviations.shape[2],) * 2)
        for root, copy in zip(roots, self._deviations, strict=True):
            rooted = copy[root > 1e-6] * root[root > 1e-6, None]
            total += rooted.T @ rooted
        return (self._unit * size) ** 2 / len(weights) * total


def _normalised(values: Array) -> tuple[Array, np.float64]:
    """The values over their greatest size, in single precision, and that size."""
    size = np.float64(np.abs(values).max() or 1.0)
    return single_precision(values / size), size


def _fields_of_copies(
    solution: CavitySolution, design: Array, copies: _Copies
) -> tuple[Array, Array]:
    """The standard deviation of each copy's cavity field, and its susceptibility."""
    influence = design @ solution.inverse_hessian
    cross = copies.along(influence[:, :-1])
    own = copies.forms(solution.inverse_hessian[:-1, :-1])
    # Taking the row's site out of the Hessian amplifies all that goes through its mean.
    through_mean = np.vecdot(influence, design) + 2 * cross + solution.sites.precision * cross**2
    susceptibility = solution.gain * through_mean + own + copies.missed
    sd = np.sqrt(solution.cavity_variance + copies.forms(solution.covariance[:-1, :-1]))
    return sd, np.maximum(susceptibility, solution.field.susceptibility / 20)


def _covariance(
    problem: BinaryProblem,
    solution: CavitySolution,
    design: Array,
    copies: _Copies,
    duals: DualMoments,
) -> Array:
    """V = H⁻¹ (Σ Cov[α (gμ + δ)]) H⁻¹ with H = I + Σ E[a (√g μ + δ)(√g μ + δ)ᵀ], for the gain g.

    These are the H and V of the equations, but that a and α may now depend on δ.
    """

    def assemble(of_means: Array, crossed: Array, of_deviations: Array) -> Array:
        """Σ of_means μμᵀ + μ crossedᵀ + crossed μᵀ, and `of_deviations` outside the intercept."""
        total, cross = (design.T * of_means) @ design, design.T @ crossed
        total[:, :-1] += cross
        total[:-1] += cross.T
        total[:-1, :-1] += of_deviations
        return np.asarray(total)

    slope, alpha, square = (moment.mean(axis=0) for moment in duals)
    by_slope, by_alpha, by_square = map(copies.mean, duals)
    sites, gain, others = solution.sites, solution.gain, solution.cavity_variance

    held_gain = ratio(sites.precision, sites.slope).clip(1, gain)  # less where it was capped
    crossed = np.sqrt(held_gain)[:, None] * by_slope
    curvature = assemble(held_gain * slope, crossed, copies.second_moment(duals.slope))
    inverse = inverse_hessian(problem, curvature, square)

    # α's linear answer to the other rows is not a new force: the Hessian holds it already.
    crossed = by_square - alpha[:, None] * by_alpha - (others * slope)[:, None] * by_slope
    across = copies.second_moment(duals.square) - by_alpha.T @ by_alpha
    across -= (by_slope.T * others) @ by_slope
    along = gain**2 * (square - alpha**2 - others * slope**2).clip(0)
    return np.asarray(inverse @ assemble(along, gain[:, None] * crossed, across) @ inverse)

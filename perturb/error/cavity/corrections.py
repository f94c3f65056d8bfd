"""Two first-order corrections to a solution in a Nyström basis.

Tails. The equations take a row's features φ = μ + δ as Gaussian, and its susceptibility as fixed.
Under heavy noise neither holds. A copy that lands far out has a skewed score and few neighbours to
steady it, and that shifts the boundary by a good part of its own fluctuation. So the same equations
are solved once more, with each row's moments taken over fixed noisy copies of it.

The residual. The equations know only the m features of the basis. The rest of the kernel,
k(x, x') − φ(x)·φ(x'), is added afterwards.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from perturb._checks import Array
from perturb.error.cavity.equations import CavitySolution, inverse_hessian, ratio, relative_size
from perturb.error.cavity.parts import MAX_COPY_VALUES, BinaryProblem
from perturb.expectations.base import Expectations
from perturb.expectations.nystrom import NystromFeatures, single_precision
from perturb.models.losses import DualMoments
from perturb.models.machine import row_blocks
from perturb.noise import NoisyRows
from perturb.noise.designs import latin_hypercube

MOSTLY_FREE_DUALS = 0.6  # E α² / (C E α), which is 1 for a dual that is always 0 or C
MIN_COPIES, MAX_COPIES = 8, 32  # of each row
TOTAL_COPIES = 4096  # of all rows together, unless the tails are heavy
BOUNDED_STEPS, UNBOUNDED_STEPS = 3, 2  # where features have no bound, a third step can diverge
MAX_CORRECTION = 0.3  # past this it is not first-order, and is not made
CURVATURE_PROBES = 192
MAX_HELD_ROWS = 7000  # their mean Gram matrix takes 400 MB
ANTITHETIC_PAIRS = 2  # of copies, where each row has a covariance of its own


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


def residual_curvature(
    problem: BinaryProblem, features: NystromFeatures, solution: CavitySolution
) -> tuple[float, float]:
    """The rows' share of the Hessian in a typical direction outside the basis. The prior's is 1.

    It is tr A² / tr A, from two noisy copies of some rows: first for the noise's part,
    A = Σ a_i S_i, and then for the total, A = Σ a_i E φ_i φ_iᵀ.
    """
    slope, count = solution.sites.slope, CURVATURE_PROBES
    cumulative = np.cumsum(slope)
    picks = np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])
    probes, repeats = np.unique(picks, return_counts=True)
    weights = repeats * cumulative[-1] / count
    points = np.concatenate(problem.copies[:2, probes])
    phi, n = features.at(points), len(probes)
    outside = problem.expectations.value(points, points[:n]) - phi @ phi[:n].T
    outside = outside.reshape(2, n, n) * (1 - np.eye(n))
    trace = slope @ features.missed
    by_noise = weights @ (outside[0] - outside[1]) ** 2 @ weights / 2
    total = weights @ (outside**2).mean(axis=0) @ weights
    return float(ratio(by_noise, trace)), float(ratio(total, trace))


class NystromResidual:
    """The mean score outside the basis, Σ_j β_j R(x, x_j) / (1 + curvature by noise).

    R is the expected kernel less its part in the basis. The equations saw each row's effect on
    itself through R, but not on the others. Those effects move the margins and so the duals, which
    is why β solves a linear system, and is not just y E α. The x_j are `rows`: the problem's own,
    or those that the tail correction has moved.

    Attributes
    ----------
    solution : CavitySolution
        With θ moved by the rows' answer to the residual.
    curvature, size : float
        The total curvature outside the basis, and the residual against the scores' spread.
    """

    def __init__(
        self,
        problem: BinaryProblem,
        features: NystromFeatures,
        solution: CavitySolution,
        curvatures: tuple[float, float],
        rows: NoisyRows,
    ) -> None:
        precision, alpha = solution.sites.precision, solution.alpha
        size = np.abs(alpha)
        matters = (size >= 3e-3 * size.mean()) | (precision >= 0.03 * precision.mean())
        active = np.flatnonzero(matters)
        self._expectations, self._rows = problem.expectations, rows[active]
        by_noise, self.curvature = curvatures
        shrink = 1 / (1 + by_noise)

        mean = features.mean[active] if rows is problem.rows else features.mean_of(self._rows)
        precision, design = precision[active], solution.design(mean)
        product = _residual_product(problem.expectations, features, self._rows, mean)

        def with_answer(beta: Array) -> Array:
            force = precision * shrink * product(beta)
            relief = precision * (design @ (solution.inverse_hessian @ (force @ design)))
            return beta + force - relief

        system = LinearOperator((len(active),) * 2, with_answer, dtype=float)
        steps = 20 if len(active) <= MAX_HELD_ROWS else 2
        signed_duals = (problem.signs * alpha)[active]
        beta, _ = gmres(system, signed_duals, rtol=0.01, restart=steps, maxiter=1)
        outside = shrink * product(beta)
        theta = solution.theta - solution.inverse_hessian @ ((precision * outside) @ design)
        self.solution = replace(solution, theta=theta)
        self._beta, self._in_basis = shrink * beta, shrink * beta @ mean
        self.size = relative_size(outside, features.mean @ theta[:-1])

    def mean(self, X: Array, phi: Array) -> Array:
        """The mean score outside the basis at the clean points `X`, whose features are `phi`."""
        blocks = (NoisyRows.clean(X[block]) for block in row_blocks(len(X), len(self._rows)))
        whole = [self._beta @ self._expectations.pairs(self._rows, block).mean for block in blocks]
        return np.concatenate(whole) - phi @ self._in_basis


def _residual_product(
    expectations: Expectations, features: NystromFeatures, rows: NoisyRows, mean: Array
) -> Callable[[Array], Array]:
    """The product with R between the rows, less its diagonal. A large matrix is never held."""

    def streamed(beta: Array) -> Array:
        total = np.vecdot(mean, mean) * beta - mean @ (beta @ mean)
        for block in row_blocks(len(rows), len(rows)):
            rest = slice(block.start, None)
            upper = np.triu(expectations.pairs(rows[block], rows[rest]).mean, 1)
            total[block] += upper @ beta[rest]
            total[rest] += beta[block] @ upper
        return total

    if len(rows) > MAX_HELD_ROWS:
        return streamed
    if rows.is_correlated and not rows.is_common:
        # The exact mean would take a factorisation for each pair, so one side is sampled.
        white = np.random.default_rng(0).standard_normal((ANTITHETIC_PAIRS, *rows.X.shape))
        points = np.concatenate(rows.copies(np.concatenate([white, -white])))
        whole = expectations.pairs(rows, NoisyRows.clean(points)).mean
        R = (whole - mean @ features.at(points).T).reshape(len(rows), -1, len(rows)).mean(axis=1)
        R = (R + R.T) / 2
    else:
        R = expectations.pairs(rows, rows).mean
        for block in row_blocks(len(rows), len(rows)):  # so that no second matrix is held
            R[block] -= mean[block] @ mean.T
    np.fill_diagonal(R, 0)
    return R.dot

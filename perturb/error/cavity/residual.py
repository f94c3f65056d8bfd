"""The correction for the kernel outside the Nyström basis, k(x, x') − φ(x)·φ(x').

The equations know only the m features of the basis. The rest is added to first order.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from perturb._checks import Array
from perturb.error.cavity.binary import BinaryProblem
from perturb.error.cavity.equations import CavitySolution, ratio, relative_size
from perturb.expectations.base import Expectations
from perturb.expectations.nystrom import NystromFeatures
from perturb.models.machine import row_blocks
from perturb.noise import NoisyRows

CURVATURE_PROBES = 192
MAX_HELD_ROWS = 7000  # their mean Gram matrix takes 400 MB
ANTITHETIC_PAIRS = 2  # of copies, where each row has a covariance of its own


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

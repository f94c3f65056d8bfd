"""The distribution of a pair's scores: at a point with features φ, N(φᵀθ, φᵀVφ).

That gives each row's chance of being wrong. The error's spread also needs to know how scores move
together, across rows, pairs of classes and folds. That comes from posterior samples of θ: the
first-order forces of a few fixed copies of each training row, added up with common random signs.
"""

from dataclasses import dataclass

import numpy as np

from perturb._checks import Array
from perturb.error.cavity.equations import CavitySolution, ratio
from perturb.error.cavity.solve import SolvedPair
from perturb.models.machine import KernelMachine
from perturb.noise import NoisyRows

MAX_FORCES = 4096  # copies of training rows that shape the posterior samples
MAX_PROBES = 768  # those of them that gauge the variance outside the basis
SLIGHT_RESIDUAL = 0.03  # it then varies too little to be read at every copy of a row


@dataclass(frozen=True)
class ScoreDistribution:
    """A Gaussian score at each copy of each row. Part of it moves with θ, and the rest alone."""

    mean: Array  # (copies, n)
    variance: Array  # (copies, n)
    share: Array  # (n,): that part of the variance, from 0 to 1
    # The rows' mean features, (n, k), and the posterior samples of θ about their mean, (k, draws).
    factors: tuple[Array, Array] | None = None

    def standard_draws(self, rows: Array, private: Array) -> Array:
        """Some rows' deviations in standard units, given independent normals (rows, draws)."""
        if self.factors is None:
            return private
        shared, share = self.factors[0][rows] @ self.factors[1], self.share[rows]
        variance = np.vecdot(shared, shared) / shared.shape[1]
        shared *= ratio(np.sqrt(share), np.sqrt(variance))[:, None]
        return shared + np.sqrt((1 - share[:, None]).clip(0)) * private

    def towards(self, other: "ScoreDistribution", weight: float) -> "ScoreDistribution":
        """The distribution that lies `weight` of the way from this clean one to `other`."""
        mean = self.mean + weight * (other.mean - self.mean)
        variance = self.variance + weight * (other.variance - self.variance)
        share = ratio(weight * other.variance.mean(axis=0), variance.mean(axis=0))
        return ScoreDistribution(mean, variance, other.share * share, other.factors)


def fixed_scores(
    machine: KernelMachine, copies: Array, noise: NoisyRows | None
) -> list[ScoreDistribution]:
    """Each pair's scores if the model is clean. The arguments are as in `scores` below."""
    count, n, d = copies.shape
    scores = machine.scores(copies.reshape(-1, d)).T.reshape(-1, count, n)
    variance = np.zeros((count, n))
    if noise is not None:
        variance += noise.quadratic_forms(machine.coefficients.T).T
    return [ScoreDistribution(mean, variance, np.zeros(n)) for mean in scores]


class RandomDecisionFunction:
    """A pair's decision function, which is random because its training rows are noisy."""

    def __init__(self, solved: SolvedPair) -> None:
        self._solved = solved
        problem, solution, common = solved.problem, solved.solution, solved.problem.common
        if solved.residual is None and not common.is_shared:
            self._theta_moves = _draw_theta(solution, common.weight_normals(len(solution.theta)))
            return
        count, square = len(problem.copies), solution.sites.dual_square
        active = np.flatnonzero(square >= 1e-3 * square.mean())
        ranked = active[np.argsort(common.train_ranks[problem.index[active]])]
        chosen = ranked[: MAX_FORCES // count]
        copies, index = problem.copies[:, chosen], problem.index[chosen]
        phi = solved.features.at(np.concatenate(copies)).reshape(count, len(chosen), -1)
        forces = _forces(solved, chosen, phi)
        flips = np.concatenate(common.train_signs[:, index]).astype(float)
        self._theta_moves = solution.inverse_hessian @ (np.concatenate(forces).T @ flips)
        if solved.residual is not None:
            few = slice(MAX_PROBES // count)
            scale = np.sqrt(square.sum() / (square[chosen[few]].sum() * (count - 1)))
            self._probes, self._probe_features = copies[:, few], phi[:, few]
            alpha = _typical_forces(solved)[chosen[few], None]
            self._probe_duals = scale * alpha / (1 + solved.residual.curvature)
            self._probe_moves = scale * forces[:, few] @ solution.inverse_hessian

    def scores(self, copies: Array, noise: NoisyRows | None) -> ScoreDistribution:
        """At preprocessed `copies`, shape (copies, n, d). Only a linear score takes `noise` too."""
        solution, residual = self._solved.solution, self._solved.residual
        count, n, d = copies.shape
        X, covariance = copies.reshape(-1, d), solution.covariance
        phi = self._solved.features.at(X)
        design = solution.design(phi)
        mean = (design @ solution.theta + self._solved.problem.offset).reshape(count, n)
        variance = np.vecdot(design @ covariance, design).clip(0).reshape(count, n)
        if noise is not None:
            w = solution.theta[:-1]
            variance += noise.traces(covariance[:-1, :-1] + np.outer(w, w))
        if residual is not None:
            is_slight = residual.size < SLIGHT_RESIDUAL
            read, few = slice(min(count, 4) * n if is_slight else None), slice(min(count, 2) * n)
            outside = residual.mean(X[read], phi[read]).reshape(-1, n)
            mean += outside if len(outside) == count else outside.mean(axis=0)
            extra = self._variance_outside(X[few], phi[few], design[few])
            variance = np.maximum(variance + extra.reshape(-1, n).mean(axis=0), variance / 2)
        loadings = design.reshape(count, n, -1).mean(axis=0)
        share = ratio(np.vecdot(loadings @ covariance, loadings), variance.mean(axis=0))
        factors = self._theta_moves - self._theta_moves.mean(axis=1, keepdims=True)
        return ScoreDistribution(mean, variance, share.clip(0, 1), (loadings, factors))

    def _variance_outside(self, X: Array, phi: Array, design: Array) -> Array:
        """What the kernel outside the basis adds to the variance, covariance included."""
        values = self._solved.problem.expectations.value(np.concatenate(self._probes), X)
        outside = values.reshape(len(self._probes), -1, len(X)) - self._probe_features @ phi.T
        outside = (outside - outside.mean(axis=0)) * self._probe_duals
        return (outside * (outside + 2 * self._probe_moves @ design.T)).sum(axis=(0, 1))


def _draw_theta(solution: CavitySolution, normals: Array) -> Array:
    """Draws of θ about its mean, for a model whose noise no other fold or pair of classes feels."""
    std = np.sqrt(solution.covariance.diagonal().clip(0))
    values, vectors = np.linalg.eigh(ratio(solution.covariance, np.outer(std, std)))
    # They turn with θ, so that swapping the two labels changes no draw.
    turn = np.copysign(1, solution.theta[np.abs(solution.theta).argmax()])
    root = (std[:, None] * vectors * np.sqrt(values.clip(0))) @ vectors.T
    return turn * root @ normals


def _typical_forces(solved: SolvedPair) -> Array:
    """y times the root mean square of α, with the sign of E α. Shape (n,)."""
    solution = solved.solution
    return solved.problem.signs * np.copysign(np.sqrt(solution.sites.dual_square), solution.alpha)


def _forces(solved: SolvedPair, rows: Array, phi: Array) -> Array:
    """α y φ for each copy of `rows`, less the row's mean force. Shape (copies, rows, m + 1)."""
    problem, solution = solved.problem, solved.solution
    signs, mean = problem.signs[rows], solved.features.mean[rows]
    moved = phi - mean
    field = np.sqrt(solution.cavity_variance[rows]) * problem.fields[:, rows]
    shortfall = solution.field.shortfall[rows] - signs * (moved @ solution.theta[:-1]) + field
    susceptibility = solution.field.susceptibility[rows]
    alpha = problem.model.loss.dual(shortfall, susceptibility, problem.costs[rows])
    # α's linear answer to the other rows is not a new force: the Hessian holds it already.
    own_alpha = alpha - solution.sites.slope[rows] * field
    along = (signs * solution.gain[rows] * own_alpha)[..., None]
    across = _typical_forces(solved)[rows, None] * moved
    forces = np.concatenate([across + along * (mean - solution.centre), along], axis=2)
    return forces - forces.mean(axis=0)

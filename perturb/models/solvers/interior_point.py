"""Many linear SVMs at once, by Mehrotra's interior-point method.

libsvm needs ever more steps as noise grows. This solves the same problem,

    minimise |w|²/2 + Σ C_i ξ_i  subject to  y_i (w·x_i + b) + ξ_i - 1 = s_i,  ξ, s ≥ 0,

in 10 to 25 steps at any noise, each one (d+1)-square system. α and β = C - α are the multipliers
of s and ξ.
"""

from collections.abc import Sequence

import numpy as np

from perturb._checks import Array
from perturb.models.description import KernelModel, Targets
from perturb.models.machine import KernelMachine
from perturb.models.solvers.libsvm import TOLERANCE

_MAX_STEPS = 100
_MAX_GAP = 1e-6  # duality gap, relative to the objective
_TO_BOUNDARY = 0.995


def fit_copies(
    model: KernelModel, copies: Sequence[Array], targets: Targets
) -> list[KernelMachine | None]:
    """Solve each one-against-one problem for all copies at once. None leaves a copy to libsvm."""
    if len({X.shape for X in copies}) > 1:  # as a feature selector in front can leave them
        return [fit_copies(model, [X], targets)[0] for X in copies]
    stack, costs = np.stack(copies), model.C * targets.weights
    pairs = [
        solve_linear_svms(stack[:, members], signs, costs[members], is_ranked=model.is_ranked)
        for members, signs, _ in targets.subproblems()
    ]
    by_copy = zip(*(np.stack(field, axis=-1) for field in zip(*pairs, strict=True)), strict=True)
    return [
        KernelMachine(weights, intercepts, bool(converged.all())) if unique.all() else None
        for weights, intercepts, converged, unique in by_copy
    ]


def solve_linear_svms(
    copies: Array, signs: Array, costs: Array, *, is_ranked: bool = False
) -> tuple[Array, Array, Array, Array]:
    """Fit one SVM to each of `copies`, shape (copies, n, d), with labels ±1 and costs C_i > 0.

    Returns each one's weights and intercept, whether it converged, and whether it is unique.
    """
    n, d = copies.shape[1:]
    centre = copies.mean(axis=1)
    columns = np.ascontiguousarray(copies.mT) - centre[:, :, None]
    if d > n:  # w lies in the span of the rows
        span, coordinates = np.linalg.qr(columns)
        weights, converged = _iterate(coordinates, signs, costs)
        weights = (span @ weights[:, :, None])[:, :, 0]
    else:
        weights, converged = _iterate(columns, signs, costs)
    scores = (weights[:, None, :] @ columns)[:, 0]
    intercepts, unique = _best_intercepts(scores, signs, costs)
    if is_ranked:  # if over d + 1 rows tie on the margin, as when w = 0, libsvm's steps order them
        unique &= (np.abs(scores + intercepts[:, None] - signs) < TOLERANCE).sum(axis=1) <= d + 1
    return weights, intercepts - np.vecdot(weights, centre), converged, unique


def _iterate(columns: Array, signs: Array, costs: Array) -> tuple[Array, Array]:
    count, d, n = columns.shape
    A = np.empty((count, d + 1, n))
    np.multiply(columns, signs, out=A[:, :d])
    A[:, d] = signs
    penalty = np.append(np.ones(d), 0.0)

    theta = np.zeros((count, d + 1))
    slacks = np.empty((count, 2, n))  # s and ξ
    slacks[:, 0], slacks[:, 1] = 1.0, 2.0
    duals = np.empty((count, 2, n))  # α and β
    duals[:, 0], duals[:, 1] = costs / 8, costs * 7 / 8
    infeasible = np.ones(count)  # what is left of the first residual of Λθ = Aα

    weights, converged = np.zeros((count, d)), np.zeros(count, dtype=bool)
    active = np.arange(count)
    for _ in range(_MAX_STEPS):
        gap = np.vecdot(slacks, duals).sum(axis=1)
        objective = np.vecdot(theta[:, :d], theta[:, :d]) / 2 + np.vecdot(slacks[:, 1], costs)
        done = (gap <= _MAX_GAP * objective) & (infeasible <= _MAX_GAP)
        weights[active] = theta[:, :d]
        converged[active] = done
        if done.all():
            break
        if done.any():
            active, A, theta, slacks, duals, infeasible, gap = (
                part[~done] for part in (active, A, theta, slacks, duals, infeasible, gap)
            )
        infeasible *= 1 - _step(A, penalty, theta, slacks, duals, gap)
    return weights, converged


def _step(A: Array, penalty: Array, theta: Array, slacks: Array, duals: Array, gap: Array) -> Array:
    """Take one predictor-corrector step in place, and return its length."""
    inverse = 1 / duals
    ratio = slacks * inverse
    D = 1 / (ratio[:, 0] + ratio[:, 1])
    H = (A * D[:, None, :]) @ A.mT
    diagonal = np.einsum("bii->bi", H)
    diagonal += penalty + 1e-14 * diagonal  # the excess keeps H regular when rows repeat

    def direction(target: Array) -> tuple[Array, Array, Array]:
        # Newton's step for slacks * duals = target * duals, the primal constraint being met.
        g = (target[:, 0] - target[:, 1]) * D
        right = (A @ (g + duals[:, 0])[:, :, None]) - (penalty * theta)[:, :, None]
        d_theta = np.linalg.solve(H, right).mT
        d_duals = np.empty_like(duals)
        np.subtract(g, D * (d_theta @ A)[:, 0], out=d_duals[:, 0])
        np.negative(d_duals[:, 0], out=d_duals[:, 1])
        return d_theta[:, 0], target - ratio * d_duals, d_duals

    def longest(d_slacks: Array, d_duals: Array) -> Array:
        shrink = np.minimum(
            (d_slacks / slacks).min(axis=(1, 2)), (d_duals * inverse).min(axis=(1, 2))
        )
        return 1 / np.maximum(-shrink, _TO_BOUNDARY)

    _, d_slacks, d_duals = direction(-slacks)
    length = np.minimum(longest(d_slacks, d_duals), 1.0)
    second_order = d_slacks * d_duals
    gap_after = (1 - length) * gap + length**2 * second_order.sum(axis=(1, 2))
    centring = (gap_after / gap) ** 3 * gap / slacks[0].size

    target = (centring[:, None, None] - second_order) * inverse - slacks
    d_theta, d_slacks, d_duals = direction(target)
    length = _TO_BOUNDARY * longest(d_slacks, d_duals)
    theta += length[:, None] * d_theta
    slacks += length[:, None, None] * d_slacks
    duals += length[:, None, None] * d_duals
    return length


def _best_intercepts(scores: Array, signs: Array, costs: Array) -> tuple[Array, Array]:
    """The b that minimises the hinge loss of ``scores + b``, for each row of `scores`.

    Where a whole range does, this is its middle. The second array says where b is unique.
    Elsewhere libsvm's rounding decides, so only libsvm gives the fit that the user would get.
    """
    kinks = signs - scores
    order = kinks.argsort(axis=1)
    slope = np.cumsum(costs[order], axis=1) / costs[signs > 0].sum() - 1
    ends = np.stack([(slope < -1e-12).sum(axis=1), (slope <= 1e-12).sum(axis=1)], axis=1)
    flat = np.take_along_axis(order, ends.clip(max=len(signs) - 1), axis=1)
    low, high = np.take_along_axis(kinks, flat, axis=1).T
    return (low + high) / 2, high - low < 1e-2

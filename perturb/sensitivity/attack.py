"""The search for a small change in a row that alters its label."""

import numpy as np

from perturb._checks import Array
from perturb.kernels.rbf import is_plain_rbf
from perturb.sensitivity.fitted import Neighbourhood

STEPS = 30
FIRST_STEP, STEP_DECAY = 0.6, 0.88  # of the direction, whose norm is 1
SUPPORT_STARTS = 4
PRECISION = 1e-5  # of the radius
# Multiples of a search's last radius, at which the label is tried.
_LADDER = 1 + np.array([1e-9, 1e-6, 1e-3, 0.03, 0.3, 1, 3, 15, 255])


def nearest_flip(near: Neighbourhood) -> Array | None:
    """The smallest u found whose label differs. One search runs for each pair of classes."""
    model, pairs, signs = near.model, near.pairs, near.signs
    moves = np.zeros((len(pairs), len(near.slopes)))
    rays = moves[:0]
    if (support := model.machine.support) is not None:
        # Slopes can mislead, so more start on the way to the nearest support vectors of other
        # labels. Each follows the pair that its end has lost by most.
        differences = support[model.labels_of_support != near.label] - near.centre
        nearest = np.argsort(np.vecdot(differences, differences))[:SUPPORT_STARTS]
        rays = np.linalg.lstsq(near.slopes.T, differences[nearest].T)[0].T
        ends = near.centre + np.vstack([moves[:1], rays]) @ near.slopes
        lost = (signs * model.machine.scores(ends)[1:, pairs]).argmin(axis=1)
        pairs, signs = np.append(pairs, pairs[lost]), np.append(signs, signs[lost])
        moves = np.vstack([moves, rays / 2])
    for step in range(1 if model.is_linear else STEPS):
        scores, gradients = _linearised(near, moves, pairs)
        margins, turn = signs * scores + near.slack[pairs], FIRST_STEP * STEP_DECAY**step
        moves = _onto_boundary(near, moves, margins, signs[:, None] * gradients, turn)
    return _first_flip(near, np.vstack([moves, rays]))


def _linearised(near: Neighbourhood, moves: Array, pairs: Array) -> tuple[Array, Array]:
    """At each move, its own pair's score and that score's gradient in u."""
    machine, kernel = near.model.machine, near.model.kernel
    Z, weights = near.centre + moves @ near.slopes, machine.coefficients[:, pairs].T
    if machine.support is None or machine.gram is None:
        sums, gradients = np.vecdot(Z, weights), weights
    elif is_plain_rbf(kernel):
        terms = machine.gram(Z, machine.support) * weights
        sums = terms.sum(axis=1)
        gradients = 2 * kernel.gamma * (terms @ machine.support - sums[:, None] * Z)
    else:  # forward differences
        step = 1e-6 * (np.ptp(machine.support, axis=0).max() or 1.0)
        offsets = step * np.eye(Z.shape[1] + 1, Z.shape[1], -1)
        own = zip(Z, pairs, strict=True)
        nearby = np.array([machine.scores(z + offsets)[:, pair] for z, pair in own])
        return nearby[:, 0], (nearby[:, 1:] - nearby[:, :1]) / step @ near.slopes.T
    return sums + machine.intercepts[pairs], gradients @ near.slopes.T


def _onto_boundary(
    near: Neighbourhood, moves: Array, margins: Array, gradients: Array, turn: float
) -> Array:
    """Turn each move downhill, by projected gradient, and rescale it by Newton's method."""

    def lengths(vectors: Array) -> Array:
        return np.linalg.norm(vectors, near.norm, axis=1, keepdims=True)

    radii = lengths(moves)
    if near.norm == 2:
        steepest = _divide(-gradients, lengths(gradients))
        turned = _divide(moves, radii) + turn * steepest
    else:
        steepest, typical = -np.sign(gradients), np.abs(gradients).mean(axis=1, keepdims=True)
        turned = (_divide(moves, radii) - turn * _divide(gradients, typical)).clip(-1, 1)
    turned = np.where(radii > 0, _divide(turned, lengths(turned)), steepest)
    # A score of exactly 0 still needs a step.
    at_origin = np.maximum(margins - np.vecdot(gradients, moves), np.finfo(float).tiny ** 0.5)
    with np.errstate(over="ignore"):
        newton = _divide(at_origin, -np.vecdot(gradients, turned))[:, None]
    further = np.where(margins[:, None] > 0, 1.5, 0.7) * radii
    damped = np.where(newton > 0, newton.clip(radii / 2, 2 * radii), further)
    return turned * np.minimum(np.where(radii > 0, damped, newton), near.farthest)


def _first_flip(near: Neighbourhood, moves: Array) -> Array | None:
    """The shortest multiple of any of `moves` that is found to change the label."""

    def flips(tried: Array) -> Array:
        return near.model.labels(near.centre + tried @ near.slopes) != near.label

    tried = np.concatenate([multiple * moves for multiple in _LADDER])
    if not len(flipped := tried[flips(tried)]):
        return None
    move = flipped[np.linalg.norm(flipped, near.norm, axis=1).argmin()]
    low, middle, high = 0.0, 1 - PRECISION / 2, 1.0  # most searches end on the boundary already
    while high - low > PRECISION:
        low, high = (low, middle) if flips(middle * move[None])[0] else (middle, high)
        middle = (low + high) / 2
    return high * move


def _divide(values: Array, by: Array) -> Array:
    """The quotient, or 0 where `by` is not positive."""
    return np.divide(values, by, out=np.zeros_like(values), where=by > 0)

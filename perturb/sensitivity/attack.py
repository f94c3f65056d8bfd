"""The search for a small change in a row that alters its label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perturb._checks import Array
from perturb.kernels.rbf import is_plain_rbf
from perturb.models.machine import class_scores, pair_signs, vote
from perturb.sensitivity.fitted import FittedClassifier

STEPS = 30
FIRST_STEP, STEP_DECAY = 0.6, 0.88  # of the direction, whose norm is 1
SUPPORT_STARTS = 4
# Multiples of a search's last radius, at which the label is tried.
_LADDER = 1 + np.array([1e-9, 1e-6, 1e-3, 0.03, 0.3, 1, 3, 15, 255])
_BISECTIONS = 24


def labels_of(model: FittedClassifier, scores: Array) -> Array:
    """The place among the classes of the label that pairs' `scores` give."""
    n_classes = len(model.classes)
    return (
        class_scores(scores, n_classes).argmax(axis=1)
        if model.breaks_ties
        else vote(scores, n_classes)
    )


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """A row, and the rows ``row + u * scale`` round it."""

    model: FittedClassifier
    row: Array
    scale: Array
    norm: float
    label: int

    @cached_property
    def centre(self) -> Array:
        return self.model.features(self.row)

    @cached_property
    def slopes(self) -> Array:
        """The features' derivative in u, shape (d, features)."""
        return self.model.push(np.diag(self.scale))

    @cached_property
    def is_fixed(self) -> bool:
        """Whether no change reaches the features."""
        is_linear = self.model.machine.support is None  # and may be too wide for `slopes`
        return not (self.scale if is_linear else self.slopes).any()

    @cached_property
    def scores(self) -> Array:
        return self.model.machine.scores(self.centre[None])[0]

    @cached_property
    def is_unanimous(self) -> bool:
        """Whether the label beats every other class. It then stays until one of them beats it."""
        signs = pair_signs(len(self.model.classes))[:, self.label]
        return bool((signs * self.scores > 0)[signs != 0].all()) or len(signs) == 1

    @cached_property
    def contests(self) -> tuple[Array, Array]:
        """The pairs of classes that can change the label, and the sign of each one's score."""
        signs = pair_signs(len(self.model.classes))[:, self.label].astype(float)
        if self.is_unanimous:
            return np.flatnonzero(signs), signs[signs != 0]
        return np.arange(len(signs)), np.where(self.scores > 0, 1.0, -1.0)

    def nearest_flip(self, targets: Array | None) -> Array | None:
        """The smallest u found whose label differs. `targets` are the support vectors' labels."""
        pairs, signs = self.contests
        moves = np.zeros((len(pairs), len(self.row)))
        rays, slack = self._towards_support(targets), self.model.rounding(self.row)[1]
        if len(rays):  # each ray's search follows the contest that its end has lost by most
            lost = (signs * self._scores_at(rays)[:, pairs]).argmin(axis=1)
            pairs, signs = np.append(pairs, pairs[lost]), np.append(signs, signs[lost])
            moves = np.vstack([moves, rays / 2])
        for step in range(STEPS if targets is not None else 1):
            margins, gradients = self._linearised(moves, pairs, signs)
            moves = self._onto_boundary(moves, margins + slack[pairs], gradients, step)
        return self._first_flip(np.vstack([moves, rays]))

    def _scores_at(self, moves: Array) -> Array:
        return self.model.machine.scores(self.centre + self.model.push(moves * self.scale))

    def _is_flipped(self, moves: Array) -> Array:
        return labels_of(self.model, self._scores_at(moves)) != self.label

    def _lengths(self, moves: Array) -> Array:
        return np.linalg.norm(moves, self.norm, axis=1, keepdims=True)

    def _towards_support(self, targets: Array | None) -> Array:
        """Moves towards the nearest support vectors of other labels, for where slopes mislead."""
        support = self.model.machine.support
        if support is None or targets is None:
            return np.empty((0, len(self.row)))
        differences = support[targets != self.label] - self.centre
        nearest = np.argsort(np.einsum("ij,ij->i", differences, differences))[:SUPPORT_STARTS]
        return np.linalg.lstsq(self.slopes.T, differences[nearest].T)[0].T

    def _linearised(self, moves: Array, pairs: Array, signs: Array) -> tuple[Array, Array]:
        """At each move, its own pair's signed score and that score's gradient in u."""
        machine, kernel = self.model.machine, self.model.kernel
        Z = self.centre + self.model.push(moves * self.scale)
        weights = (machine.coefficients[:, pairs] * signs).T
        if machine.support is None or machine.gram is None:
            sums, gradients = (Z * weights).sum(axis=1), weights
        else:
            terms = machine.gram(Z, machine.support) * weights
            sums = terms.sum(axis=1)
            if is_plain_rbf(kernel):
                gradients = 2 * kernel.gamma * (terms @ machine.support - sums[:, None] * Z)
            else:
                step = 1e-6 * (np.ptp(machine.support, axis=0).max() or 1.0)
                nearby = Z[:, None] + step * np.eye(Z.shape[1])
                moved = [
                    machine.gram(z, machine.support) @ w
                    for z, w in zip(nearby, weights, strict=True)
                ]
                gradients = (moved - sums[:, None]) / step
        return sums + signs * machine.intercepts[pairs], self.model.pull(gradients) * self.scale

    def _onto_boundary(self, moves: Array, margins: Array, gradients: Array, step: int) -> Array:
        """Turn each move downhill, by projected gradient, and rescale it by Newton's method."""
        radii = self._lengths(moves)
        if self.norm == 2:
            steepest = downhill = _divide(-gradients, self._lengths(gradients))
        else:
            steepest = -np.sign(gradients)
            downhill = _divide(-gradients, np.abs(gradients).mean(axis=1, keepdims=True))
        turned = _divide(moves, radii) + FIRST_STEP * STEP_DECAY**step * downhill
        turned = np.where(radii > 0, turned if self.norm == 2 else turned.clip(-1, 1), steepest)
        turned = _divide(turned, self._lengths(turned))
        at_origin = margins - (gradients * moves).sum(axis=1)
        slopes = -(gradients * turned).sum(axis=1)
        with np.errstate(over="ignore"):
            newton = _divide(np.maximum(at_origin, np.finfo(float).tiny ** 0.5), slopes)[:, None]
        further = np.where(margins[:, None] > 0, 1.5, 0.7) * radii
        damped = np.where(newton > 0, newton.clip(radii / 2, 2 * radii), further)
        return turned * np.minimum(np.where(radii > 0, damped, newton), self.farthest)

    @cached_property
    def farthest(self) -> float:
        """A radius well past every support vector: on a plateau, Newton's step has no bound."""
        if (support := self.model.machine.support) is None:
            return np.inf
        fastest = np.linalg.norm(self.slopes, axis=1).max()
        return float(100 * np.linalg.norm(support - self.centre, axis=1).max() / fastest)

    def _first_flip(self, moves: Array) -> Array | None:
        """The shortest multiple of any of `moves` that is found to change the label."""
        tried = (moves[:, None] * _LADDER[:, None]).reshape(-1, len(self.row))
        lengths = np.where(self._is_flipped(tried), self._lengths(tried)[:, 0], np.inf)
        if np.isinf(lengths.min()):
            return None
        move, low, high = tried[lengths.argmin()], 0.0, 1.0
        for _ in range(_BISECTIONS if self._is_flipped(move[None] * (1 - 1e-5))[0] else 0):
            middle = (low + high) / 2
            low, high = (
                (low, middle) if self._is_flipped(middle * move[None])[0] else (middle, high)
            )
        return high * move


def _divide(values: Array, by: Array) -> Array:
    """The quotient, or 0 where `by` is not positive."""
    return np.divide(values, by, out=np.zeros_like(values), where=by > 0)

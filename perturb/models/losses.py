"""Losses, by what the cavity method needs of them: a row's dual variable.

A kernel machine minimises |w|²/2 + Σ C_i ℓ(t_i), where t_i is the row's shortfall: 1 − y_i f(x_i)
for a classifier, and y_i − f(x_i) for a regressor. Its dual variables are α_i = C_i ℓ′(t_i). A row
that is left out has some shortfall t. Put back, it makes up χ of that for each unit of α, so

    α = C ℓ′(t − χα).

χ is the row's susceptibility. Under noise t is Gaussian.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr, roots_hermitenorm

from perturb._checks import Array
from perturb.models.machine import KernelMachine

_LOG_ROOT_TAU = math.log(math.tau) / 2
_NODES, _WEIGHTS = roots_hermitenorm(20)
_MAX_NEWTON_STEPS = 50
_ON_MARGIN = 0.01  # ten times libsvm's tolerance


class DualMoments(NamedTuple):
    """What a Gaussian shortfall implies for each row's dual variable."""

    slope: Array  # of E α in the mean shortfall
    mean: Array  # E α
    square: Array  # E α²


class Loss(ABC):
    """A loss of the shortfall. Only `dual` must be written; the rest follows from it."""

    is_regression = False
    saturates = False  # whether |α| stays at C once the shortfall is large enough

    @abstractmethod
    def dual(self, shortfall: Array, susceptibility: Array, costs: Array) -> Array:
        """α for each row. The arguments broadcast against each other."""

    def dual_moments(
        self, shortfall: Array, sd: Array, susceptibility: Array, costs: Array
    ) -> DualMoments:
        """The moments of α for t ~ N(shortfall, sd²), by Gauss–Hermite quadrature.

        The slope is Cov(α, t) / sd², by Stein's lemma.
        """
        alpha = self.dual(
            shortfall[..., None] + sd[..., None] * _NODES,
            susceptibility[..., None],
            costs[..., None],
        )
        weights = _WEIGHTS / _WEIGHTS.sum()
        return DualMoments(alpha @ (_NODES * weights) / sd, alpha @ weights, alpha**2 @ weights)

    def fitted_duals(
        self, machine: KernelMachine, pair: int, shortfall: Array, costs: Array
    ) -> Array:
        """α in a finished fit, for the rows of one pair of classes, given their shortfalls."""
        return self.dual(shortfall, np.zeros(1), costs)


@dataclass(frozen=True)
class Hinge(Loss):
    """ℓ(t) = max(t, 0), the SVM's loss, for which α = clip(t / χ, 0, C)."""

    saturates = True

    def dual(self, shortfall: Array, susceptibility: Array, costs: Array) -> Array:
        return (shortfall / susceptibility).clip(0, costs)

    def dual_moments(
        self, shortfall: Array, sd: Array, susceptibility: Array, costs: Array
    ) -> DualMoments:
        """The moments of a Gaussian censored at 0 and C, in closed form."""
        unit = sd / susceptibility
        t, width = shortfall / sd, costs / unit
        # Past 12 a tail is 0 to rounding, and carrying it further only breeds slow subnormals.
        ends = np.minimum(np.maximum([t, t - width], -12), 12)
        (positive, capped), (low, high) = ndtr(ends), np.exp(-0.5 * ends * ends - _LOG_ROOT_TAU)
        free = positive - capped
        part = t * free + low - high
        mean = costs * capped + unit * part
        square = costs**2 * capped + unit**2 * (t * part + free - width * high)
        return DualMoments(free / susceptibility, np.maximum(mean, 0), np.maximum(square, 0))

    def fitted_duals(
        self, machine: KernelMachine, pair: int, shortfall: Array, costs: Array
    ) -> Array:
        """C inside the margin. The rows on it, where ℓ has no slope, share the rest equally."""
        column, margins = machine.coefficients[:, pair], 1 - shortfall
        inside = margins < 1 - _ON_MARGIN
        on = ~inside & (margins <= max(margins.min(), 1) + _ON_MARGIN)
        if machine.support is None:  # the column is w, and |w|² = Σ α margin
            rest = column @ column - costs[inside] @ margins[inside]
        else:
            rest = np.abs(column).sum() - costs[inside].sum()
        share = np.clip(rest / max(on.sum(), 1), 1e-30 * costs, costs)
        return np.where(inside, costs, share * on)


@dataclass(frozen=True)
class SquaredHinge(Loss):
    """ℓ(t) = max(t, 0)², the loss of `LinearSVC`, for which α = 2C max(t, 0) / (1 + 2Cχ)."""

    def dual(self, shortfall: Array, susceptibility: Array, costs: Array) -> Array:
        return shortfall.clip(0) / (susceptibility + 0.5 / costs)

    def dual_moments(
        self, shortfall: Array, sd: Array, susceptibility: Array, costs: Array
    ) -> DualMoments:
        """They are the hinge's, with a larger susceptibility and a bound that is out of reach."""
        softened = susceptibility + 0.5 / costs
        out_of_reach = (np.abs(shortfall) + 20 * sd) / softened
        return Hinge().dual_moments(shortfall, sd, softened, out_of_reach)


@dataclass(frozen=True)
class Logistic(Loss):
    """ℓ = log(1 + exp(−m)) at the margin m = 1 − t, for which α = C expit(−m − χα)."""

    def dual(self, shortfall: Array, susceptibility: Array, costs: Array) -> Array:
        left_out, reach = 1 - shortfall, susceptibility * costs
        # From between 0 and the root, Newton's method cannot overshoot: expit bends only at 0.
        margin = np.minimum(np.maximum(left_out, 0), left_out + reach)
        for _ in range(_MAX_NEWTON_STEPS):
            chance = expit(-margin)
            slope = chance * (1 - chance)
            step = (left_out + reach * chance - margin) / (1 + reach * slope)
            margin = margin + step
            if np.abs(step).max() < 0.01:
                break
        return costs * (chance - slope * step)


@dataclass(frozen=True)
class Squared(Loss):
    """ℓ(t) = t²/2, the loss of ridge regression, for which α = C t / (1 + Cχ)."""

    is_regression = True

    def dual(self, shortfall: Array, susceptibility: Array, costs: Array) -> Array:
        return shortfall / (susceptibility + 1 / costs)


@dataclass(frozen=True)
class EpsilonInsensitive(Loss):
    """ℓ(t) = max(|t| − ε, 0), the loss of `SVR`: a hinge on each side of a tube."""

    epsilon: float
    is_regression = True
    saturates = True

    def dual(self, shortfall: Array, susceptibility: Array, costs: Array) -> Array:
        beyond = np.abs(shortfall) - self.epsilon
        return np.sign(shortfall) * Hinge().dual(beyond, susceptibility, costs)

    def dual_moments(
        self, shortfall: Array, sd: Array, susceptibility: Array, costs: Array
    ) -> DualMoments:
        up, down = (
            Hinge().dual_moments(side * shortfall - self.epsilon, sd, susceptibility, costs)
            for side in (1, -1)
        )
        return DualMoments(up.slope + down.slope, up.mean - down.mean, up.square + down.square)

    def fitted_duals(
        self, machine: KernelMachine, pair: int, shortfall: Array, costs: Array
    ) -> Array:
        """Outside the tube this is ±C. On it, where ℓ has no slope, half of that will do."""
        edge = _ON_MARGIN * (np.abs(shortfall).max() or 1.0)
        beyond = (np.abs(shortfall) - self.epsilon) / edge
        return np.sign(shortfall) * costs * (0.5 + beyond).clip(1e-3, 1)

"""The largest level of noise whose cost stays within a tolerance."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from perturb._checks import Array
from perturb.error.problem import Problem
from perturb.error.response import Outcome, Response

# The search starts and ends at these ratios of noise to a feature's spread.
FIRST_RATIO, LAST_RATIO = 0.05, 16.0
MAX_DOUBLINGS = 40
LEVEL_PRECISION = 0.005


class Limit(NamedTuple):
    """A level of noise, and what it gives."""

    level: float
    outcome: Outcome
    uncertainty: float  # of the cost there

    @property
    def reasons(self) -> tuple[str, ...]:
        return self.outcome.reasons


def noise_std(problem: Problem) -> Array:
    """Each feature's root-mean-square noise, on the side where it is larger."""
    return np.sqrt(np.maximum(problem.train.var.mean(axis=0), problem.test.var.mean(axis=0)))


def noise_ratios(problem: Problem) -> Array:
    """That noise over each feature's spread, or over the widest spread if its own is 0."""
    spread = problem.train.spread
    return noise_std(problem) / np.where(spread > 0, spread, spread.max() or 1.0)


def largest_level(
    response: Response, tolerance: float, members: Array, others: float = 0.0
) -> Limit:
    """The level of these features' noise at which the cost first passes `tolerance`.

    The rest are held at the level `others`, and the level is NaN if that alone passes it.
    The cost need not rise steadily with the noise, so the search comes from below.
    """
    tried = {0.0: response.at(others * ~members) if others else response.clean}

    def excess(level: float) -> float:
        if level not in tried:
            tried[level] = response.at(np.where(members, level, others))
        return response.cost(tried[level], response.clean) - tolerance

    def limit(level: float, outcome: Outcome) -> Limit:
        return Limit(level, outcome, response.uncertainty(outcome, response.clean))

    ratios = noise_ratios(response.problem)[members]
    ratios = ratios[ratios > 0]
    if excess(0.0) > 0 or not ratios.size:
        return limit(math.nan, tried[0.0])
    low, high = 0.0, float(FIRST_RATIO / ratios.max())
    for _ in range(MAX_DOUBLINGS):
        if excess(high) > 0:
            brentq(excess, low, high, xtol=1e-6 * high, rtol=LEVEL_PRECISION)
            first_over = min(level for level in tried if excess(level) > 0)
            level = max(level for level in tried if level < first_over)
            return limit(level, tried[level])
        low, high = high, 2 * high
        if low * ratios.min() >= LAST_RATIO:
            break
    return limit(math.inf, tried[low])

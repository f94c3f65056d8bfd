"""The largest level of noise whose cost stays within a tolerance."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from perturb._checks import Array
from perturb.error.choice import Choice
from perturb.error.problem import Problem
from perturb.error.response import Outcome, Response
from perturb.error.trial import warn_of_unconverged

# The search starts and ends at these ratios of noise to a feature's spread.
FIRST_RATIO, LAST_RATIO = 0.05, 16.0
MAX_DOUBLINGS = 40
LEVEL_PRECISION = 0.005
MAX_MISS = 0.2  # of the tolerance, by the cost at a predicted limit, unless refits cannot tell


class Limit(NamedTuple):
    """A level of noise, and what it gives."""

    level: float
    factors: Array  # of each feature's noise, in the outcome
    outcome: Outcome
    method: str
    uncertainty: float  # of the cost there
    flip_rate: float


def noise_std(problem: Problem) -> Array:
    """Each feature's root-mean-square noise, on the side where it is larger."""
    return np.sqrt(np.maximum(problem.train.var.mean(axis=0), problem.test.var.mean(axis=0)))


def noise_ratios(problem: Problem) -> Array:
    """That noise over each feature's spread, or over the widest spread if its own is 0."""
    spread = problem.train.spread
    return noise_std(problem) / np.where(spread > 0, spread, spread.max() or 1.0)


def find_limit(
    choice: Choice, response: Response, tolerance: float, members: Array, others: float = 0.0
) -> Limit:
    """The level of these features' noise at which the cost first passes `tolerance`.

    The rest are held at the level `others`, and the level is NaN if that alone passes it.
    """
    limit = _search(response, tolerance, members, others)
    if limit.method == "refit" or not choice.may_refit or _is_confirmed(limit, choice, tolerance):
        return limit
    limit = _search(choice.refitted, tolerance, members, others)
    warn_of_unconverged(choice.refitted.unconverged(limit.outcome))
    return limit


def _is_confirmed(limit: Limit, choice: Choice, tolerance: float) -> bool:
    """Whether refits at a predicted limit bear it out.

    A prediction may be reliable and still miss by a good part of the tolerance, and where the cost
    rises slowly that moves the limit far. Without training noise nothing was approximated.
    """
    is_exact = choice.problem.train.scale_noise(limit.factors).is_clean
    if limit.outcome.reasons or is_exact or math.isnan(limit.level):
        return not limit.outcome.reasons
    refits = choice.first_refits
    measured = refits.at(limit.factors)
    excess = refits.cost(measured, refits.clean) - tolerance
    margin = refits.critical_value * refits.uncertainty(measured, refits.clean)
    return (excess if math.isinf(limit.level) else abs(excess)) <= max(margin, MAX_MISS * tolerance)


def _search(response: Response, tolerance: float, members: Array, others: float) -> Limit:
    """The cost need not rise steadily with the noise, so the search comes from below."""
    clean = response.clean
    tried = {0.0: response.at(others * ~members) if others else clean}

    def excess(level: float) -> float:
        if level not in tried:
            tried[level] = response.at(np.where(members, level, others))
        return response.cost(tried[level], clean) - tolerance

    def limit(level: float, at: float) -> Limit:
        factors, outcome = np.where(members, at, others), tried[at]
        flip_rate = response.flip_rate(outcome) if response.problem.metric.has_classes else math.nan
        uncertainty = response.uncertainty(outcome, clean)
        return Limit(level, factors, outcome, response.method, uncertainty, flip_rate)

    ratios = noise_ratios(response.problem)[members]
    ratios = ratios[ratios > 0]
    if excess(0.0) > 0 or not ratios.size:
        return limit(math.nan, 0.0)
    low, high = 0.0, float(FIRST_RATIO / ratios.max())
    for _ in range(MAX_DOUBLINGS):
        if excess(high) > 0:
            brentq(excess, low, high, xtol=1e-6 * high, rtol=LEVEL_PRECISION)
            first_over = min(level for level in tried if excess(level) > 0)
            level = max(level for level in tried if level < first_over)
            return limit(level, level)
        low, high = high, 2 * high
        if low * ratios.min() >= LAST_RATIO:
            break
    return limit(math.inf, low)

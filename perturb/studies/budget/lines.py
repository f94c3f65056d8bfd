"""The cost of each line of a budget: solved for those that matter, and shared out among the rest.

Solving a line takes two outcomes. With many lines, they are first ranked by how far their noise
moves the model's scores. The lesser ones are solved in a few pools, and each gets the share of its
pool's cost that it has of the pool's movement.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._parallel import one_blas_thread, stream
from perturb.error.cavity.response import PredictedResponse
from perturb.error.choice import Choice
from perturb.error.response import Outcome, Response
from perturb.models.refit import Fit, refitter_for
from perturb.studies.budget.levels import noise_ratios, noise_std

ALWAYS_SOLVED = 64
POOLS = 2
# A shared-out cost misses by these multiples of itself, and of its part of the pool's uncertainty.
# experiments/benchmarks/prediction_budget.py holds them to solving every line.
MISS_OF_SHARE, MISS_OF_POOL = 1.0, 1.5
# Of a feature's spread, and of what all the noise does to the rows. Noise that is under both moves
# a prediction less than the solver's tolerance does.
NEGLIGIBLE = 1e-3
PROBED_ROWS = 8
NOISY_FIT_WEIGHT = 0.3  # against the clean fit, as its weights are partly chance
MAX_PROBE_VALUES = 1 << 20


class Pool(NamedTuple):
    """Lines that are solved as one."""

    lines: Array
    shares: Array  # of the pool's cost, for each line

    def share_out(self, response: Response, first: Outcome, second: Outcome) -> Array:
        """Each line's part of the cost of `first` over `second`, and its uncertainty."""
        costs = self.shares * response.cost(first, second)
        uncertainty = response.uncertainty(first, second)
        if len(costs) == 1:
            return np.c_[costs, uncertainty]
        # A share is itself an estimate, so even the least may be as large as the average.
        luck = MISS_OF_POOL * uncertainty * np.sqrt(self.shares + 1 / len(costs))
        return np.c_[costs, np.hypot(MISS_OF_SHARE * costs, luck)]


def make_pools(
    choice: Choice, response: Response, members: Array, solved: int | None
) -> list[Pool]:
    """Pool all but the `solved` most telling of the noisy lines, whose features are `members`."""
    noisy = np.flatnonzero(members @ (noise_std(response.problem) > 0))
    if solved is None:  # all of a few, 5 of 100, and 13 of 1,000
        solved = len(noisy) if len(noisy) <= ALWAYS_SOLVED else round(8 * np.log10(len(noisy)) - 11)
    if choice.method == "refit" or solved + POOLS >= len(noisy):
        return [Pool(line, np.ones(1)) for line in noisy[:, None]]
    # Lines that move no score at all share their pool's cost equally.
    weights = np.maximum(members @ _score_movements(choice.model, response), np.finfo(float).eps)
    ranked = noisy[np.argsort(-weights[noisy], kind="stable")]
    rest = ranked[solved:]
    # Pools of equal movement, so that the lines just past the solved ones share a small pool.
    before = np.cumsum(weights[rest]) - weights[rest]
    places = (POOLS * before / weights[rest].sum()).clip(max=POOLS - 1).astype(int)
    groups = [*ranked[:solved, None], *(rest[places == place] for place in np.unique(places))]
    return [Pool(lines, weights[lines] / weights[lines].sum()) for lines in groups]


def alone_and_without(response: Response, members: Array) -> tuple[Outcome, Outcome]:
    """The outcomes with only these features' noise, and with all but theirs."""
    ratios, clean, whole = noise_ratios(response.problem), response.clean, response.reference
    if not ratios[~members].any():
        return whole, clean
    alone = response.at(1.0 * members)
    if isinstance(response, PredictedResponse) and ratios[members].max() < NEGLIGIBLE:
        own, of_all = (response.row_changes(noisy, clean) for noisy in (alone, whole))
        if own <= NEGLIGIBLE * of_all:
            return clean, whole
    return alone, response.at(1.0 * ~members)


def line_costs(
    response: Response, pools: list[Pool], pairs: list[tuple[Outcome, Outcome]], lines: int
) -> pd.DataFrame:
    """The figures of `NoiseBudget.to_frame`, from what `alone_and_without` gave for each pool."""
    figures, flags, whole = np.zeros((lines, 4)), np.ones((lines, 2), bool), response.reference
    for pool, (alone, rest) in zip(pools, pairs, strict=True):
        figures[pool.lines, :2] = pool.share_out(response, whole, rest)
        figures[pool.lines, 2:] = pool.share_out(response, alone, response.clean)
        is_reliable = not (whole.reasons or alone.reasons or rest.reasons)
        flags[pool.lines] = is_reliable, len(pool.lines) == 1
    table = pd.DataFrame(figures, columns=["cost", "uncertainty", "alone", "alone_uncertainty"])
    return table.assign(reliable=flags[:, 0], solved=flags[:, 1])


def _score_movements(model: Any, response: Response) -> Array:
    """Each feature's share of how far noise moves the scores of the rows that it harms most.

    The clean fit knows the features that the noise drowns. A fit to noisy rows knows those that
    get a weight only from their noise.
    """
    problem, rng = response.problem, stream(0)
    (train, test), std = problem.folds[0], noise_std(problem)
    changes = np.abs(response.reference.per_sample - response.clean.per_sample)[test]
    probes = problem.test.X[test[np.argsort(-changes, kind="stable")[:PROBED_ROWS]]]
    refitter, labels = refitter_for(model, problem.layout), problem.labels_of(train)
    with one_blas_thread():
        shares = _movement_shares(refitter.fit(problem.train.X[train], *labels), probes, std, rng)
        if not problem.train.is_clean:
            fit = refitter.fit(problem.train[train].sample(rng), *labels)
            shares += NOISY_FIT_WEIGHT * _movement_shares(fit, probes, std, rng)
    return shares


def _movement_shares(fit: Fit, X: Array, std: Array, rng: np.random.Generator) -> Array:
    """Each feature's share of the squared change in scores, as each in turn moves by its `std`."""
    d, moved = len(std), np.zeros(len(std))
    for features in np.array_split(np.arange(d), -(-d * d // MAX_PROBE_VALUES)):
        for row in X:
            points = np.tile(row, (len(features) + 1, 1))  # the last stays where it is
            signs = rng.choice([-1, 1], len(features))
            points[np.arange(len(features)), features] += signs * std[features]
            scores = fit.predict(points)[1]
            moved[features] += ((scores[:-1] - scores[-1]) ** 2).sum(axis=1)
    return np.asarray(moved / (moved.sum() or 1.0))

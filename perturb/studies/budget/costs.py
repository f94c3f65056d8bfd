"""`noise_budget`: its arguments, and the cost of each feature or group of features.

Solving a line of the budget takes two outcomes. With many lines, they are first ranked by how far
their noise moves the model's scores. The lesser ones are solved in a few pools, and each gets the
share of its pool's cost that it has of the pool's movement.
"""

import numbers
import operator
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perturb._checks import Array, as_count, as_number
from perturb._parallel import Seed, one_blas_thread, root_seed, run_tasks, stream
from perturb.error.cavity.response import PredictedResponse
from perturb.error.choice import Choice, check_method
from perturb.error.metrics import Metric
from perturb.error.problem import make_problem
from perturb.error.response import Outcome, RefittedResponse, Response, clear_winner, read_draws
from perturb.error.trial import warn_of_unconverged
from perturb.models.refit import Fit, refitter_for
from perturb.noise import NoiseLike
from perturb.studies.budget.levels import find_limit, noise_ratios, noise_std
from perturb.studies.budget.result import NoiseBudget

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


def noise_budget(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    train_noise: NoiseLike = None,
    test_noise: NoiseLike = None,
    X_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    cv: Any = None,
    groups: ArrayLike | None = None,
    scoring: Any = None,
    tolerance: float | None = None,
    feature_names: Sequence[str] | None = None,
    feature_groups: Mapping[Any, Any] | Sequence[Any] | None = None,
    method: str = "auto",
    solved_features: int | None = None,
    draws: int = 100,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> NoiseBudget:
    """Find what each feature's added noise costs, and the most that a tolerance allows.

    `X` is taken as the truth. For what less of the noise already in `X` would gain, use
    `upgrade_gain`.

    Parameters
    ----------
    model, X, y, train_noise, test_noise, X_test, y_test, cv, groups
        As in `measure_error`. A feature's noise is left out or scaled on both sides at once.
    scoring : str or scorer, optional
        As in `measure_error`. Costs and the tolerance are then falls in this score. Without it they
        are rises in the error, which is a regressor's RMSE.
    tolerance : float, optional
        How much worse than clean the metric may get, in its own units: 0.01 is one point.
    feature_names : sequence of d strings, optional
        By default a data frame's columns, or "x0", "x1" and so on.
    feature_groups : dict, or sequence of d labels, optional
        Features to cost together, such as a band of wavelengths: each group's features by name,
        position, slice or mask, or each feature's group. A feature in no group keeps its noise,
        and gets no line.
    method : {"auto", "cavity", "refit"}
        "auto" chooses as `predict_error` does, and refits all the costs if any is unreliable. It
        holds a predicted limit to refits, which find the limit if they disagree. The others force
        one way.
    solved_features : int, optional
        How many noisy features or groups get figures of their own: those whose noise moves the
        model's scores most. The other costs are estimates, shared out from two pools. By default
        all of up to 64, and past that 5 of 100 and 13 of 1,000. All are solved if `method` is
        "refit" or the model cannot be predicted.
    draws, rng
        As in `measure_error`, for refits. Each noisy feature or group takes two rounds of draws.
        Refits that stand in for predictions take more draws if they must, and are seeded.
    n_jobs : int, optional
        As in joblib. The result does not depend on it.

    Returns
    -------
    NoiseBudget
        Each feature's cost with its uncertainty, and the largest level within the tolerance.
    """
    problem = make_problem(
        X, y, model, train_noise, test_noise, X_test, y_test, cv, groups, scoring
    ).require_gaussian()
    features = problem.feature_names(feature_names)
    names, members = _read_groups(feature_groups, features, problem.columns or [])
    tolerance = None if tolerance is None else read_tolerance(tolerance, problem.leading)
    check_method(method, problem, ("auto", "cavity", "refit"))
    solved = None if solved_features is None else as_count(solved_features, "solved_features")
    if not noise_std(problem).any():
        raise ValueError("there is no noise to budget: give train_noise, test_noise or both")
    seed = root_seed(0 if rng is None and method == "auto" else rng)
    problem = deepcopy(problem)  # a specification is computed later, from rows that must not change
    choice = Choice(model, problem, method, draws=read_draws(draws, 2), seed=seed, n_jobs=n_jobs)
    return budget_of(choice, names, members, tolerance, solved)


def budget_of(
    choice: Choice,
    names: tuple[str, ...],
    members: Array,
    tolerance: float | None,
    solved_features: int | None = None,
) -> NoiseBudget:
    """`noise_budget` for checked arguments. `members`, shape (k, d), has each line's features."""

    def budget_from(response: Response) -> NoiseBudget:
        problem, clean, whole = response.problem, response.clean, response.reference
        pools = _make_pools(choice, response, members, solved_features)
        tasks: list[Any] = [
            (_alone_and_without, response, members[pool.lines].any(axis=0)) for pool in pools
        ]
        if tolerance is not None:  # the longest task goes first, so that no job waits for it
            tasks.insert(
                0, (find_limit, choice, response, tolerance, np.ones(members.shape[1], bool))
            )
        found = run_tasks(operator.call, tasks, n_jobs=choice.n_jobs)
        limit = None if tolerance is None else found.pop(0)

        table = _line_costs(response, pools, found, len(names))
        table.insert(0, "feature", names)
        margins = response.critical_value * table.uncertainty.to_numpy()
        winner, is_trusted = (
            clear_winner(table.cost.to_numpy(), margins),
            table.reliable & table.solved,
        )
        outcomes = [whole, *chain(*found), limit.outcome if limit else whole]
        reasons = tuple(dict.fromkeys(reason for outcome in outcomes for reason in outcome.reasons))
        if isinstance(response, RefittedResponse):
            warn_of_unconverged(response.unconverged(whole))
        return NoiseBudget(
            method=response.method,
            draws=response.draws,
            why_not_predicted=None,
            metric=problem.leading.name,
            error=whole.error,
            clean_error=clean.error,
            score=whole.score,
            clean_score=clean.score,
            costliest=names[winner] if winner is not None and is_trusted[winner] else None,
            tolerance=tolerance,
            largest_level=limit and limit.level,
            level_method=limit and limit.method,
            level_error=limit and limit.outcome.error,
            level_score=limit and limit.outcome.score,
            level_uncertainty=limit and limit.uncertainty,
            level_flip_rate=limit and limit.flip_rate,
            reliable=not reasons,
            reasons=reasons,
            feature_names=names,
            _table=table,
            _choice=choice,
            _response=response,
            _members=members,
            _at_level=limit and limit.outcome,
        )

    # One response gives all the costs, since a difference between two would hold their errors.
    budget, why_not = choice.predict(budget_from)
    return budget or replace(budget_from(choice.refitted), why_not_predicted=why_not)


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


def _make_pools(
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


def _alone_and_without(response: Response, members: Array) -> tuple[Outcome, Outcome]:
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


def _line_costs(
    response: Response, pools: list[Pool], pairs: list[tuple[Outcome, Outcome]], lines: int
) -> pd.DataFrame:
    """The figures of `NoiseBudget.to_frame`, from what `_alone_and_without` gave for each pool."""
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


def read_tolerance(tolerance: Any, metric: Metric) -> float:
    """Check a tolerance against the range of the metric."""
    number = as_number(tolerance, "tolerance", above=0)
    if number >= 1 and metric.is_bounded:
        raise ValueError(f"tolerance is a fraction under 1, not {tolerance}: one point is 0.01")
    return number


def _read_groups(
    groups: Any, names: tuple[str, ...], columns: list[Any]
) -> tuple[tuple[str, ...], Array]:
    """The names of the budget's k lines, and the features in each as a mask of shape (k, d)."""
    d = len(names)
    if groups is None:
        return names, np.eye(d, dtype=bool)
    if isinstance(groups, Mapping) and groups:
        masks = [_read_group(name, group, names, columns) for name, group in groups.items()]
        return tuple(map(str, groups)), np.array(masks)
    labels = np.asarray(groups, dtype=object)
    if labels.shape != (d,) or not all(map(pd.api.types.is_scalar, labels)):
        raise ValueError(
            "feature_groups must be a dict from each group's name to its features, such as "
            f"{{'blue': [0, 1]}}, or name a group for each of the {d} features"
        )
    if isinstance(groups, pd.Series) and set(map(str, groups.index)) == set(names):
        labels = groups.rename(str)[list(names)].to_numpy(dtype=object)
    codes, found = pd.factorize(labels)
    if not len(found):
        raise ValueError("feature_groups puts no feature in a group: name at least one")
    return tuple(map(str, found)), codes == np.arange(len(found))[:, None]


def _read_group(name: Any, group: Any, names: tuple[str, ...], columns: list[Any]) -> Array:
    """A whole number is a position, unless numbers name the frame's columns."""
    d, is_numbered = len(names), any(isinstance(column, numbers.Real) for column in columns)
    places, mask = np.arange(d), np.zeros(d, dtype=bool)
    features = list(group) if pd.api.types.is_list_like(group) else [group]
    if isinstance(group, slice):
        mask[group], features = True, []
    elif len(features) == d and all(map(pd.api.types.is_bool, features)):
        mask, features = np.array(features), []
    for feature in features:
        found = np.equal(names, str(feature))
        if pd.api.types.is_integer(feature) and not is_numbered:
            found = places == feature
        elif columns and not found.any():
            found = np.array([np.array_equal(feature, column) for column in columns])
        if not found.any():
            raise ValueError(
                f"feature_groups[{name!r}] holds {feature!r}, which is no feature of X: use names "
                f"such as {names[0]!r}{'' if is_numbered else f', or positions from 0 to {d - 1}'}"
            )
        mask |= found
    if not mask.any():
        raise ValueError(f"feature_groups[{name!r}] holds no feature: fill it, or leave it out")
    return mask

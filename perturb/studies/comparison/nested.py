"""One outer fold: choose every arm's settings on inner folds, then score it once."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from perturb._checks import Array
from perturb._parallel import root_seed, stream
from perturb.error.problem import Problem
from perturb.models.classifier import NotApplicable
from perturb.models.splitting import Fold, make_folds
from perturb.noise import NoisyRows
from perturb.recorded.deconvolution import fit_prior
from perturb.studies.comparison.arms import Arm, Candidate
from perturb.studies.comparison.estimated_entries import EstimatedEntries
from perturb.studies.comparison.splits import (
    ComparedSVM,
    MeasuredRows,
    Split,
    Workspace,
    measure_sample,
)


@dataclass(frozen=True)
class ComparisonPlan:
    """Everything that is the same in each outer fold."""

    problem: Problem
    recorded: NoisyRows | None  # the rows with the noise that they already hold, if any
    model: ComparedSVM
    arms: list[Arm]
    candidates: list[list[Candidate]]  # for each arm
    inner_folds: int
    draws: int
    seed: int
    entries: EstimatedEntries | None = None  # the noise on a precomputed matrix, if any


@dataclass
class ArmRecord:
    """What became of one arm in one outer fold. The counts include the inner fits."""

    error: float = np.nan
    chosen: Candidate | None = None
    fits: int = 0
    unconverged: int = 0
    indefinite: int = 0
    repaired: bool = False
    refusals: list[str] = field(default_factory=list)


def run_fold(plan: ComparisonPlan, number: int) -> list[ArmRecord]:
    """Each arm's record for the outer fold of this number."""
    rng = stream(plan.seed, number)
    outer = _outer_split(plan, number, root_seed(rng))
    records = [ArmRecord() for _ in plan.arms]

    totals = [np.zeros(len(tried)) for tried in plan.candidates]
    # The loss is a sum over rows, so the fewer rows of an inner fit need a larger C to behave as
    # the outer fit will. Without this the tuned baseline picks badly, and edits win falsely.
    boost = plan.inner_folds / (plan.inner_folds - 1)
    searched = [
        [one._replace(C=one.C * boost) for one in tried] if len(tried) > 1 else []
        for tried in plan.candidates
    ]
    for fitted, held in inner_splits(plan.problem, number, plan.inner_folds):
        inner = outer.inner(fitted, held, root_seed(rng))
        for total, errors in zip(totals, _errors(plan, inner, searched, records), strict=True):
            total[: len(errors)] += errors

    # Rounded, so that equal errors tie whatever order they were added in.
    best = [[c[total.round(12).argmin()]] for c, total in zip(plan.candidates, totals, strict=True)]
    final = _errors(plan, outer, best, records)
    for record, (chosen,), (error,) in zip(records, best, final, strict=True):
        record.chosen, record.error = chosen, float(error)
    return records


def inner_splits(problem: Problem, number: int, count: int) -> list[Fold]:
    """Folds of one outer fold's training rows, which keep each group together."""
    train = problem.folds[number][0]
    return make_folds(count, train, *problem.labels_of(train), seed=number)


def _outer_split(plan: ComparisonPlan, number: int, seed: int) -> Split:
    problem, rng = plan.problem, stream(plan.seed, number, 0)
    train, test = problem.folds[number]
    if plan.entries is not None:
        rows = NoisyRows.clean(plan.entries.training_rows(train, rng))
        scored = np.tile(test, plan.draws)
        new_rows = NoisyRows.clean(plan.entries.new_rows(scored, rng))
        sample = MeasuredRows.as_recorded(rows, problem.y[train], train)
        return Split(sample, new_rows, problem.y[scored], seed)
    if plan.recorded is None:
        sample = measure_sample(problem.train, problem.test, problem.y, train, rng)
        return Split.draw(sample, problem.test[test], problem.y[test], plan.draws, seed)
    sample = MeasuredRows.as_recorded(plan.recorded[train], problem.y[train], train)
    # The inner folds share this prior. It has seen no label, and no row that the fold scores.
    prior = fit_prior(sample.carried, rng=rng)
    return Split(sample, plan.recorded[test], problem.y[test], seed, prior)


def _errors(
    plan: ComparisonPlan, split: Split, candidates: list[list[Candidate]], records: list[ArmRecord]
) -> list[Array]:
    """The error of each arm's candidates on `split`; infinite where the kernel refuses one."""
    errors = [np.full(len(tried), np.inf) for tried in candidates]
    groups: dict[float, dict[tuple[int, int], list[int]]] = defaultdict(lambda: defaultdict(list))
    for arm, tried in enumerate(candidates):
        for place, candidate in enumerate(tried):
            groups[candidate.gamma_factor][arm, candidate.setting].append(place)
    for gamma_factor, group in groups.items():
        space = Workspace(split, plan.model, gamma_factor)
        for (arm, setting), places in group.items():
            method, record = plan.arms[arm].settings[setting].method, records[arm]
            try:
                outcomes = list(method.run(space, [candidates[arm][at].C for at in places]))
            except NotApplicable as refusal:
                record.refusals.append(str(refusal))
                continue
            errors[arm][places] = [outcome.error for outcome in outcomes]
            record.fits += len(outcomes)
            record.unconverged += sum(not outcome.converged for outcome in outcomes)
            record.indefinite += sum(outcome.indefinite for outcome in outcomes)
            record.repaired |= any(outcome.repaired for outcome in outcomes)
    return errors

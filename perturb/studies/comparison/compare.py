"""Nested cross-validation: choose each arm's settings on inner folds, then score it once."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perturb._checks import Array, as_count, as_number, as_rows
from perturb._messages import named
from perturb._parallel import Seed, root_seed, run_tasks, stream
from perturb.edits.base import as_edit, check_row_wise, has_repair
from perturb.edits.edited_svc import edit_gram
from perturb.error.problem import Problem, make_problem, warn_of_units
from perturb.kernels.base import Kernel
from perturb.kernels.conversion import svm_kernel
from perturb.models.classifier import NotApplicable, is_precomputed
from perturb.models.description import read_targets
from perturb.models.gram import as_entries, as_gram, is_indefinite
from perturb.models.solvers.smo import compiled_loops
from perturb.models.splitting import Fold, make_folds
from perturb.noise import NoiseLike, NoisyRows, gaussian_rows
from perturb.recorded.deconvolution import fit_prior
from perturb.studies.comparison.arms import (
    Arm,
    ArmRecord,
    Candidate,
    Situation,
    best_candidate,
    candidates,
    make_arms,
    read_arms,
)
from perturb.studies.comparison.result import EditComparison, as_margin, collect
from perturb.studies.comparison.splits import (
    ComparedSVM,
    EstimatedEntries,
    MeasuredRows,
    Split,
    Workspace,
    measure_sample,
    read_entry_noise,
)
from perturb.studies.records import Protocol

MAX_ROWS = 3000  # every arm holds dense matrices, and several decompose them
_MAX_COPIED_ROWS = 15_000
_REPEATS = 4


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


def compare_edits(
    X: ArrayLike,
    y: ArrayLike,
    *,
    kernel: Kernel | str | None = None,
    edits: Any = None,
    train_noise: NoiseLike = None,
    test_noise: NoiseLike = None,
    recorded_noise: NoiseLike = None,
    entry_noise: Any = None,
    cv: Any = None,
    groups: ArrayLike | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    C: float = 1.0,
    class_weight: Any = None,
    standardise: bool = False,
    repeats: int | None = None,
    inner_folds: int = 3,
    budget: int = 16,
    copies: int = 5,
    draws: int = 20,
    margin: float = 0.01,
) -> EditComparison:
    """Test whether an edited Gram matrix beats the clean one, by repeated nested cross-validation.

    On inner folds, every arm tries each of its own settings on the same grid of C and gamma. All
    arms share folds and noise draws. The verdict is against the clean matrix with C and gamma
    tuned, by the corrected resampled t-test with Holm's adjustment.

    Parameters
    ----------
    X : array of shape (n, d), or (n, n) for a precomputed kernel
        At most 3,000 rows.
    y : array of shape (n,)
        The labels.
    kernel : kernel, "precomputed" or None
        None is the RBF kernel at the width of ``SVC(gamma="scale")``, in each fold.
    edits : list, dict or None
        An arm for each item: an edit, a list of edits to chain, or a pair of either and its grid,
        such as ``(Ridge(), {"alpha": [0.1, 1]})``. A dict's keys name its arms. None runs every
        built-in edit that applies to the noise. Baselines and controls are always added, and so
        is `NoiseAwareSVC` when the test rows are noisy.
    train_noise, test_noise : GaussianNoise, float or array, optional
        Noise added to the training rows and to the scored rows, in the units of `X`.
    recorded_noise : GaussianNoise, float or array, optional
        The noise that `X` already holds: its error bars. The rows stay as they are, and the arms
        are told the error bars. It adds arms that use each row's posterior, the support measure
        machine, and two controls. It cannot go with added noise, which takes `X` as the truth.
    entry_noise : float, array of shape (n, n) or {"shots": count}, optional
        For a precomputed kernel whose entries would be estimated: their standard deviation, one
        for each, or the shots behind each. `X` is taken as exact, and both the training matrix
        and the scored rows are redrawn.
    cv : int, splitter or list of splits, optional
        The outer folds. None means 5 shuffled stratified folds; a number means that many.
    groups : array of shape (n,), optional
        Names each row's group, such as its patient. The inner folds keep each group together, and
        so do the outer ones unless `cv` is your own.
    rng : int, Generator or None
        Seeds the noise, and the prior under recorded noise. The folds do not depend on it.
    n_jobs : int, optional
        Outer folds run at once. The result does not depend on it.
    C : float
        With `kernel`, the fixed baseline and the centre of the grid that the other arms search.
    class_weight : dict, "balanced" or None
        As in `SVC`. Each scored row counts by the same weight.
    standardise : bool
        Whether to put a `StandardScaler` before the kernel, fitted inside each fold.
    repeats : int, optional
        How many times the rows are shuffled into outer folds; 4 if None. Not for a splitter.
    inner_folds : int
        The folds of each outer training set, on which every arm chooses its settings.
    budget : int
        The size of the grid of C and gamma, so 9, 12, 16 and 25 are good. A prime number tunes C
        alone. An arm's time grows with this times the number of its own settings.
    copies : int
        Noisy copies of each row, for the control that trains on them.
    draws : int
        Draws of the test noise, or of the new entries, in each outer fold.
    margin : float
        The largest difference in error that is of no account, as a fraction: 0.01 is one point.
        An arm is `equivalent` if it is shown to be within that of the tuned baseline.

    Returns
    -------
    EditComparison
        With `summary`, `to_frame()` and `plot()`.
    """
    users_arms = None if edits is None else read_arms(edits)
    if is_precomputed(kernel):
        X = as_entries(X, "X")
    elif isinstance(X, pd.DataFrame):
        X = _as_numbers(X)
    problem = _repeated_problem(X, y, train_noise, test_noise, cv, groups, repeats)
    recorded = _recorded_rows(problem, recorded_noise, kernel)
    if is_precomputed(kernel):
        named_edits = (setting.edit for arm in users_arms or [] for setting in arm.settings)
        as_gram(X, "X", is_repaired=any(has_repair(as_edit(edit)) for edit in named_edits))
    model = _model(problem, kernel, C, class_weight, standardise)
    if entry_noise is not None and not is_precomputed(kernel):
        raise ValueError("entry_noise falls on a Gram matrix: pass one, with kernel='precomputed'")
    entries = None if entry_noise is None else read_entry_noise(entry_noise, problem.train.X)
    margin = as_margin(margin)
    inner_folds = as_count(inner_folds, "inner_folds", least=2)
    _check_folds(problem, inner_folds)
    budget, draws = as_count(budget, "budget", least=2), as_count(draws, "draws")
    if as_count(copies, "copies") * len(problem.y) > _MAX_COPIED_ROWS:
        raise ValueError(
            f"copies={copies} of {len(problem.y):,} rows is over {_MAX_COPIED_ROWS:,} rows: "
            "use fewer copies"
        )
    noisy = not problem.train.is_clean, not problem.test.is_clean
    indefinite = _has_indefinite_kernel(model, problem.train.X)
    if recorded is None:
        situation = Situation(*noisy, indefinite, noisy_entries=entries is not None)
    else:
        situation = Situation(True, True, indefinite, recorded=True)
    arms = make_arms(users_arms, situation, copies)
    tries = [candidates(arm, model.C, budget, tune_gamma=model.has_width) for arm in arms]
    plan = ComparisonPlan(
        problem, recorded, model, arms, tries, inner_folds, draws, root_seed(rng), entries
    )
    tasks = [(plan, number) for number in range(len(problem.folds))]
    protocol = Protocol(
        outer_folds=len(tasks),
        inner_folds=inner_folds,
        budget=budget,
        C=sorted({tried.C for arm in tries for tried in arm}),
        gamma_factor=sorted({tried.gamma_factor for arm in tries for tried in arm}),
        noisy_train=noisy[0],
        noisy_test=noisy[1],
        recorded=situation.recorded,
        noisy_entries=situation.noisy_entries,
        copies=copies,
        draws=draws,
        margin=margin,
    )
    compiled_loops()  # here, so that the workers find them compiled
    return collect(arms, run_tasks(_run_fold, tasks, n_jobs=n_jobs), problem, model, protocol)


def _as_numbers(X: pd.DataFrame) -> pd.DataFrame:
    """Every column reaches the kernel, so one of text or categories must hold numbers."""
    numbers = X.apply(lambda column: pd.to_numeric(column.astype(object), errors="coerce"))
    if unread := list(X.columns[(numbers.isna() & X.notna()).any()]):
        raise ValueError(
            f"X holds values that are not numbers in {named(list(map(str, unread)))}: drop those "
            "columns, or encode them with pd.get_dummies"
        )
    return numbers.astype(float)


def _repeated_problem(
    X: ArrayLike,
    y: ArrayLike,
    train_noise: NoiseLike,
    test_noise: NoiseLike,
    cv: Any,
    groups: ArrayLike | None,
    repeats: Any,
) -> Problem:
    problem = make_problem(
        X, y, train_noise=train_noise, test_noise=test_noise, cv=cv, groups=groups
    ).require_gaussian()
    if len(problem.y) > MAX_ROWS:
        raise ValueError(
            f"X has {len(problem.y):,} rows, and compare_edits takes at most {MAX_ROWS:,}: pass a "
            "stratified sample, as from sklearn.utils.resample(X, y, replace=False, stratify=y)"
        )
    if cv is not None and not np.isscalar(cv):
        if repeats is not None:
            raise ValueError("repeats cannot reshuffle your own cv: pass a repeated splitter alone")
        return problem
    folds = list(problem.folds)
    for repeat in range(1, _REPEATS if repeats is None else as_count(repeats, "repeats")):
        folds += make_folds(cv, problem.train.X, problem.y, problem.groups, seed=repeat)
    return replace(problem, folds=folds)


def _recorded_rows(problem: Problem, noise: NoiseLike, kernel: Any) -> NoisyRows | None:
    rows = gaussian_rows(problem.train.X, noise, "recorded_noise", columns=problem.columns)
    if rows.is_clean:
        return None
    if not (problem.train.is_clean and problem.test.is_clean):
        raise ValueError(
            "recorded_noise says that X already holds its noise, while train_noise and test_noise "
            "take X as the truth: give one kind. For rows with both, add the further noise to X "
            "and its variance to recorded_noise"
        )
    if is_precomputed(kernel):
        raise ValueError(
            "recorded_noise needs input rows, which kernel='precomputed' does not give: pass the "
            "rows and a kernel"
        )
    warn_of_units(rows, "recorded_noise", problem.columns)
    return rows


def _check_folds(problem: Problem, inner_folds: int) -> None:
    if len(problem.folds) < 2:
        raise ValueError("cv must give two folds or more: one has no spread to judge by")
    for number, (train, test) in enumerate(problem.folds):
        if np.intersect1d(train, test).size:
            raise ValueError(
                "cv scores rows that it trains on, which rewards memorising: part them"
            )
        if len(np.unique(train)) < len(train):
            raise ValueError(
                "cv repeats training rows, as a bootstrap does, so the inner folds would score "
                "rows that they train on: list each row once"
            )
        classes, sizes = np.unique(problem.y[train], return_counts=True)
        if sizes.min() < inner_folds:
            raise ValueError(
                f"y leaves only {sizes.min()} training rows of class "
                f"{classes[sizes.argmin()].item()!r}, too few for inner_folds={inner_folds}: "
                "lower inner_folds, add rows or drop that class"
            )
        if problem.groups is not None:
            try:
                _inner_splits(problem, number, inner_folds)
            except ValueError as error:
                raise ValueError(
                    f"groups leaves an outer fold too few groups for inner_folds={inner_folds} "
                    "that each train on two classes: lower inner_folds, or add groups"
                ) from error


def _model(
    problem: Problem, kernel: Any, C: float, class_weight: Any, standardise: bool
) -> ComparedSVM:
    if is_precomputed(kernel):
        if standardise or not (problem.train.is_clean and problem.test.is_clean):
            raise ValueError(
                "train_noise, test_noise and standardise need input rows, which "
                "kernel='precomputed' does not give: pass the rows and a kernel"
            )
    elif kernel is not None:
        kernel = svm_kernel(kernel)
    if not read_targets(problem.y, class_weight).weights.all():
        raise ValueError("class_weight gives a class no weight: drop its rows instead")
    return ComparedSVM(
        kernel, as_number(C, "C", above=0), class_weight, bool(standardise), problem.columns
    )


def _has_indefinite_kernel(model: ComparedSVM, X: Array) -> bool:
    if model.kernel is None:
        return False
    X = model.scaling(X)(X)
    K = X if is_precomputed(model.kernel) else as_rows(model.kernel(X), "the kernel's matrix")
    return is_indefinite(K)


def _run_fold(plan: ComparisonPlan, number: int) -> list[ArmRecord]:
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
    inner_folds = _inner_splits(plan.problem, number, plan.inner_folds)
    if number == 0:
        _check_row_wise(plan, outer.inner(*inner_folds[0], plan.seed))
    for fitted, held in inner_folds:
        inner = outer.inner(fitted, held, root_seed(rng))
        for total, errors in zip(totals, _errors(plan, inner, searched, records), strict=True):
            total[: len(errors)] += errors

    best = [[best_candidate(*pair)] for pair in zip(plan.candidates, totals, strict=True)]
    final = _errors(plan, outer, best, records)
    for record, (chosen,), (error,) in zip(records, best, final, strict=True):
        record.chosen, record.error = chosen, float(error)
    return records


def _check_row_wise(plan: ComparisonPlan, split: Split) -> None:
    """Refuse an edit that could learn from the other scored rows, which no other arm sees."""
    space = Workspace(split, plan.model, gamma_factor=1.0)
    for edit in (setting.edit for arm in plan.arms if arm.is_required for setting in arm.settings):
        if edit is None:
            continue
        # Without the scored rows' error bars, which would fit no other batch.
        train = replace(space.training_rows(), _new=None)
        with suppress(NotApplicable):  # which the search reports
            chain = edit_gram(edit, space.K, train, repair=False).chain
            check_row_wise(chain, space.K_scored, None if train.X is None else space.X_scored)


def _inner_splits(problem: Problem, number: int, count: int) -> list[Fold]:
    """Folds of one outer fold's training rows, which keep each group together."""
    train = problem.folds[number][0]
    y, groups, _ = problem.labels_of(train)
    return make_folds(count, train, y, groups, seed=number)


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
                outcomes = method(space, [candidates[arm][at].C for at in places])
            except NotApplicable as refusal:
                record.refusals.append(str(refusal))
                continue
            errors[arm][places] = [outcome.error for outcome in outcomes]
            record.fits += len(outcomes)
            record.unconverged += sum(not outcome.converged for outcome in outcomes)
            record.indefinite += sum(outcome.indefinite for outcome in outcomes)
            record.repaired |= any(outcome.repaired for outcome in outcomes)
    return errors

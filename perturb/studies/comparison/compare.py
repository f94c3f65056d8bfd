"""`compare_edits`: its arguments, and the checks that keep its folds honest."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perturb._checks import as_count, as_number, as_rows
from perturb._messages import named
from perturb._parallel import Seed, root_seed, run_tasks
from perturb.edits.base import has_repair
from perturb.error.problem import Problem, make_problem, warn_of_units
from perturb.kernels.base import Kernel
from perturb.kernels.conversion import svm_kernel
from perturb.models.classifier import is_precomputed
from perturb.models.description import read_targets
from perturb.models.gram import as_entries, as_gram, is_indefinite
from perturb.models.solvers.smo import compiled_loops
from perturb.models.splitting import make_folds
from perturb.noise import NoiseLike, gaussian_rows
from perturb.studies.comparison.arms import make_arms, read_arms
from perturb.studies.comparison.result import EditComparison, collect
from perturb.studies.comparison.search import NestedSearch, inner_folds_of, search_grid
from perturb.studies.comparison.significance import as_margin
from perturb.studies.comparison.splits import ComparedSVM, entry_sampler
from perturb.studies.records import Protocol

MAX_ROWS = 3000  # every arm holds dense matrices, and several decompose them
_MAX_COPIED_ROWS = 15_000
_REPEATS = 4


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
    users = None if edits is None else read_arms(edits)
    if is_precomputed(kernel):
        X = as_entries(X, "X")
    elif isinstance(X, pd.DataFrame):
        X = _as_numbers(X)
    problem = make_problem(
        X, y, train_noise=train_noise, test_noise=test_noise, cv=cv, groups=groups
    ).require_gaussian()
    rows, margin = problem.train.X, as_margin(margin)
    if len(rows) > MAX_ROWS:
        raise ValueError(
            f"X has {len(rows):,} rows, and compare_edits takes at most {MAX_ROWS:,}: pass a "
            "stratified sample, as from sklearn.utils.resample(X, y, replace=False, stratify=y)"
        )
    if as_count(copies, "copies") * len(rows) > _MAX_COPIED_ROWS:
        raise ValueError(f"copies={copies} makes over {_MAX_COPIED_ROWS:,} rows: use fewer copies")
    problem = _repeated(problem, cv, repeats)
    _check_folds(problem, as_count(inner_folds, "inner_folds", least=2))
    if not read_targets(problem.y, class_weight).weights.all():
        raise ValueError("class_weight gives a class no weight: drop its rows instead")

    recorded = gaussian_rows(rows, recorded_noise, "recorded_noise", columns=problem.columns)
    noises = {"train_noise": problem.train, "test_noise": problem.test, "recorded_noise": recorded}
    stated = [name for name, noisy in noises.items() if not noisy.is_clean]
    if len(stated) > 1 and not recorded.is_clean:
        raise ValueError(
            "recorded_noise says that X already holds its noise, while train_noise and test_noise "
            "take X as the truth: give one kind. For rows with both, add the further noise to X "
            "and its variance to recorded_noise"
        )
    if is_precomputed(kernel):
        if stated or standardise:
            raise ValueError(
                f"{stated[0] if stated else 'standardise'} needs input rows, which "
                "kernel='precomputed' does not give: pass the rows and a kernel"
            )
        as_gram(rows, "X", is_repaired=has_repair([e for arm in users or [] for e in arm.edits]))
    elif entry_noise is not None:
        raise ValueError("entry_noise falls on a Gram matrix: pass one, with kernel='precomputed'")
    elif kernel is not None:
        kernel = svm_kernel(kernel)
    warn_of_units(recorded, "recorded_noise", problem.columns)
    entries = None if entry_noise is None else entry_sampler(entry_noise, rows)

    model = ComparedSVM(kernel, class_weight, bool(standardise), problem.columns)
    budget = as_count(budget, "budget", least=2)
    factors, Cs = search_grid(as_number(C, "C", above=0), budget, tune_gamma=model.has_width)
    protocol = Protocol(
        outer_folds=len(problem.folds),
        inner_folds=int(inner_folds),
        budget=budget,
        C=sorted(Cs),
        gamma_factor=sorted(factors),
        noisy_train=not problem.train.is_clean,
        noisy_test=not problem.test.is_clean,
        recorded=not recorded.is_clean,
        noisy_entries=entries is not None,
        copies=int(copies),
        draws=as_count(draws, "draws"),
        margin=margin,
    )
    K = rows
    if isinstance(kernel, Kernel):
        K = as_rows(kernel(model.scaling(rows)(rows)), "the kernel's matrix")
    arms = make_arms(users, protocol, kernel is not None and is_indefinite(K))
    seed = root_seed(rng)
    search = NestedSearch(problem, recorded, entries, model, arms, factors, Cs, protocol, seed)
    compiled_loops()  # here, so that the workers find them compiled
    tasks = [(search, number) for number in range(len(problem.folds))]
    return collect(search, run_tasks(NestedSearch.run_fold, tasks, n_jobs=n_jobs), margin)


def _as_numbers(X: pd.DataFrame) -> pd.DataFrame:
    """Every column reaches the kernel, so one of text or categories must hold numbers."""
    numbers = X.apply(lambda column: pd.to_numeric(column.astype(object), errors="coerce"))
    if unread := list(X.columns[(numbers.isna() & X.notna()).any()]):
        raise ValueError(
            f"X holds values that are not numbers in {named(list(map(str, unread)))}: drop those "
            "columns, or encode them with pd.get_dummies"
        )
    return numbers.astype(float)


def _repeated(problem: Problem, cv: Any, repeats: int | None) -> Problem:
    if cv is not None and not np.isscalar(cv):
        if repeats is not None:
            raise ValueError("repeats cannot reshuffle your own cv: pass a repeated splitter alone")
        return problem
    folds = list(problem.folds)
    for repeat in range(1, _REPEATS if repeats is None else as_count(repeats, "repeats")):
        folds += make_folds(cv, problem.train.X, problem.y, problem.groups, seed=repeat)
    return replace(problem, folds=folds)


def _check_folds(problem: Problem, inner_folds: int) -> None:
    if len(problem.folds) < 2:
        raise ValueError("cv must give two folds or more: one has no spread to judge by")
    for number, (train, test) in enumerate(problem.folds):
        if np.intersect1d(train, test).size:
            raise ValueError("cv scores rows that it trains on, and so rewards memory: part them")
        if len(np.unique(train)) < len(train):
            raise ValueError(
                "cv repeats training rows, as a bootstrap does, so the inner folds would score "
                "rows that they train on: list each row once"
            )
        try:
            inner_folds_of(problem, number, inner_folds)
        except ValueError as error:
            classes, sizes = np.unique(problem.y[train], return_counts=True)
            rows = f"{sizes.min()} training rows of class {classes[sizes.argmin()].item()!r}"
            fault = f"only {rows}, too few" if sizes.min() < inner_folds else "too few groups"
            raise ValueError(
                f"an outer fold has {fault} for inner_folds={inner_folds}: lower that, or add some"
            ) from error

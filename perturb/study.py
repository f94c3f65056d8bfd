"""`run_study`: from a user's model and rows to a whole report."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from perturb._checks import as_count
from perturb._parallel import Seed, count_jobs, root_seed
from perturb._progress import progress_bar
from perturb.data.dataset import Dataset
from perturb.data.names import option
from perturb.error.problem import Problem, make_problem
from perturb.models.inspection import check_model
from perturb.models.names import default_name, final_estimator
from perturb.models.splitting import keep_groups_together
from perturb.noise import NoiseLike, NoisyRows
from perturb.output import OutputFolder, possible_files
from perturb.saved import SavedResults, new_results
from perturb.studies.budget.costs import read_tolerance
from perturb.studies.curve import check_sweep, metric_name, read_levels
from perturb.studies.noisy_table import NoisyTable, Side, other_terms_in_words
from perturb.studies.run import Run
from perturb.studies.scores import check_gives_score, choose_score
from perturb.studies.study import MAX_MODELS, PARTS, Study, study_noise

_PARTED = "The folds put rows of one group on both sides, which makes the errors look too small."


def run_study(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    train_noise: NoiseLike = None,
    test_noise: NoiseLike = None,
    recorded_noise: NoiseLike = None,
    draws: int = 100,
    cv: Any = None,
    groups: ArrayLike | None = None,
    scoring: Any = None,
    positive: Any = None,
    levels: ArrayLike = (0, 0.25, 0.5, 1, 1.5, 2, 3, 4),
    tolerance: float | None = None,
    skip: str | Iterable[str] | None = None,
    feature_names: Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool = False,
    _command: tuple[NoisyTable, Run] | None = None,
) -> SavedResults:
    """Make the report of `perturb study` for your own model, with the parts that apply to it.

    Parameters
    ----------
    model : classifier or regressor, or a dict of up to six by name
        Any scikit-learn model, pipeline or search. What `predict_error` does not take is only
        measured. Of several, the first gets the whole study, and the others a curve.
    X, y : arrays of shape (n, d) and (n,)
        All the rows are used. A data frame reaches the model with its names and dtypes.
    train_noise, test_noise : noise, float or None
        Noise to add, as in `measure_error`. The budget and the edits take only `GaussianNoise`.
    recorded_noise : GaussianNoise, float or None
        The noise that `X` already holds. The report then opens with `upgrade_gain`. If it is the
        only noise given, the added noise is more of the same size, on both sides.
    draws : int
        Refits at each level of noise.
    cv, groups, scoring
        As in `measure_error`. A chosen score leads the findings, the budget and the upgrade.
    positive : label, optional
        The positive class of a `scoring` such as "recall", "sensitivity", "specificity" or "f1".
        It is needed unless the greater label is 1.
    levels : array of shape (levels,)
        Multiples of the added noise. 0 and 1 are always run.
    tolerance : float, optional
        As in `noise_budget`. By default 0.01, or a twentieth of a clean RMSE or other loss.
    skip : list of {"upgrade", "curve", "budget", "edits", "check"}, optional
        Parts to leave out. Without "curve", only the levels 0 and 1 are run.
    feature_names : sequence of d strings, optional
        By default a data frame's columns, or "x0", "x1" and so on.
    out : path, optional
        A folder for report.html, results.json, the tables and the figures.
    rng : int, Generator or None
        Drives the noise. The results record the seed.
    n_jobs : int, optional
        As in joblib.
    progress : bool
        Whether to show a progress bar on stderr or, if that is no terminal, to name each part.

    Returns
    -------
    SavedResults
        As from `load_results`: `.findings`, `.tables`, `.plot(name)`, `.save(out)` and `.data`.
    """
    models, skipped = _read_models(model), _read_skip(skip)
    if train_noise is None and test_noise is None and recorded_noise is None:
        raise ValueError("a study needs noise: give train_noise, test_noise or recorded_noise")
    if out is not None:
        OutputFolder(Path(out)).check(possible_files("study", list(models)))
    count_jobs(n_jobs)
    drawn = root_seed(rng)
    seed = int(rng) if isinstance(rng, int | np.integer) else drawn

    added = {"train_noise": train_noise, "test_noise": test_noise}
    problem, recorded, scorer, metric = _read_problem(
        models, X, y, added, recorded_noise, cv, groups, scoring, positive
    )
    factors = sorted({0.0, 1.0, *([] if "curve" in skipped else read_levels(levels))})
    check_sweep(problem, factors, as_count(draws, "draws", least=2))
    if tolerance is not None:
        tolerance = read_tolerance(tolerance, metric_name(problem, scoring), problem)

    # The command knows more of the table, from its file, and keeps parts so that it can resume.
    table, run = _command or (
        _table(problem, recorded, X, y, groups, feature_names),
        Run(seed, n_jobs, progress=progress),
    )
    study = Study(
        table=table,
        models=models,
        problem=problem,
        recorded=recorded,
        has_own_folds=not (cv is None or np.isscalar(cv)),
        scoring=scorer,
        metric=metric,
        levels=factors,
        draws=int(draws),
        tolerance=tolerance,
        skip=skipped,
    )
    command, settings = _record_of_call(study, seed)
    with progress_bar(shown=progress):
        found = study_noise(study, run)
    results = new_results("study", found, command=command, settings=settings)
    if out is not None:
        results.save(out)
    return results


def _read_models(model: Any) -> dict[str, Any]:
    if not isinstance(model, Mapping):
        check_model(model)
        return {default_name(model): model}
    if not 1 <= len(model) <= MAX_MODELS:
        raise ValueError(f"model may name from 1 to {MAX_MODELS} models, not {len(model)}")
    if len({check_model(each) for each in model.values()}) > 1:
        raise ValueError("model mixes classifiers and regressors: study each kind alone")
    return {str(name): each for name, each in model.items()}


def _read_skip(skip: Any) -> list[str]:
    is_one = isinstance(skip, str) or not isinstance(skip, Iterable)
    parts = [] if skip is None else [skip] if is_one else list(skip)
    if unknown := [part for part in parts if part not in list(PARTS)]:
        raise ValueError(f"{option('skip')} takes {', '.join(PARTS)}, not {unknown[0]!r}")
    return [part for part in PARTS if part in parts]


def _read_problem(
    models: Mapping[str, Any],
    X: ArrayLike,
    y: ArrayLike,
    added: dict[str, Any],
    recorded_noise: NoiseLike,
    cv: Any,
    groups: ArrayLike | None,
    scoring: Any,
    positive: Any,
) -> tuple[Problem, NoisyRows | None, Any, str]:
    """The problem of the added noise, the recorded noise, and the scorer with the metric's name."""
    clean = make_problem(X, y, model=next(iter(models.values())), cv=cv, groups=groups)
    scorer, name = choose_score(scoring, positive, clean.y, is_regression=clean.is_regression)
    recorded = None
    if recorded_noise is not None:
        recorded = clean.recorded_rows(recorded_noise, "recorded_noise")
        if all(noise is None for noise in added.values()):
            added = dict.fromkeys(added, recorded_noise)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*dwarfs the spread")  # the report says so
        for model in models.values():
            problem = make_problem(X, y, model=model, cv=clean.folds, scoring=scorer, **added)
            check_gives_score(model, scorer, name)
            _check_inner_folds(model, clean)
    return replace(problem, groups=clean.groups), recorded, scorer, name or metric_name(problem)


def _check_inner_folds(model: Any, problem: Problem) -> None:
    """Refuse now what a search would refuse in its first fit."""
    if problem.groups is None:
        return
    for rows, _ in problem.folds:
        try:
            keep_groups_together(
                clone(model), problem.train.X[rows], problem.y[rows], problem.groups[rows]
            )
        except ValueError as error:
            raise ValueError(
                f"the model cannot split a fold's rows for its search: {error}"
            ) from None


def _table(
    problem: Problem,
    recorded: NoisyRows | None,
    X: Any,
    y: Any,
    groups: Any,
    feature_names: Sequence[str] | None,
) -> NoisyTable:
    """What a report can say of rows that came from Python."""
    n, d = problem.train.X.shape
    has_ids = isinstance(X, pd.DataFrame) and not X.index.equals(pd.RangeIndex(n))
    codes = problem.groups
    is_parted = codes is not None and any(
        np.isin(codes[a], codes[b]).any() for a, b in problem.folds
    )
    data = Dataset(
        X=problem.train.X,
        y=problem.y,
        feature_names=list(problem.feature_names(feature_names)),
        noise=None,
        label_name=_name_of(y, "y"),
        row_numbers=np.arange(n),
        categorical=np.zeros(d, dtype=bool),
        logarithmic=np.zeros(d, dtype=bool),
        notes=[],
        warnings=[_PARTED] * is_parted,
        name="your table",
        regression=problem.is_regression,
        group_name=_name_of(groups, "groups"),
        ids=np.array([str(label) for label in X.index]) if has_ids else None,
    )
    train, test = problem.train, problem.test
    side: Side = "test" if train.is_clean else "train" if test.is_clean else "both"
    shown = test if train.is_clean or (train.is_gaussian and not test.is_gaussian) else train
    return NoisyTable(
        data,
        shown,
        problem.y,
        data.row_numbers,
        side,
        _noise_in_words(problem, recorded),
        groups=None if groups is None else np.ravel(groups).astype(str),
        layout=problem.layout,
    )


def _name_of(column: Any, default: str) -> str:
    name = column.name if isinstance(column, pd.Series) else None
    return default if name is None else str(name)


def _noise_in_words(problem: Problem, recorded: NoisyRows | None) -> str:
    sides = {"training": problem.train, "test": problem.test}
    sizes = {side: _size_in_words(rows.gaussian) for side, rows in sides.items() if rows.var.any()}
    if len(set(sizes.values())) == 1:
        sizes = {" and ".join(sizes): next(iter(sizes.values()))}
    sentences = [f"The noise added to the {side} rows has {size}." for side, size in sizes.items()]
    for side, rows in sides.items():
        if not rows.is_gaussian:
            others = replace(rows, var=np.zeros_like(rows.var), cov=None)
            sentences.append(
                f"The {side} rows get {other_terms_in_words(rows)}, typically of "
                f"{_ratios_in_words(others)} times a feature's spread."
            )
    if recorded is not None and not recorded.is_clean:
        sentences.append(f"The noise that the values already hold has {_size_in_words(recorded)}.")
    return " ".join(sentences) or "The noise is zero."


def _size_in_words(rows: NoisyRows) -> str:
    return f"a standard deviation of {_ratios_in_words(rows)} times each noisy feature's own"


def _ratios_in_words(rows: NoisyRows) -> str:
    is_noisy = rows.typical_squares.any(axis=0)
    ratios = rows.noise_to_spread()[is_noisy | ~is_noisy.any()]
    low, high = f"{ratios.min():.2g}", f"{ratios.max():.2g}"
    return low if low == high else f"{low} to {high}"


def _record_of_call(study: Study, seed: int) -> tuple[str, dict[str, Any]]:
    """The call, as far as text can hold it, and its settings."""
    weights = getattr(final_estimator(study.main), "class_weight", None)
    settings = {
        "draws": study.draws,
        "levels": study.levels,
        "tolerance": study.tolerance,
        "skip": study.skip,
    }
    stated = ", ".join(f"{name}={value!r}" for name, value in settings.items())
    models = "".join(f"# {' '.join(repr(each).split())}\n" for each in study.models.values())
    call = f"{models}run_study(model, X, y, ..., {stated}, rng={seed})"
    weighting = weights if isinstance(weights, str) else "given" if weights else "none"
    return call, settings | {"class_weight": weighting, "seed": seed}

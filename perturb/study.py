"""`run_study`: from a user's model and rows to a whole report."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perturb._parallel import Seed, count_jobs, root_seed
from perturb._progress import progress_bar, share
from perturb.data.dataset import class_counts
from perturb.error.problem import Problem
from perturb.models.names import default_name, final_estimator
from perturb.noise import NoiseLike
from perturb.output import OutputFolder, possible_files
from perturb.saved import SavedResults, new_results
from perturb.studies import noise_summary
from perturb.studies.arguments import MAX_MODELS, Question
from perturb.studies.records import DataSummary, Groups, Target
from perturb.studies.run import Run
from perturb.studies.study import study_noise


def run_study(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    train_noise: NoiseLike = None,
    test_noise: NoiseLike = None,
    recorded_noise: NoiseLike = None,
    target_noise: NoiseLike = None,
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
    target_noise : float, array of shape (n,) or GaussianNoise, optional
        The noise that a regressor's `y` already holds, as in `upgrade_gain`.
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
    models = model if isinstance(model, Mapping) else {default_name(model): model}
    models = {str(name): each for name, each in models.items()}
    if not 1 <= len(models) <= MAX_MODELS:
        raise ValueError(f"model may name from 1 to {MAX_MODELS} models, not {len(models)}")
    is_added = train_noise is not None or test_noise is not None
    is_recorded = recorded_noise is not None or target_noise is not None
    if not (is_added or is_recorded):
        raise ValueError("a study needs noise: give train_noise, test_noise or recorded_noise")
    if out is not None:
        OutputFolder(Path(out)).check(possible_files("study", list(models)))
    count_jobs(n_jobs)
    drawn = root_seed(rng)
    seed = int(rng) if isinstance(rng, int | np.integer) else drawn

    cv = list(cv) if isinstance(cv, Iterator) else cv  # it is read more than once
    scored: dict[str, Any] = {"cv": cv, "groups": groups, "scoring": scoring, "positive": positive}
    wanted: dict[str, Any] = {"levels": levels, "draws": draws, "tolerance": tolerance}
    read = partial(Question, models, X, y, skip=skip, **scored, **wanted)
    question, recorded = read(train_noise=train_noise, test_noise=test_noise), None
    label = str(getattr(y, "name", None) or "y")
    if is_recorded:
        rows = question.problem.recorded_rows(recorded_noise, "recorded_noise")
        size = f"The noise that the values already hold has {noise_summary.relative_size(rows)}."
        recorded = noise_summary.RecordedNoise(rows, size, target_noise, label)
        question = question if is_added else read(train_noise=rows, test_noise=rows)
    for text in question.leaks:
        warnings.warn(text, stacklevel=2)

    names = pd.DataFrame({"row": np.arange(len(question.problem.y))})
    if isinstance(X, pd.DataFrame) and not X.index.equals(names.index):
        names["id"] = list(map(str, X.index))
    if groups is not None:
        names["group"] = np.ravel(groups).astype(str)
    grouping = Groups.of(str(getattr(groups, "name", None) or "groups"), question.problem.groups)
    facts = {"label": label, "groups": grouping}
    data = _summary(question.problem, recorded, feature_names, names, facts)
    with progress_bar("Studying", shown=progress):
        with share(0.95):
            found = study_noise(question, data, names, recorded, Run(seed, n_jobs, None, progress))
        results = new_results("study", found, *_record_of_call(question, seed))
        if out is not None:
            results.save(out)
    return results


def _summary(
    problem: Problem,
    recorded: noise_summary.RecordedNoise | None,
    feature_names: Sequence[str] | None,
    names: pd.DataFrame,
    facts: dict[str, Any],
) -> DataSummary:
    """What a report can say of rows that came from Python."""
    train, test, has_classes = problem.train, problem.test, problem.metric.has_classes
    added = noise_summary.describe_added_noise(train, test)
    sides = {(False, False): "both", (False, True): "train", (True, False): "test"}
    return noise_summary.summarise(
        noise_summary.shown_side(problem),
        problem.feature_names(feature_names),
        names.get("id", names.row).to_numpy(),
        name="your table",
        rows=len(train),
        rows_used=len(train),
        classes=class_counts(problem.y) if has_classes else None,
        target=None if has_classes else Target.of(problem.y),
        noise=added if recorded is None else f"{added} {recorded.size}",
        noise_size=added,
        noise_on=sides.get((train.is_clean, test.is_clean)),
        **facts,
    )


def _record_of_call(question: Question, seed: int) -> tuple[str, dict[str, Any]]:
    """The call, as far as text can hold it, and its settings."""
    stated = {name: getattr(question, name) for name in ("draws", "levels", "tolerance", "skip")}
    arguments = ", ".join(f"{name}={value!r}" for name, value in stated.items())
    comments = "".join(f"# {' '.join(repr(each).split())}\n" for each in question.models.values())
    call = f"{comments}run_study(model, X, y, ..., {arguments}, rng={seed})"
    weights = getattr(final_estimator(question.main), "class_weight", None)
    weighting = weights if isinstance(weights, str) else "given" if weights else "none"
    return call, stated | {"class_weight": weighting, "seed": seed}

"""A whole study: what an upgrade would gain, and what added noise does to each model.

A part that does not apply gives its reason instead.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from perturb._parallel import root_seed
from perturb._progress import share
from perturb.error.choice import Choice, why_not_predicted
from perturb.error.problem import Problem, UnitsWarning
from perturb.error.trial import UnconvergedFitsWarning
from perturb.models.adapters import describe
from perturb.models.fitting import split_pipeline
from perturb.models.names import describe_model, model_title, searched_settings
from perturb.models.refit import Refitter
from perturb.studies.arguments import Settings
from perturb.studies.budget.costs import budget_of
from perturb.studies.check import check_kernel, kernel_inputs
from perturb.studies.curve import sweep_levels
from perturb.studies.edits import short_comparison
from perturb.studies.fragility import acting_drift, held_out_radii
from perturb.studies.jackknife import score_errors
from perturb.studies.noise_summary import RecordedNoise, shown_side
from perturb.studies.records import (
    ActingDrift,
    BudgetRecord,
    DataSummary,
    KernelCheck,
    ModelRecord,
    ScoreErrors,
    Skipped,
    StudyRecord,
    UpgradeRecord,
)
from perturb.studies.run import Run
from perturb.studies.subsample import subsample
from perturb.studies.upgrade import upgrade_problem

Record = TypeVar("Record", UpgradeRecord, BudgetRecord)

_TIMES = {"upgrade": 1.5, "budget": 1.0, "edits": 5.0}  # against that of one model's curve
_MAX_CHECKED_ROWS, _MAX_CHECKED_VALUES = 50, 10_000
_MAX_REFITTED_FEATURES = 120  # each takes two rounds of draws, and four for its upgrade
_MAX_DECONVOLVED_FEATURES = 1000
_MAX_BUDGET_DRAWS = 20
# Flip radii are for the most fragile rows. Each one's time grows with the cube of the features.
_MAX_RADII, _MAX_RADIUS_WORK = 100, 10**9


def study_noise(
    models: Mapping[str, Any],
    problem: Problem,
    settings: Settings,
    run: Run,
    *,
    data: DataSummary,
    names: pd.DataFrame,
    recorded: RecordedNoise | None,
) -> StudyRecord:
    """Study what the problem's added noise does to each model. The first gets the other parts too.

    `names` has the columns that tell a reader which row is which.
    """
    main, features = next(iter(models.values())), data.features.feature.tolist()
    left_out = dict.fromkeys(settings.skip, Skipped("It was skipped, as asked."))
    times = {part: time for part, time in _TIMES.items() if part not in left_out}
    if recorded is None:
        times.pop("upgrade", None)
    unit = 1 / (sum(times.values()) + len(models))  # one model's share of the progress bar
    if data.groups and ("group" not in names or names.group.nunique() != data.groups.count):
        # The folds keep batches whole, and so must the intervals.
        names = names.assign(group=problem.groups)

    with warnings.catch_warnings():
        for category in (UnitsWarning, UnconvergedFitsWarning):  # the report has both
            warnings.simplefilter("ignore", category)
        upgrade: UpgradeRecord | Skipped | None = None
        if recorded is not None:
            upgrade = left_out.get("upgrade") or _upgrade(
                main, problem, recorded, features, run, unit * times["upgrade"]
            )
        found = []
        for name, model in models.items():
            with share(unit):
                skipped = left_out.get("check")
                found.append(_study_model(name, model, problem, settings, names, skipped, run))
        found[0] = _with_radii(found[0], main, problem, run)
        metric = problem.leading
        clean = found[0].stated["clean_score" if metric.is_score else "clean_error"]
        tolerance = settings.tolerance or metric.default_budget(clean)
        budget = left_out.get("budget") or _budget(
            main, problem, features, tolerance, settings.draws, run, unit * times["budget"]
        )
        edits = left_out.get("edits") or short_comparison(
            main, problem, run, unit * times["edits"], has_own_folds=settings.has_own_folds
        )
    return StudyRecord(
        data=data,
        draws=settings.draws,
        folds=len(problem.folds),
        metric=metric.label,
        score_unit=metric.unit if metric.is_score else None,
        tolerance=tolerance,
        skip=settings.skip,
        upgrade=upgrade,
        curve=left_out.get("curve"),
        models=found,
        budget=budget,
        edits=edits,
    )


def _study_model(
    name: str,
    model: Any,
    problem: Problem,
    settings: Settings,
    names: pd.DataFrame,
    check: KernelCheck | Skipped | None,
    run: Run,
) -> ModelRecord:
    """`check` is None unless the user skipped it."""
    title, chosen, derivation, errors = model_title(name, model), None, None, None
    obstacle = why_not_predicted(model, problem.scale_noise(max(settings.levels)))
    if searched_settings(model):
        obstacle = "it is tuned anew on each draw, which only refitting can follow"
        chosen = run.part(f"{name}: tuning", partial(_chosen_settings, model, problem), 0)

    length = 1.0
    if check is None and obstacle:
        check = Skipped(f"No formulas were used for the {title}, so none was checked.")
    elif check is None:
        check = _check(name, model, problem, run, 0.1)
        derivation = run.part(f"{name}: deriving", partial(_derivation, model, problem), 0.1)
        length = 0.8
    with share(length):
        method = None if obstacle else "auto"
        curve, by_row = sweep_levels(
            model, problem, settings.levels, run, draws=settings.draws, method=method, title=name
        )
    stated = curve[curve.level == 1].iloc[0]
    acting = None
    if stated.drift > 0 and (svm := describe(model, problem.layout)).is_svm:
        find = partial(acting_drift, svm, problem)
        acting = run.part(f"{name}: the drift that acts", find, 0, ActingDrift | None)
    if problem.leading.is_score:
        jackknife = partial(
            score_errors, model, problem, draws=settings.draws, seed=run.seed, n_jobs=run.n_jobs
        )
        errors = run.part(f"{name}: the score's interval", jackknife, 0, ScoreErrors)
    return ModelRecord(
        name=name,
        title=title,
        description=describe_model(model, problem.train.X, problem.layout),
        chosen=chosen,
        why_not_predicted=obstacle
        or (stated.why_not_predicted if stated.method == "refit" else None),
        derivation=derivation,
        check=check,
        curve=curve,
        rows=names.assign(label=problem.y, **by_row),
        acting_drift=acting,
        score_errors=errors,
    )


def _with_radii(found: ModelRecord, model: Any, problem: Problem, run: Run) -> ModelRecord:
    """Give the most fragile of the rows that are right their flip radii, in units of the noise."""
    noisy = problem.train if problem.test.is_clean else problem.test
    if noisy.is_clean or not problem.metric.has_classes:
        return found
    right = found.rows[found.rows.clean_error <= 0.5]
    count = int(np.clip(_MAX_RADIUS_WORK // noisy.X.shape[1] ** 3, 1, _MAX_RADII))
    wanted = right[found.source].nlargest(count).index.to_numpy()
    find = partial(held_out_radii, model, problem, np.sqrt(noisy.typical_squares), wanted)
    if (bounds := run.part(f"{found.name}: the worst case", find, 0)) is None:
        return found
    return replace(found, rows=found.rows.assign(radius_lower=bounds[0], radius_upper=bounds[1]))


def _chosen_settings(search: Any, problem: Problem) -> dict[str, str]:
    """What a search chooses on all the clean rows, as text."""
    labels = problem.labels_of(np.arange(len(problem.y)))
    fit = Refitter(search, problem.layout).fit_plain(problem.train.X, *labels)
    chosen = getattr(split_pipeline(fit.estimator)[1], "best_params_", {})
    return {name: " ".join(str(value).split()) for name, value in chosen.items()}


def _check(
    name: str, model: Any, problem: Problem, run: Run, length: float
) -> KernelCheck | Skipped:
    """The Monte Carlo check of the model's kernel, on a few rows."""
    rows, has_classes = shown_side(problem), problem.metric.has_classes
    count = min(_MAX_CHECKED_ROWS, max(_MAX_CHECKED_VALUES // rows.X.shape[1], 4))
    few = rows[subsample(problem.y, count, run.seed, has_classes=has_classes, min_rows=1)]
    kernel, seen = kernel_inputs(model, few, problem.layout)
    if seen.has_function and not few.has_function:  # no formula is left to check
        return Skipped(
            "The kernel's formulas were not checked: after features are mixed, as by PCA, the "
            "check takes no batch offsets or custom noise."
        )
    check = partial(check_kernel, kernel, seen, run)
    return run.part(f"{name}: checking the moments", check, length, KernelCheck)


def _derivation(model: Any, problem: Problem) -> str | None:
    # SymPy is slow to load, and workers never need it.
    from perturb.symbolic.derivation import derive

    try:
        return derive(kernel_inputs(model, problem.train, problem.layout)[0]).summary()
    except (TypeError, ValueError):  # no rule reaches this kernel, which the report says
        return None


def _upgrade(
    model: Any,
    problem: Problem,
    recorded: RecordedNoise,
    features: Sequence[str],
    run: Run,
    length: float,
) -> UpgradeRecord | Skipped:
    noisy = recorded.rows.var.any(axis=0)
    if recorded.target_noise is not None:
        noisy = np.r_[noisy, recorded.target_noise.any()]
    if not noisy.any():
        return Skipped("The error bars are all zero, so no upgrade would gain anything.")
    if len(features) > _MAX_DECONVOLVED_FEATURES:
        return Skipped(
            f"The recorded noise was not costed: there are {len(features):,} features, and a study "
            f"deconvolves at most {_MAX_DECONVOLVED_FEATURES}. Use fewer (--features), or call "
            "upgrade_gain."
        )

    def simulate() -> UpgradeRecord:
        by_feature = bool(noisy.sum() <= _MAX_REFITTED_FEATURES)
        gain = upgrade_problem(
            model,
            problem.with_recorded(recorded.rows),
            target_noise=recorded.target_noise,
            target_name=recorded.target_name,
            by_feature=by_feature,
            feature_names=features,
            rng=run.seed,
            n_jobs=run.n_jobs,
        )
        return _record_of(
            UpgradeRecord,
            gain,
            metric=problem.leading.label,
            noise_size=recorded.size,
            features=gain.to_frame()[noisy & by_feature],
        )

    return run.part("Simulating better instruments", simulate, length, UpgradeRecord)


def _budget(
    model: Any,
    problem: Problem,
    features: Sequence[str],
    tolerance: float,
    draws: int,
    run: Run,
    length: float,
) -> BudgetRecord | Skipped:
    if not problem.is_gaussian:
        return Skipped("There is no budget by feature: it takes only independent Gaussian noise.")
    noisy = problem.train.var.any(axis=0) | problem.test.var.any(axis=0)
    if not noisy.any():
        return Skipped("No noise is added to any feature, so none has a cost.")
    if noisy.sum() > _MAX_REFITTED_FEATURES and why_not_predicted(model, problem):
        return Skipped(
            f"Features were not costed: {noisy.sum():,} are noisy, and a study refits for at most "
            f"{_MAX_REFITTED_FEATURES}. Use fewer (--features), or call noise_budget."
        )

    def cost() -> BudgetRecord:
        few, seed = min(draws, _MAX_BUDGET_DRAWS), root_seed(run.seed)
        choice = Choice(model, problem, draws=few, seed=seed, n_jobs=run.n_jobs)
        budget = budget_of(choice, tuple(features), np.eye(len(features), dtype=bool), tolerance)
        return _record_of(
            BudgetRecord,
            budget,
            metric=problem.leading.label,
            costs=budget.to_frame()[noisy],
            classes=budget.by_class() if problem.metric.has_classes else None,
        )

    return run.part("Costing each feature's added noise", cost, length, BudgetRecord)


def _record_of(kind: type[Record], result: object, **given: Any) -> Record:
    """A record whose other fields are the public result's own, of the same names."""
    names = [field.name for field in fields(kind) if field.name not in given]
    return kind(**{name: getattr(result, name) for name in names}, **given)

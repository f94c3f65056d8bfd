"""A whole study: what an upgrade would gain, and what added noise does to each model.

A part that does not apply gives its reason instead.
"""

import math
import warnings
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._parallel import root_seed
from perturb._progress import share
from perturb.error.choice import Choice, why_not_predicted
from perturb.error.problem import Problem, UnitsWarning
from perturb.error.trial import UnconvergedFitsWarning
from perturb.kernels.base import Kernel
from perturb.kernels.rbf import RBF
from perturb.models.adapters import describe
from perturb.models.classifier import is_precomputed
from perturb.models.fitting import split_pipeline
from perturb.models.frames import FrameLayout
from perturb.models.names import describe_model, is_plain_svm, model_title, searched_settings
from perturb.models.refit import Refitter
from perturb.noise import NoisyRows
from perturb.studies import records
from perturb.studies.arguments import Question
from perturb.studies.budget.costs import budget_of
from perturb.studies.comparison import compare_edits
from perturb.studies.comparison.result import saved_comparison
from perturb.studies.curve import sweep_levels
from perturb.studies.fragility import acting_drift, fragile_radii
from perturb.studies.jackknife import score_errors
from perturb.studies.noise_summary import RecordedNoise, shown_side
from perturb.studies.records import BudgetRecord, KernelCheck, ModelRecord, Skipped, UpgradeRecord
from perturb.studies.run import Run
from perturb.studies.subsample import subsample
from perturb.studies.upgrade import upgrade_problem
from perturb.validation.check import check_moments

_MAX_CHECKED_ROWS, _MAX_CHECKED_VALUES = 50, 10_000
_MAX_REFITTED_FEATURES = 120  # each takes two rounds of draws, and four for its upgrade
_MAX_DECONVOLVED_FEATURES = 1000
_MAX_BUDGET_DRAWS = 20
_SHORT_ROWS, _MIN_OUTER_FOLDS = 500, 4
_SHORT_OPTIONS = {"inner_folds": 2, "copies": 3, "draws": 10}
_NO_EDITS = "There is no comparison of Gram edits"
_AS_ASKED = Skipped("It was skipped, as asked.")


def study_noise(
    question: Question,
    data: records.DataSummary,
    names: pd.DataFrame,
    recorded: RecordedNoise | None,
    run: Run,
) -> records.StudyRecord:
    """Study what the problem's added noise does to each model. The first gets the other parts too.

    `names` has the columns that tell a reader which row is which: row, and any id and group.
    """
    problem, metric = question.problem, question.problem.leading
    features, left_out = data.features.feature.tolist(), dict.fromkeys(question.skip, _AS_ASKED)
    if data.groups and ("group" not in names or names.group.nunique() != data.groups.count):
        names = names.assign(group=problem.groups)  # intervals too must keep batches whole
    # How long each part takes, against one model's curve.
    edits_time = 3 if is_plain_svm(question.main) else 0
    times = {"upgrade": 1 if recorded else 0, "budget": 1, "edits": edits_time}
    times |= dict.fromkeys(question.skip, 0)
    unit = 1 / (sum(times.values()) + len(question.models))

    with warnings.catch_warnings():
        for category in (UnitsWarning, UnconvergedFitsWarning):  # the report has both
            warnings.simplefilter("ignore", category)
        upgrade = None
        if recorded is not None:
            with share(unit * times["upgrade"]):
                upgrade = left_out.get("upgrade") or _upgrade(question, recorded, features, run)
        models = []
        for name in question.models:
            with share(unit):
                models.append(_study_model(question, name, names, run))
        clean = models[0].stated["clean_score" if metric.is_score else "clean_error"]
        tolerance = question.tolerance or metric.default_budget(clean)
        with share(unit * times["budget"]):
            budget = left_out.get("budget") or _budget(question, tolerance, features, run)
        with share(unit * times["edits"]):
            edits = left_out.get("edits") or _short_comparison(question, run)
    return records.StudyRecord(
        data=replace(data, warnings=[*data.warnings, *question.leaks]),
        draws=question.draws,
        folds=len(problem.folds),
        metric=metric.label,
        score_unit=metric.unit if metric.is_score else None,
        tolerance=tolerance,
        skip=question.skip,
        upgrade=upgrade,
        curve=left_out.get("curve"),
        models=models,
        budget=budget,
        edits=edits,
    )


def _study_model(question: Question, name: str, names: pd.DataFrame, run: Run) -> ModelRecord:
    model, problem, draws = question.models[name], question.problem, question.draws
    title, extras = model_title(name, model), dict[str, Any](derivation=None)

    def add(key: str, doing: str, kind: Any, find: Any, **options: Any) -> None:
        compute = partial(find, model, problem, **options)
        extras[key] = run.part(f"{name}: {doing}", compute, 0.05, kind)

    obstacle = why_not_predicted(model, problem.scale_noise(max(question.levels)))
    if searched_settings(model):
        obstacle = "it is tuned anew on each draw, which only refitting can follow"
        add("chosen", "tuning", Any, _chosen_settings)
    if "check" in question.skip:
        extras["check"] = _AS_ASKED
    elif obstacle:
        extras["check"] = Skipped(f"No formulas were used for the {title}, so none was checked.")
    else:
        add("check", "checking the moments", KernelCheck | Skipped, _short_check, run=run)
        add("derivation", "deriving", Any, _derivation)
    with share(0.75):
        method = None if obstacle else "auto"
        curve, by_row = sweep_levels(
            model, problem, question.levels, run, draws=draws, method=method, title=name
        )
    stated, rows = curve[curve.level == 1].iloc[0], names.assign(label=problem.y, **by_row)
    if stated.method == "refit":
        obstacle = stated.why_not_predicted
    if stated.drift > 0:
        add("acting_drift", "the drift that acts", records.ActingDrift | None, acting_drift)
    if problem.leading.is_score:
        options = {"draws": draws, "seed": run.seed, "n_jobs": run.n_jobs}
        add("score_errors", "the score's interval", records.ScoreErrors, score_errors, **options)
    if name == next(iter(question.models)) and problem.metric.has_classes:
        chances = rows["measured" if obstacle else "predicted"][rows.clean_error <= 0.5]
        add("radii", "the worst case", Any, fragile_radii, chances=chances)
    return ModelRecord(
        name=name,
        title=title,
        description=describe_model(model, problem.train.X, problem.layout),
        why_not_predicted=obstacle,
        curve=curve,
        rows=rows.assign(**extras.pop("radii", {})),
        **extras,
    )


def _chosen_settings(search: Any, problem: Problem) -> dict[str, str]:
    """What a search chooses on all the clean rows, as text."""
    labels = problem.labels_of(np.arange(len(problem.y)))
    fit = Refitter(search, problem.layout).fit_plain(problem.train.X, *labels)
    chosen = getattr(split_pipeline(fit.estimator)[1], "best_params_", {})
    return {name: " ".join(str(value).split()) for name, value in chosen.items()}


def kernel_inputs(
    model: Any, rows: NoisyRows, layout: FrameLayout | None = None
) -> tuple[Kernel, NoisyRows]:
    """The kernel of `model` fitted on the clean rows, and the noisy rows that it gets."""
    inputs = describe(model, layout).inputs(NoisyRows.clean(rows.X))
    return inputs.kernel, rows.mapped(inputs.affine)


def check_kernel(
    kernel: Kernel, rows: NoisyRows, run: Run, draws: int | None = None
) -> KernelCheck:
    """`check_moments`, as a record."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # `conclusive` says it
        check = check_moments(kernel, rows.X, rows, draws=draws, rng=run.seed, n_jobs=run.n_jobs)
    table = check.to_frame()
    return _record_of(KernelCheck, check, kernel=repr(kernel), rows=len(rows), convergence=table)


def _short_check(model: Any, problem: Problem, run: Run) -> KernelCheck | Skipped:
    rows, has_classes = shown_side(problem), problem.metric.has_classes
    count = min(_MAX_CHECKED_ROWS, max(_MAX_CHECKED_VALUES // rows.X.shape[1], 4))
    few = rows[subsample(problem.y, count, run.seed, has_classes=has_classes, min_rows=1)]
    kernel, seen = kernel_inputs(model, few, problem.layout)
    if seen.has_function and not few.has_function:  # no formula is left to check
        return Skipped(
            "The kernel's formulas were not checked: after features are mixed, as by PCA, the "
            "check takes no batch offsets or custom noise."
        )
    return check_kernel(kernel, seen, run)


def _derivation(model: Any, problem: Problem) -> str | None:
    from perturb.symbolic.derivation import derive  # SymPy is slow to load

    try:
        return derive(kernel_inputs(model, problem.train, problem.layout)[0]).summary()
    except (TypeError, ValueError):  # no rule reaches this kernel, which the report says
        return None


def _upgrade(
    question: Question, recorded: RecordedNoise, features: list[str], run: Run
) -> UpgradeRecord | Skipped:
    noisy, size = recorded.rows.var.any(axis=0), recorded.size
    if recorded.target_noise is not None:
        noisy = np.r_[noisy, True]
        size += f" The target {recorded.target_name} holds the noise of its own error bars."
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
            question.main,
            question.problem.with_recorded(recorded.rows),
            target_noise=recorded.target_noise,
            target_name=recorded.target_name,
            by_feature=by_feature,
            feature_names=features,
            rng=run.seed,
            n_jobs=run.n_jobs,
        )
        label, table = question.problem.leading.label, gain.to_frame()[noisy & by_feature]
        return _record_of(
            UpgradeRecord, gain, metric=label, noise_size=size.strip(), features=table
        )

    return run.part("Simulating better instruments", simulate, kind=UpgradeRecord)


def _budget(
    question: Question, tolerance: float, features: list[str], run: Run
) -> BudgetRecord | Skipped:
    problem = question.problem
    if not problem.is_gaussian:
        return Skipped("There is no budget by feature: it takes only independent Gaussian noise.")
    noisy = problem.train.var.any(axis=0) | problem.test.var.any(axis=0)
    if not noisy.any():
        return Skipped("No noise is added to any feature, so none has a cost.")
    if noisy.sum() > _MAX_REFITTED_FEATURES and why_not_predicted(question.main, problem):
        return Skipped(
            f"Features were not costed: {noisy.sum():,} are noisy, and a study refits for at most "
            f"{_MAX_REFITTED_FEATURES}. Use fewer (--features), or call noise_budget."
        )

    def cost() -> BudgetRecord:
        draws, seed = min(question.draws, _MAX_BUDGET_DRAWS), root_seed(run.seed)
        choice = Choice(question.main, problem, draws=draws, seed=seed, n_jobs=run.n_jobs)
        budget = budget_of(choice, tuple(features), np.eye(len(features), dtype=bool), tolerance)
        label, costs = problem.leading.label, budget.to_frame()[noisy]
        classes = budget.by_class() if problem.metric.has_classes else None
        return _record_of(BudgetRecord, budget, metric=label, costs=costs, classes=classes)

    return run.part("Costing each feature's added noise", cost, kind=BudgetRecord)


def compare_around(
    model: Any, X: Array, y: Array, run: Run, layout: FrameLayout | None = None, **options: Any
) -> records.Comparison:
    """`compare_edits` with these `options`, and with the model's kernel, C and scaling."""
    if is_precomputed(getattr(model, "kernel", None)):
        svm, options["kernel"] = model, model.kernel
    else:
        svm = describe(model, layout)
        options["standardise"] = svm.preprocessing is not None
        follows_folds = isinstance(svm.kernel, RBF) and svm.gamma_rule == "scale"
        if not follows_folds:
            options["kernel"] = svm.inputs(NoisyRows.clean(X)).kernel
    options |= {"C": svm.C, "class_weight": svm.class_weight}
    return saved_comparison(compare_edits(X, y, rng=run.seed, n_jobs=run.n_jobs, **options))


def _short_comparison(question: Question, run: Run) -> records.Comparison | Skipped:
    """A comparison on few rows and folds. Folds that are not the user's own are shuffled anew."""
    model, problem = question.main, question.problem
    groups, has_classes = problem.groups, problem.metric.has_classes
    kept = subsample(problem.y, _SHORT_ROWS, run.seed, has_classes=has_classes, groups=groups)
    needs = {
        "it is for classifiers": has_classes,
        "it takes an SVC with fixed settings, alone or after a StandardScaler": is_plain_svm(model),
        "it takes only independent Gaussian noise": problem.is_gaussian,
        "the groups are too large for a short one, but compare_edits may take them": (
            groups is None or len(kept) <= 2 * _SHORT_ROWS
        ),
    }
    if unmet := [reason for reason, is_met in needs.items() if not is_met]:
        return Skipped(f"{_NO_EDITS}: {unmet[0]}.")
    folds = len(problem.folds)
    options: dict[str, Any] = {"cv": folds, "repeats": math.ceil(_MIN_OUTER_FOLDS / folds)}
    if question.has_own_folds:
        within = ([np.flatnonzero(np.isin(kept, side)) for side in fold] for fold in problem.folds)
        options = {"cv": [(train, test) for train, test in within if test.size]}
    options |= {"train_noise": problem.train[kept], "test_noise": problem.test[kept]}
    options |= {"groups": None if groups is None else groups[kept], **_SHORT_OPTIONS}
    X, y = problem.train.X[kept], problem.y[kept]
    compare = partial(compare_around, model, X, y, run, problem.layout, **options)
    try:
        return run.part("Comparing Gram edits", compare, kind=records.Comparison)
    except ValueError as refusal:  # of the SVC's settings, or of too few rows for nested folds
        return Skipped(f"{_NO_EDITS}: {refusal.args[0]}.")


def _record_of(kind: Any, result: object, **given: Any) -> Any:
    """A record whose other fields are the public result's own, of the same names."""
    names = [field.name for field in fields(kind) if field.name not in given]
    return kind(**{name: getattr(result, name) for name in names}, **given)

"""The studies of a table. Each returns plain data, for results.json.

The main one estimates what an upgrade would gain, checks the moments, predicts and measures the
error under added noise, and tries Gram edits. A part that does not apply gives its reason instead.
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from perturb._progress import share
from perturb._records import encode
from perturb.error.problem import Problem
from perturb.kernels.rbf import RBF
from perturb.models.adapters import describe, split_pipeline
from perturb.models.names import describe_model, is_plain_svm, model_title, searched_settings
from perturb.models.preprocessing import UnsupportedModel
from perturb.models.refit import PlainRefitter
from perturb.noise import NoisyRows
from perturb.studies.budget import budget_problem, saved_budget
from perturb.studies.comparison import compare_edits
from perturb.studies.comparison.result import saved_comparison
from perturb.studies.curve import sweep_levels, why_not_predicted
from perturb.studies.noisy_table import NoisyTable
from perturb.studies.run import Run
from perturb.studies.upgrade import upgrade_problem
from perturb.validation.check import check_moments

# The parts that can be skipped, and what a sentence calls each.
PARTS = {
    "upgrade": "The gain from better instruments",
    "curve": "The curve over other levels of noise",
    "budget": "The cost of each feature's noise",
    "edits": "The comparison of Gram edits",
    "check": "The check of the kernel's formulas",
}

MAX_MODELS = 6  # one for each colour in the plots

_TIMES = {"upgrade": 1.5, "budget": 0.3, "edits": 1.5}  # against that of one model's curve
_CHECKED_ROWS, _CHECKED_VALUES = 50, 10_000
_EDITED_ROWS = 700
_COSTED_FEATURES = 120  # by refits: each takes two rounds of draws, and four for its upgrade
_DECONVOLVED_FEATURES = 1000
_BUDGET_DRAWS = 20  # a budget by refits takes two rounds of draws for each feature
_SHORT_COMPARISON = {"inner_folds": 2, "copies": 3, "draws": 10}
_SHORT_REPEATS = 2
_NO_EDITS = "There is no comparison of Gram edits"
_ONLY_GAUSSIAN = "it takes only independent Gaussian noise"
_DEARER_THAN_REFITS = (
    "when training rows have batch offsets or custom noise beside Gaussian noise, predicting takes "
    "far longer than refitting"
)
_MIXED_FEATURES = (
    "The kernel's formulas were not checked: after features are mixed, as by PCA, the check takes "
    "only independent Gaussian noise."
)
# The default tolerance, and that of a metric with units as a share of its clean value.
_TOLERANCE, _RELATIVE_TOLERANCE = 0.01, 0.05


@dataclass(frozen=True, kw_only=True)
class Study:
    """The checked arguments of `run_study`. The first of the models is the main one."""

    table: NoisyTable
    models: Mapping[str, Any]
    problem: Problem  # with the added noise
    recorded: NoisyRows | None
    has_own_folds: bool  # if not, they can be shuffled anew
    scoring: Any
    metric: str  # "error", "RMSE", or the chosen score in words
    levels: list[float]
    draws: int
    tolerance: float | None
    skip: list[str]

    @property
    def main(self) -> Any:
        return next(iter(self.models.values()))

    def unless_skipped(self, part: str, run: Run, title: str, compute: Callable[[], Any]) -> Any:
        """One of `PARTS`, as the part of `run` called `title`."""
        return _as_asked(part) if part in self.skip else run.part(title, compute, self.length(part))

    def length(self, part: str) -> float:
        """Roughly how much of the study's time a part, or one "model", takes."""
        absent = {*self.skip, *(["upgrade"] if self.recorded is None else [])}
        others = sum(time for name, time in _TIMES.items() if name not in absent)
        return _TIMES.get(part, 1.0) / (others + len(self.models))


def study_noise(study: Study, run: Run) -> dict[str, Any]:
    """Study what the added noise does to each model.

    The main model also gets the noise budget and the comparison of edits, and the gain from an
    upgrade if the rows hold recorded noise.
    """
    found: dict[str, Any] = {
        "data": study.table.summary(),
        "draws": study.draws,
        "folds": len(study.problem.folds),
        "metric": study.metric,
    }
    part = study.unless_skipped
    with warnings.catch_warnings():
        # The report has both, by name and by count.
        warnings.filterwarnings("ignore", ".*dwarfs the spread")
        warnings.filterwarnings("ignore", category=ConvergenceWarning)
        if study.recorded is not None:
            upgrade = partial(_upgrade, study, study.recorded, run)
            found["upgrade"] = part("upgrade", run, "Simulating better instruments", upgrade)
        if "curve" in study.skip:
            found["curve"] = _as_asked("curve")
        models = []
        for name in study.models:
            with share(study.length("model")):
                models.append(_study_model(study, name, run))
        budget = partial(_budget, study, models[0]["curve"][study.levels.index(1)], run)
        found["models"] = models
        found["budget"] = part("budget", run, "Costing each feature's added noise", budget)
        obstacle = _why_not_edited(study.main, study.table, run.seed)
        if not (obstacle or study.problem.is_gaussian):
            obstacle = _ONLY_GAUSSIAN
        if obstacle:
            return found | {"edits": {"skipped": f"{_NO_EDITS}: {obstacle}."}}
        edits = partial(_short_edits, study, run)
        return found | {"edits": part("edits", run, "Comparing Gram edits", edits)}


def study_moments(
    table: NoisyTable, models: Mapping[str, Any], run: Run, *, draws: int
) -> dict[str, Any]:
    """Hold the formulas of each model's kernel to Monte Carlo."""
    checks = {
        name: run.part(
            f"{name}: sampling", partial(_moment_check, table, model, run, draws), 1 / len(models)
        )
        for name, model in models.items()
    }
    return {
        "data": table.summary(),
        "scaled": describe(next(iter(models.values()))).preprocessing is not None,
        "passed": all(check["passed"] for check in checks.values()),
        "checks": checks,
    }


def study_edits(table: NoisyTable, model: Any, run: Run, **options: Any) -> dict[str, Any]:
    """Compare Gram edits around one model. `options` are those of `compare_edits`."""
    compare = partial(_edit_comparison, table, model, run, **table.noises, **options)
    return {
        "data": table.summary(),
        "model": describe_model(model, table.rows.X, table.layout),
        "edits": run.part("Comparing Gram edits", compare),
    }


# The parts of a study


def _as_asked(part: str) -> dict[str, str]:
    return {"skipped": f"{PARTS[part]} was skipped, as asked."}


def _study_model(study: Study, name: str, run: Run) -> dict[str, Any]:
    model, table, problem = study.models[name], study.table, study.problem
    found: dict[str, Any] = {
        "name": name,
        "title": model_title(name, model),
        "description": describe_model(model, table.rows.X, table.layout),
    }
    obstacle = why_not_predicted(model, problem.scale_noise(max(study.levels)))
    if searched_settings(model):
        obstacle = "it is tuned anew on each draw, which only refitting can follow"
        found["chosen"] = run.part(f"{name}: tuning", partial(_chosen_settings, model, problem), 0)

    derivation, check = None, _as_asked("check")
    if obstacle:
        check = {"skipped": f"No formulas were used for the {found['title']}, so none was checked."}
    elif "check" not in study.skip:
        rows = min(_CHECKED_ROWS, max(_CHECKED_VALUES // table.rows.X.shape[1], 4))
        few = table.ungrouped().at_most(rows, run.seed, fewest=1)
        check = run.part(
            f"{name}: checking the moments", partial(_moment_check, few, model, run), 0.1
        )
        derivation = run.part(f"{name}: deriving", partial(_derivation, table, model), 0.1)

    if not obstacle and problem.train.has_random_terms and problem.train.var.any():
        obstacle = _DEARER_THAN_REFITS
    method = None if obstacle else "auto"
    with share(1.0 if derivation is None else 0.8):
        curve, by_row = sweep_levels(
            model, problem, study.levels, run, draws=study.draws, method=method, title=name
        )
    groups = {} if table.groups is None else {"group": table.groups}
    return found | {
        "why_not_predicted": obstacle,
        "derivation": derivation,
        "check": check,
        "curve": curve.to_dict("records"),
        "rows": {"row": table.row_numbers, **table.ids(), **groups, "label": table.y, **by_row},
    }


def _chosen_settings(search: Any, problem: Problem) -> dict[str, str]:
    """What a search chooses on all the clean rows, as text."""
    fit = PlainRefitter(search, problem.layout).fit(problem.train.X, problem.y, problem.groups)
    chosen = getattr(split_pipeline(fit.estimator)[1], "best_params_", {})
    return {name: " ".join(str(value).split()) for name, value in chosen.items()}


def _moment_check(
    table: NoisyTable, model: Any, run: Run, draws: int | None = None
) -> dict[str, Any]:
    """The Monte Carlo check, on the rows as `model`'s kernel sees them."""
    kernel, rows = table.as_seen_by(model)
    if rows.has_function and not table.rows.has_function:  # no formula is left to check
        return {"skipped": _MIXED_FEATURES}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # `conclusive` carries it to the report
        check = check_moments(kernel, rows.X, rows, draws=draws, rng=run.seed, n_jobs=run.n_jobs)
    kept = ("passed", "conclusive", "max_z", "threshold", "draws", "entries", "untestable")
    found = {name: getattr(check, name) for name in kept}
    return {"kernel": repr(kernel), "rows": len(rows), **found, "convergence": check.to_frame()}


def _derivation(table: NoisyTable, model: Any) -> str | None:
    from perturb.symbolic.derive.routes import (
        derive,  # SymPy is slow to load, and workers never need it
    )

    try:
        return derive(table.as_seen_by(model)[0]).summary()
    except TypeError:  # it is no function of r2 or of dot alone, which the report says
        return None


def _upgrade(study: Study, recorded: NoisyRows, run: Run) -> dict[str, Any]:
    noisy, names = recorded.var.any(axis=0), study.table.data.feature_names
    if not noisy.any():
        return {"skipped": "The error bars are all zero, so no upgrade would gain anything."}
    if len(names) > _DECONVOLVED_FEATURES:
        return {
            "skipped": f"The recorded noise was not costed: there are {len(names):,} features, and "
            f"a study deconvolves at most {_DECONVOLVED_FEATURES}. Use fewer (--features), or "
            "call upgrade_gain."
        }
    by_feature = bool(noisy.sum() <= _COSTED_FEATURES)
    result = upgrade_problem(
        study.main,
        study.problem.with_recorded(recorded),
        scoring=study.scoring,
        by_feature=by_feature,
        feature_names=names,
        rng=run.seed,
        n_jobs=run.n_jobs,
    )
    kept = ("error", "upgraded_error", "gain", "interval", "reliable", "reasons", "best_feature")
    found = {name: getattr(result, name) for name in (*kept, "score", "upgraded_score", "curve")}
    return found | {"metric": study.metric, "features": result.to_frame()[noisy & by_feature]}


def _budget(study: Study, line: dict[str, Any], run: Run) -> dict[str, Any]:
    problem = study.problem
    if not problem.is_gaussian:
        return {"skipped": f"There is no budget by feature: {_ONLY_GAUSSIAN}."}
    noisy = problem.train.var.any(axis=0) | problem.test.var.any(axis=0)
    if not noisy.any():
        return {"skipped": "No noise is added to any feature, so none has a cost."}
    if noisy.sum() > _COSTED_FEATURES and why_not_predicted(study.main, problem):
        return {
            "skipped": f"Features were not costed: {noisy.sum():,} are noisy, and a study refits "
            f"for at most {_COSTED_FEATURES}. Use fewer (--features), or call noise_budget."
        }
    budget = budget_problem(
        study.main,
        problem,
        scoring=study.scoring,
        tolerance=study.tolerance or _default_tolerance(study, line),
        feature_names=study.table.data.feature_names,
        draws=min(study.draws, _BUDGET_DRAWS),
        rng=run.seed,
        n_jobs=run.n_jobs,
    )
    return saved_budget(budget) | {"metric": study.metric}


def _default_tolerance(study: Study, line: dict[str, Any]) -> float:
    """One point; or a twentieth of a loss, which has units, to two digits."""
    if study.metric == "RMSE":
        loss = line["clean_error"]
    elif study.metric.startswith("negated"):
        loss = abs(line["clean_score"])
    else:
        return _TOLERANCE
    return float(f"{_RELATIVE_TOLERANCE * loss:.2g}") or _TOLERANCE


def _short_edits(study: Study, run: Run) -> dict[str, Any]:
    """The comparison of edits for the main model, on few rows and folds."""
    table, problem = study.table, study.problem
    kept = table.sample(_EDITED_ROWS, run.seed)
    folds: dict[str, Any] = {"cv": len(problem.folds), "repeats": _SHORT_REPEATS}
    if study.has_own_folds:
        within = ([np.flatnonzero(np.isin(kept, side)) for side in fold] for fold in problem.folds)
        folds = {"cv": [(train, test) for train, test in within if test.size]}
    try:
        return _edit_comparison(
            table.at_most(_EDITED_ROWS, run.seed),
            study.main,
            run,
            train_noise=problem.train[kept],
            test_noise=problem.test[kept],
            **folds,
            **_SHORT_COMPARISON,
        )
    except ValueError as refusal:  # its nested folds need more rows and groups than the rest did
        return {"skipped": f"{_NO_EDITS}, as compare_edits says: {refusal}."}


def _why_not_edited(model: Any, table: NoisyTable, seed: int) -> str | None:
    if table.data.regression:
        return "it is for classifiers"
    if not is_plain_svm(model):
        return "it takes an SVC with fixed settings, alone or after a StandardScaler"
    try:
        describe(model, table.layout)
    except UnsupportedModel as error:
        return str(error.args[0])
    if table.groups is not None and len(table.sample(_EDITED_ROWS, seed)) > 2 * _EDITED_ROWS:
        return "the groups are too large for a short one, but compare_edits may take them"
    return None


def _edit_comparison(table: NoisyTable, model: Any, run: Run, **options: Any) -> dict[str, Any]:
    """`compare_edits` around `model`'s own settings."""
    svm = describe(model, table.layout)
    follows_folds = isinstance(svm.kernel, RBF) and svm.gamma_rule == "scale"
    comparison = compare_edits(
        table.rows.X,
        table.y,
        kernel=None if follows_folds else table.as_seen_by(model)[0],
        C=svm.C,
        class_weight=svm.class_weight,
        standardise=svm.preprocessing is not None,
        rng=run.seed,
        n_jobs=run.n_jobs,
        groups=table.groups,
        **options,
    )
    return encode(saved_comparison(comparison))

"""A study's arguments, checked before any work."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics
from sklearn.base import clone

from perturb._checks import Array
from perturb._messages import listed, option
from perturb.error.metrics import in_words
from perturb.error.problem import Problem, UnitsWarning, make_problem
from perturb.error.response import read_draws
from perturb.models.splitting import LeakageWarning, keep_groups_together
from perturb.studies.budget.costs import read_tolerance
from perturb.studies.curve import read_levels

MAX_MODELS = 6  # one for each colour in the plots
PARTS = ("upgrade", "curve", "budget", "edits", "check")  # that can be skipped
# The scores of two classes that depend on which is positive.
_ONE_SIDED = {
    "recall": metrics.recall_score,
    "sensitivity": metrics.recall_score,
    "specificity": metrics.recall_score,
    "precision": metrics.precision_score,
    "f1": metrics.f1_score,
    "jaccard": metrics.jaccard_score,
    "average_precision": metrics.average_precision_score,
}


class Question:
    """The models, by name and with the main one first; their problem; and what to find of it.

    The arguments are those of `run_study`, and `options` are the noise, `cv` and `groups`.
    """

    def __init__(
        self,
        models: Mapping[str, Any],
        X: ArrayLike,
        y: ArrayLike,
        *,
        levels: ArrayLike,
        draws: int,
        tolerance: float | None,
        skip: str | Iterable[str] | None,
        scoring: Any,
        positive: Any,
        **options: Any,
    ) -> None:
        self.models, self.main = models, next(iter(models.values()))
        skipped = [skip] if isinstance(skip, str) else [] if skip is None else list(skip)
        if unknown := [part for part in skipped if part not in PARTS]:
            raise ValueError(f"{option('skip')} takes {', '.join(PARTS)}, not {unknown[0]!r}")
        self.skip = [part for part in PARTS if part in skipped]

        with warnings.catch_warnings(record=True, action="always") as caught:
            warnings.simplefilter("ignore", UnitsWarning)  # the report names each such feature
            first, *others = (make_problem(X, y, model=m, **options) for m in models.values())
            if any(other.metric != first.metric for other in others):
                raise ValueError("model mixes classifiers and regressors: study each kind alone")
            scoring, label = choose_score(scoring, positive, first.y, first.metric.has_classes)
            problem = make_problem(X, y, model=[*models.values()][-1], scoring=scoring, **options)
        if label is not None:
            problem = replace(problem, scorer=replace(problem.scorer, label=label))
        for model in models.values():
            _check_model_suits(model, problem, scoring)
        leaks = (str(each.message) for each in caught if issubclass(each.category, LeakageWarning))
        self.problem, self.leaks = problem, list(dict.fromkeys(leaks))
        self.has_own_folds = not (options["cv"] is None or np.isscalar(options["cv"]))

        asked = [] if "curve" in skipped else read_levels(levels, problem)
        self.levels = sorted({*read_levels([0, 1], problem), *asked})  # 1 too has to be in range
        self.draws = read_draws(draws, least=2)
        self.tolerance = None if tolerance is None else read_tolerance(tolerance, problem.leading)


def _check_model_suits(model: Any, problem: Problem, scoring: Any) -> None:
    """Refuse now what the model's first fit or score would refuse."""
    scorer = metrics.get_scorer(scoring) if isinstance(scoring, str) else scoring
    methods = np.atleast_1d(getattr(scorer, "_response_method", "predict")).tolist()
    # A model that hides even `predict`, as a default stack does, shows its methods once fitted.
    if hasattr(model, "predict") and not any(hasattr(model, method) for method in methods):
        raise ValueError(
            f"the {problem.scorer.label} needs {' or '.join(methods)}, which the model lacks: "
            f"choose another {option('scoring')}, or a model such as logistic regression"
        )
    try:
        for y, groups, _ in (problem.labels_of(rows) for rows, _ in problem.folds):
            if groups is not None:
                keep_groups_together(clone(model), y, groups)
    except ValueError as error:
        raise ValueError(f"the model cannot split a fold's rows for its search: {error}") from None


def choose_score(
    scoring: Any, positive: Any, y: Array, has_classes: bool
) -> tuple[Any, str | None]:
    """`scoring` as `measure_error` takes it, and its words if the positive class is among them."""
    if positive is not None and not (has_classes and isinstance(scoring, str)):
        raise ValueError(
            f"{option('positive')} names the class for a classifier's {option('scoring')}, such as "
            "recall: give that by name, or drop it"
        )
    if isinstance(scoring, str) and scoring not in (*_ONE_SIDED, *metrics.get_scorer_names()):
        examples = "balanced_accuracy, roc_auc, recall or specificity" if has_classes else "r2"
        raise ValueError(
            f"{option('scoring')} must be one of scikit-learn's names, such as {examples}, not "
            f"{scoring!r}"
        )
    classes = np.unique(y).tolist()
    named = [label for label in classes if positive in (label, str(label))]
    if positive is not None and not named:
        raise ValueError(f"{option('positive')} must be one of {listed(classes)}, not {positive!r}")
    if not (isinstance(scoring, str) and scoring in _ONE_SIDED):
        return scoring, None
    if not has_classes or len(classes) != 2:
        raise ValueError(
            f"{scoring} is for classifiers with two classes: give {option('scoring')} one such as "
            f"{'balanced_accuracy or f1_macro' if has_classes else 'r2'}"
        )
    if not named and classes[1] != 1:
        raise ValueError(
            f"{scoring} needs the positive class: give {option('positive')} {classes[0]!r} or "
            f"{classes[1]!r}"
        )
    label = named[0] if named else classes[1]
    options = {
        "pos_label": classes[1 - classes.index(label)] if scoring == "specificity" else label
    }
    if scoring == "average_precision":
        options["response_method"] = ("decision_function", "predict_proba")
    elif scoring == "precision":  # a draw may call no row positive
        options["zero_division"] = 0
    scorer = metrics.make_scorer(_ONE_SIDED[scoring], **options)
    return scorer, f"{in_words(scoring)} for class {label}"

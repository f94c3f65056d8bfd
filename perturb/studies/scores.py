"""The score that leads a study: its positive class, and its name in a sentence."""

from typing import Any

import numpy as np
from sklearn import metrics

from perturb._checks import Array
from perturb._messages import listed, option
from perturb.error.scorers import in_words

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


def choose_score(
    scoring: Any, positive: Any, y: Array, *, has_classes: bool
) -> tuple[Any, str | None]:
    """`scoring` as `measure_error` takes it, and its words if the positive class is among them."""
    if positive is not None and not (has_classes and isinstance(scoring, str)):
        raise ValueError(
            f"{option('positive')} names the class for a classifier's {option('scoring')}, such as "
            "recall: give that by name, or drop it"
        )
    if not isinstance(scoring, str):
        return scoring, None
    if scoring not in (*_ONE_SIDED, *metrics.get_scorer_names()):
        examples = "balanced_accuracy, roc_auc, recall or specificity" if has_classes else "r2"
        raise ValueError(
            f"{option('scoring')} must be one of scikit-learn's names, such as {examples}, not "
            f"{scoring!r}"
        )
    if not has_classes:  # the problem refuses a classifier's score, by scikit-learn's name for it
        return "recall" if scoring == "sensitivity" else scoring, None
    classes = np.unique(y).tolist()
    label = None if positive is None else _find_class(positive, classes)
    if scoring in _ONE_SIDED:
        return _one_sided(scoring, label, classes)
    return scoring, None


def check_gives_score(model: Any, scoring: Any, name: str) -> None:
    """Refuse a score that needs probabilities or decision values, of a model that has none."""
    scorer = metrics.get_scorer(scoring) if isinstance(scoring, str) else scoring
    methods = np.atleast_1d(getattr(scorer, "_response_method", "predict")).tolist()
    # A model that hides even `predict`, as a default stack does, shows its methods once fitted.
    if hasattr(model, "predict") and not any(hasattr(model, method) for method in methods):
        raise ValueError(
            f"the {name} needs {' or '.join(methods)}, which the model lacks: choose another "
            f"{option('scoring')}, or a model such as logistic regression"
        )


def _find_class(positive: Any, classes: list[Any]) -> Any:
    for label in classes:
        if positive in (label, str(label)):
            return label
    raise ValueError(f"{option('positive')} must be one of {listed(classes, 10)}, not {positive!r}")


def _one_sided(scoring: str, label: Any, classes: list[Any]) -> tuple[Any, str]:
    if len(classes) != 2:
        raise ValueError(
            f"{scoring} is a score of two classes, and there are {len(classes)}: give "
            f"{option('scoring')} one such as balanced_accuracy or f1_macro"
        )
    if label is None and classes[1] != 1:
        raise ValueError(
            f"{scoring} needs the positive class: give {option('positive')} {classes[0]!r} or "
            f"{classes[1]!r}"
        )
    label = classes[1] if label is None else label
    name = f"{in_words(scoring)} for class {label}"
    options: dict[str, Any] = {"pos_label": label}
    if scoring == "specificity":
        options["pos_label"] = classes[1 - classes.index(label)]
    elif scoring == "average_precision":
        options["response_method"] = ("decision_function", "predict_proba")
    elif scoring == "precision":  # a draw may call no row positive
        options["zero_division"] = 0
    return metrics.make_scorer(_ONE_SIDED[scoring], **options), name

"""scikit-learn's scores, each in the form that needs the least of a fit.

A `Scorer` gives `.score`, with scikit-learn's sign, for each fold alone. Predictions may have
leading axes, for draws.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.stats import rankdata
from sklearn import metrics

from perturb._checks import Array
from perturb.error.metrics import ERROR_RATE, RMSE, ErrorMetric, Metric, Unit

_REGRESSION_MODULE, _CLASS_MODULES = "._regression", ("._classification", "._ranking")
_SCORE_MODULES = (_REGRESSION_MODULE, *_CLASS_MODULES)
_SPELLINGS = {"roc": "ROC", "auc": "AUC", "r2": "R²", "f1": "F1", "neg": "negated"}


@dataclass(frozen=True, kw_only=True)
class Scorer(Metric, ABC):
    """One of scikit-learn's scores, of which more is better."""

    name: str = "score"
    label: str = "score"
    sign: int = -1
    unit: Unit = Unit.FRACTION
    is_chosen: bool = False  # by the user, so that results go by it and not by the error
    needs_values: ClassVar[bool] = False  # the decision value for the second of two classes
    needs_estimator: ClassVar[bool] = False  # whether only a fitted estimator can give it

    @abstractmethod
    def score(self, y: Array, predicted: Array, values: Array) -> Array:
        """The score of predictions and decision values of shape (..., n)."""

    def of_fit(self, fit: Any, X: Array, y: Array, predicted: Array, values: Array) -> float:
        """The score of a fit that gave these predictions and decision values for the rows `X`."""
        return float(self.score(y, predicted, values[:, -1]))


@dataclass(frozen=True)
class LossScorer(Scorer):
    """A score that depends only on the rows' losses, whose means a prediction knows exactly."""

    metric: ErrorMetric
    of_losses: Callable[..., Array]  # from the losses, shape (..., n), and y

    def score(self, y: Array, predicted: Array, values: Array) -> Array:
        return self.of_losses(self.metric.losses(y, predicted, values), y)


@dataclass(frozen=True)
class AreaUnderCurve(Scorer):
    """The chance that a row of the second class outscores a row of the first, by ranks."""

    needs_values = True

    def score(self, y: Array, predicted: Array, values: Array) -> Array:
        is_second = y == np.unique(y)[-1]
        first, second = np.sum(~is_second), np.sum(is_second)
        wins = rankdata(values, axis=-1) @ is_second - second * (second + 1) / 2
        return wins / (first * second) if first else np.full_like(wins, np.nan)


@dataclass(frozen=True)
class FunctionScorer(Scorer):
    """Any function of y and the predictions, as `make_scorer` wraps it."""

    function: Callable[[Array, Array], float]
    factor: int  # −1 turns a loss into a score

    def score(self, y: Array, predicted: Array, values: Array) -> Array:
        scores = [self.function(y, draw) for draw in predicted.reshape(-1, len(y))]
        return self.factor * np.reshape(scores, predicted.shape[:-1])


@dataclass(frozen=True)
class EstimatorScorer(Scorer):
    """Any other scorer, which is called with the fitted estimator, the rows and y."""

    scorer: Callable[[Any, Any, Array], float]
    needs_estimator = True

    def score(self, y: Array, predicted: Array, values: Array) -> Array:
        raise NotImplementedError("this scorer needs the estimator")

    def of_fit(self, fit: Any, X: Array, y: Array, predicted: Array, values: Array) -> float:
        return float(self.scorer(fit.estimator, fit.as_given(X), y))


def _accuracy(losses: Array, y: Array) -> Array:
    return 1 - losses.mean(axis=-1)


def _recall(label: object, losses: Array, y: Array) -> Array:
    rows = y == label
    return _accuracy(losses[..., rows], y) if rows.any() else np.full(losses.shape[:-1], np.nan)


def _balanced_accuracy(losses: Array, y: Array) -> Array:
    return np.mean([_recall(label, losses, y) for label in np.unique(y)], axis=0)


def _negative_mean_square(losses: Array, y: Array) -> Array:
    return -losses.mean(axis=-1)


def _negative_root_mean_square(losses: Array, y: Array) -> Array:
    return -np.sqrt(losses.mean(axis=-1))


def _r2(losses: Array, y: Array) -> Array:
    return 1 - losses.mean(axis=-1) / (y.var() or np.nan)


ACCURACY = LossScorer(ERROR_RATE, _accuracy, name="accuracy", label="accuracy")
R2 = LossScorer(RMSE, _r2, name="r2", label="R²")
# By scikit-learn's function and sign.
_OWN_SCORERS: dict[tuple[Any, int], Scorer] = {
    (metrics.accuracy_score, 1): ACCURACY,
    (metrics.balanced_accuracy_score, 1): LossScorer(ERROR_RATE, _balanced_accuracy),
    (metrics.r2_score, 1): R2,
    (metrics.mean_squared_error, -1): LossScorer(RMSE, _negative_mean_square),
    (metrics.root_mean_squared_error, -1): LossScorer(RMSE, _negative_root_mean_square),
}


def read_scoring(scoring: Any, y: Array, error: ErrorMetric) -> Scorer:
    """Check a user's `scoring` against the labels or targets `y`. None is accuracy, or R²."""
    if scoring is None:
        return ACCURACY if error.has_classes else R2
    if isinstance(scoring, str) and scoring == "specificity":
        scorer = metrics.make_scorer(metrics.recall_score, pos_label=_negative_class(y))
    elif isinstance(scoring, str) and scoring in metrics.get_scorer_names():
        scorer = metrics.get_scorer(scoring)
    elif callable(scoring) and not getattr(scoring, "__module__", "").endswith(_SCORE_MODULES):
        scorer = scoring
    else:
        raise ValueError(
            "scoring must be one of sklearn.metrics.get_scorer_names(), 'specificity', or a scorer "
            f"such as make_scorer gives, not {scoring!r}"
        )
    is_named = isinstance(scoring, str)
    return replace(
        _quickest_form(scorer, scoring, y, error),
        name=scoring if is_named else "score",
        label=in_words(scoring) if is_named else _label_of(scorer),
        unit=_unit_of(scorer),
        is_chosen=True,
    )


def _negative_class(y: Array) -> Any:
    """The other class than 1, which scikit-learn's recall takes as positive; or else the first."""
    return next(label for label in np.unique(y).tolist() if label != 1)


def in_words(name: str) -> str:
    """One of scikit-learn's names for a score, as a sentence has it."""
    return " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))


def _label_of(scorer: Any) -> str:
    function = getattr(getattr(scorer, "_score_func", None), "__name__", "")
    # A score that is named like the error would be mistaken for it.
    if not function.isidentifier() or function in (ERROR_RATE.label, RMSE.label):
        return "score"
    name = function.removesuffix("_score")
    words = in_words(f"neg_{name}" if scorer._sign < 0 else name)
    positive = scorer._kwargs.get("pos_label")
    return words if positive is None else f"{words} for class {positive}"


def _unit_of(scorer: Any) -> Unit:
    if getattr(scorer, "_sign", 1) < 0:
        return Unit.LOSS
    # scikit-learn's functions named *_score reach 1 at best. Its likelihood ratios have no bound.
    function = getattr(scorer, "_score_func", None)
    name = getattr(function, "__name__", "")
    is_standard = getattr(metrics, name, None) is function
    is_fraction = name.endswith(("_score", "_corrcoef")) and name != "mutual_info_score"
    return Unit.FRACTION if is_standard and is_fraction else Unit.UNKNOWN


def _quickest_form(scorer: Any, scoring: Any, y: Array, error: ErrorMetric) -> Scorer:
    """The scorer in the form that needs the least of a fit."""
    if not hasattr(scorer, "_score_func"):
        return EstimatorScorer(scorer)

    # What `make_scorer` was given has no public names.
    function, sign, options = scorer._score_func, scorer._sign, dict(scorer._kwargs)
    methods = np.atleast_1d(scorer._response_method).tolist()
    _check_fits_the_model(scoring, function, methods, error)
    if function is metrics.roc_auc_score and (sign, options) == (1, {}) and methods != ["predict"]:
        if len(np.unique(y)) > 2:
            raise ValueError(
                "scoring='roc_auc' takes two classes: for more, use 'balanced_accuracy', or "
                "'roc_auc_ovr' with a model that gives probabilities"
            )
        return AreaUnderCurve() if methods[0] == "decision_function" else EstimatorScorer(scorer)
    if methods != ["predict"]:
        return EstimatorScorer(scorer)
    try:
        function(y, error.plausible_predictions(y), **options)
    except ValueError as refusal:
        advice = " To name the positive class, pass make_scorer(..., pos_label=...)"
        raise ValueError(
            f"scoring={scoring!r} does not fit y: {refusal}{advice if error.has_classes else ''}"
        ) from None
    if function is metrics.recall_score and sign == 1:
        if options.get("average", "binary") == "binary":
            return LossScorer(ERROR_RATE, partial(_recall, options.get("pos_label", 1)))
    elif not options and (function, sign) in _OWN_SCORERS:
        return _OWN_SCORERS[function, sign]
    return FunctionScorer(partial(function, **options), sign)


def _check_fits_the_model(
    scoring: Any, function: Any, methods: list[str], error: ErrorMetric
) -> None:
    module = getattr(function, "__module__", "")
    if not error.has_classes and (module.endswith(_CLASS_MODULES) or "predict" not in methods):
        raise ValueError(
            f"scoring={scoring!r} is for classifiers, but the model is a regressor: use one such "
            "as 'r2' or 'neg_mean_absolute_error'"
        )
    if error.has_classes and module.endswith(_REGRESSION_MODULE):
        raise ValueError(
            f"scoring={scoring!r} is for regressors, but the model is a classifier: use one such "
            "as 'balanced_accuracy' or 'roc_auc'"
        )

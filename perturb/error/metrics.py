"""What counts as error and as a score, and how a value of either is written and judged.

An `ErrorMetric` gives `.error`, over the scored rows of all folds together. A `Scorer` gives
`.score`, with scikit-learn's sign, for each fold alone. Predictions may have leading axes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.stats import rankdata
from sklearn import metrics

from perturb._checks import Array

POINT = 0.01
_PREDICTION_TOLERANCE = 2 * POINT
_RELATIVE_BUDGET = 0.05  # of a loss


class Unit(StrEnum):
    """What a metric's values are measured in."""

    SHARE = "share"  # of the rows, written in per cent and points. The best is 0
    FRACTION = "fraction"  # a pure number whose best is 1, such as recall or R²
    LOSS = "loss"  # units of its own, such as those of y. The best is 0
    UNKNOWN = "unknown"  # a score with no known best, such as a user's own


@dataclass(frozen=True, kw_only=True)
class Metric:
    """The meaning of a figure. These four fields are plain data, so a record can hold them."""

    name: str  # as a result's `.metric` gives it: "error", "RMSE", `scoring`, or "score"
    label: str  # in a sentence, such as "ROC AUC" or "recall for class 1"
    sign: int  # +1 for an error, of which more is worse, and −1 for a score
    unit: Unit

    @property
    def plain(self) -> "Metric":
        """The meaning alone, without a subclass's way to compute the figure."""
        return Metric(name=self.name, label=self.label, sign=self.sign, unit=self.unit)

    @property
    def is_score(self) -> bool:
        return self.sign < 0

    @property
    def is_share(self) -> bool:
        return self.unit == Unit.SHARE

    @property
    def is_bounded(self) -> bool:
        """Whether a change of 1 spans the whole useful range."""
        return self.unit in (Unit.SHARE, Unit.FRACTION)

    @property
    def best(self) -> float | None:
        """The value for perfect predictions, if it is known."""
        return {Unit.SHARE: 0.0, Unit.FRACTION: 1.0, Unit.LOSS: 0.0}.get(self.unit)

    # Judging

    def cost(self, clean: Any, noisy: Any) -> Any:
        """How much worse `noisy` is than `clean`."""
        return self.sign * (noisy - clean)

    def scale(self, value: float) -> float:
        """The change near `value` that counts as 100 points.

        A loss has no fixed range, so it is judged by its size: 4% of an RMSE counts as 2 points.
        """
        return 2 * abs(value) if self.unit == Unit.LOSS else 1.0

    def relative(self, change: Any, value: float) -> Any:
        """A `change` near `value` on the scale of an error rate, where 0.01 is one point."""
        return change / (self.scale(value) or 1.0)

    def tolerance(self, value: float) -> float:
        """The largest miss that a reliable prediction of `value` may have: 2 points."""
        return _PREDICTION_TOLERANCE * self.scale(value)

    def default_budget(self, clean: float) -> float:
        """The cost of noise that a study tolerates: one point, or a twentieth of a loss."""
        if self.unit != Unit.LOSS:
            return POINT
        return float(f"{_RELATIVE_BUDGET * abs(clean):.2g}") or POINT

    # Writing

    @property
    def heading(self) -> str:
        return self.label[0].upper() + self.label[1:]

    def form(self, decimals: int = 2) -> str:
        """The format of a value, with so many decimals if it is in per cent."""
        if self.is_share:
            return f"{{:.{decimals}%}}"
        return "{:.3f}" if self.is_bounded else "{:.4g}"

    def format(self, value: float, decimals: int = 2) -> str:
        """Such as "3.25%", "0.937" or "54.71"."""
        return self.form(decimals).format(value)

    def format_change(self, change: float) -> str:
        """The size of a difference of values, such as "1.20 points" or "0.0312"."""
        return f"{abs(change) / POINT:.2f} points" if self.is_share else f"{abs(change):.3g}"


@dataclass(frozen=True, kw_only=True)
class ErrorMetric(Metric, ABC):
    """A loss for each row, and a rule that totals those losses."""

    name: str = "error"
    label: str = "error"
    sign: int = 1
    unit: Unit = Unit.SHARE
    has_classes: ClassVar[bool] = True  # or else y is a numeric target

    @abstractmethod
    def losses(self, y: Array, predicted: Array, scores: Array) -> Array:
        """Each row's loss, shape (n,), given its label, its prediction and its decision values."""

    def total(self, losses: Array, y: Array) -> Array:
        """The figure for losses of shape (..., n)."""
        return self.in_units(losses.mean(axis=-1))

    def in_units(self, mean_loss: Any) -> Any:
        """A mean loss as the error that users see."""
        return mean_loss

    def as_loss(self, error: Any) -> Any:
        """The inverse of `in_units`. Errors are pooled by averaging these."""
        return error

    def influence(self, errors: Any) -> Any:
        """Terms, from the rows' own errors, whose mean varies as the figure does."""
        return errors


@dataclass(frozen=True)
class ErrorRate(ErrorMetric):
    """The share of wrong labels."""

    def losses(self, y: Array, predicted: Array, scores: Array) -> Array:
        return predicted != y


@dataclass(frozen=True)
class WeightedErrorRate(ErrorRate):
    """The share of wrong labels, with each row counted by its class's weight, or else by 1."""

    class_weights: dict[object, float]

    def total(self, losses: Array, y: Array) -> Array:
        weights = np.ones(len(y))
        for label, weight in self.class_weights.items():
            weights[y == label] = weight
        return np.average(losses, axis=-1, weights=weights)


@dataclass(frozen=True, kw_only=True)
class RootMeanSquare(ErrorMetric):
    """A regressor's root-mean-square error, in the units of y."""

    name: str = "RMSE"
    label: str = "RMSE"
    unit: Unit = Unit.LOSS
    has_classes = False

    def losses(self, y: Array, predicted: Array, scores: Array) -> Array:
        return (predicted - y) ** 2

    def in_units(self, mean_loss: Any) -> Any:
        return np.sqrt(mean_loss)

    def as_loss(self, error: Any) -> Any:
        return error**2

    def influence(self, errors: Any) -> Any:
        """By the delta method."""
        return errors**2 / (2 * np.sqrt((errors**2).mean())) if errors.any() else errors


ERROR_RATE, RMSE = ErrorRate(), RootMeanSquare()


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


def read_scoring(scoring: Any, y: Array, *, is_regression: bool) -> Scorer:
    """Check a user's `scoring` against the labels or targets `y`. None is accuracy, or R²."""
    if scoring is None:
        return R2 if is_regression else ACCURACY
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
        _quickest_form(scorer, scoring, y, is_regression),
        name=scoring if is_named else "score",
        label=in_words(scoring) if is_named else _label_of(scorer),
        unit=_unit_of(scorer),
        is_chosen=True,
    )


def plausible_predictions(y: Array, *, is_regression: bool) -> Array:
    """Predictions to try a score on. A deviance allows a 0 in y, but not in them."""
    return (y + y.mean()) / 2 if is_regression else y


def _negative_class(y: Array) -> Any:
    """The other class than 1, which scikit-learn's recall takes as positive; or else the first."""
    return next(label for label in np.unique(y).tolist() if label != 1)


_SPELLINGS = {"roc": "ROC", "auc": "AUC", "r2": "R²", "f1": "F1", "neg": "negated"}


def in_words(name: str) -> str:
    """One of scikit-learn's names for a score, as a sentence has it."""
    return " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))


def _label_of(scorer: Any) -> str:
    function = getattr(getattr(scorer, "_score_func", None), "__name__", "")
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


def _quickest_form(scorer: Any, scoring: Any, y: Array, is_regression: bool) -> Scorer:
    """The scorer in the form that needs the least of a fit."""
    if not hasattr(scorer, "_score_func"):
        return EstimatorScorer(scorer)

    # What `make_scorer` was given has no public names.
    function, sign, options = scorer._score_func, scorer._sign, dict(scorer._kwargs)
    methods = np.atleast_1d(scorer._response_method).tolist()
    _check_fits_the_model(scoring, function, methods, is_regression)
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
        function(y, plausible_predictions(y, is_regression=is_regression), **options)
    except ValueError as error:
        advice = " To name the positive class, pass make_scorer(..., pos_label=...)"
        raise ValueError(
            f"scoring={scoring!r} does not fit y: {error}{'' if is_regression else advice}"
        ) from None
    if function is metrics.recall_score and sign == 1:
        if options.get("average", "binary") == "binary":
            return LossScorer(ERROR_RATE, partial(_recall, options.get("pos_label", 1)))
    elif not options and (function, sign) in _OWN_SCORERS:
        return _OWN_SCORERS[function, sign]
    return FunctionScorer(partial(function, **options), sign)


_REGRESSION_MODULE, _CLASS_MODULES = "._regression", ("._classification", "._ranking")
_SCORE_MODULES = (_REGRESSION_MODULE, *_CLASS_MODULES)


def _check_fits_the_model(
    scoring: Any, function: Any, methods: list[str], is_regression: bool
) -> None:
    module = getattr(function, "__module__", "")
    if is_regression and (module.endswith(_CLASS_MODULES) or "predict" not in methods):
        raise ValueError(
            f"scoring={scoring!r} is for classifiers, but the model is a regressor: use one such "
            "as 'r2' or 'neg_mean_absolute_error'"
        )
    if not is_regression and module.endswith(_REGRESSION_MODULE):
        raise ValueError(
            f"scoring={scoring!r} is for regressors, but the model is a classifier: use one such "
            "as 'balanced_accuracy' or 'roc_auc'"
        )

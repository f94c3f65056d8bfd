"""What counts as error and as score, and how a value of any metric is written and judged.

An `ErrorMetric` gives `.error`, over the scored rows of all folds together. A `Scorer` gives
`.score`, with scikit-learn's sign, for each fold alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn import metrics

from perturb._checks import Array, as_floats, as_labels

POINT = 0.01
_PREDICTION_TOLERANCE = 2 * POINT
_RELATIVE_BUDGET = 0.05  # of a loss
_REGRESSION_MODULE, _CLASS_MODULES = "._regression", ("._classification", "._ranking")
_SPELLINGS = {"roc": "ROC", "auc": "AUC", "r2": "R²", "f1": "F1", "neg": "negated"}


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
class ErrorMetric(Metric):
    """A loss for each row, and a rule that totals them. As it stands, the share of wrong labels."""

    name: str = "error"
    label: str = "error"
    sign: int = 1
    unit: Unit = Unit.SHARE
    has_classes: ClassVar[bool] = True  # or else y is a numeric target

    def read_y(self, y: ArrayLike, n_rows: int, name: str) -> Array:
        """Check the labels or targets in the user's argument `name`."""
        return as_labels(y, n_rows, name)

    def plausible_predictions(self, y: Array) -> Array:
        """Predictions on which to try whether a score has a value."""
        return y

    def losses(self, y: Array, predicted: Array, scores: Array) -> Array:
        """Each row's loss, shape (n,), given its label, its prediction and its decision values."""
        return predicted != y

    def total(self, losses: Array) -> Array:
        """The figure for losses of shape (..., n)."""
        return self.in_units(losses.mean(axis=-1))

    def in_units(self, mean_loss: Any) -> Any:
        """A mean loss as the error that users see."""
        return mean_loss

    def influence(self, errors: Any) -> Any:
        """Terms, from the rows' own errors, whose mean varies as the figure does."""
        return errors


@dataclass(frozen=True, kw_only=True)
class RootMeanSquare(ErrorMetric):
    """A regressor's root-mean-square error, in the units of y."""

    name: str = "RMSE"
    label: str = "RMSE"
    unit: Unit = Unit.LOSS
    has_classes = False

    def read_y(self, y: ArrayLike, n_rows: int, name: str) -> Array:
        targets = as_floats(y, f"{name}, the regressor's target,")
        if targets.shape not in ((n_rows,), (n_rows, 1)):
            raise ValueError(
                f"{name} must hold one number for each of {n_rows} rows, not {targets.shape}"
            )
        return targets.ravel()

    def plausible_predictions(self, y: Array) -> Array:
        return (y + y.mean()) / 2  # a deviance allows a 0 in y, but not in the predictions

    def losses(self, y: Array, predicted: Array, scores: Array) -> Array:
        return (predicted - y) ** 2

    def in_units(self, mean_loss: Any) -> Any:
        return np.sqrt(mean_loss)

    def influence(self, errors: Any) -> Any:
        """By the delta method."""
        return errors**2 / (2 * np.sqrt((errors**2).mean())) if errors.any() else errors


ERROR_RATE, RMSE = ErrorMetric(), RootMeanSquare()


class Reads(Enum):
    """The least that a score needs of a fit, which is what its function is called with."""

    LOSSES = auto()  # (..., n), and y. A prediction knows their means exactly
    VALUES = auto()  # the decision values for the second of two classes, (..., n), and y
    PREDICTIONS = auto()  # y, and one draw's predictions
    ESTIMATOR = auto()  # the fitted estimator, the rows and y


@dataclass(frozen=True, kw_only=True)
class Scorer(Metric):
    """One of scikit-learn's scores, of which more is better."""

    function: Callable[..., Any]
    reads: Reads = Reads.LOSSES
    error: ErrorMetric = ERROR_RATE  # which gives the losses
    factor: int = 1  # −1 makes a score of a function that gives a loss
    is_chosen: bool = False  # by the user, so that results go by it and not by the error
    sign: int = -1
    unit: Unit = Unit.FRACTION

    @property
    def needs_values(self) -> bool:
        return self.reads is Reads.VALUES

    @property
    def needs_estimator(self) -> bool:
        return self.reads is Reads.ESTIMATOR

    def score(self, y: Array, predicted: Array, values: Array) -> Array:
        """The score of predictions and decision values of shape (..., n)."""
        if self.reads is Reads.PREDICTIONS:
            scores = [self.function(y, draw) for draw in predicted.reshape(-1, len(y))]
            return self.factor * np.reshape(scores, predicted.shape[:-1])
        given = values if self.needs_values else self.error.losses(y, predicted, values)
        return np.asarray(self.function(given, y))

    def of_fit(self, fit: Any, X: Array, y: Array, predicted: Array, values: Array) -> float:
        """The score of a fit that gave these predictions and decision values for the rows `X`."""
        if self.needs_estimator:
            return float(self.function(fit.estimator, fit.as_given(X), y))
        return float(self.score(y, predicted, values[:, -1]))


def _accuracy(losses: Array, y: Array) -> Array:
    return 1 - losses.mean(axis=-1)


def _recall(label: object, losses: Array, y: Array) -> Array:
    rows = y == label
    return _accuracy(losses[..., rows], y) if rows.any() else np.full(losses.shape[:-1], np.nan)


def _balanced_accuracy(losses: Array, y: Array) -> Array:
    return np.mean([_recall(label, losses, y) for label in np.unique(y)], axis=0)


def _negated_power(power: float, losses: Array, y: Array) -> Array:
    return -(losses.mean(axis=-1) ** power)


def _r2(losses: Array, y: Array) -> Array:
    return 1 - losses.mean(axis=-1) / (y.var() or np.nan)


def _area_under_curve(values: Array, y: Array) -> Array:
    """The chance that a row of the second class outscores a row of the first, by ranks."""
    is_second = y == np.unique(y)[-1]
    first, second = np.sum(~is_second), np.sum(is_second)
    wins = rankdata(values, axis=-1) @ is_second - second * (second + 1) / 2
    return wins / (first * second) if first else np.full_like(wins, np.nan)


ACCURACY = Scorer(name="accuracy", label="accuracy", function=_accuracy)
R2 = Scorer(name="r2", label="R²", function=_r2, error=RMSE)
# By scikit-learn's function and sign.
_OF_LOSSES: dict[tuple[Any, int], Callable[[Array, Array], Array]] = {
    (metrics.accuracy_score, 1): _accuracy,
    (metrics.balanced_accuracy_score, 1): _balanced_accuracy,
    (metrics.r2_score, 1): _r2,
    (metrics.mean_squared_error, -1): partial(_negated_power, 1),
    (metrics.root_mean_squared_error, -1): partial(_negated_power, 0.5),
}


def read_scoring(scoring: Any, y: Array, error: ErrorMetric) -> Scorer:
    """Check a user's `scoring` against the labels or targets `y`. None is accuracy, or R²."""
    if scoring is None:
        return ACCURACY if error.has_classes else R2
    name = scoring if isinstance(scoring, str) else None
    is_bare = getattr(scoring, "__module__", "").endswith((_REGRESSION_MODULE, *_CLASS_MODULES))
    if name == "specificity":  # recall is for the label 1, so this is for the other, or the first
        negative = next(label for label in np.unique(y).tolist() if label != 1)
        scorer = metrics.make_scorer(metrics.recall_score, pos_label=negative)
    elif name in metrics.get_scorer_names() or (callable(scoring) and not is_bare):
        scorer = metrics.get_scorer(name) if name else scoring
    else:
        raise ValueError(
            "scoring must be one of sklearn.metrics.get_scorer_names(), 'specificity', or a scorer "
            f"such as make_scorer gives, not {scoring!r}"
        )
    found = Scorer(
        name=name or "score",
        label=in_words(name) if name else _label_of(scorer),
        unit=_unit_of(scorer),
        function=scorer,
        reads=Reads.ESTIMATOR,
        error=error,
        is_chosen=True,
    )
    # What `make_scorer` was given has no public names.
    return _needing_least(found, scorer, scoring, y) if hasattr(scorer, "_score_func") else found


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


def _needing_least(found: Scorer, scorer: Any, scoring: Any, y: Array) -> Scorer:
    """Check the function that a scorer wraps, and give it the form that needs least of a fit."""
    function, sign, options = scorer._score_func, scorer._sign, dict(scorer._kwargs)
    methods, has_classes = np.atleast_1d(scorer._response_method).tolist(), found.error.has_classes
    module = getattr(function, "__module__", "")
    if not has_classes and (module.endswith(_CLASS_MODULES) or "predict" not in methods):
        raise ValueError(
            f"scoring={scoring!r} is for classifiers, but the model is a regressor: use one such "
            "as 'r2' or 'neg_mean_absolute_error'"
        )
    if has_classes and module.endswith(_REGRESSION_MODULE):
        raise ValueError(
            f"scoring={scoring!r} is for regressors, but the model is a classifier: use one such "
            "as 'balanced_accuracy' or 'roc_auc'"
        )
    if methods != ["predict"]:
        is_auc = (function, sign, options) == (metrics.roc_auc_score, 1, {})
        if is_auc and len(np.unique(y)) > 2:
            raise ValueError(
                "scoring='roc_auc' takes two classes: for more, use 'balanced_accuracy', or "
                "'roc_auc_ovr' with a model that gives probabilities"
            )
        if is_auc and methods[0] == "decision_function":
            return replace(found, function=_area_under_curve, reads=Reads.VALUES)
        return found
    try:
        function(y, found.error.plausible_predictions(y), **options)
    except ValueError as refusal:
        advice = " To name the positive class, pass make_scorer(..., pos_label=...)"
        raise ValueError(
            f"scoring={scoring!r} does not fit y: {refusal}{advice if has_classes else ''}"
        ) from None
    of_losses = None if options else _OF_LOSSES.get((function, sign))
    if (function, sign, options.get("average", "binary")) == (metrics.recall_score, 1, "binary"):
        of_losses = partial(_recall, options.get("pos_label", 1))
    if of_losses:
        return replace(found, function=of_losses, reads=Reads.LOSSES)
    wrapped = partial(function, **options)
    return replace(found, function=wrapped, reads=Reads.PREDICTIONS, factor=sign)

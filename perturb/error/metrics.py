"""What counts as error, and how a value of any metric is written and judged.

An `ErrorMetric` gives `.error`, over the scored rows of all folds together. The metrics that give
`.score` are in scorers.py.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array, as_floats, as_labels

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

"""How a study's sentences name its models, and write its metric's values.

The first release saved no `metric` and no model's `title`: it studied an SVM's error.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

from perturb.report.page import POINTS, Headline
from perturb.report.statistics import Estimate
from perturb.studies.plots import ERROR_METRICS

CROSS_VALIDATION = (
    "The rows are split into folds, and each fold is scored by a model that was fitted without it: "
    "that is cross-validation."
)
GRAM_MATRIX = (
    "A kernel is a measure of how alike two rows are. The table of that measure for every pair of "
    "rows is the Gram matrix, and it is all that a kernel method sees of the values."
)


def title_of(model: dict[str, Any]) -> str:
    """What follows "the" in a sentence about a saved model."""
    return str(model.get("title", f"{model['name']} SVM"))


def is_predicted(model: dict[str, Any]) -> bool:
    """Whether a saved model has predictions beside its measurements."""
    return not model.get("why_not_predicted")


def is_regression(results: dict[str, Any]) -> bool:
    """Whether a saved study is of a numeric target."""
    return "target" in results["data"]


def is_weighted(results: dict[str, Any]) -> bool:
    """Whether a saved study's model weights its classes."""
    return bool(results["settings"].get("class_weight", "none") != "none")


@dataclass(frozen=True)
class MetricWords:
    """A share of wrong labels is written in per cent and points, and all else in its own units."""

    name: str  # "error", "RMSE", or a score

    @classmethod
    def leading(cls, saved: dict[str, Any]) -> Self:
        """The metric that a saved study, or a part of one, goes by."""
        return cls(saved.get("metric", "error"))

    @classmethod
    def error_of(cls, results: dict[str, Any]) -> Self:
        """A study's error, whether or not a score leads it."""
        return cls("RMSE" if is_regression(results) else "error")

    @property
    def is_score(self) -> bool:
        return self.name not in ERROR_METRICS

    @property
    def is_share(self) -> bool:
        return self.name == "error"

    @property
    def heading(self) -> str:
        return self.name[0].upper() + self.name[1:]

    @property
    def change_form(self) -> str:
        """A table's format for a difference of values."""
        return POINTS if self.is_share else "{:+.3g}"

    def explained(self, target: str) -> str:
        """Its name, with its meaning if a reader could take it for an error bar."""
        meanings = {
            "error": " (the share of rows that it gets wrong)",
            "RMSE": f" (its typical miss, in the units of {target!r})",
        }
        return self.name + meanings.get(self.name, "")

    def form(self, decimals: int = 2) -> str:
        """A table's format for a value, with so many decimals if it is in per cent."""
        if self.is_share:
            return f"{{:.{decimals}%}}"
        has_units = self.name in ("RMSE", "score") or self.name.startswith("negated")
        return "{:.4g}" if has_units else "{:.3f}"

    def value(self, value: float, decimals: int = 2) -> str:
        return self.form(decimals).format(value)

    def size(self, change: float) -> str:
        """The size of a difference of values."""
        return f"{100 * abs(change):.2f} points" if self.is_share else f"{abs(change):.3g}"

    def amount(self, change: float) -> str:
        """The size of a difference of values, to two digits."""
        if not self.is_share:
            return two_digits(abs(change))
        points = two_digits(100 * abs(change))
        return f"{points} point{'s' * (points != '1')}"

    def headline(self, label: str, found: Estimate, percent: int = 95, doubt: str = "") -> Headline:
        """A value with its interval."""
        if self.is_share:
            value, low, high = (f"{number:.1%}" for number in found)
            low = low.removesuffix("%")
        else:
            value, low, high = _rounded(found)
        return Headline(label, value, f"{percent}% interval: {low} to {high}", doubt)

    def change_headline(
        self, label: str, found: Estimate, percent: int = 95, doubt: str = ""
    ) -> Headline:
        """A difference of values with its interval."""
        unit, name = (100, " points") if self.is_share else (1, "")
        value, low, high = _rounded(Estimate(*(unit * number for number in found)), self.is_share)
        return Headline(label, value + name, f"{percent}% interval: {low} to {high}", doubt)

    def columns(self, curve: Any) -> Any:
        """A curve or one of its lines, with this metric's figures under the error's names."""
        if not self.is_score:
            return curve
        found = curve.copy()
        for error, score in _SCORE_COLUMNS.items():
            found[error] = curve[score]
        return found


def two_digits(number: float) -> str:
    """Such as 0.68 or 120."""
    return f"{float(f'{number:.2g}'):g}"


def _rounded(found: Estimate, in_points: bool = False) -> list[str]:
    """The three numbers, to the place of the second digit of the interval's width."""
    width = found.high - found.low
    decimals = 1 - math.floor(math.log10(width)) if width > 0 else 3
    if in_points:
        decimals = 2 if 0 < width < 0.5 else 1
    form = f"z,.{max(decimals, 0)}f" if -4 < decimals < 6 else "z.3g"
    return [format(number, form).replace("-", "−") for number in found]


_SCORE_COLUMNS = {
    "clean_error": "clean_score",
    "measured": "measured_score",
    "stderr": "score_stderr",
    "low": "score_low",
    "high": "score_high",
    "predicted": "predicted_score",
}

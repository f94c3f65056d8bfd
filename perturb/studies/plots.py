"""The plots of a noise curve's table, and the axes of a metric."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from perturb._plotting import BLUE, COLOURS, GREEN, GREY, MARKERS, VERMILION, Axes, literal, percent
from perturb.error.metrics import ERROR_RATE, Metric

_BAND: dict[str, Any] = {"color": BLUE, "alpha": 0.15, "lw": 0}
_LEVEL = "Added noise, as a multiple of the given standard deviation"


def plot_errors(ax: "Axes", frame: pd.DataFrame, metric: Metric = ERROR_RATE) -> None:
    """The measured and the predicted metric against the level of noise."""
    frame = in_metric(frame, metric).sort_values("level")
    level, is_predicted = frame.level, frame.predicted[frame.level > 0].notna().any()
    ax.fill_between(level, frame.low, frame.high, label="90% of draws", **_BAND)
    ax.plot(level, frame.measured, "o" if is_predicted else "o-", color=BLUE, label="measured")
    if is_predicted:
        marker = "_" if frame.predicted.isna().any() else ""  # or a lone level would not show
        ax.plot(level, frame.predicted, marker=marker, ms=14, color=VERMILION, label="predicted")
        if metric.is_share and frame.mean_gram.notna().any():
            label = "one SVM on the expected Gram matrix"
            ax.plot(level, frame.mean_gram, "--", color=GREY, label=label)
        unreliable = frame[~frame.reliable.astype(bool)]
        if len(unreliable):
            flag = "prediction flagged as unreliable"
            ax.plot(unreliable.level, unreliable.predicted, "x", color=VERMILION, ms=9, label=flag)
    ax.set(xlabel=_LEVEL, ylabel=axis_label(metric))
    if metric.is_share:
        # From 0, unless that would flatten the curve. Two points of room keep a small change small.
        low, high = ax.get_ylim()
        ax.set_ylim(0 if low < high / 2 else max(low - 0.02, 0), high)
        ax.yaxis.set_major_formatter(percent())
    ax.legend(frameon=False)


def plot_cost(ax: "Axes", frame: pd.DataFrame, metric: Metric, bound: float) -> None:
    """The measured metric alone, with the stated noise marked, and a `bound` on its change."""
    frame = in_metric(frame, metric).sort_values("level")
    ax.fill_between(frame.level, frame.low, frame.high, **_BAND)
    ax.plot(frame.level, frame.measured, "o-", color=BLUE, ms=4)
    stated = frame[frame.level == 1].iloc[0]
    ax.plot(1, stated.measured, "D", color=VERMILION, ms=8, label="this noise")
    limit = stated.clean_error + metric.sign * bound
    ax.axhline(limit, color=GREY, linestyle="--", linewidth=1, label="tolerance")
    ax.set_xlabel("Added noise, as a multiple of this noise")
    label_briefly(ax, metric)
    ax.legend(frameon=False)


def axis_label(metric: Metric) -> str:
    """The name of a metric's axis."""
    has_units = not (metric.is_score or metric.is_share)
    return f"{metric.heading}, in the units of y" if has_units else literal(metric.heading)


def label_briefly(ax: "Axes", metric: Metric) -> None:
    """The axis of a metric on a small figure."""
    ax.set_ylabel(literal(metric.heading, 30))
    if metric.is_share:
        ax.set_ylim(bottom=0)
        ax.yaxis.set_major_formatter(percent())


def in_metric(frame: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """A curve's table, with the score's columns in place of the error's if `metric` is a score."""
    if not metric.is_score:
        return frame
    columns = {"clean_error": "clean_score", "measured": "measured_score", "stderr": "score_stderr"}
    columns |= {"low": "score_low", "high": "score_high", "predicted": "predicted_score"}
    return frame.assign(**{name: frame[source] for name, source in columns.items()})


def units_of_change(metric: Metric) -> tuple[float, str]:
    """What a change in `metric` is multiplied by for showing, and its name then."""
    return (100, "error (points)") if metric.is_share else (1, literal(metric.label))


def plot_drift(ax: "Axes", frames: Mapping[str, pd.DataFrame]) -> None:
    """Each kernel's relative drift, and the share of it that the mean carries."""
    for (name, frame), colour, marker in zip(frames.items(), COLOURS, MARKERS, strict=False):
        whole = (frame.bias**2 + frame.fluctuation**2) ** 0.5
        of_mean = (frame.drift * frame.bias / whole).fillna(0)
        ax.plot(frame.level, frame.drift, marker=marker, color=colour, label=literal(name))
        ax.plot(frame.level, of_mean, "--", color=colour, label=f"{literal(name)}, the mean alone")
    ax.set(xlabel=_LEVEL, ylabel="Gram drift, relative to the clean matrix")
    ax.yaxis.set_major_formatter(percent())
    ax.legend(frameon=False)


def plot_change_against_drift(
    ax: "Axes", frames: Mapping[str, pd.DataFrame], metric: Metric = ERROR_RATE
) -> None:
    """The change in the metric against the drift that the formulas predict."""
    unit, changed = units_of_change(metric)
    for (name, frame), colour, marker in zip(frames.items(), COLOURS, MARKERS, strict=False):
        frame = in_metric(frame, metric).sort_values("level")
        prefix = f"{literal(name)}, " if name else ""
        change = unit * frame[["measured", "predicted"]].sub(frame.clean_error, axis=0)
        bars, label = 2 * unit * frame.stderr.astype(float), f"{prefix}measured"
        ax.errorbar(frame.drift, change.measured, bars, fmt=marker, color=colour, label=label)
        if frame.predicted[frame.level > 0].notna().any():
            ax.plot(frame.drift, change.predicted, color=colour, label=f"{prefix}predicted")
    ax.set(xlabel="Gram drift, relative to the clean matrix", ylabel=f"Change in {changed}")
    ax.xaxis.set_major_formatter(percent())
    ax.legend(frameon=False)


def plot_causes(ax: "Axes", frame: pd.DataFrame) -> None:
    """The change in error, split into the mean drift's part and the fluctuation's."""
    ax.axhline(0, color="black", linewidth=0.8)
    for change, style, colour, label in (
        (frame.from_mean_drift + frame.from_fluctuation, "o-", VERMILION, "whole change"),
        (frame.from_fluctuation, "s--", BLUE, "from the fluctuation"),
        (frame.from_mean_drift, "^:", GREEN, "from the mean drift"),
    ):
        ax.plot(frame.level, 100 * change, style, color=colour, label=label)
    ax.set(xlabel=_LEVEL, ylabel="Change in error (points)")
    ax.legend(frameon=False)

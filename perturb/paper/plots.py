"""The figures of the rerun of Lee and Zhang's experiment."""

from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from perturb._plotting import COLOURS, GREY, MARKERS, percent
from perturb.paper.protocol import (
    LINEAR,
    READINGS,
    SIGMA,
    STATED_DIPS,
    STATED_ERROR,
    STATED_PEAK,
    STATED_ROWS,
    STATED_WRONG,
)

_NOISE_AXIS = "Noise s (the features run from 1 to 10)"
_LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small", "columnspacing": 1.0}
_LINE: dict[str, Any] = {"markersize": 3.5, "linewidth": 1.3}


def plot_series(
    ax: Axes, frame: pd.DataFrame, *, by: str, y: str, ylabel: str, legend_columns: int = 2
) -> None:
    """A line for each value of `by`. Errors get a band over the central 90% of draws."""
    _lines(ax, frame, by, "s", y)
    ax.set(xlabel=_NOISE_AXIS, ylabel=ylabel)
    ax.yaxis.set_major_formatter(percent())
    _legend(ax, columns=legend_columns)


def plot_held_out(ax: Axes, frame: pd.DataFrame) -> None:
    """Each model's error under one reading."""
    plot_series(ax, frame, by="kernel", y="error", ylabel="Error", legend_columns=3)


def plot_readings(ax: Axes, frame: pd.DataFrame, y: str, ylabel: str) -> None:
    """A line for each reading of the protocol."""
    named = frame.assign(reading=frame.reading.map(READINGS))
    plot_series(ax, named, by="reading", y=y, ylabel=ylabel, legend_columns=1)


def plot_curves(ax: Axes, frame: pd.DataFrame, kernel: str, drift: pd.DataFrame) -> None:
    """Error against noise by reading, with the prediction, the paper's values and the drift."""
    named = frame.assign(reading=frame.reading.map(READINGS))
    _lines(ax, named, "reading", "s", "error")
    predicted = named.dropna(subset="predicted")
    for trusted, marker, name in [(True, "+", "predicted"), (False, "x", "predicted, unsure")]:
        points = predicted[predicted.reliable == trusted]
        if len(points):
            style: dict[str, Any] = {"color": "black", "ms": 5, "mew": 0.9, "zorder": 4}
            ax.plot(points.s, points.predicted, marker, label=name, **style)
    _mark_stated(ax, kernel)
    ax.set(xlabel="Noise s", ylabel=f"Error of the {kernel} SVM")
    ax.set_ylim(bottom=-0.03 * frame.high.max())
    beside = _make_room(ax)
    beside.plot(drift.s, drift[kernel.lower()], color=GREY)
    beside.set(xlabel="Noise s", ylabel="Predicted Gram drift", ylim=(0, None))
    beside.spines[["top", "right"]].set_visible(False)
    for axes in (ax, beside):
        axes.yaxis.set_major_formatter(percent())
    handles, readings = ax.get_legend_handles_labels()[0], named.reading.nunique()
    ax.legend(handles=handles[:readings], loc="lower left", bbox_to_anchor=(-0.1, 1), **_LEGEND)
    beside.legend(handles=handles[readings:], loc="lower right", bbox_to_anchor=(1, 1), **_LEGEND)


def _make_room(ax: Axes) -> Axes:
    """Narrow `ax`, and return small axes in the room that it gave up."""
    cell = ax.get_subplotspec()
    if cell is None:
        raise ValueError("ax must be a subplot, as from plt.subplots(): this plot splits it in two")
    grid = cell.subgridspec(1, 2, width_ratios=(3.6, 1))
    ax.set_subplotspec(grid[0])
    return ax.figure.add_subplot(grid[1])


def _mark_stated(ax: Axes, kernel: str) -> None:
    style: dict[str, Any] = {
        "color": COLOURS[4],
        "mec": "black",
        "mew": 0.5,
        "ls": "",
        "zorder": 5,
    }
    if kernel != LINEAR:
        ax.plot(0, 0, marker="*", ms=10, label="paper: 0%, level", **style)
        ax.axhline(0, color=COLOURS[4], ls=":")
        return
    ax.plot(0, STATED_ERROR, marker="*", ms=10, label=f"paper: {STATED_ERROR:.2%}", **style)
    heights = [STATED_ERROR] * len(STATED_DIPS)
    ax.plot(STATED_DIPS, heights, marker="v", label="paper: below this", ms=7, **style)
    ax.axvline(STATED_PEAK, color=COLOURS[4], ls=":", label="paper: the peak")


def plot_search(ax: Axes, frame: pd.DataFrame, column: str, ylabel: str) -> None:
    """Rows wrong against σ, for each C."""
    _lines(ax, frame.assign(C=frame.C.map("C = {:g}".format)), "C", "sigma", column)
    ax.axvline(SIGMA, color=GREY, ls=":", label=f"the paper's σ = {SIGMA}")
    ax.set(xlabel="σ", ylabel=ylabel)
    ax.locator_params(axis="y", integer=True)
    _legend(ax, columns=3)


def plot_violations(ax: Axes, frame: pd.DataFrame) -> None:
    """The linear model's errors and margin violations against C, with no noise."""
    names = {
        "violations": "inside the margin or wrong",
        "held_out_wrong": "wrong when held out",
        "wrong": "wrong when fitted",
    }
    _lines(
        ax, frame.rename(columns=names).melt("C", list(names.values())), "variable", "C", "value"
    )
    ax.axhline(STATED_WRONG, color=GREY, ls=":", label=f"the paper's {STATED_WRONG}")
    ax.set(xscale="log", xlabel="C", ylabel=f"Rows, of {STATED_ROWS}", ylim=(0, None))
    _legend(ax)


def plot_columns(ax: Axes, frame: pd.DataFrame, names: dict[str, str], ylabel: str) -> None:
    """Some columns against the noise, under the given names."""
    long = frame.rename(columns=names).melt("s", list(names.values()))
    plot_series(ax, long, by="variable", y="value", ylabel=ylabel)


def _lines(ax: Axes, frame: pd.DataFrame, by: str, x: str, y: str) -> None:
    groups = frame.groupby(by, sort=False)
    for (name, line), colour, marker in zip(groups, cycle(COLOURS), cycle(MARKERS)):
        ax.plot(line[x], line[y], marker=marker, color=colour, label=name, **_LINE)
        if y == "error":
            ax.fill_between(line[x], line.low, line.high, color=colour, alpha=0.15, linewidth=0)


def _legend(ax: Axes, columns: int = 2) -> None:
    """Above the axes, where it can cover no line."""
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, **_LEGEND)

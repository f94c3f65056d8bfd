"""The figures of the rerun. Lines of errors get a band over the central 90% of draws."""

from dataclasses import replace
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from perturb._plotting import COLOURS, GREY, MARKERS, PURPLE, percent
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
from perturb.paper.records import Drift, Measurements, Mistakes, Point, Radius, select, to_frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def by_kernel(ax: "Axes", points: list[Point], y: str = "error", ylabel: str = "Error") -> None:
    frame = to_frame(points)
    _against_noise(ax, frame, frame.kernel, y, ylabel, 3)


def stopped(ax: "Axes", converged: list[Point], points: list[Point]) -> None:
    by_kernel(ax, [replace(point, kernel="converged") for point in converged] + points)


def by_cost(ax: "Axes", points: list[Point]) -> None:
    frame = to_frame(points).sort_values(["C", "s"])
    _against_noise(ax, frame, frame.C.map("C = {:g}".format), "error", "Error", 3)


def by_reading(ax: "Axes", points: list[Point], y: str = "error", ylabel: str = "Error") -> None:
    frame = to_frame(points)
    _against_noise(ax, frame, frame.reading.map(READINGS), y, ylabel, 1)


def columns(ax: "Axes", rows: list[Drift], names: dict[str, str], ylabel: str) -> None:
    """Some fields against the noise, under the given names."""
    frame = to_frame(rows).melt("s", list(names))
    _against_noise(ax, frame, frame.variable.map(names), "value", ylabel, 2)


def worst_case(ax: "Axes", rows: list[Radius]) -> None:
    """The error under the worst change of each size, between the flips found and the proof."""
    radii = np.linspace(0, 4, 401)
    for (kernel, found), colour in zip(
        to_frame(rows).groupby("kernel", sort=False), COLOURS, strict=False
    ):
        most, least = (
            (found[[bound]].to_numpy() <= radii).mean(axis=0) for bound in ("lower", "upper")
        )
        ax.fill_between(radii, least, most, color=colour, alpha=0.15, lw=0)
        ax.plot(radii, most, color=colour, label=f"{kernel}, at most (proved)")
        ax.plot(radii, least, "--", color=colour, label=f"{kernel}, at least (flips found)")
    ax.set(xlabel="Largest change in any measurement", ylabel="Worst-case error")
    ax.yaxis.set_major_formatter(percent())
    ax.legend(frameon=False)


def curves(ax: "Axes", run: Measurements, kernel: str, readings: dict[str, str]) -> None:
    """Error against noise by reading, with the prediction, the paper's values and the drift."""
    frame = to_frame(p for p in select(run.curves, kernel=kernel) if p.reading in readings)
    _lines(ax, frame, frame.reading.map(readings), "s", "error")
    for reliable, marker, label in [
        (True, "+", "predicted"),
        (False, "x", "predicted, unreliable"),
    ]:
        found = select(run.predictions, kernel=kernel, reliable=reliable)
        if points := [(p.s, p.predicted) for p in found if p.reading in readings]:
            ax.plot(*zip(*points, strict=True), f"k{marker}", label=label, ms=5, mew=0.9, zorder=4)
    _mark_stated(ax, kernel)
    ax.set(xlabel="Noise s", ylabel=f"Error of the {kernel} SVM")
    ax.set_ylim(bottom=-0.03 * frame.high.max())
    beside, drift = _make_room(ax), to_frame(run.drift)
    beside.plot(drift.s, drift.linear if kernel == LINEAR else drift.gaussian, color=GREY)
    beside.set(xlabel="Noise s", ylabel="Predicted Gram drift", ylim=(0, None))
    beside.spines[["top", "right"]].set_visible(False)
    handles, count = ax.get_legend_handles_labels()[0], len(readings)
    _legend(ax, handles=handles[:count], bbox_to_anchor=(-0.1, 1))
    _legend(beside, handles=handles[count:], loc="lower right", bbox_to_anchor=(1, 1))
    for axes in (ax, beside):
        axes.yaxis.set_major_formatter(percent())


def _make_room(ax: "Axes") -> "Axes":
    """Narrow `ax`, and return small axes in the room that it gave up."""
    cell = ax.get_subplotspec()
    if cell is None:
        raise ValueError("ax must be a subplot, as from plt.subplots(): this plot splits it in two")
    grid = cell.subgridspec(1, 2, width_ratios=(3.6, 1))
    ax.set_subplotspec(grid[0])
    return ax.figure.add_subplot(grid[1])


def _mark_stated(ax: "Axes", kernel: str) -> None:
    def mark(levels: tuple[float, ...], error: float, marker: str, size: int, label: str) -> None:
        errors = [error] * len(levels)
        ax.plot(levels, errors, marker, ms=size, label=label, c=PURPLE, mec="k", mew=0.5, zorder=5)

    if kernel == LINEAR:
        mark((0,), STATED_ERROR, "*", 10, f"paper: {STATED_ERROR:.2%}")
        mark(STATED_DIPS, STATED_ERROR, "v", 7, "paper: below this")
        ax.axvline(STATED_PEAK, color=PURPLE, ls=":", label="paper: the peak")
    else:
        mark((0,), 0, "*", 10, "paper: 0%, level")
        ax.axhline(0, color=PURPLE, ls=":")


def search(ax: "Axes", rows: list[Mistakes], y: str, ylabel: str) -> None:
    """Rows wrong against σ, for each C."""
    frame = to_frame(rows)
    _lines(ax, frame, frame.C.map("C = {:g}".format), "sigma", y)
    ax.axvline(SIGMA, color=GREY, ls=":", label=f"the paper's σ = {SIGMA}")
    ax.set(xlabel="σ", ylabel=ylabel)
    ax.locator_params(axis="y", integer=True)
    _legend(ax, ncols=3)


def violations(ax: "Axes", rows: list[Mistakes]) -> None:
    """The linear model's errors and margin violations against C, with no noise."""
    names = {
        "violations": "inside the margin or wrong",
        "held_out_wrong": "wrong when held out",
        "wrong": "wrong when fitted",
    }
    frame = to_frame(rows).melt("C", list(names))
    _lines(ax, frame, frame.variable.map(names), "C", "value")
    ax.axhline(STATED_WRONG, color=GREY, ls=":", label=f"the paper's {STATED_WRONG}")
    ax.set(xscale="log", xlabel="C", ylabel=f"Rows, of {STATED_ROWS}", ylim=(0, None))
    _legend(ax, ncols=2)


def _against_noise(
    ax: "Axes", frame: pd.DataFrame, labels: pd.Series, y: str, ylabel: str, legend_columns: int
) -> None:
    _lines(ax, frame, labels, "s", y)
    ax.set(xlabel="Noise s (the features run from 1 to 10)", ylabel=ylabel)
    ax.set_ylim(bottom=-0.03 * ax.get_ylim()[1])
    ax.yaxis.set_major_formatter(percent())
    _legend(ax, ncols=legend_columns)


def _lines(ax: "Axes", frame: pd.DataFrame, labels: pd.Series, x: str, y: str) -> None:
    groups = frame.groupby(labels, sort=False)
    for (label, line), colour, marker in zip(groups, cycle(COLOURS), cycle(MARKERS)):
        ax.plot(line[x], line[y], marker=marker, color=colour, label=label, ms=3.5, lw=1.3)
        if y == "error":
            ax.fill_between(line[x], line.low, line.high, color=colour, alpha=0.15, linewidth=0)


def _legend(ax: "Axes", **options: Any) -> None:
    """Above the axes, where it can cover no line."""
    options = {"loc": "lower left", "bbox_to_anchor": (0, 1), **options}
    ax.legend(frameon=False, fontsize="small", columnspacing=1.0, **options)

"""The tables, numbers and figures of page.html and why.html."""

from collections import Counter
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from perturb._plotting import COLOURS, GREY, MARKERS, PURPLE, Axes, percent
from perturb._records import encode
from perturb.paper import protocol
from perturb.paper.claims import NAMES, most_helpful_noise
from perturb.paper.protocol import GAUSSIAN, LINEAR, STATED_ERROR, STATED_PEAK, STATED_ROWS
from perturb.paper.records import PaperRecord, select
from perturb.report.render import Page
from perturb.report.statistics import share_interval
from perturb.studies.records import Header


def paper_page(run: PaperRecord, header: Header) -> Page:
    """The page of `perturb paper`."""
    claims, kernels = pd.DataFrame(encode(run.claims)), (LINEAR, GAUSSIAN)
    evidence = [{"claim": claim.number, **vars(e)} for claim in run.claims for e in claim.evidence]
    curves = run.curves.merge(run.predictions, how="left")
    noisy, cost_sweep = (
        curves[curves.s > 0],
        run.points("curves", "cost_sweep").sort_values(["C", "s"]),
    )
    by_cost = cost_sweep.groupby(["kernel", "reading", "s"]).error
    refits = run.points("curves", "cost_sweep", "other_kernels")
    peaks = run.points("curves", reading="held_both", s=STATED_PEAK).set_index("kernel").error
    context = {
        "run": run,
        "tally": Counter(claim.verdict for claim in run.claims),
        "claims": claims.drop(columns="evidence").assign(readings=claims.readings.map("; ".join)),
        "evidence": pd.DataFrame(evidence),
        "curves": curves,
        "cost_sweep": cost_sweep,
        "peaks": {kernel: share_interval(peaks[kernel], STATED_ROWS) for kernel in kernels},
        "helpful": {kernel: most_helpful_noise(run, kernel) for kernel in kernels},
        "misses": (noisy.predicted - noisy.error).abs().groupby(noisy.kernel),
        "effect_of_C": (by_cost.max() - by_cost.min()).groupby("kernel").max(),
        # Each fit serves three readings, and is counted under all of them.
        "unconverged": refits.unconverged[refits.reading.isin(["fitted", "held_both"])].sum(),
        "grid": _grid,
        "plots": {
            each.__name__: each for each in (against_noise, worst_case, curve, search, violations)
        },
    }
    return Page("paper/page.html", header, NAMES | context)


def _grid(values: Sequence[float]) -> str:
    steps = set(np.diff(values))
    if len(values) > 5 and len(steps) == 1:
        return f"{values[0]:g} to {values[-1]:g} in steps of {steps.pop():g}"
    return ", ".join(f"{value:g}" for value in values)


def against_noise(
    ax: "Axes", frame: pd.DataFrame, by: str = "kernel", y: Any = "error", ylabel: str = "Error"
) -> None:
    """The share `y`, with a line for each value of `by`; or several columns, by their names."""
    _lines(ax, frame, by, "s", y)
    ax.set(xlabel="Noise s (the features run from 1 to 10)", ylabel=ylabel)
    ax.set_ylim(bottom=-0.03 * ax.get_ylim()[1])
    ax.yaxis.set_major_formatter(percent())
    _legend(ax, ncols=1 if by == "reading" else 3)


def worst_case(ax: "Axes", frame: pd.DataFrame) -> None:
    """The error under the worst change of each size, between the flips found and the proof."""
    radii = np.linspace(0, 4, 401)
    for (kernel, found), colour in zip(frame.groupby("kernel", sort=False), COLOURS, strict=False):
        most, least = (found[["lower", "upper"]].to_numpy()[..., None] <= radii).mean(axis=0)
        ax.fill_between(radii, least, most, color=colour, alpha=0.15, lw=0)
        ax.plot(radii, most, color=colour, label=f"{kernel}, at most (proved)")
        ax.plot(radii, least, "--", color=colour, label=f"{kernel}, at least (flips found)")
    ax.set(xlabel="Largest change in any measurement", ylabel="Worst-case error")
    ax.yaxis.set_major_formatter(percent())
    ax.legend(frameon=False)


def curve(ax: "Axes", frame: pd.DataFrame, kernel: str, readings: Sequence[str]) -> None:
    """Error against noise by reading, with the prediction and the paper's values."""
    frame = select(frame[frame.reading.isin(list(readings))], kernel=kernel)
    against_noise(ax, frame, "reading", ylabel=f"Error of the {kernel} SVM")
    ax.add_artist(ax.get_legend()).set_clip_on(False)  # type: ignore[arg-type]
    for reliable, style, label in (True, "k+", "predicted"), (False, "kx", "predicted, unreliable"):
        if len(found := select(frame, reliable=reliable)):
            ax.plot(found.s, found.predicted, style, label=label, ms=5, mew=0.9, zorder=4)
    paper: dict[str, Any] = {"c": PURPLE, "mec": "k", "mew": 0.5, "ms": 9, "zorder": 5}
    if kernel == LINEAR:
        ax.plot(0, STATED_ERROR, "*", label=f"paper: {STATED_ERROR:.2%}", **paper)
        ax.plot(protocol.STATED_DIPS, [STATED_ERROR] * 2, "v", label="paper: below this", **paper)
        ax.axvline(STATED_PEAK, color=PURPLE, ls=":", label="paper: the peak")
    else:
        ax.plot(0, 0, "*", label="paper: 0%, level", **paper)
        ax.axhline(0, color=PURPLE, ls=":")
    marks = ax.get_legend_handles_labels()[0][len(readings) :]
    ax.legend(handles=marks, frameon=False, fontsize="small", loc="upper left")


def search(ax: "Axes", frame: pd.DataFrame, y: str, ylabel: str) -> None:
    """Rows wrong against σ, for each C."""
    _lines(ax, frame, "C", "sigma", y)
    ax.axvline(protocol.SIGMA, color=GREY, ls=":", label=f"the paper's σ = {protocol.SIGMA}")
    ax.set(xlabel="σ", ylabel=ylabel)
    ax.locator_params(axis="y", integer=True)
    _legend(ax, ncols=3)


def violations(ax: "Axes", frame: pd.DataFrame) -> None:
    """The linear model's errors and margin violations against C, with no noise."""
    names = {"violations": "inside the margin or wrong", "held_out_wrong": "wrong when held out"}
    _lines(ax, frame, "", "C", names | {"wrong": "wrong when fitted"})
    stated = protocol.STATED_WRONG
    ax.axhline(stated, color=GREY, ls=":", label=f"the paper's {stated}")
    ax.set(xscale="log", xlabel="C", ylabel=f"Rows, of {STATED_ROWS}", ylim=(0, None))
    _legend(ax, ncols=2)


def _lines(ax: "Axes", frame: pd.DataFrame, by: str, x: str, y: str | dict[str, str]) -> None:
    """Lines of errors get a band over the central 90% of draws."""
    if isinstance(y, dict):
        frame, by, y = frame.rename(columns=y).melt(x, list(y.values())), "variable", "value"
    labels = frame[by].map({"C": "C = {:g}".format, "reading": protocol.READINGS}.get(by, str))
    lines = frame.groupby(labels, sort=False)
    for (label, line), colour, marker in zip(lines, cycle(COLOURS), cycle(MARKERS)):
        ax.plot(line[x], line[y], marker=marker, color=colour, label=label, ms=3.5, lw=1.3)
        if y == "error":
            ax.fill_between(line[x], line.low, line.high, color=colour, alpha=0.15, linewidth=0)


def _legend(ax: "Axes", ncols: int) -> None:
    """Above the axes, where it can cover no line."""
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "columnspacing": 1.0}
    ax.legend(frameon=False, fontsize="small", ncols=ncols, **place)

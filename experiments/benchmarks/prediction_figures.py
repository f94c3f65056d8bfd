"""The figures of docs/prediction.md."""

from pathlib import Path

import numpy as np

from perturb._plotting import COLOURS, GREY, MARKERS, new_axes, percent

FIGURES = Path(__file__).parents[1] / "results" / "prediction"


def _save(ax, name):
    FIGURES.mkdir(exist_ok=True)
    ax.figure.savefig(FIGURES / f"{name}.png", dpi=100)


def plot_misses(table, along, label, name):
    """Each case's miss against one column of `table`. Flagged cases are hollow."""
    ax = new_axes()
    ax.axhspan(-2, 2, color="#F2F2F2", zorder=0)
    kernels = table.groupby("kernel", sort=False)
    for number, (kernel, cases) in enumerate(kernels):
        nudge = 1.06 ** (number - 2) if along == "level" else 1
        style = {"color": COLOURS[number], "marker": MARKERS[number], "ls": "", "ms": 4}
        trusted, flagged = cases[cases["reliable"]], cases[~cases["reliable"]]
        ax.plot(trusted[along] * nudge, trusted["miss"], label=kernel, alpha=0.7, **style)
        ax.plot(flagged[along] * nudge, flagged["miss"], **style | {"mfc": "none", "ms": 8})
    ax.plot([], [], "o", color=GREY, mfc="none", ms=8, label="flagged unreliable")
    if along == "level":
        ax.set_xscale("log")
        ax.set_xticks([0.15, 0.3, 0.5, 1, 2], ["0.15", "0.3", "0.5", "1", "2"])
        ax.minorticks_off()
    else:
        ax.set_yscale("symlog", linthresh=2)
        ticks = [-20, -5, -2, -1, 0, 1, 2, 5, 20]
        ax.set_yticks(ticks, map(str, ticks))
    ax.set(xlabel=label, ylabel="predicted − measured error, points")
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    _save(ax, name)


def plot_calibration(bins):
    """Measured frequencies against predicted chances, from `calibrate`."""
    ax = new_axes()
    ax.plot([0, 1], [0, 1], color=GREY, lw=1, ls="--")
    for number, (side, part) in enumerate(bins.groupby("side", sort=False)):
        x, colour = part["predicted"], COLOURS[number]
        ax.fill_between(x, part["low"], part["high"], color=colour, alpha=0.15, lw=0)
        ax.plot(x, part["measured"], marker=MARKERS[number], color=colour, ms=4, label=side)
    ax.set(xlabel="a row's predicted chance of being wrong", ylabel="how often it was wrong")
    ax.xaxis.set_major_formatter(percent())
    ax.yaxis.set_major_formatter(percent())
    ax.legend(frameon=False, title="noise on (bands: 90% of rows)", alignment="left")
    _save(ax, "calibration")


def calibrate(rows):
    """Bin a table of rows (side, predicted, measured) by the predicted chance."""
    edges = np.r_[0.001, 0.02, np.linspace(0.1, 0.9, 9), 0.98, 0.999]
    binned = rows.groupby(["side", np.digitize(rows["predicted"], edges)], sort=False)
    bins = binned.agg(
        rows=("predicted", "size"),
        predicted=("predicted", "mean"),
        measured=("measured", "mean"),
        low=("measured", lambda values: values.quantile(0.05)),
        high=("measured", lambda values: values.quantile(0.95)),
    )
    return bins.reset_index("side").sort_values("predicted", kind="stable")

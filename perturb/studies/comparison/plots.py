"""Forest plots of a comparison's table."""

import numpy as np
import pandas as pd

from perturb._plotting import BLUE, GREEN, GREY, VERMILION, Axes, literal
from perturb.studies.comparison.arms import TUNED

_VERDICTS = {"better": (BLUE, "<"), "inconclusive": (GREY, "o"), "worse": (VERMILION, ">")}


def plot_forest(ax: "Axes", frame: pd.DataFrame, margin: float | None = None) -> None:
    """Each arm's error minus the tuned baseline's, with its interval. Controls are hollow.

    A `margin` is drawn as a band, and the arms that are equivalent within it in green.
    """
    arms = in_order(frame)
    _draw_arms(ax, arms, margin)
    tuned = frame.error[frame.edit == TUNED].iloc[0]
    ax.set_xlabel(f"Error minus the tuned clean matrix's {tuned:.1%}\n(points, with 95% intervals)")
    for verdict, (colour, marker) in _VERDICTS.items():
        ax.plot([], [], color=colour, marker=marker, label=verdict)
    ax.plot([], [], color=GREY, marker="o", mfc="white", ls="", label="control")
    if margin is not None:
        ax.axvspan(-100 * margin, 100 * margin, color=GREEN, alpha=0.12, linewidth=0)
        ax.plot([], [], color=GREEN, marker="o", label=f"equivalent within ±{100 * margin:.3g}")
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=4 if margin is None else 3,
        frameon=False,
        fontsize="small",
        columnspacing=1.0,
    )


def plot_pooled(ax: "Axes", frame: pd.DataFrame, margin: float) -> None:
    """The same for means over tables, with the number on which each arm is ahead."""
    plot_forest(ax, frame, margin)
    ax.set_xlabel(
        f"Error minus the tuned clean matrix's, mean over {frame.tables.max()} tables\n"
        "(points, with 95% intervals)"
    )
    counts = [f"{arm.tables_ahead}/{arm.tables}" for arm in in_order(frame).itertuples()]
    right = ax.secondary_yaxis("right")
    right.set_ticks(ax.get_yticks(), counts)
    right.set_ylabel("Tables on which it is ahead")
    right.tick_params(length=0)
    right.spines["right"].set_visible(False)


def in_order(frame: pd.DataFrame) -> pd.DataFrame:
    """The edits and then the controls, each best first, without the baseline."""
    return frame[frame.edit != TUNED].sort_values(["kind", "error"], ascending=[False, True])


def plot_best_arms(ax: "Axes", frame: pd.DataFrame) -> None:
    """The few edits and controls that erred least, against the tuned baseline."""
    arms = in_order(frame)
    best = [arms[arms.kind == kind].head(count) for kind, count in (("edit", 5), ("control", 2))]
    _draw_arms(ax, pd.concat(best), None)
    ax.set_xlabel("Change in error (points)\n← fewer mistakes than plain tuning")


def _draw_arms(ax: "Axes", arms: pd.DataFrame, margin: float | None) -> None:
    heights = -(np.arange(len(arms)) + 0.6 * (arms.kind == "control").to_numpy())
    for height, arm in zip(heights, arms.itertuples(), strict=True):
        colour, marker = _VERDICTS[arm.verdict]
        if margin is not None and arm.equivalent:
            colour = GREEN
        face = "white" if arm.kind == "control" else colour
        ax.hlines(height, 100 * arm.ci_low, 100 * arm.ci_high, color=colour)
        ax.plot(100 * arm.diff_vs_tuned, height, marker, color=colour, markerfacecolor=face)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(heights, [literal(name, 32) for name in arms.edit])
    ax.grid(False, axis="y")

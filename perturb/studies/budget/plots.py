"""The plot of a noise budget's table."""

import re

import numpy as np
import pandas as pd

from perturb._plotting import BLUE, MAX_FEATURES, ORANGE, Axes, literal
from perturb.error.metrics import ERROR_RATE, Metric
from perturb.studies.plots import units_of_change

MAX_RANKED = 30  # a budget of more features is drawn along their own axis
_NUMBERED = re.compile(r"(\D*?)(-?\d+\.?\d*(?:[eE][-+]?\d+)?)(\D*)")


def plot_budget(
    ax: "Axes",
    frame: pd.DataFrame,
    metric: Metric = ERROR_RATE,
    is_predicted: bool = True,
    ranked: bool | None = None,
) -> None:
    """The costs of `NoiseBudget.to_frame()`, with twice their uncertainty if the table has it."""
    unit, changed = units_of_change(metric)
    frame = frame.assign(
        cost=unit * frame.cost,
        alone=unit * frame.alone,
        margin=2 * unit * frame.get("uncertainty", np.nan),
        reliable=frame.reliable.astype(bool),
    )
    label = f"{'Predicted' if is_predicted else 'Measured'} cost in {changed}"
    if len(frame) <= MAX_RANKED if ranked is None else ranked:
        _rank_costs(ax, frame, label)
    else:
        _spread_costs(ax, frame, label)
    ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, fontsize="small")


def _rank_costs(ax: "Axes", frame: pd.DataFrame, label: str) -> None:
    """Bars for the costliest features. Unreliable ones are hollow."""
    shown = frame.nlargest(MAX_FEATURES, "cost")
    places, reliable = np.arange(len(shown)), shown.reliable.to_numpy()
    for chosen, name, look in (
        (reliable, "beyond the others' noise", {"color": BLUE}),
        (~reliable, "the same, but not reliable", {"color": "white", "edgecolor": BLUE}),
    ):
        if chosen.any():
            ax.barh(places[chosen], shown.cost[chosen], 0.7, label=name, **look)  # type: ignore[arg-type]
    if shown.margin.notna().any():
        ends = shown.cost - shown.margin, shown.cost + shown.margin
        ax.hlines(places, *ends, color="black", linewidth=1, label="±2 standard errors")
    ax.plot(shown.alone, places, "D", color=ORANGE, ms=5, label="its noise alone")
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(places, [literal(name, 28) for name in shown.feature])
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.grid(axis="y", visible=False)
    some = f"\n{len(shown)} costliest of {len(frame)} features" if len(frame) > len(shown) else ""
    ax.set_xlabel(label + some)


def _spread_costs(ax: "Axes", frame: pd.DataFrame, label: str) -> None:
    """Every feature's cost, at the number in its name or else at its place in the table."""
    names = [str(name) for name in frame.feature]
    parts = [match.groups() for match in map(_NUMBERED.fullmatch, names) if match]
    affixes = {(before, after) for before, _, after in parts}
    if len(parts) == len(names) and len(affixes) == 1:
        ((before, after),) = affixes
        places = np.array([float(number) for _, number, _ in parts])
        if before[-1:].isalpha() and (places <= 0).all():  # a hyphen, as in "band-12"
            places = np.abs(places)
        ax.set_xlabel(literal(f"Feature {before}…{after}" if before or after else "Feature"))
    else:
        places, step = np.arange(len(names)), -(-len(names) // 10)
        ticks = [literal(name, 16) for name in names[::step]]
        ax.set_xticks(places[::step], ticks, rotation=30, ha="right")
        ax.set_xlabel("Feature, in the table's order")
    frame = frame.assign(place=places).sort_values("place")
    ax.plot(frame.place, frame.cost, color=BLUE, label="beyond the others' noise")
    if frame.margin.notna().any():
        ends = frame.cost - frame.margin, frame.cost + frame.margin
        ax.fill_between(frame.place, *ends, color=BLUE, alpha=0.2, lw=0, label="±2 standard errors")
    ax.plot(frame.place, frame.alone, color=ORANGE, linewidth=1, label="its noise alone")
    if len(unreliable := frame[~frame.reliable]):
        ax.plot(unreliable.place, unreliable.cost, "x", color=BLUE, ms=4, label="not reliable")
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set_ylabel(label)

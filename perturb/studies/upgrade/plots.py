"""The plots of an upgrade's tables."""

import numpy as np
import pandas as pd

from perturb._plotting import BLUE, GREEN, GREY, MAX_FEATURES, VERMILION, Axes, literal, percent
from perturb.error.metrics import ERROR_RATE, Metric
from perturb.studies.plots import axis_label, label_briefly, units_of_change


def plot_upgrade(
    ax: "Axes",
    curve: pd.DataFrame,
    upgraded_error: float,
    reliable: bool,
    metric: Metric = ERROR_RATE,
) -> None:
    """`UpgradeGain.curve`: less noise to the left of the recorded point, more to the right."""
    if metric.is_score:
        curve = curve.assign(error=curve.score, low=curve.score_low, high=curve.score_high)
    simulated = "less noise: simulated" if reliable else "less noise: simulated, not reliable"
    for side, colour, style, label in (
        (curve[curve.scale <= 1], BLUE, "o--", simulated),
        (curve[curve.scale >= 1], VERMILION, "s-", "more noise: added and measured"),
    ):
        ax.fill_between(side.scale, side.low, side.high, color=colour, alpha=0.15, lw=0)
        ax.plot(side.scale, side.error, style, color=colour, label=label, clip_on=False)
    ax.fill_between([], [], color=GREY, alpha=0.2, lw=0, label="90% interval of the change")
    recorded = curve.error[curve.scale == 1].item()
    ax.plot(
        1, recorded, "D", color="black", ms=8, label=f"as recorded: {metric.format(recorded, 1)}"
    )
    label = f"upgraded: {metric.format(upgraded_error, 1)}"
    ax.axhline(upgraded_error, color=GREEN, linestyle=":", label=label)
    ax.set(xlabel="Error bars, as a multiple of the recorded ones")
    ax.set_ylabel(axis_label(metric))
    if not metric.is_score:
        ax.set_ylim(bottom=0)
    if metric.is_share:
        ax.yaxis.set_major_formatter(percent())
    ax.legend(frameon=False)


def plot_smaller_error_bars(
    ax: "Axes", curve: pd.DataFrame, metric: Metric, reliable: bool
) -> None:
    """The simulated half of `UpgradeGain.curve`, with the metric as `value`, `low` and `high`."""
    curve = curve[curve.scale <= 1]
    ax.fill_between(curve.scale, curve.low, curve.high, color=BLUE, alpha=0.15, lw=0)
    label = "simulated" if reliable else "simulated, unreliable"
    ax.plot(curve.scale, curve.value, "o--", color=BLUE, ms=4, label=label)
    ax.plot(1, curve.value.iloc[-1], "D", color=VERMILION, ms=8, label="measured")
    ax.set_xticks([0, 0.5, 1], ["0: perfect", "halved", "as recorded"])
    ax.set_xlabel("Size of the error bars")
    label_briefly(ax, metric)
    ax.legend(frameon=False)


def plot_feature_gains(ax: "Axes", frame: pd.DataFrame, metric: Metric = ERROR_RATE) -> None:
    """The features of `UpgradeGain.to_frame()` that gain most, with their 90% intervals."""
    shown = frame.nlargest(MAX_FEATURES, "gain")
    unit, changed = units_of_change(metric)
    places, margins = np.arange(len(shown)), unit * (shown.high - shown.gain)
    ax.errorbar(unit * shown.gain, places, xerr=margins, fmt="o", color=BLUE, capsize=3)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(places, [literal(name, 28) for name in shown.feature])
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.grid(axis="y", visible=False)
    some = f"\nbest {len(shown)} of {len(frame)} features" if len(frame) > len(shown) else ""
    ax.set_xlabel(f"Gain in {changed} from upgrading it alone{some}")

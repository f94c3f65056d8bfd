"""The plots of a measured or a predicted error."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._plotting import BLUE, GREY, VERMILION, percent
from perturb.error.metrics import Metric

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_PROBABILITY = 0.005  # of being wrong, for a row to be drawn
MIN_ROWS = 20


def plot_draws(ax: "Axes", errors: Array, clean_error: float, metric: Metric) -> None:
    """The share of draws with at most each error, beside the clean error."""
    ax.ecdf(errors, color=BLUE, label="noisy draws")
    ax.axvline(clean_error, color=GREY, linestyle="--", label="clean error")
    ax.set_xlabel(metric.heading)
    ax.set_ylabel("Share of draws with at most this error")
    if metric.is_share:
        ax.xaxis.set_major_formatter(percent())
    ax.yaxis.set_major_formatter(percent())
    ax.legend(frameon=False)


def plot_chances(ax: "Axes", frame: pd.DataFrame) -> None:
    """Each row's chance of being wrong, the likeliest first, from `PredictedError.to_frame()`."""
    ranked = frame.sort_values("error", ascending=False, kind="stable")
    notable = (ranked["error"] >= MIN_PROBABILITY) | (ranked["clean_error"] > 0)
    shown = ranked.head(max(int(np.flatnonzero(notable).max(initial=0)) + 1, MIN_ROWS))
    ranks, was_wrong = np.arange(1, len(shown) + 1), shown["clean_error"].to_numpy() > 0.5
    for chosen, colour, marker, label in (
        (~was_wrong, VERMILION, "o", "right with no added noise"),
        (was_wrong, GREY, "x", "wrong with no added noise"),
    ):
        ax.plot(ranks[chosen], shown["error"][chosen], marker, color=colour, ms=4, label=label)
    ax.set_xlabel(f"the {len(shown):,} most fragile of {len(frame):,} rows")
    ax.set_ylabel("predicted chance of being wrong")
    ax.set_ylim(-0.03, 1.03)
    ax.yaxis.set_major_formatter(percent())
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.legend(frameon=False)


def plot_row_errors(ax: "Axes", frame: pd.DataFrame) -> None:
    """A regressor's error on each row against its target, from `PredictedError.to_frame()`."""
    ax.vlines(frame["label"], frame["clean_error"], frame["error"], color=GREY, linewidth=0.5)
    ax.plot(frame["label"], frame["clean_error"], "x", color=GREY, ms=3, label="without noise")
    ax.plot(frame["label"], frame["error"], "o", color=VERMILION, ms=3, label="with noise")
    ax.set(xlabel="the row's target", ylabel="its root-mean-square error", ylim=(0, None))
    ax.legend(frameon=False)

"""Users' long names squeeze the axes, and must push nothing off the figure."""

import numpy as np
import pandas as pd
import pytest

from perturb._plotting import new_axes
from perturb.studies.budget.plots import plot_budget
from perturb.studies.comparison.arms import TUNED
from perturb.studies.comparison.plots import plot_forest
from perturb.studies.plots import plot_change_against_drift, plot_drift

NAMES = [f"{k} MEAN_NUMBER_OF_MEASUREMENTS_A_MONTH_OVER_ALL_WARDS" for k in range(20)]
VALUES = np.linspace(0.01, 0.2, 20)


def table(*numeric, **columns):
    return pd.DataFrame(dict.fromkeys(numeric, VALUES) | columns)


BUDGET = table("cost", "alone", feature=NAMES, reliable=np.arange(20) % 2)
ARMS = table("error", "diff_vs_tuned", "ci_low", "ci_high", kind="edit", verdict="better")
CURVE = table(
    "level", "drift", "bias", "fluctuation", "measured", "stderr", "predicted", "clean_error"
)


@pytest.mark.parametrize(
    ("plot", "data"),
    [
        (plot_budget, BUDGET),
        (plot_forest, ARMS.assign(edit=[TUNED, *NAMES[1:]])),
        (plot_drift, {NAMES[0]: CURVE}),
        (plot_change_against_drift, {NAMES[0]: CURVE}),
    ],
)
def test_legends_and_labels_stay_on_the_figure(plot, data):
    ax = new_axes()
    plot(ax, data)
    ax.figure.draw_without_rendering()
    for artist in (ax.get_legend(), ax.xaxis.label, *ax.get_yticklabels()):
        box = artist.get_window_extent()
        assert 0 <= box.x0 <= box.x1 <= ax.figure.bbox.x1, artist

import io

import numpy as np
import pytest
from matplotlib.colors import same_color
from numpy.testing import assert_allclose

from perturb import compare_edits, edits
from perturb._plotting import GREEN, new_axes
from perturb.studies.comparison.plots import plot_forest


@pytest.fixture(scope="module")
def result():
    y = np.arange(40) % 2
    X = np.random.default_rng(0).normal(size=(40, 2)) + y[:, None]
    mine = {r"$\oops{$": edits.Ridge()}
    return compare_edits(X, y, edits=mine, test_noise=0.5, cv=3, repeats=1, budget=4, rng=0)


def test_the_forest_plot_draws_each_arms_interval_beside_its_name(result):
    ax = result.plot(new_axes())
    ax.figure.savefig(io.BytesIO())  # a user's name is not read as mathematics
    table = result.to_frame().set_index("edit")
    names = {t.get_position()[1]: t.get_text().replace(r"\$", "$") for t in ax.get_yticklabels()}
    assert set(names.values()) == set(table.index) - {"Clean, tuned"}
    for line in ax.collections:
        (low, height), (high, _) = line.get_segments()[0]
        assert_allclose([low, high], 100 * table[["ci_low", "ci_high"]].loc[names[height]])


def test_the_plot_shows_the_margin_and_the_arms_within_it(result):
    table = result.to_frame()
    table["equivalent"] = table.edit == "Noisy copies"
    ax = new_axes()
    plot_forest(ax, table, 0.03)
    (band,) = ax.patches
    assert_allclose([band.get_x(), band.get_width()], [-3, 6])
    (green,) = (line for line in ax.collections if same_color(line.get_color(), GREEN))
    names = {t.get_position()[1]: t.get_text() for t in ax.get_yticklabels()}
    assert names[green.get_segments()[0][0, 1]] == "Noisy copies"

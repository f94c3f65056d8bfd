"""The first screen's intervals, against SciPy and against repeated experiments."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from perturb.report.statistics import (
    error_interval,
    expected_count,
    rise_in_error,
    share_interval,
    tolerated_levels,
)

TRIALS, ROWS, DRAWS = 300, 200, 10
SLACK = 3 * math.sqrt(0.95 * 0.05 / TRIALS)


def coverage(intervals, truth):
    return np.mean([found.low <= truth <= found.high for found in intervals])


@pytest.mark.parametrize(("wrong", "confidence"), [(0, 0.95), (7, 0.9), (50, 0.95)])
def test_a_shares_interval_is_wilsons(wrong, confidence):
    expected = stats.binomtest(wrong, 50).proportion_ci(confidence, method="wilson")
    assert share_interval(wrong / 50, 50, confidence)[1:] == pytest.approx(tuple(expected))


def test_an_errors_interval_covers_only_if_it_knows_the_groups():
    rng, group = np.random.default_rng(0), np.arange(ROWS) // 5
    wrong = (rng.random((TRIALS, ROWS // 5)) < 0.2)[:, group].astype(float)

    def intervals(**columns):
        tables = (pd.DataFrame({"measured": each, **columns}) for each in wrong)
        return [
            error_interval(t.measured.mean(), t, "measured", is_regression=False) for t in tables
        ]

    assert abs(coverage(intervals(group=group), 0.2) - 0.95) < SLACK
    assert coverage(intervals(), 0.2) < 0.95 - SLACK


def experiment(rng, is_regression):
    """A fixed model whose margins, or residuals, are N(1, 1) or N(0, 1). The noise is N(0, 1)."""
    clean = rng.normal(0 if is_regression else 1, 1, ROWS)
    noisy = clean + rng.normal(size=(DRAWS, ROWS))
    if is_regression:
        rows = pd.DataFrame({"clean_error": abs(clean), "measured": (noisy**2).mean(0) ** 0.5})
        before, after = np.mean(clean**2) ** 0.5, (noisy**2).mean(1) ** 0.5
    else:
        rows = pd.DataFrame({"clean_error": 1.0 * (clean < 0), "measured": (noisy < 0).mean(0)})
        before, after = np.mean(clean < 0), (noisy < 0).mean(1)
    return {"clean_error": before, "measured": after.mean(), "stderr": stats.sem(after)}, rows


def test_an_rmses_interval_covers():
    rng = np.random.default_rng(0)
    runs = (experiment(rng, True) for _ in range(TRIALS))
    found = [
        error_interval(line["clean_error"], rows, "clean_error", is_regression=True)
        for line, rows in runs
    ]
    assert abs(coverage(found, 1.0) - 0.95) < SLACK


@pytest.mark.parametrize("is_regression", [False, True])
def test_the_costs_interval_covers_and_is_not_much_too_wide(is_regression):
    rng = np.random.default_rng(0)
    truth = 2**0.5 - 1 if is_regression else stats.norm.cdf(-(0.5**0.5)) - stats.norm.cdf(-1)
    runs = (experiment(rng, is_regression) for _ in range(TRIALS))
    found = [rise_in_error(*run, DRAWS, is_regression=is_regression) for run in runs]
    assert coverage(found, truth) > 0.95 - SLACK
    values, _, highs = np.transpose(found)
    # Counting the draws twice, and with Student's t, can widen it by up to √2 · 2.26 / 1.96.
    assert np.mean(highs - values) < 1.63 * 1.96 * values.std()


def test_no_change_in_a_few_rows_does_not_prove_that_there_is_none():
    rows = pd.DataFrame({"clean_error": np.zeros(60), "measured": 0.0})
    line = {"clean_error": 0.0, "measured": 0.0, "stderr": 0.0}
    exact = stats.binomtest(0, 60, alternative="less").proportion_ci().high
    assert rise_in_error(line, rows, 10, is_regression=False).high == pytest.approx(exact, rel=0.05)


def test_a_counts_range_is_the_binomials_for_equal_chances():
    found = expected_count(pd.Series([0.3] * 200))
    assert found == pytest.approx((60, *stats.binom.interval(0.95, 200, 0.3)), abs=1)


def test_levels_bracket_the_tolerance_only_where_the_draws_are_clear():
    costs = {"level": [0, 1, 2, 3, 4], "measured": [0, 0.002, 0.011, 0.003, 0.05]}
    curve = pd.DataFrame(costs).assign(clean_error=0.0, stderr=0.001)
    assert tolerated_levels(curve, 0.01, 100) == (1, 4)
    assert tolerated_levels(curve, 0.1, 100) == (4, math.inf)

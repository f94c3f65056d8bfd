"""A report's intervals, against SciPy and against repeated experiments."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer

from perturb import run_study
from perturb.error.metrics import ERROR_RATE, RMSE
from perturb.error.problem import make_problem
from perturb.report.statistics import (
    against_guessing,
    detectable_change,
    effect_on_error,
    expected_count,
    sampling_error,
    share_interval,
    tolerated_levels,
)
from perturb.studies.jackknife import score_errors

TRIALS, ROWS, DRAWS = 300, 200, 10
SLACK = 3 * math.sqrt(0.95 * 0.05 / TRIALS)


def coverage(intervals, truth):
    return np.mean([found.low <= truth <= found.high for found in intervals])


@pytest.mark.parametrize("wrong", [0, 7, 50])
def test_a_shares_interval_is_wilsons(wrong):
    expected = stats.binomtest(wrong, 50).proportion_ci(method="wilson")
    assert share_interval(wrong / 50, 50)[1:] == pytest.approx(tuple(expected))


def test_an_errors_interval_covers_only_if_it_knows_the_groups():
    rng, group = np.random.default_rng(0), np.arange(ROWS) // 5
    wrong = (rng.random((TRIALS, ROWS // 5)) < 0.2)[:, group].astype(float)

    def interval(errors, **columns):
        rows = pd.DataFrame({"measured": errors, "clean_error": errors, **columns})
        line = pd.Series({"measured": errors.mean(), "clean_error": errors.mean(), "stderr": 0})
        return effect_on_error(line, rows, ERROR_RATE, DRAWS).clean

    assert abs(coverage([interval(each, group=group) for each in wrong], 0.2) - 0.95) < SLACK
    assert coverage(map(interval, wrong), 0.2) < 0.95 - SLACK


def experiment(rng, metric, shared=0.0):
    """A fixed model whose margins, or residuals, are N(1, 1) or N(0, 1). The noise is N(0, 1).

    All the rows of a draw have that `shared` part of its variance in common.
    """
    clean = rng.normal(metric.has_classes, 1, ROWS)
    noisy = clean + (1 - shared) ** 0.5 * rng.normal(size=(DRAWS, ROWS))
    noisy += shared**0.5 * rng.normal(size=(DRAWS, 1))
    before, after = (1.0 * (each < 0) if metric.has_classes else each**2 for each in (clean, noisy))
    rows = pd.DataFrame({"clean_error": before, "measured": after.mean(0)}).pipe(metric.in_units)
    by_draw = metric.in_units(after.mean(1))
    line = {"clean_error": metric.in_units(before.mean()), "measured": by_draw.mean()}
    return effect_on_error(pd.Series(line | {"stderr": stats.sem(by_draw)}), rows, metric, DRAWS)


@pytest.mark.parametrize(
    ("metric", "before", "after"),
    [(ERROR_RATE, stats.norm.cdf(-1), stats.norm.cdf(-(0.5**0.5))), (RMSE, 1, 2**0.5)],
)
def test_an_errors_intervals_cover_and_are_not_much_too_wide(metric, before, after):
    rng = np.random.default_rng(0)
    clean, noisy, cost = zip(*(experiment(rng, metric) for _ in range(TRIALS)), strict=True)
    assert abs(coverage(clean, before) - 0.95) < SLACK
    assert min(coverage(noisy, after), coverage(cost, after - before)) > 0.95 - SLACK
    values, _, highs = np.transpose(cost)
    # Counting the draws twice, and with Student's t, can widen it by up to √2 · 2.26 / 1.96.
    assert np.mean(highs - values) < 1.63 * 1.96 * values.std()


def test_the_noisy_errors_interval_allows_for_noise_that_the_rows_share():
    rng = np.random.default_rng(0)
    noisy = [experiment(rng, ERROR_RATE, shared=0.5).noisy for _ in range(TRIALS)]
    assert coverage(noisy, stats.norm.cdf(-(0.5**0.5))) > 0.95 - SLACK


def test_no_change_in_a_few_rows_does_not_prove_that_there_is_none():
    rows = pd.DataFrame({"clean_error": np.zeros(60), "measured": 0.0})
    line = pd.Series({"clean_error": 0.0, "measured": 0.0, "stderr": 0.0})
    exact = stats.binomtest(0, 60, alternative="less").proportion_ci().high
    assert effect_on_error(line, rows, ERROR_RATE, 10).cost.high == pytest.approx(exact, rel=0.05)


def test_the_sampling_error_of_a_grouped_rmse_is_its_spread_over_fresh_tables():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(150), 4)
    misses = np.abs(rng.normal(size=(2000, 150))[:, groups] + 0.3 * rng.normal(size=(2000, 600)))
    tables = (pd.DataFrame({"measured": row, "group": groups}) for row in misses[:50])
    stated = [sampling_error(1.0, rows, RMSE) for rows in tables]
    # Rows taken as independent would give half of it. 8% is four standard errors.
    assert np.mean(stated) == pytest.approx(np.sqrt((misses**2).mean(axis=1)).std(), rel=0.08)


def test_the_statistics_agree_with_scipy():
    changes = np.random.default_rng(0).normal(size=12)
    margin = stats.ttest_1samp(changes, 0).confidence_interval().high - changes.mean()
    assert detectable_change(stats.sem(changes), 12) == pytest.approx(margin)
    rows = pd.DataFrame({"measured": 1.0 * (np.arange(10_000) < 1000)})
    binomial = stats.binom.std(10_000, 0.1) / 1e4
    assert sampling_error(0.1, rows, ERROR_RATE) == pytest.approx(binomial, rel=1e-3)
    assert sampling_error(0, rows.tail(96), ERROR_RATE) == pytest.approx(0.014)
    sizes = pd.Series([80, 15, 5])  # guessing errs 20%, give or take 4
    assert against_guessing(0.17, sizes) == (pytest.approx(0.2), False)
    assert against_guessing(0.15, sizes) == (pytest.approx(0.2), True)


# Scores

ONLY_THE_COST = {"skip": ["curve", "budget", "check", "upgrade"], "rng": 0}


def clinic(rng, patients=200, visits=1):
    """Rows, labels and patients, of whom 15% are ill."""
    is_ill = np.arange(patients) % 20 < 3
    X = rng.normal(size=(patients, 2)) + np.outer(is_ill, [2.5, 1])
    patient = np.repeat(np.arange(patients), visits)
    return X[patient], np.where(is_ill, "ill", "well")[patient], patient


def ends(headline):
    found = re.fullmatch("95% interval: (.*) to (.*)", headline.note.replace("−", "-"))
    return tuple(map(float, found.groups()))


@pytest.mark.parametrize(
    ("scoring", "visits", "patients"),
    [("sensitivity", 1, 30), ("sensitivity", 3, 30), ("specificity", 1, 170)],
)
def test_a_recall_has_the_interval_of_its_own_patients(scoring, visits, patients, first_screen):
    X, y, patient = clinic(np.random.default_rng(0), visits=visits)
    options = {"scoring": scoring, "positive": "ill", "groups": patient, **ONLY_THE_COST}
    noise = 0.7 if visits == 1 else 0.01  # or else a patient's visits would differ
    results = run_study(
        LogisticRegression(class_weight="balanced"), X, y, test_noise=noise, **options
    )
    line = results.data["models"][0]["curve"][1]
    clean, noisy, _ = first_screen(results.data).headlines
    for headline, score in ((clean, line["clean_score"]), (noisy, line["measured_score"])):
        assert ends(headline) == pytest.approx(share_interval(score, patients)[1:], abs=0.03)
    assert clean.note in results.findings[0]
    assert noisy.note in results.findings[1]


@pytest.mark.parametrize(
    "scoring",
    [
        "roc_auc",
        pytest.param("precision", marks=pytest.mark.slow),
        "neg_log_loss",
        "r2",
        "neg_median_absolute_error",
    ],
)
@pytest.mark.parametrize("folds", [2, "a group each"])
def test_no_score_lacks_an_interval(scoring, folds, first_screen):
    X, y, patient = clinic(np.random.default_rng(0), 40)
    options = {"cv": 2} if folds == 2 else {"cv": 2, "groups": patient // 20}
    model, options["positive"] = LogisticRegression(), "ill"
    if scoring in ("r2", "neg_median_absolute_error"):
        model, y, options["positive"] = Ridge(), X[:, 0] + np.sin(patient), None
    results = run_study(
        model, X, y, test_noise=1, scoring=scoring, draws=2, **options, **ONLY_THE_COST
    )
    for headline in first_screen(results.data).headlines:
        low, high = ends(headline)
        assert low <= float(headline.value.replace("−", "-")) <= high
        assert low < high


@pytest.mark.slow
@pytest.mark.parametrize("scoring", ["roc_auc", "f1", "neg_log_loss"])
def test_a_scores_standard_errors_are_its_spread_over_fresh_rows(scoring):
    rng, scorer = np.random.default_rng(0), get_scorer(scoring)

    def rows():
        y = rng.integers(2, size=100)
        return rng.normal(size=(100, 1)) + 1.5 * y[:, None], y

    X, y = rows()
    model, folds = LogisticRegression().fit(X, y), [(np.arange(100), np.arange(100, 200))]
    found = []
    for seed in range(8):
        both = map(np.concatenate, zip((X, y), rows(), strict=True))
        problem = make_problem(*both, model=model, test_noise=1, cv=folds, scoring=scoring)
        errors = score_errors(model, problem, draws=10, seed=seed)
        found.append([errors.clean, errors.noisy, errors.cost])
    fresh = []
    for X, y in (rows() for _ in range(300)):
        copies, clean = X + rng.normal(size=(2, 100, 100, 1)), scorer(model, X, y)
        costs = [clean - scorer(model, np.vstack(half), np.tile(y, 100)) for half in copies]
        fresh.append([clean, scorer(model, copies[0, 0], y), *costs])
    # The two halves share their rows and no noise, so their covariance is the rows' part alone.
    covariance = np.cov(np.transpose(fresh))
    clean, noisy, cost = np.mean(found, axis=0) / np.sqrt(covariance[[0, 1, 2], [0, 1, 3]])
    # A spread of 300 is good to 4%, and the mean of these eight estimates to about 5%.
    assert (clean, noisy) == pytest.approx((1, 1), abs=0.2)
    assert 0.8 < cost < 2  # it errs on the large side where the draws hide the rows' part


def test_a_counts_range_is_the_binomials_for_equal_chances():
    found = expected_count(pd.Series([0.3] * 200))
    assert found == pytest.approx((60, *stats.binom.interval(0.95, 200, 0.3)), abs=1)


def test_levels_bracket_the_tolerance_only_where_the_draws_are_clear():
    levels, costs = pd.Series([1, 2, 3, 4]), pd.Series([0.002, 0.011, 0.003, 0.05])
    assert tolerated_levels(levels, costs, 0.001, 0.01, 100) == (1, 4)
    assert tolerated_levels(levels, costs, 0.001, 0.1, 100) == (4, math.inf)

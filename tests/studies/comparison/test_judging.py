from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from perturb import compare_edits
from perturb.noise import GaussianNoise, noisy_rows
from perturb.studies.comparison.arms import best_threshold
from perturb.studies.comparison.result import edge_caution
from perturb.studies.comparison.search import search_grid
from perturb.studies.comparison.significance import (
    Design,
    Judgement,
    corrected_t_test,
    equivalence_sentence,
    holm,
    winner_sentence,
)
from perturb.studies.comparison.splits import Split

FOLDS = Design(overlap=0.25, scored_rows=20, independent_rows=50)


def t_test(differences, design):
    return corrected_t_test(pd.DataFrame(differences.T), design)


def test_with_no_overlap_to_correct_it_is_the_paired_t_test():
    differences = np.random.default_rng(0).normal(0.3, size=(3, 12))
    found, plain = t_test(differences, Design(0, 1, 1)), stats.ttest_1samp(differences.T, 0)
    assert_allclose(found.p, plain.pvalue)
    assert_allclose([found.low, found.high], plain.confidence_interval())


def test_the_correction_holds_its_level_when_folds_are_correlated_as_it_assumes():
    rng, tables = np.random.default_rng(0), 20_000
    differences = 0.2**0.5 * rng.normal(size=(tables, 1)) + 0.8**0.5 * rng.normal(size=(tables, 20))
    rate = np.mean(t_test(differences, FOLDS).p < 0.05)
    assert abs(rate - 0.05) < 4 * np.sqrt(0.05 * 0.95 / tables)


def test_folds_that_agree_by_luck_are_not_certainty():
    found = t_test(np.array([[0.0, 0.0], [-0.05, -0.05]]), FOLDS)
    assert found.p[0] == 1
    assert 0.05 < found.p[1] < 1


def test_equal_counts_in_folds_of_unequal_size_are_no_more_certain():
    design = Design(overlap=0.5, scored_rows=683 / 3, independent_rows=683 / 3)
    found = t_test(2 / np.array([[227, 228, 228], [683 / 3] * 3]), design)
    assert found.p[0] == pytest.approx(found.p[1], rel=1e-3)
    assert found.p[0] > 0.01


def test_errors_that_differ_only_by_rounding_are_a_tie():
    assert t_test(np.full((1, 2), 0.1 + 0.2 - 0.3), FOLDS).equals(t_test(np.zeros((1, 2)), FOLDS))


def test_the_least_margin_is_where_two_one_sided_tests_begin_to_reject():
    differences = np.random.default_rng(0).normal([[0.3], [-0.2], [0]], size=(3, 12))
    found = t_test(differences, Design(0, 100, 100))
    for row, margin in zip(differences, found.least_margin, strict=True):
        above = stats.ttest_1samp(row, -margin, alternative="greater").pvalue
        below = stats.ttest_1samp(row, margin, alternative="less").pvalue
        assert max(above, below) == pytest.approx(0.05)


def test_an_arm_at_the_margin_is_seldom_called_equivalent():
    rng, tables = np.random.default_rng(1), 20_000
    differences = 0.2**0.5 * rng.normal(size=(tables, 1)) + 0.8**0.5 * rng.normal(size=(tables, 20))
    rate = np.mean(t_test(3 + differences, FOLDS).least_margin < 3)
    assert abs(rate - 0.05) < 4 * np.sqrt(0.05 * 0.95 / tables)


@pytest.mark.parametrize(
    ("n", "class_weight", "evidence"), [(160, None, 160), (400, None, 400), (400, "balanced", 76)]
)
def test_arms_that_tie_are_equivalent_only_on_enough_rows(n, class_weight, evidence):
    y = np.arange(n) % 20 == 0
    X = np.random.default_rng(0).normal(10 * y, 0.1)[:, None]
    options = {"edits": [], "budget": 2, "inner_folds": 2, "class_weight": class_weight}
    fixed = compare_edits(X, y, **options).to_frame().iloc[0]
    assert fixed.error == 0
    assert fixed.least_margin == pytest.approx(stats.beta.ppf(0.95, 1, evidence), rel=0.03)
    assert fixed.equivalent == (evidence > 300)


def test_the_summary_counts_equivalent_and_undecided_edits():
    zigzag = np.resize([1, -1], 20)
    arms = {"near": 0.2 + 0.001 * zigzag, "unsure": 0.2 + 0.1 * zigzag, "far": 0.4}
    errors = pd.DataFrame({"Clean, fixed": 0.2, "Clean, tuned": 0.2, **arms})
    found = Judgement(errors, ["control"] * 2 + ["edit"] * 3, FOLDS, 0.02)
    assert equivalence_sentence(found) == (
        " Of 3 edits, 1 is shown to be equivalent to the tuned matrix within 2 points, and for 1 "
        "the evidence is too weak to say."
    )


def test_holm_steps_down_and_keeps_the_order():
    assert_allclose(holm(np.array([0.01, 0.04, 0.03, 0.005, 0.9])), [0.04, 0.09, 0.09, 0.025, 0.9])


@pytest.mark.parametrize(
    ("edit", "control", "sentence"),
    [
        (0.21, 0.2, "No edit beat .* is not ahead of it, and no simple control beat it either"),
        (0.198, 0.2, r"mine \(19.8%\), is ahead by no more than chance allows"),
        (0.2, 0.1, r"No edit beat .* a simple control did beat it: simple \(10.0%\)"),
        (0.1, 0.09, r"^mine \(10.0%\) beat .* a simple control did as well: simple"),
        (0.1, 0.102, "did as well within the uncertainty"),
        (0.1, 0.19, "no simple control did as well"),
    ],
)
def test_the_summary_follows_the_numbers(edit, control, sentence):
    zigzag = 0.01 * np.resize([1, -1], 20)
    errors = pd.DataFrame(
        {
            "Clean, fixed": 0.3,
            "Clean, tuned": 0.2,
            "simple": control - zigzag,
            "mine": edit + zigzag,
        }
    )
    found = Judgement(errors, ["control"] * 3 + ["edit"], FOLDS, 0.01)
    assert pd.Series(winner_sentence(found)).str.contains(sentence).all()


@pytest.mark.parametrize("tune_gamma", [False, True])
@pytest.mark.parametrize("budget", [2, 7, 9, 12, 16, 25])
def test_the_grid_spends_the_budget_and_starts_at_the_users_settings(budget, tune_gamma):
    factors, Cs = search_grid(3.0, budget, tune_gamma=tune_gamma)
    assert (factors[0], Cs[0]) == (1, 3)
    assert len(set(factors)) * len(set(Cs)) == budget


@pytest.mark.parametrize("seed", range(20))
def test_the_refitted_intercept_errs_least(seed):
    rng = np.random.default_rng(seed)
    scores, weights = rng.integers(-4, 5, 12) / 2, rng.integers(-2, 4, 12).astype(float)

    def loss(cut):
        return np.abs(weights)[(scores > cut) != (weights > 0)].sum()

    assert loss(best_threshold(scores, weights)) == min(map(loss, np.arange(-2.25, 2.5, 0.5)))


@pytest.mark.parametrize(
    ("train", "test", "lacking"),
    [
        ([0, 0], [1, 2], [[1, 0], [0, 4]]),
        ([1, 3], [2, 2], [[3, 0], [0, 0]]),
        ([1, 1], GaussianNoise(cov=[[2, 2], [2, 2]]), [[1.5, 1.5], [1.5, 1.5]]),
    ],
)
def test_validation_rows_get_only_the_test_noise_that_they_lack(train, test, lacking):
    X, index = np.zeros((4, 2)), np.arange(4)
    split = Split(noisy_rows(X, train), noisy_rows(X, test), index, index, None, None, seed=0)
    assert_allclose(split.lacking.covariances()[0], lacking, atol=1e-12)


def test_a_baseline_at_the_edge_of_its_grid_is_pointed_out():
    grid = SimpleNamespace(C=[0.1, 1.0, 10.0], gamma_factor=[1.0])
    at_edge, inside = (
        pd.DataFrame({"C": C, "gamma_factor": 1.0}) for C in ([0.1, 0.1, 1], [0.1, 1, 10])
    )
    assert "chose the smallest C on its grid" in edge_caution(at_edge, grid)
    assert edge_caution(inside, grid) == ""

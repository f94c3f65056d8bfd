"""Each test is one way to get a win that is not real."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

from perturb import RBF, GaussianNoise, Linear, compare_edits, edits, load_dataset
from perturb.studies.comparison.significance import Design, Judgement


def test_memorising_shuffled_labels_earns_nothing(quick):
    data = load_dataset("wisconsin")
    X, y = data.X[:150], np.random.default_rng(0).permutation(np.arange(150) % 2)
    noisy = GaussianNoise(std=7).sample(X, rng=0)
    assert SVC(gamma=1 / 7.5**2, C=100).fit(noisy, y).score(noisy, y) == 1
    mine = [edits.LabelMix(weight=0.9), edits.NoiseDraw()]
    result = compare_edits(
        X, y, kernel=RBF(gamma=1 / 7.5**2), C=100, train_noise=7, edits=mine, **quick
    )
    assert (np.abs(result.to_frame().error - 0.5) < 4 * 0.5 / np.sqrt(150)).all()
    assert result.winners == []


def test_folds_that_score_their_training_rows_are_refused(rows):
    with pytest.raises(ValueError, match="scores rows that it trains on"):
        compare_edits(*rows(), cv=[(range(48), range(48))] * 2)


def test_an_edit_that_only_retunes_c_does_not_win(rows, quick):
    class Magnify(edits.Edit):
        def edit_train(self, K, train):
            return 30 * K

        def edit_new(self, K, X):
            return 30 * K

    X, y = rows(n=120)
    y[::6] = 1  # uneven classes, so that a small C predicts only the larger
    options = quick | {"C": 0.03, "budget": 16, "cv": 5}
    row = compare_edits(X, y, edits=[Magnify()], **options).to_frame().iloc[-1]
    assert row.diff_vs_fixed < -0.05
    assert row.verdict == "inconclusive"


def test_a_difference_that_passes_a_plain_paired_t_test_is_inconclusive():
    differences = -0.01 + 0.02 * np.resize([1, -1], 50)
    errors = pd.DataFrame({"Clean, fixed": 0.3, "Clean, tuned": 0.2, "edit": 0.2 + differences})
    assert stats.ttest_1samp(differences, 0).pvalue < 0.002
    table = Judgement(errors, ["control", "control", "edit"], Design(0.25, 20, 2), 0.01).table
    assert list(table.verdict) == ["worse", "inconclusive", "inconclusive"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "noise", [{}, {"train_noise": 0.5, "test_noise": 1.0}, {"recorded_noise": 0.5}]
)
def test_nothing_about_the_scored_rows_reaches_a_choice(noise, rows, quick):
    X, y = rows(n=60)
    folds = list(StratifiedKFold(2).split(X, y))
    options = quick | noise | {"cv": folds, "repeats": None, "standardise": True}
    before = compare_edits(X, y, **options).choices.query("fold == 0")
    scored = folds[0][1]
    X[scored], y[scored] = 2 * X[scored] + 1, 1 - y[scored]
    after = compare_edits(X, y, **options).choices.query("fold == 0")
    assert before.drop(columns="error").equals(after.drop(columns="error"))
    assert after.error.mean() > before.error.mean() + 0.2


def test_error_bars_earn_nothing_on_shuffled_labels(quick):
    # A posterior that had seen its row's label would err far less than half the time.
    errors = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        bars, y = 0.6 * rng.lognormal(size=(60, 4)), rng.permutation(np.arange(60) % 2)
        X = rng.normal(size=(60, 4)) + bars * rng.normal(size=(60, 4))
        result = compare_edits(X, y, recorded_noise=bars, edits=[], **quick | {"budget": 2})
        assert result.winners == []
        errors.append(result.fold_errors.mean())
    assert_allclose(np.mean(errors, axis=0), 0.5, atol=4 * 0.5 / np.sqrt(3 * 60))


def test_noisy_copies_are_made_inside_the_fold(quick):
    X = load_dataset("sonar").X[::2]
    y = np.random.default_rng(0).permutation(np.arange(104) % 2)
    copies = GaussianNoise(std=0.01).sample(np.tile(X, (2, 1)), rng=0)
    assert SVC(C=100).fit(copies[:104], y).score(copies[104:], y) > 0.95  # the leak
    result = compare_edits(X, y, C=100, test_noise=0.01, edits=[], **quick)
    assert abs(result.fold_errors["Noisy copies"].mean() - 0.5) < 4 * 0.5 / np.sqrt(104)


def test_the_true_values_of_noisy_training_rows_reach_no_fit(rows, quick):
    seen = []

    class Spy(edits.Ridge):
        def edit_train(self, K, train):
            seen.append(train.X)
            return K

        def edit_new(self, K, X):
            seen.append(X)
            return K

    X, y = rows()
    X[:, 2] = 0
    compare_edits(X, y, train_noise=1.0, edits=[Spy()], **quick)
    true = [not shown[:, 2].any() for shown in seen]
    assert sum(true) == 3  # the scored rows of each outer fold


@pytest.mark.slow
def test_the_win_on_ionosphere_is_found_and_the_intercept_does_as_well():
    data = load_dataset("ionosphere")
    result = compare_edits(
        data.X,
        data.y,
        test_noise=data.X.std(axis=0),
        edits={"ExpectedGram": edits.ExpectedGram(new_rows="one-sided")},
        standardise=True,
        rng=0,
        repeats=2,
        inner_folds=2,
        budget=9,
        copies=1,
        draws=10,
    )
    errors = result.fold_errors.mean()
    assert "ExpectedGram" in result.winners
    assert_allclose(errors[["ExpectedGram", "Intercept refit"]], [0.105, 0.097], atol=0.025)
    assert "a simple control did as well" in result.summary


def test_an_edit_cannot_win_by_undoing_the_class_weights():
    # A ridge evens out the duals, and so hands the overlap back to the larger class.
    y = np.arange(300) % 6 == 0
    X = np.random.default_rng(0).standard_normal((300, 2)) + 0.7 * y[:, None]
    options = {"edits": [edits.Ridge()], "kernel": Linear(), "repeats": 2, "budget": 6}
    result = compare_edits(X, y, class_weight="balanced", rng=0, **options)
    assert not result.winners
    assert "weighted error" in result.summary

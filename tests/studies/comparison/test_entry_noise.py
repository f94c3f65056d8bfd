import pickle

import numpy as np
import pytest

from perturb import RBF, EditedSVC, compare_edits
from perturb.edits import Clip, ExpectedGram, LabelMix, Ridge
from perturb.studies.comparison.splits import entry_sampler

y = np.arange(60) % 2
X = np.random.default_rng(0).normal(size=(60, 2)) + 3 * y[:, None]
K = RBF(gamma=0.1)(X)
LIGHT = {"kernel": "precomputed", "cv": 3, "repeats": 1, "inner_folds": 2, "budget": 2, "draws": 3}


@pytest.mark.parametrize(
    ("entry_noise", "variance"),
    [(0.2, 0.04 + 0 * K), (0.1 + K, (0.1 + K) ** 2), ({"shots": 30}, K * (1 - K) / 30)],
    ids=["one size", "by entry", "shots"],
)
def test_entries_have_the_stated_moments(entry_noise, variance):
    rows = np.array([4, 0, 2])
    sampler = pickle.loads(pickle.dumps(entry_sampler(entry_noise, K)))  # as a job would get it
    drawn = sampler(np.tile(rows, 3000), np.random.default_rng(0))
    drawn, block = drawn.reshape(3000, 3, -1)[..., rows], np.ix_(rows, rows)
    for values, expected in ((drawn, K[block]), ((drawn - K[block]) ** 2, variance[block])):
        stderr = values.std(axis=0) / len(values) ** 0.5
        assert np.all(np.abs(values.mean(axis=0) - expected) <= 4.5 * stderr + 1e-12)


def test_a_training_matrix_is_noisy_and_symmetric():
    seen = []

    class Spy(Ridge):
        def edit_train(self, K, train):
            seen.append(K)
            return K

    compare_edits(K, y, edits=Spy(), entry_noise=0.2, **LIGHT)
    assert all((each == each.T).all() and each.max() > 1 for each in seen) and seen


def test_noisy_entries_cost_accuracy_and_the_best_repair_is_named():
    exact = compare_edits(K, y, edits=[], rng=0, **LIGHT).to_frame().set_index("edit")
    result = compare_edits(K, y, entry_noise=2.0, rng=0, **LIGHT)
    table = result.to_frame().set_index("edit")
    assert table.error["Clean, tuned"] > exact.error["Clean, tuned"] + 0.1
    assert table.indefinite["Clean, tuned"] == table.fits["Clean, tuned"]
    best = table.error[["Clip", "Flip", "Shift", "Truncate", "Ridge"]].idxmin()
    assert f"Of the repairs, {best} (" in result.summary


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"entry_noise": 1000}, r"\{'shots': 1000\}"),
        ({"entry_noise": -0.1}, "from 0 up"),
        ({"entry_noise": np.triu(K)}, "symmetric"),
        ({"entry_noise": {"shots": 10}, "X": 2 * K}, "shots estimate probabilities"),
        ({"entry_noise": {"shots": 0}}, "shots must be at least 1"),
        ({"entry_noise": 0.1, "kernel": None}, "kernel='precomputed'"),
    ],
)
def test_bad_entry_noise_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        compare_edits(**{"X": K, "y": y, **LIGHT} | change)


def test_an_edit_applies_to_a_bare_matrix():
    matrix = [[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]]
    np.testing.assert_allclose(Clip().apply(matrix)[0], [1.26667, 0.63333, -0.63333], atol=1e-5)
    np.testing.assert_allclose(Ridge(alpha=2).apply(K), K + 2 * np.eye(60))

    train, new = LabelMix().apply(K[:40, :40], K[40:, :40], y=y[:40])
    inside = EditedSVC(kernel="precomputed", edit=LabelMix()).fit(K[:40, :40], y[:40])
    outside = EditedSVC(kernel="precomputed").fit(train, y[:40])
    np.testing.assert_allclose(
        outside.decision_function(new), inside.decision_function(K[40:, :40])
    )
    for edit, message in (
        (LabelMix(), "needs the labels"),
        (ExpectedGram(), "needs the input rows"),
    ):
        with pytest.raises(ValueError, match=message):
            edit.apply(K)

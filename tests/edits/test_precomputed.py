"""Each way in for a precomputed matrix names what is wrong with it, and the fix works."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from perturb import RBF, EditedSVC, NoiseAwareSVC, compare_edits, edits

X, NEW = np.split(np.random.default_rng(0).normal(size=(31, 2)), [24])
y = X[:, 0] > 0
K, K_NEW = RBF()(X), RBF()(NEW, X)
QUICK = {"cv": 2, "repeats": 1, "inner_folds": 2, "budget": 2}

TRAINING = {
    "fit": lambda K, edit: EditedSVC(kernel="precomputed", edit=edit).fit(K, y),
    "apply": lambda K, edit: edit.apply(K),
    "compare": lambda K, edit: compare_edits(K, y, kernel="precomputed", edits=[edit], **QUICK),
}
SCORING = {
    "predict": lambda new: EditedSVC(kernel="precomputed").fit(K, y).predict(new),
    "apply": lambda new: edits.Ridge().apply(K, new),
}


def with_entry(matrix, cell, value):
    changed = matrix.astype(np.result_type(value, float))
    changed[cell] = value
    return changed


def faults(matrix):
    masked = np.ma.masked_invalid(with_entry(matrix, (3, 5), np.nan))
    masked.data[3, 5] = 0.5
    return [
        (with_entry(matrix, (3, 5), 0.5 + 2j), r"0.5\+2j at \[3, 5\].*np.real"),
        (with_entry(matrix, (3, 5), np.nan), r"NaN or infinite entry at \[3, 5\]"),
        (with_entry(matrix, (3, 5), -np.inf), r"NaN or infinite entry at \[3, 5\]"),
        (masked, r"NaN or infinite entry at \[3, 5\]"),
    ]


@pytest.mark.parametrize("use", TRAINING)
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        *faults(K),
        (pd.DataFrame(with_entry(K, (3, 5), 2j)), r"2j at \[3, 5\]"),
        (with_entry(K, (3, 5), 7.0), r"symmetric, but has 7 at \[3, 5\]"),
        (with_entry(K, (4, 4), -1.0), r"negative diagonal, -1 at \[4, 4\].*Clip"),
        (K[:, :20], "square"),
    ],
)
def test_a_faulty_training_matrix_is_refused_by_its_cell(use, matrix, message):
    with pytest.raises(ValueError, match=message):
        TRAINING[use](matrix, edits.Ridge())


@pytest.mark.parametrize("use", SCORING)
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        *faults(K_NEW),
        (K_NEW.T, r"transposed, so pass \w+\.T"),
        (NEW, r"kernel\(new_rows, training_rows\)"),
    ],
)
def test_a_faulty_matrix_of_new_rows_is_refused_with_its_fix(use, matrix, message):
    with pytest.raises(ValueError, match=message):
        SCORING[use](matrix)


@pytest.mark.parametrize("use", TRAINING)
@pytest.mark.parametrize("repair", [edits.Flip(), edits.Chain([edits.Shift(), edits.Ridge()])])
def test_a_negative_diagonal_is_taken_with_a_repair(use, repair):
    assert TRAINING[use](np.tanh(X @ X.T - 1), repair) is not None


def test_a_negative_diagonal_is_trained_on_by_request():
    with pytest.warns(UserWarning, match="indefinite"):
        EditedSVC(kernel="precomputed", indefinite="warn").fit(np.tanh(X @ X.T - 1), y)


def test_a_matrix_of_small_integers_is_read_as_numbers():
    counts = np.round(200 * K).astype(np.uint8)
    assert_allclose(edits.Ridge(alpha=100).apply(counts).diagonal(), 300)


@pytest.mark.parametrize("classifier", [EditedSVC, NoiseAwareSVC])
def test_a_missing_value_in_rows_is_refused_by_its_cell(classifier):
    with pytest.raises(ValueError, match=r"NaN or infinite value at \[3, 1\]"):
        classifier().fit(with_entry(X, (3, 1), np.nan), y)
    with pytest.raises(ValueError, match=r"NaN or infinite value at \[2, 0\]"):
        classifier().fit(X, y).predict(np.ma.masked_equal(with_entry(NEW, (2, 0), -99), -99))

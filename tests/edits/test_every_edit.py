"""What holds for all edits."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.svm import SVC

import perturb
from perturb import RBF, EditedSVC, edits

NEED_ROWS = [
    edits.ExpectedGram(noise=0.3),
    edits.ExpectedGram(noise=perturb.GaussianNoise(relative=0.2), new_rows="one-sided"),
    edits.NoiseDraw(noise=[0.1, 0.0, 0.4]),
    edits.Debias(noise=0.2),
    edits.Debias(noise=perturb.GaussianNoise(cov=np.full((3, 3), 0.02)), new_rows="two-sided"),
    edits.EntryNoise(noise=0.05),
]
NEED_NO_ROWS = [
    edits.EntryNoise(std=0.05),
    edits.Ridge(),
    edits.Truncate(rank=5),
    edits.Power(),
    edits.Clip(),
    edits.Flip(),
    edits.Shift(),
    edits.Conformal(),
    edits.LabelMix(),
    edits.Chain([edits.EntryNoise(std=0.05), edits.Flip(), edits.Conformal(), edits.Power()]),
]
EVERY = NEED_ROWS + NEED_NO_ROWS
KERNELS = [
    perturb.Linear(),
    perturb.Polynomial(degree=2, gamma=0.2),
    perturb.Matern(nu=0.5, length_scale=2.0),
    perturb.RationalQuadratic(length_scale=2.0),
    perturb.SymbolicKernel(4 / (4 + sympy.Symbol("r2"))),
]


def name(value):
    return type(value).__name__


def test_no_edit_is_left_out():
    assert set(map(name, EVERY)) == set(edits.__all__) - {"Edit", "TrainingRows"}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("edit", EVERY, ids=name)
def test_a_score_does_not_depend_on_its_batch(edit, classes, blobs):
    X, y, new = blobs(n=25, classes=classes)  # so that the batch's matrix is square
    model = EditedSVC(edit=edit, random_state=0).fit(X, y)
    alone = np.concatenate([model.decision_function(row[None]) for row in new])
    assert_allclose(model.decision_function(new), alone, atol=1e-9)


@pytest.mark.parametrize("edit", EVERY, ids=name)
def test_fitting_changes_no_argument_and_survives_pickling(edit, blobs):
    X, y, new = blobs()
    before, state = X.copy(), pickle.dumps(edit)
    model = EditedSVC(edit=edit, random_state=1).fit(X, y)
    assert_array_equal(X, before)
    assert pickle.dumps(edit) == state
    X += 1  # the model holds its own rows
    scores = pickle.loads(pickle.dumps(model)).decision_function(new)
    assert_allclose(scores, clone(model).fit(before, y).decision_function(new), atol=1e-12)


@pytest.mark.parametrize("edit", NEED_NO_ROWS, ids=name)
def test_precomputed_kernels_give_the_same_model(edit, blobs):
    X, y, new = blobs(classes=3)
    kernel = RBF(gamma=0.3)
    direct = EditedSVC(kernel=kernel, edit=edit, random_state=0).fit(X, y)
    given = EditedSVC(kernel="precomputed", edit=edit, random_state=0).fit(kernel(X), y)
    assert_allclose(given.decision_function(kernel(new, X)), direct.decision_function(new))


@pytest.mark.parametrize("edit", NEED_ROWS, ids=name)
def test_an_edit_that_needs_rows_refuses_a_precomputed_kernel(edit, blobs):
    X, y, _ = blobs()
    with pytest.raises(ValueError, match=f"precomputed.*{name(edit)}|{name(edit)}.*precomputed"):
        EditedSVC(kernel="precomputed", edit=edit).fit(X @ X.T, y)


@pytest.mark.parametrize("kernel", KERNELS, ids=name)
def test_every_edit_learns_with_every_kernel(kernel, blobs):
    X, y, _ = blobs(n=80)
    X = X + 3 * y[:, None] - 1.5
    for edit in EVERY:
        model = EditedSVC(kernel=kernel, edit=edit, random_state=0).fit(X[:40], y[:40])
        assert model.score(X[40:], y[40:]) >= 0.9, edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (edits.Ridge(alpha=-1), "alpha must be at least 0"),
        (edits.Truncate(rank=0), "rank must be at least 1"),
        (edits.Power(exponent=0), "exponent must be greater than 0"),
        (edits.LabelMix(weight=1.5), "weight must be at most 1"),
        (edits.Conformal(strength=np.nan), "strength must be finite"),
        (edits.ExpectedGram(), "needs to know the noise"),
        (edits.ExpectedGram(noise=0.1, new_rows="both"), "new_rows must be"),
        (edits.NoiseDraw(noise=np.ones((60, 3))), "noise_std"),
        (edits.NoiseDraw(noise=[1, 2]), "does not fit"),
        (edits.Debias(noise=-1), "must not be negative"),
        (edits.EntryNoise(noise=1, std=1), "not both"),
        (edits.EntryNoise(noise=1, relative=True), "describes std="),
    ],
)
def test_bad_settings_are_named_on_use(edit, message, blobs):
    with pytest.raises(ValueError, match=message):
        EditedSVC(edit=edit).fit(*blobs()[:2])


@pytest.mark.filterwarnings("ignore:the Gram matrix is indefinite")
@pytest.mark.parametrize("edit", EVERY, ids=name)
def test_apply_gives_the_matrices_that_the_classifier_uses(edit, blobs):
    X, y, new = blobs()
    kernel, rng = RBF(gamma=0.3), np.random.default_rng
    K, K_new = edit.apply(kernel(X), kernel(new, X), X=X, X_new=new, kernel=kernel, y=y, rng=0)
    model = EditedSVC(kernel=kernel, edit=edit, indefinite="warn", random_state=rng(0)).fit(X, y)
    expected = SVC(kernel="precomputed").fit(K, y).decision_function(K_new)
    assert_allclose(model.decision_function(new), expected, atol=1e-8)
    assert_array_equal(edit.apply(kernel(X), X=X, kernel=kernel, y=y, rng=0), K)


def test_the_applied_expected_matrix_is_the_mean_of_gram_moments(blobs):
    X, kernel = blobs()[0], perturb.Polynomial(degree=2)
    edited = edits.ExpectedGram(noise=0.4).apply(kernel(X), X=X, kernel=kernel)
    assert_allclose(edited, perturb.gram_moments(kernel, X, 0.4).mean)


FRAME = pd.DataFrame(np.arange(8.0).reshape(4, 2), columns=["a", "b"])
ALL = {"K_new": RBF()(FRAME), "X": FRAME, "X_new": FRAME, "kernel": RBF()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "X= and kernel="),
        ({"X": FRAME}, "X and kernel go together"),
        ({"kernel": RBF()}, "X and kernel go together"),
        (ALL | {"X_new": None}, "X_new is the rows behind K_new"),
        (ALL | {"K_new": None}, "X_new is the rows behind K_new"),
        (ALL | {"X": FRAME[:3]}, "X has 3 rows, but its Gram matrix has 4"),
        (ALL | {"X_new": FRAME[:3]}, "X_new has 3 rows"),
        (ALL | {"X_new": FRAME[["a"]]}, "X_new has 1 features"),
        (ALL | {"X_new": FRAME[["b", "a"]]}, "another order"),
    ],
)
def test_apply_names_rows_that_do_not_fit(arguments, message):
    with pytest.raises(ValueError, match=message):
        edits.NoiseDraw(noise=0.1).apply(RBF()(FRAME), **arguments)

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from perturb import (
    RBF,
    EditedSVC,
    GaussianNoise,
    Linear,
    Matern,
    edits,
    gram_moments,
    load_dataset,
    unbiased_gram,
)

KERNEL = RBF(gamma=0.5)
X = np.random.default_rng(0).normal(size=(5, 2)) * 0.6
NEW = np.random.default_rng(1).normal(size=(3, 2)) * 0.6


@pytest.fixture
def matrices(edited):
    def apply(edit, rows=X, kernel=KERNEL, seed=0):
        return edited(
            edit, kernel(rows), kernel(NEW, rows), X=rows, X_new=NEW, kernel=kernel, seed=seed
        )

    return apply


def sampled_gram(A, B):
    return np.exp(-0.5 * ((A[:, :, None] - B[:, None]) ** 2).sum(axis=-1))


def noisy(rows, std, rng, draws=20_000):
    return rows + std * rng.normal(size=(draws, *rows.shape))


def assert_mean_is(draws, expected):
    stderr = draws.std(axis=0) / np.sqrt(len(draws))
    assert (np.abs(draws.mean(axis=0) - expected) <= 4.5 * stderr + 1e-12).all()


@pytest.mark.parametrize(("new_rows", "new_std"), [("one-sided", 0), ("two-sided", 0.5)])
def test_expected_gram_is_the_mean_of_sampled_matrices(new_rows, new_std, matrices):
    rng = np.random.default_rng(2)
    K, K_new = matrices(edits.ExpectedGram(noise=1.0, scale=0.5, new_rows=new_rows))
    copies = noisy(X, 0.5, rng)
    assert_mean_is(sampled_gram(copies, copies), K)
    assert_mean_is(sampled_gram(noisy(NEW, new_std, rng), copies), K_new)


def test_expected_rbf_is_a_wider_kernel_with_a_ridge_and_a_smaller_c(blobs):
    X, y, new = blobs()
    widening = 1 + 4 * 0.5 * 0.4**2
    shrinking = widening ** (-3 / 2)
    expected = EditedSVC(kernel=KERNEL, edit=edits.ExpectedGram(noise=0.4), tol=1e-8)
    ridge = edits.Ridge(alpha=1 / shrinking - 1)
    plain = EditedSVC(kernel=RBF(gamma=0.5 / widening), edit=ridge, C=shrinking, tol=1e-8)
    assert_allclose(
        expected.fit(X, y).decision_function(new), plain.fit(X, y).decision_function(new), atol=1e-5
    )


def test_the_treatment_of_new_rows_decides_the_error_on_ionosphere():
    data = load_dataset("ionosphere")
    errors = {}
    for new_rows in ("one-sided", "two-sided"):
        model = EditedSVC(edit=edits.ExpectedGram(noise=1.0, new_rows=new_rows), C=10)
        errors[new_rows] = 1 - cross_val_score(model, scale(data.X), data.y).mean()
    assert errors["two-sided"] < 0.09
    assert errors["one-sided"] > errors["two-sided"] + 0.04


def test_noise_draw_is_an_svm_on_one_noisy_copy(blobs):
    X, y, new = blobs()
    edit = edits.NoiseDraw(noise=0.7)
    model = EditedSVC(kernel=KERNEL, edit=edit, tol=1e-8, random_state=np.random.default_rng(5))
    copy = X + 0.7 * np.random.default_rng(5).standard_normal(X.shape)
    expected = SVC(gamma=0.5, tol=1e-8).fit(copy, y).decision_function(new)
    assert_allclose(model.fit(X, y).decision_function(new), expected, atol=1e-5)


def test_entry_noise_has_the_variance_of_noisy_rows(matrices):
    changes = np.array([matrices(edits.EntryNoise(noise=0.5), seed=s)[0] for s in range(600)])
    changes -= KERNEL(X)
    assert_allclose(changes, changes.mT, atol=1e-15)
    copies = noisy(X, 0.5, np.random.default_rng(3), draws=100_000)
    assert_mean_is(changes, 0)
    assert_mean_is(changes**2, sampled_gram(copies, copies).var(axis=0))
    assert_array_equal(matrices(edits.EntryNoise(noise=0.5))[1], KERNEL(NEW, X))


@pytest.mark.parametrize("relative", [False, True])
def test_entry_noise_of_one_size(relative, edited):
    K = rbf_kernel(np.random.default_rng(0).normal(size=(100, 2)))
    change = edited(edits.EntryNoise(std=0.2, relative=relative), K)[0] - K
    assert_mean_is(change[np.triu_indices(100)] ** 2, (0.2 * (K.std() if relative else 1)) ** 2)


def test_debias_is_exact_for_the_linear_kernel(matrices):
    K, K_new = matrices(edits.Debias(noise=[0.3, 0.4]), kernel=Linear())
    assert_allclose(K, X @ X.T - 0.25 * np.eye(5), atol=1e-12)
    assert_allclose(K_new, NEW @ X.T)


@pytest.mark.parametrize(("new_rows", "new_noise"), [("one-sided", 0), ("two-sided", 0.4)])
def test_debias_is_the_unbiased_matrix_where_that_exists(matrices, new_rows, new_noise):
    K, K_new = matrices(edit := edits.Debias(noise=0.4, new_rows=new_rows))
    assert edit.unbiased_
    assert_allclose(K, unbiased_gram(KERNEL, X, 0.4))
    assert_allclose(K_new, unbiased_gram(KERNEL, NEW, new_noise, Y=X, Y_noise=0.4))


def test_debias_subtracts_the_drift_where_it_does_not(matrices):
    K, K_new = matrices(edit := edits.Debias(noise=0.8))
    assert not edit.unbiased_
    assert_allclose(K, KERNEL(X) - gram_moments(KERNEL, X, 0.8).drift)
    assert_allclose(K_new, KERNEL(NEW, X) - gram_moments(KERNEL, X, 0.8, Y=NEW).drift.T)


def test_one_new_row_with_too_much_noise_changes_no_other(matrices):
    noise = GaussianNoise(relative=0.3)
    _, usual = matrices(edit := edits.Debias(noise=noise, new_rows="two-sided"))
    rows = np.vstack([NEW, [[4.0, 0.0]]])
    found, last = (
        edit.edit_new(KERNEL(rows, X), rows),
        gram_moments(KERNEL, rows[3:], noise, Y=X, Y_noise=noise),
    )
    assert edit.unbiased_
    assert_allclose(found, np.vstack([usual, last.clean - last.drift]))


def test_for_other_kernels_debias_leaves_a_bias_of_fourth_order(edited):
    kernel = Matern(nu=7.5)
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)

    def biases(std):
        # Only the difference of two rows matters, so quadrature over it is the whole expectation.
        rows = np.append(0.0, 0.5 + std * 2**0.5 * nodes)[:, None]
        K = edited(edits.Debias(noise=std), kernel(rows), X=rows, kernel=kernel)[0]
        means = np.array([K[0, 1:], kernel(rows)[0, 1:]]) @ weights / weights.sum()
        return means - kernel([[0.0]], [[0.5]]).item()

    assert_allclose(biases(0.04) / biases(0.02), [16, 4], rtol=0.02)


def test_an_edit_from_the_noise_keeps_the_edits_before_it(matrices):
    alone, _ = matrices(edits.ExpectedGram(noise=0.5))
    chained, _ = matrices(edits.Chain([edits.Ridge(alpha=2), edits.ExpectedGram(noise=0.5)]))
    assert_allclose(chained, alone + 2 * np.eye(5))


def test_error_bars_reach_the_edit_through_fit(blobs):
    X, y, new = blobs()
    bars = np.random.default_rng(4).uniform(0, 1, X.shape)
    model = EditedSVC(kernel=Linear(), edit=edits.ExpectedGram(), tol=1e-8)
    K = X @ X.T + np.diag((bars**2).sum(axis=1))
    expected = SVC(kernel="precomputed", tol=1e-8).fit(K, y).decision_function(new @ X.T)
    assert_allclose(model.fit(X, y, noise_std=bars).decision_function(new), expected, atol=1e-4)

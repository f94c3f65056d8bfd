import numpy as np
import pytest
from scipy import stats

from perturb import RBF, GaussianNoise, Linear, Polynomial
from perturb.expectations.nystrom import LinearFeatures, NystromFeatures, choose_basis
from perturb.kernels.base import expectations_of
from perturb.noise import noisy_rows


def whitened(kernel, basis, X):
    return kernel(X, basis.points) @ basis.whitening


@pytest.mark.parametrize("d", [1, 2, 20])
@pytest.mark.parametrize("kernel", [RBF(gamma=0.3), RBF(gamma=1e-4), Linear()], ids=repr)
def test_a_full_basis_gives_back_the_gram_matrix(kernel, d):
    X = np.random.default_rng(d).standard_normal((90, d))
    X = np.vstack([X, X[:30]])
    basis = choose_basis(expectations_of(kernel), X, 500)
    phi, gram = whitened(kernel, basis, X), kernel(X)
    assert len(basis.points) <= 90
    np.testing.assert_allclose(phi @ phi.T, gram, atol=1e-6 * gram.max())
    white = basis.whitening.T @ kernel(basis.points) @ basis.whitening
    np.testing.assert_allclose(white, np.eye(len(white)), atol=1e-5)


def test_rounding_does_not_choose_the_basis():
    X = np.random.default_rng(0).standard_normal((400, 4))
    expectations = expectations_of(RBF(gamma=0.2))
    first = choose_basis(expectations, X, 96).points
    for nudge in (1e-15, 1e-14, 1e-13):
        assert choose_basis(expectations, X * (1 + nudge), 96).points == pytest.approx(first)


def test_important_points_come_first_and_the_size_holds():
    X = np.random.default_rng(0).standard_normal((400, 8))
    importance = np.where(np.arange(400) < 30, 1.0, 1e-9)
    basis = choose_basis(expectations_of(RBF(gamma=0.2)), X, 50, importance=importance)
    assert len(basis.points) == 50
    assert all(row in basis.points.tolist() for row in X[:30].tolist())


def test_a_kernel_that_is_zero_everywhere_has_a_zero_feature():
    X = np.zeros((5, 2))
    assert not whitened(Linear(), choose_basis(expectations_of(Linear()), X, 3), X + 1).any()


@pytest.mark.parametrize("kind", ["plain", "basis"])
def test_features_have_the_moments_of_sampled_ones(kind):
    rng = np.random.default_rng(0)
    X, root = rng.standard_normal((6, 3)), rng.standard_normal((3, 3))
    rows, expectations = (
        noisy_rows(X, GaussianNoise(cov=0.1 * root @ root.T)),
        expectations_of(RBF(gamma=0.3)),
    )
    features = (
        LinearFeatures(rows)
        if kind == "plain"
        else NystromFeatures(expectations, rows, choose_basis(expectations, X, 3))
    )
    phi = features.at(rows.sample(rng, 20_000).reshape(-1, 3)).reshape(-1, 6, 3)
    moved, weights, matrix = phi - features.mean, rng.random(6), root.T @ root
    norms = np.vecdot(phi, phi)
    for samples, claimed in (
        (phi, features.mean),
        (np.einsum("tia,tib,i->tab", moved, moved, weights), features.weighted_covariance(weights)),
        (np.vecdot(moved @ matrix, moved), features.traces(matrix)),
        (norms - norms if kind == "plain" else 1 - norms, features.missed),
    ):
        assert np.all(np.abs(samples.mean(axis=0) - claimed) <= 4.5 * stats.sem(samples))


@pytest.mark.parametrize("size", [1e-9, 0.01, 1.0])
@pytest.mark.parametrize("kernel", [RBF(gamma=0.1), Polynomial(degree=3)], ids=repr)
def test_compressed_covariances_keep_the_sampled_ones(kernel, size):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((70, 5))
    std = size * rng.random(X.shape) * (rng.random(X.shape) < 0.5)
    std[0] = 0
    rows, expectations = noisy_rows(X, std), expectations_of(kernel)
    basis = choose_basis(expectations, X, 20)
    sampled, compressed = (
        NystromFeatures(expectations, rows, basis, compress=compress) for compress in (False, True)
    )
    weights, root = np.exp(-20 * rng.random(70)), rng.standard_normal((20, 20))

    whole = sampled.weighted_covariance(weights)
    assert np.linalg.norm(compressed.weighted_covariance(weights) - whole) <= 1e-3 * whole.trace()
    traces = sampled.traces(root @ root.T)
    np.testing.assert_allclose(compressed.traces(root @ root.T), traces, rtol=1e-3)
    assert not compressed.weighted_covariance(np.zeros(70)).any()

"""Sampled means, variances and covariances belong together."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp
from sklearn.svm import SVC

from perturb import (
    RBF,
    BatchNoise,
    CustomNoise,
    EditedSVC,
    GaussianNoise,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    edits,
    gram_moments,
    measure_error,
)

X = np.random.default_rng(0).normal(size=(20, 4))
COV = 0.01 * (np.eye(4) + 0.5)


def gaussian(X, Y):
    return np.exp(-0.25 * ((X[:, None] - Y) ** 2).sum(axis=-1))


def covariances(moments, entries):
    matrix = np.empty((len(entries),) * 2)
    for (p, first), (q, second) in combinations_with_replacement(enumerate(entries), 2):
        matrix[p, q] = matrix[q, p] = moments.covariance(*first, *second)
    assert_allclose(matrix.diagonal(), [moments.variance[entry] for entry in entries], rtol=1e-9)
    return matrix


def assert_semidefinite(matrix):
    eigenvalues = np.linalg.eigvalsh(matrix)
    assert eigenvalues[0] > -1e-10 * eigenvalues[-1]


def test_a_gaussian_process_at_an_uncertain_input_has_the_right_expected_variance():
    kernel, Z = gp.ExpSineSquared(1.0, 3.0), np.linspace(0, 5, 20)[:, None]
    moments = gram_moments(kernel, [[1.3]], 0.3, Y=Z)
    cov = covariances(moments, [(0, j) for j in range(20)])
    assert_semidefinite(cov)
    second = cov + moments.mean.T @ moments.mean
    found = 1 - np.trace(np.linalg.solve(kernel(Z) + 0.01 * np.eye(20), second))
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    process = GaussianProcessRegressor(kernel, alpha=0.01, optimizer=None).fit(Z, np.zeros(20))
    spread = process.predict(1.3 + 0.3 * nodes[:, None], return_std=True)[1]
    assert found == pytest.approx(np.average(spread**2, weights=weights), rel=0.01)


SAMPLED = {
    "function": (gaussian, 0.05),
    "correlated Laplacian": (Laplacian(gamma=0.2), GaussianNoise(cov=COV)),
    "variance alone": (Laplacian(gamma=0.2) * Polynomial(degree=4, gamma=0.1), 0.05),
    "distribution": (Matern(length_scale=3), CustomNoise(stats.laplace(scale=0.05))),
    "noise function": (RBF(gamma=0.2), CustomNoise(lambda X, rng: X * rng.normal(1, 0.05))),
    "batches": (gaussian, BatchNoise(std=0.05) + GaussianNoise(std=0.01)),
}


@pytest.mark.parametrize(("kernel", "noise"), SAMPLED.values(), ids=SAMPLED)
def test_covariances_are_semidefinite(kernel, noise):
    against = gram_moments(kernel, X[:1], noise, Y=X[1:])
    assert against.method == "monte-carlo"
    assert_semidefinite(covariances(against, [(0, j) for j in range(19)]))
    entries = list(combinations_with_replacement(range(6), 2))
    assert_semidefinite(covariances(gram_moments(kernel, X[:6, :], noise), entries))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:no rule reaches")
def test_covariances_by_cubature_are_semidefinite():
    moments = gram_moments(Matern(length_scale=3) + Linear(), X[:1], 0.01, Y=X[1:9])
    assert_semidefinite(covariances(moments, [(0, j) for j in range(8)]))


def test_sampled_covariances_are_near_the_exact_ones():
    entries = list(combinations_with_replacement(range(4), 2))
    sampled, exact = (
        covariances(gram_moments(kernel, X[:4], 0.5, draws=8192), entries)
        for kernel in (lambda A, B: (1 + A @ B.T / 4) ** 2, Polynomial(degree=2, gamma=0.25))
    )
    assert_array_equal(sampled == 0, exact == 0)
    scale = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    # A product of two such values has a standard deviation of up to 3 times its scale.
    assert (np.abs(sampled - exact) < 4 * 3 / 4096**0.5 * scale).all()


def test_draws_and_rng():
    default, same, other, many = (
        gram_moments(gaussian, X[:5], 0.4, **options)
        for options in ({}, {"draws": 1024, "rng": 0}, {"rng": 1}, {"draws": 16_000})
    )
    assert_array_equal(default.mean, same.mean)
    assert (default.mean != other.mean).sum() == 20
    assert many.mean_error.sum() < default.mean_error.sum() / 3
    assert np.isfinite(gram_moments(gaussian, X[:5], 0.4, draws=1).variance_error).all()
    with pytest.raises(ValueError, match="draws"):
        gram_moments(gaussian, X, 0.4, draws=0)


def test_a_model_built_on_sampled_means_treats_each_row_alone():
    model = EditedSVC(kernel=gaussian, edit=edits.ExpectedGram(noise=0.3)).fit(X, X[:, 0] > 0)
    assert_allclose(model.decision_function(X[5:7]), model.decision_function(X)[5:7])


def test_white_noise_under_a_root():
    kernel = (gp.RBF() + gp.WhiteKernel()) ** 0.5
    moments, exact = (gram_moments(k, X[:4], 0.3) for k in (kernel, RBF(gamma=0.25)))
    miss = moments.mean - exact.mean - (2**0.5 - 1) * np.eye(4)
    assert (np.abs(miss) <= 5 * moments.mean_error + 1e-12).all()
    for model, y in (
        (GaussianProcessRegressor(kernel, optimizer=None), X[:, 0]),
        (SVC(kernel=kernel), X[:, 0] > 0),
    ):
        fold = [(np.arange(12), np.arange(12, 20))]
        measured = measure_error(model, X, y, test_noise=0.1, cv=fold, draws=2, rng=0)
        misses = model.fit(X[:12], y[:12]).predict(X[12:]) - 1.0 * y[12:]
        truth = np.mean(misses**2) ** (1 if y.dtype == bool else 0.5)
        assert measured.clean_error == pytest.approx(truth)

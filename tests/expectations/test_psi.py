import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from perturb import RBF, Linear, Matern, Polynomial
from perturb.expectations.nystrom import Basis, NystromFeatures
from perturb.expectations.radial import MixtureExpectations
from perturb.noise import NoisyRows, noisy_rows
from perturb.noise.designs import spherical_radial
from tests.reference import HermiteGram

Z = np.array([[0.3, -0.8], [0.0, 0.5], [1.5, 0.1]])
MATRIX = np.array([[2.0, -1.0, 0.5], [-1.0, 1.0, 0.3], [0.5, 0.3, 0.9]])
MIXTURE = MixtureExpectations([0.7, -0.2, 0.5], [0.4, 1.5, 0.0])
GAUSSIAN = RBF(gamma=0.6)._expectations()


def psi_of(expectations, rows, points, **options):
    """With no whitening, the features are the kernel's values."""
    return NystromFeatures(expectations, rows, Basis(points, np.eye(len(points))), **options)


def covariances(expectations, rows, points):
    """Every row's covariance matrix, an entry at a time."""
    singles = [NoisyRows.clean(point[None]) for point in points]
    entry = expectations.covariance
    return np.array(
        [[[entry(rows[[i]], a, b)[0] for a in singles] for b in singles] for i in range(len(rows))]
    )


def assert_sums(psi, truth, weights, tolerance):
    total = np.tensordot(weights, truth, 1)
    assert_allclose(psi.weighted_covariance(weights), total, atol=tolerance * abs(total).max())
    products = truth @ MATRIX[0]
    assert_allclose(psi.products(MATRIX[0]), products, atol=tolerance * abs(products).max())
    traces = np.tensordot(truth, MATRIX)
    assert_allclose(psi.traces(MATRIX), traces, atol=tolerance * abs(traces).max())


@pytest.mark.parametrize("expectations", [Linear()._expectations(), GAUSSIAN, MIXTURE])
def test_closed_forms_match_the_entries(expectations, case):
    rows = noisy_rows(case.X, case.noise)
    psi, truth = psi_of(expectations, rows, Z), covariances(expectations, rows, Z)
    points = np.vstack([case.X, Z]), np.vstack([case.covariances, np.zeros((3, 2, 2))])
    grid = HermiteGram(expectations.value, *points, order=30)
    mean = np.array([[grid.mean(i, 4 + j) for j in range(3)] for i in range(4)])
    assert_allclose(psi.mean, mean, atol=1e-14)
    assert_allclose(expectations.psi2(rows, Z), mean.T @ mean + truth.sum(axis=0))
    if rows.is_common or expectations.is_linear:
        assert_sums(psi, truth, np.array([1.0, 0.5, 0.0, 2.0]), 1e-12)


@pytest.mark.parametrize(
    ("scale", "offset", "std"),
    [(1, 0, 1e-9), (1, 1e8, 1e-12), (1, 0, 1e9), (25, 0, 0.01), (60, 0, 20), (1e6, 0, 1)],
)
def test_the_factored_form_keeps_its_digits(scale, offset, std):
    points = scale * Z + offset
    rows = noisy_rows(np.vstack([points[:2], points[1] + 0.5]), std)
    psi = psi_of(GAUSSIAN, rows, points)
    assert_sums(psi, covariances(GAUSSIAN, rows, points), np.array([1.0, 2.0, 3.0]), 1e-9)


@pytest.mark.parametrize("kernel", [RBF(gamma=0.6), Matern(), Polynomial(gamma=0.3)], ids=repr)
@pytest.mark.parametrize(("std", "offset"), [(0.5, 0), (1e-9, 0), (1e-3, 1e8)])
def test_sampled_covariances_average_to_the_truth(kernel, std, offset):
    """Copies of a row get different points, so their estimates are a sample of the estimator."""
    expectations, copies = kernel._expectations(), 500
    X, spread = np.tile([0.5, 0.2], (copies, 1)) + offset, np.tile([std, std / 2], (copies, 1))
    rows = NoisyRows(X, spread**2)
    psi = psi_of(expectations, rows, Z + offset)
    traces = psi.traces(MATRIX)
    truth = np.vdot(covariances(expectations, rows[:1], Z + offset), MATRIX)
    assert abs(traces.mean() - truth) < 4 * traces.std() / copies**0.5
    sizes = psi.traces(np.eye(3))
    assert sizes.std() < sizes.mean() * (2 / 16) ** 0.5  # that of 16 independent normal draws

    weights = np.linspace(0, 2, copies)
    assert_allclose(np.vdot(psi.weighted_covariance(weights), MATRIX), weights @ traces)
    assert_allclose(weights @ psi.products(MATRIX[0]), psi.weighted_covariance(weights) @ MATRIX[0])
    assert_array_equal(psi_of(expectations, rows, Z + offset).traces(MATRIX), traces)


def test_clean_rows_do_not_vary():
    psi = psi_of(Matern()._expectations(), NoisyRows.clean(Z), Z)
    assert_array_equal(psi.mean, Matern()(Z, Z))
    assert not psi.traces(MATRIX).any()
    assert not psi.products(MATRIX[0]).any()
    assert not psi.weighted_covariance(np.ones(3)).any()

    mixed = psi_of(Matern()._expectations(), noisy_rows(Z, [[0], [0.3], [0]]), Z)
    assert mixed.traces(np.eye(3)).astype(bool).tolist() == [False, True, False]


@pytest.mark.parametrize("d", [1, 3, 20])
def test_the_steps_are_standard_normal(d):
    steps = spherical_radial(16, 2000, d)[::2].reshape(-1, d)
    assert abs(steps.T @ steps / len(steps) - np.eye(d)).max() < 4.5 * (2 / len(steps)) ** 0.5
    assert abs((steps**4).mean() - 3) < 4.5 * (96 / steps.size) ** 0.5


def test_sampled_covariances_between_far_clusters():
    """Each cluster must look as it does alone, and nothing may pass between them."""
    expectations, points = Matern()._expectations(), np.vstack([Z, Z + 1e7])
    together = psi_of(expectations, noisy_rows(points + 0.25, 1e-3), points)
    alone = psi_of(expectations, noisy_rows(np.vstack([Z, Z]) + 0.25, 1e-3), Z)
    assert_allclose(together.traces(np.eye(6)), alone.traces(np.eye(3)), rtol=1e-4)
    assert not together.weighted_covariance(np.ones(6))[:3, 3:].any()

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from perturb.noise import noisy_rows
from perturb.validation.quadrature import polynomial_moments
from tests.reference import HermiteGram, radial_moments


def test_products_of_normal_variables():
    X, variances = np.c_[[1.0, 2.0, 3.0]], np.array([4.0, 9.0, 0.0])
    grid = HermiteGram(np.inner, X, variances[:, None, None], order=5)
    assert_allclose([grid.mean(0, 1), grid.mean(0, 0)], [2, 5])
    patterns = [(0, 1, 1, 0), (0, 1, 0, 2), (0, 0, 0, 0), (0, 0, 0, 1), (0, 0, 1, 2)]
    assert_allclose([grid.covariance(*index) for index in patterns], [61, 24, 48, 16, 0])


@pytest.mark.parametrize("cov", [[[2, 0.5], [0.5, 1]], [[1, 1], [1, 1]], 3 * np.eye(7)])
def test_the_squared_radius(cov):
    cov = np.array(cov, dtype=float)
    gap = np.linspace(0.5, 2, len(cov))
    truth = gap @ gap + np.trace(cov), 4 * gap @ cov @ gap + 2 * np.sum(cov**2)
    assert_allclose(radial_moments(np.square, gap, cov), truth, rtol=1e-10)


def test_a_kink_costs_nothing():
    assert_allclose(
        radial_moments(abs, np.zeros(1), np.eye(1)), [(2 / np.pi) ** 0.5, 1 - 2 / np.pi]
    )


def test_what_it_cannot_reach_is_refused():
    with pytest.raises(ValueError, match="too many nodes"):
        HermiteGram(np.inner, np.zeros((1, 9)), np.eye(9)[None], order=20)
    with pytest.raises(ValueError, match="at most two"):
        radial_moments(abs, np.zeros(3), np.diag([1.0, 2.0, 3.0]))


@pytest.mark.parametrize("radial", [False, True])
def test_gauss_rules_of_the_statistic_match_a_grid_over_the_rows(radial, case):
    def kernel(X, Y):
        return ((cdist(X, Y, "sqeuclidean") if radial else X @ Y.T) - 0.5) ** 3

    grid, (i, j) = (
        HermiteGram(kernel, case.X, case.covariances, order=8),
        np.triu_indices(4, int(radial)),
    )
    truth = [(grid.mean(a, b), grid.covariance(a, b, a, b)) for a, b in zip(i, j, strict=True)]
    found = polynomial_moments(kernel, 3, [noisy_rows(case.X, case.noise)], i, j, radial=radial)
    assert_allclose(found[:2].T, truth, rtol=1e-7, atol=1e-14)

"""Values that other tools have got wrong. Unless stated: two rows 1 apart, RBF with gamma 0.5."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import kernels as gp

from perturb import RBF, Linear, Matern, Polynomial, RationalQuadratic, gram_moments
from tests.reference import radial_moments

PAIR, KERNEL = [[0], [1]], RBF(gamma=0.5)


def test_ordinary_noise():
    moments = gram_moments(KERNEL, PAIR, 0.5)
    assert moments.mean[0, 1] == pytest.approx(0.5850453652, abs=1e-10)
    assert moments.variance[0, 1] == pytest.approx(0.0866038631, abs=1e-10)


def test_tiny_noise_keeps_its_digits():
    assert_allclose(gram_moments(KERNEL, PAIR, 1e-9).variance[0, 1], 7.3575888e-19, rtol=1e-8)
    # The drift is s² k''(r) + s⁴ k⁗(r)/2 + ..., and the first term vanishes at r = 1.
    assert_allclose(gram_moments(KERNEL, [[0], [2]], 1e-9).drift[0, 1], 3e-18 * np.exp(-2))
    assert_allclose(gram_moments(KERNEL, PAIR, 1e-9).drift[0, 1], -1e-36 * np.exp(-0.5))


def test_many_features():
    mean = gram_moments(RBF(gamma=1 / 500), np.ones((2, 500)), 0.5).mean
    assert mean[0, 1] == pytest.approx(0.6068335969, abs=1e-10)


def test_a_row_with_itself_is_not_a_row_with_its_duplicate():
    moments = gram_moments(KERNEL, [[3], [3]], 0.5)
    assert (moments.mean[0, 0], moments.variance[0, 0]) == (1, 0)
    assert moments.mean[0, 1] == pytest.approx(0.8164965809, abs=1e-10)


def test_large_offsets():
    first = KERNEL(np.c_[[0, 1, 3]] + 1e8)[0]
    assert_allclose(first, [1, 0.60653066, 0.011109], atol=1e-8)
    assert KERNEL([[30], [31]])[0, 1] == pytest.approx(0.60653066, abs=1e-8)


def test_small_integers_do_not_wrap():
    row = np.array([[200, 200]], dtype=np.uint8)
    assert Linear()(row).item() == gram_moments(Linear(), row, 0).mean.item() == 80000
    assert Polynomial(degree=2, coef0=0)(row).item() == 80000**2
    assert KERNEL(np.array([[0], [255]], dtype=np.uint8))[0, 1] == 0


@pytest.mark.parametrize(
    ("nu", "value"),
    [
        (0.5, 0.3678794412),
        (1.5, 0.4833577246),
        (1.7, 0.4942594181),
        (2.5, 0.5239941088),
        (200, 0.6053932408),
        (np.inf, 0.6065306597),
    ],
)
def test_matern_values(nu, value):
    gram = Matern(nu=nu)([[0], [1], [0], [1e30]])
    assert gram[0, 1] == pytest.approx(value, abs=1e-10)
    assert (gram[0, 0], gram[0, 2], gram[0, 3]) == (1, 1, 0)


def test_half_integer_matern_needs_no_bessel_function(monkeypatch):
    monkeypatch.delattr("perturb.kernels.matern.kve")
    X = np.c_[np.linspace(0, 5, 9)]
    assert_allclose(Matern(nu=7.5)(X), gp.Matern(nu=7.5)(X), rtol=1e-12)


@pytest.mark.parametrize("scale", [1, 1e8])
def test_a_linear_gram_matrix_is_semidefinite_at_any_scale(scale):
    X = scale * np.random.default_rng(0).normal(size=(200, 3))
    eigenvalues = np.linalg.eigvalsh(gram_moments(Linear(), X, 0).mean)
    assert eigenvalues[0] > -1e-13 * eigenvalues[-1]


@pytest.mark.slow
@pytest.mark.parametrize("d", [1, 60])
@pytest.mark.parametrize(
    "kernel",
    [Matern(nu=nu) for nu in (0.02, 0.2, 1, 12.3, 200, 1e6)]
    + [RationalQuadratic(alpha=alpha) for alpha in (1e-3, 0.5, 300, 1e9)],
    ids=repr,
)
def test_extreme_shapes_against_the_noncentral_chi_square(kernel, d):
    X = np.outer([0, 0, 0.5, 4], np.ones(d)) / d**0.5
    moments = gram_moments(kernel, X, 0.5 / d**0.5)
    for j in (1, 2, 3):
        truth = radial_moments(lambda r: kernel(r[:, None], [[0]])[:, 0], X[j], np.eye(d) / 2 / d)
        assert_allclose([moments.mean[0, j], moments.variance[0, j]], truth, rtol=1e-6)

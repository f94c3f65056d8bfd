"""`unbiased_gram`, whose mean over recorded rows is found by Gauss–Hermite quadrature."""

import re
from itertools import product

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from sklearn.gaussian_process import kernels as gp

from perturb import RBF, Bias, GaussianNoise, Linear, Matern, Polynomial, unbiased_gram

KERNELS = [
    Linear(),
    Polynomial(degree=5, gamma=0.5, coef0=-1),
    RBF(gamma=0.2),
    RBF(gamma=[0.3, 0.1]),
    2 * RBF(gamma=0.1) + RBF(gamma=0.25) + Polynomial(degree=2) + 1,
]
X = np.random.default_rng(0).normal(size=(4, 2))


def grid(x, cov, order=16):
    nodes, weights = hermegauss(order)
    values, axes = np.linalg.eigh(cov)
    points = x + np.array(list(product(nodes, repeat=2))) * np.sqrt(values.clip(0)) @ axes.T
    return points, np.outer(weights, weights).ravel() / weights.sum() ** 2


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize(
    "covs",
    [
        (np.diag([0.2, 0.1]), np.diag([0.05, 0.0])),
        ([[0.2, -0.08], [-0.08, 0.1]], np.outer([0.3, 0.4], [0.3, 0.4])),
        (0.2 * np.eye(2), np.zeros((2, 2))),
    ],
)
def test_its_mean_is_the_true_rows_kernel(kernel, covs):
    (left, v), (right, w) = map(grid, X, covs)
    noise, Y_noise = (GaussianNoise(cov=cov) for cov in covs)
    between = unbiased_gram(kernel, left, noise, Y=right, Y_noise=Y_noise)
    own = unbiased_gram(kernel, left, noise).diagonal()
    assert_allclose([v @ own, v @ between @ w], kernel(X)[0, :2], rtol=1e-9)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_each_entry_takes_its_own_two_rows_noise(kernel, case):
    matrix = unbiased_gram(kernel, case.X, GaussianNoise(cov=case.covariances))
    noises = [GaussianNoise(cov=cov) for cov in case.covariances]
    for i, j in product(range(4), repeat=2):
        other = {} if i == j else {"Y": case.X[[j]], "Y_noise": noises[j]}
        alone = unbiased_gram(kernel, case.X[[i]], noises[i], **other)
        assert matrix[i, j] == pytest.approx(alone.item(), rel=1e-10)


def test_known_values():
    u = 1 - 4 * 0.5 * 0.25
    found = unbiased_gram(RBF(gamma=0.5), [[1e8], [1e8 + 1]], 0.5)
    assert_allclose(found, np.where(np.eye(2), 1, u**-0.5 * np.exp(-0.5 / u)))
    assert_allclose(unbiased_gram(Linear(), X, [0.3, 0.4]), X @ X.T - 0.25 * np.eye(4))
    white = gp.RBF(2.0) + gp.WhiteKernel(0.3)
    assert_allclose(unbiased_gram(white, X, 0), white(X))


@pytest.mark.parametrize(
    "noise", [0.8, [[0.1], [1.0], [0.2], [0.9]], GaussianNoise(cov=[[0.5, 0.4], [0.4, 0.5]])]
)
def test_the_limits_in_a_refusal_are_sharp(noise):
    with pytest.raises(ValueError, match="too narrow") as refusal:
        unbiased_gram(RBF(gamma=0.5), X, noise)
    gamma, length, factor = map(float, re.findall(r"(?:below|above) ([\d.]+)", str(refusal.value)))
    assert length == pytest.approx((2 * gamma) ** -0.5, rel=1e-5)
    assert gamma == pytest.approx(0.5 * factor**2, rel=1e-5)
    assert np.isfinite(unbiased_gram(RBF(gamma=0.999 * gamma), X, noise)).all()
    with pytest.raises(ValueError, match="too narrow"):
        unbiased_gram(RBF(gamma=1.001 * gamma), X, noise)


def test_a_row_is_never_paired_with_itself_in_the_limit():
    assert np.isfinite(unbiased_gram(RBF(gamma=0.5), X, [[0.9], [0], [0], [0]])).all()


@pytest.mark.parametrize(
    ("kernel", "noise", "error", "message"),
    [
        (Matern(), 0.1, ValueError, "linear, polynomial up to degree 20, RBF or a sum"),
        (RBF() * Linear(), 0.1, ValueError, "or a sum of those"),
        (RBF(gamma=[1, 2]), 1, ValueError, "every gamma must be below 0.125 times"),
        (RBF(gamma=[1, 2, 3]), 0.1, ValueError, "gamma has 3"),
        (RBF(), GaussianNoise(relative=0.1), ValueError, "relative to the true values"),
        (RBF(), Bias(shift=1), TypeError, "holds Bias"),
    ],
)
def test_bad_input(kernel, noise, error, message):
    with pytest.raises(error, match=message):
        unbiased_gram(kernel, X, noise)

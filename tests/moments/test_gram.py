import pickle
import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from perturb import RBF, GaussianNoise, Linear, Matern, Polynomial, gram_moments
from tests.reference import HermiteGram

ROWS = np.array([[0.2], [1.0], [-0.7], [0.2], [0.6]])
STD = np.array([[0.3], [0.5], [0.2], [0.4], [0.25]])
MOMENTS = ("clean", "mean", "variance", "drift")


@pytest.mark.parametrize("kernel", [Linear(), RBF(gamma=0.7), Polynomial()], ids=repr)
@pytest.mark.parametrize("others", ["none", "clean", "noisy"])
def test_every_pattern_of_covariance(kernel, others):
    std = STD * (np.c_[[1, 1, 1, 0, 0]] if others == "clean" else 1)
    grid = HermiteGram(kernel, ROWS, std[..., None] ** 2, order=25)
    if others == "none":
        moments, first = gram_moments(kernel, ROWS[:4], std[:4]), 0
    else:
        Y_noise = std[3:] if others == "noisy" else None
        moments, first = gram_moments(kernel, ROWS[:3], std[:3], Y=ROWS[3:], Y_noise=Y_noise), 3
    for (i, j), (k, m) in product(np.ndindex(moments.mean.shape), repeat=2):
        truth = grid.covariance(i, first + j, k, first + m)
        assert moments.covariance(i, j, k, m) == pytest.approx(truth, rel=1e-9, abs=1e-14)


def test_x_given_again_as_y_is_a_second_draw():
    moments = gram_moments(RBF(gamma=0.5), ROWS, 0.5, Y=ROWS, Y_noise=0.5)
    assert_allclose(moments.mean.diagonal(), 1.5**-0.5)
    assert moments.covariance(0, 1, 1, 0) == 0


@pytest.mark.parametrize(
    "kernel", [Linear(), RBF(gamma=0.3), Polynomial(), Matern(nu=9.5)], ids=repr
)
@pytest.mark.parametrize("shape", ["by feature", "by row", "by value", "cov", "cov by row"])
def test_tiles_join_up(kernel, shape, monkeypatch):
    monkeypatch.setattr("perturb.expectations.memory.TILE", 16)
    rng = np.random.default_rng(0)
    X, factors = rng.normal(size=(9, 2)), rng.uniform(0, 0.5, (9, 2, 2))
    noise = {
        "by feature": factors[0, 0],
        "by row": factors[:, 0, :1],
        "by value": factors[:, 0],
        "cov": GaussianNoise(cov=factors[0] @ factors[0].T),
        "cov by row": GaussianNoise(cov=factors @ factors.mT),
    }[shape]

    def matrices():
        forms = [
            gram_moments(kernel, X, noise),
            gram_moments(kernel, X, noise, Y=X[:7]),
            gram_moments(kernel, X[:7], 0.1, Y=X, Y_noise=noise),
        ]
        return [getattr(moments, name) for moments in forms for name in MOMENTS]

    tiled = matrices()
    monkeypatch.undo()
    for ours, whole in zip(tiled, matrices(), strict=True):
        assert_allclose(ours, whole, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("noise", [0.5, [0.2, 0, 1], GaussianNoise(cov=np.ones((3, 3)))])
def test_a_large_rbf_matrix_agrees_with_its_parts(noise):
    X = np.random.default_rng(0).normal(size=(300, 3)) + 1e6
    whole = gram_moments(RBF(gamma=0.4), X, noise)
    part = gram_moments(RBF(gamma=0.4), X[200:], noise)
    against = gram_moments(RBF(gamma=0.4), X, noise, Y=X[:250], Y_noise=noise)
    for name in MOMENTS[1:]:
        matrix = getattr(whole, name)
        assert_array_equal(matrix, matrix.T)
        assert_allclose(matrix[200:, 200:], getattr(part, name), rtol=1e-8)
        assert_allclose(matrix[250:, :250], getattr(against, name)[250:], rtol=1e-8)


def test_later_changes_do_not_reach_the_result():
    X, Y, std, kernel = ROWS.copy(), ROWS[:2].copy(), STD.copy(), RBF()
    moments = gram_moments(kernel, X, std, Y=Y)
    X += 1
    Y *= 2
    std *= 3
    kernel.set_params(gamma=9)
    moments.clean[:] = 0
    fresh = gram_moments(RBF(), ROWS, STD, Y=ROWS[:2])
    for name in MOMENTS[1:]:
        assert_array_equal(getattr(moments, name), getattr(fresh, name))
    assert moments.covariance(0, 0, 0, 1) == fresh.covariance(0, 0, 0, 1)


def test_lists_frames_pickles_and_repr():
    moments = gram_moments(Matern(), pd.DataFrame(ROWS), STD.tolist())
    twin = pickle.loads(pickle.dumps(moments))
    assert_array_equal(twin.variance, gram_moments(Matern(), ROWS.tolist(), STD).variance)
    assert repr(moments) == "GramMoments(shape=(5, 5), method='quadrature')"
    assert moments.covariance(-1, 0, 4, 1) == moments.covariance(4, 0, 4, 1)


@pytest.mark.parametrize("noise", [0.4, STD])
def test_cross_product(noise):
    moments = gram_moments(RBF(gamma=0.7), ROWS, noise, Y=[[0.0], [0.9]])
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    columns = RBF(gamma=0.7)((ROWS + noise * nodes).reshape(-1, 1), [[0.0], [0.9]])
    truth = columns.T * np.tile(weights / weights.sum(), 5) @ columns
    assert_allclose(moments.cross_product(), truth, rtol=1e-10)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gram_moments("rbf", ROWS, 1), TypeError, "kernel must be a perturb kernel"),
        (lambda: gram_moments(RBF(), [1, 2], 1), ValueError, r"X must have shape \(rows"),
        (lambda: gram_moments(RBF(), [[np.nan]], 1), ValueError, "X has a NaN"),
        (lambda: gram_moments(RBF(), ROWS, -1), ValueError, "noise must not be negative"),
        (lambda: gram_moments(RBF(), ROWS, 1, Y=[[1, 2]]), ValueError, "Y has 2 features"),
        (lambda: gram_moments(RBF(), ROWS, 1, Y_noise=1), ValueError, "Y_noise needs Y"),
        (lambda: gram_moments(RBF(), ROWS, 1, Y=[[1]], Y_noise=STD), ValueError, "Y_noise has"),
        (lambda: gram_moments(RBF(), ROWS, 1).covariance(0, 5, 0, 0), ValueError, "j is 5"),
        (lambda: gram_moments(RBF(), ROWS, 1).covariance(0, 0, 1.0, 0), TypeError, "k must be"),
        (lambda: gram_moments(RBF(), ROWS, 1).cross_product(), ValueError, "needs clean rows"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_result_that_cannot_fit_is_refused_before_it_is_allocated():
    X = np.zeros((3_000_000, 1))
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"3,000,000 × 3,000,000 .* gram_drift"):
        gram_moments(RBF(), X, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes


def test_the_matrices_already_held_count(monkeypatch):
    monkeypatch.setattr("perturb.expectations.memory.memory_limit", lambda: 100e6)
    moments = gram_moments(Linear(), np.ones((2500, 1)), 1)
    assert moments.clean.shape == (2500, 2500)
    with pytest.raises(ValueError, match="2 matrices"):
        _ = moments.mean


def test_data_frames_must_order_their_columns_alike():
    X = pd.DataFrame({"a": [0.0, 1.0], "b": [2.0, 5.0]})
    for call in (lambda Y: RBF()(X, Y), lambda Y: gram_moments(RBF(), X, 0, Y=Y).mean):
        with pytest.raises(ValueError, match=r"another order: pass Y\[X.columns\]"):
            call(X[["b", "a"]])
        assert_array_equal(call(pd.DataFrame(X.to_numpy())), call(X))

"""Bias, batch noise, custom noise and their sums, as objects."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.svm import SVC

import perturb
from perturb import RBF, BatchNoise, Bias, CustomNoise, GaussianNoise
from perturb.noise import AffineMap, noisy_rows

X = np.array([[1.0, -2.0], [3.0, 0.5], [-1.0, 4.0], [2.0, 2.0]])
RUNS = ["a", "b", "a", "b"]


def rounded(X, rng):
    return np.round(X + rng.uniform(-0.5, 0.5, X.shape))


NOISES = {
    "Bias(shift=[1.0, -2.0], relative=0.1)": Bias(shift=[1, -2], relative=0.1),
    "Bias(shift=[1.0, 2.0], relative=0.1)": Bias(shift=[1, 2], relative=0.1),
    "BatchNoise(std=0.3)": BatchNoise(std=0.3),
    "BatchNoise(relative=0.3)": BatchNoise(relative=0.3),
    "BatchNoise(std=0.3, batches=['a', 'b', 'a', 'b'])": BatchNoise(std=0.3, batches=RUNS),
    "CustomNoise(t(4, scale=0.1))": CustomNoise(stats.t(4, scale=0.1)),
    "CustomNoise(t(5, scale=0.1))": CustomNoise(stats.t(5, scale=0.1)),
    "CustomNoise(rounded)": CustomNoise(rounded),
    "GaussianNoise(std=0.1) + Bias(shift=1.0)": GaussianNoise(std=0.1) + Bias(shift=1),
}


@pytest.mark.parametrize(("text", "noise"), NOISES.items())
def test_repr_equality_and_pickling(text, noise):
    copy = pickle.loads(pickle.dumps(noise))
    assert repr(noise) == repr(copy) == text
    assert [other for other in NOISES.values() if other == copy] == [noise]
    assert hash(copy) == hash(noise)
    np.testing.assert_array_equal(copy.sample(X, rng=1), noise.sample(X, rng=1))


def test_a_bias_is_a_shift_and_a_gain():
    np.testing.assert_allclose(Bias(shift=[1, -2], relative=0.1).sample(X), 1.1 * X + [1, -2])


def test_a_sum_has_the_mean_and_covariance_of_its_terms():
    noise = sum(
        [
            GaussianNoise(std=0.2),
            Bias(shift=0.5),
            BatchNoise(std=0.3, batches=RUNS),
            BatchNoise(relative=0.1, batches=["a", "a", "b", "b"]),
            CustomNoise(stats.uniform(0, 1)),
        ]
    )
    x, rng = X[:, 0], np.random.default_rng(0)
    runs, halves = np.tile(np.eye(2), (2, 2)), np.kron(np.eye(2), np.ones((2, 2)))
    expected = (0.04 + 1 / 12) * np.eye(4) + 0.09 * runs + 0.01 * np.outer(x, x) * halves
    public = np.array([noise.sample(X, rng=rng) for _ in range(600)])
    for draws in (public, noisy_rows(X, noise).sample(rng, 20_000)):
        stderr = np.sqrt(expected.max() / len(draws))
        assert np.abs(draws.mean(axis=0) - X - 1).max() < 4 * stderr
        covariance = np.cov(draws.mT.reshape(len(draws), -1).T)
        slack = 4 * stderr * np.sqrt(2 * expected.max())
        assert np.abs(covariance[:4, :4] - expected).max() < slack
        assert np.abs(covariance[:4, 4:]).max() < 1.5 * slack


def test_sums_commute_and_gaussian_terms_add_their_variances():
    a, b = GaussianNoise(std=3), BatchNoise(std=1)
    assert a + b == b + a
    np.testing.assert_array_equal((a + b).sample(X, rng=0), (b + a).sample(X, rng=0))
    np.testing.assert_allclose(noisy_rows(X, a + GaussianNoise(std=4)).var, [[25, 25]])


def test_a_function_cannot_change_the_rows():
    def in_place(X, rng):
        X += 1
        return X

    rows = X.copy()
    np.testing.assert_array_equal(CustomNoise(in_place).sample(rows), X + 1)
    np.testing.assert_array_equal(rows, X)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Bias, "shift=, relative= or both"),
        (lambda: Bias(shift=[1, 2, 3]).sample(X), r"shift of shape \(3,\)"),
        (lambda: Bias(shift=np.nan), "shift has a NaN"),
        (lambda: Bias(shift=1) + 0.1, "noise adds only to noise"),
        (lambda: X + Bias(shift=1), "noise.sample"),
        (
            lambda: Bias(shift=pd.Series({"b": 1, "a": 2})).sample(
                pd.DataFrame(X, columns=["a", "b"])
            ),
            "another order",
        ),
        (lambda: BatchNoise(std=1, relative=1), "exactly one"),
        (lambda: BatchNoise(std=-1), "must not be negative"),
        (lambda: BatchNoise(std=1, batches="run"), "pass the column itself"),
        (lambda: BatchNoise(std=1, batches=["a", None]), "missing name at row 1"),
        (lambda: BatchNoise(std=1, batches=[1, 2]).sample(X), "batches of 2 rows"),
        (lambda: CustomNoise(0.3), "frozen SciPy distribution"),
        (lambda: CustomNoise(stats.t), r"pass t\(df"),
        (lambda: CustomNoise(stats.norm(scale=-1)), "out of range"),
        (lambda: CustomNoise(stats.multivariate_normal([0, 0])), "of one variable"),
        (lambda: CustomNoise(stats.norm(scale=[1, 2, 3])).sample(X), "does not fit"),
        (lambda: CustomNoise(lambda X, rng: X[0]).sample(X), "must return a noisy copy"),
        (lambda: CustomNoise(lambda X, rng: X * np.nan).sample(X), "NaN"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y, noise: perturb.gram_spectrum(RBF(), X, noise),
        lambda X, y, noise: perturb.noise_budget(SVC(), X, y, test_noise=noise),
        lambda X, y, noise: perturb.upgrade_gain(SVC(), X, y, noise=noise),
        lambda X, y, noise: perturb.compare_edits(X, y, train_noise=noise),
        lambda X, y, noise: perturb.compare_edits(X, y, recorded_noise=noise),
        lambda X, y, noise: perturb.NoiseAwareSVC(noise=noise).fit(X, y),
        lambda X, y, noise: perturb.EditedSVC(edit=perturb.edits.Debias(noise=noise)).fit(X, y),
        lambda X, y, noise: perturb.Denoiser(noise=noise).fit(X),
        lambda X, y, noise: perturb.PosteriorSVC(noise=noise).fit(X, y),
    ],
)
@pytest.mark.parametrize("other", [Bias(shift=1), BatchNoise(std=1), CustomNoise(rounded)])
def test_what_takes_only_gaussian_noise_refuses_the_rest_by_name(call, other):
    rows, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 2
    for noise in (other, GaussianNoise(std=0.1) + other):
        with pytest.raises(TypeError, match=f"holds {type(other).__name__}, but only Gaussian"):
            call(rows, y, noise)


def test_a_subclass_with_its_own_sample_is_pointed_to_custom_noise():
    class Clipped(GaussianNoise):
        def sample(self, X, *, rng=None):
            return super().sample(X, rng=rng).clip(0)

    with pytest.raises(TypeError, match=r"is a Clipped, .* CustomNoise"):
        noisy_rows(X, Clipped(std=1) + Bias(shift=1))


@pytest.mark.parametrize(
    ("distribution", "values"),
    [
        (stats.bernoulli(0.5, loc=-0.5), [-0.5, 0.5]),
        (stats.bernoulli(0.5, -0.5), [-0.5, 0.5]),
        (stats.randint(0, 3, loc=0.25), [0.25, 1.25, 2.25]),
        (stats.binom(1, 0.5, loc=[[-0.5], [-0.5], [0.25], [0.25]]), [-0.5, 0.25, 0.5, 1.25]),
        (stats.rv_discrete(values=([-0.5, 1.0], [0.5, 0.5]))(loc=0.25), [-0.25, 1.25]),
    ],
)
def test_a_discrete_distribution_keeps_a_fractional_loc(distribution, values):
    draws = noisy_rows(0 * X, CustomNoise(distribution)).sample(np.random.default_rng(0), 50)
    assert np.unique(draws).tolist() == values


@pytest.mark.parametrize(
    ("distribution", "variance"),
    [(stats.bernoulli(0.5, loc=-0.5), 0.25), (stats.poisson(2.5, loc=-2.5), 2.5)],
)
def test_a_centred_discrete_distribution_has_its_own_moments(distribution, variance):
    noise, count = CustomNoise(distribution), 40_000
    draws = noise.sample(np.zeros((count, 1)), rng=0)
    assert abs(draws.mean()) < 4 * np.sqrt(variance / count)
    assert abs(np.mean(draws**2) - variance) <= 4 * np.std(draws**2) / np.sqrt(count)
    moments = perturb.gram_moments(perturb.Linear(), [[3.0]], noise, Y=[[1.0]])
    assert (moments.mean.item(), moments.variance.item()) == pytest.approx((3, variance))
    assert perturb.check_moments(RBF(gamma=0.2), X, noise, draws=4000, rng=0).passed


@pytest.mark.parametrize("matrix", [None, np.array([[1.0, 2.0, 0.0], [-1.0, 0.5, 3.0]])])
@pytest.mark.parametrize("other", [BatchNoise(std=[0.3, 0.6], batches=RUNS), Bias(relative=0.1)])
def test_mapped_rows_have_the_mapped_mean_and_covariance(matrix, other):
    rows = noisy_rows(X, GaussianNoise(std=0.2) + Bias(shift=[1, -2]) + other)
    affine, count = AffineMap(1.0, np.array([2.0, -0.5]), matrix, 3.0), 3000
    rng = np.random.default_rng(0)
    sides = affine(rows.sample(rng, count))[:, :3], rows.mapped(affine)[:3].sample(rng, count)
    flat = [side.reshape(count, -1) for side in sides]
    std = flat[0].std(axis=0)
    assert (
        np.abs((flat[0].mean(axis=0) - flat[1].mean(axis=0)) / std).max() < 4 * (2 / count) ** 0.5
    )
    difference = (np.cov(flat[0].T) - np.cov(flat[1].T)) / np.outer(std, std)
    assert np.abs(difference).max() < 4 * (4 / count) ** 0.5

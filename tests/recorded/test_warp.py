"""Error bars that grow with their values, against hidden true values."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm, sem

from perturb import Denoiser, GaussianNoise, PosteriorSVC
from perturb.noise import NoisyRows
from perturb.recorded.units import Units
from perturb.recorded.warp import Growth, Warp

SHAPE = (2000, 2)
TRUTHS = {
    "log-normal": lambda rng: rng.lognormal(size=SHAPE),
    "normal": lambda rng: rng.normal(10, 2, SHAPE),
    "signed": lambda rng: rng.normal(0.5, 1, SHAPE),
    "negative": lambda rng: -rng.gamma(2, size=SHAPE),
    "half zeros": lambda rng: rng.gamma(3, size=SHAPE) * (rng.random(SHAPE) < 0.5),
}
BARS = {
    "5%": lambda x: 0.05 * np.abs(x),
    "30%": lambda x: 0.3 * np.abs(x),
    "counts": lambda x: 0.3 * np.sqrt(np.abs(x)),
    "20% and a floor": lambda x: 0.2 * np.hypot(x, 0.5),
}


@pytest.mark.parametrize("bars", [*BARS, "30% of the truth"])
@pytest.mark.parametrize("kind", TRUTHS)
def test_denoising_is_unbiased_honest_and_no_worse_than_nothing(kind, bars):
    rng, size = np.random.default_rng(7), BARS[bars.removesuffix(" of the truth")]
    truth = TRUTHS[kind](rng)
    values = truth + size(truth) * rng.standard_normal(SHAPE)
    X = np.hstack([values, size(values if bars in BARS else truth)])
    posterior = Denoiser(errors="stacked").fit(X[:1000]).posterior(X)
    misses = posterior.mean - truth
    excess = (misses**2 - (values - truth) ** 2).ravel()
    assert excess.mean() < 3 * sem(excess)
    assert abs(misses.mean()) < 0.02 * np.abs(truth).mean()
    assert np.mean(np.abs(misses) <= 1.645 * np.sqrt(posterior.variance)) > 0.85


def test_a_large_value_with_a_percentage_error_stays_large_and_draws_stay_positive():
    rng, noise = np.random.default_rng(0), GaussianNoise(relative=0.3)
    denoiser = Denoiser(noise=noise).fit(noise.sample(rng.lognormal(size=(500, 3)), rng=rng))
    posterior = pickle.loads(pickle.dumps(denoiser)).posterior([[21.6, 0.05, np.nan]])
    assert 17 < posterior.mean[0, 0] < 22
    draws = posterior.sample(0, 20_000)[:, 0]
    assert draws.min() > 0
    assert (np.abs(draws.mean(axis=0) - posterior.mean) < 4 * sem(draws)).all()
    assert_allclose(np.diag(posterior.covariance[0]), posterior.variance[0])


@pytest.mark.parametrize("is_positive", [True, False])
@pytest.mark.parametrize("value", [0.3, 2.0, 9.0])
def test_a_site_gives_the_moments_of_quadrature(is_positive, value):
    warp = Warp(Growth(1e-9, 1.0, np.log(0.25), 0.0), is_positive, 1.0, 0.0, mean=1.0, std=1.5)
    z = np.linspace(-9, 9, 200_001)
    x = warp.to_values(z)
    mass = norm.pdf(z) * norm.pdf(value, x, 0.25 * np.hypot(1e-9, x))
    (site,), (variance,) = warp.sites(np.array([value]), np.array([0.25 * value]))
    assert site / (1 + variance) == pytest.approx(np.average(z, weights=mass), abs=0.01)
    assert variance / (1 + variance) == pytest.approx(np.cov(z, aweights=mass, ddof=0), rel=0.1)


def test_wide_bars_that_scatter_their_values_are_not_taken_to_grow():
    rng = np.random.default_rng(0)
    bars = rng.lognormal(0, 1.5, (500, 20))
    rows = NoisyRows(rng.normal(size=bars.shape) + rng.normal(0, bars), bars**2)
    assert not Units.fit(rows, np.ones(500)).warps


def test_a_gap_among_exact_zeros_is_filled_with_the_mean_of_all():
    X = TRUTHS["half zeros"](np.random.default_rng(0))
    denoiser = Denoiser(noise=GaussianNoise(relative=0.1)).fit(X[:600])
    posterior = denoiser.posterior([[0.0, np.nan]])
    assert_array_equal(posterior.mean[0, 0], 0)
    assert posterior.mean[0, 1] == pytest.approx(X[:600, 1].mean(), rel=0.05)
    assert np.mean(posterior.sample(0, 2000)[:, 0, 1] == 0) == pytest.approx(0.5, abs=0.08)


def test_the_classifier_nears_the_bayes_error_under_percentage_errors():
    rng, noise, y = np.random.default_rng(0), GaussianNoise(relative=0.3), np.arange(2400) % 2
    X = noise.sample(rng.lognormal(y[:, None], 1, (2400, 3)), rng=rng)
    wrong = PosteriorSVC(noise=noise).fit(X[:400], y[:400]).predict(X[400:]) != y[400:]
    bayes = norm.cdf(-np.sqrt(3 / 1.12) / 2)  # the noise adds about 0.12 to the variance of a log
    assert wrong.mean() < bayes + 3 * sem(wrong)

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal, norm, sem
from sklearn.mixture import GaussianMixture

from perturb.noise import NoisyRows
from perturb.recorded import mixture
from perturb.recorded.deconvolution import fit_prior
from perturb.recorded.limits import with_limits

FORMS = ("by feature", "by value", "shared covariance", "covariance a row")


def clusters(rng, n, d, apart=3.0):
    mixing = rng.normal(size=(2, 2, d))
    side = rng.integers(2, size=n)
    shared = np.einsum("nf,nfd->nd", rng.normal(size=(n, 2)), mixing[side])
    return apart * side[:, None] + 0.6 * shared + 0.5 * rng.normal(size=(n, d))


def recorded(rng, truth, form):
    n, d = truth.shape
    count = n if form in ("by value", "covariance a row") else 1
    if "covariance" in form:
        roots = rng.normal(size=(count, d, d)) / np.sqrt(d)
        cov = roots @ roots.mT + 0.1 * np.eye(d)
        rows = NoisyRows(truth, np.einsum("nii->ni", cov), cov)
    else:
        rows = NoisyRows(truth, rng.uniform(0.4, 1.3, (count, d)) ** 2)
    return NoisyRows(rows.sample(rng), rows.var, rows.cov)


def means(prior):
    return prior.units.centre + prior.units.spread * [
        part.mean for part in prior.mixture.components
    ]


def covariances(prior):
    standard = np.array([part.covariance for part in prior.mixture.components])
    return standard * np.outer(prior.units.spread, prior.units.spread)


def log_likelihood(prior, rows):
    standard = prior.units.to_standard(rows)
    jacobian = np.log(np.where(np.isfinite(standard.var), prior.units.spread, 1.0)).sum(axis=1)
    return prior.mixture.log_likelihood(standard) - jacobian


def density(prior, points, noise=0.0, kept=slice(None)):
    parts = zip(prior.mixture.weights, means(prior), covariances(prior), strict=True)
    return sum(
        weight * multivariate_normal(mean[kept], (cov + noise)[kept][:, kept]).pdf(points)
        for weight, mean, cov in parts
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_missing", [False, True])
def test_the_posterior_agrees_with_quadrature(form, is_missing):
    rng = np.random.default_rng(0)
    rows = recorded(rng, clusters(rng, 200, 2), form)
    prior = fit_prior(rows, components=2)
    rows = rows[:3]
    if is_missing:
        rows.X[:, 1] = np.nan
    posterior, kept = prior.posterior(rows), slice(1 if is_missing else 2)
    axis, step = np.linspace(-12, 15, 271, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    for i in range(3):
        noise = multivariate_normal(rows.X[i, kept], rows[[i]].covariances()[0][kept, kept])
        mass = density(prior, grid) * noise.pdf(grid[:, kept]) * step**2
        assert_allclose(log_likelihood(prior, rows)[i], np.log(mass.sum()), atol=1e-7)
        assert_allclose(posterior.mean[i], np.average(grid, axis=0, weights=mass), atol=1e-7)
        assert_allclose(posterior.covariance[i], np.cov(grid.T, aweights=mass, ddof=0), atol=1e-7)


@pytest.mark.parametrize("form", FORMS)
def test_a_low_rank_prior_has_the_likelihood_of_its_gaussians(form):
    rng = np.random.default_rng(1)
    rows = recorded(rng, clusters(rng, 80, 16), form)
    prior = fit_prior(rows, components=2)
    row, kept = rows[[0]], np.arange(16) != 5
    row.X[0, 5] = np.nan
    expected = density(prior, row.X[0, kept], row.covariances()[0], kept)
    assert_allclose(log_likelihood(prior, row), np.log(expected), rtol=1e-10)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("d", [3, 14])
def test_draws_have_the_posteriors_moments(form, d):
    rng = np.random.default_rng(2)
    rows = recorded(rng, clusters(rng, 100, d, apart=1.0), form)
    rows.X[0, 0] = np.nan
    posterior = fit_prior(rows, components=2).posterior(rows[:3])
    offsets = posterior.sample(rng, 8000) - posterior.mean
    products = offsets[..., :, None] * offsets[..., None, :]
    for values, expected in ((offsets, 0.0), (products, posterior.covariance)):
        assert np.all(np.abs(values.mean(axis=0) - expected) < 4.5 * values.std(axis=0) / 8000**0.5)
    assert posterior.sample(rng).shape == (3, d)


def test_with_no_noise_it_is_a_gaussian_mixture():
    X = clusters(np.random.default_rng(3), 6000, 3)
    prior = fit_prior(NoisyRows.clean(X), components=2)
    reference = GaussianMixture(2, tol=1e-6, random_state=0).fit(X)
    ours, theirs = np.argsort(means(prior)[:, 0]), np.argsort(reference.means_[:, 0])
    # Shrinkage moves a covariance by about 10 rows in 3,000.
    assert_allclose(prior.mixture.weights[ours], reference.weights_[theirs], atol=0.002)
    assert_allclose(means(prior)[ours], reference.means_[theirs], atol=0.01)
    assert_allclose(covariances(prior)[ours], reference.covariances_[theirs], atol=0.02)


@pytest.mark.parametrize("form", FORMS)
def test_the_noise_is_taken_out_of_the_covariance(form):
    rng, n = np.random.default_rng(4), 5000
    cov = np.array([[1.0, 0.6, 0.0], [0.6, 2.0, -0.5], [0.0, -0.5, 0.7]])
    rows = recorded(rng, rng.multivariate_normal(np.zeros(3), cov, n), form)
    seen = np.cov(rows.X.T)
    error = np.sqrt((np.outer(np.diag(seen), np.diag(seen)) + seen**2) / n)
    assert np.all(np.abs(covariances(fit_prior(rows, components=1))[0] - cov) < 4 * error)
    assert np.all(np.diag(seen - cov) > 4 * np.diag(error))


def test_classes_share_a_covariance_that_heavy_noise_hides():
    rng, n = np.random.default_rng(0), 6000
    codes = np.arange(n) % 2
    X = rng.normal(np.outer(codes, [1, 2, 0]), np.sqrt(0.04 + 1))
    X[codes == 0, 2] = np.nan  # which one class never observes
    sample = replace(mixture.Sample.of(NoisyRows(X, np.ones((1, 3)))), classes=codes)
    prior = fit_prior(sample, components=1)
    assert_allclose(means(prior)[:, :2], [[0, 0], [1, 2]], atol=4 * np.sqrt(2 / n))
    assert_allclose(np.diag(covariances(prior)[0]), 0.04, atol=3 * np.sqrt(2 / n))


def test_exact_values_that_repeat_do_not_hide_the_others_spread():
    X, var = np.r_[np.zeros(90), np.linspace(-3, 3, 10)], np.r_[np.zeros(90), np.ones(10)]
    assert fit_prior(NoisyRows(X[:, None], var[:, None])).units.spread > 0.01


def test_the_data_choose_the_number_of_components():
    rng = np.random.default_rng(5)
    round_rows = recorded(rng, rng.normal(size=(600, 4)), "by feature")
    assert len(fit_prior(round_rows).mixture.weights) == 1
    rows = recorded(rng, clusters(rng, 1200, 4, apart=5.0), "by value")
    chosen, single = (fit_prior(rows[:600], components=size) for size in (None, 1))
    gain = log_likelihood(chosen, rows[600:]) - log_likelihood(single, rows[600:])
    assert gain.mean() > 4 * gain.std() / 600**0.5


def test_a_wide_table_borrows_strength_across_features():
    rng = np.random.default_rng(6)
    truth = rng.normal(size=(50, 3)) @ rng.normal(size=(3, 120)) / 3**0.5
    rows = recorded(rng, truth, "by value")
    shrunk_alone = rows.X * truth.var(axis=0) / (truth.var(axis=0) + rows.var)
    misses = [
        np.mean((X - truth) ** 2) for X in (fit_prior(rows).posterior(rows).mean, shrunk_alone)
    ]
    assert misses[0] < misses[1] / 2


@pytest.mark.parametrize("form", FORMS)
def test_units_and_offsets_change_nothing(form):
    rng = np.random.default_rng(7)
    rows = recorded(rng, clusters(rng, 100, 3), form)
    scale, offset = np.array([1e-60, 1.0, 1e60]), np.array([0.0, 1e9, 0.0])
    scaled = rows.scale_noise(scale)
    moved = NoisyRows(rows.X * scale + offset, scaled.var, scaled.cov)
    plain, other = fit_prior(rows).posterior(rows), fit_prior(moved).posterior(moved)
    assert_allclose((other.mean - offset) / scale, plain.mean, atol=1e-5)
    assert_allclose(other.variance / scale**2, plain.variance, atol=1e-5)


@pytest.mark.parametrize("d", [5, 30])
def test_exact_missing_and_constant_values(d):
    rng = np.random.default_rng(8)
    rows = recorded(rng, clusters(rng, 90, d), "by value")
    rows.var[:, 0], rows.var[::3, 1], rows.X[:, 2], rows.X[:, 3] = 0.0, 0.0, 7.0, np.nan
    rows.var[1, 1], rows.X[2] = np.inf, np.nan
    posterior = fit_prior(rows).posterior(rows)
    exact = (rows.var == 0) & ~np.isnan(rows.X)
    for values in (posterior.mean, posterior.sample(rng)):
        assert np.isfinite(values).all()
        assert_array_equal(values[exact], rows.X[exact])
        assert_array_equal(values[:, 2], 7.0)
    assert not posterior.variance[exact].any() and not posterior.covariance[exact].any()

    rows.X[1, 1], rows.var[1, 1] = 1e12, 1e26  # a huge error bar is as good as none
    assert_allclose(fit_prior(rows).posterior(rows).mean, posterior.mean, atol=1e-6)


@pytest.mark.parametrize("n", [1, 2, 70])
@pytest.mark.parametrize("var", [0.0, 1.0, 1e200])
def test_degenerate_tables_have_finite_posteriors(n, var):
    column = np.arange(n)[:, None] % 2 * 1.0
    rows = NoisyRows(np.hstack([column] * 30), np.full((1, 30), var))
    posterior = fit_prior(rows).posterior(rows)
    assert np.isfinite(posterior.mean).all() and np.isfinite(posterior.covariance).all()


def test_blocks_change_nothing(monkeypatch):
    rng = np.random.default_rng(9)
    rows = recorded(rng, clusters(rng, 40, 14), "by value")
    whole = fit_prior(rows, components=2).posterior(rows)
    expected = whole.mean, whole.covariance, whole.sample(0, 3)
    monkeypatch.setattr(mixture, "_BLOCK_ENTRIES", 4000)
    parts = fit_prior(rows, components=2).posterior(rows)
    for found, wanted in zip(
        (parts.mean, parts.covariance, parts.sample(0, 3)), expected, strict=True
    ):
        assert_allclose(found, wanted, atol=1e-8)


def test_limits_are_refused():
    with pytest.raises(ValueError, match="at most 2,000"):
        fit_prior(NoisyRows.clean(np.zeros((2, 2001))))
    with pytest.raises(ValueError, match="components must be at most"):
        fit_prior(NoisyRows.clean(np.eye(3)), components=4)


@pytest.mark.parametrize(("bound", "side"), [(11.0, 1), (13.0, -1), (2.0, 1), (40.0, 1)])
def test_one_limit_is_exact(bound, side):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1)) + 0.7 * rng.normal(size=(300, 2))
    X += 1.5 * rng.integers(2, size=(300, 1))
    prior = fit_prior(NoisyRows(3 * X + 10, np.full((1, 2), 0.1)), components=2)
    rows = NoisyRows(np.array([[12.0, np.nan]]), np.array([[4.0, 0.0]]))
    rows = with_limits(rows, np.array([[0, bound]]), np.array([[0, side]]))
    nodes, weights = np.polynomial.legendre.leggauss(200)
    low, high = (-15, bound) if side == 1 else (bound, 40)
    axes = 12 + 25 * nodes, (low + high) / 2 + (high - low) / 2 * nodes
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    mass = np.outer(25 * weights, (high - low) / 2 * weights).ravel() * density(prior, points)
    mass *= norm.pdf(12.0, points[:, 0], 2.0)
    mean = np.average(points, axis=0, weights=mass)
    covariance = np.cov(points.T, aweights=mass, ddof=0)

    posterior = prior.posterior(rows)
    assert_allclose(posterior.mean[0], mean, rtol=1e-7)
    assert_allclose(posterior.covariance[0], covariance, rtol=1e-6)
    assert_allclose(posterior.variance[0], np.diag(covariance), rtol=1e-6)
    assert_allclose(log_likelihood(prior, rows), np.log(mass.sum()), rtol=1e-7)
    draws = posterior.sample(0, 20_000)[:, 0]
    assert (side * draws[:, 1] <= side * bound + 1e-9).all()
    for power in (1, 2, 3):
        exact = np.average((points - mean) ** power, axis=0, weights=mass)
        sampled = (draws - mean) ** power
        assert (np.abs(sampled.mean(axis=0) - exact) < 4.5 * sem(sampled)).all()

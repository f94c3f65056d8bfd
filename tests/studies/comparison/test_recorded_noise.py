"""Under recorded noise, each arm is held to the same model built another way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

import perturb
from perturb import RBF, GaussianNoise, Linear, compare_edits, edits
from perturb.recorded.posterior_machine import precision_weights
from perturb.studies.comparison import search

FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)
GAMMA = 0.3
NEW_EDITS = {"Posterior Gram", "Posterior means", "PosteriorSVC", "Support measure machine"}


def record(n, d=4, seed=0):
    """Correlated true rows, recorded with uneven error bars."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    truth = (rng.normal(size=n) + 2.5 * y)[:, None] + 0.5 * rng.normal(size=(n, d))
    bars = 1.5 * rng.lognormal(size=(n, d))
    return truth + bars * rng.normal(size=(n, d)), bars, y


def mean_rbf(gamma, A, A_var, B, B_var):
    widening = 1 + 2 * gamma * (A_var[:, None] + B_var)
    return (np.exp(-gamma * (A[:, None] - B) ** 2 / widening) / np.sqrt(widening)).prod(axis=2)


@pytest.fixture(scope="module")
def run():
    """A comparison, its rows, and every prior that it fitted with the rows that it was shown."""
    X, bars, y = record(240)
    fit_prior, priors = search.fit_prior, []

    def spy(rows, **options):
        priors.append((rows, fit_prior(rows, **options)))
        return priors[-1][1]

    options = {"cv": 3, "repeats": 1, "inner_folds": 2, "budget": 4, "copies": 1, "rng": 0}
    options |= {"kernel": RBF(gamma=GAMMA), "edits": [edits.ExpectedGram()], "standardise": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "fit_prior", spy)
        return compare_edits(X, y, recorded_noise=bars, **options), X, bars, y, priors


@pytest.mark.slow
def test_each_fold_fits_one_prior_to_its_training_rows_as_they_are(run):
    _, X, bars, y, priors = run
    for (rows, _), (train, _) in zip(priors, FOLDS.split(X, y), strict=True):
        assert_array_equal(rows.X, X[train])
        assert_allclose(rows.var, bars[train] ** 2)


def rows_of(arm, X, bars, train, prior, settings):
    """The standardised rows that an arm should see, and the variances that it averages over."""
    exact = np.zeros(X.shape)
    if arm.startswith("Posterior"):
        posterior = prior.posterior(perturb.noise.NoisyRows(X, bars**2))
        variance = posterior.variance / prior.units.spread**2 if arm == "Posterior Gram" else exact
        return (posterior.mean - prior.units.centre) / prior.units.spread, variance
    if arm == "Shrunk values":
        return (X - prior.units.centre) / prior.units.spread / (
            1 + (bars / prior.units.spread) ** 2
        ), exact
    if arm == "Clipped values":
        tail = 100 * float(settings.removeprefix("tail="))
        X = np.clip(X, *np.percentile(X[train], [tail, 100 - tail], axis=0))
    spread = X[train].std(axis=0)
    averages = arm in ("Support measure machine", "ExpectedGram")
    return X / spread, (bars / spread) ** 2 if averages else exact


@pytest.mark.parametrize(
    "arm",
    [
        "Clean, tuned",
        "Clipped values",
        "Shrunk values",
        "Posterior means",
        "Posterior Gram",
        "Support measure machine",
        "ExpectedGram",
    ],
)
def test_an_arm_is_svc_on_its_formula(arm, run):
    result, X, bars, y, priors = run
    chosen = result.choices[result.choices.edit == arm].itertuples()
    for choice, (train, test), (_, prior) in zip(chosen, FOLDS.split(X, y), priors, strict=True):
        Z, var = rows_of(arm, X, bars, train, prior, choice.settings)
        K = mean_rbf(GAMMA * choice.gamma_factor, Z, var, Z, var)
        if arm != "Support measure machine":
            np.fill_diagonal(K, 1)
        svc = SVC(kernel="precomputed", C=choice.C).fit(K[np.ix_(train, train)], y[train])
        assert choice.error == pytest.approx(1 - svc.score(K[np.ix_(test, train)], y[test]))


def test_the_posterior_svc_arm_is_svc_on_posterior_means_with_precision_weights(run):
    result, X, bars, y, priors = run
    chosen = result.choices.query("edit == 'PosteriorSVC'").itertuples()
    for choice, (train, test), (_, prior) in zip(chosen, FOLDS.split(X, y), priors, strict=True):
        Z, _ = rows_of("Posterior means", X, bars, train, prior, "")
        variances = prior.posterior(perturb.noise.NoisyRows(X, bars**2)).variance[train]
        weights = precision_weights(prior, variances, y[train], np.ones(len(train)))
        svc = SVC(gamma=GAMMA * choice.gamma_factor, C=choice.C).fit(Z[train], y[train], weights)
        assert choice.error == pytest.approx(1 - svc.score(Z[test], y[test]))


@pytest.mark.slow
def test_the_gain_from_uneven_error_bars_is_found():
    X, bars, y = record(400, d=5)
    options = {"repeats": 2, "inner_folds": 2, "budget": 2, "copies": 1, "kernel": Linear()}
    result = compare_edits(X, y, recorded_noise=bars, edits=[], standardise=True, rng=0, **options)
    assert "Posterior means" in result.winners


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "noise"),
    [
        (None, [0.1, 0.5, 0]),
        (Linear(), GaussianNoise(cov=np.full((3, 3), 0.1))),
        (None, GaussianNoise(cov=np.linspace(0, 0.1, 48)[:, None, None] * np.ones((3, 3)))),
        (perturb.Polynomial(degree=2, gamma=0.1), GaussianNoise(relative=0.1)),
        (perturb.Matern(length_scale=3.0), 0.3),
        (None, np.eye(48, 1)),  # some splits have no error bar at all
    ],
)
def test_every_noise_shape_runs_every_arm_on_the_whole_grid(kernel, noise, rows, quick):
    options = quick | {"budget": 2, "cv": 2}
    table = compare_edits(*rows(), kernel=kernel, recorded_noise=noise, **options).to_frame()
    assert len(table) == 22
    assert set(table.edit[table.kind == "edit"]) >= NEW_EDITS
    assert set(table.edit[table.kind == "control"]) >= {"Clipped values", "Shrunk values"}
    assert set(table.fits[1:]) == {2 * (2 * 2 * count + 1) for count in (1, 2, 3)}
    assert table.error[table.edit.isin(NEW_EDITS)].max() < 0.3


@pytest.mark.slow
def test_units_and_a_constant_feature_change_nothing_under_standardising(quick):
    X, bars, y = record(48, d=3)
    X[:, 2], bars[:, 2] = 1, 0

    def errors(units):
        options = quick | {"edits": [], "standardise": True, "recorded_noise": bars * units}
        return compare_edits(X * units, y, **options).fold_errors

    assert_allclose(errors(np.array([1024, 2**-8, 4])), errors(np.ones(3)))


def test_error_bars_of_zero_are_no_noise(rows, quick):
    plain = compare_edits(*rows(), edits=[], **quick).to_frame()
    assert compare_edits(*rows(), edits=[], recorded_noise=0, **quick).to_frame().equals(plain)

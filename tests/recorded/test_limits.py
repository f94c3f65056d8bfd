"""Limits as bounds, held to quadrature and to rejection sampling."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from perturb import Denoiser, PosteriorSVC, read_table
from perturb.noise import NoisyRows
from perturb.recorded.deconvolution import fit_prior
from perturb.recorded.limits import with_limits


def fitted_prior(d, seed, n=300):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 1)) + 0.7 * rng.normal(size=(n, d)) + 1.5 * rng.integers(2, size=(n, 1))
    return fit_prior(NoisyRows(3 * X + 10, np.full((1, d), 0.1)), components=2)


@pytest.mark.parametrize("correlated", [False, True])
def test_several_limits_are_close_to_rejection_sampling(correlated):
    prior, rng = fitted_prior(5, 1), np.random.default_rng(2)
    cov = np.diag([4.0, 4.0, 0, 0, 0])
    cov[0, 1] = cov[1, 0] = 2.0 * correlated
    free = NoisyRows.with_covariance(np.array([[11, 13, np.nan, np.nan, np.nan]]), cov[None])
    bounds, sides = np.array([[0, 0, 12.0, 11.0, 10.5]]), np.array([[0, 0, 1, 1, -1]])
    truth = prior.posterior(free).sample(rng, 200_000)[:, 0]
    truth = truth[(sides * (truth - bounds) <= 0).all(axis=1)]

    posterior = prior.posterior(with_limits(free, bounds, sides))
    # Beyond chance, expectation propagation is allowed 1% of a spread, and 3% of a variance.
    misses = np.abs(posterior.mean[0] - truth.mean(axis=0))
    assert (misses < 4.5 * stats.sem(truth) + 0.01 * truth.std(axis=0)).all()
    squares = (truth - truth.mean(axis=0)) ** 2
    misses = np.abs(posterior.variance[0] - squares.mean(axis=0))
    assert (misses < 4.5 * stats.sem(squares) + 0.03 * squares.mean(axis=0)).all()
    assert (sides * (posterior.sample(rng, 1000)[:, 0] - bounds) <= 1e-9).all()


@pytest.fixture(scope="module")
def assays():
    """Copper, of which about 60% is under the detection limit, and its true values."""
    rng = np.random.default_rng(3)
    zinc = rng.normal(size=600)
    copper = 20 + 4 * (0.5 * zinc + np.sqrt(0.75) * rng.normal(size=600))
    frame = pd.DataFrame(
        {"Zn": zinc, "l_Cu": np.where(copper < 21, "<", None), "Cu": copper.clip(21)}
    )
    return frame.assign(Cu_err=0.01), copper


def test_the_prior_learns_from_limits(assays):
    frame, copper = assays
    denoiser = Denoiser(errors="{}_err", limits="l_{}", n_components=1).fit(frame)
    posterior, hidden = denoiser.posterior(frame), copper < 21
    assert denoiser.get_feature_names_out().tolist() == ["Zn", "Cu"]
    assert (posterior.mean[hidden, 1] < 21).all()
    # The misses share the error of the fitted prior, which doubles that of their mean.
    misses = (posterior.mean[:, 1] - copper)[hidden]
    assert abs(misses.mean()) < 4.5 * 2 * stats.sem(misses)
    as_gaps = frame.drop(columns="l_Cu").assign(Cu=np.where(hidden, np.nan, copper))
    blind = Denoiser(errors="{}_err", n_components=1).fit_transform(as_gaps)[hidden, 1]
    assert np.mean(misses**2) < 0.25 * np.mean((blind - copper[hidden]) ** 2)


def test_a_feature_that_is_nearly_all_limits_gets_its_maximum_likelihood_fit():
    x = np.random.default_rng(0).normal(20, 4, 600)
    is_under, values = x < 26.5, x.clip(26.5)
    denoiser = Denoiser(limits="stacked", n_components=1).fit(np.column_stack([values, is_under]))
    blank = denoiser.posterior([[np.nan, 0]])
    expected = stats.norm.fit(stats.CensoredData.left_censored(values, is_under))
    np.testing.assert_allclose(
        [blank.mean.item(), blank.variance.item() ** 0.5], expected, rtol=0.05
    )


def test_a_bound_far_from_the_prior_still_holds(assays):
    denoiser = Denoiser(errors="{}_err", limits="l_{}", n_components=2).fit(assays[0])
    far = assays[0][:3].assign(l_Cu=["<", ">", "<"], Cu=[-1e3, 1e3, 1e6])
    found = denoiser.transform(far)[:, 1]
    assert -1001 < found[0] < -1000 and 1000 < found[1] < 1001 and 10 < found[2] < 30


def test_a_table_hands_its_limits_to_the_classifier(assays):
    frame, copper = assays[0][:120], assays[1][:120]
    frame = frame.assign(label=np.where(copper < 21, "poor", "rich"))
    data = read_table(frame, errors="{}_err", limits="l_{}", gaps="keep")
    model = PosteriorSVC(errors="stacked", limits="stacked", n_components=1)
    assert model.fit(data.to_stacked(), data.y).score(data.to_stacked(), data.y) > 0.9
    by_name = Denoiser(errors="{}_err", limits="l_{}", n_components=1)
    stacked = Denoiser(errors="stacked", limits="stacked", n_components=1)
    np.testing.assert_allclose(
        by_name.fit_transform(frame.drop(columns="label")), stacked.fit_transform(data.to_stacked())
    )


def test_the_names_of_error_columns_are_honoured():
    x = np.random.default_rng(0).normal(50, 5, 40)
    plain, *others = (
        Denoiser(errors=errors).fit_transform(pd.DataFrame({"x": x, name: bars}))
        for errors, name, bars in [
            ("{}_err", "x_err", 0.04 * x),
            ("{}_2SE", "x_2SE", 0.08 * x),
            ("{}_err", "x_err (%)", 4.0),
        ]
    )
    np.testing.assert_allclose(others, [plain, plain])


@pytest.mark.parametrize(
    ("X", "limits", "cause"),
    [
        (pd.DataFrame({"x": [1.0, 2.0], "l_x": ["<", "maybe"]}), "l_{}", "'maybe'"),
        (np.array([[1.0, 2.0], [2.0, 0.0]]), "stacked", "in row 0.*no flag"),
        (np.ones((4, 3)), "stacked", "X has 3 columns"),
        (np.ones((4, 2)), "l_{}", "needs a data frame"),
    ],
)
def test_bad_flags_are_refused(X, limits, cause):
    with pytest.raises(ValueError, match=cause):
        Denoiser(limits=limits).fit(X)

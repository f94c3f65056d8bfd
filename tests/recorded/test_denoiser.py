import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from perturb import Denoiser, GaussianNoise, PosteriorSVC

NAMES = list("abcde")
CHECKS = estimator_checks.parametrize_with_checks(
    [Denoiser(), Denoiser(noise=0.1, n_components=1), PosteriorSVC(noise=0.1, n_components=1)],
    # As for SVC: the solver's tolerance and the calibration's folds depend on the rows' order.
    expected_failed_checks=lambda estimator: (
        {"check_sample_weight_equivalence_on_dense_data": "a repeated row changes the folds"}
        if isinstance(estimator, PosteriorSVC)
        else {}
    ),
)


# Older scikit-learn hands over a generator, which pytest deprecates.
@pytest.mark.parametrize(CHECKS.args[0], list(CHECKS.args[1]), **CHECKS.kwargs)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")  # the checks mix frames and arrays
@pytest.mark.parametrize(
    "check",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform_pandas",
        "check_dataframe_column_names_consistency",
    ],
)
def test_scikit_learns_checks_of_data_frames(check):
    getattr(estimator_checks, check)("Denoiser", Denoiser(noise=0.1))


def frame(data):
    values, std = (pd.DataFrame(part, columns=NAMES) for part in (data.values, data.std))
    return values.join(std.add_suffix("_err"))


def test_the_posterior_is_honest_about_the_truth(record):
    train, new = record(600), record(2000, seed=1)
    posterior = Denoiser(errors="stacked").fit(train.X).posterior(new.X)
    squares = (posterior.mean - new.truth) ** 2
    assert squares.mean() < np.mean((new.values - new.truth) ** 2) / 10
    # The stated variance is right for well and for badly measured values alike.
    for part in (new.std < 0.3, new.std > 1.2):
        assert 0.8 < squares[part].mean() / posterior.variance[part].mean() < 1.2


def test_every_way_of_giving_the_error_bars_agrees(record):
    data = record(50)
    expected = Denoiser(errors="stacked").fit_transform(data.X)
    table = frame(data)
    sided = table[NAMES].copy()
    for name in NAMES:
        sided[f"{name}_err1"] = 1.5 * table[f"{name}_err"]
        sided[f"{name}_err2"] = -0.5 * table[f"{name}_err"]
    for errors, X in [
        ("{}_err", table[sorted(table)]),
        (["{}_err", "e_{}"], table.rename(columns={"b_err": "e_b"})),
        ({name: f"{name}_err" for name in NAMES}, table),
        ("{}_err", sided),
        ("stacked", table),
    ]:
        output = Denoiser(errors=errors).set_output(transform="pandas").fit_transform(X)
        assert list(output) == NAMES
        assert_allclose(output, expected, atol=1e-9)


@pytest.mark.parametrize("kind", ["std", "relative", "cov"])
def test_shared_noise_is_the_same_as_columns_of_it(record, kind):
    X, sizes = record(50).values, np.linspace(0.1, 0.5, 5)
    X[3, 2] = np.nan
    noise = GaussianNoise(**{kind: np.diag(sizes**2) if kind == "cov" else sizes})
    stacked = np.hstack([X, sizes * (np.abs(X) if kind == "relative" else np.ones_like(X))])
    expected = Denoiser(errors="stacked").fit_transform(stacked)
    assert_allclose(Denoiser(noise=noise).fit_transform(X), expected, atol=1e-9)


def test_with_no_noise_only_gaps_change(record):
    truth = record(300).truth
    missing = np.random.default_rng(1).random(truth.shape) < 0.1
    filled = Denoiser().fit_transform(np.where(missing, np.nan, truth))
    assert_array_equal(filled[~missing], truth[~missing])
    assert np.mean((filled - truth)[missing] ** 2) < truth.var() / 4


def test_a_value_without_a_finite_error_bar_is_missing(record):
    X = record(50).X
    denoiser, rows = Denoiser(errors="stacked").fit(X), X[[0] * 5]
    rows[0, 0], rows[1, 5], rows[2, 5], rows[3, 5] = np.nan, np.nan, np.inf, 1e200
    means = denoiser.transform(rows)
    assert_allclose(means[:4], means[[0] * 4], atol=1e-12)
    assert means[4, 0] != means[0, 0]


def test_it_serves_any_model_in_a_search(record):
    data = record(90)
    pipeline = make_pipeline(Denoiser(errors="{}_err"), LogisticRegression())
    search = GridSearchCV(pipeline, {"denoiser__n_components": [1, 2]}, cv=2, error_score="raise")
    search = pickle.loads(pickle.dumps(search.fit(frame(data), data.y)))
    assert search.score(frame(data), data.y) > 0.85
    assert list(search.best_estimator_[0].get_feature_names_out()) == NAMES


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"errors": "stacked"}, np.ones((4, 3)), "as many of each"),
        ({"errors": "{}_err"}, np.ones((4, 2)), "needs a data frame"),
        ({"errors": "e_{}"}, pd.DataFrame({"a": [1.0], "a_err": [1.0]}), "try errors='{}_err'"),
        ({"errors": "stacked", "noise": 1}, np.ones((4, 2)), "not both"),
        ({"errors": "stacked"}, [[1, 1], [2, -1]], "in row 1, a negative error"),
        ({"noise": np.ones((4, 2))}, np.ones((4, 2)), "name them with errors="),
        ({"noise": [1, 2, 3]}, np.ones((4, 2)), "does not fit"),
        ({}, [[1, 2], [np.inf, 3]], "infinite in row 1, column 0"),
        ({"n_components": 0}, np.ones((4, 2)), "n_components must be at least 1"),
    ],
)
def test_bad_input_is_refused(options, X, message):
    with pytest.raises(ValueError, match=message):
        Denoiser(**options).fit(X)


def test_columns_that_would_mislead_are_named(record):
    table = frame(record(20))
    with pytest.warns(UserWarning, match="pair with no feature.*'a_err'"):
        Denoiser(errors="{}_err").fit(table.drop(columns="a"))
    with pytest.warns(UserWarning, match="both a value and an error bar in column 'b'"):
        Denoiser(errors="{}_err").fit(table.assign(b=np.nan))


def test_values_beside_an_empty_error_column_are_exact(record):
    table = frame(record(40)).eval("b = b + 50").assign(b_err=np.nan)
    with pytest.warns(UserWarning, match="no error bar at all for column 'b'"):
        denoiser = Denoiser(errors="{}_err").fit(table)
    assert_array_equal(denoiser.transform(table)[:, 1], table.b)
    assert denoiser.posterior(table.assign(b_err=1.0)).variance[:, 1].all()


def test_masked_values_are_missing(record):
    X = record(40).values
    masked = np.ma.masked_array(X, X > 1.5)
    expected = Denoiser(noise=0.3).fit_transform(masked.filled(np.nan))
    assert_array_equal(Denoiser(noise=0.3).fit_transform(masked), expected)


@pytest.mark.parametrize("far", [50.0, -1e4, 1e9])
@pytest.mark.parametrize("relative", [False, True])
def test_a_well_measured_value_stays_however_far_out(far, relative):
    rng = np.random.default_rng(0)
    X = 3 + np.column_stack([np.zeros(200), rng.normal(size=(200, 1)) * [0.3, 0.3]])
    X[:, 1:] += rng.normal(0, 0.1, (200, 2))
    bars = 0.03 * (X if relative else np.full(X.shape, 3.0))
    denoiser = Denoiser(errors="stacked").fit(np.hstack([X, bars]))
    new = np.where(np.eye(3), far, 3.0)  # the first feature was constant
    posterior = denoiser.posterior(np.hstack([new, np.full((3, 3), 0.1)]))
    assert_allclose(posterior.mean, new, atol=0.3, rtol=0)
    assert_allclose(np.diag(posterior.variance), 0.01, rtol=0.1)
    assert_allclose(np.diag(posterior.sample(0, 400).std(axis=0)), 0.1, rtol=0.2)


@pytest.mark.parametrize("kind", ["corr", "cov"])
def test_correlation_columns_give_each_row_its_covariance(kind):
    rng = np.random.default_rng(0)
    std, rho = rng.uniform(0.5, 1.5, (300, 2)), rng.choice([-0.95, 0.95], 300)
    cov = np.where(np.eye(2), 1, rho[:, None, None]) * std[:, :, None] * std[:, None, :]
    truth = rng.normal(size=(300, 2))
    table = pd.DataFrame(GaussianNoise(cov=cov).sample(truth, rng=rng), columns=["a", "b"])
    table[["a_err", "b_err"]] = std
    table[f"a_b_{kind}"] = rho if kind == "corr" else cov[:, 0, 1]
    options = {"errors": "{}_err", "correlations": f"{{}}_{{}}_{kind}", "n_components": 1}
    denoiser = Denoiser(**options).fit(table)
    exact = np.linalg.solve(np.eye(2) + cov, table[["a", "b"]].to_numpy()[..., None])[..., 0]
    blind = table[["a", "b"]].to_numpy() / (1 + std**2)
    assert np.std(denoiser.transform(table) - exact) < np.std(blind - exact) / 3
    assert list(denoiser.get_feature_names_out()) == ["a", "b"]
    gappy = table.assign(a=table.a.where(table.index > 3), b_err=table.b_err.where(rho > -0.9))
    model = PosteriorSVC(**options).fit(table, truth[:, 0] > 0)
    assert np.isfinite(model.predict_proba(gappy[:20])).all()
    with pytest.raises(ValueError, match="no covariance can have the correlations in 300 rows"):
        denoiser.transform(table.assign(**{f"a_b_{kind}": 5.0}))
    with pytest.raises(ValueError, match="needs a data frame"):
        Denoiser(errors="stacked", correlations="{}_{}_corr").fit(np.ones((4, 2)))


def test_weights_shape_the_prior_and_their_unit_does_not():
    X = np.random.default_rng(0).normal(np.repeat([0.0, 10.0], 100))[:, None]
    weights = np.repeat([0.9, 0.1], 100)
    filled = [
        Denoiser().fit(X, sample_weight=w).transform([[np.nan]]) for w in (weights, 1e4 * weights)
    ]
    assert filled[0] == pytest.approx(np.average(X[:, 0], weights=weights), abs=0.3)
    assert_allclose(*filled)

"""`upgrade_gain` against Bayes errors in closed form, and against hidden true rows."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from matplotlib.figure import Figure
from scipy.special import ndtr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from perturb import GaussianNoise, UpgradeGain, upgrade_gain


class Gaussians(ClassifierMixin, BaseEstimator):
    """Linear discriminant analysis with equal priors, at a fraction of scikit-learn's overhead."""

    fits = 0

    def fit(self, X, y):
        Gaussians.fits += 1
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.means_ = np.array([X[codes == code].mean(axis=0) for code in range(codes.max() + 1)])
        residuals = X - self.means_[codes]
        self.weights_ = np.linalg.lstsq(residuals.T @ residuals, self.means_.T)[0]
        return self

    def predict(self, X):
        scores = X @ self.weights_ - np.diag(self.means_ @ self.weights_) / 2
        return self.classes_[scores.argmax(axis=1)]

    def decision_function(self, X):
        raise AssertionError("the error rate needs no second prediction")


class OnOneColumn(Gaussians):
    def fit(self, X, y):
        return super().fit(X["used"].to_numpy()[:, None], y)

    def predict(self, X):
        return super().predict(X["used"].to_numpy()[:, None])


def recorded(shift, spread, noise, rows=600, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(rows) % 2
    truth = np.outer(y, shift) + np.multiply(spread, rng.standard_normal((rows, len(shift))))
    return noise.sample(truth, rng=rng), y


def estimate(X, y, noise, **options):
    return upgrade_gain(Gaussians(), X, y, noise=noise, **{"cv": 2, "rng": 0} | options)


def bayes_error(shift, covariance):
    return ndtr(-np.sqrt(shift @ np.linalg.solve(covariance, shift)) / 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shift", "spread", "cov", "scale"),
    [
        ((2, 1), (1, 1), np.eye(2), 0),
        ((2, 1), (1, 1), np.eye(2), 0.5),
        ((2, 1), (1, 1), np.eye(2), 2),
        ((2, 1), (1, 1), np.eye(2), (0.2, 3)),
        ((1, 2), (0.2, 1), np.diag([1, 0.36]), 0),  # noise hides the better feature
        ((1.5, 1.5), (0.7, 0.7), [[1, 0.8], [0.8, 1]], 0.3),
        ((1.5, 1.5), (0.7, 0.7), [[1, 0.8], [0.8, 1]], (2, 1)),  # no added noise reaches this
    ],
)
def test_gains_are_the_falls_in_the_bayes_error(shift, spread, cov, scale):
    noise = GaussianNoise(cov=cov)
    result = estimate(*recorded(shift, spread, noise, rows=6000), noise, scale=scale)

    def true_gain(scales):
        before, after = (np.diag(np.square(spread)) + cov * f for f in (1, np.outer(*[scales] * 2)))
        return bayes_error(np.array(shift), before) - bayes_error(np.array(shift), after)

    cov, scales = np.array(cov), np.broadcast_to(scale, 2)
    stderr = np.ptp(result.interval) / 3.29
    assert abs(result.gain - true_gain(scales)) < 3 * stderr < abs(true_gain(scales))
    alone = [true_gain(np.where(np.arange(2) == feature, scales, 1)) for feature in range(2)]
    assert np.all(np.abs(result.feature_gains - alone) <= 3 * result.feature_stderr)


SHARP_GAIN = np.arctan(0.6) / np.pi - 0.015  # the Bayes error, less what a fit to 200 rows misses


@pytest.fixture(scope="module")
def sharp():
    """Estimates for classes that a line divides, each with the error on its true rows."""
    rng, found = np.random.default_rng(0), []
    folds = StratifiedKFold(2, shuffle=True, random_state=0)
    for seed in range(10):
        truth = rng.standard_normal((400, 2))
        X, y = truth + 0.6 * rng.standard_normal((400, 2)), truth.sum(axis=1) > 0
        clean = np.mean(cross_val_predict(Gaussians(), truth, y, cv=folds) != y)
        found.append((estimate(X, y, 0.6, scale=0, by_feature=False, rng=seed), clean))
    return found


@pytest.mark.slow
def test_the_intervals_hold_where_the_true_classes_do_not_overlap(sharp):
    assert sum(r.interval[0] < SHARP_GAIN < r.interval[1] for r, _ in sharp) >= 8
    assert sum(r.upgraded_interval[0] <= e <= r.upgraded_interval[1] for r, e in sharp) >= 8


@pytest.mark.slow
def test_the_gain_is_within_a_fifth_where_the_true_classes_do_not_overlap(sharp):
    assert np.mean([result.gain for result, _ in sharp]) == pytest.approx(SHARP_GAIN, rel=0.2)


@pytest.mark.parametrize("relative", [0.05, 0.25])
def test_positive_values_stay_positive_for_a_model_of_their_logarithms(relative):
    rng, y, noise = np.random.default_rng(0), np.arange(100) % 2, GaussianNoise(relative=relative)
    X = noise.sample(rng.lognormal(y[:, None], 1.5, (100, 2)), rng=rng)
    model = make_pipeline(FunctionTransformer(np.log), Gaussians())
    result = upgrade_gain(model, X, y, noise=noise, cv=2, by_feature=False, rng=0)
    assert abs(result.gain) < 0.03  # such noise is small beside a spread of 1.5 in the logarithm


def test_the_hidden_instrument_is_named_though_added_noise_points_to_the_other():
    noise = GaussianNoise(std=[1, 0.6])
    result = estimate(*recorded((1, 2), (0.2, 1), noise), noise, scale=0)
    assert result.best_feature == "x0"
    assert not result.reliable
    assert "Noise dominates x0:" in " ".join(result.reasons)


def test_equal_instruments_have_no_winner():
    noise = GaussianNoise(std=0.8)
    result = estimate(*recorded((2, 2), (1, 1), noise), noise, scale=0)
    assert result.feature_gains.min() > 0.01
    assert result.best_feature is None
    assert (result.reliable, result.reasons) == (True, ())


def test_three_classes_with_error_bars_by_value_match_their_hidden_truth():
    rng, y = np.random.default_rng(0), np.array(["a", "b", "c"] * 500)
    truth = 2.5 * (y[:, None] == ["a", "b", "c"]) + rng.standard_normal((1500, 3))
    noise = GaussianNoise(std=0.8 * rng.lognormal(0, 0.5, truth.shape))
    X, folds = noise.sample(truth, rng=rng), StratifiedKFold(2, shuffle=True, random_state=0)

    def error(rows):
        return np.mean(cross_val_predict(Gaussians(), rows, y, cv=folds) != y)

    result = estimate(X, y, noise, scale=0)
    true_gain = np.mean([error(noise.sample(truth, rng=rng)) for _ in range(20)]) - error(truth)
    assert result.error == error(X)
    assert abs(result.gain - true_gain) < np.ptp(result.interval) < true_gain


def test_unchanged_error_bars_gain_exactly_nothing():
    noise = GaussianNoise(std=[1, 0, 1, 0])
    X, y = recorded((2, 1, 1, 0), (1, 1, 1, 0), noise, 200)
    result = estimate(X, y, noise, scale=[0, 0, 1, 0])
    assert result.feature_gains.tolist() == [pytest.approx(result.gain), 0, 0, 0]
    assert result.feature_stderr[1:].tolist() == [0, 0, 0]
    for same in (estimate(X, y, noise, scale=1), estimate(X, y, 0.0)):
        assert (same.gain, same.interval, same.best_feature) == (0, (0, 0), None)
        assert same.reliable


def test_error_bars_that_the_values_cannot_hold_are_doubted():
    X, y = recorded((3, 3), (1, 1), GaussianNoise(std=0.5))
    assert "exceed the spread that the data show within a class, on x1." in " ".join(
        estimate(X, y, [0.5, 1.4], scale=2).reasons
    )
    twins = np.column_stack([X[:, 0], X[:, 0] + 0.1 * X[:, 1]])
    assert "on a combination of features" in estimate(twins, y, 0.5).reasons[0]
    # Noise that the two share can be there.
    shared = GaussianNoise(cov=0.25 * np.array([[1, 1], [1, 1.01]]))
    assert "exceed" not in " ".join(estimate(twins, y, shared).reasons)


def test_a_pattern_that_the_simulation_misses_is_doubted():
    rng = np.random.default_rng(0)
    truth = rng.uniform(0, 40, (400, 1))
    stripes = truth[:, 0].astype(int) % 2  # more than any mixture of so few rows can follow
    X = truth + 0.2 * rng.standard_normal(truth.shape)
    result = upgrade_gain(SVC(gamma=3), X, stripes, noise=0.2, cv=2, by_feature=False, rng=0)
    assert any(reason.startswith("The estimators disagree") for reason in result.reasons)


def test_units_do_not_matter():
    noise, units = GaussianNoise(std=0.8), np.array([1e-3, 1e2])
    X, y = recorded((2, 1), (1, 1), noise, 200)
    plain, scaled = estimate(X, y, noise), estimate(X * units + 7, y, 0.8 * units)
    assert scaled.feature_gains == pytest.approx(plain.feature_gains, abs=1e-3)


def test_twenty_features_take_fewer_than_220_draws():
    noise = GaussianNoise(std=0.5)
    before = Gaussians.fits
    estimate(*recorded(np.ones(20), 1, noise, 60), noise, scale=np.linspace(0, 0.9, 20))
    assert 0 < (Gaussians.fits - before) / 2 < 220


def test_a_seed_gives_one_result_on_any_number_of_jobs():
    X, y = recorded((2, 1), (1, 1), GaussianNoise(std=1.0), 60)
    with parallel_config(backend="threading"):
        one, two, other = (
            estimate(X, y, 1.0, rng=seed, n_jobs=jobs) for seed, jobs in ((0, 1), (0, 2), (1, 1))
        )
    pd.testing.assert_frame_equal(one.to_frame(), two.to_frame(), check_exact=True)
    assert one.interval == two.interval != other.interval


def test_a_data_frame_keeps_its_names_in_the_model_the_table_and_the_plot():
    X, y = recorded((2, 2), (0.5, 0.5), GaussianNoise(std=1.0), 400)
    frame = pd.DataFrame(X, columns=["ignored", "used"])
    result = upgrade_gain(OnOneColumn(), frame, y, noise=1.0, scale=0.25, cv=2, rng=0)
    assert isinstance(result, UpgradeGain)
    assert result.best_feature == "used"
    assert result.to_frame().set_index("feature").gain["ignored"] == 0

    less, more, point, _ = result.plot(Figure().subplots()).lines
    assert less.get_xdata().tolist() == [0, 0.25, 1]
    assert less.get_ydata()[1] == pytest.approx(result.upgraded_error)
    assert more.get_xdata().tolist() == [1, 1.25, 1.75]
    assert less.get_ydata()[0] < point.get_ydata()[0] == result.error < more.get_ydata()[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": None}, "noise must be the error bars"),
        ({"noise": [1, 2, 3]}, "noise has a std of shape"),
        ({"target_noise": 0.1}, "target_noise is for a regressor"),
        ({"scale": -0.1}, "scale is the new error bars over the old"),
        ({"scale": np.nan}, "scale has a NaN"),
        ({"scale": [1, 1, 1]}, r"scale must be one number, or have shape \(2,\)"),
        ({"scale": pd.Series({"b": 0, "a": 1})}, "scale names the features in another order"),
        ({"feature_names": ["a"]}, "feature_names must be a list of 2"),
    ],
)
def test_bad_input_is_named(options, message):
    X, y = recorded((2, 1), (1, 1), GaussianNoise(std=1.0), 20)
    with pytest.raises((ValueError, TypeError), match=message):
        upgrade_gain(GaussianNB(), pd.DataFrame(X, columns=["a", "b"]), y, **{"noise": 1} | options)

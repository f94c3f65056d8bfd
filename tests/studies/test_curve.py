import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from matplotlib.figure import Figure
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

from perturb import RBF, gram_drift, gram_moments, measure_error, noise_curve, predict_error

X, y = make_classification(80, 4, random_state=0)
STD = np.array([0.2, 0.4, 0.6, 0.0])
MODEL = SVC(gamma=0.3)
FOLDS = StratifiedKFold(2)


def test_each_line_is_what_the_single_calls_give():
    curve = noise_curve(
        MODEL, X, y, levels=[0, 2], train_noise=STD, cv=FOLDS, draws=8, rng=1, method="cavity"
    )
    zero, line = (row for _, row in curve.to_frame().iterrows())
    options = {"train_noise": 2 * STD, "cv": FOLDS}
    measured = measure_error(MODEL, X, y, **options, draws=8, rng=1)
    predicted = predict_error(MODEL, X, y, **options, method="cavity").error
    by_mean_gram = predict_error(MODEL, X, y, **options, method="mean-gram").error
    clean = 1 - cross_val_score(MODEL, X, y, cv=FOLDS).mean()
    assert len({measured.error, predicted, by_mean_gram, clean}) == 4  # so a mix-up would show
    assert (line.measured, line.stderr) == (measured.error, measured.stderr)
    assert (line.predicted, line.mean_gram) == pytest.approx((predicted, by_mean_gram))
    assert line.drift == pytest.approx(gram_drift(RBF(gamma=0.3), X, 2 * STD).relative)
    assert line.gap == pytest.approx(predicted - measured.error)
    assert line.from_mean_drift == pytest.approx(by_mean_gram - clean)
    assert line.from_fluctuation == pytest.approx(predicted - by_mean_gram)
    assert (zero.drift, zero.gap, zero.measured) == (0, 0, zero.clean_error)
    assert curve.measured == pytest.approx([clean, measured.error])


def test_levels_keep_their_order_whether_jobs_share_out_levels_or_draws():
    options = {"levels": [2, 0, 1, 2, 0.5], "train_noise": STD, "cv": 2, "draws": 4, "rng": 1}
    with parallel_config(backend="threading"):
        one, two, three = (noise_curve(MODEL, X, y, **options, n_jobs=n) for n in (1, 2, 3))
    assert one.levels.tolist() == options["levels"]
    assert one.drift.argsort(kind="stable").tolist() == [1, 4, 2, 0, 3]
    pd.testing.assert_frame_equal(one.to_frame(), two.to_frame(), check_exact=True)
    pd.testing.assert_frame_equal(one.to_frame(), three.to_frame(), check_exact=True)


def test_with_only_test_noise_the_drift_is_of_test_rows_against_training_rows():
    curve = noise_curve(
        MODEL, X, y, levels=[1], test_noise=STD, X_test=X[:20], y_test=y[:20], draws=2
    )
    moments = gram_moments(RBF(gamma=0.3), X[:20], STD, Y=X)
    squared = (moments.drift**2 + moments.variance).sum() / (moments.clean**2).sum()
    assert curve.drift[0] == pytest.approx(squared**0.5)


def test_another_classifier_is_measured_and_said_not_to_be_predicted():
    with pytest.warns(UserWarning, match="measured but not predicted"):
        curve = noise_curve(GaussianNB(), X, y, levels=[0, 3], test_noise=1, draws=4, rng=0)
    assert np.isnan(curve.predicted).all()
    assert curve.measured[1] > curve.measured[0]
    assert "GaussianNB" in curve.why_not_predicted
    assert "by refits alone" in repr(curve)
    (line,) = curve.plot(Figure().subplots()).lines
    assert np.array_equal(line.get_ydata(), curve.measured)
    with pytest.raises(ValueError, match="no drift"):
        curve.plot(against="drift")


def test_a_score_that_needs_probabilities_is_only_measured():
    options = {"levels": [1], "test_noise": 1, "scoring": "neg_log_loss", "draws": 2, "cv": 2}
    with pytest.warns(UserWarning, match="needs probabilities"):
        curve = noise_curve(LogisticRegression(), X, y, **options)
    assert curve.measured_score[0] < 0
    assert curve.plot(Figure().subplots()).get_ylim()[0] < curve.measured_score[0]


@pytest.mark.parametrize(
    ("model", "target", "scoring", "label"),
    [
        (Ridge(), 100 * X[:, 0], None, "RMSE, in the units of y"),
        (Ridge(), 100 * X[:, 0], "r2", "R²"),
        (LogisticRegression(), y, "roc_auc", "ROC AUC"),
    ],
)
def test_regressors_scores_and_groups(model, target, scoring, label):
    options = {"test_noise": STD, "groups": np.arange(80) // 4, "scoring": scoring, "cv": 2}
    curve = noise_curve(model, X, target, levels=[1], **options, draws=4, rng=1)
    measured = measure_error(model, X, target, **options, draws=4, rng=1)
    predicted = predict_error(model, X, target, **options)
    assert (curve.measured[0], curve.measured_score[0]) == (measured.error, measured.score)
    assert (curve.predicted[0], curve.predicted_score[0]) == (predicted.error, predicted.score)
    assert curve.to_frame()["score_stderr"].item() == measured.score_stderr

    ax = curve.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_ylabel() == label
    assert not any("%" in tick.get_text() for tick in ax.get_yticklabels())
    drawn = (measured.score, predicted.score) if scoring else (measured.error, predicted.error)
    assert tuple(line.get_ydata()[0] for line in ax.lines) == drawn
    change = curve.plot(Figure().subplots(), against="drift").lines[-1].get_ydata()[0]
    clean = predicted.clean_score if scoring else predicted.clean_error
    assert change == pytest.approx(drawn[1] - clean)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": [-1], "test_noise": 1}, "levels must be"),
        ({"levels": [], "test_noise": 1}, "levels must be"),
        ({"levels": [1e300], "test_noise": 1}, "at level 1e.300 the noise is past the limit"),
        ({"levels": [1], "test_noise": 1, "draws": 10**11}, "draws must be at most"),
        ({"levels": [1e300], "test_noise": 0}, "past the limit"),
        ({"levels": [np.inf], "test_noise": 1}, "levels has a NaN or infinite"),
        ({"levels": range(10**5), "test_noise": 1}, "at most 1,000 numbers"),
        ({"levels": [1], "test_noise": 1, "scoring": "r2"}, "for regressors"),
        ({"levels": [1]}, "give train_noise"),
        ({"levels": [1], "test_noise": 1, "method": "best"}, "method must be"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        noise_curve(MODEL, X, y, **options)

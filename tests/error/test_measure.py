import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.stats import norm
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFpr
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import ShuffleSplit, StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

from perturb import RBF, GaussianNoise, Matern, measure_error
from perturb._parallel import root_seed, stream
from perturb.models.solvers import libsvm

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def classes_of(count, n=120, seed=0):
    X, y = make_classification(
        n, 5, n_informative=4, n_redundant=0, n_classes=count, weights=[0.6], flip_y=0.05,
        random_state=seed,
    ) if count == 2 else make_classification(
        n, 5, n_informative=4, n_redundant=0, n_classes=count, random_state=seed
    )  # fmt: skip
    return X, np.array(["pear", "apple", "fig", "date"])[y]


MODELS = [
    SVC(kernel="linear", C=10),
    SVC(kernel="linear", C=0.001, class_weight="balanced"),
    SVC(),
    SVC(C=30, gamma=0.05, class_weight={"pear": 0.3, "apple": 2.0}),
    SVC(kernel="poly", degree=2, coef0=1, gamma="auto"),
    SVC(kernel=RBF(gamma=0.3)),
    SVC(kernel=Matern(length_scale=3.0)),
    SVC(kernel="sigmoid"),
    make_pipeline(StandardScaler(), SVC(class_weight="balanced")),
    make_pipeline(StandardScaler(with_mean=False), SVC(kernel="linear")),
    make_pipeline(MinMaxScaler(), SelectFpr(alpha=0.3), SVC(kernel="linear", C=20)),
    LogisticRegression(),
    KNeighborsClassifier(),
]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_each_draw_scores_as_the_plain_loop_does(model, n_classes):
    X, y = classes_of(n_classes, n=160)
    (X, X_test), (y, y_test) = np.split(X, [100]), np.split(y, [100])
    result = measure_error(
        model, X, y, train_noise=0.8, test_noise=0.3, X_test=X_test, y_test=y_test, draws=24, rng=3
    )
    clean = clone(model).fit(X, y).predict(X_test)
    predicted = []
    for draw in range(24):
        train, test = (stream(root_seed(3), side, draw) for side in (0, 1))
        fitted = clone(model).fit(X + 0.8 * train.standard_normal(X.shape), y)
        predicted.append(fitted.predict(X_test + 0.3 * test.standard_normal(X_test.shape)))
    wrong = np.array(predicted) != y_test
    assert result.clean_error == np.mean(clean != y_test)
    # Solvers stop within 1e-3 of the optimum, so about one score in a thousand may change sign.
    assert np.abs(result.draw_errors - wrong.mean(axis=1)).sum() * len(y_test) <= 5.5
    assert result.per_sample == pytest.approx(wrong.mean(axis=0), abs=2.5 / 24)
    assert result.flip_rate == pytest.approx(np.mean(predicted != clean), abs=5.5 / wrong.size)
    assert result.stderr == pytest.approx(result.draw_errors.std(ddof=1) / 24**0.5)


@pytest.mark.parametrize("model", [SVC(kernel="linear"), SVC(), SVC(kernel="poly")], ids=repr)
def test_zero_noise_reproduces_predict(model):
    X, y = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), model)
    result = measure_error(pipeline, X, y, train_noise=0, draws=3)
    assert np.array_equal(result.per_sample, cross_val_predict(pipeline, X, y, cv=FOLDS) != y)
    assert (result.flip_rate, result.angle, result.spread) == (0, 0, 0)
    assert result.error == result.clean_error


def test_noisy_test_rows_match_the_closed_form_for_a_linear_model():
    X, y = classes_of(2)
    std = np.random.default_rng(0).uniform(0.1, 1, X.shape)
    model = SVC(kernel="linear").fit(X, y)
    margins = np.where(y == model.classes_[1], 1, -1) * model.decision_function(X)
    exact = norm.cdf(-margins / np.linalg.norm(std * model.coef_, axis=1)).mean()
    result = measure_error(model, X, y, test_noise=std, X_test=X, y_test=y, draws=2000, rng=0)
    assert abs(result.error - exact) < 4 * result.stderr


def test_the_angle_is_between_clean_and_noisy_decision_values():
    X, y = classes_of(2)
    result = measure_error(SVC(), X, y, train_noise=1, X_test=X, y_test=y, draws=1, rng=0)
    noisy = X + stream(root_seed(0), 0, 0).standard_normal(X.shape)
    a, b = (SVC().fit(rows, y).decision_function(X) for rows in (X, noisy))
    cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    assert result.angle == pytest.approx(np.degrees(np.arccos(cosine)), abs=0.05)
    assert result.gamma == pytest.approx(1 / (5 * noisy.var()))
    assert result.clean_gamma == pytest.approx(1 / (5 * X.var()))


@pytest.mark.slow
@pytest.mark.parametrize("model", [SVC(kernel="linear"), SVC()], ids=repr)
def test_a_seed_gives_the_same_draws_on_any_number_of_jobs(model):
    X, y = classes_of(2)
    one, two = (
        measure_error(model, X, y, train_noise=1, test_noise=1, draws=30, rng=5, n_jobs=n_jobs)
        for n_jobs in (1, 2)
    )
    assert np.array_equal(one.draw_errors, two.draw_errors)
    assert one.angle == two.angle
    assert len(set(one.draw_errors)) > 5


def test_huge_noise_on_a_linear_model_finishes_and_converges():
    X, y = classes_of(2, n=40)
    with pytest.warns(UserWarning, match="dwarfs"):
        result = measure_error(SVC(kernel="linear"), X, y, train_noise=1000, draws=20, rng=0)
    assert (result.solver, result.unconverged) == ("interior-point", 0)


def test_fits_that_stop_early_are_counted(monkeypatch):
    X, y = classes_of(2)
    with pytest.warns(ConvergenceWarning, match="15 fits did not converge"):
        result = measure_error(SVC(max_iter=3), X, y, train_noise=1, draws=2, rng=0)
    assert result.unconverged == 15
    monkeypatch.setattr(libsvm, "MAX_LIBSVM_STEPS", 3)
    with pytest.warns(ConvergenceWarning):
        assert measure_error(SVC(kernel="poly"), X, y, test_noise=1, draws=2).unconverged == 5


def test_a_pipeline_may_pick_a_data_frames_columns_by_name():
    X, y = classes_of(2)
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = make_pipeline(make_column_transformer((StandardScaler(), ["a", "c"])), SVC())
    ignored = GaussianNoise(std=[0, 5, 0, 5, 5])
    assert measure_error(model, frame, y, test_noise=ignored, draws=3).flip_rate == 0
    assert np.array_equal(frame, X)


def test_a_hard_margin_is_measured():
    X, y = classes_of(2, n=40)
    result = measure_error(
        SVC(C=np.inf), X, y, train_noise=0.1, X_test=X, y_test=y, draws=24, rng=0
    )
    assert (result.solver, result.clean_error) == ("libsvm", 0)


def test_a_notebook_shows_the_error_over_a_table_and_the_plot_has_every_draw():
    X, y = classes_of(2)
    result = measure_error(SVC(), X, np.char.add("<b>", y), test_noise=1, draws=5, rng=0)
    page = result._repr_html_()
    assert page.index(f"error={result.error}") < page.index("<table")
    assert "<b>" not in page
    steps, clean = result.plot(Figure().subplots()).lines
    assert set(steps.get_xdata()) == set(result.draw_errors)
    assert clean.get_xdata()[0] == result.clean_error


def test_rows_never_scored_have_no_error():
    X, y = classes_of(2)
    cv = ShuffleSplit(2, test_size=10, random_state=0)
    result = measure_error(SVC(), X, y, test_noise=1, cv=cv, draws=3)
    scored = np.unique([test for _, test in cv.split(X)])
    assert np.array_equal(np.flatnonzero(~np.isnan(result.per_sample)), scored)


def test_noise_that_dwarfs_a_feature_is_warned_of():
    X, y = classes_of(2)
    with pytest.warns(UserWarning, match="test_noise dwarfs the spread of feature 2"):
        measure_error(
            make_pipeline(StandardScaler(), SVC()), X * [1, 1, 1e-3, 1, 1], y, test_noise=0.1
        )


X, y = classes_of(2, n=30)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.where(X > 2, np.nan, X)}, "X has a NaN"),
        ({"y": y[1:]}, "y must hold one label for each of 30"),
        ({"y": np.zeros(30)}, "y has only one class"),
        ({"y": X[:, 0]}, "y holds continuous"),
        ({"y": np.arange(30) < 3}, "too few for 5 folds"),
        ({"train_noise": -1}, "train_noise must not be negative"),
        ({"test_noise": np.ones(30)}, r"test_noise has a std of shape \(30,\).*\(30, 1\) by row"),
        ({"X_test": X}, "X_test and y_test go together"),
        ({"X_test": X[:, 1:], "y_test": y}, "X_test has 4 features"),
        ({"X_test": X, "y_test": np.arange(30) % 2}, "y_test shares no label"),
        ({"X_test": X, "y_test": y, "cv": 3}, "cv and X_test"),
        ({"cv": 1}, "cv must be at least 2"),
        ({"draws": 0}, "draws must be at least 1"),
        ({"rng": -1}, "rng must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"model": SVC}, r"model must be an instance, SVC\(\)"),
        ({"model": LinearRegression()}, "the regressor's target, must be real numbers"),
        ({"model": SVC(kernel="precomputed")}, "noise falls on rows"),
        ({"model": SVC(C=-1)}, "'C' parameter"),
        ({"model": SVC(shrinking="no")}, "'shrinking' parameter"),
    ],
)
def test_bad_input_names_the_argument(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        measure_error(**{"model": SVC(), "X": X, "y": y, "train_noise": 1} | change)

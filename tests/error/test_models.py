"""Predictions for each adapter and each kind of preprocessing, against the model's own refits."""

from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC

import perturb
from perturb import measure_error

predict_error = partial(perturb.predict_error, method="cavity")
rng = np.random.default_rng(0)
SIZES = np.array([3.0, 2.0, 1.0, 1.0])
ROWS = 1 + SIZES * rng.normal(size=(200, 4))
SIGNAL = ROWS[:, 0] / 3 + np.sin(ROWS[:, 1] / 2) + 0.2 * rng.normal(size=200)
TARGETS, LABELS = 50 + 20 * SIGNAL, (SIGNAL > 1).astype(int)
NOISE = {"train_noise": 0.4 * SIZES, "test_noise": 0.6 * SIZES}


def split(y):
    return {"X": ROWS[:100], "y": y[:100], "X_test": ROWS[100:], "y_test": y[100:]}


def assert_agrees(model, y, allowance, excused=()):
    predicted = predict_error(model, **split(y), **NOISE)
    measured = measure_error(model, **split(y), **NOISE, draws=40, rng=0)
    assert all(reason.startswith(("The error swings", *excused)) for reason in predicted.reasons)
    assert predicted.clean_error == pytest.approx(measured.clean_error)
    allowed = allowance(measured.error) + 3.5 * measured.stderr
    assert abs(predicted.error - measured.error) < allowed < measured.error - measured.clean_error


def process(kernel, **options):
    return GaussianProcessRegressor(kernel, optimizer=None, **options)


@pytest.mark.parametrize(
    "model",
    [
        Ridge(alpha=30),
        Ridge(fit_intercept=False),
        SVR(C=20, epsilon=3, gamma=0.03),
        SVR(kernel="linear"),
        KernelRidge(kernel="rbf", gamma=0.02, alpha=0.3),
        process(2 * RBF(5.0) + WhiteKernel(0.5), normalize_y=True),
        process(Matern(8.0, nu=2.5), alpha=0.2, normalize_y=True),
        process(DotProduct(10.0), alpha=1.0),
    ],
    ids=repr,
)
def test_regressors(model):
    assert_agrees(model, TARGETS, lambda error: 0.01 * error)


def colours(magnitudes):
    return -np.diff(magnitudes, axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(C=3, class_weight="balanced"),
        LogisticRegression(solver="liblinear", intercept_scaling=0.2),
        LinearSVC(),
        LinearSVC(loss="hinge", fit_intercept=False, max_iter=10**6),
        make_pipeline(PCA(2), StandardScaler(), SVC()),
        make_pipeline(PCA(2, whiten=True), SVC(kernel="linear")),
        make_pipeline(FunctionTransformer(colours), MinMaxScaler(), SVC()),
        make_pipeline(make_column_transformer((StandardScaler(), [0, 1])), SVC()),
    ],
    ids=lambda model: " ".join(repr(model).split())[:70],
)
def test_classifiers(model):
    # A curved boundary in two features is doubted even where, as here, the prediction holds.
    is_curved = isinstance(model, Pipeline) and model[-1].kernel == "rbf"
    excused = ("With so few features",) if is_curved else ()
    assert_agrees(model, LABELS, lambda error: 0.005, excused)


@pytest.mark.parametrize("train_noise", [0, 1e-9])
def test_a_regressor_with_no_noise_has_its_own_error(train_noise):
    predicted = predict_error(SVR(C=20), **split(TARGETS), train_noise=train_noise)
    own = SVR(C=20).fit(ROWS[:100], TARGETS[:100]).predict(ROWS[100:])
    np.testing.assert_allclose(predicted.per_sample, np.abs(own - TARGETS[100:]), atol=1e-4)


def test_a_regressor_that_nearly_interpolates_is_unreliable():
    predicted = predict_error(KernelRidge(kernel="rbf", alpha=1e-3), **split(TARGETS), **NOISE)
    assert "follows single rows" in " ".join(predicted.reasons)


def test_an_svr_whose_tolerance_dwarfs_its_target_is_unreliable():
    predicted = predict_error(SVR(C=2e-8, epsilon=0), **split(1e-9 * TARGETS), **NOISE)
    assert "stopped short" in " ".join(predicted.reasons)


def test_a_default_gaussian_process_is_refused_if_it_would_tune_its_kernel():
    model = GaussianProcessRegressor(alpha=0.5, normalize_y=True)
    if clone(model).set_params(optimizer=None).fit(ROWS, TARGETS).kernel_.n_dims:
        with pytest.raises(ValueError, match="optimizer=None"):
            predict_error(model, **split(TARGETS))
        model.set_params(optimizer=None)
    own = clone(model).fit(ROWS[:100], TARGETS[:100]).predict(ROWS[100:])
    errors = predict_error(model, **split(TARGETS)).per_sample
    np.testing.assert_allclose(errors, np.abs(own - TARGETS[100:]))


def test_a_cut_between_equal_components_is_unreliable():
    model = make_pipeline(StandardScaler(), PCA(2), SVC())
    assert "principal components" in " ".join(
        predict_error(model, **split(LABELS), **NOISE).reasons
    )


def test_few_rows_are_refitted_for_a_turn_of_the_components_that_many_rows_can_bear():
    def reasons(n):
        # The gap shrinks as the rows grow, so noise turns the kept axis equally far in both.
        X = np.linalg.qr(np.column_stack([np.ones(n), *np.random.default_rng(0).random((2, n))]))[0]
        X = X[:, 1:] * np.sqrt([n + 2.5 * n**0.5, n])
        rows = {"X": X, "y": X[:, 0], "X_test": X, "y_test": X[:, 0]}
        return predict_error(make_pipeline(PCA(1), Ridge()), **rows, train_noise=0.5).reasons

    assert "principal components" in " ".join(reasons(30))
    assert not any("principal components" in reason for reason in reasons(400))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("model", "y", "words"),
    [
        (LinearSVC(penalty="l1"), LABELS, "L1 penalty"),
        (LogisticRegression(penalty="l1", solver="liblinear"), LABELS, "L1 penalty"),
        (LogisticRegression(), np.arange(200) % 3, "two classes only"),
        (Lasso(), TARGETS, "Lasso cannot be predicted"),
        (Ridge(positive=True), TARGETS, "positive=True"),
        (GaussianProcessRegressor(RBF()), TARGETS, "optimizer=None"),
        (make_pipeline(PCA("mle"), SVC()), LABELS, "mle"),
        (make_pipeline(FunctionTransformer(np.tanh), SVC()), LABELS, "is not linear"),
        (make_pipeline(SelectKBest(k=2), SVC()), LABELS, "SelectKBest"),
    ],
)
def test_settings_that_change_the_problem_are_refused_by_name(model, y, words):
    with pytest.raises(ValueError, match=f"{words}.*measure_error"):
        predict_error(model, **split(y), **NOISE)

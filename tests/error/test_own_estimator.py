"""Where a description of the model would mislead, the answer is still the estimator's own."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.ensemble import StackingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, MinMaxScaler, OneHotEncoder
from sklearn.svm import SVC, SVR, LinearSVC

from perturb import Bias, load_dataset, measure_error, noise_curve, predict_error, run_study

WISCONSIN = load_dataset("wisconsin")
FIRST = np.arange(9) == 0
rng = np.random.default_rng(0)
LABELS = np.arange(160) % 2
ROWS = rng.normal(size=(160, 3)) * [2.0, 1.0, 0.5] + 1.5 * LABELS[:, None]
TARGETS = ROWS @ [1.0, -2.0, 0.5] + 0.1 * rng.normal(size=160)


def halves(X, y):
    half = len(y) // 2
    return {"X": X[:half], "y": y[:half], "X_test": X[half:], "y_test": y[half:]}


def own_error(model, X, y, X_test, y_test):
    model = clone(model)
    if isinstance(model, SVC | SVR):  # rounding can make libsvm cycle for ever
        model.set_params(max_iter=2_000_000)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        predicted = model.fit(X, y).predict(X_test)
    if y.dtype.kind == "f":
        return np.sqrt(np.mean((predicted - y_test) ** 2))
    return np.mean(predicted != y_test)


def reasons(model, **question):
    return " ".join(predict_error(model, **question, method="cavity").reasons)


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (LinearSVC(), WISCONSIN.X + 1e6 * FIRST),
        (LogisticRegression(), WISCONSIN.X + 1e10 * FIRST),
        (LogisticRegression(tol=10), WISCONSIN.X),
        (SVC(kernel="linear"), WISCONSIN.X + 1e5 * FIRST),
        (SVC(gamma=0.05), WISCONSIN.X + 1e9 * FIRST),
        (SVR(kernel="linear"), WISCONSIN.X + 1e5 * FIRST),
        (KernelRidge(kernel="rbf", gamma=0.02), WISCONSIN.X + 1e8 * FIRST),
        (Ridge(solver="lsqr", tol=0.5), WISCONSIN.X),
    ],
    ids=range(8),
)
@pytest.mark.filterwarnings("ignore:Singular matrix", "ignore::scipy.linalg.LinAlgWarning")
def test_an_estimator_that_stops_short_is_measured_as_it_stops(model, X):
    y = np.unique(WISCONSIN.y, return_inverse=True)[1]
    split = halves(X, y.astype(float) if isinstance(model, SVR | Ridge | KernelRidge) else y)
    with pytest.warns(ConvergenceWarning, match=r"short of the optimum.*scale the features"):
        result = measure_error(model, **split, train_noise=Bias(shift=1.0), draws=12)
    assert result.clean_error == pytest.approx(own_error(model, **split))
    assert result.error == pytest.approx(own_error(model, **split | {"X": split["X"] + 1}))
    assert "stopped short" in reasons(model, **split, train_noise=0.1)


@pytest.mark.parametrize("model", [LinearSVC(), LogisticRegression()], ids=repr)
def test_stopping_short_is_warned_of_with_several_classes_too(model):
    y = np.arange(160) % 3
    X = np.random.default_rng(4).normal(size=(160, 3)) + 2 * np.eye(3)[y]
    assert measure_error(model, **halves(X, y), draws=1).unconverged == 0
    split = halves(X + np.array([1e10, 0, 0]), y)
    with pytest.warns(ConvergenceWarning, match="scale the features"):
        assert measure_error(model, **split, draws=1).error == own_error(model, **split)


@pytest.mark.slow
def test_an_estimator_that_never_ends_has_no_reliable_error():
    X = WISCONSIN.X + 1e5 * FIRST * (np.arange(683)[:, None] % 3 == 0)
    with pytest.warns(ConvergenceWarning, match="did not converge in 20,000,000 steps"):
        result = measure_error(SVC(kernel="linear"), **halves(X, WISCONSIN.y), draws=1)
    assert result.clean_error < 0.05
    with pytest.warns(ConvergenceWarning):
        predicted = predict_error(SVC(kernel="linear"), **halves(X, WISCONSIN.y))
    assert not predicted.reliable
    assert "may never reach" in predicted.reasons[0]
    with pytest.warns(ConvergenceWarning):
        curve = noise_curve(
            SVC(kernel="linear"), **halves(X, WISCONSIN.y), levels=[1], test_noise=0.1, draws=2
        )
    assert not curve.to_frame().reliable.item()
    assert "may never reach" in curve.to_frame().reasons.item()


@pytest.mark.filterwarnings("ignore::perturb.error.problem.UnitsWarning")
@pytest.mark.parametrize(("model", "offset"), [(LinearSVC(), 1e6), (SVC(kernel="linear"), 1e5)])
def test_it_may_be_the_noise_that_makes_it_stop_short(model, offset):
    X, y, shift = WISCONSIN.X, WISCONSIN.y, offset * FIRST
    split = halves(X, y)
    noise = {"train_noise": Bias(shift=shift), "test_noise": Bias(shift=shift)}
    with pytest.warns(ConvergenceWarning):
        result = measure_error(model, **split, **noise, draws=2)
    assert result.error == own_error(model, **halves(X + shift, y))
    assert "stopped short" in reasons(model, **split, **noise)


def test_a_limit_on_the_steps_may_bind_only_under_noise():
    model, split = SVC(kernel="linear", max_iter=2000), halves(ROWS, LABELS)
    assert "stopped short" not in reasons(model, **split, train_noise=0.1)
    assert "stopped short" in reasons(model, **split, train_noise=5.0)


@pytest.mark.parametrize(
    "model", [LinearSVC(), LogisticRegression(), SVC(kernel="linear", C=100), SVC(C=1e6)], ids=repr
)
def test_an_estimator_that_reaches_the_optimum_raises_no_alarm(model):
    wide = np.hstack([ROWS, np.random.default_rng(1).normal(size=(160, 100))])
    for X in (ROWS, ROWS + 20, wide):
        assert "stopped short" not in reasons(model, **halves(X, LABELS), train_noise=0.3)


@pytest.mark.parametrize("side", ["train_noise", "test_noise"])
@pytest.mark.parametrize(
    "step",
    [FunctionTransformer(np.abs), FunctionTransformer(lambda X: X.clip(0))],
    ids=["abs", "clip"],
)
def test_a_step_that_is_linear_only_on_clean_rows_is_found(step, side):
    model, split = make_pipeline(step, MaxAbsScaler(), SVC()), halves(ROWS + 7, LABELS)
    assert "not on others" in reasons(model, **split, **{side: 3.0})
    assert not reasons(model, **split, **{side: 0.01})


def test_a_scaler_that_clips_the_scored_rows_is_found():
    model = make_pipeline(MinMaxScaler(clip=True), SVC())
    assert "not on others" in reasons(model, X=ROWS, y=LABELS)


@pytest.mark.parametrize("signs", [(1, 1, 1), (1, -1, 1), (-1, -1, 1)])
def test_principal_axes_have_scikit_learns_signs(signs):
    model = make_pipeline(PCA(), MinMaxScaler(), Ridge(alpha=0.01, fit_intercept=False))
    split = halves(ROWS * signs, TARGETS)
    for method in ("cavity", "auto"):
        predicted = predict_error(model, **split, train_noise=1e-3, method=method)
        assert predicted.error == pytest.approx(own_error(model, **split), rel=0.01)
    assert predicted.reliable


def test_axes_that_noise_can_flip_matter_only_to_what_depends_on_them():
    a, b = ROWS[:, 0], 0.3 * ROWS[:, 1]
    split = halves(np.column_stack([a + b, b - a]), TARGETS)  # the loadings are equal but for sign
    split["X"] = np.vstack([split["X"][:40], -split["X"][:40, ::-1]])
    blind, bound = make_pipeline(PCA(), Ridge()), make_pipeline(PCA(), MinMaxScaler(), Ridge())
    assert not reasons(blind, **split, train_noise=0.1)
    assert "principal components" in reasons(bound, **split, train_noise=0.1)


@pytest.mark.parametrize("kind", [LinearSVC, LogisticRegression])
def test_a_score_of_zero_is_the_first_class(kind):
    X = np.where((LABELS == 0)[:, None] & (ROWS[:, :1] < 1), 0, ROWS)
    model, split = kind(fit_intercept=False), halves(X, LABELS)
    predicted = predict_error(model, **split, train_noise=1e-3, method="cavity")
    assert predicted.clean_error == own_error(model, **split)
    assert "exactly 0" in reasons(model, **split)


def test_an_svms_ties_are_broken_as_it_breaks_them():
    X, y = np.array([[-0.1, 0.7], [0.7, -0.1]] * 5), np.arange(10) % 2
    X_test = np.repeat(np.linspace(-3, 3, 40)[:, None], 2, axis=1)  # all on the boundary
    split = {"X": X, "y": y, "X_test": X_test, "y_test": np.arange(40) % 2}
    own = SVC(kernel="linear").fit(X, y).predict(X_test) != split["y_test"]
    assert np.array_equal(measure_error(SVC(kernel="linear"), **split, draws=1).per_sample, own)


@pytest.mark.skipif(not hasattr(LogisticRegression(), "multi_class"), reason="it has been removed")
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_multinomial_logistic_regression_on_two_classes_doubles_c():
    question = halves(ROWS, LABELS) | {"train_noise": 0.5, "method": "cavity"}
    multinomial = predict_error(LogisticRegression(C=0.01, multi_class="multinomial"), **question)
    doubled = predict_error(LogisticRegression(C=0.02), **question)
    assert multinomial.reliable
    assert multinomial.per_sample == pytest.approx(doubled.per_sample, abs=0.01)


def test_tiny_probabilities_keep_their_order():
    X, digits = load_digits(return_X_y=True)
    y, cv = digits == 8, StratifiedKFold(2)
    result = measure_error(GaussianNB(), X, y, scoring="roc_auc", cv=cv, draws=1)
    own = cross_val_score(GaussianNB(), X, y, scoring="roc_auc", cv=cv).mean()
    assert result.clean_score == pytest.approx(own)


def test_scores_that_tie_at_the_optimum_are_ranked_as_libsvm_leaves_them():
    class Opaque(SVC):
        pass

    y = np.arange(160) % 8 == 1  # so rare a class, under this noise, leaves w = 0
    question = halves(ROWS, y) | {"train_noise": 3.0, "scoring": "roc_auc", "draws": 6, "rng": 0}
    ours, own = (measure_error(kind(kernel="linear"), **question) for kind in (SVC, Opaque))
    assert ours.solver == "interior-point"
    assert ours.draw_scores == pytest.approx(own.draw_scores, abs=2e-3)


# Data frames


@pytest.mark.parametrize("test_dtype", ["category", object])
def test_a_category_keeps_its_dtype_when_the_test_rows_have_other_levels(test_dtype):
    def frame(levels, dtype):
        return pd.DataFrame({"mass": 0.0, "site": pd.Series(levels * 10, dtype=dtype)})

    pick = make_column_selector(dtype_include="category")
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), pick))
    train = {"X": frame(["a", "b", "c"], "category"), "y": [0, 1, 0] * 10}
    test = {"X_test": frame(["a", "b", "z", "b"], test_dtype), "y_test": [0, 1, 0, 1] * 10}
    assert measure_error(make_pipeline(encoder, SVC()), **train, **test, draws=1).error == 0


@pytest.mark.parametrize("shift", [40, -40])
@pytest.mark.parametrize("dtype", ["uint8", "UInt8", "int8", "bool"])
def test_small_dtypes_take_noise_as_floats_do(dtype, shift):
    top = {"bool": 1, "int8": 127}.get(dtype, 255)
    X = pd.DataFrame(((ROWS - ROWS.min(0)) / np.ptp(ROWS, axis=0) * top).round())
    bias = Bias(shift=shift if top > 1 else shift / 40)
    small, floats = (
        measure_error(GaussianNB(), rows, LABELS, train_noise=bias, test_noise=bias, draws=1)
        for rows in (X.astype(dtype), X)
    )
    assert np.array_equal(small.per_sample, floats.per_sample)


@pytest.mark.parametrize("dtype", [str, object, "category"])
def test_noise_on_numbers_that_are_stored_as_text_is_refused_by_column(dtype):
    X = pd.DataFrame(WISCONSIN.X[:100, :3].astype(int), columns=["size", "shape", "site"])
    X = X.astype({"shape": str, "site": str}).astype({"shape": dtype, "site": dtype})
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["site"]),
        remainder="passthrough",
    )
    y = WISCONSIN.y[:100]
    for model, lost in ((SVC(), "'shape', 'site'"), (make_pipeline(encoder, SVC()), "'shape'")):
        with pytest.raises(ValueError, match=rf"columns \[{lost}\].*astype\(float\)"):
            measure_error(model, X, y, test_noise=4)
        for noise in ([4, 0, 0], [4]):
            assert measure_error(model, X, y, test_noise=noise, draws=2, rng=0).flip_rate > 0


# Valid models that were easy to refuse


class MixinLast(BaseEstimator, RegressorMixin):
    def __init__(self, alpha=1.0):
        self.alpha = alpha

    def fit(self, X, y):
        self.ridge_ = Ridge(self.alpha).fit(X, y)
        return self

    def predict(self, X):
        return self.ridge_.predict(X)


class Undeclared(BaseEstimator):
    __init__, fit, predict = MixinLast.__init__, MixinLast.fit, MixinLast.predict


@pytest.mark.parametrize(
    "model", [MixinLast(), GridSearchCV(MixinLast(), {"alpha": [1.0]}), Undeclared()], ids=repr
)
def test_a_regressor_is_known_without_its_tag(model):
    split = halves(ROWS, TARGETS.round().astype(int))
    own = r2_score(split["y_test"], Ridge().fit(split["X"], split["y"]).predict(split["X_test"]))
    assert measure_error(model, **split, draws=1).score == pytest.approx(own)


def test_a_default_stack_is_measured():
    model, split = StackingClassifier([("bayes", GaussianNB())]), halves(ROWS, LABELS)
    assert measure_error(model, **split, draws=1).error == own_error(model, **split)


@pytest.mark.slow
def test_a_default_stack_is_studied():
    model = StackingClassifier([("bayes", GaussianNB())], cv=2)
    options = {"cv": 2, "draws": 3, "levels": [0, 1], "skip": ["budget"], "scoring": "roc_auc"}
    study = run_study(model, ROWS, LABELS, test_noise=1, **options)
    assert "ROC AUC" in " ".join(study.findings)


@pytest.mark.parametrize("normalize_y", [False, True])
def test_a_gaussian_processs_alpha_follows_its_rows(normalize_y):
    X, y, alpha = ROWS[:60], 5 + TARGETS[:60], np.random.default_rng(2).uniform(0.01, 1, 60) ** 2
    model = GaussianProcessRegressor(RBF(5.0), alpha=alpha, optimizer=None, normalize_y=normalize_y)
    own = np.empty(60)
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        fitted = clone(model).set_params(alpha=alpha[train]).fit(X[train], y[train])
        own[test] = np.abs(fitted.predict(X[test]) - y[test])
    measured = measure_error(make_pipeline(model), X, y, train_noise=0.1, draws=20, rng=0)
    predicted = predict_error(model, X, y, train_noise=0.1, method="cavity")
    assert measured.clean_per_sample == pytest.approx(own)
    assert predicted.clean_per_sample == pytest.approx(own)
    assert abs(predicted.error - measured.error) < 0.02 * measured.error + 3 * measured.stderr
    with pytest.raises(ValueError, match=r"alpha has 60 values.*each of the 160 rows"):
        measure_error(model, ROWS, TARGETS)


def test_a_deviance_takes_a_count_of_zero():
    counts, cv = np.random.default_rng(3).poisson(np.exp(ROWS[:, 2] - 1)), KFold(3)
    options = {"scoring": "neg_mean_poisson_deviance", "cv": cv}
    own = cross_val_score(PoissonRegressor(), ROWS, counts, **options).mean()
    result = measure_error(PoissonRegressor(), ROWS, counts, **options, draws=1)
    assert result.score == pytest.approx(own)


@pytest.mark.parametrize(
    ("model", "asks"),
    [
        (KernelRidge(kernel="poly", degree=2.0, alpha=[0.5]), (measure_error, predict_error)),
        (SVR(C=np.inf, epsilon=1), (measure_error,)),
        (KernelRidge(kernel="poly", degree=1.5, coef0=50), (measure_error,)),
        (
            GaussianProcessRegressor((RBF() + WhiteKernel()) ** 0.5, optimizer=None),
            (measure_error,),
        ),
    ],
    ids=["a whole float", "no penalty", "a fraction", "a root"],
)
def test_any_setting_that_the_estimator_takes_is_taken(model, asks):
    split = halves(ROWS, TARGETS)
    for ask in asks:
        assert ask(model, **split).clean_error == pytest.approx(own_error(model, **split), rel=1e-3)


@pytest.mark.parametrize("ask", [measure_error, predict_error])
def test_running_out_of_memory_names_the_cause_and_the_fix(ask, monkeypatch):
    def fit(self, X, y):
        raise MemoryError

    monkeypatch.setattr(KernelRidge, "fit", fit)
    with pytest.raises(MemoryError, match=r"KernelRidge ran out of memory on 128 rows.*fewer rows"):
        ask(KernelRidge(), ROWS, TARGETS, train_noise=0.1)


def test_a_step_that_bends_at_a_constant_column_is_refitted():
    rng = np.random.default_rng(0)
    X = np.c_[20 + np.abs(rng.standard_normal((160, 2))), np.zeros((160, 8))]
    model = make_pipeline(FunctionTransformer(lambda rows: rows.clip(0)), SVC(gamma=0.5, C=5))
    question = halves(X, X.sum(axis=1) < 41.3) | {"test_noise": [0] * 2 + [0.5] * 8}
    predicted = predict_error(model, **question)
    measured = measure_error(model, **question, draws=400, rng=0)
    assert predicted.method == "refit"
    assert predicted.error == pytest.approx(measured.error, abs=4 * 0.004 + 4 * measured.stderr)

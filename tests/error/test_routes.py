"""Every route answers the question that clone, fit and predict would, on the same draws."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, ShuffleSplit, StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    StandardScaler,
    scale,
)
from sklearn.svm import SVC, LinearSVC, OneClassSVM

from perturb import (
    Bias,
    CustomNoise,
    GaussianNoise,
    Polynomial,
    load_dataset,
    measure_error,
    predict_error,
)
from perturb._parallel import root_seed, stream
from perturb.error.problem import make_problem

DRAWS = 24  # enough for the batched solvers
MEASURED = ["a", "b", "c"]
SIDES = ("train", "test")


def double_in_place(X):
    X *= 2
    return X


def random_question(seed):
    """A model, and the arguments of `measure_error`."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n, n_classes = 48, pick(2, 2, 3)
    y = np.array(pick([3, 1, 2], ["b", "c", "a"]))[np.arange(n) % n_classes]
    X = 2 * (rng.normal(size=(n, 3)) + np.arange(n)[:, None] % n_classes)
    X = X[pick(np.arange(n), np.arange(n) % 30)]  # some rows may repeat others
    front = pick(
        [],
        [StandardScaler(copy=False)],
        [MinMaxScaler(copy=False), PCA(2)],
        [FunctionTransformer(double_in_place)],
        [StandardScaler(), Normalizer()],
    )
    if front and not isinstance(front[0], FunctionTransformer):
        X = X + pick(0, 1e6)
    X = pick(
        X,
        X.round().astype(int),
        pd.DataFrame(X, columns=MEASURED).astype({"a": int}),
        pd.DataFrame(X, columns=MEASURED).assign(site=rng.choice(["north", "south"], n)),
    )
    if "site" in getattr(X, "columns", ()):
        X = X.astype({"site": pick("category", object)})
        by_dtype = make_column_transformer(
            (make_pipeline("passthrough", *front), make_column_selector(dtype_include="number")),
            (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
        )
        front = [by_dtype]
    settings = {"C": pick(0.3, 3.0), "class_weight": pick(None, "balanced")}
    final = pick(
        SVC(kernel="linear", **settings),
        SVC(**settings),
        SVC(kernel="poly", degree=2, coef0=1, **settings),
        LogisticRegression(max_iter=1000, **settings),
    )
    cv = pick(
        StratifiedKFold(2),
        ShuffleSplit(2, test_size=15, random_state=0),
        [(np.repeat(np.arange(24), 2), np.arange(24, n))],
    )
    noise = {f"{side}_noise": pick(0.0, 1.0, rng.random(3), rng.random((n, 3))) for side in SIDES}
    return make_pipeline(*front, final), {"X": X, "y": y, "cv": cv, **noise}


def noisy_copy(X, std, rng):
    """X with noise on its measured columns, which come first."""
    steps = std * rng.standard_normal(X.shape)[:, :3]
    if not steps.any():
        return X.copy()
    return X + steps if isinstance(X, np.ndarray) else X.assign(**(X[MEASURED] + steps))


def plain_predictions(model, train, test, y, folds):
    def rows(X, index):
        return X[index] if isinstance(X, np.ndarray) else X.iloc[index].copy()

    return np.concatenate(
        [clone(model).fit(rows(train, a), y[a]).predict(rows(test, b)) for a, b in folds]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_random_questions_get_the_plain_loops_answer(seed):
    model, question = random_question(seed)
    X, y, cv = question["X"], question["y"], question["cv"]
    before, folds = X.copy(), cv if isinstance(cv, list) else list(cv.split(X, y))
    truth = np.concatenate([y[test] for _, test in folds])
    result = measure_error(model, **question, draws=DRAWS, rng=seed)

    clean = plain_predictions(model, X, X, y, folds)
    assert result.clean_error == np.mean(clean != truth)
    differences = 0
    for draw in range(0, DRAWS, 6):
        train, test = (
            noisy_copy(X, question[f"{side}_noise"], stream(root_seed(seed), place, draw))
            for place, side in enumerate(SIDES)
        )
        wrong = np.sum(plain_predictions(model, train, test, y, folds) != truth)
        differences += abs(wrong - result.draw_errors[draw] * len(truth))
    assert differences < 1.5  # solvers stop within 1e-3, so a rare score may change sign
    assert np.array_equal(X, before)

    faint = measure_error(
        model, **question | {"train_noise": 1e-9, "test_noise": 0}, draws=2, rng=0
    )
    assert (faint.error, faint.flip_rate) == (result.clean_error, 0)


# Each of these makes an ordinary question awkward, in place, given a way to pick at random.


def stops_short(question, pick):
    model, offset = pick(
        (LinearSVC(), 1e7),
        (LogisticRegression(), 1e10),
        (LogisticRegression(tol=0.5), 0),
        (SVC(kernel="linear", max_iter=100_000), 1e6),
        (SVC(gamma=0.1, max_iter=100_000), 1e9),
    )
    question["X"] = question["X"].assign(a=question["X"].a + offset)
    question["steps"] = [model]


def is_linear_only_on_clean_rows(question, pick):
    step = pick(
        FunctionTransformer(np.abs),
        FunctionTransformer(lambda X: X.clip(0)),
        MinMaxScaler(clip=True),
    )
    question["X"] -= question["X"].min()
    question["steps"].insert(0, step)


def has_small_integers(question, pick):
    dtype, low = pick(("uint8", 0), ("uint8", 240), ("int8", -128), ("UInt8", 0))
    question["X"] = ((question["X"] - question["X"].min()).round().clip(0, 15) + low).astype(dtype)
    question["noise"] = pick(Bias(shift=[4, -4, 2]), CustomNoise(stats.randint(-3, 4)))
    question["steps"].insert(0, StandardScaler())


def has_text(question, pick):
    site = np.where(question["X"].b > 1, *pick(("north", "south"), ("1", "2")))
    site[-1] = "3"  # which only the scored rows have
    question["X"] = question["X"].assign(site=site)
    question["dtype"] = {"site": pick("category", object)}
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    picked = make_column_selector(dtype_include=question["dtype"]["site"])
    question["steps"].insert(0, make_column_transformer((encoder, picked), remainder="passthrough"))


def has_ties(question, pick):
    question["X"] = question["X"].mul(question["X"].a > 0, axis=0)
    question["noise"] = GaussianNoise(relative=0.3)
    question["steps"] = [pick(LinearSVC, LogisticRegression)(fit_intercept=False)]


def has_tiny_probabilities(question, pick):
    # The second class lies in a sliver of one feature, and a few rows of it far outside.
    in_sliver = (question["y"] == 1) & (np.arange(len(question["y"])) < 120)
    question["X"] = question["X"].assign(c=question["X"].c * np.where(in_sliver, 0.05, 1))
    question["noise"], question["steps"] = 0.01, [GaussianNB()]


def has_discrete_noise(question, pick):
    distribution = pick(stats.bernoulli(0.5, loc=-0.5), stats.poisson(2.5, loc=-2.5))
    question["X"] = question["X"].round().astype(int)
    question["noise"] = CustomNoise(distribution)


AWKWARD = [
    stops_short,
    is_linear_only_on_clean_rows,
    has_small_integers,
    has_text,
    has_ties,
    has_tiny_probabilities,
    has_discrete_noise,
]


def awkward_question(make_awkward, seed):
    """A model, and the arguments of `measure_error`."""
    rng = np.random.default_rng([seed, AWKWARD.index(make_awkward)])

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    y = (rng.random(200) < 0.35).astype(int)
    X = pd.DataFrame(1.5 * rng.normal(size=(200, 3)) + 2 * y[:, None], columns=MEASURED)
    steps = [pick(SVC(), SVC(kernel="linear"), LogisticRegression())]
    question = {"X": X, "y": y, "steps": steps, "noise": 2.0, "dtype": {}}
    make_awkward(question, pick)
    train, test = (
        part.astype(question["dtype"]) for part in (question["X"][:80], question["X"][80:])
    )
    noise = {f"{side}_noise": question["noise"] for side in pick(SIDES, ["train"], ["test"])}
    split = {"X": train, "y": y[:80], "X_test": test, "y_test": y[80:]}
    return make_pipeline(*question["steps"]), split | noise


def plain_figures(model, question, train, test):
    """The error and the ROC AUC, given the values of the measured columns."""

    def frame(clean, values):
        is_moved = not np.array_equal(values, clean[MEASURED].to_numpy(float))
        return clean.assign(**dict(zip(MEASURED, values.T, strict=True))) if is_moved else clean

    fitted = clone(model).fit(frame(question["X"], train[:, :3]), question["y"])
    scored, truth = frame(question["X_test"], test[:, :3]), question["y_test"]
    return np.mean(fitted.predict(scored) != truth), get_scorer("roc_auc")(fitted, scored, truth)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2, 3))])
@pytest.mark.parametrize("make_awkward", AWKWARD)
def test_awkward_questions_are_measured_as_the_plain_loop_would(make_awkward, seed):
    model, question = awkward_question(make_awkward, seed)
    result = measure_error(model, **question, scoring="roc_auc", draws=4, rng=seed)
    problem = make_problem(**question, model=model)
    clean = plain_figures(model, question, problem.train.X, problem.test.X)
    assert (result.clean_error, result.clean_score) == pytest.approx(clean, abs=1e-3)
    drawn = zip(*problem.draw(root_seed(seed), range(4))[:2], strict=True)
    errors, scores = np.transpose([plain_figures(model, question, *draw) for draw in drawn])
    assert np.abs(result.draw_errors - errors).sum() * 120 < 1.5
    assert result.draw_scores == pytest.approx(scores, abs=2e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "make_awkward", [kind for kind in AWKWARD if kind not in (has_text, has_tiny_probabilities)]
)
def test_awkward_questions_are_predicted_as_they_are_measured(make_awkward, seed):
    model, question = awkward_question(make_awkward, seed)
    measured = measure_error(model, **question, draws=60, rng=seed + 1)
    predicted = predict_error(model, **question)
    assert predicted.clean_error == measured.clean_error
    assert abs(predicted.error - measured.error) < 0.02 + 3 * measured.stderr


def test_rows_that_a_fold_repeats_share_their_draw():
    data = load_dataset("sonar")
    folds = [(np.tile(np.arange(0, 208, 2), 5), np.arange(1, 208, 2))]
    question = {"X": scale(data.X), "y": data.y, "cv": folds, "train_noise": 1.0}
    measured = measure_error(SVC(), **question, draws=50, rng=0)
    assert abs(predict_error(SVC(), **question).error - measured.error) < 0.01 + 3 * measured.stderr


def test_a_category_that_is_picked_by_its_dtype_keeps_it():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    X = pd.DataFrame({"mass": rng.normal(size=60), "site": pd.Categorical(2 * (np.arange(60) % 4))})
    pick = make_column_selector(dtype_include="category")
    model = make_pipeline(
        make_column_transformer((OneHotEncoder(), pick), remainder="passthrough"),
        SVC(kernel="linear"),
    )
    for noise in (0.1, [0.1], [0.1, 5], GaussianNoise(relative=0.1)):
        result = measure_error(model, X, y, train_noise=noise, test_noise=noise, draws=2, rng=0)
        assert result.clean_error == result.error == 0


def test_noise_that_would_change_what_a_selector_picks_is_refused():
    X = pd.DataFrame({"mass": np.arange(20.0), "count": np.arange(20) % 3})
    counts = make_column_transformer(("passthrough", make_column_selector(dtype_include="int")))
    model, y = make_pipeline(counts, SVC()), np.arange(20) % 2
    assert measure_error(model, X, y, test_noise=[1, 0], draws=2).flip_rate == 0
    with pytest.raises(ValueError, match="noise turns column 'count' into floats"):
        measure_error(model, X, y, test_noise=1)


class Subclass(SVC):
    pass


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (SVC(), Subclass()),
        (SVC(decision_function_shape="ovo"), Subclass(decision_function_shape="ovo")),
        (
            make_pipeline(StandardScaler(), LogisticRegression()),
            make_pipeline(StandardScaler(copy=False), LogisticRegression()),
        ),
    ],
    ids=["a subclass", "by pairs", "a step that writes to its input"],
)
def test_the_angle_has_one_definition(one, other):
    X, y = load_wine(return_X_y=True)
    question = {"X": X, "y": y, "train_noise": 0.3 * X.std(axis=0), "cv": 2, "draws": 2, "rng": 0}
    angles = [measure_error(model, **question).angle for model in (one, other)]
    assert angles[0] == pytest.approx(angles[1], abs=0.05)


X, y = np.random.default_rng(0).normal(size=(40, 2)) + np.arange(40)[:, None] % 2, np.arange(40) % 2


def against_landmarks(rows):
    return rows @ X[:20].T


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(FunctionTransformer(np.tanh), SVC()),
        make_pipeline(Normalizer(), SVC(kernel="linear")),
        make_pipeline(FunctionTransformer(against_landmarks), SVC(kernel="precomputed")),
        SVC(tol=3),
        SVC(max_iter=0),
    ],
    ids=["a function", "a stateless step", "precomputed", "tol=3", "max_iter=0"],
)
def test_unusual_models_are_measured_as_they_behave(model):
    split = {"X": X[:20], "y": y[:20], "X_test": X[20:], "y_test": y[20:]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        result = measure_error(model, **split, train_noise=0.1, draws=2)
        own = clone(model).fit(X[:20], y[:20]).predict(X[20:])
    assert result.clean_error == np.mean(own != y[20:])


@pytest.mark.parametrize("ask", [measure_error, predict_error])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": KMeans(2)}, "KMeans is of the kind 'clusterer'"),
        ({"model": make_pipeline(StandardScaler(), OneClassSVM())}, "OneClassSVM is of the kind"),
        ({"model": FrozenEstimator(SVC().fit(X, y))}, "FrozenEstimator.*test_noise alone"),
        ({"model": SVC(kernel="precomputed")}, "pass the rows, and name the kernel"),
        ({"model": SVC}, "not the class itself"),
        ({"model": SVC(kernel=Polynomial(degree=1000))}, "too large for libsvm"),
        ({"X": X * 1e200}, "rescale the features"),
        ({"y": np.array([b"a", b"b"])[y]}, r"y holds byte strings.*astype\(str\)"),
    ],
)
def test_what_would_answer_another_question_is_refused_by_name(ask, change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ask(**{"model": SVC(), "X": X, "y": y, "train_noise": 0.1} | change)


def test_the_advice_for_a_search_works_when_followed():
    search = GridSearchCV(SVC(), {"C": [1, 10]}, cv=2).fit(X, y)
    with pytest.raises(ValueError, match=r"\.best_estimator_"):
        predict_error(search, X, y, train_noise=0.1)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    own = cross_val_predict(search.best_estimator_, X, y, cv=folds)
    assert predict_error(search.best_estimator_, X, y).clean_error == np.mean(own != y)

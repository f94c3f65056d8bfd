"""What a prediction promises whatever its accuracy."""

import pickle
from functools import partial

import numpy as np
import pytest
from sklearn.model_selection import ShuffleSplit, StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC

import perturb
from perturb import SymbolicKernel, measure_error

predict_error = partial(perturb.predict_error, method="cavity")
MODELS = [SVC(kernel="linear"), make_pipeline(StandardScaler(), SVC(class_weight="balanced"))]


@pytest.mark.parametrize("method", ["auto", "cavity", "mean-gram"])
@pytest.mark.parametrize("model", MODELS, ids=["linear", "rbf"])
def test_no_noise_gives_the_models_own_predictions(blobs, model, method):
    data = blobs(shares=(0.4, 0.3, 0.2, 0.1), gap=1.5)
    X, y = data["X"], np.array(list("dbca"))[data["y"]]
    own = cross_val_predict(model, X, y, cv=StratifiedKFold(5, shuffle=True, random_state=0))
    predicted = predict_error(model, X, y, train_noise=0, method=method)
    np.testing.assert_array_equal(predicted.per_sample, own != y)
    assert predicted.error == predicted.clean_error
    assert (predicted.spread, predicted.reliable, predicted.drift_part) == (0, True, 0)


@pytest.mark.parametrize("model", MODELS, ids=["linear", "rbf"])
def test_the_answer_fades_into_the_clean_one(blobs, model):
    data = blobs(n=300, n_test=600, gap=1)
    for std in (1e-2, 1e-3, 1e-4, 1e-9, 1e-200):
        predicted = predict_error(model, **data, train_noise=std, test_noise=std)
        assert np.abs(predicted.per_sample - predicted.clean_per_sample).mean() <= 10 * std + 1e-15
        assert predicted.reliable


@pytest.mark.parametrize("model", MODELS, ids=["linear", "rbf"])
def test_it_is_deterministic_and_deaf_to_spelling(blobs, model):
    data, noise = blobs(shares=(0.6, 0.4)), {"train_noise": 0.7, "test_noise": 0.3}
    first, again = (predict_error(model, **data, **noise) for _ in range(2))
    np.testing.assert_array_equal(first.per_sample, again.per_sample)
    assert first.spread == again.spread

    def respelt(*names):
        labels = {part: np.array(names)[data[part]] for part in ("y", "y_test")}
        return predict_error(model, **data | labels, **noise)

    np.testing.assert_array_equal(respelt("a", "z").per_sample, first.per_sample)
    # In the other order libsvm's own clean fit, from which the solver starts, differs by its tol.
    swapped = respelt("z", "a")
    assert swapped.error == pytest.approx(first.error, abs=SVC().tol)
    assert swapped.spread == pytest.approx(first.spread, abs=SVC().tol)


def test_it_fits_once_a_fold_and_once_more_for_the_drift(blobs, monkeypatch):
    fits, fit = [], SVC.fit
    monkeypatch.setattr(SVC, "fit", lambda *a, **k: fits.append(1) or fit(*a, **k))
    data = blobs(shares=(0.4, 0.3, 0.3))
    X, y, noise = data["X"], data["y"], {"train_noise": 0.5, "test_noise": 0.5}
    predicted = predict_error(SVC(), X, y, cv=3, **noise)
    assert len(fits) == 3
    drifted = predicted.clean_error + predicted.drift_part
    assert predicted.fluctuation_part != 0
    assert len(fits) == 6
    on_mean_gram = predict_error(SVC(), X, y, cv=3, **noise, method="mean-gram")
    assert drifted == pytest.approx(on_mean_gram.error)
    assert on_mean_gram.error != predicted.error


@pytest.mark.filterwarnings(
    "ignore::perturb.error.problem.UnitsWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("trouble", ["huge noise", "all alike", "two rows", "offset", "tiny C"])
def test_degenerate_problems_are_right_or_flagged(blobs, kernel, trouble):
    data, model = blobs(n=30, n_test=20, shares=(0.7, 0.3)), SVC(kernel=kernel, max_iter=10_000)
    data |= {
        "huge noise": {"train_noise": 1e6},
        "all alike": {"X": np.zeros((30, 4))},
        "two rows": {"X": data["X"][:2], "y": np.array([0, 1])},
        "offset": {"X": data["X"] + 1e6, "X_test": data["X_test"] + 1e6},
        "tiny C": {},
    }[trouble]
    model.set_params(C=1e-9 if trouble == "tiny C" else 1)
    arguments = {"train_noise": 0.5, "test_noise": 0.1, **data}
    predicted = predict_error(model, **arguments)
    measured = measure_error(model, **arguments, draws=60, rng=0)
    is_right = abs(predicted.error - measured.error) <= 0.02 + 3 * measured.stderr
    assert np.isfinite([*predicted.per_sample, predicted.spread]).all()
    assert is_right or not predicted.reliable
    if trouble == "tiny C":  # the larger class then wins every row
        assert predicted.reliable
        assert predicted.per_sample == pytest.approx(data["y_test"], abs=1e-6)


def test_a_class_that_training_lacks_is_always_wrong(blobs):
    data = blobs()
    data["y_test"][:5] = 7
    assert (predict_error(SVC(), **data, train_noise=0.5).per_sample[:5] == 1).all()


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(),
        SVC(kernel="sigmoid"),
        make_pipeline(Normalizer(), SVC()),
        SVC(class_weight={0: 0, 1: 1}),
    ],
    ids=["neighbours", "sigmoid", "a step that is not linear", "weight of 0"],
)
def test_other_models_are_sent_to_measure_error(blobs, model):
    with pytest.raises((TypeError, ValueError), match="measure_error"):
        predict_error(model, **blobs(), train_noise=0.1)


@pytest.mark.parametrize("name", ["C", "gamma", "tol", "max_iter", "cache_size"])
def test_bad_settings_are_named(blobs, name):
    with pytest.raises(ValueError, match=name):
        predict_error(SVC(**{name: -2}), **blobs(), train_noise=0.1)


def test_bad_methods_are_refused(blobs):
    with pytest.raises(ValueError, match="method must be 'auto'"):
        predict_error(SVC(), **blobs(), method="best")
    with pytest.raises(ValueError, match="at most 12,000 training rows"):
        predict_error(SVC(), **blobs(n=12_001), train_noise=0.1, method="mean-gram")


def test_a_drift_part_that_is_too_large_to_find_says_so(blobs, monkeypatch):
    monkeypatch.setattr("perturb.error.cavity.response.MAX_MEAN_GRAM_ROWS", 10)
    predicted = predict_error(SVC(kernel="linear"), **blobs(), train_noise=0.1)
    with pytest.warns(UserWarning, match="drift_part is NaN.*training rows"):
        assert np.isnan(predicted.drift_part)


@pytest.mark.parametrize(
    ("model", "limit", "words"),
    [
        (SVC(max_iter=3), None, "stopped short"),
        (SVC(kernel="linear", C=100), ("equations.MAX_ROUNDS", 1), "did not converge"),
        (SVC(C=100, gamma=1), ("solve.MAX_BASIS", 16), "too intricate"),
        (SVC(gamma=30), None, "hardly resemble"),
        (SVC(C=1e-3, class_weight={0: 2, 1: 3}), None, "rounding"),
        (SVC(kernel="poly", degree=9, C=100), None, "extreme noise values"),
        (SVC(kernel=SymbolicKernel("exp(-r2/8) - exp(-r2)/2")), None, "positive semidefinite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reasons_are_given_in_words(blobs, monkeypatch, model, limit, words):
    if limit:  # only a far larger problem would reach it
        monkeypatch.setattr(f"perturb.error.cavity.{limit[0]}", limit[1])
    predicted = predict_error(model, **blobs(shares=(0.6, 0.4)), train_noise=0.5)
    assert any(words in reason for reason in predicted.reasons)


@pytest.mark.parametrize(("rows", "words"), [(8, "swings widely"), (100, "over 30 points")])
def test_noise_that_swamps_the_signal_is_unreliable(blobs, rows, words):
    noise = {"train_noise": 8, "test_noise": 0 if rows == 8 else 8}
    predicted = predict_error(SVC(kernel="linear"), **blobs(n=rows, gap=4), **noise)
    assert any(words in reason for reason in predicted.reasons)


def test_tables_and_plot(blobs):
    data = blobs()
    cv = ShuffleSplit(1, test_size=60, random_state=0)
    predicted = predict_error(SVC(), data["X"], data["y"], cv=cv, train_noise=1.0)
    table = predicted.to_frame()
    assert sorted(table["row"]) == sorted(next(cv.split(data["X"]))[1])
    assert table["error"].mean() == pytest.approx(predicted.error)

    fragile = predicted.fragile(3)
    right = table[table["clean_error"] == 0]
    assert fragile["error"].tolist() == sorted(right["error"], reverse=True)[:3]
    assert predicted.fragile(1, include_wrong=True)["error"][0] == table["error"].max()
    classes = predicted.by_class()
    assert classes["rows"] @ classes["error"] == pytest.approx(60 * predicted.error)

    drawn = np.concatenate([line.get_ydata() for line in predicted.plot().lines])
    assert drawn.max() == table["error"].max()
    assert pickle.loads(pickle.dumps(predicted)).drift_part == predicted.drift_part

"""The default is right: it predicts where it can be trusted, and refits everywhere else."""

import math
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC

from perturb import (
    BatchNoise,
    Bias,
    CustomNoise,
    Laplacian,
    load_dataset,
    measure_error,
    noise_budget,
    noise_curve,
    predict_error,
)
from perturb.error.choice import Choice
from perturb.error.problem import make_problem

# A whole interval of intercepts is optimal, and libsvm's rounding leaves it at one end.
SATURATED = SVC(C=1e-3, class_weight="balanced")
LINEAR = SVC(kernel="linear")


def plain_refits(model, X, y, X_test, y_test, train_noise, draws):
    rng = np.random.default_rng(1)
    copies = (X + train_noise * rng.standard_normal(X.shape) for _ in range(draws))
    return np.array([1 - model.fit(copy, y).score(X_test, y_test) for copy in copies])


@pytest.mark.slow
def test_an_unreliable_prediction_gives_way_to_the_models_own_answer(blobs):
    data = blobs(shares=(0.7, 0.3)) | {"train_noise": 0.5}
    errors = plain_refits(SATURATED, **data, draws=150)
    theory = predict_error(SATURATED, **data, method="cavity")
    assert (theory.method, theory.reliable, theory.draws) == ("cavity", False, None)
    assert abs(theory.error - errors.mean()) > 0.1

    found = predict_error(SATURATED, **data)
    assert (found.method, found.reliable, found.reasons) == ("refit", True, ())
    assert found.why_not_predicted == " ".join(theory.reasons)
    assert abs(found.error - errors.mean()) < 3 * math.hypot(0.004, errors.std() / 150**0.5)


def test_refits_fill_every_field_and_repeat(blobs):
    data = blobs(shares=(0.4, 0.3, 0.3)) | {"train_noise": 0.5, "scoring": "balanced_accuracy"}
    found, again = (predict_error(SVC(gamma=30), **data) for _ in range(2))
    measured = measure_error(SVC(gamma=30), **data, draws=400, rng=1)
    assert found.method == "refit"
    np.testing.assert_array_equal(found.per_sample, again.per_sample)
    np.testing.assert_array_equal(found.clean_per_sample, measured.clean_per_sample)
    margin = 4 * measured.spread / found.draws**0.5
    assert (found.error, found.score) == pytest.approx((measured.error, measured.score), abs=margin)
    assert found.spread == pytest.approx(measured.spread, rel=0.3)
    assert (found.gamma, found.clean_gamma, found.clean_score) == (30, 30, measured.clean_score)
    on_mean_gram = predict_error(SVC(gamma=30), **data, method="mean-gram")
    assert found.drift_part == pytest.approx(on_mean_gram.error - found.clean_error)
    assert pickle.loads(pickle.dumps(found)).fluctuation_part == found.fluctuation_part
    assert found.by_class()["rows"] @ found.by_class()["error"] == pytest.approx(120 * found.error)
    assert (found.fragile(3)["clean_error"] == 0).all()


def test_refits_go_on_until_their_mean_is_accurate(blobs):
    data = blobs(n=8, n_test=40, gap=4) | {"train_noise": 3.0}
    found = predict_error(LINEAR, **data)
    assert found.spread / 100**0.5 > 0.01  # so the first hundred would not have done
    assert found.spread / found.draws**0.5 <= 0.004


def test_refits_that_cannot_settle_stop_early_and_say_so():
    X = np.random.default_rng(0).standard_normal((20, 1))
    rare = CustomNoise(lambda rows, rng: rows + 1e6 * (rng.random() < 0.05))
    found = predict_error(Ridge(), X, X[:, 0], X_test=X, y_test=X[:, 0], test_noise=rare)
    assert (found.method, found.draws, found.reliable) == ("refit", 100, False)
    assert "more draws" in found.reasons[0]


def test_an_unseeded_model_that_stops_early_repeats_and_warns(blobs):
    model, data = LinearSVC(dual=True, max_iter=2), blobs() | {"train_noise": 0.5}
    with pytest.warns(ConvergenceWarning, match="scale"):
        found, again = predict_error(model, **data), predict_error(model, **data)
    assert (found.method, found.error) == ("refit", again.error)
    assert model.random_state is None


def choose(model, X, y, **noise):
    """Why the default would refit, judged without any fit."""
    return Choice(model, make_problem(X, y, model=model, **noise)).predict_stated()[1]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_wisconsin_is_predicted(kernel):
    data = load_dataset("wisconsin")
    model, std = make_pipeline(StandardScaler(), SVC(kernel=kernel)), data.X.std(axis=0) / 2
    found = predict_error(model, data.X, data.y, train_noise=std, test_noise=std)
    assert (found.method, found.reliable, found.why_not_predicted) == ("cavity", True, None)


@pytest.mark.parametrize(
    ("model", "rows", "classes", "words"),
    [
        (SVC(), 300, 20, "as long as refitting"),
        (SVC(kernel=Laplacian(gamma=0.1)), 300, 2, "as long as refitting"),
        (LINEAR, 8000, 2, "this many training rows"),
    ],
    ids=["many classes", "dear moments", "many rows"],
)
def test_some_shapes_are_refitted_without_trying_the_theory(model, rows, classes, words):
    X, y = make_blobs(rows, 10, centers=classes, random_state=0)
    reason = choose(model, X, y, train_noise=0.3, test_noise=0.3)
    assert words in reason


def test_a_problem_that_is_too_large_to_refit_stays_flagged(blobs, monkeypatch):
    monkeypatch.setattr("perturb.error.choice.MAX_SECONDS", 1e-3)
    found = predict_error(SVC(gamma=30), **blobs(), train_noise=0.5)
    assert (found.method, found.reliable) == ("cavity", False)


def test_a_curve_chooses_at_each_level_and_shows_no_refits_as_predictions(blobs):
    data = blobs(gap=4) | {"train_noise": 1, "test_noise": 1}
    curve = noise_curve(LINEAR, **data, levels=[0.5, 8], draws=5, rng=0)
    table = curve.to_frame()
    assert table.method.tolist() == ["cavity", "refit"]
    assert table.gap.isna().tolist() == table.why_not_predicted.notna().tolist() == [False, True]
    for column in ("predicted", "predicted_spread", "predicted_score"):
        assert table[column].isna().tolist() == [False, True]
    assert "refit" in repr(curve)
    for against in ("level", "drift"):
        lines = curve.plot(Figure().subplots(), against=against).lines
        (drawn,) = (line.get_ydata() for line in lines if line.get_label() == "predicted")
        assert np.isnan(drawn).tolist() == [False, True]


def test_a_budget_is_refitted_as_a_whole_and_repeats(blobs):
    data = blobs(d=2, shares=(0.7, 0.3)) | {"train_noise": 0.5, "draws": 20}
    model = SVC(gamma=30)
    theory = noise_budget(model, **data, method="cavity")
    assert (theory.method, theory.reliable, theory.costliest) == ("cavity", False, None)
    assert not theory.feature_reliable.any()
    found, again = (noise_budget(model, **data) for _ in range(2))
    asked = noise_budget(model, **data | {"draws": found.draws}, method="refit", rng=0)
    assert (found.method, found.reliable) == ("refit", True)
    assert found.why_not_predicted
    assert found.costs.tolist() == again.costs.tolist() == asked.costs.tolist()


def test_a_specification_refits_the_lines_that_it_cannot_predict():
    y = np.arange(200) % 2
    X = np.random.default_rng(0).standard_normal((200, 2)) + np.outer(y, [0, 4])
    data = {"X": X, "y": y, "cv": 2, "train_noise": 0.1, "test_noise": 0.1, "draws": 10}
    groups = {"feature_groups": {"first": [0]}, "tolerance": 0.01}
    budget, theory = (noise_budget(LINEAR, **data, **groups, method=m) for m in ("auto", "cavity"))
    assert budget.method == "cavity"
    found, forced = (each.specification(others=200).iloc[0] for each in (budget, theory))
    assert (found.method, found.reliable) == ("refit", True)
    assert (forced.method, forced.reliable) == ("cavity", False)


@pytest.mark.parametrize(
    "noise",
    [{"test_noise": 1}, {"train_noise": Bias(shift=-1)}, {"train_noise": BatchNoise(std=1)}],
    ids=["gaussian", "bias", "batches"],
)
def test_a_step_that_is_linear_only_on_clean_rows_leaves_no_drift_to_report(blobs, noise):
    data, model = blobs(n=40, n_test=40), make_pipeline(FunctionTransformer(np.abs), SVC())
    data |= {"X": np.abs(data["X"]), "X_test": np.abs(data["X_test"])}
    curve = noise_curve(model, **data, **noise, levels=[0, 1], draws=2, rng=0).to_frame()
    assert curve.method[1] == "refit"
    assert curve.drift.isna().tolist() == [False, True]
    assert math.isnan(predict_error(model, **data, **noise).drift_part)

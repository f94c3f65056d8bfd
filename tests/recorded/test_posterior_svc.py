import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import check_grad
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import GaussianNoise, Linear, Matern, PosteriorSVC, SymbolicKernel
from perturb.models import machine
from perturb.recorded import calibration
from perturb.recorded.calibration import Calibration


@pytest.fixture(scope="module", params=[2, 3])
def fitted(request, record):
    train, new = record(600, classes=request.param), record(1500, classes=request.param, seed=1)
    return PosteriorSVC(errors="stacked").fit(train.X, train.y), train, new


def assert_calibrated(chances, events, *, allowed):
    """In each third of the chances, the events' share is within `allowed` and 3 standard errors."""
    for part in np.array_split(np.argsort(chances), 3):
        error = np.sqrt(np.sum(chances[part] * (1 - chances[part]))) / len(part)
        assert abs(chances[part].mean() - events[part].mean()) < allowed + 3 * error


def test_it_wins_back_half_of_what_the_noise_costs(fitted):
    model, train, new = fitted
    best = SVC().fit(train.truth, train.y).score(new.truth, new.y)
    plain = SVC().fit(train.values, train.y).score(new.values, new.y)
    assert best - plain > 0.05
    assert model.score(new.X, new.y) > (best + plain) / 2


def test_probabilities_are_calibrated_and_agree_with_the_class(fitted):
    model, _, new = fitted
    probabilities = model.predict_proba(new.X)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(new.X))
    assert_calibrated(probabilities.max(axis=1), model.predict(new.X) == new.y, allowed=0.02)


def test_rows_measured_far_worse_than_the_training_rows_are_less_sure(fitted, record):
    model = fitted[0]
    worse = record(900, classes=len(model.classes_), level=3.0, seed=2)
    sure = model.predict_proba(worse.X).max(axis=1)
    assert_calibrated(sure, model.predict(worse.X) == worse.y, allowed=0.05)
    assert model.predict_proba(np.full((1, 10), np.nan)).max() < 0.7


def test_flip_chances_match_the_hidden_truth(fitted):
    model, _, new = fitted
    flipped = model.predict(new.X[:900]) != model.predict(new.exact[:900])
    assert flipped.mean() > 0.02
    assert_calibrated(model.flip_probability(new.X[:900]), flipped, allowed=0.01)
    assert not model.flip_probability(new.exact[:50]).any()


def test_repeating_the_named_measurement_does_most_good(fitted):
    model, _, new = fitted
    effects = model._machine().repeat_effects(model._rows(new.X))
    rows = np.arange(len(new.X))

    classes = model.predict(new.X)

    def probability(X):
        return model._machine()._exact_row_probabilities(
            model._machine().margins(model._rows(X)), classes
        )

    def change(features):
        X = new.X.copy()
        X[rows, features], X[rows, features + 5] = new.truth[rows, features], 0.0
        return np.abs(probability(X) - probability(new.X))

    named = change(effects.argmax(axis=1))
    gain, miss = named - change(rows % 5), named - effects.max(axis=1)
    assert gain.mean() > 3 * gain.std() / np.sqrt(len(rows))
    assert abs(miss.mean()) < named.mean() / 5 + 3 * miss.std() / np.sqrt(len(rows))
    assert not model._machine().repeat_effects(model._rows(new.exact[:5])).any()


def test_a_rows_answers_do_not_depend_on_its_company(fitted, monkeypatch):
    model, _, new = fitted
    together = model.predict_proba(new.X[:6]), model.flip_probability(new.X[:6])
    monkeypatch.setattr(machine, "_BLOCK_ENTRIES", 1000)
    assert_allclose(model.predict_proba(new.X[5::-1])[::-1], together[0], atol=1e-9)
    assert_allclose(model.flip_probability(new.X[5::-1])[::-1], together[1])


@pytest.mark.parametrize("class_weight", [None, {0: 1, 1: 5}])
def test_with_no_noise_it_is_a_scaler_and_an_svc(record, class_weight):
    data = record(80)
    X = data.values * [1, 10, 100, 1e3, 1e4]
    reference = make_pipeline(StandardScaler(), SVC(C=3, class_weight=class_weight)).fit(X, data.y)
    model = PosteriorSVC(C=3, class_weight=class_weight).fit(X, data.y)
    assert_allclose(
        model._machine().margins(model._rows(X))[:, 1], reference.decision_function(X), atol=5e-3
    )


def test_units_change_nothing(record):
    data, scale = record(80), np.tile([1e-9, 1, 1e9, 3, 7], 2)
    moved = data.X * scale + np.r_[0, 1e6, np.zeros(8)]
    answers = [
        PosteriorSVC(errors="stacked").fit(X, data.y).predict_proba(X) for X in (data.X, moved)
    ]
    assert_allclose(*answers, atol=5e-3)


def test_labels_stay_out_of_the_posteriors(record):
    data = record(80)
    models = [PosteriorSVC(errors="stacked").fit(data.X, y) for y in (data.y, np.sort(data.y))]
    assert_array_equal(
        *(model._machine().prior.posterior(model._rows(data.X)).mean for model in models)
    )


def test_rare_classes_and_classes_of_no_weight(record):
    data = record(40)
    y = np.r_[["lone", "pair", "pair"], np.where(data.y[3:], "a", "b")]
    model = PosteriorSVC(errors="stacked", class_weight={"pair": 0}).fit(data.X, y)
    assert list(model.classes_) == ["a", "b", "lone"]
    assert_allclose(model.predict_proba(data.X).sum(axis=1), 1)
    assert list(PosteriorSVC().fit([[0.0], [1.0]], ["a", "b"]).predict([[0.1], [0.9]])) == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("kernel", [Linear(), Matern(length_scale=3), SymbolicKernel("1/(1 + r2)")])
def test_any_kernel_works_and_pickles(record, kernel):
    data = record(50)
    model = PosteriorSVC(errors="stacked", kernel=kernel).fit(data.X, data.y)
    assert model.score(data.X, data.y) > 0.85
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.predict_proba(data.X), model.predict_proba(data.X))


def test_a_search_fits_one_mixture_a_fold(record, tmp_path):
    data = record(60)
    model = PosteriorSVC(errors="stacked", memory=str(tmp_path))
    grid = {"C": [1, 10], "kernel__gamma": [0.1, 0.3]}
    search = GridSearchCV(model, grid, cv=2, scoring="neg_log_loss", error_score="raise")
    assert search.fit(data.X, data.y).best_score_ > -0.5
    assert len(list(tmp_path.rglob("output.pkl"))) == 3


def test_calibration_recovers_the_law_that_made_the_labels(monkeypatch):
    rng, n = np.random.default_rng(0), 8000
    margins, margin_stds = rng.normal(size=(n, 3)), rng.exponential(0.5, n)
    law = Calibration(np.log([2.5, 1.3, 6.0, 1.4, 1.0, 0.7]))
    truth = np.exp(law.log_probabilities(margins, margin_stds))
    codes = (rng.random((n, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    minimize = calibration.minimize

    def checked(loss, start, **options):
        miss = check_grad(lambda x: loss(x)[0], lambda x: loss(x)[1], start + 0.1)
        assert miss < 1e-5 * np.linalg.norm(loss(start + 0.1)[1])
        return minimize(loss, start, **options)

    monkeypatch.setattr(calibration, "minimize", checked)
    found = Calibration.fit(margins, margin_stds, codes, np.ones(n)).log_probabilities(
        margins, margin_stds
    )
    assert np.abs(np.exp(found) - truth).mean() < np.sqrt(6 / n) / 2  # six parameters from n labels


def test_it_sees_through_an_offset_that_a_rows_values_share(record):
    data, rng = record(500), np.random.default_rng(3)
    noise = GaussianNoise(cov=4 * np.ones((5, 5)) + 0.01 * np.eye(5))
    X = noise.sample(data.truth, rng=rng)
    X[::7, 0] = np.nan
    model = PosteriorSVC(noise=noise).fit(X[:200], data.y[:200])
    assert model.score(X[200:], data.y[200:]) > 0.9
    # Taken as independent, noise of this size would leave every row in doubt.
    blind = PosteriorSVC(noise=2.0).fit(X[:200], data.y[:200])
    assert model.flip_probability(X[200:260]).mean() < blind.flip_probability(X[200:260]).mean() / 2

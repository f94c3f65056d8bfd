import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import GaussianNoise, Linear, Matern, PosteriorSVC, SymbolicKernel, load_dataset
from perturb.models import machine
from perturb.recorded.calibration import Calibration, Evidence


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


@pytest.mark.parametrize("train_bar", [0.0, 0.2])
@pytest.mark.parametrize(
    ("centres", "shares"), [([-3, 0, 3], [0.47, 0.06, 0.47]), ([-3, 3], [0.9, 0.1])]
)
def test_a_row_with_no_information_gets_the_class_shares(centres, shares, train_bar):
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(len(shares)), np.multiply(shares, 400).round().astype(int))
    X = np.column_stack([rng.normal(np.take(centres, y), 0.6), rng.normal(size=400)])
    model = PosteriorSVC(errors="stacked").fit(np.hstack([X, np.full(X.shape, train_bar)]), y)
    new = [[np.nan, 0.3, 0.2, 0.2], [0.0, -0.5, 10, 0.2], [np.nan] * 4]
    assert_allclose(model.predict_proba(new), [shares] * 3, atol=0.05)


def test_features_that_say_nothing_do_not_decide_a_row_with_a_gap():
    rng, shares = np.random.default_rng(0), np.array([0.47, 0.06, 0.47])
    y = np.repeat([0, 1, 2], (400 * shares).round().astype(int))
    X = np.column_stack([rng.normal(3.0 * y, 0.6), rng.normal(size=(400, 8))])
    new = np.column_stack([np.full(200, np.nan), rng.normal(size=(200, 8))])
    stated = PosteriorSVC(noise=0.2).fit(X, y).predict_proba(new)
    assert np.abs(stated - shares).max(axis=1).mean() < 0.05


def test_sample_weights_set_the_class_shares(record):
    data = record(100)
    model = PosteriorSVC(errors="stacked").fit(data.X, data.y, sample_weight=0.1 + 0.3 * data.y)
    assert_allclose(model.predict_proba(np.full((1, 10), np.nan)), [[0.2, 0.8]])
    weights = np.arange(100) < 60
    dropped = PosteriorSVC(errors="stacked").fit(data.X, data.y, sample_weight=1.0 * weights)
    fewer = PosteriorSVC(errors="stacked").fit(data.X[:60], data.y[:60])
    assert_allclose(dropped.predict_proba(data.X), fewer.predict_proba(data.X))


@pytest.mark.parametrize("scatter", [0.0, 0.05])
def test_replicates_of_random_labels_give_no_confidence(scatter):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(60), 4)
    X = rng.normal(size=(60, 8))[groups] + rng.normal(0, scatter, (240, 8))
    y, new = rng.integers(2, size=60)[groups], rng.normal(size=(200, 8))

    def confidence(groups):
        return (
            PosteriorSVC(noise=0.05, C=10).fit(X, y, groups).predict_proba(new).max(axis=1).mean()
        )

    assert confidence(groups if scatter else None) < 0.7  # exact repeats are found by default
    assert confidence(np.arange(240)) > 0.8


def test_novelty_marks_strangers_and_few_ordinary_rows(fitted):
    model, _, new = fitted
    p = model.novelty_p_value(new.X)
    # Over training sets, a share that 300 held-out rows set has this standard error.
    for level in (0.01, 0.1, 0.5):
        assert abs(np.mean(p < level) - level) < 3 * np.sqrt(level * (1 - level) / 300)
    strangers = np.hstack([new.truth[:100] + 3 * (-1) ** np.arange(5), np.full((100, 5), 0.2)])
    assert (model.novelty_p_value(strangers) < 0.01).all()
    strangers[:, 5:] = 10  # such error bars explain them
    assert (model.novelty_p_value(strangers) > 0.1).all()
    assert model.novelty_p_value(np.full((1, 10), np.nan)) == 1


def test_a_new_value_of_a_constant_feature_is_novel(record):
    data = record(60)
    X = np.column_stack([data.values, np.zeros(60)])
    model = PosteriorSVC(noise=0.1).fit(X, data.y)
    assert (model.novelty_p_value(X[:5] + np.eye(6)[5]) == 0).all()
    assert model.novelty_p_value(X[:5] + 0.1 * np.eye(6)[5]).all()


def test_flip_chances_match_the_hidden_truth(fitted):
    model, _, new = fitted
    flipped = model.predict(new.X[:900]) != model.predict(new.exact[:900])
    assert flipped.mean() > 0.02
    assert_calibrated(model.flip_probability(new.X[:900]), flipped, allowed=0.01)
    assert not model.flip_probability(new.exact[:50]).any()


@pytest.mark.slow
def test_flip_chances_hold_where_a_class_lies_on_a_thin_sheet():
    data, rng = load_dataset("ionosphere"), np.random.default_rng(0)
    truth, flipped, stated = StandardScaler().fit_transform(data.X), [], []
    std = 0.6 * rng.lognormal(size=truth.shape)
    X, exact = np.hstack([rng.normal(truth, std), std]), np.hstack([truth, 0 * std])
    for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(X, data.y):
        model = PosteriorSVC(errors="stacked", C=2).fit(X[train], data.y[train])
        flipped.extend(model.predict(X[test]) != model.predict(exact[test]))
        stated.extend(model.flip_probability(X[test]))
    assert_calibrated(np.array(stated), np.array(flipped), allowed=0.02)


def test_class_weights_do_not_make_a_rare_class_a_likely_truth():
    rng, y = np.random.default_rng(0), np.arange(200) % 10 == 0
    X = rng.normal(6 * y[:, None], 1, (200, 2))
    model = PosteriorSVC(noise=0.5, class_weight={False: 1, True: 30}).fit(X, y)
    blank = np.full((1, 2), np.nan)
    assert model.predict(blank).item()
    assert model.flip_probability(blank).item() == pytest.approx(0.9, abs=0.05)


def test_repeating_the_named_measurement_does_most_good(fitted):
    model, _, new = fitted
    effects = model._machine().repeat_effects(model._rows(new.X))
    rows = np.arange(len(new.X))

    classes = model.predict(new.X)

    def probability(X):
        return model.predict_proba(X)[rows, classes]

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
    ours, theirs = model.decision_function(X), reference.decision_function(X)
    assert_allclose(ours * np.std(theirs) / np.std(ours), theirs, atol=5e-3)
    assert_array_equal(model.predict(X), reference.predict(X))


def test_units_change_nothing(record):
    data, scale = record(80), np.tile([1e-9, 1, 1e9, 3, 7], 2)
    moved = data.X * scale + np.r_[0, 1e6, np.zeros(8)]
    answers = [
        PosteriorSVC(errors="stacked").fit(X, data.y).predict_proba(X) for X in (data.X, moved)
    ]
    assert_allclose(*answers, atol=5e-3)


def test_labels_stay_out_of_the_svms_rows(record):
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


def test_calibration_recovers_the_law_that_made_the_labels():
    rng, n, shares = np.random.default_rng(0), 8000, np.array([0.5, 0.3, 0.2])
    codes = rng.choice(3, n, p=shares)
    likelihoods = rng.normal(np.eye(3)[codes])  # log-likelihoods of unit normals, up to a constant
    right = softmax(np.log(shares) + likelihoods, axis=1)
    # The mixtures are three times too sure, and the SVM knows nothing.
    evidence = Evidence(rng.normal(size=(n, 3)), np.full((n, 3), 0.01), 3 * likelihoods)
    found = Calibration.fit(evidence, codes, np.ones(n), shares, 1.0).log_probabilities(evidence)
    assert np.abs(np.exp(found) - right).mean() < 0.02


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

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from matplotlib.figure import Figure
from sklearn.datasets import make_classification
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.tree import ExtraTreeClassifier

from perturb import measure_error, noise_budget

STD = np.array([1.0, 0.4, 1.0, 0.0])
BOTH = {"train_noise": STD, "test_noise": STD}
LINEAR = SVC(kernel="linear")


@pytest.fixture(scope="module")
def data():
    """Features 0 and 1 tell the classes apart, and 2 and 3 do not."""
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2
    X = rng.standard_normal((300, 4)) + np.outer(y, [2.5, 2, 0, 0])
    X = pd.DataFrame(X, columns=["mass", "$\\frac{", "idle", "exact"])
    return {"X": X[:120], "y": y[:120], "X_test": X[120:], "y_test": y[120:]}


@pytest.fixture(scope="module")
def plane():
    """y = 30 x0 + 10 x1 with a residual of 20, so test noise adds Σ (w σ)² to the squared error."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 3))
    y = X @ [30, 10, 0] + 20 * rng.standard_normal(400)
    return {"X": X[:200], "y": y[:200], "X_test": X[200:], "y_test": y[200:]}


def assert_near(predicted, draws):
    assert abs(predicted - draws.mean()) <= 0.005 + 3 * draws.std() / len(draws) ** 0.5


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_costs_and_the_level_hold_against_refits(data, kernel):
    model = SVC(kernel=kernel)
    budget = noise_budget(model, **data, **BOTH, tolerance=0.02, method="cavity")

    def measured(std):
        return measure_error(model, **data, train_noise=std, test_noise=std, draws=100, rng=0)

    whole = measured(STD).draw_errors
    for feature in (0, 1):
        costs = whole - measured(STD * (np.arange(4) != feature)).draw_errors
        assert_near(budget.costs[feature], costs)
        allowed = 3 * math.hypot(budget.uncertainties[feature], costs.std() / 10)
        assert abs(budget.costs[feature] - costs.mean()) < allowed
    assert_near(budget.alone[0] + budget.clean_error, measured(STD * [1, 0, 0, 0]).draw_errors)
    there = measured(STD * budget.largest_level)
    assert_near(budget.level_error, there.draw_errors)
    assert budget.level_flip_rate == pytest.approx(there.flip_rate, abs=0.005)
    by_class = there.to_frame().groupby("label")["error"].mean()
    assert budget.by_class()["level_error"].tolist() == pytest.approx(by_class.tolist(), abs=0.01)
    assert 0.019 < budget.level_error - budget.clean_error <= 0.02
    assert (budget.reliable, budget.method, budget.costliest) == (True, "cavity", "mass")
    assert budget.costs[3] == budget.uncertainties[3] == 0


def test_negligible_noise_costs_nothing_and_slight_noise_next_to_nothing(data):
    std = [1.0, 0.4, 8e-6, 3e-3]
    budget = noise_budget(SVC(C=10), **data, train_noise=std, test_noise=std, method="cavity")
    assert budget.costs[2] == budget.alone[2] == 0
    assert abs(budget.costs[3]) < 1e-4


def test_faint_noise_is_costed_where_it_is_all_the_error(plane):
    exact = plane | {"y": plane["X"][:, 0], "y_test": plane["X_test"][:, 0]}
    budget = noise_budget(Ridge(alpha=1e-9), **exact, test_noise=1e-5)
    assert budget.costs[0] == pytest.approx(1e-5, rel=0.05)


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_twin_features_have_no_winner(method):
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    X = (rng.standard_normal(200) + 2.5 * y)[:, None] * [1, 1.01]
    budget = noise_budget(LINEAR, X, y, test_noise=1, cv=2, method=method, draws=30, rng=0)
    assert (budget.costs > 2 * budget.uncertainties).all()
    assert budget.costliest is None


def test_another_model_is_refitted_on_common_draws_and_says_so(data):
    options = {"scoring": "f1", "draws": 12, "rng": 3}
    budget = noise_budget(GaussianNB(), **data, **BOTH, **options)
    whole, without = (
        measure_error(GaussianNB(), **data, train_noise=std, test_noise=std, **options)
        for std in (STD, STD * [0, 1, 1, 1])
    )
    falls = without.draw_scores - whole.draw_scores
    assert (budget.score, budget.error) == pytest.approx((whole.score, whole.error))
    assert budget.costs[0] == pytest.approx(falls.mean())
    assert budget.uncertainties[0] == pytest.approx(falls.std(ddof=1) / 12**0.5)
    assert (budget.method, budget.draws, budget.metric) == ("refit", 12, "f1")
    assert "refit" in repr(budget)
    assert "GaussianNB" in budget.why_not_predicted


def test_a_random_model_is_fitted_once_when_only_test_rows_are_noisy(data):
    budget = noise_budget(ExtraTreeClassifier(), **data, test_noise=[1, 0, 1e-12, 0], draws=4)
    assert budget.costs[2] == budget.alone[2] == 0


@pytest.mark.slow
@pytest.mark.parametrize("model", [Ridge(alpha=1e-6), LinearRegression()])
def test_a_regressors_specification_is_the_closed_form(plane, model):
    fit = LinearRegression().fit(plane["X"], plane["y"])
    clean = np.mean((fit.predict(plane["X_test"]) - plane["y_test"]) ** 2) ** 0.5
    room, w = (clean + 5) ** 2 - clean**2, fit.coef_
    budget = noise_budget(model, **plane, test_noise=[0.2, 0.5, 0], tolerance=5, draws=60, rng=0)
    assert (budget.metric, budget.clean_error) == ("RMSE", pytest.approx(clean))
    alone, beside = budget.specification(), budget.specification(others=1)
    assert alone["largest_std"][:2].tolist() == pytest.approx(room**0.5 / w[:2], rel=0.04)
    left = room - (0.2 * w[0]) ** 2
    assert beside["largest_level"][1] == pytest.approx(left**0.5 / w[1] / 0.5, rel=0.04)
    assert np.isnan(alone["largest_level"][2])  # there is no noise to multiply
    assert np.isnan(budget.specification(others=10)["largest_level"][1])
    assert "RMSE" in budget.plot(Figure().subplots()).get_xlabel()


def test_a_groups_specification_holds_the_users_score(data):
    bands = {"signal": ["mass", 1], "rest": slice(2, None)}
    options = {"scoring": "recall", "tolerance": 0.03, "feature_groups": bands}
    budget = noise_budget(LINEAR, **data, **BOTH, **options, method="cavity")
    signal = budget.specification(others=1).iloc[0]
    std = STD * [signal.largest_level, signal.largest_level, 1, 1]
    found = measure_error(LINEAR, **data, train_noise=std, test_noise=std, scoring="recall", rng=0)
    assert budget.feature_names == ("signal", "rest")
    assert_near(0.03, found.clean_score - found.draw_scores)


@pytest.mark.parametrize(
    "bands",
    [
        {"a": [400, 420], "b": 410},
        {"a": ["400", "420"], "b": [410.0]},
        {"a": np.array([True, False, True]), "b": slice(1, 2)},
        ["a", "b", "a"],
        pd.Series({410: "b", 400: "a", 420: "a"}),
    ],
)
def test_every_way_to_name_groups_gives_the_same_costs(plane, bands):
    X = pd.DataFrame(plane["X"], columns=[400, 410, 420])
    options = {"test_noise": 0.5, "cv": 2}
    by_position = {"a": [0, 2], "b": [1]}
    wanted = noise_budget(Ridge(), plane["X"], plane["y"], **options, feature_groups=by_position)
    found = noise_budget(Ridge(), X, plane["y"], **options, feature_groups=bands)
    pd.testing.assert_frame_equal(found.to_frame(), wanted.to_frame())


def test_groups_of_rows_stay_together(plane):
    X, y, groups = plane["X"], plane["y"], np.arange(200) // 4
    budget = noise_budget(Ridge(), X, y, test_noise=0.1, groups=groups, scoring="r2")
    folds = GroupKFold(5, shuffle=True, random_state=0)
    wanted = cross_val_score(Ridge(), X, y, groups=groups, cv=folds).mean()
    assert budget.clean_score == pytest.approx(wanted)


def test_jobs_change_nothing_and_names_stay_text(data):
    with parallel_config(backend="threading"):
        one, two = (noise_budget(LINEAR, **data, train_noise=STD, n_jobs=n) for n in (1, 2))
    np.testing.assert_array_equal(one.costs, pickle.loads(pickle.dumps(two)).costs)
    assert one.largest_level is None
    with pytest.raises(ValueError, match="tolerance="):
        one.specification()
    ax = one.plot()
    ax.figure.canvas.draw()
    assert sorted(bar.get_width() for bar in ax.patches) == pytest.approx(sorted(100 * one.costs))


def test_a_wide_table_is_drawn_along_its_wavelengths():
    X = np.random.default_rng(0).standard_normal((80, 32))
    names = [f"{nm} nm" for nm in np.linspace(710, 400, 32)]
    budget = noise_budget(Ridge(), X, X[:, 5], test_noise=0.3, cv=2, feature_names=names)
    line = budget.plot(Figure().subplots()).lines[0]
    assert line.get_xdata().tolist() == list(range(400, 711, 10))
    assert line.get_xdata()[line.get_ydata().argmax()] == 660


def test_a_tolerance_that_no_noise_passes_gives_an_infinite_level(data):
    budget = noise_budget(LINEAR, **data, test_noise=1.0, tolerance=0.6)
    assert budget.largest_level == math.inf
    assert 0.4 < budget.level_error < 0.5


def test_reasons_are_carried_along(data):
    model = SVC(kernel="linear", max_iter=3)
    budget = noise_budget(model, **data, train_noise=STD, method="cavity")
    assert not budget.reliable
    assert any("stopped short" in reason for reason in budget.reasons)
    assert not budget.to_frame()["reliable"][:3].any()
    assert budget.costliest is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tolerance": 2}, "one point is 0.01"),
        ({"tolerance": 2, "scoring": "f1"}, "one point is 0.01"),
        ({"tolerance": -0.1}, "tolerance"),
        ({"feature_names": ["a"]}, "4 names"),
        ({"feature_names": "abcd"}, "4 names"),
        ({"test_noise": None}, "no noise"),
        ({"method": "best"}, "method must be"),
        ({"draws": 1}, "draws must be at least 2"),
        ({"draws": 10**11}, "draws must be at most"),
        ({"feature_groups": {"a": ["weight"]}}, "'weight', which is no feature"),
        ({"feature_groups": {"a": [4]}}, "positions from 0 to 3"),
        ({"feature_groups": {"a": []}}, "holds no feature"),
        ({"feature_groups": {}}, "must be a dict"),
        ({"feature_groups": [[0], [1], [2], [3]]}, "must be a dict"),
        ({"feature_groups": [None] * 4}, "no feature in a group"),
    ],
)
def test_bad_arguments_are_named(data, options, words):
    with pytest.raises(ValueError, match=words):
        noise_budget(SVC(), **data, **{"test_noise": 0.1, **options})


@pytest.fixture(scope="module")
def wide():
    """Two telling features among 70, and one of the others has no noise."""
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    X = rng.standard_normal((600, 70))
    X[:, [50, 9]] += np.outer(y, [3, 1.5])
    std = np.where(np.arange(70) == 3, 0, rng.uniform(0.6, 0.9, 70))
    rows = {"X": X[:300], "y": y[:300], "X_test": X[300:], "y_test": y[300:]}
    return rows | {"train_noise": std, "test_noise": std}


@pytest.mark.slow
def test_a_wide_budget_solves_the_features_that_matter_and_estimates_the_rest(wide):
    model = SVC(kernel="linear", C=0.02)
    pooled, full = (
        noise_budget(model, **wide, solved_features=k, method="cavity") for k in (None, 70)
    )
    solved = pooled.solved
    assert full.solved.all()
    assert solved[[50, 9, 3]].all()
    assert solved.sum() == 5
    assert pooled.costliest == full.costliest == "x50"
    assert pooled.costs[3] == 0
    np.testing.assert_allclose(pooled.costs[solved], full.costs[solved])
    misses = np.abs(pooled.costs - full.costs)[~solved] / pooled.uncertainties[~solved]
    assert 0.2 < np.sqrt(np.mean(misses**2)) < 1.5


def far_limit(seed):
    """A problem whose predicted limit lies far above the stated noise."""
    rng = np.random.default_rng(seed)
    n = rng.integers(100, 220)
    if seed == 115:  # the error swings widely there
        model = SVC(kernel="linear", class_weight="balanced")
        shape = {"n_informative": 3, "n_redundant": 1, "weights": [0.75], "class_sep": 1.3}
        X, y = make_classification(n + 400, 5, **shape, random_state=seed)
    else:  # every diagnostic passes
        model = KernelRidge(kernel="rbf", alpha=0.3)
        X = rng.standard_normal((n + 400, 5))
        y = scale(X @ rng.standard_normal(5) + np.sin(2 * X[:, 0])) + 0.3 * rng.normal(size=len(X))
    X, std = scale(X), 0.2 * rng.uniform(0.3, 0.7) * rng.uniform(0.1, 1.8, 5)
    rows = {"X": X[:n], "y": y[:n], "X_test": X[n:], "y_test": y[n:]}
    return model, rows | {"scoring": "recall" if seed == 115 else None}, std


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::perturb.error.problem.UnitsWarning")
@pytest.mark.parametrize("seed", [115, 103], ids=["unreliable there", "reliable but off"])
def test_a_predicted_limit_that_refits_do_not_bear_out_is_found_by_them(seed):
    model, rows, std = far_limit(seed)
    options = {"train_noise": std, "tolerance": 0.02, "feature_groups": {"all": slice(None)}}
    theory, found = (noise_budget(model, **rows, **options, method=m) for m in ("cavity", "auto"))

    def miss(budget):
        """That of the tolerance by the cost at the limit, in standard errors."""
        there = measure_error(
            model, **rows, train_noise=budget.largest_level * std, draws=400, rng=1
        )
        cost, stderr = there.error - there.clean_error, there.stderr
        if rows["scoring"]:
            cost, stderr = there.clean_score - there.score, there.score_stderr
        return (cost - 0.02) / math.hypot(
            stderr, budget.level_uncertainty if budget is found else 0
        )

    assert theory.reliable == (seed == 103)
    if theory.reliable:
        assert abs(miss(theory)) > 4
    assert abs(miss(found)) < 3
    assert (found.method, found.level_method, theory.level_method) == ("cavity", "refit", "cavity")
    assert found.specification()["largest_level"].item() == found.largest_level


def test_a_predicted_limit_that_refits_bear_out_stays(data):
    options = BOTH | {"tolerance": 0.05}
    theory, found = (noise_budget(LINEAR, **data, **options, method=m) for m in ("cavity", "auto"))
    assert (found.largest_level, found.level_method) == (theory.largest_level, "cavity")

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import SVC

from perturb import load_dataset
from perturb.paper.algebra import check_algebra
from perturb.paper.protocol import (
    HELD_OUT,
    INNER_FOLDS,
    SAME_ROWS,
    Experiment,
    RetunedSVM,
    Sweep,
    error_curves,
    gaussian_svm,
    linear_svm,
)


@pytest.mark.parametrize("held_out", [False, True])
@pytest.mark.parametrize("model", [linear_svm(0.1), gaussian_svm(30)], ids=["linear", "Gaussian"])
def test_each_reading_matches_a_plain_loop_on_the_same_draws(model, held_out):
    data = load_dataset("wisconsin")
    X, y = data.X[:200], data.y[:200]
    experiment, draws = Experiment(X, y, root=1, n_jobs=None), 12
    wrong, supports = np.zeros((draws, 3)), []
    for train, test in experiment.folds(held_out):
        clean = clone(model).fit(X[train], y[train])
        for at, noisy in enumerate(experiment.noisy_copies(4.0, range(draws))):
            fit = clone(model).fit(noisy[train], y[train])
            asked = [fit.predict(noisy[test]), fit.predict(X[test]), clean.predict(noisy[test])]
            wrong[at] += np.sum(np.array(asked) != y[test], axis=1)
            supports.append(len(fit.support_))
    errors = wrong / len(y)

    records = error_curves(experiment, "SVM", model, Sweep((0.0, 4.0), draws), held_out=held_out)[
        3:
    ]
    assert [record["reading"] for record in records] == list(HELD_OUT if held_out else SAME_ROWS)
    # Solvers that stop within their tolerance may differ on a row or two in all.
    slack = 2 / (draws * len(y))
    assert [record["error"] for record in records] == pytest.approx(errors.mean(axis=0), abs=slack)
    stderr = errors.std(axis=0, ddof=1) / draws**0.5
    assert [record["stderr"] for record in records] == pytest.approx(stderr, abs=slack)
    if not held_out:
        assert records[0]["support_share"] == pytest.approx(np.mean(supports) / len(y), abs=0.005)


def test_noise_has_the_stated_size_and_is_independent_between_levels():
    experiment = Experiment(np.zeros((500, 9)), np.zeros(500), root=2, n_jobs=None)
    a, b = (experiment.noisy_copies(s, range(4)).ravel() / s for s in (0.5, 1.0))
    assert abs(a.var() - 1) < 4 * (2 / a.size) ** 0.5
    assert abs(np.mean(a * b)) < 4 / a.size**0.5


def test_the_algebra_agrees_with_arithmetic():
    x, y, e, f = np.array([(1, 2), (3, 1), (1, 0), (0, 1)])
    gap, slip = np.linalg.norm(x - y), np.linalg.norm(e - f)
    found = check_algebra()
    assert found.linear.right_value == (x + e) @ (y + f)
    assert found.linear.printed_value == x @ y + e @ y + x @ f + e @ e
    assert found.distance.right_value == pytest.approx(np.sum((x + e - y - f) ** 2))
    assert found.distance.printed_value == pytest.approx((gap + slip) ** 2)
    assert found.linear_holds_if_equal
    assert found.distance_is_upper_bound
    assert found.difference_variance == 2


def test_retuning_chooses_as_a_grid_search_does():
    data, rng = load_dataset("wisconsin"), np.random.default_rng(0)
    sigma, costs = np.array([2.0, 7.5, 60.0]), (0.03, 30.0)
    folds = StratifiedKFold(INNER_FOLDS, shuffle=True, random_state=0)
    for s in (0, 3, 8):
        X, y = data.X[:300] + rng.normal(0, s, (300, 9)), data.y[:300]
        search = GridSearchCV(SVC(), {"gamma": sigma**-2, "C": costs}, cv=folds).fit(X, y)
        ours = RetunedSVM({"sigma": sigma, "C": costs}).fit(X, y)
        scores = ours.fit_.predict(data.X)[1][:, 0]
        np.testing.assert_allclose(scores, search.decision_function(data.X), atol=0.02)

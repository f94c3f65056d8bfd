"""The drift that acts and the flip radii of a study, against computations that share no code."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import orth
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from perturb import gram_sensitivity, run_study
from perturb.error.problem import make_problem
from perturb.studies.curve import DRIFT_DRAWS
from perturb.studies.fragility import acting_drift

QUICK = {"draws": 4, "skip": ["curve", "budget", "edits", "check"], "rng": 0}


def blobs(n, classes):
    y = np.arange(n) % classes
    return np.random.default_rng(0).normal(size=(n, 2)) + y[:, None], y


@pytest.mark.parametrize("side", ["train", "test"])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_share_is_that_of_the_span_of_the_scores_gradients(classes, side):
    X, y = blobs(24, classes)
    model = SVC(gamma=0.5, C=3, class_weight={0: 2}, decision_function_shape="ovo")
    problem = make_problem(X, y, cv=2, **{f"{side}_noise": 0.2})
    K, drawn = rbf_kernel(X, gamma=0.5), problem.draw(0, range(DRIFT_DRAWS))
    # Against the identity, the test scores are the dual variables themselves, plus the intercept.
    probes = np.vstack([np.eye(len(X)), np.zeros(len(X))])
    exact = SVC(**model.get_params() | {"kernel": "precomputed"})
    s = gram_sensitivity(exact, K, y, X_test=probes)
    if side == "train":
        changes = [rbf_kernel(rows, gamma=0.5) - K for rows in drawn.train]
        pairs = range(classes * (classes - 1) // 2)
        acting = [s.gradient(row, column=pair) for row in range(len(probes)) for pair in pairs]
    else:
        changes = [rbf_kernel(rows, X, gamma=0.5) - K for rows in drawn.test]
        duals = (s.scores[:-1] - s.scores[-1]).reshape(len(X), -1)
        acting = [np.outer(row, a) for row in np.eye(len(X)) for a in duals.T]
    span = orth(np.reshape(acting, (len(acting), -1)).T, rcond=1e-8)
    changes = np.reshape(changes, (DRIFT_DRAWS, -1))
    found = acting_drift(model, problem)
    assert found.share == pytest.approx(np.sum((changes @ span) ** 2) / np.sum(changes**2), 1e-3)
    assert found.free == len(s.free)


def test_fragile_rows_have_their_id_and_the_radius_under_the_model_that_held_them_out():
    X, y = blobs(30, 2)
    std, model, cv = np.array([0.2, 0.5]), SVC(kernel="linear"), KFold(3)
    frame = pd.DataFrame(X, columns=["a", "b"], index=[f"star{row}" for row in range(30)])
    results = run_study(model, frame, y, test_noise=std, cv=cv, **QUICK)
    radii = np.zeros(30)
    for train, test in cv.split(X):
        margins = (2 * y[test] - 1) * model.fit(X[train], y[train]).decision_function(X[test])
        radii[test] = np.where(margins > 0, margins / (abs(model.coef_[0]) @ std), np.nan)
    rows = results.tables["fragile_rows"]
    for bound in ("radius_lower", "radius_upper"):
        np.testing.assert_allclose(rows.sort_values("row")[bound], radii, rtol=1e-5)
    printed, html = " ".join(results.findings), results._page.html
    assert f"that flips {(radii <= 1).sum()}, and {(radii > 1).sum()} are proved safe" in printed
    assert "acts on the SVM" in printed
    assert f"<td>{rows.id.iloc[0]}</td>" in html
    assert ">Row</th>" not in html
    assert "skipped" not in html


def test_a_model_with_no_radius_is_studied_without():
    results = run_study(KNeighborsClassifier(3), *blobs(30, 2), test_noise=0.3, cv=2, **QUICK)
    assert "radius_lower" not in results.tables["fragile_rows"]
    assert "worst case" not in results._page.html

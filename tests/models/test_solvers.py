"""The batched solvers against libsvm, on random problems."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import SVC, SVR

from perturb.models.adapters import describe
from perturb.models.description import read_targets
from perturb.models.machine import vote
from perturb.models.refit import solvers_for
from perturb.models.solvers import interior_point, libsvm, smo
from perturb.models.solvers.interior_point import solve_linear_svms


def by_libsvm(model, copies, targets):
    return [libsvm.fit_rows(model, X, targets) for X in copies]


def solve(solver, svc, copies, y):
    """The solver's own machines. Nothing stands in for a copy that it leaves."""
    return solver(describe(svc), copies, read_targets(y, svc.class_weight))


def random_problem(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(8, 90), rng.choice([1, 3, 12, 150])
    y = rng.permutation(np.arange(n) < rng.integers(2, n - 1)).astype(int)
    copies = rng.standard_normal((3, n, d)) + rng.uniform(0, 2) * y[:, None] / d**0.5
    if seed % 3 == 0:
        copies = copies.round()  # many equal rows
    settings = {"C": 10 ** rng.uniform(-2, 2), "class_weight": rng.choice([None, "balanced"])}
    return copies, y, settings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "solver"),
    [("linear", interior_point.fit_copies), ("rbf", smo.fit_copies), ("rbf", by_libsvm)],
    ids=["interior point", "batched SMO", "libsvm on a Gram matrix"],
)
def test_scores_match_a_tightly_converged_libsvm(kernel, solver):
    left_to_libsvm = 0
    for seed in range(25):
        copies, y, settings = random_problem(seed)
        machines = solve(solver, SVC(kernel=kernel, **settings), copies, y)
        for X, machine in zip(copies, machines, strict=True):
            exact = SVC(kernel=kernel, tol=1e-7, **settings).fit(X, y)
            if machine is None:
                # That is right only if the intercept is not unique, and then no α is free.
                bounds = exact.C * exact.class_weight_[y[exact.support_]]
                assert np.abs(exact.dual_coef_[0]) == pytest.approx(bounds, rel=1e-2)
                left_to_libsvm += 1
                continue
            assert machine.converged
            scores = -machine.scores(X)[:, 0]
            assert scores == pytest.approx(exact.decision_function(X), abs=1e-2, rel=1e-2)
    assert left_to_libsvm < 25


@pytest.mark.parametrize(
    ("svc", "names"),
    [
        (SVC(kernel="linear"), ["libsvm", "interior-point", "batched-smo"]),
        (SVC(), ["libsvm", "batched-smo"]),
        (SVC(kernel="poly"), ["libsvm", "batched-smo"]),
        (SVR(), ["plain", "batched-smo"]),
        (SVC(max_iter=10), ["libsvm"]),
        (SVC(kernel="linear", tol=0.5), ["libsvm"]),
    ],
)
def test_each_solver_says_what_it_supports(svc, names):
    assert solvers_for(describe(svc)) == names


@pytest.mark.parametrize(("offset", "gap"), [(0, 0), (1e8, 0), (0, 1e3)])
def test_single_precision_scores_new_rows_near_and_far(offset, gap):
    rng = np.random.default_rng(0)
    X, new = rng.standard_normal((2, 80, 3)) + offset + gap * (np.arange(80) % 2)[:, None]
    y = rng.integers(2, size=80)
    new[:3] += np.array([[8], [1e20], [-1e100]])
    (fit,) = solve(smo.fit_copies, SVC(gamma=0.5, C=10), X[None], y)
    K = np.exp(-0.5 * cdist(new, fit.support, "sqeuclidean"))
    exact = K @ fit.coefficients + fit.intercepts
    assert fit.scores(new) == pytest.approx(exact, abs=1e-4)  # a tenth of libsvm's tolerance


@pytest.mark.parametrize("scale", [1e-4, 1e3, 1e6])
def test_interior_points_do_not_depend_on_units(scale):
    copies, y, _ = random_problem(4)
    signs, costs = 2.0 * y - 1, np.ones(len(y))
    unit = solve_linear_svms(copies, signs, costs)
    scaled = solve_linear_svms((copies + 1e4) * scale, signs, costs / scale**2)
    assert scaled[0] * scale == pytest.approx(unit[0], abs=1e-3)


def test_many_rows_go_to_libsvm_without_a_gram_matrix(monkeypatch):
    monkeypatch.setattr(libsvm, "MAX_GRAM_ROWS", 1)
    copies, y, _ = random_problem(2)
    for kernel in ("linear", "poly", "rbf"):
        svc = SVC(kernel=kernel, coef0=0.5)
        scores = solve(by_libsvm, svc, copies[:1], y)[0].scores(copies[1])
        assert -scores[:, 0] == pytest.approx(svc.fit(copies[0], y).decision_function(copies[1]))


def test_votes_and_ties_go_as_in_libsvm():
    rng = np.random.default_rng(0)
    X, y, new = (
        rng.standard_normal((80, 3)),
        rng.integers(5, size=80),
        rng.standard_normal((500, 3)),
    )
    svc = SVC(kernel="linear", C=5).fit(X, y)
    scores = solve(by_libsvm, svc, X[None], y)[0].scores(new)
    assert np.array_equal(vote(scores, 5), svc.predict(new))
    assert (svc.decision_function(new).argmax(axis=1) != svc.predict(new)).any()  # there are ties

"""The derivative in the Gram matrix, against central differences and scikit-learn's own fits."""

import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import Matern, gram_sensitivity, load_dataset

MODELS = {
    "rbf": (SVC(C=3), 2),
    "linear": (SVC(kernel="linear"), 2),
    "poly": (SVC(kernel="poly", degree=2, coef0=1, gamma="auto"), 2),
    "sigmoid": (SVC(kernel="sigmoid", gamma=0.02), 2),
    "callable": (SVC(kernel=Matern(nu=1.5, length_scale=2.0)), 2),
    "weighted": (SVC(class_weight={"a": 3.0, "b": 0.5}), 2),
    "pipeline": (make_pipeline(StandardScaler(), SVC(gamma=0.5)), 2),
    "none free": (SVC(C=0.01), 2),
    "three classes": (SVC(class_weight="balanced"), 3),
    "pairs": (SVC(decision_function_shape="ovo"), 4),
}


def problem(classes=2, n=60, seed=0):
    rng = np.random.default_rng(seed)
    codes = np.arange(n + 24) % classes
    X, y = rng.normal(np.eye(4)[codes] * 1.5, 1), np.array(list("abcd"))[codes]
    return {"X": X[:n], "y": y[:n], "X_test": X[n:], "y_test": y[n:]}


def symmetric(n, rng):
    noise = rng.normal(size=(n, n))
    return noise + noise.T


def with_warnings(method, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return method(*arguments), " ".join(str(warning.message) for warning in caught)


@pytest.fixture(params=MODELS)
def case(request):
    model, classes = MODELS[request.param]
    data = problem(classes)
    return model, data, gram_sensitivity(model, **data)


def test_the_scores_are_the_models_own(case):
    model, data, found = case
    tight = clone(model).set_params(**{"svc__tol" if hasattr(model, "steps") else "tol": 1e-8})
    own = tight.fit(data["X"], data["y"]).decision_function(data["X_test"])
    np.testing.assert_allclose(found.scores, own, atol=1e-4)


def test_the_response_matches_central_differences(case):
    *_, found = case
    rng = np.random.default_rng(1)
    change, other = 1e-7 * symmetric(60, rng), 1e-7 * rng.normal(size=(24, 60))
    central = (found.refit(change, other) - found.refit(-change, -other)) / 2
    assert np.linalg.norm(found.response(change, other) - central) < 1e-3 * np.linalg.norm(central)


def test_each_rows_gradient_gives_its_response(case):
    *_, found = case
    change = 1e-7 * symmetric(60, np.random.default_rng(2))
    for column, expected in enumerate(np.atleast_1d(found.response(change)[5])):
        gradient = found.gradient(5, column=column)
        np.testing.assert_array_equal(gradient, gradient.T)
        assert (gradient * change).sum() == pytest.approx(expected, rel=1e-6, abs=1e-18)


def test_the_derivative_matches_an_independent_solver():
    data = problem(n=20)
    K, K_test = rbf_kernel(data["X"]), rbf_kernel(data["X_test"], data["X"])
    signs = np.where(data["y"] == "b", 1.0, -1.0)

    def scores(K):
        Q = K * np.outer(signs, signs)
        balanced = {"type": "eq", "fun": lambda a: a @ signs, "jac": lambda a: signs}
        alphas = minimize(
            lambda a: (a @ Q @ a / 2 - a.sum(), Q @ a - 1),
            np.zeros(20),
            jac=True,
            bounds=[(0, 1)] * 20,
            constraints=balanced,
            options={"ftol": 1e-15},
        ).x
        is_free = (alphas > 1e-6) & (alphas < 1 - 1e-6)
        return K_test @ (alphas * signs) + (signs - K @ (alphas * signs))[is_free].mean()

    change = 1e-4 * symmetric(20, np.random.default_rng(0))
    found = gram_sensitivity(SVC(kernel="precomputed"), K, data["y"], X_test=K_test)
    central = (scores(K + change) - scores(K - change)) / 2
    assert np.linalg.norm(found.response(change) - central) < 0.01 * np.linalg.norm(central)


def test_the_losss_gradient_matches_central_differences():
    data = problem(3)
    found = gram_sensitivity(SVC(decision_function_shape="ovo"), **data)
    signs = np.array([[1, 1, 0], [-1, 0, 1], [0, -1, -1]])[np.arange(60, 84) % 3]
    change = 1e-6 * symmetric(60, np.random.default_rng(0))
    up, down = (
        np.logaddexp(0, -signs * (found.scores + found.refit(each))).sum() / 24
        for each in (change, -change)
    )
    assert (found.gradient() * change).sum() == pytest.approx((up - down) / 2, rel=1e-3)


def test_with_no_free_support_vector_only_the_intercept_moves():
    found = gram_sensitivity(SVC(C=0.01), **problem())
    response = found.response(1e-6 * symmetric(60, np.random.default_rng(0)))
    assert found.free.size == 0
    assert response[0] != 0 and np.ptp(response) == 0


@pytest.mark.parametrize("model", [SVC(), SVC(C=0.01), SVC(kernel="linear", C=0.3)], ids=repr)
def test_repeated_rows_share_their_derivative(model):
    data, twice = problem(n=30), np.arange(60) % 30
    found = gram_sensitivity(model, data["X"][twice], data["y"][twice], X_test=data["X_test"])
    once = gram_sensitivity(clone(model).set_params(C=2 * model.C), **data)
    np.testing.assert_allclose(4 * found.gradient(0), once.gradient(0)[twice][:, twice], atol=1e-3)
    change = 1e-7 * symmetric(30, np.random.default_rng(0))[twice][:, twice]
    central = (found.refit(change) - found.refit(-change)) / 2
    assert np.linalg.norm(found.response(change) - central) < 0.01 * np.linalg.norm(central)


@pytest.mark.parametrize("seed", range(20))
def test_a_response_is_near_the_refit_or_says_that_it_is_not(seed):
    rng = np.random.default_rng(seed)
    data = problem(rng.integers(2, 4), seed=seed)
    data["X"] = data["X"].round(seed % 3)  # ties, and margins that hold more rows than features
    model = SVC(C=10 ** rng.uniform(-2, 3), kernel=["rbf", "linear"][seed % 2])
    found = gram_sensitivity(model.set_params(decision_function_shape="ovo"), **data)
    warned = []
    for size in (1e-7, 1e-4, 1e-2, 1):
        factors = rng.normal(size=(60, 3))
        change = size * factors @ factors.T
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            response = found.response(change)
        warned.append(bool(caught))
        exact = found.refit(change)
        assert caught or np.linalg.norm(response - exact) <= 0.2 * np.linalg.norm(exact)
    assert warned[-1]


@pytest.mark.parametrize(
    ("n", "d", "C"), [(300, 2, 1), (300, 2, 30), (400, 3, 0.01), (150, 3, 1), (150, 3, 30)]
)
def test_repeated_integer_rows_take_a_change_that_makes_the_matrix_indefinite(n, d, C):
    data = load_dataset("wisconsin")
    X, y = data.X[:n, :d], data.y[:n]
    found = gram_sensitivity(SVC(kernel="linear", C=C), X, y, X_test=data.X[600:, :d])
    kinds = np.unique(X, axis=0, return_inverse=True)[1].ravel()
    noise = symmetric(n, np.random.default_rng(0))[kinds][:, kinds]
    change = 1e-6 / C * noise
    (forward, _), (backward, _) = (with_warnings(found.refit, each) for each in (change, -change))
    for sign, exact in ((1, forward), (-1, backward)):
        response, _ = with_warnings(found.response, sign * change)
        assert np.linalg.norm(response - exact) < 0.01 * np.linalg.norm(exact)


@pytest.mark.parametrize("d", [1, 2, 3, 9])
@pytest.mark.parametrize("C", [0.001, 0.01, 1, 30])
def test_on_integer_rows_a_derivative_is_two_sided_or_says_that_it_is_not(d, C):
    data = load_dataset("wisconsin")
    X, y = data.X[:150, :d], data.y[:150]
    found = gram_sensitivity(SVC(kernel="linear", C=C), X, y, X_test=data.X[600:, :d])
    kinds = np.unique(X, axis=0, return_inverse=True)[1].ravel()
    noise = 1e-6 / C * symmetric(150, np.random.default_rng(0))
    for change in (noise, noise[kinds][:, kinds]):  # the last treats repeated rows alike
        forward, backward = (with_warnings(found.refit, each)[0] for each in (change, -change))
        response, said = with_warnings(found.response, change)
        is_smooth = np.linalg.norm(forward + backward) < 0.01 * np.linalg.norm(forward)
        assert np.linalg.norm(response - forward) < 0.01 * np.linalg.norm(forward)
        assert is_smooth or "one-sided" in said
    gradient, said = with_warnings(found.gradient, 0)
    assert "kink" in said or (gradient * change).sum() == pytest.approx(-backward[0], rel=0.01)


def test_a_row_on_its_margin_with_no_weight_gives_the_one_sided_derivative():
    X, y = np.array([[-1.0, 0], [1, 0], [1, 1]]), [0, 1, 1]
    found = gram_sensitivity(SVC(kernel="linear", C=10), X, y, X_test=[[0, 1]])
    with pytest.warns(UserWarning, match="kink"):
        found.gradient(0)
    # Moving the last row inwards by t tilts the boundary by t, and moving it outwards does nothing.
    moved = np.outer([0, 0, -1e-6], X[:, 0])
    for sign, expected in ((1, 1e-6), (-1, 0)):
        with pytest.warns(UserWarning, match="one-sided"):
            response = found.response(sign * (moved + moved.T))
        assert response == pytest.approx([expected], abs=1e-9)


def test_a_refit_of_an_indefinite_matrix_stays_on_its_optimum_and_tells_of_another():
    saturated, has_other = SVC(kernel="sigmoid", gamma=2, coef0=1, C=10), []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(100, 4))
        y, change = X[:, 0] + rng.normal(size=100) > 0, 1e-8 * symmetric(100, rng)
        found = gram_sensitivity(saturated, X, y, X_test=X[:20])
        exact, said = with_warnings(found.refit, change)
        np.testing.assert_allclose(exact, found.response(change), rtol=0.01)
        fresh = SVC(kernel="precomputed", C=10, tol=1e-5).fit(found.gram + change, y)
        has_other.append(
            np.abs(fresh.decision_function(found.test_gram) - found.scores).max() > 0.01
        )
        assert ("several optima" in said) == has_other[-1]
    assert any(has_other)


def test_negated_squared_distances_give_the_linear_kernels_scores():
    data = problem()
    linear = gram_sensitivity(SVC(kernel="linear"), **data)
    K, K_test = (-cdist(data[side], data["X"], "sqeuclidean") / 2 - 1 for side in ("X", "X_test"))
    found = gram_sensitivity(SVC(kernel="precomputed"), K, data["y"], X_test=K_test)
    np.testing.assert_allclose(found.scores, linear.scores, atol=1e-7)
    np.testing.assert_allclose(found.gradient(0), linear.gradient(0), atol=1e-6)


def test_entries_are_the_largest_of_the_gradient():
    found = gram_sensitivity(SVC(), **problem())
    table, gradient = found.entries(7, row=3), found.gradient(3)
    np.testing.assert_array_equal(table.derivative, gradient[table.i, table.j])
    largest = np.sort(np.abs(np.triu(gradient)), axis=None)[::-1]
    np.testing.assert_array_equal(table.derivative.abs(), largest[:7])
    assert all(i in found.free or j in found.free for i, j in zip(table.i, table.j, strict=True))
    assert len(found.entries(10**6)) == 60 * 61 // 2
    assert found.plot(Figure().subplots()).images


@pytest.mark.parametrize(("classes", "entries"), [(2, None), (2, 10), (3, None)])
def test_a_descent_keeps_its_size_and_lowers_the_error(classes, entries):
    data = problem(classes, n=80)
    found = gram_sensitivity(SVC(), **data)
    change = found.descend(0.05, entries)
    np.testing.assert_array_equal(change, change.T)
    assert np.linalg.norm(change) <= 0.05 * np.linalg.norm(found.gram) * (1 + 1e-12)
    assert np.count_nonzero(np.triu(change)) <= (entries or change.size)
    before, after = (
        SVC(kernel="precomputed").fit(K, data["y"]) for K in (found.gram, found.gram + change)
    )
    if entries is None:
        assert after.score(found.test_gram, data["y_test"]) > before.score(
            found.test_gram, data["y_test"]
        )
    else:  # a few entries need not mend a label
        signs = np.where(data["y_test"] == "b", 1, -1)
        first, last = (
            np.logaddexp(0, -signs * each.decision_function(found.test_gram)).mean()
            for each in (before, after)
        )
        assert last < first
    assert not found.descend(0).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.gradient(), "pass y_test"),
        (lambda s: s.descend(0.01), "pass y_test"),
        (lambda s: s.gradient(24), "row is 24, which is out of range"),
        (lambda s: s.response(np.tri(60)), "change must be symmetric"),
        (lambda s: s.refit(np.eye(3)), r"change must have shape \(60, 60\)"),
        (lambda s: s.refit(np.eye(60), np.ones((60, 24))), "test_change must have shape"),
    ],
)
def test_bad_calls_name_their_fix(call, message):
    found = gram_sensitivity(SVC(), **problem() | {"y_test": None})
    with pytest.raises(ValueError, match=message):
        call(found)


def test_bad_problems_are_refused():
    data = problem()
    with pytest.raises(TypeError, match="not LogisticRegression"):
        gram_sensitivity(LogisticRegression(), **data)
    with pytest.raises(ValueError, match="y_test holds 'z'"):
        gram_sensitivity(SVC(), **data | {"y_test": ["z"] * 24})
    frame = pd.DataFrame(data["X"], columns=list("pqrs"))
    with pytest.raises(ValueError, match="another order"):
        gram_sensitivity(SVC(), frame, data["y"], X_test=frame[list("srqp")])

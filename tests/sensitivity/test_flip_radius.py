"""The flip radius's bounds, against searches that use only the model's own `predict`."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.optimize import linprog
from scipy.sparse import csr_array
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import SVC, LinearSVC

from perturb import RBF, Laplacian, Matern, RationalQuadratic, flip_radius

NORMS = pytest.mark.parametrize("norm", [2, np.inf])


def blobs(rng, d, classes=2, n=40):
    y = np.arange(n) % classes
    return rng.normal(rng.normal(size=(classes, d))[y], 0.8), y


def filling(rng, d, norm):
    """Points of the unit ball: a fine grid of it in one and two dimensions, and else a sample."""
    if d <= 2:
        axis = np.linspace(-1, 1, 2001 if d == 1 else 45)
        points = np.stack(np.meshgrid(*[axis] * d), axis=-1).reshape(-1, d)
    else:
        points = rng.normal(size=(2000, d)) * rng.choice([0.2, 1, 100], (2000, 1))
    if norm == 2:
        return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1)
    return points.clip(-1, 1)


def assert_brackets(model, X, norm, rng, scale=None):
    found = flip_radius(model, X, norm=norm, scale=scale)
    scales = np.broadcast_to(1.0 if scale is None else scale, X.shape)
    assert (found.lower <= found.upper).all()
    np.testing.assert_array_equal(found.labels, model.predict(X))
    for row, units, lower, label in zip(X, scales, found.lower, found.labels, strict=True):
        if lower > 0:
            inside = row + min(lower, 1e6) * filling(rng, X.shape[1], norm) * units
            assert (model.predict(inside) == label).all()
    has = np.isfinite(found.upper)
    assert np.isnan(found.examples[~has]).all()
    if has.any():
        assert (model.predict(found.examples[has]) != found.labels[has]).all()
        moves = (found.examples - X)[has]
        assert not moves[scales[has] == 0].any()
        sizes = np.linalg.norm(moves / np.where(scales > 0, scales, 1)[has], norm, axis=1)
        np.testing.assert_allclose(sizes, found.upper[has])
    return found


def on_boundary(model, first, second):
    for _ in range(60):
        middle = (first + second) / 2
        same = model.predict([middle])[0] == model.predict([first])[0]
        first, second = (middle, second) if same else (first, middle)
    return first


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=pytest.mark.slow if seed >= 12 else ()) for seed in range(72)]
)
def test_no_flip_lies_inside_a_proved_radius(seed):
    rng = np.random.default_rng(seed)
    d, classes = (1, 2, 2, 5)[seed % 4], (2, 2, 4)[seed % 3]
    X, y = blobs(rng, d, classes)
    X[-8:] = X[rng.integers(32, size=8)]  # repeated rows, some with another label
    X += rng.choice([0, 1e4])
    svc = SVC(C=10 ** rng.uniform(-1, 5), gamma=10 ** rng.uniform(-1.5, 3))
    svc.set_params(break_ties=seed % 5 == 0)
    steps = [[], [], [StandardScaler()], [MinMaxScaler(), PCA(max(d - 1, 1))]][rng.integers(4)]
    model = make_pipeline(*steps, svc).fit(X, y)
    near = X[:3] + rng.normal(0, 0.3, (3, d))
    rows = np.vstack([near, X[-2:], X[0] + 30, on_boundary(model, X[0], X[1])])
    scale = rng.choice([0, 0.3, 1, 2], rows.shape) if rng.random() < 0.5 else None
    assert_brackets(model, rows, rng.choice([2, np.inf]), rng, scale)


@NORMS
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("break_ties", [False, True])
def test_tied_votes_are_bracketed(kernel, break_ties, norm):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2)), np.arange(60) % 4
    model = SVC(kernel=kernel, gamma=0.2, C=10, break_ties=break_ties).fit(X, y)
    points = rng.normal(size=(3000, 2))
    votes = np.sort(model.decision_function(points).round(), axis=1)
    tied = points[votes[:, -1] == votes[:, -2]][:8]
    found = assert_brackets(model, tied, norm, rng)
    assert len(tied) == 8 and np.isfinite(found.upper).all()
    assert break_ties or found.lower.all()


@NORMS
@pytest.mark.parametrize(
    "model",
    [
        SVC(kernel="linear"),
        LinearSVC(fit_intercept=False),
        LogisticRegression(),
        make_pipeline(RobustScaler(), PCA(2, whiten=True), SVC(kernel="linear")),
        make_pipeline(MaxAbsScaler(), StandardScaler(with_mean=False), LinearSVC()),
        make_pipeline(MinMaxScaler((-2, 3)), LogisticRegression()),
    ],
    ids=repr,
)
def test_a_linear_model_is_exact(model, norm):
    rng = np.random.default_rng(0)
    X, y = blobs(rng, 3)
    scale = np.array([0.5, 0, 2])
    found = assert_brackets(model.fit(X, y), X[:6], norm, rng, scale)
    slopes = model.decision_function(np.diag(scale)) - model.decision_function(np.zeros((1, 3)))
    exact = np.abs(model.decision_function(X[:6])) / np.linalg.norm(slopes, 2 if norm == 2 else 1)
    assert found.method == "exact"
    np.testing.assert_allclose([found.lower, found.upper], [exact, exact], rtol=1e-7)


def test_the_largest_of_several_linear_scores_is_exact():
    X, y = blobs(np.random.default_rng(0), 3, classes=4)
    model = LogisticRegression().fit(X, y)
    found = flip_radius(model, X[:4], norm=np.inf)
    box = np.block([[np.eye(3), -np.ones((3, 1))], [-np.eye(3), -np.ones((3, 1))]])
    for scores, lower, upper in zip(
        model.decision_function(X), found.lower, found.upper, strict=False
    ):
        won = scores.argmax()
        exact = min(
            linprog(
                [0, 0, 0, 1],
                np.vstack([box, [*(model.coef_[won] - model.coef_[rival]), 0]]),
                [0] * 6 + [scores[rival] - scores[won]],
                bounds=(None, None),
            ).fun
            for rival in set(range(4)) - {won}
        )
        assert [lower, upper] == pytest.approx([exact, exact], rel=1e-6)


@NORMS
@pytest.mark.parametrize(
    ("svc", "method"),
    [
        (SVC(kernel=RBF(gamma=0.4)), "expansion"),
        (SVC(kernel="poly", coef0=1), "norm"),
        (SVC(kernel="poly", degree=2), "norm"),
        (SVC(kernel=Laplacian(gamma=0.5)), "norm"),
        (SVC(kernel=Matern(nu=1.7)), "norm"),
        (SVC(kernel=RationalQuadratic()), "norm"),
        (SVC(kernel="poly", coef0=-1), "none"),
        (SVC(kernel="sigmoid"), "none"),
    ],
    ids=repr,
)
def test_other_kernels_say_what_they_prove(svc, method, norm):
    rng = np.random.default_rng(1)
    X, y = blobs(rng, 2)
    found = assert_brackets(svc.fit(X, y), X[:3] + 0.1, norm, rng)
    assert found.method == method
    assert (found.lower > 0).tolist() == [method != "none"] * 3
    assert np.isfinite(found.upper).all()


@NORMS
def test_the_search_finds_the_nearest_flip_of_a_fine_grid(norm):
    X, y = blobs(np.random.default_rng(2), 2, classes=3)
    model = SVC(C=10, gamma=1).fit(X, y)
    grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 250)] * 2), axis=-1).reshape(-1, 2)
    labels, found = model.predict(grid), flip_radius(model, X, norm=norm)
    nearest = [
        np.linalg.norm(grid[labels != label] - row, norm, axis=1).min()
        for row, label in zip(X, found.labels, strict=True)
    ]
    assert (found.upper <= 1.01 * np.array(nearest)).all()


@pytest.mark.parametrize(("norm", "ratio"), [(2, 0.8), (np.inf, 0.65)])
def test_the_bounds_are_close_on_real_rows(norm, ratio):
    X, y = load_wine(return_X_y=True, as_frame=True)
    model = make_pipeline(StandardScaler(), SVC()).fit(X[::2], y[::2].map(dict(enumerate("abc"))))
    found = flip_radius(model, X[1::8], norm=norm, scale=X.std())
    assert np.median(found.lower / found.upper) > ratio
    assert found.examples.index.equals(X.index[1::8])
    np.testing.assert_array_equal(model.predict(found.examples), found.new_labels)


def test_a_row_that_cannot_flip_is_safe_at_every_radius():
    X, y = blobs(np.random.default_rng(0), 2)
    for model in (SVC().fit(X, y), LinearSVC().fit(X, y)):
        found = flip_radius(model, X[:2], scale=[[0, 0], [1, 1]])
        assert found.lower[0] == found.upper[0] == np.inf > found.upper[1]


def test_a_score_of_exactly_zero_flips_at_once():
    X, y = blobs(np.random.default_rng(0), 2)
    found = flip_radius(LinearSVC(fit_intercept=False).fit(X, y), np.zeros((1, 2)))
    assert found.lower[0] == 0 and 0 < found.upper[0] < 1e-12


def test_a_model_fitted_on_sparse_rows_gives_the_same_radii():
    X, y = blobs(np.random.default_rng(0), 2, classes=3)
    dense, sparse = (flip_radius(SVC(gamma=1).fit(rows, y), X[:3]) for rows in (X, csr_array(X)))
    np.testing.assert_allclose(sparse.upper, dense.upper, rtol=1e-4)


def test_the_plot_gives_certified_accuracy():
    X, y = blobs(np.random.default_rng(0), 2)
    model = SVC().fit(X, y)
    found = flip_radius(model, X)
    radii, certified = found.plot(Figure().subplots(), y=y).lines[1].get_data()
    expected = [((found.lower >= radius) & (model.predict(X) == y)).mean() for radius in radii]
    np.testing.assert_allclose(certified, expected, atol=1e-12)
    assert list(found.to_frame()) == ["label", "lower", "upper", "new_label"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (RandomForestClassifier(2), {}, "not RandomForestClassifier"),
        (make_pipeline(QuantileTransformer(n_quantiles=5), SVC()), {}, "not QuantileTransformer"),
        (make_pipeline(MinMaxScaler(clip=True), SVC()), {}, r"not MinMaxScaler\(clip=True\)"),
        (SVC(), {"norm": 1}, "norm must be 2 or np.inf"),
        (SVC(), {"scale": [1, -1]}, "must not be negative"),
        (SVC(), {"scale": [1, np.nan]}, "NaN"),
        (SVC(), {"scale": [1, 1, 1]}, "of shape"),
        (SVC(), {"scale": pd.Series({"v_err": 1, "u_err": 2})}, "another order"),
    ],
)
def test_bad_input_is_refused_by_name(model, options, message):
    X, y = blobs(np.random.default_rng(0), 2)
    frame = pd.DataFrame(X, columns=["u", "v"])
    with pytest.raises((TypeError, ValueError), match=message):
        flip_radius(model.fit(frame, y), frame, **options)


def test_a_model_must_be_fitted():
    with pytest.raises(NotFittedError):
        flip_radius(SVC(), [[0.0]])


def test_a_whitening_fitted_in_single_precision_is_read_with_its_own_floor():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(60, 2)) * 1e-8).astype(np.float32)  # spreads under that floor
    model = make_pipeline(PCA(whiten=True), LogisticRegression()).fit(X, X[:, 0] > 3e-9)
    found = flip_radius(model, X[:10].astype(float))
    np.testing.assert_allclose(found.lower, found.upper, rtol=0.01)

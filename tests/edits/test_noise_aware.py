import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import norm
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import perturb
from perturb import RBF, GaussianNoise, Linear, NoiseAwareSVC


def test_with_no_noise_it_is_svc(blobs):
    X, y, new = blobs(classes=3)
    expected = SVC(C=2).fit(X, y).decision_function(new)
    assert_allclose(NoiseAwareSVC(C=2).fit(X, y).decision_function(new), expected, atol=1e-3)


@pytest.mark.parametrize("C", [0.1, 1, 100])
def test_vanishing_noise_gives_svc_to_within_the_smoothing(C, blobs):
    X, y, new = blobs()
    scores = NoiseAwareSVC(noise=1e-9, C=C).fit(X, y).decision_function(new)
    expected = SVC(C=C).fit(X, y).decision_function(new)
    assert np.abs(scores - expected).max() < 0.05 * np.abs(expected).max()


@pytest.mark.parametrize("seed", range(3))
def test_the_linear_model_minimises_the_hinge_loss_averaged_by_quadrature(seed, blobs):
    X, y, new = blobs(seed=seed)
    rng = np.random.default_rng(seed)
    bars, weights = rng.uniform(0.3, 1.5, X.shape), rng.uniform(0.5, 2, len(y))
    grid = np.linspace(-6, 6, 601)
    density = np.exp(-(grid**2) / 2) / np.exp(-(grid**2) / 2).sum()

    def objective(theta):
        w, b = theta[:-1], theta[-1]
        margins = ((2 * y - 1) * (X @ w + b))[:, None] + np.sqrt(bars**2 @ w**2)[:, None] * grid
        return w @ w / 2 + 2 * weights @ (1 - margins).clip(0) @ density

    best = minimize(objective, np.ones(4), method="Powell", tol=1e-7).x
    model = NoiseAwareSVC(kernel=Linear(), C=2, tol=1e-8).fit(X, y, weights, noise_std=bars)
    assert_allclose(model.decision_function(new), new @ best[:-1] + best[-1], atol=0.01)


def test_the_rbf_model_minimises_the_gaussian_loss_with_moments_from_quadrature(blobs):
    X, y, new = blobs(n=12, d=2)
    kernel, signs = RBF(gamma=0.8), 2 * y - 1
    nodes, weights = np.polynomial.hermite_e.hermegauss(24)
    steps = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2) * [0.6, 0.3]
    weights = np.outer(weights, weights).ravel() / weights.sum() ** 2

    def mean_kernels(points):
        return np.column_stack([kernel(points, row + steps) @ weights for row in X])

    columns = np.array([mean_kernels(row + steps) for row in X])
    gram = weights @ columns

    def objective(theta):
        a, scores = theta[:-1], columns @ theta[:-1] + theta[-1]
        slack = 1 - signs * (scores @ weights)
        spread = np.sqrt(scores**2 @ weights - (scores @ weights) ** 2 + 0.01**2)
        loss = slack * norm.cdf(slack / spread) + spread * norm.pdf(slack / spread)
        return a @ gram @ a / 2 + 3 * loss.sum()

    best = minimize(objective, np.append(signs, 0.0)).x
    model = NoiseAwareSVC(kernel=kernel, noise=[0.6, 0.3], C=3, tol=1e-10).fit(X, y)
    assert_allclose(
        model.decision_function(new), mean_kernels(new) @ best[:-1] + best[-1], atol=1e-3
    )


@pytest.mark.parametrize(
    "kernel",
    [
        RBF(gamma=0.1),
        perturb.Polynomial(degree=2, gamma=0.1),
        perturb.Matern(length_scale=3.0),
        perturb.RationalQuadratic(length_scale=2.0),
    ],
    ids=repr,
)
def test_it_follows_an_svm_on_many_copies_more_closely_than_the_clean_svm_does(kernel, blobs):
    X, y, new = blobs(n=30)
    noise = GaussianNoise(cov=[[2.0, -0.5, 0], [-0.5, 0.2, 0], [0, 0, 0.5]])
    copies = noise.sample(np.tile(X, (50, 1)), rng=0)
    target = SVC(kernel=kernel, C=5 / 50).fit(copies, np.tile(y, 50)).decision_function(new)
    aware = NoiseAwareSVC(kernel=kernel, noise=noise, C=5).fit(X, y).decision_function(new)
    clean = SVC(kernel=kernel, C=5).fit(X, y).decision_function(new)
    assert np.linalg.norm(aware - target) < np.linalg.norm(clean - target)


def test_it_rescues_ionosphere_from_noisy_test_rows():
    data = perturb.load_dataset("ionosphere")
    X, X_test, y, y_test = train_test_split(scale(data.X), data.y, random_state=0, stratify=data.y)
    X_test, y_test = GaussianNoise(std=1).sample(np.tile(X_test, (5, 1)), rng=0), np.tile(y_test, 5)
    assert 1 - SVC().fit(X, y).score(X_test, y_test) > 0.4
    assert 1 - NoiseAwareSVC(noise=1.0).fit(X, y).score(X_test, y_test) < 0.15


@pytest.mark.slow
def test_on_few_rows_it_errs_as_an_svm_on_many_copies_does():
    X, y = load_wine(return_X_y=True)
    X, X_test, y, y_test = train_test_split(scale(X), y, random_state=0, stratify=y)
    noise, kernel = GaussianNoise(std=1), RBF(gamma=1 / 13)
    copies = noise.sample(np.tile(X, (40, 1)), rng=0), np.tile(y, 40)
    scored = noise.sample(np.tile(X_test, (200, 1)), rng=1), np.tile(y_test, 200)
    aware = NoiseAwareSVC(kernel=kernel, noise=noise).fit(X, y).predict(scored[0]) != scored[1]
    copied = SVC(gamma=1 / 13, C=1 / 40).fit(*copies).predict(scored[0]) != scored[1]
    differences = 1.0 * aware - copied
    assert differences.mean() < 0.005 + 2 * differences.std() / np.sqrt(len(differences))


def test_a_weight_of_two_is_a_repeated_row_and_zero_is_none(blobs):
    X, y, new = blobs(n=30, classes=3)
    counts = np.arange(30) // 3 % 3
    model = NoiseAwareSVC(kernel=RBF(gamma=0.3), noise=0.5, tol=1e-10)
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).decision_function(new)
    assert_allclose(model.fit(X, y, counts).decision_function(new), expected, atol=1e-4)


def test_error_bars_are_sliced_by_cross_validation_and_turn_it_from_a_noisy_feature():
    rng = np.random.default_rng(0)
    y = np.arange(80) % 2
    X = y[:, None] * [2, 2] + rng.normal(size=(80, 2)) * 0.5
    bars = rng.uniform(0.9, 1.1, X.shape) * [3, 0.1]
    model = NoiseAwareSVC(kernel=Linear())
    assert cross_val_score(model, X, y, params={"noise_std": bars}).mean() > 0.9
    origin, first, second = model.fit(X, y, noise_std=bars).decision_function(np.eye(3)[:, 1:])
    assert abs(first - origin) < 0.1 * abs(second - origin)


@pytest.mark.parametrize("kernel", [None, Linear()])
def test_the_origin_does_not_matter(kernel, blobs):
    X, y, new = blobs()
    model = NoiseAwareSVC(kernel=kernel, noise=0.5)
    expected = model.fit(X, y).decision_function(new)
    assert_allclose(model.fit(X + 1e6, y).decision_function(new + 1e6), expected, atol=1e-4)


@pytest.mark.parametrize("kernel", [None, Linear()])
@pytest.mark.parametrize("noise", [1e-6, 0.1, 1000])
@pytest.mark.parametrize("C", [1e-4, 1e4])
def test_it_converges_at_the_extremes(kernel, noise, C, blobs):
    X, y, _ = blobs()
    X[10:20] = X[:10]
    assert NoiseAwareSVC(kernel=kernel, noise=noise, C=C).fit(X, y).converged_


def test_stopping_early_warns(blobs):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        NoiseAwareSVC(noise=0.5, max_iter=2).fit(*blobs()[:2])


@pytest.mark.parametrize(
    ("settings", "noise_std", "message"),
    [
        ({"noise": np.ones((60, 3))}, None, r"fit\(X, y, noise_std"),
        ({"noise": 1.0}, np.ones((60, 3)), "give only one"),
        ({}, np.ones((59, 3)), "noise_std has a std of shape"),
        ({}, -np.ones((60, 3)), "noise_std must not be negative"),
        ({"kernel": "precomputed"}, None, "kernel must be a perturb kernel"),
        ({"basis_size": 0}, None, "basis_size must be at least 1"),
    ],
)
def test_bad_input_is_named(settings, noise_std, message, blobs):
    with pytest.raises((TypeError, ValueError), match=message):
        NoiseAwareSVC(**settings).fit(*blobs()[:2], noise_std=noise_std)


@pytest.mark.parametrize("noise", [None, 0.1])
def test_an_indefinite_kernel_is_refused_with_noise_or_without(noise, blobs):
    with pytest.raises(ValueError, match="indefinite"):
        NoiseAwareSVC(kernel=perturb.SymbolicKernel("dot**3 - dot"), noise=noise).fit(*blobs()[:2])


@pytest.mark.parametrize("unit", [1e-6, 1e-4, 1e4])
def test_the_linear_model_is_the_same_in_any_units(unit, blobs):
    X, y, new = blobs()
    expected = NoiseAwareSVC(kernel=Linear(), noise=0.5).fit(X, y).decision_function(new)
    model = NoiseAwareSVC(kernel=Linear(), noise=0.5 * unit, C=unit**-2).fit(X * unit, y)
    assert_allclose(model.decision_function(new * unit), expected, atol=1e-3)


@pytest.mark.parametrize("noise", [None, [0.2, 0.9, 0.0]])
@pytest.mark.parametrize(
    "kernel", [None, Linear(), perturb.Matern(nu=np.inf), perturb.Polynomial()]
)
def test_its_coefficients_give_its_scores(kernel, noise, blobs):
    X, y, new = blobs()
    model = NoiseAwareSVC(kernel=kernel, noise=noise).fit(X, y)
    scores = model.basis_kernel_(new, model.basis_) @ model.dual_coef_.T + model.intercept_
    assert_allclose(scores[:, 0], model.decision_function(new), atol=1e-7)
    assert hasattr(model, "coef_") == isinstance(kernel, Linear)


@pytest.mark.parametrize("classes", [2, 3])
def test_under_little_noise_its_linear_weights_are_those_of_svc(classes, blobs):
    X, y, _ = blobs(classes=classes)
    ours = NoiseAwareSVC(kernel=Linear(), noise=1e-3).fit(X, y)
    theirs = SVC(kernel="linear").fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=0.05)  # the loss is smoothed
    assert_allclose(ours.intercept_, theirs.intercept_, atol=0.05)

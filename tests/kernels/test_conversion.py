"""scikit-learn's kernels and plain functions, and each kind of kernel wherever one is taken."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import root_mean_squared_error
from sklearn.svm import SVC

from perturb import (
    RBF,
    EditedSVC,
    Laplacian,
    Linear,
    NoiseAwareSVC,
    PosteriorSVC,
    SymbolicKernel,
    check_moments,
    compare_edits,
    derive,
    edits,
    gram_drift,
    gram_moments,
    gram_spectrum,
    load_dataset,
    measure_error,
    predict_error,
)
from perturb.cli.models import named_models
from perturb.kernels.conversion import as_kernel
from perturb.models.fitting import UnsupportedModel

X = np.random.default_rng(0).normal(size=(48, 2))
y = X[:, 0] > X[:, 1] ** 2 - 0.5
FOLD = [(np.arange(32), np.arange(32, 48))]


def gaussian(X, Y):
    return np.exp(-0.5 * ((X[:, None] - Y) ** 2).sum(axis=-1))


@pytest.mark.parametrize(
    ("kernel", "method"),
    [
        (gp.ConstantKernel(2.0), "exact"),
        (gp.WhiteKernel(0.3), "exact"),
        (2 * gp.RBF([1.0, 2.0]) + gp.WhiteKernel(0.3), "exact"),
        ((gp.RBF([2.0]) + gp.WhiteKernel(0.3)) * gp.DotProduct(0.5) ** 2, "exact"),
        (gp.Matern([1.0, 2.0]) + gp.RationalQuadratic(), "quadrature"),
        (gp.ExpSineSquared(2.0, 5.0) + gp.WhiteKernel(0.3), "monte-carlo"),
        (gp.RBF() ** 0.5, "monte-carlo"),
        ((gp.RBF() + gp.WhiteKernel(0.3)) ** 0.5, "monte-carlo"),
    ],
    ids=repr,
)
def test_gaussian_process_kernels_keep_their_values(kernel, method):
    ours = as_kernel(kernel)
    assert_allclose(ours(X), kernel(X), atol=1e-13)
    assert_allclose(ours(X, X), kernel(X, X), atol=1e-13)
    for Y in (None, X[:4]):
        moments = gram_moments(kernel, X[:4], 1e-9, Y=Y)
        assert moments.method == method
        assert_allclose([moments.clean, moments.mean], [kernel(X[:4], Y)] * 2, atol=1e-7)


def test_white_noise_moves_only_the_diagonals_mean():
    plain, white = (
        gram_moments(k, X[:4], 0.3) for k in (RBF() + Linear(), RBF() + Linear() + gp.WhiteKernel())
    )
    assert_allclose(white.mean, plain.mean + np.eye(4))
    assert_allclose([white.variance, white.drift], [plain.variance, plain.drift])


def test_sampled_moments_repeat_and_have_honest_errors():
    sampled, again, exact = (gram_moments(k, X, 0.4) for k in (gaussian, gaussian, RBF(gamma=0.5)))
    assert_array_equal(sampled.mean, again.mean)
    apart = ~np.eye(len(X), dtype=bool)
    for name in ("mean", "variance"):
        misses = (getattr(sampled, name) - getattr(exact, name))[apart]
        z = misses / getattr(sampled, f"{name}_error")[apart]
        assert 0.3 < np.sqrt(np.mean(z**2)) < 2


def test_the_check_allows_for_sampled_moments_and_no_more():
    moments = gram_moments(gaussian, X[:5], 0.4)
    wrong = SimpleNamespace(mean=moments.mean, variance=1.3 * moments.variance)
    assert not check_moments(gaussian, X[:5], 0.4, moments=wrong, rng=0).passed
    vars(moments)["variance"] = wrong.variance
    assert not check_moments(gaussian, X[:5], 0.4, moments=moments, rng=0).passed


each_kind = pytest.mark.parametrize(
    "kernel",
    [
        RBF(gamma=[0.3, 0.8]),
        2 * RBF(gamma=0.5) + Linear(),
        Laplacian(gamma=0.5),
        2 * gp.RBF([1.0, 2.0]) + gp.WhiteKernel(0.5),
        gaussian,
        SymbolicKernel("prod(cos((x - y)/2)^2)"),
        SymbolicKernel("exp(sum(cos(x - y) - 1))"),
    ],
    ids=["widths", "sum", "laplacian", "gaussian process", "function", "fidelity", "periodic"],
)


@each_kind
def test_the_gram_functions_take_it(kernel):
    rows = X[:8]
    check = check_moments(kernel, rows, 0.3, draws=4000, rng=0)
    assert check.passed
    assert check.conclusive
    spectrum = gram_spectrum(kernel, rows, 0.1, components=1, rng=0)
    assert spectrum.clean[0] == pytest.approx(np.linalg.eigvalsh(as_kernel(kernel)(rows))[-1])
    assert spectrum.estimate[0] == pytest.approx(spectrum.measured[0], abs=4 * spectrum.stderr[0])
    assert gram_drift(kernel, rows, 0.3).method == gram_moments(kernel, rows, 0.3).method


@each_kind
def test_the_classifiers_see_it_as_svc_does(kernel):
    expected = SVC(kernel=kernel, tol=1e-9).fit(X, y).decision_function(X)
    edited = pickle.loads(pickle.dumps(EditedSVC(kernel=kernel, tol=1e-9).fit(X, y)))
    assert_allclose(edited.decision_function(X), expected, atol=1e-5)
    for model in (
        NoiseAwareSVC(kernel=kernel, noise=0.05),
        PosteriorSVC(kernel=kernel, noise=0.05),
    ):
        assert np.mean(model.fit(X, y).predict(X) == (expected > 0)) > 0.9


@each_kind
def test_the_error_functions_take_it(kernel):
    model, noise = SVC(kernel=kernel), {"train_noise": 0.3, "test_noise": 0.3, "cv": FOLD}
    measured = measure_error(model, X, y, draws=60, rng=0, **noise)
    assert measured.clean_error == pytest.approx(
        1 - model.fit(X[:32], y[:32]).score(X[32:], y[32:])
    )
    predicted = predict_error(model, X, y, **noise, method="cavity")
    assert predicted.error == pytest.approx(measured.error, abs=4 * measured.stderr)


@each_kind
def test_edits_are_compared_with_it(kernel):
    options = {"train_noise": 0.3, "cv": 2, "inner_folds": 2, "repeats": 1, "budget": 2, "draws": 2}
    compared = compare_edits(X, y, kernel=kernel, edits=[edits.Ridge()], rng=0, **options)
    assert compared.to_frame().error.min() < 0.25


@pytest.mark.parametrize(
    "model",
    [
        GaussianProcessRegressor(
            2 * gp.RBF([1.0, 3.0]) + 0.3 * gp.DotProduct() + gp.WhiteKernel(0.2), optimizer=None
        ),
        GaussianProcessRegressor((gp.RBF([1.0, 3.0]) + gp.WhiteKernel()) ** 0.5, optimizer=None),
        KernelRidge(kernel="laplacian", alpha=0.3),
        KernelRidge(kernel=gp.Matern([1.0, 3.0]) + gp.WhiteKernel(5.0), alpha=0.3),
    ],
    ids=[
        "gaussian process",
        "white noise under a root",
        "laplacian",
        "white noise that is never used",
    ],
)
def test_regressors_take_them(model):
    targets = np.sin(2 * X[:, 0]) + X[:, 1]
    noise = {"train_noise": 0.2, "test_noise": 0.2, "cv": FOLD}
    predicted = predict_error(model, X, targets, **noise, method="cavity")
    fitted = model.fit(X[:32], targets[:32]).predict(X[32:])
    assert predicted.clean_error == pytest.approx(root_mean_squared_error(targets[32:], fitted))
    measured = measure_error(model, X, targets, draws=60, rng=0, **noise)
    assert predicted.error == pytest.approx(measured.error, abs=4 * measured.stderr)


def test_the_command_names_the_laplacian():
    data = load_dataset("sonar")

    def gamma(given):
        options = {"C": 1.0, "kernel": ["laplacian"], "gamma": given, "scale": False}
        return named_models(data, options, [])["Laplacian"].kernel.gamma

    expected = [1 / (60 * data.X.std()), 1 / 60, 0.2]
    assert [gamma(None), gamma("auto"), gamma(0.2)] == pytest.approx(expected)


def test_derive_takes_a_kernel_or_refuses_it_by_name():
    assert derive(gp.RBF(2.0)).mean == derive(RBF(gamma=0.125)).mean
    with pytest.raises(TypeError, match="kernel gaussian has no formula"):
        derive(gaussian)


@pytest.mark.parametrize(
    ("kernel", "error", "message"),
    [
        (RBF, TypeError, "kernel must be a perturb kernel"),
        (lambda x, y: 1.0, ValueError, r"return their Gram matrix, of shape \(48, 48\)"),
        (lambda X, Y: np.nan * X @ Y.T, ValueError, "the kernel's Gram matrix has a NaN"),
        (gp.RBF() + Linear(), TypeError, "write perturb's kernel first"),
    ],
)
def test_what_is_no_kernel_is_refused(kernel, error, message):
    with pytest.raises(error, match=message):
        _ = gram_moments(kernel, X, 0.1).mean


def test_white_noise_inside_a_product_is_no_ridge():
    model = GaussianProcessRegressor(gp.RBF() + gp.DotProduct() * gp.WhiteKernel(), optimizer=None)
    with pytest.raises(UnsupportedModel, match="gives each row another variance"):
        predict_error(model, X, X[:, 0], train_noise=0.1)

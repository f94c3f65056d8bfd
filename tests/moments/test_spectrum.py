from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import KernelPCA

from perturb import RBF, GaussianNoise, Linear, Matern, Polynomial, gram_moments, gram_spectrum
from perturb._plotting import new_axes
from perturb.moments.fluctuation import fluctuation_of

X = np.random.default_rng(0).normal(size=(70, 4)) * [2, 1.3, 0.8, 0.4]
Y = X[:, 0] > 0
KERNELS = [Linear(), RBF(gamma=0.1), Polynomial(gamma=0.2), Matern(length_scale=3)]


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("centre", [False, True])
def test_estimates_are_right_under_small_noise(kernel, centre):
    noise = GaussianNoise(relative=1e-3)
    result = gram_spectrum(kernel, X, noise, y=Y, centre=centre, draws=300, rng=0)
    assert (np.abs(result.estimate - result.measured) < 4 * result.stderr).all()
    assert (result.stderr < 0.06 * result.measured).all()


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("std", [0.01, 0.5, 20])
@pytest.mark.parametrize("centre", [False, True])
def test_bounds_hold(kernel, std, centre):
    result = gram_spectrum(kernel, X[:30], std, y=Y[:30], centre=centre, draws=40, rng=0)
    assert (result.measured - 4 * result.stderr <= result.bound).all()
    assert np.isfinite(result.estimate).all()


@pytest.mark.parametrize("kernel", [RBF(gamma=0.5), Polynomial(gamma=0.2)], ids=repr)
def test_under_large_noise_an_estimate_is_close_or_says_that_it_is_not_theory(kernel):
    found = [gram_spectrum(kernel, X[:40], std, draws=100, rng=0) for std in (0.02, 0.5, 3)]
    assert set(found[0].method) == {"perturbation"}
    assert found[-1].method[2] == "monte-carlo"
    for result in found:
        miss = np.abs(result.estimate - result.measured)[:3]
        assert (miss < 0.25 * result.measured[:3] + 3 * result.stderr[:3]).all()
    assert "unreliable" in repr(gram_spectrum(kernel, X[:40], 3, draws=0))


def test_weyls_bound_is_nearly_reached_by_a_single_noisy_row():
    result = gram_spectrum(Linear(), [[5.0], [0.0]], [[0.01], [0]], components=1, rng=0)
    assert abs(result.bound[0] - result.measured[0]) < 4 * result.stderr[0]


def test_fluctuation_is_exact_for_the_linear_kernel_on_a_line():
    """There the two Hermite terms and the uncorrelated rest make up the whole fluctuation."""
    moments = gram_moments(Linear(), X[:4, :1], [[0.5], [1.0], [0.2], [2.0]])
    vectors, weights = np.linalg.qr(X[:4])[0], X[:4] @ X[:4].T
    ours = fluctuation_of(moments, vectors, 2, weights)
    full = np.reshape([moments.covariance(*at) for at in product(range(4), repeat=4)], (4,) * 4)
    couplings = np.einsum("ia,jb,ka,lb,ijkl->ab", *[vectors, vectors[:, :2]] * 2, full)
    assert_allclose(ours.couplings, couplings)
    assert_allclose(ours.totals, couplings.sum(axis=0))
    assert_allclose(ours.overlap, np.einsum("ij,kl,ijkl", weights, weights, full))


def test_clean_values_and_no_noise():
    result = gram_spectrum(RBF(gamma=0.1), X, 0, y=Y, components=2, draws=0)
    gram, signs = RBF(gamma=0.1)(X), np.where(Y, 1, -1)
    alignment = signs @ gram @ signs / (len(X) * np.linalg.norm(gram))
    assert result.quantity == ("eigenvalue 1", "eigenvalue 2", "eigenspace", "alignment")
    assert_allclose(result.clean, [*np.linalg.eigvalsh(gram)[:-3:-1], 0, alignment])
    assert not result.bound.any()
    assert_allclose(result.estimate, 0, atol=1e-12)
    assert np.isnan(result.measured).all()


def test_a_closed_gap_gives_the_trivial_bound():
    result = gram_spectrum(RBF(gamma=1e6), X[:10], 1e-3, rng=0, draws=2)
    assert result.quantity[-1] == "eigenspace"
    assert result.bound[-1] == 1
    assert np.isfinite(result.estimate).all()


def test_centred_eigenvalues_are_those_of_kernel_pca():
    result = gram_spectrum(RBF(gamma=0.1), X, 0.1, centre=True, draws=0)
    assert_allclose(result.clean[:3], KernelPCA(3, kernel="rbf", gamma=0.1).fit(X).eigenvalues_)


def test_a_centred_linear_kernel_does_not_see_the_origin():
    near, far = (
        gram_spectrum(Linear(), rows, 0.3, y=Y, centre=True, draws=5, rng=0) for rows in (X, X + 30)
    )
    assert_allclose(far.measured, near.measured, rtol=1e-8)
    assert_allclose(far.estimate, near.estimate, rtol=0.01)


def test_a_large_table_s_eigenvalues_are_those_of_its_draws():
    """From 300 rows they come from Lanczos's method, and at 30 rows a component they do not."""
    rows = np.random.default_rng(1).normal(size=(300, 2))
    few, many = (gram_spectrum(RBF(), rows, 0.3, components=p, draws=3, rng=5) for p in (2, 11))
    assert_allclose(few.measured[:2], many.measured[:2])


def test_table_and_plot():
    result = gram_spectrum(RBF(gamma=0.1), X, 0.3, y=Y, draws=10, rng=0)
    assert_array_equal(result.to_frame()["bound"], result.bound)
    assert "eigenspace" in repr(result)
    assert "bound" not in repr(result) + result._repr_html_()
    assert len(result.plot(new_axes()).get_legend().texts) == 2
    ax = result.plot(new_axes(), bounds=True)
    assert_allclose(ax.lines[0].get_xdata()[:3], result.bound[:3] / result.clean[0])
    assert len(ax.get_legend().texts) == 3


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (X[:3], {}, "components must be less than the number of rows"),
        (X[:4], {"centre": True}, "less than the number of rows less one, 3"),
        (X, {"draws": 1}, "draws must be 0, or at least 2"),
        (X, {"y": np.ones(70)}, "y has one class"),
        (X, {"y": Y[:5]}, "y must hold one label"),
        (0 * X, {}, "Gram matrix of X is zero"),
        (np.zeros((10**6, 1)), {}, "gram_drift"),
    ],
)
def test_bad_input(rows, options, message):
    with pytest.raises(ValueError, match=message):
        gram_spectrum(Linear(), rows, 0.1, **options)

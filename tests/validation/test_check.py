from types import SimpleNamespace

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.gaussian_process.kernels import ExpSineSquared

from perturb import (
    RBF,
    GaussianNoise,
    Linear,
    Matern,
    Polynomial,
    RationalQuadratic,
    SymbolicKernel,
    check_moments,
    gram_moments,
    load_dataset,
)
from perturb.validation.monte_carlo import PowerSums

X = np.random.default_rng(0).standard_normal((30, 4))
FEW, Z = X[:6], X[6:10]
KERNEL = RBF(gamma=0.2)
ROOTS = np.random.default_rng(1).standard_normal((6, 4, 4)) / 8
may_be_inconclusive = pytest.mark.filterwarnings("ignore:check_moments is inconclusive")


def claims(kernel=KERNEL, rows=FEW, noise=0.5, *, mean=1.0, variance=1.0):
    """The right moments, with those off the diagonal multiplied."""
    right, off = gram_moments(kernel, rows, noise), ~np.eye(len(rows), dtype=bool)
    return SimpleNamespace(
        mean=right.mean * np.where(off, mean, 1),
        variance=right.variance * np.where(off, variance, 1),
    )


@pytest.mark.parametrize(
    "noise",
    [0.2, [0.1, 0, 0.2, 0.3], GaussianNoise(relative=0.1), GaussianNoise(cov=ROOTS @ ROOTS.mT)],
)
@pytest.mark.parametrize(
    "kernel",
    [KERNEL, Linear(), Polynomial(gamma=0.1), Matern(length_scale=2), RationalQuadratic()],
    ids=repr,
)
def test_right_formulas_pass(kernel, noise):
    check = check_moments(kernel, FEW, noise, draws=8000, rng=0)
    assert check.passed and check.conclusive
    assert check.max_z > 0.5


@may_be_inconclusive
@pytest.mark.parametrize(
    ("kernel", "rows", "noise", "draws"),
    [
        (KERNEL, FEW, 0.5, 2),
        (KERNEL, FEW, 0.5, 30),
        (KERNEL, FEW, 1e-9, 1500),
        (KERNEL, FEW, 1e-20, 100),
        (KERNEL, FEW, 100, 500),
        (KERNEL, FEW + 1e8, 1e-9, 500),
        (KERNEL, FEW[[0, 0, 0, 1]], 0.1, 1500),
        (KERNEL, 40 * FEW, 1, 500),
        (Linear(), FEW + 1e8, 1e-6, 1500),
        (Polynomial(degree=10), FEW, 1, 1500),
        (SymbolicKernel("tanh(dot)"), 3 * FEW, 0.3, 1500),
    ],
)
def test_hard_cases_raise_no_false_alarm(kernel, rows, noise, draws):
    right = gram_moments(kernel, rows, noise)
    for seed in range(4):
        assert check_moments(kernel, rows, noise, draws=draws, rng=seed, moments=right).passed


def test_far_apart_rows_are_counted_as_untestable():
    with pytest.warns(UserWarning, match="inconclusive"):
        check = check_moments(
            RBF(gamma=0.1), load_dataset("wisconsin").X[:40], 1, draws=2000, rng=0
        )
    assert check.passed and not check.conclusive  # though some of each moment were tested
    assert 0 < check.untestable_means < check.untestable_variances <= check.untestable < 780
    assert np.isnan(check.z_mean).sum() == 2 * check.untestable_means


def test_a_testable_diagonal_does_not_make_the_rest_conclusive():
    kernel, rows = SymbolicKernel("tanh(dot)"), [[0.5], [100.0]]
    with pytest.warns(UserWarning, match="inconclusive"):
        check = check_moments(kernel, rows, [[0.05], [0]], draws=3000, rng=0)
    assert not np.isnan([check.z_mean[0, 0], check.z_variance[0, 0]]).any()
    assert check.passed and not check.conclusive


def test_a_peak_too_rare_to_be_drawn_is_no_false_alarm():
    kernel = SymbolicKernel("exp(-r2/1000) + exp(-100*r2)")
    assert check_moments(kernel, X[:8], 0.4, draws=2000, rng=0).passed
    wrong = claims(kernel, X[:8], 0.4, mean=1.02)
    assert not check_moments(kernel, X[:8], 0.4, draws=2000, rng=0, moments=wrong).passed


@pytest.mark.slow
@pytest.mark.parametrize("fault", [{"mean": 1.02}, {"variance": 1.1}, {"variance": 0.9}], ids=str)
def test_power(fault):
    check = check_moments(KERNEL, X, 0.5, draws=20_000, rng=0, moments=claims(rows=X, **fault))
    assert not check.passed
    assert check.worst[0] in fault
    assert "FAILED" in repr(check)


@pytest.mark.parametrize("fault", [{"variance": 1e30}, {"variance": 0}, {"mean": 0}], ids=str)
def test_a_claim_cannot_make_itself_untestable(fault):
    right = check_moments(KERNEL, FEW, 0.5, draws=2000, rng=0)
    wrong = check_moments(KERNEL, FEW, 0.5, draws=2000, rng=0, moments=claims(**fault))
    assert not wrong.passed
    assert wrong.untestable == right.untestable


def test_a_heavy_tailed_variance_can_still_be_too_small():
    kernel = SymbolicKernel("exp(dot)")
    wrong = claims(kernel, noise=0.3, variance=0.2)
    check = check_moments(kernel, FEW, 0.3, draws=4000, rng=0, moments=wrong)
    assert check.untestable_variances == check.entries
    assert not check.passed


@pytest.mark.slow
@may_be_inconclusive
@pytest.mark.parametrize("noise", [0.1, 1])
@pytest.mark.parametrize("factor", [0.5, 2])
@pytest.mark.parametrize(
    "kernel", [Linear(), KERNEL, RBF(), Matern(length_scale=2), RationalQuadratic()], ids=repr
)
def test_a_variance_off_by_two_fails_in_every_entry_that_is_tested(kernel, factor, noise):
    wrong = claims(kernel, noise=noise, variance=factor)
    check = check_moments(kernel, FEW, noise, draws=20_000, rng=0, moments=wrong)
    z = check.z_variance[np.triu_indices(6, 1)]
    assert not check.passed and check.worst[0] == "variance"
    assert (z[~np.isnan(z)] > check.threshold).all()


@pytest.mark.parametrize("noise", [0.7, GaussianNoise(cov=9 * ROOTS @ ROOTS.mT)])
@pytest.mark.parametrize(
    "kernel",
    [Polynomial(), Polynomial(degree=20, gamma=0.2, coef0=-1), SymbolicKernel("r2^4 - r2")],
    ids=repr,
)
def test_heavy_tails_leave_a_polynomial_testable(kernel, noise):
    right = check_moments(kernel, FEW, noise, draws=500, rng=0)
    assert right.passed and right.conclusive and right.untestable == 0
    for factor in (0.5, 2):
        for place in [(0, 1), (4, 2), (3, 3)][: 2 if "r2" in repr(kernel) else 3]:
            wrong = claims(kernel, noise=noise)
            wrong.variance[place] *= factor
            check = check_moments(kernel, FEW, noise, draws=500, rng=0, moments=wrong)
            assert (check.passed, check.worst) == (False, ("variance", *place))


def test_a_cubic_kernels_variances_a_hundred_times_too_large():
    wrong = claims(Polynomial(degree=3), X[:8], 0.7, variance=100)
    assert not check_moments(Polynomial(degree=3), X[:8], 0.7, rng=0, moments=wrong).passed


def test_a_degree_beyond_quadrature_is_inconclusive():
    with pytest.warns(UserWarning, match="inconclusive"):
        assert check_moments(Polynomial(degree=32), FEW, 1, draws=500, rng=0).passed


@pytest.mark.parametrize("place", [(0, 1), (4, 2), (3, 3)])
@pytest.mark.parametrize(
    ("moment", "value"),
    [("mean", np.nan), ("variance", np.nan), ("variance", np.inf), ("variance", -1)],
)
def test_impossible_claims_fail_even_where_nothing_is_testable(moment, value, place):
    wrong = claims(noise=100)
    getattr(wrong, moment)[place] = value
    check = check_moments(KERNEL, FEW, 100, draws=20, rng=0, moments=wrong)
    assert not check.passed
    assert (check.max_z, check.worst) == (np.inf, (moment, *place))


def test_the_diagonal_holds_one_draw_twice():
    two_draws = gram_moments(KERNEL, FEW, 0.5, Y=FEW, Y_noise=0.5)
    check = check_moments(KERNEL, FEW, 0.5, draws=100, rng=0, moments=two_draws)
    assert not check.passed
    assert check.worst[1] == check.worst[2]


def test_no_noise_is_tested_to_rounding():
    check = check_moments(KERNEL, FEW, 0, draws=20, rng=0)
    assert check.passed and check.conclusive and check.untestable == 0
    for wrong in (claims(noise=0, mean=1 + 1e-8), claims(noise=1e-5)):
        assert not check_moments(KERNEL, FEW, 0, draws=20, rng=0, moments=wrong).passed


def test_a_variance_of_zero_may_be_found_by_subtraction():
    noise = np.c_[[0, 0, 0, 0, 0.3, 0.3]]
    mean, square = (gram_moments(RBF(gamma=gamma), FEW, noise).mean for gamma in (0.2, 0.4))
    mine = SimpleNamespace(mean=mean, variance=square - mean**2)
    assert mine.variance[:4, :4].any()
    assert check_moments(KERNEL, FEW, noise, draws=2000, rng=0, moments=mine).passed


@may_be_inconclusive
def test_a_diagonal_that_seldom_moves_is_not_taken_for_a_constant():
    kernel = SymbolicKernel("max(dot - 3, 0)")
    assert check_moments(kernel, [[1.2], [1.0]], 0.3, draws=3000, rng=0).passed


def test_a_vacuous_pass_is_not_silent():
    with pytest.warns(UserWarning, match="15 means and 15 variances are untestable"):
        check = check_moments(KERNEL, FEW, 0.5, draws=10, rng=0)
    assert check.passed and not check.conclusive
    assert "inconclusive" in repr(check)


@pytest.mark.parametrize("kernel", [KERNEL, Polynomial()], ids=repr)
def test_the_references_use_no_closed_form(kernel, monkeypatch):
    right = claims(kernel)
    for name in ("pairs", "diagonal"):
        monkeypatch.setattr(type(kernel._expectations()), name, None)
    assert check_moments(kernel, FEW, 0.5, draws=2000, rng=0, moments=right).conclusive


@may_be_inconclusive
def test_a_wrong_entry_is_found_in_any_tile():
    rows = np.random.default_rng(2).standard_normal((130, 2))
    wrong = claims(rows=rows, noise=0.01)
    assert check_moments(KERNEL, rows, 0.01, draws=300, rng=0, moments=wrong).passed
    wrong.mean[120, 3] += 0.01
    check = check_moments(KERNEL, rows, 0.01, draws=300, rng=0, moments=wrong)
    assert (check.passed, check.worst) == (False, ("mean", 120, 3))


@pytest.mark.parametrize("Y_noise", [None, 0.3, GaussianNoise(cov=ROOTS[0] @ ROOTS[0].T)])
@pytest.mark.parametrize("kernel", [KERNEL, Polynomial(degree=6)], ids=repr)
def test_other_rows(kernel, Y_noise):
    sides = {"Y": Z, "Y_noise": Y_noise}
    right = check_moments(kernel, FEW, 0.4, **sides, draws=4000, rng=0)
    assert right.passed and right.conclusive
    assert (right.entries, right.z_variance.shape) == (24, (6, 4))
    wrong = gram_moments(kernel, FEW, 0.4, **sides)
    wrong.variance[5, 1] *= 2
    check = check_moments(kernel, FEW, 0.4, **sides, draws=4000, rng=0, moments=wrong)
    assert (check.passed, check.worst) == (False, ("variance", 5, 1))


@pytest.mark.parametrize("name", ["mean", "variance"])
def test_one_moment_alone(name):
    right = getattr(claims(), name)
    check = check_moments(KERNEL, FEW, 0.5, draws=4000, rng=0, moments={name: right})
    assert check.passed and check.conclusive and check.checked == (name,)
    assert list(check.to_frame()) == ["draws", f"{name}_error", "expected"]
    assert (check.z_mean is None) != (check.z_variance is None)
    wrong = getattr(claims(mean=1.1, variance=2), name)
    assert not check_moments(KERNEL, FEW, 0.5, draws=4000, rng=0, moments={name: wrong}).passed


def test_an_array_is_a_mean_whose_constant_entries_are_still_tested():
    mean = claims().mean
    assert check_moments(KERNEL, FEW, 0.5, draws=1000, rng=0, moments=mean).conclusive
    mean[2, 2] += 1e-6
    check = check_moments(KERNEL, FEW, 0.5, draws=1000, rng=0, moments=mean)
    assert (check.passed, check.worst) == (False, ("mean", 2, 2))


@pytest.mark.parametrize("kernel", [KERNEL, Linear()], ids=repr)
def test_a_cross_product_is_not_the_product_of_the_means(kernel):
    ours = gram_moments(kernel, FEW, 0.5, Y=Z)
    both = {"mean": ours.mean, "cross_product": ours.cross_product()}
    check = check_moments(kernel, FEW, 0.5, Y=Z, draws=4000, rng=0, moments=both)
    assert check.passed and check.conclusive and check.entries == 24 + 10
    assert [line.get_label() for line in check.plot().lines][1:] == ["mean", "cross product"]
    both["cross_product"] = ours.mean.T @ ours.mean
    check = check_moments(kernel, FEW, 0.5, Y=Z, draws=4000, rng=0, moments=both)
    assert (check.passed, check.worst[0]) == (False, "cross_product")


@may_be_inconclusive
@pytest.mark.parametrize(("name", "place"), [("mean", (1, 129)), ("cross_product", (129, 3))])
def test_a_wrong_entry_is_found_in_any_tile_of_other_rows(name, place):
    rows, others = np.split(np.random.default_rng(2).standard_normal((133, 2)), [3])
    ours = gram_moments(KERNEL, rows, 0.01, Y=others)
    claim = {name: ours.mean if name == "mean" else ours.cross_product()}
    assert check_moments(KERNEL, rows, 0.01, Y=others, draws=300, rng=0, moments=claim).passed
    claim[name][place] += 0.02
    check = check_moments(KERNEL, rows, 0.01, Y=others, draws=300, rng=0, moments=claim)
    assert (check.passed, check.worst) == (False, (name, *place))


def test_jobs_do_not_change_the_result():
    alone = check_moments(KERNEL, FEW, 0.5, draws=2000, rng=3)
    with parallel_config("threading"):
        shared = check_moments(KERNEL, FEW, 0.5, draws=2000, rng=3, n_jobs=2)
    np.testing.assert_array_equal(alone.z_mean, shared.z_mean)


def test_the_error_follows_the_line_that_is_drawn():
    check = check_moments(KERNEL, X, 0.5, draws=4000, rng=0)
    frame = check.to_frame()
    assert frame["draws"].iloc[-1] == check.draws == 4000
    # Thirty independent rows leave the root mean square uncertain by about 1/√60.
    for column in ("mean_error", "variance_error"):
        np.testing.assert_allclose(frame[column] / frame["expected"], 1, atol=4 / 60**0.5)
    line, means, _ = check.plot().lines
    np.testing.assert_allclose(line.get_ydata(), frame["draws"] ** -0.5)
    np.testing.assert_array_equal(means.get_ydata(), frame["mean_error"])


def test_sampled_moments_show_their_real_differences():
    kernel, rows = ExpSineSquared(1.5, 3.0), X[:12]
    check = check_moments(kernel, rows, 0.3, draws=8000, rng=0)
    assert check.passed and check.conclusive
    for z in (check.z_mean, check.z_variance):
        assert 0.4 < np.sqrt(np.mean(z[np.triu_indices(12, 1)] ** 2)) < 1.3
    last = check.to_frame().iloc[-1]
    assert last["expected"] > 2 / 8000**0.5  # the claim's 1,024 draws are the larger error
    for column in ("mean_error", "variance_error"):
        assert last[column] == pytest.approx(last["expected"], rel=0.5)


@may_be_inconclusive
def test_values_too_rare_for_the_claim_s_own_draws_are_no_false_alarm():
    def hinge(A, B):
        return np.maximum(A @ B.T, 0)

    assert check_moments(hinge, X[:20], 0.3, draws=8000, rng=0).passed


def test_sampled_moments_of_other_noise_fail():
    kernel = ExpSineSquared(1.5, 3.0)
    wrong = gram_moments(kernel, FEW, 0.15)
    assert not check_moments(kernel, FEW, 0.3, draws=2000, rng=0, moments=wrong).passed


def test_a_difference_within_rounding_is_still_shown():
    check = check_moments(KERNEL, FEW, 0, draws=20, rng=0, moments=claims(noise=0, mean=1 + 5e-11))
    assert check.passed
    assert check.max_z == pytest.approx(check.threshold / 2, rel=0.01)


def test_sums_merge_across_scales():
    values = np.random.default_rng(0).lognormal(0, 3, (200, 5))
    sums = PowerSums.of(values[:3]) + PowerSums.of(values[3:])
    for order in (2, 4, 6):
        direct = ((values - values.mean(axis=0)) ** order).mean(axis=0)
        np.testing.assert_allclose(sums.central(order) * sums.unit**order, direct, rtol=1e-10)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"draws": 1}, ValueError, "draws must be at least 2"),
        ({"moments": "mean"}, TypeError, "moments must have a mean"),
        ({"moments": {"mean": "x"}}, TypeError, "moments.mean must be an array"),
        ({"moments": SimpleNamespace(mean=np.eye(6), var=np.eye(6))}, ValueError, "has 'var'"),
        ({"moments": {"cross_product": np.eye(6)}}, ValueError, "needs clean rows"),
        ({"Y": Z, "Y_noise": 1, "moments": {"cross_product": 0}}, ValueError, "needs clean rows"),
        ({"Y": Z, "moments": {"cross_product": np.eye(6)}}, ValueError, r"shape \(4, 4\)"),
        ({"Y": Z, "moments": np.eye(6)}, ValueError, r"shape \(6, 4\)"),
        ({"Y_noise": 1}, ValueError, "Y_noise needs Y"),
        ({"moments": SimpleNamespace(mean=np.eye(5), variance=0)}, ValueError, r"shape \(6, 6\)"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        check_moments(KERNEL, FEW, 0.5, **options)


@pytest.mark.parametrize("share", [1, 0.9])
def test_a_heavy_tailed_polynomial_mean_that_is_a_tenth_off_fails(share):
    kernel, X, Y = Polynomial(degree=3, gamma=1, coef0=1), [[1.0, 0.0]], [[0.0, 1.0]]
    mean = gram_moments(kernel, X, 1.0, Y=Y, Y_noise=1.0).mean
    check = check_moments(kernel, X, 1.0, Y=Y, Y_noise=1.0, moments=share * mean, rng=0)
    assert check.conclusive
    assert check.passed == (share == 1)

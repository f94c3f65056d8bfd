"""Hard regimes, against textbook formulas evaluated with 120 digits."""

from itertools import product

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from perturb import RBF, GaussianNoise, Linear, Matern, Polynomial, RationalQuadratic, gram_moments

ROWS = np.array([[0.25, -0.5], [1.0, 0.375], [-0.75, 0.625]])
CLUSTERS = np.array([[0, 0], [3e-6, -1e-6], [-2e-6, 4e-6], [1e8, -1e8], [1e8 + 1e-6, -1e8]])
FULL, SINGULAR = np.array([[2, -0.75], [-0.75, 1]]), np.array([[1, 3], [3, 9]])
BY_VALUE = np.array([[1, 2], [0.5, 0], [3, 1], [2, 2], [1, 0.25]])
SHAPES = {
    "scalar": np.array([np.eye(2)] * 5),
    "by feature": np.array([np.diag([1, 4])] * 5),
    "by value": np.array([np.diag(row) for row in BY_VALUE]),
    "covariance": np.array([FULL] * 5),
    "singular": np.array([SINGULAR] * 5),
    "covariance a row": np.array([FULL, SINGULAR, 2 * SINGULAR, SINGULAR, SINGULAR / 2]),
}
REGIMES = {  # rows, and a variance that is a power of two, so singular stays singular
    "ordinary": (ROWS, 2.0**-2),
    "tiny noise": (ROWS, 2.0**-60),
    "huge noise": (ROWS, 2.0**60),
    "offset and tiny noise": (ROWS + 1e8, 2.0**-60),
    "duplicates and tiny noise": (ROWS[[0, 0, 0]], 2.0**-60),
    "clusters of near duplicates": (CLUSTERS, 2.0**-40),
    "clusters and ordinary noise": (CLUSTERS, 1.0),
    "clean entries underflow": (60 * ROWS, 2.0**6),
}


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(120):
        yield


def rbf_product(X, covariances, entries):
    """E Π exp(−|x_i' − x_j'|²/2) = det(I + C)^−½ exp(−½ δᵀ(I + C)⁻¹δ), with each δ stacked."""
    signs = np.array(
        [np.eye(len(X), dtype=int)[i] - np.eye(len(X), dtype=int)[j] for i, j in entries]
    )
    delta = mp.matrix((signs @ exactly(X)).ravel().tolist())
    cov = sum(
        np.kron(np.outer(s, s), c) for s, c in zip(signs.T, exactly(covariances), strict=True)
    )
    widened = mp.eye(len(delta)) + mp.matrix(cov.tolist())
    return mp.exp(-(delta.T * mp.lu_solve(widened, delta))[0] / 2) / mp.sqrt(mp.det(widened))


def exactly(array):
    return np.vectorize(mp.mpf, otypes=[object])(np.asarray(array, dtype=float))


def assert_digits(moments, expectation, rtol=1e-9):
    """`expectation(entries, noisy)` gives the mean of a product of entries."""
    last = len(moments.mean) - 1
    for entry in [(0, 1), (1, 2), (last - 1, last), (0, last), (1, 1)]:
        mean, clean = expectation([entry]), expectation([entry], noisy=False)
        truth = [clean, mean, mean - clean, expectation([entry] * 2) - mean**2]
        ours = [getattr(moments, name)[entry] for name in ("clean", "mean", "drift", "variance")]
        assert_allclose(
            ours, np.array(truth, dtype=float), rtol=rtol, atol=1e-80 * float(abs(mean))
        )
    for first, second in [((0, 1), (0, 2)), ((0, 1), (2, 1)), ((1, 1), (0, 1))]:
        apart = expectation([first]) * expectation([second])
        truth = float(expectation([first, second]) - apart)
        ours = moments.covariance(*first, *second)
        assert_allclose(ours, truth, rtol=rtol, atol=1e-80 * float(abs(apart)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("regime", REGIMES)
def test_rbf(regime, shape):
    X, variance = REGIMES[regime]
    covariances = variance * SHAPES[shape][: len(X)]

    def expectation(entries, noisy=True):
        return rbf_product(X, noisy * covariances, entries)

    assert_digits(gram_moments(RBF(gamma=0.5), X, GaussianNoise(cov=covariances)), expectation)


def isserlis(mean, cov, factors):
    """E Π z[factors] for a Gaussian z."""
    if not factors:
        return 1
    first, *rest = factors
    total = mean[first] * isserlis(mean, cov, rest)
    for at, other in enumerate(rest):
        if first[0] == other[0]:
            total += cov[(*first, other[1])] * isserlis(mean, cov, rest[:at] + rest[at + 1 :])
    return total


@pytest.mark.parametrize("shape", ["by value", "covariance a row"])
@pytest.mark.parametrize("regime", ["tiny noise", "huge noise", "offset and tiny noise"])
@pytest.mark.parametrize(("kernel", "degree"), [(Linear(), 1), (Polynomial(degree=2, coef0=0), 2)])
def test_inner_products(kernel, degree, regime, shape):
    X, variance = REGIMES[regime]
    covariances = variance * SHAPES[shape][: len(X)]

    def expectation(entries, noisy=True):
        mean, cov, dots = exactly(X), exactly(noisy * covariances), entries * degree
        return sum(
            isserlis(mean, cov, [(row, k) for dot, k in zip(dots, ks, strict=True) for row in dot])
            for ks in product(range(2), repeat=len(dots))
        )

    assert_digits(gram_moments(kernel, X, GaussianNoise(cov=covariances)), expectation)


def folded(rate, power, delta, std):
    """E |g|^power exp(−rate |g|) for g ~ N(delta, std²), by the parabolic cylinder function."""
    sides = [rate * std - sign * delta / std for sign in (1, -1)]
    terms = (mp.exp(z**2 / 4 - (delta / std) ** 2 / 2) * mp.pcfd(-power - 1, z) for z in sides)
    return mp.factorial(power) * std**power / mp.sqrt(2 * mp.pi) * sum(terms)


LINE = [(delta, std) for delta in (0, 1e-7, 1, 120) for std in (1e-9, 2, 1e9)]


@pytest.mark.slow
@pytest.mark.parametrize(("nu", "factor"), [(0.5, [1]), (1.5, [1, 1]), (2.5, [3, 3, 1])])
def test_matern_on_a_line(nu, factor):
    """A half-integer Matérn kernel is a polynomial in z times exp(−z)."""
    factor, root = exactly(factor) / factor[0], mp.sqrt(2 * nu)
    for delta, std in LINE:
        z, spread = root * delta, root * std
        mean, square = (
            sum(c * folded(rate, power, z, spread) for power, c in enumerate(coefficients))
            for rate, coefficients in ((1, factor), (2, np.convolve(factor, factor)))
        )
        clean = sum(c * z**power for power, c in enumerate(factor)) * mp.exp(-z)
        assert_line(Matern(nu=nu), delta, std, [mean, mean - clean, square - mean**2])


@pytest.mark.slow
def test_rational_quadratic_on_a_line():
    """At alpha = 1, E 1/(c + g²/2) is a Voigt profile, and its derivative in c gives E k²."""
    for delta, std in LINE:

        def voigt(c, delta=delta, std=std):
            w = (mp.sqrt(2 * c) - 1j * mp.mpf(delta)) / (mp.sqrt(2) * std)
            return mp.sqrt(mp.pi / c) / std * mp.re(mp.exp(w**2) * mp.erfc(w))

        step = mp.mpf(10) ** -35
        mean, square = voigt(mp.mpf(1)), (voigt(1 - step) - voigt(1 + step)) / (2 * step)
        clean = 1 / (1 + mp.mpf(delta) ** 2 / 2)
        assert_line(RationalQuadratic(), delta, std, [mean, mean - clean, square - mean**2])


def assert_line(kernel, delta, std, truth):
    # The far row makes the tile as awkward as can be, and the clean feature takes the general path.
    for extra in ([], [0.0]):
        X = [[delta, *extra], [1e4, *extra]]
        moments = gram_moments(kernel, X, [std, *extra], Y=[[0.0, *extra]] * 2)
        mean, drift, variance = np.array(truth, dtype=float)
        ours = [moments.mean[0, 0], moments.variance[0, 0], moments.covariance(0, 0, 0, 1)]
        assert_allclose(ours, [mean, variance, variance], rtol=1e-6, err_msg=f"{delta=}, {std=}")
        # The drift's terms have both signs, and dwarf it by a kink: see docs/methods.md.
        beside_kink = getattr(kernel, "nu", None) == 0.5 and std < delta < 1e-3
        assert_allclose(moments.drift[0, 0], drift, rtol=1e-3 if beside_kink else 1e-6)


@pytest.mark.parametrize("by_value", [False, True])
def test_rbf_in_thousands_of_features(by_value):
    rng = np.random.default_rng(0)
    X, gamma = rng.normal(size=(3, 3000)), 1 / 3000
    std = rng.uniform(0, 2, X.shape) if by_value else np.ones(X.shape)
    deltas, variances = exactly(X[0] - X[1]), exactly(std[0] ** 2 + std[1] ** 2)
    mean, square = (
        mp.exp(-rate * sum(deltas**2 / (widths := 1 + 2 * variances * rate)))
        / mp.sqrt(widths.prod())
        for rate in (mp.mpf(gamma), 2 * mp.mpf(gamma))
    )
    moments = gram_moments(RBF(gamma=gamma), X, std)
    truth = [float(mean), float(square - mean**2)]
    assert_allclose([moments.mean[0, 1], moments.variance[0, 1]], truth, rtol=1e-11)


def test_features_in_very_different_units():
    std = np.array([1e-9, 1e9, 1.0])
    cov = np.outer(std, std) * np.array([[1, 0.5, 0.25], [0.5, 1, -0.5], [0.25, -0.5, 1]])
    X = np.array([[0, 0, 0], [1, 3e8, 0.5], [0.5, -1e9, 1]])

    def expectation(entries, noisy=True):
        return rbf_product(X, noisy * np.array([cov] * 3), entries)

    assert_digits(gram_moments(RBF(gamma=0.5), X, GaussianNoise(cov=cov)), expectation, rtol=1e-7)


@pytest.mark.parametrize(("degree", "unit"), [(0, 16), (1, 16), (20, 16), (120, 16), (300, 256)])
def test_high_degrees(degree, unit):
    """On a line, a power of a product is a product of powers."""

    def power(mean, p):
        terms = range(0, p + 1, 2)
        return sum(
            mp.binomial(p, j) * mp.mpf(mean) ** (p - j) / unit**j * mp.fac2(j - 1) for j in terms
        )

    X = [1.0, 1 - 4 / unit, 1 + 4 / unit]
    moments = gram_moments(Polynomial(degree=degree, coef0=0), np.c_[X], 1 / unit)
    a, b, c = (power(x, degree) for x in X)
    a2, b2 = (power(x, 2 * degree) for x in X[:2])
    ours = [moments.mean[0, 1], moments.variance[0, 1], moments.covariance(0, 1, 0, 2)]
    truth = [a * b, a2 * b2 - (a * b) ** 2, (a2 - a**2) * b * c]
    assert_allclose(ours, np.array(truth, dtype=float), rtol=1e-9)

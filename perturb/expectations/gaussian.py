"""The moments of exp(−g r²) under Gaussian noise, in logarithms and free of cancellation.

Along an axis with noise variance s and clean difference δ, put u = 2gs. Then
log E exp(−g r²) = −½ log(1 + u) − g δ²/(1 + u), and the axes add up.
"""

import numpy as np

from perturb._checks import Array
from perturb.expectations.differences import Differences, ExplicitDifferences, principal_axes
from perturb.expectations.memory import fill
from perturb.noise import NoisyRows

_MAX_SERIES = 1e-5  # up to this u, three terms give log(1 + u) to rounding


def log_mean(differences: Differences, rate: float | Array) -> Array:
    """log E exp(−rate r²)."""
    u = 2 * rate * differences.variances
    return differences.squares(-rate / (1 + u), -0.5 * differences.total(np.log1p(u)))


def log_shift(differences: Differences, rate: float | Array) -> Array:
    """log of the mean over the clean value."""
    u = 2 * rate * differences.variances
    w = u / (1 + u)
    shift = differences.squares(rate * w)
    if u.max(initial=0) > _MAX_SERIES:
        return np.subtract(shift, 0.5 * differences.total(np.log1p(u)), out=shift)
    # log(1 + u) = w + w²/2 + ... The first order goes alone, as it vanishes where the kernel bends.
    return shift - 0.5 * differences.total(w) - differences.total(w * w * (1 / 4 + w / 6))


def exp_difference(first: Array, second: Array, excess: Array) -> Array:
    """exp(first) − exp(second), given first − second free of cancellation."""
    return np.copysign(np.exp(np.maximum(first, second)) * np.expm1(-np.abs(excess)), excess)


def gaussian_mean(differences: Differences, rate: float | Array) -> Array:
    """E exp(−rate r²)."""
    exponent = log_mean(differences, rate)
    return np.exp(exponent, out=exponent)


def gaussian_drift(differences: Differences, rate: float) -> Array:
    """E exp(−rate r²) less its clean value."""
    shift = log_shift(differences, rate)
    return exp_difference(log_mean(differences, rate), differences.squares(-rate), shift)


def gaussian_covariance(differences: Differences, g: float | Array, h: float | Array) -> Array:
    """Cov[k_g, k_h] for two rates at one difference, as a share of E[k_g k_h]."""
    u, v = 2 * g * differences.variances, 2 * h * differences.variances
    both = 1 + u + v
    weights = -g / (1 + u) * (v / both) - h / (1 + v) * (u / both)
    share = differences.squares(weights, -0.5 * differences.total(np.log1p(u * (v / both))))
    np.expm1(share, out=share)
    share *= gaussian_mean(differences, g + h)
    return np.abs(share, out=share)


def shared_covariances(x: NoisyRows, a: NoisyRows, b: NoisyRows, g: Array, h: Array) -> Array:
    """Cov[k_g(x, a), k_h(x, b)] for a single row x. Each side has many rows, or else many rates.

    Up to a constant, each mean is a Gaussian density at the clean difference, and the mean of the
    product is the joint density of the two differences, which x's noise correlates.
    """
    is_correlated = any(rows.is_correlated for rows in (x, a, b))
    prepare, log_ratio = (_whiten, _log_ratio) if is_correlated else (_tilt, _log_ratio_by_feature)

    def side(rows: NoisyRows, rates: Array) -> list[Array]:
        log_means = log_mean(ExplicitDifferences.between(rows, x), rates[:, None, None]).ravel()
        return [log_means, *prepare(x, rows, 2 * rates[:, None])]

    firsts = side(a, g)
    seconds = firsts if a is b and g is h else side(b, h)

    def tile(i: slice, j: slice) -> Array:
        first, *left = (part[i if len(part) > 1 else slice(1), None] for part in firsts)
        second, *right = (part[None, j if len(part) > 1 else slice(1)] for part in seconds)
        excess = log_ratio(*left, *right)
        # No product of two such kernels exceeds either, whatever rounding does to a huge excess.
        product = np.minimum(first + second + excess, np.minimum(first, second))
        return exp_difference(product, first + second, excess)

    return fill(tile, firsts[0], seconds[0], x.X.size ** (1 + is_correlated))


def _tilt(x: NoisyRows, other: NoisyRows, twice: Array) -> tuple[Array, ...]:
    """Averaged over the other's noise, k is a multiple of exp(−Pz²/2 − pz) in x's unit noise z."""
    precision = twice / (1 + twice * other.var)
    return precision * x.var, precision * np.sqrt(x.var) * (x.X - other.X)


def _log_ratio_by_feature(P: Array, p: Array, Q: Array, q: Array) -> Array:
    """log of E[k_g k_h] / (E k_g E k_h)."""
    M = 1 + P + Q
    quadratic = 2 * (p / M) * q - p / (1 + P) * p * (Q / M) - q / (1 + Q) * q * (P / M)
    return 0.5 * (np.log1p(P * (Q / M)).sum(axis=-1) + quadratic.sum(axis=-1))


def _whiten(x: NoisyRows, other: NoisyRows, twice: Array) -> tuple[Array, ...]:
    """A difference on axes where it has unit variance, of which cos² is not from x's noise.

    The rest is from x's unit noise z, which moves the difference by `loadings` @ z.
    """
    own, own_axes = principal_axes(x.covariances())
    variances, axes = principal_axes(other.covariances())
    scaled = axes.mT * np.sqrt(twice / (1 + twice * variances))[..., None]
    turn, tangents, sources = np.linalg.svd(scaled @ own_axes * np.sqrt(own))
    cos = 1 / np.hypot(1, tangents[..., None])
    difference = cos * (turn.mT @ scaled @ (x.X - other.X)[..., None])
    return difference, tangents[..., None] * cos * sources, cos, sources


def _log_ratio(*sides: Array) -> Array:
    """The same ratio for two whitened differences, from their canonical correlations ρ."""
    first, loadings, cos, _, second, other_loadings, other_cos, other_sources = sides
    correlation = loadings @ other_loadings.mT
    left, rho, right = np.linalg.svd(correlation)
    u, v = (left.mT @ first)[..., 0], (right @ second)[..., 0]
    is_strong = rho[..., :1] > 0.9
    rho *= ~is_strong
    terms = rho * (2 * u * v - rho * (u**2 + v**2)) / (1 - rho**2) - np.log1p(-(rho**2))
    if is_strong.any():
        # 1 − ρ² would cancel, so the first's covariance given the second is built from a root.
        parts = np.broadcast_arrays(
            cos * np.eye(u.shape[-1]), other_cos * other_sources @ loadings.mT
        )
        triangle = np.asarray(np.linalg.qr(np.concatenate(parts, axis=-2), mode="r"))
        residual = np.linalg.solve(triangle.mT, first - correlation @ second)
        log_det = 2 * np.log(np.abs(np.linalg.diagonal(triangle)))
        terms = np.where(is_strong, (first**2 - residual**2)[..., 0] - log_det, terms)
    return terms.sum(axis=-1) / 2

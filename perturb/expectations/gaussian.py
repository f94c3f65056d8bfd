"""The moments of exp(−g r²) under Gaussian noise, in logarithms and free of cancellation.

Along an axis with noise variance s and clean difference δ, put u = 2gs. Then
log E exp(−g r²) = −½ log(1 + u) − g δ²/(1 + u), and the axes add up.
"""

from typing import NamedTuple

import numpy as np

from perturb._checks import Array
from perturb.expectations.differences import Differences, all_differences, principal_axes
from perturb.noise import NoisyRows

_MAX_SERIES = 1e-5  # up to this u, three terms give log(1 + u) to rounding


def log_mean(differences: Differences, rate: float | Array) -> Array:
    """log E exp(−rate r²)."""
    u = 2 * rate * differences.variances
    exponent = differences.squares(rate / (1 + u))
    return np.subtract(-0.5 * differences.total(np.log1p(u)), exponent, out=exponent)


def log_shift(differences: Differences, rate: float) -> Array:
    """log of the mean over the clean value."""
    u = 2 * rate * differences.variances
    w = u / (1 + u)
    shift = differences.squares(rate * w)
    if u.max(initial=0) > _MAX_SERIES:
        return np.subtract(shift, 0.5 * differences.total(np.log1p(u)), out=shift)
    # log(1 + u) = w + w²/2 + ... The first order goes alone, as it vanishes where the kernel bends.
    return shift - 0.5 * differences.total(w) - differences.total(w * w * (1 / 4 + w / 6))


def _log_deficit(differences: Differences, g: float | Array, h: float | Array) -> Array:
    """log of E k_g E k_h / E[k_g k_h] for two rates at one difference. It is never positive."""
    u, v = 2 * g * differences.variances, 2 * h * differences.variances
    both = 1 + u + v
    excess = differences.squares(g / (1 + u) * (v / both) + h / (1 + v) * (u / both))
    return np.subtract(-0.5 * differences.total(np.log1p(u * (v / both))), excess, out=excess)


def exp_difference(first: Array, second: Array, excess: Array) -> Array:
    """exp(first) − exp(second), given first − second free of cancellation."""
    return np.copysign(np.exp(np.maximum(first, second)) * np.expm1(-np.abs(excess)), excess)


def gaussian_mean(differences: Differences, rate: float) -> Array:
    """E exp(−rate r²)."""
    exponent = log_mean(differences, rate)
    return np.exp(exponent, out=exponent)


def gaussian_drift(differences: Differences, rate: float, squares: Array) -> Array:
    """E exp(−rate r²) less its clean value, given the clean squared distances."""
    return exp_difference(
        log_mean(differences, rate), -rate * squares, log_shift(differences, rate)
    )


def gaussian_covariance(differences: Differences, g: float | Array, h: float | Array) -> Array:
    """Cov[exp(−g r²), exp(−h r²)] at one difference, as E[k_g k_h] (1 − exp(deficit))."""
    share = _log_deficit(differences, g, h)
    np.expm1(share, out=share)
    product = log_mean(differences, g + h)
    share *= np.exp(product, out=product)
    return np.abs(share, out=share)


# Two entries that share a row


def shared_covariances(shared: NoisyRows, a: NoisyRows, b: NoisyRows, g: Array, h: Array) -> Array:
    """Cov[k_g(x, a), k_h(x, b)] for single rows that share x, shape (len(g), len(h))."""
    only = (np.array([0]), np.array([0]))
    first = log_mean(all_differences(shared, a).select(only), g[:, None, None])
    second = log_mean(all_differences(shared, b).select(only), h[:, None, None])
    excess = _shared_log_excess(shared, a, b, g, h)
    # No product of two such kernels exceeds either, whatever rounding does to a huge excess.
    product = np.minimum(first + second.T + excess, np.minimum(first, second.T))
    return exp_difference(product, first + second.T, excess)


def _shared_log_excess(shared: NoisyRows, a: NoisyRows, b: NoisyRows, g: Array, h: Array) -> Array:
    """log of E[k_g(x, a) k_h(x, b)] / (E k_g E k_h) for a shared row x, shape (len(g), len(h)).

    Up to a constant, each mean is a Gaussian density at the clean difference, and the mean of the
    product is the joint density of the two differences, which x's noise correlates.
    """
    if not any(row.is_correlated for row in (shared, a, b)):
        (P, p), (Q, q) = _natural_parameters(shared, a, g), _natural_parameters(shared, b, h)
        return np.array([_excess_by_feature(*first, Q, q) for first in zip(P, p, strict=True)])
    firsts, second = _whiten(shared, a, g), _whiten(shared, b, h)
    return np.array([_excess(_Whitened(*first), second) for first in zip(*firsts, strict=True)])


def _natural_parameters(shared: NoisyRows, other: NoisyRows, rates: Array) -> tuple[Array, Array]:
    """Averaged over the other's noise, k is a multiple of exp(−Pz²/2 − pz) in x's unit noise z."""
    precision = 2 * rates[:, None] / (1 + 2 * rates[:, None] * other.var)
    return precision * shared.var, precision * np.sqrt(shared.var) * (shared.X - other.X)


def _excess_by_feature(P: Array, p: Array, Q: Array, q: Array) -> Array:
    M = 1 + P + Q
    quadratic = 2 * (p / M) * q - p / (1 + P) * p * (Q / M) - q / (1 + Q) * q * (P / M)
    return 0.5 * (np.log1p(P * (Q / M)) + quadratic).sum(axis=-1)


class _Whitened(NamedTuple):
    """A difference on axes where it has unit variance: sin² from x's noise, cos² from the rest."""

    difference: Array  # (..., d, 1)
    sin: Array  # (..., d, 1)
    cos: Array  # (..., d, 1)
    sources: Array  # (..., d, d): each axis's direction in x's unit noise


def _whiten(shared: NoisyRows, other: NoisyRows, rates: Array) -> _Whitened:
    (own,), (own_axes,) = principal_axes(shared.covariances())
    (variances,), (axes,) = principal_axes(other.covariances())
    twice = 2 * rates[:, None]
    scaled = axes.T * np.sqrt(twice / (1 + twice * variances))[..., None]
    turn, tangents, sources = np.linalg.svd(scaled @ own_axes * np.sqrt(own))
    cos = 1 / np.hypot(1, tangents[..., None])
    difference = cos * (turn.mT @ scaled @ (shared.X - other.X).T)
    return _Whitened(difference, tangents[..., None] * cos, cos, sources)


def _excess(first: _Whitened, second: _Whitened) -> Array:
    overlap = first.sin * (first.sources @ second.sources.mT)
    correlation = overlap * second.sin.mT
    left, rho, right = np.linalg.svd(correlation)
    u, v = (left.mT @ first.difference)[..., 0], (right @ second.difference)[..., 0]
    strong = rho[:, 0] > 0.9
    rho[strong] = 0
    terms = rho * (2 * u * v - rho * (u**2 + v**2)) / (1 - rho**2) - np.log1p(-(rho**2))
    excess = terms.sum(axis=-1) / 2
    if strong.any():
        # 1 − ρ² would cancel, so the first's covariance given the second is built from a root.
        own = np.broadcast_to(np.diagflat(first.cos), overlap.shape)
        root = np.concatenate([own, (overlap * second.cos.mT).mT], axis=1)[strong]
        triangle = np.asarray(np.linalg.qr(root, mode="r"))
        residual = np.linalg.solve(
            triangle.mT, (first.difference - correlation @ second.difference)[strong]
        )
        log_det = np.log(np.abs(np.diagonal(triangle, axis1=1, axis2=2))).sum(axis=1)
        excess[strong] = (
            (first.difference**2).sum() - (residual**2).sum(axis=(1, 2))
        ) / 2 - log_det
    return excess

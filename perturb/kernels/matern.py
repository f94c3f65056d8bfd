"""The Matérn kernel: a mixture of RBF kernels whose rate has an inverse gamma distribution."""

import math
import numbers
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, kve, logsumexp

from perturb._checks import Array, as_number
from perturb.expectations.base import Expectations
from perturb.expectations.differences import IsotropicDifferences
from perturb.expectations.factors import QuadratureRule
from perturb.expectations.scale_mixture import (
    CONSTANT_SHAPE,
    ScaleMixtureExpectations,
    gamma_nodes,
    log_gamma_density,
    mixture_mean,
    normalised,
)
from perturb.kernels.base import Kernel
from perturb.kernels.rbf import RBFExpectations, at_rates, rate_of

_BESSEL_LIMIT = 30  # above this order, K_ν overflows at distances where the kernel is not yet 1
_VANISHED = 1000.0  # up to that order, the kernel is 0 in floats from this argument on
_MIN_NODE = -230.0  # rates stop at 1e100 times the typical one
_HEAVY_TAILED = 0.05  # up to this nu, over 1e-5 of the weight lies beyond


class Matern(Kernel):
    """k(x, y) = 2^(1−nu)/Γ(nu) · z^nu K_nu(z), with z = √(2 nu) |x − y| / length_scale.

    This is scikit-learn's definition. The moments come from quadrature, to a relative 1e-5 or
    better.

    Parameters
    ----------
    nu : float
        Smoothness, greater than 0. 0.5 gives exp(−r/length_scale), and ``inf`` the RBF kernel.
    length_scale : float, or array of shape (d,)
        Greater than 0.
    """

    def __init__(self, *, nu: float = 1.5, length_scale: ArrayLike = 1.0) -> None:
        self.nu = nu
        self.length_scale = length_scale

    @property
    def formula(self) -> str:
        if self.nu == math.inf:
            return "exp(-r2/(2*length_scale^2))"
        z = "(sqrt(2*nu)*sqrt(r2)/length_scale)"
        return f"2^(1 - nu)/gamma(nu)*{z}^nu*besselk(nu, {z})"

    def _expectations(self) -> Expectations:
        rate = rate_of(self.length_scale)
        if isinstance(self.nu, numbers.Real) and float(self.nu) > CONSTANT_SHAPE:
            return at_rates(RBFExpectations, rate, "length_scale")
        nu = as_number(self.nu, "nu", above=0)
        return at_rates(partial(MaternExpectations, nu), rate, "length_scale")


@dataclass(frozen=True)
class MaternExpectations(ScaleMixtureExpectations):
    nu: float
    rate: float  # of the RBF kernel with the same length scale

    def profile(self, squares: Array) -> Array:
        if self.nu > _BESSEL_LIMIT:
            mixed = mixture_mean(self.rule(), IsotropicDifferences(squares, np.zeros(()), 1))
            return np.where(squares > 0, mixed.clip(max=1), 1.0)
        z = np.sqrt(4 * self.nu * self.rate * squares).clip(max=_VANISHED)
        return _half_integer(self.nu, z) if self.nu % 1 == 0.5 else _bessel(self.nu, z)

    def rule(self) -> QuadratureRule:
        rates, weights = _unit_rule(self.nu)
        return QuadratureRule(self.rate * rates, weights)

    def squared_rule(self) -> QuadratureRule:
        rates, weights = _unit_squared_rule(self.nu)
        return QuadratureRule(self.rate * rates, weights)


def _half_integer(nu: float, z: Array) -> Array:
    """A polynomial of degree nu − ½ times exp(−z)."""
    degree = int(nu)
    polynomial = np.ones(())
    for k in range(degree, 0, -1):
        polynomial = 1 + 2 * (degree - k + 1) / (k * (2 * degree - k + 1)) * z * polynomial
    half = np.exp(-z / 2)  # exp(−z) underflows before the product does
    return polynomial * half * half


def _bessel(nu: float, z: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        logarithm = math.log(2) - gammaln(nu) + nu * np.log(z / 2) + np.log(kve(nu, z)) - z
    return np.exp(np.fmin(logarithm, 0))  # K_ν is infinite at 0, where the kernel is 1


def _nodes(shape: float) -> tuple[Array, Array]:
    # Far rows draw on large t, where the integrand's width in log t shrinks as 1/√t.
    return gamma_nodes(shape, _MIN_NODE, even=2.7, growing=1.5 * shape**0.5)


@lru_cache(maxsize=64)
def _unit_rule(nu: float) -> QuadratureRule:
    """The rate is nu/t with t ~ Gamma(nu)."""
    y, steps = _nodes(nu)
    return QuadratureRule(np.exp(-y)[::-1], normalised(log_gamma_density(nu, y), steps, nu)[::-1])


@lru_cache(maxsize=64)
def _unit_squared_rule(nu: float) -> QuadratureRule:
    """Two rates sum to 2 exp(−y). Their density is integrated over τ, the log of their ratio."""
    y, steps = _nodes(2 * nu)
    highest = _nodes(nu)[0][-1] + 1 / (1 + nu) ** 0.5
    log_density = np.empty_like(y)
    for i, level in enumerate(y):
        step = 0.5 / (4 + nu * (1 + math.exp(level))) ** 0.5
        tau = np.arange(0, 2 * max(highest - level, 0) + 40 * step, step)
        smaller = level + np.log1p(np.expm1(-tau) / 2)
        both = log_gamma_density(nu, smaller) + log_gamma_density(nu, smaller + tau)
        log_density[i] = logsumexp(both, b=np.where(tau > 0, step, step / 2))
    if nu > _HEAVY_TAILED:
        weights = normalised(log_density, steps, nu)
    else:  # real weight lies past the last node, and it is whatever the others leave
        weights = 2 * np.exp(log_density + 2 * (nu * math.log(nu) - nu - gammaln(nu))) * steps
        weights[0] += 1 - weights.sum()
    return QuadratureRule(2 * np.exp(-y)[::-1], weights[::-1])

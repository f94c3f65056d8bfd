"""The rational quadratic kernel: a mixture of RBF kernels whose rate has a gamma distribution."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array, as_number
from perturb.expectations.base import Expectations
from perturb.expectations.factors import QuadratureRule
from perturb.expectations.scale_mixture import (
    CONSTANT_SHAPE,
    ScaleMixtureExpectations,
    gamma_nodes,
    log_gamma_density,
    normalised,
)
from perturb.kernels.base import Kernel
from perturb.kernels.rbf import RBFExpectations, at_rates, rate_of


class RationalQuadratic(Kernel):
    """k(x, y) = (1 + |x − y|² / (2 alpha length_scale²))^−alpha, as in scikit-learn.

    Its moments come from quadrature, to a relative 1e-5 or better.

    Parameters
    ----------
    alpha : float
        Greater than 0. The kernel tends to the RBF kernel as it grows.
    length_scale : float, or array of shape (d,)
        Greater than 0.
    """

    formula = "(1 + r2/(2*alpha*length_scale^2))^(-alpha)"

    def __init__(self, *, alpha: float = 1.0, length_scale: ArrayLike = 1.0) -> None:
        self.alpha = alpha
        self.length_scale = length_scale

    def _expectations(self) -> Expectations:
        alpha, rate = as_number(self.alpha, "alpha", above=0), rate_of(self.length_scale)
        if alpha > CONSTANT_SHAPE:
            return at_rates(RBFExpectations, rate, "length_scale")
        return at_rates(partial(RationalQuadraticExpectations, alpha), rate, "length_scale")


@dataclass(frozen=True)
class RationalQuadraticExpectations(ScaleMixtureExpectations):
    alpha: float
    rate: float  # the mean of the rates

    def profile(self, squares: Array) -> Array:
        return np.exp(-self.alpha * np.log1p(self.rate / self.alpha * squares))

    def rule(self) -> QuadratureRule:
        return _gamma_rule(self.alpha, self.rate)

    def squared_rule(self) -> QuadratureRule:
        return _gamma_rule(2 * self.alpha, 2 * self.rate)


@lru_cache(maxsize=64)
def _gamma_rule(shape: float, mean: float) -> QuadratureRule:
    # Distance slides the integrand along y and leaves its shape, so the steps are even.
    y, steps = gamma_nodes(shape, -690.0, even=(9 + 1.4 * shape) ** 0.5, growing=0.0)
    return QuadratureRule(mean * np.exp(y), normalised(log_gamma_density(shape, y), steps, shape))

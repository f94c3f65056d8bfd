"""The exponential of the L1 distance."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.factors import Factors, Rates
from perturb.expectations.moments import Moments
from perturb.expectations.per_feature.engine import PerFeatureExpectations
from perturb.expectations.radial import require_one_a_feature
from perturb.expectations.sums import SumExpectations
from perturb.kernels.base import Kernel, as_widths
from perturb.noise import NoisyRows


class Laplacian(Kernel):
    """k(x, y) = exp(−gamma Σ |x_k − y_k|), as in scikit-learn's `laplacian_kernel`.

    Its moments are exact unless the noise of a row's features is correlated. Then they are
    sampled. For the Euclidean distance, use ``Matern(nu=0.5)``.

    Parameters
    ----------
    gamma : float, or array of shape (d,)
        Greater than 0.
    """

    formula = "exp(-sum(gamma*abs(x - y)))"

    def __init__(self, *, gamma: ArrayLike = 1.0) -> None:
        self.gamma = gamma

    def _expectations(self) -> Expectations:
        return LaplacianExpectations(as_widths(self.gamma, "gamma"))


class LaplacianExpectations(PerFeatureExpectations):
    """Under correlated noise the mean would be a sum over 2^d orthants, so it is sampled."""

    is_stationary = True
    is_gaussian_mixture = True  # each feature's factor is an average of Gaussians

    def __init__(self, rates: Rates) -> None:
        self.rates, self.factors = rates, Factors(laplacian=rates)

    def value(self, X: Array, Y: Array) -> Array:
        require_one_a_feature(self.rates, "gamma", X)
        distances = cdist(X, Y, "cityblock", w=np.full(X.shape[1], self.rates))
        return np.exp(np.negative(distances, out=distances), out=distances)

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        return SumExpectations(self.summands()).pairs(a, b)  # it takes all the features at once

    def _reaches(self, *sides: NoisyRows) -> bool:
        require_one_a_feature(self.rates, "gamma", sides[0].X)
        return super()._reaches(*sides)

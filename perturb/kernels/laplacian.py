"""The exponential of the L1 distance."""

from numpy.typing import ArrayLike

from perturb.expectations.base import Expectations
from perturb.expectations.laplacian import LaplacianExpectations
from perturb.kernels.base import Kernel, as_widths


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

"""The Gaussian kernel."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.radial import (
    MixtureExpectations,
    RadialExpectations,
    RescaledExpectations,
)
from perturb.kernels.base import Kernel, as_widths


class RBF(Kernel):
    """k(x, y) = exp(−gamma |x − y|²), as in `SVC`. Its moments are exact.

    Parameters
    ----------
    gamma : float, or array of shape (d,)
        Greater than 0. With one for each feature, k = exp(−Σ gamma_k (x_k − y_k)²). See
        `from_length_scale` for the other convention.
    """

    formula = "exp(-gamma*r2)"

    def __init__(self, *, gamma: ArrayLike = 1.0) -> None:
        self.gamma = gamma

    @classmethod
    def from_length_scale(cls, length_scale: ArrayLike) -> Self:
        """Return the kernel exp(−|x − y|² / (2 length_scale²))."""
        return cls(gamma=np.asarray(rate_of(length_scale)).tolist())

    def _expectations(self) -> Expectations:
        return at_rates(RBFExpectations, as_widths(self.gamma, "gamma"), "gamma")


class RBFExpectations(MixtureExpectations):
    """A mixture of one."""

    def __init__(self, gamma: float) -> None:
        super().__init__([1.0], [gamma])
        self.gamma = gamma


def is_plain_rbf(kernel: Kernel) -> bool:
    """Whether this is the RBF kernel with one gamma, which libsvm also has."""
    return type(kernel) is RBF and not np.iterable(kernel.gamma)


def at_rates(
    family: Callable[[float], RadialExpectations], rates: float | Array, parameter: str
) -> Expectations:
    """A kernel of the distance at one rate, or at one for each feature."""
    if isinstance(rates, np.ndarray):
        return RescaledExpectations(family(1.0), rates, parameter)
    return family(rates)


def rate_of(length_scale: ArrayLike) -> float | Array:
    """Check a length scale l, or one for each feature, and return 1/(2l²)."""
    lengths = as_widths(length_scale, "length_scale")
    if bad := [length for length in np.ravel(lengths) if not 1e-100 <= length <= 1e100]:
        raise ValueError(f"length_scale must be from 1e-100 to 1e100, not {bad[0]:g}: rescale X")
    return 0.5 / lengths**2

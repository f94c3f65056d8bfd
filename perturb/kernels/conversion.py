"""Other people's kernels as ours: scikit-learn's Gaussian-process kernels, and any function."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.gaussian_process import kernels as gp

from perturb._checks import Array, as_floats, as_number
from perturb.expectations.base import Expectations, Term
from perturb.expectations.sums import sum_of
from perturb.kernels.base import Combination, Kernel, Product, Sum, expectations_of, no_kernel
from perturb.kernels.matern import Matern
from perturb.kernels.polynomial import Polynomial
from perturb.kernels.rational_quadratic import RationalQuadratic
from perturb.kernels.rbf import RBF

_MAX_POWER = 4  # a power is multiplied out up to here, and sampled beyond


class FunctionKernel(Kernel):
    """k(X, Y) = function(X, Y), a symmetric kernel whose moments are sampled.

    With `with_white`, it is scikit-learn's and holds a `WhiteKernel`, so k(X) = function(X).
    """

    with_white = False  # for pickles that were made without it

    def __init__(self, function: Callable[..., ArrayLike], *, with_white: bool = False) -> None:
        self.function = function
        self.with_white = with_white

    def _expectations(self) -> Expectations:
        return _FunctionExpectations(self.function, self.with_white)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))


@dataclass(eq=False)
class _FunctionExpectations(Expectations):
    function: Callable[..., ArrayLike]
    has_white: bool

    def value(self, X: Array, Y: Array) -> Array:
        sides = (X,) if self.has_white and X is Y else (X, Y)
        values = as_floats(self.function(*sides), "the kernel's Gram matrix")
        if values.shape != (len(X), len(Y)):
            raise ValueError(
                f"kernel must take two tables of rows and return their Gram matrix, of shape "
                f"{(len(X), len(Y))} here, not {values.shape}"
            )
        return values.copy()  # callers write to it


class White(Kernel):
    """k(X) = noise_level · I, and k(X, Y) = 0, as scikit-learn's `WhiteKernel`."""

    def __init__(self, *, noise_level: float = 1.0) -> None:
        self.noise_level = noise_level

    def _expectations(self) -> Expectations:
        return sum_of([Term(as_number(self.noise_level, "noise_level", least=0), is_white=True)])


def as_kernel(kernel: Any, *, with_white: bool = True) -> Kernel:
    """Return a user's `kernel` argument as one of ours.

    Without `with_white`, a `WhiteKernel` counts as 0. It does in `SVC`, which always calls k(X, Y).
    """
    if isinstance(kernel, numbers.Number | type) or not callable(kernel):
        raise no_kernel(kernel)
    converted = _convert(kernel, with_white)
    return converted if isinstance(converted, Kernel) else Sum(converted, 0.0)


@expectations_of.register(Callable)  # type: ignore[call-overload]
def _(kernel: Callable[..., ArrayLike]) -> Expectations:
    return as_kernel(kernel)._expectations()


def svm_kernel(kernel: Any) -> Kernel:
    """A checked copy of a user's `kernel` argument, as `SVC` would see it."""
    converted = as_kernel(kernel, with_white=False)
    converted._expectations()
    return clone(converted)


def _convert(kernel: Any, with_white: bool) -> Any:
    """A kernel, or a number for a constant one. A subclass of scikit-learn's may do anything."""
    kind = type(kernel)
    if kind in (gp.Sum, gp.Product) or isinstance(kernel, Combination):
        operator = Sum if kind in (gp.Sum, Sum) else Product
        return operator(_convert(kernel.k1, with_white), _convert(kernel.k2, with_white))
    if kind in (gp.WhiteKernel, White):
        return White(noise_level=kernel.noise_level) if with_white else 0.0
    if kind is FunctionKernel:
        return FunctionKernel(kernel.function, with_white=with_white and kernel.with_white)
    if isinstance(kernel, Kernel) or not callable(kernel):
        return kernel
    if kind is gp.ConstantKernel:
        if callable(kernel.constant_value):  # their + and * take any stranger for a number
            raise TypeError(
                f"scikit-learn took {kernel.constant_value!r} for a constant: in a sum or a "
                "product, write perturb's kernel first"
            )
        return kernel.constant_value
    if kind is gp.DotProduct:
        return Polynomial(degree=1, gamma=1.0, coef0=kernel.sigma_0**2)
    if kind in (gp.RBF, gp.Matern, gp.RationalQuadratic):
        length = np.squeeze(kernel.length_scale).tolist()  # to them, a list of one is that number
        if kind is gp.Matern:
            return Matern(nu=kernel.nu, length_scale=length)
        if kind is gp.RationalQuadratic:
            return RationalQuadratic(alpha=kernel.alpha, length_scale=length)
        return RBF.from_length_scale(length)
    if kind is gp.Exponentiation and kernel.exponent in range(1, _MAX_POWER + 1):
        return reduce(Product, [_convert(kernel.kernel, with_white)] * int(kernel.exponent))
    parts = kernel.get_params().values() if isinstance(kernel, gp.Kernel) else ()
    has_white = any(isinstance(part, gp.WhiteKernel) for part in parts)
    return FunctionKernel(kernel, with_white=with_white and has_white)

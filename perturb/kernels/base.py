"""What a kernel is to a user, with the sums and products that `+` and `*` make."""

import numbers
from abc import ABC, abstractmethod
from functools import singledispatch
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from perturb._checks import Array, as_floats, as_number, as_rows, columns_of, is_reordered
from perturb.expectations.base import Expectations, Term
from perturb.expectations.memory import require_room, within_floats
from perturb.expectations.sums import sum_of


class Kernel(BaseEstimator, ABC):
    """A kernel as users hold it: parameters kept as given, and checked on use.

    Kernels add and multiply, with each other and with numbers that are not negative. The operands
    are the parameters `k1` and `k2` of the result.
    """

    __array_ufunc__ = None  # so that a NumPy number times a kernel is a kernel

    @property
    def formula(self) -> str | None:
        """Its definition, as `SymbolicKernel` reads it, in the names of its own parameters."""
        return None

    @abstractmethod
    def _expectations(self) -> Expectations:
        """Check the parameters and return the kernel's values and moments."""

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> Array:
        """Return the Gram matrix (n, m) of `X` (n, d) against `Y` (m, d), or against itself."""
        rows = as_rows(X)
        others = rows if Y is None else as_other_rows(Y, X, rows.shape[1])
        require_room(len(rows), len(others))
        expectations = self._expectations()
        if Y is not None and expectations.has_white:
            others = others.view()  # they are other rows, even if they are the same array
        return within_floats(lambda: expectations.value(rows, others), "the Gram matrix")

    def __add__(self, other: Any) -> "Kernel":
        return Sum(self, other) if _is_operand(other) else NotImplemented

    def __radd__(self, other: Any) -> "Kernel":
        return Sum(other, self) if _is_operand(other) else NotImplemented

    def __mul__(self, other: Any) -> "Kernel":
        return Product(self, other) if _is_operand(other) else NotImplemented

    def __rmul__(self, other: Any) -> "Kernel":
        return Product(other, self) if _is_operand(other) else NotImplemented


def _is_operand(other: Any) -> bool:
    return callable(other) or isinstance(other, numbers.Real)


class Combination(Kernel):
    """Two operands, each a kernel or a number that is not negative."""

    def __init__(self, k1: Any, k2: Any) -> None:
        self.k1 = k1
        self.k2 = k2

    def _operands(self) -> list[list[Term]]:
        return [
            [Term(as_number(operand, "a number in a sum or product of kernels", least=0))]
            if isinstance(operand, numbers.Number)
            else expectations_of(operand).summands()
            for operand in (self.k1, self.k2)
        ]


class Sum(Combination):
    """k(x, y) = k1(x, y) + k2(x, y)."""

    def _expectations(self) -> Expectations:
        first, second = self._operands()
        return sum_of(first + second)

    def __repr__(self) -> str:
        return f"{self.k1!r} + {self.k2!r}"


class Product(Combination):
    """k(x, y) = k1(x, y) k2(x, y)."""

    def _expectations(self) -> Expectations:
        return sum_of([first * second for first, second in product(*self._operands())])

    def __repr__(self) -> str:
        texts = map(repr, (self.k1, self.k2))
        return " * ".join(f"({text})" if " + " in text else text for text in texts)


def as_widths(value: Any, name: str) -> float | Array:
    """Check a parameter that is one number greater than 0, or one for each feature."""
    if isinstance(value, str) or not np.iterable(value):
        return as_number(value, name, above=0)
    widths = as_floats(value, name).copy()
    if widths.ndim != 1 or not widths.size:
        raise ValueError(
            f"{name} must be one number, or one for each feature, not of shape {widths.shape}"
        )
    as_number(widths.min(), name, above=0)
    return widths


def gamma_of(kernel: Kernel) -> float | None:
    """The kernel's gamma, if it has just one."""
    gamma = getattr(kernel, "gamma", None)
    return None if np.iterable(gamma) else gamma


def as_other_rows(Y: ArrayLike, X: ArrayLike, n_features: int) -> Array:
    """Check the rows `Y` that go against `X`. Data frames must not order their columns apart."""
    others = as_rows(Y, "Y", n_features=n_features)
    if is_reordered(columns_of(Y), columns_of(X)):
        raise ValueError("Y has the columns of X in another order: pass Y[X.columns]")
    return others


def no_kernel(value: Any) -> TypeError:
    """The refusal of a `kernel` argument."""
    return TypeError(
        "kernel must be a perturb kernel, such as RBF(gamma=0.5) or Linear(), one of "
        f"scikit-learn's Gaussian-process kernels, or a function k(X, Y), not {value!r}"
    )


@singledispatch
def expectations_of(kernel: Any) -> Expectations:
    """Return the expectations of a user's `kernel` argument. `conversion` registers functions."""
    raise no_kernel(kernel)


@expectations_of.register
def _(kernel: Kernel) -> Expectations:
    return kernel._expectations()

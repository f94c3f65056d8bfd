"""The moments of noisy kernel values, and how they follow from cumulants.

A *series* holds the Taylor coefficients of a cumulant generating function: cumulant r over r!,
by its order r. Zeros are left out.
"""

from collections.abc import Callable, Iterator, Sequence, Sized
from math import comb, factorial
from typing import Any, TypeAlias

import numpy as np

from perturb._checks import Array
from perturb.expectations.memory import fill

Series: TypeAlias = dict[int, Array]

_MAX_FLOAT_FACTORIAL = 170


class Moments:
    """Each is computed on first use, by a property's name, "mean_error" or "variance_error"."""

    def __init__(self, compute: Callable[[str], Array]) -> None:
        self._compute = compute
        self._known: dict[str, Array] = {}

    @staticmethod
    def of(**parts: Array | Callable[[], Array]) -> "Moments":
        """Moments by name, as arrays or as functions that make them. The errors default to 0."""
        parts = {"mean_error": np.zeros(()), "variance_error": np.zeros(())} | parts
        return Moments(lambda name: part() if callable(part := parts[name]) else part)

    @staticmethod
    def constant(values: Array) -> "Moments":
        """The moments of values that no noise moves."""
        return Moments(lambda name: values if name == "mean" else np.zeros_like(values))

    @staticmethod
    def tiled(
        tile: Callable[[slice, slice], "Moments"], a: Sized, b: Sized, held: float = 1
    ) -> "Moments":
        """The moments of a whole matrix from those of its tiles, as `fill` assembles them."""
        return Moments(lambda name: fill(lambda i, j: tile(i, j)[name], a, b, held))

    def __getitem__(self, name: str) -> Array:
        if name not in self._known:
            self._known[name] = self._compute(name)
        return self._known[name]

    @property
    def mean(self) -> Array:
        return self["mean"]

    @property
    def variance(self) -> Array:
        return self["variance"]

    @property
    def drift(self) -> Array:
        """The mean less the clean value, without cancellation under small noise."""
        return self["drift"]


def moments_of(series: Series, order: int) -> list[Any]:
    """Moments 0 to `order`, by Leibniz's rule for M' = K' M, where M = exp K generates them."""
    cumulants = {r: _times_factorial(term, r) for r, term in series.items() if r <= order}
    moments = [1.0]
    for n in range(1, order + 1):
        terms = (c * comb(n - 1, r - 1) * moments[n - r] for r, c in cumulants.items() if r <= n)
        moments.append(sum(terms, start=next(terms, 0.0)))
    return moments


def _times_factorial(term: Array, r: int) -> Any:
    if r <= _MAX_FLOAT_FACTORIAL:
        return term * float(factorial(r))
    bits = factorial(r).bit_length()
    return np.ldexp(term * (factorial(r) / 2**bits), bits)


def series_of(coefficients: Sequence[Array]) -> Series:
    """The inverse, from moments 1, 2 and so on, each over its factorial."""
    slopes: list[Array] = []  # r times the series's coefficient r
    for n, moment in enumerate(coefficients, 1):
        slope = n * moment
        for earlier, partner in zip(slopes, reversed(coefficients[: n - 1]), strict=True):
            slope -= earlier * partner
        slopes.append(slope)
    return {r: slope / r for r, slope in enumerate(slopes, 1)}


def drift_terms(taylor: Sequence[Array], series: Series) -> Iterator[Array]:
    """E f(q + Δ) − f(q) by its orders, given f's Taylor coefficients from the first on."""
    return map(np.multiply, taylor, moments_of(series, len(taylor))[1:])


def variance_terms(taylor: Sequence[Array], series: Series) -> Iterator[Array]:
    """Var f(q + Δ) in the same way. The series of Δ must reach twice as far."""
    moments = moments_of(series, 2 * len(taylor))
    for j, first in enumerate(taylor, 1):
        term = (moments[2 * j] - moments[j] ** 2) * first
        for k, second in enumerate(taylor[: j - 1], 1):
            term = term + 2 * (moments[j + k] - moments[j] * moments[k]) * second
        yield term * first


def joint_moments(series: Array) -> tuple[Array, Array]:
    """E AⁱBʲ and Cov(Aⁱ, Bʲ), each over i! j!, from the joint series of A and B as a matrix.

    They are the coefficients of M(s, t) and of M(s, t) − M(s, 0) M(0, t). Differentiating in s
    gives a recurrence in which nothing is subtracted, so weak dependence suffers no cancellation.
    """
    size = len(series)
    joint, covariances = np.zeros((2, size, size), dtype=series.dtype)
    joint[0, 0] = 1
    for j in range(1, size):
        joint[0, j] = np.arange(1, j + 1) * series[0, 1 : j + 1] @ joint[0, j - 1 :: -1] / j
    for i in range(1, size):
        for r in range(1, i + 1):
            mixed = np.convolve(np.r_[0, series[r, 1:]], joint[i - r])[:size]
            joint[i] += r / i * (series[r, 0] * joint[i - r] + mixed)
            covariances[i] += r / i * (series[r, 0] * covariances[i - r] + mixed)
    return joint, covariances

"""One feature's noisy values in up to three rows, and the means of functions of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np

from perturb._checks import Array
from perturb.expectations.per_feature.algebra import (
    ONE,
    Expansion,
    Form,
    Monomial,
    evaluate,
    factor,
)


@dataclass(slots=True)
class Estimate:
    """A random value's clean value, its mean, their difference, and a bound on the mean's error.

    The drift is carried apart, since under small noise the mean has lost it to rounding, and under
    large noise it has lost the mean.
    """

    clean: Any
    mean: Any
    drift: Any
    error: Any = 0.0

    @staticmethod
    def constant(value: Any) -> "Estimate":
        return Estimate(value, value, 0.0)

    @staticmethod
    def centred(mean: Any, error: Any = 0.0) -> "Estimate":
        """Of a value that is 0 without noise. Its sums and products take a third of the work."""
        return Estimate(0.0, mean, mean, error)

    @property
    def _is_centred(self) -> bool:
        return self.drift is self.mean

    @property
    def _has_error(self) -> bool:
        return isinstance(self.error, np.ndarray)

    @property
    def real(self) -> "Estimate":
        return Estimate(np.real(self.clean), np.real(self.mean), np.real(self.drift), self.error)

    def conjugate(self) -> "Estimate":
        return Estimate(np.conj(self.clean), np.conj(self.mean), np.conj(self.drift), self.error)

    def __add__(self, other: "Estimate") -> "Estimate":
        mean, error = self.mean + other.mean, self.error + other.error
        if self._is_centred and other._is_centred:
            return Estimate.centred(mean, error)
        return Estimate(self.clean + other.clean, mean, self.drift + other.drift, error)

    def __mul__(self, other: "Estimate") -> "Estimate":
        """Of the product of two independent values."""
        mean, error = self.mean * other.mean, 0.0
        if self._has_error or other._has_error:
            error = self.error * (abs(other.mean) + other.error) + abs(self.mean) * other.error
        if self._is_centred or other._is_centred:
            return Estimate.centred(mean, error)
        drift = self.drift * other.mean + self.clean * other.drift
        return Estimate(self.clean * other.clean, mean, drift, error)

    def times(self, number: Any) -> "Estimate":
        """Of a multiple."""
        if not isinstance(number, np.ndarray) and number == 1:
            return self
        error = abs(number) * self.error if self._has_error else 0.0
        if self._is_centred:
            return Estimate.centred(number * self.mean, error)
        return Estimate(number * self.clean, number * self.mean, number * self.drift, error)


class Feature(ABC):
    """The rows' noises are independent. Their `centres` lie along separate axes, and broadcast."""

    def __init__(self, centres: list[Array]) -> None:
        self.centres = centres
        self._forms: dict[Form, Any] = {}
        self._estimates: dict[Monomial, Estimate] = {}

    @abstractmethod
    def _connected(self, monomial: Monomial) -> Estimate:
        """Of a product of factors that cannot be split into independent parts."""

    def at(self, form: Form) -> Any:
        """A form's clean value."""
        if form not in self._forms:
            self._forms[form] = 0.0 if form.is_centred else form.at(self.centres)
        return self._forms[form]

    def value(self, function: Expansion) -> Any:
        """A function's clean value."""
        return sum(c * evaluate(monomial, self.at) for monomial, c in function.items())

    def estimate(self, function: Expansion) -> Estimate:
        """Of a function."""
        terms = [Estimate.centred(0.0)] if not function else []
        for monomial, coefficient in function.items():
            first, *rest = map(self._part, _independent_parts(monomial))
            terms.append(reduce(mul, rest, first.times(coefficient)))
        return reduce(add, terms)

    def _part(self, monomial: Monomial) -> Estimate:
        if monomial not in self._estimates:
            mirror = Monomial({base: number.conjugate() for base, number in monomial.items()})
            if not monomial.rows:
                found = Estimate.constant(evaluate(monomial, self.at))
            elif mirror in self._estimates and not any(base.function for base in monomial):
                found = self._estimates[mirror].conjugate()  # the other half of a sine or cosine
            else:
                found = self._connected(monomial)
            self._estimates[monomial] = found
        return self._estimates[monomial]

    def change(self, function: Expansion) -> Expansion:
        """The function less its clean value.

        A product of forms is telescoped, as in x'y' − xy = (x' − x) y' + x (y' − y), so that the
        powers of its change are sums with nothing to cancel.
        """
        total = Expansion()
        for monomial, coefficient in function.items():
            rest = Expansion({monomial: coefficient})
            if any(base.kind != "power" for base in monomial):
                total += rest + Expansion({ONE: -self.value(rest)})
                continue
            for form in (base.form for base, power in monomial.items() for _ in range(power)):
                rest *= factor("power", form, -1)
                total += rest * factor("power", form._replace(is_centred=True))
                rest *= self.at(form)
        return total


def _independent_parts(monomial: Monomial) -> list[Monomial]:
    """Group the factors so that no two groups share a row."""
    groups: list[Monomial] = []
    for base, number in monomial.items():
        part = Monomial({base: number})
        linked = [group for group in groups if set(group.rows) & set(part.rows)]
        groups = [group for group in groups if group not in linked] + [reduce(mul, linked, part)]
    return groups or [ONE]

"""What every kind of noise shares: sampling, adding, and the checks of its arguments."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array, as_floats, as_rows, columns_of, is_reordered
from perturb._parallel import Seed, generator
from perturb.noise.rows import NoisyRows

MAX_STD = 1e150  # its square must be a float


class Noise(ABC):
    """Noise as users state it. In a sum, each term is worked out from the clean rows."""

    __array_ufunc__ = None  # or an array plus noise would be an array of sums

    @property
    def terms(self) -> tuple["Noise", ...]:
        """The terms of a sum, or else this noise alone."""
        return (self,)

    @abstractmethod
    def _line_up(self, X: Array, name: str, columns: list[Any] | None) -> NoisyRows:
        """The checked rows `X`, which had these `columns`, with this noise. Errors say `name`."""

    def sample(self, X: ArrayLike, *, rng: Seed = None) -> Array:
        """Return one noisy copy of `X`, shape (n, d)."""
        return self._line_up(as_rows(X), "noise", columns_of(X)).sample(generator(rng))

    def __add__(self, other: "Noise") -> "Noise":
        if not isinstance(other, Noise):
            raise TypeError(
                f"noise adds only to noise, not to {type(other).__name__}: write "
                "GaussianNoise(std=...) or Bias(shift=...), or call noise.sample(X) for noisy rows"
            )
        return NoiseSum(self.terms + other.terms)

    def __radd__(self, other: Any) -> "Noise":
        starts_a_sum = isinstance(other, int) and other == 0
        return self if starts_a_sum else self + other


@dataclass(frozen=True, eq=False, repr=False)
class NoiseSum(Noise):
    """Independent noises, added."""

    _terms: tuple[Noise, ...]

    @property
    def terms(self) -> tuple[Noise, ...]:
        return self._terms

    def _line_up(self, X: Array, name: str, columns: list[Any] | None) -> NoisyRows:
        return reduce(
            NoisyRows.plus_noise, (term._line_up(X, name, columns) for term in self._terms)
        )

    def sample(self, X: ArrayLike, *, rng: Seed = None) -> Array:
        """Return one noisy copy of `X`, shape (n, d)."""
        rows, random = as_rows(X), generator(rng)
        return rows + sum(term.sample(X, rng=random) - rows for term in self._by_kind())

    def _by_kind(self) -> tuple[Noise, ...]:
        """Order matters only within a kind, where it pairs the batches of two sides."""
        return tuple(sorted(self._terms, key=lambda term: type(term).__name__))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NoiseSum):
            return NotImplemented
        return self._by_kind() == other._by_kind()

    def __hash__(self) -> int:
        return hash(self._by_kind())

    def __repr__(self) -> str:
        return " + ".join(map(repr, self._terms))


def shown(value: Array) -> str:
    """An argument as a repr gives it."""
    return repr(value.tolist()) if value.size <= 9 else f"<array of shape {value.shape}>"


def feature_names(values: Any) -> list[Any] | None:
    is_series = hasattr(values, "keys") and np.ndim(values) == 1
    return list(values.keys()) if is_series else columns_of(values)


def as_spread(values: ArrayLike, name: str) -> Array:
    if isinstance(values, bool):
        raise TypeError(f"{name} must be a size, such as 0.5, not {values}")
    spread = as_floats(values, name)
    if spread.ndim > 2 or spread.size == 0:
        raise ValueError(
            f"{name} must be a number or have shape (d,), (n, 1) or (n, d), not {spread.shape}"
        )
    if spread.min() < 0:
        raise ValueError(f"{name} must not be negative, but holds {spread.min():g}: use 0 for none")
    if spread.max() > MAX_STD:
        raise ValueError(f"{name} must be at most {MAX_STD:g}: rescale the features")
    return spread


def check_feature_order(features: list[Any] | None, columns: list[Any] | None, name: str) -> None:
    """Refuse noise whose `features` are the `columns` of X in another order."""
    if is_reordered(features, columns):
        raise ValueError(
            f"{name} names the features in another order than X: index it by X.columns"
        )


def check_shape(value: Array, kind: str, X: Array, name: str) -> None:
    """Refuse a `value` of the noise's argument `kind` that does not fit the rows."""
    n, d = X.shape
    shapes = [(d, d), (n, d, d)] if kind == "cov" else [(), (d,), (1, d), (n, 1), (n, d)]
    if value.shape not in shapes:
        options = (
            f"({d}, {d}) for all rows or ({n}, {d}, {d}) by row"
            if kind == "cov"
            else f"a number, ({d},) by feature, ({n}, 1) by row or ({n}, {d}) by value"
        )
        raise ValueError(
            f"{name} has a {kind} of shape {value.shape}, which does not fit {n} rows of "
            f"{d} features: give {options}"
        )

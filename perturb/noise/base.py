"""What every kind of noise can do: be sampled, and be added to another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

from numpy.typing import ArrayLike

from perturb._checks import Array, as_rows, columns_of
from perturb._parallel import Seed, generator
from perturb.noise.rows import NoisyRows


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

    @staticmethod
    def of(terms: Sequence[Noise]) -> Noise | None:
        """The sum of any number of terms."""
        return reduce(add, terms) if terms else None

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

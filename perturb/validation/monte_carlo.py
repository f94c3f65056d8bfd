"""Draws of a noisy Gram matrix from the kernel's own values, summarised a tile at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate
from math import comb
from operator import add, mul
from typing import NamedTuple, Self

import numpy as np

from perturb._checks import Array
from perturb._parallel import stream
from perturb._stacking import gram_of_each
from perturb.noise import NoisyRows
from perturb.noise.pairs import RowPairs
from perturb.noise.rows import sample_together

_CHUNK = 2**18  # kernel values, or noisy features, held at once
_PILOT_DRAWS = 15
_CROSSED_DRAWS = 3000  # of each of two rows, for a second look at their entry
_LONE_ROWS = 10**6  # noisy rows for a second look at any other entry
_FUNCTION_CALLS = 50_000  # in place of that, for a user's function that draws the whole table
_EPS = float(np.finfo(float).eps)
MIN_STD = 1e-150  # below this, a variance underflows


@dataclass(frozen=True, eq=False)
class PowerSums:
    """Power sums of each entry's deviations from a centre, in units of the largest deviation."""

    draws: int
    unit: Array  # (entries,)
    powers: Array  # (6, entries): the sums of powers 1 to 6
    absolute: Array  # (entries,)

    @classmethod
    def of(cls, deviations: Array) -> Self:
        """Summarise deviations of shape (draws, entries)."""
        size = np.abs(deviations)
        unit = np.maximum(size.max(axis=0), MIN_STD)
        first = deviations / unit
        second = first * first
        third = second * first
        products = ((first, second), (second, second), (second, third), (third, third))
        higher = [np.einsum("ij,ij->j", *factors) for factors in products]
        powers = np.array([first.sum(axis=0), second.sum(axis=0), *higher])
        return cls(len(first), unit, powers, size.sum(axis=0) / unit)

    def __add__(self, other: "PowerSums") -> "PowerSums":
        unit = np.maximum(self.unit, other.unit)
        mine, theirs = (np.array([*accumulate([x.unit / unit] * 6, mul)]) for x in (self, other))
        powers = self.powers * mine + other.powers * theirs
        absolute = self.absolute * mine[0] + other.absolute * theirs[0]
        return PowerSums(self.draws + other.draws, unit, powers, absolute)

    @property
    def mean(self) -> Array:
        """The mean deviation, in units of `unit`."""
        return self.powers[0] / self.draws

    def central(self, order: int) -> Array:
        """A central moment of even order, in units of `unit`."""
        total = np.ones_like(self.unit)
        for k in range(1, order + 1):
            total = comb(order, k) * self.powers[k - 1] / self.draws - total * self.mean
        return np.maximum(total, 0)


class Pilot(NamedTuple):
    """What a few draws, apart from those that are judged, say of each entry."""

    centre: Array  # the median, about which deviations avoid cancellation
    rounding: Array  # how far floating point alone can move a value
    constant: Array  # whether the noise cannot move the entry at all


@dataclass(frozen=True, eq=False)
class Tile(ABC):
    """Some entries (i, j) of a random matrix, which depends on one set of noisy rows or on two."""

    value: Callable[[Array, Array], Array]
    sides: list[NoisyRows]
    i: Array
    j: Array

    @abstractmethod
    def entries(self, *noisy: Array) -> Array:
        """The values, shape (draws, entries), at copies of the sides, shape (draws, n, d)."""

    def constant(self) -> Array:
        """The entries that the noise cannot move."""
        return np.full(len(self.i), not any(s.var.any() or s.has_random_terms for s in self.sides))

    def further_draws(self, entry: int, rng: np.random.Generator) -> Iterator[Array]:
        """Far more values of one entry than the main sample has."""
        is_slow, rows = any(side.has_function for side in self.sides), sum(map(len, self.sides))
        draws = _FUNCTION_CALLS if is_slow else _LONE_ROWS // rows + 1
        return (values[:, entry] for values in self.draws(draws, rng))

    def draws(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """So many draws of the entries, some at a time."""
        step = max(1, _CHUNK // max(len(self.i), sum(side.X.size for side in self.sides)))
        for start in range(0, count, step):
            noisy = sample_together(rng, min(step, count - start), *self.sides)
            yield _finite(self.entries(*noisy))

    def power_sums(self, centre: Array, count: int, seed: int, key: tuple[int, ...]) -> PowerSums:
        """Summarise so many draws, from the stream that `key` names."""
        parts = self.draws(count, stream(seed, *key))
        return reduce(add, (PowerSums.of(values - centre) for values in parts))

    def pilot(self, rng: np.random.Generator) -> Pilot:
        noisy = sample_together(rng, _PILOT_DRAWS, *self.sides)
        values = _finite(self.entries(*noisy))
        nudged = self.entries(*(x * (1 + 8 * _EPS * rng.standard_normal(x.shape)) for x in noisy))
        centre = np.median(values, axis=0)
        rounding = 2 * np.abs(nudged - values).max(axis=0) + 32 * _EPS * np.abs(centre) + MIN_STD
        return Pilot(centre, rounding, self.constant())


@dataclass(frozen=True, eq=False)
class GramTile(Tile):
    """The kernel's values between row i of the first side and row j of the last."""

    is_stationary: bool

    @property
    def is_own(self) -> Array:
        """The entries that hold one draw twice."""
        return (self.i == self.j) & (len(self.sides) == 1)

    @property
    def is_gaussian(self) -> bool:
        return not any(side.customs for side in self.sides)

    def pairs(self, entries: slice | Array | list[int] = slice(None)) -> RowPairs:
        return RowPairs(self.sides[0][self.i[entries]], self.sides[-1][self.j[entries]])

    def entries(self, *noisy: Array) -> Array:
        left, offset = noisy[0][:, : self.i[-1] + 1], self.j[0]
        right = noisy[-1][:, offset:] if offset or len(noisy) > 1 else left
        flat = self.i * right.shape[1] + self.j - offset  # far quicker than indexing by both
        return gram_of_each(self.value, left, right).reshape(len(left), -1).take(flat, axis=1)

    def constant(self) -> Array:
        # Equal draws would prove nothing, as a kernel may be flat where most of them fall.
        moved = [np.resize(side.marginal().var.any(axis=1), len(side)) for side in self.sides]
        is_moved = moved[0][self.i] | moved[-1][self.j]
        if self.is_stationary and self.sides[0].has_batches:  # an offset can cancel in x − y
            is_moved &= self.pairs().difference.var.any(axis=1)
        is_fixed = self.is_own.any() and (self.is_stationary or self._is_normalised())
        return ~is_moved & self.is_gaussian | self.is_own & is_fixed

    def _is_normalised(self) -> bool:
        """Whether k(x, x) is one number, as the cosine's is, at noisy rows shrunk by any factor."""
        rows = self.sides[0][:_PILOT_DRAWS]
        copies = rows.sample(stream(0, 0), _PILOT_DRAWS)
        probes = np.vstack([copy / 2**k for k, copy in enumerate(copies)])
        values = self.value(probes, probes).diagonal()
        return bool(np.ptp(values) < 512 * _EPS * np.abs(values).max())

    def further_draws(self, entry: int, rng: np.random.Generator) -> Iterator[Array]:
        """Each draw of one row with each of the other gives millions, with rare near encounters.

        Shared noise must be drawn together, and an outlier needs many draws of its one row.
        """
        x, y = pair = self.pairs([entry])
        if self.is_own[entry] and self.is_gaussian:
            return iter([np.empty(0)])  # k(x', x') has no near encounters to miss
        if not self.is_gaussian or pair.covariance.any():
            index = np.unique([self.i[entry], self.j[entry]])
            sides = [self.sides[0][index]] if len(self.sides) == 1 else [x, y]
            alone = replace(self, sides=sides, i=np.array([0]), j=np.array([len(sides[0]) - 1]))
            return Tile.further_draws(alone, 0, rng)
        count = 1 if y.is_clean else _CROSSED_DRAWS
        right, step = y.sample(rng, count)[:, 0], _CHUNK // max(count, x.X.size) + 1
        starts = range(0, _LONE_ROWS if y.is_clean else _CROSSED_DRAWS, step)
        return (self.value(x.sample(rng, step)[:, 0], right) for _ in starts)


@dataclass(frozen=True, eq=False)
class StatisticTile(Tile):
    """One statistic of the matrix of the first side against the last."""

    statistic: Callable[[Array], Array]

    def entries(self, *noisy: Array) -> Array:
        size = len(self.sides[0]) * len(self.sides[-1])
        chunks = zip(*(_in_chunks(side, size) for side in noisy), strict=True)
        values = [self.statistic(gram_of_each(self.value, some[0], some[-1])) for some in chunks]
        return np.concatenate(values)[:, None]


@dataclass(frozen=True, eq=False)
class CrossProductTile(Tile):
    """Σ_k k(x_k', y_i) k(x_k', y_j), for the rows of a clean Y."""

    Y: Array

    def entries(self, *noisy: Array) -> Array:
        (n, d), values = self.sides[0].X.shape, []
        for some in _in_chunks(noisy[0], n * len(self.Y)):
            K = self.value(some.reshape(-1, d), self.Y).reshape(len(some), n, -1)
            values.append((K.mT @ K)[:, self.i, self.j])
        return np.concatenate(values)

    def further_draws(self, entry: int, rng: np.random.Generator) -> Iterator[Array]:
        pair = self.Y[[self.i[entry], self.j[entry]]]
        return Tile.further_draws(replace(self, i=np.array([0]), j=np.array([1]), Y=pair), 0, rng)


def _in_chunks(noisy: Array, values_per_draw: int) -> list[Array]:
    return np.array_split(noisy, min(len(noisy), len(noisy) * values_per_draw // _CHUNK + 1))


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(
            "kernel is NaN or infinite on a noisy draw of X: rescale X or lower the noise"
        )
    return values

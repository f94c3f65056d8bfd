"""Draws of a noisy Gram matrix from the kernel's own values, summarised a tile at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import accumulate
from math import comb
from operator import add, mul
from typing import Self

import numpy as np

from perturb._checks import Array
from perturb._parallel import stream
from perturb._stacking import gram_of_each
from perturb.noise import NoisyRows
from perturb.noise.pairs import RowPairs

_CHUNK = 2**18  # kernel values, or noisy features, held at once
_PILOT_DRAWS = 15
_CROSSED_DRAWS, _CROSSED_STEP = 3000, 100
_LONE_ROWS = 10**6  # noisy rows drawn for a second look at an entry whose other side is clean
_FUNCTION_CALLS = 50_000  # in place of that, for a user's function that draws the whole table
_MATRIX_VALUES = 10**8  # kernel values in a second look at a statistic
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


@dataclass(frozen=True, eq=False)
class Pilot:
    """What a few draws, apart from those that are judged, say of each entry."""

    centre: Array  # the median, about which deviations avoid cancellation
    rounding: Array  # how far floating point alone can move a value
    constant: Array  # whether the noise cannot move the entry at all


@dataclass(frozen=True, eq=False)
class Tile:
    """The entries (i, j), i ≤ j, of the rows ``[:height]`` against the rows ``[offset:]``."""

    value: Callable[[Array, Array], Array]
    rows: NoisyRows
    height: int
    offset: int
    has_fixed_diagonal: bool = field(default=False, kw_only=True)  # under this noise
    is_stationary: bool = field(default=False, kw_only=True)

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """Each entry's two rows."""
        i, j = np.triu_indices(self.height, -self.offset, len(self.rows) - self.offset)
        return i, j + self.offset

    def matrices(self, noisy: Array) -> Array:
        """The matrices, (draws, height, width), of noisy copies of the rows, (draws, n, d)."""
        left = noisy[:, : self.height]
        right = noisy[:, self.offset :] if self.offset else left
        return gram_of_each(self.value, left, right)

    def entries(self, noisy: Array) -> Array:
        """The values to test, shape (draws, entries), of the same."""
        (i, j), matrices = self.places, self.matrices(noisy)
        flat = i * matrices.shape[2] + j - self.offset  # far quicker than indexing by both
        return _finite(matrices.reshape(len(noisy), -1).take(flat, axis=1))

    def pilot(self, rng: np.random.Generator) -> Pilot:
        """Draw the pilot."""
        noisy = self.rows.sample(rng, _PILOT_DRAWS)
        values = self.entries(noisy)
        nudged = self.entries(noisy * (1 + 8 * _EPS * rng.standard_normal(noisy.shape)))
        centre = np.median(values, axis=0)
        rounding = 2 * np.abs(nudged - values).max(axis=0) + 32 * _EPS * np.abs(centre) + MIN_STD
        return Pilot(centre, rounding, self.constant())

    def constant(self) -> Array:
        """The entries that the noise cannot move."""
        i, j = self.places
        is_gaussian = ~self.rows.has_custom_noise()
        clean = is_gaussian & ~self.rows.marginal().var.any(axis=1)
        # Equal draws would prove nothing, as a kernel may be flat where most of them fall.
        constant = clean[i] & clean[j] | (i == j) & self.has_fixed_diagonal
        if self.is_stationary and self.rows.has_batches:  # an offset can cancel in x − y
            only_offsets = is_gaussian & ~self.rows.var.any(axis=1)
            some = np.flatnonzero(only_offsets[i] & only_offsets[j])
            if some.size:
                difference = RowPairs(self.rows[i[some]], self.rows[j[some]]).difference
                constant[some] |= ~difference.var.any(axis=1)
        return constant

    def may_have_rare_values(self, entry: int) -> bool:
        """False for k(x', x') under Gaussian noise, where no near encounter can be missed."""
        return self.places[0][entry] != self.places[1][entry] or bool(self.rows.customs)

    def further_draws(self, entry: int, rng: np.random.Generator) -> Iterator[Array]:
        """Millions of values of one entry, from each draw of one row with each of the other.

        They are not independent, but they show near encounters far too rare for the main sample.
        """
        i, j = (self.rows[[place[entry]]] for place in self.places)
        if self.rows.customs or RowPairs(i, j).covariance.any():
            # Shared noise must be drawn together, and an outlier needs many draws of its one row.
            rows = self.rows[np.unique([place[entry] for place in self.places])]
            alone = Tile(self.value, rows, 1, len(rows) - 1)
            yield from map(alone.entries, _many_draws(rows, rng))
            return
        if j.is_clean:
            yield from (self.value(noisy[:, 0], j.X) for noisy in _many_draws(i, rng))
            return
        right = j.sample(rng, _CROSSED_DRAWS)[:, 0]
        for _ in range(_CROSSED_DRAWS // _CROSSED_STEP):
            yield self.value(i.sample(rng, _CROSSED_STEP)[:, 0], right)


class _AggregateTile(Tile):
    """Values that each depend on all the rows."""

    def constant(self) -> Array:
        """All or none."""
        is_random = self.rows.var.any() or self.rows.has_random_terms
        return np.full(len(self.places[0]), not is_random)

    def may_have_rare_values(self, entry: int) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class StatisticTile(_AggregateTile):
    """One statistic of the matrix of the rows ``[:height]`` against the rows ``[offset:]``."""

    statistic: Callable[[Array], Array]

    @cached_property
    def places(self) -> tuple[Array, Array]:
        return np.zeros(1, dtype=int), np.zeros(1, dtype=int)

    def entries(self, noisy: Array) -> Array:
        """The statistic, shape (draws, 1), of noisy copies of the rows, (draws, n, d)."""
        chunks = _in_chunks(noisy, self.height * (len(self.rows) - self.offset))
        values = [self.statistic(_finite(self.matrices(some))) for some in chunks]
        return _finite(np.concatenate(values))[:, None]

    def further_draws(self, entry: int, rng: np.random.Generator) -> Iterator[Array]:
        """As many as take a second or so: each is a whole matrix."""
        draws = min(_FUNCTION_CALLS, _MATRIX_VALUES // len(self.rows) ** 2 + 1)
        for _ in range(0, draws, _CROSSED_STEP):
            yield self.entries(self.rows.sample(rng, _CROSSED_STEP))


@dataclass(frozen=True, eq=False)
class CrossProductTile(_AggregateTile):
    """The entries (j, l), j ≤ l, of Σ_i k(x_i', y_j) k(x_i', y_l), for noisy `rows` and a clean Y.

    The entries are those of ``Y[:height]`` against ``Y[offset:]``.
    """

    Y: Array

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """Each entry's two rows of Y."""
        i, j = np.triu_indices(self.height, -self.offset, len(self.Y) - self.offset)
        return i, j + self.offset

    def entries(self, noisy: Array) -> Array:
        """Cross products, shape (draws, entries), of noisy copies of the rows, (draws, n, d)."""
        (n, d), values = self.rows.X.shape, []
        for some in _in_chunks(noisy, n * len(self.Y)):
            K = _finite(self.value(some.reshape(-1, d), self.Y)).reshape(len(some), n, -1)
            values.append((K.mT @ K)[:, *self.places])
        return np.concatenate(values)

    def further_draws(self, entry: int, rng: np.random.Generator) -> Iterator[Array]:
        """Further values of one entry, which cost far less than as many of the whole tile."""
        pair = self.Y[[place[entry] for place in self.places]]
        for noisy in _many_draws(self.rows, rng):
            K = self.value(noisy.reshape(-1, pair.shape[1]), pair)
            yield K.prod(axis=1).reshape(len(noisy), -1).sum(axis=1)


def _in_chunks(noisy: Array, values_per_draw: int) -> list[Array]:
    return np.array_split(noisy, min(len(noisy), len(noisy) * values_per_draw // _CHUNK + 1))


def _many_draws(rows: NoisyRows, rng: np.random.Generator) -> Iterator[Array]:
    if rows.has_function:
        return (rows.sample(rng, _CROSSED_STEP) for _ in range(_FUNCTION_CALLS // _CROSSED_STEP))
    step = max(1, _CHUNK // rows.X.size)
    return (rows.sample(rng, step) for _ in range(0, _LONE_ROWS, step * len(rows)))


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(
            "kernel is NaN or infinite on a noisy draw of X: rescale X or lower the noise"
        )
    return values


def draw_sums(tile: Tile, centre: Array, draws: int, seed: int, key: tuple[int, ...]) -> PowerSums:
    """Summarise `draws` draws of a tile's entries, from the stream that `key` names."""
    rng = stream(seed, *key)
    step = max(1, _CHUNK // max(len(centre), tile.rows.X.size))
    counts = (min(step, draws - start) for start in range(0, draws, step))
    return reduce(
        add, (PowerSums.of(tile.entries(tile.rows.sample(rng, n)) - centre) for n in counts)
    )

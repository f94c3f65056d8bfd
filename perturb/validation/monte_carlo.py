"""Noisy Gram entries drawn from the kernel's own values, and how far claims lie from them.

A plain z-test fails right formulas: a sample that happens to lack its rare large draws has a
moment that is too small and a standard error that is too small. A sample of N lacks an event of
chance z²/2N as often as a normal value passes z. So each tolerance is z standard errors plus the
weight of that many missing draws, and a moment whose tolerance rivals its size is untestable.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import accumulate
from math import comb
from operator import add, mul
from typing import Self

import numpy as np
from scipy.special import ndtri

from perturb._checks import Array
from perturb._parallel import stream
from perturb.noise import NoisyRows
from perturb.noise.pairs import RowPairs

_CHUNK = 2**18  # kernel values, or noisy features, held at once
_STACKED_ROWS = 64  # fewer rows than this cost more in calls than in arithmetic
_PILOT_DRAWS = 15
_CROSSED_DRAWS, _CROSSED_STEP = 3000, 100
_LONE_ROWS = 10**6  # noisy rows drawn for a second look at an entry whose other side is clean
_FUNCTION_CALLS = 50_000  # in place of that, for a user's function that draws the whole table
_EPS = float(np.finfo(float).eps)
_SMALLEST = 1e-150  # a spread below this has a variance that underflows
_FALSE_ALARMS = 5e-4  # half of the promised rate, as the tolerances are not exact
_TESTS_AN_ENTRY = 4
_HIDDEN_MARGIN = 4  # the search itself sees only a few of the rarest values
_SHARP = 0.25  # of the widest tolerance
_WIDEST = np.array([[1.0], [0.5]])  # tolerances, over the mean deviation and over the variance
FORMULA_ROUNDING = 1e-10  # a right mean may differ by this share from the kernel's own value
_LEFTOVER = 1e-13  # what E k² − (E k)² may leave of k² where the variance is 0


@dataclass(frozen=True, eq=False)
class Sums:
    """Power sums of each entry's deviations from a centre, in units of the largest deviation."""

    draws: int
    unit: Array  # (entries,)
    powers: Array  # (6, entries): the sums of powers 1 to 6
    absolute: Array  # (entries,)

    @classmethod
    def of(cls, deviations: Array) -> Self:
        """Summarise deviations of shape (draws, entries)."""
        size = np.abs(deviations)
        unit = np.maximum(size.max(axis=0), _SMALLEST)
        first = deviations / unit
        second = first * first
        third = second * first
        products = ((first, second), (second, second), (second, third), (third, third))
        higher = [np.einsum("ij,ij->j", *factors) for factors in products]
        powers = np.array([first.sum(axis=0), second.sum(axis=0), *higher])
        return cls(len(first), unit, powers, size.sum(axis=0) / unit)

    def __add__(self, other: "Sums") -> "Sums":
        unit = np.maximum(self.unit, other.unit)
        mine, theirs = (np.array([*accumulate([x.unit / unit] * 6, mul)]) for x in (self, other))
        powers = self.powers * mine + other.powers * theirs
        absolute = self.absolute * mine[0] + other.absolute * theirs[0]
        return Sums(self.draws + other.draws, unit, powers, absolute)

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

    centre: Array  # the median, from which deviations keep their digits
    rounding: Array  # how far floating point alone can move a value
    constant: Array  # whether the noise cannot move the entry at all


@dataclass(frozen=True, eq=False)
class Tile:
    """The entries (i, j), i ≤ j, of the rows ``[:height]`` against the rows ``[offset:]``."""

    value: Callable[[Array, Array], Array]
    rows: NoisyRows
    height: int
    offset: int
    has_fixed_diagonal: bool  # whether noise leaves k(x, x) as it is
    is_stationary: bool = field(default=False, kw_only=True)

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """Each entry's two rows."""
        i, j = np.triu_indices(self.height, -self.offset, len(self.rows) - self.offset)
        return i, j + self.offset

    def entries(self, noisy: Array) -> Array:
        """Kernel values, shape (draws, entries), of noisy copies of the rows, (draws, n, d)."""
        draws, n, d = noisy.shape
        width = n - self.offset
        i, j = self.places
        stack = max(1, _STACKED_ROWS // n)
        copy = np.arange(stack)[:, None]
        values = np.empty((draws, len(i)))
        wanted = {
            count: ((copy * self.height + i) * count + copy)[:count] * width + j - self.offset
            for count in (stack, draws % stack)
        }
        for start in range(0, draws, stack):
            some = noisy[start : start + stack]
            left = some[:, : self.height].reshape(-1, d)
            right = some[:, self.offset :].reshape(-1, d) if self.offset else left
            values[start : start + stack] = self.value(left, right).take(wanted[len(some)])
        return _finite(values)

    def pilot(self, rng: np.random.Generator) -> Pilot:
        """Draw the pilot."""
        noisy = self.rows.sample(rng, _PILOT_DRAWS)
        values = self.entries(noisy)
        nudged = self.entries(noisy * (1 + 8 * _EPS * rng.standard_normal(noisy.shape)))
        centre = np.median(values, axis=0)
        rounding = 2 * np.abs(nudged - values).max(axis=0) + 32 * _EPS * np.abs(centre) + _SMALLEST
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

    def hides_nothing(self, entry: int) -> bool:
        """Whether the entry is k(x', x') under Gaussian noise, which has no rare event to miss."""
        return self.places[0][entry] == self.places[1][entry] and not self.rows.customs

    def crossed(self, entry: int, rng: np.random.Generator) -> Iterator[Array]:
        """Millions of values of one entry, from each draw of one row with each of the other.

        They are not independent, but they show near encounters far too rare for the main sample.
        """
        i, j = (self.rows[[place[entry]]] for place in self.places)
        if self.rows.customs or RowPairs(i, j).covariance.any():
            # Shared noise must be drawn together, and an outlier needs many draws of its one row.
            rows = self.rows[np.unique([place[entry] for place in self.places])]
            alone = Tile(self.value, rows, 1, len(rows) - 1, False)
            yield from map(alone.entries, _many_draws(rows, rng))
            return
        if j.is_clean:
            yield from (self.value(noisy[:, 0], j.X) for noisy in _many_draws(i, rng))
            return
        right = j.sample(rng, _CROSSED_DRAWS)[:, 0]
        for _ in range(_CROSSED_DRAWS // _CROSSED_STEP):
            yield self.value(i.sample(rng, _CROSSED_STEP)[:, 0], right)


@dataclass(frozen=True, eq=False)
class CrossProductTile(Tile):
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
        draws, n, d = noisy.shape
        values = []
        for some in np.array_split(noisy, min(draws, draws * n * len(self.Y) // _CHUNK + 1)):
            K = _finite(self.value(some.reshape(-1, d), self.Y)).reshape(len(some), n, -1)
            values.append((K.mT @ K)[:, *self.places])
        return np.concatenate(values)

    def constant(self) -> Array:
        """The entries that the noise cannot move: all or none."""
        return np.full(
            len(self.places[0]), self.rows.gaussian.is_clean and not self.rows.has_random_terms
        )

    def hides_nothing(self, entry: int) -> bool:
        """Never: a noisy row can come near y_j in entry (j, j) too."""
        return False

    def crossed(self, entry: int, rng: np.random.Generator) -> Iterator[Array]:
        """Further values of one entry, which cost far less than as many of the whole tile."""
        pair = self.Y[[place[entry] for place in self.places]]
        for noisy in _many_draws(self.rows, rng):
            K = self.value(noisy.reshape(-1, pair.shape[1]), pair)
            yield K.prod(axis=1).reshape(len(noisy), -1).sum(axis=1)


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


def draw_sums(tile: Tile, centre: Array, draws: int, seed: int, key: tuple[int, ...]) -> Sums:
    """Summarise `draws` draws of a tile's entries, from the stream that `key` names."""
    rng = stream(seed, *key)
    step = max(1, _CHUNK // max(len(centre), tile.rows.X.size))
    counts = (min(step, draws - start) for start in range(0, draws, step))
    return reduce(add, (Sums.of(tile.entries(tile.rows.sample(rng, n)) - centre) for n in counts))


@dataclass(frozen=True)
class Level:
    """The chance that one test may fail a right formula, and the same as a normal deviate."""

    chance: float
    threshold: float

    @classmethod
    def for_entries(cls, entries: int) -> "Level":
        """Share the false alarms equally (Bonferroni), which holds however entries correlate."""
        chance = _FALSE_ALARMS / (_TESTS_AN_ENTRY * entries)
        return cls(chance, float(-ndtri(chance / 2)))


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the draws establish, whatever is claimed. Arrays hold means, then variances."""

    pilot: Pilot
    sums: Sums
    level: Level
    spread: Array  # (2, entries): the standard deviation of one draw's contribution
    tolerance: Array  # (2, entries)
    widest: Array  # (2, entries): a moment with a wider tolerance is untestable
    excess: Array  # (entries,): how far the sample's variance may lie above the true one
    asked: Array  # (2, 1): whether a mean is claimed, and whether a variance is

    @classmethod
    def weigh(cls, pilot: Pilot, sums: Sums, level: Level, asked: Array) -> "Evidence":
        """Work out each moment's tolerance, in units of ``sums.unit``."""
        second, fourth, sixth = (np.maximum(sums.central(k), 1e-100) for k in (2, 4, 6))
        spread = np.sqrt([second, np.maximum(fourth - second**2, 1e-100)])
        # The size of the draws in the tail, and a factor for how much larger unseen ones can be.
        reach = np.sqrt(sixth / fourth)
        growth = np.log1p(fourth / second**2)
        missing = level.threshold**2 / sums.draws * growth * np.array([reach, reach**2])
        rounding = np.minimum(pilot.rounding / sums.unit, 1e100)
        plain = level.threshold * spread / np.sqrt(sums.draws)
        plain += [rounding, rounding * (2 * spread[0] + rounding)]
        tolerance = plain + missing
        # Missing draws can lower a mean of squares only a little, however heavy its tail.
        excess = plain[1] + 2 * level.threshold**2 / sums.draws * second
        # Rare draws inflate the standard deviation, and an unlucky centre the mean deviation.
        deviation = np.minimum(sums.absolute / sums.draws, spread[0])
        widest = _WIDEST * [deviation, second]
        return cls(pilot, sums, level, spread, tolerance, widest, excess, asked[:, None])

    @property
    def testable(self) -> Array:
        """Which of the claimed moments the draws pin down, shape (2, entries)."""
        return (self.tolerance <= self.widest) & ~self.pilot.constant & self.asked

    @property
    def is_sharp(self) -> Array:
        """Which of them the draws pin down closely, shape (2, entries)."""
        return self.testable & (self.tolerance <= _SHARP * self.widest)

    def allow_for_hidden_draws(self, tile: Tile, claimed: Array, rng: np.random.Generator) -> None:
        """Before an entry fails, widen its tolerance by the weight of values that it never drew.

        A narrow peak on a broad kernel leaves no trace in a sample that misses it. The widening
        does not depend on the claim, which only spares the search where it could change nothing.
        """
        z = self.z_scores(claimed).max(axis=0)
        failing = np.flatnonzero(z > self.level.threshold)
        for entry in failing[np.argsort(-z[failing])]:
            if tile.hides_nothing(entry) or not self.testable[:, entry].any():
                return
            weights = []
            for values in tile.crossed(entry, rng):
                sizes = np.abs(values - self.pilot.centre[entry]) / self.sums.unit[entry]
                unseen = sizes[sizes > 1]
                weights.append(np.array([unseen.sum(), unseen @ unseen]) / sizes.size)
            self.tolerance[:, entry] += _HIDDEN_MARGIN * np.mean(weights, axis=0)
            if self.z_scores(claimed)[:, entry].max() > self.level.threshold:
                return

    def gaps(self, claimed: Array, sums: Sums) -> Array:
        """The moments of `sums` minus those claimed, shape (2, entries), in this sample's units."""
        unit = self.sums.unit
        ratio = sums.unit / unit
        variance = sums.central(2) * ratio**2 * sums.draws / (sums.draws - 1)
        mean_gap = sums.mean * ratio + (self.pilot.centre - claimed[0]) / unit
        return np.array([mean_gap, variance - claimed[1] / unit / unit])

    def nearest(self, claimed: Array, leeway: Array) -> Array:
        """The moments within `leeway` of those claimed that are nearest to the sample's."""
        gaps = self.gaps(claimed, self.sums) * [self.sums.unit, self.sums.unit**2]
        return claimed + gaps.clip(-leeway, leeway)

    def z_scores(self, claimed: Array) -> Array:
        """|z| of each claimed moment, shape (2, entries): infinite for an impossible claim."""
        unit, rounding = self.sums.unit, self.pilot.rounding
        slack = FORMULA_ROUNDING * np.abs(self.pilot.centre)
        leftover = self.pilot.constant & (np.abs(claimed[1]) <= _LEFTOVER * self.pilot.centre**2)
        claimed = np.array([claimed[0], np.where(leftover, 0, claimed[1])])
        signed = self.gaps(claimed, self.sums)
        gaps = np.abs(signed)
        gaps[0] = np.maximum(gaps[0] - slack / unit, 0)
        too_small = signed[1].clip(0) / self.excess
        shares = np.where(self.testable, gaps / self.tolerance, 0)
        shares[1] = np.maximum(shares[1], too_small)

        # Chebyshev's and Markov's inequalities hold for any tails, so even an untestable entry
        # cannot be far outside its claimed spread.
        claimed_std = np.sqrt(np.maximum(claimed[1], 0))
        std = np.where(self.pilot.constant, 0, claimed_std) / np.sqrt(self.level.chance)
        seen_std = self.spread[0] * unit
        bounds = [
            gaps[0] * unit / (std / np.sqrt(self.sums.draws) + rounding),
            np.where(self.pilot.constant, claimed_std, seen_std) / (std + rounding),
        ]
        shares = np.maximum(shares, bounds)
        shares[1, claimed[1] < -(rounding**2)] = np.inf
        shares[~np.isfinite(claimed)] = np.inf
        shares = np.where(self.asked, shares, 0)
        return self.level.threshold * np.nan_to_num(shares, nan=0, posinf=np.inf)

"""Monte Carlo moments of any kernel under any noise, with standard errors.

Means, variances and covariances all describe one seeded set of draws, so together they are the
moments of a distribution. The draws come in independent replicates, whose spread gives the standard
errors. Within a replicate, Gaussian noise is a randomised Sobol set in antithetic pairs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from perturb._checks import Array
from perturb._parallel import root_seed, stream
from perturb._stacking import gram_of_each
from perturb.expectations.memory import TILE, require_room
from perturb.expectations.moments import Moments
from perturb.noise import NoisyRows
from perturb.noise.designs import antithetic
from perturb.noise.pairs import in_one_batch
from perturb.noise.rows import sample_together

Gram: TypeAlias = Callable[[Array, Array], Array]
Entry: TypeAlias = tuple[int, int]  # the numbers of two rows: those of `a`, and then those of `b`

DRAWS, SEED, REPLICATES = 1024, root_seed(0), 16
_SOBOL_BITS = 30
_MAX_DRAWN_VALUES = 1 << 22  # at once


@dataclass(frozen=True, eq=False)
class Sampler:
    """Draws of the matrix gram(a', b'). If `b` is `a`, both sides hold the same draw.

    With `common`, all the rows of a side take the same fixed normal values. The draws are then
    no longer of the matrix, but an entry's estimate depends on its own two rows alone, and is as
    smooth in them as the kernel is. Models need that of the means that they are built on.
    """

    gram: Gram
    a: NoisyRows
    b: NoisyRows
    draws: int = DRAWS
    seed: int = SEED
    common: bool = False
    _deviations: dict[Entry, dict[int, Array]] = field(default_factory=dict, init=False)

    @property
    def count(self) -> int:
        """The number of draws, rounded up to whole pairs in each replicate."""
        return self.draws + -self.draws % (2 * REPLICATES)

    @property
    def _sides(self) -> list[NoisyRows]:
        return [self.a] if self.a is self.b else [self.a, self.b]

    def _copies(self, replicate: int) -> Iterator[list[Array]]:
        """Noisy copies of each side, some draws at a time: shape (draws, rows, d)."""
        rng, sides = stream(self.seed, replicate), self._sides
        pairs, d = self.count // (2 * REPLICATES), self.a.X.shape[1]
        if self.common:
            white = _common_design(replicate, d)
            yield [_copies(side, white[:, place]) for place, side in enumerate(sides)]
            return
        step = _MAX_DRAWN_VALUES // sum(side.X.size for side in sides) + 1
        for count in np.diff([*range(0, pairs, step), pairs]).tolist():
            if any(side.has_random_terms for side in sides):
                yield sample_together(rng, 2 * count, *sides)
            else:  # in an order of their own, so that swapping the sides transposes the result
                order = sorted(sides, key=lambda side: (len(side), side.X.sum()))
                designs = {side: _normal_design(rng, count, *side.X.shape) for side in order}
                yield [_copies(side, designs[side]) for side in sides]

    def _estimate(self, values: Callable[[Array, Array], Array]) -> Moments:
        """The moments of a function of stacks of copies of both sides, with standard errors."""
        rows = [side.X[None] for side in self._sides]
        (clean,) = values(rows[0], rows[-1])
        if self.a.is_clean and self.b.is_clean:
            return Moments.constant(clean)
        origin = None  # the first draw is taken off, so that a constant has no variance at all
        step = 4 * TILE // max(clean.size, len(self.a) * len(self.b) * (clean.ndim != 1)) + 1
        totals = np.zeros((5, *clean.shape))
        for number in range(REPLICATES):
            mean, square = np.zeros((2, *clean.shape))
            for copies in self._copies(number):
                for start in range(0, len(copies[0]), step):
                    part = [side[start : start + step] for side in copies]
                    found = values(part[0], part[-1])
                    origin = found[0].copy() if origin is None else origin
                    found -= origin
                    mean += found.sum(axis=0) / (self.count // REPLICATES)
                    square += np.einsum("t...,t...->...", found, found) / (self.count // REPLICATES)
            for k, term in enumerate((mean, square, mean * mean, square * square, mean * square)):
                totals[k] += term / REPLICATES
        m, s, mm, ss, ms = totals
        # By the delta method, a replicate adds its mean square less twice m times its own mean.
        spreads = mm - m * m, ss - 4 * m * ms + 4 * m * m * mm - (s - 2 * m * m) ** 2
        mean_error, variance_error = (np.sqrt(v.clip(0) / (REPLICATES - 1)) for v in spreads)
        return Moments.of(
            mean=origin + m,
            drift=origin - clean + m,
            variance=(s - m * m).clip(0),
            mean_error=mean_error,
            variance_error=variance_error,
        )

    def moments_of(self, statistic: Callable[[Array], Array]) -> Moments:
        """Those of any function of a stack of matrices, which has shape (draws, n, m)."""
        return self._estimate(lambda x, y: statistic(gram_of_each(self.gram, x, y)))

    @cached_property
    def moments(self) -> Moments:
        """Those of each entry, shape (n, m)."""
        require_room(len(self.a), len(self.b), matrices=14)
        found = self.moments_of(np.asarray)
        if self.a is not self.b:
            return found
        # A user's function may be symmetric only up to rounding.
        return Moments(lambda name: (found[name] + found[name].T) / 2)

    def diagonal(self) -> Moments:
        """Those of k(a_i', a_i') alone, shape (n,)."""

        def values(copies: Array, _: Array) -> Array:
            rows = copies.reshape(-1, 1, copies.shape[-1])
            return gram_of_each(self.gram, rows, rows).reshape(copies.shape[:2])

        return self._estimate(values)

    def correlation(self, first: Entry, second: Entry) -> tuple[float, float]:
        """That of two entries, and its standard error. Any matrix of them is semidefinite."""
        u, v = self._deviations_of(first), self._deviations_of(second)
        if not (products := [u[group] * v[group] for group in u if group in v]):
            return 0.0, 0.0
        by_replicate = REPLICATES * np.sum(products, axis=0).reshape(REPLICATES, -1).sum(axis=1)
        return float(by_replicate.mean()), float(by_replicate.std(ddof=1)) / REPLICATES**0.5

    @cached_property
    def _all_copies(self) -> Array:
        """Shape (rows of both sides, draws, 1, d)."""
        require_room(self.draws, sum(side.X.size for side in self._sides), matrices=2)
        parts = [np.hstack(copies) for k in range(REPLICATES) for copies in self._copies(k)]
        return np.concatenate(parts).swapaxes(0, 1)[:, :, None]

    @cached_property
    def _groups(self) -> Array:
        """A label for each row, such that rows with different labels are independent."""
        sides, rows = self._sides, sum(map(len, self._sides))
        if any(side.has_function for side in sides):
            return np.zeros(rows, dtype=int)
        if not any(side.has_batches for side in sides):
            return np.arange(rows)
        links = np.block([[in_one_batch(s, t) for t in sides] for s in sides])
        return connected_components(links)[1]

    def _deviations_of(self, entry: Entry) -> dict[int, Array]:
        """How each group of rows moves an entry at each draw, scaled to a total length of 1."""
        if entry not in self._deviations:
            parts = self._split(*entry)
            length = np.linalg.norm(list(parts.values())) or 1.0
            self._deviations[entry] = {group: part / length for group, part in parts.items()}
        return self._deviations[entry]

    def _split(self, i: int, j: int) -> dict[int, Array]:
        def values(left: Array, right: Array) -> Array:
            return gram_of_each(self.gram, left, right).ravel()

        x, first, second = self._all_copies[i], self._groups[i], self._groups[j]
        y = x if i == j else self._all_copies[j]
        own = values(x, y)
        is_a_random, is_b_random = (s.var.any() or s.has_random_terms for s in (self.a, self.b))
        if not (is_a_random and is_b_random and self._groups.any()):
            own -= own[0]
            return {first if is_a_random else second: own - own.mean()}
        # Independent entries must not covary, and zeroing their sample covariances would leave a
        # matrix that is indefinite. So each group picks between its draw and that of the previous
        # replicate, as in Jansen's estimator of Sobol indices, and an entry splits between groups.
        shift = len(own) // REPLICATES
        other = np.roll(own, shift)
        if first == second:
            return {first: own - other}
        left, right = values(x, np.roll(y, shift, axis=0)), values(np.roll(x, shift, axis=0), y)
        return {first: (own - right) + (left - other), second: (own - left) + (right - other)}


@lru_cache(maxsize=8)
def _sobol_digits(count: int, d: int) -> Array:
    from scipy.stats import qmc  # slow to import, and rarely needed

    points = qmc.Sobol(d, bits=_SOBOL_BITS, seed=0).random_base2((count - 1).bit_length())
    return (points[:count] * 2**_SOBOL_BITS).astype(np.int32)


def _normal_design(rng: np.random.Generator, pairs: int, n: int, d: int) -> Array:
    """Standard normal values, shape (2 pairs, n, d).

    Each row takes the Sobol points in its own order and with its own digital shift, so the rows
    are independent.
    """
    order = rng.permuted(np.tile(np.arange(pairs)[:, None], n), axis=0)
    digits = _sobol_digits(pairs, d)[order] ^ rng.integers(2**_SOBOL_BITS, size=(n, d))
    return antithetic(ndtri((digits + 0.5) / 2**_SOBOL_BITS))


@lru_cache(maxsize=4 * REPLICATES)
def _common_design(replicate: int, d: int) -> Array:
    """Standard normal values, shape (draws, 2 sides, 1, d). Stored models depend on them."""
    from scipy.stats import qmc

    uniform = qmc.Sobol(2 * d, seed=stream(0, replicate)).random(DRAWS // (4 * REPLICATES))
    white = antithetic(ndtri(uniform + 2.0**-31)).reshape(-1, 2, 1, d)
    return np.concatenate([white, white[:, ::-1]])  # each side takes each place, for symmetry


def _copies(rows: NoisyRows, white: Array) -> Array:
    return rows.shifted().copies(np.broadcast_to(white, (len(white), *rows.X.shape)))

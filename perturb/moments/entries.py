"""The route to a Gram matrix's moments that suits its noise: Gaussian rules, quadrature or draws.

An entry is named by the numbers of its two rows. Those of `a` come first, and then those of `b`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import TypeAlias

import numpy as np

from perturb._checks import Array
from perturb._parallel import stream
from perturb.expectations.base import ComputedMoments, Expectations
from perturb.expectations.batches import batch_covariance, batch_moments, has_batch_rule
from perturb.expectations.memory import TILE, require_room, within_floats
from perturb.expectations.sampled import REPLICATES, gram_of_each
from perturb.expectations.separable import SeparableRule, separable_rule
from perturb.noise import NoisyRows
from perturb.noise.distributions import SeparableRows
from perturb.noise.pairs import RowPairs, in_one_batch
from perturb.noise.rows import sample_together

Entry: TypeAlias = tuple[int, int]

_DRAWS = 64  # in each of the replicates
_COVARIANCE_DRAWS = 4096  # the same for a covariance, unless a function must draw the whole table
_MOST_PAIRS = 1024  # at once: a profile's quadrature holds thousands of nodes for each


@dataclass(frozen=True, eq=False)
class Entries(ABC):
    """The entries k(a_i', b_j'). If `b` is `a`, entry (i, i) holds one draw twice."""

    kernel: Expectations
    a: NoisyRows
    b: NoisyRows

    @property
    @abstractmethod
    def method(self) -> str:
        """One of "exact", "quadrature" and "monte-carlo"."""

    @property
    def tolerance(self) -> float | None:
        """The relative accuracy that is promised, or None if `matrix` gives the errors."""
        return None

    @abstractmethod
    def matrix(self, moment: str) -> Array:
        """The "mean", "variance", "drift", "mean_error" or "variance_error", shape (n, m)."""

    def covariance(self, first: Entry, second: Entry) -> tuple[float, float]:
        """The covariance of two entries and, if it was sampled, its standard error."""
        if sorted(first) == sorted(second):
            return self._variance(first), 0.0
        pairs = ((self.row(i), self.row(j)) for i, j in product(first, second))
        is_linked = any(in_one_batch(*pair).item() for pair in pairs) or set(first) & set(second)
        if not (is_linked or self.a.has_function or self.b.has_function):
            return 0.0, 0.0
        found = self._covariance(first, second)
        return self._sampled_covariance(first, second) if found is None else (found, 0.0)

    @abstractmethod
    def _covariance(self, first: Entry, second: Entry) -> float | None:
        """The same for different entries that share noise, or None if it must be sampled."""

    @abstractmethod
    def cross_product(self) -> Array | None:
        """E[K'ᵀK'] for a clean `b`, or None if there is no rule for it."""

    def row(self, number: int) -> NoisyRows:
        """One row of either side."""
        return self.a[[number]] if number < len(self.a) else self.b[[number - len(self.a)]]

    def _variance(self, entry: Entry) -> float:
        rows = {number: self.row(number) for number in entry}
        return type(self)(self.kernel, *map(rows.__getitem__, entry)).matrix("variance").item()

    def _sampled_covariance(self, first: Entry, second: Entry) -> tuple[float, float]:
        numbers, n = sorted({*first, *second}), len(self.a)
        picks = [i for i in numbers if i < n], [i - n for i in numbers if i >= n]
        sides = [side[pick] for side, pick in zip((self.a, self.b), picks, strict=True) if pick]
        is_dear = any(side.has_function for side in sides)
        found = []
        for number in range(REPLICATES):
            copies = sample_together(
                stream(0, 12, number), _DRAWS if is_dear else _COVARIANCE_DRAWS, *sides
            )
            rows = np.concatenate(copies, axis=1)
            matrices = gram_of_each(self.kernel.value, rows, rows)
            values = [matrices[:, numbers.index(i), numbers.index(j)] for i, j in (first, second)]
            found.append(np.cov(values)[0, 1])
        return float(np.mean(found)), float(np.std(found, ddof=1)) / REPLICATES**0.5

    def _moved(self, X: Array, Y: Array) -> Array:
        """What moving the clean rows to X and Y changes."""
        return self.kernel.value(X, Y) - self.kernel.value(self.a.X, self.b.X)


def entries_of(kernel: Expectations, a: NoisyRows, b: NoisyRows) -> Entries:
    """The most accurate route that takes this kernel and noise."""
    has_batches = a.has_batches and b.has_batches
    gaussian = GaussianEntries(kernel, a, b)
    is_sampled = gaussian.method == "monte-carlo"  # asking also checks a kernel's widths
    if a.customs or b.customs:
        separable = DistributionEntries(kernel, a, b)
        if not has_batches and separable.rule is not None:
            return separable
        return SampledEntries(kernel, a, b)
    if has_batches and (is_sampled or not has_batch_rule(kernel)):
        return SampledEntries(kernel, a, b)
    return gaussian


class GaussianEntries(Entries):
    """Gaussian noise, a bias and batches. Only rows of one batch are not independent."""

    @property
    def method(self) -> str:
        return self.kernel.method(self.a.marginal(), self.b.marginal())

    @property
    def tolerance(self) -> float | None:
        return self.kernel.tolerance

    def matrix(self, moment: str) -> Array:
        is_own, a = self.a is self.b, self.a.marginal()
        b = a if is_own else self.b.marginal()
        if is_own:  # the diagonal is cheap, and the first to be infinite if any moment is
            diagonal = within_floats(
                lambda: getattr(self.kernel.diagonal(a), moment), f"the Gram matrix's {moment}"
            )
        matrix = getattr(self.kernel.pairs(a, b), moment)
        for i, j in self._batch_mates() if self.a.has_batches else ():
            mates = batch_moments(self.kernel, RowPairs(self.a[i], self.b[j]))
            matrix[i, j] = np.ravel(getattr(mates, moment))
            if is_own:
                matrix[j, i] = matrix[i, j]
        if is_own:
            np.fill_diagonal(matrix, diagonal)
        if moment == "drift" and not (a.X is self.a.X and b.X is self.b.X):
            matrix += self._moved(a.X, b.X)
        return matrix

    def _batch_mates(self) -> Iterator[tuple[Array, Array]]:
        """The pairs of different rows that share a batch, a few at a time."""
        is_correlated = self.a.is_correlated or self.b.is_correlated
        size = min(_MOST_PAIRS, 16 * TILE // self.a.X.shape[1] ** (1 + is_correlated) + 1)
        height = TILE // len(self.b) + 1
        for top in range(0, len(self.a), height):
            shared = in_one_batch(self.a[top : top + height], self.b)
            i, j = np.nonzero(np.triu(shared, top + 1) if self.a is self.b else shared)
            for start in range(0, len(i), size):
                yield top + i[start : start + size], j[start : start + size]

    def _covariance(self, first: Entry, second: Entry) -> float | None:
        rows = {number: self.row(number) for number in (*first, *second)}
        if any(in_one_batch(*pair).item() for pair in combinations(rows.values(), 2)):
            places = [(list(rows).index(i), list(rows).index(j)) for i, j in (first, second)]
            return batch_covariance(self.kernel, list(rows.values()), places)
        (shared,) = set(first) & set(second)
        rest = [rows[number].marginal() for number in (*first, *second) if number != shared]
        rule = self.kernel.diagonal_covariance if len(rest) == 1 else self.kernel.shared_covariance
        return rule(rows[shared].marginal(), *rest)

    def cross_product(self) -> Array | None:
        return self.kernel.psi2(self.a.marginal(), self.b.X)


class DistributionEntries(Entries):
    """A SciPy distribution, with a bias and with Gaussian noise that no two values share."""

    @property
    def method(self) -> str:
        return "quadrature"

    @cached_property
    def _sides(self) -> list[SeparableRows]:
        a = SeparableRows.of(self.a)
        return [side for side in (a, a if self.a is self.b else SeparableRows.of(self.b)) if side]

    @cached_property
    def rule(self) -> SeparableRule | None:
        """None if the kernel or the noise is beyond quadrature."""
        return separable_rule(self.kernel, *self._sides) if len(self._sides) == 2 else None

    def matrix(self, moment: str) -> Array:
        rule, (a, b) = self.rule, self._sides
        assert rule is not None
        diagonal = rule.diagonal(a, moment) if a is b else None
        matrix = rule.pairs(a, b, moment)
        if diagonal is not None:
            np.fill_diagonal(matrix, diagonal)
        if moment == "drift":
            X = rule.centres(a)
            matrix += self._moved(X, X if a is b else rule.centres(b))
        return matrix

    def _covariance(self, first: Entry, second: Entry) -> float | None:
        if self.a.has_batches or self.b.has_batches:
            return None
        common = set(first) & set(second)
        numbers = [*common, *(number for number in (*first, *second) if number not in common)]
        shared, *rest = (SeparableRows.of(self.row(number)) for number in numbers)
        assert self.rule is not None and shared is not None and rest[-1] is not None
        return self.rule.covariance(shared, rest[0] if len(rest) == 2 else None, rest[-1])

    def cross_product(self) -> Array | None:
        return None if self.rule is None else self.rule.psi2(self._sides[0], self.b.X)


class SampledEntries(Entries):
    """Any noise, by seeded draws of all the rows. The spread of replicates gives the errors."""

    @property
    def method(self) -> str:
        return "monte-carlo"

    def _replicate(self, number: int) -> Iterator[Array]:
        """Noisy Gram matrices, a few at a time: shape (draws, n, m)."""
        sides = [self.a] if self.a is self.b else [self.a, self.b]
        rng, entries = stream(0, 11, number), len(self.a) * len(self.b)
        count = 2 ** int(np.log2(np.clip(4 * TILE // entries, 1, _DRAWS)))
        for _ in range(_DRAWS // count):
            copies = sample_together(rng, count, *sides)
            yield gram_of_each(self.kernel.value, copies[0], copies[-1])

    @cached_property
    def _moments(self) -> ComputedMoments:
        require_room(len(self.a), len(self.b), matrices=14)
        first = next(self._replicate(0))[0]  # taken off, so that a constant entry has no variance
        m, mm, s, ss, ms = np.zeros((5, *first.shape))  # sums over the replicates
        for number in range(REPLICATES):
            mean, square = np.zeros((2, *first.shape))
            for values in self._replicate(number):
                values -= first
                mean += values.sum(axis=0) / _DRAWS
                square += np.einsum("tij,tij->ij", values, values) / _DRAWS
            for total, part in zip((m, s, mm), (mean, square, mean * mean), strict=True):
                total += part / REPLICATES
            ss += square * square / REPLICATES
            ms += mean * square / REPLICATES
        # A replicate adds its mean square less twice the overall mean times its own mean.
        spreads = mm - m * m, ss - 4 * m * ms + 4 * m * m * mm - (s - 2 * m * m) ** 2
        errors = (np.sqrt(spread.clip(0) / (REPLICATES - 1)) for spread in spreads)
        variance = (s - m * m).clip(0) / (1 - 1 / (REPLICATES * _DRAWS))
        drift = first - self.kernel.value(self.a.X, self.b.X) + m
        return ComputedMoments(first + m, variance, drift, *errors)

    def matrix(self, moment: str) -> Array:
        return getattr(self._moments, moment)

    def _variance(self, entry: Entry) -> float:
        return self._moments.variance[
            entry[0], entry[1] - (self.a is not self.b) * len(self.a)
        ].item()

    def _covariance(self, first: Entry, second: Entry) -> float | None:
        return None

    def cross_product(self) -> Array | None:
        matrices = (values for number in range(REPLICATES) for values in self._replicate(number))
        products = (np.tensordot(values, values, ((0, 1), (0, 1))) for values in matrices)
        return np.asarray(sum(products)) / (REPLICATES * _DRAWS)

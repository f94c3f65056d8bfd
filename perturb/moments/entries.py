"""The route to a Gram matrix's moments that suits its noise: Gaussian rules, quadrature or draws.

An entry is named by the numbers of its two rows. Those of `a` come first, and then those of `b`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.memory import tile_entries, within_floats
from perturb.expectations.per_feature.distribution import (
    ROUNDING,
    DistributionExpectations,
    centres_of,
)
from perturb.expectations.products import batch_moments
from perturb.expectations.profile import NODES_HELD
from perturb.expectations.sampler import DRAWS, SEED, Entry, Sampler
from perturb.expectations.scale_mixture import PROMISED_ACCURACY
from perturb.expectations.sums import covariance_of_sum
from perturb.noise import NoisyRows
from perturb.noise.pairs import RowPairs, in_one_batch


@dataclass(frozen=True, eq=False)
class Entries(ABC):
    """The entries k(a_i', b_j'). If `b` is `a`, entry (i, i) holds one draw twice."""

    kernel: Expectations
    a: NoisyRows
    b: NoisyRows
    draws: int = DRAWS
    seed: int = SEED

    @cached_property
    def sampler(self) -> Sampler:
        """The one set of draws behind whatever is sampled."""
        return Sampler(self.kernel.value, self.a, self.b, self.draws, self.seed)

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
        if (found := self._covariance(first, second)) is not None:
            return found, 0.0
        scale = self._variance(first) ** 0.5 * self._variance(second) ** 0.5
        correlation, error = self.sampler.correlation(first, second)
        return scale * correlation, scale * error

    @abstractmethod
    def _covariance(self, first: Entry, second: Entry) -> float | None:
        """The same for different entries that share noise, or None if it must be sampled."""

    def cross_product(self) -> Array | None:
        """E[K'ᵀK'] for a clean `b`, or None if there is no rule for it."""
        return None

    def row(self, number: int) -> NoisyRows:
        """One row of either side."""
        return self.a[[number]] if number < len(self.a) else self.b[[number - len(self.a)]]

    def _variance(self, entry: Entry) -> float:
        rows = {number: self.row(number) for number in entry}
        return replace(self, a=rows[entry[0]], b=rows[entry[1]]).matrix("variance").item()

    def _moved(self, X: Array, Y: Array) -> Array:
        """What moving the clean rows to X and Y changes."""
        return self.kernel.value(X, Y) - self.kernel.value(self.a.X, self.b.X)


def entries_of(
    kernel: Expectations, a: NoisyRows, b: NoisyRows, draws: int = DRAWS, seed: int = SEED
) -> Entries:
    """The most accurate route that takes this kernel and noise."""
    arguments, has_batches = (kernel, a, b, draws, seed), a.has_batches and b.has_batches
    gaussian = GaussianEntries(*arguments)
    is_sampled = gaussian.method == "monte-carlo"  # asking also checks a kernel's widths
    if a.customs or b.customs:
        separable = DistributionEntries(*arguments)
        is_separable = not has_batches and separable.rules.takes(a, b)
        return separable if is_separable else SampledEntries(*arguments)
    if is_sampled or (has_batches and not batch_moments(kernel, RowPairs(a[:1], b[:1]))):
        return SampledEntries(*arguments)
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
                lambda: self.kernel.diagonal(a)[moment], f"the Gram matrix's {moment}"
            )
        matrix = self.kernel.pairs(a, b)[moment]
        for i, j in self._batch_mates() if self.a.has_batches else ():
            mates = batch_moments(self.kernel, RowPairs(self.a[i], self.b[j]))
            assert mates is not None
            matrix[i, j] = np.ravel(mates[moment])
            if is_own:
                matrix[j, i] = matrix[i, j]
        if is_own:
            np.fill_diagonal(matrix, diagonal)
        if moment == "drift" and not (a.X is self.a.X and b.X is self.b.X):
            matrix += self._moved(a.X, b.X)
        return matrix

    def _batch_mates(self) -> Iterator[tuple[Array, Array]]:
        """The pairs of different rows that share a batch, a few at a time."""
        held = self.a.X.shape[1] ** (2 if self.a.is_correlated or self.b.is_correlated else 1)
        size, height = tile_entries(max(NODES_HELD, held / 16)), tile_entries(len(self.b))
        for top in range(0, len(self.a), height):
            shared = in_one_batch(self.a[top : top + height], self.b)
            i, j = np.nonzero(np.triu(shared, top + 1) if self.a is self.b else shared)
            for start in range(0, len(i), size):
                yield top + i[start : start + size], j[start : start + size]

    def _covariance(self, first: Entry, second: Entry) -> float | None:
        rows = {number: self.row(number) for number in (*first, *second)}
        if any(in_one_batch(*pair).item() for pair in combinations(rows.values(), 2)):
            places = [(list(rows).index(i), list(rows).index(j)) for i, j in (first, second)]
            found = covariance_of_sum(self.kernel.summands(), list(rows.values()), places)
            return found[0] if found else None
        return _sharing_a_row(self.kernel, lambda number: rows[number].marginal(), first, second)

    def cross_product(self) -> Array | None:
        return self.kernel.psi2(self.a.marginal(), self.b.X)


class DistributionEntries(Entries):
    """A SciPy distribution, with a bias and with Gaussian noise that no two values share."""

    @property
    def method(self) -> str:
        return "quadrature"

    @cached_property
    def rules(self) -> DistributionExpectations:
        return DistributionExpectations(self.kernel)

    def matrix(self, moment: str) -> Array:
        a, b = self.a, self.b
        if moment == "drift" and not self.rules.is_polynomial:
            return self.matrix("mean") - self.kernel.value(a.X, b.X)
        diagonal = self.rules.diagonal(a)[moment] if a is b else None
        matrix = self.rules.pairs(a, b)[moment]
        if diagonal is not None:
            np.fill_diagonal(matrix, diagonal)
        if moment == "drift":
            X = centres_of(a)
            matrix += self._moved(X, X if a is b else centres_of(b))
        if moment.endswith("_error"):
            matrix += PROMISED_ACCURACY * np.abs(self.matrix(moment.removesuffix("_error")))
        if moment == "variance_error" and not self.rules.is_polynomial:  # it is a difference
            matrix += ROUNDING * a.X.shape[1] * self.matrix("mean") ** 2
        return matrix

    def _covariance(self, first: Entry, second: Entry) -> float | None:
        if self.a.has_batches or self.b.has_batches:
            return None
        return _sharing_a_row(self.rules, self.row, first, second)

    def cross_product(self) -> Array | None:
        return self.rules.psi2(self.a, self.b.X)


def _sharing_a_row(
    kernel: Expectations, row: Callable[[int], NoisyRows], first: Entry, second: Entry
) -> float:
    """The covariance of two entries whose other rows are independent."""
    (shared,) = set(first) & set(second)
    rest = [row(number) for number in (*first, *second) if number != shared]
    rule = kernel.diagonal_covariance if len(rest) == 1 else kernel.shared_covariance
    return rule(row(shared), *rest)


class SampledEntries(Entries):
    """Any noise, by seeded draws of all the rows."""

    @property
    def method(self) -> str:
        return "monte-carlo"

    def matrix(self, moment: str) -> Array:
        sides = self.a, self.b
        is_gaussian = not any(side.has_random_terms for side in sides)
        if is_gaussian and "variance" not in moment and self.kernel.has_means(*sides):
            return GaussianEntries(self.kernel, *sides).matrix(moment)
        return self.sampler.moments[moment]

    def _variance(self, entry: Entry) -> float:
        i, j = entry
        return self.sampler.moments.variance[i, j if self.a is self.b else j - len(self.a)].item()

    def _covariance(self, first: Entry, second: Entry) -> float | None:
        return None

"""The route to a Gram matrix's moments that suits its noise: Gaussian rules, quadrature or draws.

An entry is named by the numbers of its two rows. Those of `a` come first, and then those of `b`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.memory import tile_entries
from perturb.expectations.per_feature.distribution import under_distribution
from perturb.expectations.profile import NODES_HELD
from perturb.expectations.sampler import DRAWS, SEED, Entry, Sampler
from perturb.expectations.sums import batch_moments, covariance_of_sum
from perturb.noise import NoisyRows
from perturb.noise.pairs import RowPairs, in_one_batch


@dataclass(frozen=True, eq=False)
class Entries:
    """The entries k(a_i', b_j'). If `b` is `a`, entry (i, i) holds one draw twice."""

    kernel: Expectations
    a: NoisyRows
    b: NoisyRows
    draws: int = DRAWS
    seed: int = SEED

    @cached_property
    def marginals(self) -> list[NoisyRows]:
        """Both sides, as they are for rows in different batches."""
        found = {side: _alone(side) for side in {self.a, self.b}}
        return [found[self.a], found[self.b]]

    @cached_property
    def rules(self) -> Expectations | None:
        """What gives the moments, or at least the means. None if they are all sampled."""
        kernel, (a, b) = self.kernel, self.marginals
        kernel.method(a, b)  # which checks that a kernel's widths fit the features
        has_batches = self.a.has_batches and self.b.has_batches
        if a.customs or b.customs:
            return None if has_batches else under_distribution(kernel, a, b)
        if has_batches and not batch_moments(kernel, RowPairs(self.a[:1], self.b[:1])):
            return None
        return kernel if kernel.has_means(a, b) or (a.is_clean and b.is_clean) else None

    @cached_property
    def method(self) -> str:
        """One of "exact", "quadrature" and "monte-carlo"."""
        return self.rules.method(*self.marginals) if self.rules else "monte-carlo"

    @cached_property
    def sampler(self) -> Sampler:
        """The one set of draws behind whatever is sampled."""
        return Sampler(self.kernel.value, self.a, self.b, self.draws, self.seed)

    def matrix(self, moment: str) -> Array:
        """One of the `Moments`, shape (n, m)."""
        if not self.rules or ("variance" in moment and self.method == "monte-carlo"):
            return self.sampler.moments[moment]
        a, b = self.marginals
        matrix = self.rules.matrix(a, b, moment)
        for i, j in self._batch_mates() if self.a.has_batches else ():
            mates = batch_moments(self.kernel, RowPairs(self.a[i], self.b[j]))
            assert mates is not None
            matrix[i, j] = np.ravel(mates[moment])
            if a is b:
                matrix[j, i] = matrix[i, j]
        if moment == "drift" and (self.a.has_bias or self.b.has_bias):
            shifts = (0 * side.X if side.shift is None else side.shift for side in (self.a, self.b))
            matrix += self.kernel.bias_drift(self.a.X, self.b.X, *shifts)
        if moment.endswith("_error") and self.rules.tolerance:
            matrix += self.rules.tolerance * np.abs(self.matrix(moment.removesuffix("_error")))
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

    def covariance(self, first: Entry, second: Entry) -> tuple[float, float]:
        """The covariance of two entries and, if it is approximate, its standard error."""
        if sorted(first) == sorted(second):
            return self._variance(first), 0.0
        rows, shared = {k: self._row(k) for k in (*first, *second)}, set(first) & set(second)
        is_linked = any(in_one_batch(rows[i], rows[j]).item() for i, j in product(first, second))
        if not (shared or is_linked or self.a.has_function or self.b.has_function):
            return 0.0, 0.0
        if self.rules and self.method != "monte-carlo":
            if not any(in_one_batch(*pair).item() for pair in combinations(rows.values(), 2)):
                (x,) = shared
                *a, b = (_alone(rows[k]) for k in (*first, *second) if k != x)
                return self.rules.covariance(_alone(rows[x]), a[0] if a else None, b)
            places = [(list(rows).index(i), list(rows).index(j)) for i, j in (first, second)]
            if found := covariance_of_sum(self.kernel.summands(), list(rows.values()), places):
                return found[0], 0.0
        scale = self._variance(first) ** 0.5 * self._variance(second) ** 0.5
        correlation, error = self.sampler.correlation(first, second)
        return scale * correlation, scale * error

    def _row(self, number: int) -> NoisyRows:
        return self.a[[number]] if number < len(self.a) else self.b[[number - len(self.a)]]

    def _variance(self, entry: Entry) -> float:
        i, j = entry
        if self.method == "monte-carlo":
            column = j if self.a is self.b else j - len(self.a)
            return self.sampler.moments.variance[i, column].item()
        a = self._row(i)
        return replace(self, a=a, b=a if i == j else self._row(j)).matrix("variance").item()


def _alone(rows: NoisyRows) -> NoisyRows:
    return replace(rows.marginal(), customs=rows.customs)

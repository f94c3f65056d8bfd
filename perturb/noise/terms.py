"""The random terms of `NoisyRows` beyond independent Gaussian noise: batches and custom draws.

Each can be sliced by row and scaled by feature, so that `NoisyRows` treats the two alike.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from perturb._checks import Array, as_floats


@dataclass(frozen=True, eq=False)
class BatchTerm:
    """Row i moves by loadings[i] · z[codes[i]], with one standard normal z a batch and feature."""

    loadings: Array  # (n, d)
    codes: Array  # (n,)
    names: tuple[Any, ...] | None  # of the codes; None for one batch that no other rows share
    source: int = 0  # which table of z it reads. Terms of two sets of rows may read the same one

    def __getitem__(self, index: Any) -> Self:
        return replace(self, loadings=self.loadings[index], codes=self.codes[index])

    def scaled(self, factors: Array, columns: slice | Array) -> Self:
        """The term on these `columns`, each multiplied by its factor."""
        return replace(self, loadings=self.loadings[:, columns] * factors)

    def coded_like(self, partner: "BatchTerm", arguments: str) -> "BatchTerm":
        """The same term, reading the z of `partner` for every batch that both name."""
        own, known = self.names or (), partner.names or ()
        if set(map(str, own)) & set(map(str, known)) and not set(own) & set(known):
            raise ValueError(f"{arguments} name batches by text and by numbers: write them alike")
        places = {name: code for code, name in enumerate(dict.fromkeys(known + own))}
        codes = np.array([places[name] for name in own])[self.codes]
        return BatchTerm(self.loadings, codes, tuple(places), partner.source)


@dataclass(frozen=True, eq=False)
class CustomTerm:
    """What a user's sampler adds. A function always sees the whole table that it was given for."""

    sampler: Any  # a frozen SciPy distribution, or f(X, rng) -> noisy X
    table: Array
    name: str  # of the argument, for errors
    rows: Array  # (n,): index into `table`
    columns: Array  # (d,): index into `table`
    factors: Array  # (d,): multiply what is drawn

    @classmethod
    def on(cls, X: Array, sampler: Any, name: str) -> Self:
        """The term that `sampler` adds to all of `X`."""
        n, d = X.shape
        return cls(sampler, X.copy(), name, np.arange(n), np.arange(d), np.ones(d))

    def __getitem__(self, index: Any) -> Self:
        return replace(self, rows=self.rows[index])

    def scaled(self, factors: Array, columns: slice | Array) -> Self:
        """The term on these `columns`, each multiplied by its factor."""
        return replace(self, columns=self.columns[columns], factors=self.factors[columns] * factors)

    @property
    def is_function(self) -> bool:
        return callable(self.sampler)

    @property
    def _arguments(self) -> dict[str, Any]:
        frozen = self.sampler
        names = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
        given = dict(zip(names, frozen.args, strict=False)) | frozen.kwds
        return {name: given[name] for name in names if name in given}

    def parameters(self) -> dict[str, Array]:
        """A distribution's parameters by name, each of shape (n, the table's columns)."""
        return {
            name: np.broadcast_to(value, self.table.shape)[self.rows]
            for name, value in self._arguments.items()
        }

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """The changes to the rows, shape (count, n, d)."""
        if self.is_function:
            changes = np.stack([self._call(rng)[self.rows] for _ in range(count)])
        else:
            differs_by_row = np.ndim(self.sampler.support()[0]) == 2
            given = self.parameters() if differs_by_row else self._arguments
            # SciPy casts a discrete draw to an integer after adding `loc`, so it is added here.
            loc = np.asarray(given.pop("loc", 0), dtype=float)
            shape = (count, len(self.rows), self.table.shape[1])
            changes = loc + self.sampler.dist.rvs(
                **given, loc=np.zeros_like(loc), size=shape, random_state=rng
            )
        return changes[..., self.columns] * self.factors

    def _call(self, rng: np.random.Generator) -> Array:
        result = self.sampler(self.table.copy(), rng)
        if np.shape(result) != self.table.shape:
            raise ValueError(
                f"{self.name}'s function must return a noisy copy of X, of shape "
                f"{self.table.shape}, not {np.shape(result)}"
            )
        return as_floats(result, f"what {self.name}'s function returned") - self.table

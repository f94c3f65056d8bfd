"""Pairs of rows whose Gaussian noise is correlated, because they are in one batch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from perturb._checks import Array
from perturb.noise.rows import NoisyRows
from perturb.noise.terms import BatchTerm


def _partner_terms(a: NoisyRows, b: NoisyRows) -> Iterator[tuple[BatchTerm, BatchTerm]]:
    """The batch terms of two sets of rows that read the same offsets."""
    return ((s, t) for s in a.batches for t in b.batches if s.source == t.source)


def in_one_batch(a: NoisyRows, b: NoisyRows) -> Array:
    """Which rows of `a` share an offset with which rows of `b`, shape (n, m)."""
    found = np.zeros((len(a), len(b)), dtype=bool)
    for s, t in _partner_terms(a, b):
        found |= s.codes[:, None] == t.codes
    return found


class RowPairs(NamedTuple):
    """Row p of `a` with row p of `b`, for two different rows. Custom noise is left out."""

    a: NoisyRows
    b: NoisyRows

    @property
    def covariance(self) -> Array:
        """Between the two rows' values of each feature, shape (pairs, d)."""
        total = np.zeros_like(self.a.X)
        for s, t in _partner_terms(self.a, self.b):
            total += (s.codes == t.codes)[:, None] * s.loadings * t.loadings
        return total

    @property
    def difference(self) -> NoisyRows:
        """a' − b'. Offsets are subtracted before squaring, so equal ones leave exactly 0."""
        a, b = self.a.shifted(), self.b.shifted()
        ours = {term.source: term.loadings for term in self.a.batches}
        theirs = {term.source: term.loadings for term in self.b.batches}
        for s, t in _partner_terms(self.a, self.b):
            shared = (s.codes == t.codes)[:, None] * t.loadings
            ours[s.source], theirs[t.source] = s.loadings - shared, t.loadings - shared
        rows = a.plus_noise(b).around(a.X - b.X)
        squares = sum((part**2 for part in (*ours.values(), *theirs.values())), np.zeros_like(a.X))
        return rows.plus_noise(NoisyRows.with_variances(a.X, squares))


def offset_loadings(rows: list[NoisyRows]) -> Array:
    """How each batch's offset moves each of some single rows, shape (rows, batches, d)."""
    moves = [
        {(term.source, term.codes.item()): term.loadings[0] for term in row.batches} for row in rows
    ]
    batches, d = sorted(set().union(*moves)), rows[0].X.shape[1]
    loadings = [[move.get(batch, np.zeros(d)) for batch in batches] for move in moves]
    return np.reshape(loadings, (len(rows), len(batches), d))

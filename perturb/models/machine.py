"""A fitted kernel machine, f(x) = Σ_j c_j k(x, x_j) + b, with one f for each pair of classes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from math import isqrt
from typing import TypeAlias

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import Expectations

GramFunction: TypeAlias = Callable[[Array, Array], Array]

_BLOCK_ENTRIES = 1 << 21


@dataclass(frozen=True, eq=False)
class KernelMachine:
    """One-against-one scores. A positive one is a vote for the pair's first class.

    A machine with no `support` is linear in its input: the rows themselves for a linear kernel, or
    their kernel values if it was fitted to a Gram matrix.
    """

    coefficients: Array  # (support vectors or columns of the input, pairs)
    intercepts: Array  # (pairs,)
    converged: bool
    steps: int = 0  # that the solver took, if it counts them
    support: Array | None = None  # (support vectors, d)
    gram: GramFunction | None = None
    gamma: float | None = None

    @property
    def n_classes(self) -> int:
        return isqrt(2 * len(self.intercepts)) + 1

    def on_rows(self, X: Array, expectations: Expectations, gamma: float | None) -> "KernelMachine":
        """Turn a machine that was fitted to the Gram matrix of `X` into one that takes rows."""
        if expectations.is_linear:
            return replace(self, coefficients=X.T @ self.coefficients)
        used = np.flatnonzero(self.coefficients.any(axis=1))
        used = used if used.size else np.arange(1)  # a kernel needs a row to stand against
        return replace(
            self,
            coefficients=self.coefficients[used],
            support=X[used],
            gram=expectations.value,
            gamma=gamma,
        )

    def scores(self, X: Array) -> Array:
        """The scores of the rows, shape (n, pairs)."""
        if self.gram is None or self.support is None:
            return X @ self.coefficients + self.intercepts
        blocks = row_blocks(len(X), len(self.support))
        sums = [self.gram(X[block], self.support) @ self.coefficients for block in blocks]
        return np.concatenate(sums) + self.intercepts


def row_blocks(n_rows: int, n_columns: int) -> list[slice]:
    """Split the rows of a matrix into blocks that are small enough to hold."""
    step = max(_BLOCK_ENTRIES // max(n_columns, 1), 1)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def class_pairs(n_classes: int) -> list[tuple[int, int]]:
    """The one-against-one problems, in libsvm's order."""
    return list(combinations(range(n_classes), 2))


def pair_signs(n_classes: int) -> Array:
    """+1 for each pair's first class and −1 for its second, shape (pairs, classes)."""
    first, second = np.eye(n_classes, dtype=np.float32)[np.array(class_pairs(n_classes)).T]
    return first - second


def vote(scores: Array, n_classes: int) -> Array:
    """The winning class's index from scores of shape (..., pairs), as libsvm decides it.

    Ties go to the earliest class.
    """
    if n_classes == 2:
        return (scores[..., 0] <= 0).astype(np.intp)
    return count_votes(scores, n_classes).argmax(axis=-1)


def count_votes(scores: Array, n_classes: int) -> Array:
    """Each class's votes, shape (..., classes), from scores of shape (..., pairs)."""
    signs = pair_signs(n_classes)
    return (scores > 0) @ signs + (signs < 0).sum(axis=0)


def class_scores(scores: Array, n_classes: int) -> Array:
    """The decision values of `SVC`, from scores of shape (n, pairs).

    Two classes have one column, positive for the second. With more, each class has its votes, plus
    up to a third of a vote for how clearly it won them.
    """
    if n_classes == 2:
        return -scores
    totals = scores @ pair_signs(n_classes)
    return count_votes(scores, n_classes) + totals / (3 * (np.abs(totals) + 1))

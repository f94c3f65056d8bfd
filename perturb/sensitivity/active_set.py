"""An SVM's optimum in double precision, and its derivative in the Gram matrix.

For one pair of classes, let a be the signed dual variables and F the free support vectors, whose
scores are exactly ±1. While no row enters or leaves F (the active set holds), a change ΔK moves the
optimum by

    [K_FF 1; 1ᵀ 0] [Δa_F; Δb] = −[(ΔK a)_F; 0].

With F empty the duals stay put. Every intercept in an interval is then optimal, libsvm takes the
middle, and that moves with the rows at the interval's two ends.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from perturb._checks import Array
from perturb.models.description import Targets
from perturb.models.gram import check_fits_libsvm
from perturb.models.solvers.libsvm import fit_libsvm
from perturb.sensitivity.fitted import EPS

START_TOLERANCE = 1e-5  # libsvm's: its default leaves many rows on the wrong side of a bound
TOLERANCE = 1e-9  # in a score
# Of the largest entry. It makes a singular K_FF, as of repeated rows, solvable.
JITTER = 1e-12
MAX_PIVOTS = 500  # a start from libsvm's solution takes a handful


class KKTSystem:
    """The matrix [K_FF 1; 1ᵀ 0], factorised, with a `ridge` relative to its largest entry."""

    def __init__(self, K: Array, free: Array, ridge: float = JITTER) -> None:
        block = K[np.ix_(free, free)]
        size = np.abs(block).max() or 1.0
        matrix = np.pad(block + ridge * size * np.eye(len(block)), (0, 1), constant_values=1)
        matrix[-1, -1] = 0
        self._factors = lu_factor(matrix, overwrite_a=True, check_finite=False)

    def solve(self, scores: Array, total: float = 0.0) -> tuple[Array, float]:
        """The changes in a_F and b that add `scores` to the free rows', and `total` to Σ a."""
        solution = lu_solve(self._factors, np.append(scores, total), check_finite=False)
        return solution[:-1], solution[-1]


def _descent(K: Array, free: Array, residuals: Array, total: float) -> tuple[Array, float]:
    """A step in a_F that lowers the dual objective, and the largest multiple of it that does.

    It is Newton's, unless the curvature along that is negative. A low-rank matrix has such
    directions after almost any change. The objective then falls all the way to a bound.
    """
    step, _ = KKTSystem(K, free).solve(residuals, -total)
    block, along = K[np.ix_(free, free)], step - step.mean()
    if along @ block @ along >= -JITTER * np.abs(block).max() * (along @ along):
        return step, 1.0
    return np.copysign(1, along @ residuals) * along, np.inf


@dataclass(frozen=True, eq=False)
class Optimum:
    """The solution of one pair of classes' problem."""

    K: Array  # (n, n)
    signs: Array  # (n,): the labels as ±1
    costs: Array  # (n,): the bounds on signs · duals
    duals: Array  # (n,)

    @classmethod
    def near(cls, K: Array, signs: Array, costs: Array, duals: Array) -> Self:
        """Refine `duals` from a single-precision solver, by the primal active-set method."""
        lower, upper = np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)
        duals = duals.copy()
        working = (lower < duals) & (duals < upper)
        for _ in range(MAX_PIVOTS):
            if (free := np.flatnonzero(working)).size:
                step, limit = _descent(K, free, signs[free] - K[free] @ duals, duals.sum())
                ends = np.where(step > 0, upper[free], lower[free])
                room = np.full(len(free), np.inf)
                np.divide(ends - duals[free], step, out=room, where=step != 0)
                duals[free] += min(room.min(), limit) * step
                if room.min() < limit:
                    blocking = room.argmin()
                    duals[free[blocking]], working[free[blocking]] = ends[blocking], False
                    continue
            for bound in (lower, upper):  # more than rounding would undo the step of a new row
                reached = np.abs(duals - bound) <= 2 * EPS * np.abs(duals).sum()
                duals[reached] = bound[reached]
            found = cls(K, signs, costs, duals.copy())
            low, high = found._ends
            if found._residuals[low] - found._residuals[high] <= found._tolerance:
                return found._shared_among_repeats()
            working = found._is_free.copy()
            worst = max(low, high, key=lambda row: abs(found._residuals[row] - found.intercept))
            working[worst if working.any() else [low, high]] = True
        raise ValueError(
            "the SVM's optimum could not be found, and it has a derivative only there: scale the "
            "features, or lower C"
        )

    @cached_property
    def free(self) -> Array:
        """The free support vectors' places."""
        return np.flatnonzero(self._is_free)

    @cached_property
    def intercept(self) -> float:
        return float(self._residuals[self.free if self.free.size else list(self._ends)].mean())

    def response(self, change: Array, term: Array | None = None) -> tuple[Array, float]:
        """The first-order changes in the duals and the intercept, when K moves by `change`.

        Given the duals' `term` of any order, it gives those of the next.
        """
        push, moved = change @ (self.duals if term is None else term), np.zeros(len(self.duals))
        if not self.free.size:
            return moved, -float(self._end_weights @ push)
        moved[self.free], shift = self._system.solve(-push[self.free])
        return moved, shift

    def adjoint(self, on_duals: Array, on_intercept: float, ridge: float | None = None) -> Array:
        """The u for which ``on_duals · Δa + on_intercept · Δb`` is −uᵀ ΔK a."""
        if not self.free.size:
            return on_intercept * self._end_weights
        system = self._system if ridge is None else KKTSystem(self.K, self.free, ridge)
        u = np.zeros(len(self.duals))
        u[self.free], _ = system.solve(on_duals[self.free], on_intercept)
        return u

    def violations(self, change: Array, moved: Array, shift: float) -> Array:
        """Which rows would leave their part of the active set under a `response`, shape (n,)."""
        alphas = self.signs * (self.duals + moved)
        scores = self.K @ moved + change @ self.duals + shift
        shortfalls = self.signs * (self._residuals - self.intercept - scores)
        crosses = np.where(self.duals == 0, shortfalls, -shortfalls) > self._tolerance
        return np.where(self._is_free, (alphas < 0) | (alphas > self.costs), crosses)

    @cached_property
    def _system(self) -> KKTSystem:
        return KKTSystem(self.K, self.free)

    @cached_property
    def _is_free(self) -> Array:
        return (self.duals != 0) & (np.abs(self.duals) < self.costs)

    @cached_property
    def _residuals(self) -> Array:
        """The intercept that would put each row on its margin."""
        return self.signs - self.K @ self.duals

    @cached_property
    def _tolerance(self) -> float:
        # A matrix of negated distances has its size off the diagonal.
        largest_sum = np.abs([self.K.diagonal(), self.K[0]]).max() * np.abs(self.duals).sum()
        return TOLERANCE + 16 * EPS * largest_sum

    @cached_property
    def _sides(self) -> tuple[Array, Array]:
        """Which rows' residuals bound the intercept from below, and which from above."""
        from_below = (self.duals == 0) == (self.signs > 0)
        return from_below | self._is_free, ~from_below | self._is_free

    @cached_property
    def _ends(self) -> tuple[int, int]:
        """The rows at the lower and upper ends of the intercept's interval."""
        below, above = self._sides
        low = np.where(below, self._residuals, -np.inf).argmax()
        return int(low), int(np.where(above, self._residuals, np.inf).argmin())

    @cached_property
    def _end_weights(self) -> Array:
        """Each row's share in the middle of that interval. Rows that tie for an end share it."""
        ties = [
            side & (np.abs(self._residuals - self._residuals[end]) <= self._tolerance)
            for side, end in zip(self._sides, self._ends, strict=True)
        ]
        return np.mean([tied / tied.sum() for tied in ties], axis=0)

    def _shared_among_repeats(self) -> Self:
        """Repeated rows fix only the sum of their duals. Equal shares ignore the rows' order."""
        rows = np.flatnonzero(np.abs(self._residuals - self.intercept) <= self._tolerance)
        if not rows.size:
            return self
        block = self.K[np.ix_(rows, rows)]
        lengths = np.add.outer(block.diagonal(), block.diagonal())
        first = (np.abs(lengths - 2 * block) <= JITTER * np.abs(lengths)).argmax(axis=1)
        duals = self.duals.copy()
        base = duals[rows[first]]  # taken off, so that equal duals stay exactly on their bound
        excess = np.bincount(first, duals[rows] - base)[first]
        duals[rows] = base + excess / np.bincount(first)[first]
        return type(self)(self.K, self.signs, self.costs, duals)


@dataclass(frozen=True, eq=False)
class ExactFit:
    """An SVM on a Gram matrix, and its test rows. Scores here are one for each pair of classes."""

    K: Array
    K_test: Array
    targets: Targets
    C: float

    @cached_property
    def pairs(self) -> list[tuple[Array, Optimum]]:
        """Each pair's training rows, and its optimum on them."""
        codes, weights = self.targets.codes, self.targets.weights
        check_fits_libsvm(self.K)
        start = fit_libsvm(self.K, codes, self.C, weights, tol=START_TOLERANCE).coefficients.T
        found = []
        for (rows, signs, _), duals in zip(self.targets.subproblems(), start, strict=True):
            costs = self.C * weights[rows]
            found.append((rows, Optimum.near(_block(self.K, rows), signs, costs, duals[rows])))
        return found

    @cached_property
    def duals(self) -> Array:
        """Shape (n, pairs)."""
        return self._by_row([optimum.duals for _, optimum in self.pairs])

    @cached_property
    def scores(self) -> Array:
        return self.K_test @ self.duals + [optimum.intercept for _, optimum in self.pairs]

    def changed(self, change: Array, test_change: Array | float = 0.0) -> "ExactFit":
        return replace(self, K=self.K + change, K_test=self.K_test + test_change)

    def gradient(self, weights: Array, ridge: float | None = None) -> Array:
        """The derivative in K of the sum of ``weights * scores``."""
        on_duals = weights.T @ self.K_test
        adjoints = [
            optimum.adjoint(on_duals[pair, rows], weights[:, pair].sum(), ridge)
            for pair, (rows, optimum) in enumerate(self.pairs)
        ]
        left, gradient = self._by_row(adjoints), np.zeros(self.K.shape)
        rows = np.flatnonzero(left.any(axis=1))  # the free support vectors, usually few
        half = left[rows] @ self.duals.T / -2
        gradient[rows] = half
        gradient[:, rows] += half.T
        return gradient

    def response(self, change: Array, test_change: Array) -> tuple[Array, Array, int]:
        """The scores' first and second-order terms, and how many rows leave the active set."""
        terms, leaves = [], np.zeros(len(self.K), dtype=bool)
        for rows, optimum in self.pairs:
            columns = slice(None) if len(rows) == len(self.K) else rows  # a view, for two classes
            block, K_test = _block(change, rows), self.K_test[:, columns]
            moved_test = test_change[:, columns]
            moved, shift = optimum.response(block)
            leaves[rows] |= optimum.violations(block, moved, shift)
            again, shift_again = optimum.response(block, moved)
            first = K_test @ moved + shift + moved_test @ optimum.duals
            terms.append((first, K_test @ again + shift_again + moved_test @ moved))
        first, second = np.transpose(terms, (1, 2, 0))
        return first, second, int(leaves.sum())

    def _by_row(self, values: list[Array]) -> Array:
        table = np.zeros((len(self.K), len(values)))
        for column, (rows, _), each in zip(table.T, self.pairs, values, strict=True):
            column[rows] = each
        return table


def _block(matrix: Array, rows: Array) -> Array:
    return matrix if len(rows) == len(matrix) else matrix[np.ix_(rows, rows)]

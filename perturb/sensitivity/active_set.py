"""An SVM's optimum in double precision, and its derivative in the Gram matrix.

For one pair of classes, let a be the signed dual variables and F the free support vectors, whose
scores are exactly ±1. While no row enters or leaves F (the active set holds), a change ΔK moves the
optimum by

    [K_FF 1; 1ᵀ 0] [Δa_F; Δb] = −[(ΔK a)_F; 0].

With F empty the duals stay put. Every intercept in an interval is then optimal, libsvm takes the
middle, and that moves with the rows at the interval's two ends.
"""

import warnings
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse import csr_array

from perturb._checks import Array
from perturb.models.classifier import fit_to_gram
from perturb.models.description import Targets
from perturb.models.gram import is_indefinite
from perturb.models.machine import pair_signs

EPS = float(np.finfo(float).eps)
START_TOLERANCE = 1e-5  # libsvm's: its default leaves many rows on the wrong side of a bound
TOLERANCE = 1e-9  # in a score
JITTER = 1e-12  # of the largest entry. It makes a singular K_FF, as of repeated rows, solvable
MAX_PIVOTS = 500  # a start from libsvm's solution takes a handful
NUDGE = 1000  # the step of a one-sided difference, in multiples of the tolerance
MAX_SECOND_ORDER = 0.1  # over the first-order term, in norm
MAX_MISMATCH = 0.01  # between two routes to one change in the scores, in norm

_warn = partial(warnings.warn, stacklevel=3)  # at the caller of `GramSensitivity`'s method


class KKTSystem:
    """The matrix [K_FF 1; 1ᵀ 0], factorised, with a `ridge` relative to its largest entry."""

    def __init__(self, K: Array, free: Array, ridge: float = JITTER) -> None:
        block = K[np.ix_(free, free)]
        self.size = np.abs(block).max() or 1.0
        matrix = np.pad(block / self.size + ridge * np.eye(len(free)), (0, 1), constant_values=1)
        matrix[-1, -1] = 0
        self._factors = lu_factor(matrix, overwrite_a=True, check_finite=False)
        self.rank = np.sum(np.abs(self._factors[0].diagonal()) > 1000 * JITTER) - 1

    def solve(self, scores: Array, total: float) -> tuple[Array, float]:
        """The changes in a_F and b that add `scores` to the free rows', and `total` to Σ a."""
        solution = lu_solve(self._factors, np.append(scores, total * self.size), check_finite=False)
        return solution[:-1] / self.size, solution[-1]


class ActiveSet:
    """One pair's `duals`, each between 0 and its limit: ±C by its class, and 0 outside the pair."""

    def __init__(self, K: Array, limits: Array, duals: Array) -> None:
        self.K, self.limits, self.duals = K, limits, duals
        self.lower, self.upper = limits.clip(max=0), limits.clip(min=0)
        self.can_rise, self.can_fall = duals < self.upper, duals > self.lower
        self.free = np.flatnonzero(self.can_rise & self.can_fall)
        self.residuals = np.sign(limits) - _times(K, duals)  # the b that puts a row on its margin
        # A matrix of negated distances has its size off the diagonal.
        self.size = np.abs([K.diagonal(), K[0]]).max()
        self.tolerance = TOLERANCE + 16 * EPS * self.size * np.abs(duals).sum()
        self.ends, self.overlap = self.interval(self.residuals)
        self.intercept = self.residuals[self.free if self.free.size else self.ends].mean()
        at_ends = np.abs(self.residuals - self.residuals[self.ends, None]) <= self.tolerance
        self.at_ends = at_ends & [self.can_rise, self.can_fall]
        self.binding = np.flatnonzero(self.at_ends.any(axis=0))  # the rows that fix the intercept

    def interval(self, residuals: Array) -> tuple[list[int], float]:
        """The rows that bound b from below and above, and by how much those bounds cross."""
        low = int(np.where(self.can_rise, residuals, -np.inf).argmax())
        high = int(np.where(self.can_fall, residuals, np.inf).argmin())
        return [low, high], residuals[low] - residuals[high]

    def optimised(self) -> "ActiveSet":
        """The optimum that the primal active-set method reaches from here."""
        duals, working = self.duals.copy(), self.free
        for _ in range(MAX_PIVOTS):
            if working.size:
                step, limit = self._descent(duals, working)
                bounds = np.where(step > 0, self.upper[working], self.lower[working])
                room = np.full(len(working), np.inf)
                np.divide(bounds - duals[working], step, out=room, where=step != 0)
                duals[working] += min(room.min(), limit) * step
                if room[blocking := room.argmin()] < limit:
                    duals[working[blocking]] = bounds[blocking]
                    working = np.delete(working, blocking)
                    continue
            for bound in (self.lower, self.upper):  # more than rounding would undo a new row's step
                np.copyto(duals, bound, where=abs(duals - bound) <= 2 * EPS * abs(duals).sum())
            found = ActiveSet(self.K, self.limits, duals.copy())
            if found.overlap <= found.tolerance:
                return found._shared_among_repeats()
            worst = max(found.ends, key=lambda row: abs(found.residuals[row] - found.intercept))
            working = np.union1d(found.free, [worst] if found.free.size else found.ends)
        raise ValueError(
            "the SVM's optimum could not be found, and it has a derivative only there: scale the "
            "features, or lower C"
        )

    def _descent(self, duals: Array, rows: Array) -> tuple[Array, float]:
        """A step in some rows' duals that lowers the objective, and the largest multiple that does.

        It is Newton's, unless the curvature along that is negative. A low-rank matrix has such
        directions after almost any change. The objective then falls all the way to a bound.
        """
        residuals = np.sign(self.limits[rows]) - self.K[rows] @ duals
        system = KKTSystem(self.K, rows)
        step, _ = system.solve(residuals, -duals.sum())
        along = step - step.mean()
        if along @ self.K[np.ix_(rows, rows)] @ along >= -JITTER * system.size * (along @ along):
            return step, 1.0
        return np.copysign(1, along @ residuals) * along, np.inf

    @cached_property
    def first_repeats(self) -> Array:
        """For each binding row, the first of them that is equal to it, by a random projection."""
        probe = np.random.default_rng(0).uniform(-1, 1, len(self.K))
        marks = self.K[self.binding] @ probe + self.size * np.sign(self.limits[self.binding])
        rounding = 64 * EPS * self.size * np.sqrt(len(self.K))
        return (np.abs(marks - marks[:, None]) <= rounding).argmax(axis=1)

    def _shared_among_repeats(self) -> "ActiveSet":
        """Repeated rows fix only the sum of their duals. Equal shares ignore the rows' order."""
        rows, first, duals = self.binding, self.first_repeats, self.duals.copy()
        base = duals[rows[first]]  # taken off, so that equal duals stay exactly on their bound
        excess = np.bincount(first, duals[rows] - base)[first]
        duals[rows] = base + excess / np.bincount(first)[first]
        return self if np.array_equal(duals, self.duals) else ActiveSet(self.K, self.limits, duals)

    @cached_property
    def _system(self) -> KKTSystem:
        return KKTSystem(self.K, self.free)

    @property
    def rank(self) -> int:
        """How many rows it takes to fix the solution. If more bind, it is degenerate."""
        return self._system.rank if self.free.size else 2 * (self.overlap < -self.tolerance)

    def solve(self, scores: Array, total: float = 0.0, ridge: float = 0.0) -> tuple[Array, float]:
        """As for `KKTSystem`, with all n rows. It is symmetric, so it is its own adjoint."""
        if not self.free.size:  # rows that tie for an end of the interval share it
            shares = (self.at_ends / self.at_ends.sum(axis=1, keepdims=True)).mean(axis=0)
            return total * shares, shares @ scores
        system = KKTSystem(self.K, self.free, ridge) if ridge else self._system
        moved = np.zeros(len(scores))
        moved[self.free], shift = system.solve(scores[self.free], total)
        return moved, shift

    def holds(self, push: Array, moved: Array) -> bool:
        """Whether the active set survives when K a moves by `push`, and the duals by `moved`."""
        ends, overlap = self.interval(self.residuals - push - _times(self.K, moved))
        duals = self.duals + moved
        is_feasible = (self.lower <= duals).all() and (duals <= self.upper).all()
        return bool(is_feasible and overlap <= self.tolerance and np.isin(ends, self.binding).all())


class ExactFit:
    """An SVM on a Gram matrix, and its test rows. Scores here are one for each pair of classes.

    It is optimised from the duals `start`, or else from those that libsvm finds.
    """

    def __init__(
        self, K: Array, K_test: Array, targets: Targets, C: float, start: Array | None = None
    ) -> None:
        self.K, self.K_test, self.targets, self.C = K, K_test, targets, C
        classes, codes, weights = targets
        if start is None:
            start = fit_to_gram(K, codes, C, weights, tol=START_TOLERANCE).coefficients
        limits = C * weights * pair_signs(len(classes))[:, codes]
        self.pairs = [ActiveSet(K, *each).optimised() for each in zip(limits, start.T, strict=True)]
        self.duals = np.column_stack([pair.duals for pair in self.pairs])
        self.scores = K_test @ self.duals + [pair.intercept for pair in self.pairs]
        self.tolerance = max(pair.tolerance for pair in self.pairs)
        # Repeated rows make a kink only for a change that tells them apart.
        self.has_ties = any(len(pair.binding) > pair.rank for pair in self.pairs)
        self.has_kink = any(len(set(pair.first_repeats)) > pair.rank for pair in self.pairs)

    def changed(self, change: Array, test_change: Array | float, *, afresh: bool) -> "ExactFit":
        start = None if afresh else self.duals
        return ExactFit(self.K + change, self.K_test + test_change, self.targets, self.C, start)

    def gradient(self, weights: Array, ridge: float = 0.0) -> Array:
        """The derivative in K of the sum of ``weights * scores``."""
        slopes = zip(self.pairs, weights.T @ self.K_test, weights.sum(axis=0), strict=True)
        adjoints = np.column_stack([pair.solve(a, b, ridge)[0] for pair, a, b in slopes])
        rows, gradient = np.flatnonzero(adjoints.any(axis=1)), np.zeros(self.K.shape)
        gradient[rows] = adjoints[rows] @ self.duals.T / -2  # the free support vectors, usually few
        gradient[:, rows] += gradient[rows].T
        return gradient

    def response(self, change: Array, test_change: Array) -> Array:
        """The scores' derivative in this direction. It warns where that would mislead."""
        terms, holds = [], True
        for pair, push in zip(self.pairs, self.duals.T @ change, strict=True):
            moved, shift = pair.solve(-push)
            again, shift_again = pair.solve(-_times(change, moved))
            first = self.K_test @ moved + shift + test_change @ pair.duals
            terms.append((first, self.K_test @ again + shift_again + test_change @ moved))
            holds = holds and pair.holds(push, moved)
        first, second = np.transpose(terms, (1, 2, 0))
        if self.has_ties:
            step = NUDGE * self.tolerance / (np.abs(change @ self.duals).max() or 1.0)
            forward, backward = (
                (self.changed(t * change, t * test_change, afresh=False).scores - self.scores) / t
                for t in (step, -step)
            )
            if any(_differ(first, side, self.tolerance / step) for side in (forward, backward)):
                _warn("rows tie on a margin, so this response is one-sided: check it with refit")
                return forward
        if not holds or np.linalg.norm(second) > MAX_SECOND_ORDER * np.linalg.norm(first) + 1e-12:
            cause = "its second-order term is not small" if holds else "it alters the active set"
            _warn(f"this change is too large for the first order, as {cause}: use refit")
        return first

    def refit(self, change: Array, test_change: Array) -> Array:
        """The scores after a change. Of several local optima, it follows the present one."""
        fresh = self.changed(change, test_change, afresh=True)
        # Among ties, even a change too small to make the matrix seem indefinite can give several.
        if not (self.has_ties or is_indefinite(fresh.K)):
            return fresh.scores
        try:
            followed = self.changed(change, test_change, afresh=False).scores
        except ValueError:
            _warn("the changed matrix may have several optima: this is the one that SVC finds")
            return fresh.scores
        if _differ(fresh.scores - self.scores, followed - self.scores, self.tolerance):
            _warn("the changed matrix has several optima: this follows the present one, unlike SVC")
        return followed


def _differ(found: Array, expected: Array, rounding: float) -> bool:
    allowed = MAX_MISMATCH * np.linalg.norm(expected) + rounding * np.sqrt(found.size)
    return bool(np.linalg.norm(found - expected) > allowed)


def _times(matrix: Array, duals: Array) -> Array:
    """The product with a symmetric matrix, which reads only the support vectors' rows."""
    return (csr_array(duals[None]) @ matrix)[0]

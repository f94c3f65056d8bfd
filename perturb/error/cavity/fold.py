"""One fold by the cavity method: solve each pair of classes, score the test rows, and vote."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from perturb._checks import Array
from perturb.error.cavity.diagnostics import diagnose_solution
from perturb.error.cavity.equations import Sites, first_sites, ratio
from perturb.error.cavity.parts import (
    MAX_COPY_VALUES,
    BinaryProblem,
    CleanFold,
    CommonRandomNumbers,
    FoldPrediction,
)
from perturb.error.cavity.scores import RandomDecisionFunction, ScoreDistribution, fixed_scores
from perturb.error.cavity.solve import MAX_LINEAR_FEATURES, SolvedPair, solve_pair
from perturb.models.description import KernelInputs, Subproblem
from perturb.models.machine import class_pairs
from perturb.noise import AffineMap, NoisyRows

TEST_COPIES = 8192  # of all scored rows together
# Noise under this share of every feature's spread moves the scores less than the solver's own
# tolerance does, so from there down the answer fades into the clean fit's.
FAINT_NOISE = 1e-3
_MIN_DIAGNOSED_WEIGHT = 0.1  # of the solution in such an answer
_BLOCK_POINTS = 4096
_SURE = 4.0  # a score this many standard deviations from 0 keeps its sign in every draw


class CavityFold(NamedTuple):
    """A fold with its noise."""

    clean: CleanFold
    inputs: KernelInputs  # the fold's noisy training rows
    test: NoisyRows  # the fold's, in the user's units
    common: CommonRandomNumbers

    def predict(
        self, starts: list[Sites], *, keeps_values: bool
    ) -> tuple[FoldPrediction, list[Sites], list[str]]:
        """The prediction, each pair's sites, from which another can start, and any diagnostics."""
        clean, (copies, noise) = self.clean, self._scored_points()
        step = _BLOCK_POINTS // min(len(copies), 64)
        blocks = [slice(first, first + step) for first in range(0, len(self.test), step)]
        tally = _Tally(clean, self.common, keeps_values)

        def points(block: slice, affine: AffineMap) -> tuple[Array, NoisyRows | None]:
            return affine(copies[:, block]), None if noise is None else noise[block].mapped(affine)

        if self.inputs.rows.is_clean:
            for block in blocks:
                for pair, scores in enumerate(
                    fixed_scores(clean.machine, *points(block, clean.affine))
                ):
                    tally.add(pair, block, scores)
            return tally.result(self.inputs.gamma), [], []

        weight, sites, reasons = self._noise_weight(), [], list[str]()
        for pair, subproblem in enumerate(clean.targets.subproblems()):
            solved = self.solve(pair, subproblem, starts[pair] if starts else None)
            function = RandomDecisionFunction(solved)
            for block in blocks:
                scores = function.scores(*points(block, self.inputs.affine))
                if weight < 1:
                    fixed = fixed_scores(clean.machine, *points(block, clean.affine))[pair]
                    scores = fixed.towards(scores, weight)
                tally.add(pair, block, scores)
            sites.append(solved.solution.sites)
            if weight > _MIN_DIAGNOSED_WEIGHT:
                reasons += diagnose_solution(solved, clean)
            del solved, function  # or two pairs' features would be held at once
        return tally.result(self.inputs.gamma), sites, reasons

    def solve(self, pair: int, subproblem: Subproblem, start: Sites | None) -> SolvedPair:
        """Solve one pair of classes, from `start` or else from the clean fit."""
        clean, model, (members, signs, aims) = self.clean, self.clean.model, subproblem
        offset = clean.machine.intercepts.item() if model.centres_targets else 0.0
        problem = BinaryProblem(
            model=model,
            expectations=self.inputs.expectations,
            rows=self.inputs.rows[members],
            index=clean.train[members],
            signs=signs,
            costs=model.C * clean.targets.weights[members],
            common=self.common,
            aims=aims - offset,
            unit=model.unit(aims),
            offset=offset,
        )
        if start is None:
            margins = signs * clean.train_scores[members, pair] - offset
            shortfall = problem.aims - margins
            alpha = model.loss.fitted_duals(clean.machine, pair, shortfall, problem.costs)
            start = first_sites(problem, margins, alpha)
        return solve_pair(problem, start)

    def _scored_points(self) -> tuple[Array, NoisyRows | None]:
        """Copies of the test rows, or their noise if one linear score takes it in closed form."""
        test, common = self.test, self.common
        if test.is_clean:
            return test.X[None], None
        is_fixed, is_linear = self.inputs.rows.is_clean, self.inputs.expectations.is_linear
        needs_no_basis = is_fixed or self.inputs.rows.X.shape[1] <= MAX_LINEAR_FEATURES
        if is_linear and needs_no_basis and self.clean.machine.n_classes == 2:
            return test.X[None], test
        # The total's sampling error goes by the copies of all scored rows, and a row's by its own.
        # A fixed or a linear score is cheap to read, and gets more of both.
        total = TEST_COPIES * (8 if is_fixed or is_linear else 1)
        wanted = max(total // common.n_test, 64 if is_fixed else 16)
        count = max(min(wanted, common.draws, MAX_COPY_VALUES // test.X.size), 2)
        white = common.test_noise(self.clean.test, 1 << int(np.log2(count)))
        return test.copies(white), None

    def _noise_weight(self) -> float:
        """1 for noise that the solver can resolve, falling to 0 with the noise's variance."""
        rows = self.inputs.rows
        faint = FAINT_NOISE * np.where(rows.spread > 0, rows.spread, rows.spread.max())
        return float(ratio(rows.var, np.maximum(faint**2, rows.var)).max())


class _Tally:
    """What the posterior samples say of a fold's test rows: votes, scores, or both.

    Counting votes has a sampling error. Most of it is the error in how often a row loses to its
    strongest rival, whose exact chance is known and serves as a control variate. With two
    classes nothing is left of it. A regressor's expected loss is (mean − y)² + variance.
    """

    def __init__(self, fold: CleanFold, common: CommonRandomNumbers, keeps_values: bool) -> None:
        self._truth, self._index, self._common = fold.test_codes, fold.test, common
        n, n_classes = len(fold.test), len(fold.targets.classes)
        self._pairs = class_pairs(n_classes)  # none for a regressor
        # A class's first row names it, so that the spelling of the labels changes no draw.
        self._names = np.unique(fold.targets.codes, return_index=True)[1]
        self._votes = np.zeros((n_classes, n, common.draws), dtype=np.min_scalar_type(n_classes))
        self._values = np.empty((n, common.draws if keeps_values or not n_classes else 0))
        self._worst_chance, self._exact_part = np.full(n, -1.0), np.zeros(n)  # of the losses

    def add(self, pair: int, block: slice, scores: ScoreDistribution) -> None:
        """Take in one pair of classes' scores on a block of the rows."""
        index, truth = self._index[block], self._truth[block]
        if self._values.size:
            mean, sd = (self._by_draw(part, index) for part in (scores.mean, scores.variance**0.5))
            private = self._common.test_normals(index, 0)
            self._values[block] = mean + sd * scores.standard_draws(np.arange(len(index)), private)
        if not self._pairs:
            self._exact_part[block] = ((scores.mean - truth) ** 2 + scores.variance).mean(axis=0)
            return
        first, second = self._pairs[pair]
        certain = np.where(scores.mean > 0, np.inf, -np.inf)
        z = np.divide(scores.mean, np.sqrt(scores.variance), out=certain, where=scores.variance > 0)
        unsure = np.flatnonzero((z.min(axis=0) < _SURE) & (z.max(axis=0) > -_SURE))
        drawn = self._by_draw(z[:, unsure], index[unsure])
        if scores.variance.any():
            one, other = self._names[[first, second]]
            private = self._common.test_normals(index[unsure], (one + 1) * (other + 1))
            drawn = drawn + scores.standard_draws(unsure, private if one < other else -private)
        wins = np.repeat(z[0, :, None] > 0, self._common.draws, axis=1)
        wins[unsure] = drawn > 0
        self._votes[first, block] += wins
        self._votes[second, block] += ~wins

        exact = ndtr(z).mean(axis=0)
        error = exact - _shares(wins)
        losing = np.where(truth == first, 1 - exact, np.where(truth == second, exact, -1))
        worst = losing > self._worst_chance[block]
        self._worst_chance[block][worst] = losing[worst]
        self._exact_part[block][worst] = np.where(truth == first, -error, error)[worst]

    def result(self, gamma: float | None) -> FoldPrediction:
        if not self._pairs:
            return FoldPrediction(self._exact_part, self._values, self._values, gamma)
        winner, most = np.zeros_like(self._votes[0]), self._votes[0].copy()
        for code, votes in enumerate(self._votes[1:], 1):
            winner[votes > most] = code  # a tie stays with the earlier class, as in libsvm
            np.maximum(most, votes, out=most)
        chances = _shares(winner != self._truth[:, None]) + self._exact_part
        return FoldPrediction(chances.clip(0, 1), winner, -self._values, gamma)

    def _by_draw(self, by_copy: Array, index: Array) -> Array:
        """Deal out the rows' copies among the posterior samples: (copies, n) → (n, draws or 1)."""
        if len(by_copy) == 1:
            return by_copy.T
        return np.take_along_axis(by_copy.T, self._common.test_orders[index] % len(by_copy), axis=1)


def _shares(flags: Array) -> Array:
    """The mean along each row, several times as fast as in floating point."""
    return flags.sum(axis=1, dtype=np.uint16) / flags.shape[1]

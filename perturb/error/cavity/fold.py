"""One fold by the cavity method: solve each pair of classes, score the test rows, and vote."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from perturb._checks import Array
from perturb.error.cavity.binary import MAX_COPY_VALUES, BinaryProblem, CommonRandomNumbers
from perturb.error.cavity.diagnostics import PairDiagnostics
from perturb.error.cavity.equations import Sites, first_sites, ratio
from perturb.error.cavity.high_variance import average_draws, conditioned_rows
from perturb.error.cavity.options import CavityOptions
from perturb.error.cavity.scores import (
    RandomDecisionFunction,
    ScoreDistribution,
    ScoredPoints,
    clean_model_scores,
)
from perturb.error.cavity.solve import MAX_LINEAR_FEATURES, SolvedPair, solve_pair
from perturb.error.folds import CleanFold, FoldPrediction
from perturb.models.description import KernelInputs
from perturb.models.machine import class_pairs
from perturb.noise import NoisyRows

TEST_COPIES = 8192  # of all scored rows together
# Noise under this share of every feature's spread moves the scores less than the solver's own
# tolerance does, so from there down the answer fades into the clean fit's.
FAINT_NOISE = 1e-3
_BLOCK_POINTS = 4096
_SURE = 4.0  # a score this many standard deviations from 0 keeps its sign in every draw


class CavityOutcome(NamedTuple):
    """A fold's prediction. With noisy training rows, each pair has sites and diagnostics too."""

    prediction: FoldPrediction
    sites: list[Sites]
    diagnostics: list[PairDiagnostics]


@dataclass(frozen=True)
class CavityFold:
    """A fold with its noise."""

    clean: CleanFold
    inputs: KernelInputs  # the fold's noisy training rows
    train: NoisyRows  # all of X, in the user's units
    test: NoisyRows  # the fold's, in the user's units
    common: CommonRandomNumbers
    options: CavityOptions
    keeps_values: bool = False  # whether a classifier's sampled decision values are wanted

    def predict(self, start: list[Sites]) -> CavityOutcome:
        """Predict the fold, starting from an earlier outcome's sites if there are any."""
        share = self.options.high_variance_share
        draws = conditioned_rows(self.clean, self.train, self.common, share)
        folds = (replace(self, inputs=self.clean.inputs(rows)) for rows in draws)
        outcomes = [fold._predict_gaussian(start) for fold in folds]
        if not outcomes:
            return self._predict_gaussian(start)
        average = average_draws([outcome.prediction for outcome in outcomes])
        return CavityOutcome(average, [], [pair for each in outcomes for pair in each.diagnostics])

    def _predict_gaussian(self, start: list[Sites]) -> CavityOutcome:
        """The prediction with the scaler and gamma at their expected values."""
        clean, points = self.clean, self._scored_points()
        step = _BLOCK_POINTS // min(len(points.copies), 64)
        blocks = [slice(first, first + step) for first in range(0, len(self.test), step)]
        votes = self._collector()

        def clean_scores(block: slice) -> list[ScoreDistribution]:
            return clean_model_scores(clean.machine, points[block].mapped(clean.affine))

        if self.inputs.rows.is_clean:
            for block in blocks:
                for pair, scores in enumerate(clean_scores(block)):
                    votes.add(pair, block, scores)
            return CavityOutcome(votes.result(), [], [])

        weight, sites, diagnostics = self._noise_weight(), [], []
        for pair in range(len(clean.machine.intercepts)):
            solved = self.solve(pair, start[pair] if start else None)
            function = RandomDecisionFunction(solved)
            for block in blocks:
                scores = function.scores(points[block].mapped(self.inputs.affine))
                if weight < 1:
                    scores = clean_scores(block)[pair].towards(scores, weight)
                votes.add(pair, block, scores)
            sites.append(solved.solution.sites)
            diagnostics.append(PairDiagnostics.of(solved, weight))
            del solved, function  # or two pairs' features would be held at once
        return CavityOutcome(votes.result(), sites, diagnostics)

    def solve(self, pair: int, start: Sites | None = None) -> SolvedPair:
        """Solve one pair of classes, from `start` or else from the clean fit."""
        clean = self.clean
        members, signs, aims = clean.targets.subproblem(pair)
        offset = clean.machine.intercepts.item() if clean.model.centres_targets else 0.0
        problem = BinaryProblem(
            model=clean.model,
            expectations=self.inputs.expectations,
            rows=self.inputs.rows[members],
            index=clean.train[members],
            signs=signs,
            costs=clean.model.C * clean.targets.weights[members],
            common=self.common,
            options=self.options,
            aims=aims - offset,
            unit=clean.model.unit(aims),
            offset=offset,
        )
        if start is None:
            margins = signs * clean.train_scores[members, pair] - offset
            loss = clean.model.loss
            alpha = loss.fitted_duals(clean.machine, pair, problem.aims - margins, problem.costs)
            start = first_sites(problem, margins, alpha)
        return solve_pair(problem, start)

    def _collector(self) -> "_VoteCounter | _ValueCollector":
        if self.clean.model.loss.is_regression or self.keeps_values:
            return _ValueCollector(self.clean, self.common)
        return _VoteCounter(self.clean, self.common)

    def _scored_points(self) -> ScoredPoints:
        """Where to read the scores. Only one linear score is Gaussian in a test row's noise."""
        test, common = self.test, self.common
        if test.is_clean:
            return ScoredPoints(test.X[None])
        is_fixed, is_linear = self.inputs.rows.is_clean, self.inputs.expectations.is_linear
        needs_no_basis = is_fixed or self.inputs.rows.X.shape[1] <= MAX_LINEAR_FEATURES
        if is_linear and needs_no_basis and self.clean.machine.n_classes == 2:
            return ScoredPoints(test.X[None], test)
        # The total's sampling error goes by the copies of all scored rows, and a row's by its own.
        # A fixed or a linear score is cheap to read, and gets more of both.
        total = TEST_COPIES * (8 if is_fixed or is_linear else 1)
        wanted = max(total // common.n_test, 64 if is_fixed else 16)
        count = max(min(wanted, common.draws, MAX_COPY_VALUES // test.X.size), 2)
        white = common.test_noise(self.clean.test, 1 << int(np.log2(count)))
        return ScoredPoints(test.copies(white))

    def _noise_weight(self) -> float:
        """1 for noise that the solver can resolve, falling to 0 with the noise's variance."""
        rows = self.inputs.rows
        faint = FAINT_NOISE * np.where(rows.spread > 0, rows.spread, rows.spread.max())
        return float(ratio(rows.var, np.maximum(faint**2, rows.var)).max())


class _VoteCounter:
    """The one-against-one votes of the posterior samples on a fold's test rows.

    Counting votes has a sampling error. Most of it is the error in how often a row loses to its
    strongest rival, whose exact chance is known and serves as a control variate. With two
    classes nothing is left of it.
    """

    def __init__(self, fold: CleanFold, common: CommonRandomNumbers) -> None:
        self._truth, self._index, self._common = fold.test_codes, fold.test, common
        # A class's first row names it, so that the spelling of the labels changes no draw.
        self._names = np.unique(fold.targets.codes, return_index=True)[1]
        n_classes, n = len(self._names), len(fold.test)
        self._pairs = class_pairs(n_classes)
        self._votes = np.zeros((n_classes, n, common.draws), dtype=np.min_scalar_type(n_classes))
        self._worst_chance, self._correction = np.full(n, -1.0), np.zeros(n)

    def add(self, pair: int, block: slice, scores: ScoreDistribution) -> None:
        """Count the votes of one pair of classes on a block of the rows."""
        first, second = self._pairs[pair]
        certain = np.where(scores.mean > 0, np.inf, -np.inf)
        z = np.divide(scores.mean, np.sqrt(scores.variance), out=certain, where=scores.variance > 0)
        wins = np.repeat(z[0, :, None] > 0, self._common.draws, axis=1)
        unsure = np.flatnonzero((z.min(axis=0) < _SURE) & (z.max(axis=0) > -_SURE))
        names = self._names[[first, second]]
        wins[unsure] = self._draws(z, scores, unsure, self._index[block][unsure], names) > 0
        self._votes[first, block] += wins
        self._votes[second, block] += ~wins

        exact = ndtr(z).mean(axis=0)
        error, truth = exact - _shares(wins), self._truth[block]
        losing = np.where(truth == first, 1 - exact, np.where(truth == second, exact, -1))
        worst = losing > self._worst_chance[block]
        self._worst_chance[block][worst] = losing[worst]
        self._correction[block][worst] = np.where(truth == first, -error, error)[worst]

    def result(self) -> FoldPrediction:
        winner, most = np.zeros_like(self._votes[0]), self._votes[0].copy()
        for code, votes in enumerate(self._votes[1:], 1):
            winner[votes > most] = code  # a tie stays with the earlier class, as in libsvm
            np.maximum(most, votes, out=most)
        wrong = winner != self._truth[:, None]
        return FoldPrediction((_shares(wrong) + self._correction).clip(0, 1), winner)

    def _draws(
        self, z: Array, scores: ScoreDistribution, rows: Array, index: Array, names: Array
    ) -> Array:
        """Some rows' standardised scores in each posterior sample, shape (rows, draws)."""
        z = z.T[rows]
        if z.shape[1] > 1:
            z = np.take_along_axis(z, self._common.test_orders[index] % z.shape[1], axis=1)
        if not scores.variance.any():
            return z
        private = self._common.test_normals(index, (names[0] + 1) * (names[1] + 1))
        private *= 1 if names[0] < names[1] else -1
        return z + scores.standard_draws(rows, private)


class _ValueCollector:
    """The scores of one function in the posterior samples: a regressor's, or that of two classes.

    A regressor's expected loss on a row is (mean − y)² + variance.
    """

    def __init__(self, fold: CleanFold, common: CommonRandomNumbers) -> None:
        self._fold, self._common = fold, common
        self._votes = None if fold.model.loss.is_regression else _VoteCounter(fold, common)
        self._values = np.empty((len(fold.test), common.draws))
        self._squares = np.empty(len(fold.test))

    def add(self, pair: int, block: slice, scores: ScoreDistribution) -> None:
        """Take in the scores of a block of the rows."""
        index, mean, sd = self._fold.test[block], scores.mean.T, np.sqrt(scores.variance.T)
        if len(scores.mean) > 1:
            copies = self._common.test_orders[index] % len(scores.mean)
            mean, sd = (np.take_along_axis(part, copies, axis=1) for part in (mean, sd))
        private = self._common.test_normals(index, 0)
        self._values[block] = mean + sd * scores.standard_draws(np.arange(len(index)), private)
        if self._votes is None:
            misses = scores.mean - self._fold.test_codes[block]
            self._squares[block] = (misses**2 + scores.variance).mean(axis=0)
        else:
            self._votes.add(pair, block, scores)

    def result(self) -> FoldPrediction:
        if self._votes is None:
            return FoldPrediction(self._squares, self._values)
        return replace(self._votes.result(), values=-self._values)


def _shares(flags: Array) -> Array:
    """The mean along each row, several times as fast as in floating point."""
    return flags.sum(axis=1, dtype=np.uint16) / flags.shape[1]

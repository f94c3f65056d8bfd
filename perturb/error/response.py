"""A model's response to noise: its metric at any scaling of that noise, with the uncertainty.

A response is refitted or simulated, here, or predicted, in cavity/response.py. choice.py picks
between predicting and refitting. Curves, budgets and upgrades are functions of a response.
"""

import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import stdtrit

from perturb._checks import Array, as_count
from perturb._parallel import stream
from perturb.error.metrics import Metric
from perturb.error.problem import Draws, Problem
from perturb.error.trial import Refits, Scores, ScoringSet, Trial, count_unconverged, fit_clean
from perturb.models.refit import UNFINISHED, Fit, Refitter
from perturb.models.solvers.own_fit import Verdict
from perturb.noise import NoisyRows

MAX_DRAWS = 10_000_000
MAX_NOISE_RATIO = 1e6  # noise this many times the rows' spread leaves the solvers no digits of them
_RECORDING_STREAM = 1


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What one scaling of the noise gives."""

    error: float
    spread: float  # the error's standard deviation over noise draws
    score: float
    per_sample: Array  # each test row's error; NaN if it is never scored
    gamma: float | None
    reasons: tuple[str, ...] = ()  # why it is unreliable, if it is
    refits: Refits | None = None  # that it was measured on

    @property
    def scores(self) -> Scores:
        """What each draw of the refits gave."""
        assert self.refits is not None
        return self.refits.scores["error"]

    def unreliable_for(self, *reasons: str) -> "Outcome":
        return replace(self, reasons=tuple(dict.fromkeys([*self.reasons, *reasons])))

    def value(self, metric: Metric) -> float:
        """The score or the error, whichever `metric` is."""
        return self.score if metric.is_score else self.error

    def by_draw(self, metric: Metric) -> Array:
        """The same in each draw of the refits."""
        return self.scores.scores if metric.is_score else self.scores.totals


class Response(ABC):
    """A model on a problem whose noise is multiplied by a number, or by one for each feature."""

    problem: Problem
    method: str  # as a result's `.method` gives it
    draws: int | None  # behind each outcome, if it is refitted

    @property
    @abstractmethod
    def clean(self) -> Outcome:
        """The outcome with no noise."""

    @property
    @abstractmethod
    def stated(self) -> Outcome:
        """The outcome with the noise as the problem states it."""

    @abstractmethod
    def at(self, factors: float | Array) -> Outcome:
        """The outcome with the noise's standard deviation multiplied by `factors`."""

    @abstractmethod
    def uncertainty(self, first: Outcome, second: Outcome) -> float:
        """The standard error of ``cost(first, second)``."""

    @abstractmethod
    def flip_rate(self, outcome: Outcome) -> float:
        """The share of a classifier's calls that differ from the clean ones."""

    @property
    def reference(self) -> Outcome:
        """The stated outcome in the form to take differences with those of `at`."""
        return self.stated

    @property
    def critical_value(self) -> float:
        """A cost of this many uncertainties is significant at 5%."""
        return 2.0 if self.draws is None else float(stdtrit(self.draws - 1, 0.975))

    def cost(self, first: Outcome, second: Outcome) -> float:
        """How much worse the problem's leading metric is in `first` than in `second`."""
        metric = self.problem.leading
        return float(metric.cost(second.value(metric), first.value(metric)))


@dataclass(frozen=True, eq=False)
class RefittedResponse(Response):
    """By refits. Every scaling uses the same draws, so differences have a small error."""

    problem: Problem
    refitter: Refitter
    clean_fits: Sequence[Fit]
    draws: int
    seed: int
    n_jobs: int | None = None  # `at` leaves them idle, since it is itself run as a task
    method = "refit"

    @classmethod
    def of(
        cls, model: Any, problem: Problem, draws: int, seed: int, n_jobs: int | None = None
    ) -> "RefittedResponse":
        """Make the clean fits, which every scaling shares."""
        return cls(problem, *fit_clean(model, problem, n_jobs), draws, seed, n_jobs)

    @cached_property
    def clean(self) -> Outcome:
        scores = self._trial(noisy_fit=False).clean_scores()
        outcome = self._outcome(Refits(scores, [], 0, self.refitter))
        if self.problem.scorer.needs_values and math.isnan(outcome.score):
            raise ValueError(
                "scoring ranks the rows, but the model has no decision_function or predict_proba"
            )
        return outcome

    @cached_property
    def stated(self) -> Outcome:
        return self.at_each([1.0], self.n_jobs)[0]

    def at(self, factors: float | Array) -> Outcome:
        return self.at_each([factors])[0]

    def at_each(
        self, scalings: Sequence[float | Array], n_jobs: int | None = None
    ) -> list[Outcome]:
        """The outcomes at several scalings, whose draws the jobs share out."""
        trial = self._trial(noisy_fit=any(map(self._moves_training_rows, scalings)))
        sources = [partial(self._draw, factors) for factors in scalings]
        return list(map(self._outcome, trial.run(sources, self.draws, n_jobs)))

    def uncertainty(self, first: Outcome, second: Outcome) -> float:
        metric = self.problem.leading
        differences = first.by_draw(metric) - second.by_draw(metric)
        if len(differences) == 1:  # both are the clean outcome
            return 0.0
        return float(differences.std(ddof=1) / math.sqrt(len(differences)))

    def flip_rate(self, outcome: Outcome) -> float:
        return float(outcome.scores.flip_rates.mean())

    def unconverged(self, *outcomes: Outcome) -> int:
        """How many of the clean fits, and of those behind `outcomes`, stopped before converging."""
        noisy = sum(outcome.refits.unconverged for outcome in outcomes if outcome.refits)
        return count_unconverged(self.clean_fits) + noisy

    def _draw(self, factors: float | Array, numbers: range) -> Draws:
        return self.problem.scale_noise(factors).draw(self.seed, numbers)

    def _moves_training_rows(self, factors: float | Array) -> bool:
        return not self.problem.train.scale_noise(factors).is_clean

    def _trial(self, *, noisy_fit: bool) -> Trial:
        sets = {"error": ScoringSet(noisy_fit=noisy_fit)}
        return Trial(self.problem, self.refitter, self.clean_fits, sets)

    def _outcome(self, refits: Refits) -> Outcome:
        scores = refits.scores["error"]
        error, spread = mean_and_spread(scores.totals)
        return Outcome(
            error=error,
            spread=spread,
            score=mean_and_spread(scores.scores)[0],
            per_sample=self.problem.by_row(scores.summed_losses / len(scores.totals)),
            gamma=mean_gamma(refits.gammas or [fit.gamma for fit in self.clean_fits]),
            reasons=(UNFINISHED,) if refits.refitter.verdict is Verdict.UNFINISHED else (),
            refits=refits,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class SimulatedResponse(RefittedResponse):
    """By refits on new recordings of `tables`, for rows that hold their noise already.

    A recording is one noisy copy of a table, which is both fitted and scored. The clean outcome is
    that of the problem's own rows.
    """

    recorded: NoisyRows  # the problem's rows, and then any noisy target as one more column
    tables: Array  # (any, n, columns), which the draws take in turn
    growth: Array  # shaped like `tables`, or (1, 1, 1): it multiplies the noise of `recorded`

    def _draw(self, factors: float | Array, numbers: range) -> Draws:
        recorded, d = self.recorded, self.problem.train.X.shape[1]
        streams = (stream(self.seed, _RECORDING_STREAM, number) for number in numbers)
        white = np.stack([rng.standard_normal(recorded.X.shape) for rng in streams])
        turns = np.array(numbers) % len(self.tables)
        rows = self.tables[turns] + factors * self.growth[turns] * recorded.colour(white)
        # A model may take the logarithm of a column that was never negative, so it is reflected.
        rows = np.where(recorded.X.min(axis=0) >= 0, np.abs(rows), rows)
        return Draws(rows[..., :d], rows[..., :d], rows[..., d] if rows.shape[-1] > d else None)

    def _moves_training_rows(self, factors: float | Array) -> bool:
        return True


def mean_gamma(gammas: Sequence[float | None]) -> float | None:
    """The mean gamma of some fits, or None if their kernel has none."""
    known = [float(gamma) for gamma in gammas if gamma is not None]
    return statistics.mean(known) if known else None


def mean_and_spread(by_draw: Array) -> tuple[float, float]:
    """The mean and the standard deviation, which is NaN for one draw."""
    changes = by_draw - by_draw[0]  # so that equal figures have a spread of exactly 0
    spread = float(changes.std(ddof=1)) if len(changes) > 1 else math.nan
    return float(by_draw[0] + changes.mean()), spread


def clear_winner(effects: Array, margins: Array) -> int | None:
    """The place of the effect that passes 0 and every other by their margins, in quadrature."""
    top = int(effects.argmax())
    leads = effects[top] - np.delete(effects, top) > np.hypot(margins[top], np.delete(margins, top))
    return top if effects[top] > margins[top] and leads.all() else None


def read_draws(draws: Any, least: int = 1) -> int:
    """Check a number of draws, and refuse more than would ever finish."""
    if as_count(draws, "draws", least=least) > MAX_DRAWS:
        raise ValueError(f"draws must be at most {MAX_DRAWS:,}, not {draws:,}")
    return int(draws)


def check_level(problem: Problem, level: float, argument: str) -> None:
    """Refuse a multiple of the noise, from `argument`, at which the rows are lost to rounding."""
    sides = problem.train, problem.test
    std = math.sqrt(max(side.typical_squares.mean(axis=0).max() for side in sides))
    spread = float(problem.train.spread.max()) or 1.0
    # With no noise at all, a huge level would still overflow when it is squared.
    if level * std > MAX_NOISE_RATIO * spread or math.isinf(level * level):
        raise ValueError(
            f"at level {level:g} the noise is past the limit of {MAX_NOISE_RATIO:,.0f} times the "
            f"widest feature's spread: lower {argument}, or check the noise's units"
        )

"""The gain from other error bars: simulated on deconvolved rows, and checked on the real ones.

With S(s) the error on drawn true rows recorded with s times the error bars, the gain is
c (S(1) − S(s)). The real error R(s) can be measured only for s ≥ 1, by adding noise, and
c = (R(1.75) − R(1.25) + k) / (S(1.75) − S(1.25) + k) carries the ratio of the slopes there over to
s < 1. That is SIMEX (Cook and Stefanski) with the simulation as the curve to extrapolate along.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from perturb._checks import Array
from perturb._parallel import one_blas_thread, stream
from perturb.error.metrics import Metric, Unit
from perturb.error.problem import Problem
from perturb.error.response import Outcome, SimulatedResponse
from perturb.error.trial import fit_clean
from perturb.noise import NoisyRows
from perturb.recorded.mixture import Sample
from perturb.recorded.true_rows import TrueRows, draw_true_rows

Z_90 = float(ndtri(0.95))
DRAWS, CHECK_DRAWS = 20, 12
CHECK_SCALES = (1.25, 1.75)  # not from 1, where the error holds most of this recording's own noise
DAMPING = 0.04  # k: slopes much smaller than this are mostly sampling error, and leave c near 1
MAX_CORRECTION = 2.0
# Of a gain, for what no draw shows: the prior and the link may be wrong. A regressor's gain depends
# on the link everywhere, and a classifier's only near the boundary.
MODEL_ERROR, REGRESSION_MODEL_ERROR = 0.12, 0.18
TABLE_SHARE = 0.6  # an estimate varies between tables by about this share of the draws' variance


class Gain(NamedTuple):
    """An estimated fall in the error."""

    value: float
    stderr: float
    measured: bool  # on the real rows, by adding noise


class Simulation:
    """A model's errors on one table under other error bars. Each is refitted once, on first use.

    `problem.train` holds the rows as recorded, with the noise that is in them. `rows` has a noisy
    target as one more column. A scale is a number, or one a column.
    Constants that are points of error count in `unit`s.
    """

    def __init__(
        self, model: Any, problem: Problem, rows: NoisyRows, seed: int, n_jobs: int | None
    ) -> None:
        self.rows, self._problem, self._n_jobs = rows, problem, n_jobs
        fits = fit_clean(model, problem, n_jobs, decision_values=problem.scorer.needs_values)
        self._real = SimulatedResponse(
            problem,
            *fits,
            DRAWS,
            seed,
            recorded=rows,
            tables=rows.X[None],
            growth=np.ones((1, 1, 1)),
        )
        self.recorded = self._real.clean
        width, d = rows.X.shape[1], problem.train.X.shape[1]
        target_var = None if problem.metric.has_classes else rows.var[:, d:].sum(axis=1)
        sample = Sample.of(problem.train, groups=problem.groups)
        with one_blas_thread():
            drawn = draw_true_rows(sample, problem.y, DRAWS, stream(seed, 0), target_var=target_var)
        self.true_rows = TrueRows(*(part[..., :width] for part in drawn))
        self._simulated = replace(
            self._real, tables=self.true_rows.draws, growth=self.true_rows.growth
        )
        self._outcomes: dict[tuple[bool, bytes], Outcome] = {}
        self.metric: Metric = problem.metric
        self.best = 0.0  # an error is how far the metric falls short of this

    def of_score(self) -> "Simulation":
        """The same refits, where an error is how far the score falls short of the best there is."""
        other, scorer, y = copy(self), self._problem.scorer, self._problem.y
        other.metric, recorded = scorer, self.recorded.score
        if scorer.needs_estimator:  # a negated loss, or a score up to 1, or one with no known end
            other.best = 0.0 if recorded < 0 else 1.0 if recorded <= 1 else 2 * recorded
        else:
            perfect = scorer.score(y, y, np.unique(y, return_inverse=True)[1])
            other.best = float(np.fmax(perfect, recorded))
        return other

    @property
    def recorded_error(self) -> float:
        return float(self.metric.cost(self.best, self.recorded.value(self.metric)))

    @property
    def unconverged(self) -> int:
        return self._real.unconverged(*self._outcomes.values())

    @property
    def shortfall(self) -> Metric:
        """The meaning of the errors: a share, as a classifier's usually are, or else a loss."""
        is_share = self._problem.metric.has_classes and (self.metric.is_share or self.best == 1)
        return replace(self.metric.plain, sign=1, unit=Unit.SHARE if is_share else Unit.LOSS)

    @property
    def unit(self) -> float:
        """What stands for 100 points."""
        return self.shortfall.scale(self.recorded_error) or 1.0

    def gains(self, scales: Sequence[float | Array], draws: int = DRAWS) -> list[Gain]:
        """The gain at each scale. It is measured if adding noise can reach that scale."""
        vectors = [self._as_vector(scale) for scale in scales]
        changed = [vector for vector in vectors if (vector != 1).any()]
        for added in (True, False):  # all at once, so that every job has work
            self._refit([v for v in changed if self._is_reachable(v) == added], draws, added=added)
        return [self._gain(vector, draws) for vector in vectors]

    def interval(self, scale: float | Array, draws: int = DRAWS) -> tuple[float, float]:
        """A 90% interval for the gain.

        The simulation should give back the recorded error at scale 1. Its miss is this recording's
        own noise or a fault of the prior, and counts in full once any error bar is halved.
        """
        (gain,) = self.gains([scale], draws)
        miss = 0.0 if gain.measured else self.simulated(1.0).mean() - self.recorded_error
        reach = min(2 * np.abs(self._as_vector(scale) - 1).max(), 1.0)
        margin = Z_90 * float(np.hypot(gain.stderr, reach * miss))
        return gain.value - margin, gain.value + margin

    def error_interval(self, scale: float | Array) -> tuple[float, float]:
        """A 90% interval for the error at `scale`: the gain's, with this recording's own luck."""
        low, high = self.interval(scale)
        luck = (self.simulated(1.0) - self.simulated(0.0)).std(ddof=1)
        margin = float(np.hypot((high - low) / 2, Z_90 * luck))
        error = self.recorded_error - (low + high) / 2
        return max(error - margin, 0.0), error + margin

    def changes(self, scale: float | Array, draws: int = DRAWS) -> Array:
        """S(1) − S(scale) in each draw."""
        return self.simulated(1.0)[:draws] - self.simulated(scale, draws)

    def simulated(self, scale: float | Array, draws: int = DRAWS) -> Array:
        """S(scale) in each draw."""
        return self._refit([self._as_vector(scale)], draws, added=False)[0]

    def measured(self, scale: float | Array, draws: int = DRAWS) -> Array:
        """R(scale) in each draw."""
        return self._refit([self._as_vector(scale)], draws, added=True)[0]

    @property
    def slopes(self) -> tuple[float, float]:
        """The rise of R, and that of S, between the two scales of the check."""
        real, simulated = (
            np.diff([errors(scale, CHECK_DRAWS).mean() for scale in CHECK_SCALES]).item()
            for errors in (self.measured, self.simulated)
        )
        return real, simulated

    @property
    def correction(self) -> float:
        """c, the factor on every simulated gain."""
        real, simulated = (max(slope, 0.0) + DAMPING * self.unit for slope in self.slopes)
        return float(np.clip(real / simulated, 1 / MAX_CORRECTION, MAX_CORRECTION))

    def _gain(self, scale: Array, draws: int) -> Gain:
        if (scale == 1).all():
            return Gain(0.0, 0.0, measured=True)
        if measured := self._is_reachable(scale):
            changes = self.recorded_error - self.measured(scale, draws)
            value, variance = changes.mean(), changes.var(ddof=1)
        else:
            changes = self.changes(scale, draws)
            value = min(self.correction * changes.mean(), self._largest_gain(scale, draws))
            share = MODEL_ERROR if self._problem.metric.has_classes else REGRESSION_MODEL_ERROR
            variance = TABLE_SHARE * changes.var(ddof=1)
            variance += (share * value) ** 2 + (value - changes.mean()) ** 2
        # One row's worth is added, since a few draws of a small error can all agree by chance.
        variance += changes.var(ddof=1) / draws + (self.unit / len(self.rows)) ** 2
        return Gain(float(value), float(np.sqrt(variance)), measured)

    def _largest_gain(self, scale: Array, draws: int) -> float:
        """The recorded error may be low by chance, so half the simulated share of it stays."""
        before, after = self.simulated(1.0, draws).mean(), self.simulated(scale, draws).mean()
        share_left = min(after / before, 1.0) if before > 0 else 1.0
        return float(self.recorded_error * (1 - share_left / 2))

    def _as_vector(self, scale: float | Array) -> Array:
        """Scaling an error bar of 0 changes nothing, so such a feature's scale is 1."""
        return np.where(self.rows.var.any(axis=0), scale, 1.0)

    def _is_reachable(self, scale: Array) -> bool:
        """Whether noise of √(s² − 1) times the error bars takes the rows to this scale."""
        is_uniform = np.ptp(scale[self.rows.var.any(axis=0)]) == 0
        return bool(scale.min() >= 1 and (is_uniform or not self.rows.is_correlated))

    def _refit(self, scales: list[Array], draws: int, *, added: bool) -> list[Array]:
        """Each draw's error at each scale: with noise `added` to the real rows, or simulated."""
        keys, known = [(added, scale.tobytes()) for scale in scales], self._outcomes
        wanted = {
            key: np.sqrt(scale**2 - 1) if added else scale
            for key, scale in zip(keys, scales, strict=True)
            if key not in known or len(known[key].scores.totals) < draws
        }
        if wanted:
            response = replace(self._real if added else self._simulated, draws=draws)
            found = response.at_each(list(wanted.values()), self._n_jobs)
            known.update(zip(wanted, found, strict=True))
        return [
            self.metric.cost(self.best, known[key].by_draw(self.metric)[:draws]) for key in keys
        ]

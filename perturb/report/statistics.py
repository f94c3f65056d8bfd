"""The intervals and tests of a report. They are not stored, so that older results get them too.

An `Estimate` is at 95%, and allows for other rows like these and for other draws of any noise. The
fitted models are taken as fixed, so it is approximate.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from perturb.error.metrics import ERROR_RATE, ErrorMetric, Unit
from perturb.studies.records import ScoreErrors, StudyRecord

_CONFIDENCE = 0.95
_Z = float(ndtri((1 + _CONFIDENCE) / 2))


class Estimate(NamedTuple):
    """A value and the ends of its interval, which are NaN if they are not known."""

    value: float
    low: float
    high: float

    @classmethod
    def within(cls, value: float, margin: float) -> "Estimate":
        return cls(value, value - margin, value + margin)

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)

    @property
    def holds_zero(self) -> bool:
        return self.low <= 0 <= self.high

    def widened(self, margin: float) -> "Estimate":
        """With an independent `margin` added in quadrature on each side."""
        below, above = (math.hypot(end - self.value, margin) for end in (self.low, self.high))
        return Estimate(self.value, self.value - below, self.value + above)

    def clipped(self, low: float, high: float) -> "Estimate":
        return Estimate(self.value, *np.clip([self.low, self.high], low, high).tolist())


class Effect(NamedTuple):
    """A metric without the noise and with it, and how much worse the noise makes it."""

    clean: Estimate
    noisy: Estimate
    cost: Estimate


def effect_on_error(line: pd.Series, rows: pd.DataFrame, metric: ErrorMetric, draws: int) -> Effect:
    """From a line of a curve, and each row's own `clean_error` and `measured` there.

    The cost pairs each row with itself. The rows' errors hold some of the draws' scatter, which is
    so counted twice, and the intervals err on the wide side.
    """
    of_draws = detectable_change(line.stderr, draws)
    noisy = _error_interval(line.measured, rows.measured, rows, metric).widened(of_draws)
    cost = Estimate.within(line.measured - line.clean_error, _paired_margin(rows, metric))
    return Effect(
        _error_interval(line.clean_error, rows.clean_error, rows, metric),
        noisy.clipped(0, 1 if metric.is_share else math.inf),
        cost.widened(of_draws),
    )


def _error_interval(
    error: float, errors: pd.Series, rows: pd.DataFrame, metric: ErrorMetric
) -> Estimate:
    """Wilson's for a share, at the groups' effective sample size; or else Student's."""
    stderr = _clustered_stderr(metric.influence(errors), rows)
    if not metric.is_share:
        return Estimate.within(error, _t_quantile(rows) * stderr).clipped(0, math.inf)
    size = _effective_rows(error, stderr, rows, _independent(rows))
    return share_interval(error, size if "group" in rows else len(rows))


def effect_on_score(
    line: pd.Series, rows: pd.DataFrame, errors: ScoreErrors, study: StudyRecord
) -> Effect:
    """From a line of a curve, and the score's standard errors over other rows.

    A classifier's score in [0, 1] gets Wilson's interval at its effective sample size. If the rows
    do not show that, it is taken as the size of the rarest class.
    """
    metric, of_draws = study.leading, detectable_change(line.score_stderr, study.draws)
    values = (line.clean_score, errors.clean), (line.measured_score, errors.noisy)
    lowest, highest = -math.inf, math.inf if metric.best is None else metric.best
    size, t = float(len(rows)), _t_quantile(rows)
    if study.error.has_classes and metric.unit == Unit.FRACTION and min(values)[0] >= 0:
        rarest = min(_independent(members) for _, members in rows.groupby("label"))
        sizes = [_effective_rows(value, stderr, rows, rarest) for value, stderr in values]
        clean, noisy = map(share_interval, (line.clean_score, line.measured_score), sizes)
        lowest, size = 0, sizes[1]
    else:
        clean, noisy = (Estimate.within(value, t * stderr) for value, stderr in values)
    stderr = np.maximum(errors.cost, _least_stderr(size) if errors.is_discrete else 0)
    return Effect(
        clean.clipped(lowest, highest),
        noisy.widened(of_draws).clipped(lowest, highest),
        Estimate.within(clean.value - noisy.value, t * stderr).widened(of_draws),
    )


def share_interval(share: Any, rows: Any) -> Estimate:
    """Wilson's interval for a share of so many independent rows, or for each of several."""
    weight = _Z**2 / rows
    centre = (share + weight / 2) / (1 + weight)
    margin = np.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Estimate(share, np.maximum(centre - margin, 0), np.minimum(centre + margin, 1))


def detectable_change(stderr: float, draws: int) -> float:
    """t · stderr, the least change in error that Student's two-sided test finds at 5%."""
    return float(stdtrit(draws - 1, (1 + _CONFIDENCE) / 2) * stderr)


def sampling_error(error: float, rows: pd.DataFrame, metric: ErrorMetric) -> float:
    """The standard error, over other rows or groups, of the rows' `measured` error.

    A share's is at least √(p (1 − p) / (n + 4)), where p is the error with two more rows wrong and
    two more right. That is Agresti and Coull's form, which does not vanish when no row is wrong.
    """
    clustered = _clustered_stderr(metric.influence(rows.measured), rows)
    if not metric.is_share:
        return clustered
    share = (error * len(rows) + 2) / (len(rows) + 4)
    least = math.sqrt(share * (1 - share) / (len(rows) + 4))
    return max(least, clustered) if "group" in rows else least


def _clustered_stderr(terms: pd.Series, rows: pd.DataFrame) -> float:
    """√(G / (G − 1) Σ_g (Σ_{i in g} (l_i − mean l))²) / n, for G independent groups, or rows."""
    sums = (terms - terms.mean()).groupby(rows.get("group", rows.index)).sum()
    return math.sqrt(len(sums) / max(len(sums) - 1, 1) * (sums**2).sum()) / len(rows)


def _independent(rows: pd.DataFrame) -> int:
    return int(rows.group.nunique()) if "group" in rows else len(rows)


def _effective_rows(share: float, stderr: float, rows: pd.DataFrame, otherwise: int) -> float:
    """How many independent rows would give a share this standard error."""
    is_known = stderr > 0 and 0 < share < 1
    return min(len(rows), share * (1 - share) / stderr**2) if is_known else otherwise


def _t_quantile(rows: pd.DataFrame, confidence: float = _CONFIDENCE) -> float:
    return float(stdtrit(max(_independent(rows) - 1, 1), (1 + confidence) / 2))


def _least_stderr(rows: float) -> float:
    """As if one row changed class each way: that none did proves little of other rows."""
    return math.sqrt(2) / rows


def _paired_margin(
    rows: pd.DataFrame, metric: ErrorMetric, confidence: float = _CONFIDENCE
) -> float:
    rises = metric.influence(rows.measured) - metric.influence(rows.clean_error)
    stderr = max(_clustered_stderr(rises, rows), _least_stderr(len(rows)) if metric.is_share else 0)
    return _t_quantile(rows, confidence) * stderr


def class_hurt_beyond(rows: pd.DataFrame, tolerance: float) -> str | None:
    """The class whose error rises most, of those that clearly rise by over so much.

    Clearly means at 95% over other rows, with Bonferroni's allowance for the number of classes.
    """
    classes = rows.groupby("label")
    confidence = 1 - (1 - _CONFIDENCE) / len(classes)
    margins = [_paired_margin(members, ERROR_RATE, confidence) for _, members in classes]
    rises = classes.measured.mean() - classes.clean_error.mean()
    clear = rises[rises - margins > tolerance]
    return None if clear.empty else str(clear.idxmax())


def tolerated_levels(
    levels: pd.Series, costs: pd.Series, stderrs: pd.Series, tolerance: float, draws: int
) -> tuple[float, float]:
    """The ascending `levels` between which the cost on these rows comes to exceed `tolerance`.

    Up to the first it is clearly within, and at the second clearly beyond, at 95% over the draws.
    The second is infinite if no level is.
    """
    margins = detectable_change(1, draws) * stderrs
    within = levels[(costs + margins <= tolerance).cummin()]
    return max(within, default=0.0), min(levels[costs - margins > tolerance], default=math.inf)


def expected_count(chances: pd.Series) -> Estimate:
    """How many of some independent events will happen, with a normal 95% range."""
    mean, margin = chances.sum(), _Z * math.sqrt((chances * (1 - chances)).sum())
    return Estimate.within(mean, margin).clipped(0, len(chances))


def against_guessing(error: float, class_sizes: pd.Series) -> tuple[float, bool]:
    """The error of always guessing the largest class, and whether `error` is clearly below it.

    Clearly means by that guess's binomial standard error.
    """
    rows = class_sizes.sum()
    guess = 1 - class_sizes.max() / rows
    return guess, error <= guess - math.sqrt(guess * (1 - guess) / rows)

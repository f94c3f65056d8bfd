"""Tests of each arm against the tuned baseline, for a difference and for equivalence."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from perturb._checks import Array, as_number
from perturb.studies.comparison.arms import FIXED, TUNED

LEVEL = 0.05
_EQUAL = 1e-12  # errors that differ by less are one count, added in another order


class Design(NamedTuple):
    """What k errors were measured on: folds of one table, or independent tables."""

    overlap: float  # n_test / n_train for folds, which share training rows; 0 for tables
    scored_rows: float  # behind each error
    independent_rows: float | Array  # that each error adds to the evidence, shape () or (k,)


class Judgement:
    """The verdicts on `errors`, which has a column for each arm, and NaN where it did not run."""

    def __init__(
        self, errors: pd.DataFrame, kinds: list[str], design: Design, margin: float
    ) -> None:
        self.errors, self.design, self.margin = errors, design, margin
        found = corrected_t_test(errors.sub(errors[TUNED], axis=0), design)
        found.loc[TUNED, "least_margin"] = 0.0
        is_tested = found.index != TUNED
        found.loc[is_tested, "p"] = holm(found.p[is_tested].to_numpy())
        # An arm that some tables lack is put on the baseline's scale, so that all can be ranked.
        means = errors.mean(skipna=False).fillna(errors[TUNED].mean() + found.difference)
        direction = np.where(found.difference < 0, "better", "worse")
        columns = {
            "kind": kinds,
            "error": means,
            "diff_vs_fixed": means - means[FIXED],
            "diff_vs_tuned": found.difference,
            "ci_low": found.low,
            "ci_high": found.high,
            "p_adjusted": found.p,
            "verdict": np.where(found.p < LEVEL, direction, "inconclusive"),
            "equivalent": found.least_margin < margin,
            "least_margin": found.least_margin,
        }
        self.table = pd.DataFrame(columns).reset_index(names="edit")
        # These three are the best first.
        ranked = self.table[is_tested].sort_values("error", kind="stable")
        self.edits, self.controls = ranked[ranked.kind == "edit"], ranked[ranked.kind == "control"]
        self.winners = self.edits[self.edits.verdict == "better"]

    @property
    def beats_controls(self) -> bool:
        """Whether the best of the winning edits also beat the best simple control."""
        if self.winners.empty:
            return False
        winner, control = self.winners.edit.iloc[0], self.controls.edit.iloc[0]
        differences = self.errors[winner] - self.errors[control]
        found = corrected_t_test(differences.to_frame(), self.design).iloc[0]
        # The edit was picked after the fact, so every edit is in the family.
        return bool(found.difference < 0 and found.p * len(self.edits) < LEVEL)


def corrected_t_test(differences: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Nadeau and Bengio's corrected resampled t-test, with a line for each column.

    The variance of a mean of k is (1/k + overlap) s², so with no overlap it is Student's test.
    Two one-sided tests find equivalence within any margin above `least_margin`.
    """
    rows = differences.notna().mul(design.independent_rows, axis=0).sum()
    # Reshuffling a few groups gives the same folds again, which are no further evidence.
    count = differences.count().clip(upper=rows.clip(2))
    mean, variance = differences.mean(), differences.var()
    mean[mean.abs() < _EQUAL] = 0
    # Errors are counts, so a few can agree exactly by luck. That is not certainty: allow the
    # variance of rounding to a whole row.
    variance[(variance < _EQUAL**2) & (mean != 0)] = 1 / (12 * design.scored_rows**2)
    stderr = np.sqrt((1 / count + design.overlap) * variance)
    half_width = stdtrit(count - 1, 1 - LEVEL / 2) * stderr
    # Both one-sided tests reject at 5% just when the 90% interval lies inside the margin. By the
    # rule of three, arms that agree on all of n rows may still differ on 3/n of other rows.
    allowance = np.maximum(stdtrit(count - 1, 1 - LEVEL) * stderr, 3 / rows)
    p = 2 * stdtr(count - 1, -(mean.abs() / stderr).where(mean != 0, 0))
    found = {"difference": mean, "low": mean - half_width, "high": mean + half_width, "p": p}
    return pd.DataFrame(found | {"least_margin": mean.abs() + allowance})


def holm(p: Array) -> Array:
    """Holm's adjusted p-values, which bound the chance of any false verdict in the family."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted


def as_margin(margin: Any) -> float:
    """Check a margin of equivalence."""
    if as_number(margin, "margin", above=0) >= 1:
        raise ValueError(f"margin must be a fraction, such as 0.01 for one point, not {margin:g}")
    return float(margin)

"""Tests of each arm against the tuned baseline, and their verdicts in sentences."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from perturb._checks import Array, as_number
from perturb._messages import counted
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
    # Errors are counts, so a few can agree closely by luck. That is not certainty: allow the
    # variance of rounding to a whole row. Draws of noise make errors finer, but add no rows.
    variance[mean != 0] = variance.clip(lower=1 / (12 * design.scored_rows**2))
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
    if as_number(margin, "margin", above=0) >= 1:
        raise ValueError(f"margin must be a fraction, such as 0.01 for one point, not {margin:g}")
    return float(margin)


def winner_sentence(found: Judgement, metric: str = "error") -> str:
    """Whether any edit won, and whether a simple control did as well."""
    edits, controls, winners = found.edits, found.controls, found.winners
    baseline = f"the tuned clean matrix ({found.errors[TUNED].mean():.1%} {metric})"
    if winners.empty:
        text = f"No edit beat {baseline}"
        if not edits.empty:
            ahead = edits.diff_vs_tuned.iloc[0] < 0
            standing = "is ahead by no more than chance allows" if ahead else "is not ahead of it"
            text += f": the best, {_first(edits)}, {standing}"
        good = controls[controls.verdict == "better"]
        if good.empty:
            return f"{text}, and no simple control beat it either."
        return f"{text}, but a simple control did beat it: {_first(good)}."
    text, control = f"{_first(winners)} beat {baseline}", _first(controls)
    if len(winners) > 1:
        text += f", the best of {len(winners)} edits that did"
    if found.beats_controls:
        return f"{text}, and no simple control did as well: the best was {control}."
    hedge = " within the uncertainty" if winners.error.iloc[0] < controls.error.iloc[0] else ""
    return f"{text}, but a simple control did as well{hedge}: {control}."


def equivalence_sentence(found: Judgement) -> str:
    """How many edits are shown to make no difference that matters, or nothing if there are none."""
    edits = found.edits
    if edits.empty:
        return ""
    same = edits.equivalent.sum()
    undecided = (~edits.equivalent & (edits.verdict == "inconclusive")).sum()
    text = (
        f" Of {counted(len(edits), 'edit')}, {same or 'none'} {'are' if same > 1 else 'is'} shown "
        f"to be equivalent to the tuned matrix within {margin_in_points(found.margin)}"
    )
    if undecided:
        text += f", and for {undecided} the evidence is too weak to say"
    return f"{text}."


def repair_sentence(repairs: pd.DataFrame) -> str:
    """What the baseline is under noisy entries, and how the first of these arms compares."""
    text = " The clean matrix here is the noisy estimate, with no repair."
    if repairs.empty:
        return text
    standing = "beats" if repairs.verdict.iloc[0] == "better" else "is not shown to beat"
    return f"{text} Of the repairs, {_first(repairs)} errs least, and {standing} it."


def margin_in_points(margin: float) -> str:
    points = f"{100 * margin:.3g}"
    return "1 point" if points == "1" else f"{points} points"


def _first(ranked: pd.DataFrame) -> str:
    return f"{ranked.edit.iloc[0]} ({ranked.error.iloc[0]:.1%})"

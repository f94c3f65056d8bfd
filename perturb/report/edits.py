"""The numbers of edits.html."""

from collections import Counter
from typing import NamedTuple

import pandas as pd

from perturb.report.render import Page
from perturb.report.statistics import Estimate, share_interval
from perturb.studies.comparison.arms import TUNED
from perturb.studies.comparison.compare import MAX_ROWS
from perturb.studies.comparison.plots import plot_best_arms
from perturb.studies.comparison.result import edge_caution
from perturb.studies.records import EditsRecord, Header


class BestArm(NamedTuple):
    name: str
    verdict: str
    change: Estimate  # in error, against the tuned baseline


def edits_page(record: EditsRecord, header: Header) -> Page:
    """The page of `perturb edits`."""
    comparison, is_weighted = record.edits, header.settings["class_weight"] != "none"
    arms = comparison.table[comparison.table.edit != TUNED].sort_values("error", kind="stable")
    edits = arms[arms.kind == "edit"]
    tuned = comparison.choices[comparison.choices.edit == TUNED]
    rows: float = comparison.rows
    # The rows of a group are not independent, and weighted ones do not count alike.
    if is_weighted or record.data.groups:
        independent = record.data.groups.count if record.data.groups else rows
        rows = min(rows, _effective_rows(tuned.error, header.settings["folds"]) or independent)
    return Page(
        "report/edits.html",
        header,
        data=record.data,
        model=record.model,
        edits=comparison,
        is_weighted=is_weighted,
        tuned=share_interval(tuned.error.mean(), rows),
        edit=_best(edits),
        control=_best(arms[arms.kind == "control"]),
        verdicts=Counter(edits.verdict),
        is_at_grid_edge=bool(edge_caution(tuned, comparison.protocol)),
        unseen_gain=-edits.ci_low.min(),
        is_settled=(edits.equivalent.eq(True) | (edits.verdict == "worse")).all(),
        plot_best_arms=plot_best_arms,
        MAX_ROWS=MAX_ROWS,
    )


def _best(ranked: pd.DataFrame) -> BestArm | None:
    """The first of the arms that beat the baseline, or else the first of all."""
    better = ranked[ranked.verdict == "better"]
    for arm in (better if len(better) else ranked).itertuples():
        return BestArm(arm.edit, arm.verdict, Estimate(arm.diff_vs_tuned, arm.ci_low, arm.ci_high))
    return None


def _effective_rows(errors: pd.Series, folds: int) -> float | None:
    """The effective sample size of the folds' mean error, or None if they all agree.

    Its variance has Nadeau and Bengio's correction, since the folds share training rows.
    """
    variance = errors.var() * (1 / len(errors) + 1 / (folds - 1))
    return errors.mean() * (1 - errors.mean()) / variance if variance > 0 else None

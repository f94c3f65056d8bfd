"""The numbers of edits.html and pooled.html."""

from collections import Counter
from typing import Any, NamedTuple

import pandas as pd

from perturb.report.render import Page
from perturb.report.statistics import Estimate, detectable_change, share_interval
from perturb.studies.comparison.arms import TUNED
from perturb.studies.comparison.compare import MAX_ROWS
from perturb.studies.comparison.plots import plot_best_arms, plot_pooled
from perturb.studies.comparison.pooled import errors_by_table, latex_table
from perturb.studies.comparison.result import edge_caution
from perturb.studies.records import Comparison, EditsRecord, Header, PooledRecord


class BestArm(NamedTuple):
    name: str
    verdict: str
    change: Estimate  # in error, against the tuned baseline


def edits_page(record: EditsRecord, header: Header) -> Page:
    """The page of `perturb edits` for one table."""
    comparison, groups = record.edits, record.data.groups
    errors = comparison.choices.error[comparison.choices.edit == TUNED]
    rows: float = comparison.rows
    # The rows of a group are not independent, and weighted ones do not count alike.
    if header.settings["class_weight"] != "none" or groups:
        independent = groups.count if groups else rows
        rows = min(rows, _effective_rows(errors, header.settings["folds"]) or independent)
    return Page(
        "report/edits.html",
        header,
        data=record.data,
        model=record.model,
        edits=comparison,
        margin=comparison.protocol.margin,
        tuned=share_interval(errors.mean(), rows),
        **_first_screen(comparison.table, [comparison], header),
    )


def pooled_page(record: PooledRecord, header: Header) -> Page:
    """The page for several."""
    pooled, comparisons = record.edits, {name: each.edits for name, each in record.tables.items()}
    errors = errors_by_table(comparisons)
    tuned = errors[TUNED]
    by_table = [
        {"table": name, "rows": each.rows, "error": tuned[name], "summary": each.summary}
        for name, each in comparisons.items()
    ]
    return Page(
        "report/pooled.html",
        header,
        tables=record.tables,
        edits=pooled,
        margin=pooled.margin,
        tuned=Estimate.within(tuned.mean(), detectable_change(tuned.sem(), len(tuned))).clipped(
            0, 1
        ),
        by_table=pd.DataFrame(by_table),
        errors=errors.reset_index(names="table"),
        latex=latex_table(pooled.table, pooled.margin),
        plot_pooled=plot_pooled,
        **_first_screen(pooled.table, list(comparisons.values()), header),
    )


def _first_screen(table: pd.DataFrame, behind: list[Comparison], header: Header) -> dict[str, Any]:
    arms = table[table.edit != TUNED].sort_values("error", kind="stable")
    edits, choices = arms[arms.kind == "edit"], pd.concat([each.choices for each in behind])
    return {
        "is_weighted": header.settings["class_weight"] != "none",
        "edit": _best(edits),
        "control": _best(arms[arms.kind == "control"]),
        "verdicts": Counter(edits.verdict),
        "is_at_grid_edge": bool(edge_caution(choices[choices.edit == TUNED], behind[0].protocol)),
        "unseen_gain": -edits.ci_low.min(),
        "is_settled": (edits.equivalent.eq(True) | (edits.verdict == "worse")).all(),
        "plot_best_arms": plot_best_arms,
        "MAX_ROWS": MAX_ROWS,
    }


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

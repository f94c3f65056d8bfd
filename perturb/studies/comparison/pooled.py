"""Comparisons on many tables, judged together with the table as the unit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from perturb._messages import named
from perturb._plotting import Axes, draw
from perturb._results import Tabular, latex_text
from perturb.studies.comparison import significance
from perturb.studies.comparison.arms import TUNED
from perturb.studies.comparison.plots import in_order, plot_pooled
from perturb.studies.comparison.result import EditComparison, saved_comparison
from perturb.studies.records import Comparison, Pooled


@dataclass(frozen=True, eq=False, repr=False)
class PooledComparison(Tabular):
    """What `pool_comparisons` found.

    Attributes
    ----------
    summary : str
        Whether any edit wins across the tables, whether a simple control does as well, and how
        many edits are equivalent to the tuned baseline.
    winners : list of str
        The edits that beat the tuned baseline, best first.
    notes : list of str
        Arms that some tables lack, and tables whose noise is of unlike kinds.
    errors : data frame of shape (tables, arms)
        Each arm's error on each table, and NaN where it did not run.
    margin : float
        The difference in error within which an arm is equivalent.
    """

    summary: str
    winners: list[str]
    notes: list[str]
    errors: pd.DataFrame
    margin: float
    _table: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """Return one line for each arm, with these columns.

        edit, kind, error
            The arm's name, "edit" or "control", and its mean error over the tables. If some lack
            it, that is the tuned baseline's mean error plus diff_vs_tuned.
        diff_vs_fixed, diff_vs_tuned, ci_low, ci_high, p_adjusted, verdict, equivalent, least_margin
            As in `EditComparison`, for the mean over tables.
        tables, tables_ahead
            How many tables it ran on, and on how many it erred less than the tuned baseline.
        """
        return self._table.copy()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each arm's mean difference from the tuned baseline, with its interval."""
        return draw(plot_pooled, ax, self._table, self.margin)

    def to_latex(self) -> str:
        """Return a LaTeX table with its caption. It needs no package."""
        return latex_table(self._table, self.margin)

    def __repr__(self) -> str:
        columns = self._table.drop(columns=["diff_vs_fixed", "least_margin"])
        shown = columns.to_string(index=False, float_format="{:.4f}".format)
        return "\n".join([self.summary, *self.notes, "", shown])


def pool_comparisons(
    comparisons: Mapping[str, EditComparison], *, margin: float | None = None
) -> PooledComparison:
    """Judge each edit across tables, where one small table alone is often inconclusive.

    Each table counts once. An arm's differences from the tuned baseline get Student's t-test, with
    Holm's adjustment for the number of arms.

    Parameters
    ----------
    comparisons : dict
        Two or more results of `compare_edits`, by the name of the table. Arms are matched by their
        names. The tables must be independent: one table under two noises is not two.
    margin : float, optional
        The largest difference in error that is of no account. None takes the comparisons' own.

    Returns
    -------
    PooledComparison
        With `summary`, `to_frame()`, `plot()` and `to_latex()`.
    """
    if not isinstance(comparisons, Mapping) or not all(
        isinstance(comparison, EditComparison) for comparison in comparisons.values()
    ):
        raise TypeError(
            "comparisons must be a dict of results of compare_edits, by the name of the table, "
            "such as {'sonar': compare_edits(X, y), ...}"
        )
    records = {name: saved_comparison(comparison) for name, comparison in comparisons.items()}
    found = pool_records(records, margin)
    errors = errors_by_table(records)[found.table.edit].rename_axis(columns=None)
    return PooledComparison(
        found.summary, found.winners, found.notes, errors, found.margin, found.table
    )


def errors_by_table(records: Mapping[str, Comparison]) -> pd.DataFrame:
    """Each arm's error, shape (tables, arms), and NaN where it did not run."""
    errors = [dict(zip(r.table.edit, r.table.error, strict=True)) for r in records.values()]
    return pd.DataFrame(errors, index=list(records))


def pool_records(records: Mapping[str, Comparison], margin: float | None = None) -> Pooled:
    """`pool_comparisons` for comparisons as they are saved."""
    if len(records) < 2:
        raise ValueError("pooling needs two tables or more: one has no spread to judge by")
    protocols = [record.protocol for record in records.values()]
    if margin is None and len({protocol.margin for protocol in protocols}) > 1:
        raise ValueError("the comparisons have different margins: give one as margin=")
    margin = significance.as_margin(protocols[0].margin if margin is None else margin)

    errors = errors_by_table(records)
    counts, notes = errors.count(), []
    if lone := list(counts.index[counts < 2]):
        notes.append(f"Left out, as only one table has each: {named(lone)}.")
    if partial := list(counts.index[counts.between(2, len(errors) - 1)]):
        notes.append(f"Judged only on the tables that have them: {named(partial)}.")
    if len({(p.noisy_train, p.noisy_test, p.recorded, p.noisy_entries) for p in protocols}) > 1:
        notes.append("The tables have noise of different kinds, and the verdicts are for that mix.")
    errors = errors.drop(columns=lone)

    kinds = {arm.edit: arm.kind for r in records.values() for arm in r.table.itertuples()}
    # The size of table that has these tables' mean variance of rounding to a whole row.
    size = np.mean([record.rows**-2.0 for record in records.values()]) ** -0.5
    independent_rows = np.array([r.independent_rows or r.rows for r in records.values()])
    design = significance.Design(0.0, size, independent_rows)
    found = significance.Judgement(errors, [kinds[arm] for arm in errors], design, margin)
    ahead = (errors.sub(errors[TUNED], axis=0).round(12) < 0).sum()
    summary = significance.winner_sentence(found) + significance.equivalence_sentence(found)
    return Pooled(
        summary=f"Pooled over {len(errors)} tables. {summary}",
        winners=list(found.winners.edit),
        beats_controls=found.beats_controls,
        notes=notes,
        margin=margin,
        table=found.table.assign(tables=errors.count().to_numpy(), tables_ahead=ahead.to_numpy()),
    )


def latex_table(table: pd.DataFrame, margin: float) -> str:
    tuned = table.set_index("edit").loc[TUNED]
    lines = [
        r"\begin{table}",
        r"\centering",
        r"\small",
        rf"\caption{{Error minus that of the tuned clean matrix ({100 * tuned.error:.1f}\% on "
        rf"average), in percentage points, as a mean over {tuned.tables} data sets. Intervals are "
        r"for one method alone, and $p$ has Holm's adjustment for all. Equivalent means "
        rf"within {significance.margin_in_points(margin)}, by two one-sided tests at 5\%.}}",
        r"\smallskip",
        r"\begin{tabular}{@{}lrcrrl@{}}",
        r"\hline",
        r"Method & Difference & 95\% interval & Ahead & $p$ & Verdict \\",
    ]
    for kind, arms in in_order(table).groupby("kind", sort=False):
        lines += [r"\hline", rf"\multicolumn{{6}}{{@{{}}l}}{{\emph{{{kind.title()}s}}}} \\"]
        lines += map(_latex_line, arms.itertuples())
    return "\n".join([*lines, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def _latex_line(arm: Any) -> str:
    outcome = arm.verdict
    if arm.equivalent:
        outcome = "equivalent" if outcome == "inconclusive" else f"{outcome}, equivalent"
    cells = [
        f"{{{latex_text(arm.edit)}}}",  # or a leading [ or * would belong to the line break
        f"${100 * arm.diff_vs_tuned:+.2f}$",
        f"$[{100 * arm.ci_low:+.2f}, {100 * arm.ci_high:+.2f}]$",
        f"{arm.tables_ahead}/{arm.tables}",
        "$<0.001$" if arm.p_adjusted < 0.001 else f"${arm.p_adjusted:.3f}$",
        outcome,
    ]
    return " & ".join(cells) + r" \\"

"""Which rows and columns a table's missing values cost it. Each loss is accounted for once."""

from typing import Any

import numpy as np

from perturb._checks import Array
from perturb._messages import counted, hint, listed, named, option, quoted
from perturb.data.dataset import class_counts
from perturb.data.measurements import Measurements, count_by_name
from perturb.data.schema import MAX_LISTED, Schema
from perturb.data.table import Table

_MAX_DROPPED = 0.2  # of a class, before a warning
_MAX_NOT_POSITIVE = 0.1  # of the rows, before logarithms are refused


def select(
    table: Table, schema: Schema, found: Measurements, policy: str, no_outcome: Array
) -> tuple[Array, Array]:
    """Which rows, shape (n,), and features, shape (d,), a policy of ``gaps=`` keeps."""
    outcome, log, names = table.columns[schema.outcome], table.log, np.array(schema.features)
    rows, features = np.ones(len(found.lines), dtype=bool), np.ones(len(names), dtype=bool)
    losses, advice = list(table.skipped), "fill them in"

    def drop(what: str, columns: Any, lacking: Array) -> None:
        lacking = lacking & rows[:, None]
        if not (lost := lacking.any(axis=1)).any():
            return
        count, where, rows[lost] = (
            counted(lost.sum(), "row"),
            count_by_name(columns, lacking),
            False,
        )
        if not rows.any():
            raise ValueError(
                f"no row is complete: the last {count} had {what} in {where}; {advice}"
            )
        if schema.outcome in columns:
            marks = sorted(set(map(str, outcome.cells[lost])) - {"", "nan"})
            what += f", written as {named(marks)}" if marks else ""
        else:
            what += "" if schema.is_regression else f" ({class_counts(outcome.categories[lost])})"
            what += f" in {where}"
        losses.append(f"Dropped {count} with {what}. Row numbers: {listed(table.lines[lost], 20)}.")
        log.notes.append(losses[-1])

    drop("a missing label", [schema.outcome], no_outcome[:, None])
    for role, name in (("group", schema.groups), ("batch", schema.batches)):
        if name:
            drop(f"a missing {role}", [name], table.columns[name].missing[:, None])
    labelled, no_value = rows.copy(), np.isnan(found.values) | (found.sides != 0)
    is_incomplete = np.asarray((no_value | np.isnan(found.std))[rows].any(axis=0))
    advice = f"give the columns with most missing values to {option('drop')}"
    if not is_incomplete.all():
        advice += f", or all that have any with {hint('gaps', 'drop-columns')}"
    if policy == "drop-columns" and is_incomplete.any():
        if is_incomplete.all():
            raise ValueError(f"every feature has a missing value: let {option('gaps')} drop rows")
        features, lost = ~is_incomplete, named(names[is_incomplete], MAX_LISTED)
        log.notes.append(f"Dropped the columns with missing values: {lost}.")
    if policy == "drop-rows":
        drop(
            "a missing value or a limit" if found.sides.any() else "a missing value",
            names,
            no_value,
        )
        drop("a missing error", names, np.isnan(found.std))
        links = [name for (name,) in schema.companions.correlations.values()]
        drop("a missing correlation", links, np.isnan(found.correlations))
    if not schema.is_regression:
        _check_classes(table, schema, labelled, rows, advice, losses)
    if policy != "keep" and schema.logged:
        no_log = (found.values <= 0) & np.isin(names, schema.logged) & features & rows[:, None]
        if no_log.any(axis=1).sum() > _MAX_NOT_POSITIVE * rows.sum():
            raise ValueError(
                f"{option('log')} needs values above 0, and over a tenth of the rows have others "
                f"in {count_by_name(names, no_log)}: take such columns out of it"
            )
        drop("a value of 0 or less, which has no logarithm", names, no_log)
    if policy == "keep" and (where := count_by_name(names, no_value[rows], 50)):
        log.notes.append(f"Kept as NaN, the missing values in {where}.")
    return rows, features


def _check_classes(
    table: Table, schema: Schema, labelled: Array, kept: Array, advice: str, losses: list[str]
) -> None:
    labels = table.columns[schema.outcome].categories
    if len(left := set(labels[kept])) == 1:
        if set(labels[labelled]) == left:
            advice = f"give a column of two or more to {option('label')}"
        raise ValueError(
            f"the label {quoted(schema.outcome)} has one class in the complete rows "
            f"({named(left)}): {advice}. {' '.join(losses)}"
        )
    depleted = [
        f"{quoted(label)} ({share:.0%})"
        for label in np.unique(labels[labelled & ~kept])
        if (share := 1 - kept[labelled & (labels == label)].mean()) > _MAX_DROPPED
    ]
    if depleted:
        table.log.warnings.append(
            f"Missing cells cost these classes many of their rows: {listed(depleted)}. The rest "
            f"may not be typical; to keep more, {advice}."
        )

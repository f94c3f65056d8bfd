"""Which rows and columns a table's missing values cost it. Each loss is accounted for once."""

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
    outcome, log, X = table.columns[schema.outcome], table.log, found.X
    rows, features = np.ones(len(X), dtype=bool), np.ones(len(found.names), dtype=bool)
    losses, advice = list(table.skipped), "fill them in"

    def drop(what: str, lacking: dict[str, Array]) -> None:
        lost = rows & np.any(list(lacking.values()), axis=0)
        if not lost.any():
            return
        where = count_by_name({name: cells & rows for name, cells in lacking.items()})
        count, rows[lost] = counted(lost.sum(), "row"), False
        if not rows.any():
            raise ValueError(
                f"no row is complete: the last {count} had {what} in {where}; {advice}"
            )
        if schema.outcome in lacking:
            marks = sorted(set(map(str, outcome.cells[lost])) - {"", "nan"})
            what += f", written as {named(marks)}" if marks else ""
        else:
            what += "" if schema.is_regression else f" ({class_counts(outcome.categories[lost])})"
            what += f" in {where}"
        losses.append(f"Dropped {count} with {what}. Row numbers: {listed(table.lines[lost], 20)}.")
        log.notes.append(losses[-1])

    drop("a missing label", {schema.outcome: no_outcome})
    for role, name in (("group", schema.groups), ("batch", schema.batches)):
        drop(f"a missing {role}", {name: table.columns[name].missing} if name else {})
    labelled, no_value = rows.copy(), np.isnan(X)
    no_error = ~no_value & (found.std is not None and np.isnan(found.std))
    is_incomplete = np.asarray((no_value | no_error)[rows].any(axis=0))
    advice = f"give the columns with most missing values to {option('drop')}"
    if not is_incomplete.all():
        advice += f", or all that have any with {hint('gaps', 'drop-columns')}"
    if policy == "drop-columns" and is_incomplete.any():
        if is_incomplete.all():
            raise ValueError(f"every feature has a missing value: let {option('gaps')} drop rows")
        names, features = dict.fromkeys(found.sources[is_incomplete]), ~is_incomplete
        log.notes.append(f"Dropped the columns with missing values: {named(names, MAX_LISTED)}.")
    if policy == "drop-rows":
        drop(
            "a missing value" + (" or a limit" if found.sides.any() else ""),
            found.by_source(no_value),
        )
        drop("a missing error", found.by_source(no_error))
        columns, pairs = schema.companions.correlations, found.correlations.items()
        drop("a missing correlation", {columns[pair][0]: np.isnan(rho) for pair, rho in pairs})
    if not schema.is_regression:
        _check_classes(table, schema, labelled, rows, advice, losses)
    if policy != "keep" and schema.logged:
        not_positive = (X <= 0) & np.isin(found.sources, schema.logged) & features & rows[:, None]
        if not_positive.any(axis=1).sum() > _MAX_NOT_POSITIVE * rows.sum():
            raise ValueError(
                f"{option('log')} needs values above 0, and over a tenth of the rows have others "
                f"in {count_by_name(found.by_source(not_positive))}: take such columns out of it"
            )
        drop("a value of 0 or less, which has no logarithm", found.by_source(not_positive))
    if policy == "keep" and (where := count_by_name(found.by_source(no_value[rows]), 50)):
        log.notes.append(f"Kept as NaN, the missing values in {where}.")
    # A category that only dropped rows had is no feature.
    is_measured = np.array([name in schema.units for name in found.sources])
    return rows, features & (is_measured | (X == 1)[rows].any(axis=0))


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

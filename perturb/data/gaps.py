"""Which rows and columns a table's gaps cost it. Each loss is accounted for once."""

from dataclasses import replace

import numpy as np

from perturb._checks import Array
from perturb._messages import counted, hint, listed, named, option, quoted
from perturb.data.dataset import class_counts
from perturb.data.grid import Grid
from perturb.data.measurements import Measurements
from perturb.data.roles import ColumnRoles

POLICIES = ("drop-rows", "drop-columns", "keep")
_MANY_DROPPED = 0.2

Gaps = dict[str, Array]  # by column, a boolean for each row


def apply_policy(
    policy: str,
    grid: Grid,
    roles: ColumnRoles,
    found: Measurements,
    logged: list[str],
    notes: list[str],
    warnings: list[str],
) -> tuple[Array, ColumnRoles]:
    """Return which rows to keep, shape (n,), and the roles of the columns that stay."""
    label = roles.label
    lacking: dict[str, Gaps] = {
        "label": {label.name: label.missing | (roles.regression & (label.sides != 0))},
        "group": {roles.groups: grid.columns[roles.groups].missing} if roles.groups else {},
        "batch": {roles.batches: grid.columns[roles.batches].missing} if roles.batches else {},
    }
    usable = ~np.any([rows for gaps in lacking.values() for rows in gaps.values()], axis=0)
    values = {
        name: grid.columns[name].missing
        if name in roles.categorical
        else np.isnan(found.values[name])
        for name in roles.features
    }
    errors = {name: found.lacks_error(name) for name in found.std}
    holed = [name for name in values if ((values[name] | errors.get(name, False)) & usable).any()]
    advice = f"give the columns with most gaps to {option('drop')}"
    if 0 < len(holed) < len(values):
        advice += f", or all that have any with {hint('gaps', 'drop-columns')}"

    if policy == "drop-columns" and holed:
        roles = _without(holed, roles, found, notes)
    if policy == "drop-rows":
        is_limited = bool(found.upper or found.lower)
        lacking["value or a limit" if is_limited else "value"] = values
        lacking["error"] = {roles.bars.get(name, [name])[0]: rows for name, rows in errors.items()}
        lacking["correlation"] = {
            roles.links[pair]: np.isnan(rho) for pair, rho in found.correlations.items()
        }
    keep = _complete_rows(roles, lacking, advice, notes)
    if not roles.regression:
        left = set(label.categories[keep].tolist())
        if len(left) == 1 < len(set(label.categories[usable].tolist())):
            raise ValueError(
                f"gaps leave one class of {quoted(label.name)} ({named(left)}): {advice}. "
                + notes[-1]
            )
        warnings += _about_thinning(label.categories[usable], ~keep[usable], advice)
    if policy != "keep":
        wanted = {name: found.values[name] for name in logged if name in found.values}
        keep = _positive_rows(roles, wanted, keep, notes)
    elif gapped := [
        f"{quoted(name)} ({n})" for name in values if (n := np.sum(values[name] & keep))
    ]:
        notes.append(f"Kept as NaN, the gaps in {listed(gapped, 50)}.")
    return keep, roles


def _without(
    holed: list[str], roles: ColumnRoles, found: Measurements, notes: list[str]
) -> ColumnRoles:
    if len(holed) == len(roles.features):
        raise ValueError(
            f"every feature has a gap, so {option('gaps')} would drop them all: fill the gaps, or "
            "let it drop rows"
        )
    notes.append(f"Dropped {counted(len(holed), 'column')} with gaps: {named(holed, 200)}.")
    lost = set(holed)
    for name in lost:
        found.drop(name)
    return replace(
        roles,
        features=[name for name in roles.features if name not in lost],
        categorical=roles.categorical - lost,
    )


def _complete_rows(
    roles: ColumnRoles, lacking: dict[str, Gaps], advice: str, notes: list[str]
) -> Array:
    label = roles.label
    keep = np.ones(len(label.cells), dtype=bool)
    for what, columns in lacking.items():
        gaps = {name: int(np.sum(rows & keep)) for name, rows in columns.items()}
        if not any(gaps.values()):
            continue
        lost = keep & np.any(list(columns.values()), axis=0)
        keep &= ~lost
        worst = sorted((name for name in gaps if gaps[name]), key=lambda name: -gaps[name])
        where = listed((f"{quoted(name)} ({gaps[name]})" for name in worst), 5)
        if not keep.any():
            raise ValueError(
                f"no row is complete: the last {counted(lost.sum(), 'row')} had a missing {what} "
                f"in {where}; fill the gaps"
                + f", or {advice}"
                * (what not in ("label", "group", "batch"))
            )
        detail = f"{_by_class(roles, lost)} in {where}"
        if what == "label":
            marks = sorted(set(map(str, label.cells[lost])) - {"", "nan"})
            detail = f", written as {named(marks)}" if marks else ""
        notes.append(
            f"Dropped {counted(lost.sum(), 'row')} with a missing {what}{detail}. "
            f"Row numbers: {listed(label.lines[lost], 20)}."
        )
    return keep


def _by_class(roles: ColumnRoles, rows: Array) -> str:
    return "" if roles.regression else f" ({class_counts(roles.label.categories[rows])})"


def _about_thinning(labels: Array, lost: Array, advice: str) -> list[str]:
    thinned = [
        f"{quoted(name)} ({share:.0%})"
        for name in np.unique(labels[lost])
        if (share := lost[labels == name].mean()) > _MANY_DROPPED
    ]
    if not thinned:
        return []
    return [
        f"Missing cells cost these classes many of their rows: {listed(thinned)}. The rest may "
        f"not be typical; to keep more, {advice}."
    ]


def _positive_rows(
    roles: ColumnRoles, logged: dict[str, Array], keep: Array, notes: list[str]
) -> Array:
    """Those of the rows to `keep` that have logarithms, shape (n,). The others get a note."""
    lacking = {name: keep & (values <= 0) for name, values in logged.items()}
    lost = np.any([np.zeros_like(keep), *lacking.values()], axis=0)
    if not lost.any():
        return keep
    where = listed(f"{quoted(name)} ({rows.sum()})" for name, rows in lacking.items() if rows.any())
    if lost.sum() > keep.sum() / 10:
        raise ValueError(
            f"{option('log')} needs values above 0, and over a tenth of the rows have others in "
            f"{where}: take such columns out of it"
        )
    notes.append(
        f"Dropped {counted(lost.sum(), 'row')} with a value of 0 or less, which has no logarithm"
        f"{_by_class(roles, lost)}, in {where}. Row numbers: {listed(roles.label.lines[lost], 20)}."
    )
    return keep & ~lost

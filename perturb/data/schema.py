"""The role of each column. It is inferred once, and applies to any table with those columns."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from perturb._checks import Array
from perturb._messages import counted, hint, listed, named, option, quoted
from perturb.data import heuristics
from perturb.data.column import MAX_CATEGORIES, Reason
from perturb.data.companions import Companions, Links, likely_errors, linked_columns
from perturb.data.names import as_list, find_name, find_names
from perturb.data.table import Table, check_shape

MAX_LISTED = 200  # notes are the record of what was left out, so they list far more than errors do

_ROLES = ("label", "target", "groups", "batches", "id")
_REMEDIES = {
    Reason.MIXED: f"keep only numbers, or declare marks with {option('missing')}",
    Reason.UNSAVED: "open the workbook in a spreadsheet program and save it",
    Reason.MOSTLY_LIMITS: "give gaps='keep' to read_table, or run perturb classify",
}


@dataclass(frozen=True)
class Schema:
    """Columns by name, with what another table needs to give the same features."""

    outcome: str  # the label or the target
    is_regression: bool
    features: list[str]
    levels: dict[str, Array]  # of the categorical features
    logged: list[str]
    links: Links
    groups: str | None
    batches: str | None
    id: str | None
    excluded: dict[str, Reason]


def infer_schema(table: Table) -> Schema:
    """Apply the options of `read_table`, and the rules wherever they are silent."""
    columns, names, options = table.columns, list(table.columns), table.options
    asked = {role: name for role in _ROLES if (name := getattr(options, role)) is not None}
    if options.groups == "none" and "none" not in columns:
        del asked["groups"]
    given = {role: find_name(name, names, role) for role, name in asked.items()}
    wanted = find_names(options.features, names, "features")
    dropped = set(find_names(options.drop, names, "drop"))
    encoded = set(find_names(options.categorical, names, "categorical"))
    # A column asked for by its full name is used whatever the rules think of it.
    in_full = [
        text for text in as_list(options.features, "features") if "*" not in text or text in columns
    ]
    insisted = encoded.union(find_names(in_full, names, "features"))
    found = Companions(table, {*insisted, *given.values()})
    found.unused = {name: use for name, use in found.unused.items() if name not in dropped}
    describing = found.reasons
    taken = {*insisted, *given.values(), *dropped, *describing, *found.noisy}
    outcome = _choose_outcome(table, given, taken, (insisted - encoded) | set(describing))

    others = [name for name in names if name not in (outcome, *given.values())]
    excluded, considered = {}, set(wanted or names) - dropped
    for name in others:
        if name in dropped or (name not in considered and name not in describing):
            excluded[name] = Reason.ASKED
        elif name in describing:
            excluded[name] = describing[name] if len(columns[name].filled) else Reason.EMPTY
        elif name not in insisted and (reason := _exclusion(table, name, name in found.noisy)):
            excluded[name] = reason
    kept = set(others) - set(excluded)
    if not (features := [name for name in wanted or names if name in kept]):
        notes = " ".join(_exclusion_notes(table, excluded))
        raise ValueError(f"no feature is left: name some with {option('features')}. {notes}")
    levels = _levels(table, features, encoded, outcome)
    measured = [name for name in features if name not in levels]
    links = _links_in_use(table, found.links, measured, given.get("target"), dropped)
    used = linked_columns(links)
    for name in [outcome, *given.values(), *features, *used]:
        if (reason := columns[name].excluded) in (Reason.UNSAVED, Reason.OBJECTS):
            advice = _REMEDIES.get(reason, "put one number or text in each cell")
            raise ValueError(f"column {quoted(name)} holds {reason}: {advice}, or leave it out")
    excluded = {name: reason for name, reason in excluded.items() if name not in used}
    table.notes += _exclusion_notes(table, excluded)
    _advise(table, found.advise(measured, insisted), insisted | found.noisy, excluded)
    return Schema(
        outcome=outcome,
        is_regression="target" in given,
        features=features,
        levels=levels,
        logged=find_names(options.log, measured, "log"),
        links=links,
        groups=given.get("groups"),
        batches=given.get("batches"),
        id=given.get("id") or heuristics.find_id(table, {outcome, *describing, *features}),
        excluded=excluded,
    )


def _choose_outcome(table: Table, given: dict[str, str], taken: set[str], inputs: set[str]) -> str:
    """The label or the target, with a note of why it is that column."""
    role, why = "target" if "target" in given else "label", "as asked"
    if role in given:
        column = table.columns[given[role]]
    else:
        free = [column for name, column in table.columns.items() if name not in taken]
        column, why = heuristics.find_label(table, free)
    name = quoted(column.name)
    if column.name in {*inputs, given.get("groups"), given.get("batches")}:
        raise ValueError(f"{name} is the {role}, so take it out of the other options")
    if role == "label":
        # Zeros or -1 may mark missing measurements, and still be one of two classes.
        unmarked = replace(column, notation=column.notation._replace(markers=()))
        if column.notation.markers and column.n_distinct < unmarked.n_distinct == 2:
            column = table.columns[column.name] = unmarked
            why += ". It has only two classes, so neither is taken for a missing value"
        is_continuous = not column.is_discrete and not column.has_few_values
        if is_continuous or column.n_distinct > max(MAX_CATEGORIES, len(column.cells) / 2):
            raise ValueError(
                f"the label {name} has {column.n_distinct} different values in "
                f"{len(column.cells)} rows: give a column of classes to {option('label')}"
            )
    table.notes.append(f"The {role} is {name}, {why}.")
    return column.name


def _exclusion(table: Table, name: str, has_errors: bool) -> Reason | None:
    """Why a column is no feature: for what it holds, or for how little."""
    column = table.columns[name]
    reason = heuristics.exclusion(column, table)
    if reason and not (reason is Reason.ID and has_errors):  # an id has no error bar
        return reason
    lacking = column.missing | ((column.sides != 0) & column.is_numeric)
    if not lacking.all() and (lacking.mean() <= 0.5 or table.options.gaps == "keep"):
        return None
    if not column.sides.any():
        return Reason.SPARSE
    return Reason.ONLY_LIMITS if lacking.all() else Reason.MOSTLY_LIMITS


def _levels(table: Table, features: list[str], asked: set[str], outcome: str) -> dict[str, Array]:
    """The categories of the features that have them: those asked for or declared, and texts."""
    levels, labelled = {}, ~table.columns[outcome].missing
    for name in features:
        column = table.columns[name]
        if name in asked or column.is_nominal or (not column.is_numeric and column.has_few_values):
            levels[name] = np.array(sorted(set(column.categories[labelled & ~column.missing])))
        elif not column.is_numeric:
            raise ValueError(
                f"column {quoted(name)} holds {column.n_distinct} different texts, not numbers: "
                f"take it out of {option('features')}, or give it to {option('categorical')}"
            )
    check_shape(len(labelled), len(features) + sum(len(found) - 1 for found in levels.values()))
    return levels


def _links_in_use(
    table: Table, found: Links, measured: list[str], target: str | None, dropped: set[str]
) -> Links:
    """The links of the measured features and the target, but for dropped and empty columns."""
    columns, options, values = table.columns, table.options, {*measured, target}
    idle = dropped | {x for x, c in columns.items() if not len(c.filled) and not c.excluded}
    links: Links = {kind: {} for kind in found}
    for kind, matches in found.items():  # the errors come first
        noisy = {name for (name,) in links["errors"]} if kind != "errors" else set()
        allowed = {"errors": values, "limits": values, "correlations": noisy - {target}}
        for owners, names in matches.items():
            # Empty flags stay, since another table's may not be.
            usable = [name for name in names if name not in (dropped if kind == "limits" else idle)]
            in_cells = kind == "errors" and columns[owners[0]].has_errors
            if in_cells and usable and owners[0] in values:
                raise ValueError(
                    f"{named(owners)} has errors both in its cells and in {named(usable)}: take "
                    f"it out of {option('errors')}"
                )
            if (usable or in_cells) and (owners or noisy) and {*owners} <= allowed.get(kind, noisy):
                links[kind][owners] = usable
    if options.errors and not any(links["errors"].values()):
        raise ValueError(f"{option('errors')} pairs no feature in use with a filled error column")
    for name in ("sigmas", "correlations"):
        if getattr(options, name) is not None and not links["errors"]:
            raise ValueError(f"{option(name)} needs error bars: name them with {option('errors')}")
    if options.correlations and not links["correlations"]:
        raise ValueError(f"{option('correlations')} links no two features that have error bars")
    return links


def _exclusion_notes(table: Table, excluded: dict[str, Reason]) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in excluded.items():
        text = quoted(name)
        if reason in (Reason.MOSTLY_LIMITS, Reason.ONLY_LIMITS):
            text += f" ({counted(abs(table.columns[name].sides).sum(), 'limit')})"
        by_reason[reason].append(text)
    return [
        f"Left out {counted(len(texts), 'column')} ({reason}): {listed(texts, MAX_LISTED)}."
        for reason, texts in by_reason.items()
    ]


def _advise(table: Table, measured: list[str], sure: set[str], excluded: dict[str, Reason]) -> None:
    """Point out features that may be none, and measurements that were lost."""
    if likely := likely_errors(table, measured):
        bars = named((name for pair in likely[1].values() for name in pair), 4)
        table.notes.append(
            f"These columns are used as features but look like error bars: {bars}. "
            f"If they are, give {hint('errors', likely[0])}."
        )
    name, first = next(iter(table.columns.items()))
    never_repeats = heuristics.is_long(first) and first.n_distinct == len(first.filled)
    if (
        name in measured
        and name not in sure
        and never_repeats
        and first.n_distinct >= heuristics.MIN_COUNT
    ):
        table.warnings.append(
            f"{quoted(name)} is used as a feature, but its long whole numbers never repeat. "
            f"If it is an id, give {hint('id', name)}."
        )
    for reason, remedy in _REMEDIES.items():
        if lost := [name for name in excluded if excluded[name] is reason]:
            table.warnings.append(
                f"These columns look like measurements but were left out ({reason}): "
                f"{named(lost, 50)}. To use them, {remedy}."
            )

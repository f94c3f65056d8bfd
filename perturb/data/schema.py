"""The role of each column. It is inferred once, and applies to any table with those columns."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from perturb._checks import Array, as_number
from perturb._messages import counted, hint, listed, named, option, quoted
from perturb.data import heuristics
from perturb.data.column import MAX_CATEGORIES, Reason
from perturb.data.companions import Companions, advise, find_companions, likely_errors
from perturb.data.names import as_list, find_name, find_names
from perturb.data.options import Options
from perturb.data.table import Table, check_shape
from perturb.data.units import unit_of

MAX_LISTED = 200  # notes are the record of what was left out, so they list far more than errors do

_ROLES = ("label", "target", "groups", "batches", "id")
_ADVICE = {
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
    units: dict[str, str]  # of the others, the measured ones
    logged: list[str]
    sigmas: dict[str, float]  # the user's multiples of the error bars
    companions: Companions
    groups: str | None
    batches: str | None
    id: str | None
    excluded: dict[str, Reason]


def infer_schema(table: Table, options: Options) -> Schema:
    """Apply the options of `read_table`, and the rules wherever they are silent."""
    columns, names = table.columns, list(table.columns)
    asked = {role: name for role in _ROLES if (name := getattr(options, role)) is not None}
    if options.groups == "none" and "none" not in columns:
        del asked["groups"]
    given = {role: find_name(name, names, role) for role, name in asked.items()}
    wanted = find_names(options.features, names, "features")
    dropped = set(find_names(options.drop, names, "drop"))
    encoded = set(find_names(options.categorical, names, "categorical"))
    # A column asked for by its full name is used whatever the rules think of it.
    texts = as_list(options.features, "features")
    insisted = encoded | {
        find_name(x, names, "features") for x in texts if "*" not in x or x in names
    }
    found = find_companions(table, options, insisted | set(given.values()))
    found.unused = {name: use for name, use in found.unused.items() if name not in dropped}
    describing = found.kinds
    taken = {*insisted, *given.values(), *dropped, *describing, *found.bars}
    outcome = _choose_outcome(table, given, taken, (insisted - encoded) | set(describing))

    excluded, features, considered = {}, [], set(wanted or names) - dropped
    for name in dict.fromkeys([*wanted, *names]):
        if name == outcome or name in given.values() or name in describing:
            continue
        if name not in considered:
            excluded[name] = Reason.ASKED
        elif name not in insisted and (reason := _exclusion(table, name, found, options)):
            excluded[name] = reason
        else:
            features.append(name)
    if not features:
        notes = " ".join(_exclusion_notes(table, excluded))
        raise ValueError(f"no feature is left: name some with {option('features')}. {notes}")
    levels = _levels(table, features, encoded, outcome)
    measured = [name for name in features if name not in levels]
    used = _companions_in_use(table, found, measured, given.get("target"), dropped)
    for name in [outcome, *given.values(), *features, *used.kinds]:
        if (reason := columns[name].excluded) in (Reason.UNSAVED, Reason.OBJECTS):
            advice = _ADVICE.get(reason, "put one number or text in each cell")
            raise ValueError(f"column {quoted(name)} holds {reason}: {advice}, or leave it out")
    _refuse_idle_options(options, found, used)
    for name in describing.keys() - used.kinds.keys():
        reason = describing[name] if len(columns[name].filled) else Reason.EMPTY
        excluded[name] = Reason.ASKED if name in dropped else reason
    excluded = {name: excluded[name] for name in names if name in excluded}
    table.log.notes += _exclusion_notes(table, excluded)
    _advise(table, replace(used, unused=found.unused), options, measured, insisted, excluded)
    return Schema(
        outcome=outcome,
        is_regression="target" in given,
        features=features,
        levels=levels,
        units={name: unit_of(columns[name]) for name in measured},
        logged=find_names(options.log, measured, "log"),
        sigmas=_stated_sigmas(options, list(used.bars)),
        companions=used,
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
    name, unmarked = quoted(column.name), replace(column, markers=frozenset())
    if column.name in inputs:
        raise ValueError(
            f"{name} is the {role}: take it out of {option('features')} and {option('errors')}"
        )
    for other in ("groups", "batches"):
        if column.name == given.get(other):
            raise ValueError(f"{name} is the {role}: give {option(other)} another column")
    if role == "label":
        # Zeros or -1 may mark missing measurements, and still be one of two classes.
        if column.markers and column.n_distinct < unmarked.n_distinct == 2:
            column = table.columns[column.name] = unmarked
            why += ". It has only two classes, so neither is taken for a missing value"
        is_continuous = column.is_numeric and not column.is_integer and not column.has_few_values
        if is_continuous or column.n_distinct > max(MAX_CATEGORIES, len(column.cells) / 2):
            raise ValueError(
                f"the label {name} has {column.n_distinct} different values in "
                f"{len(column.cells)} rows: give a column of classes to {option('label')}"
            )
    table.log.notes.append(f"The {role} is {name}, {why}.")
    return column.name


def _exclusion(table: Table, name: str, found: Companions, options: Options) -> Reason | None:
    """Why a column is no feature: for what it holds, or for how little."""
    column = table.columns[name]
    reason = heuristics.exclusion(column, table)
    if reason and not (reason is Reason.ID and name in found.bars):  # an id has no error bar
        return reason
    lacking = column.missing | ((column.sides != 0) & column.is_numeric)
    if not lacking.all() and (lacking.mean() <= 0.5 or options.gaps == "keep"):
        return None
    if not column.sides.any():
        return Reason.SPARSE
    return Reason.ONLY_LIMITS if lacking.all() else Reason.MOSTLY_LIMITS


def _levels(table: Table, features: list[str], asked: set[str], outcome: str) -> dict[str, Array]:
    """The categories of the features that have them: those asked for or declared, and texts."""
    levels, labelled = {}, ~table.columns[outcome].missing
    for column in map(table.columns.__getitem__, features):
        is_stated = column.name in asked or column.is_nominal
        if not (is_stated or column.is_numeric or column.has_few_values):
            raise ValueError(
                f"column {quoted(column.name)} holds {column.n_distinct} different texts, not "
                f"numbers: take it out of {option('features')}, or give it to "
                f"{option('categorical')}"
            )
        if is_stated or not column.is_numeric:
            seen = set(column.categories[labelled & ~column.missing])
            levels[column.name] = np.array(sorted(seen))
    check_shape(len(labelled), len(features) + sum(len(found) - 1 for found in levels.values()))
    return levels


def _companions_in_use(
    table: Table, found: Companions, measured: list[str], target: str | None, dropped: set[str]
) -> Companions:
    """The companions of the measured features and the target, but for dropped and empty ones."""
    columns, used = table.columns, Companions(in_percent=found.in_percent)

    def is_usable(name: str) -> bool:
        is_empty = not len(columns[name].filled) and not columns[name].excluded
        return name not in dropped and not is_empty

    for name in filter(None, [*measured, target]):
        bars = list(filter(is_usable, found.bars.get(name, [])))
        if bars and columns[name].has_errors:
            raise ValueError(
                f"{quoted(name)} has errors both in its cells and in {named(bars)}: take it out "
                f"of {option('errors')}"
            )
        if bars or columns[name].has_errors:
            used.bars[name] = bars
        if name in found.flags and found.flags[name] not in dropped:
            used.flags[name] = found.flags[name]
    used.counts = {name: count for name, count in found.counts.items() if name in used.bars}
    used.multiple = found.multiple if used.bars and found.multiple not in dropped else None
    for pair, (name,) in found.correlations.items():
        if set(pair) <= used.bars.keys() and target not in pair and is_usable(name):
            used.correlations[pair] = [name]
    return used


def _refuse_idle_options(options: Options, found: Companions, used: Companions) -> None:
    if options.errors and not any(used.bars.values()):
        raise ValueError(f"{option('errors')} pairs no feature in use with a filled error column")
    for name in ("sigmas", "correlations"):
        if getattr(options, name) is not None and not used.bars:
            raise ValueError(f"{option(name)} needs error bars: name them with {option('errors')}")
    if options.correlations and not used.correlations:
        idle = sorted({name for pair in found.correlations for name in pair} - used.bars.keys())
        cause = f"{named(idle)} is no feature with error bars" if idle else "its columns are unused"
        raise ValueError(f"{option('correlations')} links no two features in use: {cause}")


def _stated_sigmas(options: Options, noisy: list[str]) -> dict[str, float]:
    if options.sigmas is None or isinstance(options.sigmas, str):
        return {}
    given = options.sigmas if hasattr(options.sigmas, "items") else {"*": options.sigmas}
    return {
        name: as_number(multiple, option("sigmas"), above=0)
        for text, multiple in given.items()
        for name in find_names(text, noisy, "sigmas")
    }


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


def _advise(
    table: Table,
    found: Companions,
    options: Options,
    measured: list[str],
    insisted: set[str],
    excluded: dict[str, Reason],
) -> None:
    """Point out features that may be none, and measurements that were lost."""
    strays, log = set(advise(table, found, options.errors, measured, insisted)), table.log
    if likely := likely_errors(table, [name for name in measured if name not in strays]):
        bars = named((name for pair in likely[1].values() for name in pair), 4)
        log.notes.append(
            f"These columns are used as features but look like error bars: {bars}. "
            f"If they are, give {hint('errors', likely[0])}."
        )
    name, first = next(iter(table.columns.items()))
    if name in set(measured) - insisted - set(found.bars) and heuristics.could_be_id(first):
        log.warnings.append(
            f"{quoted(name)} is used as a feature, but its long whole numbers never repeat. "
            f"If it is an id, give {hint('id', name)}."
        )
    for reason, advice in _ADVICE.items():
        if lost := [name for name in excluded if excluded[name] is reason]:
            log.warnings.append(
                f"These columns look like measurements but were left out ({reason}): "
                f"{named(lost, 50)}. To use them, {advice}."
            )

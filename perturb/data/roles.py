"""Giving every column of a grid its role: label, feature, companion, group, id, or left out."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from perturb._messages import counted, hint, listed, named, option, quoted
from perturb.data import companions, guesses
from perturb.data.companions import Companions, find_companions
from perturb.data.grid import Column, Declared, Grid
from perturb.data.names import as_list, find_name, find_names
from perturb.data.pairing import Correlations, Errors, Limits, Links, Pairs, unpaired

_ALL_NAMES = 200  # notes are the record of what was left out, so they list far more than errors do
_FEWEST_GROUPS = 5
_ONLY_LIMITS = "limits and no measurement"

LeftOut = dict[str, list[str]]  # names, by the reason


@dataclass(frozen=True)
class ColumnRoles:
    """The columns in use, by name, so that another table can take the same roles."""

    label: Column
    regression: bool
    features: list[str]
    categorical: set[str]
    bars: Pairs
    multiple: str | None
    flags: dict[str, str]
    links: Links
    groups: str | None
    batches: str | None
    id: str | None
    notes: list[str]
    warnings: list[str]

    @property
    def measured(self) -> list[str]:
        """The features that are numbers."""
        return [name for name in self.features if name not in self.categorical]

    @property
    def bar_columns(self) -> list[str]:
        """The error columns in use."""
        return [name for pair in self.bars.values() for name in pair]

    @property
    def inputs(self) -> list[str]:
        """The features, and every column that describes them."""
        describing = [*self.flags.values(), *self.links.values(), *filter(None, [self.multiple])]
        return [*self.features, *self.bar_columns, *describing]


def assign_roles(
    grid: Grid,
    *,
    label: str | int | None = None,
    target: str | int | None = None,
    groups: str | int | None = None,
    batches: str | int | None = None,
    id: str | int | None = None,
    features: Any = None,
    drop: Any = None,
    categorical: Any = None,
    errors: Errors = None,
    sigmas: object = None,
    limits: Limits = None,
    correlations: Correlations = None,
    keeps_gaps: bool = False,
    takes_groups: bool = True,
) -> ColumnRoles:
    """Apply the options of `read_table`, and the rules wherever they are silent."""
    columns, names = grid.columns, list(grid.columns)
    if label is not None and target is not None:
        raise ValueError(f"give {option('label')} or {option('target')}, but not both")
    single = {"label": label, "target": target, "groups": groups, "batches": batches, "id": id}
    given = {
        role: find_name(name, names, role) for role, name in single.items() if name is not None
    }
    asked = as_list(features, "features")
    wanted = find_names(asked, names, "features")
    dropped = set(find_names(as_list(drop, "drop"), names, "drop"))
    encoded = set(find_names(as_list(categorical, "categorical"), names, "categorical"))
    # A column asked for by its full name is used whatever the rules think of it.
    insisted = encoded | {
        find_name(text, names, "features") for text in asked if "*" not in text or text in names
    }
    taken = insisted | set(given.values())
    found = find_companions(
        grid, taken, errors=errors, sigmas=sigmas, limits=limits, correlations=correlations
    )
    for name in dropped:  # which then need no advice
        found.spare_flags.pop(name, None)
        found.spare_links.pop(name, None)
    describing = found.names

    outcome, why = _choose_outcome(grid, given, taken | dropped | describing | set(found.bars))
    role = "label" if target is None else "target"
    _check_outcome(outcome.name, role, (insisted - encoded) | describing, given)

    left_out: LeftOut = defaultdict(list)
    kept, considered, spoken_for = [], set(wanted or names), {outcome.name, *given.values()}
    for name in dict.fromkeys([*wanted, *names]):
        if name in spoken_for or name in describing:
            continue
        if name in dropped or name not in considered:
            left_out["as asked"].append(name)
        elif name not in insisted and (reason := _reason(name, grid, found, keeps_gaps)):
            left_out[reason].append(name)
        else:
            kept.append(name)
    encoded = _categories([columns[name] for name in kept], encoded, left_out)
    measured = [name for name in kept if name not in encoded]

    used = _companions_in_use(grid, found, set(measured), dropped, left_out)
    noisy = {name for name in measured if name in used.bars or columns[name].has_errors}
    _check_companions(grid, found, used, noisy, errors=errors, sigmas=sigmas, links=correlations)
    for name in [outcome.name, *kept]:
        _check_formulas(columns[name])

    notes = [f"The {role} is {quoted(outcome.name)}, {why}.", *_left_out_notes(left_out)]
    if limited := [*left_out.get(guesses.MOSTLY_LIMITS, []), *left_out.get(_ONLY_LIMITS, [])]:
        counts = (f"{quoted(name)} ({np.count_nonzero(columns[name].sides)})" for name in limited)
        notes.append(f"Limits in the columns left out: {listed(counts, _ALL_NAMES)}.")
    unasked = [name for name in measured if name not in insisted and name not in noisy]
    strays = unpaired(errors, unasked)
    notes += companions.advise_on_bars(grid, [name for name in measured if name not in strays])
    warnings = found.warnings + _warnings(grid, strays, unasked, left_out)
    warnings += companions.advise_on_flags(grid, found, measured)
    warnings += companions.advise_on_links(found, noisy)
    in_use = {outcome.name, *describing, *kept}
    unused = [name for name in names if name not in in_use]
    id = given.get("id") or guesses.find_identifier(grid, in_use)
    if "groups" in given:
        notes.append(f"Rows are grouped by {quoted(given['groups'])}.")
    else:
        warnings += _about_repeats(grid, unused, given.get("id"), takes_groups)
    return ColumnRoles(
        label=outcome,
        regression=target is not None,
        features=kept,
        categorical=encoded,
        bars=used.bars,
        multiple=used.multiple if noisy else None,
        flags=used.flags,
        links=used.links,
        groups=given.get("groups"),
        batches=given.get("batches"),
        id=id,
        notes=notes,
        warnings=warnings,
    )


def _choose_outcome(grid: Grid, given: dict[str, str], taken: set[str]) -> tuple[Column, str]:
    """The label or the target, and why it is that column."""
    if "target" in given:
        return grid.columns[given["target"]], "as asked"
    if "label" in given:
        label, why = grid.columns[given["label"]], "as asked"
    else:
        free = [column for name, column in grid.columns.items() if name not in taken]
        label, why = guesses.find_label(grid, free)
    # Zeros or -1 may mark gaps among the measurements, and still be one of two classes.
    unmarked = replace(label, markers=frozenset())
    if label.markers and label.n_distinct < unmarked.n_distinct == 2:
        label, why = unmarked, f"{why}. It has only two classes, so neither is taken for a gap"
    guesses.check_label(label)
    return label, why


def _check_outcome(name: str, role: str, inputs: set[str], given: dict[str, str]) -> None:
    if name in inputs:
        raise ValueError(
            f"{quoted(name)} is the {role}: take it out of {option('features')} "
            f"and {option('errors')}"
        )
    for other in ("groups", "batches"):
        if name == given.get(other):
            raise ValueError(f"{quoted(name)} is the {role}: give {option(other)} another column")


def _reason(name: str, grid: Grid, found: Companions, keeps_gaps: bool) -> str | None:
    """Why a column is no feature: for what it holds, or for how little."""
    column = grid.columns[name]
    lacking = column.missing | ((column.sides != 0) & column.is_numeric)
    reason = guesses.reason_to_leave_out(column, grid)
    if name in found.bars and reason == guesses.IDENTIFIER:  # an id has no error bar
        reason = None
    if reason is None and (lacking.all() or (lacking.mean() > 0.5 and not keeps_gaps)):
        if not column.sides.any():
            return guesses.SPARSE
        return _ONLY_LIMITS if lacking.all() else guesses.MOSTLY_LIMITS
    return reason


def _companions_in_use(
    grid: Grid, found: Companions, measured: set[str], dropped: set[str], left_out: LeftOut
) -> Companions:
    """Those of the companions that describe features in use. The others are left out."""

    def is_used(name: str, is_needed: bool, kind: str, *, may_be_empty: bool = False) -> bool:
        column = grid.columns[name]
        if is_needed and name not in dropped:
            _check_formulas(column)
        if name in dropped:
            left_out["as asked"].append(name)
        elif column.missing.all() and not may_be_empty:
            left_out["empty"].append(name)
        elif not is_needed:
            left_out[f"{kind} of columns that are no measured features"].append(name)
        else:
            return True
        return False

    used = Companions({}, {}, multiple=None if found.multiple in dropped else found.multiple)
    for feature, pair in found.bars.items():
        if usable := [name for name in pair if is_used(name, feature in measured, "errors")]:
            used.bars[feature] = usable
    for feature, name in found.flags.items():
        if is_used(name, feature in measured, "flags", may_be_empty=True):
            used.flags[feature] = name
    noisy = {name for name in measured if name in used.bars or grid.columns[name].has_errors}
    for features, name in found.links.items():
        if is_used(name, noisy.issuperset(features), "correlations"):
            used.links[features] = name
    if found.multiple and not (noisy and used.multiple):
        left_out["the multiple of the error bars"].append(found.multiple)
    for reason, spare in [
        ("further error bars", found.spare_bars),
        ("flags that mark limits", list(found.spare_flags)),
        ("correlations or covariances", list(found.spare_links)),
    ]:
        if spare:
            left_out[reason] += spare
    return used


def _check_companions(
    grid: Grid,
    found: Companions,
    used: Companions,
    noisy: set[str],
    *,
    errors: Errors,
    sigmas: object,
    links: Correlations,
) -> None:
    """Refuse an option that would have no effect, or give a value two errors."""
    if errors and not used.bars:
        raise ValueError(f"{option('errors')} pairs no feature in use with a filled error column")
    for name, value in (("sigmas", sigmas), ("correlations", links)):
        if value is not None and not noisy:
            raise ValueError(f"{option(name)} needs error bars: name them with {option('errors')}")
    if links and not used.links:
        idle = dict.fromkeys(name for pair in found.links for name in pair if name not in noisy)
        cause = f"{named(idle)} is no feature with error bars" if idle else "its columns are unused"
        raise ValueError(f"{option('correlations')} links no two features in use: {cause}")
    for feature, pair in used.bars.items():
        if grid.columns[feature].has_errors:
            raise ValueError(
                f"{quoted(feature)} has errors both in its cells and in {named(pair)}: take it out "
                f"of {option('errors')}"
            )


def _check_formulas(column: Column) -> None:
    if guesses.has_unsaved_formulas(column):
        raise ValueError(
            f"column {quoted(column.name)} holds formulas with no saved values: open the workbook "
            f"in a spreadsheet program and save it, or give the column to {option('drop')}"
        )


def _categories(kept: list[Column], asked: set[str], left_out: LeftOut) -> set[str]:
    """Which of the features are categories: those asked for, those declared, and texts."""
    if not kept:
        raise ValueError(
            f"no feature is left: name some with {option('features')}. "
            + " ".join(_left_out_notes(left_out))
        )
    stated = {c.name for c in kept if c.name in asked or c.declared is Declared.CATEGORIES}
    texts = [column for column in kept if not column.is_numeric and column.name not in stated]
    for column in texts:
        if not column.has_few_values:
            raise ValueError(
                f"column {quoted(column.name)} holds {column.n_distinct} different texts, not "
                f"numbers: take it out of {option('features')}, or give it to "
                f"{option('categorical')}"
            )
    return stated | {column.name for column in texts}


def _left_out_notes(left_out: LeftOut) -> list[str]:
    return [
        f"Left out {counted(len(names), 'column')} ({reason}): {named(names, _ALL_NAMES)}."
        for reason, names in left_out.items()
    ]


def _warnings(grid: Grid, strays: list[str], unasked: list[str], left_out: LeftOut) -> list[str]:
    warnings = []
    if strays:
        warnings.append(
            f"These columns fit the pattern of errors but pair with no feature, so they are used "
            f"as features: {named(strays)}. Pair them by name with {option('errors')}, or give "
            f"them to {option('drop')}."
        )
    first = next(iter(grid.columns.values()))
    if first.name in unasked and guesses.could_be_identifier(first):
        warnings.append(
            f"{quoted(first.name)} is used as a feature, but its long whole numbers never repeat. "
            f"If it is an id, give {hint('id', first.name)}."
        )
    for reason, advice in [
        (guesses.MIXED_WITH_TEXT, f"keep only numbers, or declare marks with {option('missing')}"),
        (guesses.UNSAVED, "open the workbook in a spreadsheet program and save it"),
    ]:
        if reason in left_out:
            warnings.append(
                f"These columns look like measurements but were left out: "
                f"{named(left_out[reason])}. To use them, {advice}."
            )
    if guesses.MOSTLY_LIMITS in left_out:
        warnings.append(
            "These measurements were left out, since most of their rows are limits or gaps: "
            f"{named(left_out[guesses.MOSTLY_LIMITS], 50)}. perturb classify uses them, and "
            "read_table keeps them with gaps='keep'."
        )
    return warnings


def _about_repeats(grid: Grid, unused: list[str], id: str | None, takes_groups: bool) -> list[str]:
    """Warn of an id that several rows share, as replicates do."""
    fix = "For a fairer error, run perturb study with"
    if takes_groups:
        fix = "To keep them together, give"
    for name in unused:
        column = grid.columns[name]
        if name != id and guesses.reason_to_leave_out(column, grid) != guesses.IDENTIFIER:
            continue
        filled = int(np.sum(~column.missing))
        if _FEWEST_GROUPS <= column.n_distinct < filled:
            return [
                f"The id {quoted(name)} repeats: {filled} rows have {column.n_distinct} different "
                "values. Rows of one object that fall in different folds make the error look too "
                f"small. {fix} {hint('groups', name)}."
            ]
    return []

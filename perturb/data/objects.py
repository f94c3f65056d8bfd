"""Reading new objects beside the table that a classifier learns from. Gaps are kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from perturb._checks import Array
from perturb._messages import counted, named, option, quoted
from perturb.data import cautions
from perturb.data.dataset import Dataset
from perturb.data.error_bars import Sigmas
from perturb.data.formats import read_grid
from perturb.data.grid import Column, Grid
from perturb.data.guesses import find_identifier
from perturb.data.measurements import Measurements, decimal_mark, measure
from perturb.data.names import as_list, find_name, find_names
from perturb.data.roles import ColumnRoles, assign_roles
from perturb.data.table import Codes, about_rows, build_features
from perturb.data.units import conversion, refuse_units, unit_of

_LAYOUT_OPTIONS = ("missing", "encoding", "separator", "header", "sheet")


@dataclass(frozen=True)
class TrainingAndNew:
    """Two tables with the same features. A gap is NaN, so neither has lost a row to one."""

    data: Dataset  # the training rows and then the new ones, whose labels mean nothing
    n_train: int
    sources: list[str]  # for each feature, the column that it came from
    new_name: str
    id_name: str | None
    ids: list[str]  # of the new rows, as the file spells them; empty with no `id_name`


def read_training_and_new(
    train_path: Path,
    new_path: Path,
    *,
    id: str | None = None,
    label: str | None = None,
    log: list[str] | None = None,
    sigmas: Sigmas = None,
    decimal: str | None = None,
    **options: Any,
) -> TrainingAndNew:
    """Read both files with the options of `read_table`. The first gives each column its role."""
    layout = {name: options.pop(name, None) for name in _LAYOUT_OPTIONS}
    with _about(new_path):
        new = read_grid(new_path, **layout)
        id = id and find_name(id, list(new.columns), "id")
    with _about(train_path):
        train = read_grid(train_path, label=label, **layout)
        own_id = id if id in train.columns else None
        roles = assign_roles(
            train,
            label=label,
            id=own_id,
            sigmas=sigmas,
            keeps_gaps=True,
            takes_groups=False,
            **options,
        )
        notes = [f"{train_path.name}: {note}" for note in (*train.notes, *roles.notes)]
        warnings = [*train.warnings, *roles.warnings]
        known = measure(train, roles, decimal_mark(train, roles, decimal), sigmas, notes, warnings)
        logged = find_names(as_list(log, "log"), roles.measured, "log")
    with _about(new_path):
        _check_columns(roles, train, new)
        new_notes, new_warnings = list(new.notes), list(new.warnings)
        added = measure(
            new, roles, decimal_mark(new, roles, decimal), sigmas, new_notes, new_warnings
        )
        _match_units(added, train, new, new_notes)
    notes += [f"{new_path.name}: {note}" for note in new_notes if note not in notes]
    warnings += [f"{new_path.name}: {text}" for text in new_warnings if text not in warnings]
    # A last line that holds only a name looks like a remark, and a name may start like a comment.
    warnings += [
        f"{new_path.name}: {note} Any object there has not been classified."
        for note in new.skipped_below
    ]
    labelled = ~roles.label.missing
    if not labelled.all():
        notes.append(f"Left out {counted((~labelled).sum(), 'training row')} with no label.")
    if roles.label.name in new.columns:
        notes.append(f"The column {quoted(roles.label.name)} of {new_path.name} was not used.")

    y = np.array(roles.label.categories[labelled].tolist())
    known.std = {name: np.zeros(len(labelled)) for name in added.std} | known.std
    found = known[labelled].followed_by(added)
    codes = {
        name: _codes(train.columns[name], labelled, new.columns[name], warnings)
        for name in roles.features
        if name in roles.categorical
    }
    lines = np.concatenate([train.lines[labelled], new.lines])
    built, sources = build_features(roles, found, codes, logged, lines, notes, warnings)
    warnings += _cautions(roles, found.values, codes, y)
    data = Dataset(
        **built,
        y=np.concatenate([y, np.full(len(new.lines), y[0])]),
        label_name=roles.label.name,
        notes=notes,
        warnings=warnings,
        name=train_path.name,
    )
    id = id or find_identifier(new, {roles.label.name, *roles.inputs}, like=train)
    ids = new.columns[id].texts.tolist() if id else []
    return TrainingAndNew(data, len(y), sources, new_path.name, id, ids)


@contextmanager
def _about(path: Path) -> Iterator[None]:
    """Say which of the two files an error is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def _check_columns(roles: ColumnRoles, grid: Grid, new: Grid) -> None:
    needed = roles.inputs
    if absent := [name for name in needed if name not in new.columns]:
        raise ValueError(
            f"it lacks columns that the training table uses: {named(absent)}. Add them, empty if "
            f"they were not measured, or give them to {option('drop')}"
        )
    *before_last, last = grid.columns
    same = [list(grid.columns), *([before_last] if last == roles.label.name else [])]
    if any(grid.columns[name].is_unnamed for name in needed) and list(new.columns) not in same:
        raise ValueError(
            "its columns have no names, and are not as many as the training table's: give both "
            "files a header"
        )


def _match_units(added: Measurements, train: Grid, new: Grid, notes: list[str]) -> None:
    """Bring the new values to the training table's units, where both tables state theirs."""
    for name in added.values:
        wanted, given = (unit_of(name, grid.columns[name].unit) for grid in (train, new))
        factor = conversion(given, wanted, is_difference=False) if wanted and given else 1.0
        if factor is None:
            raise refuse_units(quoted(name), given, "the training table's", wanted)
        if factor != 1:
            added.rescale(name, factor)
            notes.append(f"Converted {quoted(name)} from {given} to {wanted}.")


def _cautions(
    roles: ColumnRoles, values: dict[str, Array], codes: dict[str, Codes], y: Array
) -> list[str]:
    known = {name: column[: len(y)] for name, column in values.items()}
    train = cautions.without_gaps(known)
    new = cautions.without_gaps({name: column[len(y) :] for name, column in values.items()})
    seen = {
        name: Codes.of(code.values[: len(y)], code.missing[: len(y)])
        for name, code in codes.items()
    }
    warnings = about_rows(roles, known, seen, y)
    for which, filled in (("training", train), ("new", new)):
        if empty := [name for name in values if name not in filled]:
            warnings.append(f"No {which} row has a usable value of {named(empty)}.")
    apart = [
        name
        for name in new
        if name in train and not train[name].min() <= np.median(new[name]) <= train[name].max()
    ]
    if apart:
        warnings.append(
            f"Most new values of {named(apart)} lie outside the range of the training rows, where "
            "the classes and probabilities cannot be trusted. Check the units."
        )
    return warnings


def _codes(train: Column, labelled: Array, new: Column, warnings: list[str]) -> Codes:
    """Both tables' categories. One that no training row has is a gap."""
    codes = np.concatenate([train.categories[labelled], new.categories]).astype(str)
    missing = np.concatenate([train.missing[labelled], new.missing])
    levels = np.unique(train.categories[labelled & ~train.missing]).astype(str)
    unseen = ~missing & ~np.isin(codes, levels)
    if unseen.any():
        warnings.append(
            f"No training row has these values of {quoted(train.name)}, so they count as missing: "
            f"{named(np.unique(codes[unseen]))}."
        )
    return Codes(codes, missing | unseen, levels)

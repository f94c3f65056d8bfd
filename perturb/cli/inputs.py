"""From the options to a table: its file, its columns and the rows to use."""

import csv
import difflib
import math
import re
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from perturb._checks import Array, as_number
from perturb.data.dataset import CREDITS, Dataset, load_dataset
from perturb.data.names import counted
from perturb.data.objects import TrainingAndNew, read_training_and_new
from perturb.data.table import read_table
from perturb.studies.subsample import subsample

_NAME_LISTS = ("features", "drop", "categorical", "log")
_AS_GIVEN = ("label", "id", "missing", "encoding", "separator", "decimal", "header", "sheet")
_IF_GIVEN = ("gaps", "target", "groups", "batches")  # not every command has these
_BY_ROW = ("X", "y", "row_numbers", "groups", "batches", "ids")


def read_levels(text: str) -> list[float]:
    """The multiples of the noise that --levels lists."""
    return [as_number(level, "--levels", least=0) for level in read_numbers(text, "--levels")]


def read_data(args: Namespace) -> Dataset:
    """The file or bundled set that DATA names."""
    options, path = _table_options(args), Path(args.data)
    if args.data in CREDITS and not path.is_file():
        if given := [name for name, value in options.items() if value is not None]:
            raise ValueError(
                f"--{given[0]} is for files, but DATA is the bundled set {args.data}: "
                "name the file before the options"
            )
        return load_dataset(args.data)
    if not path.exists():
        near = difflib.get_close_matches(args.data.lower(), CREDITS, n=1)
        hint = f"did you mean {near[0]}?" if near else f"those are {', '.join(CREDITS)}"
        raise FileNotFoundError(f"there is no file {args.data}, nor such a bundled set; {hint}")
    return read_table(path, **options)


def read_objects(args: Namespace) -> TrainingAndNew:
    """The training rows and new objects of `perturb classify`."""
    return read_training_and_new(Path(args.data), Path(args.new), **_table_options(args))


def read_complete_data(args: Namespace) -> Dataset:
    """`read_data`, for a command that fits a model to every cell."""
    data = read_data(args)
    if np.isnan(data.X).any():
        raise ValueError(
            f"perturb {args.command} needs a value in every cell, and the table has gaps or "
            "limits: give --gaps drop-rows or --gaps drop-columns"
        )
    if data.regression and np.ptp(data.y) == 0:
        raise ValueError(
            f"--target {data.label_name} is {data.y[0]:g} in every row, so there is nothing to "
            "predict: give another column"
        )
    return data


def rows_to_use(args: Namespace, data: Dataset) -> Array:
    """The positions of about --max-rows rows, which can fill any --folds."""
    sample = partial(subsample, data.y, args.max_rows, args.seed, has_classes=not data.regression)
    if "folds" not in args:
        return sample(min_rows=0)
    _check_folds(data, args.folds)
    kept = sample(groups=data.groups, min_rows=5 * args.folds, min_groups=args.folds)
    if data.groups is not None and len(kept) > 2 * args.max_rows:
        raise ValueError(
            f"whole groups of {data.group_name} need {len(kept):,} rows to fill {args.folds} "
            f"folds, far past --max-rows {args.max_rows}: give --max-rows {len(kept)}"
        )
    return kept


def take_rows(data: Dataset, kept: Array) -> Dataset:
    """Those rows of a complete table, without their error bars."""
    by_row = {name: getattr(data, name) for name in _BY_ROW}
    taken = {name: column[kept] for name, column in by_row.items() if column is not None}
    return replace(data, **taken, noise=None, lower_limits=None, upper_limits=None)


def _check_folds(data: Dataset, folds: int) -> None:
    if data.groups is not None and (found := len(np.unique(data.groups))) < folds:
        fewer = f"give --folds {found}, or " if found > 1 else ""
        raise ValueError(
            f"--groups {data.group_name} has {counted(found, 'group')}, too few for {folds} "
            f"folds: {fewer}group by another column"
        )
    if data.regression:
        if len(data.y) < 2 * folds:
            fix = f"give --folds {len(data.y) // 2}" if len(data.y) >= 4 else "add rows"
            raise ValueError(f"{len(data.y)} rows are too few for {folds} folds: {fix}")
        return
    classes, sizes = np.unique(data.y, return_counts=True)
    size, needed = int(sizes.min()), _rows_for(folds)
    if size < needed:
        count = min(size, max(folds, 4))
        other = f"give --folds {count}, " if count > 1 and _rows_for(count) <= size else ""
        raise ValueError(
            f"class {classes[sizes.argmin()].item()!r} of {data.label_name} has {size} of the "
            f"{needed} rows it needs, too few for {folds} folds: {other}add rows, or merge or "
            "remove that class"
        )


def _rows_for(folds: int) -> int:
    """The rows that a class needs, since settings are chosen on three inner folds of each fold."""
    return max(folds, math.ceil(3 * folds / (folds - 1)))


def _table_options(args: Namespace) -> dict[str, Any]:
    options: dict[str, Any] = {name: getattr(args, name) for name in _AS_GIVEN}
    options |= {name: read_items(getattr(args, name) or []) or None for name in _NAME_LISTS}
    options |= {name: value for name in _IF_GIVEN if (value := getattr(args, name, None))}
    return options | {
        "errors": args.errors and _error_columns(args.errors),
        "sigmas": args.sigmas and _sigmas(args.sigmas),
        "limits": args.limits and _patterns_or_pairs(args.limits, "--limits", "feature=column"),
        "correlations": args.correlations and _correlation_columns(args.correlations),
    }


def read_numbers(text: str, option: str) -> list[float]:
    """Numbers with commas between them."""
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        raise ValueError(f"{option} must be numbers such as 0.5,1,2, not {text!r}") from None


def read_items(values: list[str]) -> list[str]:
    """Split on commas. A name that holds one is put in double quotes, as in a CSV file."""
    return [item.strip() for row in csv.reader(values, skipinitialspace=True) for item in row]


def read_pairs(items: list[str], option: str, example: str) -> dict[str, str]:
    """Items of the form name=value."""
    if wrong := [item for item in items if "=" not in item]:
        raise ValueError(f"{option} must look like {example}, not {wrong[0]!r}")
    return {name: value for name, _, value in (item.rpartition("=") for item in items)}


def _patterns_or_pairs(values: list[str], option: str, pair: str) -> list[str] | dict[str, str]:
    # A comma between brackets is part of a name, as in cov({},{}).
    items = [
        item
        for value in values
        for item in (
            [value] if re.fullmatch(r"[^,=]*\([^()]*\)[^,=]*", value) else read_items([value])
        )
    ]
    if all("{}" in item or "=" not in item for item in items):
        return items
    return read_pairs(items, option, f"a pattern with {{}}, or else {pair} for every item")


def _error_columns(values: list[str]) -> Any:
    found = _patterns_or_pairs(values, "--errors", "feature=column")
    if isinstance(found, list):
        return found
    return {name: tuple(text.split(":")) if ":" in text else text for name, text in found.items()}


def _correlation_columns(values: list[str]) -> Any:
    found = _patterns_or_pairs(values, "--correlations", "feature:feature=column")
    if isinstance(found, list):
        return found
    if wrong := [pair for pair in found if pair.count(":") != 1]:
        raise ValueError(f"--correlations needs two features, as in x:y=rho, not {wrong[0]!r}")
    return {tuple(pair.split(":")): column for pair, column in found.items()}


def _sigmas(text: str) -> float | str | dict[str, float]:
    if "=" in text:
        pairs = read_pairs(read_items([text]), "--sigmas", "Sr=2,Zr=1")
        return {name: read_numbers(size, f"--sigmas for {name}")[0] for name, size in pairs.items()}
    try:
        return float(text)
    except ValueError:
        return text  # a column's name

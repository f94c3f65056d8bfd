"""The rows of a table that a command uses, which have to be complete and to fill its folds."""

import math
from argparse import Namespace
from dataclasses import replace
from functools import partial

import numpy as np

from perturb._checks import Array
from perturb._messages import counted
from perturb.cli.inputs import read_data
from perturb.data.dataset import Dataset
from perturb.studies.comparison.compare import MAX_ROWS
from perturb.studies.subsample import subsample

_BY_ROW = ("X", "y", "target_noise", "row_numbers", "groups", "batches", "ids")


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
    sample = partial(subsample, data.y, seed=args.seed, has_classes=not data.regression)
    if "folds" not in args:
        return sample(args.max_rows, min_rows=0)
    _check_folds(data, args.folds)
    sample = partial(sample, groups=data.groups, min_rows=5 * args.folds, min_groups=args.folds)
    limit = MAX_ROWS if args.command == "edits" else len(data.y)
    count = min(args.max_rows, limit)
    # Rare classes and whole groups take a sample past its count.
    while len(kept := sample(count)) > limit and count > len(kept) - limit:
        count -= len(kept) - limit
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

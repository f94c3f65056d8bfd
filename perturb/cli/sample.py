"""From the options to the rows that a command uses, with their noise and their summary."""

import math
from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import counted
from perturb.cli.inputs import read_data, read_matrix
from perturb.cli.noise import gaussian_noise, noise_of_spread, shared_noise
from perturb.cli.options import ASSUMED_SPREAD
from perturb.data.dataset import Dataset, class_counts
from perturb.noise import NoisyRows, noisy_rows
from perturb.noise.base import NoiseSum
from perturb.studies.comparison.compare import MAX_ROWS
from perturb.studies.noise_summary import RecordedNoise, summarise
from perturb.studies.records import DataSummary, Groups, Target
from perturb.studies.subsample import subsample

_BY_ROW = ("X", "y", "target_noise", "row_numbers", "groups", "batches", "ids")
_NO_NOISE = "No noise was stated, and none was added."
_ADDED = "The noise is added on top of the values as recorded, which already hold their own errors."
_HELD = "The values already hold this noise, and none was added to them."
_ASSUMED = (
    f"No noise was stated, so it is taken as {ASSUMED_SPREAD:g} times each feature's spread. Give "
    "yours with --errors, --noise, --noise-percent or --noise-spread."
)
_BIAS_CANCELS = (
    "The bias falls alike on the training and test rows, where it may cost nothing. For an "
    "instrument that changes after training, give --noise-on test."
)


def read_sample(args: Namespace) -> tuple[Dataset, NoisyRows, DataSummary, RecordedNoise | None]:
    """The rows to use; the same with their noise; their summary; and any noise that they hold."""
    whole, side = read_data(args), vars(args).get("noise_on")
    if np.isnan(whole.X).any():
        raise ValueError(
            f"perturb {args.command} needs a value in every cell, and the table has gaps or "
            "limits: give --gaps drop-rows or --gaps drop-columns"
        )
    if whole.regression and np.ptp(whole.y) == 0:
        raise ValueError(f"--target is {whole.y[0]:g} in every row: give another column")
    terms = shared_noise(args, whole)
    gaussian = gaussian_noise(args, whole, may_estimate=not terms)
    is_held = vars(args).get("recorded") or gaussian.is_recorded
    if is_held and gaussian.noise is None:
        raise ValueError(
            "--recorded needs the size of the noise that the values hold: give --errors, --noise, "
            "--noise-percent or --noise-spread"
        )
    if is_assumed := args.command != "edits" and gaussian.noise is None and not terms:
        gaussian = noise_of_spread(whole, ASSUMED_SPREAD)._replace(warnings=(_ASSUMED,))
    if gaussian.noise is not None:
        terms.insert(0, (gaussian.noise, gaussian.size))

    kept, data, facts = _take_rows(args, whole)
    rows = noisy_rows(whole.X, NoiseSum(tuple(term for term, _ in terms)) if terms else None)[kept]
    size = " ".join(words for _, words in terms) or _NO_NOISE
    if args.command == "edits" and args.recorded:
        size = noise = f"{size} {_HELD}"
    else:
        noise = f"{size} {_ADDED}" if terms else size
    cancels = [_BIAS_CANCELS] if vars(args).get("bias") and side == "both" else []
    facts["warnings"] = [*whole.warnings, *gaussian.warnings, *cancels]
    facts |= {"noise_on": None if rows.is_clean else side or "both", "is_noise_assumed": is_assumed}
    ids = data.row_numbers if data.ids is None else data.ids
    summary = summarise(rows, data.feature_names, ids, noise=noise, noise_size=size, **facts)

    target, recorded = (data.target_noise, data.label_name), None
    if is_held:
        recorded = RecordedNoise(
            rows.gaussian, f"{gaussian.size} The values already hold it.", *target
        )
    elif is_assumed and data.target_noise is not None:
        recorded = RecordedNoise(NoisyRows.clean(data.X), "", *target)
    return data, rows, summary, recorded


def read_matrix_sample(args: Namespace) -> tuple[Dataset, DataSummary]:
    """The part of a Gram matrix to use, and its summary."""
    kept, data, facts = _take_rows(args, read_matrix(args))
    facts["noise"] = facts["noise_size"] = (
        "The similarities were used as given, with no noise added."
    )
    summary = DataSummary(features=pd.DataFrame(), noise_on=None, **facts)
    return replace(data, X=data.X[:, kept]), summary


def _take_rows(args: Namespace, whole: Dataset) -> tuple[Array, Dataset, dict[str, Any]]:
    """The positions of the rows to use; those rows, with no error bars; and facts of both."""
    kept, by_row = _rows_to_use(args, whole), {name: getattr(whole, name) for name in _BY_ROW}
    taken = {name: column[kept] for name, column in by_row.items() if column is not None}
    data = replace(whole, **taken, noise=None, lower_limits=None, upper_limits=None)
    facts = {
        "name": whole.name,
        "rows": len(whole.y),
        "rows_used": len(kept),
        "label": whole.label_name,
        "classes": None if whole.regression else class_counts(whole.y),
        "target": Target.of(data.y) if whole.regression else None,
        "groups": Groups.of(data.group_name, data.groups) if "folds" in args else None,
        "notes": whole.notes,
    }
    return kept, data, facts


def _rows_to_use(args: Namespace, data: Dataset) -> Array:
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


def _check_folds(data: Dataset, folds: int) -> None:
    """Refuse more folds than the table can fill, and name a number that it can."""
    most = {f"{len(data.y)} rows are": range(2, len(data.y) // 2 + 1)}
    if data.groups is not None:
        count = len(np.unique(data.groups))
        most[f"--groups {data.group_name} has {counted(count, 'group')},"] = range(2, count + 1)
    if not data.regression:
        classes, sizes = np.unique(data.y, return_counts=True)
        rarest, size = classes[sizes.argmin()].item(), int(sizes.min())
        # Settings are chosen on three inner folds, so each training side needs three of its rows.
        fewest = math.ceil(size / (size - 3)) if size > 3 else size + 1
        most[f"class {rarest!r} of {data.label_name} has {counted(size, 'row')},"] = range(
            fewest, size + 1
        )
    for cause, allowed in most.items():
        if folds not in allowed:
            usable = set(allowed).intersection(*most.values())
            other = f"give --folds {min(usable, key=lambda k: abs(k - folds))}, " if usable else ""
            raise ValueError(
                f"{cause} too few for {folds} folds: {other}add rows or groups, or merge classes"
            )

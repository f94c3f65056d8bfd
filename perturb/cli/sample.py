"""From the options to the rows of a study with their noise, and what a report says of both."""

import re
from argparse import Namespace
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from perturb.cli.inputs import read_items, read_matrix, read_numbers, read_pairs
from perturb.cli.options import ASSUMED_SPREAD
from perturb.cli.rows import read_complete_data, rows_to_use, take_rows
from perturb.cli.stated_noise import (
    Sizes,
    has_replicates,
    replicate_noise,
    stated_batch_noise,
    stated_bias,
    stated_noise,
)
from perturb.data.dataset import Dataset, class_counts
from perturb.noise import GaussianNoise, NoisyRows, noisy_rows
from perturb.noise.base import Noise, NoiseSum
from perturb.studies.noise_summary import (
    RecordedNoise,
    feature_table,
    other_kinds,
    swamped_features,
)
from perturb.studies.records import DataSummary, Groups, Side, Target

_NO_NOISE = "No noise was stated, and none was added."
_AS_GIVEN = "The similarities were used as given, with no noise added."
_ADDED = "The noise is added on top of the values as recorded, which already hold their own errors."
_HELD = "The values already hold this noise, and none was added to them."
_ASSUMED = (
    f"No noise was stated, so it is taken as {ASSUMED_SPREAD:g} times each feature's spread. Give "
    "yours with --errors, --noise, --noise-percent or --noise-spread."
)
_ESTIMATED = (
    "No noise was stated, so it is estimated from the groups, which look like replicates. Confirm "
    "that with --replicates, or give the noise with --errors, --noise or --noise-percent."
)
_BIAS_CANCELS = (
    "The bias falls alike on the training and test rows, where it may cost nothing. For an "
    "instrument that changes after training, give --noise-on test."
)


def read_sample(
    args: Namespace, *, assume_noise: bool, is_added: bool = True
) -> tuple[Dataset, NoisyRows, DataSummary, RecordedNoise | None]:
    """The rows to use; the same with their noise; their summary; and any noise that they hold."""
    whole = read_complete_data(args)
    terms = _read_shared(args, whole)
    estimated = _read_replicates(args, whole, is_stated=bool(terms))
    gaussian, size, cautions = estimated or _read_gaussian(args, whole)
    is_held = (
        vars(args).get("recorded")
        or estimated
        or (gaussian is not None and gaussian is whole.noise)
    )
    if is_held and gaussian is None:
        raise ValueError(
            "--recorded needs the size of the noise that the values hold: give --errors, --noise, "
            "--noise-percent or --noise-spread"
        )
    if is_assumed := assume_noise and gaussian is None and not terms:
        gaussian, size = stated_noise(whole, spread=ASSUMED_SPREAD)
        cautions = [_ASSUMED]
    if vars(args).get("bias") and vars(args).get("noise_on") == "both":
        cautions.append(_BIAS_CANCELS)
    if gaussian is not None:
        terms.insert(0, (gaussian, size))

    kept = rows_to_use(args, whole)
    data = take_rows(whole, kept)
    rows = noisy_rows(whole.X, NoiseSum(tuple(term for term, _ in terms)) if terms else None)[kept]
    sizes = " ".join(words for _, words in terms)
    ids = data.row_numbers if data.ids is None else data.ids
    swamped = swamped_features(rows, data.feature_names, ids)
    summary = DataSummary(
        name=whole.name,
        rows=len(whole.y),
        rows_used=len(kept),
        label=whole.label_name,
        classes=None if whole.regression else class_counts(whole.y),
        target=Target.of(data.y) if whole.regression else None,
        groups=Groups.of(data.group_name, data.groups) if "folds" in args else None,
        features=feature_table(rows, data.feature_names),
        noise=f"{sizes} {_ADDED if is_added else _HELD}" if terms else _NO_NOISE,
        noise_size=(sizes if is_added else f"{sizes} {_HELD}") or _NO_NOISE,
        noise_on=None if rows.is_clean else vars(args).get("noise_on", "both"),
        other_noise=other_kinds(rows),
        is_noise_assumed=is_assumed,
        notes=whole.notes,
        warnings=[*whole.warnings, *cautions, *swamped],
    )
    recorded = RecordedNoise(rows.gaussian, f"{size} The values already hold it.")
    if data.target_noise is not None and (is_held or is_assumed):
        words = f"The target {data.label_name} holds the noise of its own error bars."
        held = (
            (recorded.rows, f"{recorded.size} {words}")
            if is_held
            else (NoisyRows.clean(data.X), words)
        )
        return data, rows, summary, RecordedNoise(*held, data.target_noise, data.label_name)
    return data, rows, summary, recorded if is_held else None


def read_matrix_sample(args: Namespace) -> tuple[Dataset, DataSummary]:
    """The part of a Gram matrix to use, and its summary."""
    whole = read_matrix(args)
    kept = rows_to_use(args, whole)
    summary = DataSummary(
        name=whole.name,
        rows=len(whole.y),
        rows_used=len(kept),
        label=whole.label_name,
        classes=class_counts(whole.y),
        features=pd.DataFrame(),
        noise=_AS_GIVEN,
        noise_size=_AS_GIVEN,
        noise_on=None,
        is_noise_assumed=False,
        notes=[],
        warnings=[],
    )
    return take_rows(replace(whole, X=whole.X[:, kept]), kept), summary


def added_noise(rows: NoisyRows, side: Side) -> dict[str, NoisyRows | None]:
    """The library's arguments for noise on that side."""
    return {
        "train_noise": None if side == "test" else rows,
        "test_noise": None if side == "train" else rows,
    }


def row_names(data: Dataset, groups: Groups | None) -> pd.DataFrame:
    """Each row's line in the file, and any id. If the folds have `groups`, the row's too."""
    columns = {"row": data.row_numbers, "id": data.ids}
    if groups is not None:
        columns["group"] = data.batches if data.groups is None else data.groups
    return pd.DataFrame({name: column for name, column in columns.items() if column is not None})


class StatedGaussian(NamedTuple):
    """The table's error bars or the noise in an option, if there is either."""

    noise: GaussianNoise | None
    size: str
    warnings: list[str]


def read_error_bars(args: Namespace, data: Dataset) -> StatedGaussian:
    """The noise that a table with gaps already holds. Only a value that is there has any."""
    estimated = _read_replicates(args, data, is_stated=False)
    return estimated or _read_gaussian(args, replace(data, X=np.nan_to_num(data.X)))


def _read_replicates(args: Namespace, data: Dataset, *, is_stated: bool) -> StatedGaussian | None:
    """The noise of --replicates; or of groups that look like replicates, if none `is_stated`."""
    if "replicates" not in args:
        return None
    options = ("noise", "noise_percent", "noise_spread", "errors", "sigmas", "correlations")
    given = [name.replace("_", "-") for name in options if getattr(args, name) is not None]
    if args.replicates is None:
        if given or is_stated or data.noise is not None or not has_replicates(data):
            return None
        return StatedGaussian(*replicate_noise(data), [_ESTIMATED])
    if given:
        raise ValueError(
            f"--{given[0]} gives the noise already: drop it, or change --replicates to --groups"
        )
    if data.groups is None:
        raise ValueError("--replicates needs the column that names each object")
    unused = "The table's own error bars are not used, since --replicates was given."
    return StatedGaussian(*replicate_noise(data), [] if data.noise is None else [unused])


def _read_gaussian(args: Namespace, data: Dataset) -> StatedGaussian:
    percent = args.noise_percent
    sizes = {
        "std": None if args.noise is None else _sizes(args.noise, "--noise"),
        "percent": _sizes(percent, "--noise-percent") if isinstance(percent, str) else percent,
        "spread": args.noise_spread,
    }
    if all(size is None for size in sizes.values()):
        words = "The noise on each value has the size of its error bar."
        if data.noise is None:
            words = "The values are taken as exact. State their noise with --errors or --noise."
        return StatedGaussian(data.noise, words, [])
    if data.noise is None:
        return StatedGaussian(*stated_noise(data, **sizes), [])
    if given := [name for name in ("errors", "sigmas", "correlations") if getattr(args, name)]:
        raise ValueError(f"--{given[0]} gives the noise already: drop it, or the --noise option")
    unused = "The table's own error bars are not used, since a size of noise was stated."
    return StatedGaussian(*stated_noise(data, **sizes), [unused])


def _read_shared(args: Namespace, data: Dataset) -> list[tuple[Noise, str]]:
    """Any bias and batch offsets, each with its size in words."""
    bias, offsets = vars(args).get("bias"), vars(args).get("batch_noise")
    if data.batches is not None and offsets is None:
        raise ValueError(
            "--batches needs --batch-noise, the size of each batch's offset. To keep a batch's "
            "rows in one fold, give --groups in its place"
        )
    terms = []
    if bias is not None:
        terms.append(stated_bias(data, _sizes_or_percents(bias, "--bias")))
    if offsets is not None:
        terms.append(stated_batch_noise(data, _sizes_or_percents(offsets, "--batch-noise")))
    return terms


def _sizes_or_percents(text: str, option: str) -> Sizes:
    percents = [item.endswith("%") for item in read_items([text])]
    if not any(percents):
        return Sizes(_sizes(text, option), is_percent=False)
    if not all(percents):
        raise ValueError(f"{option} must give every size in per cent, or none, not {text!r}")
    return Sizes(_sizes(re.sub(r"%\s*(?=,|$)", "", text), option), is_percent=True)


def _sizes(text: str, option: str) -> float | list[float] | dict[str, float]:
    if "=" in text:
        pairs = read_pairs(read_items([text]), option, "mass=0.2,age=3")
        return {name: read_numbers(size, f"{option} for {name}")[0] for name, size in pairs.items()}
    sizes = read_numbers(text, option)
    return sizes[0] if len(sizes) == 1 else sizes

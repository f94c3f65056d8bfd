"""From options to the table, its noise and the models."""

import csv
import difflib
import re
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from perturb._checks import as_number
from perturb.cli.options import ASSUMED_SPREAD, Unstated
from perturb.data.dataset import ADDED_ON_TOP, CREDITS, NOT_STATED, Dataset, load_dataset
from perturb.data.noise import Sizes, stated_batch_noise, stated_bias, stated_noise
from perturb.data.objects import read_training_and_new
from perturb.data.table import read_table
from perturb.noise import GaussianNoise
from perturb.noise.base import Noise, NoiseSum

if TYPE_CHECKING:
    from perturb.studies.classify import NewObjects
    from perturb.studies.noisy_table import NoisyTable

_NAME_LISTS = ("features", "drop", "categorical", "log")
_AS_GIVEN = ("label", "id", "missing", "encoding", "separator", "decimal", "header", "sheet")
_IF_GIVEN = ("gaps", "target", "groups", "batches")  # not every command has these

_BIAS_CANCELS = (
    "The bias falls alike on the training and test rows, where it may cost nothing. For an "
    "instrument that changes after training, give --noise-on test."
)
_BATCHES_SEEN = (
    "A batch may have rows in both training and testing, so the model can learn its offset. To "
    "score on batches that it never saw, give the same column to --groups."
)


def read_noisy_table(args: Namespace, *, assume_noise: bool) -> "NoisyTable":
    """The rows to study, with their noise."""
    # scikit-learn is slow to load, and `perturb inspect` has no use for it.
    from perturb.studies.noisy_table import NoisyTable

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
    data, noise, words = _read_all_noise(args, data, assume=assume_noise)
    if args.command == "check":  # which trains nothing, and so has no folds
        whole = NoisyTable.of(data, noise, "both", words).ungrouped()
        return whole.at_most(args.max_rows, args.seed, fewest=0)
    if args.recorded:
        _check_recorded(args, data)
    whole = NoisyTable.of(data, noise, args.noise_on, words)
    whole.check_folds(args.folds)
    table = whole.at_most(args.max_rows, args.seed, fewest=5 * args.folds, fewest_groups=args.folds)
    if table.groups is not None and len(table.y) > 2 * args.max_rows:
        raise ValueError(
            f"whole groups of {data.group_name} need {len(table.y):,} rows to fill {args.folds} "
            f"folds, far past --max-rows {args.max_rows}: raise that, or lower --folds"
        )
    return table


def read_models(args: Namespace, table: "NoisyTable", kernels: list[str]) -> dict[str, Any]:
    """A model for each --kernel, or else for each of `kernels`."""
    from perturb.cli.models import named_models
    from perturb.studies.scores import choose_score

    options = {"C": 1.0, "scoring": None, "positive": None} | vars(args)
    scorer, _ = choose_score(
        options["scoring"], options["positive"], table.y, is_regression=table.data.regression
    )
    return named_models(table, options, kernels, scorer)


def settle_defaults(args: Namespace, table: "NoisyTable") -> None:
    """Replace the defaults that suit only a classifier's error, so that the saved command holds."""
    from perturb.cli.models import svr_defaults

    if isinstance(args.tolerance, Unstated) and (table.data.regression or args.scoring):
        args.tolerance = None
    if table.data.regression and args.model in (None, "svr"):
        for name, value in svr_defaults(table.y).items():
            if isinstance(getattr(args, name), Unstated | None):
                setattr(args, name, value)


def read_levels(text: str) -> list[float]:
    """The multiples of the noise that --levels lists."""
    return [as_number(level, "--levels", least=0) for level in _numbers(text, "--levels")]


def read_skip(values: list[str] | None) -> list[str]:
    """The parts that --skip lists."""
    return _items(values or [])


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


def read_objects(args: Namespace) -> "NewObjects":
    """The training rows and new objects of `perturb classify`, with the noise that they hold."""
    from perturb.studies.classify import NewObjects

    options = _table_options(args)
    tables = read_training_and_new(Path(args.data), Path(args.new), **options)
    # Only a value that is there has noise.
    filled = replace(tables.data, X=np.nan_to_num(tables.data.X))
    _, noise, words = _read_noise(args, filled, assume=False)
    if noise is None:
        words = "The values are taken as exact. State their noise with --errors or --noise."
    objects = NewObjects.of(tables, noise, words.removesuffix(ADDED_ON_TOP).strip())
    return replace(objects, train=objects.train.at_most(args.max_rows, args.seed))


def _table_options(args: Namespace) -> dict[str, Any]:
    options: dict[str, Any] = {name: getattr(args, name) for name in _AS_GIVEN}
    options |= {name: _items(getattr(args, name) or []) or None for name in _NAME_LISTS}
    options |= {name: value for name in _IF_GIVEN if (value := getattr(args, name, None))}
    return options | {
        "errors": args.errors and _error_columns(args.errors),
        "sigmas": args.sigmas and _sigmas(args.sigmas),
        "limits": args.limits and _patterns_or_pairs(args.limits, "--limits", "feature=column"),
        "correlations": args.correlations and _correlation_columns(args.correlations),
    }


def _read_all_noise(
    args: Namespace, data: Dataset, *, assume: bool
) -> tuple[Dataset, Noise | None, str]:
    """`_read_noise`, with any bias and batch offsets on top."""
    bias, offsets = getattr(args, "bias", None), getattr(args, "batch_noise", None)
    if data.batches is not None and offsets is None:
        raise ValueError(
            "--batches needs --batch-noise, the size of each batch's offset. To keep a batch's "
            "rows in one fold, give --groups"
        )
    shared, cautions = [], []
    if bias is not None:
        shared.append(stated_bias(data, _sizes_or_percents(bias, "--bias")))
        cautions.append(_BIAS_CANCELS)
    if offsets is not None:
        shared.append(stated_batch_noise(data, _sizes_or_percents(offsets, "--batch-noise")))
        cautions += [_BATCHES_SEEN] * (
            data.batches is not None and data.batch_name != data.group_name
        )
    data, gaussian, words = _read_noise(args, data, assume=assume and not shared)
    if not shared:
        return data, gaussian, words
    if getattr(args, "noise_on", None) == "both":
        data = replace(data, warnings=[*data.warnings, *cautions])
    parts = [(gaussian, words.removesuffix(ADDED_ON_TOP).strip()), *shared] if gaussian else shared
    terms, sentences = zip(*parts, strict=True)
    return data, NoiseSum.of(terms), " ".join([*sentences, ADDED_ON_TOP])


def _read_noise(
    args: Namespace, data: Dataset, *, assume: bool
) -> tuple[Dataset, GaussianNoise | None, str]:
    """The data, warned of any assumption; its noise; and a description of the noise."""
    sizes = {"std": args.noise, "percent": args.noise_percent, "spread": args.noise_spread}
    stated = {name: size for name, size in sizes.items() if size is not None}
    if data.noise is not None and stated:
        if given := [name for name in ("errors", "sigmas", "correlations") if getattr(args, name)]:
            raise ValueError(
                f"--{given[0]} gives the noise already: drop it, or the --noise option"
            )
        unused = "The table's own error bars are not used, since a size of noise was stated."
        data = replace(data, noise=None, warnings=[*data.warnings, unused])
    if data.noise is not None:
        return (
            data,
            data.noise,
            f"The noise on each value has the size of its error bar. {ADDED_ON_TOP}",
        )
    if "std" in stated:
        stated["std"] = _sizes(args.noise, "--noise")
    if isinstance(args.noise_percent, str):
        stated["percent"] = _sizes(args.noise_percent, "--noise-percent")
    if not stated and not assume:
        return data, None, "No noise was stated, and none was added."
    if not stated:
        stated["spread"] = ASSUMED_SPREAD
        assumed = (
            f"{NOT_STATED}, so it is taken as {ASSUMED_SPREAD:g} times each feature's "
            "spread. Give yours with --errors, --noise, --noise-percent or --noise-spread."
        )
        data = replace(data, warnings=[*data.warnings, assumed])
    return data, *stated_noise(data, **stated)


def _check_recorded(args: Namespace, data: Dataset) -> None:
    sizes = data.noise, args.noise, args.noise_percent, args.noise_spread
    if all(size is None for size in sizes):
        raise ValueError(
            "--recorded needs the size of the noise that the values hold: give --errors, --noise, "
            "--noise-percent or --noise-spread"
        )


def _numbers(text: str, option: str) -> list[float]:
    """Numbers with commas between them."""
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        raise ValueError(f"{option} must be numbers such as 0.5,1,2, not {text!r}") from None


def _items(values: list[str]) -> list[str]:
    """Split on commas. A name that holds one is put in double quotes, as in a CSV file."""
    return [item.strip() for row in csv.reader(values, skipinitialspace=True) for item in row]


def _pairs(items: list[str], option: str, example: str) -> dict[str, str]:
    if wrong := [item for item in items if "=" not in item]:
        raise ValueError(f"{option} must look like {example}, not {wrong[0]!r}")
    return {name: value for name, _, value in (item.rpartition("=") for item in items)}


def _patterns_or_pairs(values: list[str], option: str, pair: str) -> list[str] | dict[str, str]:
    # A comma between brackets is part of a name, as in cov({},{}).
    items = [
        item
        for value in values
        for item in ([value] if re.fullmatch(r"[^,=]*\([^()]*\)[^,=]*", value) else _items([value]))
    ]
    if all("{}" in item or "=" not in item for item in items):
        return items
    return _pairs(items, option, f"a pattern with {{}}, or else {pair} for every item")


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
        pairs = _pairs(_items([text]), "--sigmas", "Sr=2,Zr=1")
        return {name: _numbers(size, f"--sigmas for {name}")[0] for name, size in pairs.items()}
    try:
        return float(text)
    except ValueError:
        return text  # a column's name


def _sizes_or_percents(text: str, option: str) -> Sizes:
    items = _items([text])
    percents = [item.endswith("%") for item in items]
    if not any(percents):
        return Sizes(_sizes(text, option), is_percent=False)
    if not all(percents):
        raise ValueError(f"{option} must give every size in per cent, or none, not {text!r}")
    return Sizes(_sizes(re.sub(r"%\s*(?=,|$)", "", text), option), is_percent=True)


def _sizes(text: str, option: str) -> float | list[float] | dict[str, float]:
    if "=" in text:
        pairs = _pairs(_items([text]), option, "mass=0.2,age=3")
        return {name: _numbers(size, f"{option} for {name}")[0] for name, size in pairs.items()}
    sizes = _numbers(text, option)
    return sizes[0] if len(sizes) == 1 else sizes

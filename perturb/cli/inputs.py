"""From the options to a table: its file and the roles of its columns, which `inspect` shows."""

import csv
import difflib
import json
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from perturb._records import encode
from perturb.cli.options import KERNEL_PARAMETERS
from perturb.data import dataset
from perturb.data.dataset import Dataset
from perturb.data.gram import read_gram, read_labels
from perturb.data.read import read_table
from perturb.data.table import Options

_NAME_LISTS = ("features", "drop", "categorical", "log")
_AS_GIVEN = ("label", "id", "missing", "encoding", "separator", "decimal", "header", "sheet")
_IF_GIVEN = ("gaps", "invalid", "target", "groups", "batches")  # not every command has these
_FOR_MATRICES = ("label", "encoding", "separator", "header", "sheet")
_FOR_ROWS = ("noise", "noise_percent", "noise_spread", *KERNEL_PARAMETERS)


def inspect(args: Namespace) -> tuple[str, int]:
    """The text and exit code of `perturb inspect`."""
    data = read_data(args)
    features, label = dataset.describe_features(data), data.label_name
    if args.json:
        found = {"name": data.name, "rows": len(data.y), "label": label, "features": features}
        found["classes"] = None if data.regression else dataset.rows_by_class(data.y)
        return json.dumps(encode(found | {"notes": data.notes, "warnings": data.warnings})), 0
    lines = [
        f"{data.name}: {len(data.y)} rows, {len(features)} features",
        f"Target {label} (from {data.y.min():g} to {data.y.max():g})\n"
        if data.regression
        else f"Label {label} ({dataset.class_counts(data.y)})\n",
        features.to_string(index=False, float_format="{:.6g}".format, max_rows=200) + "\n",
    ]
    return "\n".join([*lines, *data.notes, *(f"Warning: {text}" for text in data.warnings)]), 0


def read_data(args: Namespace) -> Dataset:
    """The file or bundled set that DATA names."""
    options, path = table_options(args), Path(args.data)
    if args.data in dataset.CREDITS and not path.is_file():
        given = [name for name, value in options.items() if value is not None]
        if given and not any(Path(name).is_file() for name in vars(args).get("tables", [])):
            raise ValueError(
                f"--{given[0]} is for files, but DATA is the bundled set {args.data}: "
                "name the file before the options"
            )
        return dataset.load_dataset(args.data)
    if not path.exists():
        near = difflib.get_close_matches(args.data.lower(), dataset.CREDITS, n=1)
        hint = f"did you mean {near[0]}?" if near else f"those are {', '.join(dataset.CREDITS)}"
        raise FileNotFoundError(f"there is no file {args.data}, nor such a bundled set; {hint}")
    return read_table(path, **options)


def read_matrix(args: Namespace) -> Dataset:
    """The Gram matrix that DATA names, as `X`, with the labels in it or in --labels."""
    options = {name: value for name, value in table_options(args).items() if value is not None}
    given = [*options, *(name for name in _FOR_ROWS if getattr(args, name) is not None)]
    given += ["recorded"] if args.recorded else []
    if unused := [name for name in given if name not in _FOR_MATRICES]:
        raise ValueError(
            f"--{unused[0].replace('_', '-')} is for a table of measurements, but --kernel "
            "precomputed says that DATA is a Gram matrix: drop it"
        )
    K, y = read_gram(args.data, Options(**options))
    if args.labels:
        y = read_labels(args.labels, len(K))
    if y is None:
        raise ValueError("the matrix has no labels: give --labels FILE, with one on each line")
    return Dataset(
        X=K,
        y=y,
        feature_names=[],
        noise=None,
        label_name=Path(args.labels or args.data).name,
        row_numbers=np.arange(len(K)) + 1,
        categorical=np.zeros(0, dtype=bool),
        logarithmic=np.zeros(0, dtype=bool),
        notes=[],
        warnings=[],
        name=Path(args.data).name,
    )


def table_options(args: Namespace) -> dict[str, Any]:
    """The arguments of `read_table`."""
    options: dict[str, Any] = {name: getattr(args, name) for name in _AS_GIVEN}
    options |= {name: read_items(getattr(args, name) or []) or None for name in _NAME_LISTS}
    options |= {name: value for name in _IF_GIVEN if (value := getattr(args, name, None))}
    replicates = getattr(args, "replicates", None)
    if replicates and options.setdefault("groups", replicates) != replicates:
        raise ValueError("--replicates groups the rows too: drop --groups")
    return options | {
        "errors": _columns(args.errors, "--errors", "feature=column"),
        "limits": _columns(args.limits, "--limits", "feature=column"),
        "correlations": _columns(args.correlations, "--correlations", "feature:feature=column"),
        "sigmas": args.sigmas and _sigmas(args.sigmas),
    }


def read_number(text: str, option: str) -> float:
    """One of an option's numbers."""
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{option} must be numbers such as 0.5, not {text!r}") from None


def read_items(values: list[str]) -> list[str]:
    """Split on commas. A name that holds one is put in double quotes, as in a CSV file."""
    return [item.strip() for row in csv.reader(values, skipinitialspace=True) for item in row]


def read_pairs(items: list[str], option: str, example: str) -> dict[str, str]:
    """Items of the form name=value."""
    if wrong := [item for item in items if "=" not in item]:
        raise ValueError(f"{option} must look like {example}, not {wrong[0]!r}")
    return {name: value for name, _, value in (item.rpartition("=") for item in items)}


def _columns(values: list[str] | None, option: str, pair: str) -> list[str] | dict | None:
    """Patterns, or else columns by feature. A colon joins two features, or an error's two sides."""
    items = []
    for value in values or []:  # a comma between brackets is part of a name, as in cov({},{})
        items += [value] if re.fullmatch(r"[^,=]*\([^()]*\)[^,=]*", value) else read_items([value])
    if all("{}" in item or "=" not in item for item in items):
        return items or None
    found = read_pairs(items, option, f"a pattern with {{}}, or else {pair} for every item")
    if option == "--errors":
        return {name: tuple(to.split(":")) if ":" in to else to for name, to in found.items()}
    if option == "--limits":
        return found
    if wrong := [name for name in found if name.count(":") != 1]:
        raise ValueError(f"--correlations needs two features, as in x:y=rho, not {wrong[0]!r}")
    return {tuple(name.split(":")): column for name, column in found.items()}


def _sigmas(text: str) -> float | str | dict[str, float]:
    if "=" in text:
        pairs = read_pairs(read_items([text]), "--sigmas", "Sr=2,Zr=1")
        return {name: read_number(size, f"--sigmas for {name}") for name, size in pairs.items()}
    try:
        return float(text)
    except ValueError:
        return text  # a column's name

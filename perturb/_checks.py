"""Argument checks. Each error names the argument and the fix."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]


def as_floats(values: Any, name: str) -> Array:
    """Return `values` as finite float64. It may be the caller's array: never write to it."""
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is sparse, and noise makes it dense: pass {name}.toarray()")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values: drop or fill them")
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmMSU":
            raise TypeError(f"got {array.dtype}")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be real numbers in rows of one length ({error})") from None
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        place = f" at {where}" if where else ""
        raise ValueError(f"{name} has a NaN or infinite value{place}: drop or replace it")
    return array


def as_rows(X: ArrayLike, name: str = "X", *, n_features: int | None = None) -> Array:
    """Return `X` as a finite float64 table of shape (n, d)."""
    rows = as_floats(X, name)
    if rows.ndim != 2 or rows.size == 0:
        raise ValueError(
            f"{name} must have shape (rows, features), with at least one of each, not "
            f"{rows.shape}; for a single feature use {name}.reshape(-1, 1)"
        )
    if n_features is not None and rows.shape[1] != n_features:
        raise ValueError(
            f"{name} has {rows.shape[1]} features but X has {n_features}: use the same columns"
        )
    return np.ascontiguousarray(rows)


def columns_of(table: Any) -> list[Any] | None:
    """A data frame's column names, or None for anything else."""
    return list(table.columns) if hasattr(table, "columns") else None


def is_reordered(names: Sequence[Any] | None, columns: Sequence[Any] | None) -> bool:
    """Whether `names` has one of `columns` in another place, so that positions would mislead.

    Names that all add the same words to the columns, such as "_err", stand for those columns.
    """
    if not names or not columns:
        return False
    texts = [str(name) for name in names]
    for column in columns:
        before, found, after = texts[0].partition(str(column) or "\0")
        expected = [f"{before}{other}{after}" for other in columns] if found else []
        if (before or after) and sorted(expected) == sorted(texts):
            return expected != texts
    known = set(columns)
    return any(
        name != column and name in known for name, column in zip(names, columns, strict=False)
    )


def as_labels(y: ArrayLike, n_rows: int, name: str = "y") -> Array:
    """Return `y` as one label a row, with the user's own values."""
    import pandas as pd

    labels = np.asarray(y)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must hold one label for each of {n_rows} rows, not {labels.shape}"
        )
    labels = labels.ravel()
    missing = np.flatnonzero(pd.isna(labels) | np.ravel(np.ma.getmask(y)))
    if missing.size:
        raise ValueError(f"{name} has a missing (NaN) label at row {missing[0]}: drop that row")
    if labels.dtype == object:
        if len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError(f"{name} mixes text and numbers: use one kind of label")
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "S":
        raise ValueError(
            f"{name} holds byte strings, not text: pass np.asarray({name}).astype(str)"
        )
    if labels.dtype.kind == "f" and (labels % 1 != 0).any():
        raise ValueError(f"{name} holds continuous values: give class labels, or a regressor")
    return labels


def as_number(
    value: Any, name: str, *, above: float | None = None, least: float | None = None
) -> float:
    """Return a finite real number, greater than `above` and no smaller than `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, not {number}")
    if above is not None and number <= above:
        raise ValueError(f"{name} must be greater than {above:g}, not {number:g}")
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least:g}, not {number:g}")
    return number


def as_count(value: Any, name: str, *, least: float = 1) -> int:
    """Return a whole number no smaller than `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def as_index(value: Any, name: str, size: int) -> int:
    """Return a place among `size` items. A negative one counts from the end."""
    if not -size <= as_count(value, name, least=-math.inf) < size:
        raise ValueError(f"{name} is {value}, which is out of range: use 0 to {size - 1}")
    return int(value) % size

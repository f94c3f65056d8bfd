"""A table as its file declares it, what the user says of it, and the limits on its size."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import pandas as pd

from perturb._checks import Array, as_count
from perturb._messages import named, option, quoted
from perturb.data.cells import find_decimal
from perturb.data.column import Column, Notation, Reason
from perturb.data.names import as_list, is_called

MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000
MAX_COLUMNS = 50_000
MAX_CELLS = 20_000_000

Names: TypeAlias = str | Sequence[str] | None
Errors: TypeAlias = Names | Mapping[str, str | Sequence[str]]
Limits: TypeAlias = Names | Mapping[str, str]
Correlations: TypeAlias = Names | Mapping[tuple[str, str], str]
Sigmas: TypeAlias = float | str | Mapping[str, float] | None

_CHOICES = {
    "gaps": ("drop-rows", "drop-columns", "keep"),
    "invalid": ("refuse", "missing"),
    "decimal": (None, ".", ","),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `read_table`, which documents them, as one object for every step."""

    label: str | int | None = None
    target: str | int | None = None
    features: Names = None
    drop: Names = None
    groups: str | int | None = None
    batches: str | int | None = None
    id: str | int | None = None
    errors: Errors = None
    sigmas: Sigmas = None
    correlations: Correlations = None
    limits: Limits = None
    gaps: str = "drop-rows"
    invalid: str = "refuse"
    categorical: Names = None
    log: Names = None
    missing: str | float | Sequence[str | float] | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                allowed = named(filter(None, choices))
                raise ValueError(f"{option(name)} must be one of {allowed}, not {quoted(value)}")
        if self.label is not None and self.target is not None:
            raise ValueError(f"give {option('label')} or {option('target')}, but not both")
        if isinstance(self.header, bool):
            raise TypeError(f"{option('header')} must be a line number, or 0, not {self.header}")
        if self.header is not None:
            as_count(self.header, option("header"), least=0)


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"the file passes the limit of {MAX_BYTES >> 20} MiB unpacked: split it")


def check_shape(rows: int, columns: int) -> None:
    sizes = {"rows": rows, "columns": columns, "cells": rows * columns}
    for (what, count), most in zip(sizes.items(), (MAX_ROWS, MAX_COLUMNS, MAX_CELLS), strict=True):
        if count > most:
            raise ValueError(f"the table is past the limit of {most:,} {what}: save a part of it")


@contextmanager
def damage(form: str, *errors: type[Exception]) -> Iterator[None]:
    """Put a library's failures to read a file in one line."""
    try:
        yield
    except errors as error:
        raise ValueError(f"the {form} file is damaged ({quoted(error)}): save it again") from None


@dataclass(eq=False)
class Table:
    """A data frame, with what its format says about it. The dicts go by a column's position."""

    frame: pd.DataFrame  # of floats, text or categories of text, indexed by the row's number
    notes: list[str] = field(default_factory=list)  # for the user; every step adds to these two
    warnings: list[str] = field(default_factory=list)
    units: dict[int, str] = field(default_factory=dict)
    excluded: dict[int, Reason | None] = field(default_factory=dict)  # declared as no numbers
    remarks: Sequence[str] = ()  # the file's comments and descriptions
    skipped: Sequence[str] = ()  # the notes on lines among or after the rows
    label: int | None = None  # the label by the format's convention
    has_semicolons: bool = False
    options: Options = field(default_factory=Options)

    @property
    def lines(self) -> Array:
        """Where each row is in the file, shape (n,)."""
        return self.frame.index.to_numpy()

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The columns in order, each under a name of its own."""
        decimal, doubtful = self.options.decimal, ""
        if decimal is None:
            kinds, dtypes = ("id", "subject", "date"), self.frame.dtypes.items()  # 1.2 is no proof
            may_vote = [dtype == "O" and not is_called(str(name), *kinds) for name, dtype in dtypes]
            texts = self.frame.loc[:, may_vote].to_numpy().ravel().tolist()
            decimal, doubtful = find_decimal(texts, self.has_semicolons)
        if decimal == ",":
            self.notes.append("The decimal mark is a comma.")
        notation = Notation(decimal, doubtful, as_list(self.options.missing, "missing"))
        columns: dict[str, Column] = {}
        for at, (heading, series) in enumerate(self.frame.items()):
            name = str(heading) or f"column {at + 1}"
            while name in columns:
                name += f" (column {at + 1})"
                self.notes.append(f"A repeat of {quoted(heading)} is called {quoted(name)}.")
            unit, excluded = self.units.get(at, ""), self.excluded.get(at)
            columns[name] = Column(name, series, at, not heading, unit, excluded, notation)
        return columns

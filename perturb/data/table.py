"""A table as its file declares it, before any column has a role; and the limits on its size."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from perturb._checks import Array
from perturb._messages import quoted
from perturb.data.column import Column, Reason

MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000
MAX_COLUMNS = 50_000
MAX_CELLS = 20_000_000


def check_bytes(size: int) -> None:
    """Refuse a file whose unpacked size is past the limit."""
    if size > MAX_BYTES:
        raise ValueError(
            f"the file is past the limit of {MAX_BYTES // 2**20} MiB unpacked: "
            "save a sample of its rows"
        )


def check_shape(rows: int, columns: int) -> None:
    """Refuse a table with too many rows, columns or cells."""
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
        raise ValueError(
            f"the {form} file is damaged ({quoted(error)}): fetch or save it again"
        ) from None


@dataclass
class Log:
    """What the user is told about a table."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def pass_on(self, library: str, messages: Iterable[object]) -> None:
        """Repeat the first few of a library's warnings, which may say that it changed a value."""
        texts = dict.fromkeys(" ".join(str(message).split()) for message in messages)
        self.warnings += [f"{library} warns: {text}" for text in texts][:10]


@dataclass(eq=False)
class Table:
    """A data frame, with what its format says about it. The dicts go by a column's position."""

    frame: pd.DataFrame  # of floats, text or categories of text, indexed by the row's number
    log: Log
    units: dict[int, str] = field(default_factory=dict)
    excluded: dict[int, Reason | None] = field(default_factory=dict)  # declared as no numbers
    remarks: Sequence[str] = ()  # the file's comments and descriptions
    skipped: Sequence[str] = ()  # the notes on lines among or after the rows
    label: int | None = None  # the label by the format's convention
    unaligned_units: int | None = None  # a line of units that cannot be lined up with the columns
    points_may_group: bool = False  # whether 1.234 could well mean 1234
    markers: frozenset[str] = frozenset()  # the user's own marks for a missing value

    @property
    def lines(self) -> Array:
        """Where each row is in the file, shape (n,)."""
        return self.frame.index.to_numpy()

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The columns in order, each under a name of its own."""
        columns: dict[str, Column] = {}
        heading: Any
        for at, (heading, series) in enumerate(self.frame.items()):
            name = unicodedata.normalize("NFC", " ".join(heading.split())) or f"column {at + 1}"
            if name in columns:
                while name in columns:
                    name += f" (column {at + 1})"
                self.log.notes.append(
                    f"The name {quoted(heading)} is repeated, so one is called {quoted(name)}."
                )
            unit, excluded = self.units.get(at, ""), self.excluded.get(at)
            columns[name] = Column(name, series, at, not heading, unit, excluded, self.markers)
        return columns

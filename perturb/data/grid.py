"""A table as its format gives it: named columns with their units, before any has a role.

Every format is read into a `Grid`. It is held in memory, mostly as text, so its size is limited.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from perturb._checks import Array
from perturb._messages import option, quoted
from perturb.data.cells import (
    NUMBER,
    Reading,
    StoredNumber,
    is_gap,
    is_number,
    parse_reading,
    to_number,
)

MOST_BYTES = 256 * 2**20
MOST_ROWS = 1_000_000
MOST_COLUMNS = 50_000
MOST_CELLS = 20_000_000
LARGEST_VALUE = 1e100  # so that sums of squares stay finite
MOST_CATEGORIES = 20


def check_bytes(size: int) -> None:
    """Refuse a file whose unpacked size is past the limit."""
    if size > MOST_BYTES:
        raise ValueError(
            f"the file is past the limit of {MOST_BYTES // 2**20} MiB unpacked: "
            "save a sample of its rows"
        )


def check_shape(rows: int, columns: int) -> None:
    """Refuse a table with too many rows, columns or cells."""
    for count, most, what in [
        (rows, MOST_ROWS, "rows"),
        (columns, MOST_COLUMNS, "columns"),
        (rows * columns, MOST_CELLS, "cells"),
    ]:
        if count > most:
            raise ValueError(f"the table is past the limit of {most:,} {what}: save a part of it")


class Declared(Enum):
    """What a format says that a column holds."""

    CATEGORIES = auto()
    TEXT = auto()
    DATES = auto()
    INDEX = auto()
    OBJECTS = auto()


class Readings(NamedTuple):
    """A column's numbers, each of shape (n,)."""

    values: Array  # NaN for a gap. At a limit, the bound if the cell gives one
    errors: Array  # NaN where the cell gives none


@dataclass(frozen=True, eq=False)
class Column:
    """The cells under one name."""

    name: str
    cells: Array  # (n,) text as objects, or floats
    lines: Array  # (n,) where each row is in the file
    is_unnamed: bool = False  # in the file
    unit: str = ""  # from a row of units or the format's metadata
    declared: Declared | None = None
    markers: frozenset[str] = frozenset()  # the user's own marks for a missing value

    @cached_property
    def _plain(self) -> Array | None:
        """The values, if Python reads every cell as it stands: the usual, fast case."""
        if self.cells.dtype != object:
            return self.cells
        try:
            values = np.where(self.cells == "", "nan", self.cells).astype(np.float64)
        except ValueError:
            return None
        return None if "_" in "".join(self.cells) else values  # Python reads 2024_01 as 202401

    @cached_property
    def readings_by_cell(self) -> dict[str, Reading]:
        """The cells that are limits, or values with errors."""
        if self._plain is not None or self.declared is Declared.CATEGORIES:
            return {}
        texts = (cell for cell in set(self.cells) if not is_number(cell))
        return {cell: reading for cell in texts if (reading := parse_reading(cell))}

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the column holds values, perhaps with a few slips, rather than text."""
        if self._plain is not None:
            return True
        counts = Counter(self.cells[~self._gaps(among_numbers=True)])
        readings = self.readings_by_cell
        sides = {cell: readings[cell].side for cell in counts if cell in readings}
        values = [cell for cell in counts if sides.get(cell) == 0 or is_number(cell)]
        n_values = sum(counts[cell] for cell in values)
        n_limits = sum(counts[cell] for cell in sides if sides[cell])
        n_words = counts.total() - n_values - n_limits
        # Bands such as "<30", "30-40" and ">40" are categories.
        if not n_words:
            return n_values > 0 or len(set(sides.values())) == 1
        return n_values >= n_words + (n_limits if len(values) <= 2 else 0)

    @cached_property
    def missing(self) -> Array:
        """Which cells hold nothing, shape (n,)."""
        if self._plain is None:
            return self._gaps(among_numbers=self.is_numeric)
        marked = np.isin(self._plain, self._marked_values)
        if self.markers and self.cells.dtype == object:
            marked |= self._gaps(among_numbers=True)
        return np.isnan(self._plain) | marked

    @cached_property
    def _marked_values(self) -> list[float]:
        values = [to_number(marker.replace(",", "."), ".") for marker in self.markers]
        with np.errstate(over="ignore"):  # binary formats may hold them in single precision
            return values + np.array(values, dtype=np.float32).tolist()

    def _gaps(self, *, among_numbers: bool) -> Array:
        def is_marked(cell: str) -> bool:
            number = self.readings_by_cell.get(cell, Reading(cell)).value.replace(",", ".")
            return cell in self.markers or to_number(number, ".") in self._marked_values

        if self.declared is Declared.CATEGORIES:  # a declared "NA" is a category
            gaps = {""}
        else:
            gaps = {cell for cell in set(self.cells) if is_gap(cell, among_numbers=among_numbers)}
        if self.markers:
            gaps.update(filter(is_marked, set(self.cells)))
        return np.array([cell in gaps for cell in self.cells], dtype=bool)

    @cached_property
    def sides(self) -> Array:
        """`UPPER` or `LOWER` where a cell is a limit, and 0 elsewhere, shape (n,)."""
        sides = {cell: reading.side for cell, reading in self.readings_by_cell.items()}
        if not sides:
            return np.zeros(len(self.cells), dtype=np.int8)
        return np.array([sides.get(cell, 0) for cell in self.cells], dtype=np.int8) * ~self.missing

    @property
    def has_errors(self) -> bool:
        """Whether cells give errors along with their values."""
        return self.is_numeric and any(cell.errors for cell in self.readings_by_cell.values())

    @cached_property
    def rough_values(self) -> Array:
        """The filled cells, to judge the column by before the decimal mark is known."""
        if self._plain is not None:
            return self._plain[~self.missing]
        filled = self.cells[~self.missing]
        return np.array([to_number(cell.replace(",", "."), ".") for cell in filled])

    @cached_property
    def whole_numbers(self) -> Array | None:
        """The filled cells as whole numbers, or None if any is something else."""
        if not self.is_numeric:
            return None
        values = self.rough_values
        is_whole = np.isfinite(values).all() and (values == np.round(values)).all()
        return values if is_whole else None

    @cached_property
    def categories(self) -> Array:
        """Each cell as a class: a whole number (so 1, +1 and 1.0 agree) or its text."""
        whole = self.whole_numbers
        if whole is None or np.abs(whole).max(initial=0) > 2**53:
            return np.array([str(cell) for cell in self.cells], dtype=object)
        values = np.zeros(len(self.cells), dtype=np.int64)
        values[~self.missing] = whole
        return values

    @cached_property
    def texts(self) -> Array:
        """The cells as the file spells them, so that an id keeps its leading zeros."""
        texts = self.cells if self.cells.dtype == object else self.categories
        return np.where(self.missing, "", texts.astype(str))

    @cached_property
    def n_distinct(self) -> int:
        """How many different values the filled cells hold."""
        return len(set(self.categories[~self.missing].tolist()))

    @property
    def has_few_values(self) -> bool:
        """Whether the values are few, and repeat as categories do."""
        return self.n_distinct <= min(MOST_CATEGORIES, max(2, np.sum(~self.missing) / 2))

    def numbers(self, decimal: str) -> Array:
        """Return floats of shape (n,), NaN at gaps and limits. Any other text is refused."""
        return np.where(self.sides, np.nan, self.read(decimal).values)

    def read(self, decimal: str) -> Readings:
        """Return the values, and the errors that the cells give. Any other text is refused."""
        errors, unbounded = np.full(len(self.cells), np.nan), np.zeros(len(self.cells), dtype=bool)
        if self._plain is not None and (decimal == "." or self.cells.dtype != object):
            values = self._plain
        else:
            values = np.array([to_number(cell, decimal) for cell in self.cells])
            for index in np.flatnonzero(np.isnan(values)):
                if reading := self.readings_by_cell.get(self.cells[index]):
                    values[index], errors[index] = reading.evaluate(decimal)
                    unbounded[index] = not reading.value
        bad = np.flatnonzero(~np.isfinite(values) & ~self.missing & ~unbounded)
        if bad.size:
            raise ValueError(
                f"{self.place(bad[0])}, which is not a finite number: {self._advice(bad, decimal)}"
            )
        values, errors = np.where(self.missing, np.nan, [values, errors])
        if (huge := np.fmax(np.abs(values), errors) > LARGEST_VALUE).any():
            raise ValueError(
                f"{self.place(int(huge.argmax()))}, past the limit of {LARGEST_VALUE:g}: change "
                f"the column's units, or declare the value with {option('missing')}"
            )
        return Readings(values, errors)

    def _advice(self, bad: Array, decimal: str) -> str:
        cell = str(self.cells[bad[0]])
        if is_number(cell) and not NUMBER[decimal].fullmatch(cell):
            return f"the decimal mark is {decimal!r}; mend it or give {option('decimal')}"
        advice = (
            f"mend it, declare it with {option('missing')}, or give the column to {option('drop')}"
        )
        if self.has_few_values:
            advice += f" or {option('categorical')}"
        if bad.tolist() == [0] and self.cells.dtype == object:
            advice += f"; if that row is the header, give {option('header')}"
        return advice

    def place(self, index: int) -> str:
        """Point at one cell, for a message."""
        return (
            f"column {quoted(self.name)} holds {quoted(self.cells[index])} "
            f"in row {self.lines[index]}"
        )


@dataclass(frozen=True)
class Grid:
    """Named columns, with what the format says about them."""

    columns: dict[str, Column]
    lines: Array  # (n,) where each row is in the file
    notes: list[str]
    warnings: list[str] = field(default_factory=list)
    skipped_above: list[str] = field(default_factory=list)  # the notes on lines above the table
    skipped_below: list[str] = field(default_factory=list)  # and on lines among or after its rows
    remarks: list[str] = field(default_factory=list)  # the file's comments and descriptions
    stray_units: int | None = None  # a line of units that cannot be lined up with the columns
    label: str | None = None  # the label by the format's convention
    points_may_group: bool = False  # whether 1.234 could well mean 1234

    @classmethod
    def of(
        cls,
        headings: Sequence[str],
        cells: Iterable[Array],
        lines: Array,
        notes: list[str],
        *,
        units: Sequence[str] = (),
        declared: Sequence[Declared | None] = (),
    ) -> "Grid":
        """Give every column a name of its own, and note those that had to change."""
        columns: dict[str, Column] = {}
        for at, (heading, column) in enumerate(zip(headings, cells, strict=True)):
            name = " ".join(heading.split()) or f"column {at + 1}"
            if name in columns:
                while name in columns:
                    name += f" (column {at + 1})"
                notes = [
                    *notes,
                    f"The name {quoted(heading)} is repeated, so one is called {quoted(name)}.",
                ]
            unit, kind = units[at] if units else "", declared[at] if declared else None
            columns[name] = Column(name, column, lines, not heading, unit, kind)
        return cls(columns, lines, notes)

    def with_markers(self, markers: Iterable[str]) -> "Grid":
        """The same table, with these further marks for a missing value."""
        marks = frozenset(markers)
        columns = {name: replace(column, markers=marks) for name, column in self.columns.items()}
        return replace(self, columns=columns)


def find_decimal(columns: Iterable[Column], points_may_group: bool) -> str:
    """Return the decimal mark that the numbers prove, and refuse where 1,234 could be either."""
    texts = [column for column in columns if column.cells.dtype == object]
    if not points_may_group and not any("," in "".join(column.cells) for column in texts):
        return "."
    proof: dict[str, str] = {}  # by decimal mark, a cell that no other mark reads
    doubt: dict[str, str] = {}  # by the mark in it, a cell that both read, differently
    grouped = False
    for column in texts:
        for index in np.flatnonzero(~column.missing).tolist():
            cell = column.cells[index]
            reading = column.readings_by_cell.get(cell)
            for number in reading.numbers if reading else (cell,):
                marks = [] if isinstance(number, StoredNumber) else re.findall("[.,]", number)
                readers = [mark for mark in NUMBER if marks and NUMBER[mark].fullmatch(number)]
                found, key = (proof, readers[0]) if len(readers) == 1 else (doubt, "".join(marks))
                if readers and key not in found:
                    found[key] = column.place(index)
                grouped |= readers == [","] and "." in number
    if len(proof) == 2:
        raise ValueError(
            f"the file mixes decimal marks: {proof['.']}, but {proof[',']}; make them agree"
        )
    # Programs write 1.234 for a fraction even in countries that write 1,5, so that needs proof.
    if doubt and (not proof or ("," in proof and "." in doubt and not grouped)):
        raise ValueError(
            f"{doubt.get('.') or doubt[',']}, which could be a fraction or thousands: "
            f"give the decimal mark, '.' or ',', with {option('decimal')}"
        )
    return next(iter(proof), ".")

"""What a column holds: numbers, limits, error bars, categories and missing values."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import option, quoted
from perturb.data.cells import (
    NUMBER,
    Reading,
    StoredNumber,
    is_missing,
    is_number,
    parse_reading,
    to_number,
)

MAX_VALUE = 1e100  # so that sums of squares stay finite
MAX_CATEGORIES = 20
MAX_EXACT = 2**53  # past this a float loses digits, which an id cannot spare


class Reason(StrEnum):
    """Why a column is no feature."""

    ASKED = "as asked"
    EMPTY = "empty"
    SPARSE = "missing in most rows"
    MOSTLY_LIMITS = "limits or missing values in most rows"
    ONLY_LIMITS = "limits and no measurement"
    UNSAVED = "formulas with no saved values"
    ID = "an id or index"
    REPLICATE = "the number of a replicate"
    NAMES = "free text or names"
    TEXT = "declared to be text"
    CONSTANT_TEXT = "the same text in every row"
    MIXED = "numbers mixed with units or signs"
    DATES = "dates or times"
    OBJECTS = "lists or objects"
    ERRORS = "error bars that are not in use"
    FLAGS = "flags that mark limits"
    CORRELATIONS = "correlations or covariances"
    MULTIPLE = "the multiple of the error bars"
    COUNT = "the number of measurements in a mean"


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a `Table`. Every array has shape (n,), unless it is of the filled cells."""

    name: str
    series: pd.Series
    position: int
    is_unnamed: bool  # in the file
    unit: str
    excluded: Reason | None
    markers: frozenset[str]

    @cached_property
    def cells(self) -> Array:
        """Floats, or text as objects."""
        return self.series.to_numpy()

    @cached_property
    def is_nominal(self) -> bool:
        """Whether the format declares that the cells are categories."""
        return isinstance(self.series.dtype, pd.CategoricalDtype)

    @cached_property
    def _factorized(self) -> tuple[Array, Array]:
        return pd.factorize(self.cells, use_na_sentinel=False)

    def map(self, function: Callable[[str], Any], dtype: Any) -> Array:
        """Apply a function to the cells, once for each different one."""
        codes, distinct = self._factorized
        return np.array([function(cell) for cell in distinct], dtype=dtype)[codes]

    @cached_property
    def _floats(self) -> Array | None:
        """The values, if Python reads every cell as it stands: the usual, fast case."""
        if self.cells.dtype != object:
            return self.cells
        try:
            values = np.where(self.cells == "", "nan", self.cells).astype(np.float64)
        except ValueError:
            return None
        return None if "_" in "".join(self.cells) else values  # Python reads 2024_01 as 202401

    @cached_property
    def readings(self) -> dict[str, Reading]:
        """The cells that are limits, or values with errors."""
        if self._floats is not None or self.is_nominal:
            return {}
        texts = (cell for cell in self._factorized[1] if not is_number(cell))
        return {cell: reading for cell in texts if (reading := parse_reading(cell))}

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the column holds values, perhaps with a few slips, rather than text."""
        if self._floats is not None:
            return True
        filled = ~self._missing(among_numbers=True)
        is_value = self.map(lambda cell: cell in self.readings or is_number(cell), bool) & filled
        is_limit = is_value & (self._sides != 0)
        n_words, values = np.sum(filled & ~is_value), self.cells[is_value & ~is_limit]
        # Bands such as "<30", "30-40" and ">40" are categories.
        if not n_words:
            return len(values) > 0 or len(set(self._sides[is_limit])) == 1
        return bool(len(values) >= n_words + (is_limit.sum() if len(set(values)) <= 2 else 0))

    @cached_property
    def missing(self) -> Array:
        """Which cells hold nothing."""
        if self._floats is not None and not self.markers:
            return np.isnan(self._floats)
        if self.cells.dtype == object:
            return self._missing(among_numbers=self.is_numeric)
        return np.isnan(self.cells) | np.isin(self.cells, self._marked_values)

    @cached_property
    def _marked_values(self) -> list[float]:
        values = [to_number(marker.replace(",", "."), ".") for marker in self.markers]
        with np.errstate(over="ignore"):  # binary formats may hold them in single precision
            return values + np.array(values, dtype=np.float32).tolist()

    def _missing(self, *, among_numbers: bool) -> Array:
        def is_marked(cell: str) -> bool:
            number = self.readings.get(cell, Reading(cell)).value.replace(",", ".")
            return cell in self.markers or to_number(number, ".") in self._marked_values

        if self.is_nominal:  # a declared "NA" is a category
            usual = self.cells == ""
        else:
            usual = self.map(lambda cell: is_missing(cell, among_numbers=among_numbers), bool)
        return usual | self.map(is_marked, bool) if self.markers else usual

    @cached_property
    def filled(self) -> Array:
        """The cells that are not missing."""
        return self.cells[~self.missing]

    @cached_property
    def _sides(self) -> Array:
        if not self.readings:
            return np.zeros(len(self.cells), dtype=np.int8)
        return self.map(lambda cell: self.readings.get(cell, Reading(cell)).side, np.int8)

    @property
    def sides(self) -> Array:
        """`UPPER` or `LOWER` where a cell is a limit, and 0 elsewhere."""
        return self._sides * ~self.missing

    @cached_property
    def has_errors(self) -> bool:
        """Whether cells give errors along with their values."""
        return self.is_numeric and any(reading.errors for reading in self.readings.values())

    @cached_property
    def rough_values(self) -> Array:
        """The filled cells, or NaN for words, to judge by before the decimal mark is known."""
        values = self._floats
        if values is None:
            values = self.map(lambda cell: to_number(cell.replace(",", "."), "."), float)
        return values[~self.missing]

    @cached_property
    def is_integer(self) -> bool:
        """Whether every filled cell is a whole number."""
        values = self.rough_values if self.is_numeric else np.nan
        return bool(np.all(np.isfinite(values) & (values == np.round(values))))

    @cached_property
    def categories(self) -> Array:
        """Each cell as a class: a whole number (so 1, +1 and 1.0 agree) or its text."""
        if self.is_integer and np.abs(self.rough_values).max(initial=0) < MAX_EXACT:
            values = np.zeros(len(self.cells), dtype=np.int64)
            values[~self.missing] = self.rough_values
            # Declared categories such as 1 and 01 stay apart.
            if not self.is_nominal or len(set(self.filled)) == len(set(self.rough_values)):
                return values
        return self.map(str, object)

    @cached_property
    def texts(self) -> Array:
        """The cells as the file spells them, so that an id keeps its leading zeros."""
        texts = self.cells if self.cells.dtype == object else self.categories
        return np.where(self.missing, "", texts.astype(str))

    @cached_property
    def n_distinct(self) -> int:
        """How many different values the filled cells hold."""
        return len(pd.unique(self.categories[~self.missing] if self.is_integer else self.filled))

    @property
    def has_few_values(self) -> bool:
        """Whether the values are few, and repeat as categories do."""
        return self.n_distinct <= min(MAX_CATEGORIES, max(2, len(self.filled) / 2))

    def numbers(self, decimal: str) -> Array:
        """Return floats, with NaN at missing values and limits. Any other text is refused."""
        return np.where(self.sides, np.nan, self.read(decimal)[0])

    def read(self, decimal: str) -> Array:
        """Return the values and the errors in the cells, shape (2, n). Other text is refused.

        A limit's value is its bound. NaN stands for whatever a cell does not give.
        """

        def evaluate(cell: str) -> tuple[float, float]:
            reading = self.readings.get(cell)
            return reading.evaluate(decimal) if reading else (to_number(cell, decimal), np.nan)

        if self._floats is not None and (decimal == "." or self.cells.dtype != object):
            numbers = np.array([self._floats, np.full(len(self.cells), np.nan)])
        else:
            numbers = self.map(evaluate, float).T
        numbers[:, self.missing] = np.nan
        for at in np.flatnonzero(~np.isfinite(numbers[0]) & ~self.missing).tolist():
            if self.readings.get(self.cells[at], Reading("?")).value:
                advice = self._advice(at, decimal)
                raise ValueError(f"{self.place(at)}, which is not a finite number: {advice}")
        if (huge := (np.abs(numbers) > MAX_VALUE).any(axis=0)).any():
            raise ValueError(
                f"{self.place(huge.argmax())}, past the limit of {MAX_VALUE:g}: change "
                f"the column's units, or declare the value with {option('missing')}"
            )
        return numbers

    def _advice(self, at: int, decimal: str) -> str:
        cell = str(self.cells[at])
        if is_number(cell) and not NUMBER[decimal].fullmatch(cell):
            return f"the decimal mark is {decimal!r}; mend it or give {option('decimal')}"
        text = f"mend it, declare it with {option('missing')}, or give the column to "
        text += (
            f"{option('drop')} or {option('categorical') if self.has_few_values else option('id')}"
        )
        if at == 0 and self.cells.dtype == object:
            text += f"; if that row is the header, give {option('header')}"
        return text

    def place(self, at: Any) -> str:
        """Point at one cell, for a message."""
        row = self.series.index[at]
        return f"column {quoted(self.name)} holds {quoted(self.cells[at])} in row {row}"


def find_decimal(columns: Iterable[Column], points_may_group: bool) -> str:
    """Return the decimal mark that the numbers prove, and refuse where 1,234 could be either."""
    texts = [column for column in columns if column.cells.dtype == object]
    if not points_may_group and not any("," in "".join(column.cells) for column in texts):
        return "."
    proof: dict[str, str] = {}  # by decimal mark, a cell that no other mark reads
    ambiguous: dict[str, str] = {}  # by the mark in it, a cell that both read, differently
    grouped = False
    for column in texts:
        for cell in pd.unique(column.filled):
            for number in column.readings.get(cell, Reading(cell)).numbers:
                marks = [] if isinstance(number, StoredNumber) else re.findall("[.,]", number)
                readers = [mark for mark in NUMBER if marks and NUMBER[mark].fullmatch(number)]
                found, key = (proof, readers) if len(readers) == 1 else (ambiguous, marks)
                if readers and key[0] not in found:
                    found[key[0]] = column.place((column.cells == cell).argmax())
                grouped |= readers == [","] and "." in number
    if len(proof) == 2:
        raise ValueError(
            f"the file mixes decimal marks: {proof['.']}, but {proof[',']}; make them agree"
        )
    # Programs write 1.234 for a fraction even in countries that write 1,5, so that needs proof.
    if ambiguous and (not proof or ("," in proof and "." in ambiguous and not grouped)):
        raise ValueError(
            f"{ambiguous.get('.') or ambiguous[',']}, which could be a fraction or thousands: "
            f"give the decimal mark, '.' or ',', with {option('decimal')}"
        )
    return next(iter(proof), ".")

"""What a column holds: numbers, limits, error bars, categories and missing values."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import option, quoted
from perturb.data.cells import VALUE_START, Reading, StoredNumber, is_missing, is_value, parse_cell

MAX_VALUE = 1e100  # so that sums of squares stay finite
MAX_CATEGORIES = 20
MAX_EXACT = 2**53  # past this a float loses digits, which an id cannot spare


class Reason(StrEnum):
    """Why a column is no feature."""

    ASKED = "as asked"
    EMPTY = "empty"
    SPARSE = "missing in most rows"
    LIMITS = "limits or missing values in most rows"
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


class Notation(NamedTuple):
    """How a table writes its numbers."""

    decimal: str
    doubtful: str  # the marks with which 1,234 or 1.234 could be a fraction or thousands
    markers: Sequence[str]  # the user's own, for a missing value


@dataclass(eq=False)
class Column:
    """One column of a `Table`. Every array has shape (n,), unless it is of the filled cells."""

    name: str
    series: pd.Series
    position: int
    is_unnamed: bool  # in the file
    unit: str
    excluded: Reason | None
    notation: Notation

    def __post_init__(self) -> None:
        self.cells: Array = self.series.to_numpy()  # floats, or text as objects
        self.is_nominal = isinstance(self.series.dtype, pd.CategoricalDtype)  # by declaration
        self._numbers, self._errors, sides = self._parse()
        blank = self._blank(among_numbers=True)
        self.is_numeric = _are_values(self._numbers[~blank], sides[~blank])
        self.missing = blank if self.is_numeric else self._blank(among_numbers=False)
        self.filled = self.cells[~self.missing]
        self.sides = (sides * ~self.missing).astype(np.int8)  # `UPPER` or `LOWER` at a limit
        self.has_errors = self.is_numeric and not np.isnan(self._errors).all()  # in its own cells
        # These two are unchecked, with NaN for words and limits.
        self.values = np.where(self.missing | (sides != 0), np.nan, self._numbers)
        self.filled_values = values = self.values[~self.missing]
        is_whole = np.all(np.isfinite(values) & (values == np.round(values)))
        self.is_integer = bool(is_whole) and not self.has_errors
        self.is_discrete = self.is_integer or not self.is_numeric

    def _parse(self) -> Array:
        """The fields of each cell's `Reading`, shape (3, n). A word has the value NaN."""
        values, decimal = np.full(len(self.cells), np.nan), self.notation.decimal

        def parse(cell: str) -> Reading:
            # A number with the other decimal mark is infinite, so that it is refused on use.
            return parse_cell(cell, decimal) or Reading(np.inf if is_value(cell) else np.nan)

        if self.cells.dtype != object:
            values = self.cells
        elif (floats := _as_floats(self.cells, "." if self.is_nominal else decimal)) is not None:
            values = floats
        elif not self.is_nominal and VALUE_START.search("\n".join(self.cells)):
            return _map(parse, self.cells, float).T
        return np.array([values, np.full_like(values, np.nan), np.zeros_like(values)])

    def _blank(self, *, among_numbers: bool) -> Array:
        blank, markers = np.isnan(self._numbers), self.notation.markers
        if self.is_nominal:  # a declared "NA" is a category
            blank = self.cells == ""
        elif self.cells.dtype == object and blank.any():
            words = self.cells[blank]
            blank[blank] = _map(lambda x: is_missing(x, among_numbers=among_numbers), words, bool)
        if markers:
            numbers = pd.to_numeric([x.replace(",", ".") for x in markers], errors="coerce")
            with np.errstate(over="ignore"):  # binary formats may hold them in single precision
                numbers = np.r_[numbers, numbers.astype(np.float32)]
            blank |= np.isin(self._numbers, numbers[np.isfinite(numbers)])
            blank |= self.series.isin(markers).to_numpy()
        return blank

    @cached_property
    def categories(self) -> Array:
        """Each cell as a class: a whole number (so 1, +1 and 1.0 agree) or its text."""
        values = self.filled_values
        is_exact = self.is_integer and np.abs(values).max(initial=0) < MAX_EXACT
        # Declared categories such as 1 and 01 stay apart.
        if is_exact and not (self.is_nominal and len(set(self.filled)) > len(set(values))):
            return np.where(self.missing, 0, self._numbers).astype(np.int64)
        return _map(str, self.cells, object)

    @cached_property
    def texts(self) -> Array:
        """The cells as the file spells them, so that an id keeps its leading zeros."""
        texts = self.cells if self.cells.dtype == object else self.categories
        return np.where(self.missing, "", texts.astype(str))

    @cached_property
    def n_distinct(self) -> int:
        return len(pd.unique(self.categories[~self.missing] if self.is_integer else self.filled))

    @property
    def has_few_values(self) -> bool:
        """Whether the values are few, and repeat as categories do."""
        return self.n_distinct <= min(MAX_CATEGORIES, max(2, len(self.filled) / 2))

    def read(self) -> tuple[Array, Array]:
        """The values or bounds, and the errors in the cells. Any other text is refused."""
        decimal, doubtful, _ = self.notation
        if doubtful and self.cells.dtype == object:
            form = re.compile(rf"(?<![\d.,])[1-9]\d?\d?[{doubtful}]\d{{3}}(?![\d.,])")
            for at in np.flatnonzero(~self.missing) if form.search("\n".join(self.cells)) else ():
                if form.search(self.cells[at]) and not isinstance(self.cells[at], StoredNumber):
                    raise ValueError(
                        f"{self.place(at)}, which could be a fraction or thousands: give the "
                        f"decimal mark, '.' or ',', with {option('decimal')}"
                    )
        is_valid = (np.abs(self._numbers) <= MAX_VALUE) & ~(self._errors > MAX_VALUE)
        is_valid |= self.missing | (np.isinf(self._numbers) & (self.sides != 0))
        if is_valid.all():
            return np.where(self.missing, np.nan, self._numbers), self._errors
        at = is_valid.argmin()
        fault, cell = "which is not a finite number", str(self.cells[at])
        advice = f"declare it with {option('missing')}, or give the column to {option('drop')}"
        if np.isfinite(self._numbers[at]):
            fault = f"past the limit of {MAX_VALUE:g}"
        elif is_value(cell) and not parse_cell(cell, decimal):
            advice = f"since the decimal mark is {decimal!r}, or give {option('decimal')}"
        elif at == 0 and self.cells.dtype == object:
            advice += f"; if that row is the header, give {option('header')}"
        raise ValueError(f"{self.place(at)}, {fault}: mend it, {advice}")

    def numbers(self) -> Array:
        """Floats, with NaN at missing values and limits. Any other text is refused."""
        return np.where(self.sides, np.nan, self.read()[0])

    def place(self, at: Any) -> str:
        """Point at one cell, for a message."""
        row = self.series.index[at]
        return f"column {quoted(self.name)} holds {quoted(self.cells[at])} in row {row}"


def _are_values(numbers: Array, sides: Array) -> bool:
    """Whether filled cells hold values, perhaps with a few slips, rather than text."""
    plain, n_words = numbers[~np.isnan(numbers) & (sides == 0)], np.isnan(numbers).sum()
    # Bands such as "<30", "30-40" and ">40" are categories.
    if not n_words:
        return len(plain) > 0 or len(set(sides)) <= 1
    return bool(len(plain) >= n_words + (abs(sides).sum() if len(set(plain)) <= 2 else 0))


def _as_floats(cells: Array, decimal: str) -> Array | None:
    """The values, if Python reads every cell: the usual, fast case."""
    text = "".join(cells)
    if "_" in text or (decimal == "," and "." in text):  # Python reads 2024_01 as 202401
        return None
    if decimal == ",":
        cells = np.array([cell.replace(",", ".") for cell in cells], dtype=object)
    with suppress(ValueError):
        return np.where(cells == "", "nan", cells).astype(np.float64)
    return None


def _map(function: Callable[[Any], Any], cells: Array, dtype: Any) -> Array:
    """Apply a function once for each different cell."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return np.array([function(cell) for cell in distinct], dtype=dtype)[codes]

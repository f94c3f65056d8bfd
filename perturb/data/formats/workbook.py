"""xlsx workbooks, through openpyxl."""

import io
import re
import unicodedata
import warnings
import zipfile
import zlib
from bisect import bisect_right
from functools import cache
from itertools import islice
from typing import Any
from xml.etree.ElementTree import iterparse

from perturb._messages import import_extra, quoted
from perturb.data.cells import StoredNumber, is_value
from perturb.data.column import Reason
from perturb.data.formats.layout import Record, lay_out
from perturb.data.names import choose_table
from perturb.data.table import Options, Table, check_bytes, check_shape, damage

MAX_OPENING = 1000  # rows in which a sheet must show numbers
_FORMULA_OR_MERGE = re.compile(rb"[<:](f[ >/]|mergeCell )")
_LITERAL = re.compile(r'"([^"]*)"|\\(.)|[_*].|\[[^]]*\]')
# openpyxl lets through whatever its zip and XML readers raise.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, SyntaxError, TypeError)


class _Unsaved(str):
    """The empty cell of a formula whose value was not saved."""


def read_workbook(content: bytes, options: Options) -> Table:
    """The chosen sheet, or the only one that holds numbers."""
    openpyxl = import_extra("openpyxl", "xlsx", "xlsx")
    with (
        damage("xlsx", *_DAMAGE),
        zipfile.ZipFile(io.BytesIO(content)) as archive,
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        check_bytes(sum(member.file_size for member in archive.infolist()))
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        title = _choose_sheet(book, options.sheet)
        rows, xml = _sheet_rows(book[title]), archive.read(book[title]._worksheet_path)
        if _FORMULA_OR_MERGE.search(xml):
            _restore(rows, xml, b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"))
    width = max(map(len, rows.values()), default=0)
    records = [Record(at, cells + [""] * (width - len(cells))) for at, cells in rows.items()]
    table = lay_out(records, options, f"Read sheet {quoted(title)} of {len(book.worksheets)}")
    # openpyxl writes #VALUE! for what it cannot read. Its other warnings are about styles.
    for warning in caught if any("#VALUE!" in cells for cells in rows.values()) else ():
        warnings.warn(warning.message, stacklevel=1)
    for at, cells in enumerate(table.frame.to_numpy().T):
        units = {getattr(cell, "unit", "") for cell in cells} - {""}
        if _Unsaved in map(type, cells):
            table.excluded[at] = Reason.UNSAVED
        elif len(units) > 1:
            table.excluded[at] = Reason.MIXED
        elif units:
            table.units[at] = units.pop()
    return table


def _choose_sheet(book: Any, sheet: str | int | None) -> str:
    tables = []
    for page in book.worksheets:
        page.reset_dimensions()  # some programs write wrong ones, which would cut the table short
        opening = islice(page.values, MAX_OPENING if len(book.worksheets) > 1 else 0)
        filled = ([str(value).strip() for value in row if value is not None] for row in opening)
        # A cover or a page of remarks is no table.
        has_rows = sum(len(cells) > 1 and any(map(is_value, cells)) for cells in filled) > 2
        if sheet is not None or (page.sheet_state == "visible" and has_rows):
            tables.append(page.title)
    return choose_table(tables or [book.worksheets[0].title], sheet)


def _sheet_rows(page: Any) -> dict[int, list[str]]:
    rows: dict[int, list[str]] = {}
    width = 0
    for number, row in enumerate(page.iter_rows(), 1):
        cells = list(map(_sheet_cell, row))
        if any(cells):
            width = max(width, max(at for at, cell in enumerate(cells, 1) if cell))
            rows[number] = cells[:width]
        check_shape(number, 1)
        check_shape(len(rows), width)
    return rows


def _sheet_cell(cell: Any) -> str:
    """A number keeps what its format means: a percentage, a unit, or an id's leading zeros."""
    if type(value := cell.value) not in (int, float):
        return "" if value is None else unicodedata.normalize("NFC", str(value).strip())
    if (code := cell.number_format) == "General":
        return StoredNumber(value)
    if isinstance(value, int) and re.fullmatch("00+", code):
        return str(value).zfill(len(code))
    number = StoredNumber(value)
    number.is_percent, number.unit = _meaning(code)
    return number


@cache
def _meaning(code: str) -> tuple[bool, str]:
    """Whether a number format multiplies by 100, and the text that it shows after the digits."""
    positive = code.partition(";")[0]
    ending = re.split(r'[0#?](?=(?:[^"]*"[^"]*")*[^"]*$)|General', positive)[-1]
    unit = "".join(text + character for text, character in _LITERAL.findall(ending))
    return "%" in _LITERAL.sub("", positive), unit.strip(" )")


def _restore(rows: dict[int, list[str]], xml: bytes, is_stale: bool) -> None:
    """Mark formulas with no saved value, and fill merged rows. Streaming openpyxl shows neither."""
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

    formulas, merged = {}, []
    for _, element in iterparse(io.BytesIO(xml)):
        tag = element.tag.rpartition("}")[2]
        if tag == "c" and "r" in element.attrib and element.find("{*}f") is not None:
            saved = element.findtext("{*}v")
            if saved or element.get("t") != "str":  # which may well be an empty text
                formulas[coordinate_to_tuple(element.attrib["r"])] = saved
        elif tag == "mergeCell":
            merged.append(range_boundaries(element.attrib["ref"]))
        elif tag == "row":
            element.clear()

    def put(row: int, column: int, cell: str) -> None:
        check_shape(len(rows), column)
        rows[row] += [""] * (column - len(rows[row]))
        rows[row][column - 1] = cell

    # Some programs save 0 for every formula, and ask for them to be computed on opening.
    are_placeholders = is_stale and set(formulas.values()) == {"0"}
    for (row, column), saved in formulas.items():
        if row in rows and (are_placeholders or not saved):
            put(row, column, _Unsaved())
    numbers = list(rows)
    for column, top, _, bottom in merged:
        cells = rows.get(top, [])
        if column <= len(cells) and any(map(is_value, cells)):  # not a heading over its unit
            for row in numbers[bisect_right(numbers, top) : bisect_right(numbers, bottom)]:
                put(row, column, cells[column - 1])

"""From a file or a table in memory to its grid. The content, not the name, gives the format."""

import os
from pathlib import Path
from typing import Any

from perturb._checks import as_count
from perturb._messages import option
from perturb.data.formats import arff, astronomy, frames, libsvm, packing, text, workbook
from perturb.data.grid import Grid
from perturb.data.names import as_list

# How other files that hold tables begin. Naming them beats advice about encodings.
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an xls workbook, or one with a password",
    b"\x89HDF": "HDF5",
    b"CDF\x01": "NetCDF",
    b"CDF\x02": "NetCDF",
    b"ARROW1\0": "Arrow (Feather)",
    b"\x93NUMPY": "a NumPy array",
    b"SQLite format 3": "an SQLite database",
    b"MATLAB 5": "a MATLAB file",
    b"RDX2\n": "R data",
    b"RDX3\n": "R data",
    b"X\n\0\0\0": "R data",
    b"$FL2": "SPSS data",
    b"<stata_dta>": "Stata data",
    b"\x80\x04\x95": "a Python pickle",
    b"\x80\x05\x95": "a Python pickle",
    b"%PDF-": "a PDF",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!\x1a": "a RAR archive",
}


def read_grid(
    source: Any,
    *,
    label: str | int | None = None,
    missing: Any = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
) -> Grid:
    """Read any supported table into named columns. The options are those of `read_table`."""
    if isinstance(header, bool):
        raise TypeError(f"{option('header')} must be a line number, or 0 for none, not {header}")
    header = None if header is None else as_count(header, option("header"), least=0)
    if isinstance(source, str | os.PathLike):
        content, sheet, notes = packing.unpack(Path(source).expanduser(), sheet)
        label = label if isinstance(label, str) else None
        grid = _read_content(content, label, encoding, separator, header, sheet)
        grid.notes[:0] = notes
    else:
        _refuse_sheet(sheet)
        grid = frames.read_object(source)
    if not (len(grid.lines) and grid.columns):
        raise ValueError("the table has no rows of data")
    return grid.with_markers(as_list(missing, "missing"))


def _read_content(
    content: bytes,
    label: str | None,
    encoding: str | None,
    separator: str | None,
    header: int | None,
    sheet: str | int | None,
) -> Grid:
    if content.startswith(packing.ZIP):
        return workbook.read_workbook(content, sheet=sheet, header=header, label=label)
    if content.startswith(b"SIMPLE  ="):
        return astronomy.read_fits(content, sheet)
    if astronomy.is_votable(content):
        return astronomy.read_votable(content, sheet)
    if content.startswith(b"PAR1\x15") or content[:4] == content[-4:] == b"PAR1":
        _refuse_sheet(sheet)
        return frames.read_parquet(content)
    for start, form in _UNREAD.items():
        if content.startswith(start):
            raise ValueError(
                f"the file is {form}, which is not read: save the table as CSV or xlsx"
            )
    lines = text.decode_lines(content, encoding)
    for is_format, read in (
        (arff.is_arff, arff.read_arff),
        (astronomy.is_cds, astronomy.read_cds),
        (libsvm.is_libsvm, libsvm.read_libsvm),
    ):
        if separator is None and is_format(lines):
            _refuse_sheet(sheet)
            return read(lines)
    return text.read_delimited(lines, separator=separator, header=header, sheet=sheet, label=label)


def _refuse_sheet(sheet: str | int | None) -> None:
    if sheet is not None:
        raise ValueError(f"{option('sheet')} is for files of several tables, and this is not one")

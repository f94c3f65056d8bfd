"""From a file or a table in memory to a `Table`. The content, not the name, gives the format."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from perturb._messages import option
from perturb.data.formats import arff, astronomy, frames, libsvm, packing, text, workbook
from perturb.data.names import as_list
from perturb.data.options import Options
from perturb.data.table import Table

NPY = b"\x93NUMPY"
# How other files that hold tables begin. Naming them beats advice about encodings.
_UNREAD: dict[bytes | tuple[bytes, ...], str] = {
    b"\xd0\xcf\x11\xe0": "an xls workbook, or one with a password",
    b"\x89HDF": "HDF5",
    (b"CDF\x01", b"CDF\x02"): "NetCDF",
    b"ARROW1\0": "Arrow (Feather)",
    b"SQLite format 3": "an SQLite database",
    b"MATLAB 5": "a MATLAB file",
    (b"RDX2\n", b"RDX3\n", b"X\n\0\0\0"): "R data",
    b"$FL2": "SPSS data",
    b"<stata_dta>": "Stata data",
    (b"\x80\x04\x95", b"\x80\x05\x95"): "a Python pickle",
    b"%PDF-": "a PDF",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!\x1a": "a RAR archive",
}


def load_table(source: Any, options: Options) -> Table:
    """Read any supported file, data frame or astropy table."""
    if isinstance(source, str | os.PathLike):
        content, sheet, notes = packing.unpack(Path(source).expanduser(), options.sheet)
        if content.startswith(NPY):
            raise ValueError(
                "the file is a NumPy array, which names no columns: save a table as CSV. For a "
                f"Gram matrix, run perturb edits {shlex.quote(str(source))} --kernel precomputed "
                "--out edits --labels labels.txt, with each row's label on a line of labels.txt"
            )
        table = _read_content(content, replace(options, sheet=sheet), notes)
        table.log.notes += notes
    else:
        _refuse_sheet(options.sheet)
        table = frames.read_object(source)
    if table.frame.empty:
        raise ValueError("the table has no rows of data")
    table.markers = frozenset(as_list(options.missing, "missing"))
    return table


def _read_content(content: bytes, options: Options, notes: list[str]) -> Table:
    if content.startswith(packing.ZIP):
        return workbook.read_workbook(content, options)
    if content.startswith(b"SIMPLE  ="):
        return astronomy.read_fits(content, options.sheet)
    if astronomy.is_votable(content):
        return astronomy.read_votable(content, options.sheet)
    if content.startswith(b"PAR1\x15") or content[:4] == content[-4:] == b"PAR1":
        _refuse_sheet(options.sheet)
        return frames.read_parquet(content)
    for start, form in _UNREAD.items():
        if content.startswith(start):
            raise ValueError(f"the file is {form}, which is not read: save it as CSV or xlsx")
    lines, encoding = text.decode_lines(content, options.encoding)
    notes.append(f"The text's encoding is {encoding}.")
    for is_format, read in (
        (astronomy.is_ecsv, astronomy.read_ecsv),
        (astronomy.is_ipac, astronomy.read_ipac),
        (astronomy.is_cds, astronomy.read_cds),
        (arff.is_arff, arff.read_arff),
        (libsvm.is_libsvm, libsvm.read_libsvm),
    ):
        if options.separator is None and is_format(lines):
            _refuse_sheet(options.sheet)
            return read(lines)
    return text.read_delimited(lines, options)


def _refuse_sheet(sheet: str | int | None) -> None:
    if sheet is not None:
        raise ValueError(f"{option('sheet')} is for files of several tables, and this is not one")

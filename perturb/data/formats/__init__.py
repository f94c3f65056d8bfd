"""From a file or a table in memory to a `Table`. The content, not the name, gives the format.

Nothing is written to disk, or unpacked past the size limit.
"""

import bz2
import gzip
import io
import lzma
import os
import re
import shlex
import unicodedata
import warnings
import zlib
from dataclasses import replace
from pathlib import Path
from tarfile import TarError, TarFile
from typing import Any
from zipfile import BadZipFile, ZipFile

import pandas as pd

from perturb._messages import option, quoted
from perturb.data import table as limits
from perturb.data.formats import astronomy, frames, learning, text, workbook
from perturb.data.names import choose_table
from perturb.data.table import Options, Table, check_bytes, damage

MAX_LAYERS = 4  # of packing
MAX_OPENING = 10_000  # lines in which a format must declare itself
MAX_WARNINGS = 10  # of a library's that are passed on

_OPENERS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
_SIGNATURES = {
    "zip or xlsx": rb"PK\x03\x04",
    "tar": rb"(?s).{257}ustar(\x0000|  \0)",
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "FITS": rb"SIMPLE  =",
    "VOTable": rb"(?s)(\xef\xbb\xbf)?\s*(?=<).{0,10000}?<(\w+:)?VOTABLE\b",
    "NumPy": rb"\x93NUMPY",
    "Parquet": rb"(?s)PAR1(\x15|.*PAR1\Z)",
    # These are not read, but naming them beats advice about encodings.
    "an xls workbook, or one with a password": rb"\xd0\xcf\x11\xe0",
    "HDF5, NetCDF or MATLAB data": rb"\x89HDF|CDF[\x01\x02]|MATLAB 5",
    "Arrow (Feather)": rb"ARROW1\0",
    "an SQLite database": rb"SQLite format 3",
    "R, SPSS or Stata data": rb"RDX[23]\n|X\n\0\0\0|\$FL2|<stata_dta>",
    "a Python pickle": rb"\x80[\x04\x05]\x95",
    "a PDF": rb"%PDF-",
    "a Zstandard, 7z or RAR archive": rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
}
_TEXT_SIGNATURES = {  # with no blank lines
    "ECSV": r"# %ECSV",
    # The names stand between bars, and the rows under them have none, as Markdown's do.
    "IPAC": r"(\\.*\n)*+(\|.*\| *\n){1,4}+[^|\n]+(\n|$)",
    "CDS": r"(?i)(.*\n)*?byte-by-byte description",
    "ARFF": r"(?i)([ \t]*[%#].*\n)*+(.*\n){0,4}?[ \t]*@(relation|attribute)",
    # After any lines with only a label, there are index:value pairs.
    "LIBSVM": r"([-+.\d \t]*([#%].*)?\n)*+(.*\n){0,4}?"
    r"[ \t]*[-+.,\deE]+([ \t]+(qid|\d+):[^\s:,;|]+)+[ \t]*(#|\n|$)",
}
# zipfile raises a RuntimeError for a password or an unknown method.
_DAMAGE = OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, BadZipFile, TarError
_NO_TABLE = re.compile(r"(.*/)?(\.[^/]*|(readme|licen[cs]e)[^/]*)|__MACOSX/.*", re.I)


def load_table(source: Any, options: Options) -> Table:
    notes: list[str] = []
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", UserWarning)  # which may say that a value was changed
        if isinstance(source, str | os.PathLike):
            content, form, sheet = unpack(source, options.sheet, notes)
            if form == "NumPy":
                raise ValueError(
                    "the file is a NumPy array, which names no columns: save a table as CSV. For a "
                    f"Gram matrix, run {gram_command(source, has_labels=False)}"
                )
            table = _read_content(content, form, replace(options, sheet=sheet), notes)
        elif isinstance(source, pd.DataFrame):
            table = _one_table("a table in memory", frames.from_frame(source, {}), options)
        elif hasattr(source, "colnames"):
            table = _one_table("a table in memory", frames.from_astropy(source), options)
        else:
            kind = type(source).__name__
            raise TypeError(f"path must be a path, a data frame or an astropy table, not a {kind}")
    if table.frame.empty:
        raise ValueError("the table has no rows of data")
    messages = dict.fromkeys(" ".join(str(warning.message).split()) for warning in caught)
    table.warnings += [f"In reading the file: {message}" for message in messages][:MAX_WARNINGS]
    names = (unicodedata.normalize("NFC", " ".join(name.split())) for name in table.frame)
    table.frame.columns, table.options = pd.Index(names), options
    table.notes += notes
    return table


def gram_command(path: object, *, has_labels: bool) -> str:
    """The command that takes a file as a Gram matrix."""
    command = f"perturb edits {shlex.quote(str(path))} --kernel precomputed --out edits"
    return command if has_labels else f"{command} --labels labels.txt, with a label on each line"


def _read_content(content: bytes, form: str, options: Options, notes: list[str]) -> Table:
    if form == "zip or xlsx":
        return workbook.read_workbook(content, options)
    if form == "FITS":
        return astronomy.read_fits(content, options.sheet)
    if form == "VOTable":
        return astronomy.read_votable(content, options.sheet)
    if form == "Parquet":
        return _one_table(form, frames.read_parquet(content), options)
    if form:
        raise ValueError(f"the file is {form}, which is not read: save it as CSV or xlsx")
    lines, encoding = text.decode_lines(content, options.encoding)
    notes.append(f"The text's encoding is {encoding}.")
    opening = "" if options.separator else "\n".join(filter(str.strip, lines[:MAX_OPENING]))
    for form in (form for form, start in _TEXT_SIGNATURES.items() if re.match(start, opening)):
        read = {"ARFF": learning.read_arff, "LIBSVM": learning.read_libsvm}.get(form)
        return _one_table(form, read(lines) if read else astronomy.read_text(lines, form), options)
    return text.read_delimited(lines, options)


def _one_table(form: str, table: Table, options: Options) -> Table:
    if options.sheet is not None:
        raise ValueError(f"{option('sheet')} is for files of several tables, and this is not one")
    table.notes.append(f"Read as {form}.")
    return table


def unpack(path: Any, sheet: Any, notes: list[str]) -> tuple[bytes, str, Any]:
    """The table's own bytes, any binary format, and `sheet` unless it chose an archive's file."""
    stream: Any = Path(path).expanduser().open("rb")
    form = "packed"
    for _ in range(MAX_LAYERS + 1):
        with damage(form, *_DAMAGE), stream:
            content = stream.read(limits.MAX_BYTES + 1)
        check_bytes(len(content))
        form = next((form for form, start in _SIGNATURES.items() if re.match(start, content)), "")
        with damage(form, *_DAMAGE):
            if form in _OPENERS:
                stream = _OPENERS[form](io.BytesIO(content))
                continue
            sizes, open_member = _members(content, form)
            if not sizes or "[Content_Types].xml" in sizes:  # which marks a workbook
                return content, form, sheet
            if not (names := [name for name in sizes if not _NO_TABLE.fullmatch(name)]):
                raise ValueError("the archive holds no table")
            name, sheet = (choose_table(names, sheet), None) if names[1:] else (names[0], sheet)
            check_bytes(sizes[name])
            stream = open_member(name)
            notes.append(f"Took {quoted(name)} from the archive.")
    raise ValueError("the file is packed many times over: unpack it first")


def _members(content: bytes, form: str) -> tuple[dict[str, int], Any]:
    """The sizes of an archive's files, and the function that opens one."""
    if form == "tar":
        tar = TarFile(fileobj=io.BytesIO(content))
        return {file.name: file.size for file in tar if file.isfile()}, tar.extractfile
    if form != "zip or xlsx":
        return {}, None
    archive = ZipFile(io.BytesIO(content))
    sizes = {file.filename: file.file_size for file in archive.infolist() if not file.is_dir()}
    if "xl/workbook.bin" in sizes or {"mimetype", "content.xml"} <= set(sizes):
        raise ValueError("the file is xlsb or ods, which are not read: save it as CSV or xlsx")
    return sizes, archive.open

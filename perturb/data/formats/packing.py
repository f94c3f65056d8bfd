"""Compressed files and archives. Nothing is written to disk, or unpacked past the size limit."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

from perturb._messages import quoted
from perturb.data import table
from perturb.data.names import choose_table

ZIP = b"PK\x03\x04"

_SIGNATURES = {
    "zip or xlsx": ZIP,
    "tar": rb"(?s).{257}ustar(\x0000|  \0)",
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
}
_STREAMS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
_MAX_LAYERS = 4
# zipfile raises a RuntimeError for a password or an unknown method.
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError)
_NO_TABLE = re.compile(r"(.*/)?(\.[^/]*|(readme|licen[cs]e)[^/]*)|__MACOSX/.*", re.I)

Sheet = str | int | None


def unpack(path: Path, sheet: Sheet) -> tuple[bytes, Sheet, list[str]]:
    """The table's own bytes; `sheet`, unless it chose an archive's file; and notes."""
    table.check_bytes(path.stat().st_size)
    content, notes = _read_bounded(path.open("rb")), []
    for _ in range(_MAX_LAYERS):
        form = next((form for form, start in _SIGNATURES.items() if re.match(start, content)), "")
        with table.damage(form, *_DAMAGE, zipfile.BadZipFile, tarfile.TarError):
            if form in _STREAMS:
                content = _read_bounded(_STREAMS[form](io.BytesIO(content)))
            elif form and (member := _read_member(content, sheet)):
                name, content, sheet = member
                notes.append(f"Took {quoted(name)} from the archive.")
            else:
                return content, sheet, notes
    raise ValueError("the file is packed many times over: unpack it first")


def _read_bounded(stream: Any) -> bytes:
    with stream:
        content: bytes = stream.read(table.MAX_BYTES + 1)
    table.check_bytes(len(content))
    return content


def _read_member(content: bytes, sheet: Sheet) -> tuple[str, bytes, Sheet] | None:
    """The archive's chosen file, or None if the archive is an xlsx workbook."""
    archive: Any
    if is_zip := content.startswith(ZIP):
        archive = zipfile.ZipFile(io.BytesIO(content))
        sizes = {file.filename: file.file_size for file in archive.infolist() if not file.is_dir()}
        if "xl/workbook.bin" in sizes or {"mimetype", "content.xml"} <= set(sizes):
            kind = "xlsb" if "xl/workbook.bin" in sizes else "OpenDocument (ods)"
            raise ValueError(f"the file is {kind}, which is not read: save it as CSV or xlsx")
        if "[Content_Types].xml" in sizes:
            return None
    else:
        archive = tarfile.TarFile(fileobj=io.BytesIO(content))
        sizes = {file.name: file.size for file in archive if file.isfile()}
    names = [name for name in sizes if not _NO_TABLE.fullmatch(name)]
    if not names:
        raise ValueError("the archive holds no table")
    name, sheet = (names[0], sheet) if len(names) == 1 else (choose_table(names, sheet), None)
    table.check_bytes(sizes[name])
    return name, _read_bounded(archive.open(name) if is_zip else archive.extractfile(name)), sheet

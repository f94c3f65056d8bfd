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

_STREAMS: dict[str, tuple[bytes, Any]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9]1AY&SY", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
_MAX_LAYERS = 4
# zipfile raises a RuntimeError for a password or an unknown method.
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError)
_NO_TABLE = re.compile(r"(.*/)?(\.[^/]*|(readme|licen[cs]e)[^/]*)|__MACOSX/.*", re.I)

Sheet = str | int | None


def unpack(path: Path, sheet: Sheet) -> tuple[bytes, Sheet, list[str]]:
    """The table's own bytes; `sheet`, unless it chose an archive's file; and notes."""
    table.check_bytes(path.stat().st_size)
    with path.open("rb") as file:
        content = _read_bounded(file)
    notes = []
    for _ in range(_MAX_LAYERS):
        form = _packing_of(content)
        try:
            if form in _STREAMS:
                with _STREAMS[form][1](io.BytesIO(content)) as stream:
                    content = _read_bounded(stream)
            elif form and (member := _read_member(content, form, sheet)):
                name, content, sheet = member
                notes.append(f"Took {quoted(name)} from the {form} archive.")
            else:
                return content, sheet, notes
        except (*_DAMAGE, zipfile.BadZipFile, tarfile.TarError) as error:
            what = "zip or xlsx" if form == "zip" else form
            raise ValueError(f"the {what} file is damaged ({error}): fetch it again") from None
    raise ValueError("the file is packed many times over: unpack it first")


def _packing_of(content: bytes) -> str | None:
    if content.startswith(ZIP):
        return "zip"
    if content[257:265] in (b"ustar\x0000", b"ustar  \0"):
        return "tar"
    return next((form for form, (start, _) in _STREAMS.items() if re.match(start, content)), None)


def _read_bounded(stream: Any) -> bytes:
    content: bytes = stream.read(table.MAX_BYTES + 1)
    table.check_bytes(len(content))
    return content


def _read_member(content: bytes, form: str, sheet: Sheet) -> tuple[str, bytes, Sheet] | None:
    """The archive's chosen file, or None if the archive is an xlsx workbook."""
    archive: Any
    if form == "zip":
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
        raise ValueError(f"the {form} archive holds no table")
    name, sheet = (names[0], sheet) if len(names) == 1 else (choose_table(names, sheet), None)
    table.check_bytes(sizes[name])
    with archive.open(name) if form == "zip" else archive.extractfile(name) as stream:
        return name, _read_bounded(stream), sheet

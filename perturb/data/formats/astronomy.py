"""FITS, VOTable, ECSV, IPAC and CDS, through astropy. It is given bytes, and never an address.

`load_table` passes astropy's warnings on, and restores the filters that are set here.
"""

import io
import math
import re
import warnings
from dataclasses import replace
from typing import Any
from xml.parsers import expat

import numpy as np
import pandas as pd

from perturb._messages import import_extra, quoted
from perturb.data.formats.frames import from_astropy
from perturb.data.names import choose_table
from perturb.data.table import Table, check_bytes, check_shape, damage

_OLD_VERSION = re.compile(rb"""(<(?:\w+:)?VOTABLE\b[^>]*\sversion\s*=\s*["']v?)1\.[012]""")
_NULLS = [(mark, "0") for mark in ("", "null", "NULL", "NA", "?")]  # Gaia's ECSV has "null"
_VALUE_CHANGED = ("W30", "W31", "W46", "W49", "W51", "E02")  # the rest are about conformance


def read_fits(content: bytes, sheet: str | int | None) -> Table:
    """The chosen table, or the only one."""
    fits = import_extra("astropy.io.fits", "astro", "FITS")
    from astropy.table import MaskedColumn
    from astropy.table import Table as AstropyTable

    warnings.simplefilter("ignore", fits.verify.VerifyWarning)  # which is about conformance
    with damage("FITS", Exception):
        hdus = fits.open(io.BytesIO(content), lazy_load_hdus=False)
    tables = [hdu for hdu in hdus if type(hdu) in (fits.BinTableHDU, fits.TableHDU)]
    hdu, note = _choose(tables, sheet, "FITS")
    if hdu.header.get("ZTABLE"):
        raise ValueError("the FITS table is tile-compressed: unpack it with funpack")
    rows, columns, width = (hdu.header.get(key, 0) for key in ("NAXIS2", "TFIELDS", "NAXIS1"))
    check_shape(rows, columns)
    check_bytes(rows * width)
    with damage("FITS", Exception):
        nulls = {column.name: _fits_nulls(hdu.data, column) for column in hdu.data.columns}
        source = AstropyTable.read(hdu, unit_parse_strict="silent")
        for name, mask in nulls.items():
            if np.any(mask) and isinstance(source.columns.get(name), np.ndarray):
                source[name] = MaskedColumn(source[name], mask=mask.reshape(source[name].shape))
    return replace(from_astropy(source), notes=[note])


def _fits_nulls(data: Any, column: Any) -> Any:
    """Where a column is undefined. The standard tests what is stored, before any scaling."""
    stored, null = np.asarray(data)[column.name], column.null
    mask: Any = False
    if column.ascii:
        mask = np.isin(np.char.strip(stored), [b"", str(null or "").strip().encode()])
    elif column.format.format == "L":
        mask = stored == 0
    elif null is not None and column.format.format in "PQ":  # vectors of any length
        vectors = np.asarray(data[column.name])
        for row, vector in enumerate(vectors):
            vectors[row] = np.ma.masked_equal(vector, null)
    elif null is not None and column.format.format in "BIJK":
        mask = stored == null
        # For an unsigned column, astropy writes the scaled value, by default 999999 if it fits.
        is_scaled = null in (999_999, 999_999 % 2**16) or null > np.iinfo(stored.dtype).max
        if column.bzero and is_scaled and not mask.any():
            mask = data[column.name] == null
    if null is not None or np.any(mask):
        with warnings.catch_warnings(action="ignore"):  # that nulls become False: they are masked
            data[column.name]  # which parses it, and needs the null
        column.null = None  # or else astropy would look for it among the scaled values
    return mask


def read_votable(content: bytes, sheet: str | int | None) -> Table:
    """The chosen table, or the only one with rows."""
    votable = import_extra("astropy.io.votable", "astro", "VOTable")
    _check_votable(content)
    warnings.simplefilter("ignore")
    for code in _VALUE_CHANGED:
        warnings.simplefilter("always", getattr(votable.exceptions, code))
    # An empty integer is null from version 1.3 on, and astropy reads it as 0 in earlier ones.
    content = _OLD_VERSION.sub(rb"\g<1>1.3", content, count=1)
    with damage("VOTable", Exception):
        document = votable.parse(io.BytesIO(content), verify="warn")
    chosen, note = _choose([t for t in document.iter_tables() if len(t.array)], sheet, "VOTable")
    with damage("VOTable", Exception):
        source = chosen.to_table(use_names_over_ids=True)
    return replace(from_astropy(source), notes=[note])


def _check_votable(content: bytes) -> None:
    """Refuse, before astropy acts on them, links to other files and sizes past the limits."""
    rows = fields = width = stated_rows = 0

    def open_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal rows, fields, width, stated_rows
        tag = tag.rpartition(":")[2]
        if tag == "STREAM" and any(name.endswith("href") for name in attributes):
            raise ValueError("the VOTable links to its rows, which is never followed: embed them")
        if tag == "TABLE":
            rows, stated_rows = 0, _size(attributes.get("nrows", "0"))
            fields, width = (fields, width) if "ref" in attributes else (0, 0)
        elif tag == "FIELD":
            fields += 1
            width += _size(attributes.get("arraysize", ""))
        elif tag == "TR":
            rows += 1
        else:
            return
        check_shape(max(rows, stated_rows), fields)
        check_bytes(max(rows, stated_rows, 1) * width)

    def declare_entity(*_: object) -> None:
        raise ValueError("the VOTable declares XML entities, which are not read: save it again")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EntityDeclHandler = open_element, declare_entity
    with damage("VOTable", expat.ExpatError):
        parser.Parse(content, True)


def _size(text: str) -> int:
    """The product of the fixed dimensions in a size such as ``3x4`` or ``3x10*``."""
    return math.prod(int(size) for size in text.split("x") if size.strip().isdecimal())


def read_text(lines: list[str], form: str) -> Table:
    """ECSV, IPAC or CDS: each declares its columns, and then gives a row on each line."""
    reader, text = import_extra("astropy.io.ascii", "astro", form), "\n".join(lines)
    rows = [at for at, line in enumerate(lines, 1) if line.strip() and line[0] not in "#\\|"]
    if form == "ECSV":  # single precision would only lose digits that the text holds
        fields = re.findall(r"[{ ]name: ", text)
        lines = re.sub(r"(datatype: float)(16|32)", r"\g<1>64", text).split("\n")
    elif form == "IPAC":  # astropy would cut off whatever stands under a bar
        fields = next(line for line in lines if line[:1] == "|").split("|")[1:-1]
        aligned = re.compile("".join(f"(?: |$).{{0,{len(name)}}}+" for name in fields) + r"\s*")
        if stray := next((at for at in rows if not aligned.fullmatch(lines[at - 1])), None):
            raise ValueError(f"line {stray} of the IPAC table does not fit between the bars")
    elif "\n(End)" in text:
        raise ValueError("the file only describes a CDS table: fetch its rows as FITS or VOTable")
    else:
        fields = re.findall(r"(?m)^[\d -]+ [AIFE]\d", text.rpartition("\n------")[0])
    check_shape(len(rows), len(fields))
    with damage(form, Exception):
        source = reader.read(lines, format=form.lower(), guess=False, fill_values=_NULLS)
    table = from_astropy(source)
    if len(rows) >= len(source):
        table.frame.index = pd.Index(rows[-len(source) :])
    return table


def _choose(tables: list[Any], sheet: str | int | None, form: str) -> tuple[Any, str]:
    if not tables:
        raise ValueError(f"the {form} file holds no table with rows")
    names = [table.name for table in tables]
    if len(set(names)) < len(names) or not all(names):
        names = [str(number) for number in range(1, len(names) + 1)]
    name = choose_table(names, sheet)
    among = f", table {quoted(name)} of {len(names)}" if len(names) > 1 else ""
    return tables[names.index(name)], f"Read as {form}{among}."

"""FITS, VOTable and CDS tables, through astropy. It is given bytes, and never an address."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from xml.parsers import expat

import numpy as np

from perturb._messages import import_extra, quoted
from perturb.data.formats.frames import read_astropy
from perturb.data.grid import Grid, check_bytes, check_shape
from perturb.data.names import choose_table

_OPENING = 10_000  # bytes or lines in which a format must declare itself


def read_fits(content: bytes, sheet: str | int | None) -> Grid:
    """The chosen table, or the only one."""
    fits = import_extra("astropy.io.fits", "astro", "FITS")
    from astropy.table import Table

    with _reading("FITS"):
        units = fits.open(io.BytesIO(content), lazy_load_hdus=False)
    kinds = (fits.BinTableHDU, fits.TableHDU)
    tables = [unit for unit in units if type(unit) in kinds]
    unit, note = _choose(tables, [unit.name for unit in tables], sheet, "FITS")
    if unit.header.get("ZTABLE"):
        raise ValueError("the FITS table is tile-compressed: unpack it with funpack")
    with _reading("FITS"):
        rows, columns, width = (unit.header[key] for key in ("NAXIS2", "TFIELDS", "NAXIS1"))
    check_shape(rows, columns)
    check_bytes(rows * width)
    with _reading("FITS"):
        table = Table.read(unit, unit_parse_strict="silent")
    return read_astropy(table, note)


def is_votable(content: bytes) -> bool:
    """Whether the file is XML with a VOTABLE element."""
    opening = content[:_OPENING].removeprefix(b"\xef\xbb\xbf").lstrip()
    return opening.startswith(b"<") and bool(re.search(rb"<(\w+:)?VOTABLE\b", opening))


def read_votable(content: bytes, sheet: str | int | None) -> Grid:
    """The chosen table, or the only one with rows."""
    votable = import_extra("astropy.io.votable", "astro", "VOTable")
    _check_votable(content)
    with _reading("VOTable"):
        document = votable.parse(io.BytesIO(content), verify="ignore")
    tables = [table for table in document.iter_tables() if len(table.array)]
    chosen, note = _choose(tables, [table.name for table in tables], sheet, "VOTable")
    with _reading("VOTable"):
        table = chosen.to_table(use_names_over_ids=True)
    return read_astropy(table, note)


def _check_votable(content: bytes) -> None:
    """Refuse, before astropy acts on them, links to other files and sizes past the limits."""
    rows = fields = width = stated_rows = 0

    def open_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal rows, fields, width, stated_rows
        tag = tag.rpartition(":")[2]
        if tag == "STREAM" and any(name.endswith("href") for name in attributes):
            raise ValueError(
                "the VOTable links to its rows, and links are never followed: save it with the "
                "rows inside"
            )
        if tag == "TABLE":
            rows, stated_rows = 0, math.prod(_sizes(attributes.get("nrows", "0")))
            fields, width = (fields, width) if "ref" in attributes else (0, 0)
        elif tag == "FIELD":
            fields += 1
            width += math.prod(_sizes(attributes.get("arraysize", "")))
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
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise ValueError(f"the VOTable file is damaged ({error}): fetch it again") from None


def _sizes(text: str) -> list[int]:
    """The fixed dimensions in a size such as ``3x4`` or ``3x10*``."""
    return [int(size) for size in text.split("x") if size.strip().isdecimal()]


def is_cds(lines: list[str]) -> bool:
    """Whether the text describes its columns byte by byte, as CDS and the AAS journals do."""
    return any(line.lower().startswith("byte-by-byte description") for line in lines[:_OPENING])


def read_cds(lines: list[str]) -> Grid:
    """A machine-readable table: the description, and then the rows."""
    reader = import_extra("astropy.io.ascii", "astro", "a CDS (machine-readable) table")
    rules = [at for at, line in enumerate(lines, 1) if line.startswith(("------", "======="))]
    start = max(rules, default=len(lines))
    rows = [at for at, line in enumerate(lines[start:], start + 1) if line.strip()]
    if not rows or lines[rows[0] - 1].startswith("(End)"):
        raise ValueError(
            "the file describes a CDS table but holds no rows: fetch the table as FITS, VOTable "
            "or tab-separated text"
        )
    fields = sum(bool(re.match(r"[\d\s-]+ [AIFE]\d", line)) for line in lines[:start])
    check_shape(len(rows), fields)
    with _reading("CDS"):
        table = reader.read(lines, format="cds", guess=False)
    return read_astropy(table, "Read as CDS.", np.array(rows) if len(rows) == len(table) else None)


def _choose(
    tables: list[Any], names: list[str], sheet: str | int | None, form: str
) -> tuple[Any, str]:
    if not tables:
        raise ValueError(f"the {form} file holds no table with rows")
    if len(set(names)) < len(names) or not all(names):
        names = [str(number) for number in range(1, len(names) + 1)]
    name = choose_table(names, sheet)
    among = f", table {quoted(name)} of {len(names)}" if len(names) > 1 else ""
    return tables[names.index(name)], f"Read as {form}{among}."


@contextmanager
def _reading(form: str) -> Iterator[None]:
    """Silence astropy's remarks on conformance, and put its many kinds of failure in one line."""
    from astropy.utils.exceptions import AstropyWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            raise ValueError(
                f"the {form} file is damaged ({quoted(error)}): fetch it again"
            ) from None

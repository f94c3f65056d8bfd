"""Tables whose columns have types: data frames, astropy tables and Parquet."""

import io
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import import_extra
from perturb.data.cells import StoredNumber
from perturb.data.column import MAX_EXACT, Reason
from perturb.data.table import Table, check_bytes, check_shape, damage


def from_frame(frame: pd.DataFrame, units: Mapping[str, str]) -> Table:
    """Any index but the default one becomes an id column."""
    check_shape(*frame.shape)
    index, fields = [], []
    if frame.index.names != [None] or not isinstance(frame.index, pd.RangeIndex):
        levels = map(frame.index.get_level_values, range(frame.index.nlevels))
        index = [("index" if level.name is None else level.name, level) for level in levels]
    for name, series in [*index, *frame.items()]:
        name = " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        kind, is_nominal = series.dtype.kind, isinstance(series.dtype, pd.CategoricalDtype)
        data = series.to_numpy(f"{kind}8", na_value=0) if kind in "iuf" else series.to_numpy(object)
        values = np.ma.array(data, mask=series.isna())
        fields.append((name, values, units.get(name, ""), is_nominal))
    table = _assemble(fields, len(frame))
    table.excluded |= dict.fromkeys(range(len(index)), Reason.ID)
    return table


def from_astropy(source: Any) -> Table:
    """Columns such as times and sky coordinates are objects."""
    from astropy.table import Table as AstropyTable

    source = AstropyTable(source, copy=False)  # which turns quantities into columns with units
    fields = [
        (name, np.ma.array(np.asarray(c), mask=np.ma.getmask(c)), str(c.info.unit or ""), False)
        if issubclass(type(c), np.ndarray)
        else (name, np.ma.zeros(len(source), dtype="V1"), "", False)
        for name, c in source.columns.items()
    ]
    table = _assemble(fields, len(source))
    table.remarks = [str(text) for c in source.columns.values() if (text := c.info.description)]
    return table


def read_parquet(content: bytes) -> Table:
    """The footer gives the sizes, so a table past the limits is never unpacked."""
    parquet = import_extra("pyarrow.parquet", "parquet", "Parquet")
    import pyarrow as pa

    with damage("Parquet", pa.ArrowException, OSError):
        footer = parquet.read_metadata(io.BytesIO(content))
        groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
        check_bytes(sum(group.total_byte_size for group in groups))
        cells = sum(g.column(at).num_values for g in groups for at in range(g.num_columns))
        check_shape(footer.num_rows, cells // max(footer.num_rows, 1))  # with those in vectors
        schema = footer.schema.to_arrow_schema()
        if b"table_meta_yaml" in (schema.metadata or {}):  # astropy's units and masks
            tables = import_extra("astropy.table", "astro", "Parquet that astropy wrote")
            return from_astropy(tables.Table.read(io.BytesIO(content), format="parquet"))
        # As dictionaries, a long text that many rows share is held once.
        texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
        file = parquet.ParquetFile(io.BytesIO(content), read_dictionary=texts)
        items = {f.name: getattr(f.type, "value_type", f.type) for f in schema if f.type.num_fields}
        objects = [name for name, item in items.items() if not pa.types.is_primitive(item)]
        found = file.read([name for name in schema.names if name not in objects], use_threads=False)
        exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}  # even with nulls
        frame = found.to_pandas(types_mapper=exact.get)
    frame = frame.astype({name: object for name in texts if name in frame})
    frame = frame.assign(**{name: [{}] * len(frame) for name in objects})  # to list as left out
    stated = {field.name: field.metadata for field in schema if field.metadata}
    units = {name: (m.get(b"unit") or m.get(b"units", b"")).decode() for name, m in stated.items()}
    return from_frame(frame, units)


def _assemble(fields: list[tuple[str, Any, str, bool]], n: int) -> Table:
    """Each field has a name, a masked array of n rows, a unit, and whether it holds categories.

    It gives one column, or ``name[1]``, ``name[2]`` and so on if it holds vectors.
    """
    if not fields or not n:
        raise ValueError("the table has no rows of data")
    names, series, units, excluded = list[str](), {}, {}, {}
    for name, values, unit, is_nominal in fields:
        values = _stack_vectors(values)
        check_shape(n, len(names) + values.size // n)
        for index, part in enumerate(values.reshape(n, -1).T, 1):
            at = len(names)
            names.append(name if values.ndim == 1 else f"{name}[{index}]")
            cells, excluded[at] = _cells(part.data, np.ma.getmaskarray(part))
            cells = pd.Categorical(pd.Index(cells, dtype=object)) if is_nominal else cells
            series[at], units[at] = pd.Series(cells, dtype=cells.dtype, copy=False), unit
    frame = pd.DataFrame(series, copy=False)
    frame.columns, frame.index = pd.Index(names), pd.RangeIndex(1, n + 1)
    return Table(frame, units=units, excluded=excluded)


def _stack_vectors(values: Any) -> Any:
    """A column of lists of numbers, all of one length, as an array with a row for each."""
    filled: Any = values.compressed() if values.dtype == object and values.ndim == 1 else []
    are_lists = len(filled) and all(isinstance(cell, list | np.ndarray) for cell in filled)
    if are_lists and all(isinstance(x, Real) for x in filled[0][:1]):
        check_shape(len(values), len(filled[0]))
        with suppress(TypeError, ValueError):  # as for lists of several lengths
            rows = np.array([np.ma.filled(np.ma.asarray(x).astype(float), np.nan) for x in filled])
            stacked = np.ma.masked_all((len(values), *rows.shape[1:]))
            stacked[~np.ma.getmaskarray(values)] = rows
            return stacked
    return values


def _cells(values: Array, missing: Array) -> tuple[Any, Reason | None]:
    """One column as floats, or else as text; and the reason if it can be no feature."""
    kind, first = values.dtype.kind, values[~missing][:100]
    if kind == "f" or (kind in "iu" and (np.abs(values[~missing]) < MAX_EXACT).all()):
        return np.where(missing, np.nan, values.astype(np.float64)), None
    if kind in "cV" or any(isinstance(cell, list | dict | np.ndarray) for cell in first):
        return np.full(len(values), np.nan), Reason.OBJECTS
    cells = np.full(len(values), "", dtype=object)
    cells[~missing] = np.array(list(map(_text, values[~missing].tolist())), dtype=object)
    is_time = kind in "mM" or any(isinstance(cell, pd.Timestamp | pd.Timedelta) for cell in first)
    return cells, Reason.DATES if is_time else None


def _text(cell: object) -> str:
    if not isinstance(cell, str | bool) and isinstance(cell, Real):
        return StoredNumber(cell)
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return unicodedata.normalize("NFC", text.strip())

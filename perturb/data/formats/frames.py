"""Tables whose columns have types: data frames, astropy tables and Parquet."""

import io
import math
import unicodedata
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import import_extra
from perturb.data.cells import StoredNumber
from perturb.data.column import MAX_EXACT, Reason
from perturb.data.table import Log, Table, check_bytes, check_shape, damage


class _Field(NamedTuple):
    name: str
    values: Any  # a masked array, with a row for each of the table's
    unit: str = ""
    is_nominal: bool = False


def read_object(table: Any) -> Table:
    """A pandas data frame or an astropy table."""
    if isinstance(table, pd.DataFrame):
        return from_frame(table, Log(["Read a data frame."]))
    if hasattr(table, "colnames"):
        return from_astropy(table, Log(["Read an astropy table."]))
    raise TypeError(
        "path must be a file's path, a pandas data frame or an astropy table, "
        f"not a {type(table).__name__}"
    )


def from_frame(frame: pd.DataFrame, log: Log, units: dict[str, str] | None = None) -> Table:
    """Any index but the default one becomes an id column."""
    check_shape(*frame.shape)
    index = []
    if frame.index.names != [None] or not isinstance(frame.index, pd.RangeIndex):
        levels = map(frame.index.get_level_values, range(frame.index.nlevels))
        index = [("index" if level.name is None else level.name, level) for level in levels]
    fields = []
    for name, series in [*index, *frame.items()]:
        name = " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        kind, is_nominal = series.dtype.kind, isinstance(series.dtype, pd.CategoricalDtype)
        data = series.to_numpy(f"{kind}8", na_value=0) if kind in "iuf" else series.to_numpy(object)
        values = np.ma.array(data, mask=series.isna())
        fields.append(_Field(name, values, (units or {}).get(name, ""), is_nominal))
    table = _assemble(fields, log)
    table.excluded |= dict.fromkeys(range(len(index)), Reason.ID)
    return table


def from_astropy(source: Any, log: Log, lines: Array | None = None) -> Table:
    """Columns such as times and sky coordinates are objects."""
    from astropy.table import Table as AstropyTable

    source = AstropyTable(source, copy=False)  # which turns quantities into columns with units
    fields = [
        _Field(name, np.ma.array(np.asarray(c), mask=np.ma.getmask(c)), str(c.info.unit or ""))
        if issubclass(type(c), np.ndarray)
        else _Field(name, np.ma.zeros(len(source), dtype="V1"))
        for name, c in source.columns.items()
    ]
    table = _assemble(fields, log)
    table.remarks = [str(text) for c in source.columns.values() if (text := c.info.description)]
    if lines is not None and len(lines) == len(source):
        table.frame.index = pd.Index(lines)
    return table


def read_parquet(content: bytes) -> Table:
    """The footer gives the sizes, so a table past the limits is never unpacked."""
    parquet = import_extra("pyarrow.parquet", "parquet", "Parquet")
    import pyarrow as pa

    log = Log(["Read as Parquet."])
    with damage("Parquet", pa.ArrowException, OSError):
        footer = parquet.read_metadata(io.BytesIO(content))
        check_shape(footer.num_rows, footer.num_columns)
        groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
        check_bytes(sum(group.total_byte_size for group in groups))
        cells = sum(g.column(at).num_values for g in groups for at in range(g.num_columns))
        check_shape(footer.num_rows, cells // max(footer.num_rows, 1))  # with those in vectors
        schema = footer.schema.to_arrow_schema()
        if b"table_meta_yaml" in (schema.metadata or {}):  # astropy's units and masks
            tables = import_extra("astropy.table", "astro", "Parquet that astropy wrote")
            return from_astropy(tables.Table.read(io.BytesIO(content), format="parquet"), log)
        # As dictionaries, a long text that many rows share is held once.
        texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
        file = parquet.ParquetFile(io.BytesIO(content), read_dictionary=texts)
        exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}  # even with nulls
        is_read = {field.name: _is_flat_or_vector(field.type) for field in schema}
        found = file.read(list(filter(is_read.get, is_read)), use_threads=False)
        frame = found.to_pandas(types_mapper=exact.get)
    frame, units = frame.astype({name: object for name in texts if name in frame}), {}
    for field in schema:
        if not is_read[field.name]:
            frame[field.name] = [{}] * len(frame)  # to be listed as left out
        metadata = field.metadata or {}
        if unit := metadata.get(b"unit") or metadata.get(b"units"):
            units[field.name] = unit.decode()
    return from_frame(frame, log, units)


def _is_flat_or_vector(kind: Any) -> bool:
    from pyarrow import types

    is_list = types.is_nested(kind) and hasattr(kind, "value_type")
    return types.is_primitive(kind.value_type) if is_list else not types.is_nested(kind)


def _assemble(fields: list[_Field], log: Log) -> Table:
    """A column for each field, or ``name[1]``, ``name[2]`` and so on for one of vectors."""
    if not fields or not (n := len(fields[0].values)):
        raise ValueError("the table has no rows of data")
    fields = [field._replace(values=_stack_vectors(field.values)) for field in fields]
    check_shape(n, sum(math.prod(field.values.shape[1:]) for field in fields))
    flat = [
        _Field(name if values.ndim == 1 else f"{name}[{index}]", part, unit, is_nominal)
        for name, values, unit, is_nominal in fields
        for index, part in enumerate(values.reshape(n, -1).T, 1)
    ]
    series, units, excluded = {}, {}, {}
    for at, field in enumerate(flat):
        cells, excluded[at] = _cells(field.values.data, np.ma.getmaskarray(field.values))
        cells = pd.Categorical(pd.Index(cells, dtype=object)) if field.is_nominal else cells
        series[at], units[at] = pd.Series(cells, dtype=cells.dtype, copy=False), field.unit
    frame = pd.DataFrame(series, copy=False)
    frame.columns, frame.index = pd.Index([field.name for field in flat]), pd.RangeIndex(1, n + 1)
    return Table(frame, log, units, excluded)


def _stack_vectors(values: Any) -> Any:
    """A column of lists of numbers, all of one length, as an array with a row for each."""
    filled: Any = values.compressed() if values.dtype == object and values.ndim == 1 else []
    if not len(filled) or not all(isinstance(cell, list | np.ndarray) for cell in filled):
        return values
    if not all(isinstance(x, Real) for x in filled[0][:1]):
        return values
    check_shape(len(values), len(filled[0]))
    try:
        rows = np.array([np.ma.filled(np.ma.asarray(x).astype(float), np.nan) for x in filled])
    except (TypeError, ValueError):  # as for lists of several lengths
        return values
    stacked = np.ma.masked_all((len(values), *rows.shape[1:]))
    stacked[~np.ma.getmaskarray(values)] = rows
    return stacked


def _cells(values: Array, missing: Array) -> tuple[Any, Reason | None]:
    """One column as floats, or else as text; and the reason if it can be no feature."""
    kind, first = values.dtype.kind, values[~missing][:100]
    if kind == "f" or (kind in "iu" and (np.abs(values[~missing]) < MAX_EXACT).all()):
        return np.where(missing, np.nan, values.astype(np.float64)), None
    if kind in "cV" or any(isinstance(cell, list | dict | np.ndarray) for cell in first):
        return np.full(len(values), np.nan), Reason.OBJECTS
    pairs = zip(values.tolist(), missing.tolist(), strict=True)
    cells = np.array(
        ["" if is_missing else _text(cell) for cell, is_missing in pairs], dtype=object
    )
    is_time = kind in "mM" or any(isinstance(cell, pd.Timestamp | pd.Timedelta) for cell in first)
    return cells, Reason.DATES if is_time else None


def _text(cell: object) -> str:
    if not isinstance(cell, str | bool) and isinstance(cell, Real):
        return StoredNumber(cell)
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return unicodedata.normalize("NFC", text.strip())

"""Tables whose columns have types: data frames, astropy tables and Parquet."""

import io
import math
import unicodedata
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import import_extra, quoted
from perturb.data.cells import StoredNumber
from perturb.data.column import MAX_EXACT, Reason
from perturb.data.table import Log, Table, check_bytes, check_shape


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
    columns, nominal = [], []
    for name, series in [*index, *frame.items()]:
        name = " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        kind = series.dtype.kind
        values = (
            series.to_numpy(f"{kind}8", na_value=0) if kind in "iuf" else series.to_numpy(object)
        )
        columns.append((name, np.ma.array(values, mask=series.isna()), (units or {}).get(name, "")))
        nominal.append(isinstance(series.dtype, pd.CategoricalDtype))
    table = _assemble(columns, log, nominal)
    table.excluded |= dict.fromkeys(range(len(index)), Reason.ID)
    return table


def from_astropy(source: Any, log: Log, lines: Array | None = None) -> Table:
    """Columns such as times and sky coordinates are objects."""
    from astropy.table import Table as AstropyTable

    source = AstropyTable(source, copy=False)  # which turns quantities into columns with units
    columns = []
    column: Any
    for name, column in source.columns.items():
        if issubclass(type(column), np.ndarray):
            values = np.ma.array(np.asarray(column), mask=np.ma.getmask(column))
            columns.append((name, values, str(column.info.unit or "")))
        else:
            columns.append((name, np.ma.zeros(len(source), dtype="V1"), ""))
    table = _assemble(columns, log)
    table.remarks = [str(text) for c in source.columns.values() if (text := c.info.description)]
    if lines is not None and len(lines) == len(source):
        table.frame.index = pd.Index(lines)
    return table


def read_parquet(content: bytes) -> Table:
    """The footer gives the sizes, so a table past the limits is never unpacked."""
    parquet = import_extra("pyarrow.parquet", "parquet", "Parquet")
    import pyarrow as pa

    try:
        footer = parquet.read_metadata(io.BytesIO(content))
        check_shape(footer.num_rows, footer.num_columns)
        groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
        check_bytes(sum(group.total_byte_size for group in groups))
        cells = sum(g.column(at).num_values for g in groups for at in range(g.num_columns))
        check_shape(footer.num_rows, cells // max(footer.num_rows, 1))  # with those in vectors
        schema = footer.schema.to_arrow_schema()
        # As dictionaries, a long text that many rows share is held once.
        texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
        file = parquet.ParquetFile(io.BytesIO(content), read_dictionary=texts)
        exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}  # even with nulls
        is_read = {field.name: _is_flat_or_vector(field.type) for field in schema}
        found = file.read(list(filter(is_read.get, is_read)), use_threads=False)
        frame = found.to_pandas(types_mapper=exact.get)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"the Parquet file is damaged ({quoted(error)}): fetch it again") from None
    frame = frame.astype({name: object for name in texts if name in frame})
    units = {}
    if header := (schema.metadata or {}).get(b"table_meta_yaml"):
        meta = import_extra("astropy.table.meta", "astro", "Parquet that astropy wrote")
        described = meta.get_header_from_yaml(header.decode().split("\n"))["datatype"]
        units = {column["name"]: column.get("unit", "") for column in described}
        for name in [name for name in frame if f"{name}.mask" in frame]:
            pairs = zip(frame[name].tolist(), frame.pop(f"{name}.mask"), strict=True)
            cells = [np.where(m, np.nan, x) if np.ndim(m) else None if m else x for x, m in pairs]
            frame[name] = pd.Series(cells, frame.index, dtype=object)
    for field in schema:
        if not is_read[field.name]:
            frame[field.name] = [{}] * len(frame)  # to be listed as left out
        metadata = field.metadata or {}
        if unit := metadata.get(b"unit") or metadata.get(b"units"):
            units[field.name] = unit.decode()
    return from_frame(frame, Log(["Read as Parquet."]), units)


def _is_flat_or_vector(kind: Any) -> bool:
    from pyarrow import types

    is_list = types.is_nested(kind) and hasattr(kind, "value_type")
    return types.is_primitive(kind.value_type) if is_list else not types.is_nested(kind)


def _assemble(columns: list[tuple[str, Any, str]], log: Log, nominal: Iterable[bool] = ()) -> Table:
    """From names, masked arrays and units. Vectors become ``name[1]``, ``name[2]`` and so on."""
    n = len(columns[0][1]) if columns else 0
    if not n:
        raise ValueError("the table has no rows of data")
    columns = [(name, _stack_vectors(values), unit) for name, values, unit in columns]
    check_shape(n, sum(math.prod(values.shape[1:]) for _, values, _ in columns))
    names: list[str] = []
    series, units, excluded = {}, {}, {}
    kinds = iter(nominal)
    for name, values, unit in columns:
        is_nominal = next(kinds, False)
        for index, part in enumerate(values.reshape(n, -1).T, 1):
            at = len(names)
            names.append(name if values.ndim == 1 else f"{name}[{index}]")
            cells, reason = _cells(part.data, np.ma.getmaskarray(part))
            if is_nominal:
                cells = pd.Categorical(pd.Index(cells, dtype=object))
            series[at], units[at] = pd.Series(cells, dtype=cells.dtype, copy=False), unit
            if reason:
                excluded[at] = reason
    frame = pd.DataFrame(series, copy=False)
    frame.columns, frame.index = pd.Index(names, dtype=object), pd.RangeIndex(1, n + 1)
    return Table(frame, log, units, excluded)


def _stack_vectors(values: Any) -> Any:
    """A column of lists of numbers, all of one length, as an array with a row for each."""
    filled: Any = values.compressed() if values.dtype == object and values.ndim == 1 else []
    if not len(filled) or not all(isinstance(cell, list | np.ndarray) for cell in filled):
        return values
    if len({len(cell) for cell in filled}) > 1 or not all(
        isinstance(x, Real) for x in filled[0][:1]
    ):
        return values
    check_shape(len(values), len(filled[0]))
    stacked = np.ma.masked_all((len(values), len(filled[0])))
    try:
        rows = [np.ma.filled(np.ma.asarray(cell).astype(float), np.nan) for cell in filled]
    except (TypeError, ValueError):
        return values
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

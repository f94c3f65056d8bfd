"""Tables whose columns have types: data frames, astropy tables and Parquet."""

import io
import unicodedata
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from perturb._checks import Array
from perturb._messages import import_extra, quoted
from perturb.data.cells import StoredNumber
from perturb.data.formats.text import units_in_yaml
from perturb.data.grid import Declared, Grid, check_bytes, check_shape

_EXACT_WHOLE = 2**53  # past this a float loses digits, which an id cannot spare

_Typed = tuple[Array, Declared | None]


def read_object(table: Any) -> Grid:
    """A pandas data frame or an astropy table."""
    import pandas as pd

    if isinstance(table, pd.DataFrame):
        return _read_frame(table, "Read a data frame.", {})
    if hasattr(table, "colnames"):
        return read_astropy(table, "Read an astropy table.")
    raise TypeError(
        "path must be a file's path, a pandas data frame or an astropy table, "
        f"not a {type(table).__name__}"
    )


def read_astropy(table: Any, note: str, lines: Array | None = None) -> Grid:
    """A column of vectors becomes ``name[1]``, ``name[2]`` and so on."""
    from astropy.table import Table

    table = Table(table, copy=False)  # which turns quantities into columns with units
    arrays = {name: c for name, c in table.columns.items() if isinstance(c, np.ndarray)}
    widths = [int(np.prod(column.shape[1:])) for column in arrays.values()]
    check_shape(len(table), sum(widths))
    if not len(table):
        raise ValueError("the table has no rows of data")
    names, units = [], []
    typed: list[_Typed] = []
    for name, column in table.columns.items():
        if name not in arrays:  # such as times and sky coordinates
            names.append(name)
            units.append("")
            typed.append((np.full(len(table), "object", dtype=object), Declared.OBJECTS))
            continue
        values = np.asarray(column).reshape(len(table), -1)
        gaps = np.ma.getmaskarray(column).reshape(values.shape)
        for at in range(values.shape[1]):
            names.append(name if column.ndim == 1 else f"{name}[{at + 1}]")
            units.append("" if column.unit is None else str(column.unit))
            typed.append(_cells(values[:, at], gaps[:, at]))
    grid = _grid(
        names, typed, np.arange(1, len(table) + 1) if lines is None else lines, note, units
    )
    descriptions = (column.info.description for column in table.columns.values())
    return replace(grid, remarks=[str(text) for text in descriptions if text])


def read_parquet(content: bytes) -> Grid:
    """The footer gives the sizes, so a table past the limits is never unpacked."""
    parquet = import_extra("pyarrow.parquet", "parquet", "Parquet")
    import pyarrow as pa

    try:
        footer = parquet.read_metadata(io.BytesIO(content))
        check_shape(footer.num_rows, footer.num_columns)
        groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
        check_bytes(sum(group.total_byte_size for group in groups))
        schema = footer.schema.to_arrow_schema()
        flat = [field for field in schema if not pa.types.is_nested(field.type)]
        # As dictionaries, a long text that many rows share is held once.
        texts = [field.name for field in flat if field.type in (pa.string(), pa.large_string())]
        file = parquet.ParquetFile(io.BytesIO(content), read_dictionary=texts)
        frame = file.read([field.name for field in flat], use_threads=False).to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"the Parquet file is damaged ({quoted(error)}): fetch it again") from None
    frame = frame.astype({name: object for name in texts if name in frame})
    header = (schema.metadata or {}).get(b"table_meta_yaml", b"").decode()  # as astropy writes
    for name in list(frame) if header else ():
        if f"{name}.mask" in frame:
            frame[name] = frame[name].convert_dtypes().mask(frame.pop(f"{name}.mask"))
    units = dict(zip(schema.names, units_in_yaml(header), strict=False))
    for field in flat:
        metadata = field.metadata or {}
        if unit := metadata.get(b"unit") or metadata.get(b"units"):
            units[field.name] = unit.decode()
    for field in schema:
        if pa.types.is_nested(field.type):
            frame[field.name] = [[]] * len(frame)  # to be listed as left out
    return _read_frame(frame, "Read as Parquet.", units)


def _read_frame(frame: Any, note: str, units: dict[str, str]) -> Grid:
    import pandas as pd

    check_shape(*frame.shape)
    names = []
    typed: list[_Typed] = []
    if frame.index.names != [None] or not isinstance(frame.index, pd.RangeIndex):
        for level, name in enumerate(frame.index.names):
            names.append("index" if name is None else str(name))
            cells = _series_cells(frame.index.get_level_values(level).to_series())[0]
            typed.append((cells, Declared.INDEX))
    for name, series in frame.items():
        names.append(" ".join(map(str, name)) if isinstance(name, tuple) else str(name))
        typed.append(_series_cells(series))
    lines = np.arange(1, len(frame) + 1)
    return _grid(names, typed, lines, note, [units.get(name, "") for name in names])


def _series_cells(series: Any) -> _Typed:
    gaps, kind = series.isna().to_numpy(), series.dtype.kind
    if kind in "iuf":
        return _cells(series.to_numpy(f"{kind}8", na_value=0), gaps)
    cells, declared = _cells(series.to_numpy(object), gaps)
    if series.dtype.name == "category":
        return cells, Declared.CATEGORIES
    return cells, Declared.DATES if kind in "mM" else declared


def _cells(values: Array, gaps: Array) -> _Typed:
    """One column as floats, or else as text."""
    kind = values.dtype.kind
    if kind == "f" or (kind in "iu" and (np.abs(values[~gaps]) < _EXACT_WHOLE).all()):
        return np.where(gaps, np.nan, values.astype(np.float64)), None
    if kind in "cV" or any(isinstance(cell, list | dict | np.ndarray) for cell in values[:100]):
        return np.full(len(values), "object", dtype=object), Declared.OBJECTS
    cells = ["" if gap else _text(cell) for cell, gap in zip(values.tolist(), gaps, strict=True)]
    return np.array(cells, dtype=object), Declared.DATES if kind in "mM" else None


def _text(cell: object) -> str:
    if isinstance(cell, Real) and not isinstance(cell, bool):
        return StoredNumber(cell)
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return unicodedata.normalize("NFC", text.strip())


def _grid(names: list[str], typed: list[_Typed], lines: Array, note: str, units: list[str]) -> Grid:
    cells, declared = [cells for cells, _ in typed], [kind for _, kind in typed]
    names = [unicodedata.normalize("NFC", name) for name in names]
    return Grid.of(names, cells, lines, [note], units=units, declared=declared)

"""Gram matrices in files: reading one, and recognising one that is given as a table."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np

from perturb._checks import Array
from perturb._messages import named
from perturb.data.column import Column
from perturb.data.formats import gram_command, load_table, unpack
from perturb.data.formats.text import decode_lines
from perturb.data.names import find_name, is_called
from perturb.data.table import Options, Table

MIN_SIZE = 4  # a smaller table can be symmetric by chance
ROUNDING = 1e-5  # of the largest entry, for matrices that were printed or in single precision


def read_gram(path: str | Path, options: Options | None = None) -> tuple[Array, Array | None]:
    """Return a symmetric matrix of shape (n, n), and the n labels in its file or None.

    The file is .npy; LIBSVM's precomputed format; triplets of row, column and entry; or a square
    table in any format, which may have a header, row names and a column of labels.
    """
    options, columns, labels = options or Options(), list[Column](), None
    content, form, _ = unpack(path, options.sheet, [])
    if form == "NumPy":
        K = _load_array(content)
    else:
        table = load_table(path, options)
        K, columns = _find_matrix(table)
        labels = _labels(table, columns)
    if K.ndim != 2 or K.shape[0] != K.shape[1] or K.dtype.kind not in "biufc":
        raise ValueError(
            f"the file holds {K.dtype} of shape {K.shape}, but a Gram matrix is square and real, "
            "with at most names and labels beside it"
        )

    def place(i: int, j: int) -> str:
        return columns[j].place(i) if columns else f"entry [{i}, {j}] is {K[i, j]:g}"

    if (wrong := ~np.isfinite(K) | np.iscomplex(K)).any():
        raise ValueError(f"{place(*np.argwhere(wrong)[0])}, but a Gram matrix holds real numbers")
    for column in columns:
        column.read()  # which refuses a number whose decimal mark is in doubt
    K = K.real.astype(np.float64)
    if (wrong := _is_asymmetric(K)).any():
        i, j = np.argwhere(wrong)[0]
        raise ValueError(f"the matrix is not symmetric: {place(i, j)}, but {place(j, i)}")
    if K[(at := int(K.diagonal().argmin())), at] < -ROUNDING * np.abs(K).max():
        raise ValueError(f"{place(at, at)}, but the diagonal holds squared lengths: check its sign")
    return (K + K.T) / 2, labels


def read_labels(path: str | Path, n: int) -> Array:
    """Return the labels of a matrix's n rows, from .npy or from text with one on each line."""
    content, form, _ = unpack(path, None, [])
    if form == "NumPy":
        lines = list(map(str, _load_array(content).ravel()))
    else:
        text = "\n".join(decode_lines(content, None)[0])
        lines = [line.strip() for line in text.strip().split("\n")]
    if len(lines) == n + 1 and lines[0] not in lines[1:]:  # a heading
        lines = lines[1:]
    if len(lines) != n:
        raise ValueError(f"{path} has {len(lines)} labels, for {n} rows: put one on each line")
    for row, label in enumerate(lines, 1):
        if label in ("", '""', "?", "NA", "nan"):
            raise ValueError(f"{path} has no label for row {row}: every row needs one")
    with suppress(ValueError):  # so that 1, +1 and 1.0 are one class
        lines = [f"{float(label):.17g}" for label in lines]
    return np.array(lines)


def refuse_gram(table: Table, path: object) -> None:
    """Refuse a table that is a Gram matrix, with the command that takes it."""
    K, columns = _find_matrix(table)
    is_square = K.shape[0] == K.shape[1] >= MIN_SIZE and np.isfinite(K).all()
    if is_square and (np.diag(K) > 0).all() and not _is_asymmetric(K).any():
        command = gram_command(path, has_labels=_labels(table, columns) is not None)
        advice = f"run {command}" if isinstance(path, str | Path) else "give it to compare_edits"
        raise ValueError(
            f"the table is a {len(K)} × {len(K)} Gram matrix, whose columns are no measurements "
            f"(if they are, set features to *): {advice}"
        )


def _load_array(content: bytes) -> Array:
    try:
        return np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise ValueError(f"the file is no array of numbers ({error}): save it again") from None


def _is_asymmetric(K: Array) -> Array:
    return np.abs(K - K.T) > ROUNDING * np.nanmax(np.abs(K), initial=0)


def _find_matrix(table: Table) -> tuple[Array, list[Column]]:
    """The square matrix that a table holds, and any columns that are its own; or else NaNs."""
    n, columns = len(table.lines), list(table.columns.values())
    if len(columns) == 3 and columns[0].is_integer and columns[1].is_integer:  # triplets
        indices = np.unique(pairs := [column.values for column in columns[:2]])
        i, j = indices.searchsorted(pairs)
        if (size := len(indices)) >= MIN_SIZE and n in (size**2, size * (size + 1) // 2):
            K = np.full((size, size), np.nan)
            K[j, i] = columns[2].values
            K[i, j] = columns[2].values
            return K, []
    numeric = [column for column in columns if column.is_numeric and len(column.filled)]
    numeric = [c for c in numeric if not is_called(c.name, "label", "y") or len(numeric) == n]
    # An index or labels may stand on either side of the matrix, and they are whole numbers.
    blocks = [numeric[at : at + n] for at in range(len(numeric) - n + 1) if len(numeric) <= n + 2]
    blocks = [block for block in blocks if all(c.is_integer or c in block for c in numeric)]
    if numeric and numeric[0].name == "feature 0" and numeric[0].is_integer:  # LIBSVM's row numbers
        names = [f"feature {number:.0f}" for number in numeric[0].values]
        if len(set(names) & set(table.columns) - {"feature 0"}) == n:
            blocks = [[table.columns[name] for name in names]]
    found = [(np.column_stack([column.values for column in block]), block) for block in blocks]
    neither = np.broadcast_to(np.nan, table.frame.shape), list[Column]()
    return min(found, key=lambda pair: _is_asymmetric(pair[0]).sum(), default=neither)


def _labels(table: Table, matrix: list[Column]) -> Array | None:
    """The labels in the column that is named, or else in the only one that could hold them."""
    others = [c for c in table.columns.values() if matrix and c not in matrix and c.n_distinct > 1]
    found = [column for column in others if is_called(column.name, "label", "y")]
    found = found or [column for column in others if column.has_few_values]
    if table.options.label is not None:
        found = [table.columns[find_name(table.options.label, list(table.columns), "label")]]
    if len(found) > 1:
        raise ValueError(f"{named(c.name for c in found)} could each hold the labels: keep one")
    if found and found[0].missing.any():
        raise ValueError(f"{found[0].place(found[0].missing.argmax())}: every row needs a label")
    return np.array(found[0].categories.tolist()) if found else None

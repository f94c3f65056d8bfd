"""Rows of one object, which must share a fold: an id that repeats, or rows that repeat exactly."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from perturb._checks import Array
from perturb._messages import hint, named, quoted
from perturb.data import heuristics
from perturb.data.column import MAX_CATEGORIES, Reason
from perturb.data.names import is_called
from perturb.data.schema import Schema

MIN_GROUPS = 5  # to fill the usual folds
_MAX_CHANCE_SHARE = 0.01  # of the repeated rows, that chance alone may explain


def find_groups(schema: Schema, rows: Array, X: Array) -> tuple[Array | None, str | None]:
    """The group of each of the `rows` kept, and the groups' name. `X` holds their features."""
    table = schema.table
    if schema.groups:
        table.notes.append(f"Rows are grouped by {quoted(schema.groups)}.")
    if table.options.groups is not None:
        return table.columns[schema.groups].texts[rows] if schema.groups else None, schema.groups
    numbers = np.char.add("row ", table.lines[rows].astype(str))
    name, ids = _repeated_id(schema, rows)
    ids = np.where(ids == "", numbers, ids)
    codes = pd.factorize(ids)[0]
    causes = [f"the id {quoted(name)} repeats"] if name else []
    if (copies := duplicate_rows(X)) is not None:
        n = len(codes)  # the nodes are the ids and the distinct rows, and each row joins two
        graph = coo_array((np.ones(n), (codes, n + copies)), shape=(2 * n, 2 * n))
        merged = connected_components(graph, directed=False)[1][codes]
        if merged.max() < codes.max():
            codes, causes = merged, [*causes, "some rows repeat exactly"]
    if not causes:
        return None, None
    n_groups, labels = codes.max() + 1, table.columns[schema.outcome].categories[rows]
    found = f"{' and '.join(causes)}: {len(codes)} rows are of {n_groups} objects"
    by_class = pd.Series(codes).groupby(labels).agg(["nunique", "size"])
    confined = [] if schema.target else list(by_class.query("nunique == 1 and size > 1").index)
    batches = table.columns[schema.batches].texts[rows] if schema.batches else codes
    obstacle = None
    if 2 * len(confined) > len(by_class):
        obstacle = "most classes would be one group each"
    elif n_groups < MIN_GROUPS or len(set(zip(codes, batches, strict=True))) > n_groups:
        obstacle = "the groups would be too few" if n_groups < MIN_GROUPS else "they span batches"
    if obstacle:
        advice = f"give {hint('groups', name)}" if name else "remove the repeats"
        table.warnings.append(
            f"Rows are not grouped, since {obstacle}, although {found}. Rows of one object in "
            f"different folds make the error look too small. If they are replicates, {advice}."
        )
        return None, None
    table.notes.append(
        f"Rows are grouped, since {found}. Each object stays in one fold, or else the error would "
        "look too small. If the rows are independent, set groups to none."
    )
    groups = ids[np.unique(codes, return_index=True)[1]][codes]
    if confined:
        groups = np.where(np.isin(labels, confined), numbers, groups)
        table.warnings.append(
            f"These classes are each of one object, which no fold could both learn and test: "
            f"{named(confined)}. Their rows are not grouped, so their errors will look too small."
        )
    return groups, name or "identical rows"


def _repeated_id(schema: Schema, rows: Array) -> tuple[str | None, Array]:
    """The first id that repeats, and its texts. They are empty where a row has none."""
    for name, column in schema.table.columns.items():
        is_id = name in schema.excluded and heuristics.exclusion(column, schema.table) is Reason.ID
        is_id = is_id and not is_called(name, "index")  # which repeats where tables were joined
        if is_id or (name == schema.id and name not in schema.excluded and name != schema.batches):
            ids = column.texts[rows]
            if MIN_GROUPS <= len(set(ids) - {""}) < np.sum(ids != ""):
                return name, ids
    return None, np.full(rows.sum(), "")


def duplicate_rows(X: Array) -> Array | None:
    """A code for each distinct row, if rows repeat far more often than chance would have them."""
    keys = pd.util.hash_pandas_object(pd.DataFrame(X), index=False).to_numpy()
    is_blank = np.isnan(X).mean(axis=1) > 0.5
    codes = pd.factorize(np.where(is_blank, np.arange(len(X), dtype=np.uint64), keys))[0]
    distinct = X[np.unique(codes, return_index=True)[1]]
    m, chances = len(distinct), []
    if m == len(X) or m < MIN_GROUPS:
        return None
    # Scores and counts repeat by chance, and often together, so only the others are evidence.
    for values in distinct.T:
        counts = np.unique(values, return_counts=True)[1]
        if len(counts) > MAX_CATEGORIES or (len(counts) > m / 2 and (values % 1 > 0).any()):
            chances.append((np.sum(counts * (counts - 1)) + 1) / (m * (m - 1)))
    expected = m * (m - 1) / 2 * np.prod(chances)
    return codes if len(chances) > 1 and expected < _MAX_CHANCE_SHARE * (len(X) - m) else None

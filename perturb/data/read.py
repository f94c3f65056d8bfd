"""Reading a user's table with its error bars, alone or with new objects to classify."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from perturb._messages import named, option, quoted
from perturb.data import units
from perturb.data.assembly import assemble, read_features
from perturb.data.dataset import Dataset
from perturb.data.formats import load_table
from perturb.data.gram import refuse_gram
from perturb.data.heuristics import NAMING, find_id
from perturb.data.measurements import Measurements, Reader
from perturb.data.names import find_name, words
from perturb.data.schema import Schema
from perturb.data.table import Correlations, Errors, Limits, Names, Options, Sigmas, Table


def read_table(
    path: Any,
    *,
    label: str | int | None = None,
    target: str | int | None = None,
    features: Names = None,
    drop: Names = None,
    groups: str | int | None = None,
    batches: str | int | None = None,
    id: str | int | None = None,
    errors: Errors = None,
    sigmas: Sigmas = None,
    correlations: Correlations = None,
    limits: Limits = None,
    gaps: str = "drop-rows",
    invalid: str = "refuse",
    categorical: Names = None,
    log: Names = None,
    missing: str | float | Sequence[str | float] | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
) -> Dataset:
    """Read delimited text, xlsx, Parquet, ARFF, LIBSVM or an astronomical table, packed or not.

    What the table leaves in doubt is refused, with the option that settles it. What is left out is
    listed in ``.notes``.

    Parameters
    ----------
    path : str, path, pandas.DataFrame or astropy.table.Table
        The file, whose content decides its format, or a table in memory.
    label : str, optional
        The column of classes, found if it is plain which. Columns with no name go by their
        position, counted from 1.
    target : str, optional
        A numeric column to predict, in place of `label`.
    features, drop : list of str, optional
        The only columns to use, in this order, and columns to leave out. ``*`` stands for any
        text. By default id, index, date, empty and free-text columns are left out.
    groups, id : str, optional
        The column that says which rows belong together, and the one that names each row. By
        default an id that repeats, or exact repeats of a row, form groups; ``"none"`` forms none.
    batches : str, optional
        The column that names each row's run or site, for `BatchNoise`. It may be `groups` too.
    errors : str, list of str or mapping, optional
        Where each value's standard deviation is: a pattern such as ``"{}_err"`` or ``"e_{}"``,
        or ``{feature: column}``, or ``{feature: (upper, lower)}``. A pattern also finds pairs such
        as ``_err1`` and ``_err2``, whose sizes are averaged. A column's name gives it to the
        value beside it. Units are converted, and per cent is relative.
    sigmas : float, str or mapping, optional
        How many standard deviations an error bar is: one number, a column, or a number by
        feature. By default it is what the table says, as in ``Sr_2SE``, or else 1. The SD of a
        mean of n measurements is √n.
    correlations : str, list of str or mapping, optional
        Where the correlations of a row's errors are: a pattern such as ``"{}_{}_corr"``, or
        ``{(feature, feature): column}``. A column with ``cov`` in its name holds covariances.
    limits : str, list of str or mapping, optional
        Where the flags are that mark values as limits: a pattern such as ``"l_{}"``, or
        ``{feature: column}``. Cells such as ``<0.01`` need no option.
    gaps : {"drop-rows", "drop-columns", "keep"}
        What becomes of missing values and limits among the features. Those that are kept are NaN.
    invalid : {"refuse", "missing"}
        What becomes of negative errors, and of correlations that no covariance can have.
    categorical : list of str, optional
        Columns of codes to one-hot encode, as columns of a few texts always are.
    log : list of str, optional
        Features to replace by their natural logarithms, called ``log(name)``. Each error is
        divided by its value, which is a first-order approximation.
    missing : list of str or float, optional
        Marks for a missing value, such as -999, besides an empty cell, ``?``, ``NA`` and the like.
    encoding : str, optional
        By default UTF-8, UTF-16 and cp1252 are told apart.
    separator : str, optional
        One character, ``"tab"`` or ``"space"``.
    decimal : {".", ","}, optional
        The decimal mark, where the cells leave it in doubt.
    header : int, optional
        The line of the column names, counted from 1, or 0 if there is none.
    sheet : str or int, optional
        The name or number of a sheet, a table or an archive's file, where there are several.

    Returns
    -------
    Dataset
        ``.X`` of shape (n, d), ``.y``, ``.feature_names``, ``.noise``, ``.notes`` and
        ``.warnings``, among others.
    """
    options = Options(**{name: value for name, value in locals().items() if name != "path"})
    table = load_table(path, options)
    name = Path(path).name if isinstance(path, str | os.PathLike) else "table"
    data = assemble(_infer(table, path), name, None)[0]
    if data.noise is not None:
        data.notes.append(
            "The error bars give the recorded noise, which the values already hold. Any added "
            "noise goes on top of the values as recorded."
        )
    return data


def _infer(table: Table, path: object) -> Schema:
    if table.options.features is None:
        refuse_gram(table, path)
    label, first = str(table.options.label), next(iter(table.columns.values()))
    is_row = not first.is_numeric and np.sum(first.cells == label) == 1
    if is_row and table.options.label and words(label) not in map(words, table.columns):
        raise ValueError(f"{quoted(label)} names a row: transpose the table, as frame.T does")
    return Schema(table)


@dataclass(frozen=True)
class TrainingAndNew:
    """Two tables with the same features. A missing value is NaN, so it has cost neither a row."""

    data: Dataset  # the training rows and then the new ones, which have no y, groups or ids
    n_train: int
    sources: list[str]  # for each feature, the column that it came from
    new_name: str
    id_name: str | None
    ids: list[str]  # of the new rows, as the file spells them; empty with no `id_name`


def read_training_and_new(train_path: Path, new_path: Path, **given: Any) -> TrainingAndNew:
    """Read both files with the options of `read_table`. The schema is that of the first."""
    options, path = Options(**given, gaps="keep"), train_path
    try:
        train = load_table(path, options)
        train.options = options if options.id in train.columns else replace(options, id=None)
        schema, path = _infer(train, path), new_path
        # A feature's name helps to find the header, as the label's does in the training table.
        new = load_table(path, replace(options, label=schema.features[0]))
        added = _read_new(new, schema)
        names = [name for name, reason in schema.excluded.items() if reason in NAMING]
        id = find_id(new, {schema.outcome, *schema.inputs}, names)
        id = id if options.id is None else find_name(options.id, list(new.columns), "id")
        path = train_path
        data, sources = assemble(schema, path.name, added)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None
    for own, others in ((data.notes, new.notes), (data.warnings, new.warnings)):
        own += [f"{new_path.name}: {text}" for text in others if text not in own]
    ids = new.columns[id].texts.tolist() if id else []
    return TrainingAndNew(data, len(data.y), sources, new_path.name, id, ids)


def _read_new(new: Table, schema: Schema) -> Measurements:
    """The new rows' features, in the units of the training table."""
    train, needed, names = schema.table, schema.inputs, list(schema.table.columns)
    if absent := [name for name in needed if name not in new.columns]:
        raise ValueError(
            f"it lacks columns that the training table uses: {named(absent)}. Add them, empty if "
            f"they were not measured, or give them to {option('drop')}"
        )
    is_aligned = list(new.columns) in (names, [name for name in names if name != schema.outcome])
    if not is_aligned and any(train.columns[name].is_unnamed for name in needed):
        raise ValueError("its columns are not the training table's: give both files a header")
    if schema.outcome in new.columns:
        new.notes.append(f"The column {quoted(schema.outcome)} was not used.")
    found = read_features(Reader(new, schema.links, schema.levels), schema)
    for name, values, std in zip(schema.features, found.values.T, found.std.T, strict=True):
        given, wanted = (units.unit_of(table.columns[name]) for table in (new, train))
        if name in schema.levels:
            if unseen := named(sorted(set(new.columns[name].texts[np.isnan(values)]) - {""})):
                new.warnings.append(
                    f"No training row has {unseen} in {quoted(name)}: it is missing."
                )
        elif given and wanted and given != wanted:
            if (factor := units.conversion(given, wanted, is_difference=False)) is None:
                raise units.unit_error(quoted(name), given, "the training table's", wanted)
            values *= factor
            std *= factor
            new.notes.append(f"Converted {quoted(name)} from {given} to {wanted}.")
    # A last line that holds only a name looks like a remark, and a name may start like a comment.
    new.warnings += [f"{note} Any object there is not classified." for note in new.skipped]
    return found

"""Reading a user's table, with its error bars."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from perturb._checks import Array
from perturb._messages import listed, named, option, quoted
from perturb.data import cautions
from perturb.data.dataset import Dataset
from perturb.data.error_bars import Sigmas
from perturb.data.formats import read_grid
from perturb.data.gaps import POLICIES, apply_policy
from perturb.data.grid import check_shape
from perturb.data.measurements import Measurements, decimal_mark, measure
from perturb.data.names import as_list, find_names
from perturb.data.pairing import Correlations, Errors, Limits
from perturb.data.roles import ColumnRoles, assign_roles

_RECORDED = (
    "The error bars give the recorded noise, which the values already hold. Any added noise goes "
    "on top of the values as recorded."
)


def read_table(
    path: Any,
    *,
    label: str | int | None = None,
    target: str | int | None = None,
    features: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    groups: str | int | None = None,
    batches: str | int | None = None,
    id: str | int | None = None,
    errors: Errors = None,
    sigmas: Sigmas = None,
    correlations: Correlations = None,
    limits: Limits = None,
    gaps: str = "drop-rows",
    categorical: str | Sequence[str] | None = None,
    log: str | Sequence[str] | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
) -> Dataset:
    """Read delimited text, xlsx, FITS, VOTable, CDS, Parquet, ARFF or LIBSVM, packed or not.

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
        The column that says which rows belong together, and the one that names each row.
    batches : str, optional
        The column that names each row's run or site, for `BatchNoise`. It may be `groups` too.
    errors : str, list of str or mapping, optional
        Where each value's standard deviation is: a pattern such as ``"{}_err"`` or ``"e_{}"``,
        or ``{feature: column}``, or ``{feature: (upper, lower)}``. A pattern also finds pairs such
        as ``_err1`` and ``_err2``, whose sizes are averaged. A column's name gives it to the
        value beside it. Units are converted, and per cent is relative.
    sigmas : float, str or mapping, optional
        How many standard deviations an error bar is: one number, a column, or a number by
        feature. By default it is what the table says, as in ``Sr_2SE``, or else 1.
    correlations : str, list of str or mapping, optional
        Where the correlations of a row's errors are: a pattern such as ``"{}_{}_corr"``, or
        ``{(feature, feature): column}``. A column with ``cov`` in its name holds covariances.
    limits : str, list of str or mapping, optional
        Where the flags are that mark values as limits: a pattern such as ``"l_{}"``, or
        ``{feature: column}``. Cells such as ``<0.01`` need no option.
    gaps : {"drop-rows", "drop-columns", "keep"}
        What becomes of gaps and limits among the features. Those that are kept are NaN.
    categorical : list of str, optional
        Columns of codes to one-hot encode, as columns of a few texts always are.
    log : list of str, optional
        Features to replace by their natural logarithms, called ``log(name)``. Each error is
        divided by its value, which is a first-order approximation.
    missing : list of str or float, optional
        Marks for a missing value, such as -999, besides an empty cell, ``?``, ``NA`` and the like.
    encoding : str, optional
        UTF-8 by default.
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
    if not isinstance(gaps, str) or gaps not in POLICIES:
        raise ValueError(f"{option('gaps')} must be one of {named(POLICIES)}, not {quoted(gaps)}")
    grid = read_grid(
        path,
        label=label if target is None else target,
        missing=missing,
        encoding=encoding,
        separator=separator,
        header=header,
        sheet=sheet,
    )
    roles = assign_roles(
        grid,
        label=label,
        target=target,
        groups=groups,
        batches=batches,
        id=id,
        features=features,
        drop=drop,
        categorical=categorical,
        errors=errors,
        sigmas=sigmas,
        limits=limits,
        correlations=correlations,
        keeps_gaps=gaps == "keep",
    )
    decimal = decimal_mark(grid, roles, decimal)
    notes = [*grid.notes, *["The decimal mark is a comma."] * (decimal == ","), *roles.notes]
    warnings = [*grid.warnings, *roles.warnings]
    found = measure(grid, roles, decimal, sigmas, notes, warnings)
    logged = find_names(as_list(log, "log"), roles.measured, "log")

    gap_notes: list[str] = []
    keep, roles = apply_policy(gaps, grid, roles, found, logged, gap_notes, warnings)
    notes += gap_notes
    lost_rows = [*grid.skipped_above, *grid.skipped_below, *gap_notes]
    y = roles.label.numbers(decimal)[keep] if roles.regression else _classes(roles, keep, lost_rows)
    columns = {name: grid.columns[name] for name in roles.categorical}
    codes = {name: Codes.of(c.categories[keep], c.missing[keep]) for name, c in columns.items()}
    found, lines = found[keep], grid.lines[keep]
    built, _ = build_features(roles, found, codes, logged, lines, notes, warnings)
    warnings += about_rows(roles, found.values, codes, y)
    warnings += cautions.about_constants(found.values)
    if found.std:
        notes.append(_RECORDED)
    elif flags := [
        name for name, column in found.values.items() if set(np.unique(column)) == {0, 1}
    ]:
        notes.append(
            f"These features hold only 0 and 1, and take noise like any number: {named(flags)}. "
            f"To spare them, give them to {option('categorical')}."
        )
    return Dataset(
        **built,
        y=y,
        label_name=roles.label.name,
        regression=roles.regression,
        groups=grid.columns[roles.groups].texts[keep] if roles.groups else None,
        group_name=roles.groups,
        batches=grid.columns[roles.batches].texts[keep] if roles.batches else None,
        batch_name=roles.batches,
        ids=grid.columns[roles.id].texts[keep] if roles.id else None,
        id_name=roles.id,
        notes=notes,
        warnings=warnings,
        name=Path(path).name if isinstance(path, str | os.PathLike) else "table",
    )


def _classes(roles: ColumnRoles, keep: Array, lost_rows: list[str]) -> Array:
    y = np.array(roles.label.categories[keep].tolist())
    if len(np.unique(y)) < 2:
        raise ValueError(
            f"the label {quoted(roles.label.name)} has one class in the complete rows "
            f"({quoted(y[0])}): give a column of two or more to {option('label')}. "
            + " ".join(lost_rows)
        )
    return y


class Codes(NamedTuple):
    """A column of categories."""

    values: Array  # (n,)
    missing: Array  # (n,)
    levels: Array  # the categories that become features

    @classmethod
    def of(cls, values: Array, missing: Array) -> "Codes":
        """With every category that occurs."""
        return cls(values, missing, np.unique(values[~missing]))


def build_features(
    roles: ColumnRoles,
    found: Measurements,
    codes: dict[str, Codes],
    logged: list[str],
    lines: Array,
    notes: list[str],
    warnings: list[str],
) -> tuple[dict[str, Any], list[str]]:
    """The fields of a `Dataset` that describe its features, and the column behind each feature."""
    logged = [name for name in logged if name in found.values]
    warnings += cautions.about_markers(found.values)
    found.settle_gaps(notes, warnings, logged)
    found.take_logarithms(logged, notes, warnings)
    check_shape(len(lines), len(found.values) + sum(len(code.levels) for code in codes.values()))
    encoded: dict[str, Array] = {}
    sources: list[str] = []
    for name in roles.features:
        if name in found.values:
            encoded[f"log({name})" if name in logged else name] = found.values[name]
        else:
            values, missing, levels = codes[name]
            for level in levels:
                if (feature := f"{name}={level}") in found.values or feature in encoded:
                    raise ValueError(
                        f"{quoted(feature)} is a column and a category: rename the column"
                    )
                encoded[feature] = np.where(missing, np.nan, values == level)
        sources += [name] * (len(encoded) - len(sources))
    if codes:
        sizes = (
            f"{quoted(name)} ({len(codes[name].levels)})"
            for name in roles.features
            if name in codes
        )
        notes.append(f"One-hot encoded (number of categories), with no noise: {listed(sizes, 50)}.")
    lower, upper = found.limits(sources)
    return {
        "X": np.column_stack(list(encoded.values())),
        "feature_names": list(encoded),
        "noise": found.noise(sources, lines, notes),
        "lower_limits": lower,
        "upper_limits": upper,
        "row_numbers": lines,
        "categorical": np.array([name in codes for name in sources]),
        "logarithmic": np.array([name in logged for name in sources]),
    }, sources


def about_rows(
    roles: ColumnRoles, values: dict[str, Array], codes: dict[str, Codes], y: Array
) -> list[str]:
    """The warnings that the labelled rows call for."""
    texts = {name: codes[name].values for name in roles.features if name in codes}
    if roles.regression:
        return cautions.about_spelling(texts) + cautions.about_tails(values)
    return [
        *cautions.about_spelling({roles.label.name: y, **texts}),
        *cautions.about_classes(y),
        *cautions.about_unlabelled(roles.label.cells[roles.label.missing]),
        *cautions.about_giveaways(values | texts, y),
        *cautions.about_tails(values),
    ]

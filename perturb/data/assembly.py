"""From the measurements that are kept to a `Dataset`: its features, their noise and its labels."""

from typing import Any

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import counted, listed, named, option, quoted
from perturb.data import diagnostics
from perturb.data.cells import LOWER, UPPER
from perturb.data.dataset import Dataset
from perturb.data.groups import find_groups
from perturb.data.measurements import Measurements, Reader, correlation_matrices, count_by_name
from perturb.data.missing import select
from perturb.data.options import Options
from perturb.data.schema import Schema
from perturb.data.table import Log, Table
from perturb.noise import GaussianNoise

_MAX_LOG_ERROR = 0.5  # of its value: a larger error is far from symmetric in the logarithm


def assemble(
    table: Table, schema: Schema, options: Options, name: str, new: Measurements | None = None
) -> tuple[Dataset, list[str]]:
    """The table's rows and then any `new` ones; and the column behind each feature."""
    columns, log, reader = table.columns, table.log, Reader(table, schema, options)
    label = columns[schema.outcome]
    y, sides, y_std = reader.measure(label.name) if schema.is_regression else (None, 0, None)
    found = reader.features()
    rows, kept = select(table, schema, found, options.gaps, label.missing | (sides != 0))
    found = Measurements(*(part[rows] for part in found))
    if new is not None:
        found = Measurements(*map(np.concatenate, zip(found, new, strict=True)))
    names, n = np.array(schema.features, dtype=object)[kept], rows.sum()
    X, std, bounds = _usable_values(found, kept, schema, log)

    is_measured = np.array([name not in schema.levels for name in names])
    diagnostics.warn_of_values(log, names[is_measured], X[:n, is_measured])
    for source in names[~is_measured]:
        diagnostics.warn_of_spelling(log, source, schema.levels[source])
    if y is None:
        y = np.array(label.categories.tolist())
        diagnostics.warn_of_classes(log, label, y[rows])
        diagnostics.warn_of_leaks(log, y[rows], names, X[:n], is_measured)

    feature_names, source, X = _encode(names, X, n, schema, log)
    has_noise = not schema.companions.bars.keys().isdisjoint(schema.features) or std.any()
    lower, upper = (part[:, source] for part in bounds) if bounds else (None, None)
    texts: dict[Any, Array] = {
        name: columns[name].texts[rows]
        for name in filter(None, [schema.groups, schema.batches, schema.id])
    }
    groups, group_name = texts.get(schema.groups), schema.groups
    if group_name:
        log.notes.append(f"Rows are grouped by {quoted(group_name)}.")
    elif options.groups is None:
        groups, group_name = find_groups(table, schema, rows, X[:n])
    data = Dataset(
        X=X,
        y=y[rows],
        feature_names=feature_names,
        noise=_noise(found, std[:, source], names[source], schema, log) if has_noise else None,
        label_name=label.name,
        row_numbers=found.lines,
        categorical=~is_measured[source],
        logarithmic=np.isin(names, schema.logged)[source],
        notes=log.notes,
        warnings=log.warnings,
        name=name,
        regression=schema.is_regression,
        target_noise=_target_noise(y_std, rows, log) if label.name in reader.scales else None,
        groups=groups,
        group_name=group_name,
        batches=texts.get(schema.batches),
        batch_name=schema.batches,
        ids=texts.get(schema.id),
        id_name=schema.id,
        lower_limits=lower,
        upper_limits=upper,
    )
    return data, names[source].tolist()


def _usable_values(
    found: Measurements, kept: Array, schema: Schema, log: Log
) -> tuple[Array, Array, list[Array]]:
    """The values, their errors and any bounds, in logarithms if asked. The unusable become NaN."""
    names = np.array(schema.features, dtype=object)[kept]
    values, sides, std = found.values[:, kept], found.sides[:, kept], found.std[:, kept]
    X, is_logged = np.where(sides, np.nan, values), np.isin(names, schema.logged)
    diagnostics.warn_of_markers(log, names, X.T)
    if where := count_by_name(names, lost := np.isnan(std) & ~np.isnan(X)):
        X[lost] = np.nan
        log.notes.append(f"These values have no error bar, and count as missing: {where}.")
    if where := count_by_name(names, lost := (X <= 0) & is_logged):
        X[lost] = np.nan
        log.warnings.append(
            f"These values are 0 or less, so they have no logarithm and count as missing: "
            f"{where}. To use them, take their columns out of {option('log')}."
        )
    bounds = []
    for side, word in ((LOWER, "largest"), (UPPER, "smallest")) if sides.any() else ():
        stated = np.where(sides == side, values, np.nan)
        bounds.append(np.where(np.isinf(stated), side * np.fmin.reduce(side * X), stated))
        if where := named(names[np.isinf(stated).any(axis=0)], 50):
            log.notes.append(
                f"A limit with no number is put at the {word} value measured in its column: "
                f"{where}."
            )
    if is_logged.any():
        std[:, is_logged] /= X[:, is_logged]
        for part in (X, *bounds):
            part[:, is_logged] = np.log(np.where(part > 0, part, np.nan)[:, is_logged])
        log.notes.append(
            f"Replaced by their natural logarithms: {named(names[is_logged], 50)}. Any error is "
            "divided by its value, which holds to first order."
        )
        if where := count_by_name(names, (std > _MAX_LOG_ERROR) & is_logged):
            log.warnings.append(
                "Some errors exceed half their value, so the noise on the logarithm is only a "
                f"rough stand-in for them. Rows by feature: {where}."
            )
    std[np.isnan(X)] = 0
    return X, std, bounds if np.isfinite(bounds).any() else []


def _encode(
    names: Array, X: Array, n: int, schema: Schema, log: Log
) -> tuple[list[str], Array, Array]:
    """One-hot encode the categories that the first n rows have.

    Returns the features' names, the column of `X` behind each, and their values.
    """
    features, sizes = [], []
    for at, name in enumerate(names):
        if name in schema.levels:
            seen = [(code, x) for code, x in enumerate(schema.levels[name]) if code in X[:n, at]]
            features += [(f"{name}={level}", at, code) for code, level in seen]
            sizes.append(f"{quoted(name)} ({len(seen)})")
        else:
            features.append((f"log({name})" if name in schema.logged else name, at, -1))
    if sizes:
        log.notes.append(
            f"One-hot encoded (number of categories), with no noise: {listed(sizes, 50)}."
        )
    made, source, codes = map(pd.Index, zip(*features, strict=True))
    if made.has_duplicates:
        raise ValueError(f"{named(made[made.duplicated()])} is a column already: rename or drop it")
    X = X.take(source, axis=1)
    np.copyto(X, codes.to_numpy() == X, where=(codes >= 0) & ~np.isnan(X))
    return made.tolist(), source.to_numpy(), X


def _noise(
    found: Measurements, std: Array, names: Array, schema: Schema, log: Log
) -> GaussianNoise:
    """Σ = D R D for each row, with errors D and correlations R. `names` are the columns of D."""
    pairs = zip(schema.companions.correlations, found.correlations.T, strict=True)
    correlations = {pair: rho for pair, rho in pairs if set(pair).issubset(names)}
    if not correlations:
        return GaussianNoise(std=np.ascontiguousarray(std))
    if unknown := np.isnan(list(correlations.values())).sum():
        log.notes.append(f"Missing correlations are taken to be 0: {unknown} of them.")
    matrices = correlation_matrices(correlations, names.tolist())
    # Shrinking towards the identity removes the negative eigenvalues that rounding leaves.
    lowest = np.linalg.eigvalsh(matrices)[:, :1, None].clip(max=0)
    matrices = (matrices - lowest * np.eye(len(names))) / (1 - lowest)
    return GaussianNoise(cov=matrices * std[:, :, None] * std[:, None, :])


def _target_noise(std: Any, rows: Array, log: Log) -> Array | None:
    """A target with no error bar still serves to fit a model, so it costs no row."""
    if (unknown := np.isnan(std[rows])).all():
        return None
    if unknown.any():
        log.notes.append(
            f"The target has no error bar in {counted(unknown.sum(), 'row')}, where the median of "
            "the others stands in."
        )
    return np.where(unknown, np.nanmedian(std[rows]), std[rows])

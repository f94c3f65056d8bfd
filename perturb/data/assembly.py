"""From a table and its schema to a `Dataset`. Each row or column that is lost is accounted for."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import counted, hint, listed, named, option, quoted
from perturb.data import diagnostics
from perturb.data.cells import LOWER, UPPER
from perturb.data.dataset import Dataset, class_counts
from perturb.data.groups import find_groups
from perturb.data.measurements import Measurements, Reader, covariances
from perturb.data.schema import MAX_LISTED, Schema
from perturb.data.table import Table
from perturb.noise import GaussianNoise

MAX_DROPPED = 0.2  # of a class, before a warning
MAX_NOT_POSITIVE = 0.1  # of the rows, before logarithms are refused
MAX_LOG_ERROR = 0.5  # of its value: a larger error is far from symmetric in the logarithm


def read_features(reader: Reader, schema: Schema) -> Measurements:
    """The schema's features in the reader's table, with notes on how they were read."""
    table, found = reader.table, reader.read(schema.features)
    if reader.faults and table.options.invalid == "refuse":
        raise ValueError(
            f"{reader.faults[0]}. Mend it, declare a mark with {option('missing')}, or give "
            f"{hint('invalid', 'missing')} to take all such cells as missing"
        )
    for side, word in ((UPPER, "upper"), (LOWER, "lower")):
        if total := np.sum(found.sides == side):
            table.notes.append(
                f"Read {counted(total, f'{word} limit')}, which count as missing where plain "
                f"values are needed: {_count_by_name(schema.features, found.sides == side, 50)}."
            )
    for way, names in reader.ways.items():
        how = f"as one standard deviation ({way})" if way else "each read as one standard deviation"
        table.notes.append(f"Error bars, {how}: {listed(names, 50)}.")
    if links := schema.links["correlations"]:
        sources = (f"{' and '.join(map(quoted, pair))} from {named(links[pair])}" for pair in links)
        table.notes.append(f"Correlated errors, as each row's covariance: {listed(sources, 50)}.")
    exact = [name for name in schema.measured if name not in reader.scales]
    if 0 < len(exact) < len(schema.measured):
        table.notes.append(f"Noise-free, having no error column: {named(exact, 50)}.")
    diagnostics.warn_of_bars(reader)
    return found


def assemble(schema: Schema, name: str, new: Measurements | None) -> tuple[Dataset, list[str]]:
    """The rows of a schema's table, and any `new` ones; and the column behind each feature."""
    table = schema.table
    label, reader = table.columns[schema.outcome], Reader(table, schema.links, schema.levels)
    y, sides, y_std = reader.measure(label.name) if schema.target else (None, 0, None)
    found = read_features(reader, schema)
    rows, kept = _select(schema, found, label.missing | (sides != 0))
    found = Measurements(*(part[rows] for part in found))
    if new is not None:
        found = Measurements(*map(np.concatenate, zip(found, new, strict=True)))
    names, n = np.array(schema.features, dtype=object)[kept], rows.sum()
    is_logged, is_coded = np.isin(names, schema.logged), np.isin(names, list(schema.levels))
    values, sides, std = (part[:, kept] for part in (found.values, found.sides, found.std))
    X, bounds = _usable_values(table, names, is_logged, values, sides, std)

    diagnostics.warn_of_values(table, names[~is_coded], X[:n, ~is_coded])
    for source in names[is_coded]:
        diagnostics.warn_of_spelling(table, source, schema.levels[source])
    if y is None:
        y = np.array(label.categories.tolist())
        diagnostics.warn_of_classes(table, label, y[rows])
        diagnostics.warn_of_leaks(table, y[rows], names, X[:n], ~is_coded)

    feature_names, source, X = _encode(schema, names, X, n)
    noise = _noise(schema, names[source].tolist(), std[:, source], found.correlations)
    lower, upper = (part[:, source] for part in bounds) if bounds else (None, None)
    roles = filter(None, [schema.batches, schema.id])
    texts: dict[Any, Array] = {column: table.columns[column].texts[rows] for column in roles}
    groups, group_name = find_groups(schema, rows, X[:n])
    data = Dataset(
        X=X,
        y=y[rows],
        feature_names=feature_names,
        noise=noise if std.any() or reader.scales.keys() - {label.name} else None,
        label_name=label.name,
        row_numbers=found.lines,
        categorical=is_coded[source],
        logarithmic=is_logged[source],
        notes=table.notes,
        warnings=table.warnings,
        name=name,
        regression=schema.target is not None,
        target_noise=_target_noise(table, y_std, rows) if label.name in reader.scales else None,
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


def _select(schema: Schema, found: Measurements, unknown: Array) -> tuple[Array, Array]:
    """The rows, (n,), and features, (d,), that ``gaps=`` keeps. Some outcomes are `unknown`."""
    table = schema.table
    outcome, names, policy = table.columns[schema.outcome], schema.features, table.options.gaps
    rows, features = np.ones(len(found.lines), dtype=bool), np.ones(len(names), dtype=bool)
    losses, advice = list(table.skipped), "fill them in"

    def drop(what: str, columns: list[str], lacking: Array) -> None:
        lacking = lacking.reshape(len(rows), -1) & rows[:, None]
        if not (lost := lacking.any(axis=1)).any():
            return
        rows[lost] = False
        if not schema.target and schema.outcome not in columns:
            what += f" ({class_counts(outcome.categories[lost])})"
        loss = f"{counted(lost.sum(), 'row')} with {what} in {_count_by_name(columns, lacking)}"
        if not rows.any():
            raise ValueError(f"no row is complete: the last were {loss}; {advice}")
        losses.append(f"Dropped {loss}. Row numbers: {listed(table.lines[lost], 20)}.")
        table.notes.append(losses[-1])

    drop("a missing label", [schema.outcome], unknown)
    for role, name in (("group", schema.groups), ("batch", schema.batches)):
        if name:
            drop(f"a missing {role}", [name], table.columns[name].missing)
    labelled, no_value = rows.copy(), np.isnan(found.values) | (found.sides != 0)
    is_incomplete = np.asarray((no_value | np.isnan(found.std))[rows].any(axis=0))
    advice = f"give the columns with most missing values to {option('drop')}"
    if not is_incomplete.all():
        advice += f", or all that have any with {hint('gaps', 'drop-columns')}"
    if policy == "drop-rows":
        drop("a missing value" + (" or a limit" if found.sides.any() else ""), names, no_value)
        drop("a missing error", names, np.isnan(found.std))
        links = [name for (name,) in schema.links["correlations"].values()]
        drop("a missing correlation", links, np.isnan(found.correlations))
    elif policy == "drop-columns" and is_incomplete.any():
        if is_incomplete.all():
            raise ValueError(f"every feature has a missing value: let {option('gaps')} drop rows")
        features, lost = ~is_incomplete, named(np.compress(is_incomplete, names), MAX_LISTED)
        table.notes.append(f"Dropped the columns with missing values: {lost}.")
    if not schema.target:
        shares = pd.Series(~rows[labelled]).groupby(outcome.categories[labelled]).mean()
        if np.sum(shares < 1) == 1:
            advice = advice if len(shares) > 1 else f"give a column of more to {option('label')}"
            raise ValueError(
                f"the label {quoted(outcome.name)} has one class in the complete rows "
                f"({named(shares.index[shares < 1])}): {advice}. {' '.join(losses)}"
            )
        if depleted := [f"{quoted(k)} ({x:.0%})" for k, x in shares.items() if x > MAX_DROPPED]:
            table.warnings.append(
                f"Missing cells cost these classes many of their rows: {listed(depleted)}. The "
                f"rest may not be typical; to keep more, {advice}."
            )
    if policy != "keep" and schema.logged:
        no_log = (found.values <= 0) & np.isin(names, schema.logged) & features & rows[:, None]
        if no_log.any(axis=1).sum() > MAX_NOT_POSITIVE * rows.sum():
            raise ValueError(
                f"{option('log')} needs values above 0, and over a tenth of the rows have others "
                f"in {_count_by_name(names, no_log)}: take such columns out of it"
            )
        drop("a value of 0 or less, which has no logarithm", names, no_log)
    return rows, features


def _usable_values(
    table: Table, names: Array, is_logged: Array, values: Array, sides: Array, std: Array
) -> tuple[Array, list[Array]]:
    """The values or NaN, and any bounds, in logarithms if asked. `std` follows them in place."""
    X, bounds = np.where(sides, np.nan, values), []
    diagnostics.warn_of_markers(table, dict(zip(names, X.T, strict=True)))
    for lost, cause, log in (
        (np.isnan(X), "are missing", table.notes),
        (np.isnan(std) & ~np.isnan(X), "have no error bar", table.notes),
        ((X <= 0) & is_logged, "are 0 or less, and so have no logarithm", table.warnings),
    ):
        if lost.any():
            X[lost] = np.nan
            log.append(f"Kept as NaN, the values that {cause}: {_count_by_name(names, lost, 50)}.")
    for side, word in ((LOWER, "largest"), (UPPER, "smallest")) if sides.any() else ():
        stated = np.where(sides == side, values, np.nan)
        bounds.append(np.where(np.isinf(stated), side * np.fmin.reduce(side * X), stated))
        if where := named(names[np.isinf(stated).any(axis=0)], 50):
            table.notes.append(f"A limit with no number is put at the {word} value of {where}.")
    if is_logged.any():
        std[:, is_logged] /= X[:, is_logged]
        for part in (X, *bounds):
            part[:, is_logged] = np.log(np.where(part > 0, part, np.nan)[:, is_logged])
        table.notes.append(
            f"Replaced by their natural logarithms: {named(names[is_logged], 50)}. Any error is "
            "divided by its value, which holds to first order."
        )
        if where := _count_by_name(names, (std > MAX_LOG_ERROR) & is_logged):
            table.warnings.append(
                "Some errors exceed half their value, so the noise on the logarithm is only a "
                f"rough stand-in for them. Rows by feature: {where}."
            )
    std[np.isnan(X)] = 0
    return X, bounds if np.isfinite(bounds).any() else []


def _encode(schema: Schema, names: Array, X: Array, n: int) -> tuple[list[str], Array, Array]:
    """One-hot encode what the first n rows have: the names, the column behind each, the values."""
    features, sizes = [], []
    for at, name in enumerate(names):
        if name in schema.levels:
            seen = [(code, x) for code, x in enumerate(schema.levels[name]) if code in X[:n, at]]
            features += [(f"{name}={level}", at, code) for code, level in seen]
            sizes.append(f"{quoted(name)} ({len(seen)} categories)")
        else:
            features.append((f"log({name})" if name in schema.logged else name, at, -1))
    if sizes:
        schema.table.notes.append(f"One-hot encoded, with no noise: {listed(sizes, 50)}.")
    made, source, codes = map(pd.Index, zip(*features, strict=True))
    if made.has_duplicates:
        raise ValueError(f"{named(made[made.duplicated()])} is a column already: rename or drop it")
    X = X.take(source, axis=1)
    np.copyto(X, codes.to_numpy() == X, where=(codes >= 0) & ~np.isnan(X))
    return made.tolist(), source.to_numpy(), X


def _noise(schema: Schema, names: list[str], std: Array, rho: Array) -> GaussianNoise:
    pairs = zip(schema.links["correlations"], rho.T, strict=True)
    if not (correlations := {pair: column for pair, column in pairs if {*pair} <= {*names}}):
        return GaussianNoise(std=np.ascontiguousarray(std))
    if unknown := np.isnan(list(correlations.values())).sum():
        schema.table.notes.append(f"Missing correlations are taken to be 0: {unknown} of them.")
    return GaussianNoise(cov=covariances(std, names, correlations))


def _target_noise(table: Table, std: Any, rows: Array) -> Array | None:
    """A target with no error bar still serves to fit a model, so it costs no row."""
    if (unknown := np.isnan(std[rows])).all():
        return None
    if unknown.any():
        count = counted(unknown.sum(), "row")
        table.notes.append(f"In {count} the target has no error bar, but the median of the others.")
    return np.where(unknown, np.nanmedian(std[rows]), std[rows])


def _count_by_name(names: Iterable[str], cells: Array, most: int = 8) -> str:
    """Say how many true cells each column has, the most first."""
    counts = +Counter(dict(zip(names, cells.sum(axis=0).tolist(), strict=True)))
    return listed((f"{quoted(name)} ({count})" for name, count in counts.most_common()), most)

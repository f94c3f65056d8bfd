"""Applying a schema to a table: its features as numbers, with errors, limits and correlations."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import counted, hint, listed, named, option, quoted
from perturb.data import diagnostics, units
from perturb.data.cells import FLAG_ADVICE, FLAGS, LOWER, UPPER, StoredNumber, as_shown
from perturb.data.column import Column, find_decimal
from perturb.data.companions import is_covariance
from perturb.data.error_bars import ErrorScale, wrongly_negative
from perturb.data.options import Options
from perturb.data.schema import Schema
from perturb.data.table import Table

ROUNDING = 1e-6  # in correlations that were stored in single precision
MAX_COVARIANCE_ENTRIES = 50_000_000


class Measurements(NamedTuple):
    """A schema's d features in n rows. NaN stands for whatever a row does not give."""

    lines: Array  # (n,)
    values: Array  # (n, d) numbers, codes of categories, or bounds, infinite if they are unstated
    sides: Array  # (n, d) `UPPER` or `LOWER` at limits, and 0 elsewhere
    std: Array  # (n, d), and 0 for a feature with no error bars
    correlations: Array  # (n, p), of the schema's p pairs


def count_by_name(names: Iterable[str], cells: Array, most: int = 8) -> str:
    """Say how many true cells each column has, the most first."""
    counts = +Counter(dict(zip(names, cells.sum(axis=0).tolist(), strict=True)))
    return listed((f"{quoted(name)} ({count})" for name, count in counts.most_common()), most)


def correlation_matrices(correlations: dict[tuple[str, ...], Array], names: list[str]) -> Array:
    """Each row's matrix, shape (n, d, d), with 0 for a missing correlation."""
    n, d = len(next(iter(correlations.values()))), len(names)
    if n * d * d > MAX_COVARIANCE_ENTRIES:
        raise ValueError(
            f"a {d} × {d} covariance for each of {n:,} rows is past the limit of "
            f"{MAX_COVARIANCE_ENTRIES:,} entries: choose fewer {option('features')}"
        )
    matrices = np.tile(np.eye(d), (n, 1, 1))
    for pair, rho in correlations.items():
        i, j = map(names.index, pair)
        matrices[:, i, j] = matrices[:, j, i] = np.nan_to_num(rho)
    return matrices


class Reader:
    """Reads the numbers of one table by a schema, and notes how in the table's log."""

    def __init__(self, table: Table, schema: Schema, options: Options) -> None:
        self.table, self.schema, self.options = table, schema, options
        self.columns, self.log, self.companions = table.columns, table.log, schema.companions
        self.scales: dict[str, ErrorScale] = {}
        self._bars: dict[str, Array] = {}  # as written
        self._ways: dict[str, list[str]] = defaultdict(list)  # features, by how their bars are read
        described = [*self.companions.bars.values(), *self.companions.correlations.values()]
        names = [*schema.units, *(name for found in described for name in found)]
        names += [schema.outcome] if schema.is_regression else []
        numeric = (self.columns[name] for name in names)
        self.decimal = options.decimal or find_decimal(numeric, table.points_may_group)
        if self.decimal == ",":
            self.log.notes.append("The decimal mark is a comma.")

    def features(self) -> Measurements:
        """The features in the schema's units, each error as one standard deviation."""
        names = self.schema.features
        values, sides, std = map(np.array, zip(*map(self.measure, names), strict=True))
        correlations = self._correlations(dict(zip(names, std, strict=True)))
        factors = np.array([[self._conversion(name)] for name in names])
        values *= factors
        std *= factors
        for side, word in ((UPPER, "upper"), (LOWER, "lower")):
            if total := np.sum(sides == side):
                self.log.notes.append(
                    f"Read {counted(total, f'{word} limit')}, which count as missing where plain "
                    f"values are needed: {count_by_name(names, (sides == side).T, 50)}."
                )
        if self.scales:
            self._note_errors()
        return Measurements(self.table.lines, values.T, sides.T, std.T, correlations)

    def measure(self, name: str) -> tuple[Array, Array, Array]:
        """One column's values, the sides of its limits, and its standard deviations."""
        column, zeros = self.columns[name], np.zeros(len(self.table.lines))
        if name in self.schema.levels:
            return _codes(column, self.schema.levels[name]), zeros.astype(np.int8), zeros
        (values, errors), sides = column.read(self.decimal), column.sides
        if name in self.companions.flags:
            flags = _read_flags(self.columns[self.companions.flags[name]])
            sides = np.where(sides, sides, flags * ~column.missing)
        if sides.any():
            values = np.where(np.isnan(values) & (sides != 0), np.copysign(np.inf, sides), values)
        if self.companions.bars.get(name):
            errors = self._bar_sizes(column, values, sides != 0)
        elif name in self.companions.bars or column.has_errors:
            self.scales[name] = ErrorScale.in_cells(column)
        else:
            return values, sides, zeros
        return values, sides, errors / self._divisor(name)

    def _conversion(self, name: str) -> float:
        """What brings a feature to the schema's unit, where both tables state theirs."""
        given, wanted = units.unit_of(self.columns[name]), self.schema.units.get(name, "")
        factor = units.conversion(given, wanted, is_difference=False) if given and wanted else 1.0
        if factor is None:
            raise units.unit_error(quoted(name), given, "the training table's", wanted)
        if factor != 1:
            self.log.notes.append(f"Converted {quoted(name)} from {given} to {wanted}.")
        return factor

    def _bar_sizes(self, value: Column, values: Array, is_limit: Array) -> Array:
        """The mean size of a value's one or two error bars, in its own unit."""
        bars = [self._as_numbers(self.columns[n], value) for n in self.companions.bars[value.name]]
        scales = [ErrorScale.of(value, bar) for bar in bars]
        self.scales[value.name] = scales[0]
        # Catalogues put marks such as -1 beside a limit, where no error is needed.
        numbers = [np.where(is_limit, np.nan, bar.numbers(self.decimal)) for bar in bars]
        for bar, found, wrong in zip(bars, numbers, wrongly_negative(numbers), strict=True):
            if wrong.any() and self.options.invalid == "refuse":
                raise ValueError(
                    f"{bar.place(wrong.argmax())}, a negative error: if it marks a missing "
                    f"value, declare it with {option('missing')}"
                )
            found[wrong], self._bars[bar.name] = np.nan, found
        values = np.where(is_limit, np.nan, values)
        return np.mean([s.apply(b, values) for s, b in zip(scales, numbers, strict=True)], axis=0)

    def _as_numbers(self, bar: Column, value: Column) -> Column:
        """A column of cells such as ``±0.4`` or ``4%``, as plain numbers with a unit."""
        cells = bar.cells
        if _shows_percent(bar) and not _shows_percent(value):
            cells = np.array([as_shown(cell, self.decimal) for cell in cells], dtype=object)
        elif bar.is_numeric:
            return replace(bar, unit="%") if bar.name in self.companions.in_percent else bar
        unit = "%" if all(cell.endswith("%") for cell in cells[~bar.missing]) else ""
        bare = [re.sub(r"^(±|\+/-) *| *%$" if unit else r"^(±|\+/-) *", "", c) or c for c in cells]
        series = pd.Series(bare, bar.series.index, dtype=object)
        return replace(bar, series=series, unit=unit or bar.unit)

    def _divisor(self, name: str) -> Any:
        """How many standard deviations a bar is, as the user, its name or its row says."""
        scale, bars, found = self.scales[name], self.companions.bars.get(name, []), self.companions
        divisor: Any = scale.multiple or 1.0
        source, steps = "as its heading says", list(scale.steps)
        is_asked = name in self.schema.sigmas or isinstance(self.options.sigmas, str)
        if name in self.schema.sigmas:
            divisor, source = self.schema.sigmas[name], "as asked"
            if scale.multiple and abs(divisor - scale.multiple) > 0.05:
                self.log.warnings.append(
                    f"The errors of {quoted(name)} are headed as {scale.multiple:.3g} standard "
                    f"deviations, but are read as {divisor:g}, as {option('sigmas')} says."
                )
        elif found.multiple and (is_asked or scale.multiple is None):
            divisor, source = self._positive(found.multiple), f"as {quoted(found.multiple)} says"
        elif scale.is_interval:
            raise ValueError(
                f"{quoted(bars[0])} is a confidence interval of no stated level: give its "
                f"half-width in standard deviations with {option('sigmas')}, such as 1.96 for 95%"
            )
        if (distinct := np.unique(np.extract(~np.isnan(divisor), divisor)).tolist()) != [1]:
            steps.append(f"divided by {' or '.join(f'{x:.3g}' for x in distinct[:5])}, {source}")
        if name in found.counts and not is_asked:
            divisor = divisor * np.sqrt(self._positive(found.counts[name]))
            steps.append(
                f"a mean's standard error is SD/√n, with n from {quoted(found.counts[name])}; "
                "for the SD itself give sigmas=1 (--sigmas 1)"
            )
        self.log.warnings += filter(None, [scale.warning])
        way = "Error bars, each"
        if len(bars) == 2:
            way = "Upper and lower errors, combined as the mean of their sizes and"
        way += f" {'brought to' if steps else 'read as'} one standard deviation"
        origin = " and ".join(map(quoted, bars)) or "its own cells"
        self._ways[f"{way} ({'; '.join(steps)})" if steps else way].append(
            f"{quoted(name)} from {origin}"
        )
        return divisor

    def _positive(self, name: str) -> Array:
        """A column that divides error bars. A row where it is not positive has no error bar."""
        numbers = self.columns[name].numbers(self.decimal)
        return np.where(numbers > 0, numbers, np.nan)

    def _correlations(self, std: dict[str, Array]) -> Array:
        """The pairs' correlations. Rows that no covariance can have are refused, all at once."""
        found, faults, sources = {}, [], []
        invalid = np.zeros(len(self.table.lines), dtype=bool)
        for pair, (name,) in self.companions.correlations.items():
            column, product = self.columns[name], std[pair[0]] * std[pair[1]]
            rho, fault = column.numbers(self.decimal), "a correlation outside -1 to 1"
            if is_covariance(name):
                covariance = rho * self._covariance_factor(column, pair)
                with np.errstate(divide="ignore", invalid="ignore"):
                    rho = np.where(covariance == 0, 0.0, covariance / product)
                fault = f"a covariance larger than the product of the errors of {named(pair)}"
            if (wrong := np.abs(rho) > 1 + ROUNDING).any():
                faults.append(f"{column.place(wrong.argmax())}, {fault}")
            invalid |= wrong
            # Beside an exact or a missing value, a correlation has no effect.
            found[pair] = np.where(np.isnan(rho) | (product > 0), rho.clip(-1, 1), 0.0)
            kind = " (a covariance)" if is_covariance(name) else ""
            sources.append(f"{quoted(pair[0])} and {quoted(pair[1])} from {quoted(name)}{kind}")
        if not found:
            return np.zeros((len(invalid), 0))
        linked = list(dict.fromkeys(name for pair in found for name in pair))
        is_indefinite = np.linalg.eigvalsh(correlation_matrices(found, linked))[:, 0] < -ROUNDING
        is_dropped = np.isnan(list(found.values())).any(axis=0) & (self.options.gaps == "drop-rows")
        invalid |= is_indefinite & ~is_dropped
        if invalid.any() and self.options.invalid == "refuse":
            raise ValueError(
                f"no covariance can have the correlations in {counted(invalid.sum(), 'row')} "
                f"({listed(self.table.lines[invalid], 200)}): "
                f"{next(iter(faults), 'they contradict each other')}. Mend them, or give "
                f"{hint('invalid', 'missing')} to drop them like rows with a missing value"
            )
        self.log.notes.append(
            f"Correlated errors, as each row's covariance: {listed(sources, 50)}."
        )
        return np.where(invalid, np.nan, list(found.values())).T

    def _covariance_factor(self, column: Column, pair: tuple[str, ...]) -> float:
        """What brings a covariance to the product of its two values' units."""
        first, second = (units.unit_of(self.columns[name]) for name in pair)
        if (unit := units.clean_unit(column.unit)) and first and second:
            is_square = first == second and unit in (f"{first}2", f"{first}^2")
            product = f"({first})*({second})"
            if factor := 1.0 if is_square else units.conversion(unit, product):
                return factor
            raise units.unit_error(
                " × ".join(map(quoted, pair)), product, quoted(column.name), unit
            )
        scales = [self.scales[name] for name in pair]
        if any(scale.factor != 1 and not scale.is_relative for scale in scales):
            raise ValueError(
                f"the covariance {quoted(column.name)} has no unit, and the values and errors of "
                f"{named(pair)} differ in theirs: state its unit, or give a correlation instead"
            )
        return 1.0

    def _note_errors(self) -> None:
        self.log.notes += [f"{way}: {listed(names, 50)}." for way, names in self._ways.items()]
        exact = [name for name in self.schema.units if name not in self.scales]
        if 0 < len(exact) < len(self.schema.units):
            self.log.notes.append(f"Noise-free, having no error column: {named(exact, 50)}.")
        diagnostics.warn_of_markers(self.log, self._bars, self._bars.values())
        unstated = [s for name, s in self.scales.items() if name not in self.schema.sigmas]
        is_assumed = not self.companions.multiple and any(s.multiple is None for s in unstated)
        is_absolute = not any(scale.is_relative for scale in self.scales.values())
        diagnostics.warn_of_remarks(self.table, is_assumed=is_assumed, is_absolute=is_absolute)


def _codes(column: Column, levels: Array) -> Array:
    """Each cell's position among the levels. A category that they lack counts as missing."""
    cells = column.categories
    if levels.dtype.kind == "U" or cells.dtype == object:
        levels, cells = levels.astype(str), column.texts
    codes = pd.Index(levels).get_indexer(cells)
    return np.where(column.missing | (codes < 0), np.nan, codes)


def _shows_percent(column: Column) -> bool:
    cells = column.cells if StoredNumber in set(map(type, column.cells[:1000])) else ()
    return any(getattr(cell, "is_percent", False) for cell in cells)


def _read_flags(column: Column) -> Array:
    marks = pd.Series(np.char.lower(column.texts)).map(FLAGS)
    if marks.isna().any():
        place = column.place(marks.isna().argmax())
        raise ValueError(f"{place}, which is no flag of a limit: {FLAG_ADVICE}")
    return marks.to_numpy(np.int8)

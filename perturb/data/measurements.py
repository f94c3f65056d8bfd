"""A table's columns as numbers, with their errors, limits and correlations.

`read_table` and the estimators, which take a data frame of numbers, both read them here.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perturb._checks import Array, as_number
from perturb._messages import counted, listed, named, option, quoted
from perturb.data import units
from perturb.data.cells import USUAL_MARKERS, StoredNumber
from perturb.data.column import Column
from perturb.data.companions import KINDS, Companions, Links, likely_errors, read_flags
from perturb.data.error_bars import ErrorScale, error_terms, scale_in_cells, scale_of
from perturb.data.formats.frames import from_frame
from perturb.data.matching import Matcher, Matches
from perturb.data.names import find_names, is_called
from perturb.data.table import Options, Table

ROUNDING = 1e-6  # in correlations that were stored in single precision
MAX_COVARIANCE_ENTRIES = 50_000_000
MAX_ASYMMETRY = 20  # a lower error this many times the upper one is no real bar, if it is -999


class Measurements(NamedTuple):
    """d features in n rows. NaN stands for whatever a row does not give."""

    lines: Array  # (n,)
    values: Array  # (n, d) numbers, codes of categories, or bounds, infinite if they are unstated
    sides: Array  # (n, d) `UPPER` or `LOWER` at limits, and 0 elsewhere
    std: Array  # (n, d), and 0 for a feature with no error bars
    correlations: Array  # (n, p), of the p linked pairs


def covariances(std: Array, names: list[str], correlations: Mapping[Any, Array]) -> Array:
    """Σ = D R D for each row, with errors D of these `names`, and correlations R by pair."""
    matrices = _correlation_matrices(correlations, names)
    # Shrinking towards the identity removes the negative eigenvalues that rounding leaves.
    lowest = np.linalg.eigvalsh(matrices)[:, :1, None].clip(max=0)
    matrices = (matrices - lowest * np.eye(len(names))) / (1 - lowest)
    return matrices * std[:, :, None] * std[:, None, :]


def _correlation_matrices(correlations: Mapping[Any, Array], names: list[str]) -> Array:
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
    """Reads a table's numbers by its columns' links. What no error bar can be is read as NaN."""

    def __init__(self, table: Table, links: Links, levels: Mapping[str, Array]) -> None:
        self.table, self.columns, self.levels = table, table.columns, levels
        self.links = defaultdict(dict, links)
        self.faults: list[str] = []  # negative errors and impossible correlations
        self.scales: dict[str, ErrorScale] = {}  # by feature
        self.bars: dict[str, Array] = {}  # as written, by error column
        self.ways: dict[str, list[str]] = defaultdict(list)  # features, by how their bars are read
        given: Any = table.options.sigmas
        if not hasattr(given, "items"):
            given = {} if given is None or isinstance(given, str) else {"*": given}
        self.sigmas = {
            name: as_number(multiple, option("sigmas"), above=0)
            for text, multiple in given.items()
            for name in find_names(text, [noisy for (noisy,) in self.links["errors"]], "sigmas")
        }

    def read(self, names: Sequence[str]) -> Measurements:
        """These features, with each error as one standard deviation."""
        values, sides, std = map(np.array, zip(*map(self.measure, names), strict=True))
        correlations = self._correlations(dict(zip(names, std, strict=True)))
        return Measurements(self.table.lines, values.T, sides.T, std.T, correlations)

    def measure(self, name: str) -> tuple[Array, Array, Array]:
        """One column's values, the sides of its limits, and its standard deviations."""
        column, zeros = self.columns[name], np.zeros(len(self.table.lines))
        if name in self.levels:
            return _codes(column, self.levels[name]), zeros.astype(np.int8), zeros
        (values, errors), sides = column.read(), column.sides
        for flags in self._linked("limits", name):
            sides = np.where(sides, sides, read_flags(flags) * ~column.missing)
        if self._linked("errors", name):
            errors = self._bar_sizes(column, values, sides != 0)
        elif (name,) in self.links["errors"] or column.has_errors:
            self.scales[name] = scale_in_cells(column)
        else:
            return values, sides, zeros
        return values, sides, errors / self._divisor(name)

    def _linked(self, kind: str, *owners: str) -> list[Column]:
        return [self.columns[name] for name in self.links[kind].get(owners, ())]

    def _bar_sizes(self, value: Column, values: Array, is_limit: Array) -> Array:
        """The mean size of a value's one or two error bars, in its own unit."""
        bars = [_as_numbers(bar, value) for bar in self._linked("errors", value.name)]
        if self._linked("percent", value.name):
            bars = [replace(bar, unit="%") for bar in bars]
        # Catalogues put marks such as -1 beside a limit, where no error is needed.
        numbers = [np.where(is_limit, np.nan, bar.numbers()) for bar in bars]
        negative = [found < 0 for found in numbers]
        if len(bars) == 2 and negative[1].sum() >= np.sum(numbers[1] > 0):  # as lower errors may be
            upper, lower = numbers
            negative[1] = np.isin(lower, USUAL_MARKERS) & (-lower / MAX_ASYMMETRY > upper)
        sizes = []
        for bar, found, wrong in zip(bars, numbers, negative, strict=True):
            if wrong.any():
                self.faults.append(f"{bar.place(wrong.argmax())}, a negative error")
            found[wrong], self.bars[bar.name] = np.nan, found
            self.scales[value.name] = scale = scale_of(value, bar)
            sizes.append(scale.apply(found, values))
        return np.mean(sizes, axis=0)

    def _divisor(self, name: str) -> Any:
        """How many standard deviations a bar is, as the user, its name or its row says."""
        scale, bars = self.scales[name], self.links["errors"].get((name,), [])
        divisor: Any = scale.multiple or 1.0
        source, steps, by_row = "as its heading says", list(scale.steps), self._linked("sigmas")
        is_asked = name in self.sigmas or isinstance(self.table.options.sigmas, str)
        if name in self.sigmas:
            divisor, source = self.sigmas[name], "as asked"
            if scale.multiple and abs(divisor - scale.multiple) > 0.05:
                self.table.warnings.append(
                    f"The errors of {quoted(name)} are headed as {scale.multiple:.3g} standard "
                    f"deviations, but are read as {divisor:g}, as {option('sigmas')} says."
                )
        elif by_row and (is_asked or scale.multiple is None):
            divisor, source = _positive(by_row[0]), f"as {quoted(by_row[0].name)} says"
        elif scale.multiple is None and bars and "ci" in error_terms(name, bars[0]):
            raise ValueError(
                f"{quoted(bars[0])} is a confidence interval of no stated level: put the level in "
                f"its name, as in x_ci95, or read the table with {option('sigmas')}"
            )
        if (distinct := np.unique(np.extract(~np.isnan(divisor), divisor)).tolist()) != [1]:
            steps.append(f"divided by {' or '.join(f'{x:.3g}' for x in distinct[:5])}, {source}")
        for count in [] if is_asked else self._linked("counts", name):
            divisor = divisor * np.sqrt(_positive(count))
            steps.append(
                f"a mean's standard error is SD/√n, with n from {quoted(count.name)}; "
                "for the SD itself give sigmas=1 (--sigmas 1)"
            )
        if len(bars) == 2:
            steps.append("upper and lower errors are combined as the mean of their sizes")
        self.table.warnings += filter(None, [scale.warning])
        origin = " and ".join(map(quoted, bars)) or "its own cells"
        self.ways["; ".join(steps)].append(f"{quoted(name)} from {origin}")
        return divisor

    def _correlations(self, std: dict[str, Array]) -> Array:
        """The pairs' correlations, shape (n, p). All the impossible rows make one fault."""
        found, causes, invalid = {}, [], np.zeros(len(self.table.lines), dtype=bool)
        for pair, (name,) in self.links["correlations"].items():
            column, product = self.columns[name], std[pair[0]] * std[pair[1]]
            rho, cause = column.numbers(), "a correlation outside -1 to 1"
            if is_called(name, "covariance"):
                with np.errstate(divide="ignore", invalid="ignore"):
                    rho = np.where(rho == 0, 0.0, rho * self._unit_factor(column, pair) / product)
                cause = f"a covariance larger than the product of the errors of {named(pair)}"
            if (wrong := np.abs(rho) > 1 + ROUNDING).any():
                causes.append(f"{column.place(wrong.argmax())}, {cause}")
            invalid |= wrong
            # Beside an exact or a missing value, a correlation has no effect.
            found[pair] = np.where(np.isnan(rho) | (product > 0), rho.clip(-1, 1), 0.0)
        if not found:
            return np.zeros((len(invalid), 0))
        rho, linked = np.transpose(list(found.values())), list({x for pair in found for x in pair})
        is_indefinite = np.linalg.eigvalsh(_correlation_matrices(found, linked))[:, 0] < -ROUNDING
        is_dropped = np.isnan(rho).any(axis=1) & (self.table.options.gaps == "drop-rows")
        if (invalid := invalid | (is_indefinite & ~is_dropped)).any():
            self.faults.append(
                f"no covariance can have the correlations in {counted(invalid.sum(), 'row')} "
                f"({listed(self.table.lines[invalid], 50)}): "
                + next(iter(causes), "they contradict each other")
            )
        return np.where(invalid[:, None], np.nan, rho)

    def _unit_factor(self, covariance: Column, pair: tuple[str, ...]) -> float:
        """What brings a covariance to the product of its two values' units."""
        first, second = (units.unit_of(self.columns[name]) for name in pair)
        unit, product = units.unit_of(covariance), f"({first})*({second})"
        if unit and first and second and "," not in unit:  # cov(x,y) names no unit
            is_square = first == second and unit in (f"{first}2", f"{first}^2")
            if factor := 1.0 if is_square else units.conversion(unit, product):
                return factor
            raise units.unit_error(" × ".join(pair), product, quoted(covariance.name), unit)
        if any(self.scales[x].factor != 1 and not self.scales[x].is_relative for x in pair):
            raise ValueError(
                f"the covariance {quoted(covariance.name)} has no unit, and the values and errors "
                f"of {named(pair)} differ in theirs: state its unit, or give a correlation instead"
            )
        return 1.0


def _as_numbers(bar: Column, value: Column) -> Column:
    """A column of errors such as ``±0.4`` or ``4%``, as plain numbers with a unit."""
    cells = list(bar.cells) if not bar.is_numeric else None
    if _shows_percent(bar) and not _shows_percent(value):  # read it as its workbook shows it
        shown = (f"{100 * float(x):.15g}%" if getattr(x, "is_percent", 0) else x for x in bar.cells)
        cells = [cell.replace(".", bar.notation.decimal) for cell in shown]
    if cells is None:
        return bar
    unit = "%" if all(cell.endswith("%") for cell in np.compress(~bar.missing, cells)) else ""
    bare = [re.sub(rf"^(±|\+/-) *| *{unit}$", "", cell) or cell for cell in cells]
    return replace(bar, series=pd.Series(bare, bar.series.index, object), unit=unit or bar.unit)


def _shows_percent(column: Column) -> bool:
    cells = column.cells if StoredNumber in set(map(type, column.cells[:1000])) else ()
    return any(getattr(cell, "is_percent", False) for cell in cells)


def _positive(column: Column) -> Array:
    """A column that divides error bars. A row where it is not positive has no error bar."""
    numbers = column.numbers()
    return np.where(numbers > 0, numbers, np.nan)


def _codes(column: Column, levels: Array) -> Array:
    """Each cell's position among the levels. A category that they lack counts as missing."""
    cells = column.categories
    if levels.dtype.kind == "U" or cells.dtype == object:
        levels, cells = levels.astype(str), column.texts
    codes = pd.Index(levels).get_indexer(cells)
    return np.where(column.missing | (codes < 0), np.nan, codes)


class Measured(NamedTuple):
    """A frame's features, as in `Measurements`."""

    values: Array
    sides: Array
    std: Array
    cov: Array | None  # (n, d, d), with 0 where `std` is NaN
    faults: list[str]  # negative errors and impossible correlations, which are read as NaN


def find_roles(frame: pd.DataFrame, **options: Any) -> tuple[dict[str, Any], list[str]]:
    """The ``"features"`` and the `Links` that these options give, as plain data; and warnings."""
    table = Table(frame, options=Options(**options))
    found, columns = Companions(table), table.columns
    links, describing = found.links, found.reasons
    if table.options.errors is None:  # then only the user's word makes a column an error bar
        links, table.warnings = {"limits": links["limits"]}, []
        kinds = KINDS["limits"], KINDS["correlations"]
        describing = {name: kind for name, kind in describing.items() if kind in kinds}
    features = [name for name in columns if name not in describing]
    found.advise(features)
    for (name,), bars in links.get("errors", {}).items():
        if (name,) not in links["percent"]:
            table.warnings += filter(None, [scale_of(columns[name], columns[bars[0]]).warning])
    return {"features": features, **links}, table.warnings


def read_measurements(frame: pd.DataFrame, roles: dict[str, Any]) -> Measured:
    """Read any frame that has the columns of these roles."""
    links = {kind: roles.get(kind, {}) for kind in KINDS}
    reader = Reader(Table(frame, options=Options(gaps="keep", decimal=".")), links, {})
    _, values, sides, std, rho = reader.read(roles["features"])
    pairs = dict(zip(links["correlations"], rho.T, strict=True))
    cov = covariances(np.nan_to_num(std), roles["features"], pairs) if pairs else None
    return Measured(values, sides, std, cov, reader.faults)


def numeric_flags(frame: pd.DataFrame, limits: Any) -> pd.DataFrame:
    """The frame with its flags of limits as 1, -1 and 0, since scikit-learn takes only numbers."""
    matches = Matcher(list(map(str, frame.columns))).resolve(limits, "limits")
    flags = from_frame(frame[[name for (name,) in matches.values()]].reset_index(drop=True), {})
    flags.frame.index = pd.RangeIndex(len(frame))
    return frame.assign(**{name: read_flags(column) for name, column in flags.columns.items()})


def suggest_errors(frame: pd.DataFrame) -> tuple[str, Matches] | None:
    """The value of `errors` that the columns' names suggest, and the pairs that it makes."""
    return likely_errors(Table(frame), list(frame.columns))

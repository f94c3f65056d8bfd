"""The numbers of a table's features, with their errors, limits and correlations."""

import re
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from perturb._checks import Array
from perturb._messages import counted, listed, named, option, quoted
from perturb.data import cautions
from perturb.data.cells import FLAG_ADVICE, FLAGS, LOWER, UPPER
from perturb.data.companions import is_covariance
from perturb.data.error_bars import ROUNDING, Sigmas, Sizes, one_sigma, read_bars, read_correlations
from perturb.data.grid import Column, Grid, find_decimal
from perturb.data.roles import ColumnRoles
from perturb.data.units import (
    BarMeaning,
    split_unit,
    stated_multiple,
)
from perturb.noise import GaussianNoise

_LARGEST_SHARE = 0.5  # of its value: a larger error is far from symmetric in the logarithm
_MOST_COVARIANCE_ENTRIES = 50_000_000
_ENDING_IN_ERRORS = re.compile(r"[ _][1-3] ?(?:s[de]|sigma|σ)$", re.I)  # a bare "2s" may be a time


@dataclass
class Measurements:
    """Arrays of shape (n,), by feature. NaN stands for whatever a row does not give."""

    values: dict[str, Array] = field(default_factory=dict)  # a limit is no value
    std: dict[str, Array] = field(default_factory=dict)
    upper: dict[str, Array] = field(default_factory=dict)  # infinite for a limit with no number
    lower: dict[str, Array] = field(default_factory=dict)
    correlations: dict[tuple[str, str], Array] = field(default_factory=dict)

    def _parts(self) -> list[dict[Any, Array]]:
        return [getattr(self, part.name) for part in fields(self)]

    def __getitem__(self, rows: Array) -> "Measurements":
        return Measurements(*({key: part[key][rows] for key in part} for part in self._parts()))

    def followed_by(self, other: "Measurements") -> "Measurements":
        """These rows, and then those of another table with the same features."""
        blanks = [
            np.full(len(next(iter(side.values.values()), ())), np.nan) for side in (self, other)
        ]
        return Measurements(
            *(
                {
                    key: np.concatenate([own.get(key, blanks[0]), added.get(key, blanks[1])])
                    for key in own | added
                }
                for own, added in zip(self._parts(), other._parts(), strict=True)
            )
        )

    def drop(self, name: str) -> None:
        """Forget one feature."""
        for part in self._parts():
            part.pop(name, None)
        self.correlations = {key: rho for key, rho in self.correlations.items() if name not in key}

    def rescale(self, name: str, factor: float) -> None:
        """Change one feature's unit."""
        for part in (self.values, self.std, self.upper, self.lower):
            if name in part:
                part[name] = part[name] * factor

    def lacks_error(self, name: str) -> Array:
        """Where a feature with error bars has a value but no bar."""
        return np.isnan(self.std[name]) & ~np.isnan(self.values[name])

    def settle_gaps(self, notes: list[str], warnings: list[str], logged: list[str]) -> None:
        """For rows that are all kept: a value that cannot be used becomes a gap."""
        if where := self._blank({name: self.lacks_error(name) for name in self.std}):
            notes.append(f"These values have no error bar, and count as missing: {where}.")
        if where := self._blank({name: self.values[name] <= 0 for name in logged}):
            warnings.append(
                f"These values are 0 or less, so they have no logarithm and count as missing: "
                f"{where}. To use them, take their columns out of {option('log')}."
            )
        for sign, bounds, nearest in ((1, self.upper, "smallest"), (-1, self.lower, "largest")):
            unstated = [name for name in bounds if np.isinf(bounds[name]).any()]
            for name in unstated:
                edge = sign * np.fmin.reduce(sign * self.values[name])
                bounds[name] = np.where(np.isinf(bounds[name]), edge, bounds[name])
            if unstated:
                notes.append(
                    f"A limit with no number is put at the {nearest} value measured in its column: "
                    f"{named(unstated, 50)}."
                )

    def _blank(self, lost: dict[str, Array]) -> str:
        for name, rows in lost.items():
            self.values[name] = np.where(rows, np.nan, self.values[name])
        return listed(f"{quoted(name)} ({rows.sum()})" for name, rows in lost.items() if rows.any())

    def take_logarithms(self, names: list[str], notes: list[str], warnings: list[str]) -> None:
        """Replace the named features by their logarithms, and their errors to first order."""
        rough = []
        for name in names:
            if f"log({name})" in self.values:
                raise ValueError(f"{quoted(f'log({name})')} is a column already: rename or drop it")
            if name in self.std:
                self.std[name] = self.std[name] / self.values[name]
                if count := int(np.sum(self.std[name] > _LARGEST_SHARE)):
                    rough.append(f"{quoted(name)} ({counted(count, 'row')})")
            for part in (self.values, self.upper, self.lower):
                if name in part:
                    part[name] = np.log(np.where(part[name] > 0, part[name], np.nan))
        if names:
            errors = " Each error is divided by its value, which holds to first order."
            errors = errors if self.std else ""
            notes.append(f"Replaced by their natural logarithms: {named(names, 50)}.{errors}")
        if rough:
            warnings.append(
                "Some errors exceed half their value, so the noise on the logarithm is only a "
                f"rough stand-in for them: {listed(rough)}."
            )

    def limits(self, sources: list[str]) -> tuple[Array | None, Array | None]:
        """The lower and the upper limits of features from these columns, each (n, d), if any."""
        if not any(
            np.isfinite(bounds).any() for bounds in (*self.upper.values(), *self.lower.values())
        ):
            return None, None
        return self._matrix(self.lower, sources, np.nan), self._matrix(self.upper, sources, np.nan)

    def _matrix(self, part: dict[str, Array], sources: list[str], fill: float) -> Array:
        blank = np.full(len(next(iter(self.values.values()))), fill)
        return np.column_stack([part.get(name, blank) for name in sources])

    def noise(self, sources: list[str], lines: Array, notes: list[str]) -> GaussianNoise | None:
        """The noise of features from these columns: Σ = D R D, for errors D and correlations R."""
        if not self.std:
            return None
        is_gap = np.isnan(self._matrix(self.values, sources, 0.0))
        std = np.where(is_gap, 0.0, self._matrix(self.std, sources, 0.0))
        if not self.correlations:
            return GaussianNoise(std=std)
        n, d = std.shape
        if n * d * d > _MOST_COVARIANCE_ENTRIES:
            raise ValueError(
                f"a {d} × {d} covariance for each of {n:,} rows is past the limit of "
                f"{_MOST_COVARIANCE_ENTRIES:,} entries: choose fewer {option('features')}"
            )
        matrices, unknown = np.tile(np.eye(d), (n, 1, 1)), 0
        for pair, rho in self.correlations.items():
            i, j = map(sources.index, pair)
            matters = (std[:, i] > 0) & (std[:, j] > 0)
            unknown += int(np.sum(matters & np.isnan(rho)))
            matrices[:, i, j] = matrices[:, j, i] = np.where(matters, np.nan_to_num(rho), 0.0)
        if unknown:
            notes.append(f"Missing correlations are taken to be 0: {unknown} of them.")
        lowest = np.linalg.eigvalsh(matrices)[:, :1, None].clip(max=0)
        if (impossible := lowest.ravel() < -ROUNDING).any():
            raise ValueError(
                f"the correlations in row {listed(lines[impossible], 10)} contradict each other, "
                f"since their matrix has a negative eigenvalue ({lowest.min():.2g}): mend or "
                f"remove such rows, or give fewer {option('correlations')}"
            )
        matrices = (matrices - lowest * np.eye(d)) / (1 - lowest)
        return GaussianNoise(cov=matrices * std[:, :, None] * std[:, None, :])


def decimal_mark(grid: Grid, roles: ColumnRoles, given: str | None) -> str:
    """The mark that the user gives, or that the numbers in use prove."""
    if given not in (None, ".", ","):
        raise ValueError(f"{option('decimal')} must be '.' or ',', not {quoted(given)}")
    names = [*roles.measured, *roles.bar_columns, *roles.links.values()]
    numeric = [grid.columns[name] for name in names] + [roles.label] * roles.regression
    return given or find_decimal(numeric, grid.points_may_group)


def measure(
    grid: Grid,
    roles: ColumnRoles,
    decimal: str,
    sigmas: Sigmas,
    notes: list[str],
    warnings: list[str],
) -> Measurements:
    """Read the numeric features, with each error as one standard deviation in its value's units."""
    found, columns = Measurements(), grid.columns
    sizes: Sizes = {}
    for name in roles.measured:
        values, errors = columns[name].read(decimal)
        sides = columns[name].sides
        if name in roles.flags:
            flagged = _read_flags(columns[roles.flags[name]]) * ~columns[name].missing
            sides = np.where(sides, sides, flagged)
        found.values[name] = np.where(sides, np.nan, values)
        for side, bounds in ((UPPER, found.upper), (LOWER, found.lower)):
            if (sides == side).any():
                bounds[name] = np.where(
                    sides == side, np.nan_to_num(values, nan=side * np.inf), np.nan
                )
        if name in roles.bars:
            bars = [columns[bar] for bar in roles.bars[name]]
            sizes[name] = read_bars(columns[name], bars, found.values[name], decimal)
        elif columns[name].has_errors:
            said = f"{name.partition('±')[2]} {split_unit(name)[1]} {columns[name].unit}"
            said += "".join(_ENDING_IN_ERRORS.findall(name))
            sizes[name] = errors, BarMeaning(multiple=stated_multiple(said))
    notes += _limit_notes(found)
    if sizes:
        found.std = one_sigma(grid, roles, sizes, decimal, sigmas, notes, warnings)
        plain = (columns[name] for name in roles.bar_columns if columns[name].is_numeric)
        raw = {column.name: column.numbers(decimal) for column in plain}
        warnings += cautions.about_markers(raw)
    for pair, name in roles.links.items():
        found.correlations[pair] = read_correlations(grid, name, pair, found.std, sizes, decimal)
    if roles.links:
        sources = (
            f"{quoted(a)} and {quoted(b)} from {quoted(name)}"
            + " (a covariance)" * is_covariance(name)
            for (a, b), name in roles.links.items()
        )
        notes.append(f"Correlated errors, as a covariance for each row: {listed(sources, 50)}.")
    return found


def _read_flags(column: Column) -> Array:
    marks = np.char.lower(column.texts)
    if not (known := np.isin(marks, list(FLAGS))).all():
        raise ValueError(
            f"{column.place(int(known.argmin()))}, which is no flag of a limit: {FLAG_ADVICE}"
        )
    return np.array([FLAGS[mark] for mark in marks.tolist()])


def _limit_notes(found: Measurements) -> list[str]:
    notes = []
    for side, bounds in (("upper", found.upper), ("lower", found.lower)):
        counts = {name: int(np.sum(~np.isnan(column))) for name, column in bounds.items()}
        if counts:
            where = listed((f"{quoted(name)} ({count})" for name, count in counts.items()), 50)
            total = counted(sum(counts.values()), f"{side} limit")
            notes.append(
                f"Read {total}, which count as gaps where plain values are needed: {where}."
            )
    return notes

"""Error bars as one standard deviation in their values' units, and their correlations."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from perturb._checks import Array, as_number
from perturb._messages import counted, listed, named, option, quoted
from perturb.data import cautions
from perturb.data.cells import USUAL_MARKERS
from perturb.data.companions import is_covariance
from perturb.data.grid import Column, Grid
from perturb.data.names import find_names
from perturb.data.roles import ColumnRoles
from perturb.data.units import (
    BarMeaning,
    bar_meaning,
    clean_unit,
    conversion,
    refuse_units,
    unit_of,
)

Sigmas: TypeAlias = float | str | Mapping[str, float] | None
Sizes: TypeAlias = dict[
    str, tuple[Array, BarMeaning]
]  # by feature, before multiples are divided out

ROUNDING = 1e-6  # in correlations that were stored in single precision
_LOPSIDED = 20  # a lower error this many times the upper one is no real bar, if it is also -999


def combine_bars(sides: list[Array]) -> tuple[Array, list[Array]]:
    """The mean size of one or two columns of errors, and where each is wrongly negative."""
    wrong = [side < 0 for side in sides]
    if len(sides) == 2:
        upper, lower = sides
        is_marker = np.isin(-np.abs(lower), USUAL_MARKERS) & (-lower / _LOPSIDED > upper)
        is_signed = np.sum(lower < 0) >= np.sum(lower > 0)
        wrong[1] = is_marker if is_signed else wrong[1]
    return np.abs(sides).mean(axis=0), wrong


def read_bars(
    feature: Column, bars: list[Column], values: Array, decimal: str
) -> tuple[Array, BarMeaning]:
    """The size of a feature's errors in its own units, shape (n,), and how they were read."""
    bars = [_without_signs(bar) for bar in bars]
    meanings = [bar_meaning(feature.name, bar.name, feature.unit, bar.unit) for bar in bars]
    # Catalogues put marks such as -1 beside a limit, where no error is needed.
    is_limit = np.isnan(values) & ~feature.missing
    sides = [np.where(is_limit, np.nan, bar.numbers(decimal)) for bar in bars]
    for bar, negative in zip(bars, combine_bars(sides)[1], strict=True):
        if negative.any():
            raise ValueError(
                f"{bar.place(int(negative.argmax()))}, a negative error: if it marks a missing "
                f"value, declare it with {option('missing')}"
            )
    sizes = [
        meaning.sizes(np.abs(side), values) for meaning, side in zip(meanings, sides, strict=True)
    ]
    return np.mean(sizes, axis=0), meanings[0]


def _without_signs(bar: Column) -> Column:
    """A column of cells such as ``±0.4`` or ``4%``, as plain numbers with a unit."""
    if bar.is_numeric:
        return bar
    filled = bar.cells[~bar.missing]
    suffix = "%" if all(cell.endswith("%") for cell in filled) else ""
    cells = [re.sub(r"^(±|\+/-)", "", cell).removesuffix(suffix).strip() for cell in bar.cells]
    return replace(bar, cells=np.array(cells, dtype=object), unit=suffix or bar.unit)


def one_sigma(
    grid: Grid,
    roles: ColumnRoles,
    sizes: Sizes,
    decimal: str,
    sigmas: Sigmas,
    notes: list[str],
    warnings: list[str],
) -> dict[str, Array]:
    """Divide out each bar's multiple: the user's, or else its name's, or else the row's."""
    stated = _stated_sigmas(sigmas, list(sizes))
    by_row = _read_multiples(grid.columns[roles.multiple], decimal) if roles.multiple else None
    std, assumed = {}, []
    kinds: dict[str, list[str]] = {}
    for name, (size, meaning) in sizes.items():
        bars = roles.bars.get(name, [])
        multiple: Any
        if name in stated:
            multiple, source = stated[name], "as asked"
        elif by_row is not None and (isinstance(sigmas, str) or meaning.multiple is None):
            multiple, source = by_row, f"as {quoted(roles.multiple)} says"
        else:
            multiple, source = meaning.sigmas(bars[0] if bars else name), "as its heading says"
            assumed += [name] * (meaning.multiple is None)
        if meaning.multiple and name in stated and abs(multiple - meaning.multiple) > 0.05:
            warnings.append(
                f"The errors of {quoted(name)} are headed as {meaning.multiple:.3g} standard "
                f"deviations, but are read as {multiple:g}, as {option('sigmas')} says."
            )
        std[name], steps = size / multiple, list(meaning.steps)
        divisors = np.unique(np.extract(~np.isnan(multiple), multiple)).tolist()
        if divisors != [1]:
            steps.append(
                f"divided by {' or '.join(f'{one:.3g}' for one in divisors[:5])}, {source}"
            )
        warnings += filter(None, [meaning.doubt])
        kind = (
            "Upper and lower errors, combined as the mean of their sizes and"
            if bars[1:]
            else "Error bars, each"
        )
        kind += f" {'brought to' if steps else 'read as'} one standard deviation"
        kind += f" ({'; '.join(steps)})" if steps else ""
        origin = " and ".join(map(quoted, bars)) or "its own cells"
        kinds.setdefault(kind, []).append(f"{quoted(name)} from {origin}")
    notes += [f"{kind}: {listed(which, 50)}." for kind, which in kinds.items()]
    if exact := [name for name in roles.measured if name not in sizes]:
        notes.append(f"Noise-free, having no error column: {named(exact, 50)}.")
    if not any(meaning.is_relative for _, meaning in sizes.values()):
        warnings += cautions.about_relative_remarks(grid.remarks)
    if assumed:
        warnings += cautions.about_remarks(grid.remarks)
    if grid.stray_units:
        warnings.append(
            f"Line {grid.stray_units} looks like units, but has too few cells to line up with the "
            "columns, so each error is taken to be in its value's unit. Write - for each blank."
        )
    return std


def _stated_sigmas(sigmas: Sigmas, noisy: list[str]) -> dict[str, float]:
    if sigmas is None or isinstance(sigmas, str):
        return {}
    given = sigmas if isinstance(sigmas, Mapping) else {"*": sigmas}
    return {
        name: as_number(multiple, option("sigmas"), above=0)
        for text, multiple in given.items()
        for name in find_names([str(text)], noisy, "sigmas")
    }


def _read_multiples(column: Column, decimal: str) -> Array:
    multiples = column.numbers(decimal)
    if (wrong := multiples <= 0).any():
        raise ValueError(
            f"{column.place(int(wrong.argmax()))}, which is no number of standard deviations: mend "
            f"it, or give the column to {option('drop')}"
        )
    return multiples


# Correlations


def read_correlations(
    grid: Grid,
    name: str,
    pair: tuple[str, str],
    std: dict[str, Array],
    sizes: Sizes,
    decimal: str,
) -> Array:
    """The correlations of two features' errors, shape (n,), from a column of either kind."""
    column = grid.columns[name]
    rho, fault = column.numbers(decimal), "which is no correlation, since it is outside -1 to 1"
    if is_covariance(name):
        product = std.get(pair[0], np.nan) * std.get(pair[1], np.nan)
        covariance = rho * _covariance_factor(grid, column, pair, sizes)
        with np.errstate(divide="ignore", invalid="ignore"):
            rho = np.where(covariance == 0, 0.0, covariance / product)
        fault = f"a covariance larger than the product of the errors of {named(pair)}"
    if (wrong := np.abs(rho) > 1 + ROUNDING).any():
        others = f", as in {counted(wrong.sum() - 1, 'more row')}" * int(wrong.sum() > 1)
        raise ValueError(
            f"{column.place(int(wrong.argmax()))}, {fault}{others}: mend it, or declare it with "
            f"{option('missing')}"
        )
    return rho.clip(-1, 1)


def _covariance_factor(grid: Grid, column: Column, pair: tuple[str, str], sizes: Sizes) -> float:
    """What brings a covariance to the product of its two values' units."""
    units = [unit_of(name, grid.columns[name].unit) for name in pair]
    if (unit := clean_unit(column.unit)) and all(units):
        squares = [f"{units[0]}{power}" for power in ("2", "^2")] * (units[0] == units[1])
        product = f"({units[0]})*({units[1]})"
        factor = 1.0 if unit in squares else conversion(unit, product)
        if factor is None:
            raise refuse_units(f"the product of {named(pair)}", product, quoted(column.name), unit)
        return factor
    meanings = [sizes[name][1] for name in pair if name in sizes]
    if any(meaning.factor != 1 and not meaning.is_relative for meaning in meanings):
        raise ValueError(
            f"the covariance {quoted(column.name)} has no unit, and the values and errors of "
            f"{named(pair)} differ in theirs: state its unit, or give a correlation instead"
        )
    return 1.0

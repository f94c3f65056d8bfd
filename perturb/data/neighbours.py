"""Columns such as ``2SE`` or ``flag``, which go with a value by standing beside it."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from perturb._messages import option, quoted
from perturb.data.grid import Column
from perturb.data.names import words
from perturb.data.units import heading, split_unit

_USUAL_DECADES = (-2.0, 0.0)  # of an error bar over the spread of its values
_CLEARLY_BETTER = 0.5  # decades


def owners(
    columns: Collection[str], names: Sequence[str], values: Collection[str]
) -> dict[str, str]:
    """By column, the neighbour that it describes: as a rule, the one before it in `names`.

    It is the one after if the column is named after that, or if the first of the `columns`
    follows none of the `values` and each of them precedes one.
    """
    before, after = {b: a for a, b in pairwise(names)}, dict(pairwise(names))
    ordered = [name for name in names if name in columns]
    values = set(values).difference(ordered)
    lead = all(after.get(name) in values for name in ordered)
    lead = lead and not any(before.get(name) in values for name in ordered[:1])
    found = {}
    for name in ordered:
        sides = (after, before) if lead else (before, after)
        usual, other = (side.get(name, "") for side in sides)
        is_other = is_named_after(name, other) and not is_named_after(name, usual)
        if owner := other if is_other else usual:
            found[name] = owner
    return found


def flag_owners(
    flags: Collection[str], names: Sequence[str], values: Collection[str]
) -> dict[str, str]:
    """`owners` for flags, which as a rule precede their values, as ``<`` does in print."""
    return dict(reversed(owners(flags, names[::-1], values).items()))


def is_named_after(name: str, feature: str) -> bool:
    """Whether a name holds the feature's and more, as ``Cu_flag`` does."""
    stem, text = words(split_unit(feature)[0]), words(heading(name))
    return bool(stem) and stem != text and f" {stem} " in f" {text} "


def about_sides(
    columns: dict[str, Column], bars: dict[str, str], values: Collection[str]
) -> list[str]:
    """Warn where error columns, given with their `owners`, go or may go with the next value."""
    after = dict(pairwise(columns))
    if not bars or not all(after.get(bar) in values and after[bar] not in bars for bar in bars):
        return []
    first = next(iter(bars))
    example = f"{{{after[first]!r}: {first!r}}}"
    if all(owner == after[bar] for bar, owner in bars.items()):
        return [
            f"{quoted(first)} follows no measurement, so each such column is read as the error of "
            f"the value on its right. If that is wrong, pair them by name with {option('errors')}."
        ]
    left, right = (
        sum(_misfit(columns[bar], columns[side[bar]]) for bar in bars) for side in (bars, after)
    )
    if left > right + _CLEARLY_BETTER:
        return [
            f"Columns such as {quoted(first)} are read as errors of the values on their left, but "
            "their sizes suit those on their right better. If they belong there, pair each by name "
            f"with {option('errors')}, as in {example}."
        ]
    return []


def _misfit(bar: Column, value: Column) -> float:
    """By how many decades the errors miss the usual sizes for these values. NaN if unknown."""
    if "%" in bar.name + bar.unit or bar.unit not in ("", value.unit):
        return np.nan
    sizes, values = (c.rough_values[np.isfinite(c.rough_values)] for c in (bar, value))
    if not sizes.size or not values.size:
        return np.nan
    with np.errstate(all="ignore"):
        decades = np.log10(np.median(np.abs(sizes)) / values.std())
        return float(abs(decades - np.clip(decades, *_USUAL_DECADES)))

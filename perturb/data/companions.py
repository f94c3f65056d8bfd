"""Columns that describe other columns, and so are no features.

They are error bars, their multiple, flags that mark limits, and correlations. The options name
them, and a name that can mean nothing else needs no option.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from perturb._messages import hint, listed, named, option, quoted
from perturb.data import guesses
from perturb.data.cells import FLAGS, LIMIT_SIGNS
from perturb.data.grid import Column, Grid
from perturb.data.names import LABEL_NAMES, as_list, find_name, words
from perturb.data.neighbours import about_sides, flag_owners, is_named_after, owners
from perturb.data.pairing import (
    PAIR_EXAMPLE,
    Correlations,
    Errors,
    Limits,
    Links,
    Pairs,
    called,
    noisy_before,
    pair_correlations,
    pair_errors,
    pair_limits,
    suggest_pattern,
    usual_correlations,
    usual_flags,
)
from perturb.data.units import heading, is_error_heading, split_unit, stated_multiple

_MULTIPLE_NAMES = ("sigma value", "sigma level", "sigma multiple", "coverage factor")
_LONE_CORRELATION = re.compile(r"rho|ρ|err(or)? ?corr?(el|elation)?|corr(el|elation)?( coef\w*)?")
_OF_TWO = re.compile(r"(corr|rho|correlation)( \w+){2,}|(\w+ ){2,}(corr|correlation)")
_SHORT_COVARIANCE = re.compile(
    r"cov(ar)?( \w{1,2}){2}|(\w{1,2} ){2}cov(ar)?"
)  # not "cov bare rock"
_OFTEN = 0.1
_LIMIT_CODES = frozenset({"u", "ul", "ll", "nd"})  # categories too, unless named after a value


@dataclass
class Companions:
    """By feature, the columns that describe it."""

    bars: Pairs
    flags: dict[str, str]
    links: Links = field(default_factory=dict)
    multiple: str | None = None  # the column that says how many sigmas each row's bars are
    # Columns of these kinds that no option puts to use:
    spare_bars: list[str] = field(default_factory=list)
    spare_flags: dict[str, tuple[str, str]] = field(default_factory=dict)  # feature, option's value
    spare_links: dict[str, tuple[tuple[str, ...], str]] = field(default_factory=dict)  # likewise
    warnings: list[str] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        """All of these columns."""
        bars = (name for pair in self.bars.values() for name in pair)
        used = {*bars, *self.flags.values(), *self.links.values(), *filter(None, [self.multiple])}
        return used | {*self.spare_bars, *self.spare_flags, *self.spare_links}


def find_companions(
    grid: Grid,
    taken: Collection[str],
    *,
    errors: Errors,
    sigmas: object,
    limits: Limits,
    correlations: Correlations,
) -> Companions:
    """Apply the options. The rules then pass over the columns that the user has `taken`."""
    columns, names = grid.columns, list(grid.columns)
    values = [name for name in names if _may_be_measured(columns[name], grid)]
    filled = [name for name in values if not columns[name].missing.all()]
    found = Companions(pair_errors(errors, names, filled), pair_limits(limits, names, values))
    for text in [] if isinstance(errors, Mapping) else as_list(errors, "errors"):
        found.warnings += about_sides(columns, owners(called(text, names), names, filled), values)

    def free() -> list[str]:
        claimed = {*taken, *found.names, *found.bars}
        return [name for name in names if name not in claimed]

    if isinstance(sigmas, str):
        found.multiple = find_name(sigmas, names, "sigmas")
    else:
        found.multiple = next((name for name in free() if _states_multiple(columns[name])), None)
    beside = _pair_with_neighbours(grid, free(), values, found)
    noisy = [name for name in names if name in found.bars or columns[name].has_errors]
    found.links = pair_correlations(correlations, names, noisy)
    _find_spare_flags(grid, free(), values, found)
    exact = [name for name in free() if not columns[name].has_errors]
    _find_spare_links(grid, exact, found, noisy, beside)
    return found


def _holds_numbers(column: Column) -> bool:
    return column.is_numeric and not column.missing.all()


def _may_be_measured(column: Column, grid: Grid) -> bool:
    """Whether a column could own the error bars or the flags beside it."""
    if not column.is_numeric:
        return guesses.reason_to_leave_out(column, grid) == guesses.MIXED_WITH_TEXT
    is_label = words(column.name) in LABEL_NAMES - {"y", "target"}
    return not is_label and not guesses.is_named_as_id(column)


def _states_multiple(column: Column) -> bool:
    name = words(column.name)
    if name not in (*_MULTIPLE_NAMES, "sigma", "sigmas") or not _holds_numbers(column):
        return False
    if name in _MULTIPLE_NAMES:
        return column.has_few_values and bool((column.rough_values >= 1).all())
    return set(column.rough_values) in ({1}, {2}, {3})


def _pair_with_neighbours(
    grid: Grid, free: list[str], values: list[str], found: Companions
) -> set[str]:
    """Give columns such as ``2SE`` to the values beside them, and return those values."""
    columns = grid.columns
    headings = {name: heading(name) for name in free if is_error_heading(name)}
    kinds = {name: text.lstrip("123") for name, text in headings.items()}
    counts = Counter(kinds.values())
    # A lone "sigma", "error" or "2s" may be a measurement in its own right.
    plain = {
        name
        for name, text in headings.items()
        if columns[name].is_numeric
        and (
            counts[kinds[name]] > 1
            or re.search(r"±|\+/-", text)
            or (stated_multiple(text) and not re.fullmatch(r"\ds", text))
        )
    }
    paired = {}
    for name, owner in owners(plain, list(columns), values).items():
        is_open = owner not in found.bars and owner not in found.names and owner not in headings
        if is_open and columns[owner].is_numeric and not columns[owner].has_errors:
            found.bars[owner] = [name]
            paired[name] = owner
    found.spare_bars += [name for name in headings if name in plain and name not in paired]
    found.warnings += about_sides(columns, paired, values)
    return set(paired.values())


def _find_spare_flags(grid: Grid, free: list[str], values: list[str], found: Companions) -> None:
    names = list(grid.columns)
    usual = usual_flags(names)
    for name in free:
        column = grid.columns[name]
        if column.missing.all():
            continue
        if column.is_numeric:
            is_flag = name in usual and set(column.rough_values) <= {-1, 0, 1}
        else:
            marks = set(column.cells[~column.missing])
            is_flag = marks <= {*LIMIT_SIGNS, "=", ":", "~"} and not marks.isdisjoint(LIMIT_SIGNS)
            is_flag |= name in usual and marks <= {"True", "False", "TRUE", "FALSE"}
            codes = {str(mark).lower() for mark in marks}
            if codes <= FLAGS.keys() and codes & _LIMIT_CODES:
                is_flag |= any(is_named_after(name, value) for value in values)
        if is_flag and name in usual:
            found.spare_flags[name] = usual[name]
        elif is_flag:
            beside = flag_owners(called(heading(name), names), names, values)
            found.spare_flags[name] = beside.get(name, ""), heading(name)


def _find_spare_links(
    grid: Grid, free: list[str], found: Companions, noisy: list[str], beside: set[str]
) -> None:
    names = list(grid.columns)
    usual = usual_correlations(names)
    before = {name: left for left, name in pairwise(names)}
    ends = {*noisy, *found.names}
    for name in free:
        column, text = grid.columns[name], words(split_unit(heading(name))[0])
        if not re.search("co[rv]|rho|ρ", name, re.I) or not _holds_numbers(column):
            continue
        is_bounded = bool((np.abs(column.rough_values) <= 1).mean() > 1 - _OFTEN)
        if name in usual and (is_bounded or is_covariance(name) or {*usual[name][0]} <= {*noisy}):
            found.spare_links[name] = usual[name]
        elif _LONE_CORRELATION.fullmatch(text) and is_bounded and before.get(name) in ends:
            pair = noisy_before(name, names, noisy)
            if len(pair) == 2 and beside.issuperset(pair):
                found.links.setdefault((pair[0], pair[1]), name)
            elif len(pair) == 2:
                found.spare_links[name] = (tuple(pair), heading(name))
            elif len(noisy) > 1:
                found.spare_links[name] = ((), "")
        elif _SHORT_COVARIANCE.fullmatch(text) or (_OF_TWO.fullmatch(text) and is_bounded):
            found.spare_links[name] = ((), "")


def is_covariance(name: str) -> bool:
    """Whether a column that links two errors holds covariances, and not correlations."""
    return bool(re.search(r"\bcov|cov(ar(iance)?)?\b", words(name)))


# Advice on columns that are not put to use


def advise_on_flags(grid: Grid, found: Companions, measured: list[str]) -> list[str]:
    """Warn of limits that pass as measurements."""
    counts: dict[str, list[str]] = defaultdict(list)
    for name, (feature, value) in found.spare_flags.items():
        column = grid.columns[name]
        count = sum(bool(FLAGS.get(mark.lower())) for mark in column.texts[~column.missing])
        if count and (feature in measured or not feature):
            owner = f" for {quoted(feature)}" if feature and "{}" not in value else ""
            counts[value if feature else ""].append(f"{quoted(name)} ({count}){owner}")
    return [
        f"These columns flag limits, which pass as measurements: {listed(flags)}. To read them as "
        f"limits, give {hint('limits', value) if value else option('limits')}."
        for value, flags in counts.items()
    ]


def advise_on_links(found: Companions, noisy: Collection[str]) -> list[str]:
    """Warn of correlations between the errors in use that are passed over."""
    unused: dict[str, list[str]] = {}
    for name, (pair, value) in found.spare_links.items():
        if len(noisy) > 1 and all(feature in noisy for feature in pair):
            unused.setdefault(value, []).append(name)
    by_name = f"name each one's two features with {option('correlations')}, as in {PAIR_EXAMPLE}"
    return [
        f"These columns look like correlations or covariances of the errors, and are not used: "
        f"{named(names, 4)}. To use them, "
        + (f"give {hint('correlations', value)}." if value else f"{by_name}.")
        for value, names in unused.items()
    ]


def advise_on_bars(grid: Grid, measured: list[str]) -> list[str]:
    """Point out features that look like error bars."""
    signed = {name for name in measured if (grid.columns[name].rough_values < 0).mean() > _OFTEN}
    likely = suggest_pattern(measured, signed)
    if likely is None:
        kept = set(measured)
        neighbours = (name for left, name in pairwise(grid.columns) if {left, name} <= kept)
        lone = next((name for name in neighbours if is_error_heading(name)), None)
        if lone is None or lone in signed:
            return []
        likely = lone, [lone]
    return [
        f"These columns are used as features but look like error bars: {named(likely[1], 4)}. "
        f"If they are, give {hint('errors', likely[0])}."
    ]

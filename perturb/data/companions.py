"""Columns that describe other columns, and so are no features.

They are error bars, their multiple, the count behind a mean, flags that mark limits, and
correlations. The options name them, and a name that can mean nothing else needs no option.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import hint, listed, named, option, quoted
from perturb.data import heuristics
from perturb.data.cells import LIMIT_SIGNS, LOWER, UPPER
from perturb.data.column import Column, Reason
from perturb.data.error_bars import error_terms, is_error_heading, stated_multiple
from perturb.data.matching import MAPPINGS, MEAN, Matcher, Matches, is_named_after
from perturb.data.names import as_list, find_name, is_called, parse_name, words
from perturb.data.table import Table

Links: TypeAlias = dict[str, Matches]  # by one of these kinds
KINDS = {
    "errors": Reason.ERRORS,  # with no column, where a value's own cells hold its errors
    "percent": Reason.ERRORS,  # those that are in per cent, and do not say so
    "sigmas": Reason.MULTIPLE,  # which serves every value, and so has no owner
    "counts": Reason.COUNT,
    "limits": Reason.FLAGS,
    "correlations": Reason.CORRELATIONS,
}
MAX_ODD_SHARE = 0.1  # of cells that may break the range of an error or a correlation

_FLAGS = {  # in lower case
    **LIMIT_SIGNS,
    **dict.fromkeys(["1", "1.0", "true", "yes", "u", "ul", "upper", "nd"], UPPER),
    **dict.fromkeys(["-1", "-1.0", "ll", "lower"], LOWER),
    **dict.fromkeys(["", "0", "0.0", "false", "no", "=", ":", "~", "-"], 0),
}
_SD_TERMS = {"sd", "std", "stdev", "stddev", "dev", "deviation", "rsd", "cv"}


class Companions:
    """The links that a table's options and names make. Rules pass over the columns `taken`."""

    def __init__(self, table: Table, taken: Collection[str] = ()) -> None:
        self.table, self.taken, columns, options = table, taken, table.columns, table.options
        values = [name for name in columns if heuristics.may_be_measured(columns[name])]
        self.matcher = matcher = Matcher(list(columns), values)
        self.links: Links = {kind: {} for kind in KINDS}
        # By a column that no option puts to use: its kind, its owners, and the option's value.
        self.unused: dict[str, tuple[str, tuple[str, ...], str]] = {}
        self.links["errors"] = self.bars = matcher.resolve(options.errors, "errors")
        for name in (name for name in columns if columns[name].has_errors):
            if self.bars.setdefault((name,), []):
                raise ValueError(f"{quoted(name)} has errors in its cells: give it no others")
        self.links["limits"] = matcher.resolve(options.limits, "limits")
        errors = None if isinstance(options.errors, Mapping) else options.errors
        self.patterns = as_list(errors, "errors")
        for text in self.patterns:
            self._warn_of_sides(matcher.by_position(matcher.called(text), "errors"))
        if isinstance(options.sigmas, str):
            self.links["sigmas"][()] = [find_name(options.sigmas, list(columns), "sigmas")]
        elif multiple := next(filter(_is_multiple, self._free()), None):
            self.links["sigmas"][()] = [multiple.name]
        beside = self._find_bars_beside()
        self.noisy = noisy = {name for (name,) in self.bars}
        self.links["correlations"] = matcher.resolve(options.correlations, "correlations", noisy)
        self._find_unused_flags()
        self._find_unused_correlations(beside)
        self._find_counts()

    @property
    def reasons(self) -> dict[str, Reason]:
        """All of these columns, and what each is."""
        unused = {name: KINDS[kind] for name, (kind, _, _) in self.unused.items()}
        return linked_columns(self.links) | unused

    def _free(self) -> list[Column]:
        claimed = {*self.taken, *self.reasons, *(name for (name,) in self.bars)}
        return [c for name, c in self.table.columns.items() if name not in claimed]

    def _find_bars_beside(self) -> set[str]:
        """Give columns such as ``2SE`` to the values beside them, and return those values."""
        columns, free = self.table.columns, [column.name for column in self._free()]
        headings = {name: parse_name(name).heading for name in filter(is_error_heading, free)}
        counts, plain = Counter(text.lstrip("123") for text in headings.values()), []
        for name, text in headings.items():
            # A lone "sigma", "error" or "2s" may be a measurement in its own right.
            is_sure = re.search(r"±|\+/-", text) or (stated_multiple(text) and text[1:] != "s")
            if columns[name].is_numeric and (is_sure or counts[text.lstrip("123")] > 1):
                plain.append(name)
        closed = {*self.reasons, *headings, *(name for (name,) in self.bars)}
        self.unused |= dict.fromkeys(plain, ("errors", (), ""))
        matches: Matches = {}
        for (owner,), (bar,) in self.matcher.by_position(plain, "errors").items():
            if owner not in closed and columns[owner].is_numeric:
                matches[(owner,)] = self.bars[(owner,)] = [bar]
                del self.unused[bar]
        self._warn_of_sides(matches)
        return {owner for (owner,) in matches}

    def _warn_of_sides(self, matches: Matches) -> None:
        """Warn where error columns, paired by position, go or may go with the value after them."""
        owners, after = {bar: owner for (owner,), (bar,) in matches.items()}, self.matcher.after
        if not owners or not set(map(after.get, owners)) <= self.matcher.values - set(owners):
            return
        first, columns = next(iter(owners)), self.table.columns
        left = sum(_misfit(columns[bar], columns[owners[bar]]) for bar in owners)
        right = sum(_misfit(columns[bar], columns[after[bar]]) for bar in owners)
        if owners[first] == after[first]:
            doubt = "follow no measurement, so each is read as the error of the value on its right"
        elif left > right + 0.5:
            doubt = "are read as errors of the values on their left, but suit those on their right"
        else:
            return
        self.table.warnings.append(
            f"Columns such as {quoted(first)} {doubt}. To settle it, pair each by name with "
            f"{option('errors')}, as in { {after[first]: first} }."
        )

    def _usual(self, kind: str) -> dict[str, tuple[str, tuple[str, ...], str]]:
        """What `unused` would say of each column that a usual pattern finds."""
        ranked = reversed(self.matcher.suggestions(kind).items())
        return {x: (kind, owners, text) for text, found in ranked for owners, (x,) in found.items()}

    def _find_unused_flags(self) -> None:
        usual, matcher = self._usual("limits"), self.matcher
        for column in self._free():
            name, heading = column.name, parse_name(column.name).heading
            if (column.is_numeric and name not in usual) or not 0 < column.n_distinct < len(_FLAGS):
                continue
            marks = {mark.lower() for mark in set(column.texts)}
            if not marks <= _FLAGS.keys():
                continue
            # Laboratories' codes are categories too, unless they are named after a value.
            are_codes = marks & {"u", "ul", "ll", "nd"}
            is_named = are_codes and any(is_named_after(name, value) for value in matcher.values)
            if name in usual and "no" not in marks:  # a speed_limit of yes or no is a category
                self.unused[name] = usual[name]
            elif is_named or marks & LIMIT_SIGNS.keys():
                beside = matcher.by_position(matcher.called(heading), "limits")
                owners = next((owners for owners in beside if beside[owners] == [name]), ())
                self.unused[name] = "limits", owners, heading if owners else ""

    def _find_unused_correlations(self, beside: set[str]) -> None:
        usual, noisy, ends = self._usual("correlations"), self.noisy, {*self.noisy, *self.reasons}
        for column in (c for c in self._free() if c.is_numeric and len(c.filled)):
            name, heading = column.name, parse_name(column.name).heading
            text, follows = parse_name(heading).stem, self.matcher.before.get(name) in ends
            is_bounded = (np.abs(column.filled_values) > 1).mean() < MAX_ODD_SHARE
            fits = is_bounded or is_called(name, "covariance")
            if name in usual and (fits or noisy.issuperset(usual[name][1])):
                self.unused[name] = usual[name]
            elif is_called(text, "correlation") and is_bounded and follows and len(noisy) > 1:
                pair = self.matcher.noisy_before(name, noisy)
                if len(pair) != 2:
                    self.unused[name] = "correlations", (), ""
                elif beside.issuperset(pair):
                    self.links["correlations"].setdefault(pair, [name])
                else:
                    self.unused[name] = "correlations", pair, heading
            elif fits and is_called(text, "correlation of two", "covariance of two"):
                self.unused[name] = "correlations", (), ""

    def _find_counts(self) -> None:
        """Find the count that goes with a mean and its SD, and the CVs that are in per cent."""
        counts = {words(c.name): c for c in self._free() if c.is_integer and len(c.filled)}
        shared = [text for text in counts if is_called(text, "count")]
        for (feature,), (bar, *lower) in (item for item in self.bars.items() if item[1]):
            terms, sizes = error_terms(feature, bar), self.table.columns[bar].filled_values
            if "cv" in terms and np.sum(sizes > 1) > len(sizes) / 2:  # 12.7 is hardly 1,270%
                self.links["percent"][(feature,)] = [bar]
            if lower or not terms & _SD_TERMS:
                continue
            stem, is_mean = MEAN.subn("", words(parse_name(feature).stem))
            spellings = [f"{stem} n", f"n {stem}", *shared]
            if is_mean or "n" in self.table.columns:  # elsewhere, N may be nitrogen
                spellings += ["n", f"{stem} count", "count"] if is_mean else ["n"]
            for column in (counts[text] for text in spellings if text in counts):
                if column.filled_values.min() >= 0 and not heuristics.exclusion(column, self.table):
                    self.links["counts"].setdefault((feature,), [column.name])

    def advise(self, measured: list[str], exempt: Collection[str] = ()) -> None:
        """Warn of columns that could describe `measured` features, unless they are `exempt`."""
        kept, noisy = set(measured), self.noisy.intersection(measured)
        matcher = Matcher([name for name in measured if name not in noisy and name not in exempt])
        strays = {cut[0] for x in self.patterns if "{}" in x for cut in matcher.cuts(x, "errors")}
        if strays:
            self.table.warnings.append(
                "These columns fit the pattern of errors but pair with no feature, so they are "
                f"used as features: {named(sorted(strays))}. Pair them by name with "
                f"{option('errors')}, or give them to {option('drop')}."
            )
        by_advice = defaultdict(list)
        for name, (kind, owners, value) in self.unused.items():
            if name in exempt:
                continue
            if kind == "correlations" and len(noisy) > 1 and noisy.issuperset(owners):
                by_advice[kind, value].append(quoted(name))
            elif kind == "limits" and kept.issuperset(owners):
                owner = f" for {named(owners)}" if owners else ""
                if count := np.count_nonzero(read_flags(self.table.columns[name])):
                    by_advice[kind, value].append(f"{quoted(name)} ({count}){owner}")
        for (kind, value), names in by_advice.items():
            advice = hint(kind, value) if value else f"{option(kind)}, as in {MAPPINGS[kind]}"
            self.table.warnings.append(
                f"These columns look like {KINDS[kind]}, and are not used: {listed(names)}. "
                f"To use them, give {advice}."
            )
        if likely := likely_errors(self.table, [name for name in measured if name not in strays]):
            bars = named((name for pair in likely[1].values() for name in pair), 4)
            self.table.notes.append(
                f"These columns are used as features but look like error bars: {bars}. "
                f"If they are, give {hint('errors', likely[0])}."
            )


def linked_columns(links: Links) -> dict[str, Reason]:
    """The columns that describe others, and what each is."""
    return {x: KINDS[kind] for kind in links for names in links[kind].values() for x in names}


def read_flags(column: Column) -> Array:
    """`UPPER` or `LOWER` where a flag marks a limit, and 0 elsewhere."""
    sides = pd.Series(np.char.lower(np.char.strip(column.texts))).map(_FLAGS)
    if sides.isna().any():
        raise ValueError(
            f"{column.place(sides.isna().argmax())}, which is no flag of a limit: write < or 1 "
            "for an upper limit, > or -1 for a lower one, and 0 or nothing otherwise"
        )
    return sides.to_numpy(np.int8)


def likely_errors(table: Table, features: list[str]) -> tuple[str, Matches] | None:
    """The value of `errors` that would pair most of these features as error bars, and its pairs."""
    found, before = Matcher(features).suggestions("errors"), Matcher(list(table.columns)).before
    for name in filter(is_error_heading, features):
        if before.get(name) in features:
            found.setdefault(name, {(before[name],): [name]})
    for value, matches in found.items():
        sizes = (table.columns[bars[0]].filled_values for bars in matches.values())
        if all(np.sum(bars < 0) <= MAX_ODD_SHARE * len(bars) for bars in sizes):
            return value, matches
    return None


def _is_multiple(column: Column) -> bool:
    values = column.filled_values
    if is_called(column.name, "multiple"):
        return len(values) > 0 and column.has_few_values and bool((values >= 1).all())
    return words(column.name) in ("sigma", "sigmas") and set(values) in ({1}, {2}, {3})


def _misfit(bar: Column, value: Column) -> float:
    """By how many decades the errors are outside 1% to 100% of the values' spread."""
    sizes, values = (c.filled_values[np.isfinite(c.filled_values)] for c in (bar, value))
    is_comparable = "%" not in bar.name + bar.unit and bar.unit in ("", value.unit)
    if not (is_comparable and sizes.any() and len(set(values)) > 1):
        return np.nan
    return max(abs(np.log10(np.median(np.abs(sizes[sizes != 0])) / values.std()) + 1) - 1, 0)

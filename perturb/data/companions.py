"""Columns that describe other columns, and so are no features.

They are error bars, their multiple, the count behind a mean, flags that mark limits, and
correlations. The options name them, and a name that can mean nothing else needs no option.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from perturb._messages import hint, listed, named, option, quoted
from perturb.data import heuristics
from perturb.data.cells import FLAGS, LIMIT_SIGNS
from perturb.data.column import Column, Reason
from perturb.data.error_bars import error_terms, is_error_heading, stated_multiple
from perturb.data.matching import MAPPINGS, Matcher, Matches, is_named_after
from perturb.data.names import as_list, find_name, parse_name, words
from perturb.data.options import Options
from perturb.data.table import Table

_MULTIPLE_NAMES = ("sigma value", "sigma level", "sigma multiple", "coverage factor")
_SD_TERMS = {"sd", "std", "stdev", "stddev", "dev", "deviation", "rsd", "cv"}
_COUNT_NAME = re.compile(r"(n|num|no|number)( of)? ?(rep(licate|eat)?s?|obs|meas\w*)|replicates")
_LONE_CORRELATION = re.compile(r"rho|ρ|err(or)? ?corr?(el|elation)?|corr(el|elation)?( coef\w*)?")
_OF_TWO = re.compile(r"(corr|rho|ρ|correlation)( \w+){2,}|(\w+ ){2,}corr(elation)?")
_COVARIANCE_OF_TWO = re.compile(r"cov(ar)?( \w\w?){2}|(\w\w? ){2}cov(ar)?")  # not "cov bare rock"
_LIMIT_CODES = frozenset({"u", "ul", "ll", "nd"})  # categories too, unless named after a value
_MAX_ODD_SHARE = 0.1  # of cells that may break the range of an error or a correlation


@dataclass
class Companions:
    """By feature, the columns that describe it."""

    # One column, the upper and the lower, or none where the feature's own cells hold its errors.
    bars: dict[str, list[str]] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)
    correlations: Matches = field(default_factory=dict)
    counts: dict[str, str] = field(default_factory=dict)  # n, for a mean whose bar is an SD
    multiple: str | None = None  # how many sigmas each row's bars are
    in_percent: set[str] = field(default_factory=set)  # error columns that do not say so
    # Those that no option puts to use: their kind, their features, and the option's value.
    unused: dict[str, tuple[Reason, tuple[str, ...], str]] = field(default_factory=dict)

    @property
    def kinds(self) -> dict[str, Reason]:
        """All of these columns, and what each is."""
        return {
            **{name: Reason.ERRORS for pair in self.bars.values() for name in pair},
            **dict.fromkeys(self.flags.values(), Reason.FLAGS),
            **{name: Reason.CORRELATIONS for (name,) in self.correlations.values()},
            **dict.fromkeys(self.counts.values(), Reason.COUNT),
            **dict.fromkeys(filter(None, [self.multiple]), Reason.MULTIPLE),
            **{name: kind for name, (kind, _, _) in self.unused.items()},
        }


def find_companions(table: Table, options: Options, taken: Collection[str] = ()) -> Companions:
    """Apply the options. The rules then pass over the columns that the user has `taken`."""
    columns, names, found = table.columns, list(table.columns), Companions()
    values = [name for name in names if heuristics.may_be_measured(columns[name])]
    matcher = Matcher(names, [name for name in values if len(columns[name].filled)])
    found.bars = {name: [] for name in names if columns[name].has_errors}
    found.bars |= {a: bars for (a,), bars in matcher.resolve(options.errors, "errors").items()}
    found.flags = {a: flag for (a,), (flag,) in matcher.resolve(options.limits, "limits").items()}
    for text in _texts(options.errors):
        _warn_of_sides(table, matcher, matcher.by_position(matcher.called(text), "errors"))

    def free() -> list[Column]:
        claimed = {*taken, *found.kinds, *found.bars}
        return [column for name, column in columns.items() if name not in claimed]

    if isinstance(options.sigmas, str):
        found.multiple = find_name(options.sigmas, names, "sigmas")
    else:
        found.multiple = next((column.name for column in free() if _is_multiple(column)), None)
    beside = _find_neighbouring_bars(table, matcher, free(), found)
    found.correlations = matcher.resolve(options.correlations, "correlations", found.bars)
    _find_unused_flags(matcher, free(), found)
    _find_unused_correlations(matcher, free(), found, beside)
    _read_summary_statistics(table, free(), found)
    return found


def _texts(errors: Any) -> list[str]:
    return [] if isinstance(errors, Mapping) else as_list(errors, "errors")


def _is_multiple(column: Column) -> bool:
    name = words(column.name)
    if name not in (*_MULTIPLE_NAMES, "sigma", "sigmas") or not len(column.filled):
        return False
    if name in _MULTIPLE_NAMES:
        return column.has_few_values and bool((column.rough_values >= 1).all())
    return set(column.rough_values) in ({1}, {2}, {3})


def _find_neighbouring_bars(
    table: Table, matcher: Matcher, free: list[Column], found: Companions
) -> set[str]:
    """Give columns such as ``2SE`` to the values beside them, and return those values."""
    headings = {c.name: parse_name(c.name).heading for c in free if is_error_heading(c.name)}
    counts = Counter(text.lstrip("123") for text in headings.values())

    def is_plain(text: str) -> bool:
        # A lone "sigma", "error" or "2s" may be a measurement in its own right.
        has_multiple = stated_multiple(text) and not re.fullmatch(r"\ds", text)
        return bool(counts[text.lstrip("123")] > 1 or has_multiple or re.search(r"±|\+/-", text))

    plain = [n for n, text in headings.items() if table.columns[n].is_numeric and is_plain(text)]
    closed = {*found.bars, *found.kinds, *headings}
    closed |= {name for name, c in table.columns.items() if not c.is_numeric}
    matches = {k: v for k, v in matcher.by_position(plain, "errors").items() if k[0] not in closed}
    found.bars |= {owner: bars for (owner,), bars in matches.items()}
    paired = {bar for (bar,) in matches.values()}
    found.unused |= {name: (Reason.ERRORS, (), "") for name in plain if name not in paired}
    _warn_of_sides(table, matcher, matches)
    return {owner for (owner,) in matches}


def _warn_of_sides(table: Table, matcher: Matcher, matches: Matches) -> None:
    """Warn where error columns, paired by position, go or may go with the value on their right."""
    owners, after = {bar: owner for (owner,), (bar,) in matches.items()}, matcher.after
    if not owners or not {after.get(bar) for bar in owners} <= matcher.values - set(owners):
        return

    def misfit(bar: Column, value: Column) -> float:
        """By how many decades the errors are outside 1% to 100% of the values' spread."""
        sizes, values = (c.rough_values[np.isfinite(c.rough_values)] for c in (bar, value))
        is_comparable = "%" not in bar.name + bar.unit and bar.unit in ("", value.unit)
        if not (is_comparable and sizes.any() and len(set(values)) > 1):
            return np.nan
        return max(abs(np.log10(np.median(np.abs(sizes[sizes != 0])) / values.std()) + 1) - 1, 0)

    first, columns = next(iter(owners)), table.columns
    left, right = (sum(misfit(columns[b], columns[s[b]]) for b in owners) for s in (owners, after))
    if all(owner == after[bar] for bar, owner in owners.items()):
        table.log.warnings.append(
            f"{quoted(first)} follows no measurement, so each such column is read as the error of "
            f"the value on its right. If that is wrong, pair them by name with {option('errors')}."
        )
    elif left > right + 0.5:
        table.log.warnings.append(
            f"Columns such as {quoted(first)} are read as errors of the values on their left, but "
            "their sizes suit those on their right better. If they belong there, pair each by name "
            f"with {option('errors')}, as in { {after[first]: first} }."
        )


def _usual(suggestions: dict[str, Matches]) -> dict[str, tuple[tuple[str, ...], str]]:
    """By column: the values that it is named after, and the best pattern that finds it."""
    ranked = reversed(suggestions.items())
    return {name: (owners, text) for text, found in ranked for owners, (name,) in found.items()}


def _find_unused_flags(matcher: Matcher, free: list[Column], found: Companions) -> None:
    usual = _usual(matcher.suggestions("limits"))
    for column in (column for column in free if len(column.filled)):
        name = column.name
        if column.is_numeric:
            is_flag = name in usual and set(column.rough_values) <= {-1, 0, 1}
        else:
            marks = {mark.lower() for mark in set(column.filled)}
            is_flag = marks <= {*LIMIT_SIGNS, "=", ":", "~"} and not marks.isdisjoint(LIMIT_SIGNS)
            is_flag |= name in usual and marks <= {"true", "false"}
            if marks <= FLAGS.keys() and marks & _LIMIT_CODES:
                is_flag |= any(is_named_after(name, value) for value in matcher.values)
        if is_flag and name in usual:
            found.unused[name] = Reason.FLAGS, *usual[name]
        elif is_flag:
            heading = parse_name(name).heading
            beside = matcher.by_position(matcher.called(heading), "limits")
            owners = next((owners for owners in beside if beside[owners] == [name]), ())
            found.unused[name] = Reason.FLAGS, owners, heading if owners else ""


def _find_unused_correlations(
    matcher: Matcher, free: list[Column], found: Companions, beside: set[str]
) -> None:
    noisy = set(found.bars)
    usual, ends = _usual(matcher.suggestions("correlations")), {*noisy, *found.kinds}
    for column in (column for column in free if column.is_numeric and len(column.filled)):
        name, heading = column.name, parse_name(column.name).heading
        text = words(parse_name(heading).stem)
        is_bounded = (np.abs(column.rough_values) > 1).mean() < _MAX_ODD_SHARE
        if name in usual and (is_bounded or is_covariance(name) or {*usual[name][0]} <= noisy):
            found.unused[name] = Reason.CORRELATIONS, *usual[name]
        elif _LONE_CORRELATION.fullmatch(text) and is_bounded and matcher.before.get(name) in ends:
            pair = tuple(matcher.noisy_before(name, noisy))
            if len(pair) == 2 and beside.issuperset(pair):
                found.correlations.setdefault(pair, [name])
            elif len(noisy) > 1:
                pair = pair if len(pair) == 2 else ()
                found.unused[name] = Reason.CORRELATIONS, pair, heading if pair else ""
        elif _COVARIANCE_OF_TWO.fullmatch(text) or (is_bounded and _OF_TWO.fullmatch(text)):
            found.unused[name] = Reason.CORRELATIONS, (), ""


def is_covariance(name: str) -> bool:
    """Whether a column that links two errors holds covariances, and not correlations."""
    return bool(re.search(r"\bcov|cov(ar(iance)?)?\b", words(name)))


def _read_summary_statistics(table: Table, free: list[Column], found: Companions) -> None:
    """Find the count that goes with a mean and its SD, and the CVs that are in per cent."""
    counts = {words(c.name): c for c in free if found.bars and c.is_integer and len(c.filled)}
    shared = [text for text in counts if _COUNT_NAME.fullmatch(text)]
    for feature, (bar, *lower) in (item for item in found.bars.items() if item[1]):
        terms, sizes = error_terms(feature, bar), table.columns[bar].rough_values
        if "cv" in terms and np.sum(sizes > 1) > len(sizes) / 2:  # 12.7 is hardly 1,270%
            found.in_percent.add(bar)
        if lower or not terms & _SD_TERMS:
            continue
        spelt = words(parse_name(feature).stem)
        stem = re.sub(r" ?\b(mean|avg|average)\b ?", "", spelt)
        # Beside a value that is not called a mean, N may be nitrogen.
        is_count = "n" in counts and (counts["n"].name == "n" or stem != spelt)
        spellings = [f"{stem} n", f"n {stem}", *shared, *(["n"] if is_count else [])]
        spellings += [f"{stem} count", "count"] if stem != spelt else []
        for column in (counts[text] for text in spellings if text in counts):
            if column.rough_values.min() >= 0 and not heuristics.exclusion(column, table):
                found.counts.setdefault(feature, column.name)


def advise(
    table: Table, found: Companions, errors: Any, measured: list[str], exempt: Collection[str]
) -> list[str]:
    """Point out columns that could describe the `measured` features, and return the strays.

    A stray fits a pattern of `errors`, but pairs with nothing and is not `exempt`.
    """
    columns, log, kept = table.columns, table.log, set(measured)
    noisy = kept.intersection(found.bars)
    matcher = Matcher([name for name in measured if name not in noisy and name not in exempt])
    fitting = {n for text in _texts(errors) if text.count("{}") == 1 for n in matcher.fitting(text)}
    if strays := [name for name in measured if name in fitting]:
        log.warnings.append(
            f"These columns fit the pattern of errors but pair with no feature, so they are used "
            f"as features: {named(strays)}. Pair them by name with {option('errors')}, or give "
            f"them to {option('drop')}."
        )
    # By their kind, and by the value of the option that would use them:
    unused: dict[tuple[Reason, str], list[str]] = defaultdict(list)
    for name, (kind, owners, value) in found.unused.items():
        if kind is Reason.CORRELATIONS and len(noisy) > 1 and noisy.issuperset(owners):
            unused[kind, value].append(quoted(name))
        elif kind is Reason.FLAGS and kept.issuperset(owners):
            owner = f" for {named(owners)}" if owners and "{}" not in value else ""
            if count := sum(bool(FLAGS.get(mark.lower())) for mark in columns[name].texts):
                unused[kind, value].append(f"{quoted(name)} ({count}){owner}")
    for (kind, value), names in unused.items():
        argument = "limits" if kind is Reason.FLAGS else "correlations"
        by_name = f"{option(argument)} by name, as in {MAPPINGS[argument]}"
        log.warnings.append(
            f"These columns look like {kind}, and are not used: {listed(names)}. To use them, give "
            f"{hint(argument, value) if value else by_name}."
        )
    return strays


def likely_errors(table: Table, features: list[str]) -> tuple[str, Matches] | None:
    """The value of `errors` that would pair most of these features as error bars, and its pairs."""

    def is_signed(name: str) -> bool:
        values = table.columns[name].rough_values
        return bool(np.sum(values < 0) > _MAX_ODD_SHARE * len(values))

    found = Matcher(features).suggestions("errors")
    kept, matcher = set(features), Matcher(list(table.columns))
    for name in filter(is_error_heading, features):
        if (left := matcher.before.get(name, "")) in kept:
            found.setdefault(name, {(left,): [name]})
    for value, matches in found.items():
        if not any(is_signed(bars[0]) for bars in matches.values()):
            return value, matches
    return None

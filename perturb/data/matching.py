"""Which columns describe which values, by their names and positions.

One matcher serves errors, flags and correlations. A pattern such as ``{}_err`` cuts the name of a
value out of a column's name. Every value that may be meant then claims the column, and the claims
are settled from the closest spelling to the loosest.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise, product
from typing import Any, TypeAlias

from perturb._messages import hint, named, option, quoted
from perturb.data.error_bars import ERROR_WORD
from perturb.data.names import as_list, find_name, parse_name, words

# By a value, or by two for a correlation: its column, or its upper and lower errors.
Matches: TypeAlias = dict[tuple[str, ...], list[str]]

MAX_SUGGESTIONS = 50
MAPPINGS = {
    "errors": "{'x': 'u'} or {'x': ('upper', 'lower')} (x=u or x=upper:lower)",
    "limits": "{'x': 'flag'} (x=flag)",
    "correlations": "{('x', 'y'): 'rho'} (x:y=rho)",
}
_LINKS = "{}_{}_W|{}.{}.W|{} {} W|{}{}W|W_{}_{}|W {} {}|W({},{})|W{}{}|W_{}{}|r_{}_{}"
_LINK_WORDS = ("corr", "cor", "correlation", "rho", "ρ", "cov", "covar", "covariance")
_USUAL_PATTERNS = {
    "errors": ["{}_err", "{}_error", "{}_unc", "{}_e", "e_{}", "d_{}", "{}err", "{}error", "d{}"],
    "limits": ["l_{}", "{}lim", "{}_lim", "{}_limit", "{}_ul", "{}_uplim", "{}_censored"],
    "correlations": [form.replace("W", word) for word in _LINK_WORDS for form in _LINKS.split("|")],
}
_ENDINGS = {  # of an error column's name, by its place among the value's
    0: "",
    1: r"[ _.]?(?:1|\+|plus|pos|p|u|upper|up|hi|high)",
    2: r"[ _.]?(?:2|-|minus|neg|m|l|lower|down|lo|low)",
}
MEAN = re.compile(r"(?i)[ _.](mean|avg|average)$|^(mean|avg|average)[ _.]")
_TERM = rf"(?:[123] ?)?(?:{ERROR_WORD})(?:[123]s|9[05])?|[123]s"
_ERROR_SUFFIX = re.compile(
    rf"(?<=.)(?:[ _.-](?i:(?:rel|abs)[ _.]?)?|(?=[A-Z±123]))(?i:{_TERM}|cv)"
    rf"(?i:[ _.-]?(?:{_TERM}|rel|abs|int|ext|prop))*$"
)
_ERROR_PREFIX = re.compile(rf"(?i:{_TERM})(?:[ _.(\[-]|(?=[A-Z\d]))")


class Matcher:
    """The columns of one table, of which `values` may be measurements.

    A `kind` is the name of an option: errors, limits or correlations.
    """

    def __init__(self, names: list[str], values: Collection[str] | None = None) -> None:
        self.names, self.values = names, set(names if values is None else values)
        self.after = dict(pairwise(names))
        self.before = {name: left for left, name in self.after.items()}
        self._folded = {name: parse_name(name).text.casefold() for name in names}
        self._aliases = defaultdict(list)  # by a spelling in lower case: as it stands, and whose
        for column, name in zip(names, map(parse_name, names), strict=True):
            for alias in {name.text, name.stem, MEAN.sub("", name.stem), name.text.split("_")[0]}:
                self._aliases[alias.casefold()].append((alias, column))

    def resolve(self, given: Any, kind: str, noisy: Collection[str] = ()) -> Matches:
        """Read an option: patterns, column names or a mapping. `noisy` values have errors."""

        def look_up(texts: Any) -> list[str]:
            return [find_name(text, self.names, kind) for text in as_list(texts, kind)]

        example, found = _USUAL_PATTERNS[kind][0], list[tuple[tuple[str, ...], list[str]]]()
        if isinstance(given, Mapping):
            found, given = [(tuple(look_up(x)), look_up(texts)) for x, texts in given.items()], None
        for text in as_list(given, kind):
            matches = self.by_position(self.called(text), kind, noisy)
            if not matches and text.count("{}") == example.count("{}") and text != "{}":
                matches = self.by_pattern(text, kind)
            if not matches:
                likely = Matcher([x for x in self.names if x in self.values]).suggestions(kind)
                advice = f"try {hint(kind, next(iter(likely)))}, or " if likely else ""
                raise ValueError(
                    f"{option(kind)} {quoted(text)} matches no column: {advice}give a pattern with "
                    f"{{}} for a value's name, such as {example!r}, the name of columns beside "
                    f"their values, or a mapping. The columns are {named(self.names)}"
                )
            found += matches.items()
        merged: Matches = {}
        for owners, columns in found:
            owners = owners[::-1] if owners[::-1] in merged else owners
            merged[owners] = columns = list(dict.fromkeys(merged.get(owners, []) + columns))
            are_distinct = len({*owners, *columns}) == example.count("{}") + len(columns)
            if not are_distinct or not 0 < len(columns) <= (2 if kind == "errors" else 1):
                raise ValueError(
                    f"{option(kind)} gives {named(owners)} the columns [{named(columns)}]: "
                    f"pair different columns, as in {MAPPINGS[kind]}"
                )
        return merged

    def suggestions(self, kind: str) -> dict[str, Matches]:
        """The usual patterns that match, and their matches, the most productive first."""
        seen = []
        for name in map(parse_name, self.names if kind == "errors" else ()):
            if end := _ERROR_SUFFIX.search(name.stem):
                seen.append("{}" + end[0])
            if start := _ERROR_PREFIX.match(name.text):
                seen.append(start[0] + "{}" + {"[": "]", "(": ")"}.get(start[0][-1], ""))
        patterns = [*dict.fromkeys(seen)][:MAX_SUGGESTIONS] + _USUAL_PATTERNS[kind]
        found = {text: matches for text in patterns if (matches := self.by_pattern(text, kind))}
        return dict(sorted(found.items(), key=lambda item: -len(item[1])))

    def by_pattern(self, pattern: str, kind: str) -> Matches:
        """Give each column that fits the pattern to one value, or to one pair of them."""
        claims = []
        for column, parts, place, unit, is_exact in self.cuts(pattern, kind):
            for choice in product(*(self._owners(part, unit, column, pattern) for part in parts)):
                distances, owners = zip(*choice, strict=True)
                if len({column, *owners}) > len(owners):
                    claims.append(((max(distances), not is_exact, place), owners, place, column))
        found: dict[tuple[str, ...], dict[int, str]] = defaultdict(dict)
        taken = set()
        for _, owners, place, column in sorted(claims, key=lambda claim: claim[0]):
            if column not in taken and set(found[owners]) <= ({1, 2} - {place} if place else set()):
                found[owners][place] = column
                taken.add(column)
        complete = (owners for owners in found if set(found[owners]) in ({0}, {1, 2}))
        return {owners: [found[owners][x] for x in sorted(found[owners])] for owners in complete}

    def cuts(self, pattern: str, kind: str) -> Iterator[tuple[str, list[str], int, str, bool]]:
        """Each reading of a column: its values' names, place and unit, and if its case is exact."""
        before, *between, after = fixed = parse_name(pattern).text.split("{}")
        longest = max(fixed, key=len).casefold()  # which few columns hold, so wide tables are fast
        for column in [name for name, text in self._folded.items() if longest in text]:
            name, twins = parse_name(column), {"E" + column[1:]: 1, "e" + column[1:]: 2}
            is_twin = pattern == "e_{}" and twins.keys() <= self._folded.keys()  # as in VizieR
            spellings = {name.stem: name.unit, name.text: ""}
            for text, place in product(spellings, _ENDINGS if kind == "errors" else [0]):
                shape = f"(?i){re.escape(before)}(.+?){re.escape(after)}{_ENDINGS[place]}"
                if match := re.fullmatch(shape, text):
                    core, place = match[1], twins[column] if is_twin else place
                    is_exact = text.startswith(before + core + after)
                    joints = re.finditer(re.escape(between[0]), core) if between else ()
                    halves = [[core[: at.start()], core[at.end() :].strip()] for at in joints]
                    for parts in halves if between else [[core]]:
                        yield column, parts, place, spellings[text], is_exact

    def _owners(self, text: str, unit: str, column: str, pattern: str) -> Iterator[tuple[int, str]]:
        """The values that a text in this column's name may mean, each with its distance."""
        key = text.casefold()
        for alias, owner in self._aliases.get(key, ()):
            name = parse_name(owner)
            distance = 0 if alias == name.text and not unit else 1 if name.unit == unit else 2
            if alias in (name.text, name.stem, MEAN.sub("", name.stem)):
                yield distance + (0 if alias == text else 3), owner
            elif "{}{}" in pattern:  # RADEcor, for RA_ICRS
                yield 6, owner
        for distance, side in ((6, self.before), (7, self.after)):
            other = self._folded.get(side.get(column, ""), "")  # Fe Concentration, for Fe Error
            is_longer = other.startswith((f"{key} ", f"{key}_", f"{key}."))
            if (
                is_longer
                and pattern.rfind("{}") == 0
                and pattern[2:].casefold() not in other[len(key) :]
            ):
                yield distance, side[column]

    def called(self, text: str) -> list[str]:
        """The columns of this name, its repeats included."""
        key = parse_name(text).text.casefold()
        return [x for x in self.names if key in (self._folded[x], parse_name(x).heading.casefold())]

    def by_position(self, columns: list[str], kind: str, noisy: Collection[str] = ()) -> Matches:
        """Give columns to their neighbours: errors to the left, and flags to the right, as in <5.

        They go the other way if the outermost has no value on its usual side and each has one on
        the other, or if a column is named after its other neighbour. A correlation goes to the
        last two `noisy` values before it.
        """
        if kind == "correlations":
            pairs = {self.noisy_before(name, noisy)[-2:]: [name] for name in columns}
            return {pair: found for pair, found in pairs.items() if len(pair) == 2}
        sides, values = [self.before, self.after], self.values - {*columns}
        if kind == "limits":
            sides, columns = sides[::-1], columns[::-1]
        is_mirrored = columns and all(sides[1].get(name) in values for name in columns)
        if is_mirrored and sides[0].get(columns[0]) not in values:
            sides.reverse()
        matches: Matches = {}
        for name in columns:
            usual, other = (side.get(name, "") for side in sides)
            is_other = is_named_after(name, other) and not is_named_after(name, usual)
            if owner := other if is_other else usual:
                matches[owner,] = [name]
        return matches

    def noisy_before(self, name: str, noisy: Collection[str]) -> tuple[str, ...]:
        """The `noisy` values on the left of a column, back to the last one called as it is."""
        found, heading = [], parse_name(name).heading
        while (name := self.before.get(name, "")) and parse_name(name).heading != heading:
            found += [name] if name in noisy else []
        return tuple(found[::-1])


def is_named_after(name: str, feature: str) -> bool:
    """Whether a name holds the feature's and more, as ``Cu_flag`` does."""
    stem, text = words(parse_name(feature).stem), words(parse_name(name).heading)
    return bool(stem) and stem != text and f" {stem} " in f" {text} "

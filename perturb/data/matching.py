"""Which columns describe which values, by their names and positions.

One matcher serves errors, flags and correlations. A pattern such as ``{}_err`` cuts the name of a
value out of a column's name. Every value that may be meant then claims the column, and the claims
are settled from the closest spelling to the loosest.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import pairwise, product
from typing import Any, Literal, TypeAlias

from perturb._messages import hint, named, option, quoted
from perturb.data.error_bars import ERROR_WORD
from perturb.data.names import as_list, find_name, parse_name, words

Kind: TypeAlias = Literal["errors", "limits", "correlations"]
# By a value, or by two for a correlation: its column, or its upper and lower errors.
Matches: TypeAlias = dict[tuple[str, ...], list[str]]

EXAMPLES = {"errors": "{}_err", "limits": "l_{}", "correlations": "{}_{}_corr"}
MAPPINGS = {
    "errors": "{'x': 'u'} or {'x': ('upper', 'lower')} (x=u or x=upper:lower)",
    "limits": "{'x': 'flag'} (x=flag)",
    "correlations": "{('x', 'y'): 'rho'} (x:y=rho)",
}

_SIDES = [
    (joint + upper, joint + lower)
    for joint in ("", "_", " ", ".")
    for upper, lower in [
        *[("1", "2"), ("+", "-"), ("plus", "minus"), ("pos", "neg"), ("p", "m"), ("u", "l")],
        *[("upper", "lower"), ("up", "down"), ("up", "low"), ("hi", "lo"), ("high", "low")],
    ]
]
_ENDINGS = frozenset(side for pair in _SIDES for side in pair)
_MEAN = re.compile(r"(?i)[ _.](mean|avg|average)$|^(mean|avg|average)[ _.]")
_TERM = rf"(?:[123] ?)?(?:{ERROR_WORD})(?:[123]s|9[05])?|[123]s"
_ERROR_SUFFIX = re.compile(
    rf"(?<=.)(?:[ _.-](?i:(?:rel|abs)[ _.]?)?|(?=[A-Z±123]))(?i:{_TERM}|cv)"
    rf"(?i:[ _.-]?(?:{_TERM}|rel|abs|int|ext|prop))*$"
)
_ERROR_PREFIX = re.compile(rf"(?i:{_TERM})(?:[ _.(\[-]|(?=[A-Z\d]))")
_CORRELATION_WORDS = ("corr", "cor", "correlation", "rho", "ρ", "cov", "covar", "covariance")
_LINKS = (  # W stands for one of those words
    *("{}_{}_W", "{}.{}.W", "{} {} W", "{}{}W"),
    *("W_{}_{}", "W {} {}", "W({},{})", "W{}{}", "W_{}{}", "r_{}_{}"),
)
_USUAL_PATTERNS = {
    "errors": ["{}_err", "{}_error", "{}_unc", "{}_e", "e_{}", "d_{}", "{}err", "{}error", "d{}"],
    "limits": ["l_{}", "{}lim", "{}_lim", "{}_limit", "{}_ul", "{}_uplim", "{}_censored"],
    "correlations": [form.replace("W", word) for word in _CORRELATION_WORDS for form in _LINKS],
}
_MAX_SUGGESTIONS = 50


class Matcher:
    """The columns of one table, of which `values` may be measurements."""

    def __init__(self, names: list[str], values: Collection[str] | None = None) -> None:
        self.names, self.values = names, set(names if values is None else values)
        self.after = dict(pairwise(names))
        self.before = {name: left for left, name in self.after.items()}
        self._folded = {name: parse_name(name).text.casefold() for name in names}
        self._text = "\n".join(self._folded.values())

    def resolve(self, given: Any, kind: Kind, noisy: Collection[str] = ()) -> Matches:
        """Read an option: patterns, column names or a mapping. `noisy` values have errors."""

        def look_up(texts: Any) -> list[str]:
            return [find_name(text, self.names, kind) for text in as_list(texts, kind)]

        slots, most = EXAMPLES[kind].count("{}"), 2 if kind == "errors" else 1
        found: list[tuple[tuple[str, ...], list[str]]] = []
        if isinstance(given, Mapping):
            found = [(tuple(look_up(keys)), look_up(texts)) for keys, texts in given.items()]
        for text in [] if isinstance(given, Mapping) else as_list(given, kind):
            matches = self.by_position(self.called(text), kind, noisy)
            if not matches and text.count("{}") == slots and text != "{}":
                matches = self.by_pattern(text, kind)
            if not matches:
                raise ValueError(
                    f"{option(kind)} {quoted(text)} matches no column: {self._advice(kind)}"
                )
            found += matches.items()
        merged: Matches = {}
        for owners, columns in found:
            owners = owners[::-1] if owners[::-1] in merged else owners
            merged[owners] = columns = list(dict.fromkeys(merged.get(owners, []) + columns))
            if len({*owners, *columns}) != slots + len(columns) or not 0 < len(columns) <= most:
                raise ValueError(
                    f"{option(kind)} gives {named(owners)} the columns [{named(columns)}]: "
                    f"pair different columns, as in {MAPPINGS[kind]}"
                )
        return merged

    def _advice(self, kind: Kind) -> str:
        advice = (
            f"give a pattern with {{}} for a value's name, such as {EXAMPLES[kind]!r}, the name of "
            f"columns beside their values, or a mapping. The columns are {named(self.names)}"
        )
        likely = Matcher([name for name in self.names if name in self.values]).suggestions(kind)
        return f"try {hint(kind, next(iter(likely)))}, or {advice}" if likely else advice

    def suggestions(self, kind: Kind) -> dict[str, Matches]:
        """The usual patterns that match, and their matches, the most productive first."""
        seen = []
        for stem in (parse_name(name).stem for name in self.names if kind == "errors"):
            seen += ["{}" + end[0]] if (end := _ERROR_SUFFIX.search(stem)) else []
        for text in (parse_name(name).text for name in self.names if kind == "errors"):
            if start := _ERROR_PREFIX.match(text):
                seen.append(start[0] + "{}" + {"[": "]", "(": ")"}.get(start[0][-1], ""))
        patterns = dict.fromkeys([*dict.fromkeys(seen)][:_MAX_SUGGESTIONS] + _USUAL_PATTERNS[kind])
        found = {text: matches for text in patterns if (matches := self.by_pattern(text, kind))}
        return dict(sorted(found.items(), key=lambda item: -len(item[1])))

    def by_pattern(self, pattern: str, kind: Kind) -> Matches:
        """Give each column that fits the pattern to one value, or to one pair of them."""
        claims: dict[tuple[Any, ...], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for column, parts, side, unit, is_exact in self._cuts(pattern, kind):
            found = [self._candidates(part, unit, column, pattern) for part in parts]
            for choice in product(*found):
                costs, owners = zip(*choice, strict=True)
                if len({column, *owners}) > len(owners):
                    claims[max(costs), not is_exact, bool(side), owners][side].append(column)
        matches: Matches = {}
        taken = {""}
        for (*_, owners), by_side in sorted(claims.items(), key=lambda claim: claim[0][:3]):
            free = {
                side: next((c for c in by_side[side] if c not in taken), "") for side in by_side
            }
            choices = ([free.get(side, "") for side in sides] for sides in [("",), *_SIDES])
            columns = next(filter(all, choices), None)
            if columns and owners not in matches:
                upper = "E" + columns[0][1:]  # beside the lower e_, in VizieR's catalogues
                if pattern == "e_{}" and upper in self._folded and upper not in {*columns} | taken:
                    columns = [upper, *columns]
                matches[owners] = columns
                taken.update(columns)
        return matches

    def fitting(self, pattern: str) -> set[str]:
        """The columns that fit a pattern of errors, whether or not a value goes with them."""
        return {column for column, *_ in self._cuts(pattern, "errors")}

    def _cuts(self, pattern: str, kind: Kind) -> Iterator[tuple[str, list[str], str, str, bool]]:
        """Each reading of a column: its values' names, side and unit, and if its case is exact."""
        before, *between, after = fixed = parse_name(pattern).text.split("{}")
        longest = max(fixed, key=len).casefold()
        if longest not in self._text:  # few columns can fit, and this keeps wide tables fast
            return
        shape = re.compile(f"{re.escape(before)}(.+){re.escape(after)}", re.I)
        for column in (name for name in self.names if longest in self._folded[name]):
            name = parse_name(column)
            for text, unit in {name.stem: name.unit, name.text: ""}.items():
                ends = {text[-size:].lower() for size in range(1, 7) if kind == "errors"}
                for side in ["", *sorted(ends & _ENDINGS)]:
                    if match := shape.fullmatch(text[: len(text) - len(side)]):
                        core = match[1]
                        is_exact = match[0] == before + core + after
                        if not between:
                            yield column, [core], side, unit, is_exact
                        for joint in re.finditer(re.escape(between[0]), core) if between else ():
                            parts = [core[: joint.start()], core[joint.end() :].strip()]
                            yield column, parts, side, unit, is_exact

    @cached_property
    def _aliases(self) -> dict[str, list[tuple[str, str]]]:
        """By a spelling in lower case: that spelling as it stands, and the column that has it."""
        aliases = defaultdict(list)
        for column in self.names:
            name = parse_name(column)
            for alias in dict.fromkeys([name.text, name.stem, _MEAN.sub("", name.stem)]):
                aliases[alias.casefold()].append((alias, column))
        return dict(aliases)

    @cached_property
    def _first_words(self) -> dict[str, str]:
        return {self._folded[name].partition("_")[0]: name for name in reversed(self.names)}

    def _candidates(self, text: str, unit: str, column: str, pattern: str) -> list[tuple[int, str]]:
        """The values that a text in this column's name may mean, each with its distance."""
        found = []
        for alias, owner in self._aliases.get(text.casefold(), ()):
            name = parse_name(owner)
            distance = 0 if alias == name.text and not unit else 1 if name.unit == unit else 2
            found.append((distance + (0 if alias == text else 3), owner))
        if "{}{}" in pattern and text.casefold() in self._first_words:  # RADEcor, for RA_ICRS
            found.append((6, self._first_words[text.casefold()]))
        elif pattern.rfind("{}") == 0:  # Fe Error, beside Fe Concentration
            for distance, side in ((6, self.before), (7, self.after)):
                other, end = self._folded.get(side.get(column, ""), ""), len(text.casefold())
                is_longer = other.startswith(text.casefold()) and other[end : end + 1] in (*" _.",)
                if is_longer and pattern[2:].casefold() not in other[end:]:
                    found.append((distance, side[column]))
        return found

    def called(self, text: str) -> list[str]:
        """The columns of this name, its repeats included."""
        key = parse_name(text).text.casefold()
        similar = (name for name in self.names if self._folded[name].startswith(key))
        return [n for n in similar if key in (self._folded[n], parse_name(n).heading.casefold())]

    def by_position(self, columns: list[str], kind: Kind, noisy: Collection[str] = ()) -> Matches:
        """Give columns to their neighbours: errors to the left, and flags to the right, as in <5.

        They go the other way if the outermost has no value on its usual side and each has one on
        the other, or if a column is named after its other neighbour. A correlation goes to the
        last two `noisy` values before it.
        """
        if kind == "correlations":
            pairs = {tuple(self.noisy_before(name, noisy)[-2:]): [name] for name in columns}
            return {pair: found for pair, found in pairs.items() if len(pair) == 2}
        sides = [self.before, self.after] if kind == "errors" else [self.after, self.before]
        values = self.values - {*columns}
        outermost = columns[:1] if kind == "errors" else columns[-1:]
        is_mirrored = all(sides[1].get(name) in values for name in columns)
        if is_mirrored and not any(sides[0].get(name) in values for name in outermost):
            sides.reverse()
        matches: Matches = {}
        for name in columns:
            usual, other = (side.get(name, "") for side in sides)
            is_other = is_named_after(name, other) and not is_named_after(name, usual)
            if owner := other if is_other else usual:
                matches[owner,] = [name]
        return matches

    def noisy_before(self, name: str, noisy: Collection[str]) -> list[str]:
        """The `noisy` values on the left of a column, back to the last one called as it is."""
        found, heading = [], parse_name(name).heading
        while (name := self.before.get(name, "")) and parse_name(name).heading != heading:
            found += [name] if name in noisy else []
        return found[::-1]


def is_named_after(name: str, feature: str) -> bool:
    """Whether a name holds the feature's and more, as ``Cu_flag`` does."""
    stem, text = words(parse_name(feature).stem), words(parse_name(name).heading)
    return bool(stem) and stem != text and f" {stem} " in f" {text} "

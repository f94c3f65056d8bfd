"""Which columns go with a feature, by their names: its errors, limit flags and correlations."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise, product
from typing import TypeAlias

from perturb._messages import hint, named, option, quoted
from perturb.data.names import as_list, find_name
from perturb.data.neighbours import flag_owners, owners
from perturb.data.units import ANNOTATION, ERROR_WORD, heading, split_unit

Errors: TypeAlias = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None
Limits: TypeAlias = str | Sequence[str] | Mapping[str, str] | None
Correlations: TypeAlias = str | Sequence[str] | Mapping[tuple[str, str], str] | None
Pairs: TypeAlias = dict[str, list[str]]  # by feature, its error column, or its upper and lower
Links: TypeAlias = dict[tuple[str, str], str]  # by two features, their correlation's column

PAIR_EXAMPLE = "{('x', 'y'): 'rho'} (x:y=rho)"

_SIDES = [
    (joint + upper, joint + lower)
    for joint in ("", "_", " ", ".")
    for upper, lower in [
        *[("1", "2"), ("+", "-"), ("plus", "minus"), ("pos", "neg"), ("p", "m"), ("u", "l")],
        *[("upper", "lower"), ("up", "down"), ("up", "low"), ("hi", "lo"), ("high", "low")],
    ]
]
_ERROR_WORDS = ("err", "error", "e", "unc", "uncertainty", "sigma", "sig", "sd", "std", "se", "sem")
_USUAL_PATTERNS = [
    *(f"{{}}{joint}{word}" for word in _ERROR_WORDS for joint in "_ ."),
    *(f"{word}_{{}}" for word in (*_ERROR_WORDS, "d")),
    *("{}err", "{}error", "d{}"),
]
_ERROR_TERM = rf"(?:[123] ?)?(?:{ERROR_WORD})(?:[123]s|9[05])?|[123]s"
_ERROR_SUFFIX = re.compile(
    rf"(?<=.)(?:[ _.-](?i:(?:rel|abs)[ _.]?)?|(?=[A-Z±123]))(?i:{_ERROR_TERM})"
    rf"(?i:[ _.-]?(?:{_ERROR_TERM}|rel|abs|int|ext|prop))*$"
)
_ERROR_PREFIX = re.compile(rf"(?:{_ERROR_TERM})[ _.-]", re.I)
_MOST_SUGGESTIONS = 50
_SPELLINGS: list[Callable[[str], str]] = [str, str.casefold]  # the exact one first
_ADORNED = re.compile(r"(.+?)(?=.)(?:_mean)?( ?[(\[][^(\[]*[)\]])?")
_FLAG_PATTERNS = ("l_{}", "{}lim", "{}_lim", "{}_limit", "{}_ul", "{}_uplim", "{}_censored")
_CORRELATION_PATTERNS = [
    form.replace("W", word)
    for word in ("corr", "cor", "correlation", "rho", "cov", "covar", "covariance")
    for form in (
        "{}_{}_W",
        "W_{}_{}",
        "{}.{}.W",
        "{} {} W",
        "W {} {}",
        "W({},{})",
        "{}{}W",
        "W{}{}",
        "W_{}{}",
    )
]


# Error bars


def pair_errors(errors: Errors, names: list[str], values: list[str] | None = None) -> Pairs:
    """Read the `errors` option against the column names, of which `values` may be measurements."""
    pairs: Pairs = {}
    if isinstance(errors, Mapping):
        for feature, given in errors.items():
            found = [find_name(name, names, "errors") for name in as_list(given, "errors")]
            pairs[find_name(feature, names, "errors")] = found
    else:
        for pattern in as_list(errors, "errors"):
            for feature, found in _checked_matches(pattern, names, values or names).items():
                pairs[feature] = list(dict.fromkeys(pairs.get(feature, []) + found))
    for feature, found in pairs.items():
        if len(found) not in (1, 2) or feature in found:
            raise ValueError(
                f"{option('errors')} gives {quoted(feature)} the columns [{named(found)}]: "
                "give it one other column, or an upper and a lower one"
            )
    return pairs


def _checked_matches(pattern: str, names: list[str], values: list[str]) -> Pairs:
    if beside := owners(called(pattern, names), names, values):
        return {feature: [name] for name, feature in beside.items()}
    if pattern.count("{}") != 1 or pattern == "{}":
        raise ValueError(
            f"{option('errors')} must be a pattern with {{}} for the feature's name, such as "
            f"'{{}}_err', the name of columns beside their values, or a mapping, not "
            f"{quoted(pattern)}"
        )
    pairs = _matches(pattern, names)
    if not pairs:
        likely = suggest_pattern(values)
        advice = f"try {hint('errors', likely[0])}" if likely else f"the columns are {named(names)}"
        raise ValueError(f"{option('errors')} {quoted(pattern)} matches no column: {advice}")
    return pairs


def called(wanted: str, names: list[str]) -> list[str]:
    """The columns of this name, its repeats included."""
    text = wanted.casefold()
    return [name for name in names if text in (name.casefold(), heading(name).casefold())]


def _matches(pattern: str, names: list[str]) -> Pairs:
    """Pair features with error columns, each used once. The closest spelling claims it."""
    # Few columns can be errors, and looking only at those keeps wide tables fast.
    free = set(_fitting(pattern, names))
    pairs: Pairs = {}
    if not free:
        return pairs
    # "mass (kg)" goes with "mass_err (kg)" or "mass_err", and "radius_mean" with "radius_se".
    adorned = {name: match for name in names if (match := _ADORNED.fullmatch(name))}
    stems = [
        {name: (name, "") for name in names},
        {name: (match[1], match[2] or "") for name, match in adorned.items()},
        {name: (match[1], "") for name, match in adorned.items()},
    ]
    for spell in _SPELLINGS:
        columns = {spell(name): name for name in names if name in free}
        text = "\n".join(columns)
        sides = [pair for pair in _SIDES if all(side in text for side in pair)]
        spellings = [[pattern], *([pattern + up, pattern + low] for up, low in sides)]
        if pattern == "e_{}" and spell is str:
            spellings.insert(0, ["E_{}", pattern])  # upper and lower, in VizieR's catalogues
        for form, spelling in product(stems, spellings):
            for feature, (stem, unit) in form.items():
                if feature in pairs or not free:
                    continue
                wanted = (spell(part.replace("{}", stem) + unit) for part in spelling)
                found = [columns.get(name, "") for name in wanted]
                if free.issuperset(found):
                    pairs[feature] = found
                    free.difference_update(found)
    if free:
        pairs |= _loose_matches(pattern, [name for name in names if name not in pairs], free, names)
    return {name: pairs[name] for name in names if name in pairs}


def _loose_matches(pattern: str, features: list[str], free: set[str], names: list[str]) -> Pairs:
    """Pair whatever the units, and then ``Fe Error`` with a ``Fe Concentration`` beside it."""
    columns = {split_unit(name)[0].casefold(): name for name in reversed(names) if name in free}
    sides = [pair for pair in _SIDES if all(side in "\n".join(columns) for side in pair)]
    open_features = set(features) - set(_fitting(pattern, names))
    pairs: Pairs = {}

    def claim(feature: str, stem: str, beside: str | None = None) -> None:
        for ends in [("",), *sides]:
            wanted = [(pattern.replace("{}", stem) + end).casefold() for end in ends]
            found = [columns.get(name, "") for name in wanted]
            if feature not in pairs and free.issuperset(found) and beside in (None, *found):
                pairs[feature] = found
                free.difference_update(found)

    for feature in filter(open_features.__contains__, features):
        claim(feature, split_unit(feature)[0])
    for feature, name in (*pairwise(names), *pairwise(reversed(names))):
        if name in free and feature in open_features and pattern.startswith("{}"):
            for joint in reversed(list(re.finditer(r"[ _.]", feature))):
                claim(feature, feature[: joint.start()], name)
    return pairs


def unpaired(errors: Errors, features: list[str]) -> list[str]:
    """Return the features whose names fit a pattern of the `errors` option."""
    patterns = [] if isinstance(errors, Mapping) else as_list(errors, "errors")
    fit = {name for pattern in patterns if "{}" in pattern for name in _fitting(pattern, features)}
    return [name for name in features if name in fit]


def _fitting(pattern: str, names: list[str]) -> list[str]:
    """Return the names that the pattern fits, whether or not a feature goes with them."""
    before, after = map(re.escape, pattern.split("{}"))
    sides = "|".join(re.escape(side) for pair in _SIDES for side in pair)
    shape = re.compile(rf"{before}.+{after}({sides})?{ANNOTATION}?", re.IGNORECASE)
    return [name for name in names if shape.fullmatch(name)]


def suggest_pattern(names: list[str], signed: Collection[str] = ()) -> tuple[str, list[str]] | None:
    """Return the pattern that pairs the most columns, and the error columns that it finds.

    The `signed` columns are often negative, as only the lower of two errors can be.
    """
    stems = [split_unit(name)[0] for name in names]
    seen = ["{}" + end[0] for end in map(_ERROR_SUFFIX.search, stems) if end]
    seen += [start[0] + "{}" for start in map(_ERROR_PREFIX.match, stems) if start]
    best: tuple[str, Pairs] = ("", {})
    for pattern in [*list(dict.fromkeys(seen))[:_MOST_SUGGESTIONS], *_USUAL_PATTERNS]:
        pairs = _matches(pattern, names)
        if len(pairs) > len(best[1]) and all(pair[0] not in signed for pair in pairs.values()):
            best = pattern, pairs
    return (best[0], [name for pair in best[1].values() for name in pair]) if best[1] else None


# Flags that mark limits


def pair_limits(
    limits: Limits, names: list[str], values: list[str] | None = None
) -> dict[str, str]:
    """Read the `limits` option against the column names: each feature's column of flags."""
    if isinstance(limits, Mapping):
        return {
            find_name(feature, names, "limits"): find_name(flag, names, "limits")
            for feature, flag in limits.items()
        }
    flags: dict[str, str] = {}
    for pattern in as_list(limits, "limits"):
        if "{}" in pattern:
            found = _flags_by_pattern(pattern, names)
        else:
            beside = flag_owners(called(pattern, names), names, values or names)
            found = {feature: name for name, feature in beside.items()}
        if not found:
            raise ValueError(
                f"{option('limits')} {quoted(pattern)} matches no column: give a pattern such as "
                f"'l_{{}}', or the name of flags beside their values. The columns are "
                f"{named(names)}"
            )
        flags |= found
    return flags


def _flags_by_pattern(pattern: str, names: list[str]) -> dict[str, str]:
    flags: dict[str, str] = {}
    for spell, is_bare in product(_SPELLINGS, (False, True)):
        taken = set(flags.values())  # the closest spelling claims a flag
        free = {spell(name): name for name in names if name not in taken}
        for name in names:
            stem = split_unit(name)[0] if is_bare else name
            flag = free.get(spell(pattern.replace("{}", stem)))
            if flag not in (None, name):
                flags.setdefault(name, str(flag))
    return flags


def usual_flags(names: list[str]) -> dict[str, tuple[str, str]]:
    """The columns named like flags, each with its feature and the pattern that finds it."""
    text = "\n".join(names).casefold()
    return {
        flag: (feature, pattern)
        for pattern in _FLAG_PATTERNS
        if pattern.replace("{}", "") in text
        for feature, flag in _flags_by_pattern(pattern, names).items()
    }


# Correlations and covariances


def pair_correlations(correlations: Correlations, names: list[str], noisy: list[str]) -> Links:
    """Read the `correlations` option. The `noisy` features are those with errors, in order."""
    found: list[tuple[tuple[str, str], str]] = []
    if isinstance(correlations, Mapping):
        for pair, column in correlations.items():
            if isinstance(pair, str) or len(pair) != 2:
                raise ValueError(
                    f"{option('correlations')} must map two features to a column, as in "
                    f"{PAIR_EXAMPLE}, not {quoted(pair)}"
                )
            first, second, name = (
                find_name(text, names, "correlations") for text in (*pair, column)
            )
            found.append(((first, second), name))
    else:
        for pattern in as_list(correlations, "correlations"):
            found += _checked_links(pattern, names, noisy).items()
    links: Links = {}
    for (first, second), name in found:
        known = links.get((first, second)) or links.get((second, first))
        if len({first, second, name}) < 3 or known not in (None, name):
            raise ValueError(
                f"{option('correlations')} gives {quoted(first)} and {quoted(second)} the column "
                f"{quoted(name)}: give each two different features one other column"
            )
        if known is None:
            links[first, second] = name
    return links


def _checked_links(pattern: str, names: list[str], noisy: list[str]) -> Links:
    if pattern.count("{}") == 2:
        links = _links_by_pattern(pattern, names)
    else:
        before = {name: noisy_before(name, names, noisy) for name in called(pattern, names)}
        links = {(left[-2], left[-1]): name for name, left in before.items() if len(left) > 1}
    if not links:
        likely = next(iter(usual_correlations(names).values()), None)
        advice = (
            f"try {hint('correlations', likely[1])}"
            if likely
            else "give a pattern such as '{}_{}_corr', the name of a column that follows two "
            f"values with errors, or each pair, as in {PAIR_EXAMPLE}"
        )
        raise ValueError(f"{option('correlations')} {quoted(pattern)} matches no column: {advice}")
    return links


def noisy_before(name: str, names: list[str], noisy: Collection[str]) -> list[str]:
    """The `noisy` features on the left of a column, back to the last one called as it is."""
    found = []
    for other in reversed(names[: names.index(name)]):
        if heading(other) == heading(name):
            break
        if other in noisy:
            found.append(other)
    return found[::-1]


def _links_by_pattern(pattern: str, names: list[str]) -> Links:
    before, between, after = pattern.casefold().split("{}")
    shape = re.compile(rf"{re.escape(before)}(.+){re.escape(after)}")
    cores = {name: match[1] for name in names if (match := shape.fullmatch(name.casefold()))}
    if not cores:
        return {}
    # "RADEcor" goes with "RA_ICRS" and "DE_ICRS". Later entries win, so whole names come last.
    others = [name for name in reversed(names) if name not in cores or not (before or after)]
    stems = {name.partition("_")[0].casefold(): name for name in others if not between}
    stems |= {split_unit(name)[0].casefold(): name for name in others}
    stems |= {name.casefold(): name for name in others}
    links = {}
    for name, core in cores.items():
        for cut in range(1, len(core)):
            first, second = core[:cut], core[cut + len(between) :].strip()
            if core.startswith(between, cut) and first in stems and second in stems:
                # Names that differ only in case, as b and B do, go by their exact spelling.
                spelt = name[len(before) :][:cut], name[len(before) :][: len(core)][-len(second) :]
                pair = [own if own in others else stems[own.casefold()] for own in spelt]
                links[pair[0], pair[1]] = name
                break
    return links


def usual_correlations(names: list[str]) -> dict[str, tuple[tuple[str, str], str]]:
    """The columns named after two others, each with those and the pattern that finds it."""
    if not re.search("co[rv]|rho", "\n".join(names), re.I):
        return {}
    return {
        name: (pair, pattern)
        for pattern in reversed(_CORRELATION_PATTERNS)
        for pair, name in _links_by_pattern(pattern, names).items()
        if pair[0] != pair[1]
    }

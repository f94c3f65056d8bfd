"""What a column's name says, and which column a user means."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from perturb._messages import hint, named, option, quoted

# What a name may say that its column is. The patterns are of its `words`.
_KINDS = {
    "label": r"class(es|ification| label)?|labels?|target|diagnosis|outcome|species|survived",
    "y": r"y",
    "group": r"groups?|condition|treatment|phenotype",
    "id": r"(.* )?(id|uid|uuid|identifier)|id .*",
    "...id": r".*(?<!ac)(?<!lip)(?<!sol)(?<![ou])id",  # objid, but not acid, lipid or centroid
    "index": r"unnamed( \d+)+|index|idx|level 0|row ?(names?|number)?",
    "counter": r"(.* )?(no|nr|number|code|key)|(x ?)?\d?",  # R calls an index X or ...1
    "subject": r"(sample|specimen|subject|participant|patient|animal|mouse|case|record|serial"
    r"|accession)( code)? ?(id|no|nr|num|number)?|recno",
    "object": r"(.* )?name|designation|object|obj|star|target|spot|individual",
    "replicate": r"((tech|bio)\w* )?rep(l?|licate|lication|eat|etition)( (id|index|no|nr|num\w*))?",
    "date": r"(.* )?(date|datetime|timestamp)",
    "multiple": r"sigma (value|level|multiple)|coverage factor",
    "count": r"(n|num|no|number)( of)? ?(rep(licate|eat)?s?|obs|meas\w*)|replicates",
    "correlation": r"rho|ρ|err(or)? ?corr?(el|elation)?|corr(el|elation)?( coef\w*)?",
    "correlation of two": r"(corr|rho|ρ|correlation)( \w+){2,}|(\w+ ){2,}corr(elation)?",
    "covariance": r"(.* )?cov.*|.*cov(ar(iance)?)?( .*)?",
    "covariance of two": r"cov(ar)?( \w\w?){2}|(\w\w? ){2}cov(ar)?",  # not "cov bare rock"
}
BRACKETS = r" ?[(\[]([^(\[]*)[)\]]"
UNIT_SUFFIX = (
    r"[ _.]?((?:wt\.? ?)?%)|(?:[ _.]| ?/ ?)(pct|percent|ppm|ppb|[mµμun]?g/k?g|deg|arcmin|arcsec|mas"
    r"|m?mag|[mu]?Jy|Ma|ka|[kMG]?yr|[mn]s|[kmµμu]g|[kcmµμun]m|[kM]?pc|[kMG]?(?:eV|Hz)|[kMG]Pa|m[KVL])"
)
_WITH_UNIT = re.compile(rf"(.+?)(?:{BRACKETS}|{UNIT_SUFFIX})")
_REPEAT = re.compile(r"(?<=.)(( \(column \d+\))+|\.\d+)$")  # as this reader and pandas mark one


class Name(NamedTuple):
    """The parts of a name, normalised by NFKC, so that an italic 𝜌 is ρ. Rules read only these."""

    text: str
    heading: str  # without the mark of a repeated name
    stem: str  # `Sr`, of `Sr (ppm)`, `Sr [ppm]` or `Sr_ppm`
    unit: str
    words: str  # `patient id`, of `PatientID` or `patient_id`


@lru_cache(maxsize=2**16)
def parse_name(name: str) -> Name:
    text = unicodedata.normalize("NFKC", name)
    heading = _REPEAT.sub("", text)
    match = _WITH_UNIT.fullmatch(heading) or _WITH_UNIT.fullmatch(text)
    stem, unit = (match[1], "".join(match.groups("")[1:])) if match else (text, "")
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)))
    return Name(text, heading, stem, "" if unit.startswith("column ") else unit, words.casefold())


def words(name: str) -> str:
    return parse_name(name).words


def is_called(name: str, *kinds: str) -> bool:
    """Whether a name is a usual one for any of these kinds of column."""
    return any(re.fullmatch(_KINDS[kind], words(name)) for kind in kinds)


def as_list(values: Any, argument: str) -> list[str]:
    """Read an argument that is one text or number, or several."""
    if values is None:
        return []
    several = isinstance(values, Iterable) and not isinstance(values, str)
    items = list(values) if several else [values]
    if not all(isinstance(item, str) or hasattr(item, "real") for item in items):
        raise TypeError(f"{option(argument)} must be text or a list of texts, not {quoted(values)}")
    return [unicodedata.normalize("NFC", str(item)).strip() for item in items]


def find_name(wanted: object, names: Sequence[str], argument: str) -> str:
    """Return the name that `wanted` means, or refuse with the nearest one."""
    text = unicodedata.normalize("NFC", str(wanted)).strip()
    for spelling in (text, f"column {text}", f"feature {text}"):
        if spelling in names:
            return spelling
    key, keys = parse_name(text).text.casefold(), [parse_name(n).text.casefold() for n in names]
    if keys.count(key) == 1:
        return names[keys.index(key)]
    advice = f"choose from {named(names)}"
    if nearest := get_close_matches(key, keys, n=1, cutoff=0.5):
        advice = f"did you mean {quoted(names[keys.index(nearest[0])])}?"
    raise ValueError(f"{option(argument)} names {quoted(text)}, which is not there: {advice}")


def find_names(wanted: Any, names: Sequence[str], argument: str) -> list[str]:
    """Return the names meant, in the order asked for. A ``*`` stands for any text."""
    found = []
    for text in as_list(wanted, argument):
        is_pattern = "*" in text and text not in names
        pattern = re.sub(r"[\[?]", r"[\g<0>]", text)  # brackets hold units, not character sets
        matches = [name for name in names if fnmatchcase(name, pattern)] if is_pattern else []
        found += matches or [find_name(text, names, argument)]
    return list(dict.fromkeys(found))


def choose_table(names: Sequence[str], sheet: str | int | None) -> str:
    """Return the table that `sheet` names or numbers, or else the only one."""
    if sheet is None and len(names) > 1:
        advice = f"choose one, as in {hint('sheet', names[0])}"
        raise ValueError(f"the file holds {len(names)} tables, {named(names)}: {advice}")
    numbers = {str(number): name for number, name in enumerate(names, 1)}
    if sheet is None or (str(sheet) in numbers and str(sheet) not in names):
        return numbers[str(sheet or 1)]
    return find_name(sheet, names, "sheet")

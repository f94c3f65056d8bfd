"""What an error bar means, by its column's name and unit: how many sigmas, and of what."""

import math
import re
import unicodedata
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import NormalDist

import numpy as np

from perturb._checks import Array
from perturb._messages import install_command, option, quoted
from perturb.data.names import words

ERROR_WORD = (
    r"uncertainty|uncertainties|uncert|unc|errors?|errs?|sigma|sig|σ|stderr|stdev|std[ _.]?dev|std"
    r"|rsd|rse|sem|s\.?e\.?|s\.?d\.?|ci|±|\+/-"
)
_QUALIFIER = r"abs(olute)?|rel(ative)?|int|ext|prop|standard|deviation|pct|percent"
_BRACKETS = r" ?[(\[]([^(\[]*)[)\]]"
_UNIT_SUFFIX = (
    r"[ _.]?((?:wt\.? ?)?%)|(?:[ _.]| ?/ ?)(pct|percent|ppm|ppb|[mµμun]?g/k?g|deg|arcmin|arcsec|mas"
    r"|m?mag|[mu]?Jy|Ma|ka|[kMG]?yr|[mn]s|[kmµμu]g|[kcmµμun]m|[kM]?pc|[kMG]?(?:eV|Hz)|[kMG]Pa|m[KVL])"
)
ANNOTATION = rf"(?:{_BRACKETS}|{_UNIT_SUFFIX})"
_ANNOTATED = re.compile(rf"(.+?){ANNOTATION}")
_REPEAT = re.compile(r"( \(column \d+\))+$|\.\d+$")  # as this reader and pandas mark one

_MULTIPLE = re.compile(
    r"(?:(?<![\w^*.)-])(?-i:X(?=\d[Ss]))?|(?<=err)|(?<=error)|(?<=unc)|(?<=int)|(?<=ext)|(?<=prop)|(?<=abs)|(?<=rel))"
    r"(?P<count>[1-6](?:\.\d+)?|one|two|three)"
    r"(?:[ *x×-]?(?:sigmas?|sig|σ|st?dev|std|r?s\.? ?[de]m?\.?)|s)(?![a-z])"
    r"|(?<![a-z])k ?= ?(?P<coverage>[1-6](?:\.\d+)?)"
    r"|(?<![\d.])(?P<level>(?:68|9[059])(?:\.\d+)?) ?(?:%(?: ?(?:c\.?[il]\.?|conf\w*))?|ci)"
    r"|(?<![a-z])(?:ci|err|error|unc|u) ?(?P<bare_level>68|9[059])(?!\d)%?",
    re.I,
)
_COUNTS = {"one": 1, "two": 2, "three": 3}
_NO_UNIT = re.compile(
    rf"(?<![^\W\d])({ERROR_WORD}|(abs(olute)?|rel(ative)?|int|ext|prop)\.?)(?!\w)", re.I
)
_PERCENT = ("%", "pct", "percent", "per cent")
_PER_MILLE = ("‰", "permil")
# Shares, most of which astropy does not know.
_SHARES = {
    **dict.fromkeys([*_PERCENT, "wt%", "wt.%", "mass%", "g/100g"], 1e-2),
    **dict.fromkeys([*_PER_MILLE, "mg/g", "g/kg"], 1e-3),
    **dict.fromkeys(["ppm", "mg/kg", "ug/g", "ugg-1", "mgkg-1", "g/t"], 1e-6),
    **dict.fromkeys(["ppb", "ug/kg", "ng/g", "ngg-1", "ugkg-1"], 1e-9),
}
_CELSIUS = ("°C", "degC", "deg_C")


def heading(name: str) -> str:
    """A column's name without the mark of a repeat."""
    return _REPEAT.sub("", name) or name


def split_unit(name: str) -> tuple[str, str]:
    """``Sr (ppm)``, ``Sr [ppm]`` and ``Sr_ppm`` give ``Sr`` and ``ppm``."""
    match = _ANNOTATED.fullmatch(name)
    return (match[1], "".join(match.groups("")[1:])) if match else (name, "")


def is_usual_unit(text: str) -> bool:
    """Whether a text is one of the few units that are known on sight."""
    return bool(re.fullmatch(_UNIT_SUFFIX, f"_{text}"))


def is_error_heading(name: str) -> bool:
    """Whether a name says only that its column holds errors, as ``2SE`` and ``± (%)`` do."""
    text = split_unit(heading(name))[0].replace("_", " ")
    rest = _NO_UNIT.sub(" ", _MULTIPLE.sub(" ", text))
    if (
        rest == text
        or text == "Se"
        or re.fullmatch(_QUALIFIER, words(text))
        or re.fullmatch(r"[\d.]+ ?%", heading(name))
    ):
        return False
    return all(re.fullmatch(_QUALIFIER, word) for word in words(rest).split())


def stated_multiple(text: str) -> float | None:
    """The standard deviations that ``2SE``, ``Error1s``, ``k=2`` or ``95% CI`` stand for."""
    match = _MULTIPLE.search(text.replace("_", " "))
    if match is None:
        return None
    if level := match["level"] or match["bare_level"]:
        return 1.0 if level.startswith("68") else NormalDist().inv_cdf(0.5 + float(level) / 200)
    count = (match["count"] or match["coverage"]).lower()
    return float(_COUNTS.get(count, count))


def conversion(source: str, target: str, *, is_difference: bool = True) -> float | None:
    """The factor from `source` units to `target` units, or None if none is known."""
    source, target = _spelling(source), _spelling(target)
    if is_difference:
        source, target = ("K" if unit in _CELSIUS else unit for unit in (source, target))
    if source.replace(" ", "") == target.replace(" ", ""):
        return 1.0
    shares = [_SHARES.get(unit.replace(" ", "").lower()) for unit in (source, target)]
    if shares[0] and shares[1]:
        return shares[0] / shares[1]
    if find_spec("astropy") is None:
        return None
    from astropy.units import Unit

    for form in ("generic", "cds"):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about spellings that the standards discourage
                return float(Unit(source, format=form).to(Unit(target, format=form)))
        except (ValueError, TypeError):
            continue
    return None


def _spelling(unit: str) -> str:
    unit = unicodedata.normalize("NFKC", unit).replace("μ", "u").replace("−", "-")
    return "deg" if unit == "°" else unit


def clean_unit(unit: str) -> str:
    """A unit without the brackets round it. Marks for no unit give an empty text."""
    unit = unit.strip()
    unit = match[1].strip() if (match := re.fullmatch(_BRACKETS, unit)) else unit
    return "" if re.fullmatch(r"[-–—=. ]*|none|null|n/?a", unit, re.I) else unit


def unit_of(name: str, stated: str) -> str:
    """A column's unit: the one that the format states, or else the one in its name."""
    return clean_unit(stated) or clean_unit(split_unit(heading(name))[1])


def refuse_units(first: str, first_unit: str, second: str, second_unit: str) -> ValueError:
    """The error for two columns whose units cannot be converted."""
    advice = "put both in one unit"
    if find_spec("astropy") is None:
        advice += f", or let astropy convert them: {install_command('astro')}"
    return ValueError(
        f"{first} is in {quoted(first_unit)} but {second} is in {quoted(second_unit)}, and no "
        f"conversion is known: {advice}"
    )


@dataclass(frozen=True)
class BarMeaning:
    """How the numbers in an error column become standard deviations in the value's units."""

    factor: float = 1.0
    is_relative: bool = False
    power: float = 1.0  # 1/2 for a variance, and -1/2 for its inverse
    multiple: float | None = None  # of a standard deviation, if the column states one
    is_interval: bool = False  # a confidence interval of no stated level
    steps: tuple[str, ...] = ()  # in words, for the notes
    doubt: str = ""  # a warning, where the file can be read in two ways

    def sizes(self, bars: Array, values: Array) -> Array:
        """The bars in the value's units, before any multiple is divided out."""
        if self.power != 1:  # an inverse variance of 0 marks a gap
            bars = np.where((bars > 0) | (self.power > 0), bars, np.nan) ** self.power
        return bars * self.factor * (np.abs(values) if self.is_relative else 1)

    def sigmas(self, name: str) -> float:
        """The multiple to divide by, when the user states none."""
        if self.is_interval:
            raise ValueError(
                f"{quoted(name)} is a confidence interval of no stated level: give its half-width "
                f"in standard deviations with {option('sigmas')}, such as 1.96 for 95%"
            )
        return self.multiple or 1.0


def bar_meaning(
    feature: str, error: str, feature_unit: str = "", error_unit: str = ""
) -> BarMeaning:
    """Read the names and stated units of a feature and its error column."""
    value_unit = unit_of(feature, feature_unit)
    affix, named_unit = _own_part(error, feature)
    own = [text for text in map(clean_unit, (error_unit, named_unit)) if text]
    said = " ".join([affix, *(text for text in own if text != value_unit)])
    multiple = stated_multiple(said)
    units = (text if text == value_unit else _unit_alone(text) for text in own)
    unit = next(filter(None, units), "")
    terms = set(re.findall(r"[^\W\d_]+", words(said)))
    power = -0.5 if "ivar" in terms else 0.5 if terms & {"var", "variance"} else 1.0
    steps = [] if power == 1 else ["an inverse variance" if power < 0 else "a variance"]

    in_percent = unit.lower() in _PERCENT or "%" in _MULTIPLE.sub("", affix)
    in_percent |= bool(terms & {"perc", "rsd", "rse"} or re.search("pct|percent", said, re.I))
    says_relative = bool(
        terms & {"rel", "relative", "relerr", "frac", "fractional", "cv", "rsd", "rse"}
    )
    factor, is_relative, doubt = 1.0, False, ""
    if says_relative or (in_percent and not terms & {"abs", "absolute"}):
        is_relative = says_relative or value_unit.lower() not in _PERCENT
        if not says_relative and _SHARES.get(value_unit.replace(" ", "").lower()) == 1e-2:
            reading, other = ("relative", "abs") if is_relative else ("absolute", "rel")
            doubt = (
                f"{quoted(feature)} and {quoted(error)} are both in per cent, and the error is "
                f"read as {reading}. If it is not, write its unit as '{other} %'."
            )
    elif unit in _PER_MILLE and value_unit and value_unit not in _PER_MILLE:
        is_relative = True
    if is_relative:
        factor = 1e-2 if in_percent else _SHARES.get(_spelling(unit).lower(), 1.0)
        steps.append(
            "per cent of each value" if in_percent else f"{unit or 'a share'} of each value"
        )
    elif unit and not value_unit:
        doubt = f"{quoted(error)} is in {quoted(unit)}, and {quoted(feature)} is taken to be too."
    elif unit and not (unit == "dex" and _is_logarithm(feature, feature_unit)):
        found = conversion(unit, value_unit)
        if power != 1 and found is None:
            found = conversion(f"({unit})**({power})", value_unit)
        if found is None:
            raise refuse_units(quoted(feature), value_unit, f"its error {quoted(error)}", unit)
        factor = found
        steps += [] if math.isclose(factor, 1) else [f"converted from {unit} to {value_unit}"]
    if "cv" in terms and not in_percent:
        doubt = f"{quoted(error)} is read as a fraction. If it is in per cent, add % to its name."
    if multiple is None and re.search(r"(se|sd|sig|sigma|σ) ?[23]\s*$", affix, re.I):
        doubt = (
            f"The name {quoted(error)} may state a multiple. It is read as none, unless "
            f"{option('sigmas')} gives one."
        )
    is_interval = multiple is None and "ci" in terms
    return BarMeaning(factor, is_relative, power, multiple, is_interval, tuple(steps), doubt)


def _unit_alone(text: str) -> str:
    """``± 2σ, %`` gives ``%``."""
    return clean_unit(_NO_UNIT.sub("", _MULTIPLE.sub("", text)).strip(" ,;"))


def _own_part(error: str, feature: str) -> tuple[str, str]:
    """What the error's name adds to the feature's, and the unit in it."""
    text, whole = heading(error), heading(feature)
    stem = split_unit(whole)[0]
    for part in map(re.escape, (whole, stem)):
        apart, joined = rf"(?<![^\W_]){part}(?![^\W_])", rf"^{part}|{part}$"
        for form in [apart] if is_error_heading(text) else [apart, joined]:
            if (rest := re.sub(form, "_", text, count=1, flags=re.I)) != text:
                return _spaced(*split_unit(rest))
    for word in re.findall(r"[^\W_]+", stem):
        text = re.sub(rf"(?<![^\W_]){word}(?![^\W_])", "_", text, count=1, flags=re.I)
    return _spaced(*split_unit(text))


def _spaced(affix: str, unit: str) -> tuple[str, str]:
    # "_95%" names a level, and no unit.
    if unit == "%" and re.search(r"(68|9[059])$", affix):
        affix, unit = affix + unit, ""
    return re.sub(r"[_-]|(?<!\d)\.|\.(?!\d)", " ", affix), unit


def _is_logarithm(name: str, unit: str) -> bool:
    """CDS writes the unit of a logarithm in square brackets."""
    return unit.startswith(("[", "dex", "log")) or name.lower().startswith(("log", "["))

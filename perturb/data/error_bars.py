"""What an error bar means, by its column's name and unit: how many sigmas, and of what."""

import math
import re
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from perturb._checks import Array
from perturb._messages import quoted
from perturb.data import units
from perturb.data.column import Column
from perturb.data.names import parse_name, words

ERROR_WORD = (
    r"uncertainty|uncertainties|uncert|unc|errors?|errs?|sigma|sig|σ|stderr|stdev|std[ _.]?dev|std"
    r"|rsd|rse|sem|s\.?e\.?|s\.?d\.?|ci|±|\+/-"
)
_QUALIFIER = r"abs(olute)?|rel(ative)?|int|ext|prop|standard|deviation|pct|percent"
_MULTIPLE = re.compile(
    r"(?:(?<![\w^*.)-])(?-i:X(?=\d[Ss]))?|(?<=err|unc|int|ext|abs|rel)|(?<=error)|(?<=prop))"
    r"(?P<count>[1-6](?:\.\d+)?|one|two|three)"
    r"(?:[ *x×-]?(?:sigmas?|sig|σ|st?dev|std|r?s\.? ?[de]m?\.?)|s)(?![a-z])"
    r"|(?<![a-z])k ?= ?(?P<coverage>[1-6](?:\.\d+)?)"
    r"|(?<![\d.])(?P<level>(?:68|9[059])(?:\.\d+)?) ?(?:%(?: ?(?:c\.?[il]\.?|conf\w*))?|ci)"
    r"|(?<![a-z])(?:ci|err|error|unc|u) ?(?P<bare_level>68|9[059])(?!\d)%?",
    re.I,
)
_NO_UNIT = re.compile(
    rf"(?<![^\W\d])({ERROR_WORD}|(abs(olute)?|rel(ative)?|int|ext|prop)\.?)(?!\w)", re.I
)
_RELATIVE = {"rel", "relative", "relerr", "frac", "fractional", "cv", "rsd", "rse"}


def is_error_heading(name: str) -> bool:
    """Whether a name says only that its column holds errors, as ``2SE`` and ``± (%)`` do."""
    heading = parse_name(name).heading
    text = parse_name(heading).stem.replace("_", " ")
    rest = _NO_UNIT.sub(" ", _MULTIPLE.sub(" ", text))
    if rest == text or text == "Se" or re.fullmatch(r"[\d.]+ ?%", heading):
        return False
    others = [re.fullmatch(_QUALIFIER, word) for word in words(rest).split()]
    return all(others) and not re.fullmatch(_QUALIFIER, words(text))


def stated_multiple(text: str) -> float | None:
    """The standard deviations that ``2SE``, ``Error1s``, ``k=2`` or ``95% CI`` stand for."""
    match = _MULTIPLE.search(text.replace("_", " "))
    if match is None:
        return None
    if level := match["level"] or match["bare_level"]:
        return 1.0 if level.startswith("68") else NormalDist().inv_cdf(0.5 + float(level) / 200)
    count = (match["count"] or match["coverage"]).lower()
    return float({"one": 1, "two": 2, "three": 3}.get(count, count))


def error_terms(feature: str, error: str) -> set[str]:
    """The words that an error column's name adds to its feature's."""
    return _terms(" ".join(_affix_and_unit(feature, error)))


class ErrorScale(NamedTuple):
    """How the numbers in an error column become error bars in the value's unit."""

    factor: float = 1.0
    is_relative: bool = False
    power: float = 1.0  # 1/2 for a variance, and -1/2 for its inverse
    multiple: float | None = None  # of a standard deviation, if the column states one
    steps: tuple[str, ...] = ()  # in words, for the notes
    warning: str = ""  # where the file can be read in two ways

    def apply(self, bars: Array, values: Array) -> Array:
        """The sizes of the bars in the value's unit, before any multiple is divided out."""
        bars = np.abs(bars)
        if self.power != 1:  # an inverse variance of 0 marks a missing value
            bars = np.where((bars > 0) | (self.power > 0), bars, np.nan) ** self.power
        return bars * self.factor * (np.abs(values) if self.is_relative else 1)


def scale_in_cells(column: Column) -> ErrorScale:
    """The scale of errors that share a cell with their values."""
    name = parse_name(column.name)
    ending = re.findall(r"(?i)[ _][1-3] ?(?:s[de]|sigma|σ)$", name.text)  # "2s" may be a time
    said = [name.text.partition("±")[2], name.unit, column.unit, *ending]
    return ErrorScale(multiple=stated_multiple(" ".join(said)))


def scale_of(value: Column, error: Column) -> ErrorScale:
    """Read the names and units of a feature and its error column."""
    value_unit, warning = units.unit_of(value), ""
    affix, named_unit = _affix_and_unit(value.name, error.name)
    stated = [text for text in map(units.clean_unit, (error.unit, named_unit)) if text]
    said = " ".join([affix, *(text for text in stated if text != value_unit)])
    bare = (text if text == value_unit else _unit_alone(text) for text in stated)
    unit, terms = next(filter(None, bare), ""), _terms(said)
    power = -0.5 if "ivar" in terms else 0.5 if terms & {"var", "variance"} else 1.0
    steps = [] if power == 1 else ["an inverse variance" if power < 0 else "a variance"]

    in_percent = unit.lower() in units.PERCENT or "%" in _MULTIPLE.sub("", affix)
    in_percent |= bool(terms & {"perc", "rsd", "rse"} or re.search("(?i)pct|percent", said))
    is_relative = bool(terms & _RELATIVE)
    if in_percent and not is_relative and not terms & {"abs", "absolute"}:
        is_relative = value_unit.lower() not in units.PERCENT
        if units.share(value_unit) == 1e-2:
            reading, other = ("relative", "abs") if is_relative else ("absolute", "rel")
            warning = f"is read as {reading}. If it is not, write its unit as '{other} %'."
    is_relative |= unit in units.PER_MILLE and value_unit not in ("", *units.PER_MILLE)
    factor = 1.0
    if is_relative:
        factor = 1e-2 if in_percent else units.share(unit) or 1.0
        steps.append(f"{'per cent' if in_percent else unit or 'a share'} of each value")
    elif unit and not value_unit:
        warning = f"is in {quoted(unit)}, and {quoted(value.name)} is taken to be too."
    elif unit and not math.isclose(factor := _factor(value, error, unit, power), 1):
        steps.append(f"converted from {unit} to {value_unit}")
    if "cv" in terms and not in_percent:
        warning = "is read as a fraction. If it is in per cent, add % to its name."
    warning = warning and f"The error {quoted(error.name)} {warning}"
    return ErrorScale(factor, is_relative, power, stated_multiple(said), tuple(steps), warning)


def _factor(value: Column, error: Column, unit: str, power: float) -> float:
    """What brings an absolute error in this unit to its value's."""
    source, target = unit, units.unit_of(value)
    # CDS writes the unit of a logarithm in square brackets, and others bracket every unit.
    in_brackets = [column.unit.startswith("[") for column in (error, value)]
    if units.clean_unit(value.unit) and units.clean_unit(error.unit) and sum(in_brackets) == 1:
        source, target = (f"dex({unit})", target) if in_brackets[0] else (unit, f"dex({target})")
    if unit == "dex" and (in_brackets[1] or value.name.lower().startswith(("log", "["))):
        return 1.0
    factor = units.conversion(source, target)
    if factor is None and power != 1:
        factor = units.conversion(f"({source})**({power})", target)
    if factor is None:
        first, second = quoted(value.name), f"its error {quoted(error.name)}"
        raise units.unit_error(first, value.unit or target, second, error.unit or unit)
    return factor


def _terms(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", words(text)))


def _unit_alone(text: str) -> str:
    """``± 2σ, %`` gives ``%``."""
    return units.clean_unit(_NO_UNIT.sub("", _MULTIPLE.sub("", text)).strip(" ,;"))


@lru_cache(maxsize=2**16)
def _affix_and_unit(feature: str, error: str) -> tuple[str, str]:
    """What the error's name adds to the feature's, and the unit in it."""
    text, whole = parse_name(error).heading, parse_name(feature).heading
    stem = parse_name(whole).stem
    # The feature's name stands apart, or touches the rest at one end; or else its words do.
    apart, at_end = r"(?i)(?<![^\W_]){0}(?![^\W_])", "(?i)^{0}|{0}$"
    forms = [apart] if is_error_heading(text) else [apart, at_end]
    patterns = (form.format(re.escape(part)) for part in (whole, stem) for form in forms)
    if match := next(filter(None, (re.search(pattern, text) for pattern in patterns)), None):
        text = f"{text[: match.start()]}_{text[match.end() :]}"
    for word in [] if match else re.findall(r"[^\W_]+", stem):
        text = re.sub(apart.format(word), "_", text, count=1)
    affix, unit = parse_name(text).stem, parse_name(text).unit
    if unit == "%" and re.search(r"(68|9[059])$", affix):  # "_95%" names a level, and no unit
        affix, unit = affix + unit, ""
    return re.sub(r"[_-]|(?<!\d)\.|\.(?!\d)", " ", affix), unit

"""What one cell holds: a number, a missing value, a limit, or a value with its error."""

import math
import re
from decimal import Decimal
from typing import NamedTuple

UPPER, LOWER = 1, -1  # the sides of a limit: the true value is under it, or over it

# "-" and "none" are missing values among numbers, but in a column of text they can be categories.
_MISSING = frozenset(
    {"", "?", "na", "n/a", "n.a.", "<na>", "nan", "null", "nan+/-nan"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#spill!", "#calc!"}
    | {"#field!", "#blocked!", "#connect!", "#busy!", "#unknown!", "#getting_data", "#error!"}
)
# "n.d." is "not detected" to some and "not determined" to others, so it bounds nothing.
_MISSING_AMONG_NUMBERS = (
    _MISSING | {"-", "--", "---", "–", "—", ".", "none", "-nan"} | {"no data", "nd", "n.d.", "n.d"}
)
_ELEMENTS = ("Na", "Nd")  # sodium and neodymium

_SPACES = " \u00a0\u2009\u202f'’"

USUAL_MARKERS = tuple(
    float(sign + "9" * digits + fraction)
    for sign in "+-"
    for digits in range(1, 8)
    for fraction in ("", ".9", ".99", ".999")
    if digits > 1 or len(fraction) > 2
)


class StoredNumber(str):
    """A number that a workbook holds as one, so that no decimal mark is in doubt."""

    unit = ""  # that its number format shows after it
    is_percent = False  # whether that format shows 0.05 as 5%


def as_shown(cell: str, decimal: str) -> str:
    """The cell, but ``5%`` for a 0.05 that its workbook shows so."""
    is_percent = isinstance(cell, StoredNumber) and cell.is_percent
    return f"{100 * float(cell):.15g}%".replace(".", decimal) if is_percent else cell


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+|\d+)"
    return re.compile(rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+−]?\d+)?")


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans("−", "-", "," + _SPACES),
    ",": str.maketrans("−,", "-.", "." + _SPACES),
}


def is_number(cell: str) -> bool:
    """Whether the cell is a number, with either decimal mark."""
    return bool(NUMBER["."].fullmatch(cell) or NUMBER[","].fullmatch(cell)) and cell[-1] != ","


def is_missing(cell: str, *, among_numbers: bool = False) -> bool:
    """Whether the cell is a usual mark for a missing value."""
    marks = _MISSING_AMONG_NUMBERS if among_numbers else _MISSING
    return cell not in _ELEMENTS and cell.casefold() in marks


def is_value(cell: str) -> bool:
    """Whether the cell is a number, a limit, or a value with its error."""
    return is_number(cell) or parse_reading(cell) is not None


def is_word(cell: str) -> bool:
    """Whether the cell is neither a value nor missing."""
    return not is_missing(cell, among_numbers=True) and not is_value(cell)


def to_number(cell: str, decimal: str) -> float:
    """Return the cell's value, or NaN if it is no number with this decimal mark."""
    if isinstance(cell, StoredNumber):
        return float(cell)
    return float(cell.translate(_TO_PYTHON[decimal]) if NUMBER[decimal].fullmatch(cell) else "nan")


_MAX_READING = 100  # characters
_SIZE = rf"[\d.,][\d.,{_SPACES}]*?(?:[eE][-+−]?\d+)?"
_VALUE = rf"(?P<value>[-+−]?{_SIZE})"
_POWER = r"\s*(?:[eE]|[x×*]\s*10\^)(?P<power>[-+−]?\d{1,3})"
_PLUS_MINUS = rf"{_VALUE}\s*(?:±|\+/?[-−]|\\pm)\s*(?P<error>{_SIZE})"
_WITH_ERROR = [
    re.compile(form)
    for form in (
        rf"{_PLUS_MINUS}\s*(?P<percent>%)?",
        rf"\({_PLUS_MINUS}\){_POWER}",
        rf"{_VALUE}\s*\(±\s*(?P<error>{_SIZE})\)",
        # "45 (12)" is more often a count and its percentage, so a space needs a fraction before it.
        rf"(?![-+−]?\d+\s+\(){_VALUE}\s*(?P<bracket>\()(?P<error>{_SIZE})\)(?:{_POWER})?",
        rf"{_VALUE}\s*\^?\+(?P<error>{_SIZE})\s*[/_]?\s*[-−](?P<lower>{_SIZE})",
        rf"{_VALUE}_[-−](?P<lower>{_SIZE})\^\+(?P<error>{_SIZE})",
    )
]
_LATEX_GROUPING = str.maketrans("", "", "${}")
LIMIT_SIGNS = {"<": UPPER, "<=": UPPER, "≤": UPPER, ">": LOWER, ">=": LOWER, "≥": LOWER}
FLAGS = {  # in lower case, what a column of flags may hold
    **LIMIT_SIGNS,
    **dict.fromkeys(["1", "1.0", "true", "yes", "u", "ul", "upper", "nd"], UPPER),
    **dict.fromkeys(["-1", "-1.0", "ll", "lower"], LOWER),
    **dict.fromkeys(["", "0", "0.0", "false", "no", "=", ":", "~", "-"], 0),
}
FLAG_ADVICE = "write < or 1 for an upper limit, > or -1 for a lower one, and 0 or nothing otherwise"
_LIMIT_NAME = r"(?i:[lu]?l\.?o\.?[dq]\.?|m?d\.?l\.?|l?ld|rl)"
_LIMIT = re.compile(rf"([<>]=?|[≤≥])\s*(?=\S){_LIMIT_NAME}?\s*[:=(]?\s*(?:{_VALUE}\)?)?(?<=[\w.)])")
_READING_START = re.compile(r"[-+−\d.,(<>≤≥${bBlL]")  # to pass over most texts quickly
_UNDETECTED = re.compile(r"b\.?d\.?(l\.?)?|b?lo[dq]|below (lod|dl|detection( limit)?)", re.I)


class Reading(NamedTuple):
    """A limit, or a value with its error. The numbers stay text until the decimal mark is known."""

    value: str  # empty for a limit with no number, such as "< LOD"
    errors: tuple[str, ...] = ()  # one, or the upper and the lower
    side: int = 0
    in_last_digits: bool = False
    is_percent: bool = False
    power: int = 0  # of ten, on both the value and the error

    @property
    def numbers(self) -> tuple[str, ...]:
        """Each number in the cell."""
        return (self.value, *self.errors) if self.value else ()

    def evaluate(self, decimal: str) -> tuple[float, float]:
        """Return the value and the error, with NaN for what the cell does not give."""
        value, scale = to_number(self.value, decimal), float(f"1e{self.power}")
        if not self.errors or not math.isfinite(value):
            return value, math.nan
        error = sum(to_number(text, decimal) for text in self.errors) / len(self.errors)
        if self.is_percent:
            error *= abs(value) / 100
        if self.in_last_digits:
            last_place = Decimal(self.value.translate(_TO_PYTHON[decimal])).as_tuple().exponent
            error = float(f"{self.errors[0]}e{last_place}")
        return value * scale, error * scale


def parse_reading(cell: str) -> Reading | None:
    """Read ``<0.01``, ``< LOD``, ``12.3 ± 0.4``, ``5.123(4)`` and the like, or return None."""
    if len(cell) > _MAX_READING or not _READING_START.match(cell):
        return None
    if _UNDETECTED.fullmatch(cell):
        return Reading("", side=UPPER)
    text = cell.translate(_LATEX_GROUPING)
    if limit := _LIMIT.fullmatch(text):
        reading = Reading(limit["value"] or "", side=LIMIT_SIGNS[limit[1]])
    elif match := next(filter(None, (form.fullmatch(text) for form in _WITH_ERROR)), None):
        parts = match.groupdict()
        reading = Reading(
            parts["value"],
            tuple(filter(None, (parts["error"], parts.get("lower")))),
            in_last_digits="bracket" in parts and parts["error"].isdigit(),
            is_percent=bool(parts.get("percent")),
            power=int((parts.get("power") or "0").replace("−", "-")),
        )
    else:
        return None
    return reading if all(map(is_number, reading.numbers)) else None

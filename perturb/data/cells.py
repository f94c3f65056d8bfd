"""What one cell holds: a number, a missing value, a limit, or a value with its error."""

import math
import re
from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

UPPER, LOWER = 1, -1  # the sides of a limit: the true value is under it, or over it
LIMIT_SIGNS = {"<": UPPER, "<=": UPPER, "≤": UPPER, ">": LOWER, ">=": LOWER, "≥": LOWER}
USUAL_MARKERS = sorted(  # for a missing value, such as -999 and 99.99
    float(sign + "9" * digits + fraction)
    for sign in "+-"
    for digits in range(1, 8)
    for fraction in ("", ".9", ".99", ".999")
    if digits > 1 or len(fraction) > 2
)
MAX_LENGTH = 400  # of a cell that holds a value
MAX_VOTES = 1000  # cells that decide the decimal mark

_MISSING = re.compile(
    r"(?i)|\?|(?-i:(?!Na$))n/?a|n\.a\.|<na>|nan|null|nan\+/-nan"  # Na is sodium
    r"|#(n/a|name\?|getting_data|[a-z]+!|div/0!)"
)
# In a column of text these can be categories. "n.d." is "not detected" to some and "not
# determined" to others, so it bounds nothing.
_MISSING_NUMBER = re.compile(r"(?i)-{1,3}|[–—.]|none|-nan|no data|(?-i:(?!Nd$))nd|n\.d\.?")

# The patterns have a decimal point. For a decimal comma, the cell's marks are swapped.
_SWAP = str.maketrans(".,", ",.")
_THOUSANDS = ", \u00a0\u2009\u202f'’"
_TO_PYTHON = str.maketrans("−", "-", _THOUSANDS)
_SIZE = (
    rf"(?:(?:[1-9]\d{{0,2}}(?:[{_THOUSANDS}]\d{{3}})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+−]?\d{{1,4}})?"
)
_VALUE, _ERROR, _LOWER = rf"(?P<value>[-+−]?{_SIZE})", f"(?P<error>{_SIZE})", f"(?P<lower>{_SIZE})"
_NUMBER = re.compile(_VALUE)
_PLAIN = re.compile(r"-?\d+[.,]\d+|\d+")  # the usual case, by either mark
_POWER = r"\s*(?:[eE]|[x×*]\s*10\^)(?P<power>[-+−]?\d{1,3})"
_PLUS_MINUS = rf"{_VALUE}\s*(?:±|\+/?[-−]|\\pm)\s*{_ERROR}"
_WITH_ERROR = [
    re.compile(rf"{_PLUS_MINUS}\s*(?P<percent>%)?"),
    re.compile(rf"\({_PLUS_MINUS}\){_POWER}"),
    re.compile(rf"{_VALUE}\s*\(±\s*{_ERROR}\)"),
    # "45 (12)" is more often a count and its percentage, so a space needs a fraction before it.
    re.compile(rf"(?![-+−]?\d+\s+\(){_VALUE}\s*(?P<bracket>\(){_ERROR}\)(?:{_POWER})?"),
    re.compile(rf"{_VALUE}\s*\^?\+{_ERROR}\s*[/_]?\s*[-−]{_LOWER}"),
    re.compile(rf"{_VALUE}_[-−]{_LOWER}\^\+{_ERROR}"),
]
_LIMIT_NAME = r"(?i:[lu]?l[.,]?o[.,]?[dq][.,]?|m?d[.,]?l[.,]?|l?ld|rl)"
_LIMIT = re.compile(rf"([<>]=?|[≤≥])\s*{_LIMIT_NAME}?\s*[:=(]?\s*(?:{_VALUE}\)?)?(?<=[\w.,)])")
_UNDETECTED = re.compile(r"(?i)b[.,]?d[.,]?(l[.,]?)?|b?lo[dq]|below (lod|dl|detection( limit)?)")
VALUE_START = re.compile(r"(?m)^[-+−\d.,(<>≤≥${bBlL]")  # to pass over most texts quickly


class StoredNumber(str):
    """A number that its file holds as one, so that no decimal mark is in doubt."""

    unit = ""  # that a workbook's number format shows after it
    is_percent = False  # whether that format shows 0.05 as 5%


class Reading(NamedTuple):
    """A cell's numbers. A limit's value is its bound, which is infinite if it is not stated."""

    value: float
    error: float = math.nan
    side: int = 0


def parse_cell(cell: str, decimal: str = ".") -> Reading | None:
    """Read ``1,234.5``, ``<0.01``, ``< LOD``, ``12.3 ± 0.4``, ``5.123(4)`` and the like."""
    if isinstance(cell, StoredNumber):
        return Reading(float(cell))
    if not VALUE_START.match(cell) or len(cell) > MAX_LENGTH or cell[-1] == ",":
        return None
    text = cell.translate(_SWAP) if decimal == "," else cell
    if _NUMBER.fullmatch(text):
        return Reading(_float(text))
    if _UNDETECTED.fullmatch(text):
        return Reading(math.inf, side=UPPER)
    text = re.sub("[${}]", "", text)  # LaTeX's grouping
    if limit := _LIMIT.fullmatch(text):
        side = LIMIT_SIGNS[limit[1]]
        return Reading(_float(limit["value"]) if limit["value"] else side * math.inf, side=side)
    match = next(filter(None, (form.fullmatch(text) for form in _WITH_ERROR)), None)
    if match is None:
        return None
    parts = match.groupdict()
    value, error = _float(parts["value"]), _float(parts["error"])
    if "lower" in parts:
        error = (error + _float(parts["lower"])) / 2
    elif parts.get("percent"):
        error *= abs(value) / 100
    elif "bracket" in parts and parts["error"].isdigit():  # in units of the last digit
        last_place = Decimal(parts["value"].translate(_TO_PYTHON)).as_tuple().exponent
        error = float(f"{parts['error']}e{last_place}")
    scale = _float(f"1e{parts.get('power') or 0}")
    return Reading(value * scale, error * scale)


def _float(text: str) -> float:
    return float(text.translate(_TO_PYTHON))


def is_value(cell: str) -> bool:
    """Whether the cell is a number, a limit or a value with its error, by either decimal mark."""
    return bool(_PLAIN.fullmatch(cell) or parse_cell(cell) or parse_cell(cell, ","))


def is_missing(cell: str, *, among_numbers: bool = False) -> bool:
    return bool(_MISSING.fullmatch(cell) or (among_numbers and _MISSING_NUMBER.fullmatch(cell)))


def is_word(cell: str) -> bool:
    """Whether the cell is neither a value nor missing."""
    return not is_value(cell) and not is_missing(cell, among_numbers=True)


def rough_number(cell: str) -> float:
    """The cell's value or NaN, to judge by before the decimal mark is known."""
    if _PLAIN.fullmatch(cell):
        return float(cell.replace(",", "."))
    reading = parse_cell(cell.replace(",", ".")) or parse_cell(cell) or parse_cell(cell, ",")
    return reading.value if reading else math.nan


def find_decimal(cells: Collection[str], has_semicolons: bool) -> tuple[str, str]:
    """The decimal mark that most cells prove, and the marks that leave 1,234 or 1.234 in doubt."""
    text = "\n".join(cells)
    if not has_semicolons and not re.search(r",(?<=\d,)\d", text):
        return ".", ""
    marked = (cell for cell in cells if "," in cell or "." in cell)
    readers = ([mark for mark in ".," if parse_cell(cell, mark)] for cell in marked)
    votes = Counter(islice((marks[0] for marks in readers if len(marks) == 1), MAX_VOTES))
    if not votes:
        return ".", ".," if has_semicolons else ","
    decimal = votes.most_common(1)[0][0]
    # Programs write 1.234 for a fraction even where people write 1,5, so thousands need a proof.
    return decimal, "." if decimal == "," and not re.search(r"\.\d{3}[.,]\d", text) else ""

"""The rules that stand in where the user names no role: the label, ids, and what is no feature."""

import re
from collections.abc import Collection

import numpy as np

from perturb._messages import listed, option, quoted
from perturb.data.cells import is_value
from perturb.data.column import Column, Reason
from perturb.data.names import is_called, parse_name, words
from perturb.data.table import Table
from perturb.data.units import clean_unit

MIN_LONG = 10_000  # a whole number that looks like a code
MIN_COUNT = 8  # fewer rows than this can count 1, 2, 3 by chance
MIN_CODES = 5  # different texts among whole numbers; fewer are more likely slips or marks
MIN_NAMES, MAX_ROWS_A_NAME = 8, 5  # so many texts, on so few rows each, are no categories

NAMING = Reason.ID, Reason.NAMES  # the columns that can name a row

_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/. ])(\d\d?|[A-Za-z]{3,9})\3\d{2,4})([ T].*)?"
    r"|\d\d?:\d\d(:.*)?"
)
_NUMBER_WITH_TEXT = re.compile(
    r"[-+−<>~$€£(]* ?\d*[.,]?\d+ ?(%|±.*|\+/?-.*|\(\d+\)|[dD][-+]\d+|[^\W\d][^\d]{0,7}\d?)?"
)
_NUMBERED = re.compile(r"(?![<>]|[-+.,\d]+$).*\d.{0,2}")
_FRACTION = re.compile(r"\d[.,]\d")
_ELEMENT = re.compile(  # also 88Sr and SiO2
    r"\d{0,3}(A[cglrstu]|B[aeir]?|C[adelorsu]?|Dy|E[ru]|F[er]?|G[ade]|H[efgo]?|I[nr]?|Kr?|L[aiu]"
    r"|M[gno]|N[abdeip]?|Os?|P[abdmortu]?|R[abehnu]|S[bceimnr]?|T[abcehilm]|[UVW]|Xe|Yb?|Z[nr])"
    r"\d{0,3}(?:O\d?)?(?:[ _.].*)?"
)


def find_label(table: Table, columns: list[Column]) -> tuple[Column, str]:
    """Return the label among `columns` and why it is plain, or refuse with the candidates."""
    # Even a continuous "target" is meant as the label, but "y" is often a coordinate.
    named = [c for c in columns if is_called(c.name, "label") and not _holds_names(c)]
    if len(named) == 1:
        return named[0], "by its name"
    possible = [c for c in columns if c.is_discrete and c.n_distinct > 1 and c.has_few_values]
    symbols = {x: m[1] for x in table.columns if (m := _ELEMENT.fullmatch(parse_name(x).stem))}
    # Single letters alone are as often plain variables, as in X and Y.
    elements = symbols if any(len(symbol) == 2 for symbol in symbols.values()) else {}
    candidates = [column for column in possible if _may_be_classes(column, elements)]
    has_text = any(not column.is_numeric for column in candidates)
    ys = (column for column in candidates if is_called(column.name, "y"))
    named = named or [c for c in ys if not (has_text and (c.filled_values > 9).any())]
    if len(named) == 1:
        return named[0], "by its name"
    for column in columns:
        if column.position == table.label:
            return column, "by the format's convention"
    if candidates and not named:
        *others, last = candidates
        if not others:
            return last, "as the only column of a few classes"
        is_last = not any(len(c.filled) for c in columns if c.position > last.position)
        has_fewest = all(column.n_distinct > 2 * last.n_distinct for column in others)
        stands_out = has_fewest + last.is_unnamed + (not last.is_numeric) >= 2
        if is_last and stands_out and all(column.is_numeric for column in others):
            return last, "as the last column"
    ranked = sorted(possible, key=lambda c: (c not in named, c not in candidates, c.is_numeric))
    choices = listed(f"{quoted(column.name)} ({column.n_distinct} classes)" for column in ranked)
    advice = f"the candidates are {choices}"
    if not ranked:
        advice = "none holds a few classes. For a number, give target= (--target, in perturb study)"
    raise ValueError(f"name the label column with {option('label')}: {advice}")


def _may_be_classes(column: Column, elements: Collection[str]) -> bool:
    if is_called(column.name, "replicate"):
        return False
    if not column.is_numeric:
        return not (_holds_names(column) or _has_thin_categories(column))
    has_unit = clean_unit(column.unit) or parse_name(column.name).unit in ("ppm", "ppb", "%")
    return column.name not in elements and not (has_unit and column.n_distinct > 2)


def exclusion(column: Column, table: Table, has_errors: bool = False) -> Reason | None:
    """Say why a column is no feature, or return None if it is one."""
    if column.excluded not in (None, Reason.TEXT):
        return column.excluded
    if not len(column.filled):
        return Reason.EMPTY
    if is_called(column.name, "date") or _mostly(_DATE, column):
        return Reason.DATES
    if is_called(column.name, "replicate") and column.is_discrete and column.has_few_values:
        return Reason.REPLICATE
    if not has_errors and _is_id(column, table):
        return Reason.ID
    if column.is_numeric:
        if column.excluded or _holds_codes(column):
            return column.excluded or Reason.NAMES
    elif column.is_nominal:
        if column.n_distinct > max(MIN_NAMES, len(column.filled) / 2):
            return Reason.NAMES
    elif _is_mixed(column):
        return Reason.MIXED
    elif column.n_distinct == 1 or not column.has_few_values:
        return Reason.CONSTANT_TEXT if column.n_distinct == 1 else Reason.NAMES
    lacking = column.missing | ((column.sides != 0) & column.is_numeric)
    if lacking.all():
        return Reason.ONLY_LIMITS
    if lacking.mean() > 0.5 and table.options.gaps != "keep":
        return Reason.LIMITS if column.sides.any() else Reason.SPARSE
    return None


def may_be_measured(column: Column) -> bool:
    """Whether a column could own the error bars or the flags beside it."""
    if is_called(column.name, "id", "index", "subject") and column.is_discrete:
        return False
    is_label = is_called(column.name, "label") and words(column.name) != "target"
    return len(column.filled) > 0 and not is_label and (column.is_numeric or _is_mixed(column))


def find_id(table: Table, used: Collection[str], known: Collection[str] = ()) -> str | None:
    """The column that best names each row, among those not `used`: it has most different values.

    A few rows cannot show whether a column holds names, so some may be `known` to.
    """

    def merit(column: Column) -> tuple[int, bool]:
        return column.n_distinct, not (column.is_unnamed or is_called(column.name, "index"))

    unused = (column for column in table.columns.values() if column.name not in used)
    found = [c for c in unused if c.name in known or exclusion(c, table) in NAMING]
    return max(found, key=merit).name if found else None


def is_long(column: Column) -> bool:
    values = column.filled_values
    return column.is_integer and len(values) > 0 and bool(np.median(values) >= MIN_LONG)


def _is_id(column: Column, table: Table) -> bool:
    name, values, is_first = column.name, column.filled_values, column.position == 0
    if column.is_numeric and (column.has_errors or _has_fractions(column)):
        return is_first and is_called(name, "id")  # elsewhere, an inner diameter
    if is_called(name, "id") or not column.is_numeric:
        return is_called(name, "id") or _holds_names(column)
    others = list(table.columns.values())[1:] if is_first else []
    lacks_name = column.is_unnamed and not all(other.is_unnamed for other in others)
    if (is_called(name, "subject") and column.n_distinct > 2) or (is_first and lacks_name):
        return True
    if column.n_distinct <= len(values) / 2:
        return is_first and words(name).startswith("unnamed")
    if not column.is_integer:  # catalogue numbers, among which are a few such as 2031ab
        is_named = is_called(name, "...id") or (is_first and is_called(name, "counter"))
        return is_named and not column.sides.any()
    stands_out = is_first and column.is_unnamed and not any(map(is_long, others))
    if (stands_out or is_called(name, "...id")) and is_long(column):
        return True
    leads = is_first and (np.diff(values) > 0).all()
    counts_rows = np.ptp(values) == len(values) - 1 and (values.min() in (0, 1) or leads)
    counts = len(values) >= MIN_COUNT and (counts_rows or (leads and column.is_unnamed))
    is_index = is_called(name, "index") or (leads and is_called(name, "counter"))
    return column.n_distinct == len(values) and bool(counts or is_index)


def _is_mixed(column: Column) -> bool:
    """Whether texts are measurements: with units, or outnumbered by a mark that is not known."""
    fractions = list(filter(_FRACTION.search, set(column.filled[:1000])))
    if _mostly(_NUMBER_WITH_TEXT, column) and (fractions or not column.has_few_values):
        return True
    return sum(map(is_value, fractions)) > 2


def _holds_names(column: Column) -> bool:
    """Whether texts name objects, even if each has a few rows, as replicates do."""
    if column.is_numeric or column.n_distinct <= 2:
        return False
    are_many, are_numbered = _has_thin_categories(column), _mostly(_NUMBERED, column)
    if is_called(column.name, "subject", "object"):
        return are_many or (are_numbered and column.n_distinct >= MIN_CODES)
    is_label = is_called(column.name, "label")
    return are_many and are_numbered and column.has_few_values and not is_label


def _holds_codes(column: Column) -> bool:
    """Whether whole numbers stand among many other texts, as tickets and catalogue names do."""
    texts = set(map(str, column.filled[np.isnan(column.filled_values)]))
    codes = sum(not is_value(text) and not _NUMBER_WITH_TEXT.fullmatch(text) for text in texts)
    return codes >= max(MIN_CODES, len(column.filled) / 10) and not _has_fractions(column)


def _has_fractions(column: Column) -> bool:
    return bool(np.any(np.abs(np.modf(column.filled_values)[0]) > 0))


def _has_thin_categories(column: Column) -> bool:
    return column.n_distinct >= max(MIN_NAMES, len(column.filled) / MAX_ROWS_A_NAME)


def _mostly(pattern: re.Pattern[str], column: Column) -> bool:
    sample = column.filled[: 100 if column.cells.dtype == object else 0]
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in sample) > len(sample)

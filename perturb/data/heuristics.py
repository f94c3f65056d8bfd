"""The rules that stand in where the user names no role: the label, ids, and what is no feature."""

import re
from collections.abc import Collection

import numpy as np

from perturb._checks import Array
from perturb._messages import listed, option, quoted
from perturb.data.cells import is_value
from perturb.data.column import Column, Reason
from perturb.data.names import LABEL_NAMES, parse_name, words
from perturb.data.table import Table
from perturb.data.units import clean_unit

_INDEX_NAME = re.compile(r"unnamed( \d+)+|index|idx|level 0|row ?(names?|number)?")
# "X" and "...1" are what R calls an index that it read back.
_COUNTER_NAME = re.compile(r"(.* )?(no|nr|number|code|key)|(x ?)?\d?")
_ID_NAME = re.compile(r"(.* )?(id|uid|uuid|identifier)|id .*")
_SUBJECT_NAME = re.compile(
    r"(sample|specimen|subject|participant|patient|animal|mouse|case|record|serial|accession)"
    r"( code)? ?(id|no|nr|num|number)?|recno"
)
# As in "objid" and "kepid", but not "acid", "lipid" or "centroid".
_ENDS_IN_ID = re.compile(r".*(?<!ac)(?<!lip)(?<!sol)(?<![ou])id")
_REPLICATE_NAME = re.compile(
    r"((tech|bio)\w* )?(repl?|replicate|replication|repeat|repetition)( (id|index|no|nr|num\w*))?"
)
_DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp)")
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/. ])(\d\d?|[A-Za-z]{3,9})\3\d{2,4})([ T].*)?"
    r"|\d\d?:\d\d(:.*)?"
)
_NUMBER_WITH_TEXT = re.compile(
    r"[-+−<>~$€£(]* ?\d*[.,]?\d+ ?(%|±.*|\+/?-.*|\(\d+\)|[dD][-+]\d+|[^\W\d][^\d]{0,7}\d?)?"
)
_MIN_LONG = 10_000
_MIN_COUNT = 8  # fewer rows than this can count 1, 2, 3 by chance
_MIN_CODES = 5  # different texts among whole numbers; fewer are more likely slips or marks
_OBJECT_NAME = re.compile(r"(.* )?name|designation|object|obj|star|target|spot|individual")
_NUMBERED = re.compile(r"(?![<>]|[-+.,\d]+$).*\d.{0,2}")
_MIN_NAMES, _MAX_ROWS_A_NAME = 8, 5  # so many texts, on so few rows each, are no categories
_ELEMENTS = frozenset(
    re.findall(
        "[A-Z][a-z]?",
        "HHeLiBeBCNOFNeNaMgAlSiPSClArKCaScTiVCrMnFeCoNiCuZnGaGeAsSeBrKrRbSrYZrNbMoTcRuRhPdAgCdInSn"
        "SbTeIXeCsBaLaCePrNdPmSmEuGdTbDyHoErTmYbLuHfTaWReOsIrPtAuHgTlPbBiPoAtRnFrRaAcThPaUNpPu",
    )
)
_ELEMENT_NAME = re.compile(r"\d{0,3}([A-Z][a-z]?)\d{0,3}(?:O\d?)?(?:[ _.].*)?")  # also 88Sr, SiO2


def find_label(table: Table, columns: list[Column]) -> tuple[Column, str]:
    """Return the label among `columns` and why it is plain, or refuse with the candidates."""
    # "y" is often a coordinate, but even a continuous "target" is meant as the label.
    named = [c for c in columns if words(c.name) in LABEL_NAMES - {"y"} and not _holds_names(c)]
    if len(named) == 1:
        return named[0], "by its name"
    discrete = (column for column in columns if not column.is_numeric or column.is_integer)
    possible = [column for column in discrete if column.n_distinct >= 2 and column.has_few_values]
    elements = _elements(table)
    candidates = [c for c in possible if c.name not in elements and _may_be_classes(c)]
    has_text = any(not column.is_numeric for column in candidates)
    named = named or [
        column
        for column in candidates
        if words(column.name) == "y"
        and not (column.is_numeric and has_text and column.rough_values.max() > 9)
    ]
    if len(named) == 1:
        return named[0], "by its name"
    for column in columns:
        if column.position == table.label:
            return column, "by the format's convention"
    if not named and len(candidates) == 1:
        return candidates[0], "as the only column of a few classes"
    if not named and candidates and _stands_out_as_last(candidates, columns):
        return candidates[-1], "as the last column"
    ranked = sorted(possible, key=lambda c: (c not in named, c not in candidates, c.is_numeric))
    choices = listed(f"{quoted(column.name)} ({column.n_distinct} classes)" for column in ranked)
    none = (
        "no column holds just a few classes. If the samples are in columns, name the row of "
        "classes; or give a number to predict to target= (--target, in perturb study)"
    )
    raise ValueError(
        f"name the label column with {option('label')}: "
        + (f"the candidates are {choices}" if ranked else none)
    )


def _elements(table: Table) -> set[str]:
    """The numeric columns named after elements or oxides, in a table that plainly has some."""
    matches = {name: _ELEMENT_NAME.fullmatch(parse_name(name).stem) for name in table.columns}
    found = {
        name: match[1]
        for name, match in matches.items()
        if match and match[1] in _ELEMENTS and table.columns[name].is_numeric
    }
    # Single letters are as often plain variables, as in X and Y.
    return set(found) if any(len(symbol) == 2 for symbol in found.values()) else set()


def _may_be_classes(column: Column) -> bool:
    if not column.is_numeric:
        return not (_holds_names(column) or _has_thin_categories(column) or _is_replicate(column))
    has_unit = clean_unit(column.unit) or parse_name(column.name).unit in ("ppm", "ppb", "%")
    return not (has_unit and column.n_distinct > 2) and not _is_replicate(column)


def _stands_out_as_last(candidates: list[Column], columns: list[Column]) -> bool:
    *others, last = candidates
    filled = [column for column in columns if len(column.filled)]
    if last is not filled[-1] or not all(column.is_numeric for column in others):
        return False
    has_fewest = all(column.n_distinct > 2 * last.n_distinct for column in others)
    return has_fewest + last.is_unnamed + (not last.is_numeric) >= 2


def exclusion(column: Column, table: Table) -> Reason | None:
    """Say why a column is no feature, or return None if it is one."""
    name, filled = words(column.name), column.filled
    if column.excluded not in (None, Reason.TEXT):
        return column.excluded
    if not len(filled):
        return Reason.EMPTY
    if _DATE_NAME.fullmatch(name) or _mostly(_DATE, filled):
        return Reason.DATES
    if _is_replicate(column):
        return Reason.REPLICATE
    if _is_id(column, table):
        return Reason.ID
    if column.is_numeric:
        return column.excluded or (Reason.NAMES if _holds_codes(column) else None)
    if column.is_nominal:
        return Reason.NAMES if column.n_distinct > max(_MIN_NAMES, len(filled) / 2) else None
    if _is_mixed(column):
        return Reason.MIXED
    if not column.has_few_values:
        return Reason.NAMES
    return Reason.CONSTANT_TEXT if column.n_distinct == 1 else None


def may_be_measured(column: Column) -> bool:
    """Whether a column could own the error bars or the flags beside it."""
    name = words(column.name)
    is_id = any(form.fullmatch(name) for form in (_ID_NAME, _INDEX_NAME, _SUBJECT_NAME))
    if not column.is_numeric:
        return not is_id and _is_mixed(column)
    return name not in LABEL_NAMES - {"y", "target"} and not (is_id and column.is_integer)


def find_id(table: Table, used: Collection[str], known: Collection[str] = ()) -> str | None:
    """The column that best names each row, among those not `used`: it has most different values.

    A few rows cannot show whether a column holds names, so some may be `known` to.
    """

    def merit(column: Column) -> tuple[int, bool]:
        return column.n_distinct, not (column.is_unnamed or is_index(column))

    unused = (column for column in table.columns.values() if column.name not in used)
    found = [
        c for c in unused if c.name in known or exclusion(c, table) in (Reason.ID, Reason.NAMES)
    ]
    return max(found, key=merit).name if found else None


def is_index(column: Column) -> bool:
    """Whether a column is called what programs call their row numbers."""
    return bool(_INDEX_NAME.fullmatch(words(column.name)))


def could_be_id(first: Column) -> bool:
    """Whether a first column that the rules keep holds long whole numbers, all different."""
    return _is_long(first) and first.n_distinct == len(first.filled) >= _MIN_COUNT


def _is_id(column: Column, table: Table) -> bool:
    name, is_first = words(column.name), column.position == 0
    if column.is_numeric and not column.is_integer and _has_fractions(column.filled):
        return is_first and bool(_ID_NAME.fullmatch(name))  # elsewhere, an inner diameter
    if _ID_NAME.fullmatch(name) or _holds_names(column):
        return True
    if not column.is_numeric:
        return False
    values, is_unnamed = column.rough_values, column.is_unnamed
    if column.n_distinct > 2 and _SUBJECT_NAME.fullmatch(name):
        return True
    if not column.is_integer:  # catalogue numbers, among which are a few such as 2031ab
        is_named = _ENDS_IN_ID.fullmatch(name) or (is_first and _COUNTER_NAME.fullmatch(name))
        is_whole = (np.nan_to_num(values) % 1 == 0).all() and not column.readings
        return bool(is_named and is_whole and column.n_distinct > len(values) / 2)
    others = list(table.columns.values())[1:] if is_first else []
    has_header = not all(other.is_unnamed for other in others)
    if is_first and ((is_unnamed and has_header) or name.startswith("unnamed")):
        return True
    if column.n_distinct <= len(values) / 2:
        return False
    stands_out = is_first and is_unnamed and not any(map(_is_long, others))
    if (stands_out or _ENDS_IN_ID.fullmatch(name)) and _is_long(column):
        return True
    if column.n_distinct < len(values):
        return False
    leads = is_first and (np.diff(values) > 0).all()
    if is_index(column) or (leads and _COUNTER_NAME.fullmatch(name)):
        return True
    counts_rows = np.ptp(values) == len(values) - 1 and (values.min() in (0, 1) or leads)
    return len(values) >= _MIN_COUNT and bool(counts_rows or (leads and is_unnamed))


def _is_replicate(column: Column) -> bool:
    is_discrete = not column.is_numeric or column.is_integer
    return bool(
        _REPLICATE_NAME.fullmatch(words(column.name)) and is_discrete and column.has_few_values
    )


def _is_mixed(column: Column) -> bool:
    """Whether texts are measurements: with units, or outnumbered by a mark that is not known."""
    filled = column.filled
    if _mostly(_NUMBER_WITH_TEXT, filled) and (_has_fractions(filled) or not column.has_few_values):
        return True
    return sum(bool(re.search(r"\d[.,]\d", c)) and is_value(c) for c in set(filled[:1000])) > 2


def _holds_names(column: Column) -> bool:
    """Whether texts name objects, even if each has a few rows, as replicates do."""
    if column.is_numeric or column.n_distinct <= 2:
        return False
    name, are_many = words(column.name), _has_thin_categories(column)
    are_numbered = _mostly(_NUMBERED, column.filled)
    if _SUBJECT_NAME.fullmatch(name) or _OBJECT_NAME.fullmatch(name):
        return are_many or (are_numbered and column.n_distinct >= _MIN_CODES)
    return are_many and are_numbered and name not in LABEL_NAMES and column.has_few_values


def _holds_codes(column: Column) -> bool:
    """Whether whole numbers stand among many other texts, as tickets and catalogue names do."""
    if column.is_integer or _has_fractions(column.filled):
        return False
    texts = set(map(str, column.filled[np.isnan(column.rough_values)]))
    codes = sum(not is_value(text) and not _NUMBER_WITH_TEXT.fullmatch(text) for text in texts)
    return codes >= max(_MIN_CODES, len(column.filled) / 10)


def _has_thin_categories(column: Column) -> bool:
    return column.n_distinct >= max(_MIN_NAMES, len(column.filled) / _MAX_ROWS_A_NAME)


def _is_long(column: Column) -> bool:
    is_whole = column.is_integer and len(column.filled) > 0
    return is_whole and bool(np.median(column.rough_values) >= _MIN_LONG)


def _mostly(pattern: re.Pattern[str], cells: Array) -> bool:
    sample = cells[: 100 if cells.dtype == object else 0]
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in sample) > len(sample)


def _has_fractions(cells: Array) -> bool:
    return any(re.search(r"\d[.,]\d", str(cell)) for cell in cells[:100])

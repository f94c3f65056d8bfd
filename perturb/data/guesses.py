"""The rules that stand in where the user names no role: the label, ids, and what is no feature."""

import re
from collections.abc import Collection

import numpy as np

from perturb._messages import listed, option, quoted
from perturb.data.cells import UNSAVED_FORMULA, is_value
from perturb.data.grid import MOST_CATEGORIES, Column, Declared, Grid
from perturb.data.names import LABEL_NAMES, words
from perturb.data.units import clean_unit, split_unit

# Reasons to leave a column out, on which something else depends.
IDENTIFIER, NAMES = "an id or index", "free text or names"
MIXED_WITH_TEXT = "numbers mixed with units or signs"
UNSAVED = "formulas with no saved values"
SPARSE, MOSTLY_LIMITS = "missing in most rows", "limits or gaps in most rows"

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
_DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp)")
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/. ])(\d\d?|[A-Za-z]{3,9})\3\d{2,4})([ T].*)?"
    r"|\d\d?:\d\d(:.*)?"
)
_NUMBER_WITH_TEXT = re.compile(
    r"[-+−<>~$€£(]* ?\d*[.,]?\d+ ?(%|±.*|\+/?-.*|\(\d+\)|[dD][-+]\d+|[^\W\d][^\d]{0,7}\d?)?"
)
_LONG_NUMBER = 10_000
_SHORTEST_COUNT = 8  # fewer rows than this can count 1, 2, 3 by chance
_FEWEST_CODES = 5  # different texts among whole numbers; fewer are more likely slips or marks
_OBJECT_NAME = re.compile(r"(.* )?name|designation|object|obj|star|target|spot|individual")
_NUMBERED = re.compile(r"(?![<>]|[-+.,\d]+$).*\d.{0,2}")
_FEWEST_NAMES, _ROWS_OF_A_NAME = 8, 5  # so many texts, on so few rows each, are no categories
_ELEMENTS = frozenset(
    re.findall(
        "[A-Z][a-z]?",
        "HHeLiBeBCNOFNeNaMgAlSiPSClArKCaScTiVCrMnFeCoNiCuZnGaGeAsSeBrKrRbSrYZrNbMoTcRuRhPdAgCdInSn"
        "SbTeIXeCsBaLaCePrNdPmSmEuGdTbDyHoErTmYbLuHfTaWReOsIrPtAuHgTlPbBiPoAtRnFrRaAcThPaUNpPu",
    )
)
_ELEMENT_NAME = re.compile(r"\d{0,3}([A-Z][a-z]?)\d{0,3}(?:O\d?)?(?:[ _.].*)?")  # also 88Sr, SiO2


# Which column is the label


def find_label(grid: Grid, columns: list[Column]) -> tuple[Column, str]:
    """Return the label among `columns` and why it is plain, or refuse with the candidates."""
    possible = [
        column
        for column in columns
        if (not column.is_numeric or column.whole_numbers is not None)
        and column.n_distinct >= 2
        and column.has_few_values
    ]
    elements = _elements(grid)
    candidates = [
        column
        for column in possible
        if column.name not in elements and not _is_measured(column)
        if column.is_numeric or not (_holds_names(column) or _has_thin_categories(column))
    ]
    # "y" is often a coordinate, but even a continuous "target" is meant as the label.
    by_name = [
        column
        for column in columns
        if words(column.name) in LABEL_NAMES - {"y"} and not _holds_names(column)
    ]
    has_text = any(not column.is_numeric for column in candidates)
    by_name = by_name or [
        column
        for column in candidates
        if words(column.name) == "y"
        and not (column.is_numeric and has_text and column.rough_values.max() > 9)
    ]
    if len(by_name) == 1:
        return by_name[0], "by its name"
    for column in columns:
        if column.name == grid.label:
            return column, "by the format's convention"
    if not by_name and len(candidates) == 1:
        return candidates[0], "as the only column of a few classes"
    if not by_name and candidates and _stands_out_as_last(candidates, columns):
        return candidates[-1], "as the last column"
    ranked = sorted(
        possible,
        key=lambda column: (column not in by_name, column not in candidates, column.is_numeric),
    )
    choices = listed(f"{quoted(column.name)} ({column.n_distinct} classes)" for column in ranked)
    none = (
        "no column holds just a few classes, so give a number to predict to target= (--target, "
        "in perturb study)"
    )
    raise ValueError(
        f"name the label column with {option('label')}: "
        + (f"the candidates are {choices}" if ranked else none)
    )


def _elements(grid: Grid) -> set[str]:
    """The numeric columns named after elements or oxides, in a table that plainly has some."""
    matches = {name: _ELEMENT_NAME.fullmatch(split_unit(name)[0]) for name in grid.columns}
    found = {
        name: match[1]
        for name, match in matches.items()
        if match and match[1] in _ELEMENTS and grid.columns[name].is_numeric
    }
    # Single letters are as often plain variables, as in X and Y.
    return set(found) if any(len(symbol) == 2 for symbol in found.values()) else set()


def _is_measured(column: Column) -> bool:
    has_unit = bool(clean_unit(column.unit)) or split_unit(column.name)[1] in ("ppm", "ppb", "%")
    return column.is_numeric and has_unit and column.n_distinct > 2


def _has_thin_categories(column: Column) -> bool:
    return column.n_distinct >= max(_FEWEST_NAMES, np.sum(~column.missing) / _ROWS_OF_A_NAME)


def _holds_names(column: Column) -> bool:
    """Whether texts name objects, even if each has a few rows, as replicates do."""
    if column.is_numeric or column.n_distinct <= 2:
        return False
    name, filled = words(column.name), column.cells[~column.missing]
    are_numbered = _mostly(_NUMBERED, filled)
    are_many = _has_thin_categories(column)
    if _SUBJECT_NAME.fullmatch(name) or _OBJECT_NAME.fullmatch(name):
        return are_many or (are_numbered and column.n_distinct >= _FEWEST_CODES)
    return are_many and are_numbered and name not in LABEL_NAMES and column.has_few_values


def _stands_out_as_last(candidates: list[Column], columns: list[Column]) -> bool:
    *others, last = candidates
    filled = [column for column in columns if not column.missing.all()]
    if last is not filled[-1] or not all(column.is_numeric for column in others):
        return False
    if not last.is_numeric and last.is_unnamed:
        return True
    fewest = all(column.n_distinct > 2 * last.n_distinct for column in others)
    return fewest and (last.is_unnamed or not last.is_numeric)


def check_label(label: Column) -> None:
    """Refuse a label whose values are no classes."""
    is_continuous = label.is_numeric and label.whole_numbers is None and not label.has_few_values
    if is_continuous or label.n_distinct > max(MOST_CATEGORIES, len(label.cells) / 2):
        raise ValueError(
            f"the label {quoted(label.name)} has {label.n_distinct} different values in "
            f"{len(label.cells)} rows: give a column of classes to {option('label')}"
        )


# Which columns are no measurements


def reason_to_leave_out(column: Column, grid: Grid) -> str | None:
    """Say why a column is no feature, or return None if it is one."""
    if column.missing.all():
        return UNSAVED if has_unsaved_formulas(column) else "empty"
    name, filled = words(column.name), column.cells[~column.missing]
    if column.declared is Declared.OBJECTS:
        return "lists or objects"
    if column.declared is Declared.DATES or _DATE_NAME.fullmatch(name) or _mostly(_DATE, filled):
        return "dates or times"
    if column.declared is Declared.INDEX or _is_identifier(column, grid):
        return IDENTIFIER
    if column.is_numeric:
        if column.declared is Declared.TEXT:
            return "declared to be text"
        if column.whole_numbers is None and _holds_codes(column):
            return NAMES
    elif column.declared is Declared.CATEGORIES:
        if column.n_distinct > max(_FEWEST_NAMES, len(filled) / 2):
            return NAMES
    elif _mostly(_NUMBER_WITH_TEXT, filled) and (
        _has_fractions(filled) or not column.has_few_values
    ):
        return MIXED_WITH_TEXT
    elif len({cell for cell in filled[:1000] if is_value(cell) and _has_fractions([cell])}) > 2:
        return MIXED_WITH_TEXT  # measurements, outnumbered by a mark that is not known
    elif not column.has_few_values:
        return NAMES
    elif column.n_distinct == 1:
        return "the same text in every row"
    return None


def has_unsaved_formulas(column: Column) -> bool:
    """Whether a workbook gives formulas in the column, but not their results."""
    return column.cells.dtype == object and UNSAVED_FORMULA in column.cells[column.missing]


def find_identifier(grid: Grid, used: Collection[str], like: Grid | None = None) -> str | None:
    """The column that best names each row, among those not `used`, by fewest gaps and repeats.

    A few rows cannot show whether a column holds names, so a table `like` this one is asked too.
    """

    def names_rows(name: str, table: Grid | None) -> bool:
        if table is None or name not in table.columns:
            return False
        return reason_to_leave_out(table.columns[name], table) in (IDENTIFIER, NAMES)

    def faults(column: Column) -> tuple[int, bool]:
        is_index = column.is_unnamed or bool(_INDEX_NAME.fullmatch(words(column.name)))
        return len(column.cells) - column.n_distinct, is_index

    found = [
        column
        for name, column in grid.columns.items()
        if name not in used and (names_rows(name, grid) or names_rows(name, like))
    ]
    return min(found, key=faults).name if found else None


def _mostly(pattern: re.Pattern[str], cells: np.ndarray) -> bool:
    sample = cells[:100]
    return 2 * sum(bool(pattern.fullmatch(str(cell))) for cell in sample) > len(sample)


def _has_fractions(cells: np.ndarray | list[str]) -> bool:
    return any(re.search(r"\d[.,]\d", str(cell)) for cell in cells[:100])


def _holds_codes(column: Column) -> bool:
    """Whether whole numbers stand among many other texts, as tickets and catalogue names do."""
    cells = column.cells[~column.missing]
    if _has_fractions(cells):
        return False
    texts = {cell for cell in map(str, cells) if not is_value(cell)}
    codes = sum(not _NUMBER_WITH_TEXT.fullmatch(text) for text in texts)
    return codes >= max(_FEWEST_CODES, len(cells) / 10)


def _is_identifier(column: Column, grid: Grid) -> bool:
    name, values = words(column.name), column.whole_numbers
    is_first, is_unnamed = column.name == next(iter(grid.columns)), column.is_unnamed
    if column.is_numeric and values is None and _has_fractions(column.cells[~column.missing]):
        return is_first and bool(_ID_NAME.fullmatch(name))  # elsewhere, an inner diameter
    if _ID_NAME.fullmatch(name) or _holds_names(column):
        return True
    if column.is_numeric and column.n_distinct > 2 and _SUBJECT_NAME.fullmatch(name):
        return True
    if values is None:
        return False
    others = list(grid.columns.values())[1:] if is_first else []
    has_header = not all(other.is_unnamed for other in others)
    if is_first and ((is_unnamed and has_header) or name.startswith("unnamed")):
        return True
    if column.n_distinct <= len(values) / 2:
        return False
    if _is_long(column) and _ENDS_IN_ID.fullmatch(name):
        return True
    if _is_long(column) and is_first and is_unnamed and not any(map(_is_long, others)):
        return True
    if column.n_distinct < len(values):
        return False
    rises = bool((np.diff(values) > 0).all())
    if _INDEX_NAME.fullmatch(name) or (is_first and rises and _COUNTER_NAME.fullmatch(name)):
        return True
    is_unbroken = np.ptp(values) == len(values) - 1
    counts_rows = is_unbroken and (values.min() in (0, 1) or (is_first and rises))
    return len(values) >= _SHORTEST_COUNT and bool(
        counts_rows or (is_first and is_unnamed and rises)
    )


def is_named_as_id(column: Column) -> bool:
    """Whether a column of whole numbers is called what an id or an index is."""
    name = words(column.name)
    forms = (_ID_NAME, _INDEX_NAME, _SUBJECT_NAME)
    return any(form.fullmatch(name) for form in forms) and column.whole_numbers is not None


def could_be_identifier(first: Column) -> bool:
    """Whether a first column that the rules keep holds long whole numbers, all different."""
    return _is_long(first) and first.n_distinct == np.sum(~first.missing) >= _SHORTEST_COUNT


def _is_long(column: Column) -> bool:
    values = column.whole_numbers
    return values is not None and values.size > 0 and bool(np.median(values) >= _LONG_NUMBER)

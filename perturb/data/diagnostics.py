"""Warnings of traits that would make a study of a table mislead."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from perturb._checks import Array
from perturb._messages import listed, named, option, quoted
from perturb.data.cells import USUAL_MARKERS
from perturb.data.column import MAX_CATEGORIES, Column
from perturb.data.error_bars import stated_multiple
from perturb.data.names import words
from perturb.data.table import Log, Table

_FOLDS = 5
_MIN_JUDGED = 10  # rows on each side, below which one column separates them by chance
# A column gives the label away if its mistakes are this share of the rows, and of a blind guess's.
_LEAK_OF_ROWS, _LEAK_OF_GUESS = 0.05, 0.2
_MAX_TAIL_RATIO = 10  # standard deviation over that of a normal with the same central 80%
_NORMAL_CENTRAL_80 = 2.563
_MARKERS = np.sort(USUAL_MARKERS)
_WIDE_BARS = re.compile(
    r"\b([23]|two|three)[ -]?(σ|sigma|s\.?[de])|\b9[059] ?%(?= ?c[oil.])|k ?= ?2", re.I
)
_RELATIVE_BARS = re.compile(r"(err|uncertaint).{0,30} (in (%|per ?cent)|(is|are) relative)", re.I)
_ABOUT_BARS = re.compile(r"error|uncertaint|precision|±|interval", re.I)


def warn_of_values(log: Log, names: Array, X: Array) -> None:
    """Warn of measured features that are constant, or whose spread comes from a few rows."""
    constant, heavy = [], []
    for name, column in zip(names, X.T, strict=True):
        if not len(values := np.sort(column[np.isfinite(column)])):
            continue
        places = np.arange(len(values))
        low, high = np.interp([0.1 * places[-1], 0.9 * places[-1]], places, values)
        if values[0] == values[-1]:
            constant.append(name)
        elif high > low and values.std() > _MAX_TAIL_RATIO * (high - low) / _NORMAL_CENTRAL_80:
            heavy.append(name)
    if heavy:
        log.warnings.append(
            f"A few extreme rows set the spread of {named(heavy)}. Scaling will squeeze the other "
            "rows together, so the model will see little of these features or their noise. "
            f"If they are positive, take their logarithms with {option('log')}."
        )
    if constant:
        log.warnings.append(
            f"These features have the same value in every row: {named(constant)}. Noise on them "
            f"can only mislead the model, so consider giving them to {option('drop')}."
        )


def warn_of_markers(log: Log, names: Iterable[str], columns: Iterable[Array]) -> None:
    """Warn of undeclared marks for missing values, among features or errors."""
    marked = []
    for name, column in zip(names, columns, strict=True):
        values = np.sort(column[np.isfinite(column)])
        counts = values.searchsorted(_MARKERS, "right") - values.searchsorted(_MARKERS)
        for marker, count in zip(_MARKERS[counts > 0], counts[counts > 0], strict=True):
            others = values[values != marker]
            if not len(others):
                continue
            # Four nines are seldom measured: they need only stand apart, or repeat the most.
            is_long, spread = f"{marker:.10g}".count("9") >= 4, np.ptp(others)
            is_apart = np.abs(others - marker).min() > (spread / 10 if is_long else spread)
            if (is_apart and marker in values[[0, -1]]) or (
                is_long and count > 2 * np.unique(others, return_counts=True)[1].max()
            ):
                marked.append(f"{quoted(name)} ({marker:.10g})")
    if marked:
        log.warnings.append(
            f"These columns hold what looks like a mark for a missing value: {listed(marked)}. "
            f"It was read as a number; if it is a mark, declare it with {option('missing')}."
        )


def warn_of_remarks(table: Table, *, is_assumed: bool, is_absolute: bool) -> None:
    """Warn where a file's comments speak of other error bars than those that were read."""
    warnings = table.log.warnings
    relative = filter(_RELATIVE_BARS.search, table.remarks)
    if is_absolute and (remark := next(relative, None)):
        warnings.append(
            f"The error bars are read as absolute, but the file says {quoted(remark)}. If that is "
            "about them, add (%) to their columns' names."
        )
    wide = (
        m for text in filter(_ABOUT_BARS.search, table.remarks) for m in _WIDE_BARS.finditer(text)
    )
    if is_assumed and (match := next((m for m in wide if stated_multiple(m[0])), None)):
        multiple = f"{stated_multiple(match[0]):.3g}"
        warnings.append(
            f"The error bars are read as one standard deviation, but the file says "
            f"{quoted(match.string[max(match.start() - 30, 0) :].strip())}. If that is about "
            f"them, give sigmas={multiple} (--sigmas {multiple})."
        )
    if table.unaligned_units:
        warnings.append(
            f"Line {table.unaligned_units} looks like units, but has too few cells to line up with "
            "the columns, so each error is taken to be in its value's unit. Write - for each blank."
        )


def warn_of_spelling(log: Log, name: str, categories: Array) -> None:
    """Warn of categories that differ only in case, spacing or a full stop."""
    spellings = defaultdict(list)
    for text in map(str, sorted(set(categories))):
        signs = "".join(sign for sign in text if sign in "+-<>=")  # "A+" is not "A-"
        spellings[words(text.casefold()) or text, signs].append(text)
    if alike := [texts for texts in spellings.values() if len(texts) > 1]:
        count = f"{len(alike)} sets of near-duplicate spellings, such as " if alike[1:] else ""
        log.warnings.append(
            f"Column {quoted(name)} has {count}{named(alike[0])}, which are kept apart. If "
            "they mean the same, spell them alike."
        )


def warn_of_classes(log: Log, label: Column, y: Array) -> None:
    """Warn of classes that are small, lost or spelt in two ways."""
    classes, counts = np.unique(y, return_counts=True)
    warn_of_spelling(log, label.name, classes)
    if counts.min() < _FOLDS:
        log.warnings.append(
            f"These classes have fewer than {_FOLDS} rows, too few for {_FOLDS} folds: "
            f"{named(classes[counts < _FOLDS])}. Mend or remove those rows."
        )
    log.warnings += [  # a null genotype is a class
        f"{count} rows labelled {quoted(mark)} were dropped as having no label. If that is a "
        "class, give it another name in the file."
        for mark, count in Counter(map(str, label.cells[label.missing])).items()
        if count >= _FOLDS and mark in ("null", "Null", "none", "None", "-", "0")
    ]


def warn_of_leaks(log: Log, y: Array, names: Array, X: Array, is_ordered: Array) -> None:
    """Warn of columns that alone tell a class from the rest. Categories are not ordered."""
    classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    guess = np.minimum(counts, len(y) - counts)  # the mistakes of a blind guess at each class
    judged = [at for at in np.argsort(-counts) if guess[at] >= _MIN_JUDGED]
    judged = judged[: 1 if len(classes) == 2 else MAX_CATEGORIES]
    members, leaks = [codes == at for at in judged], []
    for at, name in enumerate(names if judged else ()):
        ranks = np.unique(X[:, at], return_inverse=True)[1]
        mistakes = np.array([_stump_mistakes(ranks, member, is_ordered[at]) for member in members])
        best = np.argmin(mistakes / guess[judged])
        if mistakes[best] <= min(_LEAK_OF_ROWS * len(y), _LEAK_OF_GUESS * guess[judged[best]]):
            which = f"class {quoted(classes[judged[best]])} from the rest in "
            share = f"{1 - mistakes[best] / len(y):.1%} of rows"
            leaks.append(f"{quoted(name)} ({which if len(classes) > 2 else ''}{share})")
    if leaks:
        log.warnings.append(
            f"One column alone all but gives the label away: {listed(leaks)}. Noise on the others "
            f"will then look free. If such a column is derived from the label, give it to "
            f"{option('drop')}."
        )


def _stump_mistakes(ranks: Array, is_member: Array, is_ordered: bool) -> int:
    """The fewest mistakes of a decision stump that tells one class from the rest."""
    inside, outside = np.bincount(ranks, is_member), np.bincount(ranks, ~is_member)
    if not is_ordered:
        return int(np.minimum(inside, outside).sum())
    wrong = np.cumsum(inside) + outside.sum() - np.cumsum(outside)
    return int(min(wrong.min(), len(ranks) - wrong.max()))

"""Warnings of traits that would make a study of a table mislead."""

import re
from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import listed, named, option, quoted
from perturb.data.cells import USUAL_MARKERS
from perturb.data.column import MAX_CATEGORIES, Column
from perturb.data.error_bars import stated_multiple
from perturb.data.measurements import Reader
from perturb.data.names import words
from perturb.data.table import Table

MIN_CLASS = 5  # rows, to fill the usual folds
MIN_JUDGED = 10  # rows on each side, below which one column separates them by chance
# A column gives the label away if its mistakes are this share of the rows, and of a blind guess's.
MAX_LEAK_OF_ROWS, MAX_LEAK_OF_GUESS = 0.05, 0.2
MAX_TAIL_RATIO = 10 / 2.563  # SD over the width of the central 80%: ten times a normal's

_MARKERS = np.array(USUAL_MARKERS)
_ABOUT_BARS = re.compile(r"(?i)error|uncertaint|precision|±|interval")
_WIDE = re.compile(
    r"(?i)\b([23]|two|three)[ -]?(σ|sigma|s\.?[de])|\b9[059] ?%(?= ?c[oil.])|k ?= ?2"
)
_RELATIVE = re.compile(r"(?i)(err|uncertaint).{0,30} (in (%|per ?cent)|(is|are) relative)")


def warn_of_values(table: Table, names: Array, X: Array) -> None:
    """Warn of measured features that are constant, or whose spread comes from a few rows."""
    frame = pd.DataFrame(X, copy=False)
    central = np.diff(frame.quantile([0.1, 0.9]), axis=0)[0]
    if heavy := named(names[(central > 0) & (frame.std(ddof=0) > MAX_TAIL_RATIO * central)]):
        table.warnings.append(
            f"A few extreme rows set the spread of {heavy}. Scaling will squeeze the other rows "
            "together, so the model will see little of these features or their noise. If they are "
            f"positive, take their logarithms with {option('log')}."
        )
    if constant := named(names[frame.min() == frame.max()]):
        table.warnings.append(
            f"These features have the same value in every row: {constant}. Noise on them can only "
            f"mislead the model, so consider giving them to {option('drop')}."
        )


def warn_of_markers(table: Table, columns: dict[str, Array]) -> None:
    marked = []
    for name, column in columns.items():
        values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        places = values.searchsorted(_MARKERS).clip(max=len(values) - 1)
        for at in places[values[places] == _MARKERS] if len(values) > 1 else ():
            marker, others = f"{values[at]:.10g}", np.delete(values, at)
            # Four nines are seldom measured: they need only stand apart, or repeat the most.
            is_long, distance = marker.count("9") >= 4, np.abs(others - values[at]).min()
            is_apart = at in (0, len(others)) and distance > np.ptp(others) / (10 if is_long else 1)
            if is_apart or (is_long and counts[at] > 2 * np.delete(counts, at).max()):
                marked.append(f"{quoted(name)} ({marker})")
    if marked:
        table.warnings.append(
            f"These columns hold what looks like a mark for a missing value: {listed(marked)}. "
            f"It was read as a number; if it is a mark, declare it with {option('missing')}."
        )


def warn_of_bars(reader: Reader) -> None:
    """Warn of marks among the error bars, and where the file's comments speak of other bars."""
    table, scales = reader.table, reader.scales
    warn_of_markers(table, reader.bars)
    remarks = list(filter(_ABOUT_BARS.search, table.remarks)) if scales else []
    is_absolute = not any(scale.is_relative for scale in scales.values())
    if is_absolute and (remark := next(filter(_RELATIVE.search, remarks), None)):
        table.warnings.append(
            f"The error bars are read as absolute, but the file says {quoted(remark)}. If that is "
            "about them, add (%) to their columns' names."
        )
    is_assumed = any(not scales[name].multiple for name in scales.keys() - reader.sigmas.keys())
    wide = next(filter(None, map(_WIDE.search, remarks)), None)
    if is_assumed and not reader.links["sigmas"] and wide and (k := stated_multiple(wide[0])):
        table.warnings.append(
            f"The error bars are read as one standard deviation, but the file says "
            f"{quoted(wide.string[max(wide.start() - 30, 0) :].strip())}. If that is about "
            f"them, give sigmas={k:.3g} (--sigmas {k:.3g})."
        )


def warn_of_spelling(table: Table, name: str, categories: Array) -> None:
    """Warn of categories that differ only in case, spacing or a full stop."""
    spellings = defaultdict(list)
    for text in map(str, categories):
        signs = "".join(sign for sign in text if sign in "+-<>=")  # "A+" is not "A-"
        spellings[words(text.casefold()) or text, signs].append(text)
    if alike := [texts for texts in spellings.values() if len(texts) > 1]:
        count = f"{len(alike)} sets of near-duplicate spellings, such as " if alike[1:] else ""
        table.warnings.append(
            f"Column {quoted(name)} has {count}{named(alike[0])}, which are kept apart. If "
            "they mean the same, spell them alike."
        )


def warn_of_classes(table: Table, label: Column, y: Array) -> None:
    classes, counts = np.unique(y, return_counts=True)
    warn_of_spelling(table, label.name, classes)
    if small := named(classes[counts < MIN_CLASS]):
        table.warnings.append(
            f"These classes have fewer than {MIN_CLASS} rows, too few for {MIN_CLASS} folds: "
            f"{small}. Mend or remove those rows."
        )
    table.warnings += [  # a null genotype is a class
        f"{count} rows labelled {quoted(mark)} were dropped as having no label. If that is a "
        "class, give it another name in the file."
        for mark, count in Counter(map(str, label.cells[label.missing])).items()
        if count >= MIN_CLASS and mark in ("null", "Null", "none", "None", "-", "0")
    ]


def warn_of_leaks(table: Table, y: Array, names: Array, X: Array, is_ordered: Array) -> None:
    """Warn of columns on which a decision stump tells a class from the rest."""
    classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    guess = np.minimum(counts, len(y) - counts)  # the mistakes of a blind guess at each class
    judged = [at for at in np.argsort(-counts) if guess[at] >= MIN_JUDGED]
    judged, leaks = judged[: 1 if len(classes) == 2 else MAX_CATEGORIES], []
    for name, column, has_order in zip(names, X.T, is_ordered, strict=True) if judged else ():
        ranks = np.unique(column, return_inverse=True)[1]
        inside = np.array([np.bincount(ranks, codes == at) for at in judged])
        outside = np.bincount(ranks) - inside
        mistakes = np.minimum(inside, outside).sum(axis=1)  # with a verdict for each category
        if has_order:  # or with a threshold, and the class on either side of it
            wrong = (inside - outside).cumsum(axis=1) + outside.sum(axis=1, keepdims=True)
            mistakes = np.minimum(wrong, len(y) - wrong).min(axis=1)
        best = np.argmin(mistakes / guess[judged])
        at, share = judged[best], mistakes[best] / len(y)
        if share <= MAX_LEAK_OF_ROWS and mistakes[best] <= MAX_LEAK_OF_GUESS * guess[at]:
            which = f"class {quoted(classes[at])} from the rest in " if len(classes) > 2 else ""
            leaks.append(f"{quoted(name)} ({which}{1 - share:.1%} of rows)")
    if leaks:
        table.warnings.append(
            f"One column alone all but gives the label away: {listed(leaks)}. Noise on the others "
            f"will then look free. If it is derived from the label, give it to {option('drop')}."
        )

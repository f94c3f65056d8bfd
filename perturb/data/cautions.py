"""Traits of a table that would make a study of it mislead."""

import re
from collections import Counter, defaultdict

import numpy as np

from perturb._checks import Array
from perturb._messages import listed, named, option, quoted
from perturb.data.cells import USUAL_MARKERS
from perturb.data.grid import MOST_CATEGORIES
from perturb.data.names import words
from perturb.data.units import stated_multiple

_FOLDS = 5
_FEWEST_TO_JUDGE = 10  # rows on each side, below which one column separates them by chance
# A column gives the label away if its mistakes are this share of the rows, and of a blind guess's.
_GIVEAWAY_OF_ROWS, _GIVEAWAY_OF_GUESS = 0.05, 0.2
_HEAVY_TAILS = 10  # standard deviation over that of a normal with the same central 80%
_NORMAL_CENTRAL_80 = 2.563
_WIDE_BARS = re.compile(
    r"\b([23]|two|three)[ -]?(σ|sigma|s\.?[de])|\b9[059] ?%(?= ?c[oil.])|k ?= ?2", re.I
)
_RELATIVE_BARS = re.compile(r"(err|uncertaint).{0,30} (in (%|per ?cent)|(is|are) relative)", re.I)
_ABOUT_BARS = re.compile(r"error|uncertaint|precision|±|interval", re.I)


def about_classes(y: Array) -> list[str]:
    """Warn of classes too small to cross-validate."""
    classes, counts = np.unique(y, return_counts=True)
    if counts.min() >= _FOLDS:
        return []
    return [
        f"These classes have fewer than {_FOLDS} rows, too few for {_FOLDS} folds: "
        f"{named(classes[counts < _FOLDS])}. Mend or remove those rows."
    ]


def about_spelling(columns: dict[str, Array]) -> list[str]:
    """Warn, once a column, of categories that differ only in case, spacing or a full stop."""
    warnings = []
    for name, categories in columns.items():
        spellings = defaultdict(list)
        for category in np.unique(categories).tolist():
            text = str(category)
            signs = "".join(sign for sign in text if sign in "+-<>=")  # "A+" is not "A-"
            spellings[words(text.casefold()) or text, signs].append(text)
        if alike := [texts for texts in spellings.values() if len(texts) > 1]:
            count = f"{len(alike)} sets of near-duplicate spellings, such as " * (len(alike) > 1)
            warnings.append(
                f"Column {quoted(name)} has {count}{named(alike[0])}, which are kept apart. If "
                "they mean the same, spell them alike."
            )
    return warnings


def about_remarks(remarks: list[str]) -> list[str]:
    """Warn where the file's comments speak of wider bars than one standard deviation."""
    for remark in remarks:
        for match in _WIDE_BARS.finditer(remark):
            if (multiple := stated_multiple(match[0])) and _ABOUT_BARS.search(remark):
                return [
                    f"The error bars are read as one standard deviation, but the file says "
                    f"{quoted(remark[max(match.start() - 30, 0) :].strip())}. If that is about "
                    f"them, give sigmas={multiple:.3g} (--sigmas {multiple:.3g})."
                ]
    return []


def about_relative_remarks(remarks: list[str]) -> list[str]:
    """Warn where the file's comments speak of errors in per cent."""
    return [
        f"The error bars are read as absolute, but the file says {quoted(remark)}. If that is "
        "about them, add (%) to their columns' names."
        for remark in remarks
        if _RELATIVE_BARS.search(remark)
    ][:1]


def without_gaps(columns: dict[str, Array]) -> dict[str, Array]:
    """The columns that hold any number, without their gaps."""
    kept = {name: values[~np.isnan(values)] for name, values in columns.items()}
    return {name: values for name, values in kept.items() if values.size}


def about_giveaways(features: dict[str, Array], y: Array) -> list[str]:
    """Warn of columns in which one cut all but separates a class from the rest."""
    classes, counts = np.unique(y, return_counts=True)
    sides = np.minimum(counts, len(y) - counts)
    judged = [at for at in np.argsort(-counts) if sides[at] >= _FEWEST_TO_JUDGE]
    judged = judged[: 1 if len(classes) == 2 else MOST_CATEGORIES]
    members = {at: y == classes[at] for at in judged}
    found = []
    for name, values in features.items():
        codes = np.unique(values, return_inverse=True)[1]
        wrong = {at: _fewest_wrong(codes, members[at], values.dtype.kind == "f") for at in judged}
        at = min(wrong, key=lambda at: wrong[at] / sides[at], default=None)
        if at is None:
            break
        if wrong[at] <= min(_GIVEAWAY_OF_ROWS * len(y), _GIVEAWAY_OF_GUESS * sides[at]):
            which = f"class {quoted(classes[at])} from the rest in " if len(classes) > 2 else ""
            found.append(f"{quoted(name)} ({which}{1 - wrong[at] / len(y):.1%} of rows)")
    if not found:
        return []
    return [
        f"One column alone all but gives the label away: {listed(found)}. Noise on the others will "
        f"then look free. If such a column is derived from the label, give it to {option('drop')}."
    ]


def _fewest_wrong(codes: Array, is_member: Array, is_ordered: bool) -> int:
    inside, outside = np.bincount(codes, is_member), np.bincount(codes, ~is_member)
    if not is_ordered:
        return int(np.minimum(inside, outside).sum())
    wrong = np.cumsum(inside) + outside.sum() - np.cumsum(outside)
    return int(min(wrong.min(), len(codes) - wrong.max()))


def about_markers(numbers: dict[str, Array]) -> list[str]:
    """Warn of undeclared marks for missing values, among features and errors."""
    marked = []
    for name, values in without_gaps(numbers).items():
        for extreme in sorted({values.min(), values.max()}.intersection(USUAL_MARKERS)):
            others = values[values != extreme]
            if others.size and np.abs(others - extreme).min() > np.ptp(others):
                marked.append(f"{quoted(name)} ({extreme:.10g})")
    if not marked:
        return []
    return [
        f"These columns hold what looks like a mark for a missing value: {listed(marked)}. "
        f"It was read as a number; if it is a mark, declare it with {option('missing')}."
    ]


def about_constants(measured: dict[str, Array]) -> list[str]:
    """Warn of features with one value, which scaling turns into pure noise."""
    constant = [name for name, values in without_gaps(measured).items() if np.ptp(values) == 0]
    if not constant:
        return []
    return [
        f"These features have the same value in every row: {named(constant)}. Any noise on them "
        f"can only mislead the model, so consider giving them to {option('drop')}."
    ]


def about_tails(measured: dict[str, Array]) -> list[str]:
    """Warn of features whose spread comes from a few rows."""
    heavy = []
    for name, values in without_gaps(measured).items():
        low, high = np.quantile(values, [0.1, 0.9])
        if high > low and values.std() > _HEAVY_TAILS * (high - low) / _NORMAL_CENTRAL_80:
            heavy.append(name)
    if not heavy:
        return []
    return [
        f"A few extreme rows set the spread of {named(heavy)}. Scaling will squeeze the other "
        "rows together, so the model will see little of these features or their noise. "
        f"If they are positive, take their logarithms with {option('log')}."
    ]


def about_unlabelled(marks: Array) -> list[str]:
    """Warn where the labels taken for gaps may be a class, as a null genotype is."""
    return [
        f"{count} rows labelled {quoted(mark)} were dropped as having no label. If that is a "
        "class, give it another name in the file."
        for mark, count in Counter(map(str, marks)).items()
        if count >= _FOLDS and mark in ("null", "Null", "none", "None", "-", "0")
    ]

"""Lines of totals, means and spreads, which spreadsheets put among and below their rows.

Their names come in any language, so the test is by value: a row summarises the rows above it if
its numbers match one statistic of theirs, more closely than chance would have it. The name only
says how much chance is too much.
"""

import re
from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from itertools import pairwise
from math import comb
from typing import TypeAlias

import numpy as np

from perturb._checks import Array
from perturb.data.cells import is_value, is_word, rough_number
from perturb.data.names import words

MAX_FOOTER = 12  # rows at the end, among which any name may be a summary's
MAX_COMPARED = 8  # columns
MAX_REJECTED = 100  # names, after which only the footer is tested
MAX_NAMED = 3  # columns from the left, in which a name such as "Mean" needs no test
# By whether the name is a known statistic's, and whether the other rows' names are words too.
MAX_CHANCES = {(True, False): 0.5, (True, True): 0.05, (False, False): 0.05, (False, True): 5e-4}
ROUNDING = 0.002  # of a statistic, which may have been taken before its rows were rounded

_CENTRE = r"(grand |sub ?)?totals?|sums?|means?|averages?|ave|avg|median|(std?|standard) ?dev\w*"
_HAS_CENTRE = re.compile(rf"(?i)(?<![a-z])({_CENTRE})(?![a-z])")
_PLAIN = re.compile(rf"({_CENTRE})( n \d+)?")
_STATISTIC = re.compile(  # these are also names, such as Max and SD
    rf"{_PLAIN.pattern}|[12]? ?(r?s ?d|s ?e ?m?|std|σ)|standard err\w*|var(iance)?|cv|range"
    r"|(min|max)(imum)?|n|count|q[13]|iqr|25|50|75|mittelwert|summe|moyenne|media|promedio"
)

Suspects: TypeAlias = dict[int, tuple[str, float]]  # by row: its name, and the chance to allow


def find_summaries(rows: list[list[str]], width: int, numeric: Collection[int]) -> set[int]:
    """The positions of the rows that summarise others."""
    suspects, compared = _suspects(rows, width, numeric), sorted(numeric)[-MAX_COMPARED:]
    numbers, n_read = np.empty((len(rows), len(compared))), 0  # read only as far as is needed
    is_data, rejected, start = np.ones(len(rows), dtype=bool), set[str](), 0
    for at, (name, max_chance) in sorted(suspects.items()):
        in_footer, follows = at >= len(rows) - MAX_FOOTER, not is_data[at - 1]
        if not at or name in rejected or (len(rejected) > MAX_REJECTED and not in_footer):
            continue
        if not follows:  # a new run of rows has begun since the last summary
            start = int(np.flatnonzero(~is_data).max(initial=-1)) + 1
        cells = ("".join(row[j : j + 1]) for row in rows[n_read : at + 1] for j in compared)
        numbers[n_read : at + 1].flat[:], n_read = list(map(rough_number, cells)), at + 1
        blocks = (numbers[first:at][is_data[first:at]] for first in dict.fromkeys([start, 0]))
        is_sure = max_chance == np.inf or (follows and _is_statistic(name))
        max_chance *= 10 if follows else 1  # summaries come together
        if is_sure or any(_chance(numbers[at], block) <= max_chance for block in blocks):
            is_data[at] = False
        else:
            rejected.add(name)
    found = {at for at, (name, _) in suspects.items() if not is_data[at] and name not in rejected}
    # Of many rows one may match by chance, so a name that occurs once must also end the table.
    others = (at for at in reversed(range(len(rows))) if at not in found)
    last = next((at for at in others if any(map(is_value, rows[at]))), 0)
    counts = Counter(suspects[at][0] for at in found)
    sure = {name for name in counts if counts[name] > 1 or _HAS_CENTRE.search(name)}
    for at in sorted(found):
        if at < last and suspects[at][0] not in sure and at - 1 not in found:
            found.remove(at)
    return found


def _suspects(rows: list[list[str]], width: int, numeric: Collection[int]) -> Suspects:
    suspects: Suspects = {}
    for column in (at for at in range(width) if at < MAX_NAMED or at not in numeric):
        names = [cells[column] if column < len(cells) else "" for cells in rows]
        counts, chances = Counter(names), {}
        footer = set(filter(is_word, names[-MAX_FOOTER:]))
        if not (candidates := footer.union(filter(_HAS_CENTRE.search, counts))):
            continue
        # "average" can be a category, but not among numbers or the names of single rows.
        has_names = column in numeric or len(counts) > max(5, len(rows) / 2)
        categories = {name for name, after in pairwise(names) if name == after}
        lone_words = sum(counts[name] == 1 and not re.search(r"\d", name) for name in counts)
        has_words = max(lone_words, counts[""]) > len(rows) / 2
        for name in candidates:
            is_known = _is_statistic(name) or _HAS_CENTRE.search(name)
            stands_out = counts[name] == 1 and not has_words and not any(rows[-1][:column])
            is_plain = column < MAX_NAMED and has_names and _PLAIN.fullmatch(words(name))
            if is_plain or (stands_out and name in footer and _is_statistic(name)):
                chances[name] = np.inf
            elif name not in categories and (is_known or not re.search(r"\d", name)):
                chances[name] = MAX_CHANCES[bool(is_known), has_words]
        for at in (at for at, name in enumerate(names) if name in chances):
            suspects.setdefault(at, (names[at], chances[names[at]]))
    return suspects


def _is_statistic(name: str) -> bool:
    return bool(_STATISTIC.fullmatch(words(name)))


def _chance(row: Array, block: Array) -> float:
    """How likely a row of data is to match a statistic of the block as well; inf for no match."""
    compared = np.isfinite(row) & (np.isfinite(block).sum(axis=0) > 1)
    row, block = row[compared], block[:, compared]
    if not len(row):
        return np.inf
    sd, n = np.nanstd(block, axis=0, ddof=1), np.isfinite(block).sum(axis=0)
    functions = np.nanmean, np.nanmedian, np.nansum, np.nanmin, np.nanmax, np.nanstd
    statistics = [*(f(block, axis=0) for f in functions), sd, 2 * sd, sd**2, sd / np.sqrt(n), n]
    misses = np.abs(np.array(statistics) - row)
    matches = misses <= _last_place(row) / 2 + ROUNDING * np.abs(row)
    step = np.minimum(_last_place(row), _last_place(np.nanmax(block, axis=0)))
    ties = (np.sum(block == row, axis=0) - 1) / n
    with np.errstate(divide="ignore"):  # where the SD is 0
        chances = np.fmin(np.maximum((2 * misses + step) / (2.5 * sd), ties), 1)
    if (block == row).all(axis=1).any():  # rows do repeat
        chances[:] = 1
    found = [
        min(comb(len(row), hits.sum()) * chance[hits].prod(), 1)
        for hits, chance in zip(matches, chances, strict=True)
        if hits.mean() > 0.5
    ]
    return float(min(found, default=np.inf))


def _last_place(values: Array) -> Array:
    return 10.0 ** np.array([Decimal(f"{x:.12g}").as_tuple().exponent for x in values])

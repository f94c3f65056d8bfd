"""Lines of totals, means and spreads, which spreadsheets put among and below their rows.

Their names come in any language, so the test is by value: a row summarises the rows above it if
its numbers match one statistic of theirs, more closely than chance would have it. The name only
says how much chance is too much.
"""

import re
from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from itertools import pairwise, takewhile
from math import comb

import numpy as np

from perturb._checks import Array
from perturb.data.cells import is_value, is_word, rough_number
from perturb.data.names import words

MAX_FOOTER = 12  # rows at the end, among which any name may be a summary's
MAX_COMPARED = 8  # columns
MAX_REJECTED = 100  # names, after which only the footer is tested
MAX_NAMED = 3  # columns from the left, in which a name such as "Mean" needs no test
MIN_BLOCK = 4  # rows above an unknown name: in 10, 20, 30 the last is a sum by design
# That a row of data matches as well: under a statistic's name, and under any other.
MAX_CHANCE_IF_NAMED, MAX_CHANCE = 0.05, 1e-4
ROUNDING = 0.002  # of a statistic, which may have been taken before its rows were rounded

_CENTRE = r"(grand |sub ?)?totals?|sums?|means?|averages?|ave|avg|median|(std?|standard) ?dev\w*"
_HAS_CENTRE = re.compile(rf"(?i)(?<![a-z])({_CENTRE})(?![a-z])")
_PLAIN = re.compile(rf"({_CENTRE})( n \d+)?")
_STATISTIC = re.compile(  # these are also names, such as Max and SD
    rf"{_PLAIN.pattern}|[12]? ?(r?s ?d|s ?e ?m?|std|σ)|standard err\w*|var(iance)?|cv|range"
    r"|(min|max)(imum)?|n|count|q[13]|iqr|25|50|75|mittelwert|summe|moyenne|media|promedio"
)


def find_summaries(
    rows: list[list[str]], width: int, numeric: Collection[int]
) -> tuple[dict[int, str], bool]:
    """The names of the rows that summarise others, by position; and if the last row only may."""
    suspects, compared = _suspects(rows, width, numeric), sorted(numeric)[-MAX_COMPARED:]
    numbers, n_read = np.empty((len(rows), len(compared))), 0  # read only as far as is needed
    is_data, rejected, start, in_doubt = np.ones(len(rows), dtype=bool), set[str](), 0, False
    for at, (name, max_chance) in sorted(suspects.items()):
        if name in rejected or (len(rejected) > MAX_REJECTED and at < len(rows) - MAX_FOOTER):
            continue
        follows = not is_data[at - 1]
        if max_chance == np.inf or (follows and _is_statistic(name)):
            is_data[at] = False
            continue
        if not follows:  # a new run of rows has begun since the last summary
            start = int(np.flatnonzero(~is_data).max(initial=-1)) + 1
        cells = ("".join(row[j : j + 1]) for row in rows[n_read : at + 1] for j in compared)
        numbers[n_read : at + 1].flat[:], n_read = list(map(rough_number, cells)), at + 1
        # It may be of the rows since the last summary, or of all that share its class, if any.
        is_recent, is_alike = is_data[:at] & (np.arange(at) >= start), is_data[:at].copy()
        for j, cell in enumerate(rows[at] if _is_known(name) else ()):
            if cell != name and is_word(cell):
                is_alike &= np.array([other[j : j + 1] == [cell] for other in rows[:at]], bool)
        row, block = numbers[at], numbers[:at][is_recent]
        chance = min(_chance(row, block), _chance(row, numbers[:at][is_alike]))
        # Scores repeat, and so do extremes: a row with no value of its own proves nothing.
        has_new_value = (np.isfinite(row) & (block != row).all(axis=0)).any()
        can_tell = follows or _is_known(name) or (has_new_value and len(block) >= MIN_BLOCK)
        if can_tell and chance <= (MAX_CHANCE_IF_NAMED if follows else max_chance):
            is_data[at] = False
        else:
            rejected.add(name)
            in_doubt = at == len(rows) - 1 and at >= MIN_BLOCK and chance <= MAX_CHANCE**0.5
    found = {at: x for at, (x, _) in sorted(suspects.items()) if not (is_data[at] or x in rejected)}
    # Of many rows one may match by chance, so a name that occurs once must also end the table.
    others = (at for at in reversed(range(len(rows))) if at not in found)
    last = next((at for at in others if any(map(is_value, rows[at]))), 0)
    counts = Counter(found.values())
    for at, name in list(found.items()):
        if at < last and counts[name] == 1 and not _HAS_CENTRE.search(name) and at - 1 not in found:
            del found[at]
    return found, in_doubt


def _suspects(
    rows: list[list[str]], width: int, numeric: Collection[int]
) -> dict[int, tuple[str, float]]:
    """By row: a name that may be a summary's, and the largest chance at which it is one."""
    places = (at for at in range(width) if at < MAX_NAMED or at not in numeric)
    columns = {at: [cells[at] if at < len(cells) else "" for cells in rows] for at in places}
    counters = {at: Counter(names) for at, names in columns.items()}
    suspects: dict[int, tuple[str, float]] = {}
    for column, names in columns.items():
        counts = counters[column]
        candidates = {*filter(is_word, names[-MAX_FOOTER:]), *filter(_HAS_CENTRE.search, counts)}
        if (
            column not in numeric and counts[""] == 1 and not names[-1]
        ):  # a total is often left with no name
            candidates.add("")
        # "average" can be a category, but not among numbers or the names of single rows.
        has_names = column in numeric or len(counts) > max(5, len(rows) / 2)
        categories = {name for name, after in pairwise(names) if name == after}
        categories |= {x for x in candidates if counts[x] > max(1, len(rows) / MIN_BLOCK)}
        candidates = {x for x in candidates if x not in categories or (has_names and _is_known(x))}
        if not candidates:
            continue
        lone_words = sum(counts[name] == 1 and not re.search(r"\d", name) for name in counts)
        has_words = max(lone_words, counts[""]) > len(rows) / 2  # among which Total is a company
        tail = set(takewhile(_is_statistic, filter(None, reversed(names))))
        for at, name in (item for item in enumerate(names) if item[1] in candidates):
            cells = ((counters[j], columns[j][at]) for j in columns if j != column)
            has_class = any(seen[cell] > counts[name] and is_word(cell) for seen, cell in cells)
            is_footer = name in tail and not has_class
            if _PLAIN.fullmatch(words(name)):
                is_sure = is_footer or counts[name] > 1 or not has_words
            else:
                is_sure = is_footer and not has_words
            if has_names and is_sure and column < MAX_NAMED:
                suspects[at] = name, np.inf
            elif _is_known(name):
                suspects.setdefault(at, (name, MAX_CHANCE_IF_NAMED))
            elif not re.search(r"\d", name):
                # Every row of the name must match. A single one that has a class is an object.
                limit = min(MAX_CHANCE ** (1 / counts[name]), MAX_CHANCE_IF_NAMED)
                suspects.setdefault(at, (name, 0 if has_class and counts[name] == 1 else limit))
    return suspects


def _is_known(name: str) -> bool:
    return _is_statistic(name) or bool(_HAS_CENTRE.search(name))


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

"""Lines of totals, means and spreads, which spreadsheets put among and below their rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from perturb.data.cells import to_number
from perturb.data.names import words

_CENTRE = r"(grand |sub ?)?totals?|sums?|means?|averages?|ave|avg|median"
# These are also names (Max, SD), so they count only beside a total or a mean.
_SPREAD = (
    r"[12]? ?(st?d? ?dev\w*|r?s ?d|s ?e ?m?|std|σ)|standard (dev|err)\w*|var(iance)?|cv"
    r"|(min|max)(imum)?|range|n|count|q[13]|iqr|^(25|50|75)$"
)
_HAS_CENTRE = re.compile(rf"(?i)(?<![a-z])({_CENTRE})(?![a-z])")
_DEVIATION = re.compile(r"(?i)std?\.? ?dev|standard dev")  # which is nobody's name
_STATISTIC = re.compile(rf"\b({_CENTRE}|{_SPREAD})\b")
_MAX_COLUMNS = 3  # from the left, in which a name alone marks a summary
_MIN_NAMES = 5
_ROUNDING = 0.005


def find_summaries(rows: list[list[str]], width: int, numeric: Collection[int]) -> set[int]:
    """The positions of the rows that summarise others."""
    found: set[int] = set()
    for column in (at for at in range(width) if at < _MAX_COLUMNS or at not in numeric):
        names = [cells[column] if column < len(cells) else "" for cells in rows]
        counts = Counter(names)
        if not _HAS_CENTRE.search(text := "\n".join(counts)) and not _DEVIATION.search(text):
            continue
        # What is left of "ash mean" and "ash SD" shows that they go together, as "SD 12" does not.
        rests = {name: _STATISTIC.sub("", words(name)).strip() for name in counts}
        centres = set(filter(_HAS_CENTRE.search, counts))
        subjects = {"", *(rests[name] for name in centres)}
        statistics = {n for n, rest in rests.items() if rest in subjects and rest != words(n)}
        others = [count for name, count in counts.items() if name and name not in statistics]
        # "average" can be a category, but not among numbers or the names of single rows.
        has_names = column in numeric or len(others) >= max(_MIN_NAMES, sum(others) / 1.5)
        is_row = [name not in statistics and any(rows[at][1:]) for at, name in enumerate(names)]
        last = np.flatnonzero(is_row).max(initial=-1)  # remarks may follow a footer
        verdicts: dict[str, dict[int, bool]] = defaultdict(dict)
        start = end = 0  # of the latest run of other rows
        for at, name in enumerate(names):
            if name not in statistics:
                start, end = start if end == at else at, at + 1
            elif end and (name in centres or _DEVIATION.search(name)):
                is_footer = at > last and counts[name] == 1 and not any(rows[at][:column])
                is_named = column < _MAX_COLUMNS and not rests[name] and (has_names or is_footer)
                verdicts[name][at] = is_named or _summarises(rows[at], rows[start:end], numeric)
        for verdict in verdicts.values():
            found.update(verdict if 2 * sum(verdict.values()) > len(verdict) else ())
        spreads = statistics - centres
        for at, step in [(at, step) for at in found for step in (1, -1)]:
            while 0 <= (at := at + step) < len(names) and names[at] in spreads:
                found.add(at)
    return found


def _summarises(row: list[str], block: list[list[str]], numeric: Collection[int]) -> bool:
    """Whether most of a row's numbers are the mean, median or sum of the rows above it."""
    shortest = min(map(len, [row, *block]))
    texts = [[cells[at] for at in numeric if at < shortest] for cells in [row, *block]]
    numbers = np.array([[to_number(x.replace(",", "."), ".") for x in cells] for cells in texts])
    numbers = numbers[:, np.isfinite(numbers[0]) & np.isfinite(numbers[1:]).any(axis=0)]
    if len(block) < 2 or not numbers.size:
        return False
    found = [function(numbers[1:], axis=0) for function in (np.nanmean, np.nanmedian, np.nansum)]
    return bool(np.isclose(found, numbers[0], rtol=_ROUNDING).mean(axis=1).max() > 0.5)

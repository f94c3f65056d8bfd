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
    r"[12]? ?(r?s ?d|s ?e ?m?|st?d?( ?dev\w*)?|σ)|standard \w+|var(iance)?|cv|min\w*|max\w*|n|count"
)
_HAS_CENTRE = re.compile(rf"(?i)(?<![a-z])({_CENTRE})(?![a-z])")
_HAS_STATISTIC = re.compile(rf"\b({_CENTRE}|{_SPREAD})\b")
_MAX_COLUMNS = 3  # from the left, in which a summary is named
_ROUNDING = 0.005


def find_summaries(rows: list[list[str]], width: int, numeric: Collection[int]) -> set[int]:
    """The positions of the rows that summarise others."""
    found: set[int] = set()
    for column in range(min(width, _MAX_COLUMNS)):
        names = [cells[column] if column < len(cells) else "" for cells in rows]
        counts = Counter(names)
        if not _HAS_CENTRE.search("\n".join(counts)):
            continue
        is_statistic = {name: bool(_HAS_STATISTIC.search(words(name))) for name in counts}
        others = {name: n for name, n in counts.items() if name and not is_statistic[name]}
        # "average" can be a category, but not among numbers, blanks or the names of single rows.
        has_categories = column not in numeric and 2 * len(others) <= sum(others.values()) > 0
        last = max((at for at, name in enumerate(names) if not is_statistic[name]), default=-1)
        verdicts: dict[str, dict[int, bool]] = defaultdict(dict)
        start = end = 0
        for at, name in enumerate(names):
            if not is_statistic[name]:
                start, end = start if end == at else at, at + 1
            elif _HAS_CENTRE.search(name) and end:
                stands_alone = not has_categories or (at > last and counts[name] == 1)
                is_named = stands_alone and bool(re.fullmatch(_CENTRE, words(name)))
                verdicts[name][at] = is_named or _summarises(rows[at], rows[start:end], numeric)
        for verdict in verdicts.values():
            found.update(verdict if 2 * sum(verdict.values()) > len(verdict) else ())
        for step in (1, -1):
            for at in list(found):
                while 0 <= (at := at + step) < len(names) and _is_spread(names[at], at, found):
                    found.add(at)
    return found


def _is_spread(name: str, at: int, found: set[int]) -> bool:
    return at not in found and bool(re.search(rf"^({_SPREAD})\b|\b({_SPREAD})$", words(name)))


def _summarises(row: list[str], block: list[list[str]], numeric: Collection[int]) -> bool:
    """Whether most of a row's numbers are the mean, median or sum of the rows above it."""
    columns = [at for at in numeric if at < min(map(len, [row, *block]))]
    numbers = np.array(
        [[to_number(r[at].replace(",", "."), ".") for at in columns] for r in [row, *block]]
    )
    numbers = numbers[:, np.isfinite(numbers[0]) & np.isfinite(numbers[1:]).any(axis=0)]
    if len(block) < 2 or not numbers.size:
        return False
    statistics = [
        function(numbers[1:], axis=0) for function in (np.nanmean, np.nanmedian, np.nansum)
    ]
    return bool(np.isclose(statistics, numbers[0], rtol=_ROUNDING).mean(axis=1).max() > 0.5)

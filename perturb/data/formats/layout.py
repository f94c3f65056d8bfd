"""Telling the header and the rows from titles, units, comments and summaries."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from perturb._messages import counted, listed, option, quoted
from perturb.data.cells import is_number, is_value, is_word, to_number
from perturb.data.error_bars import is_error_heading
from perturb.data.formats.summaries import find_summaries
from perturb.data.names import LABEL_NAMES, UNIT_SUFFIX, words
from perturb.data.options import Options
from perturb.data.table import MAX_COLUMNS, Log, Table

_MIN_ROWS_A_CLASS = 5
_SAMPLE_CELLS = 100_000
_RULE = re.compile(r"[-=:+ ]*")
_CLASS_ROWS = (LABEL_NAMES - {"y"}) | {"group", "groups", "condition", "treatment", "phenotype"}
# Words of prose that name no column, as "from", "in" and "per" can.
_PROSE = re.compile(r"\b(and|the|of|for|was|were|are|with|that|this|these|has|have|been|which)\b")
_CLAUSE = re.compile(r"(and|but|the|of|for|with|which|by|in|at|from|per|then|all) \w.*")
_DESCRIPTION = re.compile(r"[A-Za-z]{4,} (\w+ )?[a-z]{4,}")
_TYPE = re.compile(r"(char|str(ing)?|int(eger)?|long|real|float|double|date|bool)\d*")


class Record(NamedTuple):
    """One line of a file, or one row of a sheet, cut into stripped cells."""

    line: int
    cells: list[str]
    is_comment: bool = False


def lay_out(records: list[Record], options: Options, opening: str) -> Table:
    """Arrange records as named columns. The label's name helps to find the header."""
    header, label = options.header, options.label if options.target is None else options.target
    label = words(label) if isinstance(label, str) else ""
    plain = [record for record in records if not record.is_comment]
    if len(plain) < 2:
        raise ValueError("the file has no rows of data, or only one")
    notes = []
    if columns := _transpose(plain, label):
        records, plain, header = columns, columns, columns[0].line
        notes.append("The samples are in columns, so row numbers count the columns.")
    typical = TypicalRows.of(plain, label)
    if typical.width < 2 or not typical.numeric:
        raise ValueError(
            "the file has no rows with a label and a number in separate columns: check that it "
            f"holds data, or give {option('separator')} or {option('encoding')}"
        )
    if header is None:
        head, start = _find_header(records, typical)
    else:
        head, start = next((r for r in records if r.line == header), None), header + 1
    if header and head is None:
        raise ValueError(f"{option('header')} is {header}, but no row starts on that line")
    rows = [record for record in plain if record.line >= start]
    above = {"above the table": [record for record in records if record.line < start]}
    comments = [record for record in records if record.is_comment and record.line >= start]
    below = {"of comments among the rows": comments, **_remove_non_data(rows, head, typical)}
    if not rows:
        raise ValueError("the file has a header but no rows of data")
    cells = _rectangle(rows, head, typical.width)
    if head is None and header is None:
        _check_first_row(cells, rows[0].line, typical)
    names = _header_cells(head, cells) if head else [""] * cells.shape[1]
    line = _find_units(records, head, rows[0], typical)
    fits = line is not None and len(line.cells) >= len(names) - names.count("")
    units = dict(enumerate(line.cells)) if line and fits else {}
    # Where the header is blank, "2SE" in the row of units names the column.
    for at in (at for at, name in enumerate(names) if is_error_heading(units.get(at, ""))):
        names[at] = names[at] or units[at]
    skipped = _skip_notes(below, head)
    where = f"the header on line {head.line}" if head else "no header"
    notes = [f"{opening}, with {where}.", *notes, *_skip_notes(above, head), *skipped]
    remarks = (record for found in (above | below).values() for record in found)
    return Table(
        pd.DataFrame(cells, [record.line for record in rows], names, dtype=object, copy=False),
        Log(notes),
        units,
        remarks=[" ".join(r.cells) for r in remarks if r is not head and r is not line],
        skipped=skipped,
        unaligned_units=line.line if line and not fits else None,
    )


def _transpose(records: list[Record], label: str) -> list[Record]:
    """The columns as records, if the first column names the variables, the label among them."""
    rows = [record.cells for record in records if len(record.cells) == len(records[-1].cells)]
    names = [cells[0] for cells in rows] if len(rows) <= MAX_COLUMNS else []
    wanted = {label} if label else _CLASS_ROWS
    found = [at for at, x in enumerate(names) if x[:1].isalpha() and words(x) in wanted]
    is_in_header = not wanted.isdisjoint(map(words, rows[0][1:]))
    if not found or is_in_header or not 2 < len(set(names)) == len(names):
        return []
    cells = rows[found[0]][1:]
    are_classes = 2 <= len(set(cells) - {""}) <= len(cells) / 2
    has_sample_names = found != [0] and is_word(rows[0][-1]) and not any(map(is_value, names))
    is_target = label and has_sample_names and 2 * sum(map(is_value, cells)) > len(cells)
    if not (are_classes or is_target) or any(map(is_error_heading, cells)):
        return []
    for line, others, _ in records:
        if len(others) != len(rows[0]) and sum(map(is_value, others)) > 1:
            raise ValueError(f"line {line} has not one cell for each sample: mend it")
    columns = enumerate(zip(*rows, strict=True), 1)
    return [Record(number, list(column)) for number, column in columns if any(column)]


def _skip_notes(skipped: dict[str, list[Record]], head: Record | None) -> list[str]:
    notes = []
    for what, records in skipped.items():
        if lines := [record.line for record in records if record is not head]:
            notes.append(f"Skipped {counted(len(lines), 'line')} {what}: {_ranges(lines)}.")
    return notes


@dataclass(frozen=True)
class TypicalRows:
    """What the table's rows look like, from a sample, and so whether a line is one of them."""

    sample: list[list[str]]
    numeric: set[int]  # columns that mostly hold numbers
    filled: int  # cells that a typical row fills
    label_names: frozenset[str]  # as `words` spells them

    @classmethod
    def of(cls, records: list[Record], label: str) -> "TypicalRows":
        # Later rows break a tie, since titles and headers come first.
        width = Counter(len(record.cells) for record in records[::-1]).most_common(1)[0][0]
        rows = [record.cells for record in records if len(record.cells) == width]
        sample = rows[:: max(1, len(rows) // max(20, _SAMPLE_CELLS // width))]
        numeric = set()
        for index, cells in enumerate(zip(*sample, strict=True)):
            others = [cell for cell in cells if not is_value(cell)]
            if len(cells) - len(others) >= max(1, sum(map(is_word, others))):
                numeric.add(index)
        filled = int(np.median([sum(map(bool, cells)) for cells in sample]))
        return cls(sample, numeric, filled, LABEL_NAMES | {label or "label"})

    @property
    def width(self) -> int:
        return len(self.sample[0])

    def count(self, cells: list[str]) -> tuple[int, int]:
        """How many numbers and how many words stand where numbers belong."""
        there = [cells[index] for index in self.numeric if index < len(cells)]
        return sum(map(is_value, there)), sum(map(is_word, there))

    def spans(self, cells: list[str]) -> bool:
        """Whether a line reaches across the table, as a title does not."""
        return sum(map(bool, cells)) > max(1, self.filled / 2)

    def names_label(self, cells: list[str]) -> bool:
        """Whether a cell is the label's name, given or usual."""
        return any(words(cell) in self.label_names for cell in cells)

    def could_be_data(self, cells: list[str]) -> bool:
        """Whether a line is as wide as a row, with no word where a number belongs."""
        fits = len(cells) == self.width and not self.count(cells)[1]
        return fits and not self._is_numbered_header(cells)

    def has_category(self, cells: list[str]) -> bool:
        """Whether a line holds a text that other rows have in the same column."""
        return any(
            is_word(cell) and sum(row[index] == cell for row in self.sample) > 1
            for index, cell in enumerate(cells[: self.width])
            if index not in self.numeric
        )

    def is_data(self, cells: list[str]) -> bool:
        """Whether a line is plainly a row."""
        numbers, texts = self.count(cells)
        return self.spans(cells) and numbers > texts and not self._is_numbered_header(cells)

    def _is_numbered_header(self, cells: list[str]) -> bool:
        """Whether numbers name the columns, as wavelengths and pandas' 0, 1, 2 do."""
        if len(cells) != self.width:
            return False
        strays = [x for at, x in enumerate(cells) if is_word(x) and self._is_stray(at, x)]
        values = [to_number(cell, ".") for cell in cells if is_number(cell)]
        steps = np.diff(values)
        # Whole numbers above columns of fractions, or under no name as an index is.
        stands_out = not cells[0] or any(
            cell.isdigit() and all(not row[index].isdigit() for row in self.sample[-3:])
            for index, cell in enumerate(cells)
        )
        if self.names_label(strays):
            return True
        if strays:
            is_ordered = (steps > 0).all() or (steps < 0).all()
            return bool(is_ordered and (len(values) > 3 or stands_out))
        counts_up = len(values) > 2 and values[0] in (0, 1) and (steps == 1).all()
        is_bare = all(cell.isdigit() for cell in cells if cell)
        return bool(counts_up and is_bare and (len(values) > 4 or stands_out))

    def _is_stray(self, index: int, cell: str) -> bool:
        if index in self.numeric:
            return True
        seen = Counter(cells[index] for cells in self.sample)
        return seen[cell] <= 1 and len(seen) <= len(self.sample) / 2 + 1


def _find_header(records: list[Record], typical: TypicalRows) -> tuple[Record | None, int]:
    """Return the header, if any, and the line from which rows may start."""
    data = (record for record in records if not record.is_comment and typical.is_data(record.cells))
    first = next(data, records[-1]).line
    above = [record for record in records if record.line < first]
    wide = [r for r in above if typical.spans(r.cells) and not _is_sentence(r.cells)]
    wide = [record for record in wide if not typical.could_be_data(record.cells)]
    options = [record for record in wide if not record.is_comment]
    if not options:  # a header may stand behind a comment mark
        options = [
            r for r in wide if len(r.cells) == typical.width and not typical.is_data(r.cells)
        ]
    if not options:
        # A row that is mostly blank is still a row, to be dropped and counted with the others.
        sparse = (record for record in above if typical.could_be_data(record.cells))
        rows = [r for r in sparse if typical.spans(r.cells) or not is_word(r.cells[0])]
        return None, next((record.line for record in rows if not record.is_comment), first)

    filled_lines = {first, *(record.line for record in above)}

    def merit(record: Record) -> tuple[bool, int, bool, bool]:
        # Units and group names repeat themselves or leave blanks; column names do not.
        # A title may have as many cells, but it names no label, and a blank line often follows.
        fits = abs(len(record.cells) - typical.width) <= 1
        bars = [cell for cell in record.cells if is_error_heading(cell)]
        names = {cell for cell in record.cells if re.search(r"\w", cell)}.difference(bars)
        # A remark may use a word such as "class" too, so of comments only the last gains by it.
        may_name = not record.is_comment or record is options[-1]
        names_label = may_name and typical.names_label(record.cells)
        return fits, len(names) + len(bars), names_label, record.line + 1 in filled_lines

    best = max(map(merit, options))
    tied = [record for record in options if merit(record) == best]
    if any(record.cells != tied[0].cells for record in tied):
        raise ValueError(
            f"lines {listed(record.line for record in tied)} could each be the header: "
            f"give its line number with {option('header')}, or 0 for none"
        )
    return tied[0], tied[0].line + 1


def _is_sentence(cells: list[str]) -> bool:
    """Whether a line is prose, which spaces or commas happen to cut into as many cells as a row."""
    filled = list(filter(None, cells))
    if not _PROSE.search(" ".join(filled)):
        return False
    if not any(" " in cell for cell in filled):
        return any(map(_PROSE.fullmatch, filled))
    clauses = sum(bool(_CLAUSE.fullmatch(cell)) for cell in filled[1:])
    # A long list of names may end in a full stop too.
    is_short = len(filled) <= 4 and re.search(r" [a-z]{3,}\.$", filled[-1])
    return 2 * clauses > len(filled) - 1 or bool(is_short)


def _find_units(
    records: list[Record], head: Record | None, first: Record, typical: TypicalRows
) -> Record | None:
    """The line of units between the header and the first row, or just above the header."""
    for record in records:
        if head is None or record.line >= first.line:
            break
        if record.line == head.line - 1 and len(record.cells) == typical.width:
            filled = list(filter(None, record.cells))
            if filled and all(map(_is_usual_unit, filled)):
                return record
        cells = [cell for cell in record.cells if not _RULE.fullmatch(cell)]
        if record.line <= head.line or all(map(_TYPE.fullmatch, cells)):
            continue
        if 2 * sum(bool(_DESCRIPTION.search(cell)) for cell in cells) > len(cells):
            continue
        # A remark has neither blanks, repeats nor signs, and units nearly always have some.
        has_signs = len(set(cells)) < len(record.cells) or re.search(r"[%/(\[]", "".join(cells))
        is_aligned = len(record.cells) == typical.width and not _is_sentence(record.cells)
        is_remark = record.is_comment and not (has_signs and is_aligned)
        if not is_remark and _is_units(record.cells, typical):
            return record
    return None


def _check_first_row(cells: np.ndarray, line: int, typical: TypicalRows) -> None:
    """Refuse a first row that no other shares a category with: numbers may name the columns."""
    texts = [column for index, column in enumerate(cells.T) if index not in typical.numeric]
    classes = [column for column in texts if len(set(column)) <= len(column) / _MIN_ROWS_A_CLASS]
    if classes and all(is_word(column[0]) and column[0] not in column[1:] for column in classes):
        raise ValueError(
            f"line {line} could be the header or a row, as {quoted(classes[0][0])} is in no other: "
            f"give {line} to {option('header')}, or 0 for none"
        )


def _remove_non_data(
    rows: list[Record], head: Record | None, typical: TypicalRows
) -> dict[str, list[Record]]:
    """Take out of `rows` the lines that are not data, and return them by kind."""
    units: list[Record] = []
    below: list[Record] = []
    while head and rows and _is_units(rows[0].cells, typical):
        units.append(rows.pop(0))
    repeats = [record for record in rows if head and record.cells == head.cells]
    rows[:] = [record for record in rows if not head or record.cells != head.cells]
    found = find_summaries([record.cells for record in rows], typical.width, typical.numeric)
    summaries = [rows[at] for at in sorted(found)]
    rows[:] = [record for at, record in enumerate(rows) if at not in found]
    openings = Counter(record.cells[0] for record in rows)
    while len(rows) > 1 and openings[rows[-1].cells[0]] == 1 and _is_remark(rows[-1], typical):
        below.insert(0, rows.pop())
    return {
        "of units or rules under the header": units,
        "of totals, means or other summaries": summaries,
        "of remarks below the table": below,
        "repeating the header": repeats,
    }


def _is_usual_unit(text: str) -> bool:
    return bool(re.fullmatch(UNIT_SUFFIX, f"_{text}"))


def _is_units(cells: list[str], typical: TypicalRows) -> bool:
    numbers, texts = typical.count(cells)
    is_rule = all(_RULE.fullmatch(cell) for cell in cells)
    is_row = typical.has_category(cells) and not any(map(_is_usual_unit, cells))
    return is_rule or (numbers == 0 and texts > 0 and not is_row)


def _is_remark(record: Record, typical: TypicalRows) -> bool:
    text, *rest = record.cells
    # In a narrow table, a lone word may be a row with a missing value.
    return is_word(text) and not any(rest) and (typical.filled > 2 or (not rest and " " in text))


def _rectangle(rows: list[Record], head: Record | None, width: int) -> np.ndarray:
    """Return the cells, shape (n, width). Rows may differ only by a trailing separator."""
    needed, records = width, [head, *rows] if head else rows
    while needed > 1 and not any(any(record.cells[needed - 1 : needed]) for record in records):
        needed -= 1
    for line, cells, _ in rows:
        if len(cells) < needed or any(cells[width:]):
            raise ValueError(
                f"line {line} has {counted(len(cells), 'cell')} where most lines have {width}: "
                f"mend that line, or give {option('separator')}"
            )
    padded = [c if len(c) == width else (c + [""] * width)[:width] for _, c, _ in rows]
    return np.array(padded, dtype=object)


def _header_cells(head: Record, cells: np.ndarray) -> list[str]:
    given, width = list(head.cells), cells.shape[1]
    if not any(given[width:]) and not cells[:, len(given) :].astype(bool).any():
        return (given + [""] * width)[:width]
    # R writes no name above its row names.
    first = cells[:, 0]
    are_names = all(cell.isdigit() or is_word(cell) for cell in first)
    if len(given) == width - 1 and are_names and len(set(first)) == len(first):
        return ["", *given]
    raise ValueError(
        f"the header on line {head.line} has {counted(len(given), 'name')} but the rows have "
        f"{width} cells: mend it, or give {option('header')} or {option('separator')}"
    )


def _ranges(lines: list[int]) -> str:
    runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1)
    return listed(f"{run[0]} to {run[-1]}" if len(run) > 1 else run[0] for run in runs)

"""Telling the header and the rows from titles, units, comments and summaries."""

import re
from collections import Counter
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from perturb._messages import counted, listed, named, option, quoted
from perturb.data.cells import is_value, is_word, rough_number
from perturb.data.error_bars import is_error_heading
from perturb.data.formats.summaries import find_summaries
from perturb.data.names import UNIT_SUFFIX, is_called, words
from perturb.data.table import MAX_COLUMNS, Options, Table

MIN_ROWS_A_CLASS = 5
MAX_SAMPLE = 30_000  # cells, from which the typical row is judged

_RULE = re.compile(r"[-=:+ ]*")
# Words of prose that name no column, as "from", "in" and "per" can.
_PROSE = re.compile(r"and|the|of|for|was|were|are|with|that|this|these|has|have|been|which")
_CLAUSE = re.compile(r"(and|but|the|of|for|with|which|by|from|then|all) \w")
_NO_UNIT = re.compile(  # a type, or a description
    r"^(char|str(ing)?|int(eger)?|long|real|float|double|date|bool)\d*$|[A-Za-z]{4} (\w+ )?[a-z]{4}"
)


class Record(NamedTuple):
    """One line of a file, or one row of a sheet, cut into stripped cells."""

    line: int
    cells: list[str]
    is_comment: bool = False


Skipped: TypeAlias = dict[str, list[Record]]  # by what the lines are


def lay_out(records: list[Record], options: Options, opening: str) -> Table:
    """Arrange records as named columns. The label's name helps to find the header."""
    header, label = options.header, options.label if options.target is None else options.target
    label = words(label) if isinstance(label, str) else ""
    plain = [record for record in records if not record.is_comment]
    if len(plain) < 2:
        raise ValueError("the file has no rows of data, or only one")
    if columns := _transpose(plain, label):
        records, plain, header = columns, columns, columns[0].line
        opening += " (the samples are in columns, so row numbers count the columns)"
    typical = _TypicalRows(plain, label)
    head, start = next((r for r in records if r.line == header), None), (header or 0) + 1
    if header is None:
        head, start = typical.find_header(records)
    elif header and head is None:
        raise ValueError(f"{option('header')} is {header}, but no row starts on that line")
    body, warnings = [record for record in records if record.line >= start], list[str]()
    rows, skipped = typical.sort_out(body, head, warnings)
    if not rows:
        raise ValueError("the file has a header but no rows of data")
    names, cells = _rectangle(rows, head, typical.width)
    if head is None and header is None:
        typical.check_first_row(cells, rows[0].line)
    line = head and typical.find_units([r for r in records if r.line < rows[0].line], head)
    units = dict(enumerate(line.cells if line else ()))
    if line and len(units) < len(names) - names.count(""):
        units = {}
        warnings.append(
            f"The units on line {line.line} are too few to use: write - for each blank."
        )
    # Where the header is blank, "2SE" in the row of units names the column.
    for at in (at for at in range(len(names)) if is_error_heading(units.get(at, ""))):
        names[at] = names[at] or units[at]
    above = [record for record in records if record.line < start and record is not head]
    notes = [f"{opening}, with {f'the header on line {head.line}' if head else 'no header'}."]
    notes += _skip_notes({"above the table": above} | skipped)
    remarks = [" ".join(r.cells) for r in chain(above, *skipped.values()) if r is not line]
    frame = pd.DataFrame(cells, [record.line for record in rows], names, dtype=object, copy=False)
    return Table(frame, notes, warnings, units, remarks=remarks, skipped=_skip_notes(skipped))


class _TypicalRows:
    """What the table's rows look like, from a sample, and so what any other line is."""

    def __init__(self, records: list[Record], label: str) -> None:
        # Later rows break a tie, since titles and headers come first.
        self.width = Counter(len(record.cells) for record in records[::-1]).most_common(1)[0][0]
        rows = [record.cells for record in records if len(record.cells) == self.width]
        self.sample = rows[:: max(1, len(rows) // max(20, MAX_SAMPLE // self.width))]
        self.filled = int(np.median([sum(map(bool, cells)) for cells in self.sample]))
        self.label = label
        self.numeric, self.texts = set(), {}  # the columns of numbers; the others' counts of texts
        for at, cells in enumerate(zip(*self.sample, strict=True)):
            others = [cell for cell in cells if not is_value(cell)]
            if len(cells) - len(others) >= max(1, sum(map(is_word, others))):
                self.numeric.add(at)
            else:
                self.texts[at] = Counter(cells)
        if self.width < 2 or not self.numeric:
            raise ValueError(
                "the file has no rows with a label and a number in separate columns: check that "
                f"it holds data, or give {option('separator')} or {option('encoding')}"
            )

    def find_header(self, records: list[Record]) -> tuple[Record | None, int]:
        """Return the header, if any, and the line from which rows may start."""
        data = (r for r in records if not r.is_comment and self._is_data(r.cells))
        first = next(data, records[-1])
        above = [record for record in records if record.line < first.line]
        # A row that is mostly blank is still a row, to be dropped and counted with the others.
        sparse = [r for r in above if len(r.cells) == self.width and not self._count(r.cells)[1]]
        sparse = [record for record in sparse if not self._is_numbered_header(record.cells)]
        wide = [r for r in above if self._spans(r.cells) and r not in sparse and not _is_prose(r)]
        # A header may stand behind a comment mark.
        options = [record for record in wide if not record.is_comment] or [
            r for r in wide if len(r.cells) == self.width and not self._is_data(r.cells)
        ]
        if not options:
            rows = (r for r in sparse if self._spans(r.cells) or not is_word(r.cells[0]))
            return None, next((record for record in rows if not record.is_comment), first).line
        filled_lines = {record.line for record in [*above, first]}

        def merit(record: Record) -> tuple[bool, int, bool, bool]:
            # Units and group names repeat themselves or leave blanks; column names do not.
            # A title may have as many cells, but it names no label, and a blank line often follows.
            fits = abs(len(record.cells) - self.width) <= 1
            bars = [cell for cell in record.cells if is_error_heading(cell)]
            names = {cell for cell in record.cells if re.search(r"\w", cell)}.difference(bars)
            # A remark may use a word such as "class" too, so of comments only the last gains by it.
            may_name = not record.is_comment or record is options[-1]
            names_label = may_name and any(map(self._is_label, record.cells))
            return fits, len(names) + len(bars), names_label, record.line + 1 in filled_lines

        best = max(options, key=merit)
        tied = [record for record in options if merit(record) == merit(best)]
        if any(record.cells != best.cells for record in tied):
            raise ValueError(
                f"lines {listed(record.line for record in tied)} could each be the header: "
                f"give its line number with {option('header')}, or 0 for none"
            )
        return best, best.line + 1

    def check_first_row(self, cells: np.ndarray, line: int) -> None:
        """Refuse a first row that no other shares a category with: numbers may name the columns."""
        texts = (cells[:, at] for at in self.texts)
        classes = [column for column in texts if len(set(column)) <= len(column) / MIN_ROWS_A_CLASS]
        if classes and all(is_word(first) and first not in rest for first, *rest in classes):
            raise ValueError(
                f"line {line} could be the header or a row, as {quoted(classes[0][0])} is in no "
                f"other: give {line} to {option('header')}, or 0 for none"
            )

    def sort_out(
        self, records: list[Record], head: Record | None, warnings: list[str]
    ) -> tuple[list[Record], Skipped]:
        plain, names = [record for record in records if not record.is_comment], head and head.cells
        rows = [record for record in plain if record.cells != names]
        units, below = [], list[Record]()
        while head and rows and self._is_units(rows[0].cells):
            units.append(rows.pop(0))
        found, in_doubt = find_summaries([row.cells for row in rows], self.width, self.numeric)
        if in_doubt:
            warnings.append(
                f"Line {rows[-1].line} is taken for a row, but its numbers match a mean, total or "
                "other statistic of the rows above. If it is one, delete it."
            )
        summaries, called = [rows[at] for at in found], named(dict.fromkeys(found.values()))
        rows = [record for at, record in enumerate(rows) if at not in found]
        openings = Counter(record.cells[0] for record in rows)
        while len(rows) > 1:
            text, *rest = rows[-1].cells
            # In a narrow table, a lone word may be a row with a missing value.
            is_lone = not any(rest) and (self.filled > 2 or (not rest and " " in text))
            if not (is_lone and is_word(text) and openings[text] == 1):
                break
            below.insert(0, rows.pop())
        return rows, {
            "of comments among the rows": [record for record in records if record.is_comment],
            "of units or rules under the header": units,
            f"of totals, means or other summaries, called {called}": summaries,
            "of remarks below the table": below,
            "repeating the header": [record for record in plain if record.cells == names],
        }

    def find_units(self, records: list[Record], head: Record) -> Record | None:
        """The line of units just above the header, or between it and the first row."""
        for record in records:
            line, cells, is_comment = record
            filled = [cell for cell in cells if not _RULE.fullmatch(cell)]
            is_aligned = len(cells) == self.width and not _is_prose(record)
            if line == head.line - 1 and is_aligned and filled and all(map(_is_unit, filled)):
                return record
            # A remark has neither blanks, repeats nor signs, and units nearly always have some.
            has_signs = len(set(filled)) < len(cells) or re.search(r"[%/(\[]", "".join(filled))
            is_remark = is_comment and not (has_signs and is_aligned)
            is_remark |= 2 * len(list(filter(_NO_UNIT.search, filled))) > len(filled)
            if line > head.line and filled and not is_remark and self._is_units(cells):
                return record
        return None

    def _is_label(self, cell: str) -> bool:
        return is_called(cell, "label", "y") or words(cell) == (self.label or None)

    def _count(self, cells: list[str]) -> tuple[int, int]:
        """How many numbers and how many words stand where numbers belong."""
        there = [cells[at] for at in self.numeric if at < len(cells)]
        return sum(map(is_value, there)), sum(map(is_word, there))

    def _spans(self, cells: list[str]) -> bool:
        """Whether a line reaches across the table, as a title does not."""
        return sum(map(bool, cells)) > max(1, self.filled / 2)

    def _is_data(self, cells: list[str]) -> bool:
        numbers, texts = self._count(cells)
        return self._spans(cells) and numbers > texts and not self._is_numbered_header(cells)

    def _is_units(self, cells: list[str]) -> bool:
        numbers, texts = self._count(cells)
        known = (x for at, x in enumerate(cells) if at in self.texts and self.texts[at][x] > 1)
        is_row = any(map(is_word, known)) and not any(map(_is_unit, cells))
        return all(map(_RULE.fullmatch, cells)) or (numbers == 0 and texts > 0 and not is_row)

    def _is_numbered_header(self, cells: list[str]) -> bool:
        """Whether numbers name the columns, as wavelengths and pandas' 0, 1, 2 do."""
        if len(cells) != self.width:
            return False
        most = len(self.sample) / 2 + 1  # different texts, in a column of categories
        odd = {at for at, seen in self.texts.items() if seen[cells[at]] <= 1 and len(seen) <= most}
        strays = [cells[at] for at in odd | self.numeric if is_word(cells[at])]
        values = [rough_number(cell) for cell in cells if is_value(cell)]
        steps = np.diff(values)
        # Whole numbers above columns of fractions, or under no name as an index is.
        stands_out = not cells[0] or any(
            cell.isdigit() and all(not row[at].isdigit() for row in self.sample[-3:])
            for at, cell in enumerate(cells)
        )
        if strays:
            is_ordered = (steps > 0).all() or (steps < 0).all()
            is_telling = is_ordered and (len(values) > 3 or stands_out)
            return bool(is_telling) or any(map(self._is_label, strays))
        counts_up = len(values) > 2 and values[0] in (0, 1) and (steps == 1).all()
        return bool(counts_up and "".join(cells).isdigit() and (len(values) > 4 or stands_out))


def _transpose(records: list[Record], label: str) -> list[Record]:
    """The columns as records, if the first column names the variables, the label among them."""
    rows = [record.cells for record in records if len(record.cells) == len(records[-1].cells)]
    names = [cells[0] for cells in rows] if len(rows) <= MAX_COLUMNS else []

    def is_label(name: str) -> bool:
        return words(name) == label if label else is_called(name, "label", "group")

    found = [at for at, name in enumerate(names) if name[:1].isalpha() and is_label(name)]
    if not found or any(map(is_label, rows[0][1:])) or not 2 < len(set(names)) == len(names):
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


def _is_prose(record: Record) -> bool:
    """Whether a line is a sentence, which spaces or commas happen to cut into cells."""
    _, *rest = filled = list(filter(None, record.cells)) or [""]
    if not any(" " in cell for cell in filled):
        return any(map(_PROSE.fullmatch, filled))
    return 2 * len(list(filter(_CLAUSE.match, rest))) > len(rest)


def _is_unit(text: str) -> bool:
    return bool(re.fullmatch(UNIT_SUFFIX, f"_{text}"))


def _rectangle(rows: list[Record], head: Record | None, width: int) -> tuple[list[str], np.ndarray]:
    """The names, and the cells of shape (n, width). Rows may differ by a trailing separator."""
    needed, names = width, head.cells if head else [""] * width
    while needed > 1 and not any(any(r.cells[needed - 1 :]) for r in [head or rows[0], *rows]):
        needed -= 1
    for line, found, _ in rows:
        if len(found) < needed or any(found[width:]):
            raise ValueError(
                f"line {line} has {counted(len(found), 'cell')} where most lines have {width}: "
                f"mend that line, or give {option('separator')}"
            )
    cells = np.array([(c + [""] * (width - needed))[:width] for _, c, _ in rows], dtype=object)
    if not any(names[width:]) and len(names) >= needed:
        return (names + [""] * width)[:width], cells
    are_names = all(cell.isdigit() or is_word(cell) for cell in cells[:, 0])
    if len(names) == width - 1 and are_names and len(set(cells[:, 0])) == len(cells):
        return ["", *names], cells  # R writes no name above its row names
    raise ValueError(
        f"the header has {counted(len(names), 'name')} but the rows have {width} cells: mend it, "
        f"or give {option('header')} or {option('separator')}"
    )


def _skip_notes(skipped: Skipped) -> list[str]:
    notes = []
    for what, records in skipped.items():
        if lines := [record.line for record in records]:
            runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1)
            ranges = listed(f"{run[0]} to {run[-1]}" if len(run) > 1 else run[0] for run in runs)
            notes.append(f"Skipped {counted(len(lines), 'line')} {what}: {ranges}.")
    return notes

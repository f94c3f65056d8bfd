"""Delimited text: from bytes to lines, and from lines to cells."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise

from charset_normalizer import from_bytes

from perturb._messages import option, quoted
from perturb.data.cells import is_missing, is_value, is_word
from perturb.data.formats.layout import Record, lay_out
from perturb.data.names import choose_table
from perturb.data.table import MAX_COLUMNS, Options, Table, check_shape

MAX_LINE = 100 * MAX_COLUMNS
_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "cp1252"}
_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 20_000
_COMMENT = re.compile(r" *(?![#%] of )(?:#+|%+(?=\s|$)|//|```)")  # "# of cells" names a column
_PADDING = " \t\n\0\x1a\u00a0\u200b\u3000\ufeff"
_SPACE_IN_READING = re.compile(r"(?<=\d) +(±|\+/-) +(?=[\d.])|(?<=<) +(?=LO[DQ]\b)")
_TABLE_TITLE = re.compile(r"#Table\s+(\S+?):?\s*")  # as VizieR writes it
MIN_ROWS = 3  # under a second header, for it to start a table


def read_delimited(lines: list[str], options: Options) -> Table:
    """Cut lines into named columns.

    `pandas.read_csv` keeps no line numbers and pads short rows in silence, so `csv` cuts them.
    """
    given, header, sheet = options.separator, options.header, options.sheet
    separator = _find_separator(lines) if given is None else _as_separator(given)
    records = _read_records(lines, separator, start=header or 1)
    opening = f"Read as {_SEPARATORS.get(separator, quoted(separator))}-separated text"
    tables = _split_tables(records, lines)
    *earlier, last = ([row for row in table if not row.is_comment] for table in tables.values())
    # A few settings in two columns, listed above the data, are no table to choose.
    are_several = any(len(rows) >= len(last) or len(rows[-1].cells) > 2 for rows in earlier if rows)
    if header and sheet is None:
        records = next(iter(tables.values()))
    elif sheet is not None or are_several:
        name = choose_table(list(tables), sheet)
        records, opening = tables[name], f"{opening}, table {quoted(name)} of {len(tables)}"
    table = lay_out(records, options, opening)
    table.has_semicolons = separator == ";"
    return table


def decode_lines(content: bytes, encoding: str | None) -> tuple[list[str], str]:
    """The file's lines, and their encoding."""
    advice = f"give {option('encoding')}, such as cp1250, or save the table as UTF-8 CSV or xlsx"
    if encoding is None:
        # No text is sampled: scored as prose, a table's "2σ" would lose to cp1252's "2Ïƒ".
        found = from_bytes(
            content, steps=1, chunk_size=0, cp_isolation=[*_ENCODINGS], preemptive_behaviour=False
        ).best()
        if found is None:
            raise ValueError(f"the file is not text in UTF-8, UTF-16 or cp1252: {advice}")
        text, encoding = str(found), _ENCODINGS[found.encoding]
    else:
        try:
            text = content.decode(encoding)
        except LookupError:
            raise ValueError(f"{quoted(encoding)} is no encoding: {advice}") from None
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise ValueError(f"line {line} is not {encoding} text: {advice}") from None
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
    check_shape(text.count("\n"), 1)
    lines = unicodedata.normalize("NFC", text).split("\n")
    if max(map(len, lines)) > MAX_LINE:
        raise ValueError(f"a line is past the limit of {MAX_LINE:,} characters: save a part")
    return lines, encoding


def _as_separator(separator: str) -> str:
    by_name = {name: character for character, name in _SEPARATORS.items()} | {r"\t": "\t"}
    character = by_name.get(separator, separator)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError(f"{option('separator')} must be one character, 'tab' or 'space'")
    return character


def _find_separator(lines: list[str]) -> str:
    """Return the separator that cuts the most numbers out of rows of one width.

    `csv.Sniffer` counts characters instead, so titles and decimal commas mislead it.
    """
    if declared := re.fullmatch(r'"?sep=(.)"?', lines[0]):
        return _as_separator(declared[1])
    filled = [line for line in lines[: 50 * _SAMPLE_LINES] if line.strip()]
    plain = (line for line in filled if not _COMMENT.match(line))
    sample = list(islice(plain, _SAMPLE_LINES))
    if len(sample) < 2:
        sample = filled[:_SAMPLE_LINES]
    commas_in_numbers = not any(re.search(r"\D,|,\D", line) for line in sample[len(sample) // 2 :])

    def merit(separator: str) -> tuple[float, int]:
        rows = [_split(line[:_SAMPLE_CHARACTERS], separator) for line in sample]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            return 0, 0
        width, agreeing = widths.most_common(1)[0]
        numbers = sum(is_value(cell) for row in rows if len(row) == width for cell in row)
        # Spaces also stand inside text and beside other separators, so they must win clearly.
        # So must commas that all stand between digits, as decimal commas do.
        penalty = {" ": 2, ",": 3 if commas_in_numbers else 1}.get(separator, 1)
        return numbers / penalty, agreeing

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    # Remarks such as "run 2 of 5" hold numbers too, but a tab on every line is no accident.
    if any(merits[other][0] and merits[other][1] >= merits[" "][1] for other in "\t;|"):
        del merits[" "]
    return max(merits, key=lambda separator: merits[separator])


def _read_records(lines: list[str], separator: str, *, start: int) -> list[Record]:
    """Return the records from line `start` on, but for blank ones. Comments are marked."""
    records: list[Record] = []
    marked = sum(bool(_COMMENT.match(line)) for line in lines)
    # When every row starts with "#", as in "#12", the mark is part of a value.
    has_comments = marked < sum(bool(line.strip()) for line in lines) - 1
    first_line = 0  # of the record being read; a quoted cell can run over several lines

    def uncommented() -> Iterator[str]:
        nonlocal first_line
        for number, line in enumerate(lines[start - 1 :], start):
            mark = has_comments and not first_line and _COMMENT.match(line)
            if mark and not is_missing(line.split(separator)[0].strip()):
                records.append(Record(number, _split(line[mark.end() :], separator), True))
            else:
                first_line = first_line or number
                yield _tidy(line, separator) + "\n"

    reader = csv.reader(uncommented(), delimiter=separator, skipinitialspace=True, strict=True)
    widest = 0
    try:
        for row in reader:
            # Judged as if all lines were this wide, so a huge table is refused at its first row.
            if len(row) > widest:
                check_shape(len(lines), widest := len(row))
            cells = [cell.strip(_PADDING) for cell in row]
            if any(cells):
                records.append(Record(first_line, cells))
            first_line = 0
    except csv.Error as error:
        raise ValueError(
            f"line {first_line} cannot be cut into cells ({error}): check its quotation marks, "
            f"or give {option('separator')} or {option('header')}"
        ) from None
    return records


def _tidy(line: str, separator: str) -> str:
    if separator == " ":
        line = line.replace("\t", " ").strip(" ")
        is_spaced = "± " in line or "/- " in line or "< " in line
        return _SPACE_IN_READING.sub(r"\1", line) if is_spaced else line
    # The strict reader, which catches unclosed quotes, allows no padding after a closing one.
    return re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line) if '" ' in line else line


def _split(line: str, separator: str) -> list[str]:
    reader = csv.reader([_tidy(line, separator)], delimiter=separator, skipinitialspace=True)
    try:
        return [cell.strip(_PADDING) for cell in next(reader)]
    except csv.Error:  # one cell longer than the csv module allows
        return [line]


def _split_tables(records: list[Record], lines: list[str]) -> dict[str, list[Record]]:
    """The tables by title or number. One starts at a title, or at a new header after a break."""
    comments = {at: lines[r.line - 1] for at, r in enumerate(records) if r.is_comment}
    starts = {m[1]: at for at, line in comments.items() if (m := _TABLE_TITLE.fullmatch(line))}
    if len(starts) < 2:
        headers: dict[tuple[str, ...], int] = {}
        for at, (line, names, _) in enumerate(records):
            if (at and records[at - 1].line == line - 1) or not all(map(is_word, names)):
                continue
            below = (record.cells for record in records[at + 1 : at + 1 + MIN_ROWS])
            n_rows = sum(len(cells) == len(names) and any(map(is_value, cells)) for cells in below)
            if len(names) > 1 and n_rows == MIN_ROWS:
                headers.setdefault(tuple(names), at)
        starts = {str(number): at for number, at in enumerate(headers.values() or [0], 1)}
    edges = pairwise([0, *list(starts.values())[1:], len(records)])
    return {name: records[start:end] for name, (start, end) in zip(starts, edges, strict=True)}

"""Weka's ARFF, dense or sparse.

scipy.io.arff refuses string attributes, sparse rows and labels outside ASCII, and keeps no line
numbers, so the format is read here.
"""

import re
from itertools import islice
from typing import NamedTuple

import pandas as pd

from perturb._messages import counted, named, quoted
from perturb.data.column import Reason
from perturb.data.table import Log, Table, check_shape

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_BEFORE_COMMENT = re.compile(rf"(?:(?<![^\s,{{])(?:{_QUOTED})|[^%]|(?<=[^\s,'\"}}])%)*+")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.I)
_WORD = re.compile(rf"{_QUOTED}|[^\s,]+")
_BETWEEN_COMMAS = re.compile(rf"\s*+({_QUOTED}|[^,]*?)\s*+(?:,|$)")
_WEIGHT = re.compile(r"(?<=[\s,}])\{\s*[\d.eE+-]+\s*\}$")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_EXCLUDED = {"string": Reason.TEXT, "date": Reason.DATES}


class _Attribute(NamedTuple):
    name: str
    kind: str
    categories: list[str]


def is_arff(lines: list[str]) -> bool:
    """Whether the first lines past the comments declare a relation or an attribute."""
    filled = (line.lstrip() for line in lines if line.strip() and line.lstrip()[0] not in "%#")
    return any(line.lower().startswith(("@relation", "@attribute")) for line in islice(filled, 5))


def read_arff(lines: list[str]) -> Table:
    """The attributes as columns. The last is the label by convention, if it is nominal."""
    texts = [_without_comment(line) for line in lines]
    marks = (at for at, text in enumerate(texts, 1) if text.lower().startswith("@data"))
    data_line = next(marks, len(lines))
    attributes = _read_attributes(texts[:data_line])
    rows = {at: text for at, text in enumerate(texts[data_line:], data_line + 1) if text}
    if not (rows and attributes):
        raise ValueError("the ARFF file has no attributes, or no rows after @data")
    check_shape(len(rows), len(attributes))
    weighted = [at for at, text in rows.items() if text.endswith("}") and _WEIGHT.search(text)]
    rows |= {at: _WEIGHT.sub("", rows[at]).rstrip(" \t,") for at in weighted}
    cells = [_read_row(text, at, attributes) for at, text in rows.items()]
    frame = pd.DataFrame(cells, list(rows), dtype=object)
    table = Table(frame, Log(["Read as ARFF."]))
    if weighted:
        table.log.warnings.append(f"The weights of {counted(len(weighted), 'row')} are not used.")
    for at, (name, kind, categories) in enumerate(attributes):
        table.excluded[at] = _EXCLUDED.get(kind)
        if not categories:
            continue
        frame[at] = frame[at].astype("category")
        if strays := sorted(set(frame[at].cat.categories) - {"", *categories}):
            table.log.warnings.append(
                f"The attribute {quoted(name)} holds values that it does not declare, each read as "
                f"a category: {named(strays)}."
            )
    frame.columns = pd.Index([attribute.name for attribute in attributes])
    table.label = len(attributes) - 1 if attributes[-1].categories else None
    return table


def _without_comment(line: str) -> str:
    before = _BEFORE_COMMENT.match(line) if "%" in line else None
    return (before[0] if before else line).strip()


def _read_attributes(texts: list[str]) -> list[_Attribute]:
    attributes = []
    for match in filter(None, map(_ATTRIBUTE.match, texts)):
        name, kind = _unquoted(match[1]), re.split(r"\s", match[2].lower())[0]
        if kind == "relational":
            raise ValueError(f"the ARFF attribute {quoted(name)} is relational: flatten it in Weka")
        values = _split(match[2][1:].removesuffix("}")) if kind.startswith("{") else []
        attributes.append(_Attribute(name, kind, list(map(_unquoted, values))))
    return attributes


def _read_row(text: str, line: int, attributes: list[_Attribute]) -> list[str]:
    if text.startswith("{"):
        # What a sparse row leaves out is 0, which for a nominal attribute is its first value.
        cells = [(attribute.categories or ["0"])[0] for attribute in attributes]
        words = _WORD.findall(text[1:].removesuffix("}"))
        indices = words[::2]
        if len(words) % 2 or not all(at.isdecimal() and int(at) < len(cells) for at in indices):
            raise ValueError(
                f"line {line} is no sparse row of {counted(len(cells), 'attribute')}, with an "
                "index from 0 before each value: mend that line"
            )
        for index, word in zip(indices, words[1::2], strict=True):
            cells[int(index)] = _unquoted(word)
        return cells
    words = _split(text)
    if len(words) < len(attributes) or any(words[len(attributes) :]):
        raise ValueError(
            f"line {line} has {counted(len(words), 'value')} but the file declares "
            f"{counted(len(attributes), 'attribute')}: mend that line"
        )
    words = words[: len(attributes)]
    return list(map(_unquoted, words)) if re.search("[?'\"]", text) else words


def _split(text: str) -> list[str]:
    """The values between commas, or between spaces where there are no commas."""
    if "'" not in text and '"' not in text:
        return [word.strip() for word in text.split("," if "," in text else None)]
    if "," in re.sub(_QUOTED, "", text):
        return _BETWEEN_COMMAS.findall(text)[:-1]
    return _WORD.findall(text)


def _unquoted(word: str) -> str:
    """A value's text, which is empty for the bare ``?`` that marks a missing value."""
    if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"":
        return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), word[1:-1]).strip()
    return "" if word == "?" else word

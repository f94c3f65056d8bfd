"""The text formats of machine learning: LIBSVM's, and Weka's ARFF, dense or sparse.

scipy.io.arff refuses string attributes, sparse rows and labels outside ASCII, and keeps no line
numbers, so ARFF is read here.
"""

import io
import re

import numpy as np
import pandas as pd

from perturb._messages import counted, option, quoted
from perturb.data.column import Reason
from perturb.data.table import MAX_COLUMNS, Table, check_shape

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_COMMENT = re.compile(rf"((?<![^\s,{{])(?:{_QUOTED}))|(?<![^\s,'\"}}])%.*")
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\w*)(?:\{{(.*?)\}}?$)?")
_WORD = re.compile(rf"{_QUOTED}|[^\s,]+")
_BETWEEN_COMMAS = re.compile(rf"\s*+({_QUOTED}|[^,]*?)\s*+(?:,|$)")
_WEIGHT = re.compile(r"(?<=[\s,}])\{\s*[\d.eE+-]+\s*\}$")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_EXCLUDED = {"string": Reason.TEXT, "date": Reason.DATES}


def read_libsvm(lines: list[str]) -> Table:
    """The label, and a column for each index."""
    from sklearn.datasets import load_svmlight_file

    rows = {at: line for at, line in enumerate(lines, 1) if line.partition("#")[0].strip()}
    try:
        X, y = load_svmlight_file(io.BytesIO("\n".join(rows.values()).encode()), zero_based=True)
    except OverflowError:
        raise ValueError(f"a LIBSVM index is past the limit of {MAX_COLUMNS:,} columns") from None
    except ValueError as error:
        raise ValueError(
            f"the file starts as LIBSVM but breaks its rules ({error}): mend it, or give "
            f"{option('separator')} if it is a plain table"
        ) from None
    first = 0 if (X.indices == 0).any() else 1
    check_shape(X.shape[0], X.shape[1] - first)
    names = ["label", *(f"feature {index}" for index in range(first, X.shape[1]))]
    return Table(pd.DataFrame(np.c_[y, X.toarray()[:, first:]], list(rows), names), label=0)


def read_arff(lines: list[str]) -> Table:
    """The attributes as columns. The last is the label by convention, if it is nominal."""
    texts = [(_COMMENT.sub(r"\1", line) if "%" in line else line).strip() for line in lines]
    start = next((at for at, x in enumerate(texts, 1) if x.lower().startswith("@data")), len(lines))
    attributes = [match.groups() for match in map(_ATTRIBUTE.match, texts[:start]) if match]
    rows = {at: text for at, text in enumerate(texts[start:], start + 1) if text}
    if not (rows and attributes):
        raise ValueError("the ARFF file has no attributes, or no rows after @data")
    check_shape(len(rows), len(attributes))
    weighted = [at for at, text in rows.items() if text.endswith("}") and _WEIGHT.search(text)]
    rows |= {at: _WEIGHT.sub("", rows[at]).rstrip(" \t,") for at in weighted}
    # What a sparse row leaves out is 0, which for a nominal attribute is its first value.
    zeros = [_split(values or "0")[0] for _, _, values in attributes]
    cells = [_read_row(text, at, zeros) for at, text in rows.items()]
    table = Table(pd.DataFrame(cells, list(rows), dtype=object))
    if weighted:
        table.warnings.append(f"The weights of {counted(len(weighted), 'row')} are not used.")
    for at, (name, kind, values) in enumerate(attributes):
        if kind.lower() == "relational":
            raise ValueError(f"the ARFF attribute {quoted(name)} is relational: flatten it in Weka")
        table.excluded[at], table.label = _EXCLUDED.get(kind.lower()), at if values else None
        if values:
            table.frame[at] = table.frame[at].astype("category")
    table.frame.columns = pd.Index([_unquoted(name) for name, _, _ in attributes])
    return table


def _read_row(text: str, line: int, zeros: list[str]) -> list[str]:
    if not text.startswith("{"):
        cells = _split(text)
        if len(cells) >= len(zeros) and not any(cells[len(zeros) :]):
            return cells[: len(zeros)]
        raise ValueError(f"line {line} has not one value for each of {len(zeros)} attributes")
    words = _WORD.findall(text[1:].removesuffix("}"))
    if len(words) % 2 or not all(at.isdecimal() and int(at) < len(zeros) for at in words[::2]):
        raise ValueError(f"line {line} is no sparse row, with an index from 0 before each value")
    given = dict(zip(map(int, words[::2]), map(_unquoted, words[1::2]), strict=True))
    return [given.get(at, zero) for at, zero in enumerate(zeros)]


def _split(text: str) -> list[str]:
    """The values between commas, or between spaces where there are no commas."""
    if "'" not in text and '"' not in text and "?" not in text:
        return [word.strip() for word in text.split("," if "," in text else None)]
    has_commas = "," in re.sub(_QUOTED, "", text)
    words = _BETWEEN_COMMAS.findall(text)[:-1] if has_commas else _WORD.findall(text)
    return list(map(_unquoted, words))


def _unquoted(word: str) -> str:
    """A value's text, which is empty for the bare ``?`` that marks a missing value."""
    if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"":
        return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), word[1:-1]).strip()
    return "" if word == "?" else word

"""LIBSVM's sparse text, through scikit-learn."""

import io
import re
from itertools import islice

import numpy as np
import pandas as pd

from perturb._messages import option
from perturb.data.table import MAX_COLUMNS, Log, Table, check_shape

_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_LABEL_ALONE = re.compile(rf"\s*(?:{_NUMBER}\s*)?(?:[#%].*)?")
_ROW = re.compile(rf"\s*{_NUMBER}(?:,\d+)*(?:\s+(?:qid|\d+):[^\s:,;|]+)+\s*(?:#.*)?")


def is_libsvm(lines: list[str]) -> bool:
    """Whether the first lines that hold more than a label have ``index:value`` pairs."""
    filled = (line for line in lines if not _LABEL_ALONE.fullmatch(line))
    return any(_ROW.fullmatch(line) for line in islice(filled, 5))


def read_libsvm(lines: list[str]) -> Table:
    """The label, and a column for each index."""
    from sklearn.datasets import load_svmlight_file

    rows = {at: line for at, line in enumerate(lines, 1) if line.partition("#")[0].strip()}
    try:
        X, y = load_svmlight_file(io.BytesIO("\n".join(rows.values()).encode()), zero_based=True)
    except OverflowError:
        raise ValueError(
            f"a LIBSVM index is past the limit of {MAX_COLUMNS:,} columns: renumber them"
        ) from None
    except ValueError as error:
        raise ValueError(
            f"the file starts as LIBSVM but breaks its rules ({error}): mend it, or give "
            f"{option('separator')} if it is a plain table"
        ) from None
    first = 0 if (X.indices == 0).any() else 1
    check_shape(X.shape[0], X.shape[1] - first)
    names = ["label", *(f"feature {index}" for index in range(first, X.shape[1]))]
    frame = pd.DataFrame(np.c_[y, X.toarray()[:, first:]], list(rows), names)
    return Table(frame, Log(["Read as LIBSVM."]), label=0)

"""The error columns of a data frame of numbers, read for the estimators as `read_table` would."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb.data.companions import KINDS, Companions, likely_errors, read_flags
from perturb.data.error_bars import scale_of
from perturb.data.formats.frames import from_frame
from perturb.data.matching import Matcher, Matches
from perturb.data.measurements import Reader, covariances
from perturb.data.options import Options
from perturb.data.table import Table


class Measured(NamedTuple):
    """A frame's features, as in `Measurements`."""

    values: Array
    sides: Array
    std: Array
    cov: Array | None  # (n, d, d), with 0 where `std` is NaN
    faults: list[str]  # negative errors and impossible correlations, which are read as NaN


def find_roles(frame: pd.DataFrame, **options: Any) -> tuple[dict[str, Any], list[str]]:
    """The ``"features"`` and the `Links` that these options give, as plain data; and warnings."""
    table = Table(frame, options=Options(**options))
    found, columns = Companions(table), table.columns
    links, describing = found.links, found.reasons
    if table.options.errors is None:  # then only the user's word makes a column an error bar
        links, table.warnings = {"limits": links["limits"]}, []
        kinds = KINDS["limits"], KINDS["correlations"]
        describing = {name: kind for name, kind in describing.items() if kind in kinds}
    features = [name for name in columns if name not in describing]
    found.advise(features)
    for (name,), bars in links.get("errors", {}).items():
        if (name,) not in links["percent"]:
            table.warnings += filter(None, [scale_of(columns[name], columns[bars[0]]).warning])
    return {"features": features, **links}, table.warnings


def read_measurements(frame: pd.DataFrame, roles: dict[str, Any]) -> Measured:
    """Read any frame that has the columns of these roles."""
    links = {kind: roles.get(kind, {}) for kind in KINDS}
    reader = Reader(Table(frame, options=Options(gaps="keep", decimal=".")), links, {})
    _, values, sides, std, rho = reader.read(roles["features"])
    pairs = dict(zip(links["correlations"], rho.T, strict=True))
    cov = covariances(np.nan_to_num(std), roles["features"], pairs) if pairs else None
    return Measured(values, sides, std, cov, reader.faults)


def numeric_flags(frame: pd.DataFrame, limits: Any) -> pd.DataFrame:
    """The frame with its flags of limits as 1, -1 and 0, since scikit-learn takes only numbers."""
    matches = Matcher(list(map(str, frame.columns))).resolve(limits, "limits")
    flags = from_frame(frame[[name for (name,) in matches.values()]].reset_index(drop=True), {})
    flags.frame.index = pd.RangeIndex(len(frame))
    return frame.assign(**{name: read_flags(column) for name, column in flags.columns.items()})


def suggest_errors(frame: pd.DataFrame) -> tuple[str, Matches] | None:
    """The value of `errors` that the columns' names suggest, and the pairs that it makes."""
    return likely_errors(Table(frame), list(frame.columns))

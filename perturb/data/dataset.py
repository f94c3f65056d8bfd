"""A table ready for a classifier, and the sets that ship with the package (see sets/README.md)."""

from dataclasses import dataclass
from importlib.resources import files

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import counted
from perturb._results import Tabular
from perturb.data.cells import LOWER, UPPER
from perturb.noise import GaussianNoise, gaussian_rows

CREDITS = {
    "wisconsin": "Breast Cancer Wisconsin (Original), by W. H. Wolberg (doi:10.24432/C5HP4Z)",
    "sonar": "Sonar, Mines vs. Rocks, by R. P. Gorman and T. Sejnowski (doi:10.24432/C5T01Q)",
    "ionosphere": (
        "Ionosphere, by V. Sigillito, S. Wing, L. Hutton and K. Baker (doi:10.24432/C5W01B)"
    ),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset(Tabular):
    """Rows, labels and error bars, from `read_table` or `load_dataset`.

    Attributes
    ----------
    X : array of shape (n, d)
        With ``gaps="keep"``, missing values and limits are NaN.
    y : array of shape (n,)
        Classes, as whole numbers or text; or floats if `regression` is true.
    feature_names : list of d str
        A one-hot feature is called ``column=category``.
    noise : GaussianNoise or None
        The error bars, if there are any: a standard deviation by value or, with correlations,
        a covariance by row. It is 0 at a missing value.
    target_noise : array of shape (n,), or None
        The standard deviation of each target, if the table gives error bars for it.
    label_name : str
        The column that `y` came from.
    row_numbers : array of shape (n,)
        The line on which each row starts, as an editor shows it, or its row in the sheet.
        The count starts at 1 and includes comments, titles, the header and blank lines.
        In a binary format or a table in memory, it is the row's position from 1.
    categorical : boolean array of shape (d,)
        True for one-hot features, which carry no noise.
    logarithmic : boolean array of shape (d,)
        True for features that were replaced by their logarithms.
    notes : list of str
        What was read, and what was left out and why.
    warnings : list of str
        What may make a study of these rows mislead.
    name : str
        The file's name, or the bundled set's.
    regression : bool
        Whether `y` is a numeric target, which `label_name` then names.
    groups, batches, ids : array of shape (n,), or None
        Each row's group, its batch and its id, as text. Rows of one group share a fold.
    group_name, batch_name, id_name : str or None
        The columns that they came from, or ``"identical rows"`` for groups of those.
    lower_limits, upper_limits : array of shape (n, d), or None
        With ``gaps="keep"``, the bound where a value is a limit, and NaN elsewhere. Both are None
        if there are no limits.
    """

    X: Array
    y: Array
    feature_names: list[str]
    noise: GaussianNoise | None
    label_name: str
    row_numbers: Array
    categorical: Array
    logarithmic: Array
    notes: list[str]
    warnings: list[str]
    name: str
    regression: bool = False
    target_noise: Array | None = None
    groups: Array | None = None
    group_name: str | None = None
    batches: Array | None = None
    batch_name: str | None = None
    ids: Array | None = None
    id_name: str | None = None
    lower_limits: Array | None = None
    upper_limits: Array | None = None

    def to_frame(self) -> pd.DataFrame:
        """Return the features and the label, indexed by row number."""
        index = pd.Index(self.row_numbers, name="row")
        frame = pd.DataFrame(self.X, columns=self.feature_names, index=index, copy=True)
        frame[self.label_name] = self.y
        return frame

    def to_stacked(self) -> Array:
        """Return [values | standard deviations | flags of limits], shape (n, 3d).

        It is what `Denoiser` and `PosteriorSVC` take with ``errors="stacked", limits="stacked"``.
        A limit's value is its bound. Correlations between errors are not carried.
        """
        std = np.sqrt(gaussian_rows(np.nan_to_num(self.X), self.noise).var)
        values, sides = values_and_sides(self)
        return np.hstack([values, np.broadcast_to(std, self.X.shape), sides])

    def __repr__(self) -> str:
        n, d = self.X.shape
        y = f"target {self.label_name!r}"
        if not self.regression:
            y = f"label {self.label_name!r} ({class_counts(self.y)})"
        size = f"{n} rows, {counted(d, 'feature')}"
        return f"Dataset({self.name!r}: {size}, {y}, noise={self.noise!r})"


def values_and_sides(data: Dataset) -> tuple[Array, Array]:
    """The values with each limit at its bound; and 1 at upper limits and -1 at lower ones."""
    values, sides = data.X.copy(), np.zeros(data.X.shape, dtype=np.int8)
    for side, bounds in ((LOWER, data.lower_limits), (UPPER, data.upper_limits)):
        if bounds is not None:
            is_limit = ~np.isnan(bounds)
            values[is_limit], sides[is_limit] = bounds[is_limit], side
    return values, sides


def rows_by_class(labels: Array) -> dict[str, int]:
    classes, counts = np.unique(labels, return_counts=True)
    return dict(zip(map(str, classes), counts.tolist(), strict=True))


def class_counts(labels: Array) -> str:
    """Say how many labels each class has: ``benign: 14, malignant: 2``."""
    return ", ".join(f"{name}: {count}" for name, count in rows_by_class(labels).items())


def describe_features(data: Dataset) -> pd.DataFrame:
    """Each feature's range and spread; and any median error bar and count of missing values."""
    X, is_missing = pd.DataFrame(data.X), np.isnan(data.X)
    features = {
        "feature": data.feature_names,
        "min": X.min(),
        "max": X.max(),
        "spread": X.std(ddof=0),
    }
    if data.noise is not None:
        std = np.sqrt(gaussian_rows(np.nan_to_num(data.X), data.noise).var)
        features["median_error"] = pd.DataFrame(np.where(is_missing, np.nan, std)).quantile(0.5)
    if is_missing.any():
        features["gaps"] = is_missing.sum(axis=0)
    return pd.DataFrame(features)


def load_dataset(name: str = "wisconsin") -> Dataset:
    """Load a bundled data set. Nothing is downloaded.

    Parameters
    ----------
    name : {"wisconsin", "sonar", "ionosphere"}
        The original Wisconsin breast cancer set (683 × 9), Sonar (208 × 60) or
        Ionosphere (351 × 34).

    Returns
    -------
    Dataset
        None of the sets has error bars, so ``.noise`` is None. ``.notes`` gives the credit, and
        ``.row_numbers`` the lines of the original file, which has no header.
    """
    if not isinstance(name, str) or name not in CREDITS:
        raise ValueError(
            f"name must be one of {', '.join(CREDITS)}, not {name!r}; for a file use read_table"
        )
    text = files("perturb.data").joinpath("sets", f"{name}.csv").read_text(encoding="utf-8")
    table = np.loadtxt(text.splitlines(), dtype=str, delimiter=",")
    header, values, labels = table[0].tolist(), table[1:, :-1], np.array(table[1:, -1].tolist())
    complete = (values != "").all(axis=1)
    notes = [f"{CREDITS[name]}, from the UCI Machine Learning Repository under CC BY 4.0."]
    if not complete.all():
        lost = labels[~complete]
        notes.append(f"Dropped {len(lost)} rows with a missing value ({class_counts(lost)}).")
    return Dataset(
        X=values[complete].astype(np.float64),
        y=labels[complete],
        feature_names=header[:-1],
        noise=None,
        label_name=header[-1],
        row_numbers=np.flatnonzero(complete) + 1,
        categorical=np.zeros(values.shape[1], dtype=bool),
        logarithmic=np.zeros(values.shape[1], dtype=bool),
        notes=notes,
        warnings=[],
        name=name,
    )

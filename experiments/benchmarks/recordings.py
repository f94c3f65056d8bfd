"""Real rows taken as the truth, and recorded with noise. A method is shown only the recording.

The held-back tables, on which no method was tuned, come from Debian's r-cran-dslabs,
r-cran-kernlab, r-cran-mlbench and r-cran-rrcov. Set R_LIBS if Debian did not install them.
"""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.preprocessing import StandardScaler

import perturb

R_LIBS = Path(os.environ.get("R_LIBS", "/usr/lib/R/site-library"))
# Each one's package, table, label and measurements.
R_TABLES = {
    "fish": ("rrcov", "fish", "Species", slice(0, 6)),
    "melon spectra": ("rrcov", "fruit", "cultivar", slice(1, None, 16)),
    "oil chemistry": ("rrcov", "olitos", "grp", slice(0, 25)),
    "plant chemistry": ("rrcov", "OsloTransect", "X.MAT", slice(13, None)),
    "glucose tests": ("rrcov", "diabetes", "group", slice(0, 5)),
    "soil": ("rrcov", "soil", "D", slice(2, None)),
    "satellite": ("mlbench", "Satellite", "classes", slice(0, 36)),
    "musk": ("kernlab", "musk", "Class", slice(0, 166, 6)),
}
HELD_BACK = ("olive oil", *R_TABLES)
GENERATED = ("clusters", "moons", "waves")
SHARP = ("plane", "ring", "bands")  # whose true classes do not overlap


@dataclass(frozen=True)
class Recording:
    """Rows of shape (n, d), in standard deviations of the true features."""

    truth: np.ndarray
    values: np.ndarray  # the truth plus noise
    std: np.ndarray  # each value's error bar
    y: np.ndarray

    @property
    def stacked(self):
        """[values | standard deviations], as ``errors="stacked"`` reads them."""
        return np.hstack([self.values, self.std])


@cache
def raw_table(name):
    """The rows in their own units, and their labels."""
    if name == "olive oil":
        table = pd.read_csv(R_LIBS / "dslabs/extdata/olive.csv", skiprows=1, header=None)
        return table.iloc[:, 4:].to_numpy(float), table[1].to_numpy(str)
    if name in R_TABLES:
        import rdata

        package, stem, label, columns = R_TABLES[name]
        path = R_LIBS / package / "data" / f"{stem}.rda"
        table = rdata.read_rda(path, default_encoding="ascii")[stem]
        X = table.iloc[:, columns].astype(float).dropna()
        return X.to_numpy(), table.loc[X.index, label].to_numpy(str)
    if name == "clusters":
        return datasets.make_classification(
            5000, 12, n_informative=6, n_redundant=4, n_classes=3, class_sep=1.5, random_state=0
        )
    if name == "moons":  # a curved sheet, seen by six instruments
        X, y = datasets.make_moons(5000, noise=0.15, random_state=0)
        return np.tanh((X - X.mean(axis=0)) @ np.random.default_rng(0).normal(size=(2, 6))), y
    if name == "waves":  # each class blends two of three bumps
        rng = np.random.default_rng(0)
        bumps = (6 - np.abs(np.arange(21) - np.array([[6], [10], [14]]))).clip(0)
        y, share = rng.integers(3, size=5000), rng.random((5000, 1))
        return share * bumps[y] + (1 - share) * bumps[(y + 1) % 3] + rng.normal(size=(5000, 21)), y
    if name in SHARP:
        X = np.random.default_rng(0).normal(size=(5000, {"plane": 5, "ring": 2, "bands": 3}[name]))
        index = np.hypot(*X.T) - 1.2 if name == "ring" else X[:, 0] - 0.7 * X[:, 1] + 0.3
        return X, np.digitize(index, [-0.5, 0.8] if name == "bands" else [0.0])
    bundled = perturb.load_dataset(name)
    return np.asarray(bundled.X, dtype=float), np.asarray(bundled.y)


def true_rows(name, rng, rows=600):
    """Up to `rows` rows in random order, standardised, and their labels as 0, 1, ..."""
    X, y = raw_table(name)
    chosen = rng.permutation(len(y))[:rows]
    X, y = X[chosen], y[chosen]
    varying = X[:, np.ptp(X, axis=0) > 0]
    return StandardScaler().fit_transform(varying), np.unique(y, return_inverse=True)[1]


def record_rows(name, level, *, uneven=False, seed=0, rows=600):
    """Record a data set with error bars of `level`, times lognormal(0, 1) a value if `uneven`."""
    rng = np.random.default_rng([seed, *name.encode()])
    truth, y = true_rows(name, rng, rows)
    white = rng.standard_normal(truth.shape)
    std = level * (rng.lognormal(size=truth.shape) if uneven else np.ones(truth.shape))
    return Recording(truth, truth + std * white, std, y)

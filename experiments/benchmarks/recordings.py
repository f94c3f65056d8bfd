"""Real rows taken as the truth, and recorded with noise. A method is shown only the recording."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from prediction_cases import load
from sklearn import datasets
from sklearn.preprocessing import StandardScaler

REAL = ("wisconsin", "sonar", "ionosphere", "cancer", "wine", "spam", "digits", "iris", "diabetes")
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
def _table(name):
    if name == "iris":
        return datasets.load_iris(return_X_y=True)
    if name == "diabetes":
        X, progress = datasets.load_diabetes(return_X_y=True)
        return X, progress > np.median(progress)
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
    return load(name)


def true_rows(name, rng, rows=600):
    """Up to `rows` rows in random order, standardised, and their labels as 0, 1, ..."""
    X, y = _table(name)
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

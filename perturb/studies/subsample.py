"""A stratified random sample of a large table's rows, in whole groups."""

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._parallel import stream

_MIN_CLASS_ROWS, _MIN_CLASS_GROUPS = 25, 5  # so that a rare class can still be split into folds


def subsample(
    y: Array,
    count: int,
    seed: int,
    *,
    has_classes: bool = True,
    groups: Array | None = None,
    min_rows: int = _MIN_CLASS_ROWS,
    min_groups: int = _MIN_CLASS_GROUPS,
) -> Array:
    """The positions of about `count` random rows, or of all if that is fewer.

    Groups stay whole, and classes in proportion. Each class keeps `min_rows` and `min_groups`.
    """
    if len(y) <= count:
        return np.arange(len(y))
    rng, strata = stream(seed, count), _strata(y, groups) if has_classes else np.zeros(len(y))
    picks = []
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        share = max(round(count * len(rows) / len(y)), min_rows)
        if groups is None:
            picks.append(rng.permutation(rows)[:share])
            continue
        _, codes, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
        order = rng.permutation(len(sizes))
        enough = max(int(np.searchsorted(sizes[order].cumsum(), share)) + 1, min_groups)
        picks.append(rows[np.isin(codes, order[:enough])])
    return np.sort(np.concatenate(picks))


def _strata(y: Array, groups: Array | None) -> Array:
    """A number for each row's class. A group goes by its rarest class."""
    _, classes, sizes = np.unique(y, return_inverse=True, return_counts=True)
    if groups is None:
        return classes
    ranks = sizes.argsort(kind="stable").argsort()[classes]
    return pd.Series(ranks).groupby(groups).transform("min").to_numpy()

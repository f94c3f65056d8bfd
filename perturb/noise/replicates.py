"""The size of the noise, from the scatter between replicates of each object."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perturb._checks import Array

_MIN_DEVIANCE = 4.0  # by which a percentage must fit better than a standard deviation


class ReplicateScatter(NamedTuple):
    """The noise in one row, pooled over the objects. Each field has shape (d,)."""

    std: Array
    relative: Array  # the coefficient of variation
    is_relative: Array  # whether that fits better


def replicate_scatter(X: ArrayLike, groups: ArrayLike) -> ReplicateScatter:
    """Rows of equal `groups` measure one object. Missing values and lone rows are passed over."""
    frame, names = pd.DataFrame(X).astype(float), np.asarray(groups)
    if names.shape != (len(frame),):
        raise ValueError(
            f"groups must name one object for each of {len(frame)} rows, not {names.shape}"
        )
    if np.isinf(frame.to_numpy()).any():
        raise ValueError("X has an infinite value: use NaN for a missing one")
    objects = frame.groupby(names)
    counts, means, variances = (
        objects.agg(how).fillna(0).to_numpy() for how in ("count", "mean", "var")
    )
    freedom = (counts - 1).clip(0)
    if not (totals := freedom.sum(axis=0)).all():
        raise ValueError(
            f"no object has two values of feature {frame.columns[totals.argmin()]!r}, so its noise "
            "cannot be estimated: name the column that replicates share, or state the noise"
        )
    # The second term takes out the bias that comes of dividing by a noisy mean.
    squares = means**2 + 3 * freedom / (counts + 1) * variances / counts.clip(1)
    squares = np.where(squares > 0, squares, np.nan)
    variance = (freedom * variances).sum(axis=0) / totals
    freedom = freedom * ~np.isnan(squares)  # a percentage says nothing of an object that is 0
    relative = np.nansum(freedom * variances / squares, axis=0) / freedom.sum(axis=0).clip(1)
    ratios = relative * squares / np.where(variance > 0, variance, np.nan)
    deviance = np.nansum(freedom * np.log(ratios), axis=0)
    return ReplicateScatter(np.sqrt(variance), np.sqrt(relative), deviance < -_MIN_DEVIANCE)

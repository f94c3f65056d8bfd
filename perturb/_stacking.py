"""Many small Gram matrices from few calls of a kernel."""

from collections.abc import Callable

import numpy as np

from perturb._checks import Array

_STACKED_ROWS = 64  # fewer rows than this cost more in calls than in arithmetic


def gram_of_each(gram: Callable[[Array, Array], Array], left: Array, right: Array) -> Array:
    """The Gram matrix of each draw, shape (draws, n, m), from copies of shape (draws, rows, d)."""
    (draws, n, d), m = left.shape, right.shape[1]
    step = max(_STACKED_ROWS // max(n, m), 1)
    values = np.empty((draws, n, m))
    for start in range(0, draws, step):
        x = left[start : start + step].reshape(-1, d)
        y = x if right is left else right[start : start + step].reshape(-1, d)
        stacked = gram(x, y).reshape(len(x) // n, n, -1, m)
        values[start : start + step] = np.einsum("titj->tij", stacked)
    return values

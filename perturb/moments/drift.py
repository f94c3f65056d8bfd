"""How far noise moves a Gram matrix, in bounded memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import starmap

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import norm

from perturb._checks import Array
from perturb._parallel import stream
from perturb.expectations.base import Expectations
from perturb.expectations.memory import TILE, tiles, within_floats
from perturb.kernels.base import Kernel, expectations_of
from perturb.moments.entries import Entries
from perturb.moments.gram import as_sides
from perturb.noise import NoiseLike, NoisyRows

_BLOCK = 16 * TILE
MIN_DRAWS, MAX_DRAWS, MAX_DRAWN_VALUES = 32, 256, 1 << 24


@dataclass(frozen=True)
class GramDrift:
    """The size of the change from the clean Gram matrix K to the noisy one K'.

    Attributes
    ----------
    bias : float
        |E K' − K|, in the Frobenius norm.
    fluctuation : float
        The root of the sum of the entries' variances.
    relative : float
        sqrt(bias² + fluctuation²) / |K|, the root mean square of |K' − K| / |K|.
    method : str
        "exact", "quadrature" or "monte-carlo".
    """

    bias: float
    fluctuation: float
    relative: float
    method: str


def gram_drift(kernel: Kernel, X: ArrayLike, noise: NoiseLike) -> GramDrift:
    """Say how far noise moves the Gram matrix, with no n-by-n array in memory.

    For the clean matrix K and the noisy one K', E |K' − K|² = bias² + fluctuation².

    Parameters
    ----------
    kernel : kernel
        One of perturb's, one of scikit-learn's Gaussian-process kernels, or a function ``k(X, Y)``.
    X : array of shape (n, d)
        The true rows.
    noise : noise, or a standard deviation
        The noise to add, in the units of `X`, of any kind that `gram_moments` takes.

    Returns
    -------
    GramDrift
    """
    expectations, (rows, _) = expectations_of(kernel), as_sides(X, noise)
    if Entries(expectations, rows, rows).rules or not rows.has_random_terms:
        return drift_of(expectations, rows, rows)
    # A function may tie rows of different blocks together, so all blocks read one set of draws.
    count = min(max(MAX_DRAWN_VALUES // rows.X.size, MIN_DRAWS), MAX_DRAWS)
    draws = rows.sample(stream(0, 0), count)
    return sampled_drift_of(expectations.value, rows.X, rows.X, draws, draws)


def drift_of(expectations: Expectations, a: NoisyRows, b: NoisyRows) -> GramDrift:
    """The drift of the matrix of checked rows `a` against `b`, which may be `a`."""

    def norms(i: slice, j: slice) -> Array:
        x = a[i]
        block = Entries(expectations, x, x if a is b and i == j else b[j])
        matrices = expectations.value(x.X, block.b.X), block.matrix("drift")
        # On a vector SciPy calls BLAS, which scales the squares to keep them within the floats.
        found = [norm(matrix.ravel(), check_finite=False) for matrix in matrices]
        copies = 2 if a is b and i != j else 1  # for its mirror image
        return copies**0.5 * np.array([*found, block.matrix("variance").sum() ** 0.5])

    blocks = starmap(norms, tiles(len(a), len(b), _BLOCK, upper=a is b))
    return _summarise(Entries(expectations, a, b).method, blocks)


def sampled_drift_of(
    value: Callable[[Array, Array], Array], X: Array, Y: Array, X_draws: Array, Y_draws: Array
) -> GramDrift:
    """The drift of k(X, Y), estimated from noisy copies of both, of shape (draws, rows, d)."""
    count, squares = len(X_draws), np.zeros(3)
    for i, j in tiles(len(X), len(Y), TILE // 4):
        is_own = X_draws is Y_draws and i == j  # a white term needs one array twice
        sides = [(a[i], b[j]) for a, b in [(X, Y), *zip(X_draws, Y_draws, strict=True)]]
        values = np.array([value(a, a if is_own else b) for a, b in sides])
        clean, changes = values[0], values[1:]
        changes -= clean
        variance = changes.var(axis=0, ddof=1).sum()
        squares += np.sum(clean**2), np.sum(changes.mean(axis=0) ** 2) - variance / count, variance
    return _summarise("monte-carlo", iter([np.sqrt(squares.clip(0))]))


def _summarise(method: str, blocks: Iterator[Array]) -> GramDrift:
    norms = within_floats(lambda: reduce(np.hypot, blocks), "the Gram matrix's drift")
    clean, bias, fluctuation = norms.tolist()
    change = math.hypot(bias, fluctuation)
    relative = change / clean if clean else math.inf if change else 0.0
    return GramDrift(bias, fluctuation, relative, method)

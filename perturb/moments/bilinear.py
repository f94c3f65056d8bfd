"""log E exp(u·v) for independent u ~ N(x, A) and v ~ N(y, B), at many pairs at once:

    xᵀ(I − BA)⁻¹y + ½ xᵀ(I − BA)⁻¹Bx + ½ yᵀ(I − AB)⁻¹Ay − ½ log det(I − BA).

The formula is algebra, so it also holds where A and B are not covariances. With −Σ it gives the
unbiased polynomial kernels, and `hoeffding` reads the covariance of two entries from it.

Vectors have shape (..., blocks, w, 1) and matrices (..., blocks, w, w). Uncorrelated noise is d
blocks of width 1, and correlated noise one block of width d, so the same lines serve both.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from perturb._checks import Array
from perturb.noise import NoisyRows

# A power series in two variables, by its exponents. Terms that are 0 are left out.
Series: TypeAlias = dict[tuple[int, int], Array]

_SMALL_TRACE = 1e-8  # below it, the trace is a better −log det(I − M) than rounding leaves


def in_blocks(rows: NoisyRows, *, correlated: bool) -> tuple[Array, Array]:
    """The rows as vectors, and their covariances as matrices."""
    if correlated:
        return rows.X[:, None, :, None], rows.covariances()[:, None]
    return rows.X[..., None, None], rows.var[..., None, None]


def product(left: Array, right: Array) -> Array:
    """left @ right."""
    return left * right if left.shape[-1] == 1 else left @ right


def inner(left: Array, right: Array) -> Array:
    """The sum of the products of the elements, for leading axes that broadcast to (n, m)."""
    left, right = (side.reshape(*side.shape[:2], -1) for side in (left, right))
    if left.shape[1] == right.shape[0] == 1:
        return left[:, 0] @ right[0].T
    return np.einsum("ijk,ijk->ij", left, right)


def resolvent(matrix: Array) -> tuple[Array, Array]:
    """(I − M)⁻¹, and −log det(I − M), for real eigenvalues of one sign that are below 1."""
    if matrix.shape[-1] == 1:
        return 1 / (1 - matrix), -np.log1p(-matrix).sum(axis=(-3, -2, -1))
    rest, trace = np.eye(matrix.shape[-1]) - matrix, np.einsum("...bii->...", matrix)
    logarithm = -np.linalg.slogdet(rest).logabsdet[..., 0]
    return np.linalg.inv(rest), np.where(np.abs(trace) < _SMALL_TRACE, trace, logarithm)


def squared_distances(x: Array, y: Array, metric: Array) -> Array:
    """(x − y)ᵀ metric (x − y), shape (n, m), for x that leads with (n, 1) and y with (1, m)."""
    if metric.shape[:-3] not in ((1,), (1, 1)):
        return inner(x - y, product(metric, x - y))
    values, axes = np.linalg.eigh(metric)
    root = np.sqrt(values.clip(0))[..., None] * axes.mT
    points = (product(root, side - x[:1]).reshape(-1, x[0].size) for side in (x, y))
    return cdist(*points, "sqeuclidean")


def rbf_scale(rates: float | Array, like: Array) -> Array:
    """2 √(rates_k rates_l), in the blocks of the matrices `like`: it turns Σ into 2γΣ."""
    blocks, width = like.shape[-3:-1]
    root = np.sqrt(2 * np.broadcast_to(rates, blocks * width)).reshape(blocks, width, 1)
    return root * root.mT


def log_mgf(x: Array, A: Array, y: Array, B: Array) -> Array:
    """The formula, shape (n, m), for x and A that lead with (n, 1), and y and B with (1, m)."""
    inverse, logarithm = resolvent(product(B, A))
    left, right = product(inverse, y + product(B, x) / 2), product(inverse, y)
    return inner(x, left) + (inner(product(A, y), right) + logarithm) / 2


def log_mgf_series(x: Series, A: Series, y: Series, B: Series, order: int) -> Series:
    """The same for power series, up to `order` in each variable. BA must have no constant term."""

    def times(left: Series, right: Series, multiply: Callable[..., Array] = product) -> Series:
        found: Series = {}
        for (r, s), first in left.items():
            for (t, u), second in right.items():
                if max(key := (r + t, s + u)) <= order:
                    term = multiply(first, second)
                    found[key] = found[key] + term if key in found else term
        return found

    total: Series = {}
    u, v, power = x, y, B  # (AB)ᵏx, (BA)ᵏy and (BA)ᵏB
    for k in range(order):
        Bu, Av = times(B, u), times(A, v)
        for share, left, right in (1, u, y), (0.5, x, Bu), (0.5, Av, y), (0.5 / (k + 1), A, power):
            for key, term in times(left, right, inner).items():
                total[key] = total.get(key, 0) + share * term
        u, v, power = times(A, Bu), times(B, Av), times(times(power, A), B)
    return total

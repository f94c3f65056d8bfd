"""A polynomial kernel's moments by Gauss rules, as a reference for the closed forms.

Nothing here knows a formula for a moment: a kernel is only ever evaluated.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from perturb._checks import Array
from perturb.noise import NoisyRows

_HELD_NODES = 2**18  # of all the entries that are worked on at once


def polynomial_moments(
    kernel: Callable[[Array, Array], Array],
    degree: int,
    sides: list[NoisyRows],
    i: Array,
    j: Array,
    *,
    radial: bool,
) -> Array:
    """The mean, variance and typical deviation of entries (i, j), shape (3, entries).

    The kernel is a polynomial in the squared distance or the inner product. A Gauss rule of
    degree + 1 nodes for that statistic averages its square exactly, however heavy its tails.
    """
    moments = np.empty((3, len(i)))
    held = max(rows.var.shape[1] ** (1 + rows.is_correlated) for rows in sides)
    step = _HELD_NODES // max((degree + 1) ** 2, held) + 1
    for one_draw in (False, True):
        entries = np.flatnonzero(((i == j) & (len(sides) == 1)) == one_draw)
        for start in range(0, len(entries), step):
            part = entries[start : start + step]
            a, b = sides[0][i[part]], sides[-1][j[part]]
            if radial:
                a = b = a.plus_noise(b).around(a.X - b.X)
            nodes, weights = _inner_product_rule(a, b, degree + 1, one_draw=one_draw or radial)
            points = np.sqrt(nodes.clip(0)) if radial else nodes
            values = kernel(points.reshape(-1, 1), np.full((1, 1), 0.0 if radial else 1.0))
            mean = np.vecdot(weights, values.reshape(nodes.shape))
            sizes = np.abs(values.reshape(nodes.shape) - mean[:, None])
            moments[:, part] = mean, np.vecdot(weights * sizes, sizes), np.vecdot(weights, sizes)
    return moments


def _inner_product_rule(
    a: NoisyRows, b: NoisyRows, size: int, *, one_draw: bool
) -> tuple[Array, Array]:
    """Nodes and weights, each (rows, size), for a_i·b_i. With `one_draw`, b is a itself.

    Along paired axes the noise adds independent terms ρ z z' + α z + β z'. Each has a Gauss–Hermite
    grid, and the rule for a sum is made from the rules for its parts.
    """
    if a.is_correlated or b.is_correlated:
        u, rho, vt = np.linalg.svd(a.root.mT @ b.root)
        alpha, beta = (b.X[:, None] @ a.root @ u)[:, 0], (a.X[:, None] @ b.root @ vt.mT)[:, 0]
    else:
        left, right = np.sqrt(a.var), np.sqrt(b.var)
        rho, alpha, beta = left * right, left * b.X, right * a.X
    z, shares = hermegauss(2 * size if one_draw else size)
    other, shares = z, shares / shares.sum()
    if not one_draw:
        z, other, shares = z.repeat(size), np.tile(z, size), np.outer(shares, shares).ravel()
    nodes, weights = np.zeros((len(a), 1)), np.ones((len(a), 1))
    for k in range(a.X.shape[1]):
        grid = rho[:, [k]] * z * other + alpha[:, [k]] * z + beta[:, [k]] * other
        term, term_weights = _gauss_rule(grid, shares, size)
        sums = (nodes[:, :, None] + term[:, None]).reshape(len(a), -1)
        products = (weights[:, :, None] * term_weights[:, None]).reshape(len(a), -1)
        nodes, weights = _gauss_rule(sums, products, size)
    return np.vecdot(a.X, b.X)[:, None] + nodes, weights


def _gauss_rule(nodes: Array, weights: Array, size: int) -> tuple[Array, Array]:
    """Rules of `size` nodes with the first 2 size − 1 moments of longer ones (Golub and Welsch)."""
    unit = np.abs(nodes).max(axis=1, keepdims=True)
    nodes = nodes / np.where(unit > 0, unit, 1)
    jacobi = np.zeros((len(nodes), size + 1, size + 1))
    previous, vector = np.zeros_like(nodes), np.sqrt(weights)
    for k in range(size):  # Lanczos's recurrence for the orthogonal polynomials
        following = nodes * vector - jacobi[:, k, k - 1, None] * previous
        jacobi[:, k, k] = np.vecdot(following, vector)
        following -= jacobi[:, k, k, None] * vector
        jacobi[:, k + 1, k] = np.sqrt(np.vecdot(following, following))
        length = jacobi[:, k + 1, k, None]
        previous, vector = vector, following / np.where(length > 0, length, 1)
    roots, vectors = np.linalg.eigh(jacobi[:, :size, :size])
    return unit * roots, vectors[:, 0] ** 2

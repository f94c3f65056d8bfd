"""Fixed standard normal points, which stand in for random draws with less error.

Every design comes in antithetic pairs z, −z, so it averages any odd function exactly.
`NoisyRows.copies` turns its points into noisy copies of the rows.
"""

from itertools import product

import numpy as np
from scipy.special import gammaincinv, ndtri

from perturb._checks import Array
from perturb._parallel import stream

_GRID_SIDES = {1: 1001, 2: 81, 3: 25}
_SOBOL_POWER = 12


def antithetic(half: Array) -> Array:
    """Follow each point along the first axis by its mirror image."""
    return np.stack([half, -half], axis=1).reshape(2 * len(half), *half.shape[1:])


def latin_hypercube(count: int, shifts: Array) -> Array:
    """An even `count` of points for each of n rows, shape (count, n, d), for means of any function.

    Each row moves the hypercube by its own uniform `shifts`, shape (n, d), so every point is a
    fair draw and the rows' errors are independent.
    """
    half = count // 2
    strata = stream(0, 7).permuted(np.tile(np.arange(half)[:, None], shifts.shape[1]), axis=0)
    uniform = strata[:, None, :] / half + shifts
    uniform -= uniform >= 1
    return antithetic(ndtri(uniform.clip(1e-12)))


def spherical_radial(count: int, n: int, d: int) -> Array:
    """An even `count` of points for each of n rows, shape (count, n, d), for covariances.

    A row's directions are orthogonal as far as d allows, and its lengths come one from each slice
    of their distribution. Rows get different sets, so that errors cancel in a sum over rows.
    """
    rng, half = np.random.default_rng(0), count // 2
    width = min(d, half)
    frames, triangles = np.linalg.qr(rng.standard_normal((n, -(-half // width), d, width)))
    frames *= np.sign(np.diagonal(triangles, axis1=-2, axis2=-1))[..., None, :]
    directions = frames.mT.reshape(n, -1, d)[:, :half]
    slices = rng.permuted(np.tile(np.arange(half), (n, 1)), axis=1)
    within = (rng.permutation(n)[:, None] + 0.5) / n
    lengths = np.sqrt(2 * gammaincinv(d / 2, (slices + within) / half))
    return antithetic((directions * lengths[..., None]).swapaxes(0, 1))


def cubature(d: int) -> tuple[Array, Array]:
    """Thousands of points, shape (points, d), and weights (rules, points) for a mean over one row.

    The rules share out the points, so their average is precise and their spread shows its error.
    The points are a grid while that is affordable, and after that Sobol points, adjusted to give
    each rule exactly the right covariance.
    """
    if d in _GRID_SIDES:
        grid = np.array(list(product(np.linspace(-7, 7, _GRID_SIDES[d]), repeat=d)))
        (inside,) = np.nonzero(np.linalg.norm(grid, axis=1) <= 7)
        weights = np.exp(-(grid[inside] ** 2).sum(axis=1) / 2) * np.eye(2)[:, inside % 2]
        return grid[inside], weights / weights.sum(axis=1, keepdims=True)
    from scipy.stats import qmc  # slow to import, and rarely needed

    power, count = max(_SOBOL_POWER, d.bit_length() + 2), 8 if d <= 256 else 2
    parts = ndtri(qmc.Sobol(d, seed=0).random_base2(power) + 2.0**-31).reshape(count, -1, d)
    size = parts.shape[1]
    parts = np.linalg.solve(np.linalg.cholesky(parts.mT @ parts / size), parts.mT).mT
    return antithetic(parts.reshape(-1, d)), np.eye(count).repeat(2 * size, axis=1) / (2 * size)

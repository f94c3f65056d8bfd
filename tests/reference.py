"""Moments by direct numerical integration, as a reference for the closed forms.

Nothing here knows a formula for a moment: a kernel is only ever evaluated.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.legendre import leggauss
from scipy.stats import ncx2

from perturb._checks import Array

_MAX_NODES = 5000  # a pair of rows takes the square of this
_PANELS = 60
_REACH = 12.0  # standard deviations: the density beyond is below 1e-31


class HermiteGram:
    """Moments of k(x_i', x_j') by a Gauss–Hermite grid round each row.

    It converges quickly for smooth kernels in a few dimensions, and is exact for polynomials.

    Parameters
    ----------
    kernel : callable
        Gives the Gram matrix of two arrays of rows.
    X : array of shape (n, d)
    covariances : array of shape (n, d, d)
    order : int
        Nodes along each noisy axis.
    """

    def __init__(
        self, kernel: Callable[[Array, Array], Array], X: Array, covariances: Array, *, order: int
    ) -> None:
        self._kernel = kernel
        self._grids = [_grid(x, cov, order) for x, cov in zip(X, covariances, strict=True)]

    def _values(self, i: int, j: int) -> tuple[Array, Array]:
        """Entry (i, j) with its weights. Axis 0 runs over row i's nodes, axis 1 over row j's."""
        (left, first), (right, second) = self._grids[i], self._grids[j]
        values = self._kernel(left, right)
        if i == j:
            return values.diagonal()[:, None], first[:, None]
        return values, np.outer(first, second)

    def mean(self, i: int, j: int) -> float:
        """E K'[i, j]."""
        return float(np.vdot(*self._values(i, j)))

    def _centred(self, i: int, j: int) -> tuple[Array, Array]:
        values, weights = self._values(i, j)
        return values - np.vdot(values, weights), weights

    def covariance(self, i: int, j: int, k: int, l: int) -> float:  # noqa: E741
        """Cov(K'[i, j], K'[k, l]) for a symmetric kernel."""
        if {i, j} == {k, l}:
            deviations, weights = self._centred(i, j)
            return float(np.vdot(deviations**2, weights))
        total = 0.0
        for shared in {i, j} & {k, l}:
            # Given the shared row's draw, the two entries are independent.
            first, second = (
                np.multiply(*self._centred(shared, other - shared)).sum(axis=1)
                for other in (i + j, k + l)
            )
            total += float((first * second / self._grids[shared][1]).sum())
        return total


def _noisy_axes(cov: Array) -> tuple[Array, Array]:
    variances, axes = np.linalg.eigh(cov)
    noisy = variances > 1e-14 * variances[-1]
    return np.sqrt(variances[noisy]), axes[:, noisy]


def _grid(x: Array, cov: Array, order: int) -> tuple[Array, Array]:
    std, axes = _noisy_axes(cov)
    if order ** len(std) > _MAX_NODES:
        raise ValueError(f"order {order} on {len(std)} noisy axes is too many nodes: lower it")
    nodes, weights = hermegauss(order)
    picks = np.array(list(product(range(order), repeat=len(std))), dtype=int)
    return x + nodes[picks] * std @ axes.T, (weights / weights.sum())[picks].prod(axis=1)


def radial_moments(
    profile: Callable[[Array], Array], delta: Array, cov: Array
) -> tuple[float, float]:
    """The mean and variance of profile(|g|) for g ~ N(delta, cov), by quadrature over the radius.

    A kink at distance 0, such as Matérn's, is then at an end of the range and costs no accuracy.
    The noise must be isotropic on its noisy axes, or have at most two of them.
    """
    std, axes = _noisy_axes(cov)
    along = delta @ axes
    aside = np.linalg.norm(delta - axes @ along)
    if not len(std):
        return float(profile(np.array([aside]))[0]), 0.0
    centre, reach = np.linalg.norm(along), (_REACH + len(std) ** 0.5) * std.max()
    edges = np.linspace(max(centre - reach, 0.0), centre + reach, _PANELS)
    # The first panel is halved again and again, which resolves any power of the radius.
    edges = np.r_[
        edges[0], edges[0] + (edges[1] - edges[0]) * 0.5 ** np.arange(30, 0, -1), edges[1:]
    ]
    nodes, shares = leggauss(10)
    halves = np.diff(edges)[:, None] / 2
    radii = (edges[:-1, None] + halves * (nodes + 1)).ravel()
    weights = (halves * shares).ravel() * _radius_density(radii, along, std)
    values = profile(np.hypot(radii, aside))
    mean = weights @ values
    return float(mean), float(weights @ (values - mean) ** 2)


def _radius_density(radii: Array, along: Array, std: Array) -> Array:
    """The density of |N(along, diag std²)|."""
    if np.allclose(std, std[0], rtol=1e-12, atol=0):
        squares, centrality = (radii / std[0]) ** 2, along @ along / std[0] ** 2
        return 2 * radii / std[0] ** 2 * ncx2.pdf(squares, len(std), centrality)
    if len(std) > 2:
        raise ValueError("cov must be isotropic on its noisy axes, or have at most two of them")
    angles = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    across = (np.outer(radii, np.cos(angles)) - along[0]) / std[0]
    up = (np.outer(radii, np.sin(angles)) - along[1]) / std[1]
    return radii * np.exp(-(across**2 + up**2) / 2).mean(axis=1) / std.prod()

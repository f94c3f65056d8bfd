"""How the fluctuation F = K' − E K' couples a matrix's eigenvectors, estimated from its mean."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from perturb._checks import Array
from perturb.moments.gram import GramMoments

_STEP = 0.1  # in standard deviations, the scale on which the noise has smoothed the mean


class Fluctuation(NamedTuple):
    """Variances for orthonormal vectors u_l, the first p of them leading, and a matrix W."""

    couplings: Array  # Var(u_lᵀ F u_k), shape (vectors, p)
    totals: Array  # E |F u_k|², shape (p,)
    overlap: float  # Var <W, F>


def fluctuation_of(moments: GramMoments, vectors: Array, p: int, weights: Array) -> Fluctuation:
    """Estimate how F couples the columns of `vectors`, and how it overlaps symmetric `weights`.

    Write row i's noise as Σ_a z_ia r_ia with z standard normal. F is expanded in Hermite
    polynomials of z, which needs none of its n⁴ covariances. The coefficients of z_ia and
    (z_ia² − 1)/√2 are derivatives of the mean along r_ia, and carry the correlation of entries that
    share a row. Whatever variance they leave is treated as independent between entries, which
    makes the results estimates.
    """
    leading = vectors[:, :p]
    couplings, totals, overlap = np.zeros((vectors.shape[1], p)), np.zeros(p), 0.0
    explained = np.zeros_like(moments.variance)
    for G in _coefficients(moments):
        pushed = G @ vectors
        ahead = pushed[:, :p]
        couplings += (vectors**2).T @ ahead**2 + (pushed**2).T @ leading**2
        couplings += 2 * (vectors * pushed).T @ (leading * ahead)
        overlap += 4 * np.square(np.einsum("ij,ij->i", weights, G)).sum()
        totals += (ahead**2).sum(axis=0) + 2 * G.diagonal() @ (ahead * leading)
        totals += np.einsum("ij,ij->i", G, G) @ leading**2
        explained += G**2

    explained += explained.T + np.diag(2 * explained.diagonal())
    rest = (moments.variance - explained).clip(0)
    totals += rest.sum(axis=0) @ leading**2
    np.fill_diagonal(rest, rest.diagonal() / 2)  # the sums below count each entry with its mirror
    couplings += (vectors**2).T @ rest @ leading**2
    for k, vector in enumerate(leading.T):
        products = vectors * vector[:, None]
        couplings[:, k] += np.einsum("il,il->l", products, rest @ products)
    return Fluctuation(couplings.clip(0), totals, overlap + 2 * float(np.vdot(weights**2, rest)))


def _coefficients(moments: GramMoments) -> Iterator[Array]:
    """Matrices G such that F holds Σ_i ξ_i (e_i G_iᵀ + G_i e_iᵀ), the ξ uncorrelated and unit."""
    expectations, rows = moments._entries.kernel, moments._entries.a
    mean = expectations.matrix(rows, rows, "mean")  # if it is sampled, on the same draws as below
    for axis in np.eye(rows.X.shape[1]):
        step = _STEP * rows.colour(np.broadcast_to(axis, rows.X.shape))
        if not step.any():
            continue
        changes = []
        for sign in (1, -1):
            moved = rows.around(rows.X + sign * step)
            change = expectations.pairs(moved, rows).mean - mean
            np.fill_diagonal(change, (expectations.diagonal(moved).mean - mean.diagonal()) / 2)
            changes.append(change)
        yield (changes[0] - changes[1]) / (2 * _STEP)
        yield (changes[0] + changes[1]) / (2**0.5 * _STEP**2)

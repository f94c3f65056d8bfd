"""Ψ statistics in closed form: the mean and covariance of k(Z, x_i + ε_i), for m clean points Z.

The means are Ψ₁ of sparse Gaussian processes, and the second moments add up to Ψ₂. The covariances
C_i would fill an (n, m, m) array, so only sums, products and traces of them are given.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TypeAlias

import numpy as np

from perturb._checks import Array
from perturb.expectations.differences import all_differences
from perturb.expectations.gaussian import log_mean
from perturb.noise import NoisyRows


@dataclass
class LinearPsi:
    """C_i = Z Σ_i Zᵀ. Uncorrelated noise needs no (d, d) matrix."""

    rows: NoisyRows
    Z: Array

    def weighted_covariance(self, weights: Array) -> Array:
        """Σ_i weights_i C_i, shape (m, m)."""
        rows, Z = self.rows, self.Z
        if rows.is_correlated:
            return Z @ rows.weighted_covariance(weights) @ Z.T
        return (Z * (weights @ np.broadcast_to(rows.var, rows.X.shape))) @ Z.T

    def traces(self, matrix: Array) -> Array:
        """tr(matrix C_i) for a symmetric matrix, shape (1 or n,)."""
        rows, Z = self.rows, self.Z
        if rows.is_correlated:
            return rows.traces(Z.T @ matrix @ Z)
        return rows.var @ np.einsum("jk,jk->k", matrix @ Z, Z)

    def products(self, vector: Array) -> Array:
        """C_i times one vector, shape (1 or n, m)."""
        return self.rows.products(vector @ self.Z) @ self.Z.T


class FactoredPsi:
    """The same for Σ weight · exp(−rate r²), under noise that all rows share.

    E[k_g(z, x') k_h(z', x')] factors as U_gh(z) R_gh(z, z') U_hg(z'). Along an axis with noise
    variance s, put t = 1 + 2(g + h)s. Then U_gh = t^(−1/4) exp(−g (x − z)²/t) and
    R_gh = exp(−2ghs (z − z')²/t). Neither exceeds 1. The covariance is U U' (R − 1) + (U U' − m m')
    with m the mean, and both differences are formed from logarithms, which avoids cancellation.
    """

    def __init__(self, terms: list[tuple[float, float]], rows: NoisyRows, Z: Array) -> None:
        self._differences = all_differences(rows, NoisyRows.clean(Z))
        self._between_points = all_differences(rows.around(Z), NoisyRows.clean(Z))
        self._pairs = [(v * w, g, h) for (v, g), (w, h) in product(terms, repeat=2)]

    def _factor(self, g: float, h: float) -> Array:
        """U_gh."""
        spread = 2 * (g + h) * self._differences.variances
        constant = -0.25 * self._differences.total(np.log1p(spread))
        exponent = self._differences.squares(-g / (1 + spread), constant)
        return np.exp(exponent, out=exponent)

    def _log_coupling(self, g: float, h: float) -> Array:
        """log R_gh."""
        s = self._between_points.variances
        return self._between_points.squares(-2 * g * h * s / (1 + 2 * (g + h) * s))

    @cached_property
    def _products(self) -> list[tuple[Array, Array, Array]]:
        """Triples (A, B, F): C_i is the symmetric part of Σ (A_i B_iᵀ) ∘ F."""
        differences, factors, excesses = self._differences, {}, {}
        means = {g: log_mean(differences, g) for g in {g for _, g, _ in self._pairs}}
        for _, g, h in self._pairs:
            # log(U_gh / m_g), but for a constant that cancels against that of U_hg / m_h.
            u, v = 2 * g * differences.variances, 2 * h * differences.variances
            share = v / (1 + u + v)
            ratio = differences.squares(
                g / (1 + u) * share, differences.total(np.log1p(u * share)) / 4
            )
            factors[g, h] = np.exp(means[g] + ratio)
            excesses[g, h] = -factors[g, h] * np.expm1(-ratio)
        products = []
        for weight, g, h in self._pairs:
            coupling = weight * np.expm1(self._log_coupling(g, h))
            products.append((factors[g, h], factors[h, g], coupling))
            both = factors[h, g] + np.exp(means[h])
            products.append((excesses[g, h], both, np.full_like(coupling, weight)))
        return products

    def weighted_covariance(self, weights: Array) -> Array:
        used = slice(None) if weights.all() else np.flatnonzero(weights)
        terms = ((A[used].T * weights[used]) @ B[used] * F for A, B, F in self._products)
        total = np.asarray(sum(terms))
        return (total + total.T) / 2

    def traces(self, matrix: Array) -> Array:
        return np.sum([np.vecdot(A @ (matrix * F), B) for A, B, F in self._products], axis=0)

    def products(self, vector: Array) -> Array:
        # The first of each two triples comes with its own transpose, and the second has a flat F.
        total = sum(A * (B @ (F * vector).T) for A, B, F in self._products[::2])
        for A, B, F in self._products[1::2]:
            total += F[0, 0] / 2 * (A * (B @ vector)[:, None] + B * (A @ vector)[:, None])
        return np.asarray(total)

    def quadratic_forms(self, V: Array) -> Array:
        """v_iᵀ C_i v_i for a vector a row, shape (n,)."""
        return np.sum([np.vecdot((V * A) @ F, V * B) for A, B, F in self._products], axis=0)

    def psi2(self) -> Array:
        """Σ_i E[k(Z, x_i') k(x_i', Z)], shape (m, m)."""
        total = np.zeros(())
        for weight, g, h in self._pairs:
            left = self._factor(g, h)
            right = left if g == h else self._factor(h, g)
            total = total + weight * (left.T @ right) * np.exp(self._log_coupling(g, h))
        return total


PsiStatistics: TypeAlias = LinearPsi | FactoredPsi

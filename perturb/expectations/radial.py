"""Kernels of the distance, and among them finite sums of RBF kernels, whose moments are exact."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import combinations_with_replacement, product

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array
from perturb.expectations.base import Expectations, Term
from perturb.expectations.differences import (
    Differences,
    SquaredDistances,
    all_differences,
    tiled_differences,
)
from perturb.expectations.factors import Factors
from perturb.expectations.gaussian import (
    gaussian_covariance,
    gaussian_drift,
    gaussian_mean,
    log_mean,
    shared_covariances,
)
from perturb.expectations.memory import fill
from perturb.expectations.moments import Moments
from perturb.expectations.psi import PsiStatistics
from perturb.noise import NoisyRows

_MAX_FACTORED_TERMS = 3  # factored Ψ statistics cost two products for each pair of terms


class RadialExpectations(Expectations):
    """k(x, y) = profile(|x − y|²)."""

    @property
    def is_radial(self) -> bool:
        return True

    @abstractmethod
    def profile(self, squares: Array) -> Array:
        """The kernel at these squared distances."""

    @abstractmethod
    def moments(self, differences: Differences) -> Moments:
        """The moments of one tile."""

    def value(self, X: Array, Y: Array) -> Array:
        distances = SquaredDistances(X, Y)
        return fill(lambda i, j: self.profile(distances(i, j)), X, Y)

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        differences, held = tiled_differences(a, b)
        return Moments.tiled(lambda i, j: self.moments(differences(i, j)), a, b, held)


class MixtureExpectations(RadialExpectations):
    """k = Σ weight · exp(−rate r²). Weights may have either sign; rates are not negative."""

    is_gaussian_mixture = True

    def __init__(self, weights: ArrayLike, rates: ArrayLike) -> None:
        self.weights, self.rates = np.array(weights, dtype=float), np.array(rates, dtype=float)
        self.terms = list(zip(self.weights.tolist(), self.rates.tolist(), strict=True))

    @property
    def factors(self) -> Factors | None:
        return Factors(gaussian=self.terms[0][1]) if self.weights.tolist() == [1] else None

    def summands(self) -> list[Term]:
        if self.factors:
            return super().summands()
        return [
            Term(weight, (MixtureExpectations([1.0], [rate]),) if rate else ())
            for weight, rate in self.terms
        ]

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        return "exact"

    def profile(self, squares: Array) -> Array:
        exponents = ((weight, np.asarray(-rate * squares)) for weight, rate in self.terms)
        return _weighted_sum((weight, np.exp(x, out=x)) for weight, x in exponents)

    def moments(self, differences: Differences) -> Moments:
        def mean() -> Array:
            return _weighted_sum((w, gaussian_mean(differences, g)) for w, g in self.terms)

        def variance() -> Array:
            pairs = combinations_with_replacement(enumerate(self.terms), 2)
            total = _weighted_sum(
                (v * w * (1 if i == j else 2), gaussian_covariance(differences, g, h))
                for (i, (v, g)), (j, (w, h)) in pairs
            )
            # Terms of opposite sign can cancel to just below zero.
            return total.clip(0) if self.weights.min() < 0 else total

        def drift() -> Array:
            squares = differences.squares()
            return _weighted_sum(
                (w, gaussian_drift(differences, g, squares)) for w, g in self.terms
            )

        return Moments.of(mean=mean, variance=variance, drift=drift)

    def _covariance(self, shared: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        assert a is not None
        covariances = shared_covariances(shared, a, b, self.rates, self.rates)
        return float(self.weights @ covariances @ self.weights)

    def _noisy_psi(self, rows: NoisyRows, Z: Array) -> PsiStatistics:
        if rows.is_common and len(self.terms) <= _MAX_FACTORED_TERMS:
            return _FactoredPsi(self, rows, Z)
        return super()._noisy_psi(rows, Z)

    def psi2(self, rows: NoisyRows, Z: Array) -> Array:
        groups = [rows] if rows.is_common else (rows[[i]] for i in range(len(rows)))
        return np.asarray(sum(_FactoredPsi(self, group, Z).psi2() for group in groups))


def _weighted_sum(terms: Iterable[tuple[float, Array]]) -> Array:
    """Σ weight · array. A lone term of weight 1, which is the RBF kernel, costs nothing."""
    scaled = (array if weight == 1 else weight * array for weight, array in terms)
    return sum(scaled, start=next(scaled))


class _FactoredPsi(PsiStatistics):
    """Under common noise, E[k_g(z, x') k_h(z', x')] factors as U_gh(z) R_gh(z, z') U_hg(z').

    Along an axis with noise variance s, put t = 1 + 2(g + h)s. Then
    U_gh = t^(−1/4) exp(−g (x − z)²/t) and R_gh = exp(−2ghs (z − z')²/t). Neither exceeds 1.
    The covariance is U U' (R − 1) + (U U' − m m') with m the mean, and both differences are formed
    from logarithms, which avoids cancellation under small noise.
    """

    def __init__(self, expectations: MixtureExpectations, rows: NoisyRows, Z: Array) -> None:
        self._expectations, self._rows, self._Z = expectations, rows, Z
        self._differences = all_differences(rows, NoisyRows.clean(Z))
        self._between_points = all_differences(rows.around(Z), NoisyRows.clean(Z))

    @cached_property
    def mean(self) -> Array:  # type: ignore[override]
        return self._expectations.moments(self._differences).mean

    def _factor(self, g: float, h: float) -> Array:
        """U_gh."""
        spread = 2 * (g + h) * self._differences.variances
        exponent = self._differences.squares(g / (1 + spread))
        np.subtract(-0.25 * self._differences.total(np.log1p(spread)), exponent, out=exponent)
        return np.exp(exponent, out=exponent)

    def _log_coupling(self, g: float, h: float) -> Array:
        """log R_gh."""
        s = self._between_points.variances
        return -self._between_points.squares(2 * g * h * s / (1 + 2 * (g + h) * s))

    def _log_ratio(self, g: float, h: float) -> Array:
        """log(U_gh / m_g), but for a constant that cancels against that of U_hg / m_h."""
        u, v = 2 * g * self._differences.variances, 2 * h * self._differences.variances
        share = v / (1 + u + v)
        constant = self._differences.total(np.log1p(u * share)) / 4
        return self._differences.squares(g / (1 + u) * share) + constant

    def _term_pairs(self) -> Iterator[tuple[float, float, float]]:
        return ((v * w, g, h) for (v, g), (w, h) in product(self._expectations.terms, repeat=2))

    @cached_property
    def _products(self) -> list[tuple[Array, Array, Array | float]]:
        """Triples (A, B, F): row i's covariance is the symmetric part of Σ (A_i B_iᵀ) ∘ F."""
        means = {g: log_mean(self._differences, g) for g in self._expectations.rates}
        factors, excesses = {}, {}
        for _, g, h in self._term_pairs():
            log_ratio = self._log_ratio(g, h)
            factors[g, h] = np.exp(means[g] + log_ratio)
            excesses[g, h] = -factors[g, h] * np.expm1(-log_ratio)
        products: list[tuple[Array, Array, Array | float]] = []
        for weight, g, h in self._term_pairs():
            products.append(
                (factors[g, h], factors[h, g], weight * np.expm1(self._log_coupling(g, h)))
            )
            products.append((excesses[g, h], factors[h, g] + np.exp(means[h]), weight))
        return products

    def weighted_covariance(self, weights: Array) -> Array:
        used = slice(None) if weights.all() else np.flatnonzero(weights)
        terms = ((A[used].T * weights[used]) @ B[used] * F for A, B, F in self._products)
        total = np.asarray(sum(terms))
        return (total + total.T) / 2

    def traces(self, matrix: Array) -> Array:
        forms = (np.einsum("ij,ij->i", A @ (matrix * F), B) for A, B, F in self._products)
        return sum(forms, start=np.zeros(len(self._rows)))

    def products(self, vector: Array) -> Array:
        total = np.zeros((len(self._rows), len(self._Z)))
        for A, B, F in self._products:
            if isinstance(F, float):
                total += F / 2 * (A * (B @ vector)[:, None] + B * (A @ vector)[:, None])
            else:  # these terms come with their own transposes
                total += A * (B @ (F * vector).T)
        return total

    def psi2(self) -> Array:
        """Σ_i E[k(Z, x_i') k(x_i', Z)], shape (m, m)."""
        total = np.zeros((len(self._Z),) * 2)
        for weight, g, h in self._term_pairs():
            left = self._factor(g, h)
            right = left if g == h else self._factor(h, g)
            total += weight * (left.T @ right) * np.exp(self._log_coupling(g, h))
        return total

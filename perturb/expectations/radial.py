"""Kernels of the distance: finite sums of RBF kernels, and any with a width for each feature."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array
from perturb.expectations.base import Expectations, Term
from perturb.expectations.differences import Differences, SquaredDistances, tiled_differences
from perturb.expectations.factors import Factors, Rates
from perturb.expectations.gaussian import (
    gaussian_covariance,
    gaussian_drift,
    gaussian_mean,
    shared_covariances,
)
from perturb.expectations.memory import fill
from perturb.expectations.moments import Moments
from perturb.expectations.psi import FactoredPsi, PsiStatistics
from perturb.noise import AffineMap, NoisyRows

_MAX_FACTORED_TERMS = 3  # factored Ψ statistics cost two products for each pair of terms


class RadialExpectations(Expectations):
    """k(x, y) = profile(|x − y|²), a sum or an average of RBF kernels."""

    is_radial = is_stationary = is_gaussian_mixture = True

    @abstractmethod
    def profile(self, squares: Array) -> Array:
        """The kernel at these squared distances."""

    def value(self, X: Array, Y: Array) -> Array:
        distances = SquaredDistances(X, Y)
        return fill(lambda i, j: self.profile(distances(i, j)), X, Y)


class MixtureExpectations(RadialExpectations):
    """k = Σ weight · exp(−rate r²). Weights may have either sign; rates are not negative."""

    def __init__(self, weights: ArrayLike, rates: ArrayLike) -> None:
        self.weights, self.rates = np.array(weights, dtype=float), np.array(rates, dtype=float)
        self.terms = list(zip(self.weights.tolist(), self.rates.tolist(), strict=True))
        if self.weights.tolist() == [1]:
            self.factors = Factors(gaussian=self.terms[0][1])

    def summands(self) -> list[Term]:
        if self.factors:
            return super().summands()
        return [Term(w, (MixtureExpectations([1.0], [g]),) if g else ()) for w, g in self.terms]

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        return "exact"

    def profile(self, squares: Array) -> Array:
        exponents = ((weight, np.asarray(-rate * squares)) for weight, rate in self.terms)
        return _weighted_sum((weight, np.exp(x, out=x)) for weight, x in exponents)

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        # For one rate under common noise, one matrix product then gives each whole exponent.
        by_axis = len(self.terms) == 1 and a.is_common and b.is_common
        differences, held = tiled_differences(a, b, by_axis=by_axis)
        return Moments.tiled(lambda i, j: self._moments(differences(i, j)), a, b, held)

    def _moments(self, tile: Differences) -> Moments:
        def variance() -> Array:
            total = _weighted_sum(
                (v * w * (1 if i == j else 2), gaussian_covariance(tile, g, h))
                for (i, (v, g)), (j, (w, h)) in combinations_with_replacement(
                    enumerate(self.terms), 2
                )
            )
            # Terms of opposite sign can cancel to just below zero.
            return total.clip(0) if self.weights.min() < 0 else total

        return Moments.of(
            mean=lambda: _weighted_sum((w, gaussian_mean(tile, g)) for w, g in self.terms),
            drift=lambda: _weighted_sum((w, gaussian_drift(tile, g)) for w, g in self.terms),
            variance=variance,
        )

    def _covariance(self, x: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        assert a is not None
        covariances = shared_covariances(x, a, b, self.rates, self.rates)
        return float(self.weights @ covariances @ self.weights)

    def psi_statistics(self, rows: NoisyRows, Z: Array) -> PsiStatistics | None:
        is_factored = rows.is_common and len(self.terms) <= _MAX_FACTORED_TERMS
        return FactoredPsi(self.terms, rows, Z) if is_factored else None

    def psi2(self, rows: NoisyRows, Z: Array) -> Array:
        groups = [rows] if rows.is_common else (rows[[i]] for i in range(len(rows)))
        return np.asarray(sum(FactoredPsi(self.terms, group, Z).psi2() for group in groups))


def _weighted_sum(terms: Iterable[tuple[float, Array]]) -> Array:
    """Σ weight · array. A lone term of weight 1, which is the RBF kernel, costs nothing."""
    scaled = (array if weight == 1 else weight * array for weight, array in terms)
    return sum(scaled, start=next(scaled))


def require_one_a_feature(values: Rates, name: str, X: Array) -> None:
    """Refuse a kernel's parameter that is neither one number nor one for each column of `X`."""
    if np.ndim(values) and np.size(values) != X.shape[1]:
        raise ValueError(
            f"{name} has {np.size(values)} values but the kernel meets {X.shape[1]} features: "
            "give one number, or one for each feature"
        )


def _rescaling(rates: Rates, X: Array) -> AffineMap:
    # Rounding in the products would swamp the differences of rows that are far from the origin.
    with np.errstate(divide="ignore"):  # a rate of 0 maps its feature to 0
        return AffineMap(centre=np.median(X, axis=0), scale=np.power(rates, -0.5))


def rescaled(rates: Rates, *sides: NoisyRows) -> list[NoisyRows]:
    """The rows in units where Σ rates_k δ_k² is the squared distance. Equal sides stay one."""
    affine = _rescaling(rates, sides[-1].X)
    mapped = {side: side.mapped(affine) for side in set(sides)}
    return [mapped[side] for side in sides]


class RescaledExpectations(Expectations):
    """k = profile(Σ rates_k (x_k − y_k)²). Rescaled noise is still Gaussian, so no rule is lost."""

    is_stationary = is_gaussian_mixture = True

    def __init__(self, radial: Expectations, rates: Array, parameter: str) -> None:
        self._radial, self._widths, self.tolerance = radial, (rates, parameter), radial.tolerance
        if own := radial.factors:
            mixtures = tuple(mixture._replace(rates=rates) for mixture in own.mixtures)
            self.factors = Factors(own.gaussian and own.gaussian * rates, mixtures=mixtures)

    def summands(self) -> list[Term]:
        return [
            replace(
                term, kernels=tuple(RescaledExpectations(k, *self._widths) for k in term.kernels)
            )
            for term in self._radial.summands()
        ]

    def _rescaled(self, *sides: NoisyRows) -> list[NoisyRows]:
        require_one_a_feature(*self._widths, sides[0].X)
        return rescaled(self._widths[0], *sides)

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        require_one_a_feature(*self._widths, a.X)
        return self._radial.method(a, b)

    def value(self, X: Array, Y: Array) -> Array:
        require_one_a_feature(*self._widths, X)
        left = (affine := _rescaling(self._widths[0], Y))(X)
        return self._radial.value(left, left if X is Y else affine(Y))

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        return self._radial.pairs(*self._rescaled(a, b))

    def _covariance(self, x: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float | None:
        assert a is not None
        return self._radial._covariance(*self._rescaled(x, a, b))

    def psi_statistics(self, rows: NoisyRows, Z: Array) -> PsiStatistics | None:
        rows, points = self._rescaled(rows, NoisyRows.clean(Z))
        return self._radial.psi_statistics(rows, points.X)

    def psi2(self, rows: NoisyRows, Z: Array) -> Array | None:
        rows, points = self._rescaled(rows, NoisyRows.clean(Z))
        return self._radial.psi2(rows, points.X)

"""Sums of products of kernels.

The rules in `products` take standard factors. A sum with any other is left to the per-feature
engine, and what that does not reach is sampled.
"""

from collections.abc import Sequence

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import Expectations, Term
from perturb.expectations.joint_forms import JointForms, Statistic, rows_and_entries
from perturb.expectations.moments import Moments
from perturb.expectations.per_feature.engine import PerFeatureExpectations
from perturb.expectations.polynomial import polynomial_of
from perturb.expectations.products import ProductTile, products_in_variance
from perturb.expectations.radial import MixtureExpectations
from perturb.expectations.rescaled import RescaledExpectations
from perturb.noise import NoisyRows

_MAX_TERMS = 64  # a variance takes every pair of them
_MIN_SHARE = 1e-8  # of its terms, for a covariance between entries to be found by subtraction


def sum_of(terms: Sequence[Term]) -> Expectations:
    """The sum of some terms, in the form that has the most closed forms."""
    terms = [term for term in terms if term.weight] or [Term(0.0)]
    if len(terms) > _MAX_TERMS:
        raise ValueError(
            f"kernel multiplies out to {len(terms)} terms, and at most {_MAX_TERMS} are taken: "
            "simplify it, or wrap it in a function to have its moments sampled"
        )
    kernels, weights = [k for term in terms for k in term.kernels], [t.weight for t in terms]
    if not kernels or any(term.is_white for term in terms):
        return SumExpectations(terms)
    if weights == [1] and len(kernels) == 1:
        return kernels[0]
    # A sum of RBF kernels has exact Ψ statistics, if one rescaling of the features serves them all.
    factors = [kernel.factors for kernel in kernels]
    rates = [f.gaussian for f in factors if f and f.keeps_noise_gaussian and not f.polynomials]
    if len(rates) == len(kernels) and not any(map(np.ndim, rates)):
        return MixtureExpectations(weights, np.array([term.factors.gaussian for term in terms]))
    if len(rates) == len(kernels) == 1:
        mixture = MixtureExpectations(weights, [len(term.kernels) for term in terms])
        return RescaledExpectations(mixture, np.asarray(rates[0]), "gamma")
    return SumExpectations(terms)


class SumExpectations(PerFeatureExpectations):
    """k = Σ terms."""

    def __init__(self, terms: list[Term]) -> None:
        self.terms = terms
        self.between_rows = [term for term in terms if not term.is_white] or [Term(0.0)]
        self.has_white = any(term.is_white for term in terms)
        self._kernels = [kernel for term in terms for kernel in term.kernels]
        self._is_standard = all(term.is_standard for term in terms)
        self.is_gaussian_mixture = all(kernel.is_gaussian_mixture for kernel in self._kernels)
        self.is_per_feature = any(kernel.is_per_feature for kernel in self._kernels)

    @property
    def is_stationary(self) -> bool:
        return all(kernel.is_stationary for kernel in self._kernels)

    def has_fixed_diagonal(self, rows: NoisyRows) -> bool:
        return all(kernel.has_fixed_diagonal(rows) for kernel in self._kernels)

    def summands(self) -> list[Term]:
        return self.terms

    def _reaches(self, *sides: NoisyRows) -> bool:
        return not self._is_standard and super()._reaches(*sides)

    def has_means(self, *rows: NoisyRows) -> bool:
        if not self._is_standard:
            return self._reaches(*rows)
        correlated = any(side.is_correlated for side in rows)
        reached = (t.factors.is_within_reach(correlated=correlated) for t in self.between_rows)
        return all(reached)

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        methods = {kernel.method(a, b) for kernel in self._kernels}
        if not self._is_standard:
            return super().method(a, b)
        correlated = a.is_correlated or b.is_correlated
        products = products_in_variance(self.between_rows)
        if self.has_means(a, b) and all(p.is_within_reach(correlated=correlated) for p in products):
            return "quadrature" if "quadrature" in methods else "exact"
        return "monte-carlo"

    def value(self, X: Array, Y: Array) -> Array:
        total = self.between_rows[0].value(X, Y)
        for term in self.between_rows[1:]:
            total += term.value(X, Y)
        for term in self.terms if X is Y else ():
            if term.is_white:
                total.flat[:: len(X) + 1] += term.value(X, X).diagonal()
        return total

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        if not (self._is_standard and self.has_means(a, b)):
            return super().pairs(a, b)
        terms, held = self.between_rows, self._held_by_product(a, b)
        exact = Moments.tiled(lambda i, j: ProductTile(a[i], b[j]).moments(terms), a, b, held)
        of_variance = super().pairs(a, b) if self.method(a, b) == "monte-carlo" else exact
        return Moments(lambda name: (of_variance if "variance" in name else exact)[name])

    def _held_by_product(self, a: NoisyRows, b: NoisyRows) -> float:
        """The numbers that a working array holds for each entry."""
        factors = [term.factors for term in self.between_rows]
        if any(f.has_laplacian for f in factors):
            return a.X.shape[1]
        rates = [rate for f in factors for rate in (f.gaussian, *(m.rates for m in f.mixtures))]
        is_isotropic = a.is_isotropic and b.is_isotropic and not any(map(np.ndim, rates))
        if is_isotropic or a.is_common or b.is_common:
            return 1
        return a.X.shape[1] ** (2 if a.is_correlated or b.is_correlated else 1)

    def diagonal(self, a: NoisyRows) -> Moments:
        if not self._is_standard:
            return super().diagonal(a)
        return polynomial_of(self.terms).diagonal(a)

    def _covariance(self, shared: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        if not self._is_standard:
            return super()._covariance(shared, a, b)
        varying = [term for term in self.between_rows if term.kernels]
        if a is not None and [len(term.kernels) for term in varying] == [1]:
            return varying[0].weight ** 2 * varying[0].kernels[0].shared_covariance(shared, a, b)
        rows, entries = rows_and_entries(shared, a, b)
        if self.has_means(*rows) and (found := covariance_of_sum(self.terms, rows, entries)):
            covariance, size = found
            if abs(covariance) >= _MIN_SHARE * size:
                return covariance
        return super()._covariance(shared, a, b)


def covariance_of_sum(
    terms: list[Term], rows: list[NoisyRows], entries: list[tuple[int, int]]
) -> tuple[float, float] | None:
    """`JointForms.covariance` at two entries of some rows, for RBF and polynomial factors alone."""
    # On the diagonal only the polynomials vary, and off it white terms do not count.
    sides = [
        [t for t in terms if (t.factors.degree if i == j else t.kernels and not t.is_white)]
        for i, j in entries
    ]
    is_standard = all(term.is_standard for term in terms)
    if not (is_standard and all(t.factors.keeps_noise_gaussian for t in sides[0] + sides[1])):
        return None
    statistics: list[Statistic] = [(i, j, None) for i, j in entries]
    for (i, j), side in zip(entries, sides, strict=True):
        statistics += [(i, j, term.factors.gaussian) for term in side]
    rates = iter(-np.eye(len(statistics))[2:])  # each term decays in a distance of its own
    parts = ([(next(rates), (t.weight * t.factors.in_dot()).coef) for t in side] for side in sides)
    return JointForms.of(rows, statistics).covariance(*parts)

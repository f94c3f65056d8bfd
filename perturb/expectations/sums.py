"""Sums of products of kernels.

The mean is the sum of the terms' means. The variance also holds the covariance of each pair of
terms, since they see the same noise. The rules in `products` take standard factors. A sum
with any other is left to the per-feature engine, and what that does not reach is sampled.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import combinations_with_replacement, product

import numpy as np
from numpy.polynomial import Polynomial

from perturb._checks import Array
from perturb.expectations.base import Expectations, Term
from perturb.expectations.factors import Factors
from perturb.expectations.memory import fill
from perturb.expectations.moments import Moments
from perturb.expectations.per_feature.engine import PerFeatureExpectations
from perturb.expectations.polynomial import PolynomialExpectations
from perturb.expectations.products import ProductTile
from perturb.expectations.quadratic_forms import rows_and_entries
from perturb.expectations.radial import MixtureExpectations
from perturb.expectations.rescaled import RescaledExpectations
from perturb.expectations.scale_mixture import PROMISED_ACCURACY
from perturb.expectations.tilted import joint_means
from perturb.noise import NoisyRows

_MAX_TERMS = 64  # a variance takes every pair of them
_KEPT = 1e-8  # of its terms, for a covariance between entries to be found by subtraction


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


def pairs_of_terms(terms: list[Term]) -> list[tuple[float, Term, Term]]:
    """The weighted covariances that make up the variance of a sum."""
    pairs = combinations_with_replacement([term for term in terms if term.kernels], 2)
    return [(s.weight * t.weight * (1 if s is t else 2), s, t) for s, t in pairs]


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
        products = (first * second for _, first, second in self._cross_terms)
        if self.has_means(a, b) and all(p.is_within_reach(correlated=correlated) for p in products):
            return "quadrature" if "quadrature" in methods else "exact"
        return "monte-carlo"

    @cached_property
    def _cross_terms(self) -> list[tuple[float, Factors, Factors]]:
        """The weighted covariances in the variance, but for those that a kernel gives itself."""
        return [
            (weight, s.factors, t.factors)
            for weight, s, t in pairs_of_terms(self.between_rows)
            if s is not t or len(s.kernels) > 1
        ]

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

        def added(moment: str) -> Array:
            matrices = (_term_matrix(term, a, b, moment) for term in self.between_rows)
            return reduce(lambda total, matrix: np.add(total, matrix, out=total), matrices)

        def mean_error() -> Array:
            sizes = (
                abs(_term_matrix(t, a, b, "mean")) for t in self.between_rows if t.factors.mixtures
            )
            return PROMISED_ACCURACY * sum(sizes, start=np.zeros((len(a), len(b))))

        def variance() -> Array:
            return sampled.variance if is_sampled else self._variance(a, b)

        is_sampled, sampled = self.method(a, b) == "monte-carlo", super().pairs(a, b)
        return Moments.of(
            mean=lambda: added("mean"),
            drift=lambda: added("drift"),
            variance=variance,
            mean_error=mean_error,
            variance_error=lambda: (
                sampled.variance_error if is_sampled else PROMISED_ACCURACY * variance()
            ),
        )

    def _variance(self, a: NoisyRows, b: NoisyRows) -> Array:
        own = np.zeros((len(a), len(b)))
        for term in self.between_rows:
            if len(term.kernels) == 1:
                own += _scaled(term.kernels[0].pairs(a, b).variance, term.weight**2)
        if not (pairs := self._cross_terms):
            return own

        def tile(rows: slice, columns: slice) -> Array:
            total = ProductTile(a[rows], b[columns]).covariances(pairs, own[rows, columns])
            total += own[rows, columns]
            return total.clip(0, out=total)

        return _fill(tile, a, b, [first * second for _, first, second in pairs])

    def diagonal(self, a: NoisyRows) -> Moments:
        if not self._is_standard:
            return super().diagonal(a)
        total = sum((term.weight * term.factors.in_dot() for term in self.terms), Polynomial([0]))
        return PolynomialExpectations(total.coef).diagonal(a)

    def _covariance(self, shared: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        if not self._is_standard:
            return super()._covariance(shared, a, b)
        firsts, seconds = (
            [term for term in terms if term.kernels]
            for terms in (self.terms if a is None else self.between_rows, self.between_rows)
        )
        if a is None:  # on the diagonal, only the polynomials vary
            firsts = [term for term in firsts if term.factors.degree]
        elif len(firsts) == 1 and len(firsts[0].kernels) == 1:
            return firsts[0].weight ** 2 * firsts[0].kernels[0].shared_covariance(shared, a, b)
        rows, entries = rows_and_entries(shared, a, b)
        if self.has_means(*rows) and all(t.factors.keeps_noise_gaussian for t in firsts + seconds):
            joint, apart = sum_joint_means(firsts, seconds, rows, entries)
            if abs(joint - apart) >= _KEPT * abs(apart):
                return joint - apart
        return super()._covariance(shared, a, b)


def sum_joint_means(
    firsts: list[Term],
    seconds: list[Term],
    rows: list[NoisyRows],
    entries: list[tuple[int, int]],
    offsets: Array | None = None,
) -> list[float]:
    """`joint_means` for two sums of terms."""
    total = np.zeros(2)
    for s, t in product(firsts, seconds):
        means = joint_means(rows, entries, [s.factors, t.factors], offsets)
        total += s.weight * t.weight * np.array(means)
    return total.tolist()


def _term_matrix(term: Term, a: NoisyRows, b: NoisyRows, moment: str) -> Array:
    """A term's mean or drift, shape (n, m)."""
    if not term.kernels:
        return np.full((len(a), len(b)), term.weight if moment == "mean" else 0.0)
    if len(term.kernels) == 1:
        return _scaled(term.kernels[0].pairs(a, b)[moment], term.weight)

    def tile(rows: slice, columns: slice) -> Array:
        return getattr(ProductTile(a[rows], b[columns]), moment)(term.factors)

    return _scaled(_fill(tile, a, b, [term.factors]), term.weight)


def _scaled(matrix: Array, weight: float) -> Array:
    return matrix if weight == 1 else np.multiply(matrix, weight, out=matrix)


def _fill(
    tile: Callable[[slice, slice], Array], a: NoisyRows, b: NoisyRows, products: list[Factors]
) -> Array:
    """Assemble a matrix from tiles whose working arrays stay small for all these products."""
    d = a.X.shape[1]
    rates = [rate for f in products for rate in (f.gaussian, *(m.rates for m in f.mixtures))]
    is_isotropic = a.is_isotropic and b.is_isotropic and not any(map(np.ndim, rates))
    if a.is_correlated or b.is_correlated:
        held = 1 if a.is_common and b.is_common else d * d
    elif any(factors.has_laplacian for factors in products):
        held = d
    else:
        held = 1 if is_isotropic or a.is_common or b.is_common else d
    return fill(tile, a, b, held)

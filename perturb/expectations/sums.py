"""Sums of products of kernels.

The mean is the sum of the terms' means. The variance also holds the covariance of each pair of
terms, since they see the same noise. What the rules in `products` do not reach is sampled.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations_with_replacement, product
from operator import mul

import numpy as np
from numpy.polynomial import Polynomial

from perturb._checks import Array
from perturb.expectations.base import ComputedMoments, EntryMoments, Expectations
from perturb.expectations.memory import TILE, fill
from perturb.expectations.polynomial import PolynomialExpectations
from perturb.expectations.products import Factors, ProductTile
from perturb.expectations.radial import MixtureExpectations
from perturb.expectations.rescaled import RescaledExpectations
from perturb.expectations.sampled import SampledExpectations
from perturb.expectations.scale_mixture import PROMISED_ACCURACY
from perturb.expectations.tilted import joint_means
from perturb.noise import NoisyRows
from perturb.noise.designs import cubature

_MOST_TERMS = 64  # a variance takes every pair of them
_KEPT = 1e-8  # of its terms, for a covariance between entries to be found by subtraction


@dataclass(frozen=True, eq=False)
class Term:
    """weight · Π kernels. A white term counts only on the diagonal of the rows' own Gram matrix."""

    weight: float
    kernels: tuple[Expectations, ...] = ()
    is_white: bool = False

    def __mul__(self, other: "Term") -> "Term":
        is_white = self.is_white or other.is_white
        return Term(self.weight * other.weight, self.kernels + other.kernels, is_white)

    @cached_property
    def factors(self) -> Factors:
        """The kernels that the rules know."""
        return reduce(mul, filter(None, map(Factors.of, self.kernels)), Factors())

    def value(self, X: Array, Y: Array) -> Array:
        if not self.kernels:
            return np.full((len(X), len(Y)), self.weight)
        total = self.kernels[0].value(X, Y)
        for kernel in self.kernels[1:]:
            total *= kernel.value(X, Y)
        return _scaled(total, self.weight)

    def pairs(self, a: NoisyRows, b: NoisyRows, moment: str) -> Array:
        """The mean or the drift, shape (n, m)."""
        if len(self.kernels) == 1:
            return _scaled(getattr(self.kernels[0].pairs(a, b), moment), self.weight)
        if not self.kernels:
            return np.full((len(a), len(b)), self.weight if moment == "mean" else 0.0)

        def tile(rows: slice, columns: slice) -> Array:
            return getattr(ProductTile(a[rows], b[columns]), moment)(self.factors)

        return _scaled(_fill(tile, a, b, [self.factors]), self.weight)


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
    return fill(tile, len(a), len(b), TILE // held + 1, symmetric=a is b)


def terms_of(kernel: Expectations) -> list[Term]:
    """A kernel as a sum."""
    if isinstance(kernel, SumExpectations):
        return kernel.terms
    if isinstance(kernel, PolynomialExpectations) and kernel.polynomial_degree == 0:
        return [Term(float(kernel.coefficients[0]))]
    rescaled = kernel if isinstance(kernel, RescaledExpectations) else None
    radial = rescaled.radial if rescaled else kernel
    if not isinstance(radial, MixtureExpectations) or radial.weights.tolist() == [1]:
        return [Term(1.0, (kernel,))]

    def gaussian(rate: float) -> Expectations:
        one = MixtureExpectations([1.0], [rate])
        return RescaledExpectations(one, rescaled.rates, rescaled.parameter) if rescaled else one

    return [Term(weight, (gaussian(rate),) if rate else ()) for weight, rate in radial.terms]


def sum_of(terms: Sequence[Term]) -> Expectations:
    """The sum of some terms, in the form that has the most closed forms."""
    terms = [term for term in terms if term.weight] or [Term(0.0)]
    if len(terms) > _MOST_TERMS:
        raise ValueError(
            f"kernel multiplies out to {len(terms)} terms, and at most {_MOST_TERMS} are taken: "
            "simplify it, or wrap it in a function to have its moments sampled"
        )
    if any(term.is_white for term in terms):
        return SumExpectations(terms)
    if len(terms) == 1 and terms[0].weight == 1 and len(terms[0].kernels) == 1:
        return terms[0].kernels[0]
    kernels, weights = [k for term in terms for k in term.kernels], [t.weight for t in terms]
    if kernels and all(isinstance(kernel, MixtureExpectations) for kernel in kernels):
        return MixtureExpectations(weights, np.array([term.factors.gaussian for term in terms]))
    match kernels:
        case [RescaledExpectations(radial=MixtureExpectations(terms=[(1.0, rate)])) as only]:
            mixture = MixtureExpectations(weights, [rate * len(term.kernels) for term in terms])
            return RescaledExpectations(mixture, only.rates, only.parameter)
    return SumExpectations(terms)


class SumExpectations(Expectations):
    """k = Σ terms."""

    def __init__(self, terms: list[Term]) -> None:
        self.terms = terms
        self.between_rows = [term for term in terms if not term.is_white] or [Term(0.0)]
        self.has_white = any(term.is_white for term in terms)
        self._kernels = [kernel for term in terms for kernel in term.kernels]
        self._is_known = all(map(Factors.of, self._kernels))
        self.is_per_feature = any(kernel.is_per_feature for kernel in self._kernels)
        self.is_gaussian_mixture = all(kernel.is_gaussian_mixture for kernel in self._kernels)

    @property
    def is_stationary(self) -> bool:
        return all(kernel.is_stationary for kernel in self._kernels)

    def has_fixed_diagonal(self, rows: NoisyRows) -> bool:
        return all(kernel.has_fixed_diagonal(rows) for kernel in self._kernels)

    @cached_property
    def sampled(self) -> SampledExpectations:
        """The same kernel, by Monte Carlo."""
        return SampledExpectations(self.value)

    def has_means(self, *rows: NoisyRows) -> bool:
        """Whether the rules reach the mean."""
        correlated = any(side.is_correlated for side in rows)
        reached = (t.factors.is_within_reach(correlated=correlated) for t in self.between_rows)
        return self._is_known and all(reached)

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        methods = {kernel.method(a, b) for kernel in self._kernels}
        correlated = a.is_correlated or b.is_correlated
        products = (first * second for _, first, second in self.cross_terms)
        if self.has_means(a, b) and all(p.is_within_reach(correlated=correlated) for p in products):
            return "quadrature" if "quadrature" in methods else "exact"
        return "monte-carlo"

    @cached_property
    def cross_terms(self) -> list[tuple[float, Factors, Factors]]:
        """The weighted covariances in the variance, but for those that a kernel gives itself."""
        varying = [term for term in self.between_rows if term.kernels]
        return [
            (s.weight * t.weight * (1 if s is t else 2), s.factors, t.factors)
            for s, t in combinations_with_replacement(varying, 2)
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

    def pairs(self, a: NoisyRows, b: NoisyRows) -> EntryMoments:
        return _SumMoments(self, a, b) if self.has_means(a, b) else self.sampled.pairs(a, b)

    def diagonal(self, a: NoisyRows) -> EntryMoments:
        if not self._is_known:
            return self.sampled.diagonal(a)
        total = sum((term.weight * term.factors.in_dot() for term in self.terms), Polynomial([0]))
        moments = PolynomialExpectations(total.coef).diagonal(a)
        return ComputedMoments(moments.mean, moments.variance, moments.drift)

    def shared_covariance(self, shared: NoisyRows, a: NoisyRows, b: NoisyRows) -> float:
        if not self.has_means(shared, a, b):
            return self.sampled.shared_covariance(shared, a, b)
        terms = [term for term in self.between_rows if term.kernels]
        return _between_entries(terms, terms, [shared, a, b], [(0, 1), (0, 2)])

    def diagonal_covariance(self, shared: NoisyRows, a: NoisyRows) -> float:
        if not self.has_means(shared, a):
            return 0.0 if self.is_stationary else self.sampled.diagonal_covariance(shared, a)
        own = [Term(t.weight, t.factors.polynomials) for t in self.terms if t.factors.degree]
        others = [term for term in self.between_rows if term.kernels]
        return _between_entries(own, others, [shared, a], [(0, 0), (0, 1)])


@dataclass
class _SumMoments:
    kernel: SumExpectations
    a: NoisyRows
    b: NoisyRows

    def _added(self, moment: str) -> Array:
        matrices = (term.pairs(self.a, self.b, moment) for term in self.kernel.between_rows)
        return reduce(lambda total, matrix: np.add(total, matrix, out=total), matrices)

    @cached_property
    def mean(self) -> Array:
        return self._added("mean")

    @cached_property
    def drift(self) -> Array:
        return self._added("drift")

    @cached_property
    def _is_sampled(self) -> bool:
        return self.kernel.method(self.a, self.b) == "monte-carlo"

    @cached_property
    def variance(self) -> Array:
        a, b, pairs = self.a, self.b, self.kernel.cross_terms
        if self._is_sampled:
            return self.kernel.sampled.pairs(a, b).variance
        own = np.zeros((len(a), len(b)))
        for term in self.kernel.between_rows:
            if len(term.kernels) == 1:
                own += _scaled(term.kernels[0].pairs(a, b).variance, term.weight**2)
        if not pairs:
            return own

        def tile(rows: slice, columns: slice) -> Array:
            total = ProductTile(a[rows], b[columns]).covariances(pairs, own[rows, columns])
            total += own[rows, columns]
            return total.clip(0, out=total)

        return _fill(tile, a, b, [first * second for _, first, second in pairs])

    @cached_property
    def mean_error(self) -> Array:
        error = np.zeros((len(self.a), len(self.b)))
        for term in self.kernel.between_rows:
            if term.factors.mixtures:
                error += PROMISED_ACCURACY * np.abs(term.pairs(self.a, self.b, "mean"))
        return error

    @cached_property
    def variance_error(self) -> Array:
        if self._is_sampled:
            return self.kernel.sampled.pairs(self.a, self.b).variance_error
        return PROMISED_ACCURACY * self.variance


def _between_entries(
    firsts: list[Term], seconds: list[Term], rows: list[NoisyRows], entries: list[tuple[int, int]]
) -> float:
    """The covariance of two sums, at two entries that share the first of some single rows."""
    shared = rows[0]
    if shared.is_clean:
        return 0.0
    total, left_over = 0.0, []
    for s, t in product(firsts, seconds):
        if s is t and len(s.kernels) == 1:
            total += s.weight**2 * s.kernels[0].shared_covariance(*rows)
            continue
        both = s.factors * t.factors
        if not (both.mixtures or both.has_laplacian):
            rates = [s.factors.gaussian, t.factors.gaussian]
            joint, apart = joint_means(
                rows, entries, rates, [s.factors.in_dot(), t.factors.in_dot()]
            )
            if abs(joint - apart) >= _KEPT * abs(apart):
                total += s.weight * t.weight * (joint - apart)
                continue
        left_over.append((s, t))
    if not left_over:
        return total

    # Given the shared row's draw, the entries are independent, and their means are known.
    white, weights = cubature(shared.X.shape[1])
    points, weights = NoisyRows.clean(shared.copies(white[:, None])[:, 0]), weights / weights.sum()

    def deviations(term: Term, other: int) -> Array:
        if other:
            means = term.pairs(points, rows[other], "mean")[:, 0]
        else:
            means = term.weight * term.factors.in_dot()(np.vecdot(points.X, points.X))
        return means - weights @ means

    left, right = (
        {term: deviations(term, entry[1]) for term in dict.fromkeys(terms)}
        for terms, entry in zip(zip(*left_over, strict=True), entries, strict=True)
    )
    return total + float(sum(weights @ (left[s] * right[t]) for s, t in left_over))

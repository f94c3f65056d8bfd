"""The moments of a sum of products of standard kernels.

A factor exp(−Σ g_k δ_k²) reweights Gaussian noise into other Gaussian noise, which is called
tilting. So E[Gaussian · rest] is the Gaussian's mean times the mean of the rest under tilted noise.
The rest may be polynomials in x·y, through its cumulants, or Laplacian kernels. Matérn and rational
quadratic factors are averages of Gaussians, and are summed over their rates.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import combinations_with_replacement

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import Expectations, Term
from perturb.expectations.cumulants import Series, drift_terms
from perturb.expectations.differences import Differences, all_differences
from perturb.expectations.factors import DotPolynomial, Factors, Rates
from perturb.expectations.gaussian import exp_difference, log_mean, log_shift
from perturb.expectations.inner_products import InnerProducts
from perturb.expectations.laplacian import AbsoluteDifferences
from perturb.expectations.moments import Moments
from perturb.expectations.rescaled import rescaling
from perturb.expectations.scale_mixture import PROMISED_ACCURACY, average_over_rates
from perturb.noise import NoisyRows
from perturb.noise.pairs import RowPairs

_MIN_SHARE = 1e-4  # E k₁k₂ − E k₁ E k₂ is trusted while the variance keeps this share of its terms


def products_in_variance(terms: list[Term]) -> list[Factors]:
    """The products whose means a sum's variance needs. A lone kernel gives its own variance."""
    pairs = combinations_with_replacement([term for term in terms if term.kernels], 2)
    return [s.factors * t.factors for s, t in pairs if s is not t or len(s.kernels) > 1]


class ProductTile:
    """Products of kernels at every pair of some rows a and b, with all draws independent.

    Pairs that share a batch are given as their differences, the origin, and their `inner` products.
    """

    def __init__(self, a: NoisyRows, b: NoisyRows, inner: InnerProducts | None = None) -> None:
        self._a, self._b, self._is_independent = a, b, inner is None
        self._inner = inner or InnerProducts.between(a, b)
        self._expansions: dict[tuple[DotPolynomial, ...], list[Array]] = {}

    def moments(self, terms: list[Term]) -> Moments:
        """Those of the sum of some terms."""

        def total(
            name: str, terms: list[Term], size: Callable[[Array], Array] = np.asarray
        ) -> Array:
            parts = (size(term.weight * self._of(term)[name]) for term in terms)
            return sum(parts, start=np.zeros((len(self._a), len(self._b))))

        inexact = [term for term in terms if term.factors.mixtures]
        return Moments.of(
            mean=lambda: total("mean", terms),
            drift=lambda: total("drift", terms),
            variance=lambda: self._variance(terms),
            mean_error=lambda: PROMISED_ACCURACY * total("mean", inexact, np.abs),
            variance_error=lambda: PROMISED_ACCURACY * self._variance(terms),
        )

    def _has_own_rules(self, term: Term) -> bool:
        """A Laplacian's own rules take a feature at a time, which is slow on a small tile."""
        applies = self._is_independent or not term.factors.degree
        return applies and len(term.kernels) == 1 and not term.factors.has_laplacian

    def _of(self, term: Term) -> Moments:
        """A term's mean and drift, without its weight."""
        if not term.kernels:
            return Moments.constant(np.ones(()))
        if self._has_own_rules(term):
            return term.kernels[0].pairs(self._a, self._b)
        return Moments.of(
            mean=partial(_averaged, self._mean, term.factors),
            drift=partial(_averaged, self._drift, term.factors),
        )

    def _variance(self, terms: list[Term]) -> Array:
        """The terms see the same noise, so it holds the covariance of each pair of them."""
        total, general = np.zeros((len(self._a), len(self._b))), []
        for s, t in combinations_with_replacement([term for term in terms if term.kernels], 2):
            weight, first, second = s.weight * t.weight * (1 if s is t else 2), s.factors, t.factors
            if s is t and self._has_own_rules(s):
                total += weight * self._of(s).variance
            elif first.is_polynomial and not second.degree:
                total += weight * self._against_polynomial(second, first)
            elif second.is_polynomial and not first.degree:
                total += weight * self._against_polynomial(first, second)
            else:
                general.append((weight, first, second))
        return (total + self._covariances(general, total) if general else total).clip(0)

    def _covariances(self, pairs: list[tuple[float, Factors, Factors]], rest: Array) -> Array:
        """Σ weight · Cov[first, second], as part of a variance whose other terms sum to `rest`."""
        mean, drift = partial(_averaged, self._mean), partial(_averaged, self._drift)
        means = {term: mean(term) for term in {term for pair in pairs for term in pair[1:]}}
        products = [weight * means[first] * means[second] for weight, first, second in pairs]
        joints = [weight * mean(first * second) for weight, first, second in pairs]
        direct = np.asarray(sum(joints) - sum(products))
        cancelled = rest + direct < _MIN_SHARE * sum(map(np.abs, products))
        if not cancelled.any():
            return direct
        drifts, from_drifts = {term: drift(term) for term in means}, np.zeros_like(rest)
        for weight, first, second in pairs:
            apart = means[first] * drifts[second] + drifts[first] * (means[second] - drifts[second])
            from_drifts += weight * (drift(first * second) - apart)
        return np.where(cancelled, from_drifts, direct)

    def _against_polynomial(self, stationary: Factors, polynomial: Factors) -> Array:
        """Cov[k, P] = E k · (the mean of P under noise tilted by k, less its plain mean)."""
        is_unbiased = polynomial.degree <= 1 and self._is_independent
        plain = 0.0 if is_unbiased else self._polynomial_drift(polynomial, None)

        def covariance(factors: Factors) -> Array:
            logarithm, absolute = self._log_mean(factors)
            change = self._polynomial_drift(factors, absolute)
            change -= plain
            change *= np.exp(logarithm, out=logarithm)
            return change

        return _averaged(covariance, stationary * polynomial)

    # The products below have no mixtures

    def _mean(self, factors: Factors) -> Array:
        logarithm, absolute = self._log_mean(factors)
        mean = np.exp(logarithm, out=logarithm)
        if factors.polynomials:
            mean *= self._expansion(factors)[0] + self._polynomial_drift(factors, absolute)
        return mean

    def _drift(self, factors: Factors) -> Array:
        logarithm, absolute = self._log_mean(factors)
        differences, rate = self._differences(factors.gaussian)
        shift = log_shift(differences, rate)
        if absolute is not None:
            tilt = 2 * factors.gaussian * self._variances
            shift += (absolute.log_shift - tilt * absolute.log_clean).sum(axis=-1)
        drift = exp_difference(logarithm, logarithm - shift, shift)
        if factors.polynomials:
            drift *= self._expansion(factors)[0]
            drift += np.exp(logarithm) * self._polynomial_drift(factors, absolute)
        return drift

    def _log_mean(self, factors: Factors) -> tuple[Array, AbsoluteDifferences | None]:
        """log of the mean without the polynomials, and any Laplacian factor under tilted noise."""
        logarithm = log_mean(*self._differences(factors.gaussian))
        if not factors.has_laplacian:
            return logarithm, None
        shrink = 1 + 2 * factors.gaussian * self._variances
        tilted = (self._a.X[:, None] - self._b.X) / shrink, self._variances / shrink
        absolute = AbsoluteDifferences(*tilted, factors.laplacian)
        return logarithm + (absolute.log_clean + absolute.log_shift).sum(axis=-1), absolute

    def _polynomial_drift(self, factors: Factors, absolute: AbsoluteDifferences | None) -> Array:
        """The polynomials' mean under noise tilted by the other factors, less their clean value."""
        if absolute is None:
            series = self._inner.tilted_series(factors.gaussian, factors.degree)
        else:
            series = self._inner.kinked_series(factors.gaussian, absolute, factors.degree)
        terms = drift_terms(self._expansion(factors)[1:], series)
        return sum(terms, start=next(terms))

    def _expansion(self, factors: Factors) -> list[Array]:
        """The Taylor coefficients of the polynomials' product, about the clean x·y."""
        if factors.polynomials not in self._expansions:
            dots = self._inner.clean
            each = ([p(dots), *p.taylor(dots, p.degree, p.scale)] for p in factors.polynomials)
            self._expansions[factors.polynomials] = reduce(_multiply_series, each)
        return self._expansions[factors.polynomials]

    def _differences(self, rates: Rates) -> tuple[Differences, float]:
        if not isinstance(rates, np.ndarray):
            return self._plain_differences, rates
        affine = rescaling(rates, self._b.X)
        return all_differences(self._a.mapped(affine), self._b.mapped(affine)), 1.0

    @cached_property
    def _plain_differences(self) -> Differences:
        return all_differences(self._a, self._b)

    @cached_property
    def _variances(self) -> Array:
        return self._a.var[:, None] + self._b.var


def batch_moments(kernel: Expectations, pairs: RowPairs) -> Moments | None:
    """The moments at pairs of rows in one batch, if a rule reaches them.

    A stationary kernel sees only x' − y', which is one Gaussian row against the origin. The drift
    is from the biased rows.
    """
    origin = NoisyRows.clean(np.zeros((1, pairs.a.X.shape[1])))
    if kernel.is_stationary:
        return kernel.pairs(pairs.difference, origin)
    inner = InnerProducts.in_batches(pairs)
    if moments := kernel.of_dots(inner.forms()):
        return moments
    terms = [term for term in kernel.summands() if not term.is_white]
    products = [s.factors * t.factors for s, t in combinations_with_replacement(terms, 2)]
    is_standard = all(term.is_standard for term in terms)
    if not (is_standard and all(p.is_within_reach(correlated=p.degree > 0) for p in products)):
        return None
    return ProductTile(pairs.difference, origin, inner).moments(terms)


def _multiply_series(first: Sequence[Array], second: Sequence[Array]) -> list[Array]:
    """The product of two polynomials whose coefficients are arrays, lowest power first."""
    product: Series = {}
    for i, j in np.ndindex(len(first), len(second)):
        term = first[i] * second[j]
        product[i + j] = product[i + j] + term if i + j in product else term
    return list(product.values())


def _averaged(moment: Callable[[Factors], Array], factors: Factors) -> Array:
    """Average a moment that is linear in the kernel over the rates of each mixture in turn."""
    if not factors.mixtures:
        return moment(factors)
    mixture, others = factors.mixtures[0], factors.mixtures[1:]
    at_rate = partial(replace, factors, mixtures=others)

    def term(rate: float) -> Array:
        return _averaged(moment, at_rate(gaussian=factors.gaussian + rate * mixture.rates))

    return average_over_rates(mixture.rule(), term)

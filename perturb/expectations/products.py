"""Means of products of kernels, and so the covariance of two kernels at one pair of rows.

A factor exp(−Σ g_k δ_k²) reweights Gaussian noise into other Gaussian noise, which is called
tilting. So E[Gaussian · rest] is the Gaussian's mean times the mean of the rest under tilted noise.
The rest may be polynomials in x·y, through its cumulants, or Laplacian kernels. Matérn and rational
quadratic factors are averages of Gaussians, and are summed over their rates.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce

import numpy as np

from perturb._checks import Array
from perturb.expectations.cumulants import Series, moments_of
from perturb.expectations.differences import Differences, all_differences
from perturb.expectations.factors import DotPolynomial, Factors, Rates
from perturb.expectations.gaussian import exp_difference, log_mean, log_shift
from perturb.expectations.laplacian import AbsoluteDifferences
from perturb.expectations.rescaled import rescaling
from perturb.expectations.scale_mixture import average_over_rates
from perturb.expectations.tilted import kinked_dot_series, tilted_dot_series
from perturb.noise import NoisyRows

_KEPT = 1e-4  # E k₁k₂ − E k₁ E k₂ is trusted while the variance keeps this share of its terms


class ProductTile:
    """Products of kernels at every pair of some rows a and b, with all draws independent."""

    has_unbiased_dots = True  # E x'·y' = x·y

    def __init__(self, a: NoisyRows, b: NoisyRows) -> None:
        self._a, self._b = a, b
        self._expansions: dict[tuple[DotPolynomial, ...], list[Array]] = {}

    def mean(self, factors: Factors) -> Array:
        """E k."""
        return _averaged(self._mean, factors)

    def drift(self, factors: Factors) -> Array:
        """E k less its clean value."""
        return _averaged(self._drift, factors)

    def covariances(self, pairs: Sequence[tuple[float, Factors, Factors]], rest: Array) -> Array:
        """Σ weight · Cov[first, second], as part of a variance whose other terms sum to `rest`."""
        total, general = np.zeros_like(rest), []
        for weight, first, second in pairs:
            if first.is_polynomial and not second.degree:
                total += weight * self._against_polynomial(second, first)
            elif second.is_polynomial and not first.degree:
                total += weight * self._against_polynomial(first, second)
            else:
                general.append((weight, first, second))
        if not general:
            return total
        means = {term: self.mean(term) for term in {t for pair in general for t in pair[1:]}}
        products = [weight * means[first] * means[second] for weight, first, second in general]
        joints = [weight * self.mean(first * second) for weight, first, second in general]
        direct = sum(joints) - sum(products)
        cancelled = rest + total + direct < _KEPT * sum(map(np.abs, products))
        if not cancelled.any():
            return total + direct
        drifts, careful = {term: self.drift(term) for term in means}, np.zeros_like(rest)
        for weight, first, second in general:
            apart = means[first] * drifts[second] + drifts[first] * (means[second] - drifts[second])
            careful += weight * (self.drift(first * second) - apart)
        return total + np.where(cancelled, careful, direct)

    def _against_polynomial(self, stationary: Factors, polynomial: Factors) -> Array:
        """Cov[k, P] = E k · (the mean of P under noise tilted by k, less its plain mean)."""
        is_unbiased = polynomial.degree <= 1 and self.has_unbiased_dots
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
        tilted = self._deltas / shrink, self._variances / shrink
        absolute = AbsoluteDifferences(*tilted, factors.laplacian)
        return logarithm + (absolute.log_clean + absolute.log_shift).sum(axis=-1), absolute

    def _polynomial_drift(self, factors: Factors, absolute: AbsoluteDifferences | None) -> Array:
        """The polynomials' mean under noise tilted by the other factors, less their clean value."""
        if not factors.degree:
            return np.zeros_like(self._dots)
        series = self._dot_series(factors, absolute)
        moments = moments_of(series, factors.degree)[1:]
        terms = map(np.multiply, self._expansion(factors)[1:], moments)
        return sum(terms, start=next(terms))

    def _dot_series(self, factors: Factors, absolute: AbsoluteDifferences | None) -> Series:
        if absolute is None:
            return tilted_dot_series(self._a, self._b, factors.gaussian, factors.degree)
        return kinked_dot_series(self._a, self._b, factors.gaussian, absolute, factors.degree)

    def _expansion(self, factors: Factors) -> list[Array]:
        """The Taylor coefficients of the polynomials' product, about the clean x·y."""
        if factors.polynomials not in self._expansions:
            each = (polynomial.taylor(self._dots) for polynomial in factors.polynomials)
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
    def _dots(self) -> Array:
        return self._a.X @ self._b.X.T

    @cached_property
    def _deltas(self) -> Array:
        return self._a.X[:, None] - self._b.X

    @cached_property
    def _variances(self) -> Array:
        return self._a.var[:, None] + self._b.var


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

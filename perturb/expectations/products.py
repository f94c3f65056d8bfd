"""The moments of a sum of products of standard kernels.

A factor exp(−Σ g_k δ_k²) reweights Gaussian noise into other Gaussian noise, which is called
tilting. So E[Gaussian · rest] is the Gaussian's mean times the mean of the rest under tilted noise.
The rest may be polynomials in x·y, through its cumulants, or Laplacian kernels. Matérn and rational
quadratic factors are averages of Gaussians, and are summed over their rates.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import combinations_with_replacement

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import Term
from perturb.expectations.cumulants import drift_terms
from perturb.expectations.differences import Differences, all_differences
from perturb.expectations.factors import Factors, Rates
from perturb.expectations.gaussian import exp_difference, log_mean, log_shift
from perturb.expectations.inner_products import InnerProducts
from perturb.expectations.laplacian import AbsoluteDifferences
from perturb.expectations.moments import Moments
from perturb.expectations.radial import rescaled
from perturb.expectations.scale_mixture import average_over_rates
from perturb.noise import NoisyRows

_MIN_SHARE = 1e-4  # E k₁k₂ − E k₁ E k₂ is trusted while the variance keeps this share of its terms


class ProductTile:
    """Products of kernels at every pair of some rows a and b, with all draws independent.

    Pairs that share a batch are given as their differences, the origin, and their `inner` products.
    """

    def __init__(self, a: NoisyRows, b: NoisyRows, inner: InnerProducts | None = None) -> None:
        self._a, self._b, self._is_independent = a, b, inner is None
        self._inner = inner = inner or InnerProducts.between(a, b)
        self._plain_differences = cache(partial(all_differences, a, b))
        self._taylor = cache(lambda p: p.taylor(inner.clean, p.degree, p.scale))

    def moments(self, terms: list[Term]) -> Moments:
        """Those of the sum of some terms."""

        def compute(name: str) -> Array:
            if name == "variance":
                return self._variance(terms)
            parts = (term.weight * self._of(term)[name] for term in terms)
            return sum(parts, start=np.zeros((len(self._a), len(self._b))))

        return Moments(compute)

    def _has_own_rules(self, term: Term) -> bool:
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
        total, pairs = np.zeros((len(self._a), len(self._b))), []
        varying = sorted((t for t in terms if t.kernels), key=lambda t: t.factors.degree)
        for s, t in combinations_with_replacement(varying, 2):
            weight = s.weight * t.weight * (1 if s is t else 2)
            if s is t and self._has_own_rules(s):
                total += weight * self._of(s).variance
            elif t.factors.is_polynomial and not s.factors.degree:
                total += weight * self._against_polynomial(s.factors, t.factors)
            else:
                pairs.append((weight, s.factors, t.factors))
        mean, drift = (cache(partial(_averaged, moment)) for moment in (self._mean, self._drift))
        apart = [weight * mean(s) * mean(t) for weight, s, t in pairs]
        direct = total + sum(w * _averaged(self._mean, s * t) for w, s, t in pairs) - sum(apart)
        cancelled = direct < _MIN_SHARE * sum(map(np.abs, apart))
        for weight, s, t in pairs if cancelled.any() else ():
            of_means = mean(s) * drift(t) + drift(s) * (mean(t) - drift(t))
            total += weight * (_averaged(self._drift, s * t) - of_means)
        return np.where(cancelled, total, direct).clip(0)

    def _against_polynomial(self, stationary: Factors, polynomial: Factors) -> Array:
        """Cov[k, P] = E k · (the mean of P under noise tilted by k, less its plain mean)."""
        is_unbiased = polynomial.degree <= 1 and self._is_independent
        plain = 0.0 if is_unbiased else self._polynomial_drift(polynomial, None)

        def covariance(factors: Factors) -> Array:
            logarithm, absolute = self._log_mean(factors)
            return np.exp(logarithm) * (self._polynomial_drift(factors, absolute) - plain)

        return _averaged(covariance, stationary * polynomial)

    # The products below have no mixtures

    def _mean(self, factors: Factors) -> Array:
        logarithm, absolute = self._log_mean(factors)
        mean = np.exp(logarithm, out=logarithm)
        if factors.degree:
            mean *= factors.polynomial(self._inner.clean) + self._polynomial_drift(
                factors, absolute
            )
        return mean

    def _drift(self, factors: Factors) -> Array:
        logarithm, absolute = self._log_mean(factors)
        shift = log_shift(*self._differences(factors.gaussian))
        if absolute is not None:
            tilt = 2 * factors.gaussian * (self._a.var[:, None] + self._b.var)
            shift += (absolute.log_shift - tilt * absolute.log_clean).sum(axis=-1)
        drift = exp_difference(logarithm, logarithm - shift, shift)
        if factors.degree:
            drift *= factors.polynomial(self._inner.clean)
            drift += np.exp(logarithm) * self._polynomial_drift(factors, absolute)
        return drift

    def _log_mean(self, factors: Factors) -> tuple[Array, AbsoluteDifferences | None]:
        """log of the mean without the polynomial, and any Laplacian factor under tilted noise."""
        logarithm = log_mean(*self._differences(factors.gaussian))
        if not factors.has_laplacian:
            return logarithm, None
        variances = self._a.var[:, None] + self._b.var
        shrink = 1 + 2 * factors.gaussian * variances
        tilted = (self._a.X[:, None] - self._b.X) / shrink, variances / shrink
        absolute = AbsoluteDifferences(*tilted, factors.laplacian)
        return logarithm + np.einsum("ijk->ij", absolute.log_clean + absolute.log_shift), absolute

    def _polynomial_drift(self, factors: Factors, absolute: AbsoluteDifferences | None) -> Array:
        """The polynomial's mean under noise tilted by the other factors, less its clean value."""
        if absolute is None:
            series = self._inner.tilted_series(factors.gaussian, factors.degree)
        else:
            series = self._inner.kinked_series(factors.gaussian, absolute, factors.degree)
        terms = drift_terms(self._taylor(factors.polynomial), series)
        return sum(terms, start=next(terms))

    def _differences(self, rates: Rates) -> tuple[Differences, Rates]:
        if np.ndim(rates) and (self._a.is_correlated or self._b.is_correlated):
            return all_differences(*rescaled(rates, self._a, self._b)), 1.0
        return self._plain_differences(by_axis=np.ndim(rates) > 0), rates


def _averaged(moment: Callable[[Factors], Array], factors: Factors) -> Array:
    """Average a moment that is linear in the kernel over the rates of each mixture in turn."""
    if not factors.mixtures:
        return moment(factors)
    mixture, others = factors.mixtures[0], factors.mixtures[1:]
    at_rate = partial(replace, factors, mixtures=others)

    def term(rate: float) -> Array:
        return _averaged(moment, at_rate(gaussian=factors.gaussian + rate * mixture.rates))

    return average_over_rates(mixture.rule(), term)

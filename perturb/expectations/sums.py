"""Sums of products of kernels, and any kernel at rows that share a batch.

A factor exp(−Σ g_k δ_k²) reweights Gaussian noise into other Gaussian noise, which is called
tilting. So E[Gaussian · rest] is the Gaussian's mean times the mean of the rest under tilted noise.
The rest may be polynomials in x·y, through its cumulants, or Laplacian kernels. Matérn and rational
quadratic factors are averages of Gaussians, and are summed over their rates.

A sum with any other factor is left to the per-feature engine, and is sampled if that fails too.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations_with_replacement

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import Expectations, Term
from perturb.expectations.differences import Differences, all_differences, held_by_pair
from perturb.expectations.factors import Factors, Rates
from perturb.expectations.gaussian import exp_difference, log_mean, log_shift
from perturb.expectations.inner_products import InnerProducts
from perturb.expectations.joint_forms import JointForms, Statistic, rows_and_entries
from perturb.expectations.laplacian import AbsoluteDifferences
from perturb.expectations.moments import Moments, drift_terms
from perturb.expectations.per_feature.engine import PerFeatureExpectations
from perturb.expectations.polynomial import polynomial_of
from perturb.expectations.radial import MixtureExpectations, RescaledExpectations, rescaled
from perturb.expectations.scale_mixture import average_over_rates
from perturb.noise import NoisyRows
from perturb.noise.pairs import RowPairs

_MAX_TERMS = 64  # a variance takes every pair of them
# Of its terms, for a variance or a covariance between entries to be found by subtraction.
_MIN_VARIANCE_SHARE, _MIN_COVARIANCE_SHARE = 1e-4, 1e-8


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
    rates = [f.gaussian for f in factors if f and f.keeps_noise_gaussian and not f.degree]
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
        self._between_rows = [term for term in terms if not term.is_white] or [Term(0.0)]
        self._kernels = kernels = [kernel for term in terms for kernel in term.kernels]
        self._is_standard = all(term.is_standard for term in terms)
        self.has_white = any(term.is_white for term in terms)
        self.is_stationary = all(kernel.is_stationary for kernel in kernels)
        self.is_gaussian_mixture = all(kernel.is_gaussian_mixture for kernel in kernels)
        self.is_per_feature = any(kernel.is_per_feature for kernel in kernels)
        self.tolerance = max((kernel.tolerance for kernel in kernels), default=0.0)

    def summands(self) -> list[Term]:
        return self.terms

    def value(self, X: Array, Y: Array) -> Array:
        total = self._between_rows[0].value(X, Y)
        for term in self._between_rows[1:]:
            total += term.value(X, Y)
        for term in self.terms if X is Y else ():
            if term.is_white:
                total.flat[:: len(X) + 1] += term.value(X, X).diagonal()
        return total

    def _takes_engine(self, *sides: NoisyRows) -> bool:
        return not self._is_standard and self._reaches(*sides)

    def has_means(self, a: NoisyRows, b: NoisyRows) -> bool:
        correlated = a.is_correlated or b.is_correlated
        return self._takes_engine(a, b) or all(
            term.factors.is_within_reach(correlated=correlated)
            if term.is_standard
            else len(term.kernels) == 1 and term.kernels[0].has_means(a, b)
            for term in self.terms
        )

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        methods = {kernel.method(a, b) for kernel in self._kernels}
        if not self._is_standard:
            return super().method(a, b)
        correlated = a.is_correlated or b.is_correlated
        pairs = combinations_with_replacement([t for t in self._between_rows if t.kernels], 2)
        # A lone kernel gives its own variance.
        products = (s * t for s, t in pairs if s is not t or len(s.kernels) > 1)
        is_reached = all(term.factors.is_within_reach(correlated=correlated) for term in products)
        if not (is_reached and self.has_means(a, b)):
            return "monte-carlo"
        return "quadrature" if "quadrature" in methods else "exact"

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        if self._takes_engine(a, b) or not self.has_means(a, b):
            return super().pairs(a, b)
        terms = self._between_rows
        by_feature = not b.is_common or any(term.factors.has_laplacian for term in terms)
        held = max(a.X.shape[1], held_by_pair(a, b)) if by_feature else 1
        found = Moments.tiled(lambda i, j: _ProductTile(a[i], b[j]).moments(terms), a, b, held)
        if self.method(a, b) != "monte-carlo":
            return found
        sampled = Expectations.pairs(self, a, b)
        return Moments(lambda name: (sampled if "variance" in name else found)[name])

    def diagonal(self, a: NoisyRows) -> Moments:
        standard = polynomial_of([term for term in self.terms if term.is_standard]).diagonal(a)
        if self._is_standard:
            return standard
        general = super().diagonal(a)
        if self._takes_engine(a) or not self.has_means(a, a):
            return general
        others = [(t.weight, t.kernels[0].diagonal(a)) for t in self.terms if not t.is_standard]
        found = Moments(lambda name: standard[name] + sum(w * own[name] for w, own in others))
        return Moments(lambda name: (general if "variance" in name else found)[name])

    def _covariance(self, x: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float | None:
        varying = [term for term in self._between_rows if term.kernels]
        if a is not None and [len(term.kernels) for term in varying] == [1]:
            own = varying[0].kernels[0]._covariance(x, a, b)
            return own and varying[0].weight ** 2 * own
        found = covariance_of_sum(self.terms, *rows_and_entries(x, a, b))
        if found and abs(found[0]) >= _MIN_COVARIANCE_SHARE * found[1]:
            return found[0]
        return super()._covariance(x, a, b)

    def psi2(self, rows: NoisyRows, Z: Array) -> Array | None:
        return super().psi2(rows, Z) if self._takes_engine(rows) else None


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
    parts = (
        [(next(rates), t.weight * t.factors.polynomial.in_terms_of()) for t in s] for s in sides
    )
    return JointForms.of(rows, statistics).covariance(*parts)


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
    return _ProductTile(pairs.difference, origin, inner).moments(terms)


class _ProductTile:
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
        for s, t in combinations_with_replacement([t for t in terms if t.kernels], 2):
            weight = s.weight * t.weight * (1 if s is t else 2)
            if s is t and self._has_own_rules(s):
                total += weight * self._of(s).variance
            else:
                pairs.append((weight, s.factors, t.factors))
        mean, drift = (cache(partial(_averaged, moment)) for moment in (self._mean, self._drift))
        apart = [weight * mean(s) * mean(t) for weight, s, t in pairs]
        direct = total + sum(w * _averaged(self._mean, s * t) for w, s, t in pairs) - sum(apart)
        cancelled = direct < _MIN_VARIANCE_SHARE * sum(map(np.abs, apart))
        for weight, f, g in pairs if cancelled.any() else ():
            of_means = mean(f) * drift(g) + drift(f) * (mean(g) - drift(g))
            total += weight * (_averaged(self._drift, f * g) - of_means)
        return np.where(cancelled, total, direct).clip(0)

    # The products below have no mixtures

    def _mean(self, factors: Factors) -> Array:
        logarithm, absolute = self._log_mean(factors)
        mean = np.exp(logarithm, out=logarithm)
        if factors.degree:
            drift = self._polynomial_drift(factors, absolute)
            mean *= factors.polynomial(self._inner.clean) + drift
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

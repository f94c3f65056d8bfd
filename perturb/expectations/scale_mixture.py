"""Kernels that average exp(−g r²) over a distribution of rates g, by quadrature over g.

The rule is the trapezoid rule in the logarithm of a gamma variable, which converges geometrically.
Its nodes are tabulated once, far into both tails. Each tile starts at the heaviest node and walks
outward until a bound on all that remains is negligible for every entry, so near rows, far rows and
any size of noise each get the nodes they need.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import PROMISED_ACCURACY
from perturb.expectations.differences import (
    Differences,
    ExplicitDifferences,
    all_differences,
    tiled_differences,
)
from perturb.expectations.factors import Factors, MixtureFactor, QuadratureRule
from perturb.expectations.gaussian import (
    gaussian_covariance,
    gaussian_drift,
    gaussian_mean,
    shared_covariances,
)
from perturb.expectations.memory import tile_entries
from perturb.expectations.moments import Moments
from perturb.expectations.radial import RadialExpectations
from perturb.noise import NoisyRows
from perturb.noise.pairs import RowPairs

# Past this shape a gamma variable is constant for all purposes, and its mixture is one RBF kernel.
CONSTANT_SHAPE = 1e12
_UNDERFLOW = -750.0
_TOLERANCE = 1e-10  # what a walk may leave out, relative to its sum
_MIN_SHARE = 1e-4  # a difference of two quadratures must keep this share of its terms
_STRIDE = 3  # nodes between checks of the remainder

# Given a rate and the term there, a bound on how far the term can move at any rate beyond it.
Bound: TypeAlias = Callable[[float, Array], Array]


def log_gamma_density(shape: float, y: Array) -> Array:
    """The log density of y = log(t / shape) for t ~ Gamma(shape), less its value at y = 0."""
    return shape * (y - np.expm1(y))


def gamma_nodes(shape: float, lowest: float, *, even: float, growing: float) -> tuple[Array, Array]:
    """Return nodes y ≥ `lowest`, in rising order, and the step at each.

    There are ``even + growing · exp(y/2)`` nodes to a unit of y, as far as the density is a float.
    """
    reach = -_UNDERFLOW / shape
    ends = np.array(
        [max(-reach - (2 * reach) ** 0.5, lowest), np.log1p(reach + (2 * reach) ** 0.5)]
    )

    def count(y: Array) -> Array:
        return even * y + 2 * growing * np.expm1(y / 2)

    def density(y: Array) -> Array:
        return even + growing * np.exp(y / 2)

    first, last = count(ends)
    counts = np.arange(np.ceil(first), last)
    y = np.full_like(counts, ends[1])
    for _ in range(50):  # the count is convex, so Newton's method descends to each node
        y -= (count(y) - counts) / density(y)
    return y, 1 / density(y)


def normalised(log_density: Array, steps: Array, decay: float) -> Array:
    """Weights that sum to 1. The first takes the tail below it, which falls as exp(decay · y)."""
    weights = np.exp(log_density - log_density.max()) * steps
    weights[0] /= -np.expm1(-decay * steps[0])
    return weights / weights.sum()


class _Walk(NamedTuple):
    total: Array
    size: Array  # the sum of the terms' magnitudes
    used: QuadratureRule


def _walk(
    rule: QuadratureRule,
    term: Callable[[float], Array],
    below: Bound,
    above: Bound,
    *,
    signed: bool = False,
) -> _Walk:
    """Sum weight · term(rate). The weight beyond each end of the walk goes to its last node."""
    start = int(rule.weights.argmax())
    weights = np.zeros_like(rule.weights)
    weights[start] = rule.weights[start]
    total = weights[start] * term(rule.rates[start])
    size = np.abs(total) if signed else total
    for nodes, bound in (
        (np.arange(start - 1, -1, -1), below),
        (np.arange(start + 1, len(weights)), above),
    ):
        remaining = rule.weights[nodes[::-1]].cumsum()[::-1]
        for step, (node, left) in enumerate(zip(nodes, remaining, strict=True), 1):
            rate = rule.rates[node]
            values = term(rate)
            last = step % _STRIDE == 0 and (left / _TOLERANCE * bound(rate, values) <= size).all()
            weights[node] = left if last else rule.weights[node]
            values *= weights[node]
            total += values
            if signed:
                size += np.abs(values)
            if last:
                break
    return _Walk(total, size, QuadratureRule(rule.rates[weights > 0], weights[weights > 0]))


def mixture_mean(rule: QuadratureRule, differences: Differences) -> Array:
    """The mean of the mixture. Each term falls from 1 to 0 as the rate rises."""
    return _walk(
        rule, lambda g: gaussian_mean(differences, g), lambda _, m: 1 - m, lambda _, m: m
    ).total


def average_over_rates(rule: QuadratureRule, term: Callable[[float], Array]) -> Array:
    """The mean of any term that levels off towards rate 0, and towards the highest rates."""
    at_zero = term(0.0)
    return _walk(
        rule, term, lambda _, t: np.abs(t - at_zero), lambda _, t: np.abs(t), signed=True
    ).total


def _drift(rule: QuadratureRule, differences: Differences) -> _Walk:
    squares, noise = differences.squares(), differences.total(differences.variances)

    def above(rate: float, _: Array) -> Array:
        return (noise > 0) * (
            gaussian_mean(differences, rate) + (squares > 0) * np.exp(-rate * squares)
        )

    def below(rate: float, _: Array) -> Array:
        return np.minimum(rate * noise, 1)  # exp(−g r²) curves by at most 2g

    return _walk(rule, lambda g: gaussian_drift(differences, g), below, above, signed=True)


def _varying_nodes(rule: QuadratureRule, differences: Differences) -> QuadratureRule:
    """The part of the rule that carries the fluctuation of these entries."""
    noise = differences.total(differences.variances)
    return _walk(
        rule,
        lambda g: np.sqrt(gaussian_covariance(differences, g, g)),
        lambda g, _: np.sqrt(np.minimum(g * noise, 1)),
        lambda g, _: (noise > 0) * np.sqrt(gaussian_mean(differences, 2 * g)),
    ).used


class ScaleMixtureExpectations(RadialExpectations):
    """k = E exp(−g r²) over rates g. The square of such a kernel is another."""

    tolerance = PROMISED_ACCURACY

    @abstractmethod
    def rule(self) -> QuadratureRule:
        """The quadrature rule for the kernel."""

    @abstractmethod
    def squared_rule(self) -> QuadratureRule:
        """The quadrature rule for its square, whose rate is the sum of two independent rates."""

    @cached_property
    def factors(self) -> Factors:  # type: ignore[override]
        return Factors(mixtures=(MixtureFactor(self.rule, self.squared_rule),))

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        return "quadrature"

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        differences, held = tiled_differences(a, b)

        def tile(i: slice, j: slice) -> Moments:
            found = differences(i, j)
            if not found.variances.any():
                return Moments.constant(self.profile(found.squares()))
            return Moments.of(
                mean=lambda: mixture_mean(self.rule(), found),
                variance=lambda: self._variance(found, a[i], b[j]),
                drift=lambda: _drift(self.rule(), found).total,
            )

        return Moments.tiled(tile, a, b, held)

    def _covariance(self, x: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        assert a is not None
        first, second = (_varying_nodes(self.rule(), all_differences(x, row)) for row in (a, b))
        covariances = shared_covariances(x, a, b, first.rates, second.rates)
        return float(first.weights @ covariances @ second.weights)

    def _variance(self, differences: Differences, a: NoisyRows, b: NoisyRows) -> Array:
        """Three forms, each dearer than the last, and tried only where the last one cancels."""
        second = mixture_mean(self.squared_rule(), differences)
        variance = second - mixture_mean(self.rule(), differences) ** 2
        cancelled = variance < _MIN_SHARE * second
        if cancelled.sum() > max(variance.shape):  # more than a diagonal, so the noise is small
            drift, of_square = (_drift(r, differences) for r in (self.rule(), self.squared_rule()))
            both = 2 * self.profile(differences.squares()) + drift.total
            variance[cancelled] = (of_square.total - drift.total * both)[cancelled]
            cancelled &= variance < _MIN_SHARE * of_square.size
        left, step = np.argwhere(cancelled), tile_entries(16 * a.X.shape[1])
        for i, j in (left[start : start + step].T for start in range(0, len(left), step)):
            variance[i, j] = self._variance_by_pairs(RowPairs(a[i], b[j]).difference)
        return variance

    def _variance_by_pairs(self, rows: NoisyRows) -> Array:
        """A double sum of covariances, which are all positive, for a list of differences."""
        differences = ExplicitDifferences.between(rows, NoisyRows.clean(0 * rows.X[:1]))
        rates, weights = _varying_nodes(self.rule(), differences)
        variance = np.zeros(len(rows))
        for i, rate in enumerate(rates):
            covariances = gaussian_covariance(differences, rate, rates[i:, None, None, None])
            variance += weights[i] * np.r_[weights[i], 2 * weights[i + 1 :]] @ covariances[..., 0]
        return variance

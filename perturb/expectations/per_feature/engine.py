"""The moments of a kernel that is a polynomial in sums and products over the features.

With independent features, the mean of a product over them is the product of their means. Sums are
reached through their generating function, which is such a product too:

    E Π f · exp(t Σ Δg) = Π E f exp(t Δg),  where Δg is g less its clean value.

The power series in t is cut off at the kernel's degree. The square of such a kernel, and the
product of two of its entries, are kernels of the same kind, so means give every other moment.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache, partial, reduce
from itertools import product
from math import comb, perm, prod
from operator import add, sub
from typing import Any, TypeAlias

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.factors import Factors
from perturb.expectations.memory import fill
from perturb.expectations.moments import Moments
from perturb.expectations.per_feature import algebra
from perturb.expectations.per_feature.algebra import Expansion, Monomial, Product, Sum, product_of
from perturb.expectations.per_feature.feature import (
    Estimate,
    Feature,
    is_exponential_polynomial,
    is_laplacian,
)
from perturb.noise import NoisyRows

Index: TypeAlias = tuple[int, ...]  # a power of each sum

_MAX_TERMS = 64  # a variance takes every pair of them
_MAX_SERIES, _MAX_DEGREE = 16, 8  # the terms of a series, and the degree in the sums
_MAX_MONOMIALS = 5000  # in the powers of telescoped changes


class PerFeatureExpectations(Expectations):
    """A kernel whose `separable` form gives its moments under uncorrelated noise."""

    is_per_feature = True

    def separable(self, *, with_white: bool = False) -> Expansion | None:
        """The kernel as a polynomial in sums and products over the features, if it is one."""
        total = Expansion()
        for term in self.summands():
            others = [kernel for kernel in term.kernels if not kernel.factors]
            parts = [k.separable() for k in others if isinstance(k, PerFeatureExpectations)]
            if None in parts or len(parts) < len(others) or term.factors.mixtures:
                return None
            if with_white or not term.is_white:
                total += product_of(filter(None, parts)) * _separated(term.factors) * term.weight
        return total

    @cached_property
    def _between(self) -> Expansion:
        """The kernel between two rows, or nothing if it is out of reach."""
        kernel = self.separable() or Expansion()
        degree = max([0, *(sum(p for b, p in m.items() if isinstance(b, Sum)) for m in kernel)])
        is_short = len(kernel) <= _MAX_TERMS and degree <= _MAX_DEGREE
        is_reached = is_short and all(len(g.indices) <= _MAX_SERIES for g in _groups(kernel))
        return kernel if is_reached else Expansion()

    @cached_property
    def _own(self) -> Expansion:
        """The kernel of one row with itself."""
        return (self.separable(with_white=True) or Expansion()).moved((0, 0))

    @cached_property
    def _is_exact(self) -> bool:
        factors = self._between.factors
        return is_exponential_polynomial(factors) or is_laplacian(factors)

    @property
    def _held(self) -> float:
        """For each entry of a tile. Quadrature shares its nodes, so gains by larger tiles."""
        return 4 if self._is_exact else 1

    def _reaches(self, *sides: NoisyRows) -> bool:
        return not any(side.is_correlated for side in sides) and bool(self._between)

    def _features(self, *sides: NoisyRows) -> Iterator[Feature]:
        for k in range(sides[0].X.shape[1]):
            centres = along_axes(side.X[:, k] for side in sides)
            yield Feature(centres, along_axes(side.var[:, k] for side in sides))

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        if not self._reaches(a, b):
            return "monte-carlo"
        return "exact" if self._is_exact else "quadrature"

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        if not self._reaches(a, b):
            return super().pairs(a, b)

        def tile(rows: slice, columns: slice) -> Moments:
            x = a[rows]
            return self._moments(self._between, x, x if a is b and rows == columns else b[columns])

        return Moments.tiled(tile, a, b, self._held)

    def diagonal(self, a: NoisyRows) -> Moments:
        if self.is_stationary or not self._reaches(a):
            return super().diagonal(a)
        return self._moments(self._own, a)

    def _moments(self, kernel: Expansion, *sides: NoisyRows) -> Moments:
        @cache
        def own() -> Estimate:
            return _estimates([kernel], self._features(*sides))[0]

        square = cache(lambda: _covariance(kernel, kernel, self._features(*sides)))
        moments = Moments.of(
            mean=lambda: own().mean,
            drift=lambda: own().drift,
            variance=lambda: square()[0].clip(0),
            mean_error=lambda: own().error,
            variance_error=lambda: square()[1],
        )
        shape = [len(side) for side in sides]
        return Moments(lambda name: (moments[name] + np.zeros((*shape, 1, 1)[:3])).reshape(shape))

    def _covariance(self, x: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float | None:
        sides, kernel = [x, b] if a is None else [x, b, a], self._between
        if not self._reaches(*sides):
            return None
        other = self._own if a is None else kernel.moved((0, 2))
        return _covariance(kernel, other, self._features(*sides))[0].item()

    def psi2(self, rows: NoisyRows, Z: Array) -> Array | None:
        # Quadrature for each row and each pair of points would cost more than sampling.
        if self._reaches(rows) and is_exponential_polynomial(self._between.factors):
            both, points = self._between * self._between.moved((0, 2)), NoisyRows.clean(Z)

            def tile(i: slice, j: slice) -> Array:
                (found,) = _estimates([both], self._features(rows, points[i], points[j]))
                return (found.mean + np.zeros((len(rows), 1, 1))).sum(axis=0)

            return fill(tile, Z, Z, len(rows) * self._held)
        return None


def _separated(factors: Factors) -> Expansion:
    """Standard factors with no mixture, as sums and products over the features."""
    polynomial = factors.polynomial
    share = algebra.factor("power", algebra.X) * algebra.factor("power", algebra.Y)
    s = Sum(share * polynomial.scale, polynomial.offset)
    terms = (Expansion.of(s, p) * c for p, c in enumerate(polynomial.coefficients.tolist()))
    total = sum(terms, start=Expansion())
    kinds: tuple[algebra.Kind, ...] = "exp_square", "exp_abs"
    for kind, rates in zip(kinds, (factors.gaussian, factors.laplacian), strict=True):
        if np.any(rates):
            each = (algebra.factor(kind, algebra.DIFFERENCE, -g) for g in np.ravel(rates).tolist())
            total *= Expansion.of(Product(tuple(each)))
    return total


def along_axes(columns: Iterable[Array]) -> list[Array]:
    """Put each of up to three sets of values along its own axis."""
    shapes = (-1, 1, 1), (1, -1, 1), (1, 1, -1)
    return [column.reshape(shape) for column, shape in zip(columns, shapes, strict=False)]


def _covariance(
    first: Expansion, second: Expansion, features: Iterable[Feature]
) -> tuple[Any, Any]:
    """That of two kernels, and its error."""
    is_variance = first is second
    # A constant term would only cancel.
    first, second = (Expansion({m: c for m, c in k.items() if m}) for k in (first, second))
    kernels = [first * second, first] if is_variance else [first * second, first, second]
    joint, *each = _estimates(kernels, features)
    apart = each[0] * each[-1]
    difference = joint + apart * Estimate.constant(-1.0)
    return _mean_of_centred(difference, joint), difference.error


def _mean_of_centred(value: Estimate, like: Estimate) -> Array:
    """With a clean value of 0 its drift is its mean. The one from smaller terms rounds less."""
    return np.where(np.abs(like.drift) < np.abs(like.mean), value.drift, value.mean)


def _estimates(kernels: Sequence[Expansion], features: Iterable[Feature]) -> list[Estimate]:
    """Of several kernels, in one pass over the features."""
    groups = [_groups(kernel) for kernel in kernels]
    for k, feature in enumerate(features):
        for group in (group for each in groups for group in each):
            group.include(k, feature)
    totals = (sum(map(_Group.total, each), start=Estimate.centred(0.0)) for each in groups)
    return [total.mapped(np.real) for total in totals]


def _groups(kernel: Expansion) -> list["_Group"]:
    by_product: dict[Monomial, Expansion] = defaultdict(Expansion)
    for monomial, coefficient in kernel.items():
        products, sums = (
            Monomial({base: power for base, power in monomial.items() if isinstance(base, kind)})
            for kind in (Product, Sum)
        )
        by_product[products][sums] = coefficient
    return [_Group(products, polynomial) for products, polynomial in by_product.items()]


@lru_cache(maxsize=2048)
def _splits(index: Index) -> list[tuple[Index, Index]]:
    """The ways to write an index as a sum of two."""
    firsts = product(*(range(power + 1) for power in index))
    return [(first, tuple(map(sub, index, first))) for first in firsts]


class _Group:
    """A product over the features times a polynomial in sums, taken in a feature at a time."""

    def __init__(self, products: Monomial, polynomial: Expansion) -> None:
        self._functions = [
            product_of(p.functions[k % len(p.functions)] ** power for p, power in products.items())
            for k in range(max((len(p.functions) for p in products), default=1))
        ]
        self._sums: list[Sum] = polynomial.bases
        self._is_exact = is_exponential_polynomial((polynomial + Expansion({products: 1})).factors)
        self._terms = {tuple(m.get(s, 0) for s in self._sums): c for m, c in polynomial.items()}
        self.indices = sorted({index for powers in self._terms for index, _ in _splits(powers)})
        self._clean_sums: list[Any] = [s.offset for s in self._sums]
        self._series: dict[Index, Estimate] = {}

    def include(self, k: int, feature: Feature) -> None:
        """Multiply the series by that of feature k, whose coefficients are E f Δgⁱ / i!."""
        cleans = [feature.estimate(s.function).clean for s in self._sums]
        self._clean_sums = list(map(add, self._clean_sums, cleans))
        changes = list(map(partial(self._change, feature), self._sums, cleans))
        zero, *higher = self.indices
        functions = {zero: self._functions[k % len(self._functions)]}
        series = {zero: feature.estimate(functions[zero])}
        for index in higher:
            place = next(place for place, power in enumerate(index) if power)
            lower = tuple(power - (other == place) for other, power in enumerate(index))
            functions[index] = functions[lower] * (changes[place] * (1 / index[place]))
            found = feature.estimate(functions[index])
            series[index] = Estimate.centred(_mean_of_centred(found, series[zero]), found.error)
        if self._series:
            series = {
                index: reduce(add, (self._series[i] * series[j] for i, j in _splits(index)))
                for index in self.indices
            }
        self._series = series

    def _change(self, feature: Feature, s: Sum, clean: Any) -> Expansion:
        """Δg. Its powers cancel unless it is telescoped, which can multiply their terms."""
        difference = s.function + Expansion.constant(-clean)
        if not (self._is_exact and all(base.kind == "power" for base in s.function.bases)):
            return difference
        change, degree = feature.change(s.function), max(map(sum, self.indices))
        is_short = comb(degree + len(change) * len(self._sums), degree) <= _MAX_MONOMIALS
        return change if is_short or len(change) <= len(difference) else difference

    def total(self) -> Estimate:
        """By the polynomial's Taylor expansion about the clean sums."""
        terms = []
        for powers, coefficient in self._terms.items():
            for index, rest in _splits(powers):
                powers_left = prod(map(pow, self._clean_sums, rest))
                slope = float(prod(map(perm, powers, index))) * powers_left
                terms.append(self._series[index] * Estimate.constant(coefficient * slope))
        return reduce(add, terms)

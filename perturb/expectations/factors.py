"""A kernel as a product of standard factors, which is what the rules for products work on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyder, polymul

from perturb._checks import Array

Rates: TypeAlias = float | Array  # one for all features, or one for each

_MAX_DEGREE = 40  # past this, a product of polynomials loses too many digits
_MAX_KINKED_DEGREE = 6  # times a Laplacian, whose moments come from a recurrence


@dataclass(frozen=True, eq=False)
class DotPolynomial:
    """Σ coefficients[p] sᵖ with s = scale x·y + offset, for a scale greater than 0."""

    coefficients: Array
    scale: float = 1.0
    offset: float = 0.0

    @property
    def degree(self) -> int:
        return len(self.coefficients) - 1

    def __call__(self, dots: Array) -> Array:
        """By Horner's rule in place, which is several times faster than `polyval` on a tile."""
        s, total = self.scale * dots + self.offset, np.full_like(dots, self.coefficients[-1])
        for coefficient in self.coefficients[-2::-1]:
            total *= s
            if coefficient:
                total += coefficient
        return total

    def derivative(self, step: float) -> "DotPolynomial":
        """In s, times `step`."""
        return replace(self, coefficients=polyder(self.coefficients, scl=step))

    def taylor(self, dots: Array, order: int, unit: float = 1.0) -> list[Array]:
        """Taylor coefficients 1 to `order` about `dots`, for a change in s of this unit."""
        terms = [self]
        for j in range(1, order + 1):
            terms.append(terms[-1].derivative(unit / j))
        return [term(dots) for term in terms[1:]]

    def in_terms_of(self, scale: float = 1.0, offset: float = 0.0) -> Array:
        """Its coefficients for another s, by default x·y itself."""
        if not self.degree or (scale, offset) == (self.scale, self.offset):
            return self.coefficients
        line = Polynomial([self.offset - self.scale / scale * offset, self.scale / scale])
        return Polynomial(self.coefficients)(line).coef

    def combined(self, other: "DotPolynomial", how: Callable[..., Array]) -> "DotPolynomial":
        """Their sum or product, in the s of the higher degree, whose terms would cancel most."""
        low, high = (self, other) if self.degree < other.degree else (other, self)
        coefficients = how(high.coefficients, low.in_terms_of(high.scale, high.offset))
        return replace(high, coefficients=coefficients)


ONE = DotPolynomial(np.ones(1))


class QuadratureRule(NamedTuple):
    """Rates in rising order, with weights that sum to 1."""

    rates: Array
    weights: Array


class MixtureFactor(NamedTuple):
    """A Matérn or rational quadratic factor, on features with these rates."""

    rule: Callable[[], QuadratureRule]
    squared_rule: Callable[[], QuadratureRule] | None  # None if it is a square already
    rates: Rates = 1.0


@dataclass(frozen=True, eq=False)
class Factors:
    """exp(−Σ gaussian_k δ_k² − Σ laplacian_k |δ_k|) · Π mixtures · polynomial(x·y)."""

    gaussian: Rates = 0.0
    laplacian: Rates = 0.0
    mixtures: tuple[MixtureFactor, ...] = ()
    polynomial: DotPolynomial = ONE

    def __mul__(self, other: "Factors") -> "Factors":
        mixtures = list(self.mixtures)
        for new in other.mixtures:  # the square of a mixture has a rule of its own
            twins = [i for i, old in enumerate(mixtures) if old is new]
            if twins and new.squared_rule:
                mixtures[twins[0]] = MixtureFactor(new.squared_rule, None, new.rates)
            else:
                mixtures.append(new)
        gaussian, laplacian = self.gaussian + other.gaussian, self.laplacian + other.laplacian
        polynomial = self.polynomial.combined(other.polynomial, polymul)
        return Factors(gaussian, laplacian, tuple(mixtures), polynomial)

    @property
    def degree(self) -> int:
        return self.polynomial.degree

    @cached_property
    def has_laplacian(self) -> bool:
        return bool(np.any(self.laplacian))

    @property
    def keeps_noise_gaussian(self) -> bool:
        """Whether, as a weight on Gaussian noise, it is a polynomial times another Gaussian."""
        return not (self.has_laplacian or self.mixtures)

    @property
    def is_polynomial(self) -> bool:
        return self.keeps_noise_gaussian and not np.any(self.gaussian)

    def is_within_reach(self, *, correlated: bool) -> bool:
        """Whether the rules give the mean, under noise that is correlated or not."""
        if self.has_laplacian:
            return not correlated and self.degree <= _MAX_KINKED_DEGREE
        return self.degree <= _MAX_DEGREE

"""A kernel as a product of standard factors, which is what the rules for products work on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyder

from perturb._checks import Array
from perturb.expectations.per_feature import algebra
from perturb.expectations.per_feature.algebra import Expansion, factor, product_of

Rates: TypeAlias = float | Array  # one for all features, or one for each

_MAX_DEGREE = 40  # past this, a polynomial's terms about 0 lose too many digits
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

    def argument(self, dots: Array) -> Array:
        return self.scale * dots + self.offset

    def __call__(self, dots: Array) -> Array:
        return _horner(self.coefficients, self.argument(dots))

    def taylor(self, dots: Array, order: int, unit: float = 1.0) -> list[Array]:
        """Taylor coefficients 1 to `order` about `dots`, for a change in s of this unit."""
        terms, coefficients, argument = [], self.coefficients, self.argument(dots)
        for j in range(1, order + 1):
            coefficients = polyder(coefficients, scl=unit / j)
            terms.append(_horner(coefficients, argument))
        return terms

    def separable(self) -> Expansion:
        share = factor("power", algebra.X) * factor("power", algebra.Y) * self.scale
        s = algebra.Sum(share, self.offset)
        terms = (Expansion.of(s, power) * c for power, c in enumerate(self.coefficients.tolist()))
        return sum(terms, start=Expansion())


def _horner(coefficients: Array, argument: Array) -> Array:
    """Horner's rule in place, which is several times faster than `polyval` on a tile."""
    total = np.full_like(argument, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total *= argument
        if coefficient:
            total += coefficient
    return total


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
    """exp(−Σ gaussian_k δ_k² − Σ laplacian_k |δ_k|) · Π mixtures · Π polynomials(x·y)."""

    gaussian: Rates = 0.0
    laplacian: Rates = 0.0
    mixtures: tuple[MixtureFactor, ...] = ()
    polynomials: tuple[DotPolynomial, ...] = ()

    def __mul__(self, other: "Factors") -> "Factors":
        mixtures = list(self.mixtures)
        for new in other.mixtures:  # the square of a mixture has a rule of its own
            twins = [i for i, old in enumerate(mixtures) if old is new]
            if twins and new.squared_rule:
                mixtures[twins[0]] = MixtureFactor(new.squared_rule, None, new.rates)
            else:
                mixtures.append(new)
        return Factors(
            self.gaussian + other.gaussian,
            self.laplacian + other.laplacian,
            tuple(mixtures),
            self.polynomials + other.polynomials,
        )

    def rescaled(self, rates: Array) -> "Factors":
        """A kernel of the distance, with Σ rates_k δ_k² as the squared distance."""
        mixtures = tuple(m._replace(rates=m.rates * rates) for m in self.mixtures)
        return replace(self, gaussian=self.gaussian and self.gaussian * rates, mixtures=mixtures)

    @cached_property
    def degree(self) -> int:
        return sum(polynomial.degree for polynomial in self.polynomials)

    @cached_property
    def has_laplacian(self) -> bool:
        return bool(np.any(self.laplacian))

    @property
    def is_polynomial(self) -> bool:
        return not (np.any(self.gaussian) or self.has_laplacian or self.mixtures)

    @property
    def keeps_noise_gaussian(self) -> bool:
        """Whether, as a weight on Gaussian noise, it is a polynomial times another Gaussian."""
        return not (self.has_laplacian or self.mixtures)

    def is_within_reach(self, *, correlated: bool) -> bool:
        """Whether the rules give the mean, under noise that is correlated or not."""
        if self.has_laplacian:
            return not correlated and self.degree <= _MAX_KINKED_DEGREE
        return self.degree <= _MAX_DEGREE

    def separable(self) -> Expansion | None:
        """The same kernel as sums and products over the features, unless it has a mixture."""
        if self.mixtures:
            return None
        parts = [polynomial.separable() for polynomial in self.polynomials]
        decays: dict[algebra.Kind, Rates] = {"exp_square": self.gaussian, "exp_abs": self.laplacian}
        for kind, rates in decays.items():
            if np.any(rates):
                each = (factor(kind, algebra.DIFFERENCE, -g) for g in np.ravel(rates).tolist())
                parts.append(Expansion.of(algebra.Product(tuple(each))))
        return product_of(parts)

    def in_dot(self) -> Polynomial:
        """The product of the polynomials. On the diagonal, every other factor is 1."""
        product = Polynomial([1.0])
        for part in self.polynomials:
            product *= Polynomial(part.coefficients)(Polynomial([part.offset, part.scale]))
        return product

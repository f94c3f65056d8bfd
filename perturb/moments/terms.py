"""A kernel as a sum of RBF kernels and a polynomial, whose statistics have closed forms."""

from typing import NamedTuple

from numpy.polynomial import Polynomial

from perturb._checks import Array
from perturb.expectations.base import Expectations

MAX_DEGREE = 20  # past this, a polynomial's terms about 0 cancel too badly


class SimpleTerms(NamedTuple):
    """Σ weight · exp(−Σ rates δ²) + polynomial(x·y), plus `white` on the rows' own diagonal."""

    gaussians: list[tuple[float, float | Array]]  # each weight and its rates
    polynomial: Polynomial
    white: float


def simple_terms(kernel: Expectations) -> SimpleTerms | None:
    """The kernel in that form, or None if it has any other term."""
    gaussians, polynomial, white = [], Polynomial([0.0]), 0.0
    for term in kernel.summands():
        factors = term.factors
        if not (term.is_standard and factors.keeps_noise_gaussian):
            return None
        if factors.degree > (MAX_DEGREE if factors.is_polynomial and not term.is_white else 0):
            return None
        if term.is_white:
            white += term.weight
        elif factors.is_polynomial:
            polynomial += term.weight * factors.in_dot()
        else:
            gaussians.append((term.weight, factors.gaussian))
    return SimpleTerms(gaussians, polynomial, white)

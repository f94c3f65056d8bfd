"""Moments from cumulants.

A *series* holds the Taylor coefficients of a cumulant generating function: cumulant r over r!,
by its order r. Zeros are left out.
"""

from collections.abc import Callable
from itertools import product
from math import comb, factorial
from typing import Any, TypeAlias

import numpy as np

from perturb._checks import Array

Series: TypeAlias = dict[int, Array]

_MAX_FLOAT_FACTORIAL = 170


def moments_from_cumulants(
    cumulant: Callable[[int, int], Any], first: int, second: int = 0, *, one: Any = 1
) -> dict[tuple[int, int], Any]:
    """Return E AⁱBʲ for i ≤ `first` and j ≤ `second`, given the joint cumulants of A and B.

    This is Leibniz's rule applied to M' = K' M, where M = exp K generates the moments. It needs
    only sums and whole multiples, so it serves arrays and polynomials alike. A cumulant of None is
    0, and costs nothing.
    """
    orders = list(product(range(first + 1), range(second + 1)))[1:]
    kappa = {order: value for order in orders if (value := cumulant(*order)) is not None}
    moments = {(0, 0): one}
    for i, j in orders:
        di, dj = (1, 0) if i else (0, 1)
        terms = (
            value * (comb(i - di, a - di) * comb(j - dj, b - dj)) * moments[i - a, j - b]
            for (a, b), value in kappa.items()
            if di <= a <= i and dj <= b <= j
        )
        moments[i, j] = sum(terms, start=next(terms, one * 0))
    return moments


def moments_of(series: Series, order: int) -> list[Array]:
    """Moments 0 to `order` of one variable, from its series."""

    def cumulant(r: int, _: int) -> Array | None:
        if r not in series:
            return None
        if r <= _MAX_FLOAT_FACTORIAL:
            return series[r] * float(factorial(r))
        bits = factorial(r).bit_length()
        return np.ldexp(series[r] * (factorial(r) / 2**bits), bits)

    return list(moments_from_cumulants(cumulant, order, one=1.0).values())

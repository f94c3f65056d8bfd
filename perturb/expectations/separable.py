"""Moments under noise of any distribution, for kernels that separate over independent features.

A polynomial in x·y needs only the moments of each feature's share of that sum. An RBF kernel is a
product over features, and each factor is the overlap of two smoothed densities.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement
from typing import NamedTuple, Protocol

import numpy as np
from numpy.polynomial import Polynomial
from scipy.linalg import hankel, toeplitz

from perturb._checks import Array
from perturb.expectations.base import Expectations, Term
from perturb.expectations.factors import DotPolynomial
from perturb.expectations.memory import fill
from perturb.expectations.polynomial import PolynomialExpectations
from perturb.expectations.scale_mixture import PROMISED_ACCURACY
from perturb.noise import NoisyRows
from perturb.noise.distributions import SeparableRows

_HIGHEST_DEGREE = 20
_STEP = 0.25  # in widths of the kernel: the trapezoid rule is then right to rounding
_MOST_POINTS, _MOST_WORK = 3000, 2e9  # of a lattice, and of its table for each distinct noise
_ROUNDING = 4e-15  # of a feature's factor


class SeparableRule(Protocol):
    """The moments of one kernel. Drifts are from the kernel's value at the rows' centres."""

    def centres(self, rows: SeparableRows) -> Array: ...
    def pairs(self, a: SeparableRows, b: SeparableRows, moment: str) -> Array: ...
    def diagonal(self, a: SeparableRows, moment: str) -> Array: ...
    def covariance(
        self, x: SeparableRows, a: SeparableRows | None, b: SeparableRows
    ) -> float | None:
        """Cov[k(x, a), k(x, b)] for single rows, where None stands for x itself."""

    def psi2(self, rows: SeparableRows, Z: Array) -> Array | None: ...


def separable_rule(kernel: Expectations, *sides: SeparableRows) -> SeparableRule | None:
    """The rule for a polynomial or for a sum of RBF kernels, if it reaches these rows."""
    terms = kernel.summands()
    if not all(term.is_standard for term in terms):
        return None
    factors = [term.factors for term in terms]
    if all(f.is_polynomial for f in factors):
        is_low = max(f.degree for f in factors) <= _HIGHEST_DEGREE
        return _PolynomialRule(kernel, terms) if is_low else None
    if any(f.degree or f.has_laplacian or f.mixtures for f in factors):
        return None
    rule = _GaussianRule(kernel, [term for term in terms if not term.is_white])
    return rule if rule.is_affordable(*sides) else None


# Polynomials. Here a "series" holds moment p over p!, so that of a sum is the product of theirs.


@dataclass
class _PolynomialRule:
    kernel: Expectations
    terms: list[Term]

    def _polynomial(self, *, on_diagonal: bool) -> DotPolynomial:
        if isinstance(self.kernel, PolynomialExpectations):
            return self.kernel.polynomial
        parts = (t.weight * t.factors.in_dot() for t in self.terms if on_diagonal or not t.is_white)
        return DotPolynomial(sum(parts, Polynomial([0])).coef)

    def centres(self, rows: SeparableRows) -> Array:
        return rows.moments(1)[0]

    def pairs(self, a: SeparableRows, b: SeparableRows, moment: str) -> Array:
        polynomial = self._polynomial(on_diagonal=False)
        order = polynomial.degree * (2 if "variance" in moment else 1)
        (x, ours), (y, theirs) = a.moments(order), b.moments(order)
        left = [np.array([x ** (p - j) * ours[j] for j in range(p + 1)]) for p in range(order + 1)]
        right = [_partner_terms(y, theirs, p) for p in range(order + 1)]

        def tile(rows: slice, columns: slice) -> Array:
            shares = (
                [s[:, rows, k].T @ t[:, columns, k] for s, t in zip(left, right, strict=True)]
                for k in range(x.shape[1])
            )
            return _from_series(polynomial.taylor(x[rows] @ y[columns].T), shares, moment)

        return fill(tile, a, b, order + 1)

    def diagonal(self, a: SeparableRows, moment: str) -> Array:
        polynomial = self._polynomial(on_diagonal=True)
        order = polynomial.degree * (2 if "variance" in moment else 1)
        x, central = a.moments(2 * order)
        series = [(_own_terms(x, p) * central[: 2 * p + 1]).sum(axis=0) for p in range(order + 1)]
        shares = np.moveaxis(np.array(series), -1, 0)
        return _from_series(polynomial.taylor(np.vecdot(x, x)), shares, moment)

    def covariance(self, x: SeparableRows, a: SeparableRows | None, b: SeparableRows) -> float:
        from scipy.signal import convolve2d  # slow to import, and rarely needed

        centre, tables, slopes = self.centres(x), [], []
        for other in (a, b):
            polynomial = self._polynomial(on_diagonal=other is None)
            degree = polynomial.degree
            if other is None:
                y, terms = centre, [_own_terms(centre, p) for p in range(degree + 1)]
            else:
                y, central = other.moments(degree)
                terms = [
                    _partner_terms(y, central, p) * centre ** np.arange(p, -1, -1)[:, None, None]
                    for p in range(degree + 1)
                ]
            table = np.zeros((centre.size, degree + 1, len(terms[-1])))  # feature, p, power of ε
            for p, term in enumerate(terms):
                table[:, p, : len(term)] = term[:, 0].T
            tables.append(table)
            taylor = polynomial.taylor(np.vecdot(centre, y))
            slopes.append(np.hstack(taylor) * [math.factorial(p) for p in range(degree + 1)])
        (_, p, width), (_, q, other_width) = (table.shape for table in tables)
        central, joint = x.moments(width + other_width - 2)[1], np.ones((1, 1))
        for first, second, powers in zip(*tables, central[:, 0].T, strict=True):
            share = first @ hankel(powers[:width], powers[width - 1 :]) @ second.T
            joint = convolve2d(joint, share)[:p, :q]
        return float(slopes[0][1:] @ (joint - joint[:, :1] * joint[0])[1:, 1:] @ slopes[1][1:])

    def psi2(self, rows: SeparableRows, Z: Array) -> Array | None:
        if not self.kernel.is_linear:
            return None
        x, central = rows.moments(2)
        return self.kernel.psi2(NoisyRows(x, central[2]), Z)


def _partner_terms(y: Array, central: Array, p: int) -> Array:
    """With y' = y + η, the mean over η of (ε y' + x η)ᵖ/p!, as coefficients of εʲ xᵖ⁻ʲ."""
    return np.array(
        [
            sum(math.comb(j, i) * y ** (j - i) * central[i + p - j] for i in range(j + 1))
            / float(math.factorial(j) * math.factorial(p - j))
            for j in range(p + 1)
        ]
    )


def _own_terms(x: Array, p: int) -> Array:
    """(2xε + ε²)ᵖ/p!, as coefficients of the powers of ε."""
    upper = [math.comb(p, j) / math.factorial(p) * (2 * x) ** (p - j) for j in range(p + 1)]
    return np.array([np.zeros_like(x)] * p + upper)


def _from_series(taylor: list[Array], shares: Iterable[list[Array]], moment: str) -> Array:
    """A polynomial's moment, from its Taylor coefficients and the series of each feature."""

    def times(first: list[Array], second: list[Array]) -> list[Array]:
        return [
            sum((first[j] * second[p - j] for j in range(p)), first[p]) for p in range(len(first))
        ]

    raw = [term * float(math.factorial(p)) for p, term in enumerate(reduce(times, shares))]
    powers, total = range(1, len(taylor)), np.zeros_like(raw[0])
    if "variance" in moment:
        for j, k in combinations_with_replacement(powers, 2):
            total += (1 if j == k else 2) * taylor[j] * taylor[k] * (raw[j + k] - raw[j] * raw[k])
        total = total.clip(0)
    else:
        total += sum(taylor[p] * raw[p] for p in powers) + (0 if moment == "drift" else taylor[0])
    return PROMISED_ACCURACY * np.abs(total) if moment.endswith("error") else total


# RBF kernels. With w² = 1/(2 rate), a factor is √(2π) w ∫ f g, where f and g are the densities of
# the two noisy values after adding N(0, w²/2) to each. Every term is positive, so far rows keep
# their digits.


@dataclass
class _GaussianRule:
    kernel: Expectations
    terms: list[Term]

    def centres(self, rows: SeparableRows) -> Array:
        return rows.gaussian.X

    def is_affordable(self, *sides: SeparableRows) -> bool:
        """Whether the lattices of the narrowest kernel in the variance are short enough."""
        rates = 2 * reduce(np.maximum, (term.factors.gaussian for term in self.terms), np.zeros(()))
        for k, width in _widths(rates, sides[0]):
            points = np.ptp(_span(sides, k, width)) / (_STEP * width)
            tables = max(len(list(side.groups(k))) for side in sides)
            if not points < _MOST_POINTS or tables * points**2 > _MOST_WORK:
                return False
        return True

    def pairs(self, a: SeparableRows, b: SeparableRows, moment: str) -> Array:
        terms = [term for term in self.terms if term.kernels or "variance" not in moment]
        means = {term: term.weight * _mean(a, b, term.factors.gaussian) for term in terms}
        total = np.zeros((len(a), len(b)))
        if "variance" not in moment:
            if moment == "mean_error":
                return PROMISED_ACCURACY * sum(map(np.abs, means.values()), total)
            clean = (term.value(a.gaussian.X, b.gaussian.X) for term in terms)
            return sum(means.values(), total) - (sum(clean) if moment == "drift" else 0)
        size = total.copy()
        for s, t in combinations_with_replacement(terms, 2):
            joint = s.weight * t.weight * _mean(a, b, s.factors.gaussian + t.factors.gaussian)
            total += (1 if s is t else 2) * (joint - means[s] * means[t])
            size += np.abs(joint)
        total = total.clip(0) * (a.is_noisy[:, None] | b.is_noisy)
        if moment == "variance":
            return total
        return PROMISED_ACCURACY * total + _ROUNDING * a.gaussian.X.shape[1] * size

    def diagonal(self, a: SeparableRows, moment: str) -> Array:
        if moment.endswith("error"):
            return np.zeros(len(a))
        return getattr(self.kernel.diagonal(a.gaussian), moment)

    def covariance(
        self, x: SeparableRows, a: SeparableRows | None, b: SeparableRows
    ) -> float | None:
        """Two bumps about x multiply into a narrower one, at the middle of their places."""
        varying = [term for term in self.terms if term.kernels]
        if a is None or not x.is_noisy.any():
            return 0.0
        if len(varying) != 1 or not self.is_affordable(x, a, b):
            return None
        rates, joint = varying[0].factors.gaussian, 1.0
        for k, width in _widths(rates, x):
            z = _Lattice.over([x, a, b], k, width)
            middles = _Lattice(z.start, z.step / 2, 2 * z.points - 1)
            (shared,) = _densities(x, k, middles, width**2 / 4)
            (first,), (second,) = (_densities(side, k, z, width**2 / 2) for side in (a, b))
            both = toeplitz(_normal(z.step * np.arange(z.points), width**2))
            both *= hankel(shared[: z.points], shared[z.points - 1 :])
            joint *= 2 * np.pi * (_STEP * width**2) ** 2 * (first @ both @ second)
        return varying[0].weight ** 2 * (joint - _mean(x, a, rates) * _mean(x, b, rates)).item()

    def psi2(self, rows: SeparableRows, Z: Array) -> Array:
        """k_g(x, z) k_h(x, z') is one Gaussian about a weighted middle of z and z'."""
        total = np.zeros(len(Z) ** 2)
        left, right = np.repeat(Z, len(Z), axis=0), np.tile(Z, (len(Z), 1))
        for s, t in combinations_with_replacement(self.terms, 2):
            g, h = s.factors.gaussian, t.factors.gaussian
            share = h / np.maximum(g + h, 1e-300)
            scales = s.weight * t.weight * np.exp(-(g * share * (left - right) ** 2).sum(axis=1))
            parts = np.array_split(
                left + share * (right - left), total.size * len(rows) // 2**22 + 1
            )
            middles = (SeparableRows.clean(part) for part in parts if len(part))
            sums = np.hstack([_mean(rows, part, g + h).sum(axis=0) for part in middles])
            total += (1 if s is t else 2) * scales * sums
        return (total.reshape(len(Z), -1) + total.reshape(len(Z), -1).T) / 2


def _widths(rates: float | Array, rows: SeparableRows) -> Iterator[tuple[int, float]]:
    each = np.broadcast_to(rates, rows.gaussian.X.shape[1])
    return ((k, (2 * rate) ** -0.5) for k, rate in enumerate(each.tolist()) if rate)


def _mean(a: SeparableRows, b: SeparableRows, rates: float | Array) -> Array:
    """E exp(−Σ rates (a' − b')²), shape (n, m)."""
    mean = np.ones((len(a), len(b)))
    for k, width in _widths(rates, a):
        z = _Lattice.over([a, b], k, width)
        first = _densities(a, k, z, width**2 / 2)
        overlap = first @ (first if a is b else _densities(b, k, z, width**2 / 2)).T
        overlap *= (2 * np.pi) ** 0.5 * _STEP * width**2
        mean *= overlap
    return mean


def _span(sides: Iterable[SeparableRows], k: int, width: float) -> Array:
    """The ends of the places where two of these rows' noisy values of feature k may meet."""
    values = np.concatenate([side.medians[:, k] for side in sides])
    blur = max(side.gaussian.var[:, k].max() for side in sides) + width**2 / 2
    reach = max(side.reach(k, max(np.ptp(values), width)) for side in sides) + 7 * blur**0.5
    return np.array([values.min() - reach, values.max() + reach])


class _Lattice(NamedTuple):
    """The points start + step · (0, 1, ..., points − 1)."""

    start: float
    step: float
    points: int

    @staticmethod
    def over(sides: list[SeparableRows], k: int, width: float) -> "_Lattice":
        low, high = _span(sides, k, width)
        return _Lattice(low, _STEP * width, int((high - low) / (_STEP * width)) + 2)


def _normal(gaps: Array, variance: float | Array) -> Array:
    exponent = gaps * gaps
    exponent *= -0.5 / variance
    exponent -= np.log(2 * np.pi * variance) / 2
    return np.exp(exponent, out=exponent)


def _densities(rows: SeparableRows, k: int, z: _Lattice, variance: float) -> Array:
    """The density at `z` of each row's noisy value plus N(0, variance), shape (n, points).

    Half of the variance smooths the distribution, once for all the rows that share it.
    """
    start, step, count = z
    gaps = step * np.arange(count) - (rows.medians[:, k, None] - start)
    bumps = _normal(gaps, rows.gaussian.var[:, k, None] + variance / 2)
    offsets = step * np.arange(1 - count, count)
    for standard, scale, group in rows.groups(k):
        nodes, weights = standard.rule(variance**0.5 / scale, offsets[-1] / scale)
        table = np.zeros(len(offsets))
        for part in np.array_split(np.arange(len(nodes)), len(nodes) // 256 + 1):
            places = scale * nodes[part]
            ends = places.min() - 28 * variance**0.5, places.max() + 28 * variance**0.5
            near = slice(*np.searchsorted(offsets, ends))  # further off, the terms underflow
            table[near] += _normal(offsets[near, None] - places, variance / 2) @ weights[part]
        bumps[group] = step * bumps[group] @ toeplitz(table[count - 1 :: -1], table[count - 1 :])
    return bumps

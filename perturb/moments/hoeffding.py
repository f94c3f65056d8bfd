"""The exact covariances between Gram entries that share a row, summed with weights.

With independent rows no other entries covary (Hoeffding's decomposition of a U-statistic). Write
the shared row as x + Rz, with z standard normal. Averaged over its other row's noise, an entry e is
a multiple of exp(bᵀz + ½ zᵀBz): an RBF entry as it stands, and a polynomial one through the moment
generating function of its inner product. As a weight, that tilts z to the mean t = (I − B)⁻¹b and
the covariance I + G = (I − B)⁻¹. For two such entries,

    log (E ef / E e E f) = `log_mgf`(t_e, G_e, t_f, G_f).

Every term of that is small under small noise, so there is no cancellation.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import Polynomial

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.memory import fill, tile_entries, tiles
from perturb.expectations.polynomial import PolynomialExpectations
from perturb.moments.bilinear import (
    Series,
    in_blocks,
    log_mgf,
    log_mgf_series,
    product,
    rbf_scale,
    resolvent,
    squared_distances,
)
from perturb.moments.terms import simple_terms
from perturb.noise import NoisyRows

# Pairs of entries that share a row, times the numbers in each pair's arrays: about a minute.
MAX_WORK = 5e9
_COMMON_SIZE = 4  # what a polynomial's pair costs where matrix products sum over the features


def shared_covariances(
    kernel: Expectations, a: NoisyRows, b: NoisyRows, V: Array, *, calls: int = 1
) -> Array | None:
    """Σ_{j ≠ l} V_ij V_il Cov[k(a_i, b_j), k(a_i, b_l)] for each row i, under Gaussian noise.

    If `b` is `a`, entry (i, i) holds one draw twice. The result is None for a kernel that is
    neither a polynomial nor a sum of RBFs, and where so many `calls` would pass `MAX_WORK`.
    """
    terms = simple_terms(kernel)
    if terms is None:
        return None
    gaussians, polynomial, degree = terms.gaussians, terms.polynomial, terms.polynomial.degree()
    if gaussians and degree:
        return None
    if a.is_clean or not (gaussians or degree):
        return np.zeros(len(a))
    if degree == 1:
        return _linear(a, b, polynomial.coef[1] * V)
    if gaussians and a is b:
        V = V - np.diag(V.diagonal())  # those entries are constant
    if len(gaussians) == 1 and a.is_common and b.is_common:
        return _common_rbf(a, b, V * gaussians[0][0], gaussians[0][1])
    size = a.X.shape[1] ** (2 if a.is_correlated or b.is_correlated else 1)
    if gaussians:
        rule, cost = partial(_rbf, gaussians), size * len(gaussians) ** 2
    else:
        size = min(size, _COMMON_SIZE) if b.is_common else size
        rule, cost = partial(_polynomial, _derivatives(polynomial)), size * _polynomial_cost(degree)
    if calls * cost * np.square(np.count_nonzero(V, axis=1), dtype=float).sum() > MAX_WORK:
        return None
    totals = np.zeros(len(a))
    for i, weights in enumerate(V):
        others = np.flatnonzero(weights)
        if len(others) > 1 and not a[[i]].is_clean:
            own = weights[i] if a is b else 0.0
            apart = weights[others] * ((others != i) | (a is not b))
            totals[i] = rule(_Row(a[[i]], b[others], apart, own, size))
    return totals


class _Row(NamedTuple):
    """The entries that hold one row."""

    row: NoisyRows
    others: NoisyRows
    weights: Array  # of its entries with the `others`
    own_weight: float  # of its entry with itself
    size: int  # the numbers that a working array holds for each pair of entries

    def sum_over_pairs(self, covariances: Callable[[slice, slice], Array], count: int) -> float:
        """The sum off the diagonal of a symmetric matrix with `count` rows, a tile at a time."""
        total = 0.0
        for e, f in tiles(count, count, tile_entries(self.size), upper=True):
            block = covariances(e, f)
            total += 2 * (np.triu(block, 1) if e == f else block).sum()
        return total


def _in_blocks(a: NoisyRows, b: NoisyRows) -> tuple[Array, ...]:
    """The rows and covariances of both sides, and the root R of the first side's."""
    correlated = a.is_correlated or b.is_correlated
    root = a.root[:, None] if correlated else np.sqrt(a.var)[..., None, None]
    return *in_blocks(a, correlated=correlated), *in_blocks(b, correlated=correlated), root


def _linear(a: NoisyRows, b: NoisyRows, V: Array) -> Array:
    """The covariance is y_jᵀ Σ_i y_l, where entry (i, i) has 2x_i for its y."""
    V = V + np.diag(V.diagonal()) if a is b else V
    total = V @ b.X
    return np.vecdot(total, a.products(total)) - np.vecdot(V**2, a.quadratic_forms(b.X))


def _rbf_precision(spread: Array, rates: float | Array) -> tuple[Array, Array]:
    """T and c such that E exp(−Σ rates (δ + ε)²) = exp(c − ½ δᵀTδ), for ε ~ N(0, spread)."""
    scale = rbf_scale(rates, spread)
    inverse, logarithm = resolvent(-scale * spread)
    return scale * inverse, logarithm / 2


def _rbf(gaussians: list[tuple[float, float | Array]], entries: _Row) -> float:
    (x, A, y, B, R), parts = _in_blocks(entries.row, entries.others), []
    for weight, rates in gaussians:
        T, constant = _rbf_precision(np.broadcast_to(A + B, (len(y), *B.shape[1:])), rates)
        pull = product(T, y - x)
        log_mean = constant - ((y - x) * pull).sum(axis=(1, 2, 3)) / 2
        tilt = product(R.mT, pull), -product(R.mT, product(T, R))
        parts.append((*tilt, log_mean, weight * entries.weights, np.arange(len(y))))
    t, G, log_mean, weights, entry = map(np.concatenate, zip(*parts, strict=True))

    def covariances(e: slice, f: slice) -> Array:
        ratio = log_mgf(t[e, None], G[e, None], t[None, f], G[None, f])
        # Far rows have a mean that underflows and a ratio that overflows.
        larger = np.exp(log_mean[e, None] + log_mean[f] + ratio.clip(0))
        both = np.outer(weights[e], weights[f]) * (entry[e, None] != entry[f])
        return both * larger * np.copysign(np.expm1(-np.abs(ratio)), ratio)

    return entries.sum_over_pairs(covariances, len(t))


def _common_rbf(a: NoisyRows, b: NoisyRows, V: Array, rates: float | Array) -> Array:
    """With one G for all entries, the sum over j and l is a matrix product.

    The log ratio is then α_ij + α_il − ½ |t_ij − t_il|², in the metric (I − G²)⁻¹, and the last
    term does not depend on i.
    """
    x, A, y, B, R = _in_blocks(a, b)
    T, constant = _rbf_precision(A + B, rates)
    pull = product(R.mT, T)  # t = pull (y − x)
    G = -product(pull, R)
    (own, _), (shared, logarithm) = resolvent(G), resolvent(product(G, G))

    def halved_squares(left: Array, metric: Array) -> Array:
        return squared_distances(left[:, None], y[None], metric) / 2

    log_mean = constant - halved_squares(x, T)
    alpha = halved_squares(x, product(pull.mT, product(own, pull))) + logarithm / 4
    apart = np.expm1(-halved_squares(y, product(pull.mT, product(shared, pull))))
    tilted = V * np.exp(log_mean + alpha)
    excess = -tilted * np.expm1(-alpha)  # tilted less V times the mean
    both = 2 * tilted - excess
    every_pair = np.vecdot(tilted @ apart, tilted) + excess.sum(axis=1) * both.sum(axis=1)
    return every_pair - np.vecdot(excess, both)


class _PolynomialEntries(NamedTuple):
    """Some entries f(q) that hold one row, by the order r of a series in θ."""

    t: dict[int, Array]  # of exp(θ q)
    G: dict[int, Array]
    slopes: dict[int, Array]  # E f⁽ʳ⁾(q), times the entry's weight

    @classmethod
    def of(cls, b: dict[int, Array], step: int, B: Array, slopes: list[Array]) -> Self:
        """From the series of b, and the one term θ^step B, by t = Σ Bᵏb and G = Σ Bᵏ⁺¹."""
        t, G = dict(b), {step: B}
        for series in (t, G):
            for r in range(1, len(slopes) - step + 1):
                if r in series:
                    series[r + step] = product(B, series[r])
        return cls(t, G, dict(enumerate(slopes, 1)))

    def along(self, axis: int, index: slice) -> list[Series]:
        """The three along one axis of a tile, as series in that axis's own variable."""

        def place(term: Array) -> Array:
            return np.expand_dims(term[index] if len(term) > 1 else term, 1 - axis)

        return [{(0, r) if axis else (r, 0): place(term) for r, term in s.items()} for s in self]

    def covariances(self, other: Self, e: slice, f: slice) -> Array:
        """Cov[f(p), f(q)] = Σ E f⁽ʳ⁾(p) E f⁽ˢ⁾(q) c_rs, where 1 + c is the series of the ratio."""
        (t, G, left), (u, H, right), order = self.along(0, e), other.along(1, f), len(self.slopes)
        ratio = _expm1_series(log_mgf_series(t, G, u, H, order), order)
        return reduce(np.add, (left[r, 0] * c * right[0, s] for (r, s), c in ratio.items()))


def _derivatives(polynomial: Polynomial) -> list[Expectations]:
    orders = range(1, polynomial.degree() + 1)
    return [PolynomialExpectations(polynomial.deriv(r).coef) for r in orders]


def _polynomial_entries(derivatives: list[Expectations], entries: _Row) -> _PolynomialEntries:
    """Given the row x, exp(θ x·y') averages to exp(θ x·y + ½ θ² xᵀΣx)."""
    x, _, y, B, R = _in_blocks(entries.row, entries.others)
    slopes = [entries.weights * f.pairs(entries.row, entries.others).mean[0] for f in derivatives]
    b = {1: product(R.mT, y), 2: product(product(R.mT, B), x)}
    return _PolynomialEntries.of(b, 2, product(R.mT, product(B, R)), slopes)


def _polynomial(derivatives: list[Expectations], entries: _Row) -> float:
    found = _polynomial_entries(derivatives, entries)
    total = entries.sum_over_pairs(partial(found.covariances, found), len(entries.others))
    if entries.own_weight:  # exp(θ x·x)
        x, *_, R = _in_blocks(entries.row, entries.others)
        slopes = [entries.own_weight * f.diagonal(entries.row).mean for f in derivatives]
        own = _PolynomialEntries.of({1: 2 * product(R.mT, x)}, 1, 2 * product(R.mT, R), slopes)
        total += 2 * own.covariances(found, slice(None), slice(None)).sum()
    return total


def column_covariances(kernel: Expectations, a: NoisyRows, Y: Array) -> Array | None:
    """Σ_i Cov[k(a_i, y_j), k(a_i, y_l)], shape (m, m), for a polynomial within `MAX_WORK`."""
    terms, m = simple_terms(kernel), len(Y)
    if terms is None or terms.gaussians:
        return None
    derivatives, total = _derivatives(terms.polynomial), np.zeros((m, m))
    if len(a) * m**2 * _COMMON_SIZE * _polynomial_cost(len(derivatives)) > MAX_WORK:
        return None
    for i in range(len(a) if derivatives else 0):
        entries = _Row(a[[i]], NoisyRows.clean(Y), np.ones(m), 0.0, _COMMON_SIZE)
        found = _polynomial_entries(derivatives, entries)
        total += fill(partial(found.covariances, found), Y, Y, entries.size)
    return total


def _polynomial_cost(degree: int) -> float:
    """The products of two series in two variables take over from a degree of about 3."""
    return max(degree, degree**4 / 27)


def _expm1_series(series: Series, order: int) -> Series:
    """exp(series) − 1, where every term holds both variables, by differentiating in the first."""
    found: Series = {}
    for r in range(1, order + 1):
        for s in range(1, order + 1):
            earlier = (
                k / r * term * found[r - k, s - m]
                for (k, m), term in series.items()
                if k < r and m < s
            )
            found[r, s] = sum(earlier, series[r, s])
    return found

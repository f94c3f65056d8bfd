"""The exact covariances between Gram entries that share a row, summed with weights.

With independent rows no other entries covary (Hoeffding's decomposition of a U-statistic).

For a polynomial, write the shared row as x + Rz, with z standard normal. Averaged over its other
row's noise, the generating function of an inner product is a multiple of exp(bᵀz + ½ zᵀBz). As a
weight, that tilts z to the mean t = (I − B)⁻¹b and the covariance I + G = (I − B)⁻¹. For two such
weights e and f, with (t, G) and (u, H), log (E ef / E e E f) is

    tᵀ(I − HG)⁻¹u + ½ tᵀ(I − HG)⁻¹Ht + ½ uᵀ(I − GH)⁻¹Gu − ½ log det(I − HG).

Every term of that is small under small noise, so there is no cancellation. Vectors have shape
(..., blocks, w, 1) and matrices (..., blocks, w, w). Uncorrelated noise is d blocks of width 1, and
correlated noise one block of width d, so the same lines serve both.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.differences import all_differences, principal_axes
from perturb.expectations.factors import DotPolynomial, Rates
from perturb.expectations.gaussian import gaussian_covariance, shared_covariances
from perturb.expectations.inner_products import dots
from perturb.expectations.memory import fill
from perturb.expectations.polynomial import PolynomialExpectations, polynomial_of
from perturb.expectations.psi import FactoredPsi
from perturb.expectations.radial import rescaled
from perturb.noise import AffineMap, NoisyRows

MAX_DEGREE = 20
# Pairs of entries that share a row, times the numbers in each pair's arrays: about a minute.
_MAX_WORK = 5e9
_COMMON_SIZE = 4  # what a polynomial's pair costs where matrix products sum over the features
_DECOMPOSITION = 12  # what an RBF kernel's costs for each number, under correlated noise

# A power series in two variables, by its exponents. Terms that are 0 are left out.
_Series: TypeAlias = dict[tuple[int, int], Array]


class SimpleTerms(NamedTuple):
    """Σ weight · exp(−Σ rates δ²) + polynomial(x·y), plus `white` on the rows' own diagonal."""

    gaussians: list[tuple[float, Rates]]
    polynomial: DotPolynomial
    white: float


def simple_terms(kernel: Expectations) -> SimpleTerms | None:
    """The kernel in that form, or None if it has any other term."""
    gaussians, powers, white = [], [], 0.0
    for term in kernel.summands():
        factors, is_power = term.factors, term.factors.is_polynomial and not term.is_white
        is_simple = term.is_standard and factors.keeps_noise_gaussian
        if not is_simple or factors.degree > (MAX_DEGREE if is_power else 0):
            return None
        if is_power:
            powers.append(term)
        elif term.is_white:
            white += term.weight
        else:
            gaussians.append((term.weight, factors.gaussian))
    return SimpleTerms(gaussians, polynomial_of(powers).polynomial, white)


def covariance_sums(
    kernel: Expectations, a: NoisyRows, b: NoisyRows, V: Array, *, calls: int = 1
) -> Array | None:
    """Σ_{j ≠ l} V_ij V_il Cov[k(a_i, b_j), k(a_i, b_l)] for each row i, under Gaussian noise.

    If `b` is `a`, entry (i, i) holds one draw twice. The result is None for a kernel that is
    neither a polynomial nor a sum of RBFs, and where so many `calls` would pass `_MAX_WORK`.
    """
    if (terms := simple_terms(kernel)) is None:
        return None
    (gaussians, polynomial, _), degree = terms, terms.polynomial.degree
    if gaussians and (degree or (len(gaussians) > 1 and any(np.ndim(g) for _, g in gaussians))):
        return None
    if a.is_clean or not (gaussians or degree):
        return np.zeros(len(a))
    if degree == 1:
        return _linear(a, b, polynomial.in_terms_of()[1] * V)
    if gaussians and a is b:
        V = V - np.diag(V.diagonal())  # those entries are constant
    if len(gaussians) == 1:
        V, (a, b), gaussians = gaussians[0][0] * V, rescaled(gaussians[0][1], a, b), [(1.0, 1.0)]
        if a.is_common and b.is_common:
            return _common_rbf(a, b, V)
    is_correlated = a.is_correlated or b.is_correlated
    size = a.X.shape[1] ** (2 if is_correlated else 1)
    if gaussians:
        cost: float = len(gaussians) ** 2 * size * (_DECOMPOSITION if is_correlated else 1)
    else:
        cost = (min(size, _COMMON_SIZE) if b.is_common else size) * _series_cost(degree)
    if calls * cost * np.square(np.count_nonzero(V, axis=1), dtype=float).sum() > _MAX_WORK:
        return None
    totals = np.zeros(len(a))
    for i in np.flatnonzero(np.count_nonzero(V, axis=1) > 1).tolist():
        (used,), x = np.nonzero(V[i]), a[[i]]
        if gaussians:
            covariances = _rbf(gaussians, x, b[used])
        else:
            covariances = _polynomial(polynomial, x, b[used], (used == i) & (a is b))
        np.fill_diagonal(covariances, 0)
        totals[i] = V[i, used] @ covariances @ V[i, used]
    return totals


def column_covariances(kernel: Expectations, a: NoisyRows, Y: Array) -> Array | None:
    """Σ_i Cov[k(a_i, y_j), k(a_i, y_l)], shape (m, m), for a polynomial within `_MAX_WORK`."""
    terms, is_own = simple_terms(kernel), np.zeros(len(Y), dtype=bool)
    if terms is None or terms.gaussians or not terms.polynomial.degree:
        return None
    if len(a) * len(Y) ** 2 * _COMMON_SIZE * _series_cost(terms.polynomial.degree) > _MAX_WORK:
        return None
    each = (
        _polynomial(terms.polynomial, a[[i]], NoisyRows.clean(Y), is_own) for i in range(len(a))
    )
    return sum(each, start=next(each))


def _series_cost(degree: int) -> float:
    """The products of two series in two variables take over from a degree of about 3."""
    return max(degree, degree**4 / 27)


def _linear(a: NoisyRows, b: NoisyRows, V: Array) -> Array:
    """The covariance is y_jᵀ Σ_i y_l, where entry (i, i) has 2x_i for its y."""
    V = V + np.diag(V.diagonal()) if a is b else V
    total = V @ b.X
    return np.vecdot(total, a.products(total)) - np.vecdot(V**2, a.quadratic_forms(b.X))


def _common_rbf(a: NoisyRows, b: NoisyRows, V: Array) -> Array:
    """Averaged over b's noise, exp(−r²) is a wider kernel at clean points, whose Ψ₂ factors."""
    (variances,), (axes,) = principal_axes(b.covariances()) if b.is_correlated else (b.var, [None])
    widths = np.sqrt(1 + 2 * variances)
    affine = AffineMap(scale=widths) if axes is None else AffineMap(matrix=axes / widths)
    a, Z, V = a.mapped(affine), affine(b.X), V * np.exp(-np.log(widths).sum())
    own = np.vecdot(V**2, gaussian_covariance(all_differences(a, NoisyRows.clean(Z)), 1.0, 1.0))
    return FactoredPsi([(1.0, 1.0)], a, Z).quadratic_forms(V) - own


def _rbf(gaussians: list[tuple[float, Rates]], x: NoisyRows, others: NoisyRows) -> Array:
    """The covariances of row x's entries with some other rows."""
    pairs = product([(weight, np.array([rate])) for weight, rate in gaussians], repeat=2)
    each = (v * w * shared_covariances(x, others, others, g, h) for (v, g), (w, h) in pairs)
    return sum(each, start=next(each))


def _polynomial(f: DotPolynomial, row: NoisyRows, others: NoisyRows, is_own: Array) -> Array:
    """The same for a polynomial, where `is_own` marks the row itself among the others."""
    if row.is_correlated or others.is_correlated:
        x, y = row.X[:, None, :, None], others.X[:, None, :, None]
        R, B = row.root[:, None], others.covariances()[:, None]
    else:
        x, y, R, B = (part[..., None, None] for part in (row.X, others.X, row.var**0.5, others.var))
    derivatives = []
    while f.degree:
        f = f.derivative(f.scale)
        derivatives.append(PolynomialExpectations(f.coefficients, scale=f.scale, offset=f.offset))
    # Given the row x, exp(θ x·y') averages to exp(θ x·y + ½ θ² xᵀΣx).
    b = {1: _times(R.mT, y), 2: _times(_times(R.mT, B), x)}
    slopes = [derivative.pairs(row, others).mean[0] for derivative in derivatives]
    apart = _tilts(b, 2, _times(R.mT, _times(B, R)), slopes)
    held = _COMMON_SIZE if others.is_common else B[0].size
    covariances = fill(partial(_covariances, apart, apart), y, y, held)
    if is_own.any():  # exp(θ x·x)
        slopes = [derivative.diagonal(row).mean for derivative in derivatives]
        own = _tilts({1: 2 * _times(R.mT, x)}, 1, 2 * _times(R.mT, R), slopes)
        covariances[is_own] = _covariances(own, apart, slice(None), slice(None))
        covariances[:, is_own] = covariances[is_own].T
    return covariances


def _tilts(b: dict[int, Array], step: int, B: Array, slopes: list[Array]) -> list[dict[int, Array]]:
    """t = Σ Bᵏb, G = Σ Bᵏ⁺¹ and the `slopes` E f⁽ʳ⁾, by order in θ. That of B is `step`."""
    t, G = dict(b), {step: B}
    for series, r in product((t, G), range(1, len(slopes) - step + 1)):
        if r in series:
            series[r + step] = _times(B, series[r])
    return [t, G, dict(enumerate(slopes, 1))]


def _covariances(
    first: list[dict[int, Array]], second: list[dict[int, Array]], i: slice, j: slice
) -> Array:
    """Cov[f(p), f(q)] = Σ E f⁽ʳ⁾(p) E f⁽ˢ⁾(q) c_rs, where 1 + c is the series of E ef / E e E f."""

    def part(term: Array, index: slice) -> Array:
        return term[index] if len(term) > 1 else term

    t, G, left = ({(r, 0): part(v, i)[:, None] for r, v in series.items()} for series in first)
    u, H, right = ({(0, s): part(v, j)[None] for s, v in series.items()} for series in second)
    logarithm, ratio = _log_ratio(t, G, u, H, len(left)), _Series()
    for r, s in product(range(1, len(left) + 1), repeat=2):  # by differentiating exp in r
        earlier = (
            k / r * v * ratio[r - k, s - m] for (k, m), v in logarithm.items() if k < r and m < s
        )
        ratio[r, s] = sum(earlier, logarithm[r, s])
    return np.asarray(sum(left[r, 0] * c * right[0, s] for (r, s), c in ratio.items()))


def _log_ratio(t: _Series, G: _Series, u: _Series, H: _Series, order: int) -> _Series:
    """The formula at the top, up to `order` in each variable."""

    def times(left: _Series, right: _Series, multiply: Callable[..., Array] = _times) -> _Series:
        found: _Series = {}
        for ((r, s), first), ((k, m), second) in product(left.items(), right.items()):
            if max(key := (r + k, s + m)) <= order:
                term = multiply(first, second)
                found[key] = found[key] + term if key in found else term
        return found

    total: _Series = {}
    v, w, power = t, u, H  # (GH)ᵏt, (HG)ᵏu and (HG)ᵏH
    for k in range(order):
        Hv, Gw = times(H, v), times(G, w)
        for share, left, right in (1, v, u), (0.5, t, Hv), (0.5, Gw, u), (0.5 / (k + 1), G, power):
            for key, term in times(left, right, _inner).items():
                total[key] = total.get(key, 0) + share * term
        v, w, power = times(G, Hv), times(H, Gw), times(times(power, G), H)
    return total


def _times(left: Array, right: Array) -> Array:
    return left * right if left.shape[-1] == 1 else left @ right


def _inner(left: Array, right: Array) -> Array:
    """The sum of the products of the elements, for leading axes that broadcast to (n, m)."""
    return dots(*(side.reshape(*side.shape[:2], -1) for side in (left, right)))

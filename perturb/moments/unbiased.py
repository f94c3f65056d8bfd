"""The matrix whose mean over recorded rows is the true rows' Gram matrix.

Averaging over Gaussian noise is the heat operator, so it is undone by the closed form of the mean
with −Σ in place of Σ. That is finite for any polynomial, and for an RBF kernel while the kernel is
wider than the noise.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from perturb._checks import Array
from perturb.expectations.cumulants import moments_of
from perturb.expectations.memory import fill, require_room, within_floats
from perturb.kernels.base import Kernel, expectations_of
from perturb.moments.bilinear import (
    in_blocks,
    log_mgf_series,
    product,
    rbf_scale,
    resolvent,
    squared_distances,
)
from perturb.moments.gram import as_sides
from perturb.moments.terms import MAX_DEGREE, SimpleTerms, simple_terms
from perturb.noise import GaussianNoise, NoiseLike, NoisyRows


def unbiased_gram(
    kernel: Kernel,
    X: ArrayLike,
    noise: NoiseLike,
    *,
    Y: ArrayLike | None = None,
    Y_noise: NoiseLike = None,
) -> Array:
    """Estimate the true rows' Gram matrix without bias, from rows that hold noise already.

    The estimate varies more than the plain matrix does, and may be indefinite.

    Parameters
    ----------
    kernel : kernel
        A linear, polynomial or RBF kernel, or a sum of them.
    X : array of shape (n, d)
        The recorded rows.
    noise : GaussianNoise, or a standard deviation
        The noise that `X` holds, as `std` or `cov` of any shape.
    Y : array of shape (m, d), optional
        Other rows, which are true unless `Y_noise` is given.
    Y_noise : GaussianNoise or a standard deviation, optional
        The noise that `Y` holds, which is independent of that in `X`.

    Returns
    -------
    array of shape (n, n), or (n, m) with `Y`

    Raises
    ------
    ValueError
        If an RBF kernel is too narrow for the noise. The message gives the limits of both.
    """
    expectations = expectations_of(kernel)
    terms = simple_terms(expectations)
    if terms is None:
        raise ValueError(
            f"kernel must be linear, polynomial up to degree {MAX_DEGREE}, RBF or a sum of those, "
            f"not {kernel!r}: edits.Debias removes any kernel's bias to first order"
        )
    a, b = as_sides(X, noise, Y, Y_noise)
    for name, rows, given in ("noise", a, noise), ("Y_noise", b, Y_noise):
        rows.require_gaussian(name)
        stated = getattr(given, "terms", ())
        if any(isinstance(term, GaussianNoise) and term.relative is not None for term in stated):
            raise ValueError(
                f"{name} is relative to the true values, which are unknown, so no estimate from it "
                "is exactly unbiased: to accept a small bias, give the error bars "
                "relative * abs(recorded values) as a standard deviation"
            )
    expectations.value(a.X[:1], b.X[:1])  # which checks that the widths fit the features
    require_room(len(a), len(b), matrices=3)
    for _, rates in sorted(terms.gaussians, key=lambda term: -np.max(term[1])):
        _check_width(rates, float(_noise_over_width(rates, a, b).max()))
    return within_floats(lambda: unbiased_matrix(terms, a, b), "the unbiased matrix")


def _check_width(rates: float | Array, ratio: float) -> None:
    if ratio < 1:
        return
    gamma = np.max(rates)
    widths = f"gamma must be below {gamma / ratio:.6g} (a length scale above "
    widths += f"{(ratio / gamma / 2) ** 0.5:.6g}), not {gamma:.6g}"
    if np.ndim(rates):
        widths = f"every gamma must be below {1 / ratio:.6g} times what it is"
    raise ValueError(
        f"no unbiased estimate exists, since the RBF kernel is too narrow for the noise: {widths}, "
        f"or the noise's standard deviations below {ratio**-0.5:.6g} times what they are"
    )


def unbiased_matrix(terms: SimpleTerms, a: NoisyRows, b: NoisyRows) -> Array:
    """`unbiased_gram` of checked rows, with NaN where it does not exist. `b` may be `a`."""
    matrix = _polynomial(terms.polynomial, a, b)
    for weight, rates in terms.gaussians:
        matrix += weight * _rbf(rates, a, b)
    if a is b:  # the diagonal holds one draw twice
        constant = terms.white + sum(weight for weight, _ in terms.gaussians)
        np.fill_diagonal(matrix, constant + _polynomial_diagonal(terms.polynomial, a))
    return matrix


def _by_tile(tile: Callable[..., Array], a: NoisyRows, b: NoisyRows) -> Array:
    """The matrix of tile(x, Σ, y, Σ'), whose arguments are in blocks and broadcast to pairs."""
    correlated = a.is_correlated or b.is_correlated

    def block(i: slice, j: slice) -> Array:
        left, right = (in_blocks(rows, correlated=correlated) for rows in (a[i], b[j]))
        values = tile(*(part[:, None] for part in left), *(part[None] for part in right))
        return np.broadcast_to(values, (len(left[0]), len(right[0])))

    size = 1 if a.is_common and b.is_common else a.X.shape[1] ** (2 if correlated else 1)
    return fill(block, a, b, size / 4)


def _noise_over_width(rates: float | Array, a: NoisyRows, b: NoisyRows) -> Array:
    """The largest eigenvalue of 2γ(Σ_i + Σ_j) for two different rows, which must be below 1."""

    def tile(x: Array, A: Array, y: Array, B: Array) -> Array:
        return _largest_eigenvalue(rbf_scale(rates, A) * (A + B))

    ratios = _by_tile(tile, a, b)
    if a is b:
        np.fill_diagonal(ratios, 0)
    return ratios


def _largest_eigenvalue(matrices: Array) -> Array:
    values = matrices[..., 0] if matrices.shape[-1] == 1 else np.linalg.eigvalsh(matrices)
    return values.max(axis=(-2, -1))


def _rbf(rates: float | Array, a: NoisyRows, b: NoisyRows) -> Array:
    """det(I − 2γΣ)^(−1/2) exp(−γ δᵀ(I − 2γΣ)⁻¹δ), where Σ is the sum of the two rows'."""

    def tile(x: Array, A: Array, y: Array, B: Array) -> Array:
        scale = rbf_scale(rates, A)
        ratio = scale * (A + B)
        exists = _largest_eigenvalue(ratio) < 1
        inverse, logarithm = resolvent(ratio * exists[..., None, None, None])
        squares = squared_distances(x, y, scale * inverse)
        return np.where(exists, np.exp((logarithm - squares) / 2), np.nan)

    return _by_tile(tile, a, b)


def _polynomial(polynomial: Polynomial, a: NoisyRows, b: NoisyRows) -> Array:
    def tile(x: Array, A: Array, y: Array, B: Array) -> Array:
        # The cumulant generating function of x·y in θ, which multiplies the first row.
        sides = {(1, 0): x}, {(2, 0): -A}, {(0, 0): y}, {(0, 0): -B}
        series = log_mgf_series(*sides, polynomial.degree())
        return _mean(polynomial, {r: term for (r, _), term in series.items()})

    return _by_tile(tile, a, b)


def _polynomial_diagonal(polynomial: Polynomial, rows: NoisyRows) -> Array:
    """Term r of the cumulant generating function of |x|² is xᵀ(2Σ)ʳ⁻¹x + tr (2Σ)ʳ / 2r."""
    x, A = in_blocks(rows, correlated=rows.is_correlated)
    series, vector, power = {}, x, -2 * A
    for r in range(1, polynomial.degree() + 1):
        series[r] = (x * vector).sum(axis=(1, 2, 3)) + np.einsum("nbii->n", power) / (2 * r)
        vector, power = product(-2 * A, vector), product(-2 * A, power)
    return _mean(polynomial, series)


def _mean(polynomial: Polynomial, series: dict[int, Array]) -> Array:
    moments = moments_of(series, polynomial.degree())
    return np.asarray(sum(map(np.multiply, polynomial.coef, moments)))

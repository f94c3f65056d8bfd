"""The matrix whose mean over recorded rows is the true rows' Gram matrix.

Averaging over Gaussian noise is the heat operator, so it is undone by the closed form of the mean
with −Σ in place of Σ. That is finite for any polynomial, and for an RBF kernel while the kernel is
wider than the noise.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.differences import ExplicitDifferences, held_by_pair, tiled_differences
from perturb.expectations.factors import Rates
from perturb.expectations.gaussian import gaussian_mean
from perturb.expectations.inner_products import InnerProducts
from perturb.expectations.memory import fill, require_room, within_floats
from perturb.expectations.polynomial import PolynomialExpectations
from perturb.expectations.quadratic_forms import length_form
from perturb.expectations.radial import rescaled
from perturb.kernels.base import Kernel, expectations_of
from perturb.moments.gram import as_sides
from perturb.moments.hoeffding import MAX_DEGREE, simple_terms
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
    expectations.method(a, b)  # which checks that the widths fit the features
    require_room(len(a), len(b), matrices=3)
    matrix = unbiased_matrix(expectations, a, b)
    if np.isnan(matrix).any():
        for _, rates in sorted(terms.gaussians, key=lambda term: -np.max(term[1])):
            _check_width(rates, *rescaled(rates, a, b))
    return within_floats(lambda: matrix, "the unbiased matrix")


def _check_width(rates: Rates, a: NoisyRows, b: NoisyRows) -> None:
    """Every eigenvalue of 2γ(Σ_i + Σ_j), for two different rows, must be below 1."""
    ratio, others = 0.0, np.arange(len(b))
    for i in range(1 if a.is_common else len(a)):
        pairs = ExplicitDifferences.between(a[[i]], b[(others != i) | (a is not b)])
        ratio = max(ratio, 2 * pairs.variances.max())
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


@np.errstate(over="ignore", invalid="ignore")
def unbiased_matrix(kernel: Expectations, a: NoisyRows, b: NoisyRows) -> Array:
    """`unbiased_gram` of checked rows, with NaN where there is none. `b` may be `a`."""
    if (terms := simple_terms(kernel)) is None:
        return np.full((len(a), len(b)), np.nan)
    polynomial = PolynomialExpectations(terms.polynomial.in_terms_of())

    def tile(i: slice, j: slice) -> Array:
        x, y = (NoisyRows(s.X, -s.var, None if s.cov is None else -s.cov) for s in (a[i], b[j]))
        inner = InnerProducts.between(x, y)
        return polynomial.of_series(inner.clean, inner.series).mean

    matrix = fill(tile, a, b, 1 if a.is_common and b.is_common else held_by_pair(a, b))
    for weight, rates in terms.gaussians:
        matrix += weight * _rbf(*rescaled(rates, a, b))
    if a is b:  # the diagonal holds one draw twice
        form = length_form(a)
        form = replace(form, eigenvalues=-form.eigenvalues, b_squared=-form.b_squared)
        constant = terms.white + sum(weight for weight, _ in terms.gaussians)
        np.fill_diagonal(matrix, constant + polynomial.of_dots(form).mean)
    return matrix


def _rbf(a: NoisyRows, b: NoisyRows) -> Array:
    """det(I − 2Σ)^(−1/2) exp(−δᵀ(I − 2Σ)⁻¹δ), where Σ is the sum of the two rows'."""
    differences, held = tiled_differences(a, b)

    def tile(i: slice, j: slice) -> Array:
        found = differences(i, j)
        is_wide = 2 * found.variances >= 1
        mean = gaussian_mean(replace(found, variances=-found.variances * ~is_wide), 1.0)
        return np.where(found.total(1.0 * is_wide), np.nan, mean)

    return fill(tile, a, b, held)

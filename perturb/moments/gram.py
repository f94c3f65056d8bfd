"""The mean, variance and covariance of a noisy Gram matrix."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array, as_count, as_index, as_rows, columns_of
from perturb._parallel import Seed, root_seed
from perturb.expectations.memory import require_room, within_floats
from perturb.expectations.sampler import DRAWS
from perturb.kernels.base import Kernel, as_other_rows, expectations_of
from perturb.moments.entries import Entries
from perturb.moments.hoeffding import column_covariances
from perturb.moments.statistics import Statistics
from perturb.noise import NoiseLike, NoisyRows, noisy_rows

MAX_VALUE = 1e150  # its square, in a distance or an inner product, must be a float


@dataclass(frozen=True, eq=False, repr=False)
class GramMoments(Statistics):
    """Moments of the noisy Gram matrix K'. Each matrix is computed when first asked for.

    Attributes
    ----------
    clean, mean, variance, drift : array of shape (n, n), or (n, m) with `Y`
        K, E K', the variance of each entry of K', and E K' − K.
    mean_error, variance_error : arrays of that shape
        How far `mean` and `variance` may be off, rounding apart: 0 where they are exact, and a
        standard error where they are sampled.
    method : str
        "exact", "quadrature" or "monte-carlo".
    """

    method: str
    _entries: Entries

    @cached_property
    def clean(self) -> Array:
        entries = self._entries
        return self._dense(lambda: entries.kernel.value(entries.a.X, entries.b.X), "value")

    @cached_property
    def mean(self) -> Array:
        return self._matrix("mean")

    @cached_property
    def variance(self) -> Array:
        return self._matrix("variance")

    @cached_property
    def drift(self) -> Array:
        return self._matrix("drift")

    @cached_property
    def mean_error(self) -> Array:
        return self._error("mean")

    @cached_property
    def variance_error(self) -> Array:
        return self._error("variance")

    def _dense(self, compute: Callable[[], Array], name: str) -> Array:
        held = sum(isinstance(value, np.ndarray) for value in vars(self).values())
        require_room(*self._shape, matrices=held + 1)
        return within_floats(compute, f"the Gram matrix's {name}")

    def _matrix(self, moment: str) -> Array:
        return self._dense(lambda: self._entries.matrix(moment), moment)

    def _error(self, moment: str) -> Array:
        if self.method == "exact":
            return self._dense(lambda: np.zeros(self._shape), "error")
        return self._matrix(f"{moment}_error")

    def cross_product(self) -> Array:
        """Return E[K'ᵀK'] = Σ_i E[k(Y, x_i') k(x_i', Y)], shape (m, m), for a clean `Y`.

        Sparse Gaussian processes call it Ψ₂. It is as accurate as `method` says for linear,
        polynomial and RBF kernels. Where no rule reaches it, the covariances in it are sampled,
        with a warning that gives their standard error.
        """
        if self._entries.b is self._entries.a or not self._entries.b.is_clean:
            raise ValueError("cross_product needs clean rows: give gram_moments Y and no Y_noise")
        require_room(self._shape[1], self._shape[1], matrices=4)
        total, error = within_floats(self._cross_product, "the cross product")
        self._warn_if_sampled("the cross product", "its largest standard error", error.max())
        return total

    def _cross_product(self) -> tuple[Array, Array]:
        """Its value and its standard errors. It is meanᵀ mean, plus each row's covariances."""
        entries, (a, b) = self._entries, self._entries.marginals
        if entries.rules and (total := entries.rules.psi2(a, b.X)) is not None:
            return total, np.zeros_like(total)
        found = column_covariances(entries.kernel, a, b.X) if self.method == "exact" else None
        if found is not None:
            return self.mean.T @ self.mean + found, np.zeros_like(found)
        sampled = entries.sampler.moments_of(lambda K: (K - self.mean).mT @ (K - self.mean))
        return self.mean.T @ self.mean + sampled.mean, sampled["mean_error"]

    def _warn_if_sampled(self, what: str, measure: str, error: float) -> None:
        if error and self.method != "monte-carlo":
            warnings.warn(
                f"no rule reaches {what} for this kernel and noise, so it was sampled: {measure} "
                f"is {error:.2g}",
                stacklevel=3,
            )

    def covariance(self, i: int, j: int, k: int, l: int) -> float:  # noqa: E741
        """Return Cov(K'[i, j], K'[k, l]). It is 0 unless the entries share a noisy row or a batch.

        Where `method` is not "monte-carlo" but no rule reaches a covariance, it is sampled, with a
        warning that gives its standard error.
        """
        n, m = self._shape
        offset = 0 if self._entries.b is self._entries.a else n  # Y's rows are numbered after X's
        first = as_index(i, "i", n), offset + as_index(j, "j", m)
        second = as_index(k, "k", n), offset + as_index(l, "l", m)
        compute = partial(self._entries.covariance, first, second)
        value, error = within_floats(compute, "the covariance")
        self._warn_if_sampled("this covariance", "its standard error", error)
        return value

    def __repr__(self) -> str:
        return f"GramMoments(shape={self._shape}, method={self.method!r})"


def as_sides(
    X: ArrayLike, noise: NoiseLike, Y: ArrayLike | None = None, Y_noise: NoiseLike = None
) -> tuple[NoisyRows, NoisyRows]:
    """Check the rows and noise of a function of moments. With no `Y`, both sides are one object.

    The rows are copied, so that a caller cannot change what is computed from them later.
    """
    rows = noisy_rows(_squarable(as_rows(X), "X").copy(), noise, columns=columns_of(X))
    if Y is None:
        if Y_noise is not None:
            raise ValueError("Y_noise needs Y: pass the rows it belongs to, or leave it out")
        return rows, rows
    Y = _squarable(as_other_rows(Y, X, rows.X.shape[1]), "Y").copy()
    others = noisy_rows(Y, Y_noise, "Y_noise", columns=columns_of(X))
    return rows, others.sharing_batches_with(rows, "noise and Y_noise")


def _squarable(rows: Array, name: str) -> Array:
    if (largest := np.abs(rows).max()) > MAX_VALUE:
        raise ValueError(
            f"{name} has a value of size {largest:.3g}, whose square is too large for 64-bit "
            f"floats: rescale {name} and its noise to under {MAX_VALUE:g}"
        )
    return rows


def gram_moments(
    kernel: Kernel,
    X: ArrayLike,
    noise: NoiseLike,
    *,
    Y: ArrayLike | None = None,
    Y_noise: NoiseLike = None,
    draws: int = DRAWS,
    rng: Seed = 0,
) -> GramMoments:
    """Moments of K'[i, j] = k(x_i + ε_i, x_j + ε_j), or of k(x_i + ε_i, y_j + η_j) with `Y`.

    Parameters
    ----------
    kernel : kernel
        One of perturb's, one of scikit-learn's Gaussian-process kernels, or a function ``k(X, Y)``.
    X : array of shape (n, d)
        The true rows.
    noise : noise, or a standard deviation
        Noise on `X`: `GaussianNoise`, `Bias`, `BatchNoise`, `CustomNoise` or a sum of them. Without
        `Y`, entry (i, i) holds one draw twice.
    Y : array of shape (m, d), optional
        Other rows, which are clean unless `Y_noise` is given.
    Y_noise : noise or a standard deviation, optional
        Noise on `Y`. It is independent of that on `X`, but for a batch that both name.
    draws : int
        The noisy matrices behind whatever is sampled, rounded up to a multiple of 32.
    rng : int, numpy Generator or None
        Seeds those draws. By default they repeat.

    Returns
    -------
    GramMoments
    """
    expectations = expectations_of(kernel)
    rows, others = as_sides(X, noise, Y, Y_noise)
    require_room(len(rows), len(others))
    entries = Entries(expectations, rows, others, as_count(draws, "draws"), root_seed(rng))
    return GramMoments(entries.method, entries)

"""The mean, variance and covariance of a noisy Gram matrix."""

import numbers
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array, as_count, as_rows, columns_of
from perturb._parallel import Seed, root_seed
from perturb.expectations.base import Expectations
from perturb.expectations.memory import require_room, within_floats
from perturb.expectations.sampler import DRAWS, REPLICATES, SEED
from perturb.kernels.base import Kernel, as_other_rows, expectations_of
from perturb.moments.entries import Entries, entries_of
from perturb.moments.hoeffding import column_covariances
from perturb.moments.statistics import GramStatistic, Statistics
from perturb.noise import NoiseLike, NoisyRows, noisy_rows

MAX_VALUE = 1e150  # its square, in a distance or an inner product, must be a float


@dataclass(frozen=True, eq=False, repr=False)
class GramMoments:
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
    _expectations: Expectations
    _rows: NoisyRows
    _others: NoisyRows  # `_rows` itself when there is no Y
    _draws: int = DRAWS
    _seed: int = SEED

    @cached_property
    def _entries(self) -> Entries:
        return entries_of(self._expectations, self._rows, self._others, self._draws, self._seed)

    @cached_property
    def clean(self) -> Array:
        return self._dense(lambda: self._expectations.value(self._rows.X, self._others.X), "value")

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
        require_room(len(self._rows), len(self._others), matrices=held + 1)
        return within_floats(compute, f"the Gram matrix's {name}")

    def _matrix(self, moment: str) -> Array:
        return self._dense(lambda: self._entries.matrix(moment), moment)

    def _error(self, moment: str) -> Array:
        tolerance = 0.0 if self.method == "exact" else self._entries.tolerance
        if tolerance is None:
            return self._matrix(f"{moment}_error")
        return self._dense(lambda: tolerance * np.abs(getattr(self, moment)), "error")

    def cross_product(self) -> Array:
        """Return E[K'ᵀK'] = Σ_i E[k(Y, x_i') k(x_i', Y)], shape (m, m), for a clean `Y`.

        Sparse Gaussian processes call it Ψ₂. It is as accurate as `method` says for linear,
        polynomial and RBF kernels. Where no rule reaches it, the covariances in it are sampled,
        with a warning that gives their standard error.
        """
        if self._others is self._rows or not self._entries.b.is_clean:
            raise ValueError("cross_product needs clean rows: give gram_moments Y and no Y_noise")
        require_room(len(self._others), len(self._others), matrices=4)
        total, error = within_floats(self._cross_product, "the cross product")
        self._warn_if_sampled("the cross product", "its largest standard error", error.max())
        return total

    def _cross_product(self) -> tuple[Array, Array]:
        """Its value and its standard errors. It is meanᵀ mean, plus each row's covariances."""
        entries = self._entries
        if (total := entries.cross_product()) is not None:
            return total, np.zeros_like(total)
        if self.method == "exact" and not self._rows.customs:
            found = column_covariances(self._expectations, self._rows.marginal(), self._others.X)
            if found is not None:
                return self.mean.T @ self.mean + found, np.zeros_like(found)
        total, squares = np.zeros((2, len(self._others), len(self._others)))
        for number in range(REPLICATES):
            deviations = (K - self.mean for K in entries.sampler.replicate(number))
            part = sum(np.tensordot(F, F, ((0, 1), (0, 1))) for F in deviations)
            total += part / entries.sampler.count
            squares += (part / entries.sampler.count) ** 2
        error = np.sqrt((REPLICATES * squares - total**2).clip(0) / (REPLICATES - 1))
        return self.mean.T @ self.mean + total, error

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
        first, second = self._entry(i, j, "ij"), self._entry(k, l, "kl")
        compute = partial(self._entries.covariance, first, second)
        value, error = within_floats(compute, "the covariance")
        self._warn_if_sampled("this covariance", "its standard error", error)
        return value

    @property
    def _statistics(self) -> Statistics:
        return Statistics(self._entries, partial(getattr, self))

    def weighted_sum(self, W: ArrayLike) -> GramStatistic:
        """Return the mean and standard deviation of Σ W[i, j] K'[i, j], for any `W` of K's shape.

        It allows for every covariance between entries. That is exact for linear, polynomial and
        RBF kernels under Gaussian noise and a bias, unless it would take more than about a minute.
        Otherwise it is sampled. The result's `method` says which.
        """
        return self._statistics.weighted_sum(W)

    def mmd(self, y: ArrayLike) -> GramStatistic:
        """Return the same for the unbiased estimate of the squared maximum mean discrepancy.

        `y`, of shape (n,), puts each row in one of two groups.
        """
        return self._statistics.mmd(y)

    def hsic(self, y: ArrayLike) -> GramStatistic:
        """Return the same for the Hilbert–Schmidt independence criterion, tr(K'HLH) / (n − 1)².

        H centres, and L comes from `y`. For classes it is 1 within a class and 0 between, for a
        numeric target it is yyᵀ, and an (n, n) array is L itself. Floats are a target, and so are
        integers of which over half are distinct. Anything else is classes.
        """
        return self._statistics.hsic(y)

    def cka(self, y: ArrayLike) -> GramStatistic:
        """Return the same for the centred kernel alignment with `y`, which is read as in `hsic`.

        It is a ratio, so its moments come from the delta method, an approximation. Where
        `weighted_sum` would be sampled, the ratio itself is.
        """
        return self._statistics.cka(y)

    def _entry(self, row: int, column: int, names: str) -> tuple[int, int]:
        """Number an entry's two draws: X's rows first, and then Y's."""
        n, m = len(self._rows), len(self._others)
        offset = 0 if self._others is self._rows else n
        return _as_index(row, names[0], n), offset + _as_index(column, names[1], m)

    def __repr__(self) -> str:
        return (
            f"GramMoments(shape=({len(self._rows)}, {len(self._others)}), method={self.method!r})"
        )


def _as_index(index: int, name: str, size: int) -> int:
    if isinstance(index, bool) or not isinstance(index, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {index!r}")
    if not -size <= index < size:
        raise ValueError(f"{name} is {index}, which is out of range: use 0 to {size - 1}")
    return int(index) % size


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
    method = entries_of(expectations, rows, others).method
    return GramMoments(method, expectations, rows, others, as_count(draws, "draws"), root_seed(rng))

"""Statistics of a noisy Gram matrix: weighted sums of its entries, and the centred alignment."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array, as_floats, as_labels
from perturb.expectations.memory import require_room, within_floats
from perturb.moments.entries import Entries
from perturb.moments.hoeffding import covariance_sums

Evaluate: TypeAlias = Callable[[Array], Array]  # from matrices (draws, n, m) to their statistics

_ROUNDING = 1e-12  # of a matrix's norm: what centring leaves of a constant one
_DELTA_SUMS = 5  # the weighted sums that the delta method takes
_ASYMMETRY = 1e-6  # of the largest entry, which allows for single precision


@dataclass(frozen=True, eq=False, repr=False)
class GramStatistic:
    """A statistic of the noisy Gram matrix K', over draws of the noise on the same rows.

    Attributes
    ----------
    name : str
        What it is, with how `y` was read.
    clean, mean, std : float
        Its value on K, and its mean and standard deviation on K'.
    method : str
        "exact", "delta" (the delta method, an approximation) or "monte-carlo".
    mean_error, std_error : float
        How far sampling or quadrature may have put `mean` and `std` off: a standard error where
        they are sampled. The delta method's own error is not known, and is not included.
    """

    name: str
    clean: float
    mean: float
    std: float
    method: str
    mean_error: float
    std_error: float
    _evaluate: Evaluate
    _shape: tuple[int, int]
    _draws: int

    def __repr__(self) -> str:
        def shown(value: float, error: float) -> str:
            return f"{value:.6g} ± {error:.2g}" if error else f"{value:.6g}"

        return (
            f"GramStatistic({self.name}: clean={self.clean:.6g}, "
            f"mean={shown(self.mean, self.mean_error)}, std={shown(self.std, self.std_error)}, "
            f"method={self.method!r})"
        )


class Statistics:
    """The methods of `GramMoments` that build statistics on the moments of its entries."""

    clean: Any  # these four are its lazy matrices
    mean: Any
    variance: Any
    mean_error: Any
    _entries: Entries

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self._entries.a), len(self._entries.b)

    @property
    def _draws(self) -> int:
        return self._entries.sampler.count

    def weighted_sum(self, W: ArrayLike) -> GramStatistic:
        """Return the mean and standard deviation of Σ W[i, j] K'[i, j], for any `W` of K's shape.

        It allows for every covariance between entries. That is exact for linear, polynomial and
        RBF kernels under Gaussian noise and a bias, unless it would take more than about a minute.
        Otherwise it is sampled. The result's `method` says which.
        """
        weights = as_floats(W, "W").copy()
        if weights.shape != self._shape:
            raise ValueError(
                f"W must have the Gram matrix's shape, {self._shape}, not {weights.shape}"
            )
        return self._sum(weights, "weighted sum")

    def mmd(self, y: ArrayLike) -> GramStatistic:
        """Return the same for the unbiased estimate of the squared maximum mean discrepancy.

        `y`, of shape (n,), puts each row in one of two groups.
        """
        _, groups, sizes = np.unique(
            as_labels(y, self._size("mmd")), return_inverse=True, return_counts=True
        )
        if len(sizes) != 2 or sizes.min() < 2:
            raise ValueError(
                f"y must name two groups of at least two rows each, but it names {len(sizes)}, of "
                f"which the smallest has {sizes.min()}"
            )
        within = 1 / (sizes * (sizes - 1.0))[groups, None]
        weights = np.where(groups[:, None] == groups, within, -1 / sizes.prod())
        np.fill_diagonal(weights, 0)
        return self._sum(weights, "MMD²")

    def hsic(self, y: ArrayLike) -> GramStatistic:
        """Return the same for the Hilbert–Schmidt independence criterion, tr(K'HLH) / (n − 1)².

        H centres, and L comes from `y`. For classes it is 1 within a class and 0 between, for a
        numeric target it is yyᵀ, and an (n, n) array is L itself. Floats are a target, and so are
        integers of which over half are distinct. Anything else is classes.
        """
        target, reading = _target(y, n := self._size("hsic"))
        return self._sum(target / (n - 1) ** 2, f"HSIC with {reading}")

    @np.errstate(over="ignore", invalid="ignore")
    def cka(self, y: ArrayLike) -> GramStatistic:
        """Return the same for the centred kernel alignment with `y`, which is read as in `hsic`.

        It is a ratio, so its moments come from the delta method, an approximation. Where
        `weighted_sum` would be sampled, the ratio itself is.
        """
        target, reading = _target(y, n := self._size("cka"))
        clean, name = self.clean, f"CKA with {reading}"
        if np.linalg.norm(centred(clean)) <= _ROUNDING * np.linalg.norm(clean):
            raise ValueError("the Gram matrix of X is constant, so it has no alignment: check X")
        target /= np.linalg.norm(target)
        evaluate, ones = partial(_alignments, target), np.ones((n, n))
        if (shared := self._shared(ones, calls=_DELTA_SUMS)) is None:
            return self._sampled(name, evaluate)

        def variance(W: Array) -> float:
            found = self._variance(W)
            assert found is not None  # it costs no more than `shared` did
            return found

        # The ratio <T, K'> / |HK'H| is expanded about E K' and the mean square of |HK'H|.
        # With F = K' − E K', |HFH|² = |F|² − 2 |F1|² / n + (1ᵀF1)² / n².
        mean, squares = centred(self.mean), self.variance.sum()
        squares += variance(ones) / n**2 - 2 * (squares + shared.sum()) / n
        size = math.sqrt(np.vdot(mean, mean) + max(squares, 0))
        alignment = np.vdot(target, mean) / size
        top, bottom = target / size, mean / size**2  # the slopes of the two parts, over the size
        # The second-order term of the mean is the covariance of two sums, found by polarisation.
        other = 1.5 * alignment * bottom - top
        bias = (variance(bottom + other) - variance(bottom - other)) / 4
        spread = variance(top - alignment * bottom)
        return self._computed(name, evaluate, "delta", alignment + bias, spread)

    @np.errstate(over="ignore", invalid="ignore")  # the result is checked
    def _sum(self, weights: Array, name: str) -> GramStatistic:
        evaluate, variance = partial(np.tensordot, b=weights), self._variance(weights)
        mean = float(np.vdot(weights, self.mean))
        if variance is not None:
            return self._computed(name, evaluate, "exact", mean, variance)
        sampled = self._sampled(name, evaluate)
        # The mean needs no covariances, so the entries' own may give it better than the draws.
        error = float(np.vdot(np.abs(weights), self.mean_error))
        is_better = error < sampled.mean_error
        return replace(sampled, mean=mean, mean_error=error) if is_better else sampled

    def _size(self, name: str) -> int:
        if self._entries.a is not self._entries.b:
            raise ValueError(
                f"{name} is a statistic of one table's own matrix: stack X and Y, and call "
                "gram_moments without Y"
            )
        return len(self._entries.a)

    def _shared(self, V: Array, *, transposed: bool = False, calls: int = 1) -> Array | None:
        """`covariance_sums` of the rows, or of the columns. None where they must be sampled."""
        entries, (a, b) = self._entries, self._entries.marginals
        if entries.method != "exact" or entries.a.has_batches or entries.b.has_batches:
            return None
        require_room(*V.shape, matrices=16)
        arguments = (b, a, V.T) if transposed else (a, b, V)
        return covariance_sums(entries.kernel, *arguments, calls=calls)

    def _variance(self, W: Array) -> float | None:
        """Each distinct entry's variance, plus the covariances of entries that share a row."""
        if self._entries.a is self._entries.b:
            V = W + W.T - np.diag(W.diagonal())
            distinct, parts = np.triu(V), [self._shared(V)]
        else:
            distinct, parts = W, [self._shared(W), self._shared(W, transposed=True)]
        sums = [part.sum() for part in parts if part is not None]
        if len(sums) < len(parts):
            return None
        return float(np.vdot(distinct**2, self.variance) + sum(sums))

    def _computed(self, name: str, evaluate: Evaluate, method: str, *moments: Any) -> GramStatistic:
        """From the mean and the variance and, if they were sampled, their standard errors."""
        found = within_floats(
            lambda: np.r_[evaluate(self.clean[None]), *moments, 0, 0], f"the {name}"
        )
        clean, mean, variance, mean_error, variance_error = found[:5].tolist()
        std = math.sqrt(max(variance, 0))
        errors = mean_error, variance_error / (2 * std) if std else 0.0
        return GramStatistic(
            name, clean, mean, std, method, *errors, evaluate, self._shape, self._draws
        )

    def _sampled(self, name: str, evaluate: Evaluate) -> GramStatistic:
        found = self._entries.sampler.moments_of(evaluate)
        moments = found.mean, found.variance, found["mean_error"], found["variance_error"]
        return self._computed(name, evaluate, "monte-carlo", *moments)


def centred(matrix: Array) -> Array:
    """HKH, with H = I − 11ᵀ/n, for matrices of shape (..., n, n)."""
    matrix = matrix - matrix.mean(axis=-1, keepdims=True)
    return matrix - matrix.mean(axis=-2, keepdims=True)


def _alignments(target: Array, matrices: Array) -> Array:
    matrices = centred(matrices)
    return np.tensordot(matrices, target) / np.linalg.norm(matrices, axis=(1, 2))


def _target(y: ArrayLike, n: int) -> tuple[Array, str]:
    """The centred Gram matrix that `y` stands for, and how it was read."""
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        matrix, reading = as_floats(y, "y"), "a Gram matrix"
        if matrix.shape != (n, n):
            raise ValueError(
                f"y must hold a value for each of {n} rows, or be their Gram matrix of shape "
                f"({n}, {n}), not {matrix.shape}: for several targets pass y @ y.T"
            )
        if np.abs(matrix - matrix.T).max() > _ASYMMETRY * np.abs(matrix).max():
            raise ValueError("y is not symmetric, so it is no Gram matrix: check it")
    elif _is_numeric(y):
        values, reading = as_floats(y, "y"), "a numeric target"
        if values.size != n:
            raise ValueError(f"y must hold a value for each of {n} rows, not {values.shape}")
        values = values.ravel() - values.flat[0]
        matrix = np.outer(values - values.mean(), values - values.mean())
    else:
        classes, codes = np.unique(as_labels(y, n), return_inverse=True)
        matrix, reading = np.equal.outer(codes, codes).astype(float), f"{len(classes)} classes"
    target = centred(matrix)
    if np.linalg.norm(target) <= _ROUNDING * np.linalg.norm(matrix):
        raise ValueError("y is constant, so nothing can depend on it: give two values or more")
    return target, reading


def _is_numeric(y: ArrayLike) -> bool:
    """Floats are a target. So are integers that seldom repeat, which would be useless classes."""
    values = np.asarray(y)
    if getattr(y, "dtype", None) == "category":
        return False
    is_spread = values.dtype.kind in "iu" and len(np.unique(values)) > max(values.size / 2, 2)
    return values.dtype.kind == "f" or is_spread

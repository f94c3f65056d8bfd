"""What the expectations of a kernel under Gaussian noise must give, and what they may need."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from perturb._checks import Array
from perturb.expectations.memory import fill
from perturb.expectations.psi import CleanPsi, PsiStatistics, SampledPsi
from perturb.noise import NoisyRows

ORDER = 4  # small-noise series keep powers of sigma, and so derivatives, up to this one


class EntryMoments(Protocol):
    """Moments of some noisy kernel values. Each may be computed when first asked for."""

    @property
    def mean(self) -> Array: ...
    @property
    def variance(self) -> Array: ...
    @property
    def drift(self) -> Array:
        """Mean minus clean value, with its digits under tiny noise."""


@dataclass(frozen=True)
class ComputedMoments:
    """`EntryMoments` that are already computed."""

    mean: Array
    variance: Array
    drift: Array
    mean_error: float | Array = 0.0
    variance_error: float | Array = 0.0


@dataclass
class TiledMoments:
    """`EntryMoments` of an (n, m) matrix, each assembled from tiles when first asked for."""

    tile: Callable[[slice, slice], EntryMoments]
    n: int
    m: int
    tile_entries: int
    symmetric: bool

    def _assemble(self, moment: str) -> Array:
        def block(rows: slice, columns: slice) -> Array:
            return getattr(self.tile(rows, columns), moment)

        return fill(block, self.n, self.m, self.tile_entries, symmetric=self.symmetric)

    @cached_property
    def mean(self) -> Array:
        return self._assemble("mean")

    @cached_property
    def variance(self) -> Array:
        return self._assemble("variance")

    @cached_property
    def drift(self) -> Array:
        return self._assemble("drift")

    @cached_property
    def mean_error(self) -> Array:
        return self._assemble("mean_error")

    @cached_property
    def variance_error(self) -> Array:
        return self._assemble("variance_error")


class Expectations(ABC):
    """A kernel with checked parameters: its values and its moments. Inputs are already checked."""

    # The relative accuracy promised where moments are not exact. With None, their
    # `EntryMoments` estimate it instead, as `mean_error` and `variance_error`.
    tolerance: float | None = None
    is_linear = False  # k = x·y, so the features are the rows themselves
    is_gaussian_mixture = False  # a sum or an average of RBF kernels, so bounded and local
    is_per_feature = False  # its moments take a one-dimensional expectation for each feature
    has_white = False  # whether `value(X, X)`, given one array twice, adds to its diagonal

    @property
    def is_radial(self) -> bool:
        """Whether the kernel depends on the distance alone."""
        return False

    @property
    def is_stationary(self) -> bool:
        """Whether the kernel depends on x − y alone."""
        return self.is_radial

    def has_fixed_diagonal(self, rows: NoisyRows) -> bool:
        """Whether noise leaves k(x, x) as it is for these rows."""
        return self.is_stationary

    @property
    def polynomial_degree(self) -> int | None:
        """The kernel's degree in the squared distance or the inner product, if it has one."""
        return None

    @abstractmethod
    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        """How the moments of these rows are computed: "exact", "quadrature" or "monte-carlo"."""

    def cannot_overflow(self, a: NoisyRows, b: NoisyRows) -> bool:
        """Whether the moments are surely finite, which saves a pass over a large matrix."""
        return False

    @abstractmethod
    def value(self, X: Array, Y: Array) -> Array:
        """k(x_i, y_j), shape (n, m)."""

    @abstractmethod
    def pairs(self, a: NoisyRows, b: NoisyRows) -> EntryMoments:
        """Moments of k(a_i, b_j) with every draw independent, shape (n, m)."""

    @abstractmethod
    def diagonal(self, a: NoisyRows) -> EntryMoments:
        """Moments of k(a_i, a_i), which holds one draw twice, shape (n,)."""

    @abstractmethod
    def shared_covariance(self, shared: NoisyRows, a: NoisyRows, b: NoisyRows) -> float:
        """Cov[k(shared, a), k(shared, b)] for three single rows with independent noise."""

    @abstractmethod
    def diagonal_covariance(self, shared: NoisyRows, a: NoisyRows) -> float:
        """Cov[k(shared, shared), k(shared, a)] for two single rows with independent noise."""

    def psi_statistics(self, rows: NoisyRows, Z: Array) -> PsiStatistics:
        """The moments of k(Z, x_i + ε_i). The mean is exact, and `.exact` tells of the rest."""
        return CleanPsi(self.value(rows.X, Z)) if rows.is_clean else self._noisy_psi(rows, Z)

    def _noisy_psi(self, rows: NoisyRows, Z: Array) -> PsiStatistics:
        return SampledPsi(self, rows, Z)

    def psi2(self, rows: NoisyRows, Z: Array) -> Array | None:
        """Σ_i E[k(Z, x_i') k(x_i', Z)], shape (m, m), or None if it has no closed form."""
        psi = self.psi_statistics(rows, Z)
        if not psi.exact:
            return None
        return psi.mean.T @ psi.mean + psi.weighted_covariance(np.ones(len(rows)))


class Profile(Protocol):
    """A kernel as a function f of one statistic q, real and free of poles. `str` gives its text."""

    @property
    def statistic(self) -> object:
        """What messages call q."""

    @property
    def is_radial(self) -> bool:
        """Whether q is the squared distance. If not, it is the inner product."""

    @property
    def at_zero(self) -> float:
        """f(0), or its limit."""

    @property
    def has_kinks(self) -> bool:
        """Whether f or its slope may jump."""

    @property
    def turns(self) -> tuple[Array, Array]:
        """The places and heights of the peaks and troughs that stand out most."""

    def __call__(self, points: Array) -> Array:
        """f at these values of q."""

    def slopes(self, points: Array) -> Array:
        """Derivatives 1 to `ORDER`, shape (ORDER, n). They are NaN where they cannot be had."""

    def growth(self, direction: int) -> float:
        """The a in |f| ~ exp(a |q|) far out on one side: 0 if slower, and infinite if faster."""

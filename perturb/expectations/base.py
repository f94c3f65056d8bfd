"""A kernel's values and its moments under Gaussian noise.

A kernel needs to give only its values: every moment is then sampled. A family replaces what it can
by closed forms or quadrature, and says which in `method`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import mul

import numpy as np

from perturb._checks import Array
from perturb.expectations.factors import Factors
from perturb.expectations.moments import Moments
from perturb.expectations.per_feature.algebra import Expansion, product_of
from perturb.expectations.psi import PsiStatistics, SampledPsi
from perturb.expectations.quadratic_forms import QuadraticForms
from perturb.expectations.sampler import Sampler
from perturb.noise import NoisyRows
from perturb.noise.designs import cubature

ORDER = 4  # small-noise series keep powers of sigma, and so derivatives, up to this one
_ROUNDING = 1e-13  # of a kernel's value


class Expectations(ABC):
    """A kernel with checked parameters: its values and its moments. Inputs are already checked."""

    # The relative accuracy promised where moments are not exact. With None, their `Moments`
    # estimate it instead, as `mean_error` and `variance_error`.
    tolerance: float | None = None
    is_linear = False  # k = x·y, so the features are the rows themselves
    is_gaussian_mixture = False  # a sum or an average of RBF kernels, so bounded and local
    is_per_feature = False  # its moments take a pass over the features for each entry
    has_white = False  # whether `value(X, X)`, given one array twice, adds to its diagonal

    @abstractmethod
    def value(self, X: Array, Y: Array) -> Array:
        """k(x_i, y_j), shape (n, m)."""

    # The kernel's form

    @property
    def is_radial(self) -> bool:
        """Whether the kernel depends on the distance alone."""
        return False

    @property
    def is_stationary(self) -> bool:
        """Whether the kernel depends on x − y alone."""
        return self.is_radial

    @property
    def polynomial_degree(self) -> int | None:
        """The kernel's degree in the squared distance or the inner product, if it has one."""
        return None

    @property
    def factors(self) -> Factors | None:
        """The kernel as a product of standard factors, which keeps its sums and products exact."""
        return None

    def summands(self) -> list["Term"]:
        """The kernel as a sum."""
        return [Term(1.0, (self,))]

    def separable(self, *, with_white: bool = False) -> Expansion | None:
        """The kernel as a polynomial in sums and products over the features, if it is one."""
        if self.factors:
            return self.factors.separable()
        total = Expansion()
        for term in self.summands():
            parts = [None if kernel is self else kernel.separable() for kernel in term.kernels]
            if None in parts:
                return None
            if with_white or not term.is_white:
                total += product_of(part for part in parts if part is not None) * term.weight
        return total

    def has_fixed_diagonal(self, rows: NoisyRows) -> bool:
        """Whether noise leaves k(x, x) as it is for these rows."""
        if self.is_stationary or self.has_means(rows):
            return self.is_stationary
        diagonal = self.diagonal(rows)
        return bool((np.sqrt(diagonal.variance) <= _ROUNDING * np.abs(diagonal.mean)).all())

    # Its moments

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        """How the moments of these rows are computed: "exact", "quadrature" or "monte-carlo"."""
        return "monte-carlo"

    def has_means(self, *rows: NoisyRows) -> bool:
        """Whether the means between any of these rows need no sampling, even if variances do."""
        return all(self.method(side, side) != "monte-carlo" for side in rows)

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        """Moments of k(a_i, b_j) with every draw independent, shape (n, m)."""
        return Moments.tiled(
            lambda i, j: Sampler(self.value, a[i], b[j], common=True).moments, a, b
        )

    def diagonal(self, a: NoisyRows) -> Moments:
        """Moments of k(a_i, a_i), which holds one draw twice, shape (n,)."""
        if self.is_stationary:  # the draw cancels itself
            row = a.X[:1]
            return Moments.constant(self.value(row, row).ravel().repeat(len(a)))
        return Sampler(self.value, a, a, common=True).diagonal()

    def of_dots(self, dots: QuadraticForms) -> Moments | None:
        """The moments at a list of noisy inner products, if the kernel depends on those alone."""
        return None

    def shared_covariance(self, shared: NoisyRows, a: NoisyRows, b: NoisyRows) -> float:
        """Cov[k(shared, a), k(shared, b)] for three single rows with independent noise."""
        return 0.0 if shared.is_clean else self._covariance(shared, a, b)

    def diagonal_covariance(self, shared: NoisyRows, a: NoisyRows) -> float:
        """Cov[k(shared, shared), k(shared, a)] for two single rows with independent noise."""
        return 0.0 if shared.is_clean or self.is_stationary else self._covariance(shared, None, a)

    def _covariance(self, shared: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        """Either of those, with None for the shared row itself.

        Given the shared row the entries are independent, so their conditional means are averaged
        over that row alone, by cubature.
        """
        white, weights = cubature(shared.X.shape[1])
        points, weights = NoisyRows.clean(shared.copies(white)), weights / weights.sum()

        def against(rows: NoisyRows, other: NoisyRows | None) -> Moments:
            return self.diagonal(rows) if other is None else self.pairs(rows, other)

        def deviations(other: NoisyRows | None) -> Array:
            # A finite average proves nothing, so a variance that is refused takes this with it.
            variance = against(shared, other).variance.item()
            means = against(points, other).mean.ravel()
            means = means - weights @ means
            if (other is None or other.is_clean) and means.any():
                # The shared row gives all of the variance. Matching it keeps a matrix of these
                # covariances semidefinite, with the variances on its diagonal.
                means *= np.sqrt(variance / (weights @ means**2))
            return means

        return float(weights @ (deviations(a) * deviations(b)))

    def psi_statistics(self, rows: NoisyRows, Z: Array) -> PsiStatistics:
        """The moments of k(Z, x_i + ε_i). The mean is exact, and `.exact` tells of the rest."""
        return PsiStatistics(self.value(rows.X, Z)) if rows.is_clean else self._noisy_psi(rows, Z)

    def _noisy_psi(self, rows: NoisyRows, Z: Array) -> PsiStatistics:
        return SampledPsi(self.value, self.pairs(rows, NoisyRows.clean(Z)).mean, rows, Z)

    def psi2(self, rows: NoisyRows, Z: Array) -> Array | None:
        """Σ_i E[k(Z, x_i') k(x_i', Z)], shape (m, m), or None if it has no closed form."""
        psi = self.psi_statistics(rows, Z)
        if not psi.exact:
            return None
        return psi.mean.T @ psi.mean + psi.weighted_covariance(np.ones(len(rows)))


@dataclass(frozen=True, eq=False)
class Term:
    """weight · Π kernels. A white term counts only on the diagonal of the rows' own Gram matrix."""

    weight: float
    kernels: tuple[Expectations, ...] = ()
    is_white: bool = False

    def __mul__(self, other: "Term") -> "Term":
        is_white = self.is_white or other.is_white
        return Term(self.weight * other.weight, self.kernels + other.kernels, is_white)

    @property
    def is_standard(self) -> bool:
        """Whether `factors` holds all of its kernels."""
        return all(kernel.factors for kernel in self.kernels)

    @cached_property
    def factors(self) -> Factors:
        return reduce(mul, filter(None, (kernel.factors for kernel in self.kernels)), Factors())

    def value(self, X: Array, Y: Array) -> Array:
        if not self.kernels:
            return np.full((len(X), len(Y)), self.weight)
        total = self.kernels[0].value(X, Y)
        for kernel in self.kernels[1:]:
            total *= kernel.value(X, Y)
        return total if self.weight == 1 else np.multiply(total, self.weight, out=total)

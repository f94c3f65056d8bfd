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
from perturb.expectations.memory import within_floats
from perturb.expectations.moments import Moments
from perturb.expectations.psi import PsiStatistics
from perturb.expectations.quadratic_forms import QuadraticForms
from perturb.expectations.sampler import Sampler
from perturb.noise import NoisyRows
from perturb.noise.designs import cubature

ORDER = 4  # small-noise series keep powers of sigma, and so derivatives, up to this one
PROMISED_ACCURACY = 1e-5  # relative, of quadrature that states no error of its own
_MIN_CHANGE, _STRETCH = 1e-8, 100.0  # a smaller share of a value has under eight digits


class Expectations(ABC):
    """A kernel with checked parameters: its values and its moments. Inputs are already checked."""

    is_linear = False  # k = x·y, so the features are the rows themselves
    is_stationary = False  # k depends on x − y alone
    is_radial = False  # k depends on |x − y| alone
    is_gaussian_mixture = False  # a sum or an average of RBF kernels, so bounded and local
    is_per_feature = False  # its moments take a pass over the features for each entry
    has_white = False  # whether `value(X, X)`, given one array twice, adds to its diagonal
    polynomial_degree: int | None = None  # in the squared distance or the inner product
    factors: Factors | None = None  # standard ones, which keep its sums and products exact
    tolerance = 0.0  # a relative error of its moments, beyond any that they state

    @abstractmethod
    def value(self, X: Array, Y: Array) -> Array:
        """k(x_i, y_j), shape (n, m)."""

    def summands(self) -> list["Term"]:
        """The kernel as a sum."""
        return [Term(1.0, (self,))]

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        """How the moments of these rows are computed: "exact", "quadrature" or "monte-carlo"."""
        return "monte-carlo"

    def has_means(self, a: NoisyRows, b: NoisyRows) -> bool:
        """Whether the means need no sampling, even if the variances do."""
        return self.method(a, b) != "monte-carlo"

    def matrix(self, a: NoisyRows, b: NoisyRows, moment: str) -> Array:
        """One of the `Moments` of k(a_i, b_j). If `b` is `a`, entry (i, i) holds one draw twice."""
        if a.is_common and not b.is_common:  # the rules are quickest with common noise second
            return self.pairs(b, a)[moment].T
        if a is not b:
            return self.pairs(a, b)[moment]
        # The diagonal is cheap, and the first to be infinite if any moment is.
        diagonal = within_floats(lambda: self.diagonal(a)[moment], f"the Gram matrix's {moment}")
        matrix = self.pairs(a, a)[moment]
        np.fill_diagonal(matrix, diagonal)
        return matrix

    def bias_drift(self, X: Array, Y: Array, X_shift: Array, Y_shift: Array) -> Array:
        """k(X + X_shift, Y + Y_shift) − k(X, Y), without cancellation under tiny shifts.

        Where rounding would take a change's digits, the shifts are stretched until it does not.
        The change is then quadratic in the stretch, and is interpolated.
        """
        origin = Y[0] if self.is_stationary else 0.0
        is_own, X, Y = X is Y, X - origin, Y - origin
        clean = self.value(X, X if is_own else Y)

        def change(x: Array, y: Array) -> Array:
            return self.value(moved := X + x, moved if is_own else Y + y) - clean

        drift = near = change(X_shift, Y_shift)
        least = _MIN_CHANGE * np.abs(clean) + np.abs(change(_MIN_CHANGE * X, _MIN_CHANGE * Y))
        size, reach = np.abs(np.vstack([X_shift, Y_shift])).max(), np.abs(np.vstack([X, Y])).max()
        t = _STRETCH
        while 0 < t * size < 1e-2 * (reach or 1) and (lost := np.abs(near) <= least).any():
            near, far = (change(s * X_shift, s * Y_shift) for s in (t, 2 * t))
            drift = np.where(lost, (4 * near - far + (far - 2 * near) / t) / (2 * t), drift)
            near, t = np.where(lost, near, np.inf), t * _STRETCH
        return drift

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

    def covariance(self, x: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> tuple[float, float]:
        """Cov[k(x, a), k(x, b)] for single rows with independent noise, where None is x itself.

        Its standard error comes second, and is 0 unless that exceeds the promised accuracy.
        """
        if x.is_clean or (a is None and self.is_stationary):
            return 0.0, 0.0
        found = self._covariance(x, a, b)
        return self._by_cubature(x, a, b) if found is None else (found, 0.0)

    def _covariance(self, x: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float | None:
        """The same by a rule of the family's own, if it has one."""
        return None

    def _by_cubature(self, x: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> tuple[float, float]:
        """Given x the entries are independent, so their conditional means are averaged over it."""
        white, rules = cubature(x.X.shape[1])
        points, weights = NoisyRows.clean(x.copies(white)), rules.mean(axis=0)

        def against(rows: NoisyRows, other: NoisyRows | None) -> Moments:
            return self.diagonal(rows) if other is None else self.pairs(rows, other)

        def deviations(other: NoisyRows | None) -> Array:
            # A finite average proves nothing, so a variance that is refused takes this with it.
            variance = against(x, other).variance.item()
            means = against(points, other).mean.ravel()
            means = means - weights @ means
            if (other is None or other.is_clean) and means.any():
                # Then x gives all of the variance. Matching it keeps a matrix of these covariances
                # semidefinite, with the variances on its diagonal.
                means *= np.sqrt(variance / (weights @ means**2))
            return means

        u, v = deviations(a), deviations(b)
        estimates, scale = rules @ (u * v), np.sqrt(weights @ u**2) * np.sqrt(weights @ v**2)
        error = estimates.std(ddof=1) / len(rules) ** 0.5
        return float(estimates.mean()), float(error) if error > PROMISED_ACCURACY * scale else 0.0

    def psi_statistics(self, rows: NoisyRows, Z: Array) -> PsiStatistics | None:
        """The covariances of k(Z, x_i + ε_i), if they have a closed form that is quick to use."""
        return None

    def psi2(self, rows: NoisyRows, Z: Array) -> Array | None:
        """Σ_i E[k(Z, x_i') k(x_i', Z)], shape (m, m), or None if it has no closed form."""
        return None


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

"""The SVM that minimises its expected hinge loss under noise, by Newton's method.

Row i's score under noise has mean μ_i·θ and variance σ_i² = θᵀS_iθ, from the kernel's moments.
Taken as Gaussian, it has the expected hinge loss

    u Φ(u/σ) + σ φ(u/σ),  with u = 1 − y μ·θ,

which is smooth and convex in θ = (w, b). The objective is |w|²/2 + Σ C_i times that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.special import ndtr

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.expectations.memory import require_room
from perturb.expectations.nystrom import Basis, NystromFeatures, choose_basis
from perturb.kernels.base import Kernel, expectations_of
from perturb.kernels.rbf import RBF, RBFExpectations
from perturb.models.classifier import fit_to_gram, needing_moments
from perturb.models.gram import is_indefinite
from perturb.models.machine import KernelMachine, class_pairs
from perturb.noise import AffineMap, NoisyRows

BASIS_SIZE = 192
TOLERANCE = 1e-4
MAX_STEPS = 200

# Each score gets this standard deviation too, in units of the margin, so that the loss stays
# smooth where the noise is small. The larger values are a continuation path to the last.
SMOOTHING = (1.0, 0.3, 0.1, 0.03, 0.01)
_ROUGH_TOLERANCE = 3e-2  # for all but the last of them
_WARM_LEVEL = 3  # where that path is joined from another C's solution
_MIN_DENSITY = 0.02  # of the rows' mean, for a row to enter the Hessian. The gradient has them all
_STEP_LENGTHS = np.append(0.5 ** np.arange(40), 0.0)


@dataclass(frozen=True, eq=False)
class Span:
    """One function for each point z: k(z, ·), or for the RBF kernel its mean over noise on z.

    The exact solution is a sum over noisy rows, so it lies nearer to those means. With variance v
    on a feature, the mean is the kernel with that feature shrunk by √(1 + 2γv), and the inner
    product of two means is the kernel with it shrunk by √(1 + 4γv), each times a constant.
    """

    blur: Array  # (d,): 2γv, or 0 for other kernels

    @classmethod
    def around(cls, expectations: Expectations, rows: NoisyRows) -> "Span":
        """The span for rows with this noise. The median is robust to a few huge error bars."""
        return cls(2 * _rbf_gamma(expectations) * np.median(rows.var, axis=0))

    def kernel(self, kernel: Kernel) -> Kernel:
        """The kernel whose matrix is `values`."""
        if not self.blur.any():
            return kernel
        return RBF(gamma=_rbf_gamma(expectations_of(kernel)) / (1 + self.blur))

    def basis(self, expectations: Expectations, X: Array, size: int) -> Basis:
        """Up to `size` points, whose whitening makes their `values` orthonormal features."""
        if expectations.is_linear and X.shape[1] <= size:
            return Basis(np.eye(X.shape[1]), np.eye(X.shape[1]))
        shrink = np.sqrt(1 + 2 * self.blur)
        chosen = choose_basis(expectations, X / shrink, size)
        constant = np.exp(np.sum(np.log1p(2 * self.blur) / 4 - np.log1p(self.blur) / 2))
        return Basis(chosen.points * shrink, chosen.whitening * constant)

    def values(self, expectations: Expectations, X: Array, points: Array) -> Array:
        """The functions of `points` at the clean rows `X`, shape (n, m)."""
        shrink = np.sqrt(1 + self.blur)
        return expectations.value(X / shrink, points / shrink)

    def features(
        self, expectations: Expectations, rows: NoisyRows, basis: Basis
    ) -> NystromFeatures:
        """The moments of the whitened `values` at noisy rows."""
        shrink = AffineMap(scale=np.sqrt(1 + self.blur))
        shrunk = Basis(shrink(basis.points), basis.whitening)
        return NystromFeatures(expectations, rows.mapped(shrink), shrunk)


def _rbf_gamma(expectations: Expectations) -> float:
    return expectations.gamma if isinstance(expectations, RBFExpectations) else 0.0


class NoiseAwareProblem:
    """The one-against-one problems of some noisy rows, ready to be solved for any C.

    A solution has a coefficient for the function of `span` at each of `points`.
    """

    def __init__(self, kernel: Kernel, rows: NoisyRows, codes: Array, basis_size: int) -> None:
        expectations = expectations_of(kernel)
        self.span, self.points, self._codes = Span.around(expectations, rows), rows.X, codes
        self._gram: Array | None = None
        with needing_moments("NoiseAwareSVC", kernel):
            some = _even_sample(rows.X, basis_size)
            if is_indefinite(expectations.value(some, some)):
                raise ValueError(
                    "it is indefinite, so has no feature space; EditedSVC can repair it"
                )
        if rows.is_clean:  # the loss is the plain hinge, which libsvm minimises exactly
            require_room(len(rows), len(rows))
            self._gram = expectations.value(rows.X, rows.X)
            return
        self._masks = [np.isin(codes, pair) for pair in class_pairs(int(codes.max()) + 1)]
        with needing_moments("NoiseAwareSVC", kernel):
            self._pairs = [
                _Pair(expectations, self.span, rows[np.flatnonzero(mask)], codes[mask], basis_size)
                for mask in self._masks
            ]
        points = [pair.basis.points for pair in self._pairs]
        self.points, places = np.unique(np.concatenate(points), axis=0, return_inverse=True)
        self._places = np.split(places.ravel(), np.cumsum([len(part) for part in points])[:-1])

    def solve(
        self,
        Cs: Sequence[float],
        weights: Array,
        *,
        tol: float = TOLERANCE,
        max_iter: int = MAX_STEPS,
    ) -> list[KernelMachine]:
        """A machine for each C. Each starts from the solution for the C below it."""
        if self._gram is not None:
            return [fit_to_gram(self._gram, self._codes, C, weights) for C in Cs]
        machines: dict[float, KernelMachine] = {}
        thetas: list[Array | None] = [None] * len(self._pairs)
        for C in sorted(Cs):
            coefficients = np.zeros((len(self.points), len(self._pairs)))
            intercepts, steps, converged = np.zeros(len(self._pairs)), 0, True
            for at, pair in enumerate(self._pairs):
                theta, taken, done = pair.solve(
                    C * weights[self._masks[at]], tol, max_iter, thetas[at]
                )
                coefficients[self._places[at], at] = pair.basis.whitening @ theta[:-1]
                intercepts[at] = theta[-1] - pair.centre @ theta[:-1]
                steps, converged, thetas[at] = max(steps, taken), converged and done, theta
            machines[C] = KernelMachine(coefficients, intercepts, converged, steps)
        return [machines[C] for C in Cs]


def _even_sample(X: Array, max_rows: int) -> Array:
    return X[:: -(-len(X) // max_rows)]


class _Pair:
    """Two classes, in the whitened features of a basis. The first class has y = +1."""

    def __init__(
        self, expectations: Expectations, span: Span, rows: NoisyRows, codes: Array, basis_size: int
    ) -> None:
        n = len(rows)
        self.basis = span.basis(expectations, rows.X, basis_size)
        self._features = span.features(expectations, rows, self.basis)
        self._signs = np.where(codes == codes.min(), 1.0, -1.0)
        means = self._features.mean
        self.centre = means.mean(axis=0)
        self._signed = self._signs[:, None] * np.column_stack([means - self.centre, np.ones(n)])
        # Damping that ignored a kernel of tiny values would stall the steps, and pass for the end.
        some = _even_sample(rows.X, basis_size)
        size = min(float(expectations.value(some, some).max()), 1.0)
        self._damping = 1e-7 * np.append(np.full(means.shape[1], size), 1.0)

    def solve(
        self, costs: Array, tol: float, max_iter: int, near: Array | None
    ) -> tuple[Array, int, bool]:
        """θ, the number of steps, and whether the last would gain under `tol` of the objective."""
        theta = np.zeros(self._signed.shape[1]) if near is None else near
        cov_w = self._features.products(theta[:-1])  # S_i w, by row
        level = 0 if near is None else _WARM_LEVEL
        for steps in range(1, max_iter + 1):
            w, floor = theta[:-1], SMOOTHING[level] ** 2
            slacks, variances = 1 - self._signed @ theta, (cov_w @ w).clip(0) + floor
            gradient, hessian = self._derivatives(w, slacks, np.sqrt(variances), cov_w, costs)
            try:
                factor = cho_factor(hessian, check_finite=False)
            except LinAlgError:  # kernel values so large that rounding has swamped the curvature
                break
            step = -cho_solve(factor, gradient, check_finite=False)
            cov_step = self._features.products(step[:-1])
            # Variances are quadratic in a step's length, so the line search costs O(n) a trial.
            linear, quadratic = 2 * cov_w @ step[:-1], cov_step @ step[:-1]
            start, gain = _objective(w, slacks, variances, costs), -gradient @ step
            rates = self._signed @ step
            for length in _STEP_LENGTHS:
                moved = np.maximum(variances + length * (linear + length * quadratic), floor)
                value = _objective(w + length * step[:-1], slacks - length * rates, moved, costs)
                if value <= start - 0.2 * length * gain:  # Armijo's condition
                    break
            theta, cov_w = theta + length * step, cov_w + length * cov_step
            if level == len(SMOOTHING) - 1:
                if gain <= tol * start:
                    return theta, steps, True
            elif gain <= _ROUGH_TOLERANCE * start:
                level += 1
        return theta, steps, False

    def _derivatives(
        self, w: Array, slacks: Array, stds: Array, cov_w: Array, costs: Array
    ) -> tuple[Array, Array]:
        z = slacks / stds
        # Far from the margin the density is cut off, before it sinks into slow subnormal numbers.
        density = np.where(np.abs(z) < 8, _density(z), 0.0)
        curvature = costs * density / stds
        gradient = -(costs * ndtr(z)) @ self._signed
        gradient[:-1] += w + curvature @ cov_w

        near = density > _MIN_DENSITY * density.mean()
        roots = np.sqrt(curvature[near])[:, None]
        std_gradients = cov_w[near] * (roots / stds[near, None])  # ∇σ
        z_gradients = self._signed[near] * roots  # −σ∇z
        z_gradients[:, :-1] += z[near, None] * std_gradients
        hessian = z_gradients.T @ z_gradients
        hessian[:-1, :-1] += self._features.weighted_covariance(curvature * near)
        hessian[:-1, :-1] += np.eye(len(w)) - std_gradients.T @ std_gradients
        # Whitening magnifies rounding, and b has no curvature when no row is near the margin.
        hessian.flat[:: len(hessian) + 1] += (
            self._damping * costs.sum() + 1e-12 * hessian.diagonal()
        )
        return gradient, hessian


def _objective(w: Array, slacks: Array, variances: Array, costs: Array) -> float:
    stds = np.sqrt(variances)
    z = slacks / stds
    return float(w @ w / 2 + costs @ (slacks * ndtr(z) + stds * _density(z)))


def _density(z: Array) -> Array:
    return np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)

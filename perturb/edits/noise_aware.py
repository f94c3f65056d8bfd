"""`NoiseAwareSVC`: the SVM that minimises its expected hinge loss, by Newton's method.

Row i's score under noise has mean μ_i·θ and variance σ_i² = θᵀS_iθ, from the kernel's moments.
Taken as Gaussian, it has the expected hinge loss

    u Φ(u/σ) + σ φ(u/σ),  with u = 1 − y μ·θ,

which is smooth and convex in θ = (w, b). The objective is |w|²/2 + Σ C_i times that.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgError, block_diag, cho_factor, cho_solve
from scipy.special import ndtr
from sklearn.utils.validation import check_is_fitted

from perturb._checks import Array, as_count, as_number
from perturb.expectations.memory import require_room
from perturb.expectations.nystrom import Basis, NystromFeatures, choose_basis
from perturb.kernels.base import Kernel, expectations_of
from perturb.kernels.rbf import RBF, RBFExpectations
from perturb.models.classifier import (
    KernelClassifier,
    constructor_noise,
    fit_to_gram,
    needing_moments,
)
from perturb.models.gram import is_indefinite
from perturb.models.machine import KernelMachine, class_pairs
from perturb.noise import NoiseLike, NoisyRows, gaussian_rows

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


class NoiseAwareSVC(KernelClassifier):
    """Minimises |w|²/2 + C Σ E hinge(y_i f(x_i + ε_i)): an SVM for rows that will arrive noisy.

    It stands in for `SVC` on endless noisy copies of the rows, with two approximations: each noisy
    score is taken as Gaussian, with its mean and variance from the kernel's moments, and w lies in
    the span of at most `basis_size` rows (for RBF, of their mean features under the noise). For
    the linear kernel on up to that many features, both are exact. With no noise it is `SVC`,
    fitted by libsvm without `tol` and `max_iter`.

    Parameters
    ----------
    kernel : kernel or None
        None is the RBF kernel at the width that ``SVC(gamma="scale")`` gives the rows without
        their noise.
    noise : GaussianNoise, float or array of shape (d,), optional
        The noise that new rows will carry. Error bars by row go to `fit` instead.
    C : float
        The cost of a margin violation, as in `SVC`.
    class_weight : dict, "balanced" or None
        As in `SVC`.
    basis_size : int
        For each pair of classes. Time grows with its square.
    tol : float
        Stop when a step would gain less than this share of the objective.
    max_iter : int
        The most Newton steps. Reaching it gives a `ConvergenceWarning`.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The labels, sorted.
    kernel_ : kernel
        The kernel in force.
    basis_, basis_kernel_ : array of shape (m, d), and kernel
        The points and the kernel that the scores are built from. For RBF, that is `kernel_`
        widened by the noise.
    dual_coef_, intercept_ : arrays of shape (pairs of classes, m) and (pairs of classes,)
        The scores are ``basis_kernel_(X, basis_) @ dual_coef_.T + intercept_``, with the order and
        signs of ``SVC(decision_function_shape="ovo")``.
    coef_ : array of shape (pairs of classes, d)
        For the linear kernel only: the weights of the features.
    converged_ : bool
        Whether the solver met its tolerance.
    n_iter_ : int
        The solver's steps, for the pair of classes that took most.
    """

    def __init__(
        self,
        *,
        kernel: Kernel | None = None,
        noise: NoiseLike = None,
        C: float = 1.0,
        class_weight: Any = None,
        basis_size: int = BASIS_SIZE,
        tol: float = TOLERANCE,
        max_iter: int = MAX_STEPS,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.C = C
        self.class_weight = class_weight
        self.basis_size = basis_size
        self.tol = tol
        self.max_iter = max_iter

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        noise_std: NoiseLike = None,
    ) -> Self:
        """Fit to the rows and their noise.

        Parameters
        ----------
        X : array of shape (n, d)
            The training rows, without the noise.
        y : array of shape (n,)
            The labels.
        sample_weight : array of shape (n,), optional
            Multiplies C.
        noise_std : array of shape (n, d), optional
            Error bars by value, in place of `noise`.
        """
        C = as_number(self.C, "C", above=0)
        basis_size = as_count(self.basis_size, "basis_size")
        tol = as_number(self.tol, "tol", above=0)
        max_iter = as_count(self.max_iter, "max_iter")
        if self.noise is not None and noise_std is not None:
            raise ValueError("noise and noise_std both state the noise: give only one")
        X, y, weights = self._read(X, y, sample_weight)
        noise, name = noise_std, "noise_std"
        if noise_std is None:
            noise, name = constructor_noise(self.noise, self), "noise"
        rows = gaussian_rows(X, noise, name, columns=self._feature_names())
        self.kernel_, kept = self._kernel_for(X), np.flatnonzero(weights)
        codes = np.searchsorted(self.classes_, y[kept])
        self._blur, self._points, (machine,) = fit_expected_hinge(
            self.kernel_, rows[kept], codes, weights[kept], [C], basis_size, tol, max_iter
        )
        self._keep(machine)
        return self

    @property
    def basis_(self) -> Array:
        check_is_fitted(self)
        return self._points.copy()

    @property
    def basis_kernel_(self) -> Kernel:
        check_is_fitted(self)
        return widened(self.kernel_, self._blur)

    @property
    def dual_coef_(self) -> Array:
        return self._sign() * self._coefficients.T

    @property
    def coef_(self) -> Array:
        if not expectations_of(self.basis_kernel_).is_linear:
            raise AttributeError("coef_ is only for the linear kernel: see dual_coef_")
        return self.dual_coef_ @ self._points

    def _products(self, X: Array) -> Array:
        return expectations_of(self.basis_kernel_).value(X, self._points) @ self._coefficients


def blur_of(kernel: Kernel, rows: NoisyRows) -> Array:
    """2γv for each feature's median variance v, which ignores a few huge error bars; 0 if not RBF.

    The exact solution is a sum over noisy rows, so it lies nearer to the span of the means
    E k(z + ε, ·) than to that of k(z, ·). For the RBF kernel such a mean is the kernel `widened` by
    this blur, and the inner product of two is the kernel widened by twice it, up to constants.
    """
    expectations = expectations_of(kernel)
    gamma = expectations.gamma if isinstance(expectations, RBFExpectations) else 0.0
    return 2 * gamma * np.median(rows.var, axis=0)


def widened(kernel: Kernel, blur: Array) -> Kernel:
    """The RBF kernel with each feature's gamma divided by 1 + blur. Other kernels have no blur."""
    expectations = expectations_of(kernel)
    if isinstance(expectations, RBFExpectations) and blur.any():
        return RBF(gamma=expectations.gamma / (1 + blur))
    return kernel


def fit_expected_hinge(
    kernel: Kernel,
    rows: NoisyRows,
    codes: Array,
    weights: Array,
    Cs: Sequence[float],
    basis_size: int,
    tol: float = TOLERANCE,
    max_iter: int = MAX_STEPS,
) -> tuple[Array, Array, list[KernelMachine]]:
    """The blur, some points, and for each C a machine on the widened kernel's values at them."""
    value, blur = expectations_of(kernel).value, blur_of(kernel, rows)
    with needing_moments("NoiseAwareSVC", kernel):
        some = rows.X[:: -(-len(rows) // basis_size)]
        if is_indefinite(sample := value(some, some)):
            raise ValueError("it is indefinite, so has no feature space; EditedSVC can repair it")
    if rows.is_clean:  # the loss is the plain hinge, which libsvm minimises exactly
        require_room(len(rows), len(rows))
        return blur, rows.X, [fit_to_gram(value(rows.X, rows.X), codes, C, weights) for C in Cs]

    bases, paths = [], []
    for classes in class_pairs(int(codes.max()) + 1):
        members = np.flatnonzero(np.isin(codes, classes))
        with needing_moments("NoiseAwareSVC", kernel):
            basis = _basis(kernel, blur, rows.X[members], basis_size)
            features = NystromFeatures(expectations_of(widened(kernel, blur)), rows[members], basis)
        signs = np.where(codes[members] == classes[0], 1.0, -1.0)
        pair = _Pair(features, basis.whitening, signs, float(sample.max()))
        bases.append(basis.points)
        paths.append({C: pair.solve(C * weights[members], tol, max_iter) for C in sorted(Cs)})
    points, places = np.unique(np.concatenate(bases), axis=0, return_inverse=True)
    machines = []
    for C in Cs:
        columns, intercepts, converged, steps = zip(*(path[C] for path in paths), strict=True)
        coefficients = np.zeros((len(points), len(paths)))
        np.add.at(coefficients, places.ravel(), block_diag(*columns).T)
        machine = KernelMachine(coefficients, np.array(intercepts), all(converged), max(steps))
        machines.append(machine)
    return blur, points, machines


def _basis(kernel: Kernel, blur: Array, X: Array, size: int) -> Basis:
    """Up to `size` points, whose whitening makes the widened kernel's values orthonormal."""
    if expectations_of(kernel).is_linear and X.shape[1] <= size:
        return Basis(np.eye(X.shape[1]), np.eye(X.shape[1]))
    chosen = choose_basis(expectations_of(widened(kernel, 2 * blur)), X, size)
    constant = np.exp(np.sum(np.log1p(2 * blur) / 4 - np.log1p(blur) / 2))
    return Basis(chosen.points, chosen.whitening * constant)


class _Pair:
    """Two classes, in the whitened features of a basis. Each solution starts from the last."""

    def __init__(
        self, features: NystromFeatures, whitening: Array, signs: Array, kernel_size: float
    ) -> None:
        self._features, self._whitening = features, whitening
        self._centre = features.mean.mean(axis=0)
        self._signed = np.column_stack([signs[:, None] * (features.mean - self._centre), signs])
        # Damping that ignored a kernel of tiny values would stall the steps, and pass for the end.
        self._damping = 1e-7 * np.append(np.full(len(self._centre), min(kernel_size, 1.0)), 1.0)
        self._theta, self._first_level = np.zeros(len(self._damping)), 0

    def solve(self, costs: Array, tol: float, max_iter: int) -> tuple[Array, float, bool, int]:
        """Coefficients, intercept, whether a step would gain under `tol`, and the steps taken."""
        theta, level, converged = self._theta, self._first_level, False
        cov_w = self._features.products(theta[:-1])  # S_i w, by row
        for steps in range(1, max_iter + 1):  # noqa: B007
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
            if level < len(SMOOTHING) - 1:
                level += int(gain <= _ROUGH_TOLERANCE * start)
            elif converged := bool(gain <= tol * start):
                break
        self._theta, self._first_level = theta, _WARM_LEVEL
        return self._whitening @ theta[:-1], theta[-1] - self._centre @ theta[:-1], converged, steps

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
        return gradient, hessian + np.diag(self._damping * costs.sum() + 1e-12 * hessian.diagonal())


def _objective(w: Array, slacks: Array, variances: Array, costs: Array) -> float:
    stds = np.sqrt(variances)
    z = slacks / stds
    return float(w @ w / 2 + costs @ (slacks * ndtr(z) + stds * _density(z)))


def _density(z: Array) -> Array:
    return np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)

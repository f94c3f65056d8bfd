"""An SVM trained for noisy test rows."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from perturb._checks import Array, as_count, as_number
from perturb.edits.expected_hinge import (
    BASIS_SIZE,
    MAX_STEPS,
    TOLERANCE,
    fit_expected_hinge,
    widened,
)
from perturb.kernels.base import Kernel, expectations_of
from perturb.models.classifier import KernelClassifier, constructor_noise
from perturb.noise import NoiseLike, gaussian_rows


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

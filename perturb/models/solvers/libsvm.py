"""libsvm, as scikit-learn wraps it: the reference for every SVM."""

from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC

from perturb._checks import Array
from perturb.kernels.base import expectations_of, gamma_of
from perturb.kernels.linear import Linear
from perturb.kernels.polynomial import Polynomial
from perturb.kernels.rbf import is_plain_rbf
from perturb.models.description import KernelModel, Targets
from perturb.models.fitting import dense
from perturb.models.gram import check_fits_libsvm
from perturb.models.machine import KernelMachine, class_pairs
from perturb.noise import NoisyRows

TOLERANCE = 1e-3
MAX_LIBSVM_STEPS = 2_000_000  # unscaled noise can keep libsvm going for hours
MAX_GRAM_ROWS = 3000  # past this, libsvm's cache of the columns it needs beats a whole matrix
_FEW_FEATURES = 32  # libsvm's own inner products are then as quick as reading a matrix
_OWN_KERNELS: dict[type, str] = {Linear: "linear", Polynomial: "poly"}


def fit_rows(model: KernelModel, X: Array, targets: Targets) -> KernelMachine:
    """Fit a described SVM, on a Gram matrix made by BLAS where that is quicker."""
    kernel, svc = model.kernel_for(NoisyRows.clean(X)), model.estimator
    expectations = expectations_of(kernel)
    own_name = "rbf" if is_plain_rbf(kernel) else _OWN_KERNELS.get(type(kernel))
    options: dict[str, Any] = {"tol": model.tol, "max_iter": model.max_iter}
    options |= {"shrinking": svc.shrinking, "cache_size": svc.cache_size}
    is_cheap = expectations.is_linear and X.shape[1] <= _FEW_FEATURES
    if own_name and (is_cheap or len(X) > MAX_GRAM_ROWS):
        given, options = X, options | {"kernel": own_name, **vars(kernel)}
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            given = expectations.value(X, X)
        if not expectations.is_gaussian_mixture:
            check_fits_libsvm(given)
    machine = fit_libsvm(given, targets.codes, model.C, targets.weights, **options)
    return machine.on_rows(X, expectations, gamma_of(kernel))


class _QuietSVC(SVC):
    def _warn_from_fit_status(self) -> None:
        """Callers count the fits that stop early. Catching the warning is not safe in threads."""


def fit_libsvm(
    K: Array, codes: Array, C: float, weights: Array, *, max_iter: int | None = None, **options: Any
) -> KernelMachine:
    """Fit an SVM to a checked Gram matrix, or to rows with one of libsvm's kernels.

    Row i has the class `codes[i]`, and its dual variable the bound C · weights[i] > 0. The machine
    has a line of coefficients for every training row.
    """
    is_even = bool((weights == weights[0]).all())  # checking weights outlasts a small fit
    options = {"kernel": "precomputed", "max_iter": max_iter or MAX_LIBSVM_STEPS} | options
    svc = _QuietSVC(C=C * weights[0] if is_even else C, random_state=0, **options)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        svc.fit(K, codes, sample_weight=None if is_even else weights)
    return read_svc(svc)


def read_svc(svc: SVC) -> KernelMachine:
    """A fitted `SVC`, with a line of coefficients for every training row."""
    coefficients = np.zeros((svc.shape_fit_[0], len(svc.intercept_)))
    owners = np.repeat(np.arange(len(svc.classes_)), svc.n_support_)
    duals = dense(svc.dual_coef_)  # a support vector's column has a line for each other class
    for pair, (i, j) in enumerate(class_pairs(len(svc.classes_))):
        coefficients[svc.support_[owners == i], pair] = duals[j - 1, owners == i]
        coefficients[svc.support_[owners == j], pair] = duals[i, owners == j]
    sign = -1 if len(svc.classes_) == 2 else 1  # scikit-learn flips libsvm's signs for two classes
    converged, steps = svc.fit_status_ == 0, int(svc.n_iter_.max())
    return KernelMachine(sign * coefficients, sign * svc.intercept_, converged, steps)

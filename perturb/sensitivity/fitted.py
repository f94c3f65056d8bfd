"""Reading a fitted classifier as an affine map and a kernel machine, with its rounding."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import sigmoid_kernel
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.validation import check_is_fitted

from perturb._checks import Array
from perturb.kernels.base import Kernel, expectations_of, gamma_of
from perturb.kernels.conversion import svm_kernel
from perturb.kernels.linear import Linear
from perturb.kernels.polynomial import Polynomial
from perturb.kernels.rbf import RBF
from perturb.models.fitting import split_pipeline
from perturb.models.machine import KernelMachine, pair_signs
from perturb.models.solvers.libsvm import read_svc
from perturb.noise import AffineMap

EPS = float(np.finfo(float).eps)


def svc_kernel(svc: SVC, gamma: float) -> Kernel:
    """Any kernel that `SVC` takes, at the `gamma` in force."""
    if callable(svc.kernel):
        return svm_kernel(svc.kernel)
    named = {
        "linear": Linear(),
        "rbf": RBF(gamma=gamma),
        "poly": Polynomial(degree=svc.degree, gamma=gamma, coef0=svc.coef0),
        "sigmoid": partial(sigmoid_kernel, gamma=gamma, coef0=svc.coef0),
    }
    if svc.kernel not in named:
        raise ValueError(f"the SVC's kernel must be a function of the rows, not {svc.kernel!r}")
    return svm_kernel(named[svc.kernel])


def _or(attribute: Any, default: float) -> Any:
    return default if attribute is None else attribute


def _pca_map(pca: PCA) -> AffineMap:
    floor = np.finfo(pca.explained_variance_.dtype).eps  # PCA's own, in its own precision
    spreads = np.sqrt(pca.explained_variance_).clip(floor) if pca.whiten else 1.0
    return AffineMap(pca.mean_, matrix=pca.components_.T / spreads)


# A proof cannot rest on probing a step for linearity, so only these classes are read.
_STEPS: dict[type, Callable[[Any], AffineMap]] = {
    StandardScaler: lambda s: AffineMap(s.mean_ if s.with_mean else 0.0, _or(s.scale_, 1.0)),
    RobustScaler: lambda s: AffineMap(_or(s.center_, 0.0), _or(s.scale_, 1.0)),
    MinMaxScaler: lambda s: AffineMap(-s.min_ / s.scale_, 1 / s.scale_),
    MaxAbsScaler: lambda s: AffineMap(0.0, s.scale_),
    PCA: _pca_map,
}


@dataclass(frozen=True, eq=False)
class FittedClassifier:
    """A model whose label is the `machine`'s vote on the rows that its `steps` give.

    The largest of several linear scores wins every contest between two, so it is a vote too.
    """

    steps: list[AffineMap]
    kernel: Kernel
    machine: KernelMachine
    classes: Array
    breaks_ties: bool  # by the scores, where libsvm takes the earliest class
    # A linear machine with every term of the model's own sums taken by its size.
    sizes: KernelMachine | None = None
    n_terms: int = 0  # the support vectors

    @classmethod
    def of(cls, model: Any) -> Self:
        front, final = split_pipeline(model)
        for step in front:
            if type(step) not in _STEPS or getattr(step, "clip", False):
                known = ", ".join(kind.__name__ for kind in _STEPS)
                raise TypeError(f"model: only {known}, with no clip, may come first, not {step}")
        if type(final) not in (SVC, LinearSVC, LogisticRegression):
            name = type(final).__name__
            fix = ": pass its .best_estimator_" if hasattr(final, "best_estimator_") else ""
            raise TypeError(f"model must be SVC, LinearSVC or LogisticRegression, not {name}{fix}")
        for each in (*front, final):
            check_is_fitted(each)
        steps = [_STEPS[type(step)](step) for step in front]
        return cls._of_svc(steps, final) if type(final) is SVC else cls._of_weights(steps, final)

    @classmethod
    def _of_weights(cls, steps: list[AffineMap], linear: Any) -> Self:
        weights = _dense(linear.coef_).T
        intercepts = np.broadcast_to(linear.intercept_, weights.shape[1]).astype(float)
        n_classes = len(linear.classes_)
        signs = -np.ones((1, 1)) if n_classes == 2 else pair_signs(n_classes).T
        machine = KernelMachine(weights @ signs, intercepts @ signs, converged=True)
        sizes = KernelMachine(abs(weights) @ abs(signs), abs(intercepts) @ abs(signs), True)
        return cls(steps, Linear(), machine, linear.classes_, False, sizes)

    @classmethod
    def _of_svc(cls, steps: list[AffineMap], svc: SVC) -> Self:
        # scikit-learn shows neither the gamma in force nor the rows that a callable kernel meets.
        kernel = svc_kernel(svc, svc._gamma)
        rows = svc._BaseLibSVM__Xfit if callable(svc.kernel) else None
        support = _dense(svc.support_vectors_) if rows is None else _dense(rows)[svc.support_]
        duals = read_svc(svc)
        duals = replace(duals, coefficients=duals.coefficients[svc.support_])
        machine = duals.on_rows(support, expectations_of(kernel), gamma_of(kernel))
        sizes = KernelMachine(abs(support.T) @ abs(duals.coefficients), abs(svc.intercept_), True)
        breaks_ties = svc.break_ties and len(svc.classes_) > 2
        linear_sizes = sizes if machine.support is None else None
        return cls(steps, kernel, machine, svc.classes_, breaks_ties, linear_sizes, len(support))

    def features(self, X: Array) -> Array:
        """What the steps give for rows of shape (..., d)."""
        for step in self.steps:
            X = step(X)
        return X

    def rounding(self, row: Array) -> tuple[float, Array]:
        """How far rounding can move the model's features, and then each pair's score.

        It holds for every row whose values are no larger in size than those of `row`.
        """
        sizes, blur = np.abs(row), 0.0
        for step in self.steps:
            sizes = (sizes + np.abs(step.centre)) / np.abs(step.scale)
            sizes = sizes if step.matrix is None else sizes @ np.abs(step.matrix)
            # A step that was fitted in single precision may work in it.
            precision = np.finfo(np.result_type(step.centre, step.scale)).eps
            blur += float(precision) * (4 if step.matrix is None else len(step.matrix) + 4)
        terms = EPS * (self.n_terms + len(sizes) + 8)
        if self.sizes is not None:
            return 0.0, (terms + blur) * self.sizes.scores(sizes)
        duals, intercepts = np.abs(self.machine.coefficients), np.abs(self.machine.intercepts)
        return blur * float(np.linalg.norm(sizes)), terms * (duals.sum(axis=0) + intercepts)

    def push(self, moves: Array) -> Array:
        """What changes in the rows, (..., d), do to the features."""
        for step in self.steps:
            moves = moves / step.scale if step.matrix is None else moves / step.scale @ step.matrix
        return moves

    def pull(self, gradients: Array) -> Array:
        """Gradients in the features as gradients in the rows."""
        for step in reversed(self.steps):
            gradients = (
                gradients if step.matrix is None else gradients @ step.matrix.T
            ) / step.scale
        return gradients


def _dense(values: Any) -> Array:
    return np.asarray(values.toarray() if issparse(values) else values, dtype=float)

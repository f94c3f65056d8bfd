"""A fitted classifier as affine maps and a kernel machine, and as it acts round one row."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.validation import check_is_fitted

from perturb._checks import Array
from perturb.kernels.base import Kernel, expectations_of
from perturb.kernels.linear import Linear
from perturb.models.adapters import named_kernel
from perturb.models.fitting import dense, split_pipeline
from perturb.models.machine import KernelMachine, class_scores, pair_signs, vote
from perturb.models.solvers.libsvm import read_svc
from perturb.noise import AffineMap

EPS = float(np.finfo(float).eps)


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


class FittedClassifier:
    """A model whose label is the `machine`'s vote on the features that its `steps` give.

    A linear model's own sums are steps too, so that one bound covers all their rounding.
    """

    def __init__(self, model: Any) -> None:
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
        self.steps = [_STEPS[type(step)](step) for step in front]
        self.classes = final.classes_
        self.kernel: Kernel = Linear()
        self.has_votes = type(final) is SVC and len(self.classes) > 2
        self.breaks_ties = self.has_votes and final.break_ties  # where libsvm takes the first class
        self.machine = self._read_svc(final) if type(final) is SVC else self._read_weights(final)
        self.is_linear = (support := self.machine.support) is None
        self.labels_of_support = None if support is None else self.labels(support)

    def _read_weights(self, linear: Any) -> KernelMachine:
        """The largest of several scores wins every contest between two, so it is a vote too."""
        self.steps.append(AffineMap(matrix=dense(linear.coef_).T, offset=linear.intercept_))
        signs = -np.ones((1, 1)) if len(self.classes) == 2 else pair_signs(len(self.classes)).T
        return KernelMachine(signs, np.zeros(signs.shape[1]), converged=True)

    def _read_svc(self, svc: SVC) -> KernelMachine:
        # scikit-learn shows neither the gamma in force nor the rows that a callable kernel meets.
        self.kernel = named_kernel(svc, svc._gamma)
        support = dense(svc.support_vectors_)
        if callable(svc.kernel):
            support = np.asarray(dense(svc._BaseLibSVM__Xfit), dtype=float)[svc.support_]
        machine, expectations = read_svc(svc), expectations_of(self.kernel)
        duals = machine.coefficients[svc.support_]
        if expectations.is_linear:
            self.steps += [AffineMap(matrix=support.T), AffineMap(matrix=duals)]
            return replace(machine, coefficients=np.eye(duals.shape[1]))
        return replace(machine, coefficients=duals, support=support, gram=expectations.value)

    def labels(self, features: Array) -> Array:
        """Each row's place among the classes."""
        scores, count = self.machine.scores(features), len(self.classes)
        return class_scores(scores, count).argmax(1) if self.breaks_ties else vote(scores, count)

    @cached_property
    def jacobian(self) -> Array:
        """The features' derivative in a row, shape (d, features)."""
        machine = self.machine
        slopes = np.eye(len(machine.coefficients if machine.support is None else machine.support.T))
        for step in reversed(self.steps):
            slopes = slopes if step.matrix is None else step.matrix @ slopes
            slopes = slopes / np.reshape(step.scale, (-1, 1))
        return slopes

    def rounding(self, row: Array) -> tuple[float, Array]:
        """How far rounding can move the features, and then each pair's score.

        It holds for every row whose values are no larger in size than those of `row`.
        """
        sizes, error = np.abs(row), 0.0
        for step in self.steps:
            sizes = (sizes + np.abs(step.centre)) / np.abs(step.scale)
            sizes = (sizes if step.matrix is None else sizes @ abs(step.matrix)) + abs(step.offset)
            # A step that was fitted in single precision may work in it.
            precision = np.finfo(np.result_type(step.centre, step.scale)).eps
            error += float(precision) * (4 if step.matrix is None else len(step.matrix) + 4)
        weights, intercepts = np.abs(self.machine.coefficients), np.abs(self.machine.intercepts)
        if self.is_linear:
            return 0.0, error * (sizes @ weights + intercepts)
        terms = EPS * (len(weights) + len(sizes) + 8)
        return error * float(np.linalg.norm(sizes)), terms * (weights.sum(axis=0) + intercepts)


class Neighbourhood:
    """The rows ``row + u * scale``, whose features are ``centre + u @ slopes``.

    u has an entry only for each value that may move. The label stays for as long as the scores of
    the `pairs` keep their `signs`.
    """

    def __init__(
        self, model: FittedClassifier, row: Array, scale: Array, norm: float, label: int
    ) -> None:
        self.model, self.row, self.scale, self.norm, self.label = model, row, scale, norm, label
        self.centre = reduce(lambda features, step: step(features), model.steps, row)
        self.slopes = (scale[:, None] * model.jacobian)[scale > 0]
        self.scores, self.slack = model.machine.scores(self.centre[None])[0], model.rounding(row)[1]
        # A label that beats every other class stays until one of them beats it. Any other rests on
        # the whole vote.
        signs = pair_signs(len(model.classes))[:, label].astype(float)
        self.is_unanimous = bool((signs * self.scores >= -2 * self.slack).all())
        signs = signs if self.is_unanimous else np.where(self.scores > 0, 1.0, -1.0)
        self.pairs, self.signs = np.flatnonzero(signs), signs[signs != 0]

    @cached_property
    def stretch(self) -> float:
        """A bound on how far the features move when |u| ≤ 1."""
        metric = self.slopes @ self.slopes.T
        largest = np.linalg.eigvalsh(metric)[-1]
        if self.norm != 2:
            largest = min(len(metric) * largest, np.abs(metric).sum())
        return float(np.sqrt(largest)) * (1 + 1e-12)

    @cached_property
    def farthest(self) -> float:
        """A radius well past every support vector: on a plateau, Newton's step has no bound."""
        if (support := self.model.machine.support) is None:
            return np.inf
        fastest = np.linalg.norm(self.slopes, axis=1).max()
        return float(100 * np.linalg.norm(support - self.centre, axis=1).max() / fastest)

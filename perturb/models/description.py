"""A kernel model, described apart from the estimator that a user built it with.

The model maps its rows by some preprocessing, and then minimises

    |w|²/2 + intercept_penalty · b²/2 + C Σ weight_i loss(y_i, w·φ(x_i) + b),

where φ is the kernel's feature map. The solvers and the predictor read only this description.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils.class_weight import compute_class_weight

from perturb._checks import Array
from perturb.expectations.base import Expectations
from perturb.kernels.base import Kernel, expectations_of, gamma_of
from perturb.kernels.linear import Linear
from perturb.kernels.polynomial import Polynomial
from perturb.kernels.rbf import is_plain_rbf
from perturb.models.fitting import select_row_settings
from perturb.models.losses import Hinge, Loss
from perturb.models.machine import KernelMachine, class_pairs
from perturb.models.preprocessing import Preprocessing
from perturb.noise import AffineMap, NoisyRows

NO_INTERCEPT = 1e100  # as a penalty: large enough to hold b at 0, and still finite


def default_gamma(rows: NoisyRows) -> float:
    """1 / (d Var X), which is scikit-learn's gamma="scale", at the variance expected with noise."""
    variance = rows.X.var() + (1 - 1 / rows.X.size) * rows.var.mean()
    return float(1 / (rows.X.shape[1] * variance)) if variance > 0 else 1.0


class Subproblem(NamedTuple):
    """One decision function's rows. Row i falls short of its aim by aims[i] − signs[i] f(x_i)."""

    members: Array  # index into the training rows
    signs: Array  # +1 for a pair's first class and −1 for its second; +1 for a regressor
    aims: Array  # 1, or a regressor's target


class Targets(NamedTuple):
    """Training labels, as a solver takes them."""

    classes: Array  # empty for a regressor
    codes: Array  # (n,): each row's place among the classes, or a regressor's target
    weights: Array  # (n,): which multiply C

    def labels(self, codes: Array) -> Array:
        """Codes as the user's own labels."""
        return self.classes[codes] if self.classes.size else codes

    def subproblems(self) -> Iterator[Subproblem]:
        """That of each pair of classes, in libsvm's order, or a regressor's only one."""
        codes = self.codes
        if not self.classes.size:
            yield Subproblem(np.arange(len(codes)), np.ones(len(codes)), codes)
        for first, second in class_pairs(len(self.classes)):
            members = np.flatnonzero((codes == first) | (codes == second))
            signs = np.where(codes[members] == first, 1.0, -1.0)
            yield Subproblem(members, signs, np.ones(len(members)))


def read_targets(y: Array, class_weight: Any) -> Targets:
    """Number the classes, and weigh each row by `class_weight` as `SVC` does."""
    classes, codes = np.unique(y, return_inverse=True)
    if class_weight is None:
        return Targets(classes, codes, np.ones(len(y)))
    weights = compute_class_weight(class_weight, classes=classes, y=y)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must hold finite weights from 0 up, not {class_weight!r}")
    return Targets(classes, codes, weights[codes])


@dataclass(frozen=True, eq=False)
class KernelInputs:
    """Training rows as a model's kernel meets them, and that kernel."""

    affine: AffineMap  # from the user's units
    rows: NoisyRows
    kernel: Kernel

    @cached_property
    def expectations(self) -> Expectations:
        return expectations_of(self.kernel)

    @property
    def gamma(self) -> float | None:
        return gamma_of(self.kernel)


@dataclass(frozen=True, kw_only=True)
class KernelModel:
    """The terms of the objective above, and when its solver should stop."""

    kernel: Kernel
    loss: Loss
    C: float
    class_weight: Any = None
    row_weights: Array | None = None  # a regressor's, for all of X until `for_rows` picks some
    gamma_rule: Literal["scale", "auto"] | None = None  # sets the kernel's gamma from the rows
    preprocessing: Preprocessing | None = None
    intercept_penalty: float = 0.0  # 0 leaves the intercept free
    centres_targets: bool = False  # whether a regressor takes the mean off y before it fits
    takes_two_classes: bool = False  # and solves another problem when it is given more
    is_ranked: bool = False  # whether the order of its scores matters, beyond their signs
    max_iter: int | None = None  # libsvm's
    estimator: Any = None  # the user's own, unfitted, which `describe_estimator` adds

    @property
    def tol(self) -> float:
        return float(self.estimator.tol)

    @property
    def is_svm(self) -> bool:
        """Whether it is the usual SVM: the hinge loss, with a free intercept."""
        return self.loss == Hinge() and self.intercept_penalty == 0

    @property
    def is_dual(self) -> bool:
        """Whether the estimator finds a coefficient for each training row, and not weights."""
        return hasattr(self.estimator, "kernel")

    @property
    def runs_libsvm_to_the_end(self) -> bool:
        """Whether the estimator is libsvm's, with no limit on its steps."""
        return self.is_dual and self.loss.saturates and self.max_iter is None

    @property
    def is_rotation_invariant(self) -> bool:
        """Whether the kernel is known to depend on the rows only through their inner products."""
        return type(self.kernel) in (Linear, Polynomial) or is_plain_rbf(self.kernel)

    def unit(self, y: Array) -> float:
        """The size of a typical score: a margin of 1, or the spread of a regressor's target."""
        return float(y.std()) if self.loss.is_regression else 1.0

    def for_rows(self, rows: Array) -> "KernelModel":
        """The model of a fit to these rows of X."""
        if self.row_weights is None:
            return self
        estimator = select_row_settings(clone(self.estimator), rows)
        return replace(self, row_weights=self.row_weights[rows], estimator=estimator)

    def targets(self, y: Array) -> Targets:
        if not self.loss.is_regression:
            return read_targets(y, self.class_weight)
        weights = np.ones(len(y)) if self.row_weights is None else self.row_weights
        return Targets(np.empty(0), y, weights)

    def on_rows(self, machine: KernelMachine, X: Array) -> KernelMachine:
        """Turn a machine with a coefficient for each training row into one that takes rows."""
        kernel = self.kernel_for(NoisyRows.clean(X))
        return machine.on_rows(X, expectations_of(kernel), gamma_of(kernel))

    def kernel_for(self, rows: NoisyRows) -> Kernel:
        """The kernel in force for training rows that have been preprocessed."""
        if self.gamma_rule is None:
            return self.kernel
        kernel: Any = copy(self.kernel)
        kernel.gamma = default_gamma(rows) if self.gamma_rule == "scale" else 1 / rows.X.shape[1]
        return kernel

    def inputs(self, rows: NoisyRows) -> KernelInputs:
        """What the kernel is expected to meet in a fit on a noisy copy of `rows`."""
        affine = self.preprocessing.expected_map(rows) if self.preprocessing else AffineMap()
        mapped = rows.mapped(affine)
        return KernelInputs(affine, mapped, self.kernel_for(mapped))

"""Refitting a user's model on many copies of its rows, by the quickest route to the same fit."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, TypeAlias

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from perturb._checks import Array, as_rows
from perturb.kernels.conversion import FunctionKernel
from perturb.models.adapters import describe_estimator
from perturb.models.description import KernelModel, Targets
from perturb.models.discrepancy import UnsupportedModel
from perturb.models.fitting import (
    apply_steps,
    dense,
    explaining_memory,
    fit_estimator,
    fit_steps,
    row_settings,
    select_row_settings,
    split_pipeline,
)
from perturb.models.frames import FrameLayout, as_given
from perturb.models.inspection import declared_kind
from perturb.models.machine import KernelMachine, class_scores, vote
from perturb.models.optimality import may_stop_short
from perturb.models.preprocessing import Preprocessing
from perturb.models.solvers.choice import Solver, quickest_solver, solve, solve_once, solvers_for
from perturb.models.solvers.libsvm import MAX_LIBSVM_STEPS
from perturb.models.solvers.own_fit import Verdict, has_reached_optimum, try_own_fit
from perturb.models.splitting import keep_groups_together
from perturb.noise import NoisyRows

Transform: TypeAlias = Callable[[Array], Array]

_OUTPUT = "the pipeline's output"
_TIE = 1e-10  # of the largest score: nearer to 0 than this, the order of a sum decides the sign


@dataclass(frozen=True)
class MachineFit:
    """A kernel machine behind its fitted preprocessing."""

    transform: Transform
    machine: KernelMachine
    targets: Targets
    reports_pairs: bool
    neutral_value = 0.0  # the decision value that favours no class

    @property
    def converged(self) -> bool:
        return self.machine.converged

    @property
    def gamma(self) -> float | None:
        return self.machine.gamma

    def predict(self, X: Array) -> tuple[Array, Array]:
        """What the estimator's `predict`, shape (n,), and `decision_function`, (n, any), give."""
        scores, classes = self.machine.scores(self.transform(X)), self.targets.classes
        if not classes.size:
            return scores[:, 0], scores
        is_by_pair = self.reports_pairs and len(classes) > 2
        values = scores if is_by_pair else class_scores(scores, len(classes))
        return classes[vote(scores, len(classes))], values

    def has_ties(self, X: Array) -> bool:
        """Whether some row lies on a boundary between classes, up to rounding."""
        if not self.targets.classes.size:
            return False
        sizes = np.abs(self.machine.scores(self.transform(X)))
        return bool(sizes.min() <= _TIE * sizes.max())


@dataclass(frozen=True)
class PlainFit:
    """Any fitted estimator, through its own methods."""

    estimator: Any
    layout: FrameLayout | None
    converged: bool
    values_from: str | None  # the method that gives decision values, if they are wanted
    gamma = None

    @property
    def neutral_value(self) -> float:
        """The decision value that favours no class. Taking it off would round small ones away."""
        classes = getattr(self.estimator, "classes_", (0, 1))
        return 1 / len(classes) if self.values_from == "predict_proba" else 0.0

    def as_given(self, X: Array) -> Any:
        """The rows in the form that the estimator was fitted on."""
        return as_given(X, self.layout)

    def predict(self, X: Array) -> tuple[Array, Array]:
        """Each row's prediction, shape (n,), and decision values, (n, any); NaN if it has none."""
        with explaining_memory(self.estimator, len(X)):
            predicted = np.asarray(self.estimator.predict(self.as_given(X))).ravel()
            if self.values_from is None:
                return predicted, np.full((len(X), 1), np.nan)
            if self.values_from == "predict":
                return predicted, predicted[:, None]
            values = getattr(self.estimator, self.values_from)(self.as_given(X))
        return predicted, np.asarray(values).reshape(len(X), -1)


Fit: TypeAlias = MachineFit | PlainFit


@dataclass(frozen=True)
class Refitter:
    """Refits any estimator: with a `solver` if it has one, and otherwise by cloning it.

    Without `decision_values` a plain fit gives NaN for them, which spares it a second prediction.
    """

    estimator: Any
    layout: FrameLayout | None = None  # a pipeline may pick a frame's columns by name or dtype
    decision_values: bool = True
    model: KernelModel | None = None  # its last step. Plain fits are then tested for optimality
    solver: Solver | None = None

    @property
    def name(self) -> str:
        return str(self.solver or Solver.PLAIN)

    def faithful_to(self, X: Array, y: Array) -> Self:
        """This refitter, or the plain one if the estimator stops short of the optimum on `X`."""
        if self.model is None or self.solver is None:
            return self
        ready = self._preprocess(X, y)[0]
        if not may_stop_short(self.model, ready, y):
            return self
        verdict, steps = try_own_fit(self.model, ready, y)
        if verdict is Verdict.NEVER_ENDS:
            warnings.warn(
                f"scikit-learn's own fit did not converge in {steps:,} steps on these rows, so the "
                "errors are those of the optimum: scale the features, as StandardScaler does",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self.as_plain(steps) if verdict is Verdict.STOPS_SHORT else self

    def as_plain(self, max_steps: int = MAX_LIBSVM_STEPS) -> Self:
        """The estimator itself, with a limit on its steps if it has none: libsvm can cycle."""
        estimator = clone(self.estimator)
        if self.model and self.model.runs_libsvm_to_the_end:
            split_pipeline(estimator)[1].set_params(max_iter=max_steps)
        return replace(self, estimator=estimator, solver=None)

    def tuned_to(self, pilot: Array, y: Array, copies: int) -> Self:
        """Choose the quickest faithful route for batches of so many `copies` like `pilot`."""
        if self.model is None:
            return self
        if self.solver is None:  # the copies need no test of optimality if the pilot passes it
            return replace(self, model=None) if self.fit(pilot, y).converged else self
        if (faithful := self.faithful_to(pilot, y)).solver is None:
            return faithful
        ready, targets = self._preprocess(pilot, y)[0], self.model.targets(y)
        return replace(self, solver=quickest_solver(self.model, ready, targets, copies))

    def fit(
        self, X: Array, y: Array, groups: Array | None = None, rows: Array | None = None
    ) -> Fit:
        """Fit to `X`, which are these `rows` of the user's table and lie in these `groups`."""
        if self.model is None or self.solver is None:
            return self.fit_plain(X, y, groups, rows)
        (ready, transform), targets = self._preprocess(X, y), self.model.targets(y)
        machine = solve_once(self.model, ready, targets)
        return MachineFit(transform, machine, targets, self.model.reports_pairs)

    def fit_copies(self, copies: Array, y: Array, *where: Array | None) -> list[Fit]:
        """Fit each of `copies`, shape (copies, n, d), to the same labels."""
        if self.model is None or self.solver is None:
            return [self.fit_plain(X, y, *where) for X in copies]
        ready, transforms = zip(*(self._preprocess(X, y) for X in copies), strict=True)
        targets = self.model.targets(y)
        machines = solve(self.solver, self.model, ready, targets)
        return [
            MachineFit(transform, machine, targets, self.model.reports_pairs)
            for transform, machine in zip(transforms, machines, strict=True)
        ]

    def fit_plain(
        self, X: Array, y: Array, groups: Array | None = None, rows: Array | None = None
    ) -> PlainFit:
        """The same as `fit`, by a clone of the estimator."""
        estimator, given = clone(self.estimator), as_given(X, self.layout)
        if rows is not None and self._has_row_settings:
            select_row_settings(estimator, rows)
        routed = {} if groups is None else keep_groups_together(estimator, y, groups)
        if self.model is None or routed:
            converged = fit_estimator(estimator, given, y.copy(), **routed)
        else:
            front, final = split_pipeline(estimator)
            ready = fit_steps(front, given, y.copy())
            converged = fit_estimator(final, deepcopy(ready), y.copy())  # it may write to them
            if converged and not issparse(ready):  # which could be too large to test
                converged = has_reached_optimum(self.model, final, np.asarray(ready, float), y)
        return PlainFit(estimator, self.layout, converged, self._values_from(estimator))

    @cached_property
    def _has_row_settings(self) -> bool:
        return bool(row_settings(self.estimator))

    def _values_from(self, fitted: Any) -> str | None:
        if not self.decision_values:
            return None
        methods = (name for name in ("decision_function", "predict_proba") if hasattr(fitted, name))
        return next(methods, "predict" if declared_kind(fitted) == "regressor" else None)

    def _preprocess(self, X: Array, y: Array) -> tuple[Array, Transform]:
        """The solver's input, and the way to it for other rows."""
        front = split_pipeline(self.estimator)[0]
        if not front:
            return X, np.asarray
        if _is_scaler(front):  # which is worth doing without scikit-learn's overhead
            affine = Preprocessing(front).expected_map(NoisyRows.clean(X))
            return affine(X), affine
        steps = clone(front)
        ready = as_rows(dense(fit_steps(steps, as_given(X, self.layout), y)), _OUTPUT)
        return ready, partial(_transformed, steps, self.layout)


def refitter_for(
    model: Any,
    layout: FrameLayout | None = None,
    *,
    plain: bool = False,
    decision_values: bool = True,
    is_ranked: bool = False,
) -> Refitter:
    """The refitter of a checked model, which has a solver if one applies and it is not `plain`.

    `is_ranked` if a score such as ROC AUC will read the order of the decision values.
    """
    front, final = split_pipeline(model)
    own = Refitter(clone(model), layout, decision_values)
    try:
        described = replace(describe_estimator(final), is_ranked=is_ranked)
    except (TypeError, ValueError) as error:
        # A bad setting of an SVM gets our message. Any other estimator will judge its own.
        if type(final) in (SVC, SVR) and not isinstance(error, UnsupportedModel):
            raise
        return own
    # SVC hands a function its rows as they came, and the function may need them so.
    if isinstance(described.kernel, FunctionKernel) or described.row_weights is not None:
        return own
    meets_text = layout is not None and layout.has_text and (_is_scaler(front) or not front)
    splits_rows = any(name.endswith("__cv") for name in model.get_params())
    solvers = solvers_for(described)
    is_plain = plain or meets_text or splits_rows or solvers == [Solver.PLAIN]
    return replace(own, model=described, solver=None if is_plain else solvers[0])


def _is_scaler(steps: list[Any]) -> bool:
    return [type(step) for step in steps] == [StandardScaler]


def _transformed(steps: list[Any], layout: FrameLayout | None, X: Array) -> Array:
    return as_rows(dense(apply_steps(steps, as_given(X, layout))), _OUTPUT)

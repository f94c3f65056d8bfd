"""Refitting a user's model on many copies of its rows, by the quickest route to the same fit.

The reference solver gives the estimator's own fit: it is libsvm for an SVM, and otherwise the
estimator itself. The batched solvers reach the same optimum sooner, or else leave a copy to it.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

from perturb._checks import Array, as_rows
from perturb.kernels.base import expectations_of
from perturb.kernels.conversion import FunctionKernel
from perturb.models import fitting
from perturb.models.adapters import describe_estimator
from perturb.models.description import KernelModel, Targets
from perturb.models.frames import FrameLayout, as_given
from perturb.models.losses import EpsilonInsensitive
from perturb.models.machine import KernelMachine, class_scores, vote
from perturb.models.preprocessing import Preprocessing
from perturb.models.solvers import interior_point, libsvm, smo
from perturb.models.solvers.own_fit import (
    MAX_OWN_STEPS,
    Verdict,
    fit_own,
    may_stop_short,
    try_own_fit,
)
from perturb.models.splitting import keep_groups_together
from perturb.noise import NoisyRows

Transform: TypeAlias = Callable[[Array], Array]

UNFINISHED = (
    f"scikit-learn's own fit did not converge in {MAX_OWN_STEPS:,} steps on these rows, so the "
    "errors are those of the optimum, which it may never reach: scale the features, as "
    "StandardScaler does."
)
_OUTPUT = "the pipeline's output"
_TIE = 1e-10  # of the largest score: nearer to 0 than this, the order of a sum decides the sign


class Solver(StrEnum):
    """As a result's `.solver` names it."""

    PLAIN = "plain"
    LIBSVM = "libsvm"
    INTERIOR_POINT = "interior-point"
    SMO = "batched-smo"


def solvers_for(model: KernelModel) -> list[Solver]:
    """Those that reach the fit that the model's own estimator would, the reference first."""
    found = [Solver.LIBSVM if model.is_svm else Solver.PLAIN]
    if not (model.is_svm or isinstance(model.loss, EpsilonInsensitive)):
        return found
    # Only libsvm gives the model of one who stops it early.
    if model.max_iter is not None or model.tol > libsvm.TOLERANCE or np.isinf(model.C):
        return found
    if model.is_svm and expectations_of(model.kernel).is_linear:
        found.append(Solver.INTERIOR_POINT)
    return [*found, Solver.SMO]


def quickest_solver(model: KernelModel, pilot: Array, targets: Targets, copies: int) -> Solver:
    """The solver for batches of so many `copies` of rows like `pilot`."""
    reference, *batched = solvers_for(model)
    if Solver.INTERIOR_POINT in batched:
        steps = min(pilot.shape) ** 2 // 2 + 1  # of libsvm, which cost as much as one of its fits
        if not libsvm.fit_rows(replace(model, max_iter=steps), pilot, targets).converged:
            return Solver.INTERIOR_POINT
    return Solver.SMO if batched and smo.is_quicker(model, pilot, copies) else reference


def solve(
    solver: Solver, model: KernelModel, copies: Sequence[Array], targets: Targets
) -> list[KernelMachine]:
    found: Sequence[KernelMachine | None] = [None] * len(copies)
    if solver is Solver.SMO:
        found = smo.fit_copies(model, copies, targets)
    elif solver is Solver.INTERIOR_POINT:
        found = interior_point.fit_copies(model, copies, targets)
    return [one or solve_once(model, X, targets) for one, X in zip(found, copies, strict=True)]


def solve_once(model: KernelModel, X: Array, targets: Targets) -> KernelMachine:
    """The reference's fit or, if libsvm is too slow to finish, the optimum that it heads for."""
    if not model.is_svm:
        machine = fit_own(model, X, targets)
        return model.on_rows(machine, X) if model.is_dual else machine
    machine = libsvm.fit_rows(model, X, targets)
    if machine.converged or Solver.INTERIOR_POINT not in solvers_for(model):
        return machine
    return interior_point.fit_copies(model, [X], targets)[0] or machine


@dataclass(frozen=True)
class MachineFit:
    """A kernel machine behind its fitted preprocessing."""

    model: KernelModel
    transform: Transform
    machine: KernelMachine
    targets: Targets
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
        is_by_pair = len(classes) > 2 and self.model.estimator.decision_function_shape == "ovo"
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
    model: KernelModel | None = None  # its last step, if that has a description
    solver: Solver | None = None
    verdict: Verdict = Verdict.OPTIMAL  # on its own fit to a pilot, which stands for all fits

    def checked_on(self, pilot: Array, y: Array) -> Self:
        """This refitter, or the plain one if the estimator misses the optimum on `pilot`."""
        if self.model is None or self.verdict is not Verdict.OPTIMAL:
            return self
        front = clone(fitting.split_pipeline(self.estimator)[0])
        ready = fitting.fit_steps(front, as_given(pilot, self.layout), y.copy())
        if issparse(ready) and self.solver is None:  # it could be too large to test
            return self
        ready = as_rows(np.asarray(fitting.dense(ready), dtype=float), _OUTPUT)
        if not may_stop_short(self.model, ready, y):
            return self
        verdict, max_steps = try_own_fit(self.model, ready, y)
        if verdict is Verdict.UNFINISHED:
            warnings.warn(UNFINISHED, ConvergenceWarning, stacklevel=2)
        checked = replace(self, verdict=verdict)
        is_replaceable = verdict in (Verdict.OPTIMAL, Verdict.UNFINISHED)
        return checked if is_replaceable else checked.as_plain(max_steps)

    def as_plain(self, max_steps: int = libsvm.MAX_LIBSVM_STEPS) -> Self:
        """The estimator itself, with a limit on its steps if it has none: libsvm can cycle."""
        estimator = clone(self.estimator)
        if self.model and self.model.runs_libsvm_to_the_end:
            fitting.split_pipeline(estimator)[1].set_params(max_iter=max_steps)
        return replace(self, estimator=estimator, solver=None)

    def tuned_to(self, pilot: Array, y: Array, copies: int) -> Self:
        """Choose the quickest faithful route for batches of so many `copies` like `pilot`."""
        checked = self.checked_on(pilot, y)
        if self.model is None or checked.solver is None:
            return checked
        ready, targets = self._preprocess(pilot, y)[0], self.model.targets(y)
        return replace(checked, solver=quickest_solver(self.model, ready, targets, copies))

    def fit(self, X: Array, y: Array, *where: Array | None) -> Fit:
        """Fit one set of rows. `where` is as in `fit_plain`."""
        return self.fit_copies(X[None], y, *where)[0]

    def fit_copies(self, copies: Array, y: Array, *where: Array | None) -> list[Fit]:
        """Fit each of `copies`, shape (copies, n, d), to the same labels."""
        if self.model is None or self.solver is None:
            return [self.fit_plain(X, y, *where) for X in copies]
        ready, transforms = zip(*(self._preprocess(X, y) for X in copies), strict=True)
        targets = self.model.targets(y)
        fitted = zip(transforms, solve(self.solver, self.model, ready, targets), strict=True)
        return [MachineFit(self.model, *parts, targets) for parts in fitted]

    def fit_plain(
        self, X: Array, y: Array, groups: Array | None = None, rows: Array | None = None
    ) -> PlainFit:
        """Fit a clone to `X`, which are these `rows` of the user's table, in these `groups`."""
        own = clone(self.estimator)
        if rows is not None and self.model is None:  # no described model has settings by row
            fitting.select_row_settings(own, rows)
        routed = {} if groups is None else keep_groups_together(own, y, groups)
        converged = fitting.fit_estimator(own, as_given(X, self.layout), y.copy(), **routed)
        converged &= self.verdict is not Verdict.STOPS_SHORT
        methods = [name for name in ("decision_function", "predict_proba") if hasattr(own, name)]
        methods += ["predict"] if fitting.declared_kind(own) == "regressor" else []
        values_from = methods[0] if methods and self.decision_values else None
        return PlainFit(own, self.layout, converged, values_from)

    def _preprocess(self, X: Array, y: Array) -> tuple[Array, Transform]:
        """The solver's input, and the way to it for other rows."""
        front = fitting.split_pipeline(self.estimator)[0]
        if not (self.layout and self.layout.has_text):  # so scikit-learn's overhead can be spared
            if not front:
                return X, np.asarray
            if [type(step) for step in front] == [StandardScaler]:
                affine = Preprocessing(front).expected_map(NoisyRows.clean(X))
                return affine(X), affine
        steps = clone(front)
        ready = fitting.dense(fitting.fit_steps(steps, as_given(X, self.layout), y))
        return as_rows(ready, _OUTPUT), partial(self._transform, steps)

    def _transform(self, steps: list[Any], X: Array) -> Array:
        return as_rows(fitting.dense(fitting.apply_steps(steps, as_given(X, self.layout))), _OUTPUT)


def refitter_for(
    model: Any, layout: FrameLayout | None = None, *, is_ranked: bool = False
) -> Refitter:
    """The refitter of a checked model, which has a solver if one applies.

    `is_ranked` if a score such as ROC AUC will read the order of the decision values.
    """
    own = Refitter(clone(model), layout)
    try:
        described = describe_estimator(fitting.split_pipeline(model)[1])
    except (TypeError, ValueError):  # the estimator will judge its own settings
        return own
    # SVC hands a function its rows as they came, and the function may need them so.
    is_function = isinstance(described.kernel, FunctionKernel)
    splits_rows = any(name.endswith("__cv") for name in model.get_params())
    if is_function or splits_rows or described.row_weights is not None:
        return own
    solvers = solvers_for(described)
    solver = None if solvers == [Solver.PLAIN] else solvers[0]
    return replace(own, model=replace(described, is_ranked=is_ranked), solver=solver)

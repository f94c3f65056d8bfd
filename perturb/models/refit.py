"""Refitting a user's model on many copies of its rows, by the quickest route to the same fit."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, SVR

from perturb._checks import Array, as_rows
from perturb.kernels.conversion import FunctionKernel
from perturb.models.adapters import TRANSFORMERS, describe_estimator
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
from perturb.models.optimality import (
    MAX_OWN_STEPS,
    Verdict,
    is_optimal,
    may_stop_short,
    step_limit,
    try_own_fit,
)
from perturb.models.solvers.base import Solver
from perturb.models.solvers.interior_point import InteriorPoint
from perturb.models.solvers.libsvm import MAX_LIBSVM_STEPS, Libsvm
from perturb.models.solvers.own_fit import OwnFit
from perturb.models.solvers.smo import CompiledSMO
from perturb.models.splitting import keep_groups_together
from perturb.noise import NoisyRows

Transform: TypeAlias = Callable[[Array], Array]

# The first that supports a model is its reference, which gives the estimator's own fit.
SOLVERS: list[Solver] = [Libsvm(), OwnFit(), InteriorPoint(), CompiledSMO()]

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
class MachineRefitter:
    """Refits a described model with one of the solvers that support it."""

    model: KernelModel
    front: list[Any] = field(default_factory=list)  # transformers that the description lacks
    layout: FrameLayout | None = None  # a pipeline may pick a frame's columns by name or dtype
    chosen: Solver | None = None
    plain: "PlainRefitter | None" = None  # for rows on which no solver gives the estimator's fit

    @property
    def solvers(self) -> list[Solver]:
        """Those that support the model, its reference first."""
        return [solver for solver in SOLVERS if solver.supports(self.model)]

    @property
    def solver(self) -> Solver:
        return self.chosen or self.solvers[0]

    @property
    def name(self) -> str:
        return self.solver.name

    @property
    def max_batch(self) -> int:
        return self.solver.max_batch

    def faithful_to(self, X: Array, y: Array) -> "Refitter":
        """This refitter, or the estimator itself if that stops short of the optimum on `X`."""
        if self.plain is None:
            return self
        ready = self._preprocess(X, y)[0]
        if not may_stop_short(self.model, ready, y):
            return self
        verdict = try_own_fit(self.model, ready, y)
        if verdict is Verdict.NEVER_ENDS:
            warnings.warn(
                f"scikit-learn's own fit did not converge in {MAX_OWN_STEPS:,} steps on these "
                "rows, so the errors are those of the optimum: scale the features, as "
                "StandardScaler does",
                ConvergenceWarning,
                stacklevel=2,
            )
        if verdict is not Verdict.STOPS_SHORT:
            return self
        return self.as_plain(step_limit(self.model, ready, y)[0])

    def as_plain(self, max_steps: int = MAX_LIBSVM_STEPS) -> "PlainRefitter":
        """The estimator itself, with a limit on its steps if it has none: libsvm can cycle."""
        assert self.plain is not None
        estimator = clone(self.plain.estimator)
        if self.model.runs_libsvm_to_the_end:
            split_pipeline(estimator)[1].set_params(max_iter=max_steps)
        return replace(self.plain, estimator=estimator)

    def tuned_to(self, pilot: Array, y: Array, copies: int) -> "Refitter":
        """Choose the quickest faithful route for batches of so many `copies` like `pilot`."""
        if (faithful := self.faithful_to(pilot, y)) is not self:
            return faithful
        return self.with_quickest_solver(pilot, y, copies)

    def with_quickest_solver(self, pilot: Array, y: Array, copies: int) -> "MachineRefitter":
        ready, targets = self._preprocess(pilot, y)[0], self.model.targets(y)
        quicker = (s for s in self.solvers if s.is_quicker(self.model, ready, targets, copies))
        return replace(self, chosen=next(quicker, None))

    def fit(self, X: Array, y: Array, *_: Array | None) -> MachineFit:
        """Fit one set of rows as the model's own estimator would, unless that cannot converge."""
        (fit,) = replace(self, chosen=None).fit_copies(X[None], y)
        sure = next((solver for solver in self.solvers if solver.always_converges), None)
        if sure and not fit.converged:
            (fit,) = replace(self, chosen=sure).fit_copies(X[None], y)
        return fit

    def fit_copies(self, copies: Array, y: Array, *_: Array | None) -> list[MachineFit]:
        """Fit each of `copies`, shape (copies, n, d), to the same labels."""
        targets = self.model.targets(y)
        ready, transforms = zip(*(self._preprocess(X, y) for X in copies), strict=True)
        # A feature selector in front can leave copies of different widths, which cannot batch.
        batches = [ready] if len({X.shape for X in ready}) == 1 else [(X,) for X in ready]
        machines = [machine for batch in batches for machine in self._solve(batch, targets)]
        return [
            MachineFit(transform, machine, targets, self.model.reports_pairs)
            for transform, machine in zip(transforms, machines, strict=True)
        ]

    def _solve(self, copies: Sequence[Array], targets: Targets) -> list[Any]:
        machines = self.solver.fit(self.model, copies, targets)
        return [
            machine or self.solvers[0].fit(self.model, [X], targets)[0]
            for machine, X in zip(machines, copies, strict=True)
        ]

    def _preprocess(self, X: Array, y: Array) -> tuple[Array, Transform]:
        """The solver's input, and the way to it for other rows."""
        if self.front:
            steps = clone(self.front)
            ready = as_rows(dense(fit_steps(steps, as_given(X, self.layout), y)), _OUTPUT)
            return ready, partial(_transformed, steps, self.layout)
        if self.model.preprocessing is None:
            return X, np.asarray
        affine = self.model.preprocessing.expected_map(NoisyRows.clean(X))
        return affine(X), affine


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


@dataclass(frozen=True)
class PlainRefitter:
    """Refits any estimator by cloning it. Its methods are those of `MachineRefitter`."""

    estimator: Any
    layout: FrameLayout | None = None
    decision_values: bool = True
    described: KernelModel | None = None  # its last step, whose fits are then tested for optimality
    name = "plain"
    max_batch = Solver.max_batch

    def faithful_to(self, X: Array, y: Array) -> "PlainRefitter":
        return self

    def tuned_to(self, pilot: Array, y: Array, copies: int) -> "PlainRefitter":
        """Spare the copies their test of optimality if the pilot passes it."""
        if self.described and self.fit(pilot, y).converged:
            return replace(self, described=None)
        return self

    def fit(
        self, X: Array, y: Array, groups: Array | None = None, rows: Array | None = None
    ) -> PlainFit:
        """Fit to `X`, which are these `rows` of the user's table and lie in these `groups`."""
        estimator, given = clone(self.estimator), as_given(X, self.layout)
        if rows is not None and self._has_row_settings:
            select_row_settings(estimator, rows)
        routed = {} if groups is None else keep_groups_together(estimator, y, groups)
        if self.described is None or routed:
            converged = fit_estimator(estimator, given, y.copy(), **routed)
        else:
            converged = _fit_to_optimum(self.described, estimator, given, y)
        return PlainFit(estimator, self.layout, converged, self._values_from(estimator))

    def fit_copies(self, copies: Array, y: Array, *where: Array | None) -> list[PlainFit]:
        return [self.fit(X, y, *where) for X in copies]

    @cached_property
    def _has_row_settings(self) -> bool:
        return bool(row_settings(self.estimator))

    def _values_from(self, fitted: Any) -> str | None:
        if not self.decision_values:
            return None
        methods = (name for name in ("decision_function", "predict_proba") if hasattr(fitted, name))
        return next(methods, "predict" if declared_kind(fitted) == "regressor" else None)


def _fit_to_optimum(model: KernelModel, estimator: Any, X: Any, y: Array) -> bool:
    """Fit in place, and say whether the last step reached its optimum on what it was given."""
    front, final = split_pipeline(estimator)
    seen = []

    def record(rows: Any) -> Any:
        if not issparse(rows):  # which could be too large to test
            seen.append(np.array(rows))  # a copy, since an estimator may write to its input
        return rows

    watched = make_pipeline(*front, FunctionTransformer(record), final)
    converged = fit_estimator(watched, X, y.copy())
    return converged and all(is_optimal(model, final, rows.astype(float), y) for rows in seen)


Fit: TypeAlias = MachineFit | PlainFit
Refitter: TypeAlias = MachineRefitter | PlainRefitter


def refitter_for(
    model: Any,
    layout: FrameLayout | None = None,
    *,
    plain: bool = False,
    decision_values: bool = True,
    is_ranked: bool = False,
) -> Refitter:
    """Take a checked model apart, unless `plain`. `layout` is that of a data frame X.

    Without `decision_values` a plain fit gives NaN for them, which spares it a second prediction.
    `is_ranked` if a score such as ROC AUC will read their order.
    """
    front, final = split_pipeline(model)
    own = PlainRefitter(clone(model), layout, decision_values)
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
    own = replace(own, described=described)
    is_scaled = [type(step) for step in front] == [StandardScaler]
    meets_text = layout is not None and layout.has_text and (is_scaled or not front)
    splits_rows = any(name.endswith("__cv") for name in model.get_params())
    has_solver = any(type(solver) is not OwnFit for solver in MachineRefitter(described).solvers)
    if plain or meets_text or splits_rows or not has_solver:
        return own
    # The solvers skip scikit-learn's checks of the parameters, so two rows meet them here, once.
    probe = clone(final).set_params(max_iter=1)
    if not described.loss.is_regression:
        probe.set_params(class_weight=None)
    if callable(probe.kernel):  # it is checked already, and may need its own number of features
        probe.set_params(kernel="linear")
    fit_estimator(probe, np.zeros((2, 1)), np.arange(2))
    if is_scaled:  # which is worth doing without scikit-learn's overhead
        scaling = TRANSFORMERS[StandardScaler](front[0])
        return MachineRefitter(replace(described, preprocessing=scaling), plain=own)
    return MachineRefitter(described, clone(front), layout, plain=own)


def _transformed(steps: list[Any], layout: FrameLayout | None, X: Array) -> Array:
    return as_rows(dense(apply_steps(steps, as_given(X, layout))), _OUTPUT)

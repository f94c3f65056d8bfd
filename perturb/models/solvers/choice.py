"""Which solver fits a described model to rows that have been preprocessed.

The reference gives the estimator's own fit: it is libsvm for an SVM, and otherwise the estimator
itself. The batched solvers reach the same optimum sooner, or else leave a copy to it.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum

import numpy as np

from perturb._checks import Array
from perturb.kernels.base import expectations_of
from perturb.models.description import KernelModel, Targets
from perturb.models.losses import EpsilonInsensitive
from perturb.models.machine import KernelMachine
from perturb.models.solvers import interior_point, libsvm, smo
from perturb.models.solvers.own_fit import fit_own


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
    """A machine for each copy of the rows."""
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

"""A model's own estimator, as the reference for every model that libsvm does not fit."""

from collections.abc import Sequence
from dataclasses import replace

from sklearn.base import clone

from perturb._checks import Array
from perturb.models.description import KernelModel, Targets
from perturb.models.fitting import fit_estimator
from perturb.models.machine import KernelMachine
from perturb.models.optimality import is_optimal
from perturb.models.solvers.base import Solver, is_svm


class OwnFit(Solver):
    """Fits the estimator, and reads the result with the function that its adapter gave."""

    name = "plain"

    def supports(self, model: KernelModel) -> bool:
        return not is_svm(model)

    def fit(
        self, model: KernelModel, copies: Sequence[Array], targets: Targets
    ) -> list[KernelMachine]:
        machines, y = [], targets.labels(targets.codes)
        for X in copies:
            estimator = clone(model.estimator)
            converged = fit_estimator(estimator, X.copy(), y) and is_optimal(model, estimator, X, y)
            machine = replace(model.read_fit(estimator), converged=converged)
            machines.append(model.on_rows(machine, X) if model.is_dual else machine)
        return machines

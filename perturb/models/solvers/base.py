"""What a solver is, and what the solvers of the SVM's problem share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from perturb._checks import Array
from perturb.models.description import KernelModel, Targets
from perturb.models.losses import Hinge
from perturb.models.machine import KernelMachine

LIBSVM_TOLERANCE = 1e-3


class Solver(ABC):
    """Fits a described model to rows that have been preprocessed."""

    name: str
    max_batch = 5  # batched solvers gain from more copies; few share the work out more evenly
    always_converges = False

    @abstractmethod
    def supports(self, model: KernelModel) -> bool:
        """Whether this solver reaches the fit that the model's own estimator would."""

    def is_quicker(self, model: KernelModel, pilot: Array, targets: Targets, copies: int) -> bool:
        """Whether it beats the reference solver on so many `copies` of rows like `pilot`."""
        return False

    @abstractmethod
    def fit(
        self, model: KernelModel, copies: Sequence[Array], targets: Targets
    ) -> Sequence[KernelMachine | None]:
        """A machine for each copy of the rows, or None for one that is left to the reference."""


def is_svm(model: KernelModel) -> bool:
    """Whether the model is the usual SVM: the hinge loss, with a free intercept."""
    return model.loss == Hinge() and model.intercept_penalty == 0


def seeks_optimum(model: KernelModel) -> bool:
    """Whether any exact solver will do. Only libsvm gives the model of one who stops it early."""
    is_stopped_early = model.max_iter is not None or model.tol > LIBSVM_TOLERANCE
    return bool(np.isfinite(model.C)) and not is_stopped_early

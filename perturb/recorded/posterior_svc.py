"""An SVM that uses each value's error bar, in training and on new rows."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array, as_count, as_number
from perturb._parallel import stream
from perturb.data.options import Errors, Limits
from perturb.kernels.base import Kernel, expectations_of
from perturb.models.classifier import SupportVectorClassifier
from perturb.models.machine import KernelMachine
from perturb.models.solvers.libsvm import MAX_LIBSVM_STEPS
from perturb.noise import NoiseLike
from perturb.recorded.calibration import Calibration
from perturb.recorded.deconvolution import Prior
from perturb.recorded.denoiser import DeconvolvingEstimator
from perturb.recorded.error_columns import with_numeric_flags
from perturb.recorded.posterior_machine import LabelledPosteriors, PosteriorMachine


class PosteriorSVC(SupportVectorClassifier, DeconvolvingEstimator):
    """An SVM on E[x | w], the posterior mean of the true row x behind each recorded row w.

    The posteriors are those of `Denoiser`, and know nothing of the labels. Badly measured rows
    count for less in training. The features are standardised inside, by their true spread, so
    pass raw values: a scaler before this step would change the error columns too.

    Parameters
    ----------
    errors, limits, noise, n_components
        As for `Denoiser`.
    kernel : kernel or None
        It sees standardised features. None is the RBF kernel at the width of
        ``SVC(gamma="scale")``.
    C : float
        The cost of a margin violation, as in `SVC`.
    class_weight : dict, "balanced" or None
        As in `SVC`. The probabilities are then those of classes in the weighted proportions.
    max_iter : int
        The most steps that libsvm may take. Reaching it gives a `ConvergenceWarning`.
    memory : str or joblib.Memory, optional
        A cache for the fitted mixture, so that a search over `C` and `kernel` fits one a fold.
    random_state : int, RandomState, Generator or None
        Seeds the fit of the mixture, and the folds that calibrate the probabilities.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The labels, sorted.
    kernel_ : kernel
        The kernel in force.
    n_components_ : int
        The number of Gaussians in the fitted mixture.
    converged_ : bool
        Whether the solver met its tolerance.
    n_iter_ : int
        The solver's steps, for the pair of classes that took most.
    """

    def __init__(
        self,
        *,
        errors: Errors = None,
        limits: Limits = None,
        noise: NoiseLike = None,
        kernel: Kernel | None = None,
        C: float = 1.0,
        class_weight: Any = None,
        n_components: int | None = None,
        max_iter: int = MAX_LIBSVM_STEPS,
        memory: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.errors = errors
        self.limits = limits
        self.noise = noise
        self.kernel = kernel
        self.C = C
        self.class_weight = class_weight
        self.n_components = n_components
        self.max_iter = max_iter
        self.memory = memory
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to `X`, of shape (n, features and error columns), and labels of shape (n,)."""
        C = as_number(self.C, "C", above=0)
        max_iter = as_count(self.max_iter, "max_iter")
        table, labels, weights = self._read(with_numeric_flags(X, self.limits), y, None)
        rows, prior, seed = self._fit_prior(table, self.memory)
        kept = weights > 0
        codes = np.searchsorted(self.classes_, labels[kept])
        train = LabelledPosteriors(prior, rows[kept], codes, weights[kept])
        self.kernel_ = self._kernel_for(train.points)
        fit = PosteriorMachine.fit(train, self.kernel_, C=C, max_iter=max_iter, rng=stream(seed, 0))
        assert fit.calibration is not None
        self._support, self._calibration = fit.machine.support, fit.calibration.logs
        self._keep(fit.machine)
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """Return the log-odds of ``classes_[1]``, (m,); with more classes, `predict_log_proba`."""
        logs = self.predict_log_proba(X)
        return logs[:, 1] - logs[:, 0] if len(self.classes_) == 2 else logs

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's label, shape (m,): the one that `predict_proba` makes most probable."""
        rows = self._rows(X)
        return self.classes_[self._machine().margins(rows).argmax(axis=1)]

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return each class's probability, shape (m, classes), calibrated by cross-validation.

        The more a row's noise could move its score, the less sure its probabilities are.
        """
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the logarithms of `predict_proba`."""
        rows = self._rows(X)
        return self._machine().log_probabilities(rows)

    def flip_probability(self, X: ArrayLike) -> Array:
        """Return the chance that a perfect measurement would change the predicted class, (m,).

        It is the share of 256 fixed points of the row's posterior that lie in another class, so
        its sampling error is up to 0.03. It is 0 for an exact row, however unsure its class.
        """
        rows = self._rows(X)
        return self._machine().flip_probabilities(rows)

    def _machine(self) -> PosteriorMachine:
        gram = expectations_of(self.kernel_).value
        svm = KernelMachine(
            self._coefficients, self._intercepts, self.converged_, support=self._support, gram=gram
        )
        prior = Prior.from_arrays(self._prior_arrays)
        return PosteriorMachine(prior, svm, Calibration(self._calibration))

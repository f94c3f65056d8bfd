"""An SVM that uses each value's error bar, in training and on new rows."""

from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_memory

from perturb._checks import Array, as_count, as_number
from perturb._parallel import root_seed
from perturb.data.table import Correlations, Errors, Limits
from perturb.kernels.base import Kernel, expectations_of
from perturb.models.classifier import SupportVectorClassifier, generator_of, read_sample_weight
from perturb.models.machine import KernelMachine
from perturb.models.solvers.libsvm import MAX_LIBSVM_STEPS
from perturb.noise import NoiseLike
from perturb.recorded.calibration import Calibration
from perturb.recorded.class_mixtures import ClassMixtures
from perturb.recorded.deconvolution import Prior
from perturb.recorded.estimator import DeconvolvingEstimator
from perturb.recorded.posterior_machine import PosteriorMachine, TrainingSet


class PosteriorSVC(SupportVectorClassifier, DeconvolvingEstimator):
    """An SVM whose probabilities are averaged over the true row x behind each recorded row w.

    An SVM is trained on the rows' posterior means, and badly measured rows count for less. Its
    probabilities are pooled with those of a deconvolved Gaussian mixture for each class, which
    takes over as a row's error bars grow. With no noise and no missing values it is the SVM alone.
    The features are standardised inside, so pass raw values: a scaler before this step would
    change the error columns too.

    Parameters
    ----------
    errors, limits, correlations, noise
        As for `Denoiser`.
    kernel : kernel or None
        It sees standardised features. None is the RBF kernel at the width of
        ``SVC(gamma="scale")``.
    C : float
        The cost of a margin violation, as in `SVC`.
    class_weight : dict, "balanced" or None
        As in `SVC`. The probabilities are then those of classes in the weighted proportions.
    n_components : int, optional
        The number of Gaussians for each class. By default held-out rows choose it; 1 is quickest.
    max_iter : int
        The most steps that libsvm may take. Reaching it gives a `ConvergenceWarning`.
    memory : str or joblib.Memory, optional
        A cache for the mixtures, so that a search over `C` and `kernel` fits them once a fold.
    random_state : int, RandomState, Generator or None
        Seeds the fit of the mixture, and the folds that calibrate the probabilities.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The labels, sorted.
    kernel_ : kernel
        The kernel in force.
    n_components_ : int
        The most Gaussians that any class's mixture has.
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
        correlations: Correlations = None,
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
        self.correlations = correlations
        self.noise = noise
        self.kernel = kernel
        self.C = C
        self.class_weight = class_weight
        self.n_components = n_components
        self.max_iter = max_iter
        self.memory = memory
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit to `X`, of shape (n, features and error columns), and labels of shape (n,).

        Rows with equal `groups`, such as replicates of one object, are held out together wherever
        the fit cross-validates. By default, rows of continuous values that repeat exactly are.
        `sample_weight` weighs the rows in the mixtures, the SVM and the calibration.
        """
        C = as_number(self.C, "C", above=0)
        max_iter = as_count(self.max_iter, "max_iter")
        table, labels, weights = self._read(self._as_numbers(X), y, sample_weight)
        kept, seed = weights > 0, root_seed(generator_of(self.random_state))
        counts = kept * read_sample_weight(sample_weight, len(table))
        sample = self._training_sample(table, counts, groups)
        sample = replace(sample, classes=np.searchsorted(self.classes_, labels[kept]))
        learn = check_memory(self.memory).cache(TrainingSet.fit)
        train = learn(sample, weights[kept], self.n_components, seed)
        self.kernel_ = self._kernel_for(train.points)
        fit = PosteriorMachine.fit(train, self.kernel_, C, max_iter)
        self.n_components_ = int(np.bincount(train.mixtures.average.classes).max())
        self._prior_arrays, self._mixture_arrays = asdict(train.prior), asdict(train.mixtures)
        self._support, self._calibration = fit.machine.support, asdict(fit.calibration)
        self._keep(fit.machine)
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """Return the log-odds of ``classes_[1]``, (m,); with more classes, `predict_log_proba`."""
        logs = self.predict_log_proba(X)
        return logs[:, 1] - logs[:, 0] if len(self.classes_) == 2 else logs

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's label, shape (m,): the one that `predict_proba` makes most probable."""
        logs = self.predict_log_proba(X)
        return self.classes_[logs.argmax(axis=1)]

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return each class's probability, shape (m, classes), calibrated by cross-validation.

        They are averaged over what the true row could be, so a row with no values gets the class
        shares.
        """
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the logarithms of `predict_proba`."""
        rows = self._rows(X)
        return self._machine().log_probabilities(rows)

    def flip_probability(self, X: ArrayLike) -> Array:
        """Return the chance that a perfect measurement would change the predicted class, (m,).

        It is a weighted share of 256 fixed points of the row's posterior, so its sampling error can
        be 0.03 or more. It is 0 for an exact row, however unsure its class.
        """
        rows = self._rows(X)
        return self._machine().flip_probabilities(rows)

    def novelty_p_value(self, X: ArrayLike) -> Array:
        """Return the chance that an object like the training rows would look as strange, (m,).

        It allows for each row's error bars and missing values. Under 0.01 marks about 1% of
        ordinary rows. A marked row may be of no known class, whatever `predict_proba` says.
        """
        rows = self._rows(X)
        return self._machine().novelty_p_values(rows)

    def _machine(self) -> PosteriorMachine:
        gram = expectations_of(self.kernel_).value
        svm = KernelMachine(
            self._coefficients, self._intercepts, self.converged_, support=self._support, gram=gram
        )
        mixtures = ClassMixtures.from_dict(self._mixture_arrays) if self._mixture_arrays else None
        prior, calibration = Prior.from_dict(self._prior_arrays), Calibration(**self._calibration)
        return PosteriorMachine(prior, svm, mixtures, calibration)

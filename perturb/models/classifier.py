"""What perturb's own classifiers share: reading their arguments, fitting and voting."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from perturb._checks import Array, as_floats
from perturb._stored import Stored
from perturb.kernels.base import Kernel
from perturb.kernels.conversion import svm_kernel
from perturb.kernels.rbf import RBF
from perturb.models.description import default_gamma, read_targets
from perturb.models.gram import AS_FLOATS, check_fits_libsvm, masked_as_nan
from perturb.models.machine import KernelMachine, class_pairs, class_scores, row_blocks, vote
from perturb.models.solvers.libsvm import fit_libsvm
from perturb.models.solvers.smo import fit_smo
from perturb.noise import GaussianNoise, NoiseLike, NoisyRows, as_noise


class NotApplicable(ValueError):
    """A method needs something that this kernel does not have."""


class SupportVectorClassifier(Stored, ClassifierMixin, BaseEstimator):
    """A classifier that reads its kernel, labels and weights as `SVC` does."""

    kernel: Any
    class_weight: Any

    def set_params(self, **params: Any) -> Self:
        """Set parameters. The default kernel is RBF, so it too takes ``kernel__gamma``."""
        if "kernel__gamma" in params and params.get("kernel", self.kernel) is None:
            params["kernel"] = RBF()
        return super().set_params(**params)

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Array]:
        """Check the arguments of `fit`, and return rows, labels and each row's whole weight."""
        self.__dict__.pop("_coefficients", None)  # a failed fit must not leave half an older one
        X, y = validate_data(self, masked_as_nan(X), y, copy=True, **AS_FLOATS)
        check_classification_targets(y)
        weights = read_targets(y, self.class_weight).weights
        weights = weights * read_sample_weight(sample_weight, len(y))
        self.classes_ = np.unique(y[weights > 0])
        if len(self.classes_) < 2:
            raise ValueError("y has only one class with any weight: give rows of two or more")
        return X, y, weights

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_coefficients")

    def _feature_names(self) -> list[Any]:
        return list(getattr(self, "feature_names_in_", []))

    def _kernel_for(self, X: Array) -> Kernel:
        if self.kernel is None:
            return default_kernel(X)
        return svm_kernel(self.kernel)

    def _keep(self, machine: KernelMachine) -> None:
        self._coefficients, self._intercepts = machine.coefficients, machine.intercepts
        self.n_iter_, self.converged_ = machine.steps, machine.converged
        if not machine.converged:
            warnings.warn(
                f"{type(self).__name__} stopped after {machine.steps:,} steps without converging: "
                "scale the features, lower C or raise max_iter",
                ConvergenceWarning,
                stacklevel=3,
            )


class KernelClassifier(SupportVectorClassifier, ABC):
    """A one-against-one classifier on the columns of a kernel matrix."""

    @abstractmethod
    def _products(self, X: Array) -> Array:
        """The matrix of new rows times the coefficients, shape (m, pairs)."""

    @property
    def intercept_(self) -> Array:
        return self._sign() * self._intercepts

    def _sign(self) -> int:
        """`SVC` scores the second of two classes, but with more the first of each pair."""
        check_is_fitted(self)
        return -1 if len(self.classes_) == 2 else 1

    def decision_function(self, X: ArrayLike) -> Array:
        """Score rows as `SVC` does.

        Returns
        -------
        array of shape (m,), or (m, classes)
            With two classes, positive for ``classes_[1]``. With more, each class's votes, plus up
            to a third of a vote for how clearly it won them.
        """
        values = class_scores(self._pair_scores(X), len(self.classes_))
        return values[:, 0] if len(self.classes_) == 2 else values

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's label, shape (m,), by one-against-one voting as in `SVC`."""
        scores = self._pair_scores(X)
        return self.classes_[vote(scores, len(self.classes_))]

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Array]:
        rows, labels, weights = super()._read(X, y, sample_weight)
        return as_floats(rows, "X"), labels, weights

    def _pair_scores(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        rows = as_floats(validate_data(self, masked_as_nan(X), reset=False, **AS_FLOATS), "X")
        blocks = (rows[block] for block in row_blocks(len(rows), len(self._coefficients)))
        return np.concatenate(list(map(self._products, blocks))) + self._intercepts


def read_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """Each row's weight, shape (n,). By default it is 1."""
    given = as_floats(1.0 if sample_weight is None else sample_weight, "sample_weight")
    if given.shape not in ((), (n_rows,)) or given.min() < 0 or not given.any():
        raise ValueError(
            f"sample_weight must hold one weight for each of {n_rows} rows, none negative and not "
            f"all zero; it has shape {given.shape}"
        )
    return given * np.ones(n_rows)


def class_margins(scores: Array) -> Array:
    """Each class's score against its closest rival: (..., pairs) → (..., classes).

    Only a class that beats every other has a positive margin.
    """
    n_classes = round((1 + np.sqrt(1 + 8 * scores.shape[-1])) / 2)
    margins = np.full((*scores.shape[:-1], n_classes), np.inf)
    for pair, (first, second) in enumerate(class_pairs(n_classes)):
        margins[..., first] = np.minimum(margins[..., first], scores[..., pair])
        margins[..., second] = np.minimum(margins[..., second], -scores[..., pair])
    return margins


def constructor_noise(
    noise: NoiseLike,
    owner: object,
    advice: str = "pass the error bars to fit(X, y, noise_std=...) or to compare_edits",
) -> GaussianNoise:
    """Read a constructor's `noise`, which cross-validation cannot slice by row."""
    checked = as_noise(noise)
    ((kind, value),) = checked._given.items()
    if value.ndim == (3 if kind == "cov" else 2) and len(value) > 1:
        raise ValueError(
            f"{type(owner).__name__}'s noise differs by row, and cross-validation cannot slice a "
            f"constructor argument: leave it out, and {advice}"
        )
    return checked


@contextmanager
def needing_moments(user: str, kernel: object) -> Iterator[None]:
    """Say who needed what the kernel cannot give, such as a moment that is infinite."""
    try:
        yield
    except ValueError as error:
        raise NotApplicable(f"{user} cannot apply to {kernel!r}: {error}") from error


def generator_of(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


def is_precomputed(kernel: object) -> bool:
    """Whether a `kernel` argument says that X is already a Gram matrix."""
    return isinstance(kernel, str) and kernel == "precomputed"


def default_kernel(X: Array) -> Kernel:
    """The RBF kernel at the width that ``SVC(gamma="scale")`` gives these rows."""
    return RBF(gamma=default_gamma(NoisyRows.clean(X)))


def fit_to_gram(K: Array, codes: Array, C: float, weights: Array, **options: Any) -> KernelMachine:
    """Fit libsvm to a matrix that an edit or a user's kernel may have made too large for it."""
    check_fits_libsvm(K, NotApplicable)
    return fit_libsvm(K, codes, C, weights, **options)


def fit_many_to_gram(
    K: Array, codes: Array, Cs: Sequence[float], weights: Array
) -> list[KernelMachine]:
    """A fit at each C by the compiled solver, for work that makes them by the thousand."""
    check_fits_libsvm(K, NotApplicable)
    return fit_smo(K, codes, Cs, weights, max_iter=step_limit(len(K)))


def step_limit(n_rows: int) -> int:
    """A bound on the steps of such a fit. Most take about one a row."""
    return max(10_000, 30 * n_rows)

"""An SVM trained on an edited Gram matrix."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from perturb._checks import Array, as_count, as_number
from perturb.edits.base import Chain, EditLike, TrainingRows, as_edit, flattened, has_repair
from perturb.edits.spectral import Clip, new_products
from perturb.expectations.memory import require_room
from perturb.kernels.base import Kernel, expectations_of
from perturb.models.classifier import (
    KernelClassifier,
    NotApplicable,
    fit_to_gram,
    generator_of,
    is_precomputed,
)
from perturb.models.gram import as_entries, as_gram, as_new_gram, has_cholesky, negativity
from perturb.models.machine import pair_signs
from perturb.models.solvers.libsvm import MAX_LIBSVM_STEPS
from perturb.noise import NoiseLike, gaussian_rows


class EditedSVC(KernelClassifier):
    """An SVM trained on an edited Gram matrix. With no edit it is `SVC`.

    Parameters
    ----------
    kernel : kernel, "precomputed" or None
        None is the RBF kernel at the width of ``SVC(gamma="scale")``.
    edit : Edit, list of Edit or None
        From `perturb.edits`, or your own. A list applies its edits in turn.
    C : float
        The cost of a margin violation, as in `SVC`.
    class_weight : dict, "balanced" or None
        As in `SVC`.
    indefinite : {"repair", "warn", "raise"}
        What to do if the edited matrix has a negative eigenvalue: apply `Clip`, train on it with
        a warning, or refuse. With no edit nothing is repaired, and "repair" warns.
    tol : float
        libsvm's stopping tolerance.
    max_iter : int
        The most steps that libsvm may take. Reaching it gives a `ConvergenceWarning`.
    random_state : int, RandomState, Generator or None
        Seeds edits that draw.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The labels, sorted.
    kernel_ : kernel or None
        The kernel in force; None if precomputed.
    edit_ : Chain
        The fitted edits, in its `steps_`, followed by any repair.
    support_, n_support_ : arrays of shape (support vectors,) and (classes,)
        The support vectors' positions in the X given to `fit`, class by class, and their counts.
    dual_coef_, intercept_ : arrays of shape (classes − 1, support vectors) and (pairs of classes,)
        As in `SVC`. They apply to the edited matrix of new rows.
    negativity_ : float
        The edited matrix's most negative eigenvalue, as a share of its largest; 0 if it had none.
    repaired_ : bool
        Whether `Clip` was applied to an indefinite matrix.
    converged_ : bool
        Whether the solver met its tolerance.
    n_iter_ : int
        The solver's steps, for the pair of classes that took most.
    """

    def __init__(
        self,
        *,
        kernel: Kernel | str | None = None,
        edit: EditLike = None,
        C: float = 1.0,
        class_weight: Any = None,
        indefinite: str = "repair",
        tol: float = 1e-3,
        max_iter: int = MAX_LIBSVM_STEPS,
        random_state: Any = None,
    ) -> None:
        self.kernel = kernel
        self.edit = edit
        self.C = C
        self.class_weight = class_weight
        self.indefinite = indefinite
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A list's edits go by position, as in ``edit__1__alpha``."""
        if any(key.startswith("edit__") for key in params):
            params["edit"] = as_edit(params.get("edit", self.edit))
        return super().set_params(**params)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        noise_std: NoiseLike = None,
    ) -> Self:
        """Edit the Gram matrix of the training rows, and fit an SVM to it.

        Parameters
        ----------
        X : array of shape (n, d), or (n, n) for a precomputed kernel
            The training rows, or their Gram matrix.
        y : array of shape (n,)
            The labels.
        sample_weight : array of shape (n,), optional
            Multiplies C. Rows of weight 0 are dropped before the edit sees them.
        noise_std : array of shape (n, d), optional
            Error bars, for edits that use the noise and were given none of their own.
        """
        C = as_number(self.C, "C", above=0)
        tol = as_number(self.tol, "tol", above=0)
        max_iter = as_count(self.max_iter, "max_iter")
        if self.indefinite not in ("repair", "warn", "raise"):
            raise ValueError(
                f"indefinite must be 'repair', 'warn' or 'raise', not {self.indefinite!r}"
            )
        if is_precomputed(self.kernel):
            as_entries(X, "X")  # before scikit-learn reads it, and gives advice that is for rows
        K, train = self._gram(*self._read(X, y, sample_weight), noise_std)
        edited = edit_gram(self.edit, K, train, repair=self.indefinite == "repair")
        K, self.edit_, self.negativity_, self.repaired_ = edited
        if self.negativity_ and not self.repaired_:
            message = (
                f"the Gram matrix is indefinite, with an eigenvalue of -{self.negativity_:.2g} "
                "times the largest: end the edit with Clip(), Flip() or Shift()"
            )
            if self.indefinite == "raise":
                raise ValueError(message)
            warnings.warn(message, stacklevel=2)
        if not self.edit_.converged_:
            message = "a fit inside the edit did not converge: scale the features or lower its C"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        codes = np.searchsorted(self.classes_, train.y)
        self._keep(fit_to_gram(K, codes, C, train.weights, tol=tol, max_iter=max_iter))
        return self

    @property
    def support_(self) -> Array:
        rows, _ = self._support_vectors()
        return self._kept[rows]

    @property
    def n_support_(self) -> Array:
        _, codes = self._support_vectors()
        return np.bincount(codes, minlength=len(self.classes_))

    @property
    def dual_coef_(self) -> Array:
        rows, codes = self._support_vectors()
        is_own_pair = pair_signs(len(self.classes_)).T[codes] != 0
        return self._sign() * self._coefficients[rows][is_own_pair].reshape(len(rows), -1).T

    def _support_vectors(self) -> tuple[Array, Array]:
        """Their rows and class indices, which the signs of their coefficients give."""
        check_is_fitted(self)
        rows = np.flatnonzero(self._coefficients.any(axis=1))
        signs = np.sign(self._coefficients[rows])
        codes = (signs @ pair_signs(len(self.classes_))).argmax(axis=1)
        order = np.argsort(codes, kind="stable")
        return rows[order], codes[order]

    def _gram(
        self, X: Array, y: Array, weights: Array, noise_std: NoiseLike
    ) -> tuple[Array, TrainingRows]:
        self._kept = kept = np.flatnonzero(weights)
        require_room(len(kept), len(kept), matrices=3)
        self.kernel_: Kernel | None = None
        self._rows = noisy = None
        names = self._feature_names()
        if is_precomputed(self.kernel):
            if noise_std is not None:
                raise ValueError("noise_std needs input rows: pass them, with a kernel")
            as_gram(X, "X", is_repaired=self.indefinite == "warn" or has_repair(self.edit))
            K = X[np.ix_(kept, kept)]
        else:
            self.kernel_, self._rows = self._kernel_for(X), X[kept]
            K = expectations_of(self.kernel_).value(self._rows, self._rows)
            if noise_std is not None:
                rows = gaussian_rows(X, noise_std, "noise_std", columns=names)[kept]
                noisy = rows.X, rows.var, rows.cov
        return K, TrainingRows(
            X=self._rows,
            y=y[kept],
            weights=weights[kept],
            kernel=self.kernel_,
            rng=generator_of(self.random_state),
            _expected=noisy,
            _carried=noisy,
            _units=(0.0, 1.0, names),
        )

    def _pair_scores(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        if self.kernel_ is None:
            as_new_gram(X, "X", self.n_features_in_, type(self).__name__)
        return super()._pair_scores(X)

    def _products(self, X: Array) -> Array:
        if self._rows is None:
            return new_products(self.edit_, X[:, self._kept], None, self._coefficients)
        K = expectations_of(self.kernel_).value(X, self._rows)
        return new_products(self.edit_, K, X, self._coefficients)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        return tags


def edit_gram(
    edit: EditLike, K: Array, train: TrainingRows, *, repair: bool
) -> tuple[Array, Chain, float, bool]:
    """The edited matrix, the fitted chain, the negativity, and whether `Clip` had to follow.

    The empty chain is never repaired: no edit must mean the matrix as it is.
    """
    if not np.isfinite(K).all():
        raise NotApplicable(f"{train.kernel!r} overflows on these rows: scale the features")
    chain = Chain(flattened(edit))
    K = chain.edit_train(K, train)
    found = 0.0 if has_cholesky(K) else negativity(train.eigh(K)[0])
    repaired = bool(repair and found and chain.steps_)
    if repaired:
        chain.steps_.append(Clip())
        K = chain.steps_[-1].edit_train(K, train)
    return K, chain, found, repaired

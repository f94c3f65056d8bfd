"""What an edit is, what it may learn from, and how edits are chained."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from perturb._checks import Array, as_floats, as_labels, as_rows, columns_of
from perturb._parallel import Seed, generator
from perturb._stored import Stored
from perturb.kernels.base import Kernel
from perturb.kernels.conversion import svm_kernel
from perturb.models.gram import as_gram, as_new_gram, check_gram
from perturb.noise import GaussianNoise, NoisyRows, noise_of
from perturb.noise.base import check_feature_order

# Edits are pickled, so they hold these tuples in place of private objects.
RowArrays: TypeAlias = tuple[Array, Array, Array | None]  # the X, var and cov of `NoisyRows`
# The kernel sees (X − centre) / scale, for the user's X. The last item names the user's columns.
Scaling: TypeAlias = tuple[float | Array, float | Array, list[Any] | None]


def row_arrays(rows: NoisyRows) -> RowArrays:
    return rows.X, rows.var, rows.cov


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TrainingRows(Stored):
    """The training rows, as `Edit.edit_train` receives them. Its arrays are read-only.

    Attributes
    ----------
    X : array of shape (n, d), or None
        The rows as the kernel sees them. None when the kernel is precomputed.
    y : array of shape (n,)
        Their labels.
    weights : array of shape (n,)
        Sample weight times class weight, all positive.
    kernel : kernel, or None
        The kernel that made the clean matrix. None when it is precomputed.
    rng : numpy.random.Generator
        The source of any random draw, so that a seed fixes the result.
    """

    X: Array | None
    y: Array
    weights: Array
    kernel: Kernel | None
    rng: np.random.Generator
    _expected: RowArrays | None = None  # with the noise that the model should be ready for
    _carried: RowArrays | None = None  # with the noise that is already in the rows
    _new: RowArrays | None = None  # the rows that `edit_new` will get, if their noise is known
    _units: Scaling = (0.0, 1.0, None)
    _spectra: list[tuple[Array, Array, Array]] = field(default_factory=list)

    def __post_init__(self) -> None:
        vars(self).update({name: _read_only(vars(self)[name]) for name in ("X", "y", "weights")})

    @property
    def noise(self) -> GaussianNoise | None:
        """The noise given to `fit` or `compare_edits`, in the units of `X`; None without any."""
        return None if self._expected is None else noise_of(NoisyRows(*self._expected))

    def eigh(self, K: Array) -> tuple[Array, Array]:
        """Eigenvalues of `K` in rising order, shape (n,), and eigenvectors as columns, (n, n).

        Edits that ask about the same matrix share one decomposition.
        """
        for known, values, vectors in self._spectra:
            if np.array_equal(known[0], K[0]) and np.array_equal(known, K):
                return values, vectors
        values, vectors = map(_read_only, np.linalg.eigh(K))
        self._spectra.append((K.copy(), values, vectors))
        return values, vectors

    def __repr__(self) -> str:
        return f"TrainingRows({len(self.y)} rows, kernel={self.kernel!r}, noise={self.noise!r})"


class Edit(Stored, BaseEstimator, ABC):
    """A change to the Gram matrix, with the matching treatment of new rows.

    A subclass keeps its constructor's arguments under their own names, as any scikit-learn
    estimator does, and defines both methods. It is cloned before use, so `edit_train` may store
    what it learns on `self`. The matrices it receives are read-only.
    """

    _is_repair: ClassVar[bool] = False  # whether it makes any matrix positive semidefinite

    @abstractmethod
    def edit_train(self, K: Array, train: TrainingRows) -> Array:
        """Learn from the training rows, and return their edited matrix.

        Parameters
        ----------
        K : array of shape (n, n)
            Their matrix so far: the clean one, or what the previous edit in a chain returned.
        train : TrainingRows
            The rows, their labels, the kernel and a random generator.

        Returns
        -------
        array of shape (n, n), symmetric
        """

    @abstractmethod
    def edit_new(self, K: Array, X: Array | None) -> Array:
        """Return the edited matrix of new rows against the training rows.

        Each row of the result must depend on that new row alone, not on the rest of its batch.

        Parameters
        ----------
        K : array of shape (m, n)
            Their matrix so far.
        X : array of shape (m, d), or None
            The new rows. None when the kernel is precomputed.

        Returns
        -------
        array of shape (m, n)
        """

    def apply(
        self,
        K: ArrayLike,
        K_new: ArrayLike | None = None,
        *,
        X: ArrayLike | None = None,
        X_new: ArrayLike | None = None,
        kernel: Kernel | None = None,
        y: ArrayLike | None = None,
        rng: Seed = None,
    ) -> Array | tuple[Array, Array]:
        """Edit a Gram matrix, with no classifier. Neither it nor this edit is changed.

        Parameters
        ----------
        K : array of shape (n, n), symmetric
            The training rows' Gram matrix.
        K_new : array of shape (m, n), optional
            New rows against the same rows, to be given the matching treatment.
        X, X_new : arrays of shape (n, d) and (m, d), optional
            The rows behind `K` and `K_new`, for an edit that uses the noise.
        kernel : kernel, optional
            The kernel that made the matrices. It goes with `X`.
        y : array of shape (n,), optional
            The labels, for an edit that uses them.
        rng : int, Generator or None
            For an edit that draws.

        Returns
        -------
        array, or a pair of arrays
            The edited `K`, or with `K_new` both edited matrices.
        """
        gram = as_gram(K, "K", is_repaired=has_repair(self))
        n, chain = len(gram), Chain([self])
        if (X is None) != (kernel is None):
            raise ValueError("X and kernel go together: give the rows and the kernel that made K")
        if (X_new is not None) != (X is not None and K_new is not None):
            raise ValueError("X_new is the rows behind K_new: give it when you give K_new and X")
        check_feature_order(columns_of(X_new), columns_of(X), "X_new")
        rows = None if X is None else _rows_behind(gram, X, "X")
        train = TrainingRows(
            X=rows,
            y=np.zeros(n) if y is None else as_labels(y, n),
            weights=np.ones(n),
            kernel=None if kernel is None else svm_kernel(kernel),
            rng=generator(rng),
            _units=(0.0, 1.0, columns_of(X)),
        )
        edited = chain.edit_train(gram, train).copy()
        if K_new is None:
            return edited
        new = as_new_gram(K_new, "K_new", n, type(self).__name__)
        new_rows = None if rows is None else _rows_behind(new, X_new, "X_new", rows.shape[1])
        return edited, chain.edit_new(new, new_rows).copy()


def _rows_behind(K: Array, X: Any, name: str, n_features: int | None = None) -> Array:
    rows = as_rows(X, name, n_features=n_features)
    if len(rows) != len(K):
        raise ValueError(f"{name} has {len(rows)} rows, but its Gram matrix has {len(K)}")
    return rows


EditLike: TypeAlias = Edit | Sequence[Edit] | None


class Chain(Edit):
    """Edits applied in turn, each to the matrices that the one before returned.

    A plain list of edits means the same. A grid search reaches each step by its position, as in
    ``edit__1__alpha``.

    Parameters
    ----------
    steps : list of Edit
        In the order in which they apply.
    """

    def __init__(self, steps: Sequence[Edit]) -> None:
        self.steps = steps

    def edit_train(self, K: Array, train: TrainingRows) -> Array:
        self.steps_ = [clone(step) for step in flattened(self.steps)]
        for step in self.steps_:
            K = _checked(step.edit_train(_read_only(K), train), K, step, "edit_train")
            check_gram(K, f"what {type(step).__name__}.edit_train returns")
        # An edit that fits something of its own says whether that finished.
        self.converged_ = all(getattr(step, "converged_", True) for step in self.steps_)
        return K

    def edit_new(self, K: Array, X: Array | None) -> Array:
        return edit_new_rows(self.steps_, K, X)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = {"steps": self.steps}
        for position, step in enumerate(self.steps if deep else []):
            params[str(position)] = step
            if isinstance(step, Edit):
                params |= {f"{position}__{k}": v for k, v in step.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        self.steps = params.pop("steps", self.steps)
        positions = [str(position) for position in range(len(self.steps))]
        for key in params:
            if key.partition("__")[0] not in positions:
                raise ValueError(f"{key!r} must start with a step's position, as 0__alpha does")
        if params.keys() & positions:
            self.steps = [params.pop(at, self.steps[int(at)]) for at in positions]
        return super().set_params(**params)


def as_edit(edit: object, name: str = "edit") -> Edit:
    """Read an edit argument: a list is a chain, and None is the empty one."""
    if isinstance(edit, Edit):
        return edit
    if edit is None or isinstance(edit, list | tuple):
        return Chain([as_edit(step, name) for step in edit or []])
    raise TypeError(
        f"{name} must be an instance of perturb.edits.Edit, such as Ridge(alpha=0.1), or a list "
        f"of them, not {edit!r}"
    )


def flattened(edit: EditLike) -> list[Edit]:
    """The steps of an edit argument, with every chain opened out."""
    edit = as_edit(edit)
    if type(edit) is not Chain:
        return [edit]
    if not isinstance(edit.steps, list | tuple):
        raise TypeError(f"Chain's steps must be a list of edits, not {edit.steps!r}")
    return [step for each in edit.steps for step in flattened(each)]


def has_repair(edit: EditLike) -> bool:
    """Whether some step makes any symmetric matrix positive semidefinite."""
    return any(step._is_repair for step in flattened(edit))


def edit_new_rows(steps: list[Edit], K: Array, X: Array | None) -> Array:
    for step in steps:
        K = _checked(step.edit_new(_read_only(K), _read_only(X)), K, step, "edit_new")
    return K


def _read_only(array: Array | None) -> Any:
    """A view that an edit cannot write to, as other edits and the user hold the same array."""
    return None if array is None else np.broadcast_to(array, np.shape(array))


def _checked(result: Any, given: Array, edit: Edit, method: str) -> Array:
    name = f"what {type(edit).__name__}.{method} returns"
    shape = getattr(result, "shape", None)
    if shape != given.shape:
        found = type(result).__name__ if shape is None else shape
        raise ValueError(f"{name} must be an array of shape {given.shape}, like K, not {found}")
    return as_floats(result, name)

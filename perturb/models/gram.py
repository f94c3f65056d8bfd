"""What makes a matrix a Gram matrix. Every test is relative to the matrix's own size."""

from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cholesky
from sklearn.utils import check_array

from perturb._checks import Array

# libsvm holds the matrix in single precision, so it cannot see anything finer.
_ASYMMETRY = 1e-6
_NEGATIVITY = 1e-7
MAX_ENTRY = 1e37

# For scikit-learn's validation. It would answer a NaN with advice on imputers, and name no cell.
AS_FLOATS: dict[str, Any] = {"dtype": np.float64, "order": "C", "ensure_all_finite": False}


def as_gram(K: Any, name: str, *, is_repaired: bool = False) -> Array:
    """Check a user's matrix of the training rows against themselves.

    A negative diagonal is nearly always a mistake, so it passes only where it `is_repaired`.
    """
    gram = as_entries(K, name)
    check_gram(gram, name)
    row = gram.diagonal().argmin()
    if gram[row, row] < -_ASYMMETRY * np.abs(gram).max() and not is_repaired:
        raise ValueError(
            f"{name} has a negative diagonal, {gram[row, row]:.3g} at [{row}, {row}], but that is "
            "a row's squared length: check the matrix and its sign. If it is meant to be "
            "indefinite, add a repair to the edits: Clip(), Flip() or Shift()"
        )
    return gram


def as_new_gram(K: Any, name: str, n_train: int, user: str) -> Array:
    """Check a user's matrix of new rows against the training rows."""
    gram = as_entries(K, name)
    if gram.shape[1] != n_train:
        fix = f"it looks transposed, so pass {name}.T" if len(gram) == n_train else None
        raise ValueError(  # it starts with the words that scikit-learn's estimator checks require
            f"{name} has {gram.shape[1]} features, but {user} is expecting {n_train} features as "
            "input: a precomputed matrix needs a row for each new row and a column for each "
            f"training row; {fix or 'pass kernel(new_rows, training_rows)'}"
        )
    return gram


def as_entries(K: Any, name: str) -> Array:
    """Check that a user's matrix is real and finite."""
    if np.iscomplexobj(given := np.asarray(K)):
        cell = _largest_cell(np.abs(given.imag))
        raise ValueError(
            f"Complex data not supported: {name} has {given[tuple(cell)]:.3g} at {cell}. "
            f"Pass np.real({name}), or np.abs({name}) ** 2 for overlaps of quantum states"
        )
    entries = check_array(masked_as_nan(K), **AS_FLOATS)
    if not np.isfinite(entries).all():
        cell = _largest_cell(~np.isfinite(entries))
        raise ValueError(
            f"{name} has a NaN or infinite entry at {cell}: compute that entry again, or leave out "
            "the row that it belongs to"
        )
    return entries


def _largest_cell(values: Array) -> list[int]:
    return [int(index) for index in np.unravel_index(values.argmax(), values.shape)]


def check_gram(K: Array, name: str) -> None:
    """Refuse a matrix that is not square and symmetric."""
    if K.shape[0] != K.shape[1]:
        raise ValueError(
            f"{name} must be a square matrix, of the training rows against themselves, "
            f"not of shape {K.shape}"
        )
    if (K - K.T).max() > _ASYMMETRY * max(K.max(), -K.min()):
        i, j = _largest_cell(K - K.T)
        raise ValueError(
            f"{name} must be symmetric, but has {K[i, j]:.7g} at [{i}, {j}] and {K[j, i]:.7g} at "
            f"[{j}, {i}]: check it, or use (K + K.T) / 2"
        )


def masked_as_nan(X: Any) -> Any:
    """scikit-learn drops a mask, and would use the values under it."""
    return np.ma.filled(X.astype(np.float64), np.nan) if np.ma.isMaskedArray(X) else X


def check_fits_libsvm(K: Array, error: type[ValueError] = ValueError) -> None:
    """Refuse a matrix whose entries are beyond single precision."""
    if not K.max() < MAX_ENTRY:
        raise error(
            f"the Gram matrix reaches {K.max():.2g}, which is too large for libsvm: scale the "
            "features, or use a gentler kernel"
        )


def has_cholesky(K: Array) -> bool:
    """A quick proof that `K` is positive semidefinite up to rounding. False proves nothing."""
    # No column is longer than the largest eigenvalue.
    slack = _NEGATIVITY * np.sqrt(np.einsum("ij,ij->i", K, K).max())
    shifted = K.copy()
    shifted.flat[:: len(K) + 1] += slack
    try:
        cholesky(shifted.T, lower=True, overwrite_a=True, check_finite=False)
    except LinAlgError:
        return False
    return True


def negativity(eigenvalues: Array) -> float:
    """The most negative eigenvalue's size as a share of the largest; 0 if it is only rounding."""
    lowest, largest = eigenvalues.min(), np.abs(eigenvalues).max()
    return float(-lowest / largest) if lowest < -_NEGATIVITY * largest else 0.0


def is_indefinite(K: Array, *, tolerance: float = 0.0) -> bool:
    """Whether the negativity of `K` is beyond both rounding and `tolerance`."""
    return not has_cholesky(K) and negativity(np.linalg.eigvalsh(K)) > tolerance


def feature_variance(K: Array) -> float:
    """The rows' variance in feature space: unlike the trace, it ignores the origin."""
    return abs(float(K.diagonal().mean() - K.mean()))

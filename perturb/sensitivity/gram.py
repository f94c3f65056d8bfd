"""`gram_sensitivity`: which entries of its Gram matrix an SVM's scores depend on, and how much."""

import warnings
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import clone
from sklearn.svm import SVC

from perturb._checks import Array, as_count, as_index, as_labels, as_number, as_rows, columns_of
from perturb._plotting import Axes, draw, literal
from perturb._results import Tabular
from perturb.expectations.memory import require_room
from perturb.models.adapters import named_kernel
from perturb.models.description import Targets, default_gamma, read_targets
from perturb.models.fitting import apply_steps, fit_steps, split_pipeline
from perturb.models.gram import as_entries, as_gram, as_new_gram, check_gram
from perturb.models.machine import class_scores, pair_signs, vote
from perturb.noise import NoisyRows
from perturb.noise.base import check_feature_order
from perturb.sensitivity.active_set import ExactFit

DESCENT_STEPS = 40
# The exact gradient leans on K_FF's least eigenvalues, and holds only for steps far smaller.
DESCENT_RIDGE = 0.03
# The plain loss falls most by inflating scores that are right already. A sharper one mends errors.
DESCENT_SHARPNESS = 3.0
MAX_ROWS_DRAWN = 25


@dataclass(frozen=True, eq=False, repr=False)
class GramSensitivity(Tabular):
    """An SVM's decision values on m test rows, with their derivatives in its Gram matrix.

    The *loss* is the test rows' mean logistic loss, summed over the pairs of classes that hold a
    row's own. It needs `y_test`.

    Attributes
    ----------
    scores : array of shape (m,), (m, classes) or (m, pairs)
        As from the model's ``decision_function``, at the exact optimum.
    gram, test_gram : arrays of shape (n, n) and (m, n)
        The training rows against themselves, and the test rows against them.
    support, free : arrays of row numbers
        The support vectors, and those of them that lie on a margin. Only entries between a free
        one and any support vector have a derivative, unless none is free.
    """

    scores: Array
    gram: Array
    test_gram: Array
    support: Array
    free: Array
    _fit: ExactFit
    _test_codes: Array | None
    _has_votes: bool  # whether `scores` are the classes' votes, and not one for each pair

    def gradient(self, row: int | None = None, *, column: int | None = None) -> Array:
        """Return the derivative of one test row's score or, with no `row`, of the loss.

        It is a symmetric (n, n) array G, and a symmetric change moves the score by
        ``(G * change).sum()``. With more than two classes, `column` picks among the row's
        `scores`, and by default is the largest. It warns if distinct rows tie on a margin, as
        whole numbers can: the scores then have a kink.
        """
        fit = self._fit
        if fit.has_kink:
            message = "rows tie on a margin, so there is a kink and no gradient: use response"
            warnings.warn(message, stacklevel=2)
        if row is None:
            return fit.gradient(_loss_slopes(self._test_signs(), fit.scores))
        row, weights = as_index(row, "row", len(fit.scores)), np.zeros_like(fit.scores)
        slopes = np.atleast_2d(self._slopes(np.eye(len(fit.pairs)), fit.scores[row]).T)
        column = self.scores[row].argmax() if column is None else column
        weights[row] = slopes[as_index(column, "column", len(slopes))]
        return fit.gradient(weights)

    def entries(self, count: int, row: int | None = None) -> pd.DataFrame:
        """Return the `count` entries with the largest `gradient` in size, the largest first.

        The columns are `i`, `j` (at least `i`), `derivative`, `value`, `label_i` and `label_j`.
        """
        gradient = self.gradient(row)
        i, j = _largest_entries(gradient, as_count(count, "count"))
        labels = self._fit.targets.labels(self._fit.targets.codes)
        columns = {"i": i, "j": j, "derivative": gradient[i, j], "value": self.gram[i, j]}
        return pd.DataFrame(columns | {"label_i": labels[i], "label_j": labels[j]})

    def response(self, change: ArrayLike, test_change: ArrayLike | None = None) -> Array:
        """Return the first-order change in `scores`, if `change` is added to the Gram matrix.

        `change` is symmetric, of shape (n, n), and `test_change` is added to `test_gram`. It warns
        if they are too large for the first order: if a row would enter or leave the support
        vectors or the margin, or the second-order term is not small. At a kink, it gives the
        one-sided derivative in the direction of this change, and says so.
        """
        first = self._fit.response(*self._read_changes(change, test_change))
        return self._slopes(first, self._fit.scores)

    def refit(self, change: ArrayLike, test_change: ArrayLike | None = None) -> Array:
        """Return the exact change in `scores`, by fitting again. It takes what `response` does.

        An indefinite matrix can have several local optima. This follows the present one, and warns
        if a fresh `SVC` would find another.
        """
        scores = self._fit.refit(*self._read_changes(change, test_change))
        return _as_reported(scores, self._has_votes) - self.scores

    def descend(self, size: float, entries: int | None = None) -> Array:
        """Return a symmetric (n, n) change that lowers the loss, with as few errors as it can.

        Its Frobenius norm is at most `size` times the Gram matrix's. With `entries`, it changes at
        most so many on or above the diagonal. It is zero if no step helps. The change is fitted to
        the test rows' labels, by projected gradient descent, so judge it only on other rows.
        """
        radius = as_number(size, "size", least=0) * float(np.linalg.norm(self.gram))
        count = None if entries is None else as_count(entries, "entries")
        change = self._descent(radius, count, DESCENT_SHARPNESS)
        return change if change.any() else self._descent(radius, count, 1.0)

    def to_frame(self) -> pd.DataFrame:
        """Return the 20 `entries` that matter most to the loss, or without labels to row 0."""
        return self.entries(20, 0 if self._test_codes is None else None)

    def plot(self, ax: "Axes | None" = None, *, row: int | None = None) -> "Axes":
        """Draw the `gradient` among the training rows that matter most."""
        row = 0 if row is None and self._test_codes is None else row
        subject = "the test rows' loss" if row is None else f"test row {row}'s score"
        return draw(_plot_gradient, ax, self.gradient(row), self._fit.targets, subject)

    def __repr__(self) -> str:
        return (
            f"GramSensitivity({len(self.gram)} training rows, {len(self.support)} support vectors, "
            f"{len(self.free)} free; {len(self.test_gram)} test rows)"
        )

    def _slopes(self, changes: Array, scores: Array) -> Array:
        """The first-order changes in the reported scores, for `changes` in the pairs' `scores`."""
        if not self._has_votes:
            return _as_reported(changes, has_votes=False)
        signs = pair_signs(self.scores.shape[1])
        return changes @ signs / (3 * (np.abs(scores @ signs) + 1) ** 2)

    def _test_signs(self) -> Array:
        """Each test row's side in each pair of classes, or 0 if it is in neither."""
        if self._test_codes is None:
            raise ValueError("the test rows' loss needs their labels: pass y_test, or name a row")
        return pair_signs(len(self._fit.targets.classes)).T[self._test_codes].astype(float)

    def _descent(self, radius: float, count: int | None, sharpness: float) -> Array:
        """The step down the sharpened loss that errs least, among those that lower the loss."""
        fit, change, signs = self._fit, np.zeros_like(self.gram), self._test_signs()

        def errors_and_loss(scores: Array) -> tuple[int, float]:
            errors = vote(scores, len(fit.targets.classes)) != self._test_codes
            return errors.sum(), np.logaddexp(0, -signs * scores)[signs != 0].sum()

        best, least = change, errors_and_loss(fit.scores)
        first_loss = least[1]
        for _ in range(DESCENT_STEPS if radius else 0):
            weights = _loss_slopes(signs, sharpness * fit.scores)
            gradient = _keep_largest(fit.gradient(weights, DESCENT_RIDGE), count)
            if not gradient.any():
                break
            # Small even steps: the loss has a kink wherever the active set changes.
            step = 2 * radius / DESCENT_STEPS / np.linalg.norm(gradient)
            change = _keep_largest(change - step * gradient, count)
            change *= radius / max(float(np.linalg.norm(change)), radius)
            fit = self._fit.changed(change, 0.0, afresh=True)
            if (found := errors_and_loss(fit.scores)) < least and found[1] < first_loss:
                best, least = change, found
        return best

    def _read_changes(self, change: Any, test_change: Any) -> tuple[Array, Array]:
        test_change = np.zeros_like(self.test_gram) if test_change is None else test_change
        change = _shaped_like(self.gram, change, "change")
        check_gram(change, "change")
        return change, _shaped_like(self.test_gram, test_change, "test_change")


def gram_sensitivity(
    model: Any, X: ArrayLike, y: ArrayLike, *, X_test: ArrayLike, y_test: ArrayLike | None = None
) -> GramSensitivity:
    """Fit an SVM, for the exact derivative of its test rows' scores in its Gram matrix.

    Parameters
    ----------
    model : SVC, or a pipeline that ends in one
        With any kernel, class weights and number of classes. It is left as it is. Its `tol` and
        `max_iter` are not used, since the derivative is that of the optimum.
    X, y : arrays of shape (n, d) and (n,)
        The training rows. With ``kernel="precomputed"``, X is their (n, n) Gram matrix.
    X_test : array of shape (m, d)
        The rows to score, or their (m, n) matrix against the training rows.
    y_test : array of shape (m,), optional
        Their labels, for the derivative of their loss.

    Returns
    -------
    GramSensitivity
    """
    front, svc = split_pipeline(model)
    if type(svc) is not SVC:
        raise TypeError(f"model must be an SVC, or a pipeline to one, not {type(svc).__name__}")
    steps = clone(front)
    K, K_test = _matrices(svc, fit_steps(steps, X, np.asarray(y)), apply_steps(steps, X_test))
    targets = read_targets(as_labels(y, len(K)), svc.class_weight)
    if len(targets.classes) < 2 or not targets.weights.all():
        raise ValueError("y must hold at least two classes, each with a class_weight over 0")
    codes = None
    if y_test is not None:
        labels = as_labels(y_test, len(K_test), "y_test")
        codes = pd.Index(targets.classes).get_indexer(labels)
        if (codes < 0).any():
            raise ValueError(f"y_test holds {labels[codes.argmin()].item()!r}, which y does not")
    fit = ExactFit(K, K_test, targets, as_number(svc.C, "the model's C", above=0))
    has_votes = svc.decision_function_shape == "ovr" and len(targets.classes) > 2
    scores, support = _as_reported(fit.scores, has_votes), np.flatnonzero(fit.duals.any(axis=1))
    free = np.unique(np.concatenate([pair.free for pair in fit.pairs]))
    return GramSensitivity(scores, K, K_test, support, free, fit, codes, has_votes)


def _matrices(svc: SVC, X: Any, X_test: Any) -> tuple[Array, Array]:
    if svc.kernel == "precomputed":
        K = as_gram(X, "X", is_repaired=True).copy()  # SVC takes any diagonal, too
        return K, as_new_gram(X_test, "X_test", len(K), "the model").copy()
    rows = as_rows(X)
    others = as_rows(X_test, "X_test", n_features=rows.shape[1])
    check_feature_order(columns_of(X_test), columns_of(X), "X_test")
    require_room(len(rows), len(rows) + len(others))
    rules = {"scale": default_gamma(NoisyRows.clean(rows)), "auto": 1 / rows.shape[1]}
    kernel = named_kernel(svc, rules.get(svc.gamma, svc.gamma))
    return kernel(rows, rows), kernel(others, rows)


def _shaped_like(matrix: Array, change: Any, name: str) -> Array:
    entries = as_entries(change, name)
    if entries.shape != matrix.shape:
        raise ValueError(f"{name} must have shape {matrix.shape}, not {entries.shape}")
    return entries


def _as_reported(scores: Array, has_votes: bool) -> Array:
    """The pairs' scores as ``decision_function`` gives them."""
    if has_votes:
        return class_scores(scores, isqrt(2 * scores.shape[1]) + 1)
    return -scores[:, 0] if scores.shape[1] == 1 else scores.copy()


def _loss_slopes(signs: Array, scores: Array) -> Array:
    return -signs * expit(-signs * scores) / len(signs)


def _largest_entries(matrix: Array, count: int) -> tuple[Array, Array]:
    """The places of the largest entries in size, on or above the diagonal, the largest first."""
    i, j = np.triu_indices(len(matrix))
    sizes = -np.abs(matrix[i, j])
    kept = np.argpartition(sizes, min(count, len(sizes)) - 1)[:count]
    kept = kept[np.lexsort((kept, sizes[kept]))]
    return i[kept], j[kept]


def _keep_largest(matrix: Array, count: int | None) -> Array:
    if count is None:
        return matrix
    i, j = _largest_entries(matrix, count)
    kept = np.zeros_like(matrix)
    kept[i, j] = kept[j, i] = matrix[i, j]
    return kept


def _plot_gradient(ax: "Axes", gradient: Array, targets: Targets, subject: str) -> None:
    rows = np.argsort(-np.abs(gradient).max(axis=1), kind="stable")[:MAX_ROWS_DRAWN]
    rows = rows[np.argsort(targets.codes[rows], kind="stable")]
    limit = np.abs(gradient).max() or 1.0
    image = ax.imshow(gradient[np.ix_(rows, rows)], cmap="RdBu_r", vmin=-limit, vmax=limit)
    names = [f"{row} ({literal(targets.classes[targets.codes[row]], 12)})" for row in rows]
    ax.set_xticks(range(len(rows)), rows, fontsize=7, rotation=90)
    ax.set_yticks(range(len(rows)), names, fontsize=7)
    ax.set(xlabel="Training row", ylabel="Training row (class)")
    ax.grid(False)
    ax.figure.colorbar(image, ax=ax, label=f"Derivative of {subject}")

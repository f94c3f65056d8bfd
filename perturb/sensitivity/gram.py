"""`gram_sensitivity`: which entries of its Gram matrix an SVM's scores depend on, and how much."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import clone
from sklearn.svm import SVC

from perturb._checks import (
    Array,
    as_count,
    as_index,
    as_labels,
    as_number,
    as_rows,
    columns_of,
    is_reordered,
)
from perturb._plotting import draw, literal
from perturb._results import Tabular
from perturb.expectations.memory import require_room
from perturb.models.description import Targets, default_gamma, read_targets
from perturb.models.fitting import apply_steps, fit_steps, split_pipeline
from perturb.models.gram import as_entries, as_gram, as_new_gram, check_gram
from perturb.models.machine import class_scores, pair_signs, vote
from perturb.noise import NoisyRows
from perturb.sensitivity.active_set import ExactFit
from perturb.sensitivity.fitted import svc_kernel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_SECOND_ORDER = 0.1  # over the first-order term, in norm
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

    _fit: ExactFit
    _test_codes: Array | None
    _reports_pairs: bool

    @property
    def scores(self) -> Array:
        return self._as_reported(self._fit.scores)

    @property
    def gram(self) -> Array:
        return self._fit.K

    @property
    def test_gram(self) -> Array:
        return self._fit.K_test

    @property
    def support(self) -> Array:
        return np.flatnonzero(self._fit.duals.any(axis=1))

    @property
    def free(self) -> Array:
        return np.unique(np.concatenate([rows[optimum.free] for rows, optimum in self._fit.pairs]))

    def gradient(self, row: int | None = None, *, column: int | None = None) -> Array:
        """Return the derivative of one test row's score or, with no `row`, of the loss.

        It is a symmetric (n, n) array G, and a symmetric change moves the score by
        ``(G * change).sum()``. With more than two classes, `column` picks among the row's
        `scores`. By default it is the predicted class's, or that class's closest pair's.
        """
        if row is None:
            return self._fit.gradient(self._loss(self._fit)[1])
        scores = self._fit.scores
        row = as_index(row, "row", len(scores))
        slopes = np.atleast_2d(self._slopes(np.eye(scores.shape[1]), scores[row]).T)
        if column is None:
            column = int(vote(scores[row], self._n_classes)) if len(slopes) > 1 else 0
            if self._reports_pairs:
                is_own = pair_signs(self._n_classes)[:, column] != 0
                column = int(np.where(is_own, np.abs(scores[row]), np.inf).argmin())
        weights = np.zeros_like(scores)
        weights[row] = slopes[as_index(column, "column", len(slopes))]
        return self._fit.gradient(weights)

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
        vectors or the margin, or the second-order term is not small.
        """
        first, second, leaving = self._fit.response(*self._read_changes(change, test_change))
        is_curved = np.linalg.norm(second) > MAX_SECOND_ORDER * np.linalg.norm(first) + 1e-12
        if leaving or is_curved:
            cause = "its second-order term is not small"
            cause = f"it alters the active set at {leaving} of the rows" if leaving else cause
            message = f"this change is too large for the first order, as {cause}: use refit"
            warnings.warn(message, stacklevel=2)
        return self._slopes(first, self._fit.scores)

    def refit(self, change: ArrayLike, test_change: ArrayLike | None = None) -> Array:
        """Return the exact change in `scores`, by fitting again. It takes what `response` does."""
        changed = self._fit.changed(*self._read_changes(change, test_change))
        return self._as_reported(changed.scores) - self.scores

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
        return self.entries(20, self._default_row)

    def plot(self, ax: "Axes | None" = None, *, row: int | None = None) -> "Axes":
        """Draw the `gradient` among the training rows that matter most."""
        row = self._default_row if row is None else row
        subject = "the test rows' loss" if row is None else f"test row {row}'s score"
        return draw(_plot_gradient, ax, self.gradient(row), self._fit.targets, subject)

    def __repr__(self) -> str:
        return (
            f"GramSensitivity({len(self.gram)} training rows, {len(self.support)} support vectors, "
            f"{len(self.free)} free; {len(self.test_gram)} test rows)"
        )

    @property
    def _n_classes(self) -> int:
        return len(self._fit.targets.classes)

    @property
    def _default_row(self) -> int | None:
        return 0 if self._test_codes is None else None

    def _as_reported(self, scores: Array) -> Array:
        if self._reports_pairs:
            return scores.copy()
        reported = class_scores(scores, self._n_classes)
        return reported[:, 0] if self._n_classes == 2 else reported

    def _slopes(self, changes: Array, scores: Array) -> Array:
        """The first-order changes in `_as_reported` at `scores`."""
        if self._reports_pairs or self._n_classes == 2:
            return self._as_reported(changes)
        signs = pair_signs(self._n_classes)
        return changes @ signs / (3 * (np.abs(scores @ signs) + 1) ** 2)

    def _loss(self, fit: ExactFit, sharpness: float = 1.0) -> tuple[float, Array]:
        """The loss of the pairs' scores times `sharpness`, and its derivative in those."""
        if self._test_codes is None:
            raise ValueError("the test rows' loss needs their labels: pass y_test, or name a row")
        signs = pair_signs(self._n_classes).T[self._test_codes].astype(float)
        margins = sharpness * signs * fit.scores
        loss = np.logaddexp(0, -margins)[signs != 0].sum() / len(signs)
        return float(loss), -signs * expit(-margins) / len(signs)

    def _descent(self, radius: float, count: int | None, sharpness: float) -> Array:
        """The step down the sharpened loss that errs least, among those that lower the loss."""
        fit, change = self._fit, np.zeros_like(self.gram)
        best, least = change, self._errors_and_loss(fit)
        first_loss = least[1]
        for _ in range(DESCENT_STEPS if radius else 0):
            weights = self._loss(fit, sharpness)[1]
            gradient = _keep_largest(fit.gradient(weights, DESCENT_RIDGE), count)
            if not gradient.any():
                break
            # Small even steps: the loss has a kink wherever the active set changes.
            step = 2 * radius / DESCENT_STEPS / np.linalg.norm(gradient)
            change = _keep_largest(change - step * gradient, count)
            change *= radius / max(float(np.linalg.norm(change)), radius)
            fit = self._fit.changed(change)
            if (found := self._errors_and_loss(fit)) < least and found[1] < first_loss:
                best, least = change, found
        return best

    def _errors_and_loss(self, fit: ExactFit) -> tuple[int, float]:
        loss = self._loss(fit)[0]
        return int((vote(fit.scores, self._n_classes) != self._test_codes).sum()), loss

    def _read_changes(self, change: Any, test_change: Any) -> tuple[Array, Array]:
        given = np.zeros(self.test_gram.shape) if test_change is None else test_change
        changes = as_entries(change, "change"), as_entries(given, "test_change")
        shapes = {"change": self.gram.shape, "test_change": self.test_gram.shape}
        for (name, shape), found in zip(shapes.items(), changes, strict=True):
            if found.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, not {found.shape}")
        check_gram(changes[0], "change")
        return changes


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
    if front:
        steps = [clone(step) for step in front]
        X = fit_steps(steps, X, np.asarray(y))
        X_test = apply_steps(steps, X_test)
    K, K_test = _matrices(svc, X, X_test)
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
    fit.scores  # noqa: B018  fits now, so that a failure is this call's
    reports_pairs = svc.decision_function_shape == "ovo" and len(targets.classes) > 2
    return GramSensitivity(fit, codes, reports_pairs)


def _matrices(svc: SVC, X: Any, X_test: Any) -> tuple[Array, Array]:
    if svc.kernel == "precomputed":
        K = as_gram(X, "X", is_repaired=True).copy()  # SVC takes any diagonal, too
        return K, as_new_gram(X_test, "X_test", len(K), "the model").copy()
    rows = as_rows(X)
    others = as_rows(X_test, "X_test", n_features=rows.shape[1])
    if is_reordered(columns_of(X_test), columns_of(X)):
        raise ValueError("X_test has the columns of X in another order: pass X_test[X.columns]")
    require_room(len(rows), len(rows) + len(others))
    rules = {"scale": default_gamma(NoisyRows.clean(rows)), "auto": 1 / rows.shape[1]}
    kernel = svc_kernel(svc, rules.get(svc.gamma, svc.gamma))
    return kernel(rows, rows), kernel(others, rows)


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

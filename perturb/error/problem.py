"""The question that measuring and predicting both answer: which rows, noise, folds and metric."""

import warnings
from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array
from perturb._parallel import stream
from perturb.error.metrics import (
    ACCURACY,
    ERROR_RATE,
    RMSE,
    ErrorMetric,
    Metric,
    Scorer,
    read_scoring,
)
from perturb.models import fitting
from perturb.models.frames import FrameLayout, read_rows, with_noise
from perturb.models.splitting import Fold, as_groups, fold_count, keep_batches_whole, make_folds
from perturb.noise import NoiseLike, NoisyRows
from perturb.noise.rows import draw_batches

_MAX_NOISE_RATIO = 10  # noise this many times a feature's spread suggests a slip in units
_TRAIN, _TEST = 0, 1  # each side has its own stream, so adding one leaves the other's draws alone
_BATCHES, _CUSTOM = 2, 3  # and so have the other kinds of noise


class UnitsWarning(UserWarning):
    """The noise is so large against a feature's spread that its units look wrong."""


class Draws(NamedTuple):
    """Noisy copies of both sides. They are drawn together, so that the sides can share noise."""

    train: Array  # (draws, n, d)
    test: Array  # (draws, m, d)
    targets: Array | None = None  # (draws, n): of both sides, if the target is noisy too


@dataclass(frozen=True, eq=False)
class Problem:
    """Training rows, scored rows and the folds that index them.

    A test set is one fold. In cross-validation `train` and `test` hold the same rows, each with
    its own noise. A draw is one noisy copy of each, which all folds share.
    """

    train: NoisyRows
    y: Array
    test: NoisyRows
    y_test: Array
    folds: list[Fold]
    layout: FrameLayout | None = None  # when X is a data frame
    metric: ErrorMetric = ERROR_RATE
    scorer: Scorer = ACCURACY
    groups: Array | None = None  # (n,): a code for each training row
    has_given_groups: bool = True  # or else they are batches, which a model's own folds ignore

    @property
    def is_gaussian(self) -> bool:
        """Whether nothing but independent Gaussian noise moves either side."""
        return self.train.is_gaussian and self.test.is_gaussian

    @property
    def has_random_terms(self) -> bool:
        return self.train.has_random_terms or self.test.has_random_terms

    @property
    def leading(self) -> Metric:
        """The metric that results go by: the score if the user chose one, or else the error."""
        return self.scorer if self.scorer.is_chosen else self.metric

    @property
    def columns(self) -> list[Any] | None:
        return self.layout.columns if self.layout else None

    @property
    def scored(self) -> Array:
        """Index into `test` of every scored row, fold after fold."""
        return np.concatenate([test for _, test in self.folds])

    def feature_names(self, given: Sequence[str] | None = None) -> tuple[str, ...]:
        """The names that a user has `given`, or else the columns, or else "x0", "x1" and so on."""
        d = self.train.X.shape[1]
        names = (self.columns or [f"x{i}" for i in range(d)]) if given is None else given
        if isinstance(names, str) or not isinstance(names, Sized) or len(names) != d:
            raise ValueError(
                f"feature_names must be a list of {d} names, one for each feature of X"
            )
        return tuple(map(str, names))

    def labels_of(self, rows: Array) -> tuple[Array, Array | None, Array]:
        """Some training rows' labels, groups and places in X, as a refitter takes them."""
        groups = self.groups[rows] if self.groups is not None and self.has_given_groups else None
        return self.y[rows], groups, rows

    def by_row(self, losses: Array) -> Array:
        """Each test row's error, from losses that line up with `scored`; NaN if never scored."""
        counts = np.bincount(self.scored, minlength=len(self.test))
        totals = np.bincount(self.scored, weights=losses, minlength=len(self.test))
        means = np.divide(totals, counts, out=np.full(len(counts), np.nan), where=counts > 0)
        return self.metric.in_units(means)

    def recorded_rows(self, noise: NoiseLike, name: str) -> NoisyRows:
        """The training rows with the Gaussian `noise` that they hold, from the argument `name`."""
        return with_noise(self.train.X, noise, name, self.layout).require_gaussian(name)

    def with_recorded(self, rows: NoisyRows) -> "Problem":
        """The same folds on `rows`, whose noise is in them already: it is not to be drawn again."""
        return replace(self, train=rows, test=rows)

    def require_gaussian(self) -> "Problem":
        """This problem, or an error that names its noise of any other kind."""
        self.train.require_gaussian("train_noise")
        self.test.require_gaussian("test_noise")
        return self

    def scale_noise(self, factor: float | Array) -> "Problem":
        """Multiply the noise's standard deviation by a number, or by one a feature."""
        return replace(
            self, train=self.train.scale_noise(factor), test=self.test.scale_noise(factor)
        )

    def draw(self, root: int, numbers: range) -> Draws:
        """The draws with these numbers under the seed `root`."""

        def copy(rows: NoisyRows, side: int, number: int) -> Array:
            noisy = rows.gaussian.sample(stream(root, side, number))
            if rows.is_gaussian:
                return noisy
            normals = draw_batches(stream(root, _BATCHES, number), 1, self.train, self.test)
            return (noisy[None] + rows.changes(normals, stream(root, _CUSTOM, side, number), 1))[0]

        def copies(rows: NoisyRows, side: int) -> Array:
            if rows.is_clean:
                return np.broadcast_to(rows.X, (len(numbers), *rows.X.shape))
            return np.stack([copy(rows, side, number) for number in numbers])

        return Draws(copies(self.train, _TRAIN), copies(self.test, _TEST))


def make_problem(
    X: ArrayLike,
    y: ArrayLike,
    model: Any = None,
    train_noise: NoiseLike = None,
    test_noise: NoiseLike = None,
    X_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    cv: Any = None,
    groups: ArrayLike | None = None,
    scoring: Any = None,
) -> Problem:
    """Check the arguments that the error functions share. With no `model`, y holds classes."""
    if (X_test is None) != (y_test is None):
        raise ValueError("X_test and y_test go together: give both, or neither to cross-validate")
    if X_test is not None and cv is not None:
        raise ValueError("cv and X_test are two ways to score: give only one")
    if model is not None:
        fitting.check_model(model)
    rows, test_rows, layout = read_rows(X, X_test)
    if model is None and layout and layout.has_text:
        raise ValueError("X has columns of text: encode them as numbers, as pd.get_dummies does")
    fitting.check_row_settings(model, len(rows))
    is_regressor = model is not None and fitting.is_regressor_of(model, rows, y, layout)
    metric = RMSE if is_regressor else ERROR_RATE
    labels, test_labels = _read_labels(metric, y, y_test, len(rows), len(test_rows))
    if layout:
        layout = replace(layout, quantities=fitting.find_quantities(model, rows, labels, layout))
    train = with_noise(rows, train_noise, "train_noise", layout)
    test = with_noise(test_rows, test_noise, "test_noise", layout)
    test = test.sharing_batches_with(train, "train_noise and test_noise")
    codes = as_groups(groups, len(rows))
    folds = [(np.arange(len(rows)), np.arange(len(test_rows)))]
    if y_test is None:
        if count := fold_count(cv):
            classes = None if is_regressor else labels
            codes = keep_batches_whole(_shared_batches(train, test), codes, classes, count)
        folds = make_folds(cv, rows, labels, codes, stratify=not is_regressor)
    scorer = read_scoring(scoring, labels, metric)
    problem = Problem(
        train, labels, test, test_labels, folds, layout, metric, scorer, codes, groups is not None
    )
    if scorer.is_chosen and not scorer.needs_estimator:
        _check_every_fold_has_a_score(problem, scoring)
    fitting.check_noise_suits(model, train, test, layout)
    warn_of_units(train, "train_noise", problem.columns)
    warn_of_units(NoisyRows(rows, test.typical_squares), "test_noise", problem.columns)
    return problem


def _read_labels(
    metric: ErrorMetric, y: ArrayLike, y_test: ArrayLike | None, n_rows: int, n_test: int
) -> tuple[Array, Array]:
    labels = metric.read_y(y, n_rows, "y")
    if len(np.unique(labels)) < 2:
        fault = "has only one class," if metric.has_classes else "is constant at"
        raise ValueError(f"y {fault} {labels[0].item()!r}: give rows of two values or more")
    if y_test is None:
        return labels, labels
    test_labels = metric.read_y(y_test, n_test, "y_test")
    if metric.has_classes and not set(test_labels.tolist()) & set(labels.tolist()):
        raise ValueError("y_test shares no label with y: write the classes alike in both")
    return labels, test_labels


def _shared_batches(train: NoisyRows, test: NoisyRows) -> list[Array]:
    """Each row's batch, for each term that moves several batches alike on both sides of a fold."""
    sources = {term.source for term in test.batches if term.loadings.any()}
    shared = (term for term in train.batches if term.source in sources and term.loadings.any())
    return [term.codes for term in shared if np.ptp(term.codes)]


def _check_every_fold_has_a_score(problem: Problem, scoring: Any) -> None:
    predicted = problem.metric.plausible_predictions(problem.y_test)
    for _, rows in problem.folds:
        y = problem.y_test[rows]
        if np.isnan(problem.scorer.score(y, predicted[rows], np.arange(len(y)))):
            raise ValueError(
                f"scoring={scoring!r} has no value on a fold whose scored rows all have y = "
                f"{y[0].item()!r}: use fewer or larger folds (cv), or another score"
            )


def warn_of_units(rows: NoisyRows, name: str, columns: list[Any] | None) -> None:
    """Warn if the noise in the argument `name` is so large that its units look wrong."""
    if rows.is_clean:
        return
    ratios = rows.noise_to_spread()
    worst = int(ratios.argmax())
    if ratios[worst] > _MAX_NOISE_RATIO:
        warnings.warn(
            f"{name} dwarfs the spread of feature {columns[worst] if columns else worst!r} "
            f"({ratios[worst]:.0f} times): noise is in the units of X, before any scaler",
            UnitsWarning,
            stacklevel=4,
        )

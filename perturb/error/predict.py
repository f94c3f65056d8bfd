"""The error that added noise costs, predicted from the kernel's moments."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr

from perturb._checks import Array, as_count
from perturb._parallel import one_blas_thread
from perturb._plotting import draw
from perturb._results import Tabular
from perturb.error.cavity.binary import CommonRandomNumbers
from perturb.error.cavity.diagnostics import failed_diagnostics
from perturb.error.cavity.equations import Sites
from perturb.error.cavity.fold import CavityFold
from perturb.error.cavity.options import CavityOptions
from perturb.error.folds import (
    MOST_MEAN_GRAM_ROWS,
    clean_figures,
    expected_figures,
    fit_clean_fold,
    predict_by_mean_gram,
)
from perturb.error.offsets import average_over_offsets
from perturb.error.plots import plot_chances, plot_row_errors
from perturb.error.problem import Problem, make_problem
from perturb.error.trial import mean_gamma
from perturb.models.adapters import describe
from perturb.models.description import KernelModel
from perturb.models.machine import vote
from perturb.models.preprocessing import UnsupportedModel
from perturb.models.refit import warn_of_offset
from perturb.models.solvers.base import is_svm
from perturb.noise import NoiseLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METHODS = ("auto", "cavity", "mean-gram")
_NO_FLUCTUATION = (
    "One SVM on the expected Gram matrix sees the noise's mean drift and none of its fluctuation, "
    "and often misses by several points: use method='auto'."
)
_UNFINISHED_FIT = (
    "An ordinary fit stopped short of the optimum, and the prediction describes the optimum: scale "
    "the features, lower C or tol, or raise max_iter."
)


@dataclass(frozen=True, eq=False)
class PredictedError(Tabular):
    """What `predict_error` expects. Errors are shares of wrong labels, or a regressor's RMSE.

    Attributes
    ----------
    error, spread : float
        The mean and the standard deviation of the error over noise draws.
    clean_error : float
        The error with no noise.
    score, clean_score : float
        What `scoring` gives with noise and without, as a mean over the folds. More is better.
    reliable : bool
        Whether `error` should be within 2 points of the measured error, or 4% of the RMSE.
    reasons : tuple of str
        Why not, in sentences.
    method : str
        "cavity" or "mean-gram".
    gamma, clean_gamma : float or None
        The mean gamma in force with noise and without, for a kernel that has one.
    per_sample, clean_per_sample, labels : arrays of shape (scored rows,)
        Each row's chance of being wrong with noise and without, and its label. The chances are NaN
        for a row that `cv` never scores. For a regressor, the row's root-mean-square error and its
        target.
    """

    error: float
    spread: float
    clean_error: float
    score: float
    clean_score: float
    reliable: bool
    reasons: tuple[str, ...]
    method: str
    gamma: float | None
    clean_gamma: float | None
    per_sample: Array = field(repr=False)
    clean_per_sample: Array = field(repr=False)
    labels: Array = field(repr=False)
    _by_mean_gram: Callable[[], "PredictedError"] | None = field(repr=False)
    _is_regression: bool = field(repr=False)

    @cached_property
    def drift_part(self) -> float:
        """The change in error that the Gram matrix's mean drift would cause alone.

        It is what `method="mean-gram"` predicts, and costs one fit a fold when first asked for.
        It is NaN for any model but an `SVC`, and under `BatchNoise` or `CustomNoise`.
        """
        if self._by_mean_gram is None:
            return math.nan
        drifted = self if self.method == "mean-gram" else self._by_mean_gram()
        return drifted.error - self.clean_error

    @property
    def fluctuation_part(self) -> float:
        """The rest of ``error - clean_error``, which the fluctuation about that mean causes."""
        return self.error - self.clean_error - self.drift_part

    def to_frame(self) -> pd.DataFrame:
        """Return one line for each scored row: row (its position), label, error and clean_error."""
        table = pd.DataFrame(
            {
                "row": np.arange(len(self.labels)),
                "label": self.labels,
                "error": self.per_sample,
                "clean_error": self.clean_per_sample,
            }
        )
        return table.dropna(subset="error")

    def fragile(self, count: int = 10, *, include_wrong: bool = False) -> pd.DataFrame:
        """The `count` rows most likely to be wrong under noise, the likeliest first.

        Rows that the clean model gets wrong already are left out, unless `include_wrong`. For a
        regressor they are the rows whose error rises most.
        """
        table = self.to_frame()
        if self._is_regression:
            rises = (table["error"] - table["clean_error"]).nlargest(as_count(count, "count"))
            return table.loc[rises.index].reset_index(drop=True)
        kept = (table["error"] > 0) & (include_wrong | (table["clean_error"] < 1))
        return table[kept].nlargest(as_count(count, "count"), "error").reset_index(drop=True)

    def by_class(self) -> pd.DataFrame:
        """Each class's number of scored rows, and its error with noise and without."""
        if self._is_regression:
            raise ValueError("a regressor has no classes: to_frame() gives each row's error")
        return (
            self.to_frame()
            .groupby("label", as_index=False)
            .agg(rows=("row", "size"), error=("error", "mean"), clean_error=("clean_error", "mean"))
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the rows' chances of being wrong, the likeliest first, or a regressor's errors."""
        plot = plot_row_errors if self._is_regression else plot_chances
        return draw(plot, ax, self.to_frame())


def predict_error(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    train_noise: NoiseLike = None,
    test_noise: NoiseLike = None,
    X_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    cv: Any = None,
    groups: ArrayLike | None = None,
    scoring: Any = None,
    method: str = "auto",
) -> PredictedError:
    """Predict what `measure_error` would find, from the kernel's moments and with no refits.

    The answer is deterministic, and an approximation: check `.reliable`. `BatchNoise` and
    `CustomNoise` are averaged over 24 to 128 fixed draws, and on training rows each needs a fit.

    Parameters
    ----------
    model : estimator, or a Pipeline that ends in one
        `SVC`, `LinearSVC`, `LogisticRegression`, `SVR`, `Ridge`, `KernelRidge` or
        `GaussianProcessRegressor`, with the kernel "linear", "rbf", "poly" or any perturb kernel.
        Scalers, `PCA` and fixed linear maps may come before it. It need not be fitted.
    X, y : arrays of shape (n, d) and (n,)
        The rows, which are taken as the truth, and their labels or targets.
    train_noise, test_noise : noise, float or None
        Noise on the training rows and on the scored rows, in the units of `X`: `GaussianNoise`,
        `Bias`, `BatchNoise`, `CustomNoise` or a sum of them. A number is a std.
    X_test, y_test : arrays of shape (m, d) and (m,), optional
        Rows to score. Without them, the rows of `X` are scored by cross-validation.
    cv : int, splitter or iterable of (train, test) indices, optional
        By default, 5 shuffled folds, stratified for a classifier.
    groups, scoring
        As in `measure_error`. A scorer that needs probabilities or the estimator is refused.
    method : {"auto", "cavity", "mean-gram"}
        "auto" is the best there is, which is "cavity". "mean-gram" fits one `SVC` on the expected
        Gram matrix, so it sees the mean drift and none of the fluctuation.

    Returns
    -------
    PredictedError
        The expected error, whether to trust it, and each row's chance of being wrong.
    """
    problem = make_problem(
        X,
        y,
        model=model,
        train_noise=train_noise,
        test_noise=test_noise,
        X_test=X_test,
        y_test=y_test,
        cv=cv,
        groups=groups,
        scoring=scoring,
    )
    # `drift_part` is computed later, so it needs rows that the caller cannot change.
    return predict_problem(model, deepcopy(problem), method=method)


def predict_problem(model: Any, problem: Problem, *, method: str = "auto") -> PredictedError:
    """`predict_error` for arguments that have been checked."""
    _check_method(method, problem)
    predictor = Predictor(model, problem)
    if problem.is_gaussian:
        return predictor.predict(problem, method=method)

    def predict(moved: Problem) -> PredictedError:
        # The cavity method reads the test rows afresh, so for it only training rows need a new fit.
        needs_fit = not (problem.train.is_gaussian and problem.has_random_terms)
        return (Predictor(model, moved) if needs_fit else predictor).predict(moved, method=method)

    return average_over_offsets(problem, predict, predictor.predict(problem.scale_noise(0)))


class Predictor:
    """Fits the clean model once a fold. Problems passed later may differ only in their noise."""

    def __init__(self, model: Any, problem: Problem, options: CavityOptions | None = None) -> None:
        self._model, self._options = (
            describe_predictable(model, problem),
            options or CavityOptions(),
        )
        with one_blas_thread():
            self.folds = [fit_clean_fold(self._model, problem, *fold) for fold in problem.folds]
        warn_of_offset(fold.fit for fold in self.folds)
        self._starts: list[list[Sites]] = [[] for _ in self.folds]

    def predict(
        self, problem: Problem, *, method: str = "auto", remember: bool = False
    ) -> PredictedError:
        """Predict the error. With `remember`, later predictions start from this one's solution."""
        _check_method(method, problem)
        if method == "mean-gram" and not is_svm(self._model):
            raise ValueError("method='mean-gram' is for an SVC alone: use method='auto'")
        folds, pairs = self._with_noise(problem), []
        with one_blas_thread():
            if method == "mean-gram":
                predictions = [predict_by_mean_gram(f.clean, f.inputs, f.test) for f in folds]
            else:
                outcomes = list(map(CavityFold.predict, folds, self._starts))
                predictions = [outcome.prediction for outcome in outcomes]
                pairs = [pair for outcome in outcomes for pair in outcome.diagnostics]
                if remember:
                    self._starts = [outcome.sites for outcome in outcomes]

        noisy = expected_figures(problem, self.folds, predictions)
        clean = clean_figures(problem, self.folds)

        if problem.is_regression:  # 4% of the RMSE is held to be as much as 2 points
            spread, rise = noisy.spread / (2 * noisy.error + 1e-300), 0.0
        else:
            spread, rise = noisy.spread, noisy.error - clean.error
        reasons = failed_diagnostics(pairs, self.folds, folds[0].inputs, spread, rise)
        if self._model.preprocessing:
            reasons += self._model.preprocessing.doubts(problem.train[self.folds[0].listed])
        if method == "mean-gram" and not (problem.train.is_clean and problem.test.is_clean):
            reasons.append(_NO_FLUCTUATION)
        is_finished = self._is_at_optimum(problem) and all(p.converged for p in predictions)
        if not (is_finished or problem.train.is_clean):
            reasons.append(_UNFINISHED_FIT)
        by_mean_gram = partial(self.predict, problem, method="mean-gram")
        return PredictedError(
            error=noisy.error,
            spread=noisy.spread,
            clean_error=clean.error,
            score=noisy.score,
            clean_score=clean.score,
            reliable=not reasons,
            reasons=tuple(reasons),
            method="mean-gram" if method == "mean-gram" else "cavity",
            gamma=mean_gamma([fold.inputs.gamma for fold in folds]),
            clean_gamma=mean_gamma([fold.machine.gamma for fold in self.folds]),
            per_sample=problem.by_row(noisy.losses),
            clean_per_sample=problem.by_row(clean.losses),
            labels=problem.y_test.copy(),
            _by_mean_gram=by_mean_gram if is_svm(self._model) else None,
            _is_regression=problem.is_regression,
        )

    def fitted_error(self, problem: Problem) -> float:
        """The error on the very noisy rows that an SVM is fitted on, for one two-class fold."""
        (fold,), (start,) = self._with_noise(problem), self._starts
        if problem.train.is_clean:
            return float(np.mean(vote(fold.clean.train_scores, 2) != fold.clean.targets.codes))
        with one_blas_thread():
            solved = fold.solve(0, *start)
        # A fitted row is wrong if it falls short of 0 even with its dual at the bound.
        cavity = solved.solution.field
        beyond_help = cavity.shortfall - 1 - solved.problem.costs * cavity.susceptibility
        return float(ndtr(beyond_help / cavity.sd).mean())

    def _with_noise(self, problem: Problem) -> list[CavityFold]:
        by_fold = [fold.inputs(problem.train) for fold in self.folds]
        common = CommonRandomNumbers(
            problem,
            n_classes=max(fold.machine.n_classes for fold in self.folds),
            width=max(inputs.rows.X.shape[1] for inputs in by_fold),
        )
        keeps_values = problem.scorer.needs_values
        return [
            CavityFold(
                clean=fold,
                inputs=inputs,
                train=problem.train,
                test=problem.test[fold.test],
                common=common,
                options=self._options,
                keeps_values=keeps_values,
            )
            for fold, inputs in zip(self.folds, by_fold, strict=True)
        ]

    def _is_at_optimum(self, problem: Problem) -> bool:
        # SVR's tolerance is in the units of y. The other regressors are solved exactly.
        unit = problem.y.std() if problem.is_regression and self._model.loss.saturates else 1.0
        is_tight = self._model.tol <= 0.1 * unit
        return is_tight and all(fold.machine.converged for fold in self.folds)


def describe_predictable(model: Any, problem: Problem) -> KernelModel:
    """Describe a model whose error on `problem` can be predicted, or raise `UnsupportedModel`."""
    described = describe(model, problem.layout)
    if described.takes_two_classes and len(np.unique(problem.y)) > 2:
        raise UnsupportedModel(
            f"{type(described.estimator).__name__} is predicted for two classes only, as with more "
            "it does not fit them a pair at a time. SVC(kernel='linear') does"
        )
    if problem.scorer.needs_estimator:
        raise UnsupportedModel("scoring needs probabilities or a fitted estimator")
    described.expected_map(problem.train.gaussian[problem.folds[0][0]])  # refuses the nonlinear
    return described


def _check_method(method: object, problem: Problem) -> None:
    """Refuse a method that is unknown, or that cannot take so many rows."""
    if not isinstance(method, str) or method not in _METHODS:
        raise ValueError(f"method must be 'auto', 'cavity' or 'mean-gram', not {method!r}")
    if method == "mean-gram" and problem.has_random_terms:
        raise ValueError("method='mean-gram' takes no BatchNoise or CustomNoise: use method='auto'")
    rows = max(len(train) for train, _ in problem.folds)
    if method == "mean-gram" and rows > MOST_MEAN_GRAM_ROWS and problem.train.var.any():
        raise ValueError(
            f"method='mean-gram', which also gives drift_part, holds a whole Gram matrix and takes "
            f"at most {MOST_MEAN_GRAM_ROWS:,} training rows, not {rows:,}: use fewer rows, or the "
            "error of method='auto' alone"
        )

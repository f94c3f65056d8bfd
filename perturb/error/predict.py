"""The error that added noise costs: predicted from the kernel's moments, or else by refits."""

import math
import warnings
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perturb._checks import as_count
from perturb._plotting import GREY, VERMILION, Axes, draw, percent
from perturb.error.cavity.response import MeanGramObstacle, PredictedResponse
from perturb.error.choice import Choice, check_method
from perturb.error.measure import ErrorEstimate
from perturb.error.problem import make_problem
from perturb.noise import NoiseLike

METHODS = ("auto", "cavity", "mean-gram")
_MIN_PLOTTED_CHANCE, _MIN_PLOTTED_ROWS = 0.005, 20


@dataclass(frozen=True, eq=False)
class PredictedError(ErrorEstimate):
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
        Whether `error` should be within 2 points of the measured error, or 4% of the RMSE. By
        default it is false only where refits too cannot give that.
    reasons : tuple of str
        Why not, in sentences.
    method : str
        "cavity" or "mean-gram" if the figures are predicted, and "refit" if they are measured.
    draws : int or None
        The number of seeded draws behind measured figures.
    why_not_predicted : str or None
        Why the figures had to be measured, in sentences.
    gamma, clean_gamma : float or None
        The mean gamma in force with noise and without, for a kernel that has one.
    per_sample, clean_per_sample, labels : arrays of shape (scored rows,)
        Each row's chance of being wrong with noise and without, and its label. The chances are NaN
        for a row that `cv` never scores. For a regressor, the row's root-mean-square error and its
        target.
    """

    reliable: bool
    reasons: tuple[str, ...]
    method: str
    draws: int | None
    why_not_predicted: str | None
    _predicted: PredictedResponse = field(repr=False)

    @property
    def drift_part(self) -> float:
        """The change in error that the Gram matrix's mean drift would cause alone.

        It is what `method="mean-gram"` predicts, and costs one fit a fold when first asked for.
        It is NaN for any model but an `SVC`, after a step that is not linear on the noisy rows,
        under `BatchNoise` or `CustomNoise`, and, with a warning, past 12,000 noisy training rows.
        """
        if obstacle := self._predicted.mean_gram_obstacle:
            if obstacle is MeanGramObstacle.SIZE:
                warnings.warn(f"drift_part is NaN: its fit {obstacle}", stacklevel=2)
            return math.nan
        return self._predicted.by_mean_gram.error - self.clean_error

    @property
    def fluctuation_part(self) -> float:
        """``error - clean_error - drift_part``, which the fluctuation about that mean causes."""
        return self.error - self.clean_error - self.drift_part

    def to_frame(self) -> pd.DataFrame:
        """Return one line for each scored row: row (its position), label, error and clean_error."""
        return super().to_frame().dropna(subset="error")

    def fragile(self, count: int = 10, *, include_wrong: bool = False) -> pd.DataFrame:
        """The `count` rows most likely to be wrong under noise, the likeliest first.

        Rows that the clean model gets wrong already are left out, unless `include_wrong`. For a
        regressor they are the rows whose error rises most.
        """
        table = self.to_frame()
        if not self._metric.has_classes:
            rises = (table["error"] - table["clean_error"]).nlargest(as_count(count, "count"))
            return table.loc[rises.index].reset_index(drop=True)
        kept = (table["error"] > 0) & (include_wrong | (table["clean_error"] < 1))
        return table[kept].nlargest(as_count(count, "count"), "error").reset_index(drop=True)

    def by_class(self) -> pd.DataFrame:
        """Each class's number of scored rows, and its error with noise and without."""
        if not self._metric.has_classes:
            raise ValueError("a regressor has no classes: to_frame() gives each row's error")
        return (
            self.to_frame()
            .groupby("label", as_index=False)
            .agg(rows=("row", "size"), error=("error", "mean"), clean_error=("clean_error", "mean"))
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the rows' chances of being wrong, the likeliest first, or a regressor's errors."""
        plot = _plot_chances if self._metric.has_classes else plot_row_errors
        return draw(plot, ax, self.to_frame())


def _plot_chances(ax: "Axes", frame: pd.DataFrame) -> None:
    ranked = frame.sort_values("error", ascending=False, kind="stable")
    notable = (ranked["error"] >= _MIN_PLOTTED_CHANCE) | (ranked["clean_error"] > 0)
    shown = ranked.head(max(int(np.flatnonzero(notable).max(initial=0)) + 1, _MIN_PLOTTED_ROWS))
    ranks, was_wrong = np.arange(1, len(shown) + 1), shown["clean_error"].to_numpy() > 0.5
    for chosen, colour, marker, label in (
        (~was_wrong, VERMILION, "o", "right with no added noise"),
        (was_wrong, GREY, "x", "wrong with no added noise"),
    ):
        ax.plot(ranks[chosen], shown["error"][chosen], marker, color=colour, ms=4, label=label)
    ax.set_xlabel(f"the {len(shown):,} most fragile of {len(frame):,} rows")
    ax.set(ylabel="predicted chance of being wrong", ylim=(-0.03, 1.03))
    ax.yaxis.set_major_formatter(percent())
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False)


def plot_row_errors(ax: "Axes", frame: pd.DataFrame) -> None:
    """A regressor's error on each row against its target, from `PredictedError.to_frame()`."""
    ax.vlines(frame["label"], frame["clean_error"], frame["error"], color=GREY, linewidth=0.5)
    ax.plot(frame["label"], frame["clean_error"], "x", color=GREY, ms=3, label="without noise")
    ax.plot(frame["label"], frame["error"], "o", color=VERMILION, ms=3, label="with noise")
    ax.set(xlabel="the row's target", ylabel="its root-mean-square error", ylim=(0, None))
    ax.legend(frameon=False)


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
    """Predict what `measure_error` would find, from the kernel's moments where that is reliable.

    Elsewhere, and where refitting is much quicker, seeded refits give the answer: `.method` says
    which. Either way the same arguments give the same answer.

    Parameters
    ----------
    model : estimator, or a Pipeline that ends in one
        `SVC`, `LinearSVC`, `LogisticRegression`, `SVR`, `Ridge`, `KernelRidge` or
        `GaussianProcessRegressor`, with the kernel "linear", "rbf", "poly" or any perturb kernel.
        Scalers, `PCA` and fixed linear maps may come before it. It need not be fitted.
    X, y, train_noise, test_noise, X_test, y_test, cv, groups, scoring
        As in `measure_error`. A scorer that needs probabilities or the estimator is refused.
    method : {"auto", "cavity", "mean-gram"}
        "auto" chooses as above. "cavity" forces the theory, which takes no `BatchNoise` or
        `CustomNoise`: check `.reliable`. "mean-gram" fits one `SVC` on the expected Gram matrix, so
        it sees the mean drift and none of the fluctuation.

    Returns
    -------
    PredictedError
        The expected error, how it was found, and each row's chance of being wrong.
    """
    problem = make_problem(
        X, y, model, train_noise, test_noise, X_test, y_test, cv, groups, scoring
    )
    # `drift_part` is computed later, so it needs rows that the caller cannot change.
    choice = Choice(model, deepcopy(problem), check_method(method, problem, METHODS))
    predicted = choice.predicted  # which refuses a model that the theory does not take
    found, why_not = choice.predict_stated()
    response, noisy = (predicted, found) if found else (choice.refitted, choice.refitted_outcome())
    return PredictedError._of(
        response,
        noisy,
        reliable=not noisy.reasons,
        reasons=noisy.reasons,
        method=response.method if method == "auto" else method,
        draws=response.draws,
        why_not_predicted=why_not,
        _predicted=predicted,
    )

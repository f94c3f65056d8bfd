"""The error that noise costs, measured by refitting on noisy draws."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perturb._checks import Array
from perturb._parallel import Seed, root_seed
from perturb._plotting import BLUE, GREY, Axes, draw, percent
from perturb._results import Tabular
from perturb.error.metrics import ErrorMetric
from perturb.error.problem import make_problem
from perturb.error.response import Outcome, RefittedResponse, Response, mean_and_spread, read_draws
from perturb.error.trial import warn_of_unconverged
from perturb.noise import NoiseLike


@dataclass(frozen=True, eq=False)
class ErrorEstimate(Tabular):
    """What a measured and a predicted error both hold."""

    error: float
    spread: float
    clean_error: float
    score: float
    clean_score: float
    gamma: float | None
    clean_gamma: float | None
    per_sample: Array = field(repr=False)
    clean_per_sample: Array = field(repr=False)
    labels: Array = field(repr=False)
    _metric: ErrorMetric = field(repr=False)

    @classmethod
    def _of(cls, response: Response, noisy: Outcome, **others: Any) -> Self:
        return cls(
            error=noisy.error,
            spread=noisy.spread,
            clean_error=response.clean.error,
            score=noisy.score,
            clean_score=response.clean.score,
            gamma=noisy.gamma,
            clean_gamma=response.clean.gamma,
            per_sample=noisy.per_sample,
            clean_per_sample=response.clean.per_sample,
            labels=response.problem.y_test.copy(),
            _metric=response.problem.metric,
            **others,
        )

    def to_frame(self) -> pd.DataFrame:
        """Return one line for each scored row: row (its position), label, error and clean_error."""
        rows = {"row": np.arange(len(self.labels)), "label": self.labels}
        return pd.DataFrame(rows).assign(error=self.per_sample, clean_error=self.clean_per_sample)


@dataclass(frozen=True, eq=False)
class MeasuredError(ErrorEstimate):
    """What `measure_error` found. Errors are shares of wrong labels, or a regressor's RMSE.

    Attributes
    ----------
    error, stderr, spread : float
        The mean over draws, its standard error, and the standard deviation over draws. They
        describe the noise alone: the rows and folds are fixed.
    clean_error : float
        The error with no noise.
    score, clean_score : float
        What `scoring` gives with noise and without, as a mean over the folds. More is better.
    score_stderr : float
        The standard error of `score`.
    flip_rate : float
        The share of predictions that differ from the clean model's on clean rows. NaN for a
        regressor.
    angle : float
        The mean angle, in degrees, between the clean and a draw's decision values on the scored
        rows. NaN for a classifier that has neither decision values nor probabilities.
    gamma, clean_gamma : float or None
        The mean gamma in force in the noisy and the clean fits of an `SVC` that has one.
        None if the solver is "plain".
    solver : str
        What refitted the model: "interior-point" (linear), "batched-smo" (compiled, for any
        kernel), "libsvm", or "plain" for the model's own `fit`. libsvm redoes any fit that the
        first two cannot finish, or whose intercept is not unique.
    unconverged : int
        The fits that stopped before converging, and are scored as they stood. Where a trial fit
        stops short of the optimum and reports success, all fits to such rows are counted.
    draw_errors, draw_scores : arrays of shape (draws,)
        The error and the score of each draw.
    per_sample, clean_per_sample, labels : arrays of shape (scored rows,)
        How often each row was wrong with noise and without (NaN if never scored), and its label.
        For a regressor, the row's root-mean-square error and its target.
    """

    stderr: float
    score_stderr: float
    flip_rate: float
    angle: float
    solver: str
    unconverged: int
    draw_errors: Array = field(repr=False)
    draw_scores: Array = field(repr=False)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the share of the draws with at most each error, beside the clean error."""
        return draw(self._plot, ax)

    def _plot(self, ax: "Axes") -> None:
        ax.ecdf(self.draw_errors, color=BLUE, label="noisy draws")
        ax.axvline(self.clean_error, color=GREY, linestyle="--", label="clean error")
        ax.set(xlabel=self._metric.heading, ylabel="Share of draws with at most this error")
        if self._metric.is_share:
            ax.xaxis.set_major_formatter(percent())
        ax.yaxis.set_major_formatter(percent())
        ax.legend(frameon=False)


def measure_error(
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
    draws: int = 100,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> MeasuredError:
    """Clone `model`, fit it on each noisy draw of the rows, and score it.

    Parameters
    ----------
    model : classifier or regressor
        An `SVC` or `SVR`, alone or at the end of a pipeline, is refitted by a fast route to the
        same optimum. Any other scikit-learn model, a search included, is cloned and fitted.
    X, y : arrays of shape (n, d) and (n,)
        The rows, which are taken as the truth, and their labels or targets.
    train_noise, test_noise : noise, float or None
        Noise on the training rows and on the scored rows, in the units of `X`: `GaussianNoise`,
        `Bias`, `BatchNoise`, `CustomNoise` or a sum of them. A number is a std.
    X_test, y_test : arrays of shape (m, d) and (m,), optional
        Rows to score. Without them, the rows of `X` are scored by cross-validation.
    cv : int, splitter or iterable of (train, test) indices, optional
        By default, 5 shuffled folds, stratified for a classifier. All folds share each draw.
    groups : array of shape (n,), optional
        Names each row's group, such as its patient. The default folds keep each group together.
    scoring : str or scorer, optional
        Gives `.score`: one of scikit-learn's names, "specificity", or a scorer. By default it is
        accuracy, or R².
    draws : int
        The number of noisy copies of the table. The standard error falls with its square root.
    rng : int, Generator or None
        Drives only the noise. A seed gives the same draws on any number of jobs.
    n_jobs : int, optional
        As in joblib.

    Returns
    -------
    MeasuredError
        The mean error over the draws, with its standard error, and each row's share in it.
    """
    problem = make_problem(
        X, y, model, train_noise, test_noise, X_test, y_test, cv, groups, scoring
    )
    draws, seed = read_draws(draws), root_seed(rng)
    return measure(RefittedResponse.of(model, problem, draws, seed, n_jobs))


def measure(response: RefittedResponse) -> MeasuredError:
    """What refits find under the noise as stated."""
    noisy, root = response.stated, math.sqrt(response.draws)
    assert noisy.refits is not None
    warn_of_unconverged(response.unconverged(noisy))
    return MeasuredError._of(
        response,
        noisy,
        stderr=noisy.spread / root,
        score_stderr=mean_and_spread(noisy.scores.scores)[1] / root,
        flip_rate=response.flip_rate(noisy) if response.problem.metric.has_classes else math.nan,
        angle=float(noisy.scores.angles.mean()),
        solver=str(noisy.refits.refitter.solver or "plain"),
        unconverged=response.unconverged(noisy),
        draw_errors=noisy.scores.totals,
        draw_scores=noisy.scores.scores,
    )

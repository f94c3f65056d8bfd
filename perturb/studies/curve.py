"""The link, level by level: Gram drift, measured error and predicted error."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perturb._checks import Array, as_floats
from perturb._parallel import Seed, count_jobs, root_seed, run_tasks
from perturb._plotting import Axes, draw
from perturb._results import Tabular
from perturb.error.cavity.diagnostics import has_linear_steps
from perturb.error.choice import Choice, check_method, why_not_predicted
from perturb.error.measure import measure
from perturb.error.metrics import Metric
from perturb.error.predict import METHODS
from perturb.error.problem import Problem, make_problem
from perturb.error.response import RefittedResponse, check_level, read_draws
from perturb.models.description import KernelModel
from perturb.moments.drift import GramDrift, drift_of, sampled_drift_of
from perturb.noise import NoiseLike, NoisyRows
from perturb.studies.plots import plot_change_against_drift, plot_errors
from perturb.studies.run import Run

MAX_LEVELS = 1000
DRIFT_DRAWS = 32
_DRAWS_A_TASK = 50  # the most that `measure_error` gives to one job
_PREDICTING = 0.4  # of the progress bar
_COLUMNS = [
    *("level", "drift", "bias", "fluctuation", "clean_error"),
    *("measured", "stderr", "spread", "low", "high", "flip_rate", "angle", "gamma", "unconverged"),
    *("predicted", "gap", "predicted_spread", "reliable", "reasons"),
    *("mean_gram", "from_mean_drift", "from_fluctuation"),
    *("clean_score", "measured_score", "score_stderr", "score_low", "score_high"),
    *("predicted_score", "method", "why_not_predicted"),
]


def column(name: str) -> Any:
    """A result's attribute that gives one column of its `_table`."""
    return property(lambda result: result._table[name].to_numpy(copy=True))


@dataclass(frozen=True, eq=False, repr=False)
class NoiseCurve(Tabular):
    """What `noise_curve` found.

    Attributes
    ----------
    levels, drift, measured, predicted, measured_score, predicted_score : arrays of shape (levels,)
        Columns of `to_frame`, which has the rest.
    metric : str
        What is plotted: "error", "RMSE", or the name of `scoring`, which is "score" for a scorer.
    why_not_predicted : str or None
        Why the curve is only measured, if it is. Its drift and predictions are then NaN.
    """

    _table: pd.DataFrame
    _metric: Metric
    why_not_predicted: str | None

    levels = column("level")
    drift = column("drift")
    measured = column("measured")
    predicted = column("predicted")
    measured_score = column("measured_score")
    predicted_score = column("predicted_score")

    @property
    def metric(self) -> str:
        return self._metric.name

    def to_frame(self) -> pd.DataFrame:
        """One line for each level. Errors are shares of wrong labels, or a regressor's RMSE.

        drift, bias, fluctuation
            `gram_drift`'s relative, bias and fluctuation, with the scaling and gamma in force. They
            are the training matrix's or, if only test rows are noisy, the test-by-training one's.
            Under noise that is not all `GaussianNoise` they are estimated from 32 draws, and after
            a step that is not linear on the noisy rows they are NaN.
        clean_error, measured, stderr, spread, flip_rate, angle, gamma, unconverged
            From `measure_error`. 90% of the draws' errors lie between low and high.
        predicted, predicted_spread, reliable, reasons, method, why_not_predicted
            From `predict_error`. gap is predicted minus measured. Where method is "refit" the
            measurement is the answer, and the predicted figures and gap are NaN. A level whose
            refits are those of an optimum that the model may never reach is not reliable.
        mean_gram, from_mean_drift, from_fluctuation
            The error of one SVM on the expected Gram matrix. It splits the predicted change in
            two: mean_gram minus clean_error, and the rest. It needs a whole matrix, so these are
            NaN past 12,000 noisy training rows, and for any model but an SVC.
        clean_score, measured_score, score_stderr, score_low, score_high, predicted_score
            The same for `scoring`, with scikit-learn's sign. By default it is accuracy, or R².
        """
        return self._table.copy()

    def plot(self, ax: "Axes | None" = None, *, against: str = "level") -> "Axes":
        """Draw the metric against "level", or its change against "drift"."""
        if against not in ("level", "drift"):
            raise ValueError(f"against must be 'level' or 'drift', not {against!r}")
        if against == "level":
            return draw(plot_errors, ax, self._table, metric=self._metric)
        if self.why_not_predicted:
            raise ValueError(f"there is no drift to plot against: {self.why_not_predicted}")
        return draw(plot_change_against_drift, ax, {"": self._table}, metric=self._metric)

    def __repr__(self) -> str:
        shown = ["level", "drift", "measured", "stderr", "predicted", "gap", "method", "reliable"]
        if self._metric.is_score:
            shown[2:-2] = ["measured_score", "score_stderr", "predicted_score"]
        title = "NoiseCurve" if self._metric.is_share else f"NoiseCurve of {self.metric}"
        table = self._table[shown]
        if self.why_not_predicted:
            title += f", by refits alone: {self.why_not_predicted}"
            table = table.dropna(axis="columns", how="all")
        return f"{title}\n{table.to_string(index=False, float_format='{:.4f}'.format)}"


def noise_curve(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    levels: ArrayLike,
    train_noise: NoiseLike = None,
    test_noise: NoiseLike = None,
    X_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    cv: Any = None,
    groups: ArrayLike | None = None,
    scoring: Any = None,
    method: str = "auto",
    draws: int = 100,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> NoiseCurve:
    """Predict and measure the error at several multiples of the noise.

    Parameters
    ----------
    model, X, y, train_noise, test_noise, X_test, y_test, cv, groups, scoring
        As in `measure_error`.
    levels : array of shape (levels,)
        Each multiplies the standard deviation of `train_noise` and `test_noise`, and any bias or
        custom draw. All levels rescale the same draws, so the curve is smooth.
    method : str
        As in `predict_error`, which chooses anew at each level. A model that it does not take is
        only measured, with a warning.
    draws, rng, n_jobs
        As in `measure_error`. Each level is refitted on that many draws.

    Returns
    -------
    NoiseCurve
        The Gram drift, and the measured and the predicted error, at each level.
    """
    if train_noise is None and test_noise is None:
        raise ValueError("levels multiply the noise, so give train_noise, test_noise or both")
    problem = make_problem(
        X, y, model, train_noise, test_noise, X_test, y_test, cv, groups, scoring
    )
    check_method(method, problem, METHODS)
    factors, draws = read_levels(levels, problem), read_draws(draws)
    obstacle = why_not_predicted(model, problem.scale_noise(max(factors)))
    if obstacle:
        warnings.warn(f"the curve is measured but not predicted: {obstacle}", stacklevel=2)
    seed = int(rng) if isinstance(rng, int | np.integer) else root_seed(rng)  # one for all levels
    run, asked = Run(seed, n_jobs), None if obstacle else method
    table, _ = sweep_levels(model, problem, factors, run, draws=draws, method=asked)
    return NoiseCurve(table, problem.leading.plain, obstacle)


def read_levels(levels: ArrayLike, problem: Problem) -> list[float]:
    """Check the multiples of a problem's noise."""
    factors = np.atleast_1d(as_floats(levels, "levels"))
    if factors.ndim != 1 or factors.size == 0 or factors.min() < 0:
        raise ValueError("levels must be a list of numbers from 0 up, such as [0, 0.5, 1, 2]")
    if factors.size > MAX_LEVELS:
        raise ValueError(f"levels may hold at most {MAX_LEVELS:,} numbers, not {factors.size:,}")
    check_level(problem, float(factors.max()), "levels= (--levels)")
    return list(map(float, factors))


def sweep_levels(
    model: Any,
    problem: Problem,
    levels: Sequence[float],
    run: Run,
    *,
    draws: int,
    method: str | None = "auto",
    title: str = "",
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table of `NoiseCurve`, and each scored row's errors at level 1 if that is among them.

    The predictions are one part of `run`, and each level's refits another, named after `title`.
    With no `method`, nothing is predicted.
    """
    distinct = list(dict.fromkeys(levels))
    predicted: list[dict[str, Any]] = [{}] * len(distinct)
    if method is not None:
        tasks = [(model, problem, level, method) for level in distinct]
        predict = partial(run_tasks, _predict_level, tasks, n_jobs=run.n_jobs)
        predicted = run.part(f"{title}: predicting {len(distinct)} levels", predict, _PREDICTING)
    measurements = {
        f"{title}: refitting at level {level!r}": partial(
            _measure_level, model, problem, level, draws, run.seed
        )
        for level in distinct
    }
    # The jobs share out the levels or each level's draws, whichever keeps more of them busy.
    length = 1.0 if method is None else 1 - _PREDICTING
    if min(count_jobs(run.n_jobs), sum(map(bool, distinct))) > max(draws / _DRAWS_A_TASK, 2):
        measured = run.parts_side_by_side(measurements, length)
    else:
        each, parts = length / len(measurements), measurements.items()
        measured = [run.part(name, partial(refit, run.n_jobs), each) for name, refit in parts]

    lines = {line["level"]: more | line for line, more in zip(measured, predicted, strict=True)}
    table = pd.DataFrame([lines[level] for level in levels], columns=_COLUMNS)
    table["gap"] = table.predicted - table.measured
    table["from_mean_drift"] = table.mean_gram - table.clean_error
    table["from_fluctuation"] = table.predicted.fillna(table.measured) - table.mean_gram
    stated = lines.get(1.0, {})
    return table, stated.get("by_row", {}) | stated.get("predicted_by_row", {})


def _measure_level(
    model: Any, problem: Problem, level: float, draws: int, seed: int, n_jobs: int | None = None
) -> dict[str, Any]:
    """A level's columns that come from refitting."""
    refits = RefittedResponse.of(model, problem.scale_noise(level), draws, root_seed(seed), n_jobs)
    found = measure(refits)
    line = {name: value for name, value in vars(found).items() if name in _COLUMNS}
    line["low"], line["high"] = np.quantile(found.draw_errors, [0.05, 0.95])
    line["score_low"], line["score_high"] = np.quantile(found.draw_scores, [0.05, 0.95])
    if reasons := refits.stated.reasons:
        line |= {"reliable": False, "reasons": " ".join(reasons)}
    if level == 1:
        line["by_row"] = {"measured": found.per_sample, "clean_error": found.clean_per_sample}
    return line | {"level": level, "measured": found.error, "measured_score": found.score}


def _predict_level(model: Any, problem: Problem, level: float, method: str) -> dict[str, Any]:
    """A level's columns that come from the kernel's moments."""
    choice = Choice(model, problem.scale_noise(level), method)
    theory, (outcome, why_not) = choice.predicted, choice.predict_stated()
    reasons = " ".join(outcome.reasons if outcome else ())
    line: dict[str, Any] = {"reliable": not reasons, "reasons": reasons}
    if not theory.mean_gram_obstacle:
        line["mean_gram"] = theory.by_mean_gram.error
    if has_linear_steps(choice.problem, theory.model):
        drift = _gram_drift(theory.model, choice.problem)
        line |= {"drift": drift.relative, "bias": drift.bias, "fluctuation": drift.fluctuation}
    if outcome is None:
        return line | {"method": "refit", "why_not_predicted": why_not}
    return line | {
        "method": theory.method if method == "auto" else method,
        "why_not_predicted": None,
        "predicted": outcome.error,
        "predicted_spread": outcome.spread,
        "predicted_score": outcome.score,
        "predicted_by_row": {"predicted": outcome.per_sample.round(6)} if level == 1 else {},
    }


def _gram_drift(model: KernelModel, problem: Problem) -> GramDrift:
    """Of the training matrix, or of the test-by-training one if only the test rows are noisy."""
    if not problem.is_gaussian:
        return sampled_drift_of(*drawn_inputs(model, problem))
    inputs = model.inputs(problem.train)
    rows = problem.test.mapped(inputs.affine) if inputs.rows.is_clean else inputs.rows
    return drift_of(inputs.expectations, rows, inputs.rows)


def drawn_inputs(
    model: KernelModel, problem: Problem
) -> tuple[Callable[[Array, Array], Array], Array, Array, Array, Array]:
    """The kernel in force, the rows and the columns of the matrix that drifts, and their draws."""
    drawn = problem.draw(0, range(DRIFT_DRAWS))
    # The scaling and gamma in force are taken from a few of the draws, pooled.
    inputs = model.inputs(NoisyRows.clean(np.concatenate(drawn.train[:4])))
    columns, column_draws = inputs.affine(problem.train.X), inputs.affine(drawn.train)
    rows, draws = columns, column_draws
    if problem.train.is_clean:
        rows, draws = inputs.affine(problem.test.X), inputs.affine(drawn.test)
    return inputs.expectations.value, rows, columns, draws, column_draws

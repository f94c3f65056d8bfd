"""`upgrade_gain` and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perturb._checks import Array, as_floats, is_reordered
from perturb._parallel import Seed, root_seed
from perturb._plotting import Axes, draw
from perturb._results import Tabular
from perturb.error.metrics import Metric
from perturb.error.problem import Problem, make_problem
from perturb.error.response import clear_winner
from perturb.error.trial import warn_of_unconverged
from perturb.noise import NoiseLike, NoisyRows, gaussian_rows
from perturb.studies.upgrade import diagnostics
from perturb.studies.upgrade.plots import plot_upgrade
from perturb.studies.upgrade.simulation import CHECK_DRAWS, CHECK_SCALES, DRAWS, Z_90, Simulation

MAX_SCALE = 1e6
FEATURE_DRAWS, MIN_FEATURE_DRAWS = 96, 4  # in all, and for each


@dataclass(frozen=True, eq=False)
class UpgradeGain(Tabular):
    """What `upgrade_gain` estimates. Errors are shares of wrong labels, or a regressor's RMSE.

    The true gain is the fall in the cross-validated error if the same objects were measured with
    the new error bars in place of the old, on average over the noise of both recordings.

    Attributes
    ----------
    error : float
        The cross-validated error of the rows as recorded.
    upgraded_error, gain : float
        The estimated error with the new error bars, and ``error - upgraded_error``. If `scoring`
        is given, every gain is a rise in that score instead: ``upgraded_score - score``.
    score, upgraded_score : float
        The same for `scoring`, which is accuracy or R² by default.
    metric : str
        What the gains are in: "error", "RMSE", or the name of `scoring` ("score" for a scorer).
    interval : tuple of float
        The low and high ends of a 90% interval for the true gain. It is approximate, takes
        the error bars as right, and is widened for the sampling error in `error`.
    upgraded_interval : tuple of float
        The same for `upgraded_error`, on average over the noise of the new recording.
    reliable, reasons : bool, tuple of str
        False, with sentences that say why, if noise dominates an upgraded feature, the estimators
        disagree, or the error bars exceed the spread that the data show.
    best_feature : str or None
        The feature that gains most alone. None unless it leads every other feature, and no
        upgrade at all, by more than the uncertainty.
    scale : array of shape (d,)
        Each feature's new error bars over its old.
    feature_names : tuple of str
        The names of the d features. A target with error bars comes last, and counts among them.
    feature_gains, feature_stderr : arrays of shape (d,)
        The gain if that feature alone had its new error bars, and its standard error. Both are
        exactly 0 if its error bars stay the same. Gains do not add up to `gain`.
    curve : data frame
        The error and the score, with the ends of their intervals, at some multiples of all the
        error bars. Where `measured` is false it is simulated.
    """

    error: float
    upgraded_error: float
    score: float
    upgraded_score: float
    metric: str
    gain: float
    interval: tuple[float, float]
    upgraded_interval: tuple[float, float]
    reliable: bool
    reasons: tuple[str, ...]
    best_feature: str | None
    scale: Array = field(repr=False)
    feature_names: tuple[str, ...] = field(repr=False)
    feature_gains: Array = field(repr=False)
    feature_stderr: Array = field(repr=False)
    curve: pd.DataFrame = field(repr=False)
    _metric: Metric = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """One line for each feature, in the order of X's columns, with its 90% interval.

        The columns are feature, scale, gain, low and high.
        """
        margins = Z_90 * self.feature_stderr
        return pd.DataFrame(
            {
                "feature": self.feature_names,
                "scale": self.scale,
                "gain": self.feature_gains,
                "low": self.feature_gains - margins,
                "high": self.feature_gains + margins,
            }
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the metric against the size of the error bars, on each side of the recorded ones."""
        upgraded = self.upgraded_score if self._metric.is_score else self.upgraded_error
        return draw(plot_upgrade, ax, self.curve, upgraded, self.reliable, self._metric)


def upgrade_gain(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    noise: NoiseLike,
    target_noise: NoiseLike = None,
    scale: ArrayLike = 0.5,
    cv: Any = None,
    groups: ArrayLike | None = None,
    scoring: Any = None,
    by_feature: bool = True,
    feature_names: Sequence[str] | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> UpgradeGain:
    """Estimate error(X) − error(X measured with `scale` times its error bars).

    `X` already holds its noise. The true rows are drawn by deconvolution and recorded anew, and
    the model is cross-validated on those recordings. The result is an approximation: check
    ``.reliable``. For noise that `X` does not hold yet, use `measure_error`.

    Parameters
    ----------
    model : classifier or regressor
        Any scikit-learn model or pipeline. It is refitted about 200 times in each fold, and
        4 more times for each noisy feature past 24.
    X, y : arrays of shape (n, d) and (n,)
        The rows as recorded, and their labels or targets.
    noise : GaussianNoise, float or array
        The recorded noise, in the units of `X`. A number or an array is a standard deviation.
    target_noise : float, array of shape (n,) or GaussianNoise, optional
        The recorded noise in a regressor's `y`. The target is then one more instrument, and the
        upgraded model is both fitted and scored on its upgraded values.
    scale : float or array of shape (d,)
        The new error bars over the old. 0 is a perfect instrument, and over 1 a worse one. An
        array leaves the target's as they are, unless it has one more entry for them.
    cv : int, splitter or iterable of (train, test) indices, optional
        By default, 5 shuffled folds, stratified for a classifier.
    groups, scoring
        As in `measure_error`. Groups stay together in the folds, but each row's noise is its own.
    by_feature : bool
        Whether to upgrade each feature alone too. If not, the features' gains are NaN.
    feature_names : sequence of d strings, optional
        By default a data frame's columns, or "x0", "x1" and so on.
    rng : int, Generator or None
        A seed gives the same result on any number of jobs, if the model's own fit is repeatable.
    n_jobs : int, optional
        As in joblib.

    Returns
    -------
    UpgradeGain
        The gain with its 90% interval, and what upgrading each feature alone would gain.
    """
    if noise is None:
        raise ValueError("noise must be the error bars that X holds, such as noise=0.3, not None")
    problem = make_problem(X, y, model=model, cv=cv, groups=groups, scoring=scoring)
    recorded = problem.recorded_rows(noise, "noise")
    return upgrade_problem(
        model,
        problem.with_recorded(recorded),
        target_noise=target_noise,
        target_name=str(getattr(y, "name", None) or "target"),
        scale=scale,
        by_feature=by_feature,
        feature_names=feature_names,
        rng=rng,
        n_jobs=n_jobs,
    )


def upgrade_problem(
    model: Any,
    problem: Problem,
    *,
    target_noise: NoiseLike = None,
    target_name: str = "target",
    scale: ArrayLike = 0.5,
    by_feature: bool = True,
    feature_names: Sequence[str] | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> UpgradeGain:
    """`upgrade_gain` for a problem whose training rows come with the noise that they hold."""
    names, rows = problem.feature_names(feature_names), problem.train
    if target_noise is not None:
        names, rows = (*names, target_name), _with_target(problem, target_noise)
    scales = _as_scales(scale, problem, len(names))
    of_error = Simulation(model, problem, rows, root_seed(rng), n_jobs)
    of_score = of_error.of_score()
    simulation = of_score if problem.leading.is_score else of_error
    noisy = rows.var.any(axis=0)
    changed = noisy & (scales != 1)

    (whole,) = simulation.gains([scales])
    labels = problem.y if problem.metric.has_classes else None
    reasons = diagnostics.overstated_error_bars(rows, labels, names)
    if not whole.measured:
        reasons += diagnostics.dominant_noise(simulation, changed, names)
        reasons += diagnostics.disagreements(simulation)
    gains, stderr = np.full((2, len(names)), np.nan)
    if by_feature:
        gains, stderr = _feature_gains(simulation, scales, changed)
    best = clear_winner(gains, Z_90 * stderr) if by_feature else None
    curve, shortfalls = (_curve(each, np.unique(scales[noisy])) for each in (of_error, of_score))
    scores = of_score.best - shortfalls[["error", "high", "low"]].to_numpy()
    curve[["score", "score_low", "score_high"]] = scores
    warn_of_unconverged(simulation.unconverged)

    error, score = of_error.recorded.error, of_error.recorded.score
    upgraded_error = error - of_error.gains([scales])[0].value
    upgraded_score = score + of_score.gains([scales])[0].value
    return UpgradeGain(
        error=error,
        upgraded_error=upgraded_error,
        score=score,
        upgraded_score=upgraded_score,
        metric=problem.leading.name,
        gain=upgraded_score - score if simulation is of_score else error - upgraded_error,
        interval=simulation.interval(scales),
        upgraded_interval=of_error.error_interval(scales),
        reliable=not reasons,
        reasons=tuple(reasons),
        best_feature=None if best is None else names[best],
        scale=scales,
        feature_names=names,
        feature_gains=gains,
        feature_stderr=stderr,
        curve=curve,
        _metric=problem.leading.plain,
    )


def _with_target(problem: Problem, noise: NoiseLike) -> NoisyRows:
    """The recorded rows, with the target and its noise as one more column."""
    if problem.metric.has_classes:
        raise ValueError("target_noise is for a regressor's target, and this model is a classifier")
    if np.ndim(noise) == 1:  # type: ignore[arg-type]
        noise = as_floats(noise, "target_noise")[:, None]  # type: ignore[arg-type]
    target = gaussian_rows(problem.y[:, None], noise, "target_noise")
    table = np.column_stack([problem.train.X, problem.y])
    is_target = np.arange(table.shape[1]) == problem.train.X.shape[1]
    return problem.train.widened(table, ~is_target).plus_noise(target.widened(table, is_target))


def _as_scales(scale: ArrayLike, problem: Problem, count: int) -> Array:
    d = problem.train.X.shape[1]
    if isinstance(scale, pd.Series) and is_reordered(list(scale.index[:d]), problem.columns):
        raise ValueError("scale names the features in another order than X: index it by X.columns")
    scales = as_floats(scale, "scale")
    if scales.shape not in ((), (d,), (count,)):
        raise ValueError(
            f"scale must be one number, or have shape ({d},) with one for each feature, not "
            f"{scales.shape}"
        )
    if not 0 <= scales.min() <= scales.max() <= MAX_SCALE:
        raise ValueError(
            f"scale is the new error bars over the old, so it must be from 0 (a perfect "
            f"instrument) to {MAX_SCALE:g}: 0.5 halves them"
        )
    return np.r_[scales, np.ones(count - len(scales))] if scales.ndim else np.full(count, scales)


def _feature_gains(simulation: Simulation, scales: Array, changed: Array) -> tuple[Array, Array]:
    draws = int(np.clip(FEATURE_DRAWS // max(changed.sum(), 1), MIN_FEATURE_DRAWS, DRAWS))
    alone = np.where(np.eye(len(scales), dtype=bool), scales, 1.0)
    values, stderr, _ = np.array(simulation.gains(list(alone), draws)).T
    if draws < DRAWS:  # a few draws can understate their spread, so none gets under the median
        stderr[changed] = np.maximum(stderr[changed], np.median(stderr[changed]))
    return values, stderr


def _curve(simulation: Simulation, asked: Array) -> pd.DataFrame:
    """The errors at some uniform scales, and at the one `asked` for if all features share it."""
    precise = [0.0, 1.0, *(asked.tolist() if len(asked) == 1 else [])]
    if not any(0 < scale < 1 for scale in precise):
        precise.append(0.5)
    draws = dict.fromkeys(CHECK_SCALES, CHECK_DRAWS) | dict.fromkeys(precise, DRAWS)
    lines = []
    for scale, count in sorted(draws.items()):
        (gain,), (least, most) = simulation.gains([scale], count), simulation.interval(scale, count)
        errors = simulation.recorded_error - np.array([gain.value, most, least])
        lines.append((scale, *errors.clip(0), gain.measured))
    return pd.DataFrame(lines, columns=["scale", "error", "low", "high", "measured"])

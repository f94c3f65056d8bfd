"""Statistics of a saved study. They are not stored, so that older results get them too."""

import math
from typing import Any, NamedTuple

import pandas as pd
from scipy.special import ndtri, stdtrit


class Estimate(NamedTuple):
    """A value and the ends of its interval."""

    value: float
    low: float
    high: float

    @classmethod
    def within(cls, value: float, margin: float) -> "Estimate":
        return cls(value, value - margin, value + margin)


def stated_line(model: dict[str, Any]) -> dict[str, Any]:
    """The line of a model's curve for the noise as stated."""
    return next(dict(line) for line in model["curve"] if line["level"] == 1)


def scored_rows(model: dict[str, Any]) -> pd.DataFrame:
    """The errors of each row that some fold scores, with the noise as stated."""
    return pd.DataFrame(model["rows"]).dropna(subset="measured")


def errors_by_class(model: dict[str, Any]) -> pd.DataFrame:
    """The rows and the errors of each class, with the noise as stated."""
    rows = scored_rows(model).astype({"label": str})
    groups = rows.groupby("label")
    errors = groups[rows.columns.intersection(["clean_error", "predicted", "measured"])].mean()
    return pd.concat([groups.size().rename("rows"), errors], axis=1).reset_index()


def detectable_change(stderr: float, draws: int) -> float:
    """t · stderr, the least change in error that Student's two-sided test finds at 5%."""
    return float(stdtrit(draws - 1, 0.975) * stderr)


def sampling_error(error: float, rows: int) -> float:
    """√(p (1 − p) / (rows + 4)), how much an error would vary with other rows.

    p is the error with two more rows wrong and two more right. That is Agresti and Coull's form,
    which does not vanish when no row is wrong.
    """
    share = (error * rows + 2) / (rows + 4)
    return math.sqrt(share * (1 - share) / (rows + 4))


def clustered_error(rows: pd.DataFrame, *, is_regression: bool) -> float:
    """The standard error, over other rows, of the error with the noise as stated."""
    return _stderr_of_mean(_influence(rows.measured, is_regression), rows)


def _influence(errors: pd.Series, is_regression: bool) -> pd.Series:
    """Each row's term in the error. An RMSE is made a mean by the delta method."""
    if not is_regression or not errors.any():
        return errors
    return errors**2 / (2 * math.sqrt((errors**2).mean()))


def _stderr_of_mean(terms: pd.Series, rows: pd.DataFrame) -> float:
    """√(G / (G − 1) Σ_g (Σ_{i in g} (l_i − mean l))²) / n, for G independent groups, or rows."""
    sums = (terms - terms.mean()).groupby(rows.get("group", rows.index)).sum()
    return math.sqrt(len(sums) / max(len(sums) - 1, 1) * (sums**2).sum()) / len(rows)


def _t_quantile(rows: pd.DataFrame, confidence: float) -> float:
    independent = rows.group.nunique() if "group" in rows else len(rows)
    return float(stdtrit(max(independent - 1, 1), (1 + confidence) / 2))


def share_interval(share: float, rows: float, confidence: float = 0.95) -> Estimate:
    """Wilson's interval for a share of so many independent rows."""
    weight = float(ndtri((1 + confidence) / 2)) ** 2 / rows
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Estimate(share, max(centre - margin, 0.0), min(centre + margin, 1.0))


def error_interval(
    error: float, rows: pd.DataFrame, column: str, *, is_regression: bool, confidence: float = 0.95
) -> Estimate:
    """Where `error` could lie with other rows, from each row's own error in `column`.

    A share has Wilson's interval, for as many independent rows as the groups are worth. The fitted
    models are taken as fixed, so it is approximate.
    """
    stderr = _stderr_of_mean(_influence(rows[column], is_regression), rows)
    if is_regression:
        margin = _t_quantile(rows, confidence) * stderr
        return Estimate(error, max(error - margin, 0.0), error + margin)
    worth: float = len(rows)
    if "group" in rows:
        has_spread = stderr > 0 and 0 < error < 1
        worth = min(worth, error * (1 - error) / stderr**2) if has_spread else rows.group.nunique()
    return share_interval(error, worth, confidence)


def rise_in_error(
    line: dict[str, Any], rows: pd.DataFrame, draws: int, *, is_regression: bool
) -> Estimate:
    """What the stated noise adds to the error, with a 95% interval over other draws and rows.

    The rows are paired with themselves. The two margins add in quadrature, which counts some of the
    draws' scatter twice, and so errs on the wide side.
    """
    of_rows = _paired_margin(rows, is_regression, 0.95)
    margin = math.hypot(of_rows, detectable_change(line["stderr"], draws))
    return Estimate.within(line["measured"] - line["clean_error"], margin)


def _paired_margin(rows: pd.DataFrame, is_regression: bool, confidence: float) -> float:
    rises = _influence(rows.measured, is_regression) - _influence(rows.clean_error, is_regression)
    stderr = _stderr_of_mean(rises, rows)
    if not is_regression:  # as if one row went each way: that none did proves little of others
        stderr = max(stderr, math.sqrt(2) / len(rows))
    return _t_quantile(rows, confidence) * stderr


def fall_in_score(line: dict[str, Any], draws: int) -> Estimate:
    """What added noise takes from the score on these rows, with a 95% interval over the draws."""
    margin = detectable_change(line["score_stderr"], draws)
    return Estimate.within(line["clean_score"] - line["measured_score"], margin)


def mean_score(line: dict[str, Any], draws: int) -> Estimate:
    """The score with added noise on these rows, with a 95% interval over the draws."""
    return Estimate.within(line["measured_score"], detectable_change(line["score_stderr"], draws))


def class_hurt_beyond(model: dict[str, Any], tolerance: float) -> pd.Series | None:
    """The line of `errors_by_class` that rises most, of those that clearly rise by over so much.

    Clearly means at 95% over other rows, with Bonferroni's allowance for the number of classes.
    """
    classes, rows = errors_by_class(model), scored_rows(model).astype({"label": str})
    confidence = 1 - 0.05 / len(classes)
    margins = [_paired_margin(members, False, confidence) for _, members in rows.groupby("label")]
    rises = classes.measured - classes.clean_error
    clear = rises[rises - margins > tolerance]
    return None if clear.empty else classes.loc[clear.idxmax()]


def tolerated_levels(curve: pd.DataFrame, tolerance: float, draws: int) -> tuple[float, float]:
    """The measured levels between which the metric comes to move by more than `tolerance`.

    Up to the first it is clearly within, and at the second clearly beyond, at 95% over the draws.
    The second is infinite if no level is. The curve has the metric under the error's names, signed
    so that more is worse.
    """
    noisy = curve[curve.level > 0].sort_values("level")
    costs, margins = noisy.measured - noisy.clean_error, detectable_change(1, draws) * noisy.stderr
    within = noisy.level[(costs + margins <= tolerance).cummin()]
    beyond = noisy.level[costs - margins > tolerance]
    return max(within, default=0.0), min(beyond, default=math.inf)


def binomial_error(chances: pd.Series, rows: pd.Series) -> pd.Series:
    """The standard deviation of the share of so many rows, if each has that chance."""
    return (chances * (1 - chances) / rows) ** 0.5


def expected_count(chances: pd.Series) -> Estimate:
    """How many of some independent events will happen, with a normal 95% range."""
    mean, margin = chances.sum(), ndtri(0.975) * math.sqrt((chances * (1 - chances)).sum())
    return Estimate(mean, max(mean - margin, 0.0), min(mean + margin, len(chances)))


def prediction_misses(predicted: pd.Series, measured: pd.Series) -> tuple[float, float]:
    """The mean and the largest size of the gaps."""
    misses = (predicted - measured).abs()
    return misses.mean(), misses.max()


def against_guessing(error: float, class_sizes: pd.Series) -> tuple[float, bool]:
    """The error of always guessing the largest class, and whether `error` is clearly below it.

    Clearly means by that guess's binomial standard error.
    """
    rows = class_sizes.sum()
    guess = 1 - class_sizes.max() / rows
    return guess, error <= guess - math.sqrt(guess * (1 - guess) / rows)

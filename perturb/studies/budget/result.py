"""What `noise_budget` returns."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from perturb._checks import Array, as_number
from perturb._parallel import run_tasks
from perturb._plotting import Axes, draw
from perturb._results import Tabular
from perturb.error.choice import Choice
from perturb.error.response import Outcome, Response, check_level
from perturb.studies.budget.levels import find_limit, noise_std
from perturb.studies.budget.plots import plot_budget
from perturb.studies.curve import column


@dataclass(frozen=True, eq=False)
class NoiseBudget(Tabular):
    """What `noise_budget` found. Errors are shares of wrong labels, or a regressor's RMSE.

    Attributes
    ----------
    method : str
        "cavity" if the figures are predicted, and "refit" if they are measured.
    draws : int or None
        The number of draws behind measured figures.
    why_not_predicted : str or None
        Why the figures had to be measured, unless refits were asked for.
    metric : str
        What the costs and the tolerance are in: "error", "RMSE", or the name of `scoring`, which is
        "score" for a scorer. A cost is a rise in error, or a fall in score.
    error, clean_error, score, clean_score : float
        With all of the added noise, and with none.
    costliest : str or None
        The feature whose cost is reliable, and above 0 and every other by twice the uncertainty.
    tolerance, largest_level : float or None
        `largest_level` times the noise's standard deviation is the most that keeps the metric
        within `tolerance` of its clean value. The level is infinite if noise of 16 times each
        noisy feature's spread stays within. None without a tolerance, as are the next five.
    level_method : str or None
        How that level was found. It is "refit" too where refits did not bear out a predicted one.
    level_error, level_score, level_uncertainty : float or None
        The error and the score at that level, and the standard error of the metric there.
    level_flip_rate : float or None
        The share of calls that differ from the clean ones at that level; NaN for a regressor.
        A prediction does not count a move from one wrong class to another.
    reliable, reasons : bool, tuple of str
        Whether everything behind these figures is reliable, and why not.
    feature_names : tuple of str
        The k features, or the k `feature_groups`.
    costs, uncertainties : arrays of shape (k,)
        How much worse the metric is with all of the added noise than with all but one feature's,
        and the standard error of that. Costs do not add up to the total, and one is negative
        where noise happens to help. The rows and folds are taken as fixed.
    alone, alone_uncertainties : arrays of shape (k,)
        How much worse than clean the metric is if only that feature is noisy.
    feature_reliable : array of shape (k,)
        Whether the predictions behind each feature's figures are reliable.
    solved : array of shape (k,)
        False where a line's figures are its estimated share of a pool of lesser features.
    """

    method: str
    draws: int | None
    why_not_predicted: str | None
    metric: str
    error: float
    clean_error: float
    score: float
    clean_score: float
    costliest: str | None
    tolerance: float | None
    largest_level: float | None
    level_method: str | None
    level_error: float | None
    level_score: float | None
    level_uncertainty: float | None
    level_flip_rate: float | None
    reliable: bool
    reasons: tuple[str, ...]
    feature_names: tuple[str, ...] = field(repr=False)
    _table: pd.DataFrame = field(repr=False)
    _choice: Choice = field(repr=False)
    _response: Response = field(repr=False)
    _members: Array = field(repr=False)  # (k, d): the features that each line stands for
    _at_level: Outcome | None = field(repr=False)

    costs, uncertainties = column("cost"), column("uncertainty")
    alone, alone_uncertainties = column("alone"), column("alone_uncertainty")
    feature_reliable, solved = column("reliable"), column("solved")

    def to_frame(self) -> pd.DataFrame:
        """One line for each feature, in the order of X's columns, or for each group of them.

        The columns are feature, cost, uncertainty, alone, alone_uncertainty, reliable and solved.
        """
        return self._table.copy()

    def by_class(self) -> pd.DataFrame:
        """Each class's scored rows, and its error: clean, as stated, and at the largest level."""
        response = self._response
        if not response.problem.metric.has_classes:
            raise ValueError("a regressor has no classes: level_error gives its RMSE")
        errors = {
            "clean_error": response.clean.per_sample,
            "error": response.reference.per_sample,
            "level_error": math.nan if self._at_level is None else self._at_level.per_sample,
        }
        rows = pd.DataFrame({"label": response.problem.y_test, **errors}).dropna(subset="error")
        means = {name: (name, "mean") for name in errors}
        return rows.groupby("label", as_index=False).agg(rows=("error", "size"), **means)

    def specification(self, *, others: float = 0.0, n_jobs: int | None = None) -> pd.DataFrame:
        """The most noise on each feature, or group, that keeps the metric within the tolerance.

        Each line spends the whole tolerance, so the lines do not hold together: for that, see
        `largest_level`. Each takes about ten predictions, or ten rounds of refits.

        Parameters
        ----------
        others : float
            Meanwhile every other feature has this multiple of its stated noise: 0 for none, 1 for
            the noise as stated.
        n_jobs : int, optional
            As in joblib.

        Returns
        -------
        DataFrame
            `largest_level` multiplies the line's stated noise, and `largest_std` is the
            root-mean-square noise that this gives, in the units of X. Both are infinite if 16 times
            the spread stays within, and NaN if the line has no noise to multiply or the others'
            noise alone passes the tolerance. `error`, `score`, the metric's `uncertainty` and
            `reliable` are those at that level. `method` says how the line was found: by default
            a predicted one that refits do not bear out is refitted.
        """
        if self.tolerance is None:
            raise ValueError("a specification needs a tolerance: give noise_budget tolerance=")
        response, held = self._response, as_number(others, "others", least=0)
        check_level(response.problem, held, "others=")
        std = noise_std(response.problem)
        tasks = [(self._choice, response, self.tolerance, mask, held) for mask in self._members]
        found = run_tasks(find_limit, tasks, n_jobs=n_jobs)
        lines = [
            {
                "feature": name,
                "largest_level": limit.level,
                "largest_std": limit.level * np.sqrt(np.mean(std[members] ** 2)),
                "error": limit.outcome.error,
                "score": limit.outcome.score,
                "uncertainty": limit.uncertainty,
                "reliable": not limit.outcome.reasons,
                "method": limit.method,
            }
            for name, members, limit in zip(self.feature_names, self._members, found, strict=True)
        ]
        return pd.DataFrame(lines)

    def plot(self, ax: "Axes | None" = None, *, ranked: bool | None = None) -> "Axes":
        """Draw the costliest features if `ranked`, or else all of them along their own axis.

        By default a table of up to 30 features is ranked. The axis is the number in each name, such
        as a wavelength, if every name has one, and otherwise the order of the columns.
        """
        metric = self._response.problem.leading
        return draw(plot_budget, ax, self.to_frame(), metric, self.draws is None, ranked)

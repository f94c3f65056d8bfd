"""The numbers of study.html, and of upgrade.html for a study of recorded noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import pandas as pd

from perturb._plotting import MAX_FEATURES
from perturb.error.metrics import POINT, Metric
from perturb.error.plots import plot_row_errors
from perturb.output import file_word
from perturb.report import statistics
from perturb.report.render import Page
from perturb.report.statistics import Effect, Estimate
from perturb.studies import plots
from perturb.studies.budget.plots import MAX_RANKED, plot_budget
from perturb.studies.records import (
    BudgetRecord,
    Header,
    ModelRecord,
    Skipped,
    StudyRecord,
    UpgradeRecord,
)
from perturb.studies.upgrade import plots as upgrade_plots

_ROUNDING = 1e-9


def study_page(record: StudyRecord, header: Header) -> Page:
    """The page of `perturb study` and `run_study`."""
    outcomes = [Outcome(model, record) for model in record.models]
    main, metric = outcomes[0], record.leading
    parts = {"upgrade": record.upgrade, "budget": record.budget, "edits": record.edits}
    context = {name: None if isinstance(part, Skipped) else part for name, part in parts.items()}
    missed = [
        part.skipped
        for name, part in [*parts.items(), *(("check", model.check) for model in record.models)]
        if isinstance(part, Skipped) and name not in record.skip
    ]
    upgrade, budget = record.upgrade, record.budget
    return Page(
        "report/upgrade.html" if isinstance(upgrade, UpgradeRecord) else "report/study.html",
        header,
        **context,
        study=record,
        data=record.data,
        metric=metric,
        error=record.error,
        outcomes=outcomes,
        main=main,
        gains=_gains(upgrade, metric) if isinstance(upgrade, UpgradeRecord) else None,
        limit=_limit(main, budget) if isinstance(budget, BudgetRecord) else None,
        left_out=list(dict.fromkeys(missed)),
        is_weighted=header.settings["class_weight"] != "none",
        plots=plots,
        upgrade_plots=upgrade_plots,
        plot_budget=plot_budget,
        plot_row_errors=plot_row_errors,
        MAX_FEATURES=MAX_FEATURES,
        MAX_RANKED=MAX_RANKED,
    )


@dataclass(frozen=True)
class Outcome:
    """What the added noise does to one of a study's models."""

    model: ModelRecord
    study: StudyRecord

    @property
    def word(self) -> str:
        """Its part in the names of files."""
        return file_word(self.model.name, [each.name for each in self.study.models])

    @property
    def is_checked(self) -> bool:
        return not isinstance(self.model.check, Skipped)

    @property
    def has_drift(self) -> bool:
        return bool(self.model.curve.drift.notna().any())

    # Over the levels of noise

    @cached_property
    def curve(self) -> pd.DataFrame:
        """The model's curve, in which a regressor's miss of mere rounding is 0."""
        curve = self.model.curve
        if self.study.error.has_classes:
            return curve
        return curve.assign(gap=curve.gap.mask(curve.gap.abs() < _ROUNDING * curve.measured, 0))

    @cached_property
    def leading_curve(self) -> pd.DataFrame:
        """The same, with the figures of the study's metric under the error's names."""
        return plots.in_metric(self.curve, self.study.leading)

    @property
    def line(self) -> pd.Series:
        """The line of that for the noise as stated."""
        return self.leading_curve[self.leading_curve.level == 1].iloc[0]

    @property
    def predicted(self) -> pd.DataFrame:
        """Its noisy lines that have a prediction."""
        return self.leading_curve[self.curve.level > 0].dropna(subset="predicted")

    @property
    def unpredicted(self) -> dict[str, list[float]]:
        """The levels that were only measured, by the reason."""
        return _levels_by(self.curve[self.curve.method == "refit"], "why_not_predicted")

    @property
    def unreliable(self) -> dict[str, list[float]]:
        """The levels whose predictions fail their own checks, by the reason."""
        return _levels_by(self.predicted[self.predicted.reliable.eq(False)], "reasons")

    # At the stated noise

    @cached_property
    def on_error(self) -> Effect:
        model, study = self.model, self.study
        found = statistics.effect_on_error(
            model.stated, model.scored_rows, study.error, study.draws
        )
        return self._exact_without_noise(found)

    @cached_property
    def effect(self) -> Effect:
        """On the study's metric."""
        model, study = self.model, self.study
        if model.score_errors is None:
            return self.on_error
        found = statistics.effect_on_score(
            model.stated,
            model.scored_rows,
            model.score_errors,
            study.leading,
            study.draws,
            has_classes=study.error.has_classes,
        )
        return self._exact_without_noise(found)

    def _exact_without_noise(self, effect: Effect) -> Effect:
        return effect if self.study.data.noise_on else effect._replace(cost=Estimate(0, 0, 0))

    @property
    def verdict(self) -> Literal["within", "beyond", "cannot tell"]:
        """Where the cost's whole interval lies against the tolerance."""
        cost, tolerance = self.effect.cost, self.study.tolerance
        if cost.high <= tolerance:
            return "within"
        return "beyond" if cost.low > tolerance else "cannot tell"

    @property
    def needs_more_draws(self) -> bool:
        """Whether the draws, and not the rows, give the cost most of its uncertainty."""
        of_draws = statistics.detectable_change(self.line.stderr, self.study.draws)
        return of_draws**2 > (self.effect.cost.high - self.effect.cost.value) ** 2 / 2

    @property
    def sampling_error(self) -> float:
        model = self.model
        return statistics.sampling_error(model.stated.measured, model.scored_rows, self.study.error)

    @cached_property
    def classes(self) -> pd.DataFrame:
        return statistics.errors_by_class(self.model.scored_rows)

    @property
    def hurt_class(self) -> str | None:
        """A class whose own error clearly rises by over the tolerance, or by a point."""
        tolerance = self.study.tolerance if self.study.leading.is_share else POINT
        return statistics.class_hurt_beyond(self.model.scored_rows, tolerance)

    @cached_property
    def guess(self) -> "Guess":
        error, target = self.model.stated.clean_error, self.study.data.target
        if target is not None:
            return Guess(target.spread, error < target.spread)
        return Guess(*statistics.against_guessing(error, self.classes.rows))

    @cached_property
    def fragile_rows(self) -> pd.DataFrame:
        """The rows likeliest to go wrong first, or a regressor's whose error rises most."""
        rows, source = self.model.scored_rows, self.model.source
        if not self.study.error.has_classes:
            rows = rows.assign(rise=rows[source] - rows.clean_error)
            return rows.sort_values("rise", ascending=False, kind="stable")
        rows = rows.astype({"label": str})
        rows["wrong_without_noise"] = rows.pop("clean_error") > 0.5
        return rows.sort_values(["wrong_without_noise", source], ascending=[True, False])


def _levels_by(lines: pd.DataFrame, column: str) -> dict[str, list[float]]:
    return {str(why): each.level.tolist() for why, each in lines.groupby(column, sort=False)}


class Guess(NamedTuple):
    """The error of always giving the mean or the largest class, and whether the model beats it."""

    error: float
    is_beaten: bool


class Limit(NamedTuple):
    """The budget's multiple of the noise that costs the tolerance, and the measured bracket."""

    level: float
    low: float
    high: float
    is_reliable: bool


def _limit(main: Outcome, budget: BudgetRecord) -> Limit:
    curve, study = main.leading_curve[main.curve.level > 0].sort_values("level"), main.study
    costs = study.leading.cost(curve.clean_error, curve.measured)
    low, high = statistics.tolerated_levels(
        curve.level, costs, curve.stderr, study.tolerance, study.draws
    )
    level = budget.largest_level
    return Limit(level, low, high, budget.reliable and low <= level <= high)


class Gains(NamedTuple):
    """What an upgrade's simulation says of the study's metric, with its 90% intervals."""

    curve: pd.DataFrame  # scale, value, low, high
    now: float
    perfect: Estimate  # the gain from no noise at all, which is what the noise costs
    halved: Estimate
    best: Estimate | None  # from halving only the best feature's


def _gains(upgrade: UpgradeRecord, metric: Metric) -> Gains:
    columns = ["score", "score_low", "score_high"] if metric.is_score else ["error", "low", "high"]
    curve = upgrade.curve[["scale", *columns]].set_axis(["scale", "value", "low", "high"], axis=1)
    now = upgrade.score if metric.is_score else upgrade.error
    gain, *ends = metric.cost(curve.iloc[0, 1:], now)
    best = None
    if upgrade.best_feature is not None:
        best = Estimate(*upgrade.features.nlargest(1, "gain").iloc[0][["gain", "low", "high"]])
    halved = Estimate(upgrade.gain, *upgrade.interval)
    return Gains(curve, now, Estimate(gain, *sorted(ends)), halved, best)

"""The numbers of study.html, and of upgrade.html for a study of recorded noise."""

import pandas as pd

from perturb._plotting import MAX_FEATURES
from perturb.error.metrics import POINT, Metric
from perturb.error.predict import plot_row_errors
from perturb.output import file_word
from perturb.report import statistics
from perturb.report.render import Page
from perturb.report.statistics import Estimate
from perturb.studies import plots, records
from perturb.studies.budget.plots import MAX_RANKED, plot_budget
from perturb.studies.records import BudgetRecord, Skipped, StudyRecord, UpgradeRecord
from perturb.studies.upgrade import plots as upgrade_plots

_ROUNDING = 1e-9
_FOR_PLOTS = {"plots": plots, "upgrade_plots": upgrade_plots, "plot_budget": plot_budget}
_FOR_PLOTS |= {
    "plot_row_errors": plot_row_errors,
    "MAX_FEATURES": MAX_FEATURES,
    "MAX_RANKED": MAX_RANKED,
}


def study_page(record: StudyRecord, header: records.Header) -> Page:
    """The page of `perturb study` and `run_study`."""
    outcomes = [Outcome(model, record) for model in record.models]
    parts = {"upgrade": record.upgrade, "budget": record.budget, "edits": record.edits}
    left_out = [
        part.skipped
        for name, part in [*parts.items(), *(("check", model.check) for model in record.models)]
        if isinstance(part, Skipped) and name not in record.skip
    ]
    ran = {name: None if isinstance(part, Skipped) else part for name, part in parts.items()}
    context = {
        "study": record,
        "data": record.data,
        "metric": record.leading,
        "error": record.error,
        "outcomes": outcomes,
        "main": outcomes[0],
        "left_out": list(dict.fromkeys(left_out)),
        "limit": _limit(outcomes[0], record),
    }
    template = "report/study.html"
    if isinstance(record.upgrade, UpgradeRecord):
        template, context["gains"] = "report/upgrade.html", _gains(record.upgrade, record.leading)
    return Page(template, header, context | ran | _FOR_PLOTS)


class Outcome:
    """What the added noise does to one of a study's models."""

    def __init__(self, model: records.ModelRecord, study: StudyRecord) -> None:
        self.model, self.is_checked = model, not isinstance(model.check, Skipped)
        self.word = file_word(model.name, [each.name for each in study.models])
        self.checked = model.title if model.name == model.title else f"{model.name} kernel"
        self.rows = model.rows.dropna(subset="measured")  # those that some fold scores
        self.source = "measured" if model.why_not_predicted else "predicted"  # of the rows' errors
        self._over_levels(study)
        self._at_stated_noise(study)
        (self._by_class if study.error.has_classes else self._by_target)(study)

    def _over_levels(self, study: StudyRecord) -> None:
        curve = self.model.curve
        if not study.error.has_classes:  # a regressor's miss can be mere rounding
            curve = curve.assign(
                gap=curve.gap.mask(curve.gap.abs() < _ROUNDING * curve.measured, 0)
            )
        self.curve, self.has_drift = curve, bool(curve.drift.notna().any())
        # The same, with the figures of the study's metric under the error's names.
        self.leading_curve = plots.in_metric(curve, study.leading)
        self.line = self.leading_curve[curve.level == 1].iloc[0]
        self.predicted = self.leading_curve[curve.level > 0].dropna(subset="predicted")
        # The levels that were only measured, and those whose prediction is unreliable, by reason.
        self.unpredicted = _levels_by(curve[curve.method == "refit"], "why_not_predicted")
        self.unreliable = _levels_by(self.predicted[self.predicted.reliable.eq(False)], "reasons")

    def _at_stated_noise(self, study: StudyRecord) -> None:
        stated, errors = self.model.stated, self.model.score_errors
        self.on_error = statistics.effect_on_error(stated, self.rows, study.error, study.draws)
        self.sampling_error = statistics.sampling_error(stated.measured, self.rows, study.error)
        self.effect = self.on_error  # on the study's metric
        if errors is not None:
            self.effect = statistics.effect_on_score(stated, self.rows, errors, study)
        if not study.data.noise_on:
            self.effect = self.effect._replace(cost=Estimate(0, 0, 0))
        cost, tolerance = self.effect.cost, study.tolerance
        self.verdict = "beyond" if cost.low > tolerance else "cannot tell"
        if cost.high <= tolerance:
            self.verdict = "within"
        # Whether the draws, and not the rows, give the cost most of its uncertainty.
        of_draws = statistics.detectable_change(self.line.stderr, study.draws)
        self.needs_more_draws = of_draws**2 > (cost.high - cost.value) ** 2 / 2

    def _by_class(self, study: StudyRecord) -> None:
        rows, clean = self.rows.astype({"label": str}), self.model.stated.clean_error
        means = {
            name: (name, "mean")
            for name in ("clean_error", "predicted", "measured")
            if name in rows
        }
        self.classes = rows.groupby("label", as_index=False).agg(rows=("label", "size"), **means)
        self.guess, self.beats_guess = statistics.against_guessing(clean, self.classes.rows)
        tolerance = study.tolerance if study.leading.is_share else POINT
        self.hurt_class = statistics.class_hurt_beyond(rows, tolerance)
        rows["wrong_without_noise"] = rows.pop("clean_error") > 0.5
        order = ["wrong_without_noise", self.source]
        self.fragile_rows = rows.sort_values(order, ascending=[True, False])

    def _by_target(self, study: StudyRecord) -> None:
        assert study.data.target is not None
        self.guess = study.data.target.spread  # the error of always giving the mean
        self.beats_guess = self.model.stated.clean_error < self.guess
        rows = self.rows.assign(rise=self.rows[self.source] - self.rows.clean_error)
        self.fragile_rows = rows.sort_values("rise", ascending=False, kind="stable")


def _levels_by(lines: pd.DataFrame, column: str) -> dict[str, list[float]]:
    return {str(why): each.level.tolist() for why, each in lines.groupby(column, sort=False)}


def _limit(main: Outcome, study: StudyRecord) -> dict[str, float] | None:
    """The budget's multiple of the noise that costs the tolerance, and the measured bracket."""
    if not isinstance(study.budget, BudgetRecord):
        return None
    curve = main.leading_curve[main.curve.level > 0].sort_values("level")
    costs, level = study.leading.cost(curve.clean_error, curve.measured), study.budget.largest_level
    low, high = statistics.tolerated_levels(
        curve.level, costs, curve.stderr, study.tolerance, study.draws
    )
    is_reliable = study.budget.reliable and low <= level <= high
    return {"level": level, "low": low, "high": high, "is_reliable": is_reliable}


def _gains(upgrade: UpgradeRecord, metric: Metric) -> dict[str, object]:
    """The gains, with 90% intervals: from no noise, from half of it, and from the best feature."""
    columns = ["score", "score_low", "score_high"] if metric.is_score else ["error", "low", "high"]
    curve = upgrade.curve[["scale", *columns]].set_axis(["scale", "value", "low", "high"], axis=1)
    now = upgrade.score if metric.is_score else upgrade.error
    gain, *ends = metric.cost(curve.iloc[0, 1:], now)
    best = None
    if upgrade.best_feature is not None:
        best = Estimate(*upgrade.features.nlargest(1, "gain").iloc[0][["gain", "low", "high"]])
    perfect, halved = Estimate(gain, *sorted(ends)), Estimate(upgrade.gain, *upgrade.interval)
    return {"curve": curve, "now": now, "perfect": perfect, "halved": halved, "best": best}

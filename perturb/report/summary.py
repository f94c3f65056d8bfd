"""The first screen of a study of added noise."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from perturb._plotting import SUMMARY_HEIGHT
from perturb.report.findings import has_run, is_no_better_than_guessing
from perturb.report.page import Advice, Headline, Plot, Summary
from perturb.report.sections import NOISY_ROWS, noise_in_brief
from perturb.report.statistics import (
    Estimate,
    class_hurt_beyond,
    detectable_change,
    error_interval,
    fall_in_score,
    mean_score,
    rise_in_error,
    scored_rows,
    stated_line,
    tolerated_levels,
)
from perturb.report.wording import (
    CROSS_VALIDATION,
    MetricWords,
    is_regression,
    is_weighted,
    title_of,
    two_digits,
)
from perturb.studies.plots import plot_cost

_CLASS_TOLERANCE = 0.01  # if the study has no tolerance for the error
_MOST_ADVICE = 4


def added_noise_summary(results: dict[str, Any]) -> Summary:
    """What the stated noise costs the first model, and what follows from that."""
    main, data, metric = results["models"][0], results["data"], MetricWords.leading(results)
    cost, limit = _cost(results), _limit(results)
    side = data["noise_on"]
    where = f"to the {NOISY_ROWS[side]}" if side in ("train", "test") else "to every row"
    subject = f"the {title_of(main)}'s {metric.explained(data['label'])}"
    draw = partial(
        plot_cost, frame=pd.DataFrame(main["curve"]), metric=metric.name, bound=_tolerance(results)
    )
    caption = f"Means of {results['draws']} draws of the noise. The band holds 90% of the draws."
    return Summary(
        noise_in_brief(data["noise_size"]),
        f"If it is added {where}, what happens to {subject}?",
        [*_headlines(results, cost), *([limit] if limit else [])],
        Plot("summary", caption, draw, SUMMARY_HEIGHT),
        _advice(results, cost, limit),
        _method(results, has_limit=limit is not None),
    )


def _tolerance(results: dict[str, Any]) -> float | None:
    return results["budget"]["tolerance"] if has_run(results, "budget") else None


def _cost(results: dict[str, Any]) -> Estimate:
    """By how much the leading metric gets worse."""
    main, draws = results["models"][0], results["draws"]
    if results["data"]["noise_on"] is None:
        return Estimate(0.0, 0.0, 0.0)
    if MetricWords.leading(results).is_score:
        return fall_in_score(stated_line(main), draws)
    rows = scored_rows(main)
    return rise_in_error(stated_line(main), rows, draws, is_regression=is_regression(results))


def _headlines(results: dict[str, Any], cost: Estimate) -> list[Headline]:
    main = results["models"][0]
    metric, error = MetricWords.leading(results), MetricWords.error_of(results)
    line, rows = stated_line(main), scored_rows(main)
    clean, noisy = (
        error_interval(line[column], rows, column, is_regression=is_regression(results))
        for column in ("clean_error", "measured")
    )
    doubt = "not significant" if cost.low <= 0 <= cost.high else ""
    change = metric.change_headline("Cost of this noise", cost, doubt=doubt)
    with_noise = error.headline(f"{error.heading} with this noise", noisy)
    if not metric.is_score:
        return [error.headline(f"{error.heading} with no added noise", clean), with_noise, change]
    score = metric.headline(
        f"{metric.heading}, with this noise", mean_score(line, results["draws"])
    )
    note = f"{score.note}. Without it: {metric.value(line['clean_score'])}"
    return [replace(score, note=note), change, with_noise]


def _limit(results: dict[str, Any]) -> Headline | None:
    """The most noise within the tolerance, held against the measured curve."""
    if (tolerance := _tolerance(results)) is None:
        return None
    budget, metric = results["budget"], MetricWords.leading(results)
    curve = metric.columns(pd.DataFrame(results["models"][0]["curve"]))
    if metric.is_score:
        curve = curve.assign(measured=-curve.measured, clean_error=-curve.clean_error)
    low, high = tolerated_levels(curve, tolerance, results["draws"])
    level = math.inf if budget["largest_level"] is None else budget["largest_level"]
    note = f"measured: {low:g} to {high:g}×" if low else f"measured: under {high:g}×"
    if math.isinf(high):
        note = f"measured: over {low:g}×" if low else "too few draws to confirm it"
    doubt = "" if budget["reliable"] and low <= level <= high else "doubted"
    value = "None" if math.isinf(level) else f"{two_digits(level)}× this"
    return Headline(f"Noise that would cost {metric.amount(tolerance)}", value, note, doubt)


def _advice(results: dict[str, Any], cost: Estimate, limit: Headline | None) -> list[Advice]:
    if results["data"]["noise_on"] is None:
        return [Advice("State some noise.", "It is zero, so there is nothing to cost.")]
    if _has_learnt_nothing(results):
        reason = "It does no better than guessing, so these numbers say little about the noise."
        return [Advice("Improve the model first.", reason)]
    advice = [*_on_question(results), _on_cost(results, cost, limit), *_on_classes(results)]
    if has_run(results, "edits") and (winners := results["edits"]["winners"]):
        reason = f"{winners[0]} beat plain tuning in a short trial. Confirm it with perturb edits."
        advice.append(Advice("Try a change of method.", reason))
    return [*advice, *_on_features(results)][:_MOST_ADVICE]


def _has_learnt_nothing(results: dict[str, Any]) -> bool:
    """Class weights and scores trade total error away, so it cannot judge such a model."""
    if is_weighted(results) or MetricWords.leading(results).is_score:
        return False
    return is_no_better_than_guessing(results, results["models"][0])


def _on_question(results: dict[str, Any]) -> list[Advice]:
    """Where the study had to answer another question than the user's."""
    if "upgrade" in results:
        return [Advice("Read this as added noise only.", results["upgrade"]["skipped"])]
    if results["data"]["is_noise_assumed"]:
        return [Advice("State your own noise.", "None was given, so this size is an assumption.")]
    return []


def _on_cost(results: dict[str, Any], cost: Estimate, limit: Headline | None) -> Advice:
    metric, tolerance = MetricWords.leading(results), _tolerance(results)
    most, here = metric.amount(cost.high), " on these rows" * metric.is_score
    if cost.high < 0:
        reason = "The model does better with it, which suggests overfitting or luck."
        return Advice("Tune the model before you trust this noise to help.", reason)
    if tolerance is not None and cost.high <= tolerance:
        bound = f"the tolerance of {metric.amount(tolerance)}"
        reason = f"Its cost{here} is unlikely to be over {most}, and so is within {bound}."
        return Advice("This noise is tolerable overall.", reason)
    if cost.low <= 0:
        line = metric.columns(stated_line(results["models"][0]))
        of_draws = detectable_change(line["stderr"], results["draws"])
        more = "draws" if of_draws**2 > (cost.high - cost.value) ** 2 / 2 else "rows"
        reason = f"Its cost is not significant, but could be {most}. More {more} would narrow that."
        return Advice("Do not call this noise harmless yet.", reason)
    if tolerance is None or limit is None:
        reason = f"It is significant{here}, and could be up to {most}."
        return Advice("Allow for the cost of this noise.", reason)
    bound = f"the tolerance of {metric.amount(tolerance)}"
    if cost.low <= tolerance:
        reason = f"The cost is significant{here}, and may or may not exceed {bound}."
        is_over = cost.value > tolerance
        return Advice(
            "Reduce the noise if you can." if is_over else "Keep the noise from growing.", reason
        )
    level, reason = results["budget"]["largest_level"], f"Its cost{here} clearly exceeds {bound}."
    if limit.doubt or level is None or level >= 1:
        return Advice("Reduce the noise.", f"{reason} The limit is doubted, so go by the figure.")
    return Advice(f"Cut the noise to about {two_digits(level)} of its size.", reason)


def _on_classes(results: dict[str, Any]) -> list[Advice]:
    if is_regression(results):
        return []
    tolerance = _tolerance(results) if MetricWords.leading(results).is_share else None
    hurt = class_hurt_beyond(results["models"][0], tolerance or _CLASS_TOLERANCE)
    if hurt is None:
        return []
    reason = f"Its error goes from {hurt.clean_error:.1%} to {hurt.measured:.1%}."
    return [Advice(f"Watch the class “{hurt.label}”.", reason)]


def _on_features(results: dict[str, Any]) -> list[Advice]:
    if not has_run(results, "budget") or len(results["budget"]["costs"]) < 2:
        return []
    budget, metric = results["budget"], MetricWords.leading(results)
    top = max(budget["costs"], key=lambda line: line["cost"])
    if budget.get("costliest") is not None:
        found = "measured" if budget["draws"] else "predicted"
        reason = f"Its noise costs most: a {found} {metric.amount(top['cost'])}."
        return [Advice(f"Guard the precision of {top['feature']} first.", reason)]
    why = "None clearly costs most." if top["reliable"] else "Their estimated costs are doubted."
    return [Advice("Do not single out a feature.", why)]


def _method(results: dict[str, Any], *, has_limit: bool) -> list[str]:
    metric = MetricWords.leading(results)
    meaning = (
        "The RMSE is the root-mean-square error."
        if is_regression(results)
        else "The error is the share of rows put in the wrong class. A point is 1% of the rows."
    )
    cost = (
        f"The cost is the fall in the {metric.name}. Its interval and the score's allow only for "
        "other draws of the noise: other rows would move both further."
        if metric.is_score
        else f"The cost is the rise in the {metric.name}. Its interval allows for other draws of "
        "the noise and for other rows. It compares each row with itself, so it can be narrower "
        "than the other two."
    )
    is_measured = has_limit and results["budget"].get("draws")
    limit = (
        "The last number is the limit: the multiple of this noise at which the cost on these rows "
        "reaches the tolerance. Set your own with tolerance= (--tolerance). The measured "
        "range runs from the last level that the draws show to be within it to the first that they "
        "show to be beyond. The limit is marked as doubted if it falls outside that range, or if "
        "any estimate of the features' costs fails its checks. The limit itself is "
        + ("measured on fewer draws." if is_measured else "predicted from formulas.")
    )
    return [
        "The table is taken as the truth, and noise is added to it, as a worse instrument would. A "
        "draw is one noisy copy of the table. The model is fitted on the training rows and scored "
        f"on the test rows. {CROSS_VALIDATION}",
        f"{meaning} Its interval shows where it could lie with other rows like these. It takes the "
        "fitted models as fixed, so it is approximate.",
        f"{cost} A cost is significant if its interval leaves out 0.",
        *[limit] * has_limit,
    ]

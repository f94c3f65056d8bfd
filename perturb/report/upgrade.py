"""What the recorded noise costs and an upgrade would gain: a study's first screen and section."""

import re
from functools import partial
from typing import Any

import pandas as pd

from perturb._plotting import MAX_FEATURES, SUMMARY_HEIGHT
from perturb.data.names import counted
from perturb.report.page import Advice, Headline, Plot, Section, Summary, Table, folded
from perturb.report.sections import noise_in_brief
from perturb.report.statistics import Estimate, error_interval, scored_rows
from perturb.report.wording import CROSS_VALIDATION, MetricWords, is_regression, title_of
from perturb.studies.upgrade.plots import plot_feature_gains, plot_smaller_error_bars, plot_upgrade

_TITLE = "Recorded noise: what better instruments would gain"
_GAINS = {"gain": "Gain", "low": "From", "high": "To"}
_HELD = "The noise that the values already hold"  # `run_study` names it so, after any added noise
_METHOD = (
    "The values already hold their noise. To see what less of it would do, true rows are drawn by "
    "deconvolution and recorded again with smaller error bars, in training and in scoring. These "
    "are estimates, and they take the error bars as right."
)


def upgrade_summary(results: dict[str, Any]) -> Summary:
    """The first screen of a study of recorded noise."""
    upgrade, main, data = results["upgrade"], results["models"][0], results["data"]
    metric = MetricWords.leading(upgrade)
    _, held, size = data["noise"].partition(_HELD)
    # The command names the recorded noise first. A bias or offsets that follow are only added.
    noise = held + size or re.split(r"(?<=\.) (?=[A-Z])", data["noise"])[0]
    question = (
        f"{'' if held else 'The values already hold it. '}What would better instruments gain in "
        f"the {title_of(main)}'s {metric.explained(data['label'])}?"
    )
    draw = partial(
        plot_smaller_error_bars,
        curve=_curve(upgrade),
        metric=metric.name,
        reliable=upgrade["reliable"],
    )
    caption = "The band is the 90% interval of the change from today's error bars."
    method = (
        f"{CROSS_VALIDATION} A gain is a {'rise' if metric.is_score else 'fall'} in the "
        f"{metric.name}{', and a point is 1% of the rows' * metric.is_share}. It is significant if "
        "its interval leaves out 0, and doubted if the simulation fails one of its own checks."
    )
    return Summary(
        noise_in_brief(noise),
        question,
        _headlines(results),
        Plot("summary", caption, draw, SUMMARY_HEIGHT),
        _advice(upgrade),
        [_METHOD, method],
    )


def _headlines(results: dict[str, Any]) -> list[Headline]:
    upgrade, rows = results["upgrade"], scored_rows(results["models"][0])
    metric = MetricWords.leading(upgrade)
    label = f"{metric.heading} as recorded"
    if metric.is_score:
        now = Headline(label, metric.value(upgrade["score"]), f"on these {len(rows):,} rows")
    else:
        error = error_interval(
            upgrade["error"],
            rows,
            "clean_error",
            is_regression=is_regression(results),
            confidence=0.9,
        )
        now = metric.headline(label, error, 90)
    gains = {
        "Gain from perfect instruments": _cost(upgrade),
        "Gain from halving all error bars": Estimate(upgrade["gain"], *upgrade["interval"]),
    }
    if upgrade["best_feature"] is not None and len(upgrade["features"]) > 1:
        gains[f"Gain from halving those of {upgrade['best_feature']}"] = _best_gain(upgrade)
    headlines = [now]
    for label, gain in gains.items():
        doubt = "not significant" if gain.low <= 0 <= gain.high else ""
        doubt = doubt if upgrade["reliable"] else "doubted"
        headlines.append(metric.change_headline(label, gain, 90, doubt))
    return headlines


def _advice(upgrade: dict[str, Any]) -> list[Advice]:
    metric, (low, high) = MetricWords.leading(upgrade), upgrade["interval"]
    if not upgrade["reliable"]:
        reason, *others = upgrade["reasons"]
        more = f" The next section has {counted(len(others), 'more doubt')}." * bool(others)
        return [Advice("Do not buy an instrument on these estimates.", reason + more)]
    if high <= 0:
        reason = "Halving the error bars shows no gain for this model."
        return [Advice("Look to the model or the features, not the instruments.", reason)]
    if low <= 0:
        reason = (
            "The gain from halving the error bars is not significant, though it could be up to "
            f"{metric.amount(high)}. More rows would narrow that."
        )
        return [Advice("Do not upgrade on this evidence.", reason)]
    gain = metric.amount(upgrade["gain"])
    reason = "Halving the error bars gains that. It is significant, if they are stated rightly."
    advice = [Advice(f"Upgrade if a gain of {gain} is worth the price.", reason)]
    if upgrade["best_feature"] is not None:
        reason = "Halving its error bars gains clearly more than halving any other feature's."
        start = Advice(f"Start with {upgrade['best_feature']}.", reason)
        return advice + [start] * (len(upgrade["features"]) > 1)
    return [*advice, Advice("Do not single out an instrument.", _best_feature(upgrade))]


def _cost(upgrade: dict[str, Any]) -> Estimate:
    """What the recorded noise costs, which is what perfect instruments would gain."""
    metric = MetricWords.leading(upgrade)
    now, perfect = upgrade["score" if metric.is_score else "error"], _curve(upgrade).iloc[0]
    sign = -1 if metric.is_score else 1
    low, high = sorted(sign * (now - end) for end in (perfect.low, perfect.high))
    return Estimate(sign * (now - perfect.value), low, high)


def _best_gain(upgrade: dict[str, Any]) -> Estimate:
    best = max(upgrade["features"], key=lambda line: line["gain"])
    return Estimate(best["gain"], best["low"], best["high"])


def upgrade_findings(title: str, upgrade: dict[str, Any]) -> list[str]:
    """The answers for the model with this `title`, and whether to trust them."""
    metric = MetricWords.leading(upgrade)
    now, perfect = upgrade["score" if metric.is_score else "error"], _curve(upgrade).iloc[0]
    cost = _estimate(metric, *_cost(upgrade))
    doubt = "" if upgrade["reliable"] else ", though not reliably,"
    gain = _estimate(metric, upgrade["gain"], *upgrade["interval"])
    found = [
        f"The recorded noise is estimated{doubt} to cost {cost}: the {title}'s {metric.name} is "
        f"{metric.value(now, 1)}, and would be about {metric.value(perfect.value, 1)} with perfect "
        "instruments.",
        f"Halving every error bar would gain {gain}. {_best_feature(upgrade)}",
    ]
    return found + _doubts(upgrade)


def upgrade_section(title: str, upgrade: dict[str, Any]) -> Section:
    """The metric against the size of the error bars, and each feature's gain."""
    metric, curve = MetricWords.leading(upgrade), pd.DataFrame(upgrade["curve"])
    plot = partial(
        plot_upgrade,
        curve=curve,
        upgraded_error=upgrade["upgraded_score" if metric.is_score else "upgraded_error"],
        reliable=upgrade["reliable"],
        metric=metric.name,
    )
    headings = zip(_keys(metric), (metric.heading, "From", "To"), strict=True)
    columns = {
        "scale": ("Error bars", "× {:g}"),
        **{key: (heading, metric.form(1)) for key, heading in headings},
        "measured": ("Measured", "{}"),
    }
    plots = [Plot("upgrade", f"The {title}. The upgrade halves every error bar.", plot)]
    legend = f"The {metric.name} by the size of the error bars, with its 90% interval."
    tables = [Table("upgrade", legend, curve, columns)]
    if upgrade["features"]:
        gains = pd.DataFrame(upgrade["features"]).sort_values(
            "gain", ascending=False, kind="stable"
        )
        caption = "Halving one feature's error bars, with 90% intervals. The gains do not add up."
        height = 1.2 + 0.26 * min(len(gains), MAX_FEATURES)
        columns = {"feature": ("Feature", "{}")}
        columns |= {key: (heading, metric.change_form) for key, heading in _GAINS.items()}
        draw = partial(plot_feature_gains, frame=gains, metric=metric.name)
        plots.append(Plot("upgrade_features", caption, draw, height))
        legend = "Each noisy feature's gain."
        tables.append(Table("upgrade_features", legend, gains, columns, MAX_FEATURES))
    numbers = folded("The numbers behind these figures", *tables)
    return Section(_TITLE, [*_doubts(upgrade), _best_feature(upgrade), *plots, numbers])


def _keys(metric: MetricWords) -> list[str]:
    """The curve's columns for the metric and the ends of its interval."""
    return ["score", "score_low", "score_high"] if metric.is_score else ["error", "low", "high"]


def _curve(upgrade: dict[str, Any]) -> pd.DataFrame:
    curve = pd.DataFrame(upgrade["curve"])[["scale", *_keys(MetricWords.leading(upgrade))]]
    return curve.set_axis(["scale", "value", "low", "high"], axis="columns")


def _estimate(metric: MetricWords, gain: float, low: float, high: float) -> str:
    if metric.is_share:
        return f"{100 * gain:z.1f} points (90% interval: {100 * low:z.1f} to {100 * high:z.1f})"
    return f"{gain:z.3g} in {metric.name} (90% interval: {low:z.3g} to {high:z.3g})"


def _best_feature(upgrade: dict[str, Any]) -> str:
    if not upgrade["features"]:
        return (
            "Too many features are noisy to upgrade each alone: use fewer (--features), or call "
            "upgrade_gain."
        )
    if upgrade["best_feature"] is None:
        return "No one instrument stands out from the uncertainty as the one to upgrade."
    gain = _estimate(MetricWords.leading(upgrade), *_best_gain(upgrade))
    return f"The one to upgrade is {upgrade['best_feature']}, which alone would gain {gain}."


def _doubts(upgrade: dict[str, Any]) -> list[str]:
    if upgrade["reliable"]:
        return []
    return [f"These estimates are not reliable. {' '.join(upgrade['reasons'])}"]

"""A study's answers, in plain sentences."""

from typing import Any

from perturb.data.names import option
from perturb.report.blocks import check_sentence
from perturb.report.budget import budget_finding
from perturb.report.sections import NOISY_ROWS
from perturb.report.statistics import (
    against_guessing,
    clustered_error,
    detectable_change,
    errors_by_class,
    sampling_error,
    scored_rows,
    stated_line,
)
from perturb.report.upgrade import upgrade_findings
from perturb.report.wording import MetricWords, is_predicted, is_regression, is_weighted, title_of

_UNEVEN = 1.5  # the largest class over the smallest
_LOST = 0.75
_PROMISED_MISS, _PROMISED_SHARE_OF_RMSE = 0.02, 0.04
_PLAIN = " Errors are plain shares of the rows, unless they are called weighted."
_WEIGHTED = (
    " All errors in that comparison are weighted by class, so they cannot be set beside the plain "
    "ones."
)


def has_run(results: dict[str, Any], part: str) -> bool:
    """Whether a study holds that part's figures."""
    return part in results and "skipped" not in results[part]


def findings(results: dict[str, Any]) -> list[str]:
    """What noise costs, how far to trust that, what to do about it, and what was left out."""
    main, *others = results["models"]
    metric, error = MetricWords.leading(results), MetricWords.error_of(results)
    found = []
    if has_run(results, "upgrade"):
        found += upgrade_findings(title_of(main), results["upgrade"])
    found += [_clean(results, metric), _noisy(results, metric)]
    if metric.is_score:
        found.append(_error_beside_score(results, error))
    if not is_regression(results):
        found[-1] += _classes(main)
    found.append(f"{_trust(main, error, metric)} {_variation(results, error, metric)}")
    if main.get("chosen"):
        found.append(_tuning(main))
    if has_run(results, "budget"):
        found.append(budget_finding(results["budget"]))
    if has_run(results, "edits"):
        by_error = f" It goes by the error, not the {metric.name}." * metric.is_score
        found.append(results["edits"]["summary"] + _WEIGHTED * is_weighted(results) + by_error)
    found += [_other_model(model, metric) for model in others]
    parts = [results.get(part, {}) for part in ("upgrade", "curve", "budget", "edits")]
    parts += [model["check"] for model in results["models"]]
    left_out = dict.fromkeys(part["skipped"] for part in parts if "skipped" in part)
    return [*found, results["data"]["noise"], *([" ".join(left_out)] if left_out else [])]


def warnings(results: dict[str, Any]) -> list[str]:
    """What is wrong with the models or their formulas."""
    found = []
    for model in results["models"]:
        found += (_weak_regressor if is_regression(results) else _weak_classifier)(results, model)
        if count := sum(line["unconverged"] for line in model["curve"]):
            found.append(
                f"{count:,} fits of the {title_of(model)} did not converge, and were scored as "
                "they stood. Scale the features, or regularise more, as with a lower C."
            )
        if has_run(model, "check") and not model["check"]["passed"]:
            found.append(check_sentence(model["name"], model["check"]))
    return found


def is_no_better_than_guessing(results: dict[str, Any], model: dict[str, Any]) -> bool:
    """Whether, with no added noise, always giving the mean or the largest class does as well."""
    error = stated_line(model)["clean_error"]
    if is_regression(results):
        return bool(error >= results["data"]["target"]["spread"])
    return not against_guessing(error, errors_by_class(model).rows)[1]


def _clean(results: dict[str, Any], metric: MetricWords) -> str:
    main, data = results["models"][0], results["data"]
    value = metric.value(metric.columns(stated_line(main))["clean_error"])
    rows, folds = f"{len(scored_rows(main)):,} rows", "in cross-validation"
    if "groups" in data:
        folds += f", with the rows in {data['groups']['count']:,} groups"
    opening = f"With no added noise, the {title_of(main)}"
    if metric.is_score:
        return f"{opening}'s {metric.name} is {value} on {rows} {folds}."
    if is_regression(results):
        return (
            f"{opening} has an RMSE of {value} on {rows} {folds}. That is in the units of "
            f"{data['label']!r}, whose standard deviation is "
            f"{metric.value(data['target']['spread'])}."
        )
    return f"{opening} gets {value} of {rows} wrong {folds}." + _PLAIN * is_weighted(results)


def _noisy(results: dict[str, Any], metric: MetricWords) -> str:
    main, side = results["models"][0], results["data"]["noise_on"]
    line = metric.columns(stated_line(main))
    change = line["measured"] - line["clean_error"]
    effect = f"a {'rise' if change > 0 else 'fall'} of {metric.size(change)}"
    if abs(change) <= detectable_change(line["stderr"], results["draws"]):
        effect = "no change that the refits can detect"
    elif metric.is_score and change > 0:
        effect += ", which may be luck, or come at the cost of what that score leaves out"
    elif not metric.is_score and change < 0:
        effect += ", which suggests luck or an overfitted clean model"
    # Only the command's added noise is sure to be the size of the recorded noise.
    more = "of the same size " * ("upgrade" in results and "data" in results["settings"])
    if kinds := results["data"].get("other_noise"):
        more = f"(including {kinds}) "
    where = f"{more}on the {NOISY_ROWS[side]}" if side else "of zero"
    predicted = f"predicted at {metric.value(line['predicted'])} and " if is_predicted(main) else ""
    return (
        f"With added noise {where}, the {metric.name} is {predicted}measured at "
        f"{metric.value(line['measured'])} over {results['draws']} draws: {effect}."
    )


def _error_beside_score(results: dict[str, Any], error: MetricWords) -> str:
    line = stated_line(results["models"][0])
    units = f", in the units of {results['data']['label']!r}" * is_regression(results)
    return (
        f"The measured {error.name} goes from {error.value(line['clean_error'])} to "
        f"{error.value(line['measured'])}{units}." + _PLAIN * is_weighted(results)
    )


def _classes(model: dict[str, Any]) -> str:
    classes = errors_by_class(model)
    if classes.rows.max() < _UNEVEN * classes.rows.min():
        return ""
    worst = classes.loc[classes.measured.idxmax()]
    if worst.measured > worst.clean_error:
        return (
            f" The classes are uneven, and class {worst.label} fares worst: its error goes from "
            f"{worst.clean_error:.2%} to {worst.measured:.2%}."
        )
    rise = classes.measured - classes.clean_error
    hurt = classes.loc[rise.idxmax()]
    change = (
        f"noise costs class {hurt.label} most: its error goes from {hurt.clean_error:.2%} to "
        f"{hurt.measured:.2%}"
        if rise.max() > 0
        else "noise raises the error of none"
    )
    return f" The classes are uneven, and {change}."


def _trust(model: dict[str, Any], error: MetricWords, metric: MetricWords) -> str:
    if not is_predicted(model):
        return f"The {title_of(model)} was only measured: {model['why_not_predicted']}."
    line = stated_line(model)
    subject = f"The prediction of the {error.name}" if metric.is_score else "The prediction"
    gap = f"lies {error.size(line['gap'])} from the measurement"
    promised = _PROMISED_MISS if error.is_share else _PROMISED_SHARE_OF_RMSE * line["measured"]
    if not line["reliable"]:
        verdict = f"{subject} {gap} but is flagged as unreliable, so go by the measurement. "
        return verdict + str(line["reasons"])
    if abs(line["gap"]) > promised:
        return (
            f"{subject} passes its own checks but {gap}, whose standard error is "
            f"{error.size(line['stderr'])}. Go by the measurement, with more {option('draws')} if "
            "need be."
        )
    return f"{subject} passes its own checks and {gap}."


def _variation(results: dict[str, Any], error: MetricWords, metric: MetricWords) -> str:
    main = results["models"][0]
    line, rows = stated_line(main), scored_rows(main)
    sampling = sampling_error(line["measured"], len(rows)) if error.is_share else 0.0
    if "group" in rows or not error.is_share:
        sampling = max(sampling, clustered_error(rows, is_regression=is_regression(results)))
    sentence = (
        f"The {error.name} varies by {error.size(line['spread'])} from draw to draw, and would "
        f"vary by about {error.size(sampling)} with other "
        f"{'groups' if 'group' in rows else 'rows'}."
    )
    if metric.is_score:
        sentence += (
            f" In 90% of the draws the {metric.name} lies between "
            f"{metric.value(line['score_low'])} and {metric.value(line['score_high'])}."
        )
    return sentence


def _tuning(model: dict[str, Any]) -> str:
    settings = (f"{name.rpartition('__')[2]} = {value}" for name, value in model["chosen"].items())
    return (
        f"On all the clean rows the search chooses {', '.join(settings)}. The figures above are "
        "for the whole search, which never sees the rows that it is scored on."
    )


def _other_model(model: dict[str, Any], metric: MetricWords) -> str:
    line = metric.columns(stated_line(model))
    source = "only measured"
    if is_predicted(model):
        doubt = "" if line["reliable"] else ", unreliably"
        source = f"predicted{doubt}: {metric.value(line['predicted'])}"
    whose = "" if metric.is_share else f"'s {metric.name}"
    return (
        f"With added noise, the {title_of(model)}{whose} goes from "
        f"{metric.value(line['clean_error'])} to {metric.value(line['measured'])} ({source})."
    )


def _weak_regressor(results: dict[str, Any], model: dict[str, Any]) -> list[str]:
    error, spread = stated_line(model)["clean_error"], results["data"]["target"]["spread"]
    if not is_no_better_than_guessing(results, model):
        return []
    return [
        f"With no added noise, the {title_of(model)} (RMSE {error:.4g}) does no better than always "
        f"guessing the mean ({spread:.4g}), so added noise has little to spoil. Try other "
        "features, settings or models."
    ]


def _weak_classifier(results: dict[str, Any], model: dict[str, Any]) -> list[str]:
    error, classes = stated_line(model)["clean_error"], errors_by_class(model)
    opening, sizes = f"With no added noise, the {title_of(model)}", classes.rows
    balanced = "balanced class weights (--class-weight balanced)"
    guess, is_better = against_guessing(error, sizes)
    if not is_better:
        metric = MetricWords.leading(results)
        if is_weighted(results):
            advice = ". Class weights trade total error for the smaller classes, so"
        elif metric.is_score:
            advice = f". Its {metric.name} may still be good, but try {balanced}, and"
        else:
            advice = (
                ", so added noise has little to spoil. Try other features, settings or "
                f"{balanced}, and"
            )
        return [
            f"{opening} ({error:.2%} wrong) does no better than always guessing the majority class "
            f"({guess:.2%}){advice} read the error by class."
        ]
    lost = classes[(classes.clean_error > _LOST) & (_UNEVEN * sizes <= sizes.max())]
    if lost.empty or is_weighted(results) or model is not results["models"][0]:
        return []
    return [
        f"{opening} gets over {_LOST:.0%} of these smaller classes wrong: {', '.join(lost.label)}. "
        f"If they matter, try {balanced}."
    ]

"""The page of `perturb classify`."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from perturb._plotting import BLUE, GREY, SUMMARY_HEIGHT, percent
from perturb.data.names import counted, listed
from perturb.report.page import Advice, Headline, Page, Plot, Section, Summary, Table, folded
from perturb.report.sections import data_warnings, noise_in_brief
from perturb.report.statistics import binomial_error, expected_count, share_interval
from perturb.report.wording import CROSS_VALIDATION, MetricWords

_FRAGILE = 0.1  # the flip chance from which an object is worth measuring again
_FRAGILE_SHOWN, _OBJECTS_SHOWN = 10, 1000


def classify_page(results: dict[str, Any]) -> Page:
    """The page for saved classes of new objects."""
    data, objects = results["data"], _objects_frame(results)
    fragile = objects[objects.flip_probability >= _FRAGILE]
    counts = objects["class"].value_counts()
    findings = [
        f"{data['new_name']} has {len(objects):,} object{'s' * (len(objects) != 1)}. By class: "
        f"{listed(f'{name} {count:,}' for name, count in counts.items())}. "
        "classes.csv gives each one's probabilities.",
        _validation_sentence(results),
        _flip_sentence(objects, fragile),
    ]
    warnings = data_warnings(data)
    if _is_weak(results):
        warnings.append("The model is not clearly better than always naming the commonest class.")
    if not results["model"]["converged"]:
        warnings.append("The SVM stopped before it converged, so its classes are approximate.")
    columns = _object_columns(results["objects"]["id_name"])
    sections = [
        _objects_section(objects, fragile, columns),
        _validation_section(results),
        _data_section(data),
    ]
    summary = _summary(results, objects, fragile)
    return Page(f"Classes: {data['new_name']}", summary, findings, sections, warnings)


def _is_weak(results: dict[str, Any]) -> bool:
    found, is_weighted = results["validation"], results["model"]["class_weight"] is not None
    return not is_weighted and found["error"] + 2 * found["stderr"] > found["guess_error"]


def _summary(results: dict[str, Any], objects: pd.DataFrame, fragile: pd.DataFrame) -> Summary:
    data, flips = results["data"], expected_count(objects.flip_probability)
    error = share_interval(results["validation"]["error"], data["rows_used"])
    counts = objects["class"].value_counts()
    headlines = [
        Headline(
            "Objects classified",
            f"{len(objects):,}",
            listed((f"{name} {count:,}" for name, count in counts.items()), 3),
        ),
        MetricWords("error").headline("Known objects classed wrongly", error),
        Headline(
            "Would change class with no noise",
            f"about {flips.value:,.0f}",
            f"95% range: {flips.low:,.0f} to {flips.high:,.0f}",
        ),
        Headline(
            "Worth measuring again",
            f"{len(fragile):,}",
            f"a chance of {_FRAGILE:.0%} or more of changing class",
        ),
    ]
    caption = "Each new object. Those above the dashed line are worth measuring again."
    method = [
        "The probability is that of the class being right. The flip chance is that of a perfect "
        "measurement of every feature changing the class. An object can be unsure and yet not "
        "flip: it lies where the classes overlap, and measuring it again will not help. The "
        "measurement best to repeat is the one expected to move the probability most.",
        f"The error is the share of the rows of {data['name']} put in the wrong class. "
        f"{CROSS_VALIDATION} The number that would change class is the sum of the flip chances. "
        "Its range is approximate, and takes those chances as right and independent.",
    ]
    return Summary(
        noise_in_brief(data["noise"]),
        f"Going by {data['name']}, what class is each new object, and which should be measured "
        "again?",
        headlines,
        Plot("objects", caption, partial(_plot_objects, frame=objects), SUMMARY_HEIGHT),
        _advice(results, objects, fragile),
        method,
    )


def _advice(results: dict[str, Any], objects: pd.DataFrame, fragile: pd.DataFrame) -> list[Advice]:
    if _is_weak(results):
        reason = "The model is not clearly better than always naming the commonest class."
        return [Advice("Do not rely on these classes.", reason)]
    reason = "Expect as many to be wrong as above, if the new objects resemble the known ones."
    use = Advice("Take the classes from classes.csv.", reason)
    if not objects["repeat"].any():
        reason = "No new value has one that matters, so no class could change."
        return [use, Advice("Give error bars to learn what to measure again.", reason)]
    if fragile.empty:
        reason = f"No object has a chance of {_FRAGILE:.0%} or more of changing class."
        return [use, Advice("Measure nothing again.", reason)]
    first = fragile.loc[fragile.flip_probability.idxmax()]
    name = first.get("id", f"Row {first.row}")
    reason = f"{name} is the likeliest to change class. measure_again.csv ranks them."
    advice = [use, Advice(f"Measure {counted(len(fragile), 'object')} again.", reason)]
    feature, count = next(iter(fragile["repeat"].value_counts().items()))
    reason = f"It is the best measurement to repeat for {count:,} of them."
    return advice + [Advice(f"Start with {feature}.", reason)] * bool(feature)


def _objects_frame(results: dict[str, Any]) -> pd.DataFrame:
    saved = results["objects"]
    probabilities = np.array(saved["probabilities"])
    columns = {"id": saved["id"]} if saved["id_name"] else {}
    columns |= {"row": saved["row"], "class": saved["class"]}
    columns["probability"] = probabilities.max(axis=1)
    columns |= {f"p({name})": probabilities[:, at] for at, name in enumerate(results["classes"])}
    columns |= {name: saved[name] for name in ("flip_probability", "repeat", "missing_values")}
    return pd.DataFrame(columns)


def _validation_sentence(results: dict[str, Any]) -> str:
    found = results["validation"]
    return (
        f"In {found['folds']}-fold cross-validation on {results['data']['name']}, the model gets "
        f"{found['error']:.1%} ± {found['stderr']:.1%} of the rows wrong. Always naming the "
        f"commonest class gets {found['guess_error']:.1%} wrong. The new objects will fare alike "
        "only if they resemble the training rows."
    )


def _flip_sentence(objects: pd.DataFrame, fragile: pd.DataFrame) -> str:
    if not objects["repeat"].any():
        return "No new value has an error bar or a gap that matters, so no class would change."
    flips = round(objects.flip_probability.sum())
    how_many = f"about {counted(flips, 'object')}" if flips else "no object, most likely"
    expected = f"Perfect measurements would change the class of {how_many}."
    if fragile.empty:
        return f"{expected} None has a chance of {_FRAGILE:.0%} or more."
    counts = fragile["repeat"].value_counts()
    return (
        f"{expected} The chance is {_FRAGILE:.0%} or more for {len(fragile):,}, and the "
        "measurement most worth repeating for those is "
        f"{listed((f'{name} ({count:,})' for name, count in counts.head(3).items()))}"
        f"{', or another' * (len(counts) > 3)}."
    )


def _object_columns(id_name: str | None) -> dict[str, tuple[str, str]]:
    return ({"id": (id_name, "{}")} if id_name else {"row": ("Row", "{}")}) | {
        "class": ("Class", "{}"),
        "probability": ("Probability", "{:.1%}"),
        "flip_probability": ("Flip chance", "{:.0%}"),
        "repeat": ("Best to repeat", "{}"),
        "missing_values": ("Gaps", "{}"),
    }


def _objects_section(
    objects: pd.DataFrame, fragile: pd.DataFrame, columns: dict[str, tuple[str, str]]
) -> Section:
    ranked = fragile.sort_values("flip_probability", ascending=False, kind="stable")
    again = f"Objects with a flip chance of {_FRAGILE:.0%} or more, the likeliest first."
    every = "Every object, in the order of the file."
    return Section(
        "The objects",
        [
            Table("measure_again", again, ranked, columns, _FRAGILE_SHOWN),
            Table("classes", every, objects, columns, _OBJECTS_SHOWN),
        ],
    )


def _validation_section(results: dict[str, Any]) -> Section:
    model, found = results["model"], results["validation"]
    method = (
        f"The model is PosteriorSVC with an RBF kernel, C = {model['C']:g} and gamma = "
        f"{model['gamma']:.3g} on standardised features. It takes the true rows to come from a "
        f"mixture of {counted(model['components'], 'Gaussian')}. Each fold of the "
        "cross-validation fitted its own mixture, chose its own C and gamma, and calibrated its "
        "own probabilities."
    )
    if model["class_weight"]:
        method += " The classes were balanced, so the probabilities take them as equally common."
    columns = {
        "class": ("Class", "{}"),
        "rows": ("Rows", "{:,}"),
        "recall": ("Found", "{:.1%}"),
        "precision": ("Right when named", "{:.1%}"),
    }
    bands = pd.DataFrame(found["calibration"])
    caption = "Held-out rows, grouped by their probability. Bars are two standard errors."
    return Section(
        "How well the model does",
        [
            Table("by_class", "Held-out rows.", pd.DataFrame(found["by_class"]), columns),
            Plot("calibration", caption, partial(_plot_calibration, frame=bands), 3.4),
            Table("calibration", caption, bands),
            folded("How the model was fitted", method),
        ],
    )


def _data_section(data: dict[str, Any]) -> Section:
    shape = (
        f"{data['name']} gave {data['rows']:,} rows, labelled by {data['label']} "
        f"({data['classes']}). A missing value is inferred from the rest of its row."
    )
    columns = {
        "feature": ("Feature", "{}"),
        "spread": ("Spread", "{:.3g}"),
        "train_error": ("Error bar, training", "{:.3g}"),
        "new_error": ("Error bar, new", "{:.3g}"),
        "train_missing": ("Missing, training", "{:.1%}"),
        "new_missing": ("Missing, new", "{:.1%}"),
    }
    caption = (
        "The features. The spread is the training rows' standard deviation. Error bars are medians."
    )
    table = Table("features", caption, pd.DataFrame(data["features"]), columns)
    return folded("The data", shape, *data["notes"], data["noise"], table)


def _plot_objects(ax: Axes, frame: pd.DataFrame) -> None:
    ax.plot(frame.probability, frame.flip_probability, "o", color=BLUE, ms=4, mew=0, alpha=0.5)
    ax.axhline(_FRAGILE, color=GREY, ls="--", lw=1)
    ax.set(xlabel="Probability of the class", ylabel="Chance that it changes")
    ax.xaxis.set_major_formatter(percent())
    ax.yaxis.set_major_formatter(percent())


def _plot_calibration(ax: Axes, frame: pd.DataFrame) -> None:
    bars = 2 * binomial_error(frame.stated, frame.rows)
    ax.axline((1, 1), slope=1, color=GREY, ls="--", lw=1, label="perfect probabilities")
    ax.errorbar(frame.stated, frame.right, bars, fmt="o", color=BLUE)
    ax.set(xlabel="Stated probability of the class", ylabel="Share that were right")
    ax.xaxis.set_major_formatter(percent())
    ax.yaxis.set_major_formatter(percent())
    ax.legend(frameon=False)

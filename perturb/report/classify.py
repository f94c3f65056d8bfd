"""The numbers and plots of classify.html."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perturb._plotting import BLUE, GREY, percent
from perturb.report.render import Page
from perturb.report.statistics import expected_count, share_interval
from perturb.studies.classify import NOVELTY_LEVEL
from perturb.studies.records import ClassifyRecord, Header

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_FLIP_PROBABILITY = 0.1  # for an object to be worth measuring again


def classify_page(record: ClassifyRecord, header: Header) -> Page:
    """The page of `perturb classify`."""
    objects, validation = _objects_frame(record), record.validation
    fragile = objects[objects.flip_probability >= MIN_FLIP_PROBABILITY]
    repeats = fragile["repeat"][fragile["repeat"] != ""].value_counts()
    is_near_guessing = validation.error + 2 * validation.stderr > validation.guess_error
    design_effect = validation.design_effect or 1.0
    novel = None  # older results have no p-values
    if "novelty_p_value" in objects:
        novel = objects[objects.novelty_p_value < NOVELTY_LEVEL]
        novel = novel.sort_values("novelty_p_value", kind="stable")
    return Page(
        "report/classify.html",
        header,
        data=record.data,
        model=record.model,
        validation=validation,
        by_class=_with_intervals(validation.by_class, design_effect),
        error=share_interval(validation.error, record.data.rows_used / design_effect),
        design_effect=design_effect,
        novel=novel,
        has_strangers=novel is not None and _exceeds_chance(len(novel), len(objects)),
        NOVELTY_LEVEL=NOVELTY_LEVEL,
        # Class weights trade total error away, so it cannot judge such a model.
        is_weak=is_near_guessing and record.model.class_weight is None,
        objects=objects,
        id_name=record.objects.id_name,
        class_counts=[f"{name} {n:,}" for name, n in objects["class"].value_counts().items()],
        has_noise=any(record.objects.repeat),
        flips=expected_count(objects.flip_probability),
        fragile=fragile.sort_values("flip_probability", ascending=False, kind="stable"),
        repeats=list(repeats.items()),
        MIN_FLIP_PROBABILITY=MIN_FLIP_PROBABILITY,
        plot_objects=_plot_objects,
        plot_calibration=_plot_calibration,
    )


def _exceeds_chance(novel: int, objects: int) -> bool:
    """Whether ordinary objects would seldom have so many marked."""
    return novel > 0 and share_interval(novel / objects, objects).low > NOVELTY_LEVEL


def _objects_frame(record: ClassifyRecord) -> pd.DataFrame:
    objects, probabilities = record.objects, np.array(record.objects.probabilities)
    return pd.DataFrame(
        {
            **({"id": objects.id} if objects.id_name else {}),
            "row": objects.row,
            "class": objects.class_,
            "probability": probabilities.max(axis=1),
            **{f"p({name})": probabilities[:, at] for at, name in enumerate(record.classes)},
            "flip_probability": objects.flip_probability,
            "repeat": objects.repeat,
            "missing_values": objects.missing_values,
            **({"novelty_p_value": objects.novelty_p_value} if objects.novelty_p_value else {}),
        }
    )


def _with_intervals(by_class: pd.DataFrame, design_effect: float) -> pd.DataFrame:
    """The table of classes, with the ends of the intervals of its recalls and precisions."""
    frame = by_class.copy()
    # How often a class was named is not stored, but follows unless it never was rightly.
    rows = frame.rows / design_effect
    named = frame.recall * rows / frame.precision
    frame["recall_low"], frame["recall_high"] = _intervals(frame.recall, rows)
    frame["precision_low"], frame["precision_high"] = _intervals(frame.precision, named)
    return frame


def _intervals(shares: pd.Series, rows: pd.Series) -> tuple[list[float], list[float]]:
    found = list(map(share_interval, shares, rows))
    return [each.low for each in found], [each.high for each in found]


def _plot_objects(ax: "Axes", frame: pd.DataFrame) -> None:
    ax.plot(frame.probability, frame.flip_probability, "o", color=BLUE, ms=4, mew=0, alpha=0.5)
    ax.axhline(MIN_FLIP_PROBABILITY, color=GREY, ls="--", lw=1)
    ax.set(xlabel="Probability of the class", ylabel="Chance that it changes")
    ax.xaxis.set_major_formatter(percent())
    ax.yaxis.set_major_formatter(percent())


def _plot_calibration(ax: "Axes", frame: pd.DataFrame, design_effect: float) -> None:
    low, high = _intervals(frame.right, frame.rows / design_effect)
    ax.axline((1, 1), slope=1, color=GREY, ls="--", lw=1, label="perfect probabilities")
    ax.vlines(frame.stated, low, high, color=BLUE)
    ax.plot(frame.stated, frame.right, "o", color=BLUE)
    ax.set(xlabel="Stated probability of the class", ylabel="Share that were right")
    ax.xaxis.set_major_formatter(percent())
    ax.yaxis.set_major_formatter(percent())
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1))

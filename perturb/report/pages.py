"""The numbers and plots of the pages of `perturb check`, `perturb edits` and `perturb classify`."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from perturb._plotting import BLUE, GREY, Axes, percent
from perturb.report.render import Page
from perturb.report.statistics import Estimate, detectable_change, expected_count, share_interval
from perturb.studies import records
from perturb.studies.classify import NOVELTY_LEVEL
from perturb.studies.comparison.arms import TUNED
from perturb.studies.comparison.compare import MAX_ROWS
from perturb.studies.comparison.plots import plot_best_arms, plot_pooled
from perturb.studies.comparison.pooled import errors_by_table, latex_table
from perturb.studies.comparison.result import edge_caution
from perturb.studies.records import Header
from perturb.validation.verdict import plot_convergence

MIN_FLIP_PROBABILITY = 0.1  # for an object to be worth measuring again


def check_page(record: records.CheckRecord, header: Header) -> Page:
    checks = record.checks
    context = {
        "passed": [name for name, check in checks.items() if check.passed and check.conclusive],
        "inconclusive": [name for name, c in checks.items() if c.passed and not c.conclusive],
        "failed": [name for name, check in checks.items() if not check.passed],
        "worst": max(checks, key=lambda name: checks[name].max_z / checks[name].threshold),
        "plot_discrepancies": _plot_discrepancies,
    }
    return Page("report/check.html", header, vars(record) | context)


def _plot_discrepancies(ax: "Axes", frame: pd.DataFrame) -> None:
    plot_convergence(ax, frame)
    ax.set(xlabel="Noisy copies simulated, N", ylabel="Typical discrepancy")


def edits_page(record: records.EditsRecord, header: Header) -> Page:
    comparison, groups = record.edits, record.data.groups
    errors, rows = comparison.choices.error[comparison.choices.edit == TUNED], comparison.rows
    # The rows of a group are not independent, and weighted ones do not count alike. So the folds
    # give the effective sample size, with Nadeau and Bengio's correction for their shared rows.
    if header.settings["class_weight"] != "none" or groups:
        variance = errors.var() * (1 / len(errors) + 1 / (header.settings["folds"] - 1))
        independent = groups.count if groups else rows
        rows = min(
            rows, errors.mean() * (1 - errors.mean()) / variance if variance else independent
        )
    context = _best_arms(comparison.table, [comparison]) | {"margin": comparison.protocol.margin}
    context["tuned"] = share_interval(errors.mean(), rows)
    return Page("report/edits.html", header, vars(record) | context)


def pooled_page(record: records.PooledRecord, header: Header) -> Page:
    pooled, comparisons = record.edits, {name: each.edits for name, each in record.tables.items()}
    errors = errors_by_table(comparisons)
    tuned, margin = errors[TUNED], detectable_change(errors[TUNED].sem(), len(errors))
    lines = [
        (name, each.rows, tuned[name], ", ".join(each.winners) or "none", each.summary)
        for name, each in comparisons.items()
    ]
    context = _best_arms(pooled.table, list(comparisons.values())) | {
        "margin": pooled.margin,
        "tuned": Estimate.within(tuned.mean(), margin).clipped(0, 1),
        "by_table": pd.DataFrame(lines, columns=["table", "rows", "error", "winners", "summary"]),
        "errors": errors.reset_index(names="table"),
        "latex": latex_table(pooled.table, pooled.margin),
        "plot_pooled": plot_pooled,
    }
    return Page("report/pooled.html", header, vars(record) | context)


def _best_arms(table: pd.DataFrame, behind: list[records.Comparison]) -> dict[str, Any]:
    """The best arm of each kind is the first of those that beat the baseline, or else of all."""
    arms = table[table.edit != TUNED].assign(is_behind=table.verdict != "better")
    arms["change"] = list(map(Estimate, arms.diff_vs_tuned, arms.ci_low, arms.ci_high))
    best = arms.sort_values(["is_behind", "error"]).drop_duplicates("kind").to_dict("records")
    edits, choices = arms[arms.kind == "edit"], pd.concat([each.choices for each in behind])
    return {"edit": None, **{arm["kind"]: arm for arm in best}} | {
        "verdicts": Counter(edits.verdict),
        "is_at_grid_edge": bool(edge_caution(choices[choices.edit == TUNED], behind[0].protocol)),
        "unseen_gain": -edits.ci_low.min(),
        "is_settled": (edits.equivalent.eq(True) | (edits.verdict == "worse")).all(),
        "plot_best_arms": plot_best_arms,
        "MAX_ROWS": MAX_ROWS,
    }


def classify_page(record: records.ClassifyRecord, header: Header) -> Page:
    objects, validation = _objects_frame(record), record.validation
    fragile = objects[objects.flip_probability >= MIN_FLIP_PROBABILITY]
    design_effect, by_class = validation.design_effect or 1.0, validation.by_class.copy()
    # How often a class was named is not stored, but follows unless it never was rightly.
    rows = by_class.rows / design_effect
    for share, count in (
        ("recall", rows),
        ("precision", by_class.recall * rows / by_class.precision),
    ):
        _, by_class[f"{share}_low"], by_class[f"{share}_high"] = share_interval(
            by_class[share], count
        )
    novel, has_strangers = None, False
    if "novelty_p_value" in objects:  # which older results lack
        novel = objects[objects.novelty_p_value < NOVELTY_LEVEL]
        novel = novel.sort_values("novelty_p_value", kind="stable")
        has_strangers = share_interval(len(novel) / len(objects), len(objects)).low > NOVELTY_LEVEL
    is_near_guessing = validation.error + 2 * validation.stderr > validation.guess_error
    context = {
        "by_class": by_class,
        "error": share_interval(validation.error, record.data.rows_used / design_effect),
        "design_effect": design_effect,
        "novel": novel,
        "has_strangers": has_strangers,  # more than ordinary objects would have
        # Class weights trade total error away, so it cannot judge such a model.
        "is_weak": is_near_guessing and record.model.class_weight is None,
        "objects": objects,
        "id_name": record.objects.id_name,
        "class_counts": [f"{name} {n:,}" for name, n in objects["class"].value_counts().items()],
        "has_noise": any(record.objects.repeat),
        "flips": expected_count(objects.flip_probability),
        "fragile": fragile.sort_values("flip_probability", ascending=False, kind="stable"),
        "repeats": list(fragile["repeat"][fragile["repeat"] != ""].value_counts().items()),
        "NOVELTY_LEVEL": NOVELTY_LEVEL,
        "MIN_FLIP_PROBABILITY": MIN_FLIP_PROBABILITY,
        "plot_objects": _plot_objects,
        "plot_calibration": _plot_calibration,
    }
    return Page("report/classify.html", header, vars(record) | context)


def _objects_frame(record: records.ClassifyRecord) -> pd.DataFrame:
    objects, probabilities = record.objects, np.array(record.objects.probabilities)
    columns: dict[str, Any] = {"id": objects.id if objects.id_name else None, "row": objects.row}
    columns |= {"class": objects.class_, "probability": probabilities.max(axis=1)}
    columns |= {f"p({name})": probabilities[:, at] for at, name in enumerate(record.classes)}
    for name in ("flip_probability", "repeat", "missing_values", "novelty_p_value"):
        columns[name] = getattr(objects, name)
    return pd.DataFrame({name: column for name, column in columns.items() if column is not None})


def _plot_objects(ax: "Axes", frame: pd.DataFrame) -> None:
    ax.plot(frame.probability, frame.flip_probability, "o", color=BLUE, ms=4, mew=0, alpha=0.5)
    ax.axhline(MIN_FLIP_PROBABILITY, color=GREY, ls="--", lw=1)
    ax.set(xlabel="Probability of the class", ylabel="Chance that it changes")
    ax.xaxis.set_major_formatter(percent())
    ax.yaxis.set_major_formatter(percent())


def _plot_calibration(ax: "Axes", frame: pd.DataFrame, design_effect: float) -> None:
    _, low, high = share_interval(frame.right, frame.rows / design_effect)
    ax.axline((1, 1), slope=1, color=GREY, ls="--", lw=1, label="perfect probabilities")
    ax.vlines(frame.stated, low, high, color=BLUE)
    ax.plot(frame.stated, frame.right, "o", color=BLUE)
    ax.set(xlabel="Stated probability of the class", ylabel="Share that were right")
    ax.xaxis.set_major_formatter(percent())
    ax.yaxis.set_major_formatter(percent())
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1))

"""The page of `perturb edits`, and the section for a comparison that other pages share."""

from functools import partial
from typing import Any

import pandas as pd

from perturb._plotting import SUMMARY_HEIGHT
from perturb.report.page import (
    POINTS,
    Advice,
    Block,
    Headline,
    Page,
    Plot,
    Section,
    Summary,
    Table,
    folded,
)
from perturb.report.sections import data_section, data_warnings, noise_in_brief
from perturb.report.statistics import Estimate, share_interval
from perturb.report.wording import CROSS_VALIDATION, GRAM_MATRIX, MetricWords, is_weighted
from perturb.studies.comparison.arms import FIXED, TUNED
from perturb.studies.comparison.plots import plot_best_arms, plot_forest
from perturb.studies.comparison.result import NO_CONTROL_AS_GOOD, edge_caution, margin_in_points

_ERROR = MetricWords("error")
_ARM_COLUMNS = {
    "edit": ("Arm", "{}"),
    "error": ("Error", "{:.1%}"),
    "verdict": ("Verdict", "{}"),
    "equivalent": ("Shown equivalent", "{}"),
    "kind": ("Kind", "{}"),
    "diff_vs_tuned": ("Against tuned", POINTS),
    "ci_low": ("From", POINTS),
    "ci_high": ("To", POINTS),
    "p_adjusted": ("Adjusted p", "{:.2g}"),
}


def edits_page(results: dict[str, Any]) -> Page:
    """The page for a saved comparison of edits."""
    data, saved = results["data"], results["edits"]
    findings = [saved["summary"], f"The model: {results['model']}.", data["noise"]]
    sections = [Section("Every method", edits_blocks(saved)), data_section(data)]
    title = f"Do edits help an SVM: {data['name']}"
    return Page(title, _summary(results), findings, sections, data_warnings(data))


def edits_blocks(saved: dict[str, Any], file_ending: str = "") -> list[Block]:
    """The verdict, plot, tables and method of a saved comparison."""
    # The first release saved no margin, and no column for equivalence.
    frame, margin = pd.DataFrame(saved["table"]), saved["protocol"].get("margin")
    columns = {name: form for name, form in _ARM_COLUMNS.items() if name in frame}
    forest, name = partial(plot_forest, frame=frame, margin=margin), f"edits{file_ending}"
    caption = (
        "Arms left of the line erred less than the tuned clean matrix. Each interval is for one "
        "arm alone, while the verdicts allow for all of them, so an interval can miss the line "
        "and still be inconclusive."
    )
    method = [_protocol(saved["protocol"]), *([] if margin is None else [_equivalence(margin)])]
    choices = pd.DataFrame(saved["choices"])
    return [
        saved["summary"],
        *saved["notes"],
        Plot(name, caption, forest, 1.5 + 0.24 * len(frame)),
        Table(name, "Every arm, on held-out rows.", frame, columns, len(frame)),
        folded("How the arms were compared", *method),
        Table(f"edit_choices{file_ending}", "What each arm chose.", choices),
    ]


def _summary(results: dict[str, Any]) -> Summary:
    saved = results["edits"]
    ranked = pd.DataFrame(saved["table"]).sort_values("error", kind="stable")
    (tuned,) = ranked.error[ranked.edit == TUNED]
    edits, controls = (
        ranked[(ranked.kind == kind) & (ranked.edit != TUNED)] for kind in ("edit", "control")
    )
    plain = _ERROR.headline("Rows wrong with plain tuning", share_interval(tuned, saved["rows"]))
    # The rows of a group are not independent, and weighted ones do not count alike.
    if is_weighted(results) or "groups" in results["data"]:
        label = f"{'Weighted error' if is_weighted(results) else 'Error'} with plain tuning"
        plain = Headline(label, plain.value, "the baseline for the changes")
    worse = (edits.verdict == "worse").sum()
    headlines = [
        plain,
        *(
            _change(arms, kind)
            for arms, kind in ((edits, "edit"), (controls, "simple fix"))
            if len(arms)
        ),
        Headline(
            "Edits that beat plain tuning",
            f"{len(saved['winners'])} of {len(edits)}",
            f"{worse} worse, {len(edits) - len(saved['winners']) - worse} not told apart",
        ),
    ]
    caption = "The methods that erred least, with 95% intervals. Simple fixes are hollow."
    method = [
        f"{GRAM_MATRIX} An edit changes that matrix, or how the SVM learns from it, in the hope of "
        "fewer mistakes. Plain tuning leaves it “clean”, and only chooses the SVM's usual "
        "settings. A simple fix, or control, needs no edit, as when it trains on noisy copies of "
        f"the rows, or keeps the settings given (“{FIXED}”). Each method that was tried is an arm.",
        "The error is the share of rows put in the wrong class, and a point is 1% of the rows. "
        f"{CROSS_VALIDATION} A change below 0 means fewer mistakes than plain tuning. Its interval "
        "is for that method alone. The best of many looks better than it is, so a method counts as "
        "significant only after allowing for all that were tried.",
    ]
    return Summary(
        noise_in_brief(results["data"]["noise"]),
        f"{_where_noise_fell(saved['protocol'])}An SVM classifies rows by their similarities. Does "
        "editing those give fewer mistakes than plain tuning?",
        headlines,
        Plot("summary", caption, partial(plot_best_arms, frame=ranked), SUMMARY_HEIGHT),
        _advice(saved, edits, controls),
        method,
    )


def _where_noise_fell(protocol: dict[str, Any]) -> str:
    if protocol.get("recorded") or not (sides := _noisy_sides(protocol)):
        return ""
    return f"It is added to the {sides} rows. "


def _noisy_sides(protocol: dict[str, Any]) -> str:
    sides = {"training": protocol["noisy_train"], "test": protocol["noisy_test"]}
    return " and ".join(side for side, is_noisy in sides.items() if is_noisy)


def _best(arms: pd.DataFrame) -> pd.Series:
    """The first of the ranked arms that beat the baseline, or else the first of all."""
    better = arms[arms.verdict == "better"]
    return (better if len(better) else arms).iloc[0]


def _change(arms: pd.DataFrame, kind: str) -> Headline:
    arm = _best(arms)
    doubt = "not significant" if arm.verdict == "inconclusive" else ""
    change = Estimate(arm.diff_vs_tuned, arm.ci_low, arm.ci_high)
    return _ERROR.change_headline(f"Change with the best {kind}", change, doubt=doubt)


def _advice(saved: dict[str, Any], edits: pd.DataFrame, controls: pd.DataFrame) -> list[Advice]:
    control = _best(controls)
    fix = Advice(f"Use the simple fix “{control.edit}”.", "It beat plain tuning, and no edit did.")
    if not saved["winners"]:
        keep = Advice("Keep the plain SVM, and tune it.", "No method was significantly better.")
        return [fix if control.verdict == "better" else keep, *_on_what_is_open(saved, edits)]
    winner, choices = saved["winners"][0], pd.DataFrame(saved["choices"])
    advice = Advice(f"Use {winner}.", "It beat plain tuning and the simple fixes.")
    if NO_CONTROL_AS_GOOD not in saved["summary"]:
        reason = f"It beat plain tuning, but was not shown to beat “{controls.edit.iloc[0]}”."
        advice = Advice(f"Use {winner}, or a simple fix.", reason)
    if edge_caution(choices[choices.edit == TUNED], saved["protocol"]):
        reason = f"{winner} won, but plain tuning mostly chose a setting at the end of its range."
        return [Advice("Try other values of --C and --gamma before you believe the win.", reason)]
    return [advice]


def _on_what_is_open(saved: dict[str, Any], edits: pd.DataFrame) -> list[Advice]:
    gain, margin = -edits.ci_low.min(), saved["protocol"].get("margin")
    if not gain > 0:
        return []
    if margin is not None and (edits.equivalent | (edits.verdict == "worse")).all():
        reason = f"Each is worse, or is shown to lie within {margin_in_points(margin)}."
        return [Advice("Look no further among these edits.", reason)]
    reason = (
        f"A gain of up to {_ERROR.amount(gain)} could have gone unseen. More rows would narrow it."
    )
    return [Advice("Do not conclude that edits cannot help.", reason)]


def _noise_in_comparison(protocol: dict[str, Any]) -> str:
    if protocol.get("recorded"):
        return (
            "The rows were used as recorded, with their error bars, so “clean” means unedited. "
            "The posteriors rest on a prior that each fold fitted to its training rows, without "
            "their labels. Clipped values ignore the error bars, and shrunk values use each alone."
        )
    noisy = _noisy_sides(protocol)
    return f"Noise fell on the {noisy} rows." if noisy else "No noise was added to the rows."


def _equivalence(margin: float) -> str:
    return (
        "An arm is equivalent if two one-sided tests at 5%, for that arm alone, put it within "
        f"{margin_in_points(margin)} of the tuned matrix: its 90% interval lies inside the plot's "
        "band. perturb edits takes another margin as --margin."
    )


def _protocol(protocol: dict[str, Any]) -> str:
    Cs, factors = protocol["C"], protocol["gamma_factor"]
    grid = f"C from {Cs[0]:.3g} to {Cs[-1]:.3g}"
    if len(factors) > 1:
        grid += f", and gamma from {factors[0]:.3g} to {factors[-1]:.3g} times the given one"
    return (
        f"{_noise_in_comparison(protocol)} "
        f"All arms share {protocol['outer_folds']} outer folds and every draw. In each fold, "
        f"every arm but the fixed baseline chose among {protocol['budget']} settings ({grid}) on "
        f"{protocol['inner_folds']} inner folds. Verdicts come from the corrected resampled t-test "
        "with Holm's adjustment, at 5%. Inconclusive does not mean equal: the interval shows "
        "how large a gain could have gone unseen."
    )

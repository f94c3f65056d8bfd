"""What the study's page says of checks and comparisons, as blocks."""

from functools import partial
from typing import Any

import pandas as pd

from perturb.output import file_word
from perturb.report.mathml import derivation_lines
from perturb.report.page import POINTS, Block, Formula, Plot, Table, folded
from perturb.studies.comparison.plots import plot_forest
from perturb.studies.comparison.result import margin_in_points
from perturb.validation.verdict import plot_convergence


def check_sentence(name: str, check: dict[str, Any]) -> str:
    """One kernel's verdict."""
    sample = f"{check['draws']:,} sampled Gram matrices of {check['rows']} rows"
    if check["passed"] and not check["conclusive"]:
        return (
            f"The check of the {name} kernel's formulas is inconclusive: {sample} cannot test most "
            "entries, which hang on rare draws. Try perturb check with more --draws."
        )
    verdict = "agree" if check["passed"] else "DISAGREE"
    gap = "infinite" if check["max_z"] is None else f"{check['max_z']:.1f} standard errors"
    rare = (
        f" In {check['untestable']:,} of {check['entries']:,} entries, the mean or the variance "
        "hangs on draws too rare to test."
    )
    return (
        f"The {name} kernel's formulas {verdict} with {sample}: the largest gap is {gap}, and "
        f"{check['threshold']:.1f} is allowed.{rare if check['untestable'] else ''}"
    )


def check_blocks(name: str, names: list[str], check: dict[str, Any]) -> list[Block]:
    """One kernel's verdict, plot and table."""
    frame, file = pd.DataFrame(check["convergence"]), f"check_{file_word(name, names)}"
    caption = f"The {name} kernel. Right formulas follow the 1/√N line; wrong ones level off."
    return [
        check_sentence(name, check),
        Plot(file, caption, partial(plot_convergence, frame=frame), 3.4),
        Table(file, caption, frame),
    ]


def derivation_blocks(derivation: str) -> list[Block]:
    return [Formula(*line) if line[0] else line[2] for line in derivation_lines(derivation)]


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


def _noisy_sides(protocol: dict[str, Any]) -> str:
    sides = {"training": protocol["noisy_train"], "test": protocol["noisy_test"]}
    return " and ".join(side for side, is_noisy in sides.items() if is_noisy)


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

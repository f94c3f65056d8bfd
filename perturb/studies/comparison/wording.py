"""The verdicts of a comparison, in sentences."""

import pandas as pd

from perturb._messages import counted
from perturb.studies.comparison.arms import TUNED
from perturb.studies.comparison.significance import Judgement


def winner_sentence(found: Judgement, metric: str = "error") -> str:
    """Whether any edit won, and whether a simple control did as well."""
    edits, controls, winners = found.edits, found.controls, found.winners
    baseline = f"the tuned clean matrix ({found.errors[TUNED].mean():.1%} {metric})"
    if winners.empty:
        text = f"No edit beat {baseline}"
        if not edits.empty:
            ahead = edits.diff_vs_tuned.iloc[0] < 0
            standing = "is ahead by no more than chance allows" if ahead else "is not ahead of it"
            text += f": the best, {_first(edits)}, {standing}"
        good = controls[controls.verdict == "better"]
        if good.empty:
            return f"{text}, and no simple control beat it either."
        return f"{text}, but a simple control did beat it: {_first(good)}."
    text, control = f"{_first(winners)} beat {baseline}", _first(controls)
    if len(winners) > 1:
        text += f", the best of {len(winners)} edits that did"
    if found.beats_controls:
        return f"{text}, and no simple control did as well: the best was {control}."
    hedge = " within the uncertainty" if winners.error.iloc[0] < controls.error.iloc[0] else ""
    return f"{text}, but a simple control did as well{hedge}: {control}."


def equivalence_sentence(found: Judgement) -> str:
    """How many edits are shown to make no difference that matters, or nothing if there are none."""
    edits = found.edits
    if edits.empty:
        return ""
    same = edits.equivalent.sum()
    undecided = (~edits.equivalent & (edits.verdict == "inconclusive")).sum()
    text = (
        f" Of {counted(len(edits), 'edit')}, {same or 'none'} {'are' if same > 1 else 'is'} shown "
        f"to be equivalent to the tuned matrix within {margin_in_points(found.margin)}"
    )
    if undecided:
        text += f", and for {undecided} the evidence is too weak to say"
    return f"{text}."


def repair_sentence(repairs: pd.DataFrame) -> str:
    """What the baseline is under noisy entries, and how the first of these arms compares."""
    text = " The clean matrix here is the noisy estimate, with no repair."
    if repairs.empty:
        return text
    standing = "beats" if repairs.verdict.iloc[0] == "better" else "is not shown to beat"
    return f"{text} Of the repairs, {_first(repairs)} errs least, and {standing} it."


def fit_notes(totals: pd.DataFrame) -> list[str]:
    """What was amiss in the fits, from each arm's counts."""
    notes, repaired = [], totals.repaired > 0
    if totals.indefinite[TUNED]:
        notes.append("The clean matrix is indefinite. The controls trained on it as it is.")
    elif unrepaired := ", ".join(totals.index[(totals.indefinite > 0) & ~repaired]):
        notes.append(f"Indefinite matrices were used as they are by: {unrepaired}.")
    if names := ", ".join(totals.index[repaired]):
        notes.append(f"Indefinite matrices were repaired by Clip after: {names}.")
    if totals.unconverged.any():
        notes.append(
            f"{totals.unconverged.sum():,} of {totals.fits.sum():,} fits reached the solver's step "
            "limit, and were scored as they stood. A large C or unscaled features cause that."
        )
    return notes


def margin_in_points(margin: float) -> str:
    """Such as "1 point"."""
    points = f"{100 * margin:.3g}"
    return "1 point" if points == "1" else f"{points} points"


def _first(ranked: pd.DataFrame) -> str:
    return f"{ranked.edit.iloc[0]} ({ranked.error.iloc[0]:.1%})"

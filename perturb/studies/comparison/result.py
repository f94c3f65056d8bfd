"""The result of a comparison, from what became of each arm in each fold."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from perturb._plotting import Axes, draw
from perturb._results import Tabular
from perturb.edits import Clip, Flip, Ridge, Shift, Truncate
from perturb.studies.comparison import significance
from perturb.studies.comparison.arms import TUNED
from perturb.studies.comparison.plots import plot_forest
from perturb.studies.comparison.search import NestedSearch, Outcome
from perturb.studies.records import Comparison, Protocol

_REPAIRS = (Clip, Flip, Shift, Truncate, Ridge)  # of a noisy matrix


@dataclass(frozen=True, eq=False, repr=False)
class EditComparison(Tabular):
    """What `compare_edits` found.

    Attributes
    ----------
    summary : str
        Whether any edit won, whether a simple control did as well, and how many edits are
        equivalent to the tuned baseline.
    winners : list of str
        The edits that beat the tuned baseline, best first.
    notes : list of str
        Repaired matrices, fits that did not converge, arms that could not apply, and a budget
        that left gamma untuned.
    fold_errors : data frame of shape (outer folds, arms)
        Each arm's error on each outer fold.
    choices : data frame
        The C, the factor on gamma and the settings that each arm chose in each outer fold.
    """

    summary: str
    winners: list[str]
    notes: list[str]
    fold_errors: pd.DataFrame
    choices: pd.DataFrame
    _record: Comparison

    def to_frame(self) -> pd.DataFrame:
        """Return one line for each arm, with these columns.

        edit, kind, error
            The arm's name, "edit" or "control", and its mean error over the outer folds.
        diff_vs_fixed, diff_vs_tuned
            Its error less that of the clean matrix, at the given settings and tuned.
        ci_low, ci_high
            A 95% interval for diff_vs_tuned, for this arm alone.
        p_adjusted, verdict
            The p-value, adjusted for all the arms, and "better", "worse" or "inconclusive".
        equivalent, least_margin
            Whether two one-sided tests at 5% put the arm within `margin` of the tuned baseline,
            and the margin above which they would.
        fits, unconverged, indefinite
            Counts of its inner and outer fits: all of them, those that reached the step limit, and
            those whose matrix was indefinite before any repair.
        """
        return self._record.table.copy()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each arm's difference from the tuned baseline, with its interval."""
        return draw(plot_forest, ax, self._record.table, self._record.protocol.margin)

    def __repr__(self) -> str:
        table = self._record.table
        columns = table.loc[:, :"verdict"].join(table.equivalent)
        shown = columns.to_string(index=False, float_format="{:.4f}".format)
        return "\n".join([shown, "", self.summary, *self.notes])


def saved_comparison(result: EditComparison) -> Comparison:
    """The record of it that results.json holds."""
    return result._record


def collect(search: NestedSearch, by_fold: list[list[Outcome]], margin: float) -> EditComparison:
    """Judge the arms that ran in every fold, and note the others."""
    protocol, kept, lines, notes = search.protocol, [], list[Outcome](), []
    for arm, outcomes in zip(search.arms, zip(*by_fold, strict=True), strict=True):
        refusal = next((outcome.refusal for outcome in outcomes if outcome.refusal), None)
        if all(np.isfinite(outcome.error) for outcome in outcomes):
            kept.append(arm)
            lines += outcomes
            notes += [f"{arm.name} passed over some settings: {refusal}."] if refusal else []
        elif arm.is_required:
            raise ValueError(f"{arm.name} could not be run: {refusal}")
        else:
            notes.append(f"{arm.name} was left out: {refusal}.")
    frame = pd.DataFrame(lines)
    choices, by_arm = frame.loc[:, :"settings"], frame.groupby("edit", sort=False)
    errors = pd.DataFrame({name: each.to_numpy() for name, each in by_arm.error})
    totals = by_arm[["fits", "unconverged", "indefinite", "repaired"]].sum()

    n_train, n_test = np.mean([list(map(len, fold)) for fold in search.problem.folds], axis=0)
    independent_rows = _effective_sample_size(search)
    design = significance.Design(n_test / n_train, n_test, independent_rows / len(errors))
    found = significance.Judgement(errors, [arm.kind for arm in kept], design, margin)
    table, winners = found.table, list(found.winners.edit)
    for count in ("fits", "unconverged", "indefinite"):
        table.insert(table.columns.get_loc("equivalent"), count, totals[count].to_numpy())

    is_weighted = search.model.class_weight is not None
    summary = significance.winner_sentence(found, "weighted error" if is_weighted else "error")
    if winners:
        summary += edge_caution(choices[choices.edit == TUNED], protocol)
    if protocol.noisy_entries:
        repairs = [arm.name for arm in kept if arm.edits and isinstance(arm.edits[0], _REPAIRS)]
        summary += significance.repair_sentence(found.edits[found.edits.edit.isin(repairs)])
    summary += significance.equivalence_sentence(found)
    if is_weighted:
        notes.append("Errors are weighted by class, as the fits are.")
    notes += _fit_notes(totals)
    if search.model.has_width and len(protocol.gamma_factor) == 1:
        notes.append(
            f"Only C was tuned, as budget={protocol.budget} makes no grid with gamma. An edit "
            "may win by standing in for a better gamma: use a budget such as 9, 12 or 16."
        )
    record = Comparison(
        rows=len(search.problem.y),
        independent_rows=independent_rows,
        summary=summary,
        winners=winners,
        beats_controls=found.beats_controls,
        notes=notes,
        protocol=protocol,
        table=table,
        choices=choices,
    )
    return EditComparison(summary, winners, notes, errors, choices, record)


def edge_caution(tuned: pd.DataFrame, protocol: Protocol) -> str:
    """A sentence for a win over a baseline that mostly chose the end of its grid, or nothing."""
    axes = [("C", tuned.C, protocol.C), ("gamma", tuned.gamma_factor, protocol.gamma_factor)]
    ends = [
        f"{word} {name}"
        for name, chosen, grid in axes
        for word, end in (("smallest", min(grid)), ("largest", max(grid)))
        if len(grid) > 1 and (chosen == end).mean() > 0.5
    ]
    if not ends:
        return ""
    return (
        f" The tuned matrix mostly chose the {' and the '.join(ends)} on its grid, so move the "
        "grid that way before you believe the win."
    )


def _fit_notes(totals: pd.DataFrame) -> list[str]:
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


def _effective_sample_size(search: NestedSearch) -> float:
    """Kish's, of the rows that any fold scores. A group counts as one row of its total weight."""
    y, groups = search.problem.y, search.problem.groups
    scored = np.unique(np.concatenate([test for _, test in search.problem.folds]))
    units = scored if groups is None else groups[scored]
    totals = np.bincount(units, search.model.weights(y[scored], y))
    return float(totals.sum() ** 2 / (totals @ totals))

"""The verdicts of a comparison: its table, its summary, and the tests behind them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from perturb._checks import Array, as_number
from perturb._messages import counted
from perturb._plotting import draw
from perturb._results import Tabular
from perturb.error.problem import Problem
from perturb.models.splitting import Fold
from perturb.studies.comparison.arms import FIXED, TUNED, Arm, ArmRecord
from perturb.studies.comparison.plots import plot_forest
from perturb.studies.comparison.splits import ComparedSVM
from perturb.studies.records import Comparison, Protocol

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEVEL = 0.05
_EQUAL = 1e-12  # errors that differ by less are one count, added in another order


class MeanDifferences(NamedTuple):
    """Mean differences, with their 95% intervals and two-sided p-values, one at a time."""

    mean: Array
    low: Array
    high: Array
    p: Array
    least_margin: Array  # two one-sided tests find equivalence within any margin above this


class Design(NamedTuple):
    """What the errors were measured on: folds of one table, or independent tables."""

    overlap: float  # n_test / n_train for folds, which share training rows; 0 for tables
    scored_rows: float  # behind each error

    @classmethod
    def of_folds(cls, folds: list[Fold]) -> "Design":
        n_train, n_test = np.mean([(len(train), len(test)) for train, test in folds], axis=0)
        return cls(n_test / n_train, n_test)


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


def collect(
    arms: list[Arm],
    by_fold: list[list[ArmRecord]],
    problem: Problem,
    model: ComparedSVM,
    protocol: Protocol,
) -> EditComparison:
    """Turn each fold's records into the result."""
    assert protocol.margin is not None
    design = Design.of_folds(problem.folds)
    by_arm = list(zip(arms, zip(*by_fold, strict=True), strict=True))
    kept, notes = [], []
    for arm, records in by_arm:
        refusal = next((text for record in records for text in record.refusals), None)
        if all(np.isfinite(record.error) for record in records):
            kept.append((arm, records))
            notes += [f"{arm.name} passed over some settings: {refusal}."] if refusal else []
        elif arm.is_required:
            raise ValueError(f"{arm.name} could not be run: {refusal}")
        else:
            notes.append(f"{arm.name} was left out: {refusal}.")
    errors = pd.DataFrame({arm.name: [r.error for r in records] for arm, records in kept})
    table = judge(errors, [arm.kind for arm, _ in kept], design, protocol.margin)
    for count in ("fits", "unconverged", "indefinite"):
        totals = [sum(getattr(r, count) for r in records) for _, records in kept]
        table.insert(table.columns.get_loc("equivalent"), count, totals)
    choices = pd.DataFrame(
        _choice(arm, fold, record) for arm, records in kept for fold, record in enumerate(records)
    )
    winners = winning_edits(table)
    is_weighted = model.class_weight is not None
    summary = summarise(
        table,
        errors,
        design,
        is_weighted=is_weighted,
        has_noise_aware=any(arm.is_noise_aware for arm, _ in kept),
    )
    if is_weighted:
        notes.append("Errors are weighted by class, as the fits are.")
    if len(winners):
        summary += edge_caution(choices[choices.edit == TUNED], protocol)
    if protocol.noisy_entries:
        summary += _repair_sentence(table[[arm.is_repair for arm, _ in kept]])
    summary += equivalence_sentence(table, protocol.margin)
    repaired = [arm.name for arm, records in kept if any(r.repaired for r in records)]
    notes += _fit_notes(table, repaired)
    if model.has_width and len(protocol.gamma_factor) == 1:
        notes.append(
            f"Only C was tuned, as budget={protocol.budget} makes no grid with gamma. An edit "
            "may win by standing in for a better gamma: use a budget such as 9, 12 or 16."
        )
    record = Comparison(
        rows=len(problem.y),
        summary=summary,
        winners=list(winners.edit),
        beats_controls=beats_controls(table, errors, design),
        notes=notes,
        protocol=protocol,
        table=table,
        choices=choices,
    )
    return EditComparison(summary, record.winners, notes, errors, choices, record)


def edge_caution(tuned: pd.DataFrame, protocol: Protocol) -> str:
    """A sentence for a win over a baseline that mostly chose the end of its grid, or nothing."""
    ends = [
        f"{word} {name}"
        for column, name, grid in (
            ("C", "C", protocol.C),
            ("gamma_factor", "gamma", protocol.gamma_factor),
        )
        for word, end in (("smallest", min(grid)), ("largest", max(grid)))
        if len(grid) > 1 and (tuned[column] == end).mean() > 0.5
    ]
    if not ends:
        return ""
    return (
        f" The tuned matrix mostly chose the {' and the '.join(ends)} on its grid, so move the "
        "grid that way before you believe the win."
    )


def judge(errors: pd.DataFrame, kinds: list[str], design: Design, margin: float) -> pd.DataFrame:
    """Test each column of errors against the tuned baseline, for difference and for equivalence."""
    found = corrected_t_test(errors.sub(errors[TUNED], axis=0).to_numpy().T, design)
    tested, adjusted = errors.columns != TUNED, np.ones(len(kinds))
    adjusted[tested] = holm(found.p[tested])
    least_margin = np.where(tested, found.least_margin, 0.0)
    # An arm that some tables lack is put on the baseline's scale, so that all can be ranked.
    means = errors.mean(skipna=False).to_numpy()
    means = np.where(np.isnan(means), errors[TUNED].mean() + found.mean, means)
    return pd.DataFrame(
        {
            "edit": errors.columns,
            "kind": kinds,
            "error": means,
            "diff_vs_fixed": means - means[errors.columns.get_loc(FIXED)],
            "diff_vs_tuned": found.mean,
            "ci_low": found.low,
            "ci_high": found.high,
            "p_adjusted": adjusted,
            "verdict": list(map(verdict, found.mean, adjusted)),
            "equivalent": least_margin < margin,
            "least_margin": least_margin,
        }
    )


def winning_edits(table: pd.DataFrame) -> pd.DataFrame:
    """The lines of the edits that beat the tuned baseline, best first."""
    winners = table[(table.kind == "edit") & (table.verdict == "better")]
    return winners.sort_values("error", kind="stable")


def equivalence_sentence(table: pd.DataFrame, margin: float) -> str:
    """How many edits are shown to make no difference that matters, or nothing if there are none."""
    edits = table[table.kind == "edit"]
    if edits.empty:
        return ""
    same = edits.equivalent.sum()
    undecided = (~edits.equivalent & (edits.verdict == "inconclusive")).sum()
    text = (
        f" Of {counted(len(edits), 'edit')}, {same or 'none'} {'are' if same > 1 else 'is'} shown "
        f"to be equivalent to the tuned matrix within {margin_in_points(margin)}"
    )
    if undecided:
        text += f", and for {undecided} the evidence is too weak to say"
    return f"{text}."


def as_margin(margin: Any) -> float:
    """Check a margin of equivalence."""
    if as_number(margin, "margin", above=0) >= 1:
        raise ValueError(f"margin must be a fraction, such as 0.01 for one point, not {margin:g}")
    return float(margin)


def margin_in_points(margin: float) -> str:
    """Such as "1 point"."""
    points = f"{100 * margin:.3g}"
    return "1 point" if points == "1" else f"{points} points"


def summarise(
    table: pd.DataFrame,
    errors: pd.DataFrame,
    design: Design,
    *,
    is_weighted: bool = False,
    has_noise_aware: bool = False,
) -> str:
    """Say whether any edit won, and whether a simple control did as well."""
    ranked = table.sort_values("error", kind="stable")
    edits = ranked[ranked.kind == "edit"]
    controls = ranked[(ranked.kind == "control") & (ranked.edit != TUNED)]
    metric = "weighted error" if is_weighted else "error"
    baseline = f"the tuned clean matrix ({errors[TUNED].mean():.1%} {metric})"
    winners = winning_edits(table)
    if winners.empty:
        losers = "No edit, nor noise-aware training," if has_noise_aware else "No edit"
        text = f"{losers} beat {baseline}"
        if not edits.empty:
            ahead = edits.diff_vs_tuned.iloc[0] < 0
            standing = "is ahead by no more than chance allows" if ahead else "is not ahead of it"
            text += f": the best, {_named(edits)}, {standing}"
        good = controls[controls.verdict == "better"]
        if good.empty:
            return f"{text}, and no simple control beat it either."
        return f"{text}, but a simple control did beat it: {_named(good)}."
    text = f"{_named(winners)} beat {baseline}"
    if len(winners) > 1:
        text += f", the best of {len(winners)} edits that did"
    if winners.error.iloc[0] >= controls.error.iloc[0]:
        return f"{text}, but a simple control did as well: {_named(controls)}."
    if not beats_controls(table, errors, design):
        return (
            f"{text}, but a simple control did as well within the uncertainty: {_named(controls)}."
        )
    return f"{text}, and no simple control did as well: the best was {_named(controls)}."


def beats_controls(table: pd.DataFrame, errors: pd.DataFrame, design: Design) -> bool:
    """Whether the best of the winning edits also beat the best simple control."""
    ranked = table.sort_values("error", kind="stable")
    winners = winning_edits(table).edit
    if winners.empty:
        return False
    control = ranked.edit[(ranked.kind == "control") & (ranked.edit != TUNED)].iloc[0]
    difference = (errors[winners.iloc[0]] - errors[control]).dropna()
    if len(difference) < 2:
        return False
    # The best of each side was picked after the fact, so every such pair is in the family.
    p = corrected_t_test(difference.to_numpy()[None], design).p[0] * sum(table.kind == "edit")
    return bool(difference.mean() < 0 and p < LEVEL)


def _repair_sentence(repairs: pd.DataFrame) -> str:
    text = " The clean matrix here is the noisy estimate, with no repair."
    repairs = repairs.sort_values("error", kind="stable")
    if repairs.empty:
        return text
    standing = "beats" if repairs.verdict.iloc[0] == "better" else "is not shown to beat"
    return f"{text} Of the repairs, {_named(repairs)} errs least, and {standing} it."


def _named(ranked: pd.DataFrame) -> str:
    return f"{ranked.edit.iloc[0]} ({ranked.error.iloc[0]:.1%})"


def _choice(arm: Arm, fold: int, record: ArmRecord) -> dict[str, Any]:
    assert record.chosen is not None
    gamma_factor, C, setting = record.chosen
    values = ", ".join(f"{key}={value}" for key, value in arm.settings[setting].values.items())
    return {
        "edit": arm.name,
        "fold": fold,
        "error": record.error,
        "C": C,
        "gamma_factor": gamma_factor,
        "settings": values,
    }


def _fit_notes(table: pd.DataFrame, repaired: list[str]) -> list[str]:
    notes = []
    if table.indefinite[table.edit == TUNED].any():
        notes.append("The clean matrix is indefinite. The controls trained on it as it is.")
    elif unrepaired := [name for name in table.edit[table.indefinite > 0] if name not in repaired]:
        notes.append(f"Indefinite matrices were used as they are by: {', '.join(unrepaired)}.")
    if repaired:
        notes.append(f"Indefinite matrices were repaired by Clip after: {', '.join(repaired)}.")
    if table.unconverged.any():
        notes.append(
            f"{table.unconverged.sum():,} of {table.fits.sum():,} fits reached the solver's step "
            "limit, and were scored as they stood. A large C or unscaled features cause that."
        )
    return notes


def corrected_t_test(differences: Array, design: Design) -> MeanDifferences:
    """Nadeau and Bengio's corrected resampled t-test, for each row of shape (arms, k).

    The variance of the mean is (1/k + overlap) s², so with no overlap it is Student's test. A NaN
    is a table that the arm did not run on.
    """
    count = np.isfinite(differences).sum(axis=1)
    mean, variance = np.nanmean(differences, axis=1), np.nanvar(differences, axis=1, ddof=1)
    # Errors are counts, so a few can agree exactly by luck. That is not certainty: allow the
    # variance of rounding to a whole row.
    rounding = 1 / (12 * design.scored_rows**2)
    variance[(variance < _EQUAL**2) & (mean != 0)] = rounding
    factor = 1 / count + design.overlap
    found = _t_test(mean, np.sqrt(factor * variance), count - 1)
    # Nor do arms that agree on a few rows show that they would agree on more.
    cautious = _t_test(mean, np.sqrt(factor * variance.clip(rounding)), count - 1)
    return found._replace(least_margin=cautious.least_margin)


def _t_test(mean: Array, stderr: Array, freedom: Array) -> MeanDifferences:
    t = np.divide(mean, stderr, out=np.zeros(len(mean)), where=stderr > 0)
    half_width = stdtrit(freedom, 1 - LEVEL / 2) * stderr
    # Both one-sided tests reject at 5% just when the 90% interval lies inside the margin.
    least_margin = np.abs(mean) + stdtrit(freedom, 1 - LEVEL) * stderr
    p = 2 * stdtr(freedom, -np.abs(t))
    return MeanDifferences(mean, mean - half_width, mean + half_width, p, least_margin)


def holm(p: Array) -> Array:
    """Holm's adjusted p-values, which bound the chance of any false verdict in the family."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted


def verdict(difference: float, p_adjusted: float) -> str:
    if p_adjusted >= LEVEL:
        return "inconclusive"
    return "better" if difference < 0 else "worse"

"""What a study says of its noise budget.

The first release saved no `metric`, `draws`, `costliest`, uncertainties, classes or flips.
"""

from functools import partial
from typing import Any

import pandas as pd

from perturb._plotting import MAX_FEATURES
from perturb.data.names import option
from perturb.report.page import POINTS, Plot, Section, Table, folded
from perturb.studies.budget.plots import MAX_RANKED, plot_budget

_NEGLIGIBLE = 0.001  # of the rows


def budget_finding(budget: dict[str, Any]) -> str:
    """Where added noise costs most, if that is clear."""
    metric = budget.get("metric", "error")
    top = max(budget["costs"], key=lambda line: line["cost"])
    cost = _amount(top["cost"], metric, top.get("uncertainty"))
    found = "measured" if budget.get("draws") else "predicted"
    if metric == "error" and top["cost"] < _NEGLIGIBLE and top["reliable"]:
        return (
            f"No one feature's added noise is {found} to cost even {_amount(_NEGLIGIBLE, metric)}."
        )
    if budget.get("costliest") is not None:
        return (
            f"Added noise costs most on {top['feature']}: a {found} {cost} beyond what it costs "
            "on the other features."
        )
    if not top["reliable"]:
        why = "is unreliable"
    elif "uncertainty" not in top:
        why = "was saved without its uncertainty"
    else:
        why = "is within the uncertainty of the next, or of none at all"
    return f"No feature's added noise clearly costs most. The largest {found} cost, {cost}, {why}."


def budget_section(budget: dict[str, Any]) -> Section:
    """The most noise that the tolerance allows, what it does there, and each feature's cost."""
    title = "What added noise costs on each feature"
    metric, draws = budget.get("metric", "error"), budget.get("draws")
    costs = pd.DataFrame(budget["costs"])
    ranked = costs.sort_values("cost", ascending=False, kind="stable")
    form = POINTS if metric == "error" else "{:+.3g}"
    columns = {
        "feature": ("Feature", "{}"),
        "cost": ("Cost beyond the others' noise", form),
        "uncertainty": ("±", form.replace("+", "")),
        "alone": ("Cost alone", form),
        "reliable": ("Reliable", "{}"),
    }
    source = f"measured on {draws} common draws" if draws else "predicted"
    caption = (
        f"The costs of added noise, {source}. They need not add up, and noise that happens to help "
        "has one below 0."
    )
    if "solved" in costs and not costs.solved.all():
        columns["solved"] = ("Solved alone", "{}")
        caption += (
            f" The {costs.solved.sum()} features that move the model most were solved alone, and "
            "the others' costs are estimated shares of their joint cost."
        )
    height = 4.0 if len(costs) > MAX_RANKED else 1.4 + 0.26 * min(len(costs), MAX_FEATURES)
    draw = partial(plot_budget, frame=costs, metric=metric, is_predicted=not draws)
    legend = "The noisy features, by their cost."
    if "uncertainty" in costs:
        legend += " ± is the standard error: costs that lie within twice that are not told apart."
    shown = {name: column for name, column in columns.items() if name in costs}
    scope = (
        "These costs show where a worse instrument would hurt. What a better one would gain is "
        "another question, about recorded noise: a study answers it with recorded_noise= (--errors "
        "or --recorded)."
    )
    at_limit = _at_largest_level(budget, metric)
    return Section(
        title,
        [
            budget_finding(budget),
            *(f"Some of these figures are unreliable. {reason}" for reason in budget["reasons"]),
            Plot("budget", caption, draw, height),
            folded(
                "The numbers behind this figure",
                scope,
                Table("budget", legend, ranked, shown, MAX_FEATURES),
            ),
            *([folded("At the most noise within the tolerance", *at_limit)] if at_limit else []),
        ],
    )


def _at_largest_level(budget: dict[str, Any], metric: str) -> list[str | Table]:
    if budget["tolerance"] is None:
        return []
    found = "measured" if budget.get("draws") else "predicted"
    within = (
        f"The {found} {metric} stays within {_amount(budget['tolerance'], metric, named=False)} of "
        "its clean value"
    )
    if budget["largest_level"] is None:
        where = "with the noisy features drowned"
        sentence = f"{within} even when noise drowns the noisy features."
    else:
        where = f"at {budget['largest_level']:.3g} times the added noise"
        there = budget["level_error" if metric in ("error", "RMSE") else "level_score"]
        sentence = (
            f"{within} up to {budget['largest_level']:.3g} times the added noise, where it is "
            f"{there:{'.1%' if metric == 'error' else '.3g'}}."
        )
    advice = f" Set your own bound with {option('tolerance')}."
    if not budget.get("classes"):
        return [sentence + advice]

    classes = pd.DataFrame(budget["classes"]).astype({"label": str})
    hurt = classes.loc[(classes.level_error - classes.clean_error).idxmax()]
    least = "at least " if len(classes) > 2 and not budget["draws"] else ""
    sentence += f" There, {least}{budget['level_flip_rate']:.1%} of the calls flip"
    if hurt.level_error > hurt.clean_error:
        sentence += (
            f", and the class {hurt.label} suffers most: its error goes from "
            f"{hurt.clean_error:.1%} to {hurt.level_error:.1%}"
        )
    columns = {
        "label": ("Class", "{}"),
        "rows": ("Rows", "{:,}"),
        "clean_error": ("No added noise", "{:.1%}"),
        "level_error": ("At that level", "{:.1%}"),
    }
    table = Table("budget_classes", f"Each class's {found} error {where}.", classes, columns)
    return [f"{sentence}.{advice}", table]


def _amount(
    size: float, metric: str, uncertainty: float | None = None, *, named: bool = True
) -> str:
    """A change in the metric, in points if that is the error."""
    numbers = [size] if uncertainty is None else [size, uncertainty]
    if metric == "error":
        return " ± ".join(f"{100 * number:.2f}" for number in numbers) + " points"
    return " ± ".join(f"{number:.3g}" for number in numbers) + (f" in {metric}" if named else "")

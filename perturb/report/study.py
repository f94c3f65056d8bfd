"""The page of `perturb study`."""

from functools import partial
from typing import Any

import pandas as pd

from perturb.error.plots import plot_row_errors
from perturb.output import file_word
from perturb.report import findings
from perturb.report.blocks import check_blocks, derivation_blocks, edits_blocks
from perturb.report.budget import budget_section
from perturb.report.findings import has_run
from perturb.report.page import Block, Page, Plot, Section, Table, folded
from perturb.report.sections import data_section, data_warnings
from perturb.report.statistics import errors_by_class, prediction_misses, scored_rows
from perturb.report.summary import added_noise_summary
from perturb.report.upgrade import upgrade_section, upgrade_summary
from perturb.report.wording import GRAM_MATRIX, MetricWords, is_predicted, is_regression, title_of
from perturb.studies.plots import plot_causes, plot_change_against_drift, plot_drift, plot_errors

_FRAGILE = 0.05
_ROWS_SHOWN = 15
_ROUNDING = 1e-9
_SOURCES = {"clean_error": "No added noise", "predicted": "Predicted", "measured": "Measured"}


def study_page(results: dict[str, Any]) -> Page:
    """The page for a saved study. The findings say why any section is missing."""
    data, models = results["data"], results["models"]
    sections = [_errors(results)]
    if has_run(results, "budget"):
        sections.append(budget_section(results["budget"]))
    sections.append(_worsened_rows(results) if is_regression(results) else _fragile_rows(results))
    if has_run(results, "upgrade"):
        summary = upgrade_summary(results)
        other = folded("Another question: what would added noise cost?", *sections)
        sections = [upgrade_section(title_of(models[0]), results["upgrade"]), other]
    else:
        summary = added_noise_summary(results)
    if any(map(is_predicted, models)):
        sections.append(_drift(results))
    if has_run(results, "edits"):
        sections.append(_edits(results))
    if any(has_run(model, "check") for model in models):
        sections.append(_formulas(models, results["data"].get("other_noise")))
    sections.append(data_section(data))
    cautions = [*data_warnings(data), *findings.warnings(results)]
    title = f"What noise costs: {data['name']}"
    return Page(title, summary, findings.findings(results), sections, cautions)


def _file_word(results: dict[str, Any], model: dict[str, Any]) -> str:
    return file_word(model["name"], [each["name"] for each in results["models"]])


def _errors(results: dict[str, Any]) -> Section:
    metric, data = MetricWords.leading(results), results["data"]
    method = (
        f"{data['noise']} Level 1 is the added noise, and any other level multiplies it. Each "
        f"measurement is the mean of {results['draws']} draws, scored by {results['folds']}-fold "
        "cross-validation."
    )
    if metric.is_score:
        method += f" The {metric.name} is a mean over the folds, and more is better."
    if is_regression(results):
        method += f" The RMSE is the root-mean-square error, in the units of {data['label']!r}."
    if any(map(is_predicted, results["models"])):
        refits = (
            f"holding {kinds} fixed" if (kinds := data.get("other_noise")) else "with no refits"
        )
        method += f" Predictions come from the kernel's moments, {refits}."
    models = results["models"]
    plots = [_error_plot(results, model) for model in models]
    tables = [
        folded(f"The {title_of(model)}, in numbers", *_model_errors(results, model))
        for model in models
    ]
    blocks: list[Block] = [*plots, *tables, folded("How this was measured", method)]
    return Section(f"{metric.heading} against added noise", blocks)


def _error_plot(results: dict[str, Any], model: dict[str, Any]) -> Plot:
    metric = MetricWords.leading(results).name
    draw = partial(plot_errors, frame=pd.DataFrame(model["curve"]), metric=metric)
    caption = f"The {title_of(model)}: {model['description']}."
    return Plot(f"error_curve_{_file_word(results, model)}", caption, draw)


def _model_errors(results: dict[str, Any], model: dict[str, Any]) -> list[Block]:
    metric, error = MetricWords.leading(results), MetricWords.error_of(results)
    curve, word, title = pd.DataFrame(model["curve"]), _file_word(results, model), title_of(model)
    blocks: list[Block] = [_misses(curve, metric)] if is_predicted(model) else []
    if metric.is_score:
        scores = metric.columns(curve)[["level", "measured", "stderr", "low", "high", "predicted"]]
        legend = f"The {title}'s {metric.name} at each level. ± is the standard error."
        blocks.append(Table(f"score_curve_{word}", legend, scores, _curve_columns(scores, metric)))

    if is_regression(results) and is_predicted(model):  # a gap of mere rounding is shown as 0
        curve = curve.assign(gap=curve.gap.mask(curve.gap.abs() < _ROUNDING * curve.measured, 0))
    columns = _curve_columns(curve, error)
    legend = f"The {title}'s {error.name} at each level. ± is the standard error."
    if "flip_rate" in columns:
        legend += " Flips are calls that differ from the clean model's."
    if "angle" in columns:
        legend += " The angle is between the clean and the noisy decision values."
    blocks.append(Table(f"error_curve_{word}", legend, curve, columns))
    if is_predicted(model):
        doubtful = curve[(curve.level > 0) & ~curve.reliable]
        doubts = doubtful.groupby("reasons", sort=False)["level"].agg(list)
        blocks += [f"Unreliable at level {_listed(at)}: {why}" for why, at in doubts.items()]
    if not is_regression(results):
        classes = errors_by_class(model)
        columns = {"label": ("Class", "{}"), "rows": ("Rows", "{:,}")}
        columns |= {key: (name, "{:.1%}") for key, name in _SOURCES.items() if key in classes}
        legend = f"The {title}'s error by class, at level 1."
        blocks.append(Table(f"classes_{word}", legend, classes, columns))
    return blocks


def _curve_columns(curve: pd.DataFrame, metric: MetricWords) -> dict[str, tuple[str, str]]:
    columns = {
        "level": ("Level", "{:g}"),
        "measured": ("Measured", metric.form()),
        "stderr": ("±", metric.form() if metric.is_share else "{:.2g}"),
        "predicted": ("Predicted", metric.form()),
        "gap": ("Gap", metric.change_form),
        "reliable": ("Reliable", "{}"),
        "drift": ("Drift", "{:.1%}") if metric.is_share else ("Relative drift", "{:.3f}"),
        "flip_rate": ("Flips", "{:.1%}"),
    }
    if metric.is_share:
        columns["angle"] = ("Angle", "{:.0f}°")
    columns["gamma"] = ("Gamma", "{:.3g}")
    return {key: form for key, form in columns.items() if key in curve and curve[key].notna().any()}


def _misses(curve: pd.DataFrame, metric: MetricWords) -> str:
    noisy = metric.columns(curve[curve.level > 0])

    def miss(column: str) -> str:
        mean, worst = map(metric.size, prediction_misses(noisy[column], noisy.measured))
        return f"{mean} on average ({worst} at worst)"

    sentence = f"The prediction misses the measured {metric.name} by {miss('predicted')}."
    if metric.is_share and noisy.mean_gram.notna().all():
        sentence += (
            " One SVM on the expected Gram matrix, which sees the mean drift and none of the "
            f"fluctuation, misses by {miss('mean_gram')}."
        )
    return sentence


def _listed(levels: list[float]) -> str:
    return ", ".join(f"{level:g}" for level in levels)


def _row_names(results: dict[str, Any], rows: pd.DataFrame) -> tuple[dict[str, Any], str]:
    """The columns that say which row a line is, and a caption for them."""
    columns = {key: (key.title(), "{}") for key in ("row", "id", "group") if key in rows}
    if "id" in rows and "group" in rows and rows["id"].equals(rows["group"]):
        del columns["id"]
    is_file = "data" in results["settings"]
    place = (
        "line in the file, or its row in the sheet" if is_file else "position in X, counted from 0"
    )
    return columns, f"The most fragile rows. A row's number is its {place}."


def _advice(results: dict[str, Any]) -> str:
    if results["data"]["noise_on"] == "test":
        return " Measure these again first."
    return (
        " Trust these least. Noise on the training rows can be the cause, so measuring one again "
        "may not help."
    )


def _fragile_rows(results: dict[str, Any]) -> Section:
    model = results["models"][0]
    source = "predicted" if is_predicted(model) else "measured"
    rows = scored_rows(model).astype({"label": str})
    rows["wrong_without_noise"] = rows.pop("clean_error") > 0.5
    rows = rows.sort_values(["wrong_without_noise", source], ascending=[True, False])
    columns, caption = _row_names(results, rows)
    columns["label"] = ("Class", "{}")
    if is_predicted(model):
        columns["predicted"] = ("Predicted chance", "{:.0%}")
    columns["measured"] = ("Draws wrong", "{:.0%}")
    names = rows.row.astype(str) + " (" + rows["id"] + ")" if "id" in rows else rows.row
    wrong = names[rows.wrong_without_noise].tolist()
    already = f"Wrong with no added noise: {len(wrong):,} of {len(rows):,} rows."
    if wrong:
        already += f" The surest to stay wrong: {', '.join(map(str, wrong[:_ROWS_SHOWN]))}."
    count = int((~rows.wrong_without_noise & (rows[source] >= _FRAGILE)).sum())
    opening = (
        f"Of the rows that the {title_of(model)} gets right as they stand, {count:,} have a "
        f"{source} chance of {_FRAGILE:.0%} or more of going wrong with added noise."
    )
    table = Table("fragile_rows", caption, rows, columns if count else {}, min(count, _ROWS_SHOWN))
    return Section("Fragile rows", [opening + _advice(results) * bool(count), table, already])


def _worsened_rows(results: dict[str, Any]) -> Section:
    """A regressor's fragile rows, which are those whose error rises most."""
    model, error = results["models"][0], MetricWords.error_of(results)
    source = "predicted" if is_predicted(model) else "measured"
    rows = scored_rows(model)
    rows = rows.assign(rise=rows[source] - rows.clean_error)
    rows = rows.sort_values("rise", ascending=False, kind="stable")
    columns, caption = _row_names(results, rows)
    columns["label"] = ("Target", error.form())
    columns |= {key: (name, error.form()) for key, name in _SOURCES.items() if key in rows}
    units = f"in the units of {results['data']['label']!r}"
    plot = Plot(
        "row_errors",
        f"Each row's error with no added noise, and its {source} RMSE with it, {units}.",
        partial(plot_row_errors, frame=rows.assign(error=rows[source])),
    )
    opening = f"Fragile rows are those whose {source} error rises most with added noise."
    table = Table("fragile_rows", caption, rows, columns, _ROWS_SHOWN)
    return Section("Fragile rows", [opening + _advice(results), plot, table])


def _drift(results: dict[str, Any]) -> Section:
    models = list(filter(is_predicted, results["models"]))
    curves = {model["name"]: pd.DataFrame(model["curve"]) for model in models}
    is_of_test = results["data"]["noise_on"] == "test"
    matrix = "matrix of test rows against training rows" if is_of_test else "Gram matrix"
    metric = MetricWords.leading(results).name
    is_sampled = "other_noise" in results["data"]
    source = (
        "are estimated from draws" if is_sampled else "follow from the formulas, with no sampling"
    )
    blocks: list[Block] = [
        GRAM_MATRIX,
        f"Added noise moves the {matrix} in two ways: its mean drifts, and each draw fluctuates "
        f"about that mean. Both {source}. A linear or polynomial "
        "kernel's relative drift depends on where the origin lies, so compare kernels by their "
        "errors, not their drifts.",
        Plot(
            "drift",
            "The root mean square change in the matrix, with each level's scaling and gamma.",
            partial(plot_drift, frames=curves),
        ),
        Plot(
            "error_against_drift",
            "The link: what each amount of drift costs. Bars are two standard errors.",
            partial(plot_change_against_drift, frames=curves, metric=metric),
        ),
    ]
    for model, curve in zip(models, curves.values(), strict=True):
        if curve.mean_gram.isna().any():  # only an SVC's change is split into its causes
            continue
        line = curve[curve.level == 1].iloc[0]
        caption = (
            f"The {title_of(model)}. At level 1 the mean drift changes the error by "
            f"{100 * line.from_mean_drift:+.2f} points, and the fluctuation by "
            f"{100 * line.from_fluctuation:+.2f} more."
        )
        file = f"causes_{_file_word(results, model)}"
        blocks.append(Plot(file, caption, partial(plot_causes, frame=curve), 3.2))
    return folded("Why noise does this: the drift of the Gram matrix", *blocks)


def _edits(results: dict[str, Any]) -> Section:
    rows = results["edits"]["rows"]
    sampled = f", on a subsample of {rows:,} rows" if rows < results["data"]["rows_used"] else ""
    short = (
        f"This is a short comparison for the {title_of(results['models'][0])}{sampled}. "
        "compare_edits, or perturb edits, runs the full one."
    )
    title = "Does an edited Gram matrix beat the clean one?"
    return folded(title, short, *edits_blocks(results["edits"]))


def _formulas(models: list[dict[str, Any]], other_noise: str | None) -> Section:
    names = [model["name"] for model in models]
    blocks: list[Block] = [
        "SymPy's results for the mean and variance of a noisy entry of the Gram matrix. perturb "
        "derive prints the steps."
    ]
    if other_noise:
        blocks.append(
            "They are for independent Gaussian noise alone. What is checked against samples is "
            f"the moments under all of this study's noise, including {other_noise}."
        )
    for model in (each for each in models if has_run(each, "check")):
        formulas: list[Block] = ["This kernel's moments are computed, but not derived in symbols."]
        if model["derivation"] is not None:
            formulas = derivation_blocks(model["derivation"])
        check = check_blocks(model["name"], names, model["check"])
        blocks.append(Section(f"The {title_of(model)}'s kernel", [*formulas, *check]))
    return folded("The formulas, checked", *blocks)

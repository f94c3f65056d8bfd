"""The report of the rerun of Lee and Zhang's experiment."""

from collections import Counter
from functools import partial

import pandas as pd

from perturb.paper.plots import plot_columns, plot_curves, plot_held_out, plot_search, plot_series
from perturb.paper.protocol import (
    FOLDS,
    GAUSSIAN,
    HELD_OUT,
    INNER_FOLDS,
    LINEAR,
    LINEAR_C,
    READINGS,
    SAME_ROWS,
    SIGMA,
)
from perturb.paper.summary import paper_summary
from perturb.paper.verdicts import (
    NAMED_READING,
    RULE,
    VERDICTS,
    Record,
    helped_by_noise,
    shown,
)
from perturb.paper.why import why_section
from perturb.report.blocks import edits_blocks
from perturb.report.page import (
    Block,
    Formula,
    Page,
    Plot,
    Section,
    Table,
    folded,
)
from perturb.report.statistics import prediction_misses


def paper_page(results: Record) -> Page:
    """The page for what `rerun_paper` found."""
    return Page(
        "Lee and Zhang's experiment, run again",
        paper_summary(results),
        [_tally(results["claims"]), *map(_verdict_sentence, results["claims"])],
        [
            _claims(results["claims"]),
            *(
                folded(section.title, *section.blocks)
                for section in (
                    _method(results),
                    _curves(results),
                    *_retuned(results),
                    _algebra(results),
                    _settings(results),
                    why_section(results),
                    _edits(results),
                )
            ),
        ],
        _warnings(results),
    )


def _tally(claims: list[Record]) -> str:
    counts = Counter(claim["verdict"] for claim in claims)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
    return (
        f"The paper's {len(claims)} claims: {tally}. The paper does not say which rows are noisy "
        "or which are scored, so we ran every choice."
    )


def _verdict_sentence(claim: Record) -> str:
    readings = f": {'; '.join(claim['readings'])}" if claim["verdict"] == NAMED_READING else ""
    verdict = f"{claim['verdict'].capitalize()}{readings}. {claim['remark']}"
    return f"Claim {claim['number']}. {claim['claim']} {verdict}".strip()


def _warnings(results: Record) -> list[str]:
    warnings = []
    if results["size"] == "quick":
        warnings.append("This is the quick form, on very coarse grids. Do not quote its verdicts.")
    frame = pd.DataFrame(results["curves"] + results["cost_sweep"] + results["other_kernels"])
    # Each fit serves three readings, and is counted under all of them.
    if stopped := frame.unconverged[frame.reading.isin(["fitted", "held_both"])].sum():
        warnings.append(f"{stopped} fits did not converge, and were scored as they stood.")
    return warnings


def _numbers(values: list[float]) -> str:
    steps = set(pd.Series(values).diff().dropna())
    if len(values) > 5 and len(steps) == 1:
        return f"{values[0]:g} to {values[-1]:g} in steps of {steps.pop():g}"
    return ", ".join(f"{value:g}" for value in values)


def _method(results: Record) -> Section:
    plan = results["plan"]
    curves, side = plan["curves"], plan["side"]
    return Section(
        "What was run",
        [
            "Sang-Kyun Lee and Byoung-Tak Zhang, in “Robustness Analysis of Support Vector "
            "Machines against Errors in Input Data” (Seoul National University), add noise of "
            "standard deviation s to the Wisconsin breast cancer data and compare two kernels. We "
            "worked from the paper's text, without its figures or its code. A claim that we did "
            "not reproduce may rest on a detail that the text leaves out.",
            Formula("k(x, y) = exp(−|x−y|²/σ²)", "The Gaussian kernel is"),
            f"The linear SVM has C = {LINEAR_C:g}, and the Gaussian kernel has σ = {SIGMA}, as in "
            "the paper. The paper gives no C for the Gaussian one. We take "
            f"C = {results['gaussian_C']:g}, the least of {_numbers(plan['gaussian_Cs'])} that "
            "comes closest to its claim of no errors, and try the others too. Features are not "
            "scaled.",
            "The paper does not say which rows are noisy or which are scored, so we ran six "
            f"readings: {'; '.join(READINGS.values())}. Rows are held out in {FOLDS} stratified "
            "folds, the same in every draw.",
            f"Both curves, under all six readings, have s = {_numbers(curves['levels'])}, with "
            f"{curves['draws']} draws a level. Other values of C, other kernels, shuffled labels, "
            f"the shared offset and the stopped solver have s = {_numbers(side['levels'])}, with "
            f"{side['draws']} draws. Uncertainty over draws describes the noise alone: other "
            "patients would give other numbers.",
            f"Data: {results['credit']}",
        ],
    )


def _claims(claims: list[Record]) -> Section:
    frame = pd.DataFrame(claims).drop(columns="evidence")
    frame["readings"] = frame.readings.map("; ".join)
    evidence = pd.DataFrame({"claim": c["number"]} | e for c in claims for e in c["evidence"])
    columns = {"number": ("No.", "{}"), "claim": ("Claim", "{}"), "verdict": ("Verdict", "{}")}
    details = [
        f"{_verdict_sentence(claim)} The paper: {claim['paper']}. This run: {claim['ours']}. "
        f"{claim['uncertainty']} The test: {claim['rule']}"
        for claim in claims
    ]
    return Section(
        "Claim by claim",
        [
            Table("claims", "The claims are in our words.", frame, columns),
            folded("The evidence for each verdict", RULE, *details),
            Table("evidence", "Each claim under each reading.", evidence),
        ],
    )


def _curves(results: Record) -> Section:
    keys = ["kernel", "reading", "s"]
    frame = pd.DataFrame(results["curves"]).merge(
        pd.DataFrame(results["predictions"]), on=keys, how="left"
    )
    drift = pd.DataFrame(results["drift"])
    plots = [
        Plot(
            f"{kernel.lower()}_{name}",
            f"{title}. Bands hold the central 90% of draws.",
            partial(
                plot_curves,
                frame=frame[(frame.kernel == kernel) & frame.reading.isin(readings)],
                kernel=kernel,
                drift=drift,
            ),
            4.6,
        )
        for kernel, figure in [(LINEAR, 2), (GAUSSIAN, 3)]
        for name, readings, title in [
            ("error", SAME_ROWS, f"The {kernel} kernel, as in the paper's figure {figure}"),
            ("held_out", HELD_OUT, f"The {kernel} kernel on held-out rows"),
        ]
    ]
    predicted = frame[frame.s > 0].dropna(subset="predicted")
    accuracy = ", and ".join(
        f"{100 * mean:.1f} points on average ({100 * worst:.1f} at worst) for the {kernel} kernel"
        for kernel, lines in predicted.groupby("kernel", sort=False)
        for mean, worst in [prediction_misses(lines.predicted, lines.error)]
    )
    text = (
        "The predictions come from the kernels' moments, with no refit on noisy rows, and no "
        f"verdict depends on them. They miss the measured mean by {accuracy}. The drift is the "
        "root mean square of |K′ − K| / |K|, with every row noisy. The predictions were made at "
        "the levels that the figures mark."
    )
    return Section("The two error curves", [text, *plots, Table("curves", "The curves.", frame)])


def _retuned(results: Record) -> list[Section]:
    if "retuned" not in results:  # saved by release 0.1.0
        return []
    plan, retuned = results["plan"], pd.DataFrame(results["retuned"]).drop(columns="C")
    text = (
        "The paper's σ was chosen on clean rows, and is far too narrow for noisy ones. Here every "
        f"fit chooses σ from {_numbers(plan['retuning']['sigma'])} and C from "
        f"{_numbers(plan['retuning']['C'])}, by {INNER_FOLDS}-fold cross-validation on its own "
        f"training rows, with {plan['retuned']['draws']} draws a level."
    )
    curves = pd.DataFrame(results["curves"] + results["retuned"])
    lines = curves[curves.reading == "held_both"]
    draw = partial(plot_held_out, frame=lines)
    plot = Plot("retuned", f"The three models: {READINGS['held_both']}.", draw)
    table = Table("retuned", "The retuned Gaussian SVM, on held-out rows.", retuned)
    return [Section("The Gaussian SVM, retuned", [text, plot, table])]


def _algebra(results: Record) -> Section:
    algebra, offsets = results["algebra"], pd.DataFrame(results["shared_offset"])
    drift = pd.DataFrame(results["drift"])
    blocks: list[Block] = [
        f"SymPy expands both forms in any dimension. The example is {algebra['example']}."
    ]
    for name, title in [("linear", "⟨x+ε, y+ε′⟩"), ("distance", "|(x+ε) − (y+ε′)|²")]:
        found = algebra[name]
        printed, right = (
            f"({found[key]:.4g} in the example)" for key in ("printed_value", "right_value")
        )
        blocks += [
            Formula(f"{title} = {found['right']}", "Right:", right),
            Formula(found["printed"], "Printed:", printed),
            Formula(found["difference"], "Excess:"),
        ]
    remarks = {
        "linear_holds_if_equal": "The printed linear form is right when ε = ε′.",
        "distance_is_upper_bound": "The printed distance is right as an upper bound.",
        "only_difference_enters": "The paper is right that only ε − ε′ enters the Gaussian kernel.",
    }
    wrong = offsets.groupby("kernel").wrong.mean()
    names = {"gaussian": GAUSSIAN, "linear": LINEAR, "linear_centred": "linear, features centred"}
    blocks += [
        " ".join(text for key, text in remarks.items() if algebra[key])
        + " An experiment that adds noise to the rows uses neither expansion, so a slip in them "
        "does not touch the paper's curves.",
        f"With independent noise, ε − ε′ has {algebra['difference_variance']:g} times the variance "
        "of ε. It cancels when one offset is shared by all rows. The Gaussian matrix then drifts "
        f"by {offsets.drift[offsets.kernel == GAUSSIAN].max():.0%} at most, and the linear one by "
        f"up to {offsets.drift[offsets.kernel == LINEAR].max():.0%}. On the shifted rows, "
        f"a refitted Gaussian SVM gets {wrong[GAUSSIAN]:.1f} wrong on average and a linear one "
        f"{wrong[LINEAR]:.1f}, since an intercept can absorb a shift.",
        Plot(
            "gram_drift",
            "Relative drift under independent noise. The linear kernel's depends on the origin. "
            "The Gaussian kernel's levels off because its entries cannot fall below 0.",
            partial(plot_columns, frame=drift, names=names, ylabel="Predicted Gram drift"),
        ),
        Table("gram_drift", "Drift by noise level.", drift),
        Table("shared_offset", "One offset for all rows.", offsets),
    ]
    return Section("The algebra, and the reason given", blocks)


def _settings(results: Record) -> Section:
    search = pd.DataFrame(results["sigma_search"])
    widest = search[search.wrong == 0].groupby("C").sigma.max()
    best = search.loc[search.held_out_wrong.idxmin()]
    perfect = ", ".join(f"{sigma:g} at C = {C:g}" for C, sigma in widest.items()) or "none"
    blocks: list[Block] = [
        f"The search over σ = {_numbers(results['plan']['sigmas'])}, with no noise. The widest σ "
        f"that gets every fitted row right is {perfect}. Held-out rows favour σ = {best.sigma:g} "
        f"with C = {best.C:g}, which gets {best.held_out_wrong:.1f} rows wrong.",
        *(
            Plot(name, caption, partial(plot_search, frame=search, column=column, ylabel=ylabel))
            for name, column, ylabel, caption in [
                ("sigma_search", "wrong", "Fitted rows wrong", "The search, on the fitted rows."),
                ("sigma_held_out", "held_out_wrong", "Held-out rows wrong", "The same, held out."),
            ]
        ),
    ]
    sweep = pd.DataFrame(results["curves"] + results["cost_sweep"]).sort_values(["C", "s"])
    others = pd.DataFrame(results["other_kernels"])
    spans = sweep.groupby(["kernel", "reading", "s"]).error.agg(lambda e: e.max() - e.min())
    blocks.append(
        f"Over all levels and readings, C moves the linear error by at most "
        f"{100 * spans[LINEAR].max():.1f} points, and the Gaussian error by at most "
        f"{100 * spans[GAUSSIAN].max():.1f}. The other kernels have the Gaussian one's length "
        "scale, σ/√2, and its C."
    )
    labelled = sweep.assign(line=sweep.C.map("C = {:g}".format))
    beside = pd.concat([others, sweep[(sweep.kernel == LINEAR) & (sweep.C == LINEAR_C)]])
    groups = {
        "linear_C": ("The linear kernel by C", labelled[labelled.kernel == LINEAR]),
        "gaussian_C": ("The Gaussian kernel by C", labelled[labelled.kernel == GAUSSIAN]),
        "other_kernels": ("Other kernels f(x − y)", beside.assign(line=beside.kernel)),
    }
    for name, (title, frame) in groups.items():
        for reading, ending in [("fitted", "fitted"), ("held_both", "held_out")]:
            lines = frame[frame.reading == reading]
            draw = partial(
                plot_series, frame=lines, by="line", y="error", ylabel="Error", legend_columns=3
            )
            blocks.append(Plot(f"{name}_{ending}", f"{title}: {READINGS[reading]}.", draw, 3.2))
    blocks += [
        Table("sigma_search", "The search over σ.", search),
        Table("cost_sweep", "Every C, under every reading.", sweep),
        Table("other_kernels", "Other kernels, under every reading.", others),
    ]
    return Section("Other widths, costs and kernels", blocks)


def _edits(results: Record) -> Section:
    helped = helped_by_noise(results)
    effects = [
        f"lowers the {kernel} SVM's error from {helped[kernel]['clean_error']:.1%} to "
        f"{shown(helped[kernel])} at s = {helped[kernel]['s']:g}"
        if kernel in helped
        else f"does not clearly lower the {kernel} SVM's error at any level"
        for kernel in (LINEAR, GAUSSIAN)
    ]
    blocks: list[Block] = [
        f"On clean held-out rows, with the settings above, training noise {', and '.join(effects)}."
        " That is on one set of folds. A badly tuned model is easy to improve, so the edits must "
        "beat a tuned one. They are those that imitate noise, and a ridge."
    ]
    for number, (case, comparison) in enumerate(results["edits"].items(), 1):
        summary, *rest = edits_blocks(comparison, f"_{number}")
        blocks += [f"With the {case}: {summary}", *rest]
    return Section("Can an edited Gram matrix do better?", blocks)

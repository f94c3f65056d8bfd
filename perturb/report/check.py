"""The page of `perturb check`, and what a study says of its kernels' formulas."""

import math
import re
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from perturb._plotting import SUMMARY_HEIGHT
from perturb.data.names import listed
from perturb.output import file_word
from perturb.report.page import Advice, Block, Formula, Headline, Page, Plot, Summary, Table, folded
from perturb.report.sections import data_section, data_warnings, noise_in_brief
from perturb.report.wording import GRAM_MATRIX
from perturb.validation.verdict import plot_convergence


def check_page(results: dict[str, Any]) -> Page:
    """The page for saved Monte Carlo checks."""
    data, checks = results["data"], results["checks"]
    units = "standardised" if results["scaled"] else "raw"
    findings = [check_sentence(name, check) for name, check in checks.items()]
    if data["noise_on"] is None:
        findings.append("The noise is zero, so only the clean values were tested.")
    findings.append(f"The kernels saw {units} features. {data['noise']}")
    sections = [
        folded(f"The {name} kernel against Monte Carlo", *check_blocks(name, list(checks), check))
        for name, check in checks.items()
    ]
    sections.append(data_section(data))
    title = f"Checking the formulas: {data['name']}"
    return Page(title, _summary(results), findings, sections, data_warnings(data))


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
    """The equations of a saved `Derivation.summary`, and the key to their symbols."""
    equations, _, key = derivation.partition("\n\n")
    blocks: list[Block] = []
    for line in re.sub(r"\n {5,}", " ", equations).splitlines():  # a deeper indent continues a line
        equation, _, conditions = line.strip().partition(", finite if ")
        blocks.append(Formula(equation))
        blocks += [Formula(each, "finite if") for each in conditions.split(" and ") if each]
    for line in key.replace("sigma^6", "σ⁶").splitlines():
        symbol, _, meaning = line.partition(": ")
        blocks.append(Formula(symbol, after=meaning) if symbol.isidentifier() else line)
    return blocks


def _summary(results: dict[str, Any]) -> Summary:
    checks = results["checks"]
    failed = [name for name, check in checks.items() if not check["passed"]]
    open_ = [name for name in checks if name not in failed and not checks[name]["conclusive"]]
    name = max(checks, key=lambda name: _largest_gap(checks[name]) / checks[name]["threshold"])
    worst = checks[name]
    entries, untestable = (
        sum(c[key] for c in checks.values()) for key in ("entries", "untestable")
    )
    headlines = [
        Headline(
            "Kernels whose formulas pass",
            f"{len(checks) - len(failed) - len(open_)} of {len(checks)}",
            f"{len(failed)} failed, {len(open_)} undecided",
        ),
        Headline(
            "Largest gap, in standard errors",
            f"{_largest_gap(worst):.1f}".replace("inf", "Infinite"),
            f"chance allows up to {worst['threshold']:.1f}",
            "" if worst["passed"] else "too large",
        ),
        Headline(
            "Pairs of rows fully tested",
            f"{entries - untestable:,} of {entries:,}",
            "the rest hang on draws too rare to test" if untestable else "over all the kernels",
        ),
    ]
    caption = f"The {name} kernel{', which has the largest gap' * (len(checks) > 1)}."
    caption += " Right formulas follow the dashed line, and wrong ones level off."
    draw = partial(_plot_gaps, frame=pd.DataFrame(worst["convergence"]))
    method = (
        "Noise makes each entry of that matrix random, and perturb has formulas for its mean and "
        "variance. The check draws many noisy copies of the rows, and measures the gap between "
        "each formula and the sample in standard errors. Among so many entries some gaps are large "
        "by chance, and the allowance takes that into account."
    )
    return Summary(
        noise_in_brief(results["data"]["noise"]),
        "Do the formulas for what it does to the similarity of two rows agree with simulation?",
        headlines,
        Plot("summary", caption, draw, SUMMARY_HEIGHT),
        _advice(results, failed, open_),
        [GRAM_MATRIX, method],
    )


def _largest_gap(check: dict[str, Any]) -> float:
    return math.inf if check["max_z"] is None else float(check["max_z"])


def _plot_gaps(ax: Axes, frame: pd.DataFrame) -> None:
    plot_convergence(ax, frame)
    ax.set(xlabel="Noisy copies simulated, N", ylabel="Typical gap from the formula")


def _advice(results: dict[str, Any], failed: list[str], undecided: list[str]) -> list[Advice]:
    if results["data"]["noise_on"] is None and not failed:
        return [Advice("State some noise.", "It is zero, so only the clean values were tested.")]
    passed = [name for name in results["checks"] if name not in (*failed, *undecided)]
    cases = [
        (
            failed,
            "Do not rely on predictions for {}.",
            "Formula and simulation disagree, so measure by refitting.",
        ),
        (undecided, "Check {} again with more --draws.", "Most pairs of rows could not be tested."),
        (
            passed,
            "Use the formulas for {}.",
            "They agree with simulation, for these rows and this noise.",
        ),
    ]
    return [Advice(action.format(listed(names, 5)), why) for names, action, why in cases if names]

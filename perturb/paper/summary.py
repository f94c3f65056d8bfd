"""The first screen of the rerun's report."""

from collections import Counter
from functools import partial

import pandas as pd

from perturb._plotting import SUMMARY_HEIGHT
from perturb.paper.plots import plot_held_out
from perturb.paper.protocol import (
    GAUSSIAN,
    LINEAR,
    LINEAR_C,
    READINGS,
    STATED_PEAK,
    STATED_WRONG,
)
from perturb.paper.verdicts import (
    NAMED_READING,
    NOT_REPRODUCED,
    NOT_TESTABLE,
    REPRODUCED,
    Record,
    main_curve,
)
from perturb.report.page import (
    Advice,
    Headline,
    Plot,
    Summary,
)
from perturb.report.statistics import Estimate, detectable_change
from perturb.report.wording import GRAM_MATRIX, MetricWords


def paper_summary(results: Record) -> Summary:
    """How many claims hold, and how the two models fare on noisy held-out rows."""
    counts = Counter(claim["verdict"] for claim in results["claims"])
    doubt = "quick run" if results["size"] == "quick" else ""
    others = {NAMED_READING: "more in part", NOT_REPRODUCED: "not", NOT_TESTABLE: "undecided"}
    tally = Headline(
        "Claims reproduced",
        f"{counts[REPRODUCED]} of {len(results['claims'])}",
        ", ".join(
            f"{counts[verdict]} {words}" for verdict, words in others.items() if counts[verdict]
        ),
        doubt,
    )
    (stated,) = (line for line in results["linear_costs"] if line["C"] == LINEAR_C)
    clean = Headline(
        "Linear SVM's mistakes with no noise",
        f"{stated['wrong']} rows",
        f"an exact count; the paper has {STATED_WRONG}",
    )
    headlines = [tally, clean]
    for kernel in (LINEAR, GAUSSIAN):
        line = main_curve(results, kernel, "held_both")[STATED_PEAK]
        error = Estimate.within(line["error"], detectable_change(line["stderr"], line["draws"]))
        label = f"{kernel.capitalize()} SVM's error at s\u00a0=\u00a0{STATED_PEAK:g}"
        headlines.append(MetricWords("error").headline(label, error))
    curves = pd.DataFrame(results["curves"] + results.get("retuned", []))
    draw = partial(plot_held_out, frame=curves[curves.reading == "held_both"])
    caption = "Error on noisy rows that were held out of the fit. Bands hold 90% of the draws."
    method = [
        "An SVM, or support vector machine, is a classifier. The linear one draws a flat boundary "
        f"between the classes, and the Gaussian one a curved one. {GRAM_MATRIX}",
        f"The two errors at s = {STATED_PEAK:g} are for {READINGS['held_both']}. Their intervals "
        "allow for other draws of the noise, and not for other patients. The count with no noise "
        "is on the rows that were fitted.",
        "The paper does not say which rows are noisy or which are scored, so we ran every reading. "
        "A claim is reproduced in part if it holds under some readings only.",
    ]
    return Summary(
        f"Noise of standard deviation s, from 0 to {curves.s.max():g}, is added to breast cancer "
        "measurements that run from 1 to 10.",
        "Do the paper's claims hold, about its effect on two classifiers: a linear "
        "and a Gaussian SVM?",
        headlines,
        Plot("summary", caption, draw, SUMMARY_HEIGHT),
        _advice(results),
        method,
    )


def _advice(results: Record) -> list[Advice]:
    if results["size"] == "quick":
        reason = "This run has very coarse grids and few draws. Run it again without --quick."
        return [Advice("Do not quote these verdicts.", reason)]
    claims = {claim["number"]: claim for claim in results["claims"]}
    advice = []
    # What to do if a claim holds under every reading, and if it does not.
    for number, if_so, if_not in (
        (8, "Prefer the Gaussian SVM here.", "Do not assume that the Gaussian SVM is more robust."),
        (7, "Look into why strong noise helps.", "Do not expect strong noise to help."),
        (10, "Try edits of the method.", "Tune an SVM before you try edits of the method."),
    ):
        verdict = claims[number]["verdict"]
        standing = "holds only under some readings" if verdict == NAMED_READING else f"is {verdict}"
        advice.append(
            Advice(if_so if verdict == REPRODUCED else if_not, f"Claim {number} {standing}.")
        )
    return advice

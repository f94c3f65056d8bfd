"""The tables and numbers of page.html and why.html."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from perturb.paper import plots
from perturb.paper.claims import CONSTANTS, most_helpful_noise
from perturb.paper.protocol import GAUSSIAN, LINEAR, STATED_PEAK, STATED_ROWS
from perturb.paper.records import PaperRecord, Verdict, select, to_frame
from perturb.report.render import Page
from perturb.report.statistics import share_interval
from perturb.studies.records import Header


def paper_page(run: PaperRecord, header: Header) -> Page:
    """The page of `perturb paper`."""
    claims, kernels = to_frame(run.claims), (LINEAR, GAUSSIAN)
    evidence = [{"claim": claim.number, **vars(e)} for claim in run.claims for e in claim.evidence]
    curves = to_frame(run.curves).merge(to_frame(run.predictions), how="left")
    noisy = curves[curves.s > 0]
    cost_sweep = to_frame(run.curves + run.cost_sweep).sort_values(["C", "s"])
    by_cost = cost_sweep.groupby(["kernel", "reading", "s"]).error
    refits = run.curves + run.cost_sweep + run.other_kernels
    return Page(
        "paper/page.html",
        header,
        run=run,
        tally=Counter(claim.verdict for claim in run.claims),
        claims=claims.drop(columns="evidence").assign(readings=claims.readings.map("; ".join)),
        evidence=pd.DataFrame(evidence),
        curves=curves,
        cost_sweep=cost_sweep,
        peaks={
            kernel: share_interval(run.curve(kernel, "held_both")[STATED_PEAK].error, STATED_ROWS)
            for kernel in kernels
        },
        helpful={kernel: most_helpful_noise(run, kernel) for kernel in kernels},
        misses=(noisy.predicted - noisy.error).abs().groupby(noisy.kernel),
        effect_of_C=(by_cost.max() - by_cost.min()).groupby("kernel").max(),
        # Each fit serves three readings, and is counted under all of them.
        unconverged=sum(p.unconverged for p in refits if p.reading in ("fitted", "held_both")),
        Verdict=Verdict,
        plots=plots,
        select=select,
        to_frame=to_frame,
        grid=_grid,
        **CONSTANTS,
    )


def _grid(values: Sequence[float]) -> str:
    steps = set(np.diff(values))
    if len(values) > 5 and len(steps) == 1:
        return f"{values[0]:g} to {values[-1]:g} in steps of {steps.pop():g}"
    return ", ".join(f"{value:g}" for value in values)

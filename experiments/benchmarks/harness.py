"""Timing and recording, shared by the benchmarks.

With `--quick`, a script takes a few of its cases to show that it runs, and writes under out/.
"""

import json
import os
import platform
import sys
import time
from importlib.metadata import version
from pathlib import Path

from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

HERE = Path(__file__).parent
QUICK = "--quick" in sys.argv
REFERENCES = HERE / "references"  # many refits, which are slow to repeat
RESULTS = HERE.parents[1] / "out" / "quick" if QUICK else HERE / "results"
FIGURES = RESULTS if QUICK else HERE.parent / "results"


def seconds(function, *, repeats=3, clock=time.process_time):
    """Best time of `function()` on one core, and its last result. CPU time by default."""
    times = []
    with threadpool_limits(1):
        for _ in range(repeats):
            start = clock()
            result = function()
            times.append(clock() - start)
    return min(times), result


def sample(cases, quick):
    """All the cases, or with `--quick` about that many, evenly spaced."""
    cases = list(cases)
    return cases[:: max(1, len(cases) // quick)] if QUICK else cases


def on_all_cores(function, cases):
    """`function(*case)` for each case. Each seeds itself, so the cores do not change the result."""
    return Parallel(n_jobs=-1)(delayed(function)(*case) for case in cases)


def skipped(what, remedy):
    print(f"Skipped: {what}. To measure that, {remedy}.", flush=True)


def record(name, rows):
    """Print and save a table: a list of dicts, whose keys are the headings on the page."""
    import pandas as pd

    print(f"\n{name}\n{pd.DataFrame(rows).to_string(index=False, float_format='{:.4g}'.format)}")
    packages = ("numpy", "scipy", "scikit-learn")
    saved = {
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "versions": {"python": platform.python_version(), **{p: version(p) for p in packages}},
        # As objects, counts stay whole in a column that has empty cells.
        "rows": json.loads(pd.DataFrame(rows, dtype=object).to_json(orient="records")),
    }
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(saved, indent=1) + "\n")


def new_axes():
    import matplotlib.pyplot as plt

    plt.style.use(HERE.parent / "style.mplstyle")
    ax = plt.figure().subplots()
    ax.grid()
    return ax


def save_figure(ax, name):
    path = FIGURES / name
    path.parent.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(path)

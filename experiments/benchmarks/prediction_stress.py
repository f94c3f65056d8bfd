"""`predict_error` on awkward generated problems, by default and by the cavity method alone.

Misses are in points, of which 2 are 4% of a regressor's RMSE. Nothing was settled on the FRESH
seeds, though a miss on 3160 led to a stricter check of PCA, with a limit that was set on others.
While changing the method or its diagnostics, run this with `--seen`. The refits are kept in
references/, and those that the file lacks are measured and added.
"""

import math
import sys
import warnings

import pandas as pd
from harness import REFERENCES, new_axes, on_all_cores, record, sample, save_figure, seconds
from prediction_stress_cases import stress_case
from sklearn.base import is_regressor

from perturb import measure_error, predict_error

SEEN, FRESH = [*range(780), *range(1000, 1390), *range(2000, 2200)], range(3000, 3200)
KINDS = ("huge error bars", "small classes", "tuned", "other models")  # and the rest are "mixed"
MIN_DRAWS, MAX_DRAWS, STDERR = 200, 5000, 0.25  # of the refits, the last in points
SAVED = REFERENCES / "prediction_stress.csv"


def points(model, error):
    """What a difference near `error` is multiplied by to be in points."""
    return 50 / error if is_regressor(model) else 100


def measure(seed):
    """The draws' seed is the problem's, so they are not those that the default would use."""
    with warnings.catch_warnings(action="ignore"):  # these problems are meant to draw warnings
        _, model, arguments = stress_case(seed)
        found = measure_error(model, **arguments, draws=MIN_DRAWS, rng=seed)
        wanted = math.ceil((found.spread * points(model, found.error) / STDERR) ** 2)
        if wanted > MIN_DRAWS:
            found = measure_error(model, **arguments, draws=min(wanted, MAX_DRAWS), rng=seed)
    return {"seed": seed, "error": found.error, "spread": found.spread}


def measured_errors(seeds):
    saved = pd.read_csv(SAVED).to_dict("records") if SAVED.exists() else []
    if missing := sorted(set(seeds) - {line["seed"] for line in saved}):
        saved += on_all_cores(measure, zip(missing))
        pd.DataFrame(saved).round(6).to_csv(SAVED, index=False)
    return pd.read_csv(SAVED, index_col="seed").error[seeds]


def judge(seed, error):
    with warnings.catch_warnings(action="ignore"):
        about, model, arguments = stress_case(seed)
        unit = points(model, error)
        # A process's first refits load the compiled solver.
        measure_error(model, **arguments, draws=2, rng=0)
        refitting, _ = seconds(lambda: measure_error(model, **arguments, rng=0), repeats=1)
        taken, default = seconds(lambda: predict_error(model, **arguments), repeats=1)
        line = {
            "seed": seed,
            "kind": about["table"] if about["table"] in KINDS else "mixed",
            "refitted": default.method == "refit",
            "default_miss": unit * (default.error - error),
            "time": taken / refitting,
        }
        if about["noise"] in ("batches", "custom"):  # which the theory does not take
            return line | {"reliable": False}
        theory = default
        if line["refitted"]:
            theory = predict_error(model, **arguments, method="cavity")
    miss, spread = unit * (theory.error - error), unit * theory.spread
    return line | {"miss": miss, "spread": spread, "reliable": theory.reliable}


def summarise(kind, cases):
    default, theory = cases.default_miss.abs(), cases.miss.abs()
    return {
        "Problems": kind,
        "Cases": len(cases),
        "Refitted": cases.refitted.sum(),
        "Mean miss": default.mean(),
        "Worst miss": default.max(),
        "Median time": cases.time.median(),
        "Longest, if predicted": cases.time[~cases.refitted].max(),
        "Cavity method's worst miss": theory.max(),
        "If reliable": theory[cases.reliable].max(),
    }


def plot_misses(cases):
    ax = new_axes()
    ax.axhspan(-2, 2, color="#F2F2F2", zorder=0)
    reliable, flagged = cases[cases.reliable], cases[~cases.reliable]
    ax.plot(reliable.spread, reliable.miss, "o", ms=4, alpha=0.7, label="reliable")
    ax.plot(flagged.spread, flagged.miss, "o", mfc="none", label="flagged unreliable")
    ax.set_yscale("symlog", linthresh=2)
    ticks = [-20, -5, -2, -1, 0, 1, 2, 5, 20]
    ax.set_yticks(ticks, map(str, ticks))
    ax.set(xlabel="Predicted spread, points", ylabel="Predicted − measured error, points")
    ax.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    save_figure(ax, "prediction/stress.png")


def main():
    is_seen = "--seen" in sys.argv
    errors = measured_errors(sample(SEEN if is_seen else FRESH, 18))
    table = pd.DataFrame(on_all_cores(judge, errors.items()))
    rows = [summarise(*group) for group in (*table.groupby("kind", sort=False), ("all", table))]
    worst = table.sort_values("default_miss", key=abs, ascending=False).head()
    print(f"The default's worst misses:\n{worst.to_string(index=False)}")
    if is_seen:
        print(pd.DataFrame(rows).to_string(index=False))
    else:
        record("prediction_stress", rows)
        plot_misses(table)


if __name__ == "__main__":
    main()

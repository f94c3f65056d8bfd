"""`predict_error` on awkward generated problems, by default and by the cavity method alone.

Misses are in points, of which 2 are 4% of a regressor's RMSE. Nothing was settled on the FRESH
seeds, though a miss on 3160 led to a stricter check of PCA, with a limit that was set on others.
While changing the method or its diagnostics, run this with `--seen`.
The refits are kept in results/; delete that file to measure them again.
"""

import math
import sys
import warnings

import pandas as pd
from harness import RESULTS, record, seconds
from prediction_figures import plot_misses
from prediction_stress_cases import stress_case
from sklearn.base import is_regressor

from perturb import measure_error, predict_error

SEEN, FRESH = [*range(780), *range(1000, 1390), *range(2000, 2200)], range(3000, 3200)
KINDS = ("huge error bars", "small classes", "tuned", "other models")  # and the rest are "mixed"
MIN_DRAWS, MAX_DRAWS, STDERR = 200, 5000, 0.25  # of the refits, the last in points
SAVED = RESULTS / "prediction_stress_reference.csv"


def points(model, error):
    """What a difference near `error` is multiplied by to be in points."""
    return 50 / error if is_regressor(model) else 100


def measure(seed):
    """The draws' seed is the problem's, so they are not those that the default would use."""
    _, model, arguments = stress_case(seed)
    found = measure_error(model, **arguments, draws=MIN_DRAWS, rng=seed)
    wanted = math.ceil((found.spread * points(model, found.error) / STDERR) ** 2)
    if wanted > MIN_DRAWS:
        found = measure_error(model, **arguments, draws=min(wanted, MAX_DRAWS), rng=seed)
    return {"seed": seed, "error": found.error, "spread": found.spread}


def references(seeds):
    """The measured error and spread of each seed. Those not yet saved are measured and added."""
    if not SAVED.exists():
        SAVED.write_text("seed,error,spread\n")
    for seed in sorted(set(seeds) - set(pd.read_csv(SAVED)["seed"])):
        line = pd.DataFrame([measure(seed)]).round(6)
        line.to_csv(SAVED, mode="a", header=False, index=False)
    return pd.read_csv(SAVED, index_col="seed").loc[seeds]


def judge(seed, error):
    about, model, arguments = stress_case(seed)
    unit = points(model, error)
    refitting, _ = seconds(lambda: measure_error(model, **arguments, rng=0), repeats=1)
    taken, default = seconds(lambda: predict_error(model, **arguments), repeats=1)
    line = {
        "seed": seed,
        "kind": about["table"] if about["table"] in KINDS else "mixed",
        **about,
        "method": default.method,
        "draws": default.draws,
        "default_miss": unit * (default.error - error),
        "default_reliable": default.reliable,
        "time": taken / refitting,
        "why": default.why_not_predicted,
    }
    if about["noise"] in ("batches", "custom"):  # which the theory does not take
        return line
    theory = default
    if default.method == "refit":
        theory = predict_error(model, **arguments, method="cavity")
    miss, spread = unit * (theory.error - error), unit * theory.spread
    return line | {"miss": miss, "spread": spread, "reliable": theory.reliable}


def summarise(kind, cases):
    default, theory = cases["default_miss"].abs(), cases["miss"].abs()
    is_refitted = cases["method"] == "refit"
    return {
        "kind": kind,
        "cases": len(cases),
        "refitted": int(is_refitted.sum()),
        "mean_miss": default.mean(),
        "worst": default.max(),
        "cavity_worst": theory.max(),
        "cavity_worst_reliable": theory[cases["reliable"].eq(True)].max(),
        "predicted_time": cases["time"][~is_refitted].max(),
        "refitted_time": cases["time"][is_refitted].median(),
    }


def main():
    warnings.simplefilter("ignore")  # these problems are meant to draw warnings
    errors = references(SEEN if "--seen" in sys.argv else FRESH)["error"]
    table = pd.DataFrame([judge(seed, error) for seed, error in errors.items()])
    lines = [summarise(*group) for group in (*table.groupby("kind", sort=False), ("all", table))]
    if "--seen" in sys.argv:
        print(pd.DataFrame(lines).to_string())
        return
    table.round(3).to_csv(RESULTS / "prediction_stress_cases.csv", index=False)
    record("prediction_stress", lines)
    predicted = table[table["kind"] != "other models"].astype({"reliable": bool})
    plot_misses(predicted, "spread", "predicted spread, points", "stress")


if __name__ == "__main__":
    main()

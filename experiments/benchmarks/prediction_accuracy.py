"""`predict_error` against the saved refits of prediction_reference.py. Errors are in points."""

import pandas as pd
from harness import RESULTS, record
from prediction_cases import CASES, SIDES, SPAM_MISSING
from prediction_figures import calibrate, plot_calibration, plot_misses
from prediction_reference import read

from perturb import predict_error


def compare(predicted, error, spread):
    """The columns that `summarise` needs, given the measured error and spread."""
    return {
        "measured": 100 * error,
        "miss": 100 * (predicted.error - error),
        "clean_miss": 100 * (predicted.clean_error - error),
        "measured_spread": 100 * spread,
        "spread": 100 * predicted.spread,
        "reliable": predicted.reliable,
        "reasons": " ".join(predicted.reasons),
    }


def summarise(table, by):
    """One line for each group of cases."""

    def line(cases):
        miss, gap = cases["miss"].abs(), (cases["spread"] - cases["measured_spread"]).abs()
        rivals = cases.filter(regex="_miss$").abs().mean()
        return {
            "cases": len(cases),
            "mean_miss": miss.mean(),
            "worst": miss.max(),
            "reliable": cases["reliable"].mean(),
            "worst_reliable": miss[cases["reliable"]].max(),
            "spread_within_third": (gap <= cases["measured_spread"] / 3 + 1e-9).mean(),
            **rivals,
        }

    groups = table.groupby(by, sort=False)
    return [dict(zip(by, key, strict=True)) | line(cases) for key, cases in groups]


def main():
    counts, lines, rows = read(), [], []
    for case in CASES:
        if not case.is_available:
            print(f"skipped {case.name}: {SPAM_MISSING}")
            continue
        by_row, by_draw = counts[f"{case.name}|rows"], counts[f"{case.name}|draws"]
        for side, times_wrong, wrong_rows in zip(SIDES, by_row, by_draw, strict=True):
            predicted = predict_error(case.model(), **case.arguments(side), method="cavity")
            errors = wrong_rows / len(times_wrong)
            line = (
                vars(case) | {"side": side} | compare(predicted, errors.mean(), errors.std(ddof=1))
            )
            lines.append(line | {"mean_gram_miss": line["clean_miss"] + 100 * predicted.drift_part})
            if case.level <= 1:
                chances = {"predicted": predicted.per_sample, "measured": times_wrong / case.refits}
                rows.append(pd.DataFrame({"side": side, **chances}))
    table = pd.DataFrame(lines)
    table.round(3).to_csv(RESULTS / "prediction_cases.csv", index=False)
    usual = table[table["level"] <= 1]
    record("prediction_accuracy", summarise(usual, ["kernel", "side"]))
    record("prediction_accuracy_by_kernel", summarise(usual, ["kernel"]))
    record("prediction_accuracy_at_2_sd", summarise(table[table["level"] > 1], ["kernel", "side"]))
    bins = calibrate(pd.concat(rows, ignore_index=True))
    record("prediction_calibration", bins.to_dict("records"))
    plot_calibration(bins)
    plot_misses(table, "level", "noise, in feature standard deviations", "by_level")


if __name__ == "__main__":
    main()

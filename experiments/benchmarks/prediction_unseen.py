"""`predict_error` on real data sets that had no part in choosing its constants, in points.

The sets are from the UCI repository, as Leisch and Dimitriadou's R package mlbench holds them.
Install Debian's r-cran-mlbench, or set PERTURB_MLBENCH to the folder of its .rda files. The plain
scikit-learn refits are kept in results/; delete that file to measure them again.
"""

import os
import zlib
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import rdata
from harness import RESULTS, record
from prediction_accuracy import compare, summarise
from prediction_cases import SIDES
from prediction_reference import refit
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import predict_error

MLBENCH = Path(os.environ.get("PERTURB_MLBENCH", "/usr/lib/R/site-library/mlbench/data"))
SAVED = RESULTS / "prediction_unseen_reference.csv"
REFITS, MOST_ROWS = 200, 500
# The label's column, and the labels to keep if not all.
SETS = {
    "PimaIndiansDiabetes": ("diabetes", None),
    "Vehicle": ("Class", None),
    "Glass": ("Type", ["1", "2", "7"]),
    "Satellite": ("classes", ["grey soil", "damp grey soil", "very damp grey soil"]),
    "LetterRecognition": ("lettr", ["B", "R"]),
    "Vowel": ("Class", ["hid", "hId", "hEd"]),
}
CASES = list(product(SETS, ("linear", "rbf"), (0.15, 0.5, 1.0)))


@cache
def split(name):
    """Up to 500 standardised rows, half to train and half to score."""
    label, kept = SETS[name]
    table = rdata.read_rda(MLBENCH / f"{name}.rda", default_encoding="ascii")[name]
    table = table[table[label].isin(kept)] if kept else table
    table = table.sample(min(len(table), MOST_ROWS), random_state=0)
    X = StandardScaler().fit_transform(table.select_dtypes("number").to_numpy(float))
    y = table[label].to_numpy(str)
    parts = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
    return dict(zip(("X", "X_test", "y", "y_test"), parts, strict=True))


def measure():
    lines = []
    for data, kernel, level in CASES:
        arguments = split(data) | {"train_noise": level, "test_noise": level}
        seed = zlib.crc32(f"{data}|{kernel}|{level}".encode())
        by_side = refit(SVC(kernel=kernel), arguments, REFITS, seed).mean(axis=2)
        for side, errors in zip(SIDES, by_side, strict=True):
            lines.append((data, kernel, level, side, errors.mean(), errors.std(ddof=1)))
    columns = ["data", "kernel", "level", "side", "error", "spread"]
    pd.DataFrame(lines, columns=columns).round(6).to_csv(SAVED, index=False)


def main():
    if not SAVED.exists():
        measure()
    lines = []
    for data, kernel, level, side, error, spread in pd.read_csv(SAVED).itertuples(index=False):
        noise = {f"{noisy}_noise": level for noisy in ("train", "test") if side in (noisy, "both")}
        predicted = predict_error(SVC(kernel=kernel), **split(data), **noise, method="cavity")
        about = {"data": data, "kernel": kernel, "level": level, "side": side}
        stderr = {"stderr": 100 * spread / np.sqrt(REFITS)}
        lines.append(about | compare(predicted, error, spread) | stderr)
    table = pd.DataFrame(lines)
    table.round(3).to_csv(RESULTS / "prediction_unseen_cases.csv", index=False)
    record("prediction_unseen", summarise(table, ["kernel", "side"]))
    heavy = table[table["level"] == 1]
    record("prediction_unseen_at_1_sd", summarise(heavy, ["kernel", "side"]))


if __name__ == "__main__":
    main()

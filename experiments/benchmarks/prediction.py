"""The cavity method against plain refits, on real data that had no part in choosing its constants.

The sets are from the UCI repository, as Leisch and Dimitriadou's R package mlbench holds them.
The refits are kept in references/; delete that file to measure them again.
"""

import zlib
from collections import ChainMap
from itertools import product

import numpy as np
import pandas as pd
from harness import REFERENCES, new_axes, on_all_cores, record, sample, save_figure, skipped
from matplotlib.ticker import PercentFormatter
from recordings import R_LIBS
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from perturb import predict_error

MLBENCH = R_LIBS / "mlbench" / "data"
SAVED = REFERENCES / "prediction.npz"
REFITS, MAX_ROWS = 200, 500
# The label's column, and the labels to keep if not all.
SETS = {
    "PimaIndiansDiabetes": ("diabetes", None),
    "Vehicle": ("Class", None),
    "Glass": ("Type", ["1", "2", "7"]),
    "Satellite": ("classes", ["grey soil", "damp grey soil", "very damp grey soil"]),
    "LetterRecognition": ("lettr", ["B", "R"]),
    "Vowel": ("Class", ["hid", "hId", "hEd"]),
}
KERNELS = {"linear": "linear", "rbf": "RBF"}
LEVELS = {0.15: "0.15 to 1", 0.5: "0.15 to 1", 1.0: "0.15 to 1", 2.0: "2"}
SIDES = {
    "training": ["train_noise"],
    "test": ["test_noise"],
    "both": ["train_noise", "test_noise"],
}


def split(name):
    """Standardised rows, half to train and half to score."""
    import rdata

    label, kept = SETS[name]
    table = rdata.read_rda(MLBENCH / f"{name}.rda", default_encoding="ascii")[name]
    table = table[table[label].isin(kept)] if kept else table
    table = table.sample(min(len(table), MAX_ROWS), random_state=0)
    X, y = scale(table.select_dtypes("number").to_numpy(float)), table[label].to_numpy(str)
    return train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)


def refit(name, rows, kernel, level):
    """Counts of wrong answers for each scored row and for each draw, with a line for each side."""
    X, X_test, y, y_test = rows
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    clean, guesses = SVC(kernel=kernel).fit(X, y), []
    for _ in range(REFITS):
        noisy = SVC(kernel=kernel).fit(rng.normal(X, level), y)
        scored = rng.normal(X_test, level)
        guesses.append([noisy.predict(X_test), clean.predict(scored), noisy.predict(scored)])
    wrong = np.swapaxes(guesses, 0, 1) != y_test
    by_row, by_draw = (wrong.sum(axis=axis, dtype=np.uint16) for axis in (1, 2))
    return {f"{name}|rows": by_row, f"{name}|draws": by_draw}


def compare(rows, kernel, level, side, by_row, by_draw):
    """A case's figures in points, and each scored row's predicted and measured chance of error."""
    X, X_test, y, y_test = rows
    arguments = {"X_test": X_test, "y_test": y_test} | dict.fromkeys(SIDES[side], level)
    found = predict_error(SVC(kernel=kernel), X, y, **arguments, method="cavity")
    error, spread = by_draw.mean() / len(y_test), by_draw.std(ddof=1) / len(y_test)
    about = {"Noise": LEVELS[level], "Kernel": KERNELS[kernel], "Noisy rows": side}
    figures = {
        "miss": 100 * abs(found.error - error),
        "clean_miss": 100 * abs(found.clean_error - error),
        "stderr": 100 * spread / np.sqrt(REFITS),
        "reliable": found.reliable,
    }
    chances = {"predicted": found.per_sample, "measured": by_row / REFITS}
    return about | figures, pd.DataFrame(about | chances)


def summarise(cases):
    return {
        "Cases": len(cases),
        "Mean miss": cases.miss.mean(),
        "Worst miss": cases.miss.max(),
        "Reliable": cases.reliable.sum(),
        "Their worst miss": cases.miss[cases.reliable].max(),
        "Refits' standard error": cases.stderr.mean(),
        "Clean error's miss": cases.clean_miss.mean(),
    }


def plot_calibration(chances):
    """How often rows were wrong, in bins of their predicted chance."""
    ax, edges = new_axes(), np.r_[0.001, 0.02, np.linspace(0.1, 0.9, 9), 0.98, 0.999]
    ax.plot([0, 1], [0, 1], color="grey", lw=1, ls="--")
    for (side, rows), marker in zip(chances.groupby("Noisy rows"), "os^", strict=False):
        bins = rows.groupby(np.digitize(rows.predicted, edges))
        predicted, measured = bins.predicted.mean(), bins.measured.mean()
        low, high = bins.measured.quantile(0.05), bins.measured.quantile(0.95)
        (line,) = ax.plot(predicted, measured, marker=marker, ms=4, label=side)
        ax.fill_between(predicted, low, high, color=line.get_color(), alpha=0.15, lw=0)
        miss, band = (measured - predicted).abs().max(), (high - low).max()
        print(f"Noisy rows, {side}: bins are off by up to {miss:.1%}, and bands span {band:.0%}")
    ax.set(xlabel="A row's predicted chance of being wrong", ylabel="How often it was wrong")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(title="Noisy rows (bands: 90% of rows)", alignment="left")
    save_figure(ax, "prediction/calibration.png")


def main():
    tables = {name: split(name) for name in SETS}
    problems = {
        f"{name}|{kernel}|{level}": (tables[name], kernel, level)
        for level, kernel, name in product(LEVELS, KERNELS, SETS)
    }
    if not SAVED.exists():
        counts = on_all_cores(refit, [(name, *problem) for name, problem in problems.items()])
        np.savez_compressed(SAVED, **ChainMap(*counts))
    with np.load(SAVED) as saved:
        cases = [
            (*problem, *line)
            for name, problem in problems.items()
            for line in zip(SIDES, saved[f"{name}|rows"], saved[f"{name}|draws"], strict=True)
        ]
    lines, chances = zip(*on_all_cores(compare, sample(cases, 20)), strict=True)
    keys = ["Noise", "Kernel", "Noisy rows"]
    groups = pd.DataFrame(lines).groupby(keys, sort=False)
    rows = [dict(zip(keys, key, strict=True)) | summarise(group) for key, group in groups]
    record("prediction", rows)
    chances = pd.concat(chances, ignore_index=True)
    plot_calibration(chances[chances.Noise == LEVELS[1.0]])


if __name__ == "__main__":
    if MLBENCH.exists():
        main()
    else:
        skipped("predictions on real data", "install r-cran-mlbench, or set R_LIBS")

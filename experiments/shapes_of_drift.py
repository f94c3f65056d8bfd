"""Changes of a Gram matrix of equal norm and different shape: which measure foretells their effect?

Each change is scaled to a share of the training matrix's Frobenius norm, and the SVM is fitted
again. Only that matrix changes, so the norm covers all that does. It takes a few seconds.
"""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import RBF, edits, gram_sensitivity, load_dataset

OUT = Path(__file__).parent / "results" / "do_edits_help"
SIZES = {0.0001: "#999999", 0.001: "#009E73", 0.01: "#0072B2", 0.1: "#D55E00"}  # and their colours
TRAINING_ROWS, C = 120, 10
ENTRY_NOISE = edits.EntryNoise(std=0.05)
SHAPES = {
    "Input noise": edits.NoiseDraw(noise=0.1),
    "Entry noise": ENTRY_NOISE,
    "Entry noise + Clip": edits.Chain([ENTRY_NOISE, edits.Clip()]),
    "Entry noise + Flip": edits.Chain([ENTRY_NOISE, edits.Flip()]),
    "Entry noise + Shift": edits.Chain([ENTRY_NOISE, edits.Shift()]),
    "ExpectedGram": edits.ExpectedGram(noise=0.1),
    "Debias": edits.Debias(noise=0.1),
    "Ridge": edits.Ridge(),
    "Truncate": edits.Truncate(),
    "Power": edits.Power(),
    "Conformal": edits.Conformal(),
    "LabelMix": edits.LabelMix(),
}


def effects(X, y):
    X, X_test, y, y_test = train_test_split(
        X, y, train_size=TRAINING_ROWS, stratify=y, random_state=0
    )
    scaler, gamma = StandardScaler().fit(X), 1 / X.shape[1]
    X, X_test = scaler.transform(X), scaler.transform(X_test)
    svm = gram_sensitivity(SVC(C=C, gamma=gamma), X, y, X_test=X_test)

    def error(shift):
        return np.mean((svm.scores + shift > 0) != (y_test == np.unique(y)[1]))

    for shape, edit in SHAPES.items():
        direction = edit.apply(svm.gram, X=X, kernel=RBF(gamma=gamma), y=y, rng=0) - svm.gram
        direction *= np.linalg.norm(svm.gram) / np.linalg.norm(direction)
        for size in SIZES:
            with warnings.catch_warnings(record=True) as cautions:
                warnings.simplefilter("always")
                response = svm.response(size * direction)
            # Large entry noise makes the matrix indefinite, and refit then follows one optimum.
            with warnings.catch_warnings(action="ignore"):
                measured = svm.refit(size * direction)
            yield {
                "shape": shape,
                "drift": size,
                "response": np.sqrt(np.mean(response**2)),
                "measured": np.sqrt(np.mean(measured**2)),
                "miss": np.linalg.norm(response - measured) / np.linalg.norm(measured),
                "warned": bool(cautions),
                "response_error": error(response) - error(0),
                "measured_error": error(measured) - error(0),
            }


def draw(found):
    figure = plt.figure(figsize=(8, 6))
    axes = figure.subplots(2, 2, sharey="row")
    found = found.assign(**{name: 100 * found[name] for name in found.filter(like="_error")})
    panels = [
        ("drift", "measured", "Frobenius drift, over the matrix's norm"),
        ("response", "measured", "First-order change in scores (RMS)"),
        ("drift", "measured_error", "Frobenius drift, over the matrix's norm"),
        ("response_error", "measured_error", "First-order change in error (points)"),
    ]
    for ax, (x, y, label) in zip(axes.flat, panels, strict=True):
        for size, lines in found.groupby("drift"):
            ax.plot(
                lines[x], lines[y], "o", ms=4, alpha=0.6, c=SIZES[size], label=f"{100 * size:g}%"
            )
        ax.set(xlabel=label, xscale="symlog" if x == "response_error" else "log")
    axes[0, 0].set(yscale="log", ylabel="Measured change in scores (RMS)")
    axes[1, 0].set(yscale="symlog", ylabel="Measured change in error (points)")
    for axis in (axes[1, 0].yaxis, axes[1, 1].xaxis):
        axis.set_major_formatter("{x:g}")
    axes[0, 0].legend(title="Drift")
    for ax, measured in zip(axes[:, 1], (found.measured, found.measured_error), strict=True):
        ax.plot(np.sort(measured), np.sort(measured), color="black", linewidth=0.8)
    figure.savefig(OUT / "shapes.png", dpi=100)


if __name__ == "__main__":
    plt.style.use(Path(__file__).with_name("style.mplstyle"))
    bundled = map(load_dataset, ("ionosphere", "sonar", "wisconsin"))
    tables = {data.name: (data.X, data.y) for data in bundled}
    tables["wdbc"] = load_breast_cancer(return_X_y=True)
    found = pd.DataFrame(
        {"table": name, **line} for name, rows in tables.items() for line in effects(*rows)
    )
    found.to_csv(OUT / "shapes.csv", index=False, float_format="%.4g")
    draw(found)
    for size, lines in found.groupby("drift"):
        by_table = lines.groupby("table").measured
        spread = (by_table.max() / by_table.min()).median()
        print(
            f"Drift {size:g}: largest effect over least {spread:.0f},",
            f"rank correlation {lines.response.corr(lines.measured, method='spearman'):.2f},",
            f"median miss {lines.miss.median():.1%}, warned {lines.warned.mean():.0%},",
            f"error moved by {100 * lines.measured_error.abs().mean():.2f} points",
        )

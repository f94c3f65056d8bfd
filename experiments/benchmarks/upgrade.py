"""`upgrade_gain` against hidden true rows: its miss, and its interval's coverage and width.

The truth comes from plain scikit-learn refits on fresh recordings of the true rows.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
from harness import record
from joblib import Parallel, delayed
from recordings import HELD_BACK, R_LIBS, SHARP, true_rows
from sklearn.base import is_classifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import upgrade_gain

SEED, ROWS, RECORDINGS, TRUE_DRAWS = 2040, 400, 3, 20
SCALES = (0.0, 0.5)
SVM = make_pipeline(StandardScaler(), SVC())
LOGISTIC = LogisticRegression(tol=1e-3, max_iter=500)
SHIFTS = {"two features": (2, 1), "five features": (1, 1, 0.7, 0, 0)}
SIGNALS = {
    "linear": lambda X: X[:, :3] @ [1, 0.7, 0.3],
    "saturating": lambda X: 1.5 * np.tanh(2 * X[:, 0]) + 0.5 * X[:, 1],
    "product and wave": lambda X: X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]),
}
# Each line's tables, model and noise levels, and the spread of its error bars' logarithms.
LINES = {
    "Held back, RBF SVM": (HELD_BACK, SVM, [0.6], 0),
    "Held back, logistic, uneven bars": (HELD_BACK, LOGISTIC, [0.6], 0.5),
    "Classes that do not overlap": (SHARP, SVM, [0.4, 0.8], 0),
    "Gaussian classes": (SHIFTS, SVM, [0.6, 1.0], 0),
    "Kernel ridge": (SIGNALS, KernelRidge(kernel="rbf", gamma=0.15, alpha=0.3), [0.4, 0.8], 0),
}


def true_table(name, rng):
    if name in SHIFTS:
        y = rng.random(ROWS) < 0.4
        return np.outer(y, SHIFTS[name]) + rng.standard_normal((ROWS, len(SHIFTS[name]))), y
    if name in SIGNALS:
        X = rng.standard_normal((ROWS, 4))
        return X, SIGNALS[name](X) + 0.4 * rng.standard_normal(ROWS)
    return true_rows(name, rng, ROWS)


def run_case(title, name, level):
    """A line for each recording and scale, in points or in per cent of the RMSE."""
    _, model, _, unevenness = LINES[title]
    rng = np.random.default_rng([SEED, *name.encode()])
    truth, y = true_table(name, rng)
    std = level * rng.lognormal(0, unevenness, truth.shape) if unevenness else level
    folds = (StratifiedKFold if is_classifier(model) else KFold)(3, shuffle=True, random_state=0)

    def error(X):
        found = cross_val_predict(model, X, y, cv=folds)
        return np.mean(found != y) if is_classifier(model) else np.sqrt(np.mean((found - y) ** 2))

    noises = std * rng.standard_normal((TRUE_DRAWS + RECORDINGS, *truth.shape))
    errors = {s: np.mean([error(truth + s * e) for e in noises[RECORDINGS:]]) for s in (0.5, 1)}
    errors[0] = error(truth)
    unit = 100 if is_classifier(model) else 100 / errors[1]
    lines = []
    for number, noise in enumerate(noises[:RECORDINGS]):
        options = {"noise": std, "cv": folds, "by_feature": False, "rng": number}
        result = upgrade_gain(model, truth + noise, y, **options)
        for point in result.curve[result.curve.scale.isin(SCALES)].itertuples():
            gain = errors[1] - errors[point.scale]
            figures = gain, result.error - point.error - gain, point.high - point.error
            lines.append((title, f"{name} {level}", point.scale, *np.multiply(unit, figures)))
    return lines


def summarise(title, scale, lines):
    by_case = lines.groupby("case").miss.mean()
    return {
        "Tables and model": title,
        "Error bars": "halved" if scale else "removed",
        "Cases": len(by_case),
        "True gain": lines.gain.mean(),
        "Mean miss": by_case.abs().mean(),
        "Worst miss": by_case.abs().max(),
        "Bias": by_case.mean(),
        "One recording's miss": lines.miss.abs().mean(),
        "Coverage, %": 100 * (lines.miss.abs() <= lines.margin).mean(),
        "Width": 2 * lines.margin.mean(),
    }


if __name__ == "__main__":
    if not (R_LIBS / "rrcov").exists():
        print(f"Skipped: the upgrades, since {R_LIBS} lacks the tables that recordings.py names")
        sys.exit()
    cases = [
        (title, *case)
        for title, (names, _, levels, _) in LINES.items()
        for case in product(names, levels)
    ]
    found = Parallel(n_jobs=-1)(delayed(run_case)(*case) for case in cases)
    columns = ["title", "case", "scale", "gain", "miss", "margin"]
    table = pd.DataFrame([line for lines in found for line in lines], columns=columns)
    groups = table.groupby(["title", "scale"], sort=False)
    record("upgrade", [summarise(*key, lines) for key, lines in groups])

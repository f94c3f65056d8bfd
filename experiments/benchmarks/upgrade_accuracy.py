"""`upgrade_gain` against hidden true rows: its miss, and its interval's coverage and width.

The truth comes from plain scikit-learn refits on fresh recordings of the true rows. Every case is
saved in results/upgrade_cases.csv, and a run adds only the cases that are missing from it.
"""

from itertools import product

import numpy as np
import pandas as pd
from harness import RESULTS, record
from recordings import GENERATED, REAL, SHARP, true_rows
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import upgrade_gain

CASES = RESULTS / "upgrade_cases.csv"
SEED, ROWS, RECORDINGS, TRUE_DRAWS = 2031, 400, 2, 10
LEVELS, SCALES = (0.6,), (0.5, 0.0)
MODELS = {
    "RBF SVM": make_pipeline(StandardScaler(), SVC()),
    "logistic": LogisticRegression(tol=1e-3, max_iter=500),
    "15 neighbours": KNeighborsClassifier(15, algorithm="brute"),
}
FEW_SETS = ("wine", "diabetes")


def plain_error(model, X, y):
    """The error on the folds that perturb uses by default."""
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    return np.mean(cross_val_predict(model, X, y, cv=folds) != y)


def true_errors(model, truth, y, std, scales, rng, draws=TRUE_DRAWS):
    """The mean error over recordings of `truth`, at each multiple of the error bars."""
    noises = std * rng.standard_normal((draws, *truth.shape))
    return [
        np.mean([plain_error(model, truth + scale * noise, y) for noise in noises])
        if np.any(scale)
        else plain_error(model, truth, y)
        for scale in scales
    ]


def run_case(data, name, level, uneven):
    """A line for each recording and scale, in points."""
    rng, model = np.random.default_rng([SEED, *data.encode()]), MODELS[name]
    truth, y = true_rows(data, rng, ROWS)
    std = level * (rng.lognormal(0, 0.5, truth.shape) if uneven else np.ones(truth.shape[1]))
    recorded, *upgraded = true_errors(model, truth, y, std, (1, *SCALES), rng)
    for number in range(RECORDINGS):
        X = truth + std * rng.standard_normal(truth.shape)
        result = upgrade_gain(model, X, y, noise=std, by_feature=False, rng=number)
        for scale, error in zip(SCALES, upgraded, strict=True):
            point = result.curve.set_index("scale").loc[scale]
            gain = result.error - point.error
            figures = {
                "truth": recorded - error,
                "own_truth": result.error - error,  # from this recording's error, luck included
                "gain": gain,
                "margin": point.high - point.error,
            }
            case = {"data": data, "model": name, "level": level, "uneven": uneven}
            line = {"recording": number, "scale": scale, "reliable": result.reliable}
            yield case | line | {key: round(100 * value, 3) for key, value in figures.items()}


def all_cases():
    plan = [
        *product(REAL, ["RBF SVM"], LEVELS, [False]),
        *product(FEW_SETS, ["logistic", "15 neighbours"], LEVELS, [False]),
        *product(FEW_SETS, ["RBF SVM"], [0.6], [True]),
        *product(GENERATED, ["RBF SVM"], LEVELS, [False]),
        *product(SHARP, ["RBF SVM"], (0.4, 0.8), [False]),
    ]
    lines = pd.read_csv(CASES).to_dict("records") if CASES.exists() else []
    done = {(line["data"], line["model"], line["level"], line["uneven"]) for line in lines}
    for case in plan:
        if case not in done:
            lines += run_case(*case)
            pd.DataFrame(lines).to_csv(CASES, index=False)
    return pd.DataFrame(lines)


def summarise(title, tables):
    for scale, lines in tables.groupby("scale"):
        misses = lines.gain - lines.truth
        by_case = misses.groupby([lines.data, lines.model, lines.level]).mean()
        yield {
            "cases": title,
            "scale": scale,
            "count": len(by_case),
            "true_gain": lines.truth.mean(),
            "mean_miss": by_case.abs().mean(),
            "worst_miss": by_case.abs().max(),
            "bias": by_case.mean(),
            "one_table_miss": misses.abs().mean(),
            "coverage": (misses.abs() <= lines.margin).mean(),
            "own_coverage": ((lines.gain - lines.own_truth).abs() <= lines.margin).mean(),
            "width": 2 * lines.margin.mean(),
            "reliable": lines.reliable.mean(),
        }


if __name__ == "__main__":
    cases = all_cases()
    is_real = cases.data.isin(REAL)
    groups = {
        "all": cases,
        **dict(list(cases[is_real & ~cases.uneven].groupby("model", sort=False))),
        "RBF SVM, error bars by value": cases[cases.uneven],
        "RBF SVM, generated sets": cases[cases.data.isin(GENERATED)],
        "RBF SVM, classes that do not overlap": cases[cases.data.isin(SHARP)],
    }
    record("upgrade_accuracy", [line for group in groups.items() for line in summarise(*group)])

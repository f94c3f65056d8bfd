"""The flip radius's tightness and speed, against ART's attack; the Gram derivative's cost.

Give it a folder of tables, such as the UCI sets that docs/benchmarks.md names, with the label last.
"""

import sys
import tracemalloc
import warnings
from copy import copy
from pathlib import Path

import numpy as np
from art.attacks.evasion import HopSkipJump
from art.estimators.classification.scikitlearn import ScikitlearnSVC
from harness import paired, record, seconds
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from perturb import flip_radius, gram_sensitivity, read_table

# The proof's constants were settled on Sonar, Ionosphere, Wisconsin and scikit-learn's sets.
TABLES = (
    "column3C diabetes ecoli glass haberman heart.statlog page.blocks spambase vehicle waveform5000"
)
TRAINING_ROWS, TEST_ROWS = 600, 40


def fitted(file):
    """An SVM for the largest class against the rest, and rows that it has not seen."""
    data = read_table(file)
    labels, counts = np.unique(data.y, return_counts=True)
    X, y = scale(data.X), (data.y == labels[counts.argmax()]).astype(int)
    order = np.random.default_rng(0).permutation(len(y))
    train = order[TEST_ROWS:][:TRAINING_ROWS]
    return SVC(gamma=1 / X.shape[1]).fit(X[train], y[train]), X[order[:TEST_ROWS]]


def tightness(name, model, X):
    row = {"table": name, "features": X.shape[1], "support vectors": len(model.support_)}
    for title, norm in (("Euclidean", 2), ("largest coordinate", np.inf)):
        found = flip_radius(model, X, norm=norm)
        row[title] = np.median(found.lower / found.upper)
    return row


def against_art(name, model, X):
    attack = art_attack(model)
    theirs, examples = seconds(lambda: attack(X), repeats=1)
    ours, found = seconds(lambda: flip_radius(model, X), repeats=1)
    is_real = model.predict(examples) != found.labels
    # The attack's last step overshoots the boundary, so it is also given the way back for nothing.
    moves, low, high = examples - X, np.zeros((len(X), 1)), np.ones((len(X), 1))
    for _ in range(30):
        middle = (low + high) / 2
        flips = (model.predict(X + middle * moves) != found.labels)[:, None]
        low, high = np.where(flips, low, middle), np.where(flips, middle, high)
    ratios = found.upper[is_real] / np.linalg.norm(moves[is_real], axis=1)
    return {
        "table": name,
        "ART's real flips": int(is_real.sum()),
        "our flips": int(np.isfinite(found.upper).sum()),
        "our distance over ART's": np.median(ratios),
        "after bisecting ART's": np.median(ratios / high[is_real, 0]),
        "ART_ms": 1000 * theirs / len(X),
        "our_ms": 1000 * ours / len(X),
    }


def art_attack(model):
    model = copy(model)
    model.probability = False  # ART takes the default of recent scikit-learn, a string, for True
    attack = HopSkipJump(ScikitlearnSVC(model, clip_values=(-6, 6)), verbose=False, max_iter=20)

    def run(X):
        with warnings.catch_warnings(action="ignore"):
            return attack.generate(X).astype(float)

    return run


def flip_speed(norm):
    X, y = make_classification(700, 30, n_informative=10, n_redundant=0, flip_y=0.2, random_state=0)
    X = scale(X)
    model = SVC().fit(X[:600], y[:600])
    time, _ = seconds(lambda: flip_radius(model, X[600:], norm=norm))
    peaks = []
    for rows in (X[:70], X):
        tracemalloc.start()
        flip_radius(model, rows, norm=norm)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return {
        "norm": f"{norm:g}",
        "support vectors": len(model.support_),
        "a row_ms": 10 * time,
        "peak memory, ten times the rows": peaks[1] / peaks[0],
    }


def derivative_speed(features, overlap):
    X, y = make_classification(2500, features, flip_y=overlap, random_state=0)
    X, X_test, y, y_test = X[:2000], X[2000:], y[:2000], y[2000:]

    def ours():
        found = gram_sensitivity(SVC(), X, y, X_test=X_test, y_test=y_test)
        return found.gradient(), found

    (fit, _), (time, (_, found)) = paired((lambda: SVC().fit(X, y), 1), (ours, 1))
    change = 1e-9 * np.eye(2000)
    response, _ = seconds(lambda: found.response(change))
    return {
        "features": features,
        "support vectors": len(found.support),
        "SVC.fit_ms": 1000 * fit,
        "fit and gradient, in fits": time / fit,
        "a response, in fits": response / fit,
    }


if __name__ == "__main__":
    models = {name: fitted(Path(sys.argv[1], f"{name}.arff")) for name in TABLES.split()}
    rows = [tightness(name, *case) for name, case in models.items()]
    means = {key: np.mean([row[key] for row in rows]) for key in list(rows[0])[1:]}
    record("flip_tightness", [*rows, {"table": "mean", **means}])
    record("flip_against_art", [against_art(name, *case) for name, case in models.items()])
    record("flip_speed", [flip_speed(2), flip_speed(np.inf)])
    cases = [(10, 0.01), (20, 0.1), (50, 0.3)]
    record("sensitivity_speed", [derivative_speed(*case) for case in cases])

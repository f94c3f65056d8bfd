"""How tight `flip_radius` is on real data, and its flips against those of an attack from ART."""

import argparse
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from harness import on_all_cores, record, sample, seconds, skipped
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from perturb import flip_radius, read_table

# The proof's constants were settled on Sonar, Ionosphere, Wisconsin and scikit-learn's sets.
TABLES = (
    "column3C diabetes ecoli glass haberman heart.statlog page.blocks spambase vehicle waveform5000"
)
TRAINING_ROWS, TEST_ROWS = 600, 40


def fitted(file):
    """An SVM for the largest class against the rest, and rows that it has not seen."""
    with warnings.catch_warnings(action="ignore"):  # the reader's advice on these tables
        data = read_table(file)
    labels, counts = np.unique(data.y, return_counts=True)
    X, y = scale(data.X), (data.y == labels[counts.argmax()]).astype(int)
    order = np.random.default_rng(0).permutation(len(y))
    train = order[TEST_ROWS:][:TRAINING_ROWS]
    return SVC(gamma=1 / X.shape[1]).fit(X[train], y[train]), X[order[:TEST_ROWS]]


def attack(model, X):
    """The CPU time of HopSkipJump, and its examples."""
    with warnings.catch_warnings(action="ignore"):
        from art.attacks.evasion import HopSkipJump
        from art.estimators.classification.scikitlearn import ScikitlearnSVC

        model.probability = (
            False  # ART takes the default of recent scikit-learn, a string, for True
        )
        method = HopSkipJump(ScikitlearnSVC(model, clip_values=(-6, 6)), verbose=False, max_iter=20)
        return seconds(lambda: method.generate(X).astype(float), repeats=1)


def distance_to_boundary(model, X, examples):
    """Along the way to each example. The attack's last step overshoots, which this takes back."""
    labels, moves = model.predict(X), examples - X
    low, high = np.zeros(len(X)), np.ones(len(X))
    for _ in range(30):
        middle = (low + high) / 2
        flips = model.predict(X + middle[:, None] * moves) != labels
        low, high = np.where(flips, low, middle), np.where(flips, middle, high)
    return high * np.linalg.norm(moves, axis=1)


def compare(file):
    model, X = fitted(file)
    in_coordinates = flip_radius(model, X, norm=np.inf)
    ours, found = seconds(lambda: flip_radius(model, X), repeats=1)
    theirs, examples = attack(model, X)
    is_flipped = model.predict(examples) != found.labels
    ratios = found.upper[is_flipped] / distance_to_boundary(model, X, examples)[is_flipped]
    return {
        "Table": file.stem,
        "Features": X.shape[1],
        "Tightness, Euclidean": np.median(found.lower / found.upper),
        "Largest coordinate": np.median(in_coordinates.lower / in_coordinates.upper),
        "Our flips": np.isfinite(found.upper).sum(),
        "ART's": is_flipped.sum(),
        "Our distance over ART's": np.median(ratios) if is_flipped.any() else None,
        "Our ms a row": 1000 * ours / len(X),
        "ART's ms": 1000 * theirs / len(X),
    }


def main(folder):
    rows = on_all_cores(compare, [[folder / f"{name}.arff"] for name in sample(TABLES.split(), 2)])
    averaged = "Tightness, Euclidean", "Largest coordinate"
    means = {key: np.mean([row[key] for row in rows]) for key in averaged}
    record("flips", [*rows, {"Table": "mean", **means}])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="the UCI tables, as ARFF files")
    parser.add_argument("--quick", action="store_true", help="only show that the script runs")
    folder = parser.parse_args().folder
    if not folder:
        skipped("flip radii", "give the folder (to make, UCI=) of the tables in docs/benchmarks.md")
    elif not find_spec("art"):
        skipped("flip radii", "install the `bench` extra, which has ART")
    else:
        main(folder)

"""Which instrument to upgrade, on two Gaussian classes whose noise hides much of their spread."""

import numpy as np
from harness import record
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from upgrade_accuracy import true_errors

from perturb import upgrade_gain

SEED, TABLES, ROWS, TRUE_TABLES = 2032, 6, 500, 30
# The shift between the classes, the true standard deviations within one, and the error bars.
SIMULATIONS = (
    ((2, 1), (1, 1), (1, 1)),
    ((1.5, 1), (0.3, 1), (1, 0.3)),
    ((1, 2), (0.2, 1), (1, 0.6)),
)
UPGRADES = {"both": (0, 0), "first": (0, 1), "second": (1, 0)}
MODEL = make_pipeline(StandardScaler(), SVC(kernel="linear"))


def true_table(shift, spread, rng):
    y = rng.random(ROWS) < 0.4
    return np.outer(y, shift) + spread * rng.standard_normal((ROWS, 2)), y


def simulate(shift, spread, std, rng):
    scales = np.array([(1, 1), *UPGRADES.values()])
    errors = [
        true_errors(MODEL, *true_table(shift, spread, rng), std, scales, rng, draws=1)
        for _ in range(TRUE_TABLES)
    ]
    recorded, *upgraded = np.mean(errors, axis=0)
    truths = recorded - np.array(upgraded)

    results = []
    for _ in range(TABLES):
        truth, y = true_table(shift, spread, rng)
        X = truth + std * rng.standard_normal(truth.shape)
        results.append(upgrade_gain(MODEL, X, y, noise=std, scale=0, rng=rng))
    gains = np.array([[r.gain, *r.feature_gains] for r in results])
    ends = np.array([[r.interval, *r.to_frame()[["low", "high"]].to_numpy()] for r in results])
    best = truths[1:].argmax()
    for place, (name, truth) in enumerate(zip(UPGRADES, truths, strict=True)):
        low, high = ends[:, place].T
        yield {
            "shift": str(shift),
            "upgrade": name,
            "truth": 100 * truth,
            "mean_gain": 100 * gains[:, place].mean(),
            "close": np.sum(np.abs(gains[:, place] - truth) <= max(truth / 4, 0.01)),
            "covered": np.sum((low <= truth) & (truth <= high)),
            "width": 100 * np.mean(high - low),
            "ranked_right": np.sum(gains[:, 1:].argmax(axis=1) == best),
            "named_right": sum(r.best_feature == f"x{best}" for r in results),
            "named_wrong": sum(r.best_feature == f"x{1 - best}" for r in results),
            "reliable": sum(r.reliable for r in results),
        }


if __name__ == "__main__":
    rng = np.random.default_rng(SEED)
    lines = [line for case in SIMULATIONS for line in simulate(*map(np.array, case), rng)]
    record("upgrade_instruments", lines)

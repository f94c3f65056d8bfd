"""The peak memory of calls on many rows, each in a fresh process."""

import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from harness import QUICK, record, seconds
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import perturb as pt


def drift(X, y, std):
    pt.gram_drift(pt.RBF(gamma=0.1), X, 0.5)


def predict(kernel, X, y, train_noise):
    scored = {"X_test": X[:1000], "y_test": y[:1000], "test_noise": 0.5}
    pt.predict_error(SVC(kernel=kernel), X, y, train_noise=train_noise, **scored, method="cavity")


def predict_linear(X, y, std):
    predict("linear", X, y, std)


def predict_rbf(X, y, std):
    predict("rbf", X, y, 0.5)


def flip(X, y, std):
    pt.flip_radius(SVC().fit(X[:200], y[:200]), X)


def denoise(X, y, std):
    recorded = np.random.default_rng(1).normal(X, std)
    pt.Denoiser(errors="stacked").fit_transform(np.hstack([recorded, std]))


CASES = [
    ("`gram_drift`, RBF", drift, 20_000),
    ("`predict_error`, linear SVM, by value", predict_linear, 50_000),
    ("`predict_error`, RBF SVM", predict_rbf, 20_000),
    ("`flip_radius`, RBF SVM fitted to 200 rows", flip, 2_000),
    ("`Denoiser.fit_transform`, by value", denoise, 50_000),
]


def run(call, rows):
    """CPU seconds, and this process's peak in megabytes."""
    X, y = make_classification(rows, 10, n_informative=6, class_sep=1.5, random_state=0)
    std = np.random.default_rng(0).uniform(0.1, 0.9, X.shape)
    taken, _ = seconds(lambda: call(scale(X), y, std), repeats=1)
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def compare(pool, name, call, rows):
    rows = rows // 10 if QUICK else rows
    (_, small_peak), (taken, peak) = pool.map(run, [call, call], [rows // 10, rows])
    return {
        "Call": name,
        "Rows": rows,
        "Seconds": taken,
        "Peak memory, MB": peak,
        "Over that for a tenth of the rows": peak / small_peak,
    }


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        record("memory", [compare(fresh, *case) for case in CASES])

"""Peak memory and time of `predict_error` on 50,000 training rows, each in a fresh process."""

import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from harness import record, seconds
from sklearn.datasets import make_classification
from sklearn.svm import SVC

from perturb import predict_error

ROWS, TEST_ROWS = 50_000, 2_000
CASES = [("linear", "by value"), ("rbf", "common"), ("rbf", "by value")]


def run(kernel, shape):
    X, y = make_classification(ROWS + TEST_ROWS, 10, n_informative=6, class_sep=1.5, random_state=0)
    std = np.random.default_rng(0).uniform(0, 1, X.shape) if shape == "by value" else 0 * X + 0.5
    arguments = {"X": X[:ROWS], "y": y[:ROWS], "X_test": X[ROWS:], "y_test": y[ROWS:]}
    arguments |= {"train_noise": std[:ROWS], "test_noise": std[ROWS:]}
    taken, predicted = seconds(
        lambda: predict_error(SVC(kernel=kernel), **arguments, method="cavity"), repeats=1
    )
    return {
        "kernel": kernel,
        "noise": shape,
        "seconds": taken,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        "clean_error": predicted.clean_error,
        "error": predicted.error,
    }


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        record("prediction_memory", list(pool.map(run, *zip(*CASES, strict=True))))

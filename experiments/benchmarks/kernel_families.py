"""Sums, products, widths for each feature and the Laplacian: their cost, and predictions with them.

Run with `cost` or `prediction` for one part. No constant was tuned on these problems.
"""

import sys
from functools import partial

import numpy as np
from harness import paired, record
from sklearn.datasets import make_classification, make_moons
from sklearn.gaussian_process import kernels as gp
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from perturb import (
    RBF,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    RationalQuadratic,
    gram_moments,
    measure_error,
    predict_error,
)

FEATURES = 10


def moments(kernels, X, noise):
    for kernel in kernels:
        result = gram_moments(kernel, X, noise)
        _ = result.mean, result.variance


def cost():
    """The time for a sum's mean and variance, over the time for those of its two parts."""
    rng = np.random.default_rng(0)
    rbf, matern = RBF(gamma=0.1), Matern(length_scale=3)
    sums = {
        "RBF + linear": (1000, rbf, Linear()),
        "RBF + RBF": (1000, rbf, RBF(gamma=0.02)),
        "RBF + RBF with widths": (1000, rbf, RBF(gamma=np.linspace(0.02, 0.2, FEATURES))),
        "RBF + cubic": (500, rbf, Polynomial(gamma=0.1)),
        "Laplacian + linear": (200, Laplacian(gamma=0.1), Linear()),
        "Laplacian + RBF": (200, Laplacian(gamma=0.1), rbf),
        "Matérn + linear": (200, matern, Linear()),
        "Matérn + RBF": (200, matern, rbf),
        "Matérn + rational quadratic": (100, matern, RationalQuadratic(length_scale=3)),
    }
    rows = []
    for name, (n, first, second) in sums.items():
        row = {"sum": name}
        for shape, size in (("common noise", n), ("noise by value", min(n, 300))):
            X = rng.normal(size=(size, FEATURES))
            noise = 0.3 if shape == "common noise" else rng.uniform(0.1, 0.5, X.shape)
            whole, parts = (
                partial(moments, kernels, X, noise)
                for kernels in ([first + second], [first, second])
            )
            (together, _), (apart, _) = paired((whole, 1), (parts, 1), rounds=2)
            row[shape] = together / apart
        rows.append(row)
    record("kernel_sum_cost", rows)


def kernels_for(d):
    widths = np.geomspace(0.3, 2, d)
    return {
        "RBF with widths": RBF(gamma=widths / d),
        "Matérn with widths": Matern(length_scale=(d / widths) ** 0.5),
        "2 RBF + linear": 2 * RBF(gamma=1 / d) + Linear(),
        "RBF × linear": RBF(gamma=0.5 / d) * Linear(),
        "Laplacian": Laplacian(gamma=1 / d),
        "Gaussian process": 2 * gp.RBF((d / widths) ** 0.5)
        + 0.2 * gp.DotProduct()
        + gp.WhiteKernel(),
    }


def prediction():
    """Predicted against measured error, in points, trained on 200 rows and tested on 200."""
    tables = [
        make_moons(400, noise=0.2, random_state=71),
        make_classification(400, 5, n_informative=4, n_redundant=0, random_state=72),
        make_classification(400, 12, n_informative=6, class_sep=1.5, random_state=73),
    ]
    split, found = [(np.arange(200), np.arange(200, 400))], {}
    for X, y in tables:
        for level in (0.3, 0.8):
            noise = {"train_noise": level, "test_noise": level, "cv": split}
            for name, kernel in kernels_for(X.shape[1]).items():
                model = SVC(kernel=kernel)
                predicted = predict_error(model, scale(X), y, **noise, method="cavity")
                measured = measure_error(model, scale(X), y, draws=200, rng=0, **noise)
                misses = np.abs(measured.error - np.array([predicted.error, measured.clean_error]))
                case = *(100 * misses), 100 * measured.stderr, predicted.reliable
                found.setdefault(name, []).append(case)
    rows = []
    for name, cases in found.items():
        miss, clean, stderr, reliable = np.transpose(cases)
        rows.append(
            {
                "kernel": name,
                "cases": len(cases),
                "mean miss": miss.mean(),
                "worst miss": miss.max(),
                "miss of the clean error": clean.mean(),
                "standard error of the refits": stderr.mean(),
                "called reliable": int(reliable.sum()),
            }
        )
    record("kernel_prediction", rows)


if __name__ == "__main__":
    for part in (cost, prediction):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()

"""`predict_error` where it has most to do, and `noise_budget` on many features, on one core.

Predictions stand against 100 plain refits with scoring. Misses are in points.
"""

from functools import partial

import numpy as np
from harness import paired, record
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import GaussianNoise, load_dataset, noise_budget, predict_error


def split(X, y, rows):
    X, y = StandardScaler().fit_transform(X), np.unique(y, return_inverse=True)[1]
    parts = train_test_split(X, y, train_size=rows, stratify=y, random_state=0)
    return dict(zip(("X", "X_test", "y", "y_test"), parts, strict=True))


def roots_by_value(shape, rng):
    return 0.4 * rng.lognormal(sigma=0.5, size=shape)


def roots_by_row(shape, rng):
    n, d = shape
    return 0.5 * rng.lognormal(sigma=0.3, size=(n, 1, 1)) * rng.normal(size=(n, d, d)) / d**0.5


def noise_with(roots):
    return GaussianNoise(std=roots) if roots.ndim == 2 else GaussianNoise(cov=roots @ roots.mT)


def noisy(X, roots, rng):
    white = rng.standard_normal(X.shape)
    return X + (roots * white if roots.ndim == 2 else (roots @ white[..., None])[..., 0])


def refit(roots, test_roots, X, y, X_test, y_test):
    model, rng = SVC(), np.random.default_rng(0)
    fits = (clone(model).fit(noisy(X, roots, rng), y) for _ in range(100))
    return np.mean([fit.predict(noisy(X_test, test_roots, rng)) != y_test for fit in fits])


def prediction_cases():
    wisconsin = load_dataset("wisconsin")
    tables = {
        "wisconsin": split(wisconsin.X, wisconsin.y, 550),
        "cancer": split(*load_breast_cancer(return_X_y=True), 500),
        "clusters": split(*make_classification(700, 10, n_informative=6, random_state=0), 550),
    }
    for name, rows in tables.items():
        yield name, "by value", rows, roots_by_value
        yield name, "a covariance a row", rows, roots_by_row
    many = make_classification(
        400, 10, n_informative=8, n_classes=20, n_clusters_per_class=1, class_sep=2, random_state=0
    )
    yield "20 classes", "equal", split(*many, 300), lambda shape, _: np.full((1, shape[1]), 0.3)


def time_prediction(name, form, rows, make_roots):
    rng = np.random.default_rng(0)
    roots, test_roots = (make_roots(rows[side].shape, rng) for side in ("X", "X_test"))
    noises = {"train_noise": noise_with(roots), "test_noise": noise_with(test_roots)}
    (plain, measured), (taken, predicted) = paired(
        (partial(refit, roots, test_roots, **rows), 1),
        (partial(predict_error, SVC(), **rows, **noises, method="cavity"), 3),
        rounds=3,
    )
    return {
        "data": name,
        "noise": form,
        "rows": len(rows["X"]),
        "refits_s": plain,
        "predict_s": taken,
        "ratio": plain / taken,
        "miss": 100 * (predicted.error - measured),
    }


def time_budget(kernel, features):
    X, y = make_classification(400, features, n_informative=6, class_sep=1.5, random_state=0)
    arguments = split(X, y, 300) | {"train_noise": 0.5, "test_noise": 0.5, "method": "cavity"}
    (one, _), (whole, _) = paired(
        (partial(predict_error, SVC(kernel=kernel), **arguments), 3),
        (partial(noise_budget, SVC(kernel=kernel), **arguments), 1),
        rounds=2,
    )
    return {"kernel": kernel, "features": features, "predict_s": one, "predictions": whole / one}


if __name__ == "__main__":
    record("speed_prediction_forms", [time_prediction(*case) for case in prediction_cases()])
    record("speed_budget", [time_budget(k, d) for k in ("linear", "rbf") for d in (100, 1000)])

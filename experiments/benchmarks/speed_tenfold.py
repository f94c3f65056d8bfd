"""How many times longer each call takes with ten times the rows, the features or the classes."""

import warnings
from functools import partial

import numpy as np
from harness import record, seconds
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import perturb

USUAL = {"rows": 200, "features": 5, "classes": 2}
LIGHT = {"cv": 3, "repeats": 1, "inner_folds": 2, "budget": 4, "rng": 0}


def table(rows, features, classes):
    """Rows that hold noise, their labels, and their error bars."""
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    centres = 3 * rng.standard_normal((classes, features)) / features**0.5
    std = 0.5 * rng.lognormal(sigma=0.4, size=(rows, features))
    return rng.normal(centres[y] + rng.standard_normal(std.shape), std), y, std


def batches(X):
    return perturb.BatchNoise(std=0.3, batches=np.arange(len(X)) // 20)


def posterior_svc(X, y, std):
    stacked = np.hstack([X, std])
    return perturb.PosteriorSVC(errors="stacked").fit(stacked, y).predict_proba(stacked)


CALLS = {
    "plain cross-validation": lambda X, y, _: cross_val_score(SVC(), X, y),
    "upgrade_gain": lambda X, y, std: perturb.upgrade_gain(SVC(), X, y, noise=std, rng=0),
    "Denoiser": lambda X, _, std: perturb.Denoiser(errors="stacked").fit_transform(
        np.hstack([X, std])
    ),
    "PosteriorSVC": posterior_svc,
    "compare_edits, recorded noise": lambda X, y, std: perturb.compare_edits(
        X, y, recorded_noise=std, **LIGHT
    ),
    "measure_error, batches": lambda X, y, _: perturb.measure_error(
        SVC(), X, y, train_noise=batches(X), rng=0
    ),
    "gram_moments, batches": lambda X, *_: (
        perturb.gram_moments(perturb.RBF(gamma=0.1), X, batches(X)).variance
    ),
    "gram_moments, Laplacian": lambda X, *_: (
        perturb.gram_moments(perturb.Laplacian(gamma=0.1), X, 0.5).variance
    ),
}


def growth(name):
    call = CALLS[name]
    usual = seconds(partial(call, *table(**USUAL)), repeats=2)[0]
    grown = {
        size: seconds(partial(call, *table(**USUAL | {size: 10 * count})), repeats=1)[0] / usual
        for size, count in USUAL.items()
    }
    print(name, usual, grown, flush=True)
    return {"call": name, "usual_s": usual, **grown}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    record("speed_tenfold", list(map(growth, CALLS)))

"""The CPU time of each call, against a baseline that is timed in turns with it."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from harness import QUICK, record, seconds
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import perturb as pt

NOISE, FEATURES = 0.5, 30
GAMMA = 1 / FEATURES
ROUNDS = 1 if QUICK else 3


class Baseline(NamedTuple):
    name: str
    run: Callable
    times: float = 1  # a long loop's time is scaled from that of its first few steps


def cpu_time():
    """Of this process and of those that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def normal_rows(n):
    return np.random.default_rng(0).normal(size=(n, FEATURES))


def error_bars(X):
    return NOISE * np.random.default_rng(1).lognormal(sigma=0.5, size=X.shape)


def labelled_rows(n, d=10, **options):
    X, y = make_classification(n, d, n_informative=6, random_state=0, **options)
    return scale(X), y


def split(X, y):
    """A fifth of the rows are scored."""
    n = len(X) * 4 // 5
    return {"X": X[:n], "y": y[:n], "X_test": X[n:], "y_test": y[n:]}


def plain_draws(gram, X, std, timed=10):
    def run():
        rng = np.random.default_rng(0)
        return sum(gram(rng.normal(X, std)) for _ in range(timed))

    return Baseline("1,000 noisy matrices", run, 1000 / timed)


def plain_refits(model, std, timed, X, y, X_test, y_test):
    def run():
        rng = np.random.default_rng(0)
        for _ in range(timed):
            clone(model).fit(rng.normal(X, std), y).score(rng.normal(X_test, std), y_test)

    return Baseline("100 plain refits", run, 100 / timed)


def moments():
    def mean_and_variance(kernel, X, noise):
        found = pt.gram_moments(kernel, X, noise)
        return found.mean, found.variance

    rbf, plain_rbf = pt.RBF(gamma=GAMMA), partial(rbf_kernel, gamma=GAMMA)
    X = normal_rows(2000)
    clean = Baseline("one clean `rbf_kernel`", partial(plain_rbf, X))
    for name, kernel in {"Linear": pt.Linear(), "RBF": rbf}.items():
        call = partial(mean_and_variance, kernel, X, NOISE)
        yield "`gram_moments`", f"{name}, 2,000 rows", call, clean

    X = normal_rows(300)
    matern, own = pt.Matern(length_scale=4), pt.SymbolicKernel("tanh(dot/30)")
    laplacian = pt.Laplacian(gamma=GAMMA)
    for name, kernel, gram, noise in [
        ("RBF, 300 rows, by value", rbf, plain_rbf, error_bars(X)),
        ("Laplacian, 300 rows", laplacian, partial(laplacian_kernel, gamma=GAMMA), NOISE),
        ("Matérn, 300 rows", matern, matern, NOISE),
        ("Matérn, 300 rows, by value", matern, matern, error_bars(X)),
        ("`tanh(dot/30)`, 300 rows", own, own, NOISE),
    ]:
        call = partial(mean_and_variance, kernel, X, noise)
        yield "`gram_moments`", name, call, plain_draws(gram, X, noise)

    def weighted_sum(X, noise, weights):
        return pt.gram_moments(rbf, X, noise).weighted_sum(weights)

    for name, X, noise in [
        ("RBF, 1,000 rows", normal_rows(1000), NOISE),
        ("RBF, 150 rows, by value", normal_rows(150), error_bars(normal_rows(150))),
    ]:
        weights = np.random.default_rng(2).normal(size=(len(X), len(X)))
        call = partial(weighted_sum, X, noise, weights)
        yield "`weighted_sum`", name, call, plain_draws(plain_rbf, X, noise)


def derivations():
    """Each in a fresh process, since SymPy remembers what it has worked out."""

    def python(code):
        return partial(subprocess.run, [sys.executable, "-c", code], check=True)

    imports = Baseline("its imports alone", python("from perturb import derive"))
    for name, kernel in {"RBF": "RBF()", "`tanh(dot)`": "SymbolicKernel('tanh(dot)')"}.items():
        call = python(f"import perturb as pt; pt.derive(pt.{kernel}).latex()")
        yield "`derive`", f"{name}, in a fresh process", call, imports


def errors():
    wisconsin = pt.load_dataset("wisconsin")
    small, large = split(*labelled_rows(625)), split(*labelled_rows(3750))
    # The model, its rows, their noise, and how many plain refits to time.
    problems = {
        "Linear SVM, raw Wisconsin": (
            SVC(kernel="linear", C=10),
            split(wisconsin.X, wisconsin.y),
            3.0,
            5,
        ),
        "Linear SVM, 500 rows": (SVC(kernel="linear"), small, NOISE, 20),
        "RBF SVM, 500 rows": (SVC(), small, NOISE, 20),
        "RBF SVM, 3,000 rows": (SVC(), large, NOISE, 3),
        "RBF SVM, 500 rows of 10 classes": (
            SVC(),
            split(*labelled_rows(625, n_classes=10)),
            NOISE,
            10,
        ),
        "`KernelRidge`, 500 rows": (KernelRidge(kernel="rbf"), small, NOISE, 20),
    }
    measured = [name for name in problems if "RBF" in name or "raw" in name]
    predicted = [name for name in problems if "raw" not in name]
    for title, function, names in [
        ("`measure_error`", partial(pt.measure_error, draws=100, rng=0), measured),
        ("`predict_error`", partial(pt.predict_error, method="cavity"), predicted),
    ]:
        for name in names:
            model, rows, std, timed = problems[name]
            call = partial(function, model, **rows, train_noise=std, test_noise=std)
            yield title, name, call, plain_refits(model, std, timed, **rows)


def sensitivities():
    rows = split(*labelled_rows(2500, 20, flip_y=0.1))
    fit = Baseline("one `SVC.fit`", partial(SVC().fit, rows["X"], rows["y"]))
    yield (
        "`gram_sensitivity`",
        "2,000 rows, with the gradient",
        lambda: pt.gram_sensitivity(SVC(), **rows).gradient(),
        fit,
    )

    X, y = labelled_rows(700, FEATURES, flip_y=0.3)
    model = SVC().fit(X[:600], y[:600])
    yield (
        "`flip_radius`",
        f"100 rows, 30 features, {len(model.support_)} support vectors",
        partial(pt.flip_radius, model, X[600:]),
        Baseline("one `SVC.fit`", partial(SVC().fit, X[:600], y[:600])),
    )


def estimators():
    truth, y = labelled_rows(500)
    rng, std = np.random.default_rng(0), error_bars(truth)
    copies = rng.normal(np.tile(truth, (20, 1)), NOISE), np.tile(y, 20)
    aware = pt.NoiseAwareSVC(kernel=pt.RBF(gamma=0.1), noise=NOISE)
    on_copies = Baseline("`SVC` on 20 noisy copies", partial(SVC(gamma=0.1, C=1 / 20).fit, *copies))
    yield "`NoiseAwareSVC.fit`", "500 rows", partial(aware.fit, truth, y), on_copies

    X = rng.normal(truth, std)
    stacked, case = np.hstack([X, std]), "500 rows, by value"
    one = Baseline("a 5-fold cross-validation of `SVC`", partial(cross_val_score, SVC(), X, y))
    yield "`Denoiser.fit`", case, partial(pt.Denoiser(errors="stacked").fit, stacked), one
    posterior = pt.PosteriorSVC(errors="stacked")
    yield "`PosteriorSVC.fit`", case, partial(posterior.fit, stacked, y), one
    gain = partial(pt.upgrade_gain, SVC(), X, y, noise=std, rng=0)
    yield "`upgrade_gain`", case, gain, Baseline("100 such cross-validations", one.run, 100)


def compare(title, case, call, baseline):
    """Taking turns lets both meet the same changes in the machine's speed.

    Each one's best round counts, which leaves out the first call's imports and compiling.
    """
    rounds = [
        [seconds(run, repeats=1, clock=cpu_time)[0] for run in (call, baseline.run)]
        for _ in range(ROUNDS)
    ]
    ours, theirs = np.min(rounds, axis=0)
    ratio = baseline.times * theirs / ours
    return {
        "Call": title,
        "Case": case,
        "Seconds": ours,
        "Baseline": baseline.name,
        "Times as fast": ratio if ratio >= 1 else None,
        "Times as long": 1 / ratio if ratio < 1 else None,
    }


if __name__ == "__main__":
    groups = derivations, moments, errors, sensitivities, estimators
    record("speed", [compare(*case) for group in groups for case in group()])

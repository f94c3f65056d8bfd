"""measure_error against the plain loop, on two jobs, and on ten times the rows."""

import time
from functools import partial

import numpy as np
from harness import paired, record, seconds
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from perturb import load_dataset, measure_error, noise_budget, predict_error

DRAWS = 100
STDS = (1, 3, 5, 7)
# A plain linear fit takes seconds, so that loop runs fewer draws and is compared per draw.
MODELS = {"linear": (SVC(kernel="linear", C=10), 12), "rbf": (SVC(C=10, gamma=7.5**-2), DRAWS)}

data = load_dataset("wisconsin")
X, X_test, y, y_test = train_test_split(data.X, data.y, stratify=data.y, random_state=0)


def plain_loop(model, std, draws):
    rng = np.random.default_rng(1)
    fits = (clone(model).fit(X + rng.normal(0, std, X.shape), y) for _ in range(draws))
    return np.array([np.mean(fit.predict(X_test) != y_test) for fit in fits])


def compare(name, std):
    model, plain_draws = MODELS[name]
    options = {"train_noise": std, "X_test": X_test, "y_test": y_test, "draws": DRAWS, "rng": 0}
    (plain_time, plain), (our_time, ours) = paired(
        (partial(plain_loop, model, std, plain_draws), 1),
        (partial(measure_error, model, X, y, **options), 3),
        rounds=2 if name == "linear" else 5,
    )
    stderr = ours.spread * np.sqrt(1 / DRAWS + 1 / plain_draws)
    return {
        "kernel": name,
        "std": str(std),
        "plain_ms": 1e3 * plain_time / plain_draws,
        "our_ms": 1e3 * our_time / DRAWS,
        "plain_error": plain.mean(),
        "our_error": ours.error,
        "z": (ours.error - plain.mean()) / stderr,
    }


def against_the_loop():
    rows = []
    for name in MODELS:
        levels = [compare(name, std) for std in STDS]
        totals = {key: sum(row[key] for row in levels) for key in ("plain_ms", "our_ms")}
        rows += [*levels, {"kernel": name, "std": "all", **totals}]
    return [row | {"speed_up": row["plain_ms"] / row["our_ms"]} for row in rows]


def both_sides(rows, classes):
    """RBF refits on standardised rows, with noise on the training and the scored ones."""
    X, y = make_classification(
        rows * 5 // 4, 10, n_informative=6, n_classes=classes, random_state=0
    )
    X, std, plain_draws = scale(X), 0.5, 20_000 // rows

    def plain():
        rng = np.random.default_rng(1)
        copies = (X + rng.normal(0, std, X.shape) for _ in range(plain_draws))
        fits = ((SVC().fit(copy[:rows], y[:rows]), copy[rows:]) for copy in copies)
        return np.mean([fit.predict(scored) != y[rows:] for fit, scored in fits])

    options = {"train_noise": std, "test_noise": std, "X_test": X[rows:], "y_test": y[rows:]}
    (plain_time, plain_error), (our_time, ours) = paired(
        (plain, 1),
        (partial(measure_error, SVC(), X[:rows], y[:rows], **options, draws=DRAWS, rng=0), 1),
        rounds=3,
    )
    return {
        "rows": rows,
        "classes": classes,
        "plain_ms": 1e3 * plain_time / plain_draws,
        "our_ms": 1e3 * our_time / DRAWS,
        "z": (ours.error - plain_error) / ours.spread / np.sqrt(1 / DRAWS + 1 / plain_draws),
        "speed_up": plain_time / plain_draws / (our_time / DRAWS),
    }


def busy_work():
    values = np.linspace(0, 1, 20_000)
    return sum(np.exp(values * k / 3000).sum() for k in range(3000))


def on_two_jobs():
    """The last line is the machine's own limit: equal tasks that share nothing."""
    options = {"train_noise": 3, "draws": 400, "rng": 0}
    runs = {
        name: lambda n_jobs, model=model: (
            measure_error(model, data.X, data.y, **options, n_jobs=n_jobs).draw_errors
        )
        for name, (model, _) in MODELS.items()
    }
    runs["busy work"] = lambda n_jobs: Parallel(n_jobs)(delayed(busy_work)() for _ in range(8))
    rows = []
    for name, run in runs.items():
        (one, first), (two, second) = paired(
            (partial(run, 1), 1), (partial(run, 2), 1), clock=time.perf_counter
        )
        same = np.array_equal(first, second)
        rows.append({"work": name, "one_job_s": one, "speed_up": one / two, "identical": same})
    return rows


def at_ten_times_the_rows():
    """Growth from 500 to 5,000 rows, beside that of one plain fit and its scoring."""
    rows = []
    for kernel in ("linear", "rbf"):
        calls = {
            "one plain fit": lambda m, X, y, X_test, y_test: (
                clone(m).fit(X, y).score(X_test, y_test)
            ),
            "measure_error": partial(measure_error, train_noise=0.5, draws=24, rng=0),
            "predict_error": partial(
                predict_error, train_noise=0.5, test_noise=0.5, method="cavity"
            ),
            "noise_budget": partial(noise_budget, test_noise=0.5, method="cavity"),
        }
        for name, call in calls.items():
            times = []
            for n in (500, 5000):
                X, y = make_classification(n * 5 // 4, 10, n_informative=6, random_state=0)
                run = partial(call, SVC(kernel=kernel), X[:n], y[:n], X_test=X[n:], y_test=y[n:])
                times.append(seconds(run, repeats=2 if n == 500 else 1)[0])
            rows.append(
                {
                    "kernel": kernel,
                    "call": name,
                    "500_rows_s": times[0],
                    "growth": times[1] / times[0],
                }
            )
    return rows


if __name__ == "__main__":
    record("speed_growth", at_ten_times_the_rows())
    record("speed_measure", against_the_loop())
    record("speed_both_sides", [both_sides(*size) for size in ((500, 2), (3000, 2), (500, 10))])
    record("speed_jobs", on_two_jobs())

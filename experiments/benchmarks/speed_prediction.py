"""`predict_error` against 100 plain refits with scoring, on one core. Misses are in points."""

import numpy as np
from harness import paired, record
from prediction_cases import SIDES, SPAM_MISSING, Case, load
from prediction_reference import read
from sklearn.base import clone
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from perturb import predict_error

SMALL = [
    Case(data, kernel, level)
    for kernel in ("linear", "rbf")
    for data in ("wisconsin", "cancer")
    for level in (0.15, 0.5, 1.0)
]
LARGE = [Case("spam 4000", "rbf", 0.5), Case("clusters", "rbf", 0.3)]


def refit(model, refits, *, X, y, X_test, y_test, train_noise, test_noise=0.0):
    rng, errors = np.random.default_rng(0), []
    for _ in range(refits):
        fit = clone(model).fit(X + train_noise * rng.standard_normal(X.shape), y)
        rows = X_test + test_noise * rng.standard_normal(X_test.shape)
        errors.append(np.mean(fit.predict(rows) != y_test))
    return np.mean(errors)


def with_500_rows(case, side):
    X, y = load(case.data)
    X = StandardScaler().fit_transform(X)
    parts = train_test_split(X, y, train_size=500, stratify=y, random_state=0)
    noise = {"train_noise": case.level} | ({"test_noise": case.level} if side == "both" else {})
    return dict(zip(("X", "X_test", "y", "y_test"), parts, strict=True)) | noise


def time_case(case, side):
    is_small = case in SMALL
    model, arguments = case.model(), with_500_rows(case, side) if is_small else case.arguments(side)
    for part in ("y", "y_test"):  # text labels would slow the refits down
        arguments[part] = np.unique(arguments[part], return_inverse=True)[1]
    refits, calls = (100, 20 if case.kernel == "linear" else 4) if is_small else (3, 1)
    (plain, measured), (taken, predicted) = paired(
        (lambda: refit(model, refits, **arguments), 1),
        (lambda: predict_error(model, **arguments, method="cavity"), calls),
        rounds=5 if is_small else 2,
    )
    if not is_small:  # three refits give the time, and the saved ones the error
        measured = read()[f"{case.name}|rows"][SIDES.index(side)].mean() / case.refits
    return {
        "case": case.name,
        "side": side,
        "rows": len(arguments["X"]),
        "refits_s": plain * 100 / refits,
        "predict_s": taken,
        "ratio": plain * 100 / refits / taken,
        "miss": 100 * (predicted.error - measured),
    }


if __name__ == "__main__":
    cases = [case for case in SMALL + LARGE if case.is_available]
    if len(cases) < len(SMALL + LARGE):
        print(f"skipped spam: {SPAM_MISSING}")
    record("speed_prediction", [time_case(c, side) for c in cases for side in ("train", "both")])

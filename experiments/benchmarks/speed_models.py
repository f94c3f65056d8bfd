"""`predict_error` for other models, against 100 plain refits with scoring, on one core."""

import numpy as np
from harness import paired, record
from model_cases import CLASSIFIERS, regressors
from sklearn.base import clone, is_regressor
from sklearn.datasets import make_classification, make_friedman1
from sklearn.preprocessing import scale

from perturb import predict_error

FEATURES, LEVEL = 10, 0.5


def time_model(name, model, n):
    total = n + n // 4
    if is_regressor(model):
        X, y = map(scale, make_friedman1(total, FEATURES, noise=1.0, random_state=0))
    else:
        X, y = make_classification(total, FEATURES, n_informative=5, random_state=0)
    rows = {"X": X[:n], "y": y[:n], "X_test": X[n:], "y_test": y[n:]}
    rng = np.random.default_rng(0)

    def refit():
        noisy = X + LEVEL * rng.standard_normal(X.shape)
        return clone(model).fit(noisy[:n], y[:n]).score(noisy[n:], y[n:])

    is_linear = hasattr(model, "fit_intercept")
    (plain, _), (taken, _) = paired(
        (refit, 30 if is_linear else 2),
        (
            lambda: predict_error(
                model, **rows, train_noise=LEVEL, test_noise=LEVEL, method="cavity"
            ),
            3 if is_linear else 1,
        ),
        rounds=2,
    )
    return {"model": name, "rows": n, "predict_s": taken, "ratio": 100 * plain / taken}


if __name__ == "__main__":
    models = regressors(FEATURES) | CLASSIFIERS
    del models["SVC"]
    record("speed_models", [time_model(*item, n) for item in models.items() for n in (500, 2000)])

"""`noise_budget` against `measure_error` on common draws, on generated problems.

The constants of the costs' uncertainty were settled on the seeds 0 to 15, and the figures come from
fresh ones. Misses are in points of the error or the score, or in per cent of the clean RMSE.
"""

from typing import NamedTuple

import numpy as np
from harness import record
from sklearn.base import is_regressor
from sklearn.datasets import make_classification
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC, SVR

from perturb import measure_error, noise_budget

FRESH = range(100, 116)
DRAWS = 200
FEATURES, WIDE, TEST_ROWS = 5, 100, 400
KINDS = [
    (SVC(kernel="linear"), None),
    (SVC(), None),
    (make_pipeline(StandardScaler(), SVC(C=10, class_weight="balanced")), "balanced_accuracy"),
    (SVC(kernel="linear", class_weight="balanced"), "recall"),
    (LogisticRegression(), "roc_auc"),
    (Ridge(), "r2"),
    (SVR(C=3), None),
    (KernelRidge(kernel="rbf", alpha=0.3), None),
]
SIDES = [("train_noise", "test_noise"), ("train_noise",), ("train_noise", "test_noise")]


class Case(NamedTuple):
    model: object
    arguments: dict
    noise: dict

    def scaled(self, factors):
        return self.arguments | {side: std * factors for side, std in self.noise.items()}

    def measured(self, factors, draws=DRAWS):
        """The metric in each draw, with the sign of a cost. One seed makes the draws common."""
        found = measure_error(self.model, **self.scaled(factors), draws=draws, rng=0)
        return found.draw_errors if self.arguments["scoring"] is None else -found.draw_scores


def make_case(seed):
    """Uneven instruments, so that some cost much more than others."""
    rng = np.random.default_rng(seed)
    model, scoring = KINDS[seed % len(KINDS)]
    n = int(rng.integers(100, 220))
    if is_regressor(model):
        X = rng.standard_normal((n + TEST_ROWS, FEATURES))
        signal = X @ rng.standard_normal(FEATURES) + np.sin(2 * X[:, 0])
        y = scale(signal) + 0.3 * rng.standard_normal(len(X))
    else:
        X, y = make_classification(
            n + TEST_ROWS,
            FEATURES,
            n_informative=3,
            n_redundant=1,
            weights=None if scoring is None else [0.75],
            class_sep=1.3,
            random_state=seed,
        )
    X = scale(X)
    std = rng.uniform(0.3, 0.7) * rng.uniform(0.1, 1.8, FEATURES)
    arguments = {"X": X[:n], "y": y[:n], "X_test": X[n:], "y_test": y[n:], "scoring": scoring}
    return Case(model, arguments, dict.fromkeys(SIDES[seed % len(SIDES)], std))


def check(seed):
    case = make_case(seed)
    scoring, is_regression = case.arguments["scoring"], is_regressor(case.model)
    clean = measure_error(case.model, **case.scaled(0), draws=1)
    unit = clean.clean_error if is_regression and scoring is None else 1.0
    tolerance = unit * (0.05 if is_regression else 0.02)
    budget = noise_budget(case.model, **case.scaled(1), tolerance=tolerance, method="cavity")

    whole = case.measured(1)
    costs = np.array([whole - case.measured(np.arange(FEATURES) != k) for k in range(FEATURES)])
    measured, stderr = costs.mean(axis=1), costs.std(axis=1, ddof=1) / DRAWS**0.5
    misses = np.abs(budget.costs - measured)

    def miss_of_limit(factors):
        """How far the measured cost at a limit lies from the tolerance."""
        if not np.isfinite(factors).all():
            return np.nan
        start = clean.clean_error if scoring is None else -clean.clean_score
        return 100 * (case.measured(factors, 2 * DRAWS).mean() - start - tolerance) / unit

    def limit_of(features, others):
        line = noise_budget(
            case.model,
            **case.scaled(1),
            tolerance=tolerance,
            feature_groups={"line": features},
            method="cavity",
        ).specification(others=others)
        return np.where(np.isin(np.arange(FEATURES), features), line.largest_level.item(), others)

    ranked = np.argsort(-budget.costs)
    winner = budget.costliest and budget.costliest == budget.feature_names[measured.argmax()]
    return {
        "seed": seed,
        "metric": budget.metric,
        "largest_cost": 100 * measured.max() / unit,
        "mean_cost_miss": 100 * misses.mean() / unit,
        "worst_cost_miss": 100 * misses.max() / unit,
        "within_twice": int(np.sum(misses <= 2 * np.hypot(budget.uncertainties, stderr))),
        "winner_is_right": winner,
        "level_miss": miss_of_limit(budget.largest_level),
        "feature_limit_miss": miss_of_limit(limit_of(ranked[:1], others=0)),
        "group_limit_miss": miss_of_limit(limit_of(ranked[:2], others=0.5)),
        "reliable": budget.reliable,
    }


def check_pooling(seed):
    """A wide table's default budget against one that solves every feature."""
    rng = np.random.default_rng(seed)
    model, scoring = KINDS[seed % len(KINDS)]
    X, y = make_classification(400, WIDE, n_informative=5, class_sep=1.5, random_state=seed)
    X = scale(X)
    if is_regressor(model):
        y = scale(X[:, :8] @ rng.standard_normal(8)) + 0.3 * rng.standard_normal(len(X))
    noise = dict.fromkeys(SIDES[seed % len(SIDES)], 0.5 * rng.lognormal(sigma=0.5, size=WIDE))
    rows = {"X": X[:200], "y": y[:200], "X_test": X[200:], "y_test": y[200:], "scoring": scoring}
    pooled, full = (
        noise_budget(model, **rows, **noise, solved_features=k, method="cavity")
        for k in (None, WIDE)
    )
    unit = full.clean_error if full.metric == "RMSE" else 1.0
    shared = ~pooled.solved
    misses = np.abs(pooled.costs - full.costs)[shared]
    return {
        "seed": seed,
        "metric": full.metric,
        "largest_cost": 100 * full.costs.max() / unit,
        "costliest_is_solved": pooled.solved[full.costs.argmax()],
        "same_winner": pooled.costliest == full.costliest,
        "false_winner": pooled.costliest not in (None, full.costliest),
        "mean_cost_miss": 100 * misses.mean() / unit,
        "worst_cost_miss": 100 * misses.max() / unit,
        "share_within_twice": np.mean(misses <= 2 * pooled.uncertainties[shared]),
    }


if __name__ == "__main__":
    record("prediction_budget_pools", [check_pooling(seed) for seed in FRESH])
    record("prediction_budget", [check(seed) for seed in FRESH])

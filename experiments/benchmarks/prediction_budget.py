"""`noise_budget` against `measure_error` on common draws, on generated problems.

The constants of the costs' uncertainty were settled on the seeds 0 to 15, and the figures come from
fresh ones. Misses are in points of the error or the score, or in per cent of the clean RMSE.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import on_all_cores, record, sample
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

    def measured(self, factors):
        """The metric in each draw, with the sign of a cost. One seed makes the draws common."""
        found = measure_error(self.model, **self.scaled(factors), draws=DRAWS, rng=0)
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


def judge_costs(line, budget, truth, stderr, unit, kept=slice(None)):
    misses = np.abs(budget.costs - truth)
    is_right = budget.costliest == budget.feature_names[truth.argmax()]
    return {
        "line": line,
        "largest": 100 * truth.max() / unit,
        "misses": 100 * misses[kept] / unit,
        "covered": (misses <= 2 * np.hypot(budget.uncertainties, stderr))[kept],
        "named_right": is_right,
        "named_wrong": budget.costliest is not None and not is_right,
    }


def against_refits(seed):
    case = make_case(seed)
    scoring, is_regression = case.arguments["scoring"], is_regressor(case.model)
    clean = measure_error(case.model, **case.scaled(0), draws=1)
    start = clean.clean_error if scoring is None else -clean.clean_score
    unit = clean.clean_error if is_regression and scoring is None else 1.0
    tolerance = unit * (0.05 if is_regression else 0.02)
    arguments = case.scaled(1) | {"tolerance": tolerance, "method": "cavity"}
    budget = noise_budget(case.model, **arguments)

    whole = case.measured(1)
    costs = np.array([whole - case.measured(np.arange(FEATURES) != k) for k in range(FEATURES)])
    measured, stderr = costs.mean(axis=1), costs.std(axis=1, ddof=1) / DRAWS**0.5

    def limit_of(features, others):
        """Each feature's factor, with `features` at their limit and the rest at `others`."""
        grouped = noise_budget(case.model, **arguments, feature_groups={"line": features})
        level = grouped.specification(others=others).largest_level.item()
        return np.where(np.isin(np.arange(FEATURES), features), level, others)

    ranked = np.argsort(-budget.costs)
    limits = budget.largest_level, limit_of(ranked[:1], others=0), limit_of(ranked[:2], others=0.5)
    limit_misses = [
        100 * abs(case.measured(factors).mean() - start - tolerance) / unit
        for factors in limits
        if np.isfinite(factors).all()
    ]
    line = "regressors" if is_regression else "classifiers"
    found = judge_costs(line, budget, measured, stderr, unit)
    return found | {"limit_miss": max(limit_misses, default=np.nan)}


def against_solving_all(seed):
    """A wide table's default budget, which pools its lesser features, against one that does not."""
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
    unit = full.clean_error if is_regressor(model) and scoring is None else 1.0
    return judge_costs("pooled features", pooled, full.costs, 0, unit, kept=~pooled.solved)


def summarise(line, cases):
    misses = np.concatenate(list(cases.misses))
    return {
        "Budgets of": line,
        "Cases": len(cases),
        "Median largest cost": cases.largest.median(),
        "Mean miss": misses.mean(),
        "Worst miss": misses.max(),
        "Covered, %": 100 * np.concatenate(list(cases.covered)).mean(),
        "Named right": cases.named_right.sum(),
        "Named wrong": cases.named_wrong.sum(),
        "Worst miss of a limit": cases.limit_miss.max(),
    }


if __name__ == "__main__":
    found = on_all_cores(against_refits, zip(sample(FRESH, 3)))
    found += on_all_cores(against_solving_all, zip(sample(FRESH[: len(KINDS)], 1)))
    groups = pd.DataFrame(found).groupby("line", sort=False)
    record("prediction_budget", [summarise(*group) for group in groups])

"""`predict_error` for other models and scores, against 500 plain refits.

Misses are in points, or for a regressor in per cent of the RMSE. The refits are kept in results/;
delete that file to measure them again.
"""

import numpy as np
import pandas as pd
from harness import RESULTS, record
from model_cases import LEVELS, SCORES, cases, split
from prediction_cases import SIDES
from scipy.stats import rankdata
from sklearn import config_context
from sklearn.base import clone, is_regressor

from perturb import predict_error

REFITS = 500
SAVED = RESULTS / "model_reference.csv"


def figures(fitted, X, y):
    """The error, and for an SVC the other scores too."""
    if is_regressor(fitted):
        return {"error": np.sqrt(np.mean((fitted.predict(X) - y) ** 2))}
    values = fitted.decision_function(X)
    right, ones = (values > 0) == y, y == 1
    recall, specificity = right[ones].mean(), right[~ones].mean()
    wins = rankdata(values)[ones].sum() - ones.sum() * (ones.sum() + 1) / 2
    return {
        "error": 1 - right.mean(),
        "balanced_accuracy": (recall + specificity) / 2,
        "roc_auc": wins / ones.sum() / (~ones).sum(),
        "recall": recall,
        "specificity": specificity,
    }


def refit(model, level, X, y, X_test, y_test):
    """The mean of each figure for each noisy side, with its standard error."""
    rng, clean, lines = np.random.default_rng(0), clone(model).fit(X, y), []
    for _ in range(REFITS):
        noisy = clone(model).fit(X + level * rng.standard_normal(X.shape), y)
        rows = X_test + level * rng.standard_normal(X_test.shape)
        asked = zip(SIDES, (noisy, clean, noisy), (X_test, rows, rows), strict=True)
        lines += [{"side": side} | figures(fit, scored, y_test) for side, fit, scored in asked]
    by_draw = pd.DataFrame(lines).melt("side", var_name="figure")
    return by_draw.groupby(["side", "figure"]).value.agg(measured="mean", stderr="sem")


def reference():
    saved = pd.read_csv(SAVED) if SAVED.exists() else pd.DataFrame(columns=["data", "model"])
    for data, name, model in cases():
        if not ((saved["data"] == data) & (saved["model"] == name)).any():
            with config_context(assume_finite=True, skip_parameter_validation=True):
                found = {level: refit(model, level, **split(data)) for level in LEVELS}
            lines = pd.concat(found, names=["level"]).reset_index().assign(data=data, model=name)
            lines = lines[(lines.figure == "error") | (name == "SVC")]
            saved = pd.concat([saved, lines]) if len(saved) else lines
            saved.round(6).to_csv(SAVED, index=False)
    return saved


def compare(line, model):
    sides = ("train", "test") if line.side == "both" else (line.side,)
    noise = {f"{side}_noise": line.level for side in sides}
    scoring = line.figure if line.figure in SCORES else None
    predicted = predict_error(model, **split(line.data), **noise, scoring=scoring, method="cavity")
    unit = line.measured / 100 if is_regressor(model) else 0.01
    return {
        "miss": ((predicted.score if scoring else predicted.error) - line.measured) / unit,
        "refits_stderr": line.stderr / unit,
        "reliable": predicted.reliable,
    }


def main():
    models, table = {(data, name): model for data, name, model in cases()}, reference()
    found = [compare(line, models[line.data, line.model]) for line in table.itertuples()]
    table = pd.concat([table.reset_index(drop=True), pd.DataFrame(found)], axis=1)
    table.round(4).to_csv(RESULTS / "model_cases.csv", index=False)
    lines = [
        {
            "model": model,
            "figure": figure,
            "cases": len(group),
            "mean_miss": group.miss.abs().mean(),
            "worst": group.miss.abs().max(),
            "reliable": group.reliable.mean(),
            "worst_reliable": group.miss[group.reliable].abs().max(),
            "refits_stderr": group.refits_stderr.mean(),
        }
        for (model, figure), group in table.groupby(["model", "figure"], sort=False)
    ]
    record("model_accuracy", lines)


if __name__ == "__main__":
    main()

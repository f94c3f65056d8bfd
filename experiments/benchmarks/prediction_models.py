"""The cavity method against plain refits, for other models, kernels and scores.

Misses are in points, or for a regressor in per cent of the RMSE. The refits are kept in
references/, and those that the file lacks are measured and added.
"""

import numpy as np
import pandas as pd
from harness import REFERENCES, on_all_cores, record, sample
from sklearn import datasets, metrics
from sklearn.base import clone, is_regressor
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler, scale
from sklearn.svm import SVC, SVR, LinearSVC

import perturb as pt

SAVED = REFERENCES / "prediction_models.csv"
LEVELS = (0.15, 0.5, 1.0)
REFITS, KERNEL_REFITS = 500, 200  # a kernel that is a Python callable is slow to refit
SIDES = {"train": ["train_noise"], "test": ["test_noise"], "both": ["train_noise", "test_noise"]}


def split(X, y):
    parts = train_test_split(scale(X), y, test_size=0.35, random_state=0)
    return dict(zip(("X", "X_test", "y", "y_test"), parts, strict=True))


def regression_tables():
    bands = pt.load_dataset("sonar").X
    tables = {
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "friedman": datasets.make_friedman1(400, 8, noise=1.0, random_state=101),
        "sonar band": (np.delete(bands, 20, axis=1), bands[:, 20]),
    }
    return {name: split(X, scale(y)) for name, (X, y) in tables.items()}


def class_tables():
    ionosphere = pt.load_dataset("ionosphere")
    tables = {
        "cancer": datasets.load_breast_cancer(return_X_y=True),
        "ionosphere": (ionosphere.X, np.unique(ionosphere.y, return_inverse=True)[1]),
        "generated": datasets.make_classification(
            450, 12, n_informative=4, weights=[0.7], random_state=101
        ),
    }
    return {name: split(X, y) for name, (X, y) in tables.items()}


def regressors(d):
    kernel = RBF(np.sqrt(d)) + WhiteKernel(0.3)
    return {
        "SVR": SVR(),
        "KernelRidge": KernelRidge(kernel="rbf", alpha=0.3),
        "Ridge": Ridge(),
        "Gaussian process": GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True),
    }


def colours(magnitudes):
    return -np.diff(magnitudes, axis=1)


def classifiers(d):
    widths = np.geomspace(0.3, 2, d) / d
    return {
        "LogisticRegression": LogisticRegression(max_iter=1000),
        "LinearSVC": LinearSVC(),
        "scaler, PCA, SVC": make_pipeline(StandardScaler(), PCA(3), SVC()),
        "PCA, scaler, SVC": make_pipeline(PCA(2), MinMaxScaler(), SVC()),
        "colours, scaler, SVC": make_pipeline(
            FunctionTransformer(colours), StandardScaler(), SVC()
        ),
        "SVC": SVC(),
        "SVC, cubic": SVC(kernel="poly"),
        "SVC, Matérn": SVC(kernel=pt.Matern(length_scale=np.sqrt(d))),
        "SVC, Laplacian": SVC(kernel=pt.Laplacian(gamma=1 / d)),
        "SVC, RBF with widths + linear": SVC(kernel=2 * pt.RBF(gamma=widths) + pt.Linear()),
    }


def problems():
    """A model and its rows, by the names of the model and the table."""
    found = {}
    for models, tables in [(regressors, regression_tables()), (classifiers, class_tables())]:
        for data, rows in tables.items():
            for name, model in models(rows["X"].shape[1]).items():
                found[name, data] = model, rows
    return found


def figures(name, fitted, X, y):
    """The error, and for the plain SVC the other scores too."""
    guesses = fitted.predict(X)
    if is_regressor(fitted):
        return {"error": metrics.root_mean_squared_error(y, guesses)}
    right = guesses == y
    if name != "SVC":
        return {"error": 1 - right.mean()}
    recall, specificity = right[y == 1].mean(), right[y == 0].mean()
    return {
        "error": 1 - right.mean(),
        "balanced_accuracy": (recall + specificity) / 2,
        "roc_auc": metrics.roc_auc_score(y, fitted.decision_function(X)),
        "recall": recall,
        "specificity": specificity,
    }


def refit(name, data, model, rows, level):
    """The mean of each figure for each noisy side, with its standard error."""
    X, y, X_test, y_test = (rows[key] for key in ("X", "y", "X_test", "y_test"))
    rng, clean, lines = np.random.default_rng(0), clone(model).fit(X, y), []
    is_slow = isinstance(model, SVC) and callable(model.kernel)
    for _ in range(KERNEL_REFITS if is_slow else REFITS):
        noisy, scored = clone(model).fit(rng.normal(X, level), y), rng.normal(X_test, level)
        asked = {"train": (noisy, X_test), "test": (clean, scored), "both": (noisy, scored)}
        lines += [{"side": side} | figures(name, *asked[side], y_test) for side in SIDES]
    by_draw = pd.DataFrame(lines).melt("side", var_name="figure")
    found = by_draw.groupby(["side", "figure"]).value.agg(measured="mean", stderr="sem")
    return found.reset_index().assign(level=level, data=data, model=name)


def references(problems):
    parts = [pd.read_csv(SAVED)] if SAVED.exists() else []
    known = {key for part in parts for key in zip(part.model, part.data, strict=True)}
    if missing := [key for key in problems if key not in known]:
        cases = [(*key, *problems[key], level) for key in missing for level in LEVELS]
        pd.concat(parts + on_all_cores(refit, cases)).round(6).to_csv(SAVED, index=False)
    return pd.read_csv(SAVED).to_dict("records")


def compare(line, model, rows):
    noise = dict.fromkeys(SIDES[line["side"]], line["level"])
    scoring = None if line["figure"] == "error" else line["figure"]
    found = pt.predict_error(model, **rows, **noise, scoring=scoring, method="cavity")
    unit = line["measured"] / 100 if is_regressor(model) else 0.01
    return {
        "model": "SVC, by four other scores" if scoring else line["model"],
        "miss": abs((found.score if scoring else found.error) - line["measured"]) / unit,
        "stderr": line["stderr"] / unit,
        "reliable": found.reliable,
    }


def main():
    known = problems()
    lines = sorted(references(known), key=lambda line: line["figure"] != "error")
    cases = [(line, *known[line["model"], line["data"]]) for line in lines]
    found = pd.DataFrame(on_all_cores(compare, sample(cases, 28)))
    rows = [
        {
            "Model": model,
            "Cases": len(group),
            "Mean miss": group.miss.mean(),
            "Worst miss": group.miss.max(),
            "Reliable": group.reliable.sum(),
            "Their worst miss": group.miss[group.reliable].max(),
            "Refits' standard error": group.stderr.mean(),
        }
        for model, group in found.groupby("model", sort=False)
    ]
    record("prediction_models", rows)


if __name__ == "__main__":
    main()

"""How much of the noise's cost do Denoiser and PosteriorSVC win back, and are the chances right?

Every SVM is tuned on inner folds. PosteriorSVC takes the C and width found on the denoised rows.
The methods' constants were settled on other seeds, some of them of these sets.
"""

import numpy as np
import pandas as pd
from harness import record
from recordings import GENERATED, REAL, record_rows
from scipy.special import softmax
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import SVC

from perturb import RBF, Denoiser, PosteriorSVC

SEEDS, FOLDS, LEVEL, ROWS = (104,), 3, 0.6, 400
ARMS = ("true", "recorded", "denoiser", "posterior_svc")


def tuned_svc(X, y):
    grid = {"C": [0.5, 2, 8], "gamma": np.array([0.1, 0.35, 1.2]) / X.var(axis=0).sum()}
    return GridSearchCV(SVC(), grid, cv=3).fit(X, y)


def held_out_rows(recording):
    """For each row, from models that never saw it: who was wrong, and the stated chances."""
    y, stacked = recording.y, recording.stacked
    exact = np.hstack([recording.truth, 0 * recording.std])
    badness = np.log(recording.std).mean(axis=1)
    for train, test in StratifiedKFold(FOLDS).split(stacked, y):
        denoised = Denoiser(errors="stacked").fit(stacked[train]).transform(stacked)
        found = {}
        for arm, X in zip(ARMS, (recording.truth, recording.values, denoised), strict=False):
            search = tuned_svc(X[train], y[train])
            found[arm] = search.predict(X[test]) != y[test]
        C, gamma = search.best_params_["C"], search.best_params_["gamma"]
        model = PosteriorSVC(errors="stacked", C=C, kernel=RBF(gamma=gamma))
        predicted = model.fit(stacked[train], y[train]).predict(stacked[test])
        found["posterior_svc"] = predicted != y[test]
        found["sure"] = model.predict_proba(stacked[test]).max(axis=1)
        found["flip"] = model.flip_probability(stacked[test])
        found["flipped"] = predicted != model.predict(exact[test])
        found["is_worst"] = badness[test] > np.quantile(badness, 0.75)
        yield pd.DataFrame(found)


def calibration_error(chances, events):
    """The mean gap between chance and frequency, over ten bins of equal width."""
    bins = np.minimum(10 * np.asarray(chances), 9).astype(int)
    return np.abs(np.bincount(bins, chances - events)).sum() / len(bins)


def calibration(name, chances, events):
    """The calibration error, and what perfect chances would show on so few rows."""
    perfect = np.random.default_rng(0).random((50, len(chances))) < np.asarray(chances)
    floor = np.mean([calibration_error(chances, drawn) for drawn in perfect])
    return {name: calibration_error(chances, events), f"{name}_floor": floor}


def summary(rows, uneven):
    found = calibration("probability", rows.sure, ~rows.posterior_svc)
    if uneven:
        worst = rows[rows.is_worst]
        found |= calibration("worst_quarter", worst.sure, ~worst.posterior_svc)
    found |= calibration("flip", rows.flip, rows.flipped)
    return found | {"flips_stated": rows.flip.mean(), "flips_found": rows.flipped.mean()}


def cost_stderrs(tables, arm):
    """In points, over test rows. It leaves out the luck of training, so it is too low."""
    found = pd.Series({name: 100 * (1 * t[arm] - t.recorded).sem() for name, t in tables.items()})
    for mean, names in (("mean of real", list(REAL)), ("mean of all", list(tables))):
        found[mean] = np.linalg.norm(found[names]) / len(names)
    return found


def run(uneven):
    tables = {}
    for name in (*REAL, *GENERATED):
        recordings = [
            record_rows(name, LEVEL, uneven=uneven, seed=seed, rows=ROWS) for seed in SEEDS
        ]
        tables[name] = pd.concat([part for one in recordings for part in held_out_rows(one)])
    errors = pd.DataFrame({name: 100 * rows[list(ARMS)].mean() for name, rows in tables.items()})
    errors["mean of real"] = errors[list(REAL)].mean(axis=1)
    errors["mean of all"] = errors[list(tables)].mean(axis=1)
    errors = errors.T
    for arm in ARMS[2:]:
        cost = errors[arm] - errors.recorded
        if uneven:
            errors[f"{arm}_won"] = cost / (errors.true - errors.recorded)
        else:
            errors[f"{arm}_cost"], errors[f"{arm}_stderr"] = cost, cost_stderrs(tables, arm)
    kind = "uneven" if uneven else "equal"
    record(f"error_bars_{kind}", errors.reset_index(names="data").to_dict("records"))
    chances = pd.DataFrame({name: summary(rows, uneven) for name, rows in tables.items()})
    chances["mean"] = chances.mean(axis=1)
    chances["pooled"] = summary(pd.concat(tables.values()), uneven)
    record(f"error_bars_{kind}_chances", chances.T.reset_index(names="data").to_dict("records"))


def against_bayes(seed):
    """Gaussian clusters with uneven error bars and a fifth of the values missing."""
    rng = np.random.default_rng(seed)
    d, classes = rng.choice([2, 4, 8]), rng.choice([2, 3, 4])
    count = classes * rng.choice([1, 2, 3])
    means, shares = rng.normal(0, 3.5 / d**0.5, (count, d)), rng.dirichlet(np.full(count, 4))
    roots = rng.normal(0, 0.6 / d**0.5, (count, d, d))
    covariances, owners = roots @ roots.mT + 0.15 * np.eye(d), np.arange(count) % classes
    clusters = rng.choice(count, 1500, p=shares)
    white = rng.standard_normal((1500, d, 1))
    truth = means[clusters] + (np.linalg.cholesky(covariances)[clusters] @ white)[..., 0]
    std, is_missing = 0.7 * rng.lognormal(0, 0.8, truth.shape), rng.random(truth.shape) < 0.2
    X = np.hstack([np.where(is_missing, np.nan, rng.normal(truth, std)), std])
    model = PosteriorSVC(errors="stacked").fit(X[:500], owners[clusters[:500]])

    X, has_gap = X[500:], is_missing[500:].any(axis=1)
    noise = np.where(is_missing, 1e8, std**2)[500:, :, None] * np.eye(d)
    totals, offsets = covariances[:, None] + noise, np.nan_to_num(X[:, :d]) - means[:, None]
    distances = (offsets * np.linalg.solve(totals, offsets[..., None])[..., 0]).sum(axis=-1)
    logs = np.log(shares) - (distances + np.linalg.slogdet(totals)[1]).T / 2
    best, stated = softmax(logs, axis=1) @ np.eye(classes)[owners], model.predict_proba(X)
    right = best[np.arange(len(X)), stated.argmax(axis=1)]
    return {
        "features": d,
        "bayes_error": 100 * (1 - best.max(axis=1).mean()),
        "excess": 100 * (best.max(axis=1) - right).mean(),
        "calibration_with_gaps": calibration_error(stated.max(axis=1)[has_gap], right[has_gap]),
        "marked_as_novel": 100 * np.mean(model.novelty_p_value(X) < 0.01),
    }


def under_percentage_errors(kind, relative):
    """Fit to 500 rows of four features, and denoise 5,000 more."""
    rng, shape = np.random.default_rng([104, *kind.encode()]), (5500, 4)
    truth = {
        "log-normal": rng.lognormal(0, 1.2, shape),
        "normal": rng.normal(10, 2, shape),
        "Weibull": rng.weibull(1.3, shape),
        "signed, Student's t": 1 + rng.standard_t(5, shape),
        "two populations": rng.choice([1, 6], (5500, 1)) * rng.gamma(8, size=shape),
    }[kind]
    values = truth * rng.normal(1, relative, shape)
    X = np.hstack([values, relative * np.abs(values)])
    posterior = Denoiser(errors="stacked").fit(X[:500]).posterior(X[500:])
    misses = posterior.mean - truth[500:]
    return {
        "values": kind,
        "noise": f"{relative:.0%}",
        "error_over_raw": np.linalg.norm(misses) / np.linalg.norm((values - truth)[500:]),
        "bias": 100 * misses.mean() / truth.mean(),
        "coverage": np.mean(np.abs(misses) < 1.645 * posterior.variance**0.5),
    }


if __name__ == "__main__":
    kinds = ("log-normal", "normal", "Weibull", "signed, Student's t", "two populations")
    lines = [under_percentage_errors(kind, size) for kind in kinds for size in (0.05, 0.3)]
    record("error_bars_percent", lines)
    problems = pd.DataFrame(map(against_bayes, range(100, 116)))
    means = problems.groupby("features").mean().rename(str)
    means.loc["all"] = problems.mean()
    record("error_bars_bayes", means.reset_index().to_dict("records"))
    run(uneven=False)
    run(uneven=True)

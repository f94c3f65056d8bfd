"""What do Denoiser and PosteriorSVC win back from the noise, and are their chances right?

Every SVM is tuned on inner folds. PosteriorSVC takes the C and width found on the denoised rows.
The methods were settled on other tables, and on other seeds of the generated problems.
"""

import sys

import numpy as np
import pandas as pd
from harness import record
from recordings import HELD_BACK, R_LIBS, raw_table, record_rows
from scipy.special import softmax
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.svm import SVC

from perturb import RBF, Denoiser, PosteriorSVC

SEEDS, PROBLEM_SEEDS = (301, 302, 303), range(300, 324)
LEVEL, NOVELTY_LEVEL, ROWS = 0.6, 0.1, 450
PERCENTAGES = (0.05, 0.3)


def tuned_svc(X, y):
    grid = {"C": [0.5, 2, 8], "gamma": np.array([0.1, 0.35, 1.2]) / X.var(axis=0).sum()}
    return GridSearchCV(SVC(), grid, cv=KFold(3)).fit(X, y)


def held_out_rows(name, uneven):
    """For each row, from models that never saw it: who was wrong, and the stated chances."""
    for seed in SEEDS:
        recording = record_rows(name, LEVEL, uneven=uneven, seed=seed, rows=ROWS)
        y, stacked = recording.y, recording.stacked
        for train, test in KFold(3).split(y):  # the rows are in random order
            denoised = Denoiser(errors="stacked").fit(stacked[train]).transform(stacked)
            arms = {"true": recording.truth} if uneven else {}
            found = {}
            for arm, X in (arms | {"svc": recording.values, "denoiser": denoised}).items():
                search = tuned_svc(X[train], y[train])
                found[arm] = search.predict(X[test]) != y[test]
            C, gamma = search.best_params_["C"], search.best_params_["gamma"]
            model = PosteriorSVC(errors="stacked", C=C, kernel=RBF(gamma=gamma))
            stated = model.fit(stacked[train], y[train]).predict_proba(stacked[test])
            predicted = model.classes_[stated.argmax(axis=1)]
            found |= {"posterior": predicted != y[test], "sure": stated.max(axis=1)}
            if uneven:
                exact = np.hstack([recording.truth, 0 * recording.std])[test]
                found["flip"] = model.flip_probability(stacked[test])
                found["flipped"] = predicted != model.predict(exact)
                found["marked"] = model.novelty_p_value(stacked[test]) < 0.01
            yield pd.DataFrame(found)


def calibration_error(chances, events):
    """The mean distance from chance to frequency over ten bins of equal width, in points."""
    bins = np.minimum(10 * np.asarray(chances), 9).astype(int)
    return 100 * np.abs(np.bincount(bins, chances - events)).sum() / len(bins)


def under_percentage_errors(name):
    """Denoise half of the rows, in their own units, by the other half.

    Each figure is a mean over the features, at whichever percentage makes it worse.
    """
    rng, X, lines = np.random.default_rng(SEEDS[0]), raw_table(name)[0], []
    truth = X[rng.permutation(len(X))[: 2 * ROWS]][:, np.ptp(X, axis=0) > 0]
    for share in PERCENTAGES:
        values = truth * rng.normal(1, share, truth.shape)
        stacked, (mean, std) = (
            np.hstack([values, share * np.abs(values)]),
            np.empty((2, *truth.shape)),
        )
        for train, test in KFold(2).split(truth):
            posterior = Denoiser(errors="stacked").fit(stacked[train]).posterior(stacked[test])
            mean[test], std[test] = posterior.mean, np.sqrt(posterior.variance)
        misses = mean - truth
        ratios = np.linalg.norm(misses, axis=0) / np.linalg.norm(values - truth, axis=0)
        bias = np.mean(misses.mean(axis=0) / np.abs(truth).mean(axis=0))
        lines.append([ratios.mean(), 100 * bias, 100 * np.mean(np.abs(misses) <= 1.645 * std)])
    ratios, biases, coverages = np.transpose(lines)
    return {
        "Percentages: RMSE over raw": ratios.max(),
        "Bias, %": max(biases, key=abs),
        "Coverage, %": coverages.min(),
    }


def strangers_marked(name):
    """The share of a class that is marked as novel when training leaves it out, in per cent."""
    recording = record_rows(name, NOVELTY_LEVEL, uneven=True, seed=SEEDS[0], rows=ROWS)
    y, stacked, shares = recording.y, recording.stacked, []
    if y.max() < 2:  # a classifier needs two classes to be left
        return np.nan
    for code in np.unique(y):
        model = PosteriorSVC(errors="stacked").fit(stacked[y != code], y[y != code])
        shares.append(np.mean(model.novelty_p_value(stacked[y == code]) < 0.01))
    return 100 * np.mean(shares)


def measure_table(name):
    """One line of each result."""
    equal, uneven = (pd.concat(held_out_rows(name, kind)) for kind in (False, True))
    shares = 100 * uneven.mean()
    errors = {
        "True rows": shares["true"],
        "Uneven bars: SVC": shares["svc"],
        "Denoiser": shares["denoiser"],
        "PosteriorSVC": shares["posterior"],
        "Equal bars: SVC": 100 * equal["svc"].mean(),
        "PosteriorSVC's rise": 100 * (equal["posterior"].mean() - equal["svc"].mean()),
    }
    chances = {
        "Calibration error": calibration_error(uneven["sure"], ~uneven["posterior"]),
        "Flips stated, %": shares["flip"],
        "Flips found, %": shares["flipped"],
        "Ordinary marked, %": shares["marked"],
        "Strangers marked, %": strangers_marked(name),
    }
    return errors | under_percentage_errors(name), chances


def against_bayes(seed):
    """Gaussian clusters with uneven error bars and a fifth of the values missing."""
    rng = np.random.default_rng(seed)
    d, classes = (2, 4, 8)[seed % 3], rng.choice([2, 3, 4])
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
        "Calibration error": calibration_error(stated.max(axis=1)[has_gap], right[has_gap]),
        "Ordinary marked, %": 100 * np.mean(model.novelty_p_value(X) < 0.01),
        "Error over Bayes": 100 * (best.max(axis=1) - right).mean(),
    }


def main():
    lines = [measure_table(name) for name in HELD_BACK]
    errors, chances = (pd.DataFrame(part, index=HELD_BACK) for part in zip(*lines, strict=True))
    errors.loc["mean"], chances.loc["mean"] = errors.mean(), chances.mean()
    generated = pd.DataFrame(map(against_bayes, PROBLEM_SEEDS)).mean().to_frame("generated").T
    chances = pd.concat([chances, generated])
    record("error_bars", errors.reset_index(names="Data").to_dict("records"))
    record("error_bars_calibration", chances.reset_index(names="Data").to_dict("records"))


if __name__ == "__main__":
    if not (R_LIBS / "rrcov").exists():
        print(f"Skipped: error bars, since {R_LIBS} lacks the tables that recordings.py names")
        sys.exit()
    main()

"""Does an edited Gram matrix beat the clean one? docs/findings.md has the design."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from scipy.stats import ttest_1samp
from sklearn import datasets
from sklearn.model_selection import StratifiedShuffleSplit, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import resample

from perturb import RBF, compare_edits, edits, gram_sensitivity, pool_comparisons, read_table

OUT = Path(__file__).parent / "results" / "do_edits_help"

# On the training rows and on the test rows, in standard deviations of each feature.
NOISE = {"No noise": (0, 0), "Noisy training": (1, 0), "Noisy test": (0, 1), "Both noisy": (1, 1)}
MAX_ROWS, MAX_TRAINING_ROWS, MAX_GUIDE_ROWS, SPLITS = 600, 150, 100, 3
MAX_CLASSES, MIN_CLASS_SHARE = 4, 0.05
READING = {
    "hypothyroid": {"gaps": "drop-columns"},
    "spectf.test": {"label": "OVERALL_DIAGNOSIS"},
    "vowel": {"features": "Feature *"},
}
KOI_LOGGED = ["koi_period", "koi_duration", "koi_depth", "koi_prad", "koi_insol", "koi_srad"]
KOI_FEATURES = [*KOI_LOGGED, "koi_impact", "koi_steff", "koi_slogg"]


class RareErrors(edits.Edit):
    """exp(−g Σ (1 − exp(−δ²/8))), for differences δ in standard deviations of each feature.

    It is the RBF kernel for near rows, but no one feature can put two rows far apart.
    """

    def edit_train(self, K, train):
        self.X_, self.gamma_ = train.X, train.kernel.gamma
        return self.edit_new(K, train.X)

    def edit_new(self, K, X):
        distances = np.zeros(K.shape)
        for new, old, cap in zip(X.T, self.X_.T, 8 * self.X_.var(axis=0), strict=True):
            if cap > 0:
                distances -= cap * np.expm1(-(np.subtract.outer(new, old) ** 2) / cap)
        return np.exp(-self.gamma_ * distances)


def tables(folder):
    """A stratified sample of each table's largest classes, in alphabetical order."""
    X, y = datasets.load_diabetes(return_X_y=True)
    found = {
        "iris": datasets.load_iris(return_X_y=True),
        "progression": (X, y > np.median(y)),
        "wdbc": datasets.load_breast_cancer(return_X_y=True),
    }
    for path in folder.glob("*.arff"):
        data = read_table(path, **READING.get(path.stem, {}))
        found[path.stem] = data.X, data.y
    for name, (X, y) in sorted(found.items()):
        counts = pd.Series(y).value_counts().head(MAX_CLASSES)
        rows = np.flatnonzero(np.isin(y, counts.index[counts >= MIN_CLASS_SHARE * counts.sum()]))
        size = min(len(rows), MAX_ROWS)
        rows = resample(rows, n_samples=size, replace=False, stratify=y[rows], random_state=0)
        yield name, (X[rows][:, X[rows].std(axis=0) > 0], y[rows])


def arms(train_noise, test_noise):
    """The edits and settings that `compare_edits` tries by default, and the rare-error kernel."""
    found = {}
    entry_noise, sizes = edits.EntryNoise(std=1.0, relative=True), [0.1, 0.3, 0.03]
    if train_noise or test_noise:
        entry_noise, sizes = edits.EntryNoise(), [0.3, 1.0, 0.1]
        scales = {"scale": [0.5, 1.0, 0.25] if train_noise else [1.0]}
        new_rows = "two-sided" if train_noise else "one-sided"
        found["ExpectedGram"] = edits.ExpectedGram(new_rows=new_rows), scales
        found["NoiseDraw"] = edits.NoiseDraw(), scales
    if train_noise:
        new_rows = "two-sided" if test_noise else "one-sided"
        found["Debias"] = edits.Debias(new_rows=new_rows), {"scale": [1.0, 0.5]}
    for repair in (edits.Clip, edits.Flip, edits.Shift):
        found[f"EntryNoise + {repair.__name__}"] = [entry_noise, repair()], {"0__scale": sizes}
    return found | {
        "Ridge": (edits.Ridge(relative=True), {"alpha": [0.3, 3.0, 0.03]}),
        "Truncate": (edits.Truncate(), {"rank": [15, 45, 5]}),
        "Power": (edits.Power(), {"exponent": [0.75, 1.5, 0.5]}),
        "Conformal": (edits.Conformal(), {"strength": [0.3, 1.0, 0.1]}),
        "LabelMix": (edits.LabelMix(), {"weight": [0.03, 0.3, 0.003]}),
        "Rare-error kernel": RareErrors(),
    }


def compare(X, y, train_noise, test_noise):
    size = min(MAX_TRAINING_ROWS, 2 * len(y) // 3)
    return compare_edits(
        X,
        y,
        edits=arms(train_noise, test_noise),
        train_noise=train_noise * X.std(axis=0),
        test_noise=test_noise * X.std(axis=0),
        cv=StratifiedShuffleSplit(SPLITS, train_size=size, random_state=0),
        standardise=True,
        inner_folds=2 if train_noise else 3,  # noisy training rows bring many more settings
        copies=3,
        draws=3,
        rng=0,
    )


def guided(X, y):
    """For each C, errors before and after a change of 1% that is fitted to the guide rows."""
    size, lines = min(MAX_GUIDE_ROWS, len(y) // 3), []
    for seed in range(SPLITS):
        rows = np.arange(len(y))
        train, rest = train_test_split(rows, train_size=size, stratify=y, random_state=seed)
        guide, fresh = train_test_split(rest, train_size=size, stratify=y[rest], random_state=seed)
        scaled, both = StandardScaler().fit(X[train]).transform(X), np.concatenate([train, guide])
        K = RBF(gamma=1 / (X.shape[1] * scaled[train].var()))(scaled, scaled[train])
        for C in (1, 10):
            svm = SVC(kernel="precomputed", C=C)
            found = gram_sensitivity(svm, K[train], y[train], X_test=K[guide], y_test=y[guide])
            before = svm.fit(K[train], y[train]).predict(K) != y
            after = svm.fit(K[train] + found.descend(0.01), y[train]).predict(K) != y
            refitted = make_pipeline(StandardScaler(), SVC(C=C)).fit(X[both], y[both])
            trained = refitted.predict(X) != y
            errors = before[guide], after[guide], before[fresh], after[fresh], trained[fresh]
            lines.append([C, *map(np.mean, errors)])
    columns = ["C", "guide_before", "guide_after", "fresh_before", "fresh_after", "fresh_trained"]
    return pd.DataFrame(lines, columns=columns).groupby("C", as_index=False).mean()


def koi(path):
    """Confirmed planets against false positives. One object a star keeps the rows independent."""
    columns = {"features": KOI_FEATURES, "log": KOI_LOGGED, "errors": ["{}_err1", "{}_err2"]}
    data = read_table(path, label="koi_disposition", groups="kepid", **columns)
    settled = np.random.default_rng(0).permutation(np.flatnonzero(data.y != "CANDIDATE"))
    rows = settled[~pd.Series(data.groups[settled]).duplicated()][:700]
    X, y, std = data.X[rows], data.y[rows], data.noise.std[rows]
    light = {"repeats": 2, "inner_folds": 2, "copies": 3}
    return compare_edits(X, y, recorded_noise=std, edits=[], standardise=True, rng=0, **light)


def on_each(data, function, *arguments):
    """`function(X, y, *arguments)` for each table, by name, on all cores."""
    found = Parallel(n_jobs=-1)(delayed(function)(X, y, *arguments) for X, y in data.values())
    return dict(zip(data, found, strict=True))


def save(name, frames, *levels):
    table = pd.concat(frames, names=levels).reset_index(list(levels))
    table.to_csv(OUT / f"{name}.csv", index=False, float_format="%.4g")
    return table


def print_winners(pooled):
    """Each setting's best edit on the choosing half, and its gain in points on each half."""
    arms = pooled[pooled.kind == "edit"]
    for setting, lines in arms.groupby("setting", sort=False):
        best = lines[lines.half == "choosing"].sort_values("error").edit.iloc[0]
        for line in lines[lines.edit == best].itertuples():
            gain, low, high = -100 * np.array([line.diff_vs_tuned, line.ci_high, line.ci_low])
            print(f"{setting}, {line.half}: {best} gains {gain:.1f} ({low:.1f} to {high:.1f})")
    whole = arms[arms.half == "all"]
    print(f"Of {len(whole)} edits and settings, {whole.equivalent.sum()} are equivalent")


def print_guided(table):
    for C, lines in table.groupby("C"):
        errors = 100 * lines.drop(columns=["table", "C"])
        print(f"C = {C}: {errors.mean().round(1).to_dict()}")
        for after in ("fresh_after", "fresh_trained"):
            gains = errors.fresh_before - errors[after]
            low, high = ttest_1samp(gains, 0).confidence_interval()
            print(f"  {after} gains {gains.mean():.1f} ({low:.1f} to {high:.1f})")


def report(found):
    """Pool each setting's comparisons, on all the tables and on each half of them."""
    halves = {"all": slice(None), "choosing": slice(0, None, 2), "confirming": slice(1, None, 2)}
    pooled = {
        (setting, half): pool_comparisons(dict(list(comparisons.items())[part]))
        for setting, comparisons in found.items()
        for half, part in halves.items()
    }
    frames = {key: each.to_frame() for key, each in pooled.items()}
    print_winners(save("pooled", frames, "setting", "half"))
    errors = {setting: pooled[setting, "all"].errors for setting in found}
    save("errors", errors, "setting", "table")
    figure = Figure(figsize=(12, 9), layout="constrained")
    for ax, setting in zip(figure.subplots(2, 2).flat, found, strict=True):
        pooled[setting, "all"].plot(ax).set_title(setting, loc="left", x=-0.34, weight="bold")
        print(f"{setting}. {pooled[setting, 'all'].summary}")
    figure.savefig(OUT / "pooled.png", dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="the UCI tables, as ARFF files")
    parser.add_argument("--koi", type=Path, metavar="CSV", help="Kepler's cumulative table")
    args = parser.parse_args(sys.argv[1:] or ["--help"])
    if args.folder:
        data = dict(tables(args.folder))
        report({setting: on_each(data, compare, *noise) for setting, noise in NOISE.items()})
        print_guided(save("guided", on_each(data, guided), "table"))
    if args.koi:
        kepler = koi(args.koi)
        kepler.to_frame().to_csv(OUT / "koi.csv", index=False, float_format="%.4g")
        print(kepler.summary)

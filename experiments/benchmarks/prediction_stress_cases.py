"""Awkward generated problems, each made from one seed: tables, models and noise at random."""

import numpy as np
from scipy import stats
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import RandomizedSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC

from perturb import BatchNoise, Bias, CustomNoise, GaussianNoise, Matern, RationalQuadratic


def blobs(rng, n, d, classes=2, weights=None, clusters=1):
    informative = min(d, max(5, d // 3))
    return datasets.make_classification(
        n,
        d,
        n_informative=informative,
        n_redundant=(d - informative) // 2,
        n_classes=classes,
        n_clusters_per_class=clusters,
        weights=weights,
        class_sep=rng.uniform(0.8, 2),
        random_state=rng.integers(1 << 30),
    )


def curved(rng):
    make = datasets.make_moons if rng.random() < 0.5 else datasets.make_circles
    return make(500, noise=rng.uniform(0.03, 0.2), random_state=rng.integers(1 << 30))


def heavy_tailed(rng):
    X, y = blobs(rng, 500, 12)
    return np.exp(X / X.std(axis=0)) * 10 ** rng.uniform(-2, 3, 12), y


def one_hot(rng):
    X, y = blobs(rng, 500, 8)
    groups = np.digitize(X[:, 0], np.quantile(X[:, 0], [0.1, 0.4, 0.7]))
    return np.c_[X[:, 1:], np.eye(4)[groups]], y


def duplicates(rng):
    X, y = blobs(rng, 600, 5)
    return np.round(X / X.std(axis=0)), y


TABLES = {
    "blobs": lambda rng: blobs(rng, 500, rng.choice([5, 15, 40])),
    "clusters": lambda rng: blobs(rng, 600, 8, clusters=6),
    "curved": curved,
    "heavy tails": heavy_tailed,
    "one-hot": one_hot,
    "duplicates": duplicates,
    "uneven": lambda rng: blobs(rng, 600, 10, weights=[rng.choice([0.75, 0.93])]),
    "few rows": lambda rng: blobs(rng, 300, 6),
    "wide": lambda rng: blobs(rng, 160, rng.choice([150, 700])),
    "classes": lambda rng: blobs(rng, 400, 10, classes=rng.choice([3, 5])),
}
KERNELS = ("linear", "rbf", "linear", "rbf", "rbf", "poly", "matern", "rational quadratic")


def make_model(rng, kernel, d):
    width = rng.choice([1, 1, 1, 0.2, 5])  # times the usual gamma
    options = {"C": rng.choice([0.1, 1, 1, 1, 10, 100]), "kernel": kernel}
    options["class_weight"] = "balanced" if rng.random() < 0.25 else None
    if kernel == "rbf":
        options["gamma"] = "scale" if width == 1 and rng.random() < 0.7 else width / d
    elif kernel == "poly":
        options |= {"degree": rng.choice([2, 3]), "coef0": rng.choice([0.0, 1.0])}
    elif kernel == "matern":
        options["kernel"] = Matern(nu=rng.choice([0.5, 2.5]), length_scale=np.sqrt(d / width))
    elif kernel == "rational quadratic":
        options["kernel"] = RationalQuadratic(length_scale=np.sqrt(d / width / 2))
    return SVC(**options)


def make_noise(rng, shape, std, X):
    """A function from row numbers to their noise, whose size is about `std` in each feature."""
    n, d = X.shape
    if shape == "correlated":
        cov = np.outer(std, std) * 0.7 ** np.abs(np.subtract.outer(np.arange(d), np.arange(d)))
        return lambda rows: GaussianNoise(cov=cov)
    factors = {
        "common": np.ones((n, 1)),
        "by feature": np.ones((n, 1)) * rng.uniform(0, np.sqrt(3), d),
        "by row": rng.choice([1e-8, 0.5, 1.7], (n, 1)),
        "relative": np.abs(X) / np.sqrt((X**2).mean(axis=0)),
    }[shape]
    return lambda rows: (factors * std)[rows]


def mixed_case(rng, seed):
    """Any table, with any model and any shape of noise."""
    table, kernel = list(TABLES)[seed % len(TABLES)], str(rng.choice(KERNELS))
    X, y = TABLES[table](rng)
    model = make_model(rng, kernel, X.shape[1])
    if table == "heavy tails":
        model = make_pipeline(StandardScaler(), model)
    elif table != "one-hot":
        X = StandardScaler().fit_transform(X)
    level = rng.choice([0.02, 0.15, 0.3, 0.5, 0.7, 1, 1, 2])
    std = level * X.std(axis=0)
    if table == "one-hot":
        std[-4:] = 0
    shape = rng.choice(["common", "common", "by feature", "by row", "relative", "correlated"])
    noise = make_noise(rng, shape, std, X)
    size = 30 if table == "few rows" else 0.55
    side, arguments = split(rng, X, y, size, noise)
    about = {"table": table, "kernel": kernel, "level": level, "noise": shape, "side": side}
    return about, model, arguments


def split(rng, X, y, size, noise):
    """The noisy side, and the arguments of `predict_error` with `size` training rows."""
    train, test = train_test_split(np.arange(len(X)), train_size=size, stratify=y, random_state=0)
    side = rng.choice(["train", "train", "both"])
    arguments = {"X": X[train], "y": y[train], "X_test": X[test], "y_test": y[test]}
    arguments |= {
        "train_noise": noise(train),
        "test_noise": noise(test) if side == "both" else None,
    }
    return side, arguments


def plane(rng, n):
    """Two classes in two dimensions: moons, rings, a chessboard or clumps."""
    shape, state = rng.integers(4), rng.integers(1 << 30)
    if shape == 0:
        return datasets.make_moons(n, noise=rng.uniform(0.08, 0.3), random_state=state)
    if shape == 1:
        noise, factor = rng.uniform(0.05, 0.15), rng.uniform(0.3, 0.7)
        return datasets.make_circles(n, noise=noise, factor=factor, random_state=state)
    if shape == 2:
        X = rng.uniform(-1, 1, (n, 2))
        return X + 0.1 * rng.standard_normal((n, 2)), (X.prod(axis=1) > 0).astype(int)
    X, clump = datasets.make_blobs(n, centers=6, cluster_std=1.5, random_state=state)
    return X, clump % 2


def huge_error_bars_case(rng):
    """A few training rows have error bars 10 to 100 times those of the rest."""
    size = rng.choice([60, 120, 200])
    n = size + 150
    X, y = plane(rng, n) if rng.random() < 0.5 else blobs(rng, n, rng.choice([5, 10]), clusters=2)
    X, kernel = StandardScaler().fit_transform(X), rng.choice(["rbf", "rbf", "poly", "linear"])
    model = SVC(kernel=kernel, C=rng.choice([1, 1, 10]), coef0=1)
    if rng.random() < 0.7:
        model = make_pipeline(StandardScaler(), model)
    level = rng.choice([0.1, 0.2, 0.3, 0.5])
    side, arguments = split(rng, X, y, size, lambda rows: np.full(X[rows].shape, level))
    shape = rng.choice(["whole rows", "whole rows", "one feature", "log-normal"])
    std, count = arguments["train_noise"], rng.choice([1, 2, 3, 5, 8])
    if shape == "log-normal":
        std *= rng.lognormal(0, 1.4, (size, 1))
    else:
        std[:count, : 1 if shape == "one feature" else None] *= rng.choice([10, 25, 50, 100])
    about = {
        "table": "huge error bars",
        "kernel": kernel,
        "level": level,
        "noise": shape,
        "side": side,
    }
    return about, model, arguments


def small_classes_case(rng):
    """4 to 10 classes, with 3 to 15 training rows each."""
    classes, each = rng.choice([4, 6, 8, 10]), rng.choice([3, 5, 5, 8, 15])
    n = classes * each + 200
    if rng.random() < 0.35:
        X, y = datasets.load_digits(return_X_y=True)
        rows = np.flatnonzero(np.isin(y, rng.permutation(10)[:classes]))
        rows = rng.permutation(rows)[:n]
        X, y = X[rows] / 8, y[rows]
    else:
        d, width = rng.choice([2, 5, 10, 20]), rng.uniform(1, 4)
        X, y = datasets.make_blobs(
            n, d, centers=classes, cluster_std=width, random_state=rng.integers(1 << 30)
        )
        X = StandardScaler().fit_transform(X)
    kernel, level = rng.choice(["rbf", "rbf", "linear"]), rng.choice([0.15, 0.3, 0.5, 0.7, 1, 1])
    model = SVC(kernel=kernel, C=rng.choice([1, 1, 10]))
    side, arguments = split(rng, X, y, classes * each, lambda rows: level)
    about = {"table": "small classes", "kernel": kernel, "level": level, "noise": "common"}
    return about | {"side": side}, model, arguments


def tuned_case(rng):
    """Two or three features, and the C and gamma that a search picks on the clean rows."""
    size = rng.choice([60, 120, 120, 200])
    X, y = plane(rng, size + 150)
    if rng.random() < 0.2:
        X = np.c_[X, rng.standard_normal(len(X))]
    X, level = StandardScaler().fit_transform(X), rng.choice([0.15, 0.3, 0.5, 0.5, 0.7, 1])
    side, arguments = split(rng, X, y, size, lambda rows: level)
    grid = {"C": [2, 8, 32, 128, 512], "gamma": [0.125, 0.5, 2, 8]}
    state = rng.integers(1 << 30)
    search = RandomizedSearchCV(SVC(), grid, n_iter=6, cv=3, refit=False, random_state=state)
    search.fit(arguments["X"], arguments["y"])
    about = {"table": "tuned", "kernel": "rbf", "level": level, "noise": "common", "side": side}
    return about, SVC(**search.best_params_), arguments


def other_model_case(rng):
    """A regressor, a linear classifier or a pipeline with PCA, under any kind of noise."""
    size, d, C = rng.choice([30, 80, 200]), rng.choice([3, 8, 20]), rng.choice([0.1, 1, 10, 100])
    models = {
        "SVR": SVR(C=C),
        "KernelRidge": KernelRidge(kernel="rbf", alpha=1 / C),
        "Ridge": Ridge(alpha=1 / C),
        "logistic": LogisticRegression(C=C, max_iter=1000),
        "LinearSVC": LinearSVC(C=C),
        "PCA": make_pipeline(StandardScaler(), PCA(2), SVC(C=C)),
    }
    name, level = str(rng.choice(list(models))), rng.choice([0.15, 0.3, 0.5, 1])
    X, y = blobs(rng, size + 150, d)
    X = StandardScaler().fit_transform(X)
    side, arguments = split(rng, X, y, size, lambda rows: level)
    if name in ("SVR", "KernelRidge", "Ridge"):
        for part in ("", "_test"):
            rows = arguments[f"X{part}"]
            signal = np.sin(2 * rows[:, 0]) + rows[:, 1]
            arguments[f"y{part}"] = signal + 0.3 * rng.standard_normal(len(rows))
    noises = {
        "common": level,
        "bias": GaussianNoise(std=level) + Bias(shift=level * rng.choice([-1, 1], d)),
        "batches": BatchNoise(std=level, batches=rng.integers(6, size=size)),
        "custom": CustomNoise(stats.t(3, scale=level / 3**0.5)),
    }
    kind = str(rng.choice(list(noises), p=[0.55, 0.15, 0.15, 0.15]))
    about = {"table": "other models", "kernel": name, "level": level, "noise": kind, "side": side}
    return about, models[name], arguments | {"train_noise": noises[kind]}


HARD_KINDS = (huge_error_bars_case, small_classes_case, tuned_case)
MIXED_SEEDS = (*range(600), *range(1000, 1150), *range(2000, 2070), *range(3000, 3070))
OTHER_SEEDS = (*range(2160, 2200), *range(3160, 3200))


def stress_case(seed):
    """A description, a model, and the arguments of `predict_error`."""
    rng = np.random.default_rng(seed)
    if seed in OTHER_SEEDS:
        return other_model_case(rng)
    return mixed_case(rng, seed) if seed in MIXED_SEEDS else HARD_KINDS[seed % len(HARD_KINDS)](rng)

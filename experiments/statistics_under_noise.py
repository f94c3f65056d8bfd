"""How noise shrinks an MMD and a CKA: as predicted, as measured, and as corrected."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import euclidean_distances
from sklearn.preprocessing import KernelCenterer, scale

from perturb import RBF, GaussianNoise, gram_moments, load_dataset, unbiased_gram

OUT = Path(__file__).parent / "results" / "statistics_under_noise"
DATA = ("wisconsin", "sonar", "ionosphere")
LEVELS = (0.2, 0.4, 0.6, 0.8, 1.0)  # the noise's standard deviation, over each feature's
ROWS, DRAWS = 200, 200
SERIES = {
    "measured": ("measured", "C1", "o"),
    "unbiased": ("unbiased matrix", "C2", "s"),
    "unbiased_norm": ("and its norm corrected", "C4", "^"),
}


def mmd(K, is_first):
    a, b = is_first, ~is_first
    within = (
        (K[g][:, g].sum() - K.diagonal()[g].sum()) / (g.sum() * (g.sum() - 1)) for g in (a, b)
    )
    return sum(within) - 2 * K[a][:, b].mean()


def cka(K, is_first, excess=0.0):
    """`excess` is taken off the squared norm of the centred matrix."""
    K, signs = KernelCenterer().fit_transform(K), is_first - is_first.mean()
    return signs @ K @ signs / (signs @ signs) / np.sqrt(np.sum(K**2) - excess)


def excess_in_norm(kernel, recorded, level, unbiased):
    """An unbiased estimate of what the unbiased matrix's own variance adds to its centred norm.

    That is each product of its entries less the unbiased estimate of the product, which is again
    the Gaussian mean with −σ² for σ². Only squares, and pairs that share a row, contribute.
    """
    (n, d), apart = recorded.shape, 1 - np.eye(len(recorded))
    squares = np.sum(unbiased**2 - unbiased_gram(kernel * kernel, recorded, level))
    # Two entries that share a row see noise of variance 3σ² along δ + δ', and σ² along δ − δ'.
    wide, narrow = (1 - 2 * kernel.gamma * variance * level**2 for variance in (3, 1))
    exponents = -kernel.gamma * euclidean_distances(recorded, squared=True)
    legs, base = apart * np.exp(exponents / wide), np.exp(exponents * (1 / narrow - 1 / wide) / 2)
    products = np.sum(legs @ (apart * base) * legs) / (wide * narrow) ** (d / 2)
    entries = apart * unbiased
    shared = np.sum(entries @ apart * entries) - products
    return squares - 2 * (squares + shared) / n + (2 * squares + 4 * shared) / n**2


def one_draw(kernel, recorded, level, is_first):
    """Each statistic as measured, on the unbiased matrix, and fully corrected."""
    plain, unbiased = kernel(recorded), unbiased_gram(kernel, recorded, level)
    excess = excess_in_norm(kernel, recorded, level, unbiased)
    return {
        "MMD²": (mmd(plain, is_first), mmd(unbiased, is_first), np.nan),
        "CKA": (cka(plain, is_first), cka(unbiased, is_first), cka(unbiased, is_first, excess)),
    }


def cases():
    for name in DATA:
        data, rng = load_dataset(name), np.random.default_rng(0)
        kept = rng.permutation(len(data.y))[:ROWS]
        X, is_first = scale(data.X[kept]), data.y[kept] == data.y[0]
        kernel = RBF(gamma=0.5 / X.shape[1])  # one over the mean squared distance
        for level in LEVELS:
            noise = GaussianNoise(std=level)
            moments = gram_moments(kernel, X, noise)
            drawn = [
                one_draw(kernel, noise.sample(X, rng=rng), level, is_first) for _ in range(DRAWS)
            ]
            for statistic, found in {
                "MMD²": moments.mmd(is_first),
                "CKA": moments.cka(is_first),
            }.items():
                values = pd.DataFrame([draw[statistic] for draw in drawn], columns=list(SERIES))
                yield {
                    "data": name,
                    "statistic": statistic,
                    "level": level,
                    "clean": found.clean,
                    "predicted": found.mean,
                    "predicted_std": found.std,
                    **values.mean(skipna=False),
                    **values.std(skipna=False).add_suffix("_std"),
                }


def plot(table):
    figure = plt.figure(figsize=(8, 5))
    axes = figure.subplots(2, len(DATA), sharex=True)
    for (statistic, name), line in table.groupby(["statistic", "data"]):
        ax, clean = axes[int(statistic == "CKA"), DATA.index(name)], line.clean.iloc[0]
        x, mean, std = (
            np.r_[0, line.level],
            np.r_[clean, line.predicted],
            np.r_[0, line.predicted_std],
        )
        ax.axhline(clean, color="grey", linestyle=":", label="true rows")
        ax.plot(x, mean, color="C0", label="predicted")
        ax.fill_between(x, mean - std, mean + std, color="C0", alpha=0.2, linewidth=0)
        for column, (label, colour, marker) in SERIES.items():
            style = {"fmt": marker, "color": colour, "markersize": 4, "label": label}
            ax.errorbar(line.level, line[column], line[f"{column}_std"], **style)
        ax.set_ylim(0, None)
    for name, (top, bottom) in zip(DATA, axes.T, strict=True):
        top.set_title(name.capitalize())
        bottom.set_xlabel("Noise / feature's spread")
    axes[0, 0].set_ylabel("MMD² of the classes")
    axes[1, 0].set_ylabel("CKA with the classes")
    handles = axes[1, 0].get_legend_handles_labels()
    title = "Mean ± one standard deviation over draws of the noise"
    figure.legend(*handles, loc="outside upper center", ncols=5, title=title)
    return figure


if __name__ == "__main__":
    plt.style.use(Path(__file__).with_name("style.mplstyle"))
    OUT.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame(cases())
    table.to_csv(OUT / "statistics.csv", index=False, float_format="%.4g")
    plot(table).savefig(OUT / "statistics.png")
    print(table.to_string(index=False, float_format="{:.4f}".format))

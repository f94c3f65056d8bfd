"""How near the spectrum's estimates and bounds come to Monte Carlo, and the manual's figure."""

from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.preprocessing import scale
from sklearn.utils import resample

from perturb import RBF, Linear, Matern, Polynomial, gram_spectrum, load_dataset

HERE = Path(__file__).parent
LEVELS = (0.1, 0.5, 1.0)  # in standard deviations of a feature
ROWS, DRAWS = 150, 200


def cases():
    for name in ("wisconsin", "sonar", "ionosphere"):
        data = load_dataset(name)
        X, y = resample(scale(data.X), data.y, n_samples=ROWS, replace=False, random_state=0)
        d = X.shape[1]
        kernels = Linear(), Polynomial(gamma=1 / d), RBF(gamma=1 / d), Matern(length_scale=d**0.5)
        for kernel, level in product(kernels, LEVELS):
            found = gram_spectrum(kernel, X, level, y=y, draws=DRAWS, rng=0)
            yield found.to_frame().assign(noise=level)


def tightness(table):
    """Each bound and estimate as a multiple of the measured change."""
    ratios = table[["estimate", "bound"]].div(table["measured"], axis=0)
    # Where the theory fails, the estimate is taken from the draws, and cannot be held to them.
    ratios["estimate"] = ratios["estimate"].where(table["method"] == "perturbation")
    kind = table["quantity"].str.split().str[0]
    return ratios.groupby([kind, table["noise"]]).agg(["count", "min", "median", "max"])


def plot():
    data = load_dataset("wisconsin")
    found = gram_spectrum(RBF(gamma=1 / 9), scale(data.X), 0.1, y=data.y, draws=DRAWS, rng=0)
    return found.plot(plt.figure(figsize=(6.4, 3)).subplots(), bounds=True).figure


if __name__ == "__main__":
    plt.style.use(HERE / "style.mplstyle")
    plot().savefig(HERE / "results" / "spectrum" / "spectrum.png")
    print(tightness(pd.concat(cases(), ignore_index=True)).round(2).to_string())

"""What matters about noise of one size: whether rows share it, and the shape of its tails."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from scipy import stats
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from perturb import BatchNoise, CustomNoise, load_dataset, measure_error

OUT = Path(__file__).parent / "results" / "kinds_of_noise"
DATA = ("wisconsin", "sonar", "ionosphere")
LEVELS = (0.5, 1.0, 1.5)  # the standard deviation of each value's noise, over its feature's
DRAWS = 400
TRAINING_BATCHES = 5


def noises(level, n):
    """Each kind's noise on the n training rows and on the test rows. All have one variance."""
    runs = np.random.default_rng(0).integers(TRAINING_BATCHES, size=n)
    uniform = CustomNoise(stats.uniform(-level * 3**0.5, level * 12**0.5))
    heavy = CustomNoise(stats.t(3, scale=level / 3**0.5))
    return {
        "Gaussian": (level, level),
        "uniform": (uniform, uniform),
        "Student's t (3)": (heavy, heavy),
        "batches": (BatchNoise(std=level, batches=runs), BatchNoise(std=level)),
    }


def cases():
    for name in DATA:
        data = load_dataset(name)
        X, X_test, y, y_test = train_test_split(
            scale(data.X), data.y, test_size=0.4, stratify=data.y, random_state=0
        )
        scored = {"X_test": X_test, "y_test": y_test, "draws": DRAWS, "rng": 0}
        for level in LEVELS:
            for kind, (train, test) in noises(level, len(X)).items():
                found = measure_error(SVC(), X, y, train_noise=train, test_noise=test, **scored)
                low, high = np.quantile(found.draw_errors, [0.05, 0.95])
                kept = {k: getattr(found, k) for k in ("clean_error", "error", "stderr", "spread")}
                yield {
                    "data": name,
                    "level": level,
                    "noise": kind,
                    **kept,
                    "low": low,
                    "high": high,
                }


def plot(table):
    figure = plt.figure(figsize=(8, 3.4))
    axes = figure.subplots(1, len(DATA), sharey=True)
    for ax, (name, lines) in zip(axes, table.groupby("data", sort=False), strict=True):
        for k, (kind, line) in enumerate(lines.groupby("noise", sort=False)):
            x = line.level + 0.07 * (k - 1.5)
            ax.vlines(x, line.low, line.high, color=f"C{k}")
            ax.plot(x, line.error, "os^D"[k], color=f"C{k}", label=kind, markersize=5)
        ax.axhline(lines.clean_error.iloc[0], color="grey", linestyle=":", label="no noise")
        ax.set(title=name.capitalize(), xticks=LEVELS, xlabel="Noise / feature's spread")
    axes[0].set(ylabel="Test error: mean, and 90% of draws", ylim=(0, None))
    axes[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure


if __name__ == "__main__":
    plt.style.use(Path(__file__).with_name("style.mplstyle"))
    OUT.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame(cases())
    table.to_csv(OUT / "errors.csv", index=False, float_format="%.4g")
    plot(table).savefig(OUT / "errors.png")
    print(table.to_string(index=False, float_format="{:.3f}".format))

"""The README's figure: from noise to the Gram matrix's drift to the SVM's error, on Wisconsin."""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import PercentFormatter
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import load_dataset, noise_curve

OUT = Path(__file__).parent / "results" / "wisconsin"
KERNELS = {"rbf": ("RBF", "C0", "o"), "linear": ("Linear", "C1", "s")}


def curve(kernel):
    data = load_dataset("wisconsin")
    spread = data.X.std(axis=0)
    return noise_curve(
        make_pipeline(StandardScaler(), SVC(kernel=kernel)),
        data.X,
        data.y,
        levels=[step / 4 for step in range(9)],
        train_noise=spread,
        test_noise=spread,
        method="cavity",  # so that every level shows the theory, and none a second set of refits
        rng=0,
    ).to_frame()


def chain(tables):
    figure, (drift, error) = plt.subplots(1, 2, figsize=(9, 3.6))
    for kernel, (name, colour, marker) in KERNELS.items():
        table = tables[kernel]
        drift.plot(table.level, table.drift, color=colour, label=f"{name} kernel")
        error.plot(table.drift, table.predicted, color=colour, label=f"{name}, predicted")
        error.plot(table.drift, table.measured, marker, color=colour, label=f"{name}, measured")
    drift.set(
        title="Noise moves the Gram matrix",
        xlabel="Noise, in standard deviations of each feature",
        ylabel="Drift, as a share of the matrix's norm",
    )
    error.set(
        title="and the SVM's error follows",
        xlabel="Drift, as a share of the matrix's norm",
        ylabel="Cross-validated error",
    )
    error.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    error.locator_params(axis="y", steps=[1, 2, 5, 10])
    for ax in (drift, error):
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ax.set_ylim(bottom=0)
        ax.grid()
        ax.legend()
    return figure


if __name__ == "__main__":
    plt.style.use(Path(__file__).with_name("style.mplstyle"))
    OUT.mkdir(parents=True, exist_ok=True)
    tables = {kernel: curve(kernel) for kernel in KERNELS}
    for kernel, table in tables.items():
        print(kernel, table[["level", "drift", "measured", "predicted", "reliable"]], sep="\n")
    chain(tables).savefig(OUT / "chain.png")

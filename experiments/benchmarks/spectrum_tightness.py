"""How tight the spectrum's bounds and estimates are, against Monte Carlo."""

import pandas as pd
from harness import RESULTS, record
from sklearn.preprocessing import scale

from perturb import RBF, Linear, Matern, Polynomial, gram_spectrum, load_dataset
from perturb._plotting import new_axes

OUT = RESULTS.parents[1] / "results" / "spectrum"
LEVELS = (0.01, 0.1, 0.5, 1.0)  # in standard deviations of a feature
DRAWS = 200


def cases():
    for name in ("wisconsin", "sonar", "ionosphere"):
        data = load_dataset(name)
        X, d = scale(data.X), data.X.shape[1]
        kernels = Linear(), Polynomial(gamma=1 / d), RBF(gamma=1 / d), Matern(length_scale=d**0.5)
        for kernel in kernels:
            for level in LEVELS:
                result = gram_spectrum(kernel, X, level, y=data.y, draws=DRAWS, rng=0)
                yield {"data": name, "kernel": type(kernel).__name__, "noise": level}, result


def tightness(table):
    """Each bound and estimate as a multiple of the measured change."""
    ratios = table[["bound", "estimate"]].div(table["measured"], axis=0)
    kind = table["quantity"].str.split().str[0]
    summary = ratios.groupby([kind, table["noise"]]).agg(["min", "median", "max"])
    summary.columns = summary.columns.map("_".join)
    return summary.reset_index()


if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    frames = []
    for labels, result in cases():
        frames.append(result.to_frame().assign(**labels))
        if labels == {"data": "wisconsin", "kernel": "RBF", "noise": 0.1}:
            result.plot(new_axes(3.0), bounds=True).figure.savefig(OUT / "spectrum.png")
    record("spectrum_tightness", tightness(pd.concat(frames, ignore_index=True)).to_dict("records"))

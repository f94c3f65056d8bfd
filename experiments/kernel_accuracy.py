"""The accuracy of the quadrature kernels' moments, and of the sampled column covariances.

Its reference is that of the tests, so run it as `python -m experiments.kernel_accuracy`.
"""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from perturb import RBF, GaussianNoise, Matern, RationalQuadratic, gram_moments
from perturb.expectations.psi import SampledPsi
from perturb.kernels.base import expectations_of
from perturb.noise import noisy_rows
from tests.reference import radial_moments

OUT = Path(__file__).parent / "results" / "kernel_accuracy"
KERNELS = [Matern(nu=nu) for nu in (0.1, 0.5, 1, 1.5, 2.5, 7.3, 200)] + [
    RationalQuadratic(alpha=alpha) for alpha in (0.01, 0.3, 1, 10, 1000)
]
SHAPES = [np.eye(1), np.eye(3) / 3, np.eye(30) / 30, np.array([[0.7, 0.2], [0.2, 0.3]])]


def quadrature_misses(kernel):
    """The largest relative misses of one noisy row against a clean one."""
    misses = []
    for shape, std, ratio in product(SHAPES, (0.01, 0.3, 3), (0, 0.3, 5)):
        gap, cov = np.full(len(shape), ratio * std / len(shape) ** 0.5), std**2 * shape
        ours = gram_moments(kernel, [gap], GaussianNoise(cov=cov), Y=[0 * gap])
        truth = radial_moments(lambda r: kernel(r[:, None], [[0]])[:, 0], gap, cov)
        misses.append(np.abs(np.r_[ours.mean[0], ours.variance[0]] / truth - 1))
    mean, variance = np.max(misses, axis=0)
    return {"kernel": repr(kernel), "cases": len(misses), "mean": mean, "variance": variance}


def column_misses(d, std):
    """The sampled covariances against the exact ones, in the one case that has both."""
    rng = np.random.default_rng(0)
    rows, Z = noisy_rows(rng.normal(size=(500, d)), std), rng.normal(size=(100, d))
    expectations = expectations_of(RBF(gamma=1 / d))
    exact = expectations.psi_statistics(rows, Z)
    both = SampledPsi(expectations.value, exact.mean, rows, Z, is_stationary=True), exact
    sums = [columns.weighted_covariance(np.ones(len(rows))) for columns in both]
    whitening = np.linalg.pinv(expectations.value(Z, Z), rtol=1e-7, hermitian=True)
    traces = [columns.traces(whitening) for columns in both]
    return {
        "features": d,
        "std": std,
        "sum_over_rows": np.linalg.norm(sums[0] - sums[1]) / np.linalg.norm(sums[1]),
        "one_rows_trace": np.median(np.abs(traces[0] / traces[1] - 1)),
    }


if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    tables = {
        "quadrature": [quadrature_misses(kernel) for kernel in KERNELS],
        "columns": [column_misses(*case) for case in product((2, 9, 30), (0.1, 1.0))],
    }
    for name, rows in tables.items():
        pd.DataFrame(rows).to_csv(OUT / f"{name}.csv", index=False, float_format="%.2g")
        print((OUT / f"{name}.csv").read_text())

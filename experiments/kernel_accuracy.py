"""The accuracy of the quadrature kernels' moments, and of the sampled column covariances.

Its reference is that of the tests, so run it as `python -m experiments.kernel_accuracy`.
"""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from perturb import RBF, GaussianNoise, Matern, RationalQuadratic, SymbolicKernel, gram_moments
from perturb.expectations.psi import SampledPsi
from perturb.kernels.base import expectations_of
from perturb.noise import noisy_rows
from tests.reference import radial_moments

OUT = Path(__file__).parent / "results" / "kernel_accuracy"
KERNELS = [Matern(nu=nu) for nu in (0.1, 0.5, 1, 1.5, 2.5, 7.3, 200)] + [
    RationalQuadratic(alpha=alpha) for alpha in (0.01, 0.3, 1, 10, 1000)
]
SHAPES = [np.eye(1), np.eye(3) / 3, np.eye(30) / 30, np.array([[0.7, 0.2], [0.2, 0.3]])]
# Each is a sum or a product over the features of this function, with a rate g.
IN_COORDINATES = {
    "prod(cos(g*(x - y)/2)^2)": lambda x, y, g: np.cos(g * (x - y) / 2) ** 2,
    "prod(exp(-(x - y)^2/8)*cos(g*(x - y)))": lambda x, y, g: (
        np.exp(-((x - y) ** 2) / 8) * np.cos(g * (x - y))
    ),
    "sum(exp(-g*(x - y)^2))": lambda x, y, g: np.exp(-g * (x - y) ** 2),
    "prod(1 + g*x*y)": lambda x, y, g: 1 + g * x * y,
    "prod(exp(-2*sin(g*(x - y))^2))": lambda x, y, g: np.exp(-2 * np.sin(g * (x - y)) ** 2),
    "prod(1/(1 + g*(x - y)^2))": lambda x, y, g: 1 / (1 + g * (x - y) ** 2),
    "sum(tanh(g*x*y))": lambda x, y, g: np.tanh(g * x * y),
}


def coordinate_misses(text, function):
    """The largest relative misses between noisy rows, against a fine grid for each feature."""
    rng, z, misses = np.random.default_rng(0), np.linspace(-8, 8, 301), []
    weights = np.exp(-(z[:, None] ** 2 + z**2) / 2)
    weights /= weights.sum()
    for n, d, level in product((2, 20), (1, 5, 20), (0.01, 0.1, 0.5, 1)):
        g, X, std = rng.uniform(0.3, 1.5), rng.normal(size=(n, d)), rng.uniform(0.5, 1, (n, d))
        ours = gram_moments(SymbolicKernel(text, parameters={"g": g}), X, level * std)
        x, y = X[:2, :, None] + level * std[:2, :, None] * z
        values = function(x[:, :, None], y[:, None], g)
        means = np.tensordot(values, weights)
        variances = np.tensordot((values - means[:, None, None]) ** 2, weights)
        truth = means.sum(), variances.sum()
        if text.startswith("prod"):
            truth = means.prod(), means.prod() ** 2 * np.expm1(np.log1p(variances / means**2).sum())
        misses.append(np.abs(np.r_[ours.mean[0, 1], ours.variance[0, 1]] / truth - 1))
    mean, variance = np.max(misses, axis=0)
    row = {"kernel": text, "method": ours.method, "cases": len(misses)}
    return row | {"mean": mean, "variance": variance}


def quadrature_misses(kernel):
    """The largest relative misses of one noisy row against a clean one."""
    misses = []
    for shape, std, ratio in product(SHAPES, (0.01, 0.3, 3), (0, 0.3, 5)):
        delta, cov = np.full(len(shape), ratio * std / len(shape) ** 0.5), std**2 * shape
        ours = gram_moments(kernel, [delta], GaussianNoise(cov=cov), Y=[0 * delta])
        truth = radial_moments(lambda r: kernel(r[:, None], [[0]])[:, 0], delta, cov)
        misses.append(np.abs(np.r_[ours.mean[0], ours.variance[0]] / truth - 1))
    mean, variance = np.max(misses, axis=0)
    return {"kernel": repr(kernel), "cases": len(misses), "mean": mean, "variance": variance}


def column_misses(d, std):
    """The sampled covariances against the exact ones, in the one case that has both."""
    rng = np.random.default_rng(0)
    rows, Z = noisy_rows(rng.normal(size=(500, d)), std), rng.normal(size=(100, d))
    expectations = expectations_of(RBF(gamma=1 / d))
    exact = expectations.psi_statistics(rows, Z)
    both = SampledPsi(expectations.value, exact.mean, rows, Z), exact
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
        "coordinates": [coordinate_misses(*case) for case in IN_COORDINATES.items()],
        "columns": [column_misses(*case) for case in product((2, 9, 30), (0.1, 1.0))],
    }
    for name, rows in tables.items():
        pd.DataFrame(rows).to_csv(OUT / f"{name}.csv", index=False, float_format="%.2g")
        print((OUT / f"{name}.csv").read_text())

"""An MMD or an HSIC is a weighted sum of the entries of a Gram matrix.

Its mean is the same sum of the entries' means. Its variance is not the sum of their variances,
because entries that share a row share that row's noise. This page builds it from the moments that
`derive` gives for one entry and for two.
"""

import numpy as np
from narration import DRAWS, SIGMA, formula, publish

from perturb import RBF, Linear, derive, gram_moments

# Two groups of six rows, and the weights of the unbiased MMD² between them.
N, D = 12, 2
groups = np.arange(N) % 2
X = np.random.default_rng(0).normal(groups[:, None], 1.0, (N, D))
W = np.where(groups[:, None] == groups, 1 / (6 * 5), -1 / 6**2) * (1 - np.eye(N))

# The symbols' values, for x along the first axis, y along the second and z along the third.
x, y, z = X[:, None, None], X[None, :, None], X[None, None, :]
VALUES = {"r2": (x - y) ** 2, "r2_xz": (x - z) ** 2, "r2_yz": (y - z) ** 2}
VALUES |= {"dot": x * y, "dot_xx": x * x, "dot_yy": y * y, "dot_yz": y * z}
VALUES = {name: terms.sum(axis=-1) for name, terms in VALUES.items()} | {"sigma": SIGMA, "d": D}


def variance_terms(derivation):
    """The two sums of the formula: over single entries, and over pairs that share a row."""
    values = {name: value for name, value in VALUES.items() if name in derivation.symbols}
    variance, covariance = (derivation.to_function(x)(**values) for x in ("variance", "covariance"))
    shared = np.einsum("ij,il,ijl,jl->", W, W, covariance, 1 - np.eye(N))
    return 2 * (W**2 * variance[:, :, 0]).sum(), 4 * shared


kernels = {"RBF": RBF(gamma=0.5), "linear": Linear()}
derivations = {name: derive(kernel) for name, kernel in kernels.items()}
noisy = X + SIGMA * np.random.default_rng(1).normal(size=(DRAWS, N, D))
rows = [
    f"| kernel | derived | `mmd(y).std` | {DRAWS:,} draws ± standard error | with no covariances |",
    "|---|---|---|---|---|",
]
for name, kernel in kernels.items():
    single, shared = variance_terms(derivations[name])
    draws = np.array([np.vdot(W, kernel(rows_)) for rows_ in noisy])
    error = ((draws - draws.mean()) ** 2).std() / (2 * draws.std() * DRAWS**0.5)
    rows.append(
        f"| {name} | {(single + shared) ** 0.5:.6f} "
        f"| {gram_moments(kernel, X, SIGMA).mmd(groups).std:.6f} "
        f"| {draws.std():.4f} ± {error:.4f} | {single**0.5:.4f} |"
    )

closed = 4 * SIGMA**2 * ((W @ X) ** 2).sum() + 2 * D * SIGMA**4 * (W**2).sum()
assert np.isclose(closed, sum(variance_terms(derivations["linear"])), rtol=1e-12, atol=0)

blocks = [
    "# The variance of a statistic",
    __doc__.strip(),
    "## 1. Which entries covary",
    "Let `W` be symmetric, with 0 on its diagonal, as for the unbiased MMD². The statistic is",
    "$$\nS = \\sum_{i \\ne j} W_{ij} K'_{ij}\n$$",
    "Its variance is the sum of the covariances of all pairs of its terms. The rows' noise is "
    "independent, so two entries with no row in common contribute nothing. An entry appears twice, "
    "as `K'_ij` and as `K'_ji`. Two different entries that share row `i` can each be written "
    "either way round, which makes four times. So, with `i`, `j` and `l` all different,",
    "$$\n\\mathrm{Var}[S] = 2 \\sum_{i, j} W_{ij}^2 \\, \\mathrm{Var}[K'_{ij}] + 4 \\sum_{i, j, l} "
    "W_{ij} W_{il} \\, \\mathrm{Cov}[K'_{ij}, K'_{il}]\n$$",
    "The second sum has about `n` times as many terms as the first. If `W` has a diagonal, as for "
    "an HSIC, the results `diagonal_variance` and `diagonal_covariance` enter in the same way.",
    "## 2. The RBF kernel",
    "Take `x`, `y` and `z` to be rows `i`, `j` and `l`. The [RBF derivation](rbf.md) gives",
    formula(r"\mathrm{Var}[K'_{ij}]", derivations["RBF"].variance),
    formula(r"\mathrm{Cov}[K'_{ij}, K'_{il}]", derivations["RBF"].results["covariance"]),
    "Each term of the covariance is a product of a factor in `(i, j)`, one in `(i, l)` and one in "
    "`(j, l)`. So the sum over three rows is a product of matrices, which is how `weighted_sum` "
    "takes it.",
    "## 3. The linear kernel",
    "The [linear derivation](linear.md) gives",
    formula(r"\mathrm{Var}[K'_{ij}]", derivations["linear"].variance),
    formula(r"\mathrm{Cov}[K'_{ij}, K'_{il}]", derivations["linear"].results["covariance"]),
    "The variance's terms in `sigma^2` are the terms with `j = l` that the second sum lacks. "
    "Together they make a square. With the rows in `X`, and Frobenius norms,",
    "$$\n\\mathrm{Var}[S] = 4 \\sigma^2 \\lVert W X \\rVert^2 "
    "+ 2 d \\sigma^4 \\lVert W \\rVert^2\n$$",
    "## A check in numbers",
    f"The standard deviation of the MMD² between two groups of six rows, with {D} features and "
    f"sigma = {SIGMA}:",
    "\n".join(rows),
    "## What follows",
    "The last column treats the distinct entries as independent, and is too small. A check of "
    "single entries says little about the spread of a statistic.",
]
markdown = "\n\n".join(blocks) + "\n"

if __name__ == "__main__":
    publish(__file__, markdown)

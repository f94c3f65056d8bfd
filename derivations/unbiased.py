"""Rows that were recorded with noise give a biased Gram matrix.

This page finds a kernel `h` whose mean over the recorded rows is the kernel `k` of the true rows.
It needs no new integral: the closed form of the mean already holds it.
"""

import numpy as np
import sympy as sp
from narration import DRAWS, GEOMETRY, SIGMA, X, Y, formula, publish

from perturb import RBF, Linear, Polynomial, SymbolicKernel, derive, unbiased_gram
from perturb.symbolic.printing import as_latex
from perturb.symbolic.steps import split_condition

kernel = RBF(gamma=0.5)
rbf = derive(kernel)
unbiased, (condition,) = split_condition(rbf.results["unbiased"])

# h is itself a multiple of an RBF kernel, so `derive` can average it.
r2 = sp.Symbol("r2")
scale, exponential = unbiased.as_independent(r2)
of_h = derive(SymbolicKernel("a*exp(-g*r2)", parameters={"a": 1, "g": 1}))
constants = {"a": scale, "g": -exponential.exp / r2}
# Where h exists, 1 - 4 gamma sigma² is a positive number u.
u, gamma, sigma = sp.Symbol("u", positive=True), *sp.symbols("gamma sigma")
mean_of_h = of_h.mean.subs(constants).subs(sigma, sp.sqrt((1 - u) / (4 * gamma)))
mean_of_h = sp.simplify(mean_of_h)
assert mean_of_h == sp.exp(-gamma * r2)

point = {"r2": GEOMETRY["r2"], "d": len(X), "gamma": kernel.gamma}
clean = kernel([X], [Y]).item()
rows = [
    f"| sigma | mean of `k` | mean of `h`, {DRAWS:,} draws ± standard error "
    "| sd of `k` | sd of `h` |",
    "|---|---|---|---|---|",
]
normals = np.random.default_rng(0).normal(size=(DRAWS // 50, 2, 50, len(X)))
for std in (SIGMA, 0.5, 0.65):
    draws = np.concatenate(
        [
            unbiased_gram(kernel, X + std * a, std, Y=Y + std * b, Y_noise=std).diagonal()
            for a, b in normals
        ]
    )
    at = point | {"sigma": std}
    rows.append(
        f"| {std} | {rbf.evaluate('mean', **at):.4f} "
        f"| {draws.mean():.4f} ± {draws.std() / DRAWS**0.5:.4f} "
        f"| {rbf.evaluate('variance', **at) ** 0.5:.3f} "
        f"| {float(of_h.variance.subs(constants).subs(at)) ** 0.5:.3f} |"
    )

linear, square = derive(Linear()), derive(Polynomial(degree=2))
blocks = [
    "# The unbiased kernel",
    __doc__.strip(),
    "## 1. Negate the variance",
    "Write `T(v) f` for the mean of a function `f` under Gaussian noise of variance `v`. Adding "
    "noise twice adds the variances, so `T(v) T(w) = T(v + w)`, and `T(0)` changes nothing. Where "
    "`T(v) k` has a closed form, that identity is one between formulas, and holds for a negative "
    "`w` too, for as long as the integrals converge. With `w = -v`,",
    "$$\nh = T(-\\sigma^2) \\, k, \\qquad "
    "\\mathrm{E}[h(x', y')] = T(\\sigma^2) \\, h = k(x, y)\n$$",
    "In the formulas for `h`, distances and inner products are those of the recorded rows.",
    "## 2. The RBF kernel",
    "The [RBF derivation](rbf.md) gives the mean",
    formula(r"\mathrm{E}[k(x', y')]", rbf.mean),
    "Noise widens the kernel and lowers it. With the variance negated, it is narrower and higher:",
    formula("h(x', y')", unbiased),
    f"It exists only if ${as_latex(condition)}$. At that limit its width reaches 0. Since `h` is a "
    "multiple of an RBF kernel, the same rules average it, and give back",
    formula(r"\mathrm{E}[h(x', y')]", mean_of_h),
    "The noise cancels from the diagonal, which stays at 1. Against a row with no noise, the limit "
    "on `gamma sigma^2` is twice as high:",
    formula("h(x', y)", rbf.results["one_noisy_unbiased"]),
    "## 3. Polynomials",
    "A polynomial's mean is a polynomial in the variance, so its unbiased kernel always exists. "
    "The linear kernel is biased only on the diagonal, which holds one draw twice:",
    formula("h(x', x')", linear.results["diagonal_unbiased"]),
    "At degree 2, the other entries are biased too:",
    formula("h(x', y')", square.results["unbiased"]),
    "## A check in numbers",
    f"For `{kernel}` at x = {X.tolist()} and y = {Y.tolist()}, the clean value is {clean:.4f}. The "
    "draws of `h` come from `unbiased_gram`, and the other columns are derived:",
    "\n".join(rows),
    "## What follows",
    "The bias is traded for variance, which grows without bound as the noise nears its limit, here "
    f"sigma = {(4 * kernel.gamma) ** -0.5:.3f}. So `h` suits a statistic that averages many "
    "entries, such as an MMD. Its matrix need not be positive semidefinite.",
]
markdown = "\n\n".join(blocks) + "\n"

if __name__ == "__main__":
    publish(__file__, markdown)

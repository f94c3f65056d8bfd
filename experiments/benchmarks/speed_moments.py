"""The cost of Gram moments, against the clean kernel and against Monte Carlo."""

import tracemalloc
from functools import partial

import numpy as np
from harness import record, seconds
from sklearn.metrics.pairwise import rbf_kernel

from perturb import RBF, GaussianNoise, Linear, Matern, Polynomial, RationalQuadratic, gram_moments

FEATURES = 30
GAMMA = 1 / FEATURES
rng = np.random.default_rng(0)
X = rng.normal(size=(4000, FEATURES))
COMMON = {
    "scalar": 0.5,
    "by feature": rng.uniform(0.25, 0.75, FEATURES),
    "covariance": GaussianNoise(cov=np.cov(rng.normal(scale=0.5, size=(FEATURES, 100)))),
}
BY_VALUE = rng.uniform(0.25, 0.75, (1000, FEATURES))


def mean_and_variance(kernel, rows, noise):
    moments = gram_moments(kernel, rows, noise)
    return moments.mean, moments.variance


def against_clean(kernel, rows, name, noise, repeats):
    # Taken in turn, so that a busy spell slows both sides.
    times = [
        [
            seconds(partial(rbf_kernel, rows, gamma=GAMMA), repeats=2)[0],
            seconds(partial(mean_and_variance, kernel, rows, noise), repeats=1)[0],
        ]
        for _ in range(repeats)
    ]
    clean, ours = np.min(times, axis=0)
    return {
        "kernel": type(kernel).__name__,
        "noise": name,
        "rows": len(rows),
        "seconds": ours,
        "times_rbf_kernel": ours / clean,
    }


def against_monte_carlo(draws=400):
    """Time a short run, and scale it by the 1/√N law to a root mean square error of 1%."""
    rows = X[: len(BY_VALUE)]
    both, exact = seconds(partial(mean_and_variance, RBF(gamma=GAMMA), rows, BY_VALUE))
    alone = seconds(lambda: gram_moments(RBF(gamma=GAMMA), rows, BY_VALUE).mean)[0]

    def sample():
        total, squares = np.zeros((2, len(rows), len(rows)))
        for _ in range(draws):
            gram = rbf_kernel(rows + BY_VALUE * rng.standard_normal(rows.shape), gamma=GAMMA)
            total += gram
            squares += np.square(gram, out=gram)
        return total / draws, (squares - total**2 / draws) / (draws - 1)

    spent, sampled = seconds(sample, repeats=1)
    upper = np.triu_indices(len(rows), 1)
    table = []
    jobs = zip(("mean", "mean and variance"), (alone, both), sampled, exact, strict=True)
    for name, ours, estimate, truth in jobs:
        needed = draws * np.mean((estimate[upper] / truth[upper] - 1) ** 2) / 0.01**2
        table.append(
            {
                "within_1_percent": name,
                "draws_needed": round(needed),
                "monte_carlo_seconds": spent * needed / draws,
                "seconds": ours,
                "speedup": spent * needed / draws / ours,
            }
        )
    return table


def statistic_against_draws(kernel, rows, name, noise, timed_draws=25):
    """A weighted sum against 1,000 plain draws, whose time is scaled from that of a few."""
    n = len(rows)
    weights = np.random.default_rng(1).normal(size=(n, n))
    gram = partial(rbf_kernel, gamma=GAMMA) if isinstance(kernel, RBF) else kernel
    sample = (noise if isinstance(noise, GaussianNoise) else GaussianNoise(std=noise)).sample

    def exact():
        return gram_moments(kernel, rows, noise).weighted_sum(weights)

    ours, found = seconds(exact, repeats=2)
    drawn = seconds(
        lambda: [np.vdot(weights, gram(sample(rows, rng=seed))) for seed in range(timed_draws)],
        repeats=2,
    )[0]
    tracemalloc.start()
    exact()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "kernel": type(kernel).__name__,
        "noise": name,
        "rows": n,
        "method": found.method,
        "seconds": ours,
        "speedup": drawn * 1000 / timed_draws / ours,
        "matrices_held": peak / (8 * n * n),
    }


def statistics():
    gaussian = RBF(gamma=GAMMA)
    cases = [
        *((gaussian, X[:1000], *shape) for shape in COMMON.items()),
        (gaussian, X[:2000], "scalar", 0.5),
        (gaussian, X[:150], "by value", BY_VALUE[:150]),
        (Linear(), X[:1000], "by value", BY_VALUE),
        (Polynomial(gamma=GAMMA), X[:150], "scalar", 0.5),
    ]
    return [statistic_against_draws(*case) for case in cases]


if __name__ == "__main__":
    record("moments_statistics", statistics())
    gaussian = RBF(gamma=GAMMA)
    record("moments_common", [against_clean(gaussian, X, *n, 7) for n in COMMON.items()])
    record("moments_by_value", against_monte_carlo())
    length = (FEATURES / 2) ** 0.5
    families = [
        Linear(),
        Polynomial(gamma=GAMMA),
        gaussian,
        Matern(length_scale=length),
        RationalQuadratic(length_scale=length),
    ]
    shapes = {"scalar": 0.5, "by feature": COMMON["by feature"], "by value": BY_VALUE}
    rows = X[: len(BY_VALUE)]
    record(
        "moments_families",
        [against_clean(kernel, rows, *shape, 1) for kernel in families for shape in shapes.items()],
    )

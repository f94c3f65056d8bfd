"""How often `check_moments` fails right formulas, and how often it catches wrong ones.

Takes about nine CPU-minutes. Every run has its own seed.
"""

import warnings
from collections import Counter
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from harness import record

from perturb import (
    RBF,
    GaussianNoise,
    Linear,
    Matern,
    Polynomial,
    RationalQuadratic,
    SymbolicKernel,
    check_moments,
    gram_moments,
    load_dataset,
)
from perturb._plotting import new_axes
from perturb.validation.verdict import plot_convergence

FIGURE = Path(__file__).parents[1] / "results" / "check" / "convergence.png"
SHAPES = [(2, 1), (8, 4), (8, 20)]
ROWS = np.random.default_rng(0).standard_normal((30, 4))


def hard_cases():
    """Name, kernel, rows, noise, draws and runs."""
    rng = np.random.default_rng(1)
    few, line = ROWS[:6], np.linspace(0, 6, 6)[:, None]
    roots = rng.standard_normal((6, 4, 4)) / 4
    by_row, by_value = GaussianNoise(cov=roots @ roots.mT), rng.uniform(0, 1, (6, 4))
    wisconsin, rbf = load_dataset("wisconsin").X, RBF(gamma=0.2)
    peaked = SymbolicKernel("exp(-r2/1000) + exp(-100*r2)")
    return [
        ("RBF", rbf, few, 0.5, 2000, 500),
        ("RBF, 3 draws", rbf, few, 0.5, 3, 1000),
        ("RBF, 100 draws", rbf, few, 0.5, 100, 1000),
        ("RBF, 300 draws", rbf, few, 0.5, 300, 500),
        ("RBF, noise 1e-9", rbf, few, 1e-9, 2000, 300),
        ("RBF, no noise", rbf, few, 0, 300, 100),
        ("RBF, offset 1e8", rbf, few + 1e8, 1e-5, 2000, 300),
        ("RBF, duplicate rows", rbf, few[[0, 0, 0, 1, 1, 2]], 0.1, 2000, 300),
        ("RBF, noise 5", rbf, few, 5, 2000, 300),
        ("RBF, 30 Wisconsin rows", RBF(gamma=0.1), wisconsin[:30], 1, 2000, 150),
        ("RBF, all Wisconsin rows", RBF(gamma=0.1), wisconsin, 1, 2000, 1),
        ("linear, covariance by row", Linear(), few, by_row, 2000, 300),
        ("linear, relative noise", Linear(), few, GaussianNoise(relative=2), 2000, 300),
        ("degree 3, noise by value", Polynomial(gamma=0.25), few, by_value, 2000, 500),
        ("degree 8", Polynomial(degree=8, gamma=0.25), few, 0.3, 2000, 500),
        ("degree 8, 20,000 draws", Polynomial(degree=8, gamma=0.25), few, 0.3, 20000, 50),
        ("Matern 1/2, covariance by row", Matern(nu=0.5), few, by_row, 2000, 300),
        ("rational quadratic, noise 10", RationalQuadratic(), few, 10, 2000, 500),
        ("rational quadratic, 20,000 draws", RationalQuadratic(), few, 10, 20000, 50),
        ("tanh(dot), saturating", SymbolicKernel("tanh(dot)"), 2 * few, 0.4, 2000, 500),
        ("exp(dot/2)", SymbolicKernel("exp(dot/2)"), few, 0.4, 2000, 300),
        ("compact support", SymbolicKernel("max(0, 1 - r2/4)^2"), line, 0.3, 2000, 100),
        ("narrow peak on a broad kernel", peaked, few, 0.4, 2000, 50),
    ]


def false_alarms():
    for number, (name, kernel, X, noise, draws, runs) in enumerate(hard_cases()):
        moments = gram_moments(kernel, X, noise)
        checks = [
            check_moments(kernel, X, noise, draws=draws, rng=10**6 * number + run, moments=moments)
            for run in range(runs)
        ]
        yield {
            "case": name,
            "draws": draws,
            "runs": runs,
            "false_alarms": sum(not check.passed for check in checks),
            "conclusive": np.mean([check.conclusive for check in checks]),
            "nearest_to_threshold": max(check.max_z / check.threshold for check in checks),
            "means_untestable": np.mean([c.untestable_means / c.entries for c in checks]),
            "variances_untestable": np.mean([c.untestable_variances / c.entries for c in checks]),
        }


def power(runs=5):
    """Only entries off the diagonal are made wrong: the constant diagonal would give it away."""
    kernel = RBF(gamma=0.2)
    right = gram_moments(kernel, ROWS, 0.5)
    faults = {"mean": (0.02, -0.02, 0.01, 0.005), "variance": (0.1, -0.1, 0.05, 0.02)}
    for moment, errors in faults.items():
        for error in errors:
            wrong = SimpleNamespace(mean=right.mean, variance=right.variance)
            setattr(wrong, moment, getattr(right, moment) * (1 + error * (1 - np.eye(30))))
            checks = [check_moments(kernel, ROWS, 0.5, rng=r, moments=wrong) for r in range(runs)]
            yield {
                "moment": moment,
                "error": error,
                "runs": runs,
                "caught": sum(not check.passed for check in checks),
                "least_max_z": min(check.max_z for check in checks),
                "threshold": checks[0].threshold,
            }


def factor_of_two():
    """Variances doubled or halved, off the diagonal or on it, with the default number of draws."""
    kernels = {
        "linear": lambda d: Linear(),
        "degree 3": lambda d: Polynomial(),
        "degree 8, gamma 1/d": lambda d: Polynomial(degree=8, gamma=1 / d),
        "RBF, gamma 1/d": lambda d: RBF(gamma=1 / d),
        "RBF, gamma 1": lambda d: RBF(),
        "Matern 1/2, length sqrt d": lambda d: Matern(nu=0.5, length_scale=d**0.5),
        "Matern 3/2, length 1": lambda d: Matern(),
        "rational quadratic, length 1": lambda d: RationalQuadratic(),
    }
    rng = np.random.default_rng(2)
    for name, make in kernels.items():
        outcomes = Counter()
        for n, d, noise in [(*shape, noise) for shape in SHAPES for noise in (0.1, 0.5, 1)]:
            kernel, X = make(d), rng.standard_normal((n, d))
            right = gram_moments(kernel, X, noise)
            for factor, part in product((0.5, 2), (1 - np.eye(n), np.eye(n))):
                if (right.variance * part).any():
                    wrong = SimpleNamespace(mean=right.mean, variance=right.variance * factor**part)
                    check = check_moments(kernel, X, noise, rng=rng, moments=wrong)
                    passed = "missed" if check.conclusive else "inconclusive"
                    outcomes[passed if check.passed else "caught"] += 1
        yield {"kernel": name} | {
            key: outcomes[key] for key in ("caught", "inconclusive", "missed")
        }


def figure():
    """Right formulas, beside a mean that is 2% off."""
    kernel = RBF(gamma=0.2)
    right = gram_moments(kernel, ROWS, 0.5)
    ax = new_axes()
    plot_convergence(ax, check_moments(kernel, ROWS, 0.5, rng=0).to_frame())
    wrong = SimpleNamespace(mean=1.02 * right.mean, variance=right.variance)
    frame = check_moments(kernel, ROWS, 0.5, rng=0, moments=wrong).to_frame()
    ax.plot(frame["draws"], frame["mean_error"], "k:", label="mean, formula 2% off")
    ax.legend(frameon=False)
    FIGURE.parent.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(FIGURE)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "check_moments is inconclusive")
    figure()
    record("check_false_alarms", list(false_alarms()))
    record("check_power", list(power()))
    record("check_factor_of_two", list(factor_of_two()))

"""How often `check_moments` fails right formulas, and how often it catches wrong ones."""

import warnings
from collections import Counter, defaultdict
from itertools import product
from types import SimpleNamespace

import numpy as np
from harness import QUICK, new_axes, on_all_cores, record, save_figure

import perturb as pt

ROWS = np.random.default_rng(0).standard_normal((30, 4))
RBF = pt.RBF(gamma=0.2)
RUNS = 3 if QUICK else 100  # of each right formula
WRONG_RUNS = 1 if QUICK else 10  # of each small fault


def moments(kernel, X, noise, mean=1.0, variance=1.0):
    """The right moments, times the given factors."""
    right = pt.gram_moments(kernel, X, noise)
    return SimpleNamespace(mean=mean * right.mean, variance=variance * right.variance)


def right_formulas():
    """Each group's name, and its problems: a kernel, rows, noise and the number of draws."""
    rng = np.random.default_rng(1)
    few, line = ROWS[:6], np.linspace(0, 6, 6)[:, None]
    roots = rng.standard_normal((6, 4, 4)) / 4
    by_row, by_value = pt.GaussianNoise(cov=roots @ roots.mT), rng.uniform(0, 1, (6, 4))
    return {
        "RBF, also with tiny noise, a huge offset or duplicate rows": [
            (RBF, few, 0.5, 2000),
            (RBF, few, 1e-9, 2000),
            (RBF, few + 1e8, 1e-5, 2000),
            (RBF, few[[0, 0, 0, 1, 1, 2]], 0.1, 2000),
        ],
        "Polynomials of degree 1 to 8, under four shapes of noise": [
            (pt.Linear(), few, by_row, 2000),
            (pt.Linear(), few, pt.GaussianNoise(relative=2), 2000),
            (pt.Polynomial(gamma=0.25), few, by_value, 2000),
            (pt.Polynomial(degree=8, gamma=0.25), few, 0.3, 2000),
        ],
        "Too few draws: 3 to 300": [(RBF, few, 0.5, draws) for draws in (3, 100, 300)],
        "Heavy tails: noise far wider than the kernel, or `exp(dot/2)`": [
            (RBF, few, 5, 2000),
            (pt.RationalQuadratic(), few, 10, 2000),
            (pt.SymbolicKernel("exp(dot/2)"), few, 0.4, 2000),
        ],
        "Kernels with a kink, a plateau or a narrow peak": [
            (pt.Matern(nu=0.5), few, by_row, 2000),
            (pt.SymbolicKernel("tanh(dot)"), 2 * few, 0.4, 2000),
            (pt.SymbolicKernel("max(0, 1 - r2/4)^2"), line, 0.3, 2000),
            (pt.SymbolicKernel("exp(-r2/1000) + exp(-100*r2)"), few, 0.4, 2000),
        ],
    }


def doubled_or_halved():
    """A kernel, rows, noise, and factors for the variances on the diagonal or off it."""
    rng = np.random.default_rng(2)
    for (n, d), noise in product([(2, 1), (8, 4), (8, 20)], [0.1, 0.5, 1]):
        X = rng.standard_normal((n, d))
        polynomials = pt.Linear(), pt.Polynomial(), pt.Polynomial(degree=8, gamma=1 / d)
        radial = pt.RBF(gamma=1 / d), pt.RBF(), pt.Matern(), pt.RationalQuadratic()
        for factor in (0.5, 2):
            for kernel in (*polynomials, *radial):
                yield kernel, X, noise, factor ** (1 - np.eye(n))
            for kernel in polynomials:  # the others' diagonals are constant
                yield kernel, X, noise, factor ** np.eye(n)


def cases():
    """A line of the table, a kernel, rows, noise, the formula's faults, draws and runs."""
    for name, problems in right_formulas().items():
        for *problem, draws in problems:
            yield ("right", name), *problem, {}, draws, RUNS
    name = "Variances doubled or halved: 7 kernels, 3 shapes of table, 3 sizes of noise"
    for *problem, factors in list(doubled_or_halved())[:: 20 if QUICK else 1]:
        yield ("wrong", name), *problem, {"variance": factors}, None, 1
    # A fault on the constant diagonal would give itself away.
    off_diagonal = 1 - np.eye(len(ROWS))
    for moment, faults in {"mean": (0.02, 0.01, 0.005), "variance": (0.05, 0.02)}.items():
        for fault in faults:
            line = "wrong", f"RBF {moment}s too large by {100 * fault:g}%"
            yield line, RBF, ROWS, 0.5, {moment: 1 + fault * off_diagonal}, None, WRONG_RUNS


def outcomes(seed, line, kernel, X, noise, faults, draws, runs):
    rng, counts = np.random.default_rng(seed), Counter()
    formula = moments(kernel, X, noise, **faults) if faults else pt.gram_moments(kernel, X, noise)
    for _ in range(runs):
        with warnings.catch_warnings(action="ignore"):  # of inconclusive checks, which are counted
            check = pt.check_moments(kernel, X, noise, draws=draws, rng=rng, moments=formula)
        if not check.passed:
            counts["Failed"] += 1
        else:
            counts["Passed" if check.conclusive else "Inconclusive"] += 1
    return line, counts


def plot_convergence():
    """Right formulas, beside a mean that is 2% off."""
    ax = pt.check_moments(RBF, ROWS, 0.5, rng=0).plot(new_axes())
    wrong = moments(RBF, ROWS, 0.5, mean=1.02)
    frame = pt.check_moments(RBF, ROWS, 0.5, rng=0, moments=wrong).to_frame()
    ax.plot(frame["draws"], frame["mean_error"], "k:", label="mean, formula 2% off")
    ax.legend()
    save_figure(ax, "check/convergence.png")


if __name__ == "__main__":
    totals = defaultdict(Counter)
    for line, counts in on_all_cores(outcomes, [(k, *case) for k, case in enumerate(cases())]):
        totals[line] += counts
    rows = [
        {"Formula": formula, "Cases": name}
        | {outcome: counts[outcome] for outcome in ("Passed", "Inconclusive", "Failed")}
        for (formula, name), counts in totals.items()
    ]
    record("check", rows)
    plot_convergence()

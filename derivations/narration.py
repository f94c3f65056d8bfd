"""What the derivation scripts share: their Markdown, and a Monte Carlo check."""

from pathlib import Path

import numpy as np

from perturb import GaussianNoise, gram_moments
from perturb.symbolic.steps import display

X, Y, SIGMA = np.array([1.0, 0.0]), np.array([0.5, 1.0]), 0.3
GEOMETRY = {"r2": (X - Y) @ (X - Y), "dot": X @ Y, "dot_xx": X @ X, "dot_yy": Y @ Y}
COVARIANCE = np.array([[0.09, 0.06], [0.06, 0.16]])
DRAWS = 20_000


def check(kernel, derivation):
    """A table that sets the derived mean and variance beside NumPy's and a sample's."""
    if derivation.noise == "full":
        point = {"x": X, "y": Y, "Sigma_x": COVARIANCE, "Sigma_y": COVARIANCE}
        noise, told = (
            GaussianNoise(cov=COVARIANCE),
            f"a covariance of {COVARIANCE.tolist()} for both",
        )
        root = np.linalg.cholesky(COVARIANCE)
    else:
        known = GEOMETRY | {"x": X, "y": Y, "sigma": SIGMA, "d": len(X)}
        point = {name: value for name, value in known.items() if name in derivation.symbols}
        noise, told, root = SIGMA, f"sigma = {SIGMA}", SIGMA * np.eye(len(X))
    fast = gram_moments(kernel, [X, Y], noise)
    noisy = (
        np.array([X, Y]) + np.random.default_rng(0).normal(size=(DRAWS // 50, 50, 2, 2)) @ root.T
    )
    values = np.concatenate([kernel(rows[:, 0], rows[:, 1]).diagonal() for rows in noisy])
    lines = [
        f"At x = {X.tolist()}, y = {Y.tolist()} and {told}:",
        "",
        f"| | derived | `gram_moments` | {DRAWS:,} draws ± standard error |",
        "|---|---|---|---|",
    ]
    for name, terms in (("mean", values), ("variance", (values - values.mean()) ** 2)):
        if derivation.method == "series":  # `evaluate` would replace one that is this far off
            derived = float(derivation.results[name].subs(point))
        else:
            derived = derivation.evaluate(name, **point)
        sampled = f"{terms.mean():.4f} ± {terms.std() / DRAWS**0.5:.4f}"
        lines.append(f"| {name} | {derived:.6f} | {getattr(fast, name)[0, 1]:.6f} | {sampled} |")
    return "\n".join(lines)


def page(story, kernel, derivation, *remarks, title=None):
    """The derivation's Markdown, between a script's story and what it goes on to show."""
    heading, steps = derivation.markdown().split("\n\n", 1)
    title = heading if title is None else f"# {title}"
    blocks = [title, story.strip(), steps, "## A check in numbers", check(kernel, derivation)]
    return "\n\n".join([*blocks, "## What follows", *remarks]) + "\n"


def formula(left, expr):
    """One displayed equation."""
    return f"$$\n{display(left, expr)}\n$$"


def publish(script, markdown):
    """Print the page, and write it beside its script."""
    Path(script).with_suffix(".md").write_text(markdown, encoding="utf-8")
    print(markdown)

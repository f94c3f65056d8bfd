"""When a simulated gain is unreliable. Each diagnostic gives its reasons as sentences."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtr

from perturb._checks import Array
from perturb._messages import listed
from perturb.noise.rows import NoisyRows, split_covariance
from perturb.studies.upgrade.simulation import Simulation

SIGNIFICANCE = 0.01
MAX_NOISE_RATIO = 1.25  # a feature's median error bar over its true spread
MAX_Z = 3.0
MAX_DIFFERENCE = 0.03  # between the simulated error and the recorded one
MAX_RELIABLE_CORRECTION = 1.5


def overstated_error_bars(rows: NoisyRows, y: Array | None, names: Sequence[str]) -> list[str]:
    """Rows of one class must scatter at least as far as their error bars, in every direction.

    With no labels `y`, as in a regression, all rows are one class.
    """
    within = "" if y is None else " within a class"
    y = np.zeros(len(rows)) if y is None else y
    has_noise = np.broadcast_to(rows.var > 0, rows.X.shape)
    weights = has_noise / np.where(has_noise, rows.var, 1.0)
    classes = np.unique(y, return_inverse=True)[1]
    totals, sums = (pd.DataFrame(v).groupby(classes).sum() for v in (weights, weights * rows.X))
    means = (sums / totals).fillna(0).to_numpy()
    scores = (rows.X - means[classes]) * np.sqrt(weights)
    freedom = has_noise.sum(axis=0) - (totals.to_numpy() > 0).sum(axis=0)

    tested = np.flatnonzero(freedom > 0)
    chances = chdtr(freedom[tested], (scores[:, tested] ** 2).sum(axis=0))
    where = listed((names[feature] for feature in tested[chances < SIGNIFICANCE]), 5)
    if not where and _is_too_thin(scores, rows, len(y) - len(means)):
        where = "a combination of features"
    if not where:
        return []
    return [
        f"The error bars exceed the spread that the data show{within}, on {where}. They "
        "are overstated, or the values do not hold this noise."
    ]


def _is_too_thin(scores: Array, rows: NoisyRows, freedom: int) -> bool:
    """Whether the rows, in units of their error bars, are thinner than noise alone can be.

    An n × d standard normal matrix has a singular value under √n − √d − t with a chance of at most
    exp(−t²/2).
    """
    full = (rows.var > 0).all(axis=0)
    least = np.sqrt(freedom) - np.sqrt(full.sum()) - np.sqrt(-2 * np.log(SIGNIFICANCE))
    if least <= 0 or not full.any():
        return False
    correlation = np.eye(full.sum())
    if rows.is_correlated:
        correlation = split_covariance(rows.covariances())[1].mean(axis=0)[np.ix_(full, full)]
    scatter = scores[:, full].T @ scores[:, full]
    return bool(np.linalg.eigvalsh(scatter / least**2 - correlation)[0] < -1e-6)


def dominant_noise(simulation: Simulation, upgraded: Array, names: Sequence[str]) -> list[str]:
    """Where noise hides the true values, the gain rests on the prior's guess at them."""
    typical = np.sqrt(np.median(simulation.rows.var, axis=0))
    dominated = np.flatnonzero(upgraded & (typical > MAX_NOISE_RATIO * simulation.true_rows.spread))
    if not dominated.size:
        return []
    where = listed((names[feature] for feature in dominated.tolist()), 5)
    return [
        f"Noise dominates {where}: the error bars are larger than the spread of the true values, "
        "so the gain rests on a guess at how those are distributed."
    ]


def disagreements(simulation: Simulation) -> list[str]:
    """Compare the simulation with the real rows."""
    found, max_difference = [], MAX_DIFFERENCE * simulation.unit
    metric = simulation.metric

    def change(size: float) -> str:
        return f"{100 * size:.1f} points" if simulation.shortfall.is_share else f"{size:.3g}"

    def level(error: float) -> str:
        value = metric.format(simulation.best + metric.sign * error, decimals=1)
        return f"a score of {value}" if metric.is_score else f"an error of {value}"

    errors, recorded = simulation.simulated(1.0), simulation.recorded_error
    if abs(errors.mean() - recorded) > max(max_difference, MAX_Z * errors.std(ddof=1)):
        found.append(
            f"with today's error bars the simulation gives {level(errors.mean())}, and the table "
            f"{level(recorded)}"
        )
    if not 1 / MAX_RELIABLE_CORRECTION <= simulation.correction <= MAX_RELIABLE_CORRECTION:
        real, simulated = simulation.slopes
        found.append(
            f"added noise costs {change(simulated)} in the simulation, and {change(real)} on the "
            "table"
        )
    return [f"The estimators disagree: {text}." for text in found]

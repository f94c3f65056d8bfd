"""The size of a table's noise, by feature and in words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import counted, listed
from perturb.error.problem import Problem
from perturb.noise import NoisyRows
from perturb.studies.records import Side

_MAX_NOISE_RATIO = 2  # past so many spreads, noise leaves a feature under a fifth of its variance
_FEW_ROWS = 0.1  # as a share of the table


class RecordedNoise(NamedTuple):
    """Rows with the noise that they already hold, and its size in words."""

    rows: NoisyRows
    size: str
    target_noise: Array | None = None  # (n,): the error bars of a regressor's target
    target_name: str = "target"


def noisy_side(problem: Problem) -> Side | None:
    """Which rows get noise, if any do."""
    if problem.train.is_clean:
        return None if problem.test.is_clean else "test"
    return "train" if problem.test.is_clean else "both"


def shown_side(problem: Problem) -> NoisyRows:
    """The side whose noise a report tabulates and checks: the one with more kinds of it."""
    train, test = problem.train, problem.test
    return test if train.is_clean or (train.is_gaussian and not test.is_gaussian) else train


def feature_table(rows: NoisyRows, names: Sequence[str]) -> pd.DataFrame:
    """Each feature's spread, its root-mean-square noise, and their ratio."""
    return pd.DataFrame(
        {
            "feature": list(names),
            "spread": rows.X.std(axis=0),
            "noise": np.sqrt(rows.typical_squares.mean(axis=0)),
            "noise_to_spread": rows.noise_to_spread(),
        }
    )


def swamped_features(rows: NoisyRows, names: Sequence[str], ids: Array) -> list[str]:
    """A warning of features that are mostly noise, if there are any, with the likely cause."""
    ratios = rows.noise_to_spread()
    worst = [index for index in np.argsort(-ratios) if ratios[index] > _MAX_NOISE_RATIO]
    if not worst:
        return []
    variances = rows.typical_squares[:, worst[0]]
    order = np.argsort(-variances, kind="stable")
    count = int(np.searchsorted(variances[order].cumsum(), 0.9 * variances.sum())) + 1
    cause = "Check the noise's units."
    if count <= _FEW_ROWS * len(variances):
        cause = (
            f"On {names[worst[0]]}, 90% of its variance comes from {counted(count, 'row')}: "
            f"{listed(ids[order[:count]], 5)}. Once it is scaled, such error bars can "
            "drown the feature on every row, so check them."
        )
    named = listed((f"{names[index]} ({ratios[index]:.1f} times)" for index in worst), 5)
    return [f"The noise dwarfs the spread of {named}. {cause}"]


def other_kinds(rows: NoisyRows) -> str | None:
    """What a sentence calls the noise on `rows` beyond the independent Gaussian kind."""
    found = {
        "a bias": rows.has_bias,
        "batch offsets": rows.has_batches,
        "custom noise": rows.customs,
    }
    return " and ".join(name for name, is_present in found.items() if is_present) or None


def describe_added_noise(train: NoisyRows, test: NoisyRows) -> str:
    """The size of each side's noise, against the features' spread."""
    sides = {"training": train, "test": test}
    sizes = {side: _size(rows.gaussian) for side, rows in sides.items() if rows.var.any()}
    if len(set(sizes.values())) == 1:
        sizes = {" and ".join(sizes): next(iter(sizes.values()))}
    sentences = [f"The noise added to the {side} rows has {size}." for side, size in sizes.items()]
    for side, rows in sides.items():
        if not rows.is_gaussian:
            others = replace(rows, var=np.zeros_like(rows.var), cov=None)
            sentences.append(
                f"The {side} rows get {other_kinds(rows)}, typically of {_ratios(others)} times a "
                "feature's spread."
            )
    return " ".join(sentences) or "The added noise is zero."


def describe_recorded_noise(rows: NoisyRows) -> str:
    """The size of the noise that the rows hold, against the features' spread."""
    size = "is zero" if rows.is_clean else f"has {_size(rows)}"
    return f"The noise that the values already hold {size}."


def _size(rows: NoisyRows) -> str:
    return f"a standard deviation of {_ratios(rows)} times each noisy feature's own"


def _ratios(rows: NoisyRows) -> str:
    is_noisy = rows.typical_squares.any(axis=0)
    ratios = rows.noise_to_spread()[is_noisy | ~is_noisy.any()]
    low, high = f"{ratios.min():.2g}", f"{ratios.max():.2g}"
    return low if low == high else f"{low} to {high}"

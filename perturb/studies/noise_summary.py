"""The size of a table's noise, by feature and in words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import counted, listed
from perturb.error.problem import Problem
from perturb.noise import NoiseLike, NoisyRows
from perturb.studies.records import DataSummary

_MAX_NOISE_RATIO = 2  # past so many spreads, noise leaves a feature under a fifth of its variance
_FEW_ROWS = 0.1  # as a share of the table


class RecordedNoise(NamedTuple):
    """Rows with the noise that they already hold, its size in words, and any on their target."""

    rows: NoisyRows
    size: str
    target_noise: NoiseLike
    target_name: str


def shown_side(problem: Problem) -> NoisyRows:
    """The side whose noise a report tabulates and checks: the one with more kinds of it."""
    train, test = problem.train, problem.test
    return test if train.is_clean or (train.is_gaussian and not test.is_gaussian) else train


def summarise(rows: NoisyRows, names: Sequence[str], ids: Array, /, **facts: Any) -> DataSummary:
    """These `facts`, with each feature's spread and noise, and a warning if that swamps any."""
    features = pd.DataFrame({"feature": list(names), "spread": rows.X.std(axis=0)})
    features["noise"] = np.sqrt(rows.typical_squares.mean(axis=0))
    features["noise_to_spread"] = rows.noise_to_spread()
    data = DataSummary(features=features, other_noise=_other_kinds(rows), **facts)
    ratios = features.noise_to_spread.sort_values(ascending=False)
    worst = ratios.index[ratios > _MAX_NOISE_RATIO]
    if worst.empty:
        return data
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
    warning = f"The noise dwarfs the spread of {named}. {cause}"
    return replace(data, warnings=[*data.warnings, warning])


def describe_added_noise(train: NoisyRows, test: NoisyRows) -> str:
    """The size of each side's noise, against the features' spread."""
    sides = {"training": train, "test": test}
    sizes = {side: relative_size(rows.gaussian) for side, rows in sides.items() if rows.var.any()}
    if len(set(sizes.values())) == 1:
        sizes = {" and ".join(sizes): next(iter(sizes.values()))}
    sentences = [f"The noise added to the {side} rows has {size}." for side, size in sizes.items()]
    for side, rows in sides.items():
        if not rows.is_gaussian:
            size = relative_size(replace(rows, var=np.zeros_like(rows.var), cov=None), "a size")
            sentences.append(f"The {side} rows get {_other_kinds(rows)}, with {size}.")
    return " ".join(sentences) or "The added noise is zero."


def relative_size(rows: NoisyRows, measure: str = "a standard deviation") -> str:
    """Such as "a standard deviation of 0.2 to 0.5 times each noisy feature's spread"."""
    is_noisy = rows.typical_squares.any(axis=0)
    ratios = rows.noise_to_spread()[is_noisy | ~is_noisy.any()]
    ends = dict.fromkeys(f"{end:.2g}" for end in (ratios.min(), ratios.max()))
    return f"{measure} of {' to '.join(ends)} times each noisy feature's spread"


def _other_kinds(rows: NoisyRows) -> str | None:
    """What a sentence calls the noise on `rows` beyond the independent Gaussian kind."""
    has = {"a bias": rows.has_bias, "batch offsets": rows.has_batches, "custom noise": rows.customs}
    return " and ".join(name for name in has if has[name]) or None

"""Predicting under a bias, batch offsets or custom noise: hold them fixed, predict, and average.

Given those terms, what is left is independent Gaussian noise on moved rows, which the cavity method
takes. The batches' offsets come from a fixed design, and custom noise from fixed draws.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from perturb._parallel import stream
from perturb.error.problem import Problem
from perturb.error.trial import mean_gamma
from perturb.noise.designs import spherical_radial
from perturb.noise.rows import NoisyRows, batch_shapes

if TYPE_CHECKING:
    from perturb.error.predict import PredictedError

_FEWEST_POINTS, _MOST_POINTS, _STEP = 24, 128, 8
_MOST_DESIGN_VALUES = 1 << 24
_WANTED_STDERR, _LARGEST_STDERR = 0.004, 0.008
_LARGE_BATCH = 1 / 3  # of the rows
_TELLING_SHARE = 0.25  # of the points: a doubt at fewer of them hardly moves the mean
_UNSTEADY = (
    "The error swings so widely with the batches' offsets or the custom noise that its mean over "
    f"{_MOST_POINTS} draws of them is uncertain: use measure_error with many draws."
)
_UNBOUNDED = (
    "A regressor's error under CustomNoise may hang on rare large values, which a few draws miss: "
    "use measure_error with many draws."
)


def average_over_offsets(
    problem: Problem, predict: Callable[[Problem], "PredictedError"], clean: "PredictedError"
) -> "PredictedError":
    """The mean of what `predict` says at fixed values of the problem's other terms."""
    found, may_stop = [], not any(map(_moves_as_one, (problem.train, problem.test)))
    for moved in _fixed_points(problem):
        # Each point's way to its drift holds its fits, and a mean Gram matrix is not their mean.
        point = predict(moved)
        found.append(replace(point, _by_mean_gram=None) if problem.has_random_terms else point)
        is_time_to_look = may_stop and len(found) >= _FEWEST_POINTS and len(found) % _STEP == 0
        if is_time_to_look and _stderr(found, problem) <= _WANTED_STDERR:
            break

    counts = Counter(reason for point in found for reason in point.reasons)
    reasons = [reason for reason, count in counts.items() if count >= _TELLING_SHARE * len(found)]
    if len(found) > 1 and _stderr(found, problem) > _LARGEST_STDERR:
        reasons.append(_UNSTEADY)
    if problem.is_regression and (problem.train.customs or problem.test.customs):
        reasons.append(_UNBOUNDED)
    errors = np.array([point.error for point in found])
    power = 2 if problem.is_regression else 1
    return replace(
        found[0],
        error=float(errors.mean()),
        spread=math.sqrt(errors.var() + np.mean([point.spread**2 for point in found])),
        score=float(np.mean([point.score for point in found])),
        reliable=not reasons,
        reasons=tuple(reasons),
        gamma=mean_gamma([point.gamma for point in found]),
        per_sample=np.mean([point.per_sample**power for point in found], axis=0) ** (1 / power),
        clean_error=clean.clean_error,
        clean_score=clean.clean_score,
        clean_gamma=clean.clean_gamma,
        clean_per_sample=clean.clean_per_sample,
    )


def _moves_as_one(rows: NoisyRows) -> bool:
    """Whether one rare draw can spoil many rows at once, so that a calm start proves nothing."""
    shares = (np.bincount(term.codes).max() / len(term.codes) for term in rows.batches)
    return rows.has_function or (rows.has_batches and max(shares) > _LARGE_BATCH)


def _fixed_points(problem: Problem) -> Iterator[Problem]:
    """The problem with its other terms held at each point. The offsets come in pairs z, −z."""
    shapes = batch_shapes(problem.train, problem.test)
    ends, d = np.cumsum([0, *(batches for batches, _ in shapes.values())]), problem.train.X.shape[1]
    affordable = _MOST_DESIGN_VALUES // max(ends[-1] * d, 1) // _STEP * _STEP
    count = int(np.clip(affordable, _FEWEST_POINTS, _MOST_POINTS))
    design = spherical_radial(count, ends[-1], d) if shapes else np.empty((count, 0, d))
    for number in range(count if problem.has_random_terms else 1):
        normals = dict(zip(shapes, np.split(design[[number]], ends[1:], axis=1), strict=False))
        yield problem.given(normals, stream(0, 10, number))


def _stderr(found: list["PredictedError"], problem: Problem) -> float:
    """Of the mean error, as if the pairs were random. 4% of an RMSE counts as 2 points."""
    pairs = np.reshape([point.error for point in found], (-1, 2)).mean(axis=1)
    stderr = pairs.std(ddof=1) / math.sqrt(len(pairs))
    return float(stderr / (2 * pairs.mean() + 1e-300) if problem.is_regression else stderr)

"""High-variance rows: the few whose noise rivals the spread of all the other rows together.

One draw of such a row can rescale a feature, change gamma="scale", or outweigh the rest under an
unbounded kernel, so its effect is far from Gaussian. Gaussian noise splits exactly into two
independent parts, ε = √(1 − t) ε₁ + √t ε₂. The prediction is conditioned on fixed draws of ε₁ and
averaged, and t is the share of the variance that is small enough to be left to the cavity method.
"""

from collections.abc import Iterator

import numpy as np

from perturb._checks import Array
from perturb.error.cavity.binary import CommonRandomNumbers
from perturb.error.cavity.equations import ratio
from perturb.error.folds import CleanFold, FoldPrediction
from perturb.kernels.base import expectations_of
from perturb.models.description import KernelModel
from perturb.noise import NoisyRows

HIGH_VARIANCE_DRAWS = 16
MIN_KEPT_SHARE = 1e-4  # a row with no noise left would be taken to stand where the clean fit had it


def kept_variance(model: KernelModel, rows: NoisyRows, max_share: float) -> Array:
    """t for each of a fold's training rows, shape (n,). It is under 1 for high-variance rows."""
    is_scaled = model.preprocessing is not None
    is_fixed = not is_scaled and model.gamma_rule != "scale"
    # To a fixed local kernel, a row that lands far away is only a row less.
    if rows.is_common or (is_fixed and expectations_of(model.kernel).is_gaussian_mixture):
        return np.ones(len(rows))
    squares = len(rows) * (rows.spread**2 + np.median(rows.var, axis=0))  # under typical noise
    if is_scaled:  # which gives a feature that is otherwise constant the same size as any other
        shares = np.sqrt(np.mean(ratio(rows.var, squares) ** 2, axis=1))
    else:
        shares = ratio(rows.var.sum(axis=1), squares.sum())
    return np.asarray((max_share / shares.clip(max_share)).clip(MIN_KEPT_SHARE))


def conditioned_rows(
    fold: CleanFold, rows: NoisyRows, common: CommonRandomNumbers, max_share: float
) -> Iterator[NoisyRows]:
    """All the `rows` at each draw of the fold's high-variance ones, if it has any."""
    kept = np.ones(len(rows))
    kept[fold.train] = kept_variance(fold.model, rows[fold.train], max_share)
    drawn = np.flatnonzero(kept < 1)
    if not drawn.size:
        return
    white = common.stratified_noise(drawn, HIGH_VARIANCE_DRAWS)
    rest = rows.scale_variances(kept)
    for copy in rows[drawn].copies(np.sqrt(1 - kept[drawn, None]) * white):
        X = rows.X.copy()
        X[drawn] = copy
        yield rest.around(X)


def average_draws(draws: list[FoldPrediction]) -> FoldPrediction:
    """The mean prediction over draws of the high-variance rows."""

    def in_turns(samples: list[Array]) -> Array:
        """Each draw supplies its share of the posterior samples."""
        mixed = np.empty_like(samples[0])
        for turn, part in enumerate(samples):
            mixed[:, turn :: len(draws)] = part[:, turn :: len(draws)]
        return mixed

    values = [draw.values for draw in draws if draw.values is not None]
    return FoldPrediction(
        np.mean([draw.losses for draw in draws], axis=0),
        in_turns([draw.predicted for draw in draws]),
        in_turns(values) if values else None,
    )

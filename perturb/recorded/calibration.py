"""Class probabilities from an SVM's margins, and from how far the noise could move them."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from perturb._checks import Array

# Normal priors on log a, log b, log κ and each class's log c. They matter only for small tables.
_PRIOR_MEANS = np.log([4.0, 1.0, 3.5, 1.0])
_PRIOR_STDS = np.array([1.5, 0.25, 1.0, 0.35])


@dataclass(frozen=True, eq=False)
class Calibration:
    """log pⱼ = −a c gⱼᵇ / √(1 + κ s²) + a constant.

    gⱼ is half of the amount by which class j's margin trails the winner's, c depends on the
    winner, and s is the root-mean-square change in the winner's margin that the row's noise
    allows. It is Platt's scaling with no offset, so the winner is always the most probable class.
    """

    logs: Array  # of a, b, κ, and c for each class

    @classmethod
    def fit(cls, margins: Array, margin_stds: Array, codes: Array, weights: Array) -> "Calibration":
        """The most probable parameters, from held-out rows: margins (n, classes), and s (n,)."""
        n_classes = margins.shape[1]
        means, stds = (
            np.repeat(part, [1, 1, 1, n_classes]) for part in (_PRIOR_MEANS, _PRIOR_STDS)
        )
        truth, deficits = np.eye(n_classes)[codes], _deficits(margins)
        log_deficits = np.log(np.where(deficits > 0, deficits, 1.0))

        def loss(logs: Array) -> tuple[float, Array]:
            logits = cls(logs)._logits(margins, margin_stds)
            log_probabilities = log_softmax(logits, axis=1)
            by_class = weights[:, None] * (np.exp(log_probabilities) - truth) * logits
            by_row = by_class.sum(axis=1)
            inflation = np.exp(logs[2]) * margin_stds**2
            gradient = np.r_[
                by_row.sum(),
                np.exp(logs[1]) * (by_class * log_deficits).sum(),
                -by_row @ (inflation / (1 + inflation)) / 2,
                np.bincount(margins.argmax(axis=1), by_row, minlength=n_classes),
            ]
            offsets = (logs - means) / stds
            value = offsets @ offsets / 2 - weights @ (log_probabilities * truth).sum(axis=1)
            return value, gradient + offsets / stds

        bounds = np.column_stack([means - 6 * stds, means + 6 * stds])
        return cls(minimize(loss, means, jac=True, method="L-BFGS-B", bounds=bounds).x)

    def log_probabilities(self, margins: Array, margin_stds: Array) -> Array:
        """Shape (n, classes)."""
        return log_softmax(self._logits(margins, margin_stds), axis=1)

    def _logits(self, margins: Array, margin_stds: Array) -> Array:
        slope, power, inflation, *by_winner = np.exp(self.logs)
        slopes = (
            slope
            * np.take(by_winner, margins.argmax(axis=1))
            / np.sqrt(1 + inflation * margin_stds**2)
        )
        return -slopes[:, None] * _deficits(margins) ** power


def _deficits(margins: Array) -> Array:
    return (margins.max(axis=1, keepdims=True) - margins) / 2

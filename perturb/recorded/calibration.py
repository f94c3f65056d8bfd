"""Class probabilities from an SVM's margins, averaged over what the true row could be."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from perturb._checks import Array

# Normal priors on log a, log b and each class's log c. They matter only for small tables.
_PRIOR_MEANS = np.log([4.0, 1.0, 1.0])
_PRIOR_STDS = np.array([1.5, 0.25, 0.35])


@dataclass(frozen=True, eq=False)
class Calibration:
    """For an exact row, log pⱼ = −a c gⱼᵇ + a constant. A noisy row gets the mean p of its draws.

    gⱼ is half of the amount by which class j's margin trails the winner's, and c depends on the
    winner. It is Platt's scaling with no offset, so an exact row's winner is its likeliest class.
    """

    logs: Array  # of a, b, and c for each class

    @classmethod
    def fit(cls, margins: Array, codes: Array, weights: Array) -> "Calibration":
        """The most probable parameters, from the margins of held-out rows, (draws, n, classes)."""
        n_classes, rows = margins.shape[-1], np.arange(len(codes))
        means, stds = (np.repeat(part, [1, 1, n_classes]) for part in (_PRIOR_MEANS, _PRIOR_STDS))
        truth, winners, deficits = np.eye(n_classes)[codes], margins.argmax(-1), _deficits(margins)
        log_deficits = np.log(np.where(deficits > 0, deficits, 1.0))

        def loss(logs: Array) -> tuple[float, Array]:
            logits = cls(logs)._logits(winners, deficits)
            log_probabilities = log_softmax(logits, axis=-1)
            by_draw = log_probabilities[:, rows, codes]
            shares = weights * softmax(by_draw, axis=0)
            by_class = shares[..., None] * (np.exp(log_probabilities) - truth) * logits
            gradient = np.r_[
                by_class.sum(),
                np.exp(logs[1]) * np.vdot(by_class, log_deficits),
                np.bincount(winners.ravel(), by_class.sum(axis=-1).ravel(), minlength=n_classes),
            ]
            offsets = (logs - means) / stds
            return offsets @ offsets / 2 - weights @ _log_mean(by_draw), gradient + offsets / stds

        bounds = np.column_stack([means - 6 * stds, means + 6 * stds])
        found = minimize(loss, means, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6)
        return cls(found.x)

    def log_probabilities(self, margins: Array, factors: float | Array = 1.0) -> Array:
        """(draws, n, classes) → (n, classes). `factors` multiply the logits."""
        logits = factors * self._logits(margins.argmax(axis=-1), _deficits(margins))
        return _log_mean(log_softmax(logits, axis=-1))

    def _logits(self, winners: Array, deficits: Array) -> Array:
        slope, power, *by_winner = np.exp(self.logs)
        return -slope * np.take(by_winner, winners)[..., None] * deficits**power


def _deficits(margins: Array) -> Array:
    return (margins.max(axis=-1, keepdims=True) - margins) / 2


def _log_mean(logs: Array) -> Array:
    peaks = logs.max(axis=0)
    return peaks + np.log(np.exp(logs - peaks).mean(axis=0))

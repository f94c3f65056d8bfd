"""Edits that use the training labels. They need no input rows, so they take precomputed kernels."""

import numpy as np

from perturb._checks import Array, as_number
from perturb.edits.base import Edit, TrainingRows
from perturb.models.classifier import class_margins, fit_to_gram, step_limit
from perturb.models.gram import feature_variance


class Conformal(Edit):
    """D(x) K(x, z) D(z) with D = exp(−strength f²), which magnifies the space near the boundary.

    f is the score of a first SVM, fitted on the training rows. With several classes it is the
    leading class's smallest score against any other. A new row gets D from its own score.

    It suits bounded kernels such as RBF. With linear and polynomial ones, D vanishes far from the
    boundary, where the intercept alone then decides: lower `strength`.

    Parameters
    ----------
    strength : float
        0 leaves the matrix as it is.
    C : float
        The first SVM's C.
    """

    def __init__(self, *, strength: float = 0.5, C: float = 1.0) -> None:
        self.strength = strength
        self.C = C

    def edit_train(self, K: Array, train: TrainingRows) -> Array:
        self.strength_ = as_number(self.strength, "Conformal's strength", least=0)
        C = as_number(self.C, "Conformal's C", above=0)
        codes = np.searchsorted(_classes(self, train), train.y)
        first = fit_to_gram(K, codes, C, train.weights, max_iter=step_limit(len(K)))
        self.coefficients_, self.intercepts_ = first.coefficients, first.intercepts
        self.converged_ = first.converged
        self.factors_ = self._factors(K)
        return K * np.outer(self.factors_, self.factors_)

    def edit_new(self, K: Array, X: Array | None) -> Array:
        return K * np.outer(self._factors(K), self.factors_)

    def _factors(self, K: Array) -> Array:
        margins = class_margins(K @ self.coefficients_ + self.intercepts_)
        return np.exp(-self.strength_ * margins.max(axis=1) ** 2)


class LabelMix(Edit):
    """(1 − weight) K + weight YYᵀ: a mix with the label kernel.

    Y holds the centred class indicators, scaled to the rows' variance in feature space. A new row
    has no label, so its row of Y is estimated from K by kernel ridge regression.

    Parameters
    ----------
    weight : float
        From 0 to 1.
    alpha : float
        The regression's ridge, as a share of the rows' variance in feature space.
    """

    def __init__(self, *, weight: float = 0.1, alpha: float = 1.0) -> None:
        self.weight = weight
        self.alpha = alpha

    def edit_train(self, K: Array, train: TrainingRows) -> Array:
        self.weight_ = as_number(self.weight, "LabelMix's weight", least=0)
        if self.weight_ > 1:
            raise ValueError(f"LabelMix's weight must be at most 1, not {self.weight_:g}")
        variance = feature_variance(K) or 1.0
        ridge = as_number(self.alpha, "LabelMix's alpha", above=0) * variance
        indicators = train.y[:, None] == _classes(self, train)
        centred = indicators - indicators.mean(axis=0)
        self.labels_ = centred * np.sqrt(variance / centred.var(axis=0).sum())
        values, vectors = train.eigh(K)
        gains = (values > 0) / (np.abs(values) + ridge)
        self.regression_ = vectors @ (gains[:, None] * (vectors.T @ self.labels_))
        return self._mix(K, self.labels_)

    def edit_new(self, K: Array, X: Array | None) -> Array:
        return self._mix(K, K @ self.regression_)

    def _mix(self, K: Array, labels: Array) -> Array:
        return (1 - self.weight_) * K + self.weight_ * labels @ self.labels_.T


def _classes(edit: Edit, train: TrainingRows) -> Array:
    classes = np.unique(train.y)
    if len(classes) < 2:
        raise ValueError(f"{type(edit).__name__} needs the labels y, of two classes or more")
    return classes

"""Class probabilities: a logarithmic pool of an SVM and Bayes' rule, fitted to held-out rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from perturb._checks import Array

# Normal priors on log a, log β and logit λ. They matter only for small tables.
_PRIOR_MEANS, _PRIOR_STDS = np.log([4.0, 1.0, 3.0]), np.array([1.5, 0.7, 0.6])
_MAX_LINEAR_LOG_RATIO = 10.0  # a Gaussian's tails are too light to be believed much further


class Evidence(NamedTuple):
    """What the two models make of n rows. Each field has shape (n, classes)."""

    margins: Array  # the SVM's, at the posterior mean
    variances: Array  # of the margins about those, over the posterior
    likelihoods: Array  # log p(w | class) under the mixtures


@dataclass(frozen=True, eq=False)
class Calibration:
    """log pⱼ = −h a gⱼᵇ / √(1 + κ s²) + (1 − h) (log πⱼ + β log p(w | j)) + a constant.

    The first term is Platt's scaling with no offset: gⱼ is half of the amount by which class j's
    margin trails the winner's, and s² is the posterior variance of the winner's. The SVM sees only
    the posterior mean, which says less as the noise grows. So its weight is h = λ (1 − r)², where r
    is the margins' variance over that of a row with no values. Such a row gets the class shares π.
    """

    slopes: Array  # a, by the winning class
    inflation: float  # κ: πa²/8 averages a logistic over a Gaussian, by MacKay's approximation
    temper: float = 1.0  # β
    weight: float = 1.0  # λ
    log_shares: Array | float = 0.0
    blank_variance: float = np.inf
    exponent: float = 1.0  # b. Release 0.1.0 fitted it, which gains nothing in a pool

    @classmethod
    def fit(
        cls, evidence: Evidence, codes: Array, weights: Array, shares: Array, blank_variance: float
    ) -> "Calibration":
        """The most probable parameters. With no noise in these rows, λ is 1: the plain SVM.

        Bayes' rule is scored alone as well, since it answers alone for badly measured rows.
        """
        rows, is_exact = np.arange(len(codes)), not evidence.variances.any()

        def at(offsets: Array) -> "Calibration":
            log_slope, log_temper, logit = _PRIOR_MEANS + _PRIOR_STDS * offsets
            slope, weight = np.exp(log_slope), 1.0 if is_exact else expit(logit)
            svm = np.full(len(shares), slope), np.pi * slope**2 / 8
            return cls(*svm, np.exp(log_temper), weight, np.log(shares), blank_variance)

        def loss(offsets: Array) -> float:
            fit = at(offsets)
            logs = fit.log_probabilities(evidence) + fit._bayes_rule(evidence.likelihoods)
            return float(offsets @ offsets / 2 - weights @ logs[rows, codes])

        bounds = [(-8, 8), (-8, 0), (-8, 8)]  # classes that never overlap would drive β past 1
        return at(minimize(loss, np.zeros(3), bounds=bounds, tol=1e-6).x)

    def log_probabilities(self, evidence: Evidence) -> Array:
        margins, variances, likelihoods = evidence
        winners = margins.argmax(axis=1, keepdims=True)
        deficits = (np.take_along_axis(margins, winners, 1) - margins) / 2
        blur = np.sqrt(1 + self.inflation * np.take_along_axis(variances, winners, 1))
        svm = -self.slopes[winners] * deficits**self.exponent / blur
        ignorance = np.ones((len(margins), 1))  # for an SVM that gives every row the same margins
        if self.blank_variance:
            ignorance = variances.sum(axis=1, keepdims=True) / self.blank_variance
        weight = self.weight * (1 - ignorance).clip(0) ** 2
        return log_softmax(weight * svm + (1 - weight) * self._bayes_rule(likelihoods), axis=1)

    def _bayes_rule(self, likelihoods: Array) -> Array:
        ratios = self.temper * (likelihoods - likelihoods.max(axis=1, keepdims=True))
        ratios = _MAX_LINEAR_LOG_RATIO * np.arcsinh(ratios / _MAX_LINEAR_LOG_RATIO)
        return log_softmax(self.log_shares + ratios, axis=1)

"""The ways to train that recorded noise brings in. None lets a label change a row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from perturb._checks import Array
from perturb.kernels.base import expectations_of
from perturb.models.classifier import needing_moments
from perturb.noise import NoisyRows
from perturb.recorded.posterior_machine import LabelledPosteriors
from perturb.studies.comparison.methods import Method, ScoredFit, fit_and_score
from perturb.studies.comparison.splits import Split, Workspace

# Estimates of the true rows. Each treats the training rows and the scored rows alike.


def posteriors(split: Split) -> Split:
    """Each row's posterior mean and variances.

    Correlations within a posterior are dropped: keeping them costs a d × d eigendecomposition for
    every entry of an expected Gram matrix.
    """
    prior = split.prior
    assert prior is not None
    return split.with_rows(lambda rows: prior.posterior(rows).as_rows(correlated=False))


def shrunk_values(split: Split) -> Split:
    """m + (w − m) s² / (s² + σ²), for each feature's true mean m and variance s²."""
    prior = split.prior
    assert prior is not None

    def shrink(rows: NoisyRows) -> NoisyRows:
        total = prior.spread**2 + rows.var
        noise_share = rows.var / np.where(total > 0, total, 1.0)
        return NoisyRows.clean(rows.X - noise_share * (rows.X - prior.centre))

    return split.with_rows(shrink)


@dataclass(frozen=True)
class ClippedValues:
    """Values held within the training rows' quantiles. It is blind to the error bars."""

    tail: float

    def __call__(self, split: Split) -> Split:
        low, high = np.quantile(split.train.carried.X, [self.tail, 1 - self.tail], axis=0)
        return split.with_rows(
            lambda rows: NoisyRows.clean(rows.X.clip(low, high)), deconvolved=False
        )


@dataclass(frozen=True)
class OnEstimates:
    """Another method, with estimates of the true rows in place of the recorded ones."""

    estimate: Callable[[Split], Split]
    method: Method

    def run(self, space: Workspace, Cs: Sequence[float]) -> Iterator[ScoredFit]:
        return self.method.run(space.on(self.estimate), Cs)


@dataclass(frozen=True)
class PrecisionWeighted:
    """What `PosteriorSVC` does: the posterior means, with less weight on badly measured rows."""

    def run(self, space: Workspace, Cs: Sequence[float]) -> Iterator[ScoredFit]:
        prior, rows = space.split.prior, space.split.train.carried
        assert prior is not None
        costs = LabelledPosteriors(prior, rows, space.codes, space.weights).costs
        means = space.on(posteriors)
        return fit_and_score(means, means.K, means.K_scored, Cs, means.codes, costs)


@dataclass(frozen=True)
class MeanEmbedding:
    """E k(x + ε, x′ + ε′) with ε and ε′ independent, even on the diagonal.

    That is the inner product of two Gaussians' mean embeddings, which is the kernel of the support
    measure machine. `ExpectedGram` differs on the diagonal, where it holds one draw twice.
    """

    def run(self, space: Workspace, Cs: Sequence[float]) -> Iterator[ScoredFit]:
        def mean_against_training(rows: NoisyRows) -> Array:
            with needing_moments("the support measure machine", space.kernel):
                return expectations_of(space.kernel).pairs(rows, space.carried).mean

        K, K_scored = map(mean_against_training, (space.carried, space.scored))
        return fit_and_score(space, K, K_scored, Cs, space.codes, space.weights)

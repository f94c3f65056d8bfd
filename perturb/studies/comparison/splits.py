"""The rows that a fit may see and the rows it is scored on, with the noise already drawn."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from perturb._checks import Array, as_count, as_floats
from perturb._parallel import stream
from perturb.edits.base import TrainingRows, row_arrays
from perturb.kernels.base import expectations_of
from perturb.kernels.linear import Linear
from perturb.kernels.rbf import RBF
from perturb.models.classifier import default_kernel, is_precomputed
from perturb.models.description import read_targets
from perturb.models.gram import is_indefinite
from perturb.models.machine import vote
from perturb.models.preprocessing import standardisation
from perturb.noise import AffineMap, NoisyRows
from perturb.recorded.deconvolution import Prior

_VALIDATION_DRAWS = 2
_ROUNDING = 1e-9

# Draws an estimate of some rows of a precomputed matrix, independently for each entry.
EntrySampler: TypeAlias = Callable[[Array, np.random.Generator], Array]


def entry_sampler(entry_noise: Any, K: Array) -> EntrySampler:
    """K + std · N(0, 1) or Binomial(shots, K) / shots, as a user's `entry_noise` states."""
    if isinstance(entry_noise, Mapping):
        if list(entry_noise) != ["shots"]:
            raise ValueError(f"entry_noise takes only {{'shots': count}}, not {entry_noise!r}")
        if K.min() < -_ROUNDING or K.max() > 1 + _ROUNDING:
            raise ValueError(
                f"shots estimate probabilities, but X runs from {K.min():.3g} to {K.max():.3g}: "
                "give entry_noise as a standard deviation"
            )
        return partial(_binomial, K, as_count(entry_noise["shots"], "entry_noise's shots"))
    if isinstance(entry_noise, numbers.Integral) and int(entry_noise) > np.abs(K).max():
        raise ValueError(
            f"entry_noise={entry_noise} is a standard deviation larger than every entry: for a "
            f"number of shots, pass entry_noise={{'shots': {entry_noise}}}"
        )
    std = as_floats(entry_noise, "entry_noise")
    if std.shape not in ((), K.shape) or std.min() < 0 or not np.allclose(std, std.T, atol=0):
        raise ValueError(
            "entry_noise must be a standard deviation from 0 up, a symmetric matrix of them of "
            f"shape {K.shape}, or {{'shots': count}}"
        )
    return partial(_normal, K, std)


def _binomial(K: Array, shots: int, rows: Array, rng: np.random.Generator) -> Array:
    return rng.binomial(shots, K[rows].clip(0, 1)) / shots


def _normal(K: Array, std: Array, rows: Array, rng: np.random.Generator) -> Array:
    return rng.normal(K[rows], std[rows] if std.ndim else std)


@dataclass(frozen=True, eq=False)
class ComparedSVM:
    """The user's settings for the SVM."""

    kernel: Any
    class_weight: Any
    standardise: bool
    columns: list[Any] | None

    @property
    def has_width(self) -> bool:
        """Whether there is a gamma to tune."""
        return not (is_precomputed(self.kernel) or isinstance(self.kernel, Linear))

    def scaling(self, X: Array, prior: Prior | None = None) -> AffineMap:
        """What is done to the features before the kernel, as learnt from `prior`, or else `X`."""
        if self.standardise and prior is not None:
            spread = prior.units.spread
            return AffineMap(prior.units.centre, np.where(spread > 0, spread, 1))
        return standardisation(NoisyRows.clean(X)) if self.standardise else AffineMap()

    def weights(self, y: Array, y_train: Array) -> Array:
        """The class weights of `y`. Grouped folds can leave a class out of `y_train`."""
        by_class = self.class_weight
        if not isinstance(by_class, dict):
            by_class = dict(zip(y_train, read_targets(y_train, by_class).weights, strict=True))
        return np.array([by_class.get(label, 1) for label in y.tolist()], dtype=float)


@dataclass(frozen=True, eq=False)
class Split:
    """Training rows as measured, and scored rows. With a precomputed kernel, rows of its matrix."""

    train: NoisyRows  # with the noise that is in them
    like_scored: NoisyRows  # the same rows, with the noise that the scored rows hold
    y: Array
    index: Array  # their places in the user's X
    scored: NoisyRows  # with the error bars that arms are told of: only recorded noise has them
    y_scored: Array
    seed: int
    prior: Prior | None = None  # under recorded noise, of the outer fold's training rows

    @cached_property
    def lacking(self) -> NoisyRows:
        """The training rows, with the further noise that would make them like the scored rows."""
        return self.like_scored.noise_beyond(self.train)

    def drawn(self, draws: int) -> "Split":
        """This split with the scored rows' noise added, in one block of rows for each draw."""
        if self.scored.is_clean:
            return self
        copies = np.concatenate(self.scored.sample(stream(self.seed, 0), draws))
        return replace(self, scored=NoisyRows.clean(copies), y_scored=np.tile(self.y_scored, draws))

    def inner(self, fitted: Array, held: Array, seed: int) -> "Split":
        """A split of the training rows, whose `held` rows stand in for the scored ones."""
        train = self.train[fitted], self.like_scored[fitted], self.y[fitted], self.index[fitted]
        if self.prior is not None:
            return Split(*train, self.train[held], self.y[held], seed, self.prior)
        return Split(*train, self.lacking[held], self.y[held], seed).drawn(_VALIDATION_DRAWS)

    def mapped(self, estimate: Callable[[NoisyRows], NoisyRows]) -> "Split":
        """This split of recorded rows, with an `estimate` of the true rows on both sides."""
        train = estimate(self.train)
        return replace(self, train=train, like_scored=train, scored=estimate(self.scored))

    @cached_property
    def posteriors(self) -> "Split":
        """Each row's posterior mean and variances.

        Correlations within a posterior are dropped: keeping them costs a d × d eigendecomposition
        for every entry of an expected Gram matrix.
        """
        assert self.prior is not None
        found = map(self.prior.posterior, (self.train, self.scored))
        train, scored = (NoisyRows(each.mean, each.variance) for each in found)
        return replace(self, train=train, like_scored=train, scored=scored)


class Workspace:
    """A split at one kernel width: the matrices and eigendecompositions that all arms share.

    Multiplying gamma by `gamma_factor` is the same as multiplying the rows by its square root,
    and that works for kernels whose width has another name, or none.
    """

    def __init__(
        self, split: Split, model: ComparedSVM, gamma_factor: float, prior: Prior | None = None
    ) -> None:
        self.split, self.model, self.gamma_factor = split, model, gamma_factor
        self.classes, self.codes = np.unique(split.y, return_inverse=True)
        self.weights = model.weights(split.y, split.y)
        # Errors are weighted as the fits are, or an edit could win by undoing the class weights.
        self._scored_weights = model.weights(split.y_scored, split.y)
        scaling = model.scaling(split.train.X, prior)
        self.kernel = model.kernel or default_kernel(scaling(split.train.X))
        self.units = AffineMap(scaling.centre, scaling.scale / np.sqrt(gamma_factor))
        self.train, self.scored = split.train.mapped(self.units), split.scored.mapped(self.units)
        # The noise to train for is that of the scored rows, unless they have none.
        is_clean = split.like_scored.is_clean
        self.expected = self.train if is_clean else split.like_scored.mapped(self.units)
        self.K = np.ascontiguousarray(self.against_training(self.train.X))
        self.K_scored = self.against_training(self.scored.X)
        self._spectra: list[tuple[Array, Array, Array]] = []

    def on(self, split: Split, prior: Prior | None = None) -> "Workspace":
        """The workspace of other rows, with the scaling and the default gamma learnt afresh."""
        return Workspace(split, self.model, self.gamma_factor, prior)

    def against_training(self, X: Array) -> Array:
        """The clean matrix of rows in this workspace's units against the training rows."""
        if is_precomputed(self.kernel):
            return X[:, self.split.index]
        return expectations_of(self.kernel).value(X, self.train.X)

    def is_indefinite(self, K: Array) -> bool:
        """Whether a matrix of this kernel's values is. Noisy copies make it costly to factorise."""
        return not isinstance(self.kernel, RBF | Linear) and is_indefinite(K)

    def generator(self) -> np.random.Generator:
        """A fresh generator that gives every arm, at every setting, the same draws."""
        return stream(self.split.seed, 1)

    def training_rows(self) -> TrainingRows:
        has_rows, is_recorded = not is_precomputed(self.kernel), self.split.prior is not None
        # Error bars are still known when all that fall in this split are 0.
        expected, carried = (
            row_arrays(rows) if is_recorded or not rows.is_clean else None
            for rows in (self.expected, self.train)
        )
        return TrainingRows(
            X=self.train.X if has_rows else None,
            y=self.split.y,
            weights=self.weights,
            kernel=self.kernel if has_rows else None,
            rng=self.generator(),
            _expected=expected,
            _carried=carried,
            _new=row_arrays(self.scored) if is_recorded else None,
            _units=(self.units.centre, self.units.scale, self.model.columns),
            _spectra=self._spectra,
        )

    def error(self, scores: Array) -> float:
        """The weighted share of scored rows that one-against-one `scores` get wrong."""
        predicted = self.classes[vote(scores, len(self.classes))]
        return float(np.average(predicted != self.split.y_scored, weights=self._scored_weights))

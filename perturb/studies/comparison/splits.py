"""The rows that a fit may see and the rows it is scored on, with the noise already drawn."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from perturb._checks import Array, as_count, as_floats
from perturb._parallel import stream
from perturb.edits.base import TrainingRows, read_only, row_arrays
from perturb.kernels.base import Kernel, expectations_of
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


@dataclass(frozen=True, eq=False)
class ComparedSVM:
    """The user's settings for the SVM."""

    kernel: Any
    C: float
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
            return AffineMap(prior.centre, np.where(prior.spread > 0, prior.spread, 1.0))
        return standardisation(NoisyRows.clean(X)) if self.standardise else AffineMap()


@dataclass(frozen=True, eq=False)
class MeasuredRows:
    """Labelled rows as they were measured. With a precomputed kernel, rows of its matrix."""

    carried: NoisyRows  # with the noise that is in them
    expected: NoisyRows  # with the noise that models should be ready for
    lacking: NoisyRows  # with the further noise that would make them like the scored rows
    y: Array
    index: Array

    @classmethod
    def as_recorded(cls, rows: NoisyRows, y: Array, index: Array) -> "MeasuredRows":
        """Rows that hold their noise already, as the scored rows do."""
        return cls(rows, rows, NoisyRows.clean(rows.X), y, index)

    def __getitem__(self, rows: Array) -> "MeasuredRows":
        noises = self.carried[rows], self.expected[rows], self.lacking[rows]
        return MeasuredRows(*noises, self.y[rows], self.index[rows])


def measure_sample(
    train: NoisyRows, test: NoisyRows, y: Array, index: Array, rng: np.random.Generator
) -> MeasuredRows:
    """Draw the training noise on the rows `index`. Their true values go no further."""
    train, test = train[index], test[index]
    X = train.sample(rng)
    ready_for = train if test.is_clean else test
    return MeasuredRows(
        train.around(X),
        ready_for.around(X),
        test.noise_beyond(train).around(X),
        y[index],
        index,
    )


@dataclass(frozen=True, eq=False)
class EstimatedEntries:
    """K′ = K + std · N(0, 1), or Binomial(shots, K) / shots, independently for each entry."""

    K: Array
    std: Array | None = None  # (n, n)
    shots: int | None = None

    def training_rows(self, train: Array, rng: np.random.Generator) -> Array:
        """The rows `train` of one estimate, in which each pair of them is measured once."""
        rows = self.new_rows(train, rng)
        upper = np.triu(rows[:, train])
        rows[:, train] = upper + np.triu(upper, 1).T
        return rows

    def new_rows(self, index: Array, rng: np.random.Generator) -> Array:
        """An estimate of the rows `index`, which may repeat, against all rows."""
        if self.shots is not None:
            return rng.binomial(self.shots, self.K[index].clip(0, 1)) / self.shots
        assert self.std is not None
        return rng.normal(self.K[index], self.std[index])


def read_entry_noise(entry_noise: Any, K: Array) -> EstimatedEntries:
    """Check a user's `entry_noise` against the exact matrix `K`."""
    if isinstance(entry_noise, Mapping):
        if list(entry_noise) != ["shots"]:
            raise ValueError(f"entry_noise takes only {{'shots': count}}, not {entry_noise!r}")
        if K.min() < -_ROUNDING or K.max() > 1 + _ROUNDING:
            raise ValueError(
                f"shots estimate probabilities, but X runs from {K.min():.3g} to {K.max():.3g}: "
                "give entry_noise as a standard deviation"
            )
        return EstimatedEntries(K, shots=as_count(entry_noise["shots"], "entry_noise's shots"))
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
    return EstimatedEntries(K, std=np.broadcast_to(std, K.shape))


@dataclass(frozen=True, eq=False)
class Split:
    """Training rows, and scored rows with one block for each draw of their noise."""

    train: MeasuredRows
    scored: NoisyRows  # with the error bars that arms are told of: only recorded noise has them
    y_scored: Array
    seed: int
    prior: Prior | None = None  # under recorded noise, of the outer fold's training rows
    _estimates: dict[Any, "Split"] = field(default_factory=dict)

    @classmethod
    def draw(
        cls, train: MeasuredRows, scored: NoisyRows, y: Array, draws: int, seed: int
    ) -> "Split":
        if scored.is_clean:
            return cls(train, scored, y, seed)
        copies = scored.sample(stream(seed, 0), draws)
        return cls(train, NoisyRows.clean(np.concatenate(copies)), np.tile(y, draws), seed)

    def inner(self, fitted: Array, held: Array, seed: int) -> "Split":
        """A split of the training rows, whose `held` rows stand in for the scored ones."""
        train, scored = self.train[fitted], self.train[held]
        if self.prior is not None:
            return Split(train, scored.carried, scored.y, seed, self.prior)
        return Split.draw(train, scored.lacking, scored.y, _VALIDATION_DRAWS, seed)

    def estimated(self, estimate: "Estimate") -> "Split":
        """This split of recorded rows with both sides replaced, once for all arms and widths."""
        if estimate not in self._estimates:
            rows, scored = (estimate(self, side) for side in (self.train.carried, self.scored))
            train = MeasuredRows.as_recorded(rows, self.train.y, self.train.index)
            self._estimates[estimate] = Split(train, scored, self.y_scored, self.seed, self.prior)
        return self._estimates[estimate]


# Estimates of the true values behind one side of a split, from what its training side shows.
Estimate: TypeAlias = Callable[[Split, NoisyRows], NoisyRows]


@dataclass(eq=False)
class Workspace:
    """A split at one kernel width: the matrices and eigendecompositions that all arms share.

    Multiplying gamma by `gamma_factor` is the same as multiplying the rows by its square root,
    and that works for kernels whose width has another name, or none.
    """

    split: Split
    model: ComparedSVM
    gamma_factor: float
    deconvolved: bool = False  # whether the rows are estimates that rest on the prior

    def __post_init__(self) -> None:
        train, model = self.split.train, self.model
        stated = model.class_weight if isinstance(model.class_weight, dict) else {}
        # Grouped folds can leave a class out of training, and scikit-learn refuses its weight then.
        present = {label: stated.get(label, 1) for label in np.unique(train.y).tolist()}
        class_weight = present if stated else model.class_weight
        self.classes, self.codes, weights = read_targets(train.y, class_weight)
        self.weights = read_only(weights)
        # Scaling shrunk values by their own spread would blow the noisiest features up again.
        prior = self.split.prior if self.deconvolved else None
        scaling = model.scaling(train.carried.X, prior)
        self.kernel: Kernel | None = None
        if not is_precomputed(model.kernel):
            self.kernel = model.kernel or default_kernel(scaling(train.carried.X))
        scale = scaling.scale / np.sqrt(self.gamma_factor)
        self.units = AffineMap(scaling.centre, scale)
        self.carried, self.expected, self.lacking = (
            rows.mapped(self.units) for rows in (train.carried, train.expected, train.lacking)
        )
        # Errors are weighted as the fits are, or an edit could win by undoing the class weights.
        by_class = stated | dict(zip(train.y.tolist(), weights, strict=True))
        self._scored_weights = np.array([by_class.get(y, 1) for y in self.split.y_scored.tolist()])
        self.scored = self.split.scored.mapped(self.units)
        self.X, self.X_scored = read_only(self.carried.X), self.scored.X

    def on(self, estimate: Estimate, *, deconvolved: bool = True) -> "Workspace":
        """The workspace of other rows, with the scaling and the default gamma learnt afresh."""
        return Workspace(self.split.estimated(estimate), self.model, self.gamma_factor, deconvolved)

    def against_training(self, X: Array) -> Array:
        """The clean matrix of rows in this workspace's units against the training rows."""
        if self.kernel is None:
            return X[:, self.split.train.index]
        return expectations_of(self.kernel).value(X, self.X)

    @cached_property
    def K(self) -> Array:
        return np.ascontiguousarray(self.against_training(self.X))

    @cached_property
    def K_scored(self) -> Array:
        return self.against_training(self.X_scored)

    def is_indefinite(self, K: Array) -> bool:
        """Whether a matrix of this kernel's values is. Noisy copies make it costly to factorise."""
        return not isinstance(self.kernel, RBF | Linear) and is_indefinite(K)

    def generator(self) -> np.random.Generator:
        """A fresh generator that gives every arm, at every setting, the same draws."""
        return stream(self.split.seed, 1)

    def training_rows(self) -> TrainingRows:
        """What an edit gets, with a fresh generator. All edits share its caches."""
        return replace(self._training_rows, rng=self.generator())

    @cached_property
    def _training_rows(self) -> TrainingRows:
        # Error bars are still known when all that fall in this split are 0.
        is_recorded = self.split.prior is not None
        expected, carried = (
            row_arrays(rows) if is_recorded or not rows.is_clean else None
            for rows in (self.expected, self.carried)
        )
        return TrainingRows(
            X=None if self.kernel is None else self.X,
            y=read_only(self.split.train.y),
            weights=self.weights,
            kernel=self.kernel,
            rng=self.generator(),
            _expected=expected,
            _carried=carried,
            _new=row_arrays(self.scored if is_recorded else None),
            _units=(self.units.centre, self.units.scale, self.model.columns),
        )

    def error(self, scores: Array) -> float:
        """The weighted share of scored rows that one-against-one `scores` get wrong."""
        y, predicted = self.split.y_scored, self.classes[vote(scores, len(self.classes))]
        return float(np.average(predicted != y, weights=self._scored_weights))

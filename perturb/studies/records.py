"""What the commands find, as results.json holds it. docs/studies.md describes the layout."""

from dataclasses import field
from typing import Any, Self

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._records import Columns, Record, Unbounded
from perturb.error.metrics import ERROR_RATE, RMSE, ErrorMetric, Metric, Unit


class Header(Record, kw_only=False):
    """All that is needed to run a command again."""

    format: int
    kind: str
    command: str
    settings: dict[str, Any]  # the command's options, by name
    seed: int
    versions: dict[str, str]


class Skipped(Record, kw_only=False):
    """A part that did not run, and why."""

    skipped: str


# The data


class Target(Record, kw_only=False):
    """The numeric target of a regression."""

    mean: float
    spread: float

    @classmethod
    def of(cls, y: Array) -> Self:
        return cls(float(y.mean()), float(y.std()))


class Groups(Record, kw_only=False):
    """The column whose rows stay together in the folds."""

    name: str | None
    count: int

    @classmethod
    def of(cls, name: str | None, groups: Array | None) -> Self | None:
        return None if groups is None else cls(name, len(np.unique(groups)))


class TableSummary(Record):
    """What a report says of any table and its noise."""

    name: str
    rows: int
    rows_used: int
    label: str
    classes: str | None  # their names and sizes, or None for a regression
    target: Target | None = None
    groups: Groups | None = None
    features: Columns
    noise: str
    noise_size: str  # its size alone, for the first screen
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class DataSummary(TableSummary):
    """A study's table. `features` has feature, spread, noise and noise_to_spread."""

    noise_on: str | None  # "train", "test" or "both"; None if the noise is zero
    other_noise: str | None = None  # its kinds besides independent Gaussian noise
    is_noise_assumed: bool = False  # whether none was stated, so that a default stands in


# perturb check


class KernelCheck(Record):
    """One kernel's `MomentCheck`, with its table as `convergence`."""

    kernel: str
    rows: int
    passed: bool
    conclusive: bool
    max_z: Unbounded
    threshold: float
    draws: int
    entries: int
    untestable: int
    convergence: pd.DataFrame


class CheckRecord(Record):
    """The checks, by the name of the kernel."""

    data: DataSummary
    scaled: bool
    passed: bool
    checks: dict[str, KernelCheck]


# perturb edits


class Protocol(Record):
    """How `compare_edits` tuned and scored its arms."""

    outer_folds: int
    inner_folds: int
    budget: int
    C: list[float]
    gamma_factor: list[float]
    noisy_train: bool
    noisy_test: bool
    recorded: bool
    noisy_entries: bool
    copies: int
    draws: int
    margin: float | None  # None if equivalence was not tested


class Comparison(Record):
    """An `EditComparison`, with its frame as `table`."""

    rows: int
    summary: str
    winners: list[str]
    beats_controls: bool  # whether the best winner also beat the best control
    notes: list[str]
    protocol: Protocol
    table: pd.DataFrame
    choices: pd.DataFrame
    independent_rows: float | None = None  # the effective number of rows, or groups, scored


class EditsRecord(Record):
    """The comparison around one `model`, whose settings are in words."""

    data: DataSummary
    model: str
    edits: Comparison


class Pooled(Record):
    """A `PooledComparison`, with its frame as `table`."""

    summary: str
    winners: list[str]
    beats_controls: bool
    notes: list[str]
    margin: float
    table: pd.DataFrame


class PooledRecord(Record):
    """The comparison on each table, by its name, and across them."""

    tables: dict[str, EditsRecord]
    edits: Pooled


# perturb study


class ScoreErrors(Record):
    """A chosen score's standard errors over other rows. NaN if they are not known."""

    clean: float
    noisy: float  # on one draw of the noise
    cost: float  # of the difference, on average over the noise
    is_discrete: bool  # whether the score moves only when a row changes class


class ActingDrift(Record, kw_only=False):
    """The share of the drift's sum of squares that moves an SVM's scores, to first order."""

    share: float
    stderr: float  # over draws
    free: int  # the support vectors that lie on a margin


class ModelRecord(Record):
    """One model under the added noise."""

    name: str
    title: str  # what follows "the" in a sentence
    description: str
    chosen: dict[str, str] | None = None  # by a search, on the clean rows
    why_not_predicted: str | None  # at the stated noise
    derivation: str | None
    check: KernelCheck | Skipped
    curve: pd.DataFrame  # the table of a `NoiseCurve`
    # row, label, clean_error, measured, and any id, group, predicted, radius_lower and radius_upper
    rows: Columns
    acting_drift: ActingDrift | None = None
    score_errors: ScoreErrors | None = None

    @property
    def stated(self) -> pd.Series:
        """The line of the curve for the noise as stated."""
        return self.curve[self.curve.level == 1].iloc[0]


class UpgradeRecord(Record):
    """An `UpgradeGain` for halved error bars, with the noisy lines of its frame as `features`."""

    metric: str
    noise_size: str  # of the recorded noise, for the first screen
    error: float
    upgraded_error: float
    score: float
    upgraded_score: float
    gain: float
    interval: tuple[float, float]
    reliable: bool
    reasons: tuple[str, ...]
    best_feature: str | None
    curve: pd.DataFrame
    features: pd.DataFrame


class BudgetRecord(Record):
    """A `NoiseBudget`, with the noisy lines of its frame as `costs`."""

    method: str
    draws: int | None
    why_not_predicted: str | None
    metric: str
    error: float
    clean_error: float
    score: float
    clean_score: float
    costliest: str | None
    tolerance: float
    largest_level: Unbounded
    level_method: str | None = None
    level_error: float
    level_score: float
    level_uncertainty: float
    level_flip_rate: float
    reliable: bool
    reasons: tuple[str, ...]
    costs: pd.DataFrame
    classes: pd.DataFrame | None


class StudyRecord(Record):
    """The first model is the main one, which the upgrade, the budget and the edits are for."""

    data: DataSummary
    draws: int
    folds: int
    metric: str  # "error", "RMSE", or the chosen score in words
    score_unit: Unit | None = None  # if a score was chosen
    tolerance: float
    skip: list[str]  # the parts that were left out on request
    upgrade: UpgradeRecord | Skipped | None = None  # if there is recorded noise
    curve: Skipped | None = None
    models: list[ModelRecord]
    budget: BudgetRecord | Skipped
    edits: Comparison | Skipped

    @property
    def error(self) -> ErrorMetric:
        return ERROR_RATE if self.data.target is None else RMSE

    @property
    def leading(self) -> Metric:
        """The metric that the study goes by."""
        if self.score_unit is None:
            return self.error
        return Metric(name="score", label=self.metric, sign=-1, unit=self.score_unit)


# perturb classify


class TrainingSummary(TableSummary):
    """The training table, and the name of the new one.

    `features` has feature, spread, train_error, new_error, train_missing and new_missing.
    """

    new_name: str


class ClassifierSettings(Record):
    """What the `PosteriorSVC` chose on all the training rows."""

    C: float
    gamma: float
    class_weight: str | None
    components: int
    converged: bool


class Validation(Record):
    """The cross-validation of the whole procedure."""

    error: float
    stderr: float
    guess_error: float  # of always naming the largest class
    by_class: pd.DataFrame  # class, rows, recall, precision
    calibration: pd.DataFrame  # rows, stated, right
    folds: int
    design_effect: float | None = None  # with groups: how many rows are worth an independent one


class Objects(Record):
    """The answers for the new objects, by column."""

    id_name: str | None
    id: list[Any] | None
    row: list[int]
    class_: list[Any]
    probabilities: list[list[float]]
    flip_probability: list[float]
    repeat: list[str]  # the measurement most worth repeating, or ""
    missing_values: list[int]
    novelty_p_value: list[float] | None = None


class ClassifyRecord(Record):
    """The classes of new objects, and how far to trust them."""

    data: TrainingSummary
    classes: list[Any]
    model: ClassifierSettings
    validation: Validation
    objects: Objects

"""What a rerun of the paper's experiment finds, as results.json holds it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

import pandas as pd

from perturb._records import Unbounded, encode
from perturb.studies.records import Comparison

Row = TypeVar("Row")


def select(rows: Iterable[Row], **values: object) -> list[Row]:
    """The rows whose fields have these values."""
    return [row for row in rows if all(getattr(row, key) == values[key] for key in values)]


def to_frame(rows: Iterable[object]) -> pd.DataFrame:
    """The rows as a table."""
    return pd.DataFrame(encode(list(rows)))


@dataclass(frozen=True)
class Sweep:
    """Noise levels, and the draws at each."""

    levels: tuple[float, ...]
    draws: int


@dataclass(frozen=True)
class Plan:
    """The grids of one run."""

    curves: Sweep  # the paper's two kernels, under every reading
    side: Sweep  # other values of C, other kernels and the diagnostics
    retuned: Sweep  # the Gaussian SVM with σ and C chosen anew in every fit
    retuning: dict[str, tuple[float, ...]]  # the values of "sigma" and "C" that it may choose
    predicted: tuple[float, ...]  # levels at which the curves are predicted
    predicted_held_out: tuple[float, ...]
    sigmas: tuple[float, ...]
    gaussian_Cs: tuple[float, ...]
    linear_Cs: tuple[float, ...]
    step_limits: tuple[int, ...]
    shuffles: int  # of the rows into folds, for held-out errors with no noise
    edit_protocol: dict[str, int]  # options of compare_edits


@dataclass(frozen=True)
class Expansion:
    """A printed formula beside the right one, and their values in the example."""

    printed: str
    right: str
    difference: str
    is_identity: bool
    printed_value: float
    right_value: float


@dataclass(frozen=True)
class Algebra:
    """Both expansions, and the facts behind the paper's reasoning."""

    linear: Expansion
    distance: Expansion
    example: str
    linear_holds_if_equal: bool
    distance_is_upper_bound: bool
    only_difference_enters: bool
    difference_variance: float  # of ε − ε′, over that of ε


@dataclass(frozen=True, kw_only=True)
class Mistakes:
    """Counts of rows for one model, with no noise. The linear kernel has no σ."""

    sigma: float | None = None
    C: float
    wrong: int
    violations: int  # of the margin
    held_out_wrong: float  # the mean and standard deviation over shuffles of the folds
    held_out_sd: float


@dataclass(frozen=True)
class Drift:
    """Each Gram matrix's relative drift, and how near the Gaussian one is to the identity."""

    s: float
    gaussian: float
    linear: float
    linear_centred: float
    mean_entry: float
    nearest_entry: float


@dataclass(frozen=True)
class Offset:
    """What one ε, added to every row, does to a Gram matrix and to the count of mistakes."""

    kernel: str
    s: float
    drift: float
    wrong: float


@dataclass(frozen=True)
class Prediction:
    """A point of a curve by the cavity method."""

    kernel: str
    reading: str
    s: float
    predicted: float
    reliable: bool


@dataclass(frozen=True)
class Radius:
    """Bounds on the least change that makes a held-out row wrong, in its largest coordinate."""

    kernel: str
    row: int
    lower: float  # both are 0 for a row that is wrong already
    upper: Unbounded


@dataclass(frozen=True, kw_only=True)
class Point:
    """A model's error at one level under one reading, over the draws."""

    kernel: str
    reading: str
    s: float
    C: float | None  # None if it is chosen in each fit
    draws: int
    error: float
    stderr: float
    low: float  # the 5% and 95% quantiles
    high: float
    clean_error: float
    beat_clean: float  # the shares of draws below the clean error, and below the paper's
    beat_stated: float
    support_share: float | None
    unconverged: int

    @property
    def change(self) -> float:
        return self.error - self.clean_error

    @property
    def width(self) -> float:
        return self.high - self.low

    def __str__(self) -> str:
        return f"{100 * self.error:.2f} ± {100 * self.stderr:.2f}%"


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """Every number of a run."""

    size: str
    plan: Plan
    credit: str
    gaussian_C: float
    algebra: Algebra
    sigma_search: list[Mistakes]
    linear_costs: list[Mistakes]
    drift: list[Drift]
    shared_offset: list[Offset]
    predictions: list[Prediction]
    curves: list[Point]
    retuned: list[Point]
    cost_sweep: list[Point]
    other_kernels: list[Point]
    shuffled: list[Point]
    stopped_early: list[Point]
    worst_case: list[Radius]
    edits: dict[str, Comparison]  # by the case, in words

    def curve(self, kernel: str, reading: str) -> dict[float, Point]:
        """One of the paper's two curves, or the retuned one, by level."""
        points = select(self.curves + self.retuned, kernel=kernel, reading=reading)
        return {point.s: point for point in points}


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    NAMED_READING = "reproduced only under a named reading"
    NOT_REPRODUCED = "not reproduced"
    NOT_TESTABLE = "not testable"


@dataclass(frozen=True)
class Evidence:
    """A claim's test under one reading, with the number that matters most."""

    reading: str
    holds: bool | None  # None if the draws cannot tell
    quantity: str
    paper: float | None
    ours: float
    uncertainty: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A judged claim. claims.toml explains the texts."""

    number: int
    claim: str
    rule: str
    paper: str
    ours: str
    uncertainty: str
    verdict: Verdict
    remark: str = ""
    readings: list[str]  # under which it holds
    evidence: list[Evidence]


@dataclass(frozen=True, kw_only=True)
class PaperRecord(Measurements):
    """The numbers, and the claims that follow from them."""

    claims: list[Claim]

"""What a rerun of the paper's experiment finds, as results.json holds it."""

from dataclasses import field
from enum import StrEnum

import pandas as pd

from perturb._records import Record
from perturb.paper.protocol import Plan
from perturb.studies.records import Comparison


def select(frame: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The lines whose columns have these values."""
    return frame[frame[list(values)].eq(list(values.values())).all(axis=1)]


class Expansion(Record):
    """A printed formula beside the right one, and their values in the example."""

    printed: str
    right: str
    difference: str
    is_identity: bool
    printed_value: float
    right_value: float


class Algebra(Record):
    """Both expansions, and the facts behind the paper's reasoning."""

    linear: Expansion
    distance: Expansion
    example: str
    linear_holds_if_equal: bool
    distance_is_upper_bound: bool
    only_difference_enters: bool
    difference_variance: float  # of ε − ε′, over that of ε


class PaperRecord(Record):
    """Every number of a run. The function that fills each table names its columns."""

    size: str
    plan: Plan
    credit: str
    gaussian_C: float
    algebra: Algebra
    sigma_search: pd.DataFrame  # this and the next: counts of mistakes with no noise
    linear_costs: pd.DataFrame
    drift: pd.DataFrame
    shared_offset: pd.DataFrame
    predictions: pd.DataFrame
    curves: pd.DataFrame  # this and the next five: the points of `error_curves`
    retuned: pd.DataFrame = field(default_factory=pd.DataFrame)  # older results lack it
    cost_sweep: pd.DataFrame
    other_kernels: pd.DataFrame
    shuffled: pd.DataFrame
    stopped_early: pd.DataFrame
    worst_case: pd.DataFrame = field(default_factory=pd.DataFrame)  # and this
    edits: dict[str, Comparison]  # by the case, in words
    claims: "list[Claim]" = field(default_factory=list)  # which follow from the rest

    def points(self, *tables: str, **values: object) -> pd.DataFrame:
        """Those points of these `tables` that have these `values`, with the error's change."""
        found = (getattr(self, name) for name in tables)
        frame = select(
            pd.concat([each for each in found if len(each)], ignore_index=True), **values
        )
        return frame.assign(change=frame.error - frame.clean_error)

    def curve(self, kernel: str, reading: str) -> pd.DataFrame:
        """One of the paper's two curves, or the retuned one, indexed by the level."""
        points = self.points("curves", "retuned", kernel=kernel, reading=reading)
        return points.set_axis(points.s.to_numpy())


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    NAMED_READING = "reproduced only under a named reading"
    NOT_REPRODUCED = "not reproduced"
    NOT_TESTABLE = "not testable"


class Evidence(Record, kw_only=False):
    """A claim's test under one reading, with the number that matters most."""

    reading: str
    holds: bool | None  # None if the draws cannot tell
    quantity: str
    paper: float | None
    ours: float
    uncertainty: float = 0.0


class Claim(Record):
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

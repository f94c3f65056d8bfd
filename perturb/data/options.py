"""The options of `read_table`, which documents them, as one object for every step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from perturb._checks import as_count
from perturb._messages import named, option, quoted

Names: TypeAlias = str | Sequence[str] | None
Errors: TypeAlias = Names | Mapping[str, str | Sequence[str]]
Limits: TypeAlias = Names | Mapping[str, str]
Correlations: TypeAlias = Names | Mapping[tuple[str, str], str]
Sigmas: TypeAlias = float | str | Mapping[str, float] | None

_CHOICES = {
    "gaps": ("drop-rows", "drop-columns", "keep"),
    "invalid": ("refuse", "missing"),
    "decimal": (None, ".", ","),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user has said about a table."""

    label: str | int | None = None
    target: str | int | None = None
    features: Names = None
    drop: Names = None
    groups: str | int | None = None
    batches: str | int | None = None
    id: str | int | None = None
    errors: Errors = None
    sigmas: Sigmas = None
    correlations: Correlations = None
    limits: Limits = None
    gaps: str = "drop-rows"
    invalid: str = "refuse"
    categorical: Names = None
    log: Names = None
    missing: str | float | Sequence[str | float] | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                allowed = named(filter(None, choices))
                raise ValueError(f"{option(name)} must be one of {allowed}, not {quoted(value)}")
        if self.label is not None and self.target is not None:
            raise ValueError(f"give {option('label')} or {option('target')}, but not both")
        if isinstance(self.header, bool):
            raise TypeError(f"{option('header')} must be a line number, or 0, not {self.header}")
        if self.header is not None:
            as_count(self.header, option("header"), least=0)

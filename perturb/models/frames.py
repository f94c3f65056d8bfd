"""A user's data frame as numbers, and those numbers as the frame that the model expects."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from perturb._checks import Array

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "complex", "empty")


@dataclass(frozen=True, eq=False)
class FrameLayout:
    """A frame's columns and dtypes. Text and categories are not measured, so they get no noise."""

    columns: list[Any]
    dtypes: list[Any]
    # For each such column, by position: its distinct values, indexed by the number for each.
    levels: dict[int, pd.Series]
    has_text: bool  # whether any of those numbers is a mere code
    quantities: list[int] = field(default_factory=list)  # `numerals` that the model computes with

    @classmethod
    def of(cls, *frames: pd.DataFrame) -> Self:
        """The layout of the first frame, with the levels of them all."""
        first, levels, has_text = frames[0], {}, False
        for place in range(first.shape[1]):
            if infer_dtype(first.iloc[:, place]) not in _NUMBERS:
                values = _distinct_values([frame.iloc[:, place] for frame in frames])
                numbers = _as_numbers(values)
                if numbers.hasnans or numbers.has_duplicates:
                    numbers, has_text = pd.RangeIndex(len(values)), True
                levels[place] = values.set_axis(numbers.astype(float))
        return cls(list(first.columns), list(first.dtypes), levels, has_text)

    @property
    def is_measured(self) -> Array:
        """Which columns can be noisy, shape (d,)."""
        return ~np.isin(np.arange(len(self.columns)), list(self.levels))

    @property
    def numerals(self) -> list[int]:
        """The places of the columns of text or categories whose every value spells a number."""
        return [place for place, levels in self.levels.items() if not _as_numbers(levels).hasnans]

    def with_words(self, place: int) -> Self:
        """The layout with that column's values renamed, so that none spells a number."""
        levels = self.levels[place]
        if isinstance(levels.dtype, pd.CategoricalDtype):
            words = levels.cat.rename_categories(lambda value: f"level {value}")
        else:
            words = levels.map("level {}".format).astype(levels.dtype)
        return replace(self, levels=self.levels | {place: words})

    def to_numbers(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame with a number in place of each text or category."""
        frame = frame.copy()
        for place, levels in self.levels.items():
            places = pd.Index(levels.astype(object)).get_indexer(
                frame.iloc[:, place].astype(object)
            )
            frame.isetitem(place, levels.index[places].to_numpy())
        return frame

    def to_frame(self, X: Array) -> pd.DataFrame:
        """A new frame of the rows `X`. A column becomes floats if its dtype cannot hold them."""
        frame = pd.DataFrame(X, columns=self.columns, copy=True)
        for place, dtype in enumerate(self.dtypes):
            column = X[:, place]
            if place in self.levels:
                frame.isetitem(place, self.levels[place].loc[column].array)
            elif dtype != np.float64 and _can_hold(dtype, column):
                frame.isetitem(place, pd.Series(column).astype(dtype))
        return frame


def _distinct_values(columns: list[pd.Series]) -> pd.Series:
    """Those of all the columns. Categories stay categories, with any new ones after the first's."""
    values, dtype = pd.concat(columns).drop_duplicates(), columns[0].dtype
    if not isinstance(dtype, pd.CategoricalDtype):
        return values
    new = pd.Index(values.dropna().tolist()).difference(dtype.categories, sort=False)
    categories = dtype.categories.append(new) if len(new) else dtype.categories
    return values.astype(object).astype(pd.CategoricalDtype(categories, dtype.ordered))


def _as_numbers(values: pd.Series) -> pd.Index:
    return pd.Index(pd.to_numeric(values.astype(object), errors="coerce"))


def _can_hold(dtype: Any, column: Array) -> bool:
    """Whether a cast to `dtype` keeps these values, or at least single precision."""
    plain = np.dtype(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
    if plain.kind not in "iub" and plain != np.float16:
        return True
    with np.errstate(invalid="ignore", over="ignore"):
        return bool((column.astype(plain) == column).all())


def as_given(X: Array, layout: FrameLayout | None) -> Any:
    """The rows in the form that the user gave, as a copy, since a step may write to its input."""
    return X.copy() if layout is None else layout.to_frame(X)

"""A user's data frame as numbers, and those numbers as the frame that the model expects."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from perturb._checks import Array, as_rows, columns_of
from perturb.noise import NoiseLike, NoisyRows, noisy_rows

_MAX_VALUE = 1e150  # its square must be a float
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
                frame.isetitem(place, self.levels[place].loc[column].reset_index(drop=True))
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


def read_rows(X: Any, X_test: Any) -> tuple[Array, Array, FrameLayout | None]:
    """The training rows, the scored rows and, for a data frame, its layout."""
    columns, layout = columns_of(X), None
    if columns and columns_of(X_test) not in (None, columns):
        raise ValueError("X_test and X name their columns differently: pass X_test[X.columns]")
    if isinstance(X, pd.DataFrame):
        has_test_frame = isinstance(X_test, pd.DataFrame)
        layout = FrameLayout.of(X, X_test) if has_test_frame else FrameLayout.of(X)
        X, X_test = layout.to_numbers(X), layout.to_numbers(X_test) if has_test_frame else X_test
    elif columns:  # another library's frame
        layout = FrameLayout.of(pd.DataFrame(as_rows(X), columns=columns))
    rows = as_rows(X)
    test_rows = rows if X_test is None else as_rows(X_test, "X_test", n_features=rows.shape[1])
    for name, values in (("X", rows), ("X_test", test_rows)):
        if np.abs(values).max() > _MAX_VALUE:
            raise ValueError(f"{name} has values over {_MAX_VALUE:g}: rescale the features")
    return rows, test_rows, layout


def with_noise(X: Array, noise: NoiseLike, name: str, layout: FrameLayout | None) -> NoisyRows:
    """Line noise up with the rows. Text and categories get none, so they must not need any."""
    if layout is None:
        return noisy_rows(X, noise, name)
    try:
        meant = noisy_rows(X, noise, name, columns=layout.columns) if layout.quantities else None
    except ValueError:  # it is stated for the measured columns alone, or it is refused below
        meant = None
    if meant is not None:
        is_noisy = meant.typical_squares.max(axis=0) > 0
        if lost := [layout.columns[place] for place in layout.quantities if is_noisy[place]]:
            raise ValueError(
                f"{name} cannot be added to the columns {lost}, which hold numbers as text or as "
                "categories: convert them with .astype(float), or give them a noise of 0"
            )
    return noisy_rows(X, noise, name, columns=layout.columns, is_measured=layout.is_measured)


def as_given(X: Array, layout: FrameLayout | None) -> Any:
    """The rows in the form that the user gave, as a copy, since a step may write to its input."""
    return X.copy() if layout is None else layout.to_frame(X)

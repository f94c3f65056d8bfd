"""Errors that rows have in common: a fixed bias, and offsets that a batch shares."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array, as_floats
from perturb.noise.base import (
    ArrayNoise,
    as_spread,
    check_feature_order,
    check_shape,
    feature_names,
)
from perturb.noise.rows import NoisyRows
from perturb.noise.terms import BatchTerm


@dataclass(frozen=True, eq=False, repr=False, init=False)
class _Systematic(ArrayNoise):
    """Noise whose size is an absolute argument plus a relative one."""

    _features: dict[str, list[Any] | None]  # by argument: the names that a series or frame gave

    def _sizes(self, X: Array, name: str, columns: list[Any] | None) -> Array:
        """The absolute argument plus `relative` times the rows, shape (n, d)."""
        total = np.zeros_like(X)
        for kind, value in self._given.items():
            if kind in self._features:
                check_feature_order(self._features[kind], columns, name)
                check_shape(value, kind, X, name)
                total += value * X if kind == "relative" else value
        as_spread(np.abs(total), name)
        return total


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Bias(_Systematic):
    """x' = x + shift + relative · x, the same on every draw. Give either argument, or both.

    Parameters
    ----------
    shift : float or array of shape (d,), (n, 1) or (n, d)
        An offset, of either sign.
    relative : float or array shaped like `shift`
        An error of gain: with 0.05, every value reads 5% too large.
    """

    shift: Array | None
    relative: Array | None

    def __init__(
        self, *, shift: ArrayLike | None = None, relative: ArrayLike | None = None
    ) -> None:
        if shift is None and relative is None:
            raise ValueError("Bias takes shift=, relative= or both")
        self._keep(
            {"shift": feature_names(shift), "relative": feature_names(relative)},
            shift=None if shift is None else _as_signed(shift, "shift"),
            relative=None if relative is None else _as_signed(relative, "relative"),
        )

    def _line_up(self, X: Array, name: str, columns: list[Any] | None) -> NoisyRows:
        return replace(NoisyRows.clean(X), shift=self._sizes(X, name, columns))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class BatchNoise(_Systematic):
    """x' = x + std · z, or x (1 + relative · z), with one z ~ N(0, 1) for each batch and feature.

    Give exactly one of `std` and `relative`.

    Parameters
    ----------
    std : float or array of shape (d,), (n, 1) or (n, d)
        The standard deviation of a batch's offset.
    relative : float or array shaped like `std`
        The standard deviation of a batch's gain.
    batches : array of shape (n,), optional
        Names each row's batch, such as its run or its site. A batch named in both `train_noise`
        and `test_noise` has one draw for both. By default all the rows are one batch, which the
        other side does not share.
    """

    std: Array | None
    relative: Array | None
    batches: Array | None

    def __init__(
        self,
        *,
        std: ArrayLike | None = None,
        relative: ArrayLike | None = None,
        batches: ArrayLike | None = None,
    ) -> None:
        if (std is None) == (relative is None):
            raise ValueError("BatchNoise takes exactly one of std= and relative=")
        self._keep(
            {"std": feature_names(std), "relative": feature_names(relative)},
            std=None if std is None else as_spread(std, "std"),
            relative=None if relative is None else as_spread(relative, "relative"),
            batches=None if batches is None else _as_batches(batches),
        )

    def _line_up(self, X: Array, name: str, columns: list[Any] | None) -> NoisyRows:
        loadings = self._sizes(X, name, columns)
        if self.batches is None:
            term = BatchTerm(loadings, np.zeros(len(X), dtype=int), None)
        elif len(self.batches) == len(X):
            # Numbered as they appear, so that the spelling of the names changes no draw.
            places: dict[Any, int] = {}
            codes = [places.setdefault(batch, len(places)) for batch in self.batches.tolist()]
            term = BatchTerm(loadings, np.array(codes), tuple(places))
        else:
            raise ValueError(
                f"{name} names the batches of {len(self.batches)} rows, but there are {len(X)}: "
                "give each set of rows a BatchNoise with its own batches"
            )
        return replace(NoisyRows.clean(X), batches=(term,))


def _as_signed(values: ArrayLike, name: str) -> Array:
    signed = as_floats(values, name)
    as_spread(values if isinstance(values, bool) else np.abs(signed), name)
    return signed


def _as_batches(batches: ArrayLike) -> Array:
    import pandas as pd

    if np.ndim(batches) != 1:
        raise ValueError(
            f"batches must hold one name for each row, shape (n,), not {np.shape(batches)}: "
            "pass the column itself, such as table['run']"
        )
    names = pd.Series(batches).to_numpy(dtype=object)  # in which dates compare whatever their unit
    missing = np.flatnonzero(pd.isna(names))
    if missing.size:
        raise ValueError(f"batches has a missing name at row {missing[0]}: give that row a batch")
    return names

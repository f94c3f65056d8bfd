"""Noise that users state by its size: Gaussian noise, a fixed bias, and offsets of batches."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array, as_floats
from perturb.noise.base import (
    Noise,
    as_spread,
    check_feature_order,
    check_shape,
    feature_names,
    shown,
)
from perturb.noise.rows import NoisyRows, split_covariance
from perturb.noise.terms import BatchTerm

_ROUNDING = 1e-8  # slack in symmetry and eigenvalues, on the scale of a correlation
_SINGLE_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False, repr=False, init=False)
class ArrayNoise(Noise):
    """Noise whose arguments are read-only arrays, by which it is compared and shown."""

    _features: Any  # by argument, the names that a series or a data frame gave

    def _keep(self, read: Callable[[ArrayLike, str], Array], **given: ArrayLike | None) -> None:
        """Keep a checked copy of each argument."""
        arrays = {kind: None if a is None else np.array(read(a, kind)) for kind, a in given.items()}
        features = {kind: feature_names(value) for kind, value in given.items()}
        self.__setstate__({"_features": features, **arrays})

    def _sizes(self, X: Array, name: str, columns: list[Any] | None) -> Array:
        """The sum of the arguments, checked against the rows, with `relative` times those rows."""
        total = np.zeros(())
        for kind, value in self._given.items():
            if kind in self._features:
                check_feature_order(self._features[kind], columns, name)
                check_shape(value, kind, X, name)
                total = total + (value * X if kind == "relative" else value)
        if "cov" not in self._given:
            as_spread(np.abs(total), name)
        return total

    @property
    def _given(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name, None) for field in fields(self)}
        return {kind: value for kind, value in values.items() if isinstance(value, np.ndarray)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not isinstance(features := state.get("_features"), dict):  # as release 0.1.0 stored it
            vars(self)["_features"] = dict.fromkeys(self._given, features)
        for value in self._given.values():
            value.flags.writeable = False  # pickling and copying make it writeable

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        ours, theirs = self._given, other._given
        return list(ours) == list(theirs) and all(np.array_equal(ours[k], theirs[k]) for k in ours)

    def __hash__(self) -> int:
        return hash(tuple((kind, value.shape) for kind, value in self._given.items()))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{kind}={shown(value)}" for kind, value in self._given.items())
        return f"{type(self).__name__}({arguments})"


@dataclass(frozen=True, eq=False, repr=False, init=False)
class GaussianNoise(ArrayNoise):
    """x' = x + ε with ε ~ N(0, Σ), independent between rows. Give exactly one argument.

    Parameters
    ----------
    std : float or array of shape (d,), (n, 1) or (n, d)
        Standard deviation: one for all, by feature, by row or by value. Zeros are allowed.
    cov : array of shape (d, d) or (n, d, d)
        Covariance between features: one for all rows, or one a row. It may be singular.
    relative : float or array shaped like `std`
        Coefficient of variation: the standard deviation is ``relative * abs(x)``.
    """

    std: Array | None
    cov: Array | None
    relative: Array | None

    def __init__(
        self,
        *,
        std: ArrayLike | None = None,
        cov: ArrayLike | None = None,
        relative: ArrayLike | None = None,
    ) -> None:
        if sum(value is not None for value in (std, cov, relative)) != 1:
            raise ValueError("GaussianNoise takes exactly one of std=, cov= and relative=")
        read = as_spread if cov is None else _as_covariance
        self._keep(read, std=std, cov=cov, relative=relative)

    @classmethod
    def from_replicates(
        cls, X: ArrayLike, groups: ArrayLike, *, relative: bool | None = False
    ) -> Self:
        """Estimate the noise in one row from the scatter between replicates, feature by feature.

        An error that all of an object's replicates share cannot be seen in them.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
            The rows as recorded. NaN is a missing value.
        groups : array of shape (n,)
            The object that each row measures.
        relative : bool or None
            Whether to estimate coefficients of variation in place of standard deviations. None
            takes whichever fits more of the noisy features.
        """
        import pandas as pd  # slow to import, and needed only here

        from perturb.noise.replicates import replicate_scatter

        found = replicate_scatter(X, groups)
        if relative is None:
            relative = 2 * found.is_relative.sum() > np.count_nonzero(found.std)
        sizes: Any = found.relative if relative else found.std
        if isinstance(X, pd.DataFrame):
            sizes = pd.Series(sizes, index=X.columns)
        return cls(relative=sizes) if relative else cls(std=sizes)

    def _line_up(self, X: Array, name: str, columns: list[Any] | None) -> NoisyRows:
        sizes, d = self._sizes(X, name, columns), X.shape[1]
        if self.cov is not None:
            cov = sizes.reshape(-1, d, d)
            return NoisyRows.with_covariance(X, cov[:1] if (cov == cov[:1]).all() else cov)
        std = np.atleast_2d(sizes)
        return NoisyRows.with_variances(X, np.broadcast_to(std, (len(std), d)) ** 2)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Bias(ArrayNoise):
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
        self._keep(_as_signed, shift=shift, relative=relative)

    def _line_up(self, X: Array, name: str, columns: list[Any] | None) -> NoisyRows:
        return replace(NoisyRows.clean(X), shift=self._sizes(X, name, columns) + np.zeros_like(X))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class BatchNoise(ArrayNoise):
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
        vars(self)["batches"] = None if batches is None else _as_batches(batches).copy()
        self._keep(as_spread, std=std, relative=relative)

    def _line_up(self, X: Array, name: str, columns: list[Any] | None) -> NoisyRows:
        loadings = self._sizes(X, name, columns) + np.zeros_like(X)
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


def _as_covariance(values: ArrayLike, name: str) -> Array:
    cov = as_floats(values, name)
    if cov.ndim not in (2, 3) or cov.shape[-1] != cov.shape[-2] or cov.size == 0:
        raise ValueError(f"cov must have shape (d, d) or (n, d, d), not {cov.shape}")
    # Judged as a correlation, so that a feature in large units cannot hide a fault in another.
    std, correlation = split_covariance(cov)
    slack = _SINGLE_ROUNDING if np.asarray(values).dtype == np.float32 else _ROUNDING
    _refuse_covariances(
        np.abs(correlation - correlation.mT).max(axis=(-2, -1)) > slack,
        "symmetric, but {} is not: check it, or average it with its transpose",
    )
    _refuse_covariances(
        ((std[..., None] == 0) & (cov != 0)).any(axis=(-2, -1))
        | (np.linalg.eigvalsh(correlation)[..., 0] < -slack * cov.shape[-1]),
        "positive semidefinite, but {} has a negative eigenvalue: check it, or clip its "
        "eigenvalues at 0",
    )
    return (cov + cov.mT) / 2


def _refuse_covariances(faulty: Array, requirement: str) -> None:
    """Raise if any covariance is `faulty`. Where each row has its own, name the first of them."""
    rows = np.flatnonzero(faulty)
    if rows.size:
        others = f" (the first of {rows.size:,} such rows)" if rows.size > 1 else ""
        culprit = f"that of row {rows[0]}{others}" if faulty.ndim else "it"
        raise ValueError(f"cov must be {requirement.format(culprit)}")

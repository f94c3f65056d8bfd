"""Gaussian noise as users state it."""

from dataclasses import dataclass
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
from perturb.noise.rows import NoisyRows, split_covariance

_ROUNDING = 1e-8  # slack in symmetry and eigenvalues, on the scale of a correlation
_SINGLE_ROUNDING = 1e-6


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
    _features: list[Any] | None  # the names that a series or a data frame gave

    def __init__(
        self,
        *,
        std: ArrayLike | None = None,
        cov: ArrayLike | None = None,
        relative: ArrayLike | None = None,
    ) -> None:
        given = [value for value in (std, cov, relative) if value is not None]
        if len(given) != 1:
            raise ValueError("GaussianNoise takes exactly one of std=, cov= and relative=")
        self._keep(
            feature_names(given[0]),
            std=None if std is None else as_spread(std, "std"),
            cov=None if cov is None else _as_covariance(cov),
            relative=None if relative is None else as_spread(relative, "relative"),
        )

    @classmethod
    def from_replicates(
        cls, X: ArrayLike, groups: ArrayLike, *, relative: bool | None = False
    ) -> "GaussianNoise":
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
        check_feature_order(self._features, columns, name)
        ((kind, value),), d = self._given.items(), X.shape[1]
        check_shape(value, kind, X, name)
        if kind == "cov":
            cov = value.reshape(-1, d, d)
            return NoisyRows.with_covariance(X, cov[:1] if (cov == cov[:1]).all() else cov)
        std = np.atleast_2d(as_spread(np.abs(value * X), name) if kind == "relative" else value)
        return NoisyRows.with_variances(X, np.broadcast_to(std, (len(std), d)) ** 2)


def _as_covariance(values: ArrayLike) -> Array:
    cov = as_floats(values, "cov")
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

"""Gaussian noise as users state it, and how it is lined up with rows."""

from dataclasses import dataclass
from functools import reduce
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array, as_floats, columns_of, is_reordered
from perturb.noise.base import Noise, shown
from perturb.noise.rows import NoisyRows, refuse_kinds, split_covariance

_ROUNDING = 1e-8  # slack in symmetry and eigenvalues, on the scale of a correlation
_SINGLE_ROUNDING = 1e-6
LARGEST_STD = 1e150  # its square must be a float


@dataclass(frozen=True, eq=False, repr=False, init=False)
class GaussianNoise(Noise):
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
        given = {"std": std, "cov": cov, "relative": relative}
        if sum(value is not None for value in given.values()) != 1:
            raise ValueError("GaussianNoise takes exactly one of std=, cov= and relative=")
        for name, value in given.items():
            if value is not None:
                object.__setattr__(self, "_features", feature_names(value))
                value = _as_covariance(value) if name == "cov" else as_spread(value, name)
                value = np.array(value)
                value.flags.writeable = False
            object.__setattr__(self, name, value)

    @property
    def _given(self) -> tuple[str, Array]:
        kinds = {"std": self.std, "cov": self.cov, "relative": self.relative}
        return next((name, value) for name, value in kinds.items() if value is not None)

    def _line_up(self, X: Array, name: str, columns: list[Any] | None) -> NoisyRows:
        check_feature_order(self._features, columns, name)
        (kind, value), d = self._given, X.shape[1]
        check_shape(value, kind, X, name)
        if kind == "cov":
            cov = value.reshape(-1, d, d)
            return NoisyRows.with_covariance(X, cov[:1] if (cov == cov[:1]).all() else cov)
        std = np.atleast_2d(as_spread(np.abs(value * X), name) if kind == "relative" else value)
        return NoisyRows.with_variances(X, np.broadcast_to(std, (len(std), d)) ** 2)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GaussianNoise):
            return NotImplemented
        return self._given[0] == other._given[0] and np.array_equal(self._given[1], other._given[1])

    def __hash__(self) -> int:
        name, value = self._given
        return hash((name, value.shape, float(value.sum())))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._given[1].flags.writeable = False  # pickling and copying make it writeable

    def __repr__(self) -> str:
        name, value = self._given
        return f"GaussianNoise({name}={shown(value)})"


NoiseLike: TypeAlias = Noise | NoisyRows | ArrayLike | None


def feature_names(values: Any) -> list[Any] | None:
    is_series = hasattr(values, "keys") and np.ndim(values) == 1
    return list(values.keys()) if is_series else columns_of(values)


def as_spread(values: ArrayLike, name: str) -> Array:
    if isinstance(values, bool):
        raise TypeError(f"{name} must be a size, such as 0.5, not {values}")
    spread = as_floats(values, name)
    if spread.ndim > 2 or spread.size == 0:
        raise ValueError(
            f"{name} must be a number or have shape (d,), (n, 1) or (n, d), not {spread.shape}"
        )
    if spread.min() < 0:
        raise ValueError(f"{name} must not be negative, but holds {spread.min():g}: use 0 for none")
    if spread.max() > LARGEST_STD:
        raise ValueError(f"{name} must be at most {LARGEST_STD:g}: rescale the features")
    return spread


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


_NO_NOISE = GaussianNoise(std=0.0)


def _terms_of(noise: Noise | ArrayLike | None, name: str) -> tuple[Noise, ...]:
    """The terms of a noise argument: a bare number or array means `std`, and None no noise."""
    if noise is None:
        return (_NO_NOISE,)
    if not isinstance(noise, Noise):
        as_spread(noise, name)  # so that an error names the caller's argument
        return (GaussianNoise(std=noise),)
    for term in noise.terms:
        if type(term).sample is not Noise.sample:
            raise TypeError(
                f"{name} is a {type(term).__name__}, whose own sample method would be ignored: "
                "pass CustomNoise(lambda X, rng: noise.sample(X, rng=rng)) to have it used"
            )
    return noise.terms


def as_noise(noise: NoiseLike, name: str = "noise") -> GaussianNoise:
    """Read a noise argument that must be one `GaussianNoise`, before there are rows for it."""
    if isinstance(noise, NoisyRows):
        return noise_of(noise.require_gaussian(name))
    terms = _terms_of(noise, name)
    gaussian = [term for term in terms if isinstance(term, GaussianNoise)]
    refuse_kinds((type(term).__name__ for term in terms if term not in gaussian), name)
    if len(gaussian) > 1:
        raise TypeError(f"{name} is a sum: give one GaussianNoise, with the variances added")
    return gaussian[0]


def noisy_rows(
    X: Array,
    noise: NoiseLike,
    name: str = "noise",
    *,
    columns: list[Any] | None = None,
    is_measured: Array | None = None,
) -> NoisyRows:
    """Line noise of any kind up with the checked rows `X`, which had these `columns`.

    Only the columns that `is_measured` marks get noise, and it may be stated for those alone.
    Errors say `name`. Noise that is lined up already is kept as it is.
    """
    if isinstance(noise, NoisyRows):
        return noise.around(X)

    def line_up(term: Noise) -> NoisyRows:
        if is_measured is None or is_measured.all():
            return term._line_up(X, name, columns)
        names = columns and list(compress(columns, is_measured))
        try:
            return term._line_up(X[:, is_measured], name, names).widened(X, is_measured)
        except ValueError:
            return term._line_up(X, name, columns).scale_noise(is_measured)

    return reduce(NoisyRows.plus_noise, map(line_up, _terms_of(noise, name)))


def gaussian_rows(
    X: Array, noise: NoiseLike, name: str = "noise", *, columns: list[Any] | None = None
) -> NoisyRows:
    """`noisy_rows` for code that needs independent Gaussian noise. It refuses other kinds."""
    return noisy_rows(X, noise, name, columns=columns).require_gaussian(name)


def check_feature_order(features: list[Any] | None, columns: list[Any] | None, name: str) -> None:
    """Refuse noise whose `features` are the `columns` of X in another order."""
    if is_reordered(features, columns):
        raise ValueError(
            f"{name} names the features in another order than X: index it by X.columns"
        )


def check_shape(value: Array, kind: str, X: Array, name: str) -> None:
    """Refuse a `value` of the noise's argument `kind` that does not fit the rows."""
    n, d = X.shape
    shapes = [(d, d), (n, d, d)] if kind == "cov" else [(), (d,), (1, d), (n, 1), (n, d)]
    if value.shape not in shapes:
        options = (
            f"({d}, {d}) for all rows or ({n}, {d}, {d}) by row"
            if kind == "cov"
            else f"a number, ({d},) by feature, ({n}, 1) by row or ({n}, {d}) by value"
        )
        raise ValueError(
            f"{name} has a {kind} of shape {value.shape}, which does not fit {n} rows of "
            f"{d} features: give {options}"
        )


def noise_of(rows: NoisyRows) -> GaussianNoise:
    """The Gaussian noise of `rows` as a user would state it: the reverse of `gaussian_rows`."""
    which = 0 if rows.is_common else slice(None)
    if rows.is_correlated:
        return GaussianNoise(cov=rows.covariances()[which])
    return GaussianNoise(std=np.sqrt(rows.var[which]))

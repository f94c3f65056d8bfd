"""Error bars and limits that travel as columns of X, so that pipelines slice them too."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb.data.column import MAX_VALUE
from perturb.data.error_columns import find_roles, numeric_flags, read_measurements, suggest_errors
from perturb.data.options import Errors, Limits
from perturb.models.classifier import constructor_noise
from perturb.noise import NoiseLike, NoisyRows, gaussian_rows
from perturb.recorded.limits import with_limits


@dataclass(frozen=True, eq=False)
class ErrorColumns:
    """Which columns of X are features, and where the noise of each is stated.

    Estimators store these fields, so they hold nothing private.
    """

    features: list[int]
    bars: dict[int, list[int]]  # by a feature's column: its error column, or its upper and lower
    meanings: dict[str, Any]  # the other roles of `find_roles`; empty unless columns go by name
    flags: dict[int, int]  # by a feature's column: the one that flags its limits
    noise: NoiseLike
    names: list[str] | None  # of all the columns
    without_bars: list[int] = field(default_factory=list)  # features with none in training

    @classmethod
    def of(cls, estimator: Any, X: Array) -> "ErrorColumns":
        """Read the `errors` and `noise` of an estimator that has just validated its X."""
        errors, width = estimator.errors, estimator.n_features_in_
        names = list(getattr(estimator, "feature_names_in_", [])) or None
        if errors is not None and estimator.noise is not None:
            raise ValueError(
                "give errors= for error bars in columns of X, or noise= for noise that all rows "
                "share, but not both"
            )
        advice = "put the error bars in columns of X, and name them with errors= and correlations="
        noise = constructor_noise(estimator.noise, estimator, advice)
        if names is not None and not _is_stacked(errors) and not _is_stacked(estimator.limits):
            return cls._by_name(estimator, pd.DataFrame(X, columns=names), noise)
        if estimator.correlations is not None:
            raise ValueError(
                "correlations= needs a data frame whose error columns go by name: pass one, with "
                "errors= such as '{}_err'"
            )
        flags = _stacked_flags(estimator.limits, errors, width)
        bars = _stacked_bars(errors, width - len(flags))
        if names and bars:
            _check_named_bars(pd.DataFrame(X, columns=names), bars)
        taken = {*flags.values(), *(column for pair in bars.values() for column in pair)}
        features = [column for column in range(width) if column not in taken]
        return cls(features, bars, {}, flags, noise, names)

    @classmethod
    def _by_name(cls, estimator: Any, frame: pd.DataFrame, noise: NoiseLike) -> "ErrorColumns":
        """Give a data frame's columns the roles that `read_table` would."""
        errors, correlations = estimator.errors, estimator.correlations
        if errors is None and correlations is not None:
            raise ValueError("correlations= needs the error bars too: give errors=, as in '{}_err'")
        roles, messages = find_roles(
            frame, errors=errors, limits=estimator.limits, correlations=correlations
        )
        features, at = roles.pop("features"), {name: i for i, name in enumerate(frame)}
        if (
            errors is None
            and estimator.noise is None
            and (likely := suggest_errors(frame[features]))
        ):
            messages.append(
                f"X has columns named like error bars, and they are used as features: to use them "
                f"as error bars, give errors={likely[0]!r}"
            )
        for text in messages:
            warnings.warn(text, stacklevel=5)
        bars = {at[x]: [at[bar] for bar in pair] for (x,), pair in roles.pop("errors", {}).items()}
        flags = {at[x]: at[flag] for (x,), (flag,) in roles.pop("limits").items()}
        return cls([at[name] for name in features], bars, roles, flags, noise, list(at))

    def read(self, X: Array) -> NoisyRows:
        """The rows with their noise. A value is missing if it or its error bar is NaN."""
        bounds, sides, std, cov = self._measure(X)
        values = np.where(sides, np.nan, bounds)
        if self.bars:
            var = np.where(np.isnan(std), np.inf, std**2)
            values = np.where(np.isinf(var), np.nan, values)
            rows = (
                NoisyRows.with_variances(values, var)
                if cov is None
                else NoisyRows(values, var, cov)
            )
        else:
            rows = gaussian_rows(np.nan_to_num(values), self.noise, columns=self.names).around(
                values
            )
        return with_limits(rows, bounds, sides)

    def _measure(self, X: Array) -> tuple[Array, Array, Array, Array | None]:
        """The values or bounds, the sides of limits, the error bars and any covariances."""
        X = X.copy()
        for feature, columns in self.bars.items():
            bars = X[:, columns]
            if feature in self.without_bars:
                bars[np.isnan(bars)] = 0
            is_unknown = np.asarray((bars > MAX_VALUE).any(axis=1))
            X[:, columns] = np.where(is_unknown[:, None], np.nan, bars)
            X[is_unknown & np.isinf(X[:, feature]), feature] = np.nan
        if (infinite := np.abs(X) > MAX_VALUE).any():
            row, column = np.argwhere(infinite)[0]
            raise ValueError(
                f"X is infinite in row {row}, column {self._name(column)}, or past {MAX_VALUE:g}: "
                "use NaN for a missing value"
            )
        # The names of stacked columns say nothing about what they hold.
        names = self.names if self.names and self.meanings else list(map(str, range(X.shape[1])))
        roles = self.meanings | {
            "features": [names[feature] for feature in self.features],
            "errors": {(names[x],): [names[bar] for bar in pair] for x, pair in self.bars.items()},
            "limits": {(names[x],): [names[flag]] for x, flag in self.flags.items()},
        }
        found = read_measurements(pd.DataFrame(X, columns=names, copy=False), roles)
        if found.faults:
            raise ValueError(
                f"in X, {found.faults[0]}. Use NaN for what is unknown, and put no scaler before "
                "this step, since it would change the error bars too"
            )
        return found[:4]

    def fitted_to(self, X: Array) -> tuple["ErrorColumns", NoisyRows]:
        """These roles as the training rows settle them, and those rows. Empty columns warn."""
        unmeasured = [feature for feature, at in self.bars.items() if np.isnan(X[:, at]).all()]
        columns = replace(self, without_bars=unmeasured)
        rows = columns.read(X)
        empty = np.compress(np.isnan(rows.X).all(axis=0), self.features).tolist()
        for features, text in (
            (
                empty,
                "no row of X has both a value and an error bar in column {}, so it is taken to "
                "be 0: fill it or drop it",
            ),
            (
                sorted({*unmeasured} - {*empty}),
                "X has no error bar at all for column {}, so its values are taken as exact",
            ),
        ):
            if features:
                warnings.warn(text.format(", ".join(map(self._name, features))), stacklevel=4)
        return columns, rows

    def _name(self, column: int) -> str:
        return repr(self.names[column]) if self.names else str(column)


def with_numeric_flags(X: Any, limits: Limits) -> Any:
    """A data frame with its flags as 1, -1 and 0, since scikit-learn takes only numbers."""
    if limits is None or _is_stacked(limits) or not hasattr(X, "assign"):
        return X
    return numeric_flags(X, limits)


def _is_stacked(option: object) -> bool:
    return isinstance(option, str) and option == "stacked"


def _stacked_flags(limits: Limits, errors: Errors, width: int) -> dict[int, int]:
    if limits is None:
        return {}
    if not _is_stacked(limits):
        raise ValueError(
            f"limits={limits!r} needs a data frame whose columns go by name: pass one, or give "
            "limits='stacked' with a flag for each feature at the end of X"
        )
    blocks = 2 + _is_stacked(errors)
    if width % blocks or not (errors is None or _is_stacked(errors)):
        raise ValueError(
            "limits='stacked' needs np.hstack([values, flags]), or with errors='stacked' "
            f"np.hstack([values, standard_deviations, flags]); X has {width} columns"
        )
    return {column: column + width - width // blocks for column in range(width // blocks)}


def _stacked_bars(errors: Errors, width: int) -> dict[int, list[int]]:
    if errors is None:
        return {}
    if not _is_stacked(errors):
        raise ValueError(
            f"errors={errors!r} needs a data frame whose columns have names: pass one, or give "
            "errors='stacked' with np.hstack([values, standard_deviations])"
        )
    if width % 2:
        raise ValueError(
            f"errors='stacked' needs an even number of columns, and X has {width}: pass "
            "np.hstack([values, standard_deviations])"
        )
    return {column: [column + width // 2] for column in range(width // 2)}


def _check_named_bars(frame: pd.DataFrame, bars: dict[int, list[int]]) -> None:
    """Hold the pairing by position to what a frame's names say."""
    names = list(frame.columns)
    pattern, matches = suggest_errors(frame) or ("", {})
    for (feature,), pair in matches.items():
        if bars.get(names.index(feature)) != [names.index(name) for name in pair]:
            raise ValueError(
                "errors='stacked' pairs columns by position, but their names pair them otherwise: "
                f"give errors={pattern!r}"
            )

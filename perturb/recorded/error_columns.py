"""Error bars and limits that travel as columns of X, so that pipelines slice them too."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._messages import named
from perturb.data.cells import FLAG_ADVICE, FLAGS
from perturb.data.column import Reason
from perturb.data.companions import (
    Companions,
    advise,
    find_companions,
    is_covariance,
    likely_errors,
)
from perturb.data.error_bars import ErrorScale, wrongly_negative
from perturb.data.matching import Matcher
from perturb.data.measurements import ROUNDING, correlation_matrices
from perturb.data.options import Errors, Limits, Options
from perturb.data.table import Log, Table
from perturb.models.classifier import constructor_noise
from perturb.noise import NoiseLike, NoisyRows, gaussian_rows
from perturb.noise.base import MAX_STD
from perturb.recorded.limits import with_limits

_STORED_SCALE = ("factor", "is_relative", "power", "multiple")


@dataclass(frozen=True, eq=False)
class ErrorColumns:
    """Which columns of X are features, and where the noise of each is stated.

    Estimators store these fields, so they hold nothing private.
    """

    features: list[int]
    bars: dict[int, list[int]]  # by a feature's column: its error column, or its upper and lower
    meanings: dict[int, dict[str, Any]]  # by an error column: the `ErrorScale` of its name
    flags: dict[int, int]  # by a feature's column: the one that flags its limits
    noise: NoiseLike
    names: list[str] | None  # of all the columns
    # By a feature's column: one that divides its bars, and its power: 1 for sigmas, 1/2 for n.
    divisors: dict[int, tuple[int, float]] = field(default_factory=dict)
    correlations: dict[tuple[int, ...], int] = field(default_factory=dict)  # by two features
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
            return cls._by_name(estimator, _as_table(X, names), noise, names)
        if estimator.correlations is not None:
            raise ValueError(
                "correlations= needs a data frame whose error columns go by name: pass one, with "
                "errors= such as '{}_err'"
            )
        flags = _stacked_flags(estimator.limits, errors, width)
        bars = _stacked_bars(errors, width - len(flags))
        if names and bars:
            _check_named_bars(_as_table(X, names), bars)
        taken = {*flags.values(), *(column for pair in bars.values() for column in pair)}
        features = [column for column in range(width) if column not in taken]
        return cls(features, bars, {}, flags, noise, names)

    @classmethod
    def _by_name(
        cls, estimator: Any, table: Table, noise: NoiseLike, names: list[str]
    ) -> "ErrorColumns":
        """Give a data frame's columns the roles that `read_table` would."""
        options = Options(
            errors=estimator.errors, limits=estimator.limits, correlations=estimator.correlations
        )
        found, columns = find_companions(table, options), table.columns
        if options.errors is None and options.correlations is not None:
            raise ValueError("correlations= needs the error bars too: give errors=, as in '{}_err'")
        if options.errors is None:  # then only the user's word makes a column an error bar
            links = [name for name, kind in found.kinds.items() if kind is Reason.CORRELATIONS]
            found, table.log = Companions(flags=found.flags), Log()
            found.unused = dict.fromkeys(links, (Reason.CORRELATIONS, (), ""))
        describing = found.kinds
        features = [name for name in columns if name not in describing]
        advise(table, found, options.errors, features, ())
        is_silent = options.errors is None and estimator.noise is None
        if is_silent and (likely := likely_errors(table, features)):
            table.log.warnings.append(
                f"X has columns named like error bars, and they are used as features: to use them "
                f"as error bars, give errors={likely[0]!r}"
            )
        at = {name: column.position for name, column in columns.items()}
        meanings, divisors = {}, {}
        for feature, bars in found.bars.items():
            for bar in bars:
                column = (
                    replace(columns[bar], unit="%") if bar in found.in_percent else columns[bar]
                )
                scale = ErrorScale.of(columns[feature], column)
                if scale.is_interval:
                    raise ValueError(
                        f"{bar!r} is a confidence interval of no stated level: put the level in "
                        "its name, as in x_ci95"
                    )
                table.log.warnings += filter(None, [scale.warning])
                meanings[at[bar]] = {key: getattr(scale, key) for key in _STORED_SCALE}
            if feature in found.counts:
                divisors[at[feature]] = at[found.counts[feature]], 0.5
            elif found.multiple and scale.multiple is None:
                divisors[at[feature]] = at[found.multiple], 1.0
        for text in table.log.warnings:
            warnings.warn(text, stacklevel=5)
        return cls(
            [at[name] for name in features],
            {at[feature]: [at[bar] for bar in bars] for feature, bars in found.bars.items()},
            meanings,
            {at[feature]: at[flag] for feature, flag in found.flags.items()},
            noise,
            names,
            divisors,
            {tuple(at[n] for n in pair): at[name] for pair, (name,) in found.correlations.items()},
        )

    def read(self, X: Array) -> NoisyRows:
        """The rows with their noise. A value is missing if it or its error bar is NaN."""
        values = bounds = X[:, self.features]
        sides = np.column_stack([self._sides(X, column) for column in self.features])
        values = np.where(sides, np.nan, values)
        if self.bars:
            std = np.column_stack([self._std(X, column) for column in self.features])
            var = np.where(std <= MAX_STD, std, np.inf) ** 2
            values = np.where(np.isinf(var), np.nan, values)
            rows = NoisyRows.with_variances(values, var)
            if self.correlations:
                rows = NoisyRows(values, var, self._covariances(X, np.where(var < np.inf, std, 0)))
        else:
            finite = np.where(np.isfinite(values), values, 0.0)
            rows = gaussian_rows(finite, self.noise, columns=self.names).around(values)
        if (infinite := np.isinf(np.where(sides, bounds, values))).any():
            row, feature = np.argwhere(infinite)[0]
            raise ValueError(
                f"X is infinite in row {row}, column {self._name(self.features[feature])}: "
                "use NaN for a missing value"
            )
        return with_limits(rows, bounds, sides)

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

    def _covariances(self, X: Array, std: Array) -> Array:
        """Each row's covariance, (n, d, d), for bars that are 0 where a value is missing."""
        names, found = self.names or [], {}
        for pair, column in self.correlations.items():
            product = std[:, list(map(self.features.index, pair))].prod(axis=1)
            unit = product if is_covariance(names[column]) else 1.0
            rho = np.divide(X[:, column], unit, out=np.zeros(len(X)), where=product > 0)
            found[tuple(names[feature] for feature in pair)] = rho
        matrices = correlation_matrices(found, [names[feature] for feature in self.features])
        is_valid = (np.abs(matrices) < 2).all(axis=(1, 2))
        if is_valid.all():
            is_valid = np.linalg.eigvalsh(matrices)[:, 0] >= -ROUNDING
        if not is_valid.all():
            raise ValueError(
                f"no covariance can have the correlations in row {is_valid.argmin()} of X, in "
                f"{', '.join(map(self._name, self.correlations.values()))}: mend them, or use NaN"
            )
        return matrices * std[:, :, None] * std[:, None, :]

    def _std(self, X: Array, feature: int) -> Array:
        if feature not in self.bars:
            return np.zeros(len(X))
        is_limit = self._sides(X, feature) != 0
        bars = [np.where(is_limit, 0.0, X[:, column]) for column in self.bars[feature]]
        if feature in self.without_bars:
            bars = [np.where(np.isnan(bar), 0.0, bar) for bar in bars]
        for column, negative in zip(self.bars[feature], wrongly_negative(bars), strict=True):
            if negative.any():
                raise ValueError(
                    f"X has a negative error bar in row {negative.argmax()}, column "
                    f"{self._name(column)}: use NaN if it is unknown, and put no scaler before "
                    "this step, since it would change the error bars too"
                )
        scales = [ErrorScale(**self.meanings.get(column, {})) for column in self.bars[feature]]
        sizes = [
            scale.apply(bar, X[:, feature]) / (scale.multiple or 1)
            for scale, bar in zip(scales, bars, strict=True)
        ]
        if feature not in self.divisors:
            return np.mean(sizes, axis=0)
        column, power = self.divisors[feature]
        return np.mean(sizes, axis=0) / np.where(X[:, column] > 0, X[:, column], np.nan) ** power

    def _sides(self, X: Array, feature: int) -> Array:
        if feature not in self.flags:
            return np.zeros(len(X), dtype=np.int8)
        flags = np.nan_to_num(X[:, self.flags[feature]])
        if not (known := np.isin(flags, (-1, 0, 1))).all():
            raise ValueError(
                f"X has {flags[known.argmin()]:g} in row {known.argmin()}, column "
                f"{self._name(self.flags[feature])}, which is no flag of a limit: {FLAG_ADVICE}"
            )
        return (flags * ~np.isnan(X[:, feature])).astype(np.int8)

    def _name(self, column: int) -> str:
        return repr(self.names[column]) if self.names else str(column)


def with_numeric_flags(X: Any, limits: Limits) -> Any:
    """A data frame with its flags as 1, -1 and 0, since scikit-learn takes only numbers."""
    if limits is None or _is_stacked(limits) or not hasattr(X, "assign"):
        return X
    sides = {}
    for (name,) in Matcher(list(map(str, X.columns))).resolve(limits, "limits").values():
        marks = X[name].astype("string").fillna("").str.strip().str.lower()
        if unknown := sorted(set(marks) - set(FLAGS)):
            raise ValueError(f"column {name!r} holds {named(unknown, 3)}: {FLAG_ADVICE}")
        sides[name] = marks.map(FLAGS)
    return X.assign(**sides)


def _is_stacked(option: object) -> bool:
    return isinstance(option, str) and option == "stacked"


def _as_table(X: Array, names: list[str]) -> Table:
    return Table(pd.DataFrame(X, columns=names), Log())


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


def _check_named_bars(table: Table, bars: dict[int, list[int]]) -> None:
    """Hold the pairing by position to what a frame's names say."""
    names = list(table.columns)
    pattern, matches = likely_errors(table, names) or ("", {})
    for (feature,), pair in matches.items():
        if bars.get(names.index(feature)) != [names.index(name) for name in pair]:
            raise ValueError(
                "errors='stacked' pairs columns by position, but their names pair them otherwise: "
                f"give errors={pattern!r}"
            )

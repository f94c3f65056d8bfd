"""Error bars and limits that travel as columns of X, so that pipelines slice them too."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from perturb._checks import Array
from perturb._messages import named
from perturb.data.cells import FLAG_ADVICE, FLAGS
from perturb.data.error_bars import combine_bars
from perturb.data.pairing import Errors, Limits, pair_errors, pair_limits, suggest_pattern, unpaired
from perturb.data.units import BarMeaning, bar_meaning
from perturb.models.classifier import constructor_noise
from perturb.noise import NoiseLike, NoisyRows, gaussian_rows
from perturb.noise.base import MAX_STD
from perturb.recorded.limits import with_limits


@dataclass(frozen=True, eq=False)
class ErrorColumns:
    """Which columns of X are features, and where the noise of each is stated.

    Estimators store these fields, so they hold nothing private.
    """

    features: list[int]
    bars: dict[int, list[int]]  # by a feature's column: its error column, or its upper and lower
    meanings: dict[int, dict[str, Any]]  # by an error column: the `BarMeaning` of its name
    flags: dict[int, int]  # by a feature's column: the one that flags its limits
    noise: NoiseLike
    names: list[str] | None  # of all the columns

    @classmethod
    def of(cls, estimator: Any) -> "ErrorColumns":
        """Read the `errors` and `noise` of an estimator that has just validated its X."""
        errors, width = estimator.errors, estimator.n_features_in_
        names = list(getattr(estimator, "feature_names_in_", [])) or None
        if errors is not None and estimator.noise is not None:
            raise ValueError(
                "give errors= for error bars in columns of X, or noise= for noise that all rows "
                "share, but not both"
            )
        advice = "put the error bars in columns of X, and name them with errors="
        noise = constructor_noise(estimator.noise, estimator, advice)
        flags = _find_flags(estimator.limits, errors, width, names)
        bars = _find_bars(errors, width - len(flags) * _is_stacked(estimator.limits), names)
        if names and estimator.noise is None and (errors is None or _is_stacked(errors)):
            _check_named_bars(bars, names)
        meanings = {} if names is None or _is_stacked(errors) else _meanings(bars, names)
        taken = {*flags.values(), *(column for pair in bars.values() for column in pair)}
        features = [column for column in range(width) if column not in taken]
        return cls(features, bars, meanings, flags, noise, names)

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

    def read_training(self, X: Array) -> NoisyRows:
        """`read`, with a warning of features from which nothing can be learnt."""
        rows = self.read(X)
        if empty := np.compress(np.isnan(rows.X).all(axis=0), self.features).tolist():
            warnings.warn(
                f"no row of X has both a value and an error bar in column "
                f"{', '.join(map(self._name, empty))}, so it is taken to be 0: fill it or drop it",
                stacklevel=4,
            )
        return rows

    def _std(self, X: Array, feature: int) -> Array:
        if feature not in self.bars:
            return np.zeros(len(X))
        is_limit = self._sides(X, feature) != 0
        bars = [np.where(is_limit, 0.0, X[:, column]) for column in self.bars[feature]]
        std, negatives = combine_bars(bars)
        for column, negative in zip(self.bars[feature], negatives, strict=True):
            if negative.any():
                raise ValueError(
                    f"X has a negative error bar in row {negative.argmax()}, column "
                    f"{self._name(column)}: use NaN if it is unknown, and put no scaler before "
                    "this step, since it would change the error bars too"
                )
        if not self.meanings:
            return std
        meanings = [BarMeaning(**self.meanings[column]) for column in self.bars[feature]]
        sizes = [
            meaning.sizes(np.abs(bar), X[:, feature]) / (meaning.multiple or 1)
            for meaning, bar in zip(meanings, bars, strict=True)
        ]
        return np.mean(sizes, axis=0)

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
    for name in pair_limits(limits, [str(name) for name in X.columns]).values():
        marks = X[name].astype("string").fillna("").str.strip().str.lower()
        if unknown := sorted(set(marks) - set(FLAGS)):
            raise ValueError(f"column {name!r} holds {named(unknown, 3)}: {FLAG_ADVICE}")
        sides[name] = marks.map(FLAGS)
    return X.assign(**sides)


def _is_stacked(option: object) -> bool:
    return isinstance(option, str) and option == "stacked"


def _find_flags(
    limits: Limits, errors: Errors, width: int, names: list[str] | None
) -> dict[int, int]:
    if limits is None:
        return {}
    if _is_stacked(limits):
        blocks = 2 + _is_stacked(errors)
        if width % blocks or not (errors is None or _is_stacked(errors)):
            raise ValueError(
                "limits='stacked' needs np.hstack([values, flags]), or with errors='stacked' "
                f"np.hstack([values, standard_deviations, flags]); X has {width} columns"
            )
        return {column: column + width - width // blocks for column in range(width // blocks)}
    if names is None or _is_stacked(errors):
        raise ValueError(
            f"limits={limits!r} needs a data frame whose columns go by name: pass one, or give "
            "limits='stacked' with a flag for each feature at the end of X"
        )
    pairs = pair_limits(limits, names)
    return {names.index(feature): names.index(flag) for feature, flag in pairs.items()}


def _meanings(bars: dict[int, list[int]], names: list[str]) -> dict[int, dict[str, Any]]:
    meanings = {
        column: bar_meaning(names[feature], names[column])
        for feature, pair in bars.items()
        for column in pair
    }
    for column, meaning in meanings.items():
        if meaning.is_interval:
            raise ValueError(
                f"{names[column]!r} is a confidence interval of no stated level: put the level in "
                "its name, as in x_ci95"
            )
        if meaning.doubt:
            warnings.warn(meaning.doubt, stacklevel=5)
    stored = ("factor", "is_relative", "power", "multiple")
    return {at: {key: getattr(meaning, key) for key in stored} for at, meaning in meanings.items()}


def _check_named_bars(bars: dict[int, list[int]], names: list[str]) -> None:
    """Hold the pairing by position, or the lack of any, to what a frame's names say."""
    suggestion = suggest_pattern(names)
    if suggestion is None:
        return
    pattern, _ = suggestion
    if not bars:
        warnings.warn(
            f"X has columns named like error bars, and they are used as features: to use them as "
            f"error bars, give errors={pattern!r}",
            stacklevel=5,
        )
    elif any(
        bars.get(names.index(feature)) != [names.index(name) for name in pair]
        for feature, pair in pair_errors(pattern, names).items()
    ):
        raise ValueError(
            "errors='stacked' pairs columns by position, but their names pair them otherwise: "
            f"give errors={pattern!r}"
        )


def _find_bars(errors: Errors, width: int, names: list[str] | None) -> dict[int, list[int]]:
    if errors is None:
        return {}
    if _is_stacked(errors):
        if width % 2:
            raise ValueError(
                f"errors='stacked' needs an even number of columns, and X has {width}: pass "
                "np.hstack([values, standard_deviations])"
            )
        return {column: [column + width // 2] for column in range(width // 2)}
    if names is None:
        raise ValueError(
            f"errors={errors!r} needs a data frame whose columns have names: pass one, or give "
            "errors='stacked' with np.hstack([values, standard_deviations])"
        )
    pairs = pair_errors(errors, names)
    paired = {*pairs, *(name for pair in pairs.values() for name in pair)}
    if strays := unpaired(errors, [name for name in names if name not in paired]):
        warnings.warn(
            f"these columns fit the pattern of errors but pair with no feature, so they are used "
            f"as features: {named(strays)}. Pair them by name with errors=, or drop them",
            stacklevel=5,
        )
    place = {name: column for column, name in enumerate(names)}
    return {place[feature]: [place[name] for name in pair] for feature, pair in pairs.items()}

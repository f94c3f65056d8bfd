"""What `Denoiser` and `PosteriorSVC` share: reading rows and their noise from the columns of X.

Error bars and limits travel as columns, so that pipelines and searches slice them with their rows.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from perturb._checks import Array
from perturb._messages import named
from perturb._stored import Stored
from perturb.data.column import MAX_VALUE
from perturb.data.groups import duplicate_rows
from perturb.data.measurements import find_roles, numeric_flags, read_measurements, suggest_errors
from perturb.data.table import Correlations, Errors, Limits
from perturb.models.classifier import constructor_noise
from perturb.models.gram import AS_FLOATS, masked_as_nan
from perturb.models.splitting import as_groups
from perturb.noise import NoiseLike, NoisyRows, gaussian_rows
from perturb.recorded.limits import with_limits
from perturb.recorded.mixture import Sample


class DeconvolvingEstimator(Stored, BaseEstimator):
    """`fit` gives the columns of X their roles, as `find_roles` does. New rows keep them."""

    errors: Errors
    limits: Limits
    correlations: Correlations = None  # for pickles from before it was a parameter
    noise: NoiseLike

    def _training_sample(self, X: Array, weights: Array, groups: ArrayLike | None) -> Sample:
        """The rows of a validated X whose `weights` are positive, with their noise."""
        if self.errors is not None and self.noise is not None:
            raise ValueError("give errors= for columns of X, or noise= for all rows, but not both")
        if self.errors is None and self.correlations is not None:
            raise ValueError("correlations= needs the error bars too: give errors=, as in '{}_err'")
        advice = "put the error bars in columns of X, and name them with errors= and correlations="
        self._noise = constructor_noise(self.noise, self, advice)
        is_stacked = "stacked" in (self.errors, self.limits)
        by_name = hasattr(self, "feature_names_in_") and not is_stacked
        self._columns = list(self.feature_names_in_ if by_name else map(str, range(X.shape[1])))
        frame = pd.DataFrame(X, columns=self._columns)
        self._roles, messages = self._roles_by_name(frame) if by_name else self._roles_by_place(X)
        bars = self._roles.get("errors", {})
        self._exact = [x for (x,), pair in bars.items() if frame[pair].isna().all(axis=None)]

        rows = self._read_rows(X)
        empty = np.compress(np.isnan(rows.X).all(axis=0), self._roles["features"]).tolist()
        if empty:
            messages.append(
                f"no row of X has both a value and an error bar in column {named(empty)}, so it "
                "is taken to be 0: fill it or drop it"
            )
        if exact := [name for name in self._exact if name not in empty]:
            messages.append(
                f"X has no error bar at all for column {named(exact)}, so it is taken as exact"
            )
        for text in messages:
            warnings.warn(text, stacklevel=3)

        kept, counts = weights > 0, weights[weights > 0]
        if counts.min() != 1 or (counts % 1).any():  # they are no counts, so only ratios matter
            counts = counts / counts.mean()
        codes = duplicate_rows(rows.X) if groups is None else as_groups(groups, len(rows))
        return Sample.of(rows[kept], counts, None if codes is None else codes[kept])

    def _roles_by_name(self, frame: pd.DataFrame) -> tuple[dict[str, Any], list[str]]:
        roles, messages = find_roles(
            frame, errors=self.errors, limits=self.limits, correlations=self.correlations
        )
        is_silent = self.errors is None and self.noise is None
        if is_silent and (likely := suggest_errors(frame[roles["features"]])):
            messages.append(
                f"X has columns named like error bars, and they are used as features: to use them "
                f"as error bars, give errors={likely[0]!r}"
            )
        return roles, messages

    def _roles_by_place(self, X: Array) -> tuple[dict[str, Any], list[str]]:
        blocks = ["features"]
        for kind in ("errors", "limits", "correlations"):
            if (option := getattr(self, kind)) == "stacked" and kind != "correlations":
                blocks.append(kind)
            elif option is not None:
                raise ValueError(
                    f"{kind}={option!r} needs a data frame whose columns all go by name: pass one, "
                    "or give errors='stacked' with np.hstack([values, standard_deviations])"
                )
        if X.shape[1] % len(blocks):
            raise ValueError(
                f"'stacked' needs np.hstack([{', '.join(blocks)}]), with as many of each, and X "
                f"has {X.shape[1]} columns"
            )
        features, *others = np.reshape(self._columns, (len(blocks), -1)).tolist()
        roles: dict[str, Any] = {"features": features}
        for kind, columns in zip(blocks[1:], others, strict=True):
            roles[kind] = {(x,): [column] for x, column in zip(features, columns, strict=True)}
        if "errors" in roles and (names := list(getattr(self, "feature_names_in_", []))):
            pattern, pairs = suggest_errors(pd.DataFrame(X, columns=names)) or ("", {})
            placed = dict(zip(names[: len(features)], names[len(features) :], strict=False))
            if any([placed.get(x)] != pair for (x,), pair in pairs.items()):
                raise ValueError(
                    "errors='stacked' pairs columns by position, but their names pair them "
                    f"otherwise: give errors={pattern!r}"
                )
        return roles, []

    def _rows(self, X: ArrayLike) -> NoisyRows:
        """New rows, with their noise."""
        check_is_fitted(self)
        return self._read_rows(validate_data(self, self._as_numbers(X), reset=False, **AS_FLOATS))

    def _read_rows(self, X: Array) -> NoisyRows:
        """A value is missing if it is NaN, or if its error bar is NaN or infinite."""
        X, place = X.copy(), {name: at for at, name in enumerate(self._columns)}
        for (name,), pair in self._roles.get("errors", {}).items():
            at = [place[bar] for bar in pair]
            if name in self._exact:
                X[:, at] = np.where(np.isnan(X[:, at]), 0.0, X[:, at])
            X[np.nonzero(X[:, at] > MAX_VALUE)[0][:, None], [place[name], *at]] = np.nan
        if (is_huge := np.abs(X) > MAX_VALUE).any():
            row, column = np.argwhere(is_huge)[0]
            raise ValueError(
                f"X is infinite in row {row}, column {self._columns[column]}, or past "
                f"{MAX_VALUE:g}: use NaN for a missing value"
            )
        frame = pd.DataFrame(X, columns=self._columns)
        bounds, sides, std, cov, faults = read_measurements(frame, self._roles)
        if faults:
            raise ValueError(
                f"in X, {faults[0]}. Use NaN for what is unknown, and put no scaler before this "
                "step, since it would change the error bars too"
            )
        values, var = np.where((sides != 0) | np.isnan(std), np.nan, bounds), std**2
        if self._roles.get("errors"):
            var = np.where(np.isnan(var), np.inf, var)
            rows = (
                NoisyRows.with_variances(values, var)
                if cov is None
                else NoisyRows(values, var, cov)
            )
        else:
            names = list(getattr(self, "feature_names_in_", [])) or None
            rows = gaussian_rows(np.nan_to_num(values), self._noise, columns=names).around(values)
        return with_limits(rows, bounds, sides)

    def _as_numbers(self, X: Any) -> Any:
        """X with NaN for masked values and ±1 for flags, since scikit-learn takes only numbers."""
        has_flags = self.limits not in (None, "stacked") and isinstance(X, pd.DataFrame)
        return numeric_flags(X, self.limits) if has_flags else masked_as_nan(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

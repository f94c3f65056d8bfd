"""A table and its noise, as a study takes them."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import joblib
import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._parallel import stream
from perturb.data.dataset import ADDED_ON_TOP, Dataset, class_counts
from perturb.data.names import counted, listed
from perturb.kernels.base import Kernel
from perturb.models.adapters import describe
from perturb.models.frames import FrameLayout
from perturb.noise import NoiseLike, NoisyRows, noisy_rows

Side = Literal["train", "test", "both"]

_ALREADY_HELD = "The values already hold this noise, and none was added to them."
_DWARFING = 2  # past this many spreads, noise leaves a feature a fifth of its variance or less
_FEW_ROWS = 0.1
_FEWEST_OF_A_CLASS = 25  # a subsample keeps a rare class large enough to split into folds
_FEWEST_GROUPS = 5


@dataclass(frozen=True)
class NoisyTable:
    """Rows, labels and noise, with the sentences that a report needs about them."""

    data: Dataset
    rows: NoisyRows
    y: Array
    row_numbers: Array
    noise_on: Side
    noise_text: str
    is_recorded: bool = False  # whether the rows hold the noise already; if not, it is added
    groups: Array | None = None  # (n,): the name of each row's group
    layout: FrameLayout | None = None  # if the rows came as a data frame

    @classmethod
    def of(cls, data: Dataset, noise: NoiseLike, noise_on: Side, noise_text: str) -> Self:
        """All the rows of `data`."""
        rows = noisy_rows(data.X, noise)
        return cls(data, rows, data.y, data.row_numbers, noise_on, noise_text, groups=data.groups)

    def as_recorded(self) -> Self:
        """The same table, with its noise taken to be in the values already."""
        text = self.noise_text.replace(ADDED_ON_TOP, _ALREADY_HELD)
        return replace(self, noise_text=text, is_recorded=True)

    def check_folds(self, folds: int) -> None:
        """Refuse a table whose groups or classes are too few or small for this many folds."""
        if self.groups is not None and (found := len(np.unique(self.groups))) < folds:
            raise ValueError(
                f"--groups {self.data.group_name} has {counted(found, 'group')}, too few for "
                f"{folds} folds: lower --folds, or group by another column"
            )
        if self.data.regression:
            if len(self.y) < 2 * folds:
                raise ValueError(f"{len(self.y)} rows are too few for {folds} folds: lower --folds")
            return
        classes, sizes = np.unique(self.y, return_counts=True)
        # The edits choose their settings on three inner folds of each fold's training rows.
        needed = max(folds, math.ceil(3 * folds / (folds - 1)))
        if sizes.min() < needed:
            raise ValueError(
                f"class {classes[sizes.argmin()].item()!r} of {self.data.label_name} has "
                f"{sizes.min()} of the {needed} rows it needs, too few for {folds} folds: add "
                "rows, merge or remove that class, or change --folds"
            )

    def at_most(self, count: int, seed: int, **least: int) -> Self:
        """The table of the rows that `sample` picks."""
        kept = self.sample(count, seed, **least)
        if len(kept) == len(self.y):
            return self
        return replace(
            self,
            rows=self.rows[kept],
            y=self.y[kept],
            row_numbers=self.row_numbers[kept],
            groups=None if self.groups is None else self.groups[kept],
        )

    def sample(
        self,
        count: int,
        seed: int,
        *,
        fewest: int = _FEWEST_OF_A_CLASS,
        fewest_groups: int = _FEWEST_GROUPS,
    ) -> Array:
        """The places of about `count` random rows, or of all if that is fewer.

        Groups stay whole, and classes in proportion. Each class keeps its `fewest` rows and groups.
        """
        if len(self.y) <= count:
            return np.arange(len(self.y))
        rng, strata = stream(seed, count), self._strata()
        picks = []
        for stratum in np.unique(strata):
            rows = np.flatnonzero(strata == stratum)
            share = max(round(count * len(rows) / len(self.y)), fewest)
            if self.groups is None:
                picks.append(rng.permutation(rows)[:share])
                continue
            _, codes, sizes = np.unique(self.groups[rows], return_inverse=True, return_counts=True)
            order = rng.permutation(len(sizes))
            enough = max(int(np.searchsorted(sizes[order].cumsum(), share)) + 1, fewest_groups)
            picks.append(rows[np.isin(codes, order[:enough])])
        return np.sort(np.concatenate(picks))

    def _strata(self) -> Array:
        """A number for each row's class. A group goes by its rarest class."""
        if self.data.regression:
            return np.zeros(len(self.y))
        _, classes, sizes = np.unique(self.y, return_inverse=True, return_counts=True)
        if self.groups is None:
            return classes
        ranks = sizes.argsort(kind="stable").argsort()[classes]
        return pd.Series(ranks).groupby(self.groups).transform("min").to_numpy()

    def ungrouped(self) -> Self:
        """The same rows with no groups, for work that has no folds."""
        return replace(self, groups=None)

    @property
    def noises(self) -> dict[str, Any]:
        """The library's arguments for it: recorded_noise, or train_noise and test_noise."""
        if self.is_recorded:
            return {"recorded_noise": self.rows}
        return {
            "train_noise": None if self.noise_on == "test" else self.rows,
            "test_noise": None if self.noise_on == "train" else self.rows,
        }

    def as_seen_by(self, model: Any) -> tuple[Kernel, NoisyRows]:
        """The kernel and the scaled rows of `model` fitted on the clean rows."""
        inputs = describe(model, self.layout).inputs(NoisyRows.clean(self.rows.X))
        return inputs.kernel, self.rows.mapped(inputs.affine)

    def ids(self) -> dict[str, Array]:
        """The user's own id of each row under the key "id", if the table has ids."""
        if self.data.ids is None:
            return {}
        return {"id": self.data.ids[np.searchsorted(self.data.row_numbers, self.row_numbers)]}

    def digest(self) -> str:
        """A hash of all in the table that a study's numbers depend on."""
        rows = self.rows
        names, terms = (
            (self.data.feature_names, self.groups),
            (rows.shift, rows.batches, rows.customs),
        )
        return str(joblib.hash((rows.X, rows.var, rows.cov, self.y, *terms, *names)))

    def summary(self) -> dict[str, Any]:
        """What a report says about the data and the noise."""
        data = self.data
        return {
            "name": data.name,
            "rows": len(data.y),
            "rows_used": len(self.y),
            "label": data.label_name,
            "classes": None if data.regression else class_counts(data.y),
            **self._target_and_groups(),
            "features": {
                "feature": data.feature_names,
                "spread": self.rows.X.std(axis=0),
                "noise": np.sqrt(self.rows.typical_squares.mean(axis=0)),
                "noise_to_spread": self.rows.noise_to_spread(),
            },
            "noise": self.noise_text,
            "noise_on": None if self.rows.is_clean else self.noise_on,
            **({} if self.rows.is_gaussian else {"other_noise": other_terms_in_words(self.rows)}),
            "notes": data.notes,
            "warnings": [*data.warnings, *self._dwarfed()],
        }

    def _target_and_groups(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if self.data.regression:
            found["target"] = {"mean": self.y.mean(), "spread": self.y.std()}
        if self.groups is not None:
            found["groups"] = {"name": self.data.group_name, "count": len(np.unique(self.groups))}
        return found

    def _dwarfed(self) -> list[str]:
        ratios = self.rows.noise_to_spread()
        worst = [index for index in np.argsort(-ratios) if ratios[index] > _DWARFING]
        named = listed((f"{self.data.feature_names[i]} ({ratios[i]:.1f} times)" for i in worst), 5)
        if not worst:
            return []
        return [f"The noise dwarfs the spread of {named}. {self._cause_of(worst[0])}"]

    def _cause_of(self, feature: int) -> str:
        variances = self.rows.typical_squares[:, feature]
        order = np.argsort(-variances, kind="stable")
        count = int(np.searchsorted(variances[order].cumsum(), 0.9 * variances.sum())) + 1
        if count > _FEW_ROWS * len(variances):
            return "Check the noise's units."
        return (
            f"On {self.data.feature_names[feature]}, 90% of its variance comes from "
            f"{counted(count, 'row')}: {listed(self.row_numbers[order[:count]], 5)}. Once it is "
            "scaled, such error bars can drown the feature on every row, so check them."
        )


def other_terms_in_words(rows: NoisyRows) -> str:
    """What a sentence calls the noise on `rows` beyond the independent Gaussian kind."""
    found = {
        "a bias": rows.has_bias,
        "batch offsets": rows.has_batches,
        "custom noise": rows.customs,
    }
    return " and ".join(name for name, is_present in found.items() if is_present)

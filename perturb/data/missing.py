"""Which rows and columns a table's missing values cost it. Each loss is accounted for once."""

from typing import Any

import numpy as np

from perturb._checks import Array
from perturb._messages import counted, hint, listed, named, option, quoted
from perturb.data.dataset import class_counts
from perturb.data.measurements import Measurements
from perturb.data.schema import MAX_LISTED, Schema
from perturb.data.table import Table

_MAX_DROPPED = 0.2  # of a class, before a warning
_MAX_NOT_POSITIVE = 0.1  # of the rows, before logarithms are refused


class Selection:
    """The rows and features to keep under one of the policies of ``gaps=``."""

    def __init__(
        self, table: Table, schema: Schema, found: Measurements, policy: str, y: Array | None
    ) -> None:
        """`y` is any numeric target, with NaN where it is missing or a limit."""
        self.table, self.schema, self.outcome = table, schema, table.columns[schema.outcome]
        self.rows = np.ones(len(found.lines), dtype=bool)
        self.features = np.ones(len(found.names), dtype=bool)
        self.advice, self.notes = "", list(table.skipped)
        no_label = self.outcome.missing if y is None else np.isnan(y)
        self._drop("a missing label", {schema.outcome: no_label})
        for role, name in (("group", schema.groups), ("batch", schema.batches)):
            self._drop(f"a missing {role}", {name: table.columns[name].missing} if name else {})
        usable, X = self.rows, found.X
        no_value = np.isnan(X)
        no_error = ~no_value & (found.std is not None and np.isnan(found.std))
        has_holes: Any = (no_value | no_error)[usable].any(axis=0)
        self.advice = f"give the columns with most missing values to {option('drop')}"
        if has_holes.any() and not has_holes.all():
            self.advice += f", or all that have any with {hint('gaps', 'drop-columns')}"

        def by_column(lacking: Array) -> dict[str, Array]:
            chosen = lacking.any(axis=0) & self.features
            return dict(zip(found.sources[chosen], lacking.T[chosen], strict=True))

        if policy == "drop-columns" and has_holes.any():
            self._drop_features(found, has_holes)
        if policy == "drop-rows":
            companions = schema.companions
            what = "a missing value or a limit" if found.sides.any() else "a missing value"
            self._drop(what, by_column(no_value))
            errors = {
                companions.bars.get(n, [n])[0]: rows for n, rows in by_column(no_error).items()
            }
            self._drop("a missing error", errors)
            pairs = found.correlations.items()
            unknown = {companions.correlations[pair][0]: np.isnan(rho) for pair, rho in pairs}
            self._drop("a missing correlation", unknown)
        if not schema.is_regression:
            self._check_classes(usable)
        if policy != "keep" and schema.logged:
            not_positive = (X <= 0) & np.isin(found.sources, schema.logged) & self.rows[:, None]
            if not_positive.any(axis=1).sum() > _MAX_NOT_POSITIVE * self.rows.sum():
                raise ValueError(
                    f"{option('log')} needs values above 0, and over a tenth of the rows have "
                    f"others in {self._where(by_column(not_positive))}: take such columns out of it"
                )
            self._drop("a value of 0 or less, which has no logarithm", by_column(not_positive))
        if policy == "keep" and (where := self._where(by_column(no_value), 50)):
            table.log.notes.append(f"Kept as NaN, the missing values in {where}.")
        # A category that only dropped rows had is no feature.
        is_one_hot = np.array([name in schema.levels for name in found.sources])
        self.features &= ~is_one_hot | (X == 1)[self.rows].any(axis=0)

    def _where(self, lacking: dict[str, Array], most: int = 5) -> str:
        counts = {name: int(np.sum(rows & self.rows)) for name, rows in lacking.items()}
        worst = sorted(filter(counts.get, counts), key=lambda name: -counts[name])
        return listed((f"{quoted(name)} ({counts[name]})" for name in worst), most)

    def _drop(self, what: str, lacking: dict[str, Array]) -> None:
        lost = self.rows & np.any(list(lacking.values()), axis=0)
        if not lost.any():
            return
        count, where = counted(lost.sum(), "row"), self._where(lacking)
        self.rows = self.rows & ~lost
        if not self.rows.any():
            advice = f", or {self.advice}" if self.advice else ""
            raise ValueError(
                f"no row is complete: the last {count} had {what} in {where}; fill them in{advice}"
            )
        if self.schema.outcome in lacking:
            marks = sorted(set(map(str, self.outcome.cells[lost])) - {"", "nan"})
            detail = f", written as {named(marks)}" if marks else ""
        elif self.schema.is_regression:
            detail = f" in {where}"
        else:
            detail = f" ({class_counts(self.outcome.categories[lost])}) in {where}"
        numbers = listed(self.table.lines[lost], 20)
        self.notes.append(f"Dropped {count} with {what}{detail}. Row numbers: {numbers}.")
        self.table.log.notes.append(self.notes[-1])

    def _drop_features(self, found: Measurements, lost: Array) -> None:
        if lost.all():
            raise ValueError(
                f"every feature has a missing value, so {option('gaps')} would drop them all: "
                "fill them in, or let it drop rows"
            )
        names, self.features = dict.fromkeys(found.sources[lost]), ~lost
        self.table.log.notes.append(
            f"Dropped {counted(len(names), 'column')} with missing values: "
            f"{named(names, MAX_LISTED)}."
        )

    def _check_classes(self, usable: Array) -> None:
        labels, name = self.outcome.categories, quoted(self.schema.outcome)
        if len(left := set(labels[self.rows])) == 1:
            advice = f"give a column of two or more to {option('label')}"
            raise ValueError(
                f"the label {name} has one class in the complete rows ({named(left)}): "
                f"{self.advice if len(set(labels[usable])) > 1 else advice}. {' '.join(self.notes)}"
            )
        thinned = [
            f"{quoted(label)} ({share:.0%})"
            for label in np.unique(labels[usable & ~self.rows])
            if (share := 1 - self.rows[usable & (labels == label)].mean()) > _MAX_DROPPED
        ]
        if thinned:
            self.table.log.warnings.append(
                f"Missing cells cost these classes many of their rows: {listed(thinned)}. The rest "
                f"may not be typical; to keep more, {self.advice}."
            )

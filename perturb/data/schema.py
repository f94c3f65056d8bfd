"""The role of each column. It is inferred once, and applies to any table with those columns."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from perturb._checks import Array
from perturb._messages import counted, hint, listed, named, option, quoted
from perturb.data.column import MAX_CATEGORIES, Reason
from perturb.data.companions import Companions, Links, linked_columns
from perturb.data.heuristics import MIN_COUNT, exclusion, find_id, find_label, is_long
from perturb.data.names import as_list, find_name, find_names
from perturb.data.table import Table, check_shape

MAX_LISTED = 200  # notes are the record of what was left out, so they list far more than errors do

_ROLES = ("label", "target", "groups", "batches", "id")
_REMEDIES = {
    Reason.MIXED: f"keep only numbers, or declare marks with {option('missing')}",
    Reason.UNSAVED: "open the workbook in a spreadsheet program and save it",
    Reason.LIMITS: "give gaps='keep' to read_table, or run perturb classify",
}


class Schema:
    """The options of `read_table` applied to a table, and the rules wherever they are silent."""

    def __init__(self, table: Table) -> None:
        self.table, names, options = table, list(table.columns), table.options
        asked = {role: name for role in _ROLES if (name := getattr(options, role)) is not None}
        if options.groups == "none" and "none" not in names:
            del asked["groups"]
        given = {role: find_name(name, names, role) for role, name in asked.items()}
        self.groups, self.batches, self.target = map(given.get, ("groups", "batches", "target"))
        wanted = find_names(options.features, names, "features") or names
        self._dropped = dropped = set(find_names(options.drop, names, "drop"))
        encoded = set(find_names(options.categorical, names, "categorical"))
        # A column asked for by its full name is used whatever the rules think of it.
        in_full = [x for x in as_list(options.features, "features") if "*" not in x or x in names]
        insisted = encoded.union(find_names(in_full, names, "features"))
        found = Companions(table, {*insisted, *given.values()})
        describing = found.reasons
        taken = {*insisted, *given.values(), *dropped, *describing, *found.noisy}
        self.outcome = self.target or self._find_label(given.get("label"), taken)
        if self.outcome in {*(insisted - encoded), *describing, self.groups, self.batches}:
            role = "target" if self.target else "label"
            raise ValueError(f"{quoted(self.outcome)} is the {role}: take it out of other options")

        self.excluded: dict[str, Reason] = {}
        reserved, considered = {self.outcome, *given.values()}, {*wanted, *describing} - dropped
        for name, column in table.columns.items():
            reason = describing.get(name) if len(column.filled) else None
            if name in reserved or name not in considered:
                reason = None if name in reserved else Reason.ASKED
            elif name in describing or name not in insisted:
                reason = reason or exclusion(column, table, name in found.noisy)
            if reason:
                self.excluded[name] = reason
        self.features = [x for x in wanted if x not in reserved and x not in self.excluded]
        if not self.features:
            notes = " ".join(self._exclusion_notes())
            raise ValueError(f"no feature is left: name some with {option('features')}. {notes}")
        self.levels = self._find_levels(encoded)
        self.measured = [name for name in self.features if name not in self.levels]
        self.logged = find_names(options.log, self.measured, "log")
        self.links = self._links_in_use(found.links)
        self.inputs = [*self.features, *linked_columns(self.links)]
        self.id = given.get("id") or find_id(table, {self.outcome, *self.inputs, *describing})
        for name in [*reserved, *self.inputs]:
            self.excluded.pop(name, None)
            if (reason := table.columns[name].excluded) in (Reason.UNSAVED, Reason.OBJECTS):
                advice = _REMEDIES.get(reason, "put one number or text in each cell")
                raise ValueError(f"column {quoted(name)} holds {reason}: {advice}, or leave it out")
        table.notes += self._exclusion_notes()
        found.advise(self.measured, insisted | dropped)
        self._advise(insisted | found.noisy)

    def _find_label(self, name: str | None, taken: set[str]) -> str:
        """The column of this name, or else one that is not `taken`, if it holds classes."""
        table = self.table
        free = [column for other, column in table.columns.items() if other not in taken]
        column, why = (table.columns[name], "as asked") if name else find_label(table, free)
        # Zeros or -1 may mark missing measurements, and still be one of two classes.
        unmarked = replace(column, notation=column.notation._replace(markers=()))
        if column.n_distinct < unmarked.n_distinct == 2:
            column = table.columns[column.name] = unmarked
            why += ". It has only two classes, so neither is taken for a missing value"
        is_continuous = not column.is_discrete and not column.has_few_values
        if is_continuous or column.n_distinct > max(MAX_CATEGORIES, len(column.cells) / 2):
            raise ValueError(
                f"the label {quoted(column.name)} has {column.n_distinct} different values in "
                f"{len(column.cells)} rows: give a column of classes to {option('label')}"
            )
        table.notes.append(f"The label is {quoted(column.name)}, {why}.")
        return column.name

    def _find_levels(self, asked: set[str]) -> dict[str, Array]:
        """The categories of the features that have them: those asked for or declared, and texts."""
        levels, labelled = {}, ~self.table.columns[self.outcome].missing
        for name in self.features:
            column = self.table.columns[name]
            is_stated = name in asked or column.is_nominal
            if is_stated or (column.has_few_values and not column.is_numeric):
                levels[name] = np.array(sorted(set(column.categories[labelled & ~column.missing])))
            elif not column.is_numeric:
                raise ValueError(
                    f"column {quoted(name)} holds {column.n_distinct} different texts: take it out "
                    f"of {option('features')}, or give it to {option('categorical')}"
                )
        check_shape(len(labelled), len(self.features) + sum(len(x) - 1 for x in levels.values()))
        return levels

    def _links_in_use(self, found: Links) -> Links:
        """The links of the measured features and the target, but for dropped and empty columns."""
        columns, values = self.table.columns, {*self.measured, self.target or ""}
        empty = {name for name, c in columns.items() if not len(c.filled) and not c.excluded}
        links: Links = {kind: {} for kind in found}
        for kind, matches in found.items():  # the errors come first
            noisy = {name for (name,) in links["errors"]}
            allowed = {"errors": values, "limits": values, "correlations": noisy - {self.outcome}}
            # Empty flags stay, since another table's may not be.
            idle = self._dropped if kind == "limits" else self._dropped | empty
            for owners, names in matches.items():
                usable = [name for name in names if name not in idle]
                is_owned = {*owners} <= allowed.get(kind, noisy) if owners else noisy
                if is_owned and (usable or not names):
                    links[kind][owners] = usable
        for name, kind in (("errors", "errors"), ("sigmas", "errors"), ("correlations",) * 2):
            given = getattr(self.table.options, name)
            if not links[kind] and (np.isscalar(given) or (given is not None and len(given))):
                raise ValueError(
                    f"{option(name)} needs error bars, and finds no feature in use that has them: "
                    f"check {option('errors')}"
                )
        return links

    def _exclusion_notes(self) -> list[str]:
        by_reason = defaultdict(list)
        for name, reason in self.excluded.items():
            column = self.table.columns[name]
            limits = abs(column.sides).sum() if column.is_numeric else 0
            count = f" ({counted(limits, 'limit')})" if limits else ""
            by_reason[reason].append(quoted(name) + count)
        return [
            f"Left out {counted(len(texts), 'column')} ({reason}): {listed(texts, MAX_LISTED)}."
            for reason, texts in by_reason.items()
        ]

    def _advise(self, sure: set[str]) -> None:
        """Point out a feature that may be an id, and measurements that were lost."""
        name, first = next(iter(self.table.columns.items()))
        could_be_id = is_long(first) and first.n_distinct == len(first.filled) >= MIN_COUNT
        if name in self.measured and name not in sure and could_be_id:
            self.table.warnings.append(
                f"{quoted(name)} is used as a feature, but its long whole numbers never repeat. "
                f"If it is an id, give {hint('id', name)}."
            )
        for reason, remedy in _REMEDIES.items():
            if lost := [name for name in self.excluded if self.excluded[name] is reason]:
                self.table.warnings.append(
                    f"These columns look like measurements but were left out ({reason}): "
                    f"{named(lost, 50)}. To use them, {remedy}."
                )

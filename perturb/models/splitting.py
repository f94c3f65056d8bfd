"""Splitting rows into folds, outside a model and inside it, with each group kept together."""

import warnings
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn import compose, config_context, ensemble, multiclass, pipeline
from sklearn.model_selection import (
    BaseCrossValidator,
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
    train_test_split,
)
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from perturb._checks import Array, as_count
from perturb.models.fitting import declared_kind, parts_of

Fold: TypeAlias = tuple[Array, Array]

DEFAULT_FOLDS = 5
# These hand every row to their parts, in its place. Any other parent may pick or repeat rows.
_KEEP_ROWS = (
    pipeline.Pipeline,
    pipeline.FeatureUnion,
    compose.ColumnTransformer,
    compose.TransformedTargetRegressor,
    ensemble.AdaBoostClassifier,
    ensemble.VotingClassifier,
    ensemble.VotingRegressor,
    multiclass.OneVsRestClassifier,
    multiclass.OutputCodeClassifier,
)


class LeakageWarning(UserWarning):
    """Rows that belong together lie on both sides of a fold, which flatters a model."""


def as_groups(groups: ArrayLike | None, n_rows: int) -> Array | None:
    """A number for each row's group."""
    if groups is None:
        return None
    names = np.asarray(groups)
    if names.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups must name one group for each of {n_rows} rows, not {names.shape}")
    codes = pd.factorize(names.ravel(), sort=True)[0]
    if codes.min() < 0:
        raise ValueError(f"groups is missing at row {codes.argmin()}: give that row its own group")
    return codes


def make_folds(
    cv: Any,
    X: Array,
    y: Array,
    groups: Array | None = None,
    *,
    stratify: bool = True,
    seed: int = 0,
) -> list[Fold]:
    """Split the rows. None means 5 shuffled folds, and a number that many."""
    if (count := fold_count(cv)) is not None:
        _check_enough(count, y, groups, stratify)
        if groups is None:
            cv = (StratifiedKFold if stratify else KFold)(count, shuffle=True, random_state=seed)
        elif stratify:
            # Its own shuffle loses the stratification in older releases of scikit-learn.
            cv, groups = StratifiedGroupKFold(count), _renumbered(groups, seed)
        else:
            cv = GroupKFold(count, shuffle=True, random_state=seed)
    try:
        splitter, index = check_cv(cv), np.arange(len(X))
        splits = splitter.split(X, y, groups if _may_use_groups(splitter) else None)
        folds = [(index[train], index[test]) for train, test in splits]
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"cv cannot split these {len(X)} rows: {error}") from None
    if not folds or any(len(test) == 0 or len(np.unique(y[train])) < 2 for train, test in folds):
        raise ValueError(
            "cv must give folds that train on two classes or values of y and score at least one "
            "row: use stratified folds, or fewer"
        )
    if groups is not None and any(np.isin(groups[a], groups[b]).any() for a, b in folds):
        warnings.warn(
            "cv puts rows of one group on both sides of a fold, which flatters the model: use a "
            "number of folds, or a splitter such as StratifiedGroupKFold",
            LeakageWarning,
            stacklevel=4,
        )
    return folds


def fold_count(cv: Any) -> int | None:
    """How many folds `cv` asks for, or None if it makes its own."""
    if cv is None:
        return DEFAULT_FOLDS
    return as_count(cv, "cv", least=2) if np.isscalar(cv) else None


def _may_use_groups(splitter: Any) -> bool:
    """scikit-learn's splitters say so, and warn if given groups in vain. A user's own may not."""
    is_standard = type(splitter).__module__.startswith("sklearn.")
    return not is_standard or bool(get_routing_for_object(splitter).consumes("split", ["groups"]))


def _renumbered(groups: Array, seed: int) -> Array:
    """The groups in the random order that scikit-learn's shuffle would give them."""
    names, codes = np.unique(groups, return_inverse=True)
    return np.argsort(check_random_state(seed).permutation(len(names)))[codes]


def _check_enough(count: int, y: Array, groups: Array | None, stratify: bool) -> None:
    if groups is not None and (found := len(np.unique(groups))) < count:
        raise ValueError(
            f"groups names only {found} groups, too few for {count} folds: use fewer folds (cv)"
        )
    classes, sizes = np.unique(y, return_counts=True)
    if stratify and sizes.min() < count:
        raise ValueError(
            f"y has only {sizes.min()} rows of class {classes[sizes.argmin()].item()!r}, too "
            f"few for {count} folds: use fewer folds (cv), add rows or drop that class"
        )


# Batches


def keep_batches_whole(
    batches: list[Array], groups: Array | None, classes: Array | None, count: int
) -> Array | None:
    """The groups for `count` folds that split none of the `groups` and no batch, if there can be.

    A batch on both sides of a fold shows the model the very offset that it will be scored under.
    `batches` holds each row's batch, for each way of batching.
    """
    if not batches:
        return groups
    merged = _merge(batches if groups is None else [*batches, groups])
    if groups is not None and merged.max() == groups.max():  # they keep the batches whole already
        return groups
    # A class that lies in one group could never be both trained on and scored.
    is_spread = classes is None or pd.Series(merged).groupby(classes).nunique().min() > 1
    if merged.max() + 1 >= count and is_spread:
        return merged
    warnings.warn(
        f"there are too few separate batches for {count} folds that keep each whole, so the model "
        "is scored on batches that it was trained on, which can flatter it. For its error on new "
        "batches, use fewer folds, or score rows from other batches",
        LeakageWarning,
        stacklevel=4,
    )
    return groups


def _merge(groupings: list[Array]) -> Array:
    """The finest grouping that splits no group of any of these."""
    n = len(groupings[0])
    found = (np.unique(codes, return_index=True, return_inverse=True) for codes in groupings)
    leaders = np.concatenate([first[inverse] for _, first, inverse in found])
    links = (np.tile(np.arange(n), len(groupings)), leaders)
    return connected_components(coo_array((np.ones(len(leaders)), links), (n, n)), False)[1]


# Cross-validation inside a model


def keep_groups_together(estimator: Any, y: Array, groups: Array) -> dict[str, Array]:
    """Give each search or other inner cross-validation in `estimator` folds that respect `groups`.

    One that meets these very rows gets a list of folds. One inside an ensemble or another search
    may meet other rows, whose groups must follow them by metadata routing: the arguments that `fit`
    then needs are returned.
    """
    parts, routed = parts_of(estimator), {}
    for prefix, part in parts.items():
        cv = part.get_params(deep=False).get("cv", "none")
        if isinstance(cv, str):  # it has none, or "prefit"
            continue
        splitter = _GroupSplitter(cv, stratify=declared_kind(estimator) != "regressor")
        parents = [parts[above] for above in parts if above != prefix and prefix.startswith(above)]
        if all(isinstance(parent, _KEEP_ROWS) for parent in parents):
            part.set_params(cv=splitter.split(None, y, groups))
            continue
        if blocking := [type(each).__name__ for each in (*parents, part) if not _routes(each)]:
            raise ValueError(
                f"model's {prefix}cv splits rows inside {blocking[0]}, which does not pass groups "
                "on, so it could put a group on both sides: take that cross-validation out"
            )
        part.set_params(cv=splitter)
        routed["groups"] = groups
    return routed


def _routes(estimator: Any) -> bool:
    if isinstance(estimator, ensemble.StackingClassifier | ensemble.StackingRegressor):
        return False  # they hand the groups to their final estimator too, which cannot take them
    try:
        with config_context(enable_metadata_routing=True):
            return isinstance(get_routing_for_object(estimator), MetadataRouter)
    except NotImplementedError:
        return False


class _GroupSplitter(BaseCrossValidator):
    """An estimator's own `cv`, made to keep together the groups that it is handed."""

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, cv: Any, *, stratify: bool) -> None:
        self.cv, self.stratify = cv, stratify

    def split(self, X: Any, y: Any = None, groups: Any = None) -> list[Fold]:
        y, groups = np.asarray(y), np.asarray(groups)
        if isinstance(self.cv, float):  # the share of the rows to hold out, once
            return [_held_out(self.cv, y if self.stratify else np.zeros(len(y)), groups)]
        return make_folds(self.cv, np.zeros((len(y), 1)), y, groups, stratify=self.stratify)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        if isinstance(self.cv, float):
            return 1
        return fold_count(self.cv) or len(self.split(X, y, groups))


def _held_out(share: float, y: Array, groups: Array) -> Fold:
    """One split of the groups, stratified by their first labels if there are enough of each."""
    names, first = np.unique(groups, return_index=True)
    sizes = np.unique(y[first], return_counts=True)[1]
    is_enough = sizes.min() > 1 and min(share, 1 - share) * len(names) >= len(sizes)
    strata = y[first] if is_enough else None
    is_held = np.isin(
        groups, train_test_split(names, test_size=share, stratify=strata, random_state=0)[1]
    )
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)

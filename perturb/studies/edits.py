"""Gram edits around a model's own settings: the work of `perturb edits`, and a part of a study."""

from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from perturb._checks import Array
from perturb.error.problem import Problem
from perturb.kernels.rbf import RBF
from perturb.models.adapters import describe
from perturb.models.classifier import is_precomputed
from perturb.models.discrepancy import UnsupportedModel
from perturb.models.frames import FrameLayout
from perturb.models.names import describe_model, is_plain_svm
from perturb.noise import NoisyRows
from perturb.studies.comparison import compare_edits
from perturb.studies.comparison.pooled import pool_records
from perturb.studies.comparison.result import saved_comparison
from perturb.studies.records import Comparison, DataSummary, EditsRecord, PooledRecord, Skipped
from perturb.studies.run import Run
from perturb.studies.subsample import subsample

_TITLE = "Comparing Gram edits"
_NO_EDITS = "There is no comparison of Gram edits"
_SHORT_ROWS, _SHORT_REPEATS = 700, 2
_SHORT_OPTIONS = {"inner_folds": 2, "copies": 3, "draws": 10}


def study_edits(
    model: Any, X: Array, y: Array, data: DataSummary, run: Run, **options: Any
) -> EditsRecord:
    """The full comparison. `options` are those of `compare_edits`, the noise among them."""
    edits = _compare(model, X, y, None, run, **options)
    return EditsRecord(data=data, model=describe_model(model, X, None), edits=edits)


def study_tables(
    studies: Mapping[str, Callable[[Run], EditsRecord]], run: Run
) -> EditsRecord | PooledRecord:
    """Each table's `study_edits`, as a part of its own. Several are pooled."""
    tables = {}
    for name, study in studies.items():
        with blaming(name, studies):
            title = f"{_TITLE} on {name}"
            tables[name] = run.part(title, partial(study, run), 1 / len(studies), EditsRecord)
    if len(tables) == 1:
        return tables[name]
    pooled = pool_records({name: table.edits for name, table in tables.items()})
    return PooledRecord(tables=tables, edits=pooled)


@contextmanager
def blaming(name: str, tables: Sized) -> Iterator[None]:
    """Say which of several tables a refusal is about."""
    try:
        yield
    except ValueError as error:
        if len(tables) == 1:
            raise
        raise ValueError(f"in {name}: {error}") from error


def short_comparison(
    model: Any, problem: Problem, run: Run, length: float, *, has_own_folds: bool
) -> Comparison | Skipped:
    """A comparison on few rows and folds. Folds that are not the user's own are shuffled anew."""
    if obstacle := _obstacle(model, problem):
        return Skipped(f"{_NO_EDITS}: {obstacle}.")
    kept = subsample(problem.y, _SHORT_ROWS, run.seed, groups=problem.groups)
    if problem.groups is not None and len(kept) > 2 * _SHORT_ROWS:
        reason = "the groups are too large for a short one, but compare_edits may take them"
        return Skipped(f"{_NO_EDITS}: {reason}.")
    folds: dict[str, Any] = {"cv": len(problem.folds), "repeats": _SHORT_REPEATS}
    if has_own_folds:
        within = ([np.flatnonzero(np.isin(kept, side)) for side in fold] for fold in problem.folds)
        folds = {"cv": [(train, test) for train, test in within if test.size]}
    compare = partial(
        _compare,
        model,
        problem.train.X[kept],
        problem.y[kept],
        problem.layout,
        run,
        train_noise=problem.train[kept],
        test_noise=problem.test[kept],
        groups=None if problem.groups is None else problem.groups[kept],
        **folds,
        **_SHORT_OPTIONS,
    )
    try:
        return run.part(_TITLE, compare, length, Comparison)
    except ValueError as refusal:  # its nested folds need more rows and groups than the rest did
        return Skipped(f"{_NO_EDITS}, as compare_edits says: {refusal}.")


def _obstacle(model: Any, problem: Problem) -> str | None:
    if not problem.metric.has_classes:
        return "it is for classifiers"
    if not is_plain_svm(model):
        return "it takes an SVC with fixed settings, alone or after a StandardScaler"
    try:
        describe(model, problem.layout)
    except UnsupportedModel as error:
        return str(error.args[0])
    return None if problem.is_gaussian else "it takes only independent Gaussian noise"


def _compare(
    model: Any, X: Array, y: Array, layout: FrameLayout | None, run: Run, **options: Any
) -> Comparison:
    if is_precomputed(getattr(model, "kernel", None)):
        svm, options["kernel"] = model, model.kernel
    else:
        svm = describe(model, layout)
        options["standardise"] = svm.preprocessing is not None
        follows_folds = isinstance(svm.kernel, RBF) and svm.gamma_rule == "scale"
        if not follows_folds:
            options["kernel"] = svm.inputs(NoisyRows.clean(X)).kernel
    options |= {"C": svm.C, "class_weight": svm.class_weight}
    return saved_comparison(compare_edits(X, y, rng=run.seed, n_jobs=run.n_jobs, **options))

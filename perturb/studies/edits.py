"""Gram edits around a model's own settings: the work of `perturb edits`, and a part of a study."""

from functools import partial
from typing import Any

import numpy as np

from perturb._checks import Array
from perturb.kernels.rbf import RBF
from perturb.models.adapters import describe
from perturb.models.classifier import is_precomputed
from perturb.models.frames import FrameLayout
from perturb.models.names import is_plain_svm
from perturb.noise import NoisyRows
from perturb.studies.arguments import Question
from perturb.studies.comparison import compare_edits
from perturb.studies.comparison.result import saved_comparison
from perturb.studies.records import Comparison, Skipped
from perturb.studies.run import Run
from perturb.studies.subsample import subsample

_NO_EDITS = "There is no comparison of Gram edits"
_SHORT_ROWS, _SHORT_REPEATS = 700, 2
_SHORT_OPTIONS = {"inner_folds": 2, "copies": 3, "draws": 10}


def compare_around(
    model: Any, X: Array, y: Array, run: Run, layout: FrameLayout | None = None, **options: Any
) -> Comparison:
    """`compare_edits` with these `options`, and with the model's kernel, C and scaling."""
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


def short_comparison(question: Question, run: Run) -> Comparison | Skipped:
    """A comparison on few rows and folds. Folds that are not the user's own are shuffled anew."""
    model, problem = question.main, question.problem
    groups, has_classes = problem.groups, problem.metric.has_classes
    kept = subsample(problem.y, _SHORT_ROWS, run.seed, has_classes=has_classes, groups=groups)
    needs = {
        "it is for classifiers": has_classes,
        "it takes an SVC with fixed settings, alone or after a StandardScaler": is_plain_svm(model),
        "it takes only independent Gaussian noise": problem.is_gaussian,
        "the groups are too large for a short one, but compare_edits may take them": (
            groups is None or len(kept) <= 2 * _SHORT_ROWS
        ),
    }
    if unmet := [reason for reason, is_met in needs.items() if not is_met]:
        return Skipped(f"{_NO_EDITS}: {unmet[0]}.")
    options: dict[str, Any] = {"cv": len(problem.folds), "repeats": _SHORT_REPEATS}
    if question.has_own_folds:
        within = ([np.flatnonzero(np.isin(kept, side)) for side in fold] for fold in problem.folds)
        options = {"cv": [(train, test) for train, test in within if test.size]}
    options |= {"train_noise": problem.train[kept], "test_noise": problem.test[kept]}
    options |= {"groups": None if groups is None else groups[kept], **_SHORT_OPTIONS}
    X, y = problem.train.X[kept], problem.y[kept]
    compare = partial(compare_around, model, X, y, run, problem.layout, **options)
    try:
        return run.part("Comparing Gram edits", compare, kind=Comparison)
    except ValueError as refusal:  # of the SVC's settings, or of too few rows for nested folds
        return Skipped(f"{_NO_EDITS}: {refusal.args[0]}.")

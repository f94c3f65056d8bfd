"""Classifying new objects by their values and error bars: the work of `perturb classify`."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._parallel import one_blas_thread, root_seed, run_tasks, stream
from perturb.data.dataset import class_counts, values_and_sides
from perturb.data.read import TrainingAndNew
from perturb.kernels.rbf import RBF
from perturb.models.classifier import class_margins, default_kernel, step_limit
from perturb.models.description import read_targets
from perturb.models.solvers.libsvm import MAX_LIBSVM_STEPS
from perturb.models.splitting import as_groups
from perturb.noise import GaussianNoise, NoisyRows, gaussian_rows
from perturb.recorded.limits import with_limits
from perturb.recorded.mixture import Sample, class_folds
from perturb.recorded.posterior_machine import PosteriorMachine, TrainingSet
from perturb.studies.records import (
    ClassifierSettings,
    ClassifyRecord,
    Groups,
    Objects,
    TrainingSummary,
    Validation,
)
from perturb.studies.run import Run
from perturb.studies.subsample import subsample

# Nearest the defaults first, since the first of equally good settings is taken.
_COSTS = (1.0, 4.0, 16.0, 64.0, 0.25)
_GAMMA_FACTORS = (1.0, 0.3, 0.1, 3.0)
_OBJECTS_A_TASK = 250
NOVELTY_LEVEL = 0.01  # an object with a smaller p-value is unlike the training rows
_MIN_TRUST = 0.01  # so that its likeliest class stays so
_CONFIDENCE_EDGES = (0.0, 0.6, 0.7, 0.8, 0.9, 0.97, 1.0)


@dataclass(frozen=True)
class _Classified:
    model: ClassifierSettings
    objects: Objects


def classify_objects(
    tables: TrainingAndNew,
    noise: GaussianNoise | None,
    run: Run,
    *,
    noise_in_words: str,
    max_rows: int,
    folds: int,
    class_weight: str | None,
) -> ClassifyRecord:
    """Cross-validate a tuned posterior SVM on the training rows, and apply it to the new ones.

    `noise` is what the values of both tables already hold.
    """
    data = tables.data
    rows = gaussian_rows(np.nan_to_num(data.X), noise).around(data.X)  # a gap stays NaN
    rows = with_limits(rows, *values_and_sides(data))
    groups = as_groups(data.groups, tables.n_train)
    used = subsample(data.y[: tables.n_train], max_rows, run.seed, groups=groups)
    classes, codes = np.unique(data.y[used], return_inverse=True)
    train = Sample.of(rows[used], groups=None if groups is None else groups[used])
    train, new = replace(train, classes=codes), rows[tables.n_train :]
    if np.sum(pd.Series(train.groups).groupby(codes).nunique() >= folds) < 2:
        units = "rows" if groups is None else f"groups of {data.group_name}"
        raise ValueError(
            f"{folds} folds need two classes of at least {folds} {units}, and the training table "
            f"has {class_counts(data.y[used])}: add rows, or change --folds or --label"
        )
    held = class_folds(codes, train.groups, folds, stream(run.seed, 0))
    held_out_part = partial(_held_out, train, class_weight, run.seed)
    parts = {
        f"Cross-validating, fold {number} of {folds}": partial(held_out_part, fold)
        for number, fold in enumerate(held, start=1)
    }
    held_out = pd.concat(map(pd.DataFrame, run.parts_side_by_side(parts, 0.75)))

    def classify() -> _Classified:
        with one_blas_thread():
            machine, settings = _tuned_model(train, class_weight, run.seed)
        starts = range(0, len(new), _OBJECTS_A_TASK)
        tasks = [(machine, new[start : start + _OBJECTS_A_TASK]) for start in starts]
        answers = pd.concat(run_tasks(_answers, tasks, n_jobs=run.n_jobs), ignore_index=True)
        return _Classified(settings, _objects(tables, new, classes, answers))

    found = run.part("Classifying the new objects", classify, 0.25, _Classified)
    return ClassifyRecord(
        data=_summary(tables, train, new, noise_in_words),
        classes=classes.tolist(),
        model=found.model,
        validation=_validation(held_out, classes, folds),
        objects=found.objects,
    )


def _tuned_model(
    sample: Sample, class_weight: str | None, seed: int
) -> tuple[PosteriorMachine, ClassifierSettings]:
    """The machine of `PosteriorSVC`, at the C and width that err least on its inner folds."""
    codes, weights = sample.classes, read_targets(sample.classes, class_weight).weights
    train, errors = TrainingSet.fit(sample, weights, None, root_seed(stream(seed, 1))), {}
    widths = default_kernel(train.points).get_params()["gamma"] * np.array(_GAMMA_FACTORS)
    for gamma in widths:
        K = train.gram(RBF(gamma=gamma))
        for C in _COSTS:
            errors[C, gamma] = sum(
                weights[fold] @ (class_margins(machine.scores(K[fold])).argmax(1) != codes[fold])
                for fold, machine in train.held_out_machines(K, C, step_limit(len(sample)))
            )
    C, gamma = min(product(_COSTS, widths), key=errors.__getitem__)
    fit = PosteriorMachine.fit(train, RBF(gamma=gamma), C, MAX_LIBSVM_STEPS)
    return fit, ClassifierSettings(
        C=C,
        gamma=gamma,
        class_weight=class_weight,
        components=len(train.mixtures.average.weights),
        converged=fit.machine.converged,
    )


def _held_out(sample: Sample, class_weight: str | None, seed: int, fold: Array) -> dict[str, Array]:
    """One fold's answers, from a prior, a tuning and a calibration that saw none of its rows."""
    machine, _ = _tuned_model(sample.without(fold), class_weight, seed)
    logs = machine.log_probabilities(sample.rows[fold])
    return {
        "truth": sample.classes[fold],
        "answer": logs.argmax(axis=1),
        "confidence": np.exp(logs.max(axis=1)),
        "group": sample.groups[fold],
    }


def _answers(machine: PosteriorMachine, rows: NoisyRows) -> pd.DataFrame:
    effects, novelty = machine.repeat_effects(rows), machine.novelty_p_values(rows)
    # Nothing vouches for the model on a novel object, so its probabilities are drawn to equal ones.
    trust = np.where(novelty < NOVELTY_LEVEL, novelty / (novelty + NOVELTY_LEVEL), 1.0)
    trust, stated = trust.clip(_MIN_TRUST)[:, None], np.exp(machine.log_probabilities(rows))
    return pd.DataFrame({"novelty": novelty}).assign(
        probabilities=(trust * stated + (1 - trust) / stated.shape[1]).tolist(),
        flip=machine.flip_probabilities(rows),
        repeat=np.where(effects.any(axis=1), effects.argmax(axis=1), -1),
    )


def _objects(
    tables: TrainingAndNew, new: NoisyRows, classes: Array, answers: pd.DataFrame
) -> Objects:
    gaps = pd.DataFrame(np.isnan(new.X).T).groupby(tables.sources).any()
    probabilities = answers["probabilities"].tolist()
    return Objects(
        id_name=tables.id_name,
        id=tables.ids,
        row=tables.data.row_numbers[tables.n_train :].tolist(),
        class_=classes[np.argmax(probabilities, axis=1)].tolist(),
        probabilities=probabilities,
        flip_probability=answers["flip"].tolist(),
        repeat=[tables.sources[at] if at >= 0 else "" for at in answers["repeat"]],
        missing_values=gaps.sum().tolist(),
        novelty_p_value=answers["novelty"].tolist(),
    )


def _validation(held_out: pd.DataFrame, classes: Array, folds: int) -> Validation:
    rows = held_out.assign(right=held_out.truth == held_out.answer)
    by_class = rows.groupby("truth").right.agg(rows="size", recall="mean")
    by_class["precision"] = rows.groupby("answer").right.mean()
    by_class.insert(0, "class", classes[by_class.index])
    bands = rows.groupby(pd.cut(rows.confidence, _CONFIDENCE_EDGES), observed=True)
    error, design_effect = 1 - rows.right.mean(), _design_effect(rows.right, rows.group)
    return Validation(
        error=error,
        stderr=np.sqrt(error * (1 - error) / len(rows) * (design_effect or 1.0)),
        design_effect=design_effect,
        guess_error=1 - by_class.rows.max() / len(rows),
        by_class=by_class,
        calibration=bands.agg(
            rows=("right", "size"), stated=("confidence", "mean"), right=("right", "mean")
        ),
        folds=folds,
    )


def _design_effect(right: pd.Series, groups: pd.Series) -> float | None:
    """The factor by which any groups raise the variance of the share that is right."""
    if groups.is_unique:
        return None
    if right.nunique() == 1:  # nothing shows how alike a group's rows fare, so take the worst
        return float((groups.value_counts() ** 2).sum() / len(groups))
    sums = (right - right.mean()).groupby(groups).sum()
    return max(float(len(sums) * sums.var() / (len(right) * right.var())), 1.0)


def _summary(tables: TrainingAndNew, train: Sample, new: NoisyRows, noise: str) -> TrainingSummary:
    data = tables.data
    features = pd.DataFrame({"feature": data.feature_names})
    for side, rows in (("train", train.rows), ("new", new)):
        gaps = np.isnan(rows.X)
        bars = pd.DataFrame(np.where(gaps, np.nan, np.sqrt(rows.var)))
        features[f"{side}_error"], features[f"{side}_missing"] = bars.quantile(), gaps.mean(axis=0)
    return TrainingSummary(
        name=data.name,
        new_name=tables.new_name,
        rows=tables.n_train,
        rows_used=len(train),
        label=data.label_name,
        groups=None if data.groups is None else Groups.of(data.group_name, train.groups),
        classes=class_counts(data.y[: tables.n_train]),
        features=features.assign(spread=pd.DataFrame(train.rows.X).std(ddof=0)),
        noise=noise,
        noise_size=noise,
        notes=data.notes,
        warnings=data.warnings,
    )

"""Classifying new objects by their values and error bars: the work of `perturb classify`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd

from perturb._checks import Array
from perturb._parallel import one_blas_thread, run_tasks, stream
from perturb.data.dataset import class_counts, values_and_sides
from perturb.data.objects import TrainingAndNew
from perturb.kernels.rbf import RBF
from perturb.models.classifier import default_kernel, step_limit
from perturb.models.description import read_targets
from perturb.models.solvers.libsvm import MOST_LIBSVM_STEPS
from perturb.noise import GaussianNoise, NoisyRows, gaussian_rows
from perturb.recorded.deconvolution import fit_prior
from perturb.recorded.limits import with_limits
from perturb.recorded.posterior_machine import (
    LabelledPosteriors,
    PosteriorMachine,
    class_folds,
    class_margins,
)
from perturb.studies.noisy_table import NoisyTable
from perturb.studies.run import Run

# Nearest the defaults first, since the first of equally good settings is taken.
_COSTS = (1.0, 4.0, 16.0, 64.0, 0.25)
_GAMMA_FACTORS = (1.0, 0.3, 0.1, 3.0)
_INNER_FOLDS = 3
_OBJECTS_A_TASK = 250
_CONFIDENCE_EDGES = (0.0, 0.6, 0.7, 0.8, 0.9, 0.97, 1.0)


@dataclass(frozen=True)
class NewObjects:
    """Rows to classify and rows to learn from, with the noise that they hold. A gap is NaN."""

    tables: TrainingAndNew
    train: NoisyTable
    rows: NoisyRows

    @classmethod
    def of(cls, tables: TrainingAndNew, noise: GaussianNoise | None, noise_text: str) -> Self:
        """Give both tables their `noise`, and part them."""
        data, known = tables.data, slice(tables.n_train)
        rows = gaussian_rows(np.nan_to_num(data.X), noise).around(data.X)
        rows = with_limits(rows, *values_and_sides(data))
        labels, numbers = data.y[known], data.row_numbers[known]
        train = NoisyTable(data, rows[known], labels, numbers, "both", noise_text)
        return cls(tables, train, rows[tables.n_train :])

    def digest(self) -> str:
        """A hash of all that the answers depend on."""
        new, limits = self.rows, values_and_sides(self.tables.data)
        return str(joblib.hash((self.train.digest(), new.X, new.var, new.cov, limits)))


@dataclass(frozen=True)
class _TunedModel:
    machine: PosteriorMachine
    C: float
    gamma: float


def classify_objects(
    objects: NewObjects, run: Run, *, folds: int, class_weight: str | None
) -> dict[str, Any]:
    """Cross-validate a tuned posterior SVM on the training rows, and apply it to the new ones."""
    tables, train, new = objects.tables, objects.train, objects.rows
    classes, codes = np.unique(train.y, return_inverse=True)
    if np.sum(np.bincount(codes) >= folds) < 2:
        raise ValueError(
            f"{folds} folds need two classes of at least {folds} rows, and the training table has "
            f"{class_counts(train.y)}: add rows, or change --folds or --label"
        )
    fit = partial(_tuned_model, class_weight=class_weight, seed=run.seed)
    parts = {
        f"Cross-validating, fold {number} of {folds}": partial(
            _held_out, fit, train.rows, codes, fold
        )
        for number, fold in enumerate(class_folds(codes, folds, stream(run.seed, 0)), start=1)
    }
    held_out = pd.concat(map(pd.DataFrame, run.parts_side_by_side(parts, 0.75)))

    def classify() -> dict[str, Any]:
        with one_blas_thread():
            model = fit(train.rows, codes)
        starts = range(0, len(new), _OBJECTS_A_TASK)
        tasks = [(model.machine, new[start : start + _OBJECTS_A_TASK]) for start in starts]
        answers = pd.concat(run_tasks(_answers, tasks, n_jobs=run.n_jobs))
        return {"model": _description(model, class_weight), "answers": answers.to_dict("list")}

    found = run.part("Classifying the new objects", classify, 0.25)
    return {
        "data": _summary(tables, train, new),
        "classes": classes,
        "model": found["model"],
        "validation": _validation(held_out, classes) | {"folds": folds},
        "objects": _objects(tables, new, classes, found["answers"]),
    }


def _tuned_model(
    rows: NoisyRows, codes: Array, *, class_weight: str | None, seed: int
) -> _TunedModel:
    """The machine of `PosteriorSVC`, at the C and width that err least on inner folds."""
    weights = read_targets(codes, class_weight).weights
    train = LabelledPosteriors(fit_prior(rows, rng=stream(seed, 1)), rows, codes, weights)
    folds, errors = class_folds(codes, _INNER_FOLDS, stream(seed, 2)), {}
    widths = default_kernel(train.points).get_params()["gamma"] * np.array(_GAMMA_FACTORS)
    for gamma in widths:
        K = train.gram(RBF(gamma=gamma))
        for C in _COSTS:
            machines = train.held_out_machines(K, folds, C, step_limit(len(rows)))
            errors[C, gamma] = sum(
                weights[fold] @ (class_margins(machine.scores(K[fold])).argmax(1) != codes[fold])
                for fold, machine in zip(folds, machines, strict=True)
            )
    C, gamma = min(product(_COSTS, widths), key=errors.__getitem__)
    machine = PosteriorMachine.fit(
        train, RBF(gamma=gamma), C=C, max_iter=MOST_LIBSVM_STEPS, rng=stream(seed, 3)
    )
    return _TunedModel(machine, C, gamma)


def _held_out(
    fit: Callable[[NoisyRows, Array], _TunedModel], rows: NoisyRows, codes: Array, fold: Array
) -> dict[str, Array]:
    """One fold's answers, from a prior, a tuning and a calibration that saw none of its rows."""
    kept = np.delete(np.arange(len(rows)), fold)
    logs = fit(rows[kept], codes[kept]).machine.log_probabilities(rows[fold])
    return {"truth": codes[fold], "answer": logs.argmax(axis=1), "sure": np.exp(logs.max(axis=1))}


def _answers(machine: PosteriorMachine, rows: NoisyRows) -> pd.DataFrame:
    effects = machine.repeat_effects(rows)
    return pd.DataFrame(
        {
            "probabilities": np.exp(machine.log_probabilities(rows)).tolist(),
            "flip": machine.flip_probabilities(rows),
            "repeat": np.where(effects.any(axis=1), effects.argmax(axis=1), -1),
        }
    )


def _description(model: _TunedModel, class_weight: str | None) -> dict[str, Any]:
    return {
        "C": model.C,
        "gamma": model.gamma,
        "class_weight": class_weight,
        "components": len(model.machine.prior.weights),
        "converged": model.machine.machine.converged,
    }


def _objects(
    tables: TrainingAndNew, new: NoisyRows, classes: Array, answers: dict[str, Any]
) -> dict[str, Any]:
    gaps = pd.DataFrame(np.isnan(new.X).T).groupby(tables.sources).any()
    return {
        "id_name": tables.id_name,
        "id": tables.ids,
        "row": tables.data.row_numbers[tables.n_train :],
        "class": classes[np.argmax(answers["probabilities"], axis=1)],
        "probabilities": answers["probabilities"],
        "flip_probability": answers["flip"],
        "repeat": [tables.sources[at] if at >= 0 else "" for at in answers["repeat"]],
        "missing_values": gaps.sum(),
    }


def _validation(held_out: pd.DataFrame, classes: Array) -> dict[str, Any]:
    rows = held_out.assign(right=held_out.truth == held_out.answer)
    by_class = rows.groupby("truth").right.agg(rows="size", recall="mean")
    by_class["precision"] = rows.groupby("answer").right.mean()
    by_class.insert(0, "class", classes[by_class.index])
    bands = rows.groupby(pd.cut(rows.sure, _CONFIDENCE_EDGES), observed=True)
    error = 1 - rows.right.mean()
    return {
        "error": error,
        "stderr": np.sqrt(error * (1 - error) / len(rows)),
        "guess_error": 1 - by_class.rows.max() / len(rows),
        "by_class": by_class,
        "calibration": bands.agg(
            rows=("right", "size"), stated=("sure", "mean"), right=("right", "mean")
        ),
    }


def _summary(tables: TrainingAndNew, train: NoisyTable, new: NoisyRows) -> dict[str, Any]:
    data, features = tables.data, {"feature": tables.data.feature_names}
    for side, rows in (("train", train.rows), ("new", new)):
        gaps = np.isnan(rows.X)
        bars = pd.DataFrame(np.where(gaps, np.nan, np.sqrt(rows.var)))
        features |= {f"{side}_error": bars.quantile(0.5), f"{side}_missing": gaps.mean(axis=0)}
    return {
        "name": data.name,
        "new_name": tables.new_name,
        "rows": tables.n_train,
        "rows_used": len(train.y),
        "label": data.label_name,
        "classes": class_counts(data.y[: tables.n_train]),
        "features": features | {"spread": pd.DataFrame(train.rows.X).std(ddof=0)},
        "noise": train.noise_text,
        "notes": data.notes,
        "warnings": data.warnings,
    }

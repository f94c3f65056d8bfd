"""From the measurements that are kept to the features of a `Dataset`, with their noise."""

from collections import Counter
from typing import Any

import numpy as np

from perturb._checks import Array
from perturb._messages import listed, named, option, quoted
from perturb.data import diagnostics
from perturb.data.cells import LOWER, UPPER
from perturb.data.measurements import Measurements, correlation_matrices, count_by_name
from perturb.data.schema import Schema
from perturb.data.table import Log
from perturb.noise import GaussianNoise

_MAX_LOG_ERROR = 0.5  # of its value: a larger error is far from symmetric in the logarithm


def feature_fields(found: Measurements, schema: Schema, log: Log) -> dict[str, Any]:
    """The fields of a `Dataset` that describe its features. An unusable value becomes missing."""
    X, names = found.X, found.names
    std = None if found.std is None else found.std.astype(np.float64)
    is_one_hot = np.array([name in schema.levels for name in found.sources])
    is_logged = np.isin(found.sources, schema.logged)
    diagnostics.warn_of_markers(log, names[~is_one_hot], X.T[~is_one_hot])

    def where(cells: Array) -> str:
        return count_by_name(found.by_source(cells), 12)

    if std is not None and (lost := np.isnan(std) & ~np.isnan(X)).any():
        X[lost] = np.nan
        log.notes.append(f"These values have no error bar, and count as missing: {where(lost)}.")
    if (lost := (X <= 0) & is_logged).any():
        X[lost] = np.nan
        log.warnings.append(
            f"These values are 0 or less, so they have no logarithm and count as missing: "
            f"{where(lost)}. To use them, take their columns out of {option('log')}."
        )
    bounds = _bounds(found, X, log)
    if is_logged.any():
        logs = [f"log({name})" for name in names[is_logged]]
        if clashes := set(logs).intersection(names):
            raise ValueError(f"{named(clashes)} is a column already: rename or drop it")
        note = f"Replaced by their natural logarithms: {named(names[is_logged], 50)}."
        if std is not None:
            std[:, is_logged] /= X[:, is_logged]
            note += " Each error is divided by its value, which holds to first order."
            if rough := where((std > _MAX_LOG_ERROR) & is_logged):
                log.warnings.append(
                    "Some errors exceed half their value, so the noise on the logarithm is only a "
                    f"rough stand-in for them. Rows by feature: {rough}."
                )
        for part in (X, *bounds):
            part[:, is_logged] = np.log(
                np.where(part[:, is_logged] > 0, part[:, is_logged], np.nan)
            )
        names = names.copy()
        names[is_logged] = logs
        log.notes.append(note)
    if is_one_hot.any():
        sources = Counter(found.sources[is_one_hot])
        sizes = listed((f"{quoted(name)} ({size})" for name, size in sources.items()), 50)
        log.notes.append(f"One-hot encoded (number of categories), with no noise: {sizes}.")
    lower, upper = bounds if any(np.isfinite(part).any() for part in bounds) else (None, None)
    return {
        "X": np.ascontiguousarray(X),
        "feature_names": names.tolist(),
        "noise": None if std is None else _noise(found, np.where(np.isnan(X), 0.0, std), log),
        "lower_limits": lower,
        "upper_limits": upper,
        "row_numbers": found.lines,
        "categorical": is_one_hot,
        "logarithmic": is_logged,
    }


def _bounds(found: Measurements, X: Array, log: Log) -> list[Array]:
    """The lower and the upper limits, each (n, d) with NaN elsewhere; or none."""
    bounds = []
    for side, word in ((LOWER, "largest"), (UPPER, "smallest")) if found.sides.any() else ():
        stated = np.where(found.sides == side, found.values, np.nan)
        bounds.append(np.where(np.isinf(stated), side * np.fmin.reduce(side * X), stated))
        if len(names := found.names[np.isinf(stated).any(axis=0)]):
            log.notes.append(
                f"A limit with no number is put at the {word} value measured in its column: "
                f"{named(names, 50)}."
            )
    return bounds


def _noise(found: Measurements, std: Array, log: Log) -> GaussianNoise:
    """Σ = D R D for each row, with errors D and correlations R."""
    if not found.correlations:
        return GaussianNoise(std=np.ascontiguousarray(std))
    if unknown := np.isnan(list(found.correlations.values())).sum():
        log.notes.append(f"Missing correlations are taken to be 0: {unknown} of them.")
    matrices = correlation_matrices(found.correlations, found.names.tolist())
    # Shrinking towards the identity removes the negative eigenvalues that rounding leaves.
    lowest = np.linalg.eigvalsh(matrices)[:, :1, None].clip(max=0)
    matrices = (matrices - lowest * np.eye(std.shape[1])) / (1 - lowest)
    return GaussianNoise(cov=matrices * std[:, :, None] * std[:, None, :])

"""Calling a user's own estimators and transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.pipeline import Pipeline

from perturb._checks import Array
from perturb._parallel import caught_warnings


class UnsupportedModel(TypeError, ValueError):
    """The model's error cannot be predicted from a kernel's moments."""

    def __str__(self) -> str:
        return f"model: {self.args[0]}. Use measure_error, which refits any model"


def split_pipeline(model: Any) -> tuple[list[Any], Any]:
    """A pipeline's transformers and its final estimator. Any other model has no transformers."""
    if type(model) is not Pipeline:
        return [], model
    front = [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
    inner, final = split_pipeline(model.steps[-1][1])
    return front + inner, final


def parts_of(model: Any) -> dict[str, Any]:
    """The model and the estimators that it fits, by the prefix of their parameters' names."""
    if not hasattr(model, "get_params"):
        return {}
    found = {"": model} | {f"{name}__": part for name, part in model.get_params().items()}
    frozen = [f"{at}estimator__" for at, part in found.items() if type(part) is FrozenEstimator]
    return {
        prefix: part
        for prefix, part in found.items()
        if hasattr(part, "get_params") and not (isinstance(part, type) or prefix in frozen)
    }


def row_settings(model: Any) -> dict[str, Array]:
    """The parameters that hold a value for each row of X: a Gaussian process's noise variances."""
    return {
        f"{prefix}alpha": np.asarray(part.alpha)
        for prefix, part in parts_of(model).items()
        if isinstance(part, GaussianProcessRegressor) and np.size(part.alpha) > 1
    }


def select_row_settings(model: Any, rows: Array) -> Any:
    """Cut those parameters down, in place, to the `rows` that the model will be fitted on."""
    settings = {name: values[rows] for name, values in row_settings(model).items()}
    return model.set_params(**settings) if settings else model


def fit_steps(steps: list[Any], X: Any, y: Array | None) -> Any:
    """Fit transformers in place, as a pipeline would, and return what the last one gives."""
    for step in steps:
        has_shortcut = hasattr(step, "fit_transform")
        X = step.fit_transform(X, y) if has_shortcut else step.fit(X, y).transform(X)
    return X


def apply_steps(steps: list[Any], X: Any) -> Any:
    """What fitted transformers give for other rows."""
    for step in steps:
        X = step.transform(X)
    return X


def dense(X: Any) -> Any:
    """A transformer's output, which may be sparse."""
    return X.toarray() if issparse(X) else X


def fit_estimator(estimator: Any, X: Any, y: Array, **routed: Any) -> bool:
    """Fit in place and say whether it converged, so that callers count and do not warn.

    Any `routed` arguments reach the estimator's parts by scikit-learn's metadata routing.
    """
    with (
        caught_warnings() as caught,
        explaining_memory(estimator, len(y)),
        config_context(enable_metadata_routing=True if routed else None),
    ):
        estimator.fit(X, y, **routed)
    others = [warning for warning in caught if not issubclass(warning.category, ConvergenceWarning)]
    for warning in others:
        warning.issue()
    return len(others) == len(caught)


@contextmanager
def explaining_memory(estimator: Any, n_rows: int) -> Iterator[None]:
    """Give a `MemoryError` from inside a user's estimator its cause and its fix."""
    try:
        yield
    except MemoryError as error:
        raise MemoryError(
            f"{type(split_pipeline(estimator)[1]).__name__} ran out of memory on {n_rows:,} rows. "
            f"Their Gram matrix alone would take {8e-9 * n_rows**2:.2g} GB, in each job: use fewer "
            "rows or jobs, or a model that holds no such matrix, such as SVR, SVC or Ridge"
        ) from error

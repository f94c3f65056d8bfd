"""A user's own estimators and transformers: calling them, and checking that they suit."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.compose import make_column_selector
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from perturb._checks import Array
from perturb._parallel import caught_warnings
from perturb.models.frames import FrameLayout, as_given
from perturb.noise import NoisyRows

_SUPERVISED = ("classifier", "regressor", None)  # a user's own class may not say what it is
_MIXINS = {ClassifierMixin: "classifier", RegressorMixin: "regressor"}
_PROBED_ROWS = 500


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
    routing = config_context(enable_metadata_routing=True if routed else None)
    try:
        with caught_warnings() as caught, routing:
            estimator.fit(X, y, **routed)
    except MemoryError as error:
        raise MemoryError(
            f"{type(split_pipeline(estimator)[1]).__name__} ran out of memory on {len(y):,} rows. "
            f"Their Gram matrix alone would take {8e-9 * len(y) ** 2:.2g} GB, in each job: use "
            "fewer rows or jobs, or a model that holds no such matrix, such as SVR, SVC or Ridge"
        ) from error
    others = [warning for warning in caught if not issubclass(warning.category, ConvergenceWarning)]
    for warning in others:
        warning.issue()
    return len(others) == len(caught)


# Whether a model would answer the question that was asked


def check_model(model: Any) -> None:
    """Refuse what is neither a classifier nor a regressor."""
    if isinstance(model, type):
        raise TypeError(f"model must be an instance, {model.__name__}(), and not the class itself")
    front, final = split_pipeline(model)
    # Some meta-estimators show `predict` only once they are fitted, though their class has it.
    if not all(hasattr(final, name) or hasattr(type(final), name) for name in ("fit", "predict")):
        raise TypeError(
            f"model must be a scikit-learn classifier or regressor, such as SVC(), not {model!r}"
        )
    if (kind := declared_kind(model)) not in _SUPERVISED:
        raise TypeError(
            f"model must be a classifier or a regressor, but {type(final).__name__} is of "
            f"the kind {kind!r}, which does not learn y"
        )
    if not front and getattr(final, "kernel", None) == "precomputed":
        raise ValueError(
            "model has kernel='precomputed', but noise falls on rows: pass the rows, and name the "
            "kernel in the model"
        )


def declared_kind(model: Any) -> str | None:
    """The model's type in scikit-learn's terms, such as "regressor", if it declares one.

    A mixin that is listed after `BaseEstimator` sets no tag, and a search copies that silence.
    """
    final = split_pipeline(model)[1]
    if hasattr(final, "__sklearn_tags__") and (tagged := get_tags(final).estimator_type):
        return str(tagged)
    for mixin, kind in _MIXINS.items():
        if isinstance(final, mixin):
            return kind
    inner = getattr(final, "estimator", None)
    return getattr(final, "_estimator_type", None) if inner is None else declared_kind(inner)


def is_regressor_of(model: Any, X: Array, y: Any, layout: FrameLayout | None) -> bool:
    """Whether a checked model is a regressor. One that does not say is judged by a fit."""
    if kind := declared_kind(model):
        return kind == "regressor"
    y = np.ravel(y)
    if y.dtype.kind not in "iuf" or len(y) != len(X) or not np.isfinite(y).all():
        return False
    fitted = _probe(model, as_given(X, layout), y)
    if hasattr(fitted, "classes_"):
        return False
    predicted = fitted.predict(as_given(X[:_PROBED_ROWS], layout))
    return bool((y % 1).any() or not np.isin(predicted, y).all())


def check_row_settings(model: Any, n_rows: int) -> None:
    """Refuse a parameter that has a value for each row, but not for each row of X."""
    for name, values in row_settings(model).items():
        if len(values) != n_rows:
            raise ValueError(
                f"model's {name} has {len(values)} values: give one number, or one for each of the "
                f"{n_rows} rows of X, which are then split with the folds"
            )


def check_noise_suits(
    model: Any, train: NoisyRows, test: NoisyRows, layout: FrameLayout | None
) -> None:
    """Refuse a model that cannot feel the noise, or picks columns by a dtype that it changes."""
    if isinstance(split_pipeline(model)[1], FrozenEstimator) and not train.is_clean:
        raise ValueError(
            "model is a FrozenEstimator, which ignores its training rows, so train_noise could "
            "change nothing: pass its .estimator, or give test_noise alone"
        )
    parts = parts_of(model).values()
    for *_, pick in (step for part in parts for step in vars(part).get("transformers", ())):
        if layout and isinstance(pick, make_column_selector):
            is_noisy = train.typical_squares.any(axis=0) | test.typical_squares.any(axis=0)
            is_noisy = (is_noisy | bool(train.customs or test.customs)) & layout.is_measured
            clean, noisy = (pick(layout.to_frame(train.X[:1] + by * is_noisy)) for by in (0, 0.5))
            if changed := set(clean) ^ set(noisy):
                raise ValueError(
                    f"noise turns column {min(changed)!r} into floats, which changes what "
                    "make_column_selector picks: give it no noise, or make it a float or a category"
                )


def find_quantities(model: Any, X: Array, y: Array, layout: FrameLayout) -> list[int]:
    """The columns of text or categories that the model takes for the numbers that they spell.

    It cannot be fitted once the values of such a column are renamed. An encoder takes any names.
    """

    def needs_numbers(place: int) -> bool:
        try:
            _probe(model, layout.with_words(place).to_frame(X), y)
        except (TypeError, ValueError):
            _probe(model, layout.to_frame(X), y)  # any other fault of the model shows here
            return True
        return False

    return [place for place in layout.numerals if model is None or needs_numbers(place)]


def _probe(model: Any, X: Any, y: Array) -> Any:
    """A fitted clone. Its warnings are dropped, since the real fits will give them again."""
    fitted = clone(model)
    with caught_warnings():
        fitted.fit(X, y.copy())
    return fitted

"""A model's name, and its settings in words."""

from collections.abc import Mapping
from typing import Any

from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb._checks import Array
from perturb.kernels.base import Kernel
from perturb.models.adapters import describe, describe_estimator
from perturb.models.fitting import UnsupportedModel, split_pipeline
from perturb.models.frames import FrameLayout
from perturb.noise import NoisyRows

# By the name of the class.
_KERNELS = {
    "Laplacian": "Laplacian",
    "RBF": "RBF",
    "Linear": "linear",
    "Polynomial": "polynomial",
    "Matern": "Matérn",
    "RationalQuadratic": "rational quadratic",
}
_NOUNS = {
    "SVC": "SVM",
    "LinearSVC": "linear SVM",
    "LogisticRegression": "logistic regression",
    "Ridge": "ridge regression",
    "KernelRidge": "kernel ridge regression",
    "GaussianProcessRegressor": "Gaussian process",
    "NoneType": "model",  # a search chooses it
}


def kernel_title(kernel: Kernel) -> str | None:
    return _KERNELS.get(type(kernel).__name__)


def default_name(model: Any) -> str:
    """A short name for a model: that of its kernel, or else its kind."""
    final = split_pipeline(model)[1]
    try:
        title = kernel_title(describe_estimator(final).kernel)
    except UnsupportedModel:
        title = None
    return title if title and hasattr(final, "kernel") else _noun(model)


def model_title(name: str, model: Any) -> str:
    """What follows "the" in a sentence about the model, such as "tuned RBF SVM"."""
    noun = _noun(model)
    title = noun if name == noun else f"{name} {noun}"
    return f"tuned {title}" if searched_settings(model) else title


def searched_settings(model: Any) -> list[str]:
    """The settings that a model searches over, if it is a search or ends in one."""
    final = split_pipeline(model)[1]
    grids = getattr(final, "param_grid", None) or getattr(final, "param_distributions", [])
    grids = [grids] if isinstance(grids, Mapping) else grids
    return list(dict.fromkeys(name for grid in grids for name in grid))


def final_estimator(model: Any) -> Any:
    """What a pipeline ends in, or a search tunes. None if the search chooses that too."""
    final, searched = split_pipeline(model)[1], searched_settings(model)
    if not searched:
        return final
    steps = getattr(final.estimator, "steps", [("", None)])
    return None if steps[-1][0] in searched else final_estimator(final.estimator)


def is_plain_svm(model: Any) -> bool:
    """Whether the model is an `SVC`, alone or after a `StandardScaler` with its defaults."""
    front, final = split_pipeline(model)
    is_standard = all(type(s) is StandardScaler and s.with_mean and s.with_std for s in front)
    return type(final) is SVC and len(front) <= 1 and is_standard


def describe_model(model: Any, X: Array, layout: FrameLayout | None) -> str:
    """A model's settings on the rows `X` in words, or else its steps as they print."""
    try:
        svm = describe(model, layout) if is_plain_svm(model) else None
    except UnsupportedModel:
        svm = None
    if svm is None:
        return _steps(model)
    words = [f"C = {svm.C:g}", _rounded(svm.inputs(NoisyRows.clean(X)).kernel)]
    if svm.gamma_rule == "scale":
        words.append("gamma set anew from each draw")
    words.append("features standardised in each fit" if svm.preprocessing else "raw features")
    if svm.class_weight is not None:
        words.append(f"{svm.class_weight} class weights")
    return ", ".join(words)


def _rounded(kernel: Kernel) -> str:
    if kernel_title(kernel) is None:
        return repr(kernel)
    values = kernel.get_params().items()
    shown = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in values)
    return f"{type(kernel).__name__}({', '.join(shown)})"


def _noun(model: Any) -> str:
    name = type(final_estimator(model)).__name__
    return _NOUNS.get(name, name)


def _steps(model: Any) -> str:
    front, final = split_pipeline(model)
    steps = [" ".join(repr(step).split()) for step in (*front, final)]
    if searched := searched_settings(model):
        settings = ", ".join(name.rpartition("__")[2] for name in searched)
        steps[-1] = f"{_steps(final.estimator)}, with a search over {settings} in each fit"
    return ", then ".join(steps)

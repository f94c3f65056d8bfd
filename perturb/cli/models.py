"""The kernels and models that the commands name."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC

from perturb.cli.options import KERNEL_PARAMETERS, KERNELS
from perturb.data.dataset import Dataset
from perturb.error.metrics import POINT
from perturb.kernels.base import Kernel, expectations_of
from perturb.kernels.laplacian import Laplacian
from perturb.kernels.linear import Linear
from perturb.kernels.names import FAMILIES
from perturb.kernels.polynomial import Polynomial
from perturb.kernels.rbf import RBF
from perturb.models.description import default_gamma
from perturb.models.names import default_name, kernel_title
from perturb.noise import NoisyRows
from perturb.studies.arguments import MAX_MODELS, choose_score

_REGRESSORS = ("svr", "ridge", "kernel-ridge", "gp")
_LINEAR_MODELS = ("logistic", "linear-svc", "ridge")
_ONLY_KERNELS = {"kernel-ridge": ("rbf", "linear", "poly"), "gp": ("rbf", "matern", "rq")}

# Multiples of the given settings, those first, since a search takes the first of equal scores.
_COST_FACTORS, _GAMMA_FACTORS = (1, 0.1, 10), (1, 0.2, 5)
_COST_FACTORS_ALONE = (*_COST_FACTORS, 0.01, 100)
_INNER_FOLDS = 3


def named_kernels(texts: list[str], options: Mapping[str, Any]) -> list[Kernel]:
    """The kernels that `texts` name, each with those of the `options` that are its parameters."""
    if len(texts) > MAX_MODELS:
        raise ValueError(f"--kernel may be given at most {MAX_MODELS} times")
    kernels = [_named_kernel(text, options.get("symbols")) for text in texts]
    for name in KERNEL_PARAMETERS:
        takers = [kernel for kernel in kernels if name in kernel.get_params()]
        value = options.get(name)
        if value is not None and not takers:
            option = name.replace("_", "-")
            raise ValueError(f"--{option} is not a parameter of {' or '.join(texts)}: drop it")
        if value is not None and not isinstance(value, str):
            for kernel in takers:
                expectations_of(kernel.set_params(**{name: value}))
    return kernels


def named_models(
    data: Dataset, options: Mapping[str, Any], default_kernels: list[str]
) -> dict[str, Any]:
    """The model that the command's `options` describe, with each kernel, by name.

    A kernel with no length scale given gets the width of gamma="scale" on the clean rows.
    """
    family = options.get("model") or ("svr" if data.regression else "svc")
    _check_options(family, options, data.regression)
    front = [StandardScaler()] if options["scale"] else []
    if components := options.get("pca"):
        if components > data.X.shape[1]:
            raise ValueError(f"--pca {components} is more than the number of features: lower it")
        front.append(PCA(components, svd_solver="full"))
    seen = clone(make_pipeline(*front, "passthrough")).fit_transform(data.X)
    gammas = {"scale": default_gamma(NoisyRows.clean(seen)), "auto": 1 / seen.shape[1]}
    C, weights = options.get("C", 1.0), class_weight(options)
    linear = {
        "ridge": Ridge(alpha=1 / C),
        "logistic": LogisticRegression(C=C, class_weight=weights, max_iter=1000),
        "linear-svc": LinearSVC(C=C, class_weight=weights, random_state=0),
    }
    if family in linear:
        estimators = {default_name(linear[family]): linear[family]}
    else:
        is_quick = family in ("svc", "svr") and not options.get("tune")
        texts = options.get("kernel") or default_kernels[: None if is_quick else 1]
        estimators = {
            kernel_title(kernel) or text: _kernel_model(family, kernel, options, gammas)
            for text, kernel in zip(texts, named_kernels(texts, options), strict=True)
        }
    models = {}
    for name, estimator in estimators.items():
        models[name] = make_pipeline(*front, estimator) if front else estimator
        if options.get("tune"):
            models[name] = _search(models[name], data, options, gammas)
    return models


def class_weight(options: Mapping[str, Any]) -> str | None:
    """--class-weight, as scikit-learn takes it."""
    return "balanced" if options.get("class_weight") == "balanced" else None


def default_options(data: Dataset, options: Mapping[str, Any]) -> dict[str, float]:
    """The defaults that depend on the table and the model."""
    if not data.regression:
        return {"C": 1.0} if options.get("scoring") else {"C": 1.0, "tolerance": POINT}
    if options.get("model") not in (None, "svr"):
        return {"C": 1.0}
    spread = _rounded(data.y.std())  # scikit-learn's defaults suit a standardised target
    return {"C": spread, "epsilon": _rounded(spread / 10)}


def _check_options(family: str, options: Mapping[str, Any], is_regression: bool) -> None:
    if is_regression != (family in _REGRESSORS):
        raise ValueError(
            f"--model {family} is a {'classifier' if is_regression else 'regressor'}. Those for a "
            f"--target are {', '.join(_REGRESSORS)}, and the others are for a --label"
        )
    unused = ["kernel", *KERNEL_PARAMETERS] if family in _LINEAR_MODELS else []
    if family != "svr":
        unused.append("epsilon")
    if is_regression:
        unused.append("class_weight")
    for name in unused:
        if options.get(name) not in (None, "none"):
            fix = "its penalty is 1 / --C" if name == "alpha" else "drop it"
            raise ValueError(f"--model {family} takes no --{name.replace('_', '-')}: {fix}")


def _kernel_model(
    family: str, kernel: Kernel, options: Mapping[str, Any], gammas: Mapping[str, float]
) -> Any:
    """`gammas` has what the rules "scale" and "auto" give on the clean rows."""
    expectations_of(kernel)  # which refuses an expression that is no kernel
    allowed = _ONLY_KERNELS.get(family)
    if allowed and type(kernel) not in {FAMILIES[name] for name in allowed}:
        raise ValueError(f"--model {family} takes only the kernels {', '.join(allowed)}")
    C, gamma = options.get("C", 1.0), options.get("gamma") or "scale"
    if "length_scale" in kernel.get_params() and options.get("length_scale") is None:
        kernel.set_params(length_scale=_length_scale(gammas["scale"]))
    if isinstance(kernel, Laplacian) and isinstance(gamma, str):
        # Its distance grows as the rows' spread, and not as the square of that.
        kernel.set_params(gamma=(gammas[gamma] * gammas["auto"]) ** 0.5)
    if allowed and isinstance(gamma, str):  # these estimators do not know the rules
        gamma = _rounded(gammas[gamma])
    settings = {"kernel": "linear" if isinstance(kernel, Linear) else kernel}
    if isinstance(kernel, RBF | Polynomial):  # scikit-learn's own, where it has one
        name = "rbf" if isinstance(kernel, RBF) else "poly"
        settings = {**kernel.get_params(), "kernel": name, "gamma": gamma}
    if family == "svc":
        return SVC(**settings, C=C, class_weight=class_weight(options))
    if family == "svr":
        return SVR(**settings, C=C, epsilon=options.get("epsilon", 0.1))
    if family == "kernel-ridge":
        return KernelRidge(**settings, alpha=1 / C)
    shape = {"length_scale": _length_scale(gamma)} if type(kernel) is RBF else kernel.get_params()
    covariance = getattr(gp, type(kernel).__name__)(**shape)
    return GaussianProcessRegressor(covariance, alpha=1 / C, optimizer=None, normalize_y=True)


def _search(
    model: Any, data: Dataset, options: Mapping[str, Any], gammas: Mapping[str, float]
) -> GridSearchCV:
    """Over settings around the estimator's own: its cost or penalty, and its kernel's width."""
    step, estimator = model.steps[-1] if hasattr(model, "steps") else ("", model)
    settings, factors, grid = estimator.get_params(), np.array(_GAMMA_FACTORS), {}
    if "kernel__length_scale" in settings:
        grid["kernel__length_scale"] = settings["kernel__length_scale"] / np.sqrt(factors)
    elif "kernel__gamma" in settings:
        grid["kernel__gamma"] = settings["kernel__gamma"] * factors
    elif settings.get("kernel") in ("rbf", "poly"):
        grid["gamma"] = gammas.get(settings["gamma"], settings["gamma"]) * factors
    cost = "C" if "C" in settings else "alpha"
    grid[cost] = settings[cost] * np.array(_COST_FACTORS if grid else _COST_FACTORS_ALONE)
    grid = {f"{step}__{key}".lstrip("_"): list(map(_rounded, grid[key])) for key in grid}
    score, _ = choose_score(options["scoring"], options["positive"], data.y, not data.regression)
    splitter = KFold if data.regression else StratifiedKFold
    folds = splitter(_INNER_FOLDS, shuffle=True, random_state=0)
    # Each fit turns a count into folds of whole groups.
    return GridSearchCV(
        model, grid, scoring=score, cv=folds if data.groups is None else _INNER_FOLDS
    )


def _length_scale(gamma: Any) -> float:
    return float((2 * gamma) ** -0.5)  # gamma = 1 / 2l²


def _rounded(value: float) -> float:
    """Three digits, so that a report can state a setting exactly."""
    return float(f"{value:.3g}")


def _named_kernel(text: str, symbols: dict[str, float] | None) -> Kernel:
    name = text.strip().lower()
    if name == "precomputed":
        raise ValueError("--kernel precomputed is only for perturb edits, with no other --kernel")
    if name in FAMILIES:
        return FAMILIES[name]()
    if name.isalpha() and name != "dot":
        near = difflib.get_close_matches(name, FAMILIES, n=1)
        hint = f"did you mean {near[0]}?" if near else f"use {KERNELS}"
        raise ValueError(f"there is no kernel {text!r}; {hint}")
    from perturb.symbolic.kernel import SymbolicKernel  # SymPy is slow to load

    return SymbolicKernel(text, parameters=symbols or None)

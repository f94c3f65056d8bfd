"""Reading a user's scikit-learn estimator into a `KernelModel`, with one adapter for each class.

Only the very class is read, since a subclass may do anything in `fit`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC, SVR, LinearSVC

from perturb._checks import as_count, as_number
from perturb.kernels.base import expectations_of
from perturb.kernels.conversion import as_kernel, svm_kernel
from perturb.kernels.laplacian import Laplacian
from perturb.kernels.linear import Linear
from perturb.kernels.polynomial import Polynomial
from perturb.kernels.rbf import RBF
from perturb.models.description import NO_INTERCEPT, KernelModel
from perturb.models.discrepancy import UnsupportedModel
from perturb.models.fitting import split_pipeline
from perturb.models.frames import FrameLayout
from perturb.models.losses import EpsilonInsensitive, Hinge, Logistic, Squared, SquaredHinge
from perturb.models.preprocessing import Preprocessing

_FIRST_VIOLATION = 2.0  # of libsvm's optimality conditions, before its first step


def _describe_svc(svc: SVC) -> KernelModel:
    _refuse(svc.break_ties, "break_ties=True does not vote as libsvm does")
    stopping = _libsvm_stopping(svc)
    _refuse(svc.tol >= _FIRST_VIOLATION, f"tol={svc.tol} stops libsvm before its first step")
    return KernelModel(
        **_named_kernel(svc, svc.gamma),
        loss=Hinge(),
        C=_cost(svc),
        class_weight=_class_weight(svc),
        reports_pairs=svc.decision_function_shape == "ovo",
        **stopping,
    )


def _describe_svr(svr: SVR) -> KernelModel:
    return KernelModel(
        **_named_kernel(svr, svr.gamma),
        loss=EpsilonInsensitive(as_number(svr.epsilon, "the model's epsilon", least=0)),
        C=_cost(svr),
        **_libsvm_stopping(svr),
    )


def _describe_kernel_ridge(ridge: KernelRidge) -> KernelModel:
    _refuse(bool(ridge.kernel_params), "kernel_params cannot be read: put them in the kernel")
    _refuse(
        callable(ridge.kernel) and not isinstance(ridge.kernel, gp.Kernel),
        "KernelRidge calls this kernel on one pair of rows at a time: give it a kernel's name, or "
        "one of scikit-learn's Gaussian-process kernels",
    )
    return KernelModel(
        **_named_kernel(ridge, "auto" if ridge.gamma is None else ridge.gamma),
        loss=Squared(),
        C=_inverse_penalty(ridge.alpha),
        intercept_penalty=NO_INTERCEPT,
    )


def _describe_gaussian_process(process: GaussianProcessRegressor) -> KernelModel:
    """Its mean is kernel ridge regression, with the white noise as the ridge."""
    kernel = process.kernel
    if kernel is None:  # whether the default one is fixed depends on scikit-learn's version
        kernel = GaussianProcessRegressor(optimizer=None).fit([[0.0]], [0.0]).kernel_
    _refuse(
        process.optimizer is not None and kernel.n_dims > 0,
        "the optimizer would set the kernel anew on each draw: pass optimizer=None, with the "
        "kernel_ of a fit",
    )
    terms = _summands(kernel)
    white = sum(map(_white_level, terms))
    rest = [as_kernel(term) for term in terms if type(term) is not gp.WhiteKernel]
    _refuse(not rest, "the kernel is white noise alone, which predicts nothing")
    variances = np.ravel(process.alpha) + white
    _refuse(variances.min() <= 0, "alpha must be greater than 0")
    return KernelModel(
        kernel=svm_kernel(reduce(add, rest)),
        loss=Squared(),
        C=_inverse_penalty(variances.mean()),
        row_weights=variances.mean() / variances if len(variances) > 1 else None,
        intercept_penalty=NO_INTERCEPT,
        centres_targets=process.normalize_y,
    )


def _white_level(term: gp.Kernel) -> float:
    """What a term of a Gaussian process's kernel adds to the diagonal of k(X) alone."""
    if not expectations_of(term).has_white:
        return 0.0
    _refuse(not term.is_stationary(), f"the WhiteKernel in {term} gives each row another variance")
    row = np.zeros((1, max((part.n_elements for part in term.hyperparameters), default=1)))
    return float((term(row) - term(row, row)).item())


def _describe_ridge(ridge: Ridge) -> KernelModel:
    _refuse(ridge.positive, "positive=True constrains the weights")
    return KernelModel(
        kernel=Linear(),
        loss=Squared(),
        C=_inverse_penalty(ridge.alpha),
        intercept_penalty=0.0 if ridge.fit_intercept else NO_INTERCEPT,
    )


def _describe_logistic(logistic: LogisticRegression) -> KernelModel:
    # scikit-learn 1.8 moved the choice of penalty from `penalty` to `l1_ratio` and `C`.
    penalty = getattr(logistic, "penalty", "deprecated")
    has_l1 = bool(logistic.l1_ratio) if penalty == "deprecated" else penalty in ("l1", "elasticnet")
    _refuse(has_l1, "an L1 penalty (penalty or l1_ratio) changes the problem")
    _refuse(penalty is None, "penalty=None may leave no optimum: give a finite C")
    # Before 1.8, "multinomial" gave two classes the scores ±f, so that the log-odds are 2f.
    scores = 2 if getattr(logistic, "multi_class", None) == "multinomial" else 1
    return KernelModel(
        kernel=Linear(),
        loss=Logistic(),
        C=scores * _cost(logistic),
        class_weight=_class_weight(logistic),
        intercept_penalty=_linear_intercept(logistic, is_penalised=logistic.solver == "liblinear"),
        takes_two_classes=True,
        tol=logistic.tol,
    )


def _describe_linear_svc(svc: LinearSVC) -> KernelModel:
    _refuse(svc.penalty != "l2", "an L1 penalty (penalty='l1') changes the problem")
    _refuse(svc.multi_class != "ovr", f"multi_class={svc.multi_class!r} changes the loss")
    return KernelModel(
        kernel=Linear(),
        loss=Hinge() if svc.loss == "hinge" else SquaredHinge(),
        C=_cost(svc),
        class_weight=_class_weight(svc),
        intercept_penalty=_linear_intercept(svc, is_penalised=True),
        takes_two_classes=True,
        tol=svc.tol,
    )


ESTIMATORS: dict[type, Callable[[Any], KernelModel]] = {
    SVC: _describe_svc,
    LinearSVC: _describe_linear_svc,
    LogisticRegression: _describe_logistic,
    SVR: _describe_svr,
    Ridge: _describe_ridge,
    KernelRidge: _describe_kernel_ridge,
    GaussianProcessRegressor: _describe_gaussian_process,
}


def describe_estimator(estimator: Any) -> KernelModel:
    """Describe a model's final estimator, or raise `UnsupportedModel`."""
    if type(estimator) in ESTIMATORS:
        own = clone(estimator)
        described = replace(ESTIMATORS[type(own)](own), estimator=own)
        own._validate_params()  # which its `fit` would do, and our solvers do not
        return described
    name, known = type(estimator).__name__, ", ".join(kind.__name__ for kind in ESTIMATORS)
    _refuse(
        hasattr(estimator, "best_estimator_") or hasattr(estimator, "param_grid"),
        f"{name} would tune anew on each draw. For the settings that it chose, fit it and pass "
        "its .best_estimator_",
    )
    raise UnsupportedModel(f"{name} cannot be predicted, only {known}")


def describe(model: Any, layout: FrameLayout | None = None) -> KernelModel:
    """Describe a whole model, or raise `UnsupportedModel`. `layout` is that of a data frame X."""
    front, final = split_pipeline(model)
    described = describe_estimator(final)
    _refuse(np.isinf(described.C), "C must be finite")
    _refuse(bool(layout and layout.has_text), "columns of text cannot be predicted through")
    is_mle = any(type(step) is PCA and step.n_components == "mle" for step in front)
    _refuse(is_mle, "PCA(n_components='mle') cannot be foreseen: give a number")
    return replace(described, preprocessing=Preprocessing(clone(front), layout) if front else None)


# Reading settings


def _refuse(condition: bool, reason: str) -> None:
    if condition:
        raise UnsupportedModel(reason)


def _cost(estimator: Any) -> float:
    return np.inf if np.inf == estimator.C else as_number(estimator.C, "the model's C", above=0)


def _inverse_penalty(alpha: Any) -> float:
    _refuse(np.size(alpha) != 1, "alpha must be one number")
    alpha = np.asarray(alpha).item()
    _refuse(alpha == 0, "alpha must be greater than 0")
    return 1 / as_number(alpha, "the model's alpha", above=0)


def _class_weight(estimator: Any) -> Any:
    weights = estimator.class_weight
    has_zero = isinstance(weights, dict) and any(weight <= 0 for weight in weights.values())
    _refuse(has_zero, "every class_weight must be greater than 0")
    return weights


def _linear_intercept(estimator: Any, *, is_penalised: bool) -> float:
    """liblinear fits its intercept as the weight of one more feature, which is a constant."""
    if not estimator.fit_intercept:
        return NO_INTERCEPT
    return estimator.intercept_scaling**-2.0 if is_penalised else 0.0


def _libsvm_stopping(estimator: SVC | SVR) -> dict[str, Any]:
    max_iter = as_count(estimator.max_iter, "the model's max_iter", least=-1)
    _refuse(max_iter == 0, "max_iter=0 stops libsvm before its first step")
    return {
        "tol": as_number(estimator.tol, "the model's tol", above=0),
        "max_iter": None if max_iter == -1 else max_iter,
    }


def _named_kernel(estimator: Any, gamma: Any) -> dict[str, Any]:
    """The kernel, and the rule for its gamma if the rows decide that."""
    name = estimator.kernel
    if callable(name):
        return {"kernel": svm_kernel(name)}
    if name == "linear":
        return {"kernel": Linear()}
    _refuse(
        name not in ("poly", "polynomial", "rbf", "laplacian"),
        f"the kernel must be 'linear', 'poly', 'rbf', 'laplacian' or a callable, not {name!r}",
    )
    rule = gamma if gamma in ("scale", "auto") else None
    gamma = 1.0 if rule else as_number(gamma, "the model's gamma", least=0)
    _refuse(gamma == 0, "gamma must be greater than 0")
    if name == "rbf":
        return {"kernel": RBF(gamma=gamma), "gamma_rule": rule}
    if name == "laplacian":
        return {"kernel": Laplacian(gamma=gamma), "gamma_rule": rule}
    degree = as_number(estimator.degree, "the model's degree", least=0)
    _refuse(not degree.is_integer(), f"the degree must be a whole number, not {degree}")
    kernel = Polynomial(degree=int(degree), gamma=gamma, coef0=estimator.coef0)
    return {"kernel": kernel, "gamma_rule": rule}


def _summands(kernel: Any) -> list[Any]:
    return _summands(kernel.k1) + _summands(kernel.k2) if type(kernel) is gp.Sum else [kernel]

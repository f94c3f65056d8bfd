"""Reading a user's scikit-learn estimator into a `KernelModel`, with one adapter for each class.

Only the very class is read, since a subclass may do anything in `fit`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import sigmoid_kernel
from sklearn.svm import SVC, SVR, LinearSVC

from perturb.kernels.base import Kernel, expectations_of
from perturb.kernels.conversion import as_kernel, svm_kernel
from perturb.kernels.laplacian import Laplacian
from perturb.kernels.linear import Linear
from perturb.kernels.polynomial import Polynomial
from perturb.kernels.rbf import RBF
from perturb.models.description import NO_INTERCEPT, KernelModel
from perturb.models.fitting import UnsupportedModel, split_pipeline
from perturb.models.frames import FrameLayout
from perturb.models.losses import EpsilonInsensitive, Hinge, Logistic, Loss, Squared, SquaredHinge
from perturb.models.preprocessing import Preprocessing

_FIRST_VIOLATION = 2.0  # of libsvm's optimality conditions, before its first step


def _describe_svc(svc: SVC) -> KernelModel:
    _refuse(svc.break_ties, "break_ties=True does not vote as libsvm does")
    _refuse(svc.tol >= _FIRST_VIOLATION, f"tol={svc.tol} stops libsvm before its first step")
    return _libsvm_model(svc, Hinge())


def _describe_svr(svr: SVR) -> KernelModel:
    return _libsvm_model(svr, EpsilonInsensitive(float(svr.epsilon)))


def _libsvm_model(svm: SVC | SVR, loss: Loss) -> KernelModel:
    _refuse(svm.max_iter == 0, "max_iter=0 stops libsvm before its first step")
    return _dual_model(svm, loss=loss, C=svm.C, max_iter=None if svm.max_iter < 0 else svm.max_iter)


def _describe_kernel_ridge(ridge: KernelRidge) -> KernelModel:
    _refuse(bool(ridge.kernel_params), "kernel_params cannot be read: put them in the kernel")
    _refuse(
        callable(ridge.kernel) and not isinstance(ridge.kernel, gp.Kernel),
        "KernelRidge calls this kernel on one pair of rows at a time: give it a kernel's name, or "
        "one of scikit-learn's Gaussian-process kernels",
    )
    C = _inverse_penalty(ridge.alpha)
    return _dual_model(ridge, loss=Squared(), C=C, intercept_penalty=NO_INTERCEPT)


def _dual_model(estimator: Any, **terms: Any) -> KernelModel:
    """The model of an estimator that names its kernel, and may leave gamma to the rows."""
    name, gamma = estimator.kernel, "auto" if estimator.gamma is None else estimator.gamma
    if callable(name) or name == "linear":
        return KernelModel(kernel=named_kernel(estimator, 1.0), **terms)
    _refuse(
        name not in ("poly", "polynomial", "rbf", "laplacian"),
        f"the kernel must be 'linear', 'poly', 'rbf', 'laplacian' or a callable, not {name!r}",
    )
    _refuse(gamma == 0, "gamma must be greater than 0")
    _refuse(estimator.degree % 1, f"the degree must be a whole number, not {estimator.degree}")
    rule: Any = gamma if gamma in ("scale", "auto") else None
    kernel = named_kernel(estimator, 1.0 if rule else float(gamma))
    return KernelModel(kernel=kernel, gamma_rule=rule, **terms)


def named_kernel(estimator: Any, gamma: float) -> Kernel:
    """The kernel of an `SVC`, `SVR` or `KernelRidge`, at the `gamma` in force."""
    match estimator.kernel:
        case "linear":
            return Linear()
        case "rbf":
            return RBF(gamma=gamma)
        case "laplacian":
            return Laplacian(gamma=gamma)
        case "poly" | "polynomial":
            return Polynomial(degree=int(estimator.degree), gamma=gamma, coef0=estimator.coef0)
        case "sigmoid":
            return svm_kernel(partial(sigmoid_kernel, gamma=gamma, coef0=estimator.coef0))
        case str(name):
            raise ValueError(f"the model's kernel must be a function of the rows, not {name!r}")
    return svm_kernel(estimator.kernel)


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
    rest = [as_kernel(term) for term in terms if type(term) is not gp.WhiteKernel]
    _refuse(not rest, "the kernel is white noise alone, which predicts nothing")
    variances = np.ravel(process.alpha) + sum(map(_white_level, terms))
    _refuse(variances.min() <= 0, "alpha must be greater than 0")
    return KernelModel(
        kernel=svm_kernel(reduce(add, rest)),
        loss=Squared(),
        C=1 / variances.mean(),
        row_weights=variances.mean() / variances if len(variances) > 1 else None,
        intercept_penalty=NO_INTERCEPT,
        centres_targets=process.normalize_y,
    )


def _summands(kernel: Any) -> list[Any]:
    return _summands(kernel.k1) + _summands(kernel.k2) if type(kernel) is gp.Sum else [kernel]


def _white_level(term: gp.Kernel) -> float:
    """What a term of a Gaussian process's kernel adds to the diagonal of k(X) alone."""
    if not expectations_of(term).has_white:
        return 0.0
    _refuse(not term.is_stationary(), f"the WhiteKernel in {term} gives each row another variance")
    row = np.zeros((1, max((part.n_elements for part in term.hyperparameters), default=1)))
    return float((term(row) - term(row, row)).item())


def _describe_ridge(ridge: Ridge) -> KernelModel:
    _refuse(ridge.positive, "positive=True constrains the weights")
    return _linear_model(ridge, Squared(), _inverse_penalty(ridge.alpha), is_liblinear=False)


def _describe_logistic(logistic: LogisticRegression) -> KernelModel:
    # scikit-learn 1.8 moved the choice of penalty from `penalty` to `l1_ratio` and `C`.
    penalty = getattr(logistic, "penalty", "deprecated")
    has_l1 = bool(logistic.l1_ratio) if penalty == "deprecated" else penalty in ("l1", "elasticnet")
    _refuse(has_l1, "an L1 penalty (penalty or l1_ratio) changes the problem")
    _refuse(penalty is None, "penalty=None may leave no optimum: give a finite C")
    # Before 1.8, "multinomial" gave two classes the scores ±f, so that the log-odds are 2f.
    C = logistic.C * (2 if getattr(logistic, "multi_class", None) == "multinomial" else 1)
    return _linear_model(logistic, Logistic(), C, is_liblinear=logistic.solver == "liblinear")


def _describe_linear_svc(svc: LinearSVC) -> KernelModel:
    _refuse(svc.penalty != "l2", "an L1 penalty (penalty='l1') changes the problem")
    _refuse(svc.multi_class != "ovr", f"multi_class={svc.multi_class!r} changes the loss")
    loss = Hinge() if svc.loss == "hinge" else SquaredHinge()
    return _linear_model(svc, loss, svc.C, is_liblinear=True)


def _linear_model(estimator: Any, loss: Loss, C: float, *, is_liblinear: bool) -> KernelModel:
    """liblinear fits its intercept as the weight of one more feature, so it is penalised."""
    penalty = estimator.intercept_scaling**-2.0 if is_liblinear else 0.0
    return KernelModel(
        kernel=Linear(),
        loss=loss,
        C=C,
        intercept_penalty=penalty if estimator.fit_intercept else NO_INTERCEPT,
        takes_two_classes=not loss.is_regression,
    )


def _inverse_penalty(alpha: Any) -> float:
    _refuse(np.size(alpha) != 1 or np.min(alpha) <= 0, "alpha must be one number greater than 0")
    return float(1 / np.min(alpha))


def _refuse(condition: bool, reason: str) -> None:
    if condition:
        raise UnsupportedModel(reason)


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
    name, known = type(estimator).__name__, ", ".join(kind.__name__ for kind in ESTIMATORS)
    _refuse(
        hasattr(estimator, "best_estimator_") or hasattr(estimator, "param_grid"),
        f"{name} would tune anew on each draw. For the settings that it chose, fit it and pass "
        "its .best_estimator_",
    )
    _refuse(type(estimator) not in ESTIMATORS, f"{name} cannot be predicted, only {known}")
    own = clone(estimator)
    own._validate_params()  # which its `fit` would do, and our solvers do not
    weights = getattr(own, "class_weight", None)
    has_zero = isinstance(weights, dict) and any(weight <= 0 for weight in weights.values())
    _refuse(has_zero, "every class_weight must be greater than 0")
    described = ESTIMATORS[type(own)](own)
    return replace(described, C=float(described.C), class_weight=weights, estimator=own)


def describe(model: Any, layout: FrameLayout | None = None) -> KernelModel:
    """Describe a whole model, or raise `UnsupportedModel`. `layout` is that of a data frame X."""
    front, final = split_pipeline(model)
    described = describe_estimator(final)
    _refuse(np.isinf(described.C), "C must be finite")
    _refuse(bool(layout and layout.has_text), "columns of text cannot be predicted through")
    is_mle = any(type(step) is PCA and step.n_components == "mle" for step in front)
    _refuse(is_mle, "PCA(n_components='mle') cannot be foreseen: give a number")
    return replace(described, preprocessing=Preprocessing(clone(front), layout) if front else None)

"""SVMs and SVRs by libsvm's algorithm and stopping rule, in compiled loops that vectorise.

The loops are in `smo_loops`. This module gives them a kernel and each pair of classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import NamedTuple, cast

import numpy as np

from perturb._checks import Array
from perturb._progress import aside
from perturb.kernels.base import Kernel, expectations_of, gamma_of
from perturb.kernels.rbf import is_plain_rbf
from perturb.models.description import KernelModel, Targets
from perturb.models.gram import MAX_ENTRY, has_cholesky
from perturb.models.losses import EpsilonInsensitive, Hinge, Loss
from perturb.models.machine import KernelMachine
from perturb.models.solvers.libsvm import MAX_GRAM_ROWS, TOLERANCE
from perturb.noise import NoisyRows

_MAX_STEPS = 500_000  # a longer fit is libsvm's, whose shrinking then pays
_CACHE_ENTRIES = 1 << 26  # of the kernel's rows: 256 MB
_MIN_ROWS = 2000  # in all the copies together: less work does not repay loading the loops
_PILOT_ROWS = 500

# An RBF kernel's rows are made in single precision as the steps need them, within these limits.
_MAX_FEATURES = 100  # past it, a whole matrix by BLAS is quicker
_MAX_SQUARED_NORM = 1e4  # in gamma·|x|², from the rows' centre
_MAX_COST = 300  # which multiplies the kernel's rounding in the scores
_OUT_OF_REACH = 1e6  # of every support vector, and still finite when squared

# A regressor's tolerance is in the units of y. Against their spread it must lie in this range:
# above it only libsvm stops where libsvm does, and below it single precision cannot meet it.
_RELATIVE_TOLERANCES = (1e-8, 1e-2)


@cache
def compiled_loops() -> ModuleType:
    """Load the loops, compiling them if this is their first use on this machine."""
    with aside("Loading the compiled solver (its first use takes about 15 s)"):
        from perturb.models.solvers import smo_loops

    return smo_loops


class _Dual(NamedTuple):
    """One problem of `smo_loops.solve`."""

    members: Array  # (n,): its rows
    y: Array  # (n,): signs, or a regressor's targets
    bounds: Array  # (2, n)
    epsilon: float = 0.0


def _duals(targets: Targets, C: float, loss: Loss) -> list[_Dual]:
    """An SVR's problem, or an SVM's for each pair of classes."""
    duals = []
    for members, signs, aims in targets.subproblems():
        costs = C * targets.weights[members]
        if isinstance(loss, EpsilonInsensitive):
            bounds = np.stack([-costs, costs])
            duals.append(_Dual(members, aims.astype(float), bounds, loss.epsilon))
        else:
            ends = signs * costs
            duals.append(_Dual(members, signs, np.stack([ends.clip(max=0), ends.clip(min=0)])))
    return duals


def _row_cache(duals: list[_Dual]) -> Array:
    n = max(len(dual.members) for dual in duals)
    return np.empty(max(min(n * n, _CACHE_ENTRIES), 2 * n), np.float32)


def _solve(
    source: Array,
    is_gram: bool,
    duals: list[_Dual],
    tolerance: float,
    max_steps: int,
    memory: Array,
) -> tuple[KernelMachine, bool]:
    """The machine on the kernel's columns, and whether its intercepts are unique."""
    solve, coefficients, outcomes = compiled_loops().solve, np.zeros((len(source), len(duals))), []
    for column, (members, y, bounds, epsilon) in zip(coefficients.T, duals, strict=True):
        beta = np.zeros(len(members))
        outcomes.append(
            solve(source, is_gram, members, y, bounds, epsilon, tolerance, max_steps, memory, beta)
        )
        column[members] = beta
    intercepts, steps, converged, unique = zip(*outcomes, strict=True)
    machine = KernelMachine(coefficients, np.array(intercepts), all(converged), max(steps))
    return machine, all(unique)


def fit_smo(
    K: Array, codes: Array, Cs: Sequence[float], weights: Array, *, max_iter: int
) -> list[KernelMachine]:
    """What `fit_libsvm` gives for a checked Gram matrix, at each C."""
    single = np.array(K, dtype=np.float32, order="C")
    targets = Targets(np.arange(codes.max() + 1), codes, weights)
    problems = [_duals(targets, C, Hinge()) for C in Cs]
    memory = _row_cache(problems[0])
    return [_solve(single, True, duals, TOLERANCE, max_iter, memory)[0] for duals in problems]


def is_quicker(model: KernelModel, pilot: Array, copies: int) -> bool:
    """Whether the loops can stand in for libsvm, and beat it, on so many `copies` like `pilot`."""
    if copies * len(pilot) < _MIN_ROWS:
        return False
    if not is_plain_rbf(model.kernel):
        # An indefinite kernel has many local optima, and libsvm's own steps choose among them.
        few = pilot[:: len(pilot) // _PILOT_ROWS + 1]
        K = _gram(model.kernel_for(NoisyRows.clean(pilot)), few)
        if len(pilot) > MAX_GRAM_ROWS or K is None or not has_cholesky(K):
            return False
    compiled_loops()  # here, so that the workers find them compiled
    return True


def fit_copies(
    model: KernelModel, copies: Sequence[Array], targets: Targets
) -> list[KernelMachine | None]:
    """A machine for each copy of the rows, or None for a fit that only libsvm can repeat.

    Those do not converge, or have an intercept that is not unique, which rounding then decides.
    """
    if model.loss.is_regression:
        least, most = np.multiply(_RELATIVE_TOLERANCES, targets.codes.std())
        if not least <= model.tol <= most:
            return [None] * len(copies)
    duals = _duals(targets, model.C, model.loss)
    memory, largest_cost = _row_cache(duals), model.C * targets.weights.max()
    return [_fit_one(model, X, duals, largest_cost, memory) for X in copies]


def _fit_one(
    model: KernelModel, X: Array, duals: list[_Dual], largest_cost: float, memory: Array
) -> KernelMachine | None:
    kernel = model.kernel_for(NoisyRows.clean(X))
    expectations, gamma = expectations_of(kernel), gamma_of(kernel)
    centre = X.mean(axis=0) if expectations.is_linear else 0.0  # which avoids cancellation
    source = None
    if is_plain_rbf(kernel) and largest_cost <= _MAX_COST:
        source = _rbf_points(X, cast(float, gamma))
    is_gram = source is None
    if source is None:
        if len(X) > MAX_GRAM_ROWS or (K := _gram(kernel, X - centre)) is None:
            return None
        source = np.array(K, dtype=np.float32, order="C")
    machine, is_unique = _solve(source, is_gram, duals, model.tol, _MAX_STEPS, memory)
    if not (machine.converged and is_unique):
        return None
    if not is_gram:
        return _RBFMachine(**vars(machine)).on_rows(X, expectations, gamma)
    if not expectations.is_linear:
        return machine.on_rows(X, expectations, gamma)
    return machine.on_centred_rows(X, centre)


def _gram(kernel: Kernel, X: Array) -> Array | None:
    """The Gram matrix, unless it is beyond single precision."""
    with np.errstate(over="ignore", invalid="ignore"):
        K = expectations_of(kernel).value(X, X)
    return K if K.max() < MAX_ENTRY else None


def _rbf_points(X: Array, gamma: float) -> Array | None:
    """Rows on which the kernel is exp(−|x − z|²), if the loops should make it from them."""
    if X.shape[1] > _MAX_FEATURES and len(X) <= MAX_GRAM_ROWS:
        return None
    points = (X - _centre(X)) * gamma**0.5
    if np.einsum("ij,ij->i", points, points).max() > _MAX_SQUARED_NORM:
        return None
    return np.array(points, dtype=np.float32, order="C")


def _centre(X: Array) -> Array:
    """The mean row. With few features a product finds it several times as fast as `mean`."""
    return np.full(len(X), 1 / len(X)) @ X


@dataclass(frozen=True, eq=False)
class _RBFMachine(KernelMachine):
    """Scores in single precision, which is as exact as its fit, with no matrix in between."""

    def scores(self, X: Array) -> Array:
        assert self.support is not None and self.gamma is not None
        centre, scale = _centre(self.support), self.gamma**0.5
        points = np.array((self.support - centre) * scale, dtype=np.float32, order="C")
        rows = ((X - centre) * scale).clip(-_OUT_OF_REACH, _OUT_OF_REACH)
        sums = np.zeros((len(self.intercepts), len(X)))
        columns = np.array(rows.T, dtype=np.float32, order="C")
        compiled_loops().add_rbf_sums(points, columns, self.coefficients, sums)
        return sums.T + self.intercepts

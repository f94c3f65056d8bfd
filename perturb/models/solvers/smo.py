"""SVMs and SVRs by libsvm's algorithm and stopping rule, in compiled loops that vectorise.

The loops are in `smo_loops`. This module gives them a kernel and each pair of classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType

import numpy as np

from perturb._checks import Array
from perturb._progress import aside
from perturb.kernels.base import Kernel, expectations_of, gamma_of
from perturb.kernels.rbf import is_plain_rbf
from perturb.models.description import KernelModel, Targets
from perturb.models.gram import MAX_ENTRY, has_cholesky
from perturb.models.losses import Hinge, Loss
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


class _Duals:
    """An SVR's dual problem, or an SVM's for each pair of classes, to be solved on any kernel."""

    def __init__(self, targets: Targets, C: float, loss: Loss) -> None:
        self._problems = []
        for members, signs, aims in targets.subproblems():
            ends = signs * C * targets.weights[members]
            bounds = [-ends, ends] if loss.is_regression else [ends.clip(max=0), ends.clip(min=0)]
            epsilon = getattr(loss, "epsilon", 0.0)
            self._problems.append((members, signs * aims, np.stack(bounds), epsilon))
        n = max(len(members) for members, *_ in self._problems)
        self._memory = np.empty(max(min(n * n, _CACHE_ENTRIES), 2 * n), np.float32)

    def solve(
        self, source: Array, tolerance: float, max_steps: int, *, is_gram: bool
    ) -> tuple[KernelMachine, bool]:
        """The machine on the kernel's columns, and whether its intercepts are unique."""
        solve, source = compiled_loops().solve, _single(source)
        coefficients, outcomes = np.zeros((len(source), len(self._problems))), []
        for column, (members, *terms) in zip(coefficients.T, self._problems, strict=True):
            beta = np.zeros(len(members))
            outcomes.append(
                solve(source, is_gram, members, *terms, tolerance, max_steps, self._memory, beta)
            )
            column[members] = beta
        intercepts, steps, converged, unique = zip(*outcomes, strict=True)
        machine = KernelMachine(coefficients, np.array(intercepts), all(converged), max(steps))
        return machine, all(unique)


def _single(values: Array) -> Array:
    return np.require(values, np.float32, ["C", "W"])


def fit_smo(
    K: Array, codes: Array, Cs: Sequence[float], weights: Array, *, max_iter: int
) -> list[KernelMachine]:
    """What `fit_libsvm` gives for a checked Gram matrix, at each C."""
    K, targets = _single(K), Targets(np.arange(codes.max() + 1), codes, weights)
    return [_Duals(targets, C, Hinge()).solve(K, TOLERANCE, max_iter, is_gram=True)[0] for C in Cs]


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
    duals = _Duals(targets, model.C, model.loss)
    makes_rows = is_plain_rbf(model.kernel) and model.C * targets.weights.max() <= _MAX_COST

    def fit(X: Array) -> KernelMachine | None:
        kernel = model.kernel_for(NoisyRows.clean(X))
        expectations, gamma = expectations_of(kernel), gamma_of(kernel)
        centre = X.mean(axis=0) if expectations.is_linear else None  # which avoids cancellation
        rows = X if centre is None else X - centre
        points = _rbf_points(X, gamma) if makes_rows and gamma else None
        source = _gram(kernel, rows) if points is None and len(X) <= MAX_GRAM_ROWS else points
        if source is None:
            return None
        machine, is_unique = duals.solve(source, model.tol, _MAX_STEPS, is_gram=points is None)
        if not (machine.converged and is_unique):
            return None
        machine = machine if points is None else _RBFMachine(**vars(machine))
        machine = machine.on_rows(rows, expectations, gamma)
        return machine if centre is None else replace(machine, intercepts=machine.scores(-centre))

    return list(map(fit, copies))


def _gram(kernel: Kernel, X: Array) -> Array | None:
    """The Gram matrix, unless it is beyond single precision."""
    with np.errstate(over="ignore", invalid="ignore"):
        K = expectations_of(kernel).value(X, X)
    return K if K.max() < MAX_ENTRY else None


def _rbf_points(X: Array, gamma: float) -> Array | None:
    """Rows on which the kernel is exp(−|x − z|²), if the loops should make it from them."""
    if X.shape[1] > _MAX_FEATURES and len(X) <= MAX_GRAM_ROWS:
        return None
    points = (X - X.mean(axis=0)) * gamma**0.5
    return points if np.vecdot(points, points).max() <= _MAX_SQUARED_NORM else None


@dataclass(frozen=True, eq=False)
class _RBFMachine(KernelMachine):
    """Scores in single precision, which is as exact as its fit, with no matrix in between."""

    def scores(self, X: Array) -> Array:
        assert self.support is not None and self.gamma is not None
        centre, scale = self.support.mean(axis=0), self.gamma**0.5
        points = _single((self.support - centre) * scale)
        rows = ((X - centre) * scale).clip(-_OUT_OF_REACH, _OUT_OF_REACH)
        sums = np.zeros((len(self.intercepts), len(X)))
        compiled_loops().add_rbf_sums(points, _single(rows.T), self.coefficients, sums)
        return sums.T + self.intercepts

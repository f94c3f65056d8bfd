"""The parts of a problem: each fold's clean fit, its pairs of classes, and their random numbers.

In a real refit all folds and pairs of classes see the same noisy rows, so their scores move
together. Posterior samples of the weights stand in for such refits, and keep that link through
fixed numbers that are indexed by the problem's rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from perturb._checks import Array
from perturb._parallel import stream
from perturb.error.problem import Problem
from perturb.expectations.base import Expectations
from perturb.models.description import KernelModel
from perturb.models.refit import MachineFit, quickest_solver, solve, solve_once
from perturb.noise import NoisyRows
from perturb.noise.designs import latin_hypercube

MAX_COPY_VALUES = 1 << 24  # in all the noisy copies of the rows that are held at once
_MAX_REFERENCE_ROWS = 5000  # past this, a clean fit is worth a search for a quicker solver
_ROOT = 0
_QUANTILES = ndtri((np.arange(256) + 0.5) / 256)  # a random byte is far cheaper than a normal value


class FoldPrediction(NamedTuple):
    """What a method expects of a fold's test rows."""

    losses: Array  # (t,): the chance of being wrong, or a regressor's mean squared error
    predicted: Array  # (t, draws): in each posterior sample, in the terms of `CleanFold.test_codes`
    values: Array  # (t, draws): a classifier's decision values, if they were wanted
    gamma: float | None


class CleanFold:
    """What a fold is whatever the noise: its rows, their classes and the one fit that it needs."""

    def __init__(self, model: KernelModel, problem: Problem, train: Array, test: Array) -> None:
        self.model, self.train, self.test = (model := model.for_rows(train)), train, test
        inputs = model.inputs(NoisyRows.clean(problem.train.X[train]))
        self.affine, X, targets = inputs.affine, inputs.rows.X, model.targets(problem.y[train])
        if len(X) > _MAX_REFERENCE_ROWS:
            (machine,) = solve(quickest_solver(model, X, targets, 1), model, [X], targets)
        else:
            machine = solve_once(model, X, targets)
        self.machine, self.targets, self.train_scores = machine, targets, machine.scores(X)

        fit, scored = MachineFit(model, self.affine, machine, targets), problem.test.X[test]
        self.has_ties = fit.has_ties(scored)
        predicted, values = fit.predict(scored)
        # Each row's place among the classes, or -1 if the fit lacks its class; or its target.
        self.test_codes = problem.y_test[test]
        if problem.metric.has_classes:
            places = {label: code for code, label in enumerate(targets.classes.tolist())}
            self.test_codes = np.array([places.get(y, -1) for y in self.test_codes.tolist()])
            predicted = np.searchsorted(targets.classes, predicted)
        losses = problem.metric.losses(self.test_codes, predicted, values).astype(float)
        self.prediction = FoldPrediction(losses, predicted[:, None], values[:, -1:], machine.gamma)


def posterior_samples(problem: Problem, n_classes: int) -> int:
    """How many to take. They give the spread, and with over two classes they count the votes."""
    return 1024 if n_classes > 2 and len(problem.test) <= 500 else 256


class CommonRandomNumbers:
    """The numbers behind `draws` posterior samples, and a few copies of each training row."""

    def __init__(self, problem: Problem, n_classes: int, width: int) -> None:
        self.is_shared = n_classes > 2 or len(problem.folds) > 1
        self.draws, self.n_test = posterior_samples(problem, n_classes), len(problem.test)
        n, d = problem.train.X.shape  # preprocessing turns d into `width`
        self._shape, self._width = (int(np.clip(1200 // n, 2, 8)), n), width
        self.train_fields = stream(_ROOT, 1).standard_normal(self._shape)  # for the cavity fields
        self.train_ranks: Array = stream(_ROOT, 6).random((n,))  # a subsample takes the least
        self._test_shifts = stream(_ROOT, 4).random((self.n_test, d))

    @cached_property
    def train_noise(self) -> Array:
        """Standard normal values, shape (copies, training rows, width)."""
        return stream(_ROOT, 0).standard_normal((*self._shape, self._width))

    @cached_property
    def train_signs(self) -> Array:
        """±1, shape (copies, training rows, draws)."""
        shape = (*self._shape, self.draws // 8)
        bits = np.unpackbits(stream(_ROOT, 2).integers(256, size=shape, dtype=np.uint8), axis=2)
        return 2 * bits.view(np.int8) - 1

    def weight_normals(self, size: int) -> Array:
        """Standard normal values for a model that shares no noise, shape (size, draws)."""
        return stream(_ROOT, 8).standard_normal((size, self.draws))

    def test_normals(self, index: Array, shift: int) -> Array:
        """Antithetic standard normal values, shape (rows, draws), new for each `shift`."""
        return _QUANTILES.take(np.roll(self._test_bytes[index], shift, axis=1))

    def test_noise(self, index: Array, count: int) -> Array:
        """An even `count` of standard normal points for the test rows `index`: (count, n, d)."""
        return latin_hypercube(count, self._test_shifts[index])

    @cached_property
    def test_orders(self) -> Array:
        """Each row's own order of the draws, shape (test rows, draws)."""
        orders = np.broadcast_to(np.arange(self.draws, dtype=np.int16), (self.n_test, self.draws))
        return stream(_ROOT, 5).permuted(orders, axis=1)

    @cached_property
    def _test_bytes(self) -> Array:
        half = stream(_ROOT, 3).integers(256, size=(self.n_test, self.draws // 2), dtype=np.uint8)
        return np.hstack([half, ~half])


@dataclass(frozen=True, kw_only=True)
class BinaryProblem:
    """One of the one-against-one problems, on noisy rows that have been preprocessed.

    A regression is the same problem with every sign +1, and with margins that aim at y and not 1.
    """

    model: KernelModel
    expectations: Expectations  # of the kernel in force
    rows: NoisyRows
    index: Array  # (n,): where the rows stand in X
    signs: Array  # (n,): y, which is +1 for the pair's first class
    costs: Array  # (n,): C times the row's weight, times `stretch`
    common: CommonRandomNumbers
    stretch: float = 1.0
    aims: Array  # a row's shortfall is its aim less its margin
    unit: float  # the size of a typical margin
    offset: float  # taken off a regressor's y before the fit, and added to its scores

    @cached_property
    def copies(self) -> Array:
        """Fixed noisy copies of the rows, shape (copies, n, d)."""
        return self.rows.copies(self.common.train_noise[:, self.index, : self.rows.X.shape[1]])

    @property
    def fields(self) -> Array:
        """A standard normal value for each copy's cavity field, shape (copies, n)."""
        return self.common.train_fields[:, self.index]

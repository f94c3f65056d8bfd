"""The ways an arm can train. Each does once whatever does not depend on C."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from perturb._checks import Array
from perturb.edits.base import Edit
from perturb.edits.edited_svc import edit_gram
from perturb.edits.expected_hinge import NoiseAwareProblem
from perturb.kernels.base import expectations_of
from perturb.models.classifier import fit_many_to_gram, needing_moments
from perturb.models.machine import pair_signs
from perturb.studies.comparison.splits import Workspace

BASIS_SIZE = 128  # under half the time of NoiseAwareSVC's default, for nearly the same error
_INTERCEPT_DRAWS = 5


class ScoredFit(NamedTuple):
    """One fit, scored."""

    error: float
    converged: bool
    indefinite: bool = False
    repaired: bool = False


class Method(Protocol):
    def run(self, space: Workspace, Cs: Sequence[float]) -> Iterator[ScoredFit]:
        """Fit on the training rows at each C, and score."""


@dataclass(frozen=True)
class Edited:
    """What `EditedSVC` does. The empty chain gives the clean matrix."""

    edit: Edit

    def run(self, space: Workspace, Cs: Sequence[float]) -> Iterator[ScoredFit]:
        train = space.training_rows()
        edited = edit_gram(self.edit, space.K, train, repair=True, is_valid=space.is_valid)
        machines = fit_many_to_gram(edited.K, space.codes, Cs, space.weights)
        columns = np.hstack([machine.coefficients for machine in machines])
        X = None if train.X is None else space.X_scored
        sums = np.hsplit(edited.chain._new_products(space.K_scored, X, columns), len(machines))
        for machine, scores in zip(machines, sums, strict=True):
            error = space.error(scores + machine.intercepts)
            converged = machine.converged and edited.chain.converged_
            yield ScoredFit(error, converged, edited.negativity > 0, edited.repaired)


@dataclass(frozen=True)
class RefittedIntercept:
    """The clean SVM, with the intercepts that err least on its rows under the test noise."""

    def run(self, space: Workspace, Cs: Sequence[float]) -> Iterator[ScoredFit]:
        K, draws = space.K, 1
        if not space.lacking.is_clean:
            draws = _INTERCEPT_DRAWS
            copies = space.lacking.sample(space.generator(), draws)
            K = space.against_training(np.concatenate(copies))
        signs = np.tile(pair_signs(len(space.classes))[:, space.codes], draws)
        signed_weights = signs * np.tile(space.weights, draws)
        indefinite = space.is_indefinite(space.K)
        for machine in fit_many_to_gram(space.K, space.codes, Cs, space.weights):
            shifts = list(map(best_threshold, machine.scores(K).T, signed_weights))
            machine = replace(machine, intercepts=machine.intercepts - shifts)
            error = space.error(machine.scores(space.K_scored))
            yield ScoredFit(error, machine.converged, indefinite)


def best_threshold(scores: Array, signed_weights: Array) -> float:
    """The cut with the least weight on its wrong side, and of those the nearest to 0.

    A row of positive weight belongs above the cut, and one of negative weight below.
    """
    used = signed_weights != 0
    levels, places = np.unique(scores[used], return_inverse=True)
    losses = np.cumsum([0.0, *np.bincount(places, signed_weights[used])])
    edges = np.concatenate([[-np.inf], levels, [np.inf]])
    best = np.flatnonzero(losses <= losses.min() + 1e-9 * np.abs(signed_weights).max())
    if ((edges[best] < 0) & (edges[best + 1] > 0)).any():
        return 0.0
    edges[[0, -1]] = levels[0] - 1, levels[-1] + 1
    cuts = (edges[best] + edges[best + 1]) / 2
    return float(cuts[np.abs(cuts).argmin()])


@dataclass(frozen=True)
class NoisyCopies:
    """The clean kernel on noisy copies of the training rows, which share each row's C."""

    copies: int
    scale: float

    def run(self, space: Workspace, Cs: Sequence[float]) -> Iterator[ScoredFit]:
        rows = space.expected.scale_noise(self.scale)
        X = np.concatenate(rows.sample(space.generator(), self.copies))
        value = expectations_of(space.kernel).value
        K, K_scored = value(X, X), value(space.X_scored, X)
        codes, weights = np.tile(space.codes, self.copies), np.tile(space.weights, self.copies)
        return fit_and_score(space, K, K_scored, [C / self.copies for C in Cs], codes, weights)


@dataclass(frozen=True)
class NoiseAware:
    """What `NoiseAwareSVC` does. It refuses an indefinite kernel, so it has none to count."""

    scale: float

    def run(self, space: Workspace, Cs: Sequence[float]) -> Iterator[ScoredFit]:
        expectations, rows = expectations_of(space.kernel), space.expected.scale_noise(self.scale)
        with needing_moments("NoiseAwareSVC", space.kernel):
            problem = NoiseAwareProblem(expectations, rows, space.codes, BASIS_SIZE)
        K_scored = problem.span.values(expectations, space.X_scored, problem.points)
        for C in Cs:
            machine = problem.solve(C * space.weights)
            yield ScoredFit(space.error(machine.scores(K_scored)), machine.converged)


def fit_and_score(
    space: Workspace, K: Array, K_scored: Array, Cs: Sequence[float], codes: Array, weights: Array
) -> Iterator[ScoredFit]:
    """An SVM at each C on a matrix of the kernel's values or their means, with no repair."""
    machines = fit_many_to_gram(K, codes, Cs, weights)
    indefinite = space.is_indefinite(K)
    for machine in machines:
        yield ScoredFit(space.error(machine.scores(K_scored)), machine.converged, indefinite)

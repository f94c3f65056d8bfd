"""Nested cross-validation: choose each arm's settings on inner folds, then score it once."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt

import numpy as np

from perturb._checks import Array
from perturb._parallel import root_seed, stream
from perturb.edits.base import Edit, edit_new_rows
from perturb.edits.edited_svc import edit_gram
from perturb.error.problem import Problem
from perturb.models.classifier import NotApplicable
from perturb.models.splitting import Fold, make_folds
from perturb.noise import NoisyRows
from perturb.recorded.deconvolution import fit_prior
from perturb.studies.comparison.arms import Arm, Method
from perturb.studies.comparison.splits import ComparedSVM, EntrySampler, Split, Workspace
from perturb.studies.records import Protocol

_PROBE_ROWS = 5
_BATCH_TOLERANCE = 1e-5  # of the largest entry: above rounding, even in single precision


@dataclass
class Outcome:
    """What became of one arm in one outer fold. The counts include the inner fits."""

    edit: str
    fold: int
    error: float = np.inf
    C: float = np.nan
    gamma_factor: float = np.nan
    settings: str = ""
    fits: int = 0
    unconverged: int = 0
    indefinite: int = 0
    repaired: bool = False
    refusal: str | None = None

    def run(self, method: Method, space: Workspace, Cs: list[float]) -> list[float]:
        """Fit and count. Return the error at each C, which is infinite if the kernel refuses."""
        try:
            fits = method(space, Cs)
        except NotApplicable as refusal:
            self.refusal = self.refusal or str(refusal)
            return [np.inf] * len(Cs)
        self.fits += len(Cs)
        self.unconverged += len(Cs) - sum(fits.converged)
        self.indefinite += len(Cs) * fits.indefinite
        self.repaired |= fits.repaired
        return [space.error(scores) for scores in fits.scores]


@dataclass(frozen=True, eq=False)
class NestedSearch:
    """Everything that is the same in each outer fold."""

    problem: Problem
    recorded: NoisyRows  # the rows with the noise that they already hold
    entries: EntrySampler | None
    model: ComparedSVM
    arms: list[Arm]
    gamma_factors: list[float]
    Cs: list[float]
    protocol: Protocol
    seed: int

    def run_fold(self, number: int) -> list[Outcome]:
        rng, count = stream(self.seed, number), self.protocol.inner_folds
        outer = self._outer_split(number, root_seed(rng))
        folds = inner_folds_of(self.problem, number, count)
        if number == 0:
            self._check_row_wise(Workspace(outer.inner(*folds[0], self.seed), self.model, 1.0))
        # The loss is a sum over rows, so the fewer rows of an inner fit need a larger C to behave
        # as the outer fit will. Without this the baseline picks badly, and edits win falsely.
        inner_Cs = [C * (count / (count - 1)) for C in self.Cs]
        grid = len(self.gamma_factors), len(self.Cs)
        trials = [
            (arm, Outcome(arm.name, number), np.zeros((len(arm.settings), *grid)))
            for arm in self.arms
        ]
        for fitted, held in folds:
            inner = outer.inner(fitted, held, root_seed(rng))
            for width, factor in enumerate(self.gamma_factors):
                space = Workspace(inner, self.model, factor)
                for arm, outcome, errors in trials:
                    for place, (_, method) in enumerate(arm.settings if arm.is_tuned else []):
                        errors[place, width] += outcome.run(method, space, inner_Cs)

        for width, factor in enumerate(self.gamma_factors):
            space = Workspace(outer, self.model, factor)
            for arm, outcome, errors in trials:
                setting, best_width, cost = _best(errors)
                if best_width == width:
                    values, method = arm.settings[setting]
                    outcome.C, outcome.gamma_factor = self.Cs[cost], factor
                    outcome.settings = ", ".join(f"{key}={value}" for key, value in values.items())
                    (outcome.error,) = outcome.run(method, space, [outcome.C])
        return [outcome for _, outcome, _ in trials]

    def _outer_split(self, number: int, seed: int) -> Split:
        """Draw the fold's noise. The true values of noisy training rows go no further."""
        problem, draws, rng = self.problem, self.protocol.draws, stream(self.seed, number, 0)
        train, test = problem.folds[number]
        y = problem.y
        if self.protocol.recorded:
            rows = self.recorded[train]
            # The inner folds share this prior. It has seen no label, and no row that is scored.
            prior = fit_prior(rows, rng=rng)
            return Split(rows, rows, y[train], train, self.recorded[test], y[test], seed, prior)
        if self.entries is not None:
            K, test = self.entries(train, rng), np.tile(test, draws)
            K[:, train] = np.triu(K[:, train]) + np.triu(K[:, train], 1).T  # measured once a pair
            rows, scored = NoisyRows.clean(K), NoisyRows.clean(self.entries(test, rng))
            return Split(rows, rows, y[train], train, scored, y[test], seed)
        X = problem.train[train].sample(rng)
        sides = problem.train[train].around(X), problem.test[train].around(X)
        return Split(*sides, y[train], train, problem.test[test], y[test], seed).drawn(draws)

    def _check_row_wise(self, space: Workspace) -> None:
        """Refuse an edit that could learn from the other scored rows, which no other arm sees."""
        for edit in (edit for arm in self.arms if arm.is_required for edit in arm.edits):
            # Without the scored rows' error bars, which would fit no other batch.
            train = replace(space.training_rows(), _new=None)
            K, X = space.K_scored, None if train.X is None else space.scored.X
            with suppress(NotApplicable):  # which the search reports
                _, chain, *_ = edit_gram(edit, space.K, train, repair=False)
                for step in chain.steps_:
                    is_ours = step.edit_new.__module__.startswith("perturb.")
                    given, K = K, edit_new_rows([deepcopy(step)], K, X)
                    if not is_ours and _depends_on_batch(step, given, X):
                        raise ValueError(
                            f"what {type(step).__name__}.edit_new returns for a row depends on the "
                            "other rows of its batch, which leaks them into its score: learn any "
                            "mean, scale or other statistic in edit_train, and keep it on self"
                        )


def inner_folds_of(problem: Problem, number: int, count: int) -> list[Fold]:
    """Folds of one outer fold's training rows, which keep each group together."""
    train = problem.folds[number][0]
    y, groups, _ = problem.labels_of(train)
    return make_folds(count, train, y, groups, seed=number)


def search_grid(C: float, budget: int, *, tune_gamma: bool) -> tuple[list[float], list[float]]:
    """Factors on gamma and values of C, with `budget` pairs in all. The user's own come first."""
    widths = max(k for k in range(1, isqrt(budget) + 1) if budget % k == 0) if tune_gamma else 1
    factors = 4.0 ** _exponents(widths, below=2 / 3)
    Cs = C * 10.0 ** _exponents(budget // widths, below=1 / 3 if tune_gamma else 3 / 4)
    return factors.tolist(), Cs.tolist()


def _exponents(count: int, *, below: float) -> Array:
    """Evenly spaced, with a span of 5 at most, the nearest 0 first, and that share `below` it."""
    steps = np.arange(count) - round(below * (count - 1))
    return steps[np.argsort(np.abs(steps), kind="stable")] * min(1.0, 5 / max(count - 1, 1))


def _best(errors: Array) -> tuple[np.intp, ...]:
    """The place of the least error, among (settings, widths, Cs). Errors are counts, and often tie.

    A tie goes to the setting that errs least over its whole grid, which owes nothing to the order
    of the settings, and then to the earliest place.
    """
    overall = errors.sum(axis=(1, 2)).repeat(errors[0].size)
    # Rounded, so that equal errors tie whatever order they were added in.
    order = np.lexsort((overall.round(9), errors.round(12).ravel()))
    return np.unravel_index(order[0], errors.shape)


def _depends_on_batch(edit: Edit, K: Array, X: Array | None) -> bool:
    def edited(rows: Array, by: Edit | None = None) -> Array:
        # Each probe takes a copy, so that an edit which draws starts from the same random state.
        with np.errstate(all="ignore"):
            return (by or deepcopy(edit)).edit_new(K[rows], None if X is None else X[rows])

    every, used = np.arange(len(K)), deepcopy(edit)
    whole = edited(every, used)
    agree = partial(np.allclose, rtol=0, atol=_BATCH_TOLERANCE * np.abs(whole).max())
    if not agree(whole, edited(every)):
        return False  # its draws are unseeded, so no two calls can be compared
    # Each probed row is edited alone, or if the edit draws, in its place among copies of itself.
    size = 1 if agree(whole, edited(every, used)) else len(K)
    probes = np.linspace(0, len(K) - 1, _PROBE_ROWS, dtype=int)
    return not all(agree(whole[row], edited(np.full(size, row))[row % size]) for row in probes)

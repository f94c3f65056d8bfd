"""What the paper states, the ways to read its protocol, and how much of it each size runs.

`error_curves` refits a model under every reading. One refit serves several of them.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product, starmap
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

from perturb._checks import Array
from perturb._parallel import one_blas_thread, stream
from perturb._records import Record
from perturb.error.metrics import ErrorMetric
from perturb.error.problem import Draws, Problem
from perturb.error.trial import ScoringSet, Trial, count_unconverged
from perturb.models.adapters import describe
from perturb.models.refit import Refitter, quickest_solver
from perturb.models.splitting import Fold, make_folds
from perturb.noise import NoisyRows

LINEAR_C = 10.0
SIGMA = 7.5  # of the Gaussian kernel exp(-r²/σ²)
STATED_WRONG, STATED_ROWS = 40, 683
STATED_ERROR = STATED_WRONG / STATED_ROWS
STATED_PEAK = 6.0
STATED_DIPS = (7.0, 8.5)

LINEAR, GAUSSIAN, RETUNED = "linear", "Gaussian", "Gaussian, retuned"
FOLDS, INNER_FOLDS = 5, 3

# The paper says neither which rows are noisy nor which are scored.
SAME_ROWS = {
    "fitted": "noisy training, scored on the same noisy rows",
    "noisy_train": "noisy training, scored on the same rows clean",
    "noisy_test": "clean training, scored on the same rows noisy",
}
HELD_OUT = {
    "held_both": "noisy training, scored on noisy held-out rows",
    "held_noisy_train": "noisy training, scored on clean held-out rows",
    "held_noisy_test": "clean training, scored on noisy held-out rows",
}
READINGS = SAME_ROWS | HELD_OUT


class Sweep(Record, kw_only=False):
    """Noise levels, and the draws at each."""

    levels: tuple[float, ...]
    draws: int


_PAPER = Sweep(tuple(step / 2 for step in range(21)), 100)
_COARSE = Sweep((0.0, 1.0, 2.0, 3.0, 4.5, 6.0, 7.0, 8.5, 10.0), 16)
_SPARSE = Sweep((0.0, 3.0, STATED_PEAK, 10.0), 16)
_RETUNING = {"sigma": (SIGMA, 15.0, 30.0, 60.0), "C": (0.3, 3.0, 30.0)}


class Plan(Record):
    """The grids of one run, which by default are the standard ones."""

    curves: Sweep = _PAPER  # the paper's two kernels, under every reading
    side: Sweep = _COARSE  # other values of C, other kernels and the diagnostics
    retuned: Sweep = _SPARSE  # the Gaussian SVM with σ and C chosen anew in every fit
    retuning: dict[str, tuple[float, ...]] = field(default_factory=_RETUNING.copy)  # its choices
    predicted: tuple[float, ...] = _PAPER.levels  # at which the curves are predicted
    predicted_held_out: tuple[float, ...] = _PAPER.levels[::2]
    sigmas: tuple[float, ...] = tuple(step / 2 for step in range(2, 21))
    gaussian_Cs: tuple[float, ...] = (1.0, 10.0, 30.0, 100.0, 1000.0)
    linear_Cs: tuple[float, ...] = (0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)
    step_limits: tuple[int, ...] = (1000, 10_000)
    shuffles: int = 5  # of the rows into folds, for held-out errors with no noise
    edit_protocol: dict[str, int]  # options of compare_edits


_STANDARD = Plan(edit_protocol={"repeats": 3, "copies": 3})
_QUICK = Plan(
    curves=Sweep((0.0, 3.0, 6.0, 7.0, 8.5), 4),
    side=Sweep((0.0, 7.0), 3),
    retuned=Sweep((0.0, STATED_PEAK), 2),
    retuning={"sigma": (SIGMA, 30.0), "C": (1.0,)},
    predicted=(0.0, 3.0),
    predicted_held_out=(),
    sigmas=(5.0, SIGMA, 10.0),
    gaussian_Cs=(10.0, 30.0),
    linear_Cs=(0.1, 10.0),
    step_limits=(1000,),
    shuffles=2,
    edit_protocol={"cv": 3, "repeats": 1, "inner_folds": 2, "budget": 4, "copies": 1, "draws": 2},
)
_FULL = Plan(
    side=_PAPER, predicted_held_out=_PAPER.levels, shuffles=10, edit_protocol={"repeats": 5}
)


def make_plan(size: str, draws: int | None) -> Plan:
    """Return the grids for `size`. `draws` replaces the curves' own, and caps the others."""
    plan = {"quick": _QUICK, "standard": _STANDARD, "full": _FULL}[size]
    most = plan.curves.draws if draws is None else draws
    side, retuned = (
        replace(sweep, draws=most if size == "full" else min(most, sweep.draws))
        for sweep in (plan.side, plan.retuned)
    )
    return replace(plan, curves=replace(plan.curves, draws=most), side=side, retuned=retuned)


# Refitting under each reading

MARGIN_SLACK = 5e-3  # a few times the solvers' tolerance
# In the order of the readings: noise on both sides, on the training rows, on the scored rows.
_SCORING_SETS = (ScoringSet(), ScoringSet(noisy_rows=False), ScoringSet(noisy_fit=False))


class SupportShare(ErrorMetric):
    """The share of rows that are on or inside the margin."""

    def losses(self, y: Array, predicted: Array, scores: Array) -> Array:
        return (predicted != y) | (np.abs(scores[:, 0]) <= 1 + MARGIN_SLACK)


@dataclass(frozen=True)
class Experiment:
    """The rows, the seed of their noise, and the jobs: what every part of a run shares."""

    X: Array
    y: Array
    root: int
    n_jobs: int | None

    def noisy_copies(self, s: float, draws: range) -> Array:
        """Shape (draws, n, d). All models meet the same copies, and levels are independent."""
        white = [stream(self.root, round(s * 100), at).normal(size=self.X.shape) for at in draws]
        return self.X + s * np.array(white)

    def draw(self, s: float, draws: range) -> Draws:
        """The same copies for both sides, since one reading scores the very rows it fits."""
        copies = self.noisy_copies(s, draws)
        return Draws(copies, copies)

    def folds(self, held_out: bool) -> list[Fold]:
        """Cross-validation's folds, or the one that scores the very rows it trains on."""
        everything = np.arange(len(self.y))
        return make_folds(None, self.X, self.y) if held_out else [(everything, everything)]


def linear_svm(C: float = LINEAR_C, max_iter: int = -1) -> SVC:
    """The paper's linear model."""
    return SVC(kernel="linear", C=C, max_iter=max_iter)


def gaussian_svm(C: float, sigma: float = SIGMA) -> SVC:
    """The paper's Gaussian model."""
    return SVC(kernel="rbf", C=C, gamma=1 / sigma**2)


class RetunedSVM(ClassifierMixin, BaseEstimator):
    """The Gaussian model with σ and C chosen by cross-validation on the rows that it is given.

    It is `GridSearchCV` with the compiled solver.
    """

    def __init__(self, grid: Mapping[str, Sequence[float]]) -> None:
        self.grid = grid

    def fit(self, X: Array, y: Array) -> "RetunedSVM":
        folds = list(StratifiedKFold(INNER_FOLDS, shuffle=True, random_state=0).split(X, y))

        def error(model: SVC) -> float:
            margins = margins_of(model, X, y)
            return float(np.mean([np.mean(margins(*fold) < 0) for fold in folds]))

        best = min(starmap(gaussian_svm, product(self.grid["C"], self.grid["sigma"])), key=error)
        (self.fit_,) = _quickest_refitter(best, X, y).fit_copies(X[None], y)
        return self

    def predict(self, X: Array) -> Array:
        return self.fit_.predict(X)[0]


def _quickest_refitter(model: BaseEstimator, X: Array, y: Array) -> Refitter:
    """The refitter for rows like `X`, in a run that makes thousands of fits."""
    if isinstance(model, RetunedSVM):  # which chooses its own solver in each fit
        return Refitter(model)
    described = describe(model)
    solver = quickest_solver(described, X, described.targets(y), _PAPER.draws)
    return Refitter(model, model=described, solver=solver)


def margins_of(model: SVC, X: Array, y: Array) -> Callable[[Array, Array], Array]:
    """From a fold to its scored rows' decision values, made negative where a row is wrong."""
    refitter = _quickest_refitter(model, X, y)

    def margins(train: Array, test: Array) -> Array:
        labels, scores = refitter.fit_copies(X[None, train], y[train])[0].predict(X[test])
        return np.where(labels == y[test], 1, -1) * np.abs(scores[:, 0])

    return margins


def error_curves(
    experiment: Experiment, name: str, model: BaseEstimator, sweep: Sweep, *, held_out: bool
) -> list[dict[str, Any]]:
    """A point for each level and each reading that does, or does not, hold rows out."""
    X, y, folds = experiment.X, experiment.y, experiment.folds(held_out)
    with one_blas_thread():
        refitter = _quickest_refitter(model, X, y)
        clean_fits = [refitter.fit_copies(X[None, train], y[train])[0] for train, _ in folds]
    readings = dict(zip(HELD_OUT if held_out else SAME_ROWS, _SCORING_SETS, strict=True))
    sets = readings | ({} if held_out else {"support": ScoringSet(metric=SupportShare())})
    problem = Problem(NoisyRows.clean(X), y, NoisyRows.clean(X), y, folds)
    trial = Trial(problem, refitter, clean_fits, sets)
    levels = [s for s in sweep.levels if s]
    noisy = trial.run([partial(experiment.draw, s) for s in levels], sweep.draws, experiment.n_jobs)

    clean = trial.clean_scores()
    by_level = {0.0: (clean, count_unconverged(clean_fits))}
    by_level |= {s: (r.scores, r.unconverged) for s, r in zip(levels, noisy, strict=True)}
    points = []
    for s, (scores, unconverged) in by_level.items():
        for reading in readings:
            errors, clean_error = scores[reading].totals, clean[reading].totals.item()
            point = {"kernel": name, "reading": reading, "s": s, "C": getattr(model, "C", None)}
            point |= {
                "draws": len(errors),
                "error": errors.mean(),
                "stderr": errors.std(ddof=1) / math.sqrt(len(errors)) if s else 0.0,
                "low": np.quantile(errors, 0.05),
                "high": np.quantile(errors, 0.95),
                "clean_error": clean_error,
                "beat_clean": (errors < clean_error).mean(),
                "beat_stated": (errors < STATED_ERROR).mean(),
                "support_share": scores["support"].totals.mean() if reading == "fitted" else None,
                "unconverged": unconverged,
            }
            points.append(point)
    return points

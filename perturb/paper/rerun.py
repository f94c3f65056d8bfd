"""The whole experiment, as named parts that can resume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.svm import SVC

from perturb._checks import Array
from perturb._parallel import root_seed, run_tasks, stream
from perturb.data.dataset import load_dataset
from perturb.edits import Clip, EntryNoise, ExpectedGram, NoiseDraw, Ridge
from perturb.error.cavity.response import PredictedResponse
from perturb.error.problem import make_problem
from perturb.kernels.base import Kernel
from perturb.kernels.linear import Linear
from perturb.kernels.matern import Matern
from perturb.kernels.rational_quadratic import RationalQuadratic
from perturb.kernels.rbf import RBF
from perturb.models.refit import Fit
from perturb.moments.drift import gram_drift
from perturb.moments.gram import gram_moments
from perturb.paper.claims import judge_claims
from perturb.paper.protocol import (
    FOLDS,
    GAUSSIAN,
    HELD_OUT,
    LINEAR,
    LINEAR_C,
    MARGIN_SLACK,
    RETUNED,
    SIGMA,
    Experiment,
    RetunedSVM,
    error_curves,
    fit_one,
    gaussian_svm,
    linear_svm,
    make_plan,
    margins,
    quickest_refitter,
)
from perturb.paper.records import (
    Algebra,
    Drift,
    Measurements,
    Mistakes,
    Offset,
    PaperRecord,
    Plan,
    Point,
    Prediction,
    Radius,
    Sweep,
    select,
)
from perturb.studies.comparison.compare import compare_edits
from perturb.studies.comparison.result import saved_comparison
from perturb.studies.fragility import held_out_radii
from perturb.studies.records import Comparison
from perturb.studies.run import Run

Row = TypeVar("Row")

_LENGTH = SIGMA / math.sqrt(2)  # the Gaussian kernel's own length scale
_OTHER_KERNELS = {
    "Matern 1/2": Matern(nu=0.5, length_scale=_LENGTH),
    "Matern 3/2": Matern(nu=1.5, length_scale=_LENGTH),
    "rational quadratic": RationalQuadratic(alpha=1.0, length_scale=_LENGTH),
}
_OFFSETS, _SHUFFLE = 1_000_000, 2_000_000  # streams apart from those of the noise levels

_KERNELS: dict[str, Kernel] = {LINEAR: Linear(), GAUSSIAN: RBF(gamma=1 / SIGMA**2)}
_NOISY_SIDES = {
    "noisy_train": ["train_noise"],
    "noisy_test": ["test_noise"],
    "held_both": ["train_noise", "test_noise"],
    "held_noisy_train": ["train_noise"],
    "held_noisy_test": ["test_noise"],
}

_TEST_NOISE = 3.0
# A grid round the curves' C misses the small values that suit held-out rows, flattering the edits.
_CENTRE_C = 1.0
# The claim is that an edit can help, so it is also tried where one is known to.
_KNOWN_GAIN = "Ionosphere data, standardised, and test noise of one standard deviation"


def rerun_paper(run: Run, *, size: str = "standard", draws: int | None = None) -> PaperRecord:
    """Run Lee and Zhang's experiment under every reading, and judge its ten claims.

    "standard" runs the two curves at the paper's size and the rest on coarser grids, "full" runs
    everything at the paper's size, and "quick" is for tests. `draws` replaces the curves' own.
    """
    plan, data = make_plan(size, draws), load_dataset("wisconsin")
    wisconsin = Experiment(data.X, data.y, root_seed(run.seed), run.n_jobs)

    def rows(
        title: str, length: float, kind: Any, find: Callable[..., Row], cases: list[tuple]
    ) -> list[Row]:
        """A part that calls `find` on each case."""
        tasks = [(wisconsin, *case) for case in cases]
        return run.part(
            title, partial(run_tasks, find, tasks, n_jobs=run.n_jobs), length, list[kind]
        )

    def curves(
        title: str,
        length: float,
        named: list[tuple[str, BaseEstimator]],
        sweep: Sweep = plan.side,
        experiment: Experiment = wisconsin,
        hold_out: tuple[bool, ...] = (False, True),
    ) -> list[Point]:
        """A part for each model, and each choice of holding rows out."""
        points, length = [], length / (len(named) * len(hold_out))
        for (name, model), held_out in product(named, hold_out):
            cost = f", C = {model.C:g}" if isinstance(model, SVC) else ""
            part = f"{title}: {name}{cost}{', held out' if held_out else ''}"
            refit = partial(error_curves, experiment, name, model, sweep, held_out=held_out)
            points += run.part(part, refit, length, list[Point])
        return points

    grid = [(plan.shuffles, C, sigma) for C in plan.gaussian_Cs for sigma in plan.sigmas]
    search = rows("Search over sigma", 0.04, Mistakes, _count_mistakes, grid)
    # The paper gives no C for the Gaussian kernel: take the least that best meets its claim.
    C = min(select(search, sigma=SIGMA), key=lambda row: (row.wrong, row.C)).C
    models = [(LINEAR, linear_svm()), (GAUSSIAN, gaussian_svm(C))]

    linear_costs = [(plan.shuffles, cost) for cost in plan.linear_Cs]
    offsets = [(*model, s, plan.side.draws) for model in models for s in plan.side.levels if s]
    retuned = RetunedSVM(sigma=plan.retuning["sigma"], costs=plan.retuning["C"])
    costs = [(LINEAR, linear_svm(cost)) for cost in plan.linear_Cs if cost != LINEAR_C]
    costs += [(GAUSSIAN, gaussian_svm(cost)) for cost in plan.gaussian_Cs if cost != C]
    others = [(name, SVC(kernel=kernel, C=C)) for name, kernel in _OTHER_KERNELS.items()]
    shuffled = replace(wisconsin, y=stream(wisconsin.root, _SHUFFLE).permutation(data.y))
    stopped = [(f"{steps:,} steps", linear_svm(max_iter=steps)) for steps in plan.step_limits]
    radii = partial(_radii, wisconsin, models, 20 if size == "quick" else 1)
    found = Measurements(
        size=size,
        plan=plan,
        credit=data.notes[0],
        gaussian_C=C,
        algebra=run.part("Algebra", _algebra, 0.01, Algebra),
        sigma_search=search,
        linear_costs=rows("Linear C, no noise", 0.01, Mistakes, _count_mistakes, linear_costs),
        drift=rows("Gram drift", 0.01, Drift, _drift, [(s,) for s in plan.curves.levels]),
        shared_offset=rows("A shared offset", 0.01, Offset, _offset, offsets),
        predictions=[
            prediction
            for name, model in models
            for solved in rows(
                f"Prediction: {name}",
                0.1,
                list[Prediction],
                _predict,
                _questions(name, model, plan),
            )
            for prediction in solved
        ],
        curves=curves("Error curve", 0.12, models, plan.curves),
        retuned=curves("Error curve", 0.03, [(RETUNED, retuned)], plan.retuned, hold_out=(True,)),
        cost_sweep=curves("Other C", 0.07, costs),
        other_kernels=curves("Other kernel", 0.1, others),
        shuffled=curves("Shuffled labels", 0.01, models[1:], plan.side, shuffled, (False,)),
        stopped_early=curves("Solver stopped early", 0.03, stopped, hold_out=(False,)),
        worst_case=run.part("The worst case", radii, 0.02, list[Radius]),
        edits=_all_edits(wisconsin, plan, run),
    )
    return PaperRecord(**vars(found), claims=judge_claims(found))


def _algebra() -> Algebra:
    from perturb.paper.algebra import check_algebra  # SymPy is slow to load

    return check_algebra()


def _count_mistakes(
    experiment: Experiment, shuffles: int, C: float, sigma: float | None = None
) -> Mistakes:
    """For the Gaussian model with no noise, or with no `sigma` for the linear one."""
    X, y = experiment.X, experiment.y
    refitter = quickest_refitter(linear_svm(C) if sigma is None else gaussian_svm(C, sigma), X, y)
    fitted = margins(fit_one(refitter, X, y), X, y)
    held_out = np.zeros(shuffles)
    for shuffle in range(shuffles):
        for train, test in StratifiedKFold(FOLDS, shuffle=True, random_state=shuffle).split(X, y):
            fit = fit_one(refitter, X[train], y[train])
            held_out[shuffle] += np.sum(margins(fit, X[test], y[test]) < 0)
    return Mistakes(
        sigma=sigma,
        C=C,
        wrong=int(np.sum(fitted < 0)),
        violations=int(np.sum(fitted < 1 - MARGIN_SLACK)),
        held_out_wrong=held_out.mean(),
        held_out_sd=held_out.std(ddof=1),
    )


def _radii(experiment: Experiment, models: list[tuple[str, SVC]], step: int) -> list[Radius]:
    """For each model, and every `step`-th row."""
    X, y, folds = experiment.X, experiment.y, experiment.folds(held_out=True)
    problem, rows, found = make_problem(X, y, cv=folds), np.arange(0, len(y), step), []
    for name, model in models:
        bounds = held_out_radii(model, problem, np.ones(1), rows)
        lower, upper = np.where(
            cross_val_predict(model, X, y, cv=folds) == y, [*bounds.values()], 0
        )
        found += [Radius(name, int(row), lower[row], upper[row]) for row in rows]
    return found


# What the noise does to the two Gram matrices, and what that predicts


def _drift(experiment: Experiment, s: float) -> Drift:
    X, gaussian = experiment.X, _KERNELS[GAUSSIAN]
    off_diagonal = ~np.eye(len(X), dtype=bool)
    drawn = gaussian(experiment.noisy_copies(s, range(1))[0]) * off_diagonal
    return Drift(
        s=s,
        gaussian=gram_drift(gaussian, X, s).relative,
        linear=gram_drift(Linear(), X, s).relative,
        linear_centred=gram_drift(Linear(), X - X.mean(axis=0), s).relative,
        mean_entry=gram_moments(gaussian, X, s).mean[off_diagonal].mean(),
        nearest_entry=drawn.max(axis=1).mean(),
    )


def _offset(experiment: Experiment, name: str, model: SVC, s: float, draws: int) -> Offset:
    """Add one and the same ε to every row."""
    X, y, kernel = experiment.X, experiment.y, _KERNELS[name]
    copies = X + s * stream(experiment.root, _OFFSETS).normal(size=(draws, 1, X.shape[1]))
    K = kernel(X)
    drifts = [np.linalg.norm(kernel(copy) - K) / np.linalg.norm(K) for copy in copies]
    fitted: Sequence[Fit] = quickest_refitter(model, X, y).fit_copies(copies, y)
    fits = zip(fitted, copies, strict=True)
    wrong = np.mean([np.sum(margins(fit, copy, y) < 0) for fit, copy in fits])
    return Offset(name, s, math.sqrt(np.mean(np.square(drifts))), float(wrong))


def _questions(name: str, model: SVC, plan: Plan) -> list[tuple[str, SVC, str, float]]:
    return [
        (name, model, reading, s)
        for reading in _NOISY_SIDES
        for s in (plan.predicted_held_out if reading in HELD_OUT else plan.predicted)
    ]


def _predict(
    experiment: Experiment, name: str, model: SVC, reading: str, s: float
) -> list[Prediction]:
    """By the cavity method alone: a refit would only repeat the measurement."""
    X, y = experiment.X, experiment.y
    scored = {} if reading in HELD_OUT else {"X_test": X, "y_test": y}
    problem = make_problem(X, y, **dict.fromkeys(_NOISY_SIDES[reading], s), **scored)
    response = PredictedResponse(model, problem)
    found = response.stated
    errors = {reading: found.error}
    if reading == "noisy_train":  # the same solution, so the same diagnostics
        errors["fitted"] = response.fitted_error()
    return [Prediction(name, each, s, error, not found.reasons) for each, error in errors.items()]


# The paper's closing idea, that what noise does to a Gram matrix can be done on purpose


def _all_edits(experiment: Experiment, plan: Plan, run: Run) -> dict[str, Comparison]:
    linear, gaussian = (
        partial(_compare_edits, experiment, plan, kernel=k) for k in _KERNELS.values()
    )
    data = load_dataset("ionosphere")
    elsewhere = replace(experiment, X=data.X, y=data.y)
    cases = {
        f"{LINEAR} kernel and clean rows": linear,
        f"{GAUSSIAN} kernel and clean rows": gaussian,
        f"{GAUSSIAN} kernel and test noise of s = {_TEST_NOISE:g}": partial(gaussian, _TEST_NOISE),
        _KNOWN_GAIN: partial(_compare_edits, elsewhere, plan, data.X.std(axis=0), standardise=True),
    }
    return {
        case: run.part(f"Edits: {case}", compare, 0.09, Comparison)
        for case, compare in cases.items()
    }


def _compare_edits(
    experiment: Experiment, plan: Plan, test_noise: Array | float | None = None, **options: Any
) -> Comparison:
    """Compare the edits that imitate noise with the clean matrix."""
    s, scales, new_rows = test_noise, [1.0], "one-sided"
    if test_noise is None:  # the amount of noise to imitate is then a free choice, so it is tuned
        s, scales, new_rows = 1.0, [1.0, 0.5, 2.0], "two-sided"
    edits = {
        "NoiseDraw": (NoiseDraw(noise=s), {"scale": scales}),
        "ExpectedGram": (ExpectedGram(noise=s, new_rows=new_rows), {"scale": scales}),
        "EntryNoise + Clip": ([EntryNoise(noise=s), Clip()], {"0__scale": [0.3, 1.0, 0.1]}),
        "Ridge": (Ridge(relative=True), {"alpha": [0.3, 3.0, 0.03]}),
    }
    options |= plan.edit_protocol
    comparison = compare_edits(
        experiment.X,
        experiment.y,
        C=_CENTRE_C,
        edits=edits,
        test_noise=test_noise,
        rng=experiment.root,
        n_jobs=experiment.n_jobs,
        **options,
    )
    return saved_comparison(comparison)

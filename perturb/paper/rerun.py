"""The whole experiment, as named parts that can resume."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.svm import SVC

from perturb._checks import Array
from perturb._parallel import root_seed, run_tasks, stream
from perturb.data.dataset import load_dataset
from perturb.edits import Clip, EntryNoise, ExpectedGram, NoiseDraw, Ridge
from perturb.error.cavity.response import PredictedResponse
from perturb.error.problem import make_problem
from perturb.kernels.linear import Linear
from perturb.kernels.matern import Matern
from perturb.kernels.rational_quadratic import RationalQuadratic
from perturb.kernels.rbf import RBF
from perturb.moments.drift import gram_drift
from perturb.moments.gram import gram_moments
from perturb.paper import protocol
from perturb.paper.claims import judge_claims
from perturb.paper.protocol import GAUSSIAN, LINEAR, SIGMA, Experiment, gaussian_svm, linear_svm
from perturb.paper.records import Algebra, PaperRecord, select
from perturb.studies.comparison.compare import compare_edits
from perturb.studies.comparison.result import saved_comparison
from perturb.studies.fragility import held_out_radii
from perturb.studies.records import Comparison
from perturb.studies.run import Run

Lines = list[dict[str, Any]]  # of a table

_LENGTH = SIGMA / math.sqrt(2)  # the Gaussian kernel's own length scale
_OTHER_KERNELS = {
    "Matern 1/2": Matern(nu=0.5, length_scale=_LENGTH),
    "Matern 3/2": Matern(nu=1.5, length_scale=_LENGTH),
    "rational quadratic": RationalQuadratic(alpha=1.0, length_scale=_LENGTH),
}
_OFFSETS, _SHUFFLE = 1_000_000, 2_000_000  # streams apart from those of the noise levels

_KERNELS: dict[str, Any] = {LINEAR: Linear(), GAUSSIAN: RBF(gamma=1 / SIGMA**2)}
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
    from perturb.paper.algebra import check_algebra  # SymPy is slow to load

    plan, data = protocol.make_plan(size, draws), load_dataset("wisconsin")
    wisconsin = Experiment(data.X, data.y, root_seed(run.seed), run.n_jobs)

    def table(title: str, length: float, find: Callable[..., Lines], cases: list) -> pd.DataFrame:
        """A part that calls `find` on each case."""
        compute = partial(run_tasks, partial(find, wisconsin), cases, n_jobs=run.n_jobs)
        return pd.DataFrame(chain(*run.part(title, compute, length)))

    def curves(
        title: str,
        length: float,
        named: list[tuple[str, Any]],
        sweep: protocol.Sweep = plan.side,
        experiment: Experiment = wisconsin,
        hold_out: tuple[bool, ...] = (False, True),
    ) -> pd.DataFrame:
        """A part for each model, and each choice of holding rows out."""
        points, length = [], length / (len(named) * len(hold_out))
        for (name, model), held_out in product(named, hold_out):
            cost = f", C = {model.C:g}" if isinstance(model, SVC) else ""
            part = f"{title}: {name}{cost}{', held out' if held_out else ''}"
            refit = partial(
                protocol.error_curves, experiment, name, model, sweep, held_out=held_out
            )
            points += run.part(part, refit, length)
        return pd.DataFrame(points).astype({"C": float, "support_share": float})

    grid = list(product([plan.shuffles], plan.gaussian_Cs, plan.sigmas))
    search = table("Search over sigma", 0.04, _count_mistakes, grid)
    # The paper gives no C for the Gaussian kernel: take the least that best meets its claim.
    C = float(select(search, sigma=SIGMA).sort_values(["wrong", "C"]).C.iloc[0])
    models = [(LINEAR, linear_svm()), (GAUSSIAN, gaussian_svm(C))]

    linear_costs = [(plan.shuffles, cost) for cost in plan.linear_Cs]
    offsets = [(*model, s, plan.side.draws) for model in models for s in plan.side.levels if s]
    predicted = [
        (*model, reading, s)
        for model, reading in product(models, _NOISY_SIDES)
        for s in (plan.predicted_held_out if reading in protocol.HELD_OUT else plan.predicted)
    ]
    retuned = [(protocol.RETUNED, protocol.RetunedSVM(plan.retuning))]
    costs = [(LINEAR, linear_svm(cost)) for cost in plan.linear_Cs if cost != protocol.LINEAR_C]
    costs += [(GAUSSIAN, gaussian_svm(cost)) for cost in plan.gaussian_Cs if cost != C]
    others = [(name, SVC(kernel=kernel, C=C)) for name, kernel in _OTHER_KERNELS.items()]
    shuffled = replace(wisconsin, y=stream(wisconsin.root, _SHUFFLE).permutation(data.y))
    stopped = [(f"{steps:,} steps", linear_svm(max_iter=steps)) for steps in plan.step_limits]
    fragile = [(*model, 20 if size == "quick" else 1) for model in models]
    found = PaperRecord(
        size=size,
        plan=plan,
        credit=data.notes[0],
        gaussian_C=C,
        algebra=run.part("Algebra", check_algebra, 0.01, Algebra),
        sigma_search=search,
        linear_costs=table("Linear C, no noise", 0.01, _count_mistakes, linear_costs),
        drift=table("Gram drift", 0.01, _drift, [(s,) for s in plan.curves.levels]),
        shared_offset=table("A shared offset", 0.01, _offset, offsets),
        predictions=table("Predictions", 0.2, _predict, predicted),
        curves=curves("Error curve", 0.12, models, plan.curves),
        retuned=curves("Error curve", 0.03, retuned, plan.retuned, hold_out=(True,)),
        cost_sweep=curves("Other C", 0.07, costs),
        other_kernels=curves("Other kernel", 0.1, others),
        shuffled=curves("Shuffled labels", 0.01, models[1:], plan.side, shuffled, (False,)),
        stopped_early=curves("Solver stopped early", 0.03, stopped, hold_out=(False,)),
        worst_case=table("The worst case", 0.02, _radii, fragile),
        edits=_all_edits(wisconsin, plan, run),
    )
    return replace(found, claims=judge_claims(found))


def _count_mistakes(
    experiment: Experiment, shuffles: int, C: float, sigma: float | None = None
) -> Lines:
    """With no noise, for the Gaussian model, or with no `sigma` for the linear one."""
    X, y, held_out = experiment.X, experiment.y, np.zeros(shuffles)
    margins = protocol.margins_of(linear_svm(C) if sigma is None else gaussian_svm(C, sigma), X, y)
    for shuffle in range(shuffles):
        folds = StratifiedKFold(protocol.FOLDS, shuffle=True, random_state=shuffle).split(X, y)
        held_out[shuffle] = sum(np.sum(margins(*fold) < 0) for fold in folds)
    fitted = margins(*experiment.folds(held_out=False)[0])
    line: dict[str, Any] = {"C": C} if sigma is None else {"sigma": sigma, "C": C}
    line |= {"wrong": np.sum(fitted < 0), "violations": np.sum(fitted < 1 - protocol.MARGIN_SLACK)}
    return [line | {"held_out_wrong": held_out.mean(), "held_out_sd": held_out.std(ddof=1)}]


def _radii(experiment: Experiment, name: str, model: SVC, step: int) -> Lines:
    """Bounds on the least change that makes every `step`-th row wrong when it is held out."""
    X, y, folds = experiment.X, experiment.y, experiment.folds(held_out=True)
    rows = np.arange(0, len(y), step)
    bounds = held_out_radii(model, make_problem(X, y, cv=folds), np.ones(1), rows)
    lower, upper = np.where(cross_val_predict(model, X, y, cv=folds) == y, [*bounds.values()], 0)
    return [{"kernel": name, "row": row, "lower": lower[row], "upper": upper[row]} for row in rows]


# What the noise does to the two Gram matrices, and what that predicts


def _drift(experiment: Experiment, s: float) -> Lines:
    """Each Gram matrix's relative drift, and how near the Gaussian one is to the identity."""
    X, gaussian = experiment.X, _KERNELS[GAUSSIAN]
    off_diagonal = ~np.eye(len(X), dtype=bool)
    drawn = gaussian(experiment.noisy_copies(s, range(1))[0]) * off_diagonal
    line = {
        "s": s,
        "gaussian": gram_drift(gaussian, X, s).relative,
        "linear": gram_drift(Linear(), X, s).relative,
        "linear_centred": gram_drift(Linear(), X - X.mean(axis=0), s).relative,
        "mean_entry": gram_moments(gaussian, X, s).mean[off_diagonal].mean(),
        "nearest_entry": drawn.max(axis=1).mean(),
    }
    return [line]


def _offset(experiment: Experiment, name: str, model: SVC, s: float, draws: int) -> Lines:
    """What one ε, added to every row, does to the Gram matrix and to the count of mistakes."""
    X, y, kernel = experiment.X, experiment.y, _KERNELS[name]
    copies = X + s * stream(experiment.root, _OFFSETS).normal(size=(draws, 1, X.shape[1]))
    K, (fold,) = kernel(X), experiment.folds(held_out=False)
    drift = math.sqrt(np.mean([np.sum((kernel(copy) - K) ** 2) for copy in copies]) / np.sum(K**2))
    wrong = np.mean([np.sum(protocol.margins_of(model, copy, y)(*fold) < 0) for copy in copies])
    return [{"kernel": name, "s": s, "drift": drift, "wrong": wrong}]


def _predict(experiment: Experiment, name: str, model: SVC, reading: str, s: float) -> Lines:
    """By the cavity method alone: a refit would only repeat the measurement."""
    X, y = experiment.X, experiment.y
    scored = {} if reading in protocol.HELD_OUT else {"X_test": X, "y_test": y}
    problem = make_problem(X, y, **dict.fromkeys(_NOISY_SIDES[reading], s), **scored)
    response = PredictedResponse(model, problem)
    errors = {reading: response.stated.error}
    if reading == "noisy_train":  # the same solution, so the same diagnostics
        errors["fitted"] = response.fitted_error()
    line = {"kernel": name, "s": s, "reliable": not response.stated.reasons}
    return [line | {"reading": each, "predicted": error} for each, error in errors.items()]


# The paper's closing idea, that what noise does to a Gram matrix can be done on purpose


def _all_edits(experiment: Experiment, plan: protocol.Plan, run: Run) -> dict[str, Comparison]:
    compare = partial(_compare_edits, experiment, plan)
    linear, gaussian = (partial(compare, kernel=kernel) for kernel in _KERNELS.values())
    data = load_dataset("ionosphere")
    elsewhere = replace(experiment, X=data.X, y=data.y)
    cases = {
        f"{LINEAR} kernel and clean rows": linear,
        f"{GAUSSIAN} kernel and clean rows": gaussian,
        f"{GAUSSIAN} kernel and test noise of s = {_TEST_NOISE:g}": partial(gaussian, _TEST_NOISE),
        _KNOWN_GAIN: partial(_compare_edits, elsewhere, plan, data.X.std(axis=0), standardise=True),
    }
    return {case: run.part(f"Edits: {case}", cases[case], 0.09, Comparison) for case in cases}


def _compare_edits(
    experiment: Experiment,
    plan: protocol.Plan,
    test_noise: Array | float | None = None,
    **options: Any,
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
    options |= {"C": _CENTRE_C, "edits": edits, "test_noise": test_noise, **plan.edit_protocol}
    options |= {"rng": experiment.root, "n_jobs": experiment.n_jobs}
    return saved_comparison(compare_edits(experiment.X, experiment.y, **options))

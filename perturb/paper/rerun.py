"""The whole experiment, as named parts that can resume."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

from perturb._parallel import root_seed, run_tasks, stream
from perturb._records import encode
from perturb.data.dataset import load_dataset
from perturb.edits import Clip, EntryNoise, ExpectedGram, NoiseDraw, Ridge
from perturb.error.predict import Predictor
from perturb.error.problem import make_problem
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
    LINEAR,
    LINEAR_C,
    MARGIN_SLACK,
    RETUNED,
    SIGMA,
    Experiment,
    PaperPlan,
    RetunedSVM,
    Sweep,
    error_curves,
    fit_one,
    gaussian_svm,
    linear_svm,
    make_plan,
    margins,
    quickest_refitter,
)
from perturb.studies.comparison.compare import compare_edits
from perturb.studies.comparison.result import saved_comparison
from perturb.studies.run import Run

Records = list[dict[str, Any]]

_LENGTH = SIGMA / math.sqrt(2)  # the Gaussian kernel's own length scale
_OTHER_KERNELS = {
    "Matern 1/2": Matern(nu=0.5, length_scale=_LENGTH),
    "Matern 3/2": Matern(nu=1.5, length_scale=_LENGTH),
    "rational quadratic": RationalQuadratic(alpha=1.0, length_scale=_LENGTH),
}
_OFFSETS, _SHUFFLE = 1_000_000, 2_000_000  # streams apart from those of the noise levels

_KERNELS = {LINEAR: Linear(), GAUSSIAN: RBF(gamma=1 / SIGMA**2)}

_TEST_NOISE = 3.0
# A grid round the curves' C misses the small values that suit held-out rows, flattering the edits.
_CENTRE_C = 1.0
# The claim is that an edit can help, so it is also tried where one is known to.
_KNOWN_GAIN = "Ionosphere data, standardised, and test noise of one standard deviation"


def rerun_paper(run: Run, *, size: str = "standard", draws: int | None = None) -> dict[str, Any]:
    """Run Lee and Zhang's experiment under every reading, and judge its ten claims.

    "standard" runs the two curves at the paper's size and the rest on coarser grids, "full" runs
    everything at the paper's size, and "quick" is for tests. `draws` replaces the curves' own.
    The result holds plain values, and its ``claims`` follow from its other entries.
    """
    plan = make_plan(size, draws)
    data = load_dataset("wisconsin")
    experiment = Experiment(data.X, data.y, root_seed(run.seed), run.n_jobs)
    search = run.part("Search over sigma", partial(_sigma_search, experiment, plan), 0.04)
    C = _kindest_cost(search)
    models = {LINEAR: linear_svm(), GAUSSIAN: gaussian_svm(C)}
    results = {
        "size": size,
        "plan": asdict(plan),
        "credit": data.notes[0],
        "gaussian_C": C,
        "algebra": run.part("Algebra", _algebra, 0.01),
        "sigma_search": search,
        "linear_costs": run.part(
            "Linear C, no noise", partial(_linear_costs, experiment, plan), 0.01
        ),
        "drift": run.part(
            "Gram drift", partial(_drift_curve, experiment, plan.curves.levels), 0.01
        ),
        "shared_offset": run.part(
            "A shared offset", partial(_shared_offset, experiment, models, plan.side), 0.01
        ),
        "predictions": [
            {"kernel": name} | record
            for name, model in models.items()
            for record in run.part(
                f"Prediction: {name}", partial(_predictions, experiment, model, plan), 0.1
            )
        ],
        **_all_curves(experiment, models, plan, run),
        "edits": _all_edits(experiment, plan, run),
    }
    results = encode(results)
    return {"claims": judge_claims(results)} | results


def _algebra() -> dict[str, Any]:
    from perturb.paper.algebra import check_algebra  # SymPy is slow to load

    return check_algebra()


def _all_curves(
    experiment: Experiment, models: dict[str, SVC], plan: PaperPlan, run: Run
) -> dict[str, Records]:
    def curves(
        title: str,
        length: float,
        named: list[tuple[str, SVC]],
        sweep: Sweep = plan.side,
        rows: Experiment = experiment,
        hold_out: tuple[bool, ...] = (False, True),
    ) -> Records:
        return [
            {"kernel": name} | record
            for name, model in named
            for held_out in hold_out
            for record in run.part(
                f"{title}: {name}, C = {model.C:g}{', held out' if held_out else ''}",
                partial(error_curves, rows, model, sweep, held_out=held_out),
                length / (len(named) * len(hold_out)),
            )
        ]

    C = models[GAUSSIAN].C
    costs = [(LINEAR, linear_svm(cost)) for cost in plan.linear_Cs if cost != LINEAR_C]
    costs += [(GAUSSIAN, gaussian_svm(cost)) for cost in plan.gaussian_Cs if cost != C]
    others = [(name, SVC(kernel=kernel, C=C)) for name, kernel in _OTHER_KERNELS.items()]
    stopped = [(f"{steps:,} steps", linear_svm(max_iter=steps)) for steps in plan.step_limits]
    shuffled = replace(experiment, y=stream(experiment.root, _SHUFFLE).permutation(experiment.y))
    retuned = RetunedSVM(sigma=plan.retuning["sigma"], costs=plan.retuning["C"])
    retune = partial(error_curves, experiment, retuned, plan.retuned, held_out=True)
    return {
        "curves": curves("Error curve", 0.12, list(models.items()), plan.curves),
        "retuned": [{"kernel": RETUNED} | record for record in run.part("Retuning", retune, 0.03)],
        "cost_sweep": curves("Other C", 0.07, costs),
        "other_kernels": curves("Other kernel", 0.1, others),
        "shuffled": curves(
            "Shuffled labels",
            0.01,
            [(GAUSSIAN, models[GAUSSIAN])],
            rows=shuffled,
            hold_out=(False,),
        ),
        "stopped_early": curves("Solver stopped early", 0.03, stopped, hold_out=(False,)),
    }


# With no noise: the linear kernel's C, and the search over σ


def _linear_costs(experiment: Experiment, plan: PaperPlan) -> Records:
    """Return a record of the linear model's mistakes for each C."""
    tasks = [(experiment, linear_svm(C), plan.shuffles) for C in plan.linear_Cs]
    return run_tasks(_count_mistakes, tasks, n_jobs=experiment.n_jobs)


def _sigma_search(experiment: Experiment, plan: PaperPlan) -> Records:
    """Return a record of the Gaussian model's mistakes for each σ and C."""
    grid = [(C, sigma) for C in plan.gaussian_Cs for sigma in plan.sigmas]
    tasks = [(experiment, gaussian_svm(C, sigma), plan.shuffles) for C, sigma in grid]
    found = run_tasks(_count_mistakes, tasks, n_jobs=experiment.n_jobs)
    return [{"sigma": sigma} | record for (_, sigma), record in zip(grid, found, strict=True)]


def _kindest_cost(search: Records) -> float:
    """The paper gives no C for the Gaussian kernel: take the least that best meets its claim."""
    at_sigma = [record for record in search if record["sigma"] == SIGMA]
    return float(min(at_sigma, key=lambda record: (record["wrong"], record["C"]))["C"])


def _count_mistakes(experiment: Experiment, model: SVC, shuffles: int) -> dict[str, Any]:
    X, y = experiment.X, experiment.y
    refitter = quickest_refitter(model, X, y)
    fitted = margins(fit_one(refitter, X, y), X, y)
    held_out = np.zeros(shuffles)
    for shuffle in range(shuffles):
        for train, test in StratifiedKFold(FOLDS, shuffle=True, random_state=shuffle).split(X, y):
            fit = fit_one(refitter, X[train], y[train])
            held_out[shuffle] += np.sum(margins(fit, X[test], y[test]) < 0)
    return {
        "C": model.C,
        "wrong": int(np.sum(fitted < 0)),
        "violations": int(np.sum(fitted < 1 - MARGIN_SLACK)),
        "held_out_wrong": held_out.mean(),
        "held_out_sd": held_out.std(ddof=1),
    }


# What the noise does to the two Gram matrices, and what that predicts


def _drift_curve(experiment: Experiment, levels: tuple[float, ...]) -> list[dict[str, float]]:
    """Return each level's relative drift, and how near the Gaussian matrix is to the identity."""
    return run_tasks(_drift, [(experiment, s) for s in levels], n_jobs=experiment.n_jobs)


def _drift(experiment: Experiment, s: float) -> dict[str, float]:
    X, gaussian = experiment.X, _KERNELS[GAUSSIAN]
    off_diagonal = ~np.eye(len(X), dtype=bool)
    drawn = gaussian(experiment.noisy_copies(s, range(1))[0]) * off_diagonal
    return {
        "s": s,
        "gaussian": gram_drift(gaussian, X, s).relative,
        "linear": gram_drift(Linear(), X, s).relative,
        "linear_centred": gram_drift(Linear(), X - X.mean(axis=0), s).relative,
        "mean_entry": gram_moments(gaussian, X, s).mean[off_diagonal].mean(),
        "nearest_entry": drawn.max(axis=1).mean(),
    }


def _shared_offset(experiment: Experiment, models: dict[str, SVC], sweep: Sweep) -> Records:
    """Add one and the same ε to every row, and return what changes for each kernel and level."""
    tasks = [
        (experiment, name, model, s, sweep.draws)
        for name, model in models.items()
        for s in sweep.levels
        if s
    ]
    return run_tasks(_offset, tasks, n_jobs=experiment.n_jobs)


def _offset(experiment: Experiment, name: str, model: SVC, s: float, draws: int) -> dict[str, Any]:
    X, y, kernel = experiment.X, experiment.y, _KERNELS[name]
    copies = X + s * stream(experiment.root, _OFFSETS).normal(size=(draws, 1, X.shape[1]))
    K = kernel(X)
    drifts = [np.linalg.norm(kernel(copy) - K) / np.linalg.norm(K) for copy in copies]
    fitted: Sequence[Fit] = quickest_refitter(model, X, y).fit_copies(copies, y)
    fits = zip(fitted, copies, strict=True)
    return {
        "kernel": name,
        "s": s,
        "drift": np.sqrt(np.mean(np.square(drifts))),
        "wrong": np.mean([np.sum(margins(fit, copy, y) < 0) for fit, copy in fits]),
    }


def _predictions(experiment: Experiment, model: SVC, plan: PaperPlan) -> Records:
    """Predict the curves from the kernel's moments, with no refit on noisy rows."""
    same_rows = {"X_test": experiment.X, "y_test": experiment.y}
    questions = {
        "noisy_train": (["train_noise"], same_rows, plan.predicted),
        "noisy_test": (["test_noise"], same_rows, plan.predicted),
        "held_both": (["train_noise", "test_noise"], {}, plan.predicted_held_out),
        "held_noisy_train": (["train_noise"], {}, plan.predicted_held_out),
        "held_noisy_test": (["test_noise"], {}, plan.predicted_held_out),
    }
    tasks = [
        (experiment, model, reading, s, dict.fromkeys(sides, s) | scoring)
        for reading, (sides, scoring, levels) in questions.items()
        for s in levels
    ]
    found = run_tasks(_predict, tasks, n_jobs=experiment.n_jobs)
    return [record for records in found for record in records]


def _predict(
    experiment: Experiment, model: SVC, reading: str, s: float, options: dict[str, Any]
) -> Records:
    problem = make_problem(experiment.X, experiment.y, **options)
    predictor = Predictor(model, problem)
    found = predictor.predict(problem, remember=True)
    errors = {reading: found.error}
    if reading == "noisy_train":  # the same solution, so the same doubts
        errors["fitted"] = predictor.fitted_error(problem)
    return [
        {"reading": name, "s": s, "predicted": error, "reliable": found.reliable}
        for name, error in errors.items()
    ]


# The paper's closing idea, that what noise does to a Gram matrix can be done on purpose


def _all_edits(experiment: Experiment, plan: PaperPlan, run: Run) -> dict[str, Any]:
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
    return {case: run.part(f"Edits: {case}", compare, 0.09) for case, compare in cases.items()}


def _compare_edits(
    experiment: Experiment, plan: PaperPlan, test_noise: Any = None, **model: Any
) -> dict[str, Any]:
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
    comparison = compare_edits(
        experiment.X,
        experiment.y,
        C=_CENTRE_C,
        edits=edits,
        test_noise=test_noise,
        rng=experiment.root,
        n_jobs=experiment.n_jobs,
        **model,
        **plan.edit_protocol,
    )
    return encode(saved_comparison(comparison))

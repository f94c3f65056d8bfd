"""The methods that are compared: how each trains, and which settings it may try."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from math import isqrt
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from perturb import edits
from perturb._checks import Array
from perturb.edits.base import Chain, Edit, as_edit
from perturb.edits.edited_svc import edit_gram
from perturb.edits.expected_hinge import NoiseAwareProblem
from perturb.edits.spectral import new_products
from perturb.kernels.base import expectations_of
from perturb.models.classifier import fit_many_to_gram, needing_moments
from perturb.models.machine import KernelMachine, pair_signs
from perturb.noise import NoisyRows
from perturb.recorded.posterior_machine import precision_weights
from perturb.studies.comparison.splits import Estimate, Split, Workspace

FIXED, TUNED = "Clean, fixed", "Clean, tuned"
INTERCEPT, COPIES, NOISE_AWARE = "Intercept refit", "Noisy copies", "NoiseAwareSVC"

_BASIS_SIZE = 128  # under half the time of NoiseAwareSVC's default, for nearly the same error
_INTERCEPT_DRAWS = 5
_REPAIRS = (edits.Clip, edits.Flip, edits.Shift, edits.Truncate, edits.Ridge)  # of a noisy matrix


class ScoredFit(NamedTuple):
    """One fit, scored."""

    error: float
    converged: bool
    indefinite: bool = False
    repaired: bool = False


# Fits the training rows at each C, and scores. What does not depend on C is done once.
Method: TypeAlias = Callable[[Workspace, Sequence[float]], list[ScoredFit]]


class Setting(NamedTuple):
    values: dict[str, Any]
    method: Method
    edit: Edit | None = None  # the one that the method applies, if it is the arm's subject


class Candidate(NamedTuple):
    gamma_factor: float
    C: float
    setting: int


@dataclass(frozen=True)
class Arm:
    """A row of the table."""

    name: str
    kind: str
    settings: list[Setting]
    is_required: bool = False  # whether failing to run is an error, and not just a note
    is_tuned: bool = True
    is_repair: bool = False
    is_noise_aware: bool = False


@dataclass
class ArmRecord:
    """What became of one arm in one outer fold. The counts include the inner fits."""

    error: float = np.nan
    chosen: Candidate | None = None
    fits: int = 0
    unconverged: int = 0
    indefinite: int = 0
    repaired: bool = False
    refusals: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Situation:
    """What decides which arms apply."""

    noisy_train: bool
    noisy_test: bool
    indefinite: bool  # the clean matrix
    recorded: bool = False  # whether the noise was in the rows already, and so is on both sides
    noisy_entries: bool = False  # whether a precomputed matrix is redrawn entry by entry

    @property
    def scales(self) -> list[float]:
        """How much of the noise to train for: all of it, unless the rows hold some already."""
        return [0.5, 1.0, 0.25] if self.noisy_train else [1.0]


# Which arms


def make_arms(users: list[Arm] | None, situation: Situation, copies: int) -> list[Arm]:
    """The baselines, the controls, and the user's arms or else all the edits that apply."""

    def by_scale(method: Callable[..., list[ScoredFit]]) -> list[Setting]:
        return [Setting({"scale": s}, partial(method, scale=s)) for s in situation.scales]

    arms = [
        Arm(FIXED, "control", [Setting({}, _edited)], is_required=True, is_tuned=False),
        Arm(TUNED, "control", [Setting({}, _edited)], is_required=True),
        Arm(INTERCEPT, "control", [Setting({}, _refitted_intercept)]),
    ]
    if situation.noisy_train or situation.noisy_test:
        arms.append(Arm(COPIES, "control", by_scale(partial(_noisy_copies, copies=copies))))
    if situation.noisy_test:
        arms.append(Arm(NOISE_AWARE, "edit", by_scale(_noise_aware), is_noise_aware=True))
    if situation.recorded:
        arms += _recorded_arms()
    if users is None:
        arms += read_arms(built_in_edits(situation))
    else:
        arms += [replace(arm, is_required=True) for arm in users]
    return _with_distinct_names(arms)


def _recorded_arms() -> list[Arm]:
    """None of these lets a label change a row."""

    def on(estimate: Estimate, **options: Any) -> Method:
        return partial(_on_estimates, estimate=estimate, **options)

    clipped = [
        Setting({"tail": tail}, on(partial(_winsorised, tail=tail), deconvolved=False))
        for tail in (0.1, 0.03)
    ]
    methods: dict[str, Method] = {
        "Posterior Gram": on(_posteriors, edit=edits.ExpectedGram()),
        "Posterior means": on(_posteriors),
        "PosteriorSVC": _precision_weighted,
        "Support measure machine": _mean_embedding,
    }
    return [
        Arm("Clipped values", "control", clipped),
        Arm("Shrunk values", "control", [Setting({}, on(_shrunk))]),
        *(Arm(name, "edit", [Setting({}, method)]) for name, method in methods.items()),
    ]


def built_in_edits(situation: Situation) -> dict[str, Any]:
    """The edits that apply, each with its grid, by name."""
    scales, found = situation.scales, list[Any]()
    entry_noise, sizes = edits.EntryNoise(std=1.0, relative=True), [0.1, 0.3, 0.03]
    if situation.noisy_train or situation.noisy_test:
        entry_noise, sizes = edits.EntryNoise(), [0.3, 1.0, 0.1]
        new_rows = "two-sided" if situation.noisy_train else "one-sided"
        found.append((edits.ExpectedGram(new_rows=new_rows), {"scale": scales}))
        found.append((edits.NoiseDraw(), {"scale": scales}))
    if situation.noisy_train:
        new_rows = "two-sided" if situation.noisy_test else "one-sided"
        found.append((edits.Debias(new_rows=new_rows), {"scale": [1.0, 0.5]}))
    # A repair leaves a valid matrix as it is, so each follows the edit that most needs one.
    repairs = [edits.Clip(), edits.Flip(), edits.Shift()]
    if not situation.noisy_entries:
        found += [([entry_noise, repair], {"0__scale": sizes}) for repair in repairs]
    if situation.indefinite or situation.noisy_entries:
        found += [(repair, {}) for repair in repairs]
    found += [
        (edits.Ridge(relative=True), {"alpha": [0.3, 3.0, 0.03]}),
        (edits.Truncate(), {"rank": [15, 45, 5]}),
        (edits.Power(), {"exponent": [0.75, 1.5, 0.5]}),
        (edits.Conformal(), {"strength": [0.3, 1.0, 0.1]}),
        (edits.LabelMix(), {"weight": [0.03, 0.3, 0.003]}),
    ]
    return {_name(edit, lambda step: type(step).__name__): (edit, grid) for edit, grid in found}


def read_arms(wanted: Any) -> list[Arm]:
    """The arms of a user's `edits` argument."""
    if isinstance(wanted, Mapping):
        return [replace(_edit_arm(item), name=str(name)) for name, item in wanted.items()]
    if isinstance(wanted, Edit) or _has_grid(wanted):
        wanted = [wanted]
    if not isinstance(wanted, list | tuple):
        raise TypeError(
            f"edits must be a list or a dict of edits, such as [Ridge()], not {wanted!r}"
        )
    return [_edit_arm(item) for item in wanted]


def _has_grid(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Mapping)


def _edit_arm(item: Any) -> Arm:
    given, grid = item if _has_grid(item) else (item, {})
    edit = as_edit(given, "each of edits")
    settings = []
    for values in sorted(ParameterGrid(grid), key=repr):  # so that their order settles no tie
        varied = clone(edit).set_params(**values)
        settings.append(Setting(values, partial(_edited, edit=varied), varied))
    name = _name(edit, lambda step: " ".join(repr(step).split()).removesuffix("()"))
    return Arm(name, "edit", settings, is_repair=isinstance(edit, _REPAIRS))


def _name(given: Any, of_step: Callable[[Edit], str]) -> str:
    edit = as_edit(given)
    return " + ".join(map(of_step, edit.steps if isinstance(edit, Chain) else [edit])) or "No edit"


def _with_distinct_names(arms: list[Arm]) -> list[Arm]:
    seen, named = Counter[str](), []
    for arm in arms:
        name = arm.name
        while seen[name]:
            seen[arm.name] += 1
            name = f"{arm.name} ({seen[arm.name]})"
        seen[name] += 1
        named.append(replace(arm, name=name))
    return named


def candidates(arm: Arm, C: float, budget: int, *, tune_gamma: bool) -> list[Candidate]:
    """Each of the arm's settings on the whole grid of C and gamma, nearest the user's first."""
    if not arm.is_tuned:
        return [Candidate(1.0, C, 0)]
    widths = max(k for k in range(1, isqrt(budget) + 1) if budget % k == 0) if tune_gamma else 1
    gammas = 4.0 ** _log_grid(widths, below=2 / 3)
    Cs = C * 10.0 ** _log_grid(budget // widths, below=1 / 3 if tune_gamma else 3 / 4)
    return [
        Candidate(float(gamma), float(cost), setting)
        for setting, gamma, cost in product(range(len(arm.settings)), gammas, Cs)
    ]


def best_candidate(tried: list[Candidate], errors: Array) -> Candidate:
    """The one that errs least. Errors are counts, so ties are common.

    They go to the setting that errs least over its whole grid, which owes nothing to the order of
    the settings, and then to the earliest candidate.
    """
    settings = np.array([candidate.setting for candidate in tried])
    overall = np.bincount(settings, errors)[settings]
    # Rounded, so that equal errors tie whatever order they were added in.
    return tried[np.lexsort((overall.round(9), errors.round(12)))[0]]


def _log_grid(count: int, *, below: float) -> Array:
    """Evenly spaced exponents that span 5 at most, with 0 first and that share of them below it."""
    steps = np.arange(count) - round(below * (count - 1))
    return steps[np.argsort(np.abs(steps), kind="stable")] * min(1.0, 5 / max(count - 1, 1))


# How each trains


def _edited(space: Workspace, Cs: Sequence[float], edit: Edit | None = None) -> list[ScoredFit]:
    train = space.training_rows()
    edited = edit_gram(as_edit(edit), space.K, train, repair=True)
    machines = fit_many_to_gram(edited.K, space.codes, Cs, space.weights)
    columns = np.hstack([machine.coefficients for machine in machines])
    X = None if train.X is None else space.X_scored
    sums = np.hsplit(new_products(edited.chain, space.K_scored, X, columns), len(machines))
    return [
        ScoredFit(
            space.error(scores + machine.intercepts),
            machine.converged and edited.chain.converged_,
            edited.negativity > 0,
            edited.repaired,
        )
        for machine, scores in zip(machines, sums, strict=True)
    ]


def _scored(
    space: Workspace, machines: list[KernelMachine], K_scored: Array, K: Array | None = None
) -> list[ScoredFit]:
    """Score machines that were fitted with no repair, to `K` if it might be indefinite."""
    indefinite = K is not None and space.is_indefinite(K)
    return [ScoredFit(space.error(m.scores(K_scored)), m.converged, indefinite) for m in machines]


def _refitted_intercept(space: Workspace, Cs: Sequence[float]) -> list[ScoredFit]:
    """The clean SVM, with the intercepts that err least on its rows under the test noise."""
    K, draws = space.K, 1
    if not space.lacking.is_clean:
        draws = _INTERCEPT_DRAWS
        K = space.against_training(np.concatenate(space.lacking.sample(space.generator(), draws)))
    signs = np.tile(pair_signs(len(space.classes))[:, space.codes], draws)
    signed_weights = signs * np.tile(space.weights, draws)
    machines = []
    for machine in fit_many_to_gram(space.K, space.codes, Cs, space.weights):
        shifts = list(map(best_threshold, machine.scores(K).T, signed_weights))
        machines.append(replace(machine, intercepts=machine.intercepts - shifts))
    return _scored(space, machines, space.K_scored, space.K)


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


def _noisy_copies(
    space: Workspace, Cs: Sequence[float], *, copies: int, scale: float
) -> list[ScoredFit]:
    """The clean kernel on noisy copies of the training rows, which share each row's C."""
    X = np.concatenate(space.expected.scale_noise(scale).sample(space.generator(), copies))
    value = expectations_of(space.kernel).value
    K, codes, weights = value(X, X), np.tile(space.codes, copies), np.tile(space.weights, copies)
    machines = fit_many_to_gram(K, codes, [C / copies for C in Cs], weights)
    return _scored(space, machines, value(space.X_scored, X), K)


def _noise_aware(space: Workspace, Cs: Sequence[float], *, scale: float) -> list[ScoredFit]:
    assert space.kernel is not None  # since the rows have noise
    rows = space.expected.scale_noise(scale)
    problem = NoiseAwareProblem(space.kernel, rows, space.codes, _BASIS_SIZE)
    K_scored = problem.span.values(expectations_of(space.kernel), space.X_scored, problem.points)
    return _scored(space, problem.solve(Cs, space.weights), K_scored)


def _mean_embedding(space: Workspace, Cs: Sequence[float]) -> list[ScoredFit]:
    """E k(x + ε, x′ + ε′) with ε and ε′ independent, even on the diagonal.

    That is the inner product of two Gaussians' mean embeddings, which is the kernel of the support
    measure machine. `ExpectedGram` differs on the diagonal, where it holds one draw twice.
    """
    pairs = expectations_of(space.kernel).pairs
    with needing_moments("the support measure machine", space.kernel):
        K, K_scored = (pairs(rows, space.carried).mean for rows in (space.carried, space.scored))
    return _scored(space, fit_many_to_gram(K, space.codes, Cs, space.weights), K_scored, K)


def _precision_weighted(space: Workspace, Cs: Sequence[float]) -> list[ScoredFit]:
    means, prior = space.on(_posteriors), space.split.prior
    assert prior is not None
    weights = precision_weights(prior, means.split.train.carried.var, means.codes, means.weights)
    machines = fit_many_to_gram(means.K, means.codes, Cs, weights)
    return _scored(means, machines, means.K_scored, means.K)


def _on_estimates(
    space: Workspace,
    Cs: Sequence[float],
    *,
    estimate: Estimate,
    edit: Edit | None = None,
    deconvolved: bool = True,
) -> list[ScoredFit]:
    return _edited(space.on(estimate, deconvolved=deconvolved), Cs, edit)


def _posteriors(split: Split, rows: NoisyRows) -> NoisyRows:
    """Each row's posterior mean and variances.

    Correlations within a posterior are dropped: keeping them costs a d × d eigendecomposition for
    every entry of an expected Gram matrix.
    """
    assert split.prior is not None
    return split.prior.posterior(rows).as_rows(correlated=False)


def _shrunk(split: Split, rows: NoisyRows) -> NoisyRows:
    """m + (w − m) s² / (s² + σ²), for each feature's true mean m and variance s²."""
    assert split.prior is not None
    total = split.prior.spread**2 + rows.var
    noise_share = rows.var / np.where(total > 0, total, 1.0)
    return NoisyRows.clean(rows.X - noise_share * (rows.X - split.prior.centre))


def _winsorised(split: Split, rows: NoisyRows, *, tail: float) -> NoisyRows:
    """Values held within the training rows' quantiles. It is blind to the error bars."""
    low, high = np.quantile(split.train.carried.X, [tail, 1 - tail], axis=0)
    return NoisyRows.clean(rows.X.clip(low, high))

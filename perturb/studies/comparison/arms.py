"""Which methods are compared, which settings each may try, and how each trains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from perturb import edits
from perturb._checks import Array
from perturb.edits.base import Edit, EditLike, as_edit, flattened
from perturb.edits.edited_svc import edit_gram
from perturb.edits.noise_aware import fit_expected_hinge, widened
from perturb.edits.spectral import new_products
from perturb.kernels.base import expectations_of
from perturb.models.classifier import fit_many_to_gram, needing_moments
from perturb.models.machine import KernelMachine, pair_signs
from perturb.noise import NoisyRows
from perturb.recorded.posterior_machine import precision_weights
from perturb.studies.comparison.splits import Workspace
from perturb.studies.records import Protocol

FIXED, TUNED, NOISE_AWARE = "Clean, fixed", "Clean, tuned", "NoiseAwareSVC"
_BASIS_SIZE = 128  # under half the time of NoiseAwareSVC's default, for nearly the same error
_INTERCEPT_DRAWS = 5


class Fits(NamedTuple):
    """What a method gives: for each C, the scored rows' scores and whether the fit converged."""

    scores: list[Array]
    converged: list[bool]
    indefinite: bool
    repaired: bool = False


# A method fits at every C, and does once what does not depend on C.
Method: TypeAlias = Callable[[Workspace, list[float]], Fits]


class Arm(NamedTuple):
    """A row of the table."""

    name: str
    kind: str
    settings: list[tuple[dict[str, Any], Method]]  # each one's values, and how it trains
    edits: Sequence[Edit] = ()  # for each setting, if the arm is an edit's
    is_required: bool = False  # whether failing to run is an error, and not just a note
    is_tuned: bool = True


def _arm(name: str, kind: str, method: Callable[..., Fits], **grid: list[float]) -> Arm:
    return Arm(name, kind, [(values, partial(method, **values)) for values in ParameterGrid(grid)])


def make_arms(users: list[Arm] | None, protocol: Protocol, is_indefinite: bool) -> list[Arm]:
    """The baselines, the controls, and the user's arms or else all the edits that apply."""
    noisy_train = protocol.noisy_train or protocol.recorded
    noisy_test = protocol.noisy_test or protocol.recorded
    # How much of the noise to train for: all of it, unless the rows hold some already.
    scales = [0.5, 1.0, 0.25] if noisy_train else [1.0]
    arms = [
        _arm(FIXED, "control", edited)._replace(is_required=True, is_tuned=False),
        _arm(TUNED, "control", edited)._replace(is_required=True),
        _arm("Intercept refit", "control", refitted_intercept),
    ]
    if noisy_train or noisy_test:
        copied = partial(noisy_copies, copies=protocol.copies)
        arms.append(_arm("Noisy copies", "control", copied, scale=scales))
    if noisy_test:
        arms.append(_arm(NOISE_AWARE, "edit", noise_aware, scale=scales))
    if protocol.recorded:
        posterior_gram = partial(on_posteriors, edit=edits.ExpectedGram())
        arms += [
            _arm("Clipped values", "control", winsorised, tail=[0.1, 0.03]),
            _arm("Shrunk values", "control", shrunk),
            _arm("Posterior Gram", "edit", posterior_gram),
            _arm("Posterior means", "edit", on_posteriors),
            _arm("PosteriorSVC", "edit", precision_weighted),
            _arm("Support measure machine", "edit", support_measures),
        ]
    if users is not None:
        return _with_distinct_names(arms + [arm._replace(is_required=True) for arm in users])

    chosen: list[Any] = []
    entry_noise, sizes = edits.EntryNoise(std=1.0, relative=True), [0.1, 0.3, 0.03]
    if noisy_train or noisy_test:
        entry_noise, sizes = edits.EntryNoise(), [0.3, 1.0, 0.1]
        new_rows = "two-sided" if noisy_train else "one-sided"
        chosen.append((edits.ExpectedGram(new_rows=new_rows), {"scale": scales}))
        chosen.append((edits.NoiseDraw(), {"scale": scales}))
    if noisy_train:
        new_rows = "two-sided" if noisy_test else "one-sided"
        chosen.append((edits.Debias(new_rows=new_rows), {"scale": [1.0, 0.5]}))
    # A repair leaves a valid matrix as it is, so each follows the edit that most needs one.
    repairs = [edits.Clip(), edits.Flip(), edits.Shift()]
    if not protocol.noisy_entries:
        chosen += [([entry_noise, repair], {"0__scale": sizes}) for repair in repairs]
    if is_indefinite or protocol.noisy_entries:
        chosen += repairs
    chosen += [
        (edits.Ridge(relative=True), {"alpha": [0.3, 3.0, 0.03]}),
        (edits.Truncate(), {"rank": [15, 45, 5]}),
        (edits.Power(), {"exponent": [0.75, 1.5, 0.5]}),
        (edits.Conformal(), {"strength": [0.3, 1.0, 0.1]}),
        (edits.LabelMix(), {"weight": [0.03, 0.3, 0.003]}),
    ]
    return arms + [_edit_arm(item, lambda step: type(step).__name__) for item in chosen]


def read_arms(wanted: Any) -> list[Arm]:
    """The arms of a user's `edits` argument."""
    if isinstance(wanted, Mapping):
        return [_edit_arm(item)._replace(name=str(name)) for name, item in wanted.items()]
    if isinstance(wanted, Edit) or _has_grid(wanted):
        wanted = [wanted]
    if not isinstance(wanted, list | tuple):
        raise TypeError(f"edits must be a list or a dict, such as [Ridge()], not {wanted!r}")
    return [_edit_arm(item) for item in wanted]


def _has_grid(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Mapping)


def _edit_arm(item: Any, name_of: Callable[[Edit], str] = repr) -> Arm:
    given, grid = item if _has_grid(item) else (item, {})
    edit = as_edit(given, "each of edits")
    names = [" ".join(name_of(step).split()).removesuffix("()") for step in flattened(edit)]
    points = sorted(ParameterGrid(grid), key=repr)  # so that their order settles no tie
    varied = [clone(edit).set_params(**values) for values in points]
    trainers = [partial(edited, edit=each) for each in varied]
    settings: list[Any] = list(zip(points, trainers, strict=True))
    return Arm(" + ".join(names) or "No edit", "edit", settings, varied)


def _with_distinct_names(arms: list[Arm]) -> list[Arm]:
    named: dict[str, Arm] = {}
    for arm in arms:
        name, number = arm.name, 2
        while name in named:
            name, number = f"{arm.name} ({number})", number + 1
        named[name] = arm._replace(name=name)
    return list(named.values())


def _scored(machines: list[KernelMachine], K_scored: Array, indefinite: bool) -> Fits:
    scores = [machine.scores(K_scored) for machine in machines]
    return Fits(scores, [machine.converged for machine in machines], indefinite)


def edited(space: Workspace, Cs: list[float], edit: EditLike = None) -> Fits:
    """`EditedSVC`, by the solver for many fits."""
    train = space.training_rows()
    K, chain, negativity, repaired = edit_gram(edit, space.K, train, repair=True)
    machines = fit_many_to_gram(K, space.codes, Cs, space.weights)
    columns = np.hstack([machine.coefficients for machine in machines])
    X = None if train.X is None else space.scored.X
    sums = np.hsplit(new_products(chain, space.K_scored, X, columns), len(Cs))
    scores = [each + machine.intercepts for each, machine in zip(sums, machines, strict=True)]
    converged = [machine.converged and chain.converged_ for machine in machines]
    return Fits(scores, converged, negativity > 0, repaired)


def refitted_intercept(space: Workspace, Cs: list[float]) -> Fits:
    """The clean SVM, with the intercepts that err least on its rows under the test noise."""
    K, draws, rows = space.K, 1, space.split.lacking.mapped(space.units)
    if not rows.is_clean:
        draws = _INTERCEPT_DRAWS
        K = space.against_training(np.concatenate(rows.sample(space.generator(), draws)))
    signed_weights = np.tile(pair_signs(len(space.classes))[:, space.codes] * space.weights, draws)
    machines = []
    for machine in fit_many_to_gram(space.K, space.codes, Cs, space.weights):
        shifts = list(map(best_threshold, machine.scores(K).T, signed_weights))
        machines.append(replace(machine, intercepts=machine.intercepts - shifts))
    return _scored(machines, space.K_scored, space.is_indefinite(space.K))


def best_threshold(scores: Array, signed_weights: Array) -> float:
    """The cut with the least weight on its wrong side, and of those the nearest to 0.

    A row of positive weight belongs above the cut, and one of negative weight below.
    """
    used = signed_weights != 0
    levels, places = np.unique(scores[used], return_inverse=True)
    losses = np.cumsum([0.0, *np.bincount(places, signed_weights[used])])
    edges = np.concatenate([[levels[0] - 1], levels, [levels[-1] + 1]])
    cuts = np.append(0.0, (edges[:-1] + edges[1:]) / 2)
    losses = losses[np.searchsorted(levels, cuts, side="right")]
    best = cuts[losses <= losses.min() + 1e-9 * np.abs(signed_weights).max()]
    return float(best[np.abs(best).argmin()])


def noisy_copies(space: Workspace, Cs: list[float], *, copies: int, scale: float) -> Fits:
    """The clean kernel on noisy copies of the training rows, which share each row's C."""
    X = np.concatenate(space.expected.scale_noise(scale).sample(space.generator(), copies))
    value = expectations_of(space.kernel).value
    K, codes, weights = value(X, X), np.tile(space.codes, copies), np.tile(space.weights, copies)
    machines = fit_many_to_gram(K, codes, [C / copies for C in Cs], weights)
    return _scored(machines, value(space.scored.X, X), space.is_indefinite(K))


def noise_aware(space: Workspace, Cs: list[float], *, scale: float) -> Fits:
    """`NoiseAwareSVC`, which refuses an indefinite kernel."""
    blur, points, machines = fit_expected_hinge(
        space.kernel, space.expected.scale_noise(scale), space.codes, space.weights, Cs, _BASIS_SIZE
    )
    K_scored = expectations_of(widened(space.kernel, blur)).value(space.scored.X, points)
    return _scored(machines, K_scored, indefinite=False)


# For recorded noise. None of these lets a label change a row.


def support_measures(space: Workspace, Cs: list[float]) -> Fits:
    """E k(x + ε, x′ + ε′) with ε and ε′ independent, even on the diagonal.

    That is the inner product of two Gaussians' mean embeddings, which is the kernel of the support
    measure machine. `ExpectedGram` differs on the diagonal, where it holds one draw twice.
    """
    pairs = expectations_of(space.kernel).pairs
    with needing_moments("the support measure machine", space.kernel):
        K, K_scored = (pairs(rows, space.train).mean for rows in (space.train, space.scored))
    machines = fit_many_to_gram(K, space.codes, Cs, space.weights)
    return _scored(machines, K_scored, space.is_indefinite(K))


def on_posteriors(space: Workspace, Cs: list[float], edit: EditLike = None) -> Fits:
    """An SVM on each row's posterior mean, with its posterior variances as the noise."""
    return edited(space.on(space.split.posteriors, space.split.prior), Cs, edit)


def precision_weighted(space: Workspace, Cs: list[float]) -> Fits:
    """An SVM on the posterior means, with `PosteriorSVC`'s lower weights for uncertain rows."""
    prior = space.split.prior
    assert prior is not None
    means = space.on(space.split.posteriors, prior)
    weights = precision_weights(prior, means.split.train.var, means.codes, means.weights)
    machines = fit_many_to_gram(means.K, means.codes, Cs, weights)
    return _scored(machines, means.K_scored, means.is_indefinite(means.K))


def shrunk(space: Workspace, Cs: list[float]) -> Fits:
    """An SVM on m + (w − m) s² / (s² + σ²), for each feature's true mean m and variance s²."""
    split, prior = space.split, space.split.prior
    assert prior is not None

    def shrink(rows: NoisyRows) -> NoisyRows:
        total = prior.units.spread**2 + rows.var
        noise_share = rows.var / np.where(total > 0, total, 1.0)
        return NoisyRows.clean(rows.X - noise_share * (rows.X - prior.units.centre))

    # Scaling shrunk values by their own spread would blow the noisiest features up again.
    return edited(space.on(split.mapped(shrink), prior), Cs)


def winsorised(space: Workspace, Cs: list[float], *, tail: float) -> Fits:
    """An SVM on values held within the training rows' quantiles. It is blind to the error bars."""
    low, high = np.quantile(space.split.train.X, [tail, 1 - tail], axis=0)
    clipped = space.split.mapped(lambda rows: NoisyRows.clean(rows.X.clip(low, high)))
    return edited(space.on(clipped), Cs)

"""How each arm trains. A method fits at every C, and does once what does not depend on C."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from perturb._checks import Array
from perturb.edits.base import EditLike
from perturb.edits.edited_svc import edit_gram
from perturb.edits.expected_hinge import fit_expected_hinge, widened
from perturb.edits.spectral import new_products
from perturb.kernels.base import expectations_of
from perturb.models.classifier import fit_many_to_gram, needing_moments
from perturb.models.machine import KernelMachine, pair_signs
from perturb.noise import NoisyRows
from perturb.recorded.posterior_machine import precision_weights
from perturb.studies.comparison.splits import Workspace

_BASIS_SIZE = 128  # under half the time of NoiseAwareSVC's default, for nearly the same error
_INTERCEPT_DRAWS = 5


class Fits(NamedTuple):
    """What a method gives: for each C, the scored rows' scores and whether the fit converged."""

    scores: list[Array]
    converged: list[bool]
    indefinite: bool
    repaired: bool = False


Method: TypeAlias = Callable[[Workspace, list[float]], Fits]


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
    return edited(space.on_posteriors, Cs, edit)


def precision_weighted(space: Workspace, Cs: list[float]) -> Fits:
    """An SVM on the posterior means, with `PosteriorSVC`'s lower weights for uncertain rows."""
    means, prior = space.on_posteriors, space.split.prior
    assert prior is not None
    weights = precision_weights(prior, means.split.train.var, means.codes, means.weights)
    machines = fit_many_to_gram(means.K, means.codes, Cs, weights)
    return _scored(machines, means.K_scored, means.is_indefinite(means.K))


def shrunk(space: Workspace, Cs: list[float]) -> Fits:
    """An SVM on m + (w − m) s² / (s² + σ²), for each feature's true mean m and variance s²."""
    prior = space.split.prior
    assert prior is not None

    def shrink(rows: NoisyRows) -> NoisyRows:
        total = prior.units.spread**2 + rows.var
        noise_share = rows.var / np.where(total > 0, total, 1.0)
        return NoisyRows.clean(rows.X - noise_share * (rows.X - prior.units.centre))

    # Scaling shrunk values by their own spread would blow the noisiest features up again.
    return edited(space.on(space.split.mapped(shrink), prior), Cs)


def winsorised(space: Workspace, Cs: list[float], *, tail: float) -> Fits:
    """An SVM on values held within the training rows' quantiles. It is blind to the error bars."""
    low, high = np.quantile(space.split.train.X, [tail, 1 - tail], axis=0)
    clipped = space.split.mapped(lambda rows: NoisyRows.clean(rows.X.clip(low, high)))
    return edited(space.on(clipped), Cs)

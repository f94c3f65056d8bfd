"""Which methods are compared, and which settings each may try."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from perturb import edits
from perturb._checks import Array
from perturb.edits.base import Chain, Edit, as_edit, has_repair
from perturb.studies.comparison.error_bars import (
    ClippedValues,
    MeanEmbedding,
    OnEstimates,
    PrecisionWeighted,
    posteriors,
    shrunk_values,
)
from perturb.studies.comparison.methods import (
    Edited,
    Method,
    NoiseAware,
    NoisyCopies,
    RefittedIntercept,
)

FIXED, TUNED = "Clean, fixed", "Clean, tuned"
INTERCEPT, COPIES, NOISE_AWARE = "Intercept refit", "Noisy copies", "NoiseAwareSVC"
REPAIRS = ("Clip", "Flip", "Shift", "Truncate", "Ridge")  # the arms that mend a noisy matrix


class Variant(NamedTuple):
    values: dict[str, Any]
    method: Method


class Candidate(NamedTuple):
    gamma_factor: float
    C: float
    setting: int


@dataclass(frozen=True)
class Arm:
    """A row of the table."""

    name: str
    kind: str
    settings: list[Variant]
    is_users: bool = False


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


def make_arms(wanted: Any, situation: Situation, copies: int) -> list[Arm]:
    """The baselines, the controls, and the `wanted` edits or else all that apply."""
    clean = [Variant({}, Edited(Chain([])))]
    arms = [
        Arm(FIXED, "control", clean),
        Arm(TUNED, "control", clean),
        Arm(INTERCEPT, "control", [Variant({}, RefittedIntercept())]),
    ]
    if situation.noisy_train or situation.noisy_test:
        settings = [Variant({"scale": s}, NoisyCopies(copies, s)) for s in situation.scales]
        arms.append(Arm(COPIES, "control", settings))
    if situation.noisy_test:
        settings = [Variant({"scale": s}, NoiseAware(s)) for s in situation.scales]
        arms.append(Arm(NOISE_AWARE, "edit", settings))
    if situation.recorded:
        arms += _recorded_arms()
    if wanted is None:
        arms += [_edit_arm(edit, _short_name) for edit in _applicable_edits(situation)]
    else:
        arms += [replace(arm, is_users=True) for arm in _users_arms(wanted)]
    return _with_distinct_names(arms)


def names_a_repair(wanted: Any) -> bool:
    """Whether the user's own edits show that they expect an indefinite matrix."""
    arms = [] if wanted is None else _users_arms(wanted)
    methods = (setting.method for arm in arms for setting in arm.settings)
    return any(isinstance(method, Edited) and has_repair(method.edit) for method in methods)


def _recorded_arms() -> list[Arm]:
    plain = Edited(Chain([]))
    clipped = [Variant({"tail": t}, OnEstimates(ClippedValues(t), plain)) for t in (0.1, 0.03)]
    methods: dict[str, Method] = {
        "Posterior Gram": OnEstimates(posteriors, Edited(edits.ExpectedGram())),
        "Posterior means": OnEstimates(posteriors, plain),
        "PosteriorSVC": PrecisionWeighted(),
        "Support measure machine": MeanEmbedding(),
    }
    return [
        Arm("Clipped values", "control", clipped),
        Arm("Shrunk values", "control", [Variant({}, OnEstimates(shrunk_values, plain))]),
        *(Arm(name, "edit", [Variant({}, method)]) for name, method in methods.items()),
    ]


def _applicable_edits(situation: Situation) -> list[Any]:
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
    return [
        *found,
        *(repairs if situation.indefinite or situation.noisy_entries else []),
        (edits.Ridge(relative=True), {"alpha": [0.3, 3.0, 0.03]}),
        (edits.Truncate(), {"rank": [15, 45, 5]}),
        (edits.Power(), {"exponent": [0.75, 1.5, 0.5]}),
        (edits.Conformal(), {"strength": [0.3, 1.0, 0.1]}),
        (edits.LabelMix(), {"weight": [0.03, 0.3, 0.003]}),
    ]


def _users_arms(wanted: Any) -> list[Arm]:
    if isinstance(wanted, Mapping):
        return [replace(_edit_arm(wanted[name], repr), name=str(name)) for name in wanted]
    if isinstance(wanted, Edit) or _has_grid(wanted):
        wanted = [wanted]
    if not isinstance(wanted, list | tuple):
        raise TypeError(
            f"edits must be a list or a dict of edits, such as [Ridge()], not {wanted!r}"
        )
    return [_edit_arm(item, _full_name) for item in wanted]


def _has_grid(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Mapping)


def _edit_arm(item: Any, name_of: Callable[[Edit], str]) -> Arm:
    given, grid = item if _has_grid(item) else (item, {})
    edit = as_edit(given, "each of edits")
    settings = [
        Variant(values, Edited(clone(edit).set_params(**values))) for values in ParameterGrid(grid)
    ]
    steps = edit.steps if isinstance(edit, Chain) else [edit]
    return Arm(" + ".join(map(name_of, steps)) or "No edit", "edit", settings)


def _short_name(edit: Edit) -> str:
    return type(edit).__name__


def _full_name(edit: Edit) -> str:
    return " ".join(repr(edit).split()).removesuffix("()")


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
    """The settings that `arm` tries, nearest to the user's first, so that ties go to those.

    Every arm has the same grid of C and gamma. An arm's own settings take turns along the grid's
    diagonals, so having settings buys it no more tries than the tuned baseline has.
    """
    if arm.name == FIXED:
        return [Candidate(1.0, C, 0)]
    count = len(arm.settings)
    if arm.is_users and count > budget:
        raise ValueError(
            f"edits gives {arm.name} {count} settings, but budget allows each arm {budget} tries: "
            f"raise budget to {count} or more, or shorten the grid"
        )
    widths = max(k for k in range(1, isqrt(budget) + 1) if budget % k == 0) if tune_gamma else 1
    gammas = 4.0 ** _ladder(widths, below=2 / 3)
    Cs = C * 10.0 ** _ladder(budget // widths, below=1 / 3 if tune_gamma else 3 / 4)
    stride = 1 if count <= len(Cs) else len(Cs)
    return [
        Candidate(float(gamma), float(cost), (i * stride + j) % count)
        for i, gamma in enumerate(gammas)
        for j, cost in enumerate(Cs)
    ]


def _ladder(count: int, *, below: float) -> Array:
    """Evenly spaced exponents that span 5 at most, with 0 first and that share of them below it."""
    rungs = np.arange(count) - round(below * (count - 1))
    return rungs[np.argsort(np.abs(rungs), kind="stable")] * min(1.0, 5 / max(count - 1, 1))

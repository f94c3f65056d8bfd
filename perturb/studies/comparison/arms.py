"""Which methods are compared, and which settings each may try."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from perturb import edits
from perturb.edits.base import Edit, as_edit, flattened
from perturb.studies.comparison import methods
from perturb.studies.records import Protocol

FIXED, TUNED, NOISE_AWARE = "Clean, fixed", "Clean, tuned", "NoiseAwareSVC"


class Arm(NamedTuple):
    """A row of the table."""

    name: str
    kind: str
    settings: list[tuple[dict[str, Any], methods.Method]]  # each one's values, and how it trains
    edits: Sequence[Edit] = ()  # for each setting, if the arm is an edit's
    is_required: bool = False  # whether failing to run is an error, and not just a note
    is_tuned: bool = True


def _arm(name: str, kind: str, method: Callable[..., methods.Fits], **grid: list[float]) -> Arm:
    return Arm(name, kind, [(values, partial(method, **values)) for values in ParameterGrid(grid)])


def make_arms(users: list[Arm] | None, protocol: Protocol, is_indefinite: bool) -> list[Arm]:
    """The baselines, the controls, and the user's arms or else all the edits that apply."""
    noisy_train = protocol.noisy_train or protocol.recorded
    noisy_test = protocol.noisy_test or protocol.recorded
    # How much of the noise to train for: all of it, unless the rows hold some already.
    scales = [0.5, 1.0, 0.25] if noisy_train else [1.0]
    arms = [
        _arm(FIXED, "control", methods.edited)._replace(is_required=True, is_tuned=False),
        _arm(TUNED, "control", methods.edited)._replace(is_required=True),
        _arm("Intercept refit", "control", methods.refitted_intercept),
    ]
    if noisy_train or noisy_test:
        copied = partial(methods.noisy_copies, copies=protocol.copies)
        arms.append(_arm("Noisy copies", "control", copied, scale=scales))
    if noisy_test:
        arms.append(_arm(NOISE_AWARE, "edit", methods.noise_aware, scale=scales))
    if protocol.recorded:
        posterior_gram = partial(methods.on_posteriors, edit=edits.ExpectedGram())
        arms += [
            _arm("Clipped values", "control", methods.winsorised, tail=[0.1, 0.03]),
            _arm("Shrunk values", "control", methods.shrunk),
            _arm("Posterior Gram", "edit", posterior_gram),
            _arm("Posterior means", "edit", methods.on_posteriors),
            _arm("PosteriorSVC", "edit", methods.precision_weighted),
            _arm("Support measure machine", "edit", methods.support_measures),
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
        raise TypeError(
            f"edits must be a list or a dict of edits, such as [Ridge()], not {wanted!r}"
        )
    return [_edit_arm(item) for item in wanted]


def _has_grid(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Mapping)


def _edit_arm(item: Any, name_of: Callable[[Edit], str] = repr) -> Arm:
    given, grid = item if _has_grid(item) else (item, {})
    edit = as_edit(given, "each of edits")
    names = [" ".join(name_of(step).split()).removesuffix("()") for step in flattened(edit)]
    points = sorted(ParameterGrid(grid), key=repr)  # so that their order settles no tie
    varied = [clone(edit).set_params(**values) for values in points]
    trainers = [partial(methods.edited, edit=each) for each in varied]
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

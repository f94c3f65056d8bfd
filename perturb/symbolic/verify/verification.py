"""A user's formulas, judged against a derivation's results."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np
import sympy as sp

from perturb.expectations.base import ORDER
from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import Deadline, OutOfReach, precisely
from perturb.symbolic.derive.definition import QUANTITIES, Definition
from perturb.symbolic.derive.expansion import series_of
from perturb.symbolic.evaluation import symbols_of, true_moment
from perturb.symbolic.expression import read_formula
from perturb.symbolic.features import Average, degree
from perturb.symbolic.printing import as_text
from perturb.symbolic.steps import is_short, split_condition
from perturb.symbolic.terms import in_geometry
from perturb.symbolic.verify import comparison as probes
from perturb.symbolic.verify.comparison import GENERIC, SIMPLE, Comparison, Point, with_noise
from perturb.symbolic.verify.prover import proves_zero
from perturb.symbolic.verify.slips import usual_slips

MAX_SECONDS = 6.0  # of the 10 that are promised: reading, and a last step, cannot be interrupted
_MAX_SHOWN = 10  # values of a list, and hundreds of parts of a formula
_POSITIVE = (*s.STDS, s.d, *s.DISTANCES.values(), s.dot_xx, s.dot_yy, s.dot_zz)


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    """The verdict of `Derivation.verify`. It is truthy only if `correct` is True.

    With several formulas, it is that of the first wrong one, or else of the first undecided one.

    Attributes
    ----------
    correct : bool or None
        True if proved identical to the result, False if there is a counterexample, and otherwise
        None.
    result : str
        The key of `results` that this verdict is about.
    counterexample : dict or None
        Values of the symbols, from real points, at which a wrong formula fails. A symbol that
        differs by feature has a list.
    claimed_value, true_value : float or None
        The formula and the result there. A formula that is not real there has NaN.
    first_wrong_order : int, float or None
        The lowest power of sigma that is off. None if it was not found.
    slip : str or None
        A usual slip that would give this formula, if one fits.
    note : str
        Why it is undecided, or what limits the verdict.
    read_as : str
        The formula as it was read, in plain text.
    verdicts : dict of Verification
        The verdict on each formula.
    """

    correct: bool | None
    result: str
    counterexample: dict[str, Any] | None = None
    claimed_value: float | None = None
    true_value: float | None = None
    first_wrong_order: float | None = None
    slip: str | None = None
    note: str = ""
    verdicts: dict[str, "Verification"] = field(default_factory=dict)
    read_as: str = ""

    def __bool__(self) -> bool:
        return self.correct is True

    def __repr__(self) -> str:
        if self.verdicts:
            return "\n".join(map(repr, self.verdicts.values()))
        word = {True: "correct", False: "wrong", None: "undecided"}[self.correct]
        lines = [f"{self.result}: {word}", f"Read as: {self.read_as}"]
        if self.counterexample is not None:
            where = ", ".join(f"{name} = {_shown(x)}" for name, x in self.counterexample.items())
            claimed, true = f"{self.claimed_value:g}", f"{self.true_value:g}"
            if claimed == true:
                claimed, true = repr(self.claimed_value), repr(self.true_value)
            later = ", which differs in later digits" if claimed == true else ""
            lines.append(f"At {where}, it gives {claimed}, and the true value is {true}{later}.")
        if self.first_wrong_order is not None:
            lines.append(f"The first wrong power is sigma^{self.first_wrong_order}.")
        if self.slip:
            lines.append(f"A slip that fits: {self.slip}.")
        return "\n  ".join(filter(None, [*lines, self.note]))


def _shown(value: float | list[float]) -> str:
    if not isinstance(value, list):
        return f"{value:g}"
    rest = f", ... ({len(value)} in all)" if len(value) > _MAX_SHOWN else ""
    return f"[{', '.join(map(_shown, value[:_MAX_SHOWN]))}{rest}]"


def judge(
    definition: Definition,
    results: dict[str, sp.Expr],
    symbols: Iterable[str],
    formulas: dict[str, Any],
    is_series: bool,
) -> Verification:
    """Judge each formula. They share the time, so a quick one leaves more for the rest."""
    end, bare = Deadline.after(MAX_SECONDS), {x: split_condition(results[x])[0] for x in results}
    # A wrong formula may have a `d` where none belongs.
    stds = s.STD.values() if definition.noise == "diagonal" else [s.sigma]
    geometry = () if definition.has_series else s.GEOMETRY
    names = list(dict.fromkeys(map(str, [*symbols, *stds, s.d, *geometry, *s.POINTS])))

    def read(name: str, formula: Any) -> sp.Expr:
        formula = split_condition(formula)[0]
        if isinstance(formula, sp.Expr) and formula in bare.values():  # may be over the limits
            return formula
        claimed = read_formula(formula, name, names, definition.widths)
        short = in_geometry(claimed) if definition.is_geometric else claimed
        return short if set(map(str, short.free_symbols)) <= set(names) else claimed

    verdicts: dict[str, Verification] = {}
    for name, claimed in [(name, read(name, formula)) for name, formula in formulas.items()]:
        is_moved = name in QUANTITIES and not definition.is_fixed(QUANTITIES[name])
        conditions = split_condition(results[name])[1]
        trial = _Trial(definition, bare, names, name, conditions, is_series and is_moved)
        verdict = trial(Comparison(claimed, bare[name], end.share(len(formulas) - len(verdicts))))
        is_own = claimed is bare[name] and not is_short(claimed, 100 * _MAX_SHOWN)
        read_as = "the derived result" if is_own else as_text(claimed)
        verdicts[name] = replace(verdict, read_as=read_as)
    worst = min(verdicts.values(), key=lambda x: (False, None, True).index(x.correct))
    return replace(worst, verdicts=verdicts)


@dataclass(frozen=True)
class _Trial:
    """Judges a formula for the result `name`, which is finite under `conditions`."""

    definition: Definition
    results: dict[str, sp.Expr]
    symbols: list[str]
    name: str
    conditions: list[sp.Basic]
    is_series: bool  # whether the result only approximates the moment that it is named for

    def __call__(self, pair: Comparison) -> Verification:
        difference, widths = pair.claimed - pair.true, self.definition.widths
        if self.is_series or (pair.true.has(Average) and difference != 0):
            return self._by_quadrature(pair)
        # Numbers refute quickly, so they go first. Each stage leaves time for those after it.
        search = replace(pair, deadline=pair.deadline.share(2))
        if difference != 0 and (found := search.counterexample(self._points(SIMPLE + GENERIC))):
            return self._wrong(pair, *found)
        positive = [*_POSITIVE, *self.definition.positive]
        if proves_zero(difference, positive, widths, pair.deadline.share(1.5)):
            finite = " and ".join(map(as_text, self.conditions))
            return Verification(True, self.name, note=finite and f"It is finite only if {finite}.")
        if found := pair.counterexample(self._points(probes.LARGE)):
            return self._wrong(pair, *found)
        note = "Try a form that is nearer to the derivation's."
        if not pair.is_closed:
            note = "The result is an integral or a derivative that is only known in numbers."
        elif pair.is_rounded:
            note = "Long decimals are rounded: write them as fractions or parameters."
        note = f"No counterexample was found, and no proof. {note}"
        return Verification(None, self.name, note=note)

    def _by_quadrature(self, pair: Comparison) -> Verification:
        """With no closed form to prove it by, a formula can only be refuted."""
        note = ""
        if self.is_series:
            # Only under small noise does the series stand for the moment.
            small = (with_noise(point, Fraction(1, 1000)) for point in self._points(GENERIC))
            if self._first_wrong_order(pair) is not None and (found := pair.counterexample(small)):
                note = f"The true value is that of the series to sigma^{ORDER}."
                return self._wrong(pair, *found, note)
            note = (
                f" No term up to sigma^{ORDER} is off, but a series is correct only as an "
                "expansion, such as drift_expansion."
            )
        if self.definition.kernel is not None:
            pair = replace(pair, quadrature=self._true_moment)
            if found := pair.counterexample(self._points(SIMPLE + GENERIC)):
                return self._wrong(pair, *found, f"The true value is by quadrature.{note}")
            note = f"It agrees with quadrature wherever that was tried, which is no proof.{note}"
        return Verification(None, self.name, note=note.strip())

    def _points(self, chosen: Iterable[probes.Probe]) -> Iterator[Point]:
        """The probes, each with its noise lowered until the result is finite."""
        indicator = sp.Piecewise((1, sp.And(*self.conditions)), (sp.nan, True))
        for probe in chosen:
            point = probes.point_at(probe, self.definition.parameters, self.symbols)
            lowered = (with_noise(point, point["sigma"] / 10**n) for n in range(6))
            yield from islice((x for x in lowered if precisely(indicator, x) == 1), 1)

    def _in_floats(self, point: Point) -> dict[str, Any]:
        return {x: np.asarray(point[x], int if x == "d" else float).tolist() for x in self.symbols}

    def _true_moment(self, point: Point) -> tuple[float, float]:
        try:
            return true_moment(self.definition, self.name, self._in_floats(point))
        except ValueError:  # the moment is infinite there, or the parameters make no kernel
            raise OutOfReach from None

    def _wrong(
        self, pair: Comparison, point: Point, claimed: float, true: float, note: str = ""
    ) -> Verification:
        used = {"sigma", *map(str, pair.claimed.free_symbols | pair.true.free_symbols)}
        if pair.quadrature:
            used |= symbols_of(self.definition, self.name)
        values = {name: x for name, x in self._in_floats(point).items() if name in used}
        order = self._first_wrong_order(pair)
        slip = self._slip(pair, order)
        return Verification(False, self.name, values, claimed, true, order, slip, note)

    def _first_wrong_order(self, pair: Comparison) -> float | None:
        reach = float("inf")
        if self.is_series or not pair.is_closed:  # these have too few digits to take a limit with
            if not self.definition.has_series or self.name not in QUANTITIES:
                return None
            series, reach = series_of(self.definition, QUANTITIES[self.name]), ORDER + 2
            pair = Comparison(pair.claimed, series, pair.deadline)
        orders = map(pair.first_wrong_order, self._points(GENERIC))
        return min((order for order in orders if order is not None and order < reach), default=None)

    def _slip(self, pair: Comparison, order: float | None) -> str | None:
        points, highest = list(self._points(GENERIC)), degree(pair.claimed, s.STDS)
        if pair.quadrature:
            is_cut = self.is_series and highest <= ORDER
            return f"it is a small-noise series, which stops at sigma^{ORDER}" if is_cut else None
        for told, slipped in usual_slips(self.name, self.results, self.definition.parameters):
            if pair.deadline.has_passed:
                return None
            is_new = slipped != pair.true and not slipped.has(Average)
            if is_new and replace(pair, true=slipped).agrees(points):
                return told
        if order and highest < order:
            return f"it is a small-noise series, which stops before sigma^{order}"
        return None

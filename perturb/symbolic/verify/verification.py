"""A user's formulas, judged against a derivation's results."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import sympy as sp

from perturb.expectations.base import ORDER
from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import Deadline, OutOfReach, precisely
from perturb.symbolic.derive.definition import Definition
from perturb.symbolic.derive.expansion import series_of
from perturb.symbolic.derive.quantities import QUANTITIES
from perturb.symbolic.evaluation import symbols_of, true_moment
from perturb.symbolic.expression import read_formula
from perturb.symbolic.features import Average, degree
from perturb.symbolic.printing import as_text
from perturb.symbolic.steps import is_short, split_condition
from perturb.symbolic.terms import in_geometry
from perturb.symbolic.verify.comparison import Comparison, Counterexample
from perturb.symbolic.verify.probes import GENERIC, LARGE, SIMPLE, Point, Probe, with_noise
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
            claimed, true = self._told_apart()
            lines.append(f"At {where}, it gives {claimed}, and the true value is {true}.")
        if self.first_wrong_order is not None:
            lines.append(f"The first wrong power is sigma^{self.first_wrong_order}.")
        if self.slip:
            lines.append(f"A slip that fits: {self.slip}.")
        return "\n  ".join(filter(None, [*lines, self.note]))

    def _told_apart(self) -> tuple[str, str]:
        for digits in range(6, 18):
            claimed, true = (f"{x:.{digits}g}" for x in (self.claimed_value, self.true_value))
            if claimed != true:
                return claimed, true
        return claimed, f"{true}, which differs in later digits"


def _shown(value: float | list[float]) -> str:
    if not isinstance(value, list):
        return f"{value:g}"
    rest = f", ... ({len(value)} in all)" if len(value) > _MAX_SHOWN else ""
    return f"[{', '.join(map(_shown, value[:_MAX_SHOWN]))}{rest}]"


@dataclass(frozen=True)
class Judge:
    """What a derivation knows, to judge formulas by."""

    definition: Definition
    results: dict[str, sp.Expr]
    method: str
    symbols: list[str]

    def verify(self, formulas: dict[str, Any]) -> Verification:
        """Judge each formula. They share the time, so a quick one leaves more for the rest."""
        end = Deadline.after(MAX_SECONDS)
        claims = {name: self._read(name, formula) for name, formula in formulas.items()}
        verdicts: dict[str, Verification] = {}
        for name, claimed in claims.items():
            true = self._formulas[name]
            comparison = Comparison(claimed, true, end.share(len(claims) - len(verdicts)))
            if claimed == true and not self._is_series(name):
                verdict = self._correct(name)
            elif self._is_series(name) or true.has(Average):
                verdict = self._by_quadrature(name, comparison)
            else:
                verdict = self._by_algebra(name, comparison)
            is_own = claimed is true and not is_short(claimed, 100 * _MAX_SHOWN)
            read_as = "the derived result" if is_own else as_text(claimed)
            verdicts[name] = replace(verdict, read_as=read_as)
        worst = min(verdicts.values(), key=lambda x: (False, None, True).index(x.correct))
        return replace(worst, verdicts=verdicts)

    @cached_property
    def _formulas(self) -> dict[str, sp.Expr]:
        """The results, without their conditions."""
        return {name: split_condition(result)[0] for name, result in self.results.items()}

    @cached_property
    def _names(self) -> list[str]:
        """The symbols that a formula may use. A wrong one may have a `d` where none belongs."""
        stds = s.STD.values() if self.definition.noise == "diagonal" else [s.sigma]
        geometry = () if self.definition.has_series else s.GEOMETRY
        return list(dict.fromkeys([*self.symbols, *map(str, (*stds, s.d, *geometry)), *s.POINTS]))

    def _read(self, name: str, formula: Any) -> sp.Expr:
        if isinstance(formula, sp.Expr):
            formula = split_condition(formula)[0]
            if formula in self._formulas.values():  # these may be integrals, or over the limits
                return formula
        claimed = read_formula(formula, name, self._names, self.definition.widths)
        short = in_geometry(claimed) if self.definition.is_geometric else claimed
        return short if set(map(str, short.free_symbols)) <= set(self._names) else claimed

    def _points(self, name: str, probes: Iterable[Probe]) -> Iterator[Point]:
        """The probes, each with its noise lowered until the result `name` is finite."""
        finite = sp.And(*split_condition(self.results[name])[1])
        indicator = sp.Piecewise((1, finite), (sp.nan, True))
        for probe in probes:
            point = probe.point(self.definition.parameters, self._names)
            lowered = (with_noise(point, point["sigma"] / 10**n) for n in range(6))
            yield from islice((x for x in lowered if precisely(indicator, x) == 1), 1)

    def _is_series(self, name: str) -> bool:
        """Whether the result only approximates the moment that it is named for."""
        is_moved = name in QUANTITIES and not self.definition.is_fixed(QUANTITIES[name])
        return self.method == "series" and is_moved

    def _by_algebra(self, name: str, comparison: Comparison) -> Verification:
        """Numbers refute quickly, so they go first. Each stage leaves time for those after it."""
        search = replace(comparison, deadline=comparison.deadline.share(2))
        if found := search.counterexample(self._points(name, SIMPLE + GENERIC)):
            return self._wrong(name, comparison, found)
        proof = replace(comparison, deadline=comparison.deadline.share(1.5))
        if proof.is_identity([*_POSITIVE, *self.definition.positive], self.definition.widths):
            return self._correct(name)
        if found := comparison.counterexample(self._points(name, LARGE)):
            return self._wrong(name, comparison, found)
        advice = "Try a form that is nearer to the derivation's."
        if not comparison.is_closed:
            advice = "The result is an integral or a derivative that is only known in numbers."
        elif comparison.is_rounded:
            advice = "Long decimals are rounded: write them as fractions or parameters."
        return Verification(None, name, note=f"No counterexample was found, and no proof. {advice}")

    def _by_quadrature(self, name: str, comparison: Comparison) -> Verification:
        """With no closed form to prove it by, a formula can only be refuted."""
        note = ""
        if self._is_series(name):
            # Only under small noise does the series stand for the moment.
            small = (with_noise(point, Fraction(1, 1000)) for point in self._points(name, GENERIC))
            is_off = self._first_wrong_order(name, comparison) is not None
            if is_off and (found := comparison.counterexample(small)):
                note = f"The true value is that of the series to sigma^{ORDER}."
                return self._wrong(name, comparison, found, note)
            note = (
                f" No term up to sigma^{ORDER} is off, but a series is correct only as an "
                "expansion, such as drift_expansion."
            )
        if self.definition.kernel is not None:
            numerical = replace(comparison, quadrature=partial(self._true_moment, name))
            if found := numerical.counterexample(self._points(name, SIMPLE + GENERIC)):
                return self._wrong(
                    name, numerical, found, f"The true value is by quadrature.{note}"
                )
            note = f"It agrees with quadrature wherever that was tried, which is no proof.{note}"
        return Verification(None, name, note=note.strip())

    def _true_moment(self, name: str, point: Point) -> tuple[float, float]:
        values = {key: np.asarray(point[key], dtype=float).tolist() for key in self._names}
        try:
            return true_moment(self.definition, name, values)
        except ValueError:  # the moment is infinite there, or the parameters make no kernel
            raise OutOfReach from None

    def _correct(self, name: str) -> Verification:
        conditions = " and ".join(map(as_text, split_condition(self.results[name])[1]))
        return Verification(True, name, note=conditions and f"It is finite only if {conditions}.")

    def _wrong(
        self, name: str, comparison: Comparison, found: Counterexample, note: str = ""
    ) -> Verification:
        used = {"sigma", *map(str, comparison.claimed.free_symbols | comparison.true.free_symbols)}
        if comparison.quadrature:
            used |= symbols_of(self.definition, name)
        values = {x: np.asarray(found.point[x], float).tolist() for x in self._names if x in used}
        values |= {"d": found.point["d"]} if "d" in values else {}
        order = self._first_wrong_order(name, comparison)
        slip = self._slip(name, comparison, order)
        return Verification(False, name, values, found.claimed, found.true, order, slip, note)

    def _first_wrong_order(self, name: str, comparison: Comparison) -> float | None:
        reach = float("inf")
        if self._is_series(name) or comparison.quadrature or not comparison.is_closed:
            # These have too few digits to take a limit with.
            if not self.definition.has_series or name not in QUANTITIES:
                return None
            series, reach = series_of(self.definition, QUANTITIES[name]), ORDER + 2
            comparison = Comparison(comparison.claimed, series, comparison.deadline)
        orders = map(comparison.first_wrong_order, self._points(name, GENERIC))
        return min((order for order in orders if order is not None and order < reach), default=None)

    def _slip(self, name: str, comparison: Comparison, order: float | None) -> str | None:
        claimed, deadline = comparison.claimed, comparison.deadline
        points, highest = list(self._points(name, GENERIC)), degree(claimed, s.STDS)
        if comparison.quadrature:
            is_cut = self._is_series(name) and highest <= ORDER
            return f"it is a small-noise series, which stops at sigma^{ORDER}" if is_cut else None
        for description, slipped in usual_slips(name, self._formulas, self.definition.parameters):
            if deadline.has_passed:
                return None
            is_new = slipped != comparison.true and not slipped.has(Average)
            if is_new and Comparison(claimed, slipped, deadline).agrees(points):
                return description
        if order and highest < order:
            return f"it is a small-noise series, which stops before sigma^{order}"
        return None

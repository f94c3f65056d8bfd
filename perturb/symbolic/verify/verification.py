"""A user's formulas, judged against a derivation's results."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy as sp

from perturb.expectations.base import ORDER
from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import Deadline, OutOfReach, precisely
from perturb.symbolic.derive.definition import Definition
from perturb.symbolic.derive.expansion import expand_quantity
from perturb.symbolic.derive.rules import QUANTITIES, is_constant
from perturb.symbolic.evaluation import symbols_of, true_moment
from perturb.symbolic.expression import read_formula
from perturb.symbolic.features import POINTS, Average, degree, in_geometry
from perturb.symbolic.patterns import derivatives
from perturb.symbolic.printing import as_text
from perturb.symbolic.steps import is_short, split_condition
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
class Truth:
    """What a derivation knows, to judge formulas by."""

    definition: Definition
    results: dict[str, sp.Expr]
    method: str
    symbols: list[str]
    noise: str

    @cached_property
    def formulas(self) -> dict[str, sp.Expr]:
        """The results, without their conditions."""
        return {name: split_condition(result)[0] for name, result in self.results.items()}

    @property
    def is_geometric(self) -> bool:
        """Whether the results are in r2, dot and their like, and not in the points."""
        return self.noise == "isotropic" and self.definition.is_geometric

    @cached_property
    def names(self) -> list[str]:
        """The symbols that a formula may use. A wrong one may have a `d` where none belongs."""
        stds = s.STD.values() if self.noise == "diagonal" else [s.sigma]
        geometry = () if self.is_geometric and self.definition.statistic else s.GEOMETRY
        return list(dict.fromkeys([*self.symbols, *map(str, (*stds, s.d, *geometry)), *POINTS]))

    def read(self, name: str, formula: Any) -> sp.Expr:
        if isinstance(formula, sp.Expr):
            formula = split_condition(formula)[0]
            if formula in self.formulas.values():  # these may be integrals, or over the limits
                return formula
        claimed = read_formula(formula, name, self.names, self.definition.widths)
        short = in_geometry(claimed) if self.is_geometric else claimed
        return short if set(map(str, short.free_symbols)) <= set(self.names) else claimed

    def points(self, name: str, probes: Iterable[Probe]) -> Iterator[Point]:
        """The probes, each with its noise lowered until the result `name` is finite."""
        finite = sp.And(*split_condition(self.results[name])[1])
        indicator = sp.Piecewise((1, finite), (sp.nan, True))
        for probe in probes:
            point = probe.point(self.definition.parameters, self.names)
            for lowered in (with_noise(point, point["sigma"] / 10**n) for n in range(6)):
                if precisely(indicator, lowered) == 1:
                    yield lowered
                    break

    def is_series(self, name: str) -> bool:
        """Whether the result only approximates the moment that it is named for."""
        q = self.definition.statistic
        return (
            self.method == "series" and name in QUANTITIES and not is_constant(QUANTITIES[name], q)
        )

    def series(self, name: str) -> sp.Expr | None:
        """The small-noise series of a moment, if the kernel has one."""
        if self.is_series(name):
            return self.formulas[name]
        if name not in QUANTITIES or "drift_expansion" not in self.results:
            return None
        q = self.definition.statistic
        return expand_quantity(QUANTITIES[name], q, derivatives(self.definition.expr, q) or ())

    def by_quadrature(self, name: str, point: Point) -> tuple[float, float]:
        values = {key: np.asarray(x, dtype=float).tolist() for key, x in point.items()}
        unused = s.STD.values() if self.noise == "isotropic" else ()
        values = {key: x for key, x in values.items() if sp.Symbol(key) not in unused}
        try:
            return true_moment(self.definition, name, values)
        except ValueError:  # the moment is infinite there, or the parameters make no kernel
            raise OutOfReach from None


def verify_formulas(truth: Truth, formulas: dict[str, Any]) -> Verification:
    """Judge each formula. They share the time, and one that is quick leaves more for the rest."""
    end = Deadline.after(MAX_SECONDS)
    claims = {name: truth.read(name, formula) for name, formula in formulas.items()}
    verdicts: dict[str, Verification] = {}
    for name, claimed in claims.items():
        deadline = end.share(len(claims) - len(verdicts))
        comparison = Comparison(claimed, truth.formulas[name], deadline)
        is_numerical = truth.is_series(name) or comparison.true.has(Average)
        verdict = (_judge_by_quadrature if is_numerical else _judge)(truth, name, comparison)
        is_own = claimed is comparison.true and not is_short(claimed, 100 * _MAX_SHOWN)
        read_as = "the derived result" if is_own else as_text(claimed)
        verdicts[name] = replace(verdict, read_as=read_as)
    worst = min(verdicts.values(), key=lambda x: (False, None, True).index(x.correct))
    return replace(worst, verdicts=verdicts)


def _judge(truth: Truth, name: str, comparison: Comparison) -> Verification:
    """Numbers refute quickly, so they go first. Half of the time left is kept for what follows."""
    if comparison.claimed != comparison.true:
        search = replace(comparison, deadline=comparison.deadline.share(2))
        if found := search.counterexample(truth.points(name, SIMPLE + GENERIC)):
            return _wrong(truth, name, comparison, found)
        proof = replace(comparison, deadline=comparison.deadline.share(1.5))
        if not proof.is_identity([*_POSITIVE, *truth.definition.positive], truth.definition.widths):
            if found := comparison.counterexample(truth.points(name, LARGE)):
                return _wrong(truth, name, comparison, found)
            return Verification(None, name, note=_why_undecided(comparison))
    conditions = " and ".join(map(as_text, split_condition(truth.results[name])[1]))
    note = f"It is finite only if {conditions}." if conditions else ""
    return Verification(True, name, note=note)


def _judge_by_quadrature(truth: Truth, name: str, comparison: Comparison) -> Verification:
    """With no closed form to prove it by, a formula can only be refuted."""
    if comparison.claimed == comparison.true and not truth.is_series(name):
        return Verification(True, name)
    if truth.is_series(name) and _first_wrong_order(truth, name, comparison) is not None:
        # Only under small noise does the series stand for the moment.
        small = (with_noise(point, Fraction(1, 1000)) for point in truth.points(name, GENERIC))
        if found := comparison.counterexample(small):
            note = f"The true value is that of the series to sigma^{ORDER}."
            return replace(_wrong(truth, name, comparison, found), note=note)
    note = ""
    if truth.is_series(name):
        note = (
            f"No term up to sigma^{ORDER} is off, but a series is correct only as an expansion, "
            "such as drift_expansion."
        )
    if truth.definition.kernel is not None:
        numerical = replace(comparison, quadrature=partial(truth.by_quadrature, name))
        if found := numerical.counterexample(truth.points(name, SIMPLE + GENERIC)):
            note = f"The true value is by quadrature. {note}".strip()
            return replace(_wrong(truth, name, numerical, found), note=note)
        note = f"It agrees with quadrature wherever that was tried, which is no proof. {note}"
    return Verification(None, name, note=note.strip())


def _why_undecided(comparison: Comparison) -> str:
    note = "No counterexample was found, and no proof."
    if not comparison.is_closed:
        return f"{note} The result is an integral or a derivative that is only known in numbers."
    if comparison.is_rounded:
        return f"{note} Long decimals are rounded: write them as fractions or parameters."
    return f"{note} Try a form that is nearer to the derivation's."


def _wrong(truth: Truth, name: str, comparison: Comparison, found: Counterexample) -> Verification:
    used = comparison.claimed.free_symbols | comparison.true.free_symbols
    if comparison.quadrature:
        q = truth.definition.statistic if truth.is_geometric else None
        used |= symbols_of(QUANTITIES[name], q, truth.noise)
    wanted = {*map(str, used), "sigma"}
    values = {x: np.asarray(found.point[x], float).tolist() for x in truth.names if x in wanted}
    order = _first_wrong_order(truth, name, comparison)
    return Verification(
        False,
        name,
        counterexample=values | ({"d": found.point["d"]} if "d" in values else {}),
        claimed_value=found.claimed,
        true_value=found.true,
        first_wrong_order=order,
        slip=_slip(truth, name, comparison, order),
    )


def _first_wrong_order(truth: Truth, name: str, comparison: Comparison) -> float | None:
    reach = float("inf")
    if truth.is_series(name) or comparison.quadrature or not comparison.is_closed:
        # These have too few digits to take a limit with.
        if (series := truth.series(name)) is None:
            return None
        comparison, reach = Comparison(comparison.claimed, series, comparison.deadline), ORDER + 2
    orders = map(comparison.first_wrong_order, truth.points(name, GENERIC))
    return min((order for order in orders if order is not None and order < reach), default=None)


def _slip(truth: Truth, name: str, comparison: Comparison, order: float | None) -> str | None:
    claimed, deadline = comparison.claimed, comparison.deadline
    points, highest = list(truth.points(name, GENERIC)), degree(claimed, s.STDS)
    if comparison.quadrature:
        is_cut = truth.is_series(name) and highest <= ORDER
        return f"it is a small-noise series, which stops at sigma^{ORDER}" if is_cut else None
    for description, slipped in usual_slips(name, truth.formulas, truth.definition.parameters):
        if deadline.has_passed:
            return None
        is_new = slipped != comparison.true and not slipped.has(Average)
        if is_new and Comparison(claimed, slipped, deadline).agrees(points):
            return description
    if order and highest < order:
        return f"it is a small-noise series, which stops before sigma^{order}"
    return None

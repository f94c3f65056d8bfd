"""A user's formulas, judged against a derivation's results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import cycle
from typing import Any

import sympy as sp

from perturb.expectations.base import ORDER
from perturb.symbolic import symbols as s
from perturb.symbolic.derive.expansion import expand_quantity
from perturb.symbolic.derive.rules import QUANTITIES, split_condition
from perturb.symbolic.expression import read_formula
from perturb.symbolic.features import (
    BY_FEATURE,
    ONE,
    FeatureProduct,
    FeatureSum,
    in_feature,
    proves_for_any_features,
    require_enclosed,
    written_out,
)
from perturb.symbolic.patterns import derivatives
from perturb.symbolic.verify.comparison import Comparison, Gap, Point
from perturb.symbolic.verify.prover import Deadline
from perturb.symbolic.verify.slips import slips_by_feature, usual_slips

_SECONDS = 6.0  # of the 10 that are promised: reading, and a last step, cannot be interrupted
_SIGNED = (
    "dot",
    "dot_xz",
    "dot_yz",
    "coef0",
    "f_at_0",
    *"xyz",
    *(f"{f}_{n}" for f in "fg" for n in range(ORDER + 1)),
)

# Each is sigma, d, the points x, y and z in tenths, and a factor on the kernel's own parameters.
# The first are easy to check by hand. The last two have no coincidences for a slip to hide behind.
_TRIALS = (
    ("0.5", 3, ((10, 0, 0), (10, 10, 0), (0, 10, 10)), "1"),
    ("0.1", 2, ((10, 0), (-5, 5), (5, 10)), "1"),
    ("0.5", 3, ((10, 0, 0), (10, 10, 0), (0, 10, 10)), "2"),
    ("2", 1, ((20,), (-10,), (5,)), "0.5"),
    ("1", 20, ((30, 0, 0), (10, 20, 0), (-10, 10, 20)), "0.1"),
    ("0.01", 4, ((1, 0, 0), (2, 1, 0), (0, 1, 3)), "1"),
    ("0.23", 5, ((7, 3, 2), (4, 9, -1), (-6, 2, 8)), "1.37"),
    ("0.07", 7, ((-11, 4, 3), (5, 1, 6), (2, -9, 7)), "0.61"),
)
_GENERIC = 2
# For each feature: x, y and z in tenths, and their standard deviations in tenths of sigma.
_FEATURES = ((10, -5, 2, 10, 4, 6), (3, 9, -8, 2, 14, 8), (-7, 4, 6, 12, 6, 18))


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

    def __bool__(self) -> bool:
        return self.correct is True

    def __repr__(self) -> str:
        if self.verdicts:
            return "\n".join(map(repr, self.verdicts.values()))
        word = {True: "correct", False: "wrong", None: "undecided"}[self.correct]
        lines = [f"{self.result}: {word}"]
        if self.counterexample is not None:
            values = self.counterexample.items()
            where = ", ".join(f"{n} = {x if isinstance(x, list) else f'{x:g}'}" for n, x in values)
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


@dataclass(frozen=True)
class Truth:
    """What a derivation knows, to judge formulas by."""

    results: dict[str, sp.Expr]
    method: str
    symbols: list[str]
    parameters: dict[str, float]
    profile: sp.Expr | None

    @cached_property
    def formulas(self) -> dict[str, sp.Expr]:
        """The results, without their conditions."""
        return {name: split_condition(result)[0] for name, result in self.results.items()}

    @cached_property
    def names(self) -> list[str]:
        """The symbols that a formula may use. A wrong one may have a `d` where none belongs."""
        return list(dict.fromkeys([*self.symbols, "sigma", "d"]))

    @cached_property
    def own_values(self) -> Point:
        return {sp.Symbol(name): sp.Rational(repr(x)) for name, x in self.parameters.items()}

    def points(self, name: str, trials: tuple[Any, ...]) -> list[Point]:
        """The trials as values of the symbols, where the result `name` is finite."""
        conditions = split_condition(self.results[name])[1]
        points = []
        for trial in trials:
            point = self._point(*trial)
            for sigma in (point[s.sigma] / 10**n for n in range(6)):
                if all(x.xreplace(point | {s.sigma: sigma}) for x in conditions):
                    points.append(point | {s.sigma: sigma})
                    break
        return points

    def _point(self, sigma: str, d: int, tenths: Any, factor: str) -> Point:
        x, y, z = (sp.Matrix(point) / 10 for point in tenths)
        vectors = {"x": x, "y": y, "z": z}
        point = {
            symbol: vectors[ab[0]].dot(vectors[ab[1]]) for ab, symbol in s.INNER_PRODUCTS.items()
        }
        gaps = {s.r2: x - y, s.r2_xz: x - z, s.r2_yz: y - z}
        point |= {symbol: gap.dot(gap) for symbol, gap in gaps.items()}
        point |= {s.sigma: sp.Rational(sigma), s.d: sp.Integer(d)}
        scale = sp.Rational(factor)
        # Each parameter moves by its own factor, and one that is 0 moves too.
        for power, (symbol, value) in zip(cycle((1, 2, 3)), self.own_values.items()):
            point[symbol] = value * scale**power if value else scale - 1
        # What is left are a general profile's derivatives, which can be any numbers.
        others = [symbol for symbol in map(sp.Symbol, self.names) if symbol not in point]
        return point | {x: (-1) ** n * (n * n + scale) / (n + 1) for n, x in enumerate(others)}

    def is_series(self, name: str) -> bool:
        """Whether the result only approximates the moment that it is named for."""
        has_noise = self.formulas[name].has(s.sigma)
        return self.method == "series" and name in QUANTITIES and has_noise

    def series(self, name: str) -> sp.Expr | None:
        """The small-noise series of a result that is an integral or an unevaluated derivative."""
        if self.profile is None:
            return None
        q = s.r2 if self.profile.has(s.r2) else s.dot
        slopes = derivatives(self.profile, q)
        return slopes and expand_quantity(QUANTITIES[name], q, slopes)


def verify_formulas(truth: Truth, formulas: dict[str, Any]) -> Verification:
    """Judge each formula. They share the time, and one that is quick leaves more for the rest."""
    return _judge_all(formulas, partial(_read, truth), partial(_judge, truth))


def _judge_all(
    formulas: dict[str, Any],
    read: Callable[[str, Any], sp.Expr],
    judge: Callable[[str, sp.Expr, Deadline], Verification],
) -> Verification:
    end = Deadline.after(_SECONDS)
    claims = {name: read(name, formula) for name, formula in formulas.items()}
    verdicts = {
        name: judge(name, claimed, end.share(len(claims) - done))
        for done, (name, claimed) in enumerate(claims.items())
    }
    worst = min(verdicts.values(), key=lambda x: (False, None, True).index(x.correct))
    return replace(worst, verdicts=verdicts)


def _positive(names: list[str], parameters: dict[str, float]) -> list[sp.Symbol]:
    """The symbols that a proof may take to be positive."""
    return [sp.Symbol(x) for x in names if x not in _SIGNED and parameters.get(x, 1) > 0]


def _read(truth: Truth, name: str, formula: Any) -> sp.Expr:
    if isinstance(formula, sp.Expr):
        formula = split_condition(formula)[0]
        if formula in truth.formulas.values():  # these may be integrals, or over the limits
            return formula
    return read_formula(formula, name, truth.names)


def _judge(truth: Truth, name: str, claimed: sp.Expr, deadline: Deadline) -> Verification:
    true = truth.formulas[name]
    comparison = Comparison(claimed, true, deadline)
    positive = _positive(truth.names, truth.parameters)
    # Numbers refute quickly, so they go first, and leave half of the time for a proof.
    search = Comparison(claimed, true, deadline.share(2))
    gap = None if claimed == true else search.counterexample(truth.points(name, _TRIALS))
    if gap is None:
        if comparison.is_identity(positive):
            return Verification(True, name, note=" ".join(_limits(truth, name)))
        return Verification(None, name, note=_why_undecided(comparison))

    generic = truth.points(name, _TRIALS[-_GENERIC:])
    order = _first_wrong_order(truth, name, comparison, generic)
    note = ""
    if truth.is_series(name):
        if order is None or order >= ORDER + 2:
            note = f"The result is known only to sigma^{ORDER}, and no term up to there is off."
            return Verification(None, name, note=note)
        # Only under small noise does the series stand for the moment.
        small = [point | {s.sigma: sp.Rational(1, 1000)} for point in generic]
        gap = comparison.counterexample(small) or gap
        note = f"The true value is that of the series to sigma^{ORDER}."
    return Verification(
        False,
        name,
        counterexample=_values(gap, truth, claimed.free_symbols | true.free_symbols),
        claimed_value=gap.claimed,
        true_value=gap.true,
        first_wrong_order=order,
        slip=_slip(truth, name, comparison, generic, order),
        note=note,
    )


def _limits(truth: Truth, name: str) -> Iterator[str]:
    if truth.is_series(name):
        yield f"It is the series to sigma^{ORDER}, which only approximates the moment."
    if conditions := split_condition(truth.results[name])[1]:
        yield f"The moment is finite only if {' and '.join(map(str, conditions))}."


def _why_undecided(comparison: Comparison) -> str:
    note = "No counterexample was found, and no proof."
    if comparison.true.has(sp.Integral, sp.Subs):
        return f"{note} The result is an integral or a derivative that is only known in numbers."
    if comparison.is_rounded:
        return f"{note} Long decimals are rounded: write them as fractions or parameters."
    return f"{note} Try a form that is nearer to the derivation's."


def _values(gap: Gap, truth: Truth, used: set[sp.Symbol]) -> dict[str, float]:
    values = {name: gap.point[sp.Symbol(name)] for name in truth.names}
    wanted = {symbol.name for symbol in used} | {"sigma"}
    return {
        name: int(x) if name == "d" else float(x) for name, x in values.items() if name in wanted
    }


def _first_wrong_order(
    truth: Truth, name: str, comparison: Comparison, points: list[Point]
) -> float | None:
    reach = float("inf")
    if comparison.true.has(sp.Integral, sp.Subs):  # too few digits to take a limit with
        if (series := truth.series(name)) is None:
            return None
        comparison, reach = Comparison(comparison.claimed, series, comparison.deadline), ORDER + 2
    orders = [comparison.first_wrong_order(point) for point in points]
    return min((order for order in orders if order is not None and order < reach), default=None)


def _slip(
    truth: Truth, name: str, comparison: Comparison, points: list[Point], order: float | None
) -> str | None:
    claimed, deadline = comparison.claimed, comparison.deadline
    for description, slipped in usual_slips(name, truth.formulas, truth.own_values):
        if deadline.has_passed:
            return None
        if slipped != comparison.true and Comparison(claimed, slipped, deadline).agrees(points):
            return description
    if order and _degree_in_sigma(claimed) < order:
        return f"it is a small-noise series, which stops before sigma^{order}"
    return None


def _degree_in_sigma(expr: sp.Expr) -> float:
    """A bound on a polynomial's degree, without multiplying it out. Infinite if it is none."""
    if not expr.has(s.sigma) or expr == s.sigma:
        return int(expr == s.sigma)
    if expr.is_Add or expr.is_Mul:
        degrees = [_degree_in_sigma(part) for part in expr.args]
        return max(degrees) if expr.is_Add else sum(degrees)
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return int(expr.exp) * _degree_in_sigma(expr.base)
    return float("inf")


# Noise that differs by feature


def verify_by_feature(
    results: dict[str, sp.Expr],
    symbols: list[str],
    parameters: dict[str, float],
    formulas: dict[str, Any],
) -> Verification:
    """Judge formulas that hold sums and products over the features."""
    # A wrong formula may have a symbol where none belongs.
    names = list(dict.fromkeys([*symbols, *(symbol.name for symbol in BY_FEATURE), "d"]))
    truth = Truth(results, "exact", names, parameters, None)

    def read(name: str, formula: Any) -> sp.Expr:
        claimed = read_formula(formula, name, names, {"sum": FeatureSum, "prod": FeatureProduct})
        require_enclosed(claimed, name)
        return claimed

    return _judge_all(formulas, read, partial(_judge_by_feature, truth))


def _judge_by_feature(
    truth: Truth, name: str, claimed: sp.Expr, deadline: Deadline
) -> Verification:
    true, search = truth.results[name], deadline.share(2)
    # `sigma` scales all the noise, which gives the first wrong power its meaning.
    features = {ONE: sp.S.One} | {
        in_feature(symbol, k): sp.Rational(tenths, 10)
        for k, row in enumerate(_FEATURES)
        for symbol, tenths in zip(BY_FEATURE, row, strict=True)
    }
    for count in (2, 3, 1):
        points = [x | features | {s.d: sp.Integer(count)} for x in truth.points(name, _TRIALS)]
        comparison = Comparison(written_out(claimed, count), written_out(true, count), search)
        if gap := comparison.counterexample(points):
            break
    else:
        if proves_for_any_features(
            claimed, true, _positive(truth.symbols, truth.parameters), deadline
        ):
            return Verification(True, name)
        return Verification(None, name, note=_why_undecided(comparison))

    used, generic = claimed.free_symbols | true.free_symbols, points[-_GENERIC:]
    values = {
        x.name: [
            float(gap.point[in_feature(x, k)] * (1 if x.name in "xyz" else gap.point[s.sigma]))
            for k in range(count)
        ]
        for x in BY_FEATURE
        if x in used
    }
    slips = (
        description
        for description, slipped in slips_by_feature(name, truth.results)
        if Comparison(comparison.claimed, written_out(slipped, count), deadline).agrees(generic)
    )
    return Verification(
        False,
        name,
        counterexample=values
        | {x.name: float(gap.point[x]) for x in truth.own_values if x in used},
        claimed_value=gap.claimed,
        true_value=gap.true,
        first_wrong_order=_first_wrong_order(truth, name, comparison, generic),
        slip=next(slips, None),
    )

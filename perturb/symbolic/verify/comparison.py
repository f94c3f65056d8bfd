"""Two expressions compared: identical by proof, different at some numbers, or neither."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.evaluation import value_of
from perturb.symbolic.verify.prover import Deadline, OutOfReach, proves_identity

Point: TypeAlias = dict[sp.Symbol, sp.Expr]

_DIGITS = 40
_ORDER_DIGITS, _TINY = 150, sp.Rational(1, 10**8)  # these reach about sigma^16
_PLAIN_GAP = 1e-3  # a counterexample this large, relatively, ends the search for a better one
_LARGEST_ARGUMENT, _LARGEST_SPECIAL = 1e6, 200  # of exp, and of functions that are slow far out
_SPECIAL = (sp.besselj, sp.besselk, sp.gamma)
_FLOAT_ERROR, _INTEGRAL_ERROR = 1e-10, 1e-6


@dataclass(frozen=True)
class Gap:
    """The values of two expressions at a point where they differ. NaN stands for a complex one."""

    point: Point
    claimed: float
    true: float
    size: float  # relative to the larger


class Comparison:
    """A claimed expression beside the true one. `deadline` bounds all work on them."""

    def __init__(self, claimed: sp.Expr, true: sp.Expr, deadline: Deadline) -> None:
        self.claimed, self.true, self.deadline = _exact(claimed), _exact(true), deadline
        self.is_rounded = self.claimed.has(sp.Float) or self.true.has(sp.Float)

    def is_identity(self, positive: Collection[sp.Symbol]) -> bool:
        """Whether the two are proved identical. Other symbols than `positive` are any reals."""
        return proves_identity(self.claimed, self.true, positive, self.deadline)

    def counterexample(self, points: Sequence[Point]) -> Gap | None:
        """The first of `points` at which the two plainly differ, or else the best."""
        gaps = []
        for point in points:
            with suppress(OutOfReach):
                if gap := self.gap(point):
                    gaps.append(gap)
                    if gap.size > _PLAIN_GAP:
                        break
        return max(gaps, key=lambda gap: gap.size, default=None)

    def agrees(self, points: Sequence[Point]) -> bool:
        """Whether the two have equal values at all of `points`, which proves nothing."""
        try:
            return bool(points) and not any(self.gap(point) for point in points)
        except OutOfReach:
            return False

    def gap(self, point: Point) -> Gap | None:
        """How the two differ at `point`, if by more than the error of computing them."""
        claimed, true, difference = self._values(point, _DIGITS)
        if not difference:
            return None
        if not claimed.is_real:
            return Gap(point, math.nan, float(true), 0.0)
        return Gap(point, float(claimed), float(true), _share(difference, claimed, true))

    def first_wrong_order(self, point: Point) -> float | None:
        """The power of sigma with which the difference vanishes, read from its slope near 0."""
        small = sp.Rational(1, 100) if self.is_rounded else _TINY
        try:
            wide, narrow = (
                self._values(point | {s.sigma: sigma}, _ORDER_DIGITS)[2]
                for sigma in (small, small / 2)
            )
        except OutOfReach:
            return None
        if not (wide and narrow):
            return None
        slope = float(sp.log(abs(wide / narrow))) / math.log(2)
        if abs(slope - round(slope)) < 0.02:
            return round(slope)
        return round(2 * slope) / 2 if abs(2 * slope - round(2 * slope)) < 0.02 else None

    def _values(self, point: Point, digits: int) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
        """Both values and their difference, which is 0 if rounding can explain it."""
        claimed, true = (number_at(x, point, digits, self.deadline) for x in self._sides)
        if not true.is_real:
            raise OutOfReach
        difference = claimed - true
        if self.true.has(sp.Integral, sp.Subs):
            # A variance is a difference of integrals, and inherits the error of the larger.
            parts = [
                number_at(x, point, digits, self.deadline) for x in sp.Add.make_args(self.true)
            ]
            is_real = abs(difference) > _INTEGRAL_ERROR * sum(map(abs, parts))
        elif self.is_rounded:
            is_real = _share(difference, claimed, true) > _FLOAT_ERROR
        else:
            # Rounding changes with the number of digits, and a real difference does not.
            finer = [number_at(x, point, 2 * digits, self.deadline) for x in self._sides]
            is_real = abs(finer[0] - finer[1] - difference) < 1e-6 * abs(difference)
        return claimed, true, difference if is_real else sp.S.Zero

    @property
    def _sides(self) -> tuple[sp.Expr, sp.Expr]:
        return self.claimed, self.true


def _share(difference: sp.Expr, claimed: sp.Expr, true: sp.Expr) -> float:
    return float(abs(difference) / max(abs(claimed), abs(true))) if difference else 0.0


def _exact(expr: sp.Expr) -> sp.Expr:
    """Replace each float by the short decimal or the simple fraction that it rounds, if any."""
    exact: dict[sp.Float, sp.Rational] = {}
    for number in expr.atoms(sp.Float):
        value = sp.Rational(number)
        for candidate in (sp.Rational(f"{float(number):.12g}"), value.limit_denominator(10**5)):
            if abs(candidate - value) <= abs(value) / 10**15 and abs(value) < 10**15:
                exact.setdefault(number, candidate)
        if value.is_Integer and abs(value) < 2**53:
            exact[number] = value
    return expr.xreplace(exact)


def number_at(expr: sp.Expr, point: Point, digits: int, deadline: Deadline) -> sp.Expr:
    """The value of `expr`, part by part, giving up on any part that is infinite or slow."""
    known = {symbol: sp.N(value, digits) for symbol, value in point.items()}

    def value(part: sp.Expr) -> sp.Expr:
        if part not in known:
            deadline.check()
            known[part] = compute(part)
            if not known[part].is_finite:
                raise OutOfReach
        return known[part]

    def compute(part: sp.Expr) -> sp.Expr:
        if part.is_Atom:
            return sp.N(part, digits)
        if isinstance(part, sp.Integral | sp.Subs):
            return sp.Float(value_of(part, {x.name: float(v) for x, v in point.items()}), digits)
        if isinstance(part, sp.Piecewise):
            for piece, condition in part.args:
                sides = [side for x in condition.atoms(sp.Rel) for side in x.args]
                if condition.xreplace({side: value(side) for side in sides}):
                    return value(piece)
            raise OutOfReach
        arguments = [x if x.is_Integer and part.is_Pow else value(x) for x in part.args]
        if not (part.is_Add or part.is_Mul):
            most = _LARGEST_SPECIAL if isinstance(part, _SPECIAL) else _LARGEST_ARGUMENT
            if not isinstance(part, sp.log) and any(
                abs(x) > most for x in arguments[part.is_Pow :]
            ):
                raise OutOfReach
        result = part.func(*arguments)
        return result if result.is_Float else sp.N(result, digits)

    try:
        return value(expr)
    except (ValueError, TypeError, ZeroDivisionError):  # a pole, or the larger of complex values
        raise OutOfReach from None

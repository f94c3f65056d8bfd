"""Two expressions compared: identical by proof, different at some numbers, or neither."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import mpmath
import sympy as sp

from perturb.symbolic.arithmetic import Deadline, OutOfReach, precisely
from perturb.symbolic.builder import LongNumber
from perturb.symbolic.verify.over_features import proves_for_any_features
from perturb.symbolic.verify.probes import Point, with_noise

_DIGITS = 40
_ORDER_DIGITS, _TINY = 150, Fraction(1, 10**8)  # these reach about sigma^16
_PLAIN = 1e-3  # a counterexample this large, relatively, ends the search for a better one
_FLOAT_ERROR, _INTEGRAL_ERROR = 1e-10, 1e-6
# Quadrature's error is an estimate, and at a kink it can be low.
_QUADRATURE_MARGIN, _QUADRATURE_ERROR = 30, 5e-3


@dataclass(frozen=True)
class Counterexample:
    """The values of two expressions at a point where they differ. NaN stands for a complex one."""

    point: Mapping[Any, Any]
    claimed: float
    true: float
    size: float  # of the difference, relative to the larger


@dataclass(frozen=True)
class Comparison:
    """A claimed expression beside the true one. `deadline` bounds all work on them."""

    claimed: sp.Expr
    true: sp.Expr
    deadline: Deadline
    # If `true` is only a series or has no value, this finds the true value and its error.
    quadrature: Callable[[Any], tuple[float, float]] | None = None

    @property
    def is_rounded(self) -> bool:
        """Whether either holds a float that may stand for some other number."""
        is_long = any(number.is_rounded for number in self.claimed.atoms(LongNumber))
        return is_long or self.true.has(sp.Float)

    @property
    def is_closed(self) -> bool:
        """Whether the true one has a value to any number of digits."""
        return not self.true.has(sp.Integral, sp.Subs)

    def is_identity(self, positive: Collection[sp.Symbol], widths: Collection[str] = ()) -> bool:
        """Whether the two are proved identical. Other symbols than `positive` are any reals."""
        difference = self.claimed - self.true
        return proves_for_any_features(difference, positive, widths, self.deadline)

    def counterexample(self, points: Iterable[Mapping[Any, Any]]) -> Counterexample | None:
        """The first of `points` at which the two plainly differ, or else the best."""
        found = []
        for point in points:
            with suppress(OutOfReach):
                if one := self._at(point):
                    found.append(one)
                    if one.size > _PLAIN:
                        break
        return max(found, key=lambda one: one.size, default=None)

    def agrees(self, points: Sequence[Point]) -> bool:
        """Whether the two have equal values at all of `points`, which proves nothing."""
        try:
            return bool(points) and not any(map(self._at, points))
        except OutOfReach:
            return False

    def first_wrong_order(self, point: Point) -> float | None:
        """The power of sigma with which the difference vanishes, read from its slope near 0."""
        small = Fraction(1, 100) if self.is_rounded else _TINY
        try:
            wide, narrow = (
                self._values(with_noise(point, sigma), _ORDER_DIGITS)[2]
                for sigma in (small, small / 2)
            )
        except OutOfReach:
            return None
        if not (wide and narrow) or mpmath.isnan(wide / narrow):
            return None
        slope = float(mpmath.log(abs(wide / narrow), 2))
        if abs(slope) > _ORDER_DIGITS:  # it is no power
            return None
        if abs(slope - round(slope)) < 0.02:
            return round(slope)
        return round(2 * slope) / 2 if abs(2 * slope - round(2 * slope)) < 0.02 else None

    def _at(self, point: Mapping[Any, Any]) -> Counterexample | None:
        claimed, true, difference = self._values(point, _DIGITS)
        if not difference:
            return None
        size = 0.0 if mpmath.isnan(claimed) else abs(difference) / max(abs(claimed), abs(true))
        return Counterexample(point, float(claimed), float(true), float(size))

    def _values(self, point: Mapping[Any, Any], digits: int) -> tuple[Any, Any, Any]:
        """Both values and their difference, which is 0 if the error of computing can explain it."""

        def value(expr: sp.Expr, digits: int = digits) -> Any:
            return precisely(expr, point, digits, self.deadline)

        claimed = value(self.claimed)
        if self.quadrature:
            true, error = self.quadrature(point)
            error = _QUADRATURE_MARGIN * error + _QUADRATURE_ERROR * abs(true)
        elif not self.is_closed:
            # A variance is a difference of integrals, and inherits the error of the larger.
            parts = [value(part) for part in sp.Add.make_args(self.true)]
            true, error = sum(parts), _INTEGRAL_ERROR * sum(map(abs, parts))
        elif self.is_rounded:
            true = value(self.true)
            error = _FLOAT_ERROR * sum(abs(value(part)) for part in sp.Add.make_args(self.true))
        else:
            # Rounding changes with the number of digits, and a real difference does not.
            true = value(self.true)
            finer = value(self.claimed, 2 * digits) - value(self.true, 2 * digits)
            error = 1e6 * abs(finer - (claimed - true))
            if abs(claimed - true) <= error and abs(finer) > _FLOAT_ERROR * (1 + abs(true)):
                raise OutOfReach  # the digits ran out, so the two neither differ nor agree
        if not mpmath.isfinite(true) or mpmath.isinf(claimed):
            raise OutOfReach
        difference = claimed - true
        return claimed, true, 0 if abs(difference) <= error else difference

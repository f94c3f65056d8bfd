"""Two expressions compared in numbers, at probes: real points and noise, as values for symbols."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import cycle
from typing import Any, TypeAlias

import mpmath
import numpy as np
import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import Deadline, OutOfReach, precisely
from perturb.symbolic.builder import LongNumber

Point: TypeAlias = dict[str, Any]  # by name. What differs by feature has an array of fractions
# sigma, d, a factor on the kernel's parameters, and the first features of x, y and z in tenths
Probe: TypeAlias = tuple[str, int, str, tuple[tuple[int, ...], ...]]

SIMPLE = (  # easy to check by hand
    ("0.5", 3, "1", ((10, 0, 0), (10, 10, 0), (0, 10, 10))),
    ("0.1", 2, "1", ((10, 0), (-5, 5), (5, 10))),
    ("0.5", 3, "2", ((10, 0, 0), (10, 10, 0), (0, 10, 10))),
    ("2", 1, "0.5", ((20,), (-10,), (5,))),
    ("1", 20, "0.1", ((30, 0, 0), (10, 20, 0), (-10, 10, 20))),
    ("0.01", 4, "1", ((1, 0, 0, 0), (2, 1, 0, 0), (0, 1, 3, 0))),
)
# With no coincidences for a slip to hide behind. The large ones are slow, and catch a formula that
# holds only for a few features.
_FIRST, _SECOND = ((7, 3, 2), (4, 9, -1), (-6, 2, 8)), ((-11, 4, 3), (5, 1, 6), (2, -9, 7))
GENERIC = (("0.23", 5, "1.37", _FIRST), ("0.07", 7, "0.61", _SECOND))
LARGE = (("0.11", 61, "0.83", _FIRST), ("0.03", 997, "0.47", _SECOND))
# For x, y and z, each feature's standard deviation in tenths of sigma. They repeat.
_STDS = ((10, 2, 12, 7, 15), (4, 14, 6, 11, 3), (6, 8, 18, 5, 9))

_DIGITS, _ORDER_DIGITS, _TINY = 40, 150, Fraction(1, 10**8)  # the last two reach about sigma^16
_FLOAT_ERROR, _INTEGRAL_ERROR = 1e-10, 1e-6
_QUADRATURE_MARGIN, _QUADRATURE_ERROR = 30, 5e-3  # its error is an estimate, and low at a kink


def point_at(probe: Probe, parameters: Mapping[str, Any], others: Collection[str]) -> Point:
    """`others` are symbols that may have any value, as a general profile's derivatives do."""
    sigma, d, factor, tenths = probe
    point: Point = {"sigma": Fraction(1), "d": d}
    for index, name in enumerate("xyz"):
        hundredths = (np.arange(d) + 2) ** (index + 2) % 23 - 11
        hundredths[: len(tenths[index])] = 10 * np.array(tenths[index])
        point[name] = hundredths.astype(object) * Fraction(1, 100)
        point[f"sigma_{name}"] = np.resize(_STDS[index], d).astype(object) * Fraction(1, 10)
    point |= {q.name: point[a] @ point[b] for (a, b), q in s.INNER_PRODUCTS.items()}
    point |= {q.name: sum((point[a] - point[b]) ** 2) for (a, b), q in s.DISTANCES.items()}
    # Each parameter moves by its own factor, and one that is 0 moves too.
    scale = Fraction(factor)
    for power, (name, own) in zip(cycle((1, 2, 3)), parameters.items()):
        values = enumerate(np.resize(own, d).tolist())
        moved = [Fraction(repr(x)) * scale ** (power + k % 3) or scale - 1 for k, x in values]
        point[name] = np.array(moved) if isinstance(own, list) else moved[0]
    free = [name for name in others if name not in point]
    point |= {x: (-1) ** n * (n * n + scale) / (n + 1) for n, x in enumerate(free)}
    return with_noise(point, Fraction(sigma))


def with_noise(point: Point, sigma: Fraction) -> Point:
    """The same with all of its noise scaled, so that `sigma` has this value."""
    return point | {x.name: point[x.name] * (sigma / point["sigma"]) for x in s.STDS}


@dataclass(frozen=True)
class Comparison:
    """A claimed expression beside the true one. `deadline` bounds all work on them."""

    claimed: sp.Expr
    true: sp.Expr
    deadline: Deadline
    # If `true` is only a series or has no value, this finds the true value and its error.
    quadrature: Callable[[Point], tuple[float, float]] | None = None

    @property
    def is_rounded(self) -> bool:
        """Whether either holds a float that may stand for some other number."""
        return self.true.has(sp.Float) or any(x.is_rounded for x in self.claimed.atoms(LongNumber))

    @property
    def is_closed(self) -> bool:
        """Whether the true one has a value to any number of digits."""
        return not (self.quadrature or self.true.has(sp.Integral, sp.Subs))

    def counterexample(self, points: Iterable[Point]) -> tuple[Point, float, float] | None:
        """The first of `points` at which the two differ, and their values. NaN is a complex one."""
        for point in points:
            with suppress(OutOfReach):
                claimed, true, difference = self._values(point, _DIGITS)
                if difference:
                    return point, float(claimed), float(true)
        return None

    def agrees(self, points: Collection[Point]) -> bool:
        """Whether the two have equal values at all of `points`, which proves nothing."""
        with suppress(OutOfReach):
            return bool(points) and not any(self._values(x, _DIGITS)[2] for x in points)
        return False

    def first_wrong_order(self, point: Point) -> float | None:
        """The power of sigma with which the difference vanishes, read from its slope near 0."""
        small = Fraction(1, 100) if self.is_rounded else _TINY
        with suppress(OutOfReach, ZeroDivisionError):
            wide, narrow = (
                self._values(with_noise(point, small / n), _ORDER_DIGITS)[2] for n in (1, 2)
            )
            halves = 2 * float(mpmath.log(abs(wide / narrow), 2))
            if abs(halves) < _ORDER_DIGITS and abs(halves - round(halves)) < 0.04:
                return round(halves) / 2 if round(halves) % 2 else round(halves / 2)
        return None

    def _values(self, point: Point, digits: int) -> tuple[Any, Any, Any]:
        """Both values and their difference, which is 0 if the error of computing can explain it."""

        def value(expr: sp.Expr, digits: int = digits) -> Any:
            return precisely(expr, point, digits, self.deadline)

        claimed = value(self.claimed)
        if self.quadrature:
            true, error = self.quadrature(point)
            error = _QUADRATURE_MARGIN * error + _QUADRATURE_ERROR * abs(true)
        elif self.is_rounded or not self.is_closed:
            # A variance is a difference, and inherits the error of its larger term.
            parts = [value(part) for part in sp.Add.make_args(self.true)]
            share = _FLOAT_ERROR if self.is_closed else _INTEGRAL_ERROR
            true, error = sum(parts), share * sum(map(abs, parts))
        else:
            # Rounding changes with the number of digits, and a real difference does not.
            true = value(self.true)
            finer = value(self.claimed, 2 * digits) - value(self.true, 2 * digits)
            error = 1e6 * abs(finer - (claimed - true))
            if abs(claimed - true) <= error and abs(finer) > _FLOAT_ERROR * (1 + abs(true)):
                raise OutOfReach  # the digits ran out, so the two neither differ nor agree
        if not mpmath.isfinite(true) or mpmath.isinf(claimed):
            raise OutOfReach
        return claimed, true, 0 if abs(claimed - true) <= error else claimed - true

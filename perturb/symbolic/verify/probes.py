"""Probe points: real points and noise, as values for every symbol that a formula may hold."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np

from perturb.symbolic import symbols as s

# By name. What differs by feature has an array of fractions.
Point: TypeAlias = dict[str, Any]

# For x, y and z, each feature's standard deviation in tenths of sigma. They repeat.
_STDS = ((10, 2, 12, 7, 15), (4, 14, 6, 11, 3), (6, 8, 18, 5, 9))


@dataclass(frozen=True)
class Probe:
    """The noise, the number of features, and a factor on the kernel's own parameters."""

    sigma: str
    d: int
    factor: str
    tenths: tuple[tuple[int, ...], ...]  # the first features of x, y and z
    is_generic: bool = False  # whether the other features all differ, and are not 0

    def point(self, parameters: Mapping[str, Any], others: Collection[str]) -> Point:
        """`others` are symbols that may have any value, as a general profile's derivatives do."""
        point: Point = {"sigma": Fraction(1), "d": self.d}
        features = np.arange(self.d)
        for index, (name, first, stds) in enumerate(zip("xyz", self.tenths, _STDS, strict=True)):
            hundredths = ((features + 2) ** (index + 2) % 23 - 11) * self.is_generic
            hundredths[: len(first)] = 10 * np.array(first)
            point[name] = hundredths.astype(object) * Fraction(1, 100)
            point[f"sigma_{name}"] = np.resize(stds, self.d).astype(object) * Fraction(1, 10)
        for (a, b), symbol in s.INNER_PRODUCTS.items():
            point[symbol.name] = point[a] @ point[b]
        for (a, b), symbol in s.DISTANCES.items():
            point[symbol.name] = sum((point[a] - point[b]) ** 2)
        # Each parameter moves by its own factor, and one that is 0 moves too.
        scale = Fraction(self.factor)
        for power, (name, own) in zip(cycle((1, 2, 3)), parameters.items()):
            values = zip(range(self.d), cycle(np.ravel(own).tolist()))
            moved = [Fraction(repr(x)) * scale ** (power + k % 3) or scale - 1 for k, x in values]
            point[name] = np.array(moved) if isinstance(own, list) else moved[0]
        free = [name for name in others if name not in point]
        point |= {x: (-1) ** n * (n * n + scale) / (n + 1) for n, x in enumerate(free)}
        return with_noise(point, Fraction(self.sigma))


def with_noise(point: Point, sigma: Fraction) -> Point:
    """The same with all of its noise scaled, so that `sigma` has this value."""
    names = [symbol.name for symbol in s.STDS]
    return point | {name: point[name] * (sigma / point["sigma"]) for name in names}


# These are easy to check by hand.
SIMPLE = (
    Probe("0.5", 3, "1", ((10, 0, 0), (10, 10, 0), (0, 10, 10))),
    Probe("0.1", 2, "1", ((10, 0), (-5, 5), (5, 10))),
    Probe("0.5", 3, "2", ((10, 0, 0), (10, 10, 0), (0, 10, 10))),
    Probe("2", 1, "0.5", ((20,), (-10,), (5,))),
    Probe("1", 20, "0.1", ((30, 0, 0), (10, 20, 0), (-10, 10, 20))),
    Probe("0.01", 4, "1", ((1, 0, 0), (2, 1, 0), (0, 1, 3))),
)
# These have no coincidences for a slip to hide behind.
GENERIC = (
    Probe("0.23", 5, "1.37", ((7, 3, 2), (4, 9, -1), (-6, 2, 8)), is_generic=True),
    Probe("0.07", 7, "0.61", ((-11, 4, 3), (5, 1, 6), (2, -9, 7)), is_generic=True),
)
# These are slow, and catch a formula that holds only for a few features.
LARGE = (
    Probe("0.11", 61, "0.83", ((7, 3, 2), (4, 9, -1), (-6, 2, 8)), is_generic=True),
    Probe("0.03", 997, "0.47", ((-11, 4, 3), (5, 1, 6), (2, -9, 7)), is_generic=True),
)

"""The moments of some noisy kernel values, each computed when it is first asked for."""

from collections.abc import Callable, Sized

import numpy as np

from perturb._checks import Array
from perturb.expectations.memory import fill


class Moments:
    """`compute` takes a property's name, or "mean_error" or "variance_error", as does indexing."""

    def __init__(self, compute: Callable[[str], Array]) -> None:
        self._compute = compute
        self._known: dict[str, Array] = {}

    @staticmethod
    def of(**parts: Array | Callable[[], Array]) -> "Moments":
        """Moments by name, as arrays or as functions that make them. The errors default to 0."""
        parts = {"mean_error": np.zeros(()), "variance_error": np.zeros(())} | parts
        return Moments(lambda name: part() if callable(part := parts[name]) else part)

    @staticmethod
    def constant(values: Array) -> "Moments":
        """The moments of values that no noise moves."""
        return Moments(lambda name: values if name == "mean" else np.zeros_like(values))

    @staticmethod
    def tiled(
        tile: Callable[[slice, slice], "Moments"], a: Sized, b: Sized, held: float = 1
    ) -> "Moments":
        """The moments of a whole matrix from those of its tiles, as `fill` assembles them."""
        return Moments(lambda name: fill(lambda i, j: tile(i, j)[name], a, b, held))

    def __getitem__(self, name: str) -> Array:
        if name not in self._known:
            self._known[name] = self._compute(name)
        return self._known[name]

    @property
    def mean(self) -> Array:
        return self["mean"]

    @property
    def variance(self) -> Array:
        return self["variance"]

    @property
    def drift(self) -> Array:
        """The mean less the clean value, without cancellation under small noise."""
        return self["drift"]

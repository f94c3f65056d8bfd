"""The inner product."""

from perturb.expectations.base import Expectations
from perturb.expectations.polynomial import LinearExpectations
from perturb.kernels.base import Kernel


class Linear(Kernel):
    """k(x, y) = x·y. Its moments are exact, and depend on where the origin is."""

    formula = "dot"

    def _expectations(self) -> Expectations:
        return LinearExpectations()

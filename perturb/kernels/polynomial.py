"""Powers of the inner product."""

from perturb._checks import as_count, as_number
from perturb.expectations.base import Expectations
from perturb.expectations.polynomial import PolynomialExpectations
from perturb.kernels.base import Kernel

_MAX_DEGREE = 1000  # binomial coefficients leave the floats just past this


class Polynomial(Kernel):
    """k(x, y) = (gamma x·y + coef0)^degree, as in `SVC`. Its moments are exact.

    Parameters
    ----------
    degree : int
        From 0 to 1000. Above 200, moments are refused unless the noise moves gamma x·y + coef0 by
        only a few parts in `degree`.
    gamma : float
        Greater than 0.
    coef0 : float
        If it is negative, the kernel need not be positive semidefinite.
    """

    formula = "(gamma*dot + coef0)^degree"

    def __init__(self, *, degree: int = 3, gamma: float = 1.0, coef0: float = 1.0) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    def _expectations(self) -> Expectations:
        degree = as_count(self.degree, "degree", least=0)
        if degree > _MAX_DEGREE:
            raise ValueError(f"degree must be at most {_MAX_DEGREE}, not {degree}")
        return PolynomialExpectations(
            [0] * degree + [1],
            scale=as_number(self.gamma, "gamma", above=0),
            offset=as_number(self.coef0, "coef0"),
        )

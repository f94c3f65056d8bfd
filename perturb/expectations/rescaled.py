"""A width for each feature: a kernel of the distance, on features that are rescaled first."""

from dataclasses import dataclass, replace

import numpy as np

from perturb._checks import Array
from perturb.expectations.base import Expectations, Term
from perturb.expectations.factors import Factors
from perturb.expectations.moments import Moments
from perturb.expectations.psi import PsiStatistics
from perturb.noise import AffineMap, NoisyRows


def require_one_a_feature(values: float | Array, name: str, X: Array) -> None:
    """Refuse a kernel's parameter that is neither one number nor one for each column of `X`."""
    if np.ndim(values) and np.size(values) != X.shape[1]:
        raise ValueError(
            f"{name} has {np.size(values)} values but the kernel meets {X.shape[1]} features: "
            "give one number, or one for each feature"
        )


def rescaling(rates: float | Array, X: Array) -> AffineMap:
    """The map after which Σ rates_k δ_k² is the squared distance, for rows near `X`."""
    # Rounding in the products would swamp the differences of rows that are far from the origin.
    with np.errstate(divide="ignore"):  # a rate of 0 maps its feature to 0
        return AffineMap(centre=np.median(X, axis=0), scale=np.power(rates, -0.5))


@dataclass(eq=False)
class RescaledExpectations(Expectations):
    """k = profile(Σ rates_k (x_k − y_k)²). Rescaled noise is still Gaussian, so no rule is lost."""

    radial: Expectations
    rates: Array  # (d,)
    parameter: str  # the one that the user gave for each feature

    is_gaussian_mixture = True

    def __post_init__(self) -> None:
        self.tolerance = self.radial.tolerance

    @property
    def is_stationary(self) -> bool:
        return True

    @property
    def factors(self) -> Factors | None:
        factors = self.radial.factors
        return factors and factors.rescaled(self.rates)

    def summands(self) -> list[Term]:
        return [
            replace(term, kernels=tuple(replace(self, radial=kernel) for kernel in term.kernels))
            for term in self.radial.summands()
        ]

    def _rescaling(self, X: Array) -> AffineMap:
        require_one_a_feature(self.rates, self.parameter, X)
        return rescaling(self.rates, X)

    def method(self, a: NoisyRows, b: NoisyRows) -> str:
        require_one_a_feature(self.rates, self.parameter, a.X)
        return self.radial.method(a, b)

    def value(self, X: Array, Y: Array) -> Array:
        affine = self._rescaling(Y)
        left = affine(X)
        return self.radial.value(left, left if X is Y else affine(Y))

    def pairs(self, a: NoisyRows, b: NoisyRows) -> Moments:
        affine = self._rescaling(b.X)
        left = a.mapped(affine)
        return self.radial.pairs(left, left if a is b else b.mapped(affine))

    def _covariance(self, shared: NoisyRows, a: NoisyRows | None, b: NoisyRows) -> float:
        assert a is not None
        affine = self._rescaling(shared.X)
        return self.radial.shared_covariance(*(row.mapped(affine) for row in (shared, a, b)))

    def psi_statistics(self, rows: NoisyRows, Z: Array) -> PsiStatistics:
        affine = self._rescaling(Z)
        return self.radial.psi_statistics(rows.mapped(affine), affine(Z))

    def psi2(self, rows: NoisyRows, Z: Array) -> Array | None:
        affine = self._rescaling(Z)
        return self.radial.psi2(rows.mapped(affine), affine(Z))

"""A kernel of the user's own, written as one expression."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

import numpy as np
import sympy as sp

from perturb._checks import as_number
from perturb.expectations.base import Expectations
from perturb.expectations.polynomial import PolynomialExpectations
from perturb.expectations.profile import ExactExpectations, QuadratureExpectations
from perturb.expectations.radial import MixtureExpectations
from perturb.expectations.sums import sum_of
from perturb.kernels.base import Kernel
from perturb.kernels.matern import MaternExpectations
from perturb.kernels.rational_quadratic import RationalQuadraticExpectations
from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach
from perturb.symbolic.coordinates import CoordinateExpectations, as_python_number
from perturb.symbolic.expression import read_kernel, require_free_name
from perturb.symbolic.features import OverFeatures, degree
from perturb.symbolic.profile import SymbolicProfile, scale_mixture
from perturb.symbolic.terms import in_statistics, linear_parts, multiplied_out


class SymbolicKernel(Kernel):
    """k(x, y) = expr, in r2 = |x − y|², dot = x·y, dot_xx = x·x, dot_yy = y·y, or coordinates.

    Moments are exact for sums and products of powers, exponentials, sines and cosines. Other
    functions of r2 alone, of dot alone, or inside a sum or product over the features are found by
    quadrature, and `gram_moments` gives error estimates. Anything else is sampled. A moment that is
    infinite is refused.

    Parameters
    ----------
    expr : SymPy expression or str
        Text such as ``"1/(1 + r2)"`` is read as mathematics and never run. Inside ``sum(...)`` and
        ``prod(...)``, which run over the features, x and y are one feature's values, as in
        ``"prod(cos((x - y)/2)^2)"``. It must be symmetric in x and y, and real and finite wherever
        the noise reaches. ``"f(r2)"`` and ``"f(dot)"`` stand for any profile, in `derive`.
    parameters : dict, optional
        A number for each other symbol, as in ``SymbolicKernel("exp(-g*r2)", parameters={"g": 1})``.
        `derive` keeps them as symbols. `set_params`, and so a search, takes each by its name.
    """

    parameters: Mapping[str, float] | None = None  # for pickles that were made without any

    def __init__(
        self, expr: sp.Expr | str, *, parameters: Mapping[str, float] | None = None
    ) -> None:
        self.expr = expr
        self.parameters = parameters

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return `expr` and `parameters`, and with `deep` each of those by its name."""
        own = self.parameters if deep and isinstance(self.parameters, Mapping) else {}
        return {**own, **super().get_params(deep)}

    def set_params(self, **params: Any) -> Self:
        """Set `expr`, `parameters`, or any of those by its name."""
        super().set_params(
            **{name: params.pop(name) for name in ("expr", "parameters") if name in params}
        )
        own = self.parameters if isinstance(self.parameters, Mapping) else {}
        if changed := {name: params.pop(name) for name in own if name in params}:
            self.parameters = {**own, **changed}  # the user's dict stays as it is
        return super().set_params(**params)

    def _expectations(self) -> Expectations:
        return _expectations_for(with_values(self))


def parameters_of(kernel: SymbolicKernel) -> dict[str, float]:
    """Check a kernel's parameters."""
    if not isinstance(kernel.parameters, Mapping | None):
        raise TypeError(f"parameters must be a dict like {{'g': 0.5}}, not {kernel.parameters!r}")
    given = kernel.parameters or {}
    for name in given:
        require_free_name(name)
    return {name: as_number(value, name) for name, value in given.items()}


def with_values(kernel: SymbolicKernel) -> sp.Expr:
    """A kernel's expression, with its parameters' values put in."""
    # Anything but text and expressions is about to be refused, and may not be hashable.
    read = _read if isinstance(kernel.expr, str | sp.Expr) else _read.__wrapped__
    return read(kernel.expr, tuple(parameters_of(kernel).items()))


@lru_cache(maxsize=64)
def _read(expr: sp.Expr | str, parameters: tuple[tuple[str, float], ...]) -> sp.Expr:
    values = {name: sp.Float(value) for name, value in parameters}
    if values:
        symbols = read_kernel(expr, {name: sp.Symbol(name) for name in values}).free_symbols
        used = {symbol.name for symbol in symbols}
        if unused := [name for name in values if name not in used]:
            raise ValueError(f"parameters has {unused[0]}, which expr does not use: remove it")
    return in_statistics(read_kernel(expr, values))


@lru_cache(maxsize=64)
def _expectations_for(expr: sp.Expr) -> Expectations:
    sides = expr.as_independent(s.r2, as_Add=True)
    if [x.free_symbols for x in sides] == [{s.dot}, {s.r2}] and degree(sides[0], [s.dot]) < np.inf:
        polynomial, radial = map(_expectations_for, sides)
        # Their sum is exact under correlated noise too, and has an unbiased form.
        if isinstance(polynomial, PolynomialExpectations) and type(radial) is MixtureExpectations:
            return sum_of(polynomial.summands() + radial.summands())
    if expr.has(OverFeatures) or expr.free_symbols not in ({s.r2}, {s.dot}):
        return CoordinateExpectations(expr)
    profile = SymbolicProfile(expr, *expr.free_symbols)
    for route in (_power_of_line, _exponential_polynomial, _built_in_mixture):
        with suppress(OutOfReach):
            return route(profile)
    return QuadratureExpectations(profile)


def _power_of_line(profile: SymbolicProfile) -> Expectations:
    base, power = profile.expr.as_base_exp()
    if profile.is_radial or not (power.is_Integer and power > 1):
        raise OutOfReach
    offset, slope = map(float, linear_parts(base, s.dot))
    sign = np.sign(slope)
    coefficients = [0] * int(power) + [sign ** int(power)]
    return PolynomialExpectations(coefficients, scale=abs(slope), offset=sign * offset)


def _exponential_polynomial(profile: SymbolicProfile) -> Expectations:
    """Polynomials times exponentials, whose rates are complex for sines and cosines."""
    q = profile.statistic
    by_rate: dict[complex, dict[int, complex]] = defaultdict(lambda: defaultdict(float))
    for (monomial, exponent), coefficient in multiplied_out(profile.expr, [q]).items():
        rate = as_python_number(linear_parts(exponent, q)[1])
        by_rate[rate][int(degree(monomial, [q]))] += as_python_number(coefficient)
    if not by_rate:
        raise ValueError(f"expr {profile.expr} is 0 everywhere: check its signs")
    polynomials = {
        rate: np.array([by_power[power] for power in range(max(by_power) + 1)])
        for rate, by_power in by_rate.items()
    }
    # A steep exponential far from 0, such as exp(800 − 800 q), has parts outside the floats.
    in_range = all(np.isfinite(c).all() and c.any() for c in polynomials.values())
    if not in_range or profile.is_dwarfed_by(polynomials):
        raise OutOfReach
    # The quicker routes know only the terms, which cancel where a power of a sum has its root.
    may_cancel = any(part.base.is_Add for part in profile.expr.atoms(sp.Pow))
    if may_cancel or any(rate.imag for rate in polynomials):
        return ExactExpectations(profile, polynomials)
    if profile.is_radial and all(a.real <= 0 and len(c) == 1 for a, c in polynomials.items()):
        weights = [c[0].real for c in polynomials.values()]
        return MixtureExpectations(weights, [-a.real for a in polynomials])
    if not profile.is_radial and set(polynomials) == {0.0}:
        return PolynomialExpectations(polynomials[0.0].real)
    return ExactExpectations(profile, polynomials)


def _built_in_mixture(profile: SymbolicProfile) -> Expectations:
    """Spot a rational quadratic or Matérn kernel, whose own rules are more accurate far out."""
    if not profile.is_radial or abs(profile.at_zero - 1) > 1e-14:
        raise OutOfReach
    weight, rate, _ = scale_mixture(profile.expr, {})
    factor, power = rate.as_coeff_exponent(s.w)
    family = RationalQuadraticExpectations if power == 1 else MaternExpectations
    return family(1 + float(weight.as_powers_dict()[s.w]), float(factor))

"""A kernel of the user's own, written as one expression."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache, reduce
from itertools import product
from typing import Any, Self

import numpy as np
import sympy as sp

from perturb._checks import as_number
from perturb.expectations.base import Expectations, Term
from perturb.expectations.polynomial import PolynomialExpectations
from perturb.expectations.profile import ExactExpectations, QuadratureExpectations
from perturb.expectations.radial import MixtureExpectations
from perturb.expectations.sums import sum_of
from perturb.kernels.base import Kernel
from perturb.kernels.matern import MaternExpectations
from perturb.kernels.rational_quadratic import RationalQuadraticExpectations
from perturb.symbolic import symbols as s
from perturb.symbolic.coordinates import CoordinateExpectations, as_python_number
from perturb.symbolic.expression import read_kernel, require_free_name
from perturb.symbolic.features import OverFeatures, in_statistics
from perturb.symbolic.patterns import exponential_terms, power_of_line, scale_mixture
from perturb.symbolic.profile import SymbolicProfile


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
def _as_profile(expr: sp.Expr) -> SymbolicProfile | None:
    if expr.has(OverFeatures) or expr.free_symbols not in ({s.r2}, {s.dot}):
        return None
    return SymbolicProfile.checked(expr, *expr.free_symbols)


@lru_cache(maxsize=64)
def _expectations_for(expr: sp.Expr) -> Expectations:
    if profile := _as_profile(expr):
        return _profile_expectations(profile)
    try:
        return sum_of(_standard_terms(expr))
    except ValueError:
        return CoordinateExpectations(expr)


def _standard_terms(expr: sp.Expr) -> list[Term]:
    """A mix of r2 and dot as a sum of products of built-in kernels, whose rules take any noise."""
    if expr.is_number:
        return [Term(float(expr))]
    if profile := _as_profile(expr):
        terms = _profile_expectations(profile).summands()
        if all(term.is_standard for term in terms):
            return terms
    elif (expr.is_Add or expr.is_Mul) and not expr.has(OverFeatures):
        # This keeps the factors in r2 together.
        parts = expr.as_independent(s.dot, as_Add=expr.is_Add)
        each = map(_standard_terms, expr.args if expr in parts else parts)
        if expr.is_Add:
            return [term for terms in each for term in terms]
        return reduce(lambda a, b: sum_of([u * v for u, v in product(a, b)]).summands(), each)
    raise ValueError(f"{expr} is not made of built-in kernels")


def _profile_expectations(profile: SymbolicProfile) -> Expectations:
    line = None if profile.is_radial else power_of_line(profile.expr, s.dot)
    if line is not None:
        offset, slope, degree = line
        sign = np.sign(float(slope))
        coefficients = [0] * degree + [sign**degree]
        return PolynomialExpectations(
            coefficients, scale=abs(float(slope)), offset=sign * float(offset)
        )
    terms = exponential_terms(profile.expr.rewrite([sp.sin, sp.cos], sp.exp), profile.statistic)
    if terms == {}:
        raise ValueError(f"expr {profile.expr} is 0 everywhere: check its signs")
    if terms is None:
        return _built_in_mixture(profile) or QuadratureExpectations(profile)
    by_rate: dict[complex, dict[int, complex]] = defaultdict(lambda: defaultdict(float))
    for (power, rate), coefficient in terms.items():
        by_rate[as_python_number(rate)][power] += as_python_number(coefficient)
    polynomials = {
        rate: np.array([by_power[power] for power in range(max(by_power) + 1)])
        for rate, by_power in by_rate.items()
    }
    # A steep exponential far from 0, such as exp(800 − 800 q), has parts outside the floats.
    in_range = all(np.isfinite(c).all() and c.any() for c in polynomials.values())
    if not in_range or profile.is_dwarfed_by(polynomials):
        return QuadratureExpectations(profile)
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


def _built_in_mixture(profile: SymbolicProfile) -> Expectations | None:
    """Spot a rational quadratic or Matérn kernel, whose own rules are more accurate far out."""
    is_unit = profile.is_radial and abs(profile.at_zero - 1) < 1e-14
    mixture = scale_mixture(profile.expr) if is_unit else None
    if mixture is None:
        return None
    weight, rate, _ = mixture
    shape = 1 + float(weight.as_powers_dict()[s.w])
    factor, power = rate.as_coeff_exponent(s.w)
    return (RationalQuadraticExpectations if power == 1 else MaternExpectations)(
        shape, float(factor)
    )

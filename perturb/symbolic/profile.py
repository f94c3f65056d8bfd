"""What is known of a profile: its derivatives, its scale mixture, and its poles, peaks and growth.

Gaussian noise reaches every value of the statistic, so the profile must be real and finite on all
of them. They are scanned in numbers, because SymPy's solvers have no bound on their time.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import product

import numpy as np
import sympy as sp

from perturb._checks import Array
from perturb.expectations.base import ORDER
from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import NumPyFunction, OutOfReach, precisely
from perturb.symbolic.terms import linear_parts

_POSITIVE = np.geomspace(1e-12, 1e12, 2400)
_MAX_DIPS = 50
_PROBE_STEPS = 2.0 ** np.arange(-30, 20)  # as shares of a place
_MAX_CANCELLATION = 1e4  # a variance loses twice these digits
_DIGITS = 100  # a third derivative at 1e-24 can cancel 72 of them
_MAX_NODES = 3000  # of a derivative
_KINKS = (sp.Max, sp.Min, sp.Piecewise)


def _evaluate(expr: sp.Expr, q: sp.Symbol, points: Array) -> Array:
    with np.errstate(all="ignore"):
        return NumPyFunction(expr, (q,))(points) + np.zeros_like(points)


def _grid(q: sp.Symbol) -> Array:
    return _POSITIVE if q == s.r2 else np.concatenate([-_POSITIVE[::-1], _POSITIVE])


@dataclass(frozen=True)
class SymbolicProfile:
    """A `Profile` that is given by an expression."""

    expr: sp.Expr
    statistic: sp.Symbol
    at_zero: float  # a limit, if need be, as for sin(q)/q

    @classmethod
    def checked(cls, expr: sp.Expr, q: sp.Symbol) -> "SymbolicProfile":
        """Scan a profile, and refuse one that has no moments."""
        _require_real(expr, q, _grid(q))
        _require_no_poles(expr, q)
        return cls(expr, q, _value_at_zero(expr, q))

    def __str__(self) -> str:
        return str(self.expr)

    @property
    def is_radial(self) -> bool:
        return bool(self.statistic == s.r2)

    @property
    def has_kinks(self) -> bool:
        roots = [power.base for power in self.expr.atoms(sp.Pow) if not power.exp.is_integer]
        return bool(self.expr.has(*_KINKS)) or any(x.is_Pow and x.exp.is_even for x in roots)

    @cached_property
    def peaks(self) -> tuple[Array, Array]:
        """A peak lies where some part of the expression is nearest to 0, however narrow it is."""
        expr, q = self.expr, self.statistic
        parts = {relation.lhs - relation.rhs for relation in expr.atoms(sp.Rel)}
        parts |= expr.atoms(sp.Add, sp.Function)
        dips = [_dips(part, q) for part in parts if part.has(q) and isinstance(part, sp.Expr)]
        places = np.unique(np.concatenate([*dips, [] if self.is_radial else [0.0]]))
        # A fourth difference sees past any slope. It grows with its step until that spans the peak.
        steps = np.outer(np.where(places, np.abs(places), 1), _PROBE_STEPS)
        values = _evaluate(expr, q, places[:, None] + steps * np.arange(5)[:, None, None])
        with np.errstate(invalid="ignore", over="ignore"):
            (bends,) = np.abs(np.diff(values, 4, axis=0))
            rounding = 1e-4 * np.ptp(values, axis=0) + 1e-10 * np.abs(values[0])
            levels_off = (bends > rounding)[:, :-1] & (bends[:, 1:] < 1.5 * bends[:, :-1])
        return places, steps[:, :-1].min(axis=1, where=levels_off, initial=np.inf)

    def is_dwarfed_by(self, polynomials: dict[complex, Array]) -> bool:
        """Whether its terms, polynomials times exp(rate q), far exceed the size it has reached."""
        slowest = min((abs(rate) for rate in polynomials if rate), default=np.inf)
        # An exponential's size shows only after a few of its own lengths.
        settled = np.searchsorted(_POSITIVE[:-1], 3 / slowest)
        for points in (_POSITIVE,) if self.is_radial else (_POSITIVE, -_POSITIVE):
            size = np.fmax.accumulate(np.abs(_evaluate(self.expr, self.statistic, points)))
            with np.errstate(all="ignore"):
                terms = sum(
                    np.polyval(np.abs(coefficients[::-1]), _POSITIVE) * np.exp(rate.real * points)
                    for rate, coefficients in polynomials.items()
                )
                ratios = terms / np.maximum(size, size[settled])
            if (ratios[np.isfinite(terms)] > _MAX_CANCELLATION).any():
                return True
        return False

    def __call__(self, points: Array) -> Array:
        values = _evaluate(self.expr, self.statistic, points)
        if not np.isfinite(values).all():
            values[points == 0] = self.at_zero
            lost = points[~np.isfinite(values)]
            if lost.size:
                raise ValueError(
                    f"expr {self.expr} overflows or is undefined at {self.statistic} = "
                    f"{lost[0]:.4g}, which the rows or their noise reach: rescale X, lower the "
                    "noise, or write expr so that no part of it overflows"
                )
        return values

    def slopes(self, points: Array) -> Array:
        chain = derivatives(self.expr, self.statistic) or (sp.nan,) * 5
        return np.array([_evaluate(slope, self.statistic, points) for slope in chain[1:]])

    def growth(self, direction: int) -> float:
        return _growth(self.expr, self.statistic, direction)

    def finite_derivatives(self, most: int) -> int:
        """How many derivatives, up to `most`, stay finite as the statistic falls to 0."""
        q, probes = self.statistic, ("1e-12", "1e-18", "1e-24")
        parts = [part for part in self.expr.atoms(sp.Function, sp.Pow) if part.has(q)]
        # Arbitrary precision would spend for ever on the exponential of an overflowed number.
        if any(np.isinf(_evaluate(part, q, np.array([float(probes[-1])]))) for part in parts):
            return 0
        for count, slope in enumerate((derivatives(self.expr, q) or ())[1 : most + 1]):
            slope = slope.xreplace({x: sp.Rational(x) for x in slope.atoms(sp.Float)})
            far, near, nearest = (precisely(slope, {q: probe}, _DIGITS) for probe in probes)
            if abs(nearest - near) > 0.99 * abs(near - far) + 1e-20:
                return count
        return most


def _refusal(expr: sp.Expr, q: sp.Symbol, fault: str, place: float) -> ValueError:
    return ValueError(
        f"expr {expr} {fault} at {q} = {place:.4g}. Gaussian noise reaches every value of {q}, so "
        "it has no moments: use a kernel that is real and finite everywhere"
    )


def _require_real(expr: sp.Expr, q: sp.Symbol, grid: Array) -> None:
    undefined = grid[np.isnan(_evaluate(expr, q, grid))]
    if undefined.size:
        place = undefined[np.abs(np.log(np.abs(undefined))).argmin()]
        try:
            with np.errstate(all="ignore", over="raise", under="raise"):
                NumPyFunction(expr, (q,))(np.array([place]))
        except FloatingPointError:
            return  # inf/inf far out, which matters only if the rows reach it
        raise _refusal(expr, q, "is complex or undefined", place)


def _dips(part: sp.Expr, q: sp.Symbol) -> Array:
    """The places other than 0 where a part comes nearest to 0, found by zooming in on a scan."""
    grid = _grid(q)
    size = np.abs(_evaluate(part, q, grid))
    dips = 1 + np.flatnonzero((size[1:-1] < size[:-2] * (1 - 1e-9)) & (size[1:-1] <= size[2:]))
    dips = dips[(grid[dips - 1] * grid[dips + 1] > 0) & (size[dips + 1] > 0)]
    dips = dips[np.argsort(np.abs(np.log(np.abs(grid[dips]))))[:_MAX_DIPS]]
    ends = grid[np.array([dips - 1, dips + 1])]
    for _ in range(10):
        points = np.linspace(ends[0], ends[1], 41)
        best = 1 + np.abs(_evaluate(part, q, points[1:-1])).argmin(axis=0)
        ends = np.take_along_axis(points, np.array([best - 1, best + 1]), axis=0)
    return ends[0]


def _require_no_poles(expr: sp.Expr, q: sp.Symbol) -> None:
    """Look closely wherever a denominator, or the argument of a logarithm, comes nearest to 0."""
    critical = {power.base for power in expr.atoms(sp.Pow) if not power.exp.is_positive}
    critical |= {call.args[-1] for call in expr.atoms(sp.log, sp.besselk)}
    for place in (place for part in sorted(critical, key=str) for place in _dips(part, q)):
        for side in (-1, 1):
            approach = place * (1 + side * np.array([1e-3, 1e-5, 1e-7]))
            far, near, nearest = _evaluate(expr, q, approach).tolist()
            if not abs(nearest - near) <= 0.9 * abs(near - far) + 1e-9 * abs(far):
                raise _refusal(expr, q, "has a pole", place)


def _value_at_zero(expr: sp.Expr, q: sp.Symbol) -> float:
    value, near, nearer, nearest = _evaluate(expr, q, np.array([0, 1e-9, 1e-24, 1e-32])).tolist()
    if np.isfinite(value):
        return float(value)
    scale = abs(nearest) + np.nanmax(np.abs(_evaluate(expr, q, np.geomspace(1e-3, 2, 9))))
    if abs(nearest - nearer) < 1e-9 * scale and abs(nearest - near) < 1e-3 * scale:
        return float(nearest) if abs(nearest) > 1e-15 * scale else 0.0
    raise _refusal(expr, q, "has a pole, or no limit that floats can reach,", 0)


@lru_cache(maxsize=64)
def _growth(expr: sp.Expr, q: sp.Symbol, direction: int) -> float:
    finite = np.isfinite(_evaluate(expr, q, direction * _POSITIVE))
    if finite[-1] or not finite.any():
        return 0.0
    points = _POSITIVE[finite][-1] * np.array([0.25, 0.5, 1])
    heights = np.log1p(np.abs(_evaluate(expr, q, direction * points)))
    before, after = np.diff(heights) / np.diff(points)
    if heights[-1] < 100 or after < 0.85 * before:
        return 0.0
    return float(after) if after < 1.15 * before else np.inf


# Its derivatives and its scale mixture, in symbols


class _BesselK(sp.besselk):
    """K with the derivative rule that lowers the order, under which z^a K_a(z) stays one term."""

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        a, z = self.args
        return -_BesselK(a - 1, z) - a / z * self


@cache
def derivatives(profile: sp.Expr, q: sp.Symbol) -> tuple[sp.Expr, ...] | None:
    """The profile and its derivatives away from any kink, or None if they grow too long."""
    chain = [profile.replace(sp.besselk, _BesselK)]
    # Multiplying out gathers like terms, but can take for ever on a product of sums.
    is_simple = not any(part.has(q) for part in profile.atoms(sp.Add))
    for _ in range(ORDER):
        if sum(1 for _ in sp.preorder_traversal(chain[-1])) > _MAX_NODES:
            return None
        slope = chain[-1].diff(q).replace(sp.DiracDelta, lambda *_: sp.S.Zero)
        chain.append(sp.factor_terms(sp.expand_mul(slope)) if is_simple else slope)
    return tuple(f.replace(_BesselK, sp.besselk) for f in chain)


def scale_mixture(
    profile: sp.Expr, parameters: Mapping[str, float]
) -> tuple[sp.Expr, sp.Expr, str]:
    """Write f(r2) as the integral over w > 0 of weight(w) exp(−rate(w) r2), or raise `OutOfReach`.

    Returns the weight, the rate and a description of the standard integral that does it. The
    weight is a multiple of a gamma density with mean 1. Signs are judged at `parameters`.
    """
    for factor, rule in product(sp.Mul.make_args(profile), (_gamma_integral, _bessel_integral)):
        with suppress(OutOfReach):
            positive, weight, exponent, description = rule(factor)
            if not all(x.subs(parameters).evalf().is_positive for x in positive):
                continue
            offset, slope = linear_parts(sp.expand(exponent), s.r2)
            weight = sp.expand_power_base(profile / factor * weight, force=True)
            weight = sp.powsimp(sp.powdenest(weight, force=True), combine="exp")
            if not weight.has(s.r2):
                return weight * sp.exp(offset), -slope, description
    raise OutOfReach


def _gamma_integral(factor: sp.Expr) -> tuple[list[sp.Expr], sp.Expr, sp.Expr, str]:
    """What must be positive, the weight, the exponent and the description."""
    base, exponent = factor.as_base_exp()
    if not base.has(s.r2) or exponent.has(s.r2):
        raise OutOfReach
    a, unit = -exponent, linear_parts(base, s.r2)[0]
    description = (
        "Euler's integral for the gamma function says that `A^(-a)` is the integral of "
        "`a^a w^(a - 1) exp(-a A w) / Gamma(a)` over `w > 0`."
    )
    weight = a**a * unit**-a * s.w ** (a - 1) / sp.gamma(a)
    return [a], weight, -a * base / unit * s.w, description


def _bessel_integral(factor: sp.Expr) -> tuple[list[sp.Expr], sp.Expr, sp.Expr, str]:
    description = (
        "The Bessel function `besselk(a, z)` is the integral of "
        "`(2 a / z)^a w^(a - 1) exp(-a w - z^2 / (4 a w)) / 2` over `w > 0`."
    )
    if isinstance(factor, sp.besselk):
        (a, z), scale = factor.args, sp.S.One
    elif isinstance(factor, sp.exp):
        a, z = sp.S.Half, -factor.args[0]
        scale = sp.sqrt(2 * z / sp.pi)
        description += " And `exp(-z)` is `sqrt(2 z / pi) besselk(1/2, z)`."
    else:
        raise OutOfReach
    slope, root = z.as_independent(s.r2, as_Add=False)
    if root != sp.sqrt(s.r2):
        raise OutOfReach
    weight = scale * (2 * a / z) ** a * s.w ** (a - 1) / 2
    return [a, slope], weight, -a * s.w - z**2 / (4 * a * s.w), description

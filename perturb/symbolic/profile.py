"""What is known of a profile: its derivatives, its scale mixture, and its poles, peaks and growth.

Gaussian noise reaches every value of the statistic, so the profile must be real and finite on all
of them. They are scanned in numbers, because SymPy's solvers have no bound on their time.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
import sympy as sp

from perturb._checks import Array
from perturb.expectations.base import ORDER
from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import NumPyFunction, OutOfReach, precisely
from perturb.symbolic.steps import is_short
from perturb.symbolic.terms import linear_parts

_POSITIVE = np.geomspace(1e-12, 1e12, 2400)
_REAL = np.concatenate([-_POSITIVE[::-1], _POSITIVE])
_PROBE_STEPS = 2.0 ** np.arange(-30, 20)  # as shares of a place
_MAX_DIPS, _MAX_PARTS = 50, 3000  # of a part of a profile, and of a derivative
_MAX_CANCELLATION = 1e4  # a variance loses twice these digits
_DIGITS = 100  # a third derivative at 1e-24 can cancel 72 of them


@dataclass(frozen=True)
class SymbolicProfile:
    """A `Profile` that is given by an expression. One that has no moments is refused."""

    expr: sp.Expr
    statistic: sp.Symbol

    def __post_init__(self) -> None:
        self._require_real()
        self._require_no_poles()
        if np.isnan(self.at_zero):
            raise self._refusal("has a pole, or no limit that floats can reach,", 0)

    def __str__(self) -> str:
        return str(self.expr)

    def __call__(self, points: Array) -> Array:
        values = self._at(points)
        if not np.isfinite(values).all():
            values[points == 0] = self.at_zero
            if (lost := points[~np.isfinite(values)]).size:
                raise ValueError(
                    f"expr {self.expr} overflows or is undefined at {self.statistic} = "
                    f"{lost[0]:.4g}, which the rows or their noise reach: rescale X, lower the "
                    "noise, or write expr so that no part of it overflows"
                )
        return values

    def _at(self, points: Array, part: sp.Expr | None = None) -> Array:
        with np.errstate(all="ignore"):
            values = NumPyFunction(self.expr if part is None else part, (self.statistic,))(points)
        return values.copy() if values is points else np.require(values, requirements="O")

    def slopes(self, points: Array) -> Array:
        chain = derivatives(self.expr, self.statistic) or (sp.nan,) * 5
        return np.array([self._at(points, slope) for slope in chain[1:]])

    @property
    def is_radial(self) -> bool:
        return bool(self.statistic == s.r2)

    @property
    def has_kinks(self) -> bool:
        roots = [power.base for power in self.expr.atoms(sp.Pow) if not power.exp.is_integer]
        has_cases = bool(self.expr.has(sp.Max, sp.Min, sp.Piecewise))
        return has_cases or any(x.is_Pow and x.exp.is_even for x in roots)

    @cached_property
    def at_zero(self) -> float:
        """The value at 0, or a limit, as for sin(q)/q. NaN if there is neither."""
        value, near, nearer, nearest = self._at(np.array([0, 1e-9, 1e-24, 1e-32])).tolist()
        if np.isfinite(value):
            return float(value)
        scale = abs(nearest) + np.nanmax(np.abs(self._at(np.geomspace(1e-3, 2, 9))))
        if abs(nearest - nearer) < 1e-9 * scale and abs(nearest - near) < 1e-3 * scale:
            return float(nearest) if abs(nearest) > 1e-15 * scale else 0.0
        return np.nan

    @cached_property
    def peaks(self) -> tuple[Array, Array]:
        """A peak lies where some part of the expression is nearest to 0, however narrow it is."""
        parts = {relation.lhs - relation.rhs for relation in self.expr.atoms(sp.Rel)}
        parts |= {x for x in self.expr.atoms(sp.Add, sp.Function) if isinstance(x, sp.Expr)}
        places = np.unique(np.concatenate([*map(self._dips, parts), [] if self.is_radial else [0]]))
        # A fourth difference sees past any slope. It grows with its step until that spans the peak.
        steps = np.outer(np.where(places, np.abs(places), 1), _PROBE_STEPS)
        values = self._at(places[:, None] + steps * np.arange(5)[:, None, None])
        with np.errstate(invalid="ignore", over="ignore"):
            (bends,) = np.abs(np.diff(values, 4, axis=0))
            rounding = 1e-4 * np.ptp(values, axis=0) + 1e-10 * np.abs(values[0])
            levels_off = (bends > rounding)[:, :-1] & (bends[:, 1:] < 1.5 * bends[:, :-1])
        return places, steps[:, :-1].min(axis=1, where=levels_off, initial=np.inf)

    @lru_cache(maxsize=64)  # noqa: B019
    def growth(self, direction: int) -> float:
        finite = np.isfinite(self._at(direction * _POSITIVE))
        if finite[-1] or not finite.any():
            return 0.0
        points = _POSITIVE[finite][-1] * np.array([0.25, 0.5, 1])
        heights = np.log1p(np.abs(self._at(direction * points)))
        before, after = np.diff(heights) / np.diff(points)
        if heights[-1] < 100 or after < 0.85 * before:
            return 0.0
        return float(after) if after < 1.15 * before else np.inf

    def is_dwarfed_by(self, polynomials: dict[complex, Array]) -> bool:
        """Whether its terms, polynomials times exp(rate q), far exceed the size it has reached."""
        slowest = min((abs(rate) for rate in polynomials if rate), default=np.inf)
        # An exponential's size shows only after a few of its own lengths.
        settled = np.searchsorted(_POSITIVE[:-1], 3 / slowest)
        points = np.outer([1] if self.is_radial else [1, -1], _POSITIVE)
        size = np.fmax.accumulate(np.abs(self._at(points)), axis=1)
        with np.errstate(all="ignore"):
            terms = sum(
                np.polyval(np.abs(coefficients[::-1]), _POSITIVE) * np.exp(rate.real * points)
                for rate, coefficients in polynomials.items()
            )
            ratios = terms / np.maximum(size, size[:, [settled]])
        return bool((ratios[np.isfinite(terms)] > _MAX_CANCELLATION).any())

    def finite_derivatives(self, most: int) -> int:
        """How many derivatives, up to `most`, stay finite as the statistic falls to 0."""
        q, probes = self.statistic, ("1e-12", "1e-18", "1e-24")
        parts = [part for part in self.expr.atoms(sp.Function, sp.Pow) if part.has(q)]
        # Arbitrary precision would spend for ever on the exponential of an overflowed number.
        if any(np.isinf(self._at(np.array([float(probes[-1])]), part)) for part in parts):
            return 0
        for count, slope in enumerate((derivatives(self.expr, q) or ())[1 : most + 1]):
            slope = slope.xreplace({x: sp.Rational(x) for x in slope.atoms(sp.Float)})
            far, near, nearest = (precisely(slope, {q: probe}, _DIGITS) for probe in probes)
            if abs(nearest - near) > 0.99 * abs(near - far) + 1e-20:
                return count
        return most

    def _dips(self, part: sp.Expr) -> Array:
        """The places other than 0 where a part comes nearest to 0, by zooming in on a scan."""
        grid = _POSITIVE if self.is_radial else _REAL
        size = np.abs(self._at(grid, part))
        dips = 1 + np.flatnonzero((size[1:-1] < size[:-2] * (1 - 1e-9)) & (size[1:-1] <= size[2:]))
        dips = dips[(grid[dips - 1] * grid[dips + 1] > 0) & (size[dips + 1] > 0)]
        dips = dips[np.argsort(np.abs(np.log(np.abs(grid[dips]))))[:_MAX_DIPS]]
        ends = grid[np.array([dips - 1, dips + 1])]
        for _ in range(10):
            points = np.linspace(ends[0], ends[1], 41)
            best = 1 + np.abs(self._at(points[1:-1], part)).argmin(axis=0)
            ends = np.take_along_axis(points, np.array([best - 1, best + 1]), axis=0)
        return ends[0]

    def _require_real(self) -> None:
        grid = _POSITIVE if self.is_radial else _REAL
        if (undefined := grid[np.isnan(self._at(grid))]).size:
            place = undefined[np.abs(np.log(np.abs(undefined))).argmin()]
            # It may be inf/inf far out, which matters only if the rows reach it.
            with (
                suppress(FloatingPointError),
                np.errstate(all="ignore", over="raise", under="raise"),
            ):
                NumPyFunction(self.expr, (self.statistic,))(np.array([place]))
                raise self._refusal("is complex or undefined", place)

    def _require_no_poles(self) -> None:
        """Look closely wherever a denominator, or the argument of a logarithm, is nearest to 0."""
        critical = {power.base for power in self.expr.atoms(sp.Pow) if not power.exp.is_positive}
        critical |= {call.args[-1] for call in self.expr.atoms(sp.log, sp.besselk)}
        for place in (place for part in sorted(critical, key=str) for place in self._dips(part)):
            for approach in 1 + np.outer([-1, 1], [1e-3, 1e-5, 1e-7]):
                far, near, nearest = self._at(place * approach).tolist()
                if not abs(nearest - near) <= 0.9 * abs(near - far) + 1e-9 * abs(far):
                    raise self._refusal("has a pole", place)

    def _refusal(self, fault: str, place: float) -> ValueError:
        q = self.statistic
        return ValueError(
            f"expr {self} {fault} at {q} = {place:.4g}. Gaussian noise reaches every value of {q}, "
            "so it has no moments: use a kernel that is real and finite everywhere"
        )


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
        if not is_short(chain[-1], _MAX_PARTS):
            return None
        slope = chain[-1].diff(q).replace(sp.DiracDelta, lambda *_: sp.S.Zero)
        chain.append(sp.factor_terms(sp.expand_mul(slope)) if is_simple else slope)
    return tuple(f.replace(_BesselK, sp.besselk) for f in chain)


def scale_mixture(profile: sp.Expr, values: Mapping[str, float]) -> tuple[sp.Expr, sp.Expr, str]:
    """Write f(r2) as the integral over w > 0 of weight(w) exp(−rate(w) r2), or raise `OutOfReach`.

    Returns the weight, the rate and a description of the standard integral that does it. The
    weight is a multiple of a gamma density with mean 1. Signs are judged at the symbols' `values`.
    """
    for factor in sp.Mul.make_args(profile):
        with suppress(OutOfReach):
            positive, weight, exponent, description = _as_integral(factor)
            if all(x.subs(values).evalf().is_positive for x in positive):
                offset, slope = linear_parts(sp.expand(exponent), s.r2)
                weight = sp.expand_power_base(profile / factor * weight, force=True)
                weight = sp.powsimp(sp.powdenest(weight, force=True), combine="exp")
                if not weight.has(s.r2):
                    return weight * sp.exp(offset), -slope, description
    raise OutOfReach


def _as_integral(factor: sp.Expr) -> tuple[list[sp.Expr], sp.Expr, sp.Expr, str]:
    """What must be positive, the weight, the exponent and the description."""
    base, power = factor.as_base_exp()
    if not isinstance(factor, sp.besselk | sp.exp):
        a, unit = -power, linear_parts(base, s.r2)[0]
        description = (
            "Euler's integral for the gamma function says that `A^(-a)` is the integral of "
            "`a^a w^(a - 1) exp(-a A w) / Gamma(a)` over `w > 0`."
        )
        weight = a**a * unit**-a * s.w ** (a - 1) / sp.gamma(a)
        return [a, base.diff(s.r2) / unit], weight, -a * base / unit * s.w, description
    description = (
        "The Bessel function `besselk(a, z)` is the integral of "
        "`(2 a / z)^a w^(a - 1) exp(-a w - z^2 / (4 a w)) / 2` over `w > 0`."
    )
    a, z = factor.args if isinstance(factor, sp.besselk) else (sp.S.Half, -power)
    weight = (2 * a / z) ** a * s.w ** (a - 1) / 2
    if isinstance(factor, sp.exp):
        weight *= sp.sqrt(2 * z / sp.pi)
        description += " And `exp(-z)` is `sqrt(2 z / pi) besselk(1/2, z)`."
    slope = z / sp.sqrt(s.r2)  # which is not known to be positive if r2 is left in it
    return [a, slope], weight, -a * s.w - z**2 / (4 * a * s.w), description

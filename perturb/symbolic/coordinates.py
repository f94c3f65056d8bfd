"""A kernel in coordinates: its values, and its form for the per-feature engine."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations, islice, product, starmap
from operator import add, mul, sub
from typing import Any

import numpy as np
import sympy as sp

from perturb._checks import Array
from perturb.expectations.differences import squared_distances
from perturb.expectations.memory import fill
from perturb.expectations.per_feature.algebra import Expansion, Factor, Form, Product, Sum, factor
from perturb.expectations.per_feature.engine import PerFeatureExpectations
from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import NumPyFunction, OutOfReach, is_extreme
from perturb.symbolic.features import FeatureSum, OverFeatures, degree
from perturb.symbolic.terms import Term, linear_parts, separated

x, y, _ = s.XYZ
_MAX_TERMS, _MAX_BRANCHES = 64, 4
_MAX_POWER = 12  # of a sum whose terms may cancel: its square can lose a factor of 4 to this power


@dataclass(eq=False)
class CoordinateExpectations(PerFeatureExpectations):
    """k = expr, in r2, dot, dot_xx, dot_yy, and sums and products over the features."""

    expr: sp.Expr

    def __post_init__(self) -> None:
        parts = sorted(
            self.expr.atoms(OverFeatures) | self.expr.free_symbols & {*s.SUMMANDS}, key=str
        )
        self._names = {part: sp.Symbol(f"q{number}") for number, part in enumerate(parts)}
        self._outer = NumPyFunction(self.expr.xreplace(self._names), tuple(self._names.values()))
        self._inner = {part: _other(part.args[0]) for part in parts if part not in s.SUMMANDS}
        forms = (form for inner in self._inner.values() for form in inner.forms)
        is_shifted = self.expr.has(s.dot, s.dot_xx, s.dot_yy) or any(sum(f.weights) for f in forms)
        self.is_stationary = not is_shifted
        self._require_symmetric()

    def _require_symmetric(self) -> None:
        rows = np.random.default_rng(0).uniform(0.1, 1, size=(8, 3))
        rows[4:] -= 0.5  # some kernels are defined only for positive values, and some need a sign
        values = self._values(rows, rows)
        values[~np.isfinite(values + values.T)] = 0
        rounding = 1e-7 * np.abs(values + values.T) + 1e-12 * np.abs(values).max()
        if (np.abs(values - values.T) > rounding).any():
            raise ValueError(f"expr {self.expr} changes when x and y are swapped: a kernel may not")

    def value(self, X: Array, Y: Array) -> Array:
        values = fill(lambda i, j: self._values(X[i], Y[j]), X, Y)
        if not np.isfinite(values).all():
            raise ValueError(
                f"expr {self.expr} overflows or is undefined at values that the rows or their "
                "noise reach: rescale X, lower the noise, or write expr so that it is finite there"
            )
        return values

    def _values(self, X: Array, Y: Array) -> Array:
        def statistic(part: sp.Expr) -> Any:
            if part in (s.r2, s.dot):
                return squared_distances(X, Y) if part == s.r2 else X @ Y.T
            if part in (s.dot_xx, s.dot_yy):
                return np.vecdot(X, X)[:, None] if part == s.dot_xx else np.vecdot(Y, Y)
            _, forms, function, _ = self._inner[part]
            assert function is not None
            features = zip(X.T[..., None], Y.T, strict=True)
            each = (function(*(form.at(values) for form in forms)) for values in features)
            return reduce(add if isinstance(part, FeatureSum) else mul, each)

        with np.errstate(all="ignore"):
            return self._outer(*map(statistic, self._names)) + np.zeros((len(X), len(Y)))

    @cached_property
    def _separable(self) -> Expansion | None:
        with suppress(OutOfReach):
            _require_no_cancellation(self.expr.xreplace(self._names))
            return reduce(add, starmap(_as_expansion, separated(self.expr).items()), Expansion())
        return None

    def separable(self, *, with_white: bool = False) -> Expansion | None:
        return self._separable


def _as_expansion(term: Term, weight: sp.Expr) -> Expansion:
    parts: list[Any] = [Product((_expanded(term.factor),))] if term.factor != 1 else []
    for line, power in term.powers.items():
        parts += [Sum(_expanded(line.args[0]), as_python_number(line.args[1]))] * power
    return _product(_expanded(weight), *map(Expansion.of, parts))


def _require_no_cancellation(expr: sp.Expr) -> None:
    for power in expr.atoms(sp.Pow):
        size = sum(abs(term.as_coeff_Mul()[0]) for term in sp.Add.make_args(power.base))
        if power.exp.is_Integer and power.exp > _MAX_POWER and size > 1:
            raise OutOfReach


def _expanded(expr: sp.Expr) -> Expansion:
    """A function of x and y. A part that has no closed form is left whole, to be integrated."""
    if expr.is_number:
        if is_extreme(expr):  # it must stay with the exponential that makes up for it
            raise OutOfReach
        return Expansion.constant(as_python_number(expr))
    if line := _form(expr):
        return factor("power", line[1]) * line[0]
    # A quotient stays whole, as it may be 0/0.
    if not any(
        part.is_Pow and part.exp.is_negative for part in sp.Mul.make_args(expr) if part.has(x, y)
    ):
        with suppress(OutOfReach):
            return _by_parts(expr)
    return Expansion.of(_other(expr))


def _by_parts(expr: sp.Expr) -> Expansion:
    if expr.is_Add:  # SymPy writes 2*(x - y) as two terms, which belong together
        linear, others = sp.sift(expr.args, lambda term: term.is_number or bool(_form(term)), True)
        parts = [sp.Add(*linear), *others] if others else linear
        return _product(reduce(add, map(_expanded, parts)))
    if expr.is_Mul:
        return _product(*map(_expanded, expr.args))
    is_extreme_of_two = isinstance(expr, sp.Max | sp.Min) and len(expr.args) == 2
    if is_extreme_of_two and (kink := _form(sub(*expr.args))):
        sign = 1 if isinstance(expr, sp.Max) else -1  # (a + b ± |a − b|)/2 leaves one dimension
        return (_expanded(add(*expr.args)) + factor("abs", kink[1]) * (sign * abs(kink[0]))) * 0.5
    if isinstance(expr, sp.sin | sp.cos | sp.sinh | sp.cosh):
        unit = sp.I if isinstance(expr, sp.sin | sp.cos) else sp.S.One
        up, down = (_exponential(sign * unit * expr.args[0]) for sign in (1, -1))
        if isinstance(expr, sp.cos | sp.cosh):
            return (up + down) * 0.5
        return (up + down * -1) * as_python_number(0.5 / unit)
    base, exponent = expr.as_base_exp()
    if base.is_number or (isinstance(base, sp.exp) and base != expr):
        return _exponential(exponent * (sp.log(base) if base.is_number else base.exp))
    if exponent.is_Integer and exponent > 1:
        _require_no_cancellation(expr)
        return _product(*[_expanded(base)] * int(exponent))
    raise OutOfReach


def _exponential(exponent: sp.Expr) -> Expansion:
    total = Expansion.constant(1.0)
    for monomial, rate in _expanded(exponent).items():
        if any(base.kind not in ("power", "abs") for base in monomial):
            raise OutOfReach
        kinds = [base.kind for base, power in monomial.items() for _ in range(power)]
        forms, rate = [base.form for base in monomial], rate if rate.imag else rate.real
        match kinds:
            case []:
                total *= _expanded(sp.exp(rate))
            case ["power"]:
                total *= factor("exp", forms[0], rate)
            case ["abs"]:
                total *= factor("exp_abs", forms[0], rate)
            case ["power" | "abs", _] if len(forms) == 1:
                total *= factor("exp_square", forms[0], rate)
            case ["power", "power"]:  # ab = ((a + b)² − (a − b)²)/4
                a, b = ((*form.weights, form.offset) for form in forms)
                for sign in (1, -1):
                    *weights, offset = (p + sign * q for p, q in zip(a, b, strict=True))
                    total *= factor("exp_square", Form(tuple(weights), offset), sign * rate / 4)
            case _:
                raise OutOfReach
    return total


def as_python_number(expr: sp.Expr) -> complex:
    """A float, unless it has an imaginary part."""
    value = complex(expr)
    return value if value.imag else value.real


def _product(*parts: Expansion) -> Expansion:
    total = Expansion.constant(1.0)
    for part in parts:
        if len(total := total * part) > _MAX_TERMS:
            raise OutOfReach
    return total


def _form(expr: sp.Expr) -> tuple[complex, Form] | None:
    """A linear function of x and y as a multiple of a real form, whose first weight is 1."""
    if not isinstance(expr, sp.Expr) or degree(expr, [x, y]) != 1:
        return None
    parts = linear_parts(expr, x, y)
    if not (unit := parts[1] or parts[2]):
        return None
    offset, a, b = (complex(part / unit) for part in parts)
    if a.imag or b.imag or offset.imag:
        return None
    return as_python_number(unit), Form((a.real, b.real, 0.0), offset.real)


def _other(expr: sp.Expr) -> Factor:
    """Any function of x and y, as a function of the largest linear forms in it."""
    names: dict[Form, sp.Symbol] = {}

    def in_forms(part: sp.Basic) -> sp.Basic:
        if found := _form(part):
            name = names.setdefault(found[1], sp.Symbol(f"q{len(names)}"))
            return (part.diff(x) or part.diff(y)) * name
        return part.func(*map(in_forms, part.args)) if part.has(x, y) else part

    function = in_forms(expr)
    pairs = (
        pair for part in expr.atoms(sp.Max, sp.Min) for pair in combinations(_branches(part), 2)
    )
    edges = [a - b for a, b in pairs] + [r.lhs - r.rhs for r in expr.atoms(sp.Rel)]
    kinks = sorted({found[1] for edge in edges if (found := _form(edge))})
    return Factor(
        "other", tuple(names), NumPyFunction(function, tuple(names.values())), tuple(kinks)
    )


def _branches(expr: sp.Expr) -> list[sp.Expr]:
    """The first few expressions that this one equals, by which argument each max and min takes."""
    if isinstance(expr, sp.Max | sp.Min):
        return [branch for part in expr.args for branch in _branches(part)]
    if (expr.is_Add or expr.is_Mul) and expr.has(sp.Max, sp.Min):
        choices = product(*map(_branches, expr.args))
        return [expr.func(*choice) for choice in islice(choices, _MAX_BRANCHES)]
    return [expr]

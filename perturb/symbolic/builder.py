"""Users' expressions, rebuilt from known parts of bounded size.

SymPy computes eagerly and exactly, so each part is checked before it goes into the next: that is
what stops 9**9**9.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from math import log2
from typing import Any

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.features import FeatureProduct, FeatureSum, OverFeatures

MAX_EXPONENT = 200
MAX_BESSEL_ORDER = 50
MAX_NUMBER = 1e300
MAX_DIGITS = 1000
_MAX_PLAIN = 10_000  # of a numerator or a denominator that SymPy may compute with
_FLOAT_DIGITS = range(13, 18)  # a decimal of this many digits is taken for a rounded float

_NAMES = (
    "exp log sqrt sin cos tan sinc asin acos atan sinh cosh tanh sech asinh erf erfc gamma "
    "besselj besselk"
)
FUNCTIONS: dict[str, Callable[..., sp.Expr]] = {
    **{name: getattr(sp, name) for name in _NAMES.split()},
    "abs": lambda x: sp.Max(x, -x),  # SymPy's Abs treats a plain symbol as complex
    "max": sp.Max,
    "min": sp.Min,
    "sum": FeatureSum,
    "prod": FeatureProduct,
}
_BINARY = ("besselj", "besselk", "max", "min")
OF_THE_POINTS = (s.r2, s.dot, s.dot_xx, s.dot_yy, *s.XYZ[:2])
_CONDITIONS = (sp.Eq, sp.Ne, sp.Lt, sp.Le, sp.Gt, sp.Ge, sp.And, sp.Or, sp.Not)


class LongNumber(sp.AtomicExpr):
    """A fraction that is kept exact but never computed with, so that 9^9^9 is not worked out."""

    is_number = is_commutative = is_real = True
    value: sp.Rational
    is_rounded: bool

    def __new__(cls, value: sp.Rational, is_rounded: bool = False) -> "LongNumber":
        number = super().__new__(cls)
        number.value, number.is_rounded = value, is_rounded
        return number

    def _hashable_content(self) -> tuple[sp.Rational, bool]:
        return self.value, self.is_rounded

    def _eval_evalf(self, prec: int) -> sp.Float:
        return self.value._eval_evalf(prec)

    def _sympystr(self, printer: Any) -> str:
        decimal = repr(float(self.value))
        is_decimal = self.is_rounded or (self.value.q > 1 and sp.Rational(decimal) == self.value)
        text = decimal if is_decimal else str(self.value)
        return f"({text})" if "/" in text or self.value < 0 else text


@dataclass(frozen=True)
class Builder:
    """Builds the argument `name`, in which each of `symbols` stands for an expression.

    A kernel's long numbers become floats. In a formula that is to be judged, none is rounded.
    """

    name: str
    symbols: Mapping[str, sp.Expr]
    advice: str  # for a symbol that is not one of them
    is_kernel: bool

    def refusal(self, fault: str) -> ValueError:
        return ValueError(f"{self.name} {fault}")

    def _not_real(self) -> ValueError:
        return self.refusal("holds a complex, infinite or undefined value: use real numbers")

    def from_sympy(self, expr: sp.Basic) -> sp.Basic:
        self._require_small(expr)
        if isinstance(expr, sp.Symbol):
            return self.symbol(expr.name)
        if expr.is_Atom:
            return expr if expr is sp.true else self.build(sp.sympify, expr)
        if isinstance(expr, sp.Piecewise):
            return self.build(sp.Piecewise, *(tuple(map(self.from_sympy, x)) for x in expr.args))
        if isinstance(expr, _CONDITIONS):
            return expr.func(*map(self.from_sympy, expr.args))
        if isinstance(expr, sp.Add | sp.Mul | sp.Pow):
            return self.build(expr.func, *map(self.from_sympy, expr.args))
        name = expr.word if isinstance(expr, OverFeatures) else type(expr).__name__
        if not isinstance(expr, OverFeatures) and getattr(sp, name, None) is not type(expr):
            raise self.refusal(f"uses the undefined function {name}: write it out")
        self.require_known(name)
        return self.call(name.lower(), *map(self.from_sympy, expr.args))

    def symbol(self, name: str) -> sp.Expr:
        if name not in self.symbols:
            raise self.refusal(f"has the symbol {name}: {self.advice}")
        return self.build(sp.sympify, self.symbols[name])

    def number(self, text: str) -> sp.Expr:
        if text.isdigit():
            return self._bounded(sp.Integer(int(Decimal(text))))
        return self._bounded(sp.Float(float(text))) if self.is_kernel else self._decimal(text)

    def require_known(self, function: str) -> None:
        if function.lower() not in FUNCTIONS:
            raise self.refusal(f"uses {function}, which is not one of {', '.join(FUNCTIONS)}")

    def call(self, name: str, *arguments: sp.Expr) -> sp.Expr:
        first, count = arguments[0], 2 if name in _BINARY else 1
        if len(arguments) != count and not (name in ("max", "min") and len(arguments) > count):
            raise self.refusal(f"gives {name} {len(arguments)} arguments: it takes {count}")
        varies = self.is_kernel and first.has(*OF_THE_POINTS)
        if name == "gamma" and varies:
            raise self.refusal("may take gamma of a number only")
        is_high = first.is_number and abs(first) > MAX_BESSEL_ORDER
        if name.startswith("bessel") and (varies or is_high):
            raise self.refusal(f"must give {name} a number up to {MAX_BESSEL_ORDER} as its order")
        return self.build(FUNCTIONS[name], *arguments)

    def build(self, function: Callable[..., sp.Expr], *arguments: Any) -> sp.Expr:
        """Apply a function to checked parts, and check the outcome."""
        try:
            expr = function(*arguments)
        except ZeroDivisionError:
            raise self._not_real() from None
        if expr.has(sp.I, sp.nan, sp.zoo, sp.oo, -sp.oo):
            raise self._not_real()
        expr = expr.xreplace({number: self._bounded(number) for number in expr.atoms(sp.Number)})
        if expr.is_number:
            self._require_real(expr.evalf())
        self._require_small(expr)
        for power in expr.atoms(sp.Pow):
            if power.base == 0:
                raise self.refusal(f"holds {power}, which has no derivative: use a base above 0")
            if not power.base.is_number and power.exp.is_number and abs(power.exp) > MAX_EXPONENT:
                raise self.refusal(
                    f"has the power {float(power.exp):g}: use at most {MAX_EXPONENT}"
                )
        return expr

    def _bounded(self, number: sp.Number) -> sp.Expr:
        """A short fraction if there is one, or else a number whose arithmetic cannot blow up."""
        self._require_real(number)
        if number.is_Float and not self.is_kernel:
            return self._decimal(repr(float(number)) if number._prec <= 53 else str(number))
        if number.is_Float and 0 < abs(number) < 1 / MAX_NUMBER:
            return number  # as SymPy splits it from exp(q − 1000.5), whose rest makes up for it
        exact = number if number.is_Rational else sp.Rational(repr(float(number)))
        if (size := max(abs(exact.p), exact.q)) <= _MAX_PLAIN:
            return exact
        if self.is_kernel:
            return sp.Float(exact, 17)
        self._require_short(size.bit_length() / log2(10))
        return LongNumber(exact)

    def _decimal(self, text: str) -> sp.Expr:
        """A decimal as it is written, unless it is the float nearest to a simple fraction."""
        number = Decimal(text)
        self._require_short(abs(number.adjusted()))
        exact = sp.Rational(*number.as_integer_ratio())
        if len("".join(map(str, number.as_tuple().digits)).rstrip("0")) not in _FLOAT_DIGITS:
            return self._bounded(exact)
        self._require_real(exact)
        simple = exact.limit_denominator(10**5)
        is_simple = Decimal(repr(simple.p / simple.q)) == number
        return self._bounded(simple) if is_simple else LongNumber(exact, is_rounded=True)

    def _require_short(self, digits: float) -> None:
        if digits > MAX_DIGITS:
            raise self.refusal(f"holds a number of over {MAX_DIGITS:,} digits: use shorter ones")

    def _require_real(self, number: sp.Expr) -> None:
        if not (number.is_Number and number.is_finite):
            raise self._not_real()
        if abs(number) > MAX_NUMBER:
            raise self.refusal(f"holds a number above {MAX_NUMBER:g}: use smaller constants")

    def _require_small(self, expr: sp.Basic) -> None:
        max_parts, max_depth = (200, 12) if self.is_kernel else (3000, 20)
        level, parts = [expr], 0
        for _ in range(max_depth):
            parts += len(level)
            if parts > max_parts:
                break
            level = [part for node in level for part in node.args]
            if not level:
                return
        raise self.refusal(f"is too long: use at most {max_parts} parts, nested {max_depth} deep")

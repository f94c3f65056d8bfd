"""Users' expressions, as text or SymPy, rebuilt from known parts of bounded size.

Text is read as a syntax tree and never run. LaTeX and Unicode are first rewritten as plain text.
SymPy computes eagerly and exactly, so each part is checked before it goes into the next: that is
what stops 9**9**9.
"""

import ast
import keyword
import operator
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from perturb.symbolic import symbols as s
from perturb.symbolic.features import (
    POINTS,
    FeatureProduct,
    FeatureSum,
    OverFeatures,
    require_enclosed,
)
from perturb.symbolic.typeset import as_plain

MAX_EXPONENT = 200
MAX_BESSEL_ORDER = 50
MAX_NUMBER = 1e300
MAX_DIGITS = 1000
_MAX_PLAIN = 10_000  # of a numerator or a denominator that SymPy may compute with
_LATEX_RATIO = 3  # LaTeX takes this many times the characters of plain text
_FLOAT_DIGITS = range(13, 18)  # a decimal of this many digits is taken for a rounded float

_FUNCTIONS: dict[str, Callable[..., sp.Expr]] = {
    **{
        name: getattr(sp, name)
        for name in (
            *("exp", "log", "sqrt", "sin", "cos", "tan", "sinc", "asin", "acos", "atan"),
            *("sinh", "cosh", "tanh", "sech", "asinh", "erf", "erfc", "gamma"),
        )
    },
    "besselj": sp.besselj,
    "besselk": sp.besselk,
    "abs": lambda x: sp.Max(x, -x),  # SymPy's Abs treats a plain symbol as complex
    "max": sp.Max,
    "min": sp.Min,
    "sum": FeatureSum,
    "prod": FeatureProduct,
}
_BINARY = ("besselj", "besselk", "max", "min")
_SYMBOLS = {"r2": s.r2, "dot": s.dot}
_OF_THE_POINTS = (s.r2, s.dot, s.dot_xx, s.dot_yy, POINTS["x"], POINTS["y"])
_TAKEN = re.compile(
    r"expr|parameters|pi|E|[dtuvw]|[xyz](_k)?|(r2|dot|[sS]igma)(_[xyz]+)?|e_[xyz]|(f|g|kappa)_\d+"
)
_OPERATORS: dict[type, Callable[..., sp.Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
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


def read_kernel(expr: Any, parameters: Mapping[str, sp.Expr] | None = None) -> sp.Expr:
    """Return a kernel in r2, dot, dot_xx, dot_yy, and sums and products over the features.

    Each of `parameters` is replaced by what it maps to: a number, or a symbol.
    """
    if general_statistic(expr) is not None:
        raise ValueError(
            f"expr {expr} is a general profile, which has no values: only derive takes it"
        )
    advice = (
        "put a number in its place or give it one in parameters, and write the points as r2 "
        "(squared distance), dot (inner product), dot_xx, dot_yy, or x and y inside sum or prod"
    )
    symbols = {symbol.name: symbol for symbol in _OF_THE_POINTS}
    kernel = _Reader("expr", {**symbols, **(parameters or {})}, advice).read(expr)
    require_enclosed(kernel, "expr")
    if not kernel.has(*_OF_THE_POINTS):
        raise ValueError(
            "expr is a constant: write it in r2 (squared distance), dot (inner product), or sum "
            "and prod over the features"
        )
    return kernel


def general_statistic(expr: Any) -> sp.Symbol | None:
    """The statistic of f(r2) or f(dot), as text or SymPy, or None for any other expression."""
    if not isinstance(expr, str | AppliedUndef):
        return None
    return {f"f({name})": q for name, q in _SYMBOLS.items()}.get("".join(str(expr).split()))


def require_free_name(name: Any) -> None:
    """Refuse a parameter's name that text cannot hold, or that means something already."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) or "__" in name:
        raise ValueError(f"parameters has the name {name!r}: use one like g or length_scale")
    is_function = name in _FUNCTIONS and name != "gamma"
    if is_function or keyword.iskeyword(name) or _TAKEN.fullmatch(name):
        raise ValueError(
            f"parameters has the name {name}, which expressions or derivations use: rename it"
        )


def read_formula(
    formula: Any, name: str, symbols: Collection[str], widths: Collection[str] = ()
) -> sp.Expr:
    """Return a user's formula for the result `name`, in plain symbols with these names.

    No number in it is rounded. `widths` names the parameters that differ by feature.
    """
    if isinstance(formula, int | float) and not isinstance(formula, bool):
        formula = sp.Number(formula)
    known = {symbol: sp.Symbol(symbol) for symbol in symbols}
    advice = f"use only {', '.join(symbols)}"
    limits = {"max_characters": 4000, "max_parts": 3000, "max_depth": 20}
    claimed = _Reader(name, known, advice, False, **limits).read(formula)
    require_enclosed(claimed, name, [known[width] for width in widths])
    return claimed


@dataclass(frozen=True)
class _Reader:
    """Reads the argument `name`, in which each of `symbols` stands for an expression."""

    name: str
    symbols: Mapping[str, sp.Expr]
    advice: str  # for a symbol that is not one of them
    is_kernel: bool = True
    max_characters: int = 500
    max_parts: int = 200
    max_depth: int = 12

    @property
    def shorthands(self) -> dict[str, sp.Expr]:
        """What text may write besides the symbols. A SymPy symbol named E is not the number."""
        known = [q for q in s.DISTANCES.values() if q.name in self.symbols]
        roots = {q.name.replace("r2", "r"): sp.sqrt(q) for q in known}
        if "r" in roots:
            roots["r_xy"] = roots["r"]
        return {"pi": sp.pi, "E": sp.E, "e": sp.E, **roots}

    def read(self, expr: Any) -> sp.Expr:
        if isinstance(expr, str):
            return self._from_text(expr)
        if isinstance(expr, sp.Expr):
            self._require_small(expr)
            return self._from_sympy(expr)
        raise TypeError(
            f"{self.name} must be a SymPy expression or text like '1/(1 + r2)', not {expr!r}"
        )

    def _refusal(self, fault: str) -> ValueError:
        return ValueError(f"{self.name} {fault}")

    def _not_real(self) -> ValueError:
        return self._refusal("holds a complex, infinite or undefined value: use real numbers")

    def _too_long(self) -> ValueError:
        return self._refusal(
            f"is too long: use at most {self.max_parts} parts, nested at most {self.max_depth} deep"
        )

    def _from_text(self, text: str) -> sp.Expr:
        limit = self.max_characters * (_LATEX_RATIO if "\\" in text else 1)
        if len(text) > limit:
            raise self._refusal(f"has {len(text)} characters: use at most {limit}")
        if "#" in text:  # the parser would drop the rest as a comment
            raise self._refusal("holds '#', which is not mathematics: remove it")
        try:
            plain = " ".join(text.replace("^", "**").split())
            if self._is_typeset(plain):
                plain = as_plain(text, self.name, {**self.symbols, **self.shorthands}, _FUNCTIONS)
            if (tree := _parsed(plain)) is None:
                raise self._refusal(
                    f"{text[:60]!r} cannot be read: write it like 'exp(-2*r2)/(1 + r2^2)'"
                )
            return self._from_node(tree, plain)
        except RecursionError:
            raise self._too_long() from None

    def _is_typeset(self, text: str) -> bool:
        """Whether text is LaTeX or Unicode, or is a formula with implicit products."""
        if not text.isascii() or re.search(r"[\\{$|]", text):
            return True
        if self.is_kernel:
            return False
        if (tree := _parsed(text)) is None:
            return True
        for node in ast.walk(tree):
            match node:
                case ast.Call(func=ast.Name(id=name)) if name in _FUNCTIONS:
                    continue
                case ast.Call(func=ast.Name(id=name)) if name in self.symbols:
                    return True
                case ast.Call(func=ast.Constant() | ast.BinOp() | ast.Call()) | ast.List():
                    return True
        return False

    def _from_node(self, node: ast.expr, text: str) -> sp.Expr:
        def parts(*nodes: ast.expr) -> list[sp.Expr]:
            return [self._from_node(part, text) for part in nodes]

        match node:
            case ast.Constant(value=float(number)) if not self.is_kernel and number < MAX_NUMBER:
                return self._decimal(Decimal(text[node.col_offset : node.end_col_offset]))
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                return self._build(sp.Number, number)
            case ast.Name(id=name):
                is_short = name not in self.symbols and name in self.shorthands
                return self.shorthands[name] if is_short else self._symbol(name)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return self._build(_OPERATORS[type(op)], *parts(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return self._build(_OPERATORS[type(op)], *parts(left, right))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                count = 2 if name.lower() in _BINARY else 1
                if name.lower() in _FUNCTIONS and len(arguments) != count:
                    raise self._refusal(
                        f"gives {name} {len(arguments)} arguments: it takes {count}"
                    )
                return self._call(name, *parts(*arguments))
        symbols = "r2 or dot" if self.is_kernel else "symbols"
        raise self._refusal(
            f"holds {ast.unparse(node)!r}, which is not mathematics: use real numbers, {symbols}, "
            "+ - * / ^ and functions such as exp"
        )

    def _from_sympy(self, expr: sp.Basic) -> sp.Basic:
        if isinstance(expr, sp.Symbol):
            return self._symbol(expr.name)
        if expr is sp.true:
            return expr
        if expr.is_Atom:
            return self._build(operator.pos, expr)
        if isinstance(expr, sp.Piecewise):
            pieces = (tuple(map(self._from_sympy, pair)) for pair in expr.args)
            return self._build(sp.Piecewise, *pieces)
        if isinstance(expr, _CONDITIONS):
            return expr.func(*map(self._from_sympy, expr.args))
        if isinstance(expr, sp.Add | sp.Mul | sp.Pow):
            return self._build(expr.func, *map(self._from_sympy, expr.args))
        name = getattr(expr, "word", type(expr).__name__)
        if not isinstance(expr, OverFeatures) and getattr(sp, name, None) is not type(expr):
            raise self._refusal(f"uses the undefined function {name}: write it out")
        self._require_known(name)
        return self._call(name, *map(self._from_sympy, expr.args))

    def _symbol(self, name: str) -> sp.Expr:
        if name not in self.symbols:
            raise self._refusal(f"has the symbol {name}: {self.advice}")
        return self._build(operator.pos, self.symbols[name])

    def _require_known(self, name: str) -> None:
        if name.lower() not in _FUNCTIONS:
            raise self._refusal(f"uses {name}, which is not one of {', '.join(_FUNCTIONS)}")

    def _call(self, name: str, *arguments: sp.Expr) -> sp.Expr:
        self._require_known(name)
        name, first = name.lower(), arguments[0]
        varies = self.is_kernel and first.has(*_OF_THE_POINTS)
        if name == "gamma" and varies:
            raise self._refusal("may take gamma of a number only")
        is_high = first.is_number and abs(first) > MAX_BESSEL_ORDER
        if name.startswith("bessel") and (varies or is_high):
            raise self._refusal(f"must give {name} a number up to {MAX_BESSEL_ORDER} as its order")
        return self._build(_FUNCTIONS[name], *arguments)

    def _build(self, function: Callable[..., sp.Expr], *arguments: Any) -> sp.Expr:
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
                raise self._refusal(f"holds {power}, which has no derivative: use a base above 0")
            if not power.base.is_number and power.exp.is_number and abs(power.exp) > MAX_EXPONENT:
                raise self._refusal(
                    f"has the power {float(power.exp):g}: use at most {MAX_EXPONENT}"
                )
        return expr

    def _bounded(self, number: sp.Number) -> sp.Expr:
        """A short fraction if there is one, or else a number whose arithmetic cannot blow up."""
        self._require_real(number)
        if number.is_Float and not self.is_kernel:
            is_float = number._prec <= 53
            return self._decimal(Decimal(repr(float(number)) if is_float else str(number)))
        exact = number if number.is_Rational else sp.Rational(repr(float(number)))
        if (size := max(abs(exact.p), exact.q)) <= _MAX_PLAIN:
            return exact
        if self.is_kernel:
            return sp.Float(exact, 17)
        if size > 10**MAX_DIGITS:
            raise self._too_many_digits()
        return LongNumber(exact)

    def _decimal(self, number: Decimal) -> sp.Expr:
        """A decimal as it is written, unless it is the float nearest to a simple fraction."""
        if abs(number.adjusted()) > MAX_DIGITS:
            raise self._too_many_digits()
        exact = sp.Rational(*number.as_integer_ratio())
        if len("".join(map(str, number.as_tuple().digits)).rstrip("0")) not in _FLOAT_DIGITS:
            return self._bounded(exact)
        simple = exact.limit_denominator(10**5)
        is_simple = Decimal(repr(simple.p / simple.q)) == number
        return self._bounded(simple) if is_simple else LongNumber(exact, is_rounded=True)

    def _too_many_digits(self) -> ValueError:
        return self._refusal(f"holds a number of over {MAX_DIGITS:,} digits: use shorter constants")

    def _require_real(self, number: sp.Expr) -> None:
        if not number.is_Number:
            raise self._not_real()
        if abs(number) > MAX_NUMBER:
            raise self._refusal(f"holds a number above {MAX_NUMBER:g}: use smaller constants")

    def _require_small(self, expr: sp.Basic) -> None:
        level, parts = [expr], 0
        for _ in range(self.max_depth):
            parts += len(level)
            if parts > self.max_parts:
                break
            level = [part for node in level for part in node.args]
            if not level:
                return
        raise self._too_long()


def _parsed(text: str) -> ast.expr | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", SyntaxWarning)  # such as for 2d, which is a product here
            return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None

"""The two ways to get a number from an expression: in 64-bit floats, or to any number of digits.

One walk over the expression serves both. For a derivation's results, every value ends in two axes:
(1, 1) for a number, (d, 1) for anything that differs by feature, and (d, d) for a covariance.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, reduce
from math import comb, inf, prod
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from perturb._checks import Array
from perturb.symbolic.features import FeatureSum, OverFeatures

DIGITS = 60  # a variance under tiny noise is a difference of nearly equal terms
MAX_CANCELLATION = 1e8  # in floats, which then keep half of their digits
_STEP_DIGITS = 30
_KNOTS, _KNOT_SCALE = 700, 0.06  # w from 1e-64 to 1e3, closest near 1
_MAX_GRID = 100_000  # values of an integrand at one time
_MAX_DIFFERENCING = 1e7  # a derivative's points times its order squared: some seconds
_MAX_FACTOR = 1e100  # whose square is still a float
_SNAP = 2e-14  # a difference under this share of its terms is rounding
_MAX_ARGUMENT = 1e308  # beyond, even the exponent of a tower of powers is too long to hold
_MAX_BESSEL_ARGUMENT = 200  # under a deadline: far out, one value can take minutes


class OutOfReach(Exception):
    """The work would take too long, or has no value."""


@dataclass(frozen=True)
class Deadline:
    """A moment in this thread's CPU time, so that a busy machine changes no verdict."""

    moment: float = inf

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.thread_time() + seconds)

    def share(self, parts: float) -> "Deadline":
        """The end of the first of `parts` equal shares of the time that is left."""
        return self.after((self.moment - time.thread_time()) / parts)

    @property
    def has_passed(self) -> bool:
        return time.thread_time() > self.moment

    def check(self) -> None:
        if self.has_passed:
            raise OutOfReach


class largest_eigenvalue(sp.Function):
    """Of a covariance matrix."""

    is_number, is_commutative, is_extended_real = False, True, True

    def _latex(self, printer: Any) -> str:
        return rf"\lambda_{{\max}}\left({printer._print(self.args[0])}\right)"


@dataclass(frozen=True)
class NumPyFunction:
    """An expression as a function of arrays of any shape."""

    expr: sp.Expr
    arguments: tuple[sp.Symbol, ...]

    def __call__(self, *values: Array) -> Array:
        walk = _Walk(dict(zip(map(str, self.arguments), values, strict=True)), keeps_sums=False)
        return np.broadcast_arrays(walk(self.expr), *values)[0]


def is_extreme(number: sp.Expr) -> bool:
    """Whether a factor is so small or large that what it multiplies may leave the floats."""
    return number != 0 and not 1 / _MAX_FACTOR < abs(complex(number)) < _MAX_FACTOR


def precisely(
    expr: sp.Expr, point: Mapping[Any, Any], digits: int = DIGITS, deadline: Deadline | None = None
) -> Any:
    """The value at one point, as an mpmath number. NaN if it is not real.

    Integrals have about 8 digits. Raises `OutOfReach` at a pole, and once `deadline` has passed.
    """
    used = {"d", *map(str, expr.free_symbols)}
    with mpmath.workdps(digits):
        values = {
            str(name): np.atleast_2d(_as_mpmath(np.array(value, dtype=object)))
            for name, value in point.items()
            if str(name) in used
        }
        values = {name: x.T if len(x) == 1 else x for name, x in values.items()}
        try:
            value = _Walk(values, is_precise=True, deadline=deadline)(expr).item()
        except (ZeroDivisionError, TypeError):  # a pole, or the larger of two complex values
            raise OutOfReach from None
        return mpmath.nan if mpmath.im(value) else mpmath.re(value)


def in_floats(expr: sp.Expr, values: Mapping[str, Array]) -> Array:
    """The value at arrays of points. Where floats will not do, each is found `precisely`."""

    def slowly(point: dict[str, Array]) -> float:
        try:
            return float(precisely(expr, point))
        except OutOfReach:
            return np.nan

    if expr.has(sp.Integral, sp.Subs):
        return at_each_point(slowly, values)
    walk = _Walk(values)
    with np.errstate(all="ignore"):
        result = np.atleast_2d(walk(expr))[..., 0, 0]
    return np.where(walk.has_cancelled, at_each_point(slowly, values, walk.has_cancelled), result)


def at_each_point(
    compute: Callable[[dict[str, Array]], float], values: Mapping[str, Array], where: Any = True
) -> Array:
    """A function of one point, at each of those that `values` broadcast to and `where` picks."""
    shape = np.broadcast_shapes(*(x.shape[:-2] for x in values.values()))
    arrays = {name: np.broadcast_to(x, shape + x.shape[-2:]) for name, x in values.items()}
    result = np.zeros(shape)
    for index in map(tuple, np.argwhere(np.broadcast_to(where, shape))):
        result[index] = compute({name: x[index] for name, x in arrays.items()})
    return result


def _to_mpmath(number: Any) -> Any:
    if isinstance(number, sp.Expr):
        if not (number.is_finite or number is sp.nan):
            raise OutOfReach
        number = mpmath.nan if number is sp.nan else number.evalf(mpmath.mp.dps)
    return +mpmath.mpmathify(number)


_as_mpmath = np.frompyfunc(_to_mpmath, 1, 1)


@cache
def _function(head: Any, count: int, is_precise: bool) -> Callable[..., Any]:
    """One of SymPy's functions or relations, for arrays."""
    arguments = sp.symbols(f"a:{count}")
    modules = "mpmath" if is_precise else ["scipy", "numpy"]
    function = sp.lambdify(arguments, head(*arguments), modules)

    def off_poles(*values: Any) -> Any:
        try:
            return function(*values)
        except ValueError:  # mpmath's word for a pole
            raise OutOfReach from None

    return np.frompyfunc(off_poles, count, 1) if is_precise else function


_FOLDS = {sp.Add: np.add, sp.Mul: np.multiply, sp.Max: np.maximum, sp.Min: np.minimum}
_FOLDS |= {sp.And: np.logical_and, sp.Or: np.logical_or}


@dataclass
class _Walk:
    """Works out each distinct part of an expression once, in floats or in mpmath's numbers."""

    values: Mapping[str, Any]
    is_precise: bool = False
    deadline: Deadline | None = None
    keeps_sums: bool = True  # and products. In a short formula, freeing them is quicker
    known: dict[sp.Basic, Any] = field(default_factory=dict)
    has_cancelled: Any = False

    def __call__(self, expr: sp.Basic) -> Any:
        if expr in self.known:
            return self.known[expr]
        if self.deadline:
            self.deadline.check()
        value = self._matrix(expr) if expr.is_Matrix else self._scalar(expr)
        if self.keeps_sums or not (expr.is_Add or expr.is_Mul):
            self.known[expr] = value
        return value

    @property
    def d(self) -> int:
        return int(self.values["d"].item()) if "d" in self.values else 1

    def _number(self, number: Any) -> Any:
        if self.is_precise:
            return np.array([[_to_mpmath(number)]])
        return 1j if number is sp.I else np.float64(number)

    def _scalar(self, expr: Any) -> Any:
        match expr:
            case sp.Symbol():
                return self.values[expr.name]
            case sp.Atom():
                return self._number(expr)
            case OverFeatures():
                terms = self(expr.args[0]) + np.zeros((self.d, 1), int)
                fold = np.sum if isinstance(expr, FeatureSum) else np.prod
                return fold(terms, axis=-2, keepdims=True)
            case sp.Piecewise():
                return self._pieces(expr.args)
            case sp.Integral():
                return self._number(self._integral(expr))
            case sp.Subs():
                return self._derivative(expr)
            case MatrixElement():  # of a matrix with one entry
                return self(expr.parent)
            case sp.Trace():
                return np.trace(self(expr.arg), axis1=-2, axis2=-1)[..., None, None]
            case sp.Determinant() if self.is_precise:
                return np.array([[mpmath.det(mpmath.matrix(self(expr.arg).tolist()))]])
            case largest_eigenvalue():
                return np.linalg.eigvalsh(self(expr.args[0]).astype(float))[..., -1:, None]
        return self._apply(expr) if self.is_precise else self._in_floats(expr)

    def _in_floats(self, expr: sp.Basic) -> Any:
        """The same, in forms that neither overflow on the way nor round out of their domain."""
        match expr:
            case sp.Pow(base=sp.Determinant(arg=matrix)):
                logarithm = np.linalg.slogdet(self(matrix)).logabsdet
                return np.exp(float(expr.exp) * logarithm)[..., None, None]
            case sp.Mul(args=[sp.Float() as number, *rest]) if is_extreme(number):
                # SymPy splits such a number from exp(q − 1000.5).
                powers, others = sp.sift(rest, lambda x: isinstance(x, sp.exp), binary=True)
                size = np.exp(sum(self(x.exp) for x in powers) + float(sp.log(abs(number))))
                return prod(map(self, others), start=size if number > 0 else -size)
            # Between a row and itself, rounding takes a cosine past 1 or a squared sine below 0.
            case sp.acos(args=[part]) | sp.asin(args=[part]):
                cosine = self(part)
                cosine = np.where(abs(abs(cosine) - 1) < _SNAP, np.sign(cosine), cosine)
                return _function(expr.func, 1, False)(cosine)
            case sp.Pow(base=base, exp=n) if _is_root_of_difference(expr):
                terms = [self(term) for term in base.args]
                is_rounding = abs(sum(terms)) < _SNAP * sum(map(abs, terms))
                return np.where(is_rounding, 0.0, sum(terms)) ** self(n)
        return self._apply(expr)

    def _apply(self, expr: sp.Basic) -> Any:
        parts = [self(part) for part in expr.args]
        if expr.func in _FOLDS:
            value = reduce(_FOLDS[expr.func], parts)
            if expr.is_Add and not self.is_precise and _has_noise(expr):
                is_lost = np.abs(value) * MAX_CANCELLATION < sum(map(np.abs, parts))
                self.has_cancelled = self.has_cancelled | is_lost.any(axis=(-2, -1))
            return value
        if self.is_precise and not isinstance(expr, sp.log):
            is_slow = self.deadline and isinstance(expr, sp.besselj | sp.besselk)
            largest = _MAX_BESSEL_ARGUMENT if is_slow else _MAX_ARGUMENT
            if any(abs(x) > largest for part in parts[expr.is_Pow :] for x in part.flat):
                raise OutOfReach
        return _function(expr.func, len(parts), self.is_precise)(*parts)

    def _pieces(self, pieces: Any) -> Any:
        """Each piece is worked out only if it applies somewhere, as it may have poles elsewhere."""
        if not pieces:
            return self._number(np.nan)
        (piece, condition), *others = pieces
        holds: Any = np.asarray(condition is sp.true or self(condition), dtype=bool)
        if holds.ndim and others == [(sp.nan, sp.true)]:
            holds = holds.all(axis=-2, keepdims=True)  # a result's conditions bind every feature
        if holds.all() or not holds.any():
            return self(piece) if holds.all() else self._pieces(others)
        return np.where(holds, self(piece), self._pieces(others))

    def _matrix(self, expr: Any) -> Any:
        match expr:
            case sp.MatrixSymbol():
                return self.values[expr.name]
            case sp.Identity():
                return np.eye(int(self(expr.rows).item()), dtype=int)
            case sp.BlockMatrix():
                blocks, width = np.broadcast_arrays(*map(self, expr.blocks)), expr.blockshape[1]
                return np.block([[*blocks[i : i + width]] for i in range(0, len(blocks), width)])
            case sp.MatAdd():
                return sum(map(self, expr.args))
            case sp.MatMul():
                factor, matrices = expr.as_coeff_matrices()
                return self(factor) * reduce(np.matmul, map(self, matrices))
            case sp.Transpose():
                return self(expr.arg).mT
            case sp.Inverse() if self.is_precise:
                return np.array(mpmath.inverse(mpmath.matrix(self(expr.arg).tolist())).tolist())
            case sp.Inverse():
                return np.linalg.inv(self(expr.arg))
        return reduce(np.matmul, [self(expr.base)] * int(expr.exp))

    def _integral(self, node: sp.Integral) -> float:
        """An integral over w > 0 whose weight has mean 1, by the trapezium rule in asinh log w."""
        knots, step = np.linspace(-8.5, 5.5, _KNOTS, retstep=True)
        w = np.exp(_KNOT_SCALE * np.sinh(knots))
        widths = step * _KNOT_SCALE * np.cosh(knots) * w
        names = [limit[0].name for limit in node.limits]
        floats = {name: x.astype(float) for name, x in self.values.items()}
        size = _KNOTS ** len(names) * (self.d if node.has(OverFeatures) else 1)
        blocks = []
        for part in np.array_split(w, min(1 + size // _MAX_GRID, _KNOTS)):
            axes = np.ix_(part, *[w] * (len(names) - 1))
            grid = {name: x[..., None, None] for name, x in zip(names, axes, strict=True)}
            walk = _Walk(floats | grid, deadline=self.deadline)
            with np.errstate(all="ignore"):
                blocks.append(walk(node.function)[..., 0, 0])
        fine = np.nan_to_num(np.concatenate(blocks), posinf=0, neginf=0)  # far out, inf · 0 is 0
        coarse = fine[(slice(None, None, 2),) * len(names)]
        for _ in names:
            fine, coarse = fine @ widths, coarse @ (2 * widths[::2])
        if not abs(fine - coarse) < 1e-8 * abs(fine):  # two zeros have both missed a narrow weight
            raise ValueError("the integral does not settle at these values: use gram_moments")
        return float(fine)

    def _derivative(self, node: sp.Subs) -> Any:
        """A derivative at 0, by differences so fine, and with so many digits, as to be exact."""
        function, counts = node.expr, {}
        if isinstance(function, sp.Derivative):
            function, counts = function.expr, dict(function.variable_count)
        orders = [int(counts.get(variable, 0)) for variable in node.variables]
        if prod(order + 1 for order in orders) * sum(orders) ** 2 > _MAX_DIFFERENCING:
            raise ValueError(
                f"this result is a derivative of order {sum(orders)}, which is too high to "
                "evaluate: lower the degree, or use gram_moments"
            )
        with mpmath.workdps(DIGITS + _STEP_DIGITS * sum(orders)):
            step = mpmath.mpf(10) ** -_STEP_DIGITS
            axes = np.ix_(*(np.array([step * (n - 2 * k) for k in range(n + 1)]) for n in orders))
            grid = {t.name: x[..., None, None] for t, x in zip(node.variables, axes, strict=True)}
            total = _Walk({**self.values, **grid}, True, self.deadline)(function)
            for n in orders:
                weights = np.array([(-1) ** k * comb(n, k) for k in range(n + 1)], dtype=object)
                total = np.tensordot(weights, total, 1) / (2 * step) ** n
            return total


@cache
def _has_noise(expr: sp.Basic) -> bool:
    return any(symbol.name.lower().startswith("sigma") for symbol in expr.free_symbols)


@cache
def _is_root_of_difference(power: sp.Pow) -> bool:
    is_root = power.exp.is_positive and not power.exp.is_integer and power.base.is_Add
    return bool(is_root) and any(term.could_extract_minus_sign() for term in power.base.args)

"""Numbers from a derivation's results, at values that points and noise could really have."""

import warnings
from collections.abc import Callable, Collection
from itertools import combinations, product
from math import comb, nan, prod
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from perturb._checks import Array, as_number
from perturb.expectations.base import Expectations
from perturb.expectations.memory import within_floats
from perturb.expectations.moments import Moments
from perturb.kernels.base import Kernel, expectations_of
from perturb.noise import NoisyRows
from perturb.noise.rows import split_covariance
from perturb.symbolic import symbols as s
from perturb.symbolic.derive.rules import QUANTITIES, Quantity, is_constant

_DIGITS = 60  # a variance under tiny noise is a difference of nearly equal terms
_STEP_DIGITS = 30
_KNOTS, _KNOT_SCALE = 700, 0.06  # w from 1e-64 to 1e3, closest near 1
_MOST_WORK = 1e7  # a derivative's points times its order squared: some seconds of differencing
_SQUARES = ("r2", "r2_xz", "r2_yz", "dot_xx", "dot_yy", "dot_zz")
_FLAT = 1e-6  # slack in the eigenvalues of the points' cosines, for values that were rounded
_MOMENT_TOLERANCE, _EXPANSION_TOLERANCE = 1e-3, 1e-2
_COVARIANCE_ERROR = 2e-3  # of quadrature, over the product of the standard deviations
_MOST_FEATURES, _MOST_COVARIANCE_FEATURES = 1_000_000, 1000


def value_of(expr: sp.Expr, values: dict[str, float]) -> float:
    """A result as a float, with its derivatives and integrals taken. NaN if it is not real."""
    numbers = {sp.Symbol(name): sp.Float(x, _DIGITS) for name, x in values.items()}
    nodes = {node: _differentiate(node, numbers) for node in expr.atoms(sp.Subs)}
    nodes |= {node: _integrate(node, numbers) for node in expr.atoms(sp.Integral)}
    value = sp.N(expr.xreplace(numbers | nodes), _DIGITS)
    return float(value) if value.is_real else nan


def require_symbols(
    result: str, expr: sp.Expr, given: Collection[str], symbols: Collection[str]
) -> None:
    """Refuse a value for an unknown symbol, and the lack of one that `expr` needs."""
    unknown = sorted(set(given) - set(symbols))
    missing = sorted({symbol.name for symbol in expr.free_symbols} & set(symbols) - set(given))
    if unknown or missing:
        problem = f"has no symbol {unknown[0]}" if unknown else f"needs {', '.join(missing)}"
        raise ValueError(f"{result} {problem}: the symbols are {', '.join(symbols)}")


def as_function(
    result: str, expr: sp.Expr, symbols: list[str], defaults: dict[str, float]
) -> Callable[..., Array]:
    """A result as a function of arrays. Integrals and derivatives are taken value by value."""
    names = sorted(symbol.name for symbol in expr.free_symbols)
    if expr.has(sp.Integral, sp.Subs):
        compute = np.vectorize(
            lambda *point: value_of(expr, dict(zip(names, point, strict=True))), otypes=[float]
        )
    else:
        compute = sp.lambdify([*map(sp.Symbol, names)], expr, ["scipy", "numpy"], dummify=True)

    def function(**values: ArrayLike) -> Array:
        given = {name: np.asarray(x, dtype=float) for name, x in {**defaults, **values}.items()}
        require_symbols(result, expr, given, symbols)
        zeros = np.zeros(np.broadcast_shapes(*(x.shape for x in given.values())))
        with np.errstate(invalid="ignore"):  # a moment that is infinite comes out as NaN
            return compute(*(given[name] for name in names)) + zeros

    return function


def _integrate(node: sp.Integral, numbers: dict[Any, sp.Expr]) -> sp.Float:
    """An integral over w > 0 whose weight has mean 1, by the trapezium rule in asinh log w."""
    knots, step = np.linspace(-8.5, 5.5, _KNOTS, retstep=True)
    w = np.exp(_KNOT_SCALE * np.sinh(knots))
    widths = step * _KNOT_SCALE * np.cosh(knots) * w
    variables = [limit[0] for limit in node.limits]
    # Numbers go in last: SymPy would split the weight's one exponential into parts that overflow.
    integrand = sp.lambdify(
        [*variables, *numbers], node.function, ["scipy", "numpy"], cse=True, dummify=True
    )
    with np.errstate(all="ignore"):
        values = integrand(*np.ix_(*[w] * len(variables)), *map(float, numbers.values()))
    fine = np.nan_to_num(values, posinf=0, neginf=0)  # far out, inf · 0 stands for 0
    coarse = fine[(slice(None, None, 2),) * len(variables)]
    for _ in variables:
        fine, coarse = fine @ widths, coarse @ (2 * widths[::2])
    if not abs(fine - coarse) < 1e-8 * abs(fine):  # two zeros have both missed a narrow weight
        raise ValueError("the integral does not settle at these values: use gram_moments for them")
    return sp.Float(float(fine))


def _differentiate(node: sp.Subs, numbers: dict[Any, sp.Expr]) -> sp.Expr:
    """A derivative at 0, by differences so fine, and with so many digits, that they are exact."""
    function, counts = node.expr, {}
    if isinstance(function, sp.Derivative):
        function, counts = function.expr, dict(function.variable_count)
    orders = [int(counts.get(variable, 0)) for variable in node.variables]
    if prod(order + 1 for order in orders) * sum(orders) ** 2 > _MOST_WORK:
        raise ValueError(
            f"this result is a derivative of order {sum(orders)}, which is too high to evaluate: "
            "lower the degree, or use gram_moments"
        )
    digits = _DIGITS + _STEP_DIGITS * sum(orders)
    function = function.xreplace({key: sp.Float(x, digits) for key, x in numbers.items()})
    step = sp.Float(10, digits) ** -_STEP_DIGITS
    total = sp.S.Zero
    for index in product(*(range(order + 1) for order in orders)):
        pairs = list(zip(orders, index, strict=True))
        point = [step * (n - 2 * k) for n, k in pairs]
        value = function.xreplace(dict(zip(node.variables, point, strict=True)))
        total += prod((-1) ** k * comb(n, k) for n, k in pairs) * value
    return total / (2 * step) ** sum(orders)


# The points that the values describe


def require_possible(values: dict[str, float], *, radial: bool) -> None:
    """Refuse values that no points or noise could have."""
    for name in sorted(values.keys() & {"sigma", *_SQUARES}):
        as_number(values[name], name, least=0)
    d = values.get("d", 3.0)
    if d < 1 or d % 1:
        raise ValueError(f"d counts features, so it must be a whole number from 1 up, not {d:g}")
    gram = _gram(values, radial)
    for size in (2, 3):
        for points in combinations(range(3), size):
            if not np.isnan(part := gram[np.ix_(points, points)]).any():
                _coordinates(part, int(d))


def _gram(values: dict[str, float], radial: bool) -> Array:
    """The inner products of x, y and z, NaN where not given. Distances put x at the origin."""
    if radial:
        xy, xz, yz = (values.get(name, nan) for name in _SQUARES[:3])
        between = xy / 2 + xz / 2 - yz / 2
        return np.array([[0, 0, 0], [0, xy, between], [0, between, xz]])
    names = [[s.INNER_PRODUCTS[min(a + b, b + a)].name for b in "xyz"] for a in "xyz"]
    return np.array([[values.get(name, nan) for name in row] for row in names])


def _coordinates(gram: Array, d: int) -> Array:
    """Points with these inner products, in at most d coordinates."""
    lengths, cosines = split_covariance(gram)
    eigenvalues, axes = np.linalg.eigh(cosines)
    if eigenvalues[0] < -_FLAT or gram[lengths == 0].any():
        raise ValueError(
            "no points have these distances or inner products, which break the triangle or "
            "Cauchy–Schwarz inequality: compute them from real points"
        )
    if (rank := int((eigenvalues > _FLAT).sum())) > d:
        raise ValueError(f"points with these distances or inner products need d of {rank} or more")
    return (lengths[:, None] * axes * np.sqrt(eigenvalues.clip(0)))[:, -d:]


def _rows(quantity: Quantity, values: dict[str, float], radial: bool) -> dict[str, NoisyRows]:
    """The quantity's points, by name, each with its noise."""
    d = int(values.get("d", 3))
    names = sorted(set("".join(quantity.entries)))
    gram = _gram(values, radial)[: len(names), : len(names)]
    if np.isnan(gram[0, 0]):  # against clean points, x may have any length that fits
        gram[0, 0] = gram[0, 1:] @ np.linalg.pinv(gram[1:, 1:]) @ gram[1:, 0]
    points = _coordinates(gram, d)
    points = np.pad(points, ((0, 0), (0, d - points.shape[1])))
    variance = np.full((1, d), values["sigma"]) ** 2
    return {
        name: NoisyRows(point[None], variance * (name in quantity.noisy))
        for name, point in zip(names, points, strict=True)
    }


# Whether a series holds there


def symbols_of(quantity: Quantity, q: sp.Symbol) -> set[sp.Symbol]:
    """The symbols on which a quantity's true value can depend."""
    return quantity.generating(q).at().free_symbols - {s.t, s.u}


def checked_series(kernel: Kernel, result: str, values: dict[str, float], series: float) -> float:
    """The series of `result` if it holds at `values`. If not, warn and give the true moment.

    An expansion that was asked for by name is never replaced.
    """
    expectations, moment = expectations_of(kernel), result.removesuffix("_expansion")
    quantity = QUANTITIES["mean" if moment == "drift" else moment]
    q, is_expansion = s.r2 if expectations.is_radial else s.dot, result != moment
    degree = expectations.polynomial_degree
    # A polynomial's moments stop at sigma to twice its degree, for each entry in them.
    if is_constant(quantity, q) or (degree is not None and degree * len(quantity.entries) <= 2):
        return series
    missing = sorted({symbol.name for symbol in symbols_of(quantity, q)} - set(values))
    most = _MOST_COVARIANCE_FEATURES if quantity.is_joint else _MOST_FEATURES
    if missing or values.get("d", 0) > most:
        obstacle = f"without {', '.join(missing)}" if missing else f"for d over {most:,}"
        warnings.warn(f"the series for {moment} cannot be checked {obstacle}", stacklevel=3)
        return series
    rows = _rows(quantity, values, expectations.is_radial)
    truth, error = within_floats(
        lambda: _true_value(expectations, quantity, rows, drift=moment == "drift"), f"the {moment}"
    )
    tolerance = _EXPANSION_TOLERANCE if is_expansion else _MOMENT_TOLERANCE
    if abs(series - truth) <= tolerance * abs(truth) + error:
        return series
    returned = "The series is returned" if is_expansion else "The true value is returned"
    warnings.warn(
        f"the small-noise series for {moment} does not hold here: it gives {series:.4g}, and the "
        f"true value is {truth:.4g}. {returned}",
        stacklevel=3,
    )
    return series if is_expansion else truth


def _true_value(
    expectations: Expectations, quantity: Quantity, rows: dict[str, NoisyRows], *, drift: bool
) -> tuple[float, float]:
    """A quantity, or the `drift` of a mean, as `gram_moments` finds it, and its likely error."""

    def moments(entry: str) -> Moments:
        a, b = (rows[name] for name in entry)
        return expectations.diagonal(a) if a is b else expectations.pairs(a, b)

    if quantity.is_joint:
        covariance = (
            expectations.shared_covariance if "z" in rows else expectations.diagonal_covariance
        )
        spreads = [moments(entry).variance.item() ** 0.5 for entry in quantity.entries]
        return covariance(*rows.values()), _COVARIANCE_ERROR * prod(spreads)
    found, kind = moments(quantity.entries[0]), "mean" if quantity.is_mean else "variance"
    value = found.drift if drift else getattr(found, kind)
    is_estimated = (
        expectations.tolerance is None and expectations.method(*[rows["x"]] * 2) != "exact"
    )
    return value.item(), np.sum(getattr(found, f"{kind}_error")) if is_estimated else 0.0

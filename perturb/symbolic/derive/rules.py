"""General rules for Gaussian expectations, and the quantities that they are applied to.

No kernel appears here. The statistics `r2` and `dot` are sums over the features, and the features'
noise is independent, so each rule works on one feature.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import product
from math import comb, factorial, prod
from typing import Any, TypeAlias

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.features import POINTS, SUMMANDS, FeatureSum, gathered, in_geometry
from perturb.symbolic.steps import Equation, Step

Order: TypeAlias = tuple[int, ...]  # of a joint moment or cumulant: a power for each variable
Stds: TypeAlias = tuple[sp.Expr, ...]  # of x, y and z in one feature: 0 for a clean point


def _coordinate_term(statistic: sp.Symbol, entry: str, noisy: str) -> sp.Expr:
    """One feature's share of the statistic of `entry`, such as "xy", with noise on `noisy`."""
    a, b = (POINTS[point] + (s.NOISE[point] if point in noisy else 0) for point in entry)
    return SUMMANDS[statistic].xreplace({POINTS["x"]: a, POINTS["y"]: b})


def _splits(order: Order) -> Iterator[tuple[int, Order, Order]]:
    """The ways to choose the variables that share a cumulant with the first, and the rest."""
    first = next(index for index, power in enumerate(order) if power)
    free = [power - (index == first) for index, power in enumerate(order)]
    for rest in product(*(range(power + 1) for power in free)):
        chosen = tuple(power - left for power, left in zip(order, rest, strict=True))
        yield prod(map(comb, free, rest)), chosen, rest


def moments_from(cumulant: Callable[[Order], Any]) -> Callable[[Order], Any]:
    """Joint moments from joint cumulants, which may be expressions or elements of a ring."""

    @cache
    def moment(order: Order) -> Any:
        if not any(order):
            return 1
        return sum(ways * cumulant(chosen) * moment(rest) for ways, chosen, rest in _splits(order))

    return moment


def cumulants_from(moment: Callable[[Order], Any]) -> Callable[[Order], Any]:
    """The same relation, solved for the cumulants."""
    moment = cache(moment)

    @cache
    def cumulant(order: Order) -> Any:
        lower = (split for split in _splits(order) if any(split[2]))
        return moment(order) - sum(n * cumulant(chosen) * moment(rest) for n, chosen, rest in lower)

    return cumulant


def coefficients(exponent: sp.Expr, noise: sp.Symbol) -> list[sp.Expr]:
    """The (a, b, c) of an exponent aε² + bε + c."""
    return [sp.diff(exponent, noise, n).subs(noise, 0) / factorial(n) for n in (2, 1, 0)]


def complete_square(exponent: sp.Expr, noise: sp.Symbol, std: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Return (D, Q) such that E exp(exponent) = exp(Q) / √D, for an exponent quadratic in ε.

    With the density's own exponent, aε² + bε + c becomes −D (ε − bσ²/D)² / 2σ² + Q, where
    D = 1 − 2aσ² and Q = c + b²σ² / 2D. The square integrates to 1/√D.
    """
    if std == 0 or not exponent.has(noise):
        return sp.S.One, exponent.xreplace({noise: sp.S.Zero})
    a, b, c = coefficients(exponent, noise)
    determinant = sp.cancel(1 - 2 * a * std**2)
    return determinant, sp.cancel(c + b**2 * std**2 / (2 * determinant))


def expect_exponential(
    exponent: sp.Expr, stds: dict[str, sp.Expr]
) -> tuple[list[sp.Expr], sp.Expr]:
    """Complete the square in each point's noise in turn, and return each D and the last Q."""
    determinants = []
    for point, std in stds.items():
        determinant, exponent = complete_square(exponent, s.NOISE[point], std)
        determinants.append(determinant)
    return determinants, exponent


def _sum_over_features(term: sp.Expr) -> sp.Expr:
    """Add up d copies of a term that is quadratic in one feature."""
    return sp.expand(in_geometry(FeatureSum(term), sp.expand))


def factored(expr: sp.Expr) -> sp.Expr:
    """Factor an expression, with factors such as 1 − 2σ²t where SymPy would choose 2σ²t − 1.

    Variances stay whole, so that 1 − σ² does not become (1 − σ)(1 + σ).
    """
    variances = {std: sp.Dummy(positive=True) for std in s.STDS}
    expr = sp.factor(expr.xreplace({std: sp.sqrt(x) for std, x in variances.items()}))
    factors = []
    for factor in sp.Mul.make_args(expr.xreplace({x: std**2 for std, x in variances.items()})):
        base, power = factor.as_base_exp()
        flips = base.is_Add and power.is_Integer and base.as_coeff_Add()[0] < 0
        factors += [(-1) ** power, (-base) ** power] if flips else [factor]
    return sp.Mul(*factors)


def _tidy(expr: sp.Expr) -> sp.Expr:
    """Write an expression that is linear in the geometry with one factored weight for each part."""
    weights = {symbol: factored(expr.diff(symbol)) for symbol in s.GEOMETRY}
    total = gathered(weights) + factored(expr.xreplace(dict.fromkeys(weights, sp.S.Zero)))
    return total if total.has(s.t) else sp.factor_terms(total)


@dataclass(frozen=True)
class Generating:
    """M(t, u) = E exp(t q₁ + u q₂) = D^(−d/2) exp(N / D), for one or two noisy statistics."""

    determinant: sp.Expr  # D
    numerator: sp.Expr  # N

    def at(self, t: sp.Expr = s.t, u: sp.Expr = s.u) -> sp.Expr:
        """M itself. It keeps a single exponential, whose parts could overflow if split."""
        point = {s.t: t, s.u: u}
        determinant = sp.expand(self.determinant.xreplace(point))
        return determinant ** (-s.d / 2) * sp.exp(
            _tidy(self.numerator.xreplace(point)) / determinant
        )

    def log_derivative(self, i: int, j: int) -> sp.Expr:
        """A derivative of log M, i times in t and j times in u."""
        log = self.numerator / self.determinant - s.d * sp.log(self.determinant) / 2
        return sp.diff(log, (s.t, i), (s.u, j))

    def cumulant(self, i: int, j: int = 0) -> sp.Expr:
        """The same derivative at 0, from the geometric series in g = 1 − D."""
        g, numerator = self._polynomials
        ring = g.ring
        power, series = ring.one, ring.zero
        for n in range(1, i + j + 1):
            series += power * (numerator + ring(s.d) * g / (2 * n))
            power *= g
        terms = {(0, 0, *rest): c for (a, b, *rest), c in series.items() if (a, b) == (i, j)}
        return (ring(terms) * (factorial(i) * factorial(j))).as_expr()

    @cached_property
    def _polynomials(self) -> tuple[sp.Expr, sp.Expr]:
        ring = sp.ring([s.t, s.u, s.sigma, s.d, *s.GEOMETRY], sp.QQ)[0]
        return ring(1 - self.determinant), ring(self.numerator)


@cache
def generating(statistic: sp.Symbol, entries: tuple[str, ...], noisy: str) -> Generating:
    """Derive the generating function of the statistics of one or two entries."""
    exponent = Quantity(entries, noisy).exponent(statistic)
    stds = {point: s.sigma for point in noisy if point in "".join(entries)}
    determinants, exponent = expect_exponential(exponent, stds)
    determinant = sp.cancel(sp.Mul(*determinants))
    return Generating(determinant, _sum_over_features(sp.cancel(exponent * determinant)))


# What a derivation finds, and how it hands that over


@dataclass(frozen=True)
class Quantity:
    """The mean of one entry, or the covariance of two, when the points in `noisy` have noise."""

    entries: tuple[str, ...]
    noisy: str

    @property
    def is_mean(self) -> bool:
        return len(self.entries) == 1

    @property
    def is_joint(self) -> bool:
        """Whether two different entries take part."""
        return len(set(self.entries)) == 2

    @property
    def kind(self) -> str:
        return "mean" if self.is_mean else "covariance" if self.is_joint else "variance"

    @property
    def factors(self) -> list["Quantity"]:
        """The mean of each entry."""
        return [Quantity((entry,), self.noisy) for entry in self.entries]

    def exponent(self, statistic: sp.Symbol) -> sp.Expr:
        """One coordinate's share of t q₁ + u q₂."""
        terms = (_coordinate_term(statistic, entry, self.noisy) for entry in self.entries)
        return sum(weight * term for weight, term in zip((s.t, s.u), terms, strict=False))

    def generating(self, statistic: sp.Symbol) -> Generating:
        """The generating function of its distinct entries' statistics."""
        return generating(statistic, tuple(dict.fromkeys(self.entries)), self.noisy)

    def clean(self, statistic: sp.Symbol) -> sp.Expr:
        """The statistic of its first entry, with no noise."""
        return _sum_over_features(_coordinate_term(statistic, self.entries[0], ""))

    def noise(self, stds: Stds) -> Stds:
        """The standard deviations `stds`, with 0 for its clean points."""
        return tuple(x if p in self.noisy else sp.S.Zero for p, x in zip("xyz", stds, strict=True))

    def calls(self, function: str) -> list[str]:
        """Its distinct entries as calls, such as k(x', y), with a prime on each noisy point."""
        pairs = dict.fromkeys(self.entries)
        marked = ([f"{p}'" if p in self.noisy else p for p in pair] for pair in pairs)
        return [f"{function}({a}, {b})" for a, b in marked]

    def equation(self, expr: sp.Expr, function: str = "k") -> Equation:
        """State that the quantity, taken of `function`, is `expr`."""
        operator = "E" if self.is_mean else "Cov" if self.is_joint else "Var"
        inside = ", ".join(self.calls(function))
        return Equation(f"{operator}[{inside}]", rf"\mathrm{{{operator}}}[{inside}]", expr)

    def generating_equation(self, statistic: sp.Symbol) -> Equation:
        """State its generating function."""
        inside = " + ".join(f"{w} {call}" for w, call in zip("tu", self.calls("q"), strict=False))
        latex = rf"\mathrm{{E}}[e^{{{inside}}}]"
        return Equation(f"E[exp({inside})]", latex, self.generating(statistic).at())


QUANTITIES = {
    "mean": Quantity(("xy",), "xyz"),
    "variance": Quantity(("xy", "xy"), "xyz"),
    "covariance": Quantity(("xy", "xz"), "xyz"),
    "diagonal_mean": Quantity(("xx",), "xyz"),
    "diagonal_variance": Quantity(("xx", "xx"), "xyz"),
    "diagonal_covariance": Quantity(("xx", "xy"), "xyz"),
    "one_noisy_mean": Quantity(("xy",), "x"),
    "one_noisy_variance": Quantity(("xy", "xy"), "x"),
    "one_noisy_covariance": Quantity(("xy", "xz"), "x"),
}
# Each form of the unbiased kernel, and the mean that it undoes.
UNBIASED = {f"{x}unbiased": f"{x}mean" for x in ("", "diagonal_", "one_noisy_")}


@dataclass(frozen=True)
class Worked:
    """A route's steps and results. `shown` holds shorter forms of results, for printing."""

    method: str
    steps: list[Step]
    results: dict[str, sp.Expr]
    shown: dict[str, sp.Expr] = field(default_factory=dict)
    last_move: str = ""  # from the steps to the results, told where those begin
    # For a result, what must be positive for every square on the way to be completed.
    minors: dict[str, list[sp.Expr]] = field(default_factory=dict)


def is_constant(quantity: Quantity, statistic: sp.Symbol) -> bool:
    """Whether the noise cancels from one of its entries, as it does from a distance to itself."""
    return any(
        _coordinate_term(statistic, entry, quantity.noisy) == 0 for entry in quantity.entries
    )


def each_result(
    find: Callable[[Quantity], sp.Expr], at_zero: sp.Expr, q: sp.Symbol
) -> dict[str, sp.Expr]:
    """Every result for a function of q. `find` is asked only for those that the noise moves."""
    results = {}
    for name, quantity in QUANTITIES.items():
        fixed = at_zero if quantity.is_mean else sp.S.Zero
        results[name] = fixed if is_constant(quantity, q) else find(quantity)
    return results


def centred(expect: Callable[[Quantity], sp.Expr], quantity: Quantity) -> sp.Expr:
    """A mean or a covariance, from the expectation of an entry or of a product of two."""
    if quantity.is_mean:
        return expect(quantity)
    means = sp.Mul(*map(expect, quantity.factors))
    return expect(quantity) - (
        means if means.has(sp.MatrixExpr) else sp.powsimp(means, combine="exp")
    )


def with_condition(
    result: sp.Expr, minors: Iterable[sp.Expr], positive: Collection[sp.Symbol]
) -> sp.Expr:
    """A result that is NaN unless all `minors` are positive. Only the binding ones are stated."""
    signs = {x: sp.Dummy(positive=True) for x in (*s.STDS, *positive)}
    doubtful = {minor for minor in minors if not minor.xreplace(signs).is_positive}
    binding = [
        minor > 0
        for minor in doubtful
        if not any((minor - other).xreplace(signs).is_positive for other in doubtful)
    ]
    return sp.Piecewise((result, sp.And(*binding)), (sp.nan, True)) if binding else result

"""Proofs that two expressions are identical, by exact arithmetic and in bounded time.

An expression is written as Σ P exp(E) over a product of such sums, where P is a polynomial and E a
ratio of polynomials. A power aᵇ is exp(b log a), and the logarithm of a product is split over
its positive irreducible factors. Sines and cosines are exponentials in a variable i with i² = −1.
Logarithms and other functions count as further variables. If the difference of two expressions has
every P equal to 0, they are identical. The converse can fail, as for erf + erfc = 1, so the lack of
a proof is never a disproof.

SymPy's `simplify` and `equals` have no bound on their time, and `equals` samples complex values.
"""

from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from functools import reduce
from math import floor
from typing import Any, TypeAlias

import sympy as sp

from perturb.symbolic.arithmetic import Deadline, OutOfReach
from perturb.symbolic.builder import LongNumber

_SPARE_VARIABLES = 24
MAX_PRODUCTS = 200_000  # of terms, in one multiplication: under a second
MAX_POWER = 400
MAX_TERMS, MAX_DEGREE, MAX_BITS = 150, 32, 256  # of a polynomial to factor or cancel
_HYPERBOLIC, _CIRCULAR = (sp.sinh, sp.cosh, sp.tanh, sp.sech), (sp.sin, sp.cos, sp.tan)

Polynomial: TypeAlias = Any  # of SymPy's sparse rings
Ratio: TypeAlias = Any  # of two of those, in lowest terms
Sum: TypeAlias = frozenset[tuple[Ratio, Polynomial]]  # Σ P exp(E), as pairs (E, P)


def is_zero(expr: sp.Expr, positive: Collection[sp.Symbol], deadline: Deadline) -> bool:
    """Whether `expr` is proved to be 0, wherever it is real. Symbols are real, or `positive`."""
    try:
        return expr == 0 or _Algebra(expr, positive, deadline).vanishes(expr)
    except OutOfReach:
        return False


@dataclass(frozen=True)
class _Quotient:
    """A sum over a product of sums. Nothing is cancelled, since only the zero matters."""

    above: Sum
    below: Counter[Sum] = field(default_factory=Counter)


class _Algebra:
    """Arithmetic on quotients, in some symbols and the functions of them that turn up."""

    def __init__(self, expr: sp.Expr, positive: Collection[sp.Symbol], deadline: Deadline) -> None:
        symbols = sorted(expr.free_symbols, key=str)
        spare = [sp.Dummy() for _ in range(_SPARE_VARIABLES)]
        self.field = sp.field([*symbols, *spare], sp.QQ)[0]
        self.ring = self.field.ring
        self.deadline = deadline
        self.variables: dict[Hashable, Polynomial] = dict(
            zip(symbols, self.ring.gens, strict=False)
        )
        self.positive = {self.variables[symbol] for symbol in symbols if symbol in positive}
        self.logarithms: dict[Polynomial, Ratio] = {}  # each one's variable, and its argument
        self.known: dict[sp.Expr, _Quotient] = {}
        self.i = self._variable(sp.I) if expr.has(*_CIRCULAR) else None

    def vanishes(self, expr: sp.Expr) -> bool:
        """Whether `expr` is 0, once whole powers such as exp(2 log a) have joined the P."""
        terms = list(self._read(expr).above)
        for variable, argument in self.logarithms.items():
            wholes = [self._whole_multiple(exponent, variable) for exponent, _ in terms]
            least, most = min(wholes, default=0), max(wholes, default=0)
            for index, whole in enumerate(wholes):
                exponent, weight = terms[index]
                for part, power in (
                    (argument.numer, whole - least),
                    (argument.denom, most - whole),
                ):
                    weight = reduce(self._product, _repeated(part, power), weight)
                terms[index] = (exponent - self.field(variable) * whole, weight)
        return not self._gather(terms)

    def _whole_multiple(self, exponent: Ratio, variable: Polynomial) -> int:
        """The whole part of the number that multiplies `variable` in an exponent."""
        quotient = exponent.numer.quo(exponent.denom)
        return floor(self.ring.domain.to_sympy(quotient.coeff(variable)))

    # From expressions to quotients

    def _read(self, expr: sp.Expr) -> _Quotient:
        if expr not in self.known:
            self.deadline.check()
            self.known[expr] = self._read_new(expr)
        return self.known[expr]

    def _read_new(self, expr: sp.Expr) -> _Quotient:
        if expr.is_Rational or isinstance(expr, LongNumber):
            return self._term(self.ring(getattr(expr, "value", expr)))
        if expr.is_Add or expr.is_Mul:
            return reduce(self._add if expr.is_Add else self._multiply, map(self._read, expr.args))
        if isinstance(expr, _HYPERBOLIC + _CIRCULAR):
            return self._read(expr.func(x := sp.Dummy()).rewrite(sp.exp).subs(x, expr.args[0]))
        if isinstance(expr, sp.Max) and len(expr.args) == 2 and sum(expr.args) == 0:
            return self._term(self.ring.one, self._log(expr.args[0] ** 2) / 2)
        if isinstance(expr, sp.log):
            logarithm = self._log(expr.args[0])
            return self._multiply(
                self._term(logarithm.numer), self._invert(self._term(logarithm.denom))
            )
        if expr is sp.E or isinstance(expr, sp.exp):
            return self._term(self.ring.one, self._ratio(expr.as_base_exp()[1]))
        if expr.is_Pow and expr.exp.is_Integer:
            base = self._read(expr.base)
            base = base if expr.exp > 0 else self._invert(base)
            return reduce(self._multiply, _repeated(base, abs(int(expr.exp))))
        if expr.is_Pow:
            exponent = self._small(self._ratio(expr.exp) * self._log(expr.base))
            return self._term(self.ring.one, exponent)
        if isinstance(expr, sp.Function) and not isinstance(expr, sp.Piecewise):
            return self._term(self._variable((expr.func, *map(self._ratio, expr.args))))
        return self._term(self._variable(expr, is_positive=expr is sp.pi))

    def _variable(self, meaning: Hashable, *, is_positive: bool = False) -> Polynomial:
        if meaning not in self.variables:
            if len(self.variables) == self.ring.ngens:
                raise OutOfReach
            self.variables[meaning] = self.ring.gens[len(self.variables)]
        if is_positive:
            self.positive.add(self.variables[meaning])
        return self.variables[meaning]

    def _ratio(self, expr: sp.Expr) -> Ratio:
        """An expression as a ratio of polynomials, with a variable for each exponential in it."""
        quotient = self._read(expr)
        above = self._flatten(quotient.above)
        below = self._flatten(self._expand(quotient.below))
        return self.field.new(above, below)

    def _flatten(self, terms: Sum) -> Polynomial:
        total = self.ring.zero
        for exponent, weight in sorted(terms, key=str):
            factor = self._variable((sp.exp, exponent), is_positive=True) if exponent else 1
            total += weight * factor
        return _require_small(total)

    def _log(self, expr: sp.Expr) -> Ratio:
        """A logarithm, split as far as signs allow: log(ab) = log a + log b if a is positive."""
        if expr.has(*_CIRCULAR):  # no sign is known in the complex parts
            return self._log_variable(self._ratio(expr))
        quotient = self._read(expr)
        total, rest = self.field.zero, self.field.one
        for terms, power in [(quotient.above, 1), *((x, -n) for x, n in quotient.below.items())]:
            if len(terms) == 1:
                ((exponent, polynomial),) = terms
                total = self._small(total + exponent * power)
            else:
                polynomial = self._flatten(terms)
            if not polynomial:
                raise OutOfReach
            number, factors = sp.factor_list(_require_small(polynomial).as_expr())
            if number < 0:
                rest *= (-1) ** abs(power)
            primes = sp.factorrat(abs(number), limit=1000).items()
            for factor, count in [*factors, *primes]:
                part = self.field(self.ring(factor))
                if self._is_positive(part.numer):
                    total += self._log_variable(part) * (int(count) * power)
                else:
                    rest = self._small(rest * self._small(part ** (int(count) * power)))
        if rest == 1:
            return total
        inverse = self.field.new(rest.denom, rest.numer)
        if inverse in self.logarithms.values():
            return total - self._log_variable(inverse)
        return total + self._log_variable(rest)

    def _log_variable(self, argument: Ratio) -> Ratio:
        variable = self._variable((sp.log, argument))
        self.logarithms[variable] = argument
        return self.field(variable)

    def _is_positive(self, polynomial: Polynomial) -> bool:
        return all(
            weight > 0
            and all(
                power % 2 == 0 or variable in self.positive
                for variable, power in zip(self.ring.gens, powers, strict=True)
            )
            for powers, weight in polynomial.items()
        )

    # Arithmetic

    def _term(self, weight: Polynomial, exponent: Ratio = None) -> _Quotient:
        return _Quotient(self._gather([(exponent or self.field.zero, weight)]))

    def _add(self, first: _Quotient, second: _Quotient) -> _Quotient:
        below = first.below | second.below
        parts = (self._times(x.above, self._expand(below - x.below)) for x in (first, second))
        return _Quotient(self._gather([term for part in parts for term in part]), below)

    def _multiply(self, first: _Quotient, second: _Quotient) -> _Quotient:
        return _Quotient(self._times(first.above, second.above), first.below + second.below)

    def _invert(self, quotient: _Quotient) -> _Quotient:
        if not quotient.above:
            raise OutOfReach
        return _Quotient(self._expand(quotient.below), Counter([quotient.above]))

    def _expand(self, factors: Counter[Sum]) -> Sum:
        return reduce(self._times, factors.elements(), self._term(self.ring.one).above)

    def _times(self, first: Sum, second: Sum) -> Sum:
        return self._gather(
            [
                (self._small(a + b) if a and b else a or b, self._product(p, q))
                for a, p in first
                for b, q in second
            ]
        )

    def _product(self, first: Polynomial, second: Polynomial) -> Polynomial:
        self.deadline.check()
        if len(first) * len(second) > MAX_PRODUCTS:
            raise OutOfReach
        product = first * second
        if self.i is not None and product.degree(self.i) > 1:
            return product % (self.i**2 + 1)
        return product

    def _gather(self, terms: list[tuple[Ratio, Polynomial]]) -> Sum:
        totals: dict[Ratio, Polynomial] = {}
        for exponent, weight in terms:
            totals[exponent] = totals.get(exponent, self.ring.zero) + weight
        return frozenset((exponent, weight) for exponent, weight in totals.items() if weight)

    def _small(self, ratio: Ratio) -> Ratio:
        self.deadline.check()
        _require_small(ratio.numer)
        _require_small(ratio.denom)
        return ratio


def _repeated(factor: Any, count: int) -> list[Any]:
    if count > MAX_POWER:
        raise OutOfReach
    return [factor] * count


def _require_small(polynomial: Polynomial) -> Polynomial:
    """Factoring and cancelling cannot be interrupted, so they get only small polynomials."""
    if len(polynomial) > MAX_TERMS or any(
        sum(powers) > MAX_DEGREE
        or int(weight.numerator * weight.denominator).bit_length() > MAX_BITS
        for powers, weight in polynomial.items()
    ):
        raise OutOfReach
    return polynomial

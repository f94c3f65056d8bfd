"""Proofs that two expressions are identical, by exact arithmetic and in bounded time.

An expression is written as Σ P exp(E), where P is a polynomial and E a ratio of polynomials. A
power aᵇ is exp(b log a), and so is 1/a. The logarithm of a product is split over its positive
irreducible factors. Sines and cosines are exponentials in a variable i with i² = −1. Logarithms and
other functions count as further variables. If the difference of two expressions has every P equal
to 0, they are identical. The converse can fail, as for erf + erfc = 1, so the lack of a proof is
never a disproof.

Sums and products over the features are brought to a common form first. Those with identical terms
get one name, which is one more variable, so a proof holds for any number of features.

SymPy's `simplify` and `equals` have no bound on their time, and `equals` samples complex values.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from math import floor
from typing import Any, TypeAlias

import sympy as sp

from perturb.symbolic import features
from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import Deadline, OutOfReach
from perturb.symbolic.builder import LongNumber
from perturb.symbolic.features import FeatureProduct, FeatureSum, OverFeatures
from perturb.symbolic.terms import polynomial_terms, taken_apart

MAX_VARIABLES = 40  # besides the symbols
MAX_PRODUCTS = 200_000  # of terms, in one multiplication: under a second
MAX_POWER = 400
MAX_TERMS, MAX_DEGREE, MAX_BITS = 150, 32, 256  # of a polynomial to factor or cancel
_HYPERBOLIC, _CIRCULAR = (sp.sinh, sp.cosh, sp.tanh, sp.sech), (sp.sin, sp.cos, sp.tan)

Polynomial: TypeAlias = Any  # of SymPy's sparse rings
Ratio: TypeAlias = Any  # of two of those, in lowest terms
Sum: TypeAlias = dict[Ratio, Polynomial]  # Σ P exp(E), as {E: P}


def proves_zero(
    expr: sp.Expr, positive: Collection[sp.Symbol], widths: Collection[str], deadline: Deadline
) -> bool:
    """`is_zero`, for any points and features. The parameters in `widths` differ by feature."""
    if not expr.has(OverFeatures):
        is_in_products = expr.has(*s.INNER_PRODUCTS.values())
        expr = features.in_inner_products(expr) if is_in_products else expr
        return is_zero(expr, positive, deadline)
    expr = features.in_coordinates(expr).xreplace({s.d: FeatureSum(1)})
    split = _split(expr, [*s.BY_FEATURE, *map(sp.Symbol, widths)])
    # Merging decides what is linear in the sums and the products, and splitting what is polynomial.
    forms = dict.fromkeys((_merged(expr), split, _merged(split)))
    return any(is_zero(_named(form, positive, deadline), positive, deadline) for form in forms)


def is_zero(expr: sp.Expr, positive: Collection[sp.Symbol], deadline: Deadline) -> bool:
    """Whether `expr` is proved to be 0, wherever it is real. Symbols are real, or `positive`."""
    try:
        return expr == 0 or not _Algebra(expr, positive, deadline).quotient(expr)[0]
    except OutOfReach:
        return False


class _Algebra:
    """Arithmetic on such sums, in some symbols and the functions of them that turn up."""

    def __init__(self, expr: sp.Expr, positive: Collection[sp.Symbol], deadline: Deadline) -> None:
        self.spare = [sp.Dummy() for _ in range(MAX_VARIABLES)]
        self.field = sp.field([*sorted(expr.free_symbols, key=str), *self.spare], sp.QQ)[0]
        self.ring, self.positive, self.deadline = self.field.ring, {*positive}, deadline
        self.variables: dict[Hashable, Polynomial] = {}  # by what each stands for
        self.logarithms: dict[sp.Expr, tuple[Sum, Sum]] = {}  # each argument, as a quotient
        self.known: dict[sp.Expr, Sum] = {}
        self.i = self._variable(sp.I)

    def quotient(self, expr: sp.Expr) -> tuple[Sum, Sum]:
        """A numerator and a denominator, in which whole powers such as exp(−2 log a) are in P."""
        above, below = self._read(expr), self._product()
        # An argument holds only logarithms that are older than its own.
        for argument, (top, bottom) in reversed(self.logarithms.items()):
            log = self.variables[sp.log, argument]
            wholes = [floor(sp.QQ.to_sympy(x.numer.quo(x.denom).coeff(log))) for x in above]
            least, most = min([0, *wholes]), max([0, *wholes])
            if most - least > MAX_POWER:
                raise OutOfReach
            if most == least:
                continue
            above = _total(
                self._product({x - log * n: above[x]}, *[top] * (n - least), *[bottom] * (most - n))
                for x, n in zip(above, wholes, strict=True)
            )
            below = self._product(below, *[top] * -least, *[bottom] * most)
        return above, below

    def _read(self, expr: sp.Expr) -> Sum:
        if expr not in self.known:
            self.deadline.check()
            self.known[expr] = _total([self._read_new(expr)])
        return self.known[expr]

    def _read_new(self, expr: sp.Expr) -> Sum:
        zero, one = self.field.zero, self.ring.one
        if expr.is_Rational or expr.is_Symbol or isinstance(expr, LongNumber):
            return {zero: self.ring(getattr(expr, "value", expr))}
        if expr.is_Add or expr.is_Mul:
            parts = map(self._read, expr.args)
            return _total(parts) if expr.is_Add else self._product(*parts)
        if isinstance(expr, _HYPERBOLIC + _CIRCULAR):
            return self._read(expr.func(x := sp.Dummy()).rewrite(sp.exp).subs(x, expr.args[0]))
        if isinstance(expr, sp.Max) and len(expr.args) == 2 and sum(expr.args) == 0:
            return {self._log(expr.args[0] ** 2) / 2: one}
        if isinstance(expr, sp.log):
            return self._read(self._log(expr.args[0]).as_expr())
        if expr is sp.E or isinstance(expr, sp.exp):
            return {self._ratio(expr.as_base_exp()[1]): one}
        if expr.is_Pow and expr.exp.is_Integer and 0 < expr.exp <= MAX_POWER:
            return self._product(*[self._read(expr.base)] * int(expr.exp))
        if expr.is_Pow:  # a denominator may have either sign, so is not split
            log = self._unsplit_log if expr.exp.is_Integer else self._log
            return {self._small(self._ratio(expr.exp) * log(expr.base)): one}
        if isinstance(expr, sp.Function) and not isinstance(expr, sp.Piecewise):
            return {zero: self._variable((expr.func, *map(self._ratio, expr.args)))}
        return {zero: self._variable(expr, is_positive=expr is sp.pi)}

    def _variable(self, meaning: Hashable, *, is_positive: bool = False) -> Polynomial:
        if meaning not in self.variables:
            if not self.spare:
                raise OutOfReach
            self.variables[meaning] = self.ring(symbol := self.spare.pop())
            if is_positive:
                self.positive.add(symbol)
        return self.variables[meaning]

    def _ratio(self, expr: sp.Expr) -> Ratio:
        return self.field.new(*map(self._flatten, self.quotient(expr)))

    def _flatten(self, terms: Sum) -> Polynomial:
        """A sum as a polynomial, with a variable for each exponential in it."""
        total = terms.get(self.field.zero, self.ring.zero)
        for exponent in filter(None, terms):
            variable = self._variable((sp.exp, exponent), is_positive=True)
            self.known[variable.as_expr()] = {exponent: self.ring.one}
            total = total + terms[exponent] * variable
        return self._small(self.field.raw_new(total)).numer

    def _log(self, expr: sp.Expr) -> Ratio:
        """A logarithm, split as far as signs allow: log(ab) = log a + log b if a is positive."""
        if expr.has(*_CIRCULAR):  # no sign is known in the complex parts
            return self._unsplit_log(self._ratio(expr).as_expr())
        total, rest = self.field.zero, self.field.one
        for terms, sign in zip(self.quotient(expr), (1, -1), strict=True):
            if not terms:
                raise OutOfReach
            if len(terms) == 1:
                ((exponent, weight),) = terms.items()
                total, terms = self._small(total + exponent * sign), {self.field.zero: weight}
            number, factors = sp.factor_list(self._flatten(terms).as_expr())
            for factor, count in [*factors, *sp.factorrat(number, limit=1000).items()]:
                if self._is_positive(self.ring(factor)):
                    total += self._unsplit_log(sp.S(factor)) * (int(count) * sign)
                else:
                    rest = self._small(rest * self.field(factor) ** (int(count) * sign))
        if (inverse := self.field.new(rest.denom, rest.numer).as_expr()) in self.logarithms:
            return total - self._unsplit_log(inverse)
        return total if rest == 1 else total + self._unsplit_log(rest.as_expr())

    def _unsplit_log(self, argument: sp.Expr) -> Ratio:
        if argument not in self.logarithms:
            self.logarithms[argument] = self.quotient(argument)
        if not self.logarithms[argument][0]:
            raise OutOfReach
        return self.field(self._variable((sp.log, argument)))

    def _is_positive(self, polynomial: Polynomial) -> bool:
        symbols = self.ring.symbols
        odd = {x for powers in polynomial for x, n in zip(symbols, powers, strict=True) if n % 2}
        return min(polynomial.values()) > 0 and odd <= self.positive

    def _product(self, *factors: Sum) -> Sum:
        product, *others = factors or [{self.field.zero: self.ring.one}]
        for other in others:
            pairs = ((a, p, b, q) for a, p in product.items() for b, q in other.items())
            product = _total(
                {self._small(a + b) if a and b else a or b: self._times(p, q)}
                for a, p, b, q in pairs
            )
        return product

    def _times(self, first: Polynomial, second: Polynomial) -> Polynomial:
        self.deadline.check()
        if len(first) * len(second) > MAX_PRODUCTS:
            raise OutOfReach
        product = first * second
        return product % (self.i**2 + 1) if product.degree(self.i) > 1 else product

    def _small(self, ratio: Ratio) -> Ratio:
        """Factoring and cancelling cannot be interrupted, so they get only small polynomials."""
        self.deadline.check()
        for part in (ratio.numer, ratio.denom):
            bits = (int(x.numerator * x.denominator).bit_length() for x in part.values())
            is_high = max(map(sum, part), default=0) > MAX_DEGREE
            if len(part) > MAX_TERMS or is_high or max(bits, default=0) > MAX_BITS:
                raise OutOfReach
        return ratio


def _total(sums: Iterable[Sum]) -> Sum:
    totals: Sum = defaultdict(int)
    for exponent, weight in (term for terms in sums for term in terms.items()):
        totals[exponent] = weight + totals[exponent]
    return {exponent: weight for exponent, weight in totals.items() if weight}


# Sums and products over the features


def _named(expr: sp.Expr, positive: Collection[sp.Symbol], deadline: Deadline) -> sp.Expr:
    """Give each sum and product a name: the same one where their terms are proved identical."""
    names = {FeatureSum(0, evaluate=False): sp.S.Zero, FeatureProduct(1, evaluate=False): sp.S.One}
    for part in sorted(expr.atoms(OverFeatures), key=sp.default_sort_key):
        rivals = (x for x in names if x.func is part.func)
        same = (names[x] for x in rivals if is_zero(part.args[0] - x.args[0], positive, deadline))
        names[part] = next(same, sp.Dummy())
    return expr.xreplace(names)


def _split(expr: sp.Expr, varying: Collection[sp.Symbol]) -> sp.Expr:
    """Move all that can be moved outside: a polynomial's sum is that of each of its monomials."""

    def summed(term: sp.Expr) -> sp.Expr:
        with suppress(OutOfReach):
            return sp.Add(*(c * FeatureSum(x) for x, c in polynomial_terms(term, varying).items()))
        if term.is_Add:
            return sp.Add(*map(summed, term.args))
        constant, rest = term.as_independent(*varying, as_Add=False)
        return constant * FeatureSum(rest)

    def power_outside(factor: sp.Expr) -> sp.Expr:
        base, power = factor.as_base_exp()
        return FeatureProduct(factor) if power.has(*varying) else FeatureProduct(base) ** power

    return taken_apart(expr, summed, varying).replace(FeatureProduct, power_outside)


def _merged(expr: sp.Expr) -> sp.Expr:
    """Move all that can be moved inside: a sum is linear, and its exponential is a product."""
    if not (isinstance(expr, sp.Add | sp.Mul | sp.Pow | sp.exp) and expr.has(OverFeatures)):
        return expr
    expr = expr.func(*map(_merged, expr.args))
    if expr.is_Add:
        # Equal sums have been gathered into multiples by now.
        sums, rest = sp.sift(expr.args, lambda x: x.as_coeff_Mul()[1].func is FeatureSum, True)
        return sp.Add(*rest, FeatureSum(sp.Add(*(_merged(part).args[0] for part in sums))))
    if expr.is_Mul:
        constant, varying = expr.as_independent(OverFeatures, as_Add=False)
        if isinstance(varying, FeatureSum):
            return FeatureSum(constant * varying.args[0])
        if varying.is_Add:
            return _merged(sp.Add(*(constant * term for term in varying.args)))
        factors = [_merged(x) if x.is_Pow else x for x in sp.Mul.make_args(varying)]
        products, rest = sp.sift(factors, lambda x: isinstance(x, FeatureProduct), binary=True)
        return sp.Mul(constant, *rest, FeatureProduct(sp.Mul(*(x.args[0] for x in products))))
    base, exponent = expr.as_base_exp()
    if isinstance(exponent, FeatureSum) and not base.has(OverFeatures):
        return FeatureProduct(base ** exponent.args[0])
    if isinstance(base, FeatureProduct) and not exponent.has(OverFeatures):
        return FeatureProduct(base.args[0] ** exponent)
    return expr

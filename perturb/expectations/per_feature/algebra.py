"""Kernels as sums and products over the features, in a form that can be multiplied out.

There are two levels, and both are an `Expansion`: a linear combination of monomials. A kernel is
one in `Sum` and `Product` over the features. Inside each of those is a function of one feature's
values, which is one in `Factor`s. The values are those of up to three rows, x, y and z, since two
entries that share a row have three.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from perturb._checks import Array


class Monomial(dict[Any, Any]):
    """Π base^exponent, by base. It is never changed once it is made."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    @property
    def rows(self) -> list[int]:
        """The places of the rows that a product of factors depends on."""
        forms = (form for base in self for form in base.forms)
        return sorted({row for form in forms for row, weight in enumerate(form.weights) if weight})

    def __mul__(self, other: "Monomial") -> "Monomial":
        if not (self and other):
            return self or other
        exponents = ((base, self.get(base, 0) + other.get(base, 0)) for base in self | other)
        return Monomial({base: exponent for base, exponent in exponents if exponent})


ONE = Monomial()


class Expansion(dict[Monomial, Any]):
    """Σ coefficient · monomial, by monomial. Coefficients may be complex, or arrays."""

    @staticmethod
    def of(base: Any, exponent: complex = 1) -> "Expansion":
        return Expansion({Monomial({base: exponent} if exponent else {}): 1.0})

    @staticmethod
    def constant(value: Any) -> "Expansion":
        return Expansion({ONE: value})

    @staticmethod
    def gather(terms: Iterable[tuple[Monomial, Any]]) -> "Expansion":
        total: dict[Monomial, Any] = {}
        for monomial, value in terms:
            known = total.get(monomial)
            total[monomial] = value if known is None else known + value
        return Expansion({m: c for m, c in total.items() if isinstance(c, np.ndarray) or c})

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __add__(self, other: "Expansion") -> "Expansion":
        return Expansion.gather([*self.items(), *other.items()])

    def __mul__(self, other: Any) -> "Expansion":
        if not isinstance(other, Expansion):
            return Expansion.gather((monomial, c * other) for monomial, c in self.items())
        return Expansion.gather((m * n, c * e) for m, c in self.items() for n, e in other.items())

    def __pow__(self, power: int) -> "Expansion":
        return product_of([self] * power)

    @property
    def bases(self) -> list[Any]:
        return list({base: None for monomial in self for base in monomial})

    @property
    def factors(self) -> list[tuple["Factor", Any]]:
        """Every factor in a kernel's functions, with its exponent."""
        functions = (function for base in self.bases for function in base.functions)
        return [item for f in functions for monomial in f for item in monomial.items()]

    def moved(self, places: tuple[int, int]) -> "Expansion":
        """The same kernel or function of x and y, as one of the rows at these places."""
        return Expansion.gather(
            (reduce(mul, (Monomial({b.moved(places): n}) for b, n in m.items()), ONE), c)
            for m, c in self.items()
        )


def product_of(expansions: Iterable[Expansion]) -> Expansion:
    return reduce(mul, expansions, Expansion.constant(1.0))


# Functions of one feature


class Form(NamedTuple):
    """weights · (x, y, z) + offset. Keeping x − y whole avoids cancellation far from the origin."""

    weights: tuple[float, ...]
    offset: float = 0.0
    is_centred: bool = False  # whether its clean value is taken off, which leaves only noise

    def moved(self, places: tuple[int, int]) -> "Form":
        weights = np.bincount(places, self.weights[:2], minlength=3)
        return self._replace(weights=tuple(weights.tolist()))

    def at(self, values: Iterable[Any]) -> Any:
        """Its value for these values of the rows."""
        terms = (w * value for w, value in zip(self.weights, values, strict=False) if w)
        return sum(terms, start=next(terms, 0.0)) + self.offset


X, Y, DIFFERENCE = Form((1.0, 0.0, 0.0)), Form((0.0, 1.0, 0.0)), Form((1.0, -1.0, 0.0))

# For a form ℓ: ℓ, |ℓ|, exp(ℓ), exp(ℓ²) and exp(|ℓ|). Or else any function of some forms.
Kind: TypeAlias = Literal["power", "abs", "exp", "exp_square", "exp_abs", "other"]
_PLAIN: dict[Kind, Callable[..., Array]] = {"power": np.asarray, "abs": np.abs}
_EXPONENTS: dict[Kind, Callable[..., Array]] = {
    "exp": np.asarray,
    "exp_square": np.square,
    "exp_abs": np.abs,
}


class Factor(NamedTuple):
    """A base in a function of one feature. That of an exponential takes its rate as an exponent."""

    kind: Kind
    forms: tuple[Form, ...]
    function: Callable[..., Array] | None = None
    kinks: tuple[Form, ...] = ()  # it may have one where any of these is 0

    @property
    def form(self) -> Form:
        return self.forms[0]

    def moved(self, places: tuple[int, int]) -> "Factor":
        forms, kinks = (tuple(f.moved(places) for f in part) for part in (self.forms, self.kinks))
        return self._replace(forms=forms, kinks=kinks)


def factor(kind: Kind, form: Form, exponent: complex = 1) -> Expansion:
    """One factor of one form, as a function."""
    return Expansion.of(Factor(kind, (form,)), exponent)


def evaluate(monomial: Monomial, at: Callable[[Form], Any]) -> Any:
    """A product of factors, given the values of their forms."""
    values, exponents = [], []
    for (kind, forms, function, _), number in monomial.items():
        if kind in _EXPONENTS:
            exponents.append(number * _EXPONENTS[kind](at(forms[0])))
        else:
            values.append((function or _PLAIN[kind])(*map(at, forms)) ** number)
    return reduce(mul, [*values, np.exp(sum(exponents))] if exponents else values, 1.0)


# Kernels


@dataclass(frozen=True)
class Sum:
    """offset + Σ_k function(x_k, y_k). Multiplied out, a power of it could cancel."""

    function: Expansion
    offset: complex = 0.0

    @property
    def functions(self) -> tuple[Expansion, ...]:
        return (self.function,)

    def moved(self, places: tuple[int, int]) -> "Sum":
        return Sum(self.function.moved(places), self.offset)


@dataclass(frozen=True)
class Product:
    """Π_k functions[k](x_k, y_k). A single function serves every feature."""

    functions: tuple[Expansion, ...]

    def moved(self, places: tuple[int, int]) -> "Product":
        return Product(tuple(function.moved(places) for function in self.functions))

"""The moments that a derivation finds, and the form in which a route hands them over."""

from collections.abc import Callable
from dataclasses import dataclass, field

import sympy as sp

from perturb.symbolic.steps import Equation, Step


@dataclass(frozen=True)
class Quantity:
    """The mean of one entry, or the covariance of two, when the points in `noisy` have noise."""

    entries: tuple[str, ...]
    noisy: str

    @property
    def distinct(self) -> list[str]:
        return list(dict.fromkeys(self.entries))

    @property
    def is_mean(self) -> bool:
        return len(self.entries) == 1

    @property
    def is_joint(self) -> bool:
        """Whether two different entries take part."""
        return len(self.distinct) == 2

    def calls(self, function: str) -> list[str]:
        """Its distinct entries as calls, such as k(x', y), with a prime on each noisy point."""
        marked = ([f"{p}'" if p in self.noisy else p for p in entry] for entry in self.distinct)
        return [f"{function}({a}, {b})" for a, b in marked]

    @property
    def label(self) -> str:
        operator = "E" if self.is_mean else "Cov" if self.is_joint else "Var"
        return f"{operator}[{', '.join(self.calls('k'))}]"

    def equation(self, expr: sp.Expr) -> Equation:
        return Equation(self.label, expr)

    def centred(self, expect: Callable[["Quantity"], sp.Expr]) -> sp.Expr:
        """Its value, from the expectation of an entry or of a product of two."""
        if self.is_mean:
            return expect(self)
        return expect(self) - sp.Mul(*(expect(Quantity((x,), self.noisy)) for x in self.entries))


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
    last_move: str  # from the steps to the results, told where those begin
    shown: dict[str, sp.Expr] = field(default_factory=dict)
    # For a result, what must be positive for every square on the way to be completed.
    minors: dict[str, list[sp.Expr]] = field(default_factory=dict)

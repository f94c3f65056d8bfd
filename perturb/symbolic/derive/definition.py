"""What a derivation is told, which is only a kernel's formula, and what it is asked to find."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import ceil, isclose, isinf
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sklearn.base import clone

from perturb.kernels.base import Combination, Kernel, Sum, expectations_of
from perturb.kernels.matern import Matern
from perturb.symbolic import symbols as s
from perturb.symbolic.expression import general_statistic, read_kernel
from perturb.symbolic.features import FeatureSum, at_entry, in_coordinates, in_one_feature
from perturb.symbolic.kernel import SymbolicKernel, parameters_of, with_values
from perturb.symbolic.profile import SymbolicProfile
from perturb.symbolic.steps import Equation, Step
from perturb.symbolic.terms import in_statistics

# The n-th derivative in r2 carries sigma^2n at r2 = 0, so the remainder there needs three.
_SMOOTH = 3
# The power with which a width multiplies a squared difference.
_WIDTH_POWERS = {"gamma": 1, "length_scale": -2}


class f(sp.Function):
    """A general profile, by name."""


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


class Noise(NamedTuple):
    """One feature's noise, and whether all features are alike, so that sums can be carried out."""

    stds: tuple[sp.Expr, ...]  # of x, y and z: 0 for a clean point
    is_geometric: bool

    def over(self, features: Callable[[sp.Expr], sp.Expr], total: sp.Expr) -> sp.Expr:
        """The sum or the product over the features, given what it is if they are alike."""
        return total if self.is_geometric else features(in_one_feature(total))


@dataclass(frozen=True)
class Definition:
    """k(x, y) = expr, in the geometry of the points or in sums and products over their features."""

    expr: sp.Expr
    diagonal: sp.Expr  # k(x, x) in coordinates, or its limit
    roughness: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)  # a list if one for each feature
    paths: dict[str, str] = field(default_factory=dict)  # each one's name in `set_params`
    kernel: Kernel | None = None  # None for a general profile
    noise: str = "isotropic"

    @property
    def statistic(self) -> sp.Symbol | None:
        """r2 or dot, if the kernel is a function of that alone."""
        used = self.expr.free_symbols & {*s.GEOMETRY, *s.XYZ} or {s.dot}
        return used.pop() if used in ({s.r2}, {s.dot}) else None

    @property
    def is_geometric(self) -> bool:
        """Whether the results need only the points' distances and inner products."""
        return self.noise == "isotropic" and not self.expr.has(*s.XYZ)

    @property
    def has_series(self) -> bool:
        return self.is_geometric and self.statistic is not None

    @property
    def widths(self) -> list[str]:
        """The parameters that have a value for each feature."""
        return [name for name, value in self.parameters.items() if isinstance(value, list)]

    @property
    def signs(self) -> dict[str, float]:
        """The sign that the results assume for a parameter: that of its own value."""
        signs = {name: np.sign(np.min(value)) for name, value in self.parameters.items()}
        return {name: x for name, x in signs.items() if x and not name.startswith("coef0")}

    @property
    def positive(self) -> list[sp.Symbol]:
        return [sp.Symbol(name) for name, sign in self.signs.items() if sign > 0]

    def kernel_at(self, values: Mapping[str, Any]) -> Kernel:
        """The kernel at these values of its parameters, if it and the results hold for them."""
        settings = {path: np.asarray(values[name]).tolist() for name, path in self.paths.items()}
        kernel = clone(self.kernel).set_params(**settings)
        expectations_of(kernel)
        for name, sign in self.signs.items():
            if np.min(values[name]) * sign <= 0:
                raise ValueError(
                    f"these results assume that {name} has the sign of {self.parameters[name]:g}: "
                    f"derive the kernel with {name} = {values[name]:g}"
                )
        return kernel

    def noise_of(self, quantity: Quantity) -> Noise:
        stds = s.STD if self.noise == "diagonal" else dict.fromkeys("xyz", s.sigma)
        noisy = set(quantity.noisy) & set("".join(quantity.entries))
        return Noise(tuple(stds[x] if x in noisy else sp.S.Zero for x in "xyz"), self.is_geometric)

    def is_fixed(self, quantity: Quantity) -> bool:
        """Whether the noise cancels from an entry of it, as it does from a distance to itself."""
        return "xx" in quantity.entries and not self.diagonal.has(*s.XYZ)

    def each_result(self, find: Callable[[Quantity], sp.Expr]) -> dict[str, sp.Expr]:
        """Every one of `QUANTITIES`. `find` is asked only for those that the noise moves."""
        results = {}
        for name, quantity in QUANTITIES.items():
            fixed = self.diagonal if quantity.is_mean else sp.S.Zero
            results[name] = fixed if self.is_fixed(quantity) else find(quantity)
        return results


def definition_of(kernel: Kernel, noise: str = "isotropic") -> Definition:
    """Check a kernel, and return its definition."""
    if isinstance(kernel, SymbolicKernel) and (q := general_statistic(kernel.expr)) is not None:
        if kernel.parameters:
            raise ValueError(f"the general profile {kernel.expr} takes no parameters")
        roughness = "The profile is taken to be smooth wherever the noise reaches."
        diagonal = s.f_at_0 if q == s.r2 else _on_diagonal(f(q))
        return Definition(f(q), diagonal, roughness, noise=noise)
    expectations_of(kernel)
    whole = _by_path(kernel, "")
    # Operands that share a parameter's name have it numbered, from the left.
    own = {path: path.rpartition("__")[2] for path in whole.parameters}
    uses, seen, paths = Counter(own.values()), Counter[str](), {}
    for path, name in own.items():
        seen[name] += 1
        paths[f"{name}_{seen[name]}" if uses[name] > 1 else name] = path
    if len(paths) < len(own):
        raise ValueError("kernel's parameters clash once they are numbered: rename your own")
    symbols = {sp.Symbol(path): sp.Symbol(name) for name, path in paths.items()}
    expr, diagonal = whole.expr.xreplace(symbols), whole.diagonal.xreplace(symbols)
    parameters = {name: whole.parameters[path] for name, path in paths.items()}
    return Definition(expr, diagonal, whole.roughness, parameters, paths, clone(kernel), noise)


def _by_path(kernel: Any, prefix: str) -> Definition:
    """A definition in which each parameter is named as in `set_params`."""
    if isinstance(kernel, Combination):
        a, b = _by_path(kernel.k1, f"{prefix}k1__"), _by_path(kernel.k2, f"{prefix}k2__")
        combine = sp.Add if isinstance(kernel, Sum) else sp.Mul
        expr, diagonal = combine(a.expr, b.expr), combine(a.diagonal, b.diagonal)
        roughness = " ".join(dict.fromkeys([a.roughness, b.roughness])).strip()
        return Definition(expr, diagonal, roughness, a.parameters | b.parameters)
    if not callable(kernel):
        return Definition(*[_exact(sp.Float(kernel))] * 2)
    return (_of_users if isinstance(kernel, SymbolicKernel) else _of_built_in)(kernel, prefix)


def _of_built_in(kernel: Kernel, prefix: str) -> Definition:
    if kernel.formula is None:
        raise TypeError(
            f"kernel {kernel!r} has no formula: write it as SymbolicKernel(expr). gram_moments "
            "takes it as it is"
        )
    values = {name: np.asarray(x, dtype=float).tolist() for name, x in kernel.get_params().items()}
    symbols = {name: sp.Symbol(prefix + name) for name in sorted(values)}
    expr = read_kernel(kernel.formula, symbols)
    expr = expr.xreplace({symbols.get("degree"): sp.Integer(values.get("degree", 0))})
    parameters = {x.name: values[name] for name, x in symbols.items() if expr.has(x)}
    diagonal = sp.S.One if expr.has(sp.besselk) else _on_diagonal(expr)
    for name, power in _WIDTH_POWERS.items():
        if isinstance(values.get(name), list) and expr.has(s.r2):
            scaled = FeatureSum(symbols[name] ** power * s.SUMMANDS[s.r2])
            expr = expr.xreplace({symbols[name]: 1, s.r2: scaled})
    # Near 0, a Matérn profile is a power series in r2, plus a term in r2^nu.
    is_rough = isinstance(kernel, Matern) and not isinf(kernel.nu)
    roughness = _roughness(s.r2, ceil(values["nu"]) - 1) if is_rough else ""
    return Definition(expr, diagonal, roughness, parameters)


def _of_users(kernel: SymbolicKernel, prefix: str) -> Definition:
    parameters = {prefix + name: value for name, value in parameters_of(kernel).items()}
    symbols = {path.removeprefix(prefix): sp.Symbol(path) for path in parameters}
    expr = in_statistics(_exact(read_kernel(kernel.expr, symbols)))
    definition = Definition(expr, _on_diagonal(expr), "", parameters)
    if (q := definition.statistic) is None:
        return definition
    profile = SymbolicProfile(with_values(kernel), q)
    roughness = _roughness(q, profile.finite_derivatives(_SMOOTH))
    if profile.has_kinks:
        roughness += (
            " The kernel may have kinks or jumps, and the expansions fail within the noise's reach "
            "of one."
        )
    diagonal = _at_zero(definition, profile.at_zero) if q == s.r2 else definition.diagonal
    return replace(definition, diagonal=diagonal, roughness=roughness.strip())


def _on_diagonal(expr: sp.Expr) -> sp.Expr:
    return at_entry(in_coordinates(expr), "xx")


def _exact(expr: sp.Expr) -> sp.Expr:
    """Short decimals as fractions, so that a proof can use them. SymPy is slow at such powers."""
    powers = {power.exp for power in expr.atoms(sp.Pow)}
    decimals = {x: f"{float(x):.12g}" for x in expr.atoms(sp.Float) - powers}
    return expr.xreplace({x: sp.Rational(t) for x, t in decimals.items() if float(t) == float(x)})


def _at_zero(definition: Definition, value: float) -> sp.Expr:
    """A profile at r2 = 0, or its limit there, in its parameters. `value` is that in numbers."""
    signed = {symbol: sp.Dummy(positive=True) for symbol in definition.positive}
    found = definition.expr.xreplace(signed).subs(s.r2, 0)
    if not definition.parameters:
        return found if found.is_real else sp.Float(value)
    if found.has(sp.nan, sp.zoo, sp.oo):
        with suppress(NotImplementedError, ValueError):
            found = sp.limit(definition.expr.xreplace(signed), s.r2, 0)
    found = found.xreplace({dummy: symbol for symbol, dummy in signed.items()})
    number = found.subs(definition.parameters).evalf()
    if not (
        number.is_Number and number.is_real and isclose(number, value, abs_tol=1e-9, rel_tol=1e-6)
    ):
        raise ValueError(
            "kernel's limit at r2 = 0 was not found in its parameters: put numbers in their place"
        )
    return found


def _roughness(q: sp.Symbol, finite_derivatives: int) -> str:
    if finite_derivatives >= _SMOOTH:
        return ""
    ordinal = ("first", "second", "third")[finite_derivatives]
    note = (
        f"The kernel is too rough at `{q} = 0`, where its {ordinal} derivative is infinite. The "
        f"expansions need `{q}` to be well clear of 0 on the scale of the noise."
    )
    if q == s.r2:
        kept = ("no term holds", "only the `sigma^2` term holds", "the remainder is larger")
        note += f" For duplicate rows, {kept[finite_derivatives]}."
    return note

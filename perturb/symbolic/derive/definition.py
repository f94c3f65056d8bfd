"""A kernel's definition in symbols, from its formula. A derivation is told nothing else."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import ceil, isclose, isinf
from typing import Any

import numpy as np
import sympy as sp
from sklearn.base import clone

from perturb.kernels.base import Combination, Kernel, Sum, expectations_of
from perturb.kernels.conversion import as_kernel
from perturb.kernels.matern import Matern
from perturb.kernels.names import FAMILIES
from perturb.symbolic import symbols as s
from perturb.symbolic.expression import general_statistic, read_kernel
from perturb.symbolic.features import POINTS, SUMMANDS, FeatureSum, in_coordinates, in_statistics
from perturb.symbolic.kernel import SymbolicKernel, parameters_of, with_values
from perturb.symbolic.profile import SymbolicProfile

# The n-th derivative in r2 carries sigma^2n at r2 = 0, so the remainder there needs three.
_SMOOTH = 3
# The power with which a width multiplies a squared difference.
_WIDTH_POWERS = {"gamma": 1, "length_scale": -2}


class f(sp.Function):
    """A general profile, by name."""


f_at_0 = sp.Symbol("f_at_0")


@dataclass(frozen=True)
class Definition:
    """k(x, y) = expr, in the geometry of the points or in sums and products over their features."""

    expr: sp.Expr
    at_zero: sp.Expr  # for a function of one statistic, its value at 0, or its limit
    roughness: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)  # a list if one for each feature
    paths: dict[str, str] = field(default_factory=dict)  # each one's name in `set_params`
    kernel: Kernel | None = None  # None for a general profile

    @property
    def statistic(self) -> sp.Symbol | None:
        """r2 or dot, if the kernel is a function of that alone."""
        used = self.expr.free_symbols & {*s.GEOMETRY, *POINTS.values()} or {s.dot}
        return used.pop() if used in ({s.r2}, {s.dot}) else None

    @property
    def is_geometric(self) -> bool:
        """Whether the kernel needs only the points' distance and inner products."""
        return not self.expr.has(*POINTS.values())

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


def as_derivable(kernel: Any) -> Kernel:
    """A user's `kernel` argument, which may also be a name or an expression."""
    if isinstance(kernel, str) and (family := FAMILIES.get(kernel.strip().lower())):
        return family()
    return SymbolicKernel(kernel) if isinstance(kernel, str | sp.Expr) else as_kernel(kernel)


def definition_of(kernel: Kernel) -> Definition:
    """Check a kernel, and return its definition."""
    if isinstance(kernel, SymbolicKernel) and (q := general_statistic(kernel.expr)) is not None:
        if kernel.parameters:
            raise ValueError(f"the general profile {kernel.expr} takes no parameters")
        return Definition(
            f(q), f_at_0, "The profile is taken to be smooth wherever the noise reaches."
        )
    expectations_of(kernel)
    whole = _by_path(kernel)
    # Operands that share a parameter's name have it numbered, from the left.
    own = {path: path.rpartition("__")[2] for path in whole.parameters}
    uses, seen, names = Counter(own.values()), Counter[str](), {}
    for path, name in own.items():
        seen[name] += 1
        names[path] = f"{name}_{seen[name]}" if uses[name] > 1 else name
    paths = {name: path for path, name in names.items()}
    if len(paths) < len(names):
        raise ValueError("kernel's parameters clash once they are numbered: rename your own")
    return replace(_renamed(whole, names), paths=paths, kernel=clone(kernel))


def _by_path(kernel: Any, prefix: str = "") -> Definition:
    """The definition of a sum or a product, with each parameter named as in `set_params`."""
    if not isinstance(kernel, Combination):
        one = _of_one(kernel)
        return _renamed(one, {name: prefix + name for name in one.parameters})
    a, b = _by_path(kernel.k1, f"{prefix}k1__"), _by_path(kernel.k2, f"{prefix}k2__")
    combine = sp.Add if isinstance(kernel, Sum) else sp.Mul
    roughness = (
        a.roughness if b.roughness in a.roughness else f"{a.roughness} {b.roughness}".strip()
    )
    return Definition(
        combine(a.expr, b.expr),
        combine(a.at_zero, b.at_zero),
        roughness,
        a.parameters | b.parameters,
    )


def _renamed(definition: Definition, names: dict[str, str]) -> Definition:
    symbols = {sp.Symbol(old): sp.Symbol(new) for old, new in names.items()}
    expr, at_zero = definition.expr.xreplace(symbols), definition.at_zero.xreplace(symbols)
    parameters = {new: definition.parameters[old] for old, new in names.items()}
    return Definition(expr, at_zero, definition.roughness, parameters)


def _of_one(kernel: Any) -> Definition:
    if not callable(kernel):
        return Definition(*[_exact(sp.Float(kernel))] * 2)
    if isinstance(kernel, SymbolicKernel):
        return _of_users(kernel)
    if kernel.formula is None:
        raise TypeError(
            f"kernel {kernel!r} has no formula: write it as SymbolicKernel(expr). gram_moments "
            "takes it as it is"
        )
    values = {name: np.asarray(x, dtype=float).tolist() for name, x in kernel.get_params().items()}
    symbols = {name: sp.Symbol(name) for name in values}
    expr = read_kernel(kernel.formula, symbols)
    expr = expr.xreplace({sp.Symbol("degree"): sp.Integer(values.get("degree", 0))})
    parameters = {name: values[name] for name in sorted(symbols) if expr.has(symbols[name])}
    at_zero = sp.S.One if expr.has(sp.besselk) else expr.xreplace({s.r2: 0, s.dot: 0})
    for name in parameters:
        if isinstance(parameters[name], list) and expr.has(s.r2):
            scaled = FeatureSum(symbols[name] ** _WIDTH_POWERS[name] * SUMMANDS[s.r2])
            expr = expr.xreplace({symbols[name]: 1, s.r2: scaled})
    roughness = ""
    if isinstance(kernel, Matern) and not isinf(kernel.nu):
        # Near 0 the profile is a power series in r2, plus a term in r2^nu.
        roughness = _roughness(s.r2, ceil(kernel.nu) - 1)
    return Definition(expr, sp.sympify(at_zero), roughness, parameters)


def _of_users(kernel: SymbolicKernel) -> Definition:
    parameters = parameters_of(kernel)
    symbols = {name: sp.Symbol(name) for name in parameters}
    expr = in_statistics(_exact(read_kernel(kernel.expr, symbols)))
    on_diagonal = in_coordinates(expr).xreplace({POINTS["y"]: POINTS["x"]})
    definition = Definition(expr, on_diagonal, "", parameters)
    if (q := definition.statistic) is None:
        return definition
    profile = SymbolicProfile.checked(with_values(kernel), q)
    notes = [_roughness(q, profile.finite_derivatives(_SMOOTH))]
    if profile.has_kinks:
        notes.append(
            "The kernel may have kinks or jumps, and the expansions fail within the noise's reach "
            "of one."
        )
    at_zero = _at_zero(definition, q, profile.at_zero)
    return replace(definition, at_zero=at_zero, roughness=" ".join(filter(None, notes)))


def _exact(expr: sp.Expr) -> sp.Expr:
    """Short decimals as fractions, so that a proof can use them. SymPy is slow at such powers."""
    powers = {power.exp for power in expr.atoms(sp.Pow)}
    decimals = {x: f"{float(x):.12g}" for x in expr.atoms(sp.Float) - powers}
    return expr.xreplace({x: sp.Rational(t) for x, t in decimals.items() if float(t) == float(x)})


def _at_zero(definition: Definition, q: sp.Symbol, value: float) -> sp.Expr:
    """A profile at 0, or its limit there, in its parameters. At their own values it is `value`."""
    signed = {symbol: sp.Dummy(positive=True) for symbol in definition.positive}
    found = definition.expr.xreplace(signed).subs(q, 0)
    if not definition.parameters:
        return found if found.is_real else sp.Float(value)
    if found.has(sp.nan, sp.zoo, sp.oo):
        with suppress(NotImplementedError, ValueError):
            found = sp.limit(definition.expr.xreplace(signed), q, 0)
    found = found.xreplace({dummy: symbol for symbol, dummy in signed.items()})
    number = found.subs(definition.parameters).evalf()
    if not (
        number.is_Number and number.is_real and isclose(number, value, abs_tol=1e-9, rel_tol=1e-6)
    ):
        raise ValueError(
            f"kernel's limit at {q} = 0 was not found in its parameters: put numbers in their place"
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

"""`derive`, and the finished derivation that it returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from perturb._checks import Array, as_floats, as_number
from perturb.kernels.base import Kernel
from perturb.kernels.conversion import as_kernel
from perturb.kernels.names import FAMILIES
from perturb.symbolic import evaluation
from perturb.symbolic import steps as rendering
from perturb.symbolic import symbols as s
from perturb.symbolic.arithmetic import OutOfReach, at_each_point, in_floats, precisely
from perturb.symbolic.derive.definition import QUANTITIES, UNBIASED, Definition, definition_of
from perturb.symbolic.derive.expansion import GENERAL_MEANINGS
from perturb.symbolic.derive.routes import work_through
from perturb.symbolic.features import Average
from perturb.symbolic.kernel import SymbolicKernel
from perturb.symbolic.steps import Equation, Step
from perturb.symbolic.verify.verification import Verification, judge


def derive(kernel: Kernel | str, *, noise: str = "isotropic") -> "Derivation":
    """Derive the mean, variance and covariance of noisy Gram entries with SymPy.

    The kernel's definition is worked through general rules: Gaussian moments, completing the
    square, and independence. A function of r2 alone or of dot alone that is beyond their reach
    gets its small-noise expansions, and so does the general profile ``"f(r2)"``.

    Parameters
    ----------
    kernel : kernel or str
        A built-in kernel, a `SymbolicKernel`, or a sum or product of those. Text is a built-in
        kernel's name or an expression, as on the command line.
    noise : {"isotropic", "diagonal", "full"}
        One standard deviation throughout; one for each feature of each point; or a covariance
        matrix for each point, which is for the linear and RBF kernels.

    Returns
    -------
    Derivation
    """
    if not (isinstance(noise, str) and noise in ("isotropic", "diagonal", "full")):
        raise ValueError(
            f"noise must be 'isotropic', 'diagonal' or 'full', not {noise!r}: its size stays a "
            "symbol"
        )
    if isinstance(kernel, str) and (family := FAMILIES.get(kernel.strip().lower())):
        kernel = family()
    kernel = SymbolicKernel(kernel) if isinstance(kernel, str | sp.Expr) else as_kernel(kernel)
    definition = definition_of(kernel, noise)
    worked = work_through(definition)
    names = {symbol.name for result in worked.results.values() for symbol in result.free_symbols}
    if worked.method == "series" or any(x.has(Average) for x in worked.results.values()):
        # The true moments may need symbols that these results lack.
        names = names.union(*(evaluation.symbols_of(definition, name) for name in QUANTITIES))
    meanings, opening = _glossary(definition, names - {"d"} if noise == "full" else names)
    return Derivation(
        kernel=" ".join(repr(kernel).split()),
        method=worked.method,
        results=worked.results,
        symbols=meanings,
        parameters=definition.parameters,
        roughness=definition.roughness.replace("`", "") if definition.has_series else "",
        steps=(opening, *worked.steps),
        _definition=definition,
        noise=noise,
    )


def _glossary(definition: Definition, names: set[str]) -> tuple[dict[str, str], Step]:
    """The meanings of these symbols and of the parameters, and the step that introduces them."""
    meanings = {symbol.name: text for symbol, text in s.MEANINGS.items() if symbol.name in names}
    for name, value in definition.parameters.items():
        here = ", ".join(f"{x:g}" for x in np.ravel(value))
        each = " for each feature" if name in definition.widths else ""
        meanings[name] = f"the kernel's parameter{each}, here {here}"
    listed = "\n".join(f"- `{name}`: {text}" for name, text in meanings.items())
    between = "points" if definition.noise == "full" else "points and features"
    step = Step(
        "The kernel and the noise",
        "Distances and inner products are sums over the features. In one term of a sum or product, "
        "`x` and `y` are one feature's values. A prime marks a noisy point: `x' = x + e_x`, where "
        f"`e_x` is Gaussian with mean 0, and independent between {between}.\n\n{listed}",
        (Equation("k(x, y)", definition.expr),),
    )
    # A general profile's derivatives are explained where they arise.
    return meanings | {x: text for x, text in GENERAL_MEANINGS.items() if x in names}, step


@dataclass(frozen=True, eq=False, repr=False)
class Derivation:
    """The moments of a noisy Gram entry, and the steps to them. `print` shows it as text.

    The kernel's parameters stay symbols, but for a polynomial's degree. Symbols carry no
    assumptions, so ``mean.subs({"r2": 1, "sigma": 0.5})`` works.

    Attributes
    ----------
    kernel : str
        The kernel's `repr`.
    noise : str
        "isotropic": one standard deviation `sigma` on each of `d` features. With "diagonal" or
        "full", and for a kernel in coordinates, the symbols are the points, and take arrays.
    mean, variance : SymPy expressions
        Of an entry off the diagonal, with both points noisy.
    results : dict of SymPy expressions
        "mean", "variance", "covariance" (of k(x, y) and k(x, z)) and, if those are exact,
        "unbiased" (the kernel whose mean over noisy points is k); each again with the prefix
        "diagonal_" (for k(x, x)) and "one_noisy_" (only x is noisy). A function of r2 or of dot
        under isotropic noise also has "drift_expansion" and "variance_expansion", which hold up
        to a remainder of order sigma⁶.
    method : str
        "exact"; "quadrature" if the results are integrals; "series" if they are expansions too.
    symbols : dict
        The meaning of each symbol in the results, by name.
    parameters : dict
        The kernel's own values for its symbols, by name.
    roughness : str
        Where the expansions fail. Empty if the kernel has no known rough point.
    steps : tuple
        Each has a `title`, a `text` and `equations`, and those have a `label` and an `expr`.
    """

    kernel: str
    method: str
    results: dict[str, sp.Expr]
    symbols: dict[str, str]
    parameters: dict[str, Any]
    roughness: str
    steps: tuple[Step, ...]
    _definition: Definition
    noise: str = "isotropic"

    @property
    def mean(self) -> sp.Expr:
        return self.results["mean"]

    @property
    def variance(self) -> sp.Expr:
        return self.results["variance"]

    def evaluate(self, result: str, /, **values: ArrayLike) -> float:
        """Return a result as a number, as in ``evaluate("mean", r2=1, sigma=0.5, d=3)``.

        The kernel's parameters default to its own values. Values that no points or noise could
        have are refused. A small-noise series is held against the true moment at these values.

        Warns
        -----
        UserWarning
            If a series does not hold here. A moment that its series misses by over 0.1% is
            returned as `gram_moments` finds it. The two "_expansion" results are always the series,
            and warn when they are over 1% off.
        """
        expr, definition = self._result(result), self._definition
        arrays = {*map(str, s.BY_FEATURE), *(f"Sigma_{x}" for x in "xyz"), *definition.widths}
        given = self.parameters | {
            name: as_floats(x, name) if name in arrays else as_number(x, name)
            for name, x in values.items()
        }
        columns = self._columns(result, given)
        if any(x.ndim > 2 for x in columns.values()):
            raise ValueError(f"evaluate takes one point of each name: use to_function({result!r})")
        if definition.kernel is not None:
            definition.kernel_at(given)
        evaluation.require_possible(given)
        try:
            # With many features, only floats are quick.
            has_arrays = not arrays.isdisjoint(given)
            value = float(self._values(result, columns) if has_arrays else precisely(expr, given))
        except OutOfReach:
            value = math.nan
        if (result.endswith("_expansion") or self.method == "series") and definition.kernel:
            value = evaluation.checked_series(definition, result, given, value)
        if math.isnan(value):
            finite = rendering.finite_if(expr)
            advice = f"it is finite only if {finite}" if finite else "see the derivation"
            raise ValueError(f"{result} is infinite or undefined at {values}: {advice}")
        if math.isinf(value):
            raise ValueError(f"{result} is too large for 64-bit floats at {values}: rescale them")
        return value

    def to_function(self, result: str) -> Callable[..., Array]:
        """Return a result as a NumPy function of its symbols, which it takes by name.

        Arrays broadcast, with the features last, and the kernel's parameters default to its own
        values. Unlike `evaluate`, it checks neither the values nor a series.
        """
        self._result(result)

        def function(**values: ArrayLike) -> Array:
            return self._values(result, self._columns(result, self.parameters | values))

        return function

    def _columns(self, result: str, given: dict[str, Any]) -> dict[str, Array]:
        expr = self.results[result]
        needed = expr.free_symbols
        if expr.has(Average):
            needed = evaluation.symbols_of(self._definition, result)
        unknown = sorted(given.keys() - self.symbols.keys())
        missing = sorted({*map(str, needed)} & self.symbols.keys() - given.keys())
        if unknown or missing:
            problem = f"has no symbol {unknown[0]}" if unknown else f"needs {', '.join(missing)}"
            raise ValueError(f"{result} {problem}: the symbols are {', '.join(self.symbols)}")
        arrays = {name: np.asarray(x, dtype=float) for name, x in given.items()}
        return evaluation.in_columns(arrays, self._definition.widths)

    def _values(self, result: str, columns: dict[str, Array]) -> Array:
        if not self.results[result].has(Average):
            return in_floats(self.results[result], columns)

        def by_quadrature(point: dict[str, Array]) -> float:
            values = {k: x[:, 0] if k in "xyz" else x.squeeze().tolist() for k, x in point.items()}
            return evaluation.true_moment(self._definition, result, values)[0]

        return at_each_point(by_quadrature, columns)

    def verify(self, **formulas: sp.Expr | str | float) -> Verification:
        """Judge your own formulas, as in ``verify(mean="exp(-gamma*r2)")``.

        A formula is correct if it is proved identical to the result, and wrong if there are numbers
        at which the two differ. Otherwise it is undecided. The work stops within 10 s of CPU time.

        Parameters
        ----------
        **formulas : str, SymPy expression or number
            By any keys of `results`, in `symbols`. Text, plain or LaTeX, is read as mathematics and
            never run. SymPy symbols are matched by name, whatever their assumptions.

        Returns
        -------
        Verification
        """
        if self.noise == "full":
            raise ValueError(
                "verify has no algebra for matrices: judge the formula with noise='diagonal', "
                "and test it in numbers with to_function or check_moments"
            )
        if not formulas:
            raise ValueError("verify needs a formula, as in verify(mean='exp(-gamma*r2)')")
        for name in formulas:
            self._result(name)
        return judge(
            self._definition, self.results, self.symbols, formulas, self.method == "series"
        )

    def _result(self, name: str) -> sp.Expr:
        if name in self.results:
            return self.results[name]
        if name in UNBIASED:
            raise ValueError(f"{name} is derived only from an exact mean, not by {self.method}")
        raise ValueError(f"result must be one of {', '.join(self.results)}, not {name!r}")

    def summary(self) -> str:
        """Return the kernel, the mean and the variance as a few lines of text, with a key."""
        labels = ["k(x, y)", QUANTITIES["mean"].label, QUANTITIES["variance"].label]
        equations = [line for step in self.steps for line in step.equations]
        final = {line.label: line for line in equations}
        lines = [final[label] for label in labels if label in final]
        # The first line with each label: later ones reuse the labels for other entries.
        printed = {line.label: line for line in equations[::-1]}
        parts = {str(x) for line in lines for x in line.expr.atoms(sp.Symbol, sp.Function)}
        lines += [printed[label] for label in sorted(parts & set(printed) - set(self.parameters))]
        used = {symbol.name for line in lines for symbol in line.expr.free_symbols}
        used |= {name.rstrip("'") for name in used}
        notes = [f"{name}: {meaning}" for name, meaning in self.symbols.items() if name in used]
        notes.append("A prime marks a noisy point.")
        notes += [f"{label} is too long to print." for label in labels if label not in final]
        if self.method == "series":
            notes.append("f_n is the n-th derivative of the kernel, with no noise.")
            remainder = "These are approximate, with a remainder of order sigma^6."
            notes.append(f"{remainder} {self.roughness}")
        return "\n".join([*map(rendering.equation_as_text, lines), "", *notes]).rstrip()

    def latex(self) -> str:
        """Return the derivation as the body of a LaTeX document. It needs amsmath."""
        return rendering.steps_as_latex(self.kernel, self.steps, self._definition.widths)

    def markdown(self) -> str:
        """Return the derivation as Markdown, with its formulas in LaTeX."""
        return rendering.steps_as_markdown(self.kernel, self.steps, self._definition.widths)

    def __str__(self) -> str:
        return rendering.steps_as_text(self.kernel, self.steps)

    def __repr__(self) -> str:
        contents = f"{len(self.steps)} steps, in {', '.join(self.symbols)}"
        return f"Derivation({self.kernel}, method={self.method!r}, {contents})"

    _repr_markdown_ = markdown

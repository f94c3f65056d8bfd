"""A finished derivation, as text, Markdown and LaTeX. In its prose, backticks mark symbols."""

import math
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy as sp
from sklearn.base import clone

from perturb._checks import Array, as_number
from perturb.kernels.base import Kernel, expectations_of
from perturb.symbolic import symbols as s
from perturb.symbolic.derive.rules import QUANTITIES, Equation, Step, split_condition
from perturb.symbolic.evaluation import (
    as_function,
    checked_series,
    require_possible,
    require_symbols,
    value_of,
)
from perturb.symbolic.kernel import SymbolicKernel
from perturb.symbolic.printing import as_latex, as_text, terms_of
from perturb.symbolic.verify.verification import Truth, Verification, verify_formulas

_WIDTH, _INDENT = 88, 4
_LATEX_WIDTH = 42  # roughly, in printed symbols
_ESCAPES = str.maketrans(
    {"^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "\\": r"\textbackslash{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
    | {special: "\\" + special for special in "_{}#$%&"}
)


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
        "full", the symbols are the points and their noise, and take arrays.
    mean, variance : SymPy expressions
        Of an entry off the diagonal, with both points noisy.
    results : dict of SymPy expressions
        "mean", "variance" and "covariance" (of k(x, y) and k(x, z)); each again with the prefix
        "diagonal_" (for k(x, x)) and "one_noisy_" (only x is noisy); and "drift_expansion" and
        "variance_expansion", which hold up to a remainder of order sigma⁶, for isotropic noise.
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
    parameters: dict[str, float]
    roughness: str
    steps: tuple[Step, ...]
    _kernel: Kernel | None  # None for a general profile
    _profile: sp.Expr | None = None
    noise: str = "isotropic"

    @property
    def mean(self) -> sp.Expr:
        return self.results["mean"]

    @property
    def variance(self) -> sp.Expr:
        return self.results["variance"]

    def evaluate(self, result: str, /, **values: float) -> float:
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
        expr = self._result(result)
        given = self.parameters | {name: as_number(x, name) for name, x in values.items()}
        require_symbols(result, expr, given, self.symbols)
        kernel = self._checked_kernel(given)
        require_possible(given, radial="r2" in self.symbols)
        value = value_of(expr, given)
        is_series = result.endswith("_expansion") or self.method == "series"
        if is_series and kernel is not None:
            value = checked_series(kernel, result, given, value)
        if math.isnan(value):
            raise ValueError(f"{result} is infinite or undefined at {values}: see the derivation")
        if math.isinf(value):
            raise ValueError(f"{result} is too large for 64-bit floats at {values}: rescale them")
        return value

    def _checked_kernel(self, given: dict[str, Any]) -> Kernel | None:
        """The kernel at these values of its parameters, if it and the results hold for them."""
        if self._kernel is None:
            return None
        kernel = clone(self._kernel).set_params(**{name: given[name] for name in self.parameters})
        expectations_of(kernel)
        if isinstance(kernel, SymbolicKernel):
            for name, own in self.parameters.items():
                if own and given[name] * own <= 0:
                    raise ValueError(
                        f"these results assume that {name} has the sign of {own:g}: derive the "
                        f"kernel with {name} = {given[name]:g}"
                    )
        return kernel

    def to_function(self, result: str) -> Callable[..., Array]:
        """Return a result as a NumPy function of its symbols, which it takes by name.

        Arrays broadcast, and the kernel's parameters default to its own values. Unlike `evaluate`,
        it checks neither the values nor a series, and works closed forms in 64-bit floats.
        """
        return as_function(result, self._result(result), [*self.symbols], self.parameters)

    def verify(self, **formulas: sp.Expr | str | float) -> Verification:
        """Judge your own formulas, as in ``verify(mean="exp(-gamma*r2)")``.

        A formula is correct if it is proved identical to the result, and wrong if there are numbers
        at which the two differ. Otherwise it is undecided. The work stops within 10 s of CPU time.

        Parameters
        ----------
        **formulas : str, SymPy expression or number
            By any keys of `results`, in `symbols`. Text is read as mathematics and never run. SymPy
            symbols are matched by name, whatever their assumptions.

        Returns
        -------
        Verification
        """
        self._require_formulas(formulas)
        truth = Truth(self.results, self.method, [*self.symbols], self.parameters, self._profile)
        return verify_formulas(truth, formulas)

    def _require_formulas(self, formulas: dict[str, Any]) -> None:
        if not formulas:
            raise ValueError("verify needs a formula, as in verify(mean='exp(-gamma*r2)')")
        for name in formulas:
            self._result(name)

    def _result(self, name: str) -> sp.Expr:
        if name not in self.results:
            raise ValueError(f"result must be one of {', '.join(self.results)}, not {name!r}")
        return self.results[name]

    def summary(self) -> str:
        """Return the kernel, the mean and the variance as a few lines of text, with a key."""
        labels = [
            "k(x, y)",
            *(QUANTITIES[x].equation(sp.S.Zero).label for x in ("mean", "variance")),
        ]
        equations = [line for step in self.steps for line in step.equations]
        final = {line.label: line for line in equations}
        lines = [final[label] for label in labels]
        # The first line with each label: later ones reuse the labels for other entries.
        printed = {line.label: line for line in equations[::-1]}
        parts = {str(x) for line in lines for x in line.expr.atoms(sp.Symbol, sp.Function)}
        lines += [printed[label] for label in sorted(parts & set(printed) - set(self.parameters))]
        used = {symbol.name for line in lines for symbol in line.expr.free_symbols}
        notes = [f"{name}: {meaning}" for name, meaning in self.symbols.items() if name in used]
        notes.append("A prime marks a noisy point.")
        if self.method == "series":
            notes.append("f_n is the n-th derivative of the kernel, with no noise.")
            notes.append(
                f"These are approximate, with a remainder of order sigma^6. {self.roughness}"
            )
        return "\n".join([*map(_equation_as_text, lines), "", *notes]).rstrip()

    def latex(self) -> str:
        """Return the derivation as the body of a LaTeX document. It needs amsmath."""
        return _as_latex(self.kernel, self.steps)

    def markdown(self) -> str:
        """Return the derivation as Markdown, with its formulas in LaTeX."""
        return _as_markdown(self.kernel, self.steps)

    def __str__(self) -> str:
        return _as_text(self.kernel, self.steps)

    def __repr__(self) -> str:
        return (
            f"Derivation({self.kernel}, method={self.method!r}, {len(self.steps)} steps, "
            f"in {', '.join(self.symbols)})"
        )

    def _repr_markdown_(self) -> str:
        return self.markdown()


def _as_text(kernel: str, steps: Sequence[Step]) -> str:
    """For a terminal: formulas as they would be typed, wrapped between terms."""
    blocks = [f"Moments of {kernel} under Gaussian noise"]
    for number, step in enumerate(steps, 1):
        heading = f"{number}. {step.title}".replace("`", "")
        blocks.append(f"{heading}\n{'-' * len(heading)}")
        if step.text:
            lines = step.text.replace("`", "").splitlines()
            blocks[-1] += "\n" + "\n".join(textwrap.fill(line, _WIDTH) for line in lines)
        if step.equations:
            blocks.append("\n".join(_equation_as_text(equation) for equation in step.equations))
    return "\n\n".join(blocks)


def _equation_as_text(equation: Equation) -> str:
    """One formula, indented and wrapped."""
    expr, conditions = split_condition(equation.expr)
    line = f"{equation.label} = {as_text(expr)}"
    if conditions:
        line += f", finite if {' and '.join(map(as_text, conditions))}"
    lines, rest = [], " " * _INDENT + line
    while len(rest) > _WIDTH and (cut := _best_break(rest)):
        lines.append(rest[:cut].rstrip())
        rest = " " * 2 * _INDENT + rest[cut:].lstrip()
    return "\n".join([*lines, rest])


def _best_break(line: str) -> int | None:
    """The place before an operator that is inside the fewest brackets, and then the latest."""
    places = [
        found.start() for found in re.finditer(r"(?<= )[+-] |(?<= )= |[*/]|(?<=, )", line[:_WIDTH])
    ]

    def cost(place: int) -> tuple[int, bool, bool, int]:
        depth = sum((mark in "([") - (mark in ")]") for mark in line[:place])
        return depth, line[place] != "=", line[place] in "*/", -place

    return min((place for place in places if place > _WIDTH // 3), key=cost, default=None)


def _as_markdown(kernel: str, steps: Sequence[Step]) -> str:
    """For a page or a notebook."""
    blocks = [f"# Moments of `{kernel}` under Gaussian noise"]
    for number, step in enumerate(steps, 1):
        blocks += [f"## {number}. {step.title}", step.text]
        blocks += [f"$$\n{_latex_equation(equation)}\n$$" for equation in step.equations]
    return "\n\n".join(filter(None, blocks))


def _as_latex(kernel: str, steps: Sequence[Step]) -> str:
    """For a paper."""
    blocks = [rf"\section*{{Moments of {_prose(f'`{kernel}`')} under Gaussian noise}}"]
    for number, step in enumerate(steps, 1):
        blocks += [rf"\subsection*{{{number}. {_prose(step.title)}}}"]
        blocks += [_prose(line) for line in step.text.splitlines()]
        blocks += [f"\\[\n{_latex_equation(equation)}\n\\]" for equation in step.equations]
    return "\n\n".join(filter(None, blocks))


def _prose(text: str) -> str:
    names = {symbol.name: as_latex(symbol) for symbol in (*s.LATEX, *s.MEANINGS)}
    parts = text.split("`")
    return "".join(
        part.translate(_ESCAPES)
        if index % 2 == 0
        else f"${names[part]}$"
        if part in names
        else rf"\texttt{{{part.translate(_ESCAPES)}}}"
        for index, part in enumerate(parts)
    )


def _latex_equation(equation: Equation) -> str:
    """Break a long sum between its terms."""
    expr, conditions = split_condition(equation.expr)
    lines = [""]
    for term in terms_of(expr) if expr.is_Add else [expr]:
        written = as_latex(term)
        if lines[0] and not written.startswith("-"):
            written = f"+ {written}"
        if lines[-1] and _printed_length(lines[-1] + written) > _LATEX_WIDTH:
            lines.append("")
        lines[-1] = f"{lines[-1]} {written}".strip()
    lines += [rf"\text{{finite if }} {as_latex(condition)}" for condition in conditions]
    if len(lines) == 1:
        return f"{equation.latex_label} = {lines[0]}"
    body = " \\\\\n&\\quad ".join(lines)
    return f"\\begin{{aligned}}\n{equation.latex_label} &= {body}\n\\end{{aligned}}"


def _printed_length(latex: str) -> int:
    return len(re.sub(r"\\(left|right|frac)|[{}^_ ]|(?<=\\)[a-zA-Z]+", "", latex))

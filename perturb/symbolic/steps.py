"""A derivation's steps, as text, Markdown and LaTeX. In prose, backticks mark mathematics."""

import re
from bisect import bisect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from textwrap import fill

import sympy as sp

from perturb._results import latex_text
from perturb.symbolic.printing import LATEX_WIDTH, as_latex, as_text, inline_latex, printed_width

_WIDTH, _INDENT, _MAX_TITLE, _MAX_LINES = 88, 4, 45, 12
_BREAK = re.compile(r"(?<=[^=,] )(?=[-+=] )|(?=[*/])|(?<=[^\\], )")


@dataclass(frozen=True)
class Equation:
    """One line of a derivation. A left side that is text is written as in a step's prose."""

    left: sp.Expr | str
    expr: sp.Expr

    @property
    def label(self) -> str:
        return self.left if isinstance(self.left, str) else as_text(self.left)


@dataclass(frozen=True)
class Step:
    """One move of a derivation: what is done, why it is allowed, and what comes of it."""

    title: str
    text: str
    equations: tuple[Equation, ...] = ()


def is_short(expr: sp.Basic, max_parts: int = 150) -> bool:
    """Whether an expression has few enough parts to read. A long one is not walked to its end."""
    return next(islice(sp.preorder_traversal(expr), max_parts, None), None) is None


def split_condition(expr: sp.Expr) -> tuple[sp.Expr, list[sp.Basic]]:
    """Part a result from the conditions under which it is finite."""
    if isinstance(expr, sp.Piecewise) and expr.args[-1].expr is sp.nan:
        return expr.args[0].expr, sorted(sp.And.make_args(expr.args[0].cond), key=str)
    return expr, []


def finite_if(result: sp.Expr, write: Callable[[sp.Basic], str] = as_text) -> str:
    """Those conditions in words, or "" if there are none."""
    return " and ".join(map(write, split_condition(result)[1]))


def _wrapped(formula: str, width: int, width_of: Callable[[str], int] = len) -> list[str]:
    """Text or LaTeX in lines, cut before the operators that are inside the fewest brackets."""

    def opened(text: str, left: str, right: str) -> int:
        return len(re.findall(left, text)) - len(re.findall(right, text))

    pieces = [""]
    for piece in _BREAK.split(formula):
        is_in_group = opened(pieces[-1], r"{|\\begin|\\langle", r"}|\\end|\\rangle")
        pieces[-1:] = [pieces[-1] + piece] if is_in_group else [pieces[-1], piece]
    starts = [0, *accumulate(map(width_of, pieces))]
    depths = [0, *accumulate(opened(piece, r"[(\[]", r"[)\]]") for piece in pieces)]
    lines, first = list[str](), 1
    while first < len(pieces):
        room = width - _INDENT if lines else width
        end = max(bisect(starts, starts[first] + room) - 1, first + 1)
        if end < len(pieces):
            cuts = [i for i in range(end, first, -1) if starts[i] - starts[first] > width / 3]
            end = min(cuts or [end], key=lambda i: (depths[i], pieces[i][0] in "*/"))
        lines.append("".join(pieces[first:end]).strip())
        first = end
    return lines


def equation_as_text(equation: Equation) -> str:
    """One formula, indented and wrapped."""
    line = f"{equation.label} = {as_text(split_condition(equation.expr)[0])}"
    if finite := finite_if(equation.expr):
        line += f", finite if {finite}"
    return " " * _INDENT + f"\n{' ' * 2 * _INDENT}".join(_wrapped(line, _WIDTH - _INDENT))


def steps_as_text(kernel: str, steps: Sequence[Step]) -> str:
    """For a terminal: formulas as they would be typed, wrapped between terms."""
    blocks = [f"Moments of {kernel} under Gaussian noise"]
    for number, step in enumerate(steps, 1):
        heading, *text = f"{number}. {step.title}\n{step.text}".replace("`", "").splitlines()
        blocks += ["\n".join([heading, "-" * len(heading), *(fill(x, _WIDTH) for x in text)])]
        blocks += ["\n".join(map(equation_as_text, step.equations))]
    return "\n\n".join(filter(None, blocks))


def steps_as_markdown(kernel: str, steps: Sequence[Step], widths: Collection[str]) -> str:
    """For a page or a notebook. `widths` names the parameters that differ by feature."""
    blocks = [f"# Moments of `{kernel}` under Gaussian noise"]
    for number, step in enumerate(steps, 1):
        blocks += [f"## {number}. {step.title}", step.text]
        for formula, proviso in (_typeset(equation, widths) for equation in step.equations):
            blocks += [f"$$\n{formula}\n$$", proviso]
    return "\n\n".join(filter(None, blocks))


def steps_as_latex(kernel: str, steps: Sequence[Step], widths: Collection[str]) -> str:
    """For a paper."""
    fits = kernel.isascii() and len(kernel) <= _MAX_TITLE
    name = rf"\texttt{{{latex_text(kernel)}}}" if fits else "a kernel"
    blocks = [rf"\section*{{\raggedright Moments of {name} under Gaussian noise}}"]
    for number, step in enumerate(steps, 1):
        blocks += [rf"\subsection*{{{number}. {_prose(step.title)}}}", _prose(step.text)]
        for formula, proviso in (_typeset(equation, widths) for equation in step.equations):
            blocks[-1] += f"\n\\[\n{_on_pages(formula)}\n\\]\n{proviso}".rstrip()
    return "\n\n".join(filter(None, blocks))


def _on_pages(formula: str) -> str:
    """LaTeX never breaks a page inside one display, so a long formula takes several."""
    lines = formula.split(" \\\\\n")
    parts = (" \\\\\n".join(lines[i : i + _MAX_LINES]) for i in range(0, len(lines), _MAX_LINES))
    return "\n\\end{aligned}\n\\]\n\\[\n\\begin{aligned}\n".join(parts)


def _prose(text: str) -> str:
    """Prose is our own, and has nothing to escape outside its mathematics."""
    text = re.sub(r"(?ms)^- .*", r"\\begin{itemize}\n\g<0>\n\\end{itemize}", text)
    text = re.sub(r"(?m)^- ", r"\\item ", text)
    return re.sub("`([^`]*)`", lambda found: f"${inline_latex(found[1])}$", text)


def _typeset(equation: Equation, widths: Collection[str]) -> tuple[str, str]:
    """The formula, and a sentence that says where it is finite."""
    left = equation.left
    label = inline_latex(left) if isinstance(left, str) else as_latex(left, widths)
    finite = finite_if(equation.expr, lambda x: f"${as_latex(x, widths)}$")
    return display(label, equation.expr, widths), finite and f"This is finite if {finite}."


def display(label: str, expr: sp.Expr, widths: Collection[str] = ()) -> str:
    """One formula in LaTeX, after a left side that is LaTeX, in as many lines as it needs."""
    formula = f"{label} = {as_latex(split_condition(expr)[0], widths, times=' * ')}"
    lines = map(_balanced, _wrapped(formula, LATEX_WIDTH, printed_width))
    body = " \\\\\n&\\quad ".join(x.replace(" * ", " ").replace("*", r"\times") for x in lines)
    return f"\\begin{{aligned}}\n&{body}\n\\end{{aligned}}" if "\n" in body else body


def _balanced(line: str) -> str:
    """Brackets that size themselves cannot stand on different lines, so these get a fixed size."""
    parts, opened = re.split(r"(\\left|\\right)\b", line), []
    for index, part in enumerate(parts):
        if part == r"\left":
            parts[index] = r"\biggl"
            opened.append(index)
        elif part == r"\right" and opened:
            parts[opened.pop()] = r"\left"
        elif part == r"\right":
            parts[index] = r"\biggr"
    return "".join(parts)

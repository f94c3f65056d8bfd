"""A derivation's steps, as text, Markdown and LaTeX. In prose, backticks mark mathematics."""

import re
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

import sympy as sp

from perturb._results import latex_text
from perturb.symbolic.printing import as_latex, as_text, inline_latex, latex_lines, printed_width

_WIDTH, _INDENT = 88, 4
_LATEX_WIDTH = 52  # in printed characters: an article's line holds about 60
_MAX_LABEL = 13  # a wider left side has a line to itself
_MAX_TITLE, _MAX_LINES = 45, 12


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


def steps_as_text(kernel: str, steps: Sequence[Step]) -> str:
    """For a terminal: formulas as they would be typed, wrapped between terms."""
    blocks = [f"Moments of {kernel} under Gaussian noise"]
    for number, step in enumerate(steps, 1):
        heading = f"{number}. {step.title}".replace("`", "")
        blocks.append(f"{heading}\n{'-' * len(heading)}")
        if step.text:
            lines = step.text.replace("`", "").splitlines()
            blocks[-1] += "\n" + "\n".join(textwrap.fill(line, _WIDTH) for line in lines)
        if step.equations:
            blocks.append("\n".join(map(equation_as_text, step.equations)))
    return "\n\n".join(blocks)


def equation_as_text(equation: Equation) -> str:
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


def steps_as_markdown(kernel: str, steps: Sequence[Step], widths: Collection[str]) -> str:
    """For a page or a notebook. `widths` names the parameters that differ by feature."""
    blocks = [f"# Moments of `{kernel}` under Gaussian noise"]
    for number, step in enumerate(steps, 1):
        blocks += [f"## {number}. {step.title}", step.text]
        for equation in step.equations:
            blocks += [f"$$\n{_display(equation, widths)}\n$$", _proviso(equation, widths)]
    return "\n\n".join(filter(None, blocks))


def steps_as_latex(kernel: str, steps: Sequence[Step], widths: Collection[str]) -> str:
    """For a paper."""
    fits = kernel.isascii() and len(kernel) <= _MAX_TITLE
    name = rf"\texttt{{{latex_text(kernel)}}}" if fits else "a kernel"
    blocks = [rf"\section*{{\raggedright Moments of {name} under Gaussian noise}}"]
    for number, step in enumerate(steps, 1):
        blocks += [rf"\subsection*{{{number}. {_prose(step.title)}}}"]
        blocks += map(_paragraph, step.text.split("\n\n"))
        for equation in step.equations:
            blocks[-1] += f"\n\\[\n{_on_pages(_display(equation, widths))}\n\\]"
            if proviso := _proviso(equation, widths):
                blocks[-1] += f"\n{proviso}"
    return "\n\n".join(filter(None, blocks))


def _on_pages(formula: str) -> str:
    """LaTeX never breaks a page inside one display, so a long formula takes several."""
    lines = formula.split(" \\\\\n")
    parts = (" \\\\\n".join(lines[i : i + _MAX_LINES]) for i in range(0, len(lines), _MAX_LINES))
    return "\n\\end{aligned}\n\\]\n\\[\n\\begin{aligned}\n".join(parts)


def _paragraph(text: str) -> str:
    if not text.startswith("- "):
        return _prose(text)
    items = (rf"\item {_prose(line.removeprefix('- '))}" for line in text.splitlines())
    return "\n".join([r"\begin{itemize}", *items, r"\end{itemize}"])


def _prose(text: str) -> str:
    """Prose is our own, and has nothing to escape outside its mathematics."""
    return re.sub("`([^`]*)`", lambda found: f"${inline_latex(found[1])}$", text)


def _proviso(equation: Equation, widths: Collection[str]) -> str:
    conditions = [f"${as_latex(x, widths)}$" for x in split_condition(equation.expr)[1]]
    return f"This is finite if {' and '.join(conditions)}." if conditions else ""


def _display(equation: Equation, widths: Collection[str]) -> str:
    left = equation.left
    label = inline_latex(left) if isinstance(left, str) else as_latex(left, widths)
    return display(label, equation.expr, widths)


def display(label: str, expr: sp.Expr, widths: Collection[str] = ()) -> str:
    """One formula in LaTeX, after a left side that is LaTeX, in as many lines as it needs."""
    expr, taken = split_condition(expr)[0], printed_width(label)
    lines = latex_lines(expr, _LATEX_WIDTH, widths)
    if len(lines) == 1 and taken + printed_width(lines[0]) <= _LATEX_WIDTH:
        return f"{label} = {lines[0]}"
    if taken <= _MAX_LABEL:
        lines = latex_lines(expr, _LATEX_WIDTH - taken, widths)
    start = f"{label} &=" if taken <= _MAX_LABEL else f"&{label} \\\\\n&="
    body = " \\\\\n&\\quad ".join(lines)
    return f"\\begin{{aligned}}\n{start} {body}\n\\end{{aligned}}"

"""Formulas as people write them: 1 + 4γσ², where SymPy has 4γσ² + 1."""

import re
from collections.abc import Collection
from itertools import pairwise
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter, translate
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.printer import Printer
from sympy.printing.str import StrPrinter

from perturb.symbolic import symbols as s
from perturb.symbolic.features import OverFeatures

# The order of factors. A kernel's parameters, which may have any name, come after d.
_FACTORS = ("d", None, "t|u|w|v", "sigma.*|s", "r2.*|dot.*|delta.*|[xyz]'?", r"e(_.)?|[fg]_\d")
_IN_FEATURE_K = {
    **{point: f"{point}_{{k}}" for point in "xyz"},
    **{f"{point}'": f"{{{point}'_{{k}}}}" for point in "xyz"},
    **{std.name: rf"\sigma_{{{point},k}}" for point, std in s.STD.items()},
}
_STEMS = {"coef0": ("c", "0"), "length_scale": (r"\ell",)}
_SPELLED_FUNCTIONS = ("exp", "log", "cos", "sin", "Gamma")
_TIMES = r"\times "
_SQUARED = {"r2": "r", "r2_xz": "r_{xz}", "r2_yz": "r_{yz}"}


def _ranked(expr: sp.Basic) -> sp.Basic:
    """Put its rank before each symbol's name, since SymPy orders factors by name."""

    def rank(name: str) -> int:
        ranks = (n for n, names in enumerate(_FACTORS) if names and re.fullmatch(names, name))
        return next(ranks, _FACTORS.index(None))

    # Matrices print in the order given, and rebuilding one would multiply it out.
    same = {matrix: matrix for matrix in expr.atoms(sp.MatrixExpr)}
    with sp.core.parameters.distribute(False):
        return expr.xreplace(
            same | {x: sp.Symbol(f"{rank(x.name)}{x.name}") for x in expr.atoms(sp.Symbol)}
        )


def _name(expr: sp.Basic) -> str:
    """A symbol's name without its rank, or "" for anything else."""
    return expr.name.lstrip("0123456789") if isinstance(expr, sp.Symbol) else ""


def _noise_order(term: sp.Basic) -> int:
    """The lowest power of the noise that a term carries."""
    if term.is_Add or term.is_Mul:
        orders = [_noise_order(part) for part in term.args]
        return min(orders) if term.is_Add else sum(orders)
    if term.is_Pow:
        return int(term.exp) * _noise_order(term.base) if term.exp.is_Integer else 0
    if re.fullmatch(r"kappa_\d+", _name(term)):  # a cumulant of order n, or of orders i and j
        return sum(map(int, _name(term).removeprefix("kappa_"))) - 1
    return int(_name(term).startswith(("sigma", "e_", "Delta")))


def terms_of(expr: sp.Expr) -> list[sp.Expr]:
    """A sum's terms by rising power of the noise; among equals, constants first and minus last."""

    def place(term: sp.Expr) -> tuple[int, bool, bool]:
        is_constant = term.is_number or isinstance(term, sp.Identity)
        return _noise_order(term), term.could_extract_minus_sign(), not is_constant

    return sorted(expr.args if expr.is_Matrix else expr.as_ordered_terms(), key=place)


def _absolute(expr: sp.Max) -> sp.Expr | None:
    """The a of max(a, −a), which is how the reader holds |a|."""
    is_absolute = len(expr.args) == 2 and sp.expand_mul(sum(expr.args), deep=False) == 0
    return min(expr.args, key=lambda x: x.could_extract_minus_sign()) if is_absolute else None


class _InOrder(Printer):
    def _as_ordered_terms(self, expr: sp.Expr, order: Any = None) -> list[sp.Expr]:
        return terms_of(expr)

    def _print_MatAdd(self, expr: sp.Expr) -> str:
        return " + ".join(map(self._print, terms_of(expr))).replace("+ -", "- ")


class _Text(_InOrder, StrPrinter):
    def _print_Symbol(self, expr: sp.Symbol) -> str:
        return _name(expr)

    def _print_MatrixSymbol(self, expr: sp.MatrixSymbol) -> str:
        return expr.name

    def _print_Max(self, expr: sp.Max) -> str:
        inside = _absolute(expr)
        return (
            f"abs({self._print(inside)})" if inside else f"max({self.stringify(expr.args, ', ')})"
        )

    def _print_MatMul(self, expr: sp.Expr) -> str:
        factor, matrices = expr.as_coeff_matrices()
        factors = [self.parenthesize(matrix, PRECEDENCE["Add"]) for matrix in matrices]
        product = "*".join(factors)
        if factor in (1, -1):
            return product if factor == 1 else f"-{product}"
        return f"{self.parenthesize(factor, 0 if factor.is_Mul else PRECEDENCE['Add'])}*{product}"

    def _print_Inverse(self, expr: sp.Expr) -> str:
        return f"inv({self._print(expr.arg)})"

    def _print_MatrixElement(self, expr: sp.Expr) -> str:
        return f"({self._print(expr.parent)})"

    def _print_Determinant(self, expr: sp.Expr) -> str:
        return f"det({self._print(expr.arg)})"

    def _print_Trace(self, expr: sp.Expr) -> str:
        return f"trace({self._print(expr.arg)})"

    def _print_BlockMatrix(self, expr: sp.Expr) -> str:
        return self._print(expr.blocks.tolist())


def _symbol_in_latex(name: str, is_by_feature: bool = False) -> str:
    """A letter with its subscripts, or else a word in roman type."""
    if sp.Symbol(name) in s.LATEX:
        return s.LATEX[sp.Symbol(name)]
    stem, *scripts = re.findall(rf"{'|'.join(_STEMS)}|[a-zA-Z]+|\d+", name)
    letter, *own = _STEMS.get(stem, [translate(stem)])
    if not re.fullmatch(r"\\[a-zA-Z]+|.", letter) or any(len(x) > 2 for x in scripts):
        letter, scripts = r"\mathrm{" + name.replace("_", r"\_") + "}", []
    subscript = ",".join([*own, *scripts, *(["k"] if is_by_feature else [])])
    return f"{letter}_{{{subscript}}}" if subscript else letter


class _Latex(_InOrder, LatexPrinter):
    def __init__(self, widths: Collection[str]) -> None:
        super().__init__()
        self.widths = widths

    def _print_Symbol(self, expr: sp.Symbol, style: str = "plain") -> str:
        name = _name(expr)
        return _IN_FEATURE_K.get(name) or _symbol_in_latex(name, name in self.widths)

    def _print_MatrixSymbol(self, expr: sp.MatrixSymbol) -> str:
        return _symbol_in_latex(expr.name)

    def _print_Max(self, expr: sp.Max, exp: str | None = None) -> str:
        if inside := _absolute(expr):
            return self._print_Abs(sp.Abs(inside, evaluate=False), exp)
        return super()._print_Max(expr, exp)

    def _print_Identity(self, expr: sp.Expr) -> str:
        return "I"

    def _needs_mul_brackets(self, expr: sp.Expr, first: bool = False, last: bool = False) -> bool:
        reaches_on = isinstance(expr, OverFeatures) and not last
        return reaches_on or super()._needs_mul_brackets(expr, first, last)

    def _print_ExpBase(self, expr: sp.Expr, exp: str | None = None) -> str:
        # Written as a function, a long exponent stays at full size.
        return self._do_exponent(rf"\exp\left({self._print(expr.args[0])}\right)", exp)

    def _print_Pow(self, expr: sp.Expr) -> str:
        if _name(expr.base) in _SQUARED and expr.exp.is_positive:
            root, power = _SQUARED[_name(expr.base)], 2 * expr.exp
            return root if power == 1 else f"{root}^{{{self._print(power)}}}"
        return super()._print_Pow(expr)

    def _print_MatrixElement(self, expr: sp.Expr) -> str:
        return self._print(expr.parent)

    def _print_Determinant(self, expr: sp.Expr) -> str:
        return rf"\det\left({self._print(expr.arg)}\right)"

    def pieces(self, expr: sp.Expr, width: int) -> list[str]:
        """The formula in pieces of at most `width`, as far as it can be cut.

        A piece that follows another as a factor starts with `_TIMES`, and one that must begin a
        line with a newline.
        """
        whole = self._print(expr)
        if printed_width(whole) <= width or expr.is_Matrix:
            return [whole]
        if expr.is_Add:
            terms = [self.pieces(term, width) for term in terms_of(expr)]
            for term in terms[1:]:
                term[0] = term[0] if term[0].startswith("-") else f"+ {term[0]}"
            for before, term in pairwise(terms):
                if len(before) > 1 or len(term) > 1:  # a term that is cut has its lines to itself
                    term[0] = f"\n{term[0]}"
            return [piece for term in terms for piece in term]
        if expr.is_Mul:
            number, rest = expr.as_coeff_Mul()
            factors = [self._factor(x, width) for x in (abs(number), *rest.as_ordered_factors())]
            first, *others = factors[1:] if abs(number) == 1 else factors
            first[0] = f"- {first[0]}" if number < 0 else first[0]
            return first + [piece for head, *tail in others for piece in (_TIMES + head, *tail)]
        if isinstance(expr, sp.Tuple):
            pieces = [f"{self._print(part)}," for part in expr]
            return [rf"\biggl({pieces[0]}", *pieces[1:-1], rf"{pieces[-1][:-1]}\biggr)"]
        if expr.is_Pow:
            return self._enclosed("", expr.base, f"^{{{self._print(expr.exp)}}}", width)
        if isinstance(expr, sp.Integral):
            signs = r"\int_{0}^{\infty} " * len(expr.variables)
            ends = "".join(rf" \, d{self._print(x)}" for x in expr.variables)
            return self._enclosed(signs, expr.function, ends, width)
        if isinstance(expr, sp.Subs):  # of a derivative, at 0
            counts = [(self._print(t), n) for t, n in expr.expr.variable_count]
            signs = "".join(rf"\partial_{{{t}}}^{{{n}}} " for t, n in counts)
            ends = rf"\biggr|_{{{'='.join(t for t, _ in counts)}=0}}"
            return self._enclosed(signs, expr.expr.expr, ends, width)
        if isinstance(expr, OverFeatures):
            return self._enclosed(rf"\{expr.word}_{{k}} ", expr.args[0], "", width)
        if isinstance(expr, sp.exp | sp.sin | sp.cos):
            return self._enclosed(f"\\{type(expr).__name__}", expr.args[0], "", width)
        return [whole]

    def _factor(self, expr: sp.Expr, width: int) -> list[str]:
        if expr.is_Add or isinstance(expr, OverFeatures):
            return self._enclosed("", expr, "", width)
        return self.pieces(expr, width)

    def _enclosed(self, before: str, inside: sp.Expr, after: str, width: int) -> list[str]:
        pieces = self.pieces(inside, width - 3)
        # Brackets that size themselves cannot stand on different lines.
        left, right = (r"\left(", r"\right)") if len(pieces) == 1 else (r"\biggl(", r"\biggr)")
        pieces[0] = before + left + pieces[0]
        pieces[-1] += right + after
        return pieces


def as_text(expr: sp.Basic) -> str:
    """A formula as it would be typed."""
    return _Text().doprint(_ranked(expr)).replace("**", "^")


def as_latex(expr: sp.Basic, widths: Collection[str] = ()) -> str:
    """A formula in LaTeX. `widths` names the parameters that differ by feature."""
    return _Latex(widths).doprint(_ranked(expr))


def latex_lines(expr: sp.Basic, width: int, widths: Collection[str] = ()) -> list[str]:
    """The same in lines of about `width` printed characters."""
    first, *others = _Latex(widths).pieces(_ranked(expr), width)
    lines = [first]
    for piece in others:
        bare = piece.removeprefix(_TIMES)
        joined = f"{lines[-1]} {piece if bare[0].isdigit() else bare}"
        fits = printed_width(joined) <= width and not piece.startswith("\n")
        lines[-1:] = [joined] if fits else [lines[-1], piece.lstrip()]
    return lines


def printed_width(latex: str) -> int:
    """About how many characters wide a formula prints."""
    text = re.sub(r"\\(left|right|bigg[lr]|mathrm|operatorname)|\s", "", latex)
    text = re.sub(r"\\(?:(exp|log|det|a?(?:sin|cos|tan)h?)|(?!frac)[a-zA-Z]+)", _as_wide, text)
    text = re.sub(r"[-+=]", "..", text)
    for _ in range(text.count("{")):  # from the inside out: a fraction is as wide as its wider half
        text = re.sub(r"\\frac\{([^{}]*)\}\{([^{}]*)\}", lambda x: max(x.groups(), key=len), text)
        text = re.sub(r"(?<!frac)(?<!\})[_^]?\{([^{}]*)\}", r"\1", text)
    return len(re.sub(r"[{}_^]", "", text))


def _as_wide(command: re.Match[str]) -> str:
    return command[1] or (".." if command[0] in (r"\sum", r"\prod", r"\times") else ".")


def inline_latex(text: str) -> str:
    """Mathematics from a step's prose, which is written as it would be typed, in LaTeX."""

    def word(found: re.Match[str]) -> str:
        if found["call"] and found["name"] in _SPELLED_FUNCTIONS:
            return f"\\{found['name']}("
        latex = _symbol_in_latex(found["name"])
        return (f"{{{latex}}}" if "^" in latex else latex) + found["call"]

    inner = r"((?:[^()]|\([^()]*\))*)"
    text = re.sub(rf"\^(?:\({inner}\)|([\w.]+))", r"^{\1\2}", text)
    text = re.sub(rf"\bsqrt\({inner}\)", r"√{\1}", text)
    text = re.sub(r"(?P<name>[A-Za-z]\w*)(?P<call>\(?)", word, text)
    return text.replace("√", r"\sqrt").replace("*", r"\,")

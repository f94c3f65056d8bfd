"""Formulas as people write them: 1 + 4γσ², where SymPy has 4γσ² + 1."""

import re
from collections.abc import Collection
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter, translate
from sympy.printing.printer import Printer
from sympy.printing.str import StrPrinter

from perturb.symbolic import symbols as s
from perturb.symbolic.features import OverFeatures

LATEX_WIDTH = 52  # in printed characters: an article's line holds about 60
# The order of factors. A kernel's parameters, which may have any name, come after d.
_FACTORS = ("d", None, "t|u|w|v", "sigma.*|s", "r2.*|dot.*|delta.*|[xyz]'?", r"e(_.)?|[fg]_\d")
_IN_FEATURE_K = {
    **{point: f"{point}_{{k}}" for point in "xyz"},
    **{f"{point}'": f"{{{point}'_{{k}}}}" for point in "xyz"},
    **{std.name: rf"\sigma_{{{point},k}}" for point, std in s.STD.items()},
}
_STEMS = {"coef0": ("c", "0"), "length_scale": (r"\ell",)}
_SPELLED_FUNCTIONS = ("exp", "log", "cos", "sin", "Gamma")
_SQUARED = {"r2": "r", "r2_xz": "r_{xz}", "r2_yz": "r_{yz}"}


def _ranked(expr: sp.Basic) -> sp.Basic:
    """Put its rank before each symbol's name, since SymPy orders factors by name."""

    def rank(name: str) -> int:
        ranks = (n for n, names in enumerate(_FACTORS) if names and re.fullmatch(names, name))
        return next(ranks, _FACTORS.index(None))

    # Matrices print in the order given, and rebuilding one would multiply it out.
    same = {matrix: matrix for matrix in expr.atoms(sp.MatrixExpr)}
    ranked = {x: sp.Symbol(f"{rank(x.name)}{x.name}") for x in expr.atoms(sp.Symbol)}
    with sp.core.parameters.distribute(False):
        return expr.xreplace(same | ranked).replace(sp.Max, _absolute)


def _absolute(*parts: sp.Expr) -> sp.Expr:
    """The reader holds |a| as max(a, −a)."""
    if len(parts) == 2 and sp.expand_mul(sum(parts), deep=False) == 0:
        return sp.Abs(min(parts, key=lambda x: x.could_extract_minus_sign()), evaluate=False)
    return sp.Max(*parts)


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


class _InOrder(Printer):
    """Terms by rising power of the noise; among equals, constants first and minus last."""

    def _as_ordered_terms(self, expr: sp.Expr, order: Any = None) -> list[sp.Expr]:
        def place(term: sp.Expr) -> tuple[int, bool, bool]:
            is_constant = term.is_number or isinstance(term, sp.Identity)
            return _noise_order(term), term.could_extract_minus_sign(), not is_constant

        return sorted(expr.args if expr.is_Matrix else expr.as_ordered_terms(), key=place)

    def _print_MatAdd(self, expr: sp.Expr) -> str:
        return " + ".join(map(self._print, self._as_ordered_terms(expr))).replace("+ -", "- ")


class _Text(_InOrder, StrPrinter):
    def _print_Symbol(self, expr: sp.Symbol) -> str:
        return _name(expr)

    def _print_MatrixElement(self, expr: sp.Expr) -> str:
        return f"({self._print(expr.parent)})"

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
        self.widths, self._settings["mul_symbol_latex"] = widths, " * "

    def _print(self, expr: Any, **options: Any) -> str:
        """A line cannot break inside braces, so a wide fraction, root or wave does without them."""
        whole = super()._print(expr, **options)
        has_braces = type(expr) in (sp.Mul, sp.Pow, sp.sin, sp.cos) and not options
        if not has_braces or len(whole) < LATEX_WIDTH or printed_width(whole) <= LATEX_WIDTH:
            return whole
        if expr.is_Pow:
            return f"{self._add_parens(self._print(expr.base))}^{{{self._print(expr.exp)}}}"
        if not expr.is_Mul:
            return f"\\{expr.func}{self._add_parens(self._print(expr.args[0]))}"
        number, rest = expr.as_coeff_Mul()
        product = " * ".join(
            self._add_parens(self._print(x)) if self._needs_mul_brackets(x) else self._print(x)
            for x in (abs(number), *rest.as_ordered_factors())
            if x != 1
        )
        return f"- {product}" if number < 0 else product

    def _print_Symbol(self, expr: sp.Symbol, style: str = "plain") -> str:
        name = _name(expr)
        return _IN_FEATURE_K.get(name) or _symbol_in_latex(name, name in self.widths)

    def _print_MatrixSymbol(self, expr: sp.MatrixSymbol) -> str:
        return _symbol_in_latex(expr.name)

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


def as_text(expr: sp.Basic) -> str:
    """A formula as it would be typed."""
    text = _Text().doprint(_ranked(expr)).replace("**", "^")
    return re.sub(r"\b(Abs|Max|Min|Trace|Det)(?:erminant)?\(", lambda x: f"{x[1].lower()}(", text)


def as_latex(expr: sp.Basic, widths: Collection[str] = (), times: str = " ") -> str:
    """A formula in LaTeX, with `times` between factors. `widths` names parameters by feature."""
    latex = _Latex(widths).doprint(_ranked(expr))
    return re.sub(r" \* (?=\d)", r" \\cdot ", latex).replace(" * ", times)


def printed_width(latex: str) -> int:
    """About how many characters wide a formula prints."""
    text = re.sub(r"\\(left|right|mathrm|operatorname)|\*", "", latex)
    text = re.sub(r"\\begin{matrix}.*?\\end{matrix}", "." * 10, text)
    text = re.sub(r"[-+=]|\\sum|\\prod", "..", text)
    text = re.sub(r"\\(?!frac)(exp|log|det|sin|cos|tan)?[a-zA-Z]*", lambda x: x[1] or ".", text)
    before = ""
    while text != before:  # from the inside out: a fraction is as wide as its wider half
        before = text
        text = re.sub(r"\\frac\{([^{}]*)\}\{([^{}]*)\}", lambda x: max(x.groups(), key=len), text)
        text = re.sub(r"(?<!frac)(?<!\})[_^]?\{([^{}]*)\}", r"\1", text)
    return len(re.sub(r"[{}_^\s]", "", text))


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

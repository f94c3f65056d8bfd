"""Saved formulas as MathML, which browsers typeset with no script and no network.

results.json holds a formula as text: as SymPy prints it, or with ⟨x,y⟩ and |x|². The text is read
as a syntax tree and written out part by part, escaped. Nothing is evaluated or rearranged.
"""

import ast
import re
from collections.abc import Iterable

from markupsafe import Markup

MAX_CHARACTERS = 10_000
_PRIME = "ʹ"  # a letter, so that Python's parser takes it as part of a name
_AS_PYTHON = str.maketrans({"^": "**", "²": "**2", "·": "*", "−": "-", "'": _PRIME, "′": _PRIME})
_LETTERS = {"alpha": "α", "gamma": "γ", "kappa": "κ", "nu": "ν", "pi": "π", "sigma": "σ"}
_LETTERS |= {"length_scale": "ℓ", "oo": "∞", "coef0": "c_0"}
_FUNCTIONS = {"gamma": "Γ", "Max": "max", "Min": "min", "DiracDelta": "δ"}
_BESSEL = {"besselj": "J", "besselk": "K", "besseli": "I"}
_RELATIONS = {ast.Eq: "=", ast.Lt: "<", ast.LtE: "≤", ast.Gt: ">", ast.GtE: "≥"}

Parts = list[Markup]


def derivation_lines(summary: str) -> list[tuple[str, str, str]]:
    """A `Derivation.summary` as formulas, each with the words before and after it.

    A line of words alone has an empty formula.
    """
    equations, _, key = summary.partition("\n\n")
    lines = []
    for line in re.sub(r"\n {5,}", " ", equations).splitlines():  # a deeper indent continues a line
        equation, _, conditions = line.strip().partition(", finite if ")
        lines.append((equation, "", ""))
        lines += [(each, "finite if", "") for each in conditions.split(" and ") if each]
    for line in key.replace("sigma^6", "σ⁶").splitlines():
        symbol, _, meaning = line.partition(": ")
        lines.append((symbol, "", meaning) if symbol.isidentifier() else ("", "", line))
    return lines


def typeset(text: str) -> list[Markup]:
    """A formula in pieces, between which a line may break. None at all if it cannot be read."""
    source = " ".join(text.translate(_AS_PYTHON).replace(" = ", " == ").split())
    if len(source) > MAX_CHARACTERS or "#" in source:  # the parser would drop a comment
        return []
    source = re.sub(r"⟨([^⟩]*)⟩", r"inner(\1)", re.sub(r"\|([^|]*)\|", r"Abs(\1)", source))
    try:
        parts = _parts(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    pieces: list[Parts] = [[]]
    for part in parts:
        if part in _BREAKS:
            pieces.append([])
        pieces[-1].append(part)
    return [Markup('<math displaystyle="true">{}</math>').format(_row(piece)) for piece in pieces]


def _tag(name: str, *content: str) -> Markup:
    return Markup("<{0}>{1}</{0}>").format(name, Markup().join(content))


def _row(parts: Iterable[Markup]) -> Markup:
    return _tag("mrow", *parts)


def _infix(sign: str) -> Markup:
    return Markup('<mo form="infix">{}</mo>').format(sign)


_BREAKS = [_infix(sign) for sign in "=+−"]
_THIN_SPACE = Markup('<mspace width="0.17em"></mspace>')


def _parts(node: ast.expr) -> Parts:
    match node:
        case ast.Constant(value=int() | float() as number):
            return [_tag("mn", str(number))]
        case ast.Name(id=name):
            return _symbol(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return [Markup('<mo form="prefix">−</mo>'), *_factor(operand)]
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return [*_parts(left), _infix("+"), *_parts(right)]
        case ast.BinOp(left=left, op=ast.Sub(), right=right):
            return [*_parts(left), _infix("−"), *_factor(right)]
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            second = _fenced(_parts(right)) if isinstance(right, ast.UnaryOp) else _factor(right)
            is_number = re.match("(<msup><mrow>|<mfrac><mrow>)?<mn>", second[0])
            return [*_factor(left), _tag("mo", "·") if is_number else _THIN_SPACE, *second]
        case ast.BinOp(left=left, op=ast.Div(), right=right):
            return [_tag("mfrac", _row(_parts(left)), _row(_parts(right)))]
        case ast.BinOp(left=base, op=ast.Pow(), right=exponent):
            # r2 is written with an exponent already.
            is_atom = isinstance(base, ast.Name | ast.Constant | ast.Call | ast.Subscript)
            is_bare = is_atom and not ast.unparse(base).startswith(("r2", "Integral"))
            shown = _parts(base) if is_bare else _fenced(_parts(base))
            power = _parts(exponent)
            match exponent:  # a simple fraction stays legible on one line
                case ast.BinOp(left=left, op=ast.Div(), right=ast.Constant() as right):
                    power = [*_factor(left), _tag("mi", "/"), *_parts(right)]
            return [_tag("msup", _row(shown), _row(power))]
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _RELATIONS:
            return [*_parts(left), _infix(_RELATIONS[type(op)]), *_parts(right)]
        case ast.Subscript(value=ast.Name(id=operator), slice=inside):
            name = Markup('<mi mathvariant="normal">{}</mi>').format(operator)
            return [name, *_fenced(_parts(inside), "[]")]
        case ast.Tuple(elts=items):
            return _fenced(_listed(items))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            return _call(name, arguments)
    raise ValueError("not mathematics")


def _symbol(name: str) -> Parts:
    if name.endswith(_PRIME):
        return [_row([*_symbol(name[:-1]), _tag("mi", "′")])]
    stem, _, index = _LETTERS.get(name, name).partition("_")
    if stem == "dot":
        return _fenced(_listed(map(ast.Name, index or "xy")), "⟨⟩")
    letter = _tag("mi", "r" if stem == "r2" else _LETTERS.get(stem, stem))
    if index:
        letter = _tag("msub", letter, _tag("mn" if index.isdigit() else "mi", index))
    return [_tag("msup", letter, _tag("mn", "2")) if stem == "r2" else letter]


def _call(name: str, arguments: list[ast.expr]) -> Parts:
    match name, arguments:
        case "sqrt", [inside]:
            return [_tag("msqrt", *_parts(inside))]
        case (("Abs" | "inner"), _):
            return [_row(_fenced(_listed(arguments), "||" if name == "Abs" else "⟨⟩"))]
        case _, [order, inside] if name in _BESSEL:
            function = _tag("msub", _tag("mi", _BESSEL[name]), _row(_parts(order)))
            return [function, *_fenced(_parts(inside))]
        case "Integral", [integrand, *limits]:
            parts = _factor(integrand)
            for limit in limits:  # the innermost comes first
                if not isinstance(limit, ast.Tuple):
                    raise ValueError("an integral needs limits")
                variable, low, high = (_row(_parts(item)) for item in limit.elts)
                sign = _tag("msubsup", _tag("mo", "∫"), low, high)
                parts = [sign, *parts, _THIN_SPACE, _tag("mi", "d"), variable]
            return parts
    return [_tag("mi", _FUNCTIONS.get(name, name)), *_fenced(_listed(arguments))]


def _listed(items: Iterable[ast.expr]) -> Parts:
    return [part for item in items for part in (_tag("mo", ","), *_parts(item))][1:]


def _fenced(parts: Parts, fences: str = "()") -> Parts:
    """Brackets grow around a fraction, unless they hold a long sum that must be free to break."""
    if any("<mfrac>" in part for part in parts) and sum(part in _BREAKS for part in parts) < 3:
        return [_row([_tag("mo", fences[0]), _row(parts), _tag("mo", fences[1])])]
    fixed = Markup('<mo stretchy="false" lspace="0" rspace="0">{}</mo>')
    return [fixed.format(fences[0]), *parts, fixed.format(fences[1])]


def _factor(node: ast.expr) -> Parts:
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
    return _fenced(_parts(node)) if is_sum else _parts(node)

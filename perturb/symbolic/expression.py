"""Users' kernels and formulas: SymPy expressions, or text that is plain or as papers print it.

Text is read as mathematics and never run. Where readers could disagree, as over `a/2b`, it is
refused, and the error names the place.
"""

import keyword
import re
import unicodedata
from collections.abc import Collection, Mapping
from operator import mul, neg, truediv
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from perturb.symbolic import symbols as s
from perturb.symbolic.builder import FUNCTIONS, OF_THE_POINTS, Builder
from perturb.symbolic.features import OverFeatures, require_enclosed
from perturb.symbolic.tokens import NUMBER, SUPERSCRIPT, Tokens

MAX_KERNEL_CHARACTERS, MAX_FORMULA_CHARACTERS = 500, 4000
_LATEX_RATIO = 3  # LaTeX takes this many times the characters of plain text
_TAKEN = re.compile(
    r"expr|parameters|pi|E|[dtuvw]|[xyz](_k)?|(r2|dot|[sS]igma)(_[xyz]+)?|e_[xyz]|(f|g|kappa)_\d+"
)
_BRACKETS = {"(": ")", "[": "]", r"\{": r"\}", "{": "}"}
_ENDS_A_PRODUCT = ("", "+", "-", ",", "⟩", r"\over", *_BRACKETS.values())
_STEMS = {"ell": "lengthscale", "l": "lengthscale", "c": "coef"}
_ROWS = {"xi": "x", "xj": "y", "rxy": "r"}
_BESSEL = {"J": "besselj", "K": "besselk"}
# Each point as a whole, until a norm or an inner product takes it.
_WHOLE = {sp.Dummy(name): point for name, point in s.POINTS.items()}


def read_kernel(expr: Any, parameters: Mapping[str, sp.Expr] | None = None) -> sp.Expr:
    """Return a kernel in r2, dot, dot_xx, dot_yy, and sums and products over the features.

    Each of `parameters` is replaced by what it maps to: a number, or a symbol.
    """
    if general_statistic(expr) is not None:
        raise ValueError(
            f"expr {expr} is a general profile, which has no values: only derive takes it"
        )
    advice = (
        "put a number in its place or give it one in parameters, and write the points as r2 "
        "(squared distance), dot (inner product), dot_xx, dot_yy, or x and y inside sum or prod"
    )
    symbols = {symbol.name: symbol for symbol in OF_THE_POINTS}
    kernel = _read(expr, Builder("expr", {**symbols, **(parameters or {})}, advice, is_kernel=True))
    require_enclosed(kernel, "expr")
    if not kernel.has(*OF_THE_POINTS):
        raise ValueError(
            "expr is a constant: write it in r2 (squared distance), dot (inner product), or sum "
            "and prod over the features"
        )
    return kernel


def general_statistic(expr: Any) -> sp.Symbol | None:
    """The statistic of f(r2) or f(dot), as text or SymPy, or None for any other expression."""
    if not isinstance(expr, str | AppliedUndef):
        return None
    return {"f(r2)": s.r2, "f(dot)": s.dot}.get("".join(str(expr).split()))


def require_free_name(name: Any) -> None:
    """Refuse a parameter's name that text cannot hold, or that means something already."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) or "__" in name:
        raise ValueError(f"parameters has the name {name!r}: use one like g or length_scale")
    is_function = name in FUNCTIONS and name != "gamma"
    if is_function or keyword.iskeyword(name) or _TAKEN.fullmatch(name):
        raise ValueError(
            f"parameters has the name {name}, which expressions or derivations use: rename it"
        )


def read_formula(
    formula: Any, name: str, symbols: Collection[str], widths: Collection[str] = ()
) -> sp.Expr:
    """Return a user's formula for the result `name`, in plain symbols with these names.

    No number in it is rounded. `widths` names the parameters that differ by feature.
    """
    if isinstance(formula, int | float) and not isinstance(formula, bool):
        formula = sp.Number(formula)
    known = {symbol: sp.Symbol(symbol) for symbol in symbols}
    claimed = _read(formula, Builder(name, known, f"use only {', '.join(symbols)}", False))
    require_enclosed(claimed, name, [known[width] for width in widths])
    return claimed


def _read(expr: Any, builder: Builder) -> sp.Expr:
    if isinstance(expr, sp.Expr):
        return builder.from_sympy(expr)
    if not isinstance(expr, str):
        raise TypeError(
            f"{builder.name} must be a SymPy expression or text like '1/(1 + r2)', not {expr!r}"
        )
    limit = MAX_KERNEL_CHARACTERS if builder.is_kernel else MAX_FORMULA_CHARACTERS
    limit *= _LATEX_RATIO if "\\" in expr else 1
    if len(expr) > limit:
        raise builder.refusal(f"has {len(expr)} characters: use at most {limit}")
    try:
        return _Parser(expr, builder).formula()
    except RecursionError:
        raise builder.refusal("is too long: nest it less deeply") from None


class _Parser(Tokens):
    """Recursive descent. Each method takes the tokens of one construct, and returns its value."""

    def __init__(self, text: str, builder: Builder) -> None:
        self.builder, self.build = builder, builder.build
        # Text may write these besides the symbols. A SymPy symbol named E is not the number.
        roots = {q.name: sp.sqrt(q) for q in s.DISTANCES.values() if q.name in builder.symbols}
        self.names = {"pi": sp.pi, "E": sp.E, "e": sp.E}
        self.names |= {name.replace("r2", "r"): root for name, root in roots.items()}
        self.names |= {name: builder.symbol(name) for name in builder.symbols}
        super().__init__(text, builder.name, [*self.names, *FUNCTIONS])
        self.closing = ""  # what ends the innermost bracket
        self.index: str | None = None  # of the sum or product being read: "" if it names none
        self.indexed = 0  # how many symbols have carried such an index

    def formula(self) -> sp.Expr:
        at = 0
        while self[at] not in ("", "="):
            at = self.end_of_argument(at)
        self.at = at + 1 if self[at] and not self.builder.is_kernel else 0  # skip a left side
        expr = self._sum()
        self.expect("")
        return expr.xreplace(_WHOLE)

    # Operators

    def _sum(self, group: int | None = None) -> sp.Expr:
        """`group` is the place of a brace that would hide where the sum begins and ends."""
        terms = [self._product()]
        while sign := self.accept("+", "-"):
            terms.append(self._product() if sign == "+" else -self._product())
        if self.closing == "}" and self.accept(r"\over"):
            return self.build(truediv, sp.Add(*terms), self._sum())
        if group is not None and len(terms) > 1:
            raise self.ambiguous("braces do not print: put brackets round this sum", group)
        return self.build(sp.Add, *terms)

    @property
    def _is_at_factor(self) -> bool:
        return self.next not in (*_ENDS_A_PRODUCT, self.closing, "*", "·", "/", "=")

    @property
    def _is_at_power(self) -> bool:
        return self.next == "^" or bool(re.fullmatch(SUPERSCRIPT, self.next))

    def _product(self, over: str = "") -> sp.Expr:
        """A run of factors. With `over`, it opens with the body of that sum or product."""
        expr, operator, constant = self._signed(), mul, None
        while self._is_at_factor or self.next in ("*", "·", "/"):
            if self._is_at_factor and operator is truediv:
                raise self.ambiguous(r"say with brackets or \frac where the denominator ends")
            if re.match(NUMBER, self.next) and self[self.at - 1][-1].isdigit():
                raise self.ambiguous(r"put \cdot between two numbers, or braces round a script")
            operator = truediv if self.accept("*", "·", "/") == "/" else mul
            start, indexed = self.at, self.indexed
            factor = self._signed()
            if over and factor.has(OverFeatures):  # these never nest
                expr, over = self._over(over, expr, constant), ""
            constant = (constant or start) if self.indexed == indexed else None
            expr = self.build(operator, expr, factor)
        return self._over(over, expr, constant) if over else expr

    def _over(self, word: str, body: sp.Expr, constant: int | None = None) -> sp.Expr:
        if word == "prod" and constant:
            raise self.ambiguous("say with brackets whether this is inside the product", constant)
        return self.builder.call(word, body.xreplace(_WHOLE))

    def _signed(self) -> sp.Expr:
        if sign := self.accept("+", "-"):
            return self._signed() if sign == "+" else self.build(neg, self._signed())
        base = self._atom()
        if base.has(*_WHOLE):
            return self._inner_product(base)
        if re.fullmatch(SUPERSCRIPT, self.next):
            base = self.build(sp.Pow, base, self._superscript())
        if self.accept("^"):
            base = self.build(sp.Pow, base, self._exponent())
        if self._is_at_power:
            raise self.ambiguous("say with brackets which power comes first")
        return base

    def _superscript(self) -> sp.Expr:
        text = unicodedata.normalize("NFKC", self.accept(self.next))
        return self.builder.number(text.lstrip("+−")) * (-1 if text[0] == "−" else 1)

    def _exponent(self) -> sp.Expr:
        start, is_signed = self.at, self.next in ("+", "-")
        if self.next == "{" or (self.is_latex and not is_signed):
            if len(self.next) > 1 and re.match(NUMBER, self.next.rstrip(".")[1:]):
                raise self.ambiguous("put the whole exponent in braces")
            return self._argument()
        exponent = self._signed()
        if is_signed and (self.is_latex or self._is_at_factor):
            raise self.ambiguous("put the whole exponent in braces", start)
        return exponent

    def _inner_product(self, point: sp.Expr) -> sp.Expr:
        """A point, or its inner product with the next one, as xᵀy or x·y."""
        if self.take_script("^", only="T") or self.accept("ᵀ") or self.next == "·":
            self.accept("·")
            start, other = self.at, self._atom()
            if not other.has(*_WHOLE):
                raise self.unreadable("an inner product takes two of the points x, y and z", start)
            if self._is_at_power:
                raise self.ambiguous("put the inner product in brackets before its power")
            return self._over("sum", point * other)
        if self._is_at_power:
            raise self.ambiguous(r"a point has no powers: write \|x\|^2, or \sum_k x_k^2")
        return point

    # Operands

    def _atom(self) -> sp.Expr:
        start, token = self.at, self.accept(self.next)
        word = token.removeprefix("\\")
        if re.fullmatch(NUMBER, token):
            return self.builder.number(token)
        if token in _BRACKETS:
            return self._inside(_BRACKETS[token], start if token == "{" and self.is_latex else None)
        if token in ("|", "‖"):
            return self._norm(self._inside(token))
        if token == "⟨":
            return self._over("sum", self._inside(",") * self._inside("⟩"))
        if token == r"\frac":
            return self.build(truediv, self._argument(), self._argument())
        if token == r"\sqrt":
            order = self._inside("]") if self.accept("[") else sp.Integer(2)
            return self.build(sp.Pow, self._argument(), self.build(truediv, 1, order))
        if token in (r"\sum", r"\prod"):
            return self._over_features(word)
        if token in _BESSEL and token not in self.names and self.accept("_"):
            return self._call(_BESSEL[token], self._argument())
        if token == "gamma" and self.next == "(" and token in self.names and not self.is_plain:
            raise self.ambiguous(r"write gamma*(...) for a product, or \Gamma(...)", start)
        is_gamma = token == r"\Gamma" or (token == "gamma" and self.next == "(")
        if is_gamma or (word in FUNCTIONS and word != "gamma"):
            return self._call(word.lower())
        if re.fullmatch(r"[A-Za-z]\w*", word, re.ASCII):
            return self._plain_name(word) if self.is_plain else self._symbol(word, start)
        if token in ("'", "′") and not self.is_plain:
            raise self.ambiguous("a prime marks a noisy point: call the two points x and y", start)
        fault = "a term is missing" if token in _ENDS_A_PRODUCT else f"{token} is not mathematics"
        raise self.unreadable(fault, start)

    def _inside(self, closing: str, group: int | None = None) -> sp.Expr:
        outer, self.closing = self.closing, closing
        expr, self.closing = self._sum(group), outer
        self.expect(closing)
        return expr

    def _argument(self) -> sp.Expr:
        """As TeX takes one: a group in braces, or else a single digit or symbol."""
        self.split_digit()
        return self._inside("}") if self.accept("{") else self._atom()

    def _plain_name(self, word: str) -> sp.Expr:
        if word not in self.names and self.next == "(":
            self.builder.require_known(word)
            return self._call(word.lower())
        return self.names[word] if word in self.names else self.builder.symbol(word)

    def _symbol(self, word: str, start: int) -> sp.Expr:
        stem, script = word.replace("_", ""), self.take_script("_")
        is_indexed = self.index is not None and script.endswith(self.index)
        if self.index and is_indexed:
            script = script.removesuffix(self.index)
        other, names = _STEMS.get(stem, stem), {x.replace("_", ""): x for x in self.names}
        spellings = (stem + script, other + script, f"{other}0{script}", _ROWS.get(stem + script))
        name = next((names[key] for key in spellings if key in names), None)
        if name is None:
            written = f"{word}_{script}" if script else word
            raise self.unreadable(f"it has the symbol {written}: {self.builder.advice}", start)
        is_point = name in s.POINTS
        self.indexed += is_indexed and bool(self.index or is_point or name.startswith("sigma_"))
        whole = {point.name: point for point in _WHOLE}
        return whole[name] if is_point and not is_indexed else self.names[name]

    def _norm(self, inside: sp.Expr) -> sp.Expr:
        start, kind = self.at, self.take_script("_")
        if not (kind or inside.has(*_WHOLE)):
            return self.builder.call("abs", inside)
        if kind == "1":
            return self._over("sum", self.builder.call("abs", inside.xreplace(_WHOLE)))
        if kind not in ("", "2"):
            raise self.unreadable("only the norms 1 and 2 are read", start - 1)
        return self.builder.call("sqrt", self._over("sum", inside**2))

    def _over_features(self, word: str) -> sp.Expr:
        start, lower, upper = self.at - 1, self.take_script("_"), self.take_script("^")
        if not re.fullmatch(r"([a-z](=1)?)?", lower) or upper not in ("", "d"):
            raise self.unreadable(rf"only \{word}_{{k=1}}^d, over the features, is read", start)
        outer, self.index = self.index, lower[:1]
        expr, self.index = self._product(word), outer
        return expr

    def _call(self, function: str, *arguments: sp.Expr) -> sp.Expr:
        start, power, outer = self.at - 1, sp.S.One, (self.index, self.closing)
        if self._is_at_power:
            power = self._argument() if self.accept("^") else self._superscript()
        if power.could_extract_minus_sign():
            raise self.ambiguous("write the inverse function by name, or a fraction", start)
        if function in ("sum", "prod"):
            self.index = ""
        if bracket := self.accept(*_BRACKETS):
            self.closing = _BRACKETS[bracket]
            arguments += (self._sum(),)
            while self.accept(","):
                arguments += (self._sum(),)
            self.expect(self.closing)
            is_clear = not (self.is_latex and (function, bracket, self.next) == ("log", "(", "^"))
        else:
            is_signed, arguments = self.next in ("+", "-"), (*arguments, self._signed())
            is_last = not self._is_at_factor and self.next != "/"
            is_clear = is_last or self.next.removeprefix("\\") in {*FUNCTIONS} - {"gamma"}
            is_clear &= not (is_signed or self.is_plain)
        self.index, self.closing = outer
        if not is_clear:
            raise self.ambiguous(f"say with brackets where the argument of {function} ends")
        return self.build(sp.Pow, self.builder.call(function, *arguments), power)

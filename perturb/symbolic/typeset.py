r"""Formulas as papers print them, in LaTeX or Unicode, rewritten as plain text for the reader.

This only makes the notation explicit: `\frac{d\sigma^2}{2}` becomes `((d*(sigma)**(2))/(2))`. It
computes nothing. Where readers could disagree, as over `a/2b`, it refuses and names the place.
"""

import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

# A font changes no meaning, so \mathbf{x} is x.
_FONT = r"\\(?:math(?:rm|bf|it|sf|bb|cal)|text(?:rm|bf|it)?|operatorname|boldsymbol|bm|vec)"
_IN_A_FONT = re.compile(rf"{_FONT}\s*\{{([^{{}}]*)\}}|\{{\s*\\(?:rm|bf|it)\s+(\w+)\s*\}}")
_LAYOUT = (
    r"[\s$&~]|\\\\(?:\[\d\w*\])?|\\[][(),;:! ]|\\(?:begin|end|label|tag)\{[^{}]*\}"
    rf"|\\(?:left|right)\.|(?:{_FONT}|\\(?:left|middle|right|[bB]igg?[lrm]?|q?quad|(?:display|text)style"
    r"|(?:no)?limits|nonumber|notag))(?![a-zA-Z])"
)
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_SUPERSCRIPT = "[⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+"
# What Python makes of \frac, \right, \top and the like in a string with no r before it.
_ESCAPED = re.compile(r"[\a\b\f\v]|\r[a-z]|\t(op|imes|an|frac|ext)")

_SPELLINGS = {
    "^": "**",
    "-": "−",
    "*": r"\times × \ast",
    "·": r"\cdot ⋅",
    "‖": r"\| || \lVert \rVert \Vert ∥",
    "|": r"\lvert \rvert \vert",
    "⟨": r"\langle <",
    "⟩": r"\rangle >",
    r"\{": r"\lbrace",
    r"\}": r"\rbrace",
    "T": r"\top \intercal ⊤",
    "=": r"\approx ≈ \simeq \equiv \coloneqq",
    ",": r"\mid",
    r"\frac": r"\dfrac \tfrac \cfrac \nicefrac",
    r"\sqrt": "√",
    r"\sum": "∑",
    r"\prod": "∏",
    r"\Gamma": "Γ",
    r"\ell": "ℓ",
    r"\log": r"\ln ln",
    **{rf"\a{name}": rf"\arc{name} arc{name}" for name in ("sin", "cos", "tan")},
}
_MEANING = {word: meaning for meaning, words in _SPELLINGS.items() for word in words.split()}
_BRACKETS = {"(": ")", "[": "]", r"\{": r"\}", "{": "}"}
_BARS = ("|", "‖")
_ENDS_A_PRODUCT = ("", "+", "-", ",", "⟩", r"\over", *_BRACKETS.values())
_STEMS = {"ell": "lengthscale", "l": "lengthscale", "c": "coef"}
_ROWS = {"xi": "x", "xj": "y"}
_BESSEL = {"J": "besselj", "K": "besselk"}
_WHOLE = "@"  # marks a whole point, until a norm or an inner product takes it


class _Token(NamedTuple):
    text: str
    start: int


def as_plain(text: str, name: str, symbols: Collection[str], functions: Collection[str]) -> str:
    """Rewrite the argument `name` with every product, power and bracket spelled out."""
    if _ESCAPED.search(text):
        raise ValueError(rf"{name} has lost a backslash: in Python, write LaTeX as r'\frac...'")
    return _Rewriter(text, name, symbols, functions).formula()


def _tokens(text: str, words: Collection[str]) -> list[_Token]:
    """A known word is one token. Any other run of letters is a product."""
    # Padding keeps each place in the text, and keeps the x of \lVert\mathbf{x} out of the command.
    text = _IN_A_FONT.sub(lambda found: (found[1] or found[2] or "").center(len(found[0])), text)
    known = sorted((word for word in (*words, *_MEANING) if word[0] != "\\"), key=len, reverse=True)
    spelled = "|".join(re.escape(word).replace("_", r"\\?_") for word in known)
    pattern = rf"{_LAYOUT}|({_NUMBER}|{_SUPERSCRIPT}|{spelled}|\\[a-zA-Z]+|\\?.)"
    tokens = []
    for found in re.finditer(pattern, text, re.DOTALL):
        if word := found[1]:
            word = _MEANING.get(word, word).replace(r"\_", "_")
            letter = unicodedata.name(word[0], "").partition("GREEK SMALL LETTER ")[2]
            tokens.append(_Token(f"\\{letter.lower()}" if letter else word, found.start()))
    return tokens[:-1] if tokens and tokens[-1].text in (".", ",") else tokens


class _Rewriter:
    """Recursive descent. Each method takes the tokens of one construct, and returns its text."""

    def __init__(
        self, text: str, name: str, symbols: Collection[str], functions: Collection[str]
    ) -> None:
        self.text, self.name, self.functions = text, name, functions
        self.symbols = {symbol.replace("_", ""): symbol for symbol in symbols}
        self.is_latex = "\\" in text  # where an exponent without braces is one character
        self.tokens = [*_tokens(text, [*symbols, *functions]), _Token("", len(text))]
        self.at = 0
        self.closing = ""  # what ends the innermost bracket
        self.index: str | None = None  # of the sum or product being read: "" if it names none
        self.indexed = 0  # how many symbols have carried such an index

    def formula(self) -> str:
        at = 0
        while self.tokens[at].text not in ("", "="):
            at = self._end_of_argument(at)
        self.at = at + 1 if self.tokens[at].text else 0  # a left side only names the quantity
        text = "".join(self._terms())
        self._expect("")
        return text.replace(_WHOLE, "")

    # Tokens

    @property
    def next(self) -> str:
        return self.tokens[self.at].text

    def _accept(self, *texts: str) -> str:
        found = self.next if self.next in texts else ""
        self.at += bool(found)
        return found

    def _expect(self, text: str) -> None:
        if self.next != text:
            raise self._unreadable(f"expected {text or 'the end'}")
        self._accept(text)

    def _end_of_argument(self, at: int) -> int:
        """Where one token, or one group in braces, ends."""
        depth = 0
        while text := self.tokens[at].text:
            depth, at = depth + (text == "{") - (text == "}"), at + 1
            if depth <= 0:
                break
        return at

    def _place(self, at: int | None) -> str:
        start = self.tokens[self.at if at is None else at].start
        before, after = self.text[max(start - 12, 0) : start], self.text[start : start + 12]
        return f"at character {start + 1}, in '{before}{after}'"

    def _unreadable(self, advice: str, at: int | None = None) -> ValueError:
        return ValueError(f"{self.name} cannot be read {self._place(at)}: {advice}")

    def _ambiguous(self, advice: str, at: int | None = None) -> ValueError:
        return ValueError(f"{self.name} is ambiguous {self._place(at)}: {advice}")

    # Operators

    def _terms(self) -> list[str]:
        terms = [self._product()]
        while sign := self._accept("+", "-"):
            terms.append(sign + self._product())
        return terms

    @property
    def _is_at_factor(self) -> bool:
        return self.next not in (*_ENDS_A_PRODUCT, self.closing, "*", "·", "/", "=")

    def _product(self, over: str = "") -> str:
        """A run of factors. With `over`, it opens with the body of that sum or product."""
        text, operator, constant = self._signed(), "", None
        while self._is_at_factor or self.next in ("*", "·", "/"):
            if self._is_at_factor and operator == "/":
                raise self._ambiguous(r"say with brackets or \frac where the denominator ends")
            if re.match(_NUMBER, self.next) and self.tokens[self.at - 1].text[-1].isdigit():
                raise self._ambiguous(r"put \cdot between two numbers, or braces round a script")
            operator = "/" if self._accept("*", "·", "/") == "/" else "*"
            start, indexed = self.at, self.indexed
            factor = self._signed()
            if over and re.search(r"\b(sum|prod)\(", factor):  # these never nest
                text, over = self._over(over, text, constant), ""
            constant = (constant or start) if self.indexed == indexed else None
            text += operator + factor
        return self._over(over, text, constant) if over else text

    def _over(self, word: str, body: str, constant: int | None) -> str:
        if word == "prod" and constant:
            raise self._ambiguous("say with brackets whether this is inside the product", constant)
        return f"{word}({body.replace(_WHOLE, '')})"

    def _signed(self) -> str:
        return f"{sign}{self._signed()}" if (sign := self._accept("+", "-")) else self._power()

    def _power(self) -> str:
        base = self._atom()
        if _WHOLE in base:
            return self._inner_product(base)
        if re.fullmatch(_SUPERSCRIPT, self.next):
            base = f"({base})**({self._superscript()})"
        if self._accept("^"):
            base = f"({base})**({self._exponent()})"
        if self.next == "^" or re.fullmatch(_SUPERSCRIPT, self.next):
            raise self._ambiguous("say with brackets which power comes first")
        return base

    def _superscript(self) -> str:
        return unicodedata.normalize("NFKC", self._accept(self.next)).replace("−", "-")

    def _exponent(self) -> str:
        start, is_signed = self.at, self.next in ("+", "-")
        if self.next == "{" or (self.is_latex and not is_signed):
            if len(self.next) > 1 and re.match(_NUMBER, self.next.rstrip(".")[1:]):
                raise self._ambiguous("put the whole exponent in braces")
            return self._argument()
        exponent = self._signed()
        if is_signed and (self.is_latex or self._is_at_factor):
            raise self._ambiguous("put the whole exponent in braces", start)
        return exponent

    def _inner_product(self, point: str) -> str:
        """A point, or its inner product with the next one, as xᵀy or x·y."""
        end = self._end_of_argument(self.at + 1) if self.next == "^" else self.at
        if self._raw(self.at + 1, end) == "T":
            self.at = end
            self._accept("·")
        elif not self._accept("ᵀ", "·"):
            if end > self.at or re.fullmatch(_SUPERSCRIPT, self.next):
                raise self._ambiguous(r"a point has no powers: write \|x\|^2, or \sum_k x_k^2")
            return point
        start, other = self.at, self._atom()
        if _WHOLE not in other:
            raise self._unreadable("an inner product takes two of the points x, y and z", start)
        if self.next == "^" or re.fullmatch(_SUPERSCRIPT, self.next):
            raise self._ambiguous("put the inner product in brackets before its power")
        return self._over("sum", f"{point}*{other}", None)

    # Operands

    def _atom(self) -> str:
        start, token = self.at, self._accept(self.next)
        word = token.removeprefix("\\")
        if re.fullmatch(_NUMBER, token):
            return token
        if token in _BRACKETS:
            terms = self._inside(_BRACKETS[token])
            if token == "{" and len(terms) > 1 and self.is_latex:
                raise self._ambiguous("braces do not print: put brackets round this sum", start)
            return f"({''.join(terms)})"
        if token in _BARS:
            return self._norm("".join(self._inside(token)))
        if token == "⟨":
            first, second = ("".join(self._inside(end)) for end in ",⟩")
            return self._over("sum", f"({first})*({second})", None)
        if token == r"\frac":
            return f"({self._argument()}/{self._argument()})"
        if token == r"\sqrt":
            order = "".join(self._inside("]")) if self._accept("[") else "2"
            return f"({self._argument()}**(1/({order})))"
        if token in (r"\sum", r"\prod"):
            return self._over_features(word)
        if token in _BESSEL and token not in self.symbols and self._accept("_"):
            return self._call(_BESSEL[token], f"{self._argument()},")
        if token == "gamma" and self.next == "(" and token in self.symbols:
            raise self._ambiguous(r"write gamma*(...) for a product, or \Gamma(...)", start)
        is_gamma = token == r"\Gamma" or (token == "gamma" and self.next == "(")
        if is_gamma or (word in self.functions and word != "gamma"):
            return self._call(word.lower())
        if re.fullmatch(r"[A-Za-z]\w*", word, re.ASCII):
            return self._symbol(word, start)
        if token in ("'", "′"):
            raise self._ambiguous("a prime marks a noisy point: call the two points x and y", start)
        fault = "a term is missing" if token in _ENDS_A_PRODUCT else f"{token} is not mathematics"
        raise self._unreadable(fault, start)

    def _inside(self, closing: str) -> list[str]:
        outer, self.closing = self.closing, closing
        terms = self._terms()
        if closing == "}" and self._accept(r"\over"):
            terms = [f"({''.join(terms)})/({''.join(self._terms())})"]
        while closing in _BRACKETS.values() and self._accept(","):
            terms += [",", *self._terms()]
        self._expect(closing)
        self.closing = outer
        return terms

    def _argument(self) -> str:
        """As TeX takes one: a group in braces, or else a single digit or symbol."""
        if self._accept("{"):
            return f"({''.join(self._inside('}'))})"
        text, start = self.tokens[self.at]
        if text.isdigit() and len(text) > 1 and self.is_latex:
            self.tokens[self.at : self.at + 1] = _Token(text[0], start), _Token(text[1:], start + 1)
        return f"({self._atom()})"

    def _raw(self, start: int, end: int) -> str:
        """The letters of a script, without their layout."""
        return re.sub(r"[{},_\\]", "", "".join(token.text for token in self.tokens[start:end]))

    def _script(self, mark: str) -> str:
        """Take out a subscript or superscript, which TeX lets stand before or after the other."""
        start = self.at
        if self.next in ("^", "_") and self.next != mark:
            start = self._end_of_argument(start + 1)
        if self.tokens[start].text != mark:
            return ""
        end = self._end_of_argument(start + 1)
        script = self._raw(start + 1, end)
        del self.tokens[start:end]
        return script

    def _symbol(self, word: str, start: int) -> str:
        stem, script = word.replace("_", ""), self._script("_")
        is_indexed = self.index is not None and script.endswith(self.index)
        if self.index and is_indexed:
            script = script.removesuffix(self.index)
        other = _STEMS.get(stem, stem)
        spellings = (stem + script, other + script, f"{other}0{script}", _ROWS.get(stem + script))
        symbol = next((self.symbols[key] for key in spellings if key in self.symbols), None)
        if symbol is None:
            written = f"{word}_{script}" if script else word
            known = ", ".join(self.symbols.values())
            raise self._unreadable(f"it has the symbol {written}: use only {known}", start)
        is_point = symbol in ("x", "y", "z")
        self.indexed += is_indexed and bool(self.index or is_point or symbol.startswith("sigma_"))
        return _WHOLE + symbol if is_point and not is_indexed else symbol

    def _norm(self, inside: str) -> str:
        start, kind = self.at, self._script("_")
        if _WHOLE not in inside and not kind:
            return f"abs({inside})"
        if kind == "1":
            return self._over("sum", f"abs({inside})", None)
        if kind not in ("", "2"):
            raise self._unreadable("only the norms 1 and 2 are read", start - 1)
        return f"sqrt({self._over('sum', f'({inside})**2', None)})"

    def _over_features(self, word: str) -> str:
        start, lower, upper = self.at - 1, self._script("_"), self._script("^")
        if not re.fullmatch(r"([a-z](=1)?)?", lower) or upper not in ("", "d"):
            raise self._unreadable(rf"only \{word}_{{k=1}}^d, over the features, is read", start)
        outer, self.index = self.index, lower[:1]
        text = self._product(word)
        self.index = outer
        return f"({text})"

    def _call(self, function: str, first: str = "") -> str:
        start, power = self.at - 1, ""
        if re.fullmatch(_SUPERSCRIPT, self.next):
            power = self._superscript()
        elif self._accept("^"):
            power = self._argument()
        if "-" in power:
            raise self._ambiguous("write the inverse function by name, or a fraction", start)
        outer = self.index
        if function in ("sum", "prod"):
            self.index = ""
        if bracket := self._accept(*_BRACKETS):
            argument = "".join(self._inside(_BRACKETS[bracket]))
            is_clear = not (self.is_latex and (function, bracket, self.next) == ("log", "(", "^"))
        else:
            argument = self._power()
            is_last = not self._is_at_factor and self.next != "/"
            is_clear = is_last or self.next.removeprefix("\\") in {*self.functions} - {"gamma"}
        self.index = outer
        if not is_clear:
            raise self._ambiguous(f"say with brackets where the argument of {function} ends")
        call = f"{function}({first}{argument})"
        return f"({call}**({power}))" if power else call

"""The tokens of a formula in plain text, LaTeX or Unicode, with one spelling for each meaning."""

import re
import unicodedata
from collections.abc import Collection

# A font changes no meaning, so \mathbf{x} is x.
_FONT = r"\\(?:math(?:rm|bf|it|sf|bb|cal)|text(?:rm|bf|it)?|operatorname|boldsymbol|bm|vec)"
_IN_A_FONT = re.compile(rf"{_FONT}\s*\{{([^{{}}]*)\}}|\{{\s*\\(?:rm|bf|it)\s+(\w+)\s*\}}")
_LAYOUT = (
    r"[\s$&~]|\\\\(?:\[\d\w*\])?|\\[][(),;:! ]|\\(?:begin|end|label|tag)\{[^{}]*\}"
    rf"|\\(?:left|right)\.|(?:{_FONT}|\\(?:left|middle|right|[bB]igg?[lrm]?|q?quad|(?:display|text)style"
    r"|(?:no)?limits|nonumber|notag))(?![a-zA-Z])"
)
NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
SUPERSCRIPT = "[⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+"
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


class Tokens:
    """A place in the tokens of the argument `name`. The last token is empty.

    In plain text, a name is one token. In typeset text only each of `words` is, and any other run
    of letters is a product.
    """

    def __init__(self, text: str, name: str, words: Collection[str]) -> None:
        if _ESCAPED.search(text):
            raise ValueError(rf"{name} has lost a backslash: in Python, write LaTeX as r'\frac...'")
        self.text, self.name, self.at = text, name, 0
        self.is_latex = "\\" in text  # where an exponent without braces is one character
        self.is_plain = text.isascii() and not re.search(r"[\\{$|]|\^T", text)
        known = sorted((x for x in (*words, *_MEANING) if x[0] != "\\"), key=len, reverse=True)
        spelled = "|".join(re.escape(word).replace("_", r"\\?_") for word in known)
        names = r"[A-Za-z]\w*|\*\*" if self.is_plain else spelled
        # Padding keeps each place, and keeps the x of \lVert\mathbf{x} out of the command.
        text = _IN_A_FONT.sub(lambda font: (font[1] or font[2] or "").center(len(font[0])), text)
        layout = r"\s" if self.is_plain else _LAYOUT
        pattern = rf"{layout}|({NUMBER}|{SUPERSCRIPT}|{names}|\\[a-zA-Z]+|\\?.)"
        found = (match for match in re.finditer(pattern, text, re.DOTALL) if match[1])
        self.tokens = [(_meaning(match[1], words), match.start()) for match in found]
        if self.tokens and self.tokens[-1][0] in (".", ","):
            self.tokens.pop()
        self.tokens.append(("", len(text)))

    def __getitem__(self, at: int) -> str:
        return self.tokens[at][0]

    @property
    def next(self) -> str:
        return self[self.at]

    def accept(self, *texts: str) -> str:
        """Take the next token if it is one of these."""
        found = self.next if self.next in texts else ""
        self.at += bool(found)
        return found

    def expect(self, text: str) -> None:
        if self.next != text:
            raise self.unreadable(f"expected {text or 'the end'}")
        self.accept(text)

    def end_of_argument(self, at: int) -> int:
        """Where one token, or one group in braces, ends."""
        depth = 0
        while text := self[at]:
            depth, at = depth + (text == "{") - (text == "}"), at + 1
            if depth <= 0:
                break
        return at

    def split_digit(self) -> None:
        """An argument without braces is one digit, as in TeX."""
        text, start = self.tokens[self.at]
        if text.isdigit() and len(text) > 1 and self.is_latex:
            self.tokens[self.at : self.at + 1] = (text[0], start), (text[1:], start + 1)

    def take_script(self, mark: str, only: str | None = None) -> str:
        """Take out a subscript's or a superscript's letters. TeX lets either stand first."""
        start = self.at
        if self.next in ("^", "_") and self.next != mark:
            start = self.end_of_argument(start + 1)
        if self[start] != mark:
            return ""
        end = self.end_of_argument(start + 1)
        script = re.sub(r"[{},_\\]", "", "".join(text for text, _ in self.tokens[start + 1 : end]))
        if only not in (None, script):
            return ""
        del self.tokens[start:end]
        return script

    def unreadable(self, advice: str, at: int | None = None) -> ValueError:
        return ValueError(f"{self.name} cannot be read {self._place(at)}: {advice}")

    def ambiguous(self, advice: str, at: int | None = None) -> ValueError:
        return ValueError(f"{self.name} is ambiguous {self._place(at)}: {advice}")

    def _place(self, at: int | None) -> str:
        _, start = self.tokens[self.at if at is None else at]
        return f"at character {start + 1}, in '{self.text[max(start - 12, 0) : start + 12]}'"


def _meaning(word: str, words: Collection[str]) -> str:
    word = (word if word in words else _MEANING.get(word, word)).replace(r"\_", "_")
    letter = unicodedata.name(word[0], "").partition("GREEK SMALL LETTER ")[2]
    return f"\\{letter.lower()}" if letter else word

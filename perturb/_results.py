"""What result objects share: a table in notebooks, and text that is safe in LaTeX."""

import html
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


_LATEX_ESCAPES = str.maketrans(
    {"^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "\\": r"\textbackslash{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {special: "\\" + special for special in "_{}#$%&"}
)


def latex_text(text: str) -> str:
    """A user's text, on one line, with nothing that LaTeX would read as a command."""
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


class Tabular:
    """A result that is a table."""

    def to_frame(self) -> "pd.DataFrame":
        """Return the result as a data frame."""
        raise NotImplementedError

    def _shown(self) -> "pd.DataFrame":
        """The part of the table that a notebook shows."""
        return self.to_frame()

    def _repr_html_(self) -> str:
        table = self._shown().to_html(index=False, max_rows=40, float_format="{:.4g}".format)
        # A repr's first line has the headline figures; any others repeat the table.
        return f"<p><code>{html.escape(repr(self).splitlines()[0])}</code></p>{table}"

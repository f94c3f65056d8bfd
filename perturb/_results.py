"""What result objects share: a table in notebooks."""

import html
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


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

"""A page as files: report.html, a PNG for each plot and a CSV for each table."""

import base64
import csv
import io
import re
import warnings
from typing import Any

import jinja2
import matplotlib.style
import pandas as pd

from perturb._plotting import SUMMARY_WIDTH, WIDTH, new_axes
from perturb.report.mathml import typeset
from perturb.report.page import Page, Plot, Table

_NO_GLYPH = " The plot's font lacks some characters of the labels; the tables have them."
_MOST_OPEN_ROWS, _MOST_OPEN_COLUMNS = 10, 6


def render(page: Page) -> dict[str, bytes]:
    """The name and content of each of the page's files."""
    files, pictures = {}, {}
    for plot in page.blocks(Plot):
        png, legible = _png(plot, SUMMARY_WIDTH if plot is page.summary.plot else WIDTH)
        files[f"{plot.name}.png"] = png
        pictures[plot.name] = {
            "source": f"data:image/png;base64,{base64.b64encode(png).decode()}",
            "caption": plot.caption + ("" if legible else _NO_GLYPH),
        }
    for table in page.blocks(Table):
        files[f"{table.name}.csv"] = _csv(table.frame)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("perturb.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"kind": lambda block: type(block).__name__, "cells": _cells}
    environment.filters["typeset"] = typeset
    environment.tests["long"] = _is_long
    html = environment.get_template("page.html").render(page=page, pictures=pictures)
    return files | {"report.html": html.encode()}


def _png(plot: Plot, width: float) -> tuple[bytes, bool]:
    """The image, and whether the font had every character."""
    image = io.BytesIO()
    # The default style, since a user's own may send labels through LaTeX.
    with matplotlib.style.context("default"), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph|Matplotlib currently does not support")
        ax = new_axes(plot.height, width)
        plot.draw(ax)
        ax.get_figure(root=True).savefig(image, metadata={"Software": None})  # type: ignore[union-attr]
    return image.getvalue(), not any("Glyph" in str(warning.message) for warning in caught)


def _is_long(table: Table) -> bool:
    rows = min(len(table.frame), table.rows_shown)
    return rows > _MOST_OPEN_ROWS or len(table.columns) > _MOST_OPEN_COLUMNS


def _cells(table: Table) -> list[list[tuple[str, bool]]]:
    """The text of each cell that the page shows, and whether it is a number."""
    rows = table.frame.head(table.rows_shown).to_dict("records")
    forms = {column: form for column, (_, form) in table.columns.items()}
    return [[_cell(row[column], form) for column, form in forms.items()] for row in rows]


def _cell(value: Any, form: str) -> tuple[str, bool]:
    if isinstance(value, bool):
        return "yes" if value else "no", False
    if isinstance(value, str):
        return value, False
    if pd.isna(value):
        return "–", True
    text = form.format(value).replace("% pt", " pt")
    return text.replace("-", "−") if re.search("[1-9]", text) else text.lstrip("+-"), True


def _csv(frame: pd.DataFrame) -> bytes:
    safe = frame.map(_not_a_formula).rename(columns=_not_a_formula)
    # Quoted, so that a spreadsheet that splits on semicolons cannot start a cell inside a text.
    text = safe.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    # Excel reads UTF-8 only after a byte-order mark. Plain ASCII needs none.
    return str(text).encode("ascii" if text.isascii() else "utf-8-sig")


def _not_a_formula(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe leads it."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value

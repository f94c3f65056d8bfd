"""From a template and its records to a page: findings, report.html, figures and tables.

A page's template extends base.html, and holds all its prose. As it runs, the macros of macros.html
note its findings, plots and tables, so whatever is printed or saved is also what the page shows.
"""

import base64
import csv
import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd
from markupsafe import Markup

from perturb._messages import counted, listed, option
from perturb._plotting import HEIGHT, SUMMARY_HEIGHT, SUMMARY_WIDTH, WIDTH, new_axes
from perturb.error.metrics import ERROR_RATE
from perturb.output import file_word
from perturb.report import formats
from perturb.report.mathml import derivation_lines, typeset
from perturb.studies.comparison.plots import plot_forest
from perturb.studies.records import Header
from perturb.validation.verdict import plot_convergence

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Plot:
    """What draws a figure, and its size in inches."""

    draw: Callable[["Axes"], object]
    width: float
    height: float


@dataclass(frozen=True)
class Picture:
    """A drawn figure."""

    png: bytes
    has_all_glyphs: bool

    @property
    def source(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


@dataclass
class Contents:
    """What one run of a template has met so far. Only the macros fill it."""

    pictures: Mapping[str, Picture]
    title: Markup = field(default_factory=Markup)
    findings: list[Markup] = field(default_factory=list)
    warnings: list[Markup] = field(default_factory=list)
    topics: list[str] = field(default_factory=list)
    plots: dict[str, Plot] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)  # by the name of their file

    def set_title(self, title: Markup) -> None:
        self.title = title

    def keep_findings(self, count: int) -> None:
        del self.findings[count:]

    def add_plot(
        self, name: str, plot: Callable, options: dict, height: float | None, is_small: bool
    ) -> None:
        size = (SUMMARY_WIDTH, SUMMARY_HEIGHT) if is_small else (WIDTH, height or HEIGHT)
        self.plots[name] = Plot(partial(plot, **options), *size)


class Page:
    """A report. Nothing is drawn until its `files` are asked for.

    `findings` are the plain sentences that a command prints, with the warnings last.
    """

    def __init__(self, template: str, header: Header, **context: object) -> None:
        self._template, self._context = template, {"header": header, **context}
        self.html, contents = self._render({})  # without its pictures
        self.title = contents.title.striptags()
        self.findings = [text.striptags() for text in contents.findings]
        self.findings += [f"Warning: {text.striptags()}" for text in contents.warnings]
        self.plots, self.tables, self._texts = contents.plots, contents.tables, contents.texts

    def files(self) -> dict[str, bytes]:
        """The name and content of each of the page's files."""
        pictures = {name: _picture(plot) for name, plot in self.plots.items()}
        files = {f"{name}.png": picture.png for name, picture in pictures.items()}
        files |= {f"{name}.csv": _csv(frame) for name, frame in self.tables.items()}
        files |= {name: text.encode() for name, text in self._texts.items()}
        return files | {"report.html": self._render(pictures)[0].encode()}

    def _render(self, pictures: Mapping[str, Picture]) -> tuple[str, Contents]:
        contents, template = Contents(pictures), _environment().get_template
        macros = vars(template("report/macros.html").make_module({"contents": contents}))
        return template(self._template).render(macros | self._context, contents=contents), contents


def sentence(template: str, **context: object) -> str:
    """The plain text of a short template, for results that are stored in words."""
    return Markup(_environment().from_string(template).render(context)).striptags()


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("perturb", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        extensions=["jinja2.ext.do"],
    )
    environment.filters |= {
        "fmt": format,
        "counted": counted,
        "listed": listed,
        "shorten": textwrap.shorten,
        "typeset": typeset,
        "derivation_lines": derivation_lines,
        "amount": formats.amount,
        "change_form": formats.change_form,
        "cells": formats.cells,
        "file_word": file_word,
        "points": formats.points,
        "rounded": formats.rounded,
        "two_digits": formats.two_digits,
    }
    environment.tests["infinite"] = math.isinf
    environment.globals |= {"ERROR_RATE": ERROR_RATE, "POINTS": formats.POINTS, "option": option}
    environment.globals |= {"plot_convergence": plot_convergence, "plot_forest": plot_forest}
    return environment


def _picture(plot: Plot) -> Picture:
    import matplotlib.style

    image = io.BytesIO()
    # The default style, since a user's own may send labels through LaTeX.
    with matplotlib.style.context("default"), warnings.catch_warnings():
        ax = new_axes(plot.height, plot.width)
        plot.draw(ax)
        if not (has_all_glyphs := _has_all_glyphs(ax)):
            warnings.simplefilter("ignore", UserWarning)  # the caption says so, once
        ax.get_figure(root=True).savefig(image, metadata={"Software": None})  # type: ignore[union-attr]
    return Picture(image.getvalue(), has_all_glyphs)


def _has_all_glyphs(ax: "Axes") -> bool:
    from matplotlib.font_manager import FontProperties, findfont, get_font
    from matplotlib.text import Text

    font = get_font(findfont(FontProperties())).get_charmap()
    labels = "".join(label.get_text() for label in ax.figure.findobj(Text))
    return all(ord(character) in font for character in labels.replace("\n", ""))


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

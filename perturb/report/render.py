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
from functools import cache, partial
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from perturb._messages import counted, listed, option
from perturb._plotting import HEIGHT, SUMMARY_HEIGHT, SUMMARY_WIDTH, WIDTH, new_axes
from perturb._progress import aside
from perturb.error.metrics import ERROR_RATE
from perturb.output import file_word
from perturb.report import formats
from perturb.report.mathml import derivation_lines, typeset
from perturb.studies.comparison.plots import plot_forest
from perturb.studies.records import Header
from perturb.validation.verdict import plot_convergence

_LABELS_LOST = '<p class="note">Some labels could not be drawn in full. The tables have them.</p>'


class Page:
    """A report. Nothing is drawn until its `files` are asked for, so `html` has no pictures."""

    def __init__(self, template: str, header: Header, context: Mapping[str, object]) -> None:
        # The macros fill these as the template runs.
        self.titles: list[str] = []  # the page's, and then those of its further topics
        self.findings: list[str] = []  # the sentences that a command prints
        self.warnings: list[Markup] = []
        self.plots: dict[str, Callable[..., object]] = {}
        self.tables: dict[str, pd.DataFrame] = {}
        self.texts: dict[str, str] = {}  # by the name of their file
        self._sizes: dict[str, tuple[float, float]] = {}  # of the plots, in inches

        load = _environment().get_template
        shared = {"page": self, "header": header}
        shared["is_weighted"] = header.settings.get("class_weight", "none") != "none"
        macros = vars(load("report/macros.html").make_module(shared))
        self.html = load(template).render({**macros, **shared, **context})
        self.findings += [f"Warning: {text.striptags()}" for text in self.warnings]

    def keep_findings(self, count: int) -> None:
        del self.findings[count:]

    def add_plot(
        self, name: str, plot: Callable, options: dict, height: float | None, is_small: bool
    ) -> None:
        self.plots[name] = partial(plot, **options)
        self._sizes[name] = (
            (SUMMARY_HEIGHT, SUMMARY_WIDTH) if is_small else (height or HEIGHT, WIDTH)
        )

    def files(self) -> dict[str, bytes]:
        """The name and content of each of the page's files."""
        files, html = {}, self.html
        for number, name in enumerate(self.plots, start=1):
            with aside(f"Drawing figure {number} of {len(self.plots)}"):
                files[f"{name}.png"], is_whole = self._picture(name)
            source = f"data:image/png;base64,{base64.b64encode(files[f'{name}.png']).decode()}"
            note = "" if is_whole else _LABELS_LOST
            html = html.replace(f'src="{name}.png">', f'src="{source}">{note}')
        files |= {f"{name}.csv": _csv(frame) for name, frame in self.tables.items()}
        texts = self.texts | {"report.html": html}
        return files | {name: text.encode() for name, text in texts.items()}

    def _picture(self, name: str) -> tuple[bytes, bool]:
        """A plot as PNG, and whether matplotlib had the glyphs and the room for all its labels."""
        import matplotlib.style

        with matplotlib.style.context("default"):  # a user's own may send labels through LaTeX
            ax: Any = new_axes(*self._sizes[name])
            self.plots[name](ax)
            with warnings.catch_warnings(
                record=True, action="always", category=UserWarning
            ) as lost:
                ax.figure.savefig(image := io.BytesIO(), metadata={"Software": None})
        return image.getvalue(), not any(each.category is UserWarning for each in lost)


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
    filters = [counted, listed, textwrap.shorten, typeset, derivation_lines, file_word]
    environment.filters |= {each.__name__: each for each in [*filters, *formats.FILTERS]}
    environment.filters["fmt"], environment.tests["infinite"] = format, math.isinf
    environment.globals |= {"ERROR_RATE": ERROR_RATE, "POINTS": formats.POINTS, "option": option}
    environment.globals |= {"plot_convergence": plot_convergence, "plot_forest": plot_forest}
    return environment


def _csv(frame: pd.DataFrame) -> bytes:
    safe = frame.map(_not_a_formula).rename(columns=_not_a_formula)
    # Quoted, so that a spreadsheet that splits on semicolons cannot start a cell inside a text.
    text = safe.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    # Excel reads UTF-8 only after a byte-order mark. Plain ASCII needs none.
    return str(text).encode("ascii" if text.isascii() else "utf-8-sig")


def _not_a_formula(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe leads it."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value

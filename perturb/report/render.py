"""From a template and its records to a page: findings, report.html, figures and tables.

A page's template extends base.html, and holds all its prose. As it runs, the macros of macros.html
note its findings, plots and tables, so whatever is printed or saved is also what the page shows.
"""

import base64
import csv
import io
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from perturb import _progress
from perturb._messages import counted, listed, option
from perturb._plotting import HEIGHT, SUMMARY_HEIGHT, SUMMARY_WIDTH, WIDTH, new_axes
from perturb.error.metrics import ERROR_RATE, Metric
from perturb.output import file_word
from perturb.report.mathml import derivation_lines, typeset
from perturb.report.statistics import Estimate
from perturb.studies.comparison.plots import plot_forest
from perturb.studies.records import Header
from perturb.validation.verdict import plot_convergence

POINTS = "{:+.2%} pt"  # a table's format for a difference of errors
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
        for name in _progress.counted(self.plots, len(self.plots)):
            with _progress.share(0, "Drawing the report"):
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
    of_text = [
        counted,
        listed,
        textwrap.shorten,
        typeset,
        derivation_lines,
        file_word,
        whole_options,
    ]
    of_numbers = [two_digits, points, amount, change_form, rounded, cells]
    environment.filters |= {each.__name__: each for each in [*of_text, *of_numbers]}
    environment.filters["fmt"], environment.tests["infinite"] = format, math.isinf
    environment.globals |= {"ERROR_RATE": ERROR_RATE, "POINTS": POINTS, "option": option}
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


# How pages write numbers: the templates' filters


def two_digits(number: float) -> str:
    """Such as 0.68 or 120."""
    return f"{float(f'{number:.2g}'):g}"


def points(share: float, form: str = ".2f") -> str:
    """A difference of shares, such as "1.20 points" or "1 point"."""
    number = format(100 * share, form)
    return f"{number} point" if number == "1" else f"{number} points"


def amount(change: float, metric: Metric = ERROR_RATE) -> str:
    """The size of a difference of values, to two digits."""
    size = two_digits(abs(change))
    return points(float(size), "g") if metric.is_share else size


def whole_options(html: Markup) -> Markup:
    """Marks each option, so that no line breaks at one of its hyphens."""
    return Markup(re.sub(r"--[A-Za-z][\w-]*", r"<code>\g<0></code>", str(html)))


def change_form(metric: Metric) -> str:
    """A table's format for a difference of values."""
    return POINTS if metric.is_share else "{:+.3g}"


def rounded(found: Estimate, metric: Metric, is_change: bool) -> list[str]:
    """An estimate and its interval's ends, to the place of the second digit of the width."""
    if metric.is_share and not is_change:
        return [f"{found.value:.1%}", f"{100 * found.low:.1f}", f"{found.high:.1%}"]
    unit, name = (100, " points") if metric.is_share else (1, "")
    width = unit * (found.high - found.low)
    decimals = 1 - math.floor(math.log10(width)) if width > 0 else 3
    if metric.is_share:
        decimals = 2 if 0 < width < 0.5 else 1
    form = f"z,.{max(decimals, 0)}f" if -4 < decimals < 6 else "z.3g"
    value, low, high = (format(unit * number, form).replace("-", "−") for number in found)
    return [value + name, low, high]


def cells(
    frame: pd.DataFrame, columns: Mapping[str, str | tuple[str, str]], rows: int
) -> list[list[tuple[str, bool]]]:
    """The headings and the first `rows` of a table. Columns with nothing in them are left out.

    A cell is its text, and whether that is a number.
    `columns` gives each one's heading, or its heading and format, as in ``("Error", "{:.1%}")``.
    """
    shown = []
    for name, column in columns.items():
        if name in frame and frame[name].notna().any():
            heading, form = (column, "{}") if isinstance(column, str) else column
            body = [_cell(value, form) for value in frame[name].head(rows).tolist()]
            shown.append([(heading, any(is_number for _, is_number in body)), *body])
    return [list(row) for row in zip(*shown, strict=True)]


def _cell(value: Any, form: str) -> tuple[str, bool]:
    if isinstance(value, bool | str):
        return "yes" if value is True else "no" if value is False else str(value), False
    if pd.isna(value):
        return "–", True
    text = form.format(value).replace("% pt", " pt")
    return text.replace("-", "−") if re.search("[1-9]", text) else text.lstrip("+-"), True

"""How pages write numbers: the templates' filters."""

import math
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd
from markupsafe import Markup

from perturb.error.metrics import ERROR_RATE, Metric
from perturb.report.statistics import Estimate

POINTS = "{:+.2%} pt"  # a table's format for a difference of errors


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
    return Markup(re.sub(r"--[A-Za-z][\w-]*", r"<code>\g<0></code>", html))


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
        return {True: "yes", False: "no"}.get(value, value), False
    if pd.isna(value):
        return "–", True
    text = form.format(value).replace("% pt", " pt")
    return text.replace("-", "−") if re.search("[1-9]", text) else text.lstrip("+-"), True


FILTERS = [two_digits, points, amount, whole_options, change_form, rounded, cells]

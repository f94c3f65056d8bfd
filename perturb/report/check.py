"""The numbers and plot of check.html."""

from typing import TYPE_CHECKING

import pandas as pd

from perturb.report.render import Page
from perturb.studies.records import CheckRecord, Header
from perturb.validation.verdict import plot_convergence

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def check_page(record: CheckRecord, header: Header) -> Page:
    """The page of `perturb check`."""
    checks = record.checks
    return Page(
        "report/check.html",
        header,
        data=record.data,
        scaled=record.scaled,
        checks=checks,
        passed=[name for name, check in checks.items() if check.passed and check.conclusive],
        inconclusive=[name for name, c in checks.items() if c.passed and not c.conclusive],
        failed=[name for name, check in checks.items() if not check.passed],
        worst=max(checks, key=lambda name: checks[name].max_z / checks[name].threshold),
        plot_discrepancies=_plot_discrepancies,
    )


def _plot_discrepancies(ax: "Axes", frame: pd.DataFrame) -> None:
    plot_convergence(ax, frame)
    ax.set(xlabel="Noisy copies simulated, N", ylabel="Typical discrepancy")

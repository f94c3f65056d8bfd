"""Results as they are saved: results.json, and everything that is drawn from it."""

import json
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from perturb import __version__
from perturb._plotting import draw
from perturb.output import RESULTS, OutputFolder, input_files
from perturb.report.page import Code, Page, Plot, Table, folded
from perturb.studies.run import to_plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMAT = 1


@dataclass(frozen=True, repr=False)
class SavedResults:
    """What a command found, ready to be read or drawn again.

    Attributes
    ----------
    data : dict
        The content of results.json.
    findings : list of str
        What was found, in sentences.
    tables : dict of data frames
        By the name of their CSV file, less its ending.
    plots : list of str
        The names that `plot` takes.
    """

    data: dict[str, Any]
    _file: Path | None = field(default=None, compare=False)  # where the data were loaded from

    @cached_property
    def _page(self) -> Page:
        page = _page_makers()[self.data["kind"]](self.data)
        versions = ", ".join(f"{name} {number}" for name, number in self.data["versions"].items())
        again = folded(
            "Running it again",
            Code(self.data["command"]),
            f"Made with {versions}. {RESULTS} holds every number.",
        )
        return replace(page, sections=[*page.sections, again])

    @property
    def findings(self) -> list[str]:
        return [*self._page.findings, *(f"Warning: {text}" for text in self._page.warnings)]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {table.name: table.frame.copy() for table in self._page.blocks(Table)}

    @property
    def plots(self) -> list[str]:
        return [plot.name for plot in self._page.blocks(Plot)]

    def plot(self, name: str, ax: "Axes | None" = None) -> "Axes":
        """Draw the plot called `name`."""
        if name not in self.plots:
            raise ValueError(f"name must be one of {', '.join(self.plots)}, not {name!r}")
        with _blaming(self._file):
            return draw(self._page.blocks(Plot)[self.plots.index(name)].draw, ax)

    def save(self, out: str | os.PathLike[str]) -> None:
        """Write report.html, results.json, the tables and the figures to the folder `out`.

        They replace the files of earlier results there. Any other file is left alone, and
        one that is in the way raises `FileExistsError`.
        """
        from perturb.report.render import render

        with _blaming(self._file):
            files = render(self._page)
            inputs = input_files(self.data["settings"])
        OutputFolder(Path(out), inputs).write(files, self.data | {"findings": self.findings})

    def __repr__(self) -> str:
        return "\n".join([self._page.title, *self.findings])


def _page_makers() -> dict[str, Callable[[dict[str, Any]], Page]]:
    """What makes the page for each kind of result. They load matplotlib, so they wait until now."""
    from perturb.paper.page import paper_page
    from perturb.report.check import check_page
    from perturb.report.classify import classify_page
    from perturb.report.edits import edits_page
    from perturb.report.study import study_page

    return {
        "study": study_page,
        "check": check_page,
        "edits": edits_page,
        "paper": paper_page,
        "classify": classify_page,
    }


def versions() -> dict[str, str]:
    """The versions that a result depends on."""
    libraries = {name: version(name) for name in ("numpy", "scipy", "scikit-learn", "sympy")}
    return {"perturb": __version__, "python": platform.python_version(), **libraries}


def new_results(
    kind: str, found: dict[str, Any], *, command: str, settings: dict[str, Any]
) -> SavedResults:
    """Wrap what a study `found` with all that is needed to run it again."""
    head = {"format": FORMAT, "kind": kind, "command": command, "settings": settings}
    head |= {"seed": settings["seed"], "versions": versions()}
    return SavedResults(to_plain(head | {k: v for k, v in found.items() if k not in head}))


def load_results(path: str | os.PathLike[str]) -> SavedResults:
    """Open what a command saved with ``--out``, or `run_study` with ``out=``.

    Parameters
    ----------
    path : str or path
        The folder, or its results.json.

    Returns
    -------
    SavedResults
    """
    file = Path(path, RESULTS) if Path(path).is_dir() else Path(path)
    content = file.read_bytes()
    with _blaming(file):
        results = SavedResults(json.loads(content), file)
        stored = results.data["format"]
        if stored == FORMAT:
            results.findings  # noqa: B018  builds the page, so that most damage shows now
    if stored != FORMAT:
        raise ValueError(f"{file} has format {stored!r}, but this perturb reads {FORMAT}: upgrade")
    return results


@contextmanager
def _blaming(file: Path | None) -> Iterator[None]:
    """Report a failure to read or draw as damage to `file`. A wrong value can raise any error."""
    try:
        yield
    except Exception as error:
        if file is None or isinstance(error, OSError | MemoryError | ImportError | Warning):
            raise
        raise ValueError(f"{file} is damaged, or is not perturb's: {error!r}") from error
